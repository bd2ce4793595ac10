"""Sets a finding's verdict, from the user's override, a constraint, inheritance or the model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nullbayes.core.findings import Assessment, Feature, Finding, Override, Verdict
from nullbayes.verdicts.model import load_model

_MAX_REASON_COUNT = 3
_MIN_REASON_LOG_ODDS = 0.15
# The model leaves findings with these features to the user, so each is the whole reason.
_DECISIVE_FEATURES = frozendict(
    {Verdict.POSSIBLE: "doubtful_placeholder", Verdict.UNEXPLAINED: "exception"}
)


def classify_finding(
    features: Sequence[Feature],
    override: Override | None = None,
    inherited: Assessment | None = None,
    declared: Override | None = None,
) -> Assessment:
    """Return the verdict of a finding. This is the only function that sets one.

    Args:
        features: The evidence for the model.
        override: The user's verdict, which takes precedence over everything else.
        inherited: The assessment of another finding that has the same cause. It takes precedence
            over the model.
        declared: The verdict that follows from a dbt test, a contract or a CHECK constraint. Only
            the user's verdict takes precedence over it, on this finding or on the inherited one.
    """
    is_marked = bool(override or (inherited and inherited.is_marked))
    is_declared = not is_marked and bool(declared or (inherited and inherited.is_declared))
    if declared and not is_marked:
        verdict, probability = declared.verdict, float(declared.verdict is Verdict.MISTAKE)
        reasons: tuple[str, ...] = (declared.reason,)
    elif inherited and not (override and override.verdict is not inherited.verdict):
        verdict, probability = inherited.verdict, inherited.defect_probability
        reasons = inherited.reasons
    elif override:
        verdict, probability = override.verdict, float(override.verdict is Verdict.MISTAKE)
        reasons = (override.reason,)
    else:
        values = {feature.id: feature.value for feature in features}
        verdict, probability = load_model().predict(values)
        reasons = _select_reasons(features, load_model().compute_terms(values), verdict)
    is_by_agent = override.is_by_agent if override else bool(inherited and inherited.is_by_agent)
    return Assessment(
        verdict,
        probability,
        reasons,
        tuple(features),
        override,
        is_marked,
        is_by_agent,
        declared,
        is_declared,
    )


def add_features(finding: Finding, features: Sequence[Feature]) -> Finding:
    """Return the finding, classified again with further evidence."""
    if not features or finding.is_overridden:
        return finding
    return replace(finding, assessment=classify_finding((*finding.assessment.features, *features)))


def inherit_assessment(finding: Finding, upstream: Finding) -> Assessment:
    """Return the assessment of a finding that shares the verdict of `upstream`."""
    current = finding.assessment
    return classify_finding(
        current.features, current.override, upstream.assessment, current.declared
    )


def _select_reasons(
    features: Sequence[Feature], terms: Mapping[str, float], verdict: Verdict
) -> tuple[str, ...]:
    """Return the largest terms for the verdict or, without a verdict, the largest of each side."""
    totals: dict[str, float] = defaultdict(float)  # features on one scale share their sentence
    for feature in features:
        if feature.id == _DECISIVE_FEATURES.get(verdict):
            return (feature.reason,)
        totals[feature.reason] += terms[feature.id]
    ranked = sorted(totals, key=lambda reason: -abs(totals[reason]))
    for_mistake = [reason for reason in ranked if totals[reason] >= _MIN_REASON_LOG_ODDS]
    for_intent = [reason for reason in ranked if totals[reason] <= -_MIN_REASON_LOG_ODDS]
    if verdict is Verdict.UNEXPLAINED:
        reasons = [reason for reason in ranked if reason in for_mistake[:1] + for_intent[:1]]
    else:
        reasons = (for_mistake if verdict is Verdict.MISTAKE else for_intent)[:_MAX_REASON_COUNT]
    return tuple(reasons) or ("Nothing in the data says why.",)
