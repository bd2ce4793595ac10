"""Terminal rendering of the `scan` summary: verdicts, findings, then tables by priority."""

from collections.abc import Iterator

from rich.console import RenderableType

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.formatting import format_count, format_list, format_percent
from nullbayes.profiling.blocks import map_block_representatives
from nullbayes.reporting import finding_messages, findings_text, profile_text, terminal
from nullbayes.scanning.ranking import TableReport, rank_findings, rank_tables

MAX_FIXES = 5
_MAX_TABLES = 10
_MAX_COLUMNS = 12
_MAX_SENTENCES = 3


def render_scan_summary(
    listing: findings_text.ScanListing, show_all: bool
) -> Iterator[RenderableType]:
    """Yield the output of `nullbayes scan`. `show_all` lifts every limit on list lengths."""

    def get_limit(default: int) -> int | None:
        return None if show_all else default

    if listing.has_failed:
        return
    reports = listing.reports
    yield from findings_text.render_overview(listing)
    yield from findings_text.render_sections(
        listing, [get_limit(MAX_FIXES), get_limit(3), get_limit(3)], detailed=False
    )
    reports_with_findings = [report for report in rank_tables(reports) if report.findings]
    for report in reports_with_findings[: get_limit(_MAX_TABLES)]:
        yield from profile_text.render_table_heading(report.profile)
        yield from _render_columns(report, get_limit(_MAX_COLUMNS))
        yield from _render_dependencies(report, get_limit(_MAX_SENTENCES))
    if not show_all and len(reports_with_findings) > _MAX_TABLES:
        yield ""
        yield from terminal.render_truncation_note(
            _MAX_TABLES, len(reports_with_findings), "tables with gaps"
        )
    complete_profiles = [report.profile for report in reports if not report.findings]
    yield from profile_text.render_complete_tables(complete_profiles, get_limit(20))
    yield from findings_text.render_foreign_keys(reports, get_limit(8))
    first_mistake = next(
        (finding for finding in rank_findings(reports) if finding.verdict is Verdict.MISTAKE), None
    )
    if first_mistake:
        yield terminal.render_heading("Start with the rows of fix 1")
        yield findings_text.render_query(first_mistake, 2, show_all)


def _render_columns(report: TableReport, limit: int | None) -> Iterator[RenderableType]:
    largest_findings: dict[str, Finding] = {}
    placeholder_counts: dict[str, int] = {}
    for finding in report.findings:
        for name, cells in finding.cells_by_column.items():
            if finding.kind is FindingKind.PLACEHOLDER:
                placeholder_counts[name] = placeholder_counts.get(name, 0) + cells
            elif (
                name not in largest_findings or cells > largest_findings[name].cells_by_column[name]
            ):
                largest_findings[name] = finding
    columns = sorted(
        (column for column in report.profile.columns if column.missing),
        key=lambda column: -column.missing,
    )
    rows = [
        (
            column.name,
            f"{column.missing:,}",
            format_percent(column.rate),
            terminal.format_bar(column.rate, 8),
            finding_messages.summarize_cause(largest_findings[column.name]),
        )
        for column in columns[:limit]
    ]
    if rows:
        yield ""
        yield terminal.render_table(
            ("Column", "Missing", "Rate", "", "Largest part"), rows, "lrrll"
        )
        yield from terminal.render_truncation_note(len(rows), len(columns), "columns")
    if placeholder_counts:
        names = [
            f"{name} ({placeholder_counts[name]:,})"
            for name in sorted(placeholder_counts, key=lambda name: -placeholder_counts[name])
        ]
        yield terminal.render_indented(
            f"Placeholders, sure or possible, in {format_list(names, limit)}."
        )


def _render_dependencies(report: TableReport, limit: int | None) -> Iterator[RenderableType]:
    profile = report.profile
    if not profile.missing_cells:
        return
    blocks = [block for block in profile.blocks if block.claimed]
    lines = [profile_text.describe_block(block, limit and 6) for block in blocks[:limit]]
    lines += [
        f"{pair.a} and {pair.b} are never both missing."
        for pair in profile.pairs.list_exclusions(limit and 1)
    ]
    lines += list(_iter_prediction_sentences(report))[:limit]
    if not profile.pairs.pair_count:
        lines = [profile_text.explain_absent_pairs(profile)]
    elif not lines:
        pairs = format_count(profile.pairs.pair_count, "pair")
        lines = [f"No column's gaps predict another's beyond chance ({pairs} tested)."]
    yield ""
    yield from (terminal.render_list_item("•", line) for line in lines)


def _iter_prediction_sentences(report: TableReport) -> Iterator[str]:
    """Yield at most one sentence per target block, for its best predictor in another block."""
    representatives = map_block_representatives(report.profile.blocks)
    described_pairs: set[frozenset[str]] = set()
    described_targets: set[str] = set()
    for predictor in report.predictors:
        target_block = representatives.get(predictor.target, predictor.target)
        for evidence in predictor.evidence:
            pair = frozenset({target_block, representatives.get(evidence.column, evidence.column)})
            if len(pair) == 2:
                if pair not in described_pairs and target_block not in described_targets:
                    yield finding_messages.describe_prediction(predictor.target, evidence)
                described_pairs.add(pair)
                described_targets.add(target_block)
                break
