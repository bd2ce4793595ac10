"""One snapshot of a lake table as a source. DuckDB reads its Parquet files in place."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from os.path import normpath
from pathlib import Path

import numpy as np
from sqlglot import exp
lazy import pyarrow as pa

from nullbayes.core.formatting import format_count
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Table
from nullbayes.sources import limits
from nullbayes.sources.column_names import ROW_NUMBER_COLUMN
from nullbayes.sources.file_common import parquet_pages
from nullbayes.sources.file_common.base import (
    DataFile,
    FileSet,
    FileSource,
    build_constant,
    build_paths_literal,
    build_reader_call,
    union_by_name,
)
from nullbayes.sources.file_common.parquet_footers import build_complete_columns_query
from nullbayes.sources.file_common.partitions import (
    MAX_ROWS_PER_FILE,
    build_per_file_value,
    build_row_number,
)
from nullbayes.sources.table_formats.snapshot import (
    EqualityDeleteFile,
    LakeDataFile,
    LakeField,
    LakeSnapshot,
)
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation


class LakeTable(FileSource):
    """A source with one table: the rows of a snapshot that are not deleted."""

    supports_range_reads = has_versions = True

    def __init__(
        self,
        snapshot: LakeSnapshot,
        label: str,
        name: str,
        options: ReadOptions,
        host: FileSource | None = None,
    ) -> None:
        self._snapshot = snapshot
        files = [data_file.file for data_file in snapshot.files]
        files += [delete_file.file for delete_file in snapshot.equality_deletes]
        super().__init__(FileSet(label, name, files), options, host)

    def describe_table(self, name: str) -> Relation:
        """Return the relation of the only table."""
        return self._relation

    @cached_property
    def _relation(self) -> Relation:
        snapshot = self._snapshot
        limits.check_column_count(len(snapshot.fields), self.label)
        checked_files, footer_notes = parquet_pages.replace_miscounted_files(self, self.members)
        self._addresses = {
            member.path: self.get_duckdb_path(checked)
            for member, checked in zip(self.members, checked_files, strict=True)
        }
        *data_columns, _ = self.describe_columns(self._build_origin([]))
        complete = self._find_complete_columns()
        columns = tuple(replace(c, nullable=c.name not in complete) for c in data_columns)
        has_deletes = snapshot.equality_deletes or any(
            lake_file.deleted_positions is not None for lake_file in snapshot.files
        )
        note = f"Read {snapshot.version_label}: {format_count(len(snapshot.files), 'file')}"
        note += ", without their deleted rows." if has_deletes else "."
        origin = self._build_origin(range(len(snapshot.files)))
        table = Table(self.name, columns, notes=(note, *footer_notes))
        return Relation(table, self.dialect, origin, ROW_NUMBER_COLUMN, snapshot.display_origin)

    def _find_complete_columns(self) -> set[str]:
        """Return the columns that partition values or verified footers prove free of NULLs.

        The null counts in the table's own metadata are never used, since they can be wrong.
        """
        files = self._snapshot.files
        paths = [
            self._addresses[lake_file.file.path] for lake_file in files if not lake_file.file.remote
        ]
        complete_keys: dict[str, set[int | str]] = defaultdict(set)
        for path, name, field_id in (
            self.fetch_rows(build_complete_columns_query(paths)) if paths else ()
        ):
            complete_keys[normpath(path)] |= {name, field_id}
        complete = {field.name for field in self._snapshot.fields if not field.children}
        for lake_file in files:
            keys = complete_keys[normpath(self._addresses[lake_file.file.path])]
            complete &= {
                field.name
                for field in lake_file.fields
                if lake_file.partition_values.get(field.name) is not None
                or (field.key in keys and field.name not in lake_file.partition_values)
            }
        return complete

    def split_by_file(self, relation: Relation) -> Mapping[Path | str, Relation] | None:
        """Return one relation per data file by content key, or None for a derived relation."""
        if relation.origin is not self._relation.origin:
            return None
        return {
            _compute_cache_key(lake_file, self._find_equality_deletes(lake_file)): replace(
                relation, origin=self._build_origin([file_index])
            )
            for file_index, lake_file in enumerate(self._snapshot.files)
        }

    def _find_equality_deletes(self, file: LakeDataFile) -> list[EqualityDeleteFile]:
        """Return the equality delete files that apply to `file`."""
        return [
            delete_file
            for delete_file in self._snapshot.equality_deletes
            if delete_file.sequence_number > file.sequence_number
            and delete_file.partition_id in (None, file.partition_id)
        ]

    def _build_origin(self, file_indexes: Sequence[int]) -> exp.Subquery:
        """Build the union of the live rows of the files at `file_indexes`, with row numbers."""
        indexes_by_layout = defaultdict(list)
        for file_index in file_indexes:
            lake_file = self._snapshot.files[file_index]
            indexes_by_layout[lake_file.fields, lake_file.deleted_positions is None].append(
                file_index
            )
        return union_by_name(
            [self._build_live_rows_select(indexes) for indexes in indexes_by_layout.values()]
            or [self._build_empty_select()]
        )

    def _build_empty_select(self) -> exp.Select:
        fields = (*self._snapshot.fields, LakeField(0, ROW_NUMBER_COLUMN, "long"))
        items = [
            nodes.build_alias(build_per_file_value([None], field.duckdb_type), field.name)
            for field in fields
        ]
        return nodes.build_select(items, None, exp.false())

    def _build_live_rows_select(self, file_indexes: Sequence[int]) -> exp.Select:
        files = [self._snapshot.files[file_index] for file_index in file_indexes]
        first, values = files[0], {}
        for index, field in enumerate(first.fields):
            value: exp.Expr = nodes.build_column(f"c{index}")
            if any(field.name in lake_file.partition_values for lake_file in files):
                partition_value = build_per_file_value(
                    [lake_file.partition_values.get(field.name) for lake_file in files],
                    field.duckdb_type,
                )
                is_always_partition = all(
                    field.name in lake_file.partition_values for lake_file in files
                )
                value = (
                    partition_value
                    if is_always_partition
                    else exp.Coalesce(this=partition_value, expressions=[value])
                )
            values[field.name] = value
        values[ROW_NUMBER_COLUMN] = build_row_number(build_per_file_value(file_indexes, "BIGINT"))
        items = [nodes.build_alias(value, name) for name, value in values.items()]
        rows = nodes.build_select(
            items,
            self._build_parquet_scan([lake_file.file for lake_file in files], first.fields, "c"),
        )
        if first.deleted_positions is not None:
            is_deleted = exp.EQ(
                this=values[ROW_NUMBER_COLUMN], expression=nodes.build_column("deleted_row")
            )
            rows.append(
                "joins", exp.Join(this=self._deleted_rows_table.copy(), kind="ANTI", on=is_deleted)
            )
        partition_id = build_per_file_value(
            [lake_file.partition_id for lake_file in files], "BIGINT"
        )
        sequence_number = build_per_file_value(
            [lake_file.sequence_number for lake_file in files], "BIGINT"
        )
        for (keys, is_global), table in self._last_deletes.items():
            conditions: list[exp.Expr] = [
                exp.NullSafeEQ(
                    this=values[key.name], expression=nodes.build_column(f"k{index}", table)
                )
                for index, key in enumerate(keys)
            ]
            if not is_global:
                conditions.append(
                    exp.EQ(this=partition_id, expression=nodes.build_column("scope", table))
                )
            conditions.append(
                exp.LT(this=sequence_number, expression=nodes.build_column("last", table))
            )
            join = exp.Join(
                this=nodes.build_table(table), kind="ANTI", on=nodes.build_and(conditions)
            )
            rows.append("joins", join)
        return rows

    @cached_property
    def _last_deletes(self) -> dict[tuple[tuple[LakeField, ...], bool], str]:
        """Names of tables with each key's last equality delete, by key fields and global scope.

        A row is deleted if that is later than its file, so one join serves every commit.
        """
        groups = defaultdict(list)
        for delete_file in self._snapshot.equality_deletes:
            groups[delete_file.fields, delete_file.partition_id is None].append(delete_file)
        tables = {}
        for (keys, is_global), deletes in groups.items():
            sequence_number = build_per_file_value(
                [delete_file.sequence_number for delete_file in deletes], "BIGINT"
            )
            items = [
                *(nodes.build_column(f"k{index}") for index in range(len(keys))),
                nodes.build_alias(
                    build_per_file_value(
                        [delete_file.partition_id for delete_file in deletes], "BIGINT"
                    ),
                    "scope",
                ),
                nodes.build_alias(exp.Max(this=sequence_number), "last"),
            ]
            query = nodes.build_select(
                items,
                self._build_parquet_scan([delete_file.file for delete_file in deletes], keys, "k"),
            )
            tables[keys, is_global] = name = self.create_temp_path().name
            self.create_table(name, group_by_leading_items(query, len(keys) + 1))
        return tables

    def _build_parquet_scan(
        self, files: Sequence[DataFile], fields: Sequence[LakeField], prefix: str
    ) -> exp.Table:
        """Build a read_parquet call that renames `fields` to `prefix` and their index.

        The renaming keeps a column from shadowing the reader's virtual column file_index.
        """
        schema = _build_schema_mapping(
            [replace(field, name=f"{prefix}{index}") for index, field in enumerate(fields)]
        )
        addresses = build_paths_literal([self._addresses[file.path] for file in files])
        return build_reader_call("read_parquet", addresses, schema=schema, hive_partitioning=False)

    @cached_property
    def _deleted_rows_table(self) -> exp.Table:
        files = enumerate(self._snapshot.files)
        rows = [
            file_index * MAX_ROWS_PER_FILE + lake_file.deleted_positions
            for file_index, lake_file in files
            if lake_file.deleted_positions is not None
        ]
        name = self.create_temp_path().name
        self.connection.register(name, pa.table({"deleted_row": np.concatenate(rows)}))
        return nodes.build_table(name)


def _build_schema_mapping(fields: Sequence[LakeField]) -> exp.Expr:
    """Build the `schema` argument of read_parquet, which handles renamed and widened columns."""
    entries = [
        {"name": field.name, "type": field.duckdb_type, "default_value": field.default}
        | ({"children": _build_schema_mapping(field.children)} if field.children else {})
        for field in fields
    ]
    return nodes.build_call(
        "MAP", build_constant([field.key for field in fields]), build_constant(entries)
    )


def _compute_cache_key(
    lake_file: LakeDataFile, equality_deletes: Sequence[EqualityDeleteFile]
) -> str:
    """Return a key that changes with the file's rows.

    Data files are immutable, but their schema and their deleted rows can change.
    """
    size = lake_file.file.remote.size if lake_file.file.remote else 0
    delete_labels = [delete_file.file.label for delete_file in equality_deletes]
    digest = sha256(
        repr(
            (lake_file.fields, sorted(lake_file.partition_values.items()), size, delete_labels)
        ).encode()
    )
    digest.update(
        b"" if lake_file.deleted_positions is None else lake_file.deleted_positions.tobytes()
    )
    return f"{lake_file.file.label} {digest.hexdigest()}"
