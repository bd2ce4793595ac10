"""Samples a table's columns to detect header rows below the column names."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, zip_longest

from nullbayes.sources.csv.null_markers import is_known_word, is_marker
from nullbayes.sources.csv.value_formats import UNITS, is_number_or_date

type Fields = Sequence[str]

UNCALCULATED_FORMULA = "=formula"  # stands for a workbook's formula that has no saved value
SAMPLE_ROW_COUNT = 50
_MAX_HEADER_ROWS = 5
_UNIT = re.compile(
    r"\S*[%°µ/²³$€£]\S*|m[23]|k?(v|j|hz)|deg(rees?)?([ _]\w+)?|percent|count|units|utc|date|time"
    rf"|{UNITS}|eur|usd|gbp|(kilo|milli|centi)?(met(er|re)|gram|lit(er|re))s?|seconds|hours"
    r"|yyyy\S*|int(eger)?|float|double|numeric|number|string|text",  # type names serve as units
    re.IGNORECASE,
)
_BRACKETED = re.compile(r"[(\[](.*)[)\]]")
_QUESTION = re.compile(r'.*\w\?|\{".*')  # Qualtrics adds a row of JSON identifiers
_ANSWER_TYPES = ("Response", "Open-Ended Response")  # in SurveyMonkey's second header row
_SEPARATOR_LINE = re.compile(r"[-=+:| ]*[-=]{3}[-=+:| ]*")
_TOTAL_WORDS = (
    r"(sub-?|grand )?tota(ls?|al|le|ux)|sum(me|ma|a)?|(ins)?gesamt\w*|zwischensumme|average|mean"
    "|итого|всего|[合总小]计|[合総小]計|합계"
)
TOTAL_LABEL = re.compile(rf"\W*({_TOTAL_WORDS})\b|.{{1,40}} total\W*$", re.IGNORECASE)


class CellSample:
    """The value frequencies of one column in a sample of rows."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.values = Counter(map(str.strip, cells))
        self.empty_count = self.values.pop("", 0)

    @property
    def is_categorical(self) -> bool:
        """Whether a few repeated values make up the sample, with at most one unique value."""
        counts = list(self.values.values())
        return counts.count(1) <= 1 and sum(counts) >= 3 * len(counts)

    @cached_property
    def is_numeric_or_date(self) -> bool:
        """Whether at least half of the non-missing values are numbers or dates."""
        values = [value for value in self.values.elements() if not is_marker(value)]
        return bool(values) and 2 * sum(map(is_number_or_date, values)) >= len(values)

    @cached_property
    def is_sequence(self) -> bool:
        """Whether the values are consecutive integers or ascending ISO dates, as in a key."""
        values = [value for value in self.values if is_number_or_date(value)]
        if len(values) < 3 or any(self.values[value] > 1 for value in values):
            return False
        if all(value.isdecimal() and len(value) < 19 for value in values):
            return all(int(current) - int(previous) == 1 for previous, current in pairwise(values))
        return all(re.match(r"\d{4}-", value) for value in values) and values == sorted(values)

    def is_unexpected_word(self, cell: str, max_occurrences: int = 0) -> bool:
        """Return whether `cell` is a word in a column of numbers or dates.

        A word that occurs more than `max_occurrences` times in the sample is expected.
        """
        is_symbol = is_marker(cell) and (cell[0] not in "([" or not _is_unit(cell))
        is_missing = is_symbol or is_known_word(cell) or cell == UNCALCULATED_FORMULA
        is_word = bool(cell) and not (is_missing or is_number_or_date(cell))
        return is_word and self.values[cell] <= max_occurrences and self.is_numeric_or_date


def sample_columns(rows: Sequence[Fields]) -> list[CellSample]:
    """Return a sample for each column of `rows`. Short rows are padded with empty cells."""
    return [CellSample(cells) for cells in zip_longest(*rows, fillvalue="")]


def count_extra_header_rows(header: Fields, rows: Sequence[Fields]) -> int:
    """Return how many leading `rows` continue `header`, with units, labels or a separator."""
    columns = sample_columns([row for row in rows[:SAMPLE_ROW_COUNT] if len(row) >= len(rows[0])])
    for count, row in enumerate(rows[:_MAX_HEADER_ROWS]):
        if not _is_extra_header_row([cell.strip() for cell in row], header, columns):
            return count
    return 0


def _is_extra_header_row(row: Fields, header: Fields, columns: Sequence[CellSample]) -> bool:
    """Return whether `row` is part of the header.

    Words among numbers do not prove that, since a record can hold "Refused" in every column.
    """
    cells = list(zip(row, columns, map(str.strip, header), strict=False))
    if any(row) and all(_SEPARATOR_LINE.fullmatch(cell) for cell, _, name in cells if cell or name):
        return all(column.values[cell] <= 1 for cell, column, _ in cells)
    if has_total_label(row) or any(
        is_number_or_date(cell) and column.is_numeric_or_date for cell, column, _ in cells
    ):
        return False
    words = [
        cell for cell, column, _ in cells if column.is_unexpected_word(cell, max_occurrences=1)
    ]
    texts = [
        (cell, column)
        for cell, column, _ in cells
        if cell and not (column.is_numeric_or_date or is_marker(cell))
    ]
    if not words:
        # Survey tools label the answers here, and leave the cells of ids and times empty.
        empty_key_count = sum(
            not cell and column.empty_count == 1 and column.is_numeric_or_date
            for cell, column, _ in cells
        )
        has_unnamed_label = len(texts) > 1 and any(cell and not name for cell, _, name in cells)
        has_answer_type = any(
            cell in _ANSWER_TYPES and column.values[cell] == 1 for cell, column in texts
        )
        return not row[0] and empty_key_count > 1 and (has_unnamed_label or has_answer_type)
    if all(map(_is_unit, words)):
        if len(words) + len(texts) < 2:
            return False  # a single unit, such as "kg" or "min", can be a record's value
        # In a text column, a units row has at most a caption.
        return (
            all(_is_unit(cell) or "unit" in cell.lower() for cell, _ in texts) or len({*words}) > 2
        )
    if any(column.values[cell] > 2 for cell, column in texts):
        return False
    covers_numbers = 2 * len(words) > sum(column.is_numeric_or_date for column in columns)
    return covers_numbers and _has_column_labels(cells, words)


def _has_column_labels(cells: Sequence[tuple[str, CellSample, str]], words: Sequence[str]) -> bool:
    """Return whether a row's cells are column labels.

    Args:
        cells: The (cell, column sample, column name) of each column.
        words: The cells that are words in columns of numbers or dates.
    """
    filled = [(cell, column, name) for cell, column, name in cells if cell]
    if len({cell for cell, _, _ in filled}) < 2:
        return False
    names = Counter(name for _, _, name in cells)
    # Below a name that spans several columns, the row tells them apart.
    if any(cell in words and (not name or names[name] > 1) for cell, _, name in filled[1:]):
        return True
    label_count = sum(
        bool(_QUESTION.fullmatch(cell)) or (len(name) > 2 and name.lower() in cell.lower())
        for cell, _, name in filled
    )
    key_labels = [cell for cell, column, _ in filled if cell in words and column.is_sequence]
    other_words = [cell for cell, _, _ in filled if cell not in key_labels]
    is_varied = len(other_words) < 2 or len(set(other_words)) > 1
    has_identifiers = filled[0][0].startswith('{"') and len(filled) == len(cells)
    return 2 * label_count >= len(filled) or has_identifiers or (bool(key_labels) and is_varied)


def _is_unit(cell: str) -> bool:
    """Return whether `cell` is a unit, unlike `(refused)`, `[x]` or `(n/a)`."""
    if not (bracketed := _BRACKETED.fullmatch(cell)):
        return bool(_UNIT.fullmatch(cell))
    text = bracketed[1]
    if is_marker(text) or re.fullmatch("[A-Z]{1,2}|[cfpuwxz]", text):
        return False
    return len(text) <= 3 or any(_UNIT.fullmatch(word) for word in text.split() if word != "in")


def has_total_label(row: Fields) -> bool:
    """Return whether the first non-empty cell of `row` starts or ends with a word for a total."""
    return TOTAL_LABEL.match(next(filter(None, row), "")) is not None
