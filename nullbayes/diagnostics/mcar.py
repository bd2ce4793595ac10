"""Tests whether values are missing completely at random, and so whether dropping rows is safe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from nullbayes.classifier.discretization import EMPTY_REASON, KEY_REASON
from nullbayes.classifier.states import count_states, derive_states, open_counting_source
from nullbayes.core.column_roles import is_key_name
from nullbayes.core.discretization import ExcludedColumn
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import ColumnKind
from nullbayes.diagnostics.moments import (
    ColumnSummary,
    aggregate_moments,
    build_missing_predicate,
    select_most_frequent_patterns,
    summarize_columns,
)
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
from nullbayes.stats.little_mcar import run_little_test
from nullbayes.stats.significance import (
    FAMILY_WISE_ERROR_RATE,
    compute_chi_square_p_value,
    compute_independence_p_value,
)

SIGNIFICANCE_LEVEL = 0.05
MAX_NUMERIC_COLUMNS = 100
_CONSTANT_REASON = "one value"
_OVER_LIMIT_REASON = f"beyond the {MAX_NUMERIC_COLUMNS} fullest columns of numbers"


@immutable
class MeanShift:
    """The change in a numeric column's mean when incomplete rows are dropped.

    Attributes:
        column: The column's name.
        all_rows: The mean of all rows, which is estimated if the column has missing values.
        complete_rows: The mean of the complete rows.
        deviations: The difference, in standard deviations.
        is_clear: Whether the difference is statistically significant.
    """

    column: str
    all_rows: float
    complete_rows: float
    deviations: float
    is_clear: bool


@immutable
class ShareShift:
    """A categorical column whose distribution changes significantly without incomplete rows.

    Attributes:
        column: The column's name.
        value: The value whose share decreases most.
        all_rows: Its share of all rows.
        complete_rows: Its share of the complete rows.
    """

    column: str
    value: str
    all_rows: float
    complete_rows: float


@immutable
class CompleteCaseBias:
    """How a table's complete rows differ from all its rows.

    Attributes:
        table: The table's name.
        rows: The number of rows.
        complete_rows: The number of rows without a missing value.
        patterns: The number of distinct patterns of missing values.
        left_out: The columns that were not tested, with the reasons.
        tested_columns: The numeric columns in Little's test.
        tested_rows: The rows in Little's test. Rare patterns are omitted if there are too many.
        statistic: Little's chi-square statistic.
        df: Its degrees of freedom.
        p_value: Its p-value, or None if the test does not apply.
        means: The shifts of the means, largest first.
        shares: The significant shifts in categorical columns, largest first.
    """

    table: str
    rows: int
    complete_rows: int
    patterns: int
    left_out: tuple[ExcludedColumn, ...]
    tested_columns: tuple[str, ...] = ()
    tested_rows: int = 0
    statistic: float = 0.0
    df: int = 0
    p_value: float | None = None
    means: tuple[MeanShift, ...] = ()
    shares: tuple[ShareShift, ...] = ()

    @property
    def dropped_rows(self) -> int:
        """The number of rows with a missing value."""
        return self.rows - self.complete_rows

    @property
    def is_biased(self) -> bool:
        """Whether Little's test or any categorical column shows a significant difference."""
        return bool(self.shares) or (self.p_value is not None and self.p_value < SIGNIFICANCE_LEVEL)


def measure_bias(source: Source, relation: Relation, options: ReadOptions) -> CompleteCaseBias:
    """Run Little's test on the numeric columns, and a chi-square test on each other column."""
    row_count = count_flags(source, relation, []).row_count
    with open_counting_source(
        source, relation, relation.table.column_names, row_count, options
    ) as counting_source:
        return _compute_bias(*counting_source, row_count)


def _compute_bias(source: Source, relation: Relation, row_count: int) -> CompleteCaseBias:
    summaries = summarize_columns(source, relation)
    # An empty column would make every row incomplete, and no analysis would use it.
    empty_columns = tuple(
        ExcludedColumn(name, EMPTY_REASON)
        for name, summary in summaries.items()
        if row_count and not summary.value_count
    )
    summaries = {name: summary for name, summary in summaries.items() if summary.value_count}
    incomplete_columns = [
        name for name, summary in summaries.items() if summary.value_count < row_count
    ]
    if not incomplete_columns:
        return CompleteCaseBias(
            relation.table.name, row_count, row_count, min(row_count, 1), empty_columns
        )
    missing_flags = [build_missing_predicate(relation, name) for name in incomplete_columns]
    patterns = count_flags(source, relation, missing_flags)
    complete_count = sum(
        int(n[~words.any(axis=1)].sum()) for words, n in patterns.iter_packed_chunks()
    )
    numeric_columns, categorical_columns, excluded_numeric = _partition_columns(
        source, relation, summaries, row_count
    )
    shares, excluded_categorical = _compare_shares(
        source, relation, categorical_columns, nodes.build_or(missing_flags)
    )
    bias = CompleteCaseBias(
        relation.table.name,
        row_count,
        complete_count,
        patterns.pattern_count,
        empty_columns + excluded_numeric + excluded_categorical,
    )
    bias = replace(bias, shares=shares, tested_columns=tuple(numeric_columns))
    if not numeric_columns:
        return bias
    # Selecting rows by their pattern alone does not invalidate the test.
    tested_patterns = select_most_frequent_patterns(patterns, len(numeric_columns))
    has_all_patterns = len(tested_patterns) == patterns.pattern_count
    observed_means = {name: summaries[name].mean for name in numeric_columns}
    moments = aggregate_moments(
        source, relation, observed_means, incomplete_columns, tested_patterns, has_all_patterns
    )
    test = run_little_test(moments)
    shifts = []
    for index in np.flatnonzero(~tested_patterns.any(axis=1)):  # the complete pattern, if any
        offsets = moments.sums[index] / complete_count
        estimates = test.means if has_all_patterns else 0 * test.means
        shifts = [
            *_compute_mean_shifts(
                bias, observed_means, estimates, offsets, test.standard_deviations
            )
        ]
    return replace(
        bias,
        tested_rows=int(moments.row_counts.sum()),
        statistic=test.statistic,
        df=test.df,
        p_value=test.p_value,
        means=tuple(sorted(shifts, key=lambda shift: -abs(shift.deviations))),
    )


def _partition_columns(
    source: Source, relation: Relation, summaries: Mapping[str, ColumnSummary], row_count: int
) -> tuple[list[str], list[str], tuple[ExcludedColumn, ...]]:
    """Return the numeric columns, the categorical ones, and the excluded ones."""
    table, numeric, categorical, excluded = relation.table, [], [], []
    foreign_key_columns = {name for key in table.foreign_keys for name in key.columns}
    for name, summary in summaries.items():
        if (
            not table.get_column(name).kind.is_number
            or name in foreign_key_columns
            or is_key_name(name)
        ):
            categorical.append(name)
        elif table.key == (name,) or _is_row_number(source, relation, name, summary, row_count):
            excluded.append(ExcludedColumn(name, KEY_REASON))
        elif summary.minimum == summary.maximum:
            excluded.append(ExcludedColumn(name, _CONSTANT_REASON))
        else:
            numeric.append(name)
    over_limit = sorted(numeric, key=lambda name: -summaries[name].value_count)[
        MAX_NUMERIC_COLUMNS:
    ]
    excluded += [ExcludedColumn(name, _OVER_LIMIT_REASON) for name in over_limit]
    return [name for name in numeric if name not in over_limit], categorical, tuple(excluded)


def _is_row_number(
    source: Source, relation: Relation, name: str, summary: ColumnSummary, row_count: int
) -> bool:
    is_counter = (
        summary.minimum in (0, 1)
        and summary.value_count == row_count == summary.maximum - summary.minimum + 1
    )
    if relation.get_column(name).kind is not ColumnKind.INTEGER or not is_counter:
        return False
    distinct = exp.Count(this=exp.Distinct(expressions=[relation.build_raw_value(name)]))
    return bool(source.fetch_rows(relation.build_select(distinct))[0][0] == row_count)


def _compute_mean_shifts(
    bias: CompleteCaseBias, observed_means: Mapping[str, float], *by_column: np.ndarray
) -> Iterator[MeanShift]:
    """Yield each column's shift.

    `by_column` has three arrays: the estimated means of all rows and the means of the complete
    rows, both relative to `observed_means`, and the standard deviations.
    """
    # The variance of a random subset's mean, in units of the column's variance.
    relative_variance = 1 / bias.complete_rows - 1 / bias.rows
    statistics = zip(observed_means.items(), *(array.tolist() for array in by_column), strict=True)
    for (name, observed_mean), estimate, offset, deviation in statistics:
        shift = (offset - estimate) / deviation if deviation else 0.0
        is_significant = (
            compute_chi_square_p_value(shift**2 / relative_variance, 1) * len(observed_means)
            < SIGNIFICANCE_LEVEL
        )
        yield MeanShift(
            name, observed_mean + estimate, observed_mean + offset, shift, is_significant
        )


def _compare_shares(
    source: Source, relation: Relation, names: Sequence[str], is_dropped: exp.Expr
) -> tuple[tuple[ShareShift, ...], tuple[ExcludedColumn, ...]]:
    """Return the shifts in categorical columns, which Little's test omits, and the exclusions."""
    states, excluded = derive_states(source, relation, names, counts_missing=False)
    if not states:
        return (), excluded
    group = nodes.build_case([(is_dropped, nodes.build_number(1))], nodes.build_number(0))
    shifts = []
    for attribute in count_states(source, relation, states, group, 2)[1]:
        counts = attribute.counts
        if compute_independence_p_value(counts) * len(states) < FAMILY_WISE_ERROR_RATE:
            overall_shares, complete_shares = (
                counts.sum(axis=1) / counts.sum(),
                counts[:, 0] / counts[:, 0].sum(),
            )
            # Two values shift by equal amounts, so report the one whose share decreases.
            state_index = int(np.argmax(overall_shares - complete_shares))
            shares = float(overall_shares[state_index]), float(complete_shares[state_index])
            shifts.append(ShareShift(attribute.name, attribute.states[state_index], *shares))
    return tuple(sorted(shifts, key=lambda s: s.complete_rows - s.all_rows)), excluded
