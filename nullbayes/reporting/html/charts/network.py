"""An arc diagram of the columns that predict each column's missingness."""

from collections.abc import Iterator, Sequence

import numpy as np
lazy import altair as alt

from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.formatting import format_percent
from nullbayes.core.immutable import immutable
from nullbayes.diagnostics.table_detail import (
    ColumnGroup,
    TableDetail,
    group_identically_missing_columns,
    select_top_column_groups,
)
from nullbayes.profiling.predictors import build_contingency_tables
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartTemplate, Figure
from nullbayes.scanning.ranking import TableReport
from nullbayes.stats.clustering import cluster_by_average_linkage
from nullbayes.stats.naive_bayes import compute_mutual_information

_MAX_MISSINGNESS_NODES = 12
_MAX_VALUE_NODES = 6
_INITIAL_EDGE_COUNT = 14
_ROW_HEIGHT = 24
_ARC_POINTS = 24
_BY_MISSINGNESS, _BY_VALUE = "by its gaps", "by its values"


@immutable
class _Edge:
    """A predictor and its target. `strength` is the uncertainty coefficient, from 0 to 1."""

    source: ColumnGroup
    target: ColumnGroup
    predictor_kind: str
    strength: float


def _build_network_chart() -> Chart:
    slider = alt.binding_range(min=0, max=100, step=1, name="Weakest link shown (%) ")
    min_strength = alt.param(name="min_strength", value=0, bind=slider)
    color = components.build_color_encoding(
        "how", {_BY_MISSINGNESS: palette.MISSING, _BY_VALUE: palette.PRESENT}
    )
    arcs = (
        components.create_base_chart()
        .transform_filter("datum.strength * 100 >= min_strength")
        .transform_calculate(point=f"sequence(0, {_ARC_POINTS + 1})")
        .transform_flatten(["point"])
        .transform_calculate(angle=f"PI * datum.point / {_ARC_POINTS}")
        .transform_calculate(
            x="sin(datum.angle) * datum.reach",
            y=f"{_ROW_HEIGHT} * (0.5 + datum.a + (datum.b - datum.a) * (1 - cos(datum.angle)) / 2)",
        )
        .mark_line(
            y=components.build_expression("datum.y"),
            interpolate="catmull-rom",
            opacity=0.6,
            aria=False,
        )
        .encode(
            alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, 1.02], nice=False)),
            color,
            alt.StrokeWidth(
                "strength:Q", scale=alt.Scale(domain=[0, 1], range=[1, 6]), legend=None
            ),
            detail="link:N",
            order="point:Q",
            tooltip=components.build_tooltips(
                source="Column", target="Predicts", how="How", share="Strength"
            ),
        )
    )
    nodes = (
        components.create_base_chart("extra")
        .mark_point(x=0, size=110, filled=True, opacity=1, stroke=palette.PAPER)
        .encode(
            alt.Y("key:N", axis=components.build_label_axis(labelPadding=12)),
            color,
            alt.Shape(
                "how:N",
                scale=alt.Scale(domain=[_BY_MISSINGNESS, _BY_VALUE], range=["circle", "square"]),
            ),
        )
    )
    layers = alt.layer(arcs, nodes).add_params(min_strength)
    return components.make_responsive(layers.properties(height=alt.Step(_ROW_HEIGHT)))


_NETWORK_TEMPLATE = ChartTemplate("network", _build_network_chart)


def build_network_figure(report: TableReport, detail: TableDetail) -> Figure | None:
    """Chart the significant predictors of missingness, or return None if there are none."""
    groups = group_identically_missing_columns(report)
    if len(groups) > _MAX_MISSINGNESS_NODES:
        groups = select_top_column_groups(report, _MAX_MISSINGNESS_NODES)
    value_edges = sorted(_iter_value_edges(groups, detail), key=lambda edge: -edge.strength)
    value_sources = list(dict.fromkeys(edge.source for edge in value_edges))[:_MAX_VALUE_NODES]
    edges = [
        edge for edge in value_edges if edge.source in value_sources
    ] + _build_missingness_edges(report, groups)
    if not edges:
        return None
    linked_groups = {edge.target for edge in edges} | {
        edge.source for edge in edges if edge.predictor_kind == _BY_MISSINGNESS
    }
    nodes = [
        (group, _BY_MISSINGNESS)
        for group in _order_by_similarity(report, groups)
        if group in linked_groups
    ]
    for source in value_sources:  # placed above its strongest target, to keep arcs short
        best_target = next(edge.target for edge in value_edges if edge.source == source)
        nodes.insert(nodes.index((best_target, _BY_MISSINGNESS)), (source, _BY_VALUE))
    rows = []
    for edge_index, edge in enumerate(edges):
        a, b = (
            nodes.index((edge.source, edge.predictor_kind)),
            nodes.index((edge.target, _BY_MISSINGNESS)),
        )
        rows.append(
            {
                "link": edge_index,
                "a": a,
                "b": b,
                "reach": round(abs(a - b) / max(len(nodes) - 1, 4), 3),
                "source": components.format_group_names(edge.source),
                "target": components.format_group_names(edge.target),
                "how": edge.predictor_kind,
                "strength": round(edge.strength, 4),
                "share": format_percent(edge.strength),
            }
        )
    node_rows = [
        {
            "key": components.add_sort_prefix(index, _format_node_label(report, node, nodes)),
            "how": node[1],
        }
        for index, node in enumerate(nodes)
    ]
    note = "A link at 100% tells for certain whether the other column is missing."
    strengths = sorted((edge.strength for edge in edges), reverse=True)
    min_strength = (
        int(100 * strengths[_INITIAL_EDGE_COUNT - 1]) if len(edges) > _INITIAL_EDGE_COUNT else 0
    )
    groups_by_label = components.map_labels_to_groups((group for group, _ in nodes), report.profile)
    return Figure(
        _NETWORK_TEMPLATE,
        "What predicts what",
        note,
        rows,
        node_rows,
        slider_value=min_strength,
        groups=groups_by_label,
    )


def _format_node_label(
    report: TableReport, node: tuple[ColumnGroup, str], nodes: Sequence[tuple[ColumnGroup, str]]
) -> str:
    group, kind = node
    appears_twice = kind == _BY_VALUE and any(
        other_group[0] == group[0]
        for other_group, other_kind in nodes
        if other_kind == _BY_MISSINGNESS
    )
    label = components.format_group_label(group, report.profile)
    return f"{label} (values)" if appears_twice else label


def _order_by_similarity(report: TableReport, groups: Sequence[ColumnGroup]) -> list[ColumnGroup]:
    pairs = report.profile.pairs
    column_indexes = [pairs.index_by_column[group[0]] for group in groups]
    return [
        groups[i]
        for i in cluster_by_average_linkage(
            1 - np.abs(pairs.phi[np.ix_(column_indexes, column_indexes)])
        ).leaves
    ]


def _build_missingness_edges(report: TableReport, groups: Sequence[ColumnGroup]) -> list[_Edge]:
    """Return one edge per significant pair, in the direction with the greater strength."""
    pairs = report.profile.pairs
    column_indexes = [pairs.index_by_column[group[0]] for group in groups]
    submatrix, missing = (
        np.ix_(column_indexes, column_indexes),
        pairs.missing_counts[column_indexes],
    )
    strengths = _compute_uncertainty_coefficient(
        build_contingency_tables(
            pairs.joint_missing_counts[submatrix], missing, missing[:, None], pairs.row_count
        )
    )
    is_stronger = (strengths > strengths.T) | np.triu(strengths == strengths.T, 1)
    return [
        _Edge(groups[a], groups[b], _BY_MISSINGNESS, float(strengths[a, b]))
        for a, b in np.argwhere(pairs.significant_mask[submatrix] & is_stronger).tolist()
    ]


def _iter_value_edges(groups: Sequence[ColumnGroup], detail: TableDetail) -> Iterator[_Edge]:
    for group in groups:
        for attribute in detail.values.get(group[0], ()):
            yield _Edge(
                (attribute.name,),
                group,
                _BY_VALUE,
                float(_compute_uncertainty_coefficient(attribute.counts)),
            )


def _compute_uncertainty_coefficient(counts: IntArray) -> FloatArray:
    """Return Theil's U: the fraction of the class entropy that knowing the state removes."""
    entropy = compute_mutual_information(counts.sum(axis=-2)[..., None] * np.eye(2, dtype=np.int64))
    return np.asarray((compute_mutual_information(counts) / entropy).round(9))
