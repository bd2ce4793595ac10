"""A proposed cause, and the conversion of a subgroup's code predicates to its conditions."""

from dataclasses import replace

import numpy as np

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.contingency import ContingencyTable
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY
from nullbayes.subgroups.predicates import CodePredicate
from nullbayes.subgroups.sample import MissingTarget
from nullbayes.subgroups.subgroup import Subgroup
from nullbayes.subgroups.thresholds import SegmentRates, choose_threshold

# A one-sided condition, and the range in which its true threshold lies if that is uncertain.
type _Bound = tuple[Condition, tuple[Value, Value] | None]

_RESOLUTION_BY_KIND = frozendict({ColumnKind.INTEGER: 1, ColumnKind.DATE: MICROSECONDS_PER_DAY})


@immutable
class UncertainCondition:
    """A condition that a sample can only approximate, and that `refinement` makes exact.

    Attributes:
        index: The condition's index in `Cause.conditions`.
        between: For a threshold, the range in which it lies. None for a list of values.
        is_roundable: Whether the threshold may be a round number that is not in the column.
    """

    index: int
    between: tuple[Value, Value] | None = None
    is_roundable: bool = True


@immutable(eq=False)
class Cause:
    """Conditions on a table's rows, and the targets whose missing values they would explain.

    Attributes:
        conditions: A conjunction that selects the rows.
        targets: The explained targets, starting with the one for which the cause was found.
        cost: The description length of the conditions, in nats.
        awaits_event: Whether the target records an event that is still pending in these rows.
        is_copy: Whether the target is a copy of a parent's column, including its NULLs.
        is_declared: Whether the user configured the conditions, so that they are not tested.
        missing_object: The column that contains the targets, if the rows are those that lack it.
        rates: The first target's estimated missing rates inside and outside the rows.
        uncertain_conditions: The conditions that exact counts may correct.
    """

    conditions: tuple[Condition, ...]
    targets: tuple[MissingTarget, ...]
    cost: float
    awaits_event: bool = False
    is_copy: bool = False
    is_declared: bool = False
    missing_object: str | None = None
    rates: SegmentRates | None = None
    uncertain_conditions: tuple[UncertainCondition, ...] = ()


def convert_to_cause(subgroup: Subgroup) -> tuple[Subgroup, Cause]:
    """Return `subgroup` with rounded thresholds, and the equivalent cause, without targets."""
    predicates = list(subgroup.predicates)
    conditions: list[Condition] = []
    uncertain: list[UncertainCondition] = []
    # Lists come first because that reads better: "sensor = 7 and day >= ...".
    ordered = sorted(enumerate(predicates), key=lambda p: (not p[1].codes, p[1].attribute.name))
    for index, predicate in ordered:
        attribute = predicate.attribute
        if predicate.codes:
            if attribute.allows_lists and not attribute.data.is_opaque:
                uncertain.append(UncertainCondition(len(conditions)))
            conditions.append(_convert_list_predicate(predicate))
            continue
        current = replace(subgroup, predicates=tuple(predicates))
        predicates[index], bounds = _convert_range_predicate(current, predicate)
        for condition, between in bounds:
            if between:
                uncertain.append(
                    UncertainCondition(len(conditions), between, _is_roundable(attribute))
                )
            conditions.append(condition)
    cause = Cause(
        tuple(conditions),
        targets=(),
        cost=subgroup.cost,
        rates=estimate_rates(subgroup.estimated_counts),
        uncertain_conditions=tuple(uncertain),
    )
    return replace(subgroup, predicates=tuple(predicates)), cause


def build_list_condition(column: str, values: tuple[Value, ...], negated: bool) -> Condition:
    """Return an IN or NOT IN condition, or an equality in place of IN with one value."""
    if len(values) == 1 and not negated:
        return Condition(column, "=", values[0])
    return Condition(column, "not in" if negated else "in", values)


def estimate_rates(counts: ContingencyTable) -> SegmentRates:
    """Return the missing rates inside and outside a segment, smoothed away from 0 and 1."""
    # With almost no smoothing, rounding never moves a threshold that fits every row.
    pseudocount = 0.5 if counts.present_inside or counts.missing_outside else 1e-6
    return SegmentRates(
        inside=(counts.missing_inside + pseudocount) / (counts.inside + 2 * pseudocount),
        outside=(counts.missing_outside + pseudocount) / (counts.outside + 2 * pseudocount),
    )


def _convert_list_predicate(predicate: CodePredicate) -> Condition:
    attribute = predicate.attribute
    if attribute.no_match_in:
        return Condition(attribute.name, "has no match in", attribute.no_match_in.name)
    if attribute.role is AttributeRole.PRESENCE:
        return Condition(attribute.name, "is not null" if predicate.codes[0] else "is null")
    values = tuple(map(attribute.data.decode, predicate.codes))
    return build_list_condition(attribute.name, values, predicate.negated)


def _is_roundable(attribute: SearchAttribute) -> bool:
    return attribute.role in (AttributeRole.MEASURE, AttributeRole.CODE, AttributeRole.SERIAL)


def _convert_range_predicate(
    subgroup: Subgroup, predicate: CodePredicate
) -> tuple[CodePredicate, list[_Bound]]:
    """Return `predicate` with rounded thresholds, and a condition for each of its bounds."""
    data, target = predicate.attribute.data, subgroup.target
    other_masks = (other.rows for other in subgroup.predicates if other is not predicate)
    in_scope = np.logical_and.reduce([data.known, *other_masks])
    case_counts, row_counts = (
        np.bincount(data.codes[indices[in_scope[indices]]], minlength=len(data.values))
        for indices in (target.cases, target.rows)
    )
    rates = estimate_rates(subgroup.sample_counts)
    log_ratios = rates.compute_log_likelihood_ratios(case_counts, row_counts)
    resolution = _RESOLUTION_BY_KIND.get(data.column.kind, 0)
    is_roundable = _is_roundable(predicate.attribute)
    bounds: list[_Bound] = []
    for is_lower, code in ((True, predicate.low), (False, predicate.high)):
        if code is None:
            continue
        start, stop = (0, predicate.high) if is_lower else (predicate.low or 0, None)
        threshold = choose_threshold(
            data.column, data.values[start:stop], log_ratios[start:stop], is_lower, is_roundable
        )
        code = start + threshold.index
        predicate = replace(predicate, low=code) if is_lower else replace(predicate, high=code)
        first, last = (start + index for index in threshold.window)
        is_certain = bool(resolution) and data.values[last] - data.values[first] <= resolution
        between = None if is_certain else (data.decode(first), data.decode(last))
        bounds.append((threshold.condition, between))
    conditions = [condition for condition, _ in bounds]
    if len(conditions) == 2 and conditions[0].value == conditions[1].value:
        return predicate, [(replace(conditions[0], op="="), None)]
    return predicate, bounds
