"""Finds the joins on which an output column depends, through its value or through a join's key."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from nullbayes.lineage.joins import JoinTree
from nullbayes.lineage.query_normalization import get_output_names, unwrap_subquery


def list_supplying_joins(
    root: exp.Expr, ctes: Mapping[str, exp.CTE], column: str
) -> list[exp.Join]:
    """Return the joins whose right side `column` reads, directly or not, the nearest first.

    Args:
        root: A qualified query without its CTEs.
        ctes: Those CTEs, by their unique names.
        column: An output column of `root`, in any case.
    """
    joins: dict[int, exp.Join] = {}
    pending = list(_iter_projections(root, column))
    visited = set()
    for select, value in pending:
        if id(value) in visited or not select.args.get("from_"):
            continue
        visited.add(id(value))
        tree = JoinTree.from_select(select)
        for reference in value.find_all(exp.Column):
            for join in tree.joins:
                if reference.table in JoinTree.from_source(join.this).tables:
                    joins[id(join)] = join
                    pending += [(select, on) for on in [join.args.get("on")] if on]
            source = tree.tables.get(reference.table)
            if isinstance(source, exp.Table) and source.name in ctes:
                pending += _iter_projections(ctes[source.name].this, reference.name)
            elif isinstance(source, exp.Subquery):
                pending += _iter_projections(source, reference.name)
    return list(joins.values())


def _iter_projections(query: exp.Expr, column: str) -> Iterator[tuple[exp.Select, exp.Expr]]:
    """Yield the expression of `column` in each branch of `query`, with its SELECT."""
    query = unwrap_subquery(query)
    names = [name.casefold() for name in get_output_names(query) or ()]
    index = names.index(column.casefold()) if column.casefold() in names else None
    if isinstance(query, exp.SetOperation):
        for branch in (query.left, query.right):
            branch_names = get_output_names(unwrap_subquery(branch)) or ()
            if query.args.get("by_name"):
                yield from _iter_projections(branch, column)
            elif index is not None and index < len(branch_names):
                yield from _iter_projections(branch, branch_names[index])
    elif isinstance(query, exp.Select) and index is not None:
        yield query, query.selects[index]
