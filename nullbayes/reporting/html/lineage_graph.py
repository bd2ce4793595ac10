"""Lineage trees for HTML reports, and the report of a NULL trace."""

from collections import defaultdict
from collections.abc import Sequence

from nullbayes.core.findings import ColumnCells, Finding
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import Trace, TracedOrigin
from nullbayes.reporting import origin_messages
from nullbayes.reporting.html.page import render_page
from nullbayes.reporting.trace_output import (
    FindingsByKey,
    describe_upstream_finding,
    format_trace_headline,
    list_origin_findings,
)
from nullbayes.scanning.inheritance import list_upstream_chain


@immutable
class LineageNode:
    """A table on a lineage path, with the tables that inherit its NULLs as children."""

    table: str
    columns: Sequence[str]
    rows: int | None = None
    children: Sequence[LineageNode] = ()


def build_origin_paths(origin: TracedOrigin) -> list[LineageNode]:
    """Return one chain of nodes for each path from `origin` to the traced table."""
    chains = []
    for (*upstream_steps, last_step), rows in origin.paths.items():
        node = LineageNode(last_step.table, [last_step.column], rows)
        for step in reversed(upstream_steps):
            node = LineageNode(step.table, [step.column], children=[node])
        chains.append(node)
    return chains


def build_downstream_tree(finding: Finding) -> list[LineageNode]:
    """Return the tree of tables that a finding's NULLs pass through, or [] if there are none.

    For an inherited finding, this is the chain from its root cause to its own table.
    """
    if finding.follows:
        chain: list[LineageNode] = []
        for upstream_finding in list_upstream_chain(finding):
            chain = [
                LineageNode(
                    upstream_finding.table, upstream_finding.columns, upstream_finding.rows, chain
                )
            ]
        return chain
    cells_by_edge: dict[tuple[str, str], list[ColumnCells]] = defaultdict(list)
    for cells in finding.downstream:
        cells_by_edge[cells.via or finding.table, cells.table].append(cells)

    def build_children(table: str, ancestors: frozenset[str]) -> list[LineageNode]:
        return [
            LineageNode(
                name,
                list(dict.fromkeys(cells.column for cells in edge_cells)),
                origin_messages.count_downstream_rows(edge_cells),
                build_children(name, ancestors | {name}),
            )
            for (via, name), edge_cells in cells_by_edge.items()
            if via == table and name not in ancestors
        ]

    downstream_nodes = build_children(finding.table, frozenset([finding.table]))
    return (
        [LineageNode(finding.table, finding.columns, finding.rows, downstream_nodes)]
        if downstream_nodes
        else []
    )


def render_trace_page(source: str, trace: Trace, findings: FindingsByKey) -> str:
    """Render each origin of `trace` with its paths, upstream findings and query."""
    return render_page(
        "trace.html",
        source=source,
        trace=trace,
        headline=format_trace_headline(trace),
        describe_origin=origin_messages.describe_origin,
        build_origin_paths=build_origin_paths,
        describe_causes=lambda origin: [
            describe_upstream_finding(origin, finding, rows)
            for finding, rows in list_origin_findings(origin, findings)
        ],
    )
