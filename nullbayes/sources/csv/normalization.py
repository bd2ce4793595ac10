"""Normalizes the records of an irregular CSV file for DuckDB's strict parser."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nullbayes.core.errors import SourceError
from nullbayes.core.formatting import format_count, format_value
from nullbayes.sources import limits
from nullbayes.sources.csv.footer import is_subtotal
from nullbayes.sources.csv.header_rows import Fields, has_total_label
from nullbayes.sources.csv.layout import CsvLayout
from nullbayes.sources.csv.null_markers import is_marker
from nullbayes.sources.csv.records import CsvRecord
from nullbayes.sources.csv.value_formats import is_number_or_date

_MAX_SUBTOTAL_GROUP_ROWS = 10_000  # the rows that one subtotal can sum
_SKIPPED_ROW_TEMPLATES = frozendict(
    {
        "repeat": "{} of the header",  # in concatenated files
        "comment line": "{} between the rows",
        "subtotal": "{}; --footer 0 counts them as rows",
        "empty row": "{} between the others; --footer 0 counts them as rows",
    }
)


def _is_comment(row: CsvRecord, previous_rows: Iterable[Fields]) -> bool:
    """Return whether `row`, which starts with #, is not a record such as `#N/A` or `#12,Ann`."""
    if re.match(r"#+(\s|$)", row.text):
        return True
    first_field = row.fields[0]
    is_text = " " in first_field or len(row.fields) == 1
    is_value = is_marker(first_field) or is_number_or_date(first_field)
    return (
        is_text
        and not is_value
        and not any(previous_row[0].startswith("#") for previous_row in previous_rows)
    )


@dataclass
class RowNormalizer:
    """Filters and reformats records, and counts what it changes."""

    layout: CsvLayout
    label: str
    drops_empty_rows: bool
    drops_subtotals: bool
    skipped_counts: Counter[str] = field(default_factory=Counter)
    blank_line_count: int = 0  # lines that contain only spaces
    short_row_count: int = 0
    first_short_line: int = 0
    max_line_length: int = 0
    _category_labels: set[str] = field(default_factory=set)  # labels like "Total" on records

    def iter_data_records(self, rows: Iterable[CsvRecord]) -> Iterator[CsvRecord]:
        """Yield `rows` without repeated headers, comments, subtotals and blank lines."""
        layout = self.layout
        width, delimiter = len(layout.names), layout.dialect.delimiter
        header_texts = (
            {row.text for row in layout.get_leading_records() if row.filled_count}
            if not layout.is_header_uncertain
            else set()
        )
        group = deque[Fields](maxlen=_MAX_SUBTOTAL_GROUP_ROWS)
        for row in rows:
            text = row.text
            if text.removeprefix("\ufeff") in header_texts:
                self.skipped_counts["repeat"] += 1
            elif width == 1:
                yield row
            elif not text.strip(delimiter + " \x1a"):
                if delimiter in text and self.drops_empty_rows:
                    self.skipped_counts["empty row"] += 1
                elif delimiter in text:
                    yield CsvRecord(row.line_number, delimiter * (width - 1), [""] * width)
                elif text:
                    self.blank_line_count += 1
            elif text[0] == "#" and len(row.fields) != width and _is_comment(row, group):
                self.skipped_counts["comment line"] += 1
            elif self.drops_subtotals and self._is_subtotal(row.fields, group):
                self.skipped_counts["subtotal"] += 1
                group.clear()
            else:
                group.append(row.fields)
                yield row

    def format_line(self, row: CsvRecord) -> str:
        """Return `row` as a line with the table's width and standard quoting.

        Raises:
            SourceError: The row has non-empty fields beyond the table's width.
        """
        dialect, width = self.layout.dialect, len(self.layout.names)
        text, absent_field_count = row.text, width - len(row.fields)
        self.max_line_length = max(self.max_line_length, len(text))
        if absent_field_count > 0 and width > 1:
            self.short_row_count += 1
            self.first_short_line = self.first_short_line or row.line_number
        elif absent_field_count < 0:
            self._check_extra_fields(row)
            text = text.rsplit(dialect.delimiter, -absent_field_count)[0]
        if dialect.escape == "\\":
            text = text.replace('\\"', '""')
        if dialect.has_backslash_escapes:
            text = dialect.delimiter.join(dialect.quote_value(cell) for cell in row.fields[:width])
        elif dialect.has_space_after_delimiter:
            start = f"(^|{re.escape(dialect.delimiter)})"
            text = re.sub(start + ' *("(?:[^"]|"")*+")?', r"\1\2", text.rstrip(" "))
        return text + dialect.delimiter * (absent_field_count if width > 1 else 0) + "\n"

    def build_notes(self) -> list[str]:
        """Return notes on the rows that were skipped or padded."""
        notes = [
            f"Left out {_SKIPPED_ROW_TEMPLATES[kind].format(format_count(count, kind))}."
            for kind, count in self.skipped_counts.items()
        ]
        if count := self.short_row_count:
            notes.append(
                f"Counted the absent fields of {format_count(count, 'short row')} as missing "
                f"({'first at ' if count > 1 else ''}line {self.first_short_line:,})."
            )
        return notes

    def _is_subtotal(self, row: Fields, group: Iterable[Fields]) -> bool:
        if not has_total_label(row) or (label := next(filter(None, row))) in self._category_labels:
            return False
        if not (matches_sum := is_subtotal(row, [*group])):
            self._category_labels.add(label)
        return matches_sum

    def _check_extra_fields(self, row: CsvRecord) -> None:
        width = len(self.layout.names)
        if any(cell.strip() for cell in row.fields[width:]):
            limits.check_column_count(len(row.fields), self.label)
            raise SourceError(
                f"{self.label}, line {row.line_number:,}: found {len(row.fields):,} fields, "
                f"expected {width:,}.\n"
                f"Quote values that contain {format_value(self.layout.dialect.delimiter)}, "
                "or specify the layout with --delimiter, --skip or --footer."
            )
