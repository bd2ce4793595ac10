"""Fills a column that one or two others functionally determine, as a zip code does a city."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import IntArray
from nullbayes.core.formatting import format_count
from nullbayes.core.immutable import immutable
from nullbayes.remediation.repairs.context import (
    RepairContext,
    build_equality,
    build_exact_value,
    build_present_predicate,
    build_single_value_aggregate,
)
from nullbayes.remediation.repairs.method import DonorQuery, RepairMethod, RepairProposal
from nullbayes.remediation.repairs.sample import (
    MIN_CONFIRMING_ROWS,
    MIN_EVIDENCE_BITS,
    RepairSampleColumn,
    combine_codes,
    compute_surprisal_bits,
    select_nearest_indices,
)
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation
from nullbayes.stats.significance import FAMILY_WISE_ERROR_RATE

_SUFFICIENT_REPEAT_COUNT = 100
_MAX_CELL_COMPARISONS = 100_000_000  # for screening all keys
_ROW_PAIR_COUNT_RANGE = (200, 4_000)
_MAX_PARTNER_COLUMNS = 100
_MAX_PARTNERS_PER_KEY = 2  # for each target
_MAX_KEY_PAIRS_CHECKED = 20  # for each target


@immutable(eq=False, kw_only=True)
class LookupFill(RepairMethod):
    """Copies the value that the other rows with the same `input_columns` have.

    Attributes:
        group_count: After `verify`, the number of distinct keys that have a value.
    """

    name = "lookup"

    group_count: int = 0

    @property
    def origin(self) -> str:
        """The key columns."""
        return " and ".join(self.input_columns)

    @property
    def evidence(self) -> str:
        """A sentence that states for how many keys and rows the dependency holds."""
        keys = format_count(
            self.group_count, "value" if len(self.input_columns) == 1 else "combination"
        )
        return (
            f"Each of {keys} of {self.origin} has a single {self.column}, "
            f"in all {self.support:,} filled rows."
        )

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method with its support if every key has one value, or else None."""
        counts = (
            nodes.build_alias(nodes.COUNT_ROWS, "n"),
            nodes.build_alias(self._build_distinct_count(context), "distinct_count"),
        )
        totals = (
            exp.Max(this=build_inner_column("distinct_count")),
            exp.Sum(this=build_inner_column("n")),
            nodes.COUNT_ROWS,
        )
        ((max_distinct_count, row_count, group_count),) = source.fetch_rows(
            select_from_subquery(
                self._build_grouped_query(context.evidence_relation, *counts), *totals
            )
        )
        # Only repeated keys test the dependency, and a few of them may agree by chance.
        if max_distinct_count != 1 or row_count - group_count < min(
            max(group_count, MIN_CONFIRMING_ROWS), _SUFFICIENT_REPEAT_COUNT
        ):
            return None
        return replace(self, support=int(row_count), group_count=int(group_count))

    def build_donor_query(self, context: RepairContext) -> DonorQuery:
        """Return a lookup of the single value of each key."""
        query = self._build_grouped_query(
            context.donor_relation, build_single_value_aggregate(context.relation, self.column)
        )
        # The table may have changed by the time that the statement is run.
        query.set(
            "having",
            exp.Having(
                this=build_equality(self._build_distinct_count(context), nodes.build_number(1))
            ),
        )
        return DonorQuery(
            query, [build_exact_value(context.relation, name) for name in self.input_columns]
        )

    def _build_distinct_count(self, context: RepairContext) -> exp.Expr:
        return exp.Count(
            this=exp.Distinct(expressions=[build_exact_value(context.relation, self.column)])
        )

    def _build_grouped_query(self, relation: Relation, *items: exp.Expr) -> exp.Select:
        keys = [
            nodes.build_alias(build_exact_value(relation, name), f"k{i}")
            for i, name in enumerate(self.input_columns)
        ]
        is_present = build_present_predicate(relation, *self.input_columns, self.column)
        return group_by_leading_items(
            relation.build_select(*keys, *items, where=is_present), len(keys)
        )


def propose_lookups(
    columns: Sequence[RepairSampleColumn], targets: Sequence[RepairSampleColumn]
) -> Iterator[RepairProposal]:
    """Yield the functional dependencies of `targets` on one or two of `columns` in the sample."""
    single_keys, key_pairs = _screen_candidate_keys(columns, targets)
    for target in targets:
        determining_keys = set()
        for key in sorted(single_keys[target], key=lambda key: key.distinct_count):
            if _is_functional_dependency(key.codes, target):
                determining_keys.add(key)
                yield from _propose_if_supported(key.codes, [key], target)
        minimal_pairs = (
            pair for pair in key_pairs[target] if determining_keys.isdisjoint(pair[1:])
        )
        for _, *keys in sorted(minimal_pairs, key=lambda pair: -pair[0])[:_MAX_KEY_PAIRS_CHECKED]:
            codes = combine_codes(keys[0].codes, keys[1].codes)
            if _is_functional_dependency(codes, target):
                proposals = _propose_if_supported(codes, sorted(keys, key=columns.index), target)
                yield from (
                    proposal
                    for proposal in proposals
                    if not _is_key_derived_from_target(keys, target)
                )


def _screen_candidate_keys(
    columns: Sequence[RepairSampleColumn], targets: Sequence[RepairSampleColumn]
) -> tuple[
    dict[RepairSampleColumn, list[RepairSampleColumn]],
    dict[RepairSampleColumn, list[tuple[float, RepairSampleColumn, RepairSampleColumn]]],
]:
    """Return each target's possible keys, and its possible pairs of keys with a score.

    Two rows with equal keys but different target values rule out that key. They also rule out its
    pair with any column in which they agree. One matrix product finds all such cases.
    """
    single_keys, key_pairs = (
        defaultdict[RepairSampleColumn, list[RepairSampleColumn]](list),
        defaultdict(list),
    )
    codes = np.stack([data.codes for data in columns], axis=1).astype(np.int32)
    target_indices = [columns.index(target) for target in targets]
    bits = np.zeros((len(codes), len(targets)), np.float32)
    for target_bits, target in zip(bits.T, targets, strict=True):
        target_bits[target.present_mask] = compute_surprisal_bits(target.codes[target.present_mask])
    max_row_pairs = int(np.clip(_MAX_CELL_COMPARISONS // len(columns) ** 2, *_ROW_PAIR_COUNT_RANGE))
    key_indices = [key_index for key_index, data in enumerate(columns) if data.distinct_count > 1]
    key_indices.sort(key=lambda key_index: columns[key_index].distinct_count)
    for rank, key_index in enumerate(key_indices):
        key = columns[key_index]
        left_rows, right_rows = _pair_rows_with_equal_key(key.codes, max_row_pairs)
        if not len(left_rows):
            continue
        left, right = codes[left_rows], codes[right_rows]
        both_present = (left >= 0) & (right >= 0)
        agree = both_present & (left == right)
        differ = (both_present & ~agree)[:, target_indices]
        for index in np.flatnonzero(~differ.any(axis=0)).tolist():
            single_keys[targets[index]] += [key] * (targets[index] is not key)
        # Rows that agree in the finer key of a pair often agree in the coarser one, but seldom the
        # reverse. Hence only coarser keys are tried as partners.
        partners = select_nearest_indices(key_indices[:rank], key_index, _MAX_PARTNER_COLUMNS)
        partner_agrees = agree[:, partners].astype(np.float32)
        scores = (bits[left_rows] * agree[:, target_indices]).T @ partner_agrees
        scores[differ.T.astype(np.float32) @ partner_agrees > 0] = 0
        scores[
            np.equal.outer(target_indices, partners) | np.equal(target_indices, key_index)[:, None]
        ] = 0
        for _ in range(min(_MAX_PARTNERS_PER_KEY, len(partners))):
            best = scores.argmax(axis=1)
            for index in np.flatnonzero(scores.max(axis=1)).tolist():
                pair = float(scores[index, best[index]]), key, columns[partners[best[index]]]
                key_pairs[targets[index]].append(pair)
            scores[np.arange(len(best)), best] = 0
    return single_keys, key_pairs


def _pair_rows_with_equal_key(codes: IntArray, max_count: int) -> tuple[IntArray, IntArray]:
    """Return the two row indices of up to `max_count` pairs of rows with equal codes."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    pair_starts = np.flatnonzero((ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0))
    pair_starts = pair_starts[:: len(pair_starts) // max_count + 1]
    return order[pair_starts], order[pair_starts + 1]


def _is_functional_dependency(keys: IntArray, target: RepairSampleColumn) -> bool:
    is_present = (keys >= 0) & target.present_mask
    groups, values = keys[is_present], target.codes[is_present]
    value_by_group = np.empty(len(keys), np.int64)
    value_by_group[groups] = values
    return bool((value_by_group[groups] == values).all())


def _is_key_derived_from_target(
    keys: Sequence[RepairSampleColumn], target: RepairSampleColumn
) -> bool:
    """Return whether two keys are equal exactly where `target` is missing, more than by chance.

    One key is then computed from the target. For example, the mean of two readings determines the
    second from the first, but not in rows where only one reading was taken.
    """
    if not all(key.column.kind.is_number for key in keys):
        return False
    both_present, is_equal = (
        keys[0].present_mask & keys[1].present_mask,
        keys[0].numbers == keys[1].numbers,
    )
    where_missing, where_present = (
        is_equal[both_present & ~target.present_mask],
        is_equal[both_present & target.present_mask],
    )
    return bool(
        where_missing.all() and where_present.mean() ** len(where_missing) < FAMILY_WISE_ERROR_RATE
    )


def _propose_if_supported(
    codes: IntArray, keys: Sequence[RepairSampleColumn], target: RepairSampleColumn
) -> Iterator[RepairProposal]:
    is_present = (codes >= 0) & target.present_mask
    group_sizes = np.bincount(codes[is_present], minlength=len(codes))
    # The first row of each key cannot contradict the dependency, so it has no weight.
    weights, values = 1 - 1 / group_sizes[codes[is_present]], target.codes[is_present]
    # A pair must carry enough information beyond each of its columns.
    conditioning_codes = [key.codes[is_present] for key in keys] if len(keys) > 1 else [None]
    if weights.any() and all(
        weights @ compute_surprisal_bits(values, given) >= MIN_EVIDENCE_BITS
        for given in conditioning_codes
    ):
        method = LookupFill(
            column=target.column.name, input_columns=tuple(key.column.name for key in keys)
        )
        yield RepairProposal(method, ~target.present_mask & (codes >= 0) & (group_sizes[codes] > 0))
