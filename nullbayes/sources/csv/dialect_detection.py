"""Detects a CSV file's delimiter, quoting and escaping."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from nullbayes.core.errors import UsageError
from nullbayes.sources.csv.header_rows import sample_columns
from nullbayes.sources.csv.null_markers import DUMP_NULL
from nullbayes.sources.csv.records import CsvDialect, CsvRecord, MalformedQuoteError, parse_records
from nullbayes.sources.csv.value_formats import is_number_or_date

# In order of preference, which breaks ties.
DELIMITERS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
DIALECT_SAMPLE_ROW_COUNT = 200
_QUOTED_FIELD = re.compile(r'(?m)(^|\t)"([^"]|"")*+"(\t|\r?$)')


def detect_dialect(head_lines: list[str], label: str, delimiter_option: str | None) -> CsvDialect:
    """Return the dialect that parses `head_lines` most consistently.

    Args:
        head_lines: The first lines of the file.
        label: The file's name in error messages.
        delimiter_option: The value of `--delimiter`, or None to detect the delimiter.

    Raises:
        UsageError: `delimiter_option` is not a valid delimiter.
    """
    text = "".join(head_lines)
    if delimiter_option is not None:
        candidates = [_parse_delimiter_option(delimiter_option)]
    elif sep_directive := re.match(r"sep=(.)\r?\n", text):
        candidates = [sep_directive[1]]
    else:
        start = "".join(head_lines[: 5 * DIALECT_SAMPLE_ROW_COUNT])
        candidates = [
            delimiter for delimiter in DELIMITERS if delimiter in start and delimiter != " "
        ] or [","]
    dialects = [_detect_quoting(delimiter, head_lines, text, label) for delimiter in candidates]
    scores = [_score_dialect(head_lines, dialect, label) for dialect in dialects]
    best_dialect = dialects[scores.index(max(scores))]
    if delimiter_option is not None:
        return best_dialect
    if max(scores)[0] < 1 and (space_dialect := _detect_space_dialect(head_lines, label)):
        return space_dialect
    if max(scores)[0] == 0:
        # One column. Its values may hold commas, if only as decimal marks.
        unused_delimiter = next((delimiter for delimiter in ",;\t" if delimiter not in text), ",")
        has_commas = any(
            len(row.fields) > 1
            for row in parse_records(head_lines, CsvDialect(), label, strict=False)
        )
        return CsvDialect(unused_delimiter if has_commas else ",")
    return best_dialect


def find_modal_width(rows: Sequence[CsvRecord]) -> int:
    """Return the most common field count of `rows`. The larger count wins a tie."""
    counts = Counter(len(row.fields) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _parse_delimiter_option(delimiter_option: str) -> str:
    delimiters_by_name = {name: delimiter for delimiter, name in DELIMITERS.items()} | {"\\t": "\t"}
    delimiter = delimiters_by_name.get(delimiter_option, delimiter_option)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UsageError(
            f"Invalid --delimiter '{delimiter_option}': expected one character, 'tab' or 'space'."
        )
    return delimiter


def _detect_quoting(delimiter: str, head_lines: list[str], text: str, label: str) -> CsvDialect:
    if delimiter == " ":
        return _detect_space_dialect(head_lines, label) or CsvDialect(
            " ", has_space_after_delimiter=True, is_aligned=True
        )
    # Spaces count only outside quotes, and not after a line's final delimiter.
    unquoted_text = re.sub(r'"[^"]*"', "x", text[: 1 << 14]).rstrip(delimiter)
    lines, find_unspaced_delimiter = (
        unquoted_text.splitlines(),
        re.compile(f"{re.escape(delimiter)}[^ ]").search,
    )
    # A title or the header may be typed without the spaces.
    is_spaced = sum(f"{delimiter} " in line for line in lines) > 4 * len(
        [*filter(find_unspaced_delimiter, lines)]
    )
    is_aligned = is_spaced and (f"{delimiter}  " in text or "\n " in text)
    standard_dialect = CsvDialect(
        delimiter, has_space_after_delimiter=is_spaced, is_aligned=is_aligned
    )
    if DUMP_NULL in text or f"\\{delimiter}" in text or re.search(r"\\[\r\n]", text):
        dump_dialect = replace(standard_dialect, has_backslash_escapes=True)
        if _count_irregular_rows(head_lines, dump_dialect, label) < _count_irregular_rows(
            head_lines, standard_dialect, label
        ):
            return dump_dialect
    # Many programs write tab-separated text without quoting, whatever quotes its values hold.
    alternatives = []
    if '\\"' in text:
        alternatives.append(replace(standard_dialect, escape="\\"))
    if delimiter == "\t" and '"' in text and not _QUOTED_FIELD.search(text):
        alternatives.append(replace(standard_dialect, escape=""))
    if not alternatives:
        return standard_dialect
    return max(
        [standard_dialect, *alternatives],
        key=lambda dialect: _count_parsed_lines(head_lines, dialect, label),
    )


def _detect_space_dialect(head_lines: list[str], label: str) -> CsvDialect | None:
    """Return a space-delimited dialect, or None.

    Prose contains spaces too, so all rows must have the same width, and quoted values or numbers.
    """
    for dialect in (
        CsvDialect(" "),
        CsvDialect(" ", has_space_after_delimiter=True, is_aligned=True),
    ):
        rows = [row for row in _parse_first_rows(head_lines, dialect, label) if row.text[0] != "#"]
        if len(rows) < 2 or len(widths := {len(row.fields) for row in rows[1:]}) > 1:
            continue
        width, is_quoted = widths.pop(), '" "' in rows[0].text
        columns = sample_columns([row.fields for row in rows[1:]])
        # R puts no name above its row names.
        has_header = len(rows[0].fields) in (width, width - is_quoted)
        is_one_value = all(is_number_or_date(row.text) for row in rows[1:]) and width == 2
        is_table = is_quoted or (
            any(column.is_numeric_or_date for column in columns) and not is_one_value
        )
        if width > 1 and has_header and is_table and all(rows[0].fields[1:]):
            return dialect
    return None


def _parse_first_rows(head_lines: list[str], dialect: CsvDialect, label: str) -> list[CsvRecord]:
    return list(
        islice(
            (record for record in parse_records(head_lines, dialect, label, False) if record.text),
            DIALECT_SAMPLE_ROW_COUNT,
        )
    )


def _count_irregular_rows(head_lines: list[str], dialect: CsvDialect, label: str) -> int:
    widths = Counter(
        len(row.fields) for row in parse_records(head_lines, dialect, label, strict=False)
    )
    return widths.total() - max(widths.values())


def _count_parsed_lines(head_lines: list[str], dialect: CsvDialect, label: str) -> int:
    line = 0
    with suppress(MalformedQuoteError):
        for record in parse_records(head_lines, dialect, label, strict=True):
            line = record.line_number
        return len(head_lines) + 1
    return line


def _score_dialect(head_lines: list[str], dialect: CsvDialect, label: str) -> tuple[float, float]:
    """Return a score that is higher for consistent widths, then for fields without delimiters."""
    rows = _parse_first_rows(head_lines, dialect, label)
    if not rows:
        return 0, 0
    width = find_modal_width(rows)
    split_rows = [row for row in rows if len(row.fields) > 1]
    # Under a one-word first line, "1,5" is a number and not two fields.
    has_decimal_commas = len(rows[0].fields) == 1 and all(
        re.fullmatch(r"-?[\d.]+,\d+", row.text) for row in split_rows
    )
    if not split_rows or has_decimal_commas or (width == 1 and len(rows[0].fields) == 1):
        return 0, 0
    modal_row_count = sum(len(row.fields) == width for row in split_rows)
    fields = [field for row in rows[:20] for field in row.fields]
    suspicious_field_count = sum(
        any(character in field for character in '"\t;|') for field in fields
    )
    return (len(split_rows) + modal_row_count) / len(rows), -suspicious_field_count / len(fields)
