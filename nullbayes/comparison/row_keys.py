"""Chooses the columns that identify a row in both versions, and checks that they really do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import correlation

import numpy as np

from nullbayes.comparison.table_version import ComparedTable
from nullbayes.core.column_roles import is_key_name
from nullbayes.core.counts import IntArray
from nullbayes.core.schema import ColumnKind
from nullbayes.stats.significance import FAMILY_WISE_ERROR_RATE, compute_neg_log_p_value

_MAX_CANDIDATES = 10
_MAX_KEY_COLUMNS = 3
_SAMPLE_ROW_COUNT = 2_000
_MIN_VOTE_RATIO = 3  # a change may rewrite one column in four
_MAX_CHANCE_AGREEMENT = 0.75
_MIN_CORRELATION, _MIN_CORRELATED_PAIRS = 0.95, 10
_KEY_KINDS = (
    ColumnKind.INTEGER,
    ColumnKind.TEXT,
    ColumnKind.DECIMAL,
    ColumnKind.DATE,
    ColumnKind.TIMESTAMP,
)


def is_shared_key(before: ComparedTable, after: ComparedTable, key: Sequence[str]) -> bool:
    """Return whether `key` is not empty, and both versions have all its columns."""
    return bool(key) and all(before.has_column(name) and after.has_column(name) for name in key)


def list_key_candidates(
    before: ComparedTable, after: ComparedTable, requested_key: Sequence[str]
) -> list[str]:
    """Return the declared key's columns, or else possible ones, with key-like names first."""
    if declared_key := get_declared_key(before, after, requested_key):
        return declared_key
    names = [
        column.name
        for column in after.table.columns
        if before.has_column(column.name)
        # pandas converts integers to floats when one becomes NULL.
        and {column.kind, before.table.get_column(column.name).kind} & set(_KEY_KINDS)
    ]
    return sorted(names, key=lambda name: not is_key_name(name))[:_MAX_CANDIDATES]


def iter_likely_keys(
    before: ComparedTable, after: ComparedTable, requested_key: Sequence[str]
) -> Iterator[list[str]]:
    """Yield the declared key, or else keys that are unique in the first rows of `before`."""
    if declared_key := get_declared_key(before, after, requested_key):
        yield declared_key
        return
    if not (names := list_key_candidates(before, after, ())):
        return
    relation = before.relation
    query = relation.build_select(*(relation.build_value(before.resolve_column(n)) for n in names))
    rows = before.source.fetch_rows(query.limit(_SAMPLE_ROW_COUNT, copy=False))
    columns = zip(names, zip(*rows, strict=True), strict=True)
    complete_columns = {name: values for name, values in columns if None not in values}
    keys = [
        key
        for size in range(1, _MAX_KEY_COLUMNS + 1)
        for key in combinations(complete_columns, size)
    ]
    unique_keys: list[set[str]] = []
    for key in sorted(keys, key=lambda key: not is_key_name(key[0])):
        if any(unique_key.issubset(key) for unique_key in unique_keys):
            continue
        distinct_values = set(zip(*(complete_columns[name] for name in key), strict=True))
        if len(distinct_values) == len(rows):
            unique_keys.append(set(key))
            yield list(key)


def are_same_rows(
    value_pairs: Sequence[Sequence[tuple[str, str]]],
    row_count: int,
    lost_counts: IntArray,
    filled_counts: IntArray,
    still_missing_counts: IntArray,
    is_declared_key: bool = False,
) -> bool:
    """Return whether equal keys identify the same rows. Two samples may both be numbered from 1.

    Each column votes once by its values, and once by its missing values.

    Args:
        value_pairs: Per column, its old and new values in a sample of the matched rows.
        row_count: The number of matched rows.
        lost_counts: Per flag, the matched rows that set it only in the new version.
        filled_counts: Those that set it only in the old version.
        still_missing_counts: Those that set it in both.
        is_declared_key: Whether the key is a primary key. Unless missing values move
            independently, one column that agrees then suffices.
    """
    value_votes = Counter(map(_check_value_agreement, value_pairs))
    old_counts = still_missing_counts + filled_counts
    new_counts = still_missing_counts + lost_counts
    threshold = -np.log(FAMILY_WISE_ERROR_RATE)
    overlap_scores = compute_neg_log_p_value(
        still_missing_counts, old_counts, new_counts, row_count
    )
    disjoint_scores = compute_neg_log_p_value(
        filled_counts, old_counts, row_count - new_counts, row_count
    )
    is_correlated, is_anticorrelated = overlap_scores >= threshold, disjoint_scores >= threshold
    has_moved = (lost_counts > 0) & (filled_counts > 0)
    independent_count = int((has_moved & ~is_correlated & ~is_anticorrelated).sum())
    votes_for = value_votes[True] + int(is_correlated.sum())
    votes_against = value_votes[False] + independent_count
    if independent_count:
        return votes_against <= max(min(votes_for, 1), votes_for / _MIN_VOTE_RATIO)
    if is_declared_key and (votes_for or any(map(_are_correlated, value_pairs))):
        return True
    return votes_against <= votes_for


def _are_correlated(pairs: Sequence[tuple[str, str]]) -> bool:
    """Return whether the pairs are numbers that agree up to a change of scale or offset."""
    try:
        old, new = ([float(text) for text in texts] for texts in zip(*pairs, strict=True))
        return len(pairs) >= _MIN_CORRELATED_PAIRS and correlation(old, new) > _MIN_CORRELATION
    except ValueError:  # no pairs, no numbers, or a constant
        return False


def get_declared_key(
    before: ComparedTable, after: ComparedTable, requested_key: Sequence[str]
) -> list[str]:
    """Return the user's key or a primary key, if both versions have its columns."""
    for key in (requested_key, after.table.key, before.table.key):
        if is_shared_key(before, after, key):
            return [after.resolve_column(name) for name in key]
    return []


def _check_value_agreement(pairs: Sequence[tuple[str, str]]) -> bool | None:
    """Return whether the pairs are closer to equal than to independent; None if undecidable."""
    if not pairs:
        return None
    old_counts, new_counts = (Counter(values) for values in zip(*pairs, strict=True))
    chance_agreement = sum(old_counts[v] * new_counts[v] for v in old_counts) / len(pairs) ** 2
    if chance_agreement > _MAX_CHANCE_AGREEMENT:
        return None
    agreement = sum(old == new for old, new in pairs) / len(pairs)
    return agreement > (1 + chance_agreement) / 2
