"""`trace`: the origin of each of a column's NULLs."""

from collections.abc import Iterable
from typing import Literal, Unpack, overload

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.configuration import apply_config
from nullbayes.api.lineage.row_trace import RowTraceResult, trace_table_rows
from nullbayes.api.result import (
    BriefResult,
    HtmlResult,
    build_frame,
    collect_input_paths,
    save_html_if_requested,
)
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.formatting import format_list
from nullbayes.core.logs import tolerate
from nullbayes.core.names import build_not_found_error
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.origins import OriginKind, Trace
from nullbayes.core.redaction import Redactor
from nullbayes.lineage.tracer import Tracer
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.json_output import JsonObject
from nullbayes.reporting.trace_output import FindingsByKey, render_trace, serialize_trace
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, open_session
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_trace
lazy from nullbayes.reporting.html.figure import Figure
lazy from nullbayes.reporting.html.lineage_graph import render_trace_page
lazy from nullbayes.scanning.origin_rows import trace_into_findings

_FRAME_COLUMNS = "rows kind table column expression reason examples message query"


class TraceResult(HtmlResult, BriefResult):
    """The origins of one column's NULLs.

    Attributes:
        source: The label of the source.
        table: The traced table or view.
        column: The traced column.
        missing: The number of its NULLs.
        origins: The origins, largest first. Their `rows` add up to `missing`.
    """

    def __init__(self, source: str, trace: Trace, findings: FindingsByKey, show_all: bool) -> None:
        self.source, self.table, self.column = source, trace.table, trace.column
        self.missing, self.origins = trace.missing, trace.origins
        self._trace, self._findings, self._show_all = trace, findings, show_all

    def to_dict(self) -> JsonObject:
        """Return the `trace` document."""
        return serialize_trace(self.source, self._trace, self._findings)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the origins as Rich renderables."""
        return render_trace(self._trace, self._findings, self._show_all)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per origin."""
        return build_frame(self.to_dict()["origins"], _FRAME_COLUMNS.split())

    def to_html(self) -> str:
        """Return the lineage graph as a self-contained HTML page."""
        return render_trace_page(self.source, self._trace, self._findings)

    def _build_brief_listing(self) -> BriefListing:
        return list_trace(self.to_dict())

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return []


@overload
def trace(
    source: SourceLike,
    column: str,
    *,
    rows: Literal[False] = False,
    findings: bool = True,
    follow_keys: bool = True,
    all: bool = False,
    config: PathLike | None = None,
    html: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> TraceResult: ...
@overload
def trace(
    source: SourceLike,
    column: str | None = None,
    *,
    rows: bool,
    findings: bool = True,
    follow_keys: bool = True,
    all: bool = False,
    config: PathLike | None = None,
    html: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> TraceResult | RowTraceResult: ...
def trace(
    source: SourceLike,
    column: str | None = None,
    *,
    rows: bool = False,
    findings: bool = True,
    follow_keys: bool = True,
    all: bool = False,
    config: PathLike | None = None,
    html: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> TraceResult | RowTraceResult:
    """Follow a column back through views and dbt models, and count its NULLs by origin.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        column: The column to trace. Without `table`, the most downstream column of this name.
        rows: Whether to count the rows that each step dropped or multiplied, instead of a column.
        findings: Whether to scan the base tables that store some of the NULLs for their causes.
        follow_keys: Whether to search for causes in the tables that foreign keys refer to.
        all: Whether to lift the length limits on the lists in the output.
        config: The configuration file whose rules and marks apply. None applies none.
        html: The path at which to write an HTML report.
        options: How to read the source; see `ReadOptions`. `dbt` names a compiled dbt project.

    Returns:
        Each origin with its row count, its lineage paths and a query for its rows.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    if rows == (column is not None):
        raise UsageError("Pass either --column NAME or --rows.")
    if column is None:
        return trace_table_rows(source, options, all, config, html)
    stored_findings: FindingsByKey = {}
    with open_session(source, apply_config(options, config)) as session:
        tracer = Tracer(session)
        tracer.definitions.check_project()
        project = tracer.definitions.project
        input_paths = collect_input_paths(
            session.source, config, project.manifest if project else None
        )
        check_html_path(html, input_paths)
        relation = session.get_relation(_find_terminal_table(session, tracer, column))
        column_trace = tracer.trace_column(relation, relation.get_column(column).name)
        if findings and any(origin.kind is OriginKind.STORED for origin in column_trace.origins):
            column_trace, stored_findings = trace_into_findings(
                session, tracer, relation, column_trace, follow_keys
            )
        column_trace = tracer.attach_row_queries(relation, column_trace)
        if not session.options.get("show_values"):
            stored_findings, column_trace = Redactor().redact((stored_findings, column_trace))
        result = TraceResult(session.source.label, column_trace, stored_findings, all)
    result.input_paths = input_paths
    return save_html_if_requested(result, html)


def _find_terminal_table(session: SourceSession, tracer: Tracer, column: str) -> str:
    """Return the table with `column` that is downstream of all others that have it."""
    if len(session.table_names) == 1:
        return session.table_names[0]
    all_columns: list[tuple[str, str]] = []
    for table in session.table_names:
        with tolerate(f"list the columns of {table}", SourceError):
            names = tracer.definitions.get_relation(table).table.column_names
            all_columns += [(table, name) for name in names]
    matches = {table: name for table, name in all_columns if name.casefold() == column.casefold()}
    if not matches:
        known_names = list(dict.fromkeys(name for _, name in all_columns))
        raise build_not_found_error(column, known_names, "column", session.source.label)
    upstream_tables = {
        step.table
        for table, name in matches.items()
        for step in tracer.find_upstream_steps(table, name)
    }
    terminal_tables = [table for table in matches if table not in upstream_tables]
    if len(terminal_tables) != 1:
        raise UsageError(f"Choose one table with --table: {format_list(list(matches), 8, 'or')}.")
    return terminal_tables[0]
