"""Reads Arrow IPC, Feather and ORC files, and passes them to DuckDB as record batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from sqlglot import exp
lazy from pyarrow import feather, orc

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources import limits
from nullbayes.sources.arrow_types import cast_column, get_supported_type
from nullbayes.sources.column_names import deduplicate_names
from nullbayes.sources.file_common.base import FileSource
from nullbayes.sources.file_common.partitions import HivePartitions
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

_FILE_INDEX_COLUMN = "nullbayes_file"  # the index of each row's file


class ArrowSource(FileSource):
    """A source of one table that is stored in Arrow IPC or Feather files."""

    format_name = "Arrow"
    read_error_types: tuple[type[Exception], ...] = (pa.ArrowException, OSError, UnicodeError)
    _stream_error: SourceError | None = (
        None  # raised inside a stream, where DuckDB rewrites messages
    )

    @classmethod
    def read_column_names(cls, file: StoredFile) -> list[str]:
        """Return the column names of `file` without reading its rows."""
        with cls.translate_read_errors(file.label):
            return list(cls.read_schema_and_batches(file.get_local_path())[0].names)

    @classmethod
    def read_schema_and_batches(cls, path: Path) -> tuple[Any, Iterator[Any]]:
        """Return the file's Arrow schema and an iterator over its record batches."""
        with path.open("rb") as stream:
            signature = stream.read(4)
        if signature == b"FEA1":
            table = feather.read_table(path)
            return table.schema, iter(table.to_batches())

        def iter_batches() -> Iterator[Any]:  # reopens the file, to bound the open descriptors
            with pa.OSFile(str(path)) as file:
                if signature == b"ARRO":
                    file_reader = pa.ipc.open_file(file)
                    yield from map(file_reader.get_batch, range(file_reader.num_record_batches))
                else:
                    yield from pa.ipc.open_stream(file)

        with pa.OSFile(str(path)) as file:
            reader = (pa.ipc.open_file if signature == b"ARRO" else pa.ipc.open_stream)(file)
            return reader.schema, iter_batches()

    @classmethod
    @contextmanager
    def translate_read_errors(cls, label: str) -> Iterator[None]:
        """Raise the reader's errors as a SourceError that names the file `label`."""
        try:
            yield
        except cls.read_error_types as error:
            reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
            raise SourceError(
                f"{label} is truncated, corrupt or not in {cls.format_name} format ({reason})."
            ) from error

    def open_batches(self, path: Path) -> tuple[Any, Iterator[Any]]:
        """Return the file's schema and record batches. A subclass can apply read options here."""
        return self.read_schema_and_batches(path)

    def describe_table(self, name: str) -> Relation:
        """Load the table, and return its relation."""
        return self.loaded_relation

    @cached_property
    def loaded_relation(self) -> Relation:
        """The relation over the rows, which are loaded into DuckDB on first access."""
        # DuckDB has no table function for these files, so printed queries use the table's name.
        table = Table(self.name, (), notes=self.build_file_set_notes())
        return self.materialize_relation(
            table, self._build_scan_query(), nodes.build_table(self.name)
        )

    def get_streaming_relation(self) -> Relation | None:
        """Return a relation that streams the batches, and so supports only one query."""
        origin = exp.Subquery(this=self._build_scan_query())
        table = Table(self.name, self.describe_columns(origin), notes=self.build_file_set_notes())
        return Relation(table, self.dialect, origin)

    def _build_scan_query(self) -> exp.Select:
        """Return a single-use query over all files, with their columns matched by name."""
        schemas, streams = [], []
        for file in self.members:
            with self.translate_read_errors(file.label):
                schema, batches = self.open_batches(file.path)
            schemas.append(schema)
            streams.append(batches)
        names = [[name.lower() for name in deduplicate_names(schema.names)] for schema in schemas]
        self.check_shared_columns(map(set, names))
        unified_schema = self._unify_schemas(schemas)
        limits.check_column_count(len(unified_schema), self.label)
        file_columns = [Column(name, "VARCHAR", ColumnKind.TEXT) for name in unified_schema.names]
        partitions = HivePartitions(self.members, list(map(set, names)), file_columns)
        indexed_schema = unified_schema.append(pa.field(_FILE_INDEX_COLUMN, pa.int32()))

        def iter_conformed_batches() -> Iterator[Any]:
            try:
                for file_index, file in enumerate(self.members):
                    with self.translate_read_errors(file.label):
                        for batch in streams[file_index]:
                            yield _conform_batch(
                                batch, names[file_index], indexed_schema, file_index
                            )
            except SourceError as error:
                self._stream_error = error
                raise

        name = self.create_temp_path().name
        with self.translate_errors():
            self.connection.register(
                name, pa.RecordBatchReader.from_batches(indexed_schema, iter_conformed_batches())
            )
        if partitions.types:
            file_columns = list(self.describe_columns(nodes.build_table(name)))
            partitions = HivePartitions(self.members, list(map(set, names)), file_columns)
        items = partitions.build_projections(self.members, nodes.build_column(_FILE_INDEX_COLUMN))
        items[0].set("except_", [nodes.build_column(_FILE_INDEX_COLUMN)])
        return nodes.build_select(items, nodes.build_table(name))

    def _unify_schemas(self, schemas: list[Any]) -> Any:
        types: dict[str, tuple[str, Any]] = {}
        for schema in schemas:
            for name, type_ in zip(deduplicate_names(schema.names), schema.types, strict=True):
                first_name, common_type = types.get(name.lower(), (name, pa.null()))
                types[name.lower()] = (
                    first_name,
                    _find_common_type(common_type, _normalize_type(type_)),
                )
        if not types:
            raise SourceError(f"{self.label} has no columns.")
        return pa.schema(
            [(name, pa.string() if type_ == pa.null() else type_) for name, type_ in types.values()]
        )

    def translate_error(self, error: Exception) -> NullbayesError:
        """Return the error that the batch stream raised, if any, or else translate `error`."""
        stream_error, self._stream_error = self._stream_error, None
        return stream_error or super().translate_error(error)


class OrcSource(ArrowSource):
    """A source of one table that is stored in ORC files."""

    format_name = "ORC"

    @classmethod
    def read_schema_and_batches(cls, path: Path) -> tuple[Any, Iterator[Any]]:
        """Return the file's Arrow schema and an iterator over its stripes.

        Raises:
            SourceError: The file belongs to a transactional Hive table.
        """

        def iter_stripes() -> Iterator[Any]:
            file = orc.ORCFile(str(path))
            yield from map(file.read_stripe, range(file.nstripes))

        schema = orc.ORCFile(str(path)).schema
        if schema.names[:2] == ["operation", "originalTransaction"]:
            raise SourceError(
                f"{path.name} is part of a transactional Hive table, whose files also hold "
                "deleted rows.\nRead it through Trino or Spark."
            )
        return schema, iter_stripes()


def _normalize_type(type_: Any) -> Any:
    """Return a type that DuckDB reads, and whose NULLs are all in one validity bitmap."""
    if pa.types.is_dictionary(type_):
        return _normalize_type(type_.value_type)
    return type_ if type_ == pa.null() else get_supported_type(type_)


def _find_common_type(left_type: Any, right_type: Any) -> Any:
    if left_type in (right_type, pa.null()):
        return right_type
    try:
        schemas = [pa.schema([("", type_)]) for type_ in (left_type, right_type)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _conform_batch(batch: Any, names: list[str], schema: Any, file_index: int) -> Any:
    columns_by_name = dict(zip(names, batch.columns, strict=True))
    columns_by_name[_FILE_INDEX_COLUMN] = pa.repeat(pa.scalar(file_index, pa.int32()), len(batch))
    columns = [
        pa.nulls(len(batch), type_)
        if (column := columns_by_name.get(name.lower())) is None
        else cast_column(column, type_)
        for name, type_ in zip(schema.names, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
