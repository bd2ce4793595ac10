"""Collects a finding's facts: exact rates from the attribution, and shapes from the sample."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, pairwise
from statistics import fmean, median

import numpy as np

from nullbayes.core.conditions import Condition, build_not_null_conditions
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.findings import FindingKind, Proportion
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.scanning.allocation import AllocationRequest, CellAllocation
from nullbayes.scanning.attribution import Attribution
from nullbayes.scanning.column_facts import ColumnInspector
from nullbayes.scanning.donors import DonorIndex
from nullbayes.scanning.row_contrast import RowComparer
from nullbayes.subgroups.attributes import AttributeRole, extract_year
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, EncodedColumn
from nullbayes.subgroups.proposals import Proposals
from nullbayes.subgroups.sample import MissingTarget
from nullbayes.verdicts.facts import (
    ColumnFacts,
    ConditionFacts,
    FindingFacts,
    RowContrast,
    RunFacts,
    TableFacts,
    Trend,
)
from nullbayes.verdicts.stand_in_features import StandInFacts

_SIMILAR_SIZE_FACTOR = 6
_AGE_GROUP_COUNT = 5  # the rows are cut into so many groups, from the oldest to the newest
_MIN_STRUCTURAL_ROW_SHARE = 0.15
_MIN_STRUCTURAL_RATE = 0.9


class FactCollector:
    """Collects the facts of the findings of one table."""

    def __init__(self, patterns: PatternCounts, proposals: Proposals, donors: DonorIndex) -> None:
        self._donors = donors
        self._table, self._proposals, self._sample = patterns.table, proposals, proposals.sample
        self._inspector = ColumnInspector(patterns.table, patterns.missing_by_column, proposals)
        self._masks: dict[Cause, BoolArray] = {}
        self._contrasts: dict[AllocationRequest, RowContrast] = {}

    def collect_facts(self, attribution: Attribution) -> list[FindingFacts]:
        """Return the facts of each allocation, in the same order."""
        doubtful = {
            value.target for value in attribution.counts.placeholders if not value.is_likely
        }
        missing_counts: Counter[str] = Counter()
        for target, count in attribution.missing_counts.items():
            missing_counts[target.column] += count * (target not in doubtful)
        table = self._describe_table(attribution.row_count)
        scattered_sizes = sorted(
            allocation.row_count
            for allocation in attribution.allocations
            if allocation.request.kind is FindingKind.SCATTERED
            if not allocation.request.is_placeholder
        )
        return [
            self._describe_finding(attribution, allocation, table, missing_counts, scattered_sizes)
            for allocation in attribution.allocations
        ]

    def _describe_table(self, row_count: int) -> TableFacts:
        columns = self._table.columns

        return TableFacts(
            row_count,
            len(columns),
            numeric_fraction=sum(column.kind.is_number for column in columns) / len(columns),
            is_time_series=self._proposals.series is not None,
            field_keys=frozendict({c.name: c.key for c in columns if c.ancestors}),
        )

    def _describe_finding(
        self,
        attribution: Attribution,
        allocation: CellAllocation,
        table: TableFacts,
        missing_counts: Mapping[str, int],
        scattered_sizes: Sequence[int],
    ) -> FindingFacts:
        request, row_count = allocation.request, allocation.row_count
        is_segment = request.kind is FindingKind.SEGMENT
        cause = (
            request.cause if is_segment and request.cause and not request.cause.is_copy else None
        )
        scope, affected = self._select_scope(request), np.zeros(len(self._sample.draws), bool)
        columns = []
        for target in allocation.cells_by_target:
            is_taken = self._select_taken(allocation.preceding[target])
            cells = self._select_missing(target) & scope & ~is_taken
            affected |= cells
            runs = self._describe_runs(target, cells, is_taken, is_segment)
            missing_count = max(missing_counts[target.column], attribution.missing_counts[target])
            columns.append(
                self._describe_column(attribution, allocation, target, missing_count, cells, runs)
            )
        if request not in self._contrasts and request.kind is not FindingKind.EMPTY:
            named = {column.name for column in columns} | {
                c.column for c in (request.cause.conditions if request.cause else ())
            }
            rows = scope if is_segment else affected
            self._contrasts[request] = self._comparer.compare_rows(rows, named)
        names = {column.name for column in columns}
        other_counts = [n for name, n in missing_counts.items() if n and name not in names]
        first = bisect_left(scattered_sizes, row_count / _SIMILAR_SIZE_FACTOR)
        last = bisect_right(scattered_sizes, row_count * _SIMILAR_SIZE_FACTOR)
        return FindingFacts(
            request.kind,
            table,
            tuple(columns),
            self._contrasts.get(request, RowContrast()),
            row_count,
            cause=self._describe_cause(attribution, allocation, cause) if cause else (),
            segment_share=allocation.scope_row_count / table.row_count,
            median_other_rate=median(other_counts) / table.row_count if other_counts[1:] else 0,
            similar_finding_count=max(last - first - 1, 0),
            awaits_event=bool(cause and cause.awaits_event),
            is_doubtful_placeholder=request.doubtful_placeholder is not None,
            is_overlapped=any(
                not other.request.missing_object
                for others in allocation.preceding.values()
                for other in others
            ),
        )

    def _describe_column(
        self,
        attribution: Attribution,
        allocation: CellAllocation,
        target: MissingTarget,
        missing_count: int,
        cells: BoolArray,
        runs: RunFacts,
    ) -> ColumnFacts:
        """`missing_count` includes placeholders. `cells` are the sampled rows of the finding."""
        segments = attribution.get_segments(target)
        others = {other: inside for other, inside in segments.items() if other is not allocation}
        declared = [inside for other, inside in others.items() if other.request.is_declared]
        undeclared = [inside for other, inside in others.items() if not other.request.is_declared]
        declared_count = sum(inside.part for inside in declared)
        missing_count -= declared_count
        row_count = attribution.row_count - sum(inside.whole for inside in declared)
        target_count = attribution.missing_counts[target] - declared_count
        cell_count = allocation.cells_by_target[target]
        inside = segments.get(allocation, Proportion(0, 0))
        structural_count = sum(
            other.part
            for other in undeclared
            if other.part >= _MIN_STRUCTURAL_RATE * other.whole
            if other.whole > _MIN_STRUCTURAL_ROW_SHARE * row_count
        )
        values, relations = self._inspector.inspect(target.column)
        complement_share = 0.0
        if relations.complement and cells.any():
            complement_share = (
                1 - self._inspector.select_missing(relations.complement)[cells].mean()
            )
        return ColumnFacts(
            target.column,
            values,
            relations,
            runs,
            tuple(text for text in target.placeholders if allocation.placeholder_counts[text]),
            cell_share=cell_count / target_count,
            cell_count=cell_count,
            missing_rate=min(missing_count / row_count, 1),
            rate_inside=inside.rate or 0,
            rate_outside=min((missing_count - inside.part) / max(row_count - inside.whole, 1), 1),
            residual_rate=attribution.compute_rate_elsewhere(allocation, target),
            structural_share=structural_count / target_count,
            other_cause_count=len(undeclared),
            has_mark=any(o.request.is_declared and not o.request.missing_object for o in others),
            fillable_share=self._inspector.compute_fillable_share(target.column, cells),
            complement_share=float(complement_share),
            is_only_exception=self._is_only_exception(allocation.request, target, cells),
            donors=self._donors.describe_cells(target, cells),
            stand_ins=self._describe_stand_ins(attribution, allocation, target, cells),
        )

    def _describe_stand_ins(
        self,
        attribution: Attribution,
        allocation: CellAllocation,
        target: MissingTarget,
        cells: BoolArray,
    ) -> StandInFacts:
        members, counts = self._proposals.member_rows, allocation.placeholder_counts
        member_share = float(members[cells].mean()) if members is not None and cells.any() else 0
        stand_ins = [
            s for c in self._proposals.placeholders if c.target == target for s in c.stand_ins
        ]
        if not (cell_count := sum(counts[stand_in.text] for stand_in in stand_ins)):
            return StandInFacts(member_share=member_share)
        largest = max(stand_ins, key=lambda stand_in: counts[stand_in.text])
        null_count = attribution.missing_counts.get(MissingTarget(target.column), 0)
        null_share = null_count / (null_count + attribution.missing_counts[target])
        return StandInFacts(largest, cell_count / counts.total(), member_share, null_share)

    @cached_property
    def _comparer(self) -> RowComparer:
        return RowComparer(self._sample, self._proposals.attributes)

    def _select_missing(self, target: MissingTarget) -> BoolArray:
        if (index := self._sample.target_indices.get(target)) is not None:
            return np.asarray(self._sample.missing[index])
        if target.placeholders and (data := self._sample.columns.get(target.column)):
            return data.match_texts(target.placeholders)
        return self._inspector.select_missing(target.column)

    def _select_scope(self, request: AllocationRequest) -> BoolArray:
        """Return the sampled rows in which the request takes cells."""
        if request.cause and request.kind is FindingKind.EXCEPTION:
            return self._sample.evaluate(build_not_null_conditions(request.cause.conditions))
        if request.cause:
            if request.cause not in self._masks:
                self._masks[request.cause] = self._sample.evaluate(request.cause.conditions)
            return self._masks[request.cause]
        rows = np.ones(len(self._sample.draws), bool)
        for target in request.core_targets:
            rows &= self._select_missing(target)
        return rows

    def _select_taken(self, allocations: Sequence[CellAllocation]) -> BoolArray:
        rows = np.zeros(len(self._sample.draws), bool)
        for allocation in allocations:
            rows |= self._select_scope(allocation.request)
        return rows

    def _is_only_exception(
        self, request: AllocationRequest, target: MissingTarget, cells: BoolArray
    ) -> bool:
        if request.kind is not FindingKind.EXCEPTION or not request.cause or not cells.any():
            return False
        others = [other for other in request.cause.targets if other != target]
        return bool(others) and fmean(self._select_missing(o)[cells].mean() for o in others) < 0.5

    def _describe_runs(
        self, target: MissingTarget, cells: BoolArray, is_taken: BoolArray, is_segment: bool
    ) -> RunFacts:
        trend_cells = self._select_missing(target) & ~is_taken if is_segment else cells
        trend, years_ago = self._find_trend(trend_cells, is_taken), self._compute_years_ago(cells)
        series, cell_count = (
            self._proposals.series,
            np.count_nonzero(cells & self._sample.is_uniform),
        )
        if is_segment or not series or cell_count < MIN_SUPPORT:
            return RunFacts(trend=trend, years_ago=years_ago)
        runs = series.find_outages(cells, is_taken)
        outage_share = float(runs.row_counts.sum() / cell_count)
        leading_share = float(runs.leading_row_count / cell_count)
        return RunFacts(len(runs.row_counts), outage_share, leading_share, trend, years_ago)

    @cached_property
    def _age_groups(self) -> IntArray | None:
        """Each sampled row's group by age. A further group holds the rows that are left out."""
        if not (time := self._inspector.time_attribute):
            return None
        data, is_uniform = time.data, self._sample.is_uniform
        counts = np.bincount(data.codes[is_uniform], minlength=len(data.values) + 1)[:-1]
        earlier_counts = counts.cumsum() - counts
        groups = earlier_counts * _AGE_GROUP_COUNT // max(int(counts.sum()), 1)
        group_by_code = np.append(groups, _AGE_GROUP_COUNT).clip(max=_AGE_GROUP_COUNT)
        return np.where(is_uniform, group_by_code[data.codes], _AGE_GROUP_COUNT)

    def _find_trend(self, cells: BoolArray, is_taken: BoolArray) -> Trend | None:
        """Return the end of time towards which the missing rate rises steadily, if it does."""
        if self._age_groups is None:
            return None
        missing_counts, row_counts = (
            np.bincount(self._age_groups[rows], minlength=_AGE_GROUP_COUNT + 1)[:-1].tolist()
            for rows in (cells, ~is_taken)
        )
        pairs = zip(missing_counts, row_counts, strict=True)
        rates = [missing_count / row_count for missing_count, row_count in pairs if row_count]
        if len(rates) < 3 or sum(missing_counts) < 2 * MIN_SUPPORT:
            return None
        return "newer" if _is_rising(rates) else "older" if _is_rising(rates[::-1]) else None

    def _compute_years_ago(self, cells: BoolArray) -> float:
        """Return how long before the table's newest row 95% of these cells lie."""
        if not (time := self._inspector.time_attribute):
            return 0
        data = time.data
        codes = np.sort(data.codes[cells & data.known])
        if not len(codes):
            return 0
        last_year = extract_year(data.decode(int(codes[int(0.95 * len(codes))])))
        return extract_year(data.decode(len(data.values) - 1)) - last_year if last_year else 0

    def _describe_cause(
        self, attribution: Attribution, allocation: CellAllocation, cause: Cause
    ) -> tuple[ConditionFacts, ...]:
        cell_counts = allocation.cells_by_target
        is_missing = self._select_missing(max(cell_counts, key=cell_counts.__getitem__))
        parts = []
        for column, group in groupby(cause.conditions, lambda condition: condition.column):
            first, *_ = conditions = tuple(group)
            attribute = self._inspector.attributes.get(column)
            if first.op == "has no match in":
                tables = self._proposals.related_tables
                is_parent = any(table.is_parent for table in tables if table.name == first.value)
                part = ConditionFacts(conditions, AttributeRole.MATCH, 2, is_parent_key=is_parent)
            elif first.op in ("is null", "is not null"):
                null_count = attribution.missing_counts.get(MissingTarget(column), 0)
                rate = null_count / attribution.row_count
                part = ConditionFacts(conditions, AttributeRole.PRESENCE, 2, rate)
            elif not attribute:
                part = ConditionFacts(conditions, None, 0)
            else:
                part = ConditionFacts(conditions, attribute.role, attribute.data.distinct_count)
                if attribute.role in (AttributeRole.TIME, AttributeRole.SERIAL):
                    part = self._locate_period(part, cause, attribute.data, is_missing)
            gated = _find_gated_columns(attribution, conditions) - {t.column for t in cell_counts}
            parts.append(replace(part, gated_columns=tuple(sorted(gated))))
        return tuple(parts)

    def _locate_period(
        self, part: ConditionFacts, cause: Cause, time: EncodedColumn, is_missing: BoolArray
    ) -> ConditionFacts:
        """Return `part` with what lies before and after its interval, in the same segment."""
        sample, in_period = self._sample, self._sample.evaluate(part.conditions)
        other_conditions = [c for c in cause.conditions if c not in part.conditions]
        in_segment = sample.evaluate(other_conditions) & time.known
        codes = time.codes[in_segment & in_period]
        if not len(codes):
            return part
        before = in_segment & (time.codes < codes.min())
        after = in_segment & (time.codes > codes.max())
        # As many rows as the period has, or a tenth of the earlier ones, from just before it.
        earlier = np.flatnonzero(before & sample.is_uniform)
        size = max(min(len(codes) * sample.sampling_rate, len(earlier) / 10), 4 * MIN_SUPPORT)
        newest_first = is_missing[earlier[np.argsort(-time.codes[earlier], kind="stable")]]
        nearest, older = np.split(newest_first, [int(size)])
        return replace(
            part,
            has_values_before=int(np.count_nonzero(before & ~is_missing)) >= 3,
            has_values_after=int(np.count_nonzero(after & ~is_missing)) >= 3,
            rise_before=float(nearest.mean() - older.mean()) if len(older) else 0,
            share_before=len(earlier) / max(int((in_segment & sample.is_uniform).sum()), 1),
            row_share=float(in_period[sample.is_uniform].mean()),
        )


def _find_gated_columns(attribution: Attribution, conditions: tuple[Condition, ...]) -> set[str]:
    """Return the columns that are empty under other conditions on the same column."""
    return {
        target.column
        for allocation in attribution.allocations
        if (cause := allocation.request.cause) and cause.conditions != conditions
        if {condition.column for condition in cause.conditions} == {conditions[0].column}
        for target, inside in allocation.proportions.items()
        if inside.part and inside.part >= _MIN_STRUCTURAL_RATE * inside.whole
    }


def _is_rising(rates: Sequence[float]) -> bool:
    is_steady = all(later - earlier >= -0.05 * rates[-1] for earlier, later in pairwise(rates))
    return is_steady and rates[-1] >= 3 * rates[0] and rates[-1] > 1.2 * rates[-2]
