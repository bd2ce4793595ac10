"""The bar chart that shows the evidence for one finding."""

lazy import altair as alt

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_percent
from nullbayes.reporting.evidence import build_evidence_bars
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts.components import (
    add_sort_prefix,
    build_expression,
    build_tooltips,
    create_base_chart,
    make_responsive,
)
from nullbayes.reporting.html.figure import Chart, ChartTemplate, Figure

_COLORS = {
    Verdict.MISTAKE: palette.MISSING,
    Verdict.UNEXPLAINED: palette.AMBER,
    Verdict.POSSIBLE: palette.AMBER,
    Verdict.INTENDED: palette.PRESENT,
}


def _build_evidence_chart() -> Chart:
    base = create_base_chart().encode(
        y=alt.Y("key:N", axis=None),
        tooltip=build_tooltips(label="Of", part="#Count", whole="#Out of"),
    )
    bar = {"height": 9, "cornerRadius": 2, "yOffset": 9, "x": 0}
    length = build_expression("datum.part ? max(2, width * datum.part / datum.whole) : 0")
    layers = alt.layer(
        base.mark_bar(x2=build_expression("width"), color=palette.TRACK, **bar),
        base.mark_bar(x2=length, **bar).encode(color=alt.Color("color:N", scale=None)),
        base.mark_text(
            x=0, dy=-5, align="left", color=palette.MUTED, limit=build_expression("width - 50")
        ).encode(text="label:N"),
        base.mark_text(x=build_expression("width"), dy=-5, align="right", fontWeight=600).encode(
            text="rate:N"
        ),
    )
    return make_responsive(layers.properties(height=alt.Step(36)))


_EVIDENCE_TEMPLATE = ChartTemplate("evidence", _build_evidence_chart)


def build_evidence_figure(finding: Finding, table_row_count: int) -> Figure:
    """Chart a finding's rates beside the rates that they are compared with."""
    finding_bars, reference_bars = build_evidence_bars(finding, table_row_count)
    bars = [(*bar, _COLORS[finding.verdict]) for bar in finding_bars]
    bars += [(*bar, palette.NEUTRAL) for bar in reference_bars]
    rows = [
        {
            "key": add_sort_prefix(index, ""),
            "label": label,
            "part": proportion.part,
            "whole": proportion.whole,
            "rate": format_percent(proportion.rate),
            "color": color,
        }
        for index, (label, proportion, color) in enumerate(bars)
    ]
    return Figure(_EVIDENCE_TEMPLATE, "Evidence", "", rows)
