"""Translates between a table's cell values and the hashes that baselines are stored under."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from nullbayes.auditing.history.hashing import HASH_PREFIX, ValueHasher
from nullbayes.core.conditions import Condition, Value, parse_value
from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.privacy import is_placeholder_text
from nullbayes.core.redaction import bind_hidden_parameters, format_hidden_value, parse_hidden_value
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.sources.session import SourceSession
from nullbayes.sql.joins import JoinLink, join_links
from nullbayes.sql.relation import Relation


def format_cell(value: object) -> str:
    """Return the text that is hashed for `value`, in the format that `--missing` accepts."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, str) else str(value).removesuffix(" 00:00:00")


class ValueIndex:
    """Resolves a hash from the values that this run has seen, or else by querying its column."""

    def __init__(
        self,
        session: SourceSession,
        relationships: RelationshipFinder,
        table: str,
        hasher: ValueHasher,
    ) -> None:
        self._session = session
        self._relationships = relationships
        self._table = table
        self.hasher = hasher
        self._hashes: dict[str, str] = {}  # by text
        self._texts: dict[str, str] = {}  # by hash
        self._unread_sources: dict[str, Iterator[tuple[Relation, str]]] = {}  # by column

    def hash_value(self, text: str) -> str:
        """Return the hash of `text`, and remember the text for `resolve_hash`."""
        if text not in self._hashes:
            self._hashes[text] = self.hasher.hash_value(text)
            self._texts[self._hashes[text]] = text
        return self._hashes[text]

    def add_conditions(self, conditions: Iterable[Condition]) -> None:
        """Remember the values of `conditions`, which the table may no longer contain."""
        for condition in conditions:
            for value in condition.values:
                self.hash_value(format_cell(value))

    def resolve_hash(self, column: str, value_hash: str) -> str:
        """Return the value's text, or a hidden value if the source no longer contains it."""
        if is_placeholder_text(value_hash):
            return value_hash
        sources = self._unread_sources.setdefault(column, self._iter_value_sources(column))
        while value_hash not in self._texts and (source := next(sources, None)):
            relation, name = source
            query = relation.build_select(relation.build_value(name)).distinct(copy=False)
            with tolerate(f"list the values of {name}", SourceError):
                for value in self._session.source.fetch_arrays(query)[0].compressed().tolist():
                    self.hash_value(format_cell(value))
        label = value_hash.removeprefix(HASH_PREFIX)
        return self._texts.get(value_hash, format_hidden_value(label))

    def _iter_value_sources(self, column: str) -> Iterator[tuple[Relation, str]]:
        """Yield the relations and columns that may hold the values of `column`, in order."""
        relation = self._get_relation(column)
        yield relation, column
        if relation.filter:  # a filter such as the last 30 days excludes the older rows
            yield replace(relation, filter=None), column
        for link in self._list_links():
            if link.is_parent and link.key == (column,):
                yield link.other_relation, link.other_key[0]

    def _list_links(self) -> list[JoinLink]:
        links_by_relationship = self._relationships.find_links(self._table)
        return [link for links in links_by_relationship.values() for link in links]

    def resolve_conditions(self, conditions: Sequence[Condition]) -> tuple[Condition, ...]:
        """Return stored `conditions` with their hidden values resolved."""

        def resolve_condition(condition: Condition) -> Condition:
            if not any(map(parse_hidden_value, condition.values)):
                return condition
            values = tuple(self._resolve_value(condition.column, v) for v in condition.values)
            is_list = condition.op in ("in", "not in")
            return replace(condition, value=values if is_list else values[0])

        return tuple(map(resolve_condition, conditions))

    def resolve_sql(self, sql: str, conditions: Sequence[Condition]) -> str:
        """Bind the parameters in a finding's `sql`. A value that no longer occurs becomes NULL."""
        self.resolve_conditions(conditions)  # their columns may belong to a parent table
        relation = self._session.get_relation(self._table)
        named_columns = [*(c.column for c in conditions), *relation.table.column_names]

        def render_literal(sql_name: str, label: str) -> str:
            field = sql_name.rpartition(".")[2]
            for column in (name for name in named_columns if name.rpartition(".")[2] == field):
                value = self._resolve_value(column, format_hidden_value(label))
                if not parse_hidden_value(value):
                    metadata = self._get_relation(column).get_column(column)
                    return relation.dialect.render(relation.dialect.build_literal(value, metadata))
            return relation.dialect.render(exp.Null())

        return bind_hidden_parameters(sql, render_literal)

    def _resolve_value(self, column: str, value: Value) -> Value:
        if not (label := parse_hidden_value(value)):
            return value
        text = self.resolve_hash(column, HASH_PREFIX + label)
        parsed = parse_value(text, self._get_relation(column).get_column(column).kind)
        return text if parsed is None else parsed

    def _get_relation(self, column: str) -> Relation:
        relation = self._session.get_relation(self._table)
        if column in relation.table.column_names:
            return relation
        return join_links(relation, self._list_links()).prune_links([Condition(column, "is null")])
