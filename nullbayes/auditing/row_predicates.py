"""Builds the SQL predicate that selects the rows of an issue."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sqlglot import exp

from nullbayes.auditing.drift.run_deltas import OLDER_ROWS_STEP
from nullbayes.auditing.drift.series import Anomaly, SeriesKey
from nullbayes.auditing.issues import AuditIssue, build_segment_conditions, resolve_series_value
from nullbayes.auditing.plan import AuditPlan, SegmentConditions
from nullbayes.core.conditions import Condition
from nullbayes.core.periods import get_next_period_start
from nullbayes.sql import nodes
from nullbayes.sql.periods import build_since_predicate, build_undated_predicate, to_column_time
from nullbayes.sql.relation import Relation


def build_issue_predicate(
    plan: AuditPlan,
    issue: AuditIssue,
    relation: Relation,
    causes: Sequence[SegmentConditions],
    oldest_period: int,
) -> exp.Expr | None:
    """Return the predicate of the affected rows, or None if the issue is that rows are absent.

    Args:
        plan: The table's plan.
        issue: The issue.
        relation: The relation that the predicate applies to.
        causes: The segments that a search has found for the issue, if any.
        oldest_period: The oldest period that was counted separately.
    """
    anomalies_by_series: dict[SeriesKey, list[Anomaly]] = defaultdict(list)
    for anomaly in issue.anomalies:
        key = anomaly.series
        if key.subject != "volume":
            segment_column = (key.segment[0], "") if key.segment else None
            anomalies_by_series[
                SeriesKey(key.subject, key.columns, segment_column, key.value)
            ].append(anomaly)
    predicates_by_scope: dict[tuple[SegmentConditions, int, int], list[exp.Expr]] = defaultdict(
        list
    )
    predicates = []
    for series, anomalies in anomalies_by_series.items():
        if series.subject == "undated":
            predicates.append(build_undated_predicate(relation, series.columns[0]))
        else:
            span = (
                min(anomaly.first_step for anomaly in anomalies),
                max(anomaly.last_step for anomaly in anomalies),
            )
            segment = () if causes else build_segment_conditions(plan, anomalies)
            predicates_by_scope[segment, *span].append(
                build_series_predicate(plan, series, relation)
            )
    for (segment, first_step, last_step), series_predicates in predicates_by_scope.items():
        scope = [
            *_build_time_predicates(plan, relation, first_step, last_step, oldest_period),
            *_build_segment_predicates(relation, [segment] if segment else causes),
        ]
        predicates.append(nodes.build_and([*scope, nodes.build_or(series_predicates)]))
    # A check also counts a column's old missing values, so its drift is more specific.
    drifting_columns = {name for anomaly in issue.anomalies for name in anomaly.series.columns}
    checks = [
        violation.check
        for violation in issue.violations
        if violation.check.flag.column not in drifting_columns
    ]
    check_predicates = [
        predicate for check in checks if (predicate := check.flag.build_predicate(relation))
    ]
    if check_predicates:
        cause_predicates = [] if predicates else _build_segment_predicates(relation, causes)
        predicates.append(nodes.build_and([*cause_predicates, nodes.build_or(check_predicates)]))
    return nodes.build_or(predicates) if predicates else None


def build_series_predicate(plan: AuditPlan, series: SeriesKey, relation: Relation) -> exp.Expr:
    """Return the predicate of the rows that are hits of `series`, ignoring its segment."""
    if series.subject in ("takeover", "filled"):
        return relation.build_placeholder_predicate(
            series.columns[0], (resolve_series_value(plan, series),)
        )
    flags = plan.placeholder_flags if series.family == "placeholders" else plan.missing_flags
    predicates = [
        flags[name].build_predicate(relation, is_counted=False) for name in series.columns
    ]
    if series.subject == "pattern":
        other_predicates = (
            flag.build_predicate(relation)
            for name, flag in flags.items()
            if name not in series.columns
        )
        predicates += [
            nodes.build_not_true(predicate) for predicate in other_predicates if predicate
        ]
    return nodes.build_and([predicate or exp.false() for predicate in predicates])


def _build_segment_predicates(
    relation: Relation, segments: Sequence[SegmentConditions]
) -> list[exp.Expr]:
    return [nodes.build_or(list(map(relation.build_predicate, segments)))] if segments else []


def _build_time_predicates(
    plan: AuditPlan, relation: Relation, first_step: int, last_step: int, oldest_period: int
) -> list[exp.Expr]:
    if not (column := plan.time_column):
        return []
    end = datetime.fromordinal(
        oldest_period
        if last_step == OLDER_ROWS_STEP
        else get_next_period_start(last_step, plan.table_config.period)
    )
    until = relation.build_predicate(
        [Condition(column, "<", to_column_time(relation, column, end))]
    )
    if first_step == OLDER_ROWS_STEP:
        return [until]
    return [build_since_predicate(relation, column, datetime.fromordinal(first_step)), until]
