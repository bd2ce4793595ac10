"""Builds the SQL that casts a CSV field to its column's type, and raises on a mismatch."""

from collections.abc import Sequence

import duckdb
from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.sources.csv.null_markers import WORD_PATTERN
from nullbayes.sources.csv.type_inference import InferredColumn
from nullbayes.sources.csv.value_formats import TEXT
from nullbayes.sources.file_common.base import build_constant
from nullbayes.sql import nodes

_MISMATCH_MESSAGE = "a value does not match its column's type"
_MAX_MISMATCH_SAMPLES = 50
_RAISE_MISMATCH = nodes.build_call("error", nodes.build_string(_MISMATCH_MESSAGE))
_EMPTY_STRING = nodes.build_string("")


def build_field_text(name: str, column: InferredColumn, has_quoted_blanks: bool) -> exp.Expr:
    """Return the text of field `name`, or NULL where it is missing.

    Args:
        name: The column's name.
        column: The inferred type and null markers of the column.
        has_quoted_blanks: Whether the parser returns a quoted empty field as an empty string.
    """
    text = nodes.build_column(name)
    if column.column_markers:
        markers = [nodes.build_string(marker) for marker in sorted({"", *column.column_markers})]
        is_marker = exp.In(this=nodes.build_call("trim", text), expressions=markers)
        return nodes.build_case([(is_marker, exp.Null())], text)
    return exp.Nullif(this=text, expression=_EMPTY_STRING) if has_quoted_blanks else text


def build_checked_cast(text: exp.Expr, column: InferredColumn) -> exp.Expr:
    """Return `text` cast to the type of `column`. The SQL raises an error on a mismatch."""
    value_format = column.value_format
    if value_format == TEXT:
        return (
            nodes.build_case([(nodes.build_is_null(text), _RAISE_MISMATCH)], text)
            if column.unconfirmed_markers
            else text
        )
    missing_value = text if value_format.type == "VARCHAR" else exp.Null()
    matching_branch = value_format.build_match_predicate(text), value_format.build_conversion(text)
    return nodes.build_case(
        [matching_branch, (_build_missing_predicate(text, column), missing_value)], _RAISE_MISMATCH
    )


def build_mismatch_expression(text: exp.Expr, column: InferredColumn) -> exp.Expr:
    """Return `text` where `build_checked_cast` would raise an error, and NULL elsewhere."""
    value_format = column.value_format
    unconvertible = nodes.build_is_null(exp.Try(this=value_format.build_conversion(text)))
    matching_branch = (
        value_format.build_match_predicate(text),
        nodes.build_case([(unconvertible, text)]),
    )
    return nodes.build_case(
        [matching_branch, (_build_missing_predicate(text, column), exp.Null())], text
    )


def build_mismatch_query(mismatches: Sequence[exp.Expr], origin: exp.Table) -> exp.Select:
    """Return a query that samples the non-NULL values of each expression in `mismatches`.

    Each row has the expression's index, a histogram of its marker-like words, and lists of its most
    frequent, smallest and largest values.
    """
    column_index, value = nodes.build_column("column_index"), nodes.build_column("value")
    cells = [
        nodes.build_alias(
            nodes.build_call("unnest", build_constant(list(range(len(mismatches))))), "column_index"
        ),
        nodes.build_alias(nodes.build_call("unnest", build_constant(list(mismatches))), "value"),
    ]
    sample_size = nodes.build_number(_MAX_MISMATCH_SAMPLES)
    is_word = nodes.build_call(
        "regexp_full_match", value, nodes.build_string(f"(?i) *(?:{WORD_PATTERN}) *")
    )
    items = [column_index, nodes.build_call("histogram", nodes.build_case([(is_word, value)]))]
    items += [
        nodes.build_call(aggregate, value, sample_size)
        for aggregate in ("approx_top_k", "min", "max")
    ]
    rows = exp.Subquery(this=nodes.build_select(cells, origin))
    return nodes.build_select(items, rows, nodes.build_not(nodes.build_is_null(value))).group_by(
        column_index, copy=False
    )


def get_parser_type(column: InferredColumn, is_fully_sampled: bool) -> str:
    """Return the type that DuckDB's CSV parser can convert to, which is faster than a cast."""
    value_format = column.value_format
    if not value_format.is_native or column.needs_trimming:
        return "VARCHAR"
    may_round = (
        value_format.type == "BIGINT" and not is_fully_sampled
    )  # the parser would read 1.5 as 2
    return "DOUBLE" if may_round else value_format.type


def build_parser_check(
    text: exp.Expr, name: str, column: InferredColumn, is_fully_sampled: bool
) -> exp.Expr:
    """Return the value of a column that the parser converts to `get_parser_type`.

    It is NULL in the same rows as `build_checked_cast`, and raises an error on a value that the
    parser accepts but the column's type does not.
    """
    type_, value = column.value_format.type, nodes.build_column(name)
    if get_parser_type(column, is_fully_sampled) == "VARCHAR":
        return build_checked_cast(text, column)
    if is_fully_sampled and "nan" not in map(str.lower, column.missing_tokens):  # "NaN" is a DOUBLE
        return value
    if type_ == "BIGINT":
        fraction = exp.Sub(this=value, expression=nodes.build_call("trunc", value))
        return nodes.build_case(
            [(exp.NEQ(this=fraction, expression=nodes.build_number(0)), _RAISE_MISMATCH)], value
        )
    return (
        nodes.build_case([(exp.IsNan(this=value), _RAISE_MISMATCH)], value)
        if type_ == "DOUBLE"
        else value
    )


def is_mismatch_error(error: SourceError) -> bool:
    """Return whether `error` may come from a value that does not match its column's type."""
    return isinstance(error.__cause__, duckdb.ConversionException | duckdb.InvalidInputException)


def _build_missing_predicate(text: exp.Expr, column: InferredColumn) -> exp.Expr:
    missing_tokens = [
        _EMPTY_STRING,
        *map(nodes.build_string, sorted(column.missing_tokens - column.parser_markers)),
    ]
    return nodes.build_or(
        [
            nodes.build_is_null(text),
            exp.In(this=nodes.build_call("trim", text), expressions=missing_tokens),
        ]
    )
