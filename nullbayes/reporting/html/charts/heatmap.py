"""A heatmap of the phi coefficient of each column pair, ordered by a dendrogram."""

from collections.abc import Iterator

import numpy as np
lazy import altair as alt

from nullbayes.core.formatting import escape_control_characters
from nullbayes.diagnostics.table_detail import select_top_column_groups
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartRecord, ChartTemplate, Figure
from nullbayes.scanning.ranking import TableReport
from nullbayes.stats.clustering import Cluster, cluster_by_average_linkage

_CELL_SIZE = 27
_TREE_WIDTH = 56
_MAX_HALF_WIDTH_COLUMNS = 16
_COLORS = {
    "together": palette.MISSING,
    "apart": palette.PRESENT,
    "could be chance": palette.NEUTRAL,
}


def _build_heatmap_chart() -> Chart:
    # A pair is stored once and mirrored here.
    cells = (
        components.create_base_chart()
        .transform_calculate(side="datum.i == datum.j ? [0] : [0, 1]")
        .transform_flatten(["side"])
        .transform_calculate(x="datum.side ? datum.a : datum.b", y="datum.side ? datum.b : datum.a")
        .encode(
            alt.X("x:N", axis=components.build_label_axis(labelAngle=-90, labelBaseline="middle")),
            alt.Y("y:N", axis=components.build_label_axis()),
        )
    )
    pairs = cells.transform_filter("datum.i != datum.j").encode(
        tooltip=components.build_tooltips(
            pair="Columns", both="#Both missing", phi="Correlation (phi)", how="Missing"
        )
    )
    strength = alt.Scale(domain=[0, 1], range=[0.1, 0.7])
    squares = pairs.transform_calculate(strength="abs(datum.phi)").mark_rect(
        cornerRadius=3, stroke=palette.PAPER
    )
    # The dendrogram is positioned in pixels, to the right of the matrix.
    coordinates = {
        channel: f"width + 4 + datum.{channel} * {_TREE_WIDTH}" for channel in ("x", "x2")
    }
    coordinates |= {channel: f"(datum.{channel} + 0.5) * {_CELL_SIZE}" for channel in ("y", "y2")}
    dendrogram = (
        components.create_base_chart("extra")
        .mark_rule(color=palette.MUTED, strokeCap="square", aria=False)
        .encode(
            **{
                channel: alt.value(components.build_expression(expression))
                for channel, expression in coordinates.items()
            }
        )
    )
    return alt.layer(
        cells.transform_filter("datum.i == datum.j").mark_circle(color=palette.LINE, aria=False),
        squares.encode(
            components.build_color_encoding("how", _COLORS, legend=alt.Legend(symbolType="square")),
            alt.Opacity("strength:Q", scale=strength, legend=None),
        ),
        pairs.transform_filter("datum.how != 'could be chance'")
        .transform_calculate(
            text="replace(replace(format(abs(datum.phi), '.2f'), '0.', '.'), '.00', '')"
        )
        .mark_text(fontSize=11, aria=False)
        .encode(text="text:N"),
        dendrogram,
    ).properties(width=alt.Step(_CELL_SIZE), height=alt.Step(_CELL_SIZE))


_HEATMAP_TEMPLATE = ChartTemplate("heatmap", _build_heatmap_chart)


def build_heatmap_figure(report: TableReport, max_columns: int) -> Figure | None:
    """Chart the top `max_columns` column groups, or return None if there are fewer than two."""
    pairs, groups = report.profile.pairs, select_top_column_groups(report, max_columns)
    if len(groups) < 2:
        return None
    column_indexes = [pairs.index_by_column[group[0]] for group in groups]
    root = cluster_by_average_linkage(1 - pairs.phi[np.ix_(column_indexes, column_indexes)])
    order = [column_indexes[leaf] for leaf in root.leaves]
    keys = [
        components.add_sort_prefix(i, components.format_group_label(groups[leaf], report.profile))
        for i, leaf in enumerate(root.leaves)
    ]
    rows: list[ChartRecord] = []
    for i, first in enumerate(order):
        for j, second in enumerate(order[i:], i):
            pair = pairs.build_pair(first, second)
            direction = "together" if pair.phi > 0 else "apart"
            relation = direction if pair.claimed else "could be chance"
            names = escape_control_characters(f"{pair.a} and {pair.b}")
            cell = {"i": i, "j": j, "a": keys[i], "b": keys[j], "pair": names}
            rows.append({**cell, "both": pair.both, "phi": round(pair.phi, 3), "how": relation})
    note = "How strongly two columns' gaps go together or apart. The tree joins the most alike."
    if not pairs.significant_mask[np.ix_(column_indexes, column_indexes)].any():
        note = "None of these go missing together, or apart, more than chance would have it."
    if len(groups) < len(pairs.columns):
        note += f" {len(groups)} of {len(pairs.columns):,} columns; +2 is two more in its block."
    branches = list(_iter_dendrogram_lines(root, root))
    is_wide = len(groups) > _MAX_HALF_WIDTH_COLUMNS
    groups_by_label = components.map_labels_to_groups(groups, report.profile)
    return Figure(
        _HEATMAP_TEMPLATE, "Missing together", note, rows, branches, is_wide, groups=groups_by_label
    )


def _iter_dendrogram_lines(cluster: Cluster, root: Cluster) -> Iterator[ChartRecord]:
    if not cluster.children:
        return
    x, _ = _locate_dendrogram_node(cluster, root)
    child_positions = [_locate_dendrogram_node(child, root) for child in cluster.children]
    yield {"x": x, "y": child_positions[0][1], "x2": x, "y2": child_positions[1][1]}
    for child, (start, y) in zip(cluster.children, child_positions, strict=True):
        yield {"x": start, "y": y, "x2": x, "y2": y}
        yield from _iter_dendrogram_lines(child, root)


def _locate_dendrogram_node(cluster: Cluster, root: Cluster) -> tuple[float, float]:
    """Return a node's (x, y). A merge at distance 0 is offset so that it stays visible."""
    if not cluster.children:
        return 0, root.leaves.index(cluster.leaves[0])
    middle = sum(_locate_dendrogram_node(child, root)[1] for child in cluster.children) / 2
    return round(0.08 + 0.92 * cluster.height / (root.height or 1), 3), round(middle, 3)
