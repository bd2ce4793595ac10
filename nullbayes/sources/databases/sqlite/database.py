"""List, describe and query the tables of a SQLite connection."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlglot import exp

from nullbayes.core.declarations import TableDeclarations
from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import log_query
from nullbayes.core.names import match_pattern
from nullbayes.core.schema import Column, ColumnKind, ForeignKey, Table
from nullbayes.sources import limits
from nullbayes.sources.base import BATCH_ROW_COUNT, Row, Source
from nullbayes.sources.databases.dbapi import create_cursor, translate_errors
from nullbayes.sources.databases.sqlite.definition import read_declarations
from nullbayes.sources.databases.sqlite.kinds import classify_declared_type, infer_column_kinds
from nullbayes.sources.user_query import translate_query_errors
from nullbayes.sql import nodes
from nullbayes.sql.dialects import SQLITE
from nullbayes.sql.dialects.base import build_collate
from nullbayes.sql.relation import Relation

# The name suffixes of each virtual table module's shadow tables.
_SHADOW_TABLE_SUFFIXES = frozendict(
    {
        **dict.fromkeys(["fts3", "fts4"], ("content", "docsize", "segdir", "segments", "stat")),
        "fts5": ("config", "content", "data", "docsize", "idx"),
        **dict.fromkeys(["rtree", "rtree_i32", "geopoly"], ("node", "parent", "rowid")),
    }
)
_MODULE_PATTERN = re.compile(
    r"CREATE VIRTUAL TABLE .*?\bUSING\s+\W?(\w+)", re.IGNORECASE | re.DOTALL
)
_CONTENT_OPTION_PATTERN = re.compile(r"""[(,]\s*content\s*=\s*['"`\[]?(\w*)""", re.IGNORECASE)
_COLLATION_PATTERN = re.compile(r"""\bCOLLATE\s*(?:['"`\[]([^'"`\]]+)|(\w+))""", re.IGNORECASE)
_VIRTUAL_GENERATED_COLUMN = 2


@immutable
class _SchemaObject:
    schema: str
    name: str
    is_view: bool
    create_sql: str  # its CREATE statement


class SQLiteDatabase(Source):
    """The tables and views of a DB-API connection to SQLite, including attached databases."""

    dialect = SQLITE
    supports_updates = True

    def __init__(self, connection: Any, label: str) -> None:
        self.connection, self.label = connection, label
        self.cleanup = ExitStack()
        self.unavailable_collations: frozenset[str] = frozenset()

    @cached_property
    def _objects(self) -> dict[str, _SchemaObject]:
        objects = {}
        for _, schema, _ in self.fetch_sql("PRAGMA database_list"):
            master_table = self.dialect.render(nodes.build_table("sqlite_master", schema))
            rows = self.fetch_sql(
                f"SELECT name, type = 'view', coalesce(sql, '') FROM {master_table} "
                "WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name"
            )
            shadow_tables = {
                shadow_table.lower()
                for name, _, create_sql in rows
                for shadow_table in _list_shadow_tables(name, create_sql)
            }
            for name, is_view, create_sql in rows:
                if name.lower() not in shadow_tables:
                    objects[_format_table_name(schema, name)] = _SchemaObject(
                        schema, name, bool(is_view), create_sql
                    )
        return objects

    def list_table_names(self) -> list[str]:
        """Return the display names of the tables and views."""
        return list(self._objects)

    def describe_table(self, name: str) -> Relation:
        """Return the relation for `name`, with its keys and inferred column kinds."""
        relation, schema_object = self.describe_for_counting(name), self._objects[name]
        table = replace(
            relation.table,
            key=self._fetch_primary_key(schema_object),
            foreign_keys=self._fetch_foreign_keys(schema_object),
        )
        return infer_column_kinds(self.fetch_sql, replace(relation, table=table))

    def describe_for_counting(self, name: str) -> Relation:
        """Return the relation for `name` without keys, and with declared column kinds only.

        Raises:
            SourceError: This SQLite version can't parse the table's definition.
        """
        schema_object = self._objects[name]
        origin = nodes.build_table(
            schema_object.name, None if name == schema_object.name else schema_object.schema
        )
        column_rows = self.fetch_sql(
            'SELECT name, type, "notnull", hidden FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1',
            schema_object.name,
            schema_object.schema,
        )
        if not column_rows:
            version = self.fetch_sql("SELECT sqlite_version()")[0][0]
            raise SourceError(f"SQLite {version} can't read its definition. Use a newer Python.")
        omitted_columns = [
            column
            for column, *_, hidden in column_rows
            if hidden == _VIRTUAL_GENERATED_COLUMN and not self._can_compute(column, origin)
        ]
        is_collated = schema_object.is_view or "COLLATE" in schema_object.create_sql.upper()
        columns = tuple(
            Column(column, type_, classify_declared_type(type_), not not_null, is_collated)
            for column, type_, not_null, _ in column_rows
            if column not in omitted_columns
        )
        omitted_names = ", ".join(omitted_columns)
        note = f"Left out, since only their application can compute them: {omitted_names}."
        table = Table(
            name, columns, schema_object.is_view, notes=(note,) if omitted_columns else ()
        )
        has_rowid = not (
            schema_object.is_view
            or re.search(r"WITHOUT\s+ROWID", schema_object.create_sql, re.IGNORECASE)
            or "_rowid_" in map(str.lower, table.column_names)
        )
        relation = Relation(table, SQLITE, origin, "_rowid_" if has_rowid else None)
        if self.unavailable_collations and (
            schema_object.is_view or find_custom_collations(schema_object.create_sql)
        ):
            return _apply_binary_collation(relation)
        return relation

    def get_view_definition(self, name: str) -> exp.Query | None:
        """Return the parsed SELECT of the view `name`, or None if it has none."""
        schema_object = self._objects[name]
        return (
            self.dialect.parse_view_query(schema_object.create_sql)
            if schema_object.is_view
            else None
        )

    def list_view_statements(self) -> list[str]:
        """Return the CREATE statement of each view."""
        return [entry.create_sql for entry in self._objects.values() if entry.is_view]

    def get_declarations(self, name: str) -> TableDeclarations:
        """Return the table's CHECK constraints and defaults. SQLite has no comments."""
        schema_object = self._objects[name]
        return read_declarations("" if schema_object.is_view else schema_object.create_sql)

    def describe_query(self, query: exp.Query, name: str) -> Relation:
        """Return a relation called `name` over the result of `query`."""
        origin = exp.Subquery(this=query)
        empty_query = nodes.build_select([exp.Star()], origin).limit(0)
        self.list_table_names()  # so that a lock or corruption is not reported as a query error
        sql = self.dialect.render(empty_query)
        with translate_query_errors(), self._open_cursor(sql) as cursor:
            cursor.execute(sql)
            names = [column for column, *_ in cursor.description]
        columns = tuple(Column(column, "", ColumnKind.TEXT, collated=True) for column in names)
        return infer_column_kinds(self.fetch_sql, Relation(Table(name, columns), SQLITE, origin))

    def _can_compute(self, column: str, origin: exp.Table) -> bool:
        try:
            self.fetch_rows(nodes.build_select([nodes.build_column(column)], origin).limit(0))
        except SourceError as error:
            return "unknown function" not in str(error)
        return True

    def _fetch_primary_key(self, table: _SchemaObject) -> tuple[str, ...]:
        rows = self.fetch_sql(
            "SELECT name FROM pragma_table_info(?, ?) WHERE pk ORDER BY pk",
            table.name,
            table.schema,
        )
        return tuple(name for (name,) in rows)

    def _fetch_foreign_keys(self, table: _SchemaObject) -> tuple[ForeignKey, ...]:
        pairs = defaultdict(list)
        for key_id, parent, child_columns, parent_columns in self.fetch_sql(
            'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?, ?) ORDER BY id, seq',
            table.name,
            table.schema,
        ):
            pairs[key_id, _format_table_name(table.schema, parent)].append(
                (child_columns, parent_columns)
            )
        keys = []
        for (_, declared_parent), columns in pairs.items():
            child_columns, parent_columns = zip(*columns, strict=True)
            for parent in match_pattern(declared_parent, self.list_table_names())[:1]:
                referenced_columns = (
                    parent_columns
                    if all(parent_columns)
                    else self._fetch_primary_key(self._objects[parent])
                )
                keys.append(ForeignKey(child_columns, parent, referenced_columns))
        return tuple(keys)

    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[Row]]:
        """Run `query` and yield its rows in batches."""
        return self.execute(self.dialect.render(query))

    def fetch_sql(self, sql: str, *parameters: str) -> list[Row]:
        """Run an internal statement with bound `parameters` and return its rows."""
        return [row for batch in self.execute(sql, parameters) for row in batch]

    def execute(self, sql: str, parameters: Sequence[str] = ()) -> Iterator[Sequence[Row]]:
        """Run `sql` with bound `parameters` and yield its rows in batches."""
        with self._open_cursor(sql) as cursor:
            cursor.execute(sql, *([parameters] if parameters else []))
            while batch := cursor.fetchmany(BATCH_ROW_COUNT):
                yield batch

    @contextmanager
    def open_snapshot(self) -> Iterator[None]:
        """Run the block in a savepoint, which starts a transaction or nests in the caller's."""
        self.fetch_sql("SAVEPOINT nullbayes")
        try:
            yield
        finally:
            with translate_errors(self.translate_error):
                in_transaction = getattr(self.connection, "in_transaction", True)
            if in_transaction:  # an error may have ended it
                self.fetch_sql("RELEASE nullbayes")

    def close(self) -> None:
        """Release the resources in `cleanup`. A caller-owned connection stays open."""
        self.cleanup.close()

    @contextmanager
    def _open_cursor(self, sql: str) -> Iterator[Any]:
        """Open a cursor on which the caller executes `sql`, and log that query."""
        with (
            log_query(sql),
            translate_errors(self.translate_error),
            closing(create_cursor(self.connection)) as cursor,
        ):
            yield cursor

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        error_name = getattr(error, "sqlite_errorname", None) or ""
        if error_name == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        if error_name.startswith("SQLITE_BUSY"):
            return create_lock_error(self.label)
        if error_name == "SQLITE_FULL":
            return limits.build_disk_full_error()
        if error_name in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return SourceError(f"{self.label} is damaged: {error}. Restore it.")
        return SourceError(str(error))


def wrap_connection(connection: Any) -> SQLiteDatabase:
    """Return a source for a caller-owned SQLite connection."""
    source = SQLiteDatabase(connection, "SQLite connection")
    source.files = tuple(
        Path(path) for *_, path in source.fetch_sql("PRAGMA database_list") if path
    )
    return source


def create_lock_error(label: str) -> SourceError:
    """Return the error for the database `label` being locked by another process."""
    return SourceError(
        f"{label} is locked: another process is writing to it.\nTry again when it has finished."
    )


def find_custom_collations(create_sql: str) -> frozenset[str]:
    """Return the application-defined collations that `create_sql` refers to."""
    collations = (
        (quoted or bare).upper() for quoted, bare in _COLLATION_PATTERN.findall(create_sql)
    )
    return frozenset(collations) - {"BINARY", "NOCASE", "RTRIM"}


def _format_table_name(schema: str, name: str) -> str:
    return name if schema in ("main", "temp") else f"{schema}.{name}"


def _list_shadow_tables(name: str, create_sql: str) -> list[str]:
    """Return the tables without user rows that belong to the virtual table `name`."""
    if not (module := _MODULE_PATTERN.match(create_sql)):
        return []
    suffixes = _SHADOW_TABLE_SUFFIXES.get(module[1].lower(), ())
    content = _CONTENT_OPTION_PATTERN.search(create_sql)
    # An external-content index has no content table, and a contentless one returns only NULLs.
    shadow_tables = [
        f"{name}_{suffix}" for suffix in suffixes if not (content and suffix == "content")
    ]
    return [*shadow_tables, name] if content and not content[1] else shadow_tables


def _apply_binary_collation(relation: Relation) -> Relation:
    """Wrap `relation` in a subquery with BINARY collation on every column.

    Joins and --where then need no application-defined collation.
    """
    names = [*relation.table.column_names, *filter(None, [relation.row_id])]
    items = [
        nodes.build_alias(build_collate(relation.build_raw_value(n), exp.Var(this="BINARY")), n)
        for n in names
    ]
    origin = exp.Subquery(this=relation.build_select(*items))
    return replace(relation, origin=origin, display_origin=relation.origin)
