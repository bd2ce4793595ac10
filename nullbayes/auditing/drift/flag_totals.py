"""Mergeable counts of flags, pairs and patterns in a set of rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nullbayes.core.counts import FlagCounts, IntArray, compute_joint_counts, compute_weighted_sums
from nullbayes.core.immutable import immutable

# The number of pairs is quadratic, so only a table's first columns are paired.
MAX_PAIRED_COLUMNS = 400
_MIN_PATTERN_SHARE = 0.001


@immutable(eq=False)
class FlagTotals:
    """Row counts per flag, pair and pattern. Flag i says that column i is missing."""

    row_count: int
    flag_counts: IntArray  # -1 for a flag that was not counted
    # The columns of `pair_counts`, ascending. The other columns are never missing.
    paired_columns: IntArray
    pair_counts: IntArray
    pattern_counts: Mapping[int, int]  # rows per common pattern; bit i stands for column i
    is_comparable: bool = True  # false if pairs and patterns were counted for other columns

    def get_joint_counts(self, columns: Sequence[int] | IntArray) -> IntArray:
        """Return the matrix of the row counts in which two of `columns` are both missing."""
        requested = np.asarray(columns, np.int64)
        joint = np.zeros((len(requested),) * 2, np.int64)
        stored_indexes, requested_indexes = np.nonzero(self.paired_columns[:, None] == requested)
        joint[np.ix_(requested_indexes, requested_indexes)] = self.pair_counts[
            np.ix_(stored_indexes, stored_indexes)
        ]
        return joint

    def get_pair_count(self, a: int, b: int) -> int:
        """Return the number of rows in which columns `a` and `b` are both missing, for a < b."""
        indexes = np.searchsorted(self.paired_columns, [a, b]).tolist()
        is_paired = indexes[1] < len(self.paired_columns) and self.paired_columns[
            indexes
        ].tolist() == [a, b]
        return int(self.pair_counts[indexes[0], indexes[1]]) if is_paired else 0

    def realign_flags(
        self, keys: Sequence[str], target_keys: Sequence[str], column_count: int
    ) -> FlagTotals:
        """Reorder the flags from `keys` to `target_keys`. A flag that was not counted gets -1."""
        if keys == target_keys:
            return self
        counts = dict(zip(keys, self.flag_counts.tolist(), strict=True))
        aligned = np.array([counts.get(key, -1) for key in target_keys], np.int64)
        return replace(
            self,
            flag_counts=aligned,
            is_comparable=keys[:column_count] == target_keys[:column_count],
        )

    def to_payload(self) -> list[Any]:
        """Return the JSON form that the history stores."""
        upper_triangle = self.pair_counts[np.triu(np.ones(self.pair_counts.shape, bool))]
        patterns = sorted(self.pattern_counts.items())
        return [
            self.row_count,
            self.flag_counts.tolist(),
            self.paired_columns.tolist(),
            upper_triangle.tolist(),
            patterns,
        ]

    @staticmethod
    def from_payload(payload: Sequence[Any]) -> FlagTotals:
        """Rebuild the totals from the result of `to_payload`."""
        row_count, counts, paired_columns, upper_triangle, patterns = payload
        pair_counts = np.zeros((len(paired_columns),) * 2, np.int64)
        upper_mask = ~np.tri(len(paired_columns), k=-1, dtype=bool)
        pair_counts[upper_mask] = pair_counts.T[upper_mask] = np.array(upper_triangle, np.int64)
        return FlagTotals(
            row_count,
            np.array(counts, np.int64),
            np.array(paired_columns, int),
            pair_counts,
            dict(patterns),
        )


def summarize_flag_counts(
    flag_counts: FlagCounts, flag_indexes: Sequence[int], flag_count: int, column_count: int
) -> FlagTotals:
    """Aggregate the result of a count query.

    Args:
        flag_counts: The row count of each combination of the counted flags.
        flag_indexes: The index of each counted flag, ascending. All other flags are unset.
        flag_count: The total number of flags.
        column_count: The number of leading flags that say that a column is missing.
    """
    indexes = np.array(flag_indexes, np.int64)
    missing_flag_count, paired_count = (
        int((indexes < limit).sum()) for limit in (column_count, MAX_PAIRED_COLUMNS)
    )
    paired_count = min(missing_flag_count, paired_count)
    counts = np.zeros(flag_count, np.int64)
    pair_counts = np.zeros((paired_count, paired_count), np.int64)
    patterns: Counter[int] = Counter()
    for flags, rows in flag_counts.iter_chunks():
        counts[indexes] += compute_weighted_sums(flags, rows)
        leading = flags[:, :paired_count]
        pair_counts += compute_joint_counts(leading, leading, rows)
        is_common = rows >= max(2, flag_counts.row_count * _MIN_PATTERN_SHARE)
        pattern_bits = np.zeros((int(is_common.sum()), column_count), bool)
        pattern_bits[:, indexes[:missing_flag_count]] = flags[is_common, :missing_flag_count]
        packed = np.packbits(pattern_bits, axis=1, bitorder="little")
        for bits, row_count in zip(packed, rows[is_common].tolist(), strict=True):
            patterns[int.from_bytes(bits.tobytes(), "little")] += row_count
    used_indexes = np.flatnonzero(pair_counts.diagonal())
    return FlagTotals(
        flag_counts.row_count,
        counts,
        indexes[used_indexes],
        pair_counts[np.ix_(used_indexes, used_indexes)],
        patterns,
    )


def sum_flag_totals(parts: Sequence[FlagTotals], flag_count: int) -> FlagTotals:
    """Return the totals of the union of the disjoint `parts`."""
    if len(parts) == 1:
        return parts[0]
    paired_columns = np.array(
        sorted({i for totals in parts for i in totals.paired_columns.tolist()}), np.int64
    )
    counts = np.zeros(flag_count, np.int64)
    pair_counts = np.zeros((len(paired_columns),) * 2, np.int64)
    patterns: Counter[int] = Counter()
    for totals in parts:
        counts += totals.flag_counts
        pair_counts += (
            totals.pair_counts
            if len(totals.paired_columns) == len(paired_columns)
            else totals.get_joint_counts(paired_columns)
        )
        patterns.update(totals.pattern_counts)
    return FlagTotals(
        sum(totals.row_count for totals in parts), counts, paired_columns, pair_counts, patterns
    )
