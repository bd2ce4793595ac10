"""Tests the proposed causes against exact counts, and discards those that do not pass."""

from dataclasses import replace

import numpy as np

from nullbayes.core.findings import FindingKind
from nullbayes.scanning.allocation import AllocationRequest, FlagCountTable
from nullbayes.stats.significance import compute_neg_log_p_value
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.contingency import ContingencyTable, compute_significance_threshold
from nullbayes.subgroups.sample import MissingTarget

_SIGNIFICANCE_MARGIN = 2.0  # nats; Fisher's test is more conservative than the likelihood ratio


def confirm_causes(table: FlagCountTable, target_count: int) -> list[AllocationRequest]:
    """Return a request for each significant cause, limited to the targets with a large effect.

    Declared causes and copies of a parent's column are accepted without a test.

    Args:
        table: The exact counts of the proposed causes.
        target_count: The number of searched targets, for the multiple testing correction.
    """
    threshold = compute_significance_threshold(target_count) - _SIGNIFICANCE_MARGIN
    counts_by_cause = dict(zip(table.causes, _count_contingency_tables(table), strict=True))
    # The rows outside a target's last cause are outside all its causes.
    last_counts: dict[MissingTarget, ContingencyTable] = {}
    for counts_by_target in counts_by_cause.values():
        last_counts |= counts_by_target
    requests = []
    for cause, counts_by_target in counts_by_cause.items():
        confirmed = {
            target: _exclude_later_causes(counts, last_counts[target])
            for target, counts in counts_by_target.items()
            if counts.missing_inside
        }
        if not (cause.is_declared or cause.is_copy):
            scores = map(_compute_significance, confirmed.values())
            if not any(score >= cause.cost + threshold for score in scores):
                continue
            confirmed = {
                target: counts
                for target, counts in confirmed.items()
                if counts.has_large_effect or cause.awaits_event
            }
        if confirmed:
            exact = tuple(t for t, counts in confirmed.items() if _is_exact(cause, counts))
            requests.append(
                AllocationRequest(FindingKind.SEGMENT, tuple(confirmed), cause, exact_targets=exact)
            )
    return requests


def _exclude_later_causes(counts: ContingencyTable, last: ContingencyTable) -> ContingencyTable:
    """Return `counts` with the outside of the target's `last` cause, if that has fewer cases."""
    if last.outside and last.missing_outside < counts.missing_outside:
        return replace(
            counts, missing_outside=last.missing_outside, present_outside=last.present_outside
        )
    return counts


def _is_exact(cause: Cause, counts: ContingencyTable) -> bool:
    if cause.awaits_event:  # the event has already occurred in some of the newest rows
        counts = replace(counts, present_inside=0, missing_unknown=0)
    return counts.is_exact and not cause.is_copy


def _compute_significance(counts: ContingencyTable) -> float:
    """Return the negative logarithm of the p-value of Fisher's exact test."""
    missing_count = counts.missing_inside + counts.missing_outside
    row_count = counts.inside + counts.outside
    return float(
        compute_neg_log_p_value(counts.missing_inside, counts.inside, missing_count, row_count)
    )


def _count_contingency_tables(table: FlagCountTable) -> list[dict[MissingTarget, ContingencyTable]]:
    """Return, for each cause and target, the counts of the cells outside all preceding causes."""
    # One row for each field of ContingencyTable.
    totals = [np.zeros((5, len(cause.targets)), np.int64) for cause in table.causes]
    for chunk in table.iter_chunks() if table.causes else ():
        for cause, total in zip(table.causes, totals, strict=True):
            indices = chunk.get_indices(cause.targets)
            unallocated, is_missing = chunk.unallocated[indices], chunk.missing[indices]
            missing, present = unallocated & is_missing, unallocated & ~is_missing
            inside, known = chunk.select_inside(cause), chunk.select_known(cause)
            outside = known & ~inside
            masks = [cells & rows for rows in (inside, outside) for cells in (missing, present)]
            total += [chunk.count_rows(mask) for mask in (*masks, missing & ~known)]
            chunk.unallocated[indices] &= ~inside
    return [
        {
            target: ContingencyTable(*counts)
            for target, counts in zip(cause.targets, total.T.tolist(), strict=True)
        }
        for cause, total in zip(table.causes, totals, strict=True)
    ]
