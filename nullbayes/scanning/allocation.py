"""Allocates missing cells to requests in order of precedence, using exact flag counts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nullbayes.core.counts import BoolArray, FlagCounts, IntArray
from nullbayes.core.findings import FindingKind, Proportion
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.placeholders import PlaceholderCandidate
from nullbayes.subgroups.sample import MissingTarget


@immutable(eq=False)
class AllocationRequest:
    """A request for the missing cells in some rows that no preceding request has received.

    Attributes:
        kind: The structural kind of the finding. It is never RULE or PLACEHOLDER.
        targets: The requested cells. All are NULLs, or all have the same placeholders.
        cause: The cause that selects the rows. For an exception, the rule that it violates.
        exemptions: For a violation of `required_unless`, all such rules on the targets. The rows in
            which any of them is NULL are excluded.
        core_targets: For a block, the targets that are all missing in its rows.
        exact_targets: The targets that are missing if and only if the cause is true.
        expected_joint_rows: For a block, the rows that its two seed columns would share by chance.
        doubtful_placeholder: The candidate, if the requested cells may hold real values.
    """

    kind: FindingKind
    targets: tuple[MissingTarget, ...]
    cause: Cause | None = None
    exemptions: tuple[Cause, ...] = ()
    core_targets: tuple[MissingTarget, ...] = ()
    exact_targets: tuple[MissingTarget, ...] = ()
    expected_joint_rows: float = 0
    doubtful_placeholder: PlaceholderCandidate | None = None

    @property
    def is_placeholder(self) -> bool:
        """Whether the requested cells hold placeholders instead of NULLs."""
        return bool(self.targets[0].placeholders)

    @property
    def is_declared(self) -> bool:
        """Whether the user configured the cause."""
        return bool(self.cause and self.cause.is_declared)

    @property
    def missing_object(self) -> str | None:
        """The column that contains the targets, if the request is for the rows that lack it."""
        return self.cause.missing_object if self.cause else None


@immutable(eq=False)
class FlagCountTable:
    """The exact number of rows for each combination of flags that occurs in a table.

    The flags are, in order: one per column, true if it is missing; two per cause, true if its
    conditions are true and if they are not NULL; and one per placeholder value.
    """

    columns: tuple[str, ...]
    causes: tuple[Cause, ...]
    placeholders: tuple[PlaceholderCandidate, ...]
    counts: FlagCounts

    @cached_property
    def target_indices(self) -> dict[MissingTarget, int]:
        """Each target's index in `FlagCountChunk.missing`."""
        targets = [*map(MissingTarget, self.columns), *(c.target for c in self.placeholders)]
        return {target: index for index, target in enumerate(targets)}

    @cached_property
    def cause_indices(self) -> dict[Cause, int]:
        """The index of the first of each cause's two flags."""
        return {cause: len(self.columns) + 2 * index for index, cause in enumerate(self.causes)}

    @cached_property
    def placeholder_slices(self) -> dict[MissingTarget, slice]:
        """The range of flags for the values of each placeholder candidate."""
        start, slices = len(self.columns) + 2 * len(self.causes), {}
        for candidate in self.placeholders:
            stop = start + len(candidate.values)
            slices[candidate.target] = slice(start, stop)
            start = stop
        return slices

    def iter_chunks(self) -> Iterator[FlagCountChunk]:
        """Yield the combinations in chunks of bounded size, with all cells unallocated."""
        for flags, counts in self.counts.iter_chunks():
            yield FlagCountChunk(self, np.ascontiguousarray(flags.T), counts)


class FlagCountChunk:
    """Some flag combinations of a FlagCountTable, with the state of their allocation.

    Every mask has one element per combination, which stands for all table rows that have it.

    Attributes:
        table: The table that the chunk is part of.
        flags: Flags by combinations.
        counts: The number of rows of each combination.
        missing: Targets by combinations: whether the cell is missing.
        unallocated: Targets by combinations: whether the cell is outside all requests so far.
    """

    def __init__(self, table: FlagCountTable, flags: BoolArray, counts: IntArray) -> None:
        self.table, self.flags, self.counts = table, flags, counts
        nulls = flags[: len(table.columns)]
        placeholders = [flags[values].any(axis=0) for values in table.placeholder_slices.values()]
        self.missing = np.vstack([nulls, *placeholders]) if placeholders else nulls
        self.unallocated = np.ones_like(self.missing)
        self._weights = counts.astype(float)

    def count_rows(self, masks: BoolArray) -> IntArray:
        """Return the number of table rows that each of `masks` selects."""
        return np.asarray(masks @ self._weights, np.int64)

    def select_inside(self, cause: Cause) -> BoolArray:
        """Return the mask in which the cause's conditions are true."""
        return np.asarray(self.flags[self.table.cause_indices[cause]])

    def select_known(self, cause: Cause) -> BoolArray:
        """Return the mask in which the cause's conditions are not NULL."""
        return np.asarray(self.flags[self.table.cause_indices[cause] + 1])

    def get_indices(self, targets: Sequence[MissingTarget]) -> list[int]:
        """Return the indices of `targets` in `missing` and `unallocated`."""
        return [self.table.target_indices[target] for target in targets]

    def select_scope(self, request: AllocationRequest) -> BoolArray:
        """Return the mask of the rows that `request` would receive if it came first."""
        if request.exemptions:
            return np.asarray(np.all(list(map(self.select_known, request.exemptions)), axis=0))
        if request.cause is None:
            return np.asarray(self.missing[self.get_indices(request.core_targets)].all(axis=0))
        if request.kind is FindingKind.EXCEPTION:
            return self.select_known(request.cause)
        return self.select_inside(request.cause)

    def allocate(self, request: AllocationRequest) -> tuple[BoolArray, BoolArray]:
        """Allocate the request's cells. Return, per target, those received and those missing."""
        scope, indices = self.select_scope(request), self.get_indices(request.targets)
        if request.core_targets:
            scope &= self.unallocated[self.get_indices(request.core_targets)].all(axis=0)
        received = self.unallocated[indices] & scope
        self.unallocated[indices] &= ~scope
        return received, received & self.missing[indices]


@dataclass(eq=False)
class CellAllocation:
    """The cells that one request has received.

    Attributes:
        request: The request.
        missing_counts: For each target, the missing cells received.
        cell_counts: For each target of a cause, all cells received, missing or not.
        row_count: The rows in which any missing cell was received.
        scope_row_count: The rows that the cause selects, regardless of preceding requests.
        placeholder_counts: The cells received for each placeholder value.
        preceding: For each target, the allocations that received cells in this request's scope.
    """

    request: AllocationRequest
    missing_counts: IntArray
    cell_counts: IntArray
    row_count: int = 0
    scope_row_count: int = 0
    placeholder_counts: Counter[str] = field(default_factory=Counter)
    preceding: dict[MissingTarget, list[CellAllocation]] = field(default_factory=dict)

    @property
    def cells_by_target(self) -> dict[MissingTarget, int]:
        """The number of missing cells of each target that received any."""
        pairs = zip(self.request.targets, self.missing_counts.tolist(), strict=True)
        return {target: count for target, count in pairs if count}

    @property
    def proportions(self) -> dict[MissingTarget, Proportion]:
        """Each target's missing cells among all its cells that the cause received."""
        counts = self.missing_counts.tolist(), self.cell_counts.tolist()
        return dict(zip(self.request.targets, map(Proportion, *counts, strict=True), strict=True))


def allocate_cells(
    table: FlagCountTable,
    requests: Sequence[AllocationRequest],
    missing_counts: Mapping[MissingTarget, int],
) -> list[CellAllocation]:
    """Give each missing cell to the first request that covers it.

    Args:
        table: The exact flag counts.
        requests: The requests, in order of precedence.
        missing_counts: The total number of missing cells of each target.

    Returns:
        One allocation per request, in the same order.
    """
    allocations = [
        CellAllocation(request, *np.zeros((2, len(request.targets)), np.int64))
        for request in requests
    ]
    independent = _find_independent_requests(requests)
    dependent = []
    for allocation in allocations:
        if allocation.request in independent:
            (target,) = allocation.request.targets
            allocation.missing_counts[0] = allocation.row_count = missing_counts[target]
            allocation.preceding[target] = []
        else:
            dependent.append(allocation)
    if dependent:
        for chunk in table.iter_chunks():
            _allocate_chunk(chunk, dependent)
    return allocations


def _allocate_chunk(chunk: FlagCountChunk, allocations: Sequence[CellAllocation]) -> None:
    """Allocate the cells of `chunk`, and add their counts to `allocations`."""
    received: dict[MissingTarget, list[tuple[CellAllocation, BoolArray]]] = defaultdict(list)
    for allocation in allocations:
        request = allocation.request
        cells, missing_cells = chunk.allocate(request)
        allocation.missing_counts += chunk.count_rows(missing_cells)
        allocation.row_count += int(chunk.count_rows(np.asarray(missing_cells.any(axis=0))))
        scope = chunk.select_scope(request)
        if request.cause:
            allocation.cell_counts += chunk.count_rows(cells)
            allocation.scope_row_count += int(chunk.count_rows(scope))
        for target, mask in zip(request.targets, missing_cells, strict=True):
            preceding = allocation.preceding.setdefault(target, [])
            for other, other_mask in received[target]:
                if other not in preceding and (other_mask & scope).any():
                    preceding.append(other)
            received[target].append((allocation, mask))
            if target.placeholders:
                value_flags = chunk.flags[chunk.table.placeholder_slices[target]]
                counts = chunk.count_rows(value_flags & mask).tolist()
                allocation.placeholder_counts.update(
                    dict(zip(target.placeholders, counts, strict=True))
                )


def _find_independent_requests(requests: Sequence[AllocationRequest]) -> set[AllocationRequest]:
    """Return the requests that receive all NULLs of one column, and so need no pass over chunks."""
    request_counts = Counter(target for request in requests for target in request.targets)
    return {
        request
        for request in requests
        if request.kind is FindingKind.SCATTERED and not request.is_placeholder
        if len(request.targets) == request_counts[request.targets[0]] == 1
    }


def count_completed_rows(
    table: FlagCountTable,
    requests: Sequence[AllocationRequest],
    ranked: Sequence[AllocationRequest],
) -> tuple[IntArray, IntArray]:
    """Count the rows that would become complete if the `ranked` requests were fixed.

    Args:
        table: The exact flag counts.
        requests: All requests, in order of precedence.
        ranked: The requests whose cells make a row incomplete, in the order of fixing.

    Returns:
        For each of `ranked`, the rows that it completes alone, and together with those before it.
    """
    index_by_request = {request: index for index, request in enumerate(ranked)}
    independent = _find_independent_requests(requests)
    dependent = [request for request in requests if request not in independent]
    first_targets = [table.target_indices[request.targets[0]] for request in ranked]
    # Ranks start at 1, so that bin 0 collects the rows that are already complete.
    ranks = np.arange(1, len(ranked) + 1, dtype=np.min_scalar_type(len(ranked)))[:, None]
    alone_counts, last_counts = np.zeros((2, len(ranked) + 1))
    for chunk in table.iter_chunks() if ranked else ():
        # These masks are already correct for independent requests. The others are overwritten.
        masks = chunk.missing[first_targets]
        for request in dependent:
            mask = chunk.allocate(request)[1].any(axis=0)
            if request in index_by_request:
                masks[index_by_request[request]] = mask
        last_ranks = (masks * ranks).max(axis=0)
        is_single = masks.sum(axis=0, dtype=ranks.dtype) == 1
        alone_counts += np.bincount(last_ranks[is_single], chunk.counts[is_single], len(ranked) + 1)
        last_counts += np.bincount(last_ranks, chunk.counts, len(ranked) + 1)
    return alone_counts[1:].astype(np.int64), last_counts[1:].cumsum().astype(np.int64)
