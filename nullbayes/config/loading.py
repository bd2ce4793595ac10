"""Loads a configuration from a file or a dict, and reports its first error in one line."""

import glob
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import tomlkit

from nullbayes.config.schema import CONFIG_FORMAT_VERSION, Config
from nullbayes.config.variables import expand_variables
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import PathLike
from nullbayes.core.settings import Settings
from nullbayes.sources.csv.encoding import detect_encoding
from nullbayes.sources.databases.servers.address import is_url

_MAX_FILE_BYTES = 16 << 20


type ConfigLike = PathLike | Mapping[str, Any]


@immutable
class ConfigFile:
    """A validated configuration, and the path that it was read from."""

    path: Path
    config: Config

    def resolve_path(self, text: str, strict: bool = True) -> Path:
        """Resolve a path against the file's directory, since a scheduler may start in another.

        Without `strict`, a variable that is not set is left as written.
        """
        return self.path.parent / os.path.expanduser(expand_variables(text, strict))  # noqa: PTH111

    def resolve_source(self, strict: bool = True) -> str | None:
        """Return the `source` key as a URL, path or glob to open, or None if it is not set.

        Without `strict`, a variable that is not set is left as written.
        """
        if not self.config.source:
            return None
        source = expand_variables(self.config.source, strict)
        if is_url(source):
            return source
        path = self.resolve_path(self.config.source, strict)
        if glob.has_magic(source) and not path.exists():
            return str(Path(glob.escape(str(self.path.parent)), Path(source).expanduser()))
        return str(path)

    @property
    def history_path(self) -> Path:
        """The `history` key, or else a file beside the configuration."""
        history = self.config.history
        return self.resolve_path(history) if history else self.path.with_suffix(".history.sqlite")


class InMemoryConfigFile(ConfigFile):
    """A configuration that was passed as a dict. Paths are relative to the working directory."""


def resolve_config(config: ConfigLike) -> ConfigFile:
    """Load the configuration at a path, or validate a dict with the same keys.

    Raises:
        UsageError: `config` has another type, can't be read, or is invalid.
    """
    if isinstance(config, str | os.PathLike):
        return load_config(config)
    if not isinstance(config, Mapping):
        raise UsageError(
            f"config must be a path or a dict, not a {type(config).__name__}. "
            "Pass the data as source=."
        )
    try:
        text = tomlkit.dumps(_to_toml_value(config))
    except (TypeError, ValueError) as error:
        raise UsageError(f"config holds a value that TOML can't represent: {error}") from None
    path = Path("the configuration")  # its name in error messages
    return InMemoryConfigFile(path, parse_config(text, path))


def get_history_path(config_file: ConfigFile) -> Path | None:
    """Return the history's path. A dict has no default, so that it overwrites no other audit's."""
    if isinstance(config_file, InMemoryConfigFile) and not config_file.config.history:
        return None
    return config_file.history_path


def load_settings(path: PathLike) -> tuple[Settings, str | None]:
    """Return the settings that scans use from the file at `path`, and the source that it names."""
    config_file = load_config(path)
    return config_file.config.to_settings(), config_file.resolve_source(strict=False)


def load_config(path: PathLike) -> ConfigFile:
    """Read and validate the file at `path`. Raise UsageError if it is unreadable or invalid."""
    path = Path(path).expanduser()
    return ConfigFile(path, parse_config(read_config_text(path), path))


def parse_config(text: str, path: Path) -> Config:
    """Parse and validate TOML `text`. Raise a UsageError that names `path` if it is invalid."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _suggest_syntax_fix(text, str(error))
        raise UsageError(f"{path} is not valid TOML: {error}.{hint}") from error
    if isinstance(version := document.get("format"), int) and version > CONFIG_FORMAT_VERSION:
        raise UsageError(f"{path} has format {version}, of a newer nullbayes. Upgrade nullbayes.")
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        raise UsageError(f"{path}: {_format_validation_error(error)}") from None


def read_config_text(path: Path) -> str:
    """Return the decoded text of `path`. Raise UsageError if it is unreadable or too large."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(
                f"{path} exceeds the limit of {_MAX_FILE_BYTES >> 20} MB for a configuration."
            )
        return path.read_text(detect_encoding(path.read_bytes()))
    except FileNotFoundError:
        raise UsageError(f"No such file: {path}. Write one with `nullbayes init`.") from None
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not text. Save it as UTF-8.") from error


def _to_toml_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_toml_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | set):
        return [_to_toml_value(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _suggest_syntax_fix(text: str, error_message: str) -> str:
    """Return a hint for the failing line. It is never quoted, since it may hold a secret."""
    line_number = re.search(r"line (\d+)", error_message)
    line = text.split("\n")[int(line_number[1]) - 1 if line_number else -1]
    if re.search("[\u201c\u201d\u2018\u2019]", line):
        return "\nUse straight quotes in place of the curly ones."
    if "\xa0" in line:
        return "\nReplace the non-breaking spaces with plain ones."
    if line.startswith("```"):
        return "\nRemove the lines of backticks around it."
    if "\\" in line:
        return "\nPut text that holds a backslash in 'single quotes'."
    return '\nText and shares need quotes, as in "5%".' if "=" in line else ""


def _format_validation_error(error: ValidationError) -> str:
    """Return pydantic's first error as a sentence that names the key."""
    details = error.errors()[0]
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in details["loc"])
    key_path = "".join(parts).removeprefix(".")
    message = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if details["type"] == "missing":
        message = "is required"
    elif details["type"] in ("model_type", "dict_type"):
        message = "should be a table of keys"
    if message.startswith("No key"):
        return message.replace("'. ", f"' in [{key_path}]. ", 1) if key_path else message
    return f"{key_path} {message[0].lower()}{message[1:]}."
