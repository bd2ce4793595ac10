"""Validation and atomic writing of output files. Every user-facing file is written here."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.sources.storage.base import has_wildcard
lazy from nullbayes.sources.files.directories import is_inside_source


def check_output_path(path: Path, protected_paths: Iterable[Path]) -> None:
    """Check that `path` can be written without changing any of `protected_paths`.

    Raises:
        UsageError: `path` is a directory, has no parent directory, is an input, or would be read as
            part of an input.
    """
    if path.is_dir():
        raise UsageError(f"Can't write {path}: it is a directory.")
    if not path.parent.is_dir():
        raise UsageError(f"Can't write {path}: directory {path.parent} does not exist.")
    for source in protected_paths:
        both_exist = path.exists() and source.exists()
        if path.resolve() == source.resolve() or (both_exist and path.samefile(source)):
            raise UsageError(f"Refusing to write {path}: it is an input. Choose another name.")
        if (source.is_dir() or has_wildcard(str(source))) and is_inside_source(path, source):
            raise UsageError(
                f"Refusing to write {path}: it would become part of the source {source}.\n"
                "Choose a path outside it."
            )


@contextmanager
def replace_atomically(path: Path, protected_paths: Iterable[Path]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    A device or pipe is yielded itself, because it cannot be replaced.

    Raises:
        UsageError: `check_output_path` rejects `path`.
        SourceError: The file cannot be written.
    """
    check_output_path(path, protected_paths)
    is_device_link = path.absolute().parts[1:2] == ("dev",) and path.is_symlink()
    if path.exists() and (is_device_link or not path.is_file()):
        yield path  # such as /dev/stdout, which must not be replaced
        return
    target = path.resolve()
    temporary_path = target.with_name(f".nullbayes-{secrets.token_hex(6)}.tmp")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    except OSError as error:
        raise SourceError(f"Can't write {path}: {error.strerror or error}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomically(path: Path, content: str, protected_paths: Iterable[Path]) -> None:
    """Write `content` as UTF-8 through `replace_atomically`."""
    with replace_atomically(path, protected_paths) as temporary_path:
        temporary_path.write_text(content, encoding="utf-8")
