"""Keys that stop or are renamed in JSON built from real tables, and the cost of nested fields."""

import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

import nullbayes
from benchmarks.harness import DATA, INPUTS, Plan, print_header, print_row
from nullbayes.core.findings import Verdict
from nullbayes.sources.session import open_session

_FAULTS = [(edit, scope) for scope in ("date", "segment") for edit in ("stops", "is renamed")]
_MAX_ROWS, _MAX_COLUMNS = 5_000, 24
_FIRST_SEED = 1_000
_MIN_AFFECTED_ROWS = 30
_MIN_FILL_RATE = 0.9  # of a key that can be planted
_EVENT_COUNT = 2_000_000
_EVENTS_SQL = """
SELECT i AS id, TIMESTAMP '2026-01-01' + INTERVAL (i * 5) SECOND AS created_at,
    ['web', 'ios', 'android'][1 + (hash(i) % 3)::INT] AS client,
    ['free', 'team', 'pro'][1 + (hash(i, 1) % 3)::INT] AS plan,
    CASE WHEN i < 0.94 * $rows THEN hash(i, 2) % 500 END AS seats,
    hash(i, 3) % 10000 / 100 AS amount, '/page/' || hash(i, 4) % 900 AS page,
    CASE WHEN hash(i, 5) % 4 = 0 THEN 'site' || hash(i, 6) % 50 END AS referrer,
    hash(i, 7) % 2 = 0 AS is_paid, 'city' || hash(i, 8) % 300 AS city,
    hash(i, 9) % 9999 AS zip, hash(i, 10) % 5000 AS duration
FROM range($rows) AS numbers(i)
"""
_JSON_SQL = """
SELECT id, created_at, client, to_json({
    plan: plan, seats: seats, amount: amount, page: page, referrer: referrer, is_paid: is_paid,
    geo: {city: city, zip: zip}, duration: duration}) AS props
FROM flat
"""
_PATHS = [
    "plan",
    "seats",
    "amount",
    "page",
    "referrer",
    "is_paid",
    "geo",
    "geo.city",
    "geo.zip",
    "duration",
]


@dataclass(frozen=True)
class PlantedKey:
    """A table with a JSON column, in whose `rows` the key at `path` stops or has `new_path`."""

    frame: pd.DataFrame
    path: str
    new_path: str | None
    rows: np.ndarray


def load_frame(path: Path) -> pd.DataFrame:
    """Return evenly spaced rows of a file, with the types that the product's reader gives them."""
    with open_session(path, {"flatten": False}) as session, session.open_single_table() as relation:
        columns = relation.table.columns
        rows = session.source.fetch_rows(
            relation.build_select(*(relation.build_value(column.name) for column in columns))
        )
    frame = pd.DataFrame(rows[:: len(rows) // _MAX_ROWS + 1], dtype=object)
    frame.columns = pd.Index([column.name for column in columns])
    frame.attrs["times"] = [column.name for column in columns if column.kind.is_time]
    return frame


def iter_scopes(
    frame: pd.DataFrame, scope: str, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield pairs of a column and the rows that it selects, which are 2% to 25% of the table."""
    for name in rng.permutation(frame.columns[frame.notna().mean() > 0.99]).tolist():
        if scope == "date" and name in frame.attrs["times"]:
            times = pd.to_datetime(frame[name], utc=True, errors="coerce")
            masks = [times >= times.quantile(rng.uniform(0.8, 0.97)).floor("D")]
        elif scope == "segment" and 3 <= frame[name].nunique() <= 60:
            masks = [frame[name] == v for v in rng.permutation(frame[name].dropna().unique())]
        else:
            masks = []
        for mask in masks:
            if max(_MIN_AFFECTED_ROWS, 0.02 * len(frame)) <= mask.sum() <= 0.25 * len(frame):
                yield name, mask.to_numpy()


def plant_key(frame: pd.DataFrame, edit: str, scope: str, seed: int) -> PlantedKey | None:
    """Move half of the columns into JSON, and plant the fault. None if the table has no scope."""
    rng = np.random.default_rng([seed, _FAULTS.index((edit, scope))])
    if not (selected := next(iter_scopes(frame, scope, rng), None)):
        return None
    cause, rows = selected
    others = rng.permutation(frame.columns.drop(cause)).tolist()[: _MAX_COLUMNS - 1]
    is_full = (frame.notna().mean() >= _MIN_FILL_RATE) & (frame[rows].notna().mean() >= 0.5)
    targets = [name for name in others if is_full[name] and frame[name].nunique() > 1]
    if not targets:
        return None
    target = targets[0]
    moved = [target, *[name for name in others if name != target][: len(others) // 2]]
    inner = set(rng.choice(moved, len(moved) // 3, replace=False).tolist())
    keys = {name: "".join(c if c.isalnum() else "_" for c in name) for name in moved}
    new_key = None if edit == "stops" else _rename_key(keys[target], rng)
    documents = []
    for is_affected, record in zip(rows, frame[moved].to_dict("records"), strict=True):
        document: dict[str, Any] = {"details": {}}
        for name, value in record.items():
            key = new_key if name == target and is_affected else keys[name]
            if key and not pd.isna(value):
                (document["details"] if name in inner else document)[key] = value
        documents.append(json.dumps(document, default=str))
    stored = frame[[name for name in frame if name in {cause, *others} - {*moved}]]
    prefix = "props.details." if target in inner else "props."
    planted = stored.convert_dtypes().assign(props=documents)
    return PlantedKey(planted, prefix + keys[target], new_key and prefix + new_key, rows)


def _rename_key(key: str, rng: np.random.Generator) -> str:
    """Return `key` in another case style, with a suffix, or as an unrelated word."""
    respelled = key.title().replace("_", "") if key.islower() else key.lower()
    names = [name for name in (respelled, f"{key}_v2", "attribute") if name != key]
    return str(rng.choice(names))


def score_case(case: PlantedKey) -> dict[str, bool]:
    """Return whether one of the first three fixes has most of the planted cells, and says why."""
    fixes = [
        finding
        for finding in nullbayes.fixes(case.frame, examples=0).findings
        if finding.verdict is not Verdict.INTENDED
    ]
    matches = [f for f in fixes[:3] if 2 * f.cells_by_column.get(case.path, 0) >= case.rows.sum()]
    donors = [donor.column for finding in matches for donor in finding.details.donors]
    return {
        "found": bool(matches),
        "mistake": any(finding.verdict is Verdict.MISTAKE for finding in matches),
        "named": case.new_path in donors,
    }


def measure_planted_keys(plan: Plan) -> None:
    """Print how many planted keys reach the first three fixes."""
    paths = sorted((DATA / "verdicts").glob("*.csv.gz"))
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    missed = []
    for seed, path in [*enumerate(paths, _FIRST_SEED)][:: max(round(1 / plan.scale), 1)]:
        frame = load_frame(path)
        for fault in _FAULTS:
            if case := plant_key(frame, *fault, seed):
                score = score_case(case)
                totals[fault].update(["cases", *filter(score.__getitem__, score)])
                missed += [] if score["found"] else [f"{path.name} ({', '.join(fault)})"]
    print_header("a key", "tables", "in the first three fixes", "as a mistake", "with its new name")
    for edit, scope in _FAULTS:
        counts = totals[edit, scope]
        named = "" if edit == "stops" else counts["named"]
        print_row(f"{edit} by {scope}", counts["cases"], counts["found"], counts["mistake"], named)
    print(f"\nMissed: {'; '.join(missed) or 'none'}.")


def _measure_cpu_seconds(plan: Plan, *jobs: Callable[[], object]) -> list[float]:
    """Return the median CPU time of each job. They alternate, after one run that is not timed."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(plan.pairs + 1):
        for job, timings in zip(jobs, seconds, strict=True):
            started = time.process_time()
            job()
            timings.append(time.process_time() - started)
    return [statistics.median(timings[1:]) for timings in seconds]


def measure_nested_speed(plan: Plan) -> None:
    """Print the CPU time of scans, against `--no-flatten` and against a hand-written query."""
    row_count = plan.scale_size(_EVENT_COUNT)
    path = INPUTS / f"nested-{row_count}.duckdb"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with duckdb.connect(path) as connection:
            connection.execute(f"CREATE TABLE flat AS {_EVENTS_SQL}", {"rows": row_count})
            connection.execute(f"CREATE TABLE events AS {_JSON_SQL}")

    def count_by_hand() -> None:
        counts = ", ".join(f"count(props ->> '$.{field}')" for field in _PATHS)
        with duckdb.connect(path, read_only=True) as connection:
            connection.execute(f"SELECT {counts} FROM events").fetchall()

    def compare_flat_scans(source: Path, table: str | None) -> list[float]:
        return _measure_cpu_seconds(
            plan,
            lambda: nullbayes.scan(source, table=table),
            lambda: nullbayes.scan(source, table=table, flatten=False),
        )

    timings = {
        f"{len(_PATHS)} JSON fields in {row_count:,} rows, against one query": _measure_cpu_seconds(
            plan, lambda: nullbayes.scan(path, table="events"), count_by_hand
        ),
        "the same values as columns, against --no-flatten": compare_flat_scans(path, "flat"),
    }
    for name in ("sakila.sqlite", "himalaya.duckdb", "netflix.csv.gz"):
        timings[f"{name}, against --no-flatten"] = compare_flat_scans(
            DATA / "verdicts" / name, None
        )
    print_header("scan", "CPU time", "that of the baseline", "ratio")
    for label, (seconds, baseline) in timings.items():
        print_row(label, f"{seconds:.2f} s", f"{baseline:.2f} s", f"{seconds / baseline:.2f}")
