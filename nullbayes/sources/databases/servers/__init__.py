"""Database servers as sources. A driver is imported only when a source needs it."""

import re
from pathlib import Path

from nullbayes.core.errors import UsageError
from nullbayes.core.options import ReadOptions
from nullbayes.sources.databases.servers.address import is_url, parse_address
lazy from nullbayes.sources.base import Source
lazy from nullbayes.sources.databases.servers.catalogs.spark import wrap_spark_object
lazy from nullbayes.sources.databases.servers.connections import wrap_connection

# A libpq connection string, or a URL that lacks a slash after its scheme.
_CREDENTIALS_PATTERN = re.compile(
    r"(^|[\s;])(password|pwd)\s*=|^[\w+]*:?/?[^/\\:]+:[^\\]*@", re.IGNORECASE
)


def open_server(source: object, options: ReadOptions) -> Source | None:
    """Open a server URL, a driver's connection or a Spark object.

    Returns:
        The source, or None if `source` is none of these.

    Raises:
        UsageError: `source` is a malformed URL or a connection string.
        SourceError: The connection fails.
    """
    if any(cls.__module__.startswith("pyspark.sql.") for cls in type(source).__mro__):
        return wrap_spark_object(source, options)
    if not isinstance(source, str):
        return wrap_connection(source, options)
    if not is_url(source):
        if _CREDENTIALS_PATTERN.search(source) and not Path(source).exists():
            # "No such file" would print the password.
            raise UsageError("Name a server by a URL, such as postgresql://USER@HOST/DATABASE.")
        return None
    address = parse_address(source)
    return address.kind.load_reader(address.label)(address, options)
