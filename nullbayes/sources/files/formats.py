"""Detects a data file's format, and reports the formats that are not supported."""

import re
from functools import lru_cache
from pathlib import PurePosixPath

from nullbayes.core.errors import SourceError
from nullbayes.sources import registry
from nullbayes.sources.file_common import compression
from nullbayes.sources.file_common.base import DataFile
from nullbayes.sources.registry import SourceKind
from nullbayes.sources.storage.base import StoredFile

HEAD_BYTES = 100
TEXT, JSON, PARQUET, WORKBOOK = map(
    registry.get_kind_by_name, ("text", "JSON", "Parquet", "workbook")
)

_CONVERSION_HINT = "Save its table as Parquet or CSV"
_UNSUPPORTED_FORMATS = frozendict(
    {
        rb"Obj\x01": f"an Avro file. {_CONVERSION_HINT}",
        rb"(?s)PARE.{0,40}[\0-\x08]": "an encrypted Parquet file. Decrypt it",
        rb"\x89HDF": f"an HDF5 file. {_CONVERSION_HINT}",
        rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]": f"an R data file. {_CONVERSION_HINT}",
        rb"\x80[\x04\x05]\x95|\x80[\x02\x03]c": f"a Python pickle. {_CONVERSION_HINT}",
        rb"\x93NUMPY": f"a NumPy array. {_CONVERSION_HINT}",
        rb"\0\x01\0\0Standard (Jet|ACE)": f"an Access database. {_CONVERSION_HINT}",
        rb"PGDMP": "a PostgreSQL dump. Restore it to a server",
        rb"7z\xbc\xaf|Rar!\x1a|[^\0\n,]{1,80}\0{20,}$": "an archive. Extract it",
        rb"\x04\x22\x4d\x18": "compressed with LZ4. Decompress it",
        rb"%PDF-": "a PDF. Export its table as CSV",
        rb"version https://git-lfs": "a Git LFS pointer. Run git lfs pull",
    }
)
_MARKUP = rb"(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)"


def strip_compression_suffix(name: str) -> PurePosixPath:
    """Return `name` without a compression suffix such as `.gz`."""
    path = PurePosixPath(name)
    return path.with_suffix("") if path.suffix.lower() in compression.COMPRESSION_SUFFIXES else path


def derive_table_name(name: str) -> str:
    """Return the file name `name` without its format and compression suffixes."""
    return strip_compression_suffix(name).stem


@lru_cache(1 << 12)  # called several times for each file in a directory
def find_format_by_name(name: str) -> SourceKind | None:
    """Return the format that the suffix of the file name `name` indicates, or None."""
    return registry.find_kind_by_suffix(strip_compression_suffix(name).suffix)


def detect_format(file: StoredFile, head: bytes) -> SourceKind:
    """Return the format of `file`. Its first bytes, `head`, take precedence over its name.

    Raises:
        SourceError: The format is not supported.
    """
    kind, kind_by_name = registry.find_kind_by_signature(head), find_format_by_name(file.name)
    if kind and kind is not WORKBOOK:
        return kind
    _reject_unsupported_format(file, head)
    local_file = DataFile(file.get_local_path(), file.label)
    if compression.is_compressed(local_file.path):
        with compression.open_decompressed(local_file) as stream:
            head = stream.read(HEAD_BYTES)
        _reject_unsupported_format(file, head)
        if (kind := registry.find_kind_by_signature(head)) not in (None, JSON):
            assert kind
            raise SourceError(
                f"{file.label} is a compressed {kind.name} file. Decompress it first."
            )
    if kind:
        return kind
    if re.match(_MARKUP, head, re.IGNORECASE):
        raise SourceError(f"{file.label} is HTML or XML, not a table. Save it as CSV or .xlsx.")
    if kind_by_name and not kind_by_name.is_database and not file.name.lower().endswith(".xls"):
        return kind_by_name
    return TEXT


def _reject_unsupported_format(file: StoredFile, head: bytes) -> None:
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, head):
            raise SourceError(f"{file.label} is {description} first.")
