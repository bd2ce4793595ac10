"""Derives Click parameters from the annotations of a command's function.

Typer does the same, but it imports pydantic on each run, which is a fifth of the start-up time.
"""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click

from nullbayes.core.options import HelpSection


class Argument:
    """Declares a positional argument, as the metadata of an `Annotated` parameter."""

    def __init__(self, *, help: str, metavar: str | None = None) -> None:
        self.help, self.metavar = help, metavar


class Option:
    """Declares an option. Without `flags`, its flag is the name of the parameter."""

    def __init__(
        self,
        *flags: str,
        help: str,
        metavar: str | None = None,
        min: float | None = None,
        section: HelpSection | None = None,
    ) -> None:
        self.flags, self.help, self.metavar, self.min = flags, help, metavar, min
        self.section = section or HelpSection.GENERAL


class SectionedOption(click.Option):
    """An option that a command's help lists under `section`."""

    section = HelpSection.GENERAL


def build_parameters(function: Callable[..., None]) -> list[click.Parameter]:
    """Return a Click parameter for each parameter of `function`."""
    return list(map(_build_parameter, inspect.signature(function).parameters.values()))


def _build_parameter(parameter: inspect.Parameter) -> click.Parameter:
    value_type, declaration = get_args(parameter.annotation)
    if isinstance(value_type, UnionType):
        (value_type,) = set(get_args(value_type)) - {NoneType}
    if is_list := get_origin(value_type) is list:
        (value_type,) = get_args(value_type)
    settings: dict[str, Any] = {"metavar": declaration.metavar, "help": declaration.help}
    if parameter.default is parameter.empty:
        settings["required"] = True
    elif is_list:  # Click's own default is an empty tuple
        settings["callback"] = lambda _context, _parameter, values: list(values) or None
    else:  # the help would show an enum's name
        settings["default"] = getattr(parameter.default, "value", parameter.default)
    if isinstance(declaration, Argument):
        settings |= {"type": _convert_type(value_type), "nargs": -1 if is_list else 1}
        return click.Argument([parameter.name], **settings)
    flag = parameter.name.replace("_", "-")
    flags = declaration.flags or [f"--{flag}/--no-{flag}" if value_type is bool else f"--{flag}"]
    if value_type is bool:
        settings["is_flag"] = True
    else:
        settings |= {"type": _convert_type(value_type, declaration.min), "multiple": is_list}
    option = SectionedOption([parameter.name, *flags], show_default=True, **settings)
    option.section = declaration.section
    return option


def _convert_type(value_type: type, minimum: Any = None) -> Any:
    if value_type is Path:
        return click.Path(path_type=Path, readable=False)  # the API reports an unreadable file
    if issubclass(value_type, StrEnum):
        return click.Choice(value_type, case_sensitive=False)
    if minimum is not None:
        return click.IntRange(minimum) if value_type is int else click.FloatRange(minimum)
    return value_type
