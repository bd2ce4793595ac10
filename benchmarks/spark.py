"""`cooccur` and `scan` on a Spark cluster of two executor processes, through Spark Connect.

Starts its own cluster, as the tests do. The counts are checked against DuckDB's on the same files.
"""

import json
import subprocess

from benchmarks import harness
from benchmarks.harness import Plan
from benchmarks.postgresql import COLUMNS, build_column_sql
from tests.engines import servers
from tests.engines.engines import Spark

ROWS = 10_000_000
WRITE = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false; SET threads = 1; SELECT setseed(0)")
duckdb.sql(sys.argv[1]).write_parquet(sys.argv[2], file_size_bytes="64MB")
"""


def count_patterns(*arguments: str) -> dict[tuple[str, ...], int]:
    """Run `cooccur` and return the row count of each missingness pattern."""
    command = harness.build_cli_command("cooccur", *arguments, "--all", "--format", "json")
    (table,) = json.loads(subprocess.check_output(command, cwd=harness.ROOT))["tables"]
    return {tuple(pattern["missing"]): pattern["rows"] for pattern in table["patterns"]}


def measure_spark(plan: Plan) -> None:
    """Time `cooccur` and `scan` on the cluster, and verify the counts against DuckDB."""
    rows = plan.scale_size(ROWS)
    query = f"SELECT {build_column_sql()} FROM range({rows}) AS t(id)"
    directory = harness.ensure_input(
        harness.INPUTS / f"spark-{rows}",
        lambda draft: harness.build_python_command(WRITE, query, draft),
    )
    with servers.start_spark("local-cluster[2,1,1024]") as server:
        engine = Spark(server)
        engine.run(f"CREATE TABLE tall USING parquet LOCATION '{directory.absolute()}'")
        harness.print_header(f"{rows:,} rows by {COLUMNS}", "time, and the client's memory")
        cooccur = harness.build_cli_command("cooccur", engine.source)
        harness.print_row("`cooccur`, the cluster's first job", harness.time_command(cooccur))
        harness.print_row("`cooccur`", plan.measure(cooccur))
        harness.print_row(
            "`scan`", harness.time_command(harness.build_cli_command("scan", engine.source))
        )
        tasks = [
            e["completedTasks"] for e in engine.fetch_status("executors") if e["id"] != "driver"
        ]
        spark_counts = count_patterns(engine.source)
        engine.session.stop()
    if spark_counts != count_patterns(str(directory)):
        raise RuntimeError("Spark's counts differ from DuckDB's.")
    print(
        f"\nTasks per executor: {tasks}. All {len(spark_counts):,} pattern counts equal DuckDB's."
    )
