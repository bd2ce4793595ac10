"""The PostgreSQL dialect."""

from collections.abc import Sequence
from typing import override

from sqlglot import exp

from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import (
    ServerDialect,
    Type,
    build_collate,
    mask_low_bits,
)

_JSON_OBJECT_PATTERN = '^[[:space:]]*[{][[:space:]]*".*[}][[:space:]]*$'


class PostgreSQLDialect(ServerDialect):
    """PostgreSQL, where NaN equals itself and sorts above every number."""

    allows_nul_in_text = False  # even CHR(0) raises an error
    has_infinite_times = True
    json_types = "JSONB?"

    @override
    def build_is_null(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind is ColumnKind.OTHER:  # IS NULL is also true for a composite of NULL fields
            return exp.Paren(this=exp.NullSafeEQ(this=value, expression=exp.Null()))
        return nodes.build_is_null(value)

    @override
    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        if column.kind is ColumnKind.TEXT:  # before version 16, a cast can't be tested
            text = self.to_comparable(value, column)
            is_object = self.build_regex_match(text, nodes.build_string(_JSON_OBJECT_PATTERN))
            value = nodes.build_case([(is_object, nodes.build_cast(text, Type.JSON))])
        for index, key in enumerate(keys, 1):
            operator = "->>" if index == len(keys) else "->"
            value = exp.Var(
                this=f"{self.render(value)} {operator} {self.render(nodes.build_string(key))}"
            )
        return exp.Paren(this=value)

    @override
    def build_json_check(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        """Only jsonb is always readable: even the json type accepts the escape of a NUL."""
        return None if column.type == "jsonb" else self.extract_json_text(value, column, ["key"])

    @override
    def build_is_nan(self, value: exp.Expr) -> exp.Expr:
        return exp.EQ(this=value, expression=nodes.build_string("NaN"))

    @override
    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        if column.kind is not ColumnKind.TEXT:
            return value
        if not column.type.lower().startswith(("text", "character varying", "varchar")):
            value = nodes.build_cast(value, Type.TEXT)
        return build_collate(value, nodes.build_identifier("C")) if column.collated else value

    @override
    def to_join_key(self, value: exp.Expr, column: Column, other: Column) -> exp.Expr:
        if column.collation == other.collation or not (column.collation and other.collation):
            return value
        return build_collate(value, exp.Var(this=other.collation))  # the server has quoted its name

    @override
    def build_hash(self, value: exp.Expr) -> exp.Expr:
        return mask_low_bits(nodes.build_call("HASHTEXT", nodes.build_cast(value, Type.TEXT)))

    @override
    def build_orderable_predicate(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        can_be_nan = column.kind in (ColumnKind.FLOAT, ColumnKind.DECIMAL)
        return exp.NEQ(this=value, expression=nodes.build_string("NaN")) if can_be_nan else None


POSTGRESQL = PostgreSQLDialect("postgres")
