"""Converts a change to a sentence, to JSON, and to the alert that the audit's renderers take."""

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.row_messages import describe_row_change, serialize_row_change
from nullbayes.core.alerts import Alert, AlertKind
from nullbayes.core.findings import Proportion
from nullbayes.core.formatting import (
    format_conditions,
    format_count,
    format_list,
    format_percent,
    format_value,
)
from nullbayes.core.origins import TracedOrigin
from nullbayes.core.row_origins import EditedStep
from nullbayes.reporting import origin_messages
from nullbayes.reporting.absent_row_messages import describe_absent_rows
from nullbayes.reporting.json_output import (
    JsonObject,
    pick_attributes,
    serialize_absent_rows,
    serialize_condition,
)
from nullbayes.reporting.row_trace_output import describe_step
from nullbayes.reporting.trace_output import serialize_origin
from nullbayes.scanning.renamed_keys import describe_renamed_keys
lazy from nullbayes.scanning.rise_search import MIN_EXPLAINED_SHARE

_MAX_LISTED_COLUMNS = _MAX_LISTED_TABLES = 6
_MAX_LISTED_PLACEHOLDERS = 4


def get_alert_kind(change: TableChange) -> AlertKind:
    """Return the kind of audit finding that corresponds to `change`, as `[checks]` names it."""
    match change.kind:
        case "removed" if not change.columns:
            return "gone"
        case "added" | "removed":
            return "schema"
        case "emptied":
            return "empty"
        case "pattern" | "takeover" | "filled" | "rows_lost" | "rows_duplicated" | "absent_rows":
            return change.kind
        case _:
            return "placeholders" if change.placeholders else "rate"


def to_alert(change: TableChange) -> Alert:
    """Return `change` as an alert."""
    return Alert(
        get_alert_kind(change),
        change.table,
        change.columns,
        describe_change(change),
        change.severity,
        conditions=change.conditions,
        rate=change.after.rate if change.after and change.columns else None,
        expected=change.before.rate if change.before and change.columns else None,
        query=change.query,
        rows=change.size if change.row_difference or change.absent_rows else None,
    )


def serialize_change(change: TableChange) -> JsonObject:
    """Return `change` as an item of `findings` in the JSON output."""
    before, after = change.before, change.after
    return {
        **pick_attributes(change, "kind table columns"),
        "conditions": [serialize_condition(condition) for condition in change.conditions],
        "segment": _serialize_segment(change),
        "severity": change.severity,
        "before": before and before.rate,
        "after": after and after.rate,
        "message": describe_change(change),
        "missing_before": before and before.part,
        "missing_after": after and after.part,
        "rows_before": before and before.whole,
        "rows_after": after and after.whole,
        "lost": change.reported_loss_count,
        "lost_in_table": change.lost,
        **pick_attributes(change, "filled key placeholders query"),
        "value": change.value and serialize_condition(change.value)["value"],
        "origin": change.origin and _serialize_origin(change.origin),
        "origins": [
            *map(_serialize_origin, change.origins or filter(None, [change.origin])),
            *map(_serialize_edited_step, filter(None, [_get_separate_edit(change)])),
        ],
        "downstream": change.downstream_tables,
        "effects": list(map(serialize_change, change.effects)),
        **serialize_row_change(change),
        **({"absent": serialize_absent_rows(change.absent_rows)} if change.absent_rows else {}),
    }


def describe_change(change: TableChange) -> str:
    """Return the sentences that report `change` to the user."""
    sentences = [] if change.kind == "absent_rows" else [_describe_own_change(change)]
    if change.absent_rows:
        sentences.append(describe_absent_rows(change.absent_rows))
    affected = dict.fromkeys(n for effect in _list_own_effects(change) for n in effect.columns)
    if columns := [name for name in affected if name not in change.columns]:
        sentences.append(f"It also affects {format_list(columns, _MAX_LISTED_COLUMNS)}.")
    if tables := change.downstream_tables:
        sentences.append(f"It reaches {format_list(tables, _MAX_LISTED_TABLES)}.")
    return " ".join(filter(None, [*sentences, change.exemption]))


def _list_own_effects(change: TableChange) -> list[TableChange]:
    """Return the effects of `change` on other columns of its own table."""
    return [effect for effect in change.effects if effect.table == change.table]


def _describe_own_change(change: TableChange) -> str:
    if change.row_difference:
        return describe_row_change(change)
    if not change.columns:
        return _describe_table_change(change)
    if change.kind in ("added", "removed"):
        return _describe_column_change(change)
    sentences = [
        change.violated_rule.reason if change.violated_rule else "",
        _describe_rates(change),
        _describe_losses(change),
        _describe_segment(change),
        _describe_origin(change),
        describe_renamed_keys(change.renames),
        _describe_edited_step(change),
    ]
    return " ".join(filter(None, sentences))


def _serialize_segment(change: TableChange) -> JsonObject | None:
    """Serialize the counts among the rows that satisfy the change's conditions."""
    if not change.segments:
        return None
    before, after = change.segments[0].baseline, change.segments[0].current
    return {
        "missing_before": before and before.part,
        "missing_after": after.part,
        "rows_before": before and before.whole,
        "rows_after": after.whole,
    }


def _serialize_origin(origin: TracedOrigin) -> JsonObject:
    """Serialize an origin without its counts, which may come from a sample of the rows."""
    payload = serialize_origin(origin)
    del payload["rows"], payload["paths"]
    path = [pick_attributes(step, "table column") for step in origin.path]
    return {**payload, "path": path, **pick_attributes(origin, "examples")}


def _get_separate_edit(change: TableChange) -> EditedStep | None:
    """Return the edited step, unless it is the origin that the change already names."""
    step = change.edited_step
    return None if step and change.origin and step.origin.is_step_of(change.origin) else step


def _serialize_edited_step(step: EditedStep) -> JsonObject:
    return {
        **pick_attributes(step.origin, "kind table expression"),
        "cte": step.origin.cte or None,
        "reason": "probably_edited" if step.is_inferred else "edited",
    }


def _describe_edited_step(change: TableChange) -> str:
    if not (step := _get_separate_edit(change)):
        return ""
    return f"The edit is {'probably ' if step.is_inferred else ''}{describe_step(step.origin)}."


def _describe_table_change(change: TableChange) -> str:
    return "The table is new." if change.kind == "added" else "The table is gone."


def _describe_column_change(change: TableChange) -> str:
    names = format_list(change.columns, _MAX_LISTED_COLUMNS)
    subject = f"The columns {names} are" if len(change.columns) > 1 else f"The column {names} is"
    if change.kind == "removed":
        return f"{subject} gone."
    if change.after and change.after.part:
        return f"{subject} new, and missing in {_format_row_share(change.after)}."
    return f"{subject} new."


def _describe_origin(change: TableChange) -> str:
    if not (origin := change.origin):
        return ""
    if change.value or change.placeholders:
        expression = origin_messages.truncate_expression(origin.expression)
        return f"The value comes from {origin.table}, at {expression}."
    return f"The new gaps are {origin_messages.describe_origin(origin)}."


def _describe_rates(change: TableChange) -> str:
    before, after = change.before, change.after
    assert before and after
    names, is_plural = format_list(change.columns, _MAX_LISTED_COLUMNS), len(change.columns) > 1
    if change.value:
        value = format_value(change.value.values[0])
        clause = f"One value has replaced others in {names}: it is {value}"
        if change.kind == "filled":
            clause = f"The gaps in {names} have turned into one default: it is {value}"
    elif change.placeholders:
        values = [format_value(value) if value else "a blank" for value in change.placeholders]
        listed_values = format_list(values, _MAX_LISTED_PLACEHOLDERS, "or")
        clause = f"{names} {'hold' if is_plural else 'holds'} {listed_values}"
    else:
        clause = f"{names} {'are' if is_plural else 'is'} missing"
        clause += " together" if change.kind == "pattern" else ""
    if not before.part:
        baseline = "none"
    elif before.whole == after.whole:
        baseline = f"{before.part:,} ({format_percent(before.rate)})"
    else:
        baseline = _format_row_share(before)
    preposition = "as" if after == before else "against"
    return f"{clause} in {_format_row_share(after)}, {preposition} {baseline} before."


def _describe_losses(change: TableChange) -> str:
    if change.value and change.key:
        count, source = (
            (change.filled, "a gap") if change.kind == "filled" else (change.lost, "another value")
        )
        rows = format_count(count or 0, "row")
        return f"Matched by {format_list(change.key)}, {rows} had {source} before."
    if not change.lost:
        return ""
    gains = f", and {change.filled:,} gained one" if change.filled else ""
    outcome = "gained a placeholder" if change.placeholders else f"lost a value{gains}"
    return f"Matched by {format_list(change.key)}, {format_count(change.lost, 'row')} {outcome}."


def _describe_segment(change: TableChange) -> str:
    if not change.segments:
        return ""
    segment = change.segments[0]
    before, after = segment.baseline or Proportion(0, 0), segment.current
    if not before.whole or before.rate == after.rate:
        difference = f"{format_count(after.whole, 'such row')} against {before.whole:,}"
    else:
        difference = f"from {format_percent(before.rate)} to {format_percent(after.rate)}"
    subject = "The rise" if segment.rise_share >= MIN_EXPLAINED_SHARE else "Part of the rise"
    if change.segment_losses:
        difference += f", with {change.reported_loss_count:,} of those rows"
    return f"{subject} is where {format_conditions(change.conditions)}: {difference}."


def _format_row_share(share: Proportion) -> str:
    return f"{share.part:,} of {format_count(share.whole, 'row')} ({format_percent(share.rate)})"
