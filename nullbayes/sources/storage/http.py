"""A store for one file on an HTTP server."""

import os
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import BinaryIO
from urllib.parse import unquote

import requests
from requests.adapters import HTTPAdapter
from requests.exceptions import ChunkedEncodingError
from urllib3 import Retry

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sources.storage.remote import RemoteStore
from nullbayes.sources.storage.urls import StorageUrl

_TIMEOUT_SECONDS = 10, 60  # to connect, and between two bytes
_RETRIED_STATUSES = 408, 429, 500, 502, 503, 504
_RETRY = Retry(3, backoff_factor=0.2, status_forcelist=_RETRIED_STATUSES, raise_on_status=False)
_MAX_CONNECTIONS = 32
_FULL_STATUSES = HTTPStatus.OK, HTTPStatus.NON_AUTHORITATIVE_INFORMATION
# An empty file satisfies no range.
_RANGE_STATUSES = HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE


class HttpStore(RemoteStore):
    """One file on an HTTP server, read with range requests if the server supports them."""

    def __init__(self, location: StorageUrl) -> None:
        super().__init__()
        self._location = location
        self._range_checksums: dict[tuple[int, int], int] = {}  # by start and size
        self._uses_full_copy = False
        self._fallback_lock = threading.Lock()
        self._session = requests.Session()
        adapter = HTTPAdapter(max_retries=_RETRY, pool_maxsize=_MAX_CONNECTIONS)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, adapter)
        if location.userinfo:
            self._session.auth = location.user, location.password

    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""
        return self._location.label

    def find_file(self, key: str) -> StoredFile | None:
        """Request the file's size and version with GET, since a signed URL allows no HEAD."""
        with self.translate_errors(key), self._send_request(key, "0-0") as response:
            size_match = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
        self.supports_ranges = bool(size_match) and "Content-Encoding" not in response.headers
        size = size_match[1] if size_match else response.headers.get("Content-Length", 1)
        return StoredFile(self, unquote(key), int(size), _get_validator(response))

    def fetch_range(self, file: StoredFile, start: int, size: int) -> bytes:
        """Return a byte range, from a full download once a range response is unusable.

        A different ETag may mean a replica or a new version. Comparing the download with the
        ranges that were already returned distinguishes the two.
        """
        content = None
        if not self._uses_full_copy:
            content = _retry_dropped_body(lambda: self._request_range(file, start, size))
        with self._fallback_lock:
            if content is not None and not self._uses_full_copy:
                self._range_checksums[start, size] = zlib.crc32(content)
                return content
            with self.get_local_path(file).open("rb") as copy:
                if not self._uses_full_copy:
                    self._verify_copy(file, copy)
                    self._uses_full_copy = True
                copy.seek(start)
                return copy.read(size)

    def _request_range(self, file: StoredFile, start: int, size: int) -> bytes | None:
        """Return None unless the response is exactly this range of `file.version`."""
        byte_range = f"{start}-{start + size - 1}"
        with self._send_request(file.key, byte_range) as response:
            is_usable = (
                response.status_code == HTTPStatus.PARTIAL_CONTENT
                and response.headers.get("Content-Range", "").endswith(f" {byte_range}/{file.size}")
                and _get_validator(response) == file.version
            )
            return response.content if is_usable else None

    def _verify_copy(self, file: StoredFile, copy: BinaryIO) -> None:
        def compute_checksum(start: int, size: int) -> int:
            copy.seek(start)
            return zlib.crc32(copy.read(size))

        if copy.seek(0, os.SEEK_END) != file.size or any(
            compute_checksum(*byte_range) != checksum
            for byte_range, checksum in self._range_checksums.items()
        ):
            raise SourceError(f"{file.label} changed while it was being read. Try again.")

    def download(self, file: StoredFile, target: BinaryIO) -> None:
        """Write the whole file to `target` with one request."""

        def write_body() -> None:
            target.seek(0)
            target.truncate()
            with self._send_request(file.key) as response:
                target.writelines(response.iter_content(1 << 20))

        _retry_dropped_body(write_body)

    def close(self) -> None:
        """Close the HTTP session and remove the cache."""
        self._session.close()
        super().close()

    @contextmanager
    def translate_errors(self, key: str) -> Iterator[None]:
        """Convert the client's errors in the block to SourceErrors that name `key`."""
        try:
            yield
        except requests.RequestException as error:
            # The message quotes the URL, so report only the innermost cause, without chaining.
            cause: BaseException = error
            while inner_cause := cause.__cause__ or cause.__context__:
                cause = inner_cause
            reason = getattr(cause, "strerror", None) or self._location.redact_secrets(str(cause))
            if isinstance(error, ChunkedEncodingError):
                reason = "the connection was dropped"
            raise SourceError(
                f"Can't read {self.format_label(key)}: {reason.rstrip('.')}.\n"
                "Check the address and the connection, and try again."
            ) from None

    def _send_request(self, key: str, byte_range: str | None = None) -> requests.Response:
        location = self._location
        query = f"?{location.query}" if location.query else ""
        url = f"{location.scheme}://{location.host}{location.path}{query}"
        headers = (
            {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"} if byte_range else {}
        )
        response = self._session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
        status = response.status_code
        if status in _FULL_STATUSES or (byte_range and status in _RANGE_STATUSES):
            return response
        response.close()
        if status == HTTPStatus.NOT_FOUND:
            raise UsageError(f"No such file: {self.format_label(key)}. Check the URL.")
        is_access_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        hint = (
            "Check the login, or whether the link has expired."
            if is_access_denied
            else "Try again."
        )
        raise SourceError(
            f"Can't read {self.format_label(key)}: the server answers {status}.\n{hint}"
        )


def _retry_dropped_body[T](request: Callable[[], T]) -> T:
    """Retry once. The adapter retries only until the response headers arrive."""
    with tolerate("read a response body on the first attempt", ChunkedEncodingError):
        return request()
    return request()


def _get_validator(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")
