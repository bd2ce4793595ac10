"""A growing table of which only the counts exist, and an audit of it that needs no database.

It has 20 columns, and segments by tenant and by channel. A column's base rate is multiplied by a
factor for each weekday, from 0.7 to 1.3, and each day by one from 0.9 to 1.1. Tenants differ in
size and a little in their rates. Weekends have 70% of the rows, and days vary by a tenth.
"""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np

from nullbayes.auditing.drift import calendar
from nullbayes.auditing.drift.count_series import CountSeries
from nullbayes.auditing.drift.detection import detect_drift
from nullbayes.auditing.drift.flag_totals import FlagTotals
from nullbayes.auditing.drift.segment_counts import SampleStats, SegmentCounts, SegmentCube
from nullbayes.auditing.drift.state import DriftState

COLUMN_COUNT = 20
COLUMNS = ["at", *(f"c{index}" for index in range(1, COLUMN_COUNT))]
DENSE, SPARSE, CREEPING = 1, 2, 3  # columns whose base rates are 3%, 40% and 6.5%
CHANNELS = {"web": 0.6, "app": 0.3, "shop": 0.1}
SOURCES = {"search": 0.5, "mail": 0.3, "organic": 0.2}  # the values of column SPARSE
SAMPLED_ROWS = 2000
START = date(2026, 1, 12).toordinal()


@dataclass(frozen=True, eq=False)
class Day:
    """The counts of one simulated day."""

    rows: np.ndarray  # tenants by channels
    hits: np.ndarray  # tenants by channels by flags
    sources: dict  # the share of each value
    seed: int

    def flag_rows(self, flag, share=1.0, tenant=slice(None), channel=slice(None)):
        """Return the day with `flag` also set in `share` of the rows that don't have it."""
        hits = self.hits.copy()
        rng = np.random.default_rng(self.seed)
        current_hits = hits[tenant, channel, flag]
        hits[tenant, channel, flag] = current_hits + rng.binomial(
            self.rows[tenant, channel] - current_hits, share
        )
        return replace(self, hits=hits)

    def drop_rows(self, share, channel=slice(None)):
        """Return the day with only `share` of the rows of `channel`."""
        retention = np.ones(self.rows.shape)
        rng = np.random.default_rng(self.seed)
        retention[:, channel] = share
        rows = rng.binomial(self.rows, retention)
        row_counts = np.maximum(self.rows, 1)[:, :, None]
        return replace(self, rows=rows, hits=rng.binomial(rows[:, :, None], self.hits / row_counts))

    @cached_property
    def totals(self):
        """The day's totals, with independent columns."""
        rows = int(self.rows.sum())
        counts = self.hits.sum(axis=(0, 1))
        pair_counts = np.outer(counts[:COLUMN_COUNT], counts[:COLUMN_COUNT]) // max(rows, 1)
        np.fill_diagonal(pair_counts, counts[:COLUMN_COUNT])
        return FlagTotals(rows, counts, np.arange(COLUMN_COUNT), pair_counts, {})

    @cached_property
    def segment_counts(self):
        """The day's counts by tenant and by channel."""
        flags = np.flatnonzero(self.totals.flag_counts)
        counts = np.dstack([self.rows, self.hits[:, :, flags]])
        tenants = [f"t{index}" for index in range(len(self.rows))]
        return {
            "tenant": SegmentCounts(tenants, flags.tolist(), counts.sum(axis=1)),
            "channel": SegmentCounts(list(CHANNELS), flags.tolist(), counts.sum(axis=0)),
        }

    @cached_property
    def sample_stats(self):
        """The value counts of a sample of the sparse column."""
        rng = np.random.default_rng(self.seed)
        rows = min(self.totals.row_count, SAMPLED_ROWS)
        present = int(
            rng.binomial(rows, 1 - self.totals.flag_counts[SPARSE] / self.totals.row_count)
        )
        counts = rng.multinomial(present, list(self.sources.values())).tolist()
        common = dict(zip(self.sources, counts, strict=True))
        return SampleStats(rows, {COLUMNS[SPARSE]: present}, {COLUMNS[SPARSE]: common}, 1)


def generate_healthy_days(rows, tenants, days, seed, variation=1):
    """Return `days` days without an incident. With `variation` 0, only sampling noise remains."""
    rng = np.random.default_rng(seed)
    base = rng.uniform(0.005, 0.1, COLUMN_COUNT)
    base[[0, DENSE, SPARSE, CREEPING]] = 0, 0.03, 0.4, 0.065
    weekly = base * (1 + variation * rng.uniform(-0.3, 0.3, (7, COLUMN_COUNT)))
    sizes = rng.lognormal(0, 0.7, tenants)
    cells = np.outer(sizes / sizes.sum(), list(CHANNELS.values()))
    tenant_factors = rng.uniform(0.9, 1.1, (tenants, 1, COLUMN_COUNT))
    generated_days = []
    for day in range(days):
        volume = rows * (0.7 if day % 7 > 4 else 1.12) * rng.uniform(0.9, 1.1)
        counts = rng.poisson(volume * cells)
        rates = (
            weekly[day % 7]
            * (1 + variation * rng.uniform(-0.1, 0.1, COLUMN_COUNT))
            * tenant_factors
        )
        hits = rng.binomial(counts[:, :, None], rates)
        hits = np.dstack([hits, np.zeros_like(hits)]).astype(np.int32)
        generated_days.append(Day(counts, hits, SOURCES, int(rng.integers(1 << 32))))
    return generated_days


def run_audit(days, drift_state: DriftState, undated=0):
    """Audit `days` plus `undated` rows without a time or DENSE. Return the open anomalies."""
    steps = list(range(START, START + len(days)))[-calendar.WINDOW_PERIODS :]
    days = days[-len(steps) :]
    undated_flag_counts = np.isin(np.arange(2 * COLUMN_COUNT), [0, DENSE]) * undated
    sizes = {step: day.totals.row_count for step, day in zip(steps, days, strict=True)}
    count_series = CountSeries(
        COLUMNS,
        [f"{kind} {name}" for kind in ("missing", "placeholders") for name in COLUMNS],
        np.full(COLUMN_COUNT, 0.01),
        steps,
        (np.array(steps) - 1) % 7,
        [day.totals for day in days],
        {
            name: SegmentCube([[day.segment_counts[name]] for day in days])
            for name in ("tenant", "channel")
        },
        [day.sample_stats for day in days],
        same_day_of_month_indexes=calendar.find_same_day_of_month_indexes(steps),
        expected_newest_row_count=calendar.estimate_incomplete_period_size(sizes, steps, True),
        undated_counts=FlagTotals(
            undated, undated_flag_counts, np.arange(0), np.zeros((0, 0), int), {}
        ),
        time_column="at",
        entity_columns=("tenant", "channel"),
    )
    detect_drift(count_series, drift_state)
    return drift_state.open_anomalies


def find_z_score_outliers(days):
    """Return the columns whose missing rate is 3 standard deviations above the last 14 days."""
    *baseline_rates, today = (
        day.totals.flag_counts[:COLUMN_COUNT] / day.totals.row_count for day in days[-15:]
    )
    standard_deviation = np.maximum(np.std(baseline_rates, axis=0, ddof=1), 1e-9)
    return set(
        np.flatnonzero((today - np.mean(baseline_rates, axis=0)) / standard_deviation > 3).tolist()
    )
