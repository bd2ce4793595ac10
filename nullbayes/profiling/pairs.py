"""Associations between the missingness of pairs of columns."""

from functools import cached_property

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.stats.significance import is_dependent


@immutable
class PairAssociation:
    """Measures of how the missingness of the columns `a` and `b` is associated."""

    a: str
    b: str
    both: int
    b_given_a: float  # P(b is missing | a is missing)
    a_given_b: float
    lift: float
    phi: float
    claimed: bool  # significant after correction for multiple tests, with a large enough effect


@immutable(eq=False)
class PairCounts:
    """Joint counts of the columns that are sometimes missing and sometimes present."""

    columns: tuple[str, ...]
    row_count: int
    joint_missing_counts: IntArray

    @property
    def missing_counts(self) -> IntArray:
        """The missing count of each column."""
        return self.joint_missing_counts.diagonal()

    @cached_property
    def index_by_column(self) -> dict[str, int]:
        """The index of each column in the matrices."""
        return {name: index for index, name in enumerate(self.columns)}

    @property
    def pair_count(self) -> int:
        """The number of unordered pairs of columns."""
        return len(self.columns) * (len(self.columns) - 1) // 2

    @cached_property
    def phi(self) -> FloatArray:
        """The correlation matrix of the columns' null masks."""
        missing = self.missing_counts.astype(float)
        spread = np.sqrt(missing * (self.row_count - missing))
        excess = self.joint_missing_counts * float(self.row_count) - np.outer(missing, missing)
        # Rounded so that pairs with equal counts tie exactly.
        return np.asarray(np.round(excess / np.outer(spread, spread), 14).clip(-1, 1))

    @cached_property
    def significant_mask(self) -> BoolArray:
        """A symmetric matrix that is true for the pairs that pass `is_dependent`."""
        first_indices, second_indices = np.triu_indices(len(self.columns), 1)
        mask = np.zeros(self.joint_missing_counts.shape, bool)
        is_significant = is_dependent(
            self.joint_missing_counts[first_indices, second_indices],
            self.missing_counts[first_indices],
            self.missing_counts[second_indices],
            self.row_count,
            self.pair_count,
        )
        mask[first_indices, second_indices] = mask[second_indices, first_indices] = is_significant
        return mask

    def list_strongest_pairs(
        self, limit: int | None = None, candidate_mask: BoolArray | None = None
    ) -> list[PairAssociation]:
        """Return up to `limit` pairs from `candidate_mask`, by descending absolute phi."""
        first_indices, second_indices = np.nonzero(
            np.triu(
                np.ones_like(self.significant_mask) if candidate_mask is None else candidate_mask, 1
            )
        )
        strength = np.abs(self.phi[first_indices, second_indices])
        if limit is not None and len(first_indices) > limit:
            top = strength >= np.partition(strength, -limit)[-limit]
            first_indices, second_indices, strength = (
                first_indices[top],
                second_indices[top],
                strength[top],
            )
        order = np.lexsort([-self.joint_missing_counts[first_indices, second_indices], -strength])[
            :limit
        ]
        return [
            self.build_pair(i, j)
            for i, j in zip(
                first_indices[order].tolist(), second_indices[order].tolist(), strict=True
            )
        ]

    def build_pair(self, i: int, j: int) -> PairAssociation:
        """Return the association of the columns at the indices `i` and `j`."""
        joint_count, count_a, count_b = (
            int(self.joint_missing_counts[i, j]),
            int(self.joint_missing_counts[i, i]),
            int(self.joint_missing_counts[j, j]),
        )
        names, lift = (
            (self.columns[i], self.columns[j]),
            joint_count * self.row_count / (count_a * count_b),
        )
        phi, is_significant = float(self.phi[i, j]), bool(self.significant_mask[i, j])
        return PairAssociation(
            *names,
            joint_count,
            joint_count / count_a,
            joint_count / count_b,
            lift,
            phi,
            is_significant,
        )

    def list_implications(self, limit: int | None = None) -> list[PairAssociation]:
        """Return the pairs in which `a` missing implies `b` missing, omitting transitive ones."""
        implies = self.significant_mask & (
            self.joint_missing_counts == self.missing_counts[:, None]
        )
        implies &= ~implies.T & self._representative_mask
        adjacency = implies.astype(np.float32)
        first_indices, second_indices = np.nonzero(implies & ~(adjacency @ adjacency > 0))
        order = np.argsort(
            -self.joint_missing_counts[first_indices, second_indices], kind="stable"
        )[:limit]
        return [
            self.build_pair(i, j)
            for i, j in zip(
                first_indices[order].tolist(), second_indices[order].tolist(), strict=True
            )
        ]

    def list_exclusions(self, limit: int | None = None) -> list[PairAssociation]:
        """Return the significant pairs that are never missing in the same row."""
        return self.list_strongest_pairs(
            limit,
            self.significant_mask & (self.joint_missing_counts == 0) & self._representative_mask,
        )

    @cached_property
    def first_identical_index(self) -> IntArray:
        """For each column, the index of the first column with an identical null mask."""
        is_identical = (self.joint_missing_counts == self.missing_counts[:, None]) & (
            self.joint_missing_counts == self.missing_counts
        )
        return np.asarray(is_identical.argmax(axis=1) if len(is_identical) else [], np.int64)

    @property
    def _representative_mask(self) -> BoolArray:
        first = self.first_identical_index == np.arange(len(self.columns))
        return np.asarray(np.outer(first, first))
