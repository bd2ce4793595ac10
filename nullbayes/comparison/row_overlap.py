"""Compares which rows two versions of a table hold, by a key or else by all their values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
lazy import pandas as pd

from nullbayes.comparison.row_keys import (
    are_same_rows,
    get_declared_key,
    is_shared_key,
    iter_likely_keys,
)
from nullbayes.comparison.row_matching import (
    KeyFrame,
    build_comparable_value,
    fetch_value_pairs,
    sample_evenly,
)
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.comparison.table_version import ComparedTable
from nullbayes.core.column_roles import is_key_name
from nullbayes.core.counts import IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes

_MAX_KEY_ATTEMPTS = 3
_MAX_COMPARED_COLUMNS = 30
_MAX_COMPARED_ROWS = 300
_MIN_ABSENCE_SCORE = math.log(1e6)  # -ln p


@immutable(eq=False)
class RowOverlap:
    """The distinct rows of the old version, and how often each version holds them.

    Attributes:
        key: The columns that identify a row, or () if whole rows were compared.
        is_named_key: Whether `key` is declared or named like a key, so not unique by chance.
        identities: The distinct values of the key, or the distinct rows, in the old version.
        before_counts: How often the old version holds each of `identities`.
        after_counts: How often the new version holds each.
        new_count: The rows of the new version that have none of `identities`.
        null_key_count: Those of them whose key is NULL.
        repeated_count: The rows of the new version that repeat an earlier row's key.
        is_same_rows: Whether equal identities denote the same rows, as opposed to two samples.
    """

    key: tuple[str, ...]
    identities: KeyFrame
    before_counts: IntArray
    after_counts: IntArray
    new_count: int
    null_key_count: int
    repeated_count: int
    is_same_rows: bool = False
    is_named_key: bool = False

    @property
    def lost_count(self) -> int:
        """The number of old rows that are gone. A row whose key became NULL is still there."""
        return max(int(self.before_counts[self.after_counts == 0].sum()) - self.null_key_count, 0)

    @property
    def added_count(self) -> int:
        """The number of additional copies of old rows."""
        return int(np.maximum(self.after_counts - self.before_counts, 0).sum())


def compare_rows(comparison: TableComparison, requested_key: Sequence[str]) -> RowOverlap | None:
    """Return the overlap of two versions, or None if they share no comparable column."""
    before, after = comparison.before, comparison.after
    is_trusted = is_shared_key(before, after, requested_key)
    columns = _list_comparable_columns(before, after)
    for key in islice(iter_likely_keys(before, after, requested_key), _MAX_KEY_ATTEMPTS):
        old = _fetch_frame(before, after, key)
        if not is_trusted and (old.duplicated().any() or old.isna().any(axis=None)):
            continue
        overlap = _count_overlap(old, _fetch_frame(after, before, key), tuple(key))
        is_declared = bool(get_declared_key(before, after, requested_key))
        overlap = replace(overlap, is_named_key=is_declared or all(map(is_key_name, key)))
        if is_trusted or _is_key_confirmed(comparison, overlap, is_declared):
            return replace(overlap, is_same_rows=bool(overlap.after_counts.any()))
        if not overlap.new_count and np.array_equal(overlap.before_counts, overlap.after_counts):
            return overlap  # rows whose other values changed are not lost
        # A key such as a row number may be assigned anew, although the rows are the same.
        by_values = _compare_whole_rows(before, after, [n for n in columns if n not in key])
        return by_values if by_values and by_values.is_same_rows else overlap
    return _compare_whole_rows(before, after, columns)


def _is_key_confirmed(comparison: TableComparison, overlap: RowOverlap, is_declared: bool) -> bool:
    """Return whether the other columns agree that equal keys identify the same rows."""
    if comparison.match and comparison.match.key == overlap.key:
        return True
    counts = comparison.before_counts, comparison.after_counts
    has_missing = any(version.patterns.missing_counts.any() for version in counts)
    is_unique = not (overlap.repeated_count or overlap.null_key_count)
    matched = overlap.identities[overlap.after_counts > 0]
    if matched.empty or (has_missing and is_unique and not comparison.match):
        return False  # `match_rows` has rejected the key, by the missing values too
    sample = sample_evenly(matched, _MAX_COMPARED_ROWS).infer_objects()
    pairs = fetch_value_pairs(comparison.before, comparison.after, sample)
    no_counts = np.zeros(0, np.int64)
    return are_same_rows(pairs, len(sample), no_counts, no_counts, no_counts, is_declared)


def _list_comparable_columns(before: ComparedTable, after: ComparedTable) -> list[str]:
    """Return the first columns of both versions whose values can be compared."""
    return [
        column.name
        for column in after.table.columns
        if before.has_column(column.name)
        and ColumnKind.OTHER not in (column.kind, before.table.get_column(column.name).kind)
    ][:_MAX_COMPARED_COLUMNS]


def _fetch_frame(
    version: ComparedTable, other_version: ComparedTable, columns: Sequence[str]
) -> pd.DataFrame:
    """Return `columns` of all rows of `version`, in types that `other_version` can match."""
    query = version.relation.build_select(
        *(
            nodes.build_alias(build_comparable_value(version, other_version, name), f"item_{i}")
            for i, name in enumerate(columns)
        )
    )
    arrays = version.side.session.run_in_snapshot(lambda: version.source.fetch_arrays(query))
    frame = pd.DataFrame(dict(zip(columns, (array.data for array in arrays), strict=True)))
    for name, array in zip(columns, arrays, strict=True):
        if np.ma.is_masked(array):  # as objects, so that large integers keep their precision
            frame[name] = frame[name].astype(object).where(~array.mask, None)
    return frame


def _compare_whole_rows(
    before: ComparedTable, after: ComparedTable, columns: Sequence[str]
) -> RowOverlap | None:
    if not columns:
        return None
    old, new = _fetch_frame(before, after, columns), _fetch_frame(after, before, columns)
    overlap = _count_overlap(old, new, ())
    distinct_count = len(overlap.identities)
    if 2 * distinct_count > len(old):
        return replace(overlap, is_same_rows=2 * overlap.new_count < len(new))
    # Among few distinct rows any two samples overlap, but a sample lacks no frequent row.
    absent_count = int((overlap.after_counts == 0).sum())
    score = overlap.lost_count * math.log1p(len(new) / len(old))
    score -= absent_count * math.log(distinct_count)  # for the choice of the absent rows
    return replace(overlap, is_same_rows=not overlap.new_count and score >= _MIN_ABSENCE_SCORE)


def _count_overlap(old: pd.DataFrame, new: pd.DataFrame, key: tuple[str, ...]) -> RowOverlap:
    old_codes, new_codes = _encode_rows(old, new)
    _, first_indexes, before_counts = np.unique(old_codes, return_index=True, return_counts=True)
    after_counts = np.bincount(new_codes, minlength=len(before_counts))[: len(before_counts)]
    has_key = new.notna().all(axis=1).to_numpy() if key else np.ones(len(new), bool)
    return RowOverlap(
        key,
        old.iloc[first_indexes],
        before_counts,
        after_counts,
        new_count=len(new) - int(after_counts.sum()),
        null_key_count=int((~has_key).sum()),
        repeated_count=int(has_key.sum() - np.count_nonzero(np.bincount(new_codes[has_key]))),
    )


def _encode_rows(first: pd.DataFrame, second: pd.DataFrame) -> tuple[IntArray, IntArray]:
    """Number the distinct rows of both frames in order of appearance, by the columns of `first`."""
    codes = np.zeros(len(first) + len(second), np.int64)
    for name in first:
        values = pd.concat([first[name], second[name]], ignore_index=True)
        value_codes, distinct = pd.factorize(values)
        codes = pd.factorize(codes * (len(distinct) + 1) + value_codes + 1)[0]
    return codes[: len(first)], codes[len(first) :]
