"""Each mechanism of missing values gets its verdict, through a whole scan."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.scanning.frames import ROW_COUNT, build_readings, draw_mask, scan_findings

INDEX = np.arange(ROW_COUNT)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(INDEX // 8, "D")
COLORS = np.array([f"shade {chr(97 + index)}" for index in range(14)])


def draw_from(values, seed=0):
    return pd.Series(np.random.default_rng(seed).choice(values, ROW_COUNT))


def build_pending_shipments():
    shipped = pd.Series(DAYS + pd.to_timedelta(draw_from([2, 4, 9]), "D"))
    return {"ordered": DAYS, "x": shipped.mask(shipped > DAYS.max())}


def build_failed_lookup():
    code = draw_from(range(80))
    return {"code": code.map("k{}x".format), "x": (code * 7 + 1000).mask(code % 10 == 3)}


MECHANISMS = {
    "optional field": ("intended", lambda: {"x": build_readings(draw_mask(0.8))}),
    "tick-box": ("intended", lambda: {"x": pd.Series(["yes"] * ROW_COUNT).mask(draw_mask(0.2))}),
    "field of one kind": ("intended", lambda: {"kind": (k := draw_from(["a", "b", "c"])), "x": build_readings((k != "a") | draw_mask(0.05, 3))}),
    "zero count": ("intended", lambda: {"n": (n := draw_from(range(9))), "x": build_readings(n == 0)}),
    "either or": ("intended", lambda: {"x": build_readings(draw_mask(0.2)), "other": build_readings(~draw_mask(0.2))}),
    "slot": ("leaning to intended", lambda: {"first": draw_from(COLORS), "x": draw_from(COLORS, 1).mask(draw_mask(0.2, 2))}),
    "added later": ("intended", lambda: {"day": DAYS, "x": build_readings(INDEX < 400)}),
    "pending event": ("intended", build_pending_shipments),
    "event that comes with age": ("leaning to intended", lambda: {"year": 1900 + INDEX // 24, "x": build_readings(np.random.default_rng(0).random(ROW_COUNT) < (INDEX / ROW_COUNT * 1.3) ** 3)}),
    "dead sensor": ("mistake", lambda: {"day": DAYS, "x": build_readings(INDEX >= 800)}),
    "hole": ("mistake", lambda: {"day": DAYS, "x": build_readings((INDEX >= 800) & (INDEX < 960))}),
    "one source": ("mistake", lambda: {"from": (k := draw_from(COLORS)), "x": build_readings(k == COLORS[3])}),
    "few lost values": ("mistake", lambda: {"full": build_readings(draw_mask(0)), "x": build_readings(draw_mask(0.01))}),
    "failed lookup": ("mistake", build_failed_lookup),
    "no evidence": ("unexplained", lambda: {"x": build_readings(draw_mask(0.2))}),
}  # fmt: skip


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("hide_names", [False, True])
def test_mechanism_gets_its_verdict(mechanism, hide_names):
    expected, build_columns = MECHANISMS[mechanism]
    frame = pd.DataFrame(build_columns())
    names = {name: f"c{index}" if hide_names else name for index, name in enumerate(frame)}
    finding = next(f for f in scan_findings(frame.rename(columns=names)) if names["x"] in f.columns)
    if expected == "leaning to intended":  # real columns of this kind are sometimes defects
        assert finding.assessment.defect_probability < 0.4
    else:
        assert finding.verdict == expected, finding.assessment.feature_values

    assert finding.reasons[0].endswith(".")


def test_column_that_stops_gives_the_date_as_its_reason():
    (finding,) = scan_findings(pd.DataFrame(MECHANISMS["dead sensor"][1]()))
    assert "x was always filled until 2024-04-10." in finding.reasons[:2]


def test_empty_column_is_a_mistake_only_beside_full_siblings():
    frame = pd.DataFrame({"count of cars hit": INDEX, "count of bikes hit": np.nan, "fax": np.nan})
    verdicts = {finding.columns: finding.verdict for finding in scan_findings(frame)}
    assert verdicts == {("count of bikes hit",): "mistake", ("fax",): "unexplained"}


@pytest.mark.parametrize("rate", [0.01, 0.03, 0.08, 0.2, 0.35])
def test_name_alone_decides_no_verdict(rate):
    verdicts = {
        scan_findings(pd.DataFrame({"n": INDEX, name: build_readings(draw_mask(rate))}))[0].verdict
        for name in ("price", "duration", "duration_seconds", "c1")
    }
    assert len(verdicts) == 1


def test_confident_fix_outranks_a_slightly_larger_doubtful_one():
    frame = pd.DataFrame(
        {
            "day": DAYS,
            "x": build_readings(INDEX >= ROW_COUNT - 80),
            "y": build_readings(draw_mask(0.045)),
        }
    )
    first, second = nullbayes.fixes(frame).report().fixes
    assert (first.columns, second.columns, first.rows < second.rows) == (("x",), ("y",), True)


def test_few_cells_do_not_outrank_a_large_loss():
    frame = pd.DataFrame(
        {"day": DAYS, "x": build_readings(INDEX >= 1600), "y": build_readings(INDEX == 7)}
    )
    assert [fix.columns for fix in nullbayes.fixes(frame).report().fixes] == [("x",), ("y",)]


def test_value_that_the_parent_holds_is_a_mistake():
    customers = pd.DataFrame({"id": range(300), "country": draw_from(COLORS)[:300]})
    key = draw_from(range(300), 1)
    country = customers.country[key].reset_index(drop=True).mask(key % 15 == 4)
    orders = pd.DataFrame({"customer_id": key, "country": country})
    (finding,) = scan_findings({"customers": customers, "orders": orders})
    assert finding.verdict == "mistake"
    assert "customers.country has the value." in finding.reasons


@pytest.mark.parametrize("photo_share", [0.04, 0.3])
def test_alternative_foreign_keys_are_both_intended(photo_share):
    is_on_photo = draw_mask(photo_share)
    comments = pd.DataFrame({
        "id": INDEX,
        "post_id": draw_from(range(200)).astype("Int64").mask(is_on_photo),
        "photo_id": draw_from(range(40), 1).astype("Int64").mask(~is_on_photo),
    })  # fmt: skip
    parents = {"posts": pd.DataFrame({"id": range(200)}), "photos": pd.DataFrame({"id": range(40)})}
    assert [f.verdict for f in scan_findings({"comments": comments, **parents})] == ["intended"] * 2


def test_new_segment_beside_a_mark_is_suspect(tmp_path):
    desk = draw_from(list("ABCDEF"))
    seat = draw_from(range(300), 1).mask(
        desk.isin(["A", "B"]) | ((desk == "F") & draw_mask(0.7, 2))
    )
    config = tmp_path / "nullbayes.toml"
    config.write_text(
        """tables.data.marks = {verdict = "intended", columns = "seat", where = "desk in ('A', 'B')"}"""
    )
    _, finding = scan_findings(pd.DataFrame({"desk": desk, "seat": seat}), config=config)
    assert finding.conditions[0].value == "F"
    assert finding.verdict != "intended"
    assert finding.assessment.feature_values["beside_mark"] == 1


def test_field_extracted_by_a_view_gets_the_cause_that_a_table_would():
    payloads = np.where(INDEX < 1800, '{"plan": "' + draw_from(COLORS) + '"}', "{}")
    with duckdb.connect() as connection:
        connection.from_df(pd.DataFrame({"day": DAYS, "payload": payloads})).create("events")
        connection.execute("CREATE VIEW plans AS SELECT day, payload->>'plan' AS plan FROM events")
        stored, finding = sorted(scan_findings(connection), key=lambda finding: finding.table)
    assert (stored.columns, stored.conditions) == (("payload.plan",), finding.conditions)
    assert (finding.table, finding.verdict, finding.rows) == ("plans", "mistake", 600)
    assert [(c.column, c.op) for c in finding.conditions] == [("day", ">=")]


def test_attribute_value_table_has_one_fix():
    attribute, site = (
        draw_from([f"attribute {n}" for n in range(10, 30)]),
        draw_from(list("abcde"), 1),
    )
    attribute = attribute.mask(INDEX % 12 == 0, "attribute 10")
    is_number, is_lost = attribute < "attribute 22", (attribute == "attribute 10") & (site == "c")
    frame = pd.DataFrame({
        "site": site,
        "attribute": attribute,
        "number": build_readings(~is_number | is_lost),
        "text": draw_from(["low", "normal", "high"], 2).mask(is_number),
        "unit": ("unit of " + attribute.str[-1]).where(is_number),
    })  # fmt: skip
    fixes = nullbayes.fixes(frame).report().fixes
    assert [(fix.verdict, fix.columns, fix.rows) for fix in fixes] == [
        ("mistake", ("number",), is_lost.sum())
    ]


def test_gap_in_a_table_of_two_rows_is_left_to_the_user():
    (finding,) = scan_findings(pd.DataFrame({"a": [1, 2], "b": [None, 3]}))
    assert finding.verdict == "unexplained"
