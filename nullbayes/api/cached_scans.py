"""Saves a scan in the scan cache, and renders later pages of its brief format from there."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from nullbayes.api.command_context import get_path_or_url
from nullbayes.api.configuration import apply_config
from nullbayes.core.logs import tolerate
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.schema import Table
from nullbayes.remediation.scan_cache import CachedScan, ScanCache
from nullbayes.sources.fingerprint import has_volatile_sql
lazy from nullbayes.core.findings import Finding
lazy from nullbayes.core.redaction import Redactor
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_scan_summary
lazy from nullbayes.scanning.ranking import TableReport, summarize_scan
lazy from nullbayes.sources.session import SourceSession, TableResults


class ScanRecorder:
    """Collects a cache entry during a scan. Create it before the source is opened.

    Args:
        source: The source as the caller passed it.
        options: The read options, with the configuration applied.
        follow_keys: Whether the scan seeks causes in tables that are one join away.
        value_expression: The `value` by which the scan ranks.
    """

    def __init__(
        self, source: object, options: ReadOptions, follow_keys: bool, value_expression: str | None
    ) -> None:
        self._cache = ScanCache(get_path_or_url(source), options, follow_keys)
        # A write during the scan then invalidates the entry.
        self._entry = CachedScan(
            {}, self._cache.compute_state_digest(), value_expression=value_expression
        )
        self._table_findings: list[Finding] = []

    def record_table_reports(self, session: SourceSession, reports: Sequence[TableReport]) -> None:
        """Record the findings before they are linked across tables, as a lookup by id has them."""
        self._table_findings = [finding for report in reports for finding in report.findings]
        if self._entry.state_digest and has_volatile_sql(session.source, session.options):
            self._entry = replace(self._entry, state_digest=None)
        self._entry = replace(self._entry, input_paths=tuple(map(str, session.source.files)))

    def save(self, results: TableResults[TableReport], redactor: Redactor) -> None:
        """Save the entry, given the `results` that `redactor` has redacted."""
        if not self._cache.is_writable:
            return
        table_by_id = {finding.id: finding.table for finding in self._table_findings}
        entry = CachedScan(table_by_id)
        has_unique_ids = len(table_by_id) == len(self._table_findings)
        # An error, such as a lack of memory, may not recur, and it affects the other tables.
        if self._entry.state_digest and has_unique_ids and not results.errors:
            with tolerate("cache the scan's settings", TypeError):
                entry = self._complete_entry(table_by_id, results, redactor)
        self._cache.save(entry)

    def _complete_entry(
        self, table_by_id: dict[str, str], results: TableResults[TableReport], redactor: Redactor
    ) -> CachedScan:
        summary = summarize_scan(results.source, results.tables, (), results.skipped)
        shown = {f.id: _drop_examples(f) for table in summary.tables for f in table.findings}
        tables = tuple(
            replace(
                table,
                table=_drop_value_labels(table.table),
                findings=tuple(shown[finding.id] for finding in table.findings),
            )
            for table in summary.tables
        )
        ranked_findings = tuple(shown[finding.id] for finding in summary.ranked_findings)
        usable = [f for f in self._table_findings if _has_same_rows(f, shown[f.id])]
        # Linking and redaction leave most findings as they are, so those are stored once.
        changed = redactor.redact([f for f in usable if f != shown[f.id]])
        return replace(
            self._entry,
            table_by_id=table_by_id,
            settings_digest=self._cache.settings_digest,
            summary=replace(summary, tables=tables, ranked_findings=ranked_findings),
            findings={f.id: shown[f.id] for f in usable} | {f.id: f for f in changed},
        )


def load_brief_listing(
    source: object,
    options: ReadOptions,
    follow_keys: bool,
    value_expression: str | None,
    config: PathLike | None,
) -> BriefListing | None:
    """Return the brief listing that a scan with these arguments would give, if it is cached."""
    entry = ScanCache(get_path_or_url(source), apply_config(options, config), follow_keys).load()
    if entry and entry.summary and entry.value_expression == value_expression:
        return list_scan_summary(entry.summary)
    return None


def _has_same_rows(finding: Finding, redacted: Finding) -> bool:
    """Return whether no value that selects the rows of `finding` is hidden in `redacted`."""
    get_selection = attrgetter("conditions", "placeholders", "where")
    return bool(get_selection(finding) == get_selection(redacted))


def _drop_examples(finding: Finding) -> Finding:
    """Examples are added last, so the upstream findings in `follows` have none."""
    return replace(finding, examples=()) if finding.examples else finding


def _drop_value_labels(table: Table) -> Table:
    columns = (replace(column, labels=()) if column.labels else column for column in table.columns)
    return replace(table, columns=tuple(columns))
