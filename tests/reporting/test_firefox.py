"""A smoke test of the page in a second browser."""

import os
import shutil

import pytest

from tests.processes import wait_until
from tests.reporting.firefox import start_firefox
from tests.reporting.test_browser import SCAN_CHART_KINDS

pytestmark = pytest.mark.xdist_group("browser")

_VISIBLE_SECTIONS = (
    "[...document.querySelectorAll('.chart, .panel')].filter((p) => p.checkVisibility())"
)


def test_report_draws_charts_and_controls_work_in_firefox(shop_report, tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        (pytest.fail if os.environ.get("NULLBAYES_REQUIRE_ALL") else pytest.skip)("no Firefox")
    with start_firefox(program, tmp_path) as firefox:

        def get_text(selector):
            return firefox.evaluate(f"document.querySelector('{selector}')?.textContent") or ""

        def scroll_to_an_undrawn_chart():
            is_pending = (
                "p.querySelector('.plot:not([data-drawn])') && !p.matches('.panel[data-started]')"
            )
            return firefox.evaluate(
                f"!{_VISIBLE_SECTIONS}.filter((p) => {is_pending}).slice(0, 1).map((p) => p.scrollIntoView()).length"
            )

        firefox.send("Navigate", url=shop_report.as_uri())
        wait_until(scroll_to_an_undrawn_chart, timeout_seconds=90)
        drawn_kinds = (
            "[...document.querySelectorAll('.plot:has(svg path)')].map((p) => p.dataset.drawn)"
        )
        assert set(firefox.evaluate(drawn_kinds)) == SCAN_CHART_KINDS
        assert firefox.evaluate("getComputedStyle(document.body).color") == "rgb(29, 35, 43)"

        first_command = get_text(".command pre:not([hidden])")
        firefox.click(".tabs button:last-child")
        assert first_command.startswith("nullbayes ")
        assert get_text(".command pre:not([hidden])").endswith(";")
        firefox.type("#search input", "color")
        firefox.click("#search li a")
        assert get_text(".answer span") == "chance that Color is missing"
        before = get_text(".answer output")
        firefox.click("[aria-label=Class] [value=null]")
        assert get_text(".answer output") != before
