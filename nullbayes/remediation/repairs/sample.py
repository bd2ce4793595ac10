"""A uniform sample of rows, which rules out most candidate repairs without a query."""

from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sources.base import Source
from nullbayes.sql.aggregates import MAX_ITEMS_PER_QUERY
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_query, build_sample_value

# A repair needs this many rows that could have contradicted it and did not.
MIN_CONFIRMING_ROWS = 20
# Their total surprisal must be high enough to correct for millions of candidates.
MIN_EVIDENCE_BITS = 40

_SAMPLE_CELL_BUDGET = 1_000_000
_SAMPLE_ROW_COUNT_RANGE = (2_000, 30_000)
_MAX_TEXT_LENGTH = 200


@immutable(eq=False)
class RepairSampleColumn:
    """One sampled column, whose `values` are None where missing."""

    column: Column
    values: list[Any]

    @cached_property
    def codes(self) -> IntArray:
        """For each row, the index of the first row with the same value, or -1 if it is missing."""
        first_row_by_value = {None: -1}
        return np.fromiter(
            map(first_row_by_value.setdefault, self.values, count()), np.int64, len(self.values)
        )

    @cached_property
    def present_mask(self) -> BoolArray:
        """Whether each row has a value."""
        return self.codes >= 0

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values."""
        return int(np.count_nonzero(self.codes == np.arange(len(self.codes))))

    @property
    def has_enough_evidence(self) -> bool:
        """Whether the values are numerous and varied enough to support any repair."""
        values = self.codes[self.present_mask]
        return (
            len(values) >= MIN_CONFIRMING_ROWS
            and float(compute_surprisal_bits(values).sum()) >= MIN_EVIDENCE_BITS
        )

    @cached_property
    def numbers(self) -> FloatArray:
        """The values as floats, with NaN for a missing value or for text in a SQLite column."""
        numbers = [x if isinstance(x, int | float | Decimal) else np.nan for x in self.values]
        return np.array(numbers, float)


@immutable(eq=False)
class RepairSample:
    """The sampled columns by name, and whether they contain every row of the table."""

    columns: dict[str, RepairSampleColumn]
    is_full_table: bool


def draw_repair_sample(source: Source, relation: Relation, row_count: int) -> RepairSample:
    """Fetch a uniform sample of `relation`, which has `row_count` rows."""
    columns = [column for column in relation.table.columns if column.kind is not ColumnKind.OTHER]
    budget = min(
        max(_SAMPLE_CELL_BUDGET // max(len(columns), 1), _SAMPLE_ROW_COUNT_RANGE[0]),
        _SAMPLE_ROW_COUNT_RANGE[1],
    )
    sampling_rate, sampled = min(budget / row_count, 1), dict[str, RepairSampleColumn]()
    for start in range(0, len(columns), MAX_ITEMS_PER_QUERY):
        batch = columns[start : start + MAX_ITEMS_PER_QUERY]
        items = [build_sample_value(relation, column.name, _MAX_TEXT_LENGTH) for column in batch]
        draws, *arrays = source.fetch_arrays(build_sample_query(relation, items, sampling_rate, ()))
        order = np.argsort(np.asarray(draws.data, np.int64), kind="stable")
        sampled |= {
            c.name: RepairSampleColumn(c, a[order].tolist())
            for c, a in zip(batch, arrays, strict=True)
        }
    return RepairSample(sampled, sampling_rate == 1)


def compute_surprisal_bits(codes: IntArray, given: IntArray | None = None) -> FloatArray:
    """Return each row's -log2 P(code), conditional on its code in `given` if that is set."""
    if given is None:
        return np.asarray(np.log2(len(codes) / np.bincount(codes)[codes]))
    joint = combine_codes(codes, given)
    return np.asarray(np.log2(np.bincount(given)[given] / np.bincount(joint)[joint]))


def combine_codes(first: IntArray, second: IntArray) -> IntArray:
    """Return a code for each distinct pair of codes, or -1 where either is -1."""
    _, joint = np.unique(first * (second.max(initial=0) + 2) + second, return_inverse=True)
    return np.where((first < 0) | (second < 0), -1, joint)


def select_nearest_indices(indices: Sequence[int], index: int, max_count: int) -> list[int]:
    """Return the `max_count` of `indices` nearest to `index`. Related columns are often close."""
    return sorted(sorted(indices, key=lambda other: abs(other - index))[:max_count])
