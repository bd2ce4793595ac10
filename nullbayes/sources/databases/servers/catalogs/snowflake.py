"""The catalog and errors of one Snowflake database."""

import math
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any, ClassVar

from sqlglot import exp

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.logs import log_query, tolerate
from nullbayes.core.schema import Column, ColumnKind, ForeignKey, Table
from nullbayes.sources.base import Row
from nullbayes.sources.databases import dbapi
from nullbayes.sources.databases.servers.catalogs.warehouse import WarehouseSource, group_by_table
from nullbayes.sources.databases.servers.server import CatalogEntry, InvalidQueryError
from nullbayes.sql import nodes
from nullbayes.sql.dialects import SNOWFLAKE

# By the connector's type codes.
_TYPE_NAMES = (
    *("NUMBER", "FLOAT", "TEXT", "DATE", "TIMESTAMP_NTZ", "VARIANT", "TIMESTAMP_LTZ"),
    *("TIMESTAMP_TZ", "TIMESTAMP_NTZ", "OBJECT", "ARRAY", "BINARY", "TIME", "BOOLEAN"),
)
_KEY_FIELDS = itemgetter(
    "fk_table_name",
    "fk_name",
    "pk_schema_name",
    "pk_table_name",
    "fk_column_name",
    "pk_column_name",
)


class Snowflake(WarehouseSource):
    """The tables of the current database of a Snowflake connection."""

    dialect = SNOWFLAKE
    supports_updates = True
    implicit_schema = "PUBLIC"
    catalog_term = "database"
    column_items = "data_type, numeric_precision, numeric_scale, is_nullable, collation_name"
    kind_patterns: ClassVar = {  # with Arrow's names, which ADBC gives
        ColumnKind.BOOLEAN: "BOOL(EAN)?",
        ColumnKind.INTEGER: r"(NUMBER|decimal128)\(\d+, ?0\)|int\d+",
        ColumnKind.DECIMAL: r"(NUMBER|decimal128)\(.*",
        ColumnKind.FLOAT: "FLOAT|double",
        ColumnKind.TEXT: "TEXT|string",
        ColumnKind.DATE: "DATE.*",
        ColumnKind.TIMESTAMP: "TIMESTAMP.*",
    }

    def fetch_current_namespace(self) -> tuple[str | None, str | None]:
        """Return the connection's current catalog and schema."""
        ((database, schema),) = self.fetch_sql("SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()")
        return database, schema

    def list_schema_tables(self, catalog: str, schema: str | None) -> list[Row]:
        """Return (schema, name, type) for each table and view, merging both catalog views."""
        # Emulators list views only here.
        views = self.query_information_schema(
            "table_schema, table_name, 'VIEW'", "views", catalog, schema
        )
        rows = [*super().list_schema_tables(catalog, schema), *views]
        return list({row[:2]: row for row in rows}.values())

    def build_column(self, name: str, type_: str, *details: Any) -> Column:
        """Return the column. `details` are its precision, scale, nullability and collation."""
        precision, scale, nullable, collation = details
        column = super().build_column(
            name, f"NUMBER({precision},{scale})" if type_ == "NUMBER" else type_
        )
        return replace(
            column, nullable=nullable != "NO", collated=bool(collation), collation=collation or ""
        )

    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""
        table = super().fetch_table_schema(name, entry)
        if entry.is_view:  # NOT NULL is enforced on tables alone
            return replace(table, columns=tuple(replace(c, nullable=True) for c in table.columns))
        return table

    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """Return the columns of the result of `query`, without reading its rows."""
        columns = []
        for name, type_code, _, _, precision, scale, *_ in self.describe_fields(query):
            type_ = (
                dict(enumerate(_TYPE_NAMES)).get(type_code, "VARIANT")
                if isinstance(type_code, int)
                else type_code
            )
            column = self.build_column(name, str(type_), precision, scale, "YES", "")
            columns.append(replace(column, collated=column.kind is ColumnKind.TEXT))
        return columns

    def fetch_foreign_keys(self, entry: CatalogEntry) -> tuple[ForeignKey, ...]:
        """Return the declared foreign keys. Primary keys are ignored, since none is enforced."""
        if ("keys", entry.schema) not in self.metadata_cache:
            self.metadata_cache["keys", entry.schema] = group_by_table(
                self._fetch_schema_foreign_keys(entry)
            )
        rows = self.metadata_cache["keys", entry.schema][entry.name]
        return self.parse_keys(rows, {row[3] for row in rows})[1]

    def _fetch_schema_foreign_keys(self, entry: CatalogEntry) -> list[Row]:
        schema = self.dialect.render(nodes.build_table(entry.schema, entry.catalog))
        key_rows = []
        with (
            tolerate("list the foreign keys", SourceError),
            self.run_statement(f"SHOW IMPORTED KEYS IN SCHEMA {schema}") as cursor,
        ):
            names = [field[0].lower() for field in cursor.description]
            key_rows = [dict(zip(names, row, strict=True)) for row in dbapi.iter_rows(cursor)]
        key_rows.sort(key=lambda key: (key["fk_name"], int(key["key_sequence"])))
        return [_KEY_FIELDS(key) for key in key_rows if key["pk_database_name"] == entry.catalog]

    def start_statement(self, cursor: Any, sql: str) -> None:
        """Send `sql`, with the connector's own timeout if the driver is the Snowflake connector."""
        if dbapi.get_driver_name(self.connection) != "snowflake":
            super().start_statement(cursor, sql)
            return
        # Its cursors can't be cancelled from another thread. `timeout` replaces the session's
        # STATEMENT_TIMEOUT_IN_SECONDS, so it must not be longer than that by default.
        seconds = self.resolve_statement_timeout(self._session_timeout_seconds)
        cursor.execute(sql, timeout=math.ceil(seconds) or None)

    @cached_property
    def _session_timeout_seconds(self) -> float:
        """The timeout that the session has from itself, its user or its account; 0 if none."""
        sql = "SHOW PARAMETERS LIKE 'STATEMENT_TIMEOUT_IN_SECONDS'"
        with log_query(sql), closing(self.connection.cursor()) as cursor:
            rows = cursor.execute(sql).fetchall()
        return float(rows[0][1]) if rows else 0

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        message = str(getattr(error, "raw_msg", None) or error)
        reason = " ".join(
            re.sub(r"^(\d+ \(\w+\): )?(SQL compilation error:.*\n)?", "", message).splitlines()[:2]
        )
        is_invalid_query = str(getattr(error, "sqlstate", "")).startswith(("42", "02"))
        return (InvalidQueryError if is_invalid_query else SourceError)(reason)
