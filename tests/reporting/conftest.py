import os
import shutil
from functools import cache

import pytest

import nullbayes
from tests.reporting.pages import Page, parcels
from tests.stores import save_table

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="package", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def get_browser():
    """A function that returns a Chromium, which it launches on first use."""
    chromium = shutil.which("chromium")
    if not chromium:
        abort = pytest.fail if os.environ.get("NULLBAYES_REQUIRE_ALL") else pytest.skip
        abort("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:

        @cache
        def launch_browser(has_touch):
            # The headless shell builds no window, which costs more than drawing a report. But it
            # sends `mouseout` after each tap, which hides a tooltip.
            shell = None if has_touch else shutil.which("chromium-headless-shell")
            return driver.chromium.launch(executable_path=shell or chromium, args=_CHROMIUM_FLAGS)

        yield launch_browser


@pytest.fixture
def open_page(get_browser):
    """Return a function that opens a file. Any console message or request fails the test."""
    pages = []

    def open_file(path, width=1240, **options):
        browser = get_browser(options.get("has_touch", False))
        context = browser.new_context(viewport={"width": width, "height": 900}, **options)
        pages.append(Page(context.new_page(), path))
        return pages[-1]

    yield open_file
    for page in pages:
        page.tab.context.close()
    assert [violation for page in pages for violation in page.violations] == []


@pytest.fixture(scope="package")
def shop_result(shop, isolated_cache):
    return nullbayes.scan(shop, detailed=True)


@pytest.fixture(scope="package")
def shop_report(shop_result, tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "report.html"
    shop_result.save_html(path)
    return path


@pytest.fixture(scope="package")
def parcels_file(tmp_path_factory):
    return save_table(parcels(), tmp_path_factory.mktemp("parcels"), "parquet")


@pytest.fixture(scope="package")
def parcels_report(parcels_file, isolated_cache):
    path = parcels_file.with_name("report.html")
    nullbayes.scan(parcels_file, html=path)
    return path
