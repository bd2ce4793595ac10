"""Open lake tables from a directory, a catalog URL or a caller-owned object."""

from contextlib import ExitStack
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from nullbayes.core.options import ReadOptions
from nullbayes.sources.file_common.base import FileSet, FileSource
from nullbayes.sources.registry import SourceKind
from nullbayes.sources.storage.base import Store
from nullbayes.sources.storage.local import convert_url_path_to_key
from nullbayes.sources.storage.urls import StorageUrl, is_storage_url, redact_url
lazy from nullbayes.sources.file_common.multi_table import MultiTableFileSource
lazy from nullbayes.sources.storage.remote import translate_library_errors
lazy from nullbayes.sources.table_formats.detection import DELTA, ICEBERG, ICEBERG_METADATA_PATTERN
lazy from nullbayes.sources.table_formats.table import LakeTable


def open_table(
    kind: SourceKind, store: Store, key: str, options: ReadOptions, host: FileSource | None = None
) -> LakeTable:
    """Open the lake table of format `kind` at `key` in `store`.

    If `host` is given, the table shares that source's engine.
    """
    label = store.format_label(key)
    path = PurePosixPath(store.to_absolute_key(key) or store.format_label(""))
    load_snapshot = kind.import_attribute("load_snapshot_from_path", label)
    snapshot = load_snapshot(store, key, options.get("table_version"))
    name = path.parent.parent.name if ICEBERG_METADATA_PATTERN.fullmatch(key) else path.name
    return LakeTable(snapshot, label, name, options, host)


def open_catalog(location: StorageUrl, options: ReadOptions, cleanup: ExitStack) -> FileSource:
    """Open the table, namespace or catalog at an iceberg:// or uc:// URL."""
    label = location.label
    if location.store_type == "uc":
        return _open_delta(label, label, location.host.rpartition(".")[2], options, cleanup)
    catalog = ICEBERG.import_attribute("load_named_catalog", label)(location.host, label)
    return _open_namespace(catalog, location.path, label, options, cleanup)


def open_object(source: Any, options: ReadOptions, cleanup: ExitStack) -> FileSource | None:
    """Open a DeltaTable or a PyIceberg table or catalog. Return None for any other object."""
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(source).__mro__}
    if ("deltalake", "DeltaTable") in classes:
        url = source.table_uri.rstrip("/")
        if url.startswith("file://"):
            label = convert_url_path_to_key(url.removeprefix("file://"))
        else:
            label = redact_url(url) if is_storage_url(url) else url
        return _open_delta(source, label, label.rpartition("/")[2], options, cleanup)
    if ("pyiceberg", "Table") in classes:
        is_static = ("pyiceberg", "StaticTable") in classes
        path = (source.location().rstrip("/").rpartition("/")[2],) if is_static else source.name()
        return _open_iceberg(source, ".".join(path), path[-1], options, cleanup)
    if ("pyiceberg", "Catalog") in classes:
        return _open_namespace(source, "", f"iceberg://{source.name}", options, cleanup)
    return None


def _open_delta(
    table: Any, label: str, name: str, options: ReadOptions, cleanup: ExitStack
) -> LakeTable:
    snapshot = DELTA.import_attribute("load_snapshot_from_table", label)(
        table, label, options.get("table_version"), cleanup
    )
    return LakeTable(snapshot, label, name, options)


def _open_iceberg(
    table: Any,
    label: str,
    name: str,
    options: ReadOptions,
    cleanup: ExitStack,
    host: FileSource | None = None,
) -> LakeTable:
    version = options.get("table_version")
    snapshot = ICEBERG.import_attribute("load_snapshot_from_table", label)(
        table, label, version, cleanup, host is None
    )
    return LakeTable(snapshot, label, name, options, host)


def _open_namespace(
    catalog: Any, path: str, label: str, options: ReadOptions, cleanup: ExitStack
) -> FileSource:
    tables = ICEBERG.import_attribute("list_catalog_tables", label)(catalog, path, label)

    def open_catalog_table(name: str, host: FileSource | None) -> LakeTable:
        table_label = ".".join(tables[name]) if host else label
        with translate_library_errors(table_label):
            table = catalog.load_table(tables[name])
        return _open_iceberg(
            table, table_label, name, options, host.cleanup if host else cleanup, host
        )

    if len(tables) == 1:
        return open_catalog_table(min(tables), None)
    openers = {name: partial(open_catalog_table, name) for name in tables}
    database = MultiTableFileSource(FileSet(label, label, []), openers, options)
    database.has_versions = True
    return database
