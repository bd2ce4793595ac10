"""Fits the verdict model: a ridge logistic regression in which each weight has a fixed sign."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nullbayes.core.counts import BoolArray, FloatArray
from nullbayes.verdicts.catalog import INTENDED_FEATURES, MISTAKE_FEATURES, is_name_feature
from nullbayes.verdicts.model import MAX_NAME_LOG_ODDS, VerdictModel
from training.examples import SourceExamples

type Bounds = tuple[float | None, float | None]

FEATURE_IDS = (*MISTAKE_FEATURES, *INTENDED_FEATURES)
_PENALTY = 2.5
# A feature that identifies a specific mechanism is rare, and may be decisive, so it is shrunk less.
_MECHANISM_PENALTY = 0.4
_STAND_IN_IDS = frozenset(
    {"artificial_constant", "foreign_constant", "lone_constant", "negative_key", "remote_zero"}
    | {"default_of_kind", "special_member", "stated_none", "unknown_member"}
)
_MECHANISM_IDS = frozenset(
    """
    awaits_event beside_mark blank_convention either_or empty_beside_sibling exact_kind
    exact_start exact_zero failed_lookup hole isolated_loss neither_alternative no_children
    only_exception open_end ordinary_rows orphan_key outages parent_has_value ramp self_reference
    moved_value not_backfilled upstream_has_value
    sentinel slot starts stated_not_asked stops tick_box zero_or_no
    """.split()  # noqa: SIM905
) | {id_ for id_ in FEATURE_IDS if id_.startswith(("origin_", "absent_"))}
_SOURCE_SIZE_EXPONENT = 0.25  # the findings of one source are not independent
_PROVENANCE_WEIGHTS = frozendict(planted=0.35, constructed=1.5)
_PLANTED_STAND_IN_WEIGHT = 0.1  # all are defects, but only half of the real ones are


def fit_model(sources: Sequence[SourceExamples]) -> VerdictModel:
    """Return the model for the examples that are labelled as a defect or as intended."""
    rows, labels, sample_weights = [], [], []
    for source in sources:
        examples = [e for e in source.examples if e.is_listed and e.label in ("defect", "intended")]
        for example in examples:
            rows.append([1, *(example.features.get(feature_id, 0) for feature_id in FEATURE_IDS)])
            labels.append(example.label == "defect")
            size_factor = (len(examples) / 16) ** -_SOURCE_SIZE_EXPONENT
            weight = _PROVENANCE_WEIGHTS.get(source.provenance, size_factor)
            if source.provenance == "planted" and not _STAND_IN_IDS.isdisjoint(example.features):
                weight = _PLANTED_STAND_IN_WEIGHT
            sample_weights.append(weight)

    is_mechanism = [False, *(id_ in _MECHANISM_IDS | _STAND_IN_IDS for id_ in FEATURE_IDS)]
    penalties = np.where(is_mechanism, _MECHANISM_PENALTY, _PENALTY)
    penalties[0] = 0
    signs = [(0, None) if id_ in MISTAKE_FEATURES else (None, 0) for id_ in FEATURE_IDS]
    is_capped = np.array([False, *map(is_name_feature, FEATURE_IDS)])
    arrays = np.array(rows), np.array(labels, float), np.array(sample_weights)

    def fit_rows(is_selected: BoolArray, bounds: Sequence[Bounds]) -> FloatArray:
        features, outcomes, weights = (array[is_selected] for array in arrays)
        return fit_logistic_regression(features, outcomes, weights, bounds, is_capped, penalties)

    # Examples of stand-ins are nearly all artificial, so they fit their own weights only.
    is_own = np.array([False, *(feature_id in _STAND_IN_IDS for feature_id in FEATURE_IDS)])
    has_stand_in = arrays[0][:, is_own].any(axis=1)
    all_bounds: list[Bounds] = [(None, None), *signs]
    shared = fit_rows(~has_stand_in, all_bounds)
    triples = zip(is_own, all_bounds, shared.tolist(), strict=True)
    parameters = fit_rows(has_stand_in, [b if own else (w, w) for own, b, w in triples])
    intercept, *weights = (parameters.round(3) + 0.0).tolist()  # adding 0.0 turns -0.0 into 0.0
    return VerdictModel(intercept, dict(zip(FEATURE_IDS, weights, strict=True)))


def fit_logistic_regression(
    features: FloatArray,
    labels: FloatArray,
    sample_weights: FloatArray,
    bounds: Sequence[Bounds],
    is_capped: np.ndarray,
    penalties: FloatArray,
) -> FloatArray:
    """Return the weights that minimize the penalized log loss.

    Args:
        features: A row per example. A column of ones gives the intercept.
        labels: 1 or 0 for each example.
        sample_weights: The weight of each example.
        bounds: The lowest and highest value of each weight.
        is_capped: The features whose terms together are clipped to MAX_NAME_LOG_ODDS.
        penalties: The L2 penalty of each weight, which is scikit-learn's `alpha`.
    """

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        capped_sum = features @ (weights * is_capped)
        clipped_sum = capped_sum.clip(-MAX_NAME_LOG_ODDS, MAX_NAME_LOG_ODDS)
        log_odds = features @ (weights * ~is_capped) + clipped_sum
        loss = sample_weights @ (np.logaddexp(0, log_odds) - labels * log_odds)
        errors = sample_weights * (expit(log_odds) - labels)
        capped_errors = errors * (clipped_sum == capped_sum)
        gradient = np.where(is_capped, capped_errors @ features, errors @ features)
        return loss + penalties @ weights**2 / 2, gradient + penalties * weights

    start, options = np.zeros(features.shape[1]), {"ftol": 1e-12, "maxiter": 2000}
    return minimize(compute_loss, start, jac=True, bounds=bounds, options=options).x
