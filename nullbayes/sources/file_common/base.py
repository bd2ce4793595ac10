"""The base of all file sources: one table from one or more files, read by DuckDB."""

import glob
import operator
from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import field, replace
from functools import cached_property, reduce
from itertools import count
from pathlib import Path

from sqlglot import exp

from nullbayes.core.errors import NullbayesError, SourceError, UnsafeViewError, UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Table
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine, get_row_id_column
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sql import nodes
lazy from nullbayes.sources.storage.duckdb_filesystem import RemoteFileSystem
lazy from nullbayes.sources.storage.remote import REMOTE_URL_PREFIX, RemoteStore
lazy from nullbayes.sql.relation import Relation

_MAX_CONCURRENT_DOWNLOADS = 8


@immutable
class DataFile:
    """One file of a table, with its partition values."""

    path: Path
    label: str  # the name in messages; `path` may be a temporary copy
    partitions: dict[str, str] = field(default_factory=dict)  # from paths such as year=2024/
    is_sheet: bool = False
    has_empty_rows: bool = False  # of a sheet
    remote: StoredFile | None = None  # set until the file is downloaded to `path`

    @classmethod
    def from_stored_file(
        cls, file: StoredFile, partitions: dict[str, str] | None = None
    ) -> DataFile:
        """Return the data file for `file`, without downloading it."""
        remote = None if file.store.is_local else file
        return cls(Path(file.key), file.label, partitions or {}, remote=remote)

    def ensure_local(self) -> DataFile:
        """Return this file at a local path, and download it if it is remote."""
        return (
            replace(self, path=self.remote.get_local_path(), remote=None) if self.remote else self
        )


@immutable
class FileSet:
    """The files that make up one table or one database."""

    label: str
    name: str  # of the table
    members: Sequence[DataFile]
    notes: tuple[str, ...] = ()  # on how the files were selected


class FileSource(DuckDBEngine):
    """A source of files that a private, sandboxed DuckDB database reads."""

    supports_range_reads = False  # if False, remote files are downloaded first
    has_versions = False
    _remote_filesystem: RemoteFileSystem | None = None  # lets DuckDB read remote files

    def __init__(
        self, files: FileSet, options: ReadOptions, host: FileSource | None = None
    ) -> None:
        """Open `files`. With a `host`, share its DuckDB connection, which the host closes."""
        self.label, self.name, self.members = files.label, files.name, files.members
        self.files = tuple(member.path for member in files.members if not member.remote)
        self.options, self._notes, self._shares_engine = options, files.notes, host is not None
        if host:
            vars(self).update(
                {
                    name: value
                    for name, value in vars(host).items()
                    if name in host._engine_attributes
                }
            )
        else:
            source_attributes = set(vars(self))
            super().__init__(options)
            self._temp_file_counter = count()
            self._remote_filesystem = None
            self._engine_attributes: set[str] = vars(self).keys() - source_attributes
        with nullcontext() if host else self.close_on_error():
            if not host:
                self._restrict_file_access()
            if any(
                member.remote and not self._can_read_remotely(member.remote)
                for member in files.members
            ):
                with ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as downloads:
                    self.members = list(downloads.map(DataFile.ensure_local, files.members))
                self.files = tuple(member.path for member in self.members)

    def _can_read_remotely(self, file: StoredFile) -> bool:
        return self.supports_range_reads and file.store.supports_ranges

    @cached_property
    def _remote_stores(self) -> set[RemoteStore]:
        stores = (member.remote.store for member in self.members if member.remote)
        return {store for store in stores if isinstance(store, RemoteStore)}

    @contextmanager
    def open_snapshot(self) -> Iterator[None]:
        """Raise SourceChangedError after the block if a remote file changed during it."""
        yield
        for store in self._remote_stores:
            store.check_unchanged()

    def _restrict_file_access(self) -> None:
        if not self.files:
            self._remote_filesystem = RemoteFileSystem()
            self.connection.register_filesystem(self._remote_filesystem)
            cache_directories = [str(store.cache_directory) for store in self._remote_stores]
            self.set_option(
                "allowed_directories",
                build_constant(
                    [REMOTE_URL_PREFIX, str(self.temporary_directory), *cache_directories]
                ),
            )
            # Prefetching reads all pages of a column chunk in one request.
            self.execute(
                "SET disable_parquet_prefetching = false; SET prefetch_all_parquet_files = true"
            )
        self.enable_sandbox(self.files)

    def get_duckdb_path(self, file: DataFile) -> str:
        """Return the path or URL by which the private DuckDB database reads `file`."""
        return (
            self._remote_filesystem.register_file(file.remote)
            if file.remote and self._remote_filesystem
            else str(file.path)
        )

    def translate_error(self, error: Exception) -> NullbayesError:
        """Translate a DuckDB error, including one that the remote file system caused."""
        translated = super().translate_error(error)
        if isinstance(translated, UnsafeViewError):  # which would skip the table silently
            return SourceError(str(translated))
        return (
            self._remote_filesystem.translate_error(translated)
            if self._remote_filesystem
            else translated
        )

    def list_table_names(self) -> list[str]:
        """Return the name of the only table."""
        return [self.name]

    def build_row_index(self, relation: Relation) -> exp.Expr | None:
        """Return the zero-based row index, if the table is a single file with row ids."""
        if len(self.members) > 1 or not relation.row_id:
            return None
        return nodes.build_column(relation.row_id, relation.qualifier)

    def create_temp_path(self) -> Path:
        """Return a new path in the temporary directory, which closing the source removes."""
        assert self.temporary_directory
        return self.temporary_directory / f"temp-{next(self._temp_file_counter)}"

    def create_table(self, name: str, rows: exp.Select) -> None:
        """Create or replace the table `name` in the private database from the query `rows`."""
        self.fetch_rows(
            exp.Create(this=nodes.build_table(name), kind="TABLE", expression=rows, replace=True)
        )

    def materialize_relation(
        self, table: Table, rows: exp.Select, display_origin: nodes.FromItem
    ) -> Relation:
        """Store `rows` in order in the private database, and return a relation over them.

        Args:
            table: The table's name and notes. Its columns are replaced by those of `rows`.
            rows: The query to store.
            display_origin: The FROM item for printed queries.
        """
        name = self.create_temp_path().name
        self.create_table(name, rows)
        origin = nodes.build_table(name)
        table = replace(table, columns=self.describe_columns(origin))
        return Relation(table, self.dialect, origin, get_row_id_column(table), display_origin)

    def check_shared_columns(self, names: Iterable[Set[str]]) -> None:
        """Raise an error unless a column is common to all sets in `names`, one for each file.

        Unrelated tables would otherwise be read as one table that is mostly NULL.
        """
        column_sets = list(filter(None, names))
        if len(self.members) > 1 and column_sets and not reduce(operator.and_, column_sets):
            raise (SourceError if self._shares_engine else UsageError)(
                f"No column is in all the files of {self.label}, so they are not one table.\n"
                "Pass --folder-as database, or select related files with a glob pattern."
            )

    def build_file_set_notes(self) -> tuple[str, ...]:
        """Return the notes on how the files were selected and combined."""
        note = f"Read {len(self.members):,} files as one table, matching columns by name."
        return self._notes if len(self.members) == 1 else (note, *self._notes)


def build_paths_literal(paths: Sequence[Path | str]) -> exp.Expr:
    """Return a literal for `paths`, escaped because DuckDB treats each as a glob pattern."""
    patterns = [glob.escape(str(path)) for path in paths]
    return build_constant(patterns if len(patterns) > 1 else patterns[0])


def union_by_name(parts: Sequence[exp.Expr]) -> exp.Subquery:
    """Return the UNION ALL of `parts`, with their columns matched by name."""
    union = reduce(
        lambda left, right: exp.Union(this=left, expression=right, by_name=True, distinct=False),
        parts,
    )
    return exp.Subquery(this=union)


def build_reader_call(function: str, files: exp.Expr, **settings: object) -> exp.Table:
    """Return a call of a DuckDB table function, such as `read_csv('a.csv', skip = 2)`."""
    arguments = [
        exp.EQ(this=exp.Var(this=key), expression=build_constant(value))
        for key, value in settings.items()
    ]
    return exp.Table(this=nodes.build_call(function, files, *arguments))


def build_constant(value: object) -> exp.Expr:
    """Return the SQL literal for `value`: a struct for a dict, and an array for a sequence."""
    if isinstance(value, str):
        return nodes.build_string(value)
    if isinstance(value, dict):
        pairs = [
            exp.PropertyEQ(this=nodes.build_string(key), expression=build_constant(item))
            for key, item in value.items()
        ]
        return exp.Struct(expressions=pairs)
    if isinstance(value, list | tuple):
        return exp.Array(expressions=[build_constant(item) for item in value])
    return value if isinstance(value, exp.Expr) else exp.convert(value)
