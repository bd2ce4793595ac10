"""The rank stage of a scan: orders findings within a table, and across a database."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Relationship, TableError
from nullbayes.core.summaries import ScanSummary, TableSummary
lazy from nullbayes.profiling.predictors import Predictor
lazy from nullbayes.profiling.table_profile import Profile
lazy from nullbayes.verdicts.model import is_residue

_VERDICT_ORDER = (Verdict.INTENDED, Verdict.MISTAKE, Verdict.UNEXPLAINED, Verdict.POSSIBLE)
_MAX_PROBABILITY = 0.95  # beyond it, a few certain cells would outrank a large and likely loss
_ODDS_EXPONENT = 3
_EXPOSURE_FACTOR = 10  # a row that reaches a dashboard counts as much as this many others


@immutable(eq=False)
class TableReport:
    """The result of scanning one table.

    Attributes:
        profile: Its exact counts: columns, patterns, pairs and blocks.
        predictors: For each column, the columns whose missingness predicts its own.
        fixes: The findings that do not look intended, most important first.
        rules: The findings that look intended.
        relationships: The foreign keys that were followed.
    """

    profile: Profile
    predictors: tuple[Predictor, ...]
    fixes: tuple[Finding, ...]
    rules: tuple[Finding, ...]
    relationships: tuple[Relationship, ...] = ()

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.fixes + self.rules


def compute_priority(size: float, defect_probability: float) -> float:
    """Return the priority of a fix: its size, scaled so that doubt weighs more than size does."""
    probability = min(defect_probability, _MAX_PROBABILITY)
    return size * math.pow(probability / (1 - probability), _ODDS_EXPONENT)


def is_leftover(finding: Finding) -> bool:
    """Return whether a finding has no cause, and is only noise or the rest of a column."""
    is_rest = finding.overlapped and finding.kind is FindingKind.SCATTERED
    return is_rest or is_residue(finding.assessment.feature_values)


def compute_rank_key(finding: Finding) -> tuple[int, int, bool, float, int]:
    """Return the sort key of a finding: by verdict, then by price or priority."""
    if finding.price:
        priority = abs(finding.price.value) * finding.weight
    else:
        copied_count = sum(cells.rows for cells in finding.downstream if not cells.via)
        priority = (finding.rows + copied_count) * finding.weight
        if finding.details.absent_rows:  # such a row lacks all of its values
            priority *= finding.details.absent_rows.value_count
        if finding.verdict is not Verdict.INTENDED:
            priority = compute_priority(priority, finding.assessment.defect_probability)
    if finding.context.exposures:
        priority *= _EXPOSURE_FACTOR
    # What other findings leave of a column comes after them, however small they are.
    is_minor = (
        is_leftover(finding)
        and not (finding.price or finding.declared)
        and finding.verdict is not Verdict.INTENDED
    )
    is_unused_column = finding.kind is FindingKind.EMPTY and finding.verdict is Verdict.UNEXPLAINED
    tier = _VERDICT_ORDER.index(finding.verdict)
    return tier, is_minor + 2 * is_unused_column, not finding.price, -priority, -finding.cells


def select_base_tables(reports: Sequence[TableReport]) -> Sequence[TableReport]:
    """Return the reports of tables. Views repeat their rows, so they count only without tables."""
    return [report for report in reports if not report.profile.table.is_view] or reports


def rank_findings(reports: Sequence[TableReport]) -> list[Finding]:
    """Return the findings of a database in one order, without those that repeat another."""
    base_tables = {report.name for report in select_base_tables(reports)}
    all_tables = {report.name for report in reports}
    findings = [
        finding
        for report in reports
        for finding in report.findings
        if report.name in base_tables or finding.origin or finding.follows or finding.declared
        if not _has_upstream_in(finding, all_tables)
        if not (finding.same_as and finding.same_as[0] in all_tables)
    ]
    copies = {(f.table, cells.table, cells.column) for f in findings for cells in f.downstream}

    def is_listed_at_parent(finding: Finding) -> bool:
        parent = finding.details.copied_from
        return parent is not None and (parent.table, finding.table, finding.columns[0]) in copies

    return sorted(filterfalse(is_listed_at_parent, findings), key=compute_rank_key)


def summarize_scan(
    source: str,
    reports: Sequence[TableReport],
    errors: Sequence[TableError],
    skipped: Sequence[TableError],
) -> ScanSummary:
    """Return the ranked findings of `reports`, with the schema and counts of each table."""
    tables = tuple(
        TableSummary(r.profile.table, r.profile.rows, r.profile.missing, r.findings)
        for r in reports
    )
    return ScanSummary(source, tables, tuple(rank_findings(reports)), (*errors,), (*skipped,))


def _has_upstream_in(finding: Finding, tables: Collection[str]) -> bool:
    upstream = finding.follows
    return upstream is not None and (upstream.table in tables or _has_upstream_in(upstream, tables))


def rank_tables(reports: Sequence[TableReport]) -> list[TableReport]:
    """Sort tables by their cells that look like mistakes, then by missing cells. Views go last."""

    def compute_key(report: TableReport) -> tuple[bool, float, int]:
        mistakes = sum(f.cells * f.weight for f in report.fixes if f.verdict is Verdict.MISTAKE)
        return report.profile.table.is_view, -mistakes, -report.profile.missing_cells

    return sorted(reports, key=compute_key)


def count_cells_by_verdict(findings: Iterable[Finding]) -> Counter[Verdict]:
    """Return the NULLs of ranked findings by verdict, with those of copies and similar findings."""
    cell_counts: Counter[Verdict] = Counter()
    for finding in findings:
        if finding.kind is not FindingKind.PLACEHOLDER:
            copied_count = sum(cells.rows for cells in finding.downstream if not cells.is_view)
            cell_counts[finding.verdict] += finding.total_cells + copied_count
    return cell_counts
