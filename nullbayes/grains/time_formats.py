"""Converts between stored times and microseconds since 1970.

A format is a `strptime` pattern, one of the names below, or empty for a date or timestamp column.
In a pattern, `%q` is a quarter.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import product

import numpy as np

from nullbayes.core.column_roles import is_key_name, parse_calendar_part
from nullbayes.core.conditions import Value
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.grains import TimePart
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sql.calendar import find_composite_dates
from nullbayes.subgroups.encoded_column import (
    MICROSECONDS_PER_DAY,
    EncodedColumn,
    to_number,
    to_value,
)
lazy from nullbayes.core.periods import EPOCH, FIRST_DAY, LAST_DAY

_EPOCH = datetime(1970, 1, 1)
_MICROSECONDS_PER_HOUR = 3_600_000_000
_EPOCH_SCALES = frozendict(epoch_seconds=1_000_000, epoch_milliseconds=1_000)
_EPOCH_SECONDS_RANGE = (9e8, 2.2e9)
# For a column that holds one part of a time: its first value, and its unit in months or in
# microseconds.
_CALENDAR_PARTS = frozendict(
    year=(1970, 12, 0),
    month=(1, 1, 0),
    day=(1, 0, MICROSECONDS_PER_DAY),
    hour=(0, 0, _MICROSECONDS_PER_HOUR),
    hour_from_1=(1, 0, _MICROSECONDS_PER_HOUR),
)
_CLOCK_PATTERNS = ("%H:%M:%S", "%H:%M", "%H.%M.%S")
_DATE_PATTERNS = ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y")
_ISO_SUFFIXES = tuple(
    map("".join, product(" T", ["%H:%M:%S"], ["Z", "%:z", ".000", ".000Z", ".%f"]))
)
_TEXT_PATTERNS = (
    *("%Y-%m", "%Y/%m", "%Y%m", "%m/%Y", "%b %Y", "%YQ%q", "%Y-Q%q", "%Y Q%q", "%G-W%V"),
    *map("".join, product(_DATE_PATTERNS, ["", " %H:%M", " %H:%M:%S"])),
    *(f"%Y-%m-%d{suffix}" for suffix in ("T%H:%M", "T%H:%M:%S", *_ISO_SUFFIXES)),
)
_NUMBER_PATTERNS = frozendict({4: "%Y", 6: "%Y%m", 8: "%Y%m%d"})  # by the number of digits
_TIME_TEXT = re.compile(r"(?=.*(19|20)\d\d)([A-Z][a-z]{2} )?\d[-\d/.:+ TZQW]{3,32}")
_PROBE_COUNT = 8  # the values from which a format is inferred


def iter_time_candidates(
    table: Table, columns: Mapping[str, EncodedColumn]
) -> Iterator[tuple[TimePart, ...]]:
    """Yield each way in which the sampled `columns` may give a row's time, the finest first."""
    dates = [
        tuple(zip(names, _CALENDAR_PARTS, strict=False))
        for names in find_composite_dates(table).values()
        if all(name in columns for name in names)
    ]
    part_names = {name for parts in dates for name, _ in parts}
    stored = [
        ((name, time_format),)
        for name, data in columns.items()
        if name not in part_names
        for time_format in _infer_formats(data)
    ]
    years = [parts for parts in stored if parts[0][1] == "%Y"]
    clock = next(filter(None, map(_infer_clock_part, columns.values())), None)
    for parts in [*(parts for parts in stored if parts not in years), *dates]:
        first_values = columns[parts[0][0]]
        is_day = len(parts) == 3 or first_values.column.kind is ColumnKind.DATE
        if clock and (is_day or parts[0][1] in _DATE_PATTERNS):
            yield *parts, clock
        yield parts
    # Beside a finer time, a year is only an attribute of it.
    if len(years) == len(stored) and not dates:
        yield from years


def _infer_formats(data: EncodedColumn) -> list[str]:
    column = data.column
    if column.kind.is_time:
        return [""]
    if column.kind is ColumnKind.TEXT:
        texts = data.raw[:: max(len(data.raw) // _PROBE_COUNT, 1)].tolist()
        matches = [text for text in texts if isinstance(text, str) and _TIME_TEXT.fullmatch(text)]
        if 2 * len(matches) <= len(texts):
            return []
        patterns = [pattern for pattern in _TEXT_PATTERNS if _has_pattern(matches, pattern)]
        return patterns if "%m/%d/%Y" in "".join(patterns) else patterns[:1]  # or day first
    if not column.kind.is_number or len(data.values) < _PROBE_COUNT or data.has_fractions:
        return []
    numbers = [int(n) for n in data.values[1 : -1 : len(data.values) // _PROBE_COUNT].tolist()]
    for name, scale in _EPOCH_SCALES.items():
        low, high = (bound * 1e6 / scale for bound in _EPOCH_SECONDS_RANGE)
        if low <= numbers[0] and numbers[-1] <= high and not is_key_name(column.name):
            return [name]
    pattern = _NUMBER_PATTERNS.get(len(str(numbers[0])))
    if pattern == "%Y" and (parse_calendar_part(column.name) or [""])[0] != "year":
        return []
    return [pattern] if pattern and _has_pattern(list(map(str, numbers)), pattern) else []


def _infer_clock_part(data: EncodedColumn) -> TimePart | None:
    name = data.column.name
    if data.is_time_of_day:
        patterns = (p for p in _CLOCK_PATTERNS if _has_pattern(data.values[:1].tolist(), p))
        return next(((name, pattern) for pattern in patterns), None)
    is_hour = data.column.kind.is_number and (parse_calendar_part(name) or [""])[0] == "hour"
    if is_hour and len(data.values) > 1 and 0 <= data.values[0] < data.values[-1] <= 24:
        return name, "hour_from_1" if data.values[-1] == 24 else "hour"
    return None


def _has_pattern(texts: Sequence[str], pattern: str) -> bool:
    """Return whether `pattern` parses all `texts`, and writes texts of about the same length."""
    try:
        written = (_format_text(_parse_text(text, pattern), pattern) for text in texts)
        # strptime also takes 202411 for 2024-1-1, and only a separator makes such digits clear.
        return all(len(a) == len(b) or not a.isdigit() for a, b in zip(texts, written, strict=True))
    except ValueError:
        return False


def _parse_text(text: str, pattern: str) -> datetime:
    if pattern.endswith("%q"):
        return datetime.strptime(text[:-1], pattern[:-2]).replace(month=3 * int(text[-1:]) - 2)
    if pattern.endswith("%V"):
        return datetime.strptime(f"{text} 1", f"{pattern} %u")
    return datetime.strptime(text, pattern)


def _format_text(time: datetime, pattern: str) -> str:
    return time.replace(tzinfo=UTC).strftime(pattern.replace("%q", str((time.month + 2) // 3)))


def parse_time(value: Value, time_format: str) -> int:
    """Return a stored value as microseconds since 1970, or since midnight if it is a clock time.

    Raises:
        ValueError: `value` does not have the format.
    """
    if time_format in _EPOCH_SCALES:
        return int(str(value)) * _EPOCH_SCALES[time_format]
    if not (time_format or isinstance(value, str)):
        return int(to_number(value))
    is_iso = not time_format or time_format.startswith(
        "%Y-%m-%d"
    )  # `fromisoformat` is many times faster
    text = str(value)
    time = int(
        to_number(datetime.fromisoformat(text) if is_iso else _parse_text(text, time_format))
    )
    return time % MICROSECONDS_PER_DAY if time_format in _CLOCK_PATTERNS else time


def parse_times(
    parts: Sequence[TimePart], columns: Sequence[EncodedColumn]
) -> tuple[IntArray, BoolArray]:
    """Return each row's time, and whether it has a plausible one. `columns` match `parts`."""
    months, times = np.zeros((2, len(columns[0].codes)), np.int64)
    is_known = np.ones(len(times), bool)
    for (_, time_format), data in zip(parts, columns, strict=True):
        offsets, is_valid = (
            np.zeros(len(data.values) + 1, np.int64),
            np.zeros(len(data.values) + 1, bool),
        )
        if time_format in _CALENDAR_PARTS:
            first, month_count, microsecond_count = _CALENDAR_PARTS[time_format]
            if data.column.kind.is_number:
                is_valid[:-1] = (data.values >= 0) & (data.values < 10_000)
                offsets[:-1] = np.where(is_valid[:-1], data.values, first) - first
            months += offsets[data.codes] * month_count
            offsets *= microsecond_count
        elif data.column.kind.is_time:
            offsets[:-1], is_valid[:-1] = data.values, True
        else:
            for code in range(data.nameable_count):
                with suppress(ValueError, OverflowError):  # the row then has no time
                    offsets[code], is_valid[code] = parse_time(data.decode(code), time_format), True
        times += offsets[data.codes]
        is_known &= is_valid[data.codes]
    if months.any():
        times += months.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)
    days = times // MICROSECONDS_PER_DAY + EPOCH
    return times, is_known & (days >= FIRST_DAY) & (days <= LAST_DAY)


def format_time(time: int, time_format: str, column: Column) -> Value:
    """Return the value that `column` would hold at `time`."""
    timestamp = _EPOCH + timedelta(microseconds=time)
    if time_format in _EPOCH_SCALES:
        return time // _EPOCH_SCALES[time_format]
    if time_format in _CALENDAR_PARTS:
        return (
            timestamp.hour + 1 if time_format == "hour_from_1" else getattr(timestamp, time_format)
        )
    if time_format:
        text = _format_text(timestamp, time_format)
        return int(text) if column.kind.is_number else text
    if column.kind is ColumnKind.TEXT:
        return timestamp.date().isoformat()
    return to_value(time, column.kind)
