"""The SQLite dialect."""

import math
from collections.abc import Sequence
from datetime import date
from typing import override

from sqlglot import exp

from nullbayes.core.conditions import Value
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import (
    Dialect,
    Type,
    build_collate,
    build_json_path,
    build_verbatim_type,
    to_datetime,
)


class SQLiteDialect(Dialect):
    """SQLite, where any column can store any type, dates are text and NaN is stored as NULL."""

    has_dynamic_types = preserves_row_order = True
    has_grouping_sets = False
    greatest_function = "MAX"
    json_types = "JSONB?"
    json_booleans = ("0", "1")

    @override
    def normalize_value(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind is ColumnKind.TEXT:
            return nodes.build_cast(value, Type.TEXT)
        return self.build_try_cast(value, ColumnKind.FLOAT) if column.kind.is_number else value

    @override
    def build_try_cast(self, text: exp.Expr, kind: ColumnKind) -> exp.Expr:
        if kind is ColumnKind.TIMESTAMP:
            return nodes.build_call("DATETIME", text)
        # Any text can be cast to a number, but only numeric text equals its cast.
        number = exp.Cast(this=text, to=build_verbatim_type("NUMERIC"))
        return nodes.build_case([(exp.EQ(this=number, expression=text), number)])

    @override
    def format_json(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind is ColumnKind.TEXT:
            return super().format_json(value, column)
        return nodes.build_case([(_build_is_json(value, column), nodes.build_call("JSON", value))])

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        text = nodes.build_cast(
            nodes.build_call("JSON_EXTRACT", value, build_json_path(keys)), Type.TEXT
        )
        return nodes.build_case([(_build_is_json(value, column), text)])

    @override
    def build_is_nan(self, value: exp.Expr) -> exp.Expr:
        return exp.false()

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind.is_time:
            return nodes.build_call("DATE" if column.kind is ColumnKind.DATE else "DATETIME", value)
        if column.collated and column.kind is ColumnKind.TEXT:
            return build_collate(value, exp.Var(this="BINARY"))
        return value

    @override
    def build_orderable_predicate(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        if not column.kind.is_number:
            return None
        numeric_types = [nodes.build_string("integer"), nodes.build_string("real")]
        return exp.In(this=nodes.build_call("TYPEOF", value), expressions=numeric_types)

    @override
    def build_literal(self, value: Value, column: Column) -> exp.Expr:
        if isinstance(value, float) and math.isinf(value):
            return exp.Literal(this="9e999" if value > 0 else "-9e999", is_string=False)
        return super().build_literal(value, column)

    @override
    def build_time_literal(self, value: date, column: Column) -> exp.Expr:
        iso_text = to_datetime(value).isoformat(" ", "seconds")
        return nodes.build_string(iso_text[:10] if column.kind is ColumnKind.DATE else iso_text)


def _build_is_json(value: exp.Expr, column: Column) -> exp.Expr:
    # The flags 1 and 8 accept text and the binary format. They need SQLite 3.45, as JSONB does.
    flags = [nodes.build_number(1 | 8)] if column.type.upper() == "JSONB" else []
    return nodes.build_call("JSON_VALID", value, *flags)


SQLITE = SQLiteDialect("sqlite")
