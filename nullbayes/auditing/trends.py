"""Builds rates over time with their expected bands, for charts and for the history."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from nullbayes.auditing.drift.baseline import BASELINE_PERIODS, Baseline
from nullbayes.auditing.drift.detection import DriftResult
from nullbayes.auditing.drift.series import VOLUME_OFFSET, Anomaly, SeriesKey
from nullbayes.core.alerts import Trend, TrendInterval, TrendMeasure, TrendPoint
from nullbayes.core.counts import BoolArray, FloatArray
from nullbayes.core.immutable import immutable

_BAND_Z = 3.8  # about the critical z-score of one period in a table of typical width
_MEASURES: Mapping[str, TrendMeasure] = frozendict(
    placeholders="placeholders", takeover="value", filled="value", volume="rows"
)


@immutable(eq=False)
class TrendBuilder:
    """Builds the trends of one table from its drift result."""

    table: str
    step: TrendInterval
    step_times: Mapping[int, str]
    drift_result: DriftResult

    def iter_column_trends(
        self, violating_columns: Sequence[str], only_newest: bool = False
    ) -> Iterator[Trend]:
        """Yield the trend of each whole-table rate that was ever above zero.

        Args:
            violating_columns: The columns that fail a check in this run.
            only_newest: Whether to include only the newest complete step.
        """
        timeline = self.drift_result.timeline
        baseline = self.drift_result.baseline
        count_series = timeline.count_series
        for index, result in enumerate(self.drift_result.rate_tests):
            if (series := result.series).age is not None or not baseline:
                continue
            low, high = (bound[:, index] for bound in self._bands)
            min_change = count_series.min_change[count_series.column_indexes[series.columns[0]]]
            low = np.minimum(low, result.expected_rates - min_change)
            high = np.maximum(high, result.expected_rates + min_change)
            is_tested = (timeline.read_settled_counts(series)[1] > 0) & bool(
                baseline.period_counts[index]
            )
            low, high = (np.where(is_tested, bound.clip(0, 1), np.nan) for bound in (low, high))
            failed = self._compute_failed_mask(
                [a for a in timeline.drift_state.anomalies if a.topics & {*series.topics}]
            )
            failed[count_series.newest_complete_index] |= (
                series.subject == "missing" and series.columns[0] in violating_columns
            )
            hits, rows = count_series.read_series(series)
            outages = baseline.outages[:, index] & (hits > rows * high) & ~failed
            shown_mask = (
                np.arange(len(rows)) == count_series.newest_complete_index
                if only_newest
                else rows > 0
            )
            points = self._build_points(hits, rows * shown_mask, low, high, failed, outages)
            yield Trend(self.table, series.columns[0], _get_measure(series), self.step, points)

    def build_anomaly_trend(self, anomalies: Sequence[Anomaly], scope: str) -> Trend:
        """Return the trend of `anomalies`, which differ only in their segments, added together."""
        timeline, primary = self.drift_result.timeline, anomalies[0]
        hits, rows, expected_hits = sum_anomaly_counts(self.drift_result, anomalies)
        expected = expected_hits / np.maximum(rows, 1e-9)
        baseline_rows = rows[timeline.steps < primary.first_step][-BASELINE_PERIODS:]
        expected_column = expected[:, None]
        frozen_baseline = Baseline(
            expected=expected_column,
            weekday_rates=expected_column,
            outages=expected_column < 0,
            variance=np.array([primary.variance]),
            period_counts=np.array([BASELINE_PERIODS], float),
            row_counts=np.array([baseline_rows.sum() or 1e9]),
            leverage=np.zeros(1),
            autocorrelation=np.zeros(1),
            burst_ceiling=np.zeros(1),
        )
        low, high = (bound[:, 0] for bound in frozen_baseline.compute_band(rows[:, None], _BAND_Z))
        if primary.series.subject == "volume":
            # Volume is shown as a share of the expected row count.
            row_counts = rows - hits
            expected_rows = np.maximum(rows - expected_hits, 1)
            low, high = (1 - high) * rows / expected_rows, (1 - low) * rows / expected_rows
            hits, rows = row_counts, expected_rows * (rows > 0)
        failed = self._compute_failed_mask(anomalies)
        is_rise = primary.series.subject != "volume"
        points = self._build_points(
            hits, rows, low, high, failed, (hits > rows * high) & ~failed & is_rise
        )
        column_name = "".join(primary.series.columns[:1])
        return Trend(
            self.table, column_name, _get_measure(primary.series), self.step, points, scope
        )

    def build_check_trend(
        self, column: str, flag_index: int, scope_index: int | None, limit: float, scope_label: str
    ) -> Trend:
        """Return the trend of a check. A `scope_index` of None means that it covers all rows."""
        step_totals = self.drift_result.timeline.count_series.step_counts
        hits = np.array([totals.flag_counts[flag_index] for totals in step_totals], float)
        rows = np.array(
            [
                t.row_count if scope_index is None else t.flag_counts[scope_index]
                for t in step_totals
            ],
            float,
        )
        low, failed = np.zeros(len(rows)), hits > rows * limit
        points = self._build_points(hits, rows * (hits >= 0), low, low + limit, failed, low > 0)
        return Trend(self.table, column, "missing", self.step, points, scope_label)

    @cached_property
    def _bands(self) -> tuple[FloatArray, FloatArray]:
        assert self.drift_result.baseline
        rows = np.array([result.window.rows for result in self.drift_result.rate_tests]).T
        return self.drift_result.baseline.compute_band(rows, _BAND_Z)

    def _compute_failed_mask(self, anomalies: Sequence[Anomaly]) -> BoolArray:
        steps = self.drift_result.timeline.steps
        spans = [
            (steps >= anomaly.first_step) & (steps <= anomaly.last_step) for anomaly in anomalies
        ]
        return np.asarray(np.any([steps < 0, *spans], axis=0))

    def _build_points(
        self,
        hits: FloatArray,
        rows: FloatArray,
        low: FloatArray,
        high: FloatArray,
        failed: BoolArray,
        outages: BoolArray,
    ) -> tuple[TrendPoint, ...]:
        def get_bound(bounds: FloatArray, index: int) -> float | None:
            """Return None for the first step, which has no baseline."""
            return (
                None if math.isnan(bounds[index]) or not index else round(float(bounds[index]), 6)
            )

        steps = self.drift_result.timeline.count_series.steps
        return tuple(
            TrendPoint(
                self.step_times[steps[index]],
                round(rows[index]),
                float(hits[index] / rows[index]),
                get_bound(low, index),
                get_bound(high, index),
                bool(failed[index]),
                bool(outages[index]),
            )
            for index in np.flatnonzero(rows > 0).tolist()
        )


def sum_anomaly_counts(
    drift_result: DriftResult, anomalies: Sequence[Anomaly]
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the hits, rows and expected hits per step, summed over the series of `anomalies`."""
    timeline = drift_result.timeline
    counts = np.array([timeline.read_settled_counts(anomaly.series) for anomaly in anomalies])
    expected_hits = counts[:, 1] * [timeline.get_baseline_rates(anomaly) for anomaly in anomalies]
    hits, rows = counts.sum(axis=0)
    if anomalies[0].series.subject == "volume":
        surplus = (rows - VOLUME_OFFSET).clip(0)
        return hits - surplus, rows - surplus, expected_hits.sum(axis=0) - surplus
    return hits, rows, expected_hits.sum(axis=0)


def _get_measure(series: SeriesKey) -> TrendMeasure:
    return _MEASURES.get(series.family, "missing")
