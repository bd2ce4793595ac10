"""DuckDB's catalog, read through a generic driver such as ADBC."""

import re
from collections.abc import Collection, Iterable, Sequence

from sqlglot import exp

from nullbayes.core.errors import NullbayesError
from nullbayes.core.schema import Column
from nullbayes.sources.base import Row
from nullbayes.sources.databases.declarations import DUCKDB_DECLARATIONS_SQL
from nullbayes.sources.databases.duckdb.types import classify_duckdb_type
from nullbayes.sources.databases.servers.catalogs.warehouse import WarehouseSource
from nullbayes.sources.databases.servers.server import CatalogEntry, InvalidQueryError
from nullbayes.sql.dialects import DUCKDB


class DuckDB(WarehouseSource):
    """The tables of a DuckDB database behind a generic DB-API connection."""

    dialect = DUCKDB
    supports_updates = True
    implicit_schema = "main"

    def fetch_current_namespace(self) -> tuple[str | None, str | None]:
        """Return the connection's current catalog and schema."""
        ((catalog, schema),) = self.fetch_sql("SELECT current_database(), current_schema()")
        return catalog, schema

    def build_column(self, name: str, type_: str, *_: object) -> Column:
        """Return the column for a name and a type as the engine reports them."""
        return Column(name, type_, classify_duckdb_type(type_), collated=True)

    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """Return the columns of the result of `query`, without reading its rows."""
        return [self.build_column(*row) for row in self.fetch_rows(exp.Describe(this=query))]

    def fetch_declaration_rows(self, entries: Collection[CatalogEntry]) -> Iterable[Row]:
        """Return the comments, defaults and CHECK constraints in the catalog of `entries`."""
        catalogs = {entry.catalog for entry in entries}
        return [row[1:] for row in self.fetch_sql(DUCKDB_DECLARATIONS_SQL) if row[0] in catalogs]

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        translated = super().translate_error(error)
        is_invalid_query = re.search("(Binder|Catalog|Parser) Error", str(error))
        return InvalidQueryError(str(translated)) if is_invalid_query else translated

    def format_information_view(self, catalog: str, name: str) -> str:
        """Return the qualified name of an information_schema view, which covers all catalogs."""
        return f"system.information_schema.{name}"
