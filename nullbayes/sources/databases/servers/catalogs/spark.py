"""The tables of a classic or Connect Spark session, and caller-owned Spark DataFrames."""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.logger import PySparkLogger
from sqlglot import exp

from nullbayes.core.declarations import TableDeclarations
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import log_query, tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources.base import Row
from nullbayes.sources.databases.declarations import build_declarations
from nullbayes.sources.databases.servers.server import (
    CatalogEntry,
    InvalidQueryError,
    ServerSource,
    batch_rows,
    classify_type,
    enforce_timeout,
    select_from,
)
from nullbayes.sql import nodes
from nullbayes.sql.dialects import SPARK

_KIND_PATTERNS = frozendict(
    {
        ColumnKind.BOOLEAN: "boolean",
        ColumnKind.INTEGER: "(tiny|small|big)?int",
        ColumnKind.DECIMAL: r"decimal\(.*",
        ColumnKind.FLOAT: "float|double",
        ColumnKind.TEXT: r"string( collate .*)?|(var)?char\(.*",
        ColumnKind.DATE: "date",
        ColumnKind.TIMESTAMP: "timestamp(_ntz)?",
    }
)
# PySpark prints a failed query's whole stack here, even when the error is handled.
_ERROR_LOG = PySparkLogger.getLogger("SQLQueryContextLogger")


class SparkSource(ServerSource):
    """The tables and temporary views in the catalog of a Spark session."""

    dialect = SPARK

    def __init__(self, session: Any, label: str, options: ReadOptions) -> None:
        super().__init__(label, options)
        self.session = session
        self._tag = f"nullbayes-{uuid.uuid4().hex}"
        self._fields_by_query: dict[str, Any] = {}  # the schemas that `describe_columns` fetched

    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the tables and views that the server's catalog lists."""
        self.default_schema = self.fetch_sql("SELECT current_schema()")[0][0]
        entries = set()
        for schema in self.list_schemas():
            listing = self.fetch_sql(
                f"SHOW TABLES IN {self.dialect.render(nodes.build_identifier(schema))}"
            )
            entries |= {
                CatalogEntry("" if is_temporary else schema, name)
                for _, name, is_temporary in listing
            }
        # A temporary view hides the table of the same name.
        return [
            entry
            for entry in entries
            if entry.schema != self.default_schema or CatalogEntry("", entry.name) not in entries
        ]

    def list_schemas(self) -> list[str]:
        """Return the schemas of the current catalog, except information_schema."""
        names = (name.strip("`") for (name,) in self.fetch_sql("SHOW NAMESPACES"))
        return [name for name in names if name != "information_schema"]

    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""
        origin = self.build_origin(entry)
        columns = tuple(self.describe_columns(select_from(origin)))
        with self.guard_job():
            is_view = self.session.catalog.getTable(self.dialect.render(origin)).tableType == "VIEW"
        return Table(name, columns, is_view)

    def get_declarations(self, name: str) -> TableDeclarations:
        """Return the comments and defaults that came with the table's schema."""
        query = select_from(self.build_origin(self._catalog[name]))
        if (sql := self.dialect.render(query)) not in self._fields_by_query:
            self.describe_columns(query)
        return build_declarations(
            (field.name, field.metadata.get("comment"), field.metadata.get("CURRENT_DEFAULT"), None)
            for field in self._fields_by_query[sql]
        )

    def fetch_view_sql(self, entry: CatalogEntry) -> str | None:
        """Return the SQL of `entry`, or None if it is not a view that the user may inspect."""
        rows = self.fetch_sql(f"DESCRIBE EXTENDED {self.dialect.render(self.build_origin(entry))}")
        return next((text for name, text, _ in rows if name == "View Text"), None)

    def describe_columns(self, query: exp.Select) -> Sequence[Column]:
        """Return the columns of the result of `query`, without reading its rows."""
        sql = self.dialect.render(query)
        with log_query(sql), self.guard_job():
            fields = self._fields_by_query[sql] = self.build_dataframe(sql).schema.fields
        columns = []
        for name, type_ in ((field.name, field.dataType.simpleString()) for field in fields):
            kind = classify_type(type_, _KIND_PATTERNS)
            is_collated = kind is ColumnKind.TEXT and " " in type_  # as in "string collate X"
            columns.append(Column(name, type_, kind, collated=is_collated))
        return columns

    def build_dataframe(self, sql: str) -> Any:
        """Return the lazy DataFrame for `sql`."""
        return self.session.sql(sql)

    def iter_batches(self, query: exp.Expr) -> Iterator[Sequence[Row]]:
        """Run `query` and yield its rows in batches."""
        sql = self.dialect.render(query)
        with log_query(sql), self.guard_job():
            frame = self.build_dataframe(sql)
            zoned_indexes = {i for i, (_, type_) in enumerate(frame.dtypes) if type_ == "timestamp"}
            rows = frame.toLocalIterator()
            yield from batch_rows(
                _convert_row_to_utc(row, zoned_indexes) if zoned_indexes else tuple(row)
                for row in rows
            )

    def close(self) -> None:
        """Do nothing, since the caller owns the session."""

    def fetch_sql(self, sql: str) -> list[Row]:
        """Run an internal statement and return its rows."""
        with log_query(sql), self.guard_job():
            return [tuple(row) for row in self.session.sql(sql).collect()]

    @contextmanager
    def guard_job(self) -> Iterator[None]:
        """Tag the block's jobs, cancel them on timeout or Ctrl-C, and convert Spark errors.

        Spark has no statement timeout, and a job continues after its client exits.
        """
        self.session.addTag(self._tag)
        _ERROR_LOG.addFilter(_reject_log_record)
        try:
            with enforce_timeout(self.resolve_statement_timeout(), self._cancel_jobs):
                yield
        except KeyboardInterrupt, GeneratorExit:
            self._cancel_jobs()
            raise
        except AnalysisException as error:
            raise InvalidQueryError(extract_error_reason(error)) from None
        except Exception as error:
            if not type(error).__module__.startswith(("pyspark", "py4j", "grpc")):
                raise
            raise SourceError(extract_error_reason(error)) from None
        finally:
            _ERROR_LOG.removeFilter(_reject_log_record)
            self.session.removeTag(self._tag)

    def _cancel_jobs(self) -> None:
        with tolerate("cancel the Spark jobs", Exception):  # the job or session may have ended
            self.session.interruptTag(self._tag)


class SparkDataFrameSource(SparkSource):
    """One DataFrame, passed to each query as a parameter so that the catalog is unchanged."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__(frame.sparkSession, "Spark DataFrame", options)
        self._frame = frame

    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the only table, which is called `data`."""
        return [CatalogEntry("", "data")]

    def fetch_table_schema(self, name: str, entry: CatalogEntry) -> Table:
        """Return the columns and keys of `entry`, as a table called `name`."""
        return Table(name, tuple(self.describe_columns(select_from(self.build_origin(entry)))))

    def fetch_view_sql(self, entry: CatalogEntry) -> str | None:
        """Return None, since a DataFrame has no SQL definition."""
        return None

    def build_dataframe(self, sql: str) -> Any:
        """Return the lazy DataFrame for `sql`, in which the table `data` is the caller's frame."""
        text = sql.replace("{", "{{").replace("}", "}}")
        template = f"WITH data AS (SELECT * FROM {{frame}}) SELECT * FROM ({text})"
        return self.session.sql(template, frame=self._frame)


def wrap_spark_object(source: Any, options: ReadOptions) -> SparkSource:
    """Return a source for a SparkSession or a Spark DataFrame.

    Raises:
        UsageError: `source` is another PySpark object.
    """
    if hasattr(type(source), "sparkSession"):
        return SparkDataFrameSource(source, options)
    if hasattr(type(source), "catalog"):
        return SparkSource(source, "SparkSession", options)
    raise UsageError(f"Can't read a {type(source).__name__}. Pass a SparkSession or a DataFrame.")


def _reject_log_record(_: object) -> bool:
    return False


def _convert_row_to_utc(row: Row, zoned_indexes: set[int]) -> Row:
    """Convert the naive local timestamps that PySpark returns at `zoned_indexes` to UTC."""
    return tuple(
        value.astimezone(UTC) if value and i in zoned_indexes else value
        for i, value in enumerate(row)
    )


def extract_error_reason(error: Exception) -> str:
    """Return the message of a Spark or gRPC error without its plan, stack trace and codes."""
    details = re.search(r'details = "(.*)"', str(error))
    first_line = details[1] if details else str(error).strip().partition("\n")[0]
    return re.sub(r"^(\([\w.$]+\) )?(\[[\w.]+\] )?| SQLSTATE.*", "", first_line)
