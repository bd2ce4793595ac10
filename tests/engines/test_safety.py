"""Server safety: no writes, no leaked secrets and no abandoned queries."""

import logging
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest

import nullbayes
from nullbayes.core.errors import SourceError
from nullbayes.core.schema import ForeignKey
from nullbayes.sources.base import BATCH_ROW_COUNT
from nullbayes.sources.opening import open_source
from nullbayes.sources.session import open_session
from nullbayes.sql import nodes
from tests.conftest import ROOT
from tests.engines.engines import ENCODED_PASSWORD, PASSWORD
from tests.engines.servers import HOST, create_certificate
from tests.processes import build_command_line, wait_until

SMALL = pa.table({"a": [1, None, 3]})
SLOW_VIEWS = {
    "postgresql": "SELECT a FROM small WHERE pg_sleep(60 + a) IS NOT NULL",
    **dict.fromkeys(["mariadb", "mysql"], "SELECT a FROM small WHERE SLEEP(60 + a) = 0"),
    "trino": "SELECT nullif(x + y + z, 0) AS a FROM "
    + ", ".join(f"UNNEST(sequence(1, 10000)) AS {name}s ({name})" for name in "xyz"),
    "spark": "SELECT nullif(id, 0) AS a FROM range(0, 1000000000000, 1, 1)",
}


@pytest.fixture(scope="session")
def prepare_server():
    """A function that creates the tables `small` and `slow` once per server."""
    prepared_names = set()

    def prepare(server):
        if server.name not in prepared_names:
            prepared_names.add(server.name)
            server.save("small", SMALL)
            server.run(f"CREATE VIEW slow AS {SLOW_VIEWS[server.name]}")
        return server

    return prepare


def count_rows(source, name):
    return source.fetch_rows(source.describe_table(name).build_select(nodes.COUNT_ROWS))[0][0]


def test_timeout_cancels_query_and_other_tables_are_read(server, prepare_server, cli):
    seconds = 4 if server.name in ("spark", "trino") else 0.5
    selection = ["--table", "slow", "--table", "small", "--format", "json"]
    result = cli(
        "cooccur", prepare_server(server).source, *selection, "--statement-timeout", seconds
    )
    (error,) = result.json["errors"]
    assert (result.code, error["table"]) == (3, "slow")
    assert f"after {seconds} s" in error["message"] and "--statement-timeout" in error["message"]
    assert [table["rows"] for table in result.json["tables"]] == [3]
    wait_until(lambda: not server.list_running_queries())


def test_ctrl_c_cancels_the_query_on_the_server(server, prepare_server):
    slow = build_command_line("cooccur", prepare_server(server).source, "--table", "slow")
    process = subprocess.Popen(slow, cwd=ROOT, stderr=subprocess.PIPE)
    try:
        wait_until(server.list_running_queries)
        time.sleep(0.3)  # until the catalog queries have finished
        process.send_signal(signal.SIGINT)
        _, messages = process.communicate(timeout=30)
    finally:
        process.kill()
    assert (process.returncode, messages.strip()) == (130, b"")
    wait_until(lambda: not server.list_running_queries())


def test_large_result_is_streamed_and_can_be_abandoned(server, prepare_server):
    prepare_server(server).save("thousand", pa.table({"n": range(1000)}))
    billion = "SELECT x.n FROM thousand AS x CROSS JOIN thousand AS y CROSS JOIN thousand AS z"
    if server.name == "spark":  # it sends whole partitions
        billion = "SELECT id FROM range(0, 1000000000, 1, 10000)"
    with open_source(server.source, {}) as source, source.open_snapshot():
        batches = source.iter_batches(source.dialect.parse(billion, ""))
        assert len(next(batches)) == BATCH_ROW_COUNT
        batches.close()
        assert count_rows(source, "small") == 3
        wait_until(lambda: not server.list_running_queries())


def test_unreachable_server_is_source_error(server, cli):
    with socket.socket() as unused_socket:  # bound, and not listening
        unused_socket.bind((HOST, 0))
        url = server.source.replace(
            server.server.address, f"{HOST}:{unused_socket.getsockname()[1]}"
        )
        result = cli("cooccur", url)
    assert result.code == 3 and "refused" in result.err and len(result.err.splitlines()) == 2
    assert ENCODED_PASSWORD not in result.err


def test_queries_in_snapshot_see_same_rows(database):
    database.save("growing", SMALL)
    with open_source(database.source, {}) as source:
        with source.open_snapshot():
            assert count_rows(source, "growing") == 3
            database.run("INSERT INTO growing VALUES (4)")
            with pytest.raises(SourceError):
                source.fetch_rows(source.dialect.parse("SELECT nothing FROM growing", ""))
            assert count_rows(source, "growing") == 3
        assert count_rows(source, "growing") == 4


def test_transaction_is_read_only_for_owner(database, cli):
    database.save("journal", SMALL)
    body = "INSERT INTO journal VALUES (9);"
    owner, function = "root", f"DETERMINISTIC BEGIN {body} RETURN 1; END"
    if database.name == "postgresql":
        owner, function = "admin", f"LANGUAGE sql AS '{body} SELECT 1'"
    database.run(
        f"CREATE FUNCTION logged() RETURNS INT {function}",
        "CREATE VIEW logging AS SELECT logged() AS a",
    )
    result = cli("cooccur", database.build_url(owner), "--table", "logging")
    assert result.code == 3 and "read only" in result.err.lower().replace("-", " ")
    assert database.run("SELECT count(*) FROM journal") == [(3,)]


def test_lock_error_names_table(database, cli):
    database.save("exclusive", SMALL)
    with closing(database.connect()) as owner:
        lock = (
            "BEGIN; LOCK exclusive"
            if database.name == "postgresql"
            else "LOCK TABLES exclusive WRITE"
        )
        owner.cursor().execute(lock)
        result = cli("cooccur", database.source, "--table", "exclusive", "--lock-wait", "0.1")
    assert result.code == 3 and "exclusive" in result.err and "locked" in result.err


def test_describing_table_retains_no_lock(database):
    database.save("described", SMALL)
    short_lock_timeout = (
        "lock_timeout = 100" if database.name == "postgresql" else "lock_wait_timeout = 1"
    )
    with open_source(database.source, {}) as source, source.open_snapshot():
        assert source.describe_table("described").table.column_names == ("a",)
        database.run(f"SET {short_lock_timeout}", "DROP TABLE described")


def test_permission_error_names_table_and_other_tables_are_read(database, prepare_server, cli):
    prepare_server(database).save("private", SMALL)
    database.save("partly", pa.table({"a": [1, None], "salary": [None, 2]}))
    password = "PASSWORD" if database.name == "postgresql" else "IDENTIFIED BY"
    database.run(
        f"CREATE USER guest {password} 'x'",
        "GRANT SELECT ON small TO guest",
        "GRANT INSERT ON private TO guest",
        "GRANT SELECT (a) ON partly TO guest",
    )
    selection = ["--table", "private", "--table", "partly", "--table", "small", "--format", "json"]
    result = cli("cooccur", database.build_url("guest:x"), *selection)
    (error,) = result.json["errors"]
    assert (result.code, error["table"]) == (3, "private") and "SELECT rights" in error["message"]
    columns_by_table = {
        t["name"]: [column["name"] for column in t["columns"]] for t in result.json["tables"]
    }
    assert columns_by_table == {"partly": ["a"], "small": ["a"]}


@pytest.mark.parametrize("location", ["pasted", "parameter", "environment", "file"])
def test_password_is_read_from_each_location(
    database, prepare_server, cli, location, monkeypatch, tmp_path
):
    url = prepare_server(database).build_url("reader")
    monkeypatch.setenv("HOME", str(tmp_path))
    if location == "pasted":
        url = database.build_url(f"reader:{PASSWORD}")
    elif location == "parameter":
        url += f"?password={ENCODED_PASSWORD}"
    elif location == "environment":
        monkeypatch.setenv(database.password_variable, PASSWORD)
    else:
        (tmp_path / ".pgpass").write_text("*:*:*:reader:" + PASSWORD.replace(":", "\\:"))
        (tmp_path / ".pgpass").chmod(0o600)
        other_server = f"socket = {tmp_path / 'other'}"
        (tmp_path / ".my.cnf").write_text(f'[client]\n{other_server}\npassword = "{PASSWORD}"')
    result = cli("cooccur", url, "--table", "small", "--format", "json")
    assert result.code == 0, result.err
    assert result.json["source"] == database.build_url("reader") and "s3cr" not in result.out


def test_wrong_password_is_not_printed(database, cli):
    result = cli("cooccur", database.build_url("reader:hunter2"))
    assert result.code == 3 and database.password_variable in result.err
    assert "hunter2" not in result.err


def test_unknown_url_parameter_is_usage_error(database, cli):
    result = cli("cooccur", f"{database.source}?ssl_mood=on")
    assert result.code == 2 and "ssl_mood" in result.err and "s3cr" not in result.err


def test_query_log_has_durations_and_no_password(server, prepare_server, caplog):
    caplog.set_level(logging.DEBUG, "nullbayes")
    nullbayes.cooccur(prepare_server(server).source, table="small")
    queries = [record.message for record in caplog.records if record.name == "nullbayes.queries"]
    assert any(re.match(r"\d+\.\d{3} s: SELECT .*small.* GROUP BY", query) for query in queries)
    assert "s3cr" not in caplog.text


def test_server_certificate_is_verified(database, prepare_server, cli, tmp_path):
    option = "sslmode=verify-full&sslrootcert" if database.name == "postgresql" else "ssl-ca"
    url = f"{prepare_server(database).source}?{option}="
    trusted = cli("cooccur", f"{url}{database.server.certificate}", "--table", "small")
    assert trusted.code == 0, trusted.err
    untrusted = cli("cooccur", f"{url}{create_certificate(tmp_path)}", "--table", "small")
    assert untrusted.code == 3 and "certificate verify failed" in untrusted.err


def test_keys_are_visible_with_select_privilege(database):
    pairs = pa.table({"a": [1], "b": [1]})
    database.save("parent", pairs, ["PRIMARY KEY (b, a)"])
    database.save("child", pairs, ["FOREIGN KEY (a, b) REFERENCES parent (b, a)"])
    with open_source(database.source, {}) as source:
        assert source.describe_table("parent").table.key == ("b", "a")
        (foreign_key,) = source.describe_table("child").table.foreign_keys
    assert foreign_key == ForeignKey(("a", "b"), "parent", ("b", "a"))


@contextmanager
def reload_concurrently(database, table):
    """Lock `table`, and replace its content with four rows once nullbayes waits for the lock."""
    is_postgresql = database.name == "postgresql"
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    if not is_postgresql:
        waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%metadata lock'"

    def reload_table():
        wait_until(lambda: database.run(waiting))
        owner.cursor().execute(f"TRUNCATE {table}")
        owner.cursor().execute(f"INSERT INTO {table} VALUES (1), (2), (NULL), (NULL)")
        owner.cursor().execute("COMMIT" if is_postgresql else "UNLOCK TABLES")

    with closing(database.connect()) as owner, ThreadPoolExecutor(1) as loader:
        owner.cursor().execute(
            f"BEGIN; LOCK {table}" if is_postgresql else f"LOCK TABLES {table} WRITE"
        )
        finished = loader.submit(reload_table)
        yield
        finished.result()


@pytest.mark.parametrize("through", ["table", "view", "query"])
def test_table_reloaded_during_lock_wait_gives_new_rows(database, through):
    table = database.save(f"loaded_{through}", SMALL)
    database.run(f"CREATE VIEW {table}_view AS SELECT a FROM {table}")
    selection = {"table": table if through == "table" else f"{table}_view"}
    selection = {"query": f"SELECT a FROM {table}"} if through == "query" else selection
    with (
        reload_concurrently(database, table),
        open_session(database.source, {"lock_wait": 30, **selection}) as session,
        session.open_single_table() as relation,
    ):
        assert session.source.fetch_rows(relation.build_select(nodes.COUNT_ROWS)) == [(4,)]


def test_snapshot_is_retried_if_second_table_is_reloaded(database, prepare_server):
    prepare_server(database).save("second", SMALL)

    def count_both_tables():
        return count_rows(session.source, "small"), count_rows(session.source, "second")

    with (
        reload_concurrently(database, "second"),
        open_session(database.source, {"lock_wait": 30}) as session,
    ):
        assert session.run_in_snapshot(count_both_tables) == (3, 4)


def test_foreign_key_across_collations_is_followed(database):
    first, second = "utf8mb4_general_ci", "utf8mb4_unicode_ci"
    if database.name == "postgresql":
        first, second = '"C"', '"POSIX"'
    teams = ", ".join(f"('t{i}', '{'ab'[i % 2]}')" for i in range(60))
    players = ", ".join(f"('t{i % 60}', {'NULL' if i % 2 else 7})" for i in range(600))
    database.run(
        f"CREATE TABLE teams (team_code VARCHAR(9) COLLATE {first} PRIMARY KEY, league TEXT)",
        f"CREATE TABLE players (team_code VARCHAR(9) COLLATE {second}, score INT)",
        f"INSERT INTO teams VALUES {teams}",
        f"INSERT INTO players VALUES {players}",
    )
    payload = nullbayes.scan(database.source, table=["players", "teams"]).to_dict()
    (finding,) = payload["tables"][0]["fixes"] + payload["tables"][0]["rules"]
    assert finding["conditions"][0]["column"] == "teams.league" and not payload["errors"]
    assert database.run(f"SELECT count(*) FROM players WHERE {finding['where']}") == [(300,)]


def test_minimum_bigint_key_does_not_overflow(database):
    table = pa.table({"id": [-(2**63), 0, 2**63 - 1], "a": [1, None, 3]})
    name = database.save("extremes", table, ["PRIMARY KEY (id)"])
    assert nullbayes.scan(database.source, table=name).exit_code == 0
