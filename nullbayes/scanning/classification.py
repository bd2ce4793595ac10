"""The classify stage of a scan: turns each allocation of cells into a finding with a verdict."""

from dataclasses import replace

from nullbayes.core.conditions import negate_conditions
from nullbayes.core.findings import (
    Assessment,
    Finding,
    FindingDetails,
    FindingKind,
    Proportion,
    SegmentStatistics,
)
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.scanning.allocation import CellAllocation
from nullbayes.scanning.attribution import Attribution
from nullbayes.scanning.donors import DonorIndex
from nullbayes.scanning.finding_facts import FactCollector
from nullbayes.scanning.ids import compute_finding_id
from nullbayes.scanning.overrides import TableOverrides
from nullbayes.subgroups.covering import MIN_OUTAGE_COUNT
from nullbayes.subgroups.proposals import Proposals
from nullbayes.verdicts.classification import classify_finding
from nullbayes.verdicts.facts import FindingFacts
from nullbayes.verdicts.features import extract_features
from nullbayes.verdicts.recoverable_values import add_donor_features
from nullbayes.verdicts.stand_in_features import add_stand_in_features


class AllocationClassifier:
    """Builds and classifies the findings of one table.

    Attributes:
        in_outages: The classified allocations whose cells the sample shows to come in runs.
    """

    def __init__(
        self,
        patterns: PatternCounts,
        proposals: Proposals,
        overrides: TableOverrides,
        donors: DonorIndex,
    ) -> None:
        self._table, self._overrides = patterns.table, overrides
        self._column_indices = {name: index for index, name in enumerate(self._table.column_names)}
        self._collector = FactCollector(patterns, proposals, donors)
        self.in_outages: set[CellAllocation] = set()

    def classify(self, attribution: Attribution) -> list[Finding]:
        """Return a finding for each allocation, in the same order."""
        findings, used_ids = [], set[str]()
        all_facts = self._collector.collect_facts(attribution)
        for allocation, facts in zip(attribution.allocations, all_facts, strict=True):
            if _is_in_outages(facts):
                self.in_outages.add(allocation)
            donors = [(column.name, column.cell_count, column.donors) for column in facts.columns]
            features = add_donor_features(extract_features(facts), donors)
            stand_ins = [(c.name, c.cell_count, c.stand_ins) for c in facts.columns]
            features = add_stand_in_features(features, stand_ins)
            finding = self._build_finding(attribution, allocation, classify_finding(features))
            finding = replace(finding, id=compute_finding_id(finding, used_ids))
            used_ids.add(finding.id)
            override = self._overrides.find_override(finding, allocation)
            declared = self._overrides.find_declared_override(finding, allocation, attribution)
            if override or declared:
                assessment = classify_finding(features, override, declared=declared)
                finding = replace(finding, assessment=assessment)
            findings.append(finding)
        return findings

    def _build_finding(
        self, attribution: Attribution, allocation: CellAllocation, assessment: Assessment
    ) -> Finding:
        request, cause = allocation.request, allocation.request.cause
        cell_counts = allocation.cells_by_target
        targets = sorted(cell_counts, key=lambda target: self._column_indices[target.column])
        cells_by_column = {target.column: cell_counts[target] for target in targets}
        is_exception = request.kind is FindingKind.EXCEPTION
        conditions = cause.conditions if cause else ()
        if request.doubtful_placeholder:
            conditions = request.doubtful_placeholder.conditions
        inside, segment = None, None
        if request.kind is FindingKind.SEGMENT:
            inside, segment = _summarize_segment(attribution, allocation)
        return Finding(
            "",
            self._table.name,
            request.kind,
            negate_conditions(conditions) if is_exception else conditions,
            allocation.row_count,
            cells_by_column,
            assessment,
            weight=self._overrides.get_weight(cells_by_column),
            placeholders=dict(+allocation.placeholder_counts),
            inside=inside,
            outside=None if is_exception else attribution.count_residual(targets),
            segment=segment,
            broken_rule=conditions if is_exception else (),
            overlapped=any(allocation.preceding.values()),
            details=FindingDetails(expected_joint_rows=request.expected_joint_rows),
        )


def _is_in_outages(facts: FindingFacts) -> bool:
    column = max(facts.columns, key=lambda column: column.cell_count)
    has_several = column.runs.outage_count >= MIN_OUTAGE_COUNT - 1
    is_mostly_in_runs = column.runs.outage_share >= 0.5 >= column.residual_rate
    return has_several and is_mostly_in_runs and not facts.is_doubtful_placeholder


def _summarize_segment(
    attribution: Attribution, allocation: CellAllocation
) -> tuple[Proportion, SegmentStatistics]:
    request = allocation.request
    insides = {target: inside for target, inside in allocation.proportions.items() if inside.part}
    rates = [inside.part / inside.whole for inside in insides.values()]
    cell_counts = [inside.whole for inside in insides.values()]
    awaits_event = bool(request.cause and request.cause.awaits_event)
    return Proportion(int(allocation.missing_counts.sum()), sum(cell_counts)), SegmentStatistics(
        min(rates),
        max(rates),
        exact_columns=() if awaits_event else tuple(t.column for t in request.exact_targets),
        is_remainder=min(cell_counts) < allocation.scope_row_count,
        has_other_causes=any(len(attribution.get_segments(target)) > 1 for target in insides),
        awaits_event=awaits_event,
    )
