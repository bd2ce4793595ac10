"""`diff`: how the missing values differ between two versions of the data."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.configuration import apply_config
from nullbayes.api.result import (
    EXIT_CODES_BY_STATUS,
    BriefResult,
    HtmlResult,
    build_frame,
    collect_input_paths,
    save_html_if_requested,
)
from nullbayes.comparison.acceptance import format_accept_command
from nullbayes.comparison.messages import serialize_change, to_alert
from nullbayes.comparison.runner import SourceComparison, compare_sources
from nullbayes.comparison.schema_pairs import select_schema_tables
from nullbayes.comparison.table_matching import ComparisonSide
from nullbayes.core.alerts import AuditReport
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.options import PathLike, ReadOptions, list_contract_paths, to_string_tuple
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import TableError
from nullbayes.lineage.dbt import load_project
from nullbayes.reporting import audit_formats
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, serialize_table_errors
from nullbayes.reporting.output_files import check_output_path, write_text_atomically
from nullbayes.reporting.suggested_commands import SuggestedCommand
from nullbayes.sources.databases.servers.address import redact_secrets
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import open_session
lazy from nullbayes.config.loading import load_config
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_diff
lazy from nullbayes.reporting.diff_text import format_markdown_footer, render_diff
lazy from nullbayes.reporting.html.audit_pages import render_audit_page
lazy from nullbayes.reporting.html.figure import Figure

_FRAME_COLUMNS = "severity kind table columns conditions before after lost message"


class DiffResult(HtmlResult, BriefResult):
    """The changes between two sources.

    Attributes:
        status: "pass", "fail" if missing values got worse, or "error" if a table was unreadable.
        findings: The changes, most severe first.
        unbuilt: The tables that a partial build left out.
        report: The comparison in the form of an audit report.
    """

    def __init__(
        self,
        before: str,
        after: str,
        comparison: SourceComparison,
        show_all: bool,
        config: PathLike | None = None,
    ) -> None:
        self.unbuilt = comparison.unbuilt
        self._accept_commands = [format_accept_command(c, config) for c in comparison.changes]
        self.findings, self.errors, self.skipped = (
            comparison.changes,
            comparison.errors,
            comparison.skipped,
        )
        self.report = AuditReport(
            after,
            datetime.now(UTC).isoformat(timespec="seconds"),
            tuple(comparison.tables),
            tuple(map(to_alert, comparison.changes)),
            tuple(comparison.errors),
            tuple(comparison.skipped),
            against=before,
        )
        self.status, self._show_all = self.report.status, show_all

    @property
    def exit_code(self) -> int:
        """The exit code for `status`: 0, 1 or 3."""
        return EXIT_CODES_BY_STATUS[self.status]

    def to_dict(self) -> JsonObject:
        """Return the `diff` document."""
        return {
            "format": JSON_FORMAT_VERSION,
            "status": self.status,
            "before": self.report.against,
            "after": self.report.source,
            "findings": [
                serialize_change(change) | {"accept": command}
                for change, command in zip(self.findings, self._accept_commands, strict=True)
            ],
            "tables": [{"name": table.name, "rows": table.rows} for table in self.report.tables],
            "errors": serialize_table_errors(self.errors),
            "skipped": serialize_table_errors(self.skipped),
            "unbuilt": self.unbuilt,
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the status and the findings as Rich renderables."""
        origins = [change.origin for change in self.findings]
        return render_diff(
            self.report, origins, self._accept_commands, self.unbuilt, self._show_all
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one row per finding."""
        return build_frame(self.to_dict()["findings"], _FRAME_COLUMNS.split())

    def to_markdown(self) -> str:
        """Return a Markdown summary for a pull request."""
        footer = format_markdown_footer(self.report, self._accept_commands, self.unbuilt)
        return audit_formats.render_markdown(self.report) + footer

    def to_junit(self) -> str:
        """Return the findings as JUnit XML."""
        return audit_formats.render_junit(self.report)

    def to_html(self) -> str:
        """Return the findings as a self-contained HTML page."""
        commands = [
            [SuggestedCommand("Accept it", command)] if command else []
            for command in self._accept_commands
        ]
        return render_audit_page(self.report, (), self._show_all, commands)

    def _build_brief_listing(self) -> BriefListing:
        return list_diff(self.to_dict())

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return []


def diff(
    before: SourceLike,
    after: SourceLike | None = None,
    *,
    before_schema: str | Sequence[str] | None = None,
    after_schema: str | Sequence[str] | None = None,
    partial: bool = False,
    key: str | Sequence[str] | None = None,
    all: bool = False,
    config: PathLike | None = None,
    markdown: PathLike | None = None,
    junit: PathLike | None = None,
    html: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> DiffResult:
    """Compare the missing values of two sources, or of two schemas of one source.

    Args:
        before: The baseline data, as any source that `scan` accepts.
        after: The changed data. Omit it to compare two schemas of `before`.
        before_schema: The schemas of `before` to compare. `*` matches any text.
        after_schema: Their counterparts in `after`, in the same order.
        partial: Whether `after` holds only the rebuilt tables, so that absent ones are no loss.
        key: The columns that identify a row, by which rows are matched.
        all: Whether to lift the length limits on the lists in the output.
        config: The configuration file whose rules and marks apply. None applies none.
        markdown: The path at which to write a Markdown summary.
        junit: The path at which to write JUnit XML.
        html: The path at which to write an HTML report.
        options: How to read both sources; see `ReadOptions`.

    Returns:
        The changes. Regressions and unreadable sources set `status`, and raise nothing.

    Raises:
        UsageError: A source, table or column does not exist, or an argument is invalid.
    """
    schemas = to_string_tuple(before_schema), to_string_tuple(after_schema)
    if after is None and not (schemas[0] and schemas[1]):
        raise UsageError("Name two sources, or one with --before-schema and --after-schema.")
    options = apply_config(options, config)
    loaded_config = None if config is None else load_config(config).config
    distinct_sources = (
        [before] if after is None or _is_same_source(before, after) else [before, after]
    )
    renderers_by_path = {
        Path(path).expanduser(): render
        for path, render in ((markdown, DiffResult.to_markdown), (junit, DiffResult.to_junit))
        if path
    }
    labels = [_format_source_label(distinct_sources[0]), _format_source_label(distinct_sources[-1])]
    input_paths = [
        Path(item).expanduser()
        for item in (*distinct_sources, config)
        if isinstance(item, str | Path)
    ]
    input_paths += list_contract_paths(options)
    with ExitStack() as stack:
        try:
            sources = [
                stack.enter_context(open_session(source, options)).source
                for source in distinct_sources
            ]
            input_paths += [path for source in sources for path in collect_input_paths(source)]
            check_html_path(html, input_paths)
            for path in renderers_by_path:
                check_output_path(path, input_paths)
            dbt = options.get("dbt")
            tables = select_schema_tables(
                sources[0],
                sources[-1],
                *schemas,
                partial or dbt is not None,
                dbt is not None and load_project(dbt).is_empty_build,
            )
            sides = (
                ComparisonSide(sources[0], schemas[0], tables[0], options),
                ComparisonSide(sources[-1], schemas[1], tables[1], options),
            )
            labels = [side.label for side in sides]
            comparison = compare_sources(*sides, to_string_tuple(key), loaded_config, partial)
        except SourceError as error:
            comparison = SourceComparison(
                errors=[TableError(" and ".join(dict.fromkeys(labels)), str(error))]
            )
    if not options.get("show_values"):
        comparison = Redactor().redact(comparison)
    result = DiffResult(labels[0], labels[1], comparison, all, config)
    result.input_paths = input_paths
    for path, render in renderers_by_path.items():
        write_text_atomically(path, render(result), input_paths)
    return save_html_if_requested(result, html)


def _is_same_source(left: SourceLike, right: SourceLike) -> bool:
    """Return whether both denote one source, since a database file can be opened only once."""
    if not (isinstance(left, str | Path) and isinstance(right, str | Path)):
        return left is right
    return left == right or Path(left).expanduser().resolve() == Path(right).expanduser().resolve()


def _format_source_label(source: SourceLike) -> str:
    return redact_secrets(str(source)) if isinstance(source, str | Path) else type(source).__name__
