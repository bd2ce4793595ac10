"""Finds a lead for missing values without a cause: a category in which they are more frequent."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from nullbayes.core.conditions import Condition
from nullbayes.core.findings import Finding, FindingKind, Lead, Proportion, Verdict
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.row_predicates import RowLocator
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.subgroups.contingency import compute_significance_threshold
from nullbayes.subgroups.encoded_column import MIN_SUPPORT
from nullbayes.subgroups.proposals import Proposals
from nullbayes.subgroups.sample import MissingTarget
from nullbayes.subgroups.subgroup import compute_log_likelihood_gain

_MAX_FINDING_COUNT = 10  # per table
_MAX_DISTINCT_COUNT = 100
_MIN_ODDS_RATIO = 3


def add_leads(
    source: Source, locator: RowLocator, proposals: Proposals, findings: Sequence[Finding]
) -> list[Finding]:
    """Return the findings, with a lead added to the largest undecided ones that have no cause.

    Leads are chosen on the sample, and then counted on the whole table in one query.
    """
    uncaused = [
        finding
        for finding in sorted(findings, key=lambda finding: -finding.cells)
        if finding.kind in (FindingKind.SCATTERED, FindingKind.BLOCK) and not finding.overlapped
        if finding.verdict is not Verdict.INTENDED
    ][:_MAX_FINDING_COUNT]
    conditions = {
        finding.id: (finding, condition)
        for finding in uncaused
        if (condition := _find_lead_condition(proposals, finding.columns, len(uncaused)))
    }
    if not conditions:
        return list(findings)
    relation = locator.relation
    flags = []
    for finding, condition in conditions.values():
        in_category = relation.build_predicate([condition])
        flags += [in_category, nodes.build_and([in_category, locator.build_predicate(finding)])]
    counts = count_flags(source, relation, flags)
    leads = {}
    for (finding, condition), (row_count, missing_count) in zip(
        conditions.values(), batched(counts.sum_flags().tolist(), 2, strict=True), strict=True
    ):
        outside = Proportion(finding.rows - missing_count, counts.row_count - row_count)
        lead = Lead(condition, Proportion(missing_count, row_count), outside)
        leads[finding.id] = replace(finding, details=replace(finding.details, lead=lead))
    return [leads.get(finding.id, finding) for finding in findings]


def _find_lead_condition(
    proposals: Proposals, columns: Sequence[str], search_count: int
) -> Condition | None:
    """Return the category with the most significant excess of missing values, if it is large."""
    sample = proposals.sample
    indices = [sample.target_indices.get(MissingTarget(name)) for name in columns]
    is_missing = sample.missing[[index for index in indices if index is not None]].all(axis=0)
    cases, controls = np.flatnonzero(is_missing), np.flatnonzero(~is_missing & sample.is_uniform)
    attributes = [
        attribute
        for attribute in proposals.attributes
        if attribute.allows_lists and not attribute.cost and attribute.name not in columns
        if attribute.data.distinct_count <= _MAX_DISTINCT_COUNT
    ]
    best_gain = compute_significance_threshold(
        search_count * sum(attribute.data.distinct_count for attribute in attributes)
    )
    best = None
    for data in (attribute.data for attribute in attributes):
        case_counts, control_counts = (
            np.bincount(data.codes[rows], minlength=data.nameable_count)[: data.nameable_count]
            for rows in (cases, controls)
        )
        for code in np.flatnonzero(case_counts >= MIN_SUPPORT).tolist():
            case_count, control_count = int(case_counts[code]), int(control_counts[code])
            odds_inside = case_count * (len(controls) - control_count)
            if odds_inside < _MIN_ODDS_RATIO * control_count * (len(cases) - case_count):
                continue
            gain = compute_log_likelihood_gain(
                case_count, case_count + control_count, len(cases), len(cases) + len(controls)
            )
            if gain > best_gain:
                best_gain, best = gain, Condition(data.column.name, "=", data.decode(code))
    return best
