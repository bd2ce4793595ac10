"""An UpSet plot of the most frequent missingness patterns."""

from collections.abc import Sequence

lazy import altair as alt

from nullbayes.core.formatting import (
    escape_control_characters,
    format_count,
    format_list,
    format_percent,
)
from nullbayes.diagnostics.table_detail import (
    MAX_PATTERN_COLUMNS,
    TableDetail,
    group_identically_missing_columns,
    select_top_column_groups,
)
from nullbayes.profiling.patterns import Pattern
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartRecord, ChartTemplate, Figure
from nullbayes.scanning.ranking import TableReport

_MAX_PATTERNS = 10
_COLUMN_WIDTH = 38
_BAR_HEIGHT = 80


def _build_patterns_chart() -> Chart:
    x = alt.X("position:O", axis=None)
    tooltip = components.build_tooltips(lacks="Missing", rows="#Rows", share="Share")
    # The bars stand above the matrix, in pixels, so that both share one horizontal scale.
    top = components.build_expression(f"-6 - max(1, datum.size * {_BAR_HEIGHT})")
    totals = components.create_base_chart().encode(x, tooltip=tooltip)
    bars = totals.mark_bar(width=22, y=top, y2=-6).encode(color=alt.Color("color:N", scale=None))
    counts = totals.mark_text(y=top, dy=-8, fontSize=11).encode(text="label:N")
    dots = components.create_base_chart("extra").encode(
        x, alt.Y("key:N", axis=components.build_label_axis())
    )
    missing_dots = dots.transform_filter("datum.lacks")
    return alt.layer(
        bars,
        counts,
        dots.mark_circle(size=110, color=palette.TRACK, opacity=1, aria=False),
        missing_dots.mark_line(color=palette.INK, strokeWidth=1.5, aria=False).encode(
            detail="position:O"
        ),
        missing_dots.mark_circle(size=110, color=palette.INK, opacity=1, aria=False),
    ).properties(width=alt.Step(_COLUMN_WIDTH), height=alt.Step(20))


_PATTERNS_TEMPLATE = ChartTemplate("patterns", _build_patterns_chart)


def build_patterns_figure(report: TableReport, detail: TableDetail) -> Figure | None:
    """Chart the top patterns, or return None if fewer than two columns are partly missing."""
    profile = report.profile
    if len(profile.pairs.columns) < 2:
        return None
    groups = select_top_column_groups(report, MAX_PATTERN_COLUMNS)
    groups.sort(key=lambda group: -profile.missing[group[0]])
    keys = {
        group[0]: components.add_sort_prefix(i, components.format_group_label(group, profile))
        for i, group in enumerate(groups)
    }
    top_patterns = (detail.patterns or profile.patterns)[:_MAX_PATTERNS]
    missing_columns = [
        [name for name in pattern.missing if name in profile.pairs.index_by_column]
        for pattern in top_patterns
    ]
    max_row_count = max(
        (
            pattern.rows
            for pattern, columns in zip(top_patterns, missing_columns, strict=True)
            if columns
        ),
        default=1,
    )
    # Complete rows can outnumber the other patterns so far that their bars would vanish.
    is_first_truncated = top_patterns[0].rows > 2 * max_row_count
    max_row_count = max_row_count if is_first_truncated else top_patterns[0].rows
    bars: list[ChartRecord] = []
    dots: list[ChartRecord] = []
    for index, (pattern, columns) in enumerate(zip(top_patterns, missing_columns, strict=True)):
        bars.append(
            {
                "position": index,
                "lacks": escape_control_characters(format_list(columns, 8)) or "none of these",
                "rows": pattern.rows,
                "share": format_percent(pattern.rows / profile.rows),
                "size": round(min(pattern.rows / max_row_count, 1.15), 3),
                "label": components.format_compact_count(pattern.rows),
                "color": palette.NEUTRAL if columns else palette.PRESENT,
            }
        )
        dots += [
            {"position": index, "key": key, "lacks": name in columns} for name, key in keys.items()
        ]
    note = "Each bar counts the rows that lack the columns marked below it."
    if any(column.missing == profile.rows for column in profile.columns):
        note += " Columns that every row lacks are left out."
    if is_first_truncated:
        note += " The first is cut short."
    note += _describe_coverage(report, detail, top_patterns, len(groups))
    return Figure(
        _PATTERNS_TEMPLATE,
        "Patterns",
        note,
        bars,
        dots,
        groups=components.map_labels_to_groups(groups, profile),
    )


def _describe_coverage(
    report: TableReport, detail: TableDetail, top_patterns: Sequence[Pattern], column_count: int
) -> str:
    profile = report.profile
    covered = format_percent(sum(pattern.rows for pattern in top_patterns) / profile.rows)
    note = ""
    if detail.patterns:
        note += f" Among {column_count} leading columns, these cover {covered} of the rows."
    elif len(top_patterns) < profile.distinct_patterns:
        total = format_count(profile.distinct_patterns, "pattern")
        note += f" These {len(top_patterns)} of {total} cover {covered} of the rows."
    if not detail.patterns and len(group_identically_missing_columns(report)) > column_count:
        note += f" Only {column_count} leading columns are drawn."
    return note
