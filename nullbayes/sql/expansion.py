"""Estimates how large expressions become when an engine inlines views, CTEs and subqueries.

An optimizer that pushes a filter through a projection substitutes each column's expression. If
every level references its input twice, the plan doubles at each level.
"""

from collections.abc import Callable, Iterable, Mapping

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, find_all_in_scope, traverse_scope

type InlinedSizes = Mapping[str, int]  # column references after inlining, by casefolded column name

_MAX_INLINED_SIZE = 256
# Engines rewrite these with an argument repeated. An unknown function may be such a macro.
_REPEATING_NODES = (exp.Nullif, exp.Between, exp.SplitPart, exp.Anonymous)


def needs_barrier(sizes: InlinedSizes) -> bool:
    """Return whether inlining costs enough to give up filter pushdown."""
    return max(sizes.values(), default=0) > _MAX_INLINED_SIZE


def estimate_inlined_sizes(
    query: exp.Expr, get_table_sizes: Callable[[exp.Table], InlinedSizes]
) -> InlinedSizes:
    """Return an upper estimate for each output column of `query`.

    `get_table_sizes` gives the result for a referenced view, and an empty mapping for a table.
    """
    sizes_by_scope: dict[int, InlinedSizes] = {}
    sizes: InlinedSizes = {}
    for scope in traverse_scope(query):
        sources = [scope.sources.get(name) for name, _ in scope.references]
        sources += scope.set_operation_scopes
        sizes = _merge_sizes(
            sizes_by_scope.get(id(source), {})
            if isinstance(source, Scope)
            else get_table_sizes(source)
            for source in sources
            if isinstance(source, Scope | exp.Table)
        )
        if isinstance(scope.expression, exp.Select):
            sizes = _project_sizes(scope.expression, sizes)
        sizes_by_scope[id(scope)] = sizes
    return sizes


def _merge_sizes(mappings: Iterable[InlinedSizes]) -> InlinedSizes:
    merged: dict[str, int] = {}
    for sizes in mappings:
        merged |= {name: max(size, merged.get(name, 0)) for name, size in sizes.items()}
    return merged


def _project_sizes(select: exp.Select, input_sizes: InlinedSizes) -> InlinedSizes:
    default_size = max(input_sizes.values(), default=1)  # a column alias list may rename any input
    sizes: dict[str, int] = {}
    for item in select.expressions:
        star = item.find(exp.Star) if item.is_star else None
        if star:
            sizes |= input_sizes
        for output in (star.args.get("replace") or ()) if star else (item,):
            sizes[output.alias_or_name.casefold()] = sum(
                input_sizes.get(column.name.casefold(), default_size) * _count_copies(column)
                for column in find_all_in_scope(output, exp.Column, exp.Columns)
            )
    return sizes


def _count_copies(node: exp.Expr) -> int:
    copy_count = 1
    while (parent := node.parent) and not isinstance(parent, exp.Select):
        if isinstance(parent, _REPEATING_NODES):
            copy_count *= 2
        elif isinstance(parent, exp.Case) and parent.this is node:
            copy_count *= len(parent.args["ifs"])
        node = parent
    return copy_count
