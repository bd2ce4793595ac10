"""The kinds of source: how each is recognized, its reader, and the extra that it needs."""

import re
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
lazy from nullbayes.sources.base import Source


@immutable
class SourceKind:
    """A file format or a database engine that nullbayes reads."""

    name: str
    reader_path: str  # `module:name` below this package; imported only when a source needs it
    schemes: tuple[str, ...] = ()
    signature: bytes = b""  # a regular expression for a file's first bytes
    suffixes: tuple[str, ...] = ()
    is_database: bool = False  # a database file, which cannot be piped or combined with others
    dialect: str = "duckdb"
    extra: str | None = None
    password_variable: str | None = None

    def load_reader(self, label: str) -> Callable[..., Source]:
        """Import and return the callable that opens this kind. Errors name the source `label`."""
        return self.import_attribute(self.reader_path.partition(":")[2], label)

    def import_attribute(self, name: str, label: str) -> Callable[..., Any]:
        """Import the reader's module, and return its function or class `name`.

        Raises:
            UsageError: The extra that the source `label` needs is not installed.
        """
        module = self.reader_path.partition(":")[0]
        try:
            with warnings.catch_warnings(action="ignore"):  # drivers warn about unused features
                reader: Callable[..., Any] = getattr(
                    import_module(f"nullbayes.sources.{module}"), name
                )
        except ImportError as error:
            if not self.extra:
                raise
            raise UsageError(
                f"Reading {label} needs a driver that is not installed.\n"
                f'Install it with: pip install "nullbayes[{self.extra}]"'
            ) from error
        return reader


SOURCE_KINDS = (
    SourceKind(
        "DuckDB",
        "databases.duckdb.database:open_file",
        signature=rb".{8}DUCK.{0,7}\0",
        suffixes=(".duckdb", ".ddb"),
        is_database=True,
    ),
    SourceKind(
        "SQLite",
        "databases.sqlite:open_file",
        signature=rb"SQLite format 3\0",
        suffixes=(".db", ".sqlite", ".sqlite3", ".db3"),
        is_database=True,
        dialect="sqlite",
    ),
    SourceKind(
        "workbook",
        "files.workbooks:WorkbookSource",
        signature=rb"PK\x03\x04|\xd0\xcf\x11\xe0",
        suffixes=(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    ),
    SourceKind(
        "Parquet",
        "files.parquet:ParquetSource",
        signature=rb"PAR1(?![A-Za-z0-9])",
        suffixes=(".parquet", ".parq", ".pq"),
    ),
    SourceKind(
        "Arrow",
        "files.arrow_files:ArrowSource",
        signature=rb"ARROW1\0|FEA1\0|\xff{4}.{3}\0",
        suffixes=(".arrow", ".arrows", ".feather", ".ipc"),
    ),
    SourceKind(
        "ORC",
        "files.arrow_files:OrcSource",
        signature=rb"ORC.{0,40}[\0-\x08]",
        suffixes=(".orc",),
    ),
    SourceKind(
        "SPSS",
        "files.readstat:SpssSource",
        signature=rb"\$FL[23]@",
        suffixes=(".sav", ".zsav", ".por"),
        extra="stats",
    ),
    SourceKind(
        "Stata",
        "files.readstat:StataSource",
        signature=rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0",
        suffixes=(".dta",),
        extra="stats",
    ),
    SourceKind(
        "SAS",
        "files.readstat:SasSource",
        signature=rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB",
        suffixes=(".sas7bdat", ".xpt"),
        extra="stats",
    ),
    SourceKind("Delta", "table_formats.delta:load_snapshot_from_path", extra="delta"),
    SourceKind("Iceberg", "table_formats.iceberg:load_snapshot_from_path", extra="iceberg"),
    SourceKind(
        "JSON",
        "files.json_files:JsonSource",
        signature=rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*("|\})',
        suffixes=(".json", ".jsonl", ".ndjson"),
    ),
    SourceKind("text", "csv.table:CsvSource", suffixes=(".csv", ".tsv", ".psv", ".tab")),
    SourceKind(
        "PostgreSQL",
        "databases.servers.postgresql:connect",
        schemes=("postgresql", "postgres"),
        dialect="postgresql",
        extra="postgresql",
        password_variable="PGPASSWORD",
    ),
    SourceKind(
        "MySQL",
        "databases.servers.mysql:connect",
        schemes=("mysql", "mariadb"),
        dialect="mysql",
        extra="mysql",
        password_variable="MYSQL_PWD",
    ),
    SourceKind(
        "Spark",
        "databases.servers.spark:connect",
        schemes=("sc",),
        dialect="spark",
        extra="spark",
        password_variable="SPARK_CONNECT_AUTHENTICATE_TOKEN",
    ),
    SourceKind(
        "Trino",
        "databases.servers.trino:connect",
        schemes=("trino",),
        dialect="trino",
        extra="trino",
        password_variable="TRINO_PASSWORD",
    ),
    SourceKind(
        "Snowflake",
        "databases.servers.snowflake:connect",
        schemes=("snowflake",),
        dialect="snowflake",
        extra="snowflake",
        password_variable="SNOWFLAKE_PASSWORD",
    ),
)


def get_kind_by_name(name: str) -> SourceKind:
    """Return the kind called `name`, which must exist."""
    return next(kind for kind in SOURCE_KINDS if kind.name == name)


def find_kind_by_scheme(scheme: str) -> SourceKind | None:
    """Return the kind with the URL scheme `scheme`, or None."""
    return next((kind for kind in SOURCE_KINDS if scheme in kind.schemes), None)


def find_kind_by_suffix(suffix: str) -> SourceKind | None:
    """Return the kind with the file name suffix `suffix`, ignoring case, or None."""
    return next((kind for kind in SOURCE_KINDS if suffix.lower() in kind.suffixes), None)


def find_kind_by_signature(head: bytes) -> SourceKind | None:
    """Return the kind whose signature matches `head`, a file's first bytes, or None."""
    return next(
        (
            kind
            for kind in SOURCE_KINDS
            if kind.signature and re.match(kind.signature, head, re.DOTALL)
        ),
        None,
    )
