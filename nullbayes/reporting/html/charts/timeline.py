"""A chart of missing rates over a time column, with one lane per column."""

from collections.abc import Sequence

lazy import altair as alt

from nullbayes.core.formatting import format_count
from nullbayes.diagnostics.table_detail import ColumnGroup
from nullbayes.profiling.table_profile import Profile
from nullbayes.profiling.time_series import DailyCounts, aggregate_by_period
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartTemplate, Figure


def _build_timeline_chart() -> Chart:
    dates = alt.Axis(
        title=None, grid=False, tickCount=components.build_expression("child_width / 110")
    )
    base = alt.Chart().encode(
        alt.X("start:T", axis=dates, scale=alt.Scale(type="utc")), alt.X2("end:T")
    )
    rate = alt.Y("rate:Q", axis=components.build_percent_axis(tickCount=2, minExtent=36))
    # Full-height rectangles show the tooltip even where the rate is near zero.
    hover_targets = base.mark_rect(color=palette.TRACK, opacity=0.45, aria=False).encode(
        tooltip=components.build_tooltips(
            names="Column", period="From", missing="#Missing", rows="#Of rows"
        )
    )
    bars = base.mark_rect(color=palette.MISSING, aria=False).encode(
        rate, alt.Y2(datum=0), tooltip=hover_targets.encoding.tooltip
    )
    header = alt.Header(
        title=None,
        labelExpr=components.LABEL_EXPRESSION,
        labelOrient="top",
        labelAnchor="start",
        labelColor=palette.INK,
        labelFontSize=12,
        labelPadding=4,
        labelLimit=components.build_expression("child_width"),
    )
    lanes = (
        alt.layer(hover_targets, bars, data=alt.NamedData("rows"))
        .properties(width=640, height=40)
        .facet(row=alt.Row("key:N", header=header), spacing=10)
        .transform_flatten(["period", "until", "missing", "rows"])
        .transform_calculate(
            rate="datum.missing / datum.rows",
            start="toDate(datum.period)",
            end="toDate(datum.until)",
        )
    )
    return lanes.resolve_scale(y="independent")


_TIMELINE_TEMPLATE = ChartTemplate("timeline", _build_timeline_chart)


def build_timeline_figure(
    daily_counts: DailyCounts | None,
    groups: Sequence[ColumnGroup],
    profile: Profile,
    max_periods: int,
) -> Figure | None:
    """Chart the rates in at most `max_periods` periods, or return None without dated rows."""
    periods = aggregate_by_period(daily_counts, max_periods) if daily_counts else None
    if not daily_counts or not periods:
        return None
    groups_by_name = {group[0]: group for group in groups}
    period_fields = {
        "period": [str(day) for day in periods.starts],
        "until": [str(day) for day in periods.ends],
        "rows": periods.counts[:, 0].tolist(),
    }
    rows = [
        {
            "key": components.add_sort_prefix(
                lane, components.format_group_label(groups_by_name[name], profile)
            ),
            "names": components.format_group_names(groups_by_name[name]),
            "missing": periods.counts[:, lane].tolist(),
            **period_fields,
        }
        for lane, name in enumerate(daily_counts.columns, 1)
    ]
    note = f"The share of rows missing in each {periods.granularity} of {daily_counts.time_column}"
    note += f", from {periods.starts[0]} on."
    if len(rows) > 1:
        note += " Each lane has its own scale."
    if omitted_count := profile.rows - int(periods.counts[:, 0].sum()):
        omitted_rows = format_count(omitted_count, "row")
        note += f" Not drawn: {omitted_rows} with no date, or one far from the rest."
    groups_by_label = components.map_labels_to_groups(
        (groups_by_name[name] for name in daily_counts.columns), profile
    )
    return Figure(_TIMELINE_TEMPLATE, "Over time", note, rows, wide=True, groups=groups_by_label)
