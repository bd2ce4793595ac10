"""A relation joined to its parent and child tables. Parent columns are named `table.column`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field, fields, replace
from datetime import date
from functools import cached_property, partial

from sqlglot import exp

from nullbayes.core.column_roles import PACKED_DATE
from nullbayes.core.conditions import Condition
from nullbayes.core.immutable import immutable
from nullbayes.core.names import match_pattern
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import calendar, nodes
from nullbayes.sql.relation import Relation
lazy from nullbayes.sql.conditions import list_referenced_columns, parse_conditions

_MAX_PARENT_COLUMNS = 50


@immutable
class JoinLink:
    """A foreign key between a relation and `other_relation`.

    The join never multiplies rows: a parent is unique on `other_key`, and the keys of a child are
    deduplicated.
    """

    name: str
    other_relation: Relation
    key: tuple[str, ...]
    other_key: tuple[str, ...]
    is_parent: bool

    @cached_property
    def columns(self) -> dict[str, str]:
        """Map the qualified name of each exposed parent column to its name in the parent."""
        names = [
            column.name
            for column in self.other_relation.table.columns
            if self.is_parent
            and column.kind is not ColumnKind.OTHER
            and column.name not in self.other_key
        ]
        return {f"{self.name}.{name}": name for name in names[:_MAX_PARENT_COLUMNS]}

    def build_join_keys(
        self, build_key: Callable[[str], exp.Expr], relation: Relation, other: Relation
    ) -> tuple[list[exp.Expr], list[exp.Expr]]:
        """Return the key expressions of `relation` and of `other`.

        Both use the parent's collation, because the parent's keys are unique only under it.
        """
        keys, other_keys, to_join_key = [], [], relation.dialect.to_join_key
        for name, other_name in zip(self.key, self.other_key, strict=True):
            key, other_key = build_key(name), other.build_raw_value(other_name)
            column, other_column = relation.get_column(name), other.get_column(other_name)
            keys.append(to_join_key(key, column, other_column) if self.is_parent else key)
            other_keys.append(
                other_key if self.is_parent else to_join_key(other_key, other_column, column)
            )
        return keys, other_keys

    def build_semi_join(self, relation: Relation, other: Relation, predicate: exp.Expr) -> exp.Expr:
        """Return a predicate: the row joins to a row of `other` that satisfies `predicate`."""
        columns, other_keys = self.build_join_keys(relation.build_raw_value, relation, other)
        key_query = other.build_select(*other_keys, where=predicate)
        subject = columns[0] if len(columns) == 1 else exp.Tuple(expressions=columns)
        return exp.In(this=subject, query=exp.Subquery(this=key_query))


@immutable
class JoinedRelation(Relation):
    """A relation with the columns of its parents and with virtual composite date columns.

    Executed queries use LEFT JOINs. The display form uses subqueries, so that a condition can be
    copied into a WHERE clause.
    """

    links: tuple[JoinLink, ...] = ()
    composite_dates: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def _link_by_column(self) -> dict[str, JoinLink]:
        return {name: link for link in self.links for name in link.columns}

    def find_link(self, condition: Condition) -> JoinLink | None:
        """Return the link that `condition` depends on, or None if it needs no join."""
        if condition.op == "has no match in":
            return next(link for link in self.links if link.name == condition.value)
        return self._link_by_column.get(condition.column)

    def try_parse_conditions(self, text: str) -> tuple[Condition, ...] | None:
        """Parse `text`, or return None if it names an unknown column or link."""
        if not all(
            match_pattern(name, self.table.column_names) for name in list_referenced_columns(text)
        ):
            return None
        conditions, links = parse_conditions(text, self.table), [link.name for link in self.links]
        is_linked = all(c.value in links for c in conditions if c.op == "has no match in")
        return conditions if is_linked else None

    def prune_links(self, conditions: Collection[Condition]) -> JoinedRelation:
        """Return a copy with only the links that `conditions` depend on."""
        required_names = {link.name for c in conditions if (link := self.find_link(c))}
        return replace(
            self, links=tuple(link for link in self.links if link.name in required_names)
        )

    def build_raw_value(self, name: str) -> exp.Expr:
        """Return the stored value of a base column, a parent column or a composite date."""
        if link := self._link_by_column.get(name):
            return self._build_joined_column(link, list(link.columns).index(name) + len(link.key))
        if parts := self.composite_dates.get(name):
            return calendar.build_packed_date([self.build_value(part) for part in parts])
        return super().build_raw_value(name)

    def get_column(self, name: str) -> Column:
        """Return the column `name`. A composite date has the kind of its packed integer."""
        column = super().get_column(name)
        return replace(column, kind=ColumnKind.INTEGER) if name in self.composite_dates else column

    def build_select(self, *items: exp.Expr, where: exp.Expr | None = None) -> exp.Select:
        """Return a SELECT of `items` that joins every link, except in the display form."""
        query = super().build_select(*items, where=where)
        if self.qualifier:
            query.set("joins", [self._build_join(link) for link in self.links])
        return query

    def _build_condition(self, condition: Condition) -> exp.Expr:
        link = self.find_link(condition)
        if link is None:
            if condition.column in self.composite_dates and isinstance(condition.value, date):
                condition = replace(condition, value=calendar.pack_date(condition.value))
            return super()._build_condition(condition)
        other = link.other_relation.to_display_form()
        if condition.op != "has no match in":
            if self.qualifier:
                return nodes.build_and(
                    [
                        nodes.build_not(self._build_unmatched_predicate(link)),
                        super()._build_condition(condition),
                    ]
                )
            parent_condition = replace(condition, column=link.columns[condition.column])
            return link.build_semi_join(self, other, other.build_predicate([parent_condition]))
        if self.qualifier:
            unmatched = self._build_unmatched_predicate(link)
        else:
            has_key = other.build_predicate(
                [Condition(name, "is not null") for name in link.other_key]
            )
            unmatched = exp.Not(this=link.build_semi_join(self, other, has_key))
        has_key = super().build_predicate([Condition(name, "is not null") for name in link.key])
        return nodes.build_and([has_key, unmatched])

    def _build_unmatched_predicate(self, link: JoinLink) -> exp.Expr:
        return nodes.build_is_null(self._build_joined_column(link, 0))

    def _get_link_alias(self, link: JoinLink) -> str:
        return f"link_{[candidate.name for candidate in self.links].index(link.name)}"

    def _build_joined_column(self, link: JoinLink, index: int) -> exp.Expr:
        # Joined columns are aliased so that unqualified names in --where stay unambiguous.
        return nodes.build_column(f"linked_{index}", self._get_link_alias(link))

    def _build_join(self, link: JoinLink) -> exp.Join:
        keys, other_keys = link.build_join_keys(
            partial(Relation.build_raw_value, self), self, link.other_relation
        )
        values = [*other_keys, *map(link.other_relation.build_raw_value, link.columns.values())]
        subquery = link.other_relation.build_select(
            *(nodes.build_alias(v, f"linked_{i}") for i, v in enumerate(values))
        )
        subquery.set("distinct", None if link.is_parent else exp.Distinct())
        equalities = [
            exp.EQ(this=key, expression=self._build_joined_column(link, i))
            for i, key in enumerate(keys)
        ]
        joined = nodes.set_table_alias(exp.Subquery(this=subquery), self._get_link_alias(link))
        return exp.Join(this=joined, on=nodes.build_and(equalities), side="LEFT")


def join_links(relation: Relation, links: Sequence[JoinLink]) -> JoinedRelation:
    """Add the parent columns of `links` and the composite dates to `relation`.

    A link is skipped if a key column is absent or one of its column names is already in use.
    """
    column_names = set(relation.table.column_names)
    links = [
        link
        for link in links
        if column_names.isdisjoint(link.columns) and column_names.issuperset(link.key)
    ]
    columns = [
        replace(column, kind=ColumnKind.TEXT) if calendar.is_time_of_day(column) else column
        for column in relation.table.columns
    ]
    dates = calendar.find_composite_dates(relation.table)
    columns += [Column(name, PACKED_DATE, ColumnKind.DATE) for name in dates]
    missing_values = dict(relation.missing_values)
    for link in links:
        for name, parent_column in link.columns.items():
            columns.append(
                replace(link.other_relation.get_column(parent_column), name=name, nullable=True)
            )
            missing_values[name] = link.other_relation.missing_values.get(parent_column, ())
    base_fields = {field.name: getattr(relation, field.name) for field in fields(Relation)}
    table = replace(relation.table, columns=tuple(columns))
    return replace(
        JoinedRelation(**base_fields),
        table=table,
        missing_values=missing_values,
        links=tuple(links),
        composite_dates=dates,
    )
