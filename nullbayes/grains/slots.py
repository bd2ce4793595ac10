"""Assigns times to the slots of a regular step. Times are microseconds since 1970."""

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.grains import Grain
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY

# The share of a step by which a time may miss its slot, as after a change of daylight-saving time.
_MAX_OFFSET = 0.2
_MIN_ALIGNED_SHARE = 0.95


@immutable(eq=False)
class SlotAssignment:
    """The slot of each time, counted from 1970, and its offset from that slot in steps."""

    slots: IntArray
    offsets: FloatArray

    @property
    def is_aligned(self) -> BoolArray:
        """Whether each time is close to its slot."""
        return np.abs(self.offsets) <= _MAX_OFFSET

    @property
    def is_regular(self) -> bool:
        """Whether nearly all times are close to their slots."""
        return bool(self.is_aligned.mean() >= _MIN_ALIGNED_SHARE)


def assign_slots(times: IntArray, grain: Grain) -> SlotAssignment:
    """Return the nearest slot of each of `times`, at the phase that fits them best."""
    if grain.step_months:
        months = _to_months(times)
        starts = _from_months(months)
        positions = (
            months + (times - starts) / (_from_months(months + 1) - starts)
        ) / grain.step_months
    else:
        positions = times / (grain.step_seconds * 1e6)
    probe = positions[:: len(positions) // 1000 + 1] % 1
    phase = np.angle(np.exp(2j * np.pi * probe).sum()) / (2 * np.pi)
    slots = np.rint(positions - phase)
    return SlotAssignment(slots.astype(np.int64), positions - phase - slots)


def compute_slot_times(times: IntArray, slots: IntArray, grain: Grain) -> IntArray:
    """Return a time for each slot from 0 to the last of `slots`.

    A slot that is among `slots` gets one of its `times`, and any other the usual time of a step.
    """
    all_slots = np.arange(slots.max() + 1)
    if grain.step_months:
        months = _to_months(times)
        all_months = _get_median(months - slots * grain.step_months) + all_slots * grain.step_months
        from_start, to_end = times - _from_months(months), _from_months(months + 1) - times
        if _get_median(to_end) <= 3 * MICROSECONDS_PER_DAY:  # such as the last working day
            result = _from_months(all_months + 1) - _get_median(to_end)
        else:
            result = _from_months(all_months) + _get_median(from_start)
    else:
        step = grain.step_seconds * 1_000_000
        result = _get_median(times - slots * step) + all_slots * step
    is_usual = np.zeros(len(result), bool)
    is_usual[slots[times == result[slots]]] = True
    is_unusual = ~is_usual[slots]
    result[slots[is_unusual]] = times[is_unusual]
    return result


def _get_median(values: IntArray) -> int:
    return int(np.quantile(values, 0.5, method="lower"))


def _to_months(times: IntArray) -> IntArray:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _from_months(months: IntArray) -> IntArray:
    return months.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)
