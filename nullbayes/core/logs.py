"""Logging of queries and of tolerated errors. `--verbose` shows both."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

_logger = logging.getLogger("nullbayes")
_query_logger = logging.getLogger("nullbayes.queries")


@contextmanager
def tolerate(action: str, *error_types: type[BaseException]) -> Iterator[None]:
    """Suppress errors of the given types, and log each one.

    Args:
        action: What the block does, as it reads after "Could not", such as "remove the cache".
        error_types: The exception classes to suppress.
    """
    try:
        yield
    except error_types as error:
        _logger.debug("Could not %s: %s: %s", action, type(error).__name__, error)


@contextmanager
def log_query(sql: str) -> Iterator[None]:
    """Log `sql` and the duration of the block to the logger `nullbayes.queries`.

    For a streamed result, the duration includes the time that the caller spends on the rows.
    Credentials go to drivers as arguments and are never part of `sql`. An error is logged by its
    type alone, since a driver's message may quote them.
    """
    start, status = time.perf_counter(), ""
    try:
        yield
    except Exception as error:
        status = f", failed with {type(error).__name__}"
        raise
    finally:
        _query_logger.debug("%.3f s%s: %s", time.perf_counter() - start, status, sql.strip())
