"""Adds what the team has declared to findings: owners, descriptions, files and exposures."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nullbayes.core.findings import Exposure, Finding
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.rules.declarations import Declarations
from nullbayes.scanning.inheritance import list_upstream_chain, replace_findings
from nullbayes.scanning.ranking import TableReport
from nullbayes.sources.session import SourceSession


def add_contexts(session: SourceSession, report: TableReport) -> TableReport:
    """Return `report` with the context of each finding, except for its exposures."""
    declarations = session.get_shared(Declarations)

    def add_context(finding: Finding) -> Finding:
        root = list_upstream_chain(finding)[-1]
        origin = root.origin.table if root.origin else root.table
        context = declarations.build_context(finding.table, finding.columns, origin)
        return replace(finding, context=context)

    fixes, rules = (tuple(map(add_context, group)) for group in (report.fixes, report.rules))
    return replace(report, fixes=fixes, rules=rules)


def add_exposures(
    session: SourceSession, reports: Sequence[TableReport], untraced_tables: Collection[str]
) -> tuple[TableReport, ...]:
    """Return `reports` with the exposures that each finding reaches, and ranked accordingly.

    A finding reaches the models in which its cells were counted. It may also reach a model that
    was not scanned or is among `untraced_tables`, so dbt's graph is followed through those.
    """
    definitions = session.get_shared(ViewDefinitions)
    project, dbt_nodes = definitions.project, definitions.dbt_nodes
    if not (project and project.exposures):
        return tuple(reports)
    traced_ids = {
        node.id
        for report in reports
        if (node := dbt_nodes.get(report.name)) and report.name not in untraced_tables
        if definitions.get_query(report.name) or not report.profile.missing_cells
    }

    def find_exposures(finding: Finding) -> tuple[Exposure, ...]:
        tables = [finding.table, *(cells.table for cells in finding.downstream)]
        reached_ids = project.find_descendants(
            (dbt_nodes[table].id for table in tables if table in dbt_nodes),
            lambda node_id: node_id not in traced_ids,
        )
        return tuple(value for key, value in project.exposures.items() if key in reached_ids)

    def add_to_finding(finding: Finding) -> Finding:
        context = replace(finding.context, exposures=find_exposures(finding))
        return replace(finding, context=context)

    return tuple(replace_findings(r, map(add_to_finding, r.findings)) for r in reports)
