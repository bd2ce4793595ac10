"""Splits one query into the steps that change its row count, each with queries for its rows."""

from collections.abc import Iterator, Sequence
from typing import Literal

from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.lineage.joins import JoinTree, split_conjuncts
from nullbayes.lineage.query_normalization import (
    deduplicate_output_names,
    get_output_names,
    unwrap_subquery,
)
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery

type StepKind = Literal["join", "filter", "merge", "other"]

_FILTERING_JOIN_KINDS = ("SEMI", "ANTI")
_LIMIT_CLAUSES = ("limit", "offset")
_MATCH_COUNT_COLUMN = "match_count"
_KEEP_COLUMN = "nullbayes_keep"


@immutable(eq=False)
class RowStep:
    """A join, a predicate, a merge (DISTINCT or GROUP BY) or another clause of a query.

    Attributes:
        node: The clause or predicate, as a node of the query.
        input: A query for the rows that enter the step.
        output: A query for the rows that leave it.
        dropped: A query for the input rows that the step drops, if one can be built.
        multiplied: A query for the input rows that match several rows of a join.
        preserved: A join as a LEFT JOIN, which drops none of the input rows.
        matched: A join as an inner join. None if it drops no input row.
        inner: A left or full join as an inner join.
        right_input: A query for the right side of a join.
        right_preserved: An inner join as an outer join that drops no row of its right side.
        right_dropped: A query for the rows of the right side that match nothing.
        condition: The condition to which the queries for its input rows are restricted, if any.
    """

    kind: StepKind
    node: exp.Expr
    input: exp.Expr
    output: exp.Expr
    dropped: exp.Expr | None = None
    multiplied: exp.Expr | None = None
    preserved: exp.Expr | None = None
    matched: exp.Expr | None = None
    inner: exp.Expr | None = None
    right_input: exp.Expr | None = None
    right_preserved: exp.Expr | None = None
    right_dropped: exp.Expr | None = None
    condition: exp.Expr | None = None


def iter_steps(query: exp.Expr) -> Iterator[RowStep]:
    """Yield the steps of a SELECT or a set operation in execution order, without its inputs'."""
    if isinstance(query, exp.Select):
        if query.args.get("from_"):
            yield from _iter_select_steps(query)
    elif isinstance(query, exp.SetOperation):
        output = _copy_without(query, *_LIMIT_CLAUSES, "order")
        if not isinstance(query, exp.Union):
            left = query.left.copy()
            if query.args.get("distinct"):
                left = _select_all(left).distinct(copy=False)
            dropped = exp.Except(this=_select_all(left), expression=_select_all(output.copy()))
            dropped.set("distinct", bool(query.args.get("distinct")))
            yield RowStep("other", query, left, output, dropped)
        elif query.args.get("distinct"):
            union_all = output.copy()
            union_all.set("distinct", False)
            yield RowStep("merge", query, union_all, output)
    if limit := query.args.get("limit") or query.args.get("offset"):
        yield RowStep("other", limit, _copy_without(query, *_LIMIT_CLAUSES, "order"), query.copy())


def convert_comma_joins(select: exp.Select) -> None:
    """Move the WHERE predicates that connect cross-joined tables into ON clauses, in place.

    Otherwise such a join would count as a cross product, followed by a filter.
    """
    joins, where = list(select.args.get("joins") or ()), select.args.get("where")
    if not where or any(join.side in ("RIGHT", "FULL") for join in joins):
        return
    all_aliases = set(JoinTree.from_select(select).tables) if joins else set()
    predicates = [
        (predicate, {column.table for column in predicate.find_all(exp.Column)} & all_aliases)
        for predicate in split_conjuncts(where.this)
    ]
    joined_aliases, ordered = {select.args["from_"].this.alias_or_name} if joins else set(), []

    def find_connecting(join: exp.Join) -> list[exp.Expr]:
        right = set(JoinTree.from_source(join.this).tables)
        return [
            predicate
            for predicate, aliases in predicates
            if aliases & right and aliases - right and aliases <= right | joined_aliases
        ]

    can_reorder = all(_is_cross_join(join) for join in joins)
    moved: list[exp.Expr] = []
    while joins:
        connected = (i for i, join in enumerate(joins) if can_reorder and find_connecting(join))
        join = joins.pop(next(connected, 0))
        if _is_cross_join(join):
            connecting = find_connecting(join)
            join.set("kind", None if connecting else "CROSS")
            join.set("on", nodes.build_and([p.copy() for p in connecting]) if connecting else None)
            moved += connecting
        joined_aliases |= set(JoinTree.from_source(join.this).tables)
        ordered.append(join)
    if moved:
        remaining = [p for p, _ in predicates if not any(p is other for other in moved)]
        select.set("joins", ordered)
        select.set("where", exp.Where(this=nodes.build_and(remaining)) if remaining else None)


def _is_cross_join(join: exp.Join) -> bool:
    on = join.args.get("on")
    return (
        isinstance(join.this, exp.Table | exp.Subquery)
        and (on is None or on == exp.true())
        and not (join.side or join.method or join.kind in _FILTERING_JOIN_KINDS)
    )


def _iter_select_steps(select: exp.Select) -> Iterator[RowStep]:
    tree = JoinTree.from_select(select)
    for index, join in enumerate(tree.joins):
        yield _build_join_step(JoinTree(tree.head, tree.joins[:index]), join)
    where = select.args.get("where")
    predicates = split_conjuncts(where.this if where else None)

    def select_filtered(conditions: Sequence[exp.Expr], item: exp.Expr | None = None) -> exp.Select:
        rows = _select_rows(tree, conditions, item)
        rows.set("laterals", [lateral.copy() for lateral in select.args.get("laterals") or ()])
        return rows

    for index, predicate in enumerate(predicates):
        earlier = predicates[:index]
        yield RowStep(
            "filter",
            predicate,
            select_filtered(earlier),
            select_filtered([*earlier, predicate]),
            select_filtered([*earlier, nodes.build_not_true(predicate.copy())], exp.Star()),
        )
    clauses = ["having", "qualify", "distinct"]
    rows: exp.Expr = _copy_without(select, *clauses, *_LIMIT_CLAUSES, "order")
    if group := select.args.get("group"):
        yield RowStep("merge", group, select_filtered(predicates), rows)
    for index, name in enumerate(clauses):
        if clause := select.args.get(name):
            output = _copy_without(select, *clauses[index + 1 :], *_LIMIT_CLAUSES, "order")
            if name == "distinct":
                yield RowStep("merge", clause, rows, output)
            else:
                yield RowStep("filter", clause, rows, output, _select_rejected(rows, clause.this))
            rows = output


def _build_join_step(left: JoinTree, join: exp.Join) -> RowStep:
    on, right = join.args.get("on"), JoinTree.from_source(join.this)

    def select_joined(side: str | None) -> exp.Select:
        variant = exp.Join(this=join.this.copy(), side=side, method=join.args.get("method"))
        variant.set("match_condition", join.args.get("match_condition"))
        if join.method != "NATURAL":
            variant.set("on", (on or exp.true()).copy())
        return _select_rows(JoinTree(left.head, (*left.joins, variant)))

    def build_exists(tree: JoinTree) -> exp.Expr:
        return exp.Exists(this=_select_rows(tree, [on] if on else []))

    rows, output = _select_rows(left), _select_rows(JoinTree(left.head, (*left.joins, join)))
    if join.method == "POSITIONAL":
        return RowStep("join", join, rows, output, preserved=rows)
    has_match = build_exists(right)
    is_dropped = has_match if join.kind == "ANTI" else exp.Not(this=has_match)
    dropped = None if join.method == "NATURAL" else _select_rows(left, [is_dropped], exp.Star())
    if join.kind in _FILTERING_JOIN_KINDS:
        return RowStep("join", join, rows, output, dropped, preserved=rows, matched=output)
    match_count = exp.Subquery(this=_select_rows(right, [on] if on else [], nodes.COUNT_ROWS))
    is_multiplied = exp.GT(this=match_count, expression=nodes.build_number(1))
    multiplied = _select_rows(left, [is_multiplied], exp.Star())
    multiplied.append("expressions", nodes.build_alias(match_count.copy(), _MATCH_COUNT_COLUMN))
    preserved = output if join.side == "LEFT" else select_joined("LEFT")
    if join.side in ("LEFT", "FULL"):
        return RowStep(
            *("join", join, rows, output, None, multiplied, preserved),
            right_input=_select_rows(right),
            inner=select_joined(None),
        )
    if join.side or join.method or not on or isinstance(join.this, exp.Lateral | exp.Unnest):
        matched = select_joined(None) if join.side else output
        return RowStep("join", join, rows, output, dropped, multiplied, preserved, matched)
    # The sides are swapped, because SQLite builds no automatic index for a RIGHT JOIN.
    left_item = left.head.copy()
    if left.joins:
        left_item.set("joins", [earlier.copy() for earlier in left.joins])
        left_item = exp.Subquery(this=left_item)
    swapped = exp.Join(this=left_item, side="LEFT", on=on.copy())
    return RowStep(
        *("join", join, rows, output, dropped, multiplied, preserved, output),
        right_input=_select_rows(right),
        right_preserved=_select_rows(JoinTree(right.head, (*right.joins, swapped))),
        right_dropped=_select_rows(right, [exp.Not(this=build_exists(left))], exp.Star()),
    )


def _select_rows(
    tree: JoinTree, predicates: Sequence[exp.Expr] = (), item: exp.Expr | None = None
) -> exp.Select:
    """Select `item`, or a constant, from the rows of `tree` that satisfy `predicates`."""
    select = tree.build_select([(item or nodes.build_alias(nodes.build_number(1), "one")).copy()])
    if predicates:
        select.set("where", exp.Where(this=nodes.build_and([p.copy() for p in predicates])))
    return select


def _select_rejected(rows: exp.Expr, predicate: exp.Expr) -> exp.Select:
    """Select the `rows` that fail a HAVING or QUALIFY `predicate`."""
    rows, predicate = rows.copy(), predicate.copy()
    names = get_output_names(rows)
    values = {item.alias: item.unalias() for item in rows.expressions}
    predicate = exp.Paren(this=predicate).transform(
        lambda node: (
            exp.Paren(this=values[node.name].copy())
            if isinstance(node, exp.Column) and not node.table and node.name in values
            else node
        )
    )
    rows.append("expressions", nodes.build_alias(predicate, _KEEP_COLUMN))
    return select_from_subquery(
        rows,  # type: ignore[arg-type]
        *(map(build_inner_column, names) if names else [exp.Star()]),
        where=nodes.build_not_true(build_inner_column(_KEEP_COLUMN)),
    )


def _select_all(query: exp.Expr) -> exp.Select:
    return select_from_subquery(unwrap_subquery(query), exp.Star())  # type: ignore[arg-type]


def _copy_without(query: exp.Expr, *clauses: str) -> exp.Expr:
    copy = query.copy()
    for clause in clauses:
        copy.set(clause, None)
    if get_output_names(copy):
        deduplicate_output_names(copy)
    return copy
