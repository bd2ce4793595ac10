"""One version of a Delta or Iceberg table, with its fields matched to its Parquet files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow.parquet as pq

from nullbayes.core.counts import IntArray
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.immutable import immutable
from nullbayes.sources.file_common.base import DataFile
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sources.storage.remote import translate_library_errors
from nullbayes.sql import nodes

# DuckDB types by Delta and Iceberg type name. Delta's `timestamp` arrives as `timestamptz`.
_DUCKDB_TYPES = frozendict(
    {
        "boolean": "BOOLEAN",
        "byte": "TINYINT",
        "short": "SMALLINT",
        "int(eger)?": "INTEGER",
        "long": "BIGINT",
        "float": "FLOAT",
        "double": "DOUBLE",
        "date": "DATE",
        "time": "TIME",
        "timestamp(_ntz)?": "TIMESTAMP",
        "timestamp_ns": "TIMESTAMP_NS",
        "timestamptz(_ns)?": "TIMESTAMPTZ",
        "string|void|unknown": "VARCHAR",
        "uuid": "UUID",
        r"binary|fixed\[\d+\]": "BLOB",
        "variant": "VARIANT",
        "unmarked variant": 'STRUCT("value" BLOB, metadata BLOB)',
    }
)
_MAX_CONCURRENT_READS = 16


@immutable
class LakeField:
    """A column or nested field. `key` is its field id or physical name in data files."""

    key: int | str
    name: str
    format_type: str  # struct, list, map or the format's name of a primitive type
    children: tuple[LakeField, ...] = ()
    default: str | None = None  # the value for files that predate the field

    @property
    def duckdb_type(self) -> str:
        """The field's type in DuckDB's syntax. An unsupported type raises SourceError."""
        child_types = [child.duckdb_type for child in self.children]
        if self.format_type == "struct":
            names = (nodes.build_identifier(child.name).sql("duckdb") for child in self.children)
            return f"STRUCT({', '.join(map(' '.join, zip(names, child_types, strict=True)))})"
        if self.format_type in ("list", "map"):
            return (
                f"{child_types[0]}[]"
                if self.format_type == "list"
                else f"MAP({', '.join(child_types)})"
            )
        if re.fullmatch(r"decimal\(\d+, ?\d+\)", self.format_type):
            return self.format_type.upper()
        for pattern, type_ in _DUCKDB_TYPES.items():
            if re.fullmatch(pattern, self.format_type):
                return type_
        raise SourceError(f"Column {self.name} has the unsupported type {self.format_type}.")


@immutable(eq=False)
class EqualityDeleteFile:
    """An equality delete file: rows with its values in `fields` are deleted from older files."""

    file: DataFile
    fields: tuple[LakeField, ...]
    sequence_number: int
    partition_id: int | None  # None applies to every partition


@immutable(eq=False)
class LakeDataFile:
    """A data file of a snapshot, with its partition values and deleted rows."""

    file: DataFile
    fields: tuple[LakeField, ...]  # the table's columns, with this file's keys
    partition_values: Mapping[str, str | None] = frozendict()
    deleted_positions: IntArray | None = None  # zero-based row positions
    sequence_number: int = 0
    partition_id: int = 0  # equal for the files of one partition of one spec


@immutable
class LakeSnapshot:
    """The schema, data files and equality deletes of one table version."""

    fields: tuple[LakeField, ...]
    files: Sequence[LakeDataFile]
    version_label: str  # such as "Delta version 3"
    display_origin: nodes.FromItem
    equality_deletes: Sequence[EqualityDeleteFile] = ()


def check_files_exist(files: Iterable[StoredFile], label: str) -> None:
    """Raise if a local file is absent. A remote store reports that when the file is fetched."""
    for file in files:
        if file.store.is_local and not file.store.find_file(file.key):
            raise SourceError(
                f"The data file {file.label} of {label} does not exist. It may have been removed "
                "by VACUUM or by snapshot expiration.\nRead a later --table-version, or restore it."
            )


def parse_version_timestamp(version: Any, hint: str) -> datetime:
    """Parse `version` as an ISO timestamp, in UTC unless it has an offset.

    Raises:
        UsageError: `version` is not a timestamp. The message ends with `hint`.
    """
    try:
        timestamp = datetime.fromisoformat(str(version))
    except ValueError:
        raise UsageError(f"The table has no version '{version}'. {hint}") from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def read_file_schemas(files: Sequence[StoredFile]) -> list[tuple[Any, list[str]]]:
    """Return each file's Arrow schema and the dotted paths of its leaf columns."""

    def read_schema(file: StoredFile) -> tuple[Any, list[str]]:
        with translate_library_errors(file.label), file.open() as stream:
            schema = pq.read_metadata(stream).schema
            return schema.to_arrow_schema(), [column.path for column in schema]

    with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as executor:
        return list(executor.map(read_schema, files))


def resolve_list_keys(
    fields: Sequence[LakeField], leaf_paths: Sequence[str]
) -> tuple[LakeField, ...]:
    """Key each list element by the name of the file's repeated group, as DuckDB requires.

    That name is `list` in the standard layout, and `bag` or `array` in Spark's and Hive's.
    """
    return tuple(
        _resolve_field(field, _strip_path_prefix(leaf_paths, str(field.key))) for field in fields
    )


def _resolve_field(field: LakeField, leaf_paths: Sequence[str]) -> LakeField:
    """`leaf_paths` are relative to `field`."""
    if not (field.children and leaf_paths):
        return field
    if field.format_type == "struct":
        return replace(field, children=resolve_list_keys(field.children, leaf_paths))
    group = leaf_paths[0].partition(".")[0]
    inner_paths = _strip_path_prefix(leaf_paths, group)
    if field.format_type == "map":
        return replace(field, children=resolve_list_keys(field.children, inner_paths))
    # Parquet's backward-compatibility rules: in two levels, the group itself is the element.
    inner_names = {path.partition(".")[0] for path in inner_paths}
    if len(inner_names) == 1 and group != "array" and not group.endswith("_tuple"):
        inner_paths = _strip_path_prefix(inner_paths, inner_names.pop())
    element = _resolve_field(field.children[0], inner_paths)
    return replace(field, children=(replace(element, key=group),))


def _strip_path_prefix(leaf_paths: Sequence[str], name: str) -> list[str]:
    return [path[len(name) + 1 :] for path in leaf_paths if path.startswith(f"{name}.")]
