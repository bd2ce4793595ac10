"""Finds the scheduled keys that have no row, and groups those that have one cause."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import compress, islice

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.grains import AbsenceShape
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.grains.calendars import is_skipped_hour, select_holidays
from nullbayes.grains.presence import Presence
from nullbayes.grains.schedule import compute_schedule, list_cycle_lengths, select_long_gaps
from nullbayes.grains.screening import MIN_SLOT_COUNT
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY, to_value
from nullbayes.verdicts.absence_features import AbsenceFacts

_MAX_IRREGULARITY = 0.1  # gaps and unscheduled rows, per row
_MAX_IRREGULAR_ENTITY_SHARE = 0.25
_MIN_COVERAGE = 0.5  # of the scheduled keys, those with a row
_MAX_ENDED_SHARE = 0.2  # beyond this share of entities, it is usual for one to end
_MAX_LOADING_SHARE = 0.1  # if more entities lack only the newest slot, it is still being loaded
_SIGNIFICANCE_LEVEL = 0.01
_END_SIGNIFICANCE_LEVEL = 0.02
_MAX_SEPARATE_RUNS = 3  # so few are reported one by one, even if they are short
_MIN_PAUSE_DAYS = 90
_MAX_HOLIDAY_DAYS = 3  # of one entity, while others have rows


@immutable(eq=False)
class Absence:
    """A group of absent rows.

    Attributes:
        presence: The table's keys.
        shape: How the rows lie in time.
        entities: Each absent row's index into `presence.entities`.
        slots: Each absent row's slot.
        runs: Each absent row's run. Entities that lack the same interval share a run.
        facts: The evidence for a verdict.
    """

    presence: Presence
    shape: AbsenceShape
    entities: IntArray
    slots: IntArray
    runs: IntArray
    facts: AbsenceFacts

    @property
    def row_count(self) -> int:
        return len(self.slots)

    @property
    def times(self) -> IntArray:
        """Each absent row's time, in microseconds since 1970."""
        return self.presence.times[self.slots]

    def select_rows(self, mask: BoolArray) -> Absence:
        """Return the group with only the rows that `mask` selects."""
        return replace(
            self, entities=self.entities[mask], slots=self.slots[mask], runs=self.runs[mask]
        )


def find_absences(presence: Presence, max_run_count: int | None = None) -> list[Absence] | None:
    """Return the groups of absent rows, or None if the rows are too irregular to have any.

    Args:
        presence: The keys that have a row.
        max_run_count: How many runs of each kind get a group of their own. The rest share one.
    """
    finder = _AbsenceFinder(presence, max_run_count)
    if not finder.is_regular():
        return None
    # A row without a key may be the one that seems absent.
    return [a for a in finder.iter_absences() if a.row_count > presence.unkeyed_row_count]


@immutable(eq=False)
class _Cells:
    """Absent keys, with the index of each one's run."""

    entities: IntArray
    slots: IntArray
    runs: IntArray

    def select(self, mask: BoolArray) -> _Cells:
        """Return the keys in `mask`, with their runs numbered from 0."""
        runs = np.unique(self.runs[mask], return_inverse=True)[1]
        return _Cells(self.entities[mask], self.slots[mask], runs)

    @cached_property
    def row_counts(self) -> IntArray:
        return np.bincount(self.runs)

    @cached_property
    def step_counts(self) -> IntArray:
        width = int(self.slots.max(initial=0)) + 1
        return np.bincount(np.unique(self.runs * width + self.slots) // width)


class _AbsenceFinder:
    def __init__(self, presence: Presence, max_run_count: int | None) -> None:
        self._presence, self._max_run_count = presence, max_run_count
        self._is_present = is_present = presence.is_present
        self._has_started = np.logical_or.accumulate(is_present, axis=1)
        self._is_active = (
            self._has_started & np.logical_or.accumulate(is_present[:, ::-1], axis=1)[:, ::-1]
        )
        self._is_occupied = is_present.any(axis=0)
        self._is_scheduled = compute_schedule(presence, self._is_active)
        self._is_scheduled[:, self._find_skipped_hours()] = False
        self._is_absent = self._is_active & self._is_scheduled & ~is_present
        self._row_counts = is_present.sum(axis=1)

    def _find_skipped_hours(self) -> list[int]:
        """Return the slots of each local hour that a change to daylight-saving time skipped."""
        step = self._presence.grain.step_seconds
        if not step or 3600 % step:
            return []
        occupied, length = np.flatnonzero(self._is_occupied), 3600 // step
        skipped: list[int] = []
        for first in (occupied[:-1][np.diff(occupied) == length + 1] + 1).tolist():
            start = to_value(self._presence.times[first], ColumnKind.TIMESTAMP)
            if isinstance(start, datetime) and is_skipped_hour(start):
                skipped += range(first, first + length)
        return skipped

    def is_regular(self) -> bool:
        """Return whether the entities keep to their schedules, unlike events or sparse facts."""
        is_present, is_absent, row_counts = self._is_present, self._is_absent, self._row_counts
        has_rows, total = row_counts > 0, int(row_counts.sum())
        if np.median(row_counts[has_rows]) < MIN_SLOT_COUNT - 2 or total < _MIN_COVERAGE * (
            total + is_absent.sum()
        ):
            return False
        gaps = self._split_entity_runs(is_absent)
        first_cells = np.unique(gaps.runs, return_index=True)[1]
        irregular_counts = np.bincount(gaps.entities[first_cells], minlength=len(row_counts))
        is_extra = is_present & ~self._is_scheduled
        for length in list_cycle_lengths(self._presence.grain)[-1:]:  # a change counts once
            is_extra[:, length:] &= ~is_present[:, :-length]
        irregular_counts += is_extra.sum(axis=1)
        # Events have occasional entities beside those that are busy every day.
        is_occasional = (row_counts < MIN_SLOT_COUNT - 2) & ~self._is_active[:, -1]
        has_many_gaps = irregular_counts - 2 > _MAX_IRREGULARITY * row_counts
        is_irregular = (is_occasional | has_many_gaps)[has_rows]
        # In a short series, two shared gaps would already exceed the limit.
        excess = irregular_counts.sum() - 2 * has_rows.sum() * (~self._is_occupied).any()
        return bool(
            excess <= _MAX_IRREGULARITY * total
            and is_irregular.mean() <= _MAX_IRREGULAR_ENTITY_SHARE
        )

    def iter_absences(self) -> Iterator[Absence]:
        """Yield the holidays, the gaps of all entities, those of some, and the trailing ones."""
        entities, slots = np.nonzero(self._is_absent & ~self._is_occupied)
        shared_runs = np.searchsorted(np.flatnonzero(self._is_occupied), slots)
        shared = _Cells(entities, slots, np.unique(shared_runs, return_inverse=True)[1])
        is_holiday = self._is_holiday

        step_days = self._presence.grain.step_days
        holiday_parts = []
        is_closed = 2 * self._is_absent.sum(axis=0) > self._is_present.sum(axis=0)
        for cells, is_shared in ((shared, True), (self._entity_runs, False)):
            shares = np.bincount(cells.runs, is_holiday[cells.slots]) / cells.row_counts
            on_holiday = shares >= 0.5  # it may include a day between holidays
            if not is_shared:
                is_short = (cells.step_counts * step_days <= _MAX_HOLIDAY_DAYS) & (shares == 1)
                # Among many gaps, some fall on a holiday by chance.
                is_short &= 4 * is_short.sum() >= len(is_short)
                on_holiday &= is_short | (np.bincount(cells.runs, ~is_closed[cells.slots]) == 0)
            holiday_parts.append(cells.select(on_holiday[cells.runs]))
            yield from self._group_runs(cells.select(~on_holiday[cells.runs]), is_shared)
        if len((holidays := _concatenate_cells(holiday_parts)).slots):
            yield self._build_absence(holidays, AbsenceShape.HOLIDAYS)
        yield from self._iter_trailing_absences()

    def _split_entity_runs(self, is_absent: BoolArray) -> _Cells:
        """Return the keys in `is_absent`. Only a row of the same entity ends a run."""
        indexes = np.flatnonzero(is_absent)
        rows_before = np.searchsorted(np.flatnonzero(self._is_present), indexes)
        entities, slots = np.divmod(indexes, is_absent.shape[1])
        return _Cells(entities, slots, np.cumsum(np.diff(rows_before, prepend=-1) > 0) - 1)

    def _merge_equal_runs(self, cells: _Cells) -> _Cells:
        """Give one index to the runs of different entities that have the same interval."""
        ends = np.cumsum(cells.row_counts)
        intervals = (
            cells.slots[ends - cells.row_counts] * self._is_present.shape[1] + cells.slots[ends - 1]
        )
        return replace(cells, runs=np.unique(intervals, return_inverse=True)[1][cells.runs])

    @cached_property
    def _is_holiday(self) -> BoolArray:
        """Whether each slot is on a holiday."""
        absent_counts, present_counts = self._is_absent.sum(axis=0), self._is_present.sum(axis=0)
        is_holiday = np.zeros(len(absent_counts), bool)
        if self._presence.grain.step_days <= 1 and absent_counts.any():
            slots = np.flatnonzero(absent_counts + present_counts)
            days, inverse = np.unique(
                self._presence.times[slots] // MICROSECONDS_PER_DAY, return_inverse=True
            )
            is_closed = np.bincount(inverse, (absent_counts - present_counts)[slots]) > 0
            is_holiday[slots] = select_holidays(days, is_closed)[inverse]
        return is_holiday

    def _group_runs(self, cells: _Cells, is_shared: bool) -> Iterator[Absence]:
        """Yield each run that stands out from the others by itself, and the rest together."""
        run_count = len(cells.row_counts)
        if not run_count:
            return
        series_count = 1 if is_shared else len(self._row_counts)
        entity_counts = np.ones(run_count) if is_shared else cells.row_counts / cells.step_counts
        key_count = int(self._is_occupied.sum() if is_shared else self._row_counts.sum())
        log_expected = math.log(key_count / series_count) + _compute_log_probabilities(
            series_count, entity_counts, cells.step_counts, run_count / key_count
        )
        is_separate = log_expected < math.log(_SIGNIFICANCE_LEVEL)
        if (~is_separate).sum() <= _MAX_SEPARATE_RUNS - is_shared:
            is_separate[:] = True
        order = np.argsort(-cells.row_counts, kind="stable")
        is_separate[order[is_separate[order]][self._max_run_count or run_count :]] = False
        is_pause = cells.step_counts * self._presence.grain.step_days >= _MIN_PAUSE_DAYS
        break_count = 0 if is_shared else len(self._end_groups[0]) + int(is_pause.sum())
        for run in np.flatnonzero(is_separate).tolist():
            yield self._build_absence(
                cells.select(cells.runs == run),
                AbsenceShape.RUN,
                peer_count=int((2 * cells.row_counts >= cells.row_counts[run]).sum()) - 1,
                gap_rate=(run_count - 1) / key_count,
                surprise=-float(log_expected[run]),
                break_count=max(break_count - int(is_pause[run]), 0),
            )
        if not is_separate.all():
            yield self._build_absence(
                cells.select(~is_separate[cells.runs]),
                AbsenceShape.REPEATED if is_shared else AbsenceShape.SCATTERED,
                peer_count=int((~is_separate).sum()) - 1,
                gap_rate=run_count / key_count,
                break_count=break_count,
            )

    @cached_property
    def _is_trailing(self) -> BoolArray:
        """The scheduled keys after the last row of each entity that had a series."""
        is_closed = self._is_holiday & ~self._is_occupied
        has_series = self._row_counts >= MIN_SLOT_COUNT // 2
        has_ended = self._has_started & ~self._is_active & has_series[:, None]
        return has_ended & self._is_scheduled & ~is_closed

    @cached_property
    def _end_groups(self) -> tuple[IntArray, list[IntArray]]:
        """Each slot from which some entities have no more rows, and those entities."""
        entities = np.flatnonzero(self._is_trailing.any(axis=1))
        first_slots = self._is_trailing[entities].argmax(axis=1)
        order = np.argsort(first_slots, kind="stable")
        starts, offsets, sizes = np.unique(
            first_slots[order], return_index=True, return_counts=True
        )
        groups = np.split(entities[order], offsets)[1:]
        lengths = self._is_trailing[entities[order][offsets]].sum(axis=1)
        # Where rows are often skipped, the newest ones are too.
        log_probabilities = _compute_log_probabilities(
            len(self._row_counts), sizes, lengths, max(self._entity_gap_rate, 1e-12)
        )
        is_significant = log_probabilities < math.log(_END_SIGNIFICANCE_LEVEL)
        return starts[is_significant], list(compress(groups, is_significant))

    @cached_property
    def _entity_runs(self) -> _Cells:
        """The absent keys at times when other entities have rows."""
        return self._merge_equal_runs(self._split_entity_runs(self._is_absent & self._is_occupied))

    @property
    def _entity_gap_rate(self) -> float:
        return len(self._entity_runs.row_counts) / int(self._row_counts.sum())

    def _iter_trailing_absences(self) -> Iterator[Absence]:
        """Yield the entities that end before the table does, by when they end, the latest first."""
        starts, groups = self._end_groups
        sizes, (entity_count, slot_count) = sorted(map(len, groups)), self._is_present.shape
        # The largest group may be one incident, and the others show how usual an end is.
        if len(sizes) > _MAX_SEPARATE_RUNS and sum(sizes[:-1]) > _MAX_ENDED_SHARE * entity_count:
            return
        for start, members in islice(
            zip(starts[::-1], groups[::-1], strict=True), self._max_run_count
        ):
            if start == slot_count - 1 and len(members) > max(1, _MAX_LOADING_SHARE * entity_count):
                continue
            indexes, slots = np.nonzero(self._is_trailing[members])
            cells = _Cells(members[indexes], slots, np.zeros_like(slots))
            yield self._build_absence(
                cells,
                AbsenceShape.TRAILING,
                gap_rate=self._entity_gap_rate,
                break_count=len(groups) - 1,
            )

    def _build_absence(
        self,
        cells: _Cells,
        shape: AbsenceShape,
        peer_count: int = 0,
        gap_rate: float = 0,
        surprise: float = 0,
        break_count: int = 0,
    ) -> Absence:
        """Return `cells` as a group. The other arguments are those of `AbsenceFacts`."""
        facts = AbsenceFacts(
            shape,
            step_days=self._presence.grain.step_days,
            run_length=float(np.median(cells.step_counts)),
            entity_count=len(np.unique(cells.entities)),
            is_shared=not self._is_occupied[cells.slots].any(),
            peer_count=peer_count,
            gap_rate=gap_rate,
            surprise=surprise,
            break_count=break_count,
            yearly_share=self._compute_yearly_share(cells),
            has_closed_days=self._has_closed_days,
        )
        return Absence(self._presence, shape, cells.entities, cells.slots, cells.runs, facts)

    @cached_property
    def _has_closed_days(self) -> bool:
        """Whether most entities have times at which they regularly have no row."""
        return bool((self._is_active & ~self._is_scheduled).sum() > 0.05 * self._is_active.sum())

    def _compute_yearly_share(self, cells: _Cells) -> float:
        """Return the share of `cells` whose entity also has no row a year before or after."""
        step_days = self._presence.grain.step_days
        length = int(cells.step_counts.max())
        if step_days > 100 or step_days * length > 300:
            return 0
        members, indexes = np.unique(cells.entities, return_inverse=True)
        # A far longer gap covers any date.
        is_long = select_long_gaps(self._is_present[members], 3 * length + 3)
        is_similar = self._is_absent[members] & ~is_long
        recurs = np.zeros(len(cells.slots), bool)
        for days in (-365.25, -364, 364, 365.25):  # the same date, or the same weekday
            slots = cells.slots + round(days / step_days)
            is_inside = (slots >= 0) & (slots < len(self._is_occupied))
            recurs[is_inside] |= is_similar[indexes[is_inside], slots[is_inside]]
        return float(recurs.mean())


def _compute_log_probabilities(
    series_count: int, entity_counts: FloatArray | IntArray, lengths: IntArray, loss_rate: float
) -> FloatArray:
    """Return a bound on the log probability that such runs begin in a given slot by chance."""
    log_factorials = np.array([math.lgamma(count + 1) for count in entity_counts.tolist()])
    return entity_counts * (math.log(series_count) + lengths * math.log(loss_rate)) - log_factorials


def _concatenate_cells(parts: Sequence[_Cells]) -> _Cells:
    offsets = np.cumsum([0, *(len(part.row_counts) for part in parts)])
    return _Cells(
        np.concatenate([part.entities for part in parts]),
        np.concatenate([part.slots for part in parts]),
        np.concatenate([part.runs + offset for part, offset in zip(parts, offsets, strict=False)]),
    )
