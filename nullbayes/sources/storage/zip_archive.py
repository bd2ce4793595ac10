"""A zip archive as a store."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from nullbayes.core.errors import SourceError
from nullbayes.sources import limits
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sources.storage.remote import RemoteStore


class ZipArchiveStore(RemoteStore):
    """The members of a zip archive, each extracted when it is first opened."""

    supports_ranges = False

    def __init__(self, archive: StoredFile) -> None:
        self._label = archive.label
        with self.translate_errors(""):
            self._zip = zipfile.ZipFile(archive.get_local_path())
        super().__init__()

    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""
        return f"{self._label}/{key}".rstrip("/")

    def find_file(self, key: str) -> StoredFile | None:
        """Return the file at `key`, or None if there is none."""
        return next((file for file in self.list_files("") if file.key == key), None)

    def list_files(self, key: str) -> list[StoredFile]:
        """Return the files below the directory `key` recursively, or an empty list."""
        members = (m for m in self._zip.infolist() if not m.is_dir() and m.filename.startswith(key))
        return [StoredFile(self, m.filename, m.file_size, str(m.CRC)) for m in members]

    def fetch_range(self, file: StoredFile, start: int, size: int) -> bytes:
        """Request `size` bytes of `file` from offset `start`, bypassing the cache."""
        with self._zip.open(file.key) as member:
            member.seek(start)
            return member.read(size)

    def download(self, file: StoredFile, target: BinaryIO) -> None:
        """Extract `file` to `target`, after checking that the disk has space for it."""
        if file.size > shutil.disk_usage(self.cache_directory).free:
            raise limits.build_disk_full_error()
        with self._zip.open(file.key) as member:
            shutil.copyfileobj(member, target)

    def close(self) -> None:
        """Close the archive and remove the extracted files."""
        self._zip.close()
        super().close()

    @contextmanager
    def translate_errors(self, key: str) -> Iterator[None]:
        """Convert the client's errors in the block to SourceErrors that name `key`."""
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise SourceError(
                f"{self.format_label(key)} is cut short, damaged or has a password ({error})."
            ) from error
