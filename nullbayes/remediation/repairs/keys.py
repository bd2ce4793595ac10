"""Repairs foreign keys that match exactly one parent only after trimming or ignoring case."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.remediation.repairs.context import (
    RepairContext,
    build_equality,
    build_exact_value,
    build_present_predicate,
    build_single_value_aggregate,
)
from nullbayes.remediation.repairs.method import DonorQuery, RepairMethod
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.joins import JoinLink, join_links
from nullbayes.sql.relation import Relation

_PADDING_CHARACTERS = "\t\n\r\xa0"  # TRIM itself removes only spaces
_MAX_ORPHANS_FETCHED = 10_000


@immutable(eq=False, kw_only=True)
class KeyNormalization(RepairMethod):
    """Replaces an orphaned key by the parent key that it equals after normalization.

    Attributes:
        link: The foreign key, which has one text column.
        padding: The characters other than spaces that are trimmed.
        ignores_case: Whether keys are compared in lower case.
    """

    name = "key"

    link: JoinLink
    padding: str = ""
    ignores_case: bool = False

    @property
    def fills_missing(self) -> bool:
        """False, since only present values are changed."""
        return False

    @property
    def origin(self) -> str:
        """The parent's key column."""
        return f"{self.link.other_relation.table.name}.{self.link.other_key[0]}"

    @property
    def evidence(self) -> str:
        """A sentence that states the normalization, and how many keys match without it."""
        ignored = (
            "spaces around it and its case are" if self.ignores_case else "spaces around it are"
        )
        return (
            f"Each matches a single row of {self.link.other_relation.table.name} "
            f"once {ignored} ignored. Another {self.support:,} match as they stand."
        )

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method with its normalization settings, or None if no key is orphaned."""
        joined = join_links(context.evidence_relation, [self.link])
        is_orphan = joined.build_predicate(
            [Condition(self.column, "has no match in", self.link.name)]
        )
        query = group_by_leading_items(
            joined.build_select(build_exact_value(joined, self.column), where=is_orphan), 1
        )
        orphans = [
            str(key) for (key,) in source.fetch_rows(query.limit(_MAX_ORPHANS_FETCHED, copy=False))
        ]
        if not orphans:
            return None
        edge_characters = {
            end for key in orphans for end in (key.strip(" ")[:1], key.strip(" ")[-1:])
        }
        is_matched = nodes.build_and(
            [build_present_predicate(joined, self.column), nodes.build_not(is_orphan)]
        )
        ((support,),) = source.fetch_rows(joined.build_select(nodes.build_count_if(is_matched)))
        padding = "".join(
            character for character in _PADDING_CHARACTERS if character in edge_characters
        )
        method = replace(self, padding=padding, support=int(support))
        # Case is significant if the parent has keys that differ only in case.
        parent, (key,) = self.link.other_relation, self.link.other_key
        normalized_keys = (
            method._build_normalized_key(parent, key),
            exp.Lower(this=method._build_normalized_key(parent, key)),
        )
        counts = (
            exp.Count(this=exp.Distinct(expressions=[expression])) for expression in normalized_keys
        )
        ((distinct_count, lowercase_count),) = source.fetch_rows(parent.build_select(*counts))
        return replace(method, ignores_case=distinct_count == lowercase_count)

    def build_donor_query(self, context: RepairContext) -> DonorQuery:
        """Return a lookup of the parent keys whose normalized form is unique."""
        parent, (key,) = context.match_qualification(self.link.other_relation), self.link.other_key
        items = self._build_normalized_key(parent, key), build_single_value_aggregate(parent, key)
        query = group_by_leading_items(
            parent.build_select(*items, where=build_present_predicate(parent, key)), 1
        )
        query.set(
            "having", exp.Having(this=build_equality(nodes.COUNT_ROWS, nodes.build_number(1)))
        )
        return DonorQuery(query, [self._build_normalized_key(context.relation, self.column)])

    def build_predicates(self, context: RepairContext, donor_value: exp.Expr) -> list[exp.Expr]:
        """Return conditions that the key is present and differs from the parent's."""
        (child_key,), _ = self.link.build_join_keys(
            context.relation.build_raw_value, context.relation, self.link.other_relation
        )
        differs = exp.NEQ(this=child_key, expression=donor_value)
        return [build_present_predicate(context.evidence_relation, self.column), differs]

    def _build_normalized_key(self, relation: Relation, name: str) -> exp.Expr:
        text = build_exact_value(relation, name)
        text = exp.Lower(this=text) if self.ignores_case else text
        for character in self.padding:
            code = exp.Chr(expressions=[nodes.build_number(ord(character))])
            literal = code if character.isascii() else nodes.build_string(character)
            text = nodes.build_call("REPLACE", text, literal, nodes.build_string(" "))
        return relation.dialect.build_trim(text)


def propose_key_normalizations(
    relation: Relation, links: Sequence[JoinLink]
) -> Iterator[RepairMethod]:
    """Yield an unverified method for each of `links` that has a single text column."""
    for link in links:
        if len(link.key) == 1 and relation.get_column(link.key[0]).kind is ColumnKind.TEXT:
            yield KeyNormalization(column=link.key[0], link=link)
