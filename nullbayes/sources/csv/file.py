"""Prepares one CSV file so that DuckDB's strict parser reads every record."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.core.options import ReadOptions
from nullbayes.sources import limits
from nullbayes.sources.csv.data_range import find_data_range
from nullbayes.sources.csv.encoding import transcode_to_utf8
from nullbayes.sources.csv.header_rows import Fields
from nullbayes.sources.csv.layout import detect_layout
from nullbayes.sources.csv.normalization import RowNormalizer
from nullbayes.sources.csv.records import CsvRecord, iter_lines, parse_records
from nullbayes.sources.file_common.base import DataFile, build_paths_literal, build_reader_call

# Sampling blocks across a large file avoids most of the reloads that late values would cause.
_SAMPLED_BLOCKS = 8
_BLOCK_BYTES = 1 << 14


class CsvFile:
    """A CSV file with its detected encoding, layout and data range."""

    def __init__(
        self, file: DataFile, options: ReadOptions, create_temp_path: Callable[[], Path]
    ) -> None:
        self.file, self._create_temp_path, self._options = file, create_temp_path, options
        self.utf8_file = transcode_to_utf8(file, options.get("encoding"), create_temp_path)
        self.layout = detect_layout(self.utf8_file.path, file.label, options)
        self.data_range = find_data_range(
            self.utf8_file.path, file.label, self.layout, options.get("footer")
        )
        if last_line := self.data_range.last_line:
            self.layout.head_rows[:] = [
                row for row in self.layout.head_rows if row.line_number <= last_line
            ]
        self.names = self.layout.names
        self.lower_names = frozenset(map(str.lower, self.names))
        # A column of the file takes precedence over a partition key of the same name.
        self.partition_keys = tuple(key for key in file.partitions if not self.has_column(key))
        self.members = [file]  # followed by the files that are concatenated to it
        self.is_fully_sampled = self.layout.is_complete
        self.parallel = True
        has_empty_row = any(
            len(row.fields) > 1 and not any(row.fields) for row in self.layout.head_rows
        )
        has_spacers = (file.has_empty_rows or has_empty_row) and self.layout.has_complete_column()
        self._drops_empty_rows = has_spacers and file.is_sheet and options.get("footer") != 0
        self.keeps_spacer_rows = has_spacers and not file.is_sheet
        self.normalizer = self._create_normalizer()
        self._copy_path: Path | None = None
        self._is_normalized = self._was_rejected_by_parser = False
        dialect = self.layout.dialect
        self._needs_normalization = (
            dialect.is_irregular or self._drops_empty_rows or len(self.names) == 1
        )

    def has_column(self, name: str) -> bool:
        """Return whether the file has the column `name`, ignoring case."""
        return name.lower() in self.lower_names

    def get_partition_value(self, name: str) -> str:
        """Return the file's value for the partition key `name`, or an empty string."""
        return next(
            (value for key, value in self.file.partitions.items() if key.lower() == name.lower()),
            "",
        )

    def take_sample(self) -> list[Fields]:
        """Return the rows for type inference. Call it once: it releases the cached rows."""
        normalizer = self._create_normalizer()
        blocks = [
            self.layout.head_rows,
            *([] if self.is_fully_sampled else self._iter_sample_blocks()),
        ]
        sample: list[Fields] = [
            record.fields for block in blocks for record in normalizer.iter_data_records(block)
        ]
        self.layout.head_rows.clear()
        self._needs_normalization |= (
            bool(normalizer.skipped_counts) or self.data_range.total_row_count > 1
        )
        return sample

    def build_read_csv(self, types: dict[str, str], **settings: object) -> exp.Table:
        """Return a `read_csv` call for the file, with auto-detection off.

        Args:
            types: SQL types by column name. Other columns are read as VARCHAR.
            settings: Additional named arguments of `read_csv`.
        """
        layout, dialect = self.layout, self.layout.dialect
        if self._needs_normalization:
            self.normalize_rows()
        elif not self._copy_path and (self.is_trimmed or layout.has_irregular_preamble):
            self._copy_path = self._copy_data_range()
        if self._is_normalized:
            settings |= {"header": True, "new_line": "\\n"}
            if self.normalizer.max_line_length > 1 << 18:
                # A character takes at most four bytes.
                settings["max_line_size"] = 4 * self.normalizer.max_line_length
        elif self._copy_path:
            settings["header"] = False
        else:
            settings |= {"header": layout.header is not None, "skip": len(layout.preamble)}
        escape = '"' if self._is_normalized and dialect.escape else dialect.escape
        return build_reader_call(
            "read_csv",
            build_paths_literal([self._copy_path or self.utf8_file.path]),
            columns={name: types.get(name, "VARCHAR") for name in self.names},
            delim=dialect.delimiter
            + " " * (dialect.has_space_after_delimiter and not self._is_normalized),
            quote='"' if escape else "",
            escape=escape,
            parallel=self.parallel,
            auto_detect=False,
            hive_partitioning=False,
            compression="none",
            **settings,
        )

    @property
    def is_trimmed(self) -> bool:
        """Whether extra header rows or footer lines are excluded."""
        return bool(self.layout.extra_headers) or self.data_range.last_line is not None

    @property
    def is_regular(self) -> bool:
        """Whether DuckDB can read the file without a normalized or trimmed copy."""
        return not (
            self._needs_normalization
            or self.is_trimmed
            or self.layout.dialect.has_space_after_delimiter
        )

    @property
    def has_irregular_lines(self) -> bool:
        """Whether the file has lines that would mislead DuckDB's auto-detection."""
        has_row_names = self.layout.header and len(self.layout.header.fields) < len(
            self.layout.names
        )
        was_rejected = self._was_rejected_by_parser and not self.normalizer.short_row_count
        return bool(len(self.members) == 1 and (self.is_trimmed or was_rejected or has_row_names))

    def normalize_rows(self) -> bool:
        """Copy the records with a uniform width and line break, for DuckDB to read.

        Returns:
            False if the file was already normalized.

        Raises:
            SourceError: A record has too many fields or a malformed quote.
        """
        if self._is_normalized:
            return False
        self.normalizer = self._create_normalizer()
        self._was_rejected_by_parser = not self._needs_normalization
        records = self.normalizer.iter_data_records(self._iter_records())
        self.replace_content(map(self.normalizer.format_line, records))
        return True

    def replace_content(self, lines: Iterator[str]) -> Path:
        """Write `lines` to a copy that DuckDB reads instead of the file, and return its path."""
        copy = self._create_temp_path()
        with limits.translate_disk_errors(), copy.open("w", encoding="utf-8", newline="") as target:
            target.write(self.layout.dialect.delimiter.join("h" * len(self.names)) + "\n")
            target.writelines(lines)
        self._copy_path, self._is_normalized = copy, True
        return copy

    def find_line_number(self, name: str, values: Sequence[str]) -> int | None:
        """Return the first line on which column `name` has one of `values`, or None."""
        column_indexes = [
            index
            for index, column_name in enumerate(self.layout.names)
            if column_name.lower() == name.lower()
        ]
        for line_number, line in enumerate(iter_lines(self.utf8_file.path, self.file.label), 1):
            if line_number >= self.layout.first_line and any(value in line for value in values):
                row = next(
                    parse_records([line], self.layout.dialect, self.file.label, strict=False)
                )
                if any(
                    cell.strip(" ") in values
                    for index in column_indexes
                    for cell in row.fields[index : index + 1]
                ):
                    return line_number
        return None

    def _create_normalizer(self) -> RowNormalizer:
        drops_subtotals = self._options.get("footer") != 0
        return RowNormalizer(self.layout, self.file.label, self._drops_empty_rows, drops_subtotals)

    def _iter_records(self) -> Iterator[CsvRecord]:
        first_line, label = self.layout.first_line, self.file.label
        lines = islice(
            iter_lines(self.utf8_file.path, label), first_line - 1, self.data_range.last_line
        )
        return parse_records(lines, self.layout.dialect, label, strict=True, start_line=first_line)

    def _copy_data_range(self) -> Path:
        copy = self._create_temp_path()
        with (
            limits.translate_disk_errors(),
            self.utf8_file.path.open("rb") as file,
            copy.open("wb") as target,
        ):
            file.seek(self.data_range.start_offset)
            shutil.copyfileobj(file, target)
            target.truncate(self.data_range.end_offset - self.data_range.start_offset)
        return copy

    def _iter_sample_blocks(self) -> Iterator[list[CsvRecord]]:
        """Yield evenly spaced blocks of records, skipping those that start inside quotes."""
        start_offset, end_offset = (
            self.data_range.start_offset + self.layout.head_size,
            self.data_range.end_offset,
        )
        step = max(_BLOCK_BYTES, (end_offset - start_offset) // max(1, _SAMPLED_BLOCKS))
        with self.utf8_file.path.open("rb") as file:
            for end in islice(
                range(end_offset, start_offset + _BLOCK_BYTES, -step), _SAMPLED_BLOCKS
            ):
                file.seek(end - _BLOCK_BYTES)
                lines = file.read(_BLOCK_BYTES).splitlines(keepends=True)[1:-1]
                with suppress(SourceError, UnicodeError):  # expected inside a quoted value
                    texts = map(bytes.decode, lines)
                    rows = list(
                        parse_records(texts, self.layout.dialect, self.file.label, strict=True)
                    )
                    if all(len(row.fields) == len(self.layout.names) for row in rows):
                        yield rows


def count_values_by_column(names: Sequence[str], rows: Sequence[Fields]) -> dict[str, Counter[str]]:
    """Return the frequency of each value in each column of `rows`."""
    columns = [Counter(cells) for cells in zip_longest(*rows, fillvalue="")]
    return dict(zip(names, columns + [Counter() for _ in names], strict=False))
