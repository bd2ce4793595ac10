"""Compares a finding's rows with the other rows: are they of another kind, or ordinary rows?"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.sample import RowSample
from nullbayes.verdicts.facts import RowContrast

_MAX_DISTINCT_COUNT = 12
_MAX_COLUMN_COUNT = 100  # of each of the two sorts that are compared
_MAX_ROW_COUNT = 600  # on each side
_MIN_ROW_COUNT = 10
_MIN_DISTANCE = 0.5  # total variation distance: half of the values differ


class RowComparer:
    """Holds the categories and the missing flags of a sample as one matrix of bin numbers."""

    def __init__(self, sample: RowSample, attributes: Sequence[SearchAttribute]) -> None:
        excluded_roles = (AttributeRole.TIME, AttributeRole.SERIAL, AttributeRole.MATCH)
        categories = [
            attribute
            for attribute in sorted(attributes, key=lambda item: item.data.distinct_count)
            if attribute.role not in excluded_roles and not attribute.cost
            if attribute.data.distinct_count <= _MAX_DISTINCT_COUNT
        ][:_MAX_COLUMN_COUNT]
        self._is_uniform = sample.is_uniform
        self._category_names = np.array([attribute.name for attribute in categories], object)
        self._bins = np.zeros((len(sample.draws), len(categories)), np.int16)
        for index, attribute in enumerate(categories):
            codes = np.where(attribute.data.known, attribute.data.codes, _MAX_DISTINCT_COUNT)
            self._bins[:, index] = codes + index * (_MAX_DISTINCT_COUNT + 1)
        missing_counts = np.count_nonzero(sample.missing, axis=1).tolist()
        sparsest = sorted(
            range(len(sample.targets)), key=lambda i: (-missing_counts[i], sample.targets[i])
        )[:_MAX_COLUMN_COUNT]
        self._flag_names = np.array([sample.targets[index].column for index in sparsest], object)
        self._flags = np.ascontiguousarray(sample.missing[sparsest].T)

    def compare_rows(self, is_inside: BoolArray, excluded_columns: Collection[str]) -> RowContrast:
        """Return how the sampled rows `is_inside` differ from the rest.

        Args:
            is_inside: A mask over the sample.
            excluded_columns: The finding's columns and those of its cause, which differ anyway.
        """
        inside = np.flatnonzero(is_inside)[:_MAX_ROW_COUNT]
        outside = np.flatnonzero(~is_inside & self._is_uniform)[:_MAX_ROW_COUNT]
        if not len(inside) or len(outside) < _MIN_ROW_COUNT:
            return RowContrast()
        rates_inside, rates_outside = (self._flags[rows].mean(axis=0) for rows in (inside, outside))
        exclusive = self._flag_names[(rates_inside < 0.4) & (rates_outside > 0.8)].tolist()
        distances = self._compute_distances(inside, outside)
        ranked = [
            (name, distance)
            for name, distance in zip(self._category_names, distances.tolist(), strict=True)
            if name not in excluded_columns
        ]
        ranked.sort(key=lambda pair: (-pair[1], pair[0]))
        return RowContrast(
            tuple(name for name, distance in ranked if distance > _MIN_DISTANCE),
            ranked[0][1] if ranked else 0,
            tuple(name for name in exclusive if name not in excluded_columns),
        )

    def _compute_distances(self, inside: IntArray, outside: IntArray) -> FloatArray:
        """Return the total variation distance beyond chance by category; 0 with few values."""
        shape = len(self._category_names), _MAX_DISTINCT_COUNT + 1
        shares, is_supported, variances = [], np.ones(shape[0], bool), np.zeros(shape[0])
        for rows in (inside, outside):
            counts = np.bincount(self._bins[rows].ravel(), minlength=math.prod(shape))
            known_counts = counts.reshape(shape)[:, :-1]
            totals = known_counts.sum(axis=1)
            is_supported &= totals >= _MIN_ROW_COUNT
            variances += 1 / np.maximum(totals, 1)
            shares.append(known_counts / np.maximum(totals, 1)[:, None])
        distances = np.abs(shares[0] - shares[1]).sum(axis=1) / 2
        # Two samples of one distribution with k values differ by about this much.
        value_counts = np.count_nonzero(shares[1], axis=1)
        expected = np.sqrt(value_counts * variances / (2 * math.pi))
        return np.where(is_supported, (distances - expected).clip(min=0), 0.0)
