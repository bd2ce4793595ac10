"""Converts the history's dataclasses to and from JSON, under keys that never change."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter

from nullbayes.auditing.drift.series import Anomaly, SeriesKey
from nullbayes.auditing.drift.state import DriftState
from nullbayes.auditing.history.state import GrainState, GrowthStats, Incident, TableState
from nullbayes.core.alerts import Acceptance, Alert, RunSummary, Trend, TrendPoint
from nullbayes.core.conditions import Condition
from nullbayes.core.grains import Grain
from nullbayes.core.rules import Mark

# Per class, the stored key of each field. Users' files hold these keys: when a field is renamed,
# change its name on the left and keep the key on the right.
STORED_KEYS: Mapping[type, Mapping[str, str]] = {
    TableState: {
        "schema": "schema",
        "latest_schema": "latest_schema",
        "former_columns": "former_columns",
        "nested_fields": "nested_fields",
        "row_count": "rows",
        "newest_period": "newest",
        "is_retired": "retired",
        "growth": "growth",
        "step_unit": "steps",
        "column_renames": "renamed",
        "sample_settings_digest": "survey",
        "segment_columns": "segment_columns",
        "placeholders": "placeholders",
        "marked_ids": "marked_ids",
        "drift_state": "memory",
        "accepted_violations": "tolerated",
        "open_incidents": "open",
        "acceptances": "accepted",
        "grain_state": "grain_state",
    },
    GrainState: {
        "grain": "grain",
        "screened_row_count": "screened_row_count",
        "newest_time": "newest_time",
        "absent_row_count": "absent_row_count",
    },
    Grain: {
        "entity_columns": "entity_columns",
        "time_parts": "time_parts",
        "step_seconds": "step_seconds",
        "step_months": "step_months",
    },
    GrowthStats: {
        "run_count": "runs",
        "growth_run_count": "grown",
        "idle_run_count": "idle",
        "max_idle_run_count": "longest_pause",
    },
    DriftState: {
        "run_steps": "visits",
        "flag_keys": "flags",
        "observations": "sightings",
        "older_counts": "older",
        "undated_counts": "undated",
        "undated_share": "undated_share",
        "routine_erasures": "erasures",
        "transient_values": "passing",
        "mutable_columns": "mutable_columns",
        "anomalies": "alarms",
        "incident_count": "incidents",
        "accepted_spans": "accepted",
    },
    Anomaly: {
        "series": "series",
        "first_step": "since",
        "last_step": "last",
        "baseline_rates": "usual",
        "variance": "variance",
        "level": "level",
        "notified_level": "told",
        "incident_id": "incident",
        "has_ended": "ended",
        "has_segment_vanished": "vanished",
        "has_worsened": "worse",
        "is_preexisting": "inherited",
        "related_columns": "others",
    },
    SeriesKey: {
        "subject": "subject",
        "columns": "columns",
        "segment": "segment",
        "value": "value",
        "age": "age",
        "is_increment": "is_increment",
    },
    Incident: {
        "alert": "alert",
        "step_range": "steps",
        "violations": "breaches",
        "drift_incident_ids": "incidents",
        "cause": "cause",
        "origin": "origin",
        "all_columns": "ever",
        "notified_rate": "told",
        "is_persistent": "lasting",
    },
    Acceptance: {"at": "at", "finding": "finding"},
    RunSummary: {
        "number": "number",
        "at": "at",
        "status": "status",
        "tables": "tables",
        "rows": "rows",
        "findings": "findings",
        "errors": "errors",
    },
    Alert: {
        "kind": "kind",
        "table": "table",
        "columns": "columns",
        "message": "message",
        "severity": "severity",
        "id": "id",
        "state": "state",
        "conditions": "conditions",
        "other_segments": "other_segments",
        "since": "since",
        "first_seen": "first_seen",
        "rate": "rate",
        "expected": "expected",
        "segment_rate": "segment_rate",
        "segment_expected": "segment_expected",
        "rows": "rows",
        "where": "where",
        "query": "query",
        "worse": "worse",
        "owners": "owners",
        "downstream": "downstream",
        "accepted_until": "accepted_until",
        "reason": "reason",
        "trend": "trend",
    },
    Trend: {
        "table": "table",
        "column": "column",
        "measure": "measure",
        "step": "step",
        "points": "points",
        "scope": "scope",
    },
    TrendPoint: {
        "at": "at",
        "rows": "rows",
        "rate": "rate",
        "low": "low",
        "high": "high",
        "failed": "failed",
        "outage": "outage",
    },
    Condition: {"column": "column", "op": "op", "value": "value"},
    Mark: {
        "verdict": "verdict",
        "columns": "columns",
        "where": "where",
        "placeholders": "placeholders",
        "reason": "reason",
        "kind": "kind",
        "origin": "origin",
        "by": "by",
    },
}


def serialize(value: object) -> str:
    """Return `value` as compact JSON, with each dataclass under its stored keys."""
    return json.dumps(value, default=_encode_object, separators=(",", ":"))


def deserialize[T](type_: type[T], payload: object) -> T:
    """Return the instance of `type_` that the parsed JSON `payload` describes."""
    annotation: Any = type_
    value: T = _get_adapter(annotation).validate_python(_restore_field_names(type_, payload))
    return value


def compress_json(payload: Any) -> bytes:
    """Return `payload` as zlib-compressed JSON, the format of the history's blobs."""
    return zlib.compress(json.dumps(payload, separators=(",", ":")).encode(), 1)


def decompress_json(blob: bytes) -> Any:
    """Parse a blob that `compress_json` has written."""
    return json.loads(zlib.decompress(blob))


def _encode_object(value: object) -> object:
    if not is_dataclass(value):
        return str(value)
    keys = STORED_KEYS[type(value)]
    return {keys[name]: field_value for name, field_value in vars(value).items()}


def _restore_field_names(annotation: Any, payload: Any) -> Any:
    """Replace the stored keys in `payload` with field names, at every depth."""
    annotation = getattr(annotation, "__value__", annotation)  # of a `type` alias
    arguments = get_args(annotation)
    if isinstance(payload, dict) and annotation in STORED_KEYS:
        hints = _get_field_types(annotation)
        return {
            name: _restore_field_names(hints[name], payload[key])
            for name, key in STORED_KEYS[annotation].items()
            if key in payload
        }
    if not arguments or not isinstance(payload, dict | list):
        return payload
    if get_origin(annotation) is UnionType:  # an optional dataclass is the first member
        return _restore_field_names(arguments[0], payload)
    if isinstance(payload, dict):
        return {key: _restore_field_names(arguments[-1], item) for key, item in payload.items()}
    return [_restore_field_names(arguments[0], item) for item in payload]


@cache
def _get_field_types(type_: Any) -> dict[str, Any]:
    return get_type_hints(type_)


@cache
def _get_adapter(type_: Any) -> TypeAdapter[Any]:
    return TypeAdapter(type_)
