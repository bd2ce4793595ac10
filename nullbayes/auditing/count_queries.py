"""Queries that count a table's flags, in total or by period."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from sqlglot import exp

from nullbayes.auditing.drift.flag_totals import FlagTotals, summarize_flag_counts
from nullbayes.core.counts import FlagCounts, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.periods import Period, get_period_start, is_plausible_day
from nullbayes.profiling.daily_counts import iter_daily_counts
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.base import Source
from nullbayes.sql.periods import build_period_key, build_period_query
from nullbayes.sql.relation import Relation


@immutable
class FlagPredicates:
    """The SQL predicate of each flag of a plan."""

    predicates: Sequence[exp.Expr | None]  # None for a flag that can't be set
    column_count: int  # the number of leading flags that say that a column is missing

    @property
    def active_predicates(self) -> list[exp.Expr]:
        """The predicates that need to be counted."""
        return [predicate for predicate in self.predicates if predicate is not None]

    def summarize_counts(self, counts: FlagCounts) -> FlagTotals:
        """Convert the `counts` of the active predicates to totals for all flags."""
        flag_indexes = [i for i, predicate in enumerate(self.predicates) if predicate is not None]
        return summarize_flag_counts(counts, flag_indexes, len(self.predicates), self.column_count)


def count_rows_by_period(
    source: Source, relation: Relation, time_column: str, length: Period
) -> dict[int, int]:
    """Return the row count of each period. Rows with implausible dates are excluded."""
    row_counts: Counter[int] = Counter()
    for day, (rows,) in iter_daily_counts(source, relation, time_column):
        if is_plausible_day(day.toordinal()):
            row_counts[get_period_start(day.toordinal(), length)] += rows
    return dict(row_counts)


def count_table_flags(source: Source, relation: Relation, flags: FlagPredicates) -> FlagTotals:
    """Return the totals of all rows of `relation`."""
    return flags.summarize_counts(count_flags(source, relation, flags.active_predicates))


def count_flags_by_period(
    source: Source,
    relation: Relation,
    flags: FlagPredicates,
    time_column: str,
    periods: Sequence[int],
    length: Period,
) -> dict[int, FlagTotals]:
    """Return the totals of each of `periods`, counted in one query.

    All other rows are counted under `OTHER_PERIOD` or `UNDATED_PERIOD`.
    """
    query = build_period_query(
        relation, flags.active_predicates, build_period_key(relation, time_column, periods, length)
    )
    pieces = _split_batches_by_period(source.iter_integer_batches(query))
    return {
        period: flags.summarize_counts(
            FlagCounts(len(flags.active_predicates), (piece[:, 1:] for piece in group))
        )
        for period, group in groupby(pieces, lambda piece: int(piece[0, 0]))
    }


def _split_batches_by_period(batches: Iterator[IntArray]) -> Iterator[IntArray]:
    for batch in batches:
        if len(batch):
            yield from np.split(batch, np.flatnonzero(np.diff(batch[:, 0])) + 1)
