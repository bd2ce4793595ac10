"""Finds the new name of a nested field that an audit or a comparison has found to be missing."""

from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from itertools import product
from typing import NamedTuple

from nullbayes.core.column_roles import split_identifier
from nullbayes.core.formatting import format_count
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

_MIN_CONFINED_SHARE = 0.9  # of the new key's values, those in the affected rows
_MIN_COVERAGE = 0.1  # of the affected rows, those with the new key; the field may be optional
_MIN_NAME_SIMILARITY = 0.7


class RenamedKey(NamedTuple):
    """A field, the field that replaces it, and the number of affected rows that have the latter."""

    old_name: str
    new_name: str
    row_count: int


def find_renamed_keys(
    source: Source,
    all_rows: Relation,
    affected_rows: Relation,
    names: Collection[str],
    candidates: Collection[str],
) -> list[RenamedKey]:
    """Pair missing fields with fields of the same column that only the affected rows have.

    A scan has values of both keys to compare. Here, the old key may be gone from every row.

    Args:
        source: The open source.
        all_rows: The table.
        affected_rows: The rows in which the columns `names` have gone missing.
        names: The affected columns. Those that are not nested fields are ignored.
        candidates: The fields that may be new names.
    """
    columns = [column for column in all_rows.table.columns if column.ancestors]
    old_fields = [c for c in columns if c.name in names and set(c.ancestors).isdisjoint(names)]
    roots = {column.ancestors[0] for column in old_fields}
    new_fields = [
        column
        for column in columns
        if column.name in candidates and column.name not in names and column.ancestors[0] in roots
    ]
    if not new_fields:
        return []
    _, totals = _count_values(source, all_rows, new_fields)
    row_count, counts = _count_values(source, affected_rows, new_fields)
    confined = {
        column: count
        for column, count, total in zip(new_fields, counts, totals, strict=True)
        if count >= max(_MIN_CONFINED_SHARE * total, _MIN_COVERAGE * row_count, 1)
    }
    pairs = [
        (old, new)
        for old, new in product(old_fields, confined)
        if old.ancestors[0] == new.ancestors[0]
        and (old.kind is ColumnKind.OTHER) == (new.kind is ColumnKind.OTHER)
    ]
    siblings = [(a, b) for a, b in pairs if a.ancestors == b.ancestors and a.kind is b.kind]
    renames: dict[Column, Column] = {}
    for old, new in sorted(pairs, key=lambda pair: -_compute_name_similarity(*pair)):
        is_only_pair = [(a, b) for a, b in siblings if a is old or b is new] == [(old, new)]
        is_likely = is_only_pair or _compute_name_similarity(old, new) >= _MIN_NAME_SIMILARITY
        if is_likely and old not in renames and new not in renames.values():
            renames[old] = new
    return [RenamedKey(old.name, new.name, confined[new]) for old, new in renames.items()]


def describe_renamed_keys(renames: Sequence[RenamedKey]) -> str:
    """Return one sentence for each of `renames`."""
    return " ".join(
        f"{old_name} looks renamed to {new_name}, which {format_count(row_count, 'such row')} "
        f"{'has' if row_count == 1 else 'have'}."
        for old_name, new_name, row_count in renames
    )


def _count_values(
    source: Source, relation: Relation, columns: Sequence[Column]
) -> tuple[int, list[int]]:
    """Return the number of rows, and the number of values in each of `columns`."""
    flags = [nodes.build_not(relation.build_missing_predicate(column.name)) for column in columns]
    counts = count_flags(source, relation, flags)
    return counts.row_count, counts.sum_flags().tolist()


def _compute_name_similarity(first: Column, second: Column) -> float:
    """Return the similarity of the last keys from 0 to 1, ignoring case and separators."""
    key, other_key = ("".join(split_identifier(column.key)) for column in (first, second))
    return SequenceMatcher(None, key, other_key).ratio()
