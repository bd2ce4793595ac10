"""A DuckDB database, opened from a file or through a caller-owned connection."""

import os
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import duckdb
import numpy as np
from sqlglot import exp

from nullbayes.core.counts import FlagCounts, IntArray
from nullbayes.core.declarations import TableDeclarations
from nullbayes.core.errors import NullbayesError, SourceError, UnsafeViewError, UsageError
from nullbayes.core.options import ReadOptions, get_lock_timeout, to_string_tuple
from nullbayes.core.schema import Column, ColumnKind, ForeignKey, Table
from nullbayes.sources import limits
from nullbayes.sources.base import Row, Source
from nullbayes.sources.databases.declarations import DUCKDB_DECLARATIONS_SQL, fetch_declarations
from nullbayes.sources.databases.duckdb import bitmaps
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine, get_row_id_column
from nullbayes.sql import nodes
from nullbayes.sql.expansion import InlinedSizes, estimate_inlined_sizes, needs_barrier
from nullbayes.sql.flags import is_plain_null_scan, list_nullable_columns
from nullbayes.sql.relation import Relation

_RESERVED_CATALOGS = {"memory", "system", "temp", "main"}
# In a large catalog, small tables are counted directly: fetching their statistics is slower.
_LARGE_CATALOG_TABLE_COUNT, _MIN_ROWS_FOR_STATISTICS = 100, 50_000
_SMALL_TABLE_MAX_ROWS, _SMALL_TABLE_MAX_CELLS = 5_000, 200_000
_LOCK_ERROR_PATTERN = re.compile(
    "Could not set lock|File is already open in|being used by another process"
)
_CATALOGS_SQL = "SELECT database_name, path FROM system.main.duckdb_databases() WHERE NOT internal"
# Column metadata omits collations, so this searches the CREATE statements.
_HAS_COLLATIONS_SQL = """
    SELECT current_setting('default_collation') <> '' OR count(*) > 0 FROM (
        SELECT sql FROM system.main.duckdb_tables()
        UNION ALL SELECT sql FROM system.main.duckdb_views() WHERE NOT internal)
    WHERE sql ILIKE '%COLLATE%'
"""
_OBJECTS_SQL = """
    SELECT database_name, schema_name, table_name, NULL, estimated_size
    FROM system.main.duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, sql, 0 FROM system.main.duckdb_views()
    WHERE NOT internal
"""
_COLUMNS_SQL = """
    SELECT database_name, schema_name, table_name, column_name, data_type
    FROM system.main.duckdb_columns() WHERE NOT internal ORDER BY column_index
"""
_MACROS_SQL = """
    SELECT lower(function_name), database_name, schema_name FROM system.main.duckdb_functions()
    WHERE NOT internal ORDER BY schema_name = 'main'
"""
_KEYS_SQL = """
    SELECT database_name, schema_name, table_name, constraint_column_names,
           referenced_table, referenced_column_names
    FROM system.main.duckdb_constraints()
    WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
"""


class DuckDBDatabase(DuckDBEngine):
    """The tables and views of a DuckDB database."""

    supports_updates = True
    _catalog: str  # the default catalog, which display names omit
    _attached_catalogs: Sequence[str] = ()

    @classmethod
    def from_file(cls, path: Path, options: ReadOptions) -> Self:
        """Attach the file at `path` read-only to a private, sandboxed connection.

        Raises:
            SourceError: The file is locked, corrupt or of an unsupported storage version.
            UsageError: An `allow_folder` option is not a directory.
        """
        source = cls(options)
        source.label, source.files = str(path), (path, path.with_name(path.name + ".wal"))
        source.reopen_path = path
        # dbt views refer to the catalog by name, and DuckDB derives that name from the file name.
        stem = path.name.lstrip(".").split(".")[0]
        source._catalog = stem if stem and stem.lower() not in _RESERVED_CATALOGS else f"{stem}_db"
        with source.close_on_error():
            source._attach_file(path, get_lock_timeout(options))
            directories = to_string_tuple(options.get("allow_folder"))
            source.enable_sandbox(directories=list(map(_resolve_allowed_directory, directories)))
        return source

    @classmethod
    def from_connection(cls, connection: duckdb.DuckDBPyConnection, options: ReadOptions) -> Self:
        """Wrap a caller-owned connection, including its attached databases."""
        source = cls(options, caller_connection=connection)
        source.label = source._catalog = source.execute("SELECT current_database()")[0][0]
        catalogs = source.execute(_CATALOGS_SQL)
        source._attached_catalogs = [
            name for name, _ in catalogs if not name.startswith("__ducklake")
        ]
        source.files = tuple(Path(path) for _, path in catalogs if path)
        return source

    def _attach_file(self, path: Path, timeout_seconds: float) -> None:
        # ATTACH keeps the file's macros out of the search path, so they can't shadow built-ins.
        file = nodes.build_string(str(path.absolute()))
        catalog = nodes.build_identifier(self._catalog)
        render = self.dialect.render
        statement = f"ATTACH {render(file)} AS {render(catalog)} (TYPE duckdb, READ_ONLY)"
        deadline = time.monotonic() + timeout_seconds
        while True:
            try:
                self.execute(statement)
            except SourceError as error:
                details = str(error.__cause__)
                if not _LOCK_ERROR_PATTERN.search(details) or time.monotonic() > deadline:
                    raise _create_open_error(path, details, str(error)) from error
                time.sleep(0.1)
            else:
                return

    @cached_property
    def _objects(self) -> dict[str, Row]:
        """(catalog, schema, name, view SQL, estimated row count) by display name."""

        def get_sort_key(row: Row) -> Row:
            return self._get_catalog_prefix(row[0]), row[1] != "main", row[1:3], row[0]

        rows = sorted(self.execute(_OBJECTS_SQL), key=get_sort_key)
        objects: dict[str, Row] = {}
        for row in rows:
            if row[0] in (self._catalog, "temp", *self._attached_catalogs):
                display_name = self._format_table_name(*row[:3])
                # A table called "a.b" must not hide table b of schema a.
                objects[display_name if display_name not in objects else ".".join(row[:3])] = row
        return objects

    def _get_catalog_prefix(self, catalog: str) -> str:
        return "" if catalog in (self._catalog, "temp") else f"{catalog}."

    def _format_table_name(self, catalog: str, schema: str, name: str) -> str:
        return self._get_catalog_prefix(catalog) + (
            name if schema == "main" else f"{schema}.{name}"
        )

    @cached_property
    def _has_collations(self) -> bool:
        return bool(self.execute(_HAS_COLLATIONS_SQL)[0][0])

    def build_column(self, name: str, type_: str) -> Column:
        """Return the column, marked as collated if it is text and the database has collations."""
        column = super().build_column(name, type_)
        is_collated = "VARCHAR" in type_ and self._has_collations
        return replace(column, collated=True) if is_collated else column

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a DuckDB error, and suggest --allow-folder if the sandbox denied a path."""
        translated = super().translate_error(error)
        file = re.search(r'Cannot access (?:file|directory) "([^"*?]+)', str(error))
        if isinstance(translated, UnsafeViewError) and file and "://" not in file[1]:
            directory = shlex.quote(os.path.dirname(file[1]) or ".")  # noqa: PTH120 (it may end in /)
            return UnsafeViewError(
                f"{translated}.\nIf you trust this database, add --allow-folder {directory} "
                "(allow_folder in a configuration)."
            )
        return translated

    @cached_property
    def _columns(self) -> dict[Row, list[Column]]:
        """The columns of all tables, from one query. Empty unless the catalog is large.

        That query also binds every view, which can be slow, so views must be the minority.
        """
        columns = defaultdict(list)
        view_count = sum(row[3] is not None for row in self._objects.values())
        is_large = len(self._objects) > max(_LARGE_CATALOG_TABLE_COUNT, 2 * view_count)
        if self.owns_connection and is_large:
            for row in self.execute(_COLUMNS_SQL):
                columns[row[:3]].append(self.build_column(*row[3:]))
        return columns

    @cached_property
    def _keys(self) -> dict[Row, list[Row]]:
        keys = defaultdict(list)
        for row in self.execute(_KEYS_SQL):
            keys[row[:3]].append(row[3:])
        return keys

    def list_table_names(self) -> list[str]:
        """Return the display names of the tables and views."""
        return list(self._objects)

    @cached_property
    def _relations(self) -> dict[str, Relation]:
        return {}

    def describe_table(self, name: str) -> Relation:
        """Return the relation for `name`, one of `list_table_names()`."""
        # The schema of a caller-owned connection can change between calls.
        if name not in self._relations or not self.owns_connection:
            self._relations[name] = self._describe_relation(name)
        return self._relations[name]

    def get_view_definition(self, name: str) -> exp.Query | None:
        """Return the parsed SELECT of the view `name`, or None if it has none."""
        return self.dialect.parse_view_query(self._objects[name][3])

    def list_view_statements(self) -> list[str]:
        """Return the CREATE statement of each view."""
        return [row[3] for row in self._objects.values() if row[3]]

    def get_declarations(self, name: str) -> TableDeclarations:
        """Return the table's CHECK constraints, defaults and comments."""
        return self._declarations[self._objects[name][:3]]

    @cached_property
    def _declarations(self) -> dict[Row, TableDeclarations]:
        return fetch_declarations(lambda: self.execute(DUCKDB_DECLARATIONS_SQL))

    def count_patterns(self, relation: Relation) -> FlagCounts:
        """Count the missingness patterns of `relation`.

        For a small table, fetching every flag is faster than planning the pattern query.
        """
        base_relation = self._relations.get(relation.table.name)
        if (
            base_relation
            and relation.origin is base_relation.origin
            and is_plain_null_scan(relation)
        ):
            *_, view_sql, row_count = self._objects[base_relation.table.name]
            if (
                view_sql is None
                and self.owns_connection
                and row_count * len(base_relation.table.column_names) < _SMALL_TABLE_MAX_CELLS
            ):
                all_null_tests = nodes.build_is_null(exp.Columns(this=exp.Star()))
                null_masks = self.fetch_numpy_arrays(
                    nodes.build_select([all_null_tests], relation.origin)
                )
                by_name = dict(zip(base_relation.table.column_names, null_masks, strict=True))
                flags = [by_name[name].view(np.uint8) for name in list_nullable_columns(relation)]
                return bitmaps.count_flags(self, iter(flags), len(flags), len(null_masks[0]))
        return super().count_patterns(relation)

    def iter_integer_batches(self, query: exp.Select) -> Iterator[IntArray]:
        """Stream an integer result, as rows if the database is too small to benefit from Arrow."""
        return (Source if self._is_small else DuckDBEngine).iter_integer_batches(self, query)

    @cached_property
    def _is_small(self) -> bool:
        max_row_count = max((row[4] or 0 for row in self._objects.values()), default=0)
        return 0 < max_row_count < _SMALL_TABLE_MAX_ROWS

    def get_function_qualifiers(self, function: str) -> tuple[str, ...]:
        """Return the catalog and schema of the macro `function`, or an empty tuple."""
        return self._macros.get(function.lower(), ())

    @cached_property
    def _macros(self) -> dict[str, Row]:
        return {row[0]: row[1:] for row in self.execute(_MACROS_SQL) if row[1] == self._catalog}

    def has_not_null_constraint(self, relation: Relation, name: str) -> bool:
        """Return whether column `name` is declared NOT NULL.

        `Column.nullable` does not answer that, since it also reflects statistics.
        """
        query = nodes.build_select([nodes.build_column(name)], relation.origin)
        return (
            name not in relation.field_paths
            and self.fetch_rows(exp.Describe(this=query))[0][2] == "NO"
        )

    def _describe_relation(self, name: str) -> Relation:
        catalog, schema, bare_name, view_sql, row_count = self._objects[name]
        is_view = view_sql is not None
        origin = nodes.build_table(bare_name, schema, catalog)
        listed_columns = None if is_view else self._columns.get((catalog, schema, bare_name))
        columns = tuple(listed_columns or self.describe_columns(origin))
        limits.check_column_count(len(columns), name)
        keys = self._keys[catalog, schema, bare_name]
        skips_statistics = (
            len(self._objects) > _LARGE_CATALOG_TABLE_COUNT and row_count < _MIN_ROWS_FOR_STATISTICS
        )
        table = Table(
            name,
            columns
            if is_view or skips_statistics
            else self._apply_null_statistics(origin, columns),
            is_view,
            key=next((tuple(key_columns) for key_columns, parent, _ in keys if not parent), ()),
            foreign_keys=tuple(
                ForeignKey(
                    tuple(key_columns),
                    self._format_table_name(catalog, schema, parent),
                    tuple(parent_columns),
                )
                for key_columns, parent, parent_columns in keys
                if parent
            ),
        )
        return Relation(
            table,
            self.dialect,
            origin,
            row_id=None if is_view else get_row_id_column(table),
            display_origin=origin
            if self._get_catalog_prefix(catalog)
            else _build_display_table(schema, bare_name),
            has_filter_barrier=is_view and needs_barrier(self._estimate_sizes(name)),
        )

    def estimate_view_sizes(self, table: exp.Table) -> InlinedSizes:
        """Return the inlined size of each column if `table` is a view, else an empty mapping."""
        # An ambiguous name counts as the largest view that it can refer to.
        candidates = self._views_by_bare_name.get(table.name.casefold(), ())
        sizes = (
            self._estimate_sizes(name)
            for name in candidates
            if table.db.casefold() in ("", *map(str.casefold, self._objects[name][:2]))
        )
        return max(sizes, key=lambda view: max(view.values(), default=0), default={})

    def _estimate_sizes(self, view_name: str) -> InlinedSizes:
        if view_name not in self._inlined_sizes:
            self._inlined_sizes[view_name] = {}  # ends the recursion if the name is ambiguous
            if query := self.get_view_definition(view_name):
                sizes = estimate_inlined_sizes(query, self.estimate_view_sizes)
                self._inlined_sizes[view_name] = sizes
        return self._inlined_sizes[view_name]

    @cached_property
    def _inlined_sizes(self) -> dict[str, InlinedSizes]:
        return {}

    @cached_property
    def _views_by_bare_name(self) -> dict[str, list[str]]:
        views = defaultdict(list)
        for name, (_, _, bare_name, view_sql, _) in self._objects.items():
            if view_sql is not None:
                views[bare_name.casefold()].append(name)
        return views

    def _apply_null_statistics(
        self, origin: nodes.FromItem, columns: Sequence[Column]
    ) -> tuple[Column, ...]:
        """Mark the columns as not nullable whose stored statistics prove that they have no NULL."""
        # Statistics of a nested column describe its leaves, not the column.
        flat_names = [column.name for column in columns if column.kind is not ColumnKind.OTHER]
        if not flat_names:
            return tuple(columns)
        has_null_items = [
            exp.Dot(
                this=nodes.build_call("stats", nodes.build_column(name)),
                expression=nodes.build_identifier("has_null"),
            )
            for name in flat_names
        ]
        rows = self.fetch_rows(nodes.build_select(has_null_items, origin).limit(1, copy=False))
        has_null = dict(zip(flat_names, rows[0], strict=True)) if rows else {}
        return tuple(
            replace(column, nullable=has_null.get(column.name) is not False) for column in columns
        )


def open_file(
    path: Path, head: bytes, is_open_in_process: bool, options: ReadOptions
) -> DuckDBDatabase:
    """Open the DuckDB file at `path`. This is the registry's entry point.

    Args:
        path: The database file.
        head: The first bytes of the file. Unused.
        is_open_in_process: Whether this process already has the file open.
        options: The read options.

    Raises:
        SourceError: The file is open in this process, or can't be attached.
    """
    if is_open_in_process:
        raise SourceError(f"{path} is open in this process. Pass its connection, not its path.")
    return DuckDBDatabase.from_file(path, options)


def _build_display_table(schema: str, name: str) -> exp.Table:
    return nodes.build_table(name, None if schema == "main" else schema)


def _resolve_allowed_directory(text: str) -> Path:
    if not (directory := Path(text).expanduser()).is_dir():
        raise UsageError(f"Invalid --allow-folder '{text}': no such directory.")
    return directory.absolute()


def _create_open_error(path: Path, details: str, summary: str) -> SourceError:
    if _LOCK_ERROR_PATTERN.search(details):
        pid_match = re.search(r"PID (\d+)", details)
        process = f"another process (PID {pid_match[1]})" if pid_match else "another process"
        return SourceError(
            f"{path} is locked: {process} has it open for writing.\n"
            "Close that connection, or try again when it has finished."
        )
    if versions := re.search(r"version number (\d+).* between (\d+) and", details):
        if int(versions[1]) < int(versions[2]):
            hint = "Run EXPORT DATABASE in the DuckDB that wrote it, then IMPORT DATABASE."
        else:
            hint = "Upgrade the duckdb package."
        return SourceError(
            f"{path} has storage version {versions[1]}, which DuckDB {duckdb.__version__} "
            f"can't read.\n{hint}"
        )
    return SourceError(f"Can't open {path}: {summary}")
