"""Applies nullbayes.toml to the options for reading a source."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.core.errors import UsageError
from nullbayes.core.options import PathLike, ReadOptions
lazy from nullbayes.config.loading import load_config, load_settings, parse_config
lazy from nullbayes.config.variables import expand_variables, format_source_for_config
lazy from nullbayes.reporting.output_files import replace_atomically
lazy from nullbayes.sources.databases.servers.address import is_url, redact_secrets
lazy from nullbayes.sql.relation import QUERY_TABLE_NAME

_MAX_STEM_LENGTH = 50  # a file name holds 255 bytes, and a character up to four


def apply_config(options: ReadOptions, config: PathLike | None) -> ReadOptions:
    """Return `options` with the settings of the configuration at `config`, if there is one.

    The settings of the table `query` apply only to the query for which they were written.
    """
    if config is None:
        return options
    loaded_config = load_config(config).config
    settings = loaded_config.to_settings()
    if loaded_config.show_values and options.get("show_values") is None:
        options = {**options, "show_values": True}
    if (query := options.get("query")) and not is_config_for_query(config, query):
        tables = {
            name: table_settings
            for name, table_settings in settings.tables.items()
            if name != QUERY_TABLE_NAME
        }
        settings = replace(settings, tables=tables)
    return {**options, "settings": settings}


def write_config_text(path: Path, text: str, input_paths: Sequence[Path] = ()) -> None:
    """Validate `text` and replace the configuration at `path` with it, keeping its line endings."""
    parse_config(text, path)
    newline = "\r\n" if path.exists() and b"\r" in path.read_bytes() else "\n"
    with replace_atomically(path, input_paths) as temporary_path:
        temporary_path.write_text(text, "utf-8", "backslashreplace", newline)


def find_default_config(source: str, query: str | None = None) -> Path | None:
    """Return the configuration in the working directory that is for `source`, if there is one.

    One that was written for `query` takes precedence.
    """
    for path in _list_default_paths(source, query):
        if path.is_file() and _is_config_for(path, source, query):
            return path
    return find_default_config(source) if query else None


def choose_marks_file(source: str | None, query: str | None) -> Path:
    """Return the file for the marks on `source` and `query` that `find_default_config` will find.

    Raises:
        UsageError: Each of the possible names is taken by another source or query.
    """
    if source is None:
        return Path(DEFAULT_CONFIG_NAME)
    paths = _list_default_paths(source, query)
    for path in sorted(paths, key=lambda path: not path.exists()):
        if not path.exists() or _is_config_for(path, source, query):
            return path
    raise UsageError(f"{paths[-1]} is about another source. Name a file with --config.")


def _list_default_paths(source: str, query: str | None) -> list[Path]:
    """Return nullbayes.toml, then the names for a source that shares the working directory."""
    default = Path(DEFAULT_CONFIG_NAME)
    location = format_source_for_config(source, default) or ""
    stem = re.sub(r"\W+", "-", Path(location).stem).strip("-")[:_MAX_STEM_LENGTH]
    name = f"nullbayes-{stem}-{_compute_digest(query)}" if query else f"nullbayes-{stem}"
    return [default, Path(f"{name}.toml"), Path(f"{name}-{_compute_digest(location)}.toml")]


def _compute_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:6]


def _is_config_for(path: Path, source: str, query: str | None) -> bool:
    return is_config_for_source(path, source) and (not query or is_config_for_query(path, query))


def is_config_for_query(config: PathLike, query: str) -> bool:
    """Return whether the configuration's settings for the table `query` refer to this query."""
    loaded_config = load_config(config).config
    if configured_query := loaded_config.read.get("query"):
        return expand_variables(configured_query, strict=False).split() == query.split()
    return QUERY_TABLE_NAME in loaded_config.tables


def is_config_for_source(config: PathLike, source: str) -> bool:
    """Return whether the configuration names `source`, or names no source at all."""
    configured_source = load_settings(config)[1]
    if configured_source and is_url(configured_source):
        return redact_secrets(configured_source) == redact_secrets(source)
    return (
        not configured_source
        or Path(configured_source).resolve() == Path(source).expanduser().resolve()
    )
