"""Label formatting and Altair building blocks that the charts share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from os.path import commonprefix
from typing import Any

lazy import altair as alt

from nullbayes.core.formatting import escape_control_characters, format_list
from nullbayes.profiling.table_profile import Profile
from nullbayes.reporting.html.figure import Chart

_SORT_PREFIX_DIGITS = 4
_MAX_LABEL_LENGTH = 26
LABEL_EXPRESSION = f"substring(datum.value, {_SORT_PREFIX_DIGITS})"


def create_base_chart(name: str = "rows") -> Chart:
    """Create a chart that reads the named dataset."""
    return alt.Chart(alt.NamedData(name))


def truncate_label(text: str) -> str:
    """Shorten a long label in the middle, because similar names usually differ at an end."""
    text, half = escape_control_characters(text), _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def format_compact_count(count: int) -> str:
    """Format a count in at most five characters, such as "9,999" or "12.3k"."""
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= max(0.9995 * size, 10_000):
            return f"{count / size:.3g}{unit}"
    return f"{count:,}"


def add_sort_prefix(index: int, label: str) -> str:
    """Prefix a label with its index, which fixes its sort order and makes it unique."""
    return f"{index:0{_SORT_PREFIX_DIGITS}}{label}"


def disambiguate_label(name: str, names: Sequence[str]) -> str:
    """Truncate `name`.

    If that collides with another of `names`, the label starts at the first word in which they
    differ.
    """
    label = truncate_label(name)
    colliding_names = (
        [other for other in names if truncate_label(other) == label] if "…" in label else []
    )
    if len(colliding_names) < 2:
        return label
    common_prefix = re.sub(r"[^\W_]{1,10}$", "", commonprefix(colliding_names))  # noqa: RUF071 (not paths)
    return truncate_label("…" + name[len(common_prefix) :])


def format_group_label(group: Sequence[str], profile: Profile) -> str:
    """Format a group of columns as its first name and the count of the others: "Weight +2"."""
    return disambiguate_label(group[0], profile.table.column_names) + (
        f" +{len(group) - 1}" if len(group) > 1 else ""
    )


def map_labels_to_groups(
    groups: Iterable[Sequence[str]], profile: Profile
) -> dict[str, Sequence[str]]:
    """Map the label of each group of several columns to its column names."""
    return {format_group_label(group, profile): group for group in groups if len(group) > 1}


def format_group_names(group: Sequence[str]) -> str:
    """List the first few column names of a group, for a tooltip."""
    return escape_control_characters(format_list(group, 4))


def build_label_axis(**options: Any) -> alt.Axis:
    """Build an axis for labels from `add_sort_prefix`, which hides the prefix."""
    defaults = {"title": None, "ticks": False, "domain": False, "labelPadding": 8, "labelLimit": 0}
    return alt.Axis(labelExpr=LABEL_EXPRESSION, **{**defaults, **options})


def build_percent_axis(**options: Any) -> alt.Axis:
    """Build an axis that formats rates as percentages."""
    return alt.Axis(**{"format": "~%", "tickCount": 4, "title": None, "domain": False, **options})


def build_tooltips(**titles: str) -> list[alt.Tooltip]:
    """Build tooltips from field=title pairs.

    A leading "#" in a title formats the field as a count.
    """
    return [
        alt.Tooltip(f"{field}:Q", title=title[1:], format=",")
        if title.startswith("#")
        else alt.Tooltip(f"{field}:N", title=title)
        for field, title in titles.items()
    ]


def build_color_encoding(field: str, colors: Mapping[str, str], **options: Any) -> alt.Color:
    """Encode `field` as a color, with a fixed color for each value."""
    scale = alt.Scale(domain=list(colors), range=list(colors.values()))
    return alt.Color(f"{field}:N", scale=scale, **options)


def build_expression(expression: str) -> alt.ExprRef:
    """Wrap a Vega expression for use as a mark property."""
    return alt.ExprRef(expression)


def make_responsive(chart: Chart, **report_options: object) -> Chart:
    """Mark a chart to be resized to its container. `report_options` are passed to charts.js."""
    return chart.properties(width=480, usermeta={"fluid": True, **report_options})
