"""Plans a table's repairs: proposes methods, verifies them, and withholds unconfirmed ones."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nullbayes.core.counts import BoolArray
from nullbayes.core.findings import ColumnCells, Finding, Verdict
from nullbayes.core.formatting import format_list
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind, Relationship
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.profiling.table_profile import Profile
from nullbayes.remediation.repairs import statements
from nullbayes.remediation.repairs.arithmetic import propose_formulas
from nullbayes.remediation.repairs.context import RepairContext
from nullbayes.remediation.repairs.copies import DonorCopy, propose_copies
from nullbayes.remediation.repairs.keys import propose_key_normalizations
from nullbayes.remediation.repairs.lookups import propose_lookups
from nullbayes.remediation.repairs.method import RepairMethod, RepairProposal
from nullbayes.remediation.repairs.parents import propose_parent_fills
from nullbayes.remediation.repairs.placeholders import (
    PlaceholderRemoval,
    find_certain_markers,
    propose_placeholder_removals,
)
from nullbayes.remediation.repairs.repair import Repair
from nullbayes.remediation.repairs.sample import RepairSample, draw_repair_sample
from nullbayes.scanning.table_scan import TableScan
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql.joins import JoinLink, join_links
from nullbayes.sql.relation import QUERY_TABLE_NAME

_MAX_PROPOSALS_PER_COLUMN = 5  # each costs two queries


@immutable(eq=False)
class RepairStep:
    """A verified method that is allowed to run.

    Attributes:
        method: The method.
        earlier_methods: The methods for the same column that take precedence.
        row_count: The number of rows that it changes.
    """

    method: RepairMethod
    earlier_methods: tuple[RepairMethod, ...]
    row_count: int


@immutable(eq=False)
class WithheldStep:
    """A verified method that needs the user's confirmation.

    Attributes:
        method: The method.
        row_count: The number of rows that it would change.
        requirement: A sentence that states the option or mark that allows it.
        needs_mark: Whether only a mark allows it, and `--column` does not.
    """

    method: RepairMethod
    row_count: int
    requirement: str
    needs_mark: bool


@immutable(eq=False)
class RepairPlan:
    """A table's repairs.

    Attributes:
        context: The table.
        steps: The allowed repairs, in the order in which to run them.
        withheld: The repairs that need the user's confirmation.
        intended: The intended missing cells, which are not filled.
    """

    context: RepairContext
    steps: Sequence[RepairStep]
    withheld: Sequence[WithheldStep]
    intended: Sequence[ColumnCells]

    def iter_repairs(self, supports_updates: bool) -> Iterator[Repair]:
        """Yield each step with its SQL: an UPDATE where one is possible, or else a SELECT."""
        relation = self.context.relation
        table = relation.table
        is_stored = supports_updates and not table.is_view and table.name != QUERY_TABLE_NAME
        for step in self.steps:
            is_update = is_stored and step.method.column not in relation.field_paths
            build_statement = (
                statements.build_update if is_update else statements.build_changed_rows_query
            )
            tree = build_statement(self.context, step.method, step.earlier_methods)
            sql, is_printable = statements.render_statement(tree, relation.dialect)
            yield replace(
                self._build_repair(step), sql=sql, is_update=is_update, is_printable=is_printable
            )

    def list_withheld_repairs(self) -> list[Repair]:
        """Return each withheld step with its requirement, and without SQL."""
        return [replace(self._build_repair(s), requirement=s.requirement) for s in self.withheld]

    def _build_repair(self, step: RepairStep | WithheldStep) -> Repair:
        method = step.method
        return Repair(
            table=self.context.relation.table.name,
            column=method.column,
            method=method.name,
            origin=method.origin,
            rows=step.row_count,
            support=method.support or step.row_count,
            evidence=method.evidence,
            sql="",
            is_update=False,
        )


def find_repairs(session: SourceSession, scan: TableScan) -> tuple[Repair, ...]:
    """Return the allowed repairs, then those that `--column` would allow."""
    plan = plan_repairs(session, scan)
    if plan is None:
        return ()
    plan = replace(plan, withheld=[step for step in plan.withheld if not step.needs_mark])
    return (*plan.iter_repairs(session.source.supports_updates), *plan.list_withheld_repairs())


def plan_repairs(
    session: SourceSession,
    scan: TableScan,
    relationships: RelationshipFinder | None = None,
    columns: Collection[str] | None = None,
    include_fields: bool = True,
) -> RepairPlan | None:
    """Plan the repairs of one table.

    The data can determine a missing value, but not whether the row should have one: an unpaid
    invoice looks like a lost payment. A fill therefore needs a mark, or its column in `columns`. An
    inferred verdict can prevent a repair, but never allows one.

    Args:
        session: The open source, inside the snapshot of `scan`.
        scan: The table's scan.
        relationships: The source's foreign keys. A scan does not follow those of a table without
            missing values, so they are needed to find its orphaned keys.
        columns: The columns that the user asked to repair, or None if none was named.
        include_fields: Whether to repair nested fields, which only a SELECT can show.

    Returns:
        The plan, or None if the table has no rows.
    """
    if scan.locator is None:
        return None
    source, profile = session.source, scan.report.profile
    relation = replace(scan.relation, table=profile.table, links=())
    findings = [_reopen_if_named(f, columns or ()) for f in scan.report.findings]
    markers = find_certain_markers(source, relation, findings)
    context = RepairContext(relation, scan.locator, findings, profile.missing, markers)
    links, foreign_keys = scan.relation.links, scan.report.relationships
    if relationships:
        links_by_key = relationships.find_links(profile.name)
        links, foreign_keys = tuple(chain(*links_by_key.values())), tuple(links_by_key)
    parents = join_links(relation, [link for link in links if link.is_parent]).links
    targets = [name for name in profile.table.column_names if columns is None or name in columns]
    targets = [name for name in targets if include_fields or name not in relation.field_paths]
    planner = _RepairPlanner(source, context, is_named=columns is not None)
    planner.add_fills(profile, parents, targets, [*propose_copies(session, context)])
    # These run after the fills, so that they do not invalidate the fills' row counts.
    for normalization in propose_key_normalizations(relation, parents):
        if normalization.column in targets:
            planner.add_key_normalization(normalization, foreign_keys)
    for removal in propose_placeholder_removals(
        context, session.settings.get_table_settings(profile.name)
    ):
        if removal.column in targets:
            planner.add_placeholder_removal(removal)
    intended = [ColumnCells(profile.name, name, _count_intended(context, name)) for name in targets]
    return RepairPlan(
        planner.allowed_context, planner.steps, planner.withheld, [c for c in intended if c.rows]
    )


def _reopen_if_named(finding: Finding, columns: Collection[str]) -> Finding:
    """Make an unmarked finding without a cause unexplained, if it is on one of `columns`."""
    has_reason = finding.marked or finding.conditions or finding.placeholders
    if has_reason or not any(column in columns for column in finding.columns):
        return finding
    return replace(finding, assessment=replace(finding.assessment, verdict=Verdict.UNEXPLAINED))


def _count_intended(context: RepairContext, column: str) -> int:
    return sum(
        finding.cells_by_column[column] for finding in context.list_intended_findings(column)
    )


def _list_block_columns(context: RepairContext, profile: Profile, column: str) -> list[str]:
    """Return the other columns that go missing together with `column`."""
    groups = [finding.columns for finding in context.list_unconfirmed_findings(column)]
    if groups:
        groups += [block.columns for block in profile.blocks if column in block.columns]
    return [name for name in dict.fromkeys(chain(*groups)) if name != column]


def _describe_mark(findings: Sequence[Finding]) -> str:
    return f"mark {' '.join(finding.id for finding in findings)} with --mistake"


class _RepairPlanner:
    """Collects verified methods as allowed `steps` or as `withheld` ones."""

    def __init__(self, source: Source, context: RepairContext, is_named: bool) -> None:
        self.source, self.context, self.is_named = source, context, is_named
        self.allowed_context = replace(context, fills_unmarked=is_named)
        self.steps: list[RepairStep] = []
        self.withheld: list[WithheldStep] = []

    def add_fills(
        self,
        profile: Profile,
        parents: Sequence[JoinLink],
        targets: Sequence[str],
        copies: Sequence[DonorCopy],
    ) -> None:
        """Find the fills for the columns `targets`, and add them in a safe order."""
        context = self.context
        blocks = {name: _list_block_columns(context, profile, name) for name in targets}
        fillable_counts = {
            name: fillable_count
            for name in dict.fromkeys(chain(targets, *blocks.values()))
            if (fillable_count := profile.missing[name] - _count_intended(context, name))
            if profile.missing[name] < profile.rows or any(c.column == name for c in copies)
            if context.relation.get_column(name).kind is not ColumnKind.OTHER
        }
        if fillable_counts.keys().isdisjoint(targets):
            return
        fills = _find_fills(self.source, context, parents, fillable_counts, profile.rows)
        for copy in (copy for copy in copies if copy.column in fillable_counts):
            steps = fills.setdefault(copy.column, [])
            steps += self._verify_copy(copy, steps, is_target=copy.column in targets)
        for column in (name for name in _order_readers_first(context, fills) if name in blocks):
            block = {name: [step.method for step in fills.get(name, ())] for name in blocks[column]}
            for step in fills[column]:
                self._add_fill(step, block)

    def _verify_copy(
        self, copy: DonorCopy, earlier: Sequence[RepairStep], is_target: bool
    ) -> list[RepairStep]:
        """Return the step for the exact copies, and withhold those that would lose precision."""
        source, context = self.source, self.context
        for lossy in _verify_and_count(source, context, replace(copy, is_lossy=True), earlier):
            if is_target:
                requirement = copy.describe_precision_loss(context)
                self.withheld.append(WithheldStep(lossy.method, lossy.row_count, requirement, True))
        return _verify_and_count(source, context, copy, earlier)

    def _add_fill(self, step: RepairStep, block: Mapping[str, Sequence[RepairMethod]]) -> None:
        """Split a fill's rows into those allowed, unconfirmed, and in an incomplete `block`."""
        method, column = step.method, step.method.column
        unconfirmed = self.context.list_unconfirmed_findings(column)
        if block:
            guarded = self._recount(
                self.context, replace(step, method=replace(method, block_fills=block))
            )
        else:
            guarded = step
        if self.is_named or not unconfirmed:
            allowed = guarded if guarded.row_count < step.row_count else step
        elif any(finding.marked for finding in self.context.list_missing_findings(column)):
            allowed = self._recount(self.allowed_context, step)
        else:
            allowed = replace(step, row_count=0)
        if allowed.row_count:
            self.steps.append(allowed)
        mark = _describe_mark(unconfirmed)
        if guarded.row_count > allowed.row_count:
            option = shlex.join(["--column", column])
            requirement = f"If these rows should have a value, add {option}, or {mark}."
            self.withheld.append(
                WithheldStep(method, guarded.row_count - allowed.row_count, requirement, False)
            )
        if step.row_count > guarded.row_count:
            requirement = (
                f"These rows would still lack {format_list([*block], 3, 'or')}, so {column} "
                f"may not apply to them. If it does, {mark}."
            )
            self.withheld.append(
                WithheldStep(method, step.row_count - guarded.row_count, requirement, True)
            )

    def add_key_normalization(
        self, normalization: RepairMethod, foreign_keys: Sequence[Relationship]
    ) -> None:
        """Verify the method, and withhold it if its key is only inferred and was not named."""
        column, table_name = normalization.column, self.context.relation.table.name
        is_declared = any(
            (key.child, key.key.columns) == (table_name, (column,)) and key.basis != "inferred"
            for key in foreign_keys
        )
        steps = _verify_and_count(self.source, self.context, normalization, [])
        if self.is_named or is_declared:
            self.steps += steps
            return
        option = shlex.join(["--column", column])
        requirement = f"The key is inferred, not declared. If it is right, add {option}."
        self.withheld += [WithheldStep(s.method, s.row_count, requirement, False) for s in steps]

    def add_placeholder_removal(self, removal: PlaceholderRemoval) -> None:
        """Verify the method, and withhold it if its placeholders are only suspected."""
        fills = [
            s for s in self.steps if s.method.column == removal.column and s.method.fills_missing
        ]
        steps = _verify_and_count(self.source, self.allowed_context, removal, fills)
        if removal.basis != "suspected":
            self.steps += steps
            return
        requirement = f"If that is no real value here, {_describe_mark(removal.findings)}."
        self.withheld += [WithheldStep(s.method, s.row_count, requirement, True) for s in steps]

    def _recount(self, context: RepairContext, step: RepairStep) -> RepairStep:
        ((row_count,),) = self.source.fetch_rows(
            statements.build_count_query(context, step.method, step.earlier_methods)
        )
        return replace(step, row_count=int(row_count))


def _find_fills(
    source: Source,
    context: RepairContext,
    parents: Sequence[JoinLink],
    fillable_counts: dict[str, int],
    row_count: int,
) -> dict[str, list[RepairStep]]:
    """Return the verified fills for each column in `fillable_counts` that has proposals."""
    sample = draw_repair_sample(source, join_links(context.evidence_relation, parents), row_count)
    columns = [
        sample.columns[name]
        for name in context.relation.table.column_names
        if name in sample.columns
    ]
    targets = [
        data for data in columns if data.column.name in fillable_counts and data.has_enough_evidence
    ]
    if not targets:
        return {}
    proposed: dict[str, list[RepairProposal]] = defaultdict(list)
    for proposal in chain(
        propose_parent_fills(sample, parents, targets),
        propose_formulas(columns, targets),
        propose_lookups(columns, targets),
    ):
        proposed[proposal.method.column].append(proposal)
    return {
        name: _select_covering_fills(source, context, sample, proposed[name], fillable_counts[name])
        for name in fillable_counts
        if name in proposed
    }


def _select_covering_fills(
    source: Source,
    context: RepairContext,
    sample: RepairSample,
    proposals: list[RepairProposal],
    fillable_count: int,
) -> list[RepairStep]:
    """Greedily select the verified proposals that fill most of a column's remaining cells."""
    unfilled, steps = ~sample.columns[proposals[0].method.column].present_mask, list[RepairStep]()
    for _ in range(_MAX_PROPOSALS_PER_COLUMN):
        if steps or sample.is_full_table:
            proposals = [
                p for p in proposals if (_compute_fillable_mask(p, sample) & unfilled).any()
            ]
        if not proposals or sum(step.row_count for step in steps) >= fillable_count:
            break
        best = max(
            proposals, key=lambda proposal: np.count_nonzero(proposal.fillable_mask & unfilled)
        )
        proposals.remove(best)
        if new_steps := _verify_and_count(source, context, best.method, steps):
            steps, unfilled = steps + new_steps, unfilled & ~best.fillable_mask
    return steps


def _compute_fillable_mask(proposal: RepairProposal, sample: RepairSample) -> BoolArray:
    """Return the rows that it may fill. A donor may exist outside a partial sample."""
    if sample.is_full_table:
        return proposal.fillable_mask
    present_masks = [sample.columns[name].present_mask for name in proposal.method.input_columns]
    return np.asarray(np.all(present_masks, axis=0))


def _verify_and_count(
    source: Source,
    context: RepairContext,
    method: RepairMethod,
    earlier_steps: Sequence[RepairStep],
) -> list[RepairStep]:
    """Return one step if `method` holds in the whole table and changes a row, or else none."""
    if not (verified := method.verify(source, context)):
        return []
    earlier = tuple(step.method for step in earlier_steps)
    ((row_count,),) = source.fetch_rows(statements.build_count_query(context, verified, earlier))
    return [RepairStep(verified, earlier, int(row_count))] if row_count else []


def _order_readers_first(
    context: RepairContext, fills: dict[str, list[RepairStep]]
) -> Iterator[str]:
    """Yield each column after those whose repairs read it, which keeps the row counts valid."""
    inputs_by_column = {
        name: {column for step in steps for column in step.method.input_columns}
        for name, steps in fills.items()
        if steps
    }
    while inputs_by_column:
        method_inputs = {column for columns in inputs_by_column.values() for column in columns}
        condition_inputs = {
            condition.column
            for name in inputs_by_column
            for finding in context.list_missing_findings(name)
            for condition in finding.conditions
        }
        name = min(
            inputs_by_column, key=lambda name: (name in method_inputs, name in condition_inputs)
        )
        del inputs_by_column[name]
        yield name
