"""Selects the rows to compare when an audit searches for the segment behind an issue."""

from dataclasses import replace

from sqlglot import exp

from nullbayes.auditing.drift.run_deltas import OLDER_ROWS_STEP
from nullbayes.auditing.drift.series import Anomaly
from nullbayes.auditing.evaluation import TableEvaluation
from nullbayes.auditing.issues import AuditIssue, build_segment_conditions
from nullbayes.auditing.plan import SegmentConditions
from nullbayes.auditing.row_predicates import build_series_predicate
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.periods import build_periods_predicate
lazy from nullbayes.scanning.rise_search import Population, Rise, find_segments

_MIN_RISE_SHARE = 0.6  # the alert says that most of the rise is in the segments
_MAX_RISE_SHARE = 1.25  # far more than the rise means that the segment was always affected
_SEARCH_PERIOD_COUNT = 7
_BASELINE_PERIOD_COUNT = 14


def find_issue_segments(
    session: SourceSession,
    evaluation: TableEvaluation,
    issue: AuditIssue,
    relation: JoinedRelation,
    baseline_rate: float,
) -> tuple[SegmentConditions, ...]:
    """Return the segments that together explain most of `issue`, largest first, if any do.

    Args:
        session: The open source.
        evaluation: The audit of the table.
        issue: An anomaly or a violation.
        relation: The table, joined to its related tables.
        baseline_rate: The share of affected rows to expect if there are no baseline periods.
    """
    plan = evaluation.plan
    if issue.anomalies:
        anomaly = max(issue.primary_anomalies, key=lambda anomaly: anomaly.first_step)
        relation = _exclude_other_segments(relation, evaluation, issue)
        current, baseline = _split_periods(relation, evaluation, anomaly)
        flag = plan.missing_flags[anomaly.series.columns[0]]
        predicate = build_series_predicate(plan, anomaly.series, relation)
    else:
        current, baseline = relation, None
        flag = issue.violations[0].check.flag
        predicate = flag.build_predicate(relation) or exp.false()
    if flag.when or flag.unless or flag.marked_segments:
        scope = replace(flag, kind="any").build_predicate(relation) or exp.true()
        current, baseline = current.add_filter(scope), baseline and baseline.add_filter(scope)
    rise = Rise(
        Population(session.source, current, predicate),
        Population(session.source, baseline, predicate) if baseline else None,
        baseline_rate,
    )

    excluded = set(plan.table.column_names) - set(plan.columns)
    if issue.anomalies and plan.time_column:
        excluded.add(plan.time_column)  # the anomaly already says when it happened
    segment_columns = set(relation.table.column_names) - excluded - set(issue.columns)
    segments = find_segments(rise, segment_columns)
    if issue.anomalies and not baseline:
        segments = [segment for segment in segments if segment.rise_share <= _MAX_RISE_SHARE]
    is_explained = sum(segment.rise_share for segment in segments) >= _MIN_RISE_SHARE
    return tuple(segment.conditions for segment in segments if is_explained)


def _exclude_other_segments(
    relation: JoinedRelation, evaluation: TableEvaluation, issue: AuditIssue
) -> JoinedRelation:
    """Return `relation` without the segments that have a separate anomaly on the same topic."""
    topics = issue.anomalies[0].topics
    for anomaly in evaluation.state.drift_state.open_anomalies:
        if anomaly.series.segment and anomaly.topics & topics and anomaly not in issue.anomalies:
            conditions = build_segment_conditions(evaluation.plan, [anomaly])
            is_outside = nodes.build_not_true(relation.build_predicate(conditions))
            relation = relation.add_filter(is_outside)
    return relation


def _split_periods(
    relation: JoinedRelation, evaluation: TableEvaluation, anomaly: Anomaly
) -> tuple[JoinedRelation, JoinedRelation | None]:
    """Return the rows of the anomaly's periods, and those of healthy periods before it, if any."""
    time_column, period = evaluation.plan.time_column, evaluation.plan.table_config.period
    if not time_column or anomaly.first_step == OLDER_ROWS_STEP:
        return relation, None

    def select_steps(steps: list[int]) -> JoinedRelation:
        return relation.add_filter(build_periods_predicate(relation, time_column, steps, period))

    steps = list(evaluation.measurement.period_counts)
    affected_steps = [step for step in steps if anomaly.first_step <= step <= anomaly.last_step]
    if anomaly.series.subject == "erased":
        return select_steps(affected_steps), None
    related = [a for a in evaluation.state.drift_state.anomalies if a.topics & anomaly.topics]
    healthy_steps = [
        step
        for step in steps
        if step < anomaly.first_step
        and not any(other.first_step <= step <= other.last_step for other in related)
    ]
    baseline = select_steps(healthy_steps[-_BASELINE_PERIOD_COUNT:]) if healthy_steps else None
    return select_steps(affected_steps[-_SEARCH_PERIOD_COUNT:]), baseline
