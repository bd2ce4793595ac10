"""The classifier: a Naive Bayes model and the discretization of each of its columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Literal

import numpy as np

from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.discretization import (
    Categories,
    Discretization,
    ExcludedColumn,
    parse_ordered_value,
)
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.names import resolve_name
from nullbayes.stats.naive_bayes import NaiveBayes, Prediction, compute_log

TIE_TOLERANCE = 1e-9  # scores closer than this, relatively, differ only by rounding

type Priors = Mapping[str, float] | Literal["uniform"] | None


def compute_priors(
    classes: Sequence[str], class_row_counts: IntArray, requested: Priors
) -> FloatArray:
    """Return the prior probability of each class.

    Args:
        classes: The class names.
        class_row_counts: The number of rows of each class.
        requested: "uniform", or the priors of some classes. The other classes divide the remaining
            probability in proportion to their row counts.

    Raises:
        UsageError: If `requested` names an unknown class or is not a valid distribution.
    """
    if requested == "uniform":
        return np.full(len(classes), 1 / len(classes))
    if isinstance(requested, str):
        raise UsageError(f"--prior takes CLASS=SHARE or 'uniform', not '{requested}'.")
    priors, is_unspecified = np.zeros(len(classes)), np.ones(len(classes), bool)
    for name, prior in (requested or {}).items():
        if not 0 <= prior <= 1:
            raise UsageError(f"--prior for class {name} must be between 0 and 1, not {prior}.")
        class_index = classes.index(resolve_name(name, classes, "class"))
        priors[class_index], is_unspecified[class_index] = prior, False
    remainder = 1 - priors.sum()
    if remainder < -TIE_TOLERANCE or (
        not is_unspecified.any() and remainder > 0.011
    ):  # thirds may be typed as 0.33
        raise UsageError(f"The values of --prior must add up to 1, not {priors.sum():g}.")
    weights = (
        class_row_counts[is_unspecified]
        if class_row_counts[is_unspecified].any()
        else np.ones(is_unspecified.sum())
    )
    priors[is_unspecified] = max(remainder, 0) * weights / max(weights.sum(), 1)
    return priors if abs(priors.sum() - 1) < TIE_TOLERANCE else priors / priors.sum()


def compute_tie_break_order(priors: FloatArray) -> IntArray:
    """Return the class indices in tie-breaking order: larger prior, then lower index."""
    return np.argsort(-priors, kind="stable")


def select_predicted_classes(posteriors: FloatArray, priors: FloatArray) -> IntArray:
    """Return the most probable class index for each row, breaking ties by `priors`."""
    tied = posteriors >= posteriors.max(axis=-1, keepdims=True) * (1 - TIE_TOLERANCE)
    return np.asarray(np.where(tied, priors, -1).argmax(axis=-1))


def build_log_likelihood_table(likelihoods: FloatArray) -> FloatArray:
    """Return log likelihoods by code and class, with a last row of zeros for unseen values."""
    unseen = np.zeros((*likelihoods.shape[:-2], 1, likelihoods.shape[-1]))
    return np.concatenate([compute_log(likelihoods), unseen], axis=-2)


@immutable
class ScoredCase:
    """The prediction for a single case that was given as text values."""

    prediction: Prediction
    predicted: str
    ignored: Mapping[str, str | None]  # given values that did not occur in training


@immutable(eq=False)
class Classifier:
    """A trained model with everything that is needed to score new rows."""

    table: str
    target: Categories  # its values are the classes
    class_row_counts: IntArray
    naive_bayes: NaiveBayes
    states: tuple[Discretization, ...]  # one for each of the model's attributes
    left_out: tuple[ExcludedColumn, ...] = ()
    placeholders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # per column

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of every per-class array."""
        return self.naive_bayes.classes

    @cached_property
    def log_likelihood_tables(self) -> dict[str, FloatArray]:
        """The result of `build_log_likelihood_table` by attribute name."""
        return {
            attribute.name: build_log_likelihood_table(
                self.naive_bayes.compute_likelihoods(attribute)
            )
            for attribute in self.naive_bayes.attributes
        }

    def get_states(self, column: str) -> Discretization:
        """Return the discretization of `column`, or raise UsageError if it is no attribute."""
        for excluded in self.left_out:
            if excluded.column == column:
                raise UsageError(
                    f"{column} is not in the model. It was left out: {excluded.reason}."
                )
        by_name = {states.column: states for states in self.states}
        return by_name[resolve_name(column, list(by_name), "attribute", "the model")]

    def compute_log_scores(self, codes: Mapping[str, IntArray], row_count: int) -> FloatArray:
        """Return log scores shaped (rows, classes) from the codes of any of the attributes."""
        scores = np.tile(compute_log(self.naive_bayes.priors), (row_count, 1))
        for name, column_codes in codes.items():
            scores += self.log_likelihood_tables[name].take(column_codes, axis=0)
        return scores

    def score_case(self, given: Mapping[str, str | None]) -> ScoredCase:
        """Score one case, given as text values by column name. None is a missing value."""
        evidence, ignored = {}, {}
        counts = {attribute.name: attribute.counts for attribute in self.naive_bayes.attributes}
        for name, text in given.items():
            states = self.get_states(name)
            label = states.get_state_label(None if self._is_placeholder(states, text) else text)
            if label is not None and counts[states.column][states.labels.index(label)].any():
                evidence[states.column] = label
            else:
                ignored[states.column] = text
        prediction = self.naive_bayes.predict(evidence)
        class_index = int(select_predicted_classes(prediction.posteriors, prediction.priors))
        return ScoredCase(prediction, self.classes[class_index], ignored)

    def _is_placeholder(self, states: Discretization, text: str | None) -> bool:
        def normalize(value_text: str) -> object:
            point = parse_ordered_value(value_text, states.kind) if states.kind.is_number else None
            return point if point is not None and math.isfinite(point) else value_text.strip(" ")

        placeholders = self.placeholders.get(states.column, ())
        return text is not None and normalize(text) in map(normalize, placeholders)
