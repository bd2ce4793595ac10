"""Times `scan --html` against ydata-profiling's minimal report, and on many tables."""

from benchmarks import harness, peers
from benchmarks.harness import Plan

_MANY_TABLES = """
import sys, duckdb
from tests.reporting.pages import parcels
with duckdb.connect(sys.argv[1]) as connection:
    for number in range(int(sys.argv[2])):
        connection.from_df(parcels(2000 + number)).create(f"parcels_{number}")
"""


def measure_report(plan: Plan) -> None:
    """Print the time and file size of `scan --html` on each input, beside its baseline."""
    table_count = plan.scale_size(200)
    database = harness.ensure_input(
        harness.INPUTS / f"report-{table_count}-tables.duckdb",
        lambda temporary_path: harness.build_python_command(
            _MANY_TABLES, temporary_path, str(table_count)
        ),
    )
    flights, html_path = harness.DATA / "flights" / "flights.parquet", harness.INPUTS / "page.html"
    harness.print_header("input", "against", "`scan --html`", "the other", "speed-up", "page")
    for source, name, peer in (
        (database, "`scan` without a page", harness.build_cli_command("scan", database)),
        (
            flights,
            "ydata-profiling, minimal",
            peers.build_profiler_command(flights, html_path.with_stem("other")),
        ),
    ):
        comparison = plan.compare(
            harness.build_cli_command("scan", source, "--html", html_path), peer
        )
        harness.print_row(source.name, name, comparison, f"{html_path.stat().st_size / 1e6:.1f} MB")
