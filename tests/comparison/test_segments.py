"""The segments that `diff` names for a rise."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.scanning import rise_search


def generate_trips(seed=0, row_count=6_000):
    """Return trips whose fares are often missing in one zone, which no test changes."""
    rng = np.random.default_rng(seed)
    trips = pd.DataFrame(
        {
            "way": rng.choice(["bus", "tram", "rail", "ferry"], row_count),
            "zone": rng.choice(list("abcdef"), row_count),
            "distance": rng.permutation(row_count) * 3.5,
            "fare": rng.random(row_count),
            "tip": rng.random(row_count),
        }
    )
    is_missing = rng.random(row_count) < np.where(trips.zone == "a", 0.5, 0.05)
    return trips.assign(fare=trips.fare.mask(is_missing))


def erase_fares(trips, mask):
    return trips.assign(fare=trips.fare.mask(mask))


def list_segments(before, after):
    findings = nullbayes.diff(before, after).to_dict()["findings"]
    return sorted(
        sorted((c["column"], c["op"], c.get("value")) for c in finding["conditions"])
        for finding in findings
        if finding["severity"] == "fail"
    )


@pytest.fixture(params=["rows", "grouped counts"])
def search_input(request, monkeypatch):
    if request.param == "grouped counts":
        monkeypatch.setattr(rise_search, "_SAMPLE_ROW_BOUNDS", (2_000, 2_000))


@pytest.mark.usefixtures("search_input")
def test_segment_of_the_rise_is_named_with_exact_counts():
    before, after = generate_trips(), generate_trips(1)
    after = erase_fares(after, (after.way == "tram") & (after.index % 4 == 0))
    (finding,) = nullbayes.diff(before, after).to_dict()["findings"]
    assert finding["conditions"] == [{"column": "way", "op": "=", "value": "tram"}]
    old, new = (frame.fare[frame.way == "tram"] for frame in (before, after))
    assert finding["segment"] == {
        "missing_before": old.isna().sum(),
        "missing_after": new.isna().sum(),
        "rows_before": len(old),
        "rows_after": len(new),
    }


@pytest.mark.usefixtures("search_input")
def test_each_of_two_segments_has_a_finding():
    after = generate_trips(1)
    after = erase_fares(after, (after.way + after.zone).isin(["tramb", "raile"]))
    assert list_segments(generate_trips(), after) == [
        [("way", "=", "rail"), ("zone", "=", "e")],
        [("way", "=", "tram"), ("zone", "=", "b")],
    ]


@pytest.mark.usefixtures("search_input")
def test_uniform_rise_has_no_segment():
    after = generate_trips(1)
    assert list_segments(generate_trips(), erase_fares(after, after.index % 5 == 0)) == [[]]


@pytest.mark.usefixtures("search_input")
def test_range_of_a_continuous_column_is_named():
    after = generate_trips(1)
    ((condition,),) = list_segments(generate_trips(), erase_fares(after, after.distance >= 17_500))
    assert condition == ("distance", ">=", pytest.approx(17_500, abs=100))


@pytest.mark.parametrize("has_key", [False, True])
def test_column_that_rose_in_the_same_rows_is_no_cause(has_key):
    before = generate_trips().reset_index(names="trip_id") if has_key else generate_trips(1)
    after = before if has_key else generate_trips()
    is_lost = after.index % 5 == 0
    after = erase_fares(after, is_lost).assign(tip=after.tip.mask(is_lost))
    assert list_segments(before, after) == [[], []]


def test_matched_rows_locate_a_loss_that_barely_changes_the_rate():
    before = generate_trips().reset_index(names="trip_id")
    lost = before[(before.way == "tram") & before.fare.notna()].sample(25, random_state=0)
    after = erase_fares(before, before.index.isin(lost.index))
    assert list_segments(before, after) == [[("way", "=", "tram")]]


@pytest.mark.usefixtures("search_input")
def test_segment_is_found_between_two_engines(tmp_path):
    before, after = generate_trips(), generate_trips(1)
    for frame in (before, after):
        frame["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.index % 20, "D")
    with sqlite3.connect(database := tmp_path / "before.sqlite") as connection:
        before.rename(columns=str.upper).to_sql("trips", connection, index=False)
    after = erase_fares(after, after.way == "ferry")
    assert list_segments(database, after) == [[("way", "=", "ferry")]]


def test_segment_whose_scan_id_is_listed_as_expected_passes(tmp_path):
    before = generate_trips()
    after = before.assign(tip=before.tip.mask(before.way == "tram"))
    (table,) = nullbayes.scan(after).to_dict()["tables"]
    (finding_id,) = (f["id"] for f in table["fixes"] + table["rules"] if f["columns"] == ["tip"])
    config = tmp_path / "nullbayes.toml"
    config.write_text(f'[tables.{table["name"]}]\nexpected = ["{finding_id}"]\n')
    assert nullbayes.diff(before, after).status == "fail"
    assert nullbayes.diff(before, after, config=config).status == "pass"


def test_each_segment_of_one_rise_counts_its_own_losses():
    before = generate_trips().reset_index(names="trip_id")
    masks = {
        "tram": (before.way == "tram") & (before.zone == "b"),
        "bus": (before.way == "bus") & (before.zone == "c"),
    }
    after = erase_fares(before, masks["tram"] | masks["bus"])
    result = nullbayes.diff(before, after)
    findings = result.to_dict()["findings"]
    expected = {way: (mask & before.fare.notna()).sum() for way, mask in masks.items()}
    assert {f["conditions"][0]["value"]: f["lost"] for f in findings} == expected
    assert {finding["lost_in_table"] for finding in findings} == {sum(expected.values())}
    assert result.to_html().count(findings[0]["accept"]) == 2
