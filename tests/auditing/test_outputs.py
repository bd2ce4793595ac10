import json
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tests.auditing.shop import DATED_CONFIG, generate_orders

SPECIAL_NAME = '<a&b> | "x"\\ *y* [z](u)\n\x01'


def list_notified_states(webhook):
    return [(n["status"], *(f["state"] for f in n["findings"])) for n in webhook.received]


def test_webhook_gets_one_notification_per_failure_and_resolution(shop, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.url.replace("://", "://me:p%40ss@"))
    shop.start(8, "notify.webhook = '${HOOK}'\n" + DATED_CONFIG).audit(0)
    shop.append_rows(generate_orders(8, email=0.5))
    for _ in range(3):
        shop.audit(1)
    shop.append_rows(generate_orders(9)).audit(0)
    shop.source.unlink()
    shop.audit(3)
    assert list_notified_states(webhook) == [("fail", "new"), ("pass", "resolved"), ("error",)]
    assert "New failure in orders: email is missing" in webhook.received[0]["text"]
    assert set(webhook.logins) == {"Basic bWU6cEBzcw=="}


@pytest.mark.parametrize("status", [500, 302])
def test_failed_delivery_is_reported_and_retried_in_order(shop, webhook, status):
    shop.start(8, f"notify.webhook = '{webhook.url}'\n{DATED_CONFIG}").append_rows(
        generate_orders(8, email=0.5)
    )
    webhook.status = status
    result = shop.run("audit")
    assert result.code == 1
    assert f"webhook 1: the server answered {status}" in result.err
    assert "s3cret" not in result.out + result.err
    assert b"s3cret" not in shop.history.read_bytes()
    webhook.status = 200
    shop.append_rows(generate_orders(9)).audit(0)
    shop.append_rows(generate_orders(10)).audit(0)
    assert list_notified_states(webhook) == [("fail", "new"), ("pass", "resolved")]


def test_config_error_is_sent_as_a_notification(shop, webhook):
    shop.start(1, f"notify.webhook = '{webhook.url}'\ntables.orders.never_missing = 'emial'")
    assert shop.run("audit").code == 2
    assert "Did you mean 'email'?" in webhook.received[0]["text"]


def test_apprise_delivers_and_does_not_reveal_urls(shop, webhook):
    pytest.importorskip("apprise")
    urls = [webhook.url.replace("http", "json"), "nonesuch://s3cret"]
    result = shop.start(1, f"notify.apprise = {urls}\ntables.orders.never_missing = 'email'").run(
        "audit"
    )
    (notification,) = webhook.received
    assert (notification["type"], "email is required" in notification["message"]) == (
        "failure",
        True,
    )
    assert "apprise 2: Apprise does not know this URL" in result.err
    assert "s3cret" not in result.err


def test_special_characters_are_escaped_in_every_output_format(shop, monkeypatch, tmp_path_factory):
    files = "output = { json = 'a.json', junit = 'a.xml', markdown = 'a.md', metrics = 'a.prom' }"
    shop.configure(f"{files}\ntables.orders.never_missing = {json.dumps(SPECIAL_NAME)}")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    result = shop.replace(pd.DataFrame({SPECIAL_NAME: [1, None, 3, 4]})).run(
        "audit", "--format", "json"
    )
    outputs = {path.suffix: path.read_text() for path in shop.directory.glob("a.*")}
    shown = '<a&b> | "x"\\ *y* [z](u) \\x01'
    assert json.loads(outputs[".json"]) == result.json
    suite = ElementTree.fromstring(outputs[".xml"]).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("1", "1", "0")
    assert suite.find("testcase/failure").get("message").startswith(f"{shown} is required")
    page = ElementTree.fromstring(f"<p>{MarkdownIt().enable('table').render(outputs['.md'])}</p>")
    assert page.findall(".//td")[2].text.startswith(f"{shown} is required")
    labels = 'source="orders.parquet",table="orders",column="<a&b> | \\"x\\"\\\\ *y* [z](u)\\n\x01"'
    assert f"nullbayes_missing_ratio{{{labels}}} 0.25\n# EOF\n" in outputs[".prom"]


def test_failed_run_overwrites_the_output_files(shop):
    shop.start(1, "output = { junit = 'a.xml', metrics = 'a.prom' }").audit(0)
    shop.source.write_text("damaged")
    shop.audit(3)
    assert ElementTree.parse(shop.directory / "a.xml").getroot().get("errors") == "1"
    assert 'status="error"} 1' in (shop.directory / "a.prom").read_text()
