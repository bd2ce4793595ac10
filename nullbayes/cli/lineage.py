"""The commands that follow NULLs through SQL and across versions of the data."""

from pathlib import Path
from typing import Annotated, Any

import nullbayes
from nullbayes.api.configuration import find_default_config
from nullbayes.cli.options import (
    DEFAULT_CONFIG,
    AllOption,
    BriefFormat,
    FormatOption,
    HtmlOption,
    OptionalStrings,
    OptionValues,
    OutputFormat,
    SourceArgument,
    add_brief_format,
    add_read_options,
    add_rescan_options,
    create_output_option,
    create_repeatable_option,
)
from nullbayes.cli.output import print_and_exit
from nullbayes.cli.parameters import Argument, Option


@add_brief_format
@add_read_options
@add_rescan_options
def run_trace(
    source: SourceArgument,
    options: OptionValues,
    column: Annotated[str | None, Option(metavar="NAME", help="The column to trace.")] = None,
    rows: Annotated[
        bool, Option("--rows", help="Count the rows that each step dropped or multiplied.")
    ] = False,
    findings: Annotated[
        bool, Option(help="Scan the tables that store some of the NULLs for their causes.")
    ] = True,
    show_all: AllOption = False,
    output_format: OutputFormat | BriefFormat = OutputFormat.TEXT,
    html: HtmlOption = None,
) -> None:
    """Count where each of a column's NULLs was created, or where rows were dropped.

    \b
    Example:
      nullbayes trace warehouse.duckdb --table orders --column amount --dbt .
      nullbayes trace warehouse.duckdb --table orders --rows
    """
    result = nullbayes.trace(
        source, column, rows=rows, findings=findings, all=show_all, html=html, **options
    )
    print_and_exit(result, output_format, html)


def _create_schema_option(side: str) -> Any:
    return create_repeatable_option("NAME", f"Compare this schema of {side}; * matches any text.")


@add_brief_format
@add_read_options
def run_diff(
    before: Annotated[str, Argument(help="The data as it was, such as production.")],
    options: OptionValues,
    after: Annotated[
        str | None, Argument(help="The data as it is now. Leave it out to compare schemas.")
    ] = None,
    before_schema: Annotated[OptionalStrings, _create_schema_option("BEFORE")] = None,
    after_schema: Annotated[OptionalStrings, _create_schema_option("AFTER")] = None,
    partial: Annotated[
        bool, Option("--partial", help="AFTER holds only the tables that were rebuilt.")
    ] = False,
    key: Annotated[
        OptionalStrings, create_repeatable_option("NAME", "A column that identifies a row.")
    ] = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rules and marks; nullbayes.toml if it is for either."),
    ] = None,
    show_all: AllOption = False,
    output_format: OutputFormat | BriefFormat = OutputFormat.TEXT,
    markdown: Annotated[
        Path | None, create_output_option("--markdown", "Markdown for a pull request")
    ] = None,
    junit: Annotated[Path | None, create_output_option("--junit", "JUnit XML")] = None,
    html: HtmlOption = None,
) -> None:
    """Say what data a change lost. Exits 1 if it lost rows or values.

    \b
    Example:
      nullbayes diff prod.duckdb dev.duckdb --markdown comment.md
      nullbayes diff warehouse.duckdb --before-schema prod --after-schema pr_12
    """
    result = nullbayes.diff(
        before,
        after,
        before_schema=before_schema,
        after_schema=after_schema,
        partial=partial,
        key=key,
        all=show_all,
        config=config or find_default_config(before) or find_default_config(after or before),
        markdown=markdown,
        junit=junit,
        html=html,
        **options,
    )
    print_and_exit(result, output_format, html)


def run_accept_change(
    table: Annotated[str, Option(metavar="NAME", help="The finding's table.")],
    kind: Annotated[str, Option("--kind", metavar="KIND", help="Its kind, such as rows_lost.")],
    column: Annotated[OptionalStrings, create_repeatable_option("NAME", "Its column.")] = None,
    before: Annotated[
        int, Option(min=0, metavar="N", help="The rows, or affected cells, without it.")
    ] = 0,
    after: Annotated[int, Option(min=0, metavar="N", help="The same count with it.")] = 0,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why it is intended.")] = None,
    config: Annotated[Path, Option(metavar="FILE", help="The file to edit.")] = DEFAULT_CONFIG,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Record that a finding of diff is intended.

    diff prints this command with each finding.

    \b
    Example:
      nullbayes accept-change --table orders --kind rows_lost --before 175 --after 160
    """
    result = nullbayes.accept_change(
        table, kind, column=column, before=before, after=after, reason=reason, config=config
    )
    print_and_exit(result, output_format)
