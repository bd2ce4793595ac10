"""The HTML reports of `audit` and `history`."""

import duckdb
import pandas as pd
import pytest

import nullbayes
from tests.auditing.shop import DATED_CONFIG, Shop, format_day, generate_orders, mask_cells
from tests.remediation.cases import parse_shell_arguments
from tests.reporting.pages import MARKUP

pytestmark = pytest.mark.xdist_group("browser")


def generate_day(number, **rates):
    return generate_orders(number, 500, **rates).rename(columns={"email": MARKUP})


@pytest.fixture
def shop(tmp_path, cli):
    """A source that passed one audit and then received a day with a high missing rate."""
    shop = Shop(tmp_path, cli).append_rows(*map(generate_day, range(20)))
    shop.configure(DATED_CONFIG)
    shop.audit(0)
    return shop.append_rows(generate_day(20, email=0.4))


def test_audit_page_marks_day_outside_expected_range(shop, open_page, tmp_path):
    assert shop.run("audit", "--html", tmp_path / "audit.html").code == 1
    page = open_page(tmp_path / "audit.html")
    assert (page("h1").inner_text(), page.draw_charts()) == ("The audit failed", {"trend"})
    assert MARKUP in page(".alert .sentence").inner_text()
    points = {point["When"]: point for point in page.read_data_table("trend")}
    assert points[format_day(20)]["Count"] == str(generate_day(20, email=0.4)[MARKUP].isna().sum())
    assert [when for when, point in points.items() if point["State"] == "finding"] == [
        format_day(20)
    ]
    assert page(".alert .mark-rect.role-mark path").count() > 10
    assert (page.find_label_collisions(), page("img").count()) == ([], 0)


def test_history_page_lists_each_run(shop, open_page, tmp_path):
    shop.audit(1)
    assert shop.run("history", "--html", tmp_path / "history.html").code == 0
    page = open_page(tmp_path / "history.html", width=375)
    assert page("td .badge").all_inner_texts() == ["fail", "pass"]
    assert page.draw_charts() == {"trend"}
    assert (page.find_label_collisions(), page("img").count()) == ([], 0)


def test_rule_violation_shows_segment_rate_and_runnable_commands(
    cli, open_page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rule = "rules = { columns = 'phone', required_when = \"channel = 'app' and total < 0.1\" }"

    def generate_valid_day(number):
        frame = generate_orders(number, 500, phone=0)
        return mask_cells(frame, ["phone"], (frame.channel == "web") & (frame.total < 0.9))

    shop = Shop(tmp_path, cli).append_rows(*map(generate_valid_day, range(20)))
    shop.configure(DATED_CONFIG + rule)
    shop.audit(0)
    last = generate_valid_day(20)
    is_required = (last.channel == "app") & (last.total < 0.1)
    broken = is_required & (is_required.cumsum() == 1)  # too few for drift
    shop.append_rows(mask_cells(last, ["phone"], broken))
    assert shop.run("audit", "--html", "audit.html").code == 1
    page = open_page(tmp_path / "audit.html")
    page.draw_charts()
    assert "channel = 'app'" in page(".alert h4").inner_text()
    latest = page.read_data_table("trend")[-1]
    assert (latest["Count"], latest["Of rows"], latest["State"]) == (
        str(broken.sum()),
        str(is_required.sum()),
        "finding",
    )

    arguments = parse_shell_arguments(page(".alert pre").first.inner_text())
    assert cli(*arguments).code == 0
    assert sorted(pd.read_csv(arguments[-1]).id) == list(last.id[broken])
    assert cli(*parse_shell_arguments(page(".alert pre").nth(1).text_content())).code == 0
    shop.audit(0)


def test_ongoing_alert_shows_start_date_and_stays_in_history(cli, open_page, tmp_path):
    shop, healthy = Shop(tmp_path, cli), generate_orders(0, 300, city=0)
    shop.configure("[tables.orders]\nnever_missing = 'city'")
    shop.replace(healthy).audit(0)
    (alert,) = shop.replace(mask_cells(healthy, ["city"], healthy.id < 2)).audit(1)
    path, today = tmp_path / "page.html", alert["first_seen"][:10]
    assert shop.run("audit", "--html", path).code == 1
    page = open_page(path)
    assert f"Since {today}" in page(".alert").inner_text()

    def reload_page(command, code):
        assert shop.run(command, "--html", path).code == code
        page.tab.reload()

    shop.source.unlink()
    assert shop.run("audit").code == 3
    reload_page("history", 0)
    assert "could not finish" in page("h1").inner_text()
    assert all(text in page(".alert").inner_text() for text in (alert["id"], "Still open"))
    assert alert["id"] in shop.run("history").out

    shop.replace(healthy)
    reload_page("audit", 0)
    assert f"Lasted from {today} until the audit of {today}" in page(".alert").inner_text()
    for _ in range(2):
        shop.audit(0)
    reload_page("history", 0)
    mentions_alert = ["orders: city" in run for run in page(".runs tr").all_inner_texts()[1:]]
    assert mentions_alert == [False, False, True, False, True, True, False]
    page.draw_charts()
    assert len(page.read_data_table("trend")) == 6


def test_diff_cards_have_sql_and_the_accept_command(cli, open_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = generate_orders(0, 2000, phone=0, city=0)
    after = mask_cells(before, ["phone"], before.channel == "app")
    after["city"] = after.city.mask(after.id % 4 == 0, "N/A")
    before.to_parquet("before.parquet")
    after.to_parquet("after.parquet")
    assert cli("diff", "before.parquet", "after.parquet", "--html", "page.html").code == 1
    page = open_page(tmp_path / "page.html")
    assert page(".facts").count() == 0
    for column, is_affected in (("phone", after.phone.isna()), ("city", after.city == "N/A")):
        card = page(".alert", has=page(".sentence", has_text=column))
        command, query = card.locator("pre").all_text_contents()
        assert sorted(duckdb.connect().sql(query).df().id) == list(after.id[is_affected])
        assert cli(*parse_shell_arguments(command)).code == 0
    assert cli("diff", "before.parquet", "after.parquet").code == 0


def test_trend_chart_is_valid_standalone(shop):
    for result in (nullbayes.audit(shop.config), nullbayes.history(shop.config)):
        rows = result.chart("trend", table="orders", column="phone").to_dict()["datasets"]["rows"]
        assert rows[-1]["count"] == generate_day(20).phone.isna().sum()


def test_configured_page_is_written_when_source_is_absent(shop, tmp_path):
    shop.configure('[output]\nhtml = "audit.html"\n')
    shop.source.unlink()
    assert shop.run("audit").code == 3
    assert "could not finish" in (tmp_path / "audit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["audit", "history"])
def test_html_option_rejects_source_config_and_history_paths(shop, command):
    other = shop.history.with_name("other.sqlite")
    other.write_bytes(shop.history.read_bytes())
    files = {path: path.read_bytes() for path in (shop.source, shop.config, shop.history, other)}
    for path in files:
        assert shop.run(command, "--html", path).code == 2
    assert files == {path: path.read_bytes() for path in files}


def test_empty_history_renders_page(tmp_path, cli):
    shop = Shop(tmp_path, cli).start(1)
    assert "No audit has run yet" in nullbayes.history(shop.config).to_html()
