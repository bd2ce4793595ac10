"""Groups a directory's files into tables, and names each table.

Files are grouped in three steps. The less their names have in common, the more their columns must:
names that differ only by a date or a part number; names that differ by any number or letter, with
half their columns shared; and all files of a directory, if their columns nearly match.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from nullbayes.core.errors import SourceError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions
from nullbayes.sources.csv.file import CsvFile
from nullbayes.sources.file_common import compression
from nullbayes.sources.file_common.base import DataFile
from nullbayes.sources.files.formats import JSON, TEXT, derive_table_name
from nullbayes.sources.registry import SourceKind
from nullbayes.sources.storage.base import StoredFile

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_SEQUENCE_TOKEN = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"  # a UUID
    r"|(?<![a-z])(part|chunk|batch|shard)(-[mr])?[-_.]?\d+.*"
    r"|(?<!\d)(19|20)\d\d(([-_. ]?[TQW]?\d\d?)(?![a-z]{2}))*Z?(?!\d)"
    rf"|(?<![a-z])({_MONTHS})(?![a-z])",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]{2,}")
_MIN_COLUMN_SIMILARITY = 2 / 3  # of two files' columns, if their names have nothing in common

type ColumnNameSet = frozenset[str]


_HEAD_BYTES = 1 << 15

_logger = logging.getLogger(__name__)


@immutable
class DirectoryFile:
    """A data file in a directory source."""

    file: StoredFile
    path_segments: tuple[str, ...]  # the directories between the source and the file
    kind: SourceKind

    @cached_property
    def directories(self) -> tuple[str, ...]:
        """The path segments that are not partitions."""
        return tuple(segment for segment in self.path_segments if not _is_partition(segment))

    @property
    def partitions(self) -> dict[str, str]:
        """The partition values in the path, by key. NULL is an empty string."""
        pairs = (segment.split("=") for segment in self.path_segments if _is_partition(segment))
        return {
            unquote(key): "" if value == _NULL_PARTITION else unquote(value) for key, value in pairs
        }

    @cached_property
    def series_key(self) -> tuple[str, ...]:
        """The path without dates, part numbers and UUIDs."""
        segments = (*self.directories, derive_table_name(self.file.name))
        return tuple(
            filter(None, (_SEQUENCE_TOKEN.sub("", segment).strip("-_. ") for segment in segments))
        )

    @property
    def name_words(self) -> tuple[str, ...]:
        """The words of each segment of `series_key`."""
        return tuple(
            filter(None, ("_".join(_WORD.findall(segment)) for segment in self.series_key))
        )


@dataclass
class FileGroup:
    """Files that are parts of one table."""

    members: list[DirectoryFile]
    read_column_names: Callable[[DirectoryFile], ColumnNameSet] = field(repr=False)

    @cached_property
    def columns(self) -> ColumnNameSet:
        """The lowercase column names of the first and last members."""
        first, *others = self.members
        return self.read_column_names(first).union(*map(self.read_column_names, others[-1:]))

    @property
    def directories(self) -> tuple[str, ...]:
        """The directories that all members' paths start with."""
        return _find_common_prefix([member.directories for member in self.members])

    def merge_group(self, other: FileGroup) -> None:
        """Add the members and columns of `other` to this group."""
        self.columns |= other.columns
        self.members += other.members


def group_by_series(
    members: Iterable[DirectoryFile], read_column_names: Callable[[DirectoryFile], ColumnNameSet]
) -> list[FileGroup]:
    """Group the files of one format whose paths differ only by dates and part numbers."""
    members_by_series = defaultdict(list)
    for member in members:
        members_by_series[member.kind.name, member.series_key].append(member)
    return [
        FileGroup(group_members, read_column_names) for group_members in members_by_series.values()
    ]


def group_by_entry(
    members: Iterable[DirectoryFile], read_column_names: Callable[[DirectoryFile], ColumnNameSet]
) -> list[FileGroup]:
    """Return one group for each top-level file or subdirectory, regardless of columns."""
    members_by_entry = defaultdict(list)
    for member in members:
        members_by_entry[member.kind.name, member.path_segments[:1] or member.file.name].append(
            member
        )
    return [
        FileGroup(group_members, read_column_names) for group_members in members_by_entry.values()
    ]


def merge_groups(series: Sequence[FileGroup]) -> list[FileGroup]:
    """Merge the groups in `series` that have similar names and columns."""
    groups_by_name: dict[object, list[FileGroup]] = defaultdict(list)
    for group in series:
        first = group.members[0]
        # orders2 beside orders is another version of it, unless the directory is one table.
        has_plain_name = first.name_words == tuple(
            re.sub(r"\W+", "_", segment) for segment in first.series_key
        )
        same_name_groups = groups_by_name[
            first.kind.name, first.name_words, has_plain_name and bool(first.name_words)
        ]
        if target := next(
            (other for other in same_name_groups if has_column_overlap(group, other)), None
        ):
            target.merge_group(group)
        else:
            same_name_groups.append(group)
    groups = [group for same_name_groups in groups_by_name.values() for group in same_name_groups]
    for depth in range(max((len(group.directories) for group in groups), default=0), -1, -1):
        groups_by_directory = defaultdict(list)
        for group in groups:
            directories = group.directories
            groups_by_directory[
                directories[:depth] if len(directories) >= depth else id(group)
            ].append(group)
        groups = [
            group
            for siblings in groups_by_directory.values()
            for group in _merge_if_similar(siblings)
        ]
    return groups


def has_column_overlap(left: FileGroup, right: FileGroup) -> bool:
    """Return whether the groups share at least half the columns of the narrower one."""
    return 2 * len(left.columns & right.columns) >= min(len(left.columns), len(right.columns))


def derive_table_names(groups: Sequence[FileGroup], default_name: str) -> list[str]:
    """Name each group after the directory that only it occupies, or else after its files."""
    if len(groups) <= 1:
        return [default_name] * len(groups)
    directory_paths = [group.directories for group in groups]
    # A prefix of all paths, such as an archive's root directory, is not part of any name.
    common_depth = len(_find_common_prefix(directory_paths))
    group_counts = Counter(
        path[:depth] for path in directory_paths for depth in range(len(path) + 1)
    )
    names = []
    for group, path in zip(groups, directory_paths, strict=True):
        first, segments = group.members[0], path[common_depth:]
        if group_counts[path] > 1 and len(group.members) == 1:
            segments += (derive_table_name(first.file.name),)
        elif (
            group_counts[path] > 1
            and len({member.name_words[-1:] for member in group.members}) == 1
        ):
            segments += tuple(word for word in first.name_words[-1:] if word not in path)
        names.append(".".join(segments) or default_name)
    return names


def _merge_if_similar(groups: list[FileGroup]) -> list[FileGroup]:
    if len(groups) == 1 or len({group.members[0].kind.name for group in groups}) > 1:
        return groups
    widest = max(groups, key=lambda group: len(group.columns))
    # Files in and beside partition directories, such as year=2024, belong to one table.
    is_partitioned = any(group.members[0].partitions for group in groups)
    if not all(
        (has_column_overlap if is_partitioned else _has_similar_columns)(group, widest)
        for group in groups
    ):
        return groups
    for group in groups:
        if group is not widest:
            widest.merge_group(group)
    return [widest]


def _has_similar_columns(group: FileGroup, widest: FileGroup) -> bool:
    if not group.columns:
        return True
    noun = derive_table_name(group.members[0].file.name).lower().removesuffix("s")
    if {f"{noun}_id", f"{noun}id"} & (widest.columns - group.columns):
        return False  # albums(id, name, artist_id) is not a part of artists(id, name)
    return len(group.columns & widest.columns) >= _MIN_COLUMN_SIMILARITY * len(
        group.columns | widest.columns
    )


def _find_common_prefix(paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    levels = map(set, zip(*paths, strict=False))
    return tuple(level.pop() for level in takewhile(lambda level: len(level) == 1, levels))


def _is_partition(directory: str) -> bool:
    return directory.count("=") == 1 and not directory.startswith("=")


class HeaderReader:
    """Reads column names, and caches them for text files with the same header line."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._names_by_first_line: dict[bytes, frozenset[str]] = {}

    def read_column_names(self, file: StoredFile, kind: SourceKind) -> frozenset[str]:
        """Return the lowercase column names, or none on an error, which a full read reports."""
        try:
            if kind is TEXT:
                return self._parse_csv_header(_read_head(file))
            if kind is JSON:
                keys = re.findall(r'"([^"\\]+)"\s*:', _read_head(file).decode(errors="replace"))
                return frozenset(map(str.lower, keys))
            reader = kind.load_reader(file.label)
            return frozenset(map(str.lower, reader.read_column_names(file)))  # type: ignore[attr-defined]
        except SourceError as error:
            _logger.debug("Could not read the column names of %s: %s", file.label, error)
            return frozenset()

    def _parse_csv_header(self, head: bytes) -> frozenset[str]:
        first_line = head.partition(b"\n")[0]
        if first_line in self._names_by_first_line:
            return self._names_by_first_line[first_line]
        with TemporaryDirectory(prefix="nullbayes-") as directory:
            temp_paths = (Path(directory, str(number)) for number in count())
            (copy := next(temp_paths)).write_bytes(head)
            names = CsvFile(DataFile(copy, ""), self._options, temp_paths.__next__).lower_names
        if all(
            name.encode() in first_line.lower() for name in names
        ):  # the line is a header, not a title
            self._names_by_first_line[first_line] = names
        return names


def _read_head(file: StoredFile) -> bytes:
    """Return the file's first bytes, cut at a line break unless they may be UTF-16."""
    if file.name.lower().endswith(compression.COMPRESSION_SUFFIXES):
        with compression.open_decompressed(DataFile(file.get_local_path(), file.label)) as stream:
            head = stream.read(_HEAD_BYTES)
    else:
        head = file.read_head(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES or b"\0" in head:
        return head
    return head.rpartition(b"\n")[0] or head
