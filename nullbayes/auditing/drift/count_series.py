"""The counts of one table as time series, with one step per period or per run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

import numpy as np

from nullbayes.auditing.drift.flag_totals import FlagTotals
from nullbayes.auditing.drift.segment_counts import SampleStats, SegmentCube
from nullbayes.auditing.drift.series import VOLUME_OFFSET, SeriesKey
from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable

_PRIOR_ROWS = 2000


@immutable(eq=False)
class CountSeries:
    """The input of drift detection for one table.

    With C columns, flag i says that column i is missing, and flag C + i that it holds a
    placeholder.
    """

    columns: Sequence[str]
    flag_keys: Sequence[str]  # the stored key of each flag
    min_change: FloatArray  # per column; infinite if the column is not monitored
    steps: Sequence[int]
    weekdays: IntArray
    step_counts: Sequence[FlagTotals]
    cubes: Mapping[str, SegmentCube]  # per segment column
    sample_stats: Sequence[SampleStats]
    is_dated: bool = True
    same_day_of_month_indexes: Sequence[Sequence[int]] = ()
    # The expected final row count of the newest period, while it is incomplete.
    expected_newest_row_count: int | None = None
    # True if the newest period has ended, so that its outstanding rows are late.
    is_newest_period_over: bool = True
    older_counts: FlagTotals | None = None  # the rows outside these periods
    undated_counts: FlagTotals | None = None
    time_column: str = ""
    # Segment columns in which each value is expected to keep getting rows.
    entity_columns: Collection[str] = ()
    fills_later: Collection[str] = ()
    placeholders: Mapping[str, Collection[str]] = field(default_factory=dict)  # per column
    # Per column, the values that the user has marked as real.
    real_values: Mapping[str, Collection[str]] = field(default_factory=dict)

    @cached_property
    def row_counts(self) -> FloatArray:
        """The row count of each step."""
        return np.array([totals.row_count for totals in self.step_counts], float)

    @cached_property
    def flag_counts(self) -> FloatArray:
        """The hit counts, with the shape (steps, flags). -1 means not counted."""
        return np.array(
            [totals.flag_counts[: len(self.flag_keys)] for totals in self.step_counts], float
        )

    @cached_property
    def column_indexes(self) -> dict[str, int]:
        """The index of each column name."""
        return {name: index for index, name in enumerate(self.columns)}

    @property
    def newest_complete_index(self) -> int:
        """The index of the newest complete step."""
        return max(len(self.steps) - 1 - (self.expected_newest_row_count is not None), 0)

    def get_flag_index(self, series: SeriesKey) -> int:
        """Return the index of the flag that `series` counts."""
        offset = len(self.columns) if series.family == "placeholders" else 0
        return offset + self.column_indexes[series.columns[0]]

    def get_flag_series(self, flag: int) -> SeriesKey:
        """Return the whole-table series of the flag with index `flag`."""
        kind, column = divmod(flag, len(self.columns))
        return SeriesKey("placeholders" if kind else "missing", (self.columns[column],))

    def has_series(self, series: SeriesKey) -> bool:
        """Return whether the columns of `series` are still counted."""
        has_segment_column = series.segment is None or series.segment[0] in self.cubes
        return has_segment_column and all(name in self.column_indexes for name in series.columns)

    def read_series(self, series: SeriesKey) -> tuple[FloatArray, FloatArray]:
        """Return the hits and the rows of `series` per step. An unknown step has 0 rows."""
        if series.is_increment:
            return self._read_increments(replace(series, is_increment=False))
        if series.subject in ("takeover", "filled"):
            return self._read_value_counts(series.columns[0], series.value or "")
        if series.segment:
            return self._read_segment_counts(series, *series.segment)
        if series.subject == "volume":
            return VOLUME_OFFSET - np.minimum(self.row_counts, VOLUME_OFFSET), np.full(
                len(self.steps), VOLUME_OFFSET
            )
        if series.subject in ("missing", "placeholders"):
            counts = self.flag_counts[:, self.get_flag_index(series)]
            return np.maximum(counts, 0), self.row_counts * (counts >= 0)
        columns = [self.column_indexes[name] for name in series.columns]
        comparable = np.array([totals.is_comparable for totals in self.step_counts])
        if series.subject == "together":
            pair_counts = np.array(
                [totals.get_pair_count(*columns) for totals in self.step_counts], float
            )
            return pair_counts * comparable, self.row_counts * comparable
        pattern = sum(1 << column for column in columns)
        pattern_counts = np.array(
            [totals.pattern_counts.get(pattern, 0) for totals in self.step_counts], float
        )
        return pattern_counts * comparable, self.row_counts * comparable

    def compute_repair_artifact_mask(self, pattern: SeriesKey) -> BoolArray:
        """Return the steps in which `pattern` is new only because another column was repaired."""
        other_drops = np.delete(
            self._rate_drops, [self.column_indexes[name] for name in pattern.columns], axis=1
        )
        return np.asarray(
            self.read_series(pattern)[0] < 2 * other_drops.sum(axis=1) * self.row_counts
        )

    @cached_property
    def _rate_drops(self) -> FloatArray:
        """Per step and column, the recent drop of a missing rate that has largely recovered."""
        rates = (
            self.flag_counts[:, : len(self.columns)].clip(0)
            / np.maximum(self.row_counts, 1)[:, None]
        )
        recent_maxima = np.array(
            [rates[max(index - 14, 0) : index + 1].max(axis=0) for index in range(len(rates))]
        )
        is_recovered = (rates < recent_maxima / 2) | (1 - rates > 2 * (1 - recent_maxima))
        return np.where(is_recovered, recent_maxima - rates, 0)

    def _read_increments(self, series: SeriesKey) -> tuple[FloatArray, FloatArray]:
        """Return the hits and rows that each run has added. The first run gives the prior rate."""
        hits, rows = self.read_series(series)
        table_rows = self.read_series(replace(series, segment=None))[1]
        is_known = table_rows > 0
        if series.segment:
            is_known &= self.cubes[series.segment[0]].counted_mask
        added_hits, added_rows = np.diff([hits, rows], prepend=0)
        added_rows = added_rows.clip(0) * is_known
        added_rows[1:] *= is_known[:-1]
        added_hits = added_hits.clip(0, added_rows)
        # All old rows together must not outweigh the new rows of later runs.
        first = int(is_known.argmax())
        scale = min(_PRIOR_ROWS / max(table_rows[first], 1), 1) * is_known[first]
        added_hits[first], added_rows[first] = hits[first] * scale, rows[first] * scale
        return added_hits, added_rows

    def _read_value_counts(self, column: str, value: str) -> tuple[FloatArray, FloatArray]:
        if (cube := self.cubes.get(column)) and value in cube.value_indexes:
            rows = cube.counts[:, :, 0].astype(float)
            return rows[:, cube.value_indexes[value]], rows.sum(axis=1)
        present = np.array(
            [sample_stats.present_counts.get(column, 0) for sample_stats in self.sample_stats],
            float,
        )
        return np.clip(
            [
                sample_stats.get_count_upper_bound(column, value)
                for sample_stats in self.sample_stats
            ],
            0,
            present,
        ), present

    def _read_segment_counts(
        self, series: SeriesKey, column: str, value: str
    ) -> tuple[FloatArray, FloatArray]:
        cube, zeros = self.cubes[column], np.zeros(len(self.steps))
        index = cube.value_indexes.get(value)
        rows = zeros if index is None else cube.counts[:, index, 0].astype(float)
        if series.subject == "volume":
            known = cube.counted_mask | (self.row_counts == 0)
            return (VOLUME_OFFSET - rows) * known, VOLUME_OFFSET * known
        flag = self.get_flag_index(series)
        rows = rows * (self.flag_counts[:, flag] >= 0)
        if index is None or flag not in cube.flag_layers:
            return zeros, rows
        return np.minimum(cube.counts[:, index, cube.flag_layers[flag]], rows), rows
