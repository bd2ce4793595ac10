"""Turns an audit's open findings into marks, and drops the rules that they violate."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from nullbayes.auditing.history.keys import compute_check_key
from nullbayes.auditing.history.maintenance import (
    open_existing_store,
    record_acceptance,
    select_incidents,
)
from nullbayes.auditing.history.state import Incident
from nullbayes.auditing.lifecycle import get_alert_family
from nullbayes.config.editing import add_mark, remove_checks
from nullbayes.config.loading import load_config
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.redaction import parse_hidden_value
from nullbayes.core.rules import Mark, Rule
from nullbayes.scanning.overrides import build_absent_row_mark
from nullbayes.sql.conditions import format_conditions

_MIN_SEGMENT_ROWS = 20  # the segment of fewer rows says little about the next one


@immutable
class AlertMark:
    """An open incident, and the mark that covers it."""

    incident: Incident
    mark: Mark

    def edit_config(self, text: str) -> str:
        """Return the configuration `text` with the mark, and without the checks it overrules."""
        table = self.incident.alert.table
        if self.mark.verdict == "intended" and not self.mark.where:
            for column in self.mark.columns:
                text = remove_checks(text, table, column, partial(self._is_violated, column))
        return add_mark(text, table, self.mark, ())

    def _is_violated(self, column: str, rule: Rule) -> bool:
        kind = "rule" if rule.condition else "limit"
        return compute_check_key(kind, column, rule) in self.incident.violations


@contextmanager
def open_alert_marks(
    config_path: Path, verdicts: Mapping[str, Verdict], reason: str | None
) -> Iterator[list[AlertMark]]:
    """Yield the marks for each id in `verdicts`. If the block succeeds, accept the intended ones.

    Raises:
        UsageError: An id is no open finding, or its finding is not about missing values.
    """
    ids = list(verdicts)
    history_path = load_config(config_path).history_path if ids and config_path.exists() else None
    with open_existing_store(history_path) as store:
        if not store:
            if ids:
                raise UsageError(f"No audit has run with {config_path}, so {ids[0]} is unknown.")
            yield []
            return
        with store.open_transaction():
            states = store.load_states()
            marked = [
                (incident, _build_marks(incident, verdict, reason))
                for alert_id, verdict in verdicts.items()
                for incident in select_incidents(states, [alert_id], is_temporary=True)
            ]
            yield [AlertMark(incident, mark) for incident, marks in marked for mark in marks]
            for incident, marks in (pair for pair in marked if pair[1][0].verdict == "intended"):
                # Outside a marked segment, the rules stay as strict as they were.
                record_acceptance(states, incident, reason, None, not marks[0].where)
            store.save_states(states)


def _build_marks(incident: Incident, verdict: Verdict, reason: str | None) -> list[Mark]:
    """Return a mark on each segment or, if those can't stand for the incident, on its columns."""
    alert = incident.alert
    segments = [alert.conditions, *alert.other_segments]
    is_hidden = any(parse_hidden_value(v) for s in segments for c in s for v in c.values)
    if alert.kind == "absent_rows" and not is_hidden:
        return [build_absent_row_mark(alert.columns, alert.conditions, verdict, reason)]
    if get_alert_family(alert) != "missing":
        raise UsageError(
            f"Finding {alert.id} has the kind {alert.kind!r}, and only missing values can be "
            f"marked. Accept it with `nullbayes accept {alert.id}`."
        )
    violating_rows = max((rows for rows, _ in incident.violations.values()), default=0)
    is_covered = incident.drift_incident_ids or (alert.rows or 0) >= max(
        violating_rows, _MIN_SEGMENT_ROWS
    )
    has_segment = alert.conditions and is_covered and not is_hidden
    mark = Mark(
        "intended" if verdict is Verdict.INTENDED else "mistake", alert.columns, reason=reason
    )
    return [replace(mark, where=format_conditions(s)) for s in segments] if has_segment else [mark]
