"""Writing of rows to a Parquet or CSV file."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import pyarrow as pa
lazy from pyarrow import compute, csv, parquet

from nullbayes.core.errors import UsageError
from nullbayes.reporting.output_files import replace_atomically

# A spreadsheet evaluates a cell with this prefix, unless it is a number or a lone sign.
_FORMULA_PREFIX_PATTERN = r"^[=+\-@\t\r]"
_SIGNED_NUMBER_PATTERN = r"^[+\-]([0-9][0-9.,]*|\.[0-9]+)?([eE][+\-]?[0-9]+)?%?$"


def is_csv(path: Path) -> bool:
    """Return True for a .csv path and False for a .parquet path.

    Raises:
        UsageError: `path` has any other suffix.
    """
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UsageError(f"Invalid output path {path}: its suffix must be .parquet or .csv.")
    return path.suffix.lower() == ".csv"


def write_rows(
    path: Path,
    batches: Iterator[pa.RecordBatch],
    protected_paths: Iterable[Path],
    escape_formulas: bool = True,
) -> None:
    """Write record batches atomically, each in the background while the next is produced.

    Args:
        path: A .csv or .parquet file.
        batches: At least one batch, which may be empty.
        protected_paths: Input paths that must not be overwritten or added to.
        escape_formulas: Whether CSV text that a spreadsheet would evaluate gets an apostrophe.

    Raises:
        UsageError: `path` is invalid.
        SourceError: The file cannot be written.
    """
    if is_csv(path):
        batches = map(_encode_binary_columns, batches)
        if escape_formulas:
            batches = map(_escape_batch, batches)
    with replace_atomically(path, protected_paths) as temporary_path:
        first_batch = next(batches)
        with (
            _open_writer(temporary_path, first_batch.schema, is_csv(path)) as writer,
            ThreadPoolExecutor(1) as executor,
        ):
            pending_write = None
            for batch in chain([first_batch], batches):
                if pending_write:
                    pending_write.result()
                pending_write = executor.submit(writer.write_batch, batch)
            if pending_write:
                pending_write.result()


def _open_writer(path: Path, schema: pa.Schema, as_csv: bool) -> pa.ipc.RecordBatchFileWriter:
    if as_csv:
        return csv.CSVWriter(str(path), schema)
    dictionary_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return parquet.ParquetWriter(str(path), schema, use_dictionary=dictionary_columns)


def _encode_binary_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        pa.array(
            [value if value is None else f"0x{value.hex()}" for value in column.to_pylist()],
            "string",
        )
        if pa.types.is_binary(column.type)
        else column
        for column in batch.columns
    ]
    return pa.record_batch(columns, names=batch.schema.names)


def _escape_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    names = batch.schema.names
    if any(re.match(_FORMULA_PREFIX_PATTERN, name) for name in names):  # pa.array imports pandas
        names = _escape_formulas(pa.array(names, pa.string())).to_pylist()
    return pa.record_batch([_escape_formulas(column) for column in batch.columns], names=names)


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type not in (pa.string(), pa.large_string()):
        return column
    is_formula = compute.match_substring_regex(column, _FORMULA_PREFIX_PATTERN)
    if not compute.any(is_formula).as_py():
        return column
    is_formula = compute.and_not(
        is_formula, compute.match_substring_regex(column, _SIGNED_NUMBER_PATTERN)
    )
    return compute.if_else(is_formula, compute.utf8_replace_slice(column, 0, 0, "'"), column)
