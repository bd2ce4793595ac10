"""`rows`, and the commands that a scan prints."""

import csv
from datetime import date, datetime
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import nullbayes
from nullbayes.reporting import excel_output
from nullbayes.reporting.suggested_commands import format_command_line, format_source_argument
from tests.remediation.cases import (
    build_sales,
    extract_commands,
    get_largest_finding,
    parse_shell_arguments,
)
from tests.stores import SOURCE_KINDS, build_database, save_table, save_tables

READERS = {
    ".csv": pd.read_csv,
    ".parquet": pd.read_parquet,
    ".xlsx": partial(pd.read_excel, engine="openpyxl"),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_each_format_holds_exactly_the_rows_of_the_finding(cli, tmp_path, kind):
    frame = build_sales()
    source, expected = save_table(frame, tmp_path, kind), frame[frame.channel == "app"]
    finding_id = get_largest_finding(nullbayes.scan(source), "postcode").id
    for suffix, read_file in READERS.items():
        result = cli(
            "rows", source, finding_id, "--output", f"out{suffix}", "--format", "json"
        ).json
        assert (result["rows"], result["columns"]) == (len(expected), ["postcode"])
        written = read_file(f"out{suffix}").sort_values("id")
        assert written.postcode.isna().all()
        pd.testing.assert_frame_equal(
            written.drop(columns="postcode"),
            expected.drop(columns="postcode").reset_index(drop=True),
            check_dtype=False,
        )


def test_export_omits_the_columns_of_a_parent(tmp_path):
    stores = pd.DataFrame({"store_id": range(200), "till": ["old", *["new"] * 4] * 40})
    orders = pd.DataFrame({"order_id": range(2000), "store_id": list(range(200)) * 10})
    orders["total"] = orders.order_id.where(orders.store_id % 5 > 0)
    source = save_tables({"stores": stores, "orders": orders}, tmp_path, "duckdb")
    nullbayes.rows(source, get_largest_finding(nullbayes.scan(source), "total").id, "out.csv")
    written = pd.read_csv("out.csv")
    assert list(written) == list(orders)
    assert sorted(written.order_id) == list(range(0, 2000, 5))


TEXTS = ["=1+1", "@SUM(A1)", "<r><t>x</t></r>", "https://example.com", "007", "_x000A_", "a\nb"]


@pytest.fixture
def unusual_values(tmp_path):
    texts = ", ".join(f"'{text}'" for text in TEXTS)
    source = build_database(
        tmp_path / "odd.duckdb",
        f"""CREATE TABLE t AS SELECT i AS id, [{texts}][i % 7 + 1] AS "=text", 12345678901234567 + i AS big,
            DATE '2024-02-29' AS day, TIMESTAMP '2024-02-29 10:30:00' AS moment, DATE '1850-01-02' AS old,
            [i] AS list, 1.25::DECIMAL(6, 2) AS cost, true AS paid, NULL::INT AS gap FROM range(7) r(i)""",
    )
    return source, get_largest_finding(nullbayes.scan(source), "gap").id


def test_workbook_preserves_text_and_digits(unusual_values):
    nullbayes.rows(*unusual_values, "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for cell in sheet["B"]} == {"s"}
    assert pd.read_excel("out.xlsx", engine="calamine", dtype=str)["=text"].tolist() == TEXTS
    assert [cell.value for cell in sheet[2]][2:] == [
        *("12345678901234567", datetime(2024, 2, 29), datetime(2024, 2, 29, 10, 30)),
        *(str(date(1850, 1, 2)), "[0]", 1.25, True, None),
    ]
    assert [cell.column_letter for cell in sheet[2] if cell.fill.fill_type] == ["J"]


def test_csv_export_escapes_formulas(unusual_values):
    nullbayes.rows(*unusual_values, "out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
        cells = [row[1] for row in csv.reader(file)]
    assert cells[:3] == ["'=text", "'=1+1", "'@SUM(A1)"]


def test_text_file_cells_keep_their_format():
    Path("in.csv").write_text("code;day;gap\n1,10;13/02/2024;\n2,50;14/02/2024;\n")
    nullbayes.rows("in.csv", get_largest_finding(nullbayes.scan("in.csv"), "gap").id, "out.csv")
    assert pd.read_csv("out.csv", dtype=str).iloc[0, :2].tolist() == ["1,10", "13/02/2024"]


def test_rejected_export_writes_no_file(cli, unusual_values, monkeypatch, tmp_path):
    monkeypatch.setattr(excel_output, "_MAX_ROWS", 6)
    (source, finding_id), data = unusual_values, save_table(build_sales(), tmp_path, "csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, message in (
        ((source, finding_id, "--output", "out.xlsx"), "the limit is"),
        ((source, finding_id, "--output", "out.txt"), ".csv, .parquet or .xlsx"),
        ((source, "f000000", "--output", "out.csv"), "has no finding f000000"),
        ((data, finding_id, "--output", data), "it is an input"),
    ):
        result = cli("rows", *arguments)
        assert (result.code, message in result.err) == (2, True), result.err
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--where", "qty > 2 and region <> 'it''s $HOME'", "--missing=-1", "--no-keys"],
        ["--query", "SELECT *\n\tFROM \"my sales\" WHERE qty < 4 AND channel <> '\\\x1b'"],
        ["--table", "my*", "--ignore-column", "unused"],
    ],
    ids=["plain", "where", "query", "patterns"],
)
def test_printed_commands_export_the_counted_rows(cli, tmp_path, options):
    tables = {
        "my sales": build_sales(),
        "my stock": pd.DataFrame({"qty": [1], "region": "", "unused": 0}),
    }
    source = save_tables(tables, tmp_path, "duckdb").rename("Jo's shop.duckdb")
    result = cli("fixes", source, *options, "--format", "json").json["tables"]
    row_counts = {f["id"]: f["rows"] for table in result for f in table["fixes"]}
    commands = [
        parse_shell_arguments(c) for c in extract_commands(cli("fixes", source, *options).out)
    ]
    rows_commands = [arguments for arguments in commands if arguments[0] == "rows"]
    assert rows_commands and {arguments[2] for arguments in rows_commands} == set(row_counts)
    for arguments in rows_commands:
        assert cli(*arguments).code == 0
        assert len(pd.read_csv(arguments[-1])) == row_counts[arguments[2]]


def test_printed_command_writes_outside_the_source_directory(cli, tmp_path, monkeypatch):
    (tmp_path / "parts").mkdir()
    monkeypatch.chdir(save_table(build_sales(), tmp_path / "parts", "csv").parent)
    first, *_ = extract_commands(cli("scan", ".").out)
    assert cli(*parse_shell_arguments(first)).code == 0
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_signed_url_is_replaced_by_a_variable(monkeypatch):
    url = "https://files.example.com/sales.csv?X-Amz-Signature=s3cret&a=b"
    command = format_command_line(["rows", format_source_argument(url)], {})
    monkeypatch.setenv("NULLBAYES_SOURCE", url)
    assert "s3cret" not in command
    assert parse_shell_arguments(command) == ["rows", url]


def test_data_frame_has_no_commands_but_exports_rows():
    result = nullbayes.scan(build_sales())
    assert extract_commands(repr(result)) == []
    finding = get_largest_finding(result, "phone")
    assert nullbayes.rows(build_sales(), finding.id, "out.parquet").rows == finding.rows


@pytest.mark.parametrize("command", ["scan", "fixes"])
def test_unreadable_source_prints_only_the_error(cli, tmp_path, command):
    script = "CREATE TABLE gone (a); CREATE VIEW v AS SELECT * FROM gone; DROP TABLE gone"
    source = build_database(tmp_path / "broken.sqlite", script)
    result = cli(command, source)
    assert (result.code, result.out) == (3, "")
    assert "gone" in result.err
    build_database(source, "CREATE TABLE t AS SELECT 1 AS a")
    assert "Nothing to fix in the tables that could be read." in cli(command, source).out
