"""A column's missingness as a Naive Bayes model, and the ranking of its states."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from nullbayes.core.counts import IntArray
from nullbayes.core.discretization import MISSING
from nullbayes.core.findings import Finding, Proportion
from nullbayes.core.immutable import immutable
from nullbayes.profiling.predictors import Predictor, build_contingency_tables
from nullbayes.profiling.table_profile import Profile
from nullbayes.stats.naive_bayes import (
    Attribute,
    NaiveBayes,
    Prediction,
    compute_log,
    compute_mutual_information,
)
from nullbayes.subgroups.contingency import compute_significance_threshold
from nullbayes.subgroups.encoded_column import MIN_SUPPORT

CLASSES = ("missing", "present")
PRESENT = "(present)"
_MIN_ENTROPY_SHARE = 0.02


@immutable
class StateLikelihood:
    """One state of one attribute.

    Attributes:
        column: The attribute's column.
        state: The state's label.
        if_missing: Its probability given that the target is missing.
        if_present: Its probability given that the target is present.
        weight: The log-likelihood ratio in favor of missing.
    """

    column: str
    state: str
    if_missing: float
    if_present: float
    weight: float


@immutable(eq=False)
class WhatIf:
    """The result of applying `--given` evidence.

    Attributes:
        prediction: The model's posterior.
        observed: The missing rows among those that match the evidence.
        set_aside: The reason for each piece of evidence that the model ignored.
    """

    prediction: Prediction
    observed: Proportion
    set_aside: tuple[str, ...]


@immutable(eq=False)
class Explanation:
    """What is known about the missing values of one column.

    Attributes:
        profile: The table's counts.
        target: The explained column.
        missing: Its number of missing values.
        alpha: The smoothing of the model.
        findings: The findings on the column.
        predictor: Its predictor from other columns' NULLs, if there is one.
        predicts: The columns whose predictors use this column.
        null_attributes: The NULL flags of the other columns, most informative first.
        value_attributes: The informative discretized columns, most informative first.
        what_if: The result for the given evidence, if any.
    """

    profile: Profile
    target: str
    missing: int
    alpha: float
    findings: tuple[Finding, ...]
    predictor: Predictor | None
    predicts: tuple[str, ...]
    null_attributes: tuple[Attribute, ...]
    value_attributes: tuple[Attribute, ...]
    what_if: WhatIf | None = None

    @property
    def prior(self) -> float | None:
        """The target's missing rate, or None if the table has no rows."""
        return Proportion(self.missing, self.profile.rows).rate

    @cached_property
    def model(self) -> NaiveBayes:
        """A model with each informative column once: by its values, or else by its NULL flag."""
        predictor_columns = (
            {evidence.column for evidence in self.predictor.evidence} if self.predictor else set()
        )
        by_name = {a.name: a for a in self.null_attributes if a.name in predictor_columns}
        by_name.update({attribute.name: attribute for attribute in self.value_attributes})
        return build_missingness_model(
            self.prior, sort_by_information(list(by_name.values())), self.alpha
        )

    @cached_property
    def state_likelihoods(self) -> list[StateLikelihood]:
        """The likelihoods of every observed state in `model`."""
        likelihoods = []
        for attribute in self.model.attributes:
            probabilities = self.model.compute_likelihoods(attribute)
            statistics = np.column_stack(
                [probabilities, -np.diff(compute_log(probabilities))]
            ).tolist()
            observed_states = np.flatnonzero(attribute.counts.sum(axis=1)).tolist()
            likelihoods += [
                StateLikelihood(attribute.name, attribute.states[s], *statistics[s])
                for s in observed_states
            ]
        return likelihoods

    def list_typical_states(self) -> list[StateLikelihood]:
        """Return each column's most frequent state among those that favor missing, in order."""
        ranked = sorted(
            (state for state in self.state_likelihoods if state.weight > 0),
            key=lambda state: -state.if_missing,
        )
        return _keep_first_per_column(ranked)

    def rank_discriminative_states(self) -> list[StateLikelihood]:
        """Return all states, in descending order of their contribution to the divergence."""

        def compute_divergence(likelihood: StateLikelihood) -> float:
            return (likelihood.if_missing - likelihood.if_present) * max(
                min(likelihood.weight, 10), -10
            )

        return sorted(
            self.state_likelihoods,
            key=lambda likelihood: -round(compute_divergence(likelihood), 12),
        )


def _keep_first_per_column(likelihoods: Sequence[StateLikelihood]) -> list[StateLikelihood]:
    first: dict[str, StateLikelihood] = {}
    for likelihood in likelihoods:
        first.setdefault(likelihood.column, likelihood)
    return list(first.values())


def build_missingness_model(
    prior: float | None, attributes: Sequence[Attribute], alpha: float
) -> NaiveBayes:
    """Return a model with the classes CLASSES, in which `prior` is the missing rate."""
    return NaiveBayes(CLASSES, np.array([prior or 0, 1 - (prior or 0)]), tuple(attributes), alpha)


def sort_by_information(attributes: Sequence[Attribute]) -> tuple[Attribute, ...]:
    """Return `attributes` in descending order of mutual information with the target."""
    return tuple(
        sorted(attributes, key=lambda a: -round(float(compute_mutual_information(a.counts)), 12))
    )


def build_null_attribute(profile: Profile, target: str, name: str) -> Attribute:
    """Return the NULL flag of column `name` as an attribute, counted by that of `target`."""
    index, row_count = profile.pairs.index_by_column, profile.rows
    target_missing, column_missing = profile.missing[target], profile.missing[name]
    # A column without pair counts is always or never missing.
    both_missing = (
        profile.pairs.joint_missing_counts[index[target], index[name]]
        if {target, name} <= index.keys()
        else min(target_missing, column_missing)
    )
    counts = build_contingency_tables(
        np.asarray(both_missing), np.asarray(target_missing), np.asarray(column_missing), row_count
    )
    return Attribute(name, (MISSING, PRESENT), counts)


def compute_excess_information(counts: IntArray, test_count: int) -> float:
    """Return the information in `counts`, in nats, minus what chance gives in as many tests."""
    degrees_of_freedom = max(int(np.count_nonzero(counts.sum(axis=1))) - 1, 0)
    threshold = compute_significance_threshold(test_count)
    # Laurent and Massart's bound on the tail of a chi-square.
    null_bound = degrees_of_freedom / 2 + math.sqrt(degrees_of_freedom * threshold) + threshold
    return float(compute_mutual_information(counts)) * math.log(2) * int(counts.sum()) - null_bound


def filter_informative_attributes(
    attributes: Sequence[Attribute], test_count: int, causes: Collection[str]
) -> list[Attribute]:
    """Return the attributes in `causes`, and those whose present values predict the target.

    `test_count` is the number of columns from which `attributes` were selected.
    """
    informative = []
    for attribute in attributes:
        counts = attribute.counts[[state != MISSING for state in attribute.states]]
        entropy = float(compute_mutual_information(np.diag(attribute.counts.sum(axis=0))))
        total_entropy = entropy * math.log(2) * int(attribute.counts.sum())
        is_informative = (
            compute_excess_information(counts, test_count) > _MIN_ENTROPY_SHARE * total_entropy
        )
        if attribute.name in causes or (is_informative and not _is_sparse(counts)):
            informative.append(attribute)
    return informative


def _is_sparse(counts: IntArray) -> bool:
    """Return whether most rows are in rare states, which inflates the mutual information."""
    row_counts = counts.sum(axis=1)
    return bool(row_counts[row_counts < MIN_SUPPORT].sum() > row_counts.sum() / 2)
