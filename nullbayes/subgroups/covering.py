"""Sequential covering: finds each target's best cause, removes its rows, and repeats."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.subgroups.attributes import AttributeRole, RelatedTable, SearchAttribute
from nullbayes.subgroups.beam_search import BeamSearch
from nullbayes.subgroups.cause import Cause, convert_to_cause, estimate_rates
from nullbayes.subgroups.column_dependencies import (
    ParentCopy,
    find_parent_copy,
    find_pending_event_cause,
)
from nullbayes.subgroups.contingency import (
    HIGH_MISSING_RATE,
    LOW_MISSING_RATE,
    ContingencyTable,
    compute_significance_threshold,
)
from nullbayes.subgroups.moved_values import are_key_variants
from nullbayes.subgroups.predicate_cache import PredicateCache
from nullbayes.subgroups.predicates import CodePredicate
from nullbayes.subgroups.sample import MissingTarget, RowSample
from nullbayes.subgroups.subgroup import SearchTarget, Subgroup
from nullbayes.subgroups.time_series import EntityTimeSeries

MIN_OUTAGE_COUNT = 3
_MAX_CAUSES_PER_COLUMN = 4
_MIN_OUTAGE_COVERAGE = 0.75
_WIDE_TABLE_TARGET_COUNT = 100
_SAMPLE_SCORE_MARGIN = 5.0  # nats; a sample may be lenient, because exact counts confirm a cause


class SequentialCovering:
    """Proposes the causes of all targets of one sample.

    Private methods identify a target by its `index` in `sample.targets`.

    Args:
        sample: The sampled rows.
        attributes: The columns on which a cause may have conditions.
        related_tables: The tables that are one join away.
        series: The table's time series structure, if it has one.
    """

    def __init__(
        self,
        sample: RowSample,
        attributes: Sequence[SearchAttribute],
        related_tables: Sequence[RelatedTable],
        series: EntityTimeSeries | None,
    ) -> None:
        self._sample, self._related_tables, self._series = sample, related_tables, series
        self._min_score = compute_significance_threshold(len(sample.targets))
        if not sample.is_complete:
            self._min_score -= _SAMPLE_SCORE_MARGIN
        self._is_wide = len(sample.targets) > _WIDE_TABLE_TARGET_COUNT
        self._search = BeamSearch(
            attributes, sample.is_uniform, self._min_score, thorough=not self._is_wide
        )
        self._cache = PredicateCache(sample, len(attributes))
        self._covered = sample.explained.copy()
        self._search_results: dict[bytes, Subgroup | None] = {}
        self._cause_by_predicates: dict[tuple[CodePredicate, ...], Cause] = {}
        self._causes: dict[object, Cause] = {}
        self._copies: list[Cause] = []

    def find_causes(self) -> list[Cause]:
        """Return the proposed causes in order of precedence.

        Each round first searches for every target's best subgroup. It then assigns each target the
        best of all subgroups found so far, so that targets share a cause where one fits them.
        """
        targets = self._sample.targets
        missing_counts = np.count_nonzero(self._sample.missing, axis=1).tolist()
        # Targets with fewer missing cells go first, since a cause more often fits them exactly.
        active = sorted(range(len(targets)), key=lambda i: (missing_counts[i], targets[i]))
        for round_index in range(2 if self._is_wide else _MAX_CAUSES_PER_COLUMN):
            proposed: dict[int, Subgroup | None] = {}
            for index in active:
                subgroup = self._propose_subgroup(index)
                if subgroup and not subgroup.is_reused:
                    subgroup = self._register_subgroup(subgroup)
                proposed[index] = subgroup
            active = [i for i in active if self._assign_cause(i, proposed[i], round_index == 0)]
        return [*self._copies, *self._causes.values()]

    def count_unexplained_cells(self) -> dict[MissingTarget, int]:
        """Return, for each target that has a cause, its sampled cases that no cause covers."""
        indices = np.flatnonzero(self._covered.any(axis=1)).tolist()
        return {self._sample.targets[i]: len(self._build_target(i).cases) for i in indices}

    @cached_property
    def _excluded_columns(self) -> list[tuple[str, ...]]:
        """For each target, its column and that key's other spellings, which are no cause."""
        columns = self._sample.columns
        fields = [data.column for data in columns.values() if data.column.ancestors]
        excluded = []
        for name, _ in self._sample.targets:
            others = fields if name in columns and columns[name].column.ancestors else []
            variants = (f.name for f in others if are_key_variants(columns[name].column, f))
            excluded.append(tuple(dict.fromkeys([name, *variants])))
        return excluded

    def _build_target(self, index: int) -> SearchTarget:
        """Return the target's cases and controls that no cause covers yet."""
        sample, uncovered = self._sample, ~self._covered[index]
        missing, case_rate = sample.missing[index], float(sample.target_sampling_rates[index])
        return SearchTarget(
            cases=np.flatnonzero(missing & uncovered & (sample.draws < case_rate)),
            controls=np.flatnonzero(~missing & uncovered & sample.is_uniform),
            case_weight=1 / case_rate,
            control_weight=1 / sample.sampling_rate,
            excluded_columns=self._excluded_columns[index],
        )

    def _propose_subgroup(self, index: int) -> Subgroup | None:
        """Return the target's best subgroup. An exact and simple cached one avoids the search."""
        target = self._build_target(index)
        if len(target.cases) < 3 or not len(target.controls):
            return None
        candidates = self._find_reusable(index, target)
        if not any(c.estimated_counts.is_exact and c.max_list_length <= 1 for c in candidates):
            new = self._cache.find_presence_subgroups(target, self._min_score)
            if searched := self._search_subgroup(target):
                new.append(searched)
            candidates += self._filter_acceptable(index, new)
        return max(candidates, key=attrgetter("quality"), default=None)

    def _find_reusable(self, index: int, target: SearchTarget) -> list[Subgroup]:
        return self._filter_acceptable(index, self._cache.find_reusable(target, self._min_score))

    def _search_subgroup(self, target: SearchTarget) -> Subgroup | None:
        """Run the beam search, once for all targets that are missing in the same rows."""
        key = target.cases.tobytes() + len(target.controls).to_bytes(8)
        if key not in self._search_results:
            self._search_results[key] = self._search.find_best(target)
        subgroup = self._search_results[key]
        return subgroup and replace(subgroup, target=target)

    def _filter_acceptable(self, index: int, subgroups: Sequence[Subgroup]) -> list[Subgroup]:
        """Return the subgroups that may become the target's next cause."""
        accepted = [s for s in subgroups if s.score >= self._min_score and s.is_reportable]
        if self._covered[index].any():
            # The residual of a cause is always concentrated somewhere, so the bar is higher.
            accepted = [s for s in accepted if _has_high_contrast(s.estimated_counts)]
        may_be_outage = any(
            _has_time_predicate(s) or not s.estimated_counts.is_always_missing for s in accepted
        )
        if may_be_outage and (outage_rows := self._find_outage_rows(index)) is not None:
            # Recurring outages are reported as one finding, not as a cause for each long one.
            return [s for s in accepted if not _selects_only_some_outages(s, outage_rows)]
        return accepted

    def _find_outage_rows(self, index: int) -> IntArray | None:
        """Return the rows of the target's outages, if several contain half of its cases or more."""
        if not self._series:
            return None
        missing, covered = self._sample.missing[index], self._covered[index]
        runs = self._series.find_outages(missing, covered)
        is_case = missing & ~covered & self._sample.is_uniform
        if len(runs.row_counts) < MIN_OUTAGE_COUNT:
            return None
        if 2 * runs.row_counts.sum() < np.count_nonzero(is_case):
            return None
        return np.flatnonzero(is_case & self._series.select_outage_rows(runs))

    def _register_subgroup(self, subgroup: Subgroup) -> Subgroup:
        """Round the subgroup's thresholds, cache it for other targets, and return it."""
        rounded, cause = convert_to_cause(subgroup)
        self._cause_by_predicates[rounded.predicates] = cause
        self._cache.add(rounded)
        return rounded

    def _assign_cause(self, index: int, subgroup: Subgroup | None, is_first_round: bool) -> bool:
        """Assign the target its best cause. Return whether that covered any new missing cell."""
        missing_target, target = self._sample.targets[index], self._build_target(index)
        if len(target.cases) and len(target.controls):
            candidates = self._find_reusable(index, target)
            subgroup = max(candidates, key=attrgetter("quality"), default=subgroup)
        if is_first_round:
            copy = find_parent_copy(missing_target, target, self._sample, self._related_tables)
            if copy and not (subgroup and _is_better_than_copy(subgroup, copy)):
                self._copies.append(copy.cause)
                return self._cover_rows(index, copy.rows)
        if subgroup is None:
            return False
        # Targets with very different missing rates in the same rows need separate findings.
        has_high_rate = subgroup.estimated_counts.rate >= HIGH_MISSING_RATE
        key = subgroup.predicates, missing_target.placeholders, has_high_rate
        cause = self._causes.setdefault(key, self._cause_by_predicates[subgroup.predicates])
        pending = find_pending_event_cause(missing_target.column, subgroup, cause, self._sample)
        cause, rows = pending or (cause, subgroup.rows)
        if missing_target not in cause.targets:
            rates = cause.rates if cause.targets else estimate_rates(subgroup.estimated_counts)
            targets = (*cause.targets, missing_target)
            self._causes[key] = replace(cause, targets=targets, rates=rates)
        return self._cover_rows(index, rows)

    def _cover_rows(self, index: int, rows: BoolArray) -> bool:
        """Mark `rows` as covered for the target. Return whether any case among them is new."""
        has_new_case = bool((rows & ~self._covered[index] & self._sample.missing[index]).any())
        self._covered[index] |= rows
        return has_new_case


def _has_high_contrast(counts: ContingencyTable) -> bool:
    return counts.rate >= HIGH_MISSING_RATE and (
        counts.is_always_missing or counts.rate_outside < LOW_MISSING_RATE
    )


def _has_time_predicate(subgroup: Subgroup) -> bool:
    roles = (predicate.attribute.role for predicate in subgroup.predicates)
    return any(role in (AttributeRole.TIME, AttributeRole.SERIAL) for role in roles)


def _selects_only_some_outages(subgroup: Subgroup, outage_rows: IntArray) -> bool:
    """Return whether the subgroup is a subset of the outages, or merely where they are common."""
    if _has_time_predicate(subgroup):
        return bool(
            subgroup.rows[outage_rows].mean() < _MIN_OUTAGE_COVERAGE
            or subgroup.estimated_counts.rate < _MIN_OUTAGE_COVERAGE
        )
    return not subgroup.estimated_counts.is_always_missing


def _is_better_than_copy(subgroup: Subgroup, copy: ParentCopy) -> bool:
    """Return whether the subgroup is exact, and covers many more parents than it lists."""
    min_parent_rows = max(10, 3 * subgroup.max_list_length)
    return subgroup.estimated_counts.is_exact and copy.parent_row_count >= min_parent_rows
