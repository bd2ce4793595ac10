"""The local filesystem as a store."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from nullbayes.sources.storage.base import Store, StoredFile

HUDI_DIRECTORY = ".hoodie"


class LocalStore(Store):
    """Local files, whose keys are their paths."""

    is_local = True

    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""
        return str(Path(key))

    def find_file(self, key: str) -> StoredFile | None:
        """Return the file at `key`, or None if there is none."""
        path = Path(key)
        return StoredFile(self, path.as_posix(), path.stat().st_size) if path.is_file() else None

    def open(self, file: StoredFile) -> BinaryIO:
        """Open `file` as a binary stream."""
        return open(file.key, "rb")  # noqa: PTH123 (thousands of small files are opened)

    def get_local_path(self, file: StoredFile) -> Path:
        """Return the path of `file`."""
        return Path(file.key)

    def list_files(self, key: str) -> list[StoredFile]:
        """Return the files below the directory `key` recursively, or an empty list."""
        return list(self._walk_directory(Path(key), set())) if Path(key).is_dir() else []

    def list_entry_names(self, key: str) -> list[str]:
        """Return the names of the files and subdirectories directly in the directory `key`."""
        return [path.name for path in Path(key).iterdir()] if Path(key).is_dir() else []

    def glob_files(self, pattern: str) -> list[StoredFile]:
        """Return the files that match `pattern`, and the files in matching directories."""
        files_by_key: dict[str, StoredFile] = {}
        for name in glob.glob(pattern, recursive=True):  # noqa: PTH207
            files = [file] if (file := self.find_file(name)) else self.list_files(name)
            files_by_key |= {file.key: file for file in files}
        return list(files_by_key.values())

    def to_absolute_key(self, key: str) -> str:
        """Return the absolute path of `key`, with symbolic links resolved."""
        return Path(key).resolve().as_posix()

    def _walk_directory(self, directory: Path, visited: set[Path]) -> Iterator[StoredFile]:
        """Yield the files below `directory`, following links and skipping hidden directories."""
        if (real_path := directory.resolve()) in visited:
            return
        visited.add(real_path)
        prefix = "" if directory == Path() else f"{directory.as_posix().rstrip('/')}/"
        with os.scandir(directory) as scanner:
            entries = sorted(scanner, key=lambda entry: entry.name)
        for entry in entries:
            is_hidden = entry.name.startswith(".") and entry.name != HUDI_DIRECTORY
            if entry.is_dir():
                yield from (
                    () if is_hidden else self._walk_directory(directory / entry.name, visited)
                )
            elif not is_hidden or entry.is_file():
                yield StoredFile(self, prefix + entry.name, entry.stat().st_size)


class PipeStore(LocalStore):
    """The temporary copy of a pipe's content, which is displayed under the pipe's path."""

    def __init__(self, pipe: Path) -> None:
        self._pipe = pipe

    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""
        return str(self._pipe)


LOCAL_STORE = LocalStore()


def convert_url_path_to_key(url_path: str) -> str:
    """Convert the path of a file:// URL to a key, without the slash before a Windows drive."""
    return re.sub(r"^/(?=[A-Za-z]:/)", "", unquote(url_path))
