"""Reads the tests, constraints, owners and exposures of the nodes in a dbt manifest."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from nullbayes.core.declarations import ColumnMetadata, Constraint, TableDeclarations
from nullbayes.core.findings import Exposure
from nullbayes.core.immutable import immutable

type ManifestNode = dict[str, Any]

_THRESHOLD_PATTERN = re.compile(r"\s*(?:(?:!=|<>)\s*0|(?P<op>>=?)\s*(?P<count>\d+))\s*")
_NOT_NULL_TESTS = ("not_null", "expect_column_values_to_not_be_null")


@immutable
class DbtTest:
    """One threshold of a generic test, and the YAML file that declares the test."""

    constraint: Constraint
    file: str | None


def group_tests_by_node(nodes: Iterable[ManifestNode]) -> defaultdict[str, list[DbtTest]]:
    """Return the tests that may be about NULLs, by the id of the node that they test."""
    tests = defaultdict[str, list[DbtTest]](list)
    for node in nodes:
        if node["resource_type"] != "test" or not node.get("config", {}).get("enabled", True):
            continue
        # The test of a source has no attached node.
        parent_ids = node.get("depends_on", {}).get("nodes", [])
        tested_id = node.get("attached_node") or (parent_ids[0] if len(parent_ids) == 1 else None)
        if tested_id and (constraint := _read_assertion(node)):
            tests[tested_id] += (
                DbtTest(threshold, node.get("original_file_path"))
                for threshold in _apply_thresholds(constraint, node.get("config", {}))
            )
    return tests


def read_declarations(
    node: ManifestNode, tests: Sequence[DbtTest], groups: Iterable[ManifestNode]
) -> TableDeclarations:
    """Return what the manifest declares about the table of `node`."""
    columns = node.get("columns", {})
    constraints = [test.constraint for test in tests]
    for name, column in columns.items():
        for constraint in column.get("constraints", ()):
            constraints += _read_constraint(constraint, [name])
    for constraint in node.get("constraints", ()):
        constraints += _read_constraint(constraint, constraint.get("columns", ()))
    group_name = node.get("group") or node.get("config", {}).get("group")
    group_owners = (_format_owner(g["owner"]) for g in groups if g["name"] == group_name)
    return TableDeclarations(
        tuple(constraints),
        {
            name: ColumnMetadata(column.get("description") or None, owner=_read_meta_owner(column))
            for name, column in columns.items()
        },
        _read_meta_owner(node) or next(group_owners, None),
    )


def read_exposure(node: ManifestNode) -> Exposure:
    """Return the exposure that `node` describes."""
    name = node.get("label") or node["name"]
    return Exposure(name, node["type"], _format_owner(node.get("owner")), node.get("url"))


def _read_assertion(node: ManifestNode) -> Constraint | None:
    """Return what a generic test of dbt, dbt_utils or dbt_expectations asserts, if it is known."""
    metadata = node.get("test_metadata") or {}
    name, arguments = metadata.get("name"), metadata.get("kwargs", {})
    column = arguments.get("column_name") or node.get("column_name")
    filters = [node.get("config", {}).get("where"), arguments.get("row_condition")]
    # The line break ends a trailing SQL comment.
    where = " AND ".join(f"({text}\n)" for text in filters if text) or None
    label = f"dbt's test {node.get('name', name)}"
    if name in _NOT_NULL_TESTS and column:
        return Constraint("dbt", label, "not_null", column, where)
    if name == "not_null_proportion" and column and not arguments.get("group_by_columns"):
        if isinstance(min_share := arguments.get("at_least"), int | float):
            max_missing = round(1 - min_share, 12)
            return Constraint("dbt", label, "not_null", column, where, max_missing=max_missing)
    elif name == "expression_is_true" and (expression := arguments.get("expression")):
        return Constraint("dbt", label, "check", f"{column or ''} {expression}", where)
    return None


def _apply_thresholds(constraint: Constraint, config: dict[str, Any]) -> Iterator[Constraint]:
    """Yield `constraint` for the count at which its test fails, and for that at which it warns."""
    if config.get("fail_calc", "count(*)") != "count(*)":
        return  # its thresholds are not row counts
    fail_count, warn_count = (
        _parse_threshold(config.get(key, "!= 0")) for key in ("error_if", "warn_if")
    )
    if str(config.get("severity", "error")).lower() != "error":
        fail_count = None
    if fail_count is not None:
        yield replace(constraint, max_missing_rows=fail_count)
    if warn_count is not None and (fail_count is None or warn_count < fail_count):
        yield replace(constraint, severity="warn", max_missing_rows=warn_count)


def _parse_threshold(condition: str) -> int | None:
    """Return the largest count of failures that passes `error_if` or `warn_if`, if there is one."""
    if not (match := _THRESHOLD_PATTERN.fullmatch(condition)):
        return None
    return max(int(match["count"] or 0) - (match["op"] == ">="), 0)


def _read_constraint(constraint: dict[str, Any], columns: Iterable[str]) -> list[Constraint]:
    """Return the assertions of a model's constraint, which many platforms do not enforce."""
    kind = constraint["type"]
    label = " ".join(filter(None, [f"dbt's {kind} constraint", constraint.get("name")]))
    if kind in ("not_null", "primary_key"):
        return [Constraint("dbt", label, "not_null", name, is_schema=True) for name in columns]
    if kind == "check" and (expression := constraint.get("expression")):
        return [Constraint("dbt", label, "check", expression, is_schema=True)]
    return []


def _read_meta_owner(node: ManifestNode) -> str | None:
    sections = (node.get("config") or {}).get("meta"), node.get("meta"), node.get("source_meta")
    return next(filter(None, (_format_owner(m.get("owner")) for m in sections if m)), None)


def _format_owner(owner: object) -> str | None:
    """Return the name of an owner, which dbt lets be a text, a list, or a name and an address."""
    if isinstance(owner, dict):
        return _format_owner(owner.get("name") or owner.get("email"))
    if isinstance(owner, list):
        return ", ".join(filter(None, map(_format_owner, owner))) or None
    return str(owner) if owner else None
