"""The command line on edge-case tables, and its errors, help and start-up."""

import os
import pty
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

import nullbayes
from nullbayes.cli import ROOT_COMMAND
from tests.conftest import ROOT
from tests.oracles import assert_cells_attributed, run_query
from tests.stores import build_database

SPECIAL_NAMES = ["1st", "order", "first name", 'a"b', "a.b", "größe", "count", "n", "[red]x[/red]"]


@pytest.fixture(params=["duckdb", "sqlite"])
def create_database(request, tmp_path):
    return lambda script: build_database(tmp_path / f"a.{request.param}", script)


@pytest.mark.parametrize("command", ["scan", "fixes", "cooccur"])
def test_empty_table_has_undefined_rates(create_database, cli, tables, command):
    path = create_database("CREATE TABLE t (a INT, b INT)")
    assert "0 rows" in cli(command, path).out
    assert [column["rate"] for column in tables(command, path)["t"]["columns"]] == [None, None]
    explained = cli("explain", path, "--column", "a", "--given", "b=null", "--format", "json").json
    assert (explained["prior"], explained["posterior"]) == (None, None)


@pytest.mark.parametrize("command", ["scan", "cooccur"])
@pytest.mark.parametrize("values", ["(1, 2)", "(1, NULL), (2, 3)", "(NULL, 1), (NULL, NULL)"])
def test_output_explains_absent_pairs(create_database, cli, command, values):
    result = cli(
        command, create_database(f"CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES {values}")
    )
    assert (result.code, "no pair to show" in result.prose.lower()) == (0, True)


def test_all_null_column_is_reported_as_empty(create_database, cli, tables):
    path = create_database(
        "CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (NULL, 1), (NULL, NULL)"
    )
    table = tables("scan", path)["t"]
    assert (table["fixes"][-1]["kind"], table["fixes"][-1]["columns"], table["pairs"]) == (
        "empty",
        ["a"],
        [],
    )
    assert (
        cli("explain", path, "--column", "a", "--given", "b=null", "--format", "json").json[
            "posterior"
        ]
        == 1
    )


def test_five_rows_yield_counts_but_no_significant_pair(create_database, tables):
    rows = "(NULL, NULL), (NULL, NULL), (1, 1), (2, 2), (3, 3)"
    table = tables(
        "scan", create_database(f"CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES {rows}")
    )["t"]
    assert (table["pairs"][0]["both"], table["pairs"][0]["claimed"]) == (2, False)
    kinds = {finding["kind"] for finding in table["fixes"] + table["rules"]}
    assert (table["predictors"], kinds) == ([], {"scattered"})


def test_special_column_names_are_counted_and_printed_verbatim(create_database, cli, tables):
    columns = ", ".join('"' + name.replace('"', '""') + '" INT' for name in SPECIAL_NAMES)
    rows = ", ".join(str(tuple(None if i < j else 1 for j in range(1, 10))) for i in range(10))
    path = create_database(
        f'CREATE TABLE "Order" ({columns}); INSERT INTO "Order" VALUES {rows.replace("None", "NULL")}'
    )
    table = tables("scan", path, "--table", "order")["Order"]
    assert [(c["name"], c["missing"]) for c in table["columns"]] == list(
        zip(SPECIAL_NAMES, range(1, 10), strict=True)
    )
    assert_cells_attributed(path, table)
    for command in ("scan", "fixes", "cooccur"):
        output = cli(command, path).prose
        assert all(name in output for name in SPECIAL_NAMES)
    assert sum(row[-1] for row in run_query(path, cli("sql", path).out)) == 10


def test_scan_reads_all_schemas_and_reports_broken_view(tmp_path, cli):
    path = build_database(
        tmp_path / "a.duckdb",
        """CREATE SCHEMA s; CREATE TABLE t AS SELECT NULL::INT a; CREATE TABLE s.t AS SELECT 1 a;
        CREATE VIEW again AS FROM t; CREATE TABLE gone (a INT); CREATE VIEW broken AS FROM gone;
        DROP TABLE gone""",
    )
    result = cli("scan", path, "--format", "json")
    assert [table["name"] for table in result.json["tables"]] == ["again", "t", "s.t"]
    assert [error["table"] for error in result.json["errors"]] == ["broken"]
    assert (result.code, "broken" in result.err) == (3, True)
    assert sum(result.json["missing_cells"].values()) == 1


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["scan", "{shop}x"], 2, "No such file"),
        (["scan", "{shop}", "--table", "prodcts"], 2, "Did you mean 'Products'"),
        (["explain", "{shop}", "--column", "Wieght"], 2, "Did you mean 'Weight'"),
        (["explain", "{shop}", "--column", "Kind"], 2, "--table"),
        (["sql", "{shop}", "--dialect", "sqlit"], 2, "Did you mean 'sqlite'"),
        (["scan", "{junk}"], 3, "not a DuckDB or SQLite database"),
    ],
)
def test_invalid_input_gets_short_error(
    tmp_path, cli, shop, arguments, exit_code, expected_message
):
    (junk := tmp_path / "junk.db").write_text("not a database\n" * 500)
    result = cli(*(argument.format(shop=shop, junk=junk) for argument in arguments))
    assert (result.code, result.out) == (exit_code, "")
    assert expected_message in result.err
    assert len(result.err.splitlines()) <= 2


def test_summary_starts_with_verdict_and_fits_80_columns(cli, shop):
    output = cli("scan", shop).out
    order = [
        "look like mistakes",
        "Fix first",
        "For example",
        "SupplierId",
        "Your call",
        "Looks intended",
    ]
    assert [output.index(words) for words in order] == sorted(map(output.index, order))
    assert all(
        len(line) <= 80
        for line in output.splitlines()[1:]
        if not re.search("SELECT|^ *nullbayes ", line)
    )
    assert not any(word in output for word in ("\x1b", "phi", "AUC", "lift"))


@pytest.mark.parametrize(
    "path", sorted((ROOT / "queries").glob("*.sql")), ids=lambda path: path.name
)
def test_stored_queries_match_sql_command(cli, shop, path):
    assert (
        cli("sql", shop, "--table", "Products", "--dialect", path.suffixes[0][1:]).out
        == path.read_text()
    )


def test_stored_query_counts_all_rows(shop):
    rows = run_query(shop, (ROOT / "queries" / "products.duckdb.sql").read_text())
    assert sum(count for _, count in rows) == 6000


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        ("'--help'", "duckdb numpy sqlglot"),
        ("'scan', 'fixtures/products.csv'", "pandas scipy altair"),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(arguments, forbidden_modules):
    program = f"import sys; from nullbayes.cli import run; print(run([{arguments}]), *sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT
    )
    code, *modules = process.stdout.splitlines()[-1].split()
    assert (code, set(forbidden_modules.split()) & set(modules)) == ("0", set())


def test_progress_bar_appears_and_sigint_exits_with_130(create_database):
    endless_query = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT nullif(n, 2) + 0 AS a FROM r"
    path = create_database(f"CREATE VIEW endless AS {endless_query}")
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-m", "nullbayes", "cooccur", path]
    with subprocess.Popen(
        command,
        stderr=slave_fd,
        cwd=ROOT,
        env={**os.environ, "TERM": "xterm"},
        # A test run in the background ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(slave_fd)
        try:
            output = b""
            while b"Reading endless" not in output:
                output += os.read(master_fd, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    os.close(master_fd)


def test_sql_for_another_engine_names_the_table_not_the_file(cli, tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("a,b\n1,\n")
    assert 'FROM "people"' in cli("sql", path, "--dialect", "postgresql").out
    assert str(path) in cli("sql", path).out


def test_misspelled_table_in_config_is_rejected(cli, shop, tmp_path):
    config = tmp_path / "a.toml"
    config.write_text("[tables.Prodcuts]\nexpected = ['Color']\n[tables.Archive]\n")
    result = cli("scan", shop, "--config", config)
    assert (result.code, "Did you mean 'Products'?" in result.err) == (2, True)


def test_given_accepts_nan_and_integer_column_names():
    frame = pd.DataFrame([[None, None], [None, None], [1.0, 2.0], [1.0, None]])
    assert nullbayes.explain(frame, 1, given={0: float("nan")}).observed.whole == 2
    assert nullbayes.train(frame.fillna(0), 1).predict({0: 1.0}).case.prediction.factors


def test_help_lists_every_command_and_each_has_an_example(cli):
    listed = re.findall(r"^  ([a-z][a-z-]*)  ", cli("--help").out, re.M)
    assert sorted(listed) == sorted(ROOT_COMMAND.list_commands(None))
    assert [
        name
        for name in listed
        if f"nullbayes {name}" not in cli(name, "--help").out.partition("Example")[2]
    ] == []
    assert "What to read:" in cli("scan", "--help").out


def test_unexpected_error_exits_with_code_3(cli, shop, monkeypatch):
    def raise_type_error(*arguments, **keywords):
        raise TypeError("bad argument")

    monkeypatch.setattr("duckdb.connect", raise_type_error)
    result = cli("scan", shop)
    assert result.code == 3
    assert "Unexpected TypeError: bad argument" in result.err
