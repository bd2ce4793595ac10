"""Parse the option files of the MySQL client, whose syntax differs from INI."""

import logging
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from nullbayes.core.errors import UsageError

_logger = logging.getLogger(__name__)

_GROUPS = ("client", "client-server", "client-mariadb", "mysql")
_MAX_INCLUDE_DEPTH = 10
_INCLUDE_PATTERN = re.compile(r"!include(dir)?\s+(.+)")
_BEFORE_COMMENT_PATTERN = re.compile(r"""(?:[^#'"]|'(?:\\.|[^'])*'?|"(?:\\.|[^"])*"?)*""")
_ESCAPES = frozendict(
    {"b": "\b", "n": "\n", "r": "\r", "s": " ", "t": "\t", '"': '"', "'": "'", "\\": "\\"}
)


def read_client_options(only_file: str | None = None) -> dict[str, str | None]:
    """Return the client options by name, with hyphens replaced by underscores.

    The last occurrence of an option wins, and an option without a value maps to None.

    Args:
        only_file: The file to read instead of the standard option files.

    Raises:
        UsageError: `only_file` does not exist, or a file has an option outside any group.
    """
    if only_file:
        paths = [Path(only_file).expanduser()]
        if not paths[0].is_file():
            raise UsageError(f"Invalid read_default_file '{only_file}': no such file.")
    else:
        directories = filter(None, ["/etc", "/etc/mysql", os.environ.get("MYSQL_HOME")])
        paths = [
            *(Path(directory, "my.cnf") for directory in directories),
            Path("~/.my.cnf").expanduser(),
        ]
    return dict(option for path in paths for option in _read_option_file(path, 0))


def _read_option_file(path: Path, depth: int) -> Iterator[tuple[str, str | None]]:
    try:
        if os.name == "posix" and path.stat().st_mode & stat.S_IWOTH:
            return  # the MySQL client also ignores world-writable files
        lines = path.read_text("utf-8-sig", "surrogateescape").split("\n")
    except OSError as error:
        _logger.debug("Skipped the MySQL option file %s: %s", path, error.strerror)
        return
    group = None
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if include := _INCLUDE_PATTERN.fullmatch(line):
            include_path = Path(include[2])
            for included_file in (
                sorted(include_path.glob("*.cnf")) if include[1] else [include_path]
            ):
                if depth < _MAX_INCLUDE_DEPTH:
                    yield from _read_option_file(included_file, depth + 1)
        elif line.startswith("[") and "]" in line:
            group = line[1 : line.index("]")].strip().lower()
        elif line and not line.startswith(("#", ";", "!")):
            if group is None or line.startswith("["):
                # The message omits the line, which may contain a password.
                raise UsageError(f"{path}, line {line_number}: expected a group such as [client].")
            if group in _GROUPS:
                yield _parse_option(line)


def _parse_option(line: str) -> tuple[str, str | None]:
    uncommented = _BEFORE_COMMENT_PATTERN.match(line)
    assert uncommented, "the pattern also matches an empty string"
    name, equals_sign, value = map(str.strip, uncommented[0].partition("="))
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    value = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
    return name.replace("-", "_").removeprefix("loose_"), value if equals_sign else None
