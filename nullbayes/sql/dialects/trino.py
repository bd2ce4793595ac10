"""The Trino dialect."""

import math
from collections.abc import Sequence
from datetime import UTC, date
from typing import override

from sqlglot import exp

from nullbayes.core.conditions import Value
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import (
    ServerDialect,
    Type,
    build_json_path,
    mask_low_bits,
    to_datetime,
)


class TrinoDialect(ServerDialect):
    """Trino, which pads CHAR values and stores a time zone in each zoned timestamp."""

    has_try_cast = True

    @override
    def format_json(self, value: exp.Expr, column: Column) -> exp.Expr:
        is_text = column.kind is ColumnKind.TEXT
        return (
            self.to_comparable(value, column) if is_text else nodes.build_call("JSON_FORMAT", value)
        )

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        arguments = self.to_comparable(value, column), build_json_path(keys, '["{}"]')
        # JSON_EXTRACT_SCALAR gives NULL for an object or an array.
        formatted = nodes.build_call("JSON_FORMAT", nodes.build_call("JSON_EXTRACT", *arguments))
        return exp.Coalesce(
            this=nodes.build_call("JSON_EXTRACT_SCALAR", *arguments),
            expressions=[exp.Nullif(this=formatted, expression=nodes.build_string("null"))],
        )

    @override
    def build_trim(self, text: exp.Expr) -> exp.Expr:
        # Without the explicit space, TRIM also removes line breaks.
        return exp.Trim(this=text, expression=nodes.build_string(" "))

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.type.startswith("char"):
            text = nodes.build_cast(value, Type.VARCHAR)
            return nodes.build_call("RTRIM", text, nodes.build_string(" "))
        if column.type == "uuid":
            return nodes.build_cast(value, Type.VARCHAR)
        if column.kind is ColumnKind.TIMESTAMP and column.type.endswith("zone"):
            # Each value stores its time zone.
            return nodes.build_call("AT_TIMEZONE", value, nodes.build_string("UTC"))
        return value

    @override
    def format_time(self, time: exp.Expr, column: Column) -> exp.Expr:
        text = super().format_time(time, column)  # ends in the zone's name, if it has one
        return nodes.build_call(
            "REPLACE", text, nodes.build_string(" UTC"), nodes.build_string("+00:00")
        )

    @override
    def build_hash(self, value: exp.Expr) -> exp.Expr:
        return mask_low_bits(
            nodes.build_call(
                "CRC32", nodes.build_call("TO_UTF8", nodes.build_cast(value, Type.VARCHAR))
            )
        )

    @override
    def add_optimization_barrier(self, query: exp.Select) -> exp.Select:
        return query

    @override
    def build_orderable_predicate(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        return None  # every comparison with NaN is false

    @override
    def build_literal(self, value: Value, column: Column) -> exp.Expr:
        if isinstance(value, float) and not math.isfinite(value):
            text = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            return nodes.build_cast(nodes.build_string(text), Type.DOUBLE)
        if isinstance(value, float) and column.type == "double" and "e" not in repr(value):
            return exp.Literal(this=f"{value!r}E0", is_string=False)  # otherwise it is a decimal
        return super().build_literal(value, column)

    @override
    def build_time_literal(self, value: date, column: Column) -> exp.Expr:
        if column.kind is ColumnKind.DATE:
            return super().build_time_literal(value, column)
        timestamp, type_ = to_datetime(value), Type.TIMESTAMP
        if column.type.lower().endswith("with time zone"):
            timestamp, type_ = (
                timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC),
                Type.TIMESTAMPTZ,
            )
        precision = [exp.DataTypeParam(this=nodes.build_number(6))]  # the default is 3
        to = exp.DataType(this=type_, expressions=precision)
        return exp.Cast(this=nodes.build_string(str(timestamp)), to=to)


TRINO = TrinoDialect("trino")
