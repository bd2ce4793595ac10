"""Runs a comparison: pairs the tables, detects their changes, and applies the configuration."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from nullbayes.comparison.changes import (
    SEVERITY_ORDER,
    TableChange,
    compute_significance_threshold,
    detect_column_changes,
    detect_pattern_changes,
    detect_rate_changes,
)
from nullbayes.comparison.declared_rules import detect_new_violations
from nullbayes.comparison.row_changes import RowChangeDetector
from nullbayes.comparison.table_comparison import TableComparison, compare_table
from nullbayes.comparison.table_matching import (
    ComparisonSide,
    TablePair,
    pair_tables,
    share_nested_fields,
)
from nullbayes.comparison.table_version import ComparedTable
from nullbayes.core.alerts import TableSummary
from nullbayes.core.errors import SourceError, UnsafeViewError, UsageError
from nullbayes.core.origins import LineageStep
from nullbayes.core.schema import TableError
from nullbayes.sources.base import SourceChangedError
from nullbayes.sources.nested.expansion import CLOSED_NOTE_PREFIX
from nullbayes.sources.progress import show_progress
lazy from nullbayes.comparison.absent_rows import add_absent_rows, sort_upstream_first
lazy from nullbayes.comparison.acceptance import apply_acceptances
lazy from nullbayes.comparison.attribution import IncreaseAttributor
lazy from nullbayes.comparison.downstream import merge_downstream_changes
lazy from nullbayes.comparison.edited_steps import EditLocator
lazy from nullbayes.comparison.row_queries import render_change_query
lazy from nullbayes.comparison.takeovers import TakeoverDetector
lazy from nullbayes.comparison.thresholds import apply_thresholds
lazy from nullbayes.config.schema import Config


@dataclass
class SourceComparison:
    """The result of comparing two sources.

    Attributes:
        changes: The changes, most severe first.
        tables: The counts of each compared table in the new version.
        errors: The tables that could not be read.
        skipped: The views that are unsafe to read.
        unbuilt: The tables of the old version that a partial build left out.
    """

    changes: list[TableChange] = field(default_factory=list)
    tables: list[TableSummary] = field(default_factory=list)
    errors: list[TableError] = field(default_factory=list)
    skipped: list[TableError] = field(default_factory=list)
    unbuilt: list[str] = field(default_factory=list)

    @contextmanager
    def collect_errors(self, table: str) -> Iterator[None]:
        """Record a failure to read `table` instead of raising it."""
        try:
            yield
        except (SourceError, SourceChangedError) as error:
            failures = self.skipped if isinstance(error, UnsafeViewError) else self.errors
            failures.append(TableError(table, str(error)))


def compare_sources(
    before: ComparisonSide,
    after: ComparisonSide,
    key: Sequence[str],
    config: Config | None,
    is_partial: bool = False,
) -> SourceComparison:
    """Compare the selected tables of two sources.

    Args:
        before: The old version.
        after: The new version.
        key: The columns that identify a row, in the tables that have them. Else it is inferred.
        config: The configuration whose limits and severities apply.
        is_partial: Whether `after` holds only the tables that were rebuilt.

    Raises:
        UsageError: The sources have no table in common, or `key` is invalid.
    """
    after.session.check_contracts(before.session)
    result, pairs = SourceComparison(), pair_tables(before, after)
    comparisons: dict[TablePair, TableComparison] = {}
    changes_by_pair: dict[TablePair, list[TableChange]] = defaultdict(list)
    with show_progress(after.session.source, len(pairs), after.session.options) as report_progress:
        for pair in pairs:
            report_progress(pair.name)
            with result.collect_errors(pair.name):
                if pair.before and pair.after:
                    share_nested_fields(before, pair.before, after, pair.after)
                    versions = ComparedTable(before, pair.before), ComparedTable(after, pair.after)
                    comparisons[pair] = compare_table(pair.name, *versions, key)
                elif pair.after:
                    changes_by_pair[pair].append(TableChange("added", pair.name, (), "info"))
                elif is_partial or after.is_unbuilt(pair.name):
                    result.unbuilt.append(pair.name)
                else:
                    changes_by_pair[pair].append(TableChange("removed", pair.name, (), "fail"))
    tables = list(comparisons.values())
    if key and tables and not any(all(map(table.after.has_column, key)) for table in tables):
        raise UsageError(f"Invalid --key {', '.join(key)}: no table has all of these columns.")
    has_common_table = any(pair.before and pair.after for pair in pairs)
    is_partial_build = result.unbuilt and (after.tables or after.is_empty_build)
    if len(pairs) > 1 and not (has_common_table or is_partial_build):
        raise UsageError(f"{before.label} and {after.label} have no table in common.")

    threshold = compute_significance_threshold(tables)
    unchanged_columns = {
        LineageStep(table.after.table.name, column)
        for table in tables
        for column in table.unchanged_columns
    }
    row_detector = RowChangeDetector(before, after, comparisons, key)
    for pair, comparison in comparisons.items():
        with result.collect_errors(pair.name):
            changes_by_pair[pair] += [
                *detect_column_changes(comparison),
                *_detect_cell_changes(comparison, unchanged_columns, key, threshold),
            ]
            changes_by_pair[pair] = row_detector.add_row_changes(pair, changes_by_pair[pair])
            result.tables.append(_summarize_table(comparison))
    changed_pairs = [pair for pair, comparison in comparisons.items() if comparison.samples]
    for pair in sort_upstream_first(changed_pairs, after) if changed_pairs else ():
        with result.collect_errors(pair.name):
            changes_by_pair[pair] = add_absent_rows(pair, comparisons, changes_by_pair)
    for pair, changes in changes_by_pair.items():
        if config:
            result.changes += filter(None, (apply_thresholds(c, pair, config) for c in changes))
        else:
            result.changes += changes
    if result.changes:
        full_names = {pair.name: pair.after for pair in comparisons if pair.after}
        edits = EditLocator(tables)
        roots = merge_downstream_changes(result.changes, after, full_names, edits)
        result.changes = edits.merge_by_edited_step(roots)
    if config:
        result.changes = [apply_acceptances(c, config.accepted_changes) for c in result.changes]
    result.changes = [part for change in result.changes for part in change.split_by_segment()]
    versions_by_name = {table.name: table.after for table in tables}
    result.changes = [
        replace(change, query=render_change_query(change, versions_by_name[change.table]))
        if change.table in versions_by_name
        else change
        for change in sorted(result.changes, key=_get_sort_key)
    ]
    return result


def _detect_cell_changes(
    comparison: TableComparison,
    unchanged_columns: Container[LineageStep],
    key: Sequence[str],
    threshold: float,
) -> list[TableChange]:
    """Return the changes in missing values, in placeholders and in values that replaced others."""
    changes = _detect_missing_value_changes(comparison, threshold)
    if not comparison.samples:
        return changes
    detector = TakeoverDetector(comparison, unchanged_columns)
    takeovers = detector.detect_changes(key, threshold)
    filled_columns = {change.columns for change in takeovers if change.kind == "filled"}
    return takeovers + [
        detector.trace_placeholders(c) if c.kind == "rose" and c.placeholders else c
        for c in changes
        if not (c.kind == "fell" and c.columns in filled_columns)
    ]


def _detect_missing_value_changes(
    comparison: TableComparison, threshold: float
) -> list[TableChange]:
    has_rows = comparison.before_counts.row_count and comparison.after_counts.row_count
    if comparison.is_equal or not has_rows:
        return []
    changes = detect_rate_changes(comparison, threshold)
    rises = {index: change for index, change in changes.items() if change.kind == "rose"}
    if rises:
        attributor = IncreaseAttributor(comparison)
        for index, change in rises.items():
            changes[index] = attributor.attribute_change(index, change)
    risen_columns = {name for change in rises.values() for name in change.columns}
    new_names = {rename.new_name for change in changes.values() for rename in change.renames}
    new_names = comparison.after.table.include_fields(new_names)
    changes = {i: c for i, c in changes.items() if not new_names.issuperset(c.columns)}
    return [
        *changes.values(),
        *detect_new_violations(comparison, risen_columns),
        *detect_pattern_changes(comparison, risen_columns, threshold),
    ]


def _summarize_table(comparison: TableComparison) -> TableSummary:
    counts = comparison.after_counts
    flag_counts = zip(comparison.flags, counts.patterns.missing_counts.tolist(), strict=True)
    missing_counts = {flag.column: count for flag, count in flag_counts if not flag.placeholders}
    notes = tuple(n for n in comparison.after.table.notes if n.startswith(CLOSED_NOTE_PREFIX))
    return TableSummary(comparison.name, counts.row_count, missing_counts, notes=notes)


def _get_sort_key(change: TableChange) -> tuple[int, int, int]:
    """Sort by severity, then upstream before downstream, then by descending size."""
    row_count = change.reported_loss_count or (change.after.part if change.after else 0)
    if change.row_difference:
        return SEVERITY_ORDER.index(change.severity), 0, -change.row_difference.row_count
    path_length = len(change.origin.path) if change.origin else 1
    return SEVERITY_ORDER.index(change.severity), path_length, -row_count
