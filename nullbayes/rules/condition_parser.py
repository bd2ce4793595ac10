"""Parses the conditions of rules and marks, and joins the related tables that they name."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from nullbayes.core.conditions import Condition
from nullbayes.core.errors import UsageError
from nullbayes.rules.table_rules import SegmentConditions
from nullbayes.sql.conditions import parse_conditions
from nullbayes.sql.joins import JoinedRelation, JoinLink, join_links
from nullbayes.sql.relation import Relation

type LinkProvider = Callable[[], Sequence[JoinLink]]


class ConditionParser:
    """Parses conditions on one table.

    `find_links` returns the table's parents and children. That costs queries, so it is called only
    for a condition that the table's own columns can't satisfy.

    Attributes:
        linked_conditions: The conditions parsed so far that need the joined relation.
    """

    def __init__(self, relation: Relation, find_links: LinkProvider) -> None:
        self._relation, self._find_links = relation, find_links
        self.linked_conditions: list[Condition] = []

    def try_parse(self, text: str) -> SegmentConditions | None:
        """Return the conditions in `text`, or None if they name an unknown column or table.

        Raises:
            UsageError: `text` is no condition, or a value does not fit its column's type.
        """
        with suppress(UsageError):  # the column may be a parent's
            conditions = parse_conditions(text, self._relation.table)
            if all(condition.op != "has no match in" for condition in conditions):
                return conditions
        linked_conditions = self._joined_relation.try_parse_conditions(text)
        self.linked_conditions += linked_conditions or ()
        return linked_conditions

    def parse(self, text: str) -> SegmentConditions:
        """Return the conditions in `text`.

        Raises:
            UsageError: `text` is invalid, or names an unknown column or table.
        """
        if conditions := self.try_parse(text):
            return conditions
        parse_conditions(text, self._joined_relation.table)  # raises for an unknown column
        raise UsageError(
            f'The condition "{text}" names a table that is not related to '
            f"{self._relation.table.name}."
        )

    def build_joined_relation(self) -> JoinedRelation:
        """Return the relation with only the joins that the parsed conditions need."""
        if not self.linked_conditions:
            return join_links(self._relation, [])
        return self._joined_relation.prune_links(self.linked_conditions)

    @cached_property
    def _joined_relation(self) -> JoinedRelation:
        return join_links(self._relation, self._find_links())
