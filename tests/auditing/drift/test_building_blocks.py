"""Unit tests of calendar, grouping, segment counts and state."""

from datetime import date

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nullbayes.auditing.drift import calendar
from nullbayes.auditing.drift.grouping import find_connected_components, find_dependent_column_pairs
from nullbayes.auditing.drift.segment_counts import (
    SampleStats,
    SegmentCounts,
    SegmentCube,
    merge_sample_stats,
)
from nullbayes.auditing.drift.series import Anomaly, SeriesKey
from nullbayes.auditing.drift.state import DriftState

FIRST_DAY = date(2024, 1, 1).toordinal()


def test_period_window_excludes_outlying_dates():
    days = list(range(FIRST_DAY, FIRST_DAY + 10))
    row_counts = dict.fromkeys(days, 100) | {FIRST_DAY - 9000: 1, FIRST_DAY + 9000: 1}
    assert calendar.select_period_window(row_counts, None, "day") == days


@pytest.mark.parametrize(
    ("offsets", "expected"), [([0, 1, 3], [0, 1, 2, 3]), ([0, 10, 20], [0, 10, 20])]
)
def test_empty_periods_are_inserted_only_in_a_dense_series(offsets, expected):
    periods = calendar.insert_empty_periods([FIRST_DAY + offset for offset in offsets], "day")
    assert [period - FIRST_DAY for period in periods] == expected


@pytest.mark.parametrize(("newest_row_count", "expected"), [(40, 100), (95, None)])
def test_incomplete_period_is_expected_to_reach_the_median_size(newest_row_count, expected):
    row_counts = dict.fromkeys(range(14), 100) | {14: newest_row_count}
    assert calendar.estimate_incomplete_period_size(row_counts, [*row_counts], True) == expected


def test_month_ends_count_as_the_same_day_of_month():
    days = [date(2024, 1, 31), date(2024, 2, 29), date(2024, 3, 29), date(2024, 4, 30)]
    indexes = calendar.find_same_day_of_month_indexes([day.toordinal() for day in days])
    assert indexes == [[], [0], [], [0, 1]]


@pytest.mark.parametrize("seed", range(3))
def test_connected_components_match_scipy(seed):
    edges = np.random.default_rng(seed).integers(30, size=(2, 20))
    count, labels = connected_components(coo_array((np.ones(20), tuple(edges)), shape=(30, 30)))
    expected = sorted(np.flatnonzero(labels == label).tolist() for label in range(count))
    assert find_connected_components(30, edges.T.tolist()) == expected


def test_only_columns_missing_in_the_same_rows_are_dependent():
    first, independent = np.random.default_rng(0).random((2, 5000)) < 0.3
    flags = np.column_stack([first, independent, first]).astype(float)
    assert find_dependent_column_pairs(flags.T @ flags / 5000, np.zeros((3, 3))) == [(0, 2)]


def test_segment_cube_aligns_the_values_and_flags_of_its_parts():
    first = SegmentCounts(["a", "b"], [3], np.array([[10, 1], [20, 2]]))
    second = SegmentCounts(["b"], [5], np.array([[7, 4]]))
    cube = SegmentCube([[first, second], []])
    assert cube.counts.tolist() == [[[10, 1, 0], [27, 2, 4]], [[0, 0, 0], [0, 0, 0]]]
    assert cube.counted_mask.tolist() == [True, False]


def test_samples_are_merged_at_the_lowest_sampling_rate():
    complete = SampleStats(100, {"c": 100}, {"c": {"a": 100}})
    tenth = SampleStats(100, {"c": 100}, {"c": {"b": 100}})
    merged = merge_sample_stats([complete, tenth], [100, 1000])
    assert (merged.row_count, merged.common_value_counts) == (110, {"c": {"a": 10, "b": 100}})


def test_realigned_state_marks_new_flags_as_not_counted():
    state = DriftState(flag_keys=["a", "b"], observations={1: {1: [100, 5, 7]}})
    state.realign_flags(["b", "c"])
    assert state.get_observation(1, 2) == [100, 7, -1]
    assert state.get_observation(1, 0) is None


def test_accepting_an_incident_removes_only_its_anomalies():
    accepted, other = (
        Anomaly(SeriesKey("missing", (column,)), 3, 5, (0.1,) * 7, 0, 0.5, 0.5, incident_id)
        for incident_id, column in enumerate("ab", 1)
    )
    state = DriftState(anomalies=[accepted, other])
    state.accept_incidents([1])
    assert (state.anomalies, state.accepted_spans) == ([other], {"a": (3, 5)})
