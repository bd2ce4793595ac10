"""Finds donors: columns that hold the values which a column lacks, in its row or upstream."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import BoolArray, IntArray, MissingCounts
from nullbayes.core.errors import SourceError
from nullbayes.core.findings import Donor, Finding
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.placeholders import is_marker
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.row_predicates import RowLocator
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinLink
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_value, decode_row_numbers
from nullbayes.subgroups.encoded_column import (
    MAX_CATEGORY_LENGTH,
    MIN_SUPPORT,
    EncodedColumn,
    encode_column,
)
from nullbayes.subgroups.moved_values import MovedValues, find_moved_values
from nullbayes.subgroups.proposals import Proposals
from nullbayes.subgroups.sample import MissingTarget, RowSample
from nullbayes.subgroups.time_series import find_time_attribute
from nullbayes.verdicts.recoverable_values import DonorFacts
lazy from nullbayes.lineage.upstream_tables import UpstreamCandidate, list_upstream_candidates

_MAX_KEY_LENGTH = 3  # columns
_MAX_PROBED_ROWS = 600
_MAX_FETCHED_ROWS = 20_000
_MIN_AGREEMENT = 0.95
_MIN_AGREEING_ROWS = 20

type _Values = list[Any]  # None where there is no value


@immutable(eq=False)
class _UpstreamColumn:
    """A donor in another table, and the sampled rows that were looked up and found in it."""

    donor: Donor
    link: JoinLink
    is_probed: BoolArray
    has_value: BoolArray


class DonorIndex:
    """The donors of one table's columns, which are found on construction.

    Args:
        source: The open source.
        table: The scanned table.
        missing: Its number of missing values per column.
        proposals: Its sample.
        relationships: The source's other tables. Without them, only siblings are sought.
    """

    def __init__(
        self,
        source: Source,
        table: Table,
        missing: MissingCounts,
        proposals: Proposals,
        relationships: RelationshipFinder | None,
    ) -> None:
        self._source, self._table, self._sample = source, table, proposals.sample
        keys_by_parent = defaultdict(set)
        for related in (related for related in proposals.related_tables if related.is_parent):
            keys_by_parent[related.name.partition("(")[0]].add(related.key)
        foreign_keys = [*map(frozenset, keys_by_parent.values())]
        self._moves = find_moved_values(self._sample, proposals.attributes, foreign_keys)
        self._moves += self._list_object_moves()
        self._time = find_time_attribute(self._sample, proposals.attributes)
        self._upstream: dict[str, _UpstreamColumn] = {}
        names = [n for n, count in missing.missing.items() if count and n in self._sample.columns]
        # The NULLs of a view are traced through its SQL instead.
        if relationships and names and not table.is_view and len(relationships.relations) > 1:
            self._find_upstream_columns([*relationships.relations.values()], names)

    def describe_cells(self, target: MissingTarget, cells: BoolArray) -> DonorFacts:
        """Return where the values of the sampled `cells` of `target` are."""
        facts, column, columns = DonorFacts(), target.column, self._sample.columns
        if target.placeholders or not cells.any():
            return facts
        if moves := self._list_moves(column):
            is_moved = np.any([self._select_present(move.sibling) for move in moves], axis=0)
            # An optional field is not in its sibling in every row either.
            fill_rate = (is_moved | self._select_present(column))[self._sample.is_uniform].mean()
            share = min(float(is_moved[cells].mean() / max(fill_rate, 1e-9)), 1)
            move = max(moves, key=lambda move: self._select_present(move.sibling)[cells].sum())
            facts = replace(facts, move=move, moved_share=share)
        upstream = self._upstream.get(column)
        if upstream and (cells & upstream.has_value).any():
            probed = cells & upstream.is_probed
            is_null = columns[column].null
            empty_rate = 1 - upstream.has_value[upstream.is_probed & is_null].mean()
            fill_rate = 1 - empty_rate * is_null[self._sample.is_uniform].mean()
            share = min(float(upstream.has_value[probed].mean() / fill_rate), 1)
            # Rows are usually stored in the order of their arrival.
            orders: list[NDArray[Any]] = [decode_row_numbers(self._sample.draws)]
            orders += [self._time.data.codes] if self._time else []
            orders += [
                columns[n].codes for n in upstream.donor.key if columns[n].column.kind.is_number
            ]
            is_oldest = any(
                _precede(order, probed & upstream.has_value, ~is_null) for order in orders
            )
            facts = replace(
                facts, upstream=upstream.donor.label, upstream_share=share, is_oldest=is_oldest
            )
        return facts

    def add_donors(self, locator: RowLocator, findings: Sequence[Finding]) -> list[Finding]:
        """Return the findings with their donors, and the exact number of values in each."""
        return [
            replace(f, details=replace(f.details, donors=tuple(self._count_donors(locator, f))))
            for f in findings
        ]

    def _select_present(self, name: str) -> BoolArray:
        """Return the sampled rows with a value in `name`, which may be a nested object."""
        if data := self._sample.columns.get(name):
            return data.known
        return self._sample.evaluate([Condition(name, "is not null")])

    def _list_object_moves(self) -> list[MovedValues]:
        """Return a move for each nested object whose fields moved to one that it excludes."""
        moves = {}
        for move in self._moves:
            origins, siblings = (
                self._table.get_column(n).ancestors for n in (move.origin, move.sibling)
            )
            pairs = (pair for pair in zip(origins, siblings, strict=False) if pair[0] != pair[1])
            for origin, sibling in islice(pairs, 1):
                if not (self._select_present(origin) & self._select_present(sibling)).any():
                    moves[origin] = replace(
                        move, origin=origin, sibling=sibling, has_same_domain=False
                    )
        return list(moves.values())

    def _list_moves(self, origin: str) -> list[MovedValues]:
        return [move for move in self._moves if move.origin == origin]

    def _count_donors(self, locator: RowLocator, finding: Finding) -> Iterator[Donor]:
        relation = locator.relation
        for column in () if finding.placeholders else finding.columns:
            for donor, has_value in self._iter_donor_predicates(relation, column):
                tests = locator.build_predicate(finding), relation.build_missing_predicate(column)
                where = nodes.build_and([*tests, has_value])
                if row_count := count_flags(self._source, relation, [], where).row_count:
                    yield replace(donor, rows=row_count)

    def _iter_donor_predicates(
        self, relation: Relation, column: str
    ) -> Iterator[tuple[Donor, exp.Expr]]:
        """Yield each donor of `column`, with a predicate for the rows whose value it has."""
        for move in self._list_moves(column):
            donor = Donor(
                column,
                self._table.name,
                move.sibling,
                is_copy=move.has_same_domain,
                is_rename=move.is_rename,
            )
            yield donor, nodes.build_not(relation.build_missing_predicate(move.sibling))
        if upstream := self._upstream.get(column):
            other = upstream.link.other_relation
            has_value = nodes.build_not(other.build_missing_predicate(upstream.donor.column))
            yield upstream.donor, upstream.link.build_semi_join(relation, other, has_value)

    def _find_upstream_columns(self, relations: Sequence[Relation], names: Sequence[str]) -> None:
        for key in _iter_keys(self._table, self._sample):
            candidates = list_upstream_candidates(self._source, relations, self._table, key, names)
            for candidate in candidates:
                shared = [n for n in names if n in candidate.counterparts.keys() - self._upstream]
                with tolerate(f"look up rows in {candidate.relation.table.name}", SourceError):
                    self._upstream |= self._probe(candidate, key, shared) if shared else {}
            if candidates:
                return

    def _probe(
        self, candidate: UpstreamCandidate, key: tuple[str, ...], names: Sequence[str]
    ) -> dict[str, _UpstreamColumn]:
        """Look up sampled rows in `candidate`, and return the donors that it has for `names`."""
        sample, other, counterparts = self._sample, candidate.relation, candidate.counterparts
        rows = _select_probed_rows(sample, names)
        shared = [name for name in counterparts if name in sample.columns]
        own = {name: _list_values(sample.columns[name], rows) for name in shared}
        fetched = self._fetch_counterparts(candidate, key, own)
        agreeing = {name for name in shared if name not in key and _agree(own[name], fetched[name])}
        other_key = tuple(counterparts[name] for name in key)
        link = JoinLink(other.table.name, other, key, other_key, is_parent=True)
        is_probed = np.isin(np.arange(len(sample.draws)), rows)
        columns = {}
        for name in names:
            # An empty or constant column proves nothing, so the other columns must agree.
            pairs = {
                pair for pair in zip(own[name], fetched[name], strict=True) if None not in pair
            }
            is_trivial = len(pairs) <= 1 and all(first == second for first, second in pairs)
            has_same_rows = 2 * len(agreeing) >= len(shared) - len(key)
            is_same = has_same_rows if is_trivial else name in agreeing
            if is_same and _has_real_values(own[name], fetched[name]):
                has_value = np.zeros_like(is_probed)
                has_value[rows] = [value is not None for value in fetched[name]]
                donor = Donor(name, other.table.name, counterparts[name], key, other_key)
                columns[name] = _UpstreamColumn(donor, link, is_probed, has_value)
        return columns

    def _fetch_counterparts(
        self, candidate: UpstreamCandidate, key: Sequence[str], own: Mapping[str, _Values]
    ) -> dict[str, _Values]:
        """Return the values of `candidate` for the rows of `own`, matched by `key`."""
        other, names = candidate.relation, [candidate.counterparts[name] for name in own]
        tests = [
            other.build_in_predicate(candidate.counterparts[name], [*{*own[name]} - {None}])
            for name in key
        ]
        items = (build_sample_value(other, name, MAX_CATEGORY_LENGTH) for name in names)
        query = other.build_select(*items, where=nodes.build_and(tests))
        arrays = self._source.fetch_arrays(query.limit(_MAX_FETCHED_ROWS, copy=False))
        fetched = {
            name: _list_values(encode_column(other.get_column(other_name), a), np.arange(len(a)))
            for name, other_name, a in zip(own, names, arrays, strict=True)
        }
        other_keys = zip(*(fetched[name] for name in key), strict=True)
        index_by_key = {values: index for index, values in enumerate(other_keys)}
        indices = [*map(index_by_key.get, zip(*(own[name] for name in key), strict=True))]
        return {
            name: [None if index is None else values[index] for index in indices]
            for name, values in fetched.items()
        }


def _precede(order: NDArray[Any], rows: BoolArray, later_rows: BoolArray) -> bool:
    """Return whether most `rows` come before nearly all `later_rows`, if there are any."""
    if not later_rows.any():
        return True
    return bool(np.quantile(order[rows], 0.9) < np.quantile(order[later_rows], 0.05))


def _iter_keys(table: Table, sample: RowSample) -> Iterator[tuple[str, ...]]:
    """Yield the declared key, the first unique columns, or else a unique prefix of the columns."""
    complete = [
        data
        for name in table.column_names
        if (data := sample.columns.get(name)) and data.known.all() and not data.has_fractions
    ]
    if table.key and {*table.key} <= {data.column.name for data in complete}:
        yield table.key
    unique = [data.column.name for data in complete if data.distinct_count == len(data.codes)]
    yield from ((name,) for name in unique[:2] if (name,) != table.key)
    prefix = complete[:_MAX_KEY_LENGTH]
    combined = np.zeros(len(sample.draws), np.int64)
    for length, data in enumerate(() if table.key else prefix, 1):
        combined = combined * (len(data.values) + 1) + data.codes
        if len(np.unique(combined)) == len(combined):
            if length > 1:
                yield tuple(data.column.name for data in prefix[:length])
            return


def _select_probed_rows(sample: RowSample, names: Sequence[str]) -> IntArray:
    """Return random rows with and without a value in each of the columns `names`."""
    row_count = max(_MAX_PROBED_ROWS // (2 * len(names)), 2 * _MIN_AGREEING_ROWS)
    masks = (
        mask for name in names for mask in (sample.columns[name].null, sample.columns[name].known)
    )
    rows = np.unique(np.concatenate([np.flatnonzero(mask)[:row_count] for mask in masks]))
    return rows[: 2 * _MAX_PROBED_ROWS]


def _list_values(data: EncodedColumn, rows: IntArray) -> _Values:
    """Return the values in `rows`, in a form that is independent of the type's width."""
    if data.column.kind is ColumnKind.TEXT:
        return [data.raw[row] if data.known[row] else None for row in rows]
    return [data.decode(data.codes[row]) if data.known[row] else None for row in rows]


def _agree(own: _Values, other: _Values) -> bool:
    """Return whether the rows that have both values nearly all agree, and not by being constant."""
    pairs = [pair for pair in zip(own, other, strict=True) if None not in pair]
    agreeing = [first for first, second in pairs if first == second]
    is_enough = len(agreeing) >= max(_MIN_AGREEING_ROWS, _MIN_AGREEMENT * len(pairs))
    return is_enough and len(set(agreeing)) > 1


def _has_real_values(own: _Values, other: _Values) -> bool:
    """Return whether `other` fills NULLs of `own`, and not with a default that stands for NULL."""
    values = [
        value
        for own_value, value in zip(own, other, strict=True)
        if own_value is None and value is not None
        if not (isinstance(value, str) and is_marker(value))
    ]
    return len(values) >= MIN_SUPPORT and (len(set(values)) > 1 or values[0] in own)
