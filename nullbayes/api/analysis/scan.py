"""`scan` and `fixes`: what is missing, what causes it, and what to fix first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.cached_scans import ScanRecorder
from nullbayes.api.command_context import create_command_builder
from nullbayes.api.configuration import apply_config
from nullbayes.api.result import (
    BriefResult,
    build_frame,
    collect_input_paths,
    save_html_if_requested,
)
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.preloading import schedule_imports
from nullbayes.core.settings import Settings
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.scanning.database_scan import scan_database
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, TableResults, open_session
from nullbayes.stats.naive_bayes import check_alpha
lazy from nullbayes.api.analysis.counts import CooccurrenceResult
lazy from nullbayes.api.redaction import redact_details, redact_repairs, redact_reports
lazy from nullbayes.core.findings import Finding, Verdict
lazy from nullbayes.core.redaction import Redactor
lazy from nullbayes.diagnostics.table_detail import TableDetail, count_table_detail
lazy from nullbayes.remediation.repairs.planning import find_repairs
lazy from nullbayes.remediation.repairs.repair import Repair
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_scan
lazy from nullbayes.reporting.findings_text import ScanListing, render_fixes
lazy from nullbayes.reporting.html.charts.evidence import build_evidence_figure
lazy from nullbayes.reporting.html.figure import Chart
lazy from nullbayes.reporting.html.scan_page import TableView, build_table_views, render_scan_page
lazy from nullbayes.reporting.json_output import (
    JsonObject,
    serialize_finding,
    serialize_predictor_evidence,
    serialize_table_report,
)
lazy from nullbayes.reporting.scan_text import render_scan_summary
lazy from nullbayes.reporting.suggested_commands import ScanCommandBuilder
lazy from nullbayes.scanning.prices import parse_measure
lazy from nullbayes.scanning.ranking import TableReport, count_cells_by_verdict, rank_findings
lazy from nullbayes.scanning.table_scan import TableScan

_MAX_FIXES = 20
_LATER_STAGES = (
    *("numpy.ma", "nullbayes.core.findings", "nullbayes.subgroups.proposals"),
    *("nullbayes.scanning.table_scan", "nullbayes.api.redaction", "nullbayes.reporting.scan_text"),
)
_FINDING_FIELDS = (
    "table id kind verdict message columns conditions rows cells completes where query"
)


class ScanResult(CooccurrenceResult, BriefResult):
    """The counts, predictors, rules and ranked fixes of each table.

    Attributes:
        reports: One report per table.
        alpha: The smoothing count of the predictors.
    """

    def __init__(
        self,
        table_results: TableResults[TableReport],
        show_all: bool,
        alpha: float = 1.0,
        details: Mapping[str, TableDetail] | None = None,
        commands: ScanCommandBuilder | None = None,
        repairs: Mapping[str, Sequence[Repair]] | None = None,
    ) -> None:
        profiles = tuple(report.profile for report in table_results.tables)
        super().__init__(
            TableResults(
                table_results.source, profiles, table_results.errors, table_results.skipped
            ),
            show_all,
        )
        self.reports, self.alpha, self._details = table_results.tables, alpha, details or {}
        self._commands, self._repairs = commands, repairs or {}

    def report(self, table: str | None = None) -> TableReport:
        """Return the report of `table`, which may be omitted if there is only one.

        Raises:
            UsageError: The table is unknown, or is omitted although there are several.
        """
        return self.reports[self.profiles.index(self._select_profile(table))]

    @property
    def findings(self) -> list[Finding]:
        """The findings of all tables: the rules, then the fixes in rank order."""
        return rank_findings(self.reports)

    def to_dict(self) -> JsonObject:
        """Return the `scan` document."""
        findings = self.findings
        cells = count_cells_by_verdict(findings)
        verdicts = (Verdict.MISTAKE, Verdict.INTENDED, Verdict.UNEXPLAINED)
        return {
            **super().to_dict(),
            "missing_cells": {verdict.value: cells[verdict] for verdict in verdicts},
            "ranking": [
                {"table": finding.table, "id": finding.id}
                for finding in findings
                if finding.verdict is not Verdict.INTENDED
            ],
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the summary as Rich renderables."""
        return render_scan_summary(self._build_listing(), self.show_all)

    def fixes(self) -> pd.DataFrame:
        """Return one row per finding that is not intended, in rank order."""
        return self._build_findings_frame(
            f for f in self.findings if f.verdict is not Verdict.INTENDED
        )

    def rules(self) -> pd.DataFrame:
        """Return one row per finding whose missing values are intended."""
        return self._build_findings_frame(f for f in self.findings if f.verdict is Verdict.INTENDED)

    def predictors(self) -> pd.DataFrame:
        """Return one row per target column and column that predicts its missingness."""
        records = (
            {
                "table": report.name,
                "target": predictor.target,
                "auc": predictor.auc,
                **serialize_predictor_evidence(evidence),
            }
            for report in self.reports
            for predictor in report.predictors
            for evidence in predictor.evidence
        )
        fields = "table target auc column weight_if_missing weight_if_present information"
        return build_frame(records, fields.split())

    def to_frame(self) -> pd.DataFrame:
        """Return the same frame as `fixes()`."""
        return self.fixes()

    def to_html(self) -> str:
        """Return the full report as a self-contained HTML page."""
        errors = (*self.errors, *self.skipped)
        return render_scan_page(
            self.source, self._build_views(), errors, self.show_all, self._commands, self._repairs
        )

    def evidence(self, finding: Finding) -> Chart:
        """Return the Altair chart that the report shows beside `finding`."""
        return build_evidence_figure(finding, self[finding.table].rows).to_altair()

    def _build_brief_listing(self) -> BriefListing:
        return list_scan(self.source, self.reports, self.errors, self.skipped)

    def _build_listing(self) -> ScanListing:
        return ScanListing(
            self.source, self.reports, self._commands, bool(self.errors or self.skipped)
        )

    def _build_views(self) -> list[TableView]:
        return build_table_views(self.reports, self._details, self.alpha, self.show_all)

    def _serialize_tables(self) -> list[JsonObject]:
        return [serialize_table_report(report, self.show_all) for report in self.reports]

    def _build_findings_frame(self, findings: Iterable[Finding]) -> pd.DataFrame:
        records = [{"table": f.table, **serialize_finding(f)} for f in findings]
        value_columns = ["value"] if any("value" in record for record in records) else []
        return build_frame(records, [*_FINDING_FIELDS.split(), *value_columns])


class FixesResult(ScanResult):
    """A scan result that prints the ranked list of fixes instead of the summary."""

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the ranked fixes, with evidence and SQL, as Rich renderables."""
        return render_fixes(self._build_listing(), None if self.show_all else _MAX_FIXES)


@immutable
class _ScanRequest:
    """The arguments that `scan` and `fixes` share."""

    alpha: float
    show_all: bool
    follow_keys: bool
    example_count: int
    detailed: bool
    value_expression: str | None

    def run[S: ScanResult](
        self,
        result_type: type[S],
        source: SourceLike,
        options: ReadOptions,
        config: PathLike | None,
        html: PathLike | None,
    ) -> S:
        """Scan `source`, redact the findings, and return them as a `result_type`."""
        check_alpha(self.alpha)
        schedule_imports(_LATER_STAGES)
        details: dict[str, TableDetail] = {}
        repairs: dict[str, Sequence[Repair]] = {}
        configured_options = apply_config(options, config)
        recorder = ScanRecorder(source, configured_options, self.follow_keys, self.value_expression)
        with open_session(source, configured_options) as session:
            input_paths = collect_input_paths(session.source, config)
            check_html_path(html, input_paths)
            if self.value_expression is not None:
                session.settings = _apply_value_expression(session, self.value_expression)

            def collect_details(table_scan: TableScan) -> None:
                details[table_scan.report.name] = count_table_detail(
                    session.source, table_scan, self.show_all
                )
                repairs[table_scan.report.name] = _try_repairs(session, table_scan)

            visitor = collect_details if self.detailed or html is not None else None
            table_results = scan_database(
                session,
                self.alpha,
                self.follow_keys,
                self.show_all,
                self.example_count,
                visitor,
                recorder.record_table_reports,
            )
            tables = [report.profile.table for report in table_results.tables]
            commands = create_command_builder(
                session, source, options, self.follow_keys, config, tables
            )
        if not session.options.get("show_values"):
            redactor = Redactor()
            table_results = replace(
                table_results,
                tables=redact_reports(redactor, table_results.tables),
                errors=redactor.redact(table_results.errors),
            )
            details, repairs = redact_details(redactor, details), redact_repairs(redactor, repairs)
            recorder.save(table_results, redactor)
        result = result_type(table_results, self.show_all, self.alpha, details, commands, repairs)
        result.input_paths = input_paths
        return save_html_if_requested(result, html)


def _try_repairs(session: SourceSession, table_scan: TableScan) -> Sequence[Repair]:
    """Return the repairs for the HTML report. A failure must not lose the table's findings."""
    if table_scan.report.fixes:
        with tolerate(f"find repairs for {table_scan.report.name}", SourceError):
            return find_repairs(session, table_scan)
    return ()


def _apply_value_expression(session: SourceSession, expression: str) -> Settings:
    """Return the settings with `expression` as the row value of each table that it is valid for."""
    updated_tables, error_messages = {}, []
    for name in session.table_names:
        try:
            relation = session.get_relation(name)
        except SourceError:
            continue  # the scan of this table reports the error
        try:
            parse_measure(session.source, relation, expression)
        except UsageError as error:
            error_messages.append(str(error))
        else:
            table_settings = session.settings.get_table_settings(name)
            updated_tables[name] = replace(table_settings, value_expression=expression)
    if error_messages and not updated_tables:
        if len(set(error_messages)) == 1:
            raise UsageError(error_messages[0])
        raise UsageError("--value fits no table. Choose one with --table to see why.")
    return replace(session.settings, tables={**session.settings.tables, **updated_tables})


def scan(
    source: SourceLike,
    *,
    alpha: float = 1.0,
    all: bool = False,
    follow_keys: bool = True,
    value: str | None = None,
    examples: int = 5,
    config: PathLike | None = None,
    html: PathLike | None = None,
    detailed: bool = False,
    **options: Unpack[ReadOptions],
) -> ScanResult:
    """Find what is missing, what predicts and causes it, and what to fix first.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        alpha: The smoothing count that is added to each cell of the Naive Bayes model.
        all: Whether to lift the length limits on the lists in the output.
        follow_keys: Whether to search for causes in the tables that foreign keys refer to.
        value: SQL for the value of a row, such as "qty * price", by which fixes are ranked.
        examples: How many of the top fixes get example rows.
        config: The configuration file whose rules and marks apply. None applies none.
        html: The path at which to write an HTML report.
        detailed: Whether to compute what only the HTML report shows: timelines, predictive values
            and repairs. `html` implies it.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The counts and findings of each table. Unreadable tables are listed in `errors`.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    request = _ScanRequest(alpha, all, follow_keys, examples, detailed, value)
    return request.run(ScanResult, source, options, config, html)


def fixes(
    source: SourceLike,
    *,
    alpha: float = 1.0,
    all: bool = False,
    follow_keys: bool = True,
    value: str | None = None,
    examples: int = _MAX_FIXES,
    config: PathLike | None = None,
    html: PathLike | None = None,
    detailed: bool = False,
    **options: Unpack[ReadOptions],
) -> FixesResult:
    """Scan a source, and list its fixes in rank order with evidence and SQL.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        alpha: The smoothing count that is added to each cell of the Naive Bayes model.
        all: Whether to lift the length limits on the lists in the output.
        follow_keys: Whether to search for causes in the tables that foreign keys refer to.
        value: SQL for the value of a row, such as "qty * price", by which fixes are ranked.
        examples: How many of the top fixes get example rows.
        config: The configuration file whose rules and marks apply. None applies none.
        html: The path at which to write an HTML report.
        detailed: Whether to compute what only the HTML report shows. `html` implies it.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The same data as `scan`, printed as the ranked list.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    request = _ScanRequest(alpha, all, follow_keys, examples, detailed, value)
    return request.run(FixesResult, source, options, config, html)
