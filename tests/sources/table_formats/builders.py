"""Build lake tables with deleted rows, which the Python libraries can read but not write."""

import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq

from tests.extras import import_or_skip


def delete_in_delta(path, positions):
    """Add a deletion vector for `positions` to the table's oldest file, per the Delta protocol."""
    commits = sorted((path / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for commit in commits for line in commit.read_text().splitlines()]
    adds = [action["add"] for action in actions if "add" in action]
    add = [action for action in adds if action["path"] == adds[0]["path"]][-1]
    bitmap = (
        struct.pack("<IQI", 1681511377, 1, 0)
        + import_or_skip("pyroaring").BitMap(positions).serialize()
    )
    file = path / f"deletion_vector_{uuid.uuid4()}.bin"
    size, checksum = (struct.pack(">I", n) for n in (len(bitmap), zlib.crc32(bitmap)))
    file.write_bytes(b"\x01" + size + bitmap + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    lines = [{"remove": add | {"deletionTimestamp": 1}}, {"add": add | {"deletionVector": vector}}]
    commits[0].with_name(f"{len(commits):020}.json").write_text("\n".join(map(json.dumps, lines)))


def create_iceberg_catalog(directory):
    import_or_skip("pyiceberg")
    from pyiceberg.catalog.sql import SqlCatalog

    directory.mkdir(exist_ok=True)
    catalog = SqlCatalog(
        "lake", uri=f"sqlite:///{directory}/catalog.db", warehouse=directory.as_uri()
    )
    catalog.create_namespace("shop")
    return catalog


def create_iceberg_table(catalog, name, rows):
    table = catalog.create_table(f"shop.{name}", rows.schema)
    table.append(rows)
    return table


def delete_in_iceberg(table, rows, equality_ids=None, partition=()):
    """Commit a position delete file, or an equality delete file if `equality_ids` is given."""
    from pyiceberg import manifest
    from pyiceberg.table.snapshots import Operation, Snapshot, Summary
    from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
    from pyiceberg.typedef import Record

    class DeleteWriter(manifest.ManifestWriterV2):
        def content(self):
            return manifest.ManifestContent.DELETES

        @property
        def _meta(self):
            return super()._meta | {"content": "deletes"}

    parent, snapshot_id = table.current_snapshot(), uuid.uuid4().int >> 66
    sequence, path_prefix = parent.sequence_number + 1, f"{table.location()}/data/{snapshot_id}"
    ids = equality_ids or [2147483546, 2147483545]
    fields = [f.with_metadata({"PARQUET:field_id": str(i)}) for f, i in zip(rows.schema, ids, strict=True)]  # fmt: skip
    pq.write_table(rows.cast(pa.schema(fields)), f"{path_prefix}.parquet".removeprefix("file://"))
    file = manifest.DataFile.from_args(
        content=manifest.DataFileContent(2 if equality_ids else 1),
        file_path=f"{path_prefix}.parquet",
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=len(table.io.new_input(f"{path_prefix}.parquet")),
        equality_ids=equality_ids,
    )
    output = table.io.new_output(f"{path_prefix}-m.avro")
    with DeleteWriter(table.spec(), table.schema(), output, snapshot_id, "null") as writer:
        added = manifest.ManifestEntryStatus.ADDED
        writer.add(
            manifest.ManifestEntry.from_args(status=added, snapshot_id=snapshot_id, data_file=file)
        )
    manifest_list = table.io.new_output(f"{path_prefix}-list.avro")
    with manifest.write_manifest_list(
        2, manifest_list, snapshot_id, parent.snapshot_id, sequence, "null"
    ) as list_writer:
        list_writer.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=manifest_list.location,
        summary=Summary(Operation.DELETE, **parent.summary.additional_properties),
        schema_id=table.schema().schema_id,
    )
    update_branch = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), update_branch))
    table.refresh()
