"""Searches for the conjunctions that `change_model` scores highest.

A beam search and a local search find the best conjunction. Its rows are removed and the search
repeats. The conjunctions together form a cover.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from nullbayes.core.immutable import immutable
from nullbayes.subgroups.change_model import (
    ChangeTable,
    Counts,
    CoverSegment,
    Floats,
    Indices,
    Terms,
    compute_odds_ratio,
    compute_rate_after,
    compute_rise_share,
    count_rows,
    penalize_gain,
    predict_rate,
)

MAX_ATTRIBUTES_PER_SEGMENT = 3
MAX_LIST_LENGTH = 5
MAX_SEGMENTS = 3
MIN_RISE_SHARE = 0.25  # of the table's rise, for a segment to be reported
MIN_ODDS_RATIO = 1.5  # the segment's odds over those that a uniform rise predicts

_BEAM_WIDTH = 2


def build_cover(search: ConjunctionSearch, max_list_length: int) -> list[Terms]:
    """Find conjunctions one at a time, each among the rows that the earlier ones do not match."""
    table = search.table
    cover: list[Terms] = []
    while terms := search.find_conjunction(max_list_length):
        found = search.measure_segment(terms)
        if cover and compute_rise_share(table, found.counts, found.baseline_rate) < MIN_RISE_SHARE:
            break
        cover.append(terms)
        rest = search.totals - found.counts
        rest_baseline = float(table.estimate_baseline(rest, table.rate_before))
        if (
            len(cover) == MAX_SEGMENTS
            or compute_odds_ratio(
                compute_rate_after(found.counts), predict_rate(table, found.baseline_rate, rest)
            )
            < MIN_ODDS_RATIO
            or compute_rise_share(table, rest, rest_baseline) < MIN_RISE_SHARE
        ):
            break
        search = ConjunctionSearch(table, table.exclude_entries(search.entries, [terms]))
    return cover


@immutable
class _Candidate:
    """A conjunction and its score."""

    terms: Terms
    score: float


class ConjunctionSearch:
    """The search for the best single segment among some entries of a table."""

    def __init__(self, table: ChangeTable, entries: Indices) -> None:
        self.table, self.entries = table, entries
        self._matches: dict[Terms, Indices] = {(): entries}
        self._counts: dict[Terms, Counts] = {}
        self._histograms: dict[Terms, dict[int, Counts]] = {}
        self._refinements: dict[tuple[Terms, int], list[_Candidate]] = {}
        self.totals = self.count_matches(())

    def find_conjunction(self, max_list_length: int) -> Terms:
        """Return the best conjunction, or an empty one if no conjunction has a positive score."""
        best = _Candidate((), 0.0)
        beam = [best]
        for _ in range(MAX_ATTRIBUTES_PER_SEGMENT):
            found = {
                c.terms: c
                for parent in beam
                for c in self.refine(parent.terms, max_list_length)
                if not parent.terms or c.score > parent.score
            }
            beam = sorted(found.values(), key=lambda candidate: -candidate.score)[:_BEAM_WIDTH]
            best = max([best, *beam], key=lambda candidate: candidate.score)
        if not best.terms:
            return ()
        # A term that was chosen early is chosen again, given the later ones.
        for _ in range(MAX_ATTRIBUTES_PER_SEGMENT):
            parents = combinations(best.terms, len(best.terms) - 1)
            neighbors = [c for terms in parents for c in self.refine(terms, max_list_length)]
            best = max([best, *neighbors], key=lambda candidate: candidate.score)
        return best.terms

    def select_matches(self, terms: Terms) -> Indices:
        """Return the entries that satisfy `terms`."""
        if terms not in self._matches:
            parent_entries = self.select_matches(terms[:-1])
            self._matches[terms] = self.table.filter_entries(parent_entries, terms[-1:])
        return self._matches[terms]

    def count_matches(self, terms: Terms) -> Counts:
        """Return the four counts of the entries that satisfy `terms`."""
        if terms not in self._counts:
            self._counts[terms] = self.table.sum_counts(self.select_matches(terms))
        return self._counts[terms]

    def measure_segment(self, terms: Terms, excluded: Sequence[Terms] = ()) -> CoverSegment:
        """Count the entries that satisfy `terms` and no conjunction of `excluded`.

        The prior of their baseline is the highest rate among the generalizations of `terms`.
        """
        table = self.table
        subsets = [(), *_list_generalizations(terms)]
        prior = max(float(table.estimate_prior(self.count_matches(s))) for s in subsets)
        counts = table.sum_counts(table.exclude_entries(self.select_matches(terms), excluded))
        return CoverSegment(terms, counts, float(table.estimate_baseline(counts, prior)))

    def get_histograms(self, terms: Terms) -> dict[int, Counts]:
        """Return the histograms, within `terms`, of the attributes that `terms` does not use."""
        if terms not in self._histograms:
            used = {term.attribute_index for term in terms}
            indices = [index for index in range(len(self.table.attributes)) if index not in used]
            entries = self.select_matches(terms)
            self._histograms[terms] = self.table.build_histograms(entries, indices)
        return self._histograms[terms]

    def refine(self, parent: Terms, max_list_length: int) -> list[_Candidate]:
        """Return, for each attribute that `parent` lacks, the best conjunction that adds it."""
        if (parent, max_list_length) not in self._refinements:
            self._refinements[parent, max_list_length] = [
                self._add_term(parent, index, max_list_length)
                for index in self.get_histograms(parent)
            ]
        return self._refinements[parent, max_list_length]

    def _add_term(self, parent: Terms, index: int, max_list_length: int) -> _Candidate:
        """Return `parent` with the best value, list or range of attribute `index`."""
        table, non_null = self.table, self.table.non_null_codes[index]
        histogram = self.get_histograms(parent)[index]
        parent_prior = table.estimate_prior(histogram.sum(axis=1))
        # Axis 0 holds the counts within `parent`, then those within all entries.
        histograms = np.stack([histogram, self.get_histograms(())[index]])
        value_length = math.log(histogram.shape[1])

        def compute_gains(counts: Counts) -> Floats:
            prior = (
                np.maximum(parent_prior, table.estimate_prior(counts[1]))
                if parent
                else parent_prior
            )
            return table.compute_gain(
                counts[0], table.estimate_baseline(counts[0], prior), self.totals
            )

        def build_candidate(
            gain: float, codes: Indices, is_range: bool, value_count: int
        ) -> _Candidate:
            term = table.build_term(index, codes.tolist(), value_count, is_range)
            terms = tuple(sorted((*parent, term)))
            return _Candidate(terms, penalize_gain(float(gain), terms))

        gains = compute_gains(histograms)
        options = [build_candidate(gains.max(), gains.argmax(keepdims=True), False, 1)]
        # SQL's IN cannot match NULL, so NULL is never part of a list.
        top = non_null[np.argsort(-gains[non_null], kind="stable")[:max_list_length]]
        top = top[gains[top] > 0]
        if len(top) > 1:
            list_gains = compute_gains(histograms[..., top].cumsum(axis=2))
            options += [
                build_candidate(list_gains[length - 1], top[:length], False, length)
                for length in range(2, len(top) + 1)
            ]
        if table.attributes[index].is_ordered and len(non_null) > 1:
            sums = np.zeros((2, 4, len(non_null) + 1))
            np.cumsum(histograms[..., non_null], axis=2, out=sums[..., 1:])
            starts, stops = _propose_ranges(table, histogram[:, non_null], parent_prior)
            range_gains = compute_gains(sums[..., stops] - sums[..., starts])
            bound_counts = np.maximum((starts > 0).astype(int) + (stops < len(non_null)), 1)
            best = np.argmax(range_gains - bound_counts * value_length)
            codes = non_null[starts[best] : stops[best]]
            options.append(build_candidate(range_gains[best], codes, True, int(bound_counts[best])))
        return max(options, key=lambda candidate: candidate.score)


def _propose_ranges(
    table: ChangeTable, histogram: Counts, prior_rate: Floats
) -> tuple[Indices, Indices]:
    """Return the starts and stops of a linear number of ranges over the values of `histogram`.

    They are all one-sided ranges, and all that share a bound with the maximum subarray of the
    excess missing counts.
    """
    rows = count_rows(histogram)[1]
    excess = histogram[3] - rows * table.estimate_baseline(histogram, prior_rate)
    sums = np.append(0, np.cumsum(excess - rows * excess.sum() / max(rows.sum(), 1)))
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = int(np.argmin(sums[: stop + 1]))
    size = len(rows)
    bounds = np.arange(size + 1)
    starts = np.concatenate([bounds, bounds * 0, bounds, np.full(size + 1, start)])
    stops = np.concatenate([np.full(size + 1, size), bounds, np.full(size + 1, stop), bounds])
    return starts[starts < stops], stops[starts < stops]


def _list_generalizations(terms: Terms) -> list[Terms]:
    """Return the non-empty proper subsets of `terms`."""
    return [subset for size in range(1, len(terms)) for subset in combinations(terms, size)]
