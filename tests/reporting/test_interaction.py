"""User interaction with a scan report: copying commands, search, back navigation and touch."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.processes import wait_until
from tests.remediation.cases import build_sales, get_largest_finding, parse_shell_arguments
from tests.reporting.pages import parcels
from tests.stores import build_database, save_table, save_tables

pytestmark = pytest.mark.xdist_group("browser")

CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}
MIN_FONT_SIZE_SCRIPT = """() => Math.min(...[...document.querySelectorAll(".plot svg")].flatMap((svg) =>
  [...svg.querySelectorAll("text")].map((text) => parseFloat(getComputedStyle(text).fontSize)
    * svg.getBoundingClientRect().width / svg.getAttribute("width"))))"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def open_scan(open_page, tmp_path):
    def scan_and_open(source, value=None, **options):
        result = nullbayes.scan(source, html=tmp_path / "page.html", value=value)
        return result, open_page(tmp_path / "page.html", **options)

    return scan_and_open


def copy_command(page, card, label):
    card.get_by_text("Copied").wait_for(state="detached")
    card.get_by_role("button", name=label, exact=True).click()
    card.locator(".copy").click()
    card.get_by_text("Copied").wait_for()
    return page.tab.evaluate("navigator.clipboard.readText()")


def copy_verdict_command(page):
    page("#verdicts .copy").click()
    page("#verdicts").get_by_text("Copied").wait_for()
    return parse_shell_arguments(page.tab.evaluate("navigator.clipboard.readText()"))


def test_clicked_verdicts_become_one_command(cli, open_page, tmp_path):
    frame = build_sales().assign(kind=["firm", "person", "person"] * 400)
    frame["vat_number"] = frame.id.astype(str).where(frame.kind == "firm")
    source = save_table(frame, tmp_path, "csv").rename("Jo's $(touch x) <b>&amp;.csv")
    scan = ["scan", source, "--missing", "`x`  </script>\n", "--html", tmp_path / "page.html"]
    assert cli(*scan).code == 0
    page = open_page(scan[-1], **CLIPBOARD)
    assert datetime.now(UTC) - datetime.fromisoformat(
        page("time").get_attribute("datetime")
    ) < timedelta(hours=1)
    assert not page("#verdicts").is_visible()

    def click_verdict(column, label):
        card = page(".finding", has=page(".sentence", has_text=column))
        card.get_by_role("button", name=label, exact=True).click()

    for column, label in [
        ("postcode", "Intended"),
        ("postcode", "Mistake"),  # changes it
        ("phone", "Intended"),
        ("phone", "Intended"),  # withdraws it
        ("vat_number", "Intended"),
    ]:
        click_verdict(column, label)
    page.tab.reload()
    assert "2 verdicts" in page("#verdicts").inner_text()
    arguments = copy_verdict_command(page)
    assert (arguments[:2], arguments[-2:]) == (["mark", str(source)], scan[2:4])
    marks = cli(*arguments, "--reason", "Firms only.", "--format", "json").json["marks"]
    verdicts = {mark["columns"][0]: mark["verdict"] for mark in marks}
    assert verdicts == {"postcode": "mistake", "vat_number": "intended"}

    assert cli(*scan).code == 0
    page.tab.reload()
    assert not page("#verdicts").is_visible()
    assert page("#rules .finding", has_text="vat_number").count() == 0
    card_text = page("#confirmed .finding", has_text="vat_number").inner_text()
    assert "?" not in card_text
    assert "✓" in card_text and "as you marked it" in card_text and "Firms only" in card_text
    assert (
        "A mistake, as you marked it" in page("#fixes .finding", has_text="postcode").inner_text()
    )


def test_explain_cards_have_commands_and_verdicts(cli, open_page, tmp_path):
    sales = build_sales()
    source = save_tables({"sales": sales, "other": sales[["id"]]}, tmp_path, "duckdb")
    assert cli("explain", source, "--column", "phone", "--html", "page.html").code == 0
    page = open_page(tmp_path / "page.html", **CLIPBOARD)
    arguments = parse_shell_arguments(copy_command(page, page(".finding"), "Save the rows"))
    assert cli(*arguments, "--format", "json").json["rows"] == sales.phone.isna().sum()
    page(".choose .intended").click()
    (mark,) = cli(*copy_verdict_command(page), "--format", "json").json["marks"]
    assert (mark["table"], mark["where"]) == ("sales", "region = 'wales'")


def test_card_shows_reasons_price_and_runnable_repair(cli, open_scan, tmp_path):
    frame = build_sales().assign(zip=[f"Z{n % 30}" for n in range(1200)])
    frame["city"] = frame.zip.str.replace("Z", "Town ").where(frame.channel != "app")
    frame = frame.drop(columns="postcode")
    result, page = open_scan(save_table(frame, tmp_path, "duckdb"), value="qty", **CLIPBOARD)
    finding, missing_rows = get_largest_finding(result, "city"), frame[frame.city.isna()]
    card = page(f"#{finding.id}")
    assert finding.reasons[0] in card.inner_text()
    assert f"Hides {missing_rows.qty.sum()} of {frame.qty.sum():,}" in card.inner_text()
    assert f"Fill {len(missing_rows)} gaps in city from zip." in card.inner_text()
    repairs = cli(
        *parse_shell_arguments(copy_command(page, card, "Repair it")), "--format", "json"
    ).json["repairs"]
    assert [(item["column"], item["rows"]) for item in repairs] == [("city", len(missing_rows))]


def test_view_origin_card_shows_path_and_runnable_commands(cli, open_scan, tmp_path):
    script = """
        CREATE TABLE raw AS SELECT i AS id, CASE WHEN i % 10 = 0 THEN '1,' ELSE '' END || i AS amount FROM range(900) r(i);
        CREATE VIEW staged AS SELECT id, TRY_CAST(amount AS INT) AS amount FROM raw;
        CREATE VIEW finance AS SELECT id, amount * 2 AS total FROM staged WHERE id < 500;
    """
    source = build_database(tmp_path / "views.duckdb", script)
    _, page = open_scan(source, **CLIPBOARD)
    card = page(".finding")
    nodes = [text.split() for text in card.locator(".node").all_inner_texts()]
    assert [(words[0], words[-2]) for words in nodes] == [("staged", "90"), ("finance", "50")]

    def run_command(label):
        return cli(*parse_shell_arguments(copy_command(page, card, label)), "--format", "json").json

    assert (run_command("Trace it")["missing"], run_command("Save the rows")["rows"]) == (90, 90)
    page(".choose .intended").click()
    (mark,) = cli(*copy_verdict_command(page), "--format", "json").json["marks"]
    assert "TRY_CAST" in mark["origin"]
    assert [f.marked for f in nullbayes.scan(source, config="nullbayes.toml").findings] == [True]


def test_search_finds_every_column_and_group_label_expands(open_scan, tmp_path):
    random = np.random.default_rng(0)
    wide = pd.DataFrame(random.random((300, 70))).add_prefix("q").assign(AGE=range(300), stage=1)
    wide.iloc[:, :30] = wide.iloc[:, :30].mask(lambda item: item < 0.1)
    wide.iloc[::3, 30:70] = np.nan
    tables = {"survey": wide, "whole": wide[["AGE"]], "q": wide[["stage"]].set_axis(["id"], axis=1)}
    _, page = open_scan(save_tables(tables, tmp_path, "duckdb"))

    def search(query):
        page("#search input").fill(query)
        return [" ".join(text.split()) for text in page("#search li").all_inner_texts()]

    assert search("Q")[0] == "q table of 1 column"  # before 70 columns that start with it
    assert search("age") == [
        f"{name} never missing" for name in ("survey.AGE", "whole.AGE", "survey.stage")
    ]
    assert search("whole") == ["whole table of 1 column", "whole.AGE never missing"]
    assert (search("nothing"), page("#search [role=status]").inner_text()) == ([], "No such name.")
    assert search("q29")[0].startswith(f"survey.q29 {wide.q29.isna().sum()} (")
    page("#search li p a").click()
    assert "q29" in page(".finding:focus").inner_text()
    assert page.tab.evaluate("scrollY") > 0
    page.tab.go_back()
    assert page.tab.url.endswith("page.html") and page("#search input").input_value() == "q29"
    wait_until(lambda: page.tab.evaluate("scrollY") == 0)
    page("text=List all 72 columns").click()
    assert page("#search li").count() == 72

    page.draw_charts()
    page("[data-drawn=columns] text.opens").click()
    assert page(".chart .names[open] dd").inner_text().split(", ") == list(wide.columns[30:70])


def test_panel_matches_selected_column_after_back_navigation(open_page, parcels_report):
    page = open_page(parcels_report)
    page.draw_charts()
    page(".panel select").select_option("colour")
    chance = page("output").inner_text()
    page.tab.goto("about:blank")
    page.tab.go_back()
    page("text=chance that colour is missing").wait_for()
    assert (page(".panel select").input_value(), page("output").inner_text()) == ("colour", chance)


def test_mobile_layout_has_legible_untruncated_labels_and_tap_tooltips(open_scan):
    frame = parcels().add_prefix("measured_")
    frame["measured_sent"] += pd.to_timedelta(np.arange(3000) % 24, "h")
    frame["tracking"] = frame.measured_note.mask(
        frame.measured_sent.between("2025-01-10", "2025-01-20")
    )
    _, page = open_scan(frame, width=390, has_touch=True, is_mobile=True)
    page.draw_charts()
    page(".panel select").select_option("tracking")
    page("[data-drawn=profiles] text", has_text=" to < 2025-01-2").first.wait_for()
    assert "…" not in page("[data-drawn=profiles]").text_content()
    assert page.tab.evaluate(MIN_FONT_SIZE_SCRIPT) >= 9
    assert page.tab.evaluate("document.documentElement.scrollWidth") == 390
    assert page.find_label_collisions() == []
    for figure in page("figure:has(.sideways):visible").all():
        scrolls = figure.locator(".plot").evaluate("p => p.scrollWidth > p.clientWidth + 1")
        assert figure.locator(".sideways").is_visible() == scrolls
    assert page(".sideways:visible").count()

    for kind in ("heatmap", "patterns"):
        for mark in page(f"[data-drawn={kind}] .mark-rect.role-mark path").all()[::3]:
            mark.tap(force=True)
            box = page("#vg-tooltip-element.visible").bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= 390
    page("[data-drawn=patterns] .mark-rect path").first.tap()
    page.tab.wait_for_timeout(200)
    assert "Rows" in page("#vg-tooltip-element.visible").inner_text()
    page("h1").tap()
    page("#vg-tooltip-element.visible").wait_for(state="detached")


def test_table_with_blank_placeholders_is_not_reported_complete(open_scan, tmp_path):
    frame = build_sales().drop(columns="price").fillna("")
    _, page = open_scan(save_table(frame, tmp_path, "sqlite"))
    section_text = page("#table-1").inner_text()
    assert "no NULL, but 2.5% of cells hold a placeholder" in section_text
    assert "2 of 6 columns have placeholders." in section_text
    assert "complete" not in section_text


@pytest.mark.parametrize("kind", ["csv", "sqlite"])
def test_report_omits_malformed_cell_values(tmp_path, kind):
    frame = build_sales().astype(object)
    frame.loc[500, "qty"] = "jo@example.com"
    frame.loc[1200] = ["Total Jo Smith", *[None] * 6]
    source = save_table(frame, tmp_path, kind)
    for result in (
        nullbayes.scan(source, detailed=True),
        nullbayes.explain(source, "phone", detailed=True),
    ):
        page = result.to_html()
        assert "jo@example" not in page and "Jo Smith" not in page


def test_report_redacts_values_in_engine_errors(tmp_path):
    script = (
        "CREATE TABLE t AS SELECT 'Jo O''Neil' AS a; CREATE VIEW v AS SELECT a::INT AS a FROM t"
    )
    result = nullbayes.scan(build_database(tmp_path / "store.duckdb", script))
    assert "Neil" in result.errors[0].message
    assert "Could not convert" in result.to_html() and "Neil" not in result.to_html()
