"""Fills a column from its donor: a sibling column, or an upstream table with the same key."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.core.placeholders import COMMON_PLACEHOLDERS
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.remediation.repairs.context import (
    RepairContext,
    add_missing_values,
    build_equality,
    build_exact_value,
    build_present_predicate,
    build_single_value_aggregate,
)
from nullbayes.remediation.repairs.method import DonorQuery, RepairMethod
from nullbayes.remediation.repairs.statements import RepairQueryBuilder, append_joins
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.conversions import build_conversion
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.joins import JoinLink


@immutable(eq=False, kw_only=True)
class DonorCopy(RepairMethod):
    """Copies the values that the column's type can hold exactly.

    Attributes:
        donor_column: The column that has the values.
        is_lossy: If True, it selects the other values instead. Such a method is only counted.
    """

    donor_column: Column
    is_lossy: bool = False

    def build_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        """Return the donor's value, as a value of the column."""
        return self._convert(context, donor_value)[0]

    def build_predicates(self, context: RepairContext, donor_value: exp.Expr) -> list[exp.Expr]:
        """Return the condition that the conversion is exact."""
        is_exact = self._convert(context, donor_value)[1]
        if self.is_lossy:
            return [nodes.build_not_true(is_exact or exp.true())]
        return [is_exact] if is_exact else []

    def describe_precision_loss(self, context: RepairContext) -> str:
        """Return a sentence that states which change of type allows the lossy copies."""
        column = context.relation.get_column(self.column)
        return (
            f"{self.column} has the type {column.type}, which can't hold these values exactly. "
            f"Change it to {self.donor_column.type}, and run repair again."
        )

    @abstractmethod
    def _build_donor_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        """Return the value before its conversion."""

    def _convert(
        self, context: RepairContext, donor_value: exp.Expr
    ) -> tuple[exp.Expr, exp.Expr | None]:
        relation, value = context.relation, self._build_donor_value(context, donor_value)
        column = relation.get_column(self.column)
        return build_conversion(relation.dialect, value, self.donor_column, column)


@immutable(eq=False, kw_only=True)
class SiblingCopy(DonorCopy):
    """Copies the value from another column of the same row."""

    name = "sibling"

    @property
    def origin(self) -> str:
        """The sibling's name."""
        return self.donor_column.name

    @property
    def evidence(self) -> str:
        """A sentence that states that the two columns never conflict."""
        return (
            f"None of the {self.support:,} rows that have {self.origin} has another value in "
            f"{self.column}."
        )

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method with its support if no row has two different values, or else None."""
        relation = context.evidence_relation
        is_equal = build_equality(
            relation.build_raw_value(self.column), self.build_value(context, exp.Null())
        )
        conflicts = nodes.build_and(
            [build_present_predicate(relation, self.column), nodes.build_not_true(is_equal)]
        )
        counts = nodes.COUNT_ROWS, nodes.build_count_if(conflicts)
        query = relation.build_select(*counts, where=build_present_predicate(relation, self.origin))
        ((row_count, conflict_count),) = source.fetch_rows(query)
        return None if conflict_count else replace(self, support=int(row_count))

    def build_predicates(self, context: RepairContext, donor_value: exp.Expr) -> list[exp.Expr]:
        """Return the conditions that the sibling has a real value, and that it converts exactly."""
        has_value = build_present_predicate(context.donor_relation, self.origin)
        return [has_value, *super().build_predicates(context, donor_value)]

    def _build_donor_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        return context.relation.build_raw_value(self.origin)


@immutable(eq=False, kw_only=True)
class UpstreamCopy(DonorCopy):
    """Copies the value from the rows with the same key in another table, if they all agree.

    Attributes:
        link: The join to that table, whose key need not be unique.
    """

    name = "upstream"

    link: JoinLink

    @property
    def origin(self) -> str:
        """The upstream table and column."""
        return f"{self.link.name}.{self.donor_column.name}"

    @property
    def evidence(self) -> str:
        """A sentence that states in how many rows the two columns are equal."""
        joined = f"Joined on {' and '.join(self.link.key)}"
        if not self.support:
            return f"{joined}, {self.link.name} has the same rows, and {self.column} is empty."
        return (
            f"{joined}, {self.column} equals {self.origin} in all {self.support:,} rows that have "
            "both."
        )

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method with its support if no row differs from upstream, or else None."""
        relation, builder = context.evidence_relation, RepairQueryBuilder(context, self)
        column, value = relation.get_column(self.column), builder.new_value
        if column.kind is ColumnKind.TEXT:
            value = relation.dialect.to_comparable(value, column)
        differs = exp.NEQ(this=build_exact_value(relation, self.column), expression=value)
        counts = nodes.COUNT_ROWS, nodes.build_count_if(differs)
        query = relation.build_select(*counts, where=build_present_predicate(relation, self.column))
        ((row_count, mismatch_count),) = source.fetch_rows(
            append_joins(query, builder.build_joins())
        )
        return None if mismatch_count else replace(self, support=int(row_count))

    def build_donor_query(self, context: RepairContext) -> DonorQuery:
        """Return a lookup of the keys that have exactly one real value upstream."""
        name = self.donor_column.name
        markers = (
            *(COMMON_PLACEHOLDERS[ColumnKind.TEXT] * (self.donor_column.kind is ColumnKind.TEXT)),
            *context.donor_relation.missing_values.get(self.column, ()),
        )
        other = add_missing_values(self.link.other_relation, {name: tuple(dict.fromkeys(markers))})
        other = context.match_qualification(other)
        keys, other_keys = self.link.build_join_keys(
            context.relation.build_raw_value, context.relation, other
        )
        value = build_single_value_aggregate(other, name)
        query = other.build_select(*other_keys, value, where=build_present_predicate(other, name))
        value_count = exp.Count(this=exp.Distinct(expressions=[build_exact_value(other, name)]))
        query = group_by_leading_items(query, len(keys))
        query.set("having", exp.Having(this=build_equality(value_count, nodes.build_number(1))))
        return DonorQuery(query, keys)

    def _build_donor_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        return donor_value


def propose_copies(session: SourceSession, context: RepairContext) -> Iterator[DonorCopy]:
    """Yield an unverified method for each donor that the scan found to hold the same values."""
    donors = (replace(d, rows=0) for finding in context.findings for d in finding.details.donors)
    for donor in dict.fromkeys(donors):
        if not donor.is_copy:
            continue
        if not donor.key:
            column = context.relation.get_column(donor.column)
            yield SiblingCopy(
                column=donor.target, input_columns=(column.name,), donor_column=column
            )
            continue
        other = session.get_unfiltered_relation(donor.table)
        yield UpstreamCopy(
            column=donor.target,
            input_columns=donor.key,
            donor_column=other.get_column(donor.column),
            link=JoinLink(donor.table, other, donor.key, donor.donor_key, is_parent=True),
        )
