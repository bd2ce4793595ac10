"""The propose stage of a scan: finds a table's candidate causes and placeholders in a sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nullbayes.core.counts import BoolArray, MissingCounts
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.sources.base import Source
from nullbayes.sql.joins import JoinedRelation
from nullbayes.subgroups.attributes import (
    AttributeRole,
    RelatedTable,
    SearchAttribute,
    build_attributes,
)
from nullbayes.subgroups.beam_search import BeamSearch
from nullbayes.subgroups.cause import Cause, convert_to_cause
from nullbayes.subgroups.contingency import HIGH_MISSING_RATE, compute_significance_threshold
from nullbayes.subgroups.covering import SequentialCovering
from nullbayes.subgroups.placeholder_detection import FullTableSearch, detect_placeholders
from nullbayes.subgroups.placeholders import (
    PlaceholderCandidate,
    are_zeros_isolated,
    select_zero_rows,
)
from nullbayes.subgroups.sample import MissingTarget, RowSample
from nullbayes.subgroups.sampler import StratifiedSampler
from nullbayes.subgroups.subgroup import SearchTarget
from nullbayes.subgroups.time_series import (
    EntityTimeSeries,
    exclude_running_totals,
    find_time_series,
)
from nullbayes.subgroups.unknown_members import MemberFinder
lazy from nullbayes.subgroups.refinement import refine_causes

_MIN_RESAMPLING_GAIN = 8  # a second sample must multiply a column's unexplained cases by this


@immutable(eq=False)
class Proposals:
    """A table's candidate causes and placeholders, and the sample in which they were found.

    Attributes:
        causes: The declared causes, then the discovered ones, in order of precedence.
        placeholders: The values that may stand for a missing value.
        sample: The first sample, with likely placeholders as additional targets.
        attributes: The sample's columns that can appear in a cause.
        related_tables: The tables that are one join away.
        series: The table's time series structure, if it has one.
        member_rows: The sampled rows that are special members, such as an "Unknown" row.
    """

    causes: list[Cause]
    placeholders: list[PlaceholderCandidate]
    sample: RowSample
    attributes: list[SearchAttribute]
    related_tables: list[RelatedTable]
    series: EntityTimeSeries | None
    member_rows: BoolArray | None = None


def propose_causes(
    source: Source,
    relation: JoinedRelation,
    table: Table,
    missing_counts: MissingCounts,
    build_declared_causes: Callable[[Sequence[MissingTarget]], list[Cause]],
    members: MemberFinder | None = None,
) -> Proposals:
    """Sample a table, and search the sample for causes and placeholders.

    Args:
        source: The open source.
        relation: The table, joined to its related tables.
        table: The table's schema, without joined columns.
        missing_counts: The table's row count and its NULL count per column.
        build_declared_causes: Returns the causes that the user configured for the given targets.
            The search considers only the cells that they do not cover.
        members: Finds the "Unknown" rows of the table and of its parents.

    Returns:
        The proposals, which exact counts have yet to confirm.

    Raises:
        SourceError: A query failed.
    """
    related_tables = _list_related_tables(relation, table)
    declared = build_declared_causes(
        [MissingTarget(name) for name in table.column_names if relation.can_be_missing(name)]
    )
    sampler = StratifiedSampler(source, relation, missing_counts.row_count)
    sample = sampler.draw(missing_counts.partially_missing, declared)
    column_names = [name for name in table.column_names if name in sample.columns]

    search = None
    if not sample.is_complete:
        # A sample with markers already contains every well-known placeholder of a text column.
        unchecked = [
            c for c in table.columns if c.kind is not ColumnKind.TEXT or not sample.has_markers
        ]
        unjoined = relation.prune_links([])
        search = FullTableSearch(source, unjoined, unchecked, missing_counts.row_count)
    placeholders = detect_placeholders(
        [sample.columns[name] for name in column_names],
        search,
        _select_rows_with_parent(sample, related_tables),
        members.look_up_keys if members else None,
    )
    member_rows = members.select_member_rows(sample.columns) if members else None
    if member_rows is not None:
        placeholders = [
            c
            for c in placeholders
            if c.is_likely or (sample.columns[c.column].match_texts(c.values) & ~member_rows).any()
        ]
    likely = [candidate for candidate in placeholders if candidate.is_likely]
    sample = _mask_unknown_parents(sample, related_tables, likely)
    sample = sample.add_placeholder_targets({c.column: c.values for c in likely})
    for cause in build_declared_causes([candidate.target for candidate in likely]):
        indices = [sample.target_indices[target] for target in cause.targets]
        sample.explained[indices] |= sample.evaluate(cause.conditions)
        declared.append(cause)

    attributes = build_attributes(sample, table, related_tables)
    series = find_time_series(sample, attributes) if sample.targets else None
    covering = SequentialCovering(
        sample, exclude_running_totals(attributes, series), related_tables, series
    )
    causes = covering.find_causes()
    placeholders += _find_zero_placeholders(sample, attributes, column_names, causes)

    if not sample.is_complete:
        causes = refine_causes(source, relation, causes, declared)
        # The cases of one large cause can fill a column's quota, and so hide a rare second cause.
        unexplained = covering.count_unexplained_cells()
        if undersampled := _find_undersampled_columns(sample, unexplained, sampler):
            preceding = [*declared, *causes]
            second_sample = sampler.draw(undersampled, preceding, with_markers=False)
            additional = _find_causes(second_sample, table, related_tables)
            causes += refine_causes(source, relation, additional, preceding)
    causes = [*declared, *_merge_equal_causes(causes)]
    return Proposals(causes, placeholders, sample, attributes, related_tables, series, member_rows)


def _mask_unknown_parents(
    sample: RowSample,
    related_tables: Sequence[RelatedTable],
    candidates: Sequence[PlaceholderCandidate],
) -> RowSample:
    """Hide the columns of "Unknown" rows, which would be found as the cause of their own key."""
    keys = {c.column: [s.text for s in c.stand_ins if s.parent] for c in candidates}
    masked = {
        name: sample.columns[name].mask_rows(rows)
        for related in related_tables
        if related.is_parent and keys.get(related.key)
        for rows in [sample.columns[related.key].match_texts(keys[related.key])]
        for name in related.columns
    }
    return replace(sample, columns=sample.columns | masked) if masked else sample


def _list_related_tables(relation: JoinedRelation, table: Table) -> list[RelatedTable]:
    return [
        RelatedTable(
            link.name,
            key=link.key[0],
            is_parent=link.is_parent,
            columns=tuple(link.columns),
            is_self=link.other_relation.table.name == table.name,
        )
        for link in relation.links
    ]


def _select_rows_with_parent(
    sample: RowSample, related_tables: Sequence[RelatedTable]
) -> dict[str, BoolArray]:
    """Return, for each sampled foreign key, the rows that match a parent row."""
    return {
        related.key: sample.columns[related.key].known & ~sample.unmatched[related.name]
        for related in related_tables
        if related.is_parent and related.key in sample.columns
    }


def _find_causes(
    sample: RowSample, table: Table, related_tables: Sequence[RelatedTable]
) -> list[Cause]:
    attributes = build_attributes(sample, table, related_tables)
    series = find_time_series(sample, attributes)
    return SequentialCovering(
        sample, exclude_running_totals(attributes, series), related_tables, series
    ).find_causes()


def _merge_equal_causes(causes: Sequence[Cause]) -> list[Cause]:
    """Merge the causes that were found separately but have the same conditions."""
    merged: dict[object, Cause] = {}
    for cause in causes:
        conditions = frozenset((c.column, c.op, frozenset(c.values)) for c in cause.conditions)
        has_low_rate = cause.rates and cause.rates.inside < HIGH_MISSING_RATE
        copy_targets = cause.is_copy and cause.targets  # copies are never merged with each other
        key = conditions, copy_targets, cause.targets[0].placeholders, has_low_rate
        first = merged.setdefault(key, cause)
        merged[key] = replace(first, targets=tuple(dict.fromkeys(first.targets + cause.targets)))
    return list(merged.values())


def _find_undersampled_columns(
    sample: RowSample, unexplained: dict[MissingTarget, int], sampler: StratifiedSampler
) -> dict[str, float]:
    """Return the estimated unexplained NULLs of each column that is worth a second sample."""
    rates = dict(zip(sample.targets, sample.target_sampling_rates.tolist(), strict=True))
    quota = sampler.compute_quota(len(sample.targets))
    return {
        target.column: (case_count + 1) / rates[target]
        for target, case_count in unexplained.items()
        if not target.placeholders
        if 0 < case_count * _MIN_RESAMPLING_GAIN <= min(quota, case_count / rates[target])
    }


def _find_zero_placeholders(
    sample: RowSample,
    attributes: Sequence[SearchAttribute],
    column_names: Sequence[str],
    causes: Sequence[Cause],
) -> Iterator[PlaceholderCandidate]:
    """Yield the zeros that are isolated from the other values, or concentrated in one segment."""
    # Zero is a real value in an id, and in a column where it is the condition of a cause.
    # Zeros that only go with other zeros may all be placeholders.
    causes = [cause for cause in causes if not all("0" in t.placeholders for t in cause.targets)]
    excluded = {c.column for cause in causes for c in cause.conditions if c.value == 0}
    excluded |= {a.name for a in attributes if a.role is AttributeRole.ID}
    zero_masks = {
        name: mask
        for name in column_names
        if name not in excluded and (mask := select_zero_rows(sample.columns[name])) is not None
    }
    # Zeros that depend on an amount or a row type are probably real. Those that depend on a time
    # or on one of many sources, such as a branch, are suspicious.
    segment_attributes = [
        a
        for a in attributes
        if a.role is AttributeRole.TIME or (a.allows_lists and a.data.distinct_count > 10)
    ]
    search = BeamSearch(
        segment_attributes if zero_masks else [],
        sample.is_uniform,
        compute_significance_threshold(len(zero_masks)),
        thorough=False,
    )
    for name, is_zero in zero_masks.items():
        data = sample.columns[name]
        if are_zeros_isolated(data):
            yield PlaceholderCandidate(name, ("0",), is_likely=False)
        elif is_zero.sum() < 0.2 * data.counts.sum():
            cases = np.flatnonzero(is_zero & sample.is_uniform)
            controls = np.flatnonzero(data.known & ~is_zero & sample.is_uniform)
            subgroup = search.find_best(SearchTarget(cases, controls, excluded_columns=(name,)))
            if not subgroup or len(subgroup.predicates) != 1 or subgroup.max_list_length > 1:
                continue
            counts = subgroup.estimated_counts
            if counts.is_always_missing and counts.share > 0.5:
                conditions = convert_to_cause(subgroup)[1].conditions
                yield PlaceholderCandidate(name, ("0",), is_likely=False, conditions=conditions)
