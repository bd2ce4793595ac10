"""Builds the Naive Bayes model of one column's missingness, and applies `--given` to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from nullbayes.classifier.states import count_states
from nullbayes.core.conditions import Condition, parse_value
from nullbayes.core.discretization import (
    MISSING,
    POOLED,
    Bins,
    Categories,
    Discretization,
    to_canonical_text,
)
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import FindingKind, Proportion
from nullbayes.core.immutable import immutable
from nullbayes.diagnostics.discretization import count_sampled_states, discretize_sampled_column
from nullbayes.diagnostics.missingness_model import (
    PRESENT,
    Explanation,
    WhatIf,
    build_missingness_model,
    build_null_attribute,
    compute_excess_information,
    filter_informative_attributes,
    sort_by_information,
)
from nullbayes.profiling.blocks import map_block_representatives
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.table_scan import TableScan
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.states import build_state_code
from nullbayes.stats.naive_bayes import Attribute
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, to_number
from nullbayes.subgroups.sample import MissingTarget

_MAX_VALUE_ATTRIBUTES = 12


def explain_column(source: Source, scan: TableScan, target: str, alpha: float) -> Explanation:
    """Return the findings on `target`, and the attributes that predict its missing values.

    Args:
        source: The open source, inside the snapshot of `scan`.
        scan: The table's scan, with its sample.
        target: The column to explain.
        alpha: The smoothing of the Naive Bayes model.
    """
    report, profile = scan.report, scan.report.profile
    findings = [f for f in report.findings if target in f.columns]
    with_cause = (f for f in findings if f.cells and f.kind is not FindingKind.EXCEPTION)
    conditions = [c for f in with_cause for c in f.conditions]
    causes = {
        c.column for c in conditions if c.op not in ("is null", "is not null", "has no match in")
    }
    states = select_candidate_states(scan, target, conditions, causes)
    values = _count_attributes(source, scan.relation, target, states)
    others = [name for name in profile.pairs.columns if name != target]
    return Explanation(
        profile,
        target,
        profile.missing[target],
        alpha,
        tuple(sorted(findings, key=lambda finding: -finding.cells_by_column[target])),
        predictor=next((p for p in report.predictors if p.target == target), None),
        predicts=tuple(
            p.target
            for p in report.predictors
            if any(target in (evidence.column, *evidence.block) for evidence in p.evidence)
        ),
        null_attributes=sort_by_information(
            [build_null_attribute(profile, target, name) for name in others]
        ),
        value_attributes=sort_by_information(
            filter_informative_attributes(values, len(scan.attributes), causes)
        ),
    )


def select_candidate_states(
    scan: TableScan, target: str, conditions: Sequence[Condition], causes: set[str]
) -> list[Discretization]:
    """Return the discretized columns that are most informative about `target` in the sample.

    Args:
        scan: The table's scan. Without a sample, the result is empty.
        target: The column whose missing values are predicted.
        conditions: The conditions of its findings, whose values the states preserve.
        causes: The columns that are always included, and come first.
    """
    sample = scan.sample
    if sample is None or MissingTarget(target) not in sample.target_indices:
        return []
    index = sample.target_indices[MissingTarget(target)]
    missing = sample.missing[index]
    row_mask = sample.is_uniform | (missing & (sample.draws < sample.target_sampling_rates[index]))
    scored: list[tuple[bool, float, int, Discretization]] = []
    for attribute in scan.attributes:
        link = scan.relation.find_link(Condition(attribute.name, "is null"))
        # If a key is the cause, its parent's columns add no information.
        repeats_key = link and attribute.name not in causes and link.key[0] in causes
        if attribute.name != target and _is_discretizable(scan, attribute) and not repeats_key:
            states = discretize_sampled_column(attribute, conditions)
            score = compute_excess_information(
                count_sampled_states(attribute.data, states, missing, row_mask), test_count=1
            )
            if score > 0 or attribute.name in causes:
                scored.append((attribute.name not in causes, -round(score, 6), len(scored), states))
    return [item[-1] for item in sorted(scored)[: max(_MAX_VALUE_ATTRIBUTES, len(causes))]]


def _is_discretizable(scan: TableScan, attribute: SearchAttribute) -> bool:
    is_stored = attribute.name not in scan.relation.composite_dates
    return is_stored and attribute.role not in (AttributeRole.MATCH, AttributeRole.SERIAL)


def _count_attributes(
    source: Source, relation: JoinedRelation, target: str, states: Sequence[Discretization]
) -> tuple[Attribute, ...]:
    if not states:
        return ()
    relation = relation.prune_links(
        [Condition(discretization.column, "is null") for discretization in states]
    )
    is_present = nodes.build_case(
        [(relation.build_missing_predicate(target), nodes.build_number(0))], nodes.build_number(1)
    )
    return count_states(source, relation, states, is_present, 2)[1]


@immutable
class _GivenEvidence:
    """One parsed `--given`. `is_value` is False if it is only "null" or "present"."""

    attribute: Attribute
    state: str
    predicate: exp.Expr
    is_value: bool


def apply_evidence(
    source: Source, scan: TableScan, explanation: Explanation, given: Mapping[str, str]
) -> Explanation:
    """Return `explanation` with the posterior and the observed rate for the `given` evidence.

    Args:
        source: The open source, inside the snapshot of `scan`.
        scan: The table's scan.
        explanation: The result of `explain_column`.
        given: For each column, "null", "present" or a value.

    Raises:
        UsageError: A column does not exist, or a value is invalid for its type.
    """
    relation = scan.relation.prune_links([Condition(name, "is null") for name in given])
    target, profile = explanation.target, explanation.profile
    parsed = [
        _parse_given_evidence(source, scan, relation, explanation, *item) for item in given.items()
    ]
    representatives = map_block_representatives(profile.blocks)
    used, exclusion_reasons, counted_by = [], [], dict[str, str]()
    # Values go first, since a value implies that its column and its block are present.
    for evidence in sorted(parsed, key=lambda evidence: not evidence.is_value):
        name = evidence.attribute.name
        counted_column = counted_by.setdefault(representatives.get(name, name), name)
        row_count = evidence.attribute.counts[evidence.attribute.states.index(evidence.state)].sum()
        if counted_column != name and not evidence.is_value:
            exclusion_reasons.append(
                f"{name} is in a block with {counted_column}, and a block counts once."
            )
        elif not row_count:
            exclusion_reasons.append(
                f"No row has {name} = {evidence.state}, so that is no evidence."
            )
        else:
            used.append(evidence)
    model = build_missingness_model(
        explanation.prior, [evidence.attribute for evidence in used], explanation.alpha
    )
    prediction = model.predict({evidence.attribute.name: evidence.state for evidence in used})
    predicate = nodes.build_and([evidence.predicate for evidence in parsed])
    counts = count_flags(source, relation, [relation.build_missing_predicate(target)], predicate)
    observed = Proportion(int(counts.sum_flags()[0]), counts.row_count)
    return replace(explanation, what_if=WhatIf(prediction, observed, tuple(exclusion_reasons)))


def _parse_given_evidence(
    source: Source,
    scan: TableScan,
    relation: JoinedRelation,
    explanation: Explanation,
    name: str,
    text: str,
) -> _GivenEvidence:
    target, profile, column = explanation.target, explanation.profile, relation.get_column(name)
    if text.lower() in ("null", "present"):
        is_null = text.lower() == "null"
        if name in profile.missing:
            attribute = build_null_attribute(profile, target, name)
        else:
            pooled = Categories(column=name, kind=column.kind, values=(), pools_unlisted=True)
            (counted,) = _count_attributes(source, relation, target, [pooled])
            attribute = Attribute(name, (MISSING, PRESENT), counted.counts[::-1])
        predicate = relation.build_predicate(
            [Condition(name, "is null" if is_null else "is not null")]
        )
        return _GivenEvidence(attribute, MISSING if is_null else PRESENT, predicate, is_value=False)
    value = parse_value(text, column.kind)
    if value is None:
        raise UsageError(
            f"Invalid --given value '{text}' for column {name}: expected a value of type "
            f"{column.type}, null or present."
        )
    conditions = [c for finding in explanation.findings for c in finding.conditions]
    sampled = next(
        (e for e in scan.attributes if e.name == name and _is_discretizable(scan, e)), None
    )
    states: Discretization = Categories(
        column=name, kind=column.kind, values=(to_canonical_text(value),), pools_unlisted=True
    )
    if sampled and (value := parse_value(text, sampled.kind)) is not None:
        is_separate_state = not isinstance(
            discretize_sampled_column(sampled, ()), Bins
        ) or _is_frequent(sampled, value)
        states = discretize_sampled_column(
            sampled, conditions + [Condition(name, "=", value)] * is_separate_state
        )
    state = states.get_state_label(text) or POOLED
    code = nodes.build_number(states.labels.index(state))
    (attribute,) = _count_attributes(source, relation, target, [states])
    return _GivenEvidence(
        attribute, state, exp.EQ(this=build_state_code(relation, states), expression=code), True
    )


def _is_frequent(attribute: SearchAttribute, value: object) -> bool:
    return bool(
        attribute.data.counts[attribute.data.values == to_number(value)].sum() >= MIN_SUPPORT
    )
