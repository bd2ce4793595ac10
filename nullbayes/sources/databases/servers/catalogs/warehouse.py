"""Base class for engines that bill per query and have no snapshots.

Catalog metadata is fetched once per schema to minimize the number of queries.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, ClassVar

from sqlglot import exp

from nullbayes.core.errors import UsageError
from nullbayes.core.schema import Column, ColumnKind, ForeignKey, Table
from nullbayes.sources.base import Row
from nullbayes.sources.databases.servers.server import (
    CatalogEntry,
    CursorServer,
    classify_type,
    enforce_timeout,
    select_from,
)
from nullbayes.sql import nodes


class WarehouseSource(CursorServer):
    """The tables of the connection's selected schema, or of its whole catalog."""

    kind_patterns: ClassVar[Mapping[ColumnKind, str]]
    column_items = "data_type"  # the information_schema.columns fields for `build_column`
    implicit_schema = ""  # the schema of a connection that selected none
    catalog_term = "catalog"

    @abstractmethod
    def fetch_current_namespace(self) -> tuple[str | None, str | None]:
        """The connection's catalog and schema."""

    def build_column(self, name: str, type_: str, *_: Any) -> Column:
        """Return the column for a name and a type as the engine reports them."""
        return Column(name, type_, classify_type(type_, self.kind_patterns))

    def fetch_foreign_keys(self, entry: CatalogEntry) -> tuple[ForeignKey, ...]:
        """Return the declared foreign keys of `entry`. By default there are none."""
        return ()

    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the tables and views of the selected schema, or of all schemas.

        Raises:
            UsageError: The connection has no catalog, or its schema does not exist.
        """
        catalog, schema = self.fetch_current_namespace()
        if not catalog:
            raise UsageError(f"{self.label} names no {self.catalog_term} that this user can see.")
        self.default_schema = schema or ""
        has_selected_schema = schema and schema != self.implicit_schema
        rows = self.list_schema_tables(catalog, schema if has_selected_schema else None)
        if has_selected_schema and not rows and not self._has_schema(catalog, schema or ""):
            raise UsageError(f"No schema '{schema}' in {catalog}. Check the name.")
        return [
            CatalogEntry(table_schema, name, type_ == "VIEW", catalog)
            for table_schema, name, type_ in rows
        ]

    def list_schema_tables(self, catalog: str, schema: str | None) -> list[Row]:
        """Return (schema, name, type) for each table in `schema`, or in `catalog` if it is None."""
        return self.query_information_schema(
            "table_schema, table_name, table_type", "tables", catalog, schema
        )

    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""
        items = f"ordinal_position, column_name, {self.column_items}"
        rows = sorted(
            self._fetch_schema_metadata("columns", items, entry)[entry.name], key=itemgetter(0)
        )
        columns = [self.build_column(*attributes) for _, *attributes in rows]
        # If the catalog lists no columns, querying the table yields the server's own error.
        columns = columns or list(self.describe_columns(select_from(self.build_origin(entry))))
        return Table(name, tuple(columns), entry.is_view, (), self.fetch_foreign_keys(entry))

    def fetch_declaration_rows(self, entries: Collection[CatalogEntry]) -> Iterable[Row]:
        """Return the comments and defaults of the columns in the schemas of `entries`."""
        (catalog,), schemas = {e.catalog for e in entries}, {e.schema for e in entries}
        items = "table_schema, table_name, column_name, comment, column_default, NULL"
        schema = schemas.pop() if len(schemas) == 1 else None
        return self.query_information_schema(items, "columns", catalog or "", schema)

    def _fetch_schema_metadata(
        self, view: str, items: str, entry: CatalogEntry
    ) -> Mapping[str, list[Row]]:
        """Return the rows of an information_schema view for the schema of `entry`, by table."""
        if (view, entry.schema) not in self.metadata_cache:
            rows = self.query_information_schema(
                f"table_name, {items}", view, entry.catalog or "", entry.schema
            )
            self.metadata_cache[view, entry.schema] = group_by_table(rows)
        return self.metadata_cache[view, entry.schema]

    @cached_property
    def metadata_cache(self) -> dict[tuple[str, str], Mapping[str, list[Row]]]:
        """Catalog rows grouped by table, keyed by (information_schema view, schema)."""
        return {}

    def fetch_view_sql(self, entry: CatalogEntry) -> str | None:
        """Return the SQL of `entry`, or None if it is not a view that the user may inspect."""
        if not entry.is_view:
            return None
        rows = self._fetch_schema_metadata("views", "view_definition", entry)[entry.name]
        return rows[0][0] if rows else None

    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """Return the columns of the result of `query`, without reading its rows."""
        return [
            self.build_column(name, str(type_)) for name, type_, *_ in self.describe_fields(query)
        ]

    def query_information_schema(
        self, items: str, view: str, catalog: str, schema: str | None
    ) -> list[Row]:
        """Select `items` from an information_schema `view`, for one schema or for all if None."""
        schema_filter = (
            "table_schema = {}" if schema else "lower(table_schema) <> 'information_schema'"
        )
        origin = self.format_information_view(catalog, view)
        sql = f"SELECT {items} FROM {origin} WHERE table_catalog = {{}} AND {schema_filter}"
        return self.fetch_sql(sql, catalog, *filter(None, [schema]))

    def _has_schema(self, catalog: str, schema: str) -> bool:
        view = self.format_information_view(catalog, "schemata")
        return bool(self.fetch_sql(f"SELECT 1 FROM {view} WHERE schema_name = {{}}", schema))

    def format_information_view(self, catalog: str, name: str) -> str:
        """Return the qualified name of an information_schema view, escaped for `fetch_sql`."""
        quoted_catalog = (
            self.dialect.render(nodes.build_identifier(catalog))
            .replace("{", "{{")
            .replace("}", "}}")
        )
        return f"{quoted_catalog}.information_schema.{name}"

    @contextmanager
    def guard_statement(self, cursor: Any) -> Iterator[None]:
        """Enforce the statement timeout on the client."""
        # A session timeout could override a stricter server limit, and needs a privilege to set.
        with enforce_timeout(
            self.resolve_statement_timeout(), partial(self.try_cancel_statement, cursor)
        ):
            yield


def group_by_table(rows: Iterable[Row]) -> Mapping[str, list[Row]]:
    """Group `rows` by their first field, the table name, and drop that field."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[row[0]].append(row[1:])
    return grouped
