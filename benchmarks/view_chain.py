"""Time and memory on a chain of views, each a NULLIF over the previous one."""

from pathlib import Path

from benchmarks import harness

ROW_COUNT = 5_000
DEPTHS = (10, 20, 40)

_WRITER = """
import duckdb, sys
path, row_count, depth, null_interval = sys.argv[1], *map(int, sys.argv[2:])
with duckdb.connect(path) as connection:
    connection.execute(
        f"CREATE TABLE v0 AS SELECT range AS id, "
        f"if(range % {null_interval} = 0, NULL, range % 100) AS x FROM range({row_count})"
    )
    for level in range(1, depth + 1):
        connection.execute(
            f"CREATE VIEW v{level} AS SELECT id, NULLIF(x, {level}) AS x FROM v{level - 1}"
        )
"""
_PRELUDE = "import nullbayes, sys, tempfile; before, after, view = sys.argv[1:]\n"
# The diff and the audit must fail, because only a failure is traced to its origin.
_PROGRAMS = {
    "`scan`, all views": "nullbayes.scan(after)",
    "`scan`, last view": "nullbayes.scan(after, table=view)",
    "`trace`": "nullbayes.trace(after, 'x', table=view)",
    "`diff`": "assert nullbayes.diff(before, after, table=view).findings",
    "`audit`": """
with tempfile.TemporaryDirectory() as directory:
    config = {"history": f"{directory}/history", "tables": {view: {"never_missing": ["x"]}}}
    assert nullbayes.audit(config, after).findings
""",
}


def build_database(depth: int, null_interval: int) -> Path:
    """Return a chain whose base table has a NULL in every `null_interval` rows."""
    path = harness.INPUTS / f"chain-{depth}-{null_interval}.duckdb"
    arguments = [str(number) for number in (ROW_COUNT, depth, null_interval)]
    return harness.ensure_input(
        path, lambda output: harness.build_python_command(_WRITER, output, *arguments)
    )


def measure_growth(plan: harness.Plan) -> None:
    print()
    harness.print_header(f"chained views over {ROW_COUNT:,} rows", *_PROGRAMS)
    for depth in DEPTHS:
        arguments = build_database(depth, 97), build_database(depth, 7), f"v{depth}"
        commands = (
            harness.build_python_command(_PRELUDE + code, *arguments) for code in _PROGRAMS.values()
        )
        harness.print_row(depth, *map(plan.measure, commands))
