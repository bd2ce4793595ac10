"""Concatenates small CSV files that have the same header, so that DuckDB reads them at once."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nullbayes.sources import limits
from nullbayes.sources.csv.file import CsvFile
from nullbayes.sources.csv.footer import FooterDetector
from nullbayes.sources.csv.header_rows import Fields, count_extra_header_rows
from nullbayes.sources.csv.value_formats import is_number_or_date
from nullbayes.sources.file_common.base import DataFile

_HEADER_CHECK_ROW_COUNT = 12
_MAX_FILE_BYTES = 1 << 19  # a larger file is faster to read separately than to check here


class FileConcatenator:
    """Appends regular files to the first one. An irregular file must be read separately."""

    def __init__(self, first_file: CsvFile) -> None:
        self._first_file, self._output_path = first_file, Path()
        self._partition_keys = first_file.partition_keys
        self._header_text, self._first_body = "", None
        layout = first_file.layout
        if first_file.is_regular and layout.header and layout.dialect.escape == '"':
            with first_file.utf8_file.path.open("rb") as file:
                self._header_text = file.read(first_file.data_range.start_offset).decode(
                    "utf-8-sig"
                )
            # A matching non-ASCII header shows that a file has the first file's encoding.
            self._encoding = (
                "utf-8" if self._header_text.isascii() else first_file.utf8_file.encoding
            )
            self._first_body = self._read_body(first_file.file, first_file.utf8_file.encoding)

    def append_file(self, file: DataFile) -> Sequence[Fields] | None:
        """Append `file` and return its rows, or return None if it cannot be appended."""
        first_file = self._first_file
        if not self._first_body or file.partitions.keys() != first_file.file.partitions.keys():
            return None
        if not (body := self._read_body(file, self._encoding)):
            return None
        if len(first_file.members) == 1:
            first_file.names += self._partition_keys
            first_file.lower_names |= {key.lower() for key in self._partition_keys}
            self._output_path = first_file.replace_content(iter([self._first_body[0]]))
        with limits.translate_disk_errors(), self._output_path.open("ab") as target:
            target.write(body[0].encode())
        first_file.members.append(file)
        return body[1]

    def _read_body(self, file: DataFile, encoding: str) -> tuple[str, Sequence[Fields]] | None:
        """Return the text below the header, with partition values appended, and its rows."""
        with file.path.open("rb") as stream:
            content = stream.read(_MAX_FILE_BYTES)
        with suppress(UnicodeError, csv.Error):  # such a file is read separately
            text = content.decode(encoding).removeprefix("\ufeff")
            if (
                len(content) < _MAX_FILE_BYTES
                and text.startswith(self._header_text)
                and self._header_text[-1] == "\n"
            ):
                return self._parse_regular_body(text[len(self._header_text) :].rstrip("\r\n"), file)
        return None

    def _parse_regular_body(self, text: str, file: DataFile) -> tuple[str, Sequence[Fields]] | None:
        layout = self._first_file.layout
        dialect, width = layout.dialect, len(layout.names)
        if not text:
            return "", []
        lines = io.StringIO(text, newline="")
        rows = list(csv.reader(lines, delimiter=dialect.delimiter, strict=True))
        if (
            set(map(len, rows)) != {width}
            or self._header_text in text
            or not "".join(rows[-1]).strip()
        ):
            return None
        has_numbers = any(map(is_number_or_date, rows[0]))
        if not has_numbers and count_extra_header_rows(
            layout.names, rows[:_HEADER_CHECK_ROW_COUNT]
        ):
            return None
        detector = FooterDetector(rows, width)
        if (
            detector.find_footer_start() < len(rows)
            or detector.has_possible_total()
            or detector.has_possible_note()
        ):
            return None
        partition_fields = "".join(
            dialect.delimiter + dialect.quote_value(file.partitions[key])
            for key in self._partition_keys
        )
        if partition_fields or "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
            if text.count("\n") >= len(rows):  # a quoted value contains a line break
                return None
        return text.replace("\n", f"{partition_fields}\n") + f"{partition_fields}\n", rows
