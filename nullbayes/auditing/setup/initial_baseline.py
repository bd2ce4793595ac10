"""Records the current counts, so that the first audit has a baseline."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from nullbayes.auditing.absent_rows import check_absent_rows
from nullbayes.auditing.evaluation import evaluate_drift
from nullbayes.auditing.history.state import TableState
from nullbayes.auditing.history.store import HistoryStore
from nullbayes.auditing.issues import find_violations, group_into_issues
from nullbayes.auditing.messages import build_alert
from nullbayes.auditing.runner import measure_tables
from nullbayes.auditing.setup.draft import TableConfigDraft
from nullbayes.auditing.table_selection import TableSelection
from nullbayes.config.schema import Config
from nullbayes.core.alerts import Alert
from nullbayes.core.declarations import DeclaredRule
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.sources.session import SourceSession


def record_initial_baseline(
    session: SourceSession,
    config: Config,
    drafts: Sequence[TableConfigDraft],
    existing_states: Mapping[str, TableState],
    store: HistoryStore,
) -> list[Alert]:
    """Record a baseline for each table without an existing state.

    Returns:
        The drift in progress, and the violations of constraints that dbt or a contract declares.
    """
    # With the schema recorded, a dropped table is not mistaken for a misspelled name.
    new_drafts = {
        draft.table_name: draft for draft in drafts if draft.table_name not in existing_states
    }
    states = {name: draft.state for name, draft in new_drafts.items()} | dict(existing_states)
    store.save_states(existing_states)
    selection = TableSelection(config, session.table_names, states)
    now = datetime.now(UTC).replace(microsecond=0)
    selection.table_names = [name for name in selection.table_names if name in new_drafts]
    alerts, run_number = [], store.get_next_run_number() - 1
    for measurement in measure_tables(
        session, RelationshipFinder(session), selection, states, store, now
    ).tables:
        plan = measurement.plan
        state = states[plan.table_name]
        state.record_nested_fields(plan.table)
        check_absent_rows(plan, measurement.grain, state, measurement.total_counts.row_count)
        if measurement.total_counts.row_count and (
            drift := evaluate_drift(measurement, state, store, run_number, now, len(drafts))
        ):
            # The current data must pass, unless the user has named the time column.
            for anomaly in state.drift_state.open_anomalies:
                anomaly.is_preexisting = new_drafts[plan.table_name].is_time_column_inferred
            issues = group_into_issues(
                plan, measurement.total_counts, drift.drift_result.timeline, ()
            )
            alerts += [build_alert(plan, issue, drift) for issue in issues]
        violations = [
            violation
            for violation in find_violations(plan, measurement.total_counts, state)
            if isinstance(violation.check.rule, DeclaredRule)
        ]
        issues = group_into_issues(plan, measurement.total_counts, None, violations)
        alerts += [build_alert(plan, issue, None) for issue in issues]
    store.save_states(states)
    return alerts
