"""Refits, on exact counts, the thresholds and lists of values that a sample approximated."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import IntArray
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.joins import JoinedRelation
from nullbayes.subgroups.cause import Cause, UncertainCondition, build_list_condition
from nullbayes.subgroups.encoded_column import (
    MIN_SUPPORT,
    EncodedColumn,
    encode_column,
)
from nullbayes.subgroups.thresholds import SegmentRates, choose_threshold

_MAX_QUERY_COUNT = 24
_MAX_VALUE_COUNT = 200_000
_MIN_LIST_VALUE_SCORE = 3.0  # nats, in addition to the cost of listing the value


def refine_causes(
    source: Source,
    relation: JoinedRelation,
    causes: Sequence[Cause],
    preceding: Sequence[Cause] = (),
) -> list[Cause]:
    """Return `causes` with their uncertain conditions refitted on exact counts.

    Each condition takes one query. Those beyond _MAX_QUERY_COUNT are left unchanged.

    Args:
        source: The open source.
        relation: The table, joined to its related tables.
        causes: The causes to refine, in order of precedence.
        preceding: Causes of higher precedence, whose rows are excluded from the counts.
    """
    refined: list[Cause] = []
    query_count = 0
    for cause in causes:
        excluded = [other for other in (*preceding, *refined) if cause.targets[0] in other.targets]
        for uncertain in cause.uncertain_conditions[: max(_MAX_QUERY_COUNT - query_count, 0)]:
            query_count += 1
            conditions = list(cause.conditions)
            conditions[uncertain.index] = _refine_condition(
                source, relation, cause, uncertain, excluded
            )
            cause = replace(cause, conditions=tuple(conditions))
        refined.append(cause)
    return refined


def _refine_condition(
    source: Source,
    relation: JoinedRelation,
    cause: Cause,
    uncertain: UncertainCondition,
    excluded: Sequence[Cause],
) -> Condition:
    condition = cause.conditions[uncertain.index]
    relation = relation.prune_links([c for other in (cause, *excluded) for c in other.conditions])
    query = _build_value_count_query(relation, cause, uncertain, excluded)
    values, *count_arrays = source.fetch_arrays(query.limit(_MAX_VALUE_COUNT, copy=False))
    data = encode_column(relation.table.get_column(condition.column), values, min_count=1)
    size = data.nameable_count
    if len(values) == _MAX_VALUE_COUNT or not size or not cause.rates:
        return condition
    case_counts, row_counts = (
        np.bincount(data.codes, np.asarray(array.data, float), size)[:size].astype(np.int64)
        for array in count_arrays
    )
    if not uncertain.between:
        return _refine_value_list(condition, data, case_counts, row_counts, cause.rates)
    log_ratios = cause.rates.compute_log_likelihood_ratios(case_counts, row_counts)
    is_lower = ">" in condition.op
    return choose_threshold(
        data.column, data.values[:size], log_ratios, is_lower, uncertain.is_roundable
    ).condition


def _build_value_count_query(
    relation: JoinedRelation, cause: Cause, uncertain: UncertainCondition, excluded: Sequence[Cause]
) -> exp.Select:
    """Return a query for each value of the uncertain column, its missing cells and its rows."""
    condition = cause.conditions[uncertain.index]
    name = condition.column
    scope = [other for other in cause.conditions if other is not condition]
    if uncertain.between:
        low, high = uncertain.between
        scope += [Condition(name, ">=", low), Condition(name, "<=", high)]
    filters = [relation.build_predicate(scope)]
    filters += (nodes.build_not_true(relation.build_predicate(c.conditions)) for c in excluded)
    is_missing = relation.build_missing_or_placeholder_predicate(*cause.targets[0])
    items = relation.build_value(name), nodes.build_count_if(is_missing), nodes.COUNT_ROWS
    aliased = [nodes.build_alias(item, f"item_{index}") for index, item in enumerate(items)]
    query = relation.build_select(*aliased, where=nodes.build_and(filters))
    return group_by_leading_items(query, 1)


def _refine_value_list(
    condition: Condition,
    data: EncodedColumn,
    case_counts: IntArray,
    row_counts: IntArray,
    rates: SegmentRates,
) -> Condition:
    """Add the values that the sample missed, and remove those that it included by chance."""
    negated, value_count = condition.op == "not in", len(row_counts)
    scores = rates.compute_log_likelihood_ratios(case_counts, row_counts) * (-1 if negated else 1)
    is_listed = np.array([data.decode(code) in condition.values for code in range(value_count)])
    is_significant = scores > math.log(value_count) + _MIN_LIST_VALUE_SCORE
    is_selected = (row_counts >= MIN_SUPPORT) & (is_significant | (is_listed & (scores > 0)))
    codes = np.flatnonzero(is_selected)
    frequencies = row_counts if negated else case_counts
    codes = codes[np.argsort(-frequencies[codes], kind="stable")]
    values = tuple(map(data.decode, codes.tolist()))
    return build_list_condition(condition.column, values, negated) if values else condition
