"""Delta and Iceberg tables give the same rows as deltalake and PyIceberg."""

import json
import random
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nullbayes
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.sources.session import open_session
from tests.extras import import_or_skip
from tests.sources.file_common.test_parquet_footers import write_false_null_count
from tests.sources.table_formats.builders import (
    create_iceberg_catalog,
    create_iceberg_table,
    delete_in_delta,
    delete_in_iceberg,
)

ROWS = pa.table(
    {
        "id": pa.array([1, 2, 3, 4], pa.int32()),
        "file_index": [1.5, None, None, 2.5],
        "shop": ["a b/%", "a b/%", None, "c"],
        "day": [date(2024, 1, 1), date(2024, 1, 1), date(2024, 1, 2), None],
        "at": [datetime(2024, 1, 1, 9, tzinfo=UTC)] * 3 + [None],
        "price": pa.array([Decimal("1.10"), None, Decimal(3), None], pa.decimal128(9, 2)),
        "it's": [{"x": 1, "y": [{"z": 1}]}, None, {"x": None, "y": []}, {"x": 4, "y": []}],
        "tags": pa.array([[("k", 1)], None, [], None], pa.map_(pa.string(), pa.int64())),
    }
)


def read_rows(source, **options):
    """Return the sorted rows of `source`, and assert that `cooccur` counts their NULLs."""
    read_options = {"flatten": False, **options}  # as for cooccur
    with open_session(source, read_options) as session, session.open_single_table() as relation:
        query = relation.build_select(*map(relation.build_raw_value, relation.table.column_names))
        table = pa.Table.from_batches(list(session.source.iter_arrow_batches(query)))
    (profile,) = nullbayes.cooccur(source, **options).profiles
    assert profile.missing == {name: table[name].null_count for name in table.column_names}
    return sort_rows(table)


def sort_rows(rows):
    return sorted(pa.table(rows).to_pylist(), key=lambda row: row["id"])


def count_rows_by_file(source):
    """Return the row count of each data file, by the key that audits cache it under."""
    with open_session(source, {}) as session, session.open_single_table() as relation:
        parts = session.source.split_by_file(relation).items()
        return {key: session.source.count_patterns(part).row_count for key, part in parts}


@pytest.fixture
def delta():
    return import_or_skip("deltalake")


@pytest.fixture
def catalog(tmp_path):
    return create_iceberg_catalog(tmp_path / "lake")


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
@pytest.mark.parametrize("partitions", [None, ["shop", "day", "at"]])
def test_delta_versions_match_deltalake(delta, tmp_path, mapping, partitions):
    path, settings = tmp_path / "run=1" / "t 1", {"delta.columnMapping.mode": mapping}
    delta.write_deltalake(path, ROWS, partition_by=partitions, configuration=settings)
    table = delta.DeltaTable(path)
    table.delete("id = 1")
    if mapping == "none":
        appended_rows = pa.table({"id": pa.array([9], pa.int32()), "new": ["x"]})
        delta.write_deltalake(table, appended_rows, mode="append", schema_mode="merge")
    expected = sort_rows(delta.DeltaTable(path).scan())
    assert [row["id"] for row in expected][:3] == [2, 3, 4]
    assert read_rows(path) == read_rows(table) == expected
    assert (
        read_rows(path, table_version=0) == read_rows(table, table_version="0") == sort_rows(ROWS)
    )
    assert read_rows(path, table_version="2999-01-01") == expected and table.version() > 0


def test_delta_deletion_vectors_remove_rows(delta, tmp_path):
    settings = {"delta.enableDeletionVectors": "true"}
    delta.write_deltalake(path := tmp_path / "t", ROWS, configuration=settings)
    delta.write_deltalake(path, ROWS.slice(3), mode="append")
    before = count_rows_by_file(path)
    delete_in_delta(path, [1, 2])
    assert read_rows(path) == sort_rows(delta.DeltaTable(path).scan())
    assert [row["id"] for row in read_rows(path)] == [1, 4, 4]
    assert [rows for key, rows in count_rows_by_file(path).items() if key not in before] == [2]


@pytest.mark.parametrize("value", ["1::VARIANT", "{'metadata': 'a'::BLOB, 'value': 'b'::BLOB}"])
def test_delta_variants_are_read_with_or_without_annotation(delta, tmp_path, value):
    (tmp_path / "_delta_log").mkdir()
    duckdb.sql(f"SELECT unnest([{value}, NULL]) AS v").write_parquet(
        str(file := tmp_path / "0.parquet")
    )
    schema = {"type": "struct", "fields": [{"name": "v", "type": "variant", "nullable": True, "metadata": {}}]}  # fmt: skip
    features = {"readerFeatures": ["variantType"], "writerFeatures": ["variantType"]}
    actions = {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features},
        "metaData": {"id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": json.dumps(schema), "partitionColumns": [], "configuration": {}},
        "add": {"path": file.name, "partitionValues": {}, "size": file.stat().st_size, "modificationTime": 1, "dataChange": True},
    }  # fmt: skip
    lines = (json.dumps({key: action}) for key, action in actions.items())
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("\n".join(lines))
    assert nullbayes.cooccur(tmp_path).profiles[0].missing == {"v": 1}


def test_session_reads_one_version(delta, tmp_path):
    delta.write_deltalake(path := tmp_path / "t", ROWS)
    with open_session(path, {}) as session:
        delta.write_deltalake(path, ROWS.slice(3), mode="overwrite")
        assert session.source.count_patterns(session.get_relation("t")).row_count == 4


def test_unknown_version_is_usage_error(delta, catalog, tmp_path, write_file):
    delta.write_deltalake(tmp_path / "t", ROWS)
    for source in (tmp_path / "t", create_iceberg_table(catalog, "t", ROWS)):
        for version in (7, "yesterday", "1999-01-01"):
            with pytest.raises(UsageError, match="no version"):
                nullbayes.cooccur(source, table_version=version)
    with pytest.raises(UsageError, match="for Delta and Iceberg"):
        nullbayes.cooccur(write_file("a\n1\n"), table_version=1)


def test_empty_tables_have_columns(delta, catalog, tmp_path):
    delta.DeltaTable.create(tmp_path / "t", delta.Schema.from_arrow(ROWS.schema))
    for source in (tmp_path / "t", catalog.create_table("shop.t", ROWS.schema)):
        (profile,) = nullbayes.scan(source, flatten=False).profiles
        assert (profile.rows, list(profile.table.column_names)) == (0, ROWS.column_names)


def test_iceberg_schema_evolution_matches_pyiceberg(catalog):
    from pyiceberg.types import LongType, StringType

    table = create_iceberg_table(catalog, "t", ROWS)
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "launch").commit()
    with table.update_schema() as change:
        change.rename_column("shop", "store").rename_column("it's.y.element.z", "w")
        change.delete_column("price").update_column("id", LongType())
    table.update_schema().add_column("price", StringType()).commit()
    table.update_spec().add_identity("store").commit()
    appended_rows = [{"id": 9, "store": "z", "price": "dear"}]
    table.append(pa.Table.from_pylist(appended_rows, table.schema().as_arrow()))
    table.delete("id = 2")
    expected = sort_rows(table.scan().to_arrow())
    assert [row["price"] for row in expected] == [None, None, None, "dear"]
    for source in (table, table.location(), table.metadata_location):
        assert read_rows(source) == expected
    for version in (first, "launch"):
        assert read_rows(table.location(), table_version=version) == sort_rows(ROWS)
    old = table.scan(snapshot_id=first).to_arrow()
    assert sort_rows(old) == sort_rows(ROWS)


def test_iceberg_renames_need_no_new_file(catalog):
    table = create_iceberg_table(catalog, "t", ROWS)
    table.update_schema().rename_column("shop", "x").rename_column("it's.x", "w").commit()
    assert read_rows(table) == sort_rows(table.scan().to_arrow())


def test_iceberg_position_deletes_remove_rows(catalog):
    table = create_iceberg_table(catalog, "t", ROWS)
    (task,) = table.scan().plan_files()
    table.append(ROWS.slice(3))
    before = count_rows_by_file(table)
    delete_in_iceberg(table, pa.table({"file_path": [task.file.file_path] * 2, "pos": [1, 2]}))
    assert read_rows(table) == read_rows(table.location()) == sort_rows(table.scan().to_arrow())
    assert [row["id"] for row in read_rows(table)] == [1, 4, 4]
    assert [rows for key, rows in count_rows_by_file(table).items() if key not in before] == [2]


def test_iceberg_equality_deletes_apply_only_to_older_rows(catalog):
    table = create_iceberg_table(catalog, "t", ROWS)
    before = count_rows_by_file(table)
    delete_in_iceberg(table, ROWS.select(["id"]).slice(0, 1), equality_ids=[1])
    delete_in_iceberg(table, pa.table({"shop": [None, "d"]}), equality_ids=[3])
    table.append(ROWS.slice(0, 1))
    assert [row["id"] for row in read_rows(table.location())] == [1, 2, 4]
    assert sorted(rows for key, rows in count_rows_by_file(table).items() if key not in before) == [
        1,
        2,
    ]


def test_iceberg_added_files_use_name_mapping(catalog, tmp_path):
    table = create_iceberg_table(catalog, "t", ROWS.slice(3))
    pq.write_table(ROWS.slice(0, 3), path := tmp_path / "old.parquet")
    table.add_files([str(path)])
    table.update_schema().rename_column("shop", "store").commit()
    assert read_rows(table) == read_rows(table.location()) == sort_rows(table.scan().to_arrow())


def test_moved_iceberg_table_is_read_in_place(catalog, tmp_path):
    create_iceberg_table(catalog, "t", ROWS)
    assert read_rows(shutil.move(tmp_path / "lake/shop/t", tmp_path / "copy")) == sort_rows(ROWS)


def test_catalog_or_directory_lists_lake_tables(delta, catalog, tmp_path, monkeypatch):
    from pyiceberg import catalog as catalogs
    from pyiceberg.utils.config import Config

    def count_rows(source):
        result = nullbayes.scan(source)
        assert not (result.errors or result.skipped)
        return {profile.name: profile.rows for profile in result.profiles}

    create_iceberg_table(catalog, "a", ROWS).delete("id = 1")
    create_iceberg_table(catalog, "b", ROWS)
    delta.write_deltalake(tmp_path / "lake/shop/c", ROWS.slice(2))
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", catalog.properties["uri"])
    monkeypatch.setattr(catalogs, "_ENV_CONFIG", Config())
    assert count_rows("iceberg://lake/shop.a") == {"a": 3}
    assert count_rows("iceberg://lake/shop") == {"a": 3, "b": 4}
    assert count_rows("iceberg://lake") == count_rows(catalog) == {"shop.a": 3, "shop.b": 4}
    assert count_rows(tmp_path / "lake/shop") == {"a": 3, "b": 4, "c": 2}
    for url, message in (
        ("iceberg://lake/shop.x", "No such table"),
        ("iceberg://no/a", "No Iceberg"),
    ):
        with pytest.raises(UsageError, match=message):
            count_rows(url)


@pytest.mark.parametrize("part", ["d/*", "d/**/*.parquet", "d/shop=c", "*/*/*.parquet", "lake/shop/t/data"])  # fmt: skip
def test_data_files_are_not_read_without_their_table(delta, catalog, tmp_path, part):
    delta.write_deltalake(tmp_path / "d", ROWS, partition_by=["shop"])
    create_iceberg_table(catalog, "t", ROWS)
    with pytest.raises(SourceError, match="deleted rows"):
        nullbayes.cooccur(tmp_path / part)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a["add"].update(path="http://127.0.0.1:9/x.parquet"), "another store"),
        (lambda a: a["protocol"].update(minReaderVersion=3, minWriterVersion=7, readerFeatures=["new"], writerFeatures=["new"]), "(?i)new"),
    ],
)  # fmt: skip
def test_unsupported_delta_log_is_rejected(delta, tmp_path, change, message):
    delta.write_deltalake(path := tmp_path / "t", ROWS)
    (log,) = (path / "_delta_log").glob("*.json")
    actions = {key: value for line in log.read_text().splitlines() for key, value in json.loads(line).items()}  # fmt: skip
    change(actions)
    log.write_text("\n".join(json.dumps({key: value}) for key, value in actions.items()))
    with pytest.raises(SourceError, match=message):
        nullbayes.cooccur(path)


def set_first_add_action(path, **changes):
    log = min((path / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    next(action["add"] for action in actions if "add" in action).update(changes)
    log.write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("footer_nulls", [7, 0])
def test_delta_wrong_null_count_is_ignored(delta, tmp_path, footer_nulls):
    values = [*range(39_990), *[None] * 7, 1, 2, 3]
    delta.write_deltalake(path := tmp_path / "t", pa.table({"a": values}))
    file = write_false_null_count(next(path.glob("*.parquet")), values, 7, footer_nulls)
    stats = json.dumps({"numRecords": len(values), "nullCount": {"a": 0}})
    set_first_add_action(path, stats=stats, size=file.stat().st_size)
    assert nullbayes.cooccur(path).profiles[0].missing == {"a": 7}
    assert nullbayes.cooccur(path, where="a is null").profiles[0].rows == 7


def test_only_columns_proven_complete_are_skipped(delta, catalog, tmp_path):
    delta.write_deltalake(tmp_path / "t", ROWS)
    for source in (tmp_path / "t", create_iceberg_table(catalog, "t", ROWS)):
        columns = nullbayes.cooccur(source).profiles[0].table.columns
        assert [column.name for column in columns if not column.nullable] == ["id"]


def rename_list_levels(path):
    """Give a file's lists the names of Spark's legacy layout."""
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = (
        content[start:-8].replace(b"\x04list", b"\x03bag").replace(b"\x07element", b"\x05array")
    )
    path.write_bytes(content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


NESTED_ROWS = ROWS.append_column("matrix", pa.array([[[1, None], []], None, [None], [[2]]]))


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_delta_legacy_lists_are_read(delta, tmp_path, mapping):
    settings = {"delta.columnMapping.mode": mapping}
    delta.write_deltalake(path := tmp_path / "t", NESTED_ROWS.slice(0, 3), configuration=settings)
    rename_list_levels(file := next(path.rglob("*.parquet")))
    set_first_add_action(path, size=file.stat().st_size)
    delta.write_deltalake(path, NESTED_ROWS.slice(3), mode="append")
    assert read_rows(path) == sort_rows(NESTED_ROWS)


def test_delta_vacuumed_version_names_the_absent_file(delta, tmp_path):
    delta.write_deltalake(path := tmp_path / "t", ROWS)
    (file,) = path.glob("*.parquet")
    delta.write_deltalake(path, ROWS, mode="overwrite")
    delta.DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(SourceError, match=f"{file.name}.* does not exist"):
        nullbayes.cooccur(path, table_version=0)


def get_data_path(table):
    (task,) = table.scan().plan_files()
    return Path(task.file.file_path.removeprefix("file://"))


def test_iceberg_partition_columns_absent_from_a_file_get_the_partition_values(catalog):
    rows, names = ROWS.slice(0, 2).drop_columns(["price"]), ["shop", "day", "at"]
    table = catalog.create_table("shop.t", rows.schema)
    for name in names:
        table.update_spec().add_identity(name).commit()
    table.append(rows)
    path = get_data_path(table)
    pq.write_table(pq.ParquetFile(path).read().drop_columns(names), path)
    assert read_rows(table) == sort_rows(rows)


def test_iceberg_file_without_ids_needs_a_name_mapping(catalog):
    from pyiceberg.table.name_mapping import create_mapping_from_schema

    table = create_iceberg_table(catalog, "t", NESTED_ROWS)
    pq.write_table(NESTED_ROWS, path := get_data_path(table), store_schema=False)
    rename_list_levels(path)
    with pytest.raises(SourceError, match=f"{path.name} has no Iceberg field ids"):
        nullbayes.cooccur(table)
    mapping = create_mapping_from_schema(table.schema()).model_dump_json()
    table.transaction().set_properties(
        {"schema.name-mapping.default": mapping}
    ).commit_transaction()
    assert read_rows(table) == sort_rows(NESTED_ROWS)


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_iceberg_upserts_match_a_replay_and_need_one_join(catalog, is_partitioned):
    schema = pa.schema({"id": pa.int64(), "key": pa.int64(), "shop": pa.string()})
    table, generator, expected = catalog.create_table("shop.t", schema), random.Random(0), []
    if is_partitioned:
        table.update_spec().add_identity("shop").commit()
    for index in range(12):
        key, shop = generator.choice([1, 2, None]), generator.choice("ab")
        if index:
            keys = pa.table({"key": pa.array([key], pa.int64())})
            delete_in_iceberg(table, keys, [2], [shop] * is_partitioned)
        expected = [
            row for row in expected if row["key"] != key or (is_partitioned and row["shop"] != shop)
        ]
        expected.append({"id": index, "key": key, "shop": shop})
        table.append(pa.Table.from_pylist(expected[-1:], schema))
    assert read_rows(table) == expected
    assert sum(count_rows_by_file(table).values()) == len(expected)
    with open_session(table, {}) as session, session.open_single_table() as relation:
        assert relation.origin.sql("duckdb").lower().count("anti join") == 1
