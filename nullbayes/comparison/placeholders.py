"""Chooses the placeholders that a comparison counts."""

from collections import defaultdict
from collections.abc import Sequence

from nullbayes.comparison.table_version import ComparedTable, MissingValueFlag, VersionCounts
from nullbayes.comparison.value_samples import ColumnSamples
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.placeholder_detection import FullTableSearch, detect_placeholders
from nullbayes.subgroups.unknown_members import MemberFinder


def detect_placeholder_flags(
    before: ComparedTable,
    after: ComparedTable,
    samples: Sequence[ColumnSamples],
    old: VersionCounts,
    new: VersionCounts,
) -> list[MissingValueFlag]:
    """Return a flag for each sampled column that holds likely placeholders.

    Args:
        before: The old version.
        after: The new version.
        samples: The columns whose values may differ.
        old: The old version's counts of NULLs.
        new: The new version's.
    """
    null_counts = zip(
        new.patterns.columns, old.patterns.missing_counts, new.patterns.missing_counts, strict=True
    )
    # A placeholder that became NULL is no loss, so the old ones of these columns count too.
    changed = {name for name, old_count, new_count in null_counts if old_count != new_count}
    values_by_column: dict[str, set[str]] = defaultdict(set)
    for version, sample, row_count in (
        (after, [column.after for column in samples], new.row_count),
        (before, [column.before for column in samples if column.name in changed], old.row_count),
    ):
        search = None
        if sample and row_count > len(sample[0].codes):
            text_columns = [d.column for d in sample if d.column.kind is ColumnKind.TEXT]
            search = FullTableSearch(version.source, version.base_relation, text_columns, row_count)
        members = MemberFinder(version.source, version.side.relationships, version.table)
        for candidate in detect_placeholders(sample, search, look_up_keys=members.look_up_keys):
            if candidate.is_likely:
                values_by_column[after.resolve_column(candidate.column)].update(
                    candidate.public_values
                )
    return [
        MissingValueFlag(column, tuple(sorted(values)))
        for column in sorted(values_by_column)
        if (values := values_by_column[column] - _list_intended_values(after, column))
    ]


def _list_intended_values(version: ComparedTable, column: str) -> set[str]:
    """Return the placeholders that marks call intended in every row of `column`."""
    marked_segments = version.rules.build_placeholder_scope(column).marked_segments
    return {value for conditions, values in marked_segments if not conditions for value in values}
