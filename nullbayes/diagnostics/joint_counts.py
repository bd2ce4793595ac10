"""Exact counts for the what-if panel: the patterns of a column and its predictors alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.profiling.table_profile import Profile

MAX_JOINT_COLUMNS = 16  # each column doubles the number of counts


@immutable(eq=False)
class JointCounts:
    """The row count of each bit mask, in which bit i is set if `columns[i]` is missing."""

    columns: tuple[str, ...]
    row_counts: IntArray


def count_joint_patterns(
    patterns: PatternCounts, groups: Iterable[Sequence[str]]
) -> list[JointCounts]:
    """Return the counts of each group's first `MAX_JOINT_COLUMNS` columns, in one pass."""
    return _sum_chunks(patterns.counts.iter_chunks(), patterns.columns, groups)


def derive_joint_counts(profile: Profile, columns: Sequence[str]) -> JointCounts | None:
    """Return the counts of `columns`, or None if `profile` does not list every pattern."""
    if len(profile.patterns) < profile.distinct_patterns:
        return None
    flags = np.array([[name in p.missing for name in columns] for p in profile.patterns])
    row_counts = np.array([pattern.rows for pattern in profile.patterns])
    return _sum_chunks([(flags, row_counts)], columns, [columns])[0]


def _sum_chunks(
    chunks: Iterable[tuple[BoolArray, IntArray]],
    flag_names: Sequence[str],
    groups: Iterable[Sequence[str]],
) -> list[JointCounts]:
    indexes = {name: index for index, name in enumerate(flag_names)}
    limited = (tuple(group[:MAX_JOINT_COLUMNS]) for group in groups)
    totals = [JointCounts(group, np.zeros(1 << len(group), np.int64)) for group in limited]
    for flags, row_counts in chunks:
        for total in totals:
            bit_values = 1 << np.arange(len(total.columns))
            masks = flags[:, [indexes[name] for name in total.columns]] @ bit_values
            np.add.at(total.row_counts, masks, row_counts)
    return totals
