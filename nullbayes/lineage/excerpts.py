"""Formatting of SQL fragments as they were written, for display in findings."""

from sqlglot import exp
from sqlglot.optimizer.simplify import simplify_parens

from nullbayes.lineage.dbt import EPHEMERAL_PREFIX
from nullbayes.lineage.definitions import TABLE_NAME_KEY
from nullbayes.lineage.joins import is_key_predicate, split_conjuncts
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect

ORIGINAL_NAME_KEY = "original_name"  # the `meta` key for the original name of a renamed CTE
_MAX_JOIN_LENGTH = 110


def format_sql_excerpt(expression: exp.Expr, dialect: Dialect, qualified: bool) -> str:
    """Render `expression` without the quotes, parentheses and aliases added since it was written.

    Columns keep their table qualifier only if `qualified` is set.
    """
    root = exp.Tuple(expressions=[expression.copy()])
    for node in reversed(list(root.walk())):
        node.pop_comments()
        if isinstance(node, exp.Identifier):
            node.set("this", node.name.removeprefix(EPHEMERAL_PREFIX))
            node.set("quoted", not node.name.isidentifier())
        elif isinstance(node, exp.Paren):
            is_redundant = not isinstance(node.parent, exp.Condition) or isinstance(
                node.parent, exp.Func
            )
            if isinstance(node.parent, exp.Binary) or not is_redundant:
                node.replace(simplify_parens(node, dialect.name))
            else:
                node.replace(node.this)
        elif isinstance(node, exp.Column) and not qualified:
            node.set("table", None)
        elif isinstance(node, exp.Case) and is_null_literal(node.args.get("default")):
            node.set("default", None)
        elif isinstance(node, exp.Table):
            _restore_original_name(node)
    return dialect.render(root.expressions[0]).strip()


def shorten_join(node: exp.Expr, dialect: Dialect) -> str:
    """Render a long join with only its right side's name and its key. Return "" for other nodes."""
    if not isinstance(node, exp.Join):
        return ""
    join = node.copy()
    if len(format_sql_excerpt(join, dialect, True)) <= _MAX_JOIN_LENGTH:
        return ""
    if isinstance(join.this, exp.Subquery) and join.this.alias:
        join.set("this", exp.Table(this=exp.Var(this="(…)"), alias=join.this.args["alias"]))
    predicates = split_conjuncts(join.args.get("on"))
    keys = list(filter(is_key_predicate, predicates))
    is_long = len(format_sql_excerpt(join, dialect, True)) > _MAX_JOIN_LENGTH
    if is_long and 0 < len(keys) < len(predicates):
        join.set("on", nodes.build_and([*keys, exp.Var(this="…")]))
    return format_sql_excerpt(join, dialect, True)


def is_null_literal(value: exp.Expr | None) -> bool:
    """Return whether `value` is NULL, ignoring parentheses and casts."""
    while isinstance(value, exp.Paren | exp.Cast):
        value = value.this
    return isinstance(value, exp.Null)


def get_original_name(table: exp.Expr) -> str:
    """Return the original name of a renamed table or CTE, or "" if it was not renamed."""
    name: str = table.meta.get(TABLE_NAME_KEY) or table.meta.get(ORIGINAL_NAME_KEY, "")
    return name.removeprefix(EPHEMERAL_PREFIX)


def _restore_original_name(table: exp.Table) -> None:
    if name := get_original_name(table):
        table.set("this", exp.Var(this=name))
        if table.alias.casefold() == name.rpartition(".")[2].casefold():
            table.set("alias", None)
