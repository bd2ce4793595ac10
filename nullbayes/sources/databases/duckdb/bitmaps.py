"""Count missingness patterns from in-memory flags, such as Arrow validity bitmaps."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa

from nullbayes.core.counts import WORD_BITS, FlagCounts, count_words
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items

_WORDS_TABLE_NAME = "nullbayes_words"


def has_complete_validity_bitmap(array: Any) -> bool:
    """Return whether the validity bitmaps of a chunked array mark all its NULLs."""
    if pa.types.is_dictionary(array.type):
        return not any(chunk.dictionary.null_count for chunk in array.chunks)
    return not (pa.types.is_union(array.type) or pa.types.is_run_end_encoded(array.type))


def convert_nan_to_null(floats: NDArray[Any]) -> Any:
    """Wrap `floats` in an Arrow array with NULL for NaN, without copying the values.

    Arrow's own conversion is five times slower.
    """
    buffers = np.packbits(floats == floats, bitorder="little"), floats
    type_ = pa.from_numpy_dtype(floats.dtype)
    return pa.Array.from_buffers(type_, len(floats), list(map(pa.py_buffer, buffers)))


def get_null_mask(array: Any) -> NDArray[np.uint8]:
    """Return 1 for each NULL of a chunked array, and 0 for each value.

    `array` must satisfy `has_complete_validity_bitmap`.
    """
    masks = [
        _unpack_null_mask(chunk) if chunk.null_count else np.zeros(len(chunk), np.uint8)
        for chunk in array.chunks
    ]
    return masks[0] if len(masks) == 1 else np.concatenate([np.zeros(0, np.uint8), *masks])


def count_flags(
    engine: DuckDBEngine, flags: Iterator[NDArray[np.uint8]], flag_count: int, row_count: int
) -> FlagCounts:
    """Count the rows with each combination of flags.

    Args:
        engine: Groups the rows if the flags need more than one word.
        flags: One array of zeros and ones per flag.
        flag_count: The number of arrays in `flags`.
        row_count: The length of each array.
    """
    if not flag_count:
        return FlagCounts(0, [np.array([[row_count]], np.int64)])
    word_bytes = 4 if flag_count < 32 else 8
    words = [
        _pack_flags(islice(flags, WORD_BITS), row_count, word_bytes)
        for _ in range(count_words(flag_count))
    ]
    if len(words) == 1:
        patterns, counts = np.unique(words[0], return_counts=True)
        return FlagCounts(flag_count, [np.column_stack([patterns.astype(np.int64), counts])])
    # From their buffers, because Arrow's own conversion from NumPy imports pandas.
    arrays = [
        pa.Array.from_buffers(pa.int64(), row_count, [None, pa.py_buffer(word)]) for word in words
    ]
    table = pa.table(arrays, [f"word_{index}" for index in range(len(words))])
    items = [*map(nodes.build_column, table.column_names), nodes.COUNT_ROWS]
    engine.connection.register(_WORDS_TABLE_NAME, table)
    query = group_by_leading_items(
        nodes.build_select(items, nodes.build_table(_WORDS_TABLE_NAME)), len(words)
    )
    return FlagCounts(flag_count, engine.iter_integer_batches(query))


def _pack_flags(
    flags: Iterator[NDArray[np.uint8]], row_count: int, word_bytes: int
) -> NDArray[Any]:
    """Return one integer of `word_bytes` bytes per row, whose bit i is flag i."""
    octets = np.zeros((word_bytes, row_count), np.uint8)
    for index, flag in enumerate(flags):
        octets[index // 8] |= flag * np.uint8(1 << index % 8)
    return np.stack(list(octets), axis=1).view(f"<i{word_bytes}")[:, 0]


def _unpack_null_mask(chunk: Any) -> NDArray[np.uint8]:
    first_byte, bit_offset = divmod(chunk.offset, 8)
    validity = np.frombuffer(chunk.buffers()[0], np.uint8)[
        first_byte : first_byte + len(chunk) // 8 + 2
    ]
    return np.unpackbits(~validity, count=bit_offset + len(chunk), bitorder="little")[bit_offset:]
