"""The commands that act on findings."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import nullbayes
from nullbayes.cli.options import (
    DEFAULT_CONFIG,
    AllOption,
    ConfigOption,
    FormatOption,
    OptionalStrings,
    OptionValues,
    OutputFormat,
    SourceArgument,
    add_read_options,
    add_rescan_options,
    create_read_options_decorator,
    create_repeatable_option,
)
from nullbayes.cli.output import print_and_exit
from nullbayes.cli.parameters import Argument, Option


@add_read_options
@add_rescan_options
def run_review(source: SourceArgument, options: OptionValues) -> None:
    """Show one finding at a time, and record your verdict with one key.

    \b
    Example:
      nullbayes review shop.duckdb
    """
    print_and_exit(nullbayes.review(source, **options), OutputFormat.TEXT)


@add_read_options
@add_rescan_options
def run_mark(
    source: SourceArgument,
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...",
            help="Findings of a scan or an audit. Also as ID=intended or ID=mistake.",
        ),
    ],
    options: OptionValues,
    intended: Annotated[bool, Option("--intended", help="These gaps are by design.")] = False,
    mistake: Annotated[bool, Option("--mistake", help="These gaps are defects.")] = False,
    everywhere: Annotated[
        bool, Option("--everywhere", help="State a convention for every table.")
    ] = False,
    agent: Annotated[
        bool, Option("--agent", help="An agent makes this mark. Requires --reason.")
    ] = False,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="Why, for whoever reads the file later.")
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Record in nullbayes.toml that findings are intended, or mistakes.

    \b
    Example:
      nullbayes mark shop.duckdb f3a9c21 --intended --reason "Only firms pay VAT"
      nullbayes mark shop.duckdb f3a9c21=intended f0475e9=mistake
    """
    result = nullbayes.mark(
        source,
        ids,
        intended=intended,
        mistake=mistake,
        everywhere=everywhere,
        agent=agent,
        reason=reason,
        **options,
    )
    print_and_exit(result, output_format)


@add_read_options
@add_rescan_options
def run_rows(
    source: SourceArgument,
    finding_id: Annotated[str, Argument(metavar="ID", help="A finding of a scan or of an audit.")],
    options: OptionValues,
    output: Annotated[
        Path, Option(metavar="FILE", help="The .csv, .parquet or .xlsx file to write.")
    ],
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Write a finding's rows to a file, for whoever can fix them.

    \b
    Example:
      nullbayes rows shop.duckdb f3a9c21 --output to-fix.xlsx
    """
    print_and_exit(nullbayes.rows(source, finding_id, output, **options), output_format)


@add_read_options
@add_rescan_options
def run_repair(
    source: SourceArgument,
    options: OptionValues,
    column: Annotated[
        OptionalStrings,
        create_repeatable_option("NAME", "Fill the gaps of this column, or of those that match."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a repaired copy of the table: Parquet or CSV."),
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """Find the gaps that the data itself can fill, and print the SQL.

    \b
    Example:
      nullbayes repair shop.duckdb --table customers
      nullbayes repair orders.csv --column city --output repaired.csv
    """
    result = nullbayes.repair(source, column=column, output=output, all=show_all, **options)
    print_and_exit(result, output_format)


class ExportTarget(StrEnum):
    """The formats that `export` writes."""

    DBT = "dbt"
    DDL = "ddl"
    ODCS = "odcs"


@create_read_options_decorator(["dbt", "contract"])
def run_export(
    target: Annotated[
        ExportTarget,
        Argument(help="dbt for tests; ddl for constraints; odcs for a data contract."),
    ],
    options: OptionValues,
    config: ConfigOption = DEFAULT_CONFIG,
    dialect: Annotated[
        str | None, Option(metavar="NAME", help="The SQL dialect; the source's by default.")
    ] = None,
    models: Annotated[
        bool, Option("--models", help="dbt: test the project's models, not a source.")
    ] = False,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write to this file instead of printing.")
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Turn the configuration's rules into dbt tests, constraints or a contract.

    \b
    Example:
      nullbayes export dbt --output models/nullbayes.yml
      nullbayes export odcs --output shop.odcs.yaml
    """
    result = nullbayes.export(
        target.value,
        config,
        dialect=dialect,
        models=models,
        dbt=options.get("dbt"),
        contract=options.get("contract"),
        output=output,
    )
    if output_format is OutputFormat.TEXT and output is None:
        print(result.text, end="")  # unformatted, because another program parses it
    else:
        print_and_exit(result, output_format)
