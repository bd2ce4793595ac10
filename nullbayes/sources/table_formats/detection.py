"""Detect lake tables by their directory layout, without importing their libraries."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.sources.registry import SourceKind, get_kind_by_name
from nullbayes.sources.storage.base import Store, StoredFile, join_keys

DELTA, ICEBERG = get_kind_by_name("Delta"), get_kind_by_name("Iceberg")
ICEBERG_METADATA_PATTERN = re.compile(r".*\.metadata\.json(\.gz)?")

_TABLE_MARKER_PATTERN = re.compile(
    r"(?P<directory>.*?)/((?P<delta>_delta_log)/.*|\.hoodie/.*"
    r"|(?P<iceberg>metadata)/[^/]*\.metadata\.json(\.gz)?)"
)


def detect_table_format(store: Store, directory: str) -> SourceKind | None:
    """Return the table format of `directory`, or None if it is not a lake table.

    Raises:
        SourceError: It is a Hudi or DuckLake table.
    """
    return _detect_format_from_names(store, directory, store.list_entry_names(directory))


def _detect_format_from_names(
    store: Store, directory: str, names: Sequence[str]
) -> SourceKind | None:
    if "_delta_log" in names:
        return DELTA
    if ".hoodie" in names or directory.rstrip("/").endswith(".ducklake.files"):
        raise SourceError(format_unsupported_table_message(store.format_label(directory)))
    metadata = (
        store.list_entry_names(join_keys(directory, "metadata")) if "metadata" in names else ()
    )
    return ICEBERG if any(map(ICEBERG_METADATA_PATTERN.fullmatch, metadata)) else None


def is_iceberg_metadata_file(file: StoredFile) -> bool:
    """Return whether a *.metadata.json file is in an Iceberg `metadata` directory."""
    return PurePosixPath(file.store.to_absolute_key(file.key)).parent.name == "metadata"


def find_lake_tables(paths: Iterable[str]) -> dict[str, SourceKind | None]:
    """Map each lake table directory among `paths` to its format, or to None if unsupported."""
    tables: dict[str, SourceKind | None] = {}
    for marker in filter(None, map(_TABLE_MARKER_PATTERN.fullmatch, paths)):
        kind = DELTA if marker["delta"] else ICEBERG if marker["iceberg"] else None
        tables[marker["directory"]] = tables.get(marker["directory"]) or kind
    return tables


def reject_partial_tables(store: Store, root: str, files: Sequence[StoredFile], label: str) -> None:
    """Reject data files that were selected without the metadata of their lake table.

    Such files contain deleted rows and rows of old versions.

    Args:
        store: The store of the files.
        root: The key of the selected directory. Complete tables below it are accepted.
        files: The selected files.
        label: The display name of the selection.

    Raises:
        SourceError: A file is inside a lake table that was not selected as a whole.
    """
    tables = find_lake_tables(file.key for file in files)
    table_prefixes = tuple(f"{directory}/" for directory in tables if len(directory) > len(root))
    keys = (file.key for file in files if file.name.endswith((".parquet", ".orc")))
    directories = {posixpath.dirname(key) for key in keys if not key.startswith(table_prefixes)}
    if not store.is_local:  # each listing costs a request, and a partition is never a table
        directories = {re.sub(r"(^|/)[^/]*=.*", "", directory) for directory in directories}
    paths = {PurePosixPath(store.to_absolute_key(directory)) for directory in directories}
    for ancestor in sorted({parent for path in paths for parent in (path, *path.parents)}):
        key, names = "" if str(ancestor) == "." else str(ancestor), list[str]()
        # The user may lack permission to list a parent directory.
        with tolerate("list a parent directory", OSError, SourceError):
            names = store.list_entry_names(key)
        if kind := _detect_format_from_names(store, key, names):
            raise SourceError(
                f"{label} is part of the {kind.name} table {store.format_label(key)}, whose files "
                "also contain deleted rows.\nPass the table's directory, and filter with --where."
            )


def format_unsupported_table_message(label: str) -> str:
    """Return the error message for the Hudi or DuckLake table `label`."""
    return (
        f"{label} is a Hudi or DuckLake table, whose files also hold deleted rows.\n"
        "Read it through its own engine."
    )
