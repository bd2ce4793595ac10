"""Decides at which times each entity is meant to have a row, from the cycles in its own rows."""

import math

import numpy as np

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.grains import SECONDS_PER_DAY, Grain
from nullbayes.grains.presence import Presence
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY

_SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
_MAX_UNSCHEDULED_RATE = 0.6  # relative to the entity's best position in the cycle
_MIN_STREAK_WEEKS = 4
_STREAK_SIGNIFICANCE_LEVEL = 0.001
_THURSDAY = 3  # the weekday of 1970-01-01


def list_cycle_lengths(grain: Grain) -> list[int]:
    """Return the number of steps in each cycle that a schedule may have, in ascending order."""
    step = grain.step_months or grain.step_seconds
    cycles = (12,) if grain.step_months else (SECONDS_PER_DAY, _SECONDS_PER_WEEK)
    return [cycle // step for cycle in cycles if cycle > step and cycle % step == 0]


def compute_schedule(presence: Presence, is_active: BoolArray) -> BoolArray:
    """Return whether each entity is meant to have a row in each slot, if it is active then.

    Args:
        presence: The keys that have a row.
        is_active: Entities by slots: whether the slot is between the entity's first and last row.
    """
    grain, is_present = presence.grain, presence.is_present
    is_scheduled = np.ones_like(is_present)
    entities = np.flatnonzero((is_active & ~is_present).any(axis=1))
    for length in list_cycle_lengths(grain) if len(entities) else ():
        is_weekly = length * grain.step_seconds == _SECONDS_PER_WEEK
        if length <= is_present.shape[1]:
            is_scheduled[entities] &= _compute_cycle_schedule(
                is_present[entities],
                is_active[entities] & is_scheduled[entities],
                length,
                is_weekly,
            )
    if grain.step_days <= 1:
        # A young entity, or a short table, shows too few weeks for a cycle.
        weekdays = (presence.times // MICROSECONDS_PER_DAY + _THURSDAY) % 7
        for is_weekend_day in (weekdays == 5, weekdays == 6):
            is_scheduled[np.ix_(~is_present[:, is_weekend_day].any(axis=1), is_weekend_day)] = False
    return is_scheduled


def _compute_cycle_schedule(
    is_present: BoolArray, is_active: BoolArray, length: int, allows_changes: bool
) -> BoolArray:
    """Return false where an entity usually has no row at that position of a cycle.

    With `allows_changes`, a position may also be unscheduled for several cycles only.
    """
    entity_count, slot_count = is_present.shape

    def to_cycles(mask: BoolArray) -> BoolArray:
        return np.pad(mask, ((0, 0), (0, -slot_count % length))).reshape(entity_count, -1, length)

    # An outage of a whole cycle says nothing about the schedule.
    is_absent = to_cycles(is_active & ~is_present & ~select_long_gaps(is_present, length))
    is_seen = to_cycles(is_present)
    absent_counts, present_counts = is_absent.sum(axis=1), is_seen.sum(axis=1)
    rates = present_counts / np.maximum(present_counts + absent_counts, 1)
    is_rare = rates <= _MAX_UNSCHEDULED_RATE * rates.max(axis=1, keepdims=True)
    if allows_changes:  # a position that was kept for weeks has changed, and is no exception
        is_rare &= _count_streaks(is_seen, is_absent).max(axis=1) < 2 * _MIN_STREAK_WEEKS
    is_closed = is_rare & (absent_counts >= np.where(present_counts, 3, 2))
    is_closed |= (present_counts == 0) & is_closed.any(axis=0)
    is_unscheduled = np.broadcast_to(is_closed[:, None, :], is_absent.shape)
    if allows_changes:
        loss_rates = np.ma.median(np.ma.MaskedArray(1 - rates, is_closed), axis=1).filled(0)
        min_lengths = math.log(_STREAK_SIGNIFICANCE_LEVEL / slot_count) / np.log(
            loss_rates.clip(1e-9, 0.9)
        )
        streaks = _count_streaks(is_absent, is_seen)
        streaks += _count_streaks(is_absent[:, ::-1], is_seen[:, ::-1])[:, ::-1] - is_absent
        is_unscheduled = is_unscheduled | (
            streaks >= min_lengths.clip(_MIN_STREAK_WEEKS)[:, None, None]
        )
    return ~is_unscheduled.reshape(entity_count, -1)[:, :slot_count]


def select_long_gaps(is_present: BoolArray, min_length: int) -> BoolArray:
    """Return the slots in runs of at least `min_length` slots without a row."""
    padded = np.pad(is_present, ((0, 0), (1, 1)), constant_values=True)
    indexes = np.flatnonzero(padded)
    is_long = np.diff(indexes) > min_length
    deltas = np.zeros(padded.size, np.int8)
    deltas[indexes[:-1][is_long] + 1], deltas[indexes[1:][is_long]] = 1, -1
    return deltas.cumsum(dtype=np.int8).reshape(padded.shape)[:, 1:-1] > 0


def _count_streaks(is_absent: BoolArray, is_present: BoolArray) -> IntArray:
    """Return for each cycle the absences at its position since the last row there."""
    counts = is_absent.cumsum(axis=1, dtype=np.int16)
    return np.asarray(counts - np.maximum.accumulate(counts * is_present, axis=1))
