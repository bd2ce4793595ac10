"""The attribute stage of a scan: gives each missing cell to exactly one finding."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from nullbayes.core.findings import Finding, FindingKind, Proportion, Verdict
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.scanning.allocation import (
    AllocationRequest,
    CellAllocation,
    FlagCountTable,
    allocate_cells,
)
from nullbayes.scanning.confirmation import confirm_causes
from nullbayes.scanning.ranking import compute_rank_key
from nullbayes.scanning.residual_blocks import find_residual_blocks
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.contingency import NEARLY_ALWAYS_MISSING_RATE
from nullbayes.subgroups.sample import MissingTarget

_MIN_SPARSE_FIELD_RATE = 0.75
_MIN_SPARSE_GROUP_SIZE = 3

type Classifier = Callable[[Attribution], list[Finding]]  # one finding per allocation


class Declarations(Protocol):
    """What this stage needs of the user's rules and marks. `TableOverrides` provides it."""

    def get_precedence(self, cause: Cause | None) -> int:
        """Return the order in which `cause` takes its cells, lowest first."""

    def list_targets_required_outside(self, cause: Cause | None) -> tuple[MissingTarget, ...]:
        """Return the targets of `cause` if it is a `required_unless` rule, and else none."""

    def has_residual_mark(self, target: MissingTarget) -> bool:
        """Return whether marks cover the residual of `target` alone."""

    def find_residual_mark(self, finding: Finding) -> Hashable | None:
        """Return the mark that covers a finding without a cause, if there is one."""

    def get_sparse_field_group(self, target: MissingTarget) -> Hashable | None:
        """Return a key that is equal for fields that may share a finding, or None if it may not."""


class Attribution:
    """The cells that each of several requests receives, when they are served in order.

    Attributes:
        counts: The table's exact counts.
        requests: The requests, in order of precedence.
        missing_counts: The number of missing cells of each target.
        allocations: The allocations of the requests that received any cell.
    """

    def __init__(
        self,
        counts: FlagCountTable,
        requests: Sequence[AllocationRequest],
        missing_counts: Mapping[MissingTarget, int],
    ) -> None:
        self.counts, self.requests, self.missing_counts = counts, requests, missing_counts
        allocations = allocate_cells(counts, requests, missing_counts)
        self.allocations = [allocation for allocation in allocations if allocation.row_count]
        self._segments: dict[MissingTarget, dict[CellAllocation, Proportion]] = defaultdict(dict)
        for allocation in self.allocations:
            if allocation.request.kind is FindingKind.SEGMENT:
                for target, inside in allocation.proportions.items():
                    self._segments[target][allocation] = inside

    @property
    def row_count(self) -> int:
        return self.counts.counts.row_count

    def get_segments(self, target: MissingTarget) -> Mapping[CellAllocation, Proportion]:
        """Return the target's missing cells and all its cells in each of its causes."""
        return self._segments.get(target, {})

    def count_residual(self, targets: Sequence[MissingTarget]) -> Proportion:
        """Return the targets' missing cells among those that lie in no cause's rows."""
        segments = [inside for target in targets for inside in self.get_segments(target).values()]
        return Proportion(
            sum(self.missing_counts[target] for target in targets) - sum(s.part for s in segments),
            len(targets) * self.row_count - sum(s.whole for s in segments),
        )

    def compute_rate_elsewhere(self, allocation: CellAllocation, target: MissingTarget) -> float:
        """Return the missing rate outside this cause and those in which it is near 100%."""
        parts = [self.count_residual([target])] + [
            inside
            for other, inside in self.get_segments(target).items()
            if other is not allocation and inside.part < NEARLY_ALWAYS_MISSING_RATE * inside.whole
        ]
        return sum(part.part for part in parts) / max(sum(part.whole for part in parts), 1)


def attribute_cells(
    counts: FlagCountTable, patterns: PatternCounts, overrides: Declarations, classify: Classifier
) -> Attribution:
    """Allocate the missing cells to causes, then to exceptions, blocks and single columns.

    Args:
        counts: The exact counts of the proposed causes and placeholders.
        patterns: The table's patterns of missing values.
        overrides: The user's rules and marks.
        classify: Gives provisional verdicts. Intended causes take their cells first, and only
            they have exceptions.
    """
    missing_counts = _count_missing_cells(counts, patterns)

    def classify_requests(
        requests: Sequence[AllocationRequest],
    ) -> dict[AllocationRequest, Finding]:
        attribution = Attribution(counts, requests, missing_counts)
        served = (allocation.request for allocation in attribution.allocations)
        return dict(zip(served, classify(attribution), strict=True))

    findings = classify_requests(
        confirm_causes(counts, len(patterns.missing_by_column.partially_missing))
    )
    exemptions = [c for c in counts.causes if overrides.list_targets_required_outside(c)]
    causes = sorted(
        findings, key=lambda r: (overrides.get_precedence(r.cause), compute_rank_key(findings[r]))
    )
    rules = [request for request in causes if findings[request].verdict is Verdict.INTENDED]
    violations = _build_violation_requests(exemptions)
    exceptions = list(
        _iter_exceptions(r for r in rules if r.cause not in exemptions and not r.missing_object)
    )
    ordered = _order_around_violations(causes, findings, violations)

    doubtful = {value.target: value for value in counts.placeholders if not value.is_likely}
    targets = [t for t, count in missing_counts.items() if count and t not in doubtful]
    partial = [target for target in targets if missing_counts[target] < counts.counts.row_count]
    sparse_groups = _group_sparse_fields(counts, causes, missing_counts, partial, overrides)
    grouped = {target for group in sparse_groups for target in group}
    partial = [target for target in partial if target not in grouped]
    exhausted = _find_exhausted_targets([*violations, *exceptions], missing_counts)
    groupable = [t for t in partial if t not in exhausted and not overrides.has_residual_mark(t)]
    empty = [
        AllocationRequest(FindingKind.EMPTY, (target,))
        for target in targets
        if missing_counts[target] == counts.counts.row_count
    ]
    requests = [
        *ordered,
        *exceptions,
        *_iter_blocks(counts, patterns, causes, groupable),
        *(AllocationRequest(FindingKind.SCATTERED, (target,)) for target in partial),
        *(AllocationRequest(FindingKind.SCATTERED, group) for group in sparse_groups),
        *_merge_empty_columns(classify_requests(empty), overrides),
        *(
            AllocationRequest(FindingKind.SCATTERED, (target,), doubtful_placeholder=value)
            for target, value in doubtful.items()
        ),
    ]
    return Attribution(counts, requests, missing_counts)


def _count_missing_cells(
    counts: FlagCountTable, patterns: PatternCounts
) -> dict[MissingTarget, int]:
    """Return the number of NULLs of each column, and that of each group of placeholders."""
    totals = {
        MissingTarget(name): count for name, count in patterns.missing_by_column.missing.items()
    }
    for chunk in counts.iter_chunks() if counts.placeholders else ():
        for target in counts.placeholder_slices:
            count = int(chunk.count_rows(chunk.missing[counts.target_indices[target]]))
            totals[target] = totals.get(target, 0) + count
    return totals


def _iter_exceptions(rules: Iterable[AllocationRequest]) -> Iterator[AllocationRequest]:
    """Yield a request for the cells outside each intended cause that is exact."""
    for rule in rules:
        if rule.exact_targets:
            yield AllocationRequest(FindingKind.EXCEPTION, rule.exact_targets, rule.cause)


def _build_violation_requests(exemptions: Sequence[Cause]) -> list[AllocationRequest]:
    """Return requests for the cells that `required_unless` rules require."""
    targets_by_rules: dict[tuple[Cause, ...], list[MissingTarget]] = defaultdict(list)
    for target in dict.fromkeys(target for cause in exemptions for target in cause.targets):
        targets_by_rules[tuple(c for c in exemptions if target in c.targets)].append(target)
    return [
        AllocationRequest(FindingKind.EXCEPTION, tuple(targets), rules[0], exemptions=rules)
        for rules, targets in targets_by_rules.items()
    ]


def _order_around_violations(
    causes: Sequence[AllocationRequest],
    findings: Mapping[AllocationRequest, Finding],
    violations: Sequence[AllocationRequest],
) -> list[AllocationRequest]:
    """Merge the requests so that only a declared cause or a mistake takes a required cell."""
    required = {target for request in violations for target in request.targets}
    deferred = [
        request
        for request in causes
        if not (request.is_declared or required.isdisjoint(request.targets))
        and findings[request].verdict is not Verdict.MISTAKE
    ]
    # Exempt rows without a missing cell have no finding, but must not count as required rows.
    exempt_rows = [
        AllocationRequest(FindingKind.SEGMENT, request.targets, cause)
        for request in violations
        for cause in request.exemptions
    ]
    return [*(r for r in causes if r not in deferred), *exempt_rows, *violations, *deferred]


def _find_exhausted_targets(
    exceptions: Sequence[AllocationRequest], missing_counts: Mapping[MissingTarget, int]
) -> set[MissingTarget]:
    """Return the targets with no cell left: their rule's conditions are never NULL."""
    return {
        target
        for request in exceptions
        if request.cause
        and not any(
            missing_counts.get(MissingTarget(condition.column))
            for cause in request.exemptions or [request.cause]
            for condition in cause.conditions
            if condition.values
        )
        for target in request.targets
    }


def _group_sparse_fields(
    counts: FlagCountTable,
    causes: Sequence[AllocationRequest],
    missing_counts: Mapping[MissingTarget, int],
    targets: Sequence[MissingTarget],
    overrides: Declarations,
) -> list[tuple[MissingTarget, ...]]:
    """Return groups of nested fields that are missing in most of the rows that no cause covers.

    JSON often has dozens of optional keys, which would otherwise have one finding each.
    """
    keys = {target: key for target in targets if (key := overrides.get_sparse_field_group(target))}
    if not keys:
        return []
    attribution = Attribution(counts, causes, missing_counts)
    groups = defaultdict(list)
    for target, key in keys.items():
        if (attribution.count_residual([target]).rate or 0) >= _MIN_SPARSE_FIELD_RATE:
            groups[key].append(target)
    return [tuple(group) for group in groups.values() if len(group) >= _MIN_SPARSE_GROUP_SIZE]


def _iter_blocks(
    counts: FlagCountTable,
    patterns: PatternCounts,
    causes: Sequence[AllocationRequest],
    targets: Sequence[MissingTarget],
) -> Iterator[AllocationRequest]:
    """Yield the blocks among NULLs, and those among columns with the same placeholders."""
    for values in sorted({target.placeholders for target in targets}):
        group = [target for target in targets if target.placeholders == values]
        yield from find_residual_blocks(
            counts, causes, group, None if values else patterns.joint_missing_counts
        )


def _merge_empty_columns(
    findings: Mapping[AllocationRequest, Finding], overrides: Declarations
) -> list[AllocationRequest]:
    """Return one request for the empty columns of each verdict and mark."""
    groups: dict[object, list[MissingTarget]] = defaultdict(list)
    for request, finding in findings.items():
        mark = overrides.find_residual_mark(finding)  # no mark would cover the union of two
        basis = finding.marked, finding.declared, mark
        key = finding.verdict, basis, request.targets[0].placeholders
        groups[key] += request.targets
    return [AllocationRequest(FindingKind.EMPTY, tuple(group)) for group in groups.values()]
