"""Helpers for DB-API connections that hide the differences between drivers."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from importlib import import_module
from typing import Any

from nullbayes.core.errors import NullbayesError
from nullbayes.sources.base import Row

_ROWS_PER_FETCH = 1000


def get_driver_name(connection: object) -> str:
    """Return the top-level package that defines the base class of `connection`."""
    packages = [cls.__module__.partition(".")[0] for cls in type(connection).__mro__]
    return next(
        package for package in reversed(packages) if package not in ("builtins", "abc", "typing")
    )


def is_adbc(connection: object) -> bool:
    """Return whether `connection` is an ADBC connection."""
    return hasattr(connection, "adbc_get_info")


def create_cursor(connection: Any) -> Any:
    """Create a cursor that returns tuples, whatever row factory `connection` has.

    The cursor is unbuffered if the driver supports that.
    """
    driver = get_driver_name(connection)
    if driver == "psycopg":
        return connection.cursor(row_factory=import_module("psycopg.rows").tuple_row)
    if driver == "psycopg2":
        return connection.cursor(cursor_factory=import_module("psycopg2.extensions").cursor)
    if driver in ("pymysql", "MySQLdb"):
        return connection.cursor(import_module(f"{driver}.cursors").SSCursor)
    cursor = connection.cursor()
    if driver == "sqlite3":
        cursor.row_factory = None
    return cursor


def execute_statement(connection: Any, cursor: Any, sql: str) -> None:
    """Execute `sql` on `cursor` so that Ctrl-C interrupts the call."""
    if get_driver_name(connection) != "psycopg2":
        cursor.execute(sql)
        return
    with ThreadPoolExecutor(1) as worker:  # psycopg2 blocks signals while it waits
        try:
            worker.submit(cursor.execute, sql).result()
        except KeyboardInterrupt:
            connection.cancel()
            raise


def iter_rows(cursor: Any) -> Iterator[Row]:
    """Yield the remaining rows of `cursor` as tuples."""
    if not cursor.description:
        return
    # ADBC returns NUMERIC values as strings, since Arrow decimals have a limited range.
    types = [getattr(field[1], "type_name", None) for field in cursor.description]
    decimal_indexes = {index for index, type_ in enumerate(types) if type_ == "numeric"}
    while rows := cursor.fetchmany(_ROWS_PER_FETCH):
        if decimal_indexes:
            rows = [_parse_decimals(row, decimal_indexes) for row in rows]
        yield from map(tuple, rows)


def _parse_decimals(row: Row, indexes: set[int]) -> Row:
    return tuple(
        Decimal(value) if value and index in indexes else value for index, value in enumerate(row)
    )


def cancel_query(connection: Any, cursor: Any) -> None:
    """Cancel the query of `cursor` on the server, if the driver supports that."""
    for target, method in ((cursor, "adbc_cancel"), (cursor, "cancel"), (connection, "cancel")):
        if hasattr(target, method):
            getattr(target, method)()
            return


@contextmanager
def translate_errors(translate: Callable[[Exception], NullbayesError]) -> Iterator[None]:
    """Convert driver, OS and Arrow errors in the block with `translate`.

    Drivers share no base class, but the DB-API requires each to name its own `Error`.
    """
    try:
        yield
    except Exception as error:
        bases = {base.__name__ for base in type(error).__mro__}
        if bases.isdisjoint({"Error", "OSError", "ArrowException"}):
            raise
        raise translate(error) from error
