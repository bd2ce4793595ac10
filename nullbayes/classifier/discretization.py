"""Chooses categories or bins for a column from its value counts."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal

from nullbayes.core.discretization import Bins, Categories, parse_ordered_value, to_canonical_text
from nullbayes.core.immutable import immutable
from nullbayes.core.rounding import find_roundest_number
from nullbayes.core.schema import Column, ColumnKind

MAX_CATEGORIES = 100
KEY_REASON = "a key"
FREE_TEXT_REASON = "free text or nearly unique"
EMPTY_REASON = "no values"

_MIN_ROWS_FOR_KEY = 4
_MIN_DISTINCT_FOR_FREE_TEXT = 20
_MIN_MEAN_FREE_TEXT_LENGTH = 60


@immutable
class ValueCounts:
    """The counts of a column's most frequent values, keyed by their canonical text."""

    top_counts: Mapping[str, int]
    is_complete: bool  # `top_counts` has every value
    present_count: int  # rows with a non-missing value
    singleton_count: int  # values that occur once


@immutable
class Quantile:
    """A value of an ordered column and its position in the distribution."""

    value: str
    next_value: str | None  # the next greater value in the column
    row_count: int
    cumulative_count: int  # rows with this value or a smaller one


def find_exclusion_reason(counts: ValueCounts) -> str | None:
    """Return why a column's values are too unique to predict from, or None if they are not."""
    distinct_count = len(counts.top_counts) if counts.is_complete else math.inf
    if _MIN_ROWS_FOR_KEY <= counts.singleton_count == counts.present_count:
        return FREE_TEXT_REASON if _has_long_values(counts) else KEY_REASON
    if (
        distinct_count > _MIN_DISTINCT_FOR_FREE_TEXT
        and counts.singleton_count > counts.present_count / 2
    ):
        return FREE_TEXT_REASON
    return (
        FREE_TEXT_REASON if distinct_count > MAX_CATEGORIES and _has_long_values(counts) else None
    )


def is_serial(quantiles: Sequence[Quantile], distinct_count: int) -> bool:
    """Return whether an integer column is a serial key: unique and nearly consecutive."""
    row_count = quantiles[-1].cumulative_count
    span = float(quantiles[-1].value) - float(quantiles[0].value) + 1
    return _MIN_ROWS_FOR_KEY <= distinct_count == row_count and span <= 1.25 * row_count


def build_categories(
    column: Column, counts: ValueCounts, max_count: int = MAX_CATEGORIES
) -> Categories:
    """Return one category for each of the `max_count` most frequent values; pool the rest."""
    ranked = sorted(counts.top_counts, key=lambda text: (-counts.top_counts[text], text))

    def sort_values(texts: list[str]) -> tuple[str, ...]:
        return tuple(sorted(texts, key=float if column.kind.is_number else str))

    return Categories(
        column=column.name,
        kind=column.kind,
        values=sort_values(ranked[:max_count]),
        pooled_values=sort_values(ranked[max_count:]) if counts.is_complete else (),
        pools_unlisted=not counts.is_complete,
    )


def build_equal_frequency_bins(
    column: Column, quantiles: Sequence[Quantile], bin_count: int
) -> Bins:
    """Return at most `bin_count` states with about equal row counts.

    A value that would fill two bins becomes a point mass, and the other rows share the remaining
    bins.
    """
    kind, total = column.kind, quantiles[-1].cumulative_count
    point_masses = [
        q for q in quantiles if q.row_count * bin_count >= 2 * total and _is_finite(q.value, kind)
    ]
    binned_row_count, bin_count = (
        total - sum(q.row_count for q in point_masses),
        bin_count - len(point_masses),
    )
    cuts, filled_bin_count, point_mass_row_count = [], 0, 0
    for quantile in quantiles:
        if quantile in point_masses:
            point_mass_row_count += quantile.row_count
            continue
        cumulative_count = quantile.cumulative_count - point_mass_row_count
        if (
            cumulative_count < binned_row_count
            and cumulative_count * bin_count // binned_row_count > filled_bin_count
            and (cut := _choose_cut_point(quantile, kind))
        ):
            filled_bin_count = cumulative_count * bin_count // binned_row_count
            cuts.append(cut)
    values = tuple(to_canonical_text(parse_ordered_value(q.value, kind)) for q in point_masses)
    return Bins(column=column.name, kind=kind, cuts=tuple(dict.fromkeys(cuts)), point_masses=values)


def _choose_cut_point(quantile: Quantile, kind: ColumnKind) -> str | None:
    """Return the roundest point in (value, next_value], which is readable and exact in SQL."""
    if quantile.next_value is None or not _is_finite(quantile.next_value, kind):
        return None
    low, high = (
        parse_ordered_value(quantile.value, kind),
        parse_ordered_value(quantile.next_value, kind),
    )
    if not _is_finite(quantile.value, kind):
        return to_canonical_text(high)
    if kind.is_number:
        return to_canonical_text(
            find_roundest_number(Decimal(quantile.value), Decimal(quantile.next_value))
        )
    candidates = datetime.combine(high, time()), high.replace(microsecond=0)
    return to_canonical_text(next((c for c in candidates if c > low), high))


def _is_finite(text: str, kind: ColumnKind) -> bool:
    point = parse_ordered_value(text, kind)
    return point is not None and (kind.is_time or math.isfinite(point))


def _has_long_values(counts: ValueCounts) -> bool:
    return sum(map(len, counts.top_counts)) > _MIN_MEAN_FREE_TEXT_LENGTH * len(counts.top_counts)
