"""Answers an agent's requests about one source, from results that are computed once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import nullbayes
from nullbayes.api.analysis.scan import ScanResult
from nullbayes.api.command_context import get_path_or_url
from nullbayes.api.configuration import apply_config
from nullbayes.api.lineage.diff import DiffResult
from nullbayes.api.remediation.mark_file import FindingMark, MarkFile, build_finding_mark
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.names import resolve_name
from nullbayes.core.options import ReadOptions
from nullbayes.core.origins import OriginKind
from nullbayes.reporting.brief import BriefListing, format_line
from nullbayes.reporting.brief_listings import list_row_trace, list_scan, list_trace
from nullbayes.reporting.json_output import JsonObject
from nullbayes.scanning.inheritance import replace_findings
from nullbayes.scanning.ranking import TableReport
from nullbayes.verdicts.classification import classify_finding


class BoundSource:
    """One source with fixed options. A request can select only among the results of its scan.

    Each request returns text in the brief format. The methods are not thread-safe.

    Args:
        source: The path or URL of the source.
        baseline: The path or URL with which `render_diff` compares it.
        config: The configuration. None selects the one that `mark` would use.
        follow_keys: Whether to search for causes in the tables that foreign keys refer to.
        options: The read options.

    Raises:
        UsageError: `source` or `baseline` is a pipe.
    """

    def __init__(
        self,
        source: str,
        baseline: str | None,
        config: Path | None,
        follow_keys: bool,
        options: ReadOptions,
    ) -> None:
        for location in filter(None, (source, baseline)):
            if get_path_or_url(location) is None:
                raise UsageError(f"mcp can't serve the pipe {location}. Save it to a file first.")
        self.baseline = baseline
        self._source, self._follow_keys, self._options = source, follow_keys, options
        self._mark_file = MarkFile(source, config, options)
        self._config_content = self._mark_file.read_text()
        self._scan: ScanResult | None = None
        self._diff: DiffResult | None = None
        self._traces: dict[tuple[str, str | None], JsonObject] = {}

    def clear_results(self) -> None:
        """Discard every cached result, so that the next request reads the source again."""
        self._scan, self._diff, self._traces = None, None, {}

    def render_scan(self, table: str | None, offset: int) -> str:
        """Return a page of the findings of `table`, or of all tables."""
        scan = self._get_scan()
        reports = scan.reports if table is None else [self._get_report(table)]
        return list_scan(scan.source, reports, scan.errors, scan.skipped).render(offset)

    def render_finding(self, finding_id: str, offset: int) -> str:
        """Return a page of the details of a finding of the scan or of the comparison."""
        is_change = self.baseline is not None and finding_id.startswith("d")
        return (self._get_diff() if is_change else self._get_scan()).to_brief(offset, finding_id)

    def render_diff(self, offset: int) -> str:
        """Return a page of the changes from the baseline."""
        return self._get_diff().to_brief(offset)

    def render_trace(
        self, table: str, column: str | None, origin_id: str | None, offset: int
    ) -> str:
        """Return a page of the origins of a column's NULLs or, without `column`, of lost rows."""
        report = self._get_report(table)
        if column is not None:
            column = resolve_name(column, report.profile.table.column_names, "column", report.name)
        if (report.name, column) not in self._traces:
            self._traces[report.name, column] = self._compute_trace(report.name, column)
        document = self._traces[report.name, column]
        listing = list_row_trace(document) if column is None else self._list_origins(document)
        return listing.render(offset, origin_id)

    def mark_findings(
        self, ids: Sequence[str], verdict: Literal["intended", "mistake"], reason: str
    ) -> str:
        """Write an agent's mark for each finding and those similar to it, or for none of them."""
        scan = self._get_scan()
        options = apply_config(self._options, self._mark_file.existing_path)
        marks = [
            build_finding_mark(
                finding,
                self._get_report(finding.table).profile.table,
                options,
                Verdict(verdict),
                reason,
                is_by_agent=True,
            )
            for finding in _select_findings(scan, ids)
        ]
        self._mark_file.input_paths = [
            path for path in scan.input_paths if path != self._mark_file.path
        ]
        edit = self._mark_file.apply_edits([mark.edit_config for mark in marks])
        # If someone else edited the file meanwhile, the next request notices it and scans again.
        if edit.before == self._config_content:
            self._config_content = edit.after
        scan.reports = tuple(_apply_marks(report, marks) for report in scan.reports)
        self._diff = None
        marked_ids = [mark.finding.id for mark in marks]
        return format_line(
            {"marked": marked_ids, "verdict": verdict, "config": str(self._mark_file.path)}
        )

    def _clear_if_config_changed(self) -> None:
        if (content := self._mark_file.read_text()) != self._config_content:
            self._config_content = content
            self.clear_results()

    def _get_scan(self) -> ScanResult:
        self._clear_if_config_changed()
        if self._scan is None:
            self._scan = nullbayes.scan(
                self._source,
                examples=0,
                follow_keys=self._follow_keys,
                config=self._mark_file.existing_path,
                **self._options,
            )
        return self._scan

    def _get_diff(self) -> DiffResult:
        assert self.baseline is not None
        self._clear_if_config_changed()
        if self._diff is None:
            config = self._mark_file.existing_path
            self._diff = nullbayes.diff(self.baseline, self._source, config=config, **self._options)
        return self._diff

    def _get_report(self, table: str) -> TableReport:
        reports = {report.name: report for report in self._get_scan().reports}
        return reports[resolve_name(table, list(reports), "table")]

    def _compute_trace(self, table: str, column: str | None) -> JsonObject:
        options = self._options.copy()
        if options.get("query") is None:
            options["table"] = table
        # Their patterns may match nothing in this table. `column` is one that they select.
        options["only_column"] = options["ignore_column"] = None
        return nullbayes.trace(
            self._source,
            column,
            rows=column is None,
            findings=False,
            config=self._mark_file.existing_path,
            **options,
        ).to_dict()

    def _list_origins(self, document: JsonObject) -> BriefListing:
        """Add to each stored origin the ids of the scan's findings on its column."""
        listing = list_trace(document)
        findings = [finding for report in self._get_scan().reports for finding in report.findings]
        for item, origin in zip(listing.items, document["origins"], strict=True):
            item.extras["column_findings"] = [
                finding.id
                for finding in findings
                if origin["kind"] == OriginKind.STORED and finding.table == origin["table"]
                if origin["column"] in finding.columns and not finding.placeholders
            ]
        return listing


def _select_findings(scan: ScanResult, ids: Sequence[str]) -> list[Finding]:
    findings = {finding.id: finding for report in scan.reports for finding in report.findings}
    selected_ids: list[str] = []
    for finding_id in ids:
        if finding_id not in findings:
            raise UsageError(f"The scan has no finding {finding_id!r}. Nothing was marked.")
        selected_ids += [finding_id, *(other.id for other in findings[finding_id].similar)]
    return [findings[finding_id] for finding_id in dict.fromkeys(selected_ids)]


def _apply_marks(report: TableReport, marks: Sequence[FindingMark]) -> TableReport:
    """Return `report` with the verdicts of `marks`, which saves scanning again."""
    marked = {
        mark.finding.id: replace(
            mark.finding,
            assessment=classify_finding(
                mark.finding.assessment.features, mark.mark.to_override(default_reason="")
            ),
        )
        for mark in marks
        if mark.finding.table == report.name
    }
    return replace_findings(report, (marked.get(f.id, f) for f in report.findings))
