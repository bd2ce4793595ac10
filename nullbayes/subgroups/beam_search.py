"""Searches for the conjunction of up to three predicates that best separates a target's cases."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, Codes
from nullbayes.subgroups.predicates import (
    MAX_LIST_LENGTH,
    CodePredicate,
    SampleTotals,
    find_best_predicate,
)
from nullbayes.subgroups.subgroup import EXTRA_PREDICATE_COST, SearchTarget, Subgroup

_MAX_PREDICATE_COUNT = 3
_MIN_ROOT_SCORE = -1.0  # nats; one predicate of a true two-predicate cause scores more than this
_MIN_SCREEN_SCORE = 2.0
_MAX_SEARCH_ROWS = 2500  # of cases and of controls; the best subgroup is then refitted on all
_NUMBER_BINS = 24
_TIME_BINS = 128

_BY_QUALITY = attrgetter("quality")


class BeamSearch:
    """A beam search over conjunctions of predicates, reusable for all targets of a sample.

    Args:
        attributes: The columns on which predicates may be put.
        is_uniform: The rows that form a uniform sample. Every control is among them.
        min_score: The score, in nats, that a subgroup needs to be significant.
        thorough: False selects a narrower beam and coarser bins, for very wide tables.
    """

    def __init__(
        self,
        attributes: Sequence[SearchAttribute],
        is_uniform: BoolArray,
        min_score: float,
        thorough: bool = True,
    ) -> None:
        self.attributes, self.min_score = attributes, min_score
        self._fit_count, self._beam_width = (6, 2) if thorough else (3, 1)
        self._min_root_score = _MIN_ROOT_SCORE if thorough else 0.0
        # Among very many columns, some always pass a low threshold by chance.
        self._min_screen_score = (
            _MIN_SCREEN_SCORE if thorough else max(min_score, _MIN_SCREEN_SCORE)
        )
        self._screen = AttributeScreen(attributes, is_uniform, thorough) if attributes else None

    def find_best(self, target: SearchTarget) -> Subgroup | None:
        """Return the subgroup of highest quality, if it is significant and reportable."""
        if len(target.cases) < 3 or not len(target.controls) or not self._screen:
            return None
        subsample = target.subsample(_MAX_SEARCH_ROWS)
        roots = self._find_extensions(subsample, (), self._fit_count)
        if not roots:
            return None
        # A root of low quality but high score may be one half of a reportable conjunction.
        top_scoring = max(roots, key=attrgetter("score"))
        if top_scoring.score < self._min_root_score:
            return None
        beam = list(dict.fromkeys([roots[0], top_scoring, *roots]))[: self._beam_width]
        best = roots[0]
        for root in beam:
            if root.score >= _MIN_ROOT_SCORE:
                best = max(best, self._extend_greedily(root, best), key=_BY_QUALITY)
        if subsample is not target and best.score > 0:
            best = self._refit_predicates(replace(best, target=target))
        if best.score >= self.min_score and best.is_reportable:
            return _complete_value_list(best)
        return None

    def _extend_greedily(self, subgroup: Subgroup, best: Subgroup) -> Subgroup:
        """Add predicates one at a time, for as long as the quality increases."""
        while len(subgroup.predicates) < _MAX_PREDICATE_COUNT and _can_improve(subgroup, best):
            extensions = self._find_extensions(
                subgroup.target, subgroup.predicates, (self._fit_count + 1) // 2
            )
            if not extensions:
                break
            extended = extensions[0]
            min_score = min(subgroup.score, self.min_score) - EXTRA_PREDICATE_COST
            if extended.score < min_score or extended.quality < subgroup.quality / 2:
                break
            refitted = self._refit_predicates(extended)
            if refitted.quality <= subgroup.quality:
                break
            subgroup = refitted
        return subgroup

    def _refit_predicates(self, subgroup: Subgroup) -> Subgroup:
        """Fit each predicate again given the others, and drop those that are redundant."""
        for attribute in [predicate.attribute for predicate in subgroup.predicates]:
            others = tuple(p for p in subgroup.predicates if p.attribute is not attribute)
            candidates = [subgroup, *self._fit_predicates(subgroup.target, others, [attribute])]
            if others:
                candidates.append(replace(subgroup, predicates=others))
            subgroup = max(candidates, key=_BY_QUALITY)
        return subgroup

    def _find_extensions(
        self, target: SearchTarget, predicates: tuple[CodePredicate, ...], fit_count: int
    ) -> list[Subgroup]:
        """Return `predicates` extended on about `fit_count` screened attributes, best first."""
        assert self._screen
        cases, controls = _select_inside_rows(Subgroup(predicates, target, 1))
        excluded = {*target.excluded_columns, *(p.attribute.name for p in predicates)}
        overall_scores, peak_scores = self._screen.compute_scores(cases, controls)
        selected: set[int] = set()
        for scores, count in ((overall_scores, fit_count - 1), (peak_scores, 2)):
            order = np.argsort(-scores.round(6), kind="stable")[: count + 2 * len(excluded)]
            top = [i for i in order.tolist() if self.attributes[i].name not in excluded][:count]
            # An attribute with less than a tenth of the top score cannot win, so it is not fitted.
            selected.update(
                i for i in top if scores[i] >= max(self._min_screen_score, scores[top[0]] / 10)
            )
        attributes = [self.attributes[index] for index in sorted(selected)]
        extensions = self._fit_predicates(target, predicates, attributes)
        return sorted(extensions, key=_BY_QUALITY, reverse=True)

    def _fit_predicates(
        self,
        target: SearchTarget,
        predicates: tuple[CodePredicate, ...],
        attributes: Sequence[SearchAttribute],
    ) -> Iterator[Subgroup]:
        """Yield, for each attribute, `predicates` extended by the best predicate on it."""
        if not attributes:
            return
        parent = Subgroup(predicates, target, 1)
        cases, controls = _select_inside_rows(parent)
        counts = parent.sample_counts
        total_cases = counts.missing_inside + counts.missing_outside
        total_rows = counts.inside + counts.outside
        weight = target.control_weight / target.case_weight
        for attribute in attributes:
            codes, code_count = attribute.data.codes, len(attribute.data.values) + 1
            case_counts = np.bincount(codes[cases], minlength=code_count)
            row_counts = np.bincount(codes[controls], minlength=code_count) + case_counts
            # The last code is NULL. A predicate is neither true nor false in those rows.
            totals = SampleTotals(
                int(total_cases - case_counts[-1]), int(total_rows - row_counts[-1]), weight
            )
            if not totals.cases:
                continue
            predicate = find_best_predicate(attribute, case_counts[:-1], row_counts[:-1], totals)
            if predicate:
                yield Subgroup((*predicates, predicate), target, len(self.attributes))


def _can_improve(subgroup: Subgroup, best: Subgroup) -> bool:
    """Return whether an ideal further predicate would beat both `subgroup` and `best`."""
    return (
        subgroup.sample_counts.missing_inside >= MIN_SUPPORT
        and subgroup.quality_upper_bound > max(best.quality, subgroup.quality, 0)
    )


def _complete_value_list(subgroup: Subgroup) -> Subgroup:
    """Extend a list of always-missing values with the infrequent ones that are so too."""
    predicate, *others = subgroup.predicates
    is_listable = predicate.attribute.allows_lists and not predicate.attribute.data.is_opaque
    is_positive_list = is_listable and predicate.codes
    if others or predicate.negated or not is_positive_list:
        return subgroup
    if not subgroup.estimated_counts.is_always_missing:
        return subgroup
    data, target, counts = predicate.attribute.data, subgroup.target, subgroup.sample_counts
    size = data.nameable_count
    case_counts = np.bincount(data.codes[target.cases], minlength=size + 1)[:size]
    row_counts = np.bincount(data.codes[target.rows], minlength=size + 1)[:size]
    base_rate = (counts.missing_outside + 1) / (counts.outside + 2)
    min_score = math.log(data.distinct_count) + EXTRA_PREDICATE_COST
    is_significant = -case_counts * math.log(base_rate) > min_score
    is_listed = predicate.code_mask[:size]
    added = np.flatnonzero((case_counts == row_counts) & is_significant & ~is_listed)
    added = added[np.argsort(-case_counts[added], kind="stable")]
    codes = (*predicate.codes, *added.tolist())
    extended = replace(subgroup, predicates=(replace(predicate, codes=codes),))
    return extended if len(codes) <= MAX_LIST_LENGTH and extended.is_reportable else subgroup


def _select_inside_rows(subgroup: Subgroup) -> tuple[IntArray, IntArray]:
    """Return the indices of the cases and of the controls that satisfy the predicates."""
    target, inside = subgroup.target, subgroup.target_masks[0]
    case_count = len(target.cases)
    return target.cases[inside[:case_count]], target.controls[inside[case_count:]]


class AttributeScreen:
    """Scores all attributes with one histogram, so that only the best few need an exact fit.

    Each attribute has one or two binnings. The bins of all binnings share one numbering.

    Args:
        attributes: The attributes to score.
        is_uniform: The rows that form a uniform sample. Every control is among them.
        thorough: False selects coarser bins.
    """

    def __init__(
        self, attributes: Sequence[SearchAttribute], is_uniform: BoolArray, thorough: bool
    ) -> None:
        by_attribute = [list(_iter_binnings(attribute, thorough)) for attribute in attributes]
        binnings = [binning for group in by_attribute for binning in group]
        self._first_binning = np.cumsum([0, *map(len, by_attribute[:-1])])
        self._is_listed = np.array(
            [
                bins is attribute.data.codes and attribute.allows_lists
                for attribute, group in zip(attributes, by_attribute, strict=True)
                for bins, _ in group
            ]
        )
        sizes = np.array([bin_count + 1 for _, bin_count in binnings])
        self._first_bins = sizes.cumsum() - sizes
        self._null_bins = sizes.cumsum() - 1
        self._binning_of_bin = np.repeat(np.arange(len(sizes)), sizes)
        shape = len(binnings[0][0]), len(binnings)  # rows by binnings
        self._bins = np.empty(shape, np.min_scalar_type(sizes.sum()))
        for index, (bins, _) in enumerate(binnings):
            self._bins[:, index] = bins + self._first_bins[index]
        self._is_uniform = is_uniform
        self._uniform_counts = self._count_bins(np.flatnonzero(is_uniform))

    def compute_scores(self, cases: IntArray, controls: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return each attribute's approximate score in nats: overall, and in its best bin."""
        case_counts, row_counts = self._count_cases_and_rows(cases, controls)
        rates = self._sum_by_binning(case_counts) / np.maximum(self._sum_by_binning(row_counts), 1)
        expected = row_counts * rates[self._binning_of_bin]
        gains = _compute_deviance(case_counts, expected)
        gains += _compute_deviance(row_counts - case_counts, row_counts - expected)
        bin_counts = np.maximum(self._sum_by_binning(row_counts > 0), 1)
        overall = self._sum_by_binning(gains) - 0.7 * bin_counts
        # A list names at most MAX_LIST_LENGTH values, so it realizes only a part of the gain.
        listable_fraction = np.minimum(MAX_LIST_LENGTH / bin_counts, 1)
        overall *= np.where(self._is_listed, np.sqrt(listable_fraction), 1)
        peaks = np.maximum.reduceat(gains * (case_counts > expected), self._first_bins)
        peak_scores = np.maximum.reduceat(peaks - np.log(bin_counts), self._first_binning)
        overall_scores = np.maximum.reduceat(overall, self._first_binning)
        return np.maximum(overall_scores, peak_scores), peak_scores

    def _count_cases_and_rows(
        self, cases: IntArray, controls: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the cases and the rows in each bin, with zeros for the NULL bins."""
        is_uniform_case = self._is_uniform[cases]
        uniform_case_counts = self._count_bins(cases[is_uniform_case])
        case_counts = uniform_case_counts + self._count_bins(cases[~is_uniform_case])
        is_unused = self._is_uniform.copy()
        is_unused[cases] = is_unused[controls] = False
        # If most uniform rows are controls, it is faster to subtract the others from the total.
        if np.count_nonzero(is_unused) < len(controls):
            unused_counts = self._count_bins(np.flatnonzero(is_unused))
            control_counts = self._uniform_counts - uniform_case_counts - unused_counts
        else:
            control_counts = self._count_bins(controls)
        row_counts = case_counts + control_counts
        case_counts[self._null_bins] = row_counts[self._null_bins] = 0
        return case_counts, row_counts

    def _sum_by_binning(self, values: IntArray | FloatArray | BoolArray) -> FloatArray:
        return np.add.reduceat(values, self._first_bins, dtype=float)

    def _count_bins(self, row_indices: IntArray) -> IntArray:
        bins = self._bins.take(row_indices, axis=0).ravel()
        return np.bincount(bins, minlength=len(self._binning_of_bin))


def _compute_deviance(observed: IntArray, expected: FloatArray) -> FloatArray:
    return np.asarray(observed * np.log(np.maximum(observed, 1) / np.maximum(expected, 1e-12)))


def _iter_binnings(attribute: SearchAttribute, thorough: bool) -> Iterator[tuple[Codes, int]]:
    """Yield each row's bin and the bin count. The bin whose index equals the count is NULL.

    An attribute with the role CODE is binned twice: by value, and by quantile.
    """
    data, value_count = attribute.data, len(attribute.data.values)
    is_chronological = attribute.role in (AttributeRole.TIME, AttributeRole.SERIAL)
    max_bins = (_TIME_BINS if is_chronological else _NUMBER_BINS) // (1 if thorough else 3)
    max_bins = min(max_bins, max(len(data.codes) // (4 * MIN_SUPPORT), 4))
    is_affordable = thorough or not attribute.is_ordered or value_count <= _TIME_BINS
    if value_count <= max_bins or (attribute.allows_lists and is_affordable):
        yield data.codes, value_count
    if value_count > max_bins and attribute.is_ordered:
        # A value that is far more frequent than the others, such as 0, gets a separate bin.
        is_frequent = data.counts >= max(MIN_SUPPORT, 3 * data.counts.mean())
        other_counts = data.counts * ~is_frequent
        rows_before = other_counts.cumsum() - other_counts
        bins = rows_before * max_bins // max(int(other_counts.sum()), 1)
        bins[is_frequent] = max_bins + 1 + np.arange(np.count_nonzero(is_frequent))
        bin_count = int(bins.max()) + 1
        yield np.append(bins, bin_count).astype(np.int32)[data.codes], bin_count
