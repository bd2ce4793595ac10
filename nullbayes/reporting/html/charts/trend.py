"""A chart of one rate's history, with its expected range and its alerts."""

lazy import altair as alt

from nullbayes.core.alerts import Trend, TrendPoint
from nullbayes.core.formatting import escape_control_characters, format_percent
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartTemplate, Figure

_COLORS = {
    "rate": palette.INK,
    "expected": palette.PRESENT,
    "finding": palette.MISSING,
    "past outage": palette.AMBER,
}
_SHAPES = ["circle", "square", "triangle", "diamond"]
_MEASURE_LABELS = {
    "missing": "missing",
    "placeholders": "placeholders",
    "value": "hold this value",
    "rows": "of the usual rows",
}
_MIN_AXIS_MAXIMUM = 0.02  # keeps small fluctuations from filling the full height


def _build_trend_chart() -> Chart:
    # Points are evenly spaced, since runs may be seconds or months apart.
    label_interval = "ceil(length(domain('x')) * 100 / width)"
    ticks = alt.Axis(
        title=None,
        ticks=False,
        labelAngle=0,
        labelPadding=9,
        labelColor=palette.MUTED,
        labelFontSize=11,
        labelOverlap=False,
        labelExpr=f"(1 - datum.index) * (length(domain('x')) - 1) % {label_interval} < 0.5"
        f" ? split(datum.value, '|')[1] : ''",
    )
    base = components.create_base_chart().encode(alt.X("key:N", axis=ticks))
    rate = alt.Y("rate:Q", axis=components.build_percent_axis())
    points = base.encode(
        rate,
        components.build_color_encoding("what", _COLORS),
        alt.Shape("what:N", scale=alt.Scale(domain=list(_COLORS), range=_SHAPES)),
    )
    # Full-height invisible rectangles show the tooltip on hover or tap.
    hover_targets = base.mark_rect(opacity=0, aria=False).encode(
        tooltip=components.build_tooltips(
            at="When", count="#Count", rows="#Of rows", share="Rate", band="Expected", what="State"
        )
    )
    layers = alt.layer(
        base.mark_rect(color=palette.PRESENT, opacity=0.22, aria=False).encode(
            alt.Y("low:Q"), alt.Y2("high:Q")
        ),
        base.mark_point(opacity=0, aria=False).encode(alt.Y(datum=_MIN_AXIS_MAXIMUM)),
        base.mark_line(color=palette.INK, strokeWidth=1.2, aria=False).encode(rate),
        points.mark_point(
            filled=True,
            opacity=1,
            size=components.build_expression("datum.what == 'rate' ? 18 : 80"),
        ),
        hover_targets,
    )
    return components.make_responsive(
        layers.properties(height=130), listedIfDrawn=["finding", "past outage"]
    )


_TREND_TEMPLATE = ChartTemplate("trend", _build_trend_chart)


def build_trend_figure(trend: Trend) -> Figure:
    """Chart `trend`, which must have at least one point."""
    timestamps = _format_timestamps(trend)
    rows = [
        {
            "position": index,
            "key": f"{index:09}|{at[5:16] if trend.step == 'run' else at}",
            "at": at,
            "rate": round(point.rate, 6),
            "low": point.low and round(point.low, 6),
            "high": point.high and round(point.high, 6),
            "what": "finding" if point.failed else "past outage" if point.outage else "rate",
            **_get_point_counts(trend, point),
            "share": _format_rate(point.rate),
            "band": _format_expected_range(point) or "no baseline yet",
        }
        for index, (at, point) in enumerate(zip(timestamps, trend.points, strict=True))
    ]
    last = trend.points[-1]
    note = f"{_format_rate(last.rate)} {_MEASURE_LABELS[trend.measure]} in the latest {trend.step}"
    note += f"; expected {_format_expected_range(last)}." if _format_expected_range(last) else "."
    if any(
        point.failed and point.high is not None and (point.low or 0) <= point.rate <= point.high
        for point in trend.points
    ):
        note += " A finding within the expected range is about a rule, or some of the rows."
    subject = f"{trend.table}.{trend.column}" if trend.column else f"Rows of {trend.table}"
    return Figure(
        _TREND_TEMPLATE, escape_control_characters(f"{subject} {trend.scope}".strip()), note, rows
    )


def _get_point_counts(trend: Trend, point: TrendPoint) -> dict[str, int]:
    if trend.measure == "rows":  # the rate is relative to the usual row count
        return {"count": point.rows, "rows": round(point.rows / point.rate) if point.rate else 0}
    return {"count": round(point.rate * point.rows), "rows": point.rows}


def _format_timestamps(trend: Trend) -> list[str]:
    """Format each point's time to the minute, or to the second if two share a minute."""
    needs_seconds = len({point.at[:16] for point in trend.points}) < len(trend.points)
    return [point.at[: 19 if needs_seconds else 16].replace("T", " ") for point in trend.points]


def _format_rate(rate: float | None) -> str:
    return f"{rate:.0%}" if rate and rate > 1 else format_percent(rate)


def _format_expected_range(point: TrendPoint) -> str:
    bounds = () if point.high is None else (point.low, point.high)
    return " to ".join(dict.fromkeys(map(_format_rate, bounds)))
