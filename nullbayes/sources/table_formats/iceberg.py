"""Load snapshots of Iceberg tables through PyIceberg's scan planning."""

import io
import posixpath
import re
from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import numpy as np
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io.pyarrow import _read_all_delete_files
from pyiceberg.manifest import DataFileContent
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import ManifestGroupPlanner, StaticTable
from pyiceberg.transforms import IdentityTransform

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.sources.file_common.base import DataFile, build_reader_call
from nullbayes.sources.storage.base import Store, StoredFile, join_keys
from nullbayes.sources.storage.local import LOCAL_STORE
from nullbayes.sources.storage.remote import DelegatingStore, translate_library_errors
from nullbayes.sources.table_formats.detection import ICEBERG_METADATA_PATTERN
from nullbayes.sources.table_formats.snapshot import (
    EqualityDeleteFile,
    LakeDataFile,
    LakeField,
    LakeSnapshot,
    check_files_exist,
    parse_version_timestamp,
    read_file_schemas,
    resolve_list_keys,
)
from nullbayes.sql import nodes

_FIELD_ID = b"PARQUET:field_id"

type FileResolver = Callable[[str, int], StoredFile]  # takes a file's URL and size


def load_snapshot_from_path(store: Store, key: str, version: object) -> LakeSnapshot:
    """Load the Iceberg table whose directory or metadata file is `key`.

    `version` is a snapshot id, a tag, a branch, an ISO timestamp, or None for the current one.

    Raises:
        UsageError: The table has no such version, or its current metadata file is ambiguous.
        SourceError: The table can't be read.
    """
    label = store.format_label(key)
    if ICEBERG_METADATA_PATTERN.fullmatch(key):
        root, metadata_path = posixpath.dirname(posixpath.dirname(store.to_absolute_key(key))), key
    else:
        root, metadata_path = key, _find_latest_metadata_file(store, key)
    with translate_library_errors(label):
        metadata = FromInputFile.table_metadata(cast(Any, _StoreInputFile(store, metadata_path)))
        files = _StoreFileIO(store, root, metadata.location, label)
        table = StaticTable(("", label), metadata, metadata_path, cast(Any, files), NoopCatalog(""))
        return _build_snapshot(
            table, files.resolve_file, store.format_label(metadata_path), version
        )


def load_snapshot_from_table(
    table: Any, label: str, version: object, cleanup: ExitStack, is_standalone: bool = True
) -> LakeSnapshot:
    """Load a snapshot from a PyIceberg table.

    Args:
        table: The PyIceberg table.
        label: The table's display name.
        version: As for `load_snapshot_from_path`.
        cleanup: Receives the callback that closes the store.
        is_standalone: Whether the table gets a new engine. Only then can the sandbox still allow
            its local files, which are otherwise read through PyIceberg.
    """
    delegating_store = DelegatingStore(label, lambda url: table.io.new_input(url).open())
    cleanup.callback(delegating_store.close)

    def resolve_file(url: str, size: int) -> StoredFile:
        if is_standalone and urlsplit(url).scheme in ("", "file"):
            return StoredFile(LOCAL_STORE, _strip_scheme_and_host(url), size)
        return StoredFile(delegating_store, url, size)

    with translate_library_errors(label):
        return _build_snapshot(table, resolve_file, table.metadata_location, version)


def load_named_catalog(name: str, label: str) -> Any:
    """Load the catalog `name` from PyIceberg's configuration, or the default if it is empty.

    Raises:
        UsageError: No such catalog is configured.
    """
    with translate_library_errors(label):
        try:
            return load_catalog(name or None)
        except ValueError as error:
            if "URI missing" not in str(error):
                raise
    raise UsageError(
        f"No Iceberg catalog is called '{name}'. Describe it in ~/.pyiceberg.yaml, or set "
        f"PYICEBERG_CATALOG__{name.upper() or 'DEFAULT'}__URI."
    )


def list_catalog_tables(catalog: Any, name: str, label: str) -> dict[str, tuple[str, ...]]:
    """Return the identifiers of the table or namespace `name`, by display name.

    Raises:
        UsageError: `catalog` has no such table or namespace.
    """
    path = tuple(filter(None, re.split("[./]", name)))

    def list_tables_recursively(namespace: tuple[str, ...]) -> list[tuple[str, ...]]:
        child_namespaces = (
            child for child in catalog.list_namespaces(namespace) if len(child) > len(namespace)
        )
        return [
            *(catalog.list_tables(namespace) if namespace else ()),
            *(table for child in child_namespaces for table in list_tables_recursively(child)),
        ]

    with translate_library_errors(label):
        if len(path) > 1 and catalog.table_exists(path):
            return {path[-1]: path}
        with tolerate(f"list the namespace {label}", NoSuchNamespaceError, NoSuchTableError):
            return {
                ".".join(table[len(path) :]): table
                for table in sorted(list_tables_recursively(path))
            }
    raise UsageError(f"No such table or namespace: {label}. Check the name.")


def _find_latest_metadata_file(store: Store, root: str) -> str:
    directory = join_keys(root, "metadata")
    names_by_version: dict[int, list[str]] = {}
    for name in filter(ICEBERG_METADATA_PATTERN.fullmatch, store.list_entry_names(directory)):
        if version_match := re.match(r"v?(\d+)[-.]", name):
            names_by_version.setdefault(int(version_match[1]), []).append(name)
    if (
        len(latest_names := names_by_version[max(names_by_version)] if names_by_version else [])
        != 1
    ):
        raise UsageError(
            f"Only its catalog knows which version of {store.format_label(root)} is current.\n"
            "Name it as iceberg://CATALOG/NAMESPACE.TABLE, or name one of its metadata files."
        )
    return join_keys(directory, latest_names[0])


class _StoreInputFile:
    """PyIceberg's InputFile interface over a file in a store."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self.location = store, key

    def open(self, seekable: bool = True) -> io.BytesIO:
        """Return the file's content as an in-memory stream."""
        if not (file := self._store.find_file(self.location)):
            raise SourceError(
                f"The table's file {self._store.format_label(self.location)} does not exist."
            )
        return io.BytesIO(file.read_head(file.size))


class _StoreFileIO:
    """PyIceberg's FileIO interface, which resolves metadata URLs within the table's store.

    A copied table is thus read from the copy, and an untrusted table can't cause requests to
    another server.
    """

    def __init__(self, store: Store, root: str, recorded_root: str, label: str) -> None:
        self._store, self._root, self._label = store, root, label
        self._recorded_root = f"{_strip_scheme_and_host(recorded_root).rstrip('/')}/"
        self.properties: dict[str, str] = {}

    def new_input(self, url: str) -> _StoreInputFile:
        """Return the input file for a URL in the table's metadata."""
        return _StoreInputFile(self._store, self.resolve_file(url, 0).key)

    def resolve_file(self, url: str, size: int) -> StoredFile:
        """Return the file in the store for `url`.

        Raises:
            SourceError: `url` is on another host.
        """
        path, parts = _strip_scheme_and_host(url), urlsplit(url)
        store_location = urlsplit(self._store.format_label(""))
        if path.startswith(self._recorded_root):
            key = join_keys(self._root, path.removeprefix(self._recorded_root))
        elif parts.netloc == store_location.netloc:
            key = Path(path).as_posix() if self._store.is_local else path.lstrip("/")
        else:
            raise SourceError(f"{self._label} has files in another store, which are not followed.")
        return StoredFile(self._store, key, size)


def _strip_scheme_and_host(url: str) -> str:
    return re.sub(r"^\w\w+:(//[^/]*)?", "", url)


def _build_snapshot(
    table: Any, resolve_file: FileResolver, metadata_path: str, version: object
) -> LakeSnapshot:
    snapshot = table.current_snapshot() if version is None else _find_snapshot(table, version)
    scan = table.scan(snapshot_id=None if version is None else snapshot.snapshot_id)
    schema = scan.projection()
    fields = tuple(map(_convert_field, schema.fields))
    tasks, entries = _plan_scan(table, snapshot)
    sequence_numbers = {entry.data_file.file_path: entry.sequence_number or 0 for entry in entries}
    delete_files = sorted(
        (
            entry.data_file
            for entry in entries
            if entry.data_file.content == DataFileContent.EQUALITY_DELETES
        ),
        key=lambda file: file.file_path,
    )
    content_files = [*(task.file for task in tasks), *delete_files]
    if unsupported_formats := {content_file.file_format.name for content_file in content_files} - {
        "PARQUET"
    }:
        file_format = min(unsupported_formats)
        raise SourceError(f"The table has {file_format} files. Read it through Trino or Spark.")
    stored_files = {
        content_file.file_path: resolve_file(
            content_file.file_path, content_file.file_size_in_bytes
        )
        for content_file in content_files
    }
    check_files_exist(stored_files.values(), "the Iceberg table")
    partition_ids: dict[Any, int] = {}

    def get_partition_id(content_file: Any) -> int:
        return partition_ids.setdefault(
            (content_file.spec_id, content_file.partition), len(partition_ids)
        )

    position_deletes = _read_all_delete_files(table.io, tasks)
    name_mapping, specs = table.name_mapping(), table.specs()
    file_schemas = read_file_schemas([stored_files[task.file.file_path] for task in tasks])
    files = []
    for task, (file_schema, leaf_paths) in zip(tasks, file_schemas, strict=True):
        path = task.file.file_path
        chunks = [positions.to_numpy() for positions in position_deletes.get(path, ())]
        if field_ids := {int(c.metadata[_FIELD_ID]) for c in file_schema if _has_field_id(c)}:
            file_fields, present_keys = fields, set[int | str](field_ids)
        elif name_mapping:
            file_fields = resolve_list_keys(
                _apply_name_mapping(fields, name_mapping, file_schema), leaf_paths
            )
            present_keys = set(file_schema.names)
        else:
            raise SourceError(
                f"{stored_files[path].label} has no Iceberg field ids, and the table has no name "
                "mapping, so its columns can't be identified.\n"
                "Set the table property schema.name-mapping.default."
            )
        absent_ids = {
            field.key
            for field, file_field in zip(fields, file_fields, strict=True)
            if file_field.key not in present_keys
        }
        files.append(
            LakeDataFile(
                DataFile.from_stored_file(stored_files[path]),
                file_fields,
                _get_partition_values(task.file, specs, schema, absent_ids),
                np.unique(np.concatenate(chunks)).astype(np.int64) if chunks else None,
                sequence_numbers[path],
                get_partition_id(task.file),
            )
        )
    equality_deletes = [
        EqualityDeleteFile(
            DataFile.from_stored_file(stored_files[content_file.file_path]),
            _get_equality_fields(content_file, fields),
            sequence_numbers[content_file.file_path],
            None
            if specs[content_file.spec_id].is_unpartitioned()
            else get_partition_id(content_file),
        )
        for content_file in delete_files
    ]
    version_arguments = {} if version is None else {"snapshot_from_id": snapshot.snapshot_id}
    display_origin = build_reader_call(
        "iceberg_scan", nodes.build_string(metadata_path), **version_arguments
    )
    version_label = (
        f"Iceberg snapshot {snapshot.snapshot_id}" if snapshot else "an empty Iceberg table"
    )
    return LakeSnapshot(fields, files, version_label, display_origin, equality_deletes)


def _plan_scan(table: Any, snapshot: Any) -> tuple[list[Any], list[Any]]:
    """Return the scan tasks with their position deletes, and all manifest entries.

    Equality deletes are hidden from PyIceberg's planner, which rejects them.
    """
    entries = []

    def is_planned(entry: Any) -> bool:
        entries.append(entry)
        return bool(entry.data_file.content != DataFileContent.EQUALITY_DELETES)

    manifests = snapshot.manifests(table.io) if snapshot else []
    tasks = ManifestGroupPlanner(table.metadata, table.io).plan_files(manifests, is_planned)
    return sorted(tasks, key=lambda task: task.file.file_path), entries


def _get_equality_fields(delete_file: Any, fields: tuple[LakeField, ...]) -> tuple[LakeField, ...]:
    keys = tuple(field for field in fields if field.key in delete_file.equality_ids)
    if len(keys) < len(delete_file.equality_ids):
        raise SourceError(
            "The table deletes rows by a nested or a dropped column.\n"
            "Compact it first, or read it through Trino or Spark."
        )
    return keys


def _find_snapshot(table: Any, version: object) -> Any:
    text = str(version)
    hint = "Give a snapshot's id, a tag, a branch, or a time such as 2026-01-31T18:00."
    snapshot = table.snapshot_by_name(text)
    if not snapshot and text.isdecimal():
        snapshot = table.snapshot_by_id(int(text))
    elif not snapshot:
        snapshot = table.snapshot_as_of_timestamp(
            int(parse_version_timestamp(text, hint).timestamp() * 1000)
        )
    if not snapshot:
        raise UsageError(f"The table has no version '{version}'. {hint}")
    return snapshot


def _convert_field(column: Any) -> LakeField:
    type_ = column.field_type
    if type_.is_primitive:
        default = _format_value(type_, column.initial_default)
        return LakeField(column.field_id, column.name, str(type_), default=default)
    if type_.is_struct:
        format_type, children = "struct", type_.fields
    elif hasattr(type_, "element_field"):
        format_type, children = "list", [type_.element_field]
    else:
        format_type, children = "map", [type_.key_field, type_.value_field]
    return LakeField(
        column.field_id, column.name, format_type, tuple(map(_convert_field, children))
    )


def _has_field_id(column: Any) -> bool:
    return _FIELD_ID in (column.metadata or {})


def _get_partition_values(
    data_file: Any, specs: Any, schema: Any, field_ids: Container[int | str]
) -> dict[str, str | None]:
    """Return the file's identity partition values for `field_ids`, as text by column name."""
    values = {}
    for index, part in enumerate(specs[data_file.spec_id].fields):
        if isinstance(part.transform, IdentityTransform) and part.source_id in field_ids:
            column = schema.find_field(part.source_id)
            values[column.name] = _format_value(column.field_type, data_file.partition[index])
    return values


def _format_value(type_: Any, value: Any) -> str | None:
    """Return text that DuckDB casts to `value`."""
    if isinstance(value, bytes) and str(type_) != "uuid":
        return "".join(f"\\x{byte:02x}" for byte in value)
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else str(IdentityTransform().to_human_string(type_, value))


def _apply_name_mapping(
    fields: tuple[LakeField, ...], name_mapping: Any, arrow_fields: Any
) -> tuple[LakeField, ...]:
    """Key `fields` by their names in a file whose Arrow fields at this level are `arrow_fields`."""
    types, entries_by_id = (
        {arrow_field.name: arrow_field.type for arrow_field in arrow_fields},
        {entry.field_id: entry for entry in name_mapping},
    )
    mapped_fields = []
    for field in fields:
        entry = entries_by_id.get(field.key)
        name = next((child for child in getattr(entry, "names", ()) if child in types), None)
        mapped_fields.append(
            _map_field(field, name or f"absent {field.key}", entry, types.get(name))
        )
    return tuple(mapped_fields)


def _map_field(field: LakeField, key: str, entry: Any, arrow_type: Any) -> LakeField:
    """`entry` is the field's name mapping, and `arrow_type` its type in the file, if any."""
    entries = entry.fields if entry else ()
    if field.format_type == "struct":
        return replace(
            field, key=key, children=_apply_name_mapping(field.children, entries, arrow_type or ())
        )
    child_types = {
        "element": getattr(arrow_type, "value_type", None),
        "key": getattr(arrow_type, "key_type", None),
        "value": getattr(arrow_type, "item_type", None),
    }
    mapped = {child.field_id: child for child in entries}
    children = (
        _map_field(child, child.name, mapped.get(child.key), child_types[child.name])
        for child in field.children
    )
    return replace(field, key=key, children=tuple(children))
