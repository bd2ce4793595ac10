"""The chart data of a table in the HTML report, counted in at most three queries."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from nullbayes.classifier.states import count_states
from nullbayes.core.column_roles import select_time_column
from nullbayes.core.conditions import Condition
from nullbayes.core.discretization import Discretization
from nullbayes.core.errors import SourceError
from nullbayes.core.findings import FindingKind
from nullbayes.core.immutable import immutable
from nullbayes.diagnostics.explain import select_candidate_states
from nullbayes.diagnostics.joint_counts import JointCounts, count_joint_patterns
from nullbayes.diagnostics.missingness_model import (
    Explanation,
    build_null_attribute,
    filter_informative_attributes,
    sort_by_information,
)
from nullbayes.profiling.blocks import map_block_representatives
from nullbayes.profiling.daily_counts import count_by_day
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.profiling.patterns import Pattern, PatternCounts
from nullbayes.profiling.predictors import Predictor
from nullbayes.profiling.table_profile import MAX_PATTERNS, Profile
from nullbayes.profiling.time_series import DailyCounts
from nullbayes.scanning.ranking import TableReport
from nullbayes.scanning.table_scan import TableScan
from nullbayes.sources.base import Source
from nullbayes.sql.flags import build_packed_words
from nullbayes.stats.naive_bayes import Attribute

type ColumnGroup = tuple[str, ...]  # a representative column, then the others in its group

MAX_PATTERN_COLUMNS = 14
MAX_PANEL_PREDICTORS = 9
_PINNED_GROUP_COUNT = 3
_MAX_TARGETS = 8  # each target doubles the number of classes
_MAX_ATTRIBUTES_PER_TARGET = 3
_MAX_TIMELINE_COLUMNS = 6
_MAX_PANEL_TARGETS = 60  # twice the panels, since verdicts from other tables can change the ranks


@immutable(eq=False)
class TableDetail:
    """Counts that need additional queries, and so are computed only for the HTML report.

    Attributes:
        daily: The missing counts per day, if the table has a time column.
        values: The informative attributes of each target column.
        patterns: For a wide table, the patterns of its top columns.
        joint_counts: For each target column, its patterns with the columns that predict it.
        failure: The error message, if a query failed.
    """

    daily: DailyCounts | None = None
    values: Mapping[str, tuple[Attribute, ...]] = field(default_factory=dict)
    patterns: tuple[Pattern, ...] = ()
    joint_counts: Mapping[str, JointCounts] = field(default_factory=dict)
    failure: str = ""


def rank_columns(report: TableReport) -> list[str]:
    """Return the partially missing columns: by their findings' rank, then by missing count."""
    profile = report.profile
    finding_columns = [
        name
        for finding in report.findings
        if finding.kind is not FindingKind.PLACEHOLDER
        for name in sorted(finding.columns, key=lambda name: -finding.cells_by_column[name])[:1]
    ]
    by_missing_count = sorted(profile.pairs.columns, key=lambda name: -profile.missing[name])
    return [
        name
        for name in dict.fromkeys([*finding_columns, *by_missing_count])
        if name in profile.pairs.index_by_column
    ]


def group_identically_missing_columns(report: TableReport) -> list[ColumnGroup]:
    """Return the ranked columns, grouped where they are missing in exactly the same rows."""
    pairs = report.profile.pairs
    return _group_ranked_columns(
        report, dict(zip(pairs.columns, pairs.first_identical_index.tolist(), strict=True))
    )


def select_top_column_groups(report: TableReport, max_count: int) -> list[ColumnGroup]:
    """Return at most `max_count` groups, merging identical columns and then blocks as needed."""
    if len(report.profile.pairs.columns) <= max_count:
        return [(name,) for name in rank_columns(report)]
    groups = group_identically_missing_columns(report)
    if len(groups) > max_count:
        groups = _group_ranked_columns(report, map_block_representatives(report.profile.blocks))
        missing, row_count = report.profile.missing, report.profile.rows
        # After the top findings, prefer large blocks whose missing rate is near one half.
        groups[_PINNED_GROUP_COUNT:] = sorted(
            groups[_PINNED_GROUP_COUNT:],
            key=lambda g: -len(g) * missing[g[0]] * (row_count - missing[g[0]]),
        )
    return groups[:max_count]


def _group_ranked_columns(report: TableReport, keys: Mapping[str, object]) -> list[ColumnGroup]:
    groups = defaultdict(list)
    for name in rank_columns(report):
        groups[keys.get(name, name)].append(name)
    return [tuple(group) for group in groups.values()]


def select_predictor_columns(
    profile: Profile, target: str, predictor: Predictor | None, max_count: int
) -> list[str]:
    """Return the columns whose NULLs best predict those of `target`.

    The predictor's columns, which have one column per block, precede the most correlated ones.
    """
    pairs = profile.pairs
    order = np.argsort(-np.abs(pairs.phi[pairs.index_by_column[target]]), kind="stable")[
        : max_count + 1
    ]
    closest = [pairs.columns[index] for index in order.tolist()]
    predictor_columns = (
        [evidence.column for evidence in predictor.evidence[:max_count]] if predictor else []
    )
    return [name for name in dict.fromkeys([*predictor_columns, *closest]) if name != target][
        :max_count
    ]


def build_explanation_from_counts(
    report: TableReport, target: str, values: Sequence[Attribute], alpha: float, max_count: int
) -> Explanation:
    """Return the explanation of `target` without a query, with `max_count` NULL attributes."""
    profile = report.profile
    predictor = next((p for p in report.predictors if p.target == target), None)
    names = select_predictor_columns(profile, target, predictor, max_count)
    return Explanation(
        profile,
        target,
        profile.missing[target],
        alpha,
        findings=tuple(finding for finding in report.findings if target in finding.columns),
        predictor=predictor,
        predicts=(),
        null_attributes=tuple(build_null_attribute(profile, target, name) for name in names),
        value_attributes=tuple(values),
    )


def count_table_detail(source: Source, scan: TableScan, show_all: bool) -> TableDetail:
    """Return the chart data of a scanned table. A failed query is recorded in `failure`.

    With `show_all`, every column gets the counts of a what-if panel.
    """
    groups = group_identically_missing_columns(scan.report)
    if not groups:
        return TableDetail()
    try:
        return TableDetail(
            count_daily_missing(source, scan, [group[0] for group in groups]),
            _count_value_attributes(source, scan, groups[:_MAX_TARGETS]),
            _count_top_column_patterns(source, scan),
            _count_panel_patterns(scan, None if show_all else _MAX_PANEL_TARGETS),
        )
    except SourceError as error:  # the findings must survive a failure here
        return TableDetail(failure=str(error))


def count_daily_missing(
    source: Source, scan: TableScan, columns: Sequence[str]
) -> DailyCounts | None:
    """Return the daily missing counts of `columns`, or None if there is no time column.

    A time column in the conditions of a finding on those columns is preferred.
    """
    profile = scan.report.profile
    cause_columns = {
        condition.column
        for finding in scan.report.fixes
        for condition in finding.conditions
        if condition.values and not set(finding.columns).isdisjoint(columns)
    }
    time_columns = {
        column.name: profile.missing[column.name]
        for column in profile.table.columns
        if column.kind.is_time and profile.missing[column.name] <= profile.rows / 2
    }
    time_column = select_time_column(
        {
            name: missing_count
            for name, missing_count in time_columns.items()
            if name in cause_columns
        }
        or time_columns
    )
    plotted_columns = [name for name in columns if name != time_column][:_MAX_TIMELINE_COLUMNS]
    if time_column is None or not plotted_columns:
        return None
    return count_by_day(source, scan.relation.prune_links([]), time_column, plotted_columns)


def _count_panel_patterns(scan: TableScan, max_targets: int | None) -> dict[str, JointCounts]:
    assert scan.patterns
    report = scan.report
    predictors = {predictor.target: predictor for predictor in report.predictors}
    groups = (
        [t, *select_predictor_columns(report.profile, t, predictors.get(t), MAX_PANEL_PREDICTORS)]
        for t in rank_columns(report)[:max_targets]
    )
    return {counts.columns[0]: counts for counts in count_joint_patterns(scan.patterns, groups)}


def _count_value_attributes(
    source: Source, scan: TableScan, groups: Sequence[ColumnGroup]
) -> dict[str, tuple[Attribute, ...]]:
    """Return the informative attributes of each column in `groups`.

    One query counts for all groups, with each combination of their NULL flags as a class.
    """
    candidates = {group: _select_group_states(scan, group) for group in groups}
    states = list(dict.fromkeys(s for group_states, _ in candidates.values() for s in group_states))
    if not states:
        return {}
    relation = scan.relation.prune_links([Condition(s.column, "is null") for s in states])
    (pattern,) = build_packed_words(
        [relation.build_missing_predicate(group[0]) for group in groups]
    )
    classes = np.arange(1 << len(groups))
    attributes = count_states(source, relation, states, pattern, len(classes))[1]
    attribute_by_states = dict(zip(states, attributes, strict=True))
    values = {}
    for bit, (group, (group_states, causes)) in enumerate(candidates.items()):
        is_missing = classes >> bit & 1
        marginalizer = np.column_stack([is_missing, 1 - is_missing])
        group_attributes = [
            replace(attribute_by_states[s], counts=attribute_by_states[s].counts @ marginalizer)
            for s in group_states
        ]
        informative = sort_by_information(
            filter_informative_attributes(group_attributes, len(scan.attributes), causes)
        )
        values.update(dict.fromkeys(group, informative))
    return values


def _select_group_states(
    scan: TableScan, group: ColumnGroup
) -> tuple[list[Discretization], set[str]]:
    """Return the discretized columns to count for `group`, and the names of its causes."""
    conditions = [
        condition
        for finding in scan.report.findings
        if finding.cells_by_column.get(group[0]) and finding.kind is not FindingKind.EXCEPTION
        for condition in finding.conditions
    ]
    causes = {c.column for c in conditions if c.values and c.op != "has no match in"}
    candidates = [
        s
        for s in select_candidate_states(scan, group[0], conditions, causes)
        if s.column not in group
    ]
    return candidates[: max(_MAX_ATTRIBUTES_PER_TARGET, len(causes))], causes


def _count_top_column_patterns(source: Source, scan: TableScan) -> tuple[Pattern, ...]:
    """Return the patterns of a wide table's top columns. Its full patterns are nearly unique."""
    if len(group_identically_missing_columns(scan.report)) <= MAX_PATTERN_COLUMNS:
        return ()
    names = tuple(group[0] for group in select_top_column_groups(scan.report, MAX_PATTERN_COLUMNS))
    relation = scan.relation.prune_links([])
    counts = count_flags(
        source, relation, [relation.build_missing_predicate(name) for name in names]
    )
    return PatternCounts(relation.table, names, counts).list_most_frequent(MAX_PATTERNS)
