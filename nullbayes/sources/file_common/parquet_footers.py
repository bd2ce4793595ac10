"""Uses the NULL counts in Parquet footers to skip chunks with no NULL or only NULLs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from os.path import normpath

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import IntArray, MissingCounts
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sources.base import Row
from nullbayes.sources.file_common.base import build_paths_literal, build_reader_call
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items

_NO_NULLS, _ALL_NULLS, _SOME_NULLS = range(3)
_UNKNOWN = -1
_MAX_SPANS = 32  # each span needs a separate scan
_MIN_BYTES_SAVED = 64 << 20


def build_chunk_query(files: Sequence[str]) -> exp.Select:
    """Return a query for (part, column, row count, NULL count, bytes) of each column chunk.

    A part is a file, or a row group if there is only one file.
    """
    chunks = build_reader_call("parquet_metadata", build_paths_literal(files))
    name, rows, size = map(
        nodes.build_column, ("path_in_schema", "row_group_num_rows", "total_uncompressed_size")
    )
    nulls = nodes.build_column("stats_null_count")
    if len(files) == 1:
        return nodes.build_select(
            [nodes.build_column("row_group_id"), name, rows, nulls, size], chunks
        )
    has_null_counts = exp.EQ(this=exp.Count(this=nulls), expression=nodes.COUNT_ROWS)
    sums = (
        exp.Sum(this=rows),
        nodes.build_case([(has_null_counts, exp.Sum(this=nulls))]),
        exp.Sum(this=size),
    )
    keys = nodes.build_column("file_name"), name, nodes.build_column("column_id")
    query = nodes.build_select([*keys[:2], *sums], chunks)
    query.set("group", exp.Group(expressions=list(keys)))
    return query


def build_complete_columns_query(files: Sequence[str]) -> exp.Select:
    """Select file, name and field id of each top-level column whose footer counts no NULL."""
    file, name, path = map(nodes.build_column, ("file_name", "name", "path_in_schema"))
    may_have_nulls = exp.NullSafeNEQ(
        this=nodes.build_column("stats_null_count"), expression=nodes.build_number(0)
    )
    chunks = nodes.build_select(
        [file, nodes.build_alias(path, "name")],
        build_reader_call("parquet_metadata", build_paths_literal(files)),
    )
    is_complete = nodes.build_not(nodes.build_call("bool_or", may_have_nulls))
    complete_columns = exp.Subquery(
        this=group_by_leading_items(chunks, 2).having(is_complete, copy=False)
    )
    schemas = build_reader_call("parquet_schema", build_paths_literal(files))
    query = nodes.build_select([file, name, nodes.build_column("field_id")], schemas)
    keys = [nodes.build_identifier("file_name"), nodes.build_identifier("name")]
    query.append("joins", exp.Join(this=complete_columns, kind="SEMI", using=keys))
    return query


def group_names_by_file(files: Sequence[str], chunks: Sequence[Row]) -> list[set[str]]:
    """Return the lowercase column names of each file. A file without rows has none."""
    names: dict[str, set[str]] = {normpath(file): set() for file in files}
    for key, name, *_ in chunks:
        file_names = names[normpath(key if len(files) > 1 else files[0])]
        file_names.add(
            name.partition(", ")[0].lower()
        )  # the path of a nested field starts with its column
    return list(names.values())


class FooterStatistics:
    """The row counts, NULL counts and sizes that footers state for each part and column."""

    def __init__(
        self,
        columns: Sequence[Column],
        files: Sequence[str],
        chunks: Sequence[Row],
        partitions: Iterable[str],
    ) -> None:
        file_indexes = {normpath(file): index for index, file in enumerate(files)}
        part_count = (
            len(files) if len(files) > 1 else 1 + max((chunk[0] for chunk in chunks), default=0)
        )
        self._column_indexes = {
            _fold_case(column.name): index for index, column in enumerate(columns)
        }
        self._row_counts = np.zeros(part_count, np.int64)
        self._null_counts, self._byte_sizes, chunk_counts = np.zeros(
            (3, part_count, len(columns)), np.int64
        )
        for key, name, rows, nulls, size in chunks:
            part = file_indexes[normpath(key)] if len(files) > 1 else key
            self._row_counts[part] = rows
            if (column_index := self._column_indexes.get(_fold_case(name))) is not None:
                chunk_counts[part, column_index] += 1
                self._null_counts[part, column_index] = _UNKNOWN if nulls is None else nulls
                self._byte_sizes[part, column_index] = size
        self._null_counts = np.where(chunk_counts, self._null_counts, self._row_counts[:, None])
        # A footer counts the leaves of a nested column, and DuckDB renames two of one name.
        self._null_counts[(chunk_counts > 1).any(axis=1)] = _UNKNOWN
        self._null_counts[:, ~chunk_counts.any(axis=0)] = _UNKNOWN
        self._null_counts[:, [column.kind is ColumnKind.OTHER for column in columns]] = _UNKNOWN
        self._null_counts[:, self._get_column_indexes(list(partitions))] = _UNKNOWN

    def mark_non_nullable(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        """Return `columns`, with `nullable` False for those that have no NULL in any part."""
        return tuple(
            replace(column, nullable=bool(self._get_null_counts([column.name]).any()))
            for column in columns
        )

    def get_missing_counts(self, names: Sequence[str]) -> MissingCounts | None:
        """Return the NULL counts of the columns `names`, or None if any is unknown."""
        nulls = self._get_null_counts(names)
        if (nulls == _UNKNOWN).any():
            return None
        return MissingCounts(
            int(self._row_counts.sum()), dict(zip(names, nulls.sum(axis=0).tolist(), strict=True))
        )

    def iter_spans(self, names: Sequence[str]) -> Iterator[tuple[range, range, list[exp.Expr]]]:
        """Yield runs of parts with the same NULL states, or nothing if few bytes would be skipped.

        Each item has the part indexes, the row indexes, and a NULL indicator for each of `names`.
        """
        nulls = self._get_null_counts(names)
        states = np.select(
            [nulls == 0, nulls == self._row_counts[:, None]], [_NO_NULLS, _ALL_NULLS], _SOME_NULLS
        )
        if np.count_nonzero(np.diff(states, axis=0).any(axis=1)) >= _MAX_SPANS:
            for run in np.array_split(states, _MAX_SPANS):
                run[:, (run != run[0]).any(axis=0)] = _SOME_NULLS
        skipped_bytes = self._byte_sizes[:, self._get_column_indexes(names)][
            states != _SOME_NULLS
        ].sum()
        if skipped_bytes < _MIN_BYTES_SAVED:
            return
        row_offsets = [0, *self._row_counts.cumsum().tolist()]
        for state, members in groupby(range(len(states)), lambda part: states[part].tolist()):
            part_indexes = list(members)
            first, stop = part_indexes[0], part_indexes[-1] + 1
            items = [
                _build_null_indicator(name, column_state)
                for name, column_state in zip(names, state, strict=True)
            ]
            yield range(first, stop), range(row_offsets[first], row_offsets[stop]), items

    def _get_null_counts(self, names: Sequence[str]) -> IntArray:
        return self._null_counts[:, self._get_column_indexes(names)]

    def _get_column_indexes(self, names: Sequence[str]) -> list[int]:
        return [self._column_indexes[_fold_case(name)] for name in names]


def _fold_case(name: str) -> bytes:
    """Lowercase only the ASCII letters of `name`, as DuckDB does to compare names."""
    return name.encode().lower()


def _build_null_indicator(name: str, state: int) -> exp.Expr:
    constants = {_NO_NULLS: exp.false(), _ALL_NULLS: exp.true()}
    is_null = constants.get(state) or nodes.build_is_null(nodes.build_column(name))
    return nodes.build_alias(nodes.build_case([(is_null, exp.Null())], nodes.build_number(1)), name)
