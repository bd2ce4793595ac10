"""Applies the configuration to one audited table: the flags to count and the checks on them."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from sqlglot import exp

from nullbayes.auditing.count_queries import FlagPredicates
from nullbayes.auditing.history import keys
from nullbayes.auditing.value_index import ValueIndex
from nullbayes.config.schema import ColumnConfig, Config, TableConfig
from nullbayes.core.alerts import AlertKind
from nullbayes.core.conditions import Condition
from nullbayes.core.counts import FloatArray
from nullbayes.core.declarations import DeclarationBasis, DeclaredRule
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.names import is_wildcard, match_pattern
from nullbayes.core.placeholders import COMMON_PLACEHOLDERS
from nullbayes.core.rules import Rule, SeveritySetting
from nullbayes.core.schema import ColumnKind
from nullbayes.rules.condition_parser import ConditionParser, LinkProvider
from nullbayes.rules.constraints import CompiledConstraints
from nullbayes.rules.declarations import ALL_BASES, Declarations
from nullbayes.rules.table_rules import MarkedSegment, RowScope, TableRules, match_columns
from nullbayes.sql import nodes
from nullbayes.sql.conditions import list_referenced_columns
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.placeholder_detection import KeyLookup

DEFAULT_MIN_CHANGE = 0.01
_MAX_PLACEHOLDER_LENGTH = 10  # including padding
_INHERITED_KEYS = {"owner", "severity", "min_change"}  # from an object's section to its fields
_DEFAULT_COLUMN_CONFIG = ColumnConfig()

type SegmentConditions = tuple[Condition, ...]
type FlagKind = Literal["missing", "placeholder", "any"]


@immutable
class RowFlag:
    """A boolean property of each row, which an audit counts.

    Attributes:
        kind: Whether `column` is missing, or holds a placeholder. "any" tests only the scope.
        column: The tested column; empty for "any".
        when: With `unless` and `marked_segments`, the `RowScope` outside which the flag is false.
        detected_placeholders: The placeholders to test for, besides the well-known ones.
    """

    kind: FlagKind
    column: str = ""
    when: SegmentConditions = ()
    unless: tuple[SegmentConditions, ...] = ()
    marked_segments: tuple[MarkedSegment, ...] = ()
    detected_placeholders: tuple[str, ...] = ()

    @classmethod
    def from_scope(
        cls, kind: FlagKind, column: str, scope: RowScope, placeholders: Iterable[str] = ()
    ) -> Self:
        """Return the flag that tests `column` in the rows of `scope`."""
        return cls(
            kind, column, scope.when, scope.unless, scope.marked_segments, tuple(placeholders)
        )

    def build_predicate(self, relation: Relation, is_counted: bool = True) -> exp.Expr | None:
        """Return the flag as SQL, or None if it is never true.

        With `is_counted`, the SQL is optimized for speed. Without, it is written for display.
        """
        predicates = []
        if self.kind == "placeholder":
            predicate = _build_placeholder_predicate(
                relation, self.column, self.detected_placeholders, is_counted
            )
            if predicate is None:
                return None
            predicates.append(predicate)
        elif self.kind == "missing":
            if not relation.can_be_missing(self.column):
                return None
            predicates.append(relation.build_missing_predicate(self.column))
        scope = RowScope(self.when, self.unless, self.marked_segments)
        return nodes.build_and([*predicates, *scope.build_predicates(relation, self.column)])


@immutable
class RuleCheck:
    """A check on one column: at most `rule.max_missing` of the rows in `scope` may set `flag`."""

    kind: Literal["required", "rule", "limit"]
    rule: Rule
    flag: RowFlag
    severity: SeveritySetting
    is_mark: bool = False

    @property
    def scope(self) -> RowFlag:
        """The flag of the rows that the check applies to."""
        if self.kind == "limit":  # a share of the whole table, so that a mark can only lower it
            return RowFlag("any")
        return replace(self.flag, kind="any", column="")

    @property
    def key(self) -> str:
        """The key under which the history stores an accepted violation."""
        kind: str = self.kind
        if isinstance(self.rule, DeclaredRule):
            kind = f"{self.rule.constraint.basis} {self.rule.severity}"
        return keys.compute_check_key(kind, self.flag.column, self.rule)


class AuditPlan:
    """The flags and checks of one table.

    Attributes:
        columns: The audited columns.
        relation: The table with its confirmed placeholders, and the joins that conditions need.
        unjoined_relation: The same without the joins.
        linked_conditions: The conditions of rules and marks that need those joins.
        constraints: What dbt, contracts and the database declare about its NULLs.
        checks: The checks that are not turned off.
        detected_placeholders: Per column, the placeholders that samples have shown. Set it before
            reading any flag.
        value_index: Set it before the table is measured.
    """

    value_index: ValueIndex

    def __init__(
        self,
        relation: Relation,
        config: Config,
        table_config: TableConfig,
        former_columns: Collection[str],
        declarations: Declarations | None = None,
        find_links: LinkProvider = tuple,
        bases: Sequence[DeclarationBasis] = ALL_BASES,
    ) -> None:
        """Resolve the configuration against the table.

        Args:
            relation: The table.
            config: The whole configuration.
            table_config: The table's section of it.
            former_columns: Columns that earlier audits saw. Settings that name one that has since
                been removed are skipped.
            declarations: What dbt, contracts and the database declare about the source.
            find_links: Returns the table's parents and children, for conditions that name them.
            bases: The kinds of declaration whose constraints are checked.

        Raises:
            UsageError: A setting names an unknown column, or a rule's condition is invalid.
        """
        self.config, self.table_config = config, table_config
        self.table, self.table_name = relation.table, relation.table.name
        self._declarations = declarations
        self.constraints = (
            declarations.compile_constraints(self.table, bases)
            if declarations
            else CompiledConstraints()
        )
        self.detected_placeholders: Mapping[str, Sequence[str]] = {}
        self.new_stand_in_columns: set[str] = set()
        self.look_up_keys: KeyLookup | None = None
        column_names = self.table.column_names
        self._removed_columns = [name for name in former_columns if name not in column_names]
        self._column_configs = {
            column: column_config
            for name, column_config in table_config.columns.items()
            for column in self._resolve_column_names([name])
        }
        for outer, fields in reversed(list(self.table.fields_by_object.items())):
            if section := self._column_configs.get(outer):
                inherited = section.model_dump(include=_INHERITED_KEYS, exclude_unset=True)
                for name in fields:
                    own = self._get_column_config(name)
                    update = {k: v for k, v in inherited.items() if k not in own.model_fields_set}
                    self._column_configs[name] = own.model_copy(update=update)
        ignored = self.table.include_fields(
            self.resolve_column_patterns(table_config.ignore_columns)
        )
        self.columns = tuple(name for name in column_names if name not in ignored)
        time_columns = self._resolve_column_names(filter(None, [table_config.time_column]))
        self.time_column = time_columns[0] if time_columns else None
        late = self.table.include_fields(self.resolve_column_patterns(table_config.fills_later))
        self.fills_later = [name for name in column_names if name in late]

        missing_values = {
            name: (*values, *self._get_column_config(name).placeholders)
            for name, values in relation.missing_values.items()
        }
        relation = replace(relation, missing_values=missing_values)
        self.unjoined_relation = relation
        parser = ConditionParser(relation, find_links)
        self._rules = self._compile_rules(parser)
        self.linked_conditions = parser.linked_conditions
        self.relation = parser.build_joined_relation() if parser.linked_conditions else relation
        self.checks = [check for check in self._iter_checks() if check.severity != "off"]

    @cached_property
    def missing_flags(self) -> dict[str, RowFlag]:
        """Per column, the flag of a missing value that no rule or mark exempts."""
        return {
            column: RowFlag.from_scope("missing", column, self._rules.build_drift_scope(column))
            for column in self.columns
        }

    @cached_property
    def placeholder_flags(self) -> dict[str, RowFlag]:
        """Per column, the flag of a placeholder that no mark exempts."""
        flags = {}
        for column in self.columns:
            values = {
                *self.detected_placeholders.get(column, ()),
                *self._rules.list_marked_placeholders(column, "mistake"),
            }
            values.difference_update(self._get_common_placeholders(column))
            scope = self._rules.build_placeholder_scope(column)
            flags[column] = RowFlag.from_scope("placeholder", column, scope, sorted(values))
        return flags

    @cached_property
    def flag_indexes(self) -> Mapping[RowFlag, int]:
        """The index of each flag in the table's counts."""
        checked = [flag for check in self.checks for flag in (check.flag, check.scope)]
        flags = dict.fromkeys(
            [*self.missing_flags.values(), *self.placeholder_flags.values(), *checked]
        )
        flags.pop(RowFlag("any"), None)  # that is the row count
        return {flag: index for index, flag in enumerate(flags)}

    @cached_property
    def flag_keys(self) -> list[str]:
        """Per flag, a digest that changes whenever a setting changes the flag's meaning."""
        relation = self.relation
        where = relation.dialect.render(relation.filter) if relation.filter else None
        return [
            keys.compute_flag_key(
                flag.kind,
                flag.column,
                flag.when,
                flag.unless,
                where,
                relation.missing_values.get(flag.column),
                flag.marked_segments,
                self._get_common_placeholders(flag.column) if flag.kind == "placeholder" else (),
            )
            for flag in self.flag_indexes
        ]

    @cached_property
    def min_change(self) -> FloatArray:
        """Per column, the smallest rise in its rate that is reported; infinite if none is."""
        return np.array([self._resolve_min_change(column) for column in self.columns])

    def build_flag_predicates(self, relation: Relation) -> FlagPredicates:
        """Return every flag as SQL on `relation`, which is the table or one of its files."""
        predicates = [flag.build_predicate(relation) for flag in self.flag_indexes]
        return FlagPredicates(predicates, len(self.columns))

    def get_placeholder_values(self, column: str) -> tuple[str, ...]:
        """Return the well-known and the detected placeholders of `column`."""
        detected = self.placeholder_flags[column].detected_placeholders
        return *self._get_common_placeholders(column), *detected

    def has_settings_for(self, column: str) -> bool:
        """Return whether `never_missing`, a column section or a rule names `column`."""
        patterns = [*self.table_config.never_missing, *self.table_config.columns]
        for rule in self.table_config.to_settings().rules:
            patterns += [*rule.columns, *list_referenced_columns(rule.condition)]
        return bool(match_columns(patterns, [column]))

    def get_owners(self, columns: Iterable[str]) -> tuple[str, ...]:
        """Return the distinct owners of `columns` or, given none, the table's owner."""
        table_owner = self.table_config.owner
        owners = [
            self._get_column_config(name).owner
            or table_owner
            or (
                self._declarations.get_owner(self.table_name, [name])
                if self._declarations
                else None
            )
            for name in list(columns) or [""]
        ]
        return tuple(dict.fromkeys(filter(None, owners)))

    def resolve_severity(
        self, kind: AlertKind, column: str = "", default: SeveritySetting = "fail"
    ) -> SeveritySetting:
        """Return the configured severity of an alert of this kind on `column`."""
        column_severity = self._get_column_config(column).severity
        return resolve_check_severity(
            self.config, self.table_config, kind, column_severity, default
        )

    def resolve_column_patterns(self, patterns: Sequence[str]) -> list[str]:
        """Return the columns that plain names match, then those that wildcards match.

        Raises:
            UsageError: A plain name is no column, and never was. A wildcard may match nothing.
        """
        names = [pattern for pattern in patterns if not is_wildcard(pattern)]
        wildcard_matches = match_columns(filter(is_wildcard, patterns), self.table.column_names)
        return [*self._resolve_column_names(names), *wildcard_matches]

    def _compile_rules(self, parser: ConditionParser) -> TableRules:
        settings = self.table_config.to_settings()
        rules = tuple(
            rule
            for rule in settings.rules
            if not match_columns(list_referenced_columns(rule.condition), self._removed_columns)
        )
        for patterns in (*(rule.columns for rule in rules), settings.never_missing):
            self.resolve_column_patterns(patterns)  # raises for a misspelt name
        # A mark that no longer fits the table must not stop a scheduled audit. Scans report it.
        return TableRules(
            replace(settings, rules=rules, conventions=self.config.conventions),
            self.table.column_names,
            parser.parse,
            skip_invalid_marks=True,
            fields_by_object=self.table.fields_by_object,
            constraints=self.constraints,
        )

    def _iter_checks(self) -> Iterator[RuleCheck]:
        yield from self._iter_requirement_checks("required")
        for column in self.columns:
            limit = self._get_column_config(column).max_missing
            if limit is not None and column not in self._rules.expected_columns:
                rule = Rule((column,), max_missing=limit)
                flag = RowFlag.from_scope(
                    "missing", column, self._rules.build_unmarked_scope(column)
                )
                yield RuleCheck("limit", rule, flag, self.resolve_severity("limit", column))
        yield from self._iter_requirement_checks("rule")
        yield from self._iter_declared_checks()
        yield from self._iter_known_mistake_checks()

    def _iter_requirement_checks(self, kind: Literal["required", "rule"]) -> Iterator[RuleCheck]:
        audited_columns = set(self.columns)
        for requirement in self._rules.requirements:
            column, rule = requirement.column, requirement.rule
            if requirement.kind == kind and column in audited_columns:
                flag = RowFlag.from_scope("missing", column, requirement.scope)
                severity = rule.severity or self.resolve_severity(kind, column)
                yield RuleCheck(kind, rule, flag, severity)

    def _iter_declared_checks(self) -> Iterator[RuleCheck]:
        """Yield the checks of constraints. A configured severity replaces a constraint's own."""
        for requirement in self._rules.declared_requirements:
            kind, column, rule = requirement.kind, requirement.column, requirement.rule
            if column in self.columns:
                flag = RowFlag.from_scope("missing", column, requirement.scope)
                severity = self.resolve_severity(kind, column, rule.severity or "fail")
                yield RuleCheck(kind, rule, flag, severity)

    def _iter_known_mistake_checks(self) -> Iterator[RuleCheck]:
        """Yield a warning for each `mistake` mark, so that its rows never become the baseline."""
        for column in self.columns:
            for mark, conditions in self._rules.list_marked_segments(column, "mistake"):
                is_enabled = self.resolve_severity("rule", column) != "off"
                if is_enabled and conditions and not mark.placeholders:
                    rule = Rule((column,), required_when=mark.where)
                    flag = RowFlag("missing", column, conditions)
                    yield RuleCheck("rule", rule, flag, "warn", is_mark=True)

    def _resolve_min_change(self, column: str) -> float:
        sections = (self._get_column_config(column), self.table_config, self.config)
        severity = _coalesce([section.severity for section in sections], None)
        if severity == "off" or column in self._rules.expected_columns:
            return math.inf
        return _coalesce([section.min_change for section in sections], DEFAULT_MIN_CHANGE)

    def _get_column_config(self, name: str) -> ColumnConfig:
        return self._column_configs.get(name) or _DEFAULT_COLUMN_CONFIG

    def _get_common_placeholders(self, column: str) -> tuple[str, ...]:
        return COMMON_PLACEHOLDERS.get(self.table.get_column(column).kind, ())

    def _resolve_column_names(self, names: Iterable[str]) -> list[str]:
        """Return each name as the table spells it, and skip those of removed columns."""
        return [
            self.table.get_column(name).name
            for name in names
            if name in self.table.column_names or not match_pattern(name, self._removed_columns)
        ]


def resolve_check_severity(
    config: Config,
    table_config: TableConfig,
    kind: AlertKind,
    column_severity: SeveritySetting | None = None,
    default: SeveritySetting = "fail",
) -> SeveritySetting:
    """Return the most specific severity that is set, unless `[checks]` turns the kind off."""
    kind_severity = config.checks.get(kind)
    if kind_severity == "off":
        return "off"
    severities = [column_severity, table_config.severity, kind_severity, config.severity]
    return _coalesce(severities, default)


def check_time_column(relation: Relation, name: str) -> None:
    """Raise UsageError unless the column `name` holds dates or timestamps."""
    column = relation.get_column(name)
    if not column.kind.is_time:
        raise UsageError(
            f"The time column {column.name} of {relation.table.name} holds no dates: its type is "
            f"{column.type or column.kind}.\nChoose a date or timestamp column."
        )


def _build_placeholder_predicate(
    relation: Relation, name: str, detected: tuple[str, ...], is_counted: bool
) -> exp.Expr | None:
    """Return a test for unconfirmed placeholders. Confirmed ones already count as missing."""
    column = relation.get_column(name)
    if not (common := COMMON_PLACEHOLDERS.get(column.kind)):
        return None
    predicate = relation.build_placeholder_predicate(name, (*common, *detected))
    if column.kind is ColumnKind.TEXT and is_counted:
        # Trimming every text would take longer than all the rest of an audit.
        text = relation.dialect.to_comparable(relation.build_raw_value(name), column)
        is_padded = exp.Like(this=text, expression=nodes.build_string(" %"))
        max_length = max([_MAX_PLACEHOLDER_LENGTH, *(len(value.encode()) for value in detected)])
        is_short = relation.build_max_length_predicate(name, max_length)
        predicate = nodes.build_case(
            [(nodes.build_or([is_short, is_padded]), predicate)], exp.false()
        )
    if not relation.missing_values.get(name):
        return nodes.build_and([predicate])
    return nodes.build_and([nodes.build_not(relation.build_missing_predicate(name)), predicate])


def _coalesce[T](values: Iterable[T | None], default: T) -> T:
    return next((value for value in values if value is not None), default)
