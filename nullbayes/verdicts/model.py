"""The verdict model: a logistic regression, and the thresholds that turn it into verdicts."""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from nullbayes.core.findings import Verdict
from nullbayes.core.immutable import immutable
from nullbayes.verdicts.catalog import is_name_feature

MODEL_PATH = Path(__file__).with_name("model.json")  # written by `python -m training`

# The costs of errors, each relative to leaving the same finding under "Your call". A threshold is
# the probability at which the two expected costs are equal.
_FALSE_MISTAKE_COST = 1.5
_FALSE_RESIDUE_COST = 9.0  # for what a larger finding leaves, or noise: there is little to act on
_FALSE_INTENDED_COST = 4.5  # nobody looks at that finding again
MISTAKE_THRESHOLD = _FALSE_MISTAKE_COST / (1 + _FALSE_MISTAKE_COST)
INTENDED_THRESHOLD = 1 / (1 + _FALSE_INTENDED_COST)
_RESIDUE_THRESHOLD = _FALSE_RESIDUE_COST / (1 + _FALSE_RESIDUE_COST)
_RESIDUE_FEATURES = ("remainder", "background_noise")

MAX_NAME_LOG_ODDS = math.log(2)  # all names together can at most double or halve the odds
_MAX_PROBABILITY = 0.99  # the labels are not more reliable than this


@immutable
class VerdictModel:
    """The log odds that a finding is a mistake, as a sum of weighted features."""

    intercept: float
    weights: Mapping[str, float]  # by feature id

    def compute_terms(self, features: Mapping[str, float]) -> dict[str, float]:
        """Return each feature's part of the log odds. Those of names are scaled to their limit."""
        terms = {id_: self.weights.get(id_, 0) * value for id_, value in features.items()}
        name_ids = list(filter(is_name_feature, terms))
        if (name_total := abs(sum(terms[id_] for id_ in name_ids))) > MAX_NAME_LOG_ODDS:
            terms |= {id_: terms[id_] * MAX_NAME_LOG_ODDS / name_total for id_ in name_ids}
        return terms

    def predict(self, features: Mapping[str, float]) -> tuple[Verdict, float]:
        """Return the verdict for these feature values, and the probability of a mistake."""
        terms = self.compute_terms(features)
        log_odds = self.intercept + sum(terms.values())
        probability = 1 / (1 + math.exp(-log_odds))
        probability = round(min(max(probability, 1 - _MAX_PROBABILITY), _MAX_PROBABILITY), 3)
        if "doubtful_placeholder" in features:
            return Verdict.POSSIBLE, probability
        # A rule can't explain its own exceptions, so only the user may call them intended.
        if probability <= INTENDED_THRESHOLD and "exception" not in features:
            return Verdict.INTENDED, probability
        threshold = _RESIDUE_THRESHOLD if is_residue(features) else MISTAKE_THRESHOLD
        # A name may strengthen the data's evidence, but can't take its place.
        data_log_odds = log_odds - sum(terms[id_] for id_ in filter(is_name_feature, terms))
        is_mistake = probability >= threshold and data_log_odds > 0
        return Verdict.MISTAKE if is_mistake else Verdict.UNEXPLAINED, probability


def is_residue(features: Mapping[str, float]) -> bool:
    """Return whether a finding is random noise, or the little that a larger finding leaves."""
    return any(features.get(feature_id, 0) > 0.5 for feature_id in _RESIDUE_FEATURES)


@cache
def load_model() -> VerdictModel:
    """Return the model that ships with the package."""
    return VerdictModel(**json.loads(MODEL_PATH.read_text("utf-8")))
