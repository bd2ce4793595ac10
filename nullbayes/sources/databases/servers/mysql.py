"""Connect to MySQL or MariaDB through PyMySQL, by URL, environment variables and option files."""

import os
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import pymysql
from pymysql.constants import FIELD_TYPE

from nullbayes.core.errors import UsageError
from nullbayes.core.names import resolve_name
from nullbayes.core.options import ReadOptions
from nullbayes.sources.databases.servers.address import ServerAddress
from nullbayes.sources.databases.servers.catalogs.mysql import MySQL
from nullbayes.sources.databases.servers.mysql_options import read_client_options
from nullbayes.sources.databases.servers.server import CONNECT_TIMEOUT_SECONDS

type MySQLOptions = Mapping[str, str | None]

_PARAMETERS = (
    *("user", "password", "unix_socket", "connect_timeout", "read_default_file"),
    *("ssl_mode", "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password"),
    *("ssl_verify_cert", "ssl_verify_identity"),
    "charset",  # accepted for compatibility and ignored: the connection always uses utf8mb4
)
_TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_CONVERSIONS: dict[Any, Any] = {
    **pymysql.converters.conversions,
    FIELD_TYPE.BIT: int.from_bytes,
    FIELD_TYPE.TIME: str,
}


class PyMySQLSource(MySQL):
    """A MySQL or MariaDB source with a private connection."""

    def __init__(self, address: ServerAddress, options: ReadOptions) -> None:
        self._address = address
        super().__init__(_open_connection(address), address.label, options)

    def begin_transaction(self) -> bool:
        """Start a transaction, reconnecting first if the connection was lost."""
        if not self.connection.open:
            self.connection = _open_connection(self._address)
            self.configure_session()
        return super().begin_transaction()

    def restore_session(self) -> None:
        """Close the private connection, whose settings need no restoring."""
        if self.connection.open:
            self.connection.close()


connect = PyMySQLSource


def _open_connection(address: ServerAddress) -> pymysql.Connection[pymysql.cursors.Cursor]:
    """Connect with the URL's settings, which take precedence over the option files."""
    url_options = address.resolve_parameters(_PARAMETERS)
    file_options = read_client_options(url_options.get("read_default_file"))
    options = {**file_options, **url_options}
    password = url_options.get("password") or address.password or os.environ.get("MYSQL_PWD")
    server = urlsplit(f"//{address.hosts}")
    try:
        host = server.hostname or file_options.get("host") or "localhost"
        # A socket from an option file would override the URL's host and reach another server.
        socket = file_options.get("socket") if host == "localhost" and not server.port else None
        return pymysql.connect(
            host=host,
            port=server.port or int(file_options.get("port") or 0),
            unix_socket=url_options.get("unix_socket", socket),
            bind_address=file_options.get("bind_address"),
            user=url_options.get("user") or address.user or file_options.get("user"),
            password=(password or file_options.get("password") or "").encode(
                errors="surrogateescape"
            ),
            database=address.database or file_options.get("database"),
            connect_timeout=int(options.get("connect_timeout") or 0) or CONNECT_TIMEOUT_SECONDS,
            charset="utf8mb4",
            conv=_CONVERSIONS,
            autocommit=True,
            program_name="nullbayes",
            **_build_tls_arguments(_resolve_tls_mode(url_options, file_options), options),
        )
    except (ValueError, OSError) as error:
        raise UsageError(f"Can't use the options of {address.label}: {error}.") from None
    except (pymysql.Error, RuntimeError) as error:
        raise address.create_connection_error(str(error.args[-1])) from None


def _resolve_tls_mode(url_options: MySQLOptions, file_options: MySQLOptions) -> str:
    """Return the TLS mode. Without `ssl_mode`, the URL can only make the files' mode stricter."""
    implied_mode = _infer_tls_mode(url_options)
    if explicit_mode := url_options.get("ssl_mode"):
        mode = resolve_name(explicit_mode, _TLS_MODES, "ssl_mode")
        return mode if mode == "DISABLED" else max(mode, implied_mode, key=_TLS_MODES.index)
    mode = resolve_name(
        file_options.get("ssl_mode") or _infer_tls_mode(file_options), _TLS_MODES, "ssl-mode"
    )
    return mode if implied_mode == "PREFERRED" else max(mode, implied_mode, key=_TLS_MODES.index)


def _infer_tls_mode(options: MySQLOptions) -> str:
    def is_enabled(name: str) -> bool:
        return (options.get(name, "0") or "1").lower() not in ("0", "false", "no", "off")

    if is_enabled("ssl_verify_identity") or is_enabled("ssl_verify_server_cert"):
        return "VERIFY_IDENTITY"
    if is_enabled("ssl_verify_cert") or options.get("ssl_ca") or options.get("ssl_capath"):
        return "VERIFY_CA"
    return "REQUIRED" if is_enabled("ssl") or options.get("ssl_cert") else "PREFERRED"


def _build_tls_arguments(mode: str, options: MySQLOptions) -> dict[str, Any]:
    """Return PyMySQL arguments that implement a TLS mode of the MySQL client.

    PyMySQL does not verify the certificate if it is given only a CA.
    """
    if mode == "DISABLED":
        return {"ssl_disabled": True}
    if mode == "PREFERRED" and not options.get("ssl_cert"):
        return {}
    context = ssl.create_default_context(
        cafile=options.get("ssl_ca"), capath=options.get("ssl_capath")
    )
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # MySQL's generated certificates fail it
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if not mode.startswith("VERIFY"):
        context.verify_mode = ssl.CERT_NONE
    if crl_path := options.get("ssl_crl"):
        context.load_verify_locations(crl_path)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if ciphers := options.get("ssl_cipher"):
        context.set_ciphers(ciphers)
    if options.get("tls_version") == "TLSv1.3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if certificate := options.get("ssl_cert"):
        key, password = options.get("ssl_key"), options.get("ssl_key_password")
        context.load_cert_chain(certificate, key, password)
    return {"ssl": context}
