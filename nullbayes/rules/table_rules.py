"""Compiles a table's rules, marks, `never_missing`, `expected` and `broken` to predicates.

Where several of them apply to one cell, the first of these decides:

1. A mark whose condition is true: the table's own, then a convention of the database.
2. `expected`, unless the column is also `broken`. It cancels every requirement.
3. `never_missing` and `required_when`.
4. `required_unless`. A column with several such rules is required where all are false.
5. A constraint of dbt, a contract or the database. It only adds requirements and exemptions.

An `intended` mark without a condition covers the cells without a cause, which no predicate selects.
It cancels `never_missing`, but not a rule with a condition.

A condition that evaluates to NULL requires nothing, and a mark with it covers nothing.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from sqlglot import exp

from nullbayes.core.conditions import Condition, build_not_null_conditions
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.names import match_pattern
from nullbayes.core.settings import TableSettings
from nullbayes.rules.constraints import CompiledConstraints
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.relation import Relation
lazy from nullbayes.core.rules import Mark, Rule

_logger = logging.getLogger(__name__)

type SegmentConditions = tuple[Condition, ...]  # joined by AND
type MarkedSegment = tuple[SegmentConditions, tuple[str, ...]]  # with the mark's placeholders


@immutable
class RowScope:
    """The rows in which a missing value of one column counts.

    Attributes:
        when: Conditions that must be true.
        unless: Segments whose conditions must be false, and not NULL.
        marked_segments: Segments that `intended` marks exclude. One with placeholders excludes
            only the rows that hold them.
    """

    when: SegmentConditions = ()
    unless: tuple[SegmentConditions, ...] = ()
    marked_segments: tuple[MarkedSegment, ...] = ()

    @property
    def column_names(self) -> set[str]:
        """The columns that its conditions read."""
        segments = self.when, *self.unless, *(conditions for conditions, _ in self.marked_segments)
        return {condition.column for conditions in segments for condition in conditions}

    def build_predicates(self, relation: Relation, column: str) -> list[exp.Expr]:
        """Return the predicates that are all true for a row in scope; none if every row is."""
        predicates = [relation.build_predicate(self.when)] if self.when else []
        for conditions in self.unless:
            # NOT keeps a NULL, so a row whose condition is unknown stays out of scope.
            predicates.append(exp.Not(this=exp.Paren(this=relation.build_predicate(conditions))))
        for conditions, placeholders in self.marked_segments:
            covered = [relation.build_predicate(conditions)] if conditions else []
            if placeholders:
                covered.append(relation.build_placeholder_predicate(column, placeholders))
            predicates.append(nodes.build_not_true(nodes.build_and(covered)))
        return predicates


@immutable
class Requirement:
    """At most `rule.max_missing` of the rows in `scope` may be missing `column`."""

    kind: Literal["required", "rule"]  # in every row, or under a condition
    column: str
    rule: Rule
    scope: RowScope


@immutable
class CompiledRule:
    """A rule with its columns resolved and its condition parsed."""

    rule: Rule
    columns: tuple[str, ...]
    conditions: SegmentConditions


@immutable
class CompiledMark:
    """A mark with its columns resolved. `conditions` is None if its `where` can't be applied."""

    mark: Mark
    columns: tuple[str, ...]
    conditions: SegmentConditions | None
    convention_index: int | None = None  # in `TableSettings.conventions`


def match_columns(patterns: Iterable[str], column_names: Sequence[str]) -> tuple[str, ...]:
    """Return the columns that each name or wildcard pattern matches, in the patterns' order."""
    return tuple(name for pattern in patterns for name in match_pattern(pattern, column_names))


class TableRules:
    """What a configuration declares about the missing values of one table.

    Attributes:
        rules: The rules whose conditions can be applied to the table.
        marks: The marks and conventions on its columns, except those on an origin (see
            `rules.origins`).
        broken_columns: The columns whose missing values are all mistakes.
        expected_columns: The columns whose missing values are all intended.
        never_missing_columns: The columns that every row must have.
        constraints: The declared constraints, except those on `expected_columns`.
        requirements: What the configuration requires.
        declared_requirements: What the constraints require, where the configuration allows it.
    """

    def __init__(
        self,
        settings: TableSettings,
        column_names: Sequence[str],
        parse_conditions: Callable[[str], SegmentConditions | None],
        skip_invalid_marks: bool = False,
        fields_by_object: Mapping[str, Sequence[str]] = frozendict(),
        constraints: CompiledConstraints | None = None,
    ) -> None:
        """Compile the settings.

        Args:
            settings: The table's section of the configuration.
            column_names: The table's columns.
            parse_conditions: Parses a condition. Returns None if it names a column or a related
                table that is unavailable, for example because an option excluded it.
            skip_invalid_marks: Whether a mark whose condition is invalid covers nothing, instead
                of raising.
            fields_by_object: The nested fields inside each column that has some.
            constraints: What dbt, contracts and the database declare about the table.

        Raises:
            UsageError: A condition is invalid.
        """
        # An inner object comes later, and so replaces an outer one.
        self._parents = {name: outer for outer, names in fields_by_object.items() for name in names}
        self.broken_columns = frozenset(match_columns(settings.broken, column_names))
        self.expected_columns = (
            frozenset(match_columns(settings.expected, column_names)) - self.broken_columns
        )
        self.rules = [
            CompiledRule(rule, self._match_required(rule.columns, column_names), conditions)
            for rule in settings.rules
            if (conditions := parse_conditions(rule.condition))
        ]
        self.marks: list[CompiledMark] = []
        for mark in settings.marks:
            if mark.origin or not (columns := match_columns(mark.columns, column_names)):
                continue
            try:
                conditions = parse_conditions(mark.where) if mark.where else ()
            except UsageError as error:
                if not skip_invalid_marks:
                    raise
                _logger.debug("Skipped the mark on %s: %s", ", ".join(columns), error)
                conditions = None
            self.marks.append(CompiledMark(mark, columns, conditions))
        self.marks += self._compile_conventions(settings, column_names, parse_conditions)
        self.marks.sort(key=lambda compiled: compiled.mark.by is not None)  # a person's come first
        overruled = {*self.expected_columns, *match_columns(settings.limited_columns, column_names)}
        self.never_missing_columns = tuple(
            name
            for name in dict.fromkeys(self._match_required(settings.never_missing, column_names))
            if name not in overruled and not self._has_intended_residual(name)
        )
        constraints = constraints or CompiledConstraints()
        self.constraints = replace(
            constraints,
            required=[
                (rule, conditions)
                for rule, conditions in constraints.required
                if self.expected_columns.isdisjoint(rule.columns)
            ],
        )
        self.declared_requirements = list(self._iter_declared_requirements(settings.marks))
        self._requirements: dict[str, list[Requirement]] = {}
        self.requirements = self._build_requirements()
        for requirement in self.requirements:
            self._requirements.setdefault(requirement.column, []).append(requirement)

    def get_requirements(self, column: str) -> Sequence[Requirement]:
        """Return the requirements on `column`. Each holds independently of the others."""
        return self._requirements.get(column, ())

    def list_marked_segments(
        self, column: str, verdict: str
    ) -> list[tuple[Mark, SegmentConditions]]:
        """Return the applicable marks on `column` with this verdict, and their conditions."""
        return [
            (compiled.mark, compiled.conditions)
            for compiled in self.marks
            if compiled.mark.verdict == verdict
            and column in compiled.columns
            and compiled.conditions is not None
        ]

    def list_marked_placeholders(self, column: str, verdict: str) -> list[str]:
        """Return the placeholders that marks with this verdict name in `column`."""
        marks = self.list_marked_segments(column, verdict)
        return [value for mark, _ in marks for value in mark.placeholders]

    def build_unmarked_scope(
        self, column: str, when: SegmentConditions = (), unless: Iterable[SegmentConditions] = ()
    ) -> RowScope:
        """Return the scope of these conditions, without the rows marked as intended."""
        marked_segments = tuple(
            (conditions, ())
            for mark, conditions in self.list_marked_segments(column, "intended")
            if conditions and not mark.placeholders
        )
        return RowScope(when, tuple(unless), marked_segments)

    def build_rate_scope(self, column: str) -> RowScope:
        """Return the rows that count towards a missing rate, because nothing exempts them."""
        scope = self._build_configured_scope(column)
        forbidden = [c for rule, c in self.constraints.forbidden if column in rule.columns]
        return _exclude_segments(scope, forbidden)

    def build_drift_scope(self, column: str) -> RowScope:
        """Return the rate's scope. A nested field counts only in the rows that have its object."""
        scope = self.build_rate_scope(column)
        if parent := self._parents.get(column):
            return replace(scope, when=(Condition(parent, "is not null"),))
        return scope

    def is_required_without(self, field: str, outer: str) -> bool:
        """Return whether `field` is required in some rows that may lack its object `outer`."""
        outer_scopes = {requirement.scope for requirement in self.get_requirements(outer)}
        has_object = (Condition(self._parents[field], "is not null"),)
        return any(
            requirement.scope not in outer_scopes and requirement.scope.when != has_object
            for requirement in self.get_requirements(field)
        )

    def build_placeholder_scope(self, column: str) -> RowScope:
        """Return the rows in which a placeholder counts: no mark calls it intended."""
        marked_segments = tuple(
            (conditions, mark.placeholders)
            for mark, conditions in self.list_marked_segments(column, "intended")
            if mark.placeholders
        )
        return RowScope(marked_segments=marked_segments)

    def build_unexempt_predicates(self, relation: Relation, column: str) -> list[exp.Expr]:
        """Return predicates that are all true where nothing exempts a missing `column`.

        Those are the rows of any configured requirement or, if there is none, all rows that count
        towards the rate. The rows of a declared requirement are always among them.
        """
        if column in self.expected_columns:
            return [exp.false()]
        scopes = dict.fromkeys(requirement.scope for requirement in self.get_requirements(column))
        if scopes:
            scopes |= {r.scope: None for r in self.declared_requirements if r.column == column}
        alternatives = [
            scope.build_predicates(relation, column)
            for scope in scopes or [self.build_drift_scope(column)]
        ]
        if len(alternatives) == 1:
            return alternatives[0]
        return [nodes.build_or([nodes.build_and(predicates) for predicates in alternatives])]

    def _compile_conventions(
        self,
        settings: TableSettings,
        column_names: Sequence[str],
        parse_conditions: Callable[[str], SegmentConditions | None],
    ) -> list[CompiledMark]:
        """Return the conventions that fit the table, without the columns that are exceptions."""
        conventions = []
        for index, mark in enumerate(settings.conventions):
            exceptions = self._list_contradicted_columns(mark)
            columns = [n for n in match_columns(mark.columns, column_names) if n not in exceptions]
            with tolerate("apply a convention to this table", UsageError):
                conditions = parse_conditions(mark.where) if columns and mark.where else ()
                if columns and conditions is not None:
                    conventions.append(CompiledMark(mark, tuple(columns), conditions, index))
        return conventions

    def _list_contradicted_columns(self, convention: Mark) -> set[str]:
        """Return the columns in which the table's settings give the same values another verdict."""
        if convention.verdict == "intended":
            columns = set(self.broken_columns)
        else:
            columns = set() if convention.placeholders else set(self.expected_columns)
        for compiled in self.marks:
            values = {*compiled.mark.placeholders}, {*convention.placeholders}
            has_same_values = not any(values) or not values[0].isdisjoint(values[1])
            is_outranked = compiled.mark.by and not convention.by
            if has_same_values and compiled.mark.verdict != convention.verdict and not is_outranked:
                columns.update(compiled.columns)
        return columns

    def _match_required(self, patterns: Iterable[str], names: Sequence[str]) -> tuple[str, ...]:
        """Match columns. Keys are often optional, so a wildcard needs a dot to match a field."""
        return tuple(
            name
            for pattern in patterns
            for name in match_pattern(pattern, names)
            if name not in self._parents or "." in pattern
        )

    def _build_requirements(self) -> list[Requirement]:
        requirements = [
            Requirement("required", column, Rule((column,)), self.build_unmarked_scope(column))
            for column in self.never_missing_columns
        ]
        for compiled in self.rules:
            for column in dict.fromkeys(compiled.columns):
                if column in self.expected_columns:
                    continue
                if compiled.rule.required_when:
                    scope = self.build_unmarked_scope(column, when=compiled.conditions)
                else:
                    scope = self._build_configured_scope(column)
                requirements.append(Requirement("rule", column, compiled.rule, scope))
        return requirements

    def _build_configured_scope(self, column: str) -> RowScope:
        """Return the rows that no mark and no `required_unless` rule exempts."""
        unless = [
            compiled.conditions
            for compiled in self.rules
            for name in compiled.columns
            if name == column and compiled.rule.required_unless
        ]
        return self.build_unmarked_scope(column, unless=unless)

    def _iter_declared_requirements(self, marks: Sequence[Mark]) -> Iterator[Requirement]:
        origin_marks = [mark for mark in marks if mark.origin and mark.verdict == "intended"]
        for rule, conditions in self.constraints.required:
            (column,) = rule.columns
            # No predicate selects the cells of an origin or a residual, so none can exclude them.
            has_origin_mark = any(match_columns(mark.columns, [column]) for mark in origin_marks)
            if has_origin_mark or (not conditions and self._has_intended_residual(column)):
                continue
            scope = self.build_unmarked_scope(column, when=conditions)
            scope = _exclude_segments(scope, self._build_configured_scope(column).unless)
            yield Requirement("rule" if conditions else "required", column, rule, scope)

    def _has_intended_residual(self, column: str) -> bool:
        """Return whether a mark covers the cells without a cause, which no predicate selects."""
        marks = self.list_marked_segments(column, "intended")
        return any(not (mark.where or mark.placeholders) for mark, _ in marks)


def _exclude_segments(scope: RowScope, segments: Iterable[SegmentConditions]) -> RowScope:
    """Return `scope` without the rows in which any of `segments` is true."""
    exclusions = ((conditions, ()) for conditions in segments)
    return replace(scope, marked_segments=(*scope.marked_segments, *exclusions))


def build_known_predicate(relation: JoinedRelation, conditions: SegmentConditions) -> exp.Expr:
    """Return a predicate that is true where a declared condition is true or false, and not NULL."""
    has_values = relation.build_predicate(build_not_null_conditions(conditions))
    if len(conditions) == 1 and not relation.find_link(conditions[0]):
        return has_values
    # NULL AND FALSE is false.
    is_false = RowScope(unless=(conditions,)).build_predicates(relation, "")
    return exp.Paren(this=nodes.build_or([has_values, *is_false]))
