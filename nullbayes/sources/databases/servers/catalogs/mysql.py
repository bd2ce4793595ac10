"""The catalog, session settings and errors of MySQL and MariaDB."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from sqlglot import exp

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, get_lock_timeout
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources.base import Row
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
from nullbayes.sql.dialects import MARIADB, MYSQL

# The name and kind of each type other than text and bytes, by protocol type code.
_TYPES = frozendict(
    {
        1: ("tinyint", ColumnKind.INTEGER),
        2: ("smallint", ColumnKind.INTEGER),
        3: ("int", ColumnKind.INTEGER),
        4: ("float", ColumnKind.FLOAT),
        5: ("double", ColumnKind.FLOAT),
        6: ("null", ColumnKind.OTHER),
        7: ("timestamp", ColumnKind.TIMESTAMP),
        8: ("bigint", ColumnKind.INTEGER),
        9: ("mediumint", ColumnKind.INTEGER),
        10: ("date", ColumnKind.DATE),
        11: ("time", ColumnKind.OTHER),
        12: ("datetime", ColumnKind.TIMESTAMP),
        13: ("year", ColumnKind.INTEGER),
        16: ("bit", ColumnKind.INTEGER),
        245: ("json", ColumnKind.OTHER),
        246: ("decimal", ColumnKind.DECIMAL),
        255: ("geometry", ColumnKind.OTHER),
    }
)
_STRING_TYPES = {15, *range(247, 255)}
_FLAG_TYPES = (1, 16)
# Error numbers.
_TIMEOUT_ERRORS = (1969, 3024)  # MariaDB's and MySQL's
_LOCK_WAIT_TIMEOUT = 1205
_DEFINITION_CHANGED = 1412
_ACCESS_DENIED_ERRORS = (1142, 1143)
_INVALID_QUERY_ERRORS = (1052, 1054, 1060, 1064, 1111, 1146, 1305)
_BOOLEAN_INFERENCE_ROWS = 2000
_JOIN_BUFFER_BYTES = 16 << 20
_MAX_TIMEOUT_SECONDS = 31 * 86400

_TABLES_SQL = """
SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables
WHERE table_type IN ('BASE TABLE', 'VIEW', 'SYSTEM VERSIONED') AND (table_schema = DATABASE()
  OR DATABASE() IS NULL AND table_schema NOT IN ('mysql', 'sys', 'performance_schema'))
"""
_COLUMNS_SQL = """
SELECT column_name, column_type, is_nullable = 'YES', FIND_IN_SET('select', privileges),
       coalesce(collation_name, '')
FROM information_schema.columns WHERE table_schema = {} AND table_name = {}
ORDER BY ordinal_position
"""
# MariaDB's JSON is text with a check that is named after the column.
_JSON_COLUMNS_SQL = """
SELECT constraint_name FROM information_schema.check_constraints
WHERE constraint_schema = {} AND table_name = {} AND LEFT(check_clause, 11) = 'json_valid('
"""
# MySQL's constraint names are unique in a schema, and MariaDB's only in a table.
_DECLARATIONS_SQL = """
SELECT table_schema, table_name, column_name, column_comment, column_default, NULL
FROM information_schema.columns
WHERE table_schema IN ({schemas}) AND (column_comment <> '' OR column_default <> 'NULL')
UNION ALL
SELECT constraint_schema, table_name, constraint_name, NULL, NULL, check_clause
FROM information_schema.check_constraints {join} WHERE constraint_schema IN ({schemas})
"""
_MYSQL_CHECK_JOIN = """
JOIN (SELECT constraint_schema, constraint_name, table_name
      FROM information_schema.table_constraints WHERE constraint_type = 'CHECK') t
USING (constraint_schema, constraint_name)
"""
_VIEW_SQL = """
SELECT view_definition FROM information_schema.views WHERE table_schema = {} AND table_name = {}
"""
_KEYS_SQL = """
SELECT constraint_name, referenced_table_schema, referenced_table_name,
       column_name, referenced_column_name
FROM information_schema.key_column_usage WHERE table_schema = {} AND table_name = {}
  AND (constraint_name = 'PRIMARY' OR referenced_table_name IS NOT NULL)
ORDER BY constraint_name, ordinal_position
"""


class MySQL(TransactionalServer):
    """The tables of a MySQL or MariaDB connection."""

    def __init__(self, connection: Any, label: str, options: ReadOptions) -> None:
        super().__init__(connection, label, options)
        self.dialect, self._timeout_seconds = MYSQL, 0.0
        self.configure_session()
        self.cleanup.callback(self.restore_session)

    def configure_session(self) -> None:
        """Detect the dialect and set the session variables, saving their original values."""
        ((version, schema, self._connection_id),) = self.fetch_sql(
            "SELECT VERSION(), DATABASE(), CONNECTION_ID()"
        )
        self.default_schema = schema or ""
        self.dialect = MARIADB if "MariaDB" in version else MYSQL
        timeout_variable, units_per_second = (
            ("max_statement_time", 1) if self.dialect is MARIADB else ("max_execution_time", 1000)
        )
        ((server_timeout,),) = self.fetch_sql(f"SELECT @@{timeout_variable}")
        self._timeout_seconds = min(
            self.resolve_statement_timeout(float(server_timeout) / units_per_second),
            _MAX_TIMEOUT_SECONDS,
        )
        timeout_value = (
            self._timeout_seconds
            if self.dialect is MARIADB
            else math.ceil(self._timeout_seconds * 1000)
        )
        settings: dict[str, object] = {
            timeout_variable: timeout_value,
            "lock_wait_timeout": max(
                1, math.ceil(min(get_lock_timeout(self.options), _MAX_TIMEOUT_SECONDS))
            ),
            "sql_mode": "",  # backslashes escape, '' is not NULL, and zero dates can be compared
            "time_zone": "+00:00",
            "sql_auto_is_null": 0,
            "net_write_timeout": 600,
            "sql_select_limit": 2**64 - 1,
        }
        if self.dialect is MARIADB:  # without hash joins, it compares every pair of unindexed keys
            settings["join_cache_level"] = 4
            settings["join_buffer_size"] = _JOIN_BUFFER_BYTES
            settings["join_buffer_space_limit"] = 4 * _JOIN_BUFFER_BYTES
        (original_values,) = self.fetch_sql(f"SELECT {', '.join(f'@@{name}' for name in settings)}")
        self._original_settings = dict(zip(settings, original_values, strict=True))
        self._set_session_variables(settings)

    def restore_session(self) -> None:
        """Restore the session variables that `configure_session` changed."""
        with tolerate("restore the session variables", SourceError):
            self._set_session_variables(self._original_settings)

    def _set_session_variables(self, settings: dict[str, object]) -> None:
        assignments = (f"{name} = {value!r}" for name, value in settings.items())
        self.fetch_sql(f"SET SESSION {', '.join(assignments)}")

    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the tables and views that the server's catalog lists."""
        return [
            CatalogEntry(schema, name, bool(is_view))
            for schema, name, is_view in self.query_catalog(_TABLES_SQL)
        ]

    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""
        rows = self.fetch_sql(_COLUMNS_SQL, entry.schema, entry.name)
        declared = {row[0]: row[1:] for row in rows if row[3]}
        origin = self.build_origin(entry)
        json_columns = (
            self.fetch_sql(_JSON_COLUMNS_SQL, entry.schema, entry.name)
            if self.dialect is MARIADB
            else []
        )
        columns = []
        for column in self.describe_columns(
            select_from(origin, *map(nodes.build_column, declared))
        ):
            type_, nullable, _, collation = declared.get(column.name, (column.type, 1, 1, ""))
            if (column.name,) in json_columns:
                column, type_ = replace(column, kind=ColumnKind.OTHER), "json"
            nullable = bool(nullable or entry.is_view)
            columns.append(replace(column, type=type_, nullable=nullable, collation=collation))
        keys = self.parse_keys(self.fetch_sql(_KEYS_SQL, entry.schema, entry.name), declared)
        return Table(name, tuple(columns), entry.is_view, *keys)

    def fetch_declaration_rows(self, entries: Collection[CatalogEntry]) -> Iterable[Row]:
        """Return the comments, defaults and CHECK constraints in the schemas of `entries`."""
        schemas = sorted({entry.schema for entry in entries})
        sql = _DECLARATIONS_SQL.format(
            schemas=", ".join(["{}"] * len(schemas)),
            join="" if self.dialect is MARIADB else _MYSQL_CHECK_JOIN,
        )
        rows = self.query_catalog(sql, *schemas, *schemas)
        if self.dialect is MARIADB:
            return rows
        # MySQL escapes the whole clause, as if it were the content of a string literal.
        return [(*row, check and re.sub(r"\\(.)", r"\1", check)) for *row, check in rows]

    def fetch_view_sql(self, entry: CatalogEntry) -> str | None:
        """Return the SQL of `entry`, or None if it is not a view that the user may inspect."""
        rows = self.query_catalog(_VIEW_SQL, entry.schema, entry.name) if entry.is_view else None
        return rows[0][0] if rows else None

    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """Return the columns of the result of `query`, without reading its rows."""
        fields = [(name, type_, width) for name, type_, _, width, *_ in self.describe_fields(query)]
        string_names = [name for name, type_, _ in fields if type_ in _STRING_TYPES]
        flag_names = [name for name, type_, width in fields if width == 1 and type_ in _FLAG_TYPES]
        binary_names = self._find_matching_columns(
            query.limit(0), {name: _build_binary_test(name) for name in string_names}
        )
        first_rows = query.limit(_BOOLEAN_INFERENCE_ROWS)
        boolean_names = self._find_matching_columns(
            first_rows, {name: _build_boolean_test(name) for name in flag_names}
        )
        columns = []
        for name, type_, _ in fields:
            is_text = type_ in _STRING_TYPES and name not in binary_names
            type_name, kind = _TYPES.get(
                type_, ("text", ColumnKind.TEXT) if is_text else ("blob", ColumnKind.OTHER)
            )
            kind = ColumnKind.BOOLEAN if name in boolean_names else kind
            columns.append(Column(name, type_name, kind, collated=kind is ColumnKind.TEXT))
        return columns

    def _find_matching_columns(
        self, query: exp.Select, predicates: dict[str, exp.Expr]
    ) -> set[str]:
        """Return the names in `predicates` whose aggregate predicate is true over `query`."""
        if not predicates:
            return set()
        (results,) = self.fetch_rows(select_from(exp.Subquery(this=query), *predicates.values()))
        return {name for name, is_true in zip(predicates, results, strict=True) if is_true}

    def begin_transaction(self) -> bool:
        """Start a read-only snapshot unless the caller has a transaction. Return whether it did."""
        try:
            self.fetch_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        except SourceError:  # a transaction is open, and starting another would commit it
            return False
        self.fetch_sql("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        return True

    def cancel_statement(self, cursor: Any) -> None:
        """Kill the running query from a second connection, which needs no extra privilege.

        The server would otherwise continue the query after the client disconnects.
        """
        if dbapi.get_driver_name(self.connection) == "pymysql":
            # The copy keeps the login and TLS settings, and opens a new socket.
            kill_connection = copy(self.connection)
            kill_connection._sock = kill_connection._rfile = kill_connection._result = None
            kill_connection.connect()
            with kill_connection:
                kill_connection.query(f"KILL QUERY {int(self._connection_id)}")

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        code = getattr(error, "errno", None) or next(iter(error.args), None)
        reason = str(getattr(error, "msg", None) or error.args[-1] or "The connection was lost.")
        if code in _TIMEOUT_ERRORS:
            return create_timeout_error(self._timeout_seconds)
        if code == _LOCK_WAIT_TIMEOUT:
            return create_lock_error()
        if code == _DEFINITION_CHANGED:
            return create_table_changed_error()
        if code in _ACCESS_DENIED_ERRORS:
            return SourceError(f"{reason}. Ask for SELECT rights on it.")
        return (InvalidQueryError if code in _INVALID_QUERY_ERRORS else SourceError)(reason)


def _build_binary_test(column: str) -> exp.Expr:
    """Build a test for the binary charset, since bytes and text share their type codes."""
    charset = nodes.build_call("CHARSET", exp.Max(this=nodes.build_column(column)))
    return exp.EQ(this=charset, expression=nodes.build_string("binary"))


def _build_boolean_test(column: str) -> exp.Expr:
    """Build a test that all values are 0 or 1, since TINYINT(1) also stores small codes."""
    is_flag = exp.In(
        this=nodes.build_column(column), expressions=[nodes.build_number(0), nodes.build_number(1)]
    )
    return exp.Coalesce(this=exp.Min(this=is_flag), expressions=[nodes.build_number(1)])
