"""Groups anomalies into incidents, so that one cause produces one finding."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from nullbayes.auditing.drift.series import Anomaly
from nullbayes.auditing.drift.timeline import DriftTimeline
from nullbayes.core.counts import FloatArray

# The minimum dependence of two columns' new missing values: 0 is independent, 1 identical.
_MIN_DEPENDENCE = 0.3
_SATURATED_RATE = 0.95
_MAX_ONSET_DISTANCE = 2  # periods


def assign_incident_ids(timeline: DriftTimeline, new_anomalies: Sequence[Anomaly]) -> None:
    """Give each new anomaly the incident id of a related open anomaly, or a new id."""
    drift_state = timeline.drift_state
    anomalies = [
        *(anomaly for anomaly in drift_state.open_anomalies if anomaly.incident_id),
        *new_anomalies,
    ]
    first_new_index = len(anomalies) - len(new_anomalies)
    onsets = np.searchsorted(timeline.steps, [anomaly.first_step for anomaly in anomalies]).tolist()
    dependent_pairs = set(_find_jointly_missing_columns(timeline, anomalies, new_anomalies))

    def is_same_incident(i: int, j: int) -> bool:
        a, b = anomalies[i].series, anomalies[j].series
        if a.family != b.family and {a.family, b.family} != {"placeholders", "takeover"}:
            return False
        shares_topic = bool(anomalies[i].topics & anomalies[j].topics)
        if shares_topic and not (a.segment or b.segment):
            return True
        if shares_topic and "erased" in (a.subject, b.subject):
            return i >= first_new_index
        if abs(onsets[i] - onsets[j]) > _MAX_ONSET_DISTANCE:
            return False
        if a.subject == b.subject == "erased" or (a.family != "missing" and not a.segment):
            return a.segment == b.segment or shares_topic
        columns = frozenset((*a.columns, *b.columns))
        return (
            shares_topic
            or (bool(a.segment) and a.segment == b.segment)
            or columns in dependent_pairs
        )

    pairs = combinations(range(len(anomalies)), 2)
    for group in find_connected_components(
        len(anomalies),
        (pair for pair in pairs if pair[1] >= first_new_index and is_same_incident(*pair)),
    ):
        existing = [anomalies[i] for i in group if i < first_new_index]
        drift_state.incident_count += not existing
        for anomaly in (anomalies[i] for i in group if i >= first_new_index):
            anomaly.incident_id = (
                existing[0].incident_id if existing else drift_state.incident_count
            )
            # An incident that spreads from segments to the whole table has worsened.
            anomaly.has_worsened = bool(existing) and not anomaly.series.segment
            anomaly.has_worsened &= all(old.series.segment for old in existing)


def _find_jointly_missing_columns(
    timeline: DriftTimeline, anomalies: Sequence[Anomaly], new_anomalies: Sequence[Anomaly]
) -> Iterator[frozenset[str]]:
    count_series = timeline.count_series
    missing_series = [
        a.series
        for a in anomalies
        if a.series.subject == "missing" and count_series.has_series(a.series)
    ]
    names = list(dict.fromkeys(series.columns[0] for series in missing_series))
    columns = [count_series.column_indexes[name] for name in names]
    for step in (
        {a.last_step for a in new_anomalies if a.series.subject == "missing"} if names[1:] else ()
    ):
        current = count_series.step_counts[count_series.steps.index(step)]
        onset = min(anomaly.first_step for anomaly in new_anomalies)
        baseline_totals = [
            t
            for s, t in zip(count_series.steps, count_series.step_counts, strict=True)
            if s < onset
        ]
        baseline_totals = [
            totals for totals in baseline_totals if totals.is_comparable and totals.row_count
        ][-7:]
        joint_rates = [
            totals.get_joint_counts(columns) / totals.row_count for totals in baseline_totals
        ]
        baseline_rates = (
            np.median(joint_rates, axis=0) if joint_rates else np.zeros((len(columns),) * 2)
        )
        for a, b in find_dependent_column_pairs(
            current.get_joint_counts(columns) / current.row_count, baseline_rates
        ):
            yield frozenset((names[a], names[b]))


def find_dependent_column_pairs(
    current_rates: FloatArray, baseline_rates: FloatArray
) -> list[tuple[int, int]]:
    """Return the index pairs of the columns that lost their values in the same rows.

    Args:
        current_rates: The matrix of joint missing rates now.
        baseline_rates: The same matrix before the change.
    """

    def compute_both_present_rates(joint: FloatArray) -> FloatArray:
        return np.asarray(1 - np.add.outer(joint.diagonal(), joint.diagonal()) + joint)

    with np.errstate(divide="ignore", invalid="ignore"):
        either_lost = 1 - compute_both_present_rates(current_rates) / compute_both_present_rates(
            baseline_rates
        )
    lost = either_lost.diagonal()
    both_lost = np.add.outer(lost, lost) - either_lost
    if_independent = np.outer(lost, lost)
    smaller = np.minimum.outer(lost, lost)
    larger = np.maximum.outer(lost, lost)
    dependent = both_lost - if_independent > _MIN_DEPENDENCE * (smaller - if_independent)
    is_pair = np.where(larger < _SATURATED_RATE, dependent, smaller >= _SATURATED_RATE)
    return [(a, b) for a, b in np.argwhere(np.triu(is_pair, 1)).tolist()]


def find_connected_components(node_count: int, edges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Return the connected components of a graph whose nodes are `range(node_count)`."""
    group_of = [[member] for member in range(node_count)]
    for a, b in edges:
        if group_of[a] is not group_of[b]:
            moved = group_of[b]
            group_of[a] += moved
            for member in moved:
                group_of[member] = group_of[a]
    return [sorted(group) for member, group in enumerate(group_of) if member == min(group)]
