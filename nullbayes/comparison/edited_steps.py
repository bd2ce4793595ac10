"""Finds the edited join or filter behind a change to a column's values.

A NULL's origin need not be the step that was edited: a filter in a CTE shows at the outer join
that reads it, and a wrong key at a later join or a COALESCE. A view's old SQL shows the edit. A
table does not store its old SQL, so the step is inferred by running the new SQL on the old inputs.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.row_edits import TableLineage
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.core.logs import tolerate
from nullbayes.core.origins import OriginKind
from nullbayes.core.row_origins import EditedStep
from nullbayes.lineage.joins import is_key_predicate, split_conjuncts
from nullbayes.lineage.row_plan import RowPlan, StepCounts, disable_predicate
from nullbayes.lineage.row_tracer import PLAN_ERRORS

_LOSS_KINDS = ("rose", "takeover")


class EditLocator:
    """Answers whether, and where, the SQL of the compared tables was edited."""

    def __init__(self, comparisons: Collection[TableComparison]) -> None:
        self._tables: Mapping[str, _TableEdits] = {c.name: _TableEdits(c) for c in comparisons}

    def is_edited(self, change: TableChange) -> bool | None:
        """Return whether the table's new SQL changes these columns, or None if that is unknown."""
        differing_count = self._tables[change.table].count_differences(change.columns)
        return None if differing_count is None else differing_count > 0

    def merge_by_edited_step(self, changes: Sequence[TableChange]) -> list[TableChange]:
        """Return `changes` with their edited steps. Those of one step become one change."""
        merged: dict[object, TableChange] = {}
        for index, change in sorted(enumerate(changes), key=lambda item: _get_rank(item[1])):
            step = None
            if change.kind in _LOSS_KINDS and change.severity == "fail" and self.is_edited(change):
                with tolerate(f"find the edited step of {change.table}", *PLAN_ERRORS):
                    step = self._tables[change.table].find_step(change)
            key = step.origin if step else index
            if first := merged.get(key):
                effects = (*first.effects, replace(change, effects=()), *change.effects)
                merged[key] = replace(first, effects=effects)
            else:
                merged[key] = replace(change, edited_step=step)
        return list(merged.values())


def _get_rank(change: TableChange) -> tuple[bool, int]:
    """Rank the changes of one step: missing values first, then by descending size."""
    return change.kind != "rose", -change.size


class _TableEdits:
    """The edits to the SQL of one table."""

    def __init__(self, comparison: TableComparison) -> None:
        self._comparison = comparison

    @cached_property
    def _lineage(self) -> TableLineage:
        before, after = self._comparison.before, self._comparison.after
        return TableLineage(before.side, after.side, after.table.name, before.table.name)

    def count_differences(self, columns: Sequence[str]) -> int | None:
        """Count the old values of `columns` whose frequency the new SQL does not reproduce."""
        lineage = self._lineage
        if lineage.edited_plan and not lineage.is_incremental:
            with tolerate(f"compare the values of {lineage.name}", *PLAN_ERRORS):
                return lineage.edited_plan.count_differing_values(
                    lineage.old_relation, self._list_stored_columns(columns)
                )
        return None

    def _list_stored_columns(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Replace each nested field with the column that contains it, which the SQL selects."""
        paths = self._comparison.after.relation.field_paths
        return tuple(dict.fromkeys(paths[n].column if n in paths else n for n in columns))

    def find_step(self, change: TableChange) -> EditedStep | None:
        """Return the join or filter whose edit causes `change`, if there is evidence of one."""
        plan = self._lineage.edited_plan
        assert plan
        change = replace(change, columns=self._list_stored_columns(change.columns))
        joins = list(dict.fromkeys(j for name in change.columns for j in plan.list_joins(name)))
        if self._lineage.has_old_sql:
            steps = (
                pair.current
                for pair in self._lineage.pair_edited_steps()
                if pair.is_edited and (pair.current in joins or pair.count_excess("dropped") >= 1)
            )
        else:
            steps = (step for step in self._infer_steps(plan, change, joins))
        if step := next(steps, None):
            origin = replace(plan.build_origin(step, "dropped"), query="")
            return EditedStep(origin, is_inferred=not self._lineage.has_old_sql)
        return None

    def _infer_steps(
        self, plan: RowPlan, change: TableChange, joins: Sequence[StepCounts]
    ) -> Iterator[StepCounts]:
        """Yield the steps that may be edited, by descending strength of the evidence."""
        yield from self._iter_restoring_steps(plan, change.columns, joins)
        origin = change.origin
        is_own_expression = bool(
            origin and origin.table == plan.table and origin.kind is not OriginKind.JOIN
        )
        assert change.after
        if not is_own_expression or change.after.part == change.after.whole:
            # A join that matches nothing also empties the keys of later ones.
            yield from (join for join in reversed(joins) if plan.matches_nothing(join.step))
        # An edited join changes most columns that read it. One column may be an edit to itself.
        changed_counts = {join: self._count_changed_columns(plan, join) for join in joins}
        for join in sorted(joins, key=lambda join: -changed_counts[join]):
            if changed_counts[join] > is_own_expression:
                yield join

    def _iter_restoring_steps(
        self, plan: RowPlan, columns: Sequence[str], joins: Sequence[StepCounts]
    ) -> Iterator[StepCounts]:
        """Yield the steps without which, or without one predicate of which, the values return."""
        differing_count = self.count_differences(columns) or 0
        trials = [
            (s, plan.disable_step(s.step)) for s in plan.step_counts if s.get_count("dropped")
        ]
        for join in joins:
            predicates = split_conjuncts(join.step.node.args.get("on"))
            # A join without its key would be a cross product.
            trials += [(join, disable_predicate(p)) for p in predicates if not is_key_predicate(p)]
        for step, trial in trials:
            with trial:
                remaining_count = self.count_differences(columns)
            if remaining_count is not None and 2 * remaining_count < differing_count:
                yield step

    def _count_changed_columns(self, plan: RowPlan, join: StepCounts) -> int:
        """Return how many columns that read `join` have changed, or 0 unless most have."""
        comparison = self._comparison
        names = [n for n in comparison.after.table.column_names if join in plan.list_joins(n)]
        changed_count = sum(name not in comparison.unchanged_columns for name in names)
        return changed_count if 2 * changed_count > len(names) else 0
