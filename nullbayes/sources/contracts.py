"""Reads data contracts in the Open Data Contract Standard (ODCS), and matches them to tables."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import yaml
lazy from open_data_contract_standard import model as odcs
lazy from pydantic import ValidationError

from nullbayes.core.declarations import ColumnMetadata, Constraint, TableDeclarations
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.names import match_name
from nullbayes.sources.csv.encoding import detect_encoding

_MAX_FILE_BYTES = 16 << 20
_WARNING_SEVERITIES = ("info", "warn", "warning", "low", "minor")
_TABLE = r"""\s+from\s+["`]?\$?\{(?:object|model|table)\}["`]?"""
_COUNT_QUERY_PATTERN = re.compile(
    rf"\s*select\s+count\((?:\*|1)\){_TABLE}\s+where\s+(?P<violation>.+?)[\s;]*", re.I | re.S
)
# `export odcs` writes this query for a conditional rule that tolerates a share of rows.
PERCENTAGE_SELECT = "SELECT COALESCE(AVG(CASE WHEN {} THEN 100.0 ELSE 0 END), 0)"
_PERCENTAGE_QUERY_PATTERN = re.compile(
    re.escape(PERCENTAGE_SELECT).replace(r"\{\}", "(?P<violation>.+)")
    + rf"{_TABLE}(?:\s+where\s+(?P<where>.+))?",
    re.I | re.S,
)
_PROPERTY_PATTERN = re.compile(r"""["`]?\$?\{(?:property|field|column)\}["`]?""")


@immutable
class Contract:
    """One contract file.

    Attributes:
        tables: The declarations of each object in its schema, by the object's physical name.
        schemas: The casefolded database schemas that its servers name.
    """

    tables: dict[str, TableDeclarations]
    schemas: frozenset[str]

    def match_tables(self, table_names: Sequence[str]) -> dict[str, TableDeclarations]:
        """Return the declarations of each of a source's tables that the contract describes.

        A contract with one object also describes the only table of a source, such as a file.
        """
        if len(self.tables) == len(table_names) == 1:
            return dict(zip(table_names, self.tables.values(), strict=True))
        return {
            table: declarations
            for name, declarations in self.tables.items()
            for table in self._match_object(name, table_names)
        }

    def _match_object(self, name: str, table_names: Sequence[str]) -> list[str]:
        for schema in sorted(self.schemas):
            if matches := match_name(f"{schema}.{name}", table_names):
                return matches
        # A table's name omits the catalog and the default schema.
        parts = name.split(".")
        for start in range(len(parts)):
            if matches := match_name(".".join(parts[start:]), table_names):
                return matches
        return [table for table in table_names if table.casefold().endswith(f".{name.casefold()}")]


def load_contract(path: Path, quote_character: str) -> Contract:
    """Read the contract at `path`. `quote_character` delimits a name in the source's dialect.

    Raises:
        UsageError: The extra is not installed, or the file is unreadable or no ODCS 3 contract.
    """
    if not find_spec("open_data_contract_standard"):
        raise UsageError('--contract needs an extra: pip install "nullbayes[contracts]"')
    document = _read_yaml(path)
    if not isinstance(document, dict) or document.get("kind") != "DataContract":
        hint = (
            "It follows the Data Contract Specification; convert it to ODCS."
            if isinstance(document, dict) and "dataContractSpecification" in document
            else "An ODCS contract has the line `kind: DataContract`."
        )
        raise UsageError(f"Invalid --contract {path}: not an ODCS data contract. {hint}")
    if not str(document.get("apiVersion", "v3")).startswith("v3"):
        version = document["apiVersion"]
        raise UsageError(f"Invalid --contract {path}: apiVersion is {version}, and not v3.")
    try:
        # Other sections are not validated, since nothing is read from them.
        contract = odcs.OpenDataContractStandard.model_validate(
            {key: document[key] for key in ("schema", "team") if key in document}
        )
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"]))
        raise UsageError(f"Invalid --contract {path}: {location}: {details['msg']}.") from None
    reader = _ObjectReader(f"The contract {path.name}", quote_character)
    owner = _read_team_owner(contract.team)
    tables = {
        item.physicalName or item.name or "": reader.read_object(item, owner)
        for item in contract.schema_ or ()
    }
    servers = document["servers"] if isinstance(document.get("servers"), list) else []
    schemas = (server.get("schema") for server in servers if isinstance(server, dict))
    return Contract(tables, frozenset(str(name).casefold() for name in schemas if name))


def _read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            limit = _MAX_FILE_BYTES >> 20
            raise UsageError(f"Invalid --contract {path}: it exceeds the limit of {limit} MB.")
        return yaml.safe_load(path.read_text(detect_encoding(path.read_bytes())))
    except OSError as error:
        raise UsageError(f"Invalid --contract {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a server's password.
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}" if mark else ""
        raise UsageError(f"Invalid --contract {path}: not valid YAML{location}.") from None


@immutable
class _ObjectReader:
    label: str
    quote_character: str

    def read_object(self, item: odcs.SchemaObject, team_owner: str | None) -> TableDeclarations:
        """Return the declarations of one table."""
        constraints = [c for rule in item.quality or () for c in self._read_quality_rule(rule, "")]
        columns = {}
        for name, field, optional_parent in _iter_properties(item.properties or ()):
            rules = field.quality or []
            if field.required or field.primaryKey:
                where = optional_parent and f"{self._quote_name(optional_parent)} IS NOT NULL"
                constraints.append(Constraint("contract", self.label, "not_null", name, where))
            constraints += (c for rule in rules for c in self._read_quality_rule(rule, name))
            placeholders = (
                str(value)
                for rule in rules
                if rule.metric == "missingValues"
                for value in _to_list((rule.arguments or {}).get("missingValues"))
                if value is not None
            )
            columns[name] = ColumnMetadata(
                field.description, owner=_read_custom_owner(field), placeholders=tuple(placeholders)
            )
        owner = _read_custom_owner(item) or team_owner
        return TableDeclarations(tuple(constraints), columns, owner)

    def _read_quality_rule(self, rule: odcs.DataQuality, column: str) -> Iterator[Constraint]:
        """Yield the constraint of a rule that puts an upper bound on missing values."""
        query = _PROPERTY_PATTERN.sub(lambda _: self._quote_name(column), rule.query or "")
        is_percentage = (rule.unit or "").lower() in ("percent", "percentage", "%")
        if column and (rule.metric in ("nullValues", "missingValues") or rule.rule == "nullCheck"):
            constraint = Constraint("contract", self.label, "not_null", column)
        elif match := _COUNT_QUERY_PATTERN.fullmatch(query):
            constraint = Constraint("contract", self.label, "violation", match["violation"])
            is_percentage = False
        elif match := _PERCENTAGE_QUERY_PATTERN.fullmatch(query):
            violation, where = match.group("violation", "where")
            constraint = Constraint("contract", self.label, "violation", violation, where)
            is_percentage = True
        else:
            return
        if (rule.severity or "").lower() in _WARNING_SEVERITIES:
            constraint = replace(constraint, severity="warn")
        if (bound := _read_upper_bound(rule)) is None:
            return
        limit, is_exclusive = bound
        if is_percentage:
            share = round(limit / 100, 12)
            yield replace(
                constraint, max_missing=math.nextafter(share, 0) if is_exclusive else share
            )
        else:
            row_count = math.ceil(limit) - 1 if is_exclusive else math.floor(limit)
            yield replace(constraint, max_missing_rows=max(row_count, 0))

    def _quote_name(self, name: str) -> str:
        quote = self.quote_character
        return quote + name.replace(quote, 2 * quote) + quote


def _iter_properties(
    fields: Sequence[odcs.SchemaProperty], prefix: str = "", optional_parent: str | None = None
) -> Iterator[tuple[str, odcs.SchemaProperty, str | None]]:
    """Yield each property with its path, and with its nearest ancestor that may be NULL."""
    for field in fields:
        name = prefix + (field.physicalName or field.name or "")
        yield name, field, optional_parent
        parent = optional_parent if field.required else name
        yield from _iter_properties(field.properties or (), f"{name}.", parent)


def _read_upper_bound(rule: odcs.DataQuality) -> tuple[float, bool] | None:
    """Return the rule's upper bound, and whether that value itself violates the rule."""
    bounds = [
        (rule.mustBe, False),
        (rule.mustBeLessOrEqualTo, False),
        (rule.mustBeLessThan, True),
        (max(rule.mustBeBetween or (), default=None), False),
    ]
    return next(
        (
            (limit, is_exclusive)
            for limit, is_exclusive in bounds
            if isinstance(limit, int | float) and math.isfinite(limit)
        ),
        None,
    )


def _read_team_owner(team: odcs.Team | list[odcs.TeamMember] | None) -> str | None:
    """Return the current member whose role is an owner's, or else the name of the team."""
    members = team if isinstance(team, list) else (team and team.members) or []
    owners = (m for m in members if "owner" in (m.role or "").lower() and not m.dateOut)
    team_name = team.name if isinstance(team, odcs.Team) else None
    return next((member.username for member in owners), team_name)


def _read_custom_owner(item: odcs.SchemaObject | odcs.SchemaProperty) -> str | None:
    owners = (entry.value for entry in item.customProperties or () if entry.property == "owner")
    return next((str(owner) for owner in owners if owner), None)


def _to_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
