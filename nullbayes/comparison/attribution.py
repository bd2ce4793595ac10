"""Attributes a rise to a segment and an origin, and decides whether the user has allowed it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

from sqlglot import exp

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.comparison.table_version import ComparedTable, MissingValueFlag, compile_rules
from nullbayes.core.errors import SourceError
from nullbayes.core.findings import Verdict
from nullbayes.core.formatting import format_percent
from nullbayes.core.logs import tolerate
from nullbayes.core.origins import Trace, TracedOrigin
from nullbayes.lineage.query_rewriter import NullPartition
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.rules.id_migration import get_id_verdict
from nullbayes.rules.origins import is_intended_origin
from nullbayes.rules.table_rules import match_columns
from nullbayes.scanning.ids import compute_segment_id
from nullbayes.scanning.renamed_keys import RenamedKey, find_renamed_keys
from nullbayes.scanning.rise_search import (
    MIN_EXPLAINED_SHARE,
    Population,
    Rise,
    RiseSegment,
    count_segment,
    find_segments,
)
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes

_EXEMPT_PARTITION = "exempt"


class IncreaseAttributor:
    """Attributes the rises of one table."""

    def __init__(self, comparison: TableComparison) -> None:
        self._comparison, self._session = comparison, comparison.after.side.session

    def attribute_change(self, flag_index: int, change: TableChange) -> TableChange:
        """Return `change` with its segment and origin, and as information if it is exempt."""
        flag = self._comparison.flags[flag_index]
        origins = [] if flag.placeholders else self._find_origins(flag_index, change)
        origin = next((o for o in origins if len(o.path) > 1 or not o.is_terminal), None)
        change = replace(change, origin=origin, origins=tuple(origins) if origin else ())
        change = replace(change, renames=self._find_renamed_keys(flag_index, change))
        change = replace(change, segments=self._find_segments(flag_index, change))
        change = replace(change, segment_losses=self._count_segment_losses(flag_index, change))
        if flag.placeholders:
            return change
        exemption = self._describe_exemption(change, origins)
        return replace(change, severity="info", exemption=exemption) if exemption else change

    def _describe_exemption(self, change: TableChange, origins: Sequence[TracedOrigin]) -> str:
        """Return the sentence that says why the rise is allowed, or "" if it is not."""
        is_systematic = bool(change.segments) or change.is_significant
        if change.origin and all(self._is_exempt(origin, is_systematic) for origin in origins):
            return f"Your rules or marks allow these gaps in {change.origin.table}."
        table = self._comparison.after.table.name
        settings = self._session.settings.get_table_settings(table)
        ids = [compute_segment_id(table, change.columns, s.conditions) for s in change.segments]
        if {get_id_verdict(settings, finding_id) for finding_id in ids} == {Verdict.INTENDED}:
            return "You marked these gaps as intended."
        has_cause = change.origin or is_systematic
        rules = self._comparison.after.rules
        if not has_cause and all(
            is_intended_origin(settings, column, None) and not rules.get_requirements(column)
            for column in change.columns
        ):
            return "You marked its gaps without a cause as intended."
        return self._describe_rule_tolerance(change.columns)

    def _describe_rule_tolerance(self, columns: Sequence[str]) -> str:
        """Return a sentence if the new version is within the `max_missing` of every rule."""
        version = self._comparison.after
        by_column = [version.rules.get_requirements(column) for column in columns]
        if not all(any(r.rule.max_missing for r in requirements) for requirements in by_column):
            return ""
        relation, tolerances = version.relation, []
        for requirement in (r for requirements in by_column for r in requirements):
            scope = nodes.build_and(
                requirement.scope.build_predicates(relation, requirement.column)
            )
            is_missing = relation.build_missing_predicate(requirement.column)
            counts = count_flags(version.source, relation, [is_missing], scope)
            if missing_count := int(counts.sum_flags()[0]):
                if missing_count / counts.row_count > requirement.rule.max_missing:
                    return ""
                tolerances.append(requirement.rule.max_missing)
        return f"Your rule allows {format_percent(min(tolerances))}." if tolerances else ""

    def _find_renamed_keys(self, flag_index: int, change: TableChange) -> tuple[RenamedKey, ...]:
        """Return the new names of the change's nested fields."""
        after, flag = self._comparison.after, self._comparison.flags[flag_index]
        if flag.placeholders or not after.table.get_column(flag.column).ancestors:
            return ()
        source, relation = after.source, after.relation
        affected_rows = relation.add_filter(after.build_flag_predicate(flag))
        return tuple(
            self._session.run_in_snapshot(
                lambda: find_renamed_keys(
                    source, relation, affected_rows, change.columns, self._new_fields
                )
            )
        )

    @cached_property
    def _new_fields(self) -> set[str]:
        """The nested fields that no row of the old version has."""
        before = self._comparison.before
        names = [column.name for column in before.table.columns if column.ancestors]
        flags = [MissingValueFlag(name, is_value=True) for name in names]
        counts = before.side.session.run_in_snapshot(lambda: before.count_patterns(flags))
        return set(compress(names, counts.patterns.missing_counts == counts.row_count))

    def _find_segments(self, flag_index: int, change: TableChange) -> tuple[RiseSegment, ...]:
        """Return the segments in which the rate rose or, if none did, that hold the lost cells."""
        comparison, flag = self._comparison, self._comparison.flags[flag_index]
        before, after = comparison.before, comparison.after
        baseline, current = (
            Population(version.source, version.relation, version.build_flag_predicate(flag))
            for version in (before, after)
        )
        columns = set(filter(before.has_column, after.table.column_names)) - set(change.columns)
        # A key that is new in the affected rows is a symptom, and an object's text is no category.
        columns -= after.table.include_fields([rename.new_name for rename in change.renames])
        columns -= after.table.fields_by_object.keys()

        def search() -> list[RiseSegment]:
            segments = find_segments(Rise(current, baseline), columns)
            if segments or not (comparison.match and change.lost):
                return segments
            # Matched rows show a loss that is too small for a comparison of rates.
            is_lost = comparison.match.build_lost_rows_predicate(after, flag_index)
            could_lose = nodes.build_or([nodes.build_not_true(current.predicate), is_lost])
            losses = Population(after.source, after.relation.add_filter(could_lose), is_lost)
            # Other columns that lost values show the same fault, and are not its cause.
            old, new = comparison.before_counts.patterns, comparison.after_counts.patterns
            has_risen = new.missing_counts * old.row_count > old.missing_counts * new.row_count
            is_affected = has_risen | (comparison.match.lost_counts > 0)
            intact_columns = columns - {f.column for f in compress(comparison.flags, is_affected)}
            return [
                replace(
                    segment,
                    current=count_segment(current, segment.conditions),
                    baseline=count_segment(baseline, segment.conditions),
                )
                for segment in find_segments(Rise(losses), intact_columns)
            ]

        with tolerate("find the segment of a rise", SourceError):
            return tuple(self._session.run_in_snapshot(search))
        return ()

    def _count_segment_losses(self, flag_index: int, change: TableChange) -> tuple[int, ...]:
        """Return the matched rows that lost a value in each segment, if there are several."""
        comparison, match = self._comparison, self._comparison.match
        if not (match and change.lost and change.segments[1:]):
            return ()
        counts = (
            match.count_lost_rows(comparison.after, comparison.before, flag_index, s.conditions)
            for s in change.segments
        )
        return tuple(min(count, change.lost) for count in counts)  # `lost` may be a net count

    def _find_origins(self, flag_index: int, change: TableChange) -> list[TracedOrigin]:
        """Return the origins of the lost cells or, if none is known, those that grew most."""
        comparison, column = self._comparison, change.columns[0]
        after = comparison.after
        if not after.side.tracer.definitions.is_derived(after.table.name):
            return []
        if comparison.match and change.lost:
            is_lost = comparison.match.build_lost_rows_predicate(after, flag_index)
            return list(_trace_version(after, column, is_lost).origins)
        scale = comparison.after_counts.row_count / comparison.before_counts.row_count
        return _select_grown_origins(
            _trace_version(comparison.before, column), _trace_version(after, column), scale
        )

    def _is_exempt(self, origin: TracedOrigin, is_systematic: bool) -> bool:
        """Return whether the settings of any table on the origin's path allow its NULLs.

        A mark on NULLs without a cause excuses no rise that `is_systematic`, nor a broken rule.
        """
        null_origin = None if origin.is_terminal else origin.null_origin
        table_names = self._session.source.list_table_names()
        for step in origin.path:
            settings = self._session.settings.get_table_settings(step.table)
            has_rule = any(match_columns(rule.columns, [step.column]) for rule in settings.rules)
            if is_systematic or has_rule:
                origin_marks = tuple(mark for mark in settings.marks if mark.origin)
                settings = replace(settings, marks=origin_marks, conventions=())
            if step.table in table_names and is_intended_origin(settings, step.column, null_origin):
                return True
        return set(origin.partition_counts) == {_EXEMPT_PARTITION}


def _select_grown_origins(old: Trace, new: Trace, scale: float) -> list[TracedOrigin]:
    """Return the origins that grew most, largest first. `scale` is the ratio of the row counts."""
    old_counts: Counter[object] = Counter()
    for origin in old.origins:
        old_counts[_get_origin_key(origin)] += origin.rows
    new_keys = {_get_origin_key(origin) for origin in new.origins}
    # Old NULLs that can't be traced may have had any origin.
    untraced_count = sum(
        origin.rows
        for origin in old.origins
        if origin.is_terminal and _get_origin_key(origin) not in new_keys
    )
    growth = {
        origin: origin.rows - (old_counts[_get_origin_key(origin)] + untraced_count) * scale
        for origin in new.origins
    }
    min_growth = max(max(growth.values(), default=0) * (1 - MIN_EXPLAINED_SHARE), 0)
    grown = [origin for origin in new.origins if growth[origin] > min_growth]
    return sorted(grown, key=lambda origin: -growth[origin])


def _get_origin_key(origin: TracedOrigin) -> object:
    """Return a key that stays equal when the schema differs or the expression is edited."""
    return origin.kind, origin.table.rpartition(".")[2].casefold(), origin.reason


def _trace_version(version: ComparedTable, column: str, where: exp.Expr | None = None) -> Trace:
    """Trace a column's NULLs, and partition those of stored tables by whether they are exempt."""
    session, tracer = version.side.session, version.side.tracer
    column = version.resolve_column(column)
    partitions = {}
    for table in {step.table for step in tracer.find_upstream_steps(version.table.name, column)}:
        settings = session.settings.get_table_settings(table)
        has_exemptions = any(
            (settings.marks, settings.conventions, settings.rules, settings.expected)
        )
        if has_exemptions and not tracer.definitions.is_derived(table):
            partitions[table] = _partition_by_exemption(session, table)
    relation = version.base_relation if where is None else version.base_relation.add_filter(where)
    return tracer.trace_column(relation, column, partitions)


def _partition_by_exemption(session: SourceSession, table: str) -> NullPartition:
    rules, relation = compile_rules(session, session.get_unfiltered_relation(table))

    def build_partition_predicates(column: str) -> list[tuple[str, exp.Expr]]:
        is_unexempt = nodes.build_and(rules.build_unexempt_predicates(relation, column))
        return [("", is_unexempt), (_EXEMPT_PARTITION, exp.true())]

    return NullPartition(relation, build_partition_predicates)
