"""A search target, and the score and quality of a conjunction of predicates on it."""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.attributes import AttributeRole
from nullbayes.subgroups.contingency import (
    HIGH_MISSING_RATE,
    ContingencyTable,
    compute_purity_prior,
)
from nullbayes.subgroups.encoded_column import MIN_SUPPORT
from nullbayes.subgroups.predicates import MAX_SHORT_LIST_LENGTH, SMALL_EFFECT_FACTOR, CodePredicate

EXTRA_PREDICATE_COST = 5.0
_EXTRA_PREDICATE_SIMPLICITY = 0.85
_MAX_CATEGORY_COUNT = 100  # a column with more values identifies entities, not types
_REUSE_BONUS = 1.1


@immutable(eq=False)
class SearchTarget:
    """The sampled rows that a subgroup is to separate.

    Attributes:
        cases: The indices of the rows in which the target is missing.
        controls: The indices of the rows in which it is present.
        case_weight: The number of table rows that each case represents.
        control_weight: The number of table rows that each control represents.
        excluded_columns: The columns that must not appear in the target's cause.
    """

    cases: IntArray
    controls: IntArray
    case_weight: float = 1.0
    control_weight: float = 1.0
    excluded_columns: Collection[str] = ()

    @cached_property
    def rows(self) -> IntArray:
        """The indices of the cases, followed by those of the controls."""
        return np.concatenate([self.cases, self.controls])

    def subsample(self, max_count: int) -> SearchTarget:
        """Return a reweighted target with at most `max_count` cases and as many controls."""
        # The rows are sorted by their draws, so a prefix is a uniform sample too.
        cases, controls = self.cases[:max_count], self.controls[:max_count]
        if len(cases) + len(controls) == len(self.rows):
            return self
        return SearchTarget(
            cases,
            controls,
            self.case_weight * len(self.cases) / len(cases),
            self.control_weight * len(self.controls) / len(controls),
            self.excluded_columns,
        )


@immutable(eq=False)
class Subgroup:
    """A conjunction of predicates, evaluated on one target.

    Attributes:
        predicates: The predicates, each on a different attribute.
        target: The cases and controls.
        candidate_count: The number of attributes from which each predicate was chosen.
        is_reused: Whether it is already the cause of another target, which lowers its cost.
    """

    predicates: tuple[CodePredicate, ...]
    target: SearchTarget
    candidate_count: int
    is_reused: bool = False

    @cached_property
    def rows(self) -> BoolArray:
        """Whether all predicates are true, for each row of the whole sample."""
        return np.logical_and.reduce([predicate.rows for predicate in self.predicates])

    @cached_property
    def known(self) -> BoolArray:
        """Whether no predicate is NULL, for each row of the whole sample."""
        return np.logical_and.reduce([p.attribute.data.known for p in self.predicates])

    @cached_property
    def target_masks(self) -> tuple[BoolArray, BoolArray]:
        """For each of `target.rows`: whether all predicates are true, and whether none is NULL."""
        inside = known = np.ones(len(self.target.rows), bool)
        for predicate in self.predicates:
            codes = predicate.attribute.data.codes[self.target.rows]
            null_code = len(predicate.code_mask) - 1
            inside = inside & predicate.code_mask[codes]
            known = known & (codes < null_code)
        return inside, known

    @cached_property
    def sample_counts(self) -> ContingencyTable:
        """The contingency table of the sampled rows."""
        case_count = len(self.target.cases)
        inside_cases, inside_controls, known_cases, known_controls = (
            int(np.count_nonzero(part))
            for mask in self.target_masks
            for part in (mask[:case_count], mask[case_count:])
        )
        return ContingencyTable(
            missing_inside=inside_cases,
            present_inside=inside_controls,
            missing_outside=known_cases - inside_cases,
            present_outside=known_controls - inside_controls,
            missing_unknown=case_count - known_cases,
        )

    @cached_property
    def estimated_counts(self) -> ContingencyTable:
        """The contingency table, extrapolated to the whole table."""
        counts, target = self.sample_counts, self.target
        return ContingencyTable(
            counts.missing_inside * target.case_weight,
            counts.present_inside * target.control_weight,
            counts.missing_outside * target.case_weight,
            counts.present_outside * target.control_weight,
            counts.missing_unknown * target.case_weight,
        )

    @cached_property
    def cost(self) -> float:
        """The description length of the predicates, in nats."""
        attribute_cost = math.log(self.candidate_count)
        if self.is_reused:
            return attribute_cost
        predicate_cost = sum(predicate.cost + attribute_cost for predicate in self.predicates)
        return predicate_cost + EXTRA_PREDICATE_COST * (len(self.predicates) - 1)

    @cached_property
    def score(self) -> float:
        """The log-likelihood gain minus the cost.

        The gain is the smaller of those with and without the rows in which a predicate is NULL.
        Otherwise a column's values would get credit for the effect of its NULLs.
        """
        counts, target = self.sample_counts, self.target
        inside = counts.missing_inside, counts.inside
        known = counts.missing_inside + counts.missing_outside, counts.inside + counts.outside
        known_gain = compute_log_likelihood_gain(*inside, *known)
        overall_gain = compute_log_likelihood_gain(*inside, len(target.cases), len(target.rows))
        return round(min(known_gain, overall_gain) - self.cost, 9)

    @property
    def max_list_length(self) -> int:
        """The number of values in the longest list, or 0 if all predicates are ranges."""
        return max(len(predicate.codes) for predicate in self.predicates)

    @cached_property
    def is_reportable(self) -> bool:
        """Whether the effect is large enough. Complex predicates need more purity or coverage."""
        counts, first, list_length = self.estimated_counts, self.predicates[0], self.max_list_length
        case_count = self.sample_counts.missing_inside
        if not counts.has_large_effect or case_count < MIN_SUPPORT:
            return False
        if case_count < 2 * list_length and not first.negated:
            return False
        if len(self.predicates) > 1:
            is_simple = list_length <= 2 and not any(p.negated for p in self.predicates)
            is_pure = counts.is_always_missing and list_length <= MAX_SHORT_LIST_LENGTH
            return counts.rate >= HIGH_MISSING_RATE and (is_simple or is_pure)
        if list_length > MAX_SHORT_LIST_LENGTH:
            is_category = (
                first.attribute.role is not AttributeRole.ID
                and first.attribute.data.distinct_count <= _MAX_CATEGORY_COUNT
            )
            return counts.share >= (0.5 if is_category else 0.8)
        # A threshold on an amount needs a high rate, or it may only cut a gradual trend.
        return (
            counts.rate >= HIGH_MISSING_RATE or list_length > 0 or first.attribute.allows_intervals
        )

    @cached_property
    def quality(self) -> float:
        """The ranking criterion: a positive score, scaled by simplicity, effect size and purity."""
        if self.score <= 0:
            return self.score
        effect_factor = 1 if self.is_reportable else SMALL_EFFECT_FACTOR
        purity = float(compute_purity_prior(self.estimated_counts.rate))
        return round(self.score * self._simplicity * effect_factor * purity, 9)

    @property
    def quality_upper_bound(self) -> float:
        """The quality if one more predicate removed every control and no case."""
        case_count, target = self.sample_counts.missing_inside, self.target
        cost = self.cost + EXTRA_PREDICATE_COST + math.log(self.candidate_count)
        gain = compute_log_likelihood_gain(
            case_count, case_count, len(target.cases), len(target.rows)
        )
        return (gain - cost) * self._simplicity * _EXTRA_PREDICATE_SIMPLICITY

    @property
    def _simplicity(self) -> float:
        product = math.prod(predicate.simplicity for predicate in self.predicates)
        bonus = _REUSE_BONUS if self.is_reused else 1
        return product * bonus * _EXTRA_PREDICATE_SIMPLICITY ** (len(self.predicates) - 1)


def compute_log_likelihood_gain(
    case_count: float, row_count: float, total_cases: float, total_rows: float
) -> float:
    """Return the log-likelihood gained by giving a segment a higher rate than the other rows.

    This is the scalar form of `SampleTotals.compute_gain`. It is 0 if the rate is not higher.
    """
    if case_count * total_rows <= row_count * total_cases:
        return 0.0
    inside = _compute_log_likelihood(case_count, row_count)
    outside = _compute_log_likelihood(total_cases - case_count, total_rows - row_count)
    return inside + outside - _compute_log_likelihood(total_cases, total_rows)


def _compute_log_likelihood(case_count: float, row_count: float) -> float:
    """Return the Bernoulli log-likelihood at the maximum likelihood rate."""
    counts = case_count, row_count - case_count
    return sum(count * math.log(count / row_count) for count in counts if count > 0)
