"""Formats numbers, values and conditions for messages."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, time, timedelta
from itertools import groupby

from nullbayes.core.conditions import Condition, Value

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_VALUE_LENGTH = 40


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that text from a source cannot control the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_percent(rate: float | None) -> str:
    """Format a rate as a percentage, without rounding to 0% or 100%. None gives "n/a"."""
    if rate is None:
        return "n/a"
    if 0 < rate < 0.001:
        return "<0.1%"
    if 0.999 < rate < 1:
        return ">99.9%"
    return f"{rate:.1%}".replace(".0%", "%") if rate < 0.1 or rate > 0.99 else f"{rate:.0%}"


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Format a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_list(
    items: Sequence[str],
    max_items: int | None = None,
    conjunction: str = "and",
    overflow_noun: str = "more",
) -> str:
    """Join `items` as "a, b and c", or beyond `max_items` as "a, b and 5 more"."""
    if max_items is not None and len(items) > max_items + 1:
        items = [*items[:max_items], f"{len(items) - max_items:,} {overflow_noun}"]
    return (
        f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)
    )


def format_value(value: Value) -> str:
    """Format a value for a sentence. Strings are quoted and truncated."""
    if isinstance(value, str):
        return f"'{truncate_value(value)}'"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace("nan", "NaN")
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def truncate_value(text: str) -> str:
    """Shorten a long text, and end it with an ellipsis."""
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1].rstrip() + "…"


def format_conditions(
    conditions: Sequence[Condition],
    max_values: int | None = 5,
    labels: Mapping[str, Mapping[Value, str]] | None = None,
) -> str:
    """Format a conjunction in words close to SQL: `source = 'app' and version >= 3`.

    Args:
        conditions: The conditions, with those of one column adjacent.
        max_values: How many values of a list to show, or None for all.
        labels: By column, a description to show after each value.
    """
    parts = []
    for column, group in groupby(conditions, lambda condition: condition.column):
        column_conditions = list(group)
        if [c.op[0] for c in column_conditions] == [">", "<"] and (
            range_text := _format_range(*column_conditions)
        ):
            parts.append(f"{column} is from {range_text}")
        else:
            parts += [
                _format_condition(c, max_values, (labels or {}).get(column, {}))
                for c in column_conditions
            ]
    return " and ".join(parts)


def _format_range(low: Condition, high: Condition) -> str | None:
    """Format a range with inclusive ends, so an exclusive bound at midnight is the day before."""
    first, last = low.values[0], high.values[0]
    if isinstance(first, datetime) and isinstance(last, datetime) and high.op == "<":
        if first.time() == last.time() == time():
            return f"{first.date()} to {last.date() - timedelta(days=1)}"
        return f"{first} until {last}"
    return (
        f"{format_value(first)} to {format_value(last)}"
        if (low.op, high.op) == (">=", "<=")
        else None
    )


def _format_condition(
    condition: Condition, max_values: int | None, labels: Mapping[Value, str]
) -> str:
    column, op = condition.column, condition.op
    values = [
        format_value(v) + (f" ({truncate_value(labels[v])})" if v in labels else "")
        for v in condition.values
    ]
    if op in ("in", "not in"):
        limit = min(max_values, 3) if max_values and labels else max_values
        verb = "is not" if op == "not in" else "is"
        return f"{column} {verb} {format_list(values, limit, 'or', 'others')}"
    if op in ("is null", "is not null"):
        return f"{column} is {'missing' if op == 'is null' else 'present'}"
    if op == "has no match in":
        return f"{column} {op} {condition.value}"
    return f"{column} {op} {values[0]}"
