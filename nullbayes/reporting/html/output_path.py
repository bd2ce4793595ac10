"""Validation of an HTML report's path. It imports no rendering library, so it fails fast."""

import os
from collections.abc import Iterable
from pathlib import Path

from nullbayes.core.errors import UsageError
from nullbayes.core.options import PathLike
lazy from nullbayes.reporting.output_files import check_output_path

_DOCTYPE_PREFIX = b"<!doctype html"


def check_html_path(target: PathLike | None, inputs: Iterable[Path]) -> None:
    """Check that a report can be written to `target`, unless that is None.

    Raises:
        UsageError: `target` is not writable, is one of `inputs`, or is an existing file that is not
            HTML and so might be a model or a history database.
    """
    if target is None:
        return
    path = Path(target).expanduser()
    try:
        check_output_path(path, inputs)
        if path.is_file() and not _is_html_file(path.resolve()):
            raise UsageError(
                f"Refusing to replace {path}: it is not an HTML file. Choose another name."
            )
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error
    is_stream = path.exists() and not path.is_file()
    if not is_stream and not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"Can't write {path}: its directory is read-only.")


def _is_html_file(path: Path) -> bool:
    if path.suffix.lower() in (".html", ".htm"):
        return True
    with path.open("rb") as file:
        return file.read(len(_DOCTYPE_PREFIX)).lower() in (_DOCTYPE_PREFIX, b"")
