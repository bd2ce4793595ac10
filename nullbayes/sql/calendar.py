"""Dates stored as separate year, month and day columns, and time-of-day columns."""

import re
from collections import defaultdict
from datetime import date

from sqlglot import exp

from nullbayes.core.column_roles import parse_calendar_part
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sql import nodes


def find_composite_dates(table: Table) -> dict[str, tuple[str, ...]]:
    """Map a virtual column name to the year, month and optional day columns of each date."""
    groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for column in table.columns:
        if column.kind.is_number and (parsed := parse_calendar_part(column.name)):
            part, group_key = parsed
            groups[group_key][part] = column.name
    dates = [
        tuple(parts[part] for part in ("year", "month", "day") if part in parts)
        for parts in groups.values()
        if "year" in parts and "month" in parts
    ]
    return {name: parts for parts in dates if (name := "-".join(parts)) not in table.column_names}


def build_packed_date(parts: list[exp.Expr]) -> exp.Expr:
    """Combine year, month and optional day into an integer such as 20240731.

    Date constructors differ between engines, and some raise an error for an invalid date.
    """
    year, month, day = (*parts, nodes.build_number(1))[:3]
    scaled = [
        exp.Mul(this=nodes.build_cast(part, exp.DType.BIGINT), expression=nodes.build_number(scale))
        for part, scale in ((year, 10_000), (month, 100))
    ]
    return exp.Paren(this=nodes.build_sum([*scaled, day]))


def pack_date(day: date) -> int:
    """Return `day` as an integer in the format of `build_packed_date`."""
    return day.year * 10_000 + day.month * 100 + day.day


def is_time_of_day(column: Column) -> bool:
    """Return whether `column` is a TIME without a zone, whose text sorts chronologically."""
    return column.kind is ColumnKind.OTHER and bool(
        re.fullmatch(r"time(\(\d\))?( without time zone)?", column.type, re.IGNORECASE)
    )
