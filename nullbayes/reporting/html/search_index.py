"""The data behind a report's search box: every column of every table, with its findings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.formatting import escape_control_characters, format_count, format_percent
from nullbayes.reporting import finding_messages
from nullbayes.reporting.html.figure import ChartRecord
from nullbayes.scanning.ranking import TableReport


def build_search_index(
    reports: Sequence[TableReport], anchors: Mapping[str, str]
) -> list[ChartRecord]:
    """Return one entry per table for search.js. `anchors` maps table names to element ids."""
    return [_build_table_entry(report, anchors.get(report.name)) for report in reports]


def _build_table_entry(report: TableReport, anchor: str | None) -> ChartRecord:
    findings, profile = report.findings, report.profile
    cell_counts = defaultdict(list)
    for index, finding in enumerate(findings):
        for name, cells in finding.cells_by_column.items():
            cell_counts[name].append((cells, index))
    return {
        "name": escape_control_characters(report.name),
        "anchor": anchor,
        "findings": [
            (
                finding.id,
                finding.verdict.value,
                escape_control_characters(_summarize_finding(finding)),
            )
            for finding in findings
        ],
        "columns": [
            (
                escape_control_characters(column.name),
                f"{column.missing:,} ({format_percent(column.rate)})" if column.missing else "",
                sorted(cell_counts[column.name], key=lambda entry: -entry[0]),
            )
            for column in profile.columns
        ],
    }


def _summarize_finding(finding: Finding) -> str:
    if finding.kind is FindingKind.PLACEHOLDER:
        return "placeholders" + (", possibly" if finding.verdict is Verdict.POSSIBLE else "")
    cause = finding_messages.summarize_cause(finding) or "no cause found"
    other_column_count = len(finding.columns) - 1
    return cause + (
        f", with {format_count(other_column_count, 'other column')}"
        if finding.conditions and other_column_count
        else ""
    )
