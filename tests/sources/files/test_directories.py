"""Tests of how a directory's files are grouped into tables, and how skipped files are reported."""

import bz2
import gzip
import io
import lzma
import sqlite3
import zipfile
from contextlib import closing
from datetime import date, datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import nullbayes
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.sources.files.directories import is_inside_source
from tests.sources.loading import load_table


def build_parquet(**columns):
    return pd.DataFrame(columns).to_parquet(index=False)


def build_zip(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def count_rows_by_table(source, **options):
    result = nullbayes.cooccur(source, **options)
    assert not result.errors
    return {profile.name: profile.rows for profile in result.profiles}


def read_notes(source, **options):
    profiles = nullbayes.cooccur(source, **options).profiles
    return " ".join(note for profile in profiles for note in profile.table.notes)


def test_parts_are_read_with_any_compression_or_name(write_file, tmp_path):
    text = b"id,a\n1,\n2,5\n"
    parts = {
        "jan.csv": text,
        "feb.csv.zip": build_zip(**{"feb.csv": text}),
        "mar.csv.bz2": bz2.compress(text),
        "apr.txt": text,
        "may.csv.zst": pa.compress(text, "zstd", asbytes=True),
        "jun.csv.xz": lzma.compress(text),
        "late arrivals.gz": gzip.compress(text),
        "extra.dat": text,
    }
    for name, content in parts.items():
        write_file(content, f"t/{name}")
    loaded = load_table(tmp_path / "t")
    assert loaded.missing == {"id": 0, "a": 8} and "Read 8 files as one table" in loaded.notes
    for name in ("a.parquet", "000000_0", "part-00001-c000"):
        write_file(build_parquet(id=[1, 2], a=[None, 5]), f"p/{name}")
    assert load_table(tmp_path / "p").missing == {"id": 0, "a": 3}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"north": "id,a,b", "south": "id,a,b,c"}, {"shop": 2}),
        ({"customers": "id,name,mail", "suppliers": "id,name,tel"}, {"customers": 1, "suppliers": 1}),
        ({"artists": "id,name", "albums": "id,name,artist_id"}, {"albums": 1, "artists": 1}),
        ({"t1": "id,a,b", "t2": "id,c,d"}, {"t1": 1, "t2": 1}),
        ({"log_1": "id,a,b", "log_2": "id,a,c", "users": "x,y"}, {"log": 2, "users": 1}),
        ({"orders": "id,a", "orders2": "id,a", "users": "x,y"}, {"orders": 1, "orders2": 1, "users": 1}),
        ({"sales_2023": "id,a,b", "sales_2024": "id,c,d"}, {"shop": 2}),
        ({"genres": "id,name", "tags": "id,name", "films": "id,a,b"}, {"films": 1, "genres": 1, "tags": 1}),
        ({"orders/part-0": "id,a", "orders/part-1": "id,a", "users/all": "x,y"}, {"orders": 2, "users": 1}),
        ({"2023/orders": "id,a", "2024/orders": "id,a", "2023/users": "x,y", "2024/users": "x,y"}, {"orders": 2, "users": 2}),
        ({"d=1/orders": "id,a,b", "d=2/orders": "id,a,b", "d=1/users": "id,x,y"}, {"orders": 2, "users": 1}),
        ({"raw/a1": "a,b", "raw/users": "x,y", "top": "p,q"}, {"raw.a1": 1, "raw.users": 1, "top": 1}),
        ({"eu/de": "id,a", "eu/fr": "id,a", "us/ny": "id,a"}, {"shop": 3}),
    ],
)  # fmt: skip
def test_files_are_grouped_by_names_and_columns(write_file, tmp_path, files, expected):
    for name, header in files.items():
        write_file(f"{header}\n{','.join('1' * len(header.split(',')))}\n", f"shop/{name}.csv")
    assert count_rows_by_table(tmp_path / "shop") == expected
    assert count_rows_by_table(tmp_path / "shop" / "**" / "*.csv") == expected
    assert ("as a database" in read_notes(tmp_path / "shop")) == (len(expected) > 1)


@pytest.mark.parametrize("command", ["cooccur", "scan", "fixes"])
def test_directory_notes_are_printed_once_and_first(write_file, tmp_path, cli, command):
    for name, text in {"a.csv": "p,q\n1,2\n", "b.csv": "x,y\n1,\n", "README.md": "Ours"}.items():
        write_file(text, f"t/{name}")
    prose = cli(command, tmp_path / "t").prose
    assert prose.count("Read as a database") == prose.count("README.md") == 1
    assert prose.index("README.md") < prose.index("1 row")


def test_folder_as_option_overrides_grouping(write_file, tmp_path):
    for name, header in {"a": "id,x", "b": "id,x", "others": "id,p"}.items():
        write_file(f"{header}\n1,2\n", f"t/{name}.csv")
    assert count_rows_by_table(tmp_path / "t", folder_as="table") == {"t": 3}
    assert count_rows_by_table(tmp_path / "t", folder_as="database") == {
        "a": 1,
        "b": 1,
        "others": 1,
    }
    write_file(build_parquet(id=[1]), "t/a.parquet")
    assert {"a_csv", "a_parquet"} < count_rows_by_table(tmp_path / "t", folder_as="database").keys()
    with pytest.raises(UsageError, match="Select one format"):
        nullbayes.cooccur(tmp_path / "t", folder_as="table")


@pytest.fixture
def shop_files(shop, tmp_path):
    """The demo database without its keys, and with each table in another format."""
    (directory := tmp_path / "shop").mkdir()
    with duckdb.connect(shop, read_only=True) as database:
        names = [name for (name,) in database.sql("SHOW TABLES").fetchall()]
        for name, suffix in zip(names, ["parquet", "csv"] * len(names), strict=False):
            database.execute(f"COPY \"{name}\" TO '{directory}/{name}.{suffix}'")
    return directory


def test_directory_is_a_database_with_joinable_tables(shop, shop_files, tmp_path):
    def summarize_scan(source):
        tables = nullbayes.scan(source).to_dict()["tables"]
        keys = {(t["name"], key["parent"]) for t in tables for key in t["relationships"]}
        return keys, {t["name"]: t["patterns"] for t in tables}

    expected = summarize_scan(shop)
    assert expected[0] and summarize_scan(shop_files) == expected
    joined = "SELECT * FROM orders LEFT JOIN customers USING (CustomerId)"
    assert count_rows_by_table(shop_files, query=joined) == count_rows_by_table(shop, query=joined)
    files = {f"shop/{file.name}": file.read_bytes() for file in shop_files.iterdir()}
    (archive := tmp_path / "shop.zip").write_bytes(build_zip(**files, README="Our shop"))
    assert count_rows_by_table(archive) == count_rows_by_table(shop)


def test_dict_of_frames_is_a_database_with_joinable_tables(shop):
    with duckdb.connect(shop, read_only=True) as database:
        names = [name for (name,) in database.sql("SHOW TABLES").fetchall()]
        frames = {name: database.table(name).df() for name in names}
    assert count_rows_by_table(frames) == count_rows_by_table(shop)
    assert nullbayes.scan(frames, table="orders").to_dict()["tables"][0]["relationships"]


def test_workbook_in_directory_has_a_table_per_sheet(write_file, tmp_path):
    frame = pd.DataFrame({"a": [1, None, 3], "b": [1, 2, 3]})
    frame.to_excel(write_file("", "t/one.xlsx"), index=False)
    with pd.ExcelWriter(tmp_path / "t" / "two.xlsx") as book:
        frame.to_excel(book, sheet_name="x", index=False)
        frame[:2].to_excel(book, sheet_name="y", index=False)
    assert count_rows_by_table(tmp_path / "t") == {"one": 3, "two.x": 3, "two.y": 2}
    assert count_rows_by_table(tmp_path / "t", table="two.y") == {"two.y": 2}


def test_skipped_files_are_listed_in_notes(write_file, tmp_path):
    write_file("id,a\n1,\n", "t/jan.csv")
    skipped_names = ["README.md", "about.txt", "_old/feb.csv", "empty.csv", "copy.db"]
    for name in [*skipped_names[:3], "_SUCCESS", ".jan.csv.crc", "~$book.xlsx"]:
        write_file("Exported from the shop\nby the night job\n", f"t/{name}")
    write_file("", "t/empty.csv")
    with closing(sqlite3.connect(tmp_path / "t" / "copy.db")) as database:
        database.execute("CREATE TABLE t (a)")
    loaded = load_table(tmp_path / "t")
    assert len(loaded.rows) == 1
    assert all(name in loaded.notes for name in skipped_names) and "SUCCESS" not in loaded.notes


@pytest.mark.parametrize(
    ("name", "content"),
    [("feb.avro", b"Obj\x01\x04"), ("feb.bin", b"\x07\x03\0\x99" * 9), ("feb.csv.gz", b"\x1f\x8b\x08\0cut")],
)  # fmt: skip
def test_unreadable_file_fails_audit(write_file, tmp_path, cli, name, content):
    write_file("id,a\n1,\n", "t/jan.csv")
    write_file("id,a\n1,\n", "t/mar.csv")
    config = tmp_path / "nullbayes.toml"
    assert cli("init", tmp_path / "t", "--config", config).code == 0
    write_file(content, f"t/{name}")
    for result in (cli("cooccur", tmp_path / "t"), cli("audit", "--config", config)):
        assert result.code == 3 and name in "".join((result.out + result.err).split())


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "arrow"])
def test_partitions_come_from_relative_path_and_yield_to_file_columns(tmp_path, suffix):
    def write_table(name, **columns):
        (path := tmp_path / f"{name}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame(columns)
        {
            "parquet": lambda: frame.to_parquet(path),
            "csv": lambda: frame.to_csv(path, index=False),
            "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
            "arrow": lambda: frame.to_feather(path),
        }[suffix]()

    write_table("date=2026-01-05/t/a", id=[1, 2], date=["x", None])
    write_table("run=7/t/k=1/a", id=[1, 2], k=[5, None])
    write_table("run=7/t/k=2/a", id=[3])
    assert load_table(tmp_path / "date=2026-01-05" / "t").missing == {"id": 0, "date": 1}
    loaded = load_table(tmp_path / "run=7" / "t")
    assert (loaded.names, loaded.get_column("k")) == (["id", "k"], [5, None, 2])
    if suffix == "parquet":
        assert loaded.run_display_query() == loaded.rows


def test_partition_types_are_inferred(write_file, tmp_path):
    for day in (1, 2):
        partition_path = (
            f"n={day}/m=0{day}/d=2024-01-0{day}/at=2024-01-0{day} 10%3A00%3A00/s=a%20{day}"
        )
        write_file(build_parquet(file_index=[9]), f"t/{partition_path}/a.parquet")
    loaded = load_table(tmp_path / "t")
    assert loaded.rows == loaded.run_display_query()
    assert loaded.rows[0] == (9, datetime(2024, 1, 1, 10), date(2024, 1, 1), "01", 1, "a 1")


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (b"Obj\x01\x04\x14avro", "an Avro file"),
        (b"PARE\x15\0\x15", "encrypted Parquet"),
        (b"\x89HDF\r\n", "HDF5"),
        (gzip.compress(b"X\n\0\0\0\x03\0\x04"), "an R data file"),
        (gzip.compress(b"PAR1\x15\x04"), "a compressed Parquet file"),
    ],
)
def test_unsupported_format_is_named_in_error(write_file, content, expected_text):
    with pytest.raises(SourceError, match=expected_text):
        load_table(write_file(content, "export"))


def test_csv_header_is_not_mistaken_for_signature(write_file):
    for name in ("ORCID", "PARENT_KEY", "PARE", "FEA1"):
        assert load_table(write_file(f"{name},b\n1,\n", "export")).names == [name, "b"]


def test_ducklake_catalog_is_rejected(tmp_path):
    with duckdb.connect(path := tmp_path / "lake.ducklake") as catalog:
        catalog.execute(
            "CREATE TABLE ducklake_metadata (a INT); CREATE TABLE ducklake_snapshot (a INT)"
        )
    with pytest.raises(SourceError, match="DuckLake catalog"):
        nullbayes.cooccur(path)


def test_is_inside_source_matches_only_data_files(write_file, tmp_path):
    directory = write_file("a\n1\n", "t/a.csv").parent
    names = [
        "t/out.csv",
        "t/sub/out.parquet",
        "t/page.html",
        "t/nullbayes.history.sqlite",
        "out.csv",
    ]
    assert [is_inside_source(tmp_path / name, directory) for name in names] == [
        True,
        True,
        False,
        False,
        False,
    ]
    assert [is_inside_source(tmp_path / name, directory / "*.csv") for name in names[:2]] == [
        True,
        False,
    ]
    assert not is_inside_source(directory / "out.csv", directory / "a.csv")
