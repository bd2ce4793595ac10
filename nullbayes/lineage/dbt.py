"""Loading of a dbt project's graph and compiled models from its manifest."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sqlglot import exp

from nullbayes.core.declarations import TableDeclarations
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Exposure
from nullbayes.core.immutable import immutable
from nullbayes.core.options import PathLike
from nullbayes.lineage.dbt_declarations import (
    DbtTest,
    ManifestNode,
    group_tests_by_node,
    read_declarations,
    read_exposure,
)
from nullbayes.lineage.dbt_incremental import remove_batch_filters, remove_incremental_blocks
from nullbayes.sql import nodes

EPHEMERAL_PREFIX = "__dbt__cte__"  # dbt inlines an ephemeral model as a CTE with this prefix
_TABLE_TYPES = ("model", "seed", "snapshot", "source")
_GRAPH_SECTIONS = ("nodes", "exposures", "metrics", "semantic_models", "saved_queries")


@immutable(eq=False)
class DbtNode:
    """A model, seed, snapshot or source.

    Attributes:
        id: Its unique id in the manifest.
        resource_type: One of "model", "seed", "snapshot" and "source".
        name: Its name in the project, which can differ from that of its table.
        version: The version of a versioned model.
        package: The name of the project or package that defines it.
        relation: Its table or view. None for an ephemeral model.
        custom_schema: Its `schema` config, which dbt by default appends to the target's schema.
        has_custom_database: Whether its database may differ from the target's.
        file: The file that defines it, relative to the project.
        properties_file: The YAML file that describes it, if there is one.
        sql: A model's compiled SQL, for all of its rows. None for a Python model, or a model that
            has not been compiled.
        is_incremental: Whether it is an incremental model.
        tests: Its tests that assert something about NULLs.
        declarations: Its tests, constraints, descriptions and owners.
    """

    id: str
    resource_type: str
    name: str
    version: str | float | None
    package: str
    relation: exp.Table | None
    custom_schema: str | None
    has_custom_database: bool
    file: str | None
    properties_file: str | None
    sql: str | None
    is_incremental: bool
    tests: tuple[DbtTest, ...]
    declarations: TableDeclarations


@immutable(eq=False)
class DbtProject:
    """The graph of a dbt project.

    Attributes:
        manifest: The file that it was read from.
        nodes: The models, seeds, snapshots and sources, by id.
        exposures: The exposures, by id.
        children: The ids of the resources that depend directly on each id.
        built_ids: The ids that the last `dbt build` or `dbt run` selected.
        is_empty_build: Whether the last command was one of those, and selected no table.
    """

    manifest: Path
    nodes: Mapping[str, DbtNode]
    exposures: Mapping[str, Exposure]
    children: Mapping[str, list[str]]
    built_ids: frozenset[str]
    is_empty_build: bool

    @cached_property
    def unbuilt_tables(self) -> frozenset[str]:
        """The casefolded names of the tables that the last run left out."""
        return frozenset(
            node.relation.name.casefold()
            for node in self.nodes.values()
            if node.relation and node.id not in self.built_ids
        )

    def find_descendants(
        self, ids: Iterable[str], is_followed: Callable[[str], bool] = bool
    ) -> set[str]:
        """Return the ids downstream of `ids`, on paths whose every further id `is_followed`."""
        descendants: set[str] = set()
        pending = list(ids)
        while pending:
            children = set(filter(is_followed, self.children.get(pending.pop(), ()))) - descendants
            descendants |= children
            pending += children
        return descendants


def load_project(location: PathLike) -> DbtProject:
    """Load a dbt project.

    Args:
        location: The project directory, its target directory, or the manifest file.

    Raises:
        UsageError: The manifest is absent or invalid.
    """
    base_path = Path(location).expanduser()
    candidates = (base_path, base_path / "manifest.json", base_path / "target" / "manifest.json")
    manifest = next((path for path in candidates if path.is_file()), None)
    if manifest is None:
        raise UsageError(
            f"Invalid --dbt {base_path}: no manifest.json in it or in its target directory. "
            "Run `dbt build` or `dbt compile` there first."
        )
    results_path = manifest.with_name("run_results.json")
    results = results_path.read_bytes() if results_path.is_file() else b"{}"
    try:
        return _parse_project(manifest, manifest.resolve(), manifest.read_bytes(), results)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{manifest} is not a manifest that dbt wrote.") from error


@lru_cache(maxsize=1)  # one command opens several sessions on the same project
def _parse_project(
    manifest: Path, resolved_manifest: Path, content: bytes, results_content: bytes
) -> DbtProject:
    document, results = json.loads(content), json.loads(results_content)
    is_build = results.get("args", {}).get("which") in ("build", "run")
    tests = group_tests_by_node(document["nodes"].values())
    tables = {
        node_id: _read_node(node_id, node, document, tests[node_id], resolved_manifest.parent)
        for node_id, node in {**document["nodes"], **document.get("sources", {})}.items()
        if node["resource_type"] in _TABLE_TYPES
    }
    children: dict[str, list[str]] = {}
    for section in _GRAPH_SECTIONS:
        for node_id, node in document.get(section, {}).items():
            for parent_id in node.get("depends_on", {}).get("nodes", ()):
                children.setdefault(parent_id, []).append(node_id)
    built_ids = (
        frozenset(result["unique_id"] for result in results["results"]) if is_build else frozenset()
    )
    return DbtProject(
        manifest,
        tables,
        {key: read_exposure(node) for key, node in document.get("exposures", {}).items()},
        children,
        built_ids,
        is_build and built_ids.isdisjoint(tables),
    )


def _read_node(
    node_id: str,
    node: ManifestNode,
    document: dict[str, Any],
    tests: list[DbtTest],
    target_directory: Path,
) -> DbtNode:
    config, is_model = node.get("config", {}), node["resource_type"] == "model"
    is_source = node["resource_type"] == "source"
    table_name = node["identifier" if is_source else "alias"]
    relation = nodes.build_table(table_name, node.get("schema"), node.get("database"))
    package, file = node.get("package_name", ""), node.get("original_file_path")
    if file and package != document.get("metadata", {}).get("project_name", package):
        file = f"dbt_packages/{package}/{file}"
    return DbtNode(
        node_id,
        node["resource_type"],
        node.get("name") or table_name,
        node.get("version"),
        package,
        None if config.get("materialized") == "ephemeral" else relation,
        config.get("schema"),
        bool(config.get("database") or node.get("unrendered_database", is_source)),
        file,
        (node.get("patch_path") or "").partition("://")[2] or None,
        _read_compiled_sql(node, target_directory) if is_model else None,
        config.get("materialized") == "incremental",
        tuple(tests),
        read_declarations(node, tests, document.get("groups", {}).values()),
    )


def _read_compiled_sql(node: ManifestNode, target_directory: Path) -> str | None:
    """Return a model's SQL as a full refresh would compile it, as far as that can be derived."""
    if node.get("language", "sql") != "sql":
        return None
    sql = node.get("compiled_code") or node.get("compiled_sql")
    sql = sql or _read_compiled_file(node, target_directory / "compiled")
    if not sql or node["config"]["materialized"] != "incremental":
        return sql
    if node["config"].get("incremental_strategy") == "microbatch":
        return remove_batch_filters(sql)
    return remove_incremental_blocks(sql, node.get("raw_code", ""))


def _read_compiled_file(node: ManifestNode, compiled_directory: Path) -> str | None:
    """Return the SQL of a model that the last dbt command did not select, or built in batches."""
    if "original_file_path" not in node:
        return None
    file = compiled_directory / node["package_name"] / node["original_file_path"]
    files = [file]
    if node["config"].get("incremental_strategy") == "microbatch":
        files += file.with_suffix("").glob("*.sql")
    files = [
        path
        for path in files
        if path.resolve().is_relative_to(compiled_directory.resolve()) and path.is_file()
    ]
    return max(files, key=lambda path: path.stat().st_mtime).read_text("utf-8") if files else None
