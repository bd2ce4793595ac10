"""`trace --rows`: the steps at which a table's rows were dropped or multiplied."""

from collections.abc import Iterable

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.configuration import apply_config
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
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.redaction import Redactor
from nullbayes.core.row_origins import RowTrace
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.lineage.row_tracer import list_upstream_tables, trace_rows
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.json_output import JsonObject
from nullbayes.reporting.row_trace_output import (
    render_row_trace,
    render_row_trace_page,
    serialize_row_trace,
)
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import open_session
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_row_trace
lazy from nullbayes.reporting.html.figure import Figure

_FRAME_COLUMNS = "rows effect kind table cte expression input_rows message query"


class RowTraceResult(HtmlResult, BriefResult):
    """The steps that dropped or multiplied rows on their way to one table.

    Attributes:
        source: The label of the source.
        table: The traced table or view.
        rows: The number of its rows.
        origins: The effects of the steps, in execution order.
        unmatched: The rows on the right sides of inner joins that matched nothing.
    """

    def __init__(self, source: str, trace: RowTrace, show_all: bool) -> None:
        self.source, self.table, self.rows = source, trace.table, trace.row_count
        self.origins, self.unmatched = trace.origins, trace.unmatched
        self._trace, self._show_all = trace, show_all

    def to_dict(self) -> JsonObject:
        """Return the `trace --rows` document."""
        return serialize_row_trace(self.source, self._trace)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the origins as Rich renderables."""
        return render_row_trace(self._trace, self._show_all)

    def _build_brief_listing(self) -> BriefListing:
        return list_row_trace(self.to_dict())

    def to_frame(self) -> pd.DataFrame:
        """Return one row per origin."""
        return build_frame(self.to_dict()["origins"], _FRAME_COLUMNS.split())

    def to_html(self) -> str:
        """Return the steps as a self-contained HTML page."""
        return render_row_trace_page(self.source, self._trace)

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return []


def trace_table_rows(
    source: SourceLike,
    options: ReadOptions,
    show_all: bool,
    config: PathLike | None,
    html: PathLike | None,
) -> RowTraceResult:
    """Trace the rows of the one selected table that no other selected table reads."""
    with open_session(source, apply_config(options, config)) as session:
        definitions = ViewDefinitions(session)
        definitions.check_project()
        manifests = [definitions.project.manifest] if definitions.project else []
        input_paths = collect_input_paths(session.source, config, *manifests)
        check_html_path(html, input_paths)
        upstream: set[str] = set()
        for name in session.table_names:
            with tolerate(f"list the inputs of {name}", SourceError):
                upstream.update(list_upstream_tables(definitions, name)[:-1])
        tables = [name for name in session.table_names if name not in upstream]
        if len(tables) != 1:
            names = format_list(session.table_names, 8, "or")
            raise UsageError(f"Choose one table with --table: {names}.")
        trace = trace_rows(session, definitions, tables[0])
        if not options.get("show_values"):
            trace = Redactor().redact(trace)
        result = RowTraceResult(session.source.label, trace, show_all)
    result.input_paths = input_paths
    return save_html_if_requested(result, html)
