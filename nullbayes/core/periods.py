"""Calendar days, weeks and months. A period is identified by the ordinal of its first day."""

from datetime import date
from typing import Literal

type Period = Literal["day", "week", "month"]

# The epoch and days outside this range, such as 0001-01-01 and 9999-12-31, are placeholders.
FIRST_DAY, LAST_DAY = date(1900, 1, 2).toordinal(), date(2099, 12, 30).toordinal()
EPOCH = date(1970, 1, 1).toordinal()


def is_plausible_day(day: int) -> bool:
    """Return whether the ordinal `day` can be a real date and not a placeholder."""
    return FIRST_DAY <= day <= LAST_DAY and day != EPOCH


def get_period_start(day: int, period: Period) -> int:
    """Return the start of the period that contains `day`. Weeks start on Monday."""
    calendar_date = date.fromordinal(day)
    return day - {"day": 0, "week": calendar_date.weekday(), "month": calendar_date.day - 1}[period]


def get_next_period_start(start: int, period: Period) -> int:
    """Return the start of the period after the one that begins at `start`."""
    return get_period_start(start + {"day": 1, "week": 7, "month": 31}[period], period)


def format_period(start: int) -> str:
    """Format the first day of a period in ISO 8601."""
    return date.fromordinal(start).isoformat()
