"""Tests of Parquet footer statistics, both correct and wrong."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlglot import exp

import nullbayes
from nullbayes.core.counts import FlagCounts
from nullbayes.sources.file_common import parquet_footers, parquet_pages
from nullbayes.sources.session import open_session
from tests.oracles import count_null_patterns


@pytest.fixture
def frame(monkeypatch):
    monkeypatch.setattr(parquet_footers, "_MIN_BYTES_SAVED", 1)
    n = pd.Series(np.arange(1030))
    return pd.DataFrame({
        "id": n, "late": n.mask(n < 430), "outage": n.astype(str).mask(n.between(600, 799)),
        "stray": n.mask(n % 11 == 0), "nested": [None if i > 1000 else {"a": None} for i in n],
    })  # fmt: skip


def assert_exact_counts(source, frame):
    patterns = nullbayes.cooccur(source).profiles[0].patterns
    assert {pattern.missing: pattern.rows for pattern in patterns} == count_null_patterns(frame)
    assert nullbayes.scan(source, flatten=False).profiles[0].patterns == patterns
    assert nullbayes.cooccur(source, where="late > 500").profiles[0].rows == 529
    with (
        open_session(source, {"flatten": False}) as session,
        session.open_single_table() as relation,
    ):
        origin = session.source._build_null_indicator_relation(relation).origin
    assert 1 <= origin.sql("duckdb").count("CASE WHEN TRUE") <= 64
    spans = {id(case.parent_select) for case in origin.find_all(exp.Case)}
    assert 1 < len(spans) <= 32


@pytest.mark.parametrize("group_rows", [7, 100])
def test_skipping_row_groups_by_statistics_preserves_counts(tmp_path, frame, group_rows):
    frame.to_parquet(path := tmp_path / "t.parquet", row_group_size=group_rows)
    assert_exact_counts(path, frame)


@pytest.mark.parametrize("file_rows", [20, 100])
@pytest.mark.parametrize("directory_name", ["t", "r[1]/../r[1]//t"])
def test_skipping_files_by_statistics_preserves_counts(
    tmp_path, monkeypatch, frame, file_rows, directory_name
):
    monkeypatch.chdir(tmp_path)
    (directory := (tmp_path / directory_name).resolve()).mkdir(parents=True)
    for start in range(0, len(frame), file_rows):
        part = frame[start : start + file_rows]
        part = part.dropna(axis=1, how="all") if start else part.astype({"outage": "string"})
        part.to_parquet(directory / f"{start:04}.parquet")
    frame[["id"]].head(0).to_parquet(directory / "9999.parquet")
    assert_exact_counts(f"./{directory_name}", frame)


@pytest.mark.parametrize("statistics", [True, False])
def test_scan_uses_footer_null_counts_for_single_pass(tmp_path, monkeypatch, statistics):
    n = pd.Series(np.arange(2000))
    frame = pd.DataFrame(
        {"shop": n % 7, "a": n.mask((n % 7 == 3) & (n % 5 > 0)), "b": n.mask(n % 13 == 0)}
    )
    frame.to_parquet(path := tmp_path / "t.parquet", write_statistics=statistics)
    passes, original = [], FlagCounts.marginalize_to_prefix
    monkeypatch.setattr(
        FlagCounts,
        "marginalize_to_prefix",
        lambda *arguments: passes.append(1) or original(*arguments),
    )
    from_file, from_frame = (nullbayes.scan(source).report() for source in (path, frame))
    assert len(passes) == statistics
    assert from_file.profile.patterns == from_frame.profile.patterns
    assert [f.cells_by_column for f in from_file.fixes] == [
        f.cells_by_column for f in from_frame.fixes
    ]


def write_false_null_count(path, values, true_count, false_count, **settings):
    """Write `values` to a Parquet file whose last row group has a false NULL count."""
    pq.write_table(pa.table({"a": values}), path, row_group_size=20_000, **settings)
    content = path.read_bytes()
    # A count in Thrift's zigzag encoding, followed by the next field's header.
    true_bytes, false_bytes = (bytes([2 * count, 0x28]) for count in (true_count, false_count))
    offset = content.rindex(true_bytes)
    path.write_bytes(content[:offset] + false_bytes + content[offset + 2 :])
    footer = pq.read_metadata(path)
    assert (
        footer.row_group(footer.num_row_groups - 1).column(0).statistics.null_count == false_count
    )
    return path


CODECS = ["none", "snappy", "zstd", "gzip", "lz4"]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", CODECS)
def test_footer_with_false_zero_null_count_is_ignored(tmp_path, codec, version):
    values = [*range(39_990), *[None] * 7, 1, 2, 3]
    settings = {"compression": codec, "data_page_version": version, "data_page_size": 9000}
    path = write_false_null_count(tmp_path / "t.parquet", values, 7, 0, **settings)
    profile = nullbayes.cooccur(path).profiles[0]
    assert profile.missing == {"a": 7} and "miscounts" in profile.table.notes[0]
    assert nullbayes.cooccur(path, where="a is null").profiles[0].rows == 7


def test_wrong_partial_null_count_preserves_counts(tmp_path):
    path = write_false_null_count(tmp_path / "t.parquet", [*range(20_000), 5, 6, *[None] * 7], 7, 3)
    assert nullbayes.scan(path).profiles[0].missing == {"a": 7}
    counted = nullbayes.cooccur(path, query="FROM t WHERE (SELECT count(a) FROM t) = 20002")
    assert counted.profiles[0].missing == {"a": 7}


def test_footer_with_false_all_null_count_is_ignored(tmp_path):
    path = write_false_null_count(tmp_path / "t.parquet", [*range(20_000), 5, *[None] * 7], 7, 8)
    assert nullbayes.cooccur(path).profiles[0].missing == {"a": 7}


@pytest.mark.parametrize("writer", ["arrow", "arrow 2", "duckdb", "polars"])
@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip"])
def test_correct_footer_is_verified_without_reading_column(tmp_path, monkeypatch, writer, codec):
    n = np.arange(50_003)
    table = pa.table({"a": n, "b": (n % 7).astype(str), "c": pa.nulls(len(n), pa.int64())})
    path = tmp_path / "t.parquet"
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path), compression=codec)
    elif writer == "polars":
        pytest.importorskip("polars").from_arrow(table).write_parquet(path, compression=codec)
    else:
        version = "2.0" if "2" in writer else "1.0"
        pq.write_table(table, path, 25_000, compression=codec, data_page_version=version)
    monkeypatch.delattr(parquet_pages, "_has_wrong_null_count")
    profile = nullbayes.cooccur(path).profiles[0]
    assert (profile.missing, profile.table.notes) == ({"a": 0, "b": 0, "c": len(n)}, ())


def test_names_differing_in_non_ascii_case_stay_distinct(tmp_path):
    pd.DataFrame({"id": [1], "É": [1]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"ID": [2, 3], "é": [1, 2]}).to_parquet(tmp_path / "2.parquet")
    assert nullbayes.cooccur(tmp_path).profiles[0].missing == {"id": 0, "É": 2, "é": 1}
