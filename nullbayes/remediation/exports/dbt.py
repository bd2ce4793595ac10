"""Renders rules as a dbt properties file that uses only dbt's built-in tests."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import yaml

from nullbayes.lineage.dbt import DbtNode
from nullbayes.remediation.exports.requirements import ColumnRequirement
from nullbayes.sql import nodes

type _Properties = dict[str, Any]

_SOURCE_NAME = _TAG = "nullbayes"
_SOURCE_COMMENT = """\
# dbt lets only one file describe a model, so those that have such a file are tested as sources.
# The ref() in a test makes `dbt build` run it after its model.
"""
_DEFAULT_SCHEMA = "{{ target.schema }}"
# accepted_values counts the rows per value. With none accepted, its fail_calc sees every count.
_MISSING_COUNT_SQL = "sum(value_field * n_records)"
_FAIL_CALC_TEMPLATE = (
    f"case when {_MISSING_COUNT_SQL} > {{!r}} * sum(n_records) then {_MISSING_COUNT_SQL} else 0 end"
)


class TableLocation(NamedTuple):
    """The database and schema of a table. None stands for that of dbt's target."""

    database: str | None
    schema: str | None


def render_source_properties(
    requirements: Sequence[ColumnRequirement], locations: Mapping[str, TableLocation]
) -> str:
    """Return the YAML text of a properties file that tests the tables as sources.

    Args:
        requirements: The rules to enforce.
        locations: The location of each table for which it is known.
    """
    tables: dict[TableLocation, list[_Properties]] = defaultdict(list)
    for name, group in _group_by_table(requirements).items():
        location = TableLocation(
            *(p and _escape_jinja(p) for p in locations.get(name, (None, None)))
        )
        tables[location].append(_build_table(group[0].relation.origin.name, group))
    return _dump_properties(sources=_build_sources(tables, quotes_names=True))


def render_model_properties(requirements: Sequence[ColumnRequirement]) -> str:
    """Return the YAML text of a properties file that tests the models named like the tables."""
    groups = _group_by_table(requirements).values()
    return _dump_properties(models=[_build_table(g[0].relation.origin.name, g) for g in groups])


def render_project_properties(
    requirements: Sequence[ColumnRequirement], dbt_nodes: Mapping[str, DbtNode], own_file: str
) -> str:
    """Return the YAML text of a properties file that parses beside those of a dbt project.

    dbt lets only one file describe a node. So the table of a node that another file describes is
    tested as a source, with tests that depend on the node.

    Args:
        requirements: The rules to enforce.
        dbt_nodes: The node of each table of `requirements`.
        own_file: The name of the file that the text replaces.
    """
    sections: dict[str, list[_Properties]] = defaultdict(list)
    tables: dict[TableLocation, list[_Properties]] = defaultdict(list)
    for name, group in _group_by_table(requirements).items():
        node = dbt_nodes[name]
        assert node.relation
        is_described = node.properties_file and PurePath(node.properties_file).name != own_file
        if node.resource_type == "source":
            tables[_locate_node(node)].append(_build_table(node.relation.name, group))
        elif is_described or node.version is not None:
            tests = [_build_dependent_test(requirement, node) for requirement in group]
            table = {"name": _escape_jinja(node.relation.name), "data_tests": tests}
            tables[_locate_node(node)].append(table)
        else:
            sections[f"{node.resource_type}s"].append(_build_table(node.name, group))
    text = _dump_properties(**sections, sources=_build_sources(tables, quotes_names=False))
    return _SOURCE_COMMENT + text if tables else text


def _group_by_table(
    requirements: Sequence[ColumnRequirement],
) -> dict[str, list[ColumnRequirement]]:
    groups = defaultdict(list)
    for requirement in requirements:
        groups[requirement.table_name].append(requirement)
    return groups


def _dump_properties(**sections: list[_Properties]) -> str:
    properties = {"version": 2, **{key: items for key, items in sections.items() if items}}
    return yaml.safe_dump(properties, sort_keys=False, allow_unicode=True, width=1 << 20)


def _locate_node(node: DbtNode) -> TableLocation:
    """Return the location of a node's table, relative to the target where dbt derives it so."""
    assert node.relation
    database = _escape_jinja(node.relation.catalog) if node.has_custom_database else None
    if not (node.custom_schema or node.resource_type == "source"):
        return TableLocation(database, None)
    if node.custom_schema and node.relation.db.casefold().endswith(
        f"_{node.custom_schema}".casefold()
    ):
        return TableLocation(database, f"{_DEFAULT_SCHEMA}_{_escape_jinja(node.custom_schema)}")
    return TableLocation(database, _escape_jinja(node.relation.db))


def _build_sources(
    tables: Mapping[TableLocation, list[_Properties]], quotes_names: bool
) -> list[_Properties]:
    """Return one source for each location, whose parts are Jinja templates.

    With `quotes_names`, the names are the database's own. Else they are spelled as dbt has them.
    """
    sources: dict[str, _Properties] = {}
    for (database, schema), source_tables in tables.items():
        words = re.findall(r"\w+", f"{database or ''} {schema or ''}".replace(_DEFAULT_SCHEMA, ""))
        name = "_".join([_SOURCE_NAME, *(w.strip("_") for w in words if len(tables) > 1)])
        while name in sources:
            name += "_"
        quoting = {**({"database": True} if database else {}), "schema": bool(schema)}
        sources[name] = {
            "name": name,
            **({"database": database} if database else {}),
            "schema": schema or _DEFAULT_SCHEMA,
            **({"quoting": {**quoting, "identifier": True}} if quotes_names else {}),
            "tables": source_tables,
        }
    return list(sources.values())


def _build_table(name: str, requirements: Sequence[ColumnRequirement]) -> _Properties:
    return {"name": _escape_jinja(name), **_build_data_tests(requirements)}


def _build_dependent_test(requirement: ColumnRequirement, node: DbtNode) -> _Properties:
    """Return a test that `dbt build` runs after `node`, because an argument refers to it."""
    version = "" if node.version is None else f", v={node.version!r}"
    reference = f"ref({node.package!r}, {node.name!r}{version})"
    return _build_counting_test(requirement, f"{{{{ -1 if {reference} else -1 }}}}")


def _build_counting_test(requirement: ColumnRequirement, absent_value: object = -1) -> _Properties:
    """Return a test that counts missing values. `absent_value` must render to neither 0 nor 1."""
    missing_flag = nodes.build_case(
        [(requirement.missing_predicate, nodes.build_number(1))], nodes.build_number(0)
    )
    arguments = {
        "column_name": requirement.relation.dialect.render(missing_flag),
        "values": [absent_value],
        "quote": False,
    }
    config = _build_test_config(requirement)
    config["fail_calc"] = _FAIL_CALC_TEMPLATE.format(requirement.rule.max_missing)
    test = {**_build_test_metadata(requirement), "arguments": arguments, "config": config}
    return {"accepted_values": test}


def _build_test_metadata(requirement: ColumnRequirement) -> _Properties:
    return {"name": requirement.name, "description": _escape_jinja(requirement.description)}


def _build_data_tests(requirements: Sequence[ColumnRequirement]) -> _Properties:
    """Return a table's tests. Those on a plain column are nested under that column."""
    by_column: dict[str, list[_Properties]] = defaultdict(list)
    table_tests = []
    for requirement in requirements:
        if requirement.rule.max_missing:
            table_tests.append(_build_counting_test(requirement))
            continue
        render = requirement.relation.dialect.render
        test = {**_build_test_metadata(requirement), "config": _build_test_config(requirement)}
        if requirement.has_placeholders or not _has_plain_column_name(requirement):
            present_flag = nodes.build_case(
                [(nodes.build_not(requirement.missing_predicate), nodes.build_number(1))]
            )
            table_tests.append(
                {"not_null": {**test, "arguments": {"column_name": render(present_flag)}}}
            )
        else:
            by_column[requirement.column].append({"not_null": test})
    columns = [{"name": n, "quote": True, "data_tests": tests} for n, tests in by_column.items()]
    return {
        key: items for key, items in (("columns", columns), ("data_tests", table_tests)) if items
    }


def _has_plain_column_name(requirement: ColumnRequirement) -> bool:
    """Return whether dbt can quote the name. It does not escape any character in it."""
    return (
        bool(re.fullmatch(r"[\w ]+", requirement.column))
        and requirement.column not in requirement.relation.field_paths
    )


def _build_test_config(requirement: ColumnRequirement) -> _Properties:
    config: _Properties = {"tags": [_TAG]}
    if requirement.is_warning:
        config["severity"] = "warn"
    if requirement.max_missing_rows:
        config["warn_if"] = config["error_if"] = f"> {requirement.max_missing_rows}"
    if requirement.scope is not None:
        config["where"] = _escape_jinja(requirement.relation.dialect.render(requirement.scope))
    return config


def _escape_jinja(text: str) -> str:
    """Escape the delimiters in `text`, since dbt renders most properties as Jinja templates."""
    return re.sub(r"\{(?=[{%#])", lambda _: "{{ '{' }}", text)
