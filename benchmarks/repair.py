"""Sets random cells of real tables to NULL, runs the SQL of `repair`, and checks the values.

python -m benchmarks.repair [--rows N] [--share S] [--seed N] [NAME ...]
python -m benchmarks.repair --controls [NAME ...]

With --controls, `repair` runs with its defaults on generated tables in which nothing may be
changed, and on the labelled sources, where no column labelled intended may be filled.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from pyarrow import compute

import nullbayes
from benchmarks.harness import DATA, print_header, print_row
from benchmarks.repair_controls import build_control_tables
from nullbayes.core.settings import Settings, TableSettings
from nullbayes.sources.session import open_session

SOURCES = (
    "verdicts/*.gz",
    "verdicts/*.duckdb",
    "*/*.sqlite",
    "flights/*.parquet",
    "adv*/*[rt].csv",
)


def load_tables(path: Path, max_rows: int | None) -> tuple[dict[str, pa.Table], Settings]:
    """Return the first `max_rows` rows of each table, and the source's declared keys."""
    tables, keys = {}, {}
    with open_session(path, {}) as session:
        for relation in map(session.get_relation, session.table_names):
            table = relation.table
            if not table.is_view:
                query = relation.build_select(*map(relation.build_raw_value, table.column_names))
                query = query.limit(max_rows) if max_rows else query
                parts = session.source.iter_column_batches(relation, query, table.columns, 1 << 20)
                batches = [pa.record_batch(part, names=table.column_names) for part in parts]
                tables[table.name] = pa.Table.from_batches(batches)
                keys[table.name] = table.foreign_keys
    return tables, Settings(
        {name: TableSettings(foreign_keys=table_keys) for name, table_keys in keys.items()}
    )


def measure_recovery(
    path: Path, max_rows: int | None, share: float, seed: int, directory: Path
) -> Counter[str]:
    """Set a `share` of the cells to NULL, and count those that are filled, and filled wrongly."""
    random, copy = np.random.default_rng(seed), directory / f"{path.name.split('.')[0]}.duckdb"
    tables, settings = load_tables(path, max_rows)
    nulled = {}
    with duckdb.connect(copy) as database:
        for name, table in tables.items():
            for index, column in enumerate(table.columns):
                is_nulled = (random.random(len(table)) < share) & column.is_valid().to_numpy()
                nulled[name, table.column_names[index]] = is_nulled
                table = table.set_column(
                    index, table.field(index), compute.if_else(is_nulled, None, column)
                )
            database.from_arrow(table).create(f'"{name}"')
    repairs = nullbayes.repair(copy, column="*", settings=settings, show_values=True)
    assert not repairs.errors, repairs.errors
    counts = Counter(blanked=sum(int(is_nulled.sum()) for is_nulled in nulled.values()))
    with duckdb.connect(copy) as database:
        for repair in repairs.repairs:
            if repair.method in ("key", "placeholder"):
                continue
            values = f'SELECT "{repair.column}" FROM "{repair.table}" ORDER BY rowid'
            before = database.sql(values).to_arrow_table()[0]
            database.execute(repair.sql)
            after = database.sql(values).to_arrow_table()[0]
            is_nulled = nulled[repair.table, repair.column]
            filled = is_nulled & before.is_null().to_numpy() & after.is_valid().to_numpy()
            expected_values = tables[repair.table][repair.column].filter(filled).to_pylist()
            wrong = sum(
                map(is_different, expected_values, after.filter(filled).to_pylist(), strict=True)
            )
            counts.update(
                {
                    "filled": len(expected_values),
                    repair.method: len(expected_values),
                    "wrong": wrong,
                }
            )
            if wrong:
                counts[f"{repair.table}.{repair.column} from {repair.origin}"] += wrong
    return counts


def is_different(expected: object, actual: object) -> bool:
    """Return whether two values differ by more than floating-point error."""
    if isinstance(expected, float) and isinstance(actual, float):
        return abs(expected - actual) > 1e-12 * abs(expected)
    return expected != actual


def format_counts(counts: Counter[str]) -> tuple[str, ...]:
    """Return the cells of one row of the results table."""
    nulled, filled, wrong = counts["blanked"], counts["filled"], counts["wrong"]
    return f"{nulled:,}", f"{filled:,}", f"{filled / nulled:.1%}", f"{wrong:,}"


def check_controls(names: list[str], seed: int) -> None:
    """Print every change that the defaults make, so that each can be read."""
    tables = build_control_tables(seed)
    changed_count = sum(
        r.rows for table in tables.values() for r in nullbayes.repair(table).repairs
    )
    print(f"Cells changed in {len(tables)} control tables: {changed_count:,}\n")
    print_header("source", "column", "method", "cells", "label", "evidence")
    filled_count = 0
    for path in sorted(DATA.glob("verdicts/*.json")):
        if names and not any(name in path.name for name in names):
            continue
        truth = json.loads(path.read_text())
        labels = {(c["table"], c["column"]): c["label"] for c in truth["columns"]}
        result = nullbayes.repair(path.with_name(truth["file"]))
        assert not result.errors, result.errors
        for repair in result.repairs:
            label = labels.get((repair.table, repair.column), "")
            is_fill = repair.method not in ("key", "placeholder")
            filled_count += repair.rows if is_fill and label == "intended" else 0
            column = f"{repair.table}.{repair.column}"
            print_row(path.stem, column, repair.method, f"{repair.rows:,}", label, repair.evidence)
    print(f"\nCells filled in columns labelled intended: {filled_count:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the sources whose names hold one of these")
    parser.add_argument("--rows", type=int, default=3000, help="of each table; 0 takes all")
    parser.add_argument("--share", type=float, default=0.02, help="of the cells to blank")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--controls", action="store_true", help="check what the defaults change")
    arguments = parser.parse_args()
    if arguments.controls:
        check_controls(arguments.names, arguments.seed)
        return
    paths = [path for pattern in SOURCES for path in sorted(DATA.glob(pattern))]
    total = Counter[str]()
    print_header("source", "blanked", "recovered", "share", "wrong")
    for path in paths:
        if not arguments.names or any(name in path.name for name in arguments.names):
            with tempfile.TemporaryDirectory() as directory:
                counts = measure_recovery(
                    path, arguments.rows, arguments.share, arguments.seed, Path(directory)
                )
            print_row(path.name, *format_counts(counts))
            total += counts
    print_row("all", *format_counts(total))
    methods = ", ".join(f"{name} {total[name]:,}" for name in ("lookup", "parent", "arithmetic"))
    print(f"\nRight: {1 - total['wrong'] / total['filled']:.3%}. By method: {methods}.")
    for name in (name for name in total if " from " in name):
        print(f"Wrong: {total[name]} in {name}")


if __name__ == "__main__":
    main()
