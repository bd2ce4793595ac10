"""Connects findings and lineage at the level of rows.

The rows of a finding about an origin cannot always be selected by a condition on their values, so
its predicate uses the tags that the tracer adds to a view's SQL. In the other direction, a trace
can partition a table's stored NULLs by the finding that has them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from nullbayes.core.column_roles import is_key_name
from nullbayes.core.findings import Finding
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import OriginKind, Trace
from nullbayes.core.schema import ColumnKind
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.lineage.query_rewriter import NullPartition
from nullbayes.lineage.tracer import TaggedRelation, Tracer
from nullbayes.profiling.table_profile import Profile
from nullbayes.scanning.row_predicates import RowLocator
from nullbayes.scanning.table_scan import TableScan, scan_table
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.relation import TABLE_ALIAS, Relation

_MAX_KEY_CANDIDATES = 3


@immutable
class OriginRowLocator(RowLocator):
    """A locator whose relation has a tag for each column with NULLs from several origins.

    Attributes:
        cell_predicates: For the id of each origin finding, a predicate for each of its columns.
    """

    cell_predicates: Mapping[str, Mapping[str, exp.Expr]]

    def build_predicate(self, finding: Finding) -> exp.Expr:
        """Return a predicate for exactly the rows of `finding`."""
        if finding.id in self.cell_predicates:
            return nodes.build_or(list(self.cell_predicates[finding.id].values()))
        return super().build_predicate(finding)


def add_origin_sql(
    source: Source,
    locator: RowLocator,
    scan: TableScan,
    tagged: TaggedRelation,
    findings: Sequence[Finding],
) -> list[Finding]:
    """Return the origin `findings`, with the `where` and `query` that are shown to the user.

    Args:
        source: The open source.
        locator: Selects each finding's rows in the tagged view.
        scan: The view's scan.
        tagged: The view, rewritten to tag each NULL with its origin.
        findings: The findings about origins.
    """
    profile, untagged = scan.report.profile, scan.relation.prune_links([])
    display, render = untagged.to_display_form(), untagged.dialect.render
    tagged_display = tagged.rewriter.build_relation(locator.relation, for_display=True)

    def has_all_nulls(finding: Finding) -> bool:
        cell_counts = finding.cells_by_column.items()
        return all(profile.missing[name] == count for name, count in cell_counts)

    key = None if all(map(has_all_nulls, findings)) else _find_key(source, untagged, profile)
    updated = []
    for finding in findings:
        if has_all_nulls(finding):
            where = nodes.build_or([display.build_missing_predicate(n) for n in finding.columns])
            query = display.build_select(exp.Star(), where=where)
        else:
            items = [
                tagged_display.build_raw_value(name)
                for name in profile.table.without_fields().column_names
            ]
            query = tagged_display.build_select(*items, where=locator.build_predicate(finding))
            where = _build_membership_predicate(display, query, key, profile)
        combined_filter = display.add_filter(where).filter
        assert combined_filter
        updated.append(replace(finding, where=render(combined_filter), query=render(query)))
    return updated


def _find_key(source: Source, relation: Relation, profile: Profile) -> str | None:
    """Return a column that is unique and not NULL, testing only the likeliest few."""
    usable = [
        column.name
        for column in profile.table.without_fields().columns
        if not profile.missing[column.name] and column.kind is not ColumnKind.OTHER
    ]
    names = sorted(usable, key=lambda name: not is_key_name(name))[:_MAX_KEY_CANDIDATES]
    items = [exp.Count(this=exp.Distinct(expressions=[relation.build_raw_value(n)])) for n in names]
    query = replace(relation, filter=None).build_select(*items, nodes.COUNT_ROWS)
    *distinct_counts, row_count = source.fetch_rows(query)[0]
    pairs = zip(names, distinct_counts, strict=True)
    return next((name for name, distinct_count in pairs if distinct_count == row_count), None)


def _build_membership_predicate(
    relation: Relation, query: exp.Select, key: str | None, profile: Profile
) -> exp.Expr:
    """Return a predicate for the rows that `query` returns, matched by `key` or by all values."""
    if key:
        keys = select_from_subquery(query.copy(), build_inner_column(key))
        return exp.In(this=relation.build_raw_value(key), query=exp.Subquery(this=keys))
    equalities = [
        exp.NullSafeEQ(
            this=build_inner_column(column.name),
            expression=nodes.build_column(column.name, relation.origin.name or TABLE_ALIAS),
        )
        for column in profile.table.without_fields().columns
        if column.kind is not ColumnKind.OTHER
    ]
    where = nodes.build_and(equalities)
    return exp.Exists(this=select_from_subquery(query.copy(), nodes.build_number(1), where=where))


def partition_by_finding(locator: RowLocator, findings: tuple[Finding, ...]) -> NullPartition:
    """Return a partition that labels each NULL of a table with the id of its finding."""
    by_origin = locator.cell_predicates if isinstance(locator, OriginRowLocator) else {}

    def list_predicates(column: str) -> list[tuple[str, exp.Expr]]:
        by_id = {f.id: f for f in findings if column in f.columns and not f.placeholders}
        # The first match wins. Allocations come in order of precedence, and before origins.
        predicates = [
            (finding_id, locator.build_predicate(by_id[finding_id]))
            for finding_id in locator.allocations
            if finding_id in by_id
        ]
        return predicates + [
            (finding_id, by_column[column])
            for finding_id, by_column in by_origin.items()
            if column in by_column
        ]

    return NullPartition(locator.relation, list_predicates)


def trace_into_findings(
    session: SourceSession, tracer: Tracer, relation: Relation, trace: Trace, follow_keys: bool
) -> tuple[Trace, dict[tuple[str, str], Finding]]:
    """Scan the tables that store the NULLs of `trace`, and partition those NULLs by finding.

    Args:
        session: The open source.
        tracer: The tracer that produced `trace`.
        relation: The traced table.
        trace: The trace of one of its columns.
        follow_keys: Whether to seek causes in tables that are one join away.

    Returns:
        The partitioned trace, and the findings of the scanned tables by table name and id.
    """
    relationships = RelationshipFinder(session) if follow_keys else None
    partitions: dict[str, NullPartition] = {}
    findings: dict[tuple[str, str], Finding] = {}
    for name in dict.fromkeys(o.table for o in trace.origins if o.kind is OriginKind.STORED):
        job = partial(scan_table, session, session.get_unfiltered_relation(name), relationships)
        scan = session.run_in_snapshot(job)
        if scan.locator:
            partitions[name] = partition_by_finding(scan.locator, scan.report.findings)
            findings |= {(name, finding.id): finding for finding in scan.report.findings}
    if partitions:
        trace = tracer.trace_column(relation, trace.column, partitions)
    return trace, findings
