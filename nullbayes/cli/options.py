"""The arguments and options that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from nullbayes.cli.parameters import Argument, Option
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import CliOption, ReadOptions
lazy from nullbayes.api.configuration import find_default_config

type CommandFunction = Callable[..., None]
type CommandDecorator = Callable[[CommandFunction], CommandFunction]

# `get_args` does not resolve `type` statements, so aliases in command signatures are assignments.
OptionalStrings = list[str] | None
OptionValues = dict[str, Any]

DEFAULT_CONFIG = Path(DEFAULT_CONFIG_NAME)


class OutputFormat(StrEnum):
    """The values of `--format`."""

    TEXT = "text"
    JSON = "json"


class _FormatWithBrief(StrEnum):
    TEXT = "text"
    JSON = "json"
    BRIEF = "brief"


@immutable
class BriefFormat:
    """`--format brief`, with the part of the result to print."""

    offset: int
    finding: str | None
    show_all: bool


SourceArgument = Annotated[
    str,
    Argument(
        metavar="SOURCE", help="A database or data file, a folder or glob, a URL, or - for stdin."
    ),
]
FormatOption = Annotated[OutputFormat, Option("--format", help="How to print the result.")]
AllOption = Annotated[bool, Option("--all", help="Show every item of each list.")]
HtmlOption = Annotated[
    Path | None, Option(metavar="FILE", help="Also write a self-contained page to this file.")
]
KeysOption = Annotated[bool, Option("--keys/--no-keys", help="Look for causes one join away.")]
ConfigOption = Annotated[Path, Option(metavar="FILE", help="The audit's configuration.")]
OptionalConfigOption = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help=f"Your rules and marks. By default {DEFAULT_CONFIG_NAME}, if it is for this source.",
    ),
]
ValueOption = Annotated[
    str | None,
    Option(metavar="SQL", help='What a row is worth, such as "qty * price"; ranks by it.'),
]


def create_repeatable_option(metavar: str, help_text: str) -> Any:
    """Return an option whose help says that it may be given several times."""
    return Option(metavar=metavar, help=f"{help_text} Repeatable.")


def create_output_option(flag: str, content: str) -> Any:
    """Return an option that names an additional output file for `content`."""
    return Option(flag, metavar="FILE", help=f"Also write {content} to this file.")


def set_parameters(
    function: Callable[..., object], parameters: Collection[inspect.Parameter]
) -> None:
    """Replace the signature of `function`, from which its options are derived."""
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    function.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}


def create_options_decorator(collect: Callable[..., OptionValues]) -> CommandDecorator:
    """Return a decorator that adds the parameters of `collect` to a command.

    The command receives the values that `collect` returns, except None, in its `options`
    parameter. The values of stacked decorators are merged.
    """
    shared_parameters = inspect.signature(collect).parameters

    def decorate(command: CommandFunction) -> CommandFunction:
        command_parameters = inspect.signature(command).parameters

        @functools.wraps(command)
        def run_command(options: OptionValues | None = None, **arguments: Any) -> None:
            collected = collect(**{name: arguments[name] for name in shared_parameters})
            specified = {name: value for name, value in collected.items() if value is not None}
            forwarded = {name: arguments[name] for name in arguments if name in command_parameters}
            command(**forwarded, options={**(options or {}), **specified})

        parameters = {**command_parameters, **shared_parameters}
        parameters.pop("options", None)
        set_parameters(run_command, parameters.values())
        return run_command

    return decorate


def add_brief_format(command: CommandFunction) -> CommandFunction:
    """Give `command` a `--format` that also takes `brief`, with `--offset` and `--finding`.

    Its `output_format` parameter receives an `OutputFormat` or a `BriefFormat`.
    """

    def run_command(
        *,
        output_format: Annotated[
            _FormatWithBrief,
            Option("--format", help="How to print the result; brief is for language models."),
        ] = _FormatWithBrief.TEXT,
        offset: Annotated[
            int, Option(min=0, metavar="N", help="brief: the previous page's next_offset.")
        ] = 0,
        finding: Annotated[
            str | None, Option(metavar="ID", help="brief: show one finding in detail.")
        ] = None,
        **arguments: Any,
    ) -> None:
        if output_format is _FormatWithBrief.BRIEF:
            command(**arguments, output_format=BriefFormat(offset, finding, arguments["show_all"]))
        elif offset or finding is not None:
            raise UsageError("--offset and --finding require --format brief.")
        else:
            command(**arguments, output_format=OutputFormat(output_format))

    parameters = dict(inspect.signature(command).parameters)
    parameters |= inspect.signature(run_command).parameters
    del parameters["arguments"]
    set_parameters(functools.update_wrapper(run_command, command), parameters.values())
    return run_command


def create_read_options_decorator(keys: Sequence[str]) -> CommandDecorator:
    """Return a decorator that adds these keys of `ReadOptions` to a command as options."""

    def collect_read_options(**values: Any) -> OptionValues:
        return {**values, "progress": sys.stderr.isatty()}

    set_parameters(collect_read_options, [_build_read_parameter(key) for key in keys])
    return create_options_decorator(collect_read_options)


def _has_cli_option(hint: object) -> bool:
    return any(isinstance(argument, CliOption) for argument in get_args(hint))


def _build_read_parameter(key: str) -> inspect.Parameter:
    """Translate the declaration of one key of `ReadOptions` into a command's parameter."""
    declaration: CliOption
    api_type, declaration = get_args(ReadOptions.__annotations__[key])
    accepted_types = get_args(api_type)
    help_text = declaration.help
    cli_type: Any
    if any(get_origin(accepted_type) is Sequence for accepted_type in accepted_types):
        cli_type, help_text = list[str], f"{help_text} Repeatable."
    elif accepted_types[0] in (bool, int, float):
        cli_type = accepted_types[0]
    else:
        cli_type = str
    name = key.replace("_", "-")
    option = Option(
        f"--{name}/--no-{name}" if declaration.is_negatable else f"--{name}",
        metavar=declaration.metavar,
        help=help_text,
        min=declaration.minimum,
        section=declaration.section,
    )
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[cli_type | None, option],
    )


def _collect_rescan_options(
    source: SourceArgument,
    keys: KeysOption = True,
    config: OptionalConfigOption = None,
    query: str | None = None,  # `add_read_options` declares it
) -> OptionValues:
    """Collect the options with which a command repeats a scan to locate its findings."""
    return {"follow_keys": keys, "config": config or find_default_config(source, query)}


def _collect_scan_options(
    source: SourceArgument,
    show_all: AllOption = False,
    alpha: Annotated[
        float, Option(min=0, metavar="A", help="The count added to each cell of the model.")
    ] = 1.0,
    keys: KeysOption = True,
    config: OptionalConfigOption = None,
    query: str | None = None,
) -> OptionValues:
    return {"all": show_all, "alpha": alpha, **_collect_rescan_options(source, keys, config, query)}


add_read_options = create_read_options_decorator(
    [key for key, hint in ReadOptions.__annotations__.items() if _has_cli_option(hint)]
)
add_scan_options = create_options_decorator(_collect_scan_options)
add_rescan_options = create_options_decorator(_collect_rescan_options)
