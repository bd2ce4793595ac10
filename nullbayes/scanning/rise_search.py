"""Finds the segments in which affected rows became more frequent, for audits and comparisons.

`find_segments` is the entry point, and `subgroups.change_attribution` does the search. A small
table is searched row by row. In a larger one, a stratified sample selects the columns and the
bounds of ranges, the database counts all rows by those, and the search runs on the counts.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import compute_joint_counts
from nullbayes.core.findings import Proportion
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.rise_groups import (
    FetchedGroups,
    Population,
    build_column_key,
    build_indicator,
    encode_keys,
    fetch_grouped_counts,
    fetch_sample,
)
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.attributes import AttributeRole, infer_role
from nullbayes.subgroups.change_attribution import GroupCounts
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, EncodedColumn
from nullbayes.subgroups.rise_attributes import (
    RiseAttribute,
    SegmentConditions,
    build_column_attribute,
    build_indicator_attribute,
    search_attributes,
    select_grouping_attributes,
)

__all__ = ["MIN_EXPLAINED_SHARE", "Population", "Rise", "RiseSegment", "find_segments"]

MIN_EXPLAINED_SHARE = 0.8  # of the rise, for a cause that is presented as the only one
_MAX_SAMPLE_CELLS = 600_000  # per population
_SAMPLE_ROW_BOUNDS = (2_000, 60_000)
_MAX_COLUMNS = 1_500  # PostgreSQL selects up to 1,664 items, and SQLite 2,000
# A given baseline rate has no sampling error, so it stands for a much larger population.
_GIVEN_RATE_WEIGHT = 100


@immutable
class Rise:
    """An increase in the share of affected rows.

    Attributes:
        current: The rows that show the increase.
        baseline: The rows to compare them with, if there are any.
        baseline_rate: The share of affected rows to expect without baseline rows.
    """

    current: Population
    baseline: Population | None = None
    baseline_rate: float = 0.0


@immutable
class RiseSegment:
    """A segment that explains a rise, with exact counts.

    Attributes:
        conditions: The conditions that select it.
        current: Its affected rows among its current rows.
        baseline: The same in the baseline, if there is one.
        rise_share: Its affected rows beyond those expected, as a share of the whole rise.
    """

    conditions: SegmentConditions
    current: Proportion
    baseline: Proportion | None
    rise_share: float


def find_segments(rise: Rise, segment_columns: Collection[str]) -> list[RiseSegment]:
    """Return the segments behind `rise`, largest first. There are none if it is uniform.

    Args:
        rise: The increase to explain.
        segment_columns: The columns that a condition may name, including those of joined parents.
    """
    populations = [rise.current, *filter(None, [rise.baseline])]
    totals = [count_segment(population, ()) for population in populations]
    if not totals[-1].whole:
        populations, totals = populations[:1], totals[:1]
    columns = _select_columns(populations, segment_columns)
    if not totals[0].part or not columns:
        return []
    search = _SegmentSearch(populations, rise.baseline_rate)
    segments = []
    for conditions in search.find_conditions(columns, totals):
        counts = [count_segment(population, conditions) for population in populations]
        share = _count_excess(counts, totals, rise) / max(_count_excess(totals, totals, rise), 1)
        segments.append(RiseSegment(conditions, counts[0], next(iter(counts[1:]), None), share))
    return segments


def _count_excess(counts: Sequence[Proportion], totals: Sequence[Proportion], rise: Rise) -> float:
    """Return a segment's current affected rows beyond those that the baseline predicts."""
    if len(counts) == 1:
        return counts[0].part - rise.baseline_rate * counts[0].whole
    return counts[0].part - counts[1].part * totals[0].whole / totals[1].whole


def count_segment(population: Population, conditions: SegmentConditions) -> Proportion:
    """Count the affected rows among the rows of `population` that satisfy `conditions`."""
    relation = population.relation
    predicates = [population.predicate, relation.build_predicate(_resolve(relation, conditions))]
    joint = np.zeros((2, 2))
    for flags, row_counts in count_flags(population.source, relation, predicates).iter_chunks():
        joint += compute_joint_counts(flags, flags, row_counts)
    return Proportion(int(joint[0, 1]), int(joint[1, 1]))


def _resolve(relation: Relation, conditions: SegmentConditions) -> list[Condition]:
    """Return `conditions` with each column's name in the case that `relation` uses."""
    return [replace(c, column=relation.get_column(c.column).name) for c in conditions]


def _select_columns(populations: Sequence[Population], names: Collection[str]) -> list[Column]:
    """Return the columns of `names` whose values are comparable between `populations`."""
    columns = []
    for column in populations[0].relation.table.columns:
        if column.name in names and column.kind is not ColumnKind.OTHER:
            kinds = [p.relation.table.get_column(column.name).kind for p in populations]
            if len(set(kinds)) == 1 or all(kind.is_number for kind in kinds):
                columns.append(column)
    return columns[:_MAX_COLUMNS]


class _SegmentSearch:
    """Searches the current population against the baseline population or else `baseline_rate`."""

    def __init__(self, populations: Sequence[Population], baseline_rate: float) -> None:
        self._populations, self._baseline_rate = populations, baseline_rate
        self._relation = populations[0].relation
        self._links = self._relation.links if isinstance(self._relation, JoinedRelation) else ()

    def find_conditions(
        self, columns: Sequence[Column], totals: Sequence[Proportion]
    ) -> list[SegmentConditions]:
        """Search `columns`. `totals` holds each population's affected rows among all its rows."""
        budget = int(np.clip(_MAX_SAMPLE_CELLS // len(columns), *_SAMPLE_ROW_BOUNDS))
        row_count = max(total.whole for total in totals)
        sampling_rate = 1 if row_count <= budget else budget / 2 / row_count
        affected_rate = min(budget / 2 / max(total.part for total in totals), 1)
        orphans = [(Condition(k.key[0], "has no match in", k.name),) for k in self._links]
        parts = [
            fetch_sample(p, _build_keys(p, columns, orphans), sampling_rate, affected_rate)
            for p in self._populations
        ]
        encoded = encode_keys(columns, parts, MIN_SUPPORT)
        roles = self._infer_roles(encoded)
        attributes = self._build_attributes(encoded, roles, orphans, parts)
        odds = self._baseline_rate * max(affected_rate / sampling_rate, 1)
        counts = _build_counts(parts, odds / (odds + 1 - self._baseline_rate))
        proposals = search_attributes(attributes, *counts)
        if sampling_rate == 1:
            return proposals

        names, indicators = select_grouping_attributes(attributes, *counts, proposals)
        columns = [column for column in columns if column.name in names]
        parts = [
            fetch_grouped_counts(p, _build_keys(p, columns, indicators)) for p in self._populations
        ]
        attributes = self._build_attributes(
            encode_keys(columns, parts, 1), roles, indicators, parts
        )
        return search_attributes(attributes, *_build_counts(parts, self._baseline_rate))

    def _infer_roles(self, encoded: Mapping[str, EncodedColumn]) -> dict[str, AttributeRole | None]:
        key_names = {name for link in self._links if link.is_parent for name in link.key}
        key_names |= {name for key in self._relation.table.foreign_keys for name in key.columns}
        return {
            name: infer_role(data, key_names, self._is_joined(name))
            for name, data in encoded.items()
        }

    def _is_joined(self, name: str) -> bool:
        return any(name in link.columns for link in self._links)

    def _build_attributes(
        self,
        encoded: Mapping[str, EncodedColumn],
        roles: Mapping[str, AttributeRole | None],
        indicators: Sequence[SegmentConditions],
        parts: Sequence[FetchedGroups],
    ) -> list[RiseAttribute]:
        attributes = [build_column_attribute(data, roles[name]) for name, data in encoded.items()]
        for index, conditions in enumerate(indicators, len(encoded)):
            mask = np.concatenate([np.asarray(part.arrays[index].data) == 1 for part in parts])
            attributes.append(build_indicator_attribute(conditions, mask))
        return attributes


def _build_keys(
    population: Population, columns: Sequence[Column], indicators: Sequence[SegmentConditions]
) -> list[exp.Expr]:
    relation = population.relation
    return [
        *(build_column_key(relation, column.name) for column in columns),
        *(build_indicator(relation.build_predicate(_resolve(relation, c))) for c in indicators),
    ]


def _build_counts(
    parts: Sequence[FetchedGroups], baseline_rate: float
) -> tuple[GroupCounts, GroupCounts]:
    """Return the baseline and the current counts of each group of the concatenated `parts`."""
    row_counts = np.concatenate([part.row_counts for part in parts])
    affected_counts = row_counts * np.concatenate([part.is_affected for part in parts])
    is_current = np.arange(len(row_counts)) < len(parts[0].row_counts)
    current = GroupCounts(row_counts * is_current, affected_counts * is_current)
    if len(parts) > 1:
        return GroupCounts(row_counts * ~is_current, affected_counts * ~is_current), current
    weights = row_counts * _GIVEN_RATE_WEIGHT
    return GroupCounts(weights, weights * baseline_rate), current
