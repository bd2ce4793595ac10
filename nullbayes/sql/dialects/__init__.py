"""Differences between engines that sqlglot does not handle, with one module per engine."""

from nullbayes.core.names import resolve_name
from nullbayes.sql.dialects.base import Dialect, Type
from nullbayes.sql.dialects.duckdb import DUCKDB
from nullbayes.sql.dialects.mysql import MARIADB, MYSQL
from nullbayes.sql.dialects.postgresql import POSTGRESQL
from nullbayes.sql.dialects.snowflake import SNOWFLAKE
from nullbayes.sql.dialects.spark import SPARK
from nullbayes.sql.dialects.sqlite import SQLITE
from nullbayes.sql.dialects.trino import TRINO

__all__ = [
    "DIALECTS",
    "DUCKDB",
    "MARIADB",
    "MYSQL",
    "POSTGRESQL",
    "SNOWFLAKE",
    "SPARK",
    "SQLITE",
    "TRINO",
    "Dialect",
    "Type",
    "get_dialect",
]

DIALECTS = {
    "duckdb": DUCKDB,
    "sqlite": SQLITE,
    "postgresql": POSTGRESQL,
    "postgres": POSTGRESQL,
    "mysql": MYSQL,
    "mariadb": MARIADB,
    "spark": SPARK,
    "trino": TRINO,
    "snowflake": SNOWFLAKE,
}


def get_dialect(name: str) -> Dialect:
    """Return the dialect `name`, or raise UsageError if there is none."""
    return DIALECTS[resolve_name(name, list(DIALECTS), "dialect")]
