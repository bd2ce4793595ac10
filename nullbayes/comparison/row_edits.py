"""Measures what an edit to a table's SQL does to its rows, and finds the step that does it.

The new SQL is run on the old version's inputs. Its effect is then free of any difference in the
data, and of edits upstream.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from sqlglot import exp

from nullbayes.comparison.table_matching import ComparisonSide
from nullbayes.core.errors import SourceError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.row_origins import RowEffect, RowOrigin
from nullbayes.lineage.row_plan import RowPlan, StepCounts, list_inputs
from nullbayes.lineage.row_tracer import PLAN_ERRORS, count_rows, create_plan
from nullbayes.sql.relation import Relation

_MAX_ORIGINS = 3


@immutable
class StepPair:
    """A step of the new SQL, and its counterpart in the baseline if it has one."""

    current: StepCounts
    baseline: StepCounts | None

    @property
    def is_edited(self) -> bool:
        """Whether the step is new, or its SQL differs from its counterpart's."""
        return not self.baseline or self.current.signature != self.baseline.signature

    def count_excess(self, effect: RowEffect) -> float:
        """Return the rows with `effect` beyond those that the baseline's rate predicts."""
        count = self.current.get_count(effect)
        if not (self.baseline and self.baseline.input_rows):
            return count
        scale = self.current.input_rows / self.baseline.input_rows
        return count - self.baseline.get_count(effect) * scale


class TableLineage:
    """The SQL of one table in both versions. Each count is made on first use.

    Attributes:
        name: The table's name in the new version.
        old_name: Its name in the old version.
    """

    def __init__(self, before: ComparisonSide, after: ComparisonSide, name: str, old_name: str):
        self.name, self.old_name = name, old_name
        self._before, self._after = before, after
        self._old, self._new = before.tracer.definitions, after.tracer.definitions

    @property
    def old_relation(self) -> Relation:
        """The old version of the table."""
        return self._old.get_relation(self.old_name)

    @property
    def has_old_sql(self) -> bool:
        """Whether the old version is a view, and so stores the SQL that computes it."""
        return self._old.is_computed_on_read(self.old_name)

    @cached_property
    def before_count(self) -> int:
        """The number of rows in the old version."""
        return count_rows(self._old.source, self.old_relation)

    @cached_property
    def after_count(self) -> int:
        """The number of rows in the new version."""
        return count_rows(self._new.source, self._new.get_relation(self.name))

    @cached_property
    def inputs(self) -> list[str]:
        """The tables that the new SQL reads."""
        query = self._new.get_query(self.name)
        return [name for name in list_inputs(query) if name != self.name] if query else []

    @property
    def has_aggregate(self) -> bool:
        """Whether the new SQL calls an aggregate function."""
        query = self._new.get_query(self.name)
        return bool(query and query.find(exp.AggFunc))

    @cached_property
    def is_incremental(self) -> bool:
        """Whether the table may keep rows that its SQL no longer yields."""
        model = self._new.models.get(self.name)
        return bool(model and model.is_incremental)

    @cached_property
    def current_plan(self) -> RowPlan | None:
        """The new SQL on the new inputs, or None unless it yields the table's row count."""
        with tolerate(f"run the SQL of {self.name}", *PLAN_ERRORS):
            plan = create_plan(self._new, self.name)
            return plan if plan and plan.count_output() == self.after_count else None
        return None

    @cached_property
    def edited_plan(self) -> RowPlan | None:
        """The new SQL on the old inputs, or None if it can't run there."""
        query = self._new.get_query(self.name)
        if query and self.current_plan:
            with tolerate(f"run the new SQL of {self.name} on the old inputs", *PLAN_ERRORS):
                plan = RowPlan(self.name, query, self._old.source, self._get_old_relation)
                plan.count_output()
                return plan
        return None

    @cached_property
    def baseline_plan(self) -> RowPlan | None:
        """The old SQL on the old inputs, or None if the SQL that built the table is unknown."""
        with tolerate(f"run the old SQL of {self.old_name}", *PLAN_ERRORS):
            plan = create_plan(self._old, self.old_name)
            if plan and plan.count_output() == self.before_count:
                return plan
        return None if self.edit_effect != 0 else self.edited_plan

    @cached_property
    def edit_effect(self) -> int | None:
        """The rows that the edit adds to the old table, negative for a loss; None if unknown."""
        if self.edited_plan is None:
            return None
        effect = self.edited_plan.count_output() - self.before_count
        return None if effect and self.is_incremental else effect

    @property
    def has_same_inputs(self) -> bool:
        """Whether the new SQL yields as many rows on the old inputs as on the new."""
        return self.edited_plan is not None and self.edited_plan.count_output() == self.after_count

    def pair_steps(self) -> list[StepPair]:
        """Return the new version's steps, each with its counterpart in the old version."""
        with tolerate(f"count the rows at each step of {self.name}", *PLAN_ERRORS):
            if self.current_plan:
                baseline = self.baseline_plan.step_counts if self.baseline_plan else []
                return _pair_steps(self.current_plan.step_counts, baseline)
        return []

    def pair_edited_steps(self) -> list[StepPair]:
        """Return the new SQL's steps on the old inputs, each with that of the old SQL if known."""
        baseline = self.baseline_plan.step_counts if self.has_old_sql and self.baseline_plan else []
        return _pair_steps(self.edited_plan.step_counts, baseline) if self.edited_plan else []

    def find_origins(self, effect: RowEffect, row_count: int) -> tuple[RowOrigin, ...]:
        """Return the steps whose count changed, or else that best explain `row_count` rows."""
        pairs = [pair for pair in self.pair_steps() if pair.count_excess(effect) >= 0.5]
        plan = self.current_plan
        if not (plan and pairs):
            return ()
        if not self.baseline_plan:
            step = self._select_likeliest_step([pair.current for pair in pairs], effect, row_count)
            return (plan.build_origin(step, effect),)
        # A step can also drop a larger share because an earlier one changed its input.
        edited = [pair for pair in pairs if pair.is_edited]
        pairs = sorted(edited or pairs, key=lambda pair: -pair.count_excess(effect))
        pairs = pairs[: _MAX_ORIGINS if edited else 1]
        return tuple(plan.build_origin(pair.current, effect) for pair in pairs)

    def find_narrowed_join(self) -> tuple[RowOrigin, ...]:
        """Return the join that now matches fewer rows of its right side."""
        pairs = [pair for pair in self.pair_steps() if pair.count_excess("multiplied") <= -0.5]
        if not (self.current_plan and pairs):
            return ()
        pair = min(pairs, key=lambda pair: pair.count_excess("multiplied"))
        origin = self.current_plan.build_origin(pair.current, "dropped")
        return (replace(origin, rows=round(-pair.count_excess("multiplied")), query=""),)

    def find_aggregated_loss(self) -> RowOrigin | None:
        """Return an edited step that withholds rows from an aggregate, whose groups all remain."""
        if not self.has_aggregate or self.is_incremental:
            return None
        query = self._new.get_query(self.name)
        is_unedited = self.has_old_sql and query == self._old.get_query(self.old_name)
        if is_unedited or not self.edited_plan:
            return None
        plan, stored = self.edited_plan, self.old_relation
        with tolerate(f"compare the aggregates of {self.name}", *PLAN_ERRORS):
            if not (absent_count := plan.count_absent_rows(stored)):
                return None
            for pair in self.pair_edited_steps():
                counts, excess = pair.current, round(pair.count_excess("dropped"))
                if excess < 1 or not pair.is_edited:
                    continue
                with plan.disable_step(counts.step):
                    # A tightened predicate is known only from the old SQL.
                    is_cause = pair.baseline or 2 * plan.count_absent_rows(stored) < absent_count
                if is_cause:
                    return replace(plan.build_origin(counts, "dropped"), rows=excess, query="")
        return None

    def drops_fewer_rows(self) -> bool:
        """Return whether the steps drop fewer rows than before, and no edited join adds more."""
        pairs = self.pair_steps()
        if not (pairs and self.baseline_plan):
            return False
        has_fan_out = any(
            pair.count_excess("multiplied") >= 0.5 and pair.is_edited for pair in pairs
        )
        old_count = sum(counts.get_count("dropped") for counts in self.baseline_plan.step_counts)
        return not has_fan_out and sum(p.current.get_count("dropped") for p in pairs) < old_count

    def is_merged(self, row_count: int, has_lost_keys: bool) -> bool:
        """Return whether a DISTINCT or GROUP BY accounts for `row_count` fewer rows.

        Args:
            row_count: How many rows fewer the table has.
            has_lost_keys: Whether values of a real key are gone, which rules out a guess.
        """
        pairs = self.pair_steps()
        merges = [pair for pair in pairs if pair.current.step.kind == "merge"]
        has_drops = any(pair.count_excess("dropped") >= 0.5 for pair in pairs)
        if self.baseline_plan:
            return not has_drops and any(
                pair.current.removed > (pair.baseline.removed if pair.baseline else 0)
                for pair in merges
            )
        removed_counts = [pair.current.removed for pair in merges]
        if row_count in removed_counts:
            return True
        if has_lost_keys or max(removed_counts, default=0) < row_count:
            return False
        # Without the old SQL, a coarser grouping shows in removed columns, or as the only option.
        restored_counts = [
            self._count_restored_rows(pair.current)
            for pair in pairs
            if pair.current.get_count("dropped")
        ]
        old_columns, new_columns = (
            set(map(str.casefold, definitions.get_relation(name).table.column_names))
            for definitions, name in ((self._old, self.old_name), (self._new, self.name))
        )
        if old_columns - new_columns:
            return row_count not in restored_counts
        return not any(count > 0 for count in restored_counts)

    def _select_likeliest_step(
        self, steps: Sequence[StepCounts], effect: RowEffect, row_count: int
    ) -> StepCounts:
        """Return the step that best explains `row_count` rows, when the old SQL is unknown.

        For dropped rows it is the one without which the new SQL comes closest to the old table.
        """
        if effect == "dropped" and len(steps) > 1:
            errors = {step: abs(self._count_restored_rows(step) - row_count) for step in steps}
            steps = [step for step in steps if errors[step] == min(errors.values())]
        if effect == "dropped" and len(steps) > 1 and (plan := self.edited_plan):
            assert self.current_plan
            with tolerate(f"compare the rows of {self.name} without a step", *PLAN_ERRORS):
                absent_counts = {}
                for step in steps:
                    old_step = plan.step_counts[self.current_plan.step_counts.index(step)].step
                    with plan.disable_step(old_step):
                        absent_counts[step] = plan.count_absent_rows(self.old_relation)
                steps = [s for s in steps if absent_counts[s] == min(absent_counts.values())]
        return min(steps, key=lambda step: abs(step.get_count(effect) - row_count))

    def _count_restored_rows(self, counts: StepCounts) -> int:
        """Return the rows that the table would gain if one step dropped none."""
        assert self.current_plan
        if not isinstance(counts.step.node, exp.SetOperation):
            with (
                tolerate(f"run the SQL of {self.name} without a step", *PLAN_ERRORS),
                self.current_plan.disable_step(counts.step),
            ):
                return self.current_plan.count_output() - self.after_count
        return counts.removed

    def _get_old_relation(self, name: str) -> Relation:
        if old_name := find_old_name(self._before, self._after, name):
            return self._old.get_relation(old_name)
        raise SourceError(f"{self._before.label} has no table {name}.")


def find_old_name(before: ComparisonSide, after: ComparisonSide, name: str) -> str | None:
    """Return the old version's name for the table `name`, which may be outside of its schema."""
    for short_name, full_name in after.tables.items():
        if full_name == name:
            matches = (v for k, v in before.tables.items() if k.casefold() == short_name.casefold())
            return before.tables.get(short_name) or next(matches, None)
    return name if name in before.session.source.list_table_names() else None


def _pair_steps(current: Sequence[StepCounts], baseline: Sequence[StepCounts]) -> list[StepPair]:
    """Pair steps by their SQL, then by their counts, then by their kind and location."""
    counterparts: dict[StepCounts, StepCounts] = {}
    for get_key in (
        lambda counts: (counts.cte, counts.signature),
        lambda counts: counts.signature,
        lambda counts: (counts.step.kind, counts.input_rows, counts.removed, counts.added),
        lambda counts: (counts.step.kind, counts.cte),
    ):
        unpaired = defaultdict(list)
        for counts in baseline:
            if counts not in counterparts.values():
                unpaired[get_key(counts)].append(counts)
        for counts in current:
            if counts not in counterparts and unpaired[get_key(counts)]:
                counterparts[counts] = unpaired[get_key(counts)].pop(0)
    return [StepPair(counts, counterparts.get(counts)) for counts in current]
