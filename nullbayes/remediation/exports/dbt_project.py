"""Selects the rules that a dbt project does not test yet, and matches them to its nodes."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from nullbayes.core.errors import UsageError
from nullbayes.lineage.dbt import DbtNode, DbtProject
from nullbayes.remediation.exports.dbt import TableLocation, render_project_properties
from nullbayes.remediation.exports.requirements import ColumnRequirement, OmittedRequirement
from nullbayes.rules.constraints import compile_constraints


def render_project_tests(
    requirements: Sequence[ColumnRequirement],
    project: DbtProject,
    locations: Mapping[str, TableLocation],
    own_file: str,
) -> tuple[str, list[OmittedRequirement]]:
    """Return the YAML text of the tests that `project` lacks, and the other requirements.

    Args:
        requirements: The rules to enforce.
        project: The dbt project.
        locations: The location of each table for which it is known.
        own_file: The name of the file that the text replaces. Its tests do not count as existing.

    Raises:
        UsageError: The project has none of the tables.
    """
    tables = {
        requirement.table_name: requirement.relation.origin.name for requirement in requirements
    }
    dbt_nodes = {
        name: node
        for name, bare_name in tables.items()
        if (node := _find_node(project, bare_name, locations.get(name), own_file))
    }
    if not dbt_nodes:
        raise UsageError(
            f"No table of the configuration is in {project.manifest}. "
            "Run `dbt parse`, or name another project with --dbt."
        )
    exported, omissions = [], []
    for requirement in requirements:
        if (node := dbt_nodes.get(requirement.table_name)) is None:
            omissions.append(OmittedRequirement(requirement, "the dbt project has no such table"))
        elif _is_tested(requirement, node, own_file):
            omissions.append(OmittedRequirement(requirement, "dbt tests it already"))
        else:
            exported.append(requirement)
    return render_project_properties(exported, dbt_nodes, own_file), omissions


def _find_node(
    project: DbtProject, table: str, location: TableLocation | None, own_file: str
) -> DbtNode | None:
    """Return the node whose table is called `table`, or else the one that has this name itself."""
    schema = ((location and location.schema) or "").casefold()
    ranks = {}
    for node in project.nodes.values():
        if not node.relation or PurePath(node.file or "").name == own_file:
            continue
        is_table = node.relation.name.casefold() == table.casefold()
        is_in_schema = node.relation.db.casefold() == schema
        if is_table or (location is None and node.name.casefold() == table.casefold()):
            ranks[node] = is_table, is_in_schema, node.resource_type != "source"
    best = max(ranks, key=ranks.__getitem__, default=None)
    # The source may have been built with another target, so only an ambiguous name needs a schema.
    is_ambiguous = best is not None and list(ranks.values()).count(ranks[best]) > 1
    return None if is_ambiguous else best


def _is_tested(requirement: ColumnRequirement, node: DbtNode, own_file: str) -> bool:
    """Return whether a test of `node` reports every row that violates `requirement`."""
    tests = [test.constraint for test in node.tests if PurePath(test.file or "").name != own_file]
    relation = requirement.relation
    if any(test.label.endswith(f" {requirement.name}") for test in tests):
        return True  # an exported test that was moved to another file
    if requirement.has_placeholders:
        return False
    return any(
        rule.columns == (requirement.column,)
        and (not conditions or relation.build_predicate(conditions) == requirement.scope)
        and not rule.tolerance_phrase
        for rule, conditions in compile_constraints(
            tests, relation.table, relation.dialect
        ).required
    )
