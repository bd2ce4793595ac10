"""Expands `${NAME}` to an environment variable, so that a configuration holds no secret."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from nullbayes.core.errors import UsageError
from nullbayes.sources.databases.servers.address import is_url, redact_secrets
from nullbayes.sources.storage import urls

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_PASSWORD = re.compile(r"://[^:/]*:(\$\{\w+\})@")


def expand_variables(text: str, strict: bool = True) -> str:
    """Replace each `${NAME}` with its value, and each `$${NAME}` with the text `${NAME}`.

    A value that is a URL's password is percent-encoded.

    Raises:
        UsageError: A variable is not set. Without `strict`, it is left as written.
    """
    password_spans = {match.span(1) for match in _PASSWORD.finditer(text)}

    def expand_match(match: re.Match[str]) -> str:
        is_escaped, name = match.groups()
        if is_escaped:
            return match[0][1:]
        if value := os.environ.get(name):
            return quote(value, safe="") if match.span() in password_spans else value
        if strict:
            raise UsageError(f"The environment variable {name} is not set. Export it.")
        return match[0]

    return _VARIABLE.sub(expand_match, text)


def escape_variables(text: str) -> str:
    """Escape `text`, so that `expand_variables` returns it unchanged."""
    return re.sub(r"\$\{\w+\}", lambda match: "$" + match[0], text)


def list_variables(text: str) -> list[str]:
    """Return the names of the unescaped variables in `text`."""
    return [name for is_escaped, name in _VARIABLE.findall(text) if not is_escaped]


def format_source_for_config(source: object, config_path: Path) -> str | None:
    """Return the value of the `source` key for the configuration at `config_path`.

    Returns:
        A URL without its secrets, or a path that is valid from the file's directory. None for a
        source that can't be reopened by name: a data frame, a connection or a pipe.
    """
    if not isinstance(source, str | os.PathLike) or source == "-":
        return None
    if urls.is_storage_url(text := os.fspath(source)):
        return urls.format_for_config(text)
    if is_url(text):
        return redact_secrets(text)
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if path.is_fifo():
        return None
    config_directory = config_path.parent.resolve()
    resolved_path = path.parent.resolve() / path.name  # a symlink to the latest export stays one
    if not path.is_absolute() or resolved_path.is_relative_to(config_directory):
        path = Path(os.path.relpath(resolved_path, config_directory))
    return escape_variables(path.as_posix())
