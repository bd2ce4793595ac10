"""Streams the rows of a finding as Arrow record batches."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources.arrow_rows import build_export_expression
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_order_by
from nullbayes.sql.relation import Relation

_CELLS_PER_BATCH = 1_000_000


def stream_rows(
    source: Source, relation: Relation, table: Table, text_kinds: Sequence[ColumnKind]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `relation` in their stored order, in at least one batch.

    Args:
        source: The open source.
        relation: The filtered table, which may have joins.
        table: The columns to export, without those of joined tables.
        text_kinds: The column kinds to export in a form that a text file can hold.
    """

    def build_item(column: Column) -> exp.Expr:
        return nodes.build_alias(
            build_export_expression(source, relation, column, column.kind in text_kinds),
            column.name,
        )

    query = relation.build_select(*map(build_item, table.columns))
    if row_index := source.build_row_index(relation):  # a join may reorder a file's rows
        query.set("order", build_order_by(row_index))
    elif table.key:
        query.set("order", build_order_by(*map(relation.build_raw_value, table.key)))
    batch_size = max(_CELLS_PER_BATCH // len(table.columns), 1)
    for arrays in source.iter_column_batches(relation, query, table.columns, batch_size):
        yield pa.record_batch(arrays, names=table.column_names)
