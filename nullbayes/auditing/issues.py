"""Finds rule violations, and groups them with anomalies so that one cause makes one issue."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nullbayes.auditing.drift.flag_totals import FlagTotals
from nullbayes.auditing.drift.grouping import find_connected_components, find_dependent_column_pairs
from nullbayes.auditing.drift.series import Anomaly, SeriesKey
from nullbayes.auditing.drift.timeline import DriftTimeline
from nullbayes.auditing.history.state import TableState
from nullbayes.auditing.limits import compute_missing_limit
from nullbayes.auditing.plan import AuditPlan, RowFlag, RuleCheck, SegmentConditions
from nullbayes.core.alerts import AlertKind, Severity
from nullbayes.core.conditions import Condition, parse_value
from nullbayes.core.immutable import immutable

_CHECK_ORDER = ("required", "rule", "limit")
_SUBJECT_ORDER = ("undated", "erased", "missing", "together", "pattern", "placeholders", "takeover")
# more simultaneous issues than this are assumed to have one cause
_MAX_ISSUES_PER_TABLE = 12


@immutable
class CheckViolation:
    """A check whose limit is exceeded: `row_count` of `scope_row_count` rows violate it."""

    check: RuleCheck
    row_count: int
    scope_row_count: int

    @property
    def rate(self) -> float:
        """The violating share of the rows to which the check applies."""
        return self.row_count / self.scope_row_count


@dataclass
class AuditIssue:
    """The anomalies and violations that have one cause, the most informative first."""

    columns: tuple[str, ...]
    severity: Severity
    anomalies: list[Anomaly] = field(default_factory=list)
    violations: list[CheckViolation] = field(default_factory=list)

    @property
    def kind(self) -> AlertKind:
        """The alert kind of the first anomaly, or else of the first violation."""
        return (
            get_alert_kind(self.anomalies[0]) if self.anomalies else self.violations[0].check.kind
        )

    @property
    def has_only_increments(self) -> bool:
        """Whether its drift shows only in the new rows of a table without a time column."""
        return bool(self.anomalies) and all(a.series.is_increment for a in self.anomalies)

    @property
    def primary_anomalies(self) -> list[Anomaly]:
        """The first anomaly, and those that differ from it only in the segment's value."""
        primary = self.anomalies[0].series
        if not primary.segment:
            return self.anomalies[:1]
        primary_key = (primary.subject, primary.columns, primary.segment[0])
        return [
            anomaly
            for anomaly in self.anomalies
            if (series := anomaly.series).segment
            and (series.subject, series.columns, series.segment[0]) == primary_key
        ]


def get_alert_kind(anomaly: Anomaly) -> AlertKind:
    """Return the kind under which `anomaly` is reported."""
    subject = anomaly.series.subject
    return "rate" if subject == "missing" else subject


def build_segment_conditions(plan: AuditPlan, anomalies: Sequence[Anomaly]) -> SegmentConditions:
    """Return the condition that selects the segments of `anomalies`, which share one column."""
    segments = [anomaly.series.segment for anomaly in anomalies if anomaly.series.segment]
    if not segments:
        return ()
    column = plan.table.get_column(segments[0][0])
    texts = sorted(plan.value_index.resolve_hash(*segment) for segment in segments)
    parsed = {text: parse_value(text, column.kind) for text in texts}
    values = tuple(text if value is None else value for text, value in parsed.items())
    return (
        Condition(column.name, "in", values)
        if values[1:]
        else Condition(column.name, "=", values[0]),
    )


def resolve_series_value(plan: AuditPlan, series: SeriesKey) -> str:
    """Return the text of the value whose share a takeover or filled `series` follows."""
    return plan.value_index.resolve_hash(series.columns[0], series.value or "")


def find_violations(
    plan: AuditPlan, total_counts: FlagTotals, state: TableState
) -> list[CheckViolation]:
    """Return the violations that exceed both their configured limit and any accepted one."""

    def count_rows(flag: RowFlag) -> int:
        return (
            int(total_counts.flag_counts[plan.flag_indexes[flag]])
            if flag in plan.flag_indexes
            else total_counts.row_count
        )

    violations = [
        CheckViolation(check, count_rows(check.flag), count_rows(check.scope))
        for check in plan.checks
    ]
    violations = [
        violation
        for violation in violations
        if violation.check.rule.is_violated(violation.row_count, violation.scope_row_count)
    ]
    return [violation for violation in violations if not _is_tolerated(violation, state)]


def _is_tolerated(violation: CheckViolation, state: TableState) -> bool:
    """Return whether the check was accepted, and is within the limit that this gave it."""
    if violation.check.key not in state.accepted_violations:
        return False
    accepted_rows, accepted_rate = state.accepted_violations[violation.check.key]
    limit = compute_missing_limit(accepted_rate, violation.scope_row_count)
    return violation.row_count <= accepted_rows or violation.rate <= limit


def group_into_issues(
    plan: AuditPlan,
    total_counts: FlagTotals,
    timeline: DriftTimeline | None,
    violations: Sequence[CheckViolation],
) -> list[AuditIssue]:
    """Group the open anomalies of `timeline` and the `violations` by their likely cause."""
    parts = list(_iter_drift_issues(plan, timeline)) if timeline else []
    drift_issue_count = len(parts)
    first_index_by_key: dict[object, int] = {}
    for index, part in enumerate(parts):
        for column in part.columns if part.anomalies[0].series.family == "missing" else ():
            first_index_by_key.setdefault(column, index)
    links = [
        (drift_issue_count + a, drift_issue_count + b)
        for a, b in _find_overlapping_violations(plan, total_counts, violations)
    ]
    for index, violation in enumerate(violations, drift_issue_count):
        check = violation.check
        severity: Severity = "fail" if check.severity == "fail" else "warn"
        parts.append(AuditIssue((check.flag.column,), severity, violations=[violation]))
        # A marked mistake must not absorb another issue in its column.
        link_keys = [] if check.is_mark else [check.flag.column]
        link_keys += [check.rule.condition_phrase] * bool(check.rule.condition_phrase)
        links += [(first_index_by_key.setdefault(key, index), index) for key in link_keys]
    issues = [
        merge_issues(plan, [parts[i] for i in group])
        for group in find_connected_components(len(parts), links)
    ]
    table_wide_failures = [
        issue for issue in issues if not any(anomaly.series.segment for anomaly in issue.anomalies)
    ]
    table_wide_failures = [issue for issue in table_wide_failures if issue.severity == "fail"]
    if len(table_wide_failures) <= _MAX_ISSUES_PER_TABLE:
        return issues
    return [
        merge_issues(plan, table_wide_failures),
        *(issue for issue in issues if issue not in table_wide_failures),
    ]


def _iter_drift_issues(plan: AuditPlan, timeline: DriftTimeline) -> Iterator[AuditIssue]:
    incidents = defaultdict(list)
    for anomaly in timeline.drift_state.open_anomalies:
        incidents[anomaly.incident_id].append(anomaly)

    def get_sort_key(anomaly: Anomaly) -> tuple[object, ...]:
        series = anomaly.series
        order = (
            _SUBJECT_ORDER.index(series.subject)
            if series.subject in _SUBJECT_ORDER
            else len(_SUBJECT_ORDER)
        )
        is_rate = series.subject not in ("erased", "undated")
        size = (
            timeline.compute_excess_hits(anomaly)[timeline.compute_anomaly_mask(anomaly)].sum()
            if is_rate
            else anomaly.level
        )
        return order, series.age is not None, -round(size)

    for anomalies in incidents.values():
        affected_columns = {
            name for a in anomalies for name in (*a.series.columns, *a.related_columns)
        }
        severities = {
            _resolve_anomaly_severity(plan, a, name)
            for a in anomalies
            for name in a.series.columns or [""]
        }
        if severities != {"off"}:
            columns = tuple(name for name in plan.columns if name in affected_columns)
            yield AuditIssue(
                columns,
                "fail" if "fail" in severities else "warn",
                sorted(anomalies, key=get_sort_key),
            )


def _resolve_anomaly_severity(plan: AuditPlan, anomaly: Anomaly, column: str) -> str:
    kind = get_alert_kind(anomaly)
    level = plan.resolve_severity(kind, column, "warn" if kind in ("volume", "filled") else "fail")
    return "warn" if anomaly.is_preexisting and level == "fail" else level


def merge_issues(plan: AuditPlan, parts: Sequence[AuditIssue]) -> AuditIssue:
    """Return one issue with the columns, anomalies and violations of all `parts`."""
    affected_columns = {column for part in parts for column in part.columns}
    violations = [violation for part in parts for violation in part.violations]
    return AuditIssue(
        tuple(column for column in plan.columns if column in affected_columns),
        "fail" if any(part.severity == "fail" for part in parts) else "warn",
        [anomaly for part in parts for anomaly in part.anomalies],
        sorted(
            violations,
            key=lambda b: (b.check.is_mark, _CHECK_ORDER.index(b.check.kind), -b.row_count),
        ),
    )


def _find_overlapping_violations(
    plan: AuditPlan, total_counts: FlagTotals, violations: Sequence[CheckViolation]
) -> list[tuple[int, int]]:
    flags = [plan.flag_indexes[violation.check.flag] for violation in violations]
    joint = total_counts.get_joint_counts(flags) / total_counts.row_count
    return find_dependent_column_pairs(joint, np.zeros_like(joint))
