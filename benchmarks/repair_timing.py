"""The time of `repair` and `mcar` as the table grows, beside that of `scan`.

python -m benchmarks.repair_timing [--rows N]
"""

import argparse

from benchmarks.harness import (
    INPUTS,
    Plan,
    build_cli_command,
    build_python_command,
    ensure_input,
    print_header,
    print_row,
)

# Orders with three repairs to find, and further columns of noise. A few of each column are blank.
GENERATE = """
import sqlite3, sys, duckdb
path, rows, extra = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
def drawn(salt, values):
    return f"(hash(i * 7919 + {salt}) % {values})::BIGINT"
zip_, qty, price = drawn(1, rows // 50), f"({drawn(2, 20)} + 1)", f"({drawn(3, 9000)} / 100)"
columns = {
    "zip": f"'Z' || {zip_}", "city": f"'City ' || {zip_} // 3",
    "qty": qty, "price": price, "total": f"round({qty} * {price}, 2)",
}
for j in range(extra):
    noise = f"hash(i, {j}, 'n') % {(3, 12, 400, 100000)[j % 4]}"
    columns[f"c{j}"] = f"'v' || {noise}" if j % 3 else f"{noise} / 10"
items = (f"CASE WHEN hash(i, '{n}') % 100 > 1 THEN {v} END AS {n}" for n, v in columns.items())
table = duckdb.sql(f"SELECT i AS id, {', '.join(items)} FROM range({rows}) r(i)")
if path.endswith(".sqlite"):
    table.df().to_sql("orders", sqlite3.connect(path), index=False)
else:
    table.write_parquet(path)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the largest table")
    max_rows, plan = parser.parse_args().rows, Plan(pairs=1)
    cases = [
        ("parquet", max_rows // 1000, 15),
        ("parquet", max_rows // 10, 15),
        ("parquet", max_rows, 15),
        ("parquet", max_rows // 200, 200),
        ("sqlite", max_rows // 10, 15),
    ]
    print_header("table", "`scan`", "`repair`", "`mcar`")
    for kind, rows, extra_columns in cases:
        path = INPUTS / "repair_timing" / f"orders-{rows}-{extra_columns}.{kind}"
        ensure_input(
            path,
            lambda draft, size=(rows, extra_columns): build_python_command(
                GENERATE, draft, *map(str, size)
            ),
        )
        timings = (
            plan.measure(build_cli_command(command, path)) for command in ("scan", "repair", "mcar")
        )
        print_row(f"{kind}, {rows:,} × {extra_columns + 6}", *timings)


if __name__ == "__main__":
    main()
