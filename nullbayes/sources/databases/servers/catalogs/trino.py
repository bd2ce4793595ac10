"""The types and errors of one Trino catalog."""

from typing import ClassVar

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.schema import ColumnKind
from nullbayes.sources.databases.servers.catalogs.warehouse import WarehouseSource
from nullbayes.sources.databases.servers.server import InvalidQueryError
from nullbayes.sql.dialects import TRINO


class Trino(WarehouseSource):
    """The tables of the current catalog of a Trino connection."""

    dialect = TRINO
    kind_patterns: ClassVar = {
        ColumnKind.BOOLEAN: "boolean",
        ColumnKind.INTEGER: "(tiny|small|big)int|integer",
        ColumnKind.DECIMAL: r"decimal\(.*",
        ColumnKind.FLOAT: "real|double",
        ColumnKind.TEXT: r"(var)?char(\(\d+\))?|uuid",
        ColumnKind.DATE: "date",
        ColumnKind.TIMESTAMP: r"timestamp(\(\d+\))?( with time zone)?",
    }

    def fetch_current_namespace(self) -> tuple[str | None, str | None]:
        """Return the connection's current catalog and schema."""
        ((catalog, schema),) = self.fetch_sql(
            "SELECT lower(current_catalog), lower(current_schema)"
        )
        return catalog, schema

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        reason = getattr(error, "message", None) or str(super().translate_error(error))
        if getattr(error, "error_name", None) == "PERMISSION_DENIED":
            return SourceError(f"{reason}. Ask for SELECT rights on it.")
        is_invalid_query = getattr(error, "error_type", None) == "USER_ERROR"
        return (InvalidQueryError if is_invalid_query else SourceError)(reason)
