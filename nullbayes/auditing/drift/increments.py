"""Finds the missing rate of the new rows of a table that has no time column.

In a table that only grows, the difference between two runs' counts describes the new rows. In one
that is replaced or edited, that difference is mostly noise, which must not be taken for a rate.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nullbayes.auditing.drift.baseline import compute_increase_z_score
from nullbayes.auditing.drift.candidates import MAX_SEGMENTS, DriftCandidate
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.series import SeriesKey
from nullbayes.auditing.drift.timeline import DriftTimeline
from nullbayes.core.counts import FloatArray

_MIN_EXCESS_HITS = 20
_MIN_CHANGE_FACTOR = 5  # times min_change
REPLACEMENT_NOISE_Z = 4.5
_EVIDENCE_RUNS = 8
_CONSISTENT_Z, _APPEND_ONLY_Z = 3, 2
_MIN_COUNT_VARIANCE = 25  # a steadier count is about the same in any two samples
_ROUTINE_FILL_FACTOR = 3
_EDITED_SHARE = 0.2  # the prior share of counts that edits to old rows have changed
_MIN_LOG_LIKELIHOOD_RATIO = 3


def find_increment_candidates(timeline: DriftTimeline) -> list[DriftCandidate]:
    """Return the new rows' series of each flag that rose in this run and has no open anomaly."""
    count_series = timeline.count_series
    row_counts = count_series.row_counts
    if count_series.is_dated or len(row_counts) < 2 or row_counts[-1] <= row_counts[-2]:
        return []
    failing_topics = {topic for a in timeline.drift_state.open_anomalies for topic in a.topics}
    is_append_only = _is_append_only(count_series)
    candidates = []
    for flag, counts in enumerate(count_series.flag_counts.T):
        series = replace(count_series.get_flag_series(flag), is_increment=True)
        added_hits = counts[-1] - counts[-2]
        if (
            added_hits < _MIN_EXCESS_HITS
            or series.columns[0] in count_series.fills_later
            or not failing_topics.isdisjoint(series.topics)
        ):
            continue
        # One drop may be a repair. A second one shows that old rows are routinely filled.
        drops = np.sort(np.r_[0, 0, -np.diff(counts[counts >= 0])])
        min_excess_hits = max(_MIN_EXCESS_HITS, _ROUTINE_FILL_FACTOR * drops[-2])
        # Noise hardly ever equals the number of new rows exactly.
        if not is_append_only and added_hits != row_counts[-1] - row_counts[-2]:
            variance = 2 * counts[-1] * (1 - counts[-1] / row_counts[-1])
            min_excess_hits = max(min_excess_hits, REPLACEMENT_NOISE_Z * variance**0.5)
        if added_hits - counts[-2] * (row_counts[-1] / row_counts[-2] - 1) < min_excess_hits:
            continue
        min_change = count_series.min_change[count_series.column_indexes[series.columns[0]]]
        candidates.append(
            DriftCandidate(
                series,
                0.05 / len(count_series.flag_keys),
                _MIN_CHANGE_FACTOR * min_change,
                min_excess_hits=min_excess_hits,
            )
        )
    return candidates


def find_segment_increment_candidates(
    count_series: CountSeries, series: SeriesKey
) -> Iterator[DriftCandidate]:
    """Yield the segments that may hold the increase of the whole-table `series`."""
    flag = count_series.get_flag_index(series)
    test_count = sum(len(cube.value_indexes) for cube in count_series.cubes.values())
    for column, cube in count_series.cubes.items():
        if column in series.columns or flag not in cube.flag_layers:
            continue
        previous_hits, hits = cube.counts[-2:, :, cube.flag_layers[flag]]
        values = list(cube.value_indexes)
        for index in np.argsort(previous_hits - hits, kind="stable")[:MAX_SEGMENTS]:
            if hits[index] > previous_hits[index]:
                segment_series = replace(series, segment=(column, values[index]))
                yield DriftCandidate(
                    segment_series, 0.05 / test_count, min_excess_hits=_MIN_EXCESS_HITS / 2
                )


def has_same_old_rows(count_series: CountSeries) -> bool:
    """Return whether the counts show that the table still holds the rows of the previous run."""
    old_rows, new_rows = count_series.row_counts[-2:]
    old, new = _stack_counts(count_series, slice(-2, None))
    row_variance = old / old_rows * (1 - old / old_rows)
    is_trial = old_rows * row_variance >= _MIN_COUNT_VARIANCE
    residuals, row_variance = (new - old * new_rows / old_rows)[is_trial], row_variance[is_trial]
    # The log density of each residual if rows were only added or deleted, and if all were replaced.
    retained, replaced = (
        -(residuals**2 / variance + np.log(variance)) / 2
        for variance in np.outer([abs(new_rows - old_rows), old_rows + new_rows], row_variance) + 1
    )
    ratios = _EDITED_SHARE + (1 - _EDITED_SHARE) * np.exp(retained - replaced)
    return bool(np.log(ratios).sum() > _MIN_LOG_LIKELIHOOD_RATIO)


def _stack_counts(count_series: CountSeries, steps: slice) -> FloatArray:
    """Return the count of each flag and the row count of each segment, with one row per step."""
    # The last value of a segment column is determined by the others.
    segment_rows = [cube.counts[steps, :-1, 0] for cube in count_series.cubes.values()]
    return np.hstack([count_series.flag_counts[steps], *segment_rows])


def _is_append_only(count_series: CountSeries) -> bool:
    """Return whether the counts have recently changed by too little for replaced rows.

    Each flag and each segment is a trial, which succeeds if the new rows explain its change.
    """
    recent = slice(-_EVIDENCE_RUNS, None)
    rows = count_series.row_counts[recent, None]
    counts = _stack_counts(count_series, recent)
    shares = counts[:-1].clip(0) / rows[:-1]
    added_rows = np.diff(rows, axis=0).clip(0)
    row_variance = shares * (1 - shares)
    is_trial = (added_rows > 0) & (rows[:-1] * row_variance >= _MIN_COUNT_VARIANCE)
    if not is_trial.any():
        return False
    residuals = np.diff(counts, axis=0) - shares * added_rows
    is_explained = residuals**2 <= _CONSISTENT_Z**2 * added_rows * row_variance
    # An upper bound for the probability of a success if all rows were drawn anew.
    chance = _CONSISTENT_Z * np.sqrt(added_rows / rows[:-1] / np.pi)
    z_score = compute_increase_z_score(
        is_explained[is_trial].sum(),
        is_trial.sum(),
        np.broadcast_to(chance, is_trial.shape)[is_trial].mean(),
        0,
    )
    return bool(is_explained[is_trial].mean() >= 0.5 and z_score > _APPEND_ONLY_Z)
