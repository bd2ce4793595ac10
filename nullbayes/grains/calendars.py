"""Recognizes public holidays, and the hour that the start of daylight-saving time skips."""

import math
import warnings
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import compress
lazy from zoneinfo import ZoneInfo, available_timezones

import numpy as np
lazy import holidays

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.periods import EPOCH
from nullbayes.grains.schedule import select_long_gaps

# Countries, with a subdivision where it has more of the usual holidays.
_REGIONS = (
    "US GB-ENG CA-ON AU-NSW NZ IE DE FR IT ES PT NL BE CH-ZH AT SE NO DK FI PL CZ "
    "BR MX AR CO JP CN KR IN ID RU TR ZA"
)
_SIGNIFICANCE_LEVEL = 0.1
_MAX_HOLIDAY_LENGTH = 10  # in days
# Days on which even those close that work on most holidays.
_MAJOR_DAYS = frozenset({(1, 1), (5, 1), (7, 4), (12, 24), (12, 25), (12, 26), (12, 31)})
_MAJOR_HOLIDAYS = (
    ("US", "Memorial Day"),
    ("US", "Labor Day"),
    ("US", "Thanksgiving"),
    ("NL", "Easter"),
    ("NL", "Good Friday"),
)


def select_holidays(days: IntArray, is_closed: BoolArray) -> BoolArray:
    """Return which of `days` are holidays, by the calendar that fits the table best.

    Args:
        days: The distinct days on which the table should have rows, as days since 1970.
        is_closed: Whether most of each day's rows are absent.
    """
    dates = [date.fromordinal(EPOCH + day) for day in days.tolist()]
    years = range(dates[0].year, dates[-1].year + 1)
    major = {
        day
        for country, name in _MAJOR_HOLIDAYS
        for day in holidays.country_holidays(country, years=years, language="en_US").get_named(name)
    }
    is_major = np.array([day in major or (day.month, day.day) in _MAJOR_DAYS for day in dates])
    # The days after Christmas are holidays only for those who have no rows on that day.
    open_dates = set(compress(dates, ~is_closed))
    for index, day in enumerate(dates):
        christmas = date(day.year - (day.month == 1), 12, 25)
        is_major[index] |= 0 < (day - christmas).days <= 8 and christmas not in open_dates
    # A long outage covers holidays of every calendar.
    is_evidence = ~select_long_gaps(~is_closed[None], _MAX_HOLIDAY_LENGTH + 1)[0]
    if not (is_closed & is_evidence & ~is_major).any():
        return is_major
    # Consecutive days are one observation, or any outage could pass for a festival somewhere.
    closed = np.flatnonzero(is_closed & is_evidence)
    runs = np.cumsum(np.diff(closed, prepend=-2) > 1) - 1
    run_lengths, calendars = np.bincount(runs), _load_calendars(years)
    # Among so many calendars, some match a few days by chance.
    best, best_score = is_major, math.log(_SIGNIFICANCE_LEVEL / len(calendars))
    for calendar in calendars:
        is_holiday = np.isin(days, calendar)
        if match_count := int((2 * np.bincount(runs, is_holiday[closed]) >= run_lengths).sum()):
            log_chance = match_count * math.log(is_holiday[is_evidence].mean())
            score = math.log(math.comb(len(run_lengths), match_count)) + log_chance
            if match_count > 1 and score < best_score:
                best, best_score = is_major | is_holiday, score
    return best


@cache
def _load_calendars(years: range) -> list[list[int]]:
    calendars = [holidays.financial_holidays("NYSE", years=years)]
    for country, _, subdivision in (region.partition("-") for region in _REGIONS.split()):
        with warnings.catch_warnings(action="ignore"):  # some calendars cover only recent years
            calendars.append(holidays.country_holidays(country, subdivision or None, years))
    return [[day.toordinal() - EPOCH for day in calendar] for calendar in calendars]


def is_skipped_hour(start: datetime) -> bool:
    """Return whether the local hour from `start` did not exist in some time zone.

    The hour before counts too, since a reading may be labelled by the end of its hour.
    """
    if start.hour > 3 or start.weekday() < 4:
        return False
    times = start, start - timedelta(hours=1)
    return any(
        time.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).replace(tzinfo=None) != time
        for zone in _load_time_zones()
        for time in times
    )


@cache
def _load_time_zones() -> list[ZoneInfo]:
    return list(map(ZoneInfo, available_timezones()))
