"""The input of the exporters: each rule resolved to one column of one table."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace

from sqlglot import exp

from nullbayes.core.conditions import parse_value
from nullbayes.core.declarations import DeclaredRule
from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.immutable import immutable
from nullbayes.core.rules import Rule
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.core.settings import TableSettings
from nullbayes.sql import nodes
from nullbayes.sql.dialects import DUCKDB, Dialect
from nullbayes.sql.relation import Relation

_MAX_NAME_LENGTH = 48  # leaves room for a digest and a suffix in PostgreSQL's 63 bytes


@immutable
class ColumnRequirement:
    """One rule, applied to one column.

    Attributes:
        relation: The table in its display form, in the dialect of the export.
        column: The required column.
        rule: The configured rule.
        scope: A predicate for the rows in which the column is required, or None for all.
        is_warning: Whether a violation is only a warning.
        is_declared: Whether the database already has a NOT NULL constraint on the column.
    """

    relation: Relation
    column: str
    rule: Rule
    scope: exp.Expr | None
    is_warning: bool
    is_declared: bool

    @property
    def table_name(self) -> str:
        """The name of the table."""
        return self.relation.table.name

    @property
    def missing_predicate(self) -> exp.Expr:
        """A predicate for the rows in which the column is NULL or a configured placeholder."""
        return self.relation.build_missing_predicate(self.column)

    @property
    def has_placeholders(self) -> bool:
        """Whether any value other than NULL counts as missing."""
        return self.missing_predicate != replace(
            self.relation, missing_values={}
        ).build_missing_predicate(self.column)

    @property
    def stored_column(self) -> str:
        """The required column or, for a nested field, the column of the table that contains it."""
        path = self.relation.field_paths.get(self.column)
        return path.column if path else self.column

    @property
    def is_not_null(self) -> bool:
        """Whether a NOT NULL constraint expresses the rule exactly."""
        is_field = self.stored_column != self.column
        return self.scope is None and not (
            is_field or self.has_placeholders or self.rule.tolerance_phrase
        )

    @property
    def max_missing_rows(self) -> int:
        """The number of violating rows that a declared rule tolerates."""
        return self.rule.constraint.max_missing_rows if isinstance(self.rule, DeclaredRule) else 0

    @property
    def reads_other_tables(self) -> bool:
        """Whether its condition is on a related table."""
        return self.violation_predicate.find(exp.Select) is not None

    @property
    def violation_predicate(self) -> exp.Expr:
        """A predicate for the rows in scope in which the column is missing."""
        return nodes.build_and(
            [self.missing_predicate, *([] if self.scope is None else [self.scope])]
        )

    @property
    def description(self) -> str:
        """The rule as one sentence."""
        words = (
            f"{self.table_name}.{self.column} is required",
            self.rule.tolerance_phrase,
            self.rule.condition_phrase,
        )
        return escape_control_characters(" ".join(filter(None, words)))

    @property
    def name(self) -> str:
        """A deterministic identifier that is valid without quotes in every dialect."""
        identity = repr(
            (self.table_name, self.column, self.rule.condition_phrase, self.rule.max_missing)
        ) + str(self.max_missing_rows or "")
        words = re.findall("[a-z0-9]+", f"required {self.table_name} {self.column}".lower())
        digest = hashlib.sha256(identity.encode()).hexdigest()[:6]
        return f"{'_'.join(words)[:_MAX_NAME_LENGTH]}_{digest}"


@immutable
class OmittedRequirement:
    """A requirement that an export cannot express, and the reason."""

    requirement: ColumnRequirement
    reason: str

    def __str__(self) -> str:
        return f"Left out, since {self.reason}: {self.requirement.description}"


_SQL_TYPE_BY_KIND = frozendict(
    {
        ColumnKind.TEXT: "VARCHAR",
        ColumnKind.DECIMAL: "DECIMAL",
        ColumnKind.BOOLEAN: "BOOLEAN",
    }
)


def infer_relation_from_rules(
    name: str, columns: Iterable[str], settings: TableSettings, dialect: Dialect
) -> Relation:
    """Return a table whose schema is inferred from its rules, for use without a source.

    A column is text, unless a condition or a placeholder compares it with a number or a boolean.
    """
    kinds = dict.fromkeys(columns, ColumnKind.TEXT)
    for column, values in settings.placeholders.items():
        if all(parse_value(value, ColumnKind.DECIMAL) is not None for value in values):
            kinds[column] = ColumnKind.DECIMAL
    conditions = [rule.condition for rule in settings.rules] + [m.where for m in settings.marks]
    for text in filter(None, conditions):
        for reference in DUCKDB.parse(text, f'The condition "{text}"').find_all(exp.Column):
            kinds.setdefault(reference.name, ColumnKind.TEXT)
            literal = (reference.parent or reference).find(exp.Literal, exp.Boolean)
            if literal and not literal.is_string:
                kinds[reference.name] = (
                    ColumnKind.DECIMAL if literal.is_number else ColumnKind.BOOLEAN
                )
    table = Table(
        name, tuple(Column(column, _SQL_TYPE_BY_KIND[kind], kind) for column, kind in kinds.items())
    )
    origin = nodes.build_table(*reversed(name.split(".", 2)))
    return Relation(table, dialect, origin, missing_values=dict.fromkeys(kinds, ()))
