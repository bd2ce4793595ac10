"""Detects compressed files and zip archives by their signatures, and decompresses them."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from nullbayes.core.errors import SourceError
from nullbayes.sources import limits
from nullbayes.sources.file_common.base import DataFile
lazy from nullbayes.sources.file_common.json_text import check_record_size

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_BLOCK_BYTES = 1 << 18
_ZIP_SIGNATURE = b"PK\x03\x04"
_NON_DATA_ENTRY = re.compile(
    r"(^|/)([._]|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|html?|docx?|png|jpe?g)$|/$", re.IGNORECASE
)
_CORRUPTION_ERRORS = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)


_OPENERS: Mapping[bytes, Callable[[Path], Any]] = frozendict(
    {
        rb"\x1f\x8b": gzip.open,
        rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
        rb"\xfd7zXZ\x00": lzma.open,
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    }
)


def is_compressed(path: Path) -> bool:
    """Return whether the file is compressed or is a zip archive other than a workbook."""
    head = _read_signature(path)
    if not head.startswith(_ZIP_SIGNATURE):
        return _find_opener(head) is not None
    try:
        with zipfile.ZipFile(path) as archive:
            return not is_workbook(archive)
    except zipfile.BadZipFile:
        return path.suffix.lower() == ".zip"


def is_zip_archive(path: Path) -> bool:
    """Return whether the file starts with the zip signature."""
    return _read_signature(path).startswith(_ZIP_SIGNATURE)


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """Return whether `archive` is an Excel or OpenDocument workbook."""
    return any(name.startswith(("xl/", "content.xml")) for name in archive.namelist())


@contextmanager
def open_decompressed(file: DataFile) -> Iterator[IO[bytes]]:
    """Yield a stream of the file's content, or of an archive's first data file."""
    head = _read_signature(file.path)
    opener = _find_opener(head)
    if not (opener or head.startswith(_ZIP_SIGNATURE)):
        with file.path.open("rb") as stream:
            yield stream
        return
    with _translate_corruption_errors(file.label):
        if opener:
            with opener(file.path) as stream:
                yield stream
        else:
            with zipfile.ZipFile(file.path) as archive:
                yield archive.open(_list_data_entries(archive, file.label)[0])


def extract_data_files(file: DataFile, create_temp_path: Callable[[], Path]) -> list[DataFile]:
    """Return `file` if it is not compressed, or else a decompressed copy of each file in it.

    Raises:
        SourceError: The file is corrupt, is encrypted, or contains something other than text.
    """
    head = _read_signature(file.path)
    if _find_opener(head):
        with open_decompressed(file) as stream:
            return [replace(file, path=_copy_stream(stream, create_temp_path(), file.label))]
    if not head.startswith(_ZIP_SIGNATURE):
        return [file]
    copies = []
    with _translate_corruption_errors(file.label), zipfile.ZipFile(file.path) as archive:
        entries = _list_data_entries(archive, file.label)
        for entry in entries:
            label = f"{file.label}/{entry.filename}" if len(entries) > 1 else file.label
            copy = _copy_stream(archive.open(entry), create_temp_path(), label)
            if _find_opener(inner_signature := _read_signature(copy)) or inner_signature.startswith(
                (_ZIP_SIGNATURE, b"PAR1")
            ):
                name = PurePosixPath(entry.filename).name
                raise SourceError(
                    f"{file.label} contains {name}, which is not text. Extract it first."
                )
            copies.append(replace(file, path=copy, label=label))
    return copies


def is_readable_by_duckdb(path: Path) -> bool:
    """Return whether DuckDB, which detects compression by suffix, can read the file directly."""
    head = _read_signature(path)
    opener = _find_opener(head)
    if opener is None:
        return not head.startswith(_ZIP_SIGNATURE)
    return (opener, path.suffix) in ((gzip.open, ".gz"), (zstd.open, ".zst"))


def _read_signature(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(10)


def _find_opener(head: bytes) -> Callable[[Path], Any] | None:
    return next(
        (opener for signature, opener in _OPENERS.items() if re.match(signature, head)), None
    )


def _list_data_entries(archive: zipfile.ZipFile, label: str) -> list[zipfile.ZipInfo]:
    entries = [
        entry
        for entry in archive.infolist()
        if entry.file_size and not _NON_DATA_ENTRY.search(entry.filename)
    ]
    if not entries:
        raise SourceError(f"{label} is a zip archive with no text or JSON file in it.")
    if any(entry.flag_bits & 1 for entry in entries):
        raise SourceError(f"{label} is password-protected. Extract it first.")
    return sorted(entries, key=lambda entry: entry.filename)


def _copy_stream(stream: IO[bytes], copy: Path, label: str) -> Path:
    """Copy `stream` to `copy`, and fail as soon as a line exceeds the size limit."""
    block, line_length = stream.read(_BLOCK_BYTES), 0
    is_json = block.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"[", b"{")
    is_checked = False  # a long JSON line is either many records or one oversized record
    limit = limits.MAX_JSON_LINE_BYTES if is_json else limits.MAX_LINE_BYTES
    with limits.translate_disk_errors(), copy.open("wb") as target:
        while block:
            line_length = 0 if b"\n" in block or b"\r" in block else line_length + len(block)
            if line_length > limit:
                raise SourceError(
                    f"{label} has a line that exceeds the limit of {limit >> 20:,} MB."
                )
            target.write(block)
            if (
                is_json
                and not is_checked
                and line_length > limits.MAX_JSON_RECORD_BYTES + (2 << 20)
            ):
                target.flush()
                check_record_size(copy, label)
                is_checked = True
            block = stream.read(_BLOCK_BYTES)
    return copy


@contextmanager
def _translate_corruption_errors(label: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise SourceError(
            f"{label} uses an unsupported compression method. Extract it first."
        ) from error
    except _CORRUPTION_ERRORS as error:
        raise SourceError(f"{label} is truncated or corrupt ({error}). Get a new copy.") from error
