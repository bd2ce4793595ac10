"""Builds the SQL predicate that selects exactly the rows of a finding."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from nullbayes.core.conditions import build_not_null_conditions
from nullbayes.core.findings import Finding, FindingKind
from nullbayes.core.immutable import immutable
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.rules.table_rules import build_known_predicate
from nullbayes.scanning.allocation import AllocationRequest, CellAllocation
from nullbayes.scanning.counting import build_placeholder_predicate
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinedRelation


class RowPredicateBuilder:
    """Translates allocations to SQL predicates.

    Args:
        relation: The table. Its display form gives the SQL that is shown to the user.
        complete_columns: The columns that are never missing, and so need no IS NOT NULL test.
    """

    def __init__(self, relation: JoinedRelation, complete_columns: set[str]) -> None:
        self.relation, self.complete_columns = relation, complete_columns
        self._scopes: dict[CellAllocation, exp.Expr | None] = {}

    def build_predicate(self, allocation: CellAllocation) -> exp.Expr:
        """Return a predicate for the rows in which `allocation` has a missing cell."""
        request, relation = allocation.request, self.relation
        if candidate := request.doubtful_placeholder:
            return build_placeholder_predicate(relation, candidate, candidate.values)
        scope = self._get_scope(allocation)
        if request.core_targets and scope is not None:
            return scope
        # Targets with the same preceding allocations share one exclusion, to keep the SQL short.
        tests_by_preceding = defaultdict(list)
        for target in allocation.cells_by_target:
            is_missing = relation.build_missing_or_placeholder_predicate(*target)
            tests_by_preceding[tuple(allocation.preceding[target])].append(is_missing)
        alternatives = [
            nodes.build_and([nodes.build_or(tests), *self._build_exclusions(preceding)])
            for preceding, tests in tests_by_preceding.items()
        ]
        has_cell = nodes.build_or(alternatives)
        return nodes.build_and([has_cell] if scope is None else [scope, has_cell])

    def _get_scope(self, allocation: CellAllocation) -> exp.Expr | None:
        """Return a predicate for the rows in which it may have cells, or None for all rows."""
        if allocation not in self._scopes:
            self._scopes[allocation] = self._build_scope(allocation)
        return self._scopes[allocation]

    def _build_scope(self, allocation: CellAllocation) -> exp.Expr | None:
        request, relation = allocation.request, self.relation
        tests = self._build_cause_tests(request)
        tests += (relation.build_missing_or_placeholder_predicate(*t) for t in request.core_targets)
        preceding = (other for t in request.core_targets for other in allocation.preceding[t])
        tests += self._build_exclusions(dict.fromkeys(preceding))
        if not tests:
            return None
        # It is rendered once, since hundreds of a wide table's findings may exclude the same rows.
        return exp.Var(this=relation.dialect.render(nodes.build_and(tests)))

    def _build_cause_tests(self, request: AllocationRequest) -> list[exp.Expr]:
        """Return tests that the cause is true or, for an exception, that it is not NULL."""
        if request.cause is None:
            return []
        conditions = request.cause.conditions
        if request.kind is FindingKind.EXCEPTION:
            if request.is_declared:
                return [
                    build_known_predicate(self.relation, cause.conditions)
                    for cause in request.exemptions or [request.cause]
                    if not self.complete_columns >= {c.column for c in cause.conditions}
                ]
            conditions = tuple(
                condition
                for condition in build_not_null_conditions(conditions)
                if condition.column not in self.complete_columns
            )
        return [self.relation.build_predicate(conditions)] if conditions else []

    def _build_exclusions(self, preceding: Iterable[CellAllocation]) -> list[exp.Expr]:
        return [nodes.build_not_true(self._get_scope(other) or exp.true()) for other in preceding]


@immutable
class RowLocator:
    """Selects the rows of a table's findings, for queries that follow the scan.

    Attributes:
        builder: Translates allocations to predicates.
        allocations: Each finding's allocation by its id, in order of precedence.
    """

    builder: RowPredicateBuilder
    allocations: Mapping[str, CellAllocation]

    @property
    def relation(self) -> JoinedRelation:
        """The relation on which the predicates are valid."""
        return self.builder.relation

    def build_predicate(self, finding: Finding) -> exp.Expr:
        """Return a predicate for exactly the rows of `finding`."""
        if finding.kind is FindingKind.ABSENT_ROWS:
            return exp.false()
        return self.builder.build_predicate(self.allocations[finding.id])

    def select(self, columns: Sequence[str], finding: Finding) -> exp.Select:
        """Return a query for the raw values of `columns` in the rows of `finding`."""
        return self.relation.build_select(
            *map(self.relation.build_raw_value, columns), where=self.build_predicate(finding)
        )


def create_locator(
    relation: JoinedRelation,
    patterns: PatternCounts,
    findings: Sequence[Finding],
    allocations: Sequence[CellAllocation],
) -> RowLocator:
    """Return a locator for `findings`, which are in the order of their `allocations`."""
    conditions = [c for finding in findings for c in finding.conditions + finding.broken_rule]
    conditions += [c for a in allocations for rule in a.request.exemptions for c in rule.conditions]
    missing_counts = patterns.missing_by_column.missing
    complete = {name for name in patterns.table.column_names if not missing_counts.get(name)}
    builder = RowPredicateBuilder(relation.prune_links(conditions), complete)
    return RowLocator(builder, dict(zip((f.id for f in findings), allocations, strict=True)))
