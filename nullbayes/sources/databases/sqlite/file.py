"""Read one consistent state of a SQLite file without blocking the application that writes it.

A read lock blocks writers unless the file is in WAL mode. But a reader of a WAL file leaves -wal
and -shm files, which a writer under another account can't open. Therefore:

- A file whose write-ahead log is in use is read in ordinary transactions.
- A small or recently modified file is copied, and the copy is read.
- Any other file is read in place without a lock, and reopened as above if it changes.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from operator import methodcaller
from pathlib import Path

from sqlglot import exp

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, get_lock_timeout
from nullbayes.sources.base import Array, Row, SourceChangedError
from nullbayes.sources.databases.dbapi import translate_errors
from nullbayes.sources.databases.sqlite.database import (
    SQLiteDatabase,
    create_lock_error,
    find_custom_collations,
)

_MAX_IN_MEMORY_COPY_BYTES = 128 << 20  # a larger copy spills to disk
_RECENT_SECONDS = 60
_CLOCK_TICK_SECONDS = 0.02  # the resolution of modification times
_MAX_LOCK_SECONDS = 3.0  # most drivers wait five seconds for a lock
_PAGES_PER_STEP = 4096
_LENIENT_DECODER = methodcaller("decode", "utf-8", "replace")
# With trusted_schema off, earlier versions reject their built-in JSON and full-text functions.
_SUPPORTS_UNTRUSTED_SCHEMA = sqlite3.sqlite_version_info >= (3, 45)


class SQLiteFile(SQLiteDatabase):
    """A read-only SQLite file that detects concurrent modification."""

    connection: sqlite3.Connection

    def __init__(self, path: Path, uses_wal: bool, options: ReadOptions) -> None:
        super().__init__(None, str(path))
        self._path, self._uses_wal = path, uses_wal
        self._lock_timeout_seconds = get_lock_timeout(options)
        self._wal_path = path.resolve().with_name(path.resolve().name + "-wal")
        self.files, self.reopen_path = (path, self._wal_path), path
        self._unlocked_fingerprint: tuple[int, ...] | None = None  # set while reading with no lock
        self._requested_collation = ""
        self._open(has_changed=False)

    def _open(self, has_changed: bool) -> None:
        self._unlocked_fingerprint = None
        with translate_errors(self.translate_error):
            self.connection = (
                self._connect_in_wal_mode(has_changed)
                if self._uses_wal
                else self._connect_in_rollback_mode()
            )
            # Python handles Ctrl-C only while Python code runs.
            self.connection.set_progress_handler(self._has_changed, 500_000)
            create_statements = self.connection.execute(
                "SELECT CAST(sql AS BLOB) FROM sqlite_master WHERE sql LIKE '%COLLATE%'"
            ).fetchall()
            (encoding,) = self.connection.execute("PRAGMA encoding").fetchone()
        schema = " ".join(
            statement.decode(encoding, "replace") for (statement,) in create_statements
        )
        self.unavailable_collations = find_custom_collations(schema)
        for name in self.unavailable_collations:
            self.connection.create_collation(name, partial(self._reject_comparison, name))

    def _connect_in_wal_mode(self, has_changed: bool) -> sqlite3.Connection:
        fingerprint = self._get_fingerprint()
        is_small = self._path.stat().st_size <= _MAX_IN_MEMORY_COPY_BYTES
        if not (has_changed or self._wal_path.exists()) and (is_small or not self._is_recent()):
            time.sleep(_CLOCK_TICK_SECONDS if self._is_recent() else 0)
            if not is_small:
                return self._connect_without_lock(fingerprint)
            # With no -wal file, the database is consistent until a writer's next checkpoint.
            with (
                tolerate("copy the SQLite file without a lock", sqlite3.Error),
                closing(self._connect("&immutable=1")) as unlocked_connection,
            ):
                copy = self._copy_database(unlocked_connection)
                if fingerprint == self._get_fingerprint():
                    return copy
                copy.close()
        return self._connect()

    def _connect_in_rollback_mode(self) -> sqlite3.Connection:
        with closing(self._connect()) as locked_connection:
            locked_connection.execute("BEGIN")
            locked_connection.execute(
                "SELECT count(*) FROM sqlite_master"
            ).fetchall()  # takes the lock
            fingerprint = self._get_fingerprint()
            if self._path.stat().st_size <= _MAX_IN_MEMORY_COPY_BYTES or self._is_recent():
                # The copy fails if the disk is full.
                with tolerate("copy the SQLite file", sqlite3.OperationalError):
                    return self._copy_database(locked_connection)
        return self._connect_without_lock(fingerprint)

    def _connect_without_lock(self, fingerprint: tuple[int, ...]) -> sqlite3.Connection:
        self._unlocked_fingerprint = fingerprint
        return self._connect("&immutable=1")

    def _connect(self, parameters: str = "") -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?mode=ro{parameters}"
        return _configure_connection(
            sqlite3.connect(uri, timeout=self._lock_timeout_seconds, isolation_level=None, uri=True)
        )

    def _copy_database(self, original: sqlite3.Connection) -> sqlite3.Connection:
        """Copy `original` to an unnamed temporary database, which SQLite deletes on close."""
        deadline, min_remaining_pages = time.monotonic() + _MAX_LOCK_SECONDS, float("inf")

        def check_progress(status: int, remaining_pages: int, _: int) -> None:
            nonlocal min_remaining_pages
            if status == sqlite3.SQLITE_BUSY:
                raise create_lock_error(self.label)
            # A write restarts the backup.
            if status == sqlite3.SQLITE_OK and remaining_pages >= min_remaining_pages:
                raise SourceError(
                    f"{self.label} is too large to read between the writes of its application.\n"
                    "Read a backup, or run PRAGMA journal_mode = WAL on it once."
                )
            min_remaining_pages = remaining_pages
            if time.monotonic() > deadline:
                original.rollback()

        copy = sqlite3.connect("", isolation_level=None)
        try:
            copy.execute(f"PRAGMA cache_size = -{(_MAX_IN_MEMORY_COPY_BYTES >> 10) * 9 // 8}")
            original.backup(copy, pages=_PAGES_PER_STEP, progress=check_progress)
        except BaseException:
            copy.close()
            raise
        return _configure_connection(copy)

    def _get_fingerprint(self) -> tuple[int, ...]:
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    def _is_recent(self) -> bool:
        return time.time() - self._path.stat().st_mtime < _RECENT_SECONDS

    def _has_changed(self) -> bool:
        # A deleted file stays unchanged for a process that has it open.
        with tolerate("check the SQLite file for changes", OSError):
            return (
                self._unlocked_fingerprint is not None
                and self._unlocked_fingerprint != self._get_fingerprint()
            )
        return False

    def _reject_comparison(self, collation: str, *_: str) -> int:
        """Interrupt a query that uses `collation`, whose order only the application knows.

        This stub is registered because a table can't be opened unless its collations exist.
        """
        self._requested_collation = collation
        self.connection.interrupt()
        return 0

    def execute(self, sql: str, parameters: Sequence[str] = ()) -> Iterator[Sequence[Row]]:
        """Run `sql` and yield its rows in batches, checking that each batch is valid."""
        for batch in super().execute(sql, parameters):
            if read_error := self._find_read_error():
                raise read_error
            yield batch
        if read_error := self._find_read_error():
            raise read_error

    def fetch_arrays(self, query: exp.Select) -> list[Array]:
        """Return the result of `query` by column, with invalid UTF-8 replaced.

        The driver's strict decoder is much faster, so it is tried first.
        """
        self.connection.text_factory = str
        try:
            return super().fetch_arrays(query)
        except SourceError as error:
            if "Could not decode" not in str(error):
                raise
        finally:
            self.connection.text_factory = _LENIENT_DECODER
        return super().fetch_arrays(query)

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error, or report the modification or collation that caused it."""
        return self._find_read_error() or super().translate_error(error)

    def _find_read_error(self) -> NullbayesError | None:
        """Return an error if the file changed or the query needed an unavailable collation."""
        if self._has_changed():
            return SourceChangedError(f"{self.label} changed while it was being read. Try again.")
        collation, self._requested_collation = self._requested_collation, ""
        if collation:
            return SourceError(
                f"The query needs the collation {collation}, which only the application defines."
            )
        return None

    @contextmanager
    def open_snapshot(self) -> Iterator[None]:
        """Run the block in a transaction, reopening the file first if it has changed."""
        if self._has_changed() and not self.connection.in_transaction:
            self.connection.close()
            self.__dict__.pop("_objects", None)
            self._open(has_changed=True)
        is_outermost = not self.connection.in_transaction
        if is_outermost:
            self.connection.execute("BEGIN")
        try:
            yield
        finally:
            if is_outermost:
                self.connection.rollback()

    def close(self) -> None:
        """Close the connection, which deletes any temporary copy."""
        self.connection.close()


def open_file(
    path: Path, head: bytes, is_open_in_process: bool, options: ReadOptions
) -> SQLiteFile:
    """Open the SQLite file at `path`. This is the registry's entry point.

    Args:
        path: The database file.
        head: The first bytes of the file, which give the journal mode.
        is_open_in_process: Whether this process already has the file open. Unused.
        options: The read options.
    """
    return SQLiteFile(path, uses_wal=head[18:19] == b"\2", options=options)


def _configure_connection(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.text_factory = _LENIENT_DECODER
    connection.execute(f"PRAGMA trusted_schema = {not _SUPPORTS_UNTRUSTED_SCHEMA}")
    try:
        connection.execute("SELECT 1 FROM sqlite_master LIMIT 0")
    except sqlite3.Error as error:
        if "malformed database schema" not in str(error):
            connection.close()
            raise
        # A newer SQLite may have written the schema. This pragma skips unparsable definitions.
        connection.execute("PRAGMA writable_schema = ON")
    connection.execute("PRAGMA query_only = ON")
    return connection
