"""Blocks: groups of columns that are missing in identical or nearly identical rows."""

from collections import defaultdict

import numpy as np

from nullbayes.core.immutable import immutable
from nullbayes.profiling.pairs import PairCounts
from nullbayes.profiling.patterns import PatternCounts

NEARLY_IDENTICAL_PHI = 0.95


@immutable
class Block:
    """Columns that are missing in the same rows, exactly or nearly."""

    columns: tuple[str, ...]
    rows: int  # rows in which all of the columns are missing
    exact: bool
    claimed: bool  # statistically significant


def find_blocks(patterns: PatternCounts, pairs: PairCounts) -> tuple[Block, ...]:
    """Return the exact blocks, then the groups in which all pairs are nearly identical."""
    identical_groups = defaultdict(list)
    for index, first in enumerate(pairs.first_identical_index.tolist()):
        identical_groups[first].append(index)
    exact_groups = [group for group in identical_groups.values() if len(group) > 1]
    near_groups = _find_nearly_identical_groups(pairs, identical_groups)
    flag_by_column = {name: flag for flag, name in enumerate(patterns.columns)}
    row_counts = [int(pairs.missing_counts[group[0]]) for group in exact_groups]
    row_counts += patterns.count_rows_missing_all(
        [[flag_by_column[pairs.columns[i]] for i in group] for group in near_groups]
    )
    blocks = [
        Block(
            tuple(pairs.columns[index] for index in group),
            count,
            exact=position < len(exact_groups),
            claimed=bool(pairs.significant_mask[group[0], group[1]]),
        )
        for position, (group, count) in enumerate(
            zip(exact_groups + near_groups, row_counts, strict=True)
        )
    ]
    return tuple(sorted(blocks, key=lambda b: (not b.exact, -b.rows * len(b.columns))))


def map_block_representatives(blocks: tuple[Block, ...]) -> dict[str, str]:
    """Map each column of a significant block to the first column of that block."""
    # Near blocks come last and contain the exact ones, so their entries take precedence.
    return {name: block.columns[0] for block in blocks if block.claimed for name in block.columns}


def _find_nearly_identical_groups(
    pairs: PairCounts, identical_groups: dict[int, list[int]]
) -> list[list[int]]:
    is_near = pairs.significant_mask & (pairs.phi >= NEARLY_IDENTICAL_PHI)
    is_unassigned = pairs.first_identical_index == np.arange(len(pairs.columns))
    groups = []
    for seed in np.argsort(-pairs.missing_counts, kind="stable").tolist():
        if not is_unassigned[seed]:
            continue
        members, candidates = [seed], is_near[seed] & is_unassigned
        while candidates.any():
            members.append(int(np.where(candidates, pairs.phi[seed], -1).argmax()))
            candidates &= is_near[members[-1]]
        is_unassigned[members] = False
        if len(members) > 1:
            groups.append(sorted(index for member in members for index in identical_groups[member]))
    return groups
