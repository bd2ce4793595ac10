"""The terminal and Markdown output of `diff` and `accept-change`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType

from nullbayes.core.alerts import AuditReport
from nullbayes.core.formatting import format_count
from nullbayes.core.origins import TracedOrigin
from nullbayes.reporting import terminal
from nullbayes.reporting.audit_formats import (
    format_alert_label,
    format_audit_headline,
    format_coverage,
)
from nullbayes.reporting.origin_messages import format_examples

_STYLES = frozendict(
    {"pass": "bold green", "fail": "bold red", "error": "bold red", "warn": "bold yellow"}
)
_MAX_FINDINGS = 40


def render_diff(
    report: AuditReport,
    origins: Sequence[TracedOrigin | None],
    accept_commands: Sequence[str | None],
    unbuilt_tables: Sequence[str],
    show_all: bool,
) -> Iterator[RenderableType]:
    """Render the status of a comparison and its findings.

    Args:
        report: The comparison, with the most severe findings first.
        origins: For each finding, the origin of its new NULLs if that was traced.
        accept_commands: For each finding, the command that accepts it.
        unbuilt_tables: The tables that a partial build left out.
        show_all: Whether to list every finding.
    """
    yield terminal.render_text(format_audit_headline(report), _STYLES[report.status])
    yield terminal.render_text(format_coverage(report))
    if unbuilt_tables:
        yield terminal.render_text(_describe_unbuilt_tables(unbuilt_tables))
    for table in report.tables:
        yield from (terminal.render_text(f"{table.name}: {note}", "dim") for note in table.notes)
    shown = report.findings if show_all else report.findings[:_MAX_FINDINGS]
    for alert, origin, command in zip(shown, origins, accept_commands, strict=False):
        title = terminal.render_heading(alert.table)
        title.append(f"  {format_alert_label(alert)}", _STYLES.get(alert.severity, "dim"))
        yield title
        yield terminal.render_indented(alert.message)
        if origin and (clause := format_examples(origin)):
            sentence = clause.removeprefix(": for ")
            yield terminal.render_indented(f"For {sentence}.", style="dim")
        if command:
            yield terminal.render_indented("If that is intended:", style="dim")
            yield terminal.render_code(command, indent=4)
    yield from terminal.render_truncation_note(len(shown), len(report.findings), "findings")
    if not unbuilt_tables and any(alert.kind == "gone" for alert in report.failing_alerts):
        hint = "If the build holds only the changed tables, add --partial."
        yield from ("", terminal.render_text(hint, "dim"))


def format_markdown_footer(
    report: AuditReport, accept_commands: Sequence[str | None], unbuilt_tables: Sequence[str]
) -> str:
    """Return the Markdown that follows the findings. The arguments are those of `render_diff`."""
    lines = ["", _describe_unbuilt_tables(unbuilt_tables)] if unbuilt_tables else []
    pairs = zip(report.findings, accept_commands, strict=True)
    if commands := [command for alert, command in pairs if alert.severity == "fail"]:
        lines += ["", "To accept an intended change, run its command and commit the result:", ""]
        # Unlike a fence, indentation can't be ended by the text within it.
        lines += [f"    {command}" for command in dict.fromkeys(commands)]
    return "".join(f"{line}\n" for line in lines)


def render_accepted_change(table: str, config: Path) -> Iterator[RenderableType]:
    """Render the confirmation of `accept-change`."""
    yield terminal.render_text(
        f"Accepted this change to {table} in {config}. Commit that file with the change."
    )


def _describe_unbuilt_tables(tables: Sequence[str]) -> str:
    return f"Not compared, because this build left them out: {format_count(len(tables), 'table')}."
