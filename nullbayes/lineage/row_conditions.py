"""Follows a condition on a table's rows upstream, so that steps count only the matching rows."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from nullbayes.lineage.joins import JoinTree
from nullbayes.lineage.query_normalization import get_output_names, unwrap_subquery
from nullbayes.lineage.row_steps import RowStep

_RESTRICTED_QUERIES = ("input", "output", "dropped", "multiplied", "preserved", "matched")


def rewrite_for_inputs(condition: exp.Expr | None, select: exp.Select) -> exp.Expr | None:
    """Rewrite a condition on the output of `select` as one on its FROM clause, if possible.

    It is impossible if a column is computed from several rows.
    """
    values = {item.alias_or_name.casefold(): item.unalias() for item in select.selects}
    return _substitute_columns(condition, values)


def rewrite_for_branch(
    condition: exp.Expr | None, operation: exp.SetOperation, branch: exp.Expr
) -> exp.Expr | None:
    """Rewrite a condition on the output of a set operation as one on that of `branch`."""
    branch_names = get_output_names(unwrap_subquery(branch)) or ()
    names = branch_names if operation.args.get("by_name") else get_output_names(operation) or ()
    pairs = zip(names, branch_names, strict=False)
    return _substitute_columns(
        condition, {a.casefold(): exp.column(b, quoted=True) for a, b in pairs}
    )


def get_source_condition(condition: exp.Expr | None, alias: str) -> exp.Expr | None:
    """Return a condition on a FROM clause if it reads only the source `alias`, and else None."""
    return condition if condition and _get_aliases(condition) == {alias} else None


def restrict_step(step: RowStep, condition: exp.Expr | None) -> RowStep:
    """Return `step` restricted by a condition on its FROM clause, if its input can be tested.

    That excludes the steps that follow a grouping or a window, and joins that supply its columns.
    """
    is_before_grouping = isinstance(step.node, exp.Join) or (
        step.kind == "filter" and not isinstance(step.node, exp.Having | exp.Qualify)
    )
    if not (condition and is_before_grouping and isinstance(step.input, exp.Select)):
        return step
    if not _get_aliases(condition) <= JoinTree.from_select(step.input).tables.keys():
        return step
    queries = {name: getattr(step, name) for name in _RESTRICTED_QUERIES}
    restricted = {name: query and query.where(condition.copy()) for name, query in queries.items()}
    return replace(step, **restricted, right_preserved=None, condition=condition)


def _substitute_columns(condition: exp.Expr | None, values: dict[str, exp.Expr]) -> exp.Expr | None:
    if condition is None:
        return None
    root = exp.Tuple(expressions=[condition.copy()])
    for column in list(_iter_columns(root)):
        value = values.get(column.name.casefold())
        if value is None or value.find(exp.AggFunc, exp.Window, exp.Query):
            return None
        is_operand = isinstance(value, exp.Column | exp.Literal)
        column.replace(value.copy() if is_operand else exp.Paren(this=value.copy()))
    rewritten: exp.Expr = root.expressions[0].pop()
    return rewritten


def _iter_columns(condition: exp.Expr) -> Iterator[exp.Column]:
    """Yield the columns of `condition`, except those of its subqueries."""
    nodes = condition.walk(prune=lambda node: isinstance(node, exp.Query))
    return (node for node in nodes if isinstance(node, exp.Column))


def _get_aliases(condition: exp.Expr) -> set[str]:
    return {column.table for column in _iter_columns(condition)}
