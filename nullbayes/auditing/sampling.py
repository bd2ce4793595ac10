"""Reads the values in a table's new periods: a sample of all columns, and counts by segment."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sqlglot import exp

from nullbayes.auditing.drift.flag_totals import MAX_PAIRED_COLUMNS
from nullbayes.auditing.drift.segment_counts import (
    MAX_COMMON_VALUES,
    SampleStats,
    SegmentCounts,
    compute_min_common_count,
)
from nullbayes.auditing.plan import AuditPlan
from nullbayes.auditing.value_index import format_cell
from nullbayes.core.column_roles import is_key_name
from nullbayes.core.counts import IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.periods import EPOCH, get_next_period_start
from nullbayes.core.privacy import is_identifier_column
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sources.base import Array, Source
from nullbayes.sql import nodes
from nullbayes.sql.periods import OTHER_PERIOD, build_period_key, build_periods_predicate
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_query, build_sample_value
from nullbayes.sql.segments import build_segment_query
from nullbayes.subgroups.encoded_column import (
    MAX_CATEGORY_LENGTH,
    MICROSECONDS_PER_DAY,
    EncodedColumn,
    encode_column,
)
from nullbayes.subgroups.placeholder_detection import detect_placeholders

MAX_SEGMENT_CARDINALITY = 1000  # of a column that `segment_by = "*"` selects
_MAX_VALUES_PER_PERIOD = 10_000  # per column
_MAX_SEGMENT_COLUMNS = 30
_MAX_SEGMENT_SERIES = 300_000
_MAX_CELLS_PER_PERIOD = 40_000
_MAX_SAMPLE_CELLS = 300_000
_ROWS_PER_PERIOD_RANGE = (100, 4000)
_MIN_SAMPLE_ROWS = 2500  # in all periods together
_MAX_GROWTH_FACTOR = 20  # bounds the sample of a table that is far larger than expected
_MIN_PLACEHOLDER_ROWS = 3
_MAX_PLACEHOLDERS = 20  # per column


@immutable
class PeriodSelection:
    """Some periods of a table, or of one of its files."""

    relation: Relation
    periods: Sequence[int]

    def build_relation_and_period_key(self, plan: AuditPlan) -> tuple[Relation, exp.Expr]:
        """Return the rows of these periods, and an expression for each row's period."""
        relation, time_column, period = self.relation, plan.time_column, plan.table_config.period
        if self.periods == [OTHER_PERIOD] or not time_column:
            return relation, nodes.build_number(OTHER_PERIOD)
        is_selected = build_periods_predicate(relation, time_column, self.periods, period)
        period_key = build_period_key(relation, time_column, self.periods, period)
        return relation.add_filter(is_selected), period_key


class PeriodSample:
    """A uniform sample of the audited columns, which is drawn on construction.

    Args:
        source: The open source.
        plan: The table's plan.
        selections: The periods to sample.
        expected_row_count: The usual number of rows in a period, which sets the sampling rate.
    """

    def __init__(
        self,
        source: Source,
        plan: AuditPlan,
        selections: Sequence[PeriodSelection],
        expected_row_count: int,
    ) -> None:
        self._plan = plan
        self._periods = [period for selection in selections for period in selection.periods]
        audited_columns = map(plan.table.get_column, plan.columns)
        columns = [c for c in audited_columns if c.kind is not ColumnKind.OTHER][
            :MAX_PAIRED_COLUMNS
        ]
        period_count = len(set(self._periods))
        rows_per_period = _compute_rows_per_period(period_count, max(len(columns), 1))
        sampling_rate = rows_per_period / max(expected_row_count, 1)
        row_limit = int(_MAX_GROWTH_FACTOR * rows_per_period * period_count)

        batches, period_indexes, offset = [], [], 0
        for selection in selections:
            relation, period_key = selection.build_relation_and_period_key(plan)
            values = [build_sample_value(relation, c.name, MAX_CATEGORY_LENGTH) for c in columns]
            query = build_sample_query(relation, [period_key, *values], sampling_rate, ())
            _, periods, *arrays = source.fetch_arrays(query.limit(row_limit, copy=False))
            row_periods = np.asarray(periods.data, np.int64)
            period_indexes.append(offset + np.searchsorted(selection.periods, row_periods))
            batches.append(arrays)
            offset += len(selection.periods)
        self._period_indexes = np.concatenate(period_indexes)
        arrays = [_concatenate_masked(chunks) for chunks in zip(*batches, strict=True)]
        pairs = list(zip(columns, arrays, strict=True))
        self._present_masks = {column.name: ~np.ma.getmaskarray(array) for column, array in pairs}
        self._columns = {column.name: encode_column(column, array) for column, array in pairs}

    def iter_sample_stats(self) -> Iterator[SampleStats]:
        """Yield the statistics of each period of each selection, in order."""
        order = np.argsort(self._period_indexes, kind="stable")
        boundaries = np.searchsorted(self._period_indexes[order], np.arange(1, len(self._periods)))
        hash_value = self._plan.value_index.hash_value
        for period, rows in zip(self._periods, np.split(order, boundaries), strict=True):
            present_counts = {
                name: int(is_present[rows].sum())
                for name, is_present in self._present_masks.items()
            }
            common_counts = {
                name: {hash_value(text): count for text, count in counts.items()}
                for name, data in self._columns.items()
                if name != self._plan.time_column and (counts := _count_common_values(data, rows))
            }
            progress = self._compute_period_progress(period, rows)
            yield SampleStats(len(rows), present_counts, common_counts, progress)

    def detect_placeholders(self, known: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """Return each column's `known` placeholders, then the likely ones that repeat.

        A column with a new stand-in is added to the plan's `new_stand_in_columns`.
        """
        plan, columns = self._plan, self._columns
        values_by_column = {name: list(known.get(name, ())) for name in columns}
        for candidate in detect_placeholders(columns.values(), look_up_keys=plan.look_up_keys):
            name = candidate.column
            new_values = [
                value
                for value in candidate.public_values
                if candidate.is_likely and value not in values_by_column[name]
                if columns[name].match_texts([value]).sum() >= _MIN_PLACEHOLDER_ROWS
            ]
            values_by_column[name] += new_values
            if any(stand_in.text in new_values for stand_in in candidate.stand_ins):
                plan.new_stand_in_columns.add(name)
        return {
            name: values[:_MAX_PLACEHOLDERS] for name, values in values_by_column.items() if values
        }

    def select_segment_columns(self) -> list[str]:
        """Return the columns of `segment_by`, with "*" expanded to those of low cardinality."""
        plan, patterns = self._plan, self._plan.table_config.segment_by
        names = plan.resolve_column_patterns([pattern for pattern in patterns if pattern != "*"])
        if "*" in patterns:
            names += self._select_default_segment_columns()
        return [name for name in dict.fromkeys(names) if name != plan.time_column]

    def _select_default_segment_columns(self) -> list[str]:
        candidates = sorted(
            filter(_is_segment_column, self._columns.values()),
            key=lambda data: (
                data.column.kind is not ColumnKind.TEXT,
                not is_entity_column(data.column),
                data.distinct_count,
            ),
        )
        incomplete_count = max(sum(not mask.all() for mask in self._present_masks.values()), 1)
        series_counts = np.cumsum([data.distinct_count * incomplete_count for data in candidates])
        affordable_count = int((series_counts <= _MAX_SEGMENT_SERIES).sum())
        limit = min(_MAX_SEGMENT_COLUMNS, max(affordable_count, 1))
        return [data.column.name for data in candidates[:limit]]

    def _compute_period_progress(self, period: int, rows: IntArray) -> float:
        """Return the fraction of `period` that had elapsed at its latest sampled row."""
        data = self._columns.get(self._plan.time_column or "")
        if data is None or period == OTHER_PERIOD or not data.known[rows].any():
            return 0
        latest_code = data.codes[rows][data.known[rows]].max()
        latest_day = data.values[latest_code] / MICROSECONDS_PER_DAY + EPOCH
        day_count = get_next_period_start(period, self._plan.table_config.period) - period
        return round(float(latest_day - period) / day_count, 3)


def is_entity_column(column: Column) -> bool:
    """Return whether the column identifies entities, such as tenants, and is no measurement."""
    return column.kind in (ColumnKind.TEXT, ColumnKind.BOOLEAN) or is_key_name(column.name)


def count_segments(
    source: Source,
    plan: AuditPlan,
    selection: PeriodSelection,
    columns: Sequence[str],
    flag_indexes: Sequence[int],
) -> dict[int, dict[str, SegmentCounts]]:
    """Count the rows and flags of each value of each segment column.

    Args:
        source: The open source.
        plan: The table's plan.
        selection: The periods to count.
        columns: The segment columns.
        flag_indexes: The flags to count, which are those that any selected row sets.

    Returns:
        The counts, by period and column.
    """
    relation, period_key = selection.build_relation_and_period_key(plan)
    predicates = plan.build_flag_predicates(relation).predicates
    flags = [predicates[index] or exp.false() for index in flag_indexes]
    periods, *arrays = source.fetch_arrays(
        build_segment_query(relation, period_key, columns, flags)
    )
    counts = np.column_stack([np.asarray(array.data, np.int64) for array in arrays[len(columns) :]])
    counts_by_period: dict[int, dict[str, SegmentCounts]] = {p: {} for p in selection.periods}
    for name, values in zip(columns, arrays, strict=False):
        column_rows = np.flatnonzero(~np.ma.getmaskarray(values))
        row_periods = np.asarray(periods.data[column_rows], np.int64)
        for period, counts_by_column in counts_by_period.items():
            rows = column_rows[row_periods == period]
            rows = rows[np.argsort(-counts[rows, 0], kind="stable")[:_MAX_VALUES_PER_PERIOD]]
            row_by_text = dict(zip(map(format_cell, values.data[rows].tolist()), rows, strict=True))
            texts = sorted(
                text
                for text in row_by_text
                if len(text) <= MAX_CATEGORY_LENGTH and "\0" not in text
            )
            counts_by_column[name] = SegmentCounts(
                list(map(plan.value_index.hash_value, texts)),
                list(flag_indexes),
                counts[[row_by_text[text] for text in texts]],
            )
    return counts_by_period


def _compute_rows_per_period(period_count: int, column_count: int) -> float:
    cell_count = min(_MAX_CELLS_PER_PERIOD, _MAX_SAMPLE_CELLS / period_count)
    row_count = float(np.clip(cell_count / column_count, *_ROWS_PER_PERIOD_RANGE))
    min_total_rows = min(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS / column_count)
    return max(row_count, min_total_rows / period_count)


def _concatenate_masked(arrays: Sequence[Array]) -> Array:
    values = np.concatenate([array.data for array in arrays])
    mask = np.concatenate([np.ma.getmaskarray(array) for array in arrays])
    return np.ma.MaskedArray(values, mask)


def _is_segment_column(data: EncodedColumn) -> bool:
    if not data.nameable_count or data.column.kind.is_time or data.has_fractions:
        return False
    # The hash of a short secret, such as a PIN, could be reversed by brute force.
    if is_identifier_column(data.column.name):
        return False
    return bool(2 <= data.distinct_count <= min(MAX_SEGMENT_CARDINALITY, data.counts.sum() / 2))


def _count_common_values(data: EncodedColumn, rows: IntArray) -> dict[str, int]:
    codes, counts = np.unique(data.codes[rows], return_counts=True)
    is_common = (codes < data.nameable_count) & (counts >= compute_min_common_count(len(rows)))
    codes, counts = codes[is_common], counts[is_common]
    order = np.argsort(-counts, kind="stable")[:MAX_COMMON_VALUES]
    return {format_cell(data.decode(int(codes[index]))): int(counts[index]) for index in order}
