"""The root command and its subcommands, whose help pages group their entries under headings."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, override

import click

from nullbayes.cli.options import CommandFunction
from nullbayes.cli.output import add_verbose_option
from nullbayes.cli.parameters import build_parameters
from nullbayes.core.options import HelpSection


class SectionedHelpGroup(click.Group):
    """The root command. It builds a subcommand only when that is needed.

    Args:
        functions_by_heading: The function `run_NAME` implements the subcommand NAME.
        settings: Further arguments of `click.Group`.
    """

    def __init__(
        self, functions_by_heading: Mapping[str, Sequence[CommandFunction]], **settings: Any
    ) -> None:
        super().__init__(**settings)
        self._entries = {
            function.__name__.removeprefix("run_").replace("_", "-"): (heading, function)
            for heading, functions in functions_by_heading.items()
            for function in functions
        }

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._entries)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Click suggests a name for an unknown command from those that have been added.
        for name in [cmd_name] if cmd_name in self._entries else self._entries:
            if name not in self.commands:
                self.add_command(_build_command(name, self._entries[name][1]))
        return self.commands.get(cmd_name)

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which means that the data failed
            ctx.exit(130)

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write one section for each heading."""
        rows_by_heading = defaultdict(list)
        for name, (heading, function) in self._entries.items():
            summary = _build_command(name, function).get_short_help_str(100)
            rows_by_heading[heading].append((name, summary))
        for heading, rows in rows_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(8), summary) for name, summary in rows])


class SectionedHelpCommand(click.Command):
    """A command whose help lists each option under its `HelpSection`."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write each section that has options."""
        rows_by_heading = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                rows_by_heading[getattr(parameter, "section", HelpSection.GENERAL)].append(row)
        for heading in HelpSection:
            if rows := rows_by_heading[heading]:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def _build_command(name: str, function: CommandFunction) -> click.Command:
    callback = add_verbose_option(function)
    return SectionedHelpCommand(
        name, callback=callback, params=build_parameters(callback), help=inspect.getdoc(function)
    )
