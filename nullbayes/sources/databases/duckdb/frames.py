"""In-memory pandas, Polars and Arrow tables as a source."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
lazy import polars as pl
lazy import pyarrow as pa

from nullbayes.core.counts import FlagCounts
from nullbayes.core.errors import UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Table
from nullbayes.sources import limits
from nullbayes.sources.column_names import ROW_NUMBER_COLUMN, deduplicate_names
from nullbayes.sources.databases.duckdb import bitmaps
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine
from nullbayes.sql import nodes
from nullbayes.sql.flags import is_plain_null_scan, list_nullable_columns
from nullbayes.sql.relation import Relation
lazy from nullbayes.sources.arrow_types import cast_column, get_supported_type

_DEFAULT_TABLE_NAME = "data"
_REGISTERED_NAME_PREFIX = "nullbayes_frame"  # unlikely to be shadowed by a CTE in --query
_MAX_DECIMAL_PRECISION = 38  # of a decimal in DuckDB


def is_frame(source: object) -> bool:
    """Return whether `source` is a pandas, Polars or Arrow-compatible table."""
    return any(
        hasattr(source, attribute) for attribute in ("iloc", "collect_schema", "__arrow_c_stream__")
    )


class DataFrameSource(DuckDBEngine):
    """One in-memory table, or a mapping from names to such tables."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        frames = frame if isinstance(frame, Mapping) else {_DEFAULT_TABLE_NAME: frame}
        self.label = "DataFrames" if frames is frame else "DataFrame"
        if not frames:
            raise UsageError("The dict holds no table.")
        for name, table in frames.items():
            if not is_frame(table):
                raise UsageError(f"'{name}' is a {type(table).__name__}, not a DataFrame.")
        self._tables = {str(name): to_numbered_arrow_table(table) for name, table in frames.items()}
        self._relations: dict[str, Relation] = {}
        super().__init__(options)
        with self.close_on_error():
            self.enable_sandbox()

    def list_table_names(self) -> list[str]:
        """Return the display names of the tables and views."""
        return list(self._tables)

    def describe_table(self, name: str) -> Relation:
        """Return the relation for `name`, one of `list_table_names()`."""
        if name not in self._relations:
            self._relations[name] = self._register_table(name)
        return self._relations[name]

    def _register_table(self, name: str) -> Relation:
        arrow_table = self._tables[name]
        origin = nodes.build_table(f"{_REGISTERED_NAME_PREFIX}_{len(self._relations)}")
        with self.translate_errors():
            self.connection.register(origin.name, arrow_table)
        *data_columns, row_number_column = self.describe_columns(origin)
        columns = tuple(
            replace(
                column,
                nullable=bool(array.null_count) or not bitmaps.has_complete_validity_bitmap(array),
            )
            for column, array in zip(data_columns, arrow_table.columns, strict=False)
        )
        return Relation(
            Table(name, columns),
            self.dialect,
            origin,
            row_number_column.name,
            nodes.build_table(name),
        )

    def count_patterns(self, relation: Relation) -> FlagCounts:
        """Count the missingness patterns of `relation`, from validity bitmaps if possible."""
        base_relation = self._relations.get(relation.table.name)
        if (
            base_relation
            and relation.origin is base_relation.origin
            and is_plain_null_scan(relation)
        ):
            arrow_table = self._tables[relation.table.name]
            by_name = dict(zip(base_relation.table.column_names, arrow_table.columns, strict=False))
            arrays = [by_name.get(name) for name in list_nullable_columns(relation)]
            if all(
                array is not None and bitmaps.has_complete_validity_bitmap(array)
                for array in arrays
            ):
                return bitmaps.count_flags(
                    self, map(bitmaps.get_null_mask, arrays), len(arrays), len(arrow_table)
                )
        return super().count_patterns(relation)


def to_numbered_arrow_table(frame: Any) -> Any:
    """Convert `frame` to an Arrow table of DuckDB types, with a final row number column.

    Raises:
        UsageError: `frame` can't be converted or has no columns.
    """
    if hasattr(frame, "iloc"):
        frame = frame.to_frame() if frame.ndim == 1 else frame
        names = [
            _to_encodable_text(".".join(map(str, name)) if isinstance(name, tuple) else name)
            for name in frame.columns
        ]
        columns = [_convert_pandas_column(column) for _, column in frame.items()]
    else:
        is_polars = type(frame).__module__.startswith("polars.")
        try:
            table = pa.table(_convert_polars_frame(frame) if is_polars else frame)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise UsageError(f"Can't read a {type(frame).__name__} as a table: {error}") from error
        names, columns = table.column_names, table.columns
    if not names:
        raise UsageError("The table has no columns.")
    limits.check_column_count(len(names), "The table")
    columns = [cast_column(column, get_supported_type(column.type)) for column in columns]
    row_numbers = pa.array(np.arange(len(columns[0])))
    return pa.table([*columns, row_numbers], names=deduplicate_names([*names, ROW_NUMBER_COLUMN]))


def _convert_polars_frame(frame: Any) -> Any:
    """Cast 128-bit integers, which Arrow lacks, to decimals, or to text if they overflow."""

    def replace_int128(type_: Any, replacement: Any) -> Any:
        if isinstance(type_, pl.Struct):
            return pl.Struct(
                {field.name: replace_int128(field.dtype, replacement) for field in type_.fields}
            )
        if isinstance(type_, pl.List | pl.Array):
            inner = replace_int128(type_.inner, replacement)
            return type_ if inner == type_.inner else pl.List(inner)
        return replacement if str(type_).endswith("Int128") else type_

    def cast_int128(column: Any) -> Any:
        with tolerate("cast Int128 to a decimal", pl.exceptions.PolarsError):
            return column.cast(replace_int128(column.dtype, pl.Decimal(_MAX_DECIMAL_PRECISION, 0)))
        return column.cast(replace_int128(column.dtype, pl.String))

    frame = pl.DataFrame(frame.collect() if isinstance(frame, pl.LazyFrame) else frame)
    return frame.with_columns(cast_int128(c) for c in frame if "Int128" in str(c.dtype))


def _convert_pandas_column(column: Any) -> Any:
    """Convert to an Arrow array with NULL where pandas reports a missing value.

    Values for which Arrow has no type become text.
    """
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, np.dtype) and column.dtype.char in "fd" and column.dtype.isnative:
        return bitmaps.convert_nan_to_null(np.ascontiguousarray(column.to_numpy()))
    conversion_errors = pa.ArrowException, OverflowError, TypeError, UnicodeError
    with tolerate(f"convert column {column.name!r} to an Arrow type", *conversion_errors):
        array = pa.array(column, from_pandas=True)
        if column.dtype == object and pa.types.is_floating(array.type):
            # In an object column, Arrow treats Python's NaN as NULL, but not NumPy's float32 NaN.
            array = pa.array(column.to_numpy(), mask=column.isna().to_numpy(), from_pandas=True)
        if "pandas." not in str(array.type):  # periods and intervals
            return array
    return pa.array(list(map(_format_cell, column)), pa.string(), mask=column.isna().to_numpy())


def _format_cell(value: object) -> str:
    """Return a dict as JSON, so that its keys can become columns, and another value as text."""
    if isinstance(value, dict):
        with suppress(TypeError, ValueError):  # keys that JSON lacks, or a cycle
            return json.dumps(
                json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
            )
    return _to_encodable_text(value)


def _to_encodable_text(value: object) -> str:
    """Return `value` as text with lone surrogates escaped, since UTF-8 can't encode them."""
    return str(value).encode(errors="backslashreplace").decode()
