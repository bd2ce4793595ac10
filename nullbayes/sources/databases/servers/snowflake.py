"""Connect to Snowflake by URL, through snowflake-connector-python."""

import os
import warnings
from typing import Any
from urllib.parse import urlsplit

import snowflake.connector

from nullbayes.core.errors import UsageError
from nullbayes.core.options import ReadOptions
from nullbayes.sources.databases.servers.address import ServerAddress
from nullbayes.sources.databases.servers.catalogs.snowflake import Snowflake

_PARAMETERS = (
    *("user", "password", "account", "warehouse", "role", "connection_name"),
    *("authenticator", "token", "token_file_path", "private_key_file", "private_key_file_pwd"),
    *("passcode", "workload_identity_provider", "host", "port", "protocol", "login_timeout"),
)
_SESSION_PARAMETERS = frozendict(
    {
        "TIMEZONE": "UTC",
        "QUERY_TAG": "nullbayes",
        "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
        "ROWS_PER_RESULTSET": 0,
        "ABORT_DETACHED_QUERY": True,  # a query would otherwise be billed after its client exits
        "CLIENT_TELEMETRY_ENABLED": False,
        "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False,
    }
)


class SnowflakeConnectorSource(Snowflake):
    """A Snowflake source with a private connection."""

    def __init__(self, address: ServerAddress, options: ReadOptions) -> None:
        super().__init__(_open_connection(address), address.label, options)
        self.cleanup.callback(self.connection.close)
        if "/" in address.database.strip("/"):
            self.implicit_schema = ""

    def cancel_statement(self, cursor: Any) -> None:
        """Cancel the session's queries. Unlike the connector's method, any thread can call it."""
        session_id = int(self.connection.session_id)
        self.connection.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({session_id})")


connect = SnowflakeConnectorSource


def _open_connection(address: ServerAddress) -> Any:
    parameters = address.resolve_parameters(_PARAMETERS)
    database, _, schema = address.database.strip("/").partition("/")
    server = urlsplit(f"//{address.hosts}")
    name = server.hostname or ""
    is_host = server.port or ".snowflakecomputing." in name
    if not ((name and database) or "connection_name" in parameters):
        raise UsageError("That URL is not of the form snowflake://USER@ACCOUNT/DATABASE[/SCHEMA].")
    settings: dict[str, Any] = {
        "account": name.partition(".")[0] if is_host else name,
        "host": name if is_host else None,
        "port": server.port,
        "user": address.user,
        "password": address.password or os.environ.get("SNOWFLAKE_PASSWORD"),
        "database": database,
        "schema": schema,
        **parameters,
    }
    # The connector would ask each cloud's metadata service where it runs, and report that.
    os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    try:
        settings = {name: value for name, value in settings.items() if value}
        for name in settings.keys() & {"port", "login_timeout"}:
            settings[name] = int(settings[name])
        with warnings.catch_warnings(action="ignore"):  # about features that we don't use
            return snowflake.connector.connect(
                **settings,
                session_parameters=dict(_SESSION_PARAMETERS),
                application="nullbayes",
            )
    except (ValueError, TypeError, OSError) as error:
        raise UsageError(f"Can't use the options of {address.label}: {error}.") from None
    except snowflake.connector.Error as error:
        raise address.create_connection_error(str(error).partition("\n")[0]) from None
