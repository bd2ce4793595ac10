"""The history file: a SQLite database of counts and findings, with hashes in place of values.

An audit is one transaction, which begins before it counts. So a run is recorded completely or not
at all, and concurrent audits are serialized.
"""

import json
import os
import secrets
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from nullbayes.auditing.history.hashing import KEY_BYTES, ValueHasher
from nullbayes.auditing.history.migrations import migrate_history
from nullbayes.auditing.history.serialization import (
    compress_json,
    decompress_json,
    deserialize,
    serialize,
)
from nullbayes.auditing.history.state import TableState
from nullbayes.core.alerts import RunSummary
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate

FORMAT = 3
LOCK_TIMEOUT_SECONDS = 900
_APPLICATION_ID = int.from_bytes(b"nbay")
_FILE_MODE = 0o600  # SQLite gives the journal the same mode
_MAX_PENDING_NOTIFICATIONS = 100  # per channel
_TABLE_DEFINITIONS = (
    "runs (number INTEGER PRIMARY KEY AUTOINCREMENT, at TEXT NOT NULL, summary TEXT NOT NULL)",
    "rates (run INTEGER, name TEXT, body BLOB NOT NULL, PRIMARY KEY (run, name))",
    "states (name TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "snapshots (name TEXT, run INTEGER, body BLOB NOT NULL, PRIMARY KEY (name, run))",
    "files (name TEXT, key TEXT, body BLOB NOT NULL, PRIMARY KEY (name, key))",
    "outbox (number INTEGER PRIMARY KEY, channel TEXT NOT NULL, notice TEXT NOT NULL)",
)


class HistoryStore:
    """Reads and writes the tables of one history. Use `open_store` to get one."""

    def __init__(self, path: Path | None, connection: sqlite3.Connection) -> None:
        self.path = path
        self._connection = connection
        self._execute = connection.execute

    @cached_property
    def hasher(self) -> ValueHasher:
        """The hasher with this history's key."""
        return ValueHasher(self._execute("SELECT key FROM hash_key").fetchone()[0])

    def is_initialized(self) -> bool:
        """Return whether the file holds a history.

        Raises:
            UsageError: The database belongs to another application.
            SourceError: Its format is newer than `FORMAT`.
        """
        application_id, version, table_count = self._execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application_id != _APPLICATION_ID and (application_id or table_count):
            raise UsageError(f"{self.path} is not a history of nullbayes. Set another `history`.")
        if version > FORMAT:
            raise SourceError(
                f"{self.path} has format {version}, of a newer nullbayes. Upgrade nullbayes."
            )
        return bool(table_count)

    def is_outdated(self) -> bool:
        """Return whether the file needs a migration."""
        return self.is_initialized() and self._execute("PRAGMA user_version").fetchone()[0] < FORMAT

    def migrate(self) -> None:
        """Convert the file to the current format, and leave no old value in its unused space."""
        self._execute_when_unlocked("VACUUM")  # first, so that an interruption leaves no free pages
        with self.open_transaction():
            if self.is_outdated():  # another process may have been faster
                self._initialize_format()
                migrate_history(self._connection, self.hasher)

    def _initialize_format(self) -> None:
        if self.path:
            with tolerate("restrict the mode of the history", PermissionError):  # if not its owner
                self.path.chmod(_FILE_MODE)
        self._execute(f"PRAGMA user_version = {FORMAT}")
        self._execute("CREATE TABLE hash_key (key BLOB NOT NULL)")
        self._execute("INSERT INTO hash_key VALUES (?)", [secrets.token_bytes(KEY_BYTES)])

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Take the write lock, create the tables if needed, and commit unless the block raises."""
        self._execute_when_unlocked("BEGIN IMMEDIATE")
        try:
            if not self.is_initialized():
                self._execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                for table in _TABLE_DEFINITIONS:
                    self._execute(f"CREATE TABLE {table}")
                self._initialize_format()
            yield
            self._execute("COMMIT")
        finally:
            self._execute("SELECT 1").connection.rollback()

    def _execute_when_unlocked(self, statement: str) -> None:
        """Retry `statement` while the file is locked. A long busy timeout would block Ctrl-C."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            try:
                self._execute(statement)
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
            else:
                return

    def get_next_run_number(self) -> int:
        """Return the number of the next run. Numbers of pruned runs are not reused."""
        return 1 + int(self._execute("SELECT total(seq) FROM sqlite_sequence").fetchone()[0])

    def add_run(self, run: RunSummary, rates: Mapping[str, Any]) -> None:
        """Record a run, with the latest `rates` of each table."""
        self._execute("INSERT INTO runs VALUES (?, ?, ?)", (run.number, run.at, serialize(run)))
        for table_name, body in rates.items():
            self._execute(
                "INSERT INTO rates VALUES (?, ?, ?)", (run.number, table_name, compress_json(body))
            )

    def load_runs(self, limit: int | None) -> list[RunSummary]:
        """Return the latest `limit` runs, or all of them, oldest first."""
        cursor = self._execute(
            "SELECT summary FROM runs ORDER BY number DESC LIMIT ?", [limit or -1]
        )
        return [deserialize(RunSummary, json.loads(summary)) for (summary,) in cursor][::-1]

    def count_runs(self) -> int:
        """Return the number of recorded runs."""
        return int(self._execute("SELECT count(*) FROM runs").fetchone()[0])

    def load_rates(self, run_number: int) -> dict[str, Any]:
        """Return the rates that `add_run` recorded, by table name."""
        cursor = self._execute(
            "SELECT name, body FROM rates WHERE run = ? ORDER BY rowid", [run_number]
        )
        return {table_name: decompress_json(body) for table_name, body in cursor}

    def delete_runs(self, min_run_count: int, cutoff: str) -> int:
        """Delete the runs before `cutoff` except the latest `min_run_count`. Return how many."""
        deleted_count = self._execute(
            "DELETE FROM runs WHERE at < ? AND number NOT IN "
            "(SELECT number FROM runs ORDER BY number DESC LIMIT ?)",
            (cutoff, min_run_count),
        ).rowcount
        self._execute("DELETE FROM rates WHERE run NOT IN (SELECT number FROM runs)")
        return deleted_count

    def vacuum_database(self) -> None:
        """Shrink the file by releasing its free pages."""
        self._execute("VACUUM")

    def load_states(self) -> dict[str, TableState]:
        """Return the state of each table, by name."""
        cursor = self._execute("SELECT name, body FROM states ORDER BY name")
        return {
            table_name: deserialize(TableState, json.loads(body)) for table_name, body in cursor
        }

    def save_states(self, states: Mapping[str, TableState]) -> None:
        """Replace all states, and delete the snapshots and cached counts of any other table."""
        self._execute("DELETE FROM states")
        for table_name, state in states.items():
            state.drop_sensitive_marks()
            self._execute("INSERT INTO states VALUES (?, ?)", (table_name, serialize(state)))
        self._execute("DELETE FROM snapshots WHERE name NOT IN (SELECT name FROM states)")
        self._execute("DELETE FROM files WHERE name NOT IN (SELECT name FROM states)")

    def load_snapshots(self, table_name: str) -> dict[int, Any]:
        """Return the stored counts of a table without a time column, by run number."""
        cursor = self._execute(
            "SELECT run, body FROM snapshots WHERE name = ? ORDER BY run", [table_name]
        )
        return {run: decompress_json(body) for run, body in cursor}

    def update_snapshots(
        self, table_name: str, added: Mapping[int, Any], removed_runs: Collection[int]
    ) -> None:
        """Delete the snapshots of `removed_runs`, and store those in `added` by run number."""
        for run in removed_runs:
            self._execute("DELETE FROM snapshots WHERE name = ? AND run = ?", (table_name, run))
        for run, body in added.items():
            self._execute(
                "INSERT INTO snapshots VALUES (?, ?, ?)", (table_name, run, compress_json(body))
            )

    def load_count_cache(self, table_name: str) -> dict[str, Any]:
        """Return the cached counts of a table's files and periods, by cache key."""
        cursor = self._execute("SELECT key, body FROM files WHERE name = ?", [table_name])
        return {key: decompress_json(body) for key, body in cursor}

    def update_count_cache(
        self, table_name: str, added: Mapping[str, Any], removed_keys: Collection[str]
    ) -> None:
        """Delete the entries with `removed_keys`, and store those in `added`."""
        for key in removed_keys:
            self._execute("DELETE FROM files WHERE name = ? AND key = ?", (table_name, key))
        for key, body in added.items():
            self._execute(
                "REPLACE INTO files VALUES (?, ?, ?)", (table_name, key, compress_json(body))
            )

    def enqueue_notification(
        self, channels: Sequence[str], notification: Mapping[str, Any]
    ) -> None:
        """Queue `notification` for each of `channels`. A full queue drops its oldest entries."""
        for channel in channels:
            self._execute(
                "INSERT INTO outbox VALUES (NULL, ?, ?)", (channel, json.dumps(notification))
            )
            self._execute(
                "DELETE FROM outbox WHERE number IN (SELECT number FROM outbox WHERE channel = ? "
                "ORDER BY number DESC LIMIT -1 OFFSET ?)",
                (channel, _MAX_PENDING_NOTIFICATIONS),
            )

    def load_pending_notifications(self, channel: str) -> list[tuple[int, dict[str, Any]]]:
        """Return the two oldest queued notifications of `channel`, each with its number."""
        query = "SELECT number, notice FROM outbox WHERE channel = ? ORDER BY number LIMIT 2"
        return [
            (number, json.loads(notification))
            for number, notification in self._execute(query, [channel])
        ]

    def delete_notification(self, number: int) -> None:
        """Remove a notification from the queue."""
        self._execute("DELETE FROM outbox WHERE number = ?", [number])


@contextmanager
def open_store(path: Path | None) -> Iterator[HistoryStore]:
    """Open the history at `path`, creating or migrating it as needed.

    Args:
        path: The file, or None for a history in memory.

    Raises:
        UsageError: The directory of `path` does not exist, or the file is another database.
        SourceError: The file is locked, corrupt or not writable.
    """
    if path and not path.parent.is_dir():
        raise UsageError(f"Invalid `history` {path}: directory {path.parent} does not exist.")
    if path and not path.exists():
        with tolerate("create the history", OSError):  # SQLite then reports the cause
            path.touch(_FILE_MODE, exist_ok=False)
    try:
        with closing(_connect(path)) as connection:
            store = HistoryStore(path, connection)
            if not (path and store.is_outdated()):
                yield store
            elif os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
                store.migrate()
                yield store
            else:  # a read-only history stays readable, through a converted copy
                with closing(_connect(None)) as copy:
                    connection.backup(copy)
                    HistoryStore(None, copy).migrate()
                    copy.execute("PRAGMA query_only = ON")
                    yield HistoryStore(path, copy)
    except (sqlite3.Error, zlib.error) as error:
        if _is_busy(error):
            raise SourceError(f"{path} is held by another audit. Try again later.") from error
        code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        is_corrupt = code in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        remedy = "Restore it, or move it away" if is_corrupt else "Check its disk and permissions"
        raise SourceError(f"Can't use the history {path}: {error}.\n{remedy}.") from error


def _connect(path: Path | None) -> sqlite3.Connection:
    connection = sqlite3.connect(path or ":memory:", timeout=5, isolation_level=None)
    connection.execute("PRAGMA cache_spill = OFF")  # readers are not blocked until the commit
    connection.execute("PRAGMA secure_delete = ON")
    return connection


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
