"""A caller-owned connection gives the same results as a URL, and its state is preserved."""

import signal
import sqlite3
import threading
from contextlib import closing, contextmanager
from importlib import import_module

import pyarrow as pa
import pytest

import nullbayes
from nullbayes.core.errors import SourceError, UsageError
from tests.engines import servers, shop
from tests.engines.conftest import skip_if_unavailable
from tests.engines.results import get_missing_counts, normalize_payload
from tests.engines.servers import HOST
from tests.processes import wait_until


def import_driver(module):
    with skip_if_unavailable():
        servers.require_driver(module.partition(".")[0], "dev")
    return import_module(module)


class UnknownConnection:
    """A connection from a driver that nullbayes does not recognize."""

    def __init__(self, connection):
        self._connection, self.close = connection, connection.close

    def cursor(self):
        return self._connection.cursor()


def connect_sqlite_with_dict_rows(engine):
    connection = sqlite3.connect(engine.source)
    connection.row_factory = lambda cursor, row: dict(enumerate(row))
    return connection


def connect_psycopg_with_dict_rows(engine):
    return import_driver("psycopg").connect(
        engine.source, row_factory=import_driver("psycopg.rows").dict_row
    )


def connect_pg8000(engine):
    return import_driver("pg8000.dbapi").connect("admin", HOST, "shop", engine.server.port)


@contextmanager
def create_sqlalchemy_engine(url):
    pool = import_driver("sqlalchemy").create_engine(url)
    yield pool
    assert not pool.pool.checkedout()
    pool.dispose()


OPENERS = {
    "sqlite: sqlite3": lambda e: closing(connect_sqlite_with_dict_rows(e)),
    "sqlite: unknown": lambda e: closing(UnknownConnection(e.connect())),
    "sqlite: adbc": lambda e: import_driver("adbc_driver_sqlite.dbapi").connect(e.source),
    "sqlite: sqlalchemy": lambda e: create_sqlalchemy_engine(f"sqlite:///{e.source}"),
    "duckdb: adbc": lambda e: import_driver("adbc_driver_duckdb.dbapi").connect(
        e.source, autocommit=True
    ),
    "postgresql: psycopg": connect_psycopg_with_dict_rows,
    "postgresql: psycopg2": lambda e: closing(import_driver("psycopg2").connect(e.source)),
    "postgresql: pg8000": lambda e: closing(connect_pg8000(e)),
    "postgresql: adbc": lambda e: import_driver("adbc_driver_postgresql.dbapi").connect(e.source),
    "postgresql: unknown": lambda e: closing(UnknownConnection(e.connect())),
    "postgresql: sqlalchemy": lambda e: create_sqlalchemy_engine(
        e.source.replace("://", "+psycopg://")
    ),
    "mariadb: pymysql": lambda e: e.connect(),
    "mysql: sqlalchemy": lambda e: create_sqlalchemy_engine(
        e.build_url("root").replace("://", "+pymysql://")
    ),
    "trino: trino": lambda e: closing(e.connect()),
    "snowflake: snowflake": lambda e: e.connect(),
}


def compute_results(source, quote_identifiers=str):
    selection = {"table": "sales", "only_column": ["id", "channel", "price", "placed", "outcome"]}
    model = nullbayes.train(source, "outcome", **selection)
    scored = nullbayes.predict(source, model, **selection).sort_values("id")
    return (
        normalize_payload(nullbayes.scan(source, table="sales").to_dict()),
        list(scored.predicted),
        normalize_payload(
            nullbayes.cooccur(
                source, query=quote_identifiers("SELECT tax, due FROM sales")
            ).to_dict()
        ),
    )


@pytest.fixture(scope="session")
def expected(reference):
    return compute_results(reference.source)


def build_driver_params(*names):
    return [pytest.param(n, marks=pytest.mark.xdist_group(n.partition(":")[0])) for n in names]


@pytest.mark.parametrize("name", build_driver_params(*OPENERS))
def test_every_driver_matches_duckdb(request, name, expected):
    engine = shop.load_tables(request.getfixturevalue(name.partition(":")[0]))
    with OPENERS[name](engine) as connection:
        with pytest.raises(UsageError, match=r"(?i)teir"):
            nullbayes.cooccur(
                connection, query=engine.quote_identifiers("SELECT teir FROM customers")
            )
        assert compute_results(connection, engine.quote_identifiers) == expected


def execute_sql(connection, sql):
    cursor = connection.cursor()
    cursor.execute(sql)
    return list(cursor.fetchall()) if cursor.description else []


def test_caller_transaction_and_settings_are_preserved(database):
    table = database.save("caller_owned", pa.table({"a": [1]}))
    settings = "SELECT @@sql_mode, @@time_zone, @@lock_wait_timeout"
    if database.name == "postgresql":
        settings = "SELECT name, setting FROM pg_settings"
    with closing(database.connect()) as connection:
        before = execute_sql(connection, settings)
        for statement in ("SELECT 1", "BEGIN", "INSERT INTO caller_owned VALUES (NULL)"):
            execute_sql(connection, statement)
            (payload,) = nullbayes.cooccur(connection, table=table).to_dict()["tables"]
            assert execute_sql(connection, settings) == before
        assert get_missing_counts(payload) == {"a": 1}
        execute_sql(connection, "INSERT INTO caller_owned VALUES (3)")
        assert database.run("SELECT count(*) FROM caller_owned") == [(1,)]
        execute_sql(connection, "COMMIT")
    assert database.run("SELECT count(*) FROM caller_owned") == [(3,)]


def test_statement_timeout_applies_to_caller_connection(database):
    sleep = "pg_sleep(60) IS NOT NULL" if database.name == "postgresql" else "SLEEP(60 + a) = 0"
    table = database.save("timed_out", pa.table({"a": [1, 2]}))
    with closing(database.connect()) as connection:
        result = nullbayes.cooccur(connection, table=table, where=sleep, statement_timeout=0.3)
        assert "after 0.3 s" in result.errors[0].message
        assert execute_sql(connection, "SELECT 1") == [(1,)]


@pytest.mark.parametrize(
    "name", build_driver_params("postgresql: psycopg", "postgresql: psycopg2", "mariadb: pymysql")
)
def test_ctrl_c_cancels_query_of_caller_connection(request, name):
    engine = request.getfixturevalue(name.partition(":")[0])
    table = engine.save(f"interrupted_{name.split()[1]}", pa.table({"a": [1, 2]}))
    slow = "pg_sleep(60) IS NOT NULL" if engine.name == "postgresql" else "SLEEP(60 + a) = 0"
    sleeping = "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"
    if engine.name == "postgresql":
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"

    def interrupt():
        wait_until(lambda: engine.run(sleeping))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    with OPENERS[name](engine) as connection:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            nullbayes.cooccur(connection, table=table, where=slow)
        wait_until(lambda: not engine.run(sleeping))


def test_sqlite_connection_includes_attached_and_uncommitted_data():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("ATTACH '' AS other; CREATE TABLE t (a); CREATE TABLE other.t (b)")
        connection.execute("INSERT INTO other.t VALUES (NULL)")
        missing_by_table = {
            t["name"]: get_missing_counts(t)
            for t in nullbayes.cooccur(connection).to_dict()["tables"]
        }
        assert (
            missing_by_table == {"t": {"a": 0}, "other.t": {"b": 1}} and connection.in_transaction
        )


def test_closed_or_unsupported_connection_is_rejected():
    connection = sqlite3.connect(":memory:")
    connection.create_function("version", 0, lambda: "Oracle Database 23ai")
    with pytest.raises(UsageError, match="does not lead to PostgreSQL"):
        nullbayes.cooccur(UnknownConnection(connection))
    connection.close()
    with pytest.raises(SourceError, match="closed"):
        nullbayes.cooccur(connection)
