"""Renders rules as a data contract in the Open Data Contract Standard (ODCS)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from nullbayes.core.conditions import parse_value
from nullbayes.core.declarations import ColumnMetadata
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.remediation.exports.requirements import ColumnRequirement, OmittedRequirement
from nullbayes.sources.contracts import PERCENTAGE_SELECT
from nullbayes.sql import nodes

type _Element = dict[str, Any]

_API_VERSION = "v3.1.0"  # the first with the metrics `nullValues` and `missingValues`
_LOGICAL_TYPES = frozendict(
    {
        ColumnKind.BOOLEAN: "boolean",
        ColumnKind.INTEGER: "integer",
        ColumnKind.DECIMAL: "number",
        ColumnKind.FLOAT: "number",
        ColumnKind.TEXT: "string",
        ColumnKind.DATE: "date",
        ColumnKind.TIMESTAMP: "timestamp",
    }
)
_LOCAL_FORMATS = frozendict({".csv": "csv", ".parquet": "parquet"})


@immutable
class ContractTable:
    """A table of the contract.

    Attributes:
        table: Its name and columns.
        owner: Its owner, if it has one.
        columns: The description and owner of each column.
        has_types: Whether its column types were read from the source, and not inferred from rules.
    """

    table: Table
    owner: str | None
    columns: Mapping[str, ColumnMetadata]
    has_types: bool


def render_contract(
    name: str,
    tables: Sequence[ContractTable],
    requirements: Sequence[ColumnRequirement],
    server: _Element | None,
) -> tuple[str, list[OmittedRequirement]]:
    """Return the YAML text of a contract, and the requirements that it can't express.

    Args:
        name: The contract's id.
        tables: The tables to describe.
        requirements: The rules on those tables.
        server: The result of `build_server`.
    """
    omissions = [
        OmittedRequirement(requirement, "a contract's rule reads one table")
        for requirement in requirements
        if requirement.reads_other_tables
    ]
    by_column: dict[tuple[str, str], list[ColumnRequirement]] = {}
    for requirement in requirements:
        if not requirement.reads_other_tables:
            key = requirement.table_name, requirement.stored_column
            by_column.setdefault(key, []).append(requirement)
    objects = [
        {
            "name": entry.table.name,
            "physicalType": "view" if entry.table.is_view else "table",
            **_build_owner_property(entry.owner),
            "properties": [
                _build_property(entry, column, by_column.get((entry.table.name, column.name), []))
                for column in entry.table.without_fields().columns
            ],
        }
        for entry in tables
    ]
    contract = {
        "apiVersion": _API_VERSION,
        "kind": "DataContract",
        "id": name,
        "version": "1.0.0",
        "status": "draft",
        **({"servers": [server]} if server else {}),
        "schema": objects,
    }
    text = yaml.safe_dump(contract, sort_keys=False, allow_unicode=True, width=1 << 20)
    return text + "".join(f"# {omission}\n" for omission in omissions), omissions


def build_server(source: str, is_duckdb_database: bool) -> _Element | None:
    """Return the server of a local DuckDB, Parquet or CSV file. No other source is written out."""
    path = Path(source)
    if not path.is_file():
        return None
    if is_duckdb_database:
        return {"server": "local", "type": "duckdb", "database": source}
    if file_format := _LOCAL_FORMATS.get(path.suffix.lower()):
        return {"server": "local", "type": "local", "path": source, "format": file_format}
    return None


def _build_property(
    entry: ContractTable, column: Column, requirements: Sequence[ColumnRequirement]
) -> _Element:
    metadata = entry.columns[column.name]
    # `required` can't warn, and does not know placeholders.
    plain = [r for r in requirements if r.is_not_null and not r.is_warning]
    element = {
        "name": column.name,
        "logicalType": entry.has_types and _LOGICAL_TYPES.get(column.kind),
        "description": metadata.description,
        "required": bool(plain),
        "quality": [_build_quality_rule(r, column) for r in requirements if r not in plain],
        **_build_owner_property(metadata.owner if metadata.owner != entry.owner else None),
    }
    return {key: value for key, value in element.items() if value}


def _build_owner_property(owner: str | None) -> _Element:
    """Return a custom property, since the standard has no owner for a table or a column."""
    return {"customProperties": [{"property": "owner", "value": owner}]} if owner else {}


def _build_quality_rule(requirement: ColumnRequirement, column: Column) -> _Element:
    percentage = round(100 * requirement.rule.max_missing, 10)
    limit = percentage or requirement.max_missing_rows
    rule: _Element
    if requirement.scope is not None or requirement.column != column.name:  # or a nested field
        rule = {"type": "sql", "query": _build_query(requirement, is_percentage=bool(percentage))}
    elif requirement.has_placeholders:
        texts = requirement.relation.missing_values[column.name]
        values = [
            value if isinstance(value, int | float) else text
            for text in dict.fromkeys(texts)
            if (value := parse_value(text, column.kind)) is not None
        ]
        rule = {"metric": "missingValues", "arguments": {"missingValues": [None, *values]}}
    else:
        rule = {"metric": "nullValues"}
    return {
        "description": requirement.description,
        "dimension": "completeness",
        **rule,
        **({"mustBeLessOrEqualTo": limit} if limit else {"mustBe": 0}),
        **({"unit": "percent"} if percentage and "metric" in rule else {}),
        "severity": "warning" if requirement.is_warning else "error",
    }


def _build_query(requirement: ColumnRequirement, is_percentage: bool) -> str:
    """Return the query for the count or percentage of violations. A tool fills in `{object}`."""
    render = requirement.relation.dialect.render
    if not is_percentage:
        return f"SELECT COUNT(*) FROM {{object}} WHERE {render(requirement.violation_predicate)}"
    select = PERCENTAGE_SELECT.format(render(requirement.missing_predicate))
    return f"{select} FROM {{object}} WHERE {render(requirement.scope or nodes.build_and([]))}"
