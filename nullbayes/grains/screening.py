"""Proposes a table's grain from a uniform sample, without a query."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from nullbayes.core.column_roles import is_birth_date_name, is_key_name
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.grains import SECONDS_PER_DAY, Grain, TimePart
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.grains.slots import assign_slots
from nullbayes.grains.time_formats import iter_time_candidates, parse_times
from nullbayes.subgroups.encoded_column import EncodedColumn, encode_column

MIN_SLOT_COUNT = 12
MIN_UNIQUE_SHARE = 0.85  # of rows, those with a key of their own; real series have duplicates
_MIN_KNOWN_SHARE = 0.95
_MIN_OCCUPANCY = 0.15  # of slots, those with a row; hourly rows in office hours fill 24%
_MAX_TURNOVER = 4  # entities in all, per entity at a busy time
_MAX_SAMPLED_TURNOVER = 2.5  # lower, since a wrong proposal costs queries
_MIN_SAMPLED_SLOT_SIZE = 3
_MAX_TIME_CANDIDATES = 6
_MAX_PAIRED_COLUMNS = 12
_PROBE_SIZE = 400
_PROBE_TOLERANCE = 0.4  # a probe of adjacent slots may lie in a period that was loaded twice
_STEP_MONTHS = (12, 6, 3, 1)
_STEP_SECONDS = (
    *(days * SECONDS_PER_DAY for days in (14, 7, 1)),
    *(hours * 3600 for hours in (12, 6, 4, 3, 2, 1)),
    *(minutes * 60 for minutes in (30, 15, 10, 5, 1)),
)


@immutable(eq=False)
class UniformSample:
    """Some columns of a table's rows.

    Attributes:
        columns: The sampled values, in the table's order of columns.
        sampling_rate: The probability with which a row is in the sample.
        is_uniform: The rows to use, if the others were oversampled.
    """

    columns: Mapping[str, EncodedColumn]
    sampling_rate: float
    is_uniform: BoolArray | None = None

    @cached_property
    def rows(self) -> IntArray:
        """The indexes of the rows to use."""
        if self.is_uniform is not None:
            return np.flatnonzero(self.is_uniform)
        return np.arange(max((len(data.codes) for data in self.columns.values()), default=0))

    def encode_exactly(self, name: str, rows: IntArray) -> EncodedColumn:
        """Return `rows` of a column, with a code for every value, however rare."""
        data = self.columns[name]
        return encode_column(data.column, np.ma.MaskedArray(data.raw[rows], data.null[rows]), 1)


def propose_grain(table: Table, sample: UniformSample) -> Grain | None:
    """Return the grain that `sample` is consistent with, if any. Only exact counts confirm it."""
    if len(sample.rows) < MIN_SLOT_COUNT:
        return None
    candidates = (
        parts
        for parts in iter_time_candidates(table, sample.columns)
        if not is_birth_date_name(parts[0][0])
    )
    for parts in islice(candidates, _MAX_TIME_CANDIDATES):
        for grain in _iter_steps(sample, parts):
            times, is_known = _parse_sampled_times(sample, parts, sample.rows)
            assignment = assign_slots(times[is_known], grain)
            search = _EntitySearch(sample, sample.rows[is_known], assignment.slots)
            if (names := search.find_entity_columns(grain.time_columns)) is not None:
                return replace(grain, entity_columns=names)
    return None


def _parse_sampled_times(
    sample: UniformSample, parts: Sequence[TimePart], rows: IntArray
) -> tuple[IntArray, BoolArray]:
    columns = [
        sample.encode_exactly(name, rows)
        if (data := sample.columns[name]).column.kind is ColumnKind.TEXT
        or len(rows) < len(data.values)
        else replace(data, codes=data.codes[rows])
        for name, _ in parts
    ]
    return parse_times(parts, columns)


def _iter_steps(sample: UniformSample, parts: tuple[TimePart, ...]) -> Iterator[Grain]:
    """Yield the two longest steps that a few of the sampled times are aligned with."""
    probe_rows = sample.rows[_select_probe(len(sample.rows))]
    times, is_known = _parse_sampled_times(sample, parts, probe_rows)
    distinct_times = np.unique(times[is_known])
    if is_known.mean() < _MIN_KNOWN_SHARE or len(distinct_times) < MIN_SLOT_COUNT - 2:
        return
    times = times[is_known]
    intervals = np.diff(distinct_times) // 1_000_000
    # This adds any other step. The median of three withstands a few misaligned times.
    divisor = int(np.median([np.gcd.reduce(part) for part in np.array_split(intervals, 3)]))
    grains = [Grain((), parts, step_months=count) for count in _STEP_MONTHS]
    grains += (Grain((), parts, seconds) for seconds in {*_STEP_SECONDS, divisor} - {0})
    margin = len(times) // 50
    first, last = np.sort(times)[[margin, -1 - margin]].tolist()
    max_slot_count = len(sample.rows) / sample.sampling_rate / _MIN_OCCUPANCY
    step_count = 0
    for grain in sorted(grains, key=lambda grain: -grain.step_days):
        slot_count = (last - first) / 1e6 / SECONDS_PER_DAY / grain.step_days + 1
        if not MIN_SLOT_COUNT - 1 <= slot_count <= max_slot_count:
            continue
        assignment = assign_slots(times, grain)
        if assignment.is_regular:
            yield grain
            step_count += 1
            if step_count == 2 or len(np.unique(assignment.slots)) == len(distinct_times):
                return


class _EntitySearch:
    """Finds the columns that have one row per slot and value. `slots` are those of `rows`."""

    def __init__(self, sample: UniformSample, rows: IntArray, slots: IntArray) -> None:
        order = np.argsort(slots, kind="stable")
        self._sample, self._rows, self._slots = sample, rows[order], slots[order] - slots.min()
        self._slot_sizes = np.unique(slots, return_counts=True)[1]
        self._rate = min(sample.sampling_rate, 1)
        low, high = np.quantile(slots, [0.01, 0.99])
        self._mean_slot_size = len(rows) / self._rate / (high - low + 1)
        # A sample shows a duplicate only if it has both rows.
        self._max_duplicate_share = (1 - MIN_UNIQUE_SHARE) * self._rate

    def find_entity_columns(self, time_columns: Sequence[str]) -> tuple[str, ...] | None:
        """Return up to two columns that identify a series, or None if there are none."""
        if self._rate == 1 and not self._has_steady_slot_sizes():
            return None
        if self._mean_slot_size * MIN_UNIQUE_SHARE < 1 and self._is_unique(self._slots):
            return ()
        max_count = self._compute_max_entity_count()
        columns = {
            name: data
            for name, data in self._sample.columns.items()
            if name not in time_columns and 1 < data.distinct_count <= max_count
            if not (data.column.kind.is_time or data.has_fractions)
            if data.null[self._rows].mean() <= 1 - _MIN_KNOWN_SHARE
            if not self._is_measurement(data)
        }
        min_count = min(self._mean_slot_size, len(self._rows) / 4) * 0.5
        singles = [(name,) for name in columns]
        best: tuple[int, int, tuple[str, ...]] | None = None
        for candidates in (singles, combinations(islice(columns, _MAX_PAIRED_COLUMNS), 2)):
            scored = [
                (duplicate_count, index, names)
                for index, names in enumerate(candidates)
                if best is None or best[2][0] in names
                if math.prod(columns[name].distinct_count for name in names) >= min_count
                if (duplicate_count := self._count_duplicates(names, max_count)) is not None
            ]
            # Real series repeat some rows, so a second column must explain nearly all repeats.
            if scored and (best is None or 10 * min(scored)[0] < best[0]):
                best = min(scored)
            if best and not best[0]:
                break
        return best[2] if best else None

    def _is_measurement(self, data: EncodedColumn) -> bool:
        """Return whether a number is more frequent than an entity with a row in every slot.

        A sample is spread evenly, so it hides the duplicates of a column that a table is sorted by.
        """
        if self._rate == 1 or not data.column.kind.is_number or is_key_name(data.column.name):
            return False
        if data.distinct_count < self._mean_slot_size:  # it could only be one of two columns
            return False
        limit = self._rate * self._slots[-1] / MIN_UNIQUE_SHARE
        top_count = np.bincount(data.codes[self._rows])[: len(data.values)].max(initial=0)
        return bool(top_count > limit + 4 * math.sqrt(limit))

    def _compute_max_entity_count(self) -> float:
        """Return how many entities there can be, given how many rows a slot has."""
        if self._rate == 1:
            max_count = _MAX_TURNOVER * float(np.quantile(self._slot_sizes, 0.9))
        elif self._slot_sizes.mean() >= _MIN_SAMPLED_SLOT_SIZE:  # so an empty slot is unscheduled
            max_count = _MAX_SAMPLED_TURNOVER * float(self._slot_sizes.mean()) / self._rate
        else:
            max_count = self._mean_slot_size / _MIN_OCCUPANCY
        return min(max_count, len(self._rows) / self._rate / (MIN_SLOT_COUNT - 2))

    def _has_steady_slot_sizes(self) -> bool:
        """Return whether the slots' row counts vary less than those of independent events do."""
        sizes = self._slot_sizes
        if len(sizes) < MIN_SLOT_COUNT - 2:
            return False
        # The lags are the lengths of usual weekly patterns.
        change = min(np.median(np.abs(sizes[lag:] - sizes[:-lag])) for lag in (1, 5, 6, 7))
        return bool(change <= 0.55 * math.sqrt(np.median(sizes)))

    def _count_duplicates(self, names: Sequence[str], max_entity_count: float) -> int | None:
        """Return the rows that repeat a key, or None if `names` can't identify a series."""
        # Small parts reject most candidates, without sorting the whole sample.
        middle = max(len(self._rows) - _PROBE_SIZE, 0) // 2
        _, keys = self._encode_keys(names, slice(middle, middle + _PROBE_SIZE))
        if not self._is_unique(keys, _PROBE_TOLERANCE):
            return None
        if (
            _estimate_distinct_count(self._encode_keys(names, self._probe)[0])
            > 2 * max_entity_count
        ):
            return None
        entities, keys = self._encode_keys(names, slice(None))
        entity_count = (
            _estimate_distinct_count(entities) if self._rate < 1 else len(np.unique(entities))
        )
        has_entities = entity_count <= max_entity_count and 2 * len(keys) > len(self._rows)
        return _count_repeats(keys) if has_entities and self._is_unique(keys) else None

    @cached_property
    def _probe(self) -> IntArray:
        return _select_probe(len(self._rows))

    def _encode_keys(
        self, names: Sequence[str], part: slice | IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return a code for the entity and one for the key of each row in `part` that has both."""
        rows = self._rows[part]
        entities, is_known = np.zeros(len(rows), np.int64), np.ones(len(rows), bool)
        for name in names:
            data = self._sample.columns[name]
            codes = data.codes[rows]
            if data.nameable_count < len(data.values):
                data = self._sample.encode_exactly(name, rows)
                codes = data.codes
            entities = entities * (len(data.values) + 1) + codes
            is_known &= codes < data.nameable_count
        keys = entities * (self._slots[-1] + 1) + self._slots[part]
        return entities[is_known], keys[is_known]

    def _is_unique(self, keys: IntArray, tolerance: float = 0) -> bool:
        return _count_repeats(keys) <= (self._max_duplicate_share + tolerance) * len(keys)


def _select_probe(row_count: int) -> IntArray:
    """Return the indexes of a few random rows, which are the same in every run."""
    return np.random.default_rng(0).choice(row_count, min(row_count, _PROBE_SIZE), replace=False)


def _count_repeats(keys: IntArray) -> int:
    return int((np.diff(np.sort(keys)) == 0).sum())


def _estimate_distinct_count(sample: IntArray) -> float:
    """Return Chao's lower estimate of the distinct values among all rows."""
    counts = np.unique(sample, return_counts=True)[1]
    single_count, double_count = (int((counts == n).sum()) for n in (1, 2))
    return len(counts) + single_count**2 / (2 * double_count + 2)
