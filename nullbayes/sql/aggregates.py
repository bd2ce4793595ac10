"""GROUP BY queries for the classifier: value counts, quantiles and state counts."""

from collections.abc import Sequence

from sqlglot import exp

from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect, Type
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_state_value

MAX_ITEMS_PER_QUERY = 1_500  # PostgreSQL allows 1,664 and SQLite 2,000
_MAX_GROUPING_SETS = 30
_INNER_ALIAS = "s"


def build_inner_column(name: str) -> exp.Expr:
    """Return a reference to a column of the subquery in `select_from_subquery`."""
    return nodes.build_column(name, _INNER_ALIAS)


def select_from_subquery(
    query: exp.Select, *items: exp.Expr, where: exp.Expr | None = None
) -> exp.Select:
    """Return `SELECT items FROM (query) WHERE where`."""
    return nodes.build_select(
        items, nodes.set_table_alias(exp.Subquery(this=query), _INNER_ALIAS), where
    )


def build_order_by(*keys: exp.Expr, descending: bool = False) -> exp.Order:
    """Return an ORDER BY clause with the same direction for all `keys`."""
    return exp.Order(expressions=[exp.Ordered(this=key, desc=descending) for key in keys])


def build_product(value: exp.Expr, factor: int) -> exp.Expr:
    """Return `value * factor`, or `value` itself if `factor` is 1."""
    return value if factor == 1 else exp.Mul(this=value, expression=nodes.build_number(factor))


def build_top_values_query(relation: Relation, name: str, limit: int) -> exp.Select:
    """Return a query for the `limit` most frequent non-NULL values and their counts."""
    value = _build_fetchable_value(build_inner_column("v"), relation, name)
    query = select_from_subquery(
        _build_value_counts_query(relation, name),
        value,
        build_inner_column("n"),
        where=_build_not_null_predicate(),
    )
    query.set("order", build_order_by(build_inner_column("n"), descending=True))
    return query.limit(limit, copy=False)


def build_value_totals_query(relation: Relation, name: str) -> exp.Select:
    """Return a query for the non-NULL row count and the number of values that occur once."""
    is_singleton = exp.EQ(this=build_inner_column("n"), expression=nodes.build_number(1))
    totals = exp.Sum(this=build_inner_column("n")), nodes.build_count_if(is_singleton)
    return select_from_subquery(
        _build_value_counts_query(relation, name), *totals, where=_build_not_null_predicate()
    )


def build_quantiles_query(relation: Relation, name: str, step_count: int) -> exp.Select:
    """Return a query for the exact quantiles of a column, which no engine's function gives.

    Each row has a value, the next greater value, the row count, the cumulative count and the number
    of distinct values. The query selects the minimum and each value at which the cumulative count
    completes one of `step_count` equal parts. It selects every value if there are at most
    `step_count`.
    """
    value, count = build_inner_column("v"), build_inner_column("n")
    windows = {
        "next_value": exp.Window(this=nodes.build_call("LEAD", value), order=build_order_by(value)),
        "running": exp.Window(this=exp.Sum(this=count), order=build_order_by(value)),
        "total": exp.Window(this=exp.Sum(this=count)),
        "distinct_count": exp.Window(this=nodes.COUNT_ROWS),
    }
    items = [nodes.build_alias(window, alias) for alias, window in windows.items()]
    ranked = select_from_subquery(
        _build_value_counts_query(relation, name),
        value,
        count,
        *items,
        where=_build_not_null_predicate(),
    )
    step_remainder = exp.Mod(
        this=build_product(build_inner_column("running"), step_count),
        expression=build_inner_column("total"),
    )
    selection_predicates = [
        exp.LT(this=step_remainder, expression=build_product(count, step_count)),
        exp.EQ(this=build_inner_column("running"), expression=count),
        exp.LTE(
            this=build_inner_column("distinct_count"), expression=nodes.build_number(step_count)
        ),
    ]
    values = (
        _build_fetchable_value(value, relation, name),
        _build_fetchable_value(build_inner_column("next_value"), relation, name),
    )
    counts = count, build_inner_column("running"), build_inner_column("distinct_count")
    return select_from_subquery(
        ranked, *values, *counts, where=nodes.build_or(selection_predicates)
    )


def pack_codes(codes: Sequence[exp.Expr], sizes: Sequence[int]) -> exp.Expr:
    """Pack `codes` into one mixed-radix integer, with the first code as the lowest digit.

    Args:
        codes: Non-negative integer expressions.
        sizes: The exclusive upper bound of each code.
    """
    terms, multiplier = [], 1
    for code, size in zip(codes, sizes, strict=True):
        needs_bigint = multiplier * size >= 1 << 31
        terms.append(
            build_product(nodes.build_cast(code, Type.BIGINT) if needs_bigint else code, multiplier)
        )
        multiplier *= size
    return nodes.build_sum(terms)


def get_max_keys_per_query(dialect: Dialect) -> int:
    """Return how many keys one `build_marginal_counts_query` may have in `dialect`."""
    return _MAX_GROUPING_SETS if dialect.has_grouping_sets else 1


def build_joint_counts_query(relation: Relation, keys: Sequence[exp.Expr]) -> exp.Select:
    """Return a query for each combination of the integer `keys`, followed by its row count."""
    items = [
        nodes.build_alias(nodes.build_cast(key, Type.BIGINT), f"k{i}") for i, key in enumerate(keys)
    ]
    return group_by_leading_items(
        relation.build_select(*items, nodes.build_alias(nodes.COUNT_ROWS, "n")), len(keys)
    )


def build_marginal_counts_query(relation: Relation, keys: Sequence[exp.Expr]) -> exp.Select:
    """Return a query that groups by each of the integer `keys` separately.

    The columns are those of `build_joint_counts_query`. Keys that a row is not grouped by are -1.
    """
    if len(keys) == 1:
        return build_joint_counts_query(relation, keys)
    keyed_query = relation.build_select(
        *(nodes.build_alias(key, f"k{i}") for i, key in enumerate(keys))
    )
    key_columns = [build_inner_column(f"k{i}") for i in range(len(keys))]
    coalesced_keys = [
        exp.Coalesce(this=key, expressions=[nodes.build_number(-1)]) for key in key_columns
    ]
    query = select_from_subquery(
        keyed_query,
        *(nodes.build_cast(key, Type.BIGINT) for key in coalesced_keys),
        nodes.COUNT_ROWS,
    )
    sets = exp.GroupingSets(expressions=[exp.Tuple(expressions=[key]) for key in key_columns])
    query.set("group", exp.Group(expressions=[sets]))
    return query


def _build_value_counts_query(relation: Relation, name: str) -> exp.Select:
    items = (
        nodes.build_alias(build_state_value(relation, name), "v"),
        nodes.build_alias(nodes.COUNT_ROWS, "n"),
    )
    may_be_nan = relation.get_column(name).kind is ColumnKind.FLOAT
    not_nan = (
        nodes.build_not(relation.dialect.build_is_nan(relation.build_raw_value(name)))
        if may_be_nan
        else None
    )
    return group_by_leading_items(relation.build_select(*items, where=not_nan), 1)


def _build_not_null_predicate() -> exp.Expr:
    return nodes.build_not(nodes.build_is_null(build_inner_column("v")))


def _build_fetchable_value(value: exp.Expr, relation: Relation, name: str) -> exp.Expr:
    """Convert times to text, as drivers differ on zones and fail on infinite or zero dates."""
    column = relation.get_column(name)
    return relation.dialect.format_time(value, column) if column.kind.is_time else value
