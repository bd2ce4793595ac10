"""Splits the steps of a series into baseline steps and tested steps."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nullbayes.auditing.drift.baseline import BaselineInput
from nullbayes.auditing.drift.calendar import RECENT_PERIODS
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.fill_delays import FillDelayModel
from nullbayes.auditing.drift.series import Anomaly, SeriesKey
from nullbayes.auditing.drift.state import DriftState
from nullbayes.core.counts import BoolArray, FloatArray
from nullbayes.core.immutable import immutable

WINDOW_WIDTHS = (1, 2, 3, 5, 7)  # the numbers of periods that are tested together
SEGMENT_WINDOW_WIDTHS = (*WINDOW_WIDTHS, 10, 14)  # a segment may have a single row in each
MIN_SEGMENT_BASELINE_ROWS = 10  # a segment with fewer baseline rows is new


@immutable(eq=False)
class SeriesWindow:
    """The counts of one series, and the role of each step in its test."""

    series: SeriesKey
    hits: FloatArray
    rows: FloatArray
    baseline_mask: BoolArray  # the steps before the tested ones
    eligible_mask: BoolArray  # not in an anomaly, and not before an accepted change
    tested_mask: BoolArray  # the steps at which a tested window may end


class DriftTimeline:
    """Combines a table's counts with its drift state and fill delays."""

    def __init__(self, count_series: CountSeries, drift_state: DriftState) -> None:
        self.count_series = count_series
        self.drift_state = drift_state
        self.fill_delays = FillDelayModel(count_series, drift_state)
        self.steps = np.array(count_series.steps)
        self.is_first_run = not drift_state.run_steps
        self.new_step_count = (
            int((self.steps > drift_state.run_steps[-1]).sum()) if drift_state.run_steps else 0
        )

    def get_window_widths(self, in_segments: bool) -> Sequence[int]:
        """Return the window widths to test. Runs count the same rows, so they are not combined."""
        return (
            (SEGMENT_WINDOW_WIDTHS if in_segments else WINDOW_WIDTHS)
            if self.count_series.is_dated
            else (1,)
        )

    def get_delay(self, series: SeriesKey) -> int:
        """Return the number of newest periods in which `series` has not settled."""
        count_series = self.count_series
        delays = self.fill_delays.delays
        if series.age is not None:
            return series.age
        if series.subject == "volume":
            return max(int(delays[-1]), not count_series.is_newest_period_over)
        if series.subject == "placeholders":
            return int(delays[count_series.get_flag_index(series)])
        if series.subject == "pattern":
            return int(delays[: len(count_series.columns)].max())
        return max(int(delays[count_series.column_indexes[name]]) for name in series.columns)

    def read_settled_counts(self, series: SeriesKey) -> tuple[FloatArray, FloatArray]:
        """Return the hits and rows of `series` per step, with 0 for unsettled steps."""
        if series.age is not None:
            return self.fill_delays.get_counts_at_age(
                self.count_series.get_flag_index(series), series.age
            )
        hits, rows = self.count_series.read_series(series)
        settled = np.arange(len(rows)) < len(rows) - self.get_delay(series)
        return hits * settled, rows * settled

    def build_window(self, series: SeriesKey) -> SeriesWindow:
        """Return the counts and masks with which `series` is tested."""
        (hits, rows) = self.read_settled_counts(series)
        steps = self.steps
        first_accepted, last_accepted = max(
            self.drift_state.accepted_spans.get(topic, (-1, -1)) for topic in series.topics
        )
        eligible_mask = steps >= first_accepted
        anomalies = self.find_related_anomalies(series)
        for anomaly in anomalies:
            if anomaly.series == series or (anomaly.series.segment is None and series.age is None):
                eligible_mask &= ~self.compute_anomaly_mask(anomaly)
        hits = self.subtract_explained_hits(series, hits, anomalies)
        tested_mask, baseline_end = self._select_tested_steps(
            series, rows > 0 if series.age is not None else eligible_mask
        )
        baseline_mask = (np.arange(len(steps)) < baseline_end) & ~tested_mask | (
            steps <= last_accepted
        )
        if (
            series.segment
            and series.subject != "volume"
            and rows[baseline_mask].sum() < MIN_SEGMENT_BASELINE_ROWS
        ):
            # A new segment is compared with the baseline of the whole table.
            table_counts = self.read_settled_counts(series.to_table_series())
            hits, rows = np.where(baseline_mask, table_counts, (hits, rows))
        if self.count_series.expected_newest_row_count and series.subject != "volume":
            # The loaded part of a period may differ from the rest, as night does from day. So it
            # fails only when it has more hits than are expected of the complete period.
            rows = np.r_[
                rows[:-1],
                rows[-1]
                * self.count_series.expected_newest_row_count
                / self.count_series.row_counts[-1],
            ]
        return SeriesWindow(
            series,
            hits,
            rows,
            baseline_mask,
            eligible_mask,
            tested_mask & eligible_mask & ~baseline_mask,
        )

    def subtract_explained_hits(
        self, series: SeriesKey, hits: FloatArray, anomalies: Sequence[Anomaly]
    ) -> FloatArray:
        """Return `hits` without the excess hits of those `anomalies` whose segments may overlap."""
        for anomaly in anomalies if series.age is None else ():
            if anomaly.series.segment and not _has_disjoint_segments(anomaly.series, series):
                hits = (
                    hits
                    - self.compute_anomaly_mask(anomaly) * self.compute_excess_hits(anomaly).clip(0)
                ).clip(0)
        return hits

    def build_baseline_input(self, windows: Sequence[SeriesWindow]) -> BaselineInput:
        """Stack `windows` into arrays with the shape (steps, series)."""
        return BaselineInput(
            hits=np.array([window.hits for window in windows]).T,
            rows=np.array([window.rows for window in windows]).T,
            baseline_mask=np.array([window.baseline_mask for window in windows]).T,
            usable_mask=np.array([w.baseline_mask & w.eligible_mask for w in windows]).T,
            weekdays=self.count_series.weekdays,
            same_day_of_month_indexes=self.count_series.same_day_of_month_indexes,
        )

    def find_related_anomalies(self, series: SeriesKey) -> list[Anomaly]:
        """Return the open and ended rate anomalies that share a topic with `series`."""
        topics = set(series.topics)
        return [
            anomaly
            for anomaly in self.drift_state.anomalies
            if topics & anomaly.topics and anomaly.series.subject not in ("erased", "undated")
        ]

    def compute_anomaly_mask(self, anomaly: Anomaly) -> BoolArray:
        """Return the steps that `anomaly` covers. An open one extends to the newest step."""
        return (self.steps >= anomaly.first_step) & (
            (self.steps <= anomaly.last_step) | (not anomaly.has_ended)
        )

    def get_baseline_rates(self, anomaly: Anomaly) -> FloatArray:
        """Return the frozen baseline rate of `anomaly` for each step."""
        rates: FloatArray = np.array(anomaly.baseline_rates)[self.count_series.weekdays]
        return rates

    def compute_excess_hits(self, anomaly: Anomaly) -> FloatArray:
        """Return, per step, the hits of the anomaly's series minus the expected hits."""
        if not self.count_series.has_series(anomaly.series):
            return np.zeros(len(self.steps))
        hits, rows = self.read_settled_counts(anomaly.series)
        return np.asarray(hits - rows * self.get_baseline_rates(anomaly))

    def _select_tested_steps(
        self, series: SeriesKey, known_mask: BoolArray
    ) -> tuple[BoolArray, int]:
        """Return the mask of the tested steps, and the index at which the baseline ends."""
        indexes = np.arange(len(self.steps))
        last = len(indexes) - 1 - self.get_delay(series)
        first = min(last + 1 - max(self.new_step_count, 1), self.count_series.newest_complete_index)
        tested_mask = ((indexes >= first) | self._grown_period_mask) & (indexes <= last)
        widths = (
            SEGMENT_WINDOW_WIDTHS
            if series.segment and self.count_series.is_dated
            else WINDOW_WIDTHS
        )
        held_out_count = min(widths[-1], int(known_mask[: max(last + 1, 0)].sum()) // 4)
        return tested_mask, min(first, last + 1 - held_out_count)

    @cached_property
    def _grown_period_mask(self) -> BoolArray:
        """The recent periods that were incomplete in the previous run."""
        count_series = self.count_series
        grown = np.zeros(len(self.steps), bool)
        if self.drift_state.run_steps and count_series.is_dated:
            run_step = self.drift_state.run_steps[-1]
            median_rows = np.median(count_series.row_counts)
            for index in range(max(len(grown) - RECENT_PERIODS, 0), len(grown)):
                step = count_series.steps[index]
                rows = count_series.row_counts[index]
                observation = self.drift_state.get_observation(step, run_step)
                grown[index] = (observation and rows > observation[0]) or (
                    step == run_step and rows < 0.9 * median_rows
                )
        return grown


def _has_disjoint_segments(a: SeriesKey, b: SeriesKey) -> bool:
    """Return whether both series are segments of one column, and so share no row."""
    if a.segment and b.segment:
        return a.segment[0] == b.segment[0]
    return False
