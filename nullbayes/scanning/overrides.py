"""Applies a table's rules, marks and constraints to a scan: its causes, and its verdicts."""

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from nullbayes.core.conditions import Condition
from nullbayes.core.declarations import DeclaredRule
from nullbayes.core.findings import Finding, FindingKind, Override, Verdict
from nullbayes.core.formatting import format_list
from nullbayes.core.schema import Table
from nullbayes.core.settings import TableSettings
from nullbayes.rules.id_migration import describe_unused_ids, map_id_verdicts
from nullbayes.scanning.conventions import follows_convention
from nullbayes.scanning.ids import compute_finding_id, list_current_and_former_ids
lazy from nullbayes.core.origins import OriginKind
lazy from nullbayes.core.rules import VERDICT_PHRASES, Mark, Rule
lazy from nullbayes.rules.constraints import CompiledConstraints
lazy from nullbayes.rules.origins import find_required_column_override
lazy from nullbayes.rules.table_rules import CompiledRule, SegmentConditions, TableRules
lazy from nullbayes.scanning.allocation import CellAllocation
lazy from nullbayes.scanning.attribution import Attribution
lazy from nullbayes.sql.conditions import format_conditions
lazy from nullbayes.sql.joins import JoinedRelation
lazy from nullbayes.subgroups.cause import Cause
lazy from nullbayes.subgroups.sample import MissingTarget


def build_mark(finding: Finding, verdict: Verdict, reason: str | None = None) -> Mark:
    """Return the mark that covers the cells of `finding`, and no others."""
    if finding.kind is FindingKind.ABSENT_ROWS:
        return build_absent_row_mark(finding.columns, finding.conditions, verdict, reason)
    has_cause = finding.inside is not None or (finding.placeholders and finding.conditions)
    # An origin is wider than a segment in it, and a stored one is no step of the table's SQL.
    origin = None if has_cause else finding.origin
    return Mark(
        "intended" if verdict is Verdict.INTENDED else "mistake",
        finding.own_columns,
        format_conditions(finding.conditions) if has_cause else None,
        tuple(finding.placeholders),
        reason,
        origin.label if origin and origin.kind is not OriginKind.STORED else None,
    )


def build_absent_row_mark(
    columns: tuple[str, ...], conditions: Sequence[Condition], verdict: Verdict, reason: str | None
) -> Mark:
    """Return the mark on the keys of the grain `columns` that satisfy `conditions`."""
    return Mark(
        "intended" if verdict is Verdict.INTENDED else "mistake",
        columns,
        format_conditions(conditions) or None,
        reason=reason,
        kind="absent_rows",
    )


class TableOverrides:
    """The rules and marks of one table during a scan. It records which marks were used.

    `relation` is `table` with the joins that conditions may name. Marks on an origin are applied
    later, when a view's NULLs have been traced. `constraints` and `complements` are the results of
    `select_violated_constraints`.
    """

    def __init__(
        self,
        settings: TableSettings,
        relation: JoinedRelation,
        table: Table,
        constraints: CompiledConstraints,
        complements: Sequence[Cause],
    ) -> None:
        self._complements = complements
        self._settings = settings
        self._rules = TableRules(
            settings,
            table.column_names,
            relation.try_parse_conditions,
            fields_by_object=table.fields_by_object,
            constraints=constraints,
        )
        self._table = table
        self._id_verdicts = map_id_verdicts(settings)
        self._used_marks: set[Mark] = set()
        self._used_ids: set[str] = set()
        self._declarations: dict[Cause, Rule | Mark] = {}

    def build_declared_causes(self, targets: Sequence[MissingTarget]) -> list[Cause]:
        """Return the segments that need no search for `targets`, in order of precedence.

        These are the rows without an object that contains the target, and then the rows that marks
        and rules name.
        """
        declarations: dict[Cause, Rule | Mark] = {}
        for cause, declaration in self._iter_declared_causes(targets):
            declarations.setdefault(cause, declaration)
        self._declarations |= declarations
        complements = (cause for cause in self._complements if cause.targets[0] in targets)
        return list(
            dict.fromkeys([*self._iter_missing_object_causes(targets), *declarations, *complements])
        )

    def get_precedence(self, cause: Cause | None) -> int:
        """Return a cause's turn to take cells: objects, marks, rules, constraints, others."""
        if cause and cause.missing_object:  # an outer object precedes those inside it
            return -len(self._table.fields_by_object[cause.missing_object])
        match self._get_declaration(cause):
            case Mark():
                return 0
            case DeclaredRule():
                return 3
            case Rule() as rule:
                return 1 if rule.required_when else 2
            case _:
                return 4

    def list_targets_required_outside(self, cause: Cause | None) -> tuple[MissingTarget, ...]:
        """Return the targets of `cause` if it is a `required_unless` rule, and else none."""
        declaration = self._get_declaration(cause)
        if cause and type(declaration) is Rule and declaration.required_unless:
            return cause.targets
        return ()

    def has_residual_mark(self, target: MissingTarget) -> bool:
        """Return whether marks cover this column's residual alone, so that it joins no block."""
        column_counts = [
            len(compiled.columns) if compiled.convention_index is None else 1
            for compiled in self._rules.marks
            if target.column in compiled.columns
            and not (compiled.mark.where or compiled.mark.placeholders)
        ]
        return not target.placeholders and set(column_counts) == {1}

    def get_sparse_field_group(self, target: MissingTarget) -> Hashable | None:
        """Return a key that is equal for fields that may share a finding, or None if it may not."""
        name, rules = target.column, self._rules
        ancestors = self._table.get_column(name).ancestors
        if target.placeholders or not ancestors or rules.get_requirements(name):
            return None
        marks = tuple(m.mark for m in rules.marks if name in m.columns)
        return ancestors[0], marks, name in rules.expected_columns, name in rules.broken_columns

    def get_weight(self, columns: Iterable[str]) -> float:
        """Return the largest configured weight of these columns."""
        return self._settings.get_max_weight(columns)

    def find_override(self, finding: Finding, allocation: CellAllocation) -> Override | None:
        """Return the user's most specific verdict on a finding, if there is one."""
        return (
            self._find_mark_override(finding, allocation)
            or self._find_rule_override(allocation)
            or self._find_column_override(finding, allocation)
        )

    def find_declared_override(
        self, finding: Finding, allocation: CellAllocation, attribution: Attribution
    ) -> Override | None:
        """Return the verdict on a finding that follows from a constraint, if there is one."""
        request, constraints = allocation.request, self._rules.constraints
        if request.is_placeholder:
            return None
        missing_counts = {c: attribution.missing_counts[MissingTarget(c)] for c in finding.columns}
        if override := find_required_column_override(
            constraints, missing_counts, attribution.row_count
        ):
            return override
        if request.kind is not FindingKind.SEGMENT or not request.cause:
            return None
        segment = request.cause.conditions
        counts = {target.column: share for target, share in allocation.proportions.items()}
        for rule, conditions in constraints.required:
            share = counts.get(rule.columns[0])
            if conditions == segment and share and rule.is_violated(share.part, share.whole):
                return Override(Verdict.MISTAKE, rule.reason)
        forbidding = {r.columns[0]: r for r, c in constraints.forbidden if c == segment}
        if forbidding.keys() >= set(finding.columns):
            return Override(Verdict.INTENDED, forbidding[finding.columns[0]].reason)
        is_named = self._get_declaration(request.cause) is not None
        return None if is_named else self._find_permission_override(finding)

    def _find_permission_override(self, finding: Finding) -> Override | None:
        """Return a verdict if a constraint permits the NULLs for the reason that the search found.

        A permission alone is not enough, since it would also excuse an outage in those rows.
        """
        cause_columns = {condition.column for condition in finding.conditions}
        permitting = {
            permission.column: permission.constraint
            for permission in self._rules.constraints.permissions
            if cause_columns <= permission.deciding_columns
        }
        if not permitting.keys() >= set(finding.columns):
            return None
        column = finding.columns[0]
        reason = f"{permitting[column].label} lets {column} be missing in these rows."
        return Override(Verdict.INTENDED, reason)

    def describe_unused_marks(self, source: str, findings: Sequence[Finding]) -> list[str]:
        """Return a note for each mark that covers nothing, since its finding is gone or changed."""
        current_ids = {
            compute_finding_id(finding, include_lists=False): finding.id
            for finding in reversed(findings)
        }
        notes = describe_unused_ids(self._settings, self._used_ids, current_ids, source)
        for mark in (c.mark for c in self._rules.marks if c.convention_index is None):
            if mark not in self._used_marks:
                where = f" where {mark.where}" if mark.where else ""
                notes.append(f"The mark on {format_list(mark.columns)}{where} covers no gap.")
        return notes

    def _get_declaration(self, cause: Cause | None) -> Rule | Mark | None:
        return self._declarations.get(cause) if cause else None

    def _iter_missing_object_causes(self, targets: Sequence[MissingTarget]) -> Iterator[Cause]:
        for outer, fields in self._table.fields_by_object.items():
            names = {name for name in fields if not self._rules.is_required_without(name, outer)}
            covered = _select_targets(targets, names)
            if covered and MissingTarget(outer) in targets:
                conditions = (Condition(outer, "is null"),)
                yield Cause(conditions, covered, 0, is_declared=True, missing_object=outer)

    def _iter_declared_causes(
        self, targets: Sequence[MissingTarget]
    ) -> Iterator[tuple[Cause, Rule | Mark]]:
        for compiled in self._rules.marks:
            covered = _select_targets(targets, compiled.columns, compiled.mark.placeholders)
            if covered and compiled.conditions:
                yield Cause(compiled.conditions, covered, 0, is_declared=True), compiled.mark
        for rule in sorted(self._rules.rules, key=lambda rule: not rule.rule.required_when):
            if covered := _select_targets(targets, self._list_governed_columns(rule)):
                yield Cause(rule.conditions, covered, 0, is_declared=True), rule.rule
        # The columns that constraints name for the same rows share a cause.
        for segments in (self._rules.constraints.required, self._rules.constraints.forbidden):
            rules_by_segment: dict[SegmentConditions, list[DeclaredRule]] = {}
            for declared_rule, conditions in segments:
                rules_by_segment.setdefault(conditions, []).append(declared_rule)
            for conditions, rules in rules_by_segment.items():
                covered = _select_targets(targets, [rule.columns[0] for rule in rules])
                if conditions and covered:
                    yield Cause(conditions, covered, 0, is_declared=True), rules[0]

    def _list_governed_columns(self, rule: CompiledRule) -> list[str]:
        """Return the rule's columns, except those for which a column list overrules it."""
        overruled = set(self._rules.expected_columns)
        if rule.rule.required_unless:
            overruled.update(self._rules.never_missing_columns)
        return [name for name in rule.columns if name not in overruled]

    def _find_mark_override(self, finding: Finding, allocation: CellAllocation) -> Override | None:
        request = allocation.request
        declaration = self._get_declaration(request.cause)
        if isinstance(declaration, Mark) and request.kind is not FindingKind.EXCEPTION:
            mark: Mark | None = declaration
        else:
            mark = self.find_residual_mark(finding)
            if mark and mark.verdict == "intended" and self._find_rule_override(allocation):
                mark = None  # audits and comparisons enforce the rule despite such a mark
        if mark and any(mark is convention for convention in self._settings.conventions):
            phrase = VERDICT_PHRASES[mark.verdict]
            override = mark.to_override(f"You marked this as {phrase} in every table.")
            return replace(override, convention_index=self._settings.conventions.index(mark))
        if mark:
            self._used_marks.add(mark)
            return mark.to_override(_describe_marked_verdict(Verdict(mark.verdict)))
        for finding_id in list_current_and_former_ids(finding):
            if id_verdict := self._id_verdicts.get(finding_id):
                self._used_ids.add(finding_id)
                return Override(id_verdict, _describe_marked_verdict(id_verdict))
        return None

    def _find_rule_override(self, allocation: CellAllocation) -> Override | None:
        request = allocation.request
        rule = self._get_declaration(request.cause)
        if type(rule) is not Rule:
            return None
        phrase = rule.condition_phrase
        if rule.required_unless and request.kind is not FindingKind.EXCEPTION:
            return Override(Verdict.INTENDED, f"Your rule requires it only {phrase}.")
        if allocation.missing_counts.max() > rule.max_missing * allocation.cell_counts.max():
            return Override(Verdict.MISTAKE, f"Your rule requires it {phrase}.")
        return None

    def _find_column_override(
        self, finding: Finding, allocation: CellAllocation
    ) -> Override | None:
        columns = set(finding.columns)
        if columns <= self._rules.broken_columns:
            return Override(Verdict.MISTAKE, "You marked the column as broken.")
        if allocation.request.is_placeholder:  # the other lists are about NULLs only
            return None
        if columns <= self._rules.expected_columns:
            return Override(Verdict.INTENDED, "You marked the column's gaps as expected.")
        if required := [name for name in self._rules.never_missing_columns if name in columns]:
            reason = f"You declared that {format_list(required)} may never be missing."
            return Override(Verdict.MISTAKE, reason)
        return None

    def find_residual_mark(self, finding: Finding) -> Mark | None:
        """Return the first mark on the finding's placeholders, or on its NULLs without a cause."""
        for compiled in self._rules.marks:
            mark = compiled.mark
            if compiled.convention_index is not None:
                if not mark.where and follows_convention(finding, compiled.columns, mark):
                    return mark
                continue
            # A mark on a block does not cover the other missing cells of one of its columns.
            is_part_of_block = (
                len(finding.columns) == 1 < len(mark.columns)
                and finding.shape is not FindingKind.EMPTY
            )
            if is_part_of_block or not set(finding.columns) <= set(compiled.columns):
                continue
            if mark.placeholders and finding.placeholders:
                has_same_rows = mark.where == build_mark(finding, Verdict.INTENDED).where
                if has_same_rows and set(finding.placeholders) <= set(mark.placeholders):
                    return mark
            elif not (mark.where or mark.placeholders or finding.placeholders or finding.inside):
                return mark
        return None


def _select_targets(
    targets: Sequence[MissingTarget], columns: Container[str], placeholders: Sequence[str] = ()
) -> tuple[MissingTarget, ...]:
    """Return the targets in `columns` with any of `placeholders` or, given none, their NULLs."""
    in_columns = (target for target in targets if target.column in columns)
    if placeholders:
        return tuple(t for t in in_columns if not set(t.placeholders).isdisjoint(placeholders))
    return tuple(target for target in in_columns if not target.placeholders)


def _describe_marked_verdict(verdict: Verdict) -> str:
    return f"You marked it as {VERDICT_PHRASES[verdict]}."
