"""Selects what the brief format shows of a scan, a trace, a comparison and an audit."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.schema import TableError
from nullbayes.core.summaries import ScanSummary, TableSummary
from nullbayes.reporting.brief import BriefItem, BriefListing
from nullbayes.reporting.finding_messages import describe_finding
from nullbayes.reporting.json_output import JsonObject, serialize_finding, serialize_table_errors
from nullbayes.scanning.ranking import TableReport, summarize_scan

_MAX_LISTED_NAMES = 6
_MAX_LISTED_FINDINGS = 5


def list_scan(
    source: str,
    reports: Sequence[TableReport],
    errors: Sequence[TableError],
    skipped: Sequence[TableError],
) -> BriefListing:
    """Return the listing of a scan's reports."""
    return list_scan_summary(summarize_scan(source, reports, errors, skipped))


def list_scan_summary(scan: ScanSummary) -> BriefListing:
    """Return the findings in rank order, with those that look intended last."""
    by_table = {summary.table.name: summary for summary in scan.tables}
    ranked = sorted(scan.ranked_findings, key=lambda f: f.verdict is Verdict.INTENDED)
    ranked_keys = {(finding.table, finding.id) for finding in ranked}
    unlisted = [f for t in scan.tables for f in t.findings if (f.table, f.id) not in ranked_keys]
    summary = {
        "source": scan.source,
        "tables": len(scan.tables),
        "findings": Counter(finding.verdict.value for finding in ranked),
    }
    notes = [{"note": [name, note]} for name, t in by_table.items() for note in t.table.notes]
    failures = {
        "errors": serialize_table_errors(scan.errors),
        "skipped": serialize_table_errors(scan.skipped),
    }
    return BriefListing(
        summary | _count_failures(failures) | ({"notes": len(notes)} if notes else {}),
        "verdict confidence p_mistake table columns rows table_rows message",
        [_build_finding_item(finding, by_table[finding.table]) for finding in ranked],
        [*_list_failures(failures), *notes],
        [_build_finding_item(finding, by_table[finding.table]) for finding in unlisted],
    )


def _build_finding_item(finding: Finding, summary: TableSummary) -> BriefItem:
    values = (
        finding.verdict.value,
        round(finding.confidence, 2),
        round(finding.assessment.defect_probability, 2),
        finding.table,
        _shorten_names(finding.columns),
        finding.rows,
        summary.row_count,
        describe_finding(finding),
    )
    extras = {
        "marked": finding.marked and ("agent" if finding.marked_by_agent else "person"),
        "declared": finding.declared,
        "similar": _shorten_names([other.id for other in finding.similar]),
    }
    return BriefItem(finding.id, values, extras, partial(_describe_in_detail, finding, summary))


def _describe_in_detail(finding: Finding, summary: TableSummary) -> JsonObject:
    """Return the JSON of a finding, and the columns of its table as context."""
    document = serialize_finding(finding) | {"message": describe_finding(finding, None)}
    query = document.pop("query")
    for key in ("features", "where", "columns", "weight", "completes_so_far"):
        del document[key]
    columns = dict(summary.missing_counts)
    table = {"table": finding.table, "table_rows": summary.row_count}
    return table | document | {"table_missing_by_column": columns, "query": query}


def list_trace(document: JsonObject) -> BriefListing:
    """Return the origins in the JSON `document` of a column's trace."""

    def build_item(number: int, origin: JsonObject) -> BriefItem:
        findings = [[f["id"], f["verdict"], f["traced_rows"]] for f in origin["findings"]]
        values = [origin[key] for key in fields.split()]
        extras = {"findings": findings[:_MAX_LISTED_FINDINGS]}
        return BriefItem(f"o{number}", values, extras, origin.copy)

    fields = "kind table column rows message"
    items = [build_item(number, origin) for number, origin in enumerate(document["origins"], 1)]
    return BriefListing(_pick_keys(document, "source table column missing stale"), fields, items)


def list_row_trace(document: JsonObject) -> BriefListing:
    """Return the origins in the JSON `document` of `trace --rows`."""
    fields = "kind effect table rows input_rows message"
    origins = [*document["origins"], *document["unmatched"]]
    items = [_build_item(f"o{number}", o, fields) for number, o in enumerate(origins, 1)]
    return BriefListing(_pick_keys(document, "source table rows stale"), fields, items)


def list_diff(document: JsonObject) -> BriefListing:
    """Return the changes in the JSON `document` of a comparison."""
    fields = "severity kind table columns message"
    changes = document["findings"]
    items = [_build_item(f"d{number}", c, fields) for number, c in enumerate(changes, 1)]
    summary = _pick_keys(document, "status before after") | _count_failures(document)
    summary["findings"] = Counter(change["severity"] for change in changes)
    if document["unbuilt"]:
        summary["unbuilt"] = len(document["unbuilt"])
    return BriefListing(summary, fields, items, _list_failures(document))


def list_audit(document: JsonObject) -> BriefListing:
    """Return the alerts in the JSON `document` of an audit."""
    fields = "state severity kind table columns rows message"
    alerts = document["findings"]
    summary = _pick_keys(document, "status source run at") | _count_failures(document)
    summary["findings"] = Counter(f"{alert['state']} {alert['severity']}" for alert in alerts)
    items = [_build_item(alert["id"], alert, fields) for alert in alerts]
    return BriefListing(summary, fields, items, _list_failures(document))


def _build_item(item_id: str, document: JsonObject, fields: str) -> BriefItem:
    values = [
        _shorten_names(document[key]) if key == "columns" else document[key]
        for key in fields.split()
    ]
    return BriefItem(item_id, values, {}, document.copy)


def _shorten_names(names: Sequence[str]) -> list[str]:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    if omitted_count <= 1:
        return list(names)
    return [*names[:_MAX_LISTED_NAMES], f"… {omitted_count} more"]


def _pick_keys(document: JsonObject, keys: str) -> JsonObject:
    return {key: document[key] for key in keys.split() if document.get(key) not in (None, [])}


def _count_failures(document: JsonObject) -> JsonObject:
    return {key: len(document[key]) for key in ("errors", "skipped") if document.get(key)}


def _list_failures(document: Mapping[str, Iterable[object]]) -> list[JsonObject]:
    labels = {"errors": "error", "skipped": "skipped"}
    return [{label: failure} for key, label in labels.items() for failure in document.get(key, ())]
