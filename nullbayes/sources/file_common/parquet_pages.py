"""Verifies a Parquet footer's claims of no NULL or only NULLs against the data pages.

A page starts with its definition levels. If the claim is true, they are a single run, so a few
bytes of each page verify it. Otherwise Arrow reads the chunk and counts its NULLs. pyarrow has no
API for pages, and decoding every chunk would read the whole file. For a remote file each page would
cost a request, so its null counts are masked instead.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter, length_hint
from pathlib import Path
from typing import BinaryIO

from sqlglot import exp
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from nullbayes.core.formatting import format_list
from nullbayes.core.logs import tolerate
from nullbayes.sources.base import Row
from nullbayes.sources.file_common.base import (
    DataFile,
    FileSource,
    build_paths_literal,
    build_reader_call,
)
from nullbayes.sources.storage.thrift import parse_struct, parse_varint
from nullbayes.sql import nodes

# Enough for a page header, unless its statistics have very long values.
_PAGE_HEAD_BYTES = 1 << 12
_LEVEL_BYTES = 32
_DATA_PAGE, _DATA_PAGE_V2 = 5, 8  # fields of a PageHeader, in parquet.thrift
_RLE = 3
# The most compressed bytes that are needed to decompress the start of a page.
_MAX_BYTES_BY_CODEC = frozendict({"ZSTD": 1 << 18, "GZIP": 1 << 12})


def replace_miscounted_files(
    source: FileSource, files: Sequence[DataFile]
) -> tuple[list[DataFile], tuple[str, ...]]:
    """Return `files` with a rewritten copy for each local one whose footer is wrong, and a note.

    DuckDB trusts a footer's null counts, even with its optimizers disabled.
    """
    local_paths = [str(file.path) for file in files if not file.remote]
    claims = source.fetch_rows(build_null_count_query(local_paths)) if local_paths else []
    copies = {path: source.create_temp_path() for path in find_miscounted_files(claims)}
    with source.translate_errors():
        for path, copy in copies.items():
            rewrite_file(path, copy)
    if not (labels := [file.label for file in files if file.path in copies]):
        return list(files), ()
    note = f"The footer miscounts NULLs, and was ignored. Write {format_list(labels, 1)} again."
    return [replace(file, path=copies.get(file.path, file.path)) for file in files], (note,)


def build_null_count_query(paths: Sequence[str]) -> exp.Select:
    """Return a query for the top-level column chunks that claim no NULL or only NULLs."""
    names = "file_name row_group_id column_id stats_null_count num_values data_page_offset"
    items = list(map(nodes.build_column, [*names.split(), "compression"]))
    nulls, values = items[3:5]
    is_nested = nodes.build_call(
        "contains", nodes.build_column("path_in_schema"), nodes.build_string(", ")
    )
    predicate = nodes.build_and(
        [nodes.build_in(nulls, [nodes.build_number(0), values]), nodes.build_not(is_nested)]
    )
    return nodes.build_select(
        items, build_reader_call("parquet_metadata", build_paths_literal(paths)), predicate
    )


def find_miscounted_files(claims: Sequence[Row]) -> Iterator[Path]:
    """Yield the files with a false claim in `claims`, the rows of `build_null_count_query`."""
    for path, file_claims in groupby(sorted(claims, key=itemgetter(0)), itemgetter(0)):
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            unconfirmed_claims = [
                claim[1:4] for claim in file_claims if not _is_confirmed_by_levels(file, *claim[3:])
            ]
        if unconfirmed_claims and _has_wrong_null_count(path, unconfirmed_claims):
            yield Path(path)


def rewrite_file(path: Path, copy: Path) -> None:
    """Copy the Parquet file at `path` to `copy`, with recomputed statistics."""
    with pq.ParquetFile(path) as file, pq.ParquetWriter(copy, file.schema_arrow) as writer:
        for row_group in range(file.num_row_groups):
            writer.write_table(file.read_row_group(row_group))


def _has_wrong_null_count(path: str, claims: Sequence[Row]) -> bool:
    # If Arrow cannot read the file, DuckDB reads it or reports the corruption.
    with (
        tolerate(f"verify the footer of {path}", pa.ArrowException, OSError),
        pq.ParquetFile(path) as file,
    ):
        for row_group, column_index, nulls in claims:
            leaf = file.schema.column(column_index)
            if leaf.max_repetition_level or not (leaf.max_definition_level or nulls):
                continue
            if file.reader.read_row_group(row_group, [column_index]).column(0).null_count != nulls:
                return True
    return False


def _is_confirmed_by_levels(
    file: BinaryIO, null_count: int, value_count: int, offset: int, codec: str
) -> bool:
    level = int(not null_count)
    # A page that cannot be parsed leaves the claim unconfirmed, so Arrow counts the chunk.
    with suppress(StopIteration, LookupError, ValueError, OSError, RecursionError):
        while value_count > 0:
            file.seek(offset)
            head = file.read(_PAGE_HEAD_BYTES)
            stream = iter(head)
            header = parse_struct(stream)
            header_size = len(head) - length_hint(stream)
            if page := header.get(_DATA_PAGE) or header.get(_DATA_PAGE_V2):
                file.seek(offset + header_size)
                if _DATA_PAGE_V2 in header:  # whose levels are never compressed
                    levels = file.read(min(page[5], _LEVEL_BYTES))
                else:
                    levels = (
                        _decompress_page_head(file, codec, header[3])[4:]
                        if page[3] == _RLE
                        else b""
                    )
                if not _is_single_run(iter(levels), page[1], level):
                    return False
                value_count -= page[1]
            offset += header_size + max(header[3], 0)
        return True
    return False


def _decompress_page_head(file: BinaryIO, codec: str, size: int) -> bytes:
    """Return the first uncompressed bytes of a page, or nothing for an unsupported codec."""
    if codec in _MAX_BYTES_BY_CODEC:
        compressed = pa.BufferReader(file.read(min(size, _MAX_BYTES_BY_CODEC[codec])))
        return bytes(pa.CompressedInputStream(compressed, codec.lower()).read(_LEVEL_BYTES))
    head = file.read(min(size, _LEVEL_BYTES))
    if codec != "SNAPPY":
        return head if codec == "UNCOMPRESSED" else b""
    # A Snappy block has the uncompressed length, and then starts with a literal.
    stream = iter(head)
    parse_varint(stream)
    length = next(stream) >> 2
    return bytes(stream)[length - 59 :] if length >= 60 else bytes(stream)[: length + 1]


def _is_single_run(levels: Iterator[int], count: int, level: int) -> bool:
    length, is_packed = divmod(parse_varint(levels), 2)
    if not is_packed:
        return length >= count and next(levels) == level
    if count > 8 * length:
        return False
    bits = int.from_bytes(bytes([next(levels) for _ in range(length)]), "little")
    return bits % (1 << count) == level * ((1 << count) - 1)
