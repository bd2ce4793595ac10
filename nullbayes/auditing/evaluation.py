"""Evaluates a measured table: its schema, growth, rules and drift."""

from collections.abc import Collection, Sequence, Set
from datetime import datetime
from typing import Any

from nullbayes.auditing.absent_rows import check_absent_rows
from nullbayes.auditing.drift.baseline import BASELINE_PERIODS
from nullbayes.auditing.drift.detection import FALSE_ALARM_RATE, detect_drift
from nullbayes.auditing.drift.state import DriftState
from nullbayes.auditing.drift_inputs import build_period_series, build_run_series
from nullbayes.auditing.history.migrations import complete_migrated_anomalies
from nullbayes.auditing.history.state import Incident, TableState
from nullbayes.auditing.history.store import HistoryStore
from nullbayes.auditing.issues import AuditIssue, find_violations, group_into_issues
from nullbayes.auditing.measurement import TableMeasurement, describe_step_unit
from nullbayes.auditing.plan import AuditPlan
from nullbayes.auditing.structural_checks import check_growth, check_schema, create_table_incident
from nullbayes.auditing.trends import TrendBuilder
from nullbayes.core.alerts import TableSummary, Trend
from nullbayes.core.formatting import format_count
from nullbayes.core.immutable import immutable
from nullbayes.rules.constraints import describe_unapplied_constraints
from nullbayes.sources.nested.expansion import CLOSED_NOTE_PREFIX

_RECENT_PERIOD_COUNT = 7
_SHOWN_NOTES = "Left out", CLOSED_NOTE_PREFIX  # the prefixes of notes on what is not audited


@immutable(eq=False)
class TableEvaluation:
    """The result of evaluating one table."""

    measurement: TableMeasurement
    state: TableState
    structural_incidents: Sequence[Incident] = ()  # about the schema, growth and freshness
    issues: Sequence[AuditIssue] = ()
    drift: TrendBuilder | None = None  # None if drift could not be tested
    new_fields: Collection[str] = ()  # the nested fields that no earlier audit has seen

    @property
    def plan(self) -> AuditPlan:
        """The plan with which the table was measured."""
        return self.measurement.plan

    def has_rechecked(self, incident: Incident) -> bool:
        """Return whether this run had the data to decide if `incident` is resolved."""
        if not self.measurement.total_counts.row_count:
            return incident.alert.kind == "gone"
        if incident.alert.kind == "absent_rows":
            return self.measurement.grain.has_rechecked
        return incident.step_range is None or self.drift is not None

    def build_summary(self) -> TableSummary:
        """Return the table's entry in the audit report."""
        total_counts = self.measurement.total_counts
        name = self.plan.table_name
        missing = dict(zip(self.plan.columns, total_counts.flag_counts.tolist(), strict=False))
        notes = tuple(note for note in self.plan.table.notes if note.startswith(_SHOWN_NOTES))
        notes += (*describe_unapplied_constraints(self.plan.constraints, self.plan.table, missing),)
        if not self.drift:
            return TableSummary(name, total_counts.row_count, missing, notes=notes)
        timeline = self.drift.drift_result.timeline
        count_series = timeline.count_series
        times = self.drift.step_times
        delays = dict(zip(count_series.columns, timeline.fill_delays.delays.tolist(), strict=False))
        return TableSummary(
            name,
            total_counts.row_count,
            missing,
            self.drift.step,
            times[count_series.steps[count_series.newest_complete_index]]
            if count_series.is_dated
            else None,
            None if count_series.is_newest_period_over else times[count_series.steps[-1]],
            min(
                int((count_series.row_counts[: count_series.newest_complete_index] > 0).sum()),
                BASELINE_PERIODS,
            ),
            tuple(count_series.cubes),
            {name: min(delay, len(count_series.steps)) for name, delay in delays.items() if delay},
            notes,
        )

    def collect_latest_rates(self) -> list[Any] | None:
        """Return the newest row count and each series' rate, band and status, for the history."""
        if not self.drift:
            return None
        count_series = self.drift.drift_result.timeline.count_series
        series_points = [
            (trend.column, trend.measure, point.rate, point.low, point.high, point.failed)
            for trend in self.drift.iter_column_trends(
                self._list_violating_columns(), only_newest=True
            )
            for point in trend.points
            if point.rate
        ]
        return [
            count_series.step_counts[count_series.newest_complete_index].row_count,
            series_points,
        ]

    def build_trends(self) -> list[Trend]:
        """Return the trend of each rate that was ever above zero."""
        return (
            list(self.drift.iter_column_trends(self._list_violating_columns()))
            if self.drift
            else []
        )

    def _list_violating_columns(self) -> list[str]:
        return [
            violation.check.flag.column for issue in self.issues for violation in issue.violations
        ]


def evaluate_table(
    measurement: TableMeasurement,
    state: TableState,
    store: HistoryStore,
    run_number: int,
    now: datetime,
    table_count: int,
) -> TableEvaluation:
    """Run all checks on a table, and update `state` and the counts in `store`.

    Args:
        measurement: The table's counts.
        state: The table's state from the previous run.
        store: The history.
        run_number: The number of this run.
        now: The start of this run.
        table_count: The number of audited tables, which share the false alarm rate.
    """
    plan = measurement.plan
    total_counts = measurement.total_counts
    state.is_retired = False
    known_fields = set(state.nested_fields)
    state.record_nested_fields(plan.table)
    if not total_counts.row_count:
        message = f"The table is empty. It had {format_count(state.row_count, 'row')}."
        return TableEvaluation(
            measurement,
            state,
            list(create_table_incident(plan, "empty", message)) if state.row_count else [],
        )
    incidents = list(check_schema(measurement, state))
    audited_step = max(state.drift_state.run_steps, default=0)
    drift = evaluate_drift(measurement, state, store, run_number, now, table_count)
    timeline = drift.drift_result.timeline if drift else None
    new_fields = state.nested_fields.keys() - known_fields
    if new_fields and len(steps := list(measurement.period_counts)) > _RECENT_PERIOD_COUNT:
        last_old_step = min(audited_step, steps[-1 - _RECENT_PERIOD_COUNT])
        _accept_old_changes(state.drift_state, new_fields, last_old_step)
    issues = group_into_issues(
        plan, total_counts, timeline, find_violations(plan, total_counts, state)
    )
    incidents += check_absent_rows(plan, measurement.grain, state, total_counts.row_count)
    incidents += check_growth(measurement, state, bool(issues or incidents))
    new_fields = new_fields if known_fields else set()
    return TableEvaluation(measurement, state, incidents, issues, drift, new_fields)


def _accept_old_changes(drift_state: DriftState, new_fields: Set[str], last_step: int) -> None:
    """Accept the drift that only `new_fields` reveal, if it began in `last_step` or earlier.

    The table passed earlier audits with those changes, such as a key that was retired long ago.
    """
    is_old_by_incident: dict[int, bool] = {}
    for anomaly in drift_state.open_anomalies:
        series = anomaly.series
        is_revealed = not new_fields.isdisjoint([*series.columns, *(series.segment or ())[:1]])
        is_old = is_revealed and anomaly.first_step <= last_step
        is_old_by_incident[anomaly.incident_id] = is_old and is_old_by_incident.get(
            anomaly.incident_id, True
        )
    drift_state.accept_incidents([key for key, is_old in is_old_by_incident.items() if is_old])


def evaluate_drift(
    measurement: TableMeasurement,
    state: TableState,
    store: HistoryStore,
    run_number: int,
    now: datetime,
    table_count: int,
) -> TrendBuilder | None:
    """Detect drift and return its trends, or None if the table has no series to test.

    The arguments and side effects are those of `evaluate_table`.
    """
    plan = measurement.plan
    is_dated = bool(plan.table_config.time_column)
    store.update_count_cache(
        plan.table_name, measurement.new_cache_entries, measurement.stale_cache_keys
    )
    state.sample_settings_digest = measurement.sample_settings_digest
    state.segment_columns = measurement.segment_columns
    state.placeholders = {name: list(values) for name, values in plan.detected_placeholders.items()}
    # Earlier runs did not count a new stand-in, so old rows would seem to have just gained it.
    flags = (plan.placeholder_flags[name] for name in plan.new_stand_in_columns)
    state.drift_state.forget_flags([plan.flag_keys[plan.flag_indexes[flag]] for flag in flags])
    if state.step_unit != describe_step_unit(plan) and (plan.time_column or not is_dated):
        state.step_unit = describe_step_unit(plan)
        state.drift_state = DriftState(incident_count=state.drift_state.incident_count)
        store.update_snapshots(plan.table_name, {}, store.load_snapshots(plan.table_name))
    if not plan.columns or (is_dated and not measurement.period_counts):
        return None
    if is_dated:
        has_earlier_run = any(
            run_step < max(measurement.period_counts) for run_step in state.drift_state.run_steps
        )
        counts = build_period_series(
            measurement, now, has_earlier_run and bool(state.drift_state.observations)
        )
    else:
        counts = build_run_series(measurement, store, run_number, now)
    complete_migrated_anomalies(counts.count_series, state.drift_state)
    drift_result = detect_drift(
        counts.count_series, state.drift_state, FALSE_ALARM_RATE / table_count
    )
    return TrendBuilder(
        plan.table_name,
        plan.table_config.period if is_dated else "run",
        counts.step_times,
        drift_result,
    )
