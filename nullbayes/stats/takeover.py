"""Decides whether one value has replaced a column's other values, or its missing values.

Audits apply this to a period and its baseline, and comparisons to two versions of a table.
"""

from nullbayes.core.immutable import immutable

MIN_TAKEOVER_INCREASE = 0.2  # in a value's share of the column's values
MIN_FILLED_SHARE = 0.05  # of all rows
_MIN_MISSING_RATE_RATIO = 3


@immutable
class ValueShare:
    """How common one value is in a set of rows.

    Attributes:
        share: Its share of the values that are not missing.
        missing_rate: The share of the rows in which the column is missing.
        row_count: The number of rows.
    """

    share: float
    missing_rate: float
    row_count: float


def compute_min_fill_increase(
    baseline: ValueShare, current: ValueShare, min_filled_share: float = MIN_FILLED_SHARE
) -> float | None:
    """Return the increase in share from which the value has replaced the missing values.

    Returns:
        None unless most missing values, and at least `min_filled_share` of all rows, were filled.
    """
    drop = baseline.missing_rate - current.missing_rate
    if drop <= 0 or drop < max(min_filled_share, _MIN_MISSING_RATE_RATIO * current.missing_rate):
        return None
    # Half of the share that the value gains if it replaces all formerly missing values.
    return drop / (1 - current.missing_rate) * (1 - baseline.share) / 2


def has_takeover_increase(baseline_share: float, current_share: float) -> bool:
    """Return whether a value's share has increased enough for a takeover."""
    return current_share - baseline_share >= MIN_TAKEOVER_INCREASE


def has_replaced_other_values(baseline: ValueShare, current: ValueShare) -> bool:
    """Return whether the value gained rows that other values lost.

    A share also increases when other rows stop arriving, or when many new rows arrive.
    """
    replaced_rows = min(
        current.share * current.row_count - baseline.share * baseline.row_count,
        (1 - baseline.share) * baseline.row_count - (1 - current.share) * current.row_count,
    )
    return replaced_rows >= (current.share - baseline.share) * current.row_count / 4
