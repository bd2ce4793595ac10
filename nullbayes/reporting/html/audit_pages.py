"""HTML reports of an audit and of the audit history."""

from collections.abc import Sequence

from nullbayes.core.alerts import Acceptance, Alert, AuditReport, RunSummary, Trend
from nullbayes.core.formatting import format_conditions, format_list
from nullbayes.core.names import resolve_name
from nullbayes.reporting import audit_formats, audit_text
from nullbayes.reporting.html.charts.trend import build_trend_figure
from nullbayes.reporting.html.figure import Figure
from nullbayes.reporting.html.page import render_page
from nullbayes.reporting.suggested_commands import AuditCommandBuilder, SuggestedCommand

_MAX_TRENDS = 200
# Other kinds of alert cover a subset of rows, so the column's overall rate would mislead.
_COLUMN_LEVEL_KINDS = ("rate", "together", "pattern", "placeholders", "required", "limit")


def build_trend_figures(
    trends: Sequence[Trend], table: str | None, column: str | None
) -> list[Figure]:
    """Return the trend charts by descending priority, filtered by `table` and `column`.

    Raises:
        UsageError: No trend has the given table or column.
    """
    if table is not None:
        table = resolve_name(table, list(dict.fromkeys(trend.table for trend in trends)), "table")
        trends = [trend for trend in trends if trend.table == table]
    if column is not None:
        column = resolve_name(
            column, list(dict.fromkeys(trend.column for trend in trends)), "column"
        )
        trends = [trend for trend in trends if trend.column == column]
    return [build_trend_figure(trend) for trend in _rank_trends(trends)]


def render_audit_page(
    report: AuditReport,
    trends: Sequence[Trend],
    show_all: bool,
    commands: Sequence[Sequence[SuggestedCommand]],
) -> str:
    """Render the HTML report of an audit or a comparison, with the `commands` of each finding."""
    return render_page(
        "audit.html",
        (*report.errors, *report.skipped),
        **_build_shared_context(report.findings, trends, show_all, commands),
        source=report.source,
        report=report,
        checked_at=report.at,
        unchecked_alerts=(),
        coverage=audit_formats.format_coverage(report),
        describe_baseline=audit_text.describe_baseline,
        rank_tables=audit_text.rank_tables,
    )


def render_history_page(
    source: str,
    runs: Sequence[RunSummary],
    total_run_count: int,
    trends: Sequence[Trend],
    show_all: bool,
    commands: AuditCommandBuilder | None = None,
    acceptances: Sequence[Acceptance] = (),
    unchecked_alerts: Sequence[Alert] = (),
) -> str:
    """Render the report of past runs, with the latest run's alerts and those it could not check."""
    alerts = (*unchecked_alerts, *(runs[-1].findings if runs else ()))
    suggestions = [commands.suggest_commands(alert) if commands else () for alert in alerts]
    return render_page(
        "history.html",
        (),
        **_build_shared_context(alerts, trends, show_all, suggestions),
        source=source,
        runs=runs,
        checked_at=runs[-1].at if runs else "",
        unchecked_alerts=unchecked_alerts,
        total_run_count=total_run_count,
        acceptances=acceptances,
    )


def _build_shared_context(
    alerts: Sequence[Alert],
    trends: Sequence[Trend],
    show_all: bool,
    commands: Sequence[Sequence[SuggestedCommand]],
) -> dict[str, object]:
    """Return the template variables that alerts.html needs."""
    ranked = _rank_trends(trends)

    def build_alert_figure(alert: Alert) -> Figure | None:
        if alert.trend and alert.trend.points:
            return build_trend_figure(alert.trend)
        if alert.kind not in _COLUMN_LEVEL_KINDS:
            return None
        measure = "placeholders" if alert.kind == "placeholders" else "missing"
        table_trends = (
            trend for trend in ranked if (trend.table, trend.measure) == (alert.table, measure)
        )
        return next(
            (build_trend_figure(trend) for trend in table_trends if trend.column in alert.columns),
            None,
        )

    return {
        "alerts": [
            (alert, build_alert_figure(alert), [*steps, *_suggest_query(alert)])
            for alert, steps in zip(alerts, commands, strict=True)
        ],
        "format_alert_subject": _format_alert_subject,
        "trends": [
            build_trend_figure(trend) for trend in ranked[: None if show_all else _MAX_TRENDS]
        ],
        "trend_count": len(ranked),
        "format_alert_label": audit_formats.format_alert_label,
        "format_alert_counts": audit_formats.format_alert_counts,
    }


def _suggest_query(alert: Alert) -> list[SuggestedCommand]:
    has_query = alert.query and alert.state != "resolved"
    return [SuggestedCommand("SQL", f"{alert.query};")] if has_query else []


def _format_alert_subject(alert: Alert) -> str:
    """Format the table, columns and conditions of an alert."""
    columns = f": {format_list(alert.columns, 4)}" if alert.columns else ""
    conditions = f" where {format_conditions(alert.conditions)}" if alert.conditions else ""
    return alert.table + columns + conditions


def _rank_trends(trends: Sequence[Trend]) -> list[Trend]:
    return sorted(
        (trend for trend in trends if trend.points), key=audit_text.get_trend_priority, reverse=True
    )
