"""The HTML reports of `scan` and `cooccur`: the summary, the findings, then each table."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_count, format_percent
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import TableError
from nullbayes.diagnostics.table_detail import (
    MAX_PANEL_PREDICTORS,
    TableDetail,
    build_explanation_from_counts,
    group_identically_missing_columns,
    rank_columns,
)
from nullbayes.remediation.repairs.repair import Repair
from nullbayes.reporting import finding_messages, profile_text
from nullbayes.reporting.html.cards import FindingCard
from nullbayes.reporting.html.charts import heatmap, network, rates, timeline, upset
from nullbayes.reporting.html.figure import Figure
from nullbayes.reporting.html.page import render_page
from nullbayes.reporting.html.panel import ColumnPanel, build_column_panel
from nullbayes.reporting.html.search_index import build_search_index
from nullbayes.reporting.suggested_commands import ScanCommandBuilder
from nullbayes.scanning.ranking import (
    TableReport,
    count_cells_by_verdict,
    rank_findings,
    rank_tables,
)


@immutable
class DisplayLimits:
    """The size limits of a table's charts. None means unlimited."""

    max_bars: int | None
    max_heatmap_columns: int
    max_periods: int
    max_panels: int | None
    max_predictors: int


DEFAULT_LIMITS = DisplayLimits(
    max_bars=25,
    max_heatmap_columns=16,
    max_periods=400,
    max_panels=30,
    max_predictors=MAX_PANEL_PREDICTORS,
)
SHOW_ALL_LIMITS = DisplayLimits(
    max_bars=None,
    max_heatmap_columns=60,
    max_periods=400,
    max_panels=None,
    max_predictors=MAX_PANEL_PREDICTORS,
)
_COMPACT_LIMITS = DisplayLimits(
    max_bars=12, max_heatmap_columns=10, max_periods=60, max_panels=3, max_predictors=6
)
_MAX_DETAILED_TABLES = 20
_MAX_FINDINGS = 100  # in each section


@immutable(eq=False)
class TableView:
    """The view model of one table's section in a report."""

    report: TableReport
    detail: TableDetail
    alpha: float
    limits: DisplayLimits

    @property
    def mistake_count(self) -> int:
        """The number of findings whose verdict is a mistake."""
        return sum(finding.verdict is Verdict.MISTAKE for finding in self.report.findings)

    @property
    def completeness_summary(self) -> str:
        """The missing rate, and the share of complete rows unless placeholders would inflate it."""
        profile = self.report.profile
        placeholder_count = sum(
            finding.cells for finding in self.report.findings if rates.is_placeholder(finding)
        )
        missing = f"{format_percent(profile.missing_cells / profile.cells)} of cells missing"
        if not placeholder_count:
            complete_share = format_percent(profile.complete_rows / profile.rows)
            return f"{missing} · {complete_share} of rows complete"
        if not profile.missing_cells:
            placeholder_share = format_percent(placeholder_count / profile.cells)
            return f"no NULL, but {placeholder_share} of cells hold a placeholder"
        subject = format_count(placeholder_count, "more holds", "more hold")
        return f"{missing} · {subject} a placeholder"

    def build_figures(self) -> list[Figure]:
        """Return the table-level charts that have data."""
        report, detail, profile = self.report, self.detail, self.report.profile
        figures = [
            rates.build_rates_figure(profile, self.report.findings, self.limits.max_bars),
            upset.build_patterns_figure(report, detail),
            heatmap.build_heatmap_figure(report, self.limits.max_heatmap_columns),
            network.build_network_figure(report, detail),
            timeline.build_timeline_figure(
                detail.daily,
                group_identically_missing_columns(report),
                profile,
                self.limits.max_periods,
            ),
        ]
        return [figure for figure in figures if figure]

    def build_panel(self, column: str) -> ColumnPanel:
        """Build the panel that explains why `column` is missing."""
        values, max_predictors = self.detail.values.get(column, ()), self.limits.max_predictors
        return build_column_panel(
            build_explanation_from_counts(self.report, column, values, self.alpha, max_predictors),
            max_predictors,
            self.detail.joint_counts.get(column),
        )

    def build_column_figures(self, column: str) -> list[Figure]:
        """Return the charts of one column's panel, or [] if it is never or always missing."""
        name = self.report.profile.table.get_column(column).name
        return (
            self.build_panel(name).figures
            if name in self.report.profile.pairs.index_by_column
            else []
        )

    def build_panels(self) -> list[ColumnPanel]:
        """Return the panels of the highest-ranked columns."""
        return [
            self.build_panel(name) for name in rank_columns(self.report)[: self.limits.max_panels]
        ]


def build_table_views(
    reports: Sequence[TableReport], details: Mapping[str, TableDetail], alpha: float, show_all: bool
) -> list[TableView]:
    """Return one view per table by descending priority. Lower-ranked tables get smaller charts."""
    views = []
    for rank, report in enumerate(rank_tables(reports)):
        limits = DEFAULT_LIMITS if rank < _MAX_DETAILED_TABLES else _COMPACT_LIMITS
        detail = details.get(report.name, TableDetail())
        views.append(TableView(report, detail, alpha, SHOW_ALL_LIMITS if show_all else limits))
    return views


def render_scan_page(
    source: str,
    views: Sequence[TableView],
    errors: Sequence[TableError],
    show_all: bool,
    commands: ScanCommandBuilder | None,
    repairs: Mapping[str, Sequence[Repair]],
) -> str:
    """Render the report of a scan.

    Args:
        source: The source's label.
        views: The result of `build_table_views`.
        errors: The tables that could not be read.
        show_all: Whether every finding is shown.
        commands: Builds each finding's commands; None omits them.
        repairs: The available repairs by table name.
    """
    reports = [view.report for view in views]
    findings = rank_findings(reports)
    row_counts = {report.name: report.profile.rows for report in reports}

    cards = [
        FindingCard(finding, row_counts[finding.table], commands, repairs.get(finding.table, ()))
        for finding in findings
    ]

    def build_section(*verdicts: Verdict, confirmed: bool = False) -> dict[str, object]:
        section_cards = [
            card
            for card in cards
            if card.finding.verdict in verdicts and card.is_confirmed == confirmed
        ]
        return {
            "cards": section_cards[: None if show_all else _MAX_FINDINGS],
            "total": len(section_cards),
        }

    cells = count_cells_by_verdict(findings)
    return render_page(
        "scan.html",
        errors,
        **_build_tables_context(source, views),
        has_panels=True,
        headline=_format_headline(findings, any(row_counts.values()), bool(errors)),
        verdict=finding_messages.summarize_verdicts(findings) if any(row_counts.values()) else "",
        cells={
            verdict.value: cells[verdict]
            for verdict in (Verdict.MISTAKE, Verdict.UNEXPLAINED, Verdict.INTENDED)
        },
        fixes=build_section(Verdict.MISTAKE),
        undecided=build_section(Verdict.UNEXPLAINED, Verdict.POSSIBLE),
        rules=build_section(Verdict.INTENDED),
        confirmed=build_section(Verdict.INTENDED, confirmed=True),
        is_priced=any(finding.price for finding in findings),
        commands=commands,
    )


def render_counts_page(
    source: str, views: Sequence[TableView], errors: Sequence[TableError]
) -> str:
    """Render the report of `cooccur`, which has table charts but no findings."""
    return render_page(
        "tables.html", errors, **_build_tables_context(source, views), has_panels=False
    )


def _build_tables_context(source: str, views: Sequence[TableView]) -> dict[str, object]:
    incomplete_views = [
        view for view in views if view.report.findings or view.report.profile.missing_cells
    ]
    anchors = {view.report.name: f"table-{i}" for i, view in enumerate(incomplete_views, 1)}
    return {
        "source": source,
        "name": PurePath(source).name or source,
        "overview": profile_text.format_totals([view.report.profile for view in views])
        if views
        else "",
        "source_notes": views[0].report.profile.table.source_notes if views else (),
        "tables": incomplete_views,
        "anchors": anchors,
        "index": build_search_index([view.report for view in views], anchors),
        "complete_profiles": [
            view.report.profile for view in views if view not in incomplete_views
        ],
    }


def _format_headline(findings: Sequence[Finding], has_rows: bool, is_partial: bool) -> str:
    if mistake_count := sum(finding.verdict is Verdict.MISTAKE for finding in findings):
        return f"{format_count(mistake_count, 'thing')} to fix"
    if is_partial:
        return "Not everything could be read" if has_rows else "No rows could be read"
    if undecided_count := sum(finding.verdict is not Verdict.INTENDED for finding in findings):
        return f"No clear mistake, {format_count(undecided_count, 'thing')} to look at"
    return "Nothing to fix" if has_rows else "No rows to look at"
