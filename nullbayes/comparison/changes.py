"""Decides which differences between two versions of a table are significant changes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.comparison.table_version import MissingValueFlag, map_placeholder_flags
from nullbayes.core.alerts import ChangeKind, Severity
from nullbayes.core.conditions import Condition
from nullbayes.core.declarations import DeclaredRule
from nullbayes.core.findings import Proportion
from nullbayes.core.grains import AbsentRows
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import TracedOrigin
from nullbayes.core.row_origins import EditedStep, RowDifference
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.scanning.renamed_keys import RenamedKey
from nullbayes.stats.significance import compute_neg_log_p_value
lazy from nullbayes.scanning.rise_search import RiseSegment

type _Segments = tuple[RiseSegment, ...]  # an alias keeps the dataclass from importing the search

SEVERITY_ORDER = ("fail", "warn", "info")
# The largest share of comparisons between healthy samples that report a rise in any table.
_FALSE_ALARM_RATE = 0.005


@immutable
class TableChange:
    """One difference between two versions of a table.

    Attributes:
        columns: The affected columns; none if the change is to the whole table.
        before: The affected rows among all rows of the old version. None if it lacks the columns.
        after: The same for the new version.
        placeholders: The values that were counted in place of NULLs.
        lost: The number of matched rows that lost a value. None if rows were not matched.
        filled: The number of matched rows that gained one.
        key: The columns by which rows were matched.
        segments: The segments in which the rate rose. A reported change has at most one.
        segment_losses: If there are several segments, how many rows of each are among `lost`.
        origin: Where a view's new NULLs originate.
        origins: All origins of the new NULLs, including `origin`.
        effects: The changes that this one causes in other columns and tables.
        value: The value that replaced others or NULLs, as the condition that selects it.
        is_significant: Whether the rate rose by more than chance explains.
        exemption: The sentence that says why a rise does not fail.
        row_difference: The lost or duplicated rows, if the change is about them.
        query: The SQL for the affected rows of the new version, if it has any.
        violated_rule: The declared rule that is newly violated. The shares are then of its rows.
        renames: The new names of those of `columns` that are nested fields.
        absent_rows: The rows that are newly absent from the table's regular grain.
        absent_conditions: The conditions that hold for their keys.
        edited_step: The join or filter whose edit causes a change to a column.
    """

    kind: ChangeKind
    table: str
    columns: tuple[str, ...]
    severity: Severity
    before: Proportion | None = None
    after: Proportion | None = None
    placeholders: tuple[str, ...] = ()
    lost: int | None = None
    filled: int | None = None
    key: tuple[str, ...] = ()
    segments: _Segments = ()
    segment_losses: tuple[int, ...] = ()
    origin: TracedOrigin | None = None
    exemption: str = ""
    value: Condition | None = None
    is_significant: bool = False
    origins: tuple[TracedOrigin, ...] = ()
    effects: tuple[TableChange, ...] = ()
    row_difference: RowDifference | None = None
    query: str = ""
    violated_rule: DeclaredRule | None = None
    renames: tuple[RenamedKey, ...] = ()
    absent_rows: AbsentRows | None = None
    absent_conditions: tuple[Condition, ...] = ()
    edited_step: EditedStep | None = None

    @property
    def size(self) -> int:
        """The number of affected rows: exact if they were matched, else the excess."""
        if self.row_difference:
            return self.row_difference.row_count
        if self.absent_rows:
            return self.absent_rows.row_count
        if not self.after:
            return 0
        old_rate = (self.before and self.before.rate) or 0
        excess = abs(round(self.after.part - old_rate * self.after.whole))
        return (self.filled if self.kind in ("fell", "filled") else self.lost) or excess

    @property
    def reported_loss_count(self) -> int | None:
        """The part of `lost` that this finding reports, if its rise has several."""
        return self.segment_losses[0] if len(self.segment_losses) == 1 else self.lost

    @property
    def downstream_tables(self) -> list[str]:
        """The other compared tables that this change affects."""
        tables = list(self.row_difference.downstream if self.row_difference else ())
        for effect in self.effects:
            tables += [effect.table, *effect.downstream_tables]
        return [table for table in dict.fromkeys(tables) if table != self.table]

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """The conditions of the first segment, if there is one."""
        return self.segments[0].conditions if self.segments else self.absent_conditions

    def split_by_segment(self) -> list[TableChange]:
        """Return one change for each segment, because separate segments have separate causes."""
        return [
            replace(self, segments=(segment,), segment_losses=self.segment_losses[i : i + 1])
            for i, segment in enumerate(self.segments)
        ] or [self]


def compute_significance_threshold(comparisons: Sequence[TableComparison]) -> float:
    """Return the Bonferroni-corrected -ln p, for two tests per flag that any row sets."""
    flag_count = 0
    for comparison in comparisons:
        if not comparison.is_equal:
            old, new = comparison.before_counts.patterns, comparison.after_counts.patterns
            flag_count += int(np.count_nonzero(old.missing_counts + new.missing_counts))
    return math.log(2 * max(flag_count, 1) / _FALSE_ALARM_RATE)


def detect_column_changes(comparison: TableComparison) -> Iterator[TableChange]:
    """Yield the columns that were removed, and those that were added."""
    before, after, table_name = comparison.before, comparison.after, comparison.name
    removed = [
        name for name in before.table.without_fields().column_names if not after.has_column(name)
    ]
    declared = {r.column for r in before.rules.declared_requirements if r.rule.severity == "fail"}
    if required := tuple(n for n in removed if before.rules.get_requirements(n) or n in declared):
        yield TableChange("removed", table_name, required, "fail")
    if optional := tuple(name for name in removed if name not in required):
        yield TableChange("removed", table_name, optional, "warn")
    added = [
        name for name in after.table.without_fields().column_names if not before.has_column(name)
    ]
    if not added:
        return
    flags = [MissingValueFlag(name) for name in added]
    counts = after.side.session.run_in_snapshot(lambda: after.count_patterns(flags))
    names_by_missing_count = defaultdict(list)
    for name, missing_count in zip(added, counts.patterns.missing_counts.tolist(), strict=True):
        names_by_missing_count[missing_count].append(name)
    for missing_count, names in names_by_missing_count.items():
        severity: Severity = "warn" if 0 < missing_count == counts.row_count else "info"
        share = Proportion(missing_count, counts.row_count)
        yield TableChange("added", table_name, tuple(names), severity, after=share)


def detect_rate_changes(comparison: TableComparison, threshold: float) -> dict[int, TableChange]:
    """Return the rises and falls, by the index of their first flag.

    Columns that changed in exactly the same rows share one change.

    Args:
        comparison: The counts of both versions.
        threshold: The -ln p that a difference between rates must reach.
    """
    old, new = comparison.before_counts.patterns, comparison.after_counts.patterns
    placeholder_indexes = map_placeholder_flags(comparison.flags)
    changes: dict[int, TableChange] = {}
    for index in range(len(comparison.flags)):
        change = _detect_flag_change(comparison, index, placeholder_indexes.get(index), threshold)
        if change is None:
            continue
        for first_index, earlier in changes.items():
            if (
                replace(earlier, columns=change.columns) == change
                and new.joint_missing_counts[first_index, index] == new.missing_counts[index]
                and old.joint_missing_counts[first_index, index] == old.missing_counts[index]
            ):
                changes[first_index] = replace(earlier, columns=earlier.columns + change.columns)
                break
        else:
            changes[index] = change
    return changes


def detect_pattern_changes(
    comparison: TableComparison, reported_columns: Collection[str], threshold: float
) -> Iterator[TableChange]:
    """Yield the groups of columns, besides `reported_columns`, that now go missing together."""
    old, new = comparison.before_counts.patterns, comparison.after_counts.patterns
    flags = comparison.flags
    is_eligible = np.array(
        [not (f.column in reported_columns or f.placeholders) for f in flags], bool
    )
    is_eligible &= new.missing_counts > 0
    old_joint, new_joint = old.joint_missing_counts, new.joint_missing_counts
    has_doubled = new_joint * old.row_count > 2 * old_joint * new.row_count
    first, second = np.nonzero(np.triu(np.outer(is_eligible, is_eligible) & has_doubled, 1))
    pair_counts = new_joint[first, second]
    scores = compute_neg_log_p_value(
        pair_counts,
        new.row_count,
        pair_counts + old_joint[first, second],
        old.row_count + new.row_count,
    )
    is_significant = scores >= 2 * threshold  # the number of pairs is quadratic
    groups: list[set[int]] = []
    for pair in zip(first[is_significant].tolist(), second[is_significant].tolist(), strict=True):
        connected = [group for group in groups if not group.isdisjoint(pair)]
        groups = [group for group in groups if group not in connected]
        groups.append(set(pair).union(*connected))
    for indexes in map(sorted, groups):
        before = Proportion(old.count_rows_missing_all([indexes])[0], old.row_count)
        after = Proportion(new.count_rows_missing_all([indexes])[0], new.row_count)
        if after.part * before.whole > before.part * after.whole:
            columns = tuple(flags[index].column for index in indexes)
            yield TableChange("pattern", comparison.name, columns, "warn", before, after)


def _detect_flag_change(
    comparison: TableComparison, index: int, placeholder_index: int | None, threshold: float
) -> TableChange | None:
    old, new = comparison.before_counts.patterns, comparison.after_counts.patterns
    flag = comparison.flags[index]
    before, after = get_flag_share(old, [index]), get_flag_share(new, [index])
    change = TableChange(
        "rose", comparison.name, (flag.column,), "fail", before, after, flag.placeholders
    )
    has_risen = is_significantly_greater(after, before, threshold)
    has_fallen = is_significantly_greater(before, after, threshold)
    if has_risen and placeholder_index is not None:  # placeholders that became NULL are no rise
        indexes = [index, placeholder_index]
        has_risen = is_significantly_greater(
            get_flag_share(new, indexes), get_flag_share(old, indexes), threshold
        )
    change = replace(change, is_significant=has_risen)
    if match := comparison.match:
        lost_count, filled_count = int(match.lost_counts[index]), int(match.filled_counts[index])
        new_rows = Proportion(int(match.new_row_missing_counts[index]), match.new_row_count)
        has_risen |= lost_count > 0 or is_significantly_greater(new_rows, before, threshold)
        has_fallen |= filled_count > 0
        change = replace(change, lost=lost_count, filled=filled_count, key=match.key)
    elif comparison.has_same_rows:
        indexes = [index] if placeholder_index is None else [index, placeholder_index]
        has_risen |= (
            after.part > before.part
            and get_flag_share(new, indexes).part > get_flag_share(old, indexes).part
        )
    # The first missing value in a required column needs no statistical test.
    is_required = not flag.placeholders and comparison.after.rules.get_requirements(flag.column)
    if has_risen or (is_required and after.part and not before.part):
        return change
    return replace(change, kind="fell", severity="info") if has_fallen else None


def get_flag_share(patterns: PatternCounts, indexes: list[int]) -> Proportion:
    """Return the share of rows that set one of these mutually exclusive flags."""
    return Proportion(int(patterns.missing_counts[indexes].sum()), patterns.row_count)


def is_significantly_greater(share: Proportion, other: Proportion, threshold: float) -> bool:
    """Apply Fisher's exact test, one-sided."""
    if share.part * other.whole <= other.part * share.whole:
        return False
    missing_count, row_count = share.part + other.part, share.whole + other.whole
    score = compute_neg_log_p_value(share.part, share.whole, missing_count, row_count)
    return bool(score >= threshold)
