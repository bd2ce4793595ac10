"""Finds the best single predicate on one attribute from its counts per code.

Predicates compete by minimum description length. The score is the log-likelihood that a split
gains, minus the cost of identifying it among the alternatives, both in nats. That cost is also the
correction for multiple testing. With many rows almost any split has a positive score, so the
quality scales the score by the predicate's simplicity, purity and effect size.
"""

import math
from functools import cache, cached_property

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.contingency import (
    NEARLY_ALWAYS_MISSING_RATE,
    compute_purity_prior,
    exceeds_min_effect_size,
)
from nullbayes.subgroups.encoded_column import MIN_SUPPORT

MAX_SHORT_LIST_LENGTH = 5  # a longer list is reported only if its rows are nearly always missing
MAX_LIST_LENGTH = 25
SMALL_EFFECT_FACTOR = 0.1  # scales the quality of a segment that is not reportable
_COST_PER_VALUE = 1.0
_INTERVAL_COST = 2.0  # intervals of ages or versions are less often causes than those of time
_SLOPES = np.array([0.02, 0.08, 0.2, 0.4, 0.7, 0.9, 0.995])[:, None]
_ROLE_SIMPLICITY = frozendict(
    {
        AttributeRole.MEASURE: 0.85,
        AttributeRole.CODE: 0.9,
        AttributeRole.SERIAL: 0.7,
        AttributeRole.PRESENCE: 0.7,
    }
)
_JOIN_SIMPLICITY = 0.95
_LIST_LENGTH_EXPONENT = -0.08  # a list's simplicity is its length to this power


@immutable(eq=False)
class CodePredicate:
    """A predicate on an attribute's codes: a list if `codes` is set, otherwise a range.

    Attributes:
        attribute: The tested column.
        cost: The description length, in nats.
        codes: The listed codes.
        negated: Whether the list is NOT IN.
        low: The inclusive lower bound of the range, if any.
        high: The exclusive upper bound of the range, if any.
    """

    attribute: SearchAttribute
    cost: float
    codes: tuple[int, ...] = ()
    negated: bool = False
    low: int | None = None
    high: int | None = None

    @cached_property
    def code_mask(self) -> BoolArray:
        """Whether the predicate is true for each code. It never is for the last, which is NULL."""
        mask = np.zeros(len(self.attribute.data.values) + 1, bool)
        if self.codes:
            mask[:-1] = self.negated
            mask[list(self.codes)] = not self.negated
        else:
            mask[:-1][self.low : self.high] = True
        return mask

    @cached_property
    def rows(self) -> BoolArray:
        """Whether the predicate is true for each sampled row."""
        return self.code_mask[self.attribute.data.codes]

    @property
    def simplicity(self) -> float:
        """A factor of at most 1 that penalizes long lists, joins and less interpretable roles."""
        role_factor = _ROLE_SIMPLICITY.get(self.attribute.role, 1.0)
        join_factor = _JOIN_SIMPLICITY if self.attribute.cost else 1
        return role_factor * join_factor * float(max(len(self.codes), 1) ** _LIST_LENGTH_EXPONENT)


@immutable
class SampleTotals:
    """The sampled rows against which segments are scored.

    The methods take arrays with one element per segment: its cases, and its rows.

    Attributes:
        cases: The number of cases.
        rows: The number of cases and controls.
        weight: The sampling rate of the cases divided by that of the controls.
    """

    cases: int
    rows: int
    weight: float = 1.0

    def compute_gain(self, case_counts: IntArray, row_counts: IntArray) -> FloatArray:
        """Return the log-likelihood gained by giving each segment a higher rate than the rest."""
        other_cases, other_rows = self.cases - case_counts, self.rows - row_counts
        x_log_x = _get_x_log_x_table(self.rows.bit_length())
        split = x_log_x[case_counts] + x_log_x[row_counts - case_counts] - x_log_x[row_counts]
        split = split + x_log_x[other_cases] + x_log_x[other_rows - other_cases]
        split = split - x_log_x[other_rows]
        pooled = x_log_x[self.cases] + x_log_x[self.rows - self.cases] - x_log_x[self.rows]
        has_higher_rate = case_counts * self.rows > row_counts * self.cases
        return np.asarray((split - pooled) * has_higher_rate)

    def compute_rate(self, case_counts: IntArray, row_counts: IntArray) -> FloatArray:
        """Return each segment's missing rate, corrected for the oversampling of cases."""
        weighted_rows = case_counts + (row_counts - case_counts) * self.weight
        return np.asarray(case_counts / np.maximum(weighted_rows, 1))

    def compute_quality(
        self,
        case_counts: IntArray,
        row_counts: IntArray,
        cost: FloatArray | float,
        simplicity: FloatArray | float = 1,
    ) -> FloatArray:
        """Return each gain minus `cost`, scaled by effect size, purity and `simplicity` if > 0."""
        score = self.compute_gain(case_counts, row_counts) - cost
        inside = case_counts + (row_counts - case_counts) * self.weight
        outside = self.cases + (self.rows - self.cases) * self.weight - inside
        is_large = exceeds_min_effect_size(case_counts, inside, self.cases - case_counts, outside)
        effect_factor = np.where(is_large, 1, SMALL_EFFECT_FACTOR)
        purity = compute_purity_prior(case_counts / np.maximum(inside, 1))
        return np.where(score > 0, score * (effect_factor * purity * simplicity), score)


def find_best_predicate(
    attribute: SearchAttribute, case_counts: IntArray, row_counts: IntArray, totals: SampleTotals
) -> CodePredicate | None:
    """Return the predicate of highest quality on `attribute`, or None if none has any gain.

    Args:
        attribute: The column to test.
        case_counts: The cases for each of its values.
        row_counts: The cases and controls for each of its values.
        totals: The rows against which a predicate is scored.
    """
    families = []
    if attribute.is_category:
        families += _generate_list_candidates(attribute, case_counts, row_counts, totals)
    if attribute.is_ordered:
        families += _generate_range_candidates(attribute, case_counts, row_counts, totals)
    if not families:
        return None
    # All candidates are scored in one vectorized call, since this is the search's inner loop.
    cases = np.concatenate([family.case_counts for family in families])
    rows = np.concatenate([family.row_counts for family in families])
    costs, lengths, start = np.empty(len(cases)), np.empty(len(cases)), 0
    for family in families:
        stop = start + len(family.case_counts)
        costs[start:stop], lengths[start:stop] = family.cost, family.length
        start = stop
    qualities = totals.compute_quality(cases, rows, costs, lengths**_LIST_LENGTH_EXPONENT).round(9)
    index = int(qualities.argmax())
    if not qualities[index] > -costs[index]:
        return None
    cost = float(costs[index]) + attribute.cost
    for family in families:
        if index < len(family.case_counts):
            frequencies = row_counts if family.negated else case_counts
            return family.build_predicate(attribute, cost, index, frequencies)
        index -= len(family.case_counts)
    return None


@immutable
class _CandidateFamily:
    """Candidate predicates of one form, with one array element per candidate.

    Without `codes`, candidate i is the range from `lows[i]` to `highs[i]`. With a scalar `length`
    it is equality with `codes[i]`. Otherwise it is the list `codes[: i + 1]`.
    """

    case_counts: IntArray
    row_counts: IntArray
    cost: FloatArray | float
    codes: IntArray | None = None
    length: IntArray | int = 1
    negated: bool = False
    lows: IntArray | None = None
    highs: IntArray | None = None

    def build_predicate(
        self, attribute: SearchAttribute, cost: float, index: int, frequencies: IntArray
    ) -> CodePredicate:
        """Return candidate `index`, with listed codes in descending order of `frequencies`."""
        if self.codes is None:
            low = None if self.lows is None else int(self.lows[index])
            high = None if self.highs is None else int(self.highs[index])
            return CodePredicate(attribute, cost, low=low, high=high)
        start = index if isinstance(self.length, int) else 0
        codes = self.codes[start : index + 1]
        codes = codes[np.lexsort([codes, -frequencies[codes]])]
        return CodePredicate(attribute, cost, tuple(codes.tolist()), self.negated)


def _generate_list_candidates(
    attribute: SearchAttribute, case_counts: IntArray, row_counts: IntArray, totals: SampleTotals
) -> list[_CandidateFamily]:
    """Return the candidates for equality, IN and NOT IN."""
    data = attribute.data
    if attribute.role is AttributeRole.MATCH:
        return [_CandidateFamily(case_counts[:1], row_counts[:1], 0.0, np.zeros(1, np.int64))]
    nameable_counts = row_counts[: data.nameable_count]
    allows_equality = attribute.allows_any_equality or data.values == 0
    frequent = np.flatnonzero((nameable_counts >= MIN_SUPPORT) & allows_equality)
    if not len(frequent):
        return []
    value_cost = math.log(data.distinct_count)
    families = [_CandidateFamily(case_counts[frequent], row_counts[frequent], value_cost, frequent)]
    if not attribute.allows_lists or data.distinct_count < 3 or data.is_opaque:
        return families
    # Infrequent values of a nearly unique column are excluded: a list of them fits any target.
    codes = np.flatnonzero(nameable_counts) if data.is_coarse else frequent
    # Shrinking the rates towards the overall rate keeps infrequent values from leading by chance.
    rates = (case_counts[codes] + 0.5 * totals.cases / totals.rows) / (row_counts[codes] + 0.5)
    codes = codes[np.argsort(-rates, kind="stable")]
    lengths = np.arange(1, min(len(codes), MAX_LIST_LENGTH) + 1)
    costs = np.cumsum(np.log((data.distinct_count - lengths + 1) / lengths) + _COST_PER_VALUE)
    costs -= _COST_PER_VALUE

    def compute_costs(cases: IntArray, rows: IntArray) -> FloatArray:
        """Return the cost of each list, which is infinite if the list is too long to report."""
        is_short = lengths[: len(cases)] <= MAX_SHORT_LIST_LENGTH
        is_short &= attribute.role is not AttributeRole.CODE
        is_pure = totals.compute_rate(cases, rows) >= NEARLY_ALWAYS_MISSING_RATE
        return np.where(is_short | is_pure, costs[: len(cases)], np.inf)

    included = codes[:MAX_LIST_LENGTH]
    cases, rows = case_counts[included].cumsum(), row_counts[included].cumsum()
    families.append(_CandidateFamily(cases, rows, compute_costs(cases, rows), included, lengths))
    # NOT IN with the few unaffected values can be shorter than IN with all the others.
    value_count = int(np.count_nonzero(row_counts))
    max_excluded = min((value_count - 1) // 2, value_count - 3, len(lengths))
    if max_excluded > 0 and value_count <= 6 * MAX_LIST_LENGTH:
        excluded = codes[::-1][:max_excluded]
        cases = case_counts.sum() - case_counts[excluded].cumsum()
        rows = row_counts.sum() - row_counts[excluded].cumsum()
        cost = compute_costs(cases, rows) + 1e-6  # IN wins a tie
        families.append(
            _CandidateFamily(cases, rows, cost, excluded, lengths[:max_excluded], negated=True)
        )
    return families


def _generate_range_candidates(
    attribute: SearchAttribute, case_counts: IntArray, row_counts: IntArray, totals: SampleTotals
) -> list[_CandidateFamily]:
    """Return the candidates for a lower bound, an upper bound and an interval."""
    # The best range starts and ends on a value that has a case.
    codes = np.flatnonzero(case_counts)
    if not len(codes):
        return []
    rows_through, cases_through = row_counts.cumsum()[codes], case_counts[codes].cumsum()
    rows_before, cases_before = rows_through - row_counts[codes], cases_through - case_counts[codes]
    # Adjacent thresholds select nearly the same rows, so the effective number of tests is capped.
    threshold_cost = math.log(min(attribute.data.distinct_count, 1000))
    one_sided_cost = threshold_cost + math.log(2)
    # For fixed inside and outside rates, the best threshold is an extremum of the cumulative sum
    # of cases - slope * rows. The rates are unknown, so several slopes are tried.
    rate = totals.cases / totals.rows
    slopes = rate + (1 - rate) * _SLOPES
    starts, ends = cases_before - slopes * rows_before, cases_through - slopes * rows_through
    lows, highs = starts.argmin(1), ends.argmax(1)
    cases, rows = cases_through[-1] - cases_before[lows], row_counts.sum() - rows_before[lows]
    families = [
        _CandidateFamily(cases, rows, one_sided_cost, lows=codes[lows]),
        _CandidateFamily(
            cases_through[highs], rows_through[highs], one_sided_cost, highs=codes[highs] + 1
        ),
    ]
    if attribute.allows_intervals:
        # The maximum subarray for each slope.
        highs = (ends - np.minimum.accumulate(starts, 1)).argmax(1)
        lows = np.array([sums[: end + 1].argmin() for sums, end in zip(starts, highs, strict=True)])
        cases = cases_through[highs] - cases_before[lows]
        rows = rows_through[highs] - rows_before[lows]
        cost = one_sided_cost + threshold_cost
        if attribute.role is AttributeRole.STEP:
            cost += _INTERVAL_COST
        families.append(
            _CandidateFamily(cases, rows, cost, lows=codes[lows], highs=codes[highs] + 1)
        )
    return families


@cache
def _get_x_log_x_table(bit_count: int) -> FloatArray:
    """Return x * log(x) for every integer x below 2 ** bit_count."""
    x = np.arange(1 << bit_count, dtype=float)
    return np.asarray(x * np.log(np.maximum(x, 1)))
