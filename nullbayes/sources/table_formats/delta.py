"""Load snapshots of Delta tables through the deltalake package."""

import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
lazy import pyarrow.parquet as pq
lazy from deltalake.fs import DeltaStorageHandler

from nullbayes.core.counts import IntArray
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.formatting import format_list
from nullbayes.sources.file_common.base import DataFile, build_reader_call
from nullbayes.sources.storage.base import Store, StoredFile, join_keys
from nullbayes.sources.storage.local import LOCAL_STORE, convert_url_path_to_key
from nullbayes.sources.storage.remote import DelegatingStore, translate_library_errors
from nullbayes.sources.table_formats.snapshot import (
    LakeDataFile,
    LakeField,
    LakeSnapshot,
    check_files_exist,
    parse_version_timestamp,
    read_file_schemas,
    resolve_list_keys,
)
from nullbayes.sql import nodes
lazy from nullbayes.sources.storage.object_stores import (
    BucketStore,
    get_s3_endpoint,
    resolve_azure_credentials,
)

# Ignoring any other reader feature would give wrong results.
_SUPPORTED_READER_FEATURES = {
    "catalogManaged",
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_KNOWN_AZURE_SUFFIXES = ".core.windows.net", ".fabric.microsoft.com"  # deltalake parses these
_COLUMN_MAPPING_PREFIX = "delta.columnMapping."
_VARIANT_TYPE_PATTERN = re.compile(r'([tT]ype":)"variant"')


def load_snapshot_from_path(store: Store, key: str, version: object) -> LakeSnapshot:
    """Load the Delta table in the directory `key` of `store`.

    `version` is a version number, an ISO timestamp, or None for the latest version.

    Raises:
        UsageError: The table has no such version.
        SourceError: The table can't be read or needs an unsupported reader feature.
    """
    label = store.format_label(key)
    with translate_library_errors(label):
        url, settings = (
            (Path(key).absolute(), {}) if store.is_local else _build_storage_options(store, key)
        )
        table = _load_version(DeltaTable(url, storage_options=settings), version)
        return _build_snapshot(table, store, key, label, version is not None)


def load_snapshot_from_table(
    table: Any, label: str, version: object, cleanup: ExitStack
) -> LakeSnapshot:
    """Load a snapshot from a DeltaTable or a Unity Catalog URL.

    Args:
        table: The caller's DeltaTable, which is not modified, or the URL.
        label: The table's display name.
        version: As for `load_snapshot_from_path`. None keeps a DeltaTable's loaded version.
        cleanup: Receives the callback that closes the store of a remote table.
    """
    with translate_library_errors(label):
        is_pinned = version is not None or not isinstance(table, str)
        if isinstance(table, str):
            table = DeltaTable(table)
        elif version is not None:  # load a copy, so that the caller's object keeps its version
            table = DeltaTable(table.table_uri, storage_options=table._storage_options)
        table = _load_version(table, version)
        if (url := urlsplit(table.table_uri)).scheme == "file":
            return _build_snapshot(
                table, LOCAL_STORE, convert_url_path_to_key(url.path), label, is_pinned
            )
        files = DeltaStorageHandler.from_table(table._table, table._storage_options)
        cleanup.callback((store := DelegatingStore(label, files.open_input_file)).close)
        return _build_snapshot(table, store, "", label, is_pinned)


def _load_version(table: Any, version: object) -> Any:
    if version is None:
        return table
    hint = f"Give a number up to {table.version()}, or a time such as 2026-01-31T18:00."
    target = (
        int(str(version)) if str(version).isdecimal() else parse_version_timestamp(version, hint)
    )
    if isinstance(target, datetime):
        exists = target.timestamp() * 1000 >= (table.metadata().created_time or 0)
    else:
        exists = target <= table.version()
    if not exists:
        raise UsageError(f"The table has no version '{version}'. {hint}")
    table.load_as_version(target)
    return table


def _build_snapshot(
    table: Any, store: Store, root: str, label: str, is_pinned: bool
) -> LakeSnapshot:
    reader_features = {
        name.removesuffix("-preview") for name in table.protocol().reader_features or ()
    }
    if unsupported := sorted(reader_features - _SUPPORTED_READER_FEATURES):
        features = format_list(unsupported)
        raise SourceError(f"{label} needs unsupported Delta reader features: {features}.")
    metadata = table.metadata()
    mode = metadata.configuration.get(f"{_COLUMN_MAPPING_PREFIX}mode", "none").lower()
    actions = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=False)).read_all()
    resolve_path = _create_path_resolver(store, root, table.table_uri, label)
    paths, sizes = (actions[name].to_pylist() for name in ("path", "size_bytes"))
    stored_files = [
        StoredFile(store, resolve_path(path), size) for path, size in zip(paths, sizes, strict=True)
    ]
    check_files_exist(stored_files, label)
    schema = table.schema().to_json()
    if (
        _VARIANT_TYPE_PATTERN.search(schema)
        and stored_files
        and not _has_variant_annotation(stored_files[0])
    ):
        schema = _VARIANT_TYPE_PATTERN.sub(r'\1"unmarked variant"', schema)
    schema_fields = json.loads(schema)["fields"]
    if mode == "id" and re.search('"(element|value)Type"', json.dumps(schema_fields)):
        # List and map children have no field ids, and DuckDB can't mix ids with names.
        mode = "name"
    fields = tuple(_parse_field(schema_field, mode) for schema_field in schema_fields)
    partition_values = {
        name: _get_struct_field(actions, "partition", name).cast(pa.string()).to_pylist()
        for name in metadata.partition_columns
    }
    file_fields = [fields] * len(stored_files)
    if mode != "id" and '"elementType"' in schema:
        file_fields = [
            resolve_list_keys(fields, leaf_paths)
            for _, leaf_paths in read_file_schemas(stored_files)
        ]
    deleted_positions = _read_deletion_vectors(table, resolve_path)
    files = []
    modification_times = actions["modification_time"].to_pylist()
    for index in sorted(range(len(paths)), key=modification_times.__getitem__):
        file = stored_files[index]
        file_partition_values = {name: values[index] for name, values in partition_values.items()}
        positions = deleted_positions.pop(file.key, None)
        files.append(
            LakeDataFile(
                DataFile.from_stored_file(file),
                file_fields[index],
                file_partition_values,
                positions,
            )
        )
    if deleted_positions:
        unknown_file = min(deleted_positions)
        raise SourceError(f"{label} has a deletion vector for the unknown file {unknown_file}.")
    version_arguments = {"version": table.version()} if is_pinned else {}
    display_origin = build_reader_call("delta_scan", nodes.build_string(label), **version_arguments)
    return LakeSnapshot(fields, files, f"Delta version {table.version()}", display_origin)


def _has_variant_annotation(file: StoredFile) -> bool:
    """Return whether `file` annotates its variants. Older writers store plain structs."""
    with file.open() as stream:
        return "(Variant" in str(pq.read_metadata(stream).schema)


def _get_struct_field(actions: Any, column: str, name: str) -> Any:
    """Return the field `name` of a struct column of `actions`, or NULLs if it is absent."""
    if column not in actions.column_names or actions[column].type.get_field_index(name) < 0:
        return pa.nulls(len(actions))
    return actions[column].flatten()[actions[column].type.get_field_index(name)]


def _create_path_resolver(
    store: Store, root: str, table_url: str, label: str
) -> Callable[[str], str]:
    """Return a function from a path in the log to a key, which rejects paths on other hosts."""
    table_location = urlsplit(table_url)

    def resolve_path(path: str) -> str:
        if not (url := urlsplit(path)).scheme:
            return join_keys(root, unquote(path))
        if unquote(path).startswith(table_prefix := f"{unquote(table_url).rstrip('/')}/"):
            return join_keys(root, unquote(path).removeprefix(table_prefix))
        if (url.scheme[:2], url.netloc) != (
            table_location.scheme[:2],
            table_location.netloc,
        ) or not root:
            raise SourceError(f"{label} has files in another store, which are not followed.")
        return convert_url_path_to_key(url.path) if store.is_local else unquote(url.path[1:])

    return resolve_path


def _read_deletion_vectors(table: Any, resolve_path: Callable[[str], str]) -> dict[str, IntArray]:
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for url, selection_vector in zip(
            batch["filepath"].to_pylist(), batch["selection_vector"], strict=True
        ):
            deleted[resolve_path(url)] = np.flatnonzero(
                ~selection_vector.values.to_numpy(zero_copy_only=False)
            )
    return deleted


def _parse_field(schema_field: dict[str, Any], mode: str) -> LakeField:
    keys = {"id": f"{_COLUMN_MAPPING_PREFIX}id", "name": f"{_COLUMN_MAPPING_PREFIX}physicalName"}
    key = schema_field.get("metadata", {}).get(keys.get(mode), schema_field["name"])
    return _parse_field_type(key, schema_field["name"], schema_field["type"], mode)


def _parse_field_type(key: int | str, name: str, type_: Any, mode: str) -> LakeField:
    if isinstance(type_, str):
        return LakeField(key, name, "timestamptz" if type_ == "timestamp" else type_)
    if type_["type"] == "struct":
        return LakeField(
            key, name, "struct", tuple(_parse_field(child, mode) for child in type_["fields"])
        )
    if type_["type"] == "array":
        return LakeField(
            key, name, "list", (_parse_field_type("list", "element", type_["elementType"], mode),)
        )
    children = (
        _parse_field_type(side, side, type_[f"{side}Type"], mode) for side in ("key", "value")
    )
    return LakeField(key, name, "map", tuple(children))


def _build_storage_options(store: Store, key: str) -> tuple[str, dict[str, str]]:
    """Return the table's URL and the store's settings in the form that deltalake expects."""
    assert isinstance(store, BucketStore)
    location, settings = store.location, dict[str, str | None]()
    if location.store_type == "az":
        settings |= resolve_azure_credentials(location)
    elif location.store_type == "s3":
        settings = {
            "endpoint": get_s3_endpoint(location),
            "region": location.parameters.get("region"),
        }
        if location.password:
            settings |= {"access_key_id": location.user, "secret_access_key": location.password}
    elif endpoint := location.parameters.get("endpoint_override"):
        settings["base_url"] = f"{location.parameters.get('scheme', 'https')}://{endpoint}"
    if location.user == "anonymous" and location.store_type == "gs":
        settings["skip_signature"] = "true"
    prefix = {"s3": "aws_", "az": "azure_storage_", "gs": "google_"}[location.store_type]
    storage_options = {prefix + name: value for name, value in settings.items() if value}
    if any(value.startswith("http://") for value in storage_options.values()):
        storage_options["allow_http"] = "true"
    host = f"{location.user}@{location.host}" if "." in location.host and prefix[:2] == "az" else ""
    if host and not location.host.endswith(_KNOWN_AZURE_SUFFIXES):
        return f"az://{location.user}/{key}", storage_options  # the endpoint setting names the host
    scheme = location.scheme if host else location.store_type
    return f"{scheme}://{host or location.host}/{key}", storage_options
