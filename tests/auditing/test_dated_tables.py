from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.auditing.shop import DATED_CONFIG, START, format_day, generate_orders, mask_cells
from tests.stores import SOURCE_KINDS


def generate_day_without_app_emails(day):
    frame = generate_orders(day)
    return mask_cells(frame, ["email", "total"], frame.channel == "app")


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_first_audit_reports_columns_segment_and_start_date(shop, kind):
    shop.kind = kind
    shop.start().append_rows(*map(generate_day_without_app_emails, (30, 31, 32)))
    (finding,) = shop.audit(1)
    newest = generate_day_without_app_emails(32)
    assert finding["columns"] == ["email", "total"]
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "app"}]
    assert finding["since"] == format_day(30)
    assert finding["rate"] in (newest.email.isna().mean(), newest.total.isna().mean())
    assert "100% of the rows where channel = 'app'" in finding["message"]


def test_finding_retains_its_id_until_resolved(shop):
    assert shop.start().audit(0) == []
    runs = [shop.append_rows(generate_orders(30, email=0.2)).audit(1), shop.audit(1)]
    runs += [
        shop.append_rows(generate_orders(31, email=0.2)).audit(1),
        shop.append_rows(generate_orders(32)).audit(0),
    ]
    assert [f["state"] for (f,) in runs] == ["new", "ongoing", "ongoing", "resolved"]
    assert len({(f["id"], f["since"]) for (f,) in runs}) == 1
    assert runs[0][0]["conditions"] == []
    assert shop.append_rows(generate_orders(33)).audit(0) == []


def test_segment_with_a_constant_missing_rate_is_not_reported(shop):
    def generate_day(number, **rates):
        frame = generate_orders(number, **rates)
        return mask_cells(frame, ["email"], frame.channel == "shop")

    shop.configure(DATED_CONFIG)
    (finding,) = shop.append_rows(*map(generate_day, range(20)), generate_day(20, email=0.4)).audit(
        1
    )
    assert all("shop" not in c["value"] or c["op"] == "not in" for c in finding["conditions"])


def test_long_incident_does_not_enter_the_baseline(shop):
    shop.configure(DATED_CONFIG)
    shop.append_rows(*(generate_orders(day, 300) for day in range(20))).audit(0)
    for first in (20, 70, 120):
        (finding,) = shop.append_rows(
            *(generate_orders(first + d, 300, email=0.4) for d in range(50))
        ).audit(1)
    assert (finding["state"], finding["since"]) == ("ongoing", format_day(20))


def test_anomalous_day_between_audits_is_reported_once(shop):
    shop.start().audit(0)
    (finding,) = shop.append_rows(generate_orders(30, email=0.3), generate_orders(31)).audit(1)
    assert finding["since"] == format_day(30)
    assert shop.append_rows(generate_orders(32), generate_orders(30, 5)).summarize_audit(0) == [
        ("resolved", "rate", "email")
    ]
    assert shop.append_rows(generate_orders(33), generate_orders(30, 6)).summarize_audit(0) == []


def test_incident_before_the_first_audit_is_not_reported_and_not_in_the_baseline(shop):
    shop.start(20).append_rows(generate_orders(20, email=0.9), *map(generate_orders, range(21, 25)))
    assert shop.audit(0) == []
    assert shop.append_rows(generate_orders(25, email=0.08)).summarize_audit(1) == [
        ("new", "rate", "email")
    ]


def test_incomplete_day_fails_only_beyond_its_expected_total(shop):
    def compress_to_early_hours(frame):
        midnight = frame["at"].dt.normalize()
        return frame.assign(at=midnight + (frame["at"] - midnight) / 3)

    shop.start().audit(0)
    night = compress_to_early_hours(generate_orders(30, 150, email=0.12))
    assert shop.append_rows(night).audit(0) == []
    assert f"{format_day(30)} is still loading" in shop.run("audit").prose
    assert shop.append_rows(generate_orders(30, 850, email=0.12)).summarize_audit(1) == [
        ("new", "rate", "email")
    ]
    assert shop.append_rows(
        compress_to_early_hours(generate_orders(31, 8, email=0))
    ).summarize_audit(1) == [("ongoing", "rate", "email")]
    assert shop.append_rows(compress_to_early_hours(generate_orders(31, 400))).summarize_audit(
        0
    ) == [("resolved", "rate", "email")]
    assert shop.append_rows(
        generate_orders(31, 600), compress_to_early_hours(generate_orders(32, 300, phone=1))
    ).summarize_audit(1) == [("new", "rate", "phone")]


def test_late_rows_are_tested_despite_outlying_dates(shop):
    outliers = generate_orders(0, 3).assign(at=pd.to_datetime(["2099-01-01", "1970-01-01", None]))
    shop.start().append_rows(outliers).audit(0)
    (finding,) = shop.append_rows(generate_orders(30), generate_orders(26, 500, city=1)).audit(1)
    assert (finding["columns"], finding["since"]) == (["city"], format_day(26))
    assert shop.append_rows(generate_orders(31, email=0.2)).summarize_audit(1)[0] == (
        "new",
        "rate",
        "email",
    )


def test_baseline_depends_on_the_weekday(shop):
    def generate_day(number):
        return generate_orders(number, phone=0.3 if number % 7 > 4 else 0.05)

    shop.configure(DATED_CONFIG)
    shop.append_rows(*map(generate_day, range(32))).audit(0)
    assert shop.append_rows(*map(generate_day, range(32, 35))).audit(0) == []
    assert shop.append_rows(generate_orders(35, phone=0.3)).summarize_audit(1) == [
        ("new", "rate", "phone")
    ]


def test_newly_correlated_columns_are_reported_together(shop):
    frame = generate_orders(30)
    frame["city"] = pd.Series("Oslo", frame.index).mask(frame.phone.isna())
    assert shop.start().append_rows(frame).summarize_audit(1) == [
        ("new", "together", "phone", "city")
    ]


def test_new_pattern_is_reported_unless_caused_by_a_repair(shop):
    def generate_day(number, phone_only_share=0.0, city=True):
        frame = generate_orders(number, 2000, phone=0, city=0)
        draws = np.random.default_rng(number).random(2000)
        frame = mask_cells(frame, ["phone", "city"] if city else ["phone"], draws < 0.4)
        return mask_cells(frame, ["phone"], draws > 1 - phone_only_share)

    shop.configure(DATED_CONFIG)
    shop.append_rows(*map(generate_day, range(20))).audit(0)
    assert shop.append_rows(generate_day(20, phone_only_share=0.018)).summarize_audit(1) == [
        ("new", "pattern", "phone")
    ]
    assert shop.append_rows(generate_day(21, city=False)).summarize_audit(0) == [
        ("resolved", "pattern", "phone")
    ]


def test_independent_incidents_produce_separate_findings(shop):
    findings = (
        shop.start().append_rows(generate_orders(30, email=0.2, total=0.3)).summarize_audit(1)
    )
    assert findings == [("new", "rate", "email"), ("new", "rate", "total")]


def test_placeholder_increase_is_reported_with_its_segment(shop):
    frame = generate_orders(30)
    frame.loc[frame.channel == "web", ["city", "total"]] = ["  ", -999]
    (finding,) = shop.start().append_rows(frame).audit(1)
    assert (finding["kind"], finding["columns"]) == ("placeholders", ["city", "total"])
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "web"}]


def test_exempt_rows_cause_no_drift(shop):
    def generate_day(number, shops):
        frame = generate_orders(number, email=0)
        frame["channel"] = np.where(np.arange(1000) < shops, "shop", "web")
        return mask_cells(frame, ["email"], frame.channel == "shop")

    rule = "[[tables.orders.rules]]\ncolumns = 'email'\nrequired_unless = \"channel = 'shop'\""
    shop.configure(f"{DATED_CONFIG}fills_later = 'total'\n{rule}")
    assert (
        shop.append_rows(
            *(generate_day(d, 100) for d in range(20)), generate_day(20, 600).assign(total=None)
        ).audit(0)
        == []
    )


def test_accept_starts_a_new_baseline(shop):
    (finding,) = (
        shop.start()
        .append_rows(generate_orders(30, email=0.2), generate_orders(31, email=0.2))
        .audit(1)
    )
    assert shop.run("accept", "nonesuch").code == 2
    assert shop.run("accept", finding["id"]).code == 0
    assert shop.audit(0) == shop.append_rows(generate_orders(32, email=0.2)).audit(0) == []
    (finding,) = shop.append_rows(generate_orders(33, email=0.6)).audit(1)
    assert (finding["state"], finding["since"]) == ("new", format_day(33))


def test_run_without_growth_is_reported_as_stalled(shop):
    shop.start(5).audit(0)
    for day in (5, 6, 7):
        shop.append_rows(generate_orders(day)).audit(0)
    assert shop.summarize_audit(0) == [("new", "stalled")]
    shop.configure(f"checks.stalled = 'fail'\n{DATED_CONFIG}")
    assert shop.summarize_audit(1) == [("new", "stalled")]
    assert shop.append_rows(generate_orders(8)).summarize_audit(0) == [("resolved", "stalled")]
    assert shop.summarize_audit(0) == []  # such a pause has now been seen to end


@pytest.mark.parametrize("kind", ["parquet", "sqlite"])
def test_freshness_is_compared_with_the_current_time(shop, kind):
    shop.kind = kind
    shop.start(3, DATED_CONFIG + "freshness = '36h'").append_rows(generate_orders(50_000, 1))
    assert shop.summarize_audit(1) == [("new", "stale")]
    today = (datetime.now(UTC).date() - START).days
    assert shop.append_rows(generate_orders(today)).summarize_audit(0) == [("resolved", "stale")]


@pytest.mark.parametrize(("period", "since"), [("week", "2024-04-01"), ("month", "2024-04-01")])
def test_weekly_and_monthly_periods_report_their_first_day(shop, period, since):
    shop.configure(f"{DATED_CONFIG}period = '{period}'")
    days = [generate_orders(day, 50, email=0.02 if day < 91 else 0.6) for day in range(119)]
    assert shop.append_rows(*days).audit(1)[0]["since"] == since


def test_trends_include_each_rate_and_its_band(shop):
    shop.start().append_rows(generate_orders(30, email=0.2))
    (trend,) = [t for t in nullbayes.audit(shop.config).trends if t.column == "email"]
    assert [p.rate for p in trend.points] == [day.email.isna().mean() for day in shop.days]
    assert [p.at for p in trend.points if p.failed] == [format_day(30)]
    assert trend.points[0].high is None
    assert trend.points[-1].low < 0.02 < trend.points[-1].high < 0.06


def test_reruns_during_an_incident_are_not_reported_as_stalled(shop):
    shop.start(8).audit(0)
    for day in (8, 9, 10):
        shop.append_rows(generate_orders(day)).audit(0)
    shop.append_rows(generate_orders(11, email=0.5))
    assert [len(shop.audit(1)) for _ in range(3)] == [1, 1, 1]
    shop.days.pop()
    assert shop.append_rows(generate_orders(11)).summarize_audit(0) == [
        ("resolved", "rate", "email")
    ]


def test_dropped_time_column_resolves_no_finding(shop):
    shop.start(8).append_rows(generate_orders(8, email=0.5)).audit(1)
    assert shop.replace(generate_orders(9).drop(columns="at")).summarize_audit(1) == [
        ("new", "schema", "at")
    ]
    shop.run("accept")
    assert "No column 'at'" in shop.run("audit").err


@pytest.mark.parametrize("type_", ["datetime64[ns]", "datetime64[us, UTC]", "date32[pyarrow]"])
def test_drift_is_detected_for_each_time_column_type(shop, type_):
    frame = pd.concat([*map(generate_orders, range(8)), generate_orders(8, email=0.5)])
    times = frame["at"].dt.tz_localize("UTC") if "UTC" in type_ else frame["at"]
    shop.configure(DATED_CONFIG)
    assert shop.append_rows(frame.assign(at=times.astype(type_))).audit(1)[0][
        "since"
    ] == format_day(8)
