"""Detects the title lines, the header and the column names at the start of a CSV file."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path

from nullbayes.core.errors import SourceError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions
from nullbayes.sources import limits
from nullbayes.sources.column_names import deduplicate_names
from nullbayes.sources.csv.dialect_detection import (
    DIALECT_SAMPLE_ROW_COUNT,
    detect_dialect,
    find_modal_width,
)
from nullbayes.sources.csv.encoding import build_decoding_error
from nullbayes.sources.csv.header_rows import (
    count_extra_header_rows,
    has_total_label,
    sample_columns,
)
from nullbayes.sources.csv.null_markers import is_marker
from nullbayes.sources.csv.records import CsvDialect, CsvRecord, iter_lines, parse_records
from nullbayes.sources.csv.value_formats import is_number_or_date

_HEAD_CHARACTERS = 1 << 17
_HEAD_LINES = 300  # the minimum, which extends the head of a wide table
_MAX_TITLE_ROWS = 50
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x19]")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}|\d\d?[-/.]\d\d?[-/.]\d{2,4}")


@immutable
class CsvLayout:
    """The structure of a CSV file, as detected from its first lines."""

    dialect: CsvDialect
    preamble: Sequence[CsvRecord]  # titles and padding
    header: CsvRecord | None
    extra_headers: Sequence[CsvRecord]  # such as units
    leading_record_count: int  # of all records before the data, including blank ones
    names: tuple[str, ...]
    head_rows: list[CsvRecord]  # the first data records
    is_complete: bool  # `head_rows` reaches the end of the file
    head_size: int  # the number of characters that were read
    first_line: int  # the line number of the first data record
    is_header_uncertain: bool  # the header may also be a record
    has_explicit_skip: bool  # --skip was given
    quoted_words: frozenset[str]  # short values that are quoted in the first lines
    has_quoted_blanks: bool  # an empty field is quoted in the first lines

    @property
    def has_quoted_markers(self) -> bool:
        """Whether a null marker is quoted in the first lines."""
        return any(map(is_marker, self.quoted_words))

    @property
    def has_irregular_preamble(self) -> bool:
        """Whether DuckDB's `skip` argument would miscount the lines before the data."""
        preamble_text = "".join(row.text for row in self.preamble)
        return (
            self.has_explicit_skip
            or '"' in preamble_text
            or any(_LINE_BREAK.search(candidate.text) for candidate in self.get_leading_records())
        )

    def get_leading_records(self) -> list[CsvRecord]:
        """Return the preamble and all header rows, or nothing if there is no header."""
        return [*self.preamble, self.header, *self.extra_headers] if self.header else []

    def has_complete_column(self) -> bool:
        """Return whether a column is never empty, which shows that an empty row is no record."""
        rows = [row.fields for row in self.head_rows if any(row.fields)]
        return len(self.names) > 1 and any(map(all, zip(*rows, strict=False)))

    def find_unnamed_edge_columns(self) -> set[str]:
        """Return the leading and trailing columns that have no name in the header."""
        cells = self.header.fields if self.header else []
        named_indexes = [index for index, cell in enumerate(cells) if cell.strip()]
        if not named_indexes or len(cells) != len(self.names):
            return set()
        return {*self.names[: named_indexes[0]], *self.names[named_indexes[-1] + 1 :]}


def detect_layout(path: Path, label: str, options: ReadOptions) -> CsvLayout:
    """Detect the layout of the UTF-8 file at `path`, which errors call `label`.

    Raises:
        SourceError: The file is empty, binary or has too many columns.
    """
    skip = options.get("skip")
    head_lines, is_complete = _read_head(path, label, skip or 0)
    if head_lines and _is_binary(head_lines[0], options.get("delimiter")):
        raise build_decoding_error(label, "delimited")
    dialect = detect_dialect(head_lines, label, options.get("delimiter"))
    records = list(parse_records(head_lines, dialect, label, strict=False))
    if len(records) > 1 and not is_complete and '"' in records[-1].text:
        records.pop()  # the head may end inside its quoted value
    filled_records = [
        record
        for record in records[: DIALECT_SAMPLE_ROW_COUNT + (skip or 0)]
        if record.filled_count
    ]
    filled_records = (
        filled_records
        or [record for record in records if record.filled_count][:DIALECT_SAMPLE_ROW_COUNT]
    )
    if not filled_records:
        raise SourceError(f"{label} is empty: it has no header and no rows.")
    limits.check_column_count(len(filled_records[0].fields), label)
    first_record, *other_records = filled_records[
        0 if skip is not None else _count_title_rows(filled_records, records) :
    ]
    limits.check_column_count(len(first_record.fields), label)
    is_header, header_rows = options.get("header"), options.get("header_rows")
    if is_header is None:
        is_header = bool(header_rows) or _is_header(first_record, other_records)
    header = None if is_header is False else first_record
    extra_header_count = (
        header_rows - 1
        if header_rows
        else count_extra_header_rows(first_record.fields, [row.fields for row in other_records])
    )
    extra_headers = other_records[:extra_header_count] if header else []
    other_records, start = other_records[len(extra_headers) :], records.index(first_record)
    last_header = [first_record, *extra_headers][-1]
    leading_record_count = records.index(last_header) + (header is not None)
    if header is None:
        cells = [""] * max(
            len(first_record.fields), find_modal_width([first_record, *other_records])
        )
    else:
        extra_header_fields = [row.fields[: len(first_record.fields)] for row in extra_headers]
        header_columns = zip_longest(first_record.fields, *extra_header_fields, fillvalue="")
        names = [
            header_cells[0].strip() or next(filter(_is_name, header_cells), "")
            for header_cells in header_columns
        ]
        cells = [""] * _has_row_names(first_record, other_records) + names
    text = "".join(head_lines)
    return CsvLayout(
        dialect,
        preamble=records[:start],
        header=header,
        extra_headers=extra_headers,
        leading_record_count=leading_record_count,
        names=deduplicate_names([cell.strip() for cell in cells]),
        head_rows=records[leading_record_count:],
        is_complete=is_complete,
        head_size=len(text),
        first_line=last_header.line_number
        + (len(_LINE_BREAK.findall(last_header.text)) + 1 if header else 0),
        is_header_uncertain=is_header is None and not extra_headers,
        has_explicit_skip=bool(skip),
        quoted_words=frozenset(re.findall(r'"([^",\d]{1,7})"', text)),
        has_quoted_blanks='""' in text,
    )


def _is_binary(line: str, delimiter: str | None) -> bool:
    # bcp writes an empty string as a field of one NUL byte.
    fields = re.split(f"[,;|\t\r\n{re.escape(delimiter or ',')}]", line)
    return any(field != "\0" and _CONTROL_CHARACTER.search(field) for field in fields)


def _read_head(path: Path, label: str, skip_count: int) -> tuple[list[str], bool]:
    """Return the first lines, and whether they are the whole file."""
    head_lines: list[str] = []
    size = 0
    for line in iter_lines(path, label):
        # Lines that the user skips are blanked, so that they can't open a quote.
        head_lines.append(line if len(head_lines) >= skip_count else "\n")
        size += len(head_lines[-1])
        has_enough_lines = len(head_lines) > skip_count + (
            _HEAD_LINES if size < 8 * _HEAD_CHARACTERS else 20
        )
        if size > limits.MAX_LINE_BYTES or (size > _HEAD_CHARACTERS and has_enough_lines):
            return head_lines, False
    return head_lines, True


def _count_title_rows(filled_records: Sequence[CsvRecord], records: Sequence[CsvRecord]) -> int:
    """Return how many of `filled_records` precede the table."""
    end = len(filled_records)
    while end > 1 and len(filled_records[end - 1].fields) < 2:  # notes below a short table
        end -= 1
    width = max(find_modal_width(filled_records[end // 2 : end] if end > 1 else filled_records), 1)
    empty_lines = {
        record.line_number
        for record in records[: 2 * DIALECT_SAMPLE_ROW_COUNT]
        if not record.filled_count
    }
    count = 0
    for index, row in enumerate(filled_records[: min(_MAX_TITLE_ROWS, len(filled_records) - 1)]):
        next_row, other_records = filled_records[index + 1], filled_records[index + 2 :]
        is_separated = next_row.line_number - 1 in empty_lines
        has_single_value = row.filled_count == 1 and (width > 2 or bool(row.fields[0].strip()))
        is_sparse = has_single_value or row.filled_count <= width // 2 or len(row.fields) < width
        # Both the names and the units can start with #.
        is_commented_header = all(
            len(candidate.fields) == width and re.match(r"#\w", candidate.text)
            for candidate in (row, next_row)
        )
        is_comment = row.text.startswith("#") and not is_commented_header
        is_too_wide = row.filled_count > width and len(next_row.fields) == width
        if width == 1 or not (is_sparse or is_comment or is_too_wide):
            break
        if len(next_row.fields) < width or (next_row.filled_count == 1 and width > 2):
            continue
        is_header = _is_header(next_row, other_records)
        is_title = has_single_value and (len(row.fields) == 1 or (is_header is None and width > 2))
        if is_header or is_title or (is_header is None and is_separated):
            count = index + 1
            if next_row.filled_count > width // 2:
                break
    return count


def _is_header(first_record: CsvRecord, other_records: Sequence[CsvRecord]) -> bool | None:
    """Return whether `first_record` is a header, or None if there is no evidence."""
    if (
        len(first_record.fields) > 2
        and len(set(first_record.fields)) == 1
        and other_records
        and any(map(is_number_or_date, other_records[0].fields))
    ):
        return False  # one answer in every column, such as "Refused"
    numeric_columns: list[tuple[str, set[str]]] = []
    recurring_count, label_score = 0, 0.0
    rows = [row.fields for row in other_records[:50] if row.fields != first_record.fields]
    columns = sample_columns(
        [
            [""] * len(first_record.fields),
            *(candidate for candidate in rows if not has_total_label(candidate)),
        ]
    )
    for name, column in zip(map(str.strip, first_record.fields), columns, strict=False):
        if not name or is_marker(name):
            continue
        if not is_number_or_date(name):
            if column.is_numeric_or_date and name not in column.values:
                label_score += 1 if _is_all_numeric_or_missing(column.values) else 0.5
            recurring_count += name in column.values
        elif column.is_numeric_or_date or all(map(is_marker, column.values)):
            numeric_columns.append((name, set(filter(is_number_or_date, column.values))))
        if label_score >= 1:
            return True
    if numeric_columns:
        return None if _has_numeric_header_names(numeric_columns) else False
    return False if recurring_count > len(first_record.fields) / 2 else None


def _is_name(cell: str) -> bool:
    return any(map(str.isalnum, cell))


def _is_all_numeric_or_missing(values: Iterable[str]) -> bool:
    return all(is_number_or_date(value) or is_marker(value) for value in values)


def _has_numeric_header_names(columns: Sequence[tuple[str, set[str]]]) -> bool:
    """Return whether numeric first cells are column names: years, months, or 0, 1, 2."""
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        return False
    if all(_PERIOD.fullmatch(name) for name in names):
        return not any(values and all(map(_PERIOD.fullmatch, values)) for _, values in columns)
    is_integers = all(name.isdecimal() and len(name) < 10 for name in names) and len(names) > 1
    is_consecutive = is_integers and all(
        int(current) - int(previous) == 1 for previous, current in pairwise(names)
    )
    return is_consecutive and (names[0] == "0" or len(names) > 3)


def _has_row_names(header: CsvRecord, rows: Sequence[CsvRecord]) -> bool:
    """Return whether each row starts with an unnamed unique label, as R's write.table does."""
    if len(rows) < 2 or any(len(row.fields) != len(header.fields) + 1 for row in rows):
        return False
    has_unique_names = len({row.fields[0] for row in rows}) == len(rows)
    is_quoted = all(row.text.startswith('"') for row in rows)
    return has_unique_names and is_quoted and any(row.fields[-1] for row in rows)
