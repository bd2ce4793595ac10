"""Tests candidates against their baselines, and selects the series that best explain a change."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nullbayes.auditing.drift.baseline import (
    DAYS_PER_WEEK,
    Baseline,
    clip_probability,
    compute_critical_z,
    compute_deviance,
    compute_increase_z_score,
    compute_logit,
    fit_baseline,
)
from nullbayes.auditing.drift.candidates import MAX_SEGMENTS, DriftCandidate
from nullbayes.auditing.drift.series import Anomaly, SeriesKey
from nullbayes.auditing.drift.timeline import DriftTimeline, SeriesWindow
from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable

_EFFECTIVE_WINDOW_TESTS = 2  # overlapping windows are strongly correlated
# These apply to an unsettled period and to a run's new rows, until they have two weeks of baseline.
_FILL_RATE_PRIOR_VARIANCE, _INCREMENT_PRIOR_VARIANCE = 0.5, 0.25
_ONSET_Z, _MAX_ONSET_EXTENSION = 2.8, 14
_MIN_ANOMALOUS_SHARE = 0.5  # of the periods since the onset
_WHOLE_TABLE_SHARE = 0.85
_MAX_NAMED_SEGMENTS = 12


@immutable(eq=False)
class DriftTestResult:
    """The test of one series. `end_index` and `width` give its most significant window."""

    window: SeriesWindow
    expected_rates: FloatArray
    weekday_rates: FloatArray
    variance: float
    z_score: float
    critical_z: float
    end_index: int
    width: int

    @property
    def series(self) -> SeriesKey:
        """The series that was tested."""
        return self.window.series

    @property
    def is_significant(self) -> bool:
        """Whether the z-score exceeds the critical value."""
        return self.z_score > self.critical_z

    def sum_counts(self, span: slice) -> tuple[float, float, float]:
        """Return the hits, the rows and the expected hits of the eligible steps in `span`."""
        rows = self.window.rows[span] * self.window.eligible_mask[span]
        hits = self.window.hits[span] * (rows > 0)
        return float(hits.sum()), float(rows.sum()), float(rows @ self.expected_rates[span])

    def compute_deviance_gain(self, span: slice) -> float:
        """Return the deviance from the baseline in `span`, or 0 if the rate did not increase."""
        hits, rows, expected_hits = self.sum_counts(span)
        return (
            float(compute_deviance(hits, rows, expected_hits / rows)) if hits > expected_hits else 0
        )

    def estimate_onset(self, min_index: int = 0) -> int:
        """Return the index of the most likely first step, including any milder beginning."""
        start = self.end_index + 1
        while (width := self._find_best_width(start, min_index, start > self.end_index)) > 0:
            start -= width
        return min(start, self.end_index)

    def to_anomaly(self, timeline: DriftTimeline) -> Anomaly:
        """Return the anomaly from the estimated onset to `end_index`."""
        steps = timeline.steps
        accepted = timeline.drift_state.accepted_spans
        last_accepted_step = max(accepted.get(topic, (-1, -1))[1] for topic in self.series.topics)
        start = self.estimate_onset(int((steps <= last_accepted_step).sum()))
        hits, rows, expected_hits = self.sum_counts(slice(start, self.end_index + 1))
        level = float((hits - expected_hits) / (rows - expected_hits))
        first_step = int(steps[start])
        last_step = int(steps[self.end_index])
        weekday_rates = tuple(self.weekday_rates.tolist())
        return Anomaly(
            self.series, first_step, last_step, weekday_rates, self.variance, level, level
        )

    def _find_best_width(self, stop_index: int, min_index: int, is_main_window: bool) -> int:
        """Return the width of the best scoring window that ends before `stop_index`, or 0."""
        excluded_indexes = np.flatnonzero(~self.window.eligible_mask[:stop_index])
        first = max(min_index, excluded_indexes[-1] + 1 if len(excluded_indexes) else 0)
        indexes = np.arange(stop_index - 1, first - 1, -1)[
            : None if is_main_window else _MAX_ONSET_EXTENSION
        ]
        indexes = indexes[self.window.rows[indexes] > 0]
        if not len(indexes):
            return 0
        step_rows = self.window.rows[indexes]
        hits = np.cumsum(self.window.hits[indexes])
        rows = np.cumsum(step_rows)
        expected_hits = np.cumsum(step_rows * self.expected_rates[indexes])
        scores = compute_increase_z_score(
            hits, rows, expected_hits / rows, self.variance * np.cumsum(step_rows**2) / rows**2
        )
        lift = (hits - expected_hits) / (rows - expected_hits)
        step_lift = np.diff(hits - expected_hits, prepend=0) / np.diff(
            rows - expected_hits, prepend=0
        ).clip(1e-9)
        # The window must start with an anomalous period, and must not span healthy periods to reach
        # an earlier outage.
        scores[(step_lift < lift / 2) | (np.minimum.accumulate(lift) < lift / 3)] = 0
        # Three consecutive periods without the increase precede the onset.
        triple_hits, triple_rows, triple_expected = (
            total[3:] - total[:-3] for total in (hits, rows, expected_hits)
        )
        predicted_excess = (triple_rows - triple_expected) * lift[:-3]
        is_healthy = (
            (triple_hits - triple_expected < predicted_excess / 4)
            & (predicted_excess >= 5)
            & (
                compute_increase_z_score(
                    triple_hits, triple_rows, triple_expected / triple_rows, self.variance / 3
                )
                < 1
            )
        )
        scores[3:] *= np.cumsum(is_healthy) == 0
        anomalous_counts = np.tril(step_lift > lift[:, None] / 3).sum(axis=1)
        scores[
            anomalous_counts < _MIN_ANOMALOUS_SHARE * np.arange(1, len(anomalous_counts) + 1)
        ] = 0
        best_index = int(scores.argmax())
        return (
            int(stop_index - indexes[best_index])
            if scores[best_index] > (0 if is_main_window else _ONSET_Z)
            else 0
        )


def run_hypothesis_tests(
    timeline: DriftTimeline,
    candidates: Sequence[DriftCandidate],
    false_alarm_rate: float,
    table_results: Mapping[SeriesKey, DriftTestResult] | None = None,
) -> tuple[list[DriftTestResult], Baseline]:
    """Test each candidate, and return the results in order together with the fitted baseline.

    Args:
        timeline: The table's counts and state.
        candidates: At least one series to test.
        false_alarm_rate: The table's false alarm rate, of which each candidate has a share.
        table_results: If the candidates are segments, the results of their whole-table series.
    """
    windows = [timeline.build_window(candidate.series) for candidate in candidates]
    baseline_input = timeline.build_baseline_input(windows)
    baseline_sizes = (baseline_input.usable_mask & (baseline_input.rows > 0)).sum(axis=0)
    tested_mask = np.array([window.tested_mask for window in windows]).T
    counted_mask = np.array([window.eligible_mask for window in windows]).T
    counted_mask &= ~baseline_input.baseline_mask
    min_variance: FloatArray | float = 0.0
    if table_results is not None:
        parents = [table_results[window.series.to_table_series()] for window in windows]
        min_variance = np.array(
            [p.variance + compute_logit(p.weekday_rates).var().clip(0, 0.1) for p in parents]
        )
        # A segment has too few rows to estimate its share of the table's monthly spike.
        is_ordinary_day = np.array(
            [p.expected_rates == p.weekday_rates[baseline_input.weekdays] for p in parents]
        ).T
        tested_mask &= is_ordinary_day
        counted_mask &= is_ordinary_day
    elif any(window.series.age is not None for window in windows):
        min_variance = _FILL_RATE_PRIOR_VARIANCE * (baseline_sizes < 2 * DAYS_PER_WEEK)
    elif any(window.series.is_increment for window in windows):
        min_variance = _INCREMENT_PRIOR_VARIANCE * (baseline_sizes < 2 * DAYS_PER_WEEK)
    baseline = fit_baseline(baseline_input, min_variance)
    widths = timeline.get_window_widths(table_results is not None)
    has_baseline = baseline_sizes >= [candidate.min_baseline_periods for candidate in candidates]
    z_scores, spans = _find_best_windows(
        baseline,
        candidates,
        baseline_input.hits * counted_mask,
        baseline_input.rows * counted_mask,
        tested_mask & has_baseline,
        widths,
    )
    test_counts = np.maximum(tested_mask.sum(axis=0), 1) * min(len(widths), _EFFECTIVE_WINDOW_TESTS)
    results = [
        DriftTestResult(
            window,
            baseline.expected[:, i],
            baseline.weekday_rates[:, i],
            float(baseline.variance[i]),
            float(z_scores[i]),
            compute_critical_z(false_alarm_rate * candidates[i].alpha_share / test_counts[i]),
            *spans[i].tolist(),
        )
        for i, window in enumerate(windows)
    ]
    return results, baseline


def _find_best_windows(
    baseline: Baseline,
    candidates: Sequence[DriftCandidate],
    hits: FloatArray,
    rows: FloatArray,
    tested_mask: BoolArray,
    widths: Sequence[int],
) -> tuple[FloatArray, IntArray]:
    """Return each candidate's highest z-score, and the (end index, width) of that window.

    Only windows that reach the candidate's minimum effect size count.
    """
    min_increase, min_lift, min_excess_hits = np.array(
        [(c.min_increase, c.min_lift, c.min_excess_hits) for c in candidates]
    ).T
    is_cumulative = np.array([not candidate.is_sudden for candidate in candidates])
    best_scores = np.zeros(len(candidates))
    spans = np.zeros((len(candidates), 2), int)
    for end in np.flatnonzero(tested_mask.any(axis=1)).tolist():
        healthy_rows = np.maximum(rows[end] * (1 - baseline.expected[end]), 1e-9)
        final_lift = (hits[end] - rows[end] * baseline.expected[end]) / healthy_rows
        for width in widths:
            z_scores, expected = baseline.compute_z_scores(hits, rows, end, width)
            span = slice(max(end + 1 - width, 0), end + 1)
            window_rows = np.maximum(rows[span].sum(axis=0), 1e-9)
            increase = hits[span].sum(axis=0) / window_rows - expected
            is_best = tested_mask[end] & (z_scores > best_scores) & (is_cumulative | (width == 1))
            is_best &= increase >= np.maximum(min_increase, min_lift * (1 - expected))
            is_best &= increase * window_rows >= min_excess_hits
            is_best &= increase + expected > baseline.burst_ceiling
            is_best &= final_lift >= increase / (1 - expected) / 3  # it lasts to the window's end
            best_scores[is_best] = z_scores[is_best]
            spans[is_best] = (end, width)
    return best_scores, spans


def localize_anomalies(
    table_results: Mapping[SeriesKey, DriftTestResult], segment_results: Sequence[DriftTestResult]
) -> list[DriftTestResult]:
    """Return the results that best locate each increase: the whole table, or some segments."""
    by_table_series: dict[SeriesKey, list[DriftTestResult]] = defaultdict(list)
    for result in segment_results:
        by_table_series[result.series.to_table_series()].append(result)
    return [
        test
        for series, table_result in table_results.items()
        for test in _select_best_explanation(table_result, by_table_series[series])
    ]


def _select_best_explanation(
    table_result: DriftTestResult, segment_results: Sequence[DriftTestResult]
) -> list[DriftTestResult]:
    """Return the table's result or those of one column's values, whichever fits the counts best."""
    is_volume = table_result.series.subject == "volume"
    if table_result.is_significant:
        contenders = [result for result in segment_results if result.z_score > 0]
    else:
        contenders = [
            result
            for result in segment_results
            if result.is_significant and _exceeds_rest_of_table(result, table_result)
        ]
    if not contenders:
        return [table_result] * table_result.is_significant
    primary = (
        table_result
        if table_result.is_significant
        else max(contenders, key=lambda result: result.z_score)
    )
    span = slice(primary.estimate_onset(), primary.end_index + 1)
    by_column: dict[str, list[DriftTestResult]] = defaultdict(list)
    for result in contenders:
        if result.series.segment and (
            result.is_significant or result.compute_deviance_gain(span) > result.critical_z**2
        ):
            by_column[result.series.segment[0]].append(result)

    def count_healthy_rows(result: DriftTestResult) -> float:
        _, rows, expected_hits = result.sum_counts(span)
        return rows - expected_hits

    options = (
        [(table_result.compute_deviance_gain(span), [table_result])]
        if table_result.is_significant
        else []
    )
    for selected in by_column.values():
        covers_table = len(selected) > _MAX_NAMED_SEGMENTS or sum(
            map(count_healthy_rows, selected)
        ) > _WHOLE_TABLE_SHARE * count_healthy_rows(table_result)
        if not (table_result.is_significant and covers_table) and (
            is_volume or len(selected) <= MAX_SEGMENTS
        ):
            options.append(
                (
                    sum(
                        test.compute_deviance_gain(span) - test.critical_z**2 / 2
                        for test in selected
                    ),
                    selected,
                )
            )
    return max(options, key=lambda option: round(option[0], 6), default=(0, []))[1]


def _exceeds_rest_of_table(segment_result: DriftTestResult, table_result: DriftTestResult) -> bool:
    """Return whether the segment increased more than the rest of the table did."""
    span = slice(
        max(segment_result.end_index + 1 - segment_result.width, 0), segment_result.end_index + 1
    )
    (hits, rows, expected_hits) = segment_result.sum_counts(span)
    (table_hits, table_rows, table_expected_hits) = table_result.sum_counts(span)
    if segment_result.series.subject == "volume":
        rest_volume_ratio = (table_rows - table_hits - (rows - hits)) / max(
            table_rows - table_expected_hits - (rows - expected_hits), 1
        )
        expected = 1 - (1 - expected_hits / rows) * min(rest_volume_ratio, 1)
    elif table_rows > rows:
        rest_rate, rest_expected_rate = (
            np.array([table_hits - hits, table_expected_hits - expected_hits]).clip(0) + 2
        ) / (table_rows - rows + 4)
        odds = math.exp(
            float(
                compute_logit(expected_hits / rows)
                + (compute_logit(rest_rate) - compute_logit(rest_expected_rate)).clip(0)
            )
        )
        expected = max(odds / (1 + odds), expected_hits / rows + rest_rate - rest_expected_rate)
    else:
        return False
    return bool(
        compute_increase_z_score(
            hits, rows, clip_probability(expected), segment_result.variance / segment_result.width
        )
        > segment_result.critical_z - 1
    )
