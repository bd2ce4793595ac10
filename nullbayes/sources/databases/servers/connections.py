"""Detect the engine behind a caller-owned DB-API, SQLAlchemy or ADBC connection."""

import re
from contextlib import ExitStack, closing
from importlib import import_module
from typing import Any

import duckdb
lazy import sqlalchemy

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.formatting import format_list
from nullbayes.core.logs import log_query, tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.sources.base import Source
from nullbayes.sources.databases import dbapi
lazy from nullbayes.sources.databases.sqlite import database as sqlite_database

# Per engine: a pattern for its driver names, and a pattern for the result of version().
_ENGINES = frozendict(
    {
        "PostgreSQL": ("postgresql|psycopg2?|pg8000", "PostgreSQL .*"),
        "MySQL": ("mysql|mariadb|pymysql|mysqldb", r"\d+\.\d+\.\d+.*"),
        "Trino": ("trino", r"\d{3}(-.*)?"),
        "DuckDB": ("duckdb", r"v\d+\..*"),
        "Snowflake": ("snowflake|fakesnow", None),
        "SQLite": ("sqlite3?", None),
    }
)
_VERSION_FUNCTIONS = frozendict({"SQLite": "sqlite_version", "Snowflake": "current_version"})


def wrap_connection(source: Any, options: ReadOptions) -> Source | None:
    """Return a source that reads through the caller-owned connection `source`.

    Returns:
        The source, or None if `source` is a native DuckDB connection or no connection at all.

    Raises:
        UsageError: The connection is closed or its engine is unsupported.
    """
    if isinstance(source, duckdb.DuckDBPyConnection):
        return None
    with ExitStack() as cleanup:
        if any(cls.__module__.startswith("sqlalchemy.") for cls in type(source).__mro__):
            connection, driver_name = _unwrap_sqlalchemy(source, cleanup)
        elif dbapi.is_adbc(source) and hasattr(type(source), "cursor"):
            connection, driver_name = _unwrap_adbc(source, cleanup)
        elif hasattr(type(source), "cursor"):
            connection, driver_name = source, dbapi.get_driver_name(source)
        else:
            return None
        matching_engines = (
            name
            for name, (name_pattern, _) in _ENGINES.items()
            if re.fullmatch(name_pattern, driver_name, re.I)
        )
        engine = next(matching_engines, None) or _detect_engine(connection, driver_name)
        if engine == "SQLite":
            wrapped = sqlite_database.wrap_connection(connection)
        else:
            module = import_module(f"nullbayes.sources.databases.servers.catalogs.{engine.lower()}")
            wrapped = getattr(module, engine)(connection, f"{engine} connection", options)
        # Release the connection last: the source needs it to restore the session's settings.
        cleanup.push(wrapped.cleanup.pop_all())
        wrapped.cleanup.push(cleanup.pop_all())
        return wrapped


def _unwrap_sqlalchemy(source: Any, cleanup: ExitStack) -> tuple[Any, str]:
    """Return the DB-API connection and dialect name of an Engine, Connection or Session."""
    with dbapi.translate_errors(_create_connection_error):
        if isinstance(source, sqlalchemy.Engine):
            pooled = cleanup.enter_context(closing(source.raw_connection()))
            return pooled.dbapi_connection, source.dialect.name
        source = source.connection() if hasattr(source, "get_bind") else source
    if not isinstance(source, sqlalchemy.Connection) or source.closed:
        raise UsageError("From SQLAlchemy, pass an Engine, a Session or a Connection that is open.")
    return source.connection.dbapi_connection, source.dialect.name


def _unwrap_adbc(source: Any, cleanup: ExitStack) -> tuple[Any, str]:
    """Return a usable connection and its vendor name.

    The PostgreSQL driver can't roll back one failed query in a transaction that it started, so such
    a connection is cloned in autocommit mode.
    """
    with dbapi.translate_errors(_create_connection_error):
        driver_name = source.adbc_get_info().get("vendor_name", "")
        autocommit = "adbc.connection.autocommit"
        if driver_name != "PostgreSQL" or source.adbc_connection.get_option(autocommit) == "true":
            return source, driver_name
        if _call_sql_function(source, "txid_current_if_assigned") != "None":
            raise UsageError("That ADBC connection has uncommitted changes. Commit them first.")
        clone = cleanup.enter_context(source.adbc_clone())
        clone.adbc_connection.set_autocommit(True)
        return clone, driver_name


def _create_connection_error(error: Exception) -> SourceError:
    return SourceError(f"Can't use that connection: {error}")


def _detect_engine(connection: Any, driver_name: str) -> str:
    """Identify the engine by its version string, for a generic or unknown driver."""
    if (version := _call_sql_function(connection, "version")) is not None:
        for engine, (_, version_pattern) in _ENGINES.items():
            if version_pattern and re.fullmatch(version_pattern, version, re.DOTALL):
                return engine
    for engine, function in _VERSION_FUNCTIONS.items() if version is None else ():
        if _call_sql_function(connection, function) is not None:
            return engine
    supported_engines = format_list(list(_ENGINES), len(_ENGINES), conjunction="or")
    raise UsageError(
        f"That connection, from {driver_name}, is closed or does not lead to {supported_engines}."
    )


def _call_sql_function(connection: Any, function: str) -> str | None:
    """Return the result of `SELECT function()` as text, or None if the query fails."""
    sql = f"SELECT {function}()"
    with (
        tolerate(f"call {function}()", Exception),
        log_query(sql),
        closing(dbapi.create_cursor(connection)) as cursor,
    ):
        cursor.execute(sql)
        return str(cursor.fetchall()[0][0])
    return None
