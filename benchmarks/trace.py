"""Times a trace against counting the NULLs of each view on its path.

python -m benchmarks.trace [ROWS]
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

import nullbayes
from benchmarks import harness

_SCRIPT = """
CREATE TABLE raw_customers AS
SELECT n AS customer_id, 'country ' || n % 30 AS country, n % 27 <> 0 AS is_active
FROM range({rows} // 10) AS r(n);
CREATE TABLE raw_orders AS
SELECT n AS order_id, (hash(n) % ({rows} // 10 + 99))::BIGINT AS customer_id,
    if(hash(n, 1) % 100 = 0, NULL, format('{{:,}}', hash(n, 2) % 1040)) AS amount
FROM range({rows}) AS r(n);
CREATE VIEW stg_orders AS
SELECT order_id, customer_id, TRY_CAST(amount AS DOUBLE) AS amount FROM raw_orders;
CREATE VIEW orders AS SELECT o.*, c.country FROM stg_orders AS o
LEFT JOIN raw_customers AS c ON c.customer_id = o.customer_id AND c.is_active;
CREATE VIEW customers AS SELECT customer_id, min(amount) AS amount FROM raw_customers
LEFT JOIN orders USING (customer_id) GROUP BY 1;
"""
# A view, its traced column, and the number of views on that column's path.
_CASES = [
    ("stg_orders", "amount", 1),
    ("orders", "country", 1),
    ("orders", "amount", 2),
    ("customers", "amount", 3),
]
_WRITER = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2]).close()"


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the median time of three runs, after a warm-up run."""
    times = []
    for _ in range(4):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times[1:])


def count_nulls(path: Path, view: str, column: str) -> None:
    """Count a view's NULLs directly, as the baseline."""
    with duckdb.connect(path, read_only=True) as connection:
        connection.execute(f"SELECT count(*) FROM {view} WHERE {column} IS NULL").fetchall()


def main(rows: int = 3_000_000) -> None:
    """Print one row of timings per case, on a generated database with `rows` orders."""
    writer = partial(harness.build_python_command, _WRITER)
    script = _SCRIPT.format(rows=rows)
    path = harness.ensure_input(
        harness.INPUTS / f"views-{rows}.duckdb", lambda output_path: writer(output_path, script)
    )
    harness.print_header("column", "views", "count", "trace", "counts per view", "with findings")
    for view, column, view_count in _CASES:
        trace = partial(nullbayes.trace, path, column, table=view)
        count_seconds = measure_seconds(partial(count_nulls, path, view, column))
        trace_seconds, with_findings_seconds = (
            measure_seconds(partial(trace, findings=False)),
            measure_seconds(trace),
        )
        times = (
            f"{count_seconds:.2f} s",
            f"{trace_seconds:.2f} s",
            f"{trace_seconds / count_seconds / view_count:.1f}",
            f"{with_findings_seconds:.2f} s",
        )
        harness.print_row(f"{view}.{column}", view_count, *times)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
