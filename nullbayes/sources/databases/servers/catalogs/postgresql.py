"""The catalog, transaction settings and errors of PostgreSQL."""

import math
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

from sqlglot import exp
lazy import pyarrow as pa

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, get_lock_timeout, to_string_tuple
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources.base import BATCH_ROW_COUNT, Row
from nullbayes.sources.databases import dbapi
from nullbayes.sources.databases.servers.server import (
    CatalogEntry,
    InvalidQueryError,
    create_timeout_error,
    select_from,
)
from nullbayes.sources.databases.servers.transactions import (
    TransactionalServer,
    create_lock_error,
    create_table_changed_error,
)
from nullbayes.sql import nodes
from nullbayes.sql.dialects import POSTGRESQL, Type
from nullbayes.sql.relation import Relation

KIND_BY_TYPE = frozendict(
    {
        "bool": ColumnKind.BOOLEAN,
        **dict.fromkeys(["int2", "int4", "int8"], ColumnKind.INTEGER),
        "numeric": ColumnKind.DECIMAL,
        **dict.fromkeys(["float4", "float8"], ColumnKind.FLOAT),
        "uuid": ColumnKind.TEXT,
        "date": ColumnKind.DATE,
        **dict.fromkeys(["timestamp", "timestamptz"], ColumnKind.TIMESTAMP),
    }
)
_MAX_TIMEOUT_MILLISECONDS = 2**31 - 1
_IDLE = 0  # libpq's status outside a transaction
_TRANSACTION_MODE = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SETTINGS = frozendict(
    {
        "transaction_read_only": "on",
        "standard_conforming_strings": "on",
        "TimeZone": "UTC",
        "DateStyle": "ISO",
        "extra_float_digits": "3",
        "synchronize_seqscans": "off",
        "jit": "off",
        # The planner estimates one group per row, and would therefore use no parallel workers,
        # or sort on disk.
        "parallel_tuple_cost": "0",
        "enable_gathermerge": "off",
    }
)

_LIMITS_SQL = """
SELECT setting::int, current_setting('max_parallel_workers_per_gather')::int
FROM pg_settings WHERE name = 'statement_timeout'
"""
# A child that adds no column to its parent is a partition, declarative or by inheritance.
_TABLES_SQL = """
SELECT n.nspname::text, c.relname::text, c.relkind = 'v', c.relispartition OR EXISTS (
    SELECT FROM pg_inherits i WHERE i.inhrelid = c.oid AND NOT EXISTS (
        SELECT FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attinhcount = 0 AND NOT a.attisdropped))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
  AND NOT EXISTS (SELECT FROM pg_depend d
                  WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
"""
# NOT NULL proves nothing about foreign tables or children, nor before it has been validated.
_COLUMNS_SQL = """
SELECT a.attname::text, has_column_privilege(c.oid, a.attnum, 'SELECT'),
       a.attnotnull AND c.relkind = 'r' AND NOT c.relhassubclass AND NOT EXISTS (
           SELECT FROM pg_constraint k
           WHERE k.conrelid = c.oid AND k.contype = 'n' AND NOT k.convalidated),
       format_type(a.atttypid, a.atttypmod),
       coalesce((SELECT k.collnamespace::regnamespace || '.' || quote_ident(k.collname)
                 FROM pg_collation k WHERE k.oid = a.attcollation), '')
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.oid = {}::regclass AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
# A key to a partitioned table is repeated for each of that table's partitions. A primary key
# does not reach the rows of children that inherit.
_KEYS_SQL = """
SELECT k.conname::text, n.nspname::text, p.relname::text, ca.attname::text, pa.attname::text
FROM pg_constraint k
CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS pair(child, parent, position)
JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (k.conrelid, pair.child)
LEFT JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (k.confrelid, pair.parent)
LEFT JOIN pg_class p ON p.oid = k.confrelid LEFT JOIN pg_namespace n ON n.oid = p.relnamespace
WHERE k.conrelid = {}::regclass AND k.contype IN ('p', 'f') AND p.relispartition IS NOT TRUE
  AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = k.conrelid
                  AND k.contype = 'p' AND c.relkind = 'r' AND c.relhassubclass)
ORDER BY k.conname, pair.position
"""
_TYPES_SQL = """
SELECT format_type(t.oid, modifier), t.typname::text, t.typcategory IN ('S', 'E')
FROM unnest({}::oid[], {}::int[]) WITH ORDINALITY AS given(oid, modifier, position)
JOIN pg_type t USING (oid) ORDER BY position
"""
_DECLARATIONS_SQL = """
SELECT n.nspname::text, c.relname::text, d.* FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    SELECT a.attname::text AS name, col_description(c.oid, a.attnum) AS comment,
           pg_get_expr(v.adbin, c.oid) AS default_sql, NULL::text AS check_sql
    FROM pg_attribute a
    LEFT JOIN pg_attrdef v ON (v.adrelid, v.adnum, a.attgenerated) = (c.oid, a.attnum, '')
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    UNION ALL
    SELECT k.conname::text, NULL, NULL, pg_get_expr(k.conbin, c.oid)
    FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'c') d
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
  AND num_nonnulls(d.comment, d.default_sql, d.check_sql) > 0
"""
_VIEW_SQL = "SELECT pg_get_viewdef({}::regclass)"
# TRUNCATE and ALTER TABLE give a table a new file, which looks empty in an earlier snapshot.
# pg_class is read in our snapshot, while pg_relation_filenode returns the current file.
_REPLACED_TABLES_SQL = """
SELECT 1 FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND l.relation >= 16384
  AND (c.oid IS NULL OR c.relkind IN ('r', 'm') AND c.relfilenode <> pg_relation_filenode(c.oid))
"""
_ROW_SECURITY_NOTE = "Row-level security applies: only the rows this user may see are counted."


class PostgreSQL(TransactionalServer):
    """The tables of a PostgreSQL connection."""

    dialect = POSTGRESQL
    default_schema = "public"

    def __init__(self, connection: Any, label: str, options: ReadOptions) -> None:
        super().__init__(connection, label, options)
        self._limits: tuple[float, int] | None = None  # seconds, and parallel workers
        self._locked_tables: set[str] = set()  # locked in this transaction and verified unchanged
        self._has_savepoint = False
        self._is_aggregate_query = False

    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the tables and views. A partition is included only if --table names it."""
        requested_names = to_string_tuple(self.options.get("table"))
        return [
            CatalogEntry(schema, name, is_view)
            for schema, name, is_view, is_partition in self.query_catalog(_TABLES_SQL)
            if not is_partition or name in requested_names or f"{schema}.{name}" in requested_names
        ]

    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""
        origin = self.build_origin(entry)
        qualified_name = self.dialect.render(origin)
        # The SELECT privilege on any one column is enough for this query.
        probe_query = select_from(origin, nodes.build_number(1))
        self._lock_tables(probe_query)
        column_rows = self.fetch_sql(_COLUMNS_SQL, qualified_name)
        declared = {
            column: attributes for column, is_readable, *attributes in column_rows if is_readable
        }
        columns = []
        for column in self._fetch_columns(select_from(origin, *map(nodes.build_column, declared))):
            is_not_null, type_, collation = declared[column.name]
            type_ = type_ if column.type == "numeric" and "(" in type_ else column.type
            columns.append(
                replace(column, type=type_, nullable=not is_not_null, collation=collation)
            )
        notes = self.collect_query_notes(probe_query)
        if unreadable_columns := [column for column, *_ in column_rows if column not in declared]:
            omitted_names = ", ".join(unreadable_columns)
            notes = (f"Left out, for want of SELECT rights: {omitted_names}.", *notes)
        key, foreign_keys = self.parse_keys(self.fetch_sql(_KEYS_SQL, qualified_name), declared)
        return Table(name, tuple(columns), entry.is_view, key, foreign_keys, notes)

    def fetch_declaration_rows(self, entries: Collection[CatalogEntry]) -> Iterable[Row]:
        """Return the comments, defaults and CHECK constraints of all tables."""
        return self.query_catalog(_DECLARATIONS_SQL)

    def collect_query_notes(self, query: exp.Select) -> tuple[str, ...]:
        """Return a note if row-level security filters the rows of `query`.

        With row_security off, the server rejects exactly the queries that a policy would filter.
        """
        with self.use_savepoint():
            self._set_local_settings({"row_security": "off"})
            try:
                self.fetch_sql(self.dialect.render(query.limit(0)))
            except SourceError:
                return (_ROW_SECURITY_NOTE,)
        return ()

    def iter_column_batches(
        self, relation: Relation, query: exp.Select, columns: Sequence[Column], size: int
    ) -> Iterator[list[pa.Array]]:
        """Yield the columns of `query` as Arrow arrays.

        A date or timestamp column with a value outside Python's range, such as infinity, is
        returned as text.
        """
        time_indexes = [index for index, column in enumerate(columns) if column.kind.is_time]
        bounds = {
            "low": nodes.build_string("0001-01-01"),
            "high": nodes.build_string("9999-12-31 23:59:59.999999"),
        }
        out_of_range_counts = [
            nodes.build_count_if(
                nodes.build_not(
                    exp.Between(this=relation.build_raw_value(columns[index].name), **bounds)
                )
            )
            for index in time_indexes
        ]
        columns, query = list(columns), query.copy()
        counts = (
            self.fetch_rows(relation.build_select(*out_of_range_counts))[0] if time_indexes else ()
        )
        for index in compress(time_indexes, counts):
            item = query.expressions[index]
            item.replace(
                nodes.build_alias(
                    nodes.build_cast(item.unalias().copy(), Type.TEXT), item.output_name
                )
            )
            columns[index] = replace(columns[index], kind=ColumnKind.TEXT, type="text")
        return super().iter_column_batches(relation, query, columns, size)

    def fetch_view_sql(self, entry: CatalogEntry) -> str | None:
        """Return the SQL of `entry`, or None if it is not a view that the user may inspect."""
        view_sql: str | None = self.query_catalog(
            _VIEW_SQL, self.dialect.render(self.build_origin(entry))
        )[0][0]
        return view_sql

    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """Return the columns of the result of `query`, without reading its rows."""
        self._lock_tables(query)
        return self._fetch_columns(query)

    def _fetch_columns(self, query: exp.Select) -> list[Column]:
        fields = self.fetch_field_types(query)
        arrays = ("{" + ",".join(str(field[part]) for field in fields) + "}" for part in (1, 2))
        columns = []
        for field, (type_name, type_, is_text) in zip(
            fields, self.fetch_sql(_TYPES_SQL, *arrays), strict=True
        ):
            kind = ColumnKind.TEXT if is_text else KIND_BY_TYPE.get(type_, ColumnKind.OTHER)
            columns.append(
                Column(
                    field[0],
                    type_name,
                    kind,
                    True,
                    is_text and self._has_nondeterministic_collation,
                )
            )
        return columns

    def fetch_field_types(self, query: exp.Select) -> list[tuple[str, int, int]]:
        """Return the name, type OID and type modifier of each result column of `query`.

        The types come from a query, since drivers describe them differently.
        """
        names = [name for name, *_ in self.describe_fields(query)]
        aliases = [f"c{index}" for index in range(len(names))]
        # COALESCE gives the type that a domain is based on.
        types = ", ".join(f"pg_typeof(coalesce({alias}, NULL))::oid::bigint" for alias in aliases)
        fields = f"({self.dialect.render(query.limit(0))}) t ({', '.join(aliases)})"
        sql = f"SELECT {types} FROM (SELECT) one LEFT JOIN {fields} ON true"
        type_oids = self.fetch_sql(sql)[0] if names else ()
        return [(name, type_, -1) for name, type_ in zip(names, type_oids, strict=True)]

    @cached_property
    def _has_nondeterministic_collation(self) -> bool:
        """Whether the database defines a collation under which different strings are equal."""
        return bool(
            self.fetch_sql("SELECT 1 FROM pg_collation WHERE NOT collisdeterministic LIMIT 1")
        )

    def begin_transaction(self) -> bool:
        """Start a read-only snapshot unless the caller has a transaction. Return whether it did."""
        self._has_savepoint = False
        status = getattr(getattr(self.connection, "info", None), "transaction_status", None)
        if status is None:
            try:
                self.fetch_sql("SAVEPOINT nullbayes")
            except SourceError:  # savepoints exist only within a transaction
                self.fetch_sql(f"BEGIN {_TRANSACTION_MODE}")
                return True
            self.fetch_sql("RELEASE SAVEPOINT nullbayes")
        elif status == _IDLE:  # without autocommit, the driver sends a BEGIN of its own
            command = "BEGIN" if self.connection.autocommit else "SET TRANSACTION"
            self.fetch_sql(f"{command} {_TRANSACTION_MODE}")
        return bool(status == _IDLE)

    def roll_back(self) -> None:
        """Roll back the transaction, through the driver if the driver started it."""
        self._has_savepoint = False
        if getattr(self.connection, "autocommit", True):
            super().roll_back()
        else:
            with dbapi.translate_errors(self.translate_error):
                self.connection.rollback()

    def configure_transaction(self) -> None:
        """Set the timeouts and planner settings, and create the savepoint for failed queries."""
        if self._limits is None:
            ((milliseconds, workers),) = self.fetch_sql(_LIMITS_SQL)
            self._limits = self.resolve_statement_timeout(milliseconds / 1000), workers
        limits = {
            "statement_timeout": _to_milliseconds(self._limits[0]),
            "lock_timeout": max(_to_milliseconds(get_lock_timeout(self.options)), 1),
        }
        self._set_local_settings({**_SETTINGS, **limits})
        self.fetch_sql("SAVEPOINT nullbayes")
        self._locked_tables, self._has_savepoint = set(), True

    def _set_local_settings(self, settings: dict[str, object]) -> None:
        """Apply `settings` to this transaction only, so that a pooled connection is unchanged."""
        calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        self.fetch_sql(f"SELECT {', '.join(calls)}")

    @contextmanager
    def use_savepoint(self) -> Iterator[None]:
        """Run the block in a savepoint, and then forget the table locks that it acquired."""
        locked_tables = set(self._locked_tables)
        with super().use_savepoint():
            try:
                yield
            finally:
                self._locked_tables = locked_tables

    def prepare_query(self, query: exp.Expr, sql: str) -> None:
        """Lock the tables of `query`, and enable parallel workers if row order is irrelevant."""
        assert self._limits
        # Parallel workers give rows in a different order each time.
        self._is_aggregate_query = bool(query.find(exp.AggFunc)) and not query.find(
            exp.RowNumber, exp.Limit
        )
        self._lock_tables(query, sql)
        self._set_local_settings(
            {"max_parallel_workers_per_gather": self._limits[1] if self._is_aggregate_query else 0}
        )

    def _lock_tables(self, query: exp.Expr, sql: str | None = None) -> None:
        """Lock the tables of `query`.

        Raises:
            SourceChangedError: A table was replaced after the snapshot began.
        """
        tables = {f"{table.db}.{table.name}" for table in query.find_all(exp.Table)}
        if tables - self._locked_tables:
            # No column is selected, because psycopg can't decode every name in SQL_ASCII.
            self.fetch_sql(f"SELECT 1 FROM ({sql or self.dialect.render(query)}) t LIMIT 0")
            if self.fetch_sql(_REPLACED_TABLES_SQL):
                raise create_table_changed_error()
            self._locked_tables |= tables

    def stream_rows(self, sql: str) -> Generator[Row]:
        """Yield the rows of `sql` through a server-side cursor, since drivers buffer results."""
        if self._is_aggregate_query or dbapi.is_adbc(self.connection):
            yield from super().stream_rows(sql)
            return
        self.fetch_sql(f"DECLARE nullbayes NO SCROLL CURSOR FOR {sql}")
        try:
            while rows := self.fetch_sql(f"FETCH {BATCH_ROW_COUNT} FROM nullbayes"):
                yield from rows
        finally:
            with tolerate("close the server-side cursor", SourceError):  # an error also closes it
                self.fetch_sql("CLOSE nullbayes")

    @contextmanager
    def guard_statement(self, cursor: Any) -> Iterator[None]:
        """Roll back to the savepoint after a failure, which would otherwise abort the snapshot."""
        try:
            yield
        except BaseException:
            if self._has_savepoint:
                self._locked_tables = set()
                with tolerate("roll back to the savepoint", Exception):
                    dbapi.create_cursor(self.connection).execute("ROLLBACK TO SAVEPOINT nullbayes")
            raise

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        error_fields = error.args[0] if error.args and isinstance(error.args[0], dict) else {}
        sqlstate = (
            getattr(error, "sqlstate", None)
            or getattr(error, "pgcode", None)
            or error_fields.get("C")
        )
        reason = getattr(getattr(error, "diag", None), "message_primary", None) or error_fields.get(
            "M"
        )
        reason = reason or str(super().translate_error(error)).rpartition("ERROR:  ")[2]
        if sqlstate == "57014" and "timeout" in reason and self._limits:
            return create_timeout_error(self._limits[0])
        if sqlstate == "55P03":
            return create_lock_error()
        if sqlstate == "42501":
            return SourceError(f"{reason}. Ask for SELECT rights on it.")
        return (InvalidQueryError if str(sqlstate).startswith(("42", "3F")) else SourceError)(
            reason
        )


def _to_milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds * 1000, _MAX_TIMEOUT_MILLISECONDS))
