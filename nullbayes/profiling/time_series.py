"""Aggregation of daily counts into periods that suit a chart."""

from datetime import date
from typing import Literal

import numpy as np

from nullbayes.core import periods
from nullbayes.core.counts import IntArray
from nullbayes.core.immutable import immutable

type Granularity = periods.Period | Literal["year"]

_DAYS_PER_PERIOD: dict[Granularity, int] = {"day": 1, "week": 7, "month": 30, "year": 365}
_MIN_ROWS_PER_PERIOD = 8  # in a typical period; with fewer, a rate is mostly noise
_MIN_NONEMPTY_FRACTION = 0.25  # the share of the periods that have rows
_MIN_PERIOD_COUNT = 3
_OUTLIER_QUANTILE = 0.02


@immutable(eq=False)
class DailyCounts:
    """Row counts and missing counts for each day that has rows."""

    time_column: str
    columns: tuple[str, ...]
    days: IntArray  # ascending date ordinals
    counts: IntArray  # per day: the row count, then the missing count of each column


@immutable(eq=False)
class PeriodCounts:
    """The counts of `DailyCounts`, summed for each period that has rows."""

    granularity: Granularity
    starts: list[date]
    ends: list[date]  # exclusive
    counts: IntArray


def aggregate_by_period(daily: DailyCounts, max_period_count: int) -> PeriodCounts | None:
    """Sum `daily` at the finest granularity whose periods have enough rows.

    Returns:
        None if the data spans fewer than three periods. Only years may exceed `max_period_count`.
    """
    inliers = _trim_outlier_dates(daily.days, daily.counts[:, 0])
    days, counts = daily.days[inliers], daily.counts[inliers]
    result = None
    for granularity, day_count in _DAYS_PER_PERIOD.items():
        if (days[-1] - days[0]) / day_count > max_period_count and granularity != "year":
            continue
        starts, first_indices = np.unique(
            [_get_period_start(day, granularity) for day in days.tolist()], return_index=True
        )
        if len(starts) < _MIN_PERIOD_COUNT:
            break
        start_dates = [date.fromordinal(start) for start in starts.tolist()]
        ends = [_get_period_end(start, granularity) for start in start_dates]
        result = PeriodCounts(
            granularity, start_dates, ends, np.add.reduceat(counts, first_indices)
        )
        is_dense = len(starts) >= _MIN_NONEMPTY_FRACTION * (days[-1] - days[0]) / day_count
        if is_dense and np.median(result.counts[:, 0]) >= _MIN_ROWS_PER_PERIOD:
            break
    return result


def _trim_outlier_dates(days: IntArray, row_counts: IntArray) -> slice:
    """Return the slice of `days` without outliers, such as 1900, that would distort the axis."""
    cumulative_fractions = row_counts.cumsum() / row_counts.sum()
    low, high = days[
        np.searchsorted(cumulative_fractions, [_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE])
    ]
    margin = max(high - low, 31)
    return slice(*np.searchsorted(days, [low - margin, high + margin + 1]))


def _get_period_start(day: int, granularity: Granularity) -> int:
    if granularity == "year":
        return date(date.fromordinal(day).year, 1, 1).toordinal()
    return periods.get_period_start(day, granularity)


def _get_period_end(start: date, granularity: Granularity) -> date:
    if granularity == "year":
        return date(start.year + 1, 1, 1)
    return date.fromordinal(periods.get_next_period_start(start.toordinal(), granularity))
