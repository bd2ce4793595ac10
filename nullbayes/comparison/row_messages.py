"""The sentences and JSON keys of a change that lost or duplicated rows."""

from nullbayes.comparison.changes import TableChange
from nullbayes.core.formatting import format_conditions, format_count, format_list, format_percent
from nullbayes.core.row_origins import RowOrigin
from nullbayes.reporting.json_output import JsonObject
from nullbayes.reporting.row_trace_output import describe_step, serialize_row_origin


def describe_row_change(change: TableChange) -> str:
    """Return the sentences with the count, the step, the segment and the tables downstream."""
    difference = change.row_difference
    assert difference and change.before and change.after
    old_count, new_count = change.before.whole, change.after.whole
    if change.kind == "rows_lost":
        share = format_percent(min(difference.row_count / old_count, 1))
        summary = f"Lost {difference.row_count:,} of {format_count(old_count, 'row')} ({share})"
    else:
        summary = f"Gained {format_count(difference.row_count, 'duplicate row')}"
    matching = f", matched by {format_list(change.key)}" if change.key else ""
    sentences = [f"{summary}{matching}: it has {new_count:,}, against {old_count:,} before."]
    if change.kind == "emptied":
        sentences = [f"The table is empty. It had {format_count(old_count, 'row')}."]
    elif difference.is_aggregated:
        sentences = [f"Its aggregates now leave out {format_count(difference.row_count, 'row')}."]
    sentences += filter(None, (_describe_origin(o, change.table) for o in difference.origins))
    for segment in change.segments:
        assert segment.baseline
        before, after = segment.baseline.whole, segment.current.whole
        sentences.append(
            f"They are where {format_conditions(change.conditions)}: "
            f"{format_count(after, 'such row')}, against {before:,} before."
        )
    return " ".join(sentences)


def serialize_row_change(change: TableChange) -> JsonObject:
    """Return the keys in which a change of rows differs from one of values; none for the latter."""
    if not (difference := change.row_difference):
        return {}
    return {
        **dict.fromkeys(["before", "after", "missing_before", "missing_after"]),
        "added" if change.kind == "rows_duplicated" else "lost": difference.row_count,
        "lost_in_table": difference.row_count if change.kind != "rows_duplicated" else None,
        "origins": [serialize_row_origin(origin) for origin in difference.origins],
    }


def _describe_origin(origin: RowOrigin, table: str) -> str:
    if origin.expression:
        return f"Rows are {origin.effect} {describe_step(origin)}."
    is_own = origin.table.rpartition(".")[2] == table.rpartition(".")[2]
    return "" if is_own else f"It begins in {origin.table}."
