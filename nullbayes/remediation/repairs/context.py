"""The table under repair, and the SQL expressions that all repair methods share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

from sqlglot import exp

from nullbayes.core.conditions import build_not_null_conditions
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.scanning.row_predicates import RowLocator
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Type
from nullbayes.sql.relation import Relation


@immutable(eq=False)
class RepairContext:
    """The scanned table for which repairs are planned.

    Attributes:
        relation: The table, without joins.
        locator: Selects the rows of each finding.
        findings: The table's findings.
        missing_counts: The number of missing cells in each column.
        certain_markers: For each column, the placeholders that cannot be real values.
        fills_unmarked: If False, only cells that the user marked as a mistake are filled.
    """

    relation: Relation
    locator: RowLocator
    findings: Sequence[Finding]
    missing_counts: Mapping[str, int]
    certain_markers: Mapping[str, tuple[str, ...]]
    fills_unmarked: bool = True

    def to_display_form(self) -> Self:
        """Return a context that builds the SQL shown to the user, instead of internal SQL."""
        return replace(self, relation=self.relation.to_display_form())

    def match_qualification(self, other: Relation) -> Relation:
        """Return `other` in the same form as this table: internal, or for display."""
        return other if self.relation.qualifier else other.to_display_form()

    @cached_property
    def evidence_relation(self) -> Relation:
        """The table with its certain markers as missing. Any other value can refute a repair."""
        return add_missing_values(self.relation, self.certain_markers)

    @cached_property
    def donor_relation(self) -> Relation:
        """The table with every suspected placeholder as missing, so that none is copied."""
        suspected = [f for f in self.findings if not (f.marked and f.verdict is Verdict.INTENDED)]
        return add_missing_values(
            self.relation, collect_placeholders([f for f in suspected if f.placeholders])
        )

    def list_missing_findings(self, column: str) -> list[Finding]:
        """Return the findings about missing cells of `column`, except those about placeholders."""
        return [f for f in self.findings if not f.placeholders and f.cells_by_column.get(column)]

    def list_unconfirmed_findings(self, column: str) -> list[Finding]:
        """Return the findings on `column` that are neither intended nor marked as a mistake."""
        findings = self.list_missing_findings(column)
        return [f for f in findings if not f.marked and f.verdict is not Verdict.INTENDED]

    def list_intended_findings(self, column: str) -> list[Finding]:
        """Return the findings whose missing cells of `column` are intended."""
        return [f for f in self.list_missing_findings(column) if f.verdict is Verdict.INTENDED]

    def build_exclusion_predicates(self, findings: Sequence[Finding]) -> list[exp.Expr]:
        """Return, for each of `findings`, a predicate for the rows outside it."""
        return [nodes.build_not_true(self.build_finding_predicate(finding)) for finding in findings]

    def build_finding_predicate(self, finding: Finding) -> exp.Expr:
        """Return a predicate for the rows of `finding`."""
        if self.relation.qualifier:
            return self.locator.build_predicate(finding)
        return exp.Var(this=f"({finding.where})")

    def build_fillable_predicate(self, column: str) -> exp.Expr:
        """Return a predicate for the rows in which `column` is missing and may be filled.

        A row is excluded if the condition of an intended finding is true or NULL in it.
        """
        intended = self.list_intended_findings(column)
        condition_columns = dict.fromkeys(
            c.column for finding in intended for c in build_not_null_conditions(finding.conditions)
        )
        not_null_tests = [
            build_present_predicate(self.relation, name)
            for name in condition_columns
            if self.missing_counts.get(name)
        ]
        excluded = (
            intended if self.fills_unmarked else intended + self.list_unconfirmed_findings(column)
        )
        return nodes.build_and(
            [
                self.relation.build_missing_predicate(column),
                *not_null_tests,
                *self.build_exclusion_predicates(excluded),
            ]
        )

    @cached_property
    def alias_prefix(self) -> str:
        """A prefix for generated column names, with which no column of the table starts."""
        prefix = "known_"
        while any(name.lower().startswith(prefix) for name in self.relation.table.column_names):
            prefix += "_"
        return prefix


def collect_placeholders(findings: Sequence[Finding]) -> dict[str, tuple[str, ...]]:
    """Return the sorted placeholders of `findings` for each column."""
    placeholders: dict[str, tuple[str, ...]] = {}
    for finding in findings:
        for name in finding.columns:
            placeholders[name] = tuple(sorted({*placeholders.get(name, ()), *finding.placeholders}))
    return placeholders


def add_missing_values(relation: Relation, placeholders: Mapping[str, tuple[str, ...]]) -> Relation:
    """Return `relation`, with each column's `placeholders` also counted as missing."""
    merged = {
        name: (*relation.missing_values.get(name, ()), *placeholders[name]) for name in placeholders
    }
    return replace(relation, missing_values={**relation.missing_values, **merged})


def build_present_predicate(relation: Relation, *names: str) -> exp.Expr:
    """Return a predicate for the rows in which none of the columns `names` is missing."""
    return nodes.build_and(
        [nodes.build_not(relation.build_missing_predicate(name)) for name in names]
    )


def build_exact_value(relation: Relation, name: str) -> exp.Expr:
    """Return the column in a form whose comparison ignores the engine's collation."""
    column, raw_value = relation.get_column(name), relation.build_raw_value(name)
    return (
        relation.dialect.to_comparable(raw_value, column)
        if column.kind is ColumnKind.TEXT
        else raw_value
    )


def build_single_value_aggregate(relation: Relation, name: str) -> exp.Expr:
    """Return an aggregate for the value of a column that is constant within each group."""
    column, raw_value = relation.get_column(name), relation.build_raw_value(name)
    # PostgreSQL has no MIN of booleans or UUIDs.
    if column.kind is ColumnKind.BOOLEAN:
        return exp.LogicalAnd(this=raw_value)
    if column.type.lower() == "uuid" and not relation.dialect.has_dynamic_types:
        return nodes.build_cast(exp.Min(this=nodes.build_cast(raw_value, Type.TEXT)), Type.UUID)
    return exp.Min(this=raw_value)


def build_equality(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    """Return the expression `left = right`."""
    return exp.EQ(this=left, expression=right)
