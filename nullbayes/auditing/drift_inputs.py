"""Builds the count series for drift detection, from a measurement and earlier snapshots."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from datetime import date, datetime
from statistics import median
from typing import Any

import numpy as np

from nullbayes.auditing.drift import calendar
from nullbayes.auditing.drift.baseline import BASELINE_PERIODS, DAYS_PER_WEEK
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.flag_totals import FlagTotals, sum_flag_totals
from nullbayes.auditing.drift.segment_counts import (
    SampleStats,
    SegmentCounts,
    SegmentCube,
    compute_min_common_count,
)
from nullbayes.auditing.history.store import HistoryStore
from nullbayes.auditing.measurement import PeriodBreakdown, TableMeasurement
from nullbayes.auditing.plan import AuditPlan
from nullbayes.auditing.sampling import is_entity_column
from nullbayes.core import periods
from nullbayes.core.immutable import immutable
from nullbayes.core.placeholders import is_marker
from nullbayes.sql.periods import OTHER_PERIOD

_EMPTY_BREAKDOWN = PeriodBreakdown(SampleStats(), {})
_MAX_SNAPSHOTS = BASELINE_PERIODS + DAYS_PER_WEEK
_PERIOD_END_TOLERANCE = 0.2  # of a period


@immutable(eq=False)
class TimestampedCounts:
    """A count series, with the time of each step."""

    count_series: CountSeries
    step_times: Mapping[int, str]  # of each step, in ISO 8601


def build_period_series(
    measurement: TableMeasurement, now: datetime, has_earlier_observations: bool
) -> TimestampedCounts:
    """Return the series of a table with a time column, one step per period.

    Args:
        measurement: The table's counts.
        now: The start of this run.
        has_earlier_observations: Whether an earlier run has observed how a newest period arrives.
    """
    plan = measurement.plan
    length = measurement.plan.table_config.period
    populated = list(measurement.period_counts)
    steps = calendar.insert_empty_periods(populated, length)
    empty_totals = sum_flag_totals([], len(plan.flag_indexes))
    row_counts = {period: totals.row_count for period, totals in measurement.period_counts.items()}
    expected_row_count = calendar.estimate_incomplete_period_size(
        row_counts, populated, length == "day"
    )
    *earlier_progress, newest_progress = (
        measurement.breakdowns[period].sample_stats.period_progress for period in populated
    )
    # the time values don't show the period's progress
    if earlier_progress and (median_progress := median(earlier_progress)) > 0.5:
        is_over = newest_progress >= median_progress - _PERIOD_END_TOLERANCE
    else:
        is_over = (
            has_earlier_observations
            and periods.get_next_period_start(steps[-1], length) <= now.toordinal()
        )
    count_series = _build_count_series(
        measurement,
        steps,
        [date.fromordinal(step).weekday() if length == "day" else 0 for step in steps],
        [measurement.period_counts.get(step, empty_totals) for step in steps],
        [measurement.breakdowns.get(step, _EMPTY_BREAKDOWN) for step in steps],
        same_day_of_month_indexes=calendar.find_same_day_of_month_indexes(steps)
        if length == "day"
        else (),
        expected_newest_row_count=expected_row_count,
        is_newest_period_over=is_over or not expected_row_count,
        older_counts=measurement.older_counts,
        undated_counts=measurement.undated_counts,
        time_column=plan.time_column,
        fills_later=plan.fills_later,
    )
    return TimestampedCounts(count_series, {step: periods.format_period(step) for step in steps})


def build_run_series(
    measurement: TableMeasurement, store: HistoryStore, run_number: int, now: datetime
) -> TimestampedCounts:
    """Return the series of a table without a time column, one step per run.

    This run's snapshot is added to `store`, and the expired snapshots are deleted.
    """
    plan = measurement.plan
    breakdown = measurement.breakdowns[OTHER_PERIOD]
    snapshots = store.load_snapshots(plan.table_name)
    earlier_runs = [number for number in snapshots if number < run_number][-_MAX_SNAPSHOTS:]
    times = {number: snapshots[number][0] for number in earlier_runs} | {
        run_number: now.isoformat()
    }
    earlier_counts = [
        _load_snapshot(plan, breakdown.sample_stats, *snapshots[number][1:])
        for number in earlier_runs
    ]
    step_totals, breakdowns = zip(
        *earlier_counts, (measurement.total_counts, breakdown), strict=True
    )
    segment_payloads = {
        name: [segment_counts.to_payload() for segment_counts in parts]
        for name, parts in _merge_segment_counts(breakdown).items()
    }
    snapshot = [
        times[run_number],
        plan.flag_keys,
        measurement.total_counts.to_payload(),
        astuple(breakdown.sample_stats),
        segment_payloads,
        plan.detected_placeholders,
        True,  # this run has looked for stand-ins
    ]
    store.update_snapshots(
        plan.table_name, {run_number: snapshot}, snapshots.keys() - set(earlier_runs)
    )
    weekdays = [datetime.fromisoformat(at).weekday() for at in times.values()]
    # A time that some rows lack, such as that of a delivery, is usually set after the row is added.
    event_columns = [
        name
        for name, missing_count in zip(plan.columns, step_totals[0].flag_counts, strict=False)
        if missing_count and plan.table.get_column(name).kind.is_time
    ]
    return TimestampedCounts(
        _build_count_series(
            measurement,
            list(times),
            weekdays,
            step_totals,
            breakdowns,
            is_dated=False,
            fills_later={*plan.fills_later, *event_columns},
        ),
        times,
    )


def _merge_segment_counts(breakdown: PeriodBreakdown) -> dict[str, list[SegmentCounts]]:
    cubes = {name: SegmentCube([parts]) for name, parts in breakdown.segment_counts.items()}
    return {
        n: [SegmentCounts(list(cube.value_indexes), list(cube.flag_layers), cube.counts[0])]
        for n, cube in cubes.items()
    }


def _load_snapshot(
    plan: AuditPlan,
    current_stats: SampleStats,
    flag_keys: Sequence[str],
    counts: Sequence[Any],
    sample: Sequence[Any],
    segment_payloads: Mapping[str, Sequence[Sequence[Any]]],
    detected_placeholders: Mapping[str, Sequence[str]],
    has_stand_ins: bool = False,
) -> tuple[FlagTotals, PeriodBreakdown]:
    """Parse a stored snapshot, and align it with the current flags of `plan`."""
    column_count = len(plan.columns)
    sample_stats = SampleStats(*sample)
    totals = FlagTotals.from_payload(counts).realign_flags(flag_keys, plan.flag_keys, column_count)
    for index, name in enumerate(plan.columns, column_count):
        # That run did not count these placeholders. If its sample had none, it missed very few.
        uncounted = {*plan.placeholder_flags[name].detected_placeholders} - {
            *detected_placeholders.get(name, ())
        }
        # Earlier releases ignored stand-ins, and recorded a value only if it was common.
        current_counts = current_stats.common_value_counts.get(name, {})
        min_count = 2 * compute_min_common_count(current_stats.row_count)
        may_have_missed = not has_stand_ins and any(
            not is_marker(text)
            and current_counts.get(plan.value_index.hash_value(text), 0) < min_count
            for text in uncounted
        )
        uncounted = set(map(plan.value_index.hash_value, uncounted))
        if uncounted and (
            may_have_missed
            or not sample_stats.row_count
            or uncounted & sample_stats.common_value_counts.get(name, {}).keys()
        ):
            totals.flag_counts[index] = -1
    indexes = {key: index for index, key in enumerate(plan.flag_keys)}

    def realign_flags(segment_counts: SegmentCounts) -> SegmentCounts:
        layers = [
            layer
            for layer, flag in enumerate(segment_counts.flag_indexes)
            if flag_keys[flag] in indexes
        ]
        flags = [indexes[flag_keys[segment_counts.flag_indexes[layer]]] for layer in layers]
        return SegmentCounts(
            segment_counts.value_hashes,
            flags,
            segment_counts.counts[:, [0, *(layer + 1 for layer in layers)]],
        )

    counts_by_column = {
        n: [realign_flags(SegmentCounts.from_payload(payload)) for payload in payloads]
        for n, payloads in segment_payloads.items()
    }
    return totals, PeriodBreakdown(sample_stats, counts_by_column)


def _build_count_series(
    measurement: TableMeasurement,
    steps: Sequence[int],
    weekdays: Sequence[int],
    step_totals: Sequence[FlagTotals],
    breakdowns: Sequence[PeriodBreakdown],
    **optional_fields: Any,
) -> CountSeries:
    plan, columns = measurement.plan, measurement.segment_columns
    flags = plan.placeholder_flags.items()
    hash_value = plan.value_index.hash_value
    return CountSeries(
        plan.columns,
        plan.flag_keys[: 2 * len(plan.columns)],
        plan.min_change,
        steps,
        np.array(weekdays),
        step_totals,
        {
            name: SegmentCube([breakdown.segment_counts.get(name, ()) for breakdown in breakdowns])
            for name in columns
        },
        [breakdown.sample_stats for breakdown in breakdowns],
        entity_columns=[name for name in columns if is_entity_column(plan.table.get_column(name))],
        placeholders={
            n: list(map(hash_value, plan.get_placeholder_values(n))) for n in plan.columns
        },
        real_values={
            n: [hash_value(v) for _, values in flag.marked_segments for v in values]
            for n, flag in flags
        },
        **optional_fields,
    )
