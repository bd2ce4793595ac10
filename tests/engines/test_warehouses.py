"""Trino on a real server, and Snowflake on an emulator."""

import socket
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pytest

import nullbayes
from nullbayes.classifier.serialization import serialize_classifier
from nullbayes.core.conditions import Condition
from nullbayes.core.schema import ForeignKey
from nullbayes.sources.databases.servers.address import (
    get_password_variable,
    parse_address,
    redact_secrets,
)
from nullbayes.sources.databases.servers.server import CursorServer
from nullbayes.sources.opening import open_source
from nullbayes.sql.periods import build_daily_counts_query
from tests.engines.conftest import build_engine_params
from tests.engines.engines import ENCODED_PASSWORD
from tests.engines.results import count_matching_rows, get_missing_counts
from tests.engines.servers import HOST


@pytest.fixture(params=build_engine_params("trino", "snowflake"))
def warehouse(request):
    return request.getfixturevalue(request.param)


def test_query_count_is_independent_of_unread_tables(warehouse, monkeypatch):
    statements, run_statement = [], CursorServer.run_statement
    monkeypatch.setattr(
        CursorServer,
        "run_statement",
        lambda s, sql: statements.append(sql) or run_statement(s, sql),
    )
    name = warehouse.save("billed", pa.table({"a": [1, None]}))
    counts = []
    for other_tables in (["first"], ["second", "third"]):
        for other_table in other_tables:
            warehouse.save(other_table, pa.table({"b": pa.array([], pa.int64())}))
        statements.clear()
        assert nullbayes.scan(warehouse.source, table=name).exit_code == 0
        counts.append(len(statements))
    assert counts[0] == counts[1] and {sql.split()[0] for sql in statements} <= {"SELECT", "SHOW"}


@pytest.mark.xdist_group("trino")
def test_trino_specific_types_are_counted_and_compared(trino, tables):
    trino.run(
        """CREATE TABLE native_types AS SELECT * FROM (VALUES
        (CAST(ROW(NULL) AS ROW(x INT)), ARRAY[CAST(NULL AS INT)], REAL '0.1', CAST('a' AS CHAR(3)),
         TIMESTAMP '2024-01-02 08:00:00.000001 Asia/Tokyo', UUID '12151fd2-7586-11e9-8f9e-2a86e4085a59'),
        (NULL, NULL, CAST(nan() AS REAL), CAST('A' AS CHAR(3)), NULL, NULL)) t (r, l, f, c, z, u)"""
    )
    payload = tables("scan", trino.source, "--table", "native_types")["native_types"]
    assert get_missing_counts(payload) == {"r": 1, "r.x": 2, "l": 1, "f": 0, "c": 0, "z": 1, "u": 1}
    timestamp = datetime(2024, 1, 1, 23, 0, 0, 1, UTC)
    for condition in [("f", ">", 0), ("f", "=", 0.1), ("c", "=", "a"), ("z", "=", timestamp)]:
        assert count_matching_rows(trino, "native_types", Condition(*condition)) == 1, condition
    with open_source(trino.source, {}) as source:
        days = dict(
            source.fetch_rows(
                build_daily_counts_query(source.describe_table("native_types"), "z", [])
            )
        )
    assert days == {date(2024, 1, 1): 1, None: 1}


@pytest.mark.xdist_group("trino")
def test_trino_url_selects_catalog_and_schema(trino, cli, tables):
    trino.run("CREATE SCHEMA lake", "CREATE TABLE lake.ponds (a INT)")
    catalog = trino.source.removesuffix("/default")
    assert list(tables("cooccur", catalog, "--table", "ponds")) == ["lake.ponds"]
    assert list(tables("cooccur", f"{catalog}/Lake")) == ["ponds"]
    for url, word in [(f"{catalog}/lkae", "lkae"), (f"{catalog}x", "memoryx")]:
        result = cli("cooccur", url)
        assert result.code == 2 and word in result.err
    assert "CATALOG" in cli("cooccur", catalog.removesuffix("/memory")).err


@pytest.mark.xdist_group("trino")
def test_trino_password_requires_tls(trino, cli):
    url = trino.source.replace("reader@", "reader:hunter2@")
    for result, code in [(cli("cooccur", url), 3), (cli("cooccur", f"{url}?http_scheme=http"), 2)]:
        assert result.code == code and "TLS" in result.err and "hunter2" not in result.err


@pytest.mark.xdist_group("snowflake")
def test_snowflake_uses_foreign_keys_and_ignores_primary_keys(snowflake, cli, monkeypatch):
    # The emulator knows no imported keys, so these are the fields that Snowflake documents.
    imported_keys_sql = (
        "SELECT 'SHOP' AS pk_database_name, 'KEYED' AS pk_schema_name, 'PARENT' AS pk_table_name,"
        " 'ID' AS pk_column_name, 'CHILD' AS fk_table_name, 'LINK' AS fk_column_name,"
        " 1 AS key_sequence, 'FK' AS fk_name"
    )
    run = CursorServer.run_statement
    monkeypatch.setattr(
        CursorServer,
        "run_statement",
        lambda s, sql: run(s, imported_keys_sql if "IMPORTED KEYS" in sql else sql),
    )
    snowflake.run(
        "CREATE SCHEMA keyed",
        "CREATE TABLE keyed.parent (id INT PRIMARY KEY, doc VARIANT)",
        "CREATE TABLE keyed.child (link INT, FOREIGN KEY (link) REFERENCES keyed.parent (id))",
    )
    url = snowflake.source.replace("/PUBLIC", "/keyed")
    with open_source(url, {}) as source:
        parent, child = (source.describe_table(name).table for name in ("PARENT", "CHILD"))
    assert (parent.key, [column.kind for column in parent.columns]) == ((), ["integer", "other"])
    assert child.foreign_keys == (ForeignKey(("LINK",), "PARENT", ("ID",)),)
    result = cli("cooccur", url, "--table", "child", "--format", "json")
    assert result.code == 0 and ENCODED_PASSWORD not in result.out


@pytest.mark.xdist_group("snowflake")
def test_unreachable_snowflake_is_source_error(snowflake, cli):
    with socket.socket() as unused_socket:  # bound, and not listening
        unused_socket.bind((HOST, 0))
        url = snowflake.source.replace(
            snowflake.server.address, f"{HOST}:{unused_socket.getsockname()[1]}"
        )
        result = cli("cooccur", f"{url}&login_timeout=1")
    assert result.code == 3 and "Can't connect" in result.err and "s3cr" not in result.err


def test_redacted_token_is_read_from_environment(monkeypatch):
    url = "trino://reader@trino.invalid/lake?access_token=hunter2"
    monkeypatch.setenv(get_password_variable(url), "hunter2")
    address = parse_address(redact_secrets(url))
    assert "hunter2" not in address.label
    assert address.resolve_parameters(["access_token"]) == {"access_token": "hunter2"}


def test_zoned_timestamp_cuts_match_duckdb(warehouse, monkeypatch):
    run_statement = datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=9)))
    times = [run_statement + timedelta(minutes=7 * n, microseconds=n) for n in range(200)]
    rows = pa.table({"taken": times, "risk": ["low"] * 120 + ["high"] * 80})
    zoned_type = {"trino": "TIMESTAMP(6) WITH TIME ZONE", "snowflake": "TIMESTAMP_TZ"}
    monkeypatch.setitem(warehouse.types, str(rows["taken"].type), zoned_type[warehouse.name])
    model = nullbayes.train(warehouse.source, "risk", table=warehouse.save("zoned", rows))
    (expected,) = serialize_classifier(nullbayes.train(rows, "risk").classifier)["attributes"]
    assert serialize_classifier(model.classifier)["attributes"] == [expected] and expected["cuts"]


@pytest.mark.xdist_group("snowflake")
@pytest.mark.parametrize(
    ("account_seconds", "options", "expected"),
    [(30, {}, 30), (172_800, {}, 900), (0, {}, 900), (30, {"statement_timeout": 60}, 60)],
)
def test_snowflake_keeps_a_shorter_account_timeout(
    snowflake, monkeypatch, account_seconds, options, expected
):
    from snowflake.connector.cursor import SnowflakeCursor

    timeouts, execute = [], SnowflakeCursor.execute

    def record_timeout(cursor, sql, **arguments):
        if sql.startswith("SHOW PARAMETERS"):  # the emulator has no such parameter
            return execute(cursor, f"SELECT 'STATEMENT_TIMEOUT_IN_SECONDS', '{account_seconds}'")
        timeouts.append(arguments.get("timeout"))
        return execute(cursor, sql, **arguments)

    monkeypatch.setattr(SnowflakeCursor, "execute", record_timeout)
    with open_source(snowflake.source, options) as source:
        source.fetch_sql("SELECT 1")
    assert set(timeouts) == {expected}


@pytest.mark.xdist_group("snowflake")
@pytest.mark.parametrize(("parameter", "expected"), [("", 120), ("&login_timeout=0", 0)])
def test_snowflake_login_timeout_defaults_to_connector_value(snowflake, parameter, expected):
    with open_source(snowflake.source + parameter, {}) as source:
        assert source.connection.login_timeout == expected
