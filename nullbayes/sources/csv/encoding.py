"""Transcodes text files to UTF-8, which is the encoding that DuckDB reads."""

import codecs
import re
import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

lazy import chardet

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.immutable import immutable
from nullbayes.sources import limits
lazy from nullbayes.sources.file_common.base import DataFile

# Given rarer candidates, such as Thai or Baltic, chardet picks them for cp1252 with few accents.
_CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("koi8-r", "koi8-u", "mac-roman", "gb18030", "big5hkscs", "cp949", "euc_kr"),
    *("cp932", "shift_jis_2004", "euc_jis_2004", "iso2022_jp_2"),
)
# chardet scores only 16 KB against models of prose, so rows of ASCII digits and identifiers
# would hide the few bytes in which encodings differ. A lone NUL is bcp's empty field.
_ASCII_LINES = re.compile(rb"([\r\n])(?:[\t -~]++(?:\0(?=[,;|\t\r\n])[\t -~]*+)*+[\r\n]++){2,}+")
# chardet has no parameter for a prior. In place of the omitted lines, this English text is one for
# cp1252, the most common legacy encoding. A few words in another language outweigh it.
_WESTERN_PRIOR = b"what is the name of the thing that they would show with it"


@immutable
class Utf8File:
    """A UTF-8 file, which is either the user's file or a transcoded copy of it."""

    path: Path
    encoding: str  # of the original file
    original_path: Path | None = None  # set if `path` is a copy

    @cached_property
    def duckdb_encoding(self) -> str | None:
        """The `encoding` with which DuckDB's `read_csv` decodes the original file, if any."""
        if self.original_path is None:
            return None
        if self.encoding == "utf-16":
            return self.encoding
        with (
            self.original_path.open("rb") as original,
            self.path.open(encoding="utf-8", newline="") as text,
        ):
            while block := original.read(1 << 20).decode("latin-1"):
                if block != text.read(len(block)):
                    return None
        return "latin-1"


def transcode_to_utf8(
    file: DataFile, encoding: str | None, create_temp_path: Callable[[], Path]
) -> Utf8File:
    """Return `file` itself if it is UTF-8, or else a transcoded copy.

    Args:
        file: The text file.
        encoding: The value of `--encoding`, or None to detect the encoding.
        create_temp_path: Returns a path for the copy.

    Raises:
        SourceError: The file is not valid in its encoding.
        UsageError: `encoding` is not the name of a text encoding.
    """
    with file.path.open("rb") as stream:
        encoding = encoding or detect_encoding(stream.read(limits.ENCODING_SAMPLE_BYTES))
    encoding = _normalize_encoding_name(encoding)
    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return Utf8File(file.path, "utf-8")
    copy = create_temp_path()
    with limits.translate_disk_errors(), copy.open("w", encoding="utf-8", newline="") as target:
        try:
            with file.path.open(encoding=encoding, newline="") as text:
                shutil.copyfileobj(text, target)
        except UnicodeError as error:
            raise build_decoding_error(file.label, encoding) from error
    return Utf8File(copy, encoding, file.path)


def detect_encoding(content: bytes) -> str:
    """Return the name of the codec for `content`, which is a file or its first bytes."""
    is_truncated = len(content) == limits.ENCODING_SAMPLE_BYTES
    if _is_plain_utf8(content, is_truncated):
        return "utf-8-sig"  # with or without a byte order mark
    parts = _ASCII_LINES.split(content)  # text, line break, text, ...
    if len(parts) > 1:
        parts.insert(2, _WESTERN_PRIOR)
    sample = b"".join(parts)
    # Given more than `max_bytes`, chardet expects that the last character may be incomplete.
    result = chardet.detect(
        sample,
        include_encodings=_CANDIDATE_ENCODINGS,
        max_bytes=max(1, len(sample) - is_truncated),
        compat_names=False,
    )
    return result["encoding"] or "utf-8"


def _is_plain_utf8(content: bytes, is_truncated: bool) -> bool:
    """Return whether chardet has nothing to decide. UTF-16 has NULs, and ISO 2022 has escapes."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(content, final=not is_truncated)
    except UnicodeDecodeError:
        return False
    return b"\0" not in content and b"\x1b" not in content


def build_decoding_error(location: str, encoding: str) -> SourceError:
    """Return the error for a file or line, named by `location`, that is not valid `encoding`."""
    return SourceError(
        f"{location} is not {encoding} text: it is corrupt, binary or in another encoding.\n"
        "If it is text, specify its encoding with --encoding."
    )


def _normalize_encoding_name(encoding: str) -> str:
    try:
        "a".encode(encoding)  # unlike codecs.lookup(), this rejects codecs such as base64
    except LookupError, ValueError:
        raise UsageError(
            f"Invalid --encoding '{encoding}': expected a name such as utf-8, cp1252 or utf-16."
        ) from None
    return codecs.lookup(encoding).name
