"""The `repair` command and its output files."""

import csv

import duckdb
import pyarrow.parquet as pq
import pytest

import nullbayes
from tests import stores
from tests.remediation import orders


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("repairs") / "shop.duckdb"
    with duckdb.connect(path) as database:
        database.from_arrow(orders.build_table(orders.build_faulty_rows()[0])).create("orders")
        database.from_arrow(orders.build_customers()).create("customers")
        database.execute(
            "CREATE VIEW recent AS SELECT * FROM orders; CREATE TABLE empty (city TEXT)"
        )
    return path


def test_printed_statement_runs_unchanged(cli, source, tmp_path):
    before = source.read_bytes()
    result = cli("repair", source, "--column", "CITY")
    assert "1. Fill 6 gaps in city from" in result.prose
    assert "has a single city, in all" in result.prose
    assert source.read_bytes() == before
    (copy := tmp_path / "copy.duckdb").write_bytes(before)
    with duckdb.connect(copy) as database:
        statement = result.out[result.out.index("UPDATE") : result.out.index(";")]
        assert database.execute(statement).fetchall() == [(6,)]


def test_view_is_repaired_only_if_named_and_gets_a_select(cli, source):
    result = cli("repair", source, "--column", "total", "--format", "json").json
    assert [(r["table"], r["method"], r["rows"]) for r in result["repairs"]] == [
        ("orders", "arithmetic", 6)
    ]
    (repair,) = nullbayes.repair(source, table="recent", column="total").repairs
    expected = orders.build_complete_rows()
    with duckdb.connect(source, read_only=True) as database:
        rows = database.sql(repair.sql).fetchall()
    assert [row[-1] for row in rows] == [expected[row[0]]["total"] for row in rows]
    assert (len(rows), repair.is_update) == (6, False)


@pytest.mark.parametrize("table", ["orders", "recent"])
def test_repaired_copy_has_every_row_in_order(cli, source, tmp_path, table):
    output = tmp_path / "out.parquet"
    assert cli("repair", source, "--table", table, "--column", "*", "--output", output).code == 0
    assert pq.read_table(tmp_path / "out.parquet") == orders.build_table(
        orders.build_faulty_rows()[1]
    )


def test_repaired_csv_keeps_the_format_of_its_cells(cli, tmp_path):
    rows = [["store", "opened", "a", "b", "sum", "code"]]
    for n in range(300):
        a, b = n * 37 % 1009 * 10 + 5, n * 53 % 997 * 10 + 2
        amounts = (f"{x / 100:.2f}".replace(".", ",") for x in (a, b, a + b))
        rows.append([f"s{n % 15}", f"{13 + n % 15}/02/2024", *amounts, f"{n:04}"])
    with (path := tmp_path / "in.csv").open("w", newline="") as file:
        missing_cells = {(20, 1), (131, 1), (75, 4), (222, 4)}
        csv.writer(file, delimiter=";").writerows(
            ["" if (i, j) in missing_cells else cell for j, cell in enumerate(row)]
            for i, row in enumerate(rows)
        )
    assert cli("repair", path, "--column", "*", "--output", tmp_path / "out.csv").code == 0
    assert [*csv.reader((tmp_path / "out.csv").read_text().splitlines())] == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--column", "ctiy"], "Did you mean 'city'?"),
        (["--output", "out.csv"], "Choose it with --table"),
    ],
)
def test_invalid_options_are_rejected(cli, source, arguments, message):
    result = cli("repair", source, *arguments)
    assert (result.code, message in result.err) == (2, True)


def test_repair_reports_that_nothing_was_found(cli, tmp_path):
    path = stores.build_database(
        tmp_path / "a.sqlite", "CREATE TABLE t (a); INSERT INTO t VALUES (1), (NULL)"
    )
    assert "No repair was found." in cli("repair", path).prose
