"""The interface of a file store, and helpers for keys and glob patterns."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import BinaryIO

lazy from fsspec.utils import glob_translate

from nullbayes.core.immutable import immutable


@immutable
class StoredFile:
    """A file in a store. It is hashable, and two versions of a file are unequal."""

    store: Store
    key: str  # its path in the store, with forward slashes
    size: int
    version: str = ""  # changes when the content does

    @property
    def name(self) -> str:
        """The last component of the key."""
        return self.key.rpartition("/")[2]

    @property
    def label(self) -> str:
        """The display name, which contains no credentials."""
        return self.store.format_label(self.key)

    def open(self) -> BinaryIO:
        """Open the file as a seekable binary stream."""
        return self.store.open(self)

    def read_head(self, size: int) -> bytes:
        """Return the first `size` bytes."""
        with self.open() as stream:
            return stream.read(size)

    def get_local_path(self) -> Path:
        """Return the file's path, or that of a local copy that exists until the store closes."""
        return self.store.get_local_path(self)


class Store(ABC):
    """A read-only collection of files. It raises NullbayesError, or OSError for a local disk."""

    is_local = False
    supports_ranges = True  # whether a byte range can be read without downloading the file

    @abstractmethod
    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""

    @abstractmethod
    def find_file(self, key: str) -> StoredFile | None:
        """Return the file at `key`, or None if there is none."""

    @abstractmethod
    def open(self, file: StoredFile) -> BinaryIO:
        """Open `file` as a seekable binary stream."""

    @abstractmethod
    def get_local_path(self, file: StoredFile) -> Path:
        """Return a local path with the content of `file`, downloading it if necessary."""

    def list_files(self, key: str) -> list[StoredFile]:
        """Return the files below the directory `key` recursively, or an empty list."""
        return []

    def list_entry_names(self, key: str) -> list[str]:
        """Return the names of the files and subdirectories directly in the directory `key`."""
        return []

    def glob_files(self, pattern: str) -> list[StoredFile]:
        """Return the files that match `pattern`, and the files in matching directories."""
        regex = compile_glob(pattern)
        return [file for file in self.list_files(get_glob_root(pattern)) if regex.match(file.key)]

    def to_absolute_key(self, key: str) -> str:
        """Return `key` relative to the root of the store."""
        return key

    def close(self) -> None:  # noqa: B027 (a disk needs no closing)
        """Release the store's resources, including any local copies."""


def join_keys(*parts: str) -> str:
    """Join keys with slashes, skipping the empty key of a root or current directory."""
    return re.sub("//+", "/", "/".join(filter(None, parts)))


def has_wildcard(key: str) -> bool:
    """Return whether `key` contains a glob wildcard."""
    return any(wildcard in key for wildcard in "*?[")


def get_glob_root(pattern: str) -> str:
    """Return the deepest directory of `pattern` that precedes its first wildcard."""
    directory, slash, _ = re.split(r"[*?\[]", pattern)[0].rpartition("/")
    return directory or slash


def compile_glob(pattern: str) -> re.Pattern[str]:
    """Return a regex for the keys that match `pattern` or are in a matching directory."""
    pattern = pattern.rstrip("/")
    return re.compile("|".join(map(glob_translate, (pattern, f"{pattern}/**"))))
