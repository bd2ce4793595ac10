"""The flag count query: boolean flags packed into integer words, and one GROUP BY over them."""

from collections.abc import Sequence

from sqlglot import exp

from nullbayes.core.counts import WORD_BITS
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation


def build_packed_words(flags: Sequence[exp.Expr]) -> list[exp.Expr]:
    """Pack flag i into bit i % 63 of word i

    63. A NULL flag counts as false.
    """
    # CASE is about twice as fast in DuckDB as a cast and a shift, and means the same everywhere.
    bits = [
        nodes.build_case(
            [(flag, nodes.build_number(1 << index % WORD_BITS))], nodes.build_number(0)
        )
        for index, flag in enumerate(flags)
    ]
    return [
        nodes.build_sum(bits[start : start + WORD_BITS]) for start in range(0, len(bits), WORD_BITS)
    ]


def group_by_leading_items(query: exp.Select, key_count: int) -> exp.Select:
    """Group `query` by its first `key_count` select items, in place, and return it."""
    if key_count:
        query.set(
            "group", exp.Group(expressions=[nodes.build_number(i + 1) for i in range(key_count)])
        )
    return query


def build_flag_query(
    relation: Relation, flags: Sequence[exp.Expr], where: exp.Expr | None = None
) -> exp.Select:
    """Return a query for each distinct combination of packed `flags` and its row count."""
    words = [
        nodes.build_alias(word, f"flags_{i}") for i, word in enumerate(build_packed_words(flags))
    ]
    count = nodes.build_alias(nodes.COUNT_ROWS, "row_count")
    return group_by_leading_items(relation.build_select(*words, count, where=where), len(words))


def list_nullable_columns(relation: Relation) -> tuple[str, ...]:
    """Return the names of the columns that can contain missing values."""
    return tuple(name for name in relation.table.column_names if relation.can_be_missing(name))


def is_plain_null_scan(relation: Relation) -> bool:
    """Return whether `relation` has no filter, no struct fields and no placeholders."""
    return not (relation.filter or relation.field_paths or any(relation.missing_values.values()))


def build_pattern_query(relation: Relation) -> exp.Select:
    """Return the flag query with one missing-value flag for each nullable column."""
    return build_flag_query(
        relation,
        [relation.build_missing_predicate(name) for name in list_nullable_columns(relation)],
    )
