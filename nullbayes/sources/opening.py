"""Detects the kind of a source, and opens it."""

import os
import stat
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

import duckdb

from nullbayes.core.errors import NullbayesError, SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.sources import limits, registry
from nullbayes.sources.base import Source
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine
from nullbayes.sources.databases.servers import open_server
from nullbayes.sources.file_common.base import FileSource
from nullbayes.sources.files import formats
from nullbayes.sources.files.directories import DirectoryListing, is_glob_pattern
from nullbayes.sources.files.opening import open_data_file, open_directory
from nullbayes.sources.storage.base import Store, StoredFile, has_wildcard
from nullbayes.sources.storage.local import LOCAL_STORE, PipeStore, convert_url_path_to_key
from nullbayes.sources.storage.urls import StorageUrl, is_storage_url, parse_storage_url
from nullbayes.sources.table_formats import opening as table_formats
lazy from nullbayes.sources.databases.duckdb.database import DuckDBDatabase
lazy from nullbayes.sources.databases.duckdb.frames import DataFrameSource, is_frame
lazy from nullbayes.sources.storage.http import HttpStore
lazy from nullbayes.sources.storage.object_stores import BucketStore
lazy from nullbayes.sources.table_formats import detection

# `Any` covers connections, lake tables and DataFrames, whose libraries are optional.
type SourceLike = PathLike | duckdb.DuckDBPyConnection | Any

_STDIN = Path("/dev/stdin")


def open_source(source: SourceLike, options: ReadOptions) -> Source:
    """Open `source` read-only.

    Args:
        source: A path, a glob pattern, a URL, `-` for standard input, a connection, a lake table, a
            DataFrame or a dict of DataFrames.
        options: The read options.

    Raises:
        UsageError: The source does not exist, or an option does not apply to it.
        SourceError: The source cannot be read.
    """
    if (folder_as := options.get("folder_as")) not in (None, "table", "database"):
        raise UsageError(f"Invalid --folder-as '{folder_as}': expected 'table' or 'database'.")
    with ExitStack() as cleanup, ExitStack() as on_error:
        opened_source = on_error.enter_context(_dispatch_source(source, options, cleanup))
        has_versions = isinstance(opened_source, FileSource) and opened_source.has_versions
        if options.get("table_version") is not None and not has_versions:
            raise UsageError(
                f"--table-version is for Delta and Iceberg tables, not {opened_source.label}."
            )
        if opened_source.supports_updates:
            _reject_ducklake_catalog(opened_source)
        on_error.pop_all()
        if isinstance(opened_source, DuckDBEngine):
            opened_source.cleanup.push(cleanup.pop_all())
        else:
            weakref.finalize(opened_source, cleanup.pop_all().close)
        return opened_source


def find_required_extras(source: str) -> list[str]:
    """Return the package extras that reading `source` needs, without network access."""
    scheme, separator, remainder = source.partition("://")
    kinds = [formats.find_format_by_name(remainder.partition("?")[0] if separator else source)]
    if separator:
        kinds += [
            registry.find_kind_by_scheme(scheme.removeprefix("jdbc:").partition("+")[0].lower())
        ]
        kinds += [{"iceberg": detection.ICEBERG, "uc": detection.DELTA}.get(scheme)]
        if is_storage_url(source) and not any(kinds):  # a prefix in a bucket may be either
            kinds += [detection.DELTA, detection.ICEBERG]
    elif Path(source).is_dir():
        with tolerate(f"list the tables in {source}", NullbayesError, OSError):
            kinds = [detection.detect_table_format(LOCAL_STORE, source)]
            if not any(kinds):
                listing = DirectoryListing(
                    LOCAL_STORE, Path(source).as_posix(), LOCAL_STORE.list_files(source), source, {}
                )
                kinds = [table.kind for table in listing.tables]
    return sorted({kind.extra for kind in kinds if kind and kind.extra})


def _reject_ducklake_catalog(database: Source) -> None:
    names = database.list_table_names()
    if "ducklake_metadata" in names and all(name.startswith("ducklake_") for name in names):
        raise SourceError(
            f"{database.label} is a DuckLake catalog, which lists tables but holds none.\n"
            "Attach it in DuckDB, and pass that connection to the Python API."
        )


def _dispatch_source(source: SourceLike, options: ReadOptions, cleanup: ExitStack) -> Source:
    if isinstance(source, str) and is_storage_url(source):
        return _open_url(parse_storage_url(source), options, cleanup)
    if lake_table := table_formats.open_object(source, options, cleanup):
        return lake_table
    if server := open_server(source, options):
        return server
    if isinstance(source, duckdb.DuckDBPyConnection):
        return DuckDBDatabase.from_connection(source, options)
    if isinstance(source, str) and source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("'-' reads standard input, but nothing is piped to it.")
        return _open_stream(cast(BufferedIOBase, sys.stdin.buffer), _STDIN, options, cleanup)
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fspath(source), options, cleanup)
    if isinstance(source, Mapping) or is_frame(source):
        return DataFrameSource(source, options)
    raise UsageError(
        f"Can't read a {type(source).__name__}. Pass a path, a URL, a DuckDB, DB-API, SQLAlchemy "
        "or ADBC connection, a lake table, a pandas, Polars or Arrow table, or a dict of tables."
    )


def _open_path(text: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    if not text:
        raise UsageError("The source is empty. Specify a file, a directory or a URL.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib fails on Excel's ~$book.xlsx)
    try:
        with limits.translate_disk_errors():
            if path.is_dir() or is_glob_pattern(path):
                source = open_directory(LOCAL_STORE, path.as_posix(), not path.is_dir(), options)
                source.files += (path,)  # so that no output is written into it
                return source
            if stat.S_ISFIFO(path.stat().st_mode) or path == _STDIN:
                with path.open("rb") as stream:
                    return _open_stream(stream, path, options, cleanup)
            if not (file := LOCAL_STORE.find_file(str(path))):
                raise SourceError(f"Can't read {path}: it is not a regular file.")
            return _open_file(file, *_read_file_head(path), options, cleanup)
    except (FileNotFoundError, NotADirectoryError) as error:
        if path.exists():  # such as a broken symbolic link in a directory
            raise SourceError(f"Can't read {error.filename}: {error.strerror}.") from error
        raise UsageError(f"No such file: {path}. Check the path.") from None
    except OSError as error:
        raise SourceError(f"Can't read {error.filename or path}: {error.strerror}.") from error


def _open_url(location: StorageUrl, options: ReadOptions, cleanup: ExitStack) -> Source:
    if location.store_type == "file":
        return _open_path(convert_url_path_to_key(location.path), options, cleanup)
    if location.store_type in ("iceberg", "uc"):
        return table_formats.open_catalog(location, options, cleanup)
    store: Store = HttpStore(location) if location.store_type == "web" else BucketStore(location)
    cleanup.callback(store.close)
    key = location.path.strip("/")
    is_directory = location.store_type != "web" and (not key or location.path.endswith("/"))
    if not is_directory and (file := store.find_file(key)):
        source = _open_file(file, file.read_head(formats.HEAD_BYTES), False, options, cleanup)
    else:
        source = open_directory(store, key, has_wildcard(key), options)
    source.label = location.label
    return source


def _open_file(
    file: StoredFile,
    head: bytes,
    is_open_in_process: bool,
    options: ReadOptions,
    cleanup: ExitStack,
) -> Source:
    if (kind := registry.find_kind_by_signature(head)) and kind.is_database:
        return kind.load_reader(file.label)(
            file.get_local_path(), head, is_open_in_process, options
        )
    if (kind := registry.find_kind_by_suffix(Path(file.name).suffix)) and kind.is_database:
        reason = "it is empty" if not head else "it may be encrypted, damaged or of another kind"
        raise SourceError(f"{file.label} is not a DuckDB or SQLite database: {reason}.")
    if detection.ICEBERG_METADATA_PATTERN.fullmatch(
        file.name
    ) and detection.is_iceberg_metadata_file(file):
        return table_formats.open_table(detection.ICEBERG, file.store, file.key, options)
    return open_data_file(file, head, options, cleanup)


def _open_stream(
    stream: BufferedIOBase, path: Path, options: ReadOptions, cleanup: ExitStack
) -> Source:
    """Copy `stream` to a temporary file, since a pipe can be read only once, and open that."""
    with limits.translate_disk_errors():
        copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nullbayes-"))) / "in"
        with copy.open("wb") as target:
            # read() would go on waiting for a full buffer before it runs a signal's handler.
            while block := stream.read1(1 << 20):
                target.write(block)
    head, _ = _read_file_head(copy)
    if (kind := registry.find_kind_by_signature(head)) and kind.is_database:
        raise UsageError("A database can't be piped in. Pass its path.")
    file = StoredFile(PipeStore(path), copy.as_posix(), copy.stat().st_size)
    source = open_data_file(file, head, options, cleanup)
    source.files += (path,)  # which may be a file that the shell opened
    return source


def _read_file_head(path: Path) -> tuple[bytes, bool]:
    """Return the file's first bytes, and whether this process already has it open."""
    file_status = path.stat()
    # Closing a second descriptor would release the POSIX locks of the caller's connection.
    for descriptor in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # the descriptor of the listing itself is already closed
            if os.path.samestat(os.fstat(int(descriptor.name)), file_status):
                return os.pread(int(descriptor.name), formats.HEAD_BYTES, 0), True
    with path.open("rb") as file:
        return file.read(formats.HEAD_BYTES), False
