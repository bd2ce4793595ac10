"""Measures the false alarm rate and the detection rate of audits, compared with a plain z-score.

    python -m benchmarks.drift [--tables N]

Each simulated table has 45 days of history at its first audit, and is then audited every night.
It is continued once without an incident, and once with each incident.
"""

import argparse
import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from benchmarks.harness import Plan, print_header, print_row
from benchmarks.simulated import (
    COLUMN_COUNT,
    COLUMNS,
    CREEPING,
    DENSE,
    SOURCES,
    SPARSE,
    START,
    find_z_score_outliers,
    generate_healthy_days,
    run_audit,
)
from nullbayes.auditing.drift.series import SeriesKey
from nullbayes.auditing.drift.state import DriftState

ROWS = (300, 5000, 200_000)
TENANTS = (5, 40, 1000)
TABLES = 2
HISTORY_DAYS, HEALTHY_NIGHTS, DAYS = 45, 28, 112
SHOP = 2  # the channel with a tenth of the rows


@dataclass(frozen=True)
class Incident:
    """A planted incident. `inject(day, night)` returns `day` as it is on that night, from 0."""

    title: str
    inject: Callable
    expected_series: SeriesKey
    deadline: int  # the night by which it must be detected
    duration: int = 4


def build_missing_key(column, segment=None):
    """Return the key of the missing rate of the column with index `column`."""
    return SeriesKey("missing", (COLUMNS[column],), segment)


def build_rate_increase(column, get_increase):
    """Return an `inject` function that raises a missing rate by `get_increase(night)`."""

    def inject(day, night):
        present_share = 1 - day.totals.flag_counts[column] / day.totals.row_count
        return day.flag_rows(column, get_increase(night) / present_share)

    return inject


def coalesce_missing_values(day, _):
    """Return `day` with the missing values of the sparse column replaced by one value."""
    missing_rate = day.totals.flag_counts[SPARSE] / day.totals.row_count
    sources = {name: share * (1 - missing_rate) for name, share in SOURCES.items()}
    sources["organic"] += missing_rate
    return replace(day, hits=day.hits * (np.arange(2 * COLUMN_COUNT) != SPARSE), sources=sources)


def iter_incidents(days):
    """Yield the incidents to plant in the table that has these `days`."""
    sizes = np.mean([day.rows.sum(axis=1) for day in days], axis=0)
    takeover_shares = {**{name: share * 0.4 for name, share in SOURCES.items()}, "x": 0.6}
    sparse_columns = (COLUMNS[SPARSE],)
    if sizes.max() >= 20:
        small_tenant = int(np.where(sizes >= 20, sizes, np.inf).argmin())
        for column, base in ((DENSE, "3%"), (SPARSE, "40%")):
            yield Incident(
                f"the smallest tenant with 20 rows a day loses a column ({base} missing)",
                lambda day, _, column=column: day.flag_rows(column, tenant=small_tenant),
                build_missing_key(column, ("tenant", f"t{small_tenant}")),
                2,
            )
    yield Incident(
        "a channel with a tenth of the rows loses a column (40% missing)",
        lambda day, _: day.flag_rows(SPARSE, channel=SHOP),
        build_missing_key(SPARSE, ("channel", "shop")),
        2,
    )
    yield Incident(
        "ten points more, from 40%",
        build_rate_increase(SPARSE, lambda _: 0.1),
        build_missing_key(SPARSE),
        3,
        8,
    )
    yield Incident(
        "five points more, from 3%",
        build_rate_increase(DENSE, lambda _: 0.05),
        build_missing_key(DENSE),
        2,
    )
    yield Incident(
        "a placeholder takes 60% of a day",
        lambda day, _: day.flag_rows(COLUMN_COUNT + DENSE, 0.6),
        SeriesKey("placeholders", (COLUMNS[DENSE],)),
        1,
        2,
    )
    yield Incident(
        "another value takes 60% of a day",
        lambda day, _: replace(day, sources=takeover_shares),
        SeriesKey("takeover", sparse_columns, value="x"),
        1,
        2,
    )
    yield Incident(
        "gaps vanish into one value",
        coalesce_missing_values,
        SeriesKey("filled", sparse_columns, value="organic"),
        1,
        2,
    )
    yield Incident(
        "a day's rows fall by 90%", lambda day, _: day.drop_rows(0.1), SeriesKey("volume"), 1, 2
    )
    yield Incident(
        "a channel stops sending",
        lambda day, _: day.drop_rows(0, SHOP),
        SeriesKey("volume", segment=("channel", "shop")),
        2,
    )


class Score:
    """Counts, per scenario and table size, the trials and the positive outcomes of both methods."""

    def __init__(self):
        self.trial_counts = Counter()
        self.audit_counts = Counter()
        self.z_score_counts = Counter()
        self.rows = 0

    def add(self, title, audit_outcome, z_score_outcome=None):
        """Record one trial. `z_score_outcome` is None where the z-score does not apply."""
        self.trial_counts[title, self.rows] += 1
        self.audit_counts[title, self.rows] += bool(audit_outcome)
        if z_score_outcome is not None:
            self.z_score_counts[title, self.rows] += bool(z_score_outcome)

    def format_cell(self, key):
        """Return the table cell for `key`, which is a title and a row count."""
        trials = self.trial_counts[key]
        z_score_text = (
            f" ({self.z_score_counts[key] / trials:.1%})" if key in self.z_score_counts else ""
        )
        return (
            f"{self.audit_counts[key] / trials:.1%}{z_score_text} of {trials:,}" if trials else ""
        )


def score_incident(score, incident, days, drift_state, first_day):
    """Plant `incident` from `first_day` on, and record whether it is detected in time."""
    visible_days = days[:first_day]
    drift_state = copy.deepcopy(drift_state)
    flag = None
    if incident.expected_series.subject == "missing":
        flag = COLUMNS.index(incident.expected_series.columns[0])
    is_detected = False
    is_z_score_outlier = False
    is_open = False
    is_falsely_resolved = False
    for night in range(incident.duration):
        visible_days = [*visible_days, incident.inject(days[first_day + night], night)]
        matching = [
            a
            for a in run_audit(visible_days, drift_state)
            if a.topics == set(incident.expected_series.topics)
        ]
        is_falsely_resolved |= is_open and not matching
        is_open = bool(matching)
        if night < incident.deadline:
            is_detected |= [anomaly.series for anomaly in matching] == [incident.expected_series]
            is_z_score_outlier |= flag in find_z_score_outliers(visible_days)
    score.add(
        f"{incident.title}: caught by night {incident.deadline}", is_detected, is_z_score_outlier
    )
    score.add("incidents with a false 'resolved'", is_falsely_resolved)


def iter_nightly_audits(days, first_day, count, transform, get_undated_count=lambda _: 0):
    """Yield each night's days, as changed by `transform`, and its open anomalies."""
    drift_state = DriftState()
    run_audit(transform(days[:first_day]), drift_state)
    for night in range(1, count + 1):
        visible_days = transform(days[: first_day + night])
        yield visible_days, run_audit(visible_days, drift_state, get_undated_count(night))


def has_series(anomalies, series):
    """Return whether one of `anomalies` is in `series`."""
    return series in [anomaly.series for anomaly in anomalies]


def score_special_histories(score, days):
    """Score the scenarios that need a modified history."""
    first_day = HISTORY_DAYS

    def build_transform(changes):
        broken = {day: change(days[day]) for day, change in changes.items()}
        return lambda visible_days: [
            broken.get(day, original) for day, original in enumerate(visible_days)
        ]

    outage = dict.fromkeys(range(20, 29), lambda day: day.flag_rows(DENSE, 0.3))
    ((visible_days, anomalies),) = iter_nightly_audits(
        days, first_day, 1, build_transform(outage | {first_day: lambda d: d.flag_rows(DENSE, 0.2)})
    )
    score.add(
        "twenty points more, after a past outage: caught by night 1",
        has_series(anomalies, build_missing_key(DENSE)),
        DENSE in find_z_score_outliers(visible_days),
    )

    ((visible_days, anomalies),) = iter_nightly_audits(
        days, first_day, 1, list, lambda _: days[0].totals.row_count // 10
    )
    score.add(
        "a tenth more rows, without a time: caught by night 1",
        has_series(anomalies, SeriesKey("undated", ("at",))),
        False,
    )

    blanked = build_transform({0: lambda day: day.flag_rows(DENSE)})
    ((visible_days, anomalies),) = iter_nightly_audits(
        days,
        49,
        1,
        lambda visible_days: blanked(visible_days) if visible_days[49:] else visible_days,
    )
    score.add(
        "a day is blanked seven weeks later: caught by night 1",
        has_series(anomalies, SeriesKey("erased", (COLUMNS[DENSE],), value="missing")),
        False,
    )

    month_starts = [day for day in range(DAYS) if date.fromordinal(START + day).day == 1]
    spikes = build_transform(dict.fromkeys(month_starts, lambda day: day.flag_rows(DENSE, 0.25)))
    ((visible_days, anomalies),) = iter_nightly_audits(days, month_starts[-1], 1, spikes)
    score.add(
        "a spike on the first of each month: false alarms",
        anomalies,
        find_z_score_outliers(visible_days),
    )

    def build_late_fill(last_filled_day):
        def transform(visible_days):
            filled = min(len(visible_days) - 1, last_filled_day)
            return [
                *visible_days[:filled],
                *(day.flag_rows(DENSE) for day in visible_days[filled:]),
            ]

        return transform

    *quiet, (visible_days, anomalies) = iter_nightly_audits(
        days, first_day, 4, build_late_fill(first_day + 2)
    )
    for original, quiet_anomalies in quiet:
        score.add(
            "a column is filled the next night: false alarms",
            quiet_anomalies,
            find_z_score_outliers(original),
        )
    score.add(
        "that filling stops: caught by night 1",
        has_series(anomalies, build_missing_key(DENSE)),
        DENSE in find_z_score_outliers(visible_days),
    )

    mild = {
        first_day + n: lambda d, n=n: d.flag_rows(DENSE, 0.05 if n < 2 else 0.4) for n in range(3)
    }
    *_, (_, anomalies) = iter_nightly_audits(days, first_day, 3, build_transform(mild))
    score.add(
        "two mild days, then a grave one: dated from the first",
        [a.first_step for a in anomalies if a.series == build_missing_key(DENSE)]
        == [START + first_day],
    )

    creep = build_rate_increase(CREEPING, lambda night: min(night + 1, 13) * 0.005)
    transform = build_transform({first_day + n: lambda day, n=n: creep(day, n) for n in range(16)})
    notifications = {
        (anomaly.incident_id, anomaly.notified_level)
        for _, anomalies in iter_nightly_audits(days, first_day, 16, transform)
        for anomaly in anomalies
        if anomaly.series == build_missing_key(CREEPING)
    }
    score.add("a creep from 6.5% to 13%: a notice", notifications)
    score.add("a creep from 6.5% to 13%: a second notice", len(notifications) > 1)


def simulate_table(score, rows, tenants, seed):
    """Run all scenarios on one table with `rows` rows a day."""
    days = generate_healthy_days(rows, tenants, DAYS, seed)
    drift_state = DriftState()
    score.rows, first_day = rows, HISTORY_DAYS + seed % 7
    for day_count in range(HISTORY_DAYS, HISTORY_DAYS + HEALTHY_NIGHTS):
        score.add(
            "healthy runs that fail or warn",
            run_audit(days[:day_count], drift_state),
            find_z_score_outliers(days[:day_count]),
        )
        for incident in iter_incidents(days) if day_count == first_day else ():
            score_incident(score, incident, days, drift_state, first_day)
    score_special_histories(score, days)
    stable_days = generate_healthy_days(rows, tenants, first_day + 3, seed, variation=0)
    drift_state = DriftState()
    run_audit(stable_days[:first_day], drift_state)
    title = "ten points more, from 40%, where rates vary by chance alone"
    score_incident(
        score,
        Incident(
            title, build_rate_increase(SPARSE, lambda _: 0.1), build_missing_key(SPARSE), 3, 3
        ),
        stable_days,
        drift_state,
        first_day,
    )


def measure_drift(plan: Plan, tables: int = TABLES) -> None:
    """Print the results for `tables` tables of each size."""
    score = Score()
    for index, (rows, tenants) in enumerate((r, t) for r in ROWS for t in TENANTS):
        for table in range(plan.scale_size(tables)):
            simulate_table(score, rows, tenants, 1000 * index + table)
    print(f"With {', '.join(map(str, TENANTS))} tenants. The z-score's figure is in brackets.\n")
    print_header("rows a day", *(f"{rows:,}" for rows in ROWS))
    for title in dict.fromkeys(title for title, _ in score.trial_counts):
        print_row(title, *(score.format_cell((title, rows)) for rows in ROWS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=TABLES, help="of each size")
    measure_drift(Plan(), parser.parse_args().tables)
