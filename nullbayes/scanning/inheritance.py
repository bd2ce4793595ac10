"""Links a view's findings to the upstream findings whose missing values it inherits."""

from collections.abc import Iterable
from dataclasses import replace

from nullbayes.core.findings import Finding, Verdict
from nullbayes.scanning.ranking import TableReport, compute_rank_key
from nullbayes.verdicts.classification import inherit_assessment
lazy from nullbayes.core.origins import NullOrigin, OriginKind

type FindingKey = tuple[str, str]  # a finding's table name and id


def list_upstream_chain(finding: Finding) -> list[Finding]:
    """Return `finding` and those upstream of it, ending with the one where the NULLs originate."""
    return [finding, *list_upstream_chain(finding.follows)] if finding.follows else [finding]


def replace_findings(report: TableReport, findings: Iterable[Finding]) -> TableReport:
    """Return `report` with `findings`, ranked and split into fixes and rules by their verdicts."""
    ranked = sorted(findings, key=compute_rank_key)
    rules = tuple(finding for finding in ranked if finding.verdict is Verdict.INTENDED)
    return replace(report, fixes=tuple(ranked[len(rules) :]), rules=rules)


def inherit_verdict(finding: Finding, upstream: Finding) -> Finding:
    """Return `finding` with the verdict of `upstream`, unless an override sets another."""
    assessment = inherit_assessment(finding, upstream)
    if assessment.verdict is not upstream.verdict:
        root = list_upstream_chain(upstream)[-1]
        origin = root.origin or NullOrigin(OriginKind.STORED, root.table, root.columns[0])
        details = replace(finding.details, detached_from=(root.table, root.id))
        return replace(finding, origin=origin, follows=None, assessment=assessment, details=details)
    return replace(finding, follows=upstream, assessment=assessment)
