"""Counts exactly which keys of a grain have a row."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.grains import Grain
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.grains.screening import MIN_SLOT_COUNT, MIN_UNIQUE_SHARE, UniformSample
from nullbayes.grains.slots import assign_slots, compute_slot_times
from nullbayes.grains.time_formats import parse_times
from nullbayes.sources.base import Array, Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.joins import join_links
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_query, build_sample_value
from nullbayes.subgroups.encoded_column import MAX_CATEGORY_LENGTH, EncodedColumn, encode_column

MAX_KEY_COUNT = 50_000_000  # entities times slots
_MAX_COLUMNAR_RESULT_ROWS = 20_000_000
_MAX_ROW_DRIVER_RESULT_ROWS = 3_000_000
_MAX_FILTER_VALUES = 1_000
_MAX_OUTLIER_SLOTS = 2
_SAMPLE_CELL_COUNT = 100_000
_MIN_SAMPLE_SIZE = 2_000
_MAX_SAMPLED_COLUMNS = 100


class GrainTooLargeError(Exception):
    """A grain has more keys than can be checked in bounded memory."""


@immutable(eq=False)
class Presence:
    """The keys of a grain that have a row.

    Attributes:
        grain: The table's grain.
        entities: The values of each entity. A table that is one series has one, without values.
        times: Each slot's time, in microseconds since 1970.
        is_present: Entities by slots: whether there is a row.
        unkeyed_row_count: The rows without an entity, or without a time that fits a slot.
    """

    grain: Grain
    entities: Sequence[tuple[Value, ...]]
    times: IntArray
    is_present: BoolArray
    unkeyed_row_count: int


def draw_uniform_sample(
    source: Source, relation: Relation, names: Sequence[str], row_count: int
) -> UniformSample:
    """Return a small sample of the columns `names`, for a command that has none to screen."""
    joined = join_links(relation, [])
    columns = [c for c in map(joined.get_column, names) if c.kind is not ColumnKind.OTHER]
    columns = columns[:_MAX_SAMPLED_COLUMNS]
    sampling_rate = max(_SAMPLE_CELL_COUNT / max(len(columns), 1), _MIN_SAMPLE_SIZE) / row_count
    items = [build_sample_value(joined, column.name, MAX_CATEGORY_LENGTH) for column in columns]
    arrays = source.fetch_arrays(build_sample_query(joined, items, sampling_rate, ()))[1:]
    encoded = {c.name: encode_column(c, array) for c, array in zip(columns, arrays, strict=True)}
    return UniformSample(encoded, sampling_rate)


def count_presence(
    source: Source, relation: Relation, grain: Grain, row_count: int, sample: UniformSample | None
) -> Presence | None:
    """Return the keys that have a row, or None if the table does not have this grain.

    Args:
        source: The open source.
        relation: The table.
        grain: The proposed grain.
        row_count: The table's number of rows.
        sample: If it has every row, no query is run.

    Raises:
        GrainTooLargeError: The keys exceed `MAX_KEY_COUNT`, or a query's result is too large.
    """
    if sample and sample.sampling_rate >= 1:
        columns = [sample.encode_exactly(name, sample.rows) for name in grain.columns]
        return _build_presence(grain, columns, np.ones(row_count, np.int64), row_count)
    fetcher = _KeyFetcher(source, relation, grain)
    if len(grain.time_parts) == 1 and grain.entity_columns:
        return fetcher.count_by_series(row_count)
    *arrays, row_counts = fetcher.fetch_groups(grain.columns)
    return _build_presence(
        grain, fetcher.encode(grain.columns, arrays), _to_integers(row_counts), row_count
    )


class _KeyFetcher:
    """Fetches a table's distinct keys."""

    def __init__(self, source: Source, relation: Relation, grain: Grain) -> None:
        has_entity = [Condition(name, "is not null") for name in grain.entity_columns]
        self._relation = (
            relation.add_filter(relation.build_predicate(has_entity)) if has_entity else relation
        )
        self._source, self._grain = source, grain

    def fetch_groups(
        self,
        names: Sequence[str],
        aggregates: Sequence[exp.Expr] = (),
        where: exp.Expr | None = None,
    ) -> list[Array]:
        """Return the distinct values of `names`, then `aggregates`, then the row counts."""
        items = [*map(self._build_value, names), *aggregates, nodes.COUNT_ROWS]
        aliased = [nodes.build_alias(item, f"item_{index}") for index, item in enumerate(items)]
        query = group_by_leading_items(
            self._relation.build_select(*aliased, where=where), len(names)
        )
        is_columnar = self._relation.dialect.is_columnar
        limit = _MAX_COLUMNAR_RESULT_ROWS if is_columnar else _MAX_ROW_DRIVER_RESULT_ROWS
        arrays = self._source.fetch_arrays(query.limit(limit, copy=False))
        if len(arrays[0]) == limit:
            raise GrainTooLargeError
        return arrays

    def encode(self, names: Sequence[str], arrays: Sequence[Array]) -> list[EncodedColumn]:
        """Return `arrays`, which hold the columns `names`, with a code for every value."""
        columns = map(self._relation.table.get_column, names)
        return [
            encode_column(column, array, 1) for column, array in zip(columns, arrays, strict=True)
        ]

    def count_by_series(self, row_count: int) -> Presence | None:
        """Return the presence, fetching the keys of only those entities that skip a time."""
        grain = self._grain
        names, time = grain.entity_columns, self._build_value(grain.time_columns[0])
        all_times = self.fetch_groups(grain.time_columns)[0]
        distinct_count = exp.Count(this=exp.Distinct(expressions=[time]))
        *entities, firsts, lasts, time_counts, row_counts = self.fetch_groups(
            names, [exp.Min(this=time), exp.Max(this=time), distinct_count]
        )
        entity_columns = self.encode(names, entities)
        if not (len(row_counts) and all(data.known.all() for data in entity_columns)):
            return None  # SQLite can hold text among numbers
        (times,) = self.encode(grain.time_columns, [np.ma.concatenate([firsts, lasts, all_times])])
        starts, ends = times.codes[: 2 * len(firsts)].reshape(2, -1).astype(np.int64)
        lengths = ends - starts + 1
        is_complete = (lengths == _to_integers(time_counts)) & (lengths == _to_integers(row_counts))
        # An unparsable time has no rank, and could make an entity's count seem complete.
        is_complete &= (ends < times.nameable_count) & bool((times.known | times.null).all())
        where = None
        first_column = entity_columns[0]
        filter_values = np.unique(first_column.codes[~is_complete])
        if len(
            filter_values
        ) <= _MAX_FILTER_VALUES and first_column.nameable_count > filter_values.max(initial=-1):
            is_complete = ~np.isin(first_column.codes, filter_values)
            values = tuple(map(first_column.decode, filter_values.tolist()))
            where = (
                self._relation.build_predicate([Condition(names[0], "in", values)])
                if values
                else exp.false()
            )
        else:
            is_complete[:] = False
        *fetched, fetched_counts = self.fetch_groups(grain.columns, where=where)

        # Each complete entity, and each time, is added as a row that counts for nothing.
        complete = np.flatnonzero(is_complete)
        arrays = [
            np.ma.concatenate([entity[complete], entity[:1].repeat(len(all_times)), part])
            for entity, part in zip(entities, fetched, strict=False)
        ]
        arrays.append(np.ma.concatenate([firsts[complete], all_times, fetched[-1]]))
        counts = np.append(
            np.zeros(len(complete) + len(all_times), np.int64), _to_integers(fetched_counts)
        )
        ranges = np.column_stack([starts[complete], ends[complete]])
        return _build_presence(grain, self.encode(grain.columns, arrays), counts, row_count, ranges)

    def _build_value(self, name: str) -> exp.Expr:
        relation = self._relation
        value, is_time = relation.build_value(name), relation.get_column(name).kind.is_time
        return relation.dialect.nullify_infinite_time(value) if is_time else value


def _to_integers(array: Array) -> IntArray:
    return np.asarray(array.data, np.int64)


def _build_presence(
    grain: Grain,
    columns: Sequence[EncodedColumn],
    row_counts: IntArray,
    table_row_count: int,
    time_ranges: IntArray | None = None,
) -> Presence | None:
    """Return the presence of some keys, or None if they don't have the grain.

    Args:
        grain: The proposed grain.
        columns: The keys, with the columns of `grain.columns`.
        row_counts: The number of the table's rows for each key.
        table_row_count: The table's number of rows.
        time_ranges: For the leading keys, a first and a last code of the time column. Their
            entities have one row at every time in that range.
    """
    entity_columns, time_columns = (
        columns[: len(grain.entity_columns)],
        columns[len(grain.entity_columns) :],
    )
    if any(data.nameable_count < len(data.values) for data in entity_columns):
        return None  # long texts share one code
    times, has_time = parse_times(grain.time_parts, time_columns)
    codes, has_entity = np.zeros(len(times), np.int64), np.ones(len(times), bool)
    for data in entity_columns:
        codes = codes * (len(data.values) + 1) + data.codes
        has_entity &= data.known
    rows = np.flatnonzero(has_time & has_entity)
    if not len(rows):
        return None
    assignment = assign_slots(times[rows], grain)
    is_used = assignment.is_aligned & _select_main_range(assignment.slots)
    rows, slots = rows[is_used], assignment.slots[is_used]
    if not assignment.is_regular or np.ptp(slots) + 1 < MIN_SLOT_COUNT:
        return None
    slots -= slots.min()
    _, first_rows, inverse = np.unique(codes[has_entity], return_index=True, return_inverse=True)
    if len(first_rows) * (int(slots.max()) + 1) > MAX_KEY_COUNT:
        raise GrainTooLargeError
    entity_by_row = np.zeros(len(times), np.int64)
    entity_by_row[has_entity] = inverse

    is_present = np.zeros((len(first_rows), slots.max() + 1), bool)
    is_counted = row_counts[rows] > 0
    is_present[entity_by_row[rows[is_counted]], slots[is_counted]] = True
    keyed_count = int(row_counts[rows].sum())
    if time_ranges is not None:
        slot_by_code = np.full(len(time_columns[0].values), -1)
        slot_by_code[time_columns[0].codes[rows]] = slots
        for entity, (first, last) in zip(
            entity_by_row.tolist(), time_ranges.tolist(), strict=False
        ):
            entity_slots = slot_by_code[first : last + 1]
            is_present[entity, entity_slots[entity_slots >= 0]] = True
            keyed_count += int((entity_slots >= 0).sum())
    if is_present.sum() < MIN_UNIQUE_SHARE * keyed_count:
        return None
    entities = [
        tuple(data.decode(int(data.codes[row])) for data in entity_columns)
        for row in np.flatnonzero(has_entity)[first_rows].tolist()
    ]
    slot_times = compute_slot_times(times[rows], slots, grain)
    return Presence(grain, entities, slot_times, is_present, table_row_count - keyed_count)


def _select_main_range(slots: IntArray) -> BoolArray:
    """Return the slots that are not a few outliers, such as mistyped years, at either end."""
    distinct = np.unique(slots)
    if len(distinct) <= 2 * _MAX_OUTLIER_SLOTS + 1:
        return np.ones(len(slots), bool)
    low, high = distinct[[_MAX_OUTLIER_SLOTS, -1 - _MAX_OUTLIER_SLOTS]].tolist()
    margin = max(high - low, MIN_SLOT_COUNT)
    return np.asarray((slots >= low - margin) & (slots <= high + margin))
