"""Terminal rendering of an audit report and of the audit history."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from nullbayes.core.alerts import Acceptance, Alert, AuditReport, RunSummary, TableSummary, Trend
from nullbayes.core.formatting import (
    escape_control_characters,
    format_count,
    format_list,
    format_percent,
)
from nullbayes.reporting.audit_formats import (
    format_alert_counts,
    format_alert_label,
    format_audit_headline,
    format_coverage,
)
from nullbayes.reporting.suggested_commands import AuditCommandBuilder
from nullbayes.reporting.terminal import (
    render_code,
    render_heading,
    render_indented,
    render_table,
    render_text,
    render_truncation_note,
)

_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold red", "warn": "bold yellow"}
_MAX_TABLES = _MAX_TRENDS = 12
_SPARKLINE_LENGTH = 20
_SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
_MIN_SPARKLINE_RANGE = 0.05  # keeps small fluctuations from filling the full height


def render_audit(
    report: AuditReport, show_all: bool, commands: AuditCommandBuilder
) -> Iterator[RenderableType]:
    """Yield the audit's headline, its alerts with their commands, and the tables checked."""
    yield render_text(format_audit_headline(report), _STYLES[report.status])
    for alert in report.findings:
        yield from render_alert(alert)
        yield from (
            render_code(suggestion.command, 2) for suggestion in commands.suggest_commands(alert)
        )
    if report.tables:
        tables = rank_tables(report)
        if not show_all and len(tables) > _MAX_TABLES:
            alerted = {alert.table for alert in report.findings}
            tables = [t for t in tables[:_MAX_TABLES] if t.rows or t.name in alerted]
        yield render_heading("Checked", format_coverage(report).removesuffix("."))
        rows = [(table.name, f"{table.rows:,}", describe_baseline(table)) for table in tables]
        if rows:
            yield render_table(("table", "rows", "drift"), rows, "lrl")
        yield from render_truncation_note(len(tables), len(report.tables), "tables")
        yield from (
            render_indented(f"{table.name}: {note}")
            for table in report.tables
            for note in table.notes
        )


def rank_tables(report: AuditReport) -> list[TableSummary]:
    """Return the tables with findings, in the findings' order, then the others, largest first."""
    alerted = dict.fromkeys(alert.table for alert in report.findings)
    ranks = {name: rank for rank, name in enumerate(alerted)}
    return sorted(report.tables, key=lambda table: (ranks.get(table.name, len(ranks)), -table.rows))


def render_alert(alert: Alert) -> Iterator[RenderableType]:
    """Yield an alert's heading and message, and its acceptance terms if it is accepted."""
    title = render_heading(alert.table)
    is_open = alert.state in ("new", "ongoing")
    style = _STYLES.get(alert.severity if is_open else "pass", "dim")
    title.append(f"  {format_alert_label(alert).removesuffix(' finding')}", style)
    owners = f", for {escape_control_characters(format_list(alert.owners))}" if alert.owners else ""
    title.append(f"  {alert.kind}, id {alert.id}{owners}", "dim")
    yield title
    yield render_indented(alert.message)
    if alert.state == "accepted":
        yield render_indented(f"Accepted{format_acceptance_terms(alert)}")


def format_acceptance_terms(alert: Alert) -> str:
    """Format the expiry date and reason that follow the word "accepted"."""
    until = f" until {alert.accepted_until}" if alert.accepted_until else ""
    return until + (f": {alert.reason}" if alert.reason else ".")


def describe_baseline(table: TableSummary) -> str:
    """Describe what a table's newest period was compared with, or why drift was not checked."""
    if table.step is None:
        return "not judged: no dated rows" if table.rows else "not judged: empty"
    if not table.baseline:
        return f"no earlier {table.step} to compare with"
    subject = f"{table.newest} " if table.newest else ""
    loading = f"; {table.loading} is still loading" if table.loading else ""
    segments = f", also by {format_list(table.segment_columns, 3)}" if table.segment_columns else ""
    delays = f"; filled later: {format_list(list(table.delays), 3)}" if table.delays else ""
    baseline = format_count(table.baseline, f"earlier {table.step}")
    return f"{subject}against {baseline}{segments}{loading}{delays}"


def render_history(
    runs: Sequence[RunSummary],
    total_run_count: int,
    trends: Sequence[Trend],
    show_all: bool,
    acceptances: Sequence[Acceptance],
    unchecked_alerts: Sequence[Alert],
) -> Iterator[RenderableType]:
    """Yield the runs, the trends, the acceptances and the unresolved alerts."""
    if not runs:
        yield render_text("No audit has run yet. Start one with `nullbayes audit`.")
        return
    yield render_text("Runs", "bold")
    rows = [
        (
            str(run.number),
            run.at[:16].replace("T", " "),
            run.status,
            f"{run.rows:,}",
            run.errors[0].partition("\n")[0] if run.errors else format_alert_counts(run.findings),
        )
        for run in runs
    ]
    yield render_table(("run", "time (UTC)", "status", "rows", "findings"), rows, "rrlrl")
    yield from render_truncation_note(len(runs), total_run_count, "runs")
    if trends:
        ranked_trends = sorted(trends, key=get_trend_priority, reverse=True)
        shown_trends = ranked_trends if show_all else ranked_trends[:_MAX_TRENDS]
        yield render_heading(
            "Trends", "share missing at each run; of the newest period, given a time column"
        )
        yield render_table(
            ("column", "trend", "first", "last", "expected"),
            map(_format_trend_row, shown_trends),
            "lrrrr",
        )
        yield from render_truncation_note(len(shown_trends), len(trends), "columns")
    if acceptances:
        yield render_heading("Accepted")
        for acceptance in acceptances:
            alert = acceptance.finding
            subject = f"{alert.table}: {format_list(alert.columns, 3) or alert.kind}"
            terms = format_acceptance_terms(alert)
            yield render_indented(f"{acceptance.at[:10]}  {alert.id}  {subject}, accepted{terms}")
    for alert in unchecked_alerts:
        yield from render_alert(alert)
        yield render_indented("Still open: the latest run could not check it.", style="dim")
    for alert in runs[-1].findings:
        if alert.state != "resolved":
            yield from render_alert(alert)


def get_trend_priority(trend: Trend) -> tuple[bool, float, float]:
    """Return a sort key: whether any point failed, the range of rates, then the latest rate."""
    rates = [point.rate for point in trend.points]
    return any(point.failed for point in trend.points), max(rates) - min(rates), rates[-1]


def _format_trend_row(trend: Trend) -> tuple[str, ...]:
    rates, last = [point.rate for point in trend.points[-_SPARKLINE_LENGTH:]], trend.points[-1]
    rate_range = max(max(rates) - min(rates), _MIN_SPARKLINE_RANGE)
    sparkline = "".join(
        _SPARKLINE_CHARACTERS[round((rate - min(rates)) / rate_range * 7)] for rate in rates
    )
    name = f"{trend.table}.{trend.column}"
    name += " (placeholders)" if trend.measure == "placeholders" else ""
    expected_range = (
        "" if last.high is None else f"{format_percent(last.low)} to {format_percent(last.high)}"
    )
    return name, sparkline, format_percent(rates[0]), format_percent(rates[-1]), expected_range
