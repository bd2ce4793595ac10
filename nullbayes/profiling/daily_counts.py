"""Counts of rows and missing values for each day."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date

import numpy as np

from nullbayes.profiling.time_series import DailyCounts
from nullbayes.sources.base import Source
from nullbayes.sql.periods import build_daily_counts_query
from nullbayes.sql.relation import Relation

_VALID_YEARS = range(2, 9000)  # other years are sentinels, such as 0001 and 9999


def iter_daily_counts(
    source: Source, relation: Relation, time_column: str, columns: Sequence[str] = ()
) -> Iterator[tuple[date, list[int]]]:
    """Yield each valid date with its row count and the missing count of each of `columns`."""
    for value, *counts in source.fetch_rows(
        build_daily_counts_query(relation, time_column, columns)
    ):
        with suppress(ValueError):  # NULL, or an invalid date such as 0000-00-00
            yield date.fromisoformat(str(value)), counts


def count_by_day(
    source: Source, relation: Relation, time_column: str, columns: Sequence[str]
) -> DailyCounts | None:
    """Return the counts of each plausible date in order, or None if there is no such date."""
    days = iter_daily_counts(source, relation, time_column, columns)
    daily_rows = sorted(
        [day.toordinal(), *counts] for day, counts in days if day.year in _VALID_YEARS
    )
    if not daily_rows:
        return None
    table = np.array(daily_rows, np.int64)
    return DailyCounts(time_column, tuple(columns), table[:, 0], table[:, 1:])
