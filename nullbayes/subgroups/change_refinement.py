"""Refines a cover from `change_search`, and selects its significant members.

1. Each conjunction is compared with nearby ones under a random-effects model, which tolerates a
   fault that affects some parts of a segment more than others.
2. A list gains the values that lost nearly everything.
3. A segment is reported only if the rows outside all segments do not predict its rise, and its
   gain is significant at the overdispersion of those rows.
"""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from nullbayes.subgroups.change_model import (
    ChangeTable,
    Counts,
    CoverSegment,
    Indices,
    Term,
    Terms,
    compute_cell_evidence,
    compute_loss_rate,
    compute_odds_ratio,
    compute_rate_after,
    compute_rise_share,
    count_rows,
    estimate_dispersion,
    predict_rate,
)
from nullbayes.subgroups.change_search import (
    MAX_ATTRIBUTES_PER_SEGMENT,
    MAX_LIST_LENGTH,
    MIN_ODDS_RATIO,
    MIN_RISE_SHARE,
    ConjunctionSearch,
)

_MIN_SCORE = math.log(100)  # a likelihood ratio of 100 is significant
_MIN_CONTRAST = 2.0  # a segment's rise over the rise that a uniform change predicts
_TOTAL_LOSS_RATE = 0.95  # a value joins a list if it lost this share
_MIN_RETAINED_SHARE = 0.8  # of a conjunction's excess missing count, in its replacement
_MAX_MEAN_DEVIANCE = 1.5  # per cell, for a segment whose cells share one loss rate
_MAX_LEVEL_COUNT = 12  # per attribute, to keep cells few and large


def finalize_cover(search: ConjunctionSearch, cover: list[Terms]) -> list[CoverSegment]:
    """Adjust the conjunctions of `cover`, and return those that are significant."""
    return _select_significant(search, _extend_lists(search, _restate_cover(search, cover)))


def _restate_cover(search: ConjunctionSearch, cover: list[Terms]) -> list[Terms]:
    """Replace each member by its best statement under random effects, and drop subsumed ones."""
    cover = list(cover)
    for index, terms in enumerate(cover):
        cover[index] = _restate_segment(search, terms, cover[:index] + cover[index + 1 :])
    return [terms for terms in dict.fromkeys(cover) if not any(set(o) < set(terms) for o in cover)]


def _restate_segment(search: ConjunctionSearch, terms: Terms, others: list[Terms]) -> Terms:
    """Return the conjunction near `terms` that best separates affected cells from the others.

    Pooled counts let the largest cell decide. Here each cell has an effect of its own, which
    bounds its evidence, so a statement wins if many cells agree with it.
    """
    table = search.table
    entries = table.exclude_entries(table.entries, others)
    pool = _list_nearby_terms(search, terms)
    counts, samples = _build_cells(table, entries, pool)
    masks = {term: table.match_entries(samples, term) for term in pool}
    is_inside = np.all([masks[term] for term in terms], axis=0)
    baselines = table.estimate_baseline(counts, table.rate_before)
    excess = (counts[3] - baselines * count_rows(counts)[1]) * is_inside
    if excess.sum() <= 0:
        return terms
    loss_rate = compute_loss_rate(
        counts @ is_inside, search.measure_segment(terms, others).baseline_rate
    )
    deviances = 2 * table.compute_log_ratio(counts, baselines, max(float(loss_rate), 0))
    # If the loss rate varies, a list beside other terms only selects the worst cells.
    permitted = terms if deviances[is_inside].mean() < _MAX_MEAN_DEVIANCE else ()
    candidates = [
        subset
        for size in range(1, MAX_ATTRIBUTES_PER_SEGMENT + 1)
        for subset in combinations(masks, size)
        if len({term.attribute_index for term in subset}) == size
        and (size == 1 or all(term.list_length == 1 or term in permitted for term in subset))
    ]
    members = np.array([np.all([masks[term] for term in c], axis=0) for c in candidates], float)
    is_near = members @ excess >= _MIN_RETAINED_SHARE * excess.sum()
    is_near &= ~members.all(axis=1)  # a statement that is always true names no segment
    background = baselines + (1 - baselines) * table.estimate_loss_rate(counts @ ~is_inside)
    scores = (members @ compute_cell_evidence(counts, background).T).max(axis=1)
    # The bounds of a range were fitted to the same counts, so they cost their full length.
    scores -= [
        sum(t.description_length if t.is_range else t.list_length for t in candidate)
        for candidate in candidates
    ]
    return candidates[np.argmax(np.where(is_near, scores, -np.inf))] if is_near.any() else terms


def _list_nearby_terms(search: ConjunctionSearch, terms: Terms) -> list[Term]:
    """Return `terms`, their best refinements, and the leading values of the same attributes."""
    table = search.table
    refinements = sorted(search.refine(terms, 1), key=lambda candidate: -candidate.score)
    added = [term for candidate in refinements for term in candidate.terms if term not in terms]
    nearby = {*[*terms, *added][:MAX_ATTRIBUTES_PER_SEGMENT]}
    for index in [term.attribute_index for term in nearby if not term.is_range]:
        histogram = search.get_histograms(())[index]
        excess = histogram[3] - histogram[1] * table.size_ratio
        top = sorted(np.argsort(-excess)[:2].tolist())
        nearby.update(table.build_term(index, [code], 1) for code in top)
        is_material = excess[top].min() >= MIN_RISE_SHARE * table.rise
        if is_material and np.isin(top, table.non_null_codes[index]).all():
            nearby.add(table.build_term(index, top, len(top)))
    return sorted(nearby)


def _build_cells(table: ChangeTable, entries: Indices, pool: list[Term]) -> tuple[Counts, Indices]:
    """Cross-classify `entries` by the attributes of `pool`.

    Further attributes would split a cell into correlated parts, and count its evidence repeatedly.

    Returns:
        The counts per cell, and one entry of each cell.
    """
    cells, cell_count = np.zeros(len(entries), np.intp), 1
    for index in {term.attribute_index for term in pool}:
        size = len(table.attributes[index].values)
        levels = np.arange(size)
        if size > _MAX_LEVEL_COUNT:
            # Values that satisfy the same terms share a level, within bins if they are ordered.
            matches: list[ArrayLike] = [
                np.isin(levels, t.codes) for t in pool if t.attribute_index == index
            ]
            if table.attributes[index].is_ordered:
                matches.append(levels * _MAX_LEVEL_COUNT // size)
            levels = np.unique(np.array(matches), axis=1, return_inverse=True)[1].ravel()
        keys = cells * (levels.max() + 1) + np.tile(levels, 4).take(table.keys[index].take(entries))
        ranks = np.cumsum(np.bincount(keys, minlength=1) > 0)
        cells, cell_count = (ranks - 1).take(keys), int(ranks[-1])
    keys = table.kinds[entries] * cell_count + cells
    counts = np.bincount(keys, table.weights[entries], 4 * cell_count).astype(float)
    samples = np.zeros(cell_count, np.intp)
    samples[cells] = entries
    return counts.reshape(4, cell_count), samples


def _extend_lists(search: ConjunctionSearch, cover: list[Terms]) -> list[Terms]:
    """Extend each member's lists, and drop the later members that they absorb."""
    extended: list[Terms] = []
    for index, terms in enumerate(cover):
        if extended and not search.measure_segment(terms, extended).counts.any():
            continue
        for term in [term for term in terms if not term.is_range]:
            parent = tuple(other for other in terms if other != term)
            terms = tuple(sorted((*parent, _extend_list(search, parent, term, cover[index + 1 :]))))
        extended.append(terms)
    return extended


def _extend_list(search: ConjunctionSearch, parent: Terms, term: Term, others: list[Terms]) -> Term:
    """Return `term` with further values, unless the list would exceed `MAX_LIST_LENGTH`.

    They are the values that lost nearly everything within `parent`, however few their rows, and
    those of any conjunction in `others` that differs only in its list.
    """
    table, index = search.table, term.attribute_index
    non_null = table.non_null_codes[index]
    if term.codes[0] not in non_null:
        return term
    histogram = search.get_histograms(parent)[index]
    baselines = table.estimate_baseline(histogram, table.estimate_prior(histogram.sum(axis=1)))
    value_length = math.log(histogram.shape[1])
    is_included = compute_loss_rate(histogram, baselines) >= _TOTAL_LOSS_RATE
    is_included &= table.compute_log_ratio(histogram, baselines) - value_length > _MIN_SCORE
    for terms in [(*parent, term), *others]:
        for sibling in terms:
            is_list = sibling.attribute_index == index and not sibling.is_range
            if is_list and set(terms) == {*parent, sibling}:
                is_included[list(sibling.codes)] = True
    codes = tuple(non_null[is_included[non_null]].tolist())
    return table.build_term(index, codes, len(codes)) if len(codes) <= MAX_LIST_LENGTH else term


def _select_significant(search: ConjunctionSearch, cover: list[Terms]) -> list[CoverSegment]:
    """Return the members of `cover` whose rise the rows outside them do not account for."""
    if not cover:
        return []
    table = search.table
    entries = table.exclude_entries(table.entries, cover)
    outside = table.sum_counts(entries)
    histograms = table.build_histograms(entries, {t.attribute_index for c in cover for t in c})
    selected = []
    for index, terms in enumerate(cover):
        found = search.measure_segment(terms, cover[:index])
        expected_rate = predict_rate(table, found.baseline_rate, outside)
        rate = compute_rate_after(found.counts)
        # The first is low if few rows are outside; the second if a uniform rise fits.
        gain = min(
            float(table.compute_gain(found.counts, found.baseline_rate, outside + found.counts)),
            table.compute_evidence(found.counts, expected_rate),
        )
        dispersion = max(estimate_dispersion(histograms[term.attribute_index]) for term in terms)
        score = gain / dispersion - sum(term.description_length for term in terms)
        rise_share = compute_rise_share(table, found.counts, expected_rate)
        if (
            score >= _MIN_SCORE
            and rise_share >= MIN_RISE_SHARE
            and compute_odds_ratio(rate, expected_rate) >= MIN_ODDS_RATIO
            and rate - found.baseline_rate >= _MIN_CONTRAST * (expected_rate - found.baseline_rate)
        ):
            selected.append(replace(found, rise_share=rise_share, score=score))
    if len(selected) < len(cover):
        return _select_significant(search, [found.terms for found in selected])
    return selected
