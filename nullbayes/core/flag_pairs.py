"""Counts, for each pair of flags, the rows in which both are set."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from nullbayes.core.counts import (
    WORD_BITS,
    FlagCounts,
    IntArray,
    compute_joint_counts,
    unpack_flags,
)

# With fewer patterns or more flags, a matrix product is as fast.
_MIN_BITSET_PATTERNS, _MAX_BITSET_FLAGS = 20_000, 500
_MAX_THREADS = 4


def count_flag_pairs(counts: FlagCounts) -> IntArray:
    """Return the symmetric matrix of joint row counts. Its diagonal holds each flag's count."""
    flag_count = counts.flag_count
    joint_counts = np.zeros((flag_count, flag_count), np.int64)
    if counts.pattern_count < _MIN_BITSET_PATTERNS or flag_count > _MAX_BITSET_FLAGS:
        for flags, row_counts in counts.iter_chunks():
            joint_counts += compute_joint_counts(flags, flags, row_counts)
        return joint_counts
    chunks = counts.iter_packed_chunks()
    thread_count = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        while batch := list(islice(chunks, 2 * thread_count)):
            unique_rows = [words[row_counts == 1] for words, row_counts in batch]
            partial_counts = pool.map(
                _count_pairs_with_bitsets, unique_rows, [flag_count] * len(batch)
            )
            for words, row_counts in batch:
                flags = unpack_flags(words[row_counts > 1], flag_count)
                joint_counts += compute_joint_counts(flags, flags, row_counts[row_counts > 1])
            joint_counts += sum(partial_counts)
    return joint_counts


def _count_pairs_with_bitsets(words: IntArray, flag_count: int) -> IntArray:
    """Transpose the rows into one bitset per flag, so that one instruction compares 64 rows."""
    octets = np.zeros((8 * words.shape[1], -(-len(words) // 64) * 64), np.uint8)
    octets[:, : len(words)] = np.ascontiguousarray(words, "<i8").view(np.uint8).T
    bit_indexes = (flag + flag // WORD_BITS for flag in range(flag_count))
    bitsets = np.array(
        [np.packbits(octets[index // 8] & 1 << index % 8) for index in bit_indexes]
    ).view(np.uint64)
    upper = np.zeros((flag_count, flag_count), np.int64)
    for flag, bitset in enumerate(bitsets):
        upper[flag, flag:] = np.bitwise_count(bitsets[flag:] & bitset).sum(axis=1, dtype=np.uint32)
    return upper + np.triu(upper, 1).T
