"""Scans every table of a source, and then relates their findings to each other."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.core.schema import TableError
from nullbayes.scanning.scanner import TableScanner
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession, TableResults
from nullbayes.sql import nodes
lazy from nullbayes.core.findings import ColumnCells, Finding, FindingKind, Override, Verdict
lazy from nullbayes.profiling.flag_counts import count_flags
lazy from nullbayes.scanning.context import add_exposures
lazy from nullbayes.scanning.conventions import group_conventions
lazy from nullbayes.scanning.enrichment import fetch_example_rows
lazy from nullbayes.scanning.inheritance import (
    FindingKey,
    inherit_verdict,
    list_upstream_chain,
    replace_findings,
)
lazy from nullbayes.scanning.ranking import TableReport, rank_findings
lazy from nullbayes.scanning.row_predicates import RowLocator
lazy from nullbayes.scanning.table_scan import TableScan
lazy from nullbayes.verdicts.classification import classify_finding, inherit_assessment

type Reports = tuple[TableReport, ...]


def scan_database(
    session: SourceSession,
    alpha: float,
    follow_keys: bool,
    all_patterns: bool,
    example_count: int,
    visit: Callable[[TableScan], None] | None = None,
    visit_unlinked: Callable[[SourceSession, Reports], None] | None = None,
) -> TableResults[TableReport]:
    """Scan the selected tables, and link copies, views and conventions across them.

    Args:
        session: The open source.
        alpha: The smoothing of the Naive Bayes predictors.
        follow_keys: Whether causes are also sought one join away.
        all_patterns: Whether to report every pattern, and not only the most frequent ones.
        example_count: How many of the top fixes get example rows.
        visit: Called with each table's scan while that table is open.
        visit_unlinked: Called with all reports before they are linked.

    Returns:
        A report for each table that could be read, and an error for each other.
    """
    scanner = TableScanner(session, follow_keys, alpha, all_patterns)
    results = scanner.scan_all(visit)
    if visit_unlinked:
        visit_unlinked(session, results.tables)
    locators = {name: scan.locator for name, scan in scanner.scans.items() if scan.locator}

    def link_tables() -> Reports:
        reports = _link_parent_copies(session.source, locators, results.tables)
        reports = _propagate_to_views(_declare_at_origins(reports))
        reports = add_exposures(session, reports, scanner.untraced_tables)
        reports = _update_findings(reports, group_conventions(reports))
        return _add_examples(session.source, locators, reports, example_count)

    try:
        return replace(results, tables=session.run_in_snapshot(link_tables))
    except SourceError as error:
        return replace(results, errors=(*results.errors, TableError(results.source, str(error))))


def _update_findings(reports: Reports, changed: Mapping[FindingKey, Finding]) -> Reports:
    return tuple(
        replace_findings(report, (changed.get((f.table, f.id), f) for f in report.findings))
        for report in reports
    )


def _add_examples(
    source: Source, locators: Mapping[str, RowLocator], reports: Reports, example_count: int
) -> Reports:
    tables = {report.name: report.profile.table for report in reports}
    fixes = [f for f in rank_findings(reports) if f.verdict is not Verdict.INTENDED]
    changed = {}
    for fix in fixes[:example_count]:
        if fix.kind not in (FindingKind.EMPTY, FindingKind.ABSENT_ROWS):
            rows = fetch_example_rows(source, locators[fix.table], tables[fix.table], fix)
            changed[fix.table, fix.id] = replace(fix, examples=rows)
    return _update_findings(reports, changed)


def _declare_at_origins(reports: Reports) -> Reports:
    """Apply each constraint that is violated downstream to the finding at the NULLs' origin.

    A mistake there gets the constraint as its reason. Any other finding becomes a mistake only if
    all of its cells violate the constraint, and it is then listed with the downstream finding.
    """
    findings = {(f.table, f.id): f for report in reports for f in report.findings}
    changed: dict[FindingKey, Finding] = {}
    for key, finding in findings.items():
        is_violation = finding.declared and finding.verdict is Verdict.MISTAKE
        if not (is_violation and finding.assessment.declared):
            continue
        upstream = list_upstream_chain(finding)[-1]
        root_key = upstream.details.detached_from or (upstream.table, upstream.id)
        root = findings.get(root_key)
        if root is None or root.is_overridden or root_key in changed:
            continue
        declared = Override(finding.verdict, f"In {finding.table}: {finding.reasons[0]}")
        assessment = classify_finding(root.assessment.features, declared=declared)
        if root.verdict is Verdict.MISTAKE:
            changed[root_key] = replace(root, assessment=assessment)
        elif finding.cells == root.cells and not finding.follows:
            changed[root_key] = replace(root, assessment=assessment, same_as=key)
    return _update_findings(reports, changed)


def _propagate_to_views(reports: Reports) -> Reports:
    """Give views the final verdicts upstream, and list the tables that each finding reaches."""
    findings = {(f.table, f.id): f for report in reports for f in report.findings}
    views = {report.name for report in reports if report.profile.table.is_view}
    reached: dict[FindingKey, list[ColumnCells]] = defaultdict(list)
    for finding in sorted(findings.values(), key=lambda finding: len(list_upstream_chain(finding))):
        if chain := [f for f in list_upstream_chain(finding)[1:] if (f.table, f.id) in findings]:
            reached[chain[-1].table, chain[-1].id] += [
                ColumnCells(finding.table, column, count, chain[0].table, finding.table in views)
                for column, count in finding.cells_by_column.items()
            ]

    # Each upstream finding is resolved once, so the chains of views share their objects.
    resolved: dict[FindingKey, Finding] = {}

    def inherit_final_verdict(finding: Finding) -> Finding:
        if not (upstream := finding.follows):
            return finding
        if (key := (upstream.table, upstream.id)) not in resolved:
            resolved[key] = inherit_final_verdict(findings.get(key, upstream))
        return inherit_verdict(finding, resolved[key])

    changed = {
        key: replace(
            inherit_final_verdict(finding), downstream=(*finding.downstream, *reached[key])
        )
        for key, finding in findings.items()
    }
    return _update_findings(reports, changed)


def _link_parent_copies(
    source: Source, locators: Mapping[str, RowLocator], reports: Reports
) -> Reports:
    """List under each parent's finding its copies in child tables, which inherit its verdict."""
    base_reports = {report.name: report for report in reports if not report.profile.table.is_view}
    changed: dict[FindingKey, Finding] = {}
    for copy in (finding for report in base_reports.values() for finding in report.findings):
        parent_cells = copy.details.copied_from
        if not parent_cells or parent_cells.table not in base_reports or copy.follows:
            continue
        parents = [
            changed.get((finding.table, finding.id), finding)
            for finding in base_reports[parent_cells.table].findings
            if finding.cells_by_column.get(parent_cells.column)
            if not (finding.placeholders or finding.details.copied_from)
        ]
        row_counts = list(_count_copied_rows(source, locators, copy, parents))
        if sum(row_counts) != copy.cells:  # some lead to parent rows that are not reported
            continue
        if copy.declared and any(parent.verdict is not copy.verdict for parent in parents):
            continue  # listed under those, its own verdict would not be shown
        for parent, row_count in zip(parents, row_counts, strict=True):
            if row_count:
                downstream = *parent.downstream, ColumnCells(copy.table, copy.columns[0], row_count)
                changed[parent.table, parent.id] = replace(parent, downstream=downstream)
        if not copy.marked:
            assessment = inherit_assessment(copy, parents[row_counts.index(max(row_counts))])
            changed[copy.table, copy.id] = replace(copy, assessment=assessment)
    return _update_findings(reports, changed)


def _count_copied_rows(
    source: Source, locators: Mapping[str, RowLocator], copy: Finding, parents: Sequence[Finding]
) -> Iterator[int]:
    """Yield, per finding of the parent, the copy's rows that lead to it and to no earlier one."""
    child_locator = locators[copy.table]
    child = child_locator.relation
    link = child.find_link(copy.conditions[0])
    assert link, "a copy's condition is on its parent"
    exclusions: list[exp.Expr] = []
    for parent in parents:
        locator = locators[parent.table]
        in_parent = nodes.build_and([locator.build_predicate(parent), *exclusions])
        leads_to_parent = link.build_semi_join(child, locator.relation, in_parent)
        where = nodes.build_and([child_locator.build_predicate(copy), leads_to_parent])
        yield count_flags(source, child, [], where).row_count
        exclusions.append(nodes.build_not_true(locator.build_predicate(parent)))
