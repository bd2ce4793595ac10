"""The likelihood model of a rise in a missing rate between two versions of a table.

A segment's gain is the log-likelihood ratio of one loss rate inside and another outside against a
single loss rate. A loss rate is the share of values that are missing although the baseline rate
predicts them to be present. The score is the gain minus the description length of the conditions.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nullbayes.core.conditions import Value
from nullbayes.core.immutable import immutable

_PRIOR_MISSING_COUNT = 10  # shrinks a rate ratio that rests on few missing values towards 1

# In large tables every difference is significant, so a longer statement must also gain a share.
_DISCOUNT = 0.85  # multiplies the gain once per value or range, and per segment after the first

# The random-effects model. Effects are changes in a cell's log odds.
_MEAN_EFFECTS = (1, 2, 4, 8)  # of affected cells; the best one is chosen per conjunction
_AFFECTED_SCALE = 1.0
_UNAFFECTED_SCALE = 0.3
_DEGREES_OF_FREEDOM = 15

_EPSILON = 1e-12

# Axis 0 of a count array: present before, missing before, present after, missing after.
type Counts = NDArray[np.float64]
type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]


@immutable(eq=False)
class Attribute:
    """A dictionary-encoded column that conditions may refer to.

    Attributes:
        name: The column name for the conditions.
        codes: For each group, the index of its value in `values`.
        values: The distinct values of both versions. `None` stands for NULL.
        is_ordered: Whether ranges are allowed. If so, the non-NULL `values` must be ascending.
    """

    name: str
    codes: ArrayLike
    values: Sequence[Value | None]
    is_ordered: bool = False


@dataclass(frozen=True, order=True)
class Term:
    """A condition on one attribute, as the codes that satisfy it."""

    attribute_index: int
    codes: tuple[int, ...]
    is_range: bool
    description_length: float

    @property
    def list_length(self) -> int:
        return 1 if self.is_range else len(self.codes)


type Terms = tuple[Term, ...]


@immutable(eq=False)
class CoverSegment:
    """A member of a cover, with the counts of the rows that no earlier member matches."""

    terms: Terms
    counts: Counts
    baseline_rate: float
    rise_share: float = 0.0
    score: float = 0.0


class ChangeTable:
    """The non-zero counts as weighted entries, so that one `bincount` builds a histogram."""

    def __init__(self, attributes: Sequence[Attribute], counts: Counts) -> None:
        self.attributes = attributes
        self.kinds, group_indices = np.nonzero(counts)
        self.weights = counts[self.kinds, group_indices]
        self.entries = np.arange(len(self.weights))
        self.keys: list[NDArray[np.unsignedinteger]] = []
        self.non_null_codes: list[Indices] = []
        for attribute in attributes:
            codes, size = np.asarray(attribute.codes), len(attribute.values)
            if codes.shape != counts.shape[1:] or codes.min() < 0 or codes.max() >= size:
                raise ValueError(
                    f"codes of attribute {attribute.name!r} must be {counts.shape[1]} integers "
                    f"from 0 to {size - 1}"
                )
            key_type = np.min_scalar_type(4 * size)
            offsets = self.kinds.astype(key_type) * size
            self.keys.append(codes.astype(key_type).take(group_indices) + offsets)
            self.non_null_codes.append(np.flatnonzero([v is not None for v in attribute.values]))
        self.totals: Counts = counts.sum(axis=1)
        rows_before, rows_after = count_rows(self.totals)
        self.size_ratio = float(rows_after / rows_before)
        self.rate_before = float(max(self.totals[1], 0.5) / rows_before)
        self.rise = float(self.totals[3] - self.totals[1] * self.size_ratio)

    def build_term(
        self, index: int, codes: Iterable[int], literal_count: int, is_range: bool = False
    ) -> Term:
        """Return the term on attribute `index` whose statement names `literal_count` values."""
        value_length = math.log(len(self.attributes[index].values))
        length = math.log(len(self.attributes)) + literal_count * value_length
        return Term(index, tuple(sorted(codes)), is_range, length)

    def match_entries(self, entries: Indices, term: Term) -> NDArray[np.bool_]:
        """Return, for each of `entries`, whether it satisfies `term`."""
        is_match = np.zeros((4, len(self.attributes[term.attribute_index].values)), bool)
        is_match[:, term.codes] = True
        return np.asarray(is_match.take(self.keys[term.attribute_index].take(entries)))

    def filter_entries(self, entries: Indices, terms: Terms) -> Indices:
        """Return the `entries` that satisfy all `terms`."""
        for term in terms:
            entries = entries.compress(self.match_entries(entries, term))
        return entries

    def exclude_entries(self, entries: Indices, cover: Sequence[Terms]) -> Indices:
        """Return the `entries` that satisfy no conjunction of `cover`."""
        for terms in cover:
            matches = [self.match_entries(entries, term) for term in terms]
            entries = entries.compress(~np.all(matches, axis=0))
        return entries

    def sum_counts(self, entries: Indices) -> Counts:
        """Return the four counts of `entries`."""
        return np.bincount(self.kinds[entries], self.weights[entries], 4).astype(np.float64)

    def build_histograms(self, entries: Indices, indices: Iterable[int]) -> dict[int, Counts]:
        """Return, for the attributes at `indices`, the four counts of `entries` per value."""
        weights, histograms = self.weights.take(entries), {}
        for index in indices:
            keys, size = self.keys[index], len(self.attributes[index].values)
            keys = keys if entries is self.entries else keys.take(entries)
            histograms[index] = np.bincount(keys, weights, 4 * size).astype(float).reshape(4, size)
        return histograms

    def estimate_baseline(self, counts: Counts, prior_rate: Floats | float) -> Floats:
        """Return the missing rate that is expected after, had nothing changed.

        Rows beyond a segment's former share of the table, by more than sampling error, are
        expected at `prior_rate`. That covers both new values and segments that grew.
        """
        rows_before, rows_after = count_rows(counts)
        scaled_rows = rows_after / self.size_ratio
        error = np.sqrt(rows_before + scaled_rows / self.size_ratio)
        added_rows = np.maximum(scaled_rows - rows_before - 3 * error, 0) + 1
        rows, missing = rows_before + added_rows, counts[1] + added_rows * prior_rate
        # A low rate in few rows is weak evidence, so it is shrunk towards `prior_rate`.
        shrunk_rate = np.minimum((missing + 1) / (rows + 1 / prior_rate), prior_rate)
        return np.asarray(np.maximum(missing / rows, shrunk_rate))

    def estimate_prior(self, counts: Counts) -> Floats:
        """Return the rate before in `counts`, or the table's rate before if that is higher."""
        return np.asarray(np.maximum(counts[1] / (counts[0] + counts[1] + 1), self.rate_before))

    def compute_log_ratio(
        self, counts: Counts, baseline_rate: Floats | float, loss_rate: float = 0.0
    ) -> Floats:
        """Return the binomial log-likelihood ratio of any rise against a rise by `loss_rate`."""
        baseline = np.clip(baseline_rate, _EPSILON, 1 - _EPSILON)
        rate = np.clip(compute_rate_after(counts), baseline, 1 - _EPSILON)
        null = np.minimum(baseline + (1 - baseline) * loss_rate, 1 - _EPSILON)
        ratio = counts[3] * np.log(rate / null) + counts[2] * np.log((1 - rate) / (1 - null))
        # The baseline is an estimate too, which inflates the variance by about this factor.
        return np.asarray(ratio / (1 + self.size_ratio))

    def compute_evidence(self, counts: Counts, expected_rate: float) -> float:
        """Return the two-sample log-likelihood ratio of a rate above `expected_rate`.

        Unlike `compute_log_ratio`, it stays calibrated if the baseline has few missing values.
        """
        rates = np.array([expected_rate, max(float(compute_rate_after(counts)), expected_rate)])
        rates = np.clip(rates, _EPSILON, 1 - _EPSILON)
        weights = np.array([1 / self.size_ratio, 1])
        pooled = np.average(rates, weights=weights)
        divergences = rates * np.log(rates / pooled) + (1 - rates) * np.log(
            (1 - rates) / (1 - pooled)
        )
        return float(count_rows(counts)[1] * weights @ divergences)

    def estimate_loss_rate(self, counts: Counts) -> float:
        """Return the loss rate of rows that are not a segment; 0 if their rate fell."""
        baseline = self.estimate_baseline(counts, self.rate_before)
        return max(float(compute_loss_rate(counts, baseline)), 0.0)

    def compute_gain(self, inside: Counts, baseline_rate: Floats | float, totals: Counts) -> Floats:
        """Return the gain of splitting `totals`; 0 unless the loss rate is higher `inside`."""
        outside = np.maximum((totals - inside.T).T, 0)  # weighted counts have rounding errors
        loss_rate = self.estimate_loss_rate(totals)
        outside_baseline = self.estimate_baseline(outside, self.rate_before)
        gain = self.compute_log_ratio(inside, baseline_rate, loss_rate)
        gain += self.compute_log_ratio(outside, outside_baseline, loss_rate)
        is_higher = compute_loss_rate(inside, baseline_rate) > loss_rate
        return np.where(is_higher & (outside[2] + outside[3] > 0), gain, 0)


def count_rows(counts: Counts) -> tuple[Floats, Floats]:
    """Return the row counts before and after."""
    return counts[0] + counts[1], counts[2] + counts[3]


def compute_rate_after(counts: Counts) -> Floats:
    """Return the missing rate after; 0 if there are no rows."""
    return np.asarray(counts[3] / np.maximum(counts[2] + counts[3], 1))


def compute_loss_rate(counts: Counts, baseline_rate: Floats | float) -> Floats:
    """Return the share of the values expected to be present that are missing after."""
    present_rate = np.maximum(1 - baseline_rate, _EPSILON)
    return np.asarray((compute_rate_after(counts) - baseline_rate) / present_rate)


def compute_odds_ratio(rate: Floats, reference_rate: float) -> float:
    """Return the odds of `rate` over the odds of `reference_rate`."""
    return float(rate * (1 - reference_rate) / max(reference_rate * float(1 - rate), _EPSILON))


def predict_rate(table: ChangeTable, baseline_rate: float, outside: Counts) -> float:
    """Return the rate that `baseline_rate` would reach if it rose as the rate did in `outside`.

    A uniform rise either multiplies every rate or removes the same share of the present values.
    The higher of the two predictions is returned.
    """
    outside_baseline = float(table.estimate_baseline(outside, table.rate_before))
    expected_missing = outside_baseline * count_rows(outside)[1]
    ratio = (outside[3] + _PRIOR_MISSING_COUNT) / (expected_missing + _PRIOR_MISSING_COUNT)
    loss_rate = table.estimate_loss_rate(outside)
    return min(
        max(float(baseline_rate * ratio), baseline_rate + (1 - baseline_rate) * loss_rate), 1
    )


def compute_rise_share(table: ChangeTable, counts: Counts, expected_rate: float) -> float:
    """Return the missing count beyond `expected_rate`, as a share of the table's rise."""
    return float(counts[3] - expected_rate * count_rows(counts)[1]) / table.rise


def penalize_gain(gain: float, terms: Sequence[Term]) -> float:
    """Return the score of a statement that consists of `terms`."""
    discount = _DISCOUNT ** sum(term.list_length for term in terms)
    return gain * discount - sum(term.description_length for term in terms)


def score_cover(table: ChangeTable, cover: list[CoverSegment]) -> float:
    """Return the score of all segments of `cover` as one statement."""
    outside = table.totals - np.sum([found.counts for found in cover], axis=0)
    loss_rate = table.estimate_loss_rate(table.totals)
    parts = [(found.counts, found.baseline_rate) for found in cover]
    parts.append((outside, float(table.estimate_baseline(outside, table.rate_before))))
    gain = sum(float(table.compute_log_ratio(*part, loss_rate)) for part in parts)
    gain *= _DISCOUNT ** (len(cover) - 1)
    return penalize_gain(gain, [term for found in cover for term in found.terms])


def compute_cell_evidence(counts: Counts, baselines: Floats) -> Floats:
    """Return log Bayes factors of "affected" against "unaffected", per mean effect and cell.

    A cell's change in log odds has a Student's t prior under both hypotheses, widened by the
    sampling variance of the cell's baseline. It is integrated out on a grid.
    """
    changes = np.linspace(-3, 12, 61)
    baselines = np.clip(baselines, _EPSILON, 1 - _EPSILON)
    log_odds = np.log(baselines / (1 - baselines))[:, None] + changes
    rows = count_rows(counts)[1]
    log_likelihoods = counts[3, :, None] * log_odds - rows[:, None] * np.logaddexp(0, log_odds)
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    variances = 1 / (counts[1, :, None] + 1)

    def integrate(mean: float, scale: float) -> Floats:
        distances = (changes - mean) ** 2 / (variances + scale**2)
        prior = (1 + distances / _DEGREES_OF_FREEDOM) ** (-(_DEGREES_OF_FREEDOM + 1) / 2)
        return np.asarray(np.log((prior * likelihoods).sum(axis=1) / prior.sum(axis=1)))

    affected = np.array([integrate(mean, _AFFECTED_SCALE) for mean in _MEAN_EFFECTS])
    return np.asarray(affected - integrate(0, _UNAFFECTED_SCALE))


def estimate_dispersion(histogram: Counts) -> float:
    """Return the variance of the change between values, as a multiple of the binomial variance.

    Only values that changed less than the median count, because a further rise is not noise.
    """
    counts = histogram[:, np.minimum(*count_rows(histogram)) > 0]
    if counts.shape[1] < 2:
        return 1.0
    rows_before, rows_after = count_rows(counts)
    pooled_rate = (counts[1] + counts[3] + 0.5) / (rows_before + rows_after + 1)
    precision = 1 / (pooled_rate * (1 - pooled_rate) * (1 / rows_before + 1 / rows_after))
    change = counts[3] / rows_after - counts[1] / rows_before
    median = np.quantile(change, 0.5, weights=precision, method="inverted_cdf")
    return max(2 * float(np.mean(precision * np.minimum(change - median, 0) ** 2)), 1.0)
