"""Unit tests of cell allocation, confirmation and residual blocks, against row masks."""

import numpy as np
import pyarrow as pa
import pytest

from nullbayes.core.findings import FindingKind
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.allocation import (
    AllocationRequest,
    FlagCountTable,
    allocate_cells,
    count_completed_rows,
)
from nullbayes.scanning.confirmation import confirm_causes
from nullbayes.scanning.residual_blocks import find_residual_blocks
from nullbayes.sources.session import open_session
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.sample import MissingTarget

ROW_COUNT = 2000
A, B, C = map(MissingTarget, "abc")


def build_count_table(missing, cause_masks):
    """Return the counts of the targets' `missing` masks, and of causes that are never NULL."""
    masks = list(missing.values())
    for mask in cause_masks.values():
        masks += [mask, np.ones(ROW_COUNT, bool)]
    data = pa.table({f"f{i}": pa.array(np.ones(ROW_COUNT), mask=m) for i, m in enumerate(masks)})
    with open_session(data, {}) as session, session.open_single_table() as relation:
        flags = [relation.build_missing_predicate(name) for name in data.column_names]
        counts = count_flags(session.source, relation, flags)
    return FlagCountTable(tuple(t.column for t in missing), tuple(cause_masks), (), counts)


@pytest.fixture
def draw_mask():
    rng = np.random.default_rng(0)
    return lambda rate: rng.random(ROW_COUNT) < rate


def test_each_cell_goes_to_the_first_request_that_covers_it(draw_mask):
    first, second = draw_mask(0.3), draw_mask(0.3)
    missing = {A: draw_mask(0.5), B: draw_mask(0.2)}
    causes = {Cause((), (A,), 0): first, Cause((), (A,), 0): second}
    table = build_count_table(missing, causes)
    requests = [AllocationRequest(FindingKind.SEGMENT, (A,), cause) for cause in causes]
    requests += [AllocationRequest(FindingKind.SCATTERED, (target,)) for target in missing]
    expected = [missing[A] & rows for rows in (first, second & ~first, ~first & ~second)]
    expected.append(missing[B])

    allocations = allocate_cells(table, requests, {t: mask.sum() for t, mask in missing.items()})
    assert [a.row_count for a in allocations] == [mask.sum() for mask in expected]
    assert allocations[1].scope_row_count == second.sum()
    assert allocations[1].preceding == {A: [allocations[0]]}

    alone, cumulative = count_completed_rows(table, requests, requests)
    request_counts = np.sum(expected, axis=0)
    assert alone.tolist() == [(mask & (request_counts == 1)).sum() for mask in expected]
    assert cumulative.tolist() == [
        ((request_counts > 0) & (np.sum(expected[:count], axis=0) == request_counts)).sum()
        for count in range(1, 5)
    ]


def test_confirmation_discards_unrelated_causes_and_targets_unless_declared(draw_mask):
    segment = draw_mask(0.2)
    real, unrelated = Cause((), (A, B), 5), Cause((), (C,), 5)
    declared = Cause((), (C,), 0, is_declared=True)
    table = build_count_table(
        {A: segment, B: draw_mask(0.2), C: draw_mask(0.2)},
        {real: segment, unrelated: draw_mask(0.2), declared: draw_mask(0.2)},
    )
    assert [(r.cause, r.targets, r.exact_targets) for r in confirm_causes(table, 3)] == [
        (real, (A,), (A,)),
        (declared, (C,), ()),
    ]


def test_block_is_found_unless_a_cause_covers_its_rows(draw_mask):
    shared, cause = draw_mask(0.2), Cause((), (A, B), 0)
    missing = {A: shared | draw_mask(0.03), B: shared | draw_mask(0.03), C: draw_mask(0.2)}
    table = build_count_table(missing, {cause: shared})
    assert [block.targets for block in find_residual_blocks(table, [], [A, B, C])] == [(A, B)]
    request = AllocationRequest(FindingKind.SEGMENT, (A, B), cause)
    assert find_residual_blocks(table, [request], [A, B, C]) == []
