"""Rewrites that let a column be added to a query without changing its rows."""

from collections.abc import Callable

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from nullbayes.lineage.definitions import TABLE_NAME_KEY
from nullbayes.lineage.excerpts import ORIGINAL_NAME_KEY
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.flags import group_by_leading_items

_OPERAND_INDEX_COLUMN = "nullbayes_side"
IS_TAG_KEY = "is_tag"  # the `meta` key that marks a projection as a tag


def unwrap_subquery(query: exp.Expr) -> exp.Expr:
    """Return the query inside any number of parentheses."""
    while isinstance(query, exp.Subquery):
        query = query.this
    return query


def list_original_projections(select: exp.Select) -> list[exp.Expr]:
    """Return the projections without the tags, which can outnumber them by far."""
    return [item for item in select.expressions if IS_TAG_KEY not in item.meta]


def get_output_names(query: exp.Expr) -> list[str] | None:
    """Return a query's column names, or None if they are unknown or it cannot be tagged.

    EXCEPT ALL and INTERSECT ALL cannot be, because an extra column changes their result.
    """
    query = unwrap_subquery(query)
    if isinstance(query, exp.Select):
        items = list_original_projections(query)
        has_unknown_columns = any(item.is_star or item.find(exp.Columns) for item in items)
        return None if has_unknown_columns else [item.alias_or_name for item in query.expressions]
    if not isinstance(query, exp.SetOperation):
        return None
    left, right = get_output_names(query.left), get_output_names(query.right)
    is_multiset_operation = not isinstance(query, exp.Union) and not query.args.get("distinct")
    if left is None or right is None or is_multiset_operation:
        return None
    return list(dict.fromkeys(left + right)) if query.args.get("by_name") else left


def deduplicate_output_names(query: exp.Expr) -> None:
    """Rename unnamed or repeated output columns in place, since a subquery forbids them."""
    query = unwrap_subquery(query)
    if isinstance(query, exp.SetOperation):
        deduplicate_output_names(query.left)
        deduplicate_output_names(query.right)
        return
    used_names = set()
    for index, item in enumerate(list(query.expressions)):
        if not item.alias_or_name or item.alias_or_name.casefold() in used_names:
            item.replace(nodes.build_alias(item.unalias().copy(), f"nullbayes_column_{index}"))
        used_names.add(item.alias_or_name.casefold())


def rewrite_distinct_as_group_by(query: exp.Expr) -> exp.Expr:
    """Rewrite DISTINCT, UNION, EXCEPT or INTERSECT as a GROUP BY, and return the new query.

    These compare whole rows, so a tag column would change their result.
    """
    query = unwrap_subquery(query)
    distinct = query.args.get("distinct")
    if not distinct or (isinstance(distinct, exp.Distinct) and distinct.args.get("on")):
        return query
    deduplicate_output_names(query)
    names = get_output_names(query) or []
    grouped = exp.Select()
    query.replace(grouped)
    for clause in ("order", "limit", "offset"):
        if query.args.get("limit") or query.args.get("offset"):
            grouped.set(clause, query.args.get(clause))
        query.set(clause, None)
    query.set("distinct", None if isinstance(query, exp.Select) else False)
    if isinstance(query, exp.Except | exp.Intersect):
        max_operand_index = exp.Max(this=build_inner_column(_OPERAND_INDEX_COLUMN))
        keeps_row: exp.Expr = exp.LT(
            this=exp.Min(this=build_inner_column(_OPERAND_INDEX_COLUMN)),
            expression=max_operand_index,
        )
        if isinstance(query, exp.Except):
            keeps_row = exp.EQ(this=max_operand_index, expression=nodes.build_number(0))
        grouped.set("having", exp.Having(this=keeps_row))
        left, right = _add_operand_index(query.left, 0), _add_operand_index(query.right, 1)
        query = exp.Union(this=left, expression=right, distinct=False)
    items = [nodes.build_alias(build_inner_column(name), name) for name in names]
    rows = select_from_subquery(query, *items)  # type: ignore[arg-type]
    for clause in ("expressions", "from_"):
        grouped.set(clause, rows.args[clause])
    return group_by_leading_items(grouped, len(names))


def _add_operand_index(branch: exp.Expr, operand_index: int) -> exp.Select:
    items = [
        nodes.build_alias(build_inner_column(name), name) for name in get_output_names(branch) or ()
    ]
    return select_from_subquery(
        unwrap_subquery(branch),  # type: ignore[arg-type]
        *items,
        nodes.build_alias(nodes.build_number(operand_index), _OPERAND_INDEX_COLUMN),
    )


def extract_ctes(query: exp.Expr, rename: Callable[[str], str]) -> tuple[list[exp.CTE], set[str]]:
    """Remove all CTEs from `query`, and give each the name that `rename` returns for its own.

    Returns:
        The CTEs in dependency order, and the new names of the recursive ones.
    """
    scopes, recursive_names = traverse_scope(query), set()
    ctes = [cte for scope in scopes if scope.is_cte and (cte := _find_enclosing_cte(scope))]
    names = {id(cte): rename(cte.alias) for cte in ctes}
    for scope in scopes:
        for table in scope.tables:
            source = None if TABLE_NAME_KEY in table.meta else scope.cte_sources.get(table.name)
            if isinstance(source, Scope) and (cte := _find_enclosing_cte(source)):
                table.meta[ORIGINAL_NAME_KEY] = table.name
                table.set("this", nodes.build_identifier(names[id(cte)]))
                if any(reference is table for reference in cte.find_all(exp.Table)):
                    recursive_names.add(table.name)
    for clause in list(query.find_all(exp.With)):
        clause.pop()
    for cte in ctes:
        cte.args["alias"].set("this", nodes.build_identifier(names[id(cte)]))
        if cte.alias not in recursive_names:
            cte.args["alias"].set("columns", None)  # qualify() moved them into the SELECT
    return ctes, recursive_names


def _find_enclosing_cte(scope: Scope) -> exp.CTE | None:
    return scope.expression.find_ancestor(exp.CTE)
