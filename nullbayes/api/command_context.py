"""Collects what a scan's output needs to suggest follow-up commands for the same source."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nullbayes.api.configuration import choose_marks_file, find_default_config, is_config_for_query
from nullbayes.api.result import collect_input_paths
from nullbayes.core.errors import UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.schema import Table
from nullbayes.sources.databases.servers.address import get_password_variable, is_url
lazy from nullbayes.reporting.output_files import check_output_path
lazy from nullbayes.reporting.suggested_commands import ScanCommandBuilder, format_source_argument
lazy from nullbayes.rules.id_migration import map_id_verdicts
lazy from nullbayes.sources.session import SourceSession
lazy from nullbayes.sql.conditions import format_conditions, parse_conditions

_PYTHON_ONLY_OPTIONS = ("settings", "as_spelled")


def get_path_or_url(source: object) -> str | None:
    """Return the path or URL of `source`, or None for a pipe, data frame or connection."""
    if not isinstance(source, str | os.PathLike):
        return None
    text = os.fspath(source)
    is_pipe = text in ("-", "/dev/stdin") or (not is_url(text) and Path(text).is_fifo())
    return None if is_pipe else text


def create_command_builder(
    session: SourceSession,
    source: object,
    options: ReadOptions,
    follow_keys: bool,
    config: PathLike | None,
    tables: Sequence[Table],
) -> ScanCommandBuilder | None:
    """Return the builder of the commands that a scan suggests.

    Args:
        session: The open session of the scan.
        source: The source as the caller passed it.
        options: The read options as the caller passed them, which the commands repeat.
        follow_keys: Whether the scan followed foreign keys.
        config: The configuration that the scan used.
        tables: The tables that were scanned.

    Returns:
        None if no command line can reproduce the scan.
    """
    location = get_path_or_url(source)
    if location is None or any(options.get(key) for key in _PYTHON_ONLY_OPTIONS):
        return None
    arguments: dict[str, object] = {
        key: value
        for key, value in options.items()
        if key != "progress" and value is not None and (value is not False or key == "header")
    }
    if not follow_keys:
        arguments["keys"] = False
    default_config = None
    # A scan in Python does not use the default configuration, so an invalid one must not fail it.
    with tolerate("read the default configuration", UsageError):
        default_config = find_default_config(location, options.get("query"))
    if config is not None and Path(config) != default_config:
        arguments["config"] = os.fspath(config)
    return ScanCommandBuilder(
        format_source_argument(location),
        arguments,
        has_multiple_tables=options.get("query") is None
        and len(session.source.list_table_names()) > 1,
        views={table.name for table in tables if table.is_view},
        legacy_marks={
            finding_id: verdict.value
            for table_settings in session.settings.tables.values()
            for finding_id, verdict in map_id_verdicts(table_settings).items()
        },
        output_directory=_choose_output_directory(collect_input_paths(session.source)),
        marks_file=_choose_query_marks_file(
            location, options.get("query"), config or default_config
        ),
        markable_tables={
            t.name for t in tables if format_where_as_conditions(options, t) is not None
        },
        password_variable=get_password_variable(location),
    )


def format_where_as_conditions(options: ReadOptions, table: Table) -> str | None:
    """Return `--where` in the syntax of marks: "" if it is absent, None if it cannot be parsed."""
    if not (where := options.get("where")):
        return ""
    try:
        return format_conditions(parse_conditions(where, table))
    except UsageError:
        return None


def _choose_query_marks_file(source: str, query: str | None, config: PathLike | None) -> str | None:
    """Return another file for the marks, if the existing configuration is not for `query`."""
    if query is None or config is None or is_config_for_query(config, query):
        return None
    return str(choose_marks_file(source, query))


def _choose_output_directory(input_paths: Sequence[Path]) -> Path:
    """Return the nearest directory in which a new file does not become part of the source."""
    for directory in (Path(), Path("..")):
        with tolerate("suggest this output directory", UsageError):
            check_output_path(directory / "f000000.csv", input_paths)
            return directory
    return Path(tempfile.gettempdir())
