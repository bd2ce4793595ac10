"""Base class for remote stores, which fetch each byte range once and cache it on disk."""

import io
import os
import re
import shutil
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, cast

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.sources import limits
from nullbayes.sources.storage.base import Store, StoredFile

REMOTE_URL_PREFIX = "nullbayes://"  # the prefix of the synthetic paths that DuckDB reads

_BLOCK_BYTES = 1 << 14
_DOWNLOAD_CHUNK_BYTES = 16 << 20  # one request, on an object store


class RemoteStore(Store):
    """A store whose files are cached in a temporary directory until it is closed."""

    def __init__(self) -> None:
        self._temporary_directory = TemporaryDirectory(prefix="nullbayes-")
        self.cache_directory = Path(self._temporary_directory.name)
        self._cache_bytes_remaining = shutil.disk_usage(self.cache_directory).free // 4
        self._path_counter = count()
        self._copies: dict[str, Path] = {}
        self._block_caches: dict[str, _BlockCache] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @abstractmethod
    def fetch_range(self, file: StoredFile, start: int, size: int) -> bytes:
        """Request `size` bytes of `file` from offset `start`, bypassing the cache."""

    @abstractmethod
    def translate_errors(self, key: str) -> AbstractContextManager[object]:
        """Convert the client's errors in the block to SourceErrors that name `key`."""

    def download(self, file: StoredFile, target: BinaryIO) -> None:
        """Write the whole content of `file` to `target`."""
        for start in range(0, file.size, _DOWNLOAD_CHUNK_BYTES):
            target.write(
                self.fetch_range(file, start, min(_DOWNLOAD_CHUNK_BYTES, file.size - start))
            )

    def check_unchanged(self) -> None:
        """Raise SourceError if a file was replaced between two requests."""

    def open(self, file: StoredFile) -> BinaryIO:
        """Open `file` as a stream that fetches ranges on demand, or open its local copy."""
        if file.key in self._copies or not self.supports_ranges:
            return self.get_local_path(file).open("rb")
        return cast(BinaryIO, RangeReader(self, file))

    def get_local_path(self, file: StoredFile) -> Path:
        """Download `file` once, and return the path of the copy."""
        with self._locks[file.key]:
            if file.key not in self._copies:
                # Readers detect the format by name, so keep it, minus characters that disks reject.
                copy_path = self._allocate_path() / re.sub(r"[^\w .-]|^\.*$", "_", file.name[-60:])
                copy_path.parent.mkdir()
                errors = self.translate_errors(file.key)
                with errors, limits.translate_disk_errors(), copy_path.open("wb") as target:
                    self.download(file, target)
                self._copies[file.key] = copy_path
        return self._copies[file.key]

    def read_range(self, file: StoredFile, start: int, size: int) -> bytes:
        """Return `size` bytes of `file` from offset `start`, fetching only uncached blocks.

        Consecutive blocks share one request. Once the cache is full, reads bypass it.
        """
        if size <= 0:
            return b""
        with self.translate_errors(file.key), limits.translate_disk_errors():
            with self._locks[file.key]:
                if file.key not in self._block_caches:
                    self._block_caches[file.key] = _BlockCache(self._allocate_path())
            cache = self._block_caches[file.key]
            blocks = range(start // _BLOCK_BYTES, (start + size - 1) // _BLOCK_BYTES + 1)
            if size > self._cache_bytes_remaining and not cache.cached_blocks.issuperset(blocks):
                return self.fetch_range(file, start, size)
            with (
                cache.reserve_blocks(blocks) as uncached_blocks,
                cache.path.open("rb+") as cache_file,
            ):
                for first, last in _iter_consecutive_runs(uncached_blocks):
                    offset, end = first * _BLOCK_BYTES, min((last + 1) * _BLOCK_BYTES, file.size)
                    if len(content := self.fetch_range(file, offset, end - offset)) != end - offset:
                        raise SourceError(f"{file.label} is shorter than its reported size.")
                    cache_file.seek(offset)
                    cache_file.write(content)
                    self._cache_bytes_remaining -= len(content)
                cache_file.seek(start)
                return cache_file.read(size)

    def close(self) -> None:
        """Remove the cache directory."""
        self._temporary_directory.cleanup()

    def _allocate_path(self) -> Path:
        return self.cache_directory / str(next(self._path_counter))


class _BlockCache:
    """Tracks which blocks of a remote file are stored in a local sparse file.

    fsspec's caches don't fit: BlockCache sends one request per block, and MMapCache has no locking,
    while DuckDB reads from several threads.
    """

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path, self.cached_blocks = path, set[int]()
        self._pending_blocks: set[int] = set()
        self._condition = threading.Condition()

    @contextmanager
    def reserve_blocks(self, blocks: range) -> Iterator[list[int]]:
        """Wait until no other thread fetches any of `blocks`, then yield the uncached ones.

        The caller must write them. They count as cached unless it raises.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._pending_blocks.isdisjoint(blocks))
            uncached_blocks = [block for block in blocks if block not in self.cached_blocks]
            self._pending_blocks.update(uncached_blocks)
        try:
            yield uncached_blocks
            self.cached_blocks.update(uncached_blocks)
        finally:
            with self._condition:
                self._pending_blocks.difference_update(uncached_blocks)
                self._condition.notify_all()


def _iter_consecutive_runs(numbers: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and last number of each run of consecutive numbers."""
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        members = [number for _, number in run]
        yield members[0], members[-1]


class RangeReader(io.RawIOBase):
    """A seekable remote file with one position per thread, since DuckDB's threads share it."""

    def __init__(self, store: RemoteStore, file: StoredFile) -> None:
        self._store, self._file = store, file
        self._positions: dict[int, int] = {}

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def tell(self) -> int:
        """Return the position of the current thread."""
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set and return the position of the current thread."""
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: self._file.size}[whence]
        self._positions[threading.get_ident()] = max(origin + offset, 0)
        return self.tell()

    def read(self, size: int | None = -1) -> bytes:
        """Read up to `size` bytes, or to the end of the file if `size` is None or negative."""
        start = self.tell()
        remaining_bytes = self._file.size - start
        read_size = remaining_bytes if size is None or size < 0 else min(size, remaining_bytes)
        content = self._store.read_range(self._file, start, read_size)
        self.seek(start + len(content))
        return content


class DelegatingStore(RemoteStore):
    """Files that another library opens through `opener`, with that library's credentials."""

    def __init__(self, label: str, opener: Callable[[str], Any]) -> None:
        super().__init__()
        self._label, self._opener = label, opener

    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""
        return f"{key.rpartition('/')[2]} of {self._label}"

    def find_file(self, key: str) -> StoredFile | None:
        """Return None: the files are known only from a table's metadata."""
        return None

    def fetch_range(self, file: StoredFile, start: int, size: int) -> bytes:
        """Request `size` bytes of `file` from offset `start`, bypassing the cache."""
        with self._opener(file.key) as stream:
            stream.seek(start)
            return bytes(stream.read(size))

    @contextmanager
    def translate_errors(self, key: str) -> Iterator[None]:
        """Convert the client's errors in the block to SourceErrors that name `key`."""
        with translate_library_errors(self.format_label(key)):
            yield


@contextmanager
def translate_library_errors(label: str) -> Iterator[None]:
    """Convert any error of a table format library to a SourceError that names `label`.

    These libraries raise their storage clients' exceptions, whose messages may quote credentials in
    URLs. Those are removed.
    """
    try:
        yield
    except NullbayesError:
        raise
    except Exception as error:
        redacted = re.sub(r"\x1b\[[\d;]*m|(?<=://)[^\s/]*@|\?[^\s'\"]*=[^\s'\"]*", "", str(error))
        reason = " ".join(redacted.split())[:300].rstrip(".") or type(error).__name__
        raise SourceError(f"Can't read {label}: {reason}.") from None
