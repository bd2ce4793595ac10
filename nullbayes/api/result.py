"""The base classes of all results."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import format_list
from nullbayes.core.options import PathLike
from nullbayes.core.schema import TableError
from nullbayes.reporting.html.output_path import check_html_path
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.html.figure import Chart, Figure
lazy from nullbayes.reporting.html.page import wrap_in_iframe
lazy from nullbayes.reporting.json_output import JsonObject, dump_json
lazy from nullbayes.reporting.output_files import write_text_atomically
lazy from nullbayes.reporting.terminal import render_text, render_to_string
lazy from nullbayes.sources.base import Source

EXIT_CODES_BY_STATUS = frozendict({"pass": 0, "fail": 1, "error": 3})

_CHART_REQUIREMENTS = frozendict(
    {
        "timeline": "It needs a time column, and detailed=True.",
        **dict.fromkeys(
            ["profiles", "telling"], "It needs the column= of one that others predict."
        ),
    }
)


class Result(ABC):
    """The result of a command. Its `repr` is the command's terminal output.

    Attributes:
        errors: The tables that could not be read.
        skipped: The views that were not read because they reach outside their database.
    """

    errors: Sequence[TableError] = ()
    skipped: Sequence[TableError] = ()

    @abstractmethod
    def to_dict(self) -> JsonObject:
        """Return the document that `--format json` prints."""

    @abstractmethod
    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the terminal output as Rich renderables."""

    @property
    def exit_code(self) -> int:
        """The exit code of the equivalent command."""
        return EXIT_CODES_BY_STATUS["error" if self.errors else "pass"]

    def to_json(self) -> str:
        """Return `to_dict()` as strict JSON text."""
        return dump_json(self.to_dict())

    def __repr__(self) -> str:
        error_lines = [
            render_text(f"{error.table}: {error.message}")
            for error in (*self.errors, *self.skipped)
        ]
        return render_to_string([*self.render_terminal(), *error_lines])


class BriefResult(Result):
    """A result that also has the brief format."""

    @abstractmethod
    def _build_brief_listing(self) -> BriefListing: ...

    def to_brief(self, offset: int = 0, finding: str | None = None, *, all: bool = False) -> str:
        """Return one page of what `--format brief` prints, in under 3,000 tokens.

        Args:
            offset: The `next_offset` of the previous page.
            finding: The id of one finding or origin, to get its details instead of the list.
            all: Whether to return every line in full, without a limit on tokens.

        Raises:
            UsageError: `finding` is unknown, or `offset` is out of range.
        """
        return self._build_brief_listing().render(offset, finding, all)


def build_frame(records: Iterable[JsonObject], columns: Sequence[str]) -> pd.DataFrame:
    """Return a DataFrame with these keys of `records` as columns, even if there is no record."""
    return pd.DataFrame(list(records), columns=list(columns))


class HtmlResult(Result):
    """A result that also has an HTML report and charts.

    Attributes:
        input_paths: The files that were read, which a report must never overwrite.
    """

    input_paths: Sequence[Path] = ()

    @abstractmethod
    def to_html(self) -> str:
        """Return the report as one self-contained HTML page."""

    @abstractmethod
    def _build_figures(self, table: str | None, column: str | None) -> Sequence[Figure]: ...

    def save_html(self, path: PathLike) -> None:
        """Write the report to `path` atomically.

        Raises:
            UsageError: `path` is an input file, or is not a valid location for a report.
        """
        check_html_path(path, self.input_paths)
        write_text_atomically(Path(path).expanduser(), self.to_html(), self.input_paths)

    def chart(self, name: str, *, table: str | None = None, column: str | None = None) -> Chart:
        """Return one chart of the report as an Altair chart.

        Args:
            name: The kind of chart, such as "timeline".
            table: The table that it shows. Required if the result has several.
            column: The column that it shows, for the charts of a single column.

        Raises:
            UsageError: The result has no such chart, table or column.
        """
        figures = self._build_figures(table, column)
        for figure in figures:
            if figure.kind == name:
                return figure.to_altair()
        available = format_list(list(dict.fromkeys(figure.kind for figure in figures))) or "none"
        hint = f" {_CHART_REQUIREMENTS[name]}" if name in _CHART_REQUIREMENTS else ""
        raise UsageError(f"There is no chart '{name}' here. There is: {available}.{hint}")

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())


def collect_input_paths(source: Source, *other_paths: PathLike | None) -> tuple[Path, ...]:
    """Return the files of `source` and those `other_paths` that are not None."""
    return *source.files, *(Path(path).expanduser() for path in other_paths if path is not None)


def save_html_if_requested[R: HtmlResult](result: R, html: PathLike | None) -> R:
    """Write the report of `result` to `html` unless that is None, and return `result`."""
    if html is not None:
        result.save_html(html)
    return result
