"""Converts Arrow columns to the types that DuckDB can read. Every null stays a null."""

from typing import Any

import pyarrow as pa

_MAX_DECIMAL_PRECISION = 38  # in DuckDB


def get_supported_type(type_: Any) -> Any:
    """Return the closest Arrow type to `type_` that DuckDB reads."""
    if _has_unsupported_union(type_):
        return pa.large_string()
    if pa.types.is_decimal(type_):
        if type_.precision > _MAX_DECIMAL_PRECISION or not 0 <= type_.scale <= type_.precision:
            return pa.float64()
        return pa.decimal128(type_.precision, type_.scale)
    fields = [type_.field(index) for index in range(type_.num_fields)]
    supported = [field.with_type(get_supported_type(field.type)) for field in fields]
    if supported == fields or pa.types.is_union(type_) or pa.types.is_run_end_encoded(type_):
        return {pa.float16(): pa.float32(), pa.null(): pa.string()}.get(type_, type_)
    if pa.types.is_map(type_):
        return pa.map_(*supported[0].type)
    return pa.struct(supported) if pa.types.is_struct(type_) else pa.large_list(supported[0])


def cast_column(column: Any, type_: Any) -> Any:
    """Cast the Arrow array `column` to `type_`. Arrow can't cast a union, so Python formats it."""
    if column.type == type_:
        return column
    if not _has_unsupported_union(column.type):
        return column.cast(type_, safe=False)
    texts = pa.array([None if value is None else str(value) for value in column.to_pylist()], type_)
    return pa.chunked_array([texts]) if isinstance(column, pa.ChunkedArray) else texts


def _has_unsupported_union(type_: Any) -> bool:
    """DuckDB reads a union only if it is sparse and its type codes count up from 0."""
    children = [type_.field(index).type for index in range(type_.num_fields)]
    if pa.types.is_union(type_) and (
        type_.mode == "dense"
        or type_.type_codes != list(range(len(children)))
        or any(get_supported_type(child) != child for child in children)
    ):
        return True
    return any(map(_has_unsupported_union, children))
