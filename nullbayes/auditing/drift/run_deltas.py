"""Detects old rows that lose values, and new rows without a time value.

Neither shows in the rate of a new period, so both compare this run's counts with the previous
run's.
"""

from collections.abc import Iterator

import numpy as np

from nullbayes.auditing.drift.baseline import compute_increase_z_score
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.fill_delays import to_count_vector
from nullbayes.auditing.drift.increments import REPLACEMENT_NOISE_Z, has_same_old_rows
from nullbayes.auditing.drift.series import WORSENING_FACTOR, Anomaly, SeriesKey
from nullbayes.auditing.drift.state import DriftState
from nullbayes.core.counts import FloatArray
from nullbayes.core.immutable import immutable

OLDER_ROWS_STEP = 0  # the step of all rows before the first counted period

_MIN_ERASED_CELLS = 20
_MIN_ERASED_SHARE = 0.2  # of a column's values; it matters however few rows hold them
_MIN_CHANGE_FACTOR = 5
_ROUTINE_ERASURE_FACTOR = 3
_MAX_RETAINED_RUNS = 28
_RESTORED_THRESHOLD = 0.1
_UNDATED_Z = 4.5
_UNDATED_VARIANCE = 0.05
_MIN_UNDATED_INCREASE = 0.002


def detect_erasures(count_series: CountSeries, drift_state: DriftState) -> Iterator[Anomaly]:
    """Yield new erasure anomalies of a table with a time column, and update the open ones."""
    if not (count_series.is_dated and drift_state.observations):
        return
    steps, previous_counts, current_counts = _align_with_previous_run(count_series, drift_state)
    hit_changes = current_counts[:, 1:] - previous_counts[:, 1:]
    added_rows = current_counts[:, :1] - previous_counts[:, :1]
    # Keep only the changes that inserted or deleted rows can't explain.
    unexplained = np.where(
        hit_changes > 0, np.maximum(hit_changes - added_rows.clip(0), 0), hit_changes
    )
    unexplained = np.where(previous_counts[:, 1:] < 0, 0, unexplained)
    previous_totals, column_count = previous_counts.sum(axis=0), len(count_series.columns)
    value_counts = previous_totals[0] - previous_totals[1 : column_count + 1]
    min_counts = _MIN_CHANGE_FACTOR * count_series.min_change * np.median(count_series.row_counts)
    for index, changes in enumerate(unexplained.T):
        min_count = min_counts[index % column_count]
        # The net loss, because some sparse columns are routinely cleared and set in other rows.
        min_net_loss = _MIN_ERASED_SHARE * value_counts[index % column_count]
        if min_count < np.inf and changes.sum() >= min_net_loss:
            min_count = min(min_count, min_net_loss)
        baseline_rate = previous_totals[index + 1] / max(previous_totals[0], 1)
        erasure = _FlagErasure(index, steps, changes, min_count, float(baseline_rate))
        yield from _record_erasure(count_series, drift_state, erasure)


def detect_undated_erasures(
    count_series: CountSeries, drift_state: DriftState
) -> Iterator[Anomaly]:
    """Do the same without a time column, where only a large share of a column's values shows.

    In a sparse column, such a loss hardly moves the missing rate.
    """
    if count_series.is_dated or len(count_series.steps) < 2:
        return
    (old_rows, new_rows), counts = count_series.row_counts[-2:], count_series.flag_counts[-2:]
    steps = np.array(count_series.steps[-1:])
    for index, column in enumerate(count_series.columns):
        is_monitored = count_series.min_change[index] < np.inf and counts[:, index].min() >= 0
        if not (old_rows and is_monitored) or column in count_series.fills_later:
            continue
        old_values, new_values = np.array([old_rows, new_rows]) - counts[:, index]
        (topic,) = count_series.get_flag_series(index).topics
        subjects = {a.series.subject for a in drift_state.open_anomalies if topic in a.topics}
        if "erased" in subjects:  # the usual values of new rows are no repair
            change, min_count = old_values * new_rows / old_rows - new_values, np.inf
        elif subjects:
            continue
        else:  # deleted rows may have held the values, and new rows can only hide a loss
            change = max(old_values - new_values - max(old_rows - new_rows, 0), 0)
            min_count = _MIN_ERASED_SHARE * old_values
            if change >= min_count and not has_same_old_rows(count_series):
                min_count = max(min_count, REPLACEMENT_NOISE_Z * (2 * old_values) ** 0.5)
        baseline_rate = float(counts[0, index] / old_rows)
        erasure = _FlagErasure(index, steps, np.array([change]), min_count, baseline_rate)
        yield from _record_erasure(count_series, drift_state, erasure)


@immutable(eq=False)
class _FlagErasure:
    """The change in the old rows' count of one flag since the previous run.

    Attributes:
        changes: The erased cells of each of `steps`; negative where values have returned.
        min_count: The fewest erased cells that matter.
    """

    flag_index: int
    steps: FloatArray
    changes: FloatArray
    min_count: float
    baseline_rate: float


def _record_erasure(
    count_series: CountSeries, drift_state: DriftState, erasure: _FlagErasure
) -> Iterator[Anomaly]:
    """Yield a new anomaly, or update the open one, which ends when the values return."""
    flag_series = count_series.get_flag_series(erasure.flag_index)
    series = SeriesKey("erased", flag_series.columns, value=flag_series.subject)
    (topic,) = series.topics
    steps, changes = erasure.steps, erasure.changes
    erased_count = int(changes.clip(0).sum())
    affected_steps = steps[changes > changes.max() / 20] if erased_count else steps[:0]
    routine_counts = drift_state.routine_erasures.get(topic, [])
    max_routine_count = _ROUTINE_ERASURE_FACTOR * max(routine_counts, default=0)
    is_significant = erased_count >= max(_MIN_ERASED_CELLS, erasure.min_count, max_routine_count)
    if anomaly := next((a for a in drift_state.open_anomalies if a.series == series), None):
        if is_significant:
            anomaly.first_step = min(anomaly.first_step, int(affected_steps[0]))
            anomaly.last_step = max(anomaly.last_step, int(affected_steps[-1]))
        in_range = (steps >= anomaly.first_step) & (steps <= anomaly.last_step)
        in_range[0] |= anomaly.first_step < count_series.steps[0] or not count_series.is_dated
        anomaly.level += changes[in_range].sum()
        anomaly.has_ended = bool(anomaly.level < _RESTORED_THRESHOLD * anomaly.notified_level)
        if anomaly.level >= WORSENING_FACTOR * anomaly.notified_level:
            anomaly.has_worsened = True
            anomaly.notified_level = anomaly.level
    elif is_significant:
        span = int(affected_steps[0]), int(affected_steps[-1])
        yield Anomaly(series, *span, (erasure.baseline_rate,) * 7, 0, erased_count, erased_count)
    elif erased_count or routine_counts:
        drift_state.routine_erasures[topic] = [*routine_counts, erased_count][-_MAX_RETAINED_RUNS:]


def _align_with_previous_run(
    count_series: CountSeries, drift_state: DriftState
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the steps that both runs counted, their previous counts and their current counts.

    The first step is `OLDER_ROWS_STEP`.
    """
    last_observed = {
        step: observations[max(observations)]
        for step, observations in drift_state.observations.items()
        if observations
    }
    zeros = [0] * (len(count_series.flag_keys) + 1)
    expired = [
        drift_state.older_counts or zeros,
        *(c for s, c in last_observed.items() if s not in count_series.steps),
    ]
    older_counts = np.where(np.min(expired, axis=0) < 0, -1, np.sum(expired, axis=0)).tolist()
    pairs = [
        (
            OLDER_ROWS_STEP,
            older_counts,
            to_count_vector(count_series, count_series.older_counts)
            if count_series.older_counts
            else zeros,
        )
    ]
    pairs += [
        (step, last_observed[step], to_count_vector(count_series, totals))
        for step, totals in zip(
            count_series.steps[: count_series.newest_complete_index],
            count_series.step_counts,
            strict=False,
        )
        if step in last_observed
    ]
    steps, previous_counts, current_counts = zip(*pairs, strict=True)
    return np.array(steps), np.array(previous_counts, float), np.array(current_counts, float)


def detect_undated_rows(count_series: CountSeries, drift_state: DriftState) -> Iterator[Anomaly]:
    """Yield a new undated-rows anomaly, or update the open one, which ends when times return."""
    if (
        not count_series.undated_counts
        or count_series.time_column not in count_series.column_indexes
    ):
        return
    current_counts = np.array(to_count_vector(count_series, count_series.undated_counts), float)
    total_rows = (
        count_series.row_counts.sum()
        + current_counts[0]
        + (count_series.older_counts.row_count if count_series.older_counts else 0)
    )
    if drift_state.undated_counts is None:
        drift_state.undated_share = float(current_counts[0] / total_rows)
        return
    previous_vectors = [
        drift_state.older_counts or [0],
        drift_state.undated_counts,
        *(s[max(s)] for s in drift_state.observations.values()),
    ]
    hit_changes = current_counts - drift_state.undated_counts
    new_rows = hit_changes[0] + max(
        count_series.row_counts[np.array(count_series.steps) > drift_state.run_steps[-1]].sum(), 0
    )
    new_rows = max(new_rows, total_rows - sum(counts[0] for counts in previous_vectors))
    baseline_rate = drift_state.undated_share
    step = count_series.steps[-1]
    rate = max(hit_changes[0], 0) / max(new_rows, 1)
    min_increase = max(
        _MIN_UNDATED_INCREASE,
        count_series.min_change[count_series.column_indexes[count_series.time_column]],
    )
    score = compute_increase_z_score(
        max(hit_changes[0], 0),
        new_rows,
        max(baseline_rate, 0.5 / total_rows),
        _UNDATED_VARIANCE,
        total_rows,
    )
    if anomaly := next(
        (a for a in drift_state.open_anomalies if a.series.subject == "undated"), None
    ):
        is_repaired = hit_changes[0] < 0 or new_rows * anomaly.level >= _MIN_ERASED_CELLS / 4
        anomaly.has_ended = bool(
            is_repaired and rate < baseline_rate + (anomaly.level - baseline_rate) / 4 and score < 2
        )
        if new_rows and not anomaly.has_ended:
            anomaly.last_step, anomaly.level = step, float(rate)
    elif score > _UNDATED_Z and rate > baseline_rate + min_increase:
        undated_rates = np.where(
            np.array(drift_state.undated_counts) < 0, 0, hit_changes / hit_changes[0]
        )[1:]
        dated_rates = count_series.flag_counts.sum(axis=0) / count_series.row_counts.sum()
        related_columns = [
            name
            for index, name in enumerate(count_series.columns)
            if name != count_series.time_column
            and undated_rates[index] > (1 + dated_rates[index]) / 2
        ]
        first_step = next((s for s in count_series.steps if s > drift_state.run_steps[-1]), step)
        series = SeriesKey("undated", (count_series.time_column,))
        level = float(rate)
        yield Anomaly(
            series,
            first_step,
            step,
            (baseline_rate,) * 7,
            0,
            level,
            level,
            related_columns=tuple(related_columns),
        )
    elif new_rows > 0:
        drift_state.undated_share += float(
            (rate - baseline_rate) * min(new_rows / total_rows * 3, 0.1)
        )
