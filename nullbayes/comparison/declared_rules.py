"""Finds the declared requirements that the new version of a table violates, and the old did not."""

from collections.abc import Collection, Iterator, Sequence

from sqlglot import exp

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.comparison.table_version import ComparedTable
from nullbayes.core.declarations import DeclaredRule
from nullbayes.core.findings import Proportion
from nullbayes.core.names import match_name
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.rules.table_rules import Requirement
from nullbayes.sql import nodes


def detect_new_violations(
    comparison: TableComparison, reported_columns: Collection[str]
) -> Iterator[TableChange]:
    """Yield a rise for each column, besides `reported_columns`, that newly violates a constraint.

    Such a rise needs no statistical test, so it may be a single row.
    """
    before, after = comparison.before, comparison.after
    flag_counts = zip(
        comparison.flags, comparison.after_counts.patterns.missing_counts, strict=True
    )
    columns = {
        after.resolve_column(flag.column)
        for flag, missing_count in flag_counts
        if missing_count and not flag.placeholders and flag.column not in reported_columns
    }
    requirements = [
        requirement
        for requirement in after.rules.declared_requirements or before.rules.declared_requirements
        if requirement.column in columns
        if all(
            match_name(name, side.relation.table.column_names)
            for side in (before, after)
            for name in requirement.scope.column_names
        )
    ]
    if not requirements:
        return
    shares = zip(*(_count_violations(side, requirements) for side in (before, after)), strict=True)
    changes: dict[str, TableChange] = {}
    for requirement, (old, new) in zip(requirements, shares, strict=True):
        rule, column = requirement.rule, requirement.column
        if rule.is_violated(new.part, new.whole) and not rule.is_violated(old.part, old.whole):
            assert isinstance(rule, DeclaredRule)
            severity = rule.constraint.severity
            if severity == "fail" or column not in changes:
                changes[column] = TableChange(
                    "rose", comparison.name, (column,), severity, old, new, violated_rule=rule
                )
    yield from changes.values()


def _count_violations(
    table: ComparedTable, requirements: Sequence[Requirement]
) -> list[Proportion]:
    """Return, per requirement, the rows with a missing value among the rows in its scope."""
    relation = table.relation
    flags: list[exp.Expr] = []
    for requirement in requirements:
        scope = requirement.scope.build_predicates(relation, requirement.column)
        is_missing = relation.build_missing_predicate(table.resolve_column(requirement.column))
        flags += nodes.build_and([is_missing, *scope]), nodes.build_and(scope)
    totals = table.side.session.run_in_snapshot(
        lambda: count_flags(table.source, relation, flags).sum_flags().tolist()
    )
    return list(map(Proportion, totals[::2], totals[1::2], strict=True))
