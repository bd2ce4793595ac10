"""Discovery of foreign keys: declared, configured, or inferred from names and then verified."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.names import resolve_name
from nullbayes.core.schema import Column, ColumnKind, ForeignKey, Relationship, Table
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
lazy from nullbayes.core.column_roles import (
    get_referenced_entity,
    get_table_entity,
    is_key_name,
    split_identifier,
)
lazy from nullbayes.lineage.definitions import ViewDefinitions
lazy from nullbayes.profiling.flag_counts import count_flags
lazy from nullbayes.sql.flags import group_by_leading_items
lazy from nullbayes.sql.joins import JoinLink, join_links
lazy from nullbayes.sql.relation import Relation

logger = logging.getLogger(__name__)

_MAX_PARENTS = 12
_MAX_CHILDREN = 8
_KEY_KINDS = (ColumnKind.INTEGER, ColumnKind.TEXT, ColumnKind.DECIMAL, ColumnKind.FLOAT)
_GENERIC_KEY_NAMES = {
    "id",
    "key",
    "code",
    "uuid",
    "guid",
    "pk",
    "name",
    "index",
    "rowid",
    "rownames",
    "type",
}


class RelationshipFinder:
    """Finds each table's foreign keys on demand, and verifies each candidate only once."""

    def __init__(self, session: SourceSession) -> None:
        self._session = session
        self._confirmed: dict[Relationship, bool] = {}
        self._unique: dict[tuple[str, tuple[str, ...]], bool] = {}

    def find_links(self, table: str) -> dict[Relationship, list[JoinLink]]:
        """Return the joins from `table` to its parents and children, by relationship.

        A self-referencing key has two links, one in each direction.

        Raises:
            UsageError: A configured foreign key is invalid.
        """
        links: dict[Relationship, list[JoinLink]] = defaultdict(list)
        used_names = {table}
        to_parents = list(self._iter_confirmed(self._candidates.get(table, [])))
        for relationship in to_parents[:_MAX_PARENTS]:
            key = relationship.key
            name = _allocate_link_name(key.parent, key.columns, used_names)
            parent = self.relations[key.parent]
            links[relationship].append(
                JoinLink(name, parent, key.columns, key.parent_columns, True)
            )
        from_children = (
            relationship
            for relationship in self._iter_confirmed(self._candidates_by_parent[table])
            if relationship.key.parent == table
            and not self._is_built_from(relationship.child, table)
        )
        for relationship in islice(from_children, _MAX_CHILDREN):
            key = relationship.key
            name = _allocate_link_name(relationship.child, key.columns, used_names)
            child = self.relations[relationship.child]
            links[relationship].append(
                JoinLink(name, child, key.parent_columns, key.columns, False)
            )
        return links

    def iter_candidate_parents(self, table: str, column: str) -> Iterator[tuple[Relation, str]]:
        """Yield the tables and keys that `column` may reference, without verifying them."""
        for relationship in chain.from_iterable(self._candidates.get(table, [])):
            if relationship.key.columns == (column,):
                yield self.relations[relationship.key.parent], relationship.key.parent_columns[0]

    def may_have_children(self, table: str) -> bool:
        """Return whether the schema suggests that any table references `table`."""
        return bool(self._candidates_by_parent[table])

    @cached_property
    def relations(self) -> dict[str, Relation]:
        """Every readable table of the source by name, including those not selected for output."""
        relations = {}
        for name in self._session.source.list_table_names():
            # The error is reported when the table itself is scanned.
            with tolerate(f"describe table {name}", SourceError):
                relations[name] = self._session.get_related_relation(name)
        return relations

    @cached_property
    def _candidates(self) -> dict[str, list[list[Relationship]]]:
        """For each table, one list of candidate relationships per key, the most likely first."""
        candidates = {}
        for name, relation in self.relations.items():
            declared = {
                relationship.key.columns: [relationship]
                for relationship in self._iter_declared_relationships(relation.table)
            }
            key_columns = {column for columns in declared for column in columns}
            other_columns = [
                column for column in relation.table.columns if column.name not in key_columns
            ]
            inferred = (
                list(self._infer_relationships(relation.table, column)) for column in other_columns
            )
            candidates[name] = [*declared.values(), *filter(None, inferred)]
        return candidates

    @cached_property
    def _candidates_by_parent(self) -> dict[str, list[list[Relationship]]]:
        groups_by_parent = defaultdict(list)
        for name, groups in self._candidates.items():
            for group in groups if not self.relations[name].table.is_view else ():
                for parent in dict.fromkeys(relationship.key.parent for relationship in group):
                    groups_by_parent[parent].append(group)
        return groups_by_parent

    def _iter_declared_relationships(self, table: Table) -> Iterator[Relationship]:
        for key in table.foreign_keys:
            parent = self.relations.get(key.parent)
            if parent and len(key.columns) == len(key.parent_columns):
                # A key may name an ignored column, or in SQLite a column that does not exist.
                with tolerate(f"resolve a foreign key of {table.name}", UsageError):
                    resolved_key = _resolve_key_columns(key, table, parent.table)
                    yield Relationship(table.name, resolved_key, "declared")
        for key in self._session.settings.get_table_settings(table.name).foreign_keys:
            parent = self.relations[resolve_name(key.parent, list(self.relations), "parent table")]
            relationship = Relationship(
                table.name, _resolve_key_columns(key, table, parent.table), "configured"
            )
            if not self._is_unique(parent, relationship.key.parent_columns):
                raise UsageError(
                    f"Invalid foreign_keys for table {table.name}: parent {parent.table.name} "
                    f"repeats values of {', '.join(key.parent_columns)}, which must be unique."
                )
            yield relationship

    @cached_property
    def _keys_by_name(self) -> dict[str, list[tuple[Table, Column]]]:
        """Each table's likely key, indexed by the names that a referring column might have.

        An entity name is a plain key; "=" prefixes a column name that must match exactly.
        """
        index = defaultdict(list)
        tables = [
            relationship.table
            for relationship in self.relations.values()
            if not relationship.table.is_view and relationship.table.columns
        ]
        for table in sorted(tables, key=lambda table: len(table.name)):
            entity = "".join(get_table_entity(table.name))
            for column in table.columns:
                referenced_entity = "".join(get_referenced_entity(column.name))
                identifies_table = is_key_name(column.name) and referenced_entity in ("", entity)
                if identifies_table or (column.name,) == table.key:
                    index[entity].append((table, column))
            # A natural key, such as `sku` or `tailnum`, has the same name in referring tables.
            key_column = table.get_column(table.key[0]) if len(table.key) == 1 else table.columns[0]
            key_name = "".join(split_identifier(key_column.name))
            is_foreign_key = is_key_name(key_column.name) and (key_column.name,) != table.key
            if (
                key_name not in _GENERIC_KEY_NAMES
                and not is_foreign_key
                and (key_column.kind is ColumnKind.TEXT or table.key)
            ):
                index["=" + key_name].append((table, key_column))
        return index

    def _infer_relationships(self, table: Table, column: Column) -> Iterator[Relationship]:
        if column.kind not in _KEY_KINDS:
            return
        # `billing_customer_id` may refer to `billing_customers` or to `customers`.
        name_parts = (
            get_referenced_entity(column.name)
            if is_key_name(column.name) or column.kind is ColumnKind.TEXT
            else []
        )
        suffix_starts = range(
            len(name_parts) if is_key_name(column.name) else min(len(name_parts), 1)
        )
        names = [
            *("".join(name_parts[start:]) for start in suffix_starts),
            "=" + "".join(split_identifier(column.name)),
        ]
        if (
            "".join(name_parts) == "".join(get_table_entity(table.name))
            and column is table.columns[0]
        ):
            return  # this is the table's primary key
        schema = table.name.rpartition(".")[0]
        for name in names:
            matches = self._keys_by_name.get(name, [])
            for parent, key in sorted(
                matches, key=lambda match: match[0].name.rpartition(".")[0] != schema
            ):
                if self._is_built_from(parent.name, table.name):
                    continue
                if (parent is not table or key is not column) and _are_comparable(column, key):
                    foreign_key = ForeignKey((column.name,), parent.name, (key.name,))
                    yield Relationship(table.name, foreign_key, "inferred")

    def _is_built_from(self, table: str, upstream_table: str) -> bool:
        """Return whether dbt builds `table` from `upstream_table`, whose NULLs it can't cause."""
        if self._session.options.get("dbt") is None:
            return False
        return self._session.get_shared(ViewDefinitions).is_built_from(table, upstream_table)

    def _iter_confirmed(self, groups: list[list[Relationship]]) -> Iterator[Relationship]:
        """Yield the first confirmed relationship of each group of candidates."""
        return filter(None, map(self._find_first_confirmed, groups))

    def _find_first_confirmed(self, group: list[Relationship]) -> Relationship | None:
        for relationship in group:
            if relationship not in self._confirmed:
                try:
                    self._confirmed[relationship] = self._is_confirmed(relationship)
                except SourceError as error:  # for example, no permission to read the parent
                    logger.debug("Could not verify %s: %s", relationship, error)
                    self._confirmed[relationship] = False
            if self._confirmed[relationship]:
                return relationship
        return None

    def _is_confirmed(self, relationship: Relationship) -> bool:
        """Return whether the parent key is unique and, if inferred, matches most child keys."""
        key, child = relationship.key, self.relations[relationship.child]
        parent = self.relations[key.parent]
        pairs = zip(key.columns, key.parent_columns, strict=True)
        if not all(_are_comparable(child.get_column(a), parent.get_column(b)) for a, b in pairs):
            return False
        if not self._is_unique(parent, key.parent_columns):
            return False
        joined = join_links(child, [JoinLink("", parent, key.columns, key.parent_columns, False)])
        flags = [
            joined.build_predicate([Condition(key.columns[0], "is not null")]),
            joined.build_predicate([Condition(key.columns[0], "has no match in", "")]),
        ]
        if relationship.basis != "inferred":
            # Checks only that the join runs: both tables are readable and the keys comparable.
            self._session.source.fetch_rows(joined.build_select(*flags).limit(0, copy=False))
            return True
        key_count, orphan_count = count_flags(self._session.source, joined, flags).sum_flags()
        return bool(2 * orphan_count < key_count)

    def _is_unique(self, relation: Relation, key: tuple[str, ...]) -> bool:
        table = relation.table
        if (table.name, key) not in self._unique and set(key) != set(table.key):
            not_null_predicates = [
                nodes.build_not(nodes.build_is_null(relation.build_raw_value(name))) for name in key
            ]
            query = group_by_leading_items(
                relation.build_select(
                    *map(relation.build_raw_value, key), where=nodes.build_and(not_null_predicates)
                ),
                len(key),
            )
            query.set(
                "having",
                exp.Having(this=exp.GT(this=nodes.COUNT_ROWS, expression=nodes.build_number(1))),
            )
            self._unique[table.name, key] = not self._session.source.fetch_rows(
                query.limit(1, copy=False)
            )
        return self._unique.get((table.name, key), True)


def _resolve_key_columns(key: ForeignKey, child: Table, parent: Table) -> ForeignKey:
    child_columns = tuple(child.get_column(name).name for name in key.columns)
    parent_columns = tuple(
        parent.get_column(name).name for name in key.parent_columns or parent.key
    )
    if len(child_columns) != len(parent_columns):
        raise UsageError(
            f"Invalid foreign key from {child.name} to {parent.name}: expected "
            f"{len(child_columns)} parent_columns, got {len(parent_columns)}."
        )
    return ForeignKey(child_columns, parent.name, parent_columns)


def _are_comparable(first: Column, second: Column) -> bool:
    return first.kind is second.kind or (first.kind.is_number and second.kind.is_number)


def _allocate_link_name(table: str, key: tuple[str, ...], used_names: set[str]) -> str:
    """Return an unused link name and record it. A repeated table gets its key: `airports(dest)`."""
    name = f"{table}({', '.join(key)})" if table in used_names else table
    name += " children" if name in used_names else ""
    used_names.add(name)
    return name
