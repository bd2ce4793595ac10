"""Compares `cooccur` with pandas where fixed costs dominate: python -m benchmarks.small"""

import statistics
import time
from collections.abc import Callable

import pandas as pd

import nullbayes
from benchmarks import harness, peers
from benchmarks.inputs import Input

_RUN_COUNT = 7


def _time_call(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def _measure_dataframe() -> None:
    frame = pd.read_parquet(Input(1_000_000, 30).path)
    jobs = {
        "`isna().corr()`": lambda: frame.isna().corr(),
        "`isna().value_counts()`": lambda: frame.isna().value_counts(),
    }
    harness.print_header("1,000,000 × 30 in memory", "`cooccur`", "pandas", "speed-up")
    for name, job in jobs.items():
        runs = [
            (_time_call(lambda: nullbayes.cooccur(frame).to_dict()), _time_call(job))
            for _ in range(_RUN_COUNT)
        ]
        subject_seconds, peer_seconds = map(statistics.median, zip(*runs, strict=True))
        harness.print_row(
            name,
            f"{subject_seconds:.2f} s",
            f"{peer_seconds:.2f} s",
            f"{peer_seconds / subject_seconds:.1f}x",
        )


def _measure_many_tables() -> None:
    harness.print_header("input", "`cooccur`", "pandas", "speed-up")
    for file_format in ("duckdb", "sqlite"):
        data = Input(1_000, 10, file_format=file_format, tables=500)
        subject, peer = (
            harness.build_cli_command("cooccur", data.path),
            peers.build_pandas_command(data.path, file_format),
        )
        harness.print_row(data, harness.Plan(pairs=2).compare(subject, peer))


if __name__ == "__main__":
    _measure_dataframe()
    print()
    _measure_many_tables()
