"""Terminal rendering of ranked findings, in one section per group of verdicts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from rich.console import RenderableType

from nullbayes.core.column_roles import ROW_NUMBER_LABEL, is_key_name
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_count, truncate_value
from nullbayes.core.immutable import immutable
from nullbayes.reporting import finding_messages, terminal
from nullbayes.reporting.context_messages import iter_context_items
from nullbayes.reporting.profile_text import format_totals, render_source_notes
from nullbayes.reporting.suggested_commands import ScanCommandBuilder
from nullbayes.scanning.ranking import TableReport, rank_findings

_SECTIONS = {
    "Fix first": (Verdict.MISTAKE,),
    "Your call": (Verdict.UNEXPLAINED, Verdict.POSSIBLE),
    "Looks intended": (Verdict.INTENDED,),
}
_MAX_QUERY_LENGTH = 600


@immutable
class ScanListing:
    """The results of a scan that the terminal renderers need."""

    source: str
    reports: Sequence[TableReport]
    commands: ScanCommandBuilder | None
    is_partial: bool  # at least one table could not be read

    @property
    def has_failed(self) -> bool:
        """Whether errors left no table to report."""
        return self.is_partial and not self.reports


def render_overview(listing: ScanListing) -> Iterator[RenderableType]:
    """Yield the source's name, its totals and notes, and the summary of verdicts."""
    reports = listing.reports
    yield terminal.render_code(listing.source, style="bold")
    yield terminal.render_text(format_totals([report.profile for report in reports]))
    yield from render_source_notes([report.profile for report in reports])
    if any(report.profile.rows for report in reports):
        yield terminal.render_text(finding_messages.summarize_verdicts(rank_findings(reports)))


def render_sections(
    listing: ScanListing, limits: Sequence[int | None], detailed: bool
) -> Iterator[RenderableType]:
    """Yield a heading and the findings for each section.

    Args:
        listing: The scan results.
        limits: The maximum number of findings in each section; None shows all.
        detailed: Whether each finding includes its impact, id and query.
    """
    findings, preceding_count = rank_findings(listing.reports), 0
    if not any(finding.verdict is Verdict.MISTAKE for finding in findings):
        yield terminal.render_heading(_format_no_defects_heading(listing, findings))
    for (title, verdicts), limit in zip(_SECTIONS.items(), limits, strict=True):
        section_findings = [finding for finding in findings if finding.verdict in verdicts]
        if section_findings:
            yield terminal.render_heading(title)
        for position, finding in enumerate(section_findings[:limit], 1):
            is_numbered = finding.verdict is not Verdict.INTENDED
            marker = f"{preceding_count + position}." if is_numbered else "•"
            yield from _render_finding(listing, finding, marker, detailed, show_all=limit is None)
        preceding_count += len(section_findings)
        if limit is not None and len(section_findings) > limit:
            hint = "--all lists them" if detailed else "`nullbayes fixes` lists them"
            yield terminal.render_indented(
                f"… and {len(section_findings) - limit:,} more ({hint})", style="dim"
            )
    if findings and listing.commands and listing.commands.note:
        yield from ("", terminal.render_text(listing.commands.note, "dim"))


def _format_no_defects_heading(listing: ScanListing, findings: Sequence[Finding]) -> str:
    if not any(report.profile.rows for report in listing.reports):
        return "No rows to look at."
    has_open_findings = any(finding.verdict is not Verdict.INTENDED for finding in findings)
    qualifier = " first" if has_open_findings else ""
    scope = " in the tables that could be read" if listing.is_partial else ""
    return f"Nothing to fix{qualifier}{scope}."


def _render_finding(
    listing: ScanListing, finding: Finding, marker: str, detailed: bool, show_all: bool
) -> Iterator[RenderableType]:
    message = (
        finding_messages.describe_finding(finding, None)
        if show_all
        else finding_messages.describe_finding(finding)
    )
    yield terminal.render_list_item(
        marker, f"{finding.table}: {message}" if len(listing.reports) > 1 else message
    )
    indent = 3 + len(marker)
    yield from render_finding_details(finding, indent, max_reasons=1)
    if set(finding.placeholders) - {""} and finding.verdict is not Verdict.INTENDED:
        yield terminal.render_indented(
            f"To count it: {finding_messages.format_placeholder_option(finding)}", indent, "dim"
        )
    if detailed:
        mark_note = finding_messages.format_mark_note(finding)
        yield terminal.render_indented(
            f"{finding_messages.describe_impact(finding)}. Id {finding.id}{mark_note}.",
            indent,
            "dim",
        )
        yield render_query(finding, indent, show_all)
    if listing.commands:
        yield from _render_next_command(listing.commands, finding, indent)
    yield ""


def render_finding_details(
    finding: Finding, indent: int, max_reasons: int | None
) -> Iterator[RenderableType]:
    """Yield a finding's price, reasons and example rows. An unsure one shows all its reasons."""
    if finding.price:
        yield terminal.render_indented(finding_messages.describe_price(finding), indent, "bold")
    if finding.reasons:
        has_conflicting_reasons = (
            finding.verdict is Verdict.UNEXPLAINED and len(finding.reasons) > 1
        )
        explanation = (
            f"Why unsure: {' '.join(finding.reasons)}"
            if has_conflicting_reasons
            else f"Why: {' '.join(finding.reasons[:max_reasons])}"
        )
        yield terminal.render_indented(explanation, indent, "dim")
    for label, text in iter_context_items(finding):
        yield terminal.render_indented(f"{label}: {text}", indent, "dim")
    if finding.examples:
        rows = "; ".join(_format_example_row(row) for row in finding.examples)
        yield terminal.render_indented(f"For example: {rows}", indent, "dim")


def _render_next_command(
    commands: ScanCommandBuilder, finding: Finding, indent: int
) -> Iterator[RenderableType]:
    if commands.get_legacy_verdict(finding):
        yield terminal.render_indented(
            "Your mark names only an id. If it holds for these rows, renew it:", indent, "dim"
        )
    elif finding.is_overridden and finding.verdict is Verdict.INTENDED:
        return
    yield terminal.render_code(commands.suggest_commands(finding)[0].command, indent)


def render_query(finding: Finding, indent: int, show_all: bool) -> RenderableType:
    """Render the query that selects a finding's rows, or only its length if it is too long."""
    if not finding.query:
        return terminal.render_indented("`nullbayes rows` lists their keys.", indent, "dim")
    if len(finding.query) > _MAX_QUERY_LENGTH and not show_all:
        size = format_count(len(finding.query), "character")
        return terminal.render_indented(
            f"Its query has {size}; `fixes --all` prints it.", indent, "dim"
        )
    return terminal.render_code(f"{finding.query};", indent)


def render_fixes(listing: ScanListing, limit: int | None) -> Iterator[RenderableType]:
    """Yield the output of `nullbayes fixes`, with at most `limit` findings per section."""
    if listing.has_failed:
        return
    yield from render_overview(listing)
    yield from render_sections(listing, [limit] * 3, detailed=True)
    yield from render_foreign_keys(listing.reports, limit)
    if listing.commands and rank_findings(listing.reports):
        yield terminal.render_text(
            "If you know better than a verdict, `nullbayes mark` records that a finding is "
            "--intended or a --mistake.",
            "dim",
        )


def render_foreign_keys(
    reports: Sequence[TableReport], limit: int | None
) -> Iterator[RenderableType]:
    """Yield at most `limit` of the foreign keys that the scan followed."""
    labels = list(
        dict.fromkeys(
            finding_messages.format_relationship(relationship)
            for report in reports
            for relationship in report.relationships
        )
    )
    if labels:
        yield terminal.render_heading("Keys followed")
        yield from (terminal.render_indented(label, style="dim") for label in labels[:limit])
        yield from terminal.render_truncation_note(len(labels[:limit]), len(labels), "keys")
        yield ""


def _format_example_row(row: Mapping[str, object]) -> str:
    """Format an example row from its non-NULL values, led by its key if it has one."""
    texts = {name: truncate_value(str(value)) for name, value in row.items() if value is not None}
    if not texts or not is_key_name(key := next(iter(texts))):
        return ", ".join(f"{name} {text}" for name, text in texts.items()) or "an empty row"
    key_value = texts.pop(key)
    if key == ROW_NUMBER_LABEL:
        other_values = ", ".join(f"{name} {text}" for name, text in islice(texts.items(), 2))
        return f"row {key_value}" + (f" ({other_values})" if other_values else "")
    return f"{key} {key_value}" + (f" ({' '.join(texts.values())})" if texts else "")
