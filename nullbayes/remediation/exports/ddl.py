"""Renders rules as NOT NULL and CHECK constraints."""

import textwrap
from collections.abc import Collection, Sequence
from itertools import groupby

from sqlglot import exp

from nullbayes.core.errors import UsageError
from nullbayes.remediation.exports.requirements import ColumnRequirement, OmittedRequirement
from nullbayes.sources.base import Source
from nullbayes.sql.dialects import DUCKDB, Dialect
from nullbayes.sql.dialects.constraints import (
    CONSTRAINT_GENERATORS,
    ConstrainedTable,
    ConstraintGenerator,
    TableConstraint,
)


def render_ddl_script(
    requirements: Sequence[ColumnRequirement], dialect: Dialect, unalterable_tables: Collection[str]
) -> tuple[str, list[OmittedRequirement]]:
    """Return a SQL script that enforces `requirements`, and those that it cannot enforce.

    Args:
        requirements: The rules to enforce, grouped by table.
        dialect: The dialect of the script.
        unalterable_tables: The lowercase names of the tables that the engine refuses to alter.

    Raises:
        UsageError: Constraints are not supported for `dialect`.
    """
    generator = _get_constraint_generator(dialect)
    omissions = [
        OmittedRequirement(r, reason) for r in requirements if (reason := _find_omission_reason(r))
    ]
    exported = [
        r
        for r in requirements
        if not _find_omission_reason(r)
        and not (r.is_not_null and r.is_declared and generator.reports_not_null_constraints)
    ]
    sections = ["\n".join(f"-- {line}" for line in textwrap.wrap(generator.note, 96))]
    for _, group in groupby(exported, lambda requirement: requirement.table_name):
        table_requirements = list(group)
        table = table_requirements[0].relation.origin
        assert isinstance(table, exp.Table)
        constraints = [
            TableConstraint(
                r.name, r.description, r.stored_column, r.violation_predicate, r.is_not_null
            )
            for r in table_requirements
        ]
        constrained = ConstrainedTable(
            dialect, table, constraints, table.name.lower() in unalterable_tables
        )
        sections.append("\n".join(generator.generate_statements(constrained)))
    if not exported:
        sections = ["-- There is no constraint to add."]
    sections.append("\n".join(f"-- {omission}" for omission in omissions))
    return "\n\n".join(filter(None, sections)) + "\n", omissions


def find_unalterable_tables(source: Source, dialect: Dialect) -> set[str]:
    """Return the lowercase names of the tables on which ALTER TABLE would fail in `source`."""
    query = _get_constraint_generator(dialect).unalterable_tables_sql
    if query is None or source.dialect != dialect:
        return set()
    return {
        name.lower() for (name,) in source.fetch_rows(dialect.parse(query, "The query")) if name
    }


def _get_constraint_generator(dialect: Dialect) -> ConstraintGenerator:
    if dialect.name not in CONSTRAINT_GENERATORS:
        raise UsageError(
            f"Unsupported dialect {dialect.name!r} for constraints. Use `export dbt`, "
            "or choose a --dialect: duckdb, sqlite, postgresql, mysql or mariadb."
        )
    return CONSTRAINT_GENERATORS[dialect.name]


def _find_omission_reason(requirement: ColumnRequirement) -> str | None:
    if requirement.relation.table.is_view:
        return "a view has no constraints"
    if requirement.rule.tolerance_phrase:
        return "a constraint can't allow a share"
    if requirement.is_warning:
        return "it only warns"
    if requirement.reads_other_tables:
        return "a constraint can't read another table"
    path = requirement.relation.field_paths.get(requirement.column)
    if path and path.struct_keys and requirement.relation.dialect != DUCKDB:
        return "this engine has no structs"
    return None
