"""Counts the violations of conditional constraints, before a scan searches for causes.

The search ignores the rows of a declared cause. A requirement that the table satisfies must not
become one, since its complete rows are the contrast by which the causes of other NULLs are found.
"""

from dataclasses import replace

from sqlglot import exp

from nullbayes.core.conditions import negate_conditions
from nullbayes.core.counts import MissingCounts
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.rules.constraints import CompiledConstraints
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.contingency import NEARLY_ALWAYS_MISSING_RATE
from nullbayes.subgroups.sample import MissingTarget


def select_violated_constraints(
    source: Source, relation: Relation, constraints: CompiledConstraints, counts: MissingCounts
) -> tuple[CompiledConstraints, list[Cause]]:
    """Return `constraints` without the conditional requirements that `relation` satisfies.

    Returns:
        Those constraints, and a cause for the rows outside each violated requirement if its column
        is nearly always missing there. Without the contrast, the search could not find that cause.
    """
    required = [(rule, conditions) for rule, conditions in constraints.required if not conditions]
    conditional = [
        (rule, conditions)
        for rule, conditions in constraints.required
        if conditions and counts.missing.get(rule.columns[0])
    ]
    flags: list[exp.Expr] = []
    for rule, conditions in conditional:
        in_scope = relation.build_predicate(conditions)
        flags += (
            nodes.build_and([in_scope, relation.build_missing_predicate(*rule.columns)]),
            in_scope,
        )
    totals = count_flags(source, relation, flags).sum_flags().tolist() if flags else []
    complements = []
    for (rule, conditions), missing_count, row_count in zip(
        conditional, totals[::2], totals[1::2], strict=True
    ):
        if not rule.is_violated(missing_count, row_count):
            continue
        required.append((rule, conditions))
        (column,), negation = rule.columns, negate_conditions(conditions)
        min_missing_outside = NEARLY_ALWAYS_MISSING_RATE * (counts.row_count - row_count)
        if negation and counts.missing[column] - missing_count >= min_missing_outside:
            complements.append(Cause(negation, (MissingTarget(column),), 0, is_declared=True))
    return replace(constraints, required=required), complements
