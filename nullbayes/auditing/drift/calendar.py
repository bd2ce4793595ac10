"""Selects the periods that an audit counts, and detects an incomplete newest period.

A period is identified by the ordinal of its first day.
"""

from calendar import monthrange
from collections.abc import Mapping, Sequence
from datetime import date
from statistics import median_low

from nullbayes.core.periods import Period, get_next_period_start

RECENT_PERIODS = 28  # late rows are tested this many periods back
WINDOW_PERIODS = 100  # a baseline, and the same day of three earlier months
_MAX_NEW_PERIODS = 120
_MEDIAN_SIZE_PERIODS = 200
_MIN_POPULATED_SHARE = 0.1
_MIN_TRAILING_SHARE = 0.02
_MIN_TRAILING_ROWS = 5
_MIN_COMPLETE_SHARE = 0.9
_MONTHS_COMPARED = 3


def select_populated_periods(row_counts: Mapping[int, int]) -> list[int]:
    """Return the periods in order, excluding those with far fewer rows than the median."""
    median_size = _compute_median_period_size(row_counts)
    return [
        period
        for period in sorted(row_counts)
        if row_counts[period] >= _MIN_POPULATED_SHARE * median_size
    ]


def select_period_window(
    row_counts: Mapping[int, int], last_audited_period: int | None, length: Period
) -> list[int]:
    """Return the periods to count separately, in order. Outlying dates are excluded.

    Args:
        row_counts: The row count of every period.
        last_audited_period: The newest period of the previous run, or None in the first run.
        length: The length of a period.
    """
    populated = select_populated_periods(row_counts)
    if not populated:
        return []
    newest = populated[-1]
    min_trailing_rows = max(
        _MIN_TRAILING_SHARE * _compute_median_period_size(row_counts), _MIN_TRAILING_ROWS
    )
    while row_counts.get(get_next_period_start(newest, length), 0) >= min_trailing_rows:
        newest = get_next_period_start(newest, length)
    periods = [period for period in sorted(row_counts) if populated[0] <= period <= newest]
    new_period_count = (
        0
        if last_audited_period is None
        else sum(period > last_audited_period for period in periods)
    )
    return periods[-(WINDOW_PERIODS + min(max(new_period_count - 1, 0), _MAX_NEW_PERIODS)) :]


def insert_empty_periods(periods: Sequence[int], length: Period) -> list[int]:
    """Return `periods` with the empty ones between them, unless most would then be empty."""
    steps = list(periods[:1])
    for period in periods[1:]:
        following = [get_next_period_start(steps[-1], length)]
        while following[-1] < period and len(following) <= RECENT_PERIODS:
            following.append(get_next_period_start(following[-1], length))
        steps += following if following[-1] == period else [period]
    return steps if len(steps) <= 2 * len(periods) else list(periods)


def estimate_incomplete_period_size(
    row_counts: Mapping[int, int], periods: Sequence[int], has_weekly_cycle: bool
) -> int | None:
    """Return the expected row count of the newest period if it is incomplete, else None."""
    *earlier, newest = periods
    same_weekday_sizes = (
        [row_counts[period] for period in earlier if (newest - period) % 7 == 0]
        if has_weekly_cycle
        else []
    )
    baseline_sizes = sorted(
        same_weekday_sizes[-8:] or [row_counts[period] for period in earlier[-2 * RECENT_PERIODS :]]
    )
    is_short = (
        baseline_sizes
        and row_counts[newest] < _MIN_COMPLETE_SHARE * baseline_sizes[len(baseline_sizes) // 10]
    )
    return median_low(baseline_sizes) if is_short else None


def find_same_day_of_month_indexes(days: Sequence[int]) -> list[list[int]]:
    """Return, for each of `days`, the indexes of the same day of the month in earlier months."""
    indexes_by_key: dict[int, list[int]] = {}
    same_day_indexes = []
    for index, ordinal in enumerate(days):
        day = date.fromordinal(ordinal)
        is_last = day.day == monthrange(day.year, day.month)[1]
        # Key 0 stands for the last day of any month.
        keys = [0] if is_last and day.day > 28 else [day.day, 0][: 1 + is_last]
        same_day_indexes.append(
            sorted(
                {
                    earlier
                    for key in keys
                    for earlier in indexes_by_key.get(key, ())[-_MONTHS_COMPARED:]
                }
            )
        )
        for key in keys:
            indexes_by_key.setdefault(key, []).append(index)
    return same_day_indexes


def _compute_median_period_size(row_counts: Mapping[int, int]) -> int:
    return median_low(
        [row_counts[period] for period in sorted(row_counts)[-_MEDIAN_SIZE_PERIODS:]] or [0]
    )
