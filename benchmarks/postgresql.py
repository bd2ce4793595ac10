"""`cooccur` on a PostgreSQL table, against fetching that table into pandas.

Starts its own server, as the tests do, with PostgreSQL's default memory settings.
"""

from benchmarks import harness
from benchmarks.harness import Plan
from tests.engines import servers
from tests.engines.engines import PostgreSQL

ROWS, COLUMNS = 5_000_000, 30
VALUES = [
    "(random() * 1e6)::int",
    "random()",
    "'kind ' || (random() * 20)::int",
    "date '2020-01-01' + (random() * 2000)::int",
    "md5(random()::text)",
]
PEERS = {
    "`pandas.read_sql_query`": """
import sys, pandas, psycopg
pandas.read_sql_query(f"SELECT * FROM {sys.argv[2]}", psycopg.connect(sys.argv[1])).isna().corr()
""",
    "`psql` COPY piped into pandas' Arrow reader": """
import subprocess, sys, pandas
copy = f"COPY {sys.argv[2]} TO STDOUT (FORMAT csv, HEADER)"
psql = subprocess.Popen(["psql", "-X", sys.argv[1], "-c", copy], stdout=subprocess.PIPE)
pandas.read_csv(psql.stdout, engine="pyarrow").isna().corr()
""",
}


def build_column_sql() -> str:
    """Return a select list: 30% complete columns, 30% in blocks, 40% independently missing."""

    def build_expression(i: int) -> str:
        null_condition = (
            "false" if i < 9 else f"id % {7 + i // 3} = 0" if i < 18 else "random() < 0.05"
        )
        return f"CASE WHEN {null_condition} THEN NULL ELSE {VALUES[i % len(VALUES)]} END AS c{i}"

    return ", ".join(map(build_expression, range(COLUMNS)))


def create_table(database: PostgreSQL, name: str, rows: int) -> None:
    """Create and analyze a table of `rows` seeded random rows."""
    columns = build_column_sql()
    database.run(
        "SELECT setseed(0)",
        f"CREATE TABLE {name} AS SELECT {columns} FROM generate_series(1, {rows}) AS id",
        f"VACUUM ANALYZE {name}",
    )


def measure_postgresql(plan: Plan) -> None:
    """Time `cooccur` against each peer, and at a tenth of the rows."""
    sizes = {"tenth": plan.scale_size(ROWS // 10), "tall": plan.scale_size(ROWS)}
    with servers.start_postgresql() as server:
        database = PostgreSQL(server)
        url = f"{database.source}?sslmode=disable"  # encrypting every row would slow the peers
        for name, rows in sizes.items():
            create_table(database, name, rows)
        commands = {
            name: harness.build_cli_command("cooccur", url, "--table", name) for name in sizes
        }

        harness.print_header(
            f"peer, on {sizes['tall']:,} rows", "`cooccur`", "the peer", "speed-up"
        )
        for peer, program in PEERS.items():
            harness.print_row(
                peer,
                plan.compare(commands["tall"], harness.build_python_command(program, url, "tall")),
            )
        print(f"\nAt a tenth of the rows: {plan.measure(commands['tenth'])}.")
