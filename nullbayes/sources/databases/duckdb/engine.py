"""DuckDB as the engine behind database files, data files and DataFrames."""

import glob
import re
import shutil
import tempfile
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray
from sqlglot import exp
lazy import pyarrow as pa

from nullbayes.core.counts import IntArray
from nullbayes.core.errors import NullbayesError, SourceError, UnsafeViewError, UsageError
from nullbayes.core.logs import log_query, tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.core.preloading import import_until_done
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources import limits
from nullbayes.sources.base import BATCH_ROW_COUNT, Array, Row, Source
from nullbayes.sources.databases.duckdb.types import classify_duckdb_type
from nullbayes.sql import nodes
from nullbayes.sql.dialects import DUCKDB, Type
lazy from nullbayes.sources.databases.duckdb.json_copy import build_json_copy
lazy from nullbayes.sources.user_query import (
    exclude_internal_columns,
    replace_table_references,
    resolve_query_tables,
    translate_query_errors,
)
lazy from nullbayes.sql.expansion import InlinedSizes, estimate_inlined_sizes, needs_barrier
lazy from nullbayes.sql.relation import Relation

_MAX_COPIED_CELLS = 200_000_000
_MEGABYTES_PER_THREAD = 128
_MIN_MEMORY_MEGABYTES = 512


def get_row_id_column(table: Table) -> str | None:
    """Return the name of the `rowid` pseudo-column, or None if a real column shadows it."""
    return None if "rowid" in map(str.lower, table.column_names) else "rowid"


class DuckDBEngine(Source):
    """Runs queries on a private in-memory connection, or on a caller-owned one."""

    dialect = DUCKDB

    def __init__(
        self, options: ReadOptions, caller_connection: duckdb.DuckDBPyConnection | None = None
    ) -> None:
        self.owns_connection = caller_connection is None
        self.cleanup = ExitStack()
        self._worker = self.cleanup.enter_context(ThreadPoolExecutor(1))
        self._higher_memory_limits: list[str] = []
        # DuckDB would otherwise spill beside the user's file.
        with limits.translate_disk_errors():
            self.temporary_directory = (
                None if caller_connection else Path(tempfile.mkdtemp(prefix="nullbayes-"))
            )
        self.connection = caller_connection or self._connect()
        if not caller_connection:
            with self.close_on_error():
                self._configure(options)

    def _connect(self) -> duckdb.DuckDBPyConnection:
        config: dict[str, Any] = {
            "temp_directory": str(self.temporary_directory),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "python_enable_replacements": False,
        }
        return import_until_done(self._worker.submit(duckdb.connect, config=config))

    def _configure(self, options: ReadOptions) -> None:
        # For local files, the operating system's read-ahead is faster than DuckDB's prefetching.
        self.execute("SET TimeZone = 'UTC'; SET disable_parquet_prefetching = true")
        if options.get("progress"):
            self.execute("SET enable_progress_bar_print = false; SET enable_progress_bar = true")
        else:
            self.execute("SET enable_progress_bar = false")
        for setting in ("memory_limit", "threads"):
            if (value := options.get(setting)) is not None:
                try:
                    self.set_option(setting, nodes.build_string(str(value)))
                except SourceError as error:
                    option = "--" + setting.replace("_", "-")
                    raise UsageError(f"{option} can't be '{value}': {error}") from error
        if options.get("memory_limit") is None:
            self._limit_memory()

    def _limit_memory(self) -> None:
        """Set a low memory limit, and record the higher limits to retry with.

        By default DuckDB caches data in most of the RAM, which makes counting no faster.
        """
        ((threads, default_limit, default_megabytes),) = self.execute(
            "SELECT current_setting('threads'), current_setting('memory_limit') AS memory, "
            "parse_formatted_bytes(memory) >> 20"
        )
        min_megabytes = max(_MIN_MEMORY_MEGABYTES, threads * _MEGABYTES_PER_THREAD)
        lower_limits = [
            f"{size}MiB"
            for size in (min_megabytes, 2 * min_megabytes, 4 * min_megabytes)
            if size < default_megabytes
        ]
        first_limit, *self._higher_memory_limits = (*lower_limits, default_limit)
        self.set_option("memory_limit", nodes.build_string(first_limit))

    def set_option(self, setting: str, value: exp.Expr) -> None:
        """Set the DuckDB configuration option `setting` to `value`."""
        # Binding a parameter would make DuckDB import pandas.
        self.execute(f"SET {setting} = {self.dialect.render(value)}")

    def enable_sandbox(
        self, readable_paths: Sequence[Path] = (), directories: Sequence[Path] = ()
    ) -> None:
        """Permanently deny access to the network and to all files but these.

        Args:
            readable_paths: The files that queries may read.
            directories: The directories that queries may access recursively.
        """
        if directories:
            allowed = [
                nodes.build_string(str(directory))
                for directory in (*directories, self.temporary_directory)
            ]
            self.set_option("allowed_directories", exp.Array(expressions=allowed))
        allowed_paths = [
            text for path in readable_paths for text in (str(path), glob.escape(str(path)))
        ]
        self.set_option(
            "allowed_paths", exp.Array(expressions=list(map(nodes.build_string, allowed_paths)))
        )
        self.execute(
            "SET enable_external_access = false; SET allowed_configs = ['memory_limit'];"
            "SET lock_configuration = true"
        )

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run an internal statement and return its rows.

        Queries over user data are sqlglot expressions, and go through `fetch_rows`.
        """
        with log_query(sql), self.translate_errors():
            return self.connection.execute(sql, parameters).fetchall()

    def describe_columns(self, origin: nodes.FromItem) -> tuple[Column, ...]:
        """Return the columns of the table or subquery `origin`."""
        described = self.fetch_rows(exp.Describe(this=nodes.build_select([exp.Star()], origin)))
        return tuple(self.build_column(name, type_) for name, type_, *_ in described)

    def build_column(self, name: str, type_: str) -> Column:
        """Return the column for a name and a type as the engine reports them."""
        return Column(name, type_, classify_duckdb_type(type_))

    def describe_struct(self, relation: Relation, struct: Column) -> Sequence[Column]:
        """Return the fields of the column `struct`, from its type."""
        with self.translate_errors():
            members = self.connection.type(struct.type).children
        return [
            Column(name, str(type_), classify_duckdb_type(str(type_))) for name, type_ in members
        ]

    def describe_query(self, query: exp.Query, name: str) -> Relation:
        """Return a relation called `name` over the result of `query`."""
        # A caller-owned connection resolves table names through its own search path.
        relations = resolve_query_tables(query, self) if self.owns_connection else {}
        origin = replace_table_references(
            query, {key: exclude_internal_columns(relation) for key, relation in relations.items()}
        )
        display_origin = replace_table_references(
            query, {key: relation.to_display_form().origin for key, relation in relations.items()}
        )
        notes = dict.fromkeys(
            note for relation in relations.values() for note in relation.table.notes
        )
        with translate_query_errors():
            columns = self.describe_columns(origin)
        if query.find(exp.Collate):
            columns = tuple(replace(column, collated=True) for column in columns)
        table = Table(name, columns, notes=tuple(notes))
        has_barrier = needs_barrier(estimate_inlined_sizes(query, self.estimate_view_sizes))
        return Relation(
            table,
            self.dialect,
            origin,
            display_origin=display_origin,
            has_filter_barrier=has_barrier,
        )

    def estimate_view_sizes(self, table: exp.Table) -> InlinedSizes:
        """Return the inlined size of each column if `table` is a view, else an empty mapping."""
        return {}

    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[Row]]:
        """Run `query` and yield its rows in batches."""

        def run(sql: str) -> Iterator[Sequence[Row]]:
            result = self.connection.execute(sql)
            while batch := result.fetchmany(BATCH_ROW_COUNT):
                yield batch

        return self._iter_results(run, query)

    def iter_arrow_batches(
        self, query: exp.Expr, size: int = BATCH_ROW_COUNT
    ) -> Iterator[pa.RecordBatch]:
        """Run `query` and yield record batches of up to `size` rows.

        An empty result yields one empty batch, which carries the schema.
        """

        def run(sql: str) -> Iterator[pa.RecordBatch]:
            reader = self.connection.sql(sql).to_arrow_reader(size)
            if (first := next(reader, None)) is None:
                empty = [pa.nulls(0, type_) for type_ in reader.schema.types]
                first = pa.RecordBatch.from_arrays(empty, schema=reader.schema)
            yield first
            yield from reader

        return self._iter_results(run, query)

    def iter_column_batches(
        self, relation: Relation, query: exp.Select, columns: Sequence[Column], size: int
    ) -> Iterator[list[pa.Array]]:
        """Run `query` and yield its columns as Arrow arrays of up to `size` rows."""
        return (batch.columns for batch in self.iter_arrow_batches(query, size))

    def build_csv_expression(self, relation: Relation, column: Column) -> exp.Expr:
        """Return the column, cast to text unless Arrow can write its type to CSV exactly."""
        value = relation.build_raw_value(column.name)
        is_plain = column.kind.is_number and "HUGEINT" not in column.type
        return (
            value
            if is_plain or column.kind is ColumnKind.TEXT
            else nodes.build_cast(value, Type.TEXT)
        )

    def get_metadata_ranges(
        self, relation: Relation, names: Sequence[str]
    ) -> dict[str, tuple[Any, Any]]:
        """Return the minimum and maximum of each column in `names` that has statistics."""
        names = [name for name in names if relation.build_json_text(name) is None]
        if relation.table.is_view or isinstance(relation.origin, exp.Subquery) or not names:
            return {}
        items = [nodes.build_call("stats", relation.build_raw_value(name)) for name in names]
        rows = self.fetch_rows(
            replace(relation, filter=None).build_select(*items).limit(1, copy=False)
        )
        statistics_by_name = zip(names, rows[0] if rows else (), strict=False)
        return {
            name: (statistics["min"], statistics["max"])
            for name, statistics in statistics_by_name
            if "min" in statistics and "max" in statistics
        }

    def materialize_columns(self, relation: Relation, names: Sequence[str]) -> Relation:
        """Copy the columns `names` to the private database, and return their relation.

        DuckDB's planning time grows with the width of a table, even if a query reads one column.
        """
        if not (self.owns_connection and relation.field_paths.keys().isdisjoint(names)):
            return relation
        copy_table = nodes.build_table("columns being counted", "main", "memory")
        rows = relation.build_select(*map(relation.build_raw_value, names))
        self.fetch_rows(exp.Create(this=copy_table, kind="TABLE", expression=rows, replace=True))
        return replace(relation, origin=copy_table, filter=None)

    @contextmanager
    def open_json_copy(
        self, relation: Relation, compared_columns: Container[str]
    ) -> Iterator[Relation]:
        """Yield a copy of `relation` in the private database, unless it is too large for one."""
        names = relation.table.column_names
        is_copied = self.owns_connection and any(map(relation.build_json_text, names))
        if is_copied:
            ((row_count,),) = self.fetch_rows(relation.build_select(nodes.COUNT_ROWS))
            is_copied = row_count * len(names) <= _MAX_COPIED_CELLS
        if not is_copied:
            yield relation
            return
        table = nodes.build_table("fields being counted", "main", "memory")
        rows, copy = build_json_copy(relation, table, compared_columns)
        self.fetch_rows(exp.Create(this=table, kind="TABLE", expression=rows, replace=True))
        yield copy
        self.fetch_rows(exp.Drop(tables=[table], kind="TABLE"))

    def iter_integer_batches(self, query: exp.Select) -> Iterator[IntArray]:
        """Stream a result of non-NULL integers as two-dimensional arrays."""
        for batch in filter(len, self.iter_arrow_batches(query)):
            # DLPack, because Arrow's own conversion to NumPy imports pandas.
            yield np.column_stack([np.from_dlpack(column) for column in batch.columns])

    def fetch_arrays(self, query: exp.Select) -> list[Array]:
        """Return the result of `query` as one masked array per column."""
        return list(map(np.ma.asarray, self.fetch_numpy_arrays(query)))

    def fetch_numpy_arrays(self, query: exp.Select) -> list[NDArray[Any]]:
        """Return the result of `query` by column. Only arrays with a NULL are masked."""
        return self._fetch_result(lambda result: list(result.fetchnumpy().values()), query)

    def fetch_rows(self, query: exp.Expr) -> list[Row]:
        """Run `query` and return all its rows."""
        return self._fetch_result(lambda result: result.fetchall(), query)

    def _fetch_result[T](
        self, fetch: Callable[[duckdb.DuckDBPyConnection], T], query: exp.Expr
    ) -> T:
        """Execute and fetch in one task, since each task costs two thread switches."""

        def run(sql: str) -> Iterator[T]:
            yield fetch(self.connection.execute(sql))

        return next(self._iter_results(run, query))

    def _iter_results[T](self, run: Callable[[str], Iterator[T]], query: exp.Expr) -> Iterator[T]:
        """Yield the items of `run(sql)`.

        A query that runs out of memory before its first item is retried with a higher limit.
        """
        sql = self.dialect.render(query)
        results, has_started = run(sql), False
        with log_query(sql), self.translate_errors():
            while True:
                try:
                    item = self._fetch_next(results)
                except (duckdb.Error, OSError) as error:
                    if has_started or not self._try_raise_memory_limit(error):
                        raise
                    results = run(sql)
                    continue
                if item is None:
                    return
                has_started = True
                yield item

    def _fetch_next[T](self, results: Iterator[T]) -> T | None:
        """Advance `results` in the worker thread, since a busy DuckDB ignores Ctrl-C."""
        future = self._worker.submit(next, results, None)
        try:
            return import_until_done(future)
        finally:
            while not future.done():
                self.connection.interrupt()
                wait([future], timeout=0.05)

    def _try_raise_memory_limit(self, error: Exception) -> bool:
        if not (self._higher_memory_limits and re.search(r"Out of Memory.* used\)", str(error))):
            return False
        self.set_option("memory_limit", nodes.build_string(self._higher_memory_limits.pop(0)))
        return True

    def get_query_progress(self) -> float | None:
        """Return the progress of the running query from 0 to 1, or None if it is unknown."""
        percent = self.connection.query_progress()
        return percent / 100 if percent >= 0 else None

    def close(self) -> None:
        """Close a private connection and remove its temporary directory."""
        if self.temporary_directory:
            self.connection.interrupt()
            self.connection.close()
            with tolerate("remove the temporary directory", OSError):
                shutil.rmtree(self.temporary_directory)
        self.cleanup.close()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert DuckDB errors in the block to NullbayesErrors, and interrupts to Ctrl-C."""
        try:
            yield
        except (duckdb.Error, RuntimeError, OSError) as error:
            if "interrupted" in str(error).lower()[:40]:
                raise KeyboardInterrupt from None
            raise self.translate_error(error) from error

    def translate_error(self, error: Exception) -> NullbayesError:
        """Convert a driver's error to a NullbayesError."""
        message = re.sub(r"^[\w ]+ Error: ", "", str(error).strip().splitlines()[0])
        if isinstance(error, duckdb.PermissionException):
            return UnsafeViewError("it reads from outside the database, which is not allowed")
        if limits.is_disk_full_error(error):
            return limits.build_disk_full_error()
        if "Out of Memory" in str(error):
            return SourceError(
                f"Out of memory: {message}\nRaise --memory-limit or lower --threads."
            )
        return SourceError(message)
