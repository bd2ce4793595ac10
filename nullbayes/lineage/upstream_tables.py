"""Lists the tables that may hold the same rows as a given table, from names and schemas alone."""

from collections.abc import Collection, Iterator, Mapping

from sqlglot import exp

from nullbayes.core.column_roles import get_referenced_entity, get_table_entity, split_identifier
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources.base import Source
from nullbayes.sql.relation import Relation

_MAX_CANDIDATE_COUNT = 3
_LAYER_BY_WORD = frozendict(
    {
        **dict.fromkeys(("raw", "src", "source", "landing", "bronze", "ods"), 0),
        **dict.fromkeys(("stg", "stage", "staging", "base"), 1),
        **dict.fromkeys(("int", "intermediate", "silver", "clean", "cleaned"), 2),
        **dict.fromkeys(("dim", "fact", "fct", "mart", "marts", "gold", "analytics"), 3),
    }
)


@immutable
class UpstreamCandidate:
    """A table that has a counterpart of another table's key.

    Attributes:
        relation: The table.
        counterparts: For each column of the other table, the one here that is named like it.
    """

    relation: Relation
    counterparts: Mapping[str, str]


def list_upstream_candidates(
    source: Source,
    relations: Collection[Relation],
    table: Table,
    key: Collection[str],
    columns: Collection[str],
) -> list[UpstreamCandidate]:
    """Return the tables that have `key` and any of `columns`, the most similar first.

    Tables that are known to be downstream are excluded, since their values may be imputed.
    """
    candidates = []
    for relation in relations:
        other = relation.table
        if other.name == table.name or not _match_columns(table, key, other):
            continue
        counterparts = _match_columns(table, table.column_names, other)
        has_columns = counterparts.keys() >= {*key} and not counterparts.keys().isdisjoint(columns)
        is_similar = _have_same_entity(table, other) or 2 * len(counterparts) > len(table.columns)
        if has_columns and is_similar and not _is_downstream(source, other, table):
            candidates.append(UpstreamCandidate(relation, counterparts))
    candidates.sort(key=lambda c: (-len(c.counterparts), c.relation.table.is_view))
    return candidates[:_MAX_CANDIDATE_COUNT]


def _match_columns(table: Table, names: Collection[str], other: Table) -> dict[str, str]:
    """Map each of `names` to the column of `other` with the same or, failing that, a like name."""
    by_letters = {"".join(split_identifier(column.name)): column for column in other.columns}
    matches = {
        name: match for name in names if (match := by_letters.get("".join(split_identifier(name))))
    }
    if _have_same_entity(table, other):
        unused = [column for column in other.columns if column not in matches.values()]
        for name in (name for name in names if name not in matches):
            if len(similar := list(_iter_similar_columns(name, table, unused))) == 1:
                matches[name] = similar[0]
    return {
        name: match.name
        for name, match in matches.items()
        if _are_comparable(table.get_column(name), match)
    }


def _iter_similar_columns(name: str, table: Table, others: list[Column]) -> Iterator[Column]:
    """Yield the columns whose name has more or fewer words, as `currency_code` for `currency`."""
    words, entity = set(split_identifier(name)), get_table_entity(table.name)
    for other in others:
        other_words = set(split_identifier(other.name))
        if "id" in words & other_words and 1 in (len(words), len(other_words)):
            # A bare `id` is the key of the table's own entity, and no foreign key.
            if entity in (get_referenced_entity(name), get_referenced_entity(other.name)):
                yield other
        elif words <= other_words or other_words <= words:
            yield other


def _are_comparable(column: Column, other: Column) -> bool:
    are_numbers = column.kind.is_number and other.kind.is_number
    return are_numbers or column.kind is other.kind is not ColumnKind.OTHER


def _have_same_entity(table: Table, other: Table) -> bool:
    """Return whether one name has all words of the other, as `stg_shop__orders` and `orders`."""
    words, other_words = (
        set(get_table_entity(name)) - _LAYER_BY_WORD.keys() for name in (table.name, other.name)
    )
    return bool(words and other_words) and (words <= other_words or other_words <= words)


def _is_downstream(source: Source, other: Table, table: Table) -> bool:
    """Return whether `other` is in a later layer than `table`, or is a view that reads it."""
    layer, other_layer = (
        next((_LAYER_BY_WORD[w] for w in split_identifier(name) if w in _LAYER_BY_WORD), None)
        for name in (table.name, other.name)
    )
    if layer is not None and (layer == 0 if other_layer is None else other_layer > layer):
        return True
    definition = source.get_view_definition(other.name) if other.is_view else None
    inputs = {t.name.casefold() for t in definition.find_all(exp.Table)} if definition else ()
    return table.name.rpartition(".")[2].casefold() in inputs
