"""Prints results to standard output, and diagnostics and log records to standard error."""

import functools
import inspect
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, NoReturn, override

from nullbayes.cli.options import BriefFormat, CommandFunction, OutputFormat, set_parameters
from nullbayes.cli.parameters import Option
from nullbayes.core.formatting import escape_control_characters
lazy from nullbayes.api.result import BriefResult, Result
lazy from nullbayes.reporting.terminal import print_renderables

_VerboseOption = Annotated[
    bool, Option("--verbose", help="Log each query and each tolerated error to stderr.")
]


def print_diagnostic(message: str, label: str = "Error") -> None:
    """Print `label: message` to standard error, with control characters escaped."""
    print(f"{label}: {_escape_lines(message)}", file=sys.stderr)


def print_and_exit(
    result: Result, output_format: OutputFormat | BriefFormat, html_path: Path | None = None
) -> NoReturn:
    """Print a result, its per-table errors and the path of its HTML report.

    Raises:
        SystemExit: Always, with the exit code of the result.
    """
    if isinstance(output_format, BriefFormat):
        assert isinstance(result, BriefResult)
        # Its pages include the errors, quoted and within the limit on tokens.
        print(
            result.to_brief(output_format.offset, output_format.finding, all=output_format.show_all)
        )
    else:
        if output_format is OutputFormat.JSON:
            print(result.to_json())
        else:
            print_renderables(result.render_terminal())
        sys.stdout.flush()
        for error in result.skipped:
            print_diagnostic(f"{error.table}: {error.message}", "Skipped")
        for error in result.errors:
            print_diagnostic(f"{error.table}: {error.message}")
    if html_path:
        print_diagnostic(str(html_path), "Report")
    raise SystemExit(result.exit_code)


def add_verbose_option(command: CommandFunction) -> CommandFunction:
    """Return `command` with a `--verbose` option that prints the package's DEBUG records."""

    @functools.wraps(command)
    def run_command(verbose: bool, **arguments: Any) -> None:
        with _log_to_stderr() if verbose else nullcontext():
            command(**arguments)

    option = inspect.Parameter(
        "verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_VerboseOption
    )
    set_parameters(run_command, [*inspect.signature(command).parameters.values(), option])
    return run_command


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar redirects it."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(self.format(record), record.name)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("nullbayes"), _StderrHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_control_characters, text.split("\n")))
