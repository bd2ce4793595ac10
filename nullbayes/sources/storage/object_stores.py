"""Amazon S3, Google Cloud Storage and Azure Blob Storage, through Arrow's filesystems."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import pyarrow as pa
from pyarrow import fs

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.sources.storage.base import StoredFile
from nullbayes.sources.storage.remote import RemoteStore
from nullbayes.sources.storage.urls import StorageUrl, get_credential_variables

_ACCESS_DENIED_PATTERN = re.compile(
    "denied|forbidden|40[13]|auth|credential|signature|accesskey", re.IGNORECASE
)
_AZURE_PUBLIC_SUFFIX = "core.windows.net"
_GCS_RETRY_TIMEOUT_SECONDS = "20"  # the client's default is 15 minutes


class BucketStore(RemoteStore):
    """The objects of one bucket or container."""

    def __init__(self, location: StorageUrl) -> None:
        self.location = location
        is_container = location.store_type == "az" and "." in location.host
        self._bucket_name = location.user if is_container else location.host
        if not self._bucket_name:
            raise UsageError(f"That URL is not of the form {location.scheme}://BUCKET/PATH.")
        with self.translate_errors(""):
            self._filesystem = (
                _create_azure_filesystem(location)
                if location.store_type == "az"
                else _create_filesystem_from_url(location)
            )
        self._open_files: dict[str, Any] = {}  # opening costs a request
        self._fetched_files: set[StoredFile] = set()
        super().__init__()

    def format_label(self, key: str) -> str:
        """Return the display name of `key`, which contains no credentials."""
        return f"{self.location.root}/{key}".rstrip("/")

    def find_file(self, key: str) -> StoredFile | None:
        """Return the file at `key`, or None if there is none."""
        with self.translate_errors(key):
            info = self._filesystem.get_file_info(self._to_bucket_path(key))
        return self._to_stored_file(info) if info.is_file else None

    def list_files(self, key: str) -> list[StoredFile]:
        """Return the files below the directory `key` recursively, or an empty list."""
        return [
            self._to_stored_file(info) for info in self._list_entries(key, True) if info.is_file
        ]

    def list_entry_names(self, key: str) -> list[str]:
        """Return the names of the files and subdirectories directly in the directory `key`."""
        return [info.base_name for info in self._list_entries(key, False)]

    def fetch_range(self, file: StoredFile, start: int, size: int) -> bytes:
        """Request `size` bytes of `file` from offset `start`, bypassing the cache."""
        if file.key not in self._open_files:
            self._open_files[file.key] = self._filesystem.open_input_file(
                self._to_bucket_path(file.key)
            )
        if file.version:  # a lake table's files have none, since they never change
            self._fetched_files.add(file)
        return bytes(self._open_files[file.key].read_at(size, start))

    def check_unchanged(self) -> None:
        """Raise SourceError if a file that was read since the last check has been replaced."""
        fetched_files, self._fetched_files = self._fetched_files, set()
        if not fetched_files:
            return
        common_prefix = posixpath.commonpath([file.key for file in fetched_files])
        current_files = (
            self.list_files(common_prefix)
            if len(fetched_files) > 1
            else [self.find_file(common_prefix)]
        )
        for file in fetched_files.difference(current_files):
            raise SourceError(f"{file.label} changed while it was being read. Try again.")

    @contextmanager
    def translate_errors(self, key: str) -> Iterator[None]:
        """Convert the client's errors in the block to SourceErrors that name `key`."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            first_line = str(error).strip().splitlines()[0]
            reason = self.location.redact_secrets(first_line)[:400].rstrip(". ")
            hint = "Check the address and the connection, and try again."
            if _ACCESS_DENIED_PATTERN.search(
                reason.replace(self._to_bucket_path(key), "").replace(key or "\0", "")
            ):
                variables = get_credential_variables(self.location.root)[:2]
                variable_names = " and ".join(variables) or "GOOGLE_APPLICATION_CREDENTIALS"
                hint = f"Check your right to list and read it, and your login or {variable_names}."
            # Not chained, since the cause may quote a signed request.
            raise SourceError(f"Can't read {self.format_label(key)}: {reason}.\n{hint}") from None

    def _list_entries(self, key: str, recursive: bool) -> list[Any]:
        selector = fs.FileSelector(
            self._to_bucket_path(key), allow_not_found=True, recursive=recursive
        )
        with self.translate_errors(key):
            return list(self._filesystem.get_file_info(selector))

    def _to_bucket_path(self, key: str) -> str:
        return f"{self._bucket_name}/{key}".rstrip("/")

    def _to_stored_file(self, info: Any) -> StoredFile:
        # Some responses have a resolution of one second.
        modified_seconds = (info.mtime_ns or 0) // 10**9
        return StoredFile(self, info.path.partition("/")[2], info.size, str(modified_seconds))


def _create_filesystem_from_url(location: StorageUrl) -> Any:
    parameters = location.parameters
    if location.store_type == "gs":
        parameters = {"retry_limit_seconds": _GCS_RETRY_TIMEOUT_SECONDS} | parameters
    elif endpoint := get_s3_endpoint(location):
        # Without these, Arrow would ask Amazon where the bucket is.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        parameters = {"region": region or "us-east-1"} | parameters
        parameters["scheme"], _, parameters["endpoint_override"] = endpoint.partition("://")
    userinfo = ":".join(quote(part, safe="") for part in (location.user, location.password) if part)
    url = f"{location.store_type}://{userinfo + '@' if userinfo else ''}{location.host}"
    return fs.FileSystem.from_uri(f"{url}?{urlencode(parameters)}".rstrip("?"))[0]


def get_s3_endpoint(location: StorageUrl) -> str | None:
    """Return the custom S3 endpoint from the URL or the environment, or None for AWS."""
    parameters = location.parameters
    if endpoint := parameters.get("endpoint_override"):
        return (
            endpoint if "://" in endpoint else f"{parameters.get('scheme', 'https')}://{endpoint}"
        )
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def resolve_azure_credentials(location: StorageUrl) -> dict[str, str]:
    """Return the `account_name`, and any `account_key`, `sas_token` and `endpoint`.

    Raises:
        UsageError: Neither the URL nor the environment names a storage account.
    """
    connection_string = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    connection = dict(pair.split("=", 1) for pair in connection_string.split(";") if "=" in pair)

    def get_setting(name: str, *variables: str) -> str | None:
        return connection.get(name) or _get_azure_variable(*variables)

    account, dot, domain = location.host.partition(".")
    account_variables = "ACCOUNT_NAME", "ACCOUNT"
    key_variables, token_variables = ["ACCOUNT_KEY", "KEY"], ["SAS_TOKEN"]
    if dot:
        # Credentials that are configured for another account must not be sent to this one.
        if (_get_connection_account(connection) or account).lower() != account.lower():
            connection = {}
        if (_get_azure_variable(*account_variables) or account).lower() != account.lower():
            key_variables = token_variables = []
    else:
        account = get_setting("AccountName", *account_variables) or ""
    endpoint = connection.get("BlobEndpoint")
    blob_domain = re.sub(r"(^|\.)dfs\.", r"\1blob.", domain.lower())
    if dot and blob_domain != f"blob.{_AZURE_PUBLIC_SUFFIX}":
        endpoint = f"https://{account}.{blob_domain}"
    elif not (dot or endpoint) and (suffix := connection.get("EndpointSuffix")):
        endpoint = f"https://{account}.blob.{suffix}"
    credentials = {
        "account_name": account,
        "account_key": get_setting("AccountKey", *key_variables),
        "sas_token": location.query or get_setting("SharedAccessSignature", *token_variables),
        "endpoint": endpoint,
    }
    if not credentials["account_name"]:
        raise UsageError(
            f"{location.label} names no storage account. Set AZURE_STORAGE_ACCOUNT_NAME, or "
            "write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH."
        )
    if credentials["sas_token"]:
        credentials["account_key"] = None
    return {name: value for name, value in credentials.items() if value}


def _get_azure_variable(*suffixes: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in suffixes)), None)


def _get_connection_account(connection: dict[str, str]) -> str:
    """Return the account of a connection string. One with a SAS token names only its endpoint."""
    endpoint = urlsplit(connection.get("BlobEndpoint", ""))
    return (
        connection.get("AccountName")
        or endpoint.path.strip("/")  # an emulator's
        or endpoint.netloc.partition(".")[0]
    )


def _create_azure_filesystem(location: StorageUrl) -> Any:
    credentials = resolve_azure_credentials(location)
    if "sas_token" in credentials:
        credentials["sas_token"] = "?" + credentials["sas_token"].lstrip("?")
    endpoint = urlsplit(credentials.pop("endpoint", ""))
    # Arrow puts the account before a name that starts with a dot, and after any other.
    authority = re.sub(rf"^{re.escape(credentials['account_name'])}(?=\.)", "", endpoint.netloc)
    for service in ("blob", "dfs") if authority else ():
        credentials[f"{service}_storage_authority"] = authority.replace(".blob.", f".{service}.")
        credentials[f"{service}_storage_scheme"] = endpoint.scheme
    return fs.AzureFileSystem(**credentials)
