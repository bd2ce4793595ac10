"""Constructed regular series in which the reason for the absent rows is known."""

import zlib
from collections.abc import Callable

import numpy as np
import pandas as pd

import nullbayes
from training.examples import SourceExamples, build_example

_VARIANT_COUNT = 10
_FREQUENCIES = ("D", "D", "B", "h", "W", "MS")


class Panel:
    """One random table with a row per entity and time.

    Attributes:
        times: The times of the rows.
        is_removed: Entities by times: the rows that the scenario's label is about.
        is_noise: The other absent rows.
        counts: The value of each row.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.reset(str(rng.choice(_FREQUENCIES)))

    def reset(self, frequency: str, min_entity_count: int = 1, step_count: int = 0) -> None:
        rng = self.rng
        step_count = step_count or int(
            rng.integers(*((50, 120) if frequency == "MS" else (100, 400)))
        )
        start = pd.Timestamp("2012-01-01") + pd.Timedelta(days=int(rng.integers(1500)))
        self.frequency, self.times = (
            frequency,
            pd.date_range(start, periods=step_count, freq=frequency),
        )
        shape = max(int(rng.choice([1, 3, 8, 25])), min_entity_count), step_count
        self.is_removed = np.zeros(shape, bool)
        self.is_noise = rng.random(shape) < rng.choice([0, 0, 0, 0.002, 0.01]) * (shape[0] > 1)
        self.counts = rng.integers(40, 200, shape)

    def require_entities(self, count: int) -> None:
        self.reset(self.frequency, count)

    def draw_interval(self, min_length: int, max_length: int) -> slice:
        length = round(np.exp(self.rng.uniform(np.log(min_length), np.log(max_length))))
        start = int(self.rng.integers(5, len(self.times) - length - 5))
        return slice(start, start + length)

    def to_frame(self) -> pd.DataFrame:
        entities, steps = np.nonzero(~(self.is_removed | self.is_noise))
        columns = {
            "fa": entities + 100,
            "fd": self.times[steps],
            "fb": self.counts[entities, steps],
        }
        return pd.DataFrame(columns)


type Scenario = Callable[[Panel], None]
ABSENCE_SCENARIOS: dict[str, tuple[str, Scenario]] = {}


def _register_scenario(label: str) -> Callable[[Scenario], Scenario]:
    def register(build: Scenario) -> Scenario:
        ABSENCE_SCENARIOS[build.__name__.replace("build_", "absent_")] = label, build
        return build

    return register


@_register_scenario("defect")
def build_failed_loads(panel: Panel) -> None:
    panel.is_removed[:, panel.draw_interval(2, 8 if panel.frequency == "MS" else 30)] = True


@_register_scenario("defect")
def build_one_failed_load(panel: Panel) -> None:
    panel.is_removed[:, panel.draw_interval(1, 1)] = True


@_register_scenario("defect")
def build_failed_feed(panel: Panel) -> None:
    panel.require_entities(3)
    panel.is_removed[0, panel.draw_interval(2, 8 if panel.frequency == "MS" else 45)] = True


@_register_scenario("defect")
def build_failed_region(panel: Panel) -> None:
    panel.require_entities(8)
    panel.is_removed[: panel.rng.integers(2, 5), panel.draw_interval(1, 8)] = True


@_register_scenario("defect")
def build_several_outages(panel: Panel) -> None:
    panel.reset("h", 3, 1500)
    for _ in range(panel.rng.integers(2, 7)):
        panel.is_removed[panel.rng.integers(3), panel.draw_interval(10, 60)] = True


@_register_scenario("defect")
def build_dropped_rows(panel: Panel) -> None:
    panel.require_entities(8)
    panel.is_removed |= panel.rng.random(panel.counts.shape) < panel.rng.uniform(0.001, 0.02)


@_register_scenario("defect")
def build_silent_feed(panel: Panel) -> None:
    panel.require_entities(3)
    panel.is_removed[0, -panel.rng.integers(2, 30) :] = True


@_register_scenario("intended")
def build_closed_entity(panel: Panel) -> None:
    """In the data this is the same as a silent feed, so only the user can decide."""
    build_silent_feed(panel)


@_register_scenario("intended")
def build_retired_entities(panel: Panel) -> None:
    panel.require_entities(8)
    panel.is_removed[: panel.rng.integers(1, 4), -panel.rng.integers(10, 35) :] = True


@_register_scenario("intended")
def build_entity_turnover(panel: Panel) -> None:
    panel.require_entities(40)
    for entity in range(panel.rng.integers(4, 8)):
        panel.is_removed[entity, -panel.rng.integers(2, 35) :] = True


@_register_scenario("intended")
def build_public_holidays(panel: Panel) -> None:
    panel.reset(str(panel.rng.choice(["D", "B"])), step_count=int(panel.rng.integers(370, 800)))
    days = ["12-25", "01-01", "12-26", "05-01"][: panel.rng.integers(1, 5)]
    panel.is_removed[:, panel.times.strftime("%m-%d").isin(days)] = True


@_register_scenario("intended")
def build_christmas(panel: Panel) -> None:
    panel.reset("D", step_count=365)
    panel.is_removed[:, (panel.times.month == 12) & (panel.times.day >= 25)] = True


@_register_scenario("intended")
def build_local_holidays(panel: Panel) -> None:
    panel.reset("B")
    for _ in range(max(len(panel.times) // panel.rng.integers(25, 120), 1)):
        panel.is_removed[:, panel.draw_interval(1, 1)] = True


@_register_scenario("intended")
def build_closed_season(panel: Panel) -> None:
    frequency = str(panel.rng.choice(["D", "W"]))
    panel.reset(frequency, 3, 1000 if frequency == "D" else 160)
    month = panel.rng.integers(2, 10)
    entities = slice(panel.rng.choice([1, 99]))
    panel.is_removed[entities, panel.times.month.isin([month, month + panel.rng.integers(2)])] = (
        True
    )


@_register_scenario("intended")
def build_dormant_entity(panel: Panel) -> None:
    panel.reset("MS", 8)
    panel.is_removed[0, panel.draw_interval(12, 30)] = True


@_register_scenario("defect")
def build_lost_partitions(panel: Panel) -> None:
    panel.reset("MS", 8)
    panel.is_removed[: panel.rng.choice([1, 99]), panel.draw_interval(4, 24)] = True


@_register_scenario("defect")
def build_silent_beside_closures(panel: Panel) -> None:
    panel.require_entities(40)
    for entity in range(panel.rng.integers(2, 5)):
        panel.is_noise[-1 - entity, -panel.rng.integers(20, 35) :] = True
    panel.is_removed[0, -panel.rng.integers(2, 15) :] = True


@_register_scenario("intended")
def build_suspended_services(panel: Panel) -> None:
    """Services that are suspended for a while, in a table where others come and go."""
    panel.reset(str(panel.rng.choice(["MS", "W"])), 60)
    panel.is_noise[:] = False
    for entity in range(panel.rng.integers(3, 7)):
        panel.is_removed[entity, panel.draw_interval(1, 3)] = True
        panel.is_noise[-1 - entity, -panel.rng.integers(5, 35) :] = True
    panel.is_noise[20, panel.draw_interval(15, 30)] = True


@_register_scenario("defect")
def build_failed_feed_beside_closures(panel: Panel) -> None:
    panel.require_entities(60)
    for entity in range(panel.rng.integers(3, 10)):
        panel.is_noise[-1 - entity, -panel.rng.integers(5, 35) :] = True
    panel.is_removed[: panel.rng.choice([1, 1, 15]), panel.draw_interval(2, 12)] = True


@_register_scenario("intended")
def build_sampled_periods(panel: Panel) -> None:
    """An extract that holds two periods for comparison."""
    panel.reset("D", step_count=1000)
    panel.is_removed[:, panel.draw_interval(250, 480)] = True


@_register_scenario("intended")
def build_days_off(panel: Panel) -> None:
    panel.reset("B", 25)
    for entity in range(25):
        for _ in range(len(panel.times) // 40):
            panel.is_removed[entity, panel.draw_interval(1, 12)] = True


@_register_scenario("intended")
def build_idle_steps(panel: Panel) -> None:
    panel.require_entities(8)
    panel.is_removed |= panel.rng.random(panel.counts.shape) < panel.rng.uniform(0.02, 0.07)


@_register_scenario("intended")
def build_no_sales(panel: Panel) -> None:
    panel.reset("D", 25)
    panel.counts = panel.rng.poisson(panel.rng.uniform(2.7, 4), panel.counts.shape)
    panel.is_removed |= panel.counts == 0
    panel.is_removed[0, panel.draw_interval(5, 9)] = True


def scan_absence_scenario(name: str) -> SourceExamples:
    """Return the largest findings about absent rows in several variants of a scenario."""
    label, build = ABSENCE_SCENARIOS[name]
    examples = []
    for seed in range(_VARIANT_COUNT):
        panel = Panel(np.random.default_rng([seed, zlib.crc32(name.encode())]))
        build(panel)
        is_start = np.diff(panel.is_removed.astype(int), prepend=0) > 0
        days = set(panel.times[is_start.any(axis=0)].strftime("%Y-%m-%d"))
        findings = [
            finding
            for finding in nullbayes.fixes(panel.to_frame(), examples=0).findings
            if (absent := finding.details.absent_rows)
            and any(any(day.startswith(run.first[:10]) for day in days) for run in absent.runs[:3])
        ]
        # A scenario with many runs has both single ones and a group of the rest.
        examples += [build_example(f, label) for f in sorted(findings, key=lambda f: -f.rows)[:2]]
    return SourceExamples(name, "constructed", name, [], examples)
