"""Scans one table, in six stages: count, propose, attribute, classify, enrich and rank."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.names import is_path_below, match_pattern
from nullbayes.core.schema import Relationship, Table
from nullbayes.core.settings import TableSettings
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.profiling.predictors import find_predictors
from nullbayes.profiling.table_profile import build_profile
from nullbayes.rules.constraints import CompiledConstraints, describe_unapplied_constraints
from nullbayes.rules.declarations import Declarations
from nullbayes.rules.id_migration import get_id_verdict, is_finding_id
from nullbayes.scanning.absent_rows import scan_absent_rows
from nullbayes.scanning.allocation import FlagCountTable, count_completed_rows
from nullbayes.scanning.attribution import Attribution, attribute_cells
from nullbayes.scanning.classification import AllocationClassifier
from nullbayes.scanning.counting import count_missing_values, count_proposals
from nullbayes.scanning.donors import DonorIndex
from nullbayes.scanning.enrichment import enrich_findings
from nullbayes.scanning.leads import add_leads
from nullbayes.scanning.missing_objects import add_enclosed_fields, split_off_enclosed_fields
from nullbayes.scanning.outages import count_outages
from nullbayes.scanning.overrides import TableOverrides
from nullbayes.scanning.prices import compute_prices
from nullbayes.scanning.ranking import TableReport, compute_rank_key
from nullbayes.scanning.row_predicates import RowLocator, create_locator
from nullbayes.scanning.violations import select_violated_constraints
from nullbayes.sources.session import SourceSession
from nullbayes.sql.joins import JoinedRelation, join_links
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.attributes import SearchAttribute
from nullbayes.subgroups.proposals import Proposals, propose_causes
from nullbayes.subgroups.sample import RowSample
from nullbayes.subgroups.unknown_members import MemberFinder
lazy from nullbayes.grains.absences import Absence


@immutable(eq=False)
class TableScan:
    """A table's report, with what further queries need while the source is open.

    Attributes:
        report: The table's counts and ranked findings.
        relation: The table, joined to its related tables.
        locator: Selects the rows of each finding. None if the table has no rows.
        sample: The rows in which causes were sought. None if the table has no rows.
        attributes: The columns of the sample that can be part of a cause.
        patterns: The counts of all patterns. Like the sample, they are not cached.
        absences: The keys of each finding about absent rows, by its id.
    """

    report: TableReport
    relation: JoinedRelation
    locator: RowLocator | None = None
    sample: RowSample | None = None
    attributes: Sequence[SearchAttribute] = ()
    patterns: PatternCounts | None = None
    absences: Mapping[str, Absence] = frozendict()


def scan_table(
    session: SourceSession,
    relation: Relation,
    relationships: RelationshipFinder | None = None,
    alpha: float = 1.0,
    all_patterns: bool = False,
) -> TableScan:
    """Find the causes of a table's missing values, and classify and rank them.

    Args:
        session: The open source, with the user's configuration.
        relation: The table to scan.
        relationships: The source's foreign keys. With them, causes are also sought one join away.
        alpha: The smoothing of the Naive Bayes predictors.
        all_patterns: Whether to report every pattern, and not only the most frequent ones.

    Returns:
        The report, and the means to select each finding's rows.

    Raises:
        UsageError: The configuration names a column that the table does not have.
        SourceError: The table can't be read.
    """
    source, table = session.source, relation.table
    settings = session.settings.get_table_settings(table.name)
    _validate_configured_columns(session, table)

    counted = _count_and_propose(session, relation, relationships)
    if isinstance(counted, PatternCounts):
        return TableScan(TableReport(build_profile(counted), (), (), ()), join_links(relation, []))
    patterns, proposals, joined = counted.patterns, counted.proposals, counted.relation

    donors = DonorIndex(source, table, patterns.missing_by_column, proposals, relationships)
    classifier = AllocationClassifier(patterns, proposals, counted.overrides, donors)
    attribution = attribute_cells(counted.counts, patterns, counted.overrides, classifier.classify)

    findings = classifier.classify(attribution)

    locator = create_locator(joined, patterns, findings, attribution.allocations)
    findings, enclosed_fields = split_off_enclosed_fields(findings, locator.allocations)
    in_runs = {f.id for f in findings if locator.allocations[f.id] in classifier.in_outages}
    findings = enrich_findings(source, joined, locator, findings)
    findings = donors.add_donors(locator, findings)
    findings = count_outages(source, locator, proposals.series, findings, in_runs)
    findings = add_leads(source, locator, proposals, findings)
    findings = compute_prices(source, locator, findings, settings.value_expression)
    findings = [add_enclosed_fields(finding, enclosed_fields) for finding in findings]

    findings = _rank_with_completions(findings, attribution, locator)
    used_ids = [finding.id for finding in findings]
    absent = scan_absent_rows(
        source, relation, patterns.row_count, proposals.sample, settings, used_ids
    )
    findings = sorted([*findings, *absent.findings], key=compute_rank_key)

    profile = build_profile(patterns, all_patterns)
    notes = [*counted.overrides.describe_unused_marks(source.label, findings), *absent.notes]
    notes += describe_unapplied_constraints(counted.constraints, table, profile.missing)
    if notes:
        profile = replace(profile, table=replace(profile.table, notes=(*table.notes, *notes)))
    report = TableReport(
        profile,
        find_predictors(patterns, profile, alpha),
        fixes=tuple(f for f in findings if f.verdict is not Verdict.INTENDED),
        rules=tuple(
            f for f in findings if f.verdict is Verdict.INTENDED and not _is_real_value(f, settings)
        ),
        relationships=counted.relationships,
    )
    return TableScan(
        report, joined, locator, proposals.sample, proposals.attributes, patterns, absent.absences
    )


@immutable(eq=False)
class _CountedTable:
    """The result of the stages count and propose."""

    relation: JoinedRelation
    relationships: tuple[Relationship, ...]
    constraints: CompiledConstraints
    overrides: TableOverrides
    proposals: Proposals
    patterns: PatternCounts
    counts: FlagCountTable


def _count_and_propose(
    session: SourceSession, relation: Relation, relationships: RelationshipFinder | None
) -> _CountedTable | PatternCounts:
    """Count the missing values and the proposed causes. An empty table has only its patterns."""
    source, table = session.source, relation.table
    settings = session.settings.get_table_settings(table.name)
    constraints = session.get_shared(Declarations).compile_constraints(table)
    compared_columns = _list_compared_columns(settings, constraints, table)
    with source.open_json_copy(relation, compared_columns) as copy:
        patterns, missing = count_missing_values(source, copy)
        if patterns and not missing.row_count:
            return patterns

        links = (
            relationships.find_links(table.name)
            if relationships and missing.partially_missing
            else {}
        )
        link_list = [link for group in links.values() for link in group]
        joined = join_links(relation, link_list)
        searched = joined if copy is relation else join_links(copy, link_list)
        constraints, complements = select_violated_constraints(source, copy, constraints, missing)
        overrides = TableOverrides(settings, joined, table, constraints, complements)
        members = MemberFinder(source, relationships, table) if relationships else None
        proposals = propose_causes(
            source, searched, table, missing, overrides.build_declared_causes, members
        )
        patterns, counts = count_proposals(source, copy, searched, proposals, patterns)
    return _CountedTable(joined, tuple(links), constraints, overrides, proposals, patterns, counts)


def _validate_configured_columns(session: SourceSession, table: Table) -> None:
    """Raise UsageError for a misspelt column. An unknown id is valid: it may have been fixed."""
    settings = session.settings.get_table_settings(table.name)
    listed = [n for n in (*settings.expected, *settings.broken) if not is_finding_id(n)]
    marked = [name for mark in settings.marks for name in mark.columns]
    for name in (*settings.weights, *listed, *marked):
        if not match_pattern(name, table.column_names):  # options may have excluded it
            stored = session.source.describe_table(table.name).table
            if not is_path_below(name, stored.column_names):
                stored.get_column(name)


def _list_compared_columns(
    settings: TableSettings, constraints: CompiledConstraints, table: Table
) -> set[str]:
    """Return the columns that a rule, a mark or a constraint may compare with a value."""
    conditions = [rule.condition for rule in settings.rules]
    conditions += [mark.where or "" for mark in (*settings.marks, *settings.conventions)]
    text = " ".join(conditions).casefold()
    segments = (*constraints.required, *constraints.forbidden)
    declared = {c.column for _, segment in segments for c in segment if c.values}
    return declared | {name for name in table.column_names if name.casefold() in text}


def _rank_with_completions(
    findings: Sequence[Finding], attribution: Attribution, locator: RowLocator
) -> list[Finding]:
    """Sort the findings, and count the rows that each fix would complete.

    Intended cells, empty columns and doubtful placeholders don't make a row incomplete.
    """
    ranked = sorted(findings, key=compute_rank_key)
    requests = {
        finding.id: locator.allocations[finding.id].request
        for finding in ranked
        if finding.verdict in (Verdict.MISTAKE, Verdict.UNEXPLAINED)
        and finding.kind is not FindingKind.EMPTY
    }
    alone, cumulative = count_completed_rows(
        attribution.counts, attribution.requests, list(requests.values())
    )
    counts = dict(zip(requests, zip(alone.tolist(), cumulative.tolist(), strict=True), strict=True))
    completed, total = [], 0
    for finding in ranked:
        row_count, total = counts.get(finding.id, (0, total))
        completed.append(replace(finding, completes=row_count, completes_so_far=total))
    return completed


def _is_real_value(finding: Finding, settings: TableSettings) -> bool:
    """Return whether the user has said that a supposed placeholder is a value, and not missing."""
    is_expected = (
        bool(finding.placeholders) and get_id_verdict(settings, finding.id) is Verdict.INTENDED
    )
    return finding.assessment.is_doubtful_placeholder or is_expected
