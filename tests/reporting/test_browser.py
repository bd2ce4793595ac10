"""HTML reports in Chromium. `open_page` also fails a test on any console message or request."""

import duckdb
import pandas as pd
import pytest
from pytest import approx

import nullbayes
from tests.reporting.pages import MARKUP, parcels
from tests.stores import save_tables

pytestmark = pytest.mark.xdist_group("browser")

SCAN_CHART_KINDS = {
    "evidence",
    "columns",
    "patterns",
    "heatmap",
    "network",
    "timeline",
    "telling",
    "profiles",
}


def test_report_opens_on_first_finding_and_draws_every_chart(open_page, shop_report, shop_result):
    page = open_page(shop_report)
    first = page(".finding").first
    assert shop_result.fixes().message[0] in first.inner_text()
    assert first.bounding_box()["y"] < 400
    assert page.draw_charts() == SCAN_CHART_KINDS
    assert page.find_label_collisions() == []
    page.tab.add_style_tag(content="svg text { font-size: 30px }")
    assert page.find_label_collisions(), "the check must be able to fail"


def test_narrow_viewport_has_no_horizontal_overflow(open_page, shop_report):
    page = open_page(shop_report, width=375)
    assert page.draw_charts() == SCAN_CHART_KINDS
    assert page.tab.evaluate("document.documentElement.scrollWidth") == 375
    assert page.find_label_collisions() == []


def test_copied_sql_selects_finding_rows(open_page, shop_report, shop_result, shop):
    page = open_page(shop_report, permissions=["clipboard-read", "clipboard-write"])
    page("text='SQL'").first.press("Enter")
    page(".copy").first.press("Enter")
    page("text=Copied").wait_for()
    with duckdb.connect(shop, read_only=True) as connection:
        rows = connection.execute(page.tab.evaluate("navigator.clipboard.readText()")).fetchall()
    assert len(rows) == shop_result.fixes().rows[0]


def test_charts_follow_the_theme_and_print_in_light(open_page, shop_report):
    page = open_page(shop_report, color_scheme="dark")

    def is_light_text():
        fill = page("svg text").first.evaluate("text => getComputedStyle(text).fill")
        return int(fill.removeprefix("rgb(").split(",")[0]) > 128

    assert is_light_text()
    page.tab.emulate_media(media="print")
    assert not is_light_text()
    page.tab.emulate_media(media="screen")
    page("#theme").press("Enter")
    assert not is_light_text()


def test_printing_draws_offscreen_charts(open_page, shop_report):
    page = open_page(shop_report)
    assert page("[data-drawn=timeline]").count() == 0
    page.tab.pdf()
    assert page("[data-drawn=timeline]").count() > 0


def write_report(cli, directory, *arguments, code=0):
    result = cli(*arguments, "--html", directory / "page.html")
    assert result.code == code, result.err
    return directory / "page.html"


def test_tooltips_and_data_tables_show_exact_counts(open_page, parcels_report):
    page, null_masks = open_page(parcels_report), parcels().isna()
    page.draw_charts()
    page("[data-drawn=patterns] .mark-rect path").first.hover()
    assert (
        f"{null_masks.value_counts().iloc[0]:,}" in page("#vg-tooltip-element.visible").inner_text()
    )
    pairs = page.read_data_table("heatmap")
    assert len(pairs) == 15
    for pair in pairs:
        a, b = pair["Columns"].split(" and ")
        assert pair["Both missing"] == f"{(null_masks[a] & null_masks[b]).sum():,}"
    # A dendrogram of six leaves has five merges, each drawn with three lines.
    assert page("[data-drawn=heatmap] .mark-rule.role-mark line").count() == 15


def test_slider_filters_edges_and_data_table(open_page, parcels_report):
    page = open_page(parcels_report)
    page.draw_charts()
    arcs, slider = page("[data-drawn=network] .mark-line path"), page("input[type=range]")
    slider.press("Home")
    strengths = [float(link["Strength"].strip("<>%")) for link in page.read_data_table("network")]
    assert arcs.count() == len(strengths)
    slider.fill("45")
    strong_count = sum(strength >= 45 for strength in strengths)
    assert 0 < arcs.count() == strong_count < len(strengths)
    table_rows = page(".numbers[open] tr")
    table_rows.nth(len(strengths)).wait_for(state="detached")
    assert table_rows.count() - 1 == strong_count


@pytest.mark.parametrize("alpha", [0, 2.5])
def test_what_if_agrees_with_explain(open_page, cli, parcels_file, tmp_path, alpha):
    page = open_page(write_report(cli, tmp_path, "scan", parcels_file, "--alpha", alpha))
    page(".panel").scroll_into_view_if_needed()
    null_masks = parcels().isna()
    cases = [
        ("weight", {}),
        ("weight", {"colour": "null", "width": "present"}),
        ("weight", {"width": "null", "height": "null", "depth": "null"}),
        ("weight", {"depth": "present", "width": "null", "colour": "null"}),
        ("weight", {"price": "null"}),
        ("width", {"height": "null", "depth": "present", "weight": "null"}),
        ("price", {"weight": "null", "colour": "present"}),
    ]
    for target, given in cases:
        page(".panel select").select_option(target)
        for name, state in given.items():
            page(f"[role=radiogroup][aria-label={name}] [value={state}]").press("Space")
        expected = nullbayes.explain(parcels_file, target, given=given, alpha=alpha).posterior
        assert float(page("output").get_attribute("data-posterior")) == approx(expected, abs=1e-12)
        matches = null_masks
        for name, state in given.items():
            matches = matches[matches[name] == (state == "null")]
        observed = f"{matches[target].sum():,} of {len(matches):,} matching row"
        assert (observed if len(matches) else "No row matches") in page(".observed").inner_text()


def test_explain_page_initializes_from_given_evidence(open_page, cli, tmp_path):
    given = ["--given", "Color=null", "--given", "Class=null", "--alpha", 0]
    command = ["explain", "fixtures/products.csv", "--column", "Weight", *given]
    page = open_page(write_report(cli, tmp_path, *command))
    assert page.draw_charts() >= {"telling", "profiles"}
    assert page("output").all_inner_texts() == ["86%", "85.7%"]
    page("[aria-label=Class] [value=null]").press("ArrowRight")
    assert page(".what-if output").inner_text() == "80%"
    colorless = pd.read_csv("fixtures/products.csv").query("Color.isna()")
    assert (
        f"{colorless.Weight.isna().sum()} of {len(colorless)} matching"
        in page(".observed").inner_text()
    )


def test_evaluation_page_matches_json_confusion_matrix(open_page, cli, parcels_file, tmp_path):
    command = ["evaluate", parcels_file, "--target", "carrier", "--folds", 3]
    confusion = cli(*command, "--format", "json").json["confusion"]
    page = open_page(write_report(cli, tmp_path, *command))
    assert page.draw_charts() == {"confusion", "lift", "calibration"}
    assert {
        (n["Actual"], n["Predicted"]): n["Rows"] for n in page.read_data_table("confusion")
    } == {
        (actual, answer): f"{rows:,}"
        for actual in confusion
        for answer, rows in confusion[actual].items()
    }
    assert page.find_label_collisions() == []


@pytest.mark.parametrize("command", ["scan", "explain", "evaluate"])
def test_markup_in_names_and_values_is_escaped(open_page, cli, tmp_path, command):
    names = {
        "weight": MARKUP,
        "width": "__proto__",
        "colour": "{{7*7}}\\'\"<!--",
        "price": "a.b[0]",
    }
    frame = parcels().rename(columns=names).replace({"sea": MARKUP, "air": "constructor"})
    source = save_tables({"<b>t": frame, "other": frame[:50]}, tmp_path, "sqlite")
    options = {
        "scan": [],
        "explain": ["--table", "<b>t", "--column", MARKUP, "--given", f"carrier={MARKUP}"],
        "evaluate": ["--table", "<b>t", "--target", "carrier", "--folds", 2],
    }
    page = open_page(write_report(cli, tmp_path, command, source, *options[command]))
    page.draw_charts()
    assert MARKUP in page("main").inner_text()
    assert MARKUP in str(page.read_data_table("confusion" if command == "evaluate" else "profiles"))
    bars = "figure:has(.numbers[open]) .mark-rect.role-mark path:not([d*=h0v])"  # not of width 0
    page(bars).first.hover(force=True)
    page("#vg-tooltip-element.visible").wait_for()
    assert page("img, .tag b").count() == 0


def test_closed_tables_are_drawn_only_when_opened(open_page, cli, tmp_path):
    tables = {f"t{number}": parcels(300) for number in range(5)}
    page = open_page(write_report(cli, tmp_path, "scan", save_tables(tables, tmp_path, "duckdb")))
    page.draw_charts()
    assert page("#table-5 svg").count() == 0
    page("#search input").fill("carrier")
    page("a[href='#table-5']:visible").first.press("Enter")
    page("#table-5 [data-drawn=heatmap]").wait_for()


def test_repr_html_draws_charts_in_iframe(open_page, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(nullbayes.scan(parcels())._repr_html_(), encoding="utf-8-sig")
    frame = open_page(notebook).tab.frame_locator("iframe")
    frame.locator("a[href='#tables']").click()
    assert "weight" in frame.locator("[data-drawn=heatmap]").text_content()


@pytest.mark.parametrize("name", ["adventureworks/Product.csv", "sqlite/Chinook.sqlite"])
def test_real_data_draws_without_a_collision(open_page, cli, data, tmp_path, name):
    path = write_report(cli, tmp_path, "scan", data / name)
    page = open_page(path)
    assert page.draw_charts() == SCAN_CHART_KINDS
    assert page.find_label_collisions() == []
    assert path.stat().st_size < 3_000_000
