"""Connect to Spark by URL, through Spark Connect."""

import warnings
from collections.abc import Iterable

import grpc
from pyspark.errors import PySparkException
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.session import SparkSession

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.sources.databases.servers.address import ServerAddress
from nullbayes.sources.databases.servers.catalogs.spark import SparkSource, extract_error_reason
from nullbayes.sources.databases.servers.server import CatalogEntry
from nullbayes.sql import nodes

_MAX_RETRIES = 3  # the default policy retries an unreachable server for ten minutes


class SparkConnectSource(SparkSource):
    """A private Spark Connect session. The URL's path, [CATALOG.]SCHEMA, selects one schema."""

    def __init__(self, address: ServerAddress, options: ReadOptions) -> None:
        if address.user or not address.hosts:
            raise UsageError("That URL is not of the form sc://HOST:PORT/;NAME=VALUE.")
        channel = DefaultChannelBuilder(f"sc://{address.hosts}")
        for name, value in address.parameters.items():
            channel.set(name, value)
        try:
            session = SparkSession(channel)
        except (PySparkException, ValueError) as error:
            raise UsageError(
                f"Can't use the options of {address.label}: {extract_error_reason(error)}"
            ) from None
        super().__init__(session, address.label, options)
        self._address = address
        session.client.set_retry_policies([DefaultPolicy(max_retries=_MAX_RETRIES)])
        try:
            with self.guard_job(), warnings.catch_warnings(action="ignore"):
                session.conf.set("spark.sql.session.timeZone", "UTC")
        except SourceError as error:
            session.client.close()
            raise address.create_connection_error(str(error)) from None

    def list_catalog_entries(self) -> Iterable[CatalogEntry]:
        """Return the tables and views that the server's catalog lists."""
        if self._address.database:
            parts = (
                self.dialect.render(nodes.build_identifier(part))
                for part in self._address.database.split(".")
            )
            self.fetch_sql(f"USE {'.'.join(parts)}")
        return super().list_catalog_entries()

    def list_schemas(self) -> list[str]:
        """Return the URL's schema, or all schemas if it names none."""
        return [self.default_schema] if self._address.database else super().list_schemas()

    def close(self) -> None:
        """Release the session unless the URL named an existing one, and close the client."""
        if "session_id" not in self._address.parameters:
            with tolerate("release the Spark session", PySparkException, grpc.RpcError):
                self.session.client.release_session()
        self.session.client.close()


connect = SparkConnectSource
