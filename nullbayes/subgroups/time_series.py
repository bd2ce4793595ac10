"""Detects one time series per entity, such as a sensor or a shop, and the outages in them.

A step is one time of one entity. Steps are numbered by entity, and then by time.
"""

import math
from collections.abc import Sequence

import numpy as np

from nullbayes.core.column_roles import is_birth_date_name, select_time_column
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.sample import RowSample

_MIN_KNOWN_FRACTION = 0.95
_MIN_UNIQUE_FRACTION = 0.85  # less than 1, because real series have duplicate rows
_MIN_SERIES_LENGTH = 30
_MIN_OUTAGE_LENGTH = 3
_RUN_SIGNIFICANCE_LEVEL = 0.01


@immutable
class OutageRuns:
    """Significantly long runs of steps without a value, after the entity's first value.

    Attributes:
        first_indices: The first step of each run.
        last_indices: The last step of each run.
        row_counts: The number of rows in each run.
        leading_row_count: The rows in runs that precede an entity's first value.
    """

    first_indices: IntArray
    last_indices: IntArray
    row_counts: IntArray
    leading_row_count: int


@immutable(eq=False)
class EntityTimeSeries:
    """The time series structure of a sample.

    Attributes:
        entity: The column that identifies a series, or None if there is only one series.
        times: The time column, followed by a time of day column if the first is not unique.
        step_by_row: Each row's step, or -1 if it has no time or is not in the uniform sample.
        entity_by_step: The code of each step's entity.
    """

    entity: SearchAttribute | None
    times: tuple[SearchAttribute, ...]
    step_by_row: IntArray
    entity_by_step: IntArray

    def find_outages(self, missing: BoolArray, excluded: BoolArray) -> OutageRuns:
        """Return the runs of `missing` rows, skipping the `excluded` ones."""
        is_counted = (self.step_by_row >= 0) & ~excluded
        row_counts, missing_counts = (
            np.bincount(self.step_by_row[mask], minlength=len(self.entity_by_step))
            for mask in (is_counted, is_counted & missing)
        )
        return find_outage_runs(self.entity_by_step, row_counts, missing_counts)

    def select_outage_rows(self, runs: OutageRuns) -> BoolArray:
        """Return whether each sampled row is in one of `runs`."""
        deltas = np.zeros(len(self.entity_by_step) + 1, np.int64)
        deltas[runs.first_indices] += 1
        deltas[runs.last_indices + 1] -= 1
        return np.asarray(deltas.cumsum()[self.step_by_row] > 0)


def find_outage_runs(
    entities: IntArray, row_counts: IntArray, missing_counts: IntArray
) -> OutageRuns:
    """Return the runs of entirely missing steps that are too long to occur by chance.

    Args:
        entities: The code of each step's entity, in ascending order.
        row_counts: The number of rows of each step. Steps without rows are skipped.
        missing_counts: The number of those rows in which the value is missing.
    """
    steps = np.flatnonzero(row_counts)
    entities, is_missing = entities[steps], missing_counts[steps] == row_counts[steps]
    starts_entity = np.diff(entities, prepend=-1) != 0
    firsts = np.flatnonzero(is_missing & (starts_entity | ~np.roll(is_missing, 1)))
    lasts = np.flatnonzero(is_missing & np.roll(starts_entity | ~is_missing, -1))
    lengths = lasts - firsts + 1
    # If steps are missing independently, a run continues with the probability that one starts.
    entity_count = entities.max(initial=0) + 1
    run_counts = np.bincount(entities[firsts], minlength=entity_count)
    present_counts = np.bincount(entities[~is_missing], minlength=entity_count)
    rates = (run_counts / np.maximum(present_counts, 1))[entities[firsts]].clip(1e-9, 0.95)
    min_lengths = math.log(_RUN_SIGNIFICANCE_LEVEL / max(len(steps), 1)) / np.log(rates)
    is_outage = (lengths >= np.maximum(min_lengths, _MIN_OUTAGE_LENGTH)) & ~starts_entity[firsts]
    cumulative = np.append(0, missing_counts[steps].cumsum())
    sizes = cumulative[lasts + 1] - cumulative[firsts]
    ends_entity = np.roll(starts_entity, -1)
    is_leading = starts_entity[firsts] & ~ends_entity[lasts] & (lengths >= _MIN_OUTAGE_LENGTH)
    return OutageRuns(
        first_indices=steps[firsts[is_outage]],
        last_indices=steps[lasts[is_outage]],
        row_counts=sizes[is_outage],
        leading_row_count=int(sizes[is_leading].sum()),
    )


def find_time_attribute(
    sample: RowSample, attributes: Sequence[SearchAttribute]
) -> SearchAttribute | None:
    """Return the column that best gives each row's time, if any.

    The table's columns are preferred to joined ones. Ties by name go to the finest resolution.
    """
    times = {
        attribute.name: attribute
        for attribute in sorted(attributes, key=lambda a: (a.cost, -a.data.distinct_count))
        if attribute.role is AttributeRole.TIME and not is_birth_date_name(attribute.name)
        if attribute.data.known[sample.is_uniform].mean() >= _MIN_KNOWN_FRACTION
    }
    unjoined = [name for name, attribute in times.items() if not attribute.cost]
    return times.get(select_time_column(dict.fromkeys(unjoined or times, 0)) or "")


def find_time_series(
    sample: RowSample, attributes: Sequence[SearchAttribute]
) -> EntityTimeSeries | None:
    """Return the sample's time series structure, or None if it has no suitable time column."""
    time = find_time_attribute(sample, attributes)
    if time is None or time.cost or time.data.distinct_count < _MIN_SERIES_LENGTH:
        return None
    is_counted = sample.is_uniform & time.data.known
    times, keys = [time], time.data.codes.astype(np.int64)
    hours = [a for a in attributes if a.role is AttributeRole.TIME_OF_DAY and not a.cost]
    if hours and not _is_nearly_unique(keys[is_counted]):
        times.append(hours[0])
        keys = keys * (len(hours[0].data.values) + 1) + hours[0].data.codes
    keys_per_entity = int(keys.max()) + 1
    entity = None
    if not _is_nearly_unique(keys[is_counted]):
        entity = _find_entity_attribute(attributes, keys, is_counted)
    if entity:
        keys = entity.data.codes.astype(np.int64) * keys_per_entity + keys
    step_keys, inverse = np.unique(keys[is_counted], return_inverse=True)
    step_by_row = np.full(len(keys), -1)
    step_by_row[is_counted] = inverse
    return EntityTimeSeries(entity, tuple(times), step_by_row, step_keys // keys_per_entity)


def _find_entity_attribute(
    attributes: Sequence[SearchAttribute], time_keys: IntArray, is_counted: BoolArray
) -> SearchAttribute | None:
    """Return the attribute with the fewest values that makes `time_keys` nearly unique."""
    max_entity_count = is_counted.sum() / _MIN_SERIES_LENGTH
    keys_per_entity = int(time_keys.max()) + 1
    at_first_time = is_counted & (time_keys == time_keys[is_counted.argmax()])
    candidates = [a for a in attributes if a.allows_any_equality and a.is_category and not a.cost]
    for candidate in sorted(candidates, key=lambda a: (a.data.distinct_count, a.is_ordered)):
        if not 1 < candidate.data.distinct_count <= max_entity_count:
            continue
        # The rows of a single time reject most candidates, without sorting the whole sample.
        codes = candidate.data.codes[at_first_time]
        if 2 * len(np.unique(codes)) < len(codes):
            continue
        keys = candidate.data.codes.astype(np.int64) * keys_per_entity + time_keys
        if _is_nearly_unique(keys[is_counted]):
            return candidate
    return None


def _is_nearly_unique(keys: IntArray) -> bool:
    distinct_count = int(np.count_nonzero(np.diff(np.sort(keys)))) + 1
    return distinct_count >= _MIN_UNIQUE_FRACTION * len(keys)


def exclude_running_totals(
    attributes: Sequence[SearchAttribute], series: EntityTimeSeries | None
) -> list[SearchAttribute]:
    """Return the attributes without those that only grow with time, since a date says it better."""
    if series is None:
        return list(attributes)
    rows = np.flatnonzero(series.step_by_row >= 0)
    rows = rows[np.argsort(series.step_by_row[rows], kind="stable")]

    def is_running_total(attribute: SearchAttribute) -> bool:
        if attribute.role not in (AttributeRole.MEASURE, AttributeRole.CODE):
            return False
        known_rows = rows[attribute.data.known[rows]]
        is_same_entity = np.diff(series.entity_by_step[series.step_by_row[known_rows]]) == 0
        steps = np.diff(attribute.data.codes[known_rows])[is_same_entity]
        rise_count, fall_count = int(np.sum(steps > 0)), int(np.sum(steps < 0))
        return rise_count >= max(_MIN_SERIES_LENGTH, 20 * fall_count)

    return [attribute for attribute in attributes if not is_running_total(attribute)]
