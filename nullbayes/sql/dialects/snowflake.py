"""The Snowflake dialect."""

from collections.abc import Sequence
from typing import override

from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import Dialect, Type, build_collate

_ZONED_TYPES = "TIMESTAMP_TZ", "TIMESTAMP_LTZ"


class SnowflakeDialect(Dialect):
    """Snowflake, where every float has 8 bytes, and NaN equals itself and sorts last."""

    has_try_cast = True
    json_types = "VARIANT|OBJECT"

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        if column.kind is ColumnKind.TEXT:
            value = nodes.build_call("TRY_PARSE_JSON", value)
        path = nodes.build_string(".".join(f'"{key}"' for key in keys))
        # The cast turns a JSON null into NULL.
        return nodes.build_cast(nodes.build_call("GET_PATH", value, path), Type.VARCHAR)

    @override
    def build_is_nan(self, value: exp.Expr) -> exp.Expr:
        return exp.EQ(
            this=value, expression=nodes.build_cast(nodes.build_string("NaN"), Type.DOUBLE)
        )

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.type in _ZONED_TYPES:  # its day depends on the zone
            return nodes.build_call("CONVERT_TIMEZONE", nodes.build_string("UTC"), value)
        if column.collated and column.kind is ColumnKind.TEXT:
            return build_collate(value, nodes.build_string(""))
        return value

    @override
    def format_time(self, time: exp.Expr, column: Column) -> exp.Expr:
        """A plain cast follows the session's output formats, which drop microseconds by default."""
        pattern = "YYYY-MM-DD" if column.kind is ColumnKind.DATE else "YYYY-MM-DD HH24:MI:SS.FF6"
        is_zoned = column.type in _ZONED_TYPES
        wall_time = nodes.build_cast(time, Type.TIMESTAMPNTZ) if is_zoned else time
        text = nodes.build_call("TO_CHAR", wall_time, nodes.build_string(pattern))
        return exp.DPipe(this=text, expression=nodes.build_string("+00:00")) if is_zoned else text

    @override
    def to_join_key(self, value: exp.Expr, column: Column, other: Column) -> exp.Expr:
        differs = column.collation != other.collation
        return build_collate(value, nodes.build_string(other.collation)) if differs else value

    @override
    def build_try_cast(self, text: exp.Expr, kind: ColumnKind) -> exp.Expr:
        to = exp.DataType(this=Type.DOUBLE if kind is ColumnKind.FLOAT else Type.TIMESTAMPNTZ)
        cast = exp.TryCast(this=text, to=to, requires_string=True)
        # TRY_CAST alone would parse a number as seconds since 1970.
        return (
            cast
            if kind is ColumnKind.FLOAT
            else nodes.build_case([(self.build_castable_predicate(text, kind), cast)])
        )

    @override
    def build_hash(self, value: exp.Expr) -> exp.Expr:
        return nodes.build_call(
            "MOD",
            nodes.build_call("ABS", nodes.build_call("HASH", value)),
            nodes.build_number(2**31),
        )

    @override
    def build_arbitrary_order(self) -> exp.Order:
        return exp.Order(expressions=[exp.Null()])

    @override
    def add_optimization_barrier(self, query: exp.Select) -> exp.Select:
        return query


SNOWFLAKE = SnowflakeDialect("snowflake")
