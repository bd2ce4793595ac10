"""The part of Thrift's compact protocol that Parquet footers and page headers use."""

from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

from nullbayes.core.logs import tolerate

type FieldPath = tuple[int, ...]
# Receives a field's ids, its type, and the number of bytes after its first header byte.
type FieldVisitor = Callable[[FieldPath, int, int], None]

# The types of Thrift's compact protocol.
_BOOLEANS = 1, 2
_I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 4, 5, 6, 8, 9, 12
_FIXED_SIZES = frozendict({1: 1, 2: 1, 3: 1, 7: 8})  # booleans in a list, i8 and double
# Field ids from FileMetaData: row_groups, columns, then meta_data.statistics.null_count or
# column_index_offset. The column index repeats the null counts for each page.
_NULL_COUNT_FIELDS = {(4, 1, 3, 12, 3), (4, 1, 6)}


def mask_null_counts(footer: bytes) -> bytes:
    """Return a footer of the same length in which readers find no null counts.

    Each count's type changes from i64 to i32. The encoding is the same, and Thrift skips a field
    of an unexpected type. A footer that can't be parsed is left for DuckDB to report.
    """
    masked, stream = bytearray(footer), iter(footer)

    def mask_field(path: FieldPath, type_: int, remaining_bytes: int) -> None:
        if type_ == _I64 and path in _NULL_COUNT_FIELDS:
            masked[-remaining_bytes - 1] += _I32 - _I64

    with tolerate("parse a Parquet footer", StopIteration, ValueError, RecursionError):
        parse_struct(stream, mask_field)
    return bytes(masked)


def parse_struct(
    stream: Iterator[int], visit: FieldVisitor | None = None, path: FieldPath = ()
) -> dict[int, Any]:
    """Parse a struct of Thrift's compact protocol. Only integers and structs are retained."""
    fields: dict[int, Any] = {}
    field_id = 0
    while header := next(stream):
        remaining_bytes, (delta, type_) = length_hint(stream), divmod(header, 16)
        field_id = field_id + delta if delta else parse_varint(stream) >> 1
        if visit:
            visit((*path, field_id), type_, remaining_bytes)
        if type_ not in _BOOLEANS:  # a boolean field's type is its value
            fields[field_id] = _parse_value(stream, type_, visit, (*path, field_id))
    return fields


def _parse_value(
    stream: Iterator[int], type_: int, visit: FieldVisitor | None, path: FieldPath
) -> Any:
    if type_ in (_I16, _I32, _I64):
        return parse_varint(stream) >> 1
    if type_ == _STRUCT:
        return parse_struct(stream, visit, path)
    if type_ == _LIST:
        size, element_type = divmod(next(stream), 16)
        for _ in range(size if size < 15 else parse_varint(stream)):
            _parse_value(stream, element_type, visit, path)
    elif type_ == _BINARY or type_ in _FIXED_SIZES:
        for _ in range(_FIXED_SIZES.get(type_) or parse_varint(stream)):
            next(stream)
    else:
        raise ValueError(f"Unsupported Thrift type {type_}")
    return None


def parse_varint(stream: Iterator[int]) -> int:
    """Consume and return one unsigned LEB128 integer."""
    value = shift = 0
    while (byte := next(stream)) & 128:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift
