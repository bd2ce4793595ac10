"""Runs all drift tests on a table's counts, and updates its drift state."""

from collections.abc import Iterable, Sequence

import numpy as np

from nullbayes.auditing.drift import candidates, increments, run_deltas
from nullbayes.auditing.drift.baseline import Baseline
from nullbayes.auditing.drift.candidates import DriftCandidate
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.fill_delays import record_observations
from nullbayes.auditing.drift.grouping import assign_incident_ids
from nullbayes.auditing.drift.hypothesis_tests import (
    DriftTestResult,
    localize_anomalies,
    run_hypothesis_tests,
)
from nullbayes.auditing.drift.recovery import update_anomaly
from nullbayes.auditing.drift.series import SeriesKey
from nullbayes.auditing.drift.state import DriftState
from nullbayes.auditing.drift.timeline import DriftTimeline
from nullbayes.core.immutable import immutable

FALSE_ALARM_RATE = 0.01  # upper bound per run, for all tables and checks together


@immutable(eq=False)
class DriftResult:
    """The timeline and the fitted baseline of one table, from which trends are drawn."""

    timeline: DriftTimeline
    rate_tests: Sequence[DriftTestResult]  # of the whole-table rates
    baseline: Baseline | None  # of the series in `rate_tests`


def detect_drift(
    count_series: CountSeries, drift_state: DriftState, false_alarm_rate: float = FALSE_ALARM_RATE
) -> DriftResult:
    """Update the open anomalies of a table, and detect new ones.

    Args:
        count_series: The counts of this run.
        drift_state: The state of the previous run. It is updated in place, and its
            `open_anomalies` are then the drift that is in progress.
        false_alarm_rate: The maximum probability of a false alarm for this table.
    """
    drift_state.realign_flags(count_series.flag_keys)
    timeline = DriftTimeline(count_series, drift_state)
    _update_open_anomalies(timeline)
    known_count = len(drift_state.anomalies)
    rate_tests, baseline = _detect_rate_anomalies(timeline, false_alarm_rate)
    drift_state.anomalies += list(run_deltas.detect_undated_erasures(count_series, drift_state))
    _detect_increment_anomalies(timeline, false_alarm_rate)
    # Each stage is recorded before the next one, which skips what is already explained.
    for find_candidates in (
        candidates.find_cooccurrence_candidates,
        candidates.find_takeover_candidates,
    ):
        results = _test_candidates(timeline, find_candidates(timeline), false_alarm_rate)
        _record_anomalies(timeline, _deduplicate_significant_tests(results))
    _detect_volume_anomalies(timeline, false_alarm_rate)
    drift_state.anomalies += [
        *run_deltas.detect_erasures(count_series, drift_state),
        *run_deltas.detect_undated_rows(count_series, drift_state),
    ]
    new_anomalies = drift_state.anomalies[known_count:]
    if timeline.is_first_run:
        for anomaly in new_anomalies:
            update_anomaly(timeline, anomaly)  # one that has already ended is not reported
            anomaly.has_worsened = False
    assign_incident_ids(timeline, [anomaly for anomaly in new_anomalies if not anomaly.has_ended])
    oldest_step = count_series.steps[0]
    drift_state.anomalies = [
        anomaly
        for anomaly in drift_state.anomalies
        if not anomaly.has_ended or anomaly.last_step >= max(anomaly.first_step, oldest_step)
    ]
    record_observations(count_series, drift_state)
    return DriftResult(timeline, rate_tests, baseline)


def _update_open_anomalies(timeline: DriftTimeline) -> None:
    for anomaly in timeline.drift_state.open_anomalies:
        anomaly.has_worsened = False
        if anomaly.series.subject not in ("erased", "undated"):  # `run_deltas` updates these
            update_anomaly(timeline, anomaly)
        elif not timeline.count_series.has_series(anomaly.series):
            anomaly.has_ended = True


def _detect_rate_anomalies(
    timeline: DriftTimeline, false_alarm_rate: float
) -> tuple[list[DriftTestResult], Baseline | None]:
    """Record the increased rates. Return the whole-table test results and their baseline."""
    table_candidates = candidates.find_rate_candidates(timeline)
    if not table_candidates:
        return [], None
    results, baseline = run_hypothesis_tests(timeline, table_candidates, false_alarm_rate)
    segment_candidates = candidates.find_segment_rate_candidates(timeline)
    _record_localized_anomalies(timeline, results, segment_candidates, false_alarm_rate)
    return results, baseline


def _detect_increment_anomalies(timeline: DriftTimeline, false_alarm_rate: float) -> None:
    table_candidates = increments.find_increment_candidates(timeline)
    results = _test_candidates(timeline, table_candidates, false_alarm_rate)
    segment_candidates = [
        candidate
        for result in results
        for candidate in increments.find_segment_increment_candidates(
            timeline.count_series, result.series
        )
    ]
    _record_localized_anomalies(timeline, results, segment_candidates, false_alarm_rate)


def _detect_volume_anomalies(timeline: DriftTimeline, false_alarm_rate: float) -> None:
    table_candidate, *segment_candidates = candidates.find_volume_candidates(timeline)
    results = _test_candidates(timeline, [table_candidate], false_alarm_rate)
    _record_localized_anomalies(timeline, results, segment_candidates, false_alarm_rate)


def _record_localized_anomalies(
    timeline: DriftTimeline,
    table_results: Sequence[DriftTestResult],
    segment_candidates: Iterable[DriftCandidate],
    false_alarm_rate: float,
) -> None:
    by_series = {result.series: result for result in table_results}
    segment_results = _test_candidates(timeline, segment_candidates, false_alarm_rate, by_series)
    _record_anomalies(timeline, localize_anomalies(by_series, segment_results))


def _test_candidates(
    timeline: DriftTimeline,
    drift_candidates: Iterable[DriftCandidate],
    false_alarm_rate: float,
    table_results: dict[SeriesKey, DriftTestResult] | None = None,
) -> list[DriftTestResult]:
    unique = list({candidate.series: candidate for candidate in drift_candidates}.values())
    if not unique:
        return []
    return run_hypothesis_tests(timeline, unique, false_alarm_rate, table_results)[0]


def _record_anomalies(timeline: DriftTimeline, results: Sequence[DriftTestResult]) -> None:
    timeline.drift_state.anomalies += [result.to_anomaly(timeline) for result in results]


def _deduplicate_significant_tests(results: Sequence[DriftTestResult]) -> list[DriftTestResult]:
    """Return the significant results, without patterns of columns that are already reported."""
    significant: dict[SeriesKey, DriftTestResult] = {
        result.series: result for result in results if result.is_significant
    }
    reported_columns = {
        name for series in significant if series.subject == "together" for name in series.columns
    }
    selected = []
    for result in sorted(
        significant.values(), key=lambda test: -np.sum(test.window.hits[test.end_index])
    ):
        if result.series.subject != "pattern" or reported_columns.isdisjoint(result.series.columns):
            selected.append(result)
            reported_columns.update(result.series.columns)
    return selected
