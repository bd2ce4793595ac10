"""Chooses the SQL types of JSON values where DuckDB's inference is not suitable."""

from collections import Counter

import duckdb
from duckdb.sqltypes import DuckDBPyType
from sqlglot import exp

from nullbayes.core.schema import Column
from nullbayes.sources.csv.null_markers import ZERO_DATE
from nullbayes.sources.csv.type_inference import ObservedValues, infer_schema
from nullbayes.sources.databases.duckdb.types import classify_duckdb_type, parse_data_type
from nullbayes.sources.file_common.base import FileSource
from nullbayes.sql import nodes

_SAMPLE_VALUE_COUNT = 50
MAX_STRUCT_FIELDS = 200  # with more, an object's keys may be data, such as ids or dates
_MAP_TYPE = "MAP(VARCHAR, JSON)"


def replace_sparse_structs(
    type_: DuckDBPyType, bytes_per_object: float, is_row_list: bool
) -> DuckDBPyType:
    """Return `type_` with a map in place of each struct whose keys are data.

    Args:
        type_: The type that DuckDB inferred.
        bytes_per_object: The mean size of an object in the files. If a struct has more fields than
            that, most objects must lack most of them.
        is_row_list: Whether the outermost struct is the table's row, which stays a struct.
    """
    if type_.id not in ("list", "struct"):
        return type_
    children = {name: child for name, child in type_.children if isinstance(child, DuckDBPyType)}
    if type_.id == "list":
        return duckdb.list_type(
            replace_sparse_structs(children["child"], bytes_per_object, is_row_list)
        )
    field_count = len(children)
    if field_count**2 > MAX_STRUCT_FIELDS and all(
        child.id == "struct" for child in children.values()
    ):
        field_count = sum(len(child.children) for child in children.values())
    if not is_row_list and field_count > max(MAX_STRUCT_FIELDS, bytes_per_object):
        return DuckDBPyType(_MAP_TYPE)
    return duckdb.struct_type(
        {
            name: replace_sparse_structs(child, bytes_per_object, False)
            for name, child in children.items()
        }
    )


def build_date_conversions(
    source: FileSource, origin: nodes.FromItem, text_columns: list[str]
) -> tuple[dict[str, exp.Expr], list[str]]:
    """Find the `text_columns` in which every value is a date or a timestamp.

    Returns:
        The conversion for each such column, and the zero dates, which convert to NULL.
    """
    forced_text_columns = {name.lower() for name in source.options.get("text_columns", ())}
    if not (
        text_columns := [name for name in text_columns if name.lower() not in forced_text_columns]
    ):
        return {}, []
    sample_size = nodes.build_number(_SAMPLE_VALUE_COUNT)
    sample_items = [
        nodes.build_call(
            "list_concat",
            *(
                nodes.build_call(aggregate, nodes.build_column(name), sample_size)
                for aggregate in ("min", "max")
            ),
        )
        for name in text_columns
    ]
    samples = zip(
        text_columns, source.fetch_rows(nodes.build_select(sample_items, origin))[0], strict=True
    )
    observations = {name: ObservedValues(values=Counter(values)) for name, values in samples}
    columns = infer_schema(observations, source.options).columns
    time_columns = {
        name: column
        for name, column in columns.items()
        if classify_duckdb_type(column.value_format.type).is_time
    }
    if not time_columns:
        return {}, []
    # Unlike in a text file, a blank or a marker is a value here, and keeps its column text.
    values, checks, zero_dates = {}, [], {}
    for name, column in time_columns.items():
        text, value_format = nodes.build_column(name), column.value_format
        values[name] = exp.Try(this=value_format.build_conversion(text))
        zero_dates[name] = sorted(filter(ZERO_DATE.fullmatch, column.missing_tokens))
        match_predicates = [
            value_format.build_match_predicate(text),
            nodes.build_not(nodes.build_is_null(values[name])),
        ]
        is_zero = [
            exp.EQ(this=text, expression=nodes.build_string(zero)) for zero in zero_dates[name]
        ]
        date_count = nodes.build_count_if(
            nodes.build_or([nodes.build_and(match_predicates), *is_zero])
        )
        checks.append(exp.EQ(this=date_count, expression=exp.Count(this=text)))
    convertible = zip(
        time_columns, source.fetch_rows(nodes.build_select(checks, origin))[0], strict=True
    )
    names = [name for name, is_convertible in convertible if is_convertible]
    return {name: values[name] for name in names}, sorted(
        {zero for name in names for zero in zero_dates[name]}
    )


def build_nan_to_null(name: str, type_: str) -> exp.Expr:
    """Return the JSON column `name` cast to `type_`, with NULL for NaN."""
    cell = nodes.build_column(name)
    is_value = exp.NEQ(
        this=nodes.build_cast(cell, exp.DType.TEXT), expression=nodes.build_string("NaN")
    )
    value = nodes.build_case([(is_value, cell)])
    if type_ in ("JSON", '"NULL"'):
        return value
    text = nodes.build_call("json_extract_string", value, nodes.build_string("$"))
    return exp.Cast(this=text, to=parse_data_type(type_))


def build_text_conversion(column: Column) -> exp.Expr | None:
    """Return a cast to text for a column with mixed types or no values, or else None."""
    value = nodes.build_column(column.name)
    if column.type == "JSON":
        return nodes.build_call("json_extract_string", value, nodes.build_string("$"))
    return nodes.build_cast(value, exp.DType.TEXT) if column.type == '"NULL"' else None
