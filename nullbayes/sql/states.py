"""SQL expressions that map a column's values to classifier state codes on any engine."""

from collections import defaultdict
from datetime import datetime, time

from sqlglot import exp

from nullbayes.core.conditions import Value
from nullbayes.core.discretization import Bins, Categories, Discretization
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect, Type
from nullbayes.sql.relation import Relation

_EXACT_DIGITS = 15
# Where an engine has no booleans, each program stores them differently.
_BOOLEAN_SPELLINGS = (("0", "1"), ("f", "t"), ("false", "true"), ("n", "y"), ("no", "yes"))


def build_missing_or_nan_predicate(relation: Relation, name: str) -> exp.Expr:
    """Return a non-NULL predicate for missing values and NaN, which some engines store as NULL."""
    missing = relation.build_missing_predicate(name)
    if relation.get_column(name).kind is not ColumnKind.FLOAT:
        return missing
    return exp.Paren(
        this=nodes.build_or(
            [missing, relation.dialect.build_is_nan(relation.build_raw_value(name))]
        )
    )


def build_state_value(relation: Relation, name: str) -> exp.Expr:
    """Return the value to discretize. It is NULL if missing, or if text in a numeric column."""
    column = relation.get_column(name)
    value = relation.dialect.normalize_value(relation.build_value(name), column)
    if column.kind is not ColumnKind.BOOLEAN or not relation.dialect.has_dynamic_types:
        return value
    text = exp.Lower(this=nodes.build_cast(value, Type.TEXT))
    ifs = [
        exp.If(this=nodes.build_string(spelling), true=nodes.build_number(boolean_code))
        for spellings in _BOOLEAN_SPELLINGS
        for boolean_code, spelling in enumerate(spellings)
    ]
    return exp.Case(this=text, ifs=ifs)


def build_double(value: float) -> exp.Expr:
    """Return a literal with an exponent, which engines parse as a double and not a decimal."""
    text = repr(float(value))
    return exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)


def build_state_code(
    relation: Relation, states: Discretization, is_portable: bool = False
) -> exp.Expr:
    """Return an expression for each row's state code, or `states.unseen_code`; never NULL.

    Unless `is_portable`, the expression may use faster, engine-specific functions.
    """
    name = relation.get_column(states.column).name
    value, column = _convert_to_state_kind(relation, name, states)
    branches = [
        (build_missing_or_nan_predicate(relation, name), nodes.build_number(states.missing_code))
    ]
    fallback = nodes.build_number(states.unseen_code)
    if isinstance(states, Bins) and are_kinds_comparable(states.kind, column.kind):
        branches += _build_bin_branches(relation, value, column, states)
    elif isinstance(states, Categories):
        codes, fallback = (
            states.build_code_map(column.kind),
            nodes.build_number(states.default_code),
        )
        can_use_lookup = column.kind is ColumnKind.TEXT and not is_portable
        if can_use_lookup and (
            lookup := _build_code_lookup(relation.dialect, value, codes, states)
        ):
            return lookup
        literals_by_code = defaultdict(list)
        for category, code in codes.items():
            literals_by_code[code].append(_build_literal(relation, category, column))
        multi_value_branches = [
            (nodes.build_in(value, literals), nodes.build_number(state_code))
            for state_code, literals in literals_by_code.items()
            if len(literals) > 1
        ]
        fallback = (
            nodes.build_case(multi_value_branches, fallback) if multi_value_branches else fallback
        )
        # A simple CASE evaluates `value` once, rather than once per comparison.
        ifs = [
            exp.If(this=literals[0], true=nodes.build_number(state_code))
            for state_code, literals in literals_by_code.items()
            if len(literals) == 1
        ]
        fallback = exp.Case(this=value, ifs=ifs, default=fallback) if ifs else fallback
    return nodes.build_case(branches, fallback)


def are_kinds_comparable(first: ColumnKind, second: ColumnKind) -> bool:
    """Return whether both kinds are numeric or both are temporal."""
    return (first.is_number and second.is_number) or (first.is_time and second.is_time)


def is_zoned(relation: Relation, column: Column) -> bool:
    """Return whether the dialect compares `column` with time zone-aware literals."""
    if column.kind is not ColumnKind.TIMESTAMP:
        return False
    literal = relation.dialect.build_time_literal(datetime(2000, 1, 1), column)
    return isinstance(literal, exp.Cast) and literal.to.this is Type.TIMESTAMPTZ


def infer_column_from_states(states: Discretization, dialect: Dialect) -> Column:
    """Return a column definition for a table whose schema is unavailable.

    It assumes the type that needs the most conversion, so that exported SQL handles 4-byte floats
    and nanosecond timestamps as `predict` does.
    """
    name, kind = states.column, states.kind
    if kind is not ColumnKind.TIMESTAMP:
        return Column(
            name, {ColumnKind.TEXT: "VARCHAR", ColumnKind.FLOAT: "FLOAT"}.get(kind, ""), kind
        )
    zoned = states.zoned
    nanosecond_column = Column(name, "TIMESTAMPTZ_NS" if zoned else "TIMESTAMP_NS", kind)
    if isinstance(dialect.to_comparable(exp.Null(), nanosecond_column), exp.Cast):
        return nanosecond_column
    return Column(name, "TIMESTAMP WITH TIME ZONE" if zoned else "timestamp_ntz", kind)


def _build_code_lookup(
    dialect: Dialect, value: exp.Expr, codes: dict[Value, int], states: Categories
) -> exp.Expr | None:
    """Return the state code as a list lookup, or None if the dialect has none."""
    unpooled_codes = {text: code for text, code in codes.items() if code < len(states.values)}
    index = dialect.build_list_position(
        value, [*(nodes.build_string(str(text)) for text in unpooled_codes), exp.Null()]
    )
    numbers = [
        *map(nodes.build_number, unpooled_codes.values()),
        nodes.build_number(states.missing_code),
    ]
    if index is None or (lookup := dialect.build_list_lookup(numbers, index)) is None:
        return None
    fallback = nodes.build_number(states.default_code)
    if states.pooled_values:
        is_pooled = nodes.build_in(value, [*map(nodes.build_string, states.pooled_values)])
        fallback = nodes.build_case([(is_pooled, nodes.build_number(len(states.values)))], fallback)
    return exp.Coalesce(this=lookup, expressions=[fallback])


def _build_bin_branches(
    relation: Relation, value: exp.Expr, column: Column, bins: Bins
) -> list[tuple[exp.Expr, exp.Expr]]:
    predicates: list[exp.Expr] = [
        comparison(this=value, expression=_build_literal(relation, point, column))
        for comparison, texts in ((exp.EQ, bins.point_masses), (exp.LT, bins.cuts))
        for point in bins.parse_points(texts)
    ]
    predicates.append(nodes.build_not(nodes.build_is_null(value)))
    return [(predicate, nodes.build_number(code)) for code, predicate in enumerate(predicates)]


def _build_literal(relation: Relation, value: Value, column: Column) -> exp.Expr:
    if isinstance(value, float) and len(repr(value)) > _EXACT_DIGITS:
        return build_double(value)
    if isinstance(value, datetime) and column.kind is ColumnKind.DATE:
        # The first whole day that starts at or after the timestamp.
        value = value.date().fromordinal(value.toordinal() + (value.time() != time()))
    return relation.dialect.build_literal(value, column)


def _convert_to_state_kind(
    relation: Relation, name: str, states: Discretization
) -> tuple[exp.Expr, Column]:
    """Return the value and its column, casting text if `states` is numeric or temporal."""
    column, value = relation.get_column(name), build_state_value(relation, name)
    if column.kind is ColumnKind.FLOAT:
        return value, Column(name, "DOUBLE", ColumnKind.FLOAT)
    is_boolean = isinstance(states, Categories) and states.boolean_values
    if (
        column.kind is not ColumnKind.TEXT
        or is_boolean
        or not (states.kind.is_number or states.kind.is_time)
    ):
        return value, column
    kind = ColumnKind.FLOAT if states.kind.is_number else ColumnKind.TIMESTAMP
    converted = Column(name, "DOUBLE" if kind is ColumnKind.FLOAT else "TIMESTAMP", kind)
    return relation.dialect.build_try_cast(value, kind), converted
