"""Converts encoded columns to the attributes of `change_attribution`, and its results back."""

from collections.abc import Sequence

import numpy as np

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.counts import BoolArray, FloatArray
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.change_attribution import GroupCounts, find_rise_segments
from nullbayes.subgroups.change_model import Attribute
from nullbayes.subgroups.change_search import MAX_LIST_LENGTH
from nullbayes.subgroups.encoded_column import EncodedColumn

type SegmentConditions = tuple[Condition, ...]

_OTHER_VALUE = "\0"  # stands for the values that a condition cannot name; SQL text has no NUL
_MAX_GROUPED_VALUES = 2_000  # of one column; the sample proposes conditions on the others
_MAX_GROUP_COUNT = 200_000
_MAX_GROUPED_COLUMNS = 30
_MIN_SYMPTOM_SHARE = 0.25  # of the rise, by which the NULLs of another column must rise too


@immutable(eq=False)
class RiseAttribute:
    """An attribute, with the conditions that select the rows of `_OTHER_VALUE`, if any do."""

    attribute: Attribute
    other_conditions: SegmentConditions = ()


def build_column_attribute(data: EncodedColumn, role: AttributeRole | None) -> RiseAttribute:
    """Return the attribute of a column. Without a `role`, it only tells NULL from other values."""
    name, nameable_count = data.column.name, data.nameable_count
    if role is None and data.distinct_count > 1:
        nameable_count = 0
    is_ordered = role is not None and SearchAttribute(data, role).is_ordered
    # Few numbers are usually codes, and a list can name either half of them.
    is_ordered &= role is AttributeRole.TIME or nameable_count > 2 * MAX_LIST_LENGTH
    values: list[Value | None] = [data.decode(code) for code in range(nameable_count)]
    codes = np.minimum(data.codes, nameable_count)
    if ((codes == nameable_count) & ~data.null).any():
        values.append(_OTHER_VALUE)
    if data.null.any():
        codes = np.where(data.null, len(values), codes)
        values.append(None)
    is_not_null = () if nameable_count else (Condition(name, "is not null"),)
    return RiseAttribute(Attribute(name, codes, values, is_ordered), is_not_null)


def build_indicator_attribute(conditions: SegmentConditions, mask: BoolArray) -> RiseAttribute:
    """Return the attribute that tells whether `conditions` hold, which they do at `mask`."""
    attribute = Attribute(repr(conditions), mask.astype(np.intp), [None, _OTHER_VALUE])
    return RiseAttribute(attribute, conditions)


def search_attributes(
    attributes: Sequence[RiseAttribute], before: GroupCounts, after: GroupCounts
) -> list[SegmentConditions]:
    """Return the conditions of each segment behind the rise.

    If a condition is no valid cause, the search is repeated without its attribute.
    """
    remaining = {a.attribute.name: a for a in attributes if np.ptp(np.asarray(a.attribute.codes))}
    while True:
        segments = find_rise_segments([a.attribute for a in remaining.values()], before, after)
        decoded = {
            condition: _decode_condition(remaining[condition.column], condition, before, after)
            for segment in segments
            for condition in segment.conditions
        }
        if all(decoded.values()):
            return [tuple(d for c in s.conditions for d in decoded[c]) for s in segments]
        for condition, conditions in decoded.items():
            if not conditions:
                remaining.pop(condition.column, None)


def _decode_condition(
    source: RiseAttribute, condition: Condition, before: GroupCounts, after: GroupCounts
) -> SegmentConditions:
    """Return `condition` as conditions on the table, or () if it is no valid cause."""
    attribute = source.attribute
    if _OTHER_VALUE in condition.values:
        return source.other_conditions
    if condition.op != "is null":
        return (condition,)
    if source.other_conditions and source.other_conditions[0].column != attribute.name:
        return ()  # the negation of an indicator
    # NULLs that appeared together with the rise are another symptom of its cause.
    is_null = np.asarray(attribute.codes) == len(attribute.values) - 1
    null_rise = _compute_excess(before.row_counts, after.row_counts, before, after) @ is_null
    rise = _compute_excess(before.missing_counts, after.missing_counts, before, after).sum()
    return () if null_rise >= _MIN_SYMPTOM_SHARE * rise else (condition,)


def _compute_excess(
    old_counts: object, new_counts: object, before: GroupCounts, after: GroupCounts
) -> FloatArray:
    """Return `new_counts` minus `old_counts`, which are scaled to the size of `after`."""
    scale = np.asarray(after.row_counts).sum() / max(np.asarray(before.row_counts).sum(), 1)
    return np.asarray(np.asarray(new_counts) - scale * np.asarray(old_counts), np.float64)


def select_grouping_attributes(
    attributes: Sequence[RiseAttribute],
    before: GroupCounts,
    after: GroupCounts,
    proposals: Sequence[SegmentConditions],
) -> tuple[list[str], list[SegmentConditions]]:
    """Select, from the attributes of a sample, the keys by which to count all rows.

    Args:
        attributes: The attributes of the sample.
        before: The sample's baseline counts.
        after: The sample's current counts.
        proposals: The segments that the sample shows.

    Returns:
        The columns to group by: those of `proposals`, then those in which the rise is most
        concentrated, within a limit on the number of groups. And, as indicators, the conditions
        of `proposals` on the other columns.
    """
    excess = _compute_excess(before.missing_counts, after.missing_counts, before, after)
    row_counts = np.asarray(after.row_counts)
    residuals = excess - row_counts * excess.sum() / max(row_counts.sum(), 1)
    proposed = {c.column for conditions in proposals for c in conditions}

    def get_priority(attribute: Attribute) -> tuple[bool, float]:
        codes = np.asarray(attribute.codes)
        sizes = np.bincount(codes, row_counts) + 1
        chi_square = (np.bincount(codes, residuals) ** 2 / sizes).sum()
        return attribute.name in proposed, float(chi_square / np.sqrt(len(sizes)))

    candidates = [
        a.attribute
        for a in attributes
        if len(a.attribute.values) <= _MAX_GROUPED_VALUES and _OTHER_VALUE not in a.attribute.values
    ]
    names: list[str] = []
    groups = np.zeros(len(row_counts), np.intp)
    for attribute in sorted(candidates, key=get_priority, reverse=True)[:_MAX_GROUPED_COLUMNS]:
        keys = groups * len(attribute.values) + np.asarray(attribute.codes)
        _, refined, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        # Chao's estimate of the number of groups, including those that the sample lacks.
        unseen_count = (sizes == 1).sum() ** 2 / (2 * (sizes == 2).sum() + 2)
        if len(sizes) + unseen_count <= _MAX_GROUP_COUNT:
            names.append(attribute.name)
            groups = refined
    indicators = [
        tuple(c for c in conditions if c.column == condition.column)
        for conditions in proposals
        for condition in conditions
        if condition.column not in names or condition.op == "has no match in"
    ]
    return names, list(dict.fromkeys(indicators))
