"""Aggregates in SQL the sums and cross products that Little's test needs for each pattern."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import FlagCounts, IntArray, unpack_flags
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import MAX_ITEMS_PER_QUERY, build_inner_column, select_from_subquery
from nullbayes.sql.dialects import Type
from nullbayes.sql.flags import build_packed_words, group_by_leading_items
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_double, build_missing_or_nan_predicate, build_state_value
from nullbayes.stats.little_mcar import Moments

_MAX_MAGNITUDE = 1e100  # sums of squares of larger values overflow
_MAX_MOMENT_CELLS = 3_000_000  # patterns by columns by columns


@immutable
class ColumnSummary:
    """A column's number of present values and, if it is numeric, their range and mean."""

    value_count: int
    minimum: float = 0
    maximum: float = 0
    mean: float = 0


def build_finite_number(relation: Relation, name: str) -> exp.Expr:
    """Return the column as a double that is NULL unless it is finite."""
    value = nodes.build_cast(build_state_value(relation, name), Type.DOUBLE)
    if relation.get_column(name).kind is ColumnKind.INTEGER:
        return value
    # Engines that have NaN sort it above every number.
    return nodes.build_case(
        [(exp.LT(this=exp.Abs(this=value), expression=build_double(_MAX_MAGNITUDE)), value)]
    )


def build_missing_predicate(relation: Relation, name: str) -> exp.Expr:
    """Return a predicate for the rows in which the column is missing, NaN or infinite."""
    if relation.get_column(name).kind.is_number:
        return nodes.build_is_null(build_finite_number(relation, name))
    return build_missing_or_nan_predicate(relation, name)


def summarize_columns(source: Source, relation: Relation) -> dict[str, ColumnSummary]:
    """Return the summary of every column of `relation`."""
    summaries, batch_size = {}, MAX_ITEMS_PER_QUERY // 4
    for start in range(0, len(relation.table.columns), batch_size):
        columns = relation.table.columns[start : start + batch_size]
        values = [
            build_finite_number(relation, column.name)
            if column.kind.is_number
            else nodes.build_case(
                [
                    (
                        nodes.build_not(build_missing_predicate(relation, column.name)),
                        nodes.build_number(0),
                    )
                ]
            )
            for column in columns
        ]
        items = [
            aggregate(this=build_inner_column(f"x{index}"))
            for index in range(len(columns))
            for aggregate in (exp.Count, exp.Min, exp.Max, exp.Avg)
        ]
        (result_row,) = source.fetch_rows(
            select_from_subquery(_select_behind_barrier(relation, values), *items)
        )
        statistics = np.array([value or 0 for value in result_row], float).reshape(-1, 4).tolist()
        for column, (count, *range_and_mean) in zip(columns, statistics, strict=True):
            summaries[column.name] = ColumnSummary(int(count), *range_and_mean)
    return summaries


def select_most_frequent_patterns(patterns: FlagCounts, column_count: int) -> IntArray:
    """Return the packed words of the most frequent patterns that fit the memory limit."""
    words, row_counts = map(np.concatenate, zip(*patterns.iter_packed_chunks(), strict=True))
    return np.asarray(
        words[np.lexsort([*words.T, -row_counts])[: _MAX_MOMENT_CELLS // (column_count + 1) ** 2]]
    )


def aggregate_moments(
    source: Source,
    relation: Relation,
    means: dict[str, float],
    incomplete_columns: Sequence[str],
    patterns: IntArray,
    has_all_patterns: bool,
) -> Moments:
    """Return the row count, sums and cross products of each of `patterns`.

    Args:
        source: The open source.
        relation: The table.
        means: The numeric columns, each with the mean that is subtracted for numerical stability.
        incomplete_columns: The columns whose missing flags form a pattern.
        patterns: The packed words of the patterns to aggregate.
        has_all_patterns: Whether `patterns` covers every row, so that no filter is needed.
    """
    words = build_packed_words(
        [build_missing_predicate(relation, name) for name in incomplete_columns]
    )
    centered = [
        exp.Sub(this=build_finite_number(relation, n), expression=build_double(means[n]))
        for n in means
    ]
    size = len(centered)
    values = [build_inner_column(f"x{index}") for index in range(size + len(words))]
    values, keys = values[:size], values[size:]
    left_indices, right_indices = np.triu_indices(size)
    cross_products = (
        exp.Mul(this=values[i], expression=values[j])
        for i, j in zip(left_indices, right_indices, strict=True)
    )
    items = [nodes.COUNT_ROWS, *(exp.Sum(this=term) for term in (*values, *cross_products))]
    in_lists = (
        nodes.build_in(key, [nodes.build_number(word) for word in np.unique(key_words).tolist()])
        for key, key_words in zip(keys, patterns.T, strict=True)
    )
    pattern_filter = None if has_all_patterns else nodes.build_and([*in_lists])
    index_by_pattern = {tuple(pattern): index for index, pattern in enumerate(patterns.tolist())}
    totals = np.zeros((len(patterns), len(items)))
    for start in range(0, len(items), MAX_ITEMS_PER_QUERY):
        batch = slice(start, start + MAX_ITEMS_PER_QUERY)
        query = select_from_subquery(
            _select_behind_barrier(relation, [*centered, *words]),
            *keys,
            *items[batch],
            where=pattern_filter,
        )
        for row in source.fetch_rows(group_by_leading_items(query, len(keys))):
            if (index := index_by_pattern.get(tuple(row[: len(keys)]))) is not None:
                totals[index, batch] = row[len(keys) :]
    totals[np.isnan(totals)] = 0  # SUM is NULL for a column that is missing in the pattern
    products = np.zeros((len(patterns), size, size))
    products[:, left_indices, right_indices] = products[:, right_indices, left_indices] = totals[
        :, size + 1 :
    ]
    is_missing = dict(
        zip(incomplete_columns, unpack_flags(patterns, len(incomplete_columns)).T, strict=True)
    )
    present = ~np.stack(
        [is_missing.get(name, np.zeros(len(patterns), bool)) for name in means], axis=1
    )
    return Moments(totals[:, 0].astype(np.int64), present, totals[:, 1 : size + 1], products)


def _select_behind_barrier(relation: Relation, values: Sequence[exp.Expr]) -> exp.Select:
    """Return a subquery that evaluates each of `values` once, however many sums use it."""
    items = (nodes.build_alias(value, f"x{index}") for index, value in enumerate(values))
    return relation.dialect.add_optimization_barrier(relation.build_select(*items))
