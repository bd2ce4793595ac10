"""Selects a table's rows as they would be after its repairs, without changing the source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind
from nullbayes.remediation.repairs.context import build_equality
from nullbayes.remediation.repairs.planning import RepairPlan
from nullbayes.remediation.repairs.statements import RepairQueryBuilder, append_joins
from nullbayes.sources.arrow_rows import build_export_expression, has_matching_row
from nullbayes.sources.base import BATCH_ROW_COUNT, Source
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_order_by
from nullbayes.sql.dialects import Type
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation


class RepairedRelation:
    """A table, left-joined to the donors of all steps of `plan`.

    Attributes:
        changes: A query builder for each step.
        relation: The table, with a row id if its source preserves the row order.
        primary_key: The table's key columns.
        joins: The joins to the donors.
    """

    def __init__(self, relation: Relation, plan: RepairPlan | None) -> None:
        self.changes = [
            RepairQueryBuilder(plan.context, step.method, f"known{index}")
            for plan in filter(None, [plan])
            for index, step in enumerate(plan.steps)
        ]
        self.relation = _add_row_id(plan.context.locator.relation if plan else relation)
        self.primary_key = relation.table.key
        self.joins = [join for change in self.changes for join in change.build_joins("LEFT")]

    @property
    def order(self) -> exp.Order | None:
        """The ORDER BY that restores the stored row order after a join, if there is one."""
        relation = self.relation
        if relation.row_id:
            return build_order_by(nodes.build_column(relation.row_id, relation.qualifier))
        return (
            build_order_by(*map(relation.build_raw_value, self.primary_key))
            if self.primary_key
            else None
        )

    def select(self, items: Sequence[exp.Expr]) -> exp.Select:
        """Return a query for `items` on the joined table."""
        return append_joins(self.relation.build_select(*items), self.joins)


def iter_repaired_batches(
    source: Source, relation: Relation, plan: RepairPlan | None, as_text: bool
) -> Iterator[pa.RecordBatch]:
    """Yield every row and column of `relation`, in order, with only the repaired cells changed.

    The plan may cover fewer rows and columns than `relation` has.
    """
    repaired, table, items = RepairedRelation(relation, plan), relation.table, []
    filters = [*filter(None, [repaired.relation.filter])]
    repaired.relation = replace(repaired.relation, filter=None)
    for column in table.columns:
        value = build_export_expression(source, relation, column, as_text)
        if changes := [
            change for change in repaired.changes if change.method.column == column.name
        ]:
            new_value = nodes.build_case(
                [(change.build_applies_predicate(), change.new_value) for change in changes]
            )
            if value != relation.build_raw_value(column.name):
                new_value = _format_like_source(
                    source, relation, column, value, new_value, repaired.joins
                )
            elif column.kind.is_number and not relation.dialect.has_dynamic_types:
                new_value = _cast_to_column_type(column, new_value, relation)
            applies = nodes.build_or([change.build_applies_predicate() for change in changes])
            value = nodes.build_case([(nodes.build_and([*filters, applies]), new_value)], value)
        items.append(nodes.build_alias(value, column.name))
    query = repaired.select(items)
    query.set("order", repaired.order)
    for arrays in source.iter_column_batches(relation, query, table.columns, BATCH_ROW_COUNT):
        yield pa.record_batch(arrays, names=table.column_names)


def _cast_to_column_type(column: Column, value: exp.Expr, relation: Relation) -> exp.Expr:
    """Cast `value` to an integer or decimal column's type, since a ratio is always a float."""
    if column.kind is ColumnKind.INTEGER:
        return nodes.build_cast(value, Type.BIGINT)
    if column.kind is ColumnKind.DECIMAL:
        return exp.Cast(this=value, to=exp.DataType.build(column.type, relation.dialect.name))
    return value


def _format_like_source(
    source: Source,
    relation: Relation,
    column: Column,
    source_text: exp.Expr,
    value: exp.Expr,
    joins: list[exp.Join],
) -> exp.Expr:
    """Return `value` as text in the source file's format. Append the needed join to `joins`."""
    raw_value, alias = relation.build_raw_value(column.name), f"formats{len(joins)}"
    if column.kind is ColumnKind.TEXT:
        return value
    value = _cast_to_column_type(column, value, relation)
    names = nodes.build_column(f"{alias}_value", alias), nodes.build_column(f"{alias}_text", alias)
    items = map(
        nodes.build_alias,
        (raw_value, exp.Min(this=source_text)),
        (name.name for name in names),
        strict=True,
    )
    lookup = nodes.set_table_alias(
        exp.Subquery(this=group_by_leading_items(relation.build_select(*items), 1)), alias
    )
    joins.append(exp.Join(this=lookup, on=build_equality(names[0], value), side="LEFT"))
    cast_text = nodes.build_cast(value, Type.TEXT)
    if column.kind is ColumnKind.FLOAT and _has_decimal_comma(
        source, relation, raw_value, source_text
    ):
        cast_text = _build_replace_call(cast_text, ".", ",")
    return exp.Coalesce(this=names[1], expressions=[cast_text])


def _has_decimal_comma(
    source: Source, relation: Relation, raw_value: exp.Expr, source_text: exp.Expr
) -> bool:
    """Return whether any cell of the column is written with a decimal comma."""
    with_point = _build_replace_call(source_text, ",", ".")
    parses_to_value = build_equality(
        relation.dialect.build_try_cast(with_point, ColumnKind.FLOAT), raw_value
    )
    has_comma = exp.NEQ(this=with_point, expression=source_text)
    return has_matching_row(source, relation, nodes.build_and([has_comma, parses_to_value]))


def _build_replace_call(text: exp.Expr, old: str, new: str) -> exp.Expr:
    return nodes.build_call("REPLACE", text, nodes.build_string(old), nodes.build_string(new))


def _add_row_id(relation: Relation) -> Relation:
    if relation.row_id or not relation.dialect.preserves_row_order:
        return relation
    name = "row id"
    while name in map(str.lower, relation.table.column_names):
        name += "_"
    items = exp.Star(), nodes.build_alias(relation.dialect.build_row_number(), name)
    numbered = nodes.build_select(items, nodes.set_table_alias(relation.origin.copy(), "numbered"))
    return replace(relation, origin=exp.Subquery(this=numbered), row_id=name)
