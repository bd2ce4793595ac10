"""The JSON documents of `explain`, `mcar`, `history` and the classifier commands."""

from collections.abc import Iterable, Sequence

import numpy as np

from nullbayes.core.alerts import Acceptance, RunSummary, Trend
from nullbayes.core.discretization import ExcludedColumn
from nullbayes.reporting.json_output import (
    JSON_FORMAT_VERSION,
    JsonObject,
    pick_attributes,
    serialize_finding,
    serialize_predictor_evidence,
    to_finite_float,
)
from nullbayes.stats.naive_bayes import rank_attributes
lazy from nullbayes.classifier.metrics import Evaluation
lazy from nullbayes.classifier.model import Classifier, ScoredCase
lazy from nullbayes.classifier.probability_tree import ProbabilityTree
lazy from nullbayes.diagnostics.mcar import CompleteCaseBias
lazy from nullbayes.diagnostics.missingness_model import Explanation, StateLikelihood
lazy from nullbayes.reporting.audit_formats import serialize_alert
lazy from nullbayes.reporting.mcar_text import describe_bias

MEAN_SHIFT_KEYS = "column all_rows complete_rows deviations is_clear"
_MAX_STATES = 20


def serialize_explanation(explanation: Explanation, show_all: bool) -> JsonObject:
    """Return the keys of the `explain` document that follow the prior and the posterior."""
    limit = None if show_all else _MAX_STATES
    predictor, what_if = explanation.predictor, explanation.what_if
    factors = what_if.prediction.factors if what_if else ()
    return {
        "given": [
            {"column": f.attribute, "state": f.state, "likelihoods": f.likelihoods.tolist()}
            for f in factors
        ],
        "findings": [serialize_finding(finding) for finding in explanation.findings],
        "auc": predictor and predictor.auc,
        "evidence": [*map(serialize_predictor_evidence, predictor.evidence)] if predictor else [],
        "predicts": list(explanation.predicts),
        "profiles": _serialize_states(explanation.state_likelihoods),
        "typical": _serialize_states(explanation.list_typical_states()[:limit]),
        "telling": _serialize_states(explanation.rank_discriminative_states()[:limit]),
    }


def _serialize_states(states: Iterable[StateLikelihood]) -> list[JsonObject]:
    return [
        {
            **pick_attributes(state, "column state if_missing if_present"),
            "weight": to_finite_float(state.weight),
        }
        for state in states
    ]


def serialize_bias(source: str, bias: CompleteCaseBias, notes: Sequence[str]) -> JsonObject:
    """Return the `mcar` document."""
    return {
        "format": JSON_FORMAT_VERSION,
        "source": source,
        **pick_attributes(bias, "table statistic df p_value patterns is_biased"),
        "message": describe_bias(bias),
        **pick_attributes(bias, "rows complete_rows dropped_rows tested_rows tested_columns"),
        "means": _serialize_each(bias.means, MEAN_SHIFT_KEYS),
        "shares": _serialize_each(bias.shares, "column value all_rows complete_rows"),
        **serialize_exclusions_and_notes(bias.left_out, notes),
    }


def serialize_history(
    runs: Sequence[RunSummary],
    total_run_count: int,
    trends: Sequence[Trend],
    acceptances: Sequence[Acceptance],
) -> JsonObject:
    """Return the `history` document."""
    return {
        "format": JSON_FORMAT_VERSION,
        "total_runs": total_run_count,
        "runs": [
            {
                **pick_attributes(run, "number at status tables rows"),
                "findings": [serialize_alert(alert) for alert in run.findings],
                "errors": list(run.errors),
            }
            for run in runs
        ],
        "trends": [
            {
                **pick_attributes(trend, "table column measure step"),
                "points": _serialize_each(trend.points, "at rows rate low high failed"),
            }
            for trend in trends
        ],
        "accepted": [
            {"at": acceptance.at, **serialize_alert(acceptance.finding)}
            for acceptance in acceptances
        ],
    }


def serialize_model_summary(classifier: Classifier, notes: Sequence[str]) -> JsonObject:
    """Return the `train` document, which differs from the stored model."""
    naive_bayes = classifier.naive_bayes
    attributes = []
    for attribute, bits in rank_attributes(naive_bayes):
        rows = zip(
            attribute.states,
            naive_bayes.compute_likelihoods(attribute),
            attribute.counts,
            strict=True,
        )
        likelihoods = {
            state: map_to_classes(classifier, row) for state, row, counts in rows if counts.any()
        }
        attributes.append({"column": attribute.name, "bits": bits, "likelihoods": likelihoods})
    return {
        "format": JSON_FORMAT_VERSION,
        "table": classifier.table,
        "target": classifier.target.column,
        "rows": int(classifier.class_row_counts.sum()),
        "alpha": naive_bayes.alpha,
        "priors": map_to_classes(classifier, naive_bayes.priors),
        "attributes": attributes,
        **serialize_exclusions_and_notes(classifier.left_out, notes),
    }


def serialize_case(classifier: Classifier, case: ScoredCase) -> JsonObject:
    """Return the `predict --given` document."""
    prediction = case.prediction
    log_scores = map_to_classes(classifier, prediction.log_scores)
    return {
        "format": JSON_FORMAT_VERSION,
        "target": classifier.target.column,
        "predicted": case.predicted,
        "priors": map_to_classes(classifier, prediction.priors),
        "evidence": [
            {
                "column": factor.attribute,
                "state": factor.state,
                "likelihoods": map_to_classes(classifier, factor.likelihoods),
            }
            for factor in prediction.factors
        ],
        "no_evidence": dict(case.ignored),
        "scores": map_to_classes(classifier, np.exp(prediction.log_scores)),
        "log_scores": {name: to_finite_float(score) for name, score in log_scores.items()},
        "posteriors": map_to_classes(classifier, prediction.posteriors),
    }


def map_to_classes(classifier: Classifier, values: Iterable[float]) -> dict[str, float]:
    """Return `values`, which are in class order, keyed by class name."""
    return dict(zip(classifier.classes, map(float, values), strict=True))


def serialize_evaluation(
    source: str, evaluation: Evaluation, excluded: Sequence[ExcludedColumn], notes: Sequence[str]
) -> JsonObject:
    """Return the `evaluate` document."""
    class_names = [metrics.name for metrics in evaluation.classes]
    confusion_rows = (dict(zip(class_names, row, strict=True)) for row in evaluation.confusion)
    return {
        "format": JSON_FORMAT_VERSION,
        "source": source,
        **pick_attributes(evaluation, "target folds rows accuracy baseline majority auc log_loss"),
        **pick_attributes(evaluation, "positive calibrated"),
        "classes": _serialize_each(evaluation.classes, "name rows precision recall auc"),
        "calibration": _serialize_each(evaluation.calibration, "low high rows predicted observed"),
        "lift": _serialize_each(evaluation.lift, "share captured lift"),
        "confusion": dict(zip(class_names, confusion_rows, strict=True)),
        **serialize_exclusions_and_notes(excluded, notes),
    }


def serialize_branches(tree: ProbabilityTree) -> list[JsonObject]:
    """Return the branches of a probability tree, each with its leaves."""
    return [
        {
            **pick_attributes(branch, "label probability"),
            "leaves": _serialize_each(branch.leaves, "label probability joint rows"),
        }
        for branch in tree.branches
    ]


def serialize_exclusions_and_notes(
    excluded: Sequence[ExcludedColumn], notes: Sequence[str]
) -> JsonObject:
    """Return the keys `left_out` and `notes`, with which several documents end."""
    return {"left_out": _serialize_each(excluded, "column reason"), "notes": list(notes)}


def _serialize_each(items: Iterable[object], keys: str) -> list[JsonObject]:
    return [pick_attributes(item, keys) for item in items]
