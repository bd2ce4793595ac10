"""Copies columns into a private DuckDB database in one pass, to count many at a time.

SQLite and MySQL have no grouping sets, so each column would cost them two scans and two sorts.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import field, replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from nullbayes.core.counts import WORD_BITS
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sources.base import Row, Source
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Type
from nullbayes.sql.flags import build_packed_words
from nullbayes.sql.relation import TABLE_ALIAS, Relation
from nullbayes.sql.states import build_state_value

_COPY_TABLE_NAME = "copied rows"
_MAX_FUNCTION_ARGUMENTS = 100  # within SQLite's limit
_SQL_TYPES_BY_KIND = frozendict(
    {
        ColumnKind.TEXT: Type.VARCHAR,
        ColumnKind.DATE: Type.DATE,
        ColumnKind.TIMESTAMP: Type.TIMESTAMP,
        ColumnKind.BOOLEAN: Type.BIGINT,
        ColumnKind.INTEGER: Type.INT128,
    }
)


@immutable
class _CopiedRelation(Relation):
    """A relation in which placeholders, and text in numeric columns, are already NULL.

    Such text is not missing, so `missing_predicates` has the original null masks. For binary and
    nested columns, only the null mask is copied.
    """

    missing_predicates: Mapping[str, exp.Expr] = field(default_factory=dict)

    def build_value(self, name: str) -> exp.Expr:
        """Return the copied value, which needs no placeholder handling."""
        return self.build_raw_value(name)

    def build_missing_predicate(self, name: str) -> exp.Expr:
        """Return the copied null mask of column `name` if it has one, or else IS NULL."""
        return self.missing_predicates.get(name) or nodes.build_is_null(self.build_raw_value(name))


class _LocalCopySource(DuckDBEngine):
    """Stores rows of the columns `numeric_names`, followed by JSON arrays of `json_columns`."""

    label = _COPY_TABLE_NAME

    def __init__(
        self, numeric_names: Sequence[str], json_columns: Sequence[Column], options: ReadOptions
    ) -> None:
        super().__init__(options)
        self._numeric_names = numeric_names
        self._float_names: set[str] | None = None  # None before the first batch
        self._projections = [
            nodes.build_alias(nodes.build_column(f"number{index}"), name)
            for index, name in enumerate(numeric_names)
        ]
        self._projections += [
            nodes.build_alias(_extract_list_item(index, column), column.name)
            for index, column in enumerate(json_columns)
        ]

    def list_table_names(self) -> list[str]:
        """Return no names: the copy is reachable only through its relation."""
        return []

    def describe_table(self, name: str) -> Relation:
        """Raise KeyError: the copy has no named tables."""
        raise KeyError(name)

    def load_batches(self, batches: Iterator[Sequence[Row]]) -> None:
        """Insert `batches`, each while the next one is fetched."""
        with ThreadPoolExecutor(1) as executor:
            pending_insert = executor.submit(self._append_batch, next(batches))
            for rows in batches:
                pending_insert.result()
                pending_insert = executor.submit(self._append_batch, rows)
            pending_insert.result()

    def _append_batch(self, rows: Sequence[Row]) -> None:
        columns, numeric_count = [*zip(*rows, strict=True)], len(self._numeric_names)
        arrays = {
            f"number{index}": _to_numeric_array(values)
            for index, values in enumerate(columns[:numeric_count])
        }
        float_names = {
            name
            for name, array in zip(self._numeric_names, arrays.values(), strict=True)
            if array.type == "double"
        }
        items: list[exp.Expr] = [*map(nodes.build_column, arrays)]
        for index, texts in enumerate(columns[numeric_count:]):
            arrays[name := f"list{index}"] = pa.array(texts, pa.large_string())
            parsed = nodes.build_call(
                "from_json", nodes.build_column(name), nodes.build_string('["VARCHAR"]')
            )
            items.append(nodes.build_alias(parsed, name))
        with self.translate_errors():
            self.connection.register("batch", pa.table(arrays))
        table, batch = (
            nodes.build_table(_COPY_TABLE_NAME),
            nodes.build_select(items, nodes.build_table("batch")),
        )
        projected_batch = nodes.build_select(self._projections, exp.Subquery(this=batch))
        if self._float_names is None:
            self._float_names = float_names
            self.fetch_rows(exp.Create(this=table, kind="TABLE", expression=projected_batch))
            return
        for name in float_names - self._float_names:  # SQLite allows a float in any row
            alteration = exp.AlterColumn(
                this=nodes.build_identifier(name), dtype=exp.DataType(this=Type.DOUBLE)
            )
            self.fetch_rows(exp.Alter(this=table, kind="TABLE", actions=[alteration]))
        self._float_names |= float_names
        self.fetch_rows(exp.Insert(this=table, expression=projected_batch))


@contextmanager
def open_local_copy(
    source: Source, relation: Relation, names: Sequence[str], options: ReadOptions
) -> Iterator[tuple[Source, Relation]]:
    """Copy the columns `names` of a non-empty `relation`, and yield the copy's source and relation.

    The yielded relation lists the table's other columns, but they cannot be queried.
    """
    columns, dialect = [*map(relation.get_column, names)], relation.dialect
    # A driver's cost is per value, so values with an exact text form are fetched as JSON arrays.
    numeric_kinds = (
        (ColumnKind.FLOAT, ColumnKind.DECIMAL, ColumnKind.INTEGER)
        if dialect.has_dynamic_types
        else (ColumnKind.FLOAT,)
    )
    numeric_names = [column.name for column in columns if column.kind in numeric_kinds]
    json_columns = [
        column for column in columns if column.kind not in (*numeric_kinds, ColumnKind.OTHER)
    ]
    masked_names = [
        column.name
        for column in columns
        if column.kind is ColumnKind.OTHER
        or (column.kind is not ColumnKind.TEXT and dialect.can_hold_invalid_values(column))
    ]
    texts = [_cast_to_text(relation, column) for column in json_columns]
    lists = [
        nodes.build_call("JSON_ARRAY", *texts[start : start + _MAX_FUNCTION_ARGUMENTS])
        for start in range(0, len(texts), _MAX_FUNCTION_ARGUMENTS)
    ]
    words = build_packed_words([*map(relation.build_missing_predicate, masked_names)])
    query = relation.build_select(
        *(build_state_value(relation, name) for name in numeric_names), *words, *lists
    )
    prefix = "_" * max(map(len, names))  # makes a name longer than any column's
    with _LocalCopySource(
        [*numeric_names, *(f"{prefix}{index}" for index in range(len(words)))],
        json_columns,
        options,
    ) as copy_source:
        copy_source.load_batches(source.iter_batches(query))
        origin = nodes.build_table(_COPY_TABLE_NAME)
        types = {column.name: column.type for column in copy_source.describe_columns(origin)}
        copied_columns = (
            Column(column.name, types.get(column.name, column.type), column.kind)
            for column in relation.table.columns
        )
        copy = _CopiedRelation(
            replace(relation.table, columns=tuple(copied_columns)),
            copy_source.dialect,
            origin,
            missing_values=relation.missing_values,
            missing_predicates={
                name: _build_bit_test(prefix, index) for index, name in enumerate(masked_names)
            },
        )
        yield copy_source, copy


def _to_numeric_array(values: Sequence[float | None]) -> pa.Array:
    if float in {*map(type, values)}:
        return pa.array(np.array(values, float), from_pandas=True)  # neither engine has a NaN
    return pa.array(values, pa.int64())


def _cast_to_text(relation: Relation, column: Column) -> exp.Expr:
    value = build_state_value(relation, column.name)
    return value if column.kind is ColumnKind.TEXT else nodes.build_cast(value, Type.TEXT)


def _extract_list_item(index: int, column: Column) -> exp.Expr:
    list_index, item_index = divmod(index, _MAX_FUNCTION_ARGUMENTS)
    text = nodes.build_call(
        "list_extract", nodes.build_column(f"list{list_index}"), nodes.build_number(item_index + 1)
    )
    return exp.TryCast(
        this=text, to=exp.DataType(this=_SQL_TYPES_BY_KIND.get(column.kind, Type.DOUBLE))
    )


def _build_bit_test(prefix: str, index: int) -> exp.Expr:
    word, bit = divmod(index, WORD_BITS)
    masked = exp.BitwiseAnd(
        this=nodes.build_column(f"{prefix}{word}", TABLE_ALIAS),
        expression=nodes.build_number(1 << bit),
    )
    return exp.Paren(this=exp.NEQ(this=exp.Paren(this=masked), expression=nodes.build_number(0)))
