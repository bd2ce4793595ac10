"""Arrow, ORC, SPSS, Stata and SAS files."""

import re
import sys
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, orc

import nullbayes
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.sources.opening import find_required_extras
from nullbayes.sources.session import open_session
from tests.extras import import_or_skip
from tests.sources.loading import load_table

ROWS = pa.table({"id": [1, 2, 3], "a": [None, float("nan"), 1.5], "s": ["x", None, None]})
ANSWERS = {1: "Yes", 2: "No"}


def write_arrow_stream(rows, path):
    with pa.ipc.new_stream(path, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=2)


WRITERS = {
    "feather": feather.write_feather,
    "feather 1": lambda rows, path: feather.write_feather(rows, path, version=1),
    "stream": write_arrow_stream,
    "orc": orc.write_table,
}


@pytest.mark.filterwarnings("ignore:Feather V1")
@pytest.mark.parametrize("kind", WRITERS)
def test_arrow_file_is_detected_by_signature_and_truncation_is_reported(tmp_path, cli, kind):
    WRITERS[kind](ROWS, str(path := tmp_path / "export"))
    assert load_table(path).missing == {"id": 0, "a": 1, "s": 2}
    path.write_bytes(path.read_bytes()[:-30])
    for command in ("cooccur", "scan"):
        result = cli(command, path)
        assert result.code == 3 and "truncated" in " ".join(result.err.split())


def test_arrow_files_with_different_schemas_are_unified(tmp_path):
    words = pa.array(["p", None]).dictionary_encode()
    feather.write_feather(ROWS, tmp_path / "part-1.arrow")
    feather.write_feather(pa.table({"ID": [0.5, 4], "s": words, "new": pa.nulls(2)}), tmp_path / "part-2.arrow")  # fmt: skip
    loaded = load_table(tmp_path)
    assert loaded.missing == {"id": 0, "a": 3, "s": 3, "new": 5}
    assert loaded.get_column("id") == [1, 2, 3, 0.5, 4]


@pytest.fixture
def readstat():
    return import_or_skip("pyreadstat")


def read_missing_reasons(path, name):
    with open_session(path, {}) as session, session.open_single_table() as relation:
        column = relation.get_column(name)
        rows = session.source.fetch_rows(
            relation.build_select(relation.build_raw_value(column.missing_reason_column))
        )
    return [reason for (reason,) in rows], column.get_value_label(1)


def test_spss_missing_values_and_ranges_are_missing(readstat, tmp_path):
    frame = pd.DataFrame({
        "vote": [1, -9, -8, None, 2], "pay": [10.5, 997, 999, 996, 0], "town": ["a", "NK", "", "b", "c"],
        "seen": [date(2024, 1, 1), None, None, None, None],
    })  # fmt: skip
    readstat.write_sav(
        frame,
        path := tmp_path / "t.sav",
        missing_ranges={"vote": [-9, -8], "pay": [{"lo": 997, "hi": 999}], "town": ["NK"]},
        variable_value_labels={"vote": ANSWERS | {-9: "Refused", -8: "Not asked"}},
    )
    loaded = load_table(path)
    assert loaded.missing == readstat.read_sav(path)[0].isna().sum().to_dict()
    assert loaded.missing == {"vote": 3, "pay": 2, "town": 1, "seen": 4}
    assert loaded.kinds == ["integer", "float", "text", "date"] and "Refused (1)" in loaded.notes
    assert read_missing_reasons(path, "vote") == ([None, "Refused", "Not asked", None, None], "Yes")
    assert read_missing_reasons(path, "pay")[0] == [None, "code 997", "code 999", None, None]
    assert load_table(path, query="FROM t").names == list(frame)


def test_stata_letter_codes_and_empty_text_are_missing(readstat, tmp_path):
    frame = pd.DataFrame({"vote": [1, "a", "b", None, 2], "town": ["a", "", "b", "c", "d"]})
    readstat.write_dta(
        frame,
        path := tmp_path / "t.dta",
        missing_user_values={"vote": ["a", "b"]},
        variable_value_labels={"vote": ANSWERS | {"a": "Refused"}},
    )
    loaded = load_table(path)
    assert (loaded.missing, loaded.kinds) == ({"vote": 3, "town": 1}, ["integer", "text"])
    assert read_missing_reasons(path, "vote") == ([None, "Refused", ".b", None, None], "Yes")


def test_findings_list_declared_missing_reasons(readstat, tmp_path, cli):
    work = [1, 2] * 300
    pay = [-8 if w == 2 else -9 if i % 7 == 0 else i for i, w in enumerate(work)]
    labels = {"work": {1: "Employed", 2: "Retired"}, "pay": {-9: "Refused", -8: "Not asked"}}
    frame, path = pd.DataFrame({"work": work, "pay": pay}), tmp_path / "t.sav"
    readstat.write_sav(frame, path, missing_ranges={"pay": [-9, -8]}, variable_value_labels=labels)
    (table,) = nullbayes.scan(path).to_dict()["tables"]
    stated_reasons = [finding["stated_reasons"] for finding in table["rules"] + table["fixes"]]
    assert sorted(stated_reasons, key=str) == [{"Not asked": 300}, {"Refused": pay.count(-9)}]
    assert re.search("Retired|Employed", cli("scan", path).prose)


@pytest.mark.parametrize("writer", ["write_sas7bdat", "write_xport", "write_sav", "write_dta"])
def test_statistics_file_is_detected_by_signature(readstat, tmp_path, cli, writer):
    frame = pd.DataFrame({"a": [1.5, None, 2], "b": [None, None, 1]})
    getattr(readstat, writer)(frame, path := tmp_path / "export")
    assert load_table(path).missing == {"a": 1, "b": 2}
    path.write_bytes(path.read_bytes()[:150])
    result = cli("scan", path)
    assert result.code == 3 and "truncated" in " ".join(result.err.split())


def test_missing_extra_error_has_install_command(write_file, monkeypatch):
    for name, module, library, extra in (
        ("t.sav", "files.readstat", "pyreadstat", "stats"),
        ("d/_delta_log/0.json", "table_formats.delta", "deltalake", "delta"),
        ("i/metadata/v1.metadata.json", "table_formats.iceberg", "pyiceberg.catalog", "iceberg"),
    ):
        monkeypatch.delitem(sys.modules, f"nullbayes.sources.{module}", raising=False)
        monkeypatch.setitem(sys.modules, library, None)
        path = write_file(b"$FL2@", name)
        source = path.parent.parent if "/" in name else path
        with pytest.raises(UsageError, match=rf'pip install "nullbayes\[{extra}\]"'):
            nullbayes.cooccur(source)
        assert find_required_extras(str(source)) == [extra]


def build_unsupported_columns():
    type_ids, offsets = pa.array([0, 1, 0], pa.int8()), pa.array([0, 0, 1], pa.int32())
    dense = pa.UnionArray.from_dense(type_ids, offsets, [pa.array([1, None]), pa.array(["x"])])
    wide = pa.array([Decimal(1), None, Decimal(10) ** 50], pa.decimal256(60, 2))
    return {
        "dense": dense,
        "wide": wide,
        "narrow": pa.array([Decimal("1.25"), None, None], pa.decimal256(10, 2)),
        "rounded": pa.array([Decimal(100), None, Decimal(200)], pa.decimal128(10, -2)),
        "in_struct": pa.StructArray.from_arrays([dense], ["a"], mask=wide.is_null()),
        "in_list": pa.ListArray.from_arrays([0, 1, 2, 3], wide),
        "in_map": pa.MapArray.from_arrays([0, 1, 2, 3], ["a", "b", "c"], wide),
    }


@pytest.mark.parametrize("is_file", [True, False])
def test_arrow_types_unsupported_by_duckdb_are_counted(tmp_path, is_file):
    table = pa.table(build_unsupported_columns())
    feather.write_feather(table, path := tmp_path / "t.arrow")
    loaded = load_table(path if is_file else table)
    assert loaded.missing == {name: table[name].to_pylist().count(None) for name in loaded.names}
    assert (loaded.get_column("dense"), loaded.get_column("narrow")[0]) == (
        ["1", "x", None],
        Decimal("1.25"),
    )


@pytest.mark.parametrize(
    ("writer", "date_format", "day"),
    [("write_dta", "%td", 1), ("write_xport", "DATE9", 1), ("write_sav", "DATE11", 86400)],
)
def test_out_of_range_date_keeps_column_numeric(readstat, tmp_path, writer, date_format, day):
    frame = pd.DataFrame({"valid": [day, None, day], "invalid": [day, 99999999 * day, None]})
    formats = dict.fromkeys(frame, date_format)
    getattr(readstat, writer)(frame, path := tmp_path / "export", variable_format=formats)
    loaded = load_table(path)
    assert (loaded.kinds, loaded.missing) == (["date", "integer"], {"valid": 1, "invalid": 1})
    assert "Read invalid as numbers" in loaded.notes


def test_out_of_range_date_as_declared_code_is_missing(readstat, tmp_path):
    frame, path = pd.DataFrame({"day": [1.3e10, 1e14]}), tmp_path / "t.sav"
    readstat.write_sav(
        frame, path, variable_format={"day": "DATE11"}, missing_ranges={"day": [1e14]}
    )
    loaded = load_table(path)
    assert (loaded.kinds, loaded.missing) == (["date"], {"day": 1})


@pytest.mark.parametrize("version", [5, 8])
def test_transport_file_with_two_members_is_rejected(readstat, tmp_path, version):
    path = tmp_path / "t.xpt"
    readstat.write_xport(pd.DataFrame({"a": [1.0, None]}), path, file_format_version=version)
    content = path.read_bytes()
    path.write_bytes(content + content[240:])  # the library header has three 80-byte records
    with pytest.raises(SourceError, match="holds 2 datasets"):
        load_table(path)
