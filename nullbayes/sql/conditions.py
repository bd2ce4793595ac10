"""Parsing and formatting of rule conditions, a subset of SQL that is the same on every engine."""

import math
import re
from collections.abc import Sequence
from datetime import date

from sqlglot import exp

from nullbayes.core.conditions import Condition, Operator, Value, parse_value
from nullbayes.core.errors import UsageError
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sql import nodes
from nullbayes.sql.dialects import DUCKDB

_OPS: dict[type[exp.Expr], Operator] = {
    exp.EQ: "=",
    exp.NEQ: "not in",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.In: "in",
    exp.Is: "is null",
}
# `key has no match in orders` is parsed as `key not in orders`. Quoted text is skipped.
_NO_MATCH_PATTERN = re.compile(
    r"""'[^']*'|"[^"]*"|\bhas no match in (?P<table>"(?:[^"]|"")*"|\w+)""", re.I
)
_NEGATED_OPS: dict[Operator | None, Operator] = {"in": "not in", "is null": "is not null"}


def parse_conditions(text: str, table: Table) -> tuple[Condition, ...]:
    """Parse conditions joined by `and`, converting each value to the type of its column.

    Raises:
        UsageError: If `text` is unsupported, names an unknown column or has a mistyped value.
    """
    return tuple(_parse_condition(predicate, text, table) for predicate in _parse_conjuncts(text))


def check_condition_syntax(text: str) -> None:
    """Raise UsageError if `parse_conditions` would reject `text` for any table."""
    names = {name.casefold(): name for name in list_referenced_columns(text)}.values()
    parse_conditions(text, Table("", tuple(Column(n, "TEXT", ColumnKind.TEXT) for n in names)))


def list_referenced_columns(text: str) -> list[str]:
    """Return the column names in the condition `text`, without resolving them."""
    columns = (
        column for predicate in _parse_conjuncts(text) for column in predicate.find_all(exp.Column)
    )
    return [_get_column_name(column) for column in columns if column.arg_key != "field"]


def format_conditions(conditions: Sequence[Condition]) -> str:
    """Return `conditions` as text that `parse_conditions` accepts."""
    return " and ".join(map(_format_condition, conditions))


def _get_column_name(column: exp.Column) -> str:
    """Return the name of `column`. The path of a nested field needs no quotes."""
    return ".".join(part.name for part in column.parts)


def _resolve_column(column: exp.Column, table: Table) -> Column:
    name = _get_column_name(column)
    is_qualified = column.table.casefold() == table.name.rpartition(".")[2].casefold()
    return table.get_column(
        column.name if is_qualified and name not in table.column_names else name
    )


def _rewrite_no_match(match: re.Match[str]) -> str:
    return match[0] if match["table"] is None else f"NOT IN {match['table']}"


def _parse_conjuncts(text: str) -> list[exp.Expr]:
    tree = DUCKDB.parse(
        _NO_MATCH_PATTERN.sub(_rewrite_no_match, text), f'The condition "{text}"'
    ).unnest()
    return list(tree.flatten()) if isinstance(tree, exp.And) else [tree]


def _parse_condition(predicate: exp.Expr, text: str, table: Table) -> Condition:
    negated = isinstance(predicate, exp.Not)
    predicate = predicate.this.unnest() if negated else predicate
    if negated and isinstance(predicate, exp.In) and (parent_table := predicate.args.get("field")):
        return Condition(
            _resolve_column(predicate.this, table).name, "has no match in", parent_table.name
        )
    op = _OPS.get(type(predicate))
    op = _NEGATED_OPS.get(op) if negated or predicate.args.get("negate") else op
    operands = predicate.expressions if isinstance(predicate, exp.In) else [predicate.expression]
    is_null_check = op in ("is null", "is not null")
    operand_types = exp.Null if is_null_check else (exp.Literal, exp.Boolean)
    if not (
        op
        and isinstance(predicate.this, exp.Column)
        and operands
        and all(
            isinstance(o, operand_types) or (o.is_number and not is_null_check) for o in operands
        )
    ):
        raise UsageError(
            f'Can\'t use the condition "{text}". Compare columns with values, joined by `and`:\n'
            "status in ('paid', 'sent') and total > 0 and cancelled_at is null"
        )
    column = _resolve_column(predicate.this, table)
    if is_null_check:
        return Condition(column.name, op)
    values = tuple(_parse_operand(operand, column) for operand in operands)
    return Condition(column.name, op, values if op in ("in", "not in") else values[0])


def _parse_operand(operand: exp.Expr, column: Column) -> Value:
    text = operand.name if operand.is_string else operand.sql().lower()
    value = parse_value(text, column.kind)
    if value is None:
        raise UsageError(f"{column.name} has the type {column.type}, and can't be '{text}'.")
    return value


def _format_condition(condition: Condition) -> str:
    name = DUCKDB.render(nodes.build_identifier(condition.column))
    values = ", ".join(map(_format_literal, condition.values))
    operand = f"({values})" if condition.op in ("in", "not in") else values
    if condition.op == "has no match in":
        operand = DUCKDB.render(nodes.build_identifier(str(condition.value)))
    comparison = f"{condition.op} {operand}".strip()
    try:
        referenced = list_referenced_columns(f"{condition.column} {comparison}")
        needs_quotes = "." in condition.column or referenced != [condition.column]
    except UsageError:
        needs_quotes = True
    return f"{name if needs_quotes else condition.column} {comparison}"


def _format_literal(value: Value) -> str:
    if isinstance(value, str | date) or (isinstance(value, float) and not math.isfinite(value)):
        return DUCKDB.render(nodes.build_string(str(value)))
    return str(value).lower()
