"""Counts one table for an audit. In a set of files, only new and changed files are read.

All rows are counted by period. Only periods that are new, or whose counts have changed, are also
sampled and counted by segment. The history caches the others.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from sqlglot import exp

from nullbayes.auditing.absent_rows import GrainMeasurement, measure_grain
from nullbayes.auditing.count_queries import (
    count_flags_by_period,
    count_rows_by_period,
    count_table_flags,
)
from nullbayes.auditing.drift import calendar
from nullbayes.auditing.drift.flag_totals import FlagTotals, sum_flag_totals
from nullbayes.auditing.drift.segment_counts import SampleStats, SegmentCounts, merge_sample_stats
from nullbayes.auditing.drift.state import DriftState
from nullbayes.auditing.history.keys import compute_digest
from nullbayes.auditing.history.state import TableState
from nullbayes.auditing.plan import AuditPlan, check_time_column
from nullbayes.auditing.sampling import PeriodSample, PeriodSelection, count_segments
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.placeholders import COMMON_PLACEHOLDERS
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.periods import (
    OTHER_PERIOD,
    UNDATED_PERIOD,
    build_before_predicate,
    build_since_predicate,
)
from nullbayes.sql.relation import Relation

_COUNTING_VERSION = 2  # raise it whenever the same file and settings would give other counts
_FOOTER_BYTES = 4096
_MAX_CLOCK_SKEW = timedelta(days=2)  # rows dated further ahead don't count as fresh
# The newest periods are sampled again, since their values may change while no count does.
_RESAMPLED_PERIOD_COUNT = 2
_TRANSIENT_VALUE_PERIOD_COUNT = 17
# Below this size, the segment columns are selected again whenever the table doubles.
_STABLE_SEGMENTS_MIN_ROWS = 1 << 12


@immutable(eq=False)
class PeriodBreakdown:
    """The sample statistics and segment counts of one period."""

    sample_stats: SampleStats
    segment_counts: Mapping[str, Sequence[SegmentCounts]]  # per column, those of each file


@immutable(eq=False)
class TableMeasurement:
    """The counts of one table in one run."""

    plan: AuditPlan
    total_counts: FlagTotals
    period_counts: Mapping[int, FlagTotals]  # those in the window, in order
    older_counts: FlagTotals
    undated_counts: FlagTotals
    breakdowns: Mapping[int, PeriodBreakdown]  # per period, or under OTHER_PERIOD
    period_row_counts: Mapping[int, int]  # the rows of every period
    is_fresh: bool
    sample_settings_digest: str
    segment_columns: list[str]
    new_cache_entries: Mapping[str, Any]  # to be stored in the history
    stale_cache_keys: Sequence[str]
    grain: GrainMeasurement


@dataclass
class _TablePartition:
    """One file, or a table that is not a set of files."""

    name: str
    relation: Relation
    version: str | None  # None if changes can't be detected
    path: Path | str | None = None
    period_row_counts: dict[int, int] = field(default_factory=dict)
    period_counts: dict[int, FlagTotals] = field(default_factory=dict)
    sample_stats: dict[int, SampleStats] = field(default_factory=dict)
    segment_counts: dict[int, dict[str, SegmentCounts]] = field(default_factory=dict)
    new_cache_entries: dict[str, Any] = field(default_factory=dict)


def describe_step_unit(plan: AuditPlan) -> str:
    """Return the unit of the table's steps, such as "run" or "day of created_at"."""
    return (
        f"{plan.table_config.period} of {plan.time_column}"
        if plan.table_config.time_column
        else "run"
    )


def measure_table(
    source: Source, plan: AuditPlan, state: TableState, cache: Mapping[str, Any], now: datetime
) -> TableMeasurement:
    """Count the table of `plan`, reusing `cache` from earlier runs.

    Neither `cache` nor `state` is modified. The result lists the cache entries to add and remove.
    """
    counter = _PartitionCounter(source, plan, state, cache)
    partitions = counter.list_partitions()
    row_counts = Counter[int]()
    for partition in partitions:
        counter.count_rows(partition)
        row_counts.update(partition.period_row_counts)
    steps = counter.select_window(row_counts)
    sample_digest, segment_columns = counter.sample_partitions(partitions, steps, row_counts)
    totals_by_period = defaultdict(list)
    for partition in partitions:
        counter.load_period_counts(partition, steps)
        counter.load_segment_counts(partition, segment_columns)
        for period, totals in partition.period_counts.items():
            totals_by_period[period].append(totals)
    flag_count = len(plan.flag_indexes)
    period_counts = {
        p: sum_flag_totals(totals_by_period.pop(p), flag_count)
        for p in steps
        if p != OTHER_PERIOD and p in totals_by_period
    }
    undated = sum_flag_totals(totals_by_period.pop(UNDATED_PERIOD, []), flag_count)
    older = sum_flag_totals(
        [totals for group in totals_by_period.values() for totals in group], flag_count
    )
    # Counts of a file that changed during the run must not be cached.
    unchanged_partitions = [
        p
        for p in partitions
        if p.new_cache_entries and (not p.path or p.version == _compute_file_version(p.path))
    ]
    total_counts = sum_flag_totals([*period_counts.values(), older, undated], flag_count)
    return TableMeasurement(
        plan,
        total_counts,
        period_counts,
        older,
        undated,
        {
            step: _merge_breakdowns([p for p in partitions if step in p.sample_stats], step)
            for step in steps
        },
        {period: rows for period, rows in row_counts.items() if period != OTHER_PERIOD},
        counter.is_fresh(now),
        sample_digest,
        segment_columns,
        {
            key: body
            for partition in unchanged_partitions
            for key, body in partition.new_cache_entries.items()
        },
        [key for key in cache if key not in counter.used_cache_keys],
        measure_grain(source, plan, state.grain_state, total_counts.row_count),
    )


def _merge_breakdowns(partitions: Sequence[_TablePartition], step: int) -> PeriodBreakdown:
    segment_counts = defaultdict(list)
    for partition in partitions:
        for column, counts in partition.segment_counts.get(step, {}).items():
            segment_counts[column].append(counts)
    row_counts = [partition.period_row_counts[step] for partition in partitions]
    return PeriodBreakdown(
        merge_sample_stats([partition.sample_stats[step] for partition in partitions], row_counts),
        segment_counts,
    )


class _PartitionCounter:
    """Fills in the counts of a table's partitions, from the cache or by queries."""

    def __init__(
        self, source: Source, plan: AuditPlan, state: TableState, cache: Mapping[str, Any]
    ) -> None:
        self._source = source
        self._plan = plan
        self._state = state
        self._cache = cache
        self.used_cache_keys: set[str] = set()
        self._time_column = plan.time_column
        if self._time_column and not plan.relation.get_column(self._time_column).kind.is_time:
            # An empty table may have no reliable types, and a changed type is a schema finding.
            _, kind = state.schema.get(self._time_column, ("", None))
            if not (kind and kind.is_time) and self._has_row(None):
                check_time_column(plan.relation, self._time_column)
            self._time_column = None
        relation = plan.relation
        self._settings_digest = compute_digest(
            _COUNTING_VERSION,
            [(column.name, column.type) for column in plan.table.columns],
            sorted(relation.missing_values.items()),
            (
                describe_step_unit(plan),
                plan.columns,
                sorted(plan.config.read.items()),
                COMMON_PLACEHOLDERS,
            ),
        )

    def list_partitions(self) -> list[_TablePartition]:
        """Return one partition per file, or a single one if files can't be counted separately."""
        relation = self._plan.relation
        files = self._source.split_by_file(relation) if _is_deterministic(relation) else None
        missing_values = relation.missing_values
        return [
            _TablePartition(
                str(path),
                replace(file_relation, missing_values=missing_values),
                _compute_file_version(path),
                path,
            )
            for path, file_relation in (files or {}).items()
        ] or [_TablePartition("", relation, None)]

    def count_rows(self, partition: _TablePartition) -> None:
        """Set the `period_row_counts` of `partition`."""
        key = self._register_cache_key("sizes", partition.version)
        if partition.version and key in self._cache:
            partition.period_row_counts = dict(self._cache[key])
            return
        if self._time_column:
            partition.period_row_counts = count_rows_by_period(
                self._source, partition.relation, self._time_column, self._plan.table_config.period
            )
        elif self._state.row_count and not partition.version:
            # This count only sizes the sample, so that of the previous run suffices.
            partition.period_row_counts = {OTHER_PERIOD: self._state.row_count}
        else:
            row_count = count_flags(self._source, partition.relation, []).row_count
            partition.period_row_counts = {OTHER_PERIOD: row_count}
        if partition.version:
            partition.new_cache_entries[key] = list(partition.period_row_counts.items())

    def select_window(self, row_counts: Mapping[int, int]) -> list[int]:
        """Return the periods to count separately."""
        if not self._time_column:
            return [] if self._plan.table_config.time_column else [OTHER_PERIOD]
        has_same_unit = self._state.step_unit == describe_step_unit(self._plan)
        return calendar.select_period_window(
            row_counts,
            (has_same_unit and self._state.newest_period) or None,
            self._plan.table_config.period,
        )

    def sample_partitions(
        self,
        partitions: Sequence[_TablePartition],
        steps: Sequence[int],
        row_counts: Mapping[int, int],
    ) -> tuple[str, list[str]]:
        """Set the `sample_stats` of each partition, and the plan's `detected_placeholders`.

        Returns the digest of the sampling settings, and the segment columns.
        """
        plan, state = self._plan, self._state
        size_class = min(sum(row_counts.values()), _STABLE_SEGMENTS_MIN_ROWS).bit_length()
        sample_digest = compute_digest(
            self._settings_digest, plan.table_config.segment_by, size_class
        )
        recent_steps = steps[-_count_resampled_periods(state.drift_state) :]
        stale: list[tuple[_TablePartition, int, str]] = []
        for partition in partitions:
            for step in sorted(partition.period_row_counts.keys() & steps):
                key = self._register_cache_key(
                    sample_digest, partition.name, step, partition.period_row_counts[step]
                )
                version, *sample_stats = self._cache.get(key) or [None]
                is_unchanged = step not in recent_steps or (
                    partition.version and partition.version == version
                )
                if sample_stats and is_unchanged and sample_digest == state.sample_settings_digest:
                    partition.sample_stats[step] = SampleStats(*sample_stats)
                elif partition.period_row_counts[step]:
                    stale.append((partition, step, key))
        plan.detected_placeholders = state.placeholders
        if not (stale and plan.columns):
            return state.sample_settings_digest, [
                c for c in state.segment_columns if c in plan.table.column_names
            ]
        selections = [
            PeriodSelection(p.relation, stale_steps)
            for p in partitions
            if (stale_steps := [s for owner, s, _ in stale if owner is p])
        ]
        sample = PeriodSample(
            self._source, plan, selections, median_low(row_counts[step] for _, step, _ in stale)
        )
        for (partition, step, key), stats in zip(stale, sample.iter_sample_stats(), strict=True):
            partition.sample_stats[step] = stats
            partition.new_cache_entries[key] = [partition.version, *astuple(stats)]
        plan.detected_placeholders = sample.detect_placeholders(state.placeholders)
        return (
            sample_digest,
            state.segment_columns
            if sample_digest == state.sample_settings_digest
            else sample.select_segment_columns(),
        )

    def load_period_counts(self, partition: _TablePartition, steps: Sequence[int]) -> None:
        """Set the `period_counts` of `partition`."""
        plan = self._plan
        key = self._register_cache_key("tallies", partition.version, *self._get_flag_signature())
        periods = [
            step for step in steps if step in partition.period_row_counts and step != OTHER_PERIOD
        ]
        if partition.version and key in self._cache:
            partition.period_counts = {
                period: FlagTotals.from_payload(payload) for period, payload in self._cache[key]
            }
            if partition.period_counts.keys() >= set(periods):
                return
        self._query_period_counts(partition, periods)
        if partition.version:
            partition.new_cache_entries[key] = [
                (period, totals.to_payload()) for period, totals in partition.period_counts.items()
            ]
        elif not plan.table_config.time_column:
            partition.period_row_counts[OTHER_PERIOD] = partition.period_counts[
                OTHER_PERIOD
            ].row_count

    def _query_period_counts(self, partition: _TablePartition, periods: Sequence[int]) -> None:
        source = self._source
        flags = self._plan.build_flag_predicates(partition.relation)
        length = self._plan.table_config.period
        if self._time_column:
            period_counts = count_flags_by_period(
                source, partition.relation, flags, self._time_column, periods, length
            )
        else:
            period_counts = {OTHER_PERIOD: count_table_flags(source, partition.relation, flags)}
        partition.period_counts = period_counts

    def load_segment_counts(self, partition: _TablePartition, columns: Sequence[str]) -> None:
        """Set the `segment_counts` of `partition` for the segment `columns`."""
        flag_count, stale_keys = 2 * len(self._plan.columns), {}
        for step in (
            sorted(partition.sample_stats.keys() & partition.period_counts.keys())
            if columns
            else ()
        ):
            totals = partition.period_counts[step]
            sample_stats = partition.sample_stats[step]
            fingerprint = (
                totals.row_count,
                totals.flag_counts.tolist(),
                sample_stats.row_count,
                sample_stats.common_value_counts,
            )
            key = self._register_cache_key(
                "splits", *self._get_flag_signature(), columns, partition.name, step, fingerprint
            )
            if key in self._cache:
                partition.segment_counts[step] = {
                    c: SegmentCounts.from_payload(payload)
                    for c, payload in self._cache[key].items()
                }
            else:
                stale_keys[step] = key
        if stale_keys:
            flags = np.flatnonzero(
                sum(partition.period_counts[step].flag_counts[:flag_count] for step in stale_keys)
            )
            selection = PeriodSelection(partition.relation, list(stale_keys))
            partition.segment_counts |= count_segments(
                self._source, self._plan, selection, columns, flags.tolist()
            )
        for step, key in stale_keys.items():
            partition.new_cache_entries[key] = {
                name: counts.to_payload() for name, counts in partition.segment_counts[step].items()
            }

    def is_fresh(self, now: datetime) -> bool:
        """Return whether the table has a row within its `freshness` limit, or has no limit."""
        limit = self._plan.table_config.freshness
        relation = self._plan.relation
        if limit is None or not self._time_column:
            return True
        now = now.replace(tzinfo=None, microsecond=0)
        is_recent = build_since_predicate(
            relation, self._time_column, now - min(limit, now - datetime(1900, 1, 1))
        )
        is_plausible = build_before_predicate(relation, self._time_column, now + _MAX_CLOCK_SKEW)
        return self._has_row(nodes.build_and([is_recent, is_plausible]))

    def _get_flag_signature(self) -> tuple[object, ...]:
        return self._plan.flag_keys, [
            flag.detected_placeholders for flag in self._plan.placeholder_flags.values()
        ]

    def _register_cache_key(self, *partitions: object) -> str:
        key = compute_digest(self._settings_digest, *partitions)
        self.used_cache_keys.add(key)
        return key

    def _has_row(self, predicate: exp.Expr | None) -> bool:
        query = self._plan.relation.build_select(nodes.build_number(1), where=predicate).limit(
            1, copy=False
        )
        return bool(self._source.fetch_rows(query))


def _count_resampled_periods(drift_state: DriftState) -> int:
    """Return how many of the newest periods may have changed their values, but no total."""
    durations = [n for values in drift_state.transient_values.values() for n in values.values()]
    # Rows may yet move into a segment that seems to have lost them.
    has_volume_drop = any(
        anomaly.series.subject == "volume" and anomaly.series.segment
        for anomaly in drift_state.open_anomalies
    )
    if not (durations or has_volume_drop):
        return _RESAMPLED_PERIOD_COUNT
    return max(_TRANSIENT_VALUE_PERIOD_COUNT, 2 * max(durations, default=0) + 3)


def _is_deterministic(relation: Relation) -> bool:
    """Return False if the same file may give other rows, as with a filter that calls now()."""
    calls = relation.filter.find_all(exp.Func, exp.Query) if relation.filter else ()
    is_plain = all(isinstance(call, exp.Connector | exp.Cast) for call in calls)
    return is_plain and not isinstance(relation, JoinedRelation)


def _compute_file_version(path: Path | str) -> str:
    """Return a digest that changes whenever the file does.

    The ctime can't be set back, and the footer distinguishes writes within one clock tick.
    """
    # a lake file or a versioned object is immutable
    if isinstance(path, str):
        return compute_digest(path)
    with tolerate(f"read the version of {path}", OSError), path.open("rb") as file:
        stat = os.fstat(file.fileno())
        file.seek(max(stat.st_size - _FOOTER_BYTES, 0))
        times = (stat.st_mtime_ns, stat.st_ctime_ns)
        footer = sha256(file.read()).digest()
        return compute_digest(str(path.absolute()), stat.st_ino, stat.st_size, times, footer)
    return os.urandom(8).hex()  # the count query will report the error
