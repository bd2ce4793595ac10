"""DuckDB files and connections."""

import logging
import re

import duckdb
import pytest

import nullbayes
from nullbayes.core.errors import SourceError
from nullbayes.sources.databases.duckdb.database import DuckDBDatabase
from nullbayes.sources.opening import open_source
from tests.sources.loading import get_missing_counts
from tests.stores import build_database


def test_connection_lists_attached_databases(tmp_path):
    path = build_database(
        tmp_path / "shop.duckdb",
        "CREATE TABLE orders AS SELECT NULL::INT AS a; CREATE SCHEMA s; CREATE TABLE s.t (a INT)",
    )
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH '{path}'; CREATE TABLE local_table (a INT)")
        tables = nullbayes.cooccur(connection).to_dict()["tables"]
        assert [table["name"] for table in tables] == ["local_table", "shop.orders", "shop.s.t"]
        (query,) = nullbayes.queries(connection, table="orders").queries
        assert connection.execute(query.sql).fetchall() == [(1, 1)]


def test_view_over_files_requires_allow_folder(tmp_path, cli):
    for name in ("lake", "private"):
        (tmp_path / name).mkdir()
        duckdb.execute(f"COPY (SELECT NULL::INT AS a) TO '{tmp_path}/{name}/part.parquet'")
    path = build_database(
        tmp_path / "d.duckdb",
        f"CREATE VIEW mart AS FROM '{tmp_path}/lake/*.parquet';"
        f"CREATE VIEW other AS FROM '{tmp_path}/lake/../private/part.parquet'",
    )
    denied = cli("cooccur", path, "--table", "mart")
    assert denied.code == 3 and f"--allow-folder {tmp_path}/lake " in denied.err
    allowed = cli("cooccur", path, "--allow-folder", tmp_path / "lake", "--format", "json")
    assert [get_missing_counts(table) for table in allowed.json["tables"]] == [{"a": 1}]
    assert [problem["table"] for problem in allowed.json["skipped"]] == ["other"]


@pytest.mark.parametrize("selection", [{"table": "t"}, {"table": "v"}, {"query": "FROM t"}])
def test_collation_does_not_merge_values(tmp_path, selection):
    path = build_database(
        tmp_path / "d.duckdb",
        "CREATE TABLE t (code VARCHAR COLLATE NOCASE, size INT); CREATE VIEW v AS FROM t;"
        "INSERT INTO t SELECT ['a', 'A', 'b'][i % 3 + 1], if(i % 3 = 0, NULL, 7) FROM range(600) r(i)",
    )
    (table,) = nullbayes.scan(path, **selection).to_dict()["tables"]
    (finding,) = table["fixes"] + table["rules"]
    assert finding["conditions"] == [{"column": "code", "op": "=", "value": "a"}]
    assert finding["rows"] == 200
    explained = nullbayes.explain(path, column="size", given=["code=a"], **selection).to_dict()
    assert explained["observed"]["rows"] == explained["observed"]["missing"] == 200


@pytest.mark.parametrize("suffix", ["duckdb", "sqlite"])
def test_queries_are_logged_with_duration_and_status(tmp_path, caplog, suffix):
    path = build_database(tmp_path / f"d.{suffix}", "CREATE TABLE t (a INT)")
    caplog.set_level(logging.DEBUG, "nullbayes.queries")
    with open_source(path, {}) as source:
        caplog.clear()
        assert source.fetch_rows(source.dialect.parse("SELECT 7", "")) == [(7,)]
        with pytest.raises(SourceError):
            source.fetch_rows(source.dialect.parse("SELECT absent", ""))
    succeeded, failed = caplog.messages
    assert re.fullmatch(r"\d+\.\d{3} s: SELECT 7", succeeded)
    assert re.fullmatch(r"\d+\.\d{3} s, failed with SourceError: SELECT .?absent.?", failed)


def test_windows_lock_error_is_retried(tmp_path, monkeypatch):
    path = build_database(tmp_path / "d.duckdb", "CREATE TABLE t (a INT)")
    lock_errors = [
        duckdb.IOException("Cannot open file.\nFile is already open in\napp.exe (PID 7)")
    ]
    lock_errors *= 3
    execute = DuckDBDatabase.execute

    def execute_with_lock_errors(self, sql, parameters=()):
        with self.translate_errors():
            if sql.startswith("ATTACH") and lock_errors:
                raise lock_errors.pop()
        return execute(self, sql, parameters)

    monkeypatch.setattr(DuckDBDatabase, "execute", execute_with_lock_errors)
    with pytest.raises(SourceError, match=r"is locked.*PID 7"):
        nullbayes.cooccur(path, lock_wait=0)
    assert nullbayes.cooccur(path)["t"].name == "t" and not lock_errors
