"""An fsspec filesystem through which a sandboxed DuckDB reads registered remote files.

DuckDB sees only synthetic paths, never a URL or a credential.
"""

import re
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sources.storage.remote import REMOTE_URL_PREFIX, RangeReader, RemoteStore
from nullbayes.sources.storage.thrift import mask_null_counts

_TRAILER_BYTES = 8  # the footer's length and the magic bytes


class RemoteFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Serves registered remote Parquet files to DuckDB under synthetic paths."""

    protocol = "nullbayes"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._failures: list[NullbayesError] = []  # DuckDB loses their type and message
        self._files: dict[str, StoredFile] = {}
        self._addresses: dict[StoredFile, str] = {}
        self._masked_footers: dict[StoredFile, bytes] = {}

    def register_file(self, file: StoredFile) -> str:
        """Make `file` readable, and return its synthetic path."""
        address = self._addresses.setdefault(
            file, f"{REMOTE_URL_PREFIX}{len(self._addresses)}.parquet"
        )
        self._files[address] = file
        return address

    def translate_error(self, error: NullbayesError) -> NullbayesError:
        """Return the store's recorded error, or `error` with labels in place of synthetic paths."""
        if self._failures:
            error = self._failures[0]
            self._failures.clear()
            return SourceError(str(error))
        message = re.sub(
            rf"{REMOTE_URL_PREFIX}\d+\.parquet",
            lambda match: self._get_file(match[0]).label,
            str(error),
        )
        return type(error)(message)

    def glob(self, path: str, **_: Any) -> list[str]:
        """Return `path` in a list if it is registered. Wildcards are not expanded."""
        return [path] if path in self._files else []

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        """Return the name, size and type of the file at `path`."""
        return {"name": path, "size": self._get_file(path).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        """Return a constant time, since the stores detect changes themselves."""
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, *_: Any, **__: Any) -> RangeReader:
        file = self._get_file(path)
        assert isinstance(file.store, RemoteStore)
        return _MaskedParquetReader(file.store, file, self._failures, self._masked_footers)

    def _get_file(self, path: str) -> StoredFile:
        return self._files[REMOTE_URL_PREFIX + path.removeprefix(REMOTE_URL_PREFIX)]


class _MaskedParquetReader(RangeReader):
    """A remote Parquet file without its footer's null counts, which DuckDB would trust."""

    def __init__(
        self,
        store: RemoteStore,
        file: StoredFile,
        failures: list[NullbayesError],
        masked_footers: dict[StoredFile, bytes],
    ) -> None:
        super().__init__(store, file)
        self._failures, self._masked_footers = failures, masked_footers

    def read(self, size: int | None = -1) -> bytes:
        """Read from the current position, substituting the masked footer where it overlaps."""
        try:
            start, content = self.tell(), super().read(size)
            if self._file not in self._masked_footers:
                self._masked_footers[self._file] = self._read_masked_footer()
        except NullbayesError as error:
            self._failures.append(error)
            raise
        footer = self._masked_footers[self._file]
        offset = self._file.size - len(footer) - start  # of the footer, within `content`
        if offset >= len(content):
            return content
        return content[: max(offset, 0)] + footer[max(-offset, 0) : len(content) - offset]

    def _read_masked_footer(self) -> bytes:
        """Return the footer and the trailer, or nothing if the file is not plain Parquet."""
        footer_end = self._file.size - _TRAILER_BYTES
        if footer_end < 0:
            return b""
        trailer = self._store.read_range(self._file, footer_end, _TRAILER_BYTES)
        footer_size = int.from_bytes(trailer[:4], "little")
        if trailer[4:] != b"PAR1" or footer_size > footer_end:
            return b""
        footer = self._store.read_range(self._file, footer_end - footer_size, footer_size)
        return mask_null_counts(footer) + trailer
