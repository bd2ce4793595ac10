"""The commands that count and explain missing values."""

from pathlib import Path
from typing import Annotated, cast

import nullbayes
from nullbayes.api.configuration import find_default_config
from nullbayes.cli.options import (
    AllOption,
    BriefFormat,
    FormatOption,
    HtmlOption,
    OptionalConfigOption,
    OptionalStrings,
    OptionValues,
    OutputFormat,
    SourceArgument,
    ValueOption,
    add_brief_format,
    add_read_options,
    add_scan_options,
    create_repeatable_option,
)
from nullbayes.cli.output import print_and_exit
from nullbayes.cli.parameters import Option
from nullbayes.core.options import ReadOptions
lazy from nullbayes.api.cached_scans import load_brief_listing


@add_brief_format
@add_read_options
@add_scan_options
def run_scan(
    source: SourceArgument,
    options: OptionValues,
    value: ValueOption = None,
    output_format: OutputFormat | BriefFormat = OutputFormat.TEXT,
    html: HtmlOption = None,
) -> None:
    """Learn what is missing, what predicts it and what to fix first.

    \b
    Example:
      nullbayes scan shop.duckdb --html report.html
    """
    _print_cached_page(source, options, value, output_format, html)
    example_count = (200 if options["all"] else 5) if output_format is OutputFormat.TEXT else 0
    result = nullbayes.scan(source, value=value, examples=example_count, html=html, **options)
    print_and_exit(result, output_format, html)


@add_brief_format
@add_read_options
@add_scan_options
def run_fixes(
    source: SourceArgument,
    options: OptionValues,
    value: ValueOption = None,
    output_format: OutputFormat | BriefFormat = OutputFormat.TEXT,
    html: HtmlOption = None,
) -> None:
    """List the fixes in order, with their evidence and SQL.

    \b
    Example:
      nullbayes fixes shop.duckdb --table Orders --value Total
    """
    _print_cached_page(source, options, value, output_format, html)
    example_count = (200 if options["all"] else 20) if output_format is OutputFormat.TEXT else 0
    result = nullbayes.fixes(source, value=value, examples=example_count, html=html, **options)
    print_and_exit(result, output_format, html)


def _print_cached_page(
    source: str,
    options: OptionValues,
    value: str | None,
    output_format: OutputFormat | BriefFormat,
    html: Path | None,
) -> None:
    """Print a later page or one finding from the cached scan and exit, or return on a miss."""
    if html or not isinstance(output_format, BriefFormat):
        return
    if not (output_format.offset or output_format.finding):
        return
    read_options = cast(
        ReadOptions, {k: options[k] for k in options.keys() & ReadOptions.__optional_keys__}
    )
    follow_keys, config = options["follow_keys"], options.get("config")
    if listing := load_brief_listing(source, read_options, follow_keys, value, config):
        print(listing.render(output_format.offset, output_format.finding, output_format.show_all))
        raise SystemExit(0)


@add_read_options
@add_scan_options
def run_explain(
    source: SourceArgument,
    options: OptionValues,
    column: Annotated[str, Option(metavar="NAME", help="The column to explain.")],
    given: Annotated[
        OptionalStrings, create_repeatable_option("COL=null|present|VALUE", "Evidence about a row.")
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
    html: HtmlOption = None,
) -> None:
    """Explain why one column is missing.

    \b
    Example:
      nullbayes explain shop.duckdb --column Weight --given SupplierId=17
    """
    result = nullbayes.explain(source, column, given=given or (), html=html, **options)
    print_and_exit(result, output_format, html)


@add_read_options
def run_cooccur(
    source: SourceArgument,
    options: ReadOptions,
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """Count what is missing, and what is missing together.

    \b
    Example:
      nullbayes cooccur shop.duckdb --table Products
    """
    print_and_exit(nullbayes.cooccur(source, all=show_all, **options), output_format)


@add_read_options
def run_mcar(
    source: SourceArgument,
    options: OptionValues,
    config: OptionalConfigOption = None,
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """Test whether dropping incomplete rows would bias an analysis.

    \b
    Example:
      nullbayes mcar survey.csv --ignore-column comments
    """
    config = config or find_default_config(source, options.get("query"))
    print_and_exit(nullbayes.mcar(source, all=show_all, config=config, **options), output_format)


@add_read_options
def run_sql(
    source: SourceArgument,
    options: ReadOptions,
    dialect: Annotated[
        str | None, Option(metavar="NAME", help="The SQL dialect; the source's by default.")
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Print the counting queries without running them.

    \b
    Example:
      nullbayes sql shop.duckdb --table Products --dialect postgresql
    """
    print_and_exit(nullbayes.queries(source, dialect=dialect, **options), output_format)
