"""The MySQL and MariaDB dialects."""

import math
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import override

from sqlglot import exp

from nullbayes.core.conditions import Value
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import (
    ServerDialect,
    build_collate,
    build_json_path,
    build_verbatim_type,
    mask_low_bits,
    to_datetime,
)


@immutable
class MySQLDialect(ServerDialect):
    """MySQL, where text ignores case and trailing spaces, dates can be zero and NaN is absent."""

    binary_collation: str = "utf8mb4_0900_bin"  # utf8mb4_bin still ignores trailing spaces
    has_grouping_sets = False

    @override
    def build_regex_match(self, text: exp.Expr, pattern: exp.Expr) -> exp.Expr:
        return nodes.build_call("REGEXP_INSTR", text, pattern)  # MariaDB has no REGEXP_LIKE

    @override
    def add_optimization_barrier(self, query: exp.Select) -> exp.Select:
        return query.limit(2**63 - 1, copy=False)

    @override
    def can_hold_invalid_values(self, column: Column) -> bool:
        return column.kind.is_time

    @override
    def build_is_null(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind.is_time:  # IS NULL finds zero dates in a NOT NULL column, even in a view
            return exp.Paren(this=exp.NullSafeEQ(this=value, expression=exp.Null()))
        return nodes.build_is_null(value)

    @override
    def format_json(self, value: exp.Expr, column: Column) -> exp.Expr:
        return exp.Cast(this=value, to=build_verbatim_type("CHAR CHARACTER SET utf8mb4"))

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        member = nodes.build_call("JSON_EXTRACT", value, build_json_path(keys))
        is_value = exp.NEQ(
            this=nodes.build_call("JSON_TYPE", member), expression=nodes.build_string("NULL")
        )
        text = nodes.build_case([(is_value, nodes.build_call("JSON_UNQUOTE", member))])
        if column.kind is ColumnKind.TEXT:
            return nodes.build_case([(nodes.build_call("JSON_VALID", value), text)])
        return text

    @override
    def build_is_nan(self, value: exp.Expr) -> exp.Expr:
        return exp.false()

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind.is_time:  # NULL for a date whose month or day is zero
            return nodes.build_call("ADDDATE", value, nodes.build_number(0))
        if column.kind is not ColumnKind.TEXT:
            return value
        text = exp.Cast(this=value, to=build_verbatim_type("CHAR CHARACTER SET utf8mb4"))
        return build_collate(text, exp.Var(this=self.binary_collation))

    @override
    def to_join_key(self, value: exp.Expr, column: Column, other: Column) -> exp.Expr:
        if column.collation == other.collation or not (column.collation and other.collation):
            return value
        charset = other.collation.partition("_")[0]
        text = exp.Cast(this=value, to=build_verbatim_type(f"CHAR CHARACTER SET {charset}"))
        return build_collate(text, exp.Var(this=other.collation))

    @override
    def build_hash(self, value: exp.Expr) -> exp.Expr:
        return mask_low_bits(nodes.build_call("CRC32", value))

    @override
    def build_orderable_predicate(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        return None

    @override
    def build_literal(self, value: Value, column: Column) -> exp.Expr:
        if isinstance(value, float) and not math.isfinite(value):
            return exp.Null()
        return super().build_literal(value, column)

    @override
    def build_character(self, character: str) -> exp.Expr:
        # CHAR() takes bytes, and its result would change the collation of a comparison.
        return exp.Var(this=f"_utf8mb4 X'{character.encode().hex()}'")

    @override
    def build_time_literal(self, value: date, column: Column) -> exp.Expr:
        is_instant = column.type.partition("(")[0] == "timestamp"  # read in the session's zone
        if not (isinstance(value, datetime) or is_instant):
            return super().build_time_literal(value, column)
        timestamp = to_datetime(value)
        timestamp = (
            timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
        )
        # A CAST would drop fractional seconds.
        literal = nodes.build_call("TIMESTAMP", nodes.build_string(str(timestamp)))
        zones = nodes.build_string("+00:00"), exp.Var(this="@@time_zone")
        return nodes.build_call("CONVERT_TZ", literal, *zones) if is_instant else literal


MYSQL = MySQLDialect("mysql")
MARIADB = MySQLDialect("mysql", binary_collation="utf8mb4_nopad_bin")
