"""Owners, acceptance, notification limits, views, renames and the Python API."""

import json
import tomllib
from datetime import UTC, datetime, timedelta

import duckdb
import pandas as pd
import pytest

import nullbayes
from nullbayes.auditing import runner
from tests.auditing.shop import DATED_CONFIG, format_day, generate_orders, mask_cells
from tests.stores import build_database, save_tables


def test_each_owner_is_notified_of_its_findings(shop, webhook):
    owners = f"notify.webhook = '{webhook.url}'\nowners.crm.webhook = '{webhook.url}'\n"
    table = "[tables.orders]\nowner = 'sales'\nnever_missing = ['email', 'city']\n"
    shop.start(1, f"{owners}{table}columns.email.owner = 'crm'").audit(1)
    findings_by_owner = {
        n["owner"]: [(f["columns"], f["owners"]) for f in n["findings"]] for n in webhook.received
    }
    assert findings_by_owner == {"crm": [(["email"], ["crm"])], None: [(["city"], ["sales"])]}
    shop.configure(
        f"{owners}{table}columns.email.owner = 'crn'".replace("crm", "crms").replace("crn", "crm")
    )
    assert "Did you mean 'crms'" in shop.run("audit").err


def test_temporary_acceptance_expires(shop, monkeypatch):
    (finding,) = shop.start(8).append_rows(generate_orders(8, email=0.3)).audit(1)
    assert shop.run("accept", "--until", "2020-01-01").code == 2
    assert shop.run("accept", finding["id"], "--until", "3 days", "--reason", "ticket 7").code == 0
    (finding,) = shop.append_rows(generate_orders(9, email=0.3)).audit(0)
    assert (finding["state"], finding["reason"]) == ("accepted", "ticket 7")
    assert "ticket 7" in shop.run("history").prose

    class FutureDatetime(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=4)

    monkeypatch.setattr(runner, "datetime", FutureDatetime)
    assert shop.append_rows(generate_orders(10, email=0.3)).summarize_audit(1) == [
        ("new", "rate", "email")
    ]


def audit_many_failing_tables(shop, text):
    tables = {f"table_{'x' * 60}_{n}": pd.DataFrame({"a": [1, None]}) for n in range(20)}
    save_tables(tables, shop.directory, "sqlite").rename(shop.directory / "orders.sqlite")
    shop.kind = "sqlite"
    shop.configure(text + "".join(f"\ntables.{name}.never_missing = 'a'" for name in tables))
    return shop.run("audit")


@pytest.mark.parametrize(
    "path", ["/api/webhooks/1/s3cret", "/api/v10/webhooks/1/s3cret?thread_id=2"]
)
def test_notification_fits_the_discord_length_limit(shop, webhook, path):
    webhook.should_reject = lambda body: len(json.loads(body).get("content") or "x" * 2001) > 2000
    url = webhook.url.replace("/s3cret", path)
    assert audit_many_failing_tables(shop, f"notify.webhook = '{url}'").err == ""
    (notification,) = webhook.received
    assert "20 new failures" in notification["content"] and notification["content"].endswith(
        " more"
    )


def test_permanently_rejected_notification_is_dropped(shop, webhook):
    webhook.should_reject = lambda body: b'"fail"' in body
    shop.start(8, f"notify.webhook = '{webhook.url}'\n{DATED_CONFIG}").append_rows(
        generate_orders(8, email=0.5)
    )
    assert "This notice is dropped" in shop.run("audit").err
    webhook.should_reject = lambda _: False
    shop.append_rows(generate_orders(9)).audit(0)
    assert [notification["status"] for notification in webhook.received] == ["pass"]


def test_rules_apply_to_a_renamed_column(shop):
    rule = "rules = {columns = 'at', required_when = 'id > 0'}"
    shop.start(1, f"[tables.orders]\nnever_missing = 'id'\n{rule}").audit(0)
    renamed = generate_orders(0).rename(columns={"id": "order id"})
    assert "from id to order id" in shop.replace(renamed).audit(1)[0]["message"]
    shop.run("accept")
    assert shop.audit(0) == []
    broken = mask_cells(
        mask_cells(renamed, ["order id"], renamed.index == 3), ["at"], renamed.index == 5
    )
    assert shop.replace(broken).summarize_audit(1) == [
        ("new", "required", "order id"),
        ("new", "rule", "at"),
    ]


def test_zero_date_counts_as_an_undated_row(shop):
    shop.kind = "csv"
    shop.start(8).audit(0)
    frame = generate_orders(8).astype({"at": str})
    frame.loc[3, "at"] = "0000-00-00"
    assert shop.append_rows(frame).audit(0) == []


def test_segment_can_be_a_parent_table_column(shop):
    customers = pd.DataFrame({"id": range(3000), "country": ["FR", "DE", "US"] * 1000})
    days = [
        generate_orders(d).assign(customer_id=lambda f, d=d: (f.index * 7 + d * 131) % 3000)
        for d in range(10)
    ]
    source = save_tables(
        {"orders": pd.concat(days[:9]), "customers": customers}, shop.directory, "duckdb"
    )
    assert shop.run("init", source).code == 0
    days[9] = mask_cells(days[9], ["email"], days[9].customer_id % 3 == 0)
    save_tables({"orders": pd.concat(days), "customers": customers}, shop.directory, "duckdb")
    (finding,) = shop.audit(1)
    assert finding["conditions"] == [{"column": "customers.country", "op": "=", "value": "FR"}]
    with duckdb.connect(source) as connection:
        assert (
            len(connection.sql(finding["query"]))
            == finding["rows"]
            == (days[9].customer_id % 3 == 0).sum()
        )


def test_view_findings_merge_into_the_upstream_finding(shop):
    shop.kind = "duckdb"
    source = shop.replace(generate_orders(0, email=0, city=0)).source
    views = "CREATE VIEW stage AS SELECT id, email AS mail, TRY_CAST(phone AS INT) AS number FROM orders;"
    build_database(source, views + "CREATE VIEW mart AS SELECT id, mail FROM stage")
    shop.run("init", source)
    build_database(source, "UPDATE orders SET email = NULL WHERE channel = 'app'")
    (finding,) = shop.audit(1)
    assert (finding["table"], finding["downstream"]) == ("orders", ["mart", "stage"])
    shop.run("accept", finding["id"])
    assert shop.audit(0) == []
    build_database(source, "UPDATE orders SET phone = '+47 5' || id WHERE id % 2 = 0")
    assert [(f["table"], f["columns"]) for f in shop.audit(1)] == [("stage", ["number"])]


def test_mark_at_the_origin_exempts_downstream_views(shop):
    shop.kind = "duckdb"
    source = shop.replace(generate_orders(0)).source
    build_database(source, "CREATE VIEW stage AS SELECT id, email FROM orders")
    shop.configure(
        "tables.orders.marks = {verdict = 'intended', columns = 'email', where = \"channel = 'app'\"}"
    )
    shop.audit(0)
    build_database(source, "UPDATE orders SET email = NULL WHERE channel = 'app'")
    assert shop.audit(0) == []


def test_marked_mistake_warns_until_repaired(shop):
    mark = "tables.orders.marks = {verdict = 'mistake', columns = 'email', where = \"channel = 'app'\"}"
    assert shop.start(1, mark).summarize_audit(0) == [("new", "rule", "email")]
    assert shop.replace(generate_orders(0, email=0)).summarize_audit(0) == [
        ("resolved", "rule", "email")
    ]


def test_violation_date_and_trend_use_only_rows_in_scope(shop):
    rule = "rules = {columns = 'city', required_when = \"channel = 'app'\"}"
    days = [generate_orders(day, city=0) for day in range(9)]
    days[4] = mask_cells(days[4], ["city"], days[4].index < 9)
    shop.configure(DATED_CONFIG + rule)
    shop.append_rows(*days)
    (finding,) = nullbayes.audit(shop.config).findings
    own = days[4].query("channel == 'app'").city.isna()
    assert (finding.since, finding.rows) == (format_day(4), own.sum())
    assert [(p.at, p.rate) for p in finding.trend.points if p.failed] == [
        (format_day(4), own.mean())
    ]


def test_init_retains_marks_and_writes_no_rule_for_a_mistake(shop):
    frame = generate_orders(0, email=0, city=0)
    frame = mask_cells(
        mask_cells(frame, ["email"], frame.channel == "app"), ["city"], frame.channel == "web"
    )
    marks = [
        {"verdict": "mistake", "columns": ["email"], "where": "channel = 'app'"},
        {"verdict": "intended", "columns": ["city"], "where": "channel = 'web'"},
    ]
    text = "".join(
        "[[tables.orders.marks]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in m.items())
        for m in marks
    )
    shop.configure(text)
    source = shop.replace(frame).source
    for force in ([], ["--force"]):
        result = shop.run("init", source, *force)
        table = tomllib.loads(shop.config.read_text())["tables"]["orders"]
        assert (table["marks"], [rule["columns"] for rule in table["rules"]]) == (marks, [["city"]])
        assert "Some gaps in orders.email" in result.prose
    assert shop.run("init", source).code == 2


def test_in_memory_audit_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = nullbayes.init(generate_orders(0), {}).config
    assert nullbayes.audit(config, generate_orders(1)).raise_for_status()
    result = nullbayes.audit(config, generate_orders(1).assign(channel=None))
    assert not result
    with pytest.raises(nullbayes.AuditFailed, match="channel is required"):
        result.raise_for_status()
    with pytest.raises(nullbayes.SourceError, match="No such file"):
        nullbayes.audit({"source": tmp_path / "none.csv"}).raise_for_status()
    with pytest.raises(nullbayes.UsageError, match="source="):
        nullbayes.audit(generate_orders(0))
    assert list(tmp_path.iterdir()) == []


def test_marks_by_id_and_by_parent_column_are_applied(shop):
    def save(country_indexes):
        customers = pd.DataFrame({"id": range(300), "country": ["FR", "DE", "US"] * 100})
        frame = generate_orders(0, email=0, city=0).assign(customer_id=lambda f: f.index % 300)
        frame = mask_cells(frame, ["email"], frame.channel == "app")
        frame = mask_cells(frame, ["city"], (frame.customer_id % 3).isin(country_indexes))
        return save_tables({"orders": frame, "customers": customers}, shop.directory, "duckdb")

    shop.kind = "duckdb"
    findings = nullbayes.scan(save([0]), table="orders").findings
    (id_,) = (finding.id for finding in findings if finding.columns == ("email",))
    mark = """{verdict = 'intended', columns = 'city', where = "\\"customers.country\\" = 'FR'"}"""
    table = f"never_missing = ['email', 'city']\nexpected = '{id_}'\nmarks = {mark}"
    shop.configure(f"[tables.orders]\n{table}")
    assert shop.audit(0) == []
    save([0, 1])
    (finding,) = shop.audit(1)
    assert (finding["columns"], finding["rows"]) == (["city"], 333)


def test_snapshot_table_finding_names_its_segment(shop):
    frame = generate_orders(0, 3000).drop(columns="at").assign(country=["FR", "DE", "US"] * 1000)
    assert shop.run("init", shop.replace(frame).source).code == 0
    (finding,) = shop.replace(mask_cells(frame, ["email"], frame.country == "FR")).audit(1)
    assert finding["conditions"] == [{"column": "country", "op": "=", "value": "FR"}]
