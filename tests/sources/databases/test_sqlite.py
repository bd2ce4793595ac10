"""SQLite files that an application has open, or that need its collations and functions."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import nullbayes
from nullbayes.sources.databases.sqlite import file
from nullbayes.sources.session import open_session
from nullbayes.sql import nodes
from tests.sources.loading import get_missing_counts
from tests.stores import build_database

SETUP_SQL = """
CREATE TABLE t (a, b);
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3000)
INSERT INTO t SELECT n, nullif(n % 3, 0) FROM r;
"""
WRITER_SCRIPT = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
connection.execute("INSERT INTO t VALUES (0, NULL)")
connection.close()
"""


def write_once(path):
    """Insert a row from another process, which fails at once if the file is locked."""
    subprocess.run([sys.executable, "-S", "-c", WRITER_SCRIPT, path], check=True)


def count_missing(source, **options):
    payload = nullbayes.cooccur(source, **options).to_dict()
    assert not payload["errors"]
    return {table["name"]: get_missing_counts(table) for table in payload["tables"]}


@pytest.fixture(params=["small", "large", "large and old"])
def size(request, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(file, "_MAX_IN_MEMORY_COPY_BYTES", 0)
    return request.param


@pytest.fixture(params=["DELETE", "WAL"])
def path(request, tmp_path, size):
    path = build_database(
        tmp_path / "app.sqlite", f"PRAGMA journal_mode = {request.param}; {SETUP_SQL}"
    )
    if "old" in size:
        os.utime(path, (0, 0))
    return path


def test_concurrent_write_succeeds_and_snapshot_is_stable(path):
    def count_around_write(relation):
        count = relation.build_select(nodes.COUNT_ROWS)
        before = session.source.fetch_rows(count)
        write_once(path)
        return before, session.source.fetch_rows(count)

    with open_session(path, {}) as session:
        outcome = session.map_tables(count_around_write)
    assert not outcome.errors
    ((before, after),) = outcome.tables
    assert before == after


def test_idle_file_is_not_modified(path, size):
    before = path.read_bytes()
    assert count_missing(path) == {"t": {"a": 0, "b": 1000}}
    assert path.read_bytes() == before
    assert size == "large" or list(path.parent.iterdir()) == [path]


def test_rows_in_write_ahead_log_are_counted(tmp_path):
    path = build_database(tmp_path / "app.sqlite", f"PRAGMA journal_mode = WAL; {SETUP_SQL}")
    with closing(sqlite3.connect(path, isolation_level=None)) as application:
        application.execute("INSERT INTO t VALUES (NULL, NULL)")
        assert count_missing(path) == {"t": {"a": 1, "b": 1001}}


def test_slow_copy_releases_lock_and_suggests_wal(tmp_path, monkeypatch, cli):
    path = build_database(tmp_path / "app.sqlite", SETUP_SQL)

    class Interleaved(sqlite3.Connection):
        def rollback(self):
            super().rollback()
            write_once(path)

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Interleaved))
    monkeypatch.setattr(file, "_MAX_LOCK_SECONDS", 0)
    monkeypatch.setattr(file, "_PAGES_PER_STEP", 1)
    result = cli("cooccur", path)
    assert result.code == 3 and "journal_mode = WAL" in result.err


def test_json_functions_in_schema_are_evaluated(tmp_path):
    path = build_database(
        tmp_path / "j.sqlite",
        """CREATE TABLE t (doc TEXT, city AS (json_extract(doc, '$.city')));
        CREATE INDEX i ON t (json_extract(doc, '$.zip'));
        CREATE VIEW v AS SELECT json_extract(doc, '$.zip') AS zip FROM t;
        INSERT INTO t VALUES ('{"city": "Oslo"}'), ('{}')""",
    )
    assert count_missing(path) == {"t": {"doc": 0, "city": 1}, "v": {"zip": 2}}


def test_unparsable_definition_fails_only_its_table(tmp_path, cli):
    path = build_database(
        tmp_path / "later.sqlite",
        """CREATE TABLE t (a); CREATE TABLE u (a); PRAGMA writable_schema = ON;
        UPDATE sqlite_master SET sql = 'CREATE TABLE u (a NOT INVENTED YET)' WHERE name = 'u'""",
    )
    result = cli("cooccur", path, "--format", "json")
    assert [table["name"] for table in result.json["tables"]] == ["t"]
    assert result.code == 3 and "newer" in result.err and "damaged" not in result.err


def test_shadow_tables_are_omitted(tmp_path):
    path = build_database(
        tmp_path / "v.sqlite",
        """CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('x'), (NULL);
        CREATE VIRTUAL TABLE "old notes" USING FTS4(body);
        CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
        CREATE VIRTUAL TABLE words USING fts5(body, content=''); INSERT INTO words VALUES ('x');
        CREATE TABLE mail_content (body); CREATE TABLE notes_archive (body);
        CREATE VIRTUAL TABLE mail USING fts5(body, content='mail_content');
        CREATE VIEW found AS SELECT body FROM notes""",
    )
    missing_by_table = count_missing(path)
    expected_tables = {
        "notes",
        "old notes",
        "boxes",
        "mail",
        "mail_content",
        "notes_archive",
        "found",
    }
    assert missing_by_table.keys() == expected_tables and missing_by_table[
        "notes"
    ] == missing_by_table["found"] == {"body": 1}


@pytest.fixture
def contacts(tmp_path):
    path = tmp_path / "contacts.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.create_collation("LOCALIZED", lambda a, b: (a < b) - (a > b))
        connection.create_function("initial", 1, lambda text: text[:1], deterministic=True)
        connection.executescript(
            """CREATE TABLE teams (team TEXT COLLATE LOCALIZED PRIMARY KEY, site) WITHOUT ROWID;
            CREATE TABLE people (team TEXT COLLATE "localized" REFERENCES teams, phone,
                                 letter AS (initial(team)));
            CREATE INDEX by_team ON people (team);
            CREATE VIEW late AS SELECT phone FROM people WHERE team > 'a';
            INSERT INTO teams VALUES ('a', 1), ('b', NULL), ('c', 2)"""
        )
        rows = [("abc"[i % 3], None if i % 3 == 1 else 5) for i in range(300)]
        connection.executemany("INSERT INTO people VALUES (?, ?)", rows)
        connection.commit()
    return path


def test_application_collations_and_functions_are_tolerated(contacts):
    payload = nullbayes.scan(contacts).to_dict()
    people, teams = payload["tables"]
    assert (get_missing_counts(people), teams["rows"]) == ({"team": 0, "phone": 100}, 3)
    assert [finding["rows"] for finding in people["fixes"] + people["rules"]] == [100]
    assert "letter" in people["notes"][0]
    ((name, message),) = (error.values() for error in payload["errors"])
    assert name == "late" and "LOCALIZED" in message
    assert count_missing(contacts, table="people", where="team = 'b'")["people"]["phone"] == 100


def test_invalid_utf8_is_replaced(tmp_path):
    script = "CREATE TABLE t (a TEXT); INSERT INTO t VALUES (CAST(x'61ff' AS TEXT)), (NULL)"
    with open_session(build_database(tmp_path / "t.sqlite", script), {}) as session:
        relation = session.get_relation("t")
        (texts,) = session.source.fetch_arrays(relation.build_select(relation.build_raw_value("a")))
    assert texts.tolist() == ["a\ufffd", None]
