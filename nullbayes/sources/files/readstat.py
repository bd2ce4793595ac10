"""Reads SPSS, Stata and SAS files, with their declared missing codes and value labels."""

import mmap
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyreadstat

from nullbayes.core.errors import SourceError
from nullbayes.core.formatting import format_count, format_list, format_value, truncate_value
from nullbayes.core.logs import tolerate
from nullbayes.core.schema import Column
from nullbayes.sources.files.arrow_files import ArrowSource
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sql.relation import Relation

_REASON_COLUMN_PREFIX = "why missing: "  # no variable's name can start like that
_MAX_EXACT_INTEGER = 1 << 53
_XPORT_MEMBER_HEADER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8)  HEADER RECORD!{7}")


class ReadstatSource(ArrowSource):
    """A source of one table in a statistics package's format, which pyreadstat reads."""

    read_error_types = (
        *ArrowSource.read_error_types,
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
    )
    blank_is_missing = True

    @classmethod
    def read_file(cls, path: Path, **settings: Any) -> tuple[Any, Any]:
        """Return the file's DataFrame and metadata. `settings` are passed to pyreadstat."""
        raise NotImplementedError

    @classmethod
    def read_column_names(cls, file: StoredFile) -> list[str]:
        """Return the column names of `file` without reading its rows."""
        with cls.translate_read_errors(file.label):
            return list(cls.read_file(file.get_local_path(), metadataonly=True)[1].column_names)

    def get_streaming_relation(self) -> None:
        """Return None: pyreadstat reads a whole file at once."""
        return

    def describe_table(self, name: str) -> Relation:
        """Load the table, and return its relation with value labels and missing reasons."""
        return self._relation

    @cached_property
    def _relation(self) -> Relation:
        self._value_labels: dict[str, dict[Any, str]] = {}
        self._reason_counts = Counter[str]()
        self._blank_count = 0
        self._unconverted_date_columns: list[str] = []
        table = self.loaded_relation.table
        names_by_lowercase = {name.lower(): name for name in table.column_names}

        def add_declarations(column: Column) -> Column:
            labels = tuple(self._value_labels.get(column.name.lower(), {}).items())
            reason_column = names_by_lowercase.get(_REASON_COLUMN_PREFIX + column.name.lower())
            return replace(column, labels=labels, missing_reason_column=reason_column)

        columns = tuple(
            add_declarations(column)
            for column in table.columns
            if not column.name.startswith(_REASON_COLUMN_PREFIX)
        )
        notes = (*table.notes, *self._iter_notes())
        return replace(self.loaded_relation, table=replace(table, columns=columns, notes=notes))

    def open_batches(self, path: Path) -> tuple[Any, Iterator[Any]]:
        """Return the file's schema and batches, with a reason column for declared missing codes."""
        settings = {"encoding": encoding} if (encoding := self.options.get("encoding")) else {}
        frame, metadata = self._read_values(path, settings)
        # A second read retains the missing codes. It cannot supply the values too: in Stata's
        # integer columns, it returns 0 for a system-missing value.
        incomplete_names = [name for name, values in frame.items() if values.hasnans]
        coded_frame: Any = {}
        if incomplete_names:
            coded_frame, coded_metadata = self.read_file(
                path,
                user_missing=True,
                usecols=incomplete_names,
                disable_datetime_conversion=True,
                **settings,
            )
            metadata.variable_value_labels |= coded_metadata.variable_value_labels
        arrays = {}
        for name, values in frame.items():
            labels = metadata.variable_value_labels.get(name, {})
            self._value_labels.setdefault(name.lower(), {}).update(labels)
            codes = coded_frame[name][values.isna()].dropna() if name in coded_frame else values[:0]
            reasons_by_code = {
                code: self._get_missing_reason(code, labels) for code in codes.unique()
            }
            if len(reasons := codes.map(reasons_by_code).dropna()):
                self._reason_counts.update(reasons.value_counts().to_dict())
                reason_values = reasons.reindex(values.index)
                arrays[_REASON_COLUMN_PREFIX + name] = pa.array(
                    reason_values, pa.string(), from_pandas=True
                )
            if self.blank_is_missing and metadata.readstat_variable_types[name] == "string":
                self._blank_count += int((values == "").sum())
                values = values.mask(values == "")
            arrays[name] = _to_arrow_array(values)
        table = pa.table(arrays)
        return table.schema, iter(table.to_batches())

    def _read_values(self, path: Path, settings: Mapping[str, Any]) -> tuple[Any, Any]:
        """Read the file. A date column with a value such as 99999999 stays numeric."""
        with tolerate(f"convert all dates in {path.name}", OverflowError):
            return self.read_file(path, **settings)
        frame, metadata = self.read_file(path, disable_datetime_conversion=True, **settings)

        def convert_dates(names: Sequence[str]) -> None:
            try:
                converted, _ = self.read_file(path, usecols=list(names), **settings)
            except OverflowError:  # which does not name the column, so bisect
                if len(names) == 1:
                    self._unconverted_date_columns += names
                else:
                    convert_dates(names[: len(names) // 2])
                    convert_dates(names[len(names) // 2 :])
            else:
                frame[converted.columns] = converted

        convert_dates(list(frame.select_dtypes("number")))
        return frame, metadata

    def _get_missing_reason(self, code: Any, labels: Mapping[Any, str]) -> str | None:
        """Return the label of a Stata or SAS missing code, which is a letter from .a to .z."""
        return (labels.get(code) or f".{code}") if isinstance(code, str) else None

    def _iter_notes(self) -> Iterator[str]:
        if total := self._reason_counts.total():
            reason_texts = [
                f"{truncate_value(reason)} ({cell_count:,})"
                for reason, cell_count in self._reason_counts.most_common()
            ]
            code_text = format_count(total, "declared code")
            yield f"Counted {code_text} as missing: {format_list(reason_texts, 4)}."
        if names := list(dict.fromkeys(self._unconverted_date_columns)):
            yield f"Read {format_list(names, 3)} as numbers, because a value is not a valid date."
        if self._blank_count:
            blank_text = format_count(self._blank_count, "empty text")
            yield f"Counted {blank_text} as missing, as {self.format_name} does."


class SpssSource(ReadstatSource):
    """A source of SPSS system or portable files."""

    format_name = "SPSS"
    blank_is_missing = False

    @classmethod
    def read_file(cls, path: Path, **settings: Any) -> tuple[Any, Any]:
        """Return the DataFrame and metadata of a .sav or .por file."""
        if _has_signature(path, b"$FL"):
            return pyreadstat.read_sav(path, **settings)
        return pyreadstat.read_por(path, **_omit_settings(settings, "encoding", "user_missing"))

    def _get_missing_reason(self, code: Any, labels: Mapping[Any, str]) -> str:
        return (
            labels.get(code)
            or f"code {format_value(float(code) if isinstance(code, float) else code)}"
        )


class StataSource(ReadstatSource):
    """A source of Stata files."""

    format_name = "Stata"

    @classmethod
    def read_file(cls, path: Path, **settings: Any) -> tuple[Any, Any]:
        """Return the DataFrame and metadata of a .dta file."""
        return pyreadstat.read_dta(path, **settings)


class SasSource(ReadstatSource):
    """A source of SAS data or transport files."""

    format_name = "SAS"

    @classmethod
    def read_file(cls, path: Path, **settings: Any) -> tuple[Any, Any]:
        """Return the DataFrame and metadata of a .sas7bdat or .xpt file."""
        if _has_signature(path, b"HEADER RECORD"):
            _check_single_member(path)
            return pyreadstat.read_xport(path, **_omit_settings(settings, "user_missing"))
        frame, metadata = pyreadstat.read_sas7bdat(path, **settings)
        # SAS stores value labels in a format catalog, which the data file references by name.
        for catalog in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if catalog.is_file():
                formats = pyreadstat.read_sas7bcat(catalog)[1].value_labels
                format_names = metadata.variable_to_label.items()
                metadata.variable_value_labels |= {
                    name: formats[format_name]
                    for name, format_name in format_names
                    if format_name in formats
                }
        return frame, metadata


def _check_single_member(path: Path) -> None:
    """Reject a transport file with several datasets, which pyreadstat would read as one."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        member_count = len(_XPORT_MEMBER_HEADER.findall(content))
    if member_count > 1:
        raise SourceError(
            f"{path.name} holds {member_count} datasets, and only transport files with one can be "
            "read.\nExport each dataset to its own .xpt file."
        )


def _omit_settings(settings: Mapping[str, Any], *omitted_names: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in omitted_names}


def _has_signature(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def _to_arrow_array(values: Any) -> Any:
    """Convert a Series to Arrow. Floats that are all whole numbers become integers."""
    array = pa.array(values, from_pandas=True)
    if pa.types.is_floating(array.type):
        present = values.dropna()
        if ((present % 1 == 0) & (present.abs() < _MAX_EXACT_INTEGER)).all():
            return array.cast(pa.int64())
    return array
