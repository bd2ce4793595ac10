"""Finds the byte range of a CSV file's records, and classifies the lines after them."""

import os
from collections.abc import Callable, Iterator
from itertools import accumulate, islice
from pathlib import Path
from typing import BinaryIO

from nullbayes.core.immutable import immutable
from nullbayes.sources.csv.footer import FooterDetector
from nullbayes.sources.csv.header_rows import Fields, has_total_label
from nullbayes.sources.csv.layout import CsvLayout
from nullbayes.sources.csv.records import CsvRecord, iter_lines, parse_records

_TAIL_BYTES = 1 << 15
# Trailing empty rows count as records if a run of that length is at least this probable.
_MIN_EMPTY_RUN_PROBABILITY = 0.001


@immutable
class DataRange:
    """The location of a file's records, and counts of the rows that are excluded after them."""

    start_offset: int  # in bytes
    end_offset: int
    last_line: int | None = None  # the last record's line number, if non-blank lines follow
    total_row_count: int = 0
    note_line_count: int = 0
    padding_row_count: int = 0  # rows of delimiters alone
    has_possible_total: bool = False  # the last row was counted, but looks like a total
    has_possible_note: bool = False  # the last row was counted, but looks like a note


def find_data_range(
    path: Path, label: str, layout: CsvLayout, footer_option: int | None
) -> DataRange:
    """Find where the records of a UTF-8 file start and end.

    Args:
        path: The file.
        label: The file's name in error messages.
        layout: The layout of the file's first lines.
        footer_option: The value of `--footer`, or None to detect the footer.
    """
    with path.open(encoding="latin-1", newline="") as text:  # in which a character is a byte
        start = sum(map(len, islice(text, layout.first_line - 1)))
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        end = _find_last_value_offset(file, start, size, layout.dialect.delimiter)
        file.seek(end)
        trailing_lines = file.read().splitlines(keepends=True)
        lines, is_complete = _read_last_lines(file, start, end, footer_option or 0)
    if not is_complete and layout.dialect.escape == '"':
        lines = _skip_open_quote(lines)
    texts = [line.decode("utf-8", "replace") for line in lines]
    rows = list(parse_records(texts, layout.dialect, label, strict=False))

    def read_earlier_rows() -> Iterator[Fields]:
        line_count = _count_lines_before(end - sum(map(len, lines)), path)
        earlier_lines = islice(iter_lines(path, label), layout.first_line - 1, line_count)
        for record in parse_records(earlier_lines, layout.dialect, label, False, layout.first_line):
            yield record.fields

    record_count = _count_rows_before_footer(
        rows, len(layout.names), read_earlier_rows, footer_option
    )
    footer_rows = [row for row in rows[record_count:] if row.filled_count]
    while record_count and footer_rows and not rows[record_count - 1].filled_count:
        record_count -= 1
    if record_count < len(rows):
        trailing_lines = lines[rows[record_count].line_number - 1 :] + trailing_lines
    padding_row_count = (
        0
        if footer_rows
        else sum(layout.dialect.delimiter.encode() in line for line in trailing_lines)
    )
    if padding_row_count and (
        footer_option == 0 or _is_plausible_empty_run(padding_row_count, layout)
    ):
        return DataRange(start, size)
    end = size - sum(map(len, trailing_lines))
    # In a single column a blank line would be a row.
    has_trailing_content = any(
        len(layout.names) == 1 or line.strip(b"\r\n") for line in trailing_lines
    )
    total_row_count = sum(
        has_total_label(row.fields) or row.filled_count > 1 > len(row.fields[0])
        for row in footer_rows
    )
    detector = FooterDetector([row.fields for row in rows[:record_count]], len(layout.names))
    return DataRange(
        start,
        end,
        _count_lines_before(end, path) if has_trailing_content else None,
        total_row_count,
        len(footer_rows) - total_row_count,
        padding_row_count,
        footer_option is None and not total_row_count and detector.has_possible_total(),
        footer_option is None and detector.has_possible_note(),
    )


def _find_last_value_offset(file: BinaryIO, start: int, end: int, delimiter: str) -> int:
    """Return the end offset of the last line with more than delimiters or a DOS EOF byte."""
    while end > start:
        offset = file.seek(max(start, end - _TAIL_BYTES))
        end = offset + len(file.read(end - offset).rstrip(delimiter.encode() + b" \t\r\n\x1a"))
        if end > offset:
            file.seek(end)
            rest = file.read(_TAIL_BYTES).splitlines(keepends=True)
            return end + len(rest[0].removesuffix(b"\x1a")) if rest else end
    return start


def _read_last_lines(
    file: BinaryIO, start: int, end: int, footer_line_count: int
) -> tuple[list[bytes], bool]:
    """Return enough complete lines to detect a footer, and whether they start at `start`."""
    byte_count = _TAIL_BYTES
    while True:
        offset = file.seek(max(start, end - byte_count))
        lines = file.read(end - offset).splitlines(keepends=True)
        if offset == start:
            return lines, True
        if len(lines) > 2 * footer_line_count + 10 or (
            byte_count > _TAIL_BYTES << 6 and not footer_line_count
        ):
            return lines[1:], False
        byte_count *= 4


def _skip_open_quote(lines: list[bytes]) -> list[bytes]:
    """Drop the leading lines that start inside a quoted value, by the parity of quotes."""
    quote_count = sum(line.count(b'"') for line in lines)
    for index, line in enumerate(lines):
        if quote_count % 2 == 0:
            return lines[index:]
        quote_count -= line.count(b'"')
    return lines


def _count_rows_before_footer(
    rows: list[CsvRecord],
    width: int,
    read_earlier_rows: Callable[[], Iterator[Fields]],
    footer_option: int | None,
) -> int:
    filled_indexes = [index for index, row in enumerate(rows) if row.filled_count]
    if footer_option is not None:
        return (
            filled_indexes[-min(footer_option, len(filled_indexes))]
            if footer_option and filled_indexes
            else len(rows)
        )
    if not filled_indexes or width == 1:
        return len(rows)
    detector = FooterDetector(
        [row.fields for row in rows[: filled_indexes[-1] + 1]], width, read_earlier_rows
    )
    start = detector.find_footer_start()
    return start if start <= filled_indexes[-1] else len(rows)


def _is_plausible_empty_run(empty_row_count: int, layout: CsvLayout) -> bool:
    """Return whether `empty_row_count` trailing empty rows are plausible as records."""
    is_filled = [bool(row.filled_count) for row in layout.head_rows if len(row.fields) > 1]
    while is_filled and not is_filled[-1]:
        is_filled.pop()
    if all(is_filled) and (not is_filled or layout.has_complete_column()):
        return False
    empty_rate = max(is_filled.count(False), 1) / len(is_filled)
    return empty_row_count == 1 or empty_rate**empty_row_count >= _MIN_EMPTY_RUN_PROBABILITY


def _count_lines_before(end: int, path: Path) -> int:
    with path.open(encoding="latin-1", newline="") as text:
        return sum(map(end.__gt__, accumulate(map(len, text), initial=0)))
