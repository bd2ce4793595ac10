"""Counts and classifies the absent rows of one table, for scans, audits and comparisons."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sqlglot import exp

from nullbayes.core.column_roles import is_key_name
from nullbayes.core.conditions import Condition
from nullbayes.core.counts import BoolArray
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Assessment, Override
from nullbayes.core.grains import AbsenceShape, Grain
from nullbayes.core.immutable import immutable
from nullbayes.core.rules import VERDICT_PHRASES, Mark
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.grains.absences import Absence, find_absences
from nullbayes.grains.keys import build_conditions, get_date_column
from nullbayes.grains.presence import Presence, count_presence
from nullbayes.grains.screening import UniformSample
from nullbayes.grains.time_formats import format_time, parse_time
from nullbayes.rules.table_rules import match_columns
from nullbayes.sources.base import Source
from nullbayes.sql.joins import JoinedRelation, join_links
from nullbayes.sql.relation import Relation
from nullbayes.verdicts.absence_features import compute_absence_features
from nullbayes.verdicts.classification import classify_finding

_MIN_RUN_WITHOUT_EVENTS = 5  # in steps; shorter runs are usual where zeros are left out
_COMPARISONS = frozendict(
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
)


@immutable(eq=False)
class ClassifiedAbsence:
    """A group of absent rows, with conditions that hold for its keys, and its verdict."""

    absence: Absence
    conditions: tuple[Condition, ...]
    assessment: Assessment


@immutable(eq=False)
class GrainAnalysis:
    """The absent rows of a table that has a regular grain.

    Attributes:
        relation: The table, with its virtual date columns.
        presence: The keys that have a row.
        groups: The absent rows. Those that a mark covers come after the rest of their group.
    """

    relation: JoinedRelation
    presence: Presence
    groups: Sequence[ClassifiedAbsence]


def analyze_grain(
    source: Source,
    relation: Relation,
    grain: Grain,
    row_count: int,
    marks: Sequence[Mark],
    sample: UniformSample | None = None,
    max_run_count: int | None = None,
) -> GrainAnalysis | None:
    """Return the table's absent rows, or None if it does not keep to `grain`.

    Args:
        source: The open source, inside a snapshot.
        relation: The table, without joins.
        grain: The proposed grain.
        row_count: The table's number of rows.
        marks: The user's verdicts on absent rows of this table.
        sample: The sample from which `grain` was proposed, if it is at hand.
        max_run_count: How many runs of each kind get a group of their own.

    Raises:
        GrainTooLargeError: The grain has too many keys to count.
        UsageError: The condition of a mark is invalid.
    """
    filtered_names = (
        {c.name.casefold() for c in relation.filter.find_all(exp.Column)}
        if relation.filter
        else set()
    )
    if not filtered_names <= {name.casefold() for name in grain.columns}:
        return None  # the rows that the filter leaves out would seem absent
    joined = join_links(relation, [])
    presence = count_presence(source, joined, grain, row_count, sample)
    absences = find_absences(presence, max_run_count) if presence else None
    if presence is None or absences is None:
        return None
    groups = []
    for absence in absences:
        if sample and _are_zeros_omitted(sample, absence):
            if (
                absence.facts.run_length < _MIN_RUN_WITHOUT_EVENTS
                or absence.shape is AbsenceShape.SCATTERED
            ):
                continue
            absence = replace(absence, facts=replace(absence.facts, omits_zeros=True))
        features = compute_absence_features(absence.facts)
        for part, override in _split_by_marks(absence, marks, joined):
            conditions = build_conditions(part, joined.table)
            groups.append(ClassifiedAbsence(part, conditions, classify_finding(features, override)))
    return GrainAnalysis(joined, presence, groups)


def _are_zeros_omitted(sample: UniformSample, absence: Absence) -> bool:
    """Return whether a count is never 0, but is 1 often enough for zeros to explain the gaps."""
    return absence.facts.gap_rate > 0 and any(
        data.values[0] == 1
        and data.values[1] == 2
        and data.counts[0] >= max(4 * data.counts[-1], absence.facts.gap_rate * len(data.codes))
        for name, data in sample.columns.items()
        if data.column.kind is ColumnKind.INTEGER and len(data.values) > 3
        if name not in absence.presence.grain.columns and not is_key_name(name)
    )


def _split_by_marks(
    absence: Absence, marks: Sequence[Mark], relation: JoinedRelation
) -> list[tuple[Absence, Override | None]]:
    """Return the rows that no mark covers, and then those of each mark."""
    grain = absence.presence.grain
    is_unmarked = np.ones(absence.row_count, bool)
    parts: list[tuple[Absence, Override | None]] = []
    for mark in sorted(marks, key=lambda mark: not mark.where):
        if not match_columns(mark.columns, grain.columns):
            continue
        if mark.where:
            conditions = relation.try_parse_conditions(mark.where)
            # A mark on one entity says nothing about a time at which all lack their rows.
            if absence.facts.is_shared and any(
                c.column in grain.entity_columns for c in conditions or ()
            ):
                continue
            is_covered = is_unmarked & (conditions is not None)
            for condition in conditions or ():
                is_covered &= _evaluate_condition(absence, condition, relation.table)
        else:
            is_covered = is_unmarked & (not build_conditions(absence, relation.table))
        if is_covered.any():
            override = mark.to_override(f"You marked it as {VERDICT_PHRASES[mark.verdict]}.")
            parts.append((absence.select_rows(is_covered), override))
            is_unmarked &= ~is_covered
    return [(absence.select_rows(is_unmarked), None), *parts] if is_unmarked.any() else parts


def _evaluate_condition(absence: Absence, condition: Condition, table: Table) -> BoolArray:
    """Return whether each absent key satisfies `condition`. Other columns have no value there."""
    presence = absence.presence
    column, time_format = get_date_column(presence.grain, table)
    operands: Sequence[Any] = condition.values
    values: Iterator[Any]
    if condition.column == column.name:
        slots, indexes = np.unique(absence.slots, return_inverse=True)
        stored = (format_time(time, time_format, column) for time in presence.times[slots].tolist())
        values = (parse_time(value, time_format) for value in stored)
        try:
            operands = [parse_time(value, time_format) for value in condition.values]
        except ValueError as error:
            raise UsageError(
                f"Invalid time for {column.name} in a mark on absent rows: {error}."
            ) from error
    elif condition.column in presence.grain.entity_columns:
        position, indexes = presence.grain.entity_columns.index(condition.column), absence.entities
        values = (entity[position] for entity in presence.entities)
    else:
        return np.zeros(absence.row_count, bool)
    if compare := _COMPARISONS.get(condition.op):
        results = [compare(value, operands[0]) for value in values]
    else:
        results = [
            (value in operands) != (condition.op in ("not in", "is not null")) for value in values
        ]
    return np.asarray(np.take(results, indexes), bool)
