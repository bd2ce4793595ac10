"""Chart templates, and figures that combine a template with data."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Any

lazy import altair as alt

from nullbayes.core.immutable import immutable
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.cache import get_or_create_cached

type ChartRecord = Mapping[str, object]
type Chart = Any  # Altair's chart classes have no useful common base type


_TEXT_STYLE = {"labelColor": palette.INK, "titleColor": palette.MUTED, "titleFontWeight": "normal"}
_FONT_SIZES = {"labelFontSize": 12, "titleFontSize": 12}
_LINE_STYLE = dict.fromkeys(("domainColor", "tickColor"), palette.LINE)
_CHART_CONFIG = {
    "font": palette.FONT,
    "background": palette.PAPER,
    "padding": 4,
    "view": {"stroke": None},
    "axis": {**_TEXT_STYLE, **_FONT_SIZES, **_LINE_STYLE, "gridColor": palette.TRACK},
    "axisQuantitative": {"labelColor": palette.MUTED, "labelFontSize": 11},
    "axisTemporal": {"labelColor": palette.MUTED, "labelFontSize": 11},
    "legend": {**_TEXT_STYLE, **_FONT_SIZES, "orient": "top", "title": None, "offset": 8},
    "text": {"color": palette.INK, "fontSize": 12},
}


@immutable
class ChartTemplate:
    """An Altair chart without data, which reads the named datasets "rows" and "extra"."""

    name: str  # as passed to `result.chart()`
    build: Callable[[], Chart]


@immutable(eq=False)
class Figure:
    """A chart template with its data and captions.

    Attributes:
        template: The chart's marks and encodings.
        title: The heading.
        note: A caption that summarizes the chart or says how to read it.
        rows: The records of the "rows" dataset.
        extra_rows: The records of the "extra" dataset, such as a network's nodes.
        wide: Whether the chart spans the full width of the report.
        slider_value: The initial value of the chart's slider, if it has one.
        groups: The column names that each label such as "Weight +2" represents.
        max_label_length: The length of the longest label that must not be truncated.
    """

    template: ChartTemplate
    title: str
    note: str
    rows: Sequence[ChartRecord]
    extra_rows: Sequence[ChartRecord] = ()
    wide: bool = False
    slider_value: int | None = None
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    max_label_length: int = 0

    @property
    def kind(self) -> str:
        """The name of the chart's template."""
        return self.template.name

    def to_altair(self) -> Chart:
        """Return a standalone Altair chart with the data embedded."""
        chart = _build_styled_chart(self.template).copy()
        chart.datasets = {"rows": list(self.rows), "extra": list(self.extra_rows)}
        chart.title = alt.Title(self.title, anchor="start", color=palette.INK)
        if self.slider_value is not None:
            chart.params = [chart.params[0].copy()]
            chart.params[0].value = self.slider_value
        return chart

    def to_payload(self) -> ChartRecord:
        """Return the JSON that charts.js draws.

        Each dataset is a header row followed by value rows, so that field names are not repeated.
        """
        datasets = {"rows": self.rows, "extra": self.extra_rows}
        return {
            "kind": self.kind,
            "title": self.title,
            "note": self.note,
            "slider": self.slider_value,
            "maxLabelLength": self.max_label_length,
            "data": {
                name: [list(rows[0]), *(list(row.values()) for row in rows)] if rows else [[]]
                for name, rows in datasets.items()
            },
        }


@cache
def build_specification(template: ChartTemplate) -> ChartRecord:
    """Return the Vega-Lite specification of `template`. A cache hit avoids importing Altair."""

    def build_json() -> str:
        with alt.utils.schemapi.debug_mode(False):
            return json.dumps(_build_styled_chart(template).to_dict(validate=False))

    source_files = sorted(Path(__file__).parent.rglob("*.py"))
    text = get_or_create_cached(f"chart-{template.name}", "altair", source_files, build_json)
    return dict(json.loads(text))


@cache
def _build_styled_chart(template: ChartTemplate) -> Chart:
    # Schema validation takes longer than a scan, so only the tests run it.
    with alt.utils.schemapi.debug_mode(False):
        chart = template.build()
        chart.config = _CHART_CONFIG
        return chart
