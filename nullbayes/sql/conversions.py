"""Converts a value to another column's type, and tests whether that loses anything."""

import re

from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect, Type

_MAX_EXACT_DIGITS = 15  # a double holds every decimal number of this many digits
_BIT_COUNT_BY_INTEGER_TYPE = (
    (re.compile("tiny|^byte|int1"), 7),
    (re.compile("small|^short|int2"), 15),
    (re.compile("medium"), 23),
    (re.compile("big|huge|^long|int8|number"), 63),
    (re.compile(""), 31),
)


def build_conversion(
    dialect: Dialect, value: exp.Expr, source: Column, target: Column
) -> tuple[exp.Expr, exp.Expr | None]:
    """Return `value` of the column `source` in a form that can be assigned to `target`.

    Returns:
        The expression, and a predicate that is true only if `target` stores it exactly. The
        predicate is None if that holds for every value.
    """
    if source.type.casefold() == target.type.casefold() and source.kind is target.kind:
        return value, None
    if target.kind.is_number and source.kind is ColumnKind.TEXT:
        number = dialect.build_try_cast(value, ColumnKind.FLOAT)
        is_short = _build_at_most(dialect.build_length(value), _MAX_EXACT_DIGITS)
        is_number = nodes.build_not(nodes.build_is_null(number))
        return number, nodes.build_and([is_short, is_number, _build_fits(dialect, number, target)])
    if target.kind.is_number and source.kind.is_number:
        tests = [_build_fits(dialect, value, target)]
        if target.kind is ColumnKind.FLOAT and source.kind is not ColumnKind.FLOAT:
            scale = _parse_type_parameters(source)[1:] if source.kind is ColumnKind.DECIMAL else [0]
            limit = 10.0 ** (_MAX_EXACT_DIGITS - scale[0]) if scale else 0
            tests.append(_build_at_most(exp.Abs(this=value), limit))
        return value, nodes.build_and(tests)
    if target.kind is ColumnKind.TEXT and (source.kind is target.kind or source.kind.is_number):
        if source.kind.is_number:
            value = nodes.build_cast(value, Type.TEXT)
        limits = [] if dialect.has_dynamic_types else _parse_type_parameters(target)
        is_plain = (
            re.search("char|text|string", target.type.casefold()) or dialect.has_dynamic_types
        )
        if not is_plain:  # an enumeration or a UUID accepts only some texts
            return value, exp.false()
        return value, _build_at_most(dialect.build_length(value), limits[0]) if limits else None
    if target.kind.is_time and source.kind.is_time and not dialect.has_dynamic_types:
        return value, exp.EQ(this=_cast_to_column(dialect, value, target), expression=value)
    return exp.Null(), exp.false()


def _build_fits(dialect: Dialect, number: exp.Expr, target: Column) -> exp.Expr:
    """Return a predicate: `number` is within the range and the precision of `target`."""
    type_name = target.type.casefold()
    if target.kind is ColumnKind.INTEGER:
        bit_count = next(
            n for pattern, n in _BIT_COUNT_BY_INTEGER_TYPE if pattern.search(type_name)
        )
        limit = min(2 ** (63 if dialect.has_dynamic_types else bit_count) - 1, 2**63 - 1024)
        is_unsigned = type_name.startswith("u") or "unsigned" in type_name
        low, high = nodes.build_number(0 if is_unsigned else -limit), nodes.build_number(limit)
        is_in_range = exp.Between(this=number, low=low, high=high)
        is_whole = exp.EQ(this=nodes.build_cast(number, Type.BIGINT), expression=number)
        return nodes.build_case([(is_in_range, is_whole)], exp.false())
    parameters = _parse_type_parameters(target)
    is_single = target.kind is ColumnKind.FLOAT and type_name in ("float", "real", "float4")
    if dialect.has_dynamic_types or not (is_single or len(parameters) == 2):
        return exp.true()
    stored = _cast_to_column(dialect, number, target)
    if is_single:
        limit_value = 1e38
        stored = nodes.build_cast(stored, Type.DOUBLE)
    else:
        limit_value = 10.0 ** min(parameters[0] - parameters[1], _MAX_EXACT_DIGITS) - 1
    # The CASE keeps a value that is out of range from failing the cast.
    is_equal = exp.EQ(this=stored, expression=number)
    is_small = _build_at_most(exp.Abs(this=number), limit_value)
    return nodes.build_case([(is_small, is_equal)], exp.false())


def _parse_type_parameters(column: Column) -> list[int]:
    """Return the numbers in the type's parentheses, such as 10 and 2 for DECIMAL(10, 2)."""
    return [int(number) for number in re.findall(r"\d+", column.type.partition("(")[2])]


def _cast_to_column(dialect: Dialect, value: exp.Expr, column: Column) -> exp.Expr:
    return exp.Cast(this=value, to=exp.DataType.build(column.type, dialect.name, udt=True))


def _build_at_most(value: exp.Expr, limit: float) -> exp.Expr:
    return exp.LTE(this=value, expression=nodes.build_number(limit))
