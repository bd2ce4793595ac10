"""Decides whether an open anomaly continues, has worsened or has ended."""

from dataclasses import replace

import numpy as np

from nullbayes.auditing.drift.baseline import compute_increase_z_score
from nullbayes.auditing.drift.series import WORSENING_FACTOR, Anomaly
from nullbayes.auditing.drift.timeline import DriftTimeline
from nullbayes.core.counts import FloatArray, IntArray

_RECOVERED_Z, _HEALTHY_Z, _WORSE_Z = 4.5, 3, 4
_MIN_VARIANCE = 0.005
_LEVEL_PERIODS, _MAX_PERIODS = 7, 14
_WORSE_MIN_CHANGE_FACTOR, _WORSE_LIFT = 3, 0.35
_MAX_HEALTHY_VOLUME_DROP = 0.25  # as a share of the expected rows
# A segment that gets no rows for so long, or for _MAX_PERIODS, counts as retired.
_RETIREMENT_DAYS = 28
_ONSET_PERIODS = 3
_REPAIRED_SHARE = 0.75
# After this many recurrences within _MAX_PERIODS, a recovery needs more healthy periods.
_FLAPPING_RECURRENCE_COUNT = 2


def update_anomaly(timeline: DriftTimeline, anomaly: Anomaly) -> None:
    """Update `anomaly` in place from the newest periods. Without new rows it is unchanged."""
    count_series, series = timeline.count_series, anomaly.series
    column_indexes = [count_series.column_indexes.get(name, 0) for name in series.columns]
    min_change = max((count_series.min_change[index] for index in column_indexes), default=0)
    if not count_series.has_series(series) or min_change == np.inf:
        anomaly.has_ended = True
        return
    if series.is_increment and _is_repaired(timeline, anomaly):
        anomaly.has_ended = True
        return
    if series.subject == "volume" and series.segment and _has_moved_rows(timeline, anomaly):
        timeline.drift_state.mutable_columns.append(series.segment[0])
        anomaly.has_ended = True
        return
    hits, rows = _read_unexplained_counts(timeline, anomaly)
    expected_rates = timeline.get_baseline_rates(anomaly)
    steps = timeline.steps
    # A step without normally healthy rows can't show a recovery.
    is_informative = (steps >= anomaly.first_step) & (rows * (1 - expected_rates) > 0.01)
    indexes = np.flatnonzero(is_informative)[::-1]
    settled_steps = steps[::-1][timeline.get_delay(series) :]
    if not len(indexes) or (settled_steps > steps[indexes[0]]).sum() >= _MAX_PERIODS:
        has_vanished = bool((settled_steps > anomaly.last_step).sum() >= _MAX_PERIODS)
        # Runs without new rows don't show that earlier new rows were repaired.
        anomaly.has_ended = anomaly.has_segment_vanished = has_vanished and not series.is_increment
        return
    counts = hits[indexes], rows[indexes], expected_rates[indexes]
    _test_recovery(timeline, anomaly, steps[indexes], *counts, min_change)
    if series.subject == "volume" and series.segment and not anomaly.has_ended:
        duration = int((steps >= anomaly.first_step).sum())
        is_old = count_series.is_dated and steps[-1] - anomaly.first_step >= _RETIREMENT_DAYS
        anomaly.has_ended = anomaly.has_segment_vanished = bool(duration > _MAX_PERIODS or is_old)


def _is_repaired(timeline: DriftTimeline, anomaly: Anomaly) -> bool:
    """Return whether most missing values that the new rows of `anomaly` brought are gone."""
    start = max(int((timeline.steps < anomaly.first_step).sum()) - 1, 0)
    hits, rows = timeline.count_series.read_series(replace(anomaly.series, is_increment=False))
    expected_hits = hits[start] + (rows[start:] - rows[start]) * np.mean(anomaly.baseline_rates)
    excess_hits = hits[start:] - expected_hits
    return bool(excess_hits[-1] < (1 - _REPAIRED_SHARE) * excess_hits.max())


def _has_moved_rows(timeline: DriftTimeline, anomaly: Anomaly) -> bool:
    """Return whether the anomaly's first periods have got their rows from other segments."""
    count_series = timeline.count_series
    indexes = np.flatnonzero(
        (timeline.steps >= anomaly.first_step) & (timeline.steps <= anomaly.last_step)
    )
    onset_indexes = indexes[:_ONSET_PERIODS].tolist()
    observations = [
        timeline.drift_state.observations.get(count_series.steps[index]) for index in onset_indexes
    ]
    if len(indexes) < _ONSET_PERIODS or not all(observations):
        return False
    first_row_count = sum(counts[min(counts)][0] for counts in observations if counts)
    late_rows = count_series.row_counts[onset_indexes].sum() - first_row_count
    hits, rows = (counts[onset_indexes] for counts in count_series.read_series(anomaly.series))
    expected_rows = rows @ (1 - timeline.get_baseline_rates(anomaly)[onset_indexes])
    return bool((rows - hits).sum() - late_rows >= _REPAIRED_SHARE * expected_rows)


def _read_unexplained_counts(
    timeline: DriftTimeline, anomaly: Anomaly
) -> tuple[FloatArray, FloatArray]:
    """Return the anomaly's hits and rows, without hits due to older incidents or to repairs."""
    series = anomaly.series
    hits, rows = timeline.read_settled_counts(series)
    related = timeline.find_related_anomalies(series)
    older_anomalies = [other for other in related if other.incident_id < anomaly.incident_id]
    hits = timeline.subtract_explained_hits(series, hits, older_anomalies)
    if series.subject == "pattern":
        is_artifact = timeline.count_series.compute_repair_artifact_mask(series)
        hits = hits * ~(is_artifact & (timeline.steps > anomaly.last_step))
    return hits, rows


def _test_recovery(
    timeline: DriftTimeline,
    anomaly: Anomaly,
    steps: IntArray,
    hits: FloatArray,
    rows: FloatArray,
    expected_rates: FloatArray,
    min_change: float,
) -> None:
    """End or extend `anomaly`. The arrays cover the steps since its onset, newest first."""
    variance = max(anomaly.variance, _MIN_VARIANCE)
    # Element i of each array below covers the newest i + 1 periods.
    window_hits = np.cumsum(hits)[:_MAX_PERIODS]
    window_rows = np.cumsum(rows)[:_MAX_PERIODS]
    expected_hits = np.cumsum(rows * expected_rates)[:_MAX_PERIODS]
    window_rates = expected_hits / window_rows
    window_variance = variance * np.cumsum(rows**2)[:_MAX_PERIODS] / window_rows**2
    widths = np.arange(1, len(window_hits) + 1)
    lift = (window_hits - expected_hits) / (window_rows - expected_hits)
    if anomaly.series.columns:
        is_negligible = (window_hits - expected_hits) / window_rows < min_change
    else:
        is_negligible = lift < _MAX_HEALTHY_VOLUME_DROP
    z_above_baseline = compute_increase_z_score(
        window_hits, window_rows, window_rates, window_variance
    )
    anomaly_rows = rows[steps <= anomaly.last_step][:_LEVEL_PERIODS]
    z_below_anomaly = compute_increase_z_score(
        window_rows - window_hits,
        window_rows,
        (1 - window_rates) * (1 - anomaly.level),
        window_variance + variance / max(len(anomaly_rows), 1),
        anomaly_rows.sum() if len(anomaly_rows) > 0 and steps[0] > anomaly.last_step else None,
    )

    # It has recovered if it is clearly below the anomaly, or has long been at the baseline.
    is_long = widths >= np.clip((steps <= anomaly.last_step).sum(), 3, _MAX_PERIODS)
    is_near_baseline = (z_above_baseline < _HEALTHY_Z) | is_negligible
    is_recovered = (z_below_anomaly > _RECOVERED_Z) & is_near_baseline
    is_recovered |= is_long & ((z_above_baseline < 1) | is_negligible)
    is_recovered &= (np.maximum.accumulate(lift) < anomaly.level / 2) & (lift < anomaly.level / 3)
    is_recovered &= widths >= _get_required_healthy_periods(timeline, anomaly)
    if is_recovered.any():
        is_healthy = hits - rows * expected_rates < rows * (1 - expected_rates) * anomaly.level / 2
        anomalous_steps = steps[max(int(np.cumprod(is_healthy).sum()), 1) :]
        anomaly.has_ended = True
        anomaly.last_step = (
            int(anomalous_steps[0]) if len(anomalous_steps) else anomaly.first_step - 1
        )
    elif lift[0] >= anomaly.level / 2 or not is_near_baseline[0]:
        _update_anomaly_level(
            anomaly, lift, window_hits, window_rows, window_rates, window_variance, min_change
        )
        anomaly.last_step = int(steps[0])


def _update_anomaly_level(
    anomaly: Anomaly,
    lift: FloatArray,
    hits: FloatArray,
    rows: FloatArray,
    expected_rates: FloatArray,
    window_variance: FloatArray,
    min_change: float,
) -> None:
    """Update the level and detect worsening. Element i of an array covers i + 1 newest periods."""
    anomaly.level = max(float(lift[:_LEVEL_PERIODS][-1]), anomaly.level / 2)
    notified_rates = expected_rates + anomaly.notified_level * (1 - expected_rates)
    is_worse = lift >= min(
        WORSENING_FACTOR * anomaly.notified_level, anomaly.notified_level + _WORSE_LIFT
    )
    is_worse &= (hits / rows - notified_rates >= _WORSE_MIN_CHANGE_FACTOR * min_change) & (
        lift[0] >= 0.75 * lift
    )
    is_worse &= (
        compute_increase_z_score(hits, rows, notified_rates, 2 * window_variance, rows) > _WORSE_Z
    )
    if is_worse[:3].any():
        anomaly.has_worsened, anomaly.is_preexisting = True, False
        anomaly.notified_level = float(lift[:3][is_worse[:3]].max())


def _get_required_healthy_periods(timeline: DriftTimeline, anomaly: Anomaly) -> int:
    recent_steps = timeline.steps[timeline.steps < anomaly.first_step][-_MAX_PERIODS:]
    recurrences = [
        other
        for other in timeline.drift_state.anomalies
        if other.series == anomaly.series and other.last_step in recent_steps
    ]
    return 1 if len(recurrences) < _FLAPPING_RECURRENCE_COUNT else _LEVEL_PERIODS
