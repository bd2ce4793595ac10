"""Chooses the limit for a missing rate, for `init` and for accepted violations."""

import math

MAX_LIMIT = 0.95
MIN_ROWS_FOR_LIMIT = 30  # fewer rows show only that a column is not empty
_MIN_MARGIN, _RELATIVE_MARGIN = 0.05, 0.5
_STANDARD_ERRORS = 3


def compute_missing_limit(rate: float, row_count: int) -> float:
    """Return a limit so far above `rate`, as seen in `row_count` rows, that only a defect is over.

    Smaller changes are left to drift detection. The result can exceed 1.
    """
    sampling_margin = max(
        _STANDARD_ERRORS * math.sqrt(rate * (1 - rate) / row_count),
        # the Wilson upper bound for a rate of 0, where the standard error vanishes
        _STANDARD_ERRORS**2 / (row_count + _STANDARD_ERRORS**2),
    )
    margin = max(_MIN_MARGIN, _RELATIVE_MARGIN * min(rate, 1 - rate), sampling_margin)
    limit = math.ceil((rate + margin) * 100) / 100
    return limit if row_count >= MIN_ROWS_FOR_LIMIT else max(limit, MAX_LIMIT)
