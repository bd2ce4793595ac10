"""Input size limits and disk-full errors. docs/sources.md documents the same limits."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from nullbayes.core.errors import SourceError

MAX_COLUMNS = 10_000
MAX_LINE_BYTES = 16 << 20
MAX_JSON_RECORD_BYTES = 256 << 20
MAX_JSON_LINE_BYTES = 2 << 30  # decompressed; one line can hold an array of all records
ENCODING_SAMPLE_BYTES = 32 << 20  # the bytes that encoding detection reads
MAX_NESTING_DEPTH = 128  # DuckDB's limit for JSON
MAX_FIELD_DEPTH = 6  # keys in the path of a nested field
MAX_FIELDS_PER_COLUMN = 200
MIN_KEY_SHARE = 0.005  # of a column's JSON objects
MAX_WORKBOOK_BYTES = 2 << 30  # decompressed
MAX_SHEET_CELLS = 100_000_000  # calamine's limit on the bounding box of a sheet's values
MAX_EMPTY_SHEET_CELLS = 10_000_000  # each takes as much memory as a filled one


def check_column_count(column_count: int, label: str) -> None:
    """Raise SourceError if `column_count` exceeds `MAX_COLUMNS` in the table `label`."""
    if column_count > MAX_COLUMNS:
        raise SourceError(
            f"{label} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Split it by columns."
        )


def build_line_too_long_error(label: str, line_number: int) -> SourceError:
    """Return the error for a record that exceeds `MAX_LINE_BYTES`."""
    return SourceError(
        f"{label}, line {line_number:,}: the row exceeds the limit of "
        f"{MAX_LINE_BYTES >> 20} MB.\n"
        "Check for an unclosed quote or missing line breaks."
    )


def build_sheet_too_large_error(sheet_label: str) -> SourceError:
    """Return the error for a sheet that exceeds a limit on its cell count."""
    return SourceError(
        f"{sheet_label} spans more cells than the limit allows. "
        "Check for a stray value far from the rest."
    )


def is_disk_full_error(error: Exception) -> bool:
    """Return whether `error` reports a full disk or an exceeded quota."""
    fragments = ("No space left", "quota exceeded", "File too large", "max_temp_directory_size")
    return any(fragment in str(error) for fragment in (*fragments, "No usable temporary directory"))


def build_disk_full_error() -> SourceError:
    """Return the error for a full disk, which names the temporary directory."""
    # Not gettempdir(), which writes a file to find out.
    directory = tempfile.tempdir or os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    return SourceError(
        f"No disk space for temporary files in {directory}.\n"
        "Free some space, or set TMPDIR to a directory on another disk."
    )


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Raise a SourceError if the block fails to write a temporary file to a full disk."""
    try:
        yield
    except OSError as error:
        if is_disk_full_error(error):
            raise build_disk_full_error() from error
        raise
