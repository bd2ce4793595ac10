"""Checks whether a materialized table still matches the result of its SQL."""

from collections.abc import Sequence

from sqlglot import exp

from nullbayes.core.column_roles import is_key_name
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.lineage.query_rewriter import QueryRewriter
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.flags import build_packed_words, group_by_leading_items
from nullbayes.sql.relation import Relation

_EXACT_KINDS = (ColumnKind.INTEGER, ColumnKind.TEXT, ColumnKind.DATE)


def is_fresh(definitions: ViewDefinitions, table: str, columns: Sequence[str]) -> bool:
    """Return whether the stored table and its SQL agree on the missing values of `columns`.

    Rows are compared as a multiset of null masks, with key values where a column is missing. Stored
    rows weigh +1 and computed rows -1, so each group sums to 0 if both agree.
    """
    stored = definitions.get_relation(table)
    rewriter = QueryRewriter(definitions, table, {}, {})
    rewriter.expand_root()
    query = definitions.get_query(table)
    keys = (
        _select_key_columns(stored.table) if query and not _has_nondeterministic_keys(query) else []
    )

    def select_weighted_rows(relation: Relation, weight: int) -> exp.Select:
        missing_predicates = [relation.build_missing_predicate(column) for column in columns]
        items = build_packed_words(missing_predicates)
        items += [
            nodes.build_case([(nodes.build_or(missing_predicates), relation.build_raw_value(key))])
            for key in keys
        ]
        aliased_items = [nodes.build_alias(item, f"item_{i}") for i, item in enumerate(items)]
        return relation.build_select(
            *aliased_items, nodes.build_alias(nodes.build_number(weight), "weight")
        )

    stored_rows, computed_rows = (
        select_weighted_rows(stored, 1),
        select_weighted_rows(rewriter.build_relation(stored), -1),
    )
    items = [build_inner_column(name) for name in stored_rows.named_selects[:-1]]
    union = exp.Union(this=stored_rows, expression=computed_rows, distinct=False)
    mismatches = group_by_leading_items(select_from_subquery(union, *items), len(items))  # type: ignore[arg-type]
    is_unbalanced = exp.NEQ(
        this=exp.Sum(this=build_inner_column("weight")), expression=nodes.build_number(0)
    )
    mismatches.set("having", exp.Having(this=is_unbalanced))
    return not definitions.source.fetch_rows(mismatches.limit(1, copy=False))


def _select_key_columns(table: Table) -> list[str]:
    comparable_columns = [column.name for column in table.columns if column.kind in _EXACT_KINDS]
    key_columns = [name for name in comparable_columns if name in table.key or is_key_name(name)]
    return key_columns[:2] or [name for name in comparable_columns if name == table.column_names[0]]


def _has_nondeterministic_keys(query: exp.Query) -> bool:
    """Return whether the query may generate keys that differ between runs on the same data."""
    return query.find(exp.Uuid, exp.Rand, exp.RowNumber, exp.CurrentDate) is not None or any(
        call.name.lower() == "nextval" for call in query.find_all(exp.Anonymous)
    )
