"""A scan counts exactly the rows that were deleted from a series, and no others."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.grains import presence
from nullbayes.subgroups import sampler
from tests.grains.panels import build_panel, find_absent_rows, select_gap, summarize


def assert_finds_keys(frame, gaps, keys=("store", "day")):
    """Check that each of `gaps` is one mistake, whose query lists the keys of its rows."""
    connection = duckdb.connect()
    connection.from_df(frame[~np.logical_or.reduce(gaps)]).create("sales")
    findings = find_absent_rows(connection)
    assert summarize(findings) == sorted(("mistake", gap.sum()) for gap in gaps)
    actual = [sorted(connection.sql(finding.query).fetchall()) for finding in findings]
    expected = [sorted(connection.from_df(frame[gap][list(keys)]).fetchall()) for gap in gaps]
    assert sorted(actual) == sorted(expected)


@pytest.fixture
def small_samples(monkeypatch):
    """Makes a scan sample a small table, so that the database has to count."""
    monkeypatch.setattr(sampler, "_ROW_COUNT_BOUNDS", (1500, 1500))


@pytest.mark.parametrize(
    "frequency", ["D", "B", "h", "15min", "7min", "3D", "W", "2W", "MS", "ME", "QS"]
)
def test_counts_gaps_at_any_step(frequency):
    frame = build_panel(frequency, start="2001-02-05")
    assert_finds_keys(
        frame,
        [select_gap(frame, 40, 3), select_gap(frame, 70, 2, ["S02"])]
        if frequency != "QS"
        else [select_gap(frame, 40, 1)],
    )


@pytest.mark.parametrize(
    ("frequency", "pattern"),
    [
        ("D", "%Y-%m-%d"),
        ("D", "%d/%m/%Y"),
        ("D", "%m/%d/%Y"),
        ("D", "%Y%m%d"),
        ("h", "%Y-%m-%d %H:%M:%S"),
        ("h", "%Y-%m-%dT%H:%M:%SZ"),
        ("MS", "%Y-%m"),
        ("W-MON", "%G-W%V"),
    ],
)
@pytest.mark.parametrize("store_count", [4, 20])
def test_counts_times_that_are_stored_as_text(frequency, pattern, store_count, small_samples):
    frame = build_panel(frequency, store_count=store_count)
    gaps = [select_gap(frame, 40, 3), select_gap(frame, 70, 3, ["S02"])]
    assert_finds_keys(frame.assign(day=frame.day.dt.strftime(pattern)), gaps)


@pytest.mark.parametrize("store_count", [3, 12])
def test_counts_times_that_are_stored_as_numbers(store_count, small_samples):
    frame = build_panel("h", 400, store_count)
    gaps = [select_gap(frame, 100, 30, ["S02"])]
    times = frame.day.dt
    assert_finds_keys(frame.assign(day=times.as_unit("s").astype("int64")), gaps)
    parts = frame.assign(year=times.year, month=times.month, day=times.day, hour=times.hour + 1)
    assert_finds_keys(parts, gaps, ["store", "year", "month", "day", "hour"])


@pytest.mark.parametrize("periods", [60, 400])
def test_finds_no_entity_column_or_two(periods, small_samples):
    single = build_panel("h", periods * 8, store_count=1)
    assert_finds_keys(single, [select_gap(single, 30, 9)], ["day"])
    frame = build_panel(periods=periods).merge(pd.DataFrame({"channel": ["web", "app"]}), "cross")
    frame["orders"] += np.arange(len(frame)) % 7
    gap = select_gap(frame, 20, 9, ["S03"]) & (frame.channel == "app")
    assert_finds_keys(frame, [gap, select_gap(frame, 40, 2)], ["store", "channel", "day"])


def test_skips_schedules_and_the_time_before_an_entity_began():
    frame = build_panel()
    weekday = frame.day.dt.day_of_week
    is_closed = (weekday == 6) | ((frame.store == "S01") & weekday.isin([0, 2]))
    is_closed |= (frame.store == "S02") & (weekday == 5) & (frame.day >= "2026-04-15")
    is_closed |= (frame.store == "S03") & (frame.day < "2026-02-12")
    frame = frame[~is_closed]
    assert find_absent_rows(frame) == []
    assert_finds_keys(frame, [select_gap(frame, 20, 4), select_gap(frame, 50, 25, ["S01"])])


def test_skips_the_hours_when_a_table_is_closed():
    frame = build_panel("h", 24 * 40, 3)
    frame = frame[frame.day.dt.hour.between(9, 17) & (frame.day.dt.day_of_week < 5)]
    assert find_absent_rows(frame) == []
    assert_finds_keys(frame, [select_gap(frame, 100, 14, ["S01"])])


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Australia/Sydney"])
def test_daylight_saving_changes_are_no_gaps(zone):
    hourly = build_panel("h", 24 * 300, 1, tz=zone)
    assert find_absent_rows(hourly.assign(day=hourly.day.dt.tz_localize(None))) == []
    daily = build_panel(periods=330, tz=zone)
    assert summarize(find_absent_rows(daily[~select_gap(daily, 150, 3)])) == [("mistake", 18)]


@pytest.mark.parametrize(
    ("frequency", "holidays"),
    [
        ("D", "2026-04-05 2026-11-26 2026-12-25 2027-01-01"),
        ("B", "2026-01-19 2026-02-16 2026-04-03 2026-05-25 2026-06-19 2026-09-07 2026-11-26"),
        ("B", "2026-04-03 2026-04-06 2026-05-01 2026-05-14 2026-05-25 2026-12-24 2026-12-25"),
    ],
)
def test_holidays_are_intended_beside_an_outage(frequency, holidays):
    frame = build_panel(frequency, 370 if frequency == "D" else 258)
    is_holiday = frame.day.isin(pd.to_datetime(holidays.split()))
    findings = find_absent_rows(
        frame[~(is_holiday | frame.day.between("2026-08-11", "2026-08-14"))]
    )
    assert summarize(findings) == [("intended", is_holiday.sum()), ("mistake", 24)]


def test_outage_during_one_foreign_festival_is_a_mistake():
    frame = build_panel()
    assert_finds_keys(frame, [frame.day.between("2026-02-16", "2026-02-20")])


def test_an_entity_that_ends_is_left_to_the_user():
    frame = build_panel()
    assert summarize(find_absent_rows(frame[~select_gap(frame, 160, 20, ["S04"])])) == [
        ("unexplained", 20)
    ]
    assert find_absent_rows(frame[~select_gap(frame, 179, 1, ["S01", "S02", "S03"])]) == []


def test_scattered_rows_are_counted_exactly():
    frame = build_panel(store_count=20, periods=150)
    is_deleted = (np.random.default_rng(1).random(len(frame)) < 0.02) & select_gap(frame, 3, 140)
    connection = duckdb.connect()
    connection.from_df(frame[~is_deleted]).create("sales")
    keys = [key for f in find_absent_rows(connection) for key in connection.sql(f.query).fetchall()]
    assert sorted(keys) == sorted(frame[is_deleted][["store", "day"]].itertuples(index=False))


@pytest.mark.parametrize("mean", [0.3, 1, 2, 3.5])
def test_events_and_sparse_facts_get_no_finding(mean):
    frame = build_panel(store_count=15)
    frame["orders"] = np.random.default_rng(2).poisson(mean, len(frame))
    assert find_absent_rows(frame[frame.orders > 0]) == []
    assert find_absent_rows(frame.loc[frame.index.repeat(frame.orders), ["day", "store"]]) == []


def test_busy_entities_beside_occasional_ones_get_no_finding():
    frame = build_panel(store_count=7)
    is_occasional = frame.store.isin(["S05", "S06", "S07"]) & ~select_gap(frame, 10, 3)
    assert find_absent_rows(frame[~(is_occasional | select_gap(frame, 20, 9, ["S01"]))]) == []


def test_rows_that_exist_are_not_called_absent():
    frame = build_panel()
    gap = select_gap(frame, 50, 5, ["S02"])
    assert find_absent_rows(frame.assign(store=frame.store.mask(gap))) == []
    mistyped = frame.assign(day=frame.day.mask(frame.index == 500, pd.Timestamp("2062-03-01")))
    assert find_absent_rows(mistyped) == []
    assert find_absent_rows(frame, where="orders > 45") == []
    assert summarize(find_absent_rows(frame[~gap], where="store < 'S05'")) == [("mistake", 5)]


def test_ordinary_table_costs_no_query(small_samples, monkeypatch):
    monkeypatch.setattr(presence._KeyFetcher, "__init__", lambda *_: pytest.fail("It queried."))
    rng = np.random.default_rng(3)
    frame = build_panel(store_count=10).sample(20_000, replace=True, random_state=0)
    assert find_absent_rows(frame.assign(customer=rng.integers(5000, size=len(frame)))) == []


def test_too_many_keys_give_a_note(monkeypatch):
    monkeypatch.setattr(presence, "MAX_KEY_COUNT", 1000)
    (table,) = nullbayes.scan(build_panel()).to_dict()["tables"]
    assert any("too many keys" in note for note in table["notes"])
