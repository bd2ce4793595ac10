"""A Playwright wrapper for HTML reports, and generated test data."""

import numpy as np
import pandas as pd

MARKUP = "</script><img src=x onerror=alert(1)>"

_FIND_COLLISIONS_SCRIPT = """() => [...document.querySelectorAll(".plot svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")]
    .filter((text) => text.textContent && text.getAttribute("opacity") !== "0")
    .filter((text) => !/rotate\\(3[0-9]{2}\\)/.test(text.getAttribute("transform")))
    .map((text) => [text.textContent, text.getBoundingClientRect()]);
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  const isCut = (box) => shared(box, frame, "left", "right") < box.width - 1.5
    || shared(box, frame, "top", "bottom") < box.height - 2.5;
  return texts.flatMap(([label, box], i) => [
    ...(isCut(box) ? [`cut off: ${label}`] : []),
    ...texts.slice(0, i)
      .filter(([, b]) => shared(box, b, "left", "right") > 1 && shared(box, b, "top", "bottom") > 3)
      .map(([other]) => `${label} overlaps ${other}`),
  ]);
})"""


class Page:
    """An open report. `violations` collects its console messages, errors, dialogs and requests."""

    def __init__(self, tab, path):
        self.tab, self.violations, url = tab, [], path.as_uri()
        tab.set_default_timeout(20_000)
        tab.on("console", lambda message: self.violations.append(message.text))
        tab.on("pageerror", lambda error: self.violations.append(str(error)))
        tab.on("dialog", lambda dialog: (self.violations.append("dialog"), dialog.dismiss()))
        tab.on("request", lambda r: r.url == url or self.violations.append(r.url))
        tab.goto(url)

    def __call__(self, selector, **options):
        return self.tab.locator(selector, **options)

    def draw_charts(self):
        """Enlarge the viewport so that all charts are drawn, and return their kinds."""
        self.tab.set_viewport_size({**self.tab.viewport_size, "height": 12_000})
        for pending_selector in (".panel:not([data-started])", ".plot:not([data-drawn])"):
            self(f":is(main > *, details[open] > *) {pending_selector}:visible").first.wait_for(
                state="detached"
            )
        return set(self("[data-drawn]").evaluate_all("all => all.map(p => p.dataset.drawn)"))

    def find_label_collisions(self):
        """Return the unrotated labels that overlap or are clipped."""
        return self.tab.evaluate(_FIND_COLLISIONS_SCRIPT)

    def read_data_table(self, kind):
        figure = self(f"figure:has([data-drawn={kind}])").first
        figure.locator(".numbers summary").press("Enter")
        figure.locator("table").wait_for()
        header, *rows = [row.split("\t") for row in figure.locator("tr").all_inner_texts()]
        return [dict(zip(header, row, strict=True)) for row in rows]


def parcels(rows=3000):
    """Generate a table with a segment, an exact block, a near-duplicate mask and random NULLs."""
    random = np.random.default_rng(1)
    carrier = random.choice(["air", "road", "sea"], rows)
    unweighed = random.random(rows) < np.where(carrier == "sea", 0.9, 0.03)
    unsized = random.random(rows) < np.where(unweighed, 0.7, 0.1)
    null_masks = {
        "weight": unweighed,
        "width": unsized,
        "height": unsized,
        "depth": unsized ^ (random.random(rows) < 0.004),
        "colour": random.random(rows) < np.where(unweighed, 0.3, 0.1),
        "price": ~unweighed & (random.random(rows) < 0.2),
    }
    return pd.DataFrame(
        {
            "sent": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(rows) * 60 // rows, "D"),
            "carrier": carrier,
            "note": [f"private-{row}" for row in range(rows)],
            **{
                name: np.where(null_mask, np.nan, random.random(rows))
                for name, null_mask in null_masks.items()
            },
        }
    )
