"""Scores the verdicts on real, model-labelled sources, and on faults planted in their tables.

usage: python -m benchmarks.verdicts [labels] [renamed] [planted] [--directory DIRECTORY]
"""

import argparse
import json
import runpy
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

import nullbayes
from benchmarks.harness import print_header, print_row
from nullbayes.core.findings import Verdict
from training.planting import load_largest_frame, plant_faults
from training.real_sources import SHARED_DIRECTORY, iter_labelled_sources, load_frames

_MAX_ROW_COUNT = 10_000
_STRAY_RATES = (0, 0.01)
_MAX_DENSE_MISSING_RATE = 0.05


def score_labels(directory: Path, hide_names: bool) -> None:
    """Print the score of the sources in `directory`, by the shared scoring script."""
    scoring = runpy.run_path(str(SHARED_DIRECTORY.parents[1] / "score_verdicts.py"))
    total: Counter[str] = Counter()
    for path in sorted(directory.glob("*.json")):
        truth = json.loads(path.read_text())
        source: Any = directory / truth["file"]
        if hide_names:
            source = _copy_with_numbered_columns(source, truth)
        payload = nullbayes.fixes(source, all=True, examples=0).to_dict()
        total += scoring["score_source"](truth, payload)[0]
    precision, confidence = scoring["get_calibration"](total)
    print(f"Columns {'renamed c1, c2, …' if hide_names else 'as named'}:")
    print(scoring["format_summary"](total))
    print(f"led to a defect in {total['led to it']} of {total['with a defect']} sources")
    print(f"precision {precision:.0%}, mean confidence {confidence:.0%}\n")


def _copy_with_numbered_columns(path: Path, truth: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    """Return the source with its columns called c1, c2 and so on, and rename them in `truth`."""
    connection = duckdb.connect()
    for table, frame in load_frames(path).items():
        names = {name: f"c{number}" for number, name in enumerate(frame, 1)}
        connection.register("source_rows", frame.rename(columns=names))
        connection.execute(f'CREATE TABLE "{table}" AS FROM source_rows')
        for label in (label for label in truth["columns"] if label["table"] == table):
            label["column"] = names[label["column"].strip()]
    connection.unregister("source_rows")
    return connection


def score_planted_faults(directory: Path, seed: int) -> None:
    """Print how often a planted fault is a mistake among the first three fixes."""
    outcomes: dict[tuple[str, bool], Counter[str]] = {}
    for source in iter_labelled_sources([directory]):
        if (frame := load_largest_frame(source, _MAX_ROW_COUNT)) is None:
            continue
        rng = np.random.default_rng([seed, zlib.crc32(source.name.encode())])
        for fault in (f for rate in _STRAY_RATES for f in plant_faults(frame, rng, rate)):
            fixes = nullbayes.fixes(fault.frame, examples=0).report().fixes
            ranks = [
                rank
                for rank, fix in enumerate(fixes, 1)
                if fix.verdict is Verdict.MISTAKE and fault.is_reported_by(fix)
            ]
            is_dense = fault.prior_missing_rate <= _MAX_DENSE_MISSING_RATE
            outcomes.setdefault((fault.kind, is_dense), Counter()).update(
                planted=1, mistake=bool(ranks), first_three=bool(ranks and ranks[0] <= 3)
            )
    print_header(
        "fault", "column was", "planted", "called a mistake", "among the first three fixes"
    )
    for (kind, is_dense), counts in sorted(outcomes.items()):
        state = "95% full or more" if is_dense else "emptier"
        print_row(kind, state, counts["planted"], counts["mistake"], counts["first_three"])
    total = sum(outcomes.values(), Counter[str]())
    print_row("all", "", total["planted"], total["mistake"], total["first_three"])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=["labels", "renamed", "planted"])
    parser.add_argument("--directory", type=Path, default=SHARED_DIRECTORY)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "planted":
            score_planted_faults(arguments.directory, arguments.seed)
        else:
            score_labels(arguments.directory, hide_names=part == "renamed")


if __name__ == "__main__":
    main()
