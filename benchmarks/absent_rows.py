"""Deletes runs of rows from real series, and scores how the scan reports them.

usage: python -m benchmarks.absent_rows [--seed N]
"""

import argparse
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

import nullbayes
from benchmarks.harness import DATA, print_header, print_row
from nullbayes.core.findings import Finding, Verdict
from training.real_sources import load_frames

# Every table in the data that its publisher describes as a regular series, with its entity
# columns and its time columns.
SERIES = {
    "classic/pedestrian.csv": (["sensor_id"], ["date_time"]),
    "verdicts/beijing_air.csv.gz": (["station"], ["year", "month", "day", "hour"]),
    "verdicts/covid_italia.csv.gz": (["codice_regione"], ["data"]),
    "verdicts/covid_tracking.csv.gz": (["state"], ["date"]),
    "verdicts/inmet_goias.csv.gz": (["ESTACAO"], ["Data", "Hora UTC"]),
    "verdicts/marylebone.csv.gz": ([], ["date"]),
    "verdicts/montreal_bikes.csv.gz": ([], ["Date"]),
    "verdicts/sncf_tgv.csv.gz": (["Gare de départ", "Gare d'arrivée"], ["Date"]),
    "verdicts/txhousing.csv.gz": (["city"], ["year", "month"]),
    "verdicts/uci_air.csv.gz": ([], ["Date", "Time"]),
    "verdicts/vmm_flow.csv.gz": ([], ["Time"]),
    "verdicts/weather_aus.csv.gz": (["Location"], ["Date"]),
}
_MAX_GAP_SHARE = 0.05  # of the table's times
_COUNTS = ("planted", "counted exactly", "called a mistake", "among the first three fixes")


def iter_deletions(
    frame: pd.DataFrame, entity: list[str], time: list[str], rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the kind of each fault, and the rows that it deletes."""
    steps = frame.groupby(time).ngroup().to_numpy()
    entities = frame.groupby(entity).ngroup().to_numpy() if entity else np.zeros_like(steps)

    def draw_interval() -> np.ndarray:
        length = round(np.exp(rng.uniform(np.log(2), np.log(_MAX_GAP_SHARE * steps.max()))))
        start = rng.integers(steps.max() // 5, steps.max() - length)
        return np.asarray((steps >= start) & (steps < start + length))

    def draw_entities(is_selected: np.ndarray, count: int) -> np.ndarray:
        chosen = rng.choice(np.unique(entities[is_selected]), count, replace=False)
        return np.asarray(is_selected & np.isin(entities, chosen))

    yield "all entities, for a while", draw_interval()
    if entity:
        yield "one entity, for a while", draw_entities(draw_interval(), 1)
    else:
        yield "all entities, for a while", draw_interval()
    if entities.max() >= 7:
        yield (
            "a quarter of the entities, for a while",
            draw_entities(draw_interval(), entities.max() // 4),
        )


def count_absent_rows(findings: Iterable[Finding]) -> int:
    """Return the number of absent rows in `findings`, whatever their verdicts."""
    return sum(finding.rows for finding in findings if finding.details.absent_rows)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for name, (entity, time) in SERIES.items():
        (frame,) = load_frames(DATA / name).values()
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        original = nullbayes.fixes(frame, examples=0, threads=1).report().findings
        for kind, is_deleted in iter_deletions(frame, entity, time, rng):
            report = nullbayes.fixes(frame[~is_deleted], examples=0, threads=1).report()
            deleted_count = len(frame[is_deleted].drop_duplicates(entity + time))
            known = {finding.id for finding in original}
            ranks = [
                rank
                for rank, fix in enumerate(report.fixes, 1)
                if fix.details.absent_rows
                and fix.id not in known
                and fix.verdict is Verdict.MISTAKE
            ]
            is_exact = (
                count_absent_rows(report.findings) - count_absent_rows(original) == deleted_count
            )
            results = True, is_exact, bool(ranks), bool(ranks) and ranks[0] <= 3
            outcomes[kind].update(dict(zip(_COUNTS, results, strict=True)))
            if not all(results):
                print(f"{name}, {kind}: {deleted_count} rows, {ranks=}, {is_exact=}")
    print_header("rows deleted for", *_COUNTS)
    for kind, counts in (outcomes | {"all": sum(outcomes.values(), Counter())}).items():
        print_row(kind, *(counts[title] for title in _COUNTS))


if __name__ == "__main__":
    main()
