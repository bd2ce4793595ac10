"""Lists the tables in a directory, or among the files that a glob pattern matches.

Each file is read, reported as an error, or named in a note. Only the metadata files of other
programs are skipped silently.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.formatting import format_list
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions
from nullbayes.sources.file_common.base import DataFile
from nullbayes.sources.files import formats, grouping
from nullbayes.sources.registry import SourceKind
from nullbayes.sources.storage.base import Store, StoredFile, compile_glob, has_wildcard, join_keys
lazy from nullbayes.sources.files.grouping import DirectoryFile, FileGroup, HeaderReader
lazy from nullbayes.sources.table_formats import detection

_METADATA_FILE = re.compile(
    r"(^|/)(~\$|\.(?!.*=)|__MACOSX/|_(SUCCESS|started_|committed_|(common_)?metadata$))"
    r"|(^|/)(thumbs\.db|desktop\.ini|nullbayes\.toml)$|\.crc$|_\$folder\$$"
    r"|\.history\.sqlite(-\w+)?$",
    re.IGNORECASE,
)
_HIDDEN_PATH = re.compile(r"(^|/)_[^/=]*(/|$)")  # Spark and Hive hide uncommitted output this way
_DOCUMENT_FILE = re.compile(
    r"(^|/)((readme|licen[cs]e|copying|notice|changelog|citation|notes|makefile|manifest"
    r"|requirements|md5sums?|sha\d+sums?)(\.(txt|text))?|(datapackage|dataset-metadata)\.json)$"
    r"|\.(md|rst|pdf|html?|docx?|rtf|pptx?|png|jpe?g|gif|svg|py|r|rmd|sh|sql|ipynb|toml|ya?ml|ini"
    r"|cfg|xml|lock|prom|do|sps|sas|sas7bcat|md5|sha\d+)$",
    re.IGNORECASE,
)


@immutable
class DirectoryTable:
    """A table in a directory: a group of files, a workbook, a lake table or an unreadable file."""

    name: str
    label: str
    kind: SourceKind | None
    members: Sequence[DataFile]
    lake_key: str | None = None  # the key of its directory, if it is a Delta or Iceberg table
    error_message: str | None = None  # why it can't be read


class DirectoryListing:
    """Groups the `files` under `root` into `tables`.

    Raises:
        UsageError: There is no data file, or `--folder-as table` meets several formats.
    """

    IGNORE_TABLE_HINT = "\nTo skip it, use --ignore-table."

    def __init__(
        self, store: Store, root: str, files: Sequence[StoredFile], label: str, options: ReadOptions
    ) -> None:
        self._store, self._root, self._label, self._options = store, root, label, options
        self.name = (
            formats.derive_table_name(store.to_absolute_key(root) or store.format_label(""))
            or "data"
        )
        self._skipped_paths: dict[str, list[str]] = defaultdict(list)
        self._header_reader = HeaderReader(options)
        self._standalone_tables: list[DirectoryTable] = []  # never grouped with other files
        self._root_prefix_length = len(join_keys(root, "_")) - 1
        members = self._collect_members(sorted(files, key=lambda file: file.key.split("/")))
        self.tables = self._name_tables(self._group_members(members))
        if not self.tables:
            notes = "".join(f"\n{note}" for note in self.build_notes())
            raise UsageError(f"{label} contains no data file. Specify the file to read.{notes}")

    def build_notes(self) -> tuple[str, ...]:
        """Return a note for each reason for which files were skipped."""
        return tuple(
            f"Left out {reason}: {format_list(names, 4)}."
            for reason, names in self._skipped_paths.items()
        )

    def _get_relative_path(self, file: StoredFile) -> str:
        return file.key[self._root_prefix_length :]

    def _collect_members(self, files: Sequence[StoredFile]) -> list[DirectoryFile]:
        lakes = detection.find_lake_tables([self._get_relative_path(file) for file in files])
        files_by_lake = defaultdict(list)
        members = []
        for file in files:
            path = self._get_relative_path(file)
            if lake := next((lake for lake in lakes if path.startswith(f"{lake}/")), None):
                files_by_lake[lake].append(DataFile.from_stored_file(file))
            elif _METADATA_FILE.search(path):
                continue
            elif _HIDDEN_PATH.search(path):
                self._skipped_paths["what is hidden by a _ before its name"].append(path)
            elif _DOCUMENT_FILE.search(path):
                self._skipped_paths["what is no table"].append(path)
            elif kind := self._detect_kind(file):
                members.append(DirectoryFile(file, tuple(path.split("/")[:-1]), kind))
        for lake, kind in lakes.items():
            key, name = join_keys(self._root, lake), lake.replace("/", ".")
            label = self._store.format_label(key)
            error_message = None if kind else detection.format_unsupported_table_message(label)
            self._standalone_tables.append(
                DirectoryTable(name, label, kind, files_by_lake[lake], key, error_message)
            )
        return members

    def _detect_kind(self, file: StoredFile) -> SourceKind | None:
        """Return the format of a file to group, or None for a skipped or standalone file."""
        path = self._get_relative_path(file)
        kind = formats.find_format_by_name(file.name)
        error_message = None
        if not file.size and kind in (None, formats.TEXT, formats.JSON):
            self._skipped_paths["what is empty"].append(path)
            return None
        try:
            kind = kind or formats.detect_format(file, file.read_head(formats.HEAD_BYTES))
            if kind is formats.TEXT and _has_unknown_suffix(file) and _is_binary(file):
                raise SourceError(f"{file.label} is not in a supported format.")
            if file.name.lower().endswith(".xls"):
                kind = formats.detect_format(file, file.read_head(formats.HEAD_BYTES))
        except SourceError as error:
            kind, error_message = None, f"{error}{self.IGNORE_TABLE_HINT}"
        if kind and kind.is_database:
            self._skipped_paths["what is a database of its own"].append(path)
        elif kind in (None, formats.WORKBOOK):
            name = ".".join([*path.split("/")[:-1], formats.derive_table_name(file.name)])
            members = [DataFile.from_stored_file(file)]
            self._standalone_tables.append(
                DirectoryTable(name, file.label, kind, members, error_message=error_message)
            )
        else:
            return kind
        return None

    def _group_members(self, members: Sequence[DirectoryFile]) -> list[FileGroup]:
        def read_column_names(member: DirectoryFile) -> frozenset[str]:
            return self._header_reader.read_column_names(member.file, member.kind)

        folder_as = self._options.get("folder_as")
        if folder_as == "database":
            return grouping.group_by_entry(members, read_column_names)
        if folder_as == "table":
            self._check_single_format(members)
            return [FileGroup(list(members), read_column_names)] if members else []
        groups = grouping.group_by_series(members, read_column_names)
        prose_groups = [other for other in groups if all(map(_is_possibly_prose, other.members))]
        table_groups = [
            other for other in groups if not all(map(_is_possibly_prose, other.members))
        ]
        for group in prose_groups if table_groups or self._standalone_tables else ():
            if len(group.columns) < 2 and not any(
                group.columns & other.columns for other in table_groups
            ):
                self._skipped_paths["what is no table"] += [
                    self._get_relative_path(member.file) for member in group.members
                ]
                groups.remove(group)
        return grouping.merge_groups(groups)

    def _check_single_format(self, members: Sequence[DirectoryFile]) -> None:
        kinds = sorted({member.kind.name for member in members})
        if error_message := next(
            (table.error_message for table in self._standalone_tables if table.error_message), None
        ):
            raise SourceError(error_message.removesuffix(self.IGNORE_TABLE_HINT))
        if len(kinds) + len(self._standalone_tables) > 1:
            kinds += sorted({table.kind.name for table in self._standalone_tables if table.kind})
            raise UsageError(
                f"Invalid --folder-as table: {self._label} contains {format_list(kinds)} files. "
                "Select one format with a quoted pattern, such as 'directory/**/*.parquet'."
            )

    def _name_tables(self, groups: Sequence[FileGroup]) -> list[DirectoryTable]:
        # A standalone table in the directory must not change the name of the only group.
        names = grouping.derive_table_names(groups, self.name)
        if len(groups) == 1 and self._standalone_tables and len(groups[0].members) == 1:
            names = [formats.derive_table_name(groups[0].members[0].file.name)]
        if len(groups) == 1 and self._standalone_tables and groups[0].directories:
            names = [".".join(groups[0].directories)]
        tables = [*map(self._build_table, names, groups, strict=True), *self._standalone_tables]
        name_counts = Counter(table.name.lower() for table in tables)
        tables_by_name = {}
        for table in tables:
            name = table.name
            if name_counts[name.lower()] > 1:  # such as orders.csv beside orders.parquet
                name = re.sub(
                    r"\W+", "_", table.members[0].path.as_posix()[self._root_prefix_length :]
                )
            while name.lower() in tables_by_name:
                name += "_1"
            tables_by_name[name.lower()] = replace(table, name=name)
        return [tables_by_name[key] for key in sorted(tables_by_name)]

    def _build_table(self, name: str, group: FileGroup) -> DirectoryTable:
        members = sorted(group.members, key=lambda member: member.file.key.split("/"))
        label = members[0].file.label if len(members) == 1 else self._label
        if len(members) > 1 and group.directories and not members[0].partitions:
            label = self._store.format_label(join_keys(self._root, *group.directories))
        files = [DataFile.from_stored_file(member.file, member.partitions) for member in members]
        return DirectoryTable(name, label, members[0].kind, files)


def is_glob_pattern(path: Path) -> bool:
    """Return whether `path` has a wildcard and is not an existing file, such as r[1].csv."""
    return has_wildcard(str(path)) and not path.exists()


def is_inside_source(output: Path, source: Path) -> bool:
    """Return whether a file at `output` would be read as part of the directory or pattern."""
    if (kind := formats.find_format_by_name(output.name)) and kind.is_database:
        return False
    with suppress(OSError, ValueError):  # relative_to() raises for a path outside `source`
        if source.is_dir():
            path = output.resolve().relative_to(source.resolve()).as_posix()
            return not any(
                pattern.search(path) for pattern in (_METADATA_FILE, _HIDDEN_PATH, _DOCUMENT_FILE)
            )
        if is_glob_pattern(source) and not _DOCUMENT_FILE.search(output.name):
            return bool(
                compile_glob(source.resolve().as_posix()).match(output.resolve().as_posix())
            )
    return False


def _has_unknown_suffix(file: StoredFile) -> bool:
    return not formats.find_format_by_name(file.name)


def _is_possibly_prose(member: DirectoryFile) -> bool:
    return member.kind is formats.TEXT and _has_unknown_suffix(member.file)


def _is_binary(file: StoredFile) -> bool:
    if formats.strip_compression_suffix(file.name) != PurePosixPath(file.name):
        return False
    head = file.read_head(formats.HEAD_BYTES)
    return bool(re.search(rb"[\0\x02-\x08]", head)) and head[:2] not in (b"\xff\xfe", b"\xfe\xff")
