"""Builds the notes that report the CSV reader's decisions.

No note quotes a cell, since notes appear in reports that must contain no rows.
"""

from collections.abc import Sequence

from nullbayes.core.formatting import format_count, format_list, format_value
from nullbayes.sources.csv.dialect_detection import DELIMITERS
from nullbayes.sources.csv.file import CsvFile
from nullbayes.sources.csv.type_inference import InferredSchema


def build_file_notes(files: Sequence[CsvFile]) -> list[str]:
    """Return the notes on `files`. One that applies to only some files names them."""
    labels_by_note: dict[str, list[str]] = {}
    for file in files:
        for note in _describe_file(file):
            labels_by_note.setdefault(note, []).append(file.file.label)
    return [
        note if len(labels) == len(files) else f"{format_list(labels, 1)}: {note}"
        for note, labels in labels_by_note.items()
    ]


def build_outlier_notes(schema: InferredSchema, files: Sequence[CsvFile]) -> list[str]:
    """Return a note on the columns that are text only because of one or two words."""
    outlier_words = {
        name: column.outlier_words
        for name, column in schema.columns.items()
        if column.outlier_words
    }
    if not outlier_words:
        return []
    column_labels, hint = list(outlier_words), "--missing WORD counts such a word as missing"
    if len(files) == 1 and len(files[0].members) == 1:
        for index, name in enumerate(column_labels[:4]):
            if line := files[0].find_line_number(name, outlier_words[name]):
                column_labels[index] += f" (line {line:,})"
                if line == files[0].layout.first_line:
                    hint = "If the first row is a part of the header, use --header-rows"
    return [
        f"Kept as text, for a word among numbers or dates: {format_list(column_labels, 3)}. {hint}."
    ]


def _describe_file(file: CsvFile) -> list[str]:
    layout, data_range, notes = file.layout, file.data_range, []
    if (delimiter := layout.dialect.delimiter) != "," and len(layout.names) > 1:
        notes.append(f"Split at each {DELIMITERS.get(delimiter, format_value(delimiter))}.")
    if len(layout.names) == 1 and not file.file.is_sheet:
        notes.append("Found one column; if there are more, name their --delimiter.")
    if file.utf8_file.encoding != "utf-8":
        notes.append(
            f"Decoded as {file.utf8_file.encoding}; if letters look wrong, use --encoding."
        )
    if title_count := sum(bool(row.filled_count) for row in layout.preamble):
        notes.append(
            f"Left out {format_count(title_count, 'line')} above the table; --skip sets how many."
        )
    if layout.header is None:
        notes.append("Found no header; --header takes the first row for one.")
    if layout.is_header_uncertain:
        notes.append("Took the first row for the header; --no-header counts it as a row.")
    if extra_header_count := len(layout.extra_headers):
        notes.append(
            f"Left out {format_count(extra_header_count, 'more header row')} below the names; "
            "--header-rows sets how many the header has."
        )
    notes += file.normalizer.build_notes()
    footer = {"total row": data_range.total_row_count, "line": data_range.note_line_count}
    if parts := [format_count(count, noun) for noun, count in footer.items() if count]:
        notes.append(f"Left out {format_list(parts)} below the table; --footer sets how many.")
    if file.keeps_spacer_rows:
        notes.append("Counted each row of delimiters alone as a row with every value missing.")
    if data_range.padding_row_count:
        notes.append(
            f"Left out {format_count(data_range.padding_row_count, 'empty row')} at the end."
        )
    if data_range.has_possible_total or data_range.has_possible_note:
        kind = "total" if data_range.has_possible_total else "note"
        notes.append(f"Counted the last row, though it may be a {kind}; --footer 1 leaves it out.")
    return notes
