"""The DuckDB dialect."""

from collections.abc import Sequence
from typing import override

from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import Dialect, Type, build_collate, build_json_path, mask_low_bits


class DuckDBDialect(Dialect):
    """DuckDB, which also queries files and data frames."""

    preserves_row_order = is_columnar = has_try_cast = has_infinite_times = True
    json_types = "JSON|VARIANT"

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind is ColumnKind.TEXT and column.type != "VARCHAR":
            return nodes.build_cast(value, Type.TEXT)
        if column.collated and column.kind is ColumnKind.TEXT:
            return exp.Paren(this=build_collate(value, exp.Var(this="C")))
        # Nanosecond timestamps end in 2262, so comparing with 9999-12-31 would overflow.
        if column.type.endswith("_NS"):
            return nodes.build_cast(
                value, Type.TIMESTAMPTZ if "TZ" in column.type else Type.TIMESTAMP
            )
        return value

    @override
    def build_struct_expansion(self, struct: exp.Expr) -> exp.Expr:
        return nodes.build_call("UNNEST", struct)

    @override
    def format_json(self, value: exp.Expr, column: Column) -> exp.Expr:
        is_variant = column.type == "VARIANT"
        return super().format_json(
            nodes.build_cast(value, Type.JSON) if is_variant else value, column
        )

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        return _build_extraction(value, column, build_json_path(keys))

    def extract_json_texts(
        self, value: exp.Expr, column: Column, paths: Sequence[Sequence[str]]
    ) -> exp.Expr:
        """Return a list with `extract_json_text` for each of `paths`. It parses `value` once."""
        return _build_extraction(
            value, column, exp.Array(expressions=[*map(build_json_path, paths)])
        )

    @override
    def build_list_lookup(self, items: Sequence[exp.Expr], index: exp.Expr) -> exp.Expr:
        one_based_index = exp.Add(this=index, expression=nodes.build_number(1))
        return nodes.build_call("list_extract", exp.Array(expressions=list(items)), one_based_index)

    @override
    def build_list_position(self, value: exp.Expr, items: Sequence[exp.Expr]) -> exp.Expr:
        """Use a function, which runs once per dictionary entry; a CASE runs once per row."""
        one_based_index = nodes.build_call(
            "list_position", exp.Array(expressions=list(items)), value
        )
        return exp.Sub(this=one_based_index, expression=nodes.build_number(1))

    @override
    def build_length(self, text: exp.Expr) -> exp.Expr:
        return nodes.build_call("STRLEN", text)

    @override
    def build_hash(self, value: exp.Expr) -> exp.Expr:
        return self.build_row_hash([value])

    @override
    def build_row_hash(self, values: Sequence[exp.Expr]) -> exp.Expr:
        return nodes.build_cast(mask_low_bits(nodes.build_call("HASH", *values)), Type.BIGINT)

    @override
    def build_checksum(self, value: exp.Expr) -> exp.Expr:
        return exp.Sum(this=nodes.build_call("HASH", value))  # a 128-bit sum needs no mask

    @override
    def add_optimization_barrier(self, query: exp.Select) -> exp.Select:
        return query

    @override
    def add_filter_barrier(self, origin: nodes.FromItem) -> exp.Select:
        return nodes.build_select([exp.Star()], origin.copy()).offset(0, copy=False)


def _build_extraction(value: exp.Expr, column: Column, path: exp.Expr) -> exp.Expr:
    if column.type == "VARIANT":
        return nodes.build_call("JSON_EXTRACT_STRING", nodes.build_cast(value, Type.JSON), path)
    # Even a JSON column can hold invalid text, if it comes from a Parquet file.
    return exp.Try(this=nodes.build_call("JSON_EXTRACT_STRING", value, path))


DUCKDB = DuckDBDialect("duckdb")
