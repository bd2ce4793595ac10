"""Tests of dependence between flags or states, by significance and by effect size.

They are implemented here because importing SciPy takes longer than running them.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from nullbayes.core.counts import BoolArray, FloatArray, IntArray

FAMILY_WISE_ERROR_RATE = 0.001  # per table, for all of its tests together
_MIN_RATE_DIFFERENCE = 0.1
_MIN_ODDS_RATIO = 2

_SMALL_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(64)])
_MIN_EXPECTED_COUNT = 5


def compute_neg_log_p_value(
    joint_count: ArrayLike, count_a: ArrayLike, count_b: ArrayLike, row_count: ArrayLike
) -> FloatArray:
    """Return -ln p of the one-sided Fisher's exact test. The arguments are broadcast.

    The tail is bounded by a geometric series. The bound is tight for small p, and never overstates
    significance.

    Args:
        joint_count: The number of rows with both flags. p is the probability of at least as many.
        count_a: The number of rows with the first flag.
        count_b: The number of rows with the second flag.
        row_count: The total number of rows.
    """
    joint_count, count_a, count_b, row_count = np.broadcast_arrays(
        *(np.asarray(x, float) for x in (joint_count, count_a, count_b, row_count))
    )
    neither_count = row_count - count_a - count_b + joint_count
    log_margins = _compute_log_factorial(
        np.stack([count_a, count_b, row_count - count_a, row_count - count_b])
    ).sum(axis=0)
    log_cells = _compute_log_factorial(
        np.stack(
            [joint_count, count_a - joint_count, count_b - joint_count, neither_count, row_count]
        )
    ).sum(axis=0)
    ratio = (
        (count_a - joint_count)
        * (count_b - joint_count)
        / ((joint_count + 1) * (neither_count + 1))
    )
    with np.errstate(divide="ignore"):
        return np.asarray(np.maximum(log_cells - log_margins + np.log(np.maximum(1 - ratio, 0)), 0))


def is_dependent(
    joint_count: ArrayLike,
    count_a: ArrayLike,
    count_b: ArrayLike,
    row_count: ArrayLike,
    test_count: int,
) -> BoolArray:
    """Return whether two flags are associated, positively or negatively.

    The test is Bonferroni-corrected for `test_count` tests. One flag must also change the other's
    rate by 10 percentage points and its odds by a factor of 2. The other arguments are those of
    `compute_neg_log_p_value`.
    """
    joint_count, count_a, count_b, row_count = np.broadcast_arrays(
        *(np.asarray(x, float) for x in (joint_count, count_a, count_b, row_count))
    )
    # A negative association is tested as a positive one with the second flag negated.
    is_negative = joint_count * row_count < count_a * count_b
    joint_count, count_b = (
        np.where(is_negative, count_a - joint_count, joint_count),
        np.where(is_negative, row_count - count_b, count_b),
    )
    min_spread = np.minimum(count_a * (row_count - count_a), count_b * (row_count - count_b))
    has_large_effect = (
        (min_spread > 0)
        & (joint_count * row_count - count_a * count_b >= _MIN_RATE_DIFFERENCE * min_spread)
        & (
            joint_count * (row_count - count_a - count_b + joint_count)
            >= _MIN_ODDS_RATIO * (count_a - joint_count) * (count_b - joint_count)
        )
    )
    threshold = math.log(2 * max(test_count, 1) / FAMILY_WISE_ERROR_RATE)
    is_significant = np.zeros(has_large_effect.shape, bool)
    is_significant[has_large_effect] = (
        compute_neg_log_p_value(
            joint_count[has_large_effect],
            count_a[has_large_effect],
            count_b[has_large_effect],
            row_count[has_large_effect],
        )
        >= threshold
    )
    return is_significant


def _compute_log_factorial(n: FloatArray) -> FloatArray:
    """Return ln(n!) from a table or Stirling's series, avoiding the import time of SciPy."""
    last = len(_SMALL_LOG_FACTORIALS) - 1
    x = np.maximum(n, last)
    series = (x + 0.5) * np.log(x) - x + math.log(2 * math.pi) / 2 + 1 / (12 * x) - 1 / (360 * x**3)
    small = _SMALL_LOG_FACTORIALS[np.minimum(n, last).astype(int)]
    return np.asarray(np.where(n > last, series, small))


def compute_chi_square_p_value(statistic: float, df: int) -> float:
    """Return P(X >= statistic), which is a finite sum for integer degrees of freedom `df`."""
    if statistic <= 0:
        return 1.0
    half, powers = statistic / 2, np.arange(df // 2) + df % 2 / 2
    log_gammas = np.fromiter(map(math.lgamma, (powers + 1).tolist()), float, len(powers))
    terms = np.exp(powers * math.log(half) - half - log_gammas)
    return min(float(terms.sum()) + df % 2 * math.erfc(math.sqrt(half)), 1.0)


def compute_independence_p_value(counts: IntArray) -> float:
    """Return the p-value of Pearson's test for `counts` shaped (states, groups).

    States with an expected count below 5 are pooled. The result is 1 if fewer than two states
    remain or a group is empty.
    """
    group_fractions = counts.sum(axis=0) / max(int(counts.sum()), 1)
    is_rare = counts.sum(axis=1) * group_fractions.min() < _MIN_EXPECTED_COUNT
    counts = np.vstack([counts[~is_rare], counts[is_rare].sum(axis=0)])
    counts = counts[counts.sum(axis=1) * group_fractions.min() >= _MIN_EXPECTED_COUNT]
    if len(counts) < 2 or not counts.any(axis=0).all():
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return compute_chi_square_p_value(float(((counts - expected) ** 2 / expected).sum()), df)
