"""Separates totals and notes from the records above them.

An incomplete record looks much like a footer, so missing cells are never evidence. A row is a
footer only if its numbers add up, or if its layout differs from that of the records.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise, product, repeat

from nullbayes.sources.csv.header_rows import (
    SAMPLE_ROW_COUNT,
    TOTAL_LABEL,
    UNCALCULATED_FORMULA,
    CellSample,
    Fields,
    has_total_label,
    sample_columns,
)
from nullbayes.sources.csv.null_markers import is_known_word, is_marker
from nullbayes.sources.csv.value_formats import is_number_or_date

_PREFILTER_ROW_COUNT = 12
_DECIMAL_MARKS = ".,"
_MIN_SENTENCE_WORDS = 6
_AMOUNT = re.compile(r"[\s$€£]*(-?)[$€£]?([0-9][0-9.,'\s]*+)[$€£%\s]*")
_NON_DIGIT = re.compile("[^0-9]")
_MEAN_LABEL = re.compile(r"\W*(average|mean)\W*", re.IGNORECASE)
_STATISTIC_LABEL = re.compile(r"(min|max)(imum)?|median|count|std?\.? ?(dev)?|sd|n", re.IGNORECASE)
# Text that describes the file itself.
_FILE_METADATA = re.compile(
    r"\W*((data )?(sources?|notes?|disclaimer) ?:|©|copyright (©|\(c\)|\d)|page \d+ of \d"
    r"|(report )?(generated|exported|printed|downloaded|last updated)( on| at| by| from)?"
    r"( ?:| .*\d{4})|end of (report|file|data|table)\W*$"
    r"|[\d,]+ (rows?|records?|row\(s\))( affected| selected|\))\)?\.?$)",
    re.IGNORECASE,
)
_NOTE_SYMBOL = re.compile(r"[#*†]+\s|`{3}|[-=_]{3}")
_NOTE_LABEL = re.compile(r"[*†]|[^\W\d][\w ]{1,30}:( |$)|confidential\b", re.IGNORECASE)


@dataclass
class _ColumnSum:
    total: float = 0
    # Rows with a total's label can be subtotals, or records such as "Total Recall".
    labeled_total: float = 0
    magnitude: float = 0  # the sum of absolute values
    count: int = 0
    nonzero_count: int = 0

    def matches(self, value: float, tolerance: float) -> bool:
        """Return whether `value` equals the sum, with or without the rows labeled as totals."""
        totals = (self.total, self.total + self.labeled_total)
        return any(math.isclose(value, total, rel_tol=tolerance) for total in totals)


def is_subtotal(row: Fields, group: Sequence[Fields]) -> bool:
    """Return whether `row`, which has a total's label, is the sum of the rows in `group`."""
    is_distinct = "sub" in _get_label(row).lower() or _differs_from_records(
        row, sample_columns(group[-SAMPLE_ROW_COUNT:])
    )
    return is_distinct and _is_aggregate(row, group)


def _differs_from_records(row: Fields, columns: Sequence[CellSample]) -> bool:
    """Return whether `row` lacks a value that every record has, or has a word among numbers."""
    cells = zip(chain(map(str.strip, row), repeat("")), columns, strict=False)
    return any(
        column.is_unexpected_word(cell) if cell else not column.empty_count
        for cell, column in cells
    )


class FooterDetector:
    """Detects totals and notes in the last rows of a table.

    Args:
        rows: The last rows. They include empty rows, but do not end with one.
        width: The table's column count.
        read_earlier_rows: Yields the rows before `rows`. It is called only to verify a total.
    """

    def __init__(
        self,
        rows: Sequence[Fields],
        width: int,
        read_earlier_rows: Callable[[], Iterable[Fields]] = tuple,
    ) -> None:
        self._rows, self._width, self._read_earlier_rows = rows, width, read_earlier_rows

    def find_footer_start(self) -> int:
        """Return the index of the first total or note below the records, or the row count."""
        rows, start = self._rows, len(self._rows)
        has_unproven_rows = False  # between the current row and `start`
        for index in reversed(range(1, len(rows)) if self._width > 1 else ()):
            if not _count_filled(row := rows[index]):
                continue
            is_total, label = self._is_total(index), _get_label(row)
            if is_total or self._is_note(index):
                ends_table = "sub" not in label.lower() if is_total else _FILE_METADATA.match(label)
                if not has_unproven_rows or ends_table or self._follows_separator(index):
                    start, has_unproven_rows = index, False
            elif start - index <= SAMPLE_ROW_COUNT and self._can_continue_footer(row):
                has_unproven_rows = True
            else:
                break
        return start

    def has_possible_note(self) -> bool:
        """Return whether the last row, and no other, starts like a note about the file."""
        matches = [bool(_FILE_METADATA.match(_get_label(row))) for row in self._rows]
        return sum(matches) == 1 and matches[-1] and self._is_sparse(self._rows[-1])

    def has_possible_total(self) -> bool:
        """Return whether the last row, and no other, has a total's label."""
        *others, last = self._rows or [[]]
        return has_total_label(last) and not any(map(has_total_label, others))

    @cached_property
    def _records(self) -> list[Fields]:
        """The rows that certainly belong to the table."""
        rows = [row for row in self._rows if _count_filled(row)]
        end = len(rows)
        for row in reversed(rows):
            is_unnamed = bool(rows[0][0]) and not row[0]
            if not (is_unnamed or self._is_sparse(row) or has_total_label(row)):
                break
            end -= 1
        return [
            row for row in rows[: min(end or len(rows), len(rows) - 1)] if not has_total_label(row)
        ]

    @cached_property
    def _columns(self) -> list[CellSample]:
        return sample_columns([row for row in self._records[-SAMPLE_ROW_COUNT:] if len(row) > 1])

    def _is_sparse(self, row: Fields) -> bool:
        return len(row) != self._width or _count_filled(row) <= max(1, self._width // 2)

    def _has_unique_width(self, row: Fields) -> bool:
        return len(row) != self._width and all(
            len(record) >= self._width for record in self._records
        )

    def _follows_separator(self, index: int) -> bool:
        """Return whether an empty row precedes the row, and none occurs between the records."""
        if _count_filled(self._rows[index - 1]):
            return False
        is_filled = [bool(_count_filled(row)) for row in self._rows[:index]]
        pairs = pairwise(is_filled[: len(self._records)])
        return not any(current and not previous for previous, current in pairs)

    def _is_among_numbers(self, row: Fields) -> bool:
        """Return whether the row's first value is a word in a column of numbers or dates."""
        index = row.index(label := _get_label(row))
        return index < len(self._columns) and self._columns[index].is_unexpected_word(label.strip())

    def _is_total(self, index: int) -> bool:
        row, rows_above = self._rows[index], self._rows[:index]
        if has_total_label(row):
            label = _get_label(row)
            is_repeated = any(label in other for other in rows_above)
            if is_repeated and all(cell.strip() for cell in row):
                return False  # a category, as in F, M, Total
            if not is_repeated and _has_exact_label(row) and self._has_total_layout(index):
                return True
        if not (has_total_label(row) or _exceeds_sum(row, rows_above[-_PREFILTER_ROW_COUNT:])):
            return False
        if not has_total_label(row) and len(_find_numeric_indexes(row)) < 2:
            is_distinct = _differs_from_records(row, self._columns)
            if is_number_or_date(row[0].strip()) or not is_distinct:
                return False
        return _is_aggregate(row, chain(self._read_earlier_rows(), rows_above))

    def _has_total_layout(self, index: int) -> bool:
        row = self._rows[index]
        # A bare "Average" among numbers can be somebody's answer.
        has_sums = bool(_find_numeric_indexes(row)) and not _MEAN_LABEL.fullmatch(_get_label(row))
        return _count_words(row) == 1 and (
            UNCALCULATED_FORMULA in row
            or self._follows_separator(index)
            or self._has_unique_width(row)
            or (has_sums and self._is_among_numbers(row))
        )

    def _can_continue_footer(self, row: Fields) -> bool:
        """Return whether `row` belongs to a footer, provided that one starts above it."""
        label = _get_label(row).strip()
        if _STATISTIC_LABEL.fullmatch(label) or _has_exact_label(row):
            return True
        if self._is_sparse(row) and _FILE_METADATA.match(label):
            return True
        is_text = " " in label and not (is_number_or_date(label) or is_known_word(label))
        is_labeled = self._is_sparse(row) and bool(_NOTE_LABEL.match(label))
        return is_text and (_count_filled(row) == 1 or self._has_unique_width(row) or is_labeled)

    def _is_note(self, index: int) -> bool:
        """Return whether the row is a note: its layout differs, and its text is not a value."""
        row, columns = self._rows[index], self._columns
        text = _get_label(row)
        column_index, text = row.index(text), text.strip()
        if column_index >= len(columns) or any(cell.values for cell in columns[:column_index]):
            return False
        is_missing = is_known_word(text) or is_marker(text)
        is_symbol_line = len(row) == 1 and _NOTE_SYMBOL.match(text)
        if is_number_or_date(text) or (is_missing and not is_symbol_line):
            return False
        has_other_width, is_separated = self._has_unique_width(row), self._follows_separator(index)
        if not (has_other_width or is_separated):
            return False  # wording alone is no proof: "Note: fragile" can be a value

        def matches_only_here(pattern: re.Pattern[str]) -> bool:
            other_values = columns[column_index].values
            return bool(pattern.match(text)) and not any(map(pattern.match, other_values))

        if matches_only_here(_FILE_METADATA):
            return True
        if not self._is_sparse(row):
            return False
        cells = [(cell, column) for cell, column in zip(row, columns, strict=False) if cell]
        sentence = ",".join(cell for cell, _ in cells)  # its commas may have split it
        max_length = sum(max(map(len, column.values), default=0) for _, column in cells)
        is_sentence = len(sentence.split()) >= _MIN_SENTENCE_WORDS - 2 * is_separated
        if (is_sentence and len(sentence) > 2 * max_length) or matches_only_here(_NOTE_SYMBOL):
            return True
        if is_separated and matches_only_here(_NOTE_LABEL):
            return True
        is_distinct = (is_separated and has_other_width) or self._is_among_numbers(row)
        return _count_filled(row) == 1 and is_distinct


def _count_filled(row: Fields) -> int:
    return sum(map(bool, map(str.strip, row)))


def _count_words(row: Fields) -> int:
    """Count the cells of `row` that are neither numbers, dates, formulas nor missing."""
    cells = filter(None, map(str.strip, row))
    return sum(
        not (is_number_or_date(cell) or is_marker(cell) or cell == UNCALCULATED_FORMULA)
        for cell in cells
    )


def _get_label(row: Fields) -> str:
    return next(filter(str.strip, row), "")


def _has_exact_label(row: Fields) -> bool:
    """Return whether the label is "Total" or the like, and not merely similar, as "Total loss"."""
    match = TOTAL_LABEL.fullmatch(_get_label(row).strip(" :*"))
    return bool(match and match[1])


def _exceeds_sum(row: Fields, recent_rows: Sequence[Fields]) -> bool:
    """Return whether half the numbers of `row` are large enough for sums. Few records pass."""
    indexes = _find_numeric_indexes(row)
    large_indexes = {
        index
        for (index, decimal_mark), column_sum in _sum_columns(recent_rows, indexes).items()
        if abs(_parse_number(row[index], decimal_mark)) * 1.001 >= column_sum.magnitude
    }
    return 2 * len(large_indexes) >= len(indexes) > 0


def _is_aggregate(row: Fields, rows_above: Iterable[Fields]) -> bool:
    """Return whether the numbers of `row` are the sums or means of `rows_above`.

    The less the label says, the more matches it takes to rule out a coincidence.
    """
    if not (indexes := _find_numeric_indexes(row)):
        return False
    sums = _sum_columns(rows_above, indexes)
    is_mean = bool(_MEAN_LABEL.fullmatch(_get_label(row)))
    tolerance = 1e-3 if has_total_label(row) else 1e-6  # the terms of a total may be rounded
    term_counts = {
        index: column_sum.nonzero_count
        for (index, decimal_mark), column_sum in sums.items()
        if column_sum.matches(
            _parse_number(row[index], decimal_mark) * (column_sum.count if is_mean else 1),
            tolerance,
        )
    }
    if not term_counts:
        return False
    max_terms = max(term_counts.values())
    is_precise = any(len(_NON_DIGIT.sub("", row[index]).strip("0")) > 2 for index in term_counts)
    if is_mean:  # a record can equal the mean, since it lies within the column's range
        is_unlikely = is_precise or len(indexes) > 1
        return is_unlikely and _count_words(row) == 1 and len(term_counts) == len(indexes)
    if _has_exact_label(row):
        return max_terms > 1 or _count_words(row) == 1
    min_terms = 2 if has_total_label(row) else 3
    is_unlikely = is_precise or len(term_counts) > 1 or max_terms > 4
    return is_unlikely and max_terms >= min_terms and 2 * len(term_counts) >= len(indexes)


def _sum_columns(
    rows: Iterable[Fields], indexes: Sequence[int]
) -> dict[tuple[int, str], _ColumnSum]:
    """Sum the columns at `indexes` in one pass, once for each decimal mark."""
    sums = defaultdict[tuple[int, str], _ColumnSum](_ColumnSum)
    keys = list(product(indexes, _DECIMAL_MARKS))
    for row in rows:
        is_labeled = has_total_label(row)
        for index, decimal_mark in keys:
            if index >= len(row) or math.isnan(value := _parse_number(row[index], decimal_mark)):
                continue
            column_sum = sums[index, decimal_mark]
            if not is_labeled:
                column_sum.total += value
                column_sum.magnitude += abs(value)
                column_sum.count += 1
                column_sum.nonzero_count += value != 0
            elif not _has_exact_label(row):
                column_sum.labeled_total += value
    return sums


def _find_numeric_indexes(row: Fields) -> list[int]:
    return [index for index, cell in enumerate(row) if abs(_parse_number(cell, ".")) > 0]


@lru_cache(1 << 14)
def _parse_number(cell: str, decimal_mark: str) -> float:
    """Parse an amount with any grouping and currency sign. Return NaN for other text."""
    if not (match := _AMOUNT.fullmatch(cell)):
        return math.nan
    whole, _, fraction = match[2].partition(decimal_mark)
    return float(f"{match[1]}0{_NON_DIGIT.sub('', whole)}.{_NON_DIGIT.sub('', fraction)}")
