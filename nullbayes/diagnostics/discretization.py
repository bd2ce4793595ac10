"""Discretizes sampled columns into states, for use as Naive Bayes attributes."""

from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.discretization import Bins, Categories, Discretization, to_canonical_text
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.attributes import SearchAttribute
from nullbayes.subgroups.encoded_column import (
    MICROSECONDS_PER_DAY,
    MIN_SUPPORT,
    EncodedColumn,
    to_number,
    to_value,
)

_MAX_CATEGORIES = 1000
_MAX_DISTINCT_FOR_CATEGORIES = 15
_BIN_COUNT = 8
_MIN_SEPARATE_VALUE_SHARE = 0.1  # a value this frequent gets a separate state


def discretize_sampled_column(
    attribute: SearchAttribute, conditions: Sequence[Condition]
) -> Discretization:
    """Return categories or bins for `attribute` that preserve the values in `conditions`.

    Each value and threshold of a cause thus coincides with a state or with a bin's edge.
    """
    data, kind = attribute.data, attribute.kind
    column_conditions = [
        c for c in conditions if c.column == attribute.name and c.op != "has no match in"
    ]
    condition_values = [
        value for c in column_conditions if c.op in ("=", "in", "not in") for value in c.values
    ]
    if not kind.is_time and (
        not attribute.is_ordered
        or not kind.is_number
        or data.distinct_count <= _MAX_DISTINCT_FOR_CATEGORIES
    ):
        frequent = np.argsort(-data.counts[: data.nameable_count], kind="stable")[:_MAX_CATEGORIES]
        values = [data.decode(code) for code in sorted(frequent.tolist())]
        texts = tuple(dict.fromkeys(map(to_canonical_text, [*values, *condition_values])))
        return Categories(column=attribute.name, kind=kind, values=texts, pools_unlisted=True)
    point_mass_codes = np.flatnonzero(
        data.counts >= max(_MIN_SEPARATE_VALUE_SHARE * data.counts.sum(), MIN_SUPPORT)
    )
    point_masses = dict.fromkeys(
        map(to_canonical_text, [*map(data.decode, point_mass_codes.tolist()), *condition_values])
    )
    thresholds = [_convert_threshold_to_cut(c, data) for c in column_conditions if c.op[0] in "<>"]
    cuts = sorted(
        {*thresholds, *_compute_quantile_cuts(data, point_mass_codes, thresholds)}, key=to_number
    )
    return Bins(
        column=attribute.name,
        kind=kind,
        cuts=tuple(map(to_canonical_text, cuts)),
        point_masses=tuple(point_masses),
    )


def _convert_threshold_to_cut(condition: Condition, data: EncodedColumn) -> Value:
    """Return the inclusive lower bin edge that splits the values as `condition` does."""
    value = condition.values[0]
    if condition.op in (">=", "<"):
        return value
    if data.column.kind is ColumnKind.DATE and isinstance(value, date):
        return value + timedelta(days=1)
    code = int(np.searchsorted(data.values, to_number(value), "right"))
    return data.decode(code) if code < len(data.values) else value


def _compute_quantile_cuts(
    data: EncodedColumn, point_mass_codes: np.ndarray, thresholds: Sequence[Value]
) -> list[Value]:
    """Return rounded equal-frequency bin edges, except those close to one of `thresholds`."""
    counts = data.counts.copy()
    counts[point_mass_codes] = 0
    fractions_below = (counts.cumsum() - counts) / max(int(counts.sum()), 1)
    threshold_fractions = fractions_below[
        np.searchsorted(data.values, [to_number(t) for t in thresholds]).clip(
            0, len(fractions_below) - 1
        )
    ]
    codes = [
        int(np.searchsorted(fractions_below, fraction))
        for fraction in np.arange(1, _BIN_COUNT) / _BIN_COUNT
        if not (np.abs(threshold_fractions - fraction) < 0.5 / _BIN_COUNT).any()
    ]
    numbers = [data.values[code].item() for code in codes if code < len(fractions_below)]
    kind, value_range = data.column.kind, float(data.values[-1]) - float(data.values[0])
    if kind.is_time:
        return [
            to_value(
                n // MICROSECONDS_PER_DAY * MICROSECONDS_PER_DAY
                if value_range > _BIN_COUNT * MICROSECONDS_PER_DAY
                else n,
                kind,
            )
            for n in numbers
        ]
    digits = 3 + max(int(np.log10(max(np.abs(data.values).max() / value_range, 1))), 0)
    return [to_value(float(f"{number:.{digits}g}"), kind) for number in numbers]


def count_sampled_states(
    data: EncodedColumn, states: Discretization, missing: np.ndarray, row_mask: np.ndarray
) -> np.ndarray:
    """Return approximate counts of states by (missing, present), for preselecting attributes.

    Args:
        data: The sampled column.
        states: Its discretization.
        missing: Whether the target is missing in each sampled row.
        row_mask: The sampled rows to count.
    """
    codes = data.codes
    if isinstance(states, Bins):
        cuts = [to_number(point) for point in states.parse_points(states.cuts)]
        codes = np.append(np.searchsorted(cuts, data.values, "right"), 0)[codes]
    row_mask = row_mask & data.known
    return np.bincount(
        2 * codes[row_mask] + ~missing[row_mask], minlength=2 * int(codes.max()) + 2
    ).reshape(-1, 2)
