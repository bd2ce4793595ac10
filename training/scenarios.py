"""Constructed tables in which the reason for the missing values is known.

They cover mechanisms that the real sources have too few of to fit a weight, such as a failed cast
in a view. Their columns have neutral names, so they teach nothing about names.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

import nullbayes
from nullbayes.core.findings import Finding
from training.examples import SourceExamples, build_example

_VARIANT_COUNT = 8
_START = pd.Timestamp("2024-01-01")


class Variant:
    """One random variant of a scenario. The column under test is called `x`.

    Attributes:
        frame: The main table, `t`, with a few ordinary columns.
        tables: Further tables, by name.
        views: The SELECT of each view, by name.
        marks: TOML for the configuration.
        file: The source, if it is a file in `directory` and not those tables.
    """

    def __init__(self, rng: np.random.Generator, directory: Path) -> None:
        self.rng, self.directory = rng, directory
        self.row_count = int(np.exp(rng.uniform(np.log(600), np.log(8000))))
        self.position = np.arange(self.row_count) / self.row_count
        self.frame = pd.DataFrame({"t_id": np.arange(self.row_count)})
        for index in range(rng.integers(0, 5)):
            values = self.draw_numbers() if index % 2 else self.draw_categories(rng.integers(3, 9))
            self.frame[f"f{chr(97 + index)}"] = values.mask(self.draw_mask(rng.choice([0, 0.02])))
        self.tables: dict[str, pd.DataFrame] = {}
        self.views: dict[str, str] = {}
        self.marks = ""
        self.file: Path | None = None

    def draw_mask(self, low: float, high: float | None = None) -> np.ndarray:
        return self.rng.random(self.row_count) < self.rng.uniform(low, high or low)

    def draw_numbers(self) -> pd.Series:
        return pd.Series(self.rng.normal(50, 9, self.row_count).round(2))

    def draw_codes(self, count: int) -> pd.Series:
        return pd.Series(self.rng.integers(count, size=self.row_count))

    def draw_categories(self, count: int) -> pd.Series:
        names = np.array([f"{'kmpr'[: 1 + index % 4]} {index}" for index in range(count)])
        return pd.Series(names[self.draw_codes(count)])

    def draw_values(self) -> pd.Series:
        """Return numbers, categories or distinct texts."""
        texts = pd.Series(self.rng.integers(10**9, size=self.row_count)).map(lambda n: f"v{n**2:x}")
        return [self.draw_numbers(), self.draw_categories(9), texts][self.rng.integers(3)]

    def add_dates(self) -> pd.Series:
        days = (self.position * self.rng.integers(120, 900)).astype(int)
        self.frame["fd"] = _START + pd.to_timedelta(days, "D")
        return self.frame["fd"]

    def set_missing(self, rows: np.ndarray | pd.Series, values: pd.Series | None = None) -> None:
        strays = self.draw_mask(self.rng.choice([0, 0, 0.003]))
        self.frame["x"] = (self.draw_values() if values is None else values).mask(rows | strays)

    def set_lost(self, rows: pd.Series) -> None:
        """Remove most or all values in `rows`, and up to 5% of the others."""
        is_lost = rows & self.draw_mask(self.rng.choice([1, 1, 0.8]))
        self.set_missing(is_lost | self.draw_mask(self.rng.choice([0, 0.01, 0.05])))

    def add_parent(self, size: int) -> pd.Series:
        """Add a table `p` with a column `y`, and return the key of each row's parent."""
        self.tables["p"] = pd.DataFrame({"p_id": range(size), "y": self.draw_categories(14)[:size]})
        self.frame["p_id"] = self.draw_codes(size)
        return self.frame["p_id"]


type Scenario = Callable[[Variant], None]
SCENARIOS: dict[str, tuple[str, Scenario]] = {}


def register(label: str) -> Callable[[Scenario], Scenario]:
    """Return a decorator that registers a scenario whose finding has `label`."""

    def add_scenario(scenario: Scenario) -> Scenario:
        SCENARIOS[scenario.__name__.removeprefix("build_")] = label, scenario
        return scenario

    return add_scenario


@register("intended")
def build_optional_field(variant: Variant) -> None:
    variant.set_missing(variant.draw_mask(0.6, 0.95))


@register("intended")
def build_tick_box(variant: Variant) -> None:
    variant.set_missing(variant.draw_mask(0.15, 0.8), pd.Series(["yes"] * variant.row_count))


@register("intended")
def build_field_of_one_kind(variant: Variant) -> None:
    kinds = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(2, 5))
    variant.set_missing((kinds != kinds[0]) | variant.draw_mask(variant.rng.choice([0, 0.05])))


@register("intended")
def build_zero_count(variant: Variant) -> None:
    counts = variant.frame["fn"] = variant.draw_codes(variant.rng.integers(4, 20))
    variant.set_missing(counts == 0)


@register("intended")
def build_either_or(variant: Variant) -> None:
    rows = variant.draw_mask(0.05, 0.5)
    variant.frame["fo"] = variant.draw_values().mask(~rows)
    variant.set_missing(rows)


@register("intended")
def build_alternative_keys(variant: Variant) -> None:
    rows = variant.draw_mask(0.03, 0.4)
    variant.frame["p_id"] = variant.add_parent(200).astype("Int64").mask(~rows)
    variant.frame["x"] = variant.draw_codes(300).astype("Int64").mask(rows)


@register("intended")
def build_further_slot(variant: Variant) -> None:
    variant.frame["fs"] = variant.draw_categories(14)
    variant.set_missing(variant.draw_mask(0.15, 0.7), variant.draw_categories(14))


@register("intended")
def build_follow_up_question(variant: Variant) -> None:
    skipped = variant.draw_mask(0.15, 0.6)
    variant.frame["fq"] = variant.draw_categories(3).mask(skipped)
    variant.set_missing(skipped | variant.draw_mask(0.15, 0.3))


@register("intended")
def build_column_added_later(variant: Variant) -> None:
    variant.add_dates()
    variant.set_missing(variant.position < variant.rng.uniform(0.08, 0.6))


@register("intended")
def build_pending_event(variant: Variant) -> None:
    dates = variant.add_dates()
    events = dates + pd.to_timedelta(variant.draw_codes(8) + 2, "D")
    variant.frame["x"] = events.mask(events > dates.max())


@register("intended")
def build_event_that_comes_with_age(variant: Variant) -> None:
    variant.frame["fy"] = 1900 + (variant.position * 100).astype(int)
    probabilities = (variant.position * variant.rng.uniform(1.1, 1.5)) ** 3
    variant.set_missing(variant.rng.random(variant.row_count) < probabilities)


@register("intended")
def build_top_of_hierarchy(variant: Variant) -> None:
    parents = variant.frame["t_id"] // variant.rng.integers(3, 9)
    variant.frame["x"] = parents.astype("Int64").mask(parents.index < variant.rng.integers(1, 30))
    variant.marks = 'tables.t.foreign_keys = {columns = "x", parent = "t", parent_columns = "t_id"}'


@register("intended")
def build_open_end(variant: Variant) -> None:
    dates = _START + pd.to_timedelta(variant.draw_codes(900), "D")
    far_future = pd.Timestamp(f"{variant.rng.choice([2999, 9999])}-12-31")
    variant.frame["x"] = dates.astype("datetime64[s]").mask(
        variant.draw_mask(0.03, 0.7), far_future
    )


@register("intended")
def build_summary_of_no_children(variant: Variant) -> None:
    is_childless = variant.draw_mask(0.03, 0.4)
    keys = np.repeat(np.flatnonzero(~is_childless), 2)
    variant.tables["c"] = pd.DataFrame({"c_id": range(len(keys)), "t_id": keys})
    variant.set_missing(is_childless, variant.draw_numbers())


@register("intended")
def build_blanks_in_place_of_null(variant: Variant) -> None:
    del variant.frame["t_id"]
    columns = [f"x{letter}" for letter in "abc"]
    for column in columns:
        variant.frame[column] = variant.draw_categories(40).mask(variant.draw_mask(0.05, 0.9), "")
    variant.file = variant.directory / "application.duckdb"
    with duckdb.connect(variant.file) as connection:
        connection.register("source_rows", variant.frame[columns])
        definitions = ", ".join(f"{column} VARCHAR NOT NULL" for column in columns)
        for table in "tu":
            connection.execute(f"CREATE TABLE {table} ({definitions})")
            connection.execute(f"INSERT INTO {table} FROM source_rows")


@register("intended")
def build_question_not_asked(variant: Variant) -> None:
    import pyreadstat

    variant.frame["x"] = (variant.draw_codes(5) + 1.0).mask(variant.draw_mask(0.01, 0.3), 97)
    variant.file = variant.directory / "t.sav"
    pyreadstat.write_sav(
        variant.frame.select_dtypes("number"),
        variant.file,
        missing_ranges={"x": [97]},
        variable_value_labels={"x": {97: "Not asked"}},
    )


@register("defect")
def build_column_that_stops(variant: Variant) -> None:
    variant.add_dates()
    variant.set_missing(variant.position > variant.rng.uniform(0.3, 0.97))


@register("defect")
def build_hole_in_time(variant: Variant) -> None:
    variant.add_dates()
    offsets = variant.position - variant.rng.uniform(0.2, 0.7)
    variant.set_missing((offsets > 0) & (offsets < variant.rng.uniform(0.03, 0.15)))


@register("defect")
def build_failed_batch(variant: Variant) -> None:
    offsets = variant.position - variant.rng.uniform(0.2, 0.9)
    variant.set_missing((offsets > 0) & (offsets < variant.rng.uniform(0.03, 0.15)))


@register("defect")
def build_failing_source(variant: Variant) -> None:
    sources = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(5, 30))
    variant.set_lost(sources == sources[0])


@register("defect")
def build_failing_sources(variant: Variant) -> None:
    sources = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(15, 40))
    variant.set_lost(sources.isin(sources.unique()[: variant.rng.integers(2, 4)]))


@register("defect")
def build_sensor_outages(variant: Variant) -> None:
    sensors, steps = np.divmod(np.arange(variant.row_count), variant.row_count // 3)
    variant.frame["fg"] = [f"sensor {sensor}" for sensor in sensors]
    variant.frame["fd"] = _START + pd.to_timedelta(steps, "D")
    del variant.frame["t_id"]
    is_down = np.zeros(variant.row_count, bool)
    for start in variant.rng.integers(variant.row_count, size=6):
        is_down[start:][: variant.row_count // variant.rng.integers(30, 90)] = True
    variant.set_missing(is_down, variant.draw_numbers())


@register("defect")
def build_failing_source_in_period(variant: Variant) -> None:
    variant.add_dates()
    sources = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(3, 6))
    variant.set_missing(
        (sources == sources[0]) & (variant.position > variant.rng.uniform(0.5, 0.8))
    )


@register("defect")
def build_failure_beside_rule(variant: Variant) -> None:
    kinds = variant.frame["fg"] = variant.draw_codes(10).map("kind {}".format)
    sites = variant.frame["fl"] = variant.draw_categories(5)
    is_lost = (kinds == "kind 7") & (sites == sites[0])
    variant.frame["x"] = variant.draw_numbers().mask((kinds < "kind 3") | is_lost)
    if variant.rng.random() < 0.7:
        variant.frame["fo"] = variant.draw_categories(4).where(kinds < "kind 3")


@register("defect")
def build_failure_beside_mark(variant: Variant) -> None:
    desks = variant.frame["fg"] = variant.draw_codes(variant.rng.integers(4, 7)).map("d{}".format)
    variant.set_missing((desks < "d2") | ((desks == "d3") & variant.draw_mask(0.6, 1.2)))
    variant.marks = "tables.t.marks = {verdict = 'intended', columns = 'x', where = \"fg < 'd2'\"}"


@register("defect")
def build_exception_to_rule(variant: Variant) -> None:
    kinds = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(2, 5))
    applies = kinds == kinds[0]
    variant.frame["fo"] = variant.draw_values().where(applies)
    variant.frame["x"] = variant.draw_numbers().where(applies & (applies.cumsum() > 3))


@register("defect")
def build_failed_lookup(variant: Variant) -> None:
    codes = variant.draw_codes(variant.rng.integers(30, 90))
    variant.frame["fc"] = codes.map("k{}x".format)
    variant.set_missing(codes % variant.rng.integers(7, 15) == 3, codes * 7 + 1000)


@register("defect")
def build_copy_not_taken_from_parent(variant: Variant) -> None:
    keys = variant.add_parent(200)
    copies = variant.tables["p"].y[keys].reset_index(drop=True)
    variant.set_missing(
        keys % 15 == 4 if variant.rng.random() < 0.5 else variant.draw_mask(0.15), copies
    )


@register("defect")
def build_orphaned_keys(variant: Variant) -> None:
    keys = variant.add_parent(300)
    variant.tables["p"] = variant.tables["p"].sample(
        frac=variant.rng.uniform(0.91, 0.97), random_state=0
    )
    variant.set_missing(~keys.isin(variant.tables["p"].p_id))
    variant.marks = (
        'tables.t.foreign_keys = {columns = "p_id", parent = "p", parent_columns = "p_id"}'
    )


@register("defect")
def build_sentinel_in_measurement(variant: Variant) -> None:
    sentinel = variant.rng.choice([-999, -9999, 9999.9])
    variant.frame["x"] = variant.draw_numbers().mask(variant.draw_mask(0.02, 0.95), sentinel)


@register("defect")
def build_null_converted_to_text(variant: Variant) -> None:
    marker = variant.rng.choice(["nan", "NaT", "NULL", "#N/A"])
    values = variant.draw_values().astype(str)
    variant.frame["x"] = values.mask(variant.draw_mask(0.02, 0.15), marker)


@register("defect")
def build_empty_beside_siblings(variant: Variant) -> None:
    variant.frame["n of y"] = variant.frame["n of z"] = variant.draw_codes(5)
    variant.frame["n of x"] = np.nan


# The label of the NULLs that each SELECT creates. `n` is from 0 to 9, and `p` lacks some keys.
_VIEWS = {
    "failed_cast": ("defect", "TRY_CAST(if(n = 0, '1,000', n::VARCHAR) AS INT) AS x FROM t"),
    "lost_branch": ("defect", "CASE WHEN n < 4 THEN 'a' WHEN n < 9 THEN 'b' END AS x FROM t"),
    "lookup": ("defect", "y AS x FROM t LEFT JOIN p ON t.p_id = p.p_id"),
    "join_condition": (
        "defect",
        "y AS x FROM t LEFT JOIN p ON t.p_id % 100 = p.p_id AND p.p_id > 9",
    ),
    "literal": ("intended", "n AS x FROM t UNION ALL SELECT t_id, NULL FROM t"),
    "nullif": ("intended", "NULLIF(n, 0) AS x FROM t"),
    "conditional": ("intended", "CASE WHEN n < 4 THEN t_id END AS x FROM t"),
    "window": ("intended", "lag(t_id) OVER (PARTITION BY p_id ORDER BY t_id) AS x FROM t"),
    "aggregate": ("intended", "sum(n) FILTER (n > 4) AS x FROM t GROUP BY t_id"),
    "children": (
        "intended",
        "x FROM t LEFT JOIN (SELECT t_id, max(z) AS x FROM c GROUP BY t_id) USING (t_id)",
    ),
}


def _create_view_scenario(select: str) -> Scenario:
    def build_view(variant: Variant) -> None:
        variant.add_parent(200)
        variant.tables["p"] = variant.tables["p"][:190]
        variant.tables["c"] = pd.DataFrame({"t_id": variant.draw_codes(variant.row_count), "z": 1})
        variant.frame["n"] = variant.draw_codes(10)
        variant.views["v"] = f"SELECT t_id, {select}"

    return build_view


SCENARIOS |= {
    f"view_{name}": (label, _create_view_scenario(select))
    for name, (label, select) in _VIEWS.items()
}


def scan_variant(name: str, seed: int) -> Finding | None:
    """Build one variant of a scenario, and return the finding that its label is about."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    with TemporaryDirectory() as directory, duckdb.connect() as connection:
        variant = Variant(rng, Path(directory))
        SCENARIOS[name][1](variant)
        for table, frame in {"t": variant.frame, **variant.tables}.items():
            connection.from_df(frame).create(table)
        for view, select in variant.views.items():
            connection.execute(f"CREATE VIEW {view} AS {select}")
        config = variant.directory / "nullbayes.toml"
        config.write_text(variant.marks)
        result = nullbayes.fixes(variant.file or connection, examples=0, config=config)
    findings = [
        finding
        for finding in result.findings
        if not finding.marked and any(c.split()[-1].startswith("x") for c in finding.columns)
    ]
    # Beside a rule, the fault is the smaller finding.
    choose = min if name.endswith("_rule") else max
    return choose(findings, key=lambda finding: finding.cells, default=None)


def scan_scenario(name: str) -> SourceExamples:
    """Return the examples from several variants of a scenario."""
    findings = filter(None, (scan_variant(name, seed) for seed in range(_VARIANT_COUNT)))
    examples = [build_example(finding, SCENARIOS[name][0]) for finding in findings]
    return SourceExamples(name, "constructed", name, [], examples)
