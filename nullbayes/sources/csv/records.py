"""Parses CSV records in Python, to detect a layout and to normalize or report irregular rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from nullbayes.core.errors import SourceError
from nullbayes.core.immutable import immutable
from nullbayes.sources import limits
from nullbayes.sources.csv.encoding import build_decoding_error

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_LINE_BYTES))


@immutable
class CsvDialect:
    """The delimiter, quoting and escaping of a CSV file."""

    delimiter: str = ","
    escape: str = '"'  # escapes a quote in a quoted value; empty if values are never quoted
    has_space_after_delimiter: bool = False
    is_aligned: bool = False  # any number of spaces follows a delimiter
    has_backslash_escapes: bool = False  # a backslash escapes a delimiter or a line break

    @property
    def is_irregular(self) -> bool:
        """Whether DuckDB's parser cannot read this dialect."""
        return self.is_aligned or self.has_backslash_escapes

    def quote_value(self, value: str) -> str:
        """Return `value`, quoted if it contains a delimiter, a quote or a line break."""
        needs_quotes = any(character in value for character in f'{self.delimiter}"\r\n')
        return '"' + value.replace('"', '""') + '"' if needs_quotes else value


class CsvRecord(NamedTuple):
    """One record, which can span several lines."""

    line_number: int  # of the record's first line
    text: str  # as written, without the final line break
    fields: list[str]

    @property
    def filled_count(self) -> int:
        """The number of non-blank fields."""
        return sum(1 for field in self.fields if field.strip())


class MalformedQuoteError(SourceError):
    """A quote is never closed, or text follows the closing one."""


def iter_lines(path: Path, label: str) -> Iterator[str]:
    """Yield the lines of a UTF-8 file with their line breaks.

    Raises:
        SourceError: A line is not valid UTF-8.
    """
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for line_number, line in enumerate(
            iter(lambda: file.readline(limits.MAX_LINE_BYTES + 1), ""), 1
        ):
            try:
                line.encode()
            except UnicodeError:
                raise build_decoding_error(f"{label}, line {line_number:,},", "UTF-8") from None
            yield line.removesuffix("\x1a")  # the DOS end-of-file marker


def parse_records(
    lines: Iterable[str], dialect: CsvDialect, label: str, strict: bool, start_line: int = 1
) -> Iterator[CsvRecord]:
    """Parse `lines` into records.

    Args:
        lines: The lines, with their line breaks.
        dialect: How fields are delimited and quoted.
        label: The file's name in error messages.
        strict: Whether a malformed quote raises `MalformedQuoteError`.
        start_line: The line number of the first line.

    Raises:
        SourceError: A record is longer than `limits.MAX_LINE_BYTES`.
    """
    record_lines: list[str] = []
    record_size = 0

    def iter_preprocessed_lines() -> Iterator[str]:
        nonlocal record_size
        for line in lines:
            record_lines.append(line)
            if (record_size := record_size + len(line)) > limits.MAX_LINE_BYTES:
                raise limits.build_line_too_long_error(label, start_line)
            # Python would take every backslash for an escape, and read \N as N.
            if dialect.has_backslash_escapes:
                line = re.sub(r"\\\\|\\(?=\w)", r"\\\\", line)
            elif dialect.escape == "\\":
                line = line.replace('\\"', '""')
            yield (
                line.strip(" \r\n") + "\n"
                if dialect.is_aligned and dialect.delimiter == " "
                else line
            )

    try:
        for fields in csv.reader(
            iter_preprocessed_lines(),
            delimiter=dialect.delimiter,
            quoting=csv.QUOTE_MINIMAL if dialect.escape else csv.QUOTE_NONE,
            escapechar="\\" if dialect.has_backslash_escapes else None,
            skipinitialspace=dialect.has_space_after_delimiter,
            strict=strict,
        ):
            yield CsvRecord(start_line, "".join(record_lines).rstrip("\r\n"), fields)
            start_line, record_size = start_line + len(record_lines), 0
            record_lines.clear()
    except csv.Error as error:
        raise MalformedQuoteError(
            f"{label}, line {start_line:,}: a quote is unclosed or is followed by text.\n"
            'The file may be truncated. If not, close the quote, and escape inner quotes as "".'
        ) from error
