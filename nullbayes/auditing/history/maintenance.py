"""Commands on an existing history: read it, accept findings, and prune runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from nullbayes.auditing.history.hashing import ValueHasher
from nullbayes.auditing.history.state import GrowthStats, Incident, TableState
from nullbayes.auditing.history.store import HistoryStore, open_store
from nullbayes.core import names
from nullbayes.core.alerts import Acceptance, Alert, RunSummary, Trend, TrendMeasure, TrendPoint
from nullbayes.core.errors import UsageError

_MAX_ACCEPTANCES = 50  # per table


@contextmanager
def open_existing_store(path: Path | None) -> Iterator[HistoryStore | None]:
    """Open the history at `path`, or yield None if no audit has created it yet."""
    if not (path and path.exists()):
        yield None
        return
    with open_store(path) as store:
        yield store if store.is_initialized() else None


def find_recorded_alert(history_path: Path, alert_id: str) -> tuple[Alert, ValueHasher] | None:
    """Return the latest record of the finding, and the hasher that labelled its hidden values."""
    with open_existing_store(history_path) as store:
        if not store:
            return None
        alerts = [
            incident.alert
            for state in store.load_states().values()
            for incident in state.open_incidents
        ]
        if alert_id not in (alert.id for alert in alerts):
            alerts = [alert for run in reversed(store.load_runs(None)) for alert in run.findings]
        return next(((alert, store.hasher) for alert in alerts if alert.id == alert_id), None)


def load_trends(store: HistoryStore, runs: Sequence[RunSummary]) -> list[Trend]:
    """Return one trend per series, with the rate that each of `runs` recorded."""
    points_by_series: dict[tuple[str, str, TrendMeasure], dict[int, TrendPoint]] = {}
    run_row_counts: dict[str, list[tuple[RunSummary, int]]] = {}
    for run in runs:
        for table, (rows, series) in store.load_rates(run.number).items():
            run_row_counts.setdefault(table, []).append((run, rows))
            for column, measure, *point_fields in series:
                point = TrendPoint(run.at, rows, *point_fields)
                points_by_series.setdefault((table, column, measure), {})[run.number] = point
    return [
        Trend(
            *key,
            "run",
            tuple(
                points.get(run.number) or TrendPoint(run.at, rows, 0.0, None, None, False)
                for run, rows in run_row_counts[key[0]]
            ),
        )
        for key, points in points_by_series.items()
    ]


def accept_findings(
    store: HistoryStore, patterns: Sequence[str], reason: str | None, until: date | None
) -> list[Alert]:
    """Accept open findings, so that their current level becomes the baseline.

    Args:
        store: The history.
        patterns: Finding ids or table names. If empty, all open findings are accepted.
        reason: The user's explanation, which is recorded.
        until: If set, the findings stay open, but don't fail the audit up to that day.

    Returns:
        The alerts that were accepted.

    Raises:
        UsageError: A pattern matches no open finding, or selects a stale table without `until`.
    """
    with store.open_transaction():
        states = store.load_states()
        accepted_alerts = [
            record_acceptance(states, incident, reason, until)
            for incident in select_incidents(states, patterns, is_temporary=bool(until))
        ]
        store.save_states(states)
    return accepted_alerts


def record_acceptance(
    states: Mapping[str, TableState],
    incident: Incident,
    reason: str | None,
    until: date | None = None,
    loosens_checks: bool = True,
) -> Alert:
    """Accept an open incident, and its copies in views, in `states`. Return the accepted alert.

    `reason` and `until` are those of `accept_findings`. Without `loosens_checks`, the rules that
    it violates keep their limits.
    """
    state = states[incident.alert.table]
    now = datetime.now(UTC).replace(microsecond=0).isoformat()
    last_day = until.isoformat() if until else None
    alert = replace(incident.alert, state="accepted", reason=reason, accepted_until=last_day)
    state.acceptances = [*state.acceptances, Acceptance(now, alert)][-_MAX_ACCEPTANCES:]
    if until:
        state.open_incidents[state.open_incidents.index(incident)] = replace(incident, alert=alert)
        return alert
    _accept_incident(state, incident, loosens_checks)
    for view_state in (states[name] for name in alert.downstream if name in states):
        for copy in [other for other in view_state.open_incidents if other.origin]:
            _accept_incident(view_state, copy, loosens_checks=True)
    return alert


def select_incidents(
    states: Mapping[str, TableState], patterns: Sequence[str], is_temporary: bool
) -> list[Incident]:
    """Return the reported incidents that match `patterns` and can be accepted."""
    reported = [i for state in states.values() for i in state.open_incidents if not i.origin]
    known_names = [*dict.fromkeys(n for i in reported for n in (i.alert.id, i.alert.table))]
    matches = set(names.resolve_patterns(patterns, known_names, "open finding") or known_names)
    selected = [i for i in reported if {i.alert.id, i.alert.table} & matches]
    stale = [i for i in selected if i.alert.kind == "stale" and not is_temporary]
    for incident in stale:
        if incident.alert.id in patterns or len(selected) == 1:
            raise UsageError(
                f"Can't accept finding {incident.alert.id} permanently: table "
                f"{incident.alert.table!r} is stale. Change its `freshness`, or use --until."
            )
    return [incident for incident in selected if incident not in stale]


def _accept_incident(state: TableState, incident: Incident, loosens_checks: bool) -> None:
    kind = incident.alert.kind
    state.open_incidents.remove(incident)
    if loosens_checks:
        state.accepted_violations |= incident.violations
    if incident.drift_incident_ids:
        state.drift_state.accept_incidents(incident.drift_incident_ids)
    elif kind == "schema":
        state.accept_latest_schema()
    elif kind == "stalled":
        state.growth = GrowthStats()
    elif kind == "empty":
        state.row_count, state.growth = 0, GrowthStats()
    elif kind == "gone":
        state.is_retired = True


def prune_runs(store: HistoryStore, min_run_count: int, max_age_days: float) -> int:
    """Delete the runs older than `max_age_days`, except the latest `min_run_count`.

    Baselines and open findings are stored separately and are not affected. Returns the number of
    deleted runs.
    """
    # Times are in whole seconds, so a run of this very second counts as older.
    cutoff = datetime.now(UTC) - timedelta(days=min(max_age_days, 365_000), microseconds=-1)
    with store.open_transaction():
        deleted_count = store.delete_runs(min_run_count, cutoff.isoformat(timespec="microseconds"))
    if deleted_count:
        store.vacuum_database()
    return deleted_count
