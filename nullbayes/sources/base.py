"""The interface of all sources: listing tables, describing them and running queries."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
from sqlglot import exp
lazy import pyarrow as pa

from nullbayes.core.counts import FlagCounts, IntArray, MissingCounts
from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.schema import Column
from nullbayes.sql.dialects import Dialect
lazy from nullbayes.core.declarations import TableDeclarations
lazy from nullbayes.sources.arrow_rows import iter_typed_batches
lazy from nullbayes.sql.flags import build_pattern_query, list_nullable_columns
lazy from nullbayes.sql.relation import Relation

type Row = tuple[Any, ...]
type Array = np.ma.MaskedArray[Any, Any]

BATCH_ROW_COUNT = 1 << 15


class SourceChangedError(NullbayesError):
    """The data changed during a snapshot, so the operation must be retried.

    This is not a SourceError, so that code which tolerates a failed query does not suppress it.
    """


class Source(ABC):
    """An open, read-only source. Every engine error is raised as a NullbayesError."""

    label: str  # safe to print and to store: it contains no password
    dialect: Dialect
    files: tuple[Path, ...] = ()  # the paths that no output may overwrite
    reopen_path: Path | None = None  # a path from which another process can open the same tables
    supports_updates = False  # the user can run an UPDATE on its tables
    has_raw_text = False  # `build_csv_expression` returns cells as the file has them

    @abstractmethod
    def list_table_names(self) -> list[str]:
        """Return the names of the tables and views, as they are shown to users."""

    @abstractmethod
    def describe_table(self, name: str) -> Relation:
        """Return the relation for `name`, which is one of `list_table_names()`."""

    @abstractmethod
    def describe_query(self, query: exp.Query, name: str) -> Relation:
        """Return a relation called `name` whose origin is the subquery `query`."""

    @abstractmethod
    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[Row]]:
        """Run `query`, and stream its rows in batches."""

    @abstractmethod
    def close(self) -> None:
        """Release the source's connections and temporary files."""

    def fetch_rows(self, query: exp.Expr) -> list[Row]:
        """Run `query`, and return all its rows."""
        return [row for batch in self.iter_batches(query) for row in batch]

    def iter_integer_batches(self, query: exp.Select) -> Iterator[IntArray]:
        """Run `query`, which selects only non-NULL integers, and stream two-dimensional arrays."""
        for batch in self.iter_batches(query):
            yield np.array(batch, np.int64)

    def fetch_arrays(self, query: exp.Select) -> list[Array]:
        """Run `query`, whose result fits in memory, and return its columns with NULLs masked."""
        column_count = len(query.expressions)
        parts = [
            np.fromiter(chain.from_iterable(batch), object, len(batch) * column_count)
            for batch in self.iter_batches(query)
        ]
        cells = np.concatenate(parts or [np.empty(0, object)]).reshape(-1, column_count)
        # An identity test in memory order is much faster than comparing the objects.
        is_null = np.fromiter(map(operator.is_, cells.flat, repeat(None)), bool, cells.size)
        return list(
            map(np.ma.MaskedArray, cells.T, is_null.reshape(-1, column_count).T.copy(), strict=True)
        )

    def iter_column_batches(
        self, relation: Relation, query: exp.Select, columns: Sequence[Column], size: int
    ) -> Iterator[list[pa.Array]]:
        """Run `query`, and yield at least one batch of Arrow arrays.

        Args:
            relation: The relation that `query` reads.
            query: Selects `columns`, followed by any number of floating-point expressions.
            columns: The columns whose types the arrays get.
            size: The preferred number of rows in a batch.
        """
        return iter_typed_batches(self, relation, query, columns)

    def build_csv_expression(self, relation: Relation, column: Column) -> exp.Expr:
        """Return an expression for `column` that can be written to a CSV file."""
        return relation.build_raw_value(column.name)

    def count_patterns(self, relation: Relation) -> FlagCounts:
        """Count the rows of `relation` by their pattern of missing values in nullable columns."""
        query = build_pattern_query(relation)
        return FlagCounts(len(list_nullable_columns(relation)), self.iter_integer_batches(query))

    def materialize_columns(self, relation: Relation, names: Sequence[str]) -> Relation:
        """Return a relation in which the columns `names` are cheap to query one at a time."""
        return relation

    def open_json_copy(
        self, relation: Relation, compared_columns: Container[str]
    ) -> AbstractContextManager[Relation]:
        """Return a context with a relation whose JSON fields are cheap to count repeatedly.

        Of an object that is not in `compared_columns`, it may only show whether it is missing.
        """
        return nullcontext(relation)

    def get_view_definition(self, name: str) -> exp.Query | None:
        """Return the query of the view `name`, or None for a table or an unreadable view."""
        return None

    def list_view_statements(self) -> list[str]:
        """Return the SQL of the views of a database file."""
        return []

    def get_declarations(self, name: str) -> TableDeclarations:
        """Return the table's CHECK constraints, defaults and comments.

        At most one catalog query is run for all tables of the source.
        """
        return TableDeclarations()

    def get_function_qualifiers(self, function: str) -> tuple[str, ...]:
        """Return the catalog and schema that qualify the user-defined `function`."""
        return ()

    def has_not_null_constraint(self, relation: Relation, name: str) -> bool:
        """Return whether a constraint rejects NULL in the column `name`."""
        return self.supports_updates and not relation.get_column(name).nullable

    def get_metadata_null_counts(self, relation: Relation) -> MissingCounts | None:
        """Return the NULL counts from metadata. They can be wrong, so they only guide sampling."""
        return None

    def get_metadata_ranges(
        self, relation: Relation, names: Sequence[str]
    ) -> dict[str, tuple[Any, Any]]:
        """Return the bounds, excluding NaN, of those columns in `names` that have statistics."""
        return {}

    def describe_for_counting(self, name: str) -> Relation:
        """Return a relation for counting NULLs only. It may lack keys and accurate types."""
        return self.describe_table(name)

    def get_streaming_relation(self) -> Relation | None:
        """Return the only table without loading it, for one count of NULLs that may fail."""
        return None

    def split_by_file(self, relation: Relation) -> Mapping[Path | str, Relation] | None:
        """Return a relation for each file of `relation`, or None if it cannot be split.

        A key is a local path, or a string that changes whenever the file's rows do.
        """
        return None

    def build_row_index(self, relation: Relation) -> exp.Expr | None:
        """Return each row's zero-based index, or None if a user could not locate a row by it."""
        return None

    def describe_struct(self, relation: Relation, struct: Column) -> Sequence[Column]:
        """Return the fields of the column `struct`, named by their keys."""
        return ()

    def can_run(self, query: exp.Select) -> bool:
        """Run `query`, and return whether it succeeded. A failure does not end a snapshot."""
        with tolerate("run a check of the data", SourceError):
            self.fetch_rows(query)
            return True
        return False

    def open_snapshot(self) -> AbstractContextManager[object]:
        """Return a context in which all queries see the same data or raise SourceChangedError."""
        return nullcontext()

    def get_query_progress(self) -> float | None:
        """Return the completed fraction of the running query, if known. This is thread-safe."""
        return None

    @contextmanager
    def close_on_error(self) -> Iterator[None]:
        """Close the source if the block raises. Constructors use this, before any `with` can."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
