"""JSON serialization and terminal rendering of a NULL trace."""

from collections.abc import Iterator, Mapping

lazy from rich.console import RenderableType

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_count
from nullbayes.core.origins import OriginReason, Trace, TracedOrigin
from nullbayes.reporting import finding_messages, origin_messages
from nullbayes.reporting.json_output import (
    JSON_FORMAT_VERSION,
    JsonObject,
    pick_attributes,
    serialize_finding,
)
from nullbayes.scanning.inheritance import FindingKey
lazy from nullbayes.reporting import terminal

type FindingsByKey = Mapping[FindingKey, Finding]

MAX_QUERY_LENGTH = 600
_VERDICT_PHRASES = {Verdict.MISTAKE: "looks like a mistake", Verdict.INTENDED: "looks intended"}


def serialize_trace(source: str, trace: Trace, findings: FindingsByKey) -> JsonObject:
    """Serialize a trace, with the upstream findings that explain each stored origin."""

    def serialize_with_findings(origin: TracedOrigin) -> JsonObject:
        serialized_findings = [
            {**serialize_finding(finding), "traced_rows": rows}
            for finding, rows in list_origin_findings(origin, findings)
        ]
        return {
            **serialize_origin(origin),
            **pick_attributes(origin, "query examples"),
            "message": origin_messages.describe_traced_origin(origin, untruncated=True),
            "findings": serialized_findings,
        }

    stale_tables = (
        origin.table
        for origin in trace.origins
        if origin.reason in (OriginReason.STALE, OriginReason.INCREMENTAL)
    )
    return {
        "format": JSON_FORMAT_VERSION,
        "source": source,
        **pick_attributes(trace, "table column missing"),
        "origins": [serialize_with_findings(origin) for origin in trace.origins],
        "stale": list(dict.fromkeys(stale_tables)),
    }


def serialize_origin(origin: TracedOrigin) -> JsonObject:
    """Serialize an origin's location, row count and lineage paths."""
    return {
        "kind": origin.kind.value,
        **pick_attributes(origin, "table column"),
        "expression": origin.expression or None,
        "reason": origin.reason and origin.reason.value,
        "rows": origin.rows,
        "paths": [
            {"steps": [pick_attributes(step, "table column") for step in steps], "rows": rows}
            for steps, rows in origin.paths.items()
        ],
    }


def list_origin_findings(
    origin: TracedOrigin, findings: FindingsByKey
) -> list[tuple[Finding, int]]:
    """Return the findings at a stored origin, each with its row count in the traced table."""
    partition_counts = origin.partition_counts.most_common()
    return [
        (findings[origin.table, finding_id], rows)
        for finding_id, rows in partition_counts
        if finding_id
    ]


def render_trace(trace: Trace, findings: FindingsByKey, show_all: bool) -> Iterator[RenderableType]:
    """Yield each origin of a trace with its paths, upstream findings and query."""
    yield terminal.render_text(format_trace_headline(trace), "bold")
    for origin in trace.origins:
        yield ""
        yield terminal.render_list_item(
            "•", origin_messages.describe_traced_origin(origin, show_all)
        )
        for steps, rows in origin.paths.items():
            count_suffix = f" ({rows:,})" if rows != origin.rows else ""
            if len(steps) > 1:
                yield terminal.render_indented(
                    origin_messages.format_path(steps) + count_suffix, 4, "dim"
                )
        for finding, rows in list_origin_findings(origin, findings):
            yield terminal.render_indented(describe_upstream_finding(origin, finding, rows), 4)
        if len(origin.query) <= MAX_QUERY_LENGTH or show_all:
            yield terminal.render_code(f"{origin.query};", 4)
    if not show_all and any(len(origin.query) > MAX_QUERY_LENGTH for origin in trace.origins):
        yield ""
        yield terminal.render_text("--all also prints the long queries for these rows.", "dim")


def format_trace_headline(trace: Trace) -> str:
    """State how many rows of the traced column are missing."""
    name = f"{trace.table}.{trace.column}"
    if not trace.missing:
        return f"{name} is never missing."
    return f"{name} is missing in {format_count(trace.missing, 'row')}."


def describe_upstream_finding(origin: TracedOrigin, finding: Finding, rows: int) -> str:
    """Describe the upstream finding that accounts for `rows` of an origin's NULLs."""
    share = "All" if rows == origin.rows else f"{rows:,}"
    verdict = (
        f", which {_VERDICT_PHRASES[finding.verdict]}"
        if finding.verdict in _VERDICT_PHRASES
        else ""
    )
    message = finding_messages.describe_finding(finding)
    return f"{share} from finding {finding.id} of {finding.table}{verdict}: {message}"
