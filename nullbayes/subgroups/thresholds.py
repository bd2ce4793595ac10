"""Chooses the threshold of a range condition, preferring round values that fit the counts."""

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nullbayes.core.conditions import Condition, Operator
from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY, to_value
lazy from nullbayes.core.rounding import floor_to_step, iter_rounding_steps

# Whether the split is before or after the rows that equal the threshold, as in `searchsorted`.
type CutSide = Literal["left", "right"]

_TIME_STEPS = (  # a day, an hour, a minute and a second
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_DAY // 24,
    MICROSECONDS_PER_DAY // 1440,
    1_000_000,
)
_ROUNDNESS_BONUS = 0.6  # nats per factor of e in the size of the rounding step
_MAX_SIGNIFICANT_DIGITS = 7
_PLAUSIBLE_LOG_LIKELIHOOD_DROP = 12.0  # nats


@immutable
class SegmentRates:
    """The missing rates inside and outside a segment, strictly between 0 and 1."""

    inside: float
    outside: float

    def compute_log_likelihood_ratios(
        self, case_counts: IntArray, row_counts: IntArray
    ) -> FloatArray:
        """Return, per value, the log-likelihood ratio of the inside rate to the outside rate."""
        case_ratio = math.log(self.inside / self.outside)
        control_ratio = math.log1p(-self.inside) - math.log1p(-self.outside)
        return np.asarray(case_counts * case_ratio + (row_counts - case_counts) * control_ratio)


@immutable
class Threshold:
    """One bound of a segment.

    Attributes:
        condition: The comparison with the threshold.
        index: The number of values below the split.
        window: The indices of the values between which the true threshold plausibly lies.
    """

    condition: Condition
    index: int
    window: tuple[int, int]


def choose_threshold(
    column: Column,
    values: NDArray[Any],
    log_ratios: FloatArray,
    is_lower: bool,
    is_roundable: bool = True,
) -> Threshold:
    """Return the bound that maximizes the likelihood plus a bonus for roundness.

    Args:
        column: The compared column.
        values: Its sorted, encoded values.
        log_ratios: For each value, the log-likelihood ratio in favor of including its rows.
        is_lower: True for a lower bound, False for an upper bound.
        is_roundable: If False, a numeric threshold is one of `values`. For example, rounding the
            date 20150701 would give 20150700.
    """
    sums_below = np.concatenate([[0.0], log_ratios.cumsum()])
    likelihoods = sums_below[-1] - sums_below if is_lower else sums_below
    best_index = int(likelihoods.argmax())
    adjacent = values[max(best_index - 1, 0) : best_index + 1].tolist()[::-1]
    candidates: list[tuple[float, float, CutSide, int]] = []
    for bonus, number, side in _iter_candidates(adjacent, column.kind, is_lower, is_roundable):
        index = int(np.searchsorted(values, number, side))
        candidates.append((round(likelihoods[index] + bonus, 9), number, side, index))
    _, number, side, index = max(candidates, key=lambda candidate: candidate[0])
    operators: dict[CutSide, Operator] = (
        {"left": ">=", "right": ">"} if is_lower else {"left": "<", "right": "<="}
    )
    condition = Condition(column.name, operators[side], to_value(number, column.kind))
    min_likelihood = likelihoods[best_index] - _PLAUSIBLE_LOG_LIKELIHOOD_DROP
    plausible = np.flatnonzero(likelihoods >= min_likelihood)
    window = max(int(plausible[0]) - 1, 0), min(int(plausible[-1]), len(values) - 1)
    return Threshold(condition, index, window)


def _iter_candidates(
    adjacent: list[Any], kind: ColumnKind, is_lower: bool, is_roundable: bool
) -> Iterator[tuple[float, Any, CutSide]]:
    """Yield the roundness bonus, value and side of thresholds near the `adjacent` values.

    They are in order of preference, which breaks ties.
    """
    is_discrete = kind in (ColumnKind.INTEGER, ColumnKind.DATE) or not (
        is_roundable or kind is ColumnKind.TIMESTAMP
    )
    # A discrete column prefers inclusive bounds. A continuous one prefers half-open intervals.
    sides: tuple[CutSide, ...] = (
        ("right", "left") if is_discrete and not is_lower else ("left", "right")
    )
    steps: list[Decimal] = []
    if kind is ColumnKind.TIMESTAMP:
        steps = [Decimal(step) for step in _TIME_STEPS]
    elif is_roundable and kind.is_number and (magnitude := max(map(abs, adjacent))):
        steps = [
            step
            for step in iter_rounding_steps(magnitude, _MAX_SIGNIFICANT_DIGITS)
            if step >= 1 or kind is not ColumnKind.INTEGER
        ]
    for step in steps:
        bonus = _ROUNDNESS_BONUS * math.log(step / steps[-1])
        floors = [floor_to_step(Decimal(number), step) for number in adjacent]
        for side in sides[:1] if kind.is_time else sides:
            for rounded in (floor + offset for floor in floors for offset in (0, step)):
                yield bonus, int(rounded) if kind.is_time else float(rounded), side
    for side in sides:
        for number in adjacent:
            yield 0.0, number, side
