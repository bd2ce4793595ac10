"""The commands that set up, run and maintain audits."""

from pathlib import Path
from typing import Annotated

import nullbayes
from nullbayes.cli.options import (
    DEFAULT_CONFIG,
    AllOption,
    BriefFormat,
    ConfigOption,
    FormatOption,
    HtmlOption,
    OptionValues,
    OutputFormat,
    SourceArgument,
    add_brief_format,
    add_read_options,
    create_output_option,
    create_read_options_decorator,
)
from nullbayes.cli.output import print_and_exit, print_diagnostic
from nullbayes.cli.parameters import Argument, Option
from nullbayes.core.errors import UsageError
from nullbayes.core.options import HelpSection, ReadOptions


@add_read_options
def run_init(
    source: SourceArgument,
    options: ReadOptions,
    config: ConfigOption = DEFAULT_CONFIG,
    time_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="When each row arrived; guessed by default. Repeatable."),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace an existing file, and start afresh.")
    ] = False,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Write an audit configuration that today's data passes.

    \b
    Example:
      nullbayes init shop.duckdb --time-column OrderedOn
    """
    print_and_exit(
        nullbayes.init(source, config, time_column=time_column, force=force, **options),
        output_format,
    )


@add_brief_format
@create_read_options_decorator(["contract", "show_values", "memory_limit", "threads"])
def run_audit(
    options: OptionValues,
    source: Annotated[
        str | None,
        Argument(metavar="[SOURCE]", help="In place of the configuration's; - reads a pipe."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    output_format: OutputFormat | BriefFormat = OutputFormat.TEXT,
    show_all: AllOption = False,
    json: Annotated[Path | None, create_output_option("--json", "JSON")] = None,
    junit: Annotated[Path | None, create_output_option("--junit", "JUnit XML")] = None,
    markdown: Annotated[
        Path | None, create_output_option("--markdown", "a Markdown summary")
    ] = None,
    metrics: Annotated[Path | None, create_output_option("--metrics", "OpenMetrics text")] = None,
    html: HtmlOption = None,
    lock_wait: Annotated[
        float | None,
        Option(
            min=0,
            metavar="SECONDS",
            section=HelpSection.LIMITS,
            help="How long to wait for a writer; 20 by default.",
        ),
    ] = None,
) -> None:
    """Check the data, record the run, and notify. Exits 1 if the data fails.

    \b
    Example:
      nullbayes audit --html audit.html
    """
    if isinstance(output_format, BriefFormat) and (output_format.offset or output_format.finding):
        # Another audit would record a run, notify, and turn new findings into ongoing ones.
        if any((json, junit, markdown, metrics, html)):
            raise UsageError("--offset and --finding read the last audit, and write no report.")
        print_and_exit(nullbayes.history(config, last=1), output_format)
    result = nullbayes.audit(
        config,
        source,
        json=json,
        junit=junit,
        markdown=markdown,
        metrics=metrics,
        html=html,
        all=show_all,
        lock_wait=lock_wait,
        **options,
    )
    for reason in result.undelivered:
        print_diagnostic(reason, "Not delivered")
    print_and_exit(result, output_format)


def run_history(
    config: ConfigOption = DEFAULT_CONFIG,
    last: Annotated[
        int | None, Option(min=1, metavar="N", help="Show so many runs; 20 by default.")
    ] = None,
    table: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this table's trends. Repeatable.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this column's trends. Repeatable."),
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
    html: HtmlOption = None,
    show_all: AllOption = False,
) -> None:
    """Show past audits, and the trend of each rate.

    \b
    Example:
      nullbayes history --table Orders --column Postcode
    """
    result = nullbayes.history(
        config, last=last, table=table, column=column, html=html, all=show_all
    )
    print_and_exit(result, output_format, html)


def run_accept(
    findings: Annotated[
        list[str] | None,
        Argument(metavar="[ID]...", help="Ids of findings, or tables; all by default."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. The history keeps it.")] = None,
    until: Annotated[
        str | None,
        Option(metavar="DATE", help='Only let it pass up to this day, or for "3 days".'),
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Make an audit's open findings the new baseline.

    \b
    Example:
      nullbayes accept 49031b4f --until "3 days" --reason "Fixed in the next release"
    """
    print_and_exit(nullbayes.accept(config, findings, reason=reason, until=until), output_format)


def run_prune(
    config: ConfigOption = DEFAULT_CONFIG,
    keep: Annotated[
        int | None, Option(min=0, metavar="RUNS", help="Keep so many of the latest runs.")
    ] = None,
    days: Annotated[
        int | None,
        Option("--days", min=0, metavar="DAYS", help="Keep the runs of so many days."),
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Drop old runs from the history. Baselines and open findings stay.

    \b
    Example:
      nullbayes prune --keep 100 --days 90
    """
    print_and_exit(nullbayes.prune(config, keep=keep, days=days), output_format)


def run_schedule(
    scheduler: Annotated[
        str, Argument(metavar="SCHEDULER", help="cron, systemd or github.")
    ] = "cron",
    config: ConfigOption = DEFAULT_CONFIG,
    at: Annotated[str, Option(metavar="HH:MM", help="The time of day.")] = "06:00",
    output_format: FormatOption = OutputFormat.TEXT,
) -> None:
    """Print what makes your scheduler run the audit daily.

    \b
    Example:
      nullbayes schedule systemd --at 06:30
    """
    print_and_exit(nullbayes.schedule(config, scheduler, at=at), output_format)
