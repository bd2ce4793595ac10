"""Builds the expressions that export columns, and converts a driver's rows to Arrow arrays."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, Protocol

import pyarrow as pa
from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Type
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import is_zoned

_STORAGE_CLASSES = ("integer", "real", "text", "blob")
# DuckDB types that Parquet cannot store, also when nested. Casting them to text is lossless.
_UNSUPPORTED_PARQUET_TYPE = re.compile(
    r"\b(INTERVAL|UNION|TIME WITH TIME ZONE|BIT|BIGNUM|VARIANT|UHUGEINT)\b"
)
_MAX_DECIMAL = 10**38 - 1
_OFFSET_OR_NANOSECONDS = r":[0-9.]+[+-](0[1-9]|1|00:?[1-9])|[.][0-9]{6}0*[1-9]"
_TOO_MANY_DIGITS = r"^[^e]*[1-9]([^0-9e]?[0-9]){14}[^0-9e]?0*[1-9][0-9]*$"
# In smaller numbers, digits after the fifteenth are floating-point rounding error.
_MIN_LOSSY_MAGNITUDE = 10**9


class RowSource(Protocol):
    """The part of `Source` that this module uses. `Source` imports this module."""

    has_raw_text: bool

    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[tuple[Any, ...]]]:
        """Run `query` and stream its rows in batches."""

    def fetch_rows(self, query: exp.Expr) -> list[tuple[Any, ...]]:
        """Run `query` and return all its rows."""

    def build_csv_expression(self, relation: Relation, column: Column) -> exp.Expr:
        """Return an expression for `column` that can be written to a CSV file."""


def build_export_expression(
    source: RowSource, relation: Relation, column: Column, as_text: bool
) -> exp.Expr:
    """Return an expression that exports `column` without loss.

    Args:
        source: The source of `relation`, which may be queried to check the column's values.
        relation: The relation that has the column.
        column: The column to export.
        as_text: True for a CSV file, and False for a Parquet file.
    """
    if as_text:
        return source.build_csv_expression(relation, column)
    if source.has_raw_text and _is_lossy_conversion(source, relation, column):
        return source.build_csv_expression(relation, column)
    raw_value = relation.build_raw_value(column.name)
    if column.kind is not ColumnKind.TEXT and _UNSUPPORTED_PARQUET_TYPE.search(column.type):
        return nodes.build_cast(raw_value, Type.TEXT)
    if column.type == "HUGEINT":
        bounds = {
            "low": nodes.build_number(-_MAX_DECIMAL),
            "high": nodes.build_number(_MAX_DECIMAL),
        }
        if has_matching_row(
            source, relation, nodes.build_not(exp.Between(this=raw_value, **bounds))
        ):
            return nodes.build_cast(raw_value, Type.TEXT)
    return raw_value


def _is_lossy_conversion(source: RowSource, relation: Relation, column: Column) -> bool:
    """Return whether a text file's cell has more precision than the column's type."""
    raw_value = relation.build_raw_value(column.name)
    build_regex_match = relation.dialect.build_regex_match
    if column.kind is ColumnKind.TIMESTAMP:
        raw_text = source.build_csv_expression(relation, column)
        return has_matching_row(
            source,
            relation,
            build_regex_match(raw_text, nodes.build_string(_OFFSET_OR_NANOSECONDS)),
        )
    is_large = exp.GT(
        this=exp.Abs(this=raw_value), expression=nodes.build_number(_MIN_LOSSY_MAGNITUDE)
    )
    if column.kind is not ColumnKind.FLOAT or not has_matching_row(source, relation, is_large):
        return False
    raw_text = nodes.build_cast(source.build_csv_expression(relation, column), Type.TEXT)
    is_different = exp.NEQ(this=raw_text, expression=nodes.build_cast(raw_value, Type.TEXT))
    is_long = build_regex_match(raw_text, nodes.build_string(_TOO_MANY_DIGITS))
    return has_matching_row(source, relation, nodes.build_and([is_large, is_long, is_different]))


def iter_typed_batches(
    source: RowSource, relation: Relation, query: exp.Select, columns: Sequence[Column]
) -> Iterator[list[pa.Array]]:
    """Run `query`, and yield at least one batch of Arrow arrays.

    `query` selects `columns`, followed by any number of floating-point expressions.
    """
    if relation.dialect.has_dynamic_types:
        types = _infer_sqlite_types(source, relation, columns)
    else:
        types = [
            pa.string()
            if _has_invalid_values(source, relation, column)
            else _get_declared_arrow_type(relation, column)
            for column in columns
        ]
    types += [pa.float64()] * (len(query.expressions) - len(columns))
    rows: Sequence[Any] = ()
    for rows in source.iter_batches(query):
        yield list(
            map(_build_array, zip(*rows, strict=True), types, query.named_selects, strict=True)
        )
    if not rows:
        yield [pa.array([], type_) for type_ in types]


def _infer_sqlite_types(
    source: RowSource, relation: Relation, columns: Sequence[Column]
) -> list[Any]:
    """Return the narrowest Arrow type for each column's values, since SQLite is untyped."""

    def build_storage_rank(column: Column) -> exp.Expr:
        storage = nodes.build_call("TYPEOF", relation.build_raw_value(column.name))
        branches = [
            exp.If(this=nodes.build_string(name), true=nodes.build_number(index))
            for index, name in enumerate(_STORAGE_CLASSES)
        ]
        return exp.Max(this=exp.Case(this=storage, ifs=branches))

    ranks = (
        source.fetch_rows(relation.build_select(*map(build_storage_rank, columns)))[0]
        if columns
        else ()
    )
    types = (pa.int64(), pa.float64(), pa.string(), pa.binary())
    return [pa.string() if index is None else types[index] for index in ranks]


def _has_invalid_values(source: RowSource, relation: Relation, column: Column) -> bool:
    """Return whether `column` has a value that is invalid for its type, such as a zero date."""
    if not relation.dialect.can_hold_invalid_values(column):
        return False
    raw_value, dialect = relation.build_raw_value(column.name), relation.dialect
    invalid_predicates = [
        nodes.build_is_null(dialect.to_comparable(raw_value, column)),
        nodes.build_not(dialect.build_is_null(raw_value, column)),
    ]
    return has_matching_row(source, relation, nodes.build_and(invalid_predicates))


def has_matching_row(source: RowSource, relation: Relation, predicate: exp.Expr) -> bool:
    """Return whether `predicate` is true for any row of `relation`."""
    return bool(
        source.fetch_rows(relation.build_select(nodes.build_number(1), where=predicate).limit(1))
    )


def _get_declared_arrow_type(relation: Relation, column: Column) -> Any:
    type_name = column.type.lower()
    precision_match = re.search(r"\((\d+), ?(\d+)\)", type_name)
    if (
        column.kind is ColumnKind.DECIMAL
        and precision_match
        and int(precision_match[2]) <= int(precision_match[1]) <= 38
    ):
        return pa.decimal128(int(precision_match[1]), int(precision_match[2]))
    if re.search("bytea|blob|binary", type_name) and column.kind is ColumnKind.OTHER:
        return pa.binary()
    return {
        ColumnKind.BOOLEAN: pa.bool_() if "bool" in type_name else pa.int64(),
        ColumnKind.INTEGER: pa.uint64() if "unsigned" in type_name else pa.int64(),
        ColumnKind.FLOAT: pa.float64(),
        ColumnKind.DATE: pa.date32(),
        ColumnKind.TIMESTAMP: pa.timestamp("us", "UTC" if is_zoned(relation, column) else None),
    }.get(column.kind, pa.string())


def _format_value(value: object) -> str:
    """Format `value` as the engine does. PyMySQL returns TIME as timedelta and BIT as bytes."""
    if isinstance(value, timedelta):
        hours, remainder = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours:02}{str(remainder)[1:]}"
    return f"0x{value.hex()}" if isinstance(value, bytes) else str(value)


def _build_array(values: Sequence[Any], type_: Any, name: str) -> pa.Array:
    if type_ == pa.string():
        values = [value if value is None else _format_value(value) for value in values]
    elif type_ == pa.binary():
        values = [str(value) if isinstance(value, int | float) else value for value in values]
    try:
        return pa.array(values, type_)
    except (pa.ArrowException, OverflowError) as error:
        raise SourceError(
            f"Cannot convert column '{name}' to {type_}: {error}\nCast it to text with --query."
        ) from error
