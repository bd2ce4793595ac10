"""Counts both versions of a table, and matches their rows only if the counts differ."""

from collections.abc import Sequence
from functools import partial

from nullbayes.comparison.placeholders import detect_placeholder_flags
from nullbayes.comparison.row_keys import list_key_candidates
from nullbayes.comparison.row_matching import RowMatch, match_rows
from nullbayes.comparison.table_version import ComparedTable, MissingValueFlag, VersionCounts
from nullbayes.comparison.value_samples import (
    ColumnSamples,
    find_unchanged_columns,
    sample_columns,
    select_comparable_columns,
)
from nullbayes.core.immutable import immutable


@immutable(eq=False)
class TableComparison:
    """The counts of two versions of one table.

    Attributes:
        flags: What was counted, in the columns that both versions have.
        match: The counts by row, if the rows could be matched.
        is_equal: Whether the same rows set the same flags in both versions.
        unchanged_columns: The columns that are known to hold the same values, in any order.
        samples: Samples of the other columns.
    """

    name: str
    before: ComparedTable
    after: ComparedTable
    flags: Sequence[MissingValueFlag]
    before_counts: VersionCounts
    after_counts: VersionCounts
    match: RowMatch | None = None
    is_equal: bool = False
    unchanged_columns: Sequence[str] = ()
    samples: Sequence[ColumnSamples] = ()

    @property
    def has_same_rows(self) -> bool:
        """Whether SQL built both versions from the same rows, so that counts compare exactly.

        Stored tables never qualify: two samples can agree in their ids and their calendar columns.
        """
        return len(self.unchanged_columns) >= max(
            len(self.samples), 1
        ) and self.after.side.tracer.definitions.is_derived(self.after.table.name)


def compare_table(
    name: str, before: ComparedTable, after: ComparedTable, key: Sequence[str]
) -> TableComparison:
    """Count the missing values and placeholders of both versions. `key` is the user's, if any."""
    shared_columns = [column for column in after.table.column_names if before.has_column(column)]
    flags = [
        MissingValueFlag(column)
        for column in shared_columns
        if any(v.relation.can_be_missing(v.resolve_column(column)) for v in (before, after))
    ]
    hashed_column = next(iter(list_key_candidates(before, after, key)), None)

    def count_versions(checksum_columns: Sequence[str] = ()) -> list[VersionCounts]:
        return [
            version.side.session.run_in_snapshot(
                partial(version.count_patterns, flags, hashed_column, checksum_columns)
            )
            for version in (before, after)
        ]

    comparable = select_comparable_columns(before, after, shared_columns)
    old, new = count_versions(comparable)
    has_rows = old.row_count > 0 and new.row_count > 0
    if old.row_count != new.row_count:
        unchanged = []
    elif old.checksum is not None and old.checksum == new.checksum:
        unchanged = comparable  # which saves a second pass over equal tables
    else:
        unchanged = find_unchanged_columns(before, after, shared_columns)
    changed = [column for column in shared_columns if has_rows and column not in unchanged]
    samples = sample_columns(before, after, changed, (old.row_count, new.row_count))
    if more := detect_placeholder_flags(before, after, samples, old, new):
        flags += more
        old, new = count_versions()
    is_equal = old.has_same_flags(new)
    has_missing = old.patterns.missing_counts.any() or new.patterns.missing_counts.any()
    can_differ = not is_equal and old.row_count and new.row_count and has_missing
    match = match_rows(before, after, flags, key, unchanged) if can_differ else None
    return TableComparison(
        name, before, after, flags, old, new, match, is_equal, unchanged, samples
    )
