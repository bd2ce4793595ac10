"""Conditions on a column's values. A conjunction of conditions defines a segment."""

import math
from datetime import date, datetime
from typing import Literal

from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind

type Value = bool | int | float | str | date | datetime
type Operator = Literal[
    "=", "in", "not in", "<", "<=", ">", ">=", "is null", "is not null", "has no match in"
]

_NEGATED_OPERATORS: dict[Operator, Operator] = {
    "=": "not in",
    "in": "not in",
    "not in": "in",
    "<": ">=",
    "<=": ">",
    ">": "<=",
    ">=": "<",
    "is not null": "is null",
}
_BOOLEAN_LITERALS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@immutable
class Condition:
    """A comparison of one column. As in SQL, only `is null` is true for a missing value."""

    column: str
    op: Operator
    value: Value | tuple[Value, ...] | None = None

    @property
    def values(self) -> tuple[Value, ...]:
        """The operands as a tuple, which is empty for a NULL test."""
        if self.value is None:
            return ()
        return self.value if isinstance(self.value, tuple) else (self.value,)


def negate_conditions(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    """Return the complement of a single condition, or () if one condition cannot express it."""
    if len(conditions) != 1 or conditions[0].op not in _NEGATED_OPERATORS:
        return ()
    (condition,) = conditions
    value = condition.values if condition.op == "=" else condition.value
    return (Condition(condition.column, _NEGATED_OPERATORS[condition.op], value),)


def parse_value(text: str, kind: ColumnKind) -> Value | None:
    """Parse `text` as a value of a column of this kind. Return None if it is not one."""
    try:
        if kind is ColumnKind.TEXT:
            return text
        if kind is ColumnKind.BOOLEAN:
            return _BOOLEAN_LITERALS.get(text.strip().lower())
        if kind is ColumnKind.DATE:
            return date.fromisoformat(text.strip())
        if kind is ColumnKind.TIMESTAMP:
            return datetime.fromisoformat(text.strip())
        if kind.is_number and text.strip().lstrip("+-").isdigit():
            return int(text)
        if kind.is_number:
            number = float(text)
            is_nan = kind is ColumnKind.DECIMAL and math.isnan(number)  # as PostgreSQL allows
            return number if kind is ColumnKind.FLOAT or is_nan or math.isfinite(number) else None
    except ValueError:
        return None
    return None


def build_not_null_conditions(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    """Return the conditions under which `conditions` evaluate to true or false, not to NULL."""
    columns = [c.column for c in conditions if c.op not in ("is null", "is not null")]
    return tuple(Condition(column, "is not null") for column in dict.fromkeys(columns))
