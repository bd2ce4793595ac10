"""Opens a data file, a directory or a glob pattern in any store."""

import zipfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import PurePosixPath

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.options import ReadOptions
from nullbayes.sources.file_common import compression
from nullbayes.sources.file_common.base import DataFile, FileSet, FileSource
from nullbayes.sources.files import formats
from nullbayes.sources.files.directories import DirectoryListing, DirectoryTable
from nullbayes.sources.registry import SourceKind
from nullbayes.sources.storage.base import Store, StoredFile, get_glob_root
from nullbayes.sources.table_formats.opening import open_table
lazy from nullbayes.sources.file_common.multi_table import MultiTableFileSource
lazy from nullbayes.sources.storage.zip_archive import ZipArchiveStore
lazy from nullbayes.sources.table_formats import detection


def open_data_file(
    file: StoredFile, head: bytes, options: ReadOptions, cleanup: ExitStack
) -> FileSource:
    """Open `file`, whose first bytes are `head`. An archive's close is added to `cleanup`."""
    if head.startswith(b"PK") and _is_directory_archive(file):
        cleanup.callback((archive := ZipArchiveStore(file)).close)
        source = _open_tables(archive, "", archive.list_files(""), file.label, options)
        source.files = DataFile.from_stored_file(file).path, *source.files
        return source
    name = formats.derive_table_name(
        PurePosixPath(file.label if file.store.is_local else file.key).name
    )
    files = FileSet(file.label, name or "data", [DataFile.from_stored_file(file)])
    return _create_source(formats.detect_format(file, head), files, options)


def open_directory(store: Store, key: str, is_pattern: bool, options: ReadOptions) -> FileSource:
    """Open the directory or glob pattern `key` as one table, or as a database of several.

    Raises:
        UsageError: No data file matches `key`.
    """
    label = store.format_label(key)
    if not is_pattern and (kind := detection.detect_table_format(store, key)):
        return open_table(kind, store, key, options)
    files = store.glob_files(key) if is_pattern else store.list_files(key)
    if not files and (is_pattern or not store.is_local):
        raise UsageError(f"No file matches {label}. Check the path.")
    root = get_glob_root(key) if is_pattern else "" if key == "." else key
    detection.reject_partial_tables(store, root, files, label)
    return _open_tables(store, root, files, label, options)


def _open_tables(
    store: Store, root: str, files: list[StoredFile], label: str, options: ReadOptions
) -> FileSource:
    listing = DirectoryListing(store, root, files, label, options)
    first_table, *other_tables = tables = listing.tables
    if not other_tables and first_table.error_message:
        raise SourceError(first_table.error_message.removesuffix(listing.IGNORE_TABLE_HINT))
    if not (other_tables or first_table.lake_key or first_table.kind is formats.WORKBOOK):
        assert first_table.kind
        return _create_source(
            first_table.kind,
            FileSet(label, first_table.name, first_table.members, listing.build_notes()),
            options,
        )
    note = "Read as a database, since the files are not all parts of one table."
    note = "Read as a database, as asked." if options.get("folder_as") else note
    members = [member for table in tables for member in table.members]
    file_set = FileSet(
        label, listing.name, members, (*([note] if other_tables else ()), *listing.build_notes())
    )
    openers = {
        table.name: partial(_open_directory_table, store, table, options) for table in tables
    }
    workbooks = {table.name for table in tables if table.kind is formats.WORKBOOK}
    database = MultiTableFileSource(file_set, openers, options, workbooks)
    database.has_versions = any(table.lake_key for table in tables)
    return database


def _open_directory_table(
    store: Store, table: DirectoryTable, options: ReadOptions, host: FileSource
) -> FileSource:
    if table.error_message or not table.kind:
        raise SourceError(table.error_message)
    try:
        table.kind.load_reader(table.label)
    except UsageError as error:  # a missing extra, which the other tables may not need
        raise SourceError(str(error)) from error
    if table.lake_key:
        return open_table(table.kind, store, table.lake_key, options, host)
    files = FileSet(table.label, table.name, table.members)
    # A workbook lists its empty sheets only if `table` or `query` may name them.
    return _create_source(table.kind, files, {**options, "table": None, "query": None}, host)


def _create_source(
    kind: SourceKind, files: FileSet, options: ReadOptions, host: FileSource | None = None
) -> FileSource:
    source = kind.load_reader(files.label)(files, options, host)
    assert isinstance(source, FileSource)
    return source


def _is_directory_archive(file: StoredFile) -> bool:
    """Return whether `file` is a zip archive other than a workbook or a single text file."""
    # A corrupt archive is reported when it is read as a single file.
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file.get_local_path()) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        is_text = formats.find_format_by_name(min(names, default="")) in (
            None,
            formats.TEXT,
            formats.JSON,
        )
        return not compression.is_workbook(archive) and (len(names) > 1 or not is_text)
    return False
