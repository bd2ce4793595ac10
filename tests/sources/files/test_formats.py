"""Workbooks, JSON, Parquet, sets of files and tables in memory."""

import gzip
import json
import re
import shutil
import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import odf.table
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from odf.opendocument import OpenDocumentSpreadsheet

from nullbayes.core.errors import SourceError
from nullbayes.profiling.pattern_query import count_patterns
from nullbayes.sources import limits
from nullbayes.sources.file_common import json_text
from nullbayes.sources.session import open_session
from tests.sources.loading import get_missing_counts, load_table

FIXTURES = Path(__file__).parents[1] / "fixtures"


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_parquet(path, columns, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **settings)
    return path


def test_sheet_title_spacers_and_error_cells_are_handled(tmp_path):
    rows = [
        [],
        [None, "Stock"],
        [],
        [None, "id", "zip", "price", "day"],
        [None, 1, "01234", 1.5, date(2024, 1, 2)],
        [],
        [None, 2, "#N/A", "#DIV/0!", None],
        [None, 3, "x", "NA", datetime(2024, 1, 3)],
    ]
    loaded = load_table(write_workbook(tmp_path / "b.xlsx", Stock=rows, Unused=[]))
    assert loaded.names == ["id", "zip", "price", "day"]
    assert loaded.rows == [
        (1, "01234", 1.5, date(2024, 1, 2)),
        (2, None, None, None),
        (3, "x", None, date(2024, 1, 3)),
    ]
    assert "2 cells with an error" in loaded.notes
    assert "1 empty row" in loaded.notes


def test_empty_sheet_row_is_counted_without_complete_column(tmp_path):
    rows = [["a", "b"], [1, None], [], [None, 2]]
    assert load_table(write_workbook(tmp_path / "b.xlsx", S=rows)).rows == [
        (1, None),
        (None, None),
        (None, 2),
    ]


def test_each_sheet_is_a_table(tmp_path, tables):
    path = write_workbook(tmp_path / "b.xlsx", A=[["id", "x"], [1, None]], B=[["id", "y"], [1, 2]])
    assert {name: get_missing_counts(t) for name, t in tables("cooccur", path).items()} == {
        "A": {"id": 0, "x": 1},
        "B": {"id": 0, "y": 0},
    }
    assert load_table(path, query="select x, y from a join b using (id)").rows == [(None, 2)]


def test_uncalculated_formulas_are_not_missing(tmp_path):
    rows = [["id", "n", "twice"], [1, 5, "=B2*2"], [2, None, "=B3*2"], [3, 7, None]]
    loaded = load_table(write_workbook(tmp_path / "b.xlsx", A=[*rows, ["Total", "=SUM(B2:B4)"]]))
    assert (len(loaded.rows), loaded.missing) == (3, {"id": 0, "n": 1, "twice": 1})
    assert "3 formulas with no saved value" in loaded.notes


def test_formula_with_empty_result_is_missing(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", A=[["id", "x"], [1, '=""'], [2, "=1+1"]])
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace(b'"B2"', b'"B2" t="str"')
    parts["xl/worksheets/sheet1.xml"] = re.sub(rb"1</f><v( ?/>|></v>)", b"1</f><v>2</v>", sheet)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    assert load_table(path).rows == [(1, None), (2, 2)]


def test_merged_range_fills_every_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], [None, "land", "n"], [None, "DE", 1], [None, None, 2], [None, None, 3]]:
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "b.xlsx")
    assert load_table(tmp_path / "b.xlsx").rows == [("DE", 1), ("DE", 2), (None, 3)]


def test_opendocument_merged_ranges_and_formulas_are_filled(tmp_path):
    book, sheet = OpenDocumentSpreadsheet(), odf.table.Table(name="A")
    rows = [
        [{"stringvalue": name, "valuetype": "string"} for name in ("land", "n", "twice")],
        [{"stringvalue": "DE", "valuetype": "string", "numberrowsspanned": 2}, {"value": 4, "valuetype": "float"}, {"formula": "of:=[.B2]*2"}],
        [{}, {"value": 9, "valuetype": "float"}],
    ]  # fmt: skip
    for cells in rows:
        sheet.addElement(row := odf.table.TableRow())
        for cell in cells:
            row.addElement(odf.table.TableCell(**cell))
    book.spreadsheet.addElement(sheet)
    book.save(tmp_path / "b.ods")
    assert load_table(tmp_path / "b.ods").rows == [("DE", 4, "=formula"), ("DE", 9, None)]


def test_xls_file_with_embedded_zip_archive_is_read():
    assert zipfile.is_zipfile(path := FIXTURES / "embedded_theme.xls")
    assert load_table(path).rows == [(1, None), (2, 3)]


@pytest.mark.parametrize("fixture", ["encrypted.xls", "encrypted.xlsx"])
@pytest.mark.parametrize("name", ["book.xlsx", "download"])
def test_password_protected_workbook_is_reported(tmp_path, fixture, name):
    with pytest.raises(SourceError, match="password-protected"):
        load_table(shutil.copy(FIXTURES / fixture, tmp_path / name))


def test_opendocument_sheet_is_read(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "a": ["x", None], "b": [None, 2.5]})
    frame.to_excel(tmp_path / "b.ods", index=False)
    assert load_table(tmp_path / "b.ods").rows == [(1, "x", None), (2, None, 2.5)]


RECORDS = [{"a": 1, "b": "01-02-03"}, {"a": None, "c": "é"}, {"a": 3, "c": 4, "d": None}]
LINES = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", LINES),
        ("t.json", LINES),
        ("t.log", LINES),
        ("t.jsonl.gz", gzip.compress(LINES.encode())),
        ("t.jsonl", LINES.encode("utf-16")),
        ("t.json", json.dumps(RECORDS, indent=2)),
        ("t.json", json.dumps({"count": 3, "results": RECORDS})),
    ],
)
def test_absent_json_key_is_missing(write_file, name, content):
    loaded = load_table(write_file(content, name))
    assert loaded.kinds == ["integer", "text", "text", "text"]
    assert loaded.rows == [
        (1, "01-02-03", None, None),
        (None, None, "é", None),
        (3, None, "4", None),
    ]


def test_json_timestamps_and_late_key_are_read(write_file):
    lines = ['{"at": "2024-01-02T03:04:05.000"}'] * 30_000 + ['{"late": true}']
    loaded = load_table(write_file("\n".join(lines), "t.jsonl"))
    assert (loaded.kinds, loaded.missing) == (["timestamp", "boolean"], {"at": 1, "late": 30_000})
    assert loaded.run_display_query() == loaded.rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[1, 2]", "not objects"),
        ('{"a": {"0": 1, "1": null}}', "orient='records'"),
        ('{"a": [{"x": 1}], "b": [{"y": 1}]}', "several lists"),
        ('{"a": 1}\n{"a": ', "Malformed JSON"),
        ("[]", "no records"),
    ],
)
def test_non_tabular_json_is_rejected(write_file, content, cause):
    with pytest.raises(SourceError, match=cause):
        load_table(write_file(content, "t.json"))


@pytest.mark.parametrize("layout", ["{}\n{}", "[{},{}]"])
def test_json_size_limit_applies_to_each_record(write_file, monkeypatch, layout):
    monkeypatch.setattr(limits, "MAX_JSON_RECORD_BYTES", 400)
    monkeypatch.setattr(json_text, "_BLOCK_BYTES", 7)
    small, large = (json.dumps({"a": ['}]"\\' * count]}, indent=1) for count in (50, 90))
    assert (
        len(small)
        <= json_text.check_record_size(write_file(layout.format(small, small)), "t")
        < 400
    )
    with pytest.raises(SourceError, match="exceeds the limit"):
        json_text.check_record_size(write_file(layout.format(small, large)), "t")


def test_json_nan_is_missing(write_file):
    nan = float("nan")
    rows = [{"n": 1, "s": 'a "NaN', "day": "2024-01-02", "ok": True}, dict.fromkeys(("n", "s", "day", "ok"), nan)]  # fmt: skip
    loaded = load_table(write_file(json.dumps(rows), "t.json"))
    assert (
        loaded.rows
        == loaded.run_display_query()
        == [(1, 'a "NaN', date(2024, 1, 2), True), (None,) * 4]
    )
    nested = write_file(json.dumps([{"a": {"b": 1.5}}, {"a": {"b": nan}}, {"a": nan}]), "t.json")
    assert load_table(nested, flatten=True).missing == {"a.b": 2}


def test_json_zero_date_is_missing(write_file):
    loaded = load_table(write_file('{"day": "0000-00-00"}\n{"day": "2024-01-02"}', "t.jsonl"))
    assert loaded.rows == loaded.run_display_query() == [(None,), (date(2024, 1, 2),)]


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"results": rows}])
def test_json_object_keyed_by_data_is_one_column(write_file, wrap):
    rows = [{"id": i, "votes": {f"user{i}": 1} if i % 2 else None} for i in range(2000)]
    loaded = load_table(write_file(json.dumps(wrap(rows)), "t.json"), flatten=True)
    assert (loaded.missing, loaded.run_display_query()) == ({"id": 0, "votes": 1000}, loaded.rows)
    wide = [{"id": i, "answers": {f"q{q}": q for q in range(300)}} for i in range(3)]
    assert len(load_table(write_file(json.dumps(wrap(wide)), "t.json"), flatten=True).names) == 301


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('{"a": 1}\n{"a": \n{"a": 3}\n', 2),
        ('{"a": 1}\n\n\n{a: 2}\n', 4),
        ('[\n{"a": 1},\n{"a" 2}]', 3),
    ],
)
def test_malformed_json_error_has_line_number(write_file, content, line):
    with pytest.raises(SourceError, match=f"t.json, line {line}:"):
        load_table(write_file(content, "t.json"))


def test_flatten_option_expands_struct_fields(write_file):
    rows = [{"address": {"zip": "1", "geo": {"lat": 1.5}}}, {"address": {"zip": None}}, {"id": 3}]
    path = write_file(json.dumps(rows), "t.json")
    assert load_table(path).missing == {"address": 1, "id": 2}
    loaded = load_table(path, flatten=True)
    assert loaded.missing == {"address.zip": 2, "address.geo.lat": 2, "id": 2}
    assert loaded.run_display_query() == loaded.rows
    assert len(load_table(path, flatten=True, where="address.zip is null").rows) == 2


@pytest.fixture
def lake(tmp_path):
    directory = tmp_path / "sales"
    write_parquet(directory / "year=2023" / "p.parquet", {"id": [1, 2], "old": ["x", "y"]})
    write_parquet(directory / "year=2024" / "p.parquet", {"new": [0.5], "ID": [3]})
    write_parquet(
        directory / "year=__HIVE_DEFAULT_PARTITION__" / "p.parquet", {"id": [4], "new": [7]}
    )
    write_parquet(directory / "_temporary" / "p.parquet", {"id": [9]})
    (directory / "_SUCCESS").touch()
    return directory


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "year=*"])
def test_partitioned_parquet_files_with_different_schemas_are_unified(lake, pattern):
    loaded = load_table(lake / pattern)
    assert (loaded.relation.table.name, loaded.names) == ("sales", ["id", "old", "new", "year"])
    assert loaded.rows == [
        (1, "x", None, 2023),
        (2, "y", None, 2023),
        (3, None, 0.5, 2024),
        (4, None, 7, None),
    ]
    assert loaded.run_display_query() == loaded.rows


def test_file_outside_partitions_has_null_partition_value(lake):
    write_parquet(lake / "loose.parquet", {"id": [5, 5]})
    assert load_table(lake).missing == {"id": 0, "old": 4, "new": 4, "year": 3}


def test_row_ids_are_unique_and_per_file_relations_cover_all_rows(lake):
    with open_session(lake, {}) as session, session.open_single_table() as relation:
        numbers = session.source.fetch_rows(
            relation.build_select(relation.build_raw_value(relation.row_id))
        )
        values = [relation.build_raw_value(name) for name in relation.table.column_names]
        parts = session.source.split_by_file(relation).values()
        rows = [
            row for part in parts for row in session.source.fetch_rows(part.build_select(*values))
        ]
        assert sum(count_patterns(session.source, part).row_count for part in parts) == 4
    assert len(set(numbers)) == 4
    assert rows == load_table(lake).rows


def test_csv_files_in_different_dialects_are_unified(write_file, tmp_path):
    write_file("id,a,word\n1,NA,NA\n2,5,x\n", "logs/day=2024-01-01/a.csv")
    write_file("Title\nWORD;id;b\nNA;3;1\ny;4\n".encode("utf-16"), "logs/day=2024-01-02/a.csv")
    write_file("", "logs/day=2024-01-03/a.csv")
    write_file("Notes", "logs/README.txt")
    loaded = load_table(tmp_path / "logs")
    assert loaded.missing == {"id": 0, "a": 3, "word": 2, "day": 0, "b": 3}
    assert loaded.get_column("day") == [date(2024, 1, 1)] * 2 + [date(2024, 1, 2)] * 2


def test_json_files_get_partition_columns(write_file, tmp_path):
    write_file('{"a": 1}', "logs/k=1/a.jsonl")
    write_file('{"b": 2}', "logs/k=2/a.jsonl")
    assert load_table(tmp_path / "logs").rows == [(1, None, 1), (None, 2, 2)]


def test_absent_or_wrong_footer_counts_are_ignored(tmp_path):
    column = {"a": [1] + [None] * 7}
    assert load_table(
        write_parquet(tmp_path / "a.parquet", column, write_statistics=False)
    ).missing == {"a": 7}
    path = write_parquet(tmp_path / "b.parquet", column, compression="none", store_schema=False)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"\x16\x0e", b"\x16\x00"))  # Thrift for 7, and for 0
    assert pq.read_metadata(path).row_group(0).column(0).statistics.null_count == 0
    assert load_table(path).missing == {"a": 7}
    path.write_bytes(content.replace(b"\x16\x10\x19\x1c\x19", b"\x16\x00\x19\x1c\x19"))
    assert pq.read_metadata(path).num_rows == 0
    assert load_table(path).missing == {"a": 7}


def test_nulls_in_later_files_and_duplicate_names_are_counted(tmp_path):
    write_parquet(tmp_path / "s" / "1.parquet", {"a": range(20_000), "b": range(20_000)})
    write_parquet(tmp_path / "s" / "2.parquet", {"a": [1, None]}, row_group_size=1)
    assert load_table(tmp_path / "s").missing == {"a": 1, "b": 2}
    duplicates_path = write_parquet(tmp_path / "t.parquet", {"a": [1, 2], "A": [1, None]})
    assert load_table(duplicates_path).missing == {"a": 0, "A_1": 1}


def test_pandas_missing_values_match_isna():
    frame = pd.DataFrame(
        {
            "float": [1.0, np.nan, 2.0],
            0: pd.array([1, None, None], "Int64"),
            "mixed": [1, "x", np.nan],
            "objects": [Decimal(1), pd.NaT, pd.NA],
            "text": ["", None, "NA"],
            "time": pd.to_datetime(["2024-01-01", None, None], utc=True),
            "category": pd.Categorical([1, None, 2]),
            "bins": pd.cut([1, 9, 2], [0, 5]),
            "period": pd.PeriodIndex(["2024-01", None, "2024-02"], freq="M"),
            "sparse": pd.arrays.SparseArray([np.nan, 1, np.nan]),
            "arrow": pd.array([1.5, None, 2], "float64[pyarrow]"),
            "lists": [[1], None, []],
            "half": np.array([1, np.nan, 2], np.float16),
        }
    ).set_axis([7, 7, 3])
    assert load_table(frame).missing == {
        str(name): count for name, count in frame.isna().sum().items()
    }


@pytest.mark.parametrize(
    "create_table",
    [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch, lambda d: pa.table(d).to_reader()],
)
def test_polars_and_arrow_nan_is_not_missing(create_table):
    columns = {"a": [1.0, float("nan"), None], "b": ["x", None, None]}
    with (
        open_session(create_table(columns), {}) as session,
        session.open_single_table() as relation,
    ):
        counts = [count_patterns(session.source, relation).row_count for _ in range(2)]
        flags = session.source.fetch_rows(
            relation.build_select(*map(relation.build_missing_predicate, "ab"))
        )
    assert (counts, flags) == ([3, 3], [(False, False), (False, True), (True, True)])


def test_finding_on_struct_field_has_runnable_where_clause(tmp_path, tables):
    shipments = [{"mode": "air", "port": None}] * 60 + [{"mode": "sea", "port": "x"}] * 140
    path = write_parquet(tmp_path / "t.parquet", {"shipment": shipments})
    table = tables("scan", path, "--flatten")["t"]
    (finding,) = table["fixes"] + table["rules"]
    assert (finding["columns"], finding["conditions"][0]["column"]) == (
        ["shipment.port"],
        "shipment.mode",
    )
    assert len(duckdb.read_parquet(str(path)).filter(finding["where"]).fetchall()) == 60


def test_zoned_nanosecond_timestamp_can_be_a_condition(tmp_path, tables):
    times = pd.date_range("2024-01-01", periods=400, tz="Europe/Oslo", unit="ns")
    path = write_parquet(tmp_path / "t.parquet", {"at": times, "v": [1] * 300 + [None] * 100})
    table = tables("scan", path)["t"]
    (finding,) = table["fixes"] + table["rules"]
    assert (finding["conditions"][0]["column"], finding["rows"]) == ("at", 100)
    assert len(duckdb.sql(finding["query"]).to_arrow_table()) == 100
