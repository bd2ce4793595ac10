"""Matches a run's incidents with the open ones, and classifies each as new, ongoing or resolved."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count

from nullbayes.auditing.drift.series import WORSENING_FACTOR
from nullbayes.auditing.history.keys import compute_digest
from nullbayes.auditing.history.state import Incident, TableState
from nullbayes.core.alerts import Alert, RunSummary
from nullbayes.core.formatting import format_conditions, format_count, format_list

_MISSING_VALUE_KINDS = (
    "rate",
    "together",
    "pattern",
    "erased",
    "undated",
    "required",
    "rule",
    "limit",
)
_ID_LENGTH = 8
_MIN_RATE_INCREASE = 0.01
_RESOLUTION_MESSAGES = frozendict(
    {
        "schema": "The schema is as it was.",
        "gone": "The table is back.",
        "empty": "The table has rows again.",
        "stalled": "The table grows again.",
        "stale": "The table is fresh again.",
        "absent_rows": "The rows no longer count as absent.",
    }
)


def update_open_incidents(
    state: TableState,
    incidents: Sequence[Incident],
    now: str,
    is_rechecked: Callable[[Incident], bool],
) -> list[Alert]:
    """Update the open incidents of `state`, and return the alerts to report.

    Args:
        state: The table's state.
        incidents: The incidents that this run has found.
        now: The start of this run, in ISO 8601.
        is_rechecked: Whether this run could check an open incident. If not, it stays open and is
            not reported.
    """
    unmatched, current = list(state.open_incidents), []
    used_ids = {previous.alert.id for previous in state.open_incidents}
    for incident in incidents:
        previous_incidents = find_previous_incidents(state, incident, incidents)
        unclaimed = [previous for previous in previous_incidents if previous in unmatched]
        unmatched = [previous for previous in unmatched if previous not in previous_incidents]
        alert_id = (
            unclaimed[0].alert.id if unclaimed else _generate_alert_id(incident.alert, used_ids)
        )
        used_ids.add(alert_id)
        incident = replace(incident, alert=replace(incident.alert, id=alert_id))
        current.append(
            _continue_incident(incident, unclaimed or previous_incidents, now)
            if previous_incidents
            else _open_incident(incident, now)
        )
    persistent = [
        replace(f, alert=replace(f.alert, trend=None)) for f in current if f.is_persistent
    ]
    state.open_incidents = persistent + [
        incident for incident in unmatched if not is_rechecked(incident)
    ]
    return [
        *(_append_alert_context(incident.alert) for incident in current if not incident.origin),
        *(
            _build_resolved_alert(state, incident)
            for incident in unmatched
            if is_rechecked(incident) and not incident.origin
        ),
    ]


def list_unchecked_alerts(run: RunSummary, states: Iterable[TableState]) -> tuple[Alert, ...]:
    """Return the open alerts that `run`, the latest, did not report because it had errors."""
    reported_ids = {alert.id for alert in run.findings}
    alerts = (i.alert for state in states for i in state.open_incidents if not i.origin)
    return tuple(
        replace(alert, state="accepted" if alert.accepted_until else "ongoing", worse=False)
        for alert in sorted(alerts, key=lambda alert: alert.severity)
        if run.errors and alert.id not in reported_ids
    )


def get_alert_family(alert: Alert) -> str:
    """Return the kind of `alert`, with all kinds about missing values mapped to "missing"."""
    return "missing" if alert.kind in _MISSING_VALUE_KINDS else alert.kind


def find_previous_incidents(
    state: TableState, incident: Incident, other_incidents: Sequence[Incident] = ()
) -> list[Incident]:
    """Return the open incidents that `incident` continues, unless another one matches better."""
    return [
        previous
        for previous in state.open_incidents
        if _is_same_incident(previous, incident)
        or (
            _is_possibly_same_incident(previous, incident)
            and not any(_is_same_incident(previous, other) for other in other_incidents)
        )
    ]


def _is_same_incident(previous: Incident, new: Incident) -> bool:
    return bool(
        {*previous.drift_incident_ids} & {*new.drift_incident_ids}
        or previous.violations.keys() & new.violations.keys()
    )


def _is_possibly_same_incident(previous: Incident, new: Incident) -> bool:
    """Match by family and columns, since an incident may spread to other checks and columns."""
    previous_alert, new_alert = previous.alert, new.alert
    if new_alert.kind == "absent_rows":  # all runs of a table have the same columns
        return False
    if (
        previous.drift_incident_ids
        and new.drift_incident_ids
        and previous_alert.conditions != new_alert.conditions
    ):
        return False
    return get_alert_family(previous_alert) == get_alert_family(new_alert) and (
        not previous_alert.columns or not set(previous_alert.columns).isdisjoint(new_alert.columns)
    )


def _generate_alert_id(alert: Alert, used_ids: Collection[str]) -> str:
    parts = alert.table, get_alert_family(alert), sorted(alert.columns)
    ids = (compute_digest(*parts, *[n] * bool(n))[:_ID_LENGTH] for n in count())
    return next(alert_id for alert_id in ids if alert_id not in used_ids)


def _open_incident(incident: Incident, now: str) -> Incident:
    alert = replace(
        incident.alert, first_seen=now, since=incident.alert.since or now[:10], worse=False
    )
    return replace(incident, alert=alert, notified_rate=alert.rate)


def _continue_incident(
    incident: Incident, previous_incidents: Sequence[Incident], now: str
) -> Incident:
    """Return `incident` with the start date and acceptance of `previous_incidents`."""
    alert, first_previous = incident.alert, previous_incidents[0]
    start_dates = [
        previous.alert.since or (previous.alert.first_seen or now)[:10]
        for previous in previous_incidents
    ]
    notified_rate = (
        alert.rate
        if first_previous.step_range or first_previous.notified_rate is None
        else first_previous.notified_rate
    )
    has_worsened = alert.worse
    if not incident.step_range and alert.rate and notified_rate is not None:
        has_worsened = alert.rate >= max(
            WORSENING_FACTOR * notified_rate, notified_rate + _MIN_RATE_INCREASE
        )
    # Drift that joins a violation is reported as new, unless both began on the same day.
    has_new_drift = incident.step_range and not any(
        previous.step_range for previous in previous_incidents
    )
    has_new_drift = has_new_drift and first_previous.alert.since not in (None, alert.since)
    accepted_until = first_previous.alert.accepted_until
    is_new = (
        has_worsened
        or bool(has_new_drift)
        or (
            alert.severity == "fail"
            and all(previous.alert.severity == "warn" for previous in previous_incidents)
        )
        or (alert.kind == "schema" and not set(alert.columns) <= set(first_previous.alert.columns))
        or all(previous.origin for previous in previous_incidents)
        or (accepted_until is not None and accepted_until < now[:10])
    )
    is_accepted = accepted_until and not is_new
    alert = replace(
        alert,
        state="new" if is_new else "accepted" if is_accepted else "ongoing",
        worse=has_worsened,
        first_seen=first_previous.alert.first_seen,
        since=alert.since
        if incident.step_range and alert.since
        else min(filter(None, [alert.since, *start_dates])),
        accepted_until=accepted_until if is_accepted else None,
        reason=first_previous.alert.reason if is_accepted else None,
    )
    all_columns = tuple(
        dict.fromkeys(
            [*(first_previous.all_columns or first_previous.alert.columns), *alert.columns]
        )
    )
    return replace(
        incident,
        alert=alert,
        all_columns=all_columns,
        notified_rate=alert.rate if is_new else notified_rate,
    )


def _append_alert_context(alert: Alert) -> Alert:
    """Return `alert` with its start date, row count and downstream tables in its message."""
    sentences = [alert.message]
    has_start_date = alert.since != (alert.first_seen or "")[:10] or alert.state != "new"
    start_clauses = (
        [f"began on {alert.since}"]
        if has_start_date and alert.kind not in _RESOLUTION_MESSAGES
        else []
    )
    if alert.kind == "erased" and start_clauses:
        start_clauses = [f"was found on {alert.since}"]
    needs_row_count = (
        alert.rows
        and alert.kind not in ("erased", "absent_rows")
        and f" {alert.rows:,} of " not in alert.message
    )
    if clauses := start_clauses + (
        [f"affects {format_count(alert.rows or 0, 'row')}"] if needs_row_count else []
    ):
        sentences.append(f"It {format_list(clauses)}.")
    if alert.downstream:
        sentences.append(f"It also shows in {format_list(alert.downstream, 5)}.")
    return replace(alert, message=" ".join(sentences))


def _build_resolved_alert(state: TableState, incident: Incident) -> Alert:
    alert = replace(incident.alert, columns=incident.all_columns or incident.alert.columns)
    segments = filter(None, (alert.conditions, *alert.other_segments))
    where = ", and".join(f" where {format_conditions(segment)}" for segment in segments)
    verb = "are" if alert.columns[1:] else "is"
    message = f"{format_list(alert.columns, 5)} {verb} healthy again{where}."
    if alert.kind == "volume":
        message = f"The table gets its usual rows again{where}."
    if where and any(
        a.has_segment_vanished and a.incident_id in incident.drift_incident_ids
        for a in state.drift_state.anomalies
    ):
        message = f"No more rows come{where}, so this finding is closed."
    return replace(
        alert,
        state="resolved",
        message=_RESOLUTION_MESSAGES.get(alert.kind, message),
        rate=None,
        segment_rate=None,
        worse=False,
    )
