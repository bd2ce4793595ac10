"""The profile of one table, computed from its pattern counts."""

from functools import cached_property

import numpy as np

from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Table
from nullbayes.profiling.blocks import Block, find_blocks
from nullbayes.profiling.pairs import PairCounts
from nullbayes.profiling.patterns import Pattern, PatternCounts

MAX_PATTERNS = 100


@immutable
class ColumnProfile:
    """The missing count of one column. A ratio is None if its denominator is zero."""

    name: str
    type: str
    missing: int
    rate: float | None
    influx: float | None  # fraction of all present cells in rows where this column is missing
    outflux: float | None  # fraction of all missing cells in rows where this column is present


@immutable(eq=False)
class Profile:
    """The missing counts, patterns, blocks and pair counts of one table."""

    table: Table
    rows: int
    complete_rows: int
    distinct_patterns: int
    columns: tuple[ColumnProfile, ...]
    patterns: tuple[Pattern, ...]  # the most frequent
    blocks: tuple[Block, ...]
    pairs: PairCounts

    @property
    def name(self) -> str:
        """The name of the table."""
        return self.table.name

    @cached_property
    def missing(self) -> dict[str, int]:
        """The missing count by column name."""
        return {column.name: column.missing for column in self.columns}

    @property
    def cells(self) -> int:
        """The total number of cells."""
        return self.rows * len(self.columns)

    @property
    def missing_cells(self) -> int:
        """The number of missing cells."""
        return sum(column.missing for column in self.columns)


def build_profile(patterns: PatternCounts, all_patterns: bool = False) -> Profile:
    """Build a profile with the `MAX_PATTERNS` most frequent patterns, or `all_patterns`."""
    varying_indices = np.flatnonzero(
        (patterns.missing_counts > 0) & (patterns.missing_counts < patterns.row_count)
    )
    pairs = PairCounts(
        tuple(patterns.columns[index] for index in varying_indices),
        patterns.row_count,
        patterns.joint_missing_counts[np.ix_(varying_indices, varying_indices)],
    )
    return Profile(
        patterns.table,
        patterns.row_count,
        patterns.complete_row_count,
        patterns.counts.pattern_count,
        _build_column_profiles(patterns),
        patterns.list_most_frequent(None if all_patterns else MAX_PATTERNS),
        find_blocks(patterns, pairs),
        pairs,
    )


def _build_column_profiles(patterns: PatternCounts) -> tuple[ColumnProfile, ...]:
    columns, row_count = patterns.table.columns, patterns.row_count
    missing = patterns.missing_by_column.missing
    co_missing_cells = dict(
        zip(patterns.columns, patterns.joint_missing_counts.sum(axis=1).tolist(), strict=True)
    )
    missing_cells = sum(missing.values())
    present_cells = row_count * len(columns) - missing_cells
    profiles = []
    for column in columns:
        missing_count, co_missing_count = (
            missing.get(column.name, 0),
            co_missing_cells.get(column.name, 0),
        )
        profiles.append(
            ColumnProfile(
                column.name,
                column.type,
                missing_count,
                rate=missing_count / row_count if row_count else None,
                influx=(missing_count * len(columns) - co_missing_count) / present_cells
                if present_cells
                else None,
                outflux=(missing_cells - co_missing_count) / missing_cells
                if missing_cells
                else None,
            )
        )
    return tuple(profiles)
