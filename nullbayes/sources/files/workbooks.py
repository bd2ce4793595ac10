"""Reads Excel and OpenDocument workbooks. Each sheet is exported to CSV and read as such."""

import csv
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import ParseError

lazy from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError

from nullbayes.core.errors import SourceError
from nullbayes.core.formatting import format_count
from nullbayes.core.logs import tolerate
from nullbayes.sources import limits
from nullbayes.sources.csv.table import CsvSource, CsvTable
from nullbayes.sources.file_common.base import DataFile
from nullbayes.sources.file_common.compression import is_zip_archive
from nullbayes.sources.files.workbook_xml import (
    check_archive,
    find_implicit_cells,
    is_opendocument,
    iter_filled_rows,
)
from nullbayes.sql.relation import Relation

_MAX_EXACT_INTEGER = 1 << 53
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ParseError)
_NOTE_TEMPLATES = frozendict(
    {
        "cell": "Counted {} with an error as missing.",
        "merged cell": "Gave {} the value that is shown across their rows.",
        "formula": "Found {} with no saved value, and counted none of them as missing. "
        "To read their values, open the workbook in a spreadsheet program and save it.",
    }
)


class WorkbookSource(CsvSource):
    """A source with one table for each sheet of a workbook."""

    @cached_property
    def _workbook(self) -> CalamineWorkbook:
        if not self.members[0].path.stat().st_size:
            raise SourceError(f"{self.label} is empty.")
        with self._translate_workbook_errors(), self._open_archive() as archive:
            if archive:
                check_archive(archive, self.label)
            try:
                with self.members[0].path.open("rb") as file:
                    workbook = CalamineWorkbook.from_filelike(file)
            except CalamineError:
                self._check_password()
                raise
        self.cleanup.callback(workbook.close)
        return workbook

    def _check_password(self) -> None:
        """Raise PasswordError if the workbook is encrypted.

        calamine reports that only if a suffix names the format, and the file can have any name.
        """
        with limits.translate_disk_errors():
            copy = Path(shutil.copyfile(self.members[0].path, self.create_temp_path()))
        for suffix in (".xlsx", ".xls", ".ods"):
            copy = copy.rename(copy.with_suffix(suffix))
            try:
                CalamineWorkbook.from_path(copy).close()
            except CalamineError as error:
                if isinstance(error, PasswordError):
                    raise

    @cached_property
    def _exported_sheets(self) -> dict[str, tuple[DataFile | None, Counter[str]]]:
        """The CSV file, or None if empty, and the cell counts of each exported sheet."""
        return {}

    def list_table_names(self) -> list[str]:
        """Return the worksheets' names. Empty ones are listed only with `table` or `query`."""
        sheets = [
            sheet for sheet in self._workbook.sheets_metadata if "WorkSheet" in str(sheet.typ)
        ]
        is_selected_by_name = self.options.get("table") or self.options.get("query")
        return [
            sheet.name
            for sheet in sheets
            if is_selected_by_name or not self._is_sheet_empty(sheet.name)
        ]

    def get_streaming_relation(self) -> None:
        """Return None: a sheet is always loaded."""
        return

    def describe_table(self, name: str) -> Relation:
        """Load the sheet `name`, and return its relation with notes on special cells."""
        relation = super().describe_table(name)
        cell_counts = self._export_sheet(name)[1]
        cell_notes = [
            note.format(format_count(cell_counts[kind], kind))
            for kind, note in _NOTE_TEMPLATES.items()
            if cell_counts[kind]
        ]
        notes = (*relation.table.notes, *cell_notes)
        return replace(relation, table=replace(relation.table, notes=notes))

    def create_csv_table(self, name: str) -> CsvTable:
        """Export the sheet `name` to CSV, and return a reader for it."""
        file, _ = self._export_sheet(name)
        if file is None:
            raise SourceError(f"Sheet {name} is empty.")
        return CsvTable(self, name, [file], {**self.options, "delimiter": ",", "encoding": "utf-8"})

    def _is_sheet_empty(self, name: str) -> bool:
        with tolerate(f"export sheet {name}", SourceError):  # reported when it is processed
            return self._export_sheet(name)[0] is None
        return False

    def _export_sheet(self, name: str) -> tuple[DataFile | None, Counter[str]]:
        if name not in self._exported_sheets:
            path, cell_counts = self.create_temp_path(), Counter[str]()
            with (
                limits.translate_disk_errors(),
                path.open("w", encoding="utf-8", newline="") as target,
            ):
                csv.writer(target).writerows(self._iter_sheet_rows(name, cell_counts))
            label = f"{self.label}, sheet {name}"
            file = DataFile(
                path, label, is_sheet=True, has_empty_rows=bool(cell_counts["empty rows"])
            )
            self._exported_sheets[name] = file if cell_counts["filled rows"] else None, cell_counts
        return self._exported_sheets[name]

    def _iter_sheet_rows(self, name: str, cell_counts: Counter[str]) -> Iterator[list[object]]:
        def convert_cell(cell: object) -> object:
            if type(cell) is float:
                return int(cell) if cell.is_integer() and abs(cell) < _MAX_EXACT_INTEGER else cell
            if type(cell) is CellError:
                cell_counts["cell"] += 1
                return ""
            return cell

        with self._translate_workbook_errors(), self._open_archive() as archive:
            supports_merged_ranges = not is_opendocument(archive)
            sheet = self._workbook.get_sheet_by_name(name, load_merged_cells=supports_merged_ranges)
            limits.check_column_count(sheet.width, f"Sheet {name}")
            for row in iter_filled_rows(sheet, find_implicit_cells(sheet, archive), cell_counts):
                is_filled = row.count("") < len(row)
                cell_counts["filled rows" if is_filled else "empty rows"] += 1
                yield list(map(convert_cell, row) if is_filled else row)

    def _open_archive(self) -> AbstractContextManager[zipfile.ZipFile | None]:
        path = self.members[0].path
        # Not is_zipfile(), which also finds the zipped theme that Excel embeds in an .xls file.
        return zipfile.ZipFile(path) if is_zip_archive(path) else nullcontext()

    @contextmanager
    def _translate_workbook_errors(self) -> Iterator[None]:
        try:
            yield
        except PasswordError as error:
            raise SourceError(
                f"{self.label} is password-protected. Save a copy without a password."
            ) from error
        except (CalamineError, *_CORRUPTION_ERRORS) as error:
            if "Cell limit" in str(error):
                raise limits.build_sheet_too_large_error(f"{self.label}: a sheet") from error
            raise SourceError(
                f"{self.label} is truncated, corrupt or not a workbook ({error})."
            ) from error
