"""The Spark SQL dialect."""

import re
from collections.abc import Sequence
from datetime import UTC, date
from typing import override

from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import (
    ServerDialect,
    Type,
    build_collate,
    build_json_path,
    mask_low_bits,
    to_datetime,
)


class SparkDialect(ServerDialect):
    """Spark SQL, which substitutes variables in the query text before it parses it."""

    has_try_cast = True
    json_types = "VARIANT"

    @override
    def format_json(self, value: exp.Expr, column: Column) -> exp.Expr:
        return value if column.kind is ColumnKind.TEXT else nodes.build_call("TO_JSON", value)

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        # Not TRY_VARIANT_GET: Spark 4.3 fails to read many paths at once from a Parquet file.
        path = build_json_path(keys, "['{}']")
        return nodes.build_call("GET_JSON_OBJECT", self.format_json(value, column), path)

    @override
    def build_row_number(self) -> exp.Expr:
        # A window function would move all rows to one task.
        return nodes.build_call("MONOTONICALLY_INCREASING_ID")

    @override
    def add_optimization_barrier(self, query: exp.Select) -> exp.Select:
        return query

    @override
    def render(self, tree: exp.Expr, pretty: bool = False) -> str:
        sql = super().render(tree, pretty)
        return (
            super().render(tree.transform(_escape_variable_references), pretty)
            if "${" in sql
            else sql
        )

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        return build_collate(value, exp.Var(this="UTF8_BINARY")) if column.collated else value

    @override
    def build_hash(self, value: exp.Expr) -> exp.Expr:
        return mask_low_bits(nodes.build_call("HASH", value))

    @override
    def build_time_literal(self, value: date, column: Column) -> exp.Expr:
        if column.kind is ColumnKind.DATE:
            return super().build_time_literal(value, column)
        timestamp = to_datetime(value)
        if column.type == "timestamp_ntz":
            return nodes.build_cast(nodes.build_string(str(timestamp)), Type.TIMESTAMPNTZ)
        zoned = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
        return nodes.build_cast(nodes.build_string(str(zoned)), Type.TIMESTAMPTZ)


def _escape_variable_references(node: exp.Expr) -> exp.Expr:
    """Split a string literal between $ and {, because Spark substitutes ${name} inside it."""
    if isinstance(node, exp.Literal) and "${" in node.name:
        return nodes.build_call(
            "CONCAT", *map(nodes.build_string, re.split(r"(?<=\$)(?=\{)", node.name))
        )
    return node


SPARK = SparkDialect("spark")
