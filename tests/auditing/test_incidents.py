"""Realistic incidents, each audited with the configuration that `init` writes."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.auditing.shop import DATED_CONFIG, format_day, generate_orders, mask_cells

DAYS, ROWS = 24, 1200


def generate_day(number, rows=ROWS, **rates):
    frame = generate_orders(number, rows, **{"email": 0.03, **rates})
    rng = np.random.default_rng([number, 1])
    frame["tenant"] = np.char.add("t", rng.integers(40, size=rows).astype(str))
    frame["channel"] = rng.choice(["web", "app", "shop"], rows, p=[0.6, 0.3, 0.1])
    frame["origin"] = pd.Series(rng.choice(["ad", "mail", "organic"], rows)).mask(
        rng.random(rows) < 0.4
    )
    frame["note"] = [f"note {n}" for n in rng.integers(10**6, size=rows)]
    frame["due"] = frame["at"] + pd.to_timedelta(rng.integers(10**7, size=rows), "s")
    return frame


class NightlyAudit:
    """A table in memory, which `init` has seen."""

    def __init__(self, directory, days, **settings):
        self.days = list(days)
        self.init = nullbayes.init(pd.concat(self.days), {"history": directory / "h", **settings})
        self.config = self.init.config

    def audit(self, *frames):
        self.days += frames
        self.frame = pd.concat(self.days, ignore_index=True)
        self.result = nullbayes.audit(self.config, self.frame)
        assert not self.result.errors
        return self.result.findings

    def summarize_audit(self, *frames):
        return [(f.state, f.severity, f.kind, *f.columns) for f in self.audit(*frames)]

    def fetch_rows(self, finding):
        return duckdb.from_df(self.frame).filter(finding.where).df()


@pytest.fixture(scope="module")
def initialized_audit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("healthy")
    return NightlyAudit(directory, map(generate_day, range(DAYS))), directory / "h"


@pytest.fixture
def nightly(initialized_audit, tmp_path):
    copy = object.__new__(NightlyAudit)
    (original, history) = initialized_audit
    (tmp_path / "h").write_bytes(history.read_bytes())
    copy.days = list(original.days)
    copy.config = {**original.config, "history": tmp_path / "h"}
    return copy


def generate_day_without(number, column, **segment):
    frame = generate_day(number)
    ((name, value),) = segment.items()
    return mask_cells(frame, [column], frame[name] == value)


def test_second_fault_is_not_attributed_to_the_complement_of_an_open_one(tmp_path):
    nightly = NightlyAudit(tmp_path, map(generate_day, range(10)))
    nightly.audit(*(generate_day_without(day, "email", channel="web") for day in range(10, 14)))
    frame = generate_day_without(14, "email", channel="web")
    findings = nightly.audit(mask_cells(frame, ["email"], frame["origin"] == "ad"))
    segments = {(c.column, c.value) for finding in findings for c in finding.conditions}
    assert segments == {("channel", "web"), ("origin", "ad")}


def test_column_lost_in_one_tenant_is_reported_with_that_segment(nightly):
    (finding,) = nightly.audit(generate_day_without(DAYS, "email", tenant="t7"))
    assert [(c.column, c.value) for c in finding.conditions] == [("tenant", "t7")]
    assert (finding.since, finding.segment_rate, nightly.result.status) == (
        format_day(DAYS),
        1,
        "fail",
    )
    assert (
        finding.rows == len(nightly.fetch_rows(finding)) == (nightly.days[-1].tenant == "t7").sum()
    )
    assert finding.trend.points[-1].rate == 1 > finding.trend.points[-1].high
    # A night on which it has no rows resolves nothing, and another tenant is another incident.
    assert nightly.summarize_audit(generate_day(DAYS + 1).query("tenant != 't7'"))[0] == (
        "ongoing",
        "fail",
        "rate",
        "email",
    )
    nightly.audit(generate_day_without(DAYS + 2, "email", tenant="t7"))
    other = nightly.audit(generate_day_without(DAYS + 3, "email", tenant="t9"))
    reported = {(f.state, f.conditions[0].value) for f in other if f.kind == "rate"}
    assert reported == {("new", "t9"), ("resolved", "t7")}


def test_sparse_column_lost_in_a_small_segment_is_tracked_until_resolved(nightly):
    runs = [
        nightly.audit(generate_day_without(DAYS + n, "origin", channel="shop")) for n in range(4)
    ]
    runs.append(nightly.audit(generate_day(DAYS + 4)))
    assert [f.state for (f,) in runs] == ["new", "ongoing", "ongoing", "ongoing", "resolved"]
    assert runs[-1][0].message == "origin is healthy again where channel = 'shop'."


def test_new_segment_is_compared_with_the_table_baseline(nightly):
    frame = generate_day(DAYS)
    frame.loc[:19, ["tenant", "phone"]] = "new", None
    (finding,) = nightly.audit(frame)
    assert (finding.columns, finding.conditions[0].value) == (("phone",), "new")


def test_small_increase_is_detected_over_several_runs(nightly):
    for night in range(4):
        frame = generate_day(DAYS + night)
        findings = nightly.audit(mask_cells(frame, ["origin"], frame.index % 10 == 0))
        assert bool(findings) <= (night > 0)
    assert [(f.columns, f.since) for f in findings] == [(("origin",), format_day(DAYS))]


def test_earlier_outage_is_marked_and_does_not_widen_the_band(tmp_path):
    outage = range(8, 15)
    nightly = NightlyAudit(
        tmp_path, (generate_day(n, total=0.3 if n in outage else 0.003) for n in range(DAYS))
    )
    assert "look like mistakes" in " ".join(repr(nightly.init).split())
    assert nightly.summarize_audit(generate_day(DAYS, total=0.04)) == [
        ("new", "fail", "rate", "total")
    ]
    (trend,) = (t for t in nightly.result.trends if t.column == "total")
    assert [p.at for p in trend.points if p.outage] == list(map(format_day, outage))


def test_undated_rows_are_reported_with_related_columns(tmp_path):
    def generate_baseline_day(number):
        return mask_cells(frame := generate_day(number), ["at"], frame.index < 3)

    nightly = NightlyAudit(tmp_path, map(generate_baseline_day, range(DAYS)))
    broken = mask_cells(generate_baseline_day(DAYS), ["at", "phone"], np.arange(ROWS) < 100)
    assert nightly.summarize_audit(broken) == [("new", "fail", "undated", "at", "phone")]
    assert nightly.summarize_audit() == [("ongoing", "fail", "undated", "at", "phone")]
    assert nightly.summarize_audit(generate_baseline_day(DAYS + 1)) == [
        ("resolved", "fail", "undated", "at", "phone")
    ]


@pytest.mark.parametrize(
    ("column", "value", "shown"),
    [
        ("note", "TBD", "the placeholder 'TBD'"),
        ("city", "#N/A", "the placeholder '#N/A'"),
        ("total", 9999.9, "9999.9"),
        ("total", 0.5, "taken over total: 0.5"),
        ("note", "see above", "the placeholder 'see above'"),
        ("due", pd.Timestamp("1899-12-30"), "1899-12-30"),
    ],
)
def test_dominant_new_value_is_reported(nightly, column, value, shown):
    frame = generate_day(DAYS)
    frame.loc[frame.index % 5 < 3, column] = value
    (finding,) = nightly.audit(frame)
    assert (finding.severity, finding.columns, finding.rows) == ("fail", (column,), 0.6 * ROWS)
    assert shown in finding.message
    assert len(nightly.fetch_rows(finding)) == finding.rows
    assert [f.state for f in nightly.audit(generate_day(DAYS + 1))] == ["resolved"]


def test_coalesced_missing_values_are_reported_but_imputed_ones_are_not(nightly):
    assert nightly.audit(generate_day(DAYS).assign(origin=lambda f: f.origin.ffill())) == ()
    (finding,) = nightly.audit(generate_day(DAYS + 1).fillna({"origin": "organic"}))
    assert (finding.severity, finding.kind, nightly.result.status) == ("warn", "filled", "pass")
    assert "'organic'" in finding.message


def test_volume_drop_is_reported_for_table_and_segment(nightly):
    assert nightly.summarize_audit(generate_day(DAYS, ROWS // 10)) == [("new", "warn", "volume")]
    assert nightly.summarize_audit(generate_day(DAYS + 1)) == [("resolved", "warn", "volume")]
    (finding,) = nightly.audit(generate_day(DAYS + 2).query("channel != 'web'"))
    assert (finding.severity, finding.conditions[0].value) == ("warn", "web")
    assert "got no row where channel = 'web'" in finding.message


def test_erased_old_values_are_reported_until_restored(tmp_path):
    nightly = NightlyAudit(tmp_path, (generate_day(n, 150) for n in range(110)))
    for old in (60, 2):  # inside the periods that are counted one by one, and before them
        before = nightly.days[old]
        nightly.days[old] = before.assign(city=None)
        (finding,) = nightly.audit(generate_day(len(nightly.days), 150))
        assert (finding.state, finding.severity, finding.kind) == ("new", "fail", "erased")
        assert f"{before.city.count()} values of city" in finding.message
        assert set(before.id) <= set(nightly.fetch_rows(finding).id)
        assert [f.state for f in nightly.audit(generate_day(len(nightly.days), 150))] == ["ongoing"]
        nightly.days[old] = before
        assert [f.state for f in nightly.audit()] == ["resolved"]


def test_monthly_spike_is_expected_only_on_its_day(tmp_path):
    def generate_baseline_day(number):
        return generate_day(number, 300, phone=0.5 if format_day(number).endswith("-01") else 0.08)

    nightly = NightlyAudit(tmp_path, map(generate_baseline_day, range(20, 121)))
    assert (
        nightly.audit(generate_baseline_day(121)) == nightly.audit(generate_baseline_day(122)) == ()
    )
    assert nightly.summarize_audit(generate_day(123, 300, phone=0.5)) == [
        ("new", "fail", "rate", "phone")
    ]


def test_fill_delay_is_learned_and_its_increase_is_reported(tmp_path):
    nightly = NightlyAudit(tmp_path, [*map(generate_day, range(DAYS)), generate_day(DAYS, city=1)])
    assert nightly.audit() == ()
    for number in range(DAYS + 1, DAYS + 3):
        nightly.days[-1] = generate_day(number - 1)
        assert nightly.audit(generate_day(number, city=1)) == ()
    (finding,) = nightly.audit(generate_day(DAYS + 3, city=1))
    assert (finding.severity, finding.since, finding.rows) == ("fail", format_day(DAYS + 2), ROWS)
    nightly.days[-2:] = map(generate_day, (DAYS + 2, DAYS + 3))
    assert [f.state for f in nightly.audit(generate_day(DAYS + 4, city=1))] == ["resolved"]


def test_transient_value_of_new_rows_is_not_reported(tmp_path):
    def generate_table(days):
        return [
            generate_day(n, 300).assign(
                status=lambda f, n=n: f.tenant.where(f.index % 5 < 1 + 4 * (n < days - 1), "open")
            )
            for n in range(days)
        ]

    nightly = NightlyAudit(tmp_path, generate_table(DAYS))
    for days in range(DAYS, DAYS + 3):
        nightly.days = generate_table(days)
        assert nightly.audit() == ()


def test_worsened_finding_is_reported_as_new(nightly):
    rates = (0.06, 0.15, 0.15, 0.16, 0.4)
    runs = [nightly.audit(generate_day(DAYS + n, email=rate)) for n, rate in enumerate(rates)]
    assert [(f.state, f.worse) for (f,) in runs[2:]] == [("ongoing", False)] * 2 + [("new", True)]
    assert {f.since for (f,) in runs[1:]} == {format_day(DAYS)}


def test_marks_exempt_only_the_marked_rows(nightly):
    (name,) = nightly.config["tables"]
    marks = [
        {"verdict": "intended", "columns": "email", "where": "tenant = 't7'"},
        {"verdict": "intended", "columns": "city", "placeholders": "unknown"},
    ]
    nightly.config["tables"] = {
        name: {**nightly.config["tables"][name], "marks": marks, "expected": "phone"}
    }
    frame = generate_day_without(DAYS, "email", tenant="t7").assign(phone=None)
    assert nightly.audit(frame.assign(city=frame.city.mask(frame.index % 2 == 0, "unknown"))) == ()
    frame = generate_day_without(DAYS + 1, "email", tenant="t8")
    findings = nightly.summarize_audit(
        frame.assign(city=frame.city.mask(frame.index % 2 == 0, "N/A"))
    )
    assert sorted(findings) == [
        ("new", "fail", "placeholders", "city"),
        ("new", "fail", "rate", "email"),
    ]


def test_segment_by_limits_the_segment_columns(nightly):
    (name,) = nightly.config["tables"]
    nightly.config["tables"] = {name: {**nightly.config["tables"][name], "segment_by": "channel"}}
    assert nightly.audit(generate_day_without(DAYS, "phone", tenant="t7")) == ()
    assert nightly.result.report.tables[0].segment_columns == ("channel",)


def add_region(frame):
    return frame.assign(region=np.random.default_rng(0).choice(list("nsew"), len(frame)))


def test_audit_names_and_marks_every_segment_of_a_rise(shop):
    shop.configure(DATED_CONFIG)
    shop.append_rows(*(add_region(generate_orders(day)) for day in range(20))).audit(0)
    segments = {("web", "n"), ("app", "s")}
    for day in (20, 21):
        orders = add_region(generate_orders(day))
        is_broken = pd.MultiIndex.from_frame(orders[["channel", "region"]]).isin(segments)
        (finding,) = shop.append_rows(mask_cells(orders, ["email"], is_broken)).audit(1)
        named = [finding["conditions"], *finding["other_segments"]]
        assert {tuple(c["value"] for c in conditions) for conditions in named} == segments
        assert day == 21 or finding["rows"] == is_broken.sum()
    assert shop.run("mark", shop.source, finding["id"], "--intended").code == 0
    assert shop.config.read_text().count("where = ") == 2
    shop.audit(0)


@pytest.mark.parametrize("config", [DATED_CONFIG, "[tables.orders]"], ids=["dated", "undated"])
def test_erasing_a_third_of_a_sparse_column_fails_until_it_is_restored(shop, config):
    shop.configure(config)
    days = [generate_orders(day, total=0.994) for day in range(22)]
    old_rows = pd.concat(days[:20])
    shop.replace(old_rows).audit(0)
    shop.replace(mask_cells(old_rows, ["total"], old_rows.id % 3 == 0))
    assert shop.append_rows(days[20]).summarize_audit(1) == [("new", "erased", "total")]
    assert shop.append_rows(days[21]).summarize_audit(1) == [("ongoing", "erased", "total")]
    assert shop.replace(pd.concat(days)).summarize_audit(0) == [("resolved", "erased", "total")]


def test_sparse_column_of_a_replaced_table_may_vary(shop):
    shop.configure("[tables.orders]")
    for day, rate in enumerate([0.988, 0.992, 0.989]):
        assert shop.replace(generate_orders(day, 8000, total=rate)).audit(0) == []


def test_mark_does_not_raise_the_share_that_a_limit_applies_to(shop):
    shop.configure(
        '[tables.orders]\ncolumns.email.max_missing = "60%"\n'
        'marks = [{verdict = "intended", columns = "email", where = "channel = \'web\'"}]'
    )
    orders = generate_orders(0).assign(
        email="a", channel=lambda f: np.where(f.index % 2, "web", "app")
    )
    shop.append_rows(mask_cells(orders, ["email"], orders.channel == "app")).audit(0)
