"""Derives the states of a relation's columns, and counts them by class."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from sqlglot import exp

from nullbayes.classifier import discretization
from nullbayes.classifier.discretization import Quantile, ValueCounts
from nullbayes.core.column_roles import is_key_name
from nullbayes.core.counts import IntArray
from nullbayes.core.discretization import Discretization, ExcludedColumn, to_canonical_text
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.core.training_options import DEFAULT_BINS
from nullbayes.sources.base import Source
from nullbayes.sql import aggregates, nodes
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_state_code, is_zoned
from nullbayes.stats.naive_bayes import Attribute
lazy from nullbayes.sources.local_copy import open_local_copy

_MAX_LISTED_VALUES = 5000
_QUANTILES_PER_BIN = 100  # enough resolution to bin the rows that remain beside a point mass
_CELLS_PER_KEY = 1 << 14
_WIDE_TABLE_COLUMN_COUNT = 400
_COLUMNS_PER_COPY = 50
_MIN_COPY_CELLS = 300_000  # below this, counting is faster than copying
_MAX_COPY_CELLS = 200_000_000  # more would fill the temporary directory


def derive_states(
    source: Source,
    relation: Relation,
    names: Sequence[str],
    *,
    bins: int = DEFAULT_BINS,
    counts_missing: bool = True,
    included: Collection[str] = (),
    categorical: Collection[str] = (),
) -> tuple[tuple[Discretization, ...], tuple[ExcludedColumn, ...]]:
    """Choose the discretization of each column in `names`.

    Args:
        source: The source that runs the queries.
        relation: The training rows.
        names: The candidate attributes.
        bins: The maximum number of states of a numeric or temporal column.
        counts_missing: Whether a missing value is a state, rather than skipped.
        included: Columns that are never excluded as keys or free text.
        categorical: Columns that are included and never binned.

    Returns:
        The discretizations, and the excluded columns with their reasons.
    """
    discretizations, excluded = [], []
    foreign_key_columns = {name for key in relation.table.foreign_keys for name in key.columns}
    for column_relation, column in _iter_column_relations(source, relation, names):
        name, kind = column.name, column.kind
        is_categorical = name in categorical or name in foreign_key_columns or is_key_name(name)
        is_included = name in included or name in categorical
        states: Discretization | str  # a string is the reason to exclude the column
        if kind is ColumnKind.OTHER:
            states = f"of type {column.type}"
        elif relation.table.key == (name,) and not is_included:
            states = discretization.KEY_REASON
        elif (kind.is_number or kind.is_time) and not is_categorical:
            states = _derive_ordered_states(source, column_relation, column, bins, is_included)
        else:
            counts = count_values(source, column_relation, name)
            exclusion_reason = None if is_included else discretization.find_exclusion_reason(counts)
            states = exclusion_reason or discretization.build_categories(column, counts)
            states = states if counts.present_count else discretization.EMPTY_REASON
        if isinstance(states, str):
            excluded.append(ExcludedColumn(name, states))
        else:
            zoned = is_zoned(relation, column)
            discretizations.append(replace(states, counts_missing=counts_missing, zoned=zoned))
    return tuple(discretizations), tuple(excluded)


def count_values(source: Source, relation: Relation, name: str) -> ValueCounts:
    """Count the values of a column, listing at most the 5,000 most frequent."""
    top_values = source.fetch_rows(
        aggregates.build_top_values_query(relation, name, _MAX_LISTED_VALUES + 1)
    )
    is_complete = len(top_values) <= _MAX_LISTED_VALUES
    counts: Counter[str] = Counter()
    for value, row_count in top_values:
        # Drop the values tied at the limit, since the engine picks among them arbitrarily.
        if is_complete or row_count > top_values[-1][1]:
            counts[_format_value(value, relation.get_column(name).kind)] += int(row_count)
    if is_complete:
        return ValueCounts(
            counts, True, counts.total(), sum(count == 1 for count in counts.values())
        )
    row_count, singleton_count = source.fetch_rows(
        aggregates.build_value_totals_query(relation, name)
    )[0]
    return ValueCounts(counts, False, int(row_count), int(singleton_count))


def count_states(
    source: Source,
    relation: Relation,
    states: Sequence[Discretization],
    class_code: exp.Expr,
    class_count: int,
) -> tuple[IntArray, tuple[Attribute, ...]]:
    """Return the row count of each class, and each attribute's counts by state and class.

    `class_code` is each row's zero-based class. Rows where it is `class_count` or NULL are skipped.
    """
    class_code = exp.Coalesce(this=class_code, expressions=[nodes.build_number(class_count)])
    # Several attributes share a key, and each one's counts are recovered as a marginal sum.
    groups = list(group_states(states, _CELLS_PER_KEY // (class_count + 1))) or [[]]
    shapes = [[class_count + 1, *(s.unseen_code + 1 for s in group)] for group in groups]
    keys = [
        aggregates.pack_codes([class_code, *(build_state_code(relation, s) for s in group)], shape)
        for group, shape in zip(groups, shapes, strict=True)
    ]
    cells = [np.zeros(math.prod(shape), np.int64) for shape in shapes]
    keys_per_query = aggregates.get_max_keys_per_query(relation.dialect)
    for start in range(0, len(keys), keys_per_query):
        query = aggregates.build_marginal_counts_query(
            relation, keys[start : start + keys_per_query]
        )
        for batch in source.iter_integer_batches(query):
            for key, counts in zip(batch.T[:-1], cells[start:], strict=False):
                counts[key[key >= 0]] = batch[key >= 0, -1]
    attributes = []
    for group, shape, counts in zip(groups, shapes, cells, strict=True):
        joint = counts.reshape(shape, order="F")
        for axis, column_states in enumerate(group, 1):
            table = joint.sum(axis=tuple(set(range(1, len(shape))) - {axis}))
            attributes.append(
                Attribute(column_states.column, column_states.labels, table[:-1, :-1].T)
            )
    return cells[0].reshape(-1, class_count + 1).sum(axis=0)[:-1], tuple(attributes)


def group_states(
    states: Sequence[Discretization], max_combinations: int
) -> Iterator[list[Discretization]]:
    """Yield consecutive groups with at most `max_combinations` codes, or with one attribute."""
    group: list[Discretization] = []
    for column_states in states:
        if (
            group
            and math.prod(s.unseen_code + 1 for s in (*group, column_states)) > max_combinations
        ):
            yield group
            group = []
        group.append(column_states)
    if group:
        yield group


def _iter_column_relations(
    source: Source, relation: Relation, names: Sequence[str]
) -> Iterator[tuple[Relation, Column]]:
    """Yield each column and the relation to count it in, a narrow copy for wide tables."""
    for start in range(0, len(names), _COLUMNS_PER_COPY):
        group = names[start : start + _COLUMNS_PER_COPY]
        group_relation = (
            source.materialize_columns(relation, group)
            if len(names) > _WIDE_TABLE_COLUMN_COUNT
            else relation
        )
        yield from ((group_relation, relation.get_column(name)) for name in group)


def _derive_ordered_states(
    source: Source, relation: Relation, column: Column, bins: int, is_included: bool
) -> Discretization | str:
    rows = source.fetch_rows(
        aggregates.build_quantiles_query(relation, column.name, bins * _QUANTILES_PER_BIN)
    )
    if not rows:
        return discretization.EMPTY_REASON
    quantiles = [
        Quantile(
            to_canonical_text(value),
            None if next_value is None else to_canonical_text(next_value),
            int(row_count),
            int(cumulative_count),
        )
        for value, next_value, row_count, cumulative_count, _ in sorted(
            rows, key=lambda row: row[3]
        )
    ]
    distinct_count = int(rows[0][4])
    if (
        column.kind is ColumnKind.INTEGER
        and not is_included
        and discretization.is_serial(quantiles, distinct_count)
    ):
        return discretization.KEY_REASON
    if column.kind.is_time or distinct_count > bins:
        return discretization.build_equal_frequency_bins(column, quantiles, bins)
    counts = {quantile.value: quantile.row_count for quantile in quantiles}
    return discretization.build_categories(
        column, ValueCounts(counts, True, quantiles[-1].cumulative_count, 0), bins
    )


def _format_value(value: object, kind: ColumnKind) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return to_canonical_text(
        bool(value) if kind is ColumnKind.BOOLEAN and value in (0, 1) else value
    )


@contextmanager
def open_counting_source(
    source: Source, relation: Relation, names: Sequence[str], row_count: int, options: ReadOptions
) -> Iterator[tuple[Source, Relation]]:
    """Yield the source and relation in which to count the columns `names`.

    An engine without GROUPING SETS needs many passes, so the columns are copied into a local DuckDB
    database if their size makes that worthwhile.
    """
    names = list(dict.fromkeys(names))
    if (
        relation.dialect.has_grouping_sets
        or not _MIN_COPY_CELLS <= row_count * len(names) <= _MAX_COPY_CELLS
    ):
        yield source, relation
        return
    with open_local_copy(source, relation, names, options) as copy:
        yield copy
