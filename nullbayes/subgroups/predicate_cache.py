"""Predicates that need no search: the causes found so far, and other columns' NULL masks."""

import numpy as np
from numpy.typing import NDArray

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.subgroups.attributes import AttributeRole, build_flag_attribute
from nullbayes.subgroups.contingency import ALWAYS_MISSING_RATE
from nullbayes.subgroups.predicates import CodePredicate, SampleTotals
from nullbayes.subgroups.sample import RowSample
from nullbayes.subgroups.subgroup import SearchTarget, Subgroup

# If a column with a lower missing rate is nested in another, both more likely share one defect.
_MIN_SKIP_LOGIC_RATE = 0.1
_MIN_BLOCK_SIMILARITY = 0.9
_MAX_REUSE_CANDIDATES = 3


class PredicateCache:
    """Stores each predicate's rows as a bitset, to test a target against all of them at once.

    Args:
        sample: The sampled rows.
        attribute_count: The number of search attributes, which sets the cost of reusing a cause.
    """

    def __init__(self, sample: RowSample, attribute_count: int) -> None:
        self._sample, self._candidate_count = sample, max(attribute_count, 1)
        self._causes: list[tuple[CodePredicate, ...]] = []
        self._cause_bits = _pack_bits(np.zeros((0, len(sample.draws)), bool))
        self._missing_rates = (
            sample.missing[:, sample.is_uniform].mean(axis=1) if sample.is_uniform.any() else []
        )
        # Of columns with equal NULL masks, only the one with the fewest values is retained. In a
        # survey, it is most likely the question that determines whether the others are asked.
        index_by_mask: dict[bytes, int] = {}
        for index in sorted(range(len(sample.targets)), key=self._get_rank_key, reverse=True):
            if not sample.targets[index].placeholders:
                index_by_mask[sample.missing[index].tobytes()] = index
        self._presence_indices = np.array(
            sorted(index_by_mask.values(), key=self._get_rank_key), np.int64
        )
        missing = sample.missing[self._presence_indices]
        # The first half of the entries are IS NULL predicates, the second half IS NOT NULL.
        self._presence_bits = _pack_bits(np.vstack([missing, ~missing]))
        self._presence_predicates: dict[int, CodePredicate] = {}

    def add(self, subgroup: Subgroup) -> None:
        """Make the subgroup's predicates available to `find_reusable`."""
        self._causes.append(subgroup.predicates)
        self._cause_bits = np.vstack([self._cause_bits, _pack_bits(subgroup.rows[None])])

    def find_reusable(self, target: SearchTarget, min_gain: float) -> list[Subgroup]:
        """Return the few cached causes that fit `target` best and gain at least `min_gain` nats."""
        if not self._causes:
            return []
        case_counts, row_counts, totals = self._count_matches(self._cause_bits, target)
        is_significant = totals.compute_gain(case_counts, row_counts) >= min_gain
        qualities = totals.compute_quality(case_counts, row_counts, 0) * is_significant
        top = np.argsort(-qualities, kind="stable")[:_MAX_REUSE_CANDIDATES].tolist()
        return [
            Subgroup(self._causes[i], target, self._candidate_count, is_reused=True)
            for i in top
            if qualities[i] > qualities[top[0]] / 3 and self._is_applicable(self._causes[i], target)
        ]

    def find_presence_subgroups(self, target: SearchTarget, min_gain: float) -> list[Subgroup]:
        """Return the best IS NULL or IS NOT NULL subgroup in which `target` is always missing.

        The list is empty if none gains at least `min_gain` nats.
        """
        case_counts, row_counts, totals = self._count_matches(self._presence_bits, target)
        is_always_missing = totals.compute_rate(case_counts, row_counts) >= ALWAYS_MISSING_RATE
        gains = totals.compute_gain(case_counts, row_counts) * is_always_missing
        significant_count = np.count_nonzero(gains >= min_gain)
        for entry in np.argsort(-gains, kind="stable")[:significant_count].tolist():
            predicates = (self._get_presence_predicate(entry),)
            if self._is_applicable(predicates, target):
                return [Subgroup(predicates, target, 2 * len(self._presence_indices))]
        return []

    def _is_applicable(self, predicates: tuple[CodePredicate, ...], target: SearchTarget) -> bool:
        if any(predicate.attribute.name in target.excluded_columns for predicate in predicates):
            return False
        first = predicates[0]
        is_null_test = first.attribute.role is AttributeRole.PRESENCE and first.codes != (1,)
        if not is_null_test:
            return True
        # Columns with nearly equal NULL masks form a block, in which neither causes the other.
        predicate_rate = float(first.rows[self._sample.is_uniform].mean())
        target_rate = max(
            self._missing_rates[index]
            for index, missing_target in enumerate(self._sample.targets)
            if missing_target.column in target.excluded_columns
        )
        return predicate_rate >= _MIN_SKIP_LOGIC_RATE and bool(
            predicate_rate < _MIN_BLOCK_SIMILARITY * target_rate
            or 1 - target_rate < _MIN_BLOCK_SIMILARITY * (1 - predicate_rate)
        )

    def _get_presence_predicate(self, entry: int) -> CodePredicate:
        """Return the predicate for a row of `_presence_bits`, as the same object on every call."""
        if entry not in self._presence_predicates:
            code, position = divmod(entry, len(self._presence_indices))
            index = int(self._presence_indices[position])
            name, missing = self._sample.targets[index].column, self._sample.missing[index]
            attribute = build_flag_attribute(name, missing, AttributeRole.PRESENCE)
            self._presence_predicates[entry] = CodePredicate(attribute, 0.0, (code,))
        return self._presence_predicates[entry]

    def _get_rank_key(self, target_index: int) -> tuple[float, str]:
        name = self._sample.targets[target_index].column
        data = self._sample.columns.get(name)
        return data.distinct_count if data else np.inf, name

    def _count_matches(
        self, bitsets: NDArray[np.uint64], target: SearchTarget
    ) -> tuple[IntArray, IntArray, SampleTotals]:
        """Return the target's cases and rows within each bitset, and its totals."""
        masks = np.zeros((2, len(self._sample.draws)), bool)
        masks[0, target.cases] = masks[1, target.rows] = True
        case_counts, row_counts = (
            np.bitwise_count(bitsets & bits).sum(axis=1, dtype=np.int64)
            for bits in _pack_bits(masks)
        )
        weight = target.control_weight / target.case_weight
        return case_counts, row_counts, SampleTotals(len(target.cases), len(target.rows), weight)


def _pack_bits(masks: BoolArray) -> NDArray[np.uint64]:
    """Pack each row of a boolean matrix into 64-bit words."""
    packed = np.packbits(masks, axis=1)
    byte_count = packed.shape[1]
    words = np.zeros((len(masks), (byte_count + 7) // 8), np.uint64)
    words.view(np.uint8)[:, :byte_count] = packed
    return words
