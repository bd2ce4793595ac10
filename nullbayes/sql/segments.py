"""The query that counts rows and flags by the values of several columns in one pass."""

from collections.abc import Sequence

from sqlglot import exp

from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

_ROWS_ALIAS = "rows to split"


def build_segment_query(
    relation: Relation, period: exp.Expr, columns: Sequence[str], flags: Sequence[exp.Expr]
) -> exp.Select:
    """Return a query that groups by `period` and by each of `columns` separately.

    Each row has the period, the value of one column and NULL for the others, the row count, and the
    count of each flag.
    """
    keys = [f"key_{i}" for i in range(len(columns))]
    count_aliases = ["row_count", *(f"flag_{i}" for i in range(len(flags)))]
    items = [nodes.build_alias(period, "period")]
    items += map(nodes.build_alias, map(relation.build_value, columns), keys, strict=True)
    items += map(
        nodes.build_alias,
        (nodes.build_case([(flag, nodes.build_number(1))]) for flag in flags),
        count_aliases[1:],
        strict=True,
    )
    totals = [
        nodes.COUNT_ROWS,
        *(exp.Count(this=nodes.build_column(name)) for name in count_aliases[1:]),
    ]

    def build_grouped_query(
        origin: exp.Expr, grouped_keys: Sequence[str], group: Sequence[exp.Expr]
    ) -> exp.Select:
        values = [
            nodes.build_alias(nodes.build_column(k) if k in grouped_keys else exp.Null(), k)
            for k in keys
        ]
        select_items = [
            nodes.build_column("period"),
            *values,
            *map(nodes.build_alias, totals, count_aliases, strict=True),
        ]
        query = nodes.build_select(select_items, origin)
        query.set("group", exp.Group(expressions=list(group)))
        return query

    pairs = [[nodes.build_column("period"), nodes.build_column(key)] for key in keys]
    row_query = relation.build_select(*items)
    if relation.dialect.has_grouping_sets:
        sets = exp.GroupingSets(expressions=[exp.Tuple(expressions=pair) for pair in pairs])
        return build_grouped_query(
            nodes.set_table_alias(exp.Subquery(this=row_query), _ROWS_ALIAS), keys, [sets]
        )
    # These engines materialize a CTE once, however often it is referenced.
    parts = [
        build_grouped_query(nodes.build_table(_ROWS_ALIAS), [k], pair)
        for k, pair in zip(keys, pairs, strict=True)
    ]
    union: exp.Query = parts[0]
    for part in parts[1:]:
        union = exp.Union(this=union, expression=part, distinct=False)
    names = map(nodes.build_column, ["period", *keys, *count_aliases])
    query = nodes.build_select(
        list(names), nodes.set_table_alias(exp.Subquery(this=union), "splits")
    )
    cte_alias = exp.TableAlias(this=nodes.build_identifier(_ROWS_ALIAS))
    query.set(
        "with_",
        exp.With(
            expressions=[
                exp.CTE(this=relation.dialect.add_optimization_barrier(row_query), alias=cte_alias)
            ]
        ),
    )
    return query
