"""Finds the segments behind a rise in a missing rate between two versions of a table.

This module validates the counts and decodes the result. `change_model` scores a segment,
`change_search` finds a cover of segments, and `change_refinement` decides which are reported.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nullbayes.core.conditions import Condition
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.change_model import (
    Attribute,
    ChangeTable,
    Counts,
    CoverSegment,
    Term,
    count_rows,
    score_cover,
)
from nullbayes.subgroups.change_refinement import finalize_cover
from nullbayes.subgroups.change_search import MAX_LIST_LENGTH, ConjunctionSearch, build_cover


@immutable(eq=False)
class GroupCounts:
    """The counts of one version, with zeros for the groups that it lacks.

    Attributes:
        row_counts: The number of rows in each group.
        missing_counts: The number of those rows in which the value is missing.
    """

    row_counts: ArrayLike
    missing_counts: ArrayLike


@immutable
class AttributedSegment:
    """A segment behind the rise. Its counts are exact and cover all rows that match.

    Attributes:
        conditions: The conjunction. A range with two bounds takes two conditions.
        row_count_before: The number of matching rows before; 0 for a new value.
        missing_count_before: The number of missing values in those rows.
        row_count_after: The number of matching rows after.
        missing_count_after: The number of missing values in those rows.
        rise_share: The estimated share of the table's rise that the segment explains, excluding
            rows of earlier segments. It exceeds 1 if the rate fell elsewhere.
        score: The log-likelihood ratio per unit of overdispersion, minus the description length,
            in nats. It is at least log(100).
    """

    conditions: tuple[Condition, ...]
    row_count_before: int
    missing_count_before: int
    row_count_after: int
    missing_count_after: int
    rise_share: float
    score: float


def find_rise_segments(
    attributes: Sequence[Attribute], before: GroupCounts, after: GroupCounts
) -> list[AttributedSegment]:
    """Find the segments that explain why the missing rate is higher in `after` than in `before`.

    A segment explains a rise if its own rate rose, or if it is new or has grown and has a higher
    rate than the table had. Groups need not be distinct, so single rows are valid groups.

    Args:
        attributes: The columns to search. Leave out the column whose values are counted.
        before: The counts per group in the baseline version.
        after: The counts per group in the new version.

    Returns:
        Up to `MAX_SEGMENTS` segments, largest `rise_share` first. The list is empty if the rate
        did not rise, if it rose uniformly, or if either version has no rows.

    Raises:
        ValueError: If the arrays differ in length, or a count or a code is out of range.
    """
    counts = np.concatenate(
        [
            _split_counts("before", before, None),
            _split_counts("after", after, np.size(before.row_counts)),
        ]
    )
    totals = counts.sum(axis=1)
    if not attributes or totals[3] * totals[0] <= totals[1] * totals[2]:
        return []
    table = ChangeTable(attributes, counts)
    search = ConjunctionSearch(table, table.entries)
    conjunctions = build_cover(search, MAX_LIST_LENGTH)
    cover = finalize_cover(search, conjunctions)
    # One conjunction of lists can span separate segments and outscore each of them alone.
    if cover and any(term.list_length > 1 for terms in conjunctions for term in terms):
        alternative = finalize_cover(search, build_cover(search, 1))
        cover = max(cover, alternative, key=lambda cover: score_cover(table, cover))
    segments = [_describe_segment(table, found) for found in cover]
    return sorted(segments, key=lambda segment: -segment.rise_share)


def _split_counts(name: str, version: GroupCounts, group_count: int | None) -> Counts:
    """Validate one version's counts and return its present and missing counts."""
    rows = np.asarray(version.row_counts, dtype=np.float64)
    missing = np.asarray(version.missing_counts, dtype=np.float64)
    shape = (rows.size if group_count is None else group_count,)
    if rows.shape != shape or missing.shape != shape:
        raise ValueError(
            f"{name}.row_counts and {name}.missing_counts must have shape {shape}, "
            f"got {rows.shape} and {missing.shape}"
        )
    if not np.all((missing >= 0) & (missing <= rows)):
        raise ValueError(f"{name}.missing_counts must be between 0 and {name}.row_counts")
    return np.stack([rows - missing, missing])


def _describe_segment(table: ChangeTable, found: CoverSegment) -> AttributedSegment:
    """Decode the terms of `found`, and count all rows that match them."""
    counts = table.sum_counts(table.filter_entries(table.entries, found.terms))
    rows_before, rows_after = count_rows(counts)
    return AttributedSegment(
        conditions=tuple(c for term in found.terms for c in _decode_term(table, term)),
        row_count_before=int(rows_before),
        missing_count_before=int(counts[1]),
        row_count_after=int(rows_after),
        missing_count_after=int(counts[3]),
        rise_share=found.rise_share,
        score=found.score,
    )


def _decode_term(table: ChangeTable, term: Term) -> list[Condition]:
    """Return the conditions that select exactly the values of `term`."""
    attribute, non_null = (
        table.attributes[term.attribute_index],
        table.non_null_codes[term.attribute_index],
    )
    name = attribute.name
    values = tuple(value for code in term.codes if (value := attribute.values[code]) is not None)
    if not values:
        return [Condition(name, "is null")]
    if len(values) == 1:
        return [Condition(name, "=", values[0])]
    if not term.is_range:
        return [Condition(name, "in", values)]
    bounds = []
    if term.codes[0] != non_null[0]:
        bounds.append(Condition(name, ">=", values[0]))
    if term.codes[-1] != non_null[-1]:
        bounds.append(Condition(name, "<=", values[-1]))
    return bounds or [Condition(name, "is not null")]
