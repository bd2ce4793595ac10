"""Inspects a workbook's XML for oversized sheets, and for cells that calamine reads as empty."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, product
from typing import IO, Any
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

lazy from python_calamine import CalamineSheet

from nullbayes.core.errors import SourceError
from nullbayes.sources import limits
from nullbayes.sources.csv.header_rows import UNCALCULATED_FORMULA
from nullbayes.sources.file_common.compression import is_workbook

type CellAddress = tuple[int, int]  # zero-based row and column

# A formula that gave empty text has the type "str", and so it was calculated.
_UNCALCULATED_FORMULA = re.compile(
    rb'c r="([A-Z]{1,3})(\d{1,9})"(?![^>]*t="str")[^>/]*>\s*'
    rb"<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*"
    rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></[^>]*>)?\s*</"
)
_WORKBOOK_PART, _RELATIONSHIPS_PART = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_CONTENT_PART = "content.xml"
_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


BLOCK_BYTES = 1 << 20
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]{0,99}>')


@dataclass
class ImplicitCells:
    """The cells of a sheet that calamine reads as empty, but that are not missing."""

    # Libraries that write workbooks do not evaluate formulas.
    formulas: set[CellAddress] = field(default_factory=set)  # saved without their value
    merged: dict[CellAddress, int] = field(default_factory=dict)  # first cell -> last row


def is_opendocument(archive: ZipFile | None) -> bool:
    """Return whether `archive` is an OpenDocument file."""
    return archive is not None and _CONTENT_PART in archive.namelist()


def find_implicit_cells(sheet: CalamineSheet, archive: ZipFile | None) -> ImplicitCells:
    """Return the uncalculated formulas and vertically merged ranges of `sheet`."""
    if archive and is_opendocument(archive):
        return _find_opendocument_cells(archive, sheet.name)
    merged = {first: last[0] for first, last in sheet.merged_cell_ranges if last[0] > first[0]}
    return ImplicitCells(
        _find_uncalculated_formulas(archive, sheet.name) if archive else set(), merged
    )


def iter_filled_rows(
    sheet: CalamineSheet, implicit_cells: ImplicitCells, cell_counts: Counter[str]
) -> Iterator[list[Any]]:
    """Yield the sheet's rows with `implicit_cells` filled in and counted in `cell_counts`."""
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    formulas, merged = implicit_cells.formulas, implicit_cells.merged
    if not (formulas or merged):
        yield from rows
        return
    left, (bottom, right) = (sheet.start or (0, 0))[1], sheet.end or (-1, -1)
    formula_columns = [column for _, column in formulas]
    first_column, last_column = min([left, *formula_columns]), max([right, *formula_columns])
    limits.check_column_count(last_column - first_column + 1, f"Sheet {sheet.name}")
    formulas_by_row, merges_by_row = defaultdict(list), defaultdict(list)
    for row_index, column in formulas:
        formulas_by_row[row_index].append(column - first_column)
    for (row_index, column), last_row in merged.items():
        if first_column <= column <= last_column:
            merges_by_row[row_index].append((column - first_column, last_row))
    merged_values: dict[int, tuple[object, int]] = {}  # column -> (value, last row)
    height = max([bottom, *formulas_by_row]) + 1
    if height * (last_column - first_column + 1) > limits.MAX_SHEET_CELLS:
        raise limits.build_sheet_too_large_error(f"Sheet {sheet.name}")
    padding_rows: list[list[Any]] = [[]] * (height - bottom - 1)
    for row_index, cells in enumerate(chain(rows, padding_rows)):
        row = ([""] * (left - first_column) + cells + [""] * (last_column - first_column + 1))[
            : last_column - first_column + 1
        ]
        for column in formulas_by_row.get(row_index, ()):
            row[column] = UNCALCULATED_FORMULA
            cell_counts["formula"] += 1
        for column, (value, last_row) in merged_values.items():
            if row_index <= last_row and value != "" and row[column] == "":
                row[column] = value
                cell_counts["merged cell"] += 1
        merged_values |= {
            column: (row[column], last_row) for column, last_row in merges_by_row.get(row_index, ())
        }
        yield row


def _find_uncalculated_formulas(archive: ZipFile, sheet: str) -> set[CellAddress]:
    if (name := _find_sheet_part(archive, sheet)) is None:
        return set()
    with archive.open(name) as part:
        texts = (text for text in _iter_row_blocks(part) if b"<f" in text or b":f" in text)
        matches = chain.from_iterable(map(_UNCALCULATED_FORMULA.findall, texts))
        return {(int(row) - 1, parse_column_letters(letters) - 1) for letters, row in matches}


def _find_sheet_part(archive: ZipFile, sheet: str) -> str | None:
    if not {_WORKBOOK_PART, _RELATIONSHIPS_PART} <= set(archive.namelist()):
        return None
    links = {
        link.get("Id"): link.get("Target", "")
        for link in fromstring(archive.read(_RELATIONSHIPS_PART))
    }
    for entry in fromstring(archive.read(_WORKBOOK_PART)).iterfind("{*}sheets/{*}sheet"):
        if entry.get("name") == sheet:
            ids = [value for key, value in entry.items() if key.endswith("}id")]
            name = posixpath.normpath(posixpath.join("/xl", links.get(ids[0], "") if ids else ""))
            return name[1:] if name[1:] in archive.namelist() else None
    return None


def _find_opendocument_cells(archive: ZipFile, sheet: str) -> ImplicitCells:
    implicit_cells = ImplicitCells()
    with archive.open(_CONTENT_PART) as part:
        if not any(
            b"rows-spanned" in text or b":formula" in text for text in _iter_row_blocks(part)
        ):
            return implicit_cells
    with archive.open(_CONTENT_PART) as part:
        row_index, is_target_sheet = 0, False
        for event, element in iterparse(part, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE_NAMESPACE}table":
                is_target_sheet = element.get(f"{_TABLE_NAMESPACE}name") == sheet
            elif event == "end" and element.tag == f"{_TABLE_NAMESPACE}table-row":
                if is_target_sheet:
                    rows = range(
                        row_index,
                        row_index := row_index + _get_count_attribute(element, "rows-repeated"),
                    )
                    _collect_row_cells(element, rows, implicit_cells)
                element.clear()
    return implicit_cells


def _collect_row_cells(row: Element, rows: range, implicit_cells: ImplicitCells) -> None:
    column = 0
    for cell in row:
        columns = range(column, column := column + _get_count_attribute(cell, "columns-repeated"))
        if (span := _get_count_attribute(cell, "rows-spanned")) > 1:
            implicit_cells.merged[rows.start, columns.start] = rows.start + span - 1
        if cell.get(f"{_TABLE_NAMESPACE}formula") and not (cell.get(_VALUE_TYPE) or len(cell)):
            if (
                len(implicit_cells.formulas) + len(rows) * len(columns)
                > limits.MAX_EMPTY_SHEET_CELLS
            ):
                raise limits.build_sheet_too_large_error("A sheet")
            implicit_cells.formulas.update(product(rows, columns))


def _get_count_attribute(element: Element, attribute: str) -> int:
    text = element.get(f"{_TABLE_NAMESPACE}number-{attribute}", "")
    return int(text) if text.isdecimal() else 1


def _iter_row_blocks(part: IO[bytes]) -> Iterator[bytes]:
    """Yield the XML of `part` in blocks that end at the end of a row."""
    remainder = b""
    while block := part.read(BLOCK_BYTES):
        complete_rows, end, remainder = (remainder + block).rpartition(b"row>")
        yield complete_rows + end


def check_archive(archive: ZipFile, label: str) -> None:
    """Raise SourceError unless `archive` is a workbook within the size limits."""
    if not is_workbook(archive):
        raise SourceError(f"{label} is a zip archive, but not a workbook. Extract it first.")
    if (size := sum(entry.file_size for entry in archive.infolist())) > limits.MAX_WORKBOOK_BYTES:
        raise SourceError(
            f"{label} decompresses to {size >> 20:,} MB; the limit is "
            f"{limits.MAX_WORKBOOK_BYTES >> 20:,} MB. Save its sheets as CSV."
        )
    # Reading every part also exposes an understated size, which fails its checksum.
    for entry in archive.infolist():
        with archive.open(entry) as part:
            _check_sheet_dimensions(part, label)


def _check_sheet_dimensions(part: IO[bytes], label: str) -> None:
    """Reject a sparse sheet. It loads as a rectangle, so one distant cell can cost gigabytes."""
    filled_count, last_row, letters = 0, 0, set[bytes]()
    while block := part.read(BLOCK_BYTES):
        if cells := _FILLED_CELL.findall(block):
            filled_count += len(cells)
            last_row = max(last_row, int(cells[-1][1]))
            letters.update(dict(cells))
    last_column = max(letters, key=parse_column_letters, default=b"")
    if (
        last_row * parse_column_letters(last_column)
        > limits.MAX_EMPTY_SHEET_CELLS + 20 * filled_count
    ):
        raise SourceError(
            f"{label}: a sheet reaches {last_column.decode()}{last_row} with only "
            f"{filled_count:,} values, which exceeds the limit on empty cells.\n"
            "Delete the stray value, or save the sheet as CSV."
        )


def parse_column_letters(letters: bytes) -> int:
    """Return the one-based column number for letters such as `AB`."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
