"""Benchmarks CSV reading: one file against DuckDB's read_csv, and many against pandas.

python -m benchmarks.text
"""

import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from benchmarks import harness
from nullbayes.sources.session import open_session

_FILE_COUNT, _ROWS_PER_FILE = 1000, 100
_REPEAT_COUNT = 3
_PANDAS_SCRIPT = """
import glob, sys, pandas
frame = pandas.concat(map(pandas.read_csv, sorted(glob.glob(sys.argv[1] + "/*.csv"))))
print(frame.isna().value_counts())
"""


def _load_with_nullbayes(path: Path) -> None:
    with open_session(path, {}) as session:
        session.get_relation(session.table_names[0])


def _load_with_duckdb(path: Path) -> None:
    """Load the file with `read_csv`, given the null marker that nullbayes has to infer."""
    with duckdb.connect() as connection:
        quoted = str(path).replace("'", "''")
        connection.execute(f"CREATE TABLE t AS FROM read_csv('{quoted}', nullstr = ['', 'NA'])")


def _measure_seconds(load: Callable[[Path], None], path: Path) -> float:
    start_time = time.perf_counter()
    load(path)
    return time.perf_counter() - start_time


def benchmark_loading() -> None:
    """Print the in-process load times of the real tables, which exclude imports."""
    paths = sorted((harness.DATA / "verdicts").glob("*.csv.gz"))
    paths = [path for path in paths if path.stat().st_size > 200_000]
    if not paths:
        print(f"No real tables in {harness.DATA}, so loading is not timed.")
        return
    harness.print_header("file", "nullbayes", "read_csv", "ratio")
    ratios = []
    for path in paths:
        runs = [
            (
                _measure_seconds(_load_with_nullbayes, path),
                _measure_seconds(_load_with_duckdb, path),
            )
            for _ in range(_REPEAT_COUNT)
        ]
        nullbayes_seconds, duckdb_seconds = map(statistics.median, zip(*runs, strict=True))
        ratios.append(duckdb_seconds / nullbayes_seconds)
        harness.print_row(
            path.name, f"{nullbayes_seconds:.2f} s", f"{duckdb_seconds:.2f} s", f"{ratios[-1]:.2f}x"
        )
    harness.print_row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}x")


def _write_small_files() -> Path:
    directory, rng = harness.INPUTS / "small-csv", random.Random(0)
    directory.mkdir(parents=True, exist_ok=True)
    for file_index in range(_FILE_COUNT):
        lines = ["customer,day,city,amount,quantity"]
        for _ in range(_ROWS_PER_FILE):
            city, amount = rng.choice(["Oslo", "Rome", ""]), f"{rng.random() * 99:.2f}"
            cells = f"C {rng.randrange(9999)}", f"2024-01-{rng.randint(10, 28)}", city
            lines.append(",".join([*cells, rng.choice([amount, ""]), str(rng.randint(1, 9))]))
        (directory / f"part-{file_index:04}.csv").write_text("\n".join(lines) + "\n")
    return directory


def benchmark_small_files() -> None:
    """Print the end-to-end times of nullbayes and pandas on a directory of small files."""
    directory = _write_small_files()
    commands = (
        harness.build_cli_command("cooccur", directory),
        harness.build_python_command(_PANDAS_SCRIPT, directory),
    )
    harness.print_header("input", "nullbayes cooccur", "pandas", "ratio")
    harness.print_row(
        f"{_FILE_COUNT:,} CSV files of {_ROWS_PER_FILE} rows", harness.Plan(5).compare(*commands)
    )


if __name__ == "__main__":
    benchmark_loading()
    print()
    benchmark_small_files()
