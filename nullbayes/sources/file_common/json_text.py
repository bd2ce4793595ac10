"""Inspects and preprocesses JSON text where DuckDB's reader cannot."""

import json
import mmap
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nullbayes.core.errors import SourceError
from nullbayes.sources import limits

_UP_TO_NAN = re.compile(rb'(?:[^"N]++|"(?:[^"\\]++|\\.)*+"|N(?!aN))*+NaN', re.DOTALL)
_BLOCK_BYTES = 1 << 20
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"{}[]'))


def replace_nan_with_null(path: Path, create_temp_path: Callable[[], Path]) -> Path:
    """Return `path`, or a copy with null for each bare NaN, which DuckDB reads as a number."""
    with _map_file(path) as content:
        if content.find(b"NaN") < 0 or not _UP_TO_NAN.match(content):
            return path
        copy, position = create_temp_path(), 0
        with limits.translate_disk_errors(), copy.open("wb") as target:
            while match := _UP_TO_NAN.match(content, position):
                target.write(content[position : match.end() - len("NaN")] + b"null")
                position = match.end()
            target.write(content[position:])
    return copy


def is_single_object(path: Path, label: str) -> bool:
    """Return whether the file starts with an object and `label` has no JSON Lines suffix."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        is_json_lines = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", label, re.IGNORECASE)
        return not is_json_lines and file.read(999).lstrip()[:1] == "{"


def count_objects(path: Path) -> int:
    """Return an upper bound on the number of objects: braces in strings also count."""
    with path.open("rb") as file:
        return sum(block.count(b"{") for block in iter(lambda: file.read(_BLOCK_BYTES), b""))


def check_record_size(path: Path, label: str) -> int:
    """Return an upper bound on the bytes of the largest record, reading one block at a time.

    Raises:
        SourceError: A record is larger than `limits.MAX_JSON_RECORD_BYTES`.
    """
    depth = in_string = record_size = max_size = 0
    with path.open("rb") as file:
        array_depth = int(file.read(999).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"["))
        file.seek(0)
        escape = b""  # a backslash that ended the previous block
        while block := file.read(_BLOCK_BYTES):
            text = (escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
            escape = b"\\" if text.endswith(b"\\") else b""
            tokens = np.frombuffer(b" " + text.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
            is_quoted = (np.cumsum(tokens == ord('"')) + in_string) % 2 == 1
            depth_changes = np.isin(tokens, list(b"{[")).astype(np.int8) - np.isin(
                tokens, list(b"}]")
            )
            depths = depth + np.cumsum(np.where(is_quoted, 0, depth_changes))
            depth, in_string = int(depths[-1]), int(is_quoted[-1])
            has_boundary = np.any((depths <= array_depth) & ~is_quoted)
            record_size = 0 if has_boundary else record_size + len(block)
            if (max_size := max(max_size, record_size)) > limits.MAX_JSON_RECORD_BYTES:
                raise SourceError(
                    f"{label} has a record that exceeds the limit of "
                    f"{limits.MAX_JSON_RECORD_BYTES >> 20} MB. "
                    "Save it as JSON Lines, with one row in each record."
                )
    return max_size + 2 * _BLOCK_BYTES


def find_first_syntax_error(path: Path) -> tuple[int, str] | None:
    """Return the line number and message of the first syntax error, or None."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((line_number, line) for line_number, line in enumerate(file, 1) if line.strip())
        errors = ((line_number, _find_syntax_error(line)) for line_number, line in lines)
        if next(errors, (0, None))[1] is None:  # one record on each line
            return next(((line_number, error.msg) for line_number, error in errors if error), None)
        file.seek(0)
        error = (
            _find_syntax_error(file.read())
            if path.stat().st_size <= limits.MAX_JSON_RECORD_BYTES
            else None
        )
    return (error.lineno, error.msg) if error else None


def _find_syntax_error(text: str) -> json.JSONDecodeError | None:
    decoder, position = json.JSONDecoder(object_pairs_hook=len), 0
    try:
        while start := re.compile(r"\S").search(text, position):
            _, position = decoder.raw_decode(text, start.start())
    except json.JSONDecodeError as error:
        return error
    except RecursionError, ValueError:  # valid JSON that exceeds Python's depth or digit limit
        pass
    return None


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap | bytes]:
    with path.open("rb") as file:
        if not path.stat().st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content
