"""Base classes for database servers: table names, keys, cursors and timeouts."""

import math
import re
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import (
    Callable,
    Collection,
    Container,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from itertools import groupby, islice
from typing import Any

from sqlglot import exp

from nullbayes.core.declarations import TableDeclarations
from nullbayes.core.errors import NullbayesError, SourceError, UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import log_query, tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Column, ColumnKind, ForeignKey, Table
from nullbayes.sources.base import BATCH_ROW_COUNT, Row, Source
from nullbayes.sources.databases import dbapi
from nullbayes.sources.databases.declarations import fetch_declarations
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

CONNECT_TIMEOUT_SECONDS = 10
_MAX_BATCH_CELLS = 8 * BATCH_ROW_COUNT
_DEFAULT_STATEMENT_TIMEOUT_SECONDS = 900.0


class InvalidQueryError(SourceError):
    """The server rejects a query because of its syntax, a name or a type."""


@immutable
class CatalogEntry:
    """A table or view in a server's catalog."""

    schema: str
    name: str
    is_view: bool = False
    catalog: str | None = None


class ServerSource(Source):
    """A source whose tables are listed in a server's catalog."""

    default_schema = ""  # display names omit this schema

    def __init__(self, label: str, options: ReadOptions) -> None:
        self.label = label
        self.options = options

    @abstractmethod
    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the tables and views that the server's catalog lists."""

    @abstractmethod
    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """The columns of a query's result."""

    @abstractmethod
    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""

    @cached_property
    def _catalog(self) -> dict[str, CatalogEntry]:
        def get_sort_key(entry: CatalogEntry) -> tuple[bool, str, str]:
            return entry.schema not in (self.default_schema, ""), entry.schema, entry.name

        catalog: dict[str, CatalogEntry] = {}
        for entry in sorted(self.list_catalog_entries(), key=get_sort_key):
            display_name = self.format_table_name(entry.schema, entry.name)
            # A table called "a.b" must not hide table b of schema a.
            catalog[
                f'"{entry.schema}".{entry.name}' if display_name in catalog else display_name
            ] = entry
        return catalog

    def list_table_names(self) -> list[str]:
        """Return the display names of the tables and views."""
        return list(self._catalog)

    def format_table_name(self, schema: str, name: str) -> str:
        """Return the display name of a table, which omits the default schema."""
        return name if schema in (self.default_schema, "") else f"{schema}.{name}"

    def build_origin(self, entry: CatalogEntry) -> exp.Table:
        """Return the fully qualified table reference for `entry`."""
        return nodes.build_table(entry.name, entry.schema, entry.catalog)

    def describe_table(self, name: str) -> Relation:
        """Return the relation for `name`, one of `list_table_names()`."""
        entry = self._catalog[name]
        display_origin = nodes.build_table(entry.name) if name == entry.name else None
        table = self.fetch_table_schema(name, entry)
        # Numbering rows with a window function makes MySQL copy the table first.
        has_integer_key = (
            len(table.key) == 1 and table.get_column(table.key[0]).kind is ColumnKind.INTEGER
        )
        row_id = table.key[0] if has_integer_key else None
        return Relation(
            table, self.dialect, self.build_origin(entry), row_id, display_origin=display_origin
        )

    def get_view_definition(self, name: str) -> exp.Query | None:
        """Return the parsed SELECT of the view `name`, or None if it has none."""
        return self.dialect.parse_view_query(self.fetch_view_sql(self._catalog[name]))

    def fetch_view_sql(self, entry: CatalogEntry) -> str | None:
        """Return the SQL of `entry`, or None if it is not a view that the user may inspect."""
        return None

    def get_declarations(self, name: str) -> TableDeclarations:
        """Return the table's CHECK constraints, defaults and comments."""
        entry = self._catalog[name]
        return self._declarations[entry.schema, entry.name]

    @cached_property
    def _declarations(self) -> dict[Row, TableDeclarations]:
        return fetch_declarations(partial(self.fetch_declaration_rows, self._catalog.values()))

    def fetch_declaration_rows(self, entries: Collection[CatalogEntry]) -> Iterable[Row]:
        """Return the rows for `fetch_declarations`, keyed by schema and table, in one query."""
        return ()

    def describe_query(self, query: exp.Query, name: str) -> Relation:
        """Return a relation called `name` over the result of `query`.

        Raises:
            UsageError: The server rejects `query`, or its column names are not unique.
        """
        origin = exp.Subquery(this=query)
        try:
            columns = tuple(self.describe_columns(select_from(origin)))
        except InvalidQueryError as error:
            raise UsageError(f"--query fails: {error}") from error
        for column, count in Counter(column.name for column in columns).items():
            if count > 1:
                raise UsageError(f"--query gives {count} columns called '{column}'. Use AS.")
        return Relation(
            Table(name, columns, notes=self.collect_query_notes(select_from(origin))),
            self.dialect,
            origin,
        )

    def describe_struct(self, relation: Relation, struct: Column) -> Sequence[Column]:
        """Return the fields of the column `struct`, as the server describes them."""
        fields = self.dialect.build_struct_expansion(relation.build_raw_value(struct.name))
        return self.describe_columns(relation.build_select(fields))

    def collect_query_notes(self, query: exp.Select) -> tuple[str, ...]:
        """Return notes for the user about the rows of `query`, such as row-level security."""
        return ()

    def resolve_statement_timeout(self, server_timeout_seconds: float = 0) -> float:
        """Return the statement timeout in seconds, where 0 means no limit.

        The `statement_timeout` option takes precedence. Otherwise, the result is the smaller of the
        default and a nonzero `server_timeout_seconds`.
        """
        requested_seconds = self.options.get("statement_timeout")
        if requested_seconds is not None:
            return requested_seconds
        return min(server_timeout_seconds or math.inf, _DEFAULT_STATEMENT_TIMEOUT_SECONDS)

    def parse_keys(
        self, rows: Iterable[Row], readable_columns: Container[str]
    ) -> tuple[tuple[str, ...], tuple[ForeignKey, ...]]:
        """Return the primary key and the foreign keys that catalog rows describe.

        Args:
            rows: (constraint, parent schema, parent table, column, parent column) in key order. The
                parent table is None for the primary key.
            readable_columns: Keys on any other column are omitted.
        """
        primary_key, foreign_keys = (), []
        for (_, schema, parent), group in groupby(rows, lambda row: row[:3]):
            columns, parent_columns = zip(*(row[3:] for row in group), strict=True)
            if not all(column in readable_columns for column in columns):
                continue
            if parent is None:
                primary_key = columns
            else:
                foreign_keys.append(
                    ForeignKey(columns, self.format_table_name(schema, parent), parent_columns)
                )
        return primary_key, tuple(foreign_keys)


class CursorServer(ServerSource):
    """A server that is queried through a DB-API connection, private or caller-owned."""

    def __init__(self, connection: Any, label: str, options: ReadOptions) -> None:
        super().__init__(label, options)
        self.connection = connection
        self.cleanup = ExitStack()  # the code that opens the connection registers its closing

    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[Row]]:
        """Run `query` and yield its rows in batches."""
        with closing(self.stream_rows(self.dialect.render(query))) as rows:
            yield from batch_rows(rows)

    def stream_rows(self, sql: str) -> Generator[Row]:
        """Run `sql` and yield its rows. Closing the generator or Ctrl-C cancels the query."""
        with self.run_statement(sql) as cursor:
            yield from dbapi.iter_rows(cursor)

    def fetch_sql(self, sql: str, *values: str) -> list[Row]:
        """Run an internal statement and return its rows.

        Each {} in `sql` is replaced with one of `values` as a string literal, since drivers use
        different parameter styles.
        """
        literals = [self.dialect.render(nodes.build_string(value)) for value in values]
        with self.run_statement(sql.format(*literals) if values else sql) as cursor:
            return list(dbapi.iter_rows(cursor))

    def describe_fields(self, query: exp.Select) -> list[Row]:
        """Return the DB-API description of the result of `query`, without reading its rows."""
        with self.run_statement(self.dialect.render(query.limit(0))) as cursor:
            fields = [tuple(field) for field in cursor.description]
            cursor.fetchall()
        return fields

    @contextmanager
    def run_statement(self, sql: str) -> Iterator[Any]:
        """Execute `sql` and yield its cursor, with logging, cancellation and error conversion."""
        with log_query(sql), dbapi.translate_errors(self.translate_error):
            cursor = dbapi.create_cursor(self.connection)
            try:
                with self.guard_statement(cursor):
                    self.start_statement(cursor, sql)
                    yield cursor
            except KeyboardInterrupt, GeneratorExit:
                self.try_cancel_statement(cursor)
                raise
            finally:
                with tolerate("close a cursor", Exception):
                    cursor.close()

    @contextmanager
    def guard_statement(self, cursor: Any) -> Iterator[None]:
        """Wrap the execution of each statement. Subclasses add a timeout or a rollback."""
        yield

    def start_statement(self, cursor: Any, sql: str) -> None:
        """Send `sql` to the server through `cursor`."""
        dbapi.execute_statement(self.connection, cursor, sql)

    def cancel_statement(self, cursor: Any) -> None:
        """Cancel the running statement of `cursor` on the server."""
        dbapi.cancel_query(self.connection, cursor)

    def try_cancel_statement(self, cursor: Any) -> None:
        """Cancel the running statement, tolerating that it or the connection has ended."""
        with tolerate("cancel a query", Exception):
            self.cancel_statement(cursor)

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        return SourceError(str(error).strip().partition("\n")[0])

    def close(self) -> None:
        """Release the resources in `cleanup`. A caller-owned connection stays open."""
        self.cleanup.close()


def batch_rows(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Group `rows` into batches, smaller for wide rows so that memory use is bounded."""
    for first_row in rows:
        batch_size = min(BATCH_ROW_COUNT, _MAX_BATCH_CELLS // max(len(first_row), 1))
        yield [first_row, *islice(rows, batch_size - 1)]


def select_from(origin: nodes.FromItem, *items: exp.Expr) -> exp.Select:
    """Build a SELECT of `items`, or of all columns, from `origin`."""
    return nodes.build_select(items or [exp.Star()], nodes.set_table_alias(origin.copy(), "t"))


def classify_type(type_: str, patterns: Mapping[ColumnKind, str]) -> ColumnKind:
    """Return the first column kind whose pattern matches `type_`, or OTHER."""
    matching_kinds = (
        kind for kind, pattern in patterns.items() if re.fullmatch(pattern, type_, re.I)
    )
    return next(matching_kinds, ColumnKind.OTHER)


@contextmanager
def enforce_timeout(seconds: float, cancel: Callable[[], None]) -> Iterator[None]:
    """Call `cancel` if the block runs longer than `seconds`, where 0 means no limit.

    Raises:
        SourceError: The timeout expired.
    """
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        cancel()

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    try:
        if seconds:
            timer.start()
        yield
    except Exception:
        if not expired.is_set():
            raise
    finally:
        timer.cancel()
    if expired.is_set():  # some drivers end a cancelled result without raising an error
        raise create_timeout_error(seconds)


def create_timeout_error(seconds: float) -> SourceError:
    """Return the error for a query that was cancelled after `seconds`."""
    return SourceError(
        f"The query was cancelled after {seconds:g} s.\n"
        "Raise --statement-timeout (0 is no limit), or read fewer rows with --where."
    )
