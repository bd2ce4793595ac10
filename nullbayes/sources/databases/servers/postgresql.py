"""Connect to PostgreSQL by URL, through psycopg."""

import os
from collections.abc import Generator
from datetime import UTC, date, datetime

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader
from sqlglot import exp

from nullbayes.core.errors import UsageError
from nullbayes.core.logs import log_query
from nullbayes.core.options import ReadOptions
from nullbayes.core.schema import ColumnKind
from nullbayes.sources.base import Row
from nullbayes.sources.databases import dbapi
from nullbayes.sources.databases.servers.address import ServerAddress
from nullbayes.sources.databases.servers.catalogs.postgresql import KIND_BY_TYPE, PostgreSQL
from nullbayes.sources.databases.servers.server import CONNECT_TIMEOUT_SECONDS

_ROWS_PER_MESSAGE = 1000
_FALLBACK_TYPE_OID = 0


class PsycopgSource(PostgreSQL):
    """A PostgreSQL source with a private connection."""

    connection: psycopg.Connection[Row]

    def __init__(self, address: ServerAddress, options: ReadOptions) -> None:
        self._address = address
        super().__init__(_connect(address), address.label, options)
        self.cleanup.callback(lambda: self.connection.close())

    def begin_transaction(self) -> bool:
        """Start a transaction, reconnecting first if the connection was lost."""
        if self.connection.closed:
            self.connection = _connect(self._address)
        return super().begin_transaction()

    def fetch_field_types(self, query: exp.Select) -> list[tuple[str, int, int]]:
        """Return the name, type OID and type modifier of each result column of `query`."""
        with self.run_statement(self.dialect.render(query.limit(0))) as cursor:
            result = cursor.pgresult
            return [
                (result.fname(i).decode(errors="replace"), result.ftype(i), result.fmod(i))
                for i in range(result.nfields)
            ]

    def start_statement(self, cursor: psycopg.Cursor[Row], sql: str) -> None:
        """Send `sql` as UTF-8 bytes, which also works with the SQL_ASCII client encoding."""
        cursor.execute(sql.encode())

    def stream_rows(self, sql: str) -> Generator[Row]:
        """Run `sql` and yield its rows as the server sends them."""
        # Not a server-side cursor: the server runs those without parallel workers.
        size = _ROWS_PER_MESSAGE if psycopg.capabilities.has_stream_chunked() else 1
        with (
            log_query(sql),
            dbapi.translate_errors(self.translate_error),
            self.connection.cursor() as cursor,
            self.guard_statement(cursor),
        ):
            yield from cursor.stream(sql.encode(), size=size)


connect = PsycopgSource


def _connect(address: ServerAddress) -> psycopg.Connection[Row]:
    settings = {"fallback_application_name": "nullbayes"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        settings["connect_timeout"] = str(CONNECT_TIMEOUT_SECONDS)
    url_settings = {"user": address.user, "password": address.password, "dbname": address.database}
    settings |= {name: value for name, value in url_settings.items() if value}
    try:
        conninfo = psycopg.conninfo.make_conninfo(
            f"postgresql://{address.hosts}",
            **(settings | address.parameters | {"client_encoding": "utf8"}),
        )
        connection = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.ProgrammingError as error:
        raise UsageError(f"Can't use that URL: {str(error).strip()}.") from None
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:")
        raise address.create_connection_error(reason.strip()) from None
    text_loader: type[Loader] = TextLoader
    if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
        # Such a database stores arbitrary bytes, and fails to send invalid UTF-8 to a UTF-8 client.
        connection.execute("SET client_encoding = 'SQL_ASCII'")
        text_loader = _LenientLoader
        connection.adapters.register_loader(_FALLBACK_TYPE_OID, text_loader)
    # Other types are read as text: Python can't represent every interval, time or array.
    for type_ in connection.adapters.types:
        connection.adapters.register_loader(type_.array_oid, text_loader)
        if (
            KIND_BY_TYPE.get(type_.name, ColumnKind.TEXT) is ColumnKind.TEXT
            and type_.name != "bytea"
        ):
            connection.adapters.register_loader(type_.oid, text_loader)
    connection.adapters.register_loader("date", _DateLoader)
    connection.adapters.register_loader("timestamp", _TimestampLoader)
    connection.adapters.register_loader("timestamptz", _ZonedLoader)
    return connection


class _LenientLoader(Loader):
    def load(self, data: Buffer) -> str:
        """Decode UTF-8, replacing invalid bytes."""
        return str(data, "utf-8", "replace")


class _TimestampLoader(Loader):
    """Loads timestamps, clamping infinity and out-of-range years to Python's range."""

    def load(self, data: Buffer) -> datetime:
        """Parse an ISO timestamp."""
        text = bytes(data).decode()
        if text.startswith("-") or text.endswith("BC"):
            return datetime.min
        return datetime.fromisoformat(text) if text[4] == "-" else datetime.max


class _ZonedLoader(_TimestampLoader):
    def load(self, data: Buffer) -> datetime:
        """Parse an ISO timestamp in the session's time zone, which is UTC."""
        return super().load(data).replace(tzinfo=UTC)


class _DateLoader(_TimestampLoader):
    def load(self, data: Buffer) -> date:  # type: ignore[override]
        """Parse an ISO date."""
        return super().load(data).date()
