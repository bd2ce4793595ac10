"""Serialization of scan results to the documented JSON format."""

import json
import math
from collections.abc import Sequence
from datetime import date
from typing import Any

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.findings import Finding, Lead, Price
from nullbayes.core.grains import AbsentRows
from nullbayes.core.origins import NullOrigin
from nullbayes.core.schema import TableError
lazy from nullbayes.profiling.predictors import PredictorEvidence
lazy from nullbayes.profiling.table_profile import Profile
lazy from nullbayes.reporting.absent_row_messages import format_step
lazy from nullbayes.reporting.finding_messages import describe_finding
lazy from nullbayes.scanning.ranking import TableReport

type JsonObject = dict[str, Any]

JSON_FORMAT_VERSION = 1
MAX_PAIRS = 500
MAX_PREDICTORS = 20


def pick_attributes(value: object, keys: str) -> JsonObject:
    """Return the named attributes of `value` as a JSON object, with tuples as lists.

    The keys are explicit so that a new attribute never changes the documented format.

    Args:
        value: The object to read.
        keys: Attribute names, separated by spaces.
    """
    attributes = ((key, getattr(value, key)) for key in keys.split())
    return {key: list(item) if isinstance(item, tuple) else item for key, item in attributes}


def serialize_table_errors(errors: Sequence[TableError]) -> list[JsonObject]:
    """Serialize each table error as its table name and message."""
    return [pick_attributes(error, "table message") for error in errors]


def dump_json(payload: JsonObject) -> str:
    """Encode `payload` as indented, strict JSON.

    Raises:
        ValueError: `payload` contains NaN or an infinity.
    """
    return json.dumps(payload, indent=2, allow_nan=False)


def serialize_source(
    source: str,
    tables: Sequence[JsonObject],
    errors: Sequence[TableError],
    skipped: Sequence[TableError],
) -> JsonObject:
    """Wrap serialized tables in the top-level object that per-table commands share."""
    return {
        "format": JSON_FORMAT_VERSION,
        "source": source,
        "errors": serialize_table_errors(errors),
        "skipped": serialize_table_errors(skipped),
        "tables": list(tables),
    }


def serialize_profile(profile: Profile, show_all: bool) -> JsonObject:
    """Serialize a table's profile.

    Each list of pairs is cut to MAX_PAIRS unless `show_all` is set.
    """
    limit = None if show_all else MAX_PAIRS
    pairs = profile.pairs
    return {
        "name": profile.name,
        "view": profile.table.is_view,
        "notes": list(profile.table.notes),
        "rows": profile.rows,
        "complete_rows": profile.complete_rows,
        "distinct_patterns": profile.distinct_patterns,
        "columns": [
            pick_attributes(column, "name type missing rate influx outflux")
            for column in profile.columns
        ],
        "patterns": [
            {"missing": list(pattern.missing), "rows": pattern.rows} for pattern in profile.patterns
        ],
        "blocks": [
            pick_attributes(block, "columns rows exact claimed") for block in profile.blocks
        ],
        "pairs": [
            pick_attributes(pair, "a b both b_given_a a_given_b lift phi claimed")
            for pair in pairs.list_strongest_pairs(limit)
        ],
        "implications": [
            {"if_missing": pair.a, "then_missing": pair.b, "rows": pair.both}
            for pair in pairs.list_implications(limit)
        ],
        "never_both": [{"a": pair.a, "b": pair.b} for pair in pairs.list_exclusions(limit)],
    }


def serialize_condition(condition: Condition) -> JsonObject:
    """Serialize a condition as its column, operator and value or list of values."""
    values = [to_json_value(value) for value in condition.values]
    value = values if isinstance(condition.value, tuple) else next(iter(values), None)
    return {"column": condition.column, "op": condition.op, "value": value}


def to_json_value(value: Value) -> bool | int | float | str:
    """Convert a value to a JSON scalar. Dates, NaN and infinities become strings."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return str(value) if isinstance(value, date) else value


def to_finite_float(value: float) -> float | None:
    """Return `value` as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def serialize_table_report(report: TableReport, show_all: bool) -> JsonObject:
    """Serialize a table's profile together with its predictors, findings and foreign keys."""
    limit = None if show_all else MAX_PREDICTORS
    return {
        **serialize_profile(report.profile, show_all),
        "predictors": [
            {
                "target": predictor.target,
                "auc": predictor.auc,
                "evidence": list(map(serialize_predictor_evidence, predictor.evidence[:limit])),
            }
            for predictor in report.predictors
        ],
        "fixes": [serialize_finding(finding) for finding in report.fixes],
        "rules": [serialize_finding(finding) for finding in report.rules],
        "relationships": [
            {
                "child": relationship.child,
                "columns": list(relationship.key.columns),
                "parent": relationship.key.parent,
                "parent_columns": list(relationship.key.parent_columns),
                "basis": relationship.basis,
            }
            for relationship in report.relationships
        ],
    }


def serialize_predictor_evidence(evidence: PredictorEvidence) -> JsonObject:
    """Serialize the evidence that one column's missingness gives about another's."""
    weights = {
        key: to_finite_float(getattr(evidence, key))
        for key in ("weight_if_missing", "weight_if_present")
    }
    return {
        **pick_attributes(evidence, "column block"),
        **weights,
        **pick_attributes(evidence, "rate_if_missing rate_if_present information"),
    }


def _serialize_origin(origin: NullOrigin) -> JsonObject:
    enum_fields = {"kind": origin.kind.value, "reason": origin.reason and origin.reason.value}
    return enum_fields | pick_attributes(origin, "table column expression")


def _serialize_lead(lead: Lead) -> dict[str, object]:
    sides = {"inside": lead.inside, "outside": lead.outside}
    counts = {key: {"missing": side.part, "rows": side.whole} for key, side in sides.items()}
    return {"condition": serialize_condition(lead.condition), **counts}


def _serialize_price(price: Price) -> JsonObject:
    return {
        "value": price.value,
        "table_value": price.total,
        "rows_without_value": price.rows_without_value,
    }


def serialize_absent_rows(absent: AbsentRows) -> JsonObject:
    """Serialize the grain and the largest runs of some absent rows."""
    runs = [
        {
            "entity": list(map(serialize_condition, run.entity)),
            **pick_attributes(run, "first last entity_count step_count row_count"),
        }
        for run in absent.runs
    ]
    grain = pick_attributes(absent.grain, "entity_columns time_columns")
    return {
        "grain": {**grain, "step": format_step(absent.grain)},
        "shape": absent.shape.value,
        **pick_attributes(absent, "row_count entity_count step_count run_count"),
        "runs": runs,
    }


def serialize_finding(finding: Finding) -> JsonObject:
    """Serialize a finding. Optional fields are omitted when they are empty."""
    conditions = [serialize_condition(condition) for condition in finding.conditions]
    for condition, payload in zip(finding.conditions, conditions, strict=True):
        if labels := finding.details.labels.get(condition.column):
            payload["labels"] = [labels.get(value) for value in condition.values]
    optional_fields = {
        "inside": finding.inside
        and {"missing": finding.inside.part, "cells": finding.inside.whole},
        "outside": finding.outside
        and {"missing": finding.outside.part, "cells": finding.outside.whole},
        "placeholders": dict(finding.placeholders),
        "broken_rule": [serialize_condition(condition) for condition in finding.broken_rule],
        "outages": finding.details.outages
        and {
            **pick_attributes(finding.details.outages, "count rows longest_rows"),
            "longest": [
                serialize_condition(condition) for condition in finding.details.outages.longest
            ],
        },
        "absent": finding.details.absent_rows
        and serialize_absent_rows(finding.details.absent_rows),
        "stated_reasons": dict(finding.details.stated_reasons),
        "units": finding.details.units and pick_attributes(finding.details.units, "table count"),
        "orphans": [to_json_value(value) for value in finding.details.orphans],
        "copied_from": finding.details.copied_from
        and pick_attributes(finding.details.copied_from, "table column rows"),
        "donors": [
            pick_attributes(d, "target table column rows is_rename") for d in finding.details.donors
        ],
        "downstream": [
            pick_attributes(cells, "table column rows via" if cells.via else "table column rows")
            for cells in finding.downstream
        ],
        "lead": finding.details.lead and _serialize_lead(finding.details.lead),
        "similar": [pick_attributes(other, "table id cells") for other in finding.similar],
        "same_as": finding.same_as and dict(zip(("table", "id"), finding.same_as, strict=True)),
        "origin": finding.origin and _serialize_origin(finding.origin),
        "follows": finding.follows and pick_attributes(finding.follows, "table id"),
        "declared": finding.declared,
        "file": finding.context.file,
        "descriptions": dict(finding.context.descriptions),
        "defaults": dict(finding.context.defaults),
        "exposures": [
            pick_attributes(exposure, "name type owner url")
            for exposure in finding.context.exposures
        ],
    }
    return {
        "id": finding.id,
        "kind": finding.kind.value,
        "verdict": finding.verdict.value,
        "confidence": finding.confidence,
        "reasons": list(finding.reasons),
        "features": finding.assessment.feature_values,
        "marked": finding.marked,
        "owner": finding.owner,
        "message": describe_finding(finding),
        "columns": list(finding.columns),
        "conditions": conditions,
        "rows": finding.rows,
        "cells": finding.cells,
        "cells_by_column": dict(finding.cells_by_column),
        "weight": finding.weight,
        "completes": finding.completes,
        "completes_so_far": finding.completes_so_far,
        "where": finding.where,
        "query": finding.query,
        **(_serialize_price(finding.price) if finding.price else {}),
        **{key: value for key, value in optional_fields.items() if value},
    }
