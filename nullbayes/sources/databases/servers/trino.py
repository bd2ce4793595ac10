"""Connect to Trino by URL, through the trino client."""

import os
from typing import Any
from urllib.parse import urlsplit

import trino

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.options import ReadOptions
from nullbayes.sources.databases.servers.address import ServerAddress
from nullbayes.sources.databases.servers.catalogs.trino import Trino
from nullbayes.sources.databases.servers.server import CONNECT_TIMEOUT_SECONDS, InvalidQueryError

_PARAMETERS = (
    *("user", "password", "access_token", "http_scheme", "ssl", "verify", "cert", "key"),
    *("externalAuthentication", "roles", "client_tags", "source"),
)
_READ_TIMEOUT_SECONDS = 60  # per polling request, which the server answers within seconds


def connect(address: ServerAddress, options: ReadOptions) -> Trino:
    """Connect to the catalog that `address` names, and list its tables to verify the login.

    Raises:
        UsageError: The URL is malformed, names an unknown catalog, or sends a secret without TLS.
        SourceError: The connection fails.
    """
    catalog, _, schema = address.database.strip("/").lower().partition("/")
    if not catalog or not address.hosts:
        raise UsageError("That URL is not of the form trino://USER@HOST:PORT/CATALOG[/SCHEMA].")
    parameters = address.resolve_parameters(_PARAMETERS)
    server = urlsplit(f"//{address.hosts}")
    user = parameters.get("user") or address.user or "nullbayes"
    authentication = _create_authentication(user, address.password, parameters)
    uses_tls = (
        authentication
        or server.port == 443
        or "verify" in parameters
        or _is_enabled(parameters.get("ssl"))
    )
    verify = parameters.get("verify", "true")
    try:
        connection = trino.dbapi.connect(  # type: ignore[no-untyped-call]
            host=server.hostname,
            port=server.port,
            user=user,
            catalog=catalog,
            schema=schema or None,
            auth=authentication,
            http_scheme=parameters.get("http_scheme", "https" if uses_tls else "http"),
            verify={"true": True, "false": False}.get(verify.lower(), verify),
            roles=parameters.get("roles"),
            client_tags=parameters["client_tags"].split(",")
            if "client_tags" in parameters
            else None,
            source=parameters.get("source", "nullbayes"),
            timezone="UTC",
            request_timeout=(CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS),
        )
    except trino.exceptions.TrinoAuthError:
        raise UsageError(
            "A password or token is sent only over TLS. Leave out http_scheme."
        ) from None
    source = Trino(connection, address.label, options)
    source.cleanup.callback(connection.close)
    with source.close_on_error():
        try:
            source.list_table_names()
        except InvalidQueryError as error:
            raise UsageError(f"Can't read {address.label}: {error}") from None
        except SourceError as error:
            raise address.create_connection_error(_format_root_cause(error)) from None
    return source


def _create_authentication(user: str, password: str, parameters: dict[str, str]) -> Any:
    if "access_token" in parameters:
        return trino.auth.JWTAuthentication(parameters["access_token"])
    if parameters.keys() >= {"cert", "key"}:
        return trino.auth.CertificateAuthentication(parameters["cert"], parameters["key"])
    if _is_enabled(parameters.get("externalAuthentication")):
        return trino.auth.OAuth2Authentication()
    password = parameters.get("password") or password or os.environ.get("TRINO_PASSWORD", "")
    return trino.auth.BasicAuthentication(user, password) if password else None


def _is_enabled(value: str | None) -> bool:
    return (value or "").lower() in ("true", "1")


def _format_root_cause(error: BaseException) -> str:
    """Return the message of the innermost cause, which the HTTP libraries wrap repeatedly."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error).replace("error 401:", "authentication failed:")
