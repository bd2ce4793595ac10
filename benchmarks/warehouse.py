"""The queries that each command sends to Trino, where each may be billed.

python -m benchmarks.warehouse, with NULLBAYES_TRINO set as for the tests.
"""

import nullbayes
from benchmarks import harness
from tests.engines import engines, servers, shop

_COMMANDS = {
    "cooccur": lambda url: nullbayes.cooccur(url, table="sales"),
    "scan": lambda url: nullbayes.scan(url, table="sales"),
    "scan --no-keys": lambda url: nullbayes.scan(url, table="sales", follow_keys=False),
    "explain": lambda url: nullbayes.explain(url, table="sales", column="weight"),
    "train": lambda url: nullbayes.train(url, "outcome", table="sales"),
}


def count_queries(trino: engines.Trino) -> None:
    """Count each command's queries in the server's log, on a 20-column table with a parent."""
    log_sql = "SELECT query_id, query FROM system.runtime.queries WHERE user = 'reader'"
    harness.print_header("command", "queries", "of which read the tables")
    for name, command in _COMMANDS.items():
        before = dict(trino.run(log_sql))
        command(trino.source)
        statements = [sql for id_, sql in trino.run(log_sql) if id_ not in before]
        table_reads = [
            sql for sql in statements if '"default".' in sql and not sql.endswith("LIMIT 0")
        ]
        harness.print_row(f"`{name}`", len(statements), len(table_reads))


if __name__ == "__main__":
    with servers.start_trino() as server:
        count_queries(shop.load_tables(engines.Trino(server)))
