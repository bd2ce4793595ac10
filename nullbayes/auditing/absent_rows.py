"""Checks a table that has a regular grain for rows that are newly absent."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import numpy as np

from nullbayes.auditing.history.keys import compute_digest
from nullbayes.auditing.history.state import GrainState, Incident, TableState
from nullbayes.auditing.plan import AuditPlan
from nullbayes.core.alerts import Alert
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Verdict
from nullbayes.core.grains import AbsenceShape, Grain
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.periods import EPOCH
from nullbayes.core.redaction import parse_hidden_value
from nullbayes.core.schema import Table
from nullbayes.grains.absences import Absence
from nullbayes.grains.analysis import ClassifiedAbsence, GrainAnalysis, analyze_grain
from nullbayes.grains.keys import build_key_query, describe_absence
from nullbayes.grains.presence import GrainTooLargeError, draw_uniform_sample
from nullbayes.grains.screening import propose_grain
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.reporting.absent_row_messages import describe_absent_rows
from nullbayes.sources.base import Source
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY

_MAX_LAG_STEPS = 3  # an entity that is at most this far behind may always arrive late
_MAX_PREEXISTING_DAYS = 42
_MAX_QUERY_LENGTH = 20_000  # each run stores its findings

type _Violations = dict[str, tuple[int, float]]


@immutable(eq=False)
class GrainMeasurement:
    """A table's grain and absent rows in one run.

    Attributes:
        grain: The grain to remember. None if the table has none.
        is_screened: Whether this run searched a sample for the grain.
        analysis: The absent rows, or None if they could not be counted.
    """

    grain: Grain | None = None
    is_screened: bool = False
    analysis: GrainAnalysis | None = None

    @property
    def has_rechecked(self) -> bool:
        """Whether an open incident that this run did not find again is resolved."""
        return self.analysis is not None or self.grain is None


def measure_grain(
    source: Source, plan: AuditPlan, state: GrainState, row_count: int
) -> GrainMeasurement:
    """Count the absent rows. A grain is sought once, and again whenever the table has doubled."""
    grain, relation = state.grain, plan.unjoined_relation
    if plan.resolve_severity("absent_rows") == "off":
        return GrainMeasurement()
    if not row_count:
        return GrainMeasurement(grain)
    is_outdated = grain is not None and not set(grain.columns) <= set(plan.columns)
    is_screened = is_outdated or (grain is None and row_count >= 2 * state.screened_row_count)
    if is_screened:
        grain = propose_grain(
            relation.table, draw_uniform_sample(source, relation, plan.columns, row_count)
        )
    analysis = None
    with tolerate(f"count the absent rows of {plan.table_name}", GrainTooLargeError):
        marks = plan.table_config.to_settings().absent_row_marks
        analysis = analyze_grain(source, relation, grain, row_count, marks) if grain else None
    return GrainMeasurement(grain if analysis or not is_screened else None, is_screened, analysis)


def check_absent_rows(
    plan: AuditPlan, measurement: GrainMeasurement, state: TableState, row_count: int
) -> list[Incident]:
    """Return an incident for each run that is new or still open, and update `state`.

    `state.row_count` must still be that of the previous run. The runs that were there then are
    recorded as accepted, so that a table's old gaps never cause a notification.
    """
    previous, analysis = state.grain_state, measurement.analysis
    if measurement.is_screened:
        state.grain_state = GrainState(measurement.grain, row_count)
    if analysis is None:
        return []
    newest_time = int(analysis.presence.times[-1])
    groups = [
        g for g in analysis.groups if g.absence.shape in (AbsenceShape.RUN, AbsenceShape.TRAILING)
    ]
    is_first_run = not state.row_count
    cutoff = (
        _estimate_previous_time(analysis, state)
        if measurement.is_screened
        else previous.newest_time
    )
    old_counts = [int((group.absence.times <= cutoff).sum()) for group in analysis.groups]
    growth = 0 if measurement.is_screened else sum(old_counts) - previous.absent_row_count
    open_keys = {key for incident in state.open_incidents for key in incident.violations}

    incidents: list[Incident] = []
    for group in groups:
        absence, violations = group.absence, _build_violations(plan, group.absence)
        first_time = int(absence.times.min())
        if _is_expected(group) or _is_accepted(violations, state):
            continue
        is_recent = newest_time - first_time <= _MAX_PREEXISTING_DAYS * MICROSECONDS_PER_DAY
        is_recent_silence = is_recent and absence.shape is AbsenceShape.TRAILING
        is_preexisting = is_first_run and is_recent_silence
        # An old run may only have changed its group, unless the old rows lack more than before.
        is_new = first_time > cutoff or 2 * growth >= int((absence.times <= cutoff).sum())
        is_new |= is_recent_silence and not measurement.is_screened
        if is_new or is_preexisting or not open_keys.isdisjoint(violations):
            incidents += _create_incident(plan, analysis, group, violations, state, is_preexisting)
        else:
            state.accepted_violations |= violations
    absent_row_count = sum(group.absence.row_count for group in analysis.groups)
    state.grain_state = replace(
        state.grain_state, newest_time=newest_time, absent_row_count=absent_row_count
    )
    return incidents


def _estimate_previous_time(analysis: GrainAnalysis, state: TableState) -> int:
    """Return the newest time that the previous run saw, though it knew no grain."""
    presence = analysis.presence
    cumulative_counts = presence.is_present.sum(axis=0).cumsum()
    slot = int(np.searchsorted(cumulative_counts, state.row_count or cumulative_counts[-1]))
    time = int(presence.times[min(slot, len(presence.times) - 1)])
    return max(time, (state.newest_period - EPOCH) * MICROSECONDS_PER_DAY)


def _build_violations(plan: AuditPlan, absence: Absence) -> _Violations:
    """Return the keys by which a run is recognized later, each with its size and its tolerance.

    The first is its start. The second, if any, is the entities that may only be late.
    """
    is_trailing = absence.shape is AbsenceShape.TRAILING
    start_key = compute_digest("absent_rows", int(absence.times.min()), absence.facts.is_shared)
    violations = {start_key: (absence.row_count, float(is_trailing))}
    if is_trailing and absence.facts.run_length <= _MAX_LAG_STEPS:
        entities = [
            absence.presence.entities[index] for index in np.unique(absence.entities).tolist()
        ]
        lag_key = compute_digest(
            "absent_rows", plan.value_index.hasher.create_label(repr(entities))
        )
        violations[lag_key] = absence.row_count, 0
    return violations


def _is_expected(group: ClassifiedAbsence) -> bool:
    """Return whether a run is intended. One that goes on needs a mark, or a season, for that."""
    absence, assessment = group.absence, group.assessment
    is_explained = assessment.is_marked or "absent_every_year" in assessment.feature_values
    is_silent = absence.shape is AbsenceShape.TRAILING
    return assessment.verdict is Verdict.INTENDED and (is_explained or not is_silent)


def _is_accepted(violations: _Violations, state: TableState) -> bool:
    """Return whether the run was accepted at this size, or while it could still grow."""
    return any(
        row_count <= accepted[0] or accepted[1]
        for key, (row_count, _) in violations.items()
        if (accepted := state.accepted_violations.get(key))
    )


def _create_incident(
    plan: AuditPlan,
    analysis: GrainAnalysis,
    group: ClassifiedAbsence,
    violations: _Violations,
    state: TableState,
    is_preexisting: bool,
) -> Iterator[Incident]:
    absence, columns = group.absence, analysis.presence.grain.columns
    # A scan can't tell a silent entity from a closed one, but then someone should say which it is.
    is_silent = absence.shape is AbsenceShape.TRAILING
    verdict = group.assessment.verdict
    is_failure = verdict is Verdict.MISTAKE or (is_silent and verdict is not Verdict.INTENDED)
    is_preexisting |= any(
        incident.alert.severity == "warn" and incident.violations.keys() & violations.keys()
        for incident in state.open_incidents
    )
    severity = plan.resolve_severity(
        "absent_rows", default="fail" if is_failure and not is_preexisting else "warn"
    )
    if severity == "off":
        return
    query = build_key_query(absence, analysis.relation)
    alert = Alert(
        "absent_rows",
        plan.table_name,
        columns,
        describe_absent_rows(describe_absence(absence)),
        severity,
        conditions=group.conditions,
        since=_format_first_day(absence),
        rows=absence.row_count,
        query=query if len(query) <= _MAX_QUERY_LENGTH else "",
        owners=plan.get_owners(()),
    )
    yield Incident(alert, violations=violations)


def _format_first_day(absence: Absence) -> str:
    return date.fromordinal(EPOCH + int(absence.times.min()) // MICROSECONDS_PER_DAY).isoformat()


def find_alert_absence(source: Source, relation: Relation, alert: Alert) -> tuple[Absence, Table]:
    """Return the rows of a recorded `alert` that are still absent, and the table of their keys.

    Raises:
        UsageError: The rows are no longer absent.
    """
    row_count, analysis = count_flags(source, relation, []).row_count, None
    sample = draw_uniform_sample(source, relation, alert.columns, max(row_count, 1))
    with tolerate(f"count the absent rows of {alert.table}", GrainTooLargeError):
        grain = propose_grain(relation.table, sample)
        analysis = analyze_grain(source, relation, grain, row_count, ()) if grain else None
    named = {
        (condition.column, str(value))
        for condition in alert.conditions
        for value in condition.values
        if condition.op != "<=" and not parse_hidden_value(value)
    }
    matches = [
        group.absence
        for group in (analysis.groups if analysis else ())
        if named <= {(c.column, str(value)) for c in group.conditions for value in c.values}
    ]
    if not (analysis and matches):
        raise UsageError(f"The rows of finding {alert.id} are no longer absent from {alert.table}.")
    best = min(matches, key=lambda absence: abs(absence.row_count - (alert.rows or 0)))
    return best, analysis.relation.table
