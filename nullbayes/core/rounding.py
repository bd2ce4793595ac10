"""Rounds thresholds to numbers that are easy to read."""

import math
from collections.abc import Iterator
from decimal import ROUND_FLOOR, Decimal

_MAX_DIGITS = 20


def iter_rounding_steps(magnitude: float, digit_count: int) -> Iterator[Decimal]:
    """Yield 500, 100, 50, 10 and so on, for `digit_count` powers of ten from `magnitude` down."""
    max_power = math.floor(math.log10(magnitude))
    for power in range(max_power, max_power - digit_count, -1):
        yield from (Decimal(5).scaleb(power), Decimal(1).scaleb(power))


def floor_to_step(number: Decimal, step: Decimal) -> Decimal:
    """Return the largest multiple of `step` that does not exceed `number`."""
    return (number / step).to_integral_value(ROUND_FLOOR) * step


def find_roundest_number(low: Decimal, high: Decimal) -> Decimal:
    """Return the number with the fewest significant digits in the interval (`low`, `high`]."""
    steps = iter_rounding_steps(float(abs(high)), _MAX_DIGITS) if high else ()
    return next((cut for step in steps if (cut := floor_to_step(high, step)) > low), high)
