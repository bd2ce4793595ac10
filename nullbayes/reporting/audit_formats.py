"""Machine-readable audit output: JSON, JUnit XML, Markdown, OpenMetrics and notifications."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from xml.etree import ElementTree

from nullbayes.core.alerts import Alert, AuditReport
from nullbayes.core.formatting import escape_control_characters, format_count, format_list
from nullbayes.reporting.json_output import (
    JSON_FORMAT_VERSION,
    JsonObject,
    dump_json,
    pick_attributes,
    serialize_condition,
    serialize_table_errors,
)

_STATUS_PHRASES = {"pass": "passed", "fail": "failed", "error": "could not finish"}
_SEVERITY_NOUNS = {"fail": "failure", "warn": "warning", "info": "note"}
_MAX_NOTIFICATION_LENGTH = 1900  # Discord's limit is 2,000 characters
_MAX_LINE_LENGTH = 600
_MAX_HEADLINE_TABLES = 3
_ROW_FAILURE_PREFIXES = {
    ("rows_lost", "empty"): "Rows were lost in",
    ("gone",): "It no longer has",
    ("rows_duplicated",): "Rows were duplicated in",
}


def serialize_alert(alert: Alert) -> JsonObject:
    """Serialize an alert with its measurements, its query and its acceptance."""
    conditions = [serialize_condition(condition) for condition in alert.conditions]
    return {
        **pick_attributes(alert, "kind table columns message severity id state"),
        "conditions": conditions,
        "other_segments": [list(map(serialize_condition, s)) for s in alert.other_segments],
        **pick_attributes(alert, "since first_seen rate expected segment_rate segment_expected"),
        **pick_attributes(alert, "rows where query worse owners downstream accepted_until reason"),
    }


def serialize_audit(report: AuditReport) -> JsonObject:
    """Serialize an audit's status, alerts and per-table summaries."""
    return {
        **_serialize_header(report),
        "findings": [serialize_alert(alert) for alert in report.findings],
        "skipped": serialize_table_errors(report.skipped),
        "undelivered": list(report.undelivered),
        "tables": [
            pick_attributes(
                table, "name rows missing step newest loading baseline segment_columns delays notes"
            )
            for table in report.tables
        ],
    }


def serialize_notification(report: AuditReport, new_alerts: Sequence[Alert]) -> JsonObject:
    """Build the payload that announces `new_alerts`, with a text short enough for chat services."""
    lines = [f"Error in {error.table}: {error.message}" for error in report.errors]
    lines += [_format_notification_line(alert) for alert in new_alerts]
    lines_to_send = (
        truncate_lines(_to_single_line(line), _MAX_LINE_LENGTH)
        for line in (format_audit_headline(report), *lines)
    )
    text = truncate_lines("\n".join(lines_to_send), _MAX_NOTIFICATION_LENGTH)
    return {
        **_serialize_header(report),
        "text": text,
        "findings": [serialize_alert(alert) for alert in new_alerts],
    }


def _format_notification_line(alert: Alert) -> str:
    owners = f", for {format_list(alert.owners)}" if alert.owners else ""
    id_note = "" if alert.state == "resolved" else f" (id {alert.id}{owners})"
    return f"{format_alert_label(alert).capitalize()} in {alert.table}: {alert.message}{id_note}"


def truncate_lines(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` by dropping whole lines and stating how many were dropped."""
    if len(text) <= max_length:
        return text
    lines = text.split("\n")
    for line_count in range(len(lines) - 1, 0, -1):
        truncated = "\n".join([*lines[:line_count], f"… and {len(lines) - line_count:,} more"])
        if len(truncated) <= max_length:
            return truncated
    return text[: max_length - 1] + "…"


def _serialize_header(report: AuditReport) -> JsonObject:
    return {
        "format": JSON_FORMAT_VERSION,
        "status": report.status,
        "source": report.source,
        "run": report.run,
        "at": report.at,
        "errors": serialize_table_errors(report.errors),
    }


def format_audit_headline(report: AuditReport) -> str:
    """State the audit's source, status and alert counts in one sentence."""
    counts = format_alert_counts(report.findings)
    prefix = "The audit of" if report.against is None else f"Compared with {report.against},"
    headline = f"{prefix} {report.source} {_STATUS_PHRASES[report.status]}"
    headline = f"{headline}: {counts}." if counts else f"{headline}."
    return " ".join([headline, *_describe_row_failures(report)])


def _describe_row_failures(report: AuditReport) -> Iterator[str]:
    """Yield a sentence for each way in which a comparison's tables lost or duplicated rows."""
    for kinds, prefix in _ROW_FAILURE_PREFIXES.items() if report.against is not None else ():
        if tables := [alert.table for alert in report.failing_alerts if alert.kind in kinds]:
            yield f"{prefix} {format_list(tables, _MAX_HEADLINE_TABLES)}."


def format_alert_counts(alerts: Sequence[Alert]) -> str:
    """Count alerts by label, as in "1 new failure and 2 resolved findings"."""
    labels = [format_alert_label(alert) for alert in alerts]
    return format_list([format_count(labels.count(kind), kind) for kind in dict.fromkeys(labels)])


def format_alert_label(alert: Alert) -> str:
    """Label an alert by state and severity.

    One without an id is not tracked between runs, and so has no state.
    """
    if alert.state in ("resolved", "accepted"):
        return f"{alert.state} finding"
    state = "worsened" if alert.worse else alert.state
    return (
        f"{state} {_SEVERITY_NOUNS[alert.severity]}"
        if alert.id
        else _SEVERITY_NOUNS[alert.severity]
    )


def _to_single_line(text: str) -> str:
    return escape_control_characters(text.replace("\n", " "))


def render_junit(report: AuditReport) -> str:
    """Render JUnit XML with one test case per alert, and one per table that does not fail."""

    def sanitize_xml_text(text: str) -> str:
        return re.sub("[\ufffe\uffff]", "\ufffd", _to_single_line(text))

    def add_test_case(table: str, name: str, outcome: str = "", message: str = "") -> None:
        test = ElementTree.SubElement(
            suite, "testcase", classname=sanitize_xml_text(table), name=sanitize_xml_text(name)
        )
        if outcome:
            attributes = {} if outcome == "system-out" else {"message": sanitize_xml_text(message)}
            ElementTree.SubElement(test, outcome, attributes).text = sanitize_xml_text(message)

    root = ElementTree.Element("testsuites", name="nullbayes")
    suite = ElementTree.SubElement(root, "testsuite", name=sanitize_xml_text(report.source))
    failing = report.failing_alerts
    failing_tables = {alert.table for alert in failing}
    for table in report.tables:
        if table.name not in failing_tables:
            add_test_case(table.name, "audit")
    for alert in report.findings:
        name = f"{alert.kind} {', '.join(alert.columns)}".strip()
        outcome = "failure" if alert in failing else "system-out"
        add_test_case(alert.table, name, outcome, alert.message)
    for outcome, errors in (("error", report.errors), ("skipped", report.skipped)):
        for error in errors:
            add_test_case(error.table, "audit", outcome, error.message)
    totals = {"tests": len(suite), "failures": len(failing), "errors": len(report.errors)}
    for element in (root, suite):
        element.attrib |= {name: str(count) for name, count in totals.items()}
    suite.attrib |= {"skipped": str(len(report.skipped)), "timestamp": report.at[:19]}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def render_markdown(report: AuditReport) -> str:
    """Render a Markdown summary with a table of errors, alerts and skipped tables."""

    def escape_markdown(text: str) -> str:
        # Dots, colons and @ are escaped too, so that addresses do not become links or mentions.
        return re.sub(r"[\\`*_\[\]<>&|~#$!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", _to_single_line(text))

    rows = [("error", error.table, error.message) for error in report.errors]
    rows += [(format_alert_label(alert), alert.table, alert.message) for alert in report.findings]
    rows += [("skipped", error.table, error.message) for error in report.skipped]
    lines = [f"### {escape_markdown(format_audit_headline(report))}", "", format_coverage(report)]
    if rows:
        lines += ["", "| state | table | finding |", "| --- | --- | --- |"]
        lines += [f"| {' | '.join(map(escape_markdown, row))} |" for row in rows]
    for error in report.undelivered:
        lines += ["", f"Not delivered: {escape_markdown(error)}"]
    return "\n".join(lines) + "\n"


def format_coverage(report: AuditReport) -> str:
    """State how many tables and rows the audit checked."""
    rows = sum(table.rows for table in report.tables)
    empty_count = sum(not table.rows for table in report.tables)
    empty_text = f" ({empty_count:,} empty)" if empty_count and rows else ""
    return f"{format_count(len(report.tables), 'table')}{empty_text}, {format_count(rows, 'row')}."


def render_metrics(report: AuditReport) -> str:
    """Render the audit's status, alert counts and missing rates as OpenMetrics gauges."""

    def format_gauge(
        name: str, description: str, samples: list[tuple[dict[str, str], float]]
    ) -> Iterator[str]:
        yield f"# HELP nullbayes_{name} {description}"
        yield f"# TYPE nullbayes_{name} gauge"
        for labels, value in samples:
            pairs = {"source": report.source, **labels}.items()
            label_text = ",".join(_format_metric_label(*pair) for pair in pairs)
            yield f"nullbayes_{name}{{{label_text}}} {value}"

    tables, timestamp = report.tables, int(datetime.fromisoformat(report.at).timestamp())
    open_alerts = [
        (alert.table, alert.severity)
        for alert in report.findings
        if alert.state in ("new", "ongoing")
    ]
    names = dict.fromkeys([*(table.name for table in tables), *(name for name, _ in open_alerts)])
    lines = [
        *format_gauge(
            "audit_status",
            "1 for the status of the latest audit.",
            [({"status": status}, int(status == report.status)) for status in _STATUS_PHRASES],
        ),
        *format_gauge("audit_timestamp_seconds", "When the latest audit began.", [({}, timestamp)]),
        *format_gauge(
            "findings",
            "Open findings.",
            [
                ({"table": name, "severity": severity}, open_alerts.count((name, severity)))
                for name in names
                for severity in ("fail", "warn")
            ],
        ),
        *format_gauge(
            "rows", "Rows in the table.", [({"table": table.name}, table.rows) for table in tables]
        ),
        *format_gauge(
            "missing_ratio",
            "Share of the rows that lack the column, apart from those that a rule excuses.",
            [
                ({"table": table.name, "column": column}, missing / table.rows)
                for table in tables
                for column, missing in table.missing.items()
                if table.rows
            ],
        ),
    ]
    return "\n".join([*lines, "# EOF\n"])


def _format_metric_label(name: str, value: str) -> str:
    text = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{text.encode(errors="replace").decode()}"'


AUDIT_RENDERERS: dict[str, Callable[[AuditReport], str]] = {
    "json": lambda report: dump_json(serialize_audit(report)) + "\n",
    "junit": render_junit,
    "markdown": render_markdown,
    "metrics": render_metrics,
}
