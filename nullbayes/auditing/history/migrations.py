"""Converts a history of an earlier format to the current one, once, when it is opened.

Format 1 recorded failed periods and no anomalies. Formats 1 and 2 stored readable cell values.
"""

import json
import sqlite3
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from nullbayes.auditing.drift.baseline import (
    BASELINE_PERIODS,
    DAYS_PER_WEEK,
    BaselineInput,
    fit_baseline,
)
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.state import DriftState
from nullbayes.auditing.history.hashing import ValueHasher
from nullbayes.auditing.history.serialization import (
    compress_json,
    decompress_json,
    deserialize,
    serialize,
)
from nullbayes.auditing.history.state import TableState
from nullbayes.core.alerts import Alert, RunSummary
from nullbayes.core.redaction import Redactor
from nullbayes.reporting.audit_formats import serialize_alert

_SUBJECT_BY_KIND = {"rate": "missing"}
_ASSUMED_VARIANCE = 0.02


def migrate_history(connection: sqlite3.Connection, hasher: ValueHasher) -> None:
    """Rewrite every table that may hold values. The caller holds the transaction."""
    converter = _RowConverter(hasher)
    for table, convert_body in (
        ("runs", converter.convert_run),
        ("states", converter.convert_state),
        ("snapshots", converter.convert_snapshot),
        ("files", converter.convert_cached_counts),
        ("outbox", converter.convert_notification),
    ):
        rows = connection.execute(f"SELECT * FROM {table}").fetchall()
        # Unlike an UPDATE, this frees whole pages, which `secure_delete` overwrites.
        connection.execute(f"DELETE FROM {table}")
        for *key, body in rows:
            if (converted := convert_body(body)) is not None:
                parameters = ", ".join("?" * (len(key) + 1))
                connection.execute(f"INSERT INTO {table} VALUES ({parameters})", (*key, converted))


class _RowConverter:
    """Each method converts the last column of one table. None drops the row."""

    def __init__(self, hasher: ValueHasher) -> None:
        self._hash_value = hasher.hash_value
        self._redactor = Redactor(hasher.create_label)

    def convert_run(self, body: str) -> str:
        """Redact the findings of a run summary."""
        return serialize(self._redactor.redact(deserialize(RunSummary, json.loads(body))))

    def convert_state(self, body: str) -> str:
        """Hash or redact the values in a table's state."""
        state = deserialize(TableState, _add_anomalies(json.loads(body)))
        drift_state = state.drift_state
        for anomaly in drift_state.anomalies:
            segment, value = anomaly.series.segment, anomaly.series.value
            if value is not None and anomaly.series.subject != "erased":
                value = self._hash_value(value)
            segment = segment and (segment[0], self._hash_value(segment[1]))
            anomaly.series = replace(anomaly.series, segment=segment, value=value)
        drift_state.transient_values = self._hash_value_counts(drift_state.transient_values)
        state.open_incidents = [
            self._redactor.redact(incident, incident.alert.table)
            for incident in state.open_incidents
        ]
        state.acceptances = self._redactor.redact(state.acceptances)
        state.drop_sensitive_marks()
        return serialize(state)

    def convert_snapshot(self, body: bytes) -> bytes:
        """Hash the values in a run's snapshot."""
        time, keys, totals, *breakdown = decompress_json(body)
        sample_stats, segment_counts, placeholders = breakdown or (
            [0, {}, {}, 0],
            {},
            {},
        )  # none in format 1
        segment_counts = {
            column: [[list(map(self._hash_value, values)), *counts] for values, *counts in parts]
            for column, parts in segment_counts.items()
        }
        return compress_json(
            [
                time,
                keys,
                totals,
                self._hash_sample_stats(sample_stats),
                segment_counts,
                placeholders,
            ]
        )

    def convert_cached_counts(self, body: bytes) -> bytes | None:
        """Hash the values in a count cache entry, or drop the entry."""
        match decompress_json(body):
            case dict():
                return None  # segment counts, whose key covers the values; they are counted again
            case [version, int(), dict(), dict(), _] as entry:
                return compress_json([version, *self._hash_sample_stats(entry[1:])])
        return body

    def convert_notification(self, body: str) -> str:
        """Redact a pending notification."""
        notification = json.loads(body)
        alerts = [deserialize(Alert, finding) for finding in notification["findings"]]
        notification["findings"] = list(map(serialize_alert, self._redactor.redact(alerts)))
        notification["text"] = self._redactor.redact_prose(notification["text"])
        return json.dumps(notification)

    def _hash_sample_stats(self, sample_stats: list[Any]) -> list[Any]:
        row_count, present_counts, value_counts, period_progress = sample_stats
        return [row_count, present_counts, self._hash_value_counts(value_counts), period_progress]

    def _hash_value_counts(self, columns: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
        return {
            column: {self._hash_value(text): count for text, count in counts.items()}
            for column, counts in columns.items()
        }


def _add_anomalies(state: dict[str, Any]) -> dict[str, Any]:
    """Convert the failed periods of a format 1 state to anomalies."""
    stored_memory = state["memory"]
    if "alarms" in stored_memory:
        return state
    failed = {int(step): columns for step, columns in stored_memory["failed"].items()}
    anomalies = []
    for incident_id, incident in enumerate(state["open"], 1):
        incident["cause"] = incident["alert"]["conditions"]
        if incident["steps"]:
            incident["incidents"] = [incident_id]
            alert = incident["alert"]
            anomalies += [
                _build_anomaly_payload(series, incident["steps"], (alert["expected"],), incident_id)
                for series in _infer_series_keys(alert, state["steps"] != "run")
            ]
            for step in (step for step in failed if step >= incident["steps"][0]):
                failed[step] = [name for name in failed[step] if name not in alert["columns"]]
    steps = sorted({*failed, *map(int, stored_memory["seen"])})
    for name in sorted({name for columns in failed.values() for name in columns}):
        failed_steps = [step for step in steps if name in failed.get(step, ())]
        for _, consecutive in groupby(enumerate(failed_steps), lambda pair: pair[1] - pair[0]):
            span = [step for _, step in consecutive]
            series = {"subject": "missing", "columns": [name]}
            anomalies.append(
                _build_anomaly_payload(series, span, (0,) * DAYS_PER_WEEK, 0) | {"ended": True}
            )
    accepted = stored_memory["accepted"]
    state["memory"] = {
        "visits": sorted(map(int, stored_memory["seen"]))[-1:],
        "alarms": anomalies,
        "incidents": len(state["open"]),
        "accepted": accepted | {f"placeholders\0{name}": span for name, span in accepted.items()},
    }
    return state


def _infer_series_keys(alert: dict[str, Any], is_dated: bool) -> list[dict[str, Any]]:
    subject = _SUBJECT_BY_KIND.get(alert["kind"], alert["kind"])
    columns = alert["columns"]
    if subject == "pattern":
        return [{"subject": subject, "columns": columns}]
    if subject == "together":
        return [{"subject": subject, "columns": [columns[0], other]} for other in columns[1:]]
    equalities = [[c["column"], str(c["value"])] for c in alert["conditions"] if c["op"] == "="]
    segment = (
        equalities[0] if is_dated and len(equalities) == len(alert["conditions"]) == 1 else None
    )
    return [{"subject": subject, "columns": [name], "segment": segment} for name in columns]


def _build_anomaly_payload(
    series: dict[str, Any], steps: list[int], baseline_rates: tuple[float, ...], incident_id: int
) -> dict[str, Any]:
    return {
        "series": series,
        "since": steps[0],
        "last": steps[-1],
        "usual": baseline_rates,
        "variance": _ASSUMED_VARIANCE,
        "level": 0,
        "told": 0,
        "incident": incident_id,
    }


def complete_migrated_anomalies(count_series: CountSeries, drift_state: DriftState) -> None:
    """Estimate the baseline and level of anomalies from format 1, which stored only one rate.

    This needs the table's counts, so it runs in the first audit after the migration.
    """
    steps = np.array(count_series.steps)
    for anomaly in (
        anomaly
        for anomaly in drift_state.open_anomalies
        if len(anomaly.baseline_rates) < DAYS_PER_WEEK
    ):
        before_onset = steps < anomaly.first_step
        if anomaly.series.segment and not (
            count_series.has_series(anomaly.series)
            and count_series.read_series(anomaly.series)[1][before_onset].any()
        ):
            anomaly.series = replace(anomaly.series, segment=None)
        anomaly.baseline_rates *= DAYS_PER_WEEK
        if not count_series.has_series(anomaly.series):
            continue
        hits, rows = count_series.read_series(anomaly.series)
        if rows[before_onset][-BASELINE_PERIODS:].any():
            usable = before_onset[:, None]
            baseline = fit_baseline(
                BaselineInput(
                    hits[:, None], rows[:, None], usable, usable, count_series.weekdays, ()
                )
            )
            anomaly.baseline_rates = tuple(baseline.weekday_rates[:, 0].tolist())
            anomaly.variance = float(baseline.variance[0])
        anomaly_indexes = np.flatnonzero(~before_onset & (steps <= anomaly.last_step))[
            -DAYS_PER_WEEK:
        ]
        expected_hits = (
            rows[anomaly_indexes]
            @ np.array(anomaly.baseline_rates)[count_series.weekdays[anomaly_indexes]]
        )
        lift = (hits[anomaly_indexes].sum() - expected_hits) / max(
            rows[anomaly_indexes].sum() - expected_hits, 1
        )
        anomaly.level = anomaly.notified_level = max(float(lift), 0.01)
