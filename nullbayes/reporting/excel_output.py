"""Writing of rows to an Excel workbook, without formula injection or loss of precision."""

import math
from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import xlsxwriter

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.reporting.output_files import replace_atomically

_MAX_ROWS = 1_048_575  # excludes the header row
_MAX_COLUMNS = 16_384
_MAX_TEXT_LENGTH = 32_767
_MAX_SIGNIFICANT_DIGITS = 15  # Excel's numeric precision
_MIN_DATE = date(1900, 3, 1)  # spreadsheet programs number earlier dates differently
_MIN_COLUMN_WIDTH = 10
_MAX_COLUMN_WIDTH = 40
_NUMBER_FORMATS = frozendict(
    {str: "@", date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", None: "General"}
)


def check_sheet_size(row_count: int, column_count: int) -> None:
    """Raise UsageError if the rows or columns exceed what one worksheet can contain."""
    if row_count > _MAX_ROWS or column_count > _MAX_COLUMNS:
        raise UsageError(
            f"Cannot write {row_count:,} rows of {column_count:,} columns to a worksheet: the "
            f"limit is {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns. "
            "Write a .csv or .parquet file."
        )


def write_workbook(
    path: Path,
    batches: Iterator[pa.RecordBatch],
    protected_paths: Iterable[Path],
    highlighted_columns: Collection[str],
) -> None:
    """Write record batches to an .xlsx file atomically.

    Args:
        path: The output file.
        batches: At least one batch, which may be empty.
        protected_paths: Input paths that must not be overwritten or added to.
        highlighted_columns: The names of the columns to shade.

    Raises:
        UsageError: `path` is invalid, or the data exceeds a worksheet's limits.
        SourceError: The file cannot be written.
    """
    with (
        replace_atomically(path, protected_paths) as temporary_path,
        TemporaryDirectory(prefix="nullbayes-") as temporary_directory,
    ):
        first_batch = next(batches)
        options = {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(str(temporary_path), options) as workbook:
                sheet = _SheetWriter(workbook, first_batch, highlighted_columns)
                for batch in chain([first_batch], batches):
                    sheet.append(batch)
        except OverflowError as error:
            raise UsageError(
                f"Cannot write {path}: a date is infinite or out of range. Write a .csv file."
            ) from error
        except xlsxwriter.exceptions.FileCreateError as error:
            raise SourceError(f"Cannot write {path}: {error}.") from error


class _SheetWriter:
    """Appends rows to one worksheet, choosing each cell's type from its value."""

    def __init__(
        self, workbook: Any, first_batch: pa.RecordBatch, highlighted_columns: Collection[str]
    ) -> None:
        self._sheet = workbook.add_worksheet("Rows")
        self._column_names = first_batch.schema.names
        self._row_count = 0
        self._formats = []  # per column, the cell format for each value type
        for index, name in enumerate(self._column_names):
            style = {"bg_color": "#FFF2CC"} if name in highlighted_columns else {}
            self._formats.append(
                {
                    value_type: workbook.add_format({**style, "num_format": number_format})
                    for value_type, number_format in _NUMBER_FORMATS.items()
                }
            )
            sample = first_batch.column(index)[:100].to_pylist()
            max_length = max(len(str(value)) for value in [name, *sample])
            width = min(max(max_length + 3, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH)
            self._sheet.set_column(index, index, width)
            self._write_text(index, name, workbook.add_format({**style, "bold": True}))
        self._sheet.freeze_panes(1, 0)

    def append(self, batch: pa.RecordBatch) -> None:
        """Write the rows of `batch`, and extend the filter range over them."""
        check_sheet_size(self._row_count + batch.num_rows, batch.num_columns)
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            self._row_count += 1
            for column_index, value in enumerate(row):
                self._write_cell(column_index, value)
        self._sheet.autofilter(0, 0, self._row_count, len(self._column_names) - 1)

    def _write_cell(self, column_index: int, value: object) -> None:
        sheet, row, formats = self._sheet, self._row_count, self._formats[column_index]
        if value is None:
            sheet.write_blank(row, column_index, None, formats[None])
        elif isinstance(value, bool):
            sheet.write_boolean(row, column_index, value, formats[None])
        elif _is_excel_number(value):
            sheet.write_number(row, column_index, value, formats[None])
        elif _is_excel_date(value):
            cell_format = formats[datetime if isinstance(value, datetime) else date]
            sheet.write_datetime(row, column_index, value, cell_format)
        else:
            text = f"0x{value.hex()}" if isinstance(value, bytes) else str(value)
            self._write_text(column_index, text, formats[str])

    def _write_text(self, column_index: int, text: str, cell_format: Any) -> None:
        if len(text) > _MAX_TEXT_LENGTH:
            raise UsageError(
                f"Column {self._column_names[column_index]} has a value of {len(text):,} "
                f"characters, but a cell's limit is {_MAX_TEXT_LENGTH:,}. "
                "Write a .csv or .parquet file."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would emit it as raw XML
            self._sheet.write_rich_string(
                self._row_count, column_index, text[0], text[1], text[2:], cell_format
            )
        else:
            self._sheet.write_string(self._row_count, column_index, text, cell_format)


def _is_excel_number(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return (
        isinstance(value, int | Decimal)
        and len(Decimal(value).as_tuple().digits) <= _MAX_SIGNIFICANT_DIGITS
    )


def _is_excel_date(value: object) -> bool:
    """Return whether Excel can store `value` exactly.

    It has no time zones, and its resolution is one millisecond.
    """
    if isinstance(value, datetime):
        return not (value.tzinfo or value.microsecond % 1000) and value.date() >= _MIN_DATE
    return isinstance(value, date) and value >= _MIN_DATE
