"""Row counts per combination of boolean flags, the result of one bit-packed GROUP BY."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from nullbayes.core.immutable import immutable

type BoolArray = NDArray[np.bool_]
type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]

WORD_BITS = 63  # the sign bit stays clear, so no engine overflows
_MAX_MEMORY_BYTES = 128 << 20
_CELLS_PER_CHUNK = 4 << 20
_MAX_PATTERNS_PER_CHUNK = 1 << 17


@immutable
class MissingCounts:
    """A table's row count, and the missing count of each nullable column."""

    row_count: int
    missing: Mapping[str, int]

    @property
    def partially_missing(self) -> dict[str, int]:
        """The missing counts of the columns that are neither complete nor entirely missing."""
        return {name: count for name, count in self.missing.items() if 0 < count < self.row_count}


def count_words(flag_count: int) -> int:
    """Return the number of packed words that hold `flag_count` flags."""
    return -(-flag_count // WORD_BITS)


class FlagCounts:
    """The distinct combinations (patterns) of some flags, with the row count of each.

    Patterns stay bit-packed and spill to a temporary file, so memory is bounded even if every row
    has a different pattern.
    """

    def __init__(self, flag_count: int, batches: Iterable[IntArray]) -> None:
        """Store `batches`, in which each row holds the packed words and then the row count."""
        self.flag_count = flag_count
        self.row_count = 0
        self.pattern_count = 0
        self._buffer = SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._buffer.close)
        for batch in batches:
            nonempty = batch if batch[:, -1].all() else batch[batch[:, -1] > 0]
            self._buffer.write(nonempty.tobytes())
            self.row_count += int(nonempty[:, -1].sum())
            self.pattern_count += len(nonempty)

    def iter_packed_chunks(self) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the packed words and the row counts of a bounded number of patterns at a time."""
        field_count = count_words(self.flag_count) + 1
        chunk_size = min(_MAX_PATTERNS_PER_CHUNK, _CELLS_PER_CHUNK // max(self.flag_count, 1))
        for start in range(0, self.pattern_count, chunk_size):
            self._buffer.seek(start * field_count * 8)
            chunk = np.frombuffer(
                self._buffer.read(chunk_size * field_count * 8), np.int64
            ).reshape(-1, field_count)
            yield chunk[:, :-1], chunk[:, -1]

    def iter_chunks(self) -> Iterator[tuple[BoolArray, IntArray]]:
        """Yield a boolean matrix of patterns by flags, and the row count of each pattern."""
        for words, counts in self.iter_packed_chunks():
            yield unpack_flags(words, self.flag_count), counts

    def marginalize_to_prefix(self, flag_count: int) -> FlagCounts | None:
        """Return the counts by the first `flag_count` flags alone.

        Returns:
            None if there is no flag or no row, or too many patterns to merge in memory.
        """
        word_count = count_words(flag_count)
        byte_count = self.pattern_count * (word_count + 1) * 8
        if not flag_count or not self.row_count or byte_count > _MAX_MEMORY_BYTES // 2:
            return None
        keys, counts = map(np.concatenate, zip(*self.iter_packed_chunks(), strict=True))
        keys = keys[:, :word_count]
        last_word_bits = flag_count - WORD_BITS * (word_count - 1)
        keys[:, -1] &= (1 << last_word_bits) - 1
        order = np.lexsort(keys.T)
        keys = keys[order]
        group_starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)])
        return FlagCounts(
            flag_count, [np.c_[keys[group_starts], np.add.reduceat(counts[order], group_starts)]]
        )

    def sum_flags(self) -> IntArray:
        """Return, for each flag, the number of rows in which it is set."""
        totals = np.zeros(self.flag_count, np.int64)
        for flags, counts in self.iter_chunks():
            totals += compute_weighted_sums(flags, counts)
        return totals


def unpack_flags(words: IntArray, flag_count: int) -> BoolArray:
    """Convert rows of packed words to a boolean matrix with `flag_count` columns."""
    row_count, word_count = words.shape
    octets = np.ascontiguousarray(words, "<i8").view(np.uint8).reshape(row_count, word_count, 8)
    bits = np.unpackbits(octets, axis=2, count=WORD_BITS, bitorder="little")
    return bits.reshape(row_count, word_count * WORD_BITS)[:, :flag_count].view(np.bool_)


def compute_weighted_sums(flags: BoolArray, counts: IntArray) -> IntArray:
    """Return, for each column of `flags`, the sum of `counts` over the patterns that set it."""
    float_type = _select_exact_float_type(counts)
    return np.asarray(counts.astype(float_type) @ flags.astype(float_type), np.int64)


def compute_joint_counts(left: BoolArray, right: BoolArray, counts: IntArray) -> IntArray:
    """Return, for each flag of `left` and each of `right`, the number of rows that set both."""
    float_type = _select_exact_float_type(counts)
    a = left.astype(float_type)
    b = a if right is left else right.astype(float_type)
    # Wide tables are mostly single rows, and BLAS does half the work for `a.T @ a`.
    joint = a.T @ b
    if len(repeated := np.flatnonzero(counts > 1)):
        joint += a[repeated].T @ (b[repeated] * (counts[repeated] - 1).astype(float_type)[:, None])
    return np.asarray(joint, np.int64)


def _select_exact_float_type(counts: IntArray) -> type[np.floating]:
    """Return the narrowest float type that represents every partial sum of `counts` exactly."""
    return np.float32 if counts.sum() < 1 << 24 else np.float64
