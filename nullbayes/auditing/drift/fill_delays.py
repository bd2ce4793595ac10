"""Models columns that are filled some periods after their rows arrive.

Each run records the counts that it observes. A column has a fill delay if its missing values in
recent periods usually disappear. Settled periods are compared with each other, and an unsettled
period with earlier periods at the same age.
"""

import math
from functools import cached_property

import numpy as np

from nullbayes.auditing.drift.calendar import RECENT_PERIODS
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.flag_totals import FlagTotals
from nullbayes.auditing.drift.state import CountVector, DriftState
from nullbayes.core.counts import FloatArray, IntArray

_MAX_RETAINED_RUNS, _DELAY_ESTIMATE_RUNS = 42, 7
_MIN_FILLED_CELLS, _MIN_FILLED_SHARE = 5, 0.005  # minimum fill per period
_INFINITE_DELAY = 10**6


class FillDelayModel:
    """Estimates fill delays from the counts that earlier runs observed."""

    def __init__(self, count_series: CountSeries, drift_state: DriftState) -> None:
        self._count_series = count_series
        self._drift_state = drift_state
        earlier_indexes = {step: index for index, step in enumerate(count_series.steps[:-1])}
        # Of each earlier run that recorded observations, the index of its newest period.
        self._run_indexes = [
            earlier_indexes[step]
            for step in drift_state.run_steps
            if step in earlier_indexes and drift_state.get_observation(step, step)
        ]

    @cached_property
    def delays(self) -> IntArray:
        """The number of unsettled newest periods per flag, followed by that of the row count."""
        count_series = self._count_series
        flag_count = len(count_series.flag_keys)
        delays = np.zeros(flag_count + 1, int)
        if not count_series.is_dated:
            return delays
        recent_runs = self._run_indexes[-_DELAY_ESTIMATE_RUNS:]
        snapshots = {run_index: self._get_counts_at_run(run_index) for run_index in recent_runs}
        fill_ages = self._estimate_fill_ages(snapshots)
        delays[flag_count] = fill_ages[flag_count]
        declared = np.tile([name in count_series.fills_later for name in count_series.columns], 2)
        current_snapshot = np.c_[count_series.row_counts, count_series.flag_counts][::-1]
        for flag in np.flatnonzero((fill_ages[:flag_count] > 0) | declared).tolist():
            healthy_snapshots = [
                snapshot
                for index, snapshot in snapshots.items()
                if not self._is_failing(flag, index)
            ]
            unsettled_counts = sorted(
                _count_unsettled_periods(snapshot, flag)
                for snapshot in healthy_snapshots or [*snapshots.values()] or [current_snapshot]
            )
            is_missing_flag = flag < len(count_series.columns)
            delay = max(
                unsettled_counts[(len(unsettled_counts) - 1) // 2],
                fill_ages[flag],
                declared[flag] and is_missing_flag,
            )
            delays[flag] = delay if delay <= RECENT_PERIODS else _INFINITE_DELAY
        return delays

    def get_counts_at_age(self, flag: int, age: int) -> tuple[FloatArray, FloatArray]:
        """Return each period's hits and rows as observed when it was `age` periods old."""
        count_series = self._count_series
        hits, rows = np.zeros((2, len(count_series.steps)))
        for run_index in self._run_indexes:
            observation = run_index >= age and self._drift_state.get_observation(
                count_series.steps[run_index - age], count_series.steps[run_index]
            )
            if observation and observation[flag + 1] >= 0:
                hits[run_index - age] = observation[flag + 1]
                rows[run_index - age] = observation[0]
        if age < len(count_series.steps):
            hits[-1 - age] = count_series.flag_counts[-1 - age, flag]
            rows[-1 - age] = count_series.row_counts[-1 - age]
        return hits, rows

    def _get_counts_at_run(self, run_index: int) -> FloatArray:
        """Return each period's count vector as that run observed it, newest period first."""
        steps = self._count_series.steps
        zeros = [0] * (len(self._count_series.flag_keys) + 1)
        ages = range(run_index + 1)
        counts = [
            self._drift_state.get_observation(steps[run_index - age], steps[run_index]) or zeros
            for age in ages
        ]
        return np.array(counts, float)

    def _estimate_fill_ages(self, snapshots: dict[int, FloatArray]) -> IntArray:
        """Return, per flag, 1 + the greatest age at which most runs saw values later filled.

        The last element is the same for the row count: the age at which rows were still arriving.
        """
        count_series = self._count_series
        votes = np.zeros((RECENT_PERIODS, len(count_series.flag_keys) + 1))
        for run_index, snapshot in snapshots.items():
            age_count = min(len(snapshot), RECENT_PERIODS)
            old_rows = snapshot[:age_count, :1]
            old_hits = snapshot[:age_count, 1:]
            rows = count_series.row_counts[run_index::-1][:age_count, None]
            hits = count_series.flag_counts[run_index::-1][:age_count]
            # Rows that arrived later add missing values, so today's counts are scaled down.
            remaining = hits * old_rows / np.maximum(rows, 1)
            filled = np.where(rows > old_rows, old_hits - remaining - 3 * remaining**0.5, 0)
            filled = np.maximum(filled, old_hits - hits)
            min_filled = np.maximum(_MIN_FILLED_CELLS, _MIN_FILLED_SHARE * old_rows)
            votes[:age_count, :-1] += filled >= min_filled
            votes[:age_count, -1:] += (rows > 1.25 * old_rows) & (old_rows > 0)
        has_majority = votes > len(snapshots) / 2
        return np.asarray((has_majority * np.arange(1, RECENT_PERIODS + 1)[:, None]).max(axis=0))

    def _is_failing(self, flag: int, run_index: int) -> bool:
        series = self._count_series.get_flag_series(flag)
        step = self._count_series.steps[run_index]
        return any(
            anomaly.series == series and anomaly.first_step < step
            for anomaly in self._drift_state.open_anomalies
        )


def _count_unsettled_periods(snapshot: FloatArray, flag: int) -> int:
    """Return how many of the newest periods have a higher rate than the older ones."""
    snapshot = snapshot[(snapshot[:, 0] > 0) & (snapshot[:, flag + 1] >= 0)]
    if len(snapshot) < 2:
        return 0
    rates = snapshot[:, flag + 1] / snapshot[:, 0]
    older_rates = np.sort(rates[len(rates) // 2 :])
    settled_rate = older_rates[(len(older_rates) - 1) // 2]
    standard_error = np.sqrt(settled_rate * (1 - settled_rate) / snapshot[:, 0])
    margin = np.maximum(
        _MIN_FILLED_SHARE,
        np.maximum(4 * standard_error, 2 * (settled_rate - older_rates[len(older_rates) // 6])),
    )
    period_count = int(np.cumprod(rates > settled_rate + margin).sum())
    # A gradual fill has a tail that is not significant in any single period.
    is_gradual = (
        period_count > 2 and rates[period_count - 1] - settled_rate < (rates[0] - settled_rate) / 2
    )
    return math.ceil(1.5 * period_count) if is_gradual else period_count


def to_count_vector(count_series: CountSeries, totals: FlagTotals) -> CountVector:
    """Return the row count of `totals`, followed by its missing and placeholder counts."""
    return [totals.row_count, *totals.flag_counts[: len(count_series.flag_keys)].tolist()]


def record_observations(count_series: CountSeries, drift_state: DriftState) -> None:
    """Store this run's counts in `drift_state`, for the periods in which they have changed."""
    run_step = count_series.steps[-1]
    earlier_steps = [step for step in drift_state.run_steps if step < run_step]
    drift_state.run_steps = [*earlier_steps, run_step][-_MAX_RETAINED_RUNS:]
    if not count_series.is_dated:
        return
    observations = {}
    for age, (step, totals) in enumerate(
        zip(count_series.steps[::-1], count_series.step_counts[::-1], strict=True)
    ):
        previous = {
            observed_step: vector
            for observed_step, vector in drift_state.observations.get(step, {}).items()
            if observed_step < run_step
        }
        if age > _MAX_RETAINED_RUNS:
            previous = dict(sorted(previous.items())[-1:])
        counts = to_count_vector(count_series, totals)
        is_unchanged = previous and previous[max(previous)] == counts
        observations[step] = previous if is_unchanged else {**previous, run_step: counts}
    drift_state.observations = observations
    drift_state.older_counts = (
        to_count_vector(count_series, count_series.older_counts)
        if count_series.older_counts
        else None
    )
    drift_state.undated_counts = (
        to_count_vector(count_series, count_series.undated_counts)
        if count_series.undated_counts
        else None
    )
