"""Finds blocks: groups of columns that are missing together in cells that no cause covers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray, compute_joint_counts
from nullbayes.core.findings import FindingKind
from nullbayes.core.immutable import immutable
from nullbayes.scanning.allocation import AllocationRequest, FlagCountTable
from nullbayes.stats.significance import (
    FAMILY_WISE_ERROR_RATE,
    compute_neg_log_p_value,
    is_dependent,
)
from nullbayes.subgroups.sample import MissingTarget

_MIN_NESTED_FRACTION = 0.95  # of a nested column's missing cells must be in the block's rows
_MIN_SEED_SIMILARITY = 0.6  # a core column's excess joint count, relative to the seed pair's


@immutable
class _PairCounts:
    """Matrices over pairs of targets, counting the rows in which neither cell is allocated.

    Attributes:
        joint: The rows in which both are missing.
        missing: The rows in which the first is missing.
        rows: All such rows.
    """

    joint: IntArray
    missing: IntArray
    rows: IntArray

    @cached_property
    def expected(self) -> FloatArray:
        """The joint counts that are expected if the targets are independent."""
        return np.asarray(self.missing * (self.missing.T / np.maximum(self.rows, 1)))

    @cached_property
    def excess(self) -> FloatArray:
        """The joint counts minus their expected values."""
        return np.asarray(self.joint - self.expected)

    @cached_property
    def phi(self) -> FloatArray:
        """The phi coefficients."""
        deviation = np.sqrt(self.missing * (self.rows - self.missing.astype(float)))
        return np.asarray(self.excess * self.rows / np.maximum(deviation * deviation.T, 1))


def find_residual_blocks(
    table: FlagCountTable,
    requests: Sequence[AllocationRequest],
    targets: Sequence[MissingTarget],
    joint_counts: IntArray | None = None,
) -> list[AllocationRequest]:
    """Return a request for each block. Each target is in at most one block.

    The most strongly associated pair of unassigned targets seeds each block.

    Args:
        table: The exact flag counts.
        requests: The preceding requests, whose cells are ignored.
        targets: The targets to group.
        joint_counts: The joint missing counts of all columns of `table`, if already computed.
    """
    if len(targets) < 2:
        return []
    targets = sorted(targets)
    indices = [table.target_indices[target] for target in targets]
    if joint_counts is None:
        chunks = ((chunk.missing[indices].T, chunk.counts) for chunk in table.iter_chunks())
        overall = np.sum([compute_joint_counts(m, m, counts) for m, counts in chunks], axis=0)
    else:
        overall = joint_counts[np.ix_(indices, indices)]
    pairs = _count_unallocated_pairs(table, requests, overall, indices)
    left, right = _find_dependent_pairs(pairs, overall, table.counts.row_count)
    is_linked = np.zeros(overall.shape, bool)
    is_linked[left, right] = is_linked[right, left] = True

    blocks, is_unassigned = [], np.ones(len(targets), bool)
    strengths = pairs.phi[left, right] ** 2 * pairs.joint[left, right]
    order = np.argsort(-strengths.round(6), kind="stable")
    for first, second in zip(left[order].tolist(), right[order].tolist(), strict=True):
        if is_unassigned[first] and is_unassigned[second]:
            core, nested = _grow_block(first, second, is_unassigned, is_linked, pairs)
            is_unassigned[core + nested] = False
            request = AllocationRequest(
                FindingKind.BLOCK,
                tuple(targets[index] for index in sorted(core + nested)),
                core_targets=tuple(targets[index] for index in sorted(core)),
                expected_joint_rows=float(pairs.expected[first, second]),
            )
            blocks.append(request)
    return blocks


def _find_dependent_pairs(
    pairs: _PairCounts, overall: IntArray, row_count: int
) -> tuple[IntArray, IntArray]:
    """Return the two indices of each pair with a strong and significant positive association.

    `overall` has the joint counts in all `row_count` rows, including allocated cells.
    """
    joint, expected = pairs.joint, pairs.expected
    is_strong = (joint > expected) & ((joint >= 2 * expected) | (pairs.phi >= 0.5))
    left, right = np.nonzero(np.triu(is_strong, 1))
    target_count = len(overall)
    test_count = target_count * (target_count - 1) // 2
    is_significant = is_dependent(
        joint[left, right],
        pairs.missing[left, right],
        pairs.missing[right, left],
        pairs.rows[left, right],
        test_count,
    )
    # Targets with identical masks are tested on the whole table, since few residual cells may be
    # left. Each further identical target multiplies the p-value by the same factor.
    left_counts, right_counts = overall.diagonal()[left], overall.diagonal()[right]
    is_identical = (overall[left, right] == left_counts) & (left_counts == right_counts)
    members = np.r_[left[is_identical], right[is_identical]]
    duplicate_counts = np.bincount(members, minlength=target_count)[left]
    pair_scores = compute_neg_log_p_value(left_counts, left_counts, left_counts, row_count)
    pair_threshold = np.log(2 * max(test_count, 1) / FAMILY_WISE_ERROR_RATE)
    thresholds = pair_threshold + (duplicate_counts - 1) * np.log(target_count)
    is_significant |= is_identical & (pair_scores * duplicate_counts >= thresholds)
    return left[is_significant], right[is_significant]


def _grow_block(
    first: int, second: int, is_unassigned: BoolArray, is_linked: BoolArray, pairs: _PairCounts
) -> tuple[list[int], list[int]]:
    """Extend a seed pair. Return the indices of the core targets and of the nested ones.

    Core targets are missing in all of the block's rows. Nested ones are missing only in them.
    """
    joint = pairs.joint
    core, nested = [first, second], []
    min_excess = _MIN_SEED_SIMILARITY * pairs.excess[first, second]
    candidates = np.flatnonzero(is_unassigned & is_linked[core].all(axis=0))
    for index in candidates[np.argsort(-joint[first, candidates], kind="stable")].tolist():
        shared = joint[index, core]
        is_identical = joint[index, index] == joint[first, second] == shared.min()
        if (shared >= _MIN_NESTED_FRACTION * pairs.missing[index, core]).all() and not is_identical:
            nested.append(index)
        elif is_linked[index, core].all() and pairs.excess[index, core].min() >= min_excess:
            core.append(index)
    return core, nested


def _count_unallocated_pairs(
    table: FlagCountTable,
    requests: Sequence[AllocationRequest],
    overall: IntArray,
    indices: list[int],
) -> _PairCounts:
    """Return the pair counts of the targets at `indices`, without the cells of `requests`."""
    size = len(indices)
    joint = overall.copy()
    missing = np.repeat(joint.diagonal()[:, None], size, axis=1)
    rows = np.full(joint.shape, table.counts.row_count)
    # Only the pairs that include a requested target differ from the overall counts.
    requested = {table.target_indices[t] for request in requests for t in request.targets}
    affected = [position for position, index in enumerate(indices) if index in requested]
    if not affected:
        return _PairCounts(joint, missing, rows)
    totals = np.zeros((2 * len(affected), 2 * size), np.int64)
    for chunk in table.iter_chunks():
        for request in requests:
            chunk.allocate(request)
        unallocated = chunk.unallocated[indices]
        flags = np.vstack([unallocated & chunk.missing[indices], unallocated])
        affected_flags = flags[affected + [size + position for position in affected]]
        totals += compute_joint_counts(affected_flags.T, flags.T, chunk.counts)
    upper, lower = np.vsplit(totals, 2)
    both_missing, first_missing = np.hsplit(upper, 2)
    second_missing, both_unallocated = np.hsplit(lower, 2)
    joint[affected], joint[:, affected] = both_missing, both_missing.T
    missing[affected], missing[:, affected] = first_missing, second_missing.T
    rows[affected], rows[:, affected] = both_unallocated, both_unallocated.T
    return _PairCounts(joint, missing, rows)
