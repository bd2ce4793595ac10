"""Naive Bayes over discrete attributes: smoothing, scoring and attribute ranking."""

from collections.abc import Mapping

import numpy as np

from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable


def check_alpha(alpha: float) -> None:
    """Raise UsageError unless the smoothing parameter `alpha` is finite and non-negative."""
    if not 0 <= alpha < np.inf:
        raise UsageError(f"--alpha must be a finite number of at least 0, not {alpha}.")


def compute_likelihoods(counts: IntArray, alpha: float) -> FloatArray:
    """Return P(state | class) from `counts` shaped (..., states, classes).

    `alpha` is added to the counts of the states that occur in any class. Other states have
    likelihood 1 for every class, so they are ignored. A class without counts gets a uniform
    distribution.
    """
    is_seen = counts.sum(axis=-1, keepdims=True) > 0
    smoothed = (counts + alpha) * is_seen
    smoothed = np.where(smoothed.sum(axis=-2, keepdims=True) > 0, smoothed, is_seen)
    totals = smoothed.sum(axis=-2, keepdims=True)
    return np.asarray(np.divide(smoothed, totals, out=np.ones(counts.shape), where=is_seen))


def compute_log(probabilities: FloatArray) -> FloatArray:
    """Return the natural logarithm, with -inf and no warning for zero."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def compute_posteriors(log_scores: FloatArray, priors: FloatArray) -> FloatArray:
    """Normalize `log_scores` shaped (..., classes). Return `priors` where all are -inf."""
    impossible = np.isneginf(log_scores).all(axis=-1, keepdims=True)
    log_scores = np.where(impossible, compute_log(priors), log_scores)
    scaled = np.exp(log_scores - log_scores.max(axis=-1, keepdims=True))
    return np.asarray(scaled / scaled.sum(axis=-1, keepdims=True))


def compute_mutual_information(counts: IntArray) -> FloatArray:
    """Return the mutual information in bits of `counts` shaped (..., states, classes)."""
    joint = counts / np.maximum(counts.sum(axis=(-2, -1), keepdims=True), 1)
    independent_joint = joint.sum(axis=-1, keepdims=True) * joint.sum(axis=-2, keepdims=True)
    ratio = np.divide(joint, independent_joint, out=np.ones(counts.shape), where=joint > 0)
    return np.asarray(np.maximum((joint * np.log2(ratio)).sum(axis=(-2, -1)), 0))


@immutable(eq=False)
class Attribute:
    """A discrete attribute with its row counts by state and class."""

    name: str
    states: tuple[str, ...]
    counts: IntArray  # states by classes


@immutable(eq=False)
class Factor:
    """An attribute's observed state and its likelihood under each class."""

    attribute: str
    state: str
    likelihoods: FloatArray


@immutable(eq=False)
class Prediction:
    """The priors and likelihood factors of one case."""

    classes: tuple[str, ...]
    priors: FloatArray
    factors: tuple[Factor, ...]

    @property
    def log_scores(self) -> FloatArray:
        """The logarithm of each class's prior times its likelihoods."""
        return sum(
            (compute_log(factor.likelihoods) for factor in self.factors), compute_log(self.priors)
        )

    @property
    def posteriors(self) -> FloatArray:
        """The probability of each class given the factors."""
        return compute_posteriors(self.log_scores, self.priors)


@immutable(eq=False)
class NaiveBayes:
    """A model that stores counts, and derives likelihoods with additive smoothing `alpha`."""

    classes: tuple[str, ...]
    priors: FloatArray  # never smoothed
    attributes: tuple[Attribute, ...]
    alpha: float = 1.0

    def compute_likelihoods(self, attribute: Attribute) -> FloatArray:
        """Return the smoothed likelihoods of `attribute`, shaped (states, classes)."""
        return compute_likelihoods(attribute.counts, self.alpha)

    def predict(self, evidence: Mapping[str, str]) -> Prediction:
        """Score `evidence`, which maps any attributes to states. Unknown states are ignored."""
        by_name = {attribute.name: attribute for attribute in self.attributes}
        factors = []
        for name, state in evidence.items():
            attribute = by_name[name]
            if state in attribute.states:
                row = self.compute_likelihoods(attribute)[attribute.states.index(state)]
                factors.append(Factor(name, state, row))
        return Prediction(self.classes, self.priors, tuple(factors))


def rank_attributes(model: NaiveBayes) -> list[tuple[Attribute, float]]:
    """Return each attribute and its mutual information with the class, highest first."""
    bits = [
        (attribute, float(compute_mutual_information(attribute.counts)))
        for attribute in model.attributes
    ]
    return sorted(bits, key=lambda pair: -round(pair[1], 12))
