"""What an audit costs as its history grows, and what a repeat audit of a directory saves.

    python -m benchmarks.audit_speed [--against CHECKOUT]

compares the cost of a nightly audit with that of another checkout, such as an earlier release.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
from pathlib import Path

import duckdb

from benchmarks import harness
from benchmarks.harness import Plan

FILES, COLUMNS, NIGHTLY_DAYS = 100, 30, 60
FILE_ROWS, RUNS = 100_000, 20

# A day of events. Three columns in ten are never NULL; the others lack 0.5% to 10% of values.
WRITE_DAYS_SCRIPT = """
import sys, duckdb
directory, columns, rows, *days = sys.argv[1:]
values = ["(hash(i, {0}) % 100000)::INT", "hash(i, {0}) % 9973 / 7", "md5(i::TEXT || {0})[:16]"]
items = [
    f"CASE WHEN hash(i, {c}, 0) % 1000 >= {0 if c % 10 < 3 else 5 + c * 37 % 96} "
    f"THEN {values[c % 3].format(c)} END AS c{c}"
    for c in range(1, int(columns))
]
for day in map(int, days):
    at = f"TIMESTAMP '2024-01-01' + INTERVAL {day} DAY + INTERVAL (i % 86400) SECOND AS created"
    source = f"range({day * int(rows)}, {(day + 1) * int(rows)}) r(i)"
    query = duckdb.sql(f"SELECT {at}, {', '.join(items)} FROM {source}")
    query.to_parquet(f"{directory}/{day:03}.parquet")
"""
REPEAT_AUDIT_SCRIPT = (
    "import sys, nullbayes\nfor _ in range(int(sys.argv[2])): nullbayes.audit(sys.argv[1])"
)


def generate_day_files(rows: int, count: int) -> list[Path]:
    """Return `count` Parquet files of one day each, writing those that don't exist yet."""
    directory = harness.INPUTS / f"audit-days-{rows}"
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{day:03}.parquet" for day in range(count)]
    if missing_days := [str(day) for day, path in enumerate(paths) if not path.exists()]:
        harness.time_command(
            harness.build_python_command(
                WRITE_DAYS_SCRIPT, directory, str(COLUMNS), str(rows), *missing_days
            )
        )
    return paths


def create_workspace(name: str, files: list[Path], is_dated: bool) -> Path:
    """Create a directory of links to `files`, and return a configuration without a history."""
    directory = harness.INPUTS / f"audit-{name}"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "events").mkdir(parents=True)
    for file in files:
        (directory / "events" / file.name).symlink_to(file)
    table = "[tables.events]\n" + ("time_column = 'created'\n" if is_dated else "")
    (directory / "nullbayes.toml").write_text(f"source = 'events'\n{table}")
    return directory / "nullbayes.toml"


def build_audit_command(config: Path) -> harness.Command:
    """Return the command that audits `config` and writes JSON next to it."""
    return harness.build_cli_command(
        "audit", "--config", config, "--json", config.with_suffix(".json")
    )


def load_results(config: Path) -> tuple[object, ...]:
    """Return the parts of the latest JSON output that must not depend on the cache."""
    payload = json.loads(config.with_suffix(".json").read_text())
    counts = [(table["rows"], table["missing"], table["newest"]) for table in payload["tables"]]
    return payload["status"], payload["findings"], counts


def measure_repeat_audit(plan: Plan, rows: int, is_dated: bool) -> None:
    """Print the time of a first audit, and of a repeat audit after one more file."""
    *files, new = generate_day_files(rows, FILES + 1)
    first_runs, repeat_runs = [], []
    for _ in range(plan.pairs):
        config = create_workspace("directory", files, is_dated)
        first_runs.append(harness.time_command(build_audit_command(config)))
        (config.parent / "events" / new.name).symlink_to(new)
        repeat_runs.append(harness.time_command(build_audit_command(config)))
    uncached_config = create_workspace("afresh", [*files, new], is_dated)
    harness.time_command(build_audit_command(uncached_config))
    ratio = statistics.median(
        a.seconds / b.seconds for a, b in zip(first_runs, repeat_runs, strict=True)
    )
    same = "yes" if load_results(config) == load_results(uncached_config) else "NO"
    timings = harness.summarize_timings(first_runs), harness.summarize_timings(repeat_runs)
    harness.print_row(f"{rows:,}", "yes" if is_dated else "no", *timings, f"{ratio:.1f}x", same)


def measure_history_growth(plan: Plan, runs: int) -> None:
    """Print the time of an audit after `runs` runs and after ten times as many."""
    configs = [
        create_workspace(f"runs-{times}", generate_day_files(5000, 1), False) for times in (1, 10)
    ]
    for config, count in zip(configs, (runs, 10 * runs), strict=True):
        subprocess.run(
            harness.build_python_command(REPEAT_AUDIT_SCRIPT, config, str(count)),
            cwd=harness.ROOT,
            check=True,
        )
    size = configs[1].with_suffix(".history.sqlite").stat().st_size / 1e6
    harness.print_row(
        f"{runs:,}", plan.compare(*map(build_audit_command, configs)), f"{size:.1f} MB"
    )


def measure_audits(plan: Plan) -> None:
    """Print both tables of audit times."""
    print(f"A folder of {FILES} Parquet files with {COLUMNS} columns, then one more file:\n")
    titles = "first audit", "repeat audit", "ratio", "same results"
    harness.print_header("rows per file", "time column", *titles)
    for rows in (FILE_ROWS, FILE_ROWS // 5):
        for is_dated in (True, False):
            measure_repeat_audit(plan, max(plan.scale_size(rows), 1000), is_dated)
    print()
    harness.print_header(
        "runs in the history", "audit", "with ten times the runs", "ratio", "its file"
    )
    measure_history_growth(plan, plan.scale_size(RUNS))


def measure_nightly_cpu_seconds(checkout: Path, rows: int, is_dated: bool, nights: int) -> float:
    """Return the median CPU time of a nightly audit of a table with four segment columns."""
    *history, _ = files = generate_day_files(rows, NIGHTLY_DAYS + 1)
    config = create_workspace("nightly", [], is_dated)
    config.write_text(config.read_text().replace("'events'", "'events.duckdb'"))
    sizes = {"tenant": 1000, "channel": 5, "country": 40, "device": 3}
    segments = ", ".join(f"'v' || hash(c1, {n}) % {n} AS {name}" for name, n in sizes.items())
    times = []
    for night in range(nights + 1):
        with duckdb.connect(config.with_name("events.duckdb")) as connection:
            moved = f"* REPLACE (created + INTERVAL {max(night - 1, 0)} DAY AS created), {segments}"
            statement = "INSERT INTO events" if night else "CREATE TABLE events AS"
            paths = list(map(str, files[-1:] if night else history))
            connection.execute(f"{statement} SELECT {moved} FROM read_parquet(?)", [paths])
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        subprocess.run(
            build_audit_command(config),
            cwd=checkout,
            env=environment,
            check=True,
            capture_output=True,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return statistics.median(times[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, default=harness.ROOT)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000], help="a day")
    arguments = parser.parse_args()
    harness.print_header("rows", "time column", "CPU time", "of the other checkout", "ratio")
    for rows, dated in ((rows, dated) for rows in arguments.rows for dated in (True, False)):
        this_checkout, other = (
            measure_nightly_cpu_seconds(c, rows, dated, 3)
            for c in (harness.ROOT, arguments.against)
        )
        figures = f"{this_checkout:.2f} s", f"{other:.2f} s", f"{this_checkout / other:.2f}x"
        harness.print_row(f"{rows * NIGHTLY_DAYS:,}", "yes" if dated else "no", *figures)
