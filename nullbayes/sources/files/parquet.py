"""Reads Parquet files in place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from sqlglot import exp
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from nullbayes.core.counts import FlagCounts, MissingCounts
from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources import limits
from nullbayes.sources.column_names import ROW_NUMBER_COLUMN
from nullbayes.sources.databases.duckdb.types import parse_data_type
from nullbayes.sources.file_common import parquet_pages
from nullbayes.sources.file_common.base import (
    DataFile,
    FileSource,
    build_constant,
    build_paths_literal,
    build_reader_call,
    union_by_name,
)
from nullbayes.sources.file_common.parquet_footers import (
    FooterStatistics,
    build_chunk_query,
    group_names_by_file,
)
from nullbayes.sources.file_common.partitions import FILE_INDEX, HivePartitions, build_row_number
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sql import nodes
from nullbayes.sql.flags import list_nullable_columns
from nullbayes.sql.relation import Relation

_CORRUPTION_MESSAGES = (
    "magic bytes",
    "too small",
    "thrift",
    "tprotocol",
    "footer",
    "decompress",
    "corrupt",
)
_FILE_NAME_COLUMN = "nullbayes_file"


class ParquetSource(FileSource):
    """A source of one table that is stored in Parquet files."""

    supports_range_reads = True

    @staticmethod
    def read_column_names(file: StoredFile) -> list[str]:
        """Return the column names in the footer of `file`, or none if it is unreadable."""
        with (
            tolerate(f"read the footer of {file.label}", pa.ArrowException, OSError),
            file.open() as stream,
        ):
            footer = pq.read_metadata(stream)
            return list(footer.schema.to_arrow_schema().names)
        return []

    def describe_table(self, name: str) -> Relation:
        """Read the footers, and return the table's relation."""
        return self._relation

    @cached_property
    def _relation(self) -> Relation:
        self.members, footer_notes = parquet_pages.replace_miscounted_files(self, self.members)
        notes = (*self.build_file_set_notes(), *footer_notes)
        paths = list(map(self.get_duckdb_path, self.members))
        self._file_columns = self.describe_columns(_build_read_parquet(paths))
        limits.check_column_count(len(self._file_columns), self.label)
        chunks = self.fetch_rows(build_chunk_query(paths))
        names = group_names_by_file(paths, chunks)
        self.check_shared_columns(names)
        self._partitions = HivePartitions(self.members, names, self._file_columns)
        origin = self._build_origin(self.members, self.get_duckdb_path)
        display_origin = self._build_reproduction_origin()
        columns = self.describe_columns(origin) if self._partitions.types else self._file_columns
        table = Table(self.name, columns, notes=notes)
        self._footers = FooterStatistics(columns, paths, chunks, self._partitions.types)
        table = replace(table, columns=self._footers.mark_non_nullable(columns))
        relation = Relation(table, self.dialect, origin, display_origin=display_origin)
        if {"file_row_number", "file_index", ROW_NUMBER_COLUMN} & set(
            map(str.lower, table.column_names)
        ):
            return relation
        if len(self.members) == 1 and not self._partitions.types:
            return replace(relation, row_id="file_row_number")
        row_number = nodes.build_alias(build_row_number(FILE_INDEX), ROW_NUMBER_COLUMN)
        numbered_origin = self._build_origin(self.members, self.get_duckdb_path, row_number)
        return replace(relation, origin=numbered_origin, row_id=ROW_NUMBER_COLUMN)

    def _build_origin(
        self, files: Sequence[DataFile], get_path: Callable[[DataFile], str], *extras: exp.Expr
    ) -> nodes.FromItem:
        """Return a FROM item over `files`, with their partition columns and `extras`."""
        paths = list(map(get_path, files))
        if not (self._partitions.types or extras):
            return _build_read_parquet(paths)
        if not any(column.name.lower() == "file_index" for column in self._file_columns):
            items = self._partitions.build_projections(files, FILE_INDEX)
            rows = _build_read_parquet(paths)
        else:
            file_position = nodes.build_call(
                "list_position", build_constant(paths), nodes.build_column(_FILE_NAME_COLUMN)
            )
            items = self._partitions.build_projections(
                files, exp.Sub(this=file_position, expression=nodes.build_number(1))
            )
            items[0].set("except_", [nodes.build_column(_FILE_NAME_COLUMN)])
            rows = _build_read_parquet(paths, filename=_FILE_NAME_COLUMN)
        return exp.Subquery(this=nodes.build_select([*items, *extras], rows))

    def _build_reproduction_origin(self) -> nodes.FromItem:
        if self._partitions.types and self._partitions.is_duckdb_compatible():
            timestamp_types = {
                key: type_ for key, type_ in self._partitions.types.items() if type_ == "TIMESTAMP"
            }
            labels = [file.label for file in self.members]
            return _build_read_parquet(
                labels,
                hive_partitioning=True,
                **({"hive_types": timestamp_types} if timestamp_types else {}),
            )
        return self._build_origin(self.members, attrgetter("label"))

    def _can_use_footers(self, relation: Relation) -> bool:
        needs_values = (
            relation.filter or relation.field_paths or any(relation.missing_values.values())
        )
        return self._is_base_relation(relation) and not needs_values

    def _is_base_relation(self, relation: Relation) -> bool:
        return relation.origin is self._relation.origin

    def get_metadata_null_counts(self, relation: Relation) -> MissingCounts | None:
        """Return the NULL counts in the footers, if they apply to `relation` and are complete."""
        if not self._can_use_footers(relation):
            return None
        return self._footers.get_missing_counts(list_nullable_columns(relation))

    def count_patterns(self, relation: Relation) -> FlagCounts:
        """Count the missing-value patterns, skipping chunks with no NULL or only NULLs."""
        return super().count_patterns(self._build_null_indicator_relation(relation))

    def _build_null_indicator_relation(self, relation: Relation) -> Relation:
        has_many_files = len(self.members) > 1
        if not (
            self._can_use_footers(relation)
            and (has_many_files or relation.row_id == "file_row_number")
        ):
            return relation
        spans = []
        for parts, rows, items in self._footers.iter_spans(list_nullable_columns(relation)):
            if has_many_files:
                spans.append(
                    nodes.build_select(
                        items, self._pad_missing_columns(self.members[parts.start : parts.stop])
                    )
                )
            else:
                bounds = {
                    "low": nodes.build_number(rows.start),
                    "high": nodes.build_number(rows.stop - 1),
                }
                is_in_span = exp.Between(this=nodes.build_column("file_row_number"), **bounds)
                spans.append(nodes.build_select(items, relation.origin, is_in_span))
        return replace(relation, origin=union_by_name(spans), row_id=None) if spans else relation

    def split_by_file(self, relation: Relation) -> Mapping[Path | str, Relation] | None:
        """Return a relation for each file, with the columns and types of the whole table."""
        has_versions = all(file.remote.version for file in self.members if file.remote)
        if not (self._is_base_relation(relation) and has_versions):
            return None
        items = list(map(_cast_to_declared_type, self._relation.table.columns))
        origins = {
            _get_cache_key(file): nodes.build_select(items, self._pad_missing_columns([file]))
            for file in self.members
        }
        return {
            path: replace(relation, origin=exp.Subquery(this=rows), row_id=None)
            for path, rows in origins.items()
        }

    def _pad_missing_columns(self, files: Sequence[DataFile]) -> exp.Subquery:
        """Return the rows of `files`, with NULL for the columns that only other files have."""
        rows = nodes.build_select([exp.Star()], self._build_origin(files, self.get_duckdb_path))
        return union_by_name([rows, self._empty_query])

    @cached_property
    def _empty_query(self) -> exp.Select:
        nulls = [nodes.build_alias(exp.Null(), name) for name in self._relation.table.column_names]
        return nodes.build_select(nulls, None, where=exp.false())

    def translate_error(self, error: Exception) -> NullbayesError:
        """Translate a DuckDB error, and name encryption or corruption as its cause."""
        translated = super().translate_error(error)
        if "encrypt" in str(translated).lower():
            return SourceError(f"{self.label} is encrypted Parquet. Decrypt it first.")
        if any(fragment in str(translated).lower() for fragment in _CORRUPTION_MESSAGES):
            return SourceError(f"{self.label} is truncated, corrupt or not Parquet: {translated}")
        return translated


def _build_read_parquet(paths: Sequence[str], **settings: object) -> exp.Table:
    if len(paths) > 1:
        settings["union_by_name"] = True
    if any("=" in path for path in paths):
        settings.setdefault("hive_partitioning", False)
    return build_reader_call("read_parquet", build_paths_literal(paths), **settings)


def _get_cache_key(file: DataFile) -> Path | str:
    return f"{file.label} {file.remote.size} {file.remote.version}" if file.remote else file.path


def _cast_to_declared_type(column: Column) -> exp.Expr:
    value = nodes.build_column(column.name)
    if column.kind is ColumnKind.OTHER:
        return value
    return nodes.build_alias(exp.Cast(this=value, to=parse_data_type(column.type)), column.name)
