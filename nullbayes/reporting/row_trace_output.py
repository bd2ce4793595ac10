"""The wording, JSON serialization and terminal rendering of dropped and multiplied rows."""

from collections.abc import Iterator

lazy from rich.console import RenderableType

from nullbayes.core.formatting import format_count
from nullbayes.core.origins import OriginReason
from nullbayes.core.row_origins import RowOrigin, RowTrace
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, pick_attributes
from nullbayes.reporting.origin_messages import STOP_PHRASES, truncate_expression
from nullbayes.reporting.trace_output import MAX_QUERY_LENGTH
lazy from nullbayes.reporting import terminal
lazy from nullbayes.reporting.html.page import render_page


def serialize_row_trace(source: str, trace: RowTrace) -> JsonObject:
    """Serialize the result of `trace --rows`."""
    stale_reasons = (OriginReason.STALE, OriginReason.INCREMENTAL)
    return {
        "format": JSON_FORMAT_VERSION,
        "source": source,
        "table": trace.table,
        "rows": trace.row_count,
        "origins": [serialize_row_origin(origin) for origin in trace.origins],
        "unmatched": [serialize_row_origin(origin) for origin in trace.unmatched],
        "stale": [origin.table for origin in trace.origins if origin.reason in stale_reasons],
    }


def serialize_row_origin(origin: RowOrigin) -> JsonObject:
    """Serialize one effect of one step."""
    return {
        **pick_attributes(origin, "kind table"),
        "cte": origin.cte or None,
        "expression": origin.expression or None,
        "effect": None if origin.reason else origin.effect,
        "reason": origin.reason and origin.reason.value,
        **pick_attributes(origin, "rows input_rows"),
        "where": origin.where or None,
        "query": origin.query or None,
        "message": describe_row_origin(origin, untruncated=True),
    }


def describe_row_origin(origin: RowOrigin, untruncated: bool = False) -> str:
    """Return the sentence that says what one step did to its rows."""
    if origin.reason:
        return f"No steps are counted in {origin.table}, {STOP_PHRASES[origin.reason]}."
    location, input_rows = (
        describe_step(origin, untruncated),
        _format_rows(origin.input_rows, origin.where),
    )
    if origin.is_right_side:
        return f"{origin.rows:,} of the right side's {input_rows} matched nothing {location}."
    if origin.effect == "multiplied":
        return f"{format_count(origin.rows, 'copy', 'copies')} added to {input_rows} {location}."
    return f"{origin.rows:,} of {input_rows} dropped {location}."


def describe_step(origin: RowOrigin, untruncated: bool = False) -> str:
    """Return the phrase that locates a step, such as "in orders, at WHERE amount > 0"."""
    location = f"in {origin.table}" + (f" ({origin.cte})" if origin.cte else "")
    if not origin.expression:
        return location
    text = origin.summary if origin.kind == "join" else truncate_expression(origin.expression)
    return f"{location}, at {origin.expression if untruncated else text}"


def _format_rows(row_count: int, where: str) -> str:
    return format_count(row_count, "row") + (f" where {where}" if where else "")


def _format_headline(trace: RowTrace) -> str:
    headline = f"{trace.table} has {_format_rows(trace.row_count, trace.where)}."
    if trace.origins or trace.unmatched:
        return headline
    return f"{headline} No join or filter drops or multiplies rows on the way."


def render_row_trace_page(source: str, trace: RowTrace) -> str:
    """Render each step's effect with its query, as a self-contained HTML page."""
    return render_page(
        "row_trace.html",
        source=source,
        trace=trace,
        headline=_format_headline(trace),
        describe_row_origin=describe_row_origin,
    )


def render_row_trace(trace: RowTrace, show_all: bool) -> Iterator[RenderableType]:
    """Yield each step's effect with its query."""
    origins = (*trace.origins, *trace.unmatched)
    yield terminal.render_text(_format_headline(trace), "bold")
    for origin in origins:
        yield ""
        yield terminal.render_list_item("•", describe_row_origin(origin, show_all))
        if origin.query and (show_all or len(origin.query) <= MAX_QUERY_LENGTH):
            yield terminal.render_code(f"{origin.query};", 4)
    if not show_all and any(len(origin.query) > MAX_QUERY_LENGTH for origin in origins):
        yield ""
        yield terminal.render_text("--all also prints the long queries for these rows.", "dim")
