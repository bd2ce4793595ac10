"""Computes the features of a finding from its facts. catalog.py lists them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Literal

from nullbayes.core.column_roles import is_birth_date_name, is_key_name
from nullbayes.core.findings import Feature, FindingKind
from nullbayes.core.formatting import (
    format_conditions,
    format_count,
    format_list,
    format_percent,
    format_value,
)
from nullbayes.core.placeholders import OPEN_ENDED_YEARS, is_blank
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.attributes import AttributeRole
from nullbayes.subgroups.contingency import ALWAYS_MISSING_RATE
from nullbayes.verdicts.catalog import build_feature
from nullbayes.verdicts.discounts import FeatureValues, discount_features
from nullbayes.verdicts.facts import ColumnFacts, ConditionFacts, FindingFacts
from nullbayes.verdicts.words import (
    find_word_classes,
    has_shared_subject,
    is_negation,
    is_not_asked,
    split_words,
)
lazy from nullbayes.core.origins import NullOrigin, OriginKind, OriginPurpose, OriginReason

type TimeShape = Literal["starts", "stops", "hole", "ramp"]

_DERIVED_ROLES = AttributeRole.PRESENCE, AttributeRole.MATCH
_DIGITS = 2
_MINOR_CELL_SHARE = 0.25  # below this, a column only happens to be missing in a finding's rows too
_MAX_KIND_COUNT = 12  # a column with more distinct values is no list of kinds
_UNKNOWN_PREFIXES = ("unknown", "not ", "undefined", "unspecified", "missing", "tbd")
_FEATURE_BY_ORIGIN = frozendict(
    {
        OriginReason.CONDITION: "origin_join_condition",
        OriginPurpose.LOOKUP: "origin_lookup",
        OriginPurpose.CHILDREN: "origin_children",
        OriginPurpose.FILTER: "origin_conditional",
        OriginKind.CAST: "origin_cast",
        OriginKind.CASE: "origin_case",
        OriginKind.LITERAL: "origin_literal",
        OriginKind.NULLIF: "origin_nullif",
        OriginKind.AGGREGATE: "origin_aggregate",
        OriginKind.WINDOW: "origin_window",
    }
)


def extract_features(facts: FindingFacts) -> tuple[Feature, ...]:
    """Return the features that are not 0.

    Each is computed per column, and averaged with the columns' cells as weights. Its reason names
    the column that contributes most.
    """
    weights = [c.cell_count * min(1, c.cell_share / _MINOR_CELL_SHARE) for c in facts.columns]
    total_weight = sum(weights)
    totals: dict[str, float] = defaultdict(float)
    strongest: dict[str, tuple[float, int]] = {}
    by_name = sorted(range(len(weights)), key=lambda index: facts.columns[index].name)
    for index in by_name:
        for feature_id, value in discount_features(
            _iter_feature_values(facts, facts.columns[index])
        ):
            contribution = value * weights[index] / total_weight
            totals[feature_id] += contribution
            if contribution > strongest.get(feature_id, (0, 0))[0]:
                strongest[feature_id] = contribution, index
    format_arguments = cache(lambda index: _format_reason_arguments(facts, facts.columns[index]))
    return tuple(
        build_feature(feature_id, value, format_arguments(index))
        for feature_id, (_, index) in strongest.items()
        if (value := round(totals[feature_id], _DIGITS))
    )


def extract_origin_features(origin: NullOrigin) -> tuple[Feature, ...]:
    """Return the feature of the SQL that creates a NULL, if that SQL shows anything."""
    if origin.reason is OriginReason.NULL_KEY:  # the cause lies with the key, and not in the join
        return ()
    keys = (origin.reason, origin.purpose, origin.kind)
    return tuple(build_feature(_FEATURE_BY_ORIGIN[k]) for k in keys if k in _FEATURE_BY_ORIGIN)[:1]


def extract_stated_features(cell_counts: Mapping[str, int]) -> tuple[Feature, ...]:
    """Return the feature of the reasons that a statistics file gives for a finding's cells."""
    skipped = {reason: count for reason, count in cell_counts.items() if is_not_asked(reason)}
    if not skipped:
        return ()
    share = round(sum(skipped.values()) / sum(cell_counts.values()), _DIGITS)
    reason = format_value(max(skipped, key=skipped.__getitem__))
    return (build_feature("stated_not_asked", share, {"stated_reason": reason}),)


def _iter_feature_values(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    yield from _iter_table_features(facts)
    yield from _iter_value_features(facts, column)
    yield from _iter_placeholder_features(facts, column)
    yield from _iter_relation_features(facts, column)
    # With random NULLs in a mostly filled column, there is no evidence for a name to strengthen.
    if not _is_random(facts, column) or facts.is_overlapped or column.missing_rate >= 0.5:
        yield from _iter_name_features(facts, column)
    if facts.shape is FindingKind.EMPTY:
        yield "empty_column", 1
        yield "empty_beside_sibling", bool(column.relations.full_sibling)
        return
    yield from _iter_row_features(facts, column)
    if not facts.cause:
        yield from _iter_uncaused_features(facts, column)
        return
    yield "sparse_outside", _scale_rate(column.rate_outside, 0.1, 0.7)
    yield "seldom_applicable", _scale_rate(column.missing_rate, 0.3, 0.9)
    yield "majority_segment", _scale_rate(facts.segment_share, 0.5, 0.95)
    yield "partial_segment", _scale(column.rate_inside, 0.98, 0.6)
    yield "beside_mark", column.has_mark
    yield "dropped_key", _compute_key_loss(facts, column)
    if period := _find_period(facts):
        yield from _iter_period_features(facts, column, *period)
    else:
        yield from _iter_segment_features(facts, column)


def _iter_table_features(facts: FindingFacts) -> FeatureValues:
    table = facts.table
    yield "sparse_table", _scale_rate(facts.median_other_rate, 0.05, 0.7)
    yield "wide_table", _scale_count(table.column_count, 20, 100)
    yield "small_table", _compute_table_support(facts) * _scale_count(table.row_count, 3000, 30)


def _iter_value_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    values = column.values
    # These say that the column should be filled, which matters only if it mostly is.
    density = (not facts.cause) * _scale_rate(column.missing_rate, 0.4, 0.1)
    is_category = values.role is AttributeRole.CATEGORY and values.distinct_ratio < 0.1
    yield "measurement", density * facts.table.numeric_fraction * values.kind.is_number
    yield "measurement_series", density * _is_reading(facts, column)
    yield "category", density * is_category
    yield "identifier", density * (values.role is AttributeRole.ID)
    yield (
        "fixed_length_text",
        density * (values.is_code and not values.is_constant and not values.is_coordinate),
    )
    yield "coordinates", values.is_coordinate
    yield "tick_box", values.is_constant * _scale_rate(column.residual_rate, 0.01, 0.1)
    yield "dominant_value", _compute_table_support(facts) * _scale(values.top_value_share, 0.6, 1)
    yield "unique_text", values.distinct_ratio * (values.kind is ColumnKind.TEXT)
    yield "long_text", _scale_count(values.mean_text_length, 12, 90)
    yield "zero_omitted", values.omits_zero
    yield "time_column", values.kind.is_time


def _iter_placeholder_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    yield "doubtful_placeholder", facts.is_doubtful_placeholder
    texts = [text for text in column.placeholders if not is_blank(text)]
    if not texts:
        is_required = bool(column.placeholders) and column.relations.is_not_null
        yield "blank_in_required", is_required and column.missing_rate > ALWAYS_MISSING_RATE
    elif column.values.kind.is_time and all(text.startswith(OPEN_ENDED_YEARS) for text in texts):
        yield "open_end", 1
    elif any(map(str.isdigit, "".join(texts))):
        yield "sentinel", not facts.is_doubtful_placeholder
    elif all(text.casefold().startswith(_UNKNOWN_PREFIXES) for text in texts):
        yield "word_for_unknown", 1
    else:
        yield "marker", not facts.is_doubtful_placeholder


def _iter_relation_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    relations = column.relations
    yield "optional_reference", relations.is_foreign_key
    yield "self_reference", relations.is_self_reference
    yield "later_event", bool(relations.earlier_time)
    yield "slot", bool(relations.previous_slot)
    if relations.complement:
        yield "either_or", column.complement_share
        is_third_kind = bool(facts.cause) and len(facts.columns) > 1
        support = _compute_support(facts) * (not is_third_kind)
        yield "neither_alternative", (1 - column.complement_share) * support
    yield "determined", bool(relations.determinant)
    yield "fillable", column.fillable_share
    yield "parent_has_value", bool(relations.parent_copy)


def _iter_name_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    # The name of a JSON column, such as `details`, says nothing about its fields.
    key, *cause_keys = (
        facts.table.field_keys.get(name, name)
        for name in (column.name, *(part.column for part in facts.cause))
    )
    classes = find_word_classes(key)
    for name in ("coordinate", "place", "measurement", "amount", "descriptor"):
        yield f"name_{name}", name in classes
    for name in ("optional", "event", "contact"):
        yield f"name_{name}", name in classes
    yield "name_key", is_key_name(key)
    *words, last_word = split_words(key) or ("",)
    is_numbered = len("".join(words)) > 2 and last_word in set("23456789")
    yield "name_numbered", is_numbered * _scale_rate(column.residual_rate, 0.05, 0.2)
    cause_classes = {name for cause_key in cause_keys for name in find_word_classes(cause_key)}
    yield "name_cause_kind", "kind" in cause_classes
    yield "name_cause_source", "source" in cause_classes
    yield "name_address_part", "country" in cause_classes and "subdivision" in classes
    yield "name_shared_subject", any(has_shared_subject(key, other) for other in cause_keys)


def _iter_row_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    runs, column_count = column.runs, len(facts.columns)
    lost_fraction = column_count / facts.table.column_count
    yield "many_columns_lost", (column_count > 1) * _scale(lost_fraction, 0.05, 0.5)
    yield "mixed_types_lost", _scale(len({c.values.kind for c in facts.columns}), 1, 3)
    yield "exclusive_columns", _scale(len(facts.contrast.exclusive_columns), 0, 2)
    if not _is_reading(facts, column):  # a sensor that fails often has many causes
        yield "other_causes", _scale(column.other_cause_count, 0, 3)
    yield "long_ago", _scale(runs.years_ago, 3, 25)
    period = _find_period(facts)
    if not period and runs.outage_share < 0.5:  # the rows of one time differ anyway
        yield "different_rows", _scale(len(facts.contrast.different_columns), 0, 3)
    if not (period and period[0] in ("stops", "hole")):
        yield (
            "structural_nulls",
            column.structural_share * (facts.shape is not FindingKind.EXCEPTION),
        )
        yield "emptier_when_older", runs.trend == "older" and not period
        yield "emptier_when_newer", runs.trend == "newer" and not period


def _iter_uncaused_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    rate = _get_applicable_rate(facts, column)
    yield "dense_column", _scale_rate(rate, 0.2, 0.01)
    yield "nearly_complete_column", _scale_rate(rate, 0.02, 0.001)
    support = _compute_table_support(facts)
    yield "sparse_column", support * _scale_rate(rate, 0.1, 0.5)
    yield "mostly_empty_column", support * _scale_rate(rate, 0.5, 0.95)

    if _is_random(facts, column) and facts.similar_finding_count >= 3:
        yield "background_noise", rate < 0.2
    else:
        yield "similar_rates", (rate < 0.2) * _scale_count(facts.similar_finding_count + 1, 1, 8)
    yield "outages", column.runs.outage_share
    yield "starts_per_entity", column.runs.leading_share
    is_exception = facts.shape is FindingKind.EXCEPTION
    yield "exception", is_exception
    yield "only_exception", column.is_only_exception
    yield (
        "remainder",
        facts.is_overlapped and column.cell_share < _MINOR_CELL_SHARE and not is_exception,
    )


def _iter_loss_features(column: ColumnFacts) -> FeatureValues:
    """Yield the evidence that a column should be filled, for a cause that may be a fault."""
    values = column.values
    is_essential = values.is_code or values.role is AttributeRole.MEASURE
    yield "essential_values", is_essential * _scale_rate(column.rate_outside, 0.4, 0.1)
    yield "full_outside", _scale_rate(column.rate_outside, 0.2, 0.01)
    yield "full_residual", _scale_rate(column.residual_rate, 0.2, 0.01)


def _iter_period_features(
    facts: FindingFacts, column: ColumnFacts, shape: TimeShape, period: ConditionFacts
) -> FeatureValues:
    is_break = shape in ("stops", "hole") and not facts.awaits_event
    # A hole with hardly any rows before it is the time before recording began in earnest.
    earliness = (shape == "hole") * _scale(period.share_before, 0.08, 0.01)
    fullness = _scale_rate(column.residual_rate, 0.5, 0.02)
    strength = is_break * (1 - earliness) * fullness * _compute_support(facts)
    if period.role is AttributeRole.SERIAL:
        yield "batch", strength
    else:
        yield "stops", strength * (shape == "stops")
        yield "hole", strength * (shape == "hole")
    if is_break:
        yield from ((id_, value * (1 - earliness)) for id_, value in _iter_loss_features(column))
    yield "starts", max(shape == "starts", earliness)
    yield "exact_start", (shape == "starts") * _compute_exactness(facts, column)
    yield "ramp", shape == "ramp"
    yield "awaits_event", facts.awaits_event
    yield "source_in_period", len(facts.cause) > 1 and not facts.awaits_event
    yield "few_periods", period.distinct_count <= 4


def _iter_segment_features(facts: FindingFacts, column: ColumnFacts) -> FeatureValues:
    first, contrast = facts.cause[0], facts.contrast
    condition = first.conditions[0]
    yield "has_cause", 1
    yield "large_segment", _scale_rate(facts.segment_share, 0.05, 0.5)
    yield "combined_cause", len(facts.cause) > 1
    yield "gates_other_columns", _scale(len(first.gated_columns), 0, 2)

    if first.role is AttributeRole.MATCH:
        yield ("orphan_key" if first.is_parent_key else "no_children"), 1
        return
    if first.role is AttributeRole.PRESENCE:
        yield "follow_up", (condition.op == "is null") * _scale_rate(first.missing_rate, 0.05, 0.3)
        return
    is_empty_kind = any(map(_selects_nothing_value, facts.cause))
    is_threshold = any(_is_threshold(part) for part in facts.cause)
    smallness = _scale(facts.segment_share, 0.4, 0.2)
    strength = smallness * _compute_support(facts) * (not is_empty_kind)
    yield "ordinary_rows", strength * _scale(contrast.max_distance, 0.25, 0.1)
    is_single_value = all(part.conditions[0].op == "=" for part in facts.cause)
    is_single_loss = is_single_value and len(facts.columns) == 1
    yield "isolated_loss", strength * is_single_loss * _scale_rate(column.rate_outside, 0.1, 0.02)
    yield "zero_or_no", is_empty_kind
    yield "exact_zero", is_empty_kind * _compute_exactness(facts, column)
    yield "exact_kind", _scale(facts.segment_share, 0.2, 0.4) * _compute_exactness(facts, column)
    if not is_empty_kind:
        yield from ((id_, value * smallness) for id_, value in _iter_loss_features(column))
    yield "threshold", is_threshold
    if not is_threshold:
        yield "few_kinds", _scale_count(first.distinct_count, 30, 4)
        yield "source_like_cause", _scale_count(first.distinct_count, 12, 300)
    yield "only_some_kinds", condition.op == "not in"
    is_code = first.column == column.relations.determinant
    is_lookup = is_code and first.distinct_count > _MAX_KIND_COUNT
    yield "failed_lookup", is_lookup * _compute_support(facts)
    if condition.op == "in" and not is_lookup:
        yield "many_values", _scale(len(condition.values), 2, 10)


def _compute_key_loss(facts: FindingFacts, column: ColumnFacts) -> float:
    """Return how clearly a minority of objects lacks just one usual key, from 0 to 1.

    Objects of another type differ in several keys, and no constraint stops a producer's mistake.
    """
    period = _find_period(facts)
    is_candidate = (
        column.name in facts.table.field_keys
        and column.values.kind is not ColumnKind.OTHER  # an object is several keys
        and len(facts.columns) == 1 >= len(facts.contrast.exclusive_columns)
        and not (column.placeholders or facts.awaits_event)
        and (
            period[0] in ("stops", "hole") if period else facts.cause[0].role not in _DERIVED_ROLES
        )
        and not any(map(_selects_nothing_value, facts.cause))
    )
    fullness = _scale_rate(column.rate_outside, 0.25, 0.05)
    return (
        is_candidate * fullness * _scale(facts.segment_share, 0.35, 0.2) * _compute_support(facts)
    )


def _is_random(facts: FindingFacts, column: ColumnFacts) -> bool:
    """Return whether the finding has enough NULLs to show a pattern, and shows none."""
    is_isolated = facts.shape is FindingKind.SCATTERED and not column.placeholders
    return is_isolated and column.runs.outage_share < 0.2 and column.cell_count >= 10


def _is_reading(facts: FindingFacts, column: ColumnFacts) -> bool:
    return column.values.role is AttributeRole.MEASURE and facts.table.is_time_series


def _get_applicable_rate(facts: FindingFacts, column: ColumnFacts) -> float:
    """Return the column's missing rate or, for an exception, its rate outside the rule."""
    return column.residual_rate if facts.shape is FindingKind.EXCEPTION else column.missing_rate


def _compute_exactness(facts: FindingFacts, column: ColumnFacts) -> float:
    """Return how nearly one condition alone decides whether the column is missing, from 0 to 1."""
    violation_rate = max(1 - column.rate_inside, column.rate_outside)
    return (len(facts.cause) == 1) * _scale_rate(violation_rate, 0.1, 0.01)


def _compute_support(facts: FindingFacts) -> float:
    """Return how far a pattern in this many rows can be told from a coincidence, from 0 to 1."""
    return _scale_count(facts.row_count, 4, 40)


def _compute_table_support(facts: FindingFacts) -> float:
    """Return how far a share of this table's rows says anything about a column, from 0 to 1."""
    return _scale_count(facts.table.row_count, 4, 20)


def _find_period(facts: FindingFacts) -> tuple[TimeShape, ConditionFacts] | None:
    """Return where in time the finding's cause lies, if it is a period."""
    for part in facts.cause:
        if part.role not in (AttributeRole.TIME, AttributeRole.SERIAL):
            continue
        if not part.has_values_before:
            return "starts", part
        if not part.has_values_after:
            rate_inside = max(column.rate_inside for column in facts.columns)
            is_gradual = part.rise_before > 0.15 * rate_inside
            return "ramp" if is_gradual or is_birth_date_name(part.column) else "stops", part
        # A long interval beside other conditions only trims the cause that lies in those.
        if len(facts.cause) == 1 or part.row_share <= 0.5:
            return "hole", part
    return None


def _is_threshold(part: ConditionFacts) -> bool:
    is_amount = part.role in (AttributeRole.STEP, AttributeRole.MEASURE, AttributeRole.CODE)
    return is_amount and part.conditions[0].op in ("<", "<=", ">", ">=")


def _selects_nothing_value(part: ConditionFacts) -> bool:
    """Return whether the conditions select 0, false, "No" or the like."""
    condition, *others = part.conditions
    if others or part.role is AttributeRole.ID:
        return False
    has_few_values = part.distinct_count <= _MAX_KIND_COUNT
    if condition.op == "in" or isinstance(condition.value, str):  # many names start with "No"
        is_listed = condition.op in ("=", "in")
        return is_listed and has_few_values and any(map(is_negation, condition.values))
    return condition.op in ("=", "<=") and is_negation(condition.value)


def _scale(value: float, start: float, end: float) -> float:
    """Return 0 at `start` and 1 at `end`, interpolated between them and constant beyond."""
    return min(max((value - start) / (end - start), 0), 1)


def _scale_count(count: float, start: float, end: float) -> float:
    return _scale(math.log(max(count, 1)), math.log(start), math.log(end))


def _scale_rate(rate: float, start: float, end: float) -> float:
    return _scale(*(_compute_log_odds(min(max(r, 1e-6), 1 - 1e-6)) for r in (rate, start, end)))


def _compute_log_odds(rate: float) -> float:
    return math.log(rate / (1 - rate))


def _format_reason_arguments(facts: FindingFacts, column: ColumnFacts) -> dict[str, object]:
    """Return the values that the reason templates in catalog.py refer to."""
    residual_rate = column.residual_rate
    rate, is_exception = _get_applicable_rate(facts, column), facts.shape is FindingKind.EXCEPTION
    texts = [text for text in column.placeholders if not is_blank(text)] or [""]
    arguments: dict[str, object] = {
        **vars(column.relations),
        "column": column.name,
        "filled": format_percent(1 - rate),
        "rows": "the rows to which it applies" if is_exception else "all rows",
        "empty": format_percent(rate),
        "filled_outside": format_percent(1 - column.rate_outside),
        "empty_outside": format_percent(column.rate_outside),
        "filled_residual": format_percent(1 - residual_rate),
        "was": "was" + " nearly" * (0 < residual_rate < 0.05) + " always" * (residual_rate < 0.05),
        "placeholder": texts[0] if any(map(str.isdigit, texts[0])) else format_value(texts[0]),
        "outages": format_count(column.runs.outage_count, "run"),
        "years_ago": f"{column.runs.years_ago:.0f}",
        "row_count": format_count(facts.table.row_count, "row"),
        "column_count": facts.table.column_count,
        "segment_share": format_percent(facts.segment_share),
        "different_columns": format_list(facts.contrast.different_columns[:2]),
        "exclusive_columns": format_list(facts.contrast.exclusive_columns[:2]),
    }
    if facts.cause:
        period = _find_period(facts)
        part = period[1] if period else facts.cause[0]
        bounds = [format_value(value) for c in part.conditions for value in c.values[:1]] or [""]
        arguments |= {
            "cause": part.column,
            "distinct_count": format_count(part.distinct_count, "value"),
            "where": format_conditions(
                next(filter(_selects_nothing_value, facts.cause), part).conditions, 3
            ),
            "gated_columns": format_list(part.gated_columns[:2]),
            "related_table": part.conditions[0].value,
            "first": bounds[0],
            "last": f"{part.column} " * (part.role is AttributeRole.SERIAL) + bounds[-1],
        }
    return arguments
