"""Causes that follow from how a column's values depend on another column's.

A column may be a copy of a parent table's column, and so inherit its NULLs. Or it may record an
event that follows the row's time after a delay, and so be NULL in the newest rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.attributes import RelatedTable
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY, MIN_SUPPORT, EncodedColumn
from nullbayes.subgroups.sample import MissingTarget, RowSample
from nullbayes.subgroups.subgroup import SearchTarget, Subgroup

_MIN_SHARED_NULL_FRACTION = 0.95
_MIN_AGREEMENT = 0.8  # less than 1, because some copied values may be stale
_MIN_LATER_FRACTION = 0.95


@immutable(eq=False)
class ParentCopy:
    """The finding that a column copies a parent's column, including its NULLs.

    Attributes:
        cause: The cause "the parent's column is NULL".
        rows: The sampled rows whose parent row has a NULL.
        parent_row_count: The number of distinct parent rows behind the sampled cases.
    """

    cause: Cause
    rows: BoolArray
    parent_row_count: int


def find_parent_copy(
    missing_target: MissingTarget,
    target: SearchTarget,
    sample: RowSample,
    related_tables: Sequence[RelatedTable],
) -> ParentCopy | None:
    """Return the first parent column whose values and NULLs the target's column repeats."""
    name = missing_target.column
    child = sample.columns.get(name)
    if child is None or child.distinct_count < 2 or missing_target.placeholders:
        return None
    for related in related_tables:
        if related.key == name or related.key not in sample.columns:
            continue
        key = sample.columns[related.key]
        has_parent = key.known & ~sample.unmatched[related.name]
        for parent in (sample.columns[column] for column in related.columns):
            is_parent_null = has_parent & parent.null
            cases = target.cases[is_parent_null[target.cases]]
            min_cases = _MIN_SHARED_NULL_FRACTION * np.count_nonzero(is_parent_null[target.rows])
            if len(cases) and len(cases) >= min_cases and are_mostly_equal(child, parent):
                conditions = (Condition(parent.column.name, "is null"),)
                cause = Cause(conditions, (missing_target,), cost=0, is_copy=True)
                return ParentCopy(cause, is_parent_null, len(np.unique(key.raw[cases])))
    return None


def are_mostly_equal(left: EncodedColumn, right: EncodedColumn) -> bool:
    """Return whether two columns agree far more often than the mode of `left` would by chance."""
    both_known = left.known & right.known
    left_kind, right_kind = left.column.kind, right.column.kind
    is_comparable = left_kind is right_kind or (left_kind.is_number and right_kind.is_number)
    if not is_comparable or np.count_nonzero(both_known) < MIN_SUPPORT:
        return False
    agreement = np.mean(left.raw[both_known] == right.raw[both_known])
    baseline = left.counts[: left.nameable_count].max(initial=0) / left.counts.sum()
    return bool(agreement - baseline >= _MIN_AGREEMENT * (1 - baseline))


def compute_event_delays(event: EncodedColumn, time: EncodedColumn) -> IntArray | None:
    """Return the microseconds from `time` to `event` in the rows that have both.

    The result is None unless both are time columns and the event nearly always comes later.
    """
    if not (event.column.kind.is_time and time.column.kind.is_time):
        return None
    both_known = event.known & time.known
    delays = event.values[event.codes[both_known]] - time.values[time.codes[both_known]]
    if len(delays) < MIN_SUPPORT or np.mean(delays > -MICROSECONDS_PER_DAY) < _MIN_LATER_FRACTION:
        return None
    return delays if np.median(delays) > 0 else None


def find_pending_event_cause(
    column: str, subgroup: Subgroup, cause: Cause, sample: RowSample
) -> tuple[Cause, BoolArray] | None:
    """Reinterpret a cause of the form "since a recent time" as a pending event.

    Args:
        column: The column with the missing values, which may be the time of an event.
        subgroup: The rows in which it is missing.
        cause: The cause that is equivalent to `subgroup`.
        sample: The sampled rows.

    Returns:
        The cause, widened to the oldest row that can still be pending, and its sampled rows. None
        if the missing values go back further than the longest usual delay.
    """
    event = sample.columns.get(column)
    lower_bounds = [
        p for p in subgroup.predicates if p.attribute.kind.is_time and p.low and p.high is None
    ]
    if event is None or len(lower_bounds) != 1 or cause.awaits_event:
        return None
    (bound,) = lower_bounds
    time = bound.attribute.data
    if (delays := compute_event_delays(event, time)) is None:
        return None
    max_delay, last_code = np.quantile(delays, 0.999), len(time.values) - 1
    latest, start = time.values[-1], time.values[min(bound.low or 0, last_code)]
    if latest - start > 1.25 * max_delay + MICROSECONDS_PER_DAY:
        return None
    # The missing rate rises gradually, so the fitted threshold omits the oldest pending rows.
    case_codes = time.codes[subgroup.target.cases]
    min_pending_code = np.searchsorted(time.values, latest - max_delay)
    low = int(case_codes[case_codes >= min_pending_code].min(initial=bound.low))
    predicates = tuple(replace(p, low=low) if p is bound else p for p in subgroup.predicates)
    since = Condition(time.column.name, ">=", time.decode(min(low, last_code)))
    conditions = tuple(since if c.column == since.column else c for c in cause.conditions)
    widened = replace(cause, conditions=conditions, awaits_event=True, uncertain_conditions=())
    return widened, replace(subgroup, predicates=predicates).rows
