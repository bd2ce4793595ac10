"""The commands for coding agents."""

from importlib.util import find_spec
from typing import Annotated, cast

from nullbayes.agents import read_guide
from nullbayes.cli.options import (
    OptionValues,
    SourceArgument,
    add_read_options,
    add_rescan_options,
)
from nullbayes.cli.parameters import Option
from nullbayes.core.errors import UsageError
from nullbayes.core.options import ReadOptions
lazy from nullbayes.agents.bound_source import BoundSource
lazy from nullbayes.agents.mcp_server import create_server


@add_read_options
@add_rescan_options
def run_mcp(
    source: SourceArgument,
    options: OptionValues,
    baseline: Annotated[
        str | None, Option(metavar="SOURCE", help="Offer diff, against this source.")
    ] = None,
    allow_marks: Annotated[
        bool, Option("--allow-marks", help="Let the agent add marks to the configuration.")
    ] = False,
) -> None:
    """Serve one source to an agent, over standard input and output.

    \b
    Example:
      nullbayes mcp dev.duckdb --baseline prod.duckdb --allow-marks
    """
    if find_spec("mcp") is None:
        raise UsageError(
            "mcp needs the MCP SDK, which is not installed.\n"
            'Install it with: pip install "nullbayes[mcp]"'
        )
    config, follow_keys = options.pop("config", None), options.pop("follow_keys")
    if config and not allow_marks and not config.expanduser().exists():
        raise UsageError(f"--config {config} does not exist, and only --allow-marks can create it.")
    read_options = cast(ReadOptions, options | {"progress": False})
    bound_source = BoundSource(source, baseline, config, follow_keys, read_options)
    create_server(bound_source, allow_marks).run("stdio")


def run_skill() -> None:
    """Print the guide for coding agents, which is a SKILL.md file.

    \b
    Example:
      nullbayes skill > skills/nullbayes/SKILL.md
    """
    print(read_guide(), end="")
