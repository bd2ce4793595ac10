"""Causes in time are found in every representation of time."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from tests.oracles import assert_cells_attributed
from tests.scanning.frames import (
    ROW_COUNT,
    build_readings,
    draw_mask,
    list_condition_tuples,
    scan_findings,
)
from tests.stores import build_database, save_table

DAYS = pd.Series(pd.date_range("2015-01-01", periods=ROW_COUNT))
TIME_FORMATS = {
    "years": ({"yearID": DAYS.dt.year}, ("yearID", ">=", 2020)),
    "packed days": ({"d": DAYS.dt.strftime("%Y%m%d").astype(int)}, ("d", ">=", 20200101)),
    "months as text": ({"m": DAYS.dt.strftime("%Y-%m")}, ("m", ">=", "2020-01")),
    "quarters": ({"q": DAYS.dt.to_period("Q").astype(str)}, ("q", ">=", "2020Q1")),
}


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_column_that_stops_is_a_mistake(time_format):
    columns, condition = TIME_FORMATS[time_format]
    (finding,) = scan_findings(pd.DataFrame({**columns, "x": build_readings(DAYS >= "2020-01-01")}))
    assert (list_condition_tuples(finding), finding.verdict) == ([condition], "mistake")


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_date_in_three_columns_is_one_condition(tmp_path, tables, kind):
    parts = {"ano": DAYS.dt.year, "mes": DAYS.dt.month, "dia": DAYS.dt.day}
    path = save_table(
        pd.DataFrame({**parts, "x": build_readings(DAYS >= "2020-07-15")}), tmp_path, kind
    )
    (finding,) = scan_findings(path)
    assert (list_condition_tuples(finding), finding.verdict) == (
        [("ano-mes-dia", ">=", date(2020, 7, 15))],
        "mistake",
    )
    assert_cells_attributed(path, tables("scan", path)["t"])


def test_time_of_day_gives_a_range(tmp_path, tables):
    path = build_database(
        tmp_path / "a.duckdb",
        """CREATE TABLE t AS SELECT make_time(n % 24, n % 60, 0) AS time_format,
            if(n % 24 BETWEEN 2 AND 4, NULL, n) AS x FROM range(2400) r(n)""",
    )
    (finding,) = scan_findings(path)
    assert ([c[:2] for c in list_condition_tuples(finding)], finding.rows) == (
        [("time_format", ">="), ("time_format", "<=")],
        300,
    )
    assert_cells_attributed(path, tables("scan", path)["t"])


def test_ordered_values_give_ranges_and_never_lists():
    age = np.random.default_rng(0).integers(14, 60, ROW_COUNT)
    (finding,) = scan_findings(pd.DataFrame({"age": age, "x": build_readings(age <= 17)}))
    assert list_condition_tuples(finding) == [("age", "<=", 17)]


@pytest.mark.parametrize("sensors", [4, 150])  # the larger table is sampled
def test_many_outages_make_one_finding(sensors):
    sensor, day = np.divmod(np.arange(sensors * 1600), 1600)
    outages = [
        (s, start, 60 + 10 * (s % 4) + start // 100)
        for s in range(sensors)
        for start in (150 + 90 * (s % 7), 900 + 70 * (s % 9))
    ]
    outages[3] = (1, 1000, 300)
    is_down = np.zeros(len(day), bool)
    for sensor_index, start, length in outages:
        is_down[sensor_index * 1600 + start :][:length] = True
    frame = pd.DataFrame(
        {
            "site": pd.Series(sensor).map("s{}".format),
            "day": DAYS[day].to_numpy(),
            "x": build_readings(is_down),
        }
    )
    (finding,) = scan_findings(frame.sample(frac=1, random_state=0))
    assert (finding.kind, finding.verdict, finding.rows) == ("outage", "mistake", is_down.sum())
    assert (finding.details.outages.count, finding.details.outages.longest_rows) == (
        len(outages),
        300,
    )
    assert [c.value for c in finding.details.outages.longest] == ["s1", DAYS[1000], DAYS[1299]]


def test_entity_that_often_lacks_a_value_has_no_outages():
    sensor, day = np.divmod(np.arange(ROW_COUNT), 300)
    is_missing = (sensor == 2) & draw_mask(0.8)
    frame = pd.DataFrame(
        {"site": sensor.astype(str), "day": DAYS[day].to_numpy(), "x": build_readings(is_missing)}
    )
    assert [list_condition_tuples(finding) for finding in scan_findings(frame)] == [
        [("site", "=", "2")]
    ]


def test_column_order_changes_nothing():
    rng = np.random.default_rng(0)
    kind = rng.choice(["a", "b", "c"], ROW_COUNT)
    frame = pd.DataFrame({
        "kind": kind, "same": np.char.upper(kind), "day": DAYS, "p": build_readings(kind == "a"),
        "q": build_readings(draw_mask(0.1)), "r": build_readings(draw_mask(0.1) | (DAYS > "2021-01-01")), "s": build_readings(draw_mask(0.05)),
    })  # fmt: skip
    one, other = (
        {(f.id, f.verdict, f.rows, f.conditions) for f in scan_findings(variant)}
        for variant in (frame, frame[frame.columns[::-1]])
    )
    assert one == other
