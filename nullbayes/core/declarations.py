"""What dbt, a database's catalog or a data contract declares about a table."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from nullbayes.core.immutable import immutable
lazy from nullbayes.core.rules import Rule

type DeclarationBasis = Literal["contract", "dbt", "database"]


@immutable
class Constraint:
    """An assertion about a table's rows, whose SQL is in the dialect of the source.

    Attributes:
        basis: Where it is declared.
        label: Its name as the subject of a sentence, such as "dbt's test not_null_orders_id".
        kind: How to read `sql`. For "not_null", it is a column's name or an expression that must
            not be NULL. For "check" and "violation", it is a predicate that must not be false, or
            must not be true.
        sql: See `kind`.
        where: A predicate for the rows that it applies to, or None for all.
        severity: Whether a violation fails an audit, or only warns.
        max_missing: The tolerated share of violating rows.
        max_missing_rows: The tolerated number of violating rows.
        is_schema: Whether it is part of the table's definition. Unlike a test, such a constraint
            also permits the NULLs that it does not reject.
    """

    basis: DeclarationBasis
    label: str
    kind: Literal["not_null", "check", "violation"]
    sql: str
    where: str | None = None
    severity: Literal["fail", "warn"] = "fail"
    max_missing: float = 0.0
    max_missing_rows: int = 0
    is_schema: bool = False


@immutable
class ColumnMetadata:
    """What is documented about one column. Its texts are shown, and never interpreted."""

    description: str | None = None
    default: str | None = None  # as SQL
    owner: str | None = None
    placeholders: tuple[str, ...] = ()  # the values that a contract counts as missing


@immutable
class TableDeclarations:
    """Everything that one basis declares about a table."""

    constraints: tuple[Constraint, ...] = ()
    columns: Mapping[str, ColumnMetadata] = field(default_factory=dict)
    owner: str | None = None

    def get_column_metadata(self, name: str) -> ColumnMetadata:
        """Return the metadata of the column `name`, ignoring case unless it matches exactly."""
        folded_name = name.casefold()
        matches = (value for key, value in self.columns.items() if key.casefold() == folded_name)
        return self.columns.get(name) or next(matches, ColumnMetadata())


@immutable(kw_only=True)
class DeclaredRule(Rule):
    """A rule that follows from a constraint, for one column."""

    constraint: Constraint

    def is_violated(self, missing_count: int, row_count: int) -> bool:
        """Return whether `missing_count` of `row_count` rows exceed both tolerances."""
        exceeds_count = missing_count > self.constraint.max_missing_rows
        return exceeds_count and super().is_violated(missing_count, row_count)

    @property
    def tolerance_phrase(self) -> str:
        """The words for its tolerance, such as "in all but 5% of rows", or ""."""
        if row_count := self.constraint.max_missing_rows:
            return f"in all but {row_count:,} {'row' if row_count == 1 else 'rows'}"
        return super().tolerance_phrase

    @property
    def reason(self) -> str:
        """The sentence that says which constraint requires the column, and where."""
        predicate = "allows no value in" if self.required_unless else "requires"
        condition = self.condition and f"when {self.condition}"
        words = self.constraint.label, predicate, *self.columns, self.tolerance_phrase, condition
        return " ".join(filter(None, words)) + "."
