"""Tests that sources are read-only and sandboxed, and that invalid input gives a clear error."""

import gzip
import os
import random
import resource
import signal
import sqlite3
import subprocess
import time
import zipfile

import duckdb
import pandas as pd
import pytest

from nullbayes.core.errors import SourceError
from nullbayes.sources import limits
from nullbayes.sources.session import open_session
from tests import stores
from tests.conftest import ROOT
from tests.processes import build_command_line
from tests.sources.loading import get_missing_counts, load_table


@pytest.fixture
def start_process(tmp_path, request):
    """Return a function that starts the CLI, whose temporary directory must end up empty."""
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()

    def start_command(*arguments, caps=()):
        caps = (resource.RLIMIT_DATA, 1 << 30), (resource.RLIMIT_CPU, 20), *caps
        process = subprocess.Popen(
            build_command_line(*arguments, "--threads", "2", caps=caps),
            cwd=ROOT,
            env=os.environ | {"TMPDIR": str(temporary_directory), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        request.addfinalizer(process.kill)
        return process

    yield start_command
    assert not list(temporary_directory.iterdir())


def read_error_message(process):
    _, err = process.communicate(timeout=60)
    assert process.returncode == 3, err
    assert "Traceback" not in err
    assert len(err) < 700
    return " ".join(err.split())


def test_untrusted_views_and_macros_cannot_read_files(tmp_path, cli):
    private = tmp_path / "private.csv"
    private.write_text("secret_column\n1\n")
    path = stores.build_database(
        tmp_path / "untrusted.duckdb",
        f"""CREATE TABLE t AS SELECT * FROM (VALUES (1), (NULL)) v(a);
        CREATE VIEW reads AS FROM read_csv('{private}');
        CREATE VIEW lists AS FROM glob('{tmp_path}/*');
        CREATE MACRO count_star() AS 0;
        CREATE MACRO stats(x) AS {{'has_null': false}};
        CREATE MACRO duckdb_tables() AS TABLE SELECT 1;""",
    )
    result = cli("cooccur", path, "--format", "json")
    assert result.code == 0
    assert [(t["name"], t["rows"], get_missing_counts(t)) for t in result.json["tables"]] == [
        ("t", 2, {"a": 1})
    ]
    assert {skip["table"] for skip in result.json["skipped"]} == {"reads", "lists"}
    assert "secret_column" not in result.out + result.err
    assert cli("cooccur", path, "--query", f"from read_csv('{private}')").code == 2


@pytest.mark.parametrize("kind", ["duckdb", "csv", "parquet"])
def test_open_source_is_sandboxed(tmp_path, kind):
    with open_session(stores.save_table(pd.DataFrame({"a": [1]}), tmp_path, kind), {}) as session:
        source = session.source
        for statement in (
            "SET enable_external_access = true",
            "LOAD excel",
            f"COPY (SELECT 1) TO '{tmp_path}/out.csv'",
        ):
            with pytest.raises(SourceError, match=r"locked|not allowed"):
                source.execute(statement)
        source.execute(f"COPY (SELECT 1) TO '{source.temporary_directory}/out.csv'")


def test_sqlite_view_cannot_load_extension(tmp_path, cli):
    script = "CREATE TABLE t (a); CREATE VIEW v AS SELECT load_extension('absent') AS a"
    result = cli(
        "cooccur", stores.build_database(tmp_path / "s.sqlite", script), "--format", "json"
    )
    assert (result.code, [table["name"] for table in result.json["tables"]]) == (3, ["t"])
    assert "unsafe use" in result.json["errors"][0]["message"]


def test_rows_in_write_ahead_log_are_counted(tmp_path):
    path = stores.build_database(tmp_path / "d.duckdb", "CREATE TABLE t AS SELECT 1 AS a, 1 AS b")
    stores.build_database(
        path,
        "PRAGMA disable_checkpoint_on_shutdown;"
        "UPDATE t SET b = NULL; INSERT INTO t VALUES (NULL, 1)",
    )
    assert (tmp_path / "d.duckdb.wal").stat().st_size
    assert load_table(path).missing == {"a": 1, "b": 1}


def test_uncommitted_rows_of_caller_owned_connection_are_counted():
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS a, 1 AS b; BEGIN")
        connection.execute("UPDATE t SET b = NULL; INSERT INTO t VALUES (NULL, 1)")
        assert load_table(connection).missing == {"a": 1, "b": 1}
        connection.execute("ROLLBACK")  # the caller's transaction is still open


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_locked_database_is_reported_after_timeout(tmp_path, start_process, kind):
    path = stores.build_database(tmp_path / f"d.{kind}", "CREATE TABLE t (a INTEGER)")
    writer = duckdb.connect(path) if kind == "duckdb" else sqlite3.connect(path)
    writer.execute("BEGIN" if kind == "duckdb" else "BEGIN EXCLUSIVE")
    assert "is locked" in read_error_message(start_process("cooccur", path, "--lock-wait", 0.2))
    writer.close()


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_sigint_interrupts_infinite_query(tmp_path, start_process, kind):
    infinite_query = "WITH RECURSIVE r(a) AS (SELECT 1 UNION ALL SELECT a FROM r) SELECT a FROM r"
    path = stores.build_database(tmp_path / f"d.{kind}", f"CREATE VIEW v AS {infinite_query}")
    process = start_process("cooccur", path)
    time.sleep(2.5)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=10)
    assert process.returncode in (130, -signal.SIGINT), err


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM])
def test_termination_signal_removes_copy_of_pipe(tmp_path, start_process, signal_number):
    inherited = signal.signal(
        signal_number, signal.SIG_DFL
    )  # a background job ignores some signals
    process = start_process("cooccur", "-")
    signal.signal(signal_number, inherited)
    process.stdin.write("a,b\n" + "1,2\n" * 100_000)  # returns once the child is copying
    process.stdin.flush()
    assert list((tmp_path / "temporary").iterdir())
    process.send_signal(signal_number)
    assert process.wait(timeout=20) == 130
    process.communicate()


def save_table(directory, kind):
    rng = random.Random(0)
    frame = pd.DataFrame({"a": [rng.random() for _ in range(3000)], "b": ["x", None, "y"] * 1000})
    path = directory / f"t.{kind}"
    if kind in stores.SOURCE_KINDS:
        return stores.save_table(frame, directory, kind)
    if kind == "xlsx":
        frame.to_excel(path, index=False)
    elif kind == "json":
        frame.to_json(path, orient="records")
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "parquet", "xlsx", "json", "csv.gz"])
@pytest.mark.parametrize("damage", ["truncated", "overwritten"])
def test_corrupt_file_error_names_file(tmp_path, monkeypatch, cli, kind, damage):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    path = save_table(tmp_path, kind)
    content = path.read_bytes()
    intact_size = 10_000 if damage == "truncated" else 300
    noise = (
        b"" if damage == "truncated" else random.Random(0).randbytes(len(content) - 2 * intact_size)
    )
    path.write_bytes(content[:intact_size] + noise + (content[-intact_size:] if noise else b""))
    result = cli("cooccur", path)
    assert (result.code, path.name in "".join(result.err.split())) == (3, True)
    assert len(result.err) < 700
    assert not list(temporary_directory.iterdir())


def write_oversized_workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(1000))
        archive.filelist[0].file_size = limits.MAX_WORKBOOK_BYTES + 1


def write_sparse_workbook(path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["CP1000000"] = 1
    book.save(path)


OVERSIZED_FILE_WRITERS = {
    "wide.csv": lambda path: path.write_text(",".join(f"c{i}" for i in range(200_000)) + "\n"),
    "long.csv": lambda path: path.write_text("a,b\n1," + "x" * (limits.MAX_LINE_BYTES + 1)),
    "unclosed.csv": lambda path: path.write_text('a,b\n1,"' + ("x" * 99 + "\n") * 200_000),
    "endless.csv.gz": lambda path: path.write_bytes(gzip.compress(b"x" * (1 << 24), 1) * 300),
    "deep.json": lambda path: path.write_text('{"a":' * 100_000 + "1" + "}" * 100_000),
    "keys.jsonl": lambda path: path.write_text("".join(f'{{"k{i}":1}}\n' for i in range(20_000))),
    "large.xlsx": write_oversized_workbook,
    "sparse.xlsx": write_sparse_workbook,
}


@pytest.mark.parametrize("name", OVERSIZED_FILE_WRITERS)
def test_oversized_input_is_rejected(tmp_path, start_process, name):
    OVERSIZED_FILE_WRITERS[name](tmp_path / name)
    assert "limit" in read_error_message(start_process("cooccur", tmp_path / name))


@pytest.mark.parametrize(
    "content", [b"", b"\n\n", random.Random(0).randbytes(999), b"<html></html>"]
)
def test_non_tabular_content_is_rejected(write_file, cli, content):
    result = cli("cooccur", write_file(content))
    assert (result.code, "t.csv" in result.err) == (3, True)


def test_full_disk_or_memory_leaves_no_temporary_files(write_file, start_process):
    path = write_file(gzip.compress(b"a,b\n" + b"1,\n" * 500_000), "t.csv.gz")
    assert "disk" in read_error_message(
        start_process("cooccur", path, caps=[(resource.RLIMIT_FSIZE, 99_000)])
    )
    assert "--memory-limit" in read_error_message(
        start_process("cooccur", path, "--memory-limit", "1MB")
    )


def test_default_memory_limit_grows_on_demand(tmp_path, monkeypatch):
    monkeypatch.setattr("nullbayes.sources.databases.duckdb.engine._MIN_MEMORY_MEGABYTES", 1)
    monkeypatch.setattr("nullbayes.sources.databases.duckdb.engine._MEGABYTES_PER_THREAD", 0)
    assert load_table(save_table(tmp_path, "csv")).missing == {"a": 0, "b": 1000}
