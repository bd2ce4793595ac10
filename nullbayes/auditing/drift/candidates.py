"""Screens a table's many series for the few that may have increased, and sets their thresholds.

Each kind of candidate has a fixed share of the false alarm rate, which is divided among all the
series of that kind (a Bonferroni correction).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, product

import numpy as np

from nullbayes.auditing.drift.baseline import (
    BASELINE_PERIODS,
    DAYS_PER_WEEK,
    compute_increase_z_score,
)
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.segment_counts import SegmentCube
from nullbayes.auditing.drift.series import SeriesKey
from nullbayes.auditing.drift.timeline import (
    MIN_SEGMENT_BASELINE_ROWS,
    WINDOW_WIDTHS,
    DriftTimeline,
)
from nullbayes.core.column_roles import is_status_name, parse_calendar_part
from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.stats.takeover import (
    MIN_FILLED_SHARE,
    MIN_TAKEOVER_INCREASE,
    ValueShare,
    compute_min_fill_increase,
    has_replaced_other_values,
    has_takeover_increase,
)

# Per column and flag. An increase in more segments is attributed to the whole table.
MAX_SEGMENTS = 40
_SCREEN_Z, _SCREEN_VARIANCE = 3.2, 0.02
_SEGMENT_MIN_CHANGE_FACTOR = 5  # times min_change
_NEW_PATTERN_FACTOR = 10
_CONSTANT_VALUE_SHARE, _MONTHLY_CYCLE_PERIODS = 0.95, 32
_MIN_VOLUME_DROP, _MIN_SEGMENT_VOLUME_DROP = 0.5, 0.8
# A column of which this many values have stopped is expected to churn.
_MIN_CHURNED_VALUES = 3


@immutable
class DriftCandidate:
    """A series to test, with its significance level and minimum effect size."""

    series: SeriesKey
    alpha_share: float  # its share of the false alarm rate
    min_increase: float = 0  # the minimum absolute increase of the rate
    min_lift: float = 0  # the minimum increase, as a share of the normally healthy rows
    min_excess_hits: float = 1  # hits above the expected count
    min_baseline_periods: int = 1
    is_sudden: bool = False  # a single period must be significant


def find_rate_candidates(timeline: DriftTimeline) -> list[DriftCandidate]:
    """Return the whole-table series of each flag that was ever set, and one per unsettled age."""
    count_series = timeline.count_series
    flags = np.flatnonzero((count_series.flag_counts > 0).any(axis=0)).tolist()
    series_keys = [count_series.get_flag_series(flag) for flag in flags]
    series_keys += [
        SeriesKey(series.subject, series.columns, age=age)
        for series in list(series_keys)
        for age in range(
            min(timeline.get_delay(series), 4 * DAYS_PER_WEEK, len(count_series.steps))
        )
    ]
    return [
        DriftCandidate(key, 0.45 / len(series_keys), _get_min_change(timeline, key))
        for key in series_keys
    ]


def find_segment_rate_candidates(timeline: DriftTimeline) -> Iterator[DriftCandidate]:
    """Yield the segments in which the rate of a flag passes a quick screening test."""
    count_series = timeline.count_series
    cubes = count_series.cubes
    test_count = sum(len(cube.value_indexes) * len(cube.flag_layers) for cube in cubes.values())
    failing_segments = {anomaly.series.segment for anomaly in timeline.drift_state.open_anomalies}
    flag_groups = _group_flags_by_window(timeline)
    for (window_indexes, flags), (column, cube) in product(flag_groups.items(), cubes.items()):
        scores = _screen_segments(timeline, cube, *window_indexes)
        values = list(cube.value_indexes)
        placeholders = count_series.placeholders.get(column, ())
        for flag in flags:
            if flag not in cube.flag_layers:
                continue
            table_series = count_series.get_flag_series(flag)
            flag_scores = scores[:, cube.flag_layers[flag]]
            if column == table_series.columns[0] or not flag_scores.any():
                continue
            min_increase = _SEGMENT_MIN_CHANGE_FACTOR * _get_min_change(timeline, table_series)
            segment_count = min(MAX_SEGMENTS, (flag_scores > 0).sum())
            for index in np.argsort(-flag_scores, kind="stable")[:segment_count]:
                if values[index].strip(" ") in placeholders:
                    continue
                segment = column, values[index]
                series = SeriesKey(table_series.subject, table_series.columns, segment)
                # A segment with an open anomaly was not selected by chance among all segments.
                is_failing = segment in failing_segments
                comparisons = len(count_series.flag_keys) if is_failing else test_count
                yield DriftCandidate(series, 0.2 / comparisons, min_increase, min_excess_hits=5)


def _group_flags_by_window(
    timeline: DriftTimeline,
) -> dict[tuple[tuple[int, ...], tuple[int, ...]], list[int]]:
    """Group the monitored flags by their baseline and tested indexes, to screen them at once."""
    count_series = timeline.count_series
    groups = defaultdict(list)
    for flag in sorted({flag for cube in count_series.cubes.values() for flag in cube.flag_layers}):
        window = timeline.build_window(count_series.get_flag_series(flag))
        usable_mask = window.baseline_mask & window.eligible_mask & (window.rows > 0)
        baseline_indexes = tuple(np.flatnonzero(usable_mask)[-BASELINE_PERIODS:].tolist())
        tested_indexes = tuple(np.flatnonzero(window.tested_mask).tolist())
        is_monitored = _get_min_change(timeline, window.series) < np.inf
        if baseline_indexes and tested_indexes and is_monitored:
            groups[baseline_indexes, tested_indexes].append(flag)
    return groups


def _screen_segments(
    timeline: DriftTimeline,
    cube: SegmentCube,
    baseline_indexes: Sequence[int],
    tested_indexes: Sequence[int],
) -> FloatArray:
    """Return a z-score per value and layer of `cube`, or 0 below the screening level."""
    quarters = [quarter for quarter in np.array_split(baseline_indexes, 4) if len(quarter)]
    hits = np.array([cube.counts[quarter].sum(axis=0) for quarter in quarters])
    rows = hits[:, :, :1]
    expected = (hits.sum(axis=0) + 0.25) / (rows.sum(axis=0) + 0.5)
    is_new = rows.sum(axis=0)[:, 0] < MIN_SEGMENT_BASELINE_ROWS
    max_rates = expected[~is_new].max(axis=0) if not is_new.all() else 1
    # excludes earlier outages
    expected = np.minimum(expected, 2 * ((hits + 0.5) / (rows + 1)).min(axis=0))
    # A new segment is compared with the highest rate of the existing segments.
    expected[is_new] = max_rates
    max_scores = np.zeros(expected.shape)
    for end_index, width in product(tested_indexes, timeline.get_window_widths(False)[::2]):
        span = slice(
            min(max(end_index + 1 - width, baseline_indexes[-1] + 1), end_index), end_index + 1
        )
        window_hits = cube.counts[span].sum(axis=0)
        window_rows = np.broadcast_to(window_hits[:, :1], window_hits.shape)
        is_elevated = window_hits >= expected * window_rows + np.maximum(
            3, 2 * np.sqrt(expected * (1 - expected) * window_rows)
        )
        is_elevated &= (
            window_rows < _CONSTANT_VALUE_SHARE * timeline.count_series.row_counts[span].sum()
        )
        score = compute_increase_z_score(
            window_hits[is_elevated],
            window_rows[is_elevated],
            expected[is_elevated],
            _SCREEN_VARIANCE / width,
        )
        max_scores[is_elevated] = np.maximum(max_scores[is_elevated], score * (score > _SCREEN_Z))
    return max_scores


def find_cooccurrence_candidates(timeline: DriftTimeline) -> Iterator[DriftCandidate]:
    """Yield new patterns, and pairs that are missing together more than their rates explain."""
    count_series = timeline.count_series
    failing_topics = {
        name for anomaly in timeline.drift_state.open_anomalies for name in anomaly.topics
    }
    eligible_columns = np.isfinite(count_series.min_change) & [
        name not in failing_topics for name in count_series.columns
    ]
    delays = timeline.fill_delays.delays[: len(count_series.columns)]
    new_indexes, baseline_mask = _split_recent_steps(timeline)
    baseline_indexes = np.flatnonzero(
        baseline_mask & [totals.is_comparable for totals in count_series.step_counts]
    )
    for end_index in new_indexes if len(baseline_indexes) else ():
        yield from _find_pair_candidates(
            count_series,
            end_index,
            baseline_indexes[-DAYS_PER_WEEK:],
            eligible_columns & (delays == 0),
        )
        if len(settled_indexes := baseline_indexes[baseline_indexes < end_index - delays.max()]):
            yield from _find_pattern_candidates(
                timeline,
                end_index - int(delays.max()),
                settled_indexes[-DAYS_PER_WEEK:],
                eligible_columns,
            )


def _find_pair_candidates(
    count_series: CountSeries,
    end_index: int,
    baseline_indexes: IntArray,
    eligible_columns: BoolArray,
) -> Iterator[DriftCandidate]:
    totals = count_series.step_counts[end_index]
    columns = totals.paired_columns[eligible_columns[totals.paired_columns]]
    joint_rates = totals.get_joint_counts(columns) / totals.row_count
    min_increase = np.maximum.outer(
        count_series.min_change[columns], count_series.min_change[columns]
    )
    is_candidate = np.triu(
        joint_rates - np.outer(joint_rates.diagonal(), joint_rates.diagonal()) > min_increase, 1
    )
    if not is_candidate.any():
        return
    increases = joint_rates - np.median(
        [
            count_series.step_counts[index].get_joint_counts(columns)
            / count_series.row_counts[index]
            for index in baseline_indexes
        ],
        0,
    )
    # Columns that were always missing together also increase together, which is not new.
    is_candidate &= increases > np.maximum(
        2 * np.minimum.outer(increases.diagonal(), increases.diagonal()), min_increase
    )
    for a, b in np.argwhere(is_candidate).tolist()[: 10 * MAX_SEGMENTS]:
        series = SeriesKey(
            "together", (count_series.columns[columns[a]], count_series.columns[columns[b]])
        )
        yield DriftCandidate(series, 0.08 / len(columns) ** 2, min_increase[a, b])


def _find_pattern_candidates(
    timeline: DriftTimeline, end_index: int, baseline_indexes: IntArray, eligible_columns: BoolArray
) -> Iterator[DriftCandidate]:
    count_series = timeline.count_series
    totals = count_series.step_counts[end_index]
    for pattern, row_count in totals.pattern_counts.items():
        if not pattern or row_count <= count_series.min_change.min() * totals.row_count:
            continue
        missing_columns = [i for i in range(pattern.bit_length()) if pattern >> i & 1]
        series = SeriesKey("pattern", tuple(count_series.columns[i] for i in missing_columns))
        baseline = _select_baseline_steps(timeline, series, baseline_indexes)
        baseline_rates = [
            count_series.step_counts[index].pattern_counts.get(pattern, 0)
            / count_series.row_counts[index]
            for index in baseline
        ]
        is_new = row_count > _NEW_PATTERN_FACTOR * np.mean(baseline_rates) * totals.row_count
        if (
            is_new
            and eligible_columns[missing_columns].all()
            and not count_series.compute_repair_artifact_mask(series)[end_index]
        ):
            yield DriftCandidate(
                series,
                0.04 / len(totals.pattern_counts),
                count_series.min_change[missing_columns].max(),
            )


def _select_baseline_steps(
    timeline: DriftTimeline, series: SeriesKey, baseline_indexes: IntArray
) -> IntArray:
    """Return `baseline_indexes`, restarted at the series' latest accepted change, if any."""
    first, last = max(
        timeline.drift_state.accepted_spans.get(topic, (-1, -1)) for topic in series.topics
    )
    if first <= timeline.steps[baseline_indexes[0]]:
        return baseline_indexes
    is_baseline = (timeline.steps >= first) & (
        timeline.steps <= max(last, timeline.steps[baseline_indexes[-1]])
    )
    indexes = np.flatnonzero(is_baseline & (timeline.count_series.row_counts > 0))
    return indexes[-DAYS_PER_WEEK:] if len(indexes) else baseline_indexes


def find_takeover_candidates(timeline: DriftTimeline) -> Iterator[DriftCandidate]:
    """Yield the values that suddenly replace other values, or missing values.

    In the first run of a dated table, such a value may simply be typical of new rows. It is then
    recorded in `transient_values`, and becomes a candidate only when it lasts much longer.
    """
    count_series = timeline.count_series
    drift_state = timeline.drift_state
    new_indexes, baseline_mask = _split_recent_steps(timeline)
    baseline_mask &= [bool(stats.row_count) for stats in count_series.sample_stats]
    if not baseline_mask.any():
        return
    is_first_run = count_series.is_dated and not drift_state.observations
    for end_index in new_indexes:
        value_counts = count_series.sample_stats[end_index].common_value_counts
        test_count = sum(map(len, value_counts.values()))
        for column, value in _iter_unclassified_values(timeline, end_index):
            takeover = _detect_takeover(timeline, column, value, end_index, baseline_mask)
            if not takeover:
                continue
            series, min_increase, duration = takeover
            is_sudden = series.subject == "takeover"
            may_be_transient = duration <= DAYS_PER_WEEK or is_status_name(column)
            if is_first_run and is_sudden and may_be_transient:
                drift_state.transient_values.setdefault(column, {})[value] = duration
            elif duration > 2 * drift_state.transient_values.get(column, {}).get(value, -1) + 1:
                yield DriftCandidate(
                    series, 0.04 / test_count, min_increase, min_excess_hits=10, is_sudden=is_sudden
                )


def _iter_unclassified_values(timeline: DriftTimeline, index: int) -> Iterator[tuple[str, str]]:
    """Yield a step's common (column, value) pairs that are no placeholders and are not marked."""
    count_series = timeline.count_series
    value_counts = count_series.sample_stats[index].common_value_counts
    for column in value_counts.keys() & count_series.column_indexes.keys():
        anomalies = timeline.find_related_anomalies(SeriesKey("placeholders", (column,)))
        is_monitored = _get_min_change(timeline, SeriesKey("missing", (column,))) < np.inf
        if is_monitored and all(anomaly.has_ended for anomaly in anomalies):
            classified = {
                *count_series.placeholders.get(column, ()),
                *count_series.real_values.get(column, ()),
            }
            for value in value_counts[column]:
                if value.strip(" ") not in classified:
                    yield column, value


def _detect_takeover(
    timeline: DriftTimeline, column: str, value: str, end_index: int, baseline_mask: BoolArray
) -> tuple[SeriesKey, float, int] | None:
    """Return the series, its minimum increase and its duration in periods, or None."""
    count_series = timeline.count_series
    sample_stats = timeline.count_series.sample_stats
    if (
        sample_stats[end_index].common_value_counts[column][value]
        < MIN_FILLED_SHARE * sample_stats[end_index].row_count
    ):
        return None
    hits, present = count_series.read_series(SeriesKey("takeover", (column,), value=value))
    shares = hits / np.maximum(present, 1)
    baseline_mask = baseline_mask & (present > 0)
    if not baseline_mask.any():
        return None
    expected = float(np.median(shares[baseline_mask]))
    increase = shares[end_index] - expected
    if increase < MIN_FILLED_SHARE / 2:
        return None
    duration = int(np.cumprod((shares > expected + increase / 2)[end_index::-1]).sum())
    preceding_shares = shares[max(end_index - duration - 2, 0) : end_index - duration + 1]
    missing_rates = count_series.flag_counts[:, count_series.column_indexes[column]] / np.maximum(
        count_series.row_counts, 1
    )
    same_weekday_mask = baseline_mask & (count_series.weekdays == count_series.weekdays[end_index])
    baseline_rows = np.median(
        count_series.row_counts[same_weekday_mask if same_weekday_mask.any() else baseline_mask]
    )
    baseline = ValueShare(expected, float(np.median(missing_rates[baseline_mask])), baseline_rows)
    current = ValueShare(
        shares[end_index], missing_rates[end_index], count_series.row_counts[end_index]
    )
    if (min_increase := compute_min_fill_increase(baseline, current)) is not None:
        return SeriesKey("filled", (column,), value=value), min_increase, duration
    if not (
        has_takeover_increase(expected, current.share)
        and len(preceding_shares)
        and has_takeover_increase(preceding_shares.max(), shares[end_index - duration + 1])
    ):
        return None
    if _has_rotating_mode(count_series, column, baseline_mask, current.share):
        return None
    is_complete = end_index <= count_series.newest_complete_index
    if is_complete and not has_replaced_other_values(baseline, current):
        return None
    return SeriesKey("takeover", (column,), value=value), MIN_TAKEOVER_INCREASE, duration


def _has_rotating_mode(
    count_series: CountSeries, column: str, baseline_mask: BoolArray, share: float
) -> bool:
    """Return whether the most common value routinely changes, as a batch id or a month does."""
    modes = [
        max(
            (rows / sample_stats.present_counts[column], value)
            for value, rows in sample_stats.common_value_counts[column].items()
        )
        for sample_stats in compress(count_series.sample_stats, baseline_mask)
        if sample_stats.common_value_counts.get(column)
    ]
    median_share = (
        np.median([mode_share for mode_share, _ in modes])
        if 2 * len(modes) > baseline_mask.sum()
        else 0
    )
    may_be_monthly = (
        median_share >= _CONSTANT_VALUE_SHARE
        and share >= 0.75
        and len(modes) < _MONTHLY_CYCLE_PERIODS
    )
    mode_counts = Counter(value for _, value in modes)
    is_steady = max(mode_counts.values(), default=0) >= len(modes) * (
        1 if median_share > 0.75 else 0.75
    )
    is_rotating = not is_steady and median_share > share - MIN_TAKEOVER_INCREASE
    return bool(
        is_rotating or may_be_monthly or (median_share > 0.75 and parse_calendar_part(column))
    )


def find_volume_candidates(timeline: DriftTimeline) -> Iterator[DriftCandidate]:
    """Yield the candidate for the table's row count, then one per segment that lost rows."""
    count_series = timeline.count_series
    table_series = SeriesKey("volume")
    yield DriftCandidate(
        table_series,
        0.02,
        min_lift=_MIN_VOLUME_DROP,
        min_excess_hits=10,
        min_baseline_periods=DAYS_PER_WEEK,
    )
    window = timeline.build_window(table_series)
    baseline_indexes = np.flatnonzero(
        window.baseline_mask & window.eligible_mask & (count_series.row_counts > 0)
    )[-BASELINE_PERIODS:]
    failing_columns = {
        name for anomaly in timeline.drift_state.open_anomalies for name in anomaly.series.columns
    }
    test_count = sum(len(cube.value_indexes) for cube in count_series.cubes.values())
    retired_series = {a.series for a in timeline.drift_state.anomalies if a.has_segment_vanished}
    for column, cube in count_series.cubes.items():
        counted_indexes = baseline_indexes[cube.counted_mask[baseline_indexes]]
        if (
            column in count_series.entity_columns
            and column not in failing_columns
            # Rows that have not reached a status yet are not lost.
            and not is_status_name(column)
            and column not in timeline.drift_state.mutable_columns
            and len(counted_indexes) >= DAYS_PER_WEEK
        ):
            for value in _find_volume_drops(
                count_series.row_counts,
                cube,
                counted_indexes,
                window.tested_mask & cube.counted_mask,
            ):
                series = SeriesKey("volume", segment=(column, value))
                if series not in retired_series:
                    yield DriftCandidate(
                        series, 0.02 / test_count, 0, _MIN_SEGMENT_VOLUME_DROP, 10, DAYS_PER_WEEK
                    )


def _find_volume_drops(
    totals: FloatArray, cube: SegmentCube, baseline_indexes: IntArray, tested_mask: BoolArray
) -> list[str]:
    """Return the values of `cube` that lost most of their rows, largest loss first."""
    rows = cube.counts[:, :, 0]
    baseline_rows = rows[baseline_indexes]
    expected = baseline_rows.mean(axis=0)
    stopped = (baseline_rows[: len(baseline_rows) // 2].mean(axis=0) >= 5) & ~baseline_rows[
        -len(baseline_rows) // 4 :
    ].any(axis=0)
    if stopped.sum() >= _MIN_CHURNED_VALUES:
        return []  # the column's values churn, as campaign ids do
    is_regular = (baseline_rows > 0).mean(axis=0) >= 0.6
    lost_rows = np.zeros(len(expected))
    # Rows that moved to another value, or to NULL, are not lost. The move may have begun within
    # the baseline, so gains are also measured from its first week, scaled by the table's growth.
    all_rows = np.c_[rows, totals - rows.sum(axis=1)]
    first_week, last_week = baseline_indexes[:DAYS_PER_WEEK], baseline_indexes[-DAYS_PER_WEEK:]
    growth = max(totals[last_week].max() / totals[first_week].max(), 1)
    max_rows = np.minimum(
        all_rows[baseline_indexes].max(axis=0), growth * all_rows[first_week].max(axis=0)
    )
    usual_rows = np.minimum(np.r_[expected, max_rows[-1]], max_rows)
    for end_index in np.flatnonzero(tested_mask).tolist():
        has_gained = all_rows[end_index] > 1.3 * max_rows + 3 * max_rows**0.5
        gained_rows = (all_rows[end_index] - usual_rows)[has_gained].sum()
        deficit = expected - rows[end_index]
        lost_rows = np.where(
            is_regular & (rows[end_index] < expected / 3) & (deficit > 2 * gained_rows),
            deficit,
            lost_rows,
        )
    values = list(cube.value_indexes)
    return [
        values[index]
        for index in np.argsort(-lost_rows, kind="stable")[:MAX_SEGMENTS]
        if lost_rows[index] >= 2
    ]


def _split_recent_steps(timeline: DriftTimeline) -> tuple[list[int], BoolArray]:
    """Return the indexes of the new steps that have rows, and the mask of the baseline steps."""
    count_series = timeline.count_series
    first = min(
        len(count_series.steps) - max(timeline.new_step_count, 1),
        count_series.newest_complete_index,
    )
    baseline_end = min(
        first, len(count_series.steps) - min(WINDOW_WIDTHS[-1], len(count_series.steps) // 4)
    )
    new_indexes = [
        end_index
        for end_index in range(max(first, 0), len(count_series.steps))
        if count_series.row_counts[end_index]
    ]
    return new_indexes, (np.arange(len(count_series.steps)) < baseline_end) & (
        count_series.row_counts > 0
    )


def _get_min_change(timeline: DriftTimeline, series: SeriesKey) -> float:
    count_series = timeline.count_series
    return float(count_series.min_change[count_series.column_indexes[series.columns[0]]])
