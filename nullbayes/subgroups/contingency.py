"""A segment's contingency table, and the thresholds for its effect size and significance."""

import math

import numpy as np
from numpy.typing import ArrayLike

from nullbayes.core.counts import BoolArray, FloatArray
from nullbayes.core.immutable import immutable
from nullbayes.stats.significance import FAMILY_WISE_ERROR_RATE

ALWAYS_MISSING_RATE = 0.98  # less than 1, to tolerate data entry errors
NEARLY_ALWAYS_MISSING_RATE = 0.92
HIGH_MISSING_RATE = 0.4
LOW_MISSING_RATE = 0.1
_MIN_ODDS_RATIO = 12
_TOLERANCE = 0.01
_TOLERANCE_ROW_COUNT = 3
_MIN_SUPPORT = 30
_MIN_RULE_ROW_COUNT = 10


@immutable
class ContingencyTable:
    """One column's missing and present cells, inside and outside a segment.

    `missing_unknown` counts the missing cells in rows where the segment's conditions are NULL.
    Those rows are neither inside nor outside. Counts are fractional when they are estimates.
    """

    missing_inside: float
    present_inside: float
    missing_outside: float
    present_outside: float
    missing_unknown: float = 0

    @property
    def inside(self) -> float:
        """The number of rows in which the conditions are true."""
        return self.missing_inside + self.present_inside

    @property
    def outside(self) -> float:
        """The number of rows in which the conditions are false."""
        return self.missing_outside + self.present_outside

    @property
    def rate(self) -> float:
        """The missing rate inside the segment."""
        return self.missing_inside / max(self.inside, 1e-9)

    @property
    def rate_outside(self) -> float:
        """The missing rate outside the segment."""
        return self.missing_outside / max(self.outside, 1e-9)

    @property
    def share(self) -> float:
        """The fraction of the column's missing cells that are inside the segment."""
        missing_count = self.missing_inside + self.missing_outside + self.missing_unknown
        return self.missing_inside / max(missing_count, 1e-9)

    @property
    def is_exact(self) -> bool:
        """Whether the column is missing if and only if the conditions hold, within a tolerance."""
        is_well_supported = min(self.inside, self.outside) >= _MIN_SUPPORT
        relative_tolerance = min(_TOLERANCE * self.inside, 10 * _TOLERANCE * self.outside)
        tolerance = max(relative_tolerance, _TOLERANCE_ROW_COUNT if is_well_supported else 0)
        return (
            self.inside >= _MIN_RULE_ROW_COUNT
            and (self.missing_unknown <= self.missing_inside or is_well_supported)
            and max(self.missing_outside, self.present_inside) <= tolerance
        )

    @property
    def is_always_missing(self) -> bool:
        """Whether the missing rate inside the segment is at least ALWAYS_MISSING_RATE."""
        return self.rate >= ALWAYS_MISSING_RATE

    @property
    def has_large_effect(self) -> bool:
        """Whether the segment passes `exceeds_min_effect_size`."""
        return bool(
            exceeds_min_effect_size(
                self.missing_inside, self.inside, self.missing_outside, self.outside
            )
        )


def exceeds_min_effect_size(
    missing_inside: ArrayLike,
    rows_inside: ArrayLike,
    missing_outside: ArrayLike,
    rows_outside: ArrayLike,
) -> BoolArray:
    """Return, elementwise, whether a segment differs enough from the other rows to be reported.

    The odds ratio must be large. In addition, a segment below HIGH_MISSING_RATE must be a minority
    of the rows and contain most missing cells. One above it must contain a fair part of them if
    the column is often missing elsewhere, since the tail of any gradual trend has a high rate.
    """
    missing_inside, missing_outside = np.asarray(missing_inside), np.asarray(missing_outside)
    rate = missing_inside / np.maximum(rows_inside, 1)
    rate_outside = missing_outside / np.maximum(rows_outside, 1)
    has_large_odds_ratio = rate * (1 - rate_outside) >= _MIN_ODDS_RATIO * rate_outside * (1 - rate)
    has_fair_share = missing_inside >= LOW_MISSING_RATE * missing_outside
    is_minority = np.asarray(rows_inside) < np.asarray(rows_outside)
    has_coverage = np.where(
        rate >= HIGH_MISSING_RATE,
        (rate_outside < LOW_MISSING_RATE) | has_fair_share,
        (missing_inside >= 2 * missing_outside) & (rate >= LOW_MISSING_RATE) & is_minority,
    )
    return np.asarray(has_large_odds_ratio & has_coverage & (rate > rate_outside))


def compute_purity_prior(rate: ArrayLike) -> FloatArray:
    """Return a factor from 0.5 to 1 that favors segments whose missing `rate` is near 1."""
    cube = np.asarray(rate) * rate * rate
    return np.asarray(0.5 + 0.5 * cube * cube)


def compute_significance_threshold(target_count: int) -> float:
    """Return the Bonferroni-corrected score, in nats, that a cause needs beyond its cost."""
    return math.log(max(target_count, 1) / FAMILY_WISE_ERROR_RATE)
