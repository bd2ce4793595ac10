"""Read a server in read-only transactions, each of which sees one snapshot of the data."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from inspect import GEN_RUNNING, getgeneratorstate
from itertools import chain, islice
from typing import Any

from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.sources.base import Row, SourceChangedError
from nullbayes.sources.databases.servers.server import CursorServer, batch_rows
from nullbayes.sql.relation import Relation

_MAX_RESTARTS = 3


class TransactionalServer(CursorServer):
    """A server with snapshots. It never commits, and leaves the caller's transaction open."""

    supports_updates = True
    _is_snapshot_open = False
    _owns_transaction = False
    _has_returned_rows = False  # if so, the snapshot can no longer be replaced
    _active_stream: Generator[Row] | None = None

    @abstractmethod
    def begin_transaction(self) -> bool:
        """Start a transaction unless the caller has one open. Return whether it did."""

    def configure_transaction(self) -> None:
        """Apply the settings that last until the transaction ends."""

    def roll_back(self) -> None:
        """Roll back the transaction that `begin_transaction` started."""
        self.fetch_sql("ROLLBACK")

    def prepare_query(self, query: exp.Expr, sql: str) -> None:
        """Prepare the transaction for a data query. `sql` is the rendered `query`."""

    @contextmanager
    def open_snapshot(self) -> Iterator[None]:
        """Run the block in one transaction. Nested calls share the outermost one."""
        if self._is_snapshot_open:
            yield
            return
        self._is_snapshot_open = True
        try:
            self._enter_snapshot()
            yield
        finally:
            self._is_snapshot_open = False
            self._exit_snapshot()

    def _enter_snapshot(self) -> None:
        self._has_returned_rows = self._owns_transaction = False
        self._owns_transaction = self.begin_transaction()
        if not self._owns_transaction:
            self.fetch_sql("SAVEPOINT nullbayes_entered")
        self.configure_transaction()

    def _exit_snapshot(self) -> None:
        with tolerate("end the transaction", SourceError):  # the connection may be lost
            self._stop_streaming()
            if self._owns_transaction:
                self.roll_back()
            else:
                self._roll_back_to_savepoint("nullbayes_entered")

    @contextmanager
    def use_savepoint(self) -> Iterator[None]:
        """Run the block in a savepoint, and then roll back its locks and settings."""
        self.fetch_sql("SAVEPOINT nullbayes")
        try:
            yield
        finally:
            with tolerate("roll back to a savepoint", SourceError):
                self._roll_back_to_savepoint("nullbayes")

    def _roll_back_to_savepoint(self, savepoint: str) -> None:
        self.fetch_sql(f"ROLLBACK TO SAVEPOINT {savepoint}")
        self.fetch_sql(f"RELEASE SAVEPOINT {savepoint}")

    def _retry_in_new_snapshot[T](self, attempt: Callable[[], T]) -> T:
        """Call `attempt`, in a new snapshot if a table was reloaded before any row was returned."""
        for _ in range(_MAX_RESTARTS):
            try:
                return attempt()
            except SourceChangedError:
                if self._has_returned_rows:
                    raise
                self._exit_snapshot()
                self._enter_snapshot()
        return attempt()

    def describe_table(self, name: str) -> Relation:
        """Return the relation for `name`, without retaining a lock on the table."""
        return self._describe_without_locks(super().describe_table, name)

    def can_run(self, query: exp.Select) -> bool:
        """Run `query` in a savepoint, since a failure would abort the transaction."""
        with self.open_snapshot(), self.use_savepoint():
            return super().can_run(query)

    def describe_query(self, query: exp.Query, name: str) -> Relation:
        """Return a relation over the result of `query`, without retaining locks."""
        return self._describe_without_locks(super().describe_query, query, name)

    def _describe_without_locks(
        self, describe: Callable[..., Relation], *arguments: object
    ) -> Relation:
        """Call `describe` in a savepoint, since most described tables are never read."""

        def describe_in_savepoint() -> Relation:
            had_returned_rows, self._has_returned_rows = self._has_returned_rows, True
            try:
                with self.use_savepoint():
                    return describe(*arguments)
            finally:
                self._has_returned_rows = had_returned_rows

        with self.open_snapshot():
            return self._retry_in_new_snapshot(describe_in_savepoint)

    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[Row]]:
        """Run `query` in the current snapshot and yield its rows in batches."""
        sql = self.dialect.render(query)

        def start_stream() -> Iterator[Sequence[Row]]:
            self._stop_streaming()
            self.prepare_query(query, sql)
            rows = self.stream_rows(sql)
            first_rows = list(islice(rows, 1))
            self._active_stream = rows
            return batch_rows(chain(first_rows, rows))

        with self.open_snapshot():
            batches = self._retry_in_new_snapshot(start_stream)
            stream, self._has_returned_rows = self._active_stream, True
            try:
                for batch in batches:
                    yield batch
                    if self._active_stream is not stream:
                        raise RuntimeError("Another query was run while this one was being read.")
            finally:
                if self._active_stream is stream:
                    self._stop_streaming()

    def run_statement(self, sql: str) -> AbstractContextManager[Any]:  # type: ignore[override]
        """Close any active result stream, then execute `sql` and yield its cursor."""
        self._stop_streaming()
        return super().run_statement(sql)

    def query_catalog(self, sql: str, *values: str) -> list[Row]:
        """Run a catalog query like `fetch_sql`, under the timeouts of a snapshot."""
        with self.open_snapshot():
            return self.fetch_sql(sql, *values)

    def _stop_streaming(self) -> None:
        """Close the active result stream, which blocks all other use of the connection."""
        stream = self._active_stream
        # A running stream is itself the caller: it fetches its rows through FETCH statements.
        if stream and getgeneratorstate(stream) != GEN_RUNNING:
            self._active_stream = None
            stream.close()

    def close(self) -> None:
        """Close any active result stream, and release the resources in `cleanup`."""
        self._stop_streaming()
        super().close()


def create_table_changed_error() -> SourceChangedError:
    """Return the error for a table that was replaced after the snapshot began."""
    return SourceChangedError("A table was reloaded or altered while it was being read. Try again.")


def create_lock_error() -> SourceError:
    """Return the error for a lock wait timeout."""
    return SourceError(
        "Another session has it locked.\nTry again when that has finished, or raise --lock-wait."
    )
