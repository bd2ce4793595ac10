"""Mergeable row counts of a period, by segment and by common value."""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable

MAX_COMMON_VALUES = 8  # values per column


@immutable(eq=False)
class SegmentCounts:
    """Row and flag counts for each value of one column."""

    value_hashes: Sequence[str]
    # indexes into `FlagTotals.flag_counts`; other flags are unset
    flag_indexes: Sequence[int]
    counts: IntArray  # per value: the row count, then the count of each of `flag_indexes`

    def to_payload(self) -> list[Any]:
        """Return the JSON form that the history stores."""
        packed = self.counts.astype(np.min_scalar_type(self.counts.max(initial=0)))
        return [
            self.value_hashes,
            self.flag_indexes,
            packed.dtype.str,
            b64encode(packed.tobytes()).decode(),
        ]

    @staticmethod
    def from_payload(payload: Sequence[Any]) -> SegmentCounts:
        """Rebuild the counts from the result of `to_payload`."""
        values, flags, dtype, text = payload
        counts = np.frombuffer(b64decode(text), dtype).reshape(len(values), len(flags) + 1)
        return SegmentCounts(values, flags, counts)


@immutable
class SampleStats:
    """Value statistics of a sample of one period's rows."""

    row_count: int = 0
    present_counts: Mapping[str, int] = field(default_factory=dict)  # per column
    # Per column and value hash.
    common_value_counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # The position of the latest row within the period, from 0 to 1.
    period_progress: float = 0

    def get_count_upper_bound(self, column: str, value: str) -> float:
        """Return the sampled rows that hold `value`: exact if it is common, else an upper bound."""
        common = self.common_value_counts.get(column, {})
        min_common_count = (
            min(common.values())
            if len(common) >= MAX_COMMON_VALUES
            else compute_min_common_count(self.row_count)
        )
        return common.get(value) or min(
            min_common_count - 1, self.present_counts.get(column, 0) - sum(common.values())
        )


def compute_min_common_count(sample_size: int) -> int:
    """Return the count from which a sample of `sample_size` rows records a value as common."""
    return max(10, sample_size // 50)


def merge_sample_stats(parts: Sequence[SampleStats], row_counts: Sequence[int]) -> SampleStats:
    """Merge the samples of `parts`, which have `row_counts` rows, at their lowest sampling rate."""
    sampled_parts = [
        (part, size) for part, size in zip(parts, row_counts, strict=True) if part.row_count
    ]
    if len(sampled_parts) < 2:
        return sampled_parts[0][0] if sampled_parts else SampleStats()
    sampling_rate = min(part.row_count / size for part, size in sampled_parts)
    present: Counter[str] = Counter()
    common: dict[str, Counter[str]] = {}
    for part, size in sampled_parts:
        scale = sampling_rate * size / part.row_count
        present.update({name: round(rows * scale) for name, rows in part.present_counts.items()})
        for name, values in part.common_value_counts.items():
            common.setdefault(name, Counter()).update(
                {value: round(rows * scale) for value, rows in values.items()}
            )
    rows = round(sampling_rate * sum(size for _, size in sampled_parts))
    return SampleStats(
        rows,
        dict(present),
        {name: dict(value_counts) for name, value_counts in common.items()},
        max(part.period_progress for part, _ in sampled_parts),
    )


@immutable(eq=False)
class SegmentCube:
    """The segment counts of one column in all periods."""

    segment_counts: Sequence[Sequence[SegmentCounts]]  # per period, those of its parts

    @cached_property
    def value_indexes(self) -> dict[str, int]:
        """The index of each value hash on the second axis of `counts`."""
        values = dict.fromkeys(chain.from_iterable(self._distinct_value_lists))
        return {value: index for index, value in enumerate(values)}

    @cached_property
    def _distinct_value_lists(self) -> list[tuple[str, ...]]:
        """The distinct lists of value hashes. Most periods share one list."""
        return list(
            dict.fromkeys(
                tuple(part.value_hashes) for parts in self.segment_counts for part in parts
            )
        )

    @cached_property
    def flag_layers(self) -> dict[int, int]:
        """The index of each flag on the third axis of `counts`."""
        flags = sorted(
            {flag for parts in self.segment_counts for part in parts for flag in part.flag_indexes}
        )
        return {flag: layer for layer, flag in enumerate(flags, 1)}

    @cached_property
    def counted_mask(self) -> BoolArray:
        """Per period, whether its segments were counted."""
        return np.array([bool(parts) for parts in self.segment_counts])

    @cached_property
    def counts(self) -> IntArray:
        """The counts, with the shape (periods, values, layers). Layer 0 is the row count."""
        shape = len(self.segment_counts), len(self.value_indexes), len(self.flag_layers) + 1
        max_count = max(
            (sum(p.counts.max(initial=0).item() for p in s) for s in self.segment_counts), default=0
        )
        counts = np.zeros(shape, np.int32 if max_count < 1 << 31 else np.int64)
        indexes_by_list = {
            values: np.fromiter(map(self.value_indexes.get, values), int)
            for values in self._distinct_value_lists
        }
        for period, parts in zip(counts, self.segment_counts, strict=True):
            for part in parts:
                indexes = indexes_by_list[tuple(part.value_hashes)]
                layers = [0, *map(self.flag_layers.__getitem__, part.flag_indexes)]
                target = indexes if len(layers) == shape[2] else np.ix_(indexes, np.array(layers))
                period[target] += part.counts.astype(counts.dtype)
        return counts
