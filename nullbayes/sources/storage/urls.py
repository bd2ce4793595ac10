"""Parse the URLs of files and lake tables, separating the secrets from the displayable parts."""

import re
from dataclasses import field
from urllib.parse import parse_qsl, unquote

from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable

SOURCE_ENVIRONMENT_VARIABLE = "NULLBAYES_SOURCE"  # supplies a URL that contains secrets

_STORE_TYPES_BY_SCHEME = frozendict(
    {
        "s3": "s3",
        "s3a": "s3",
        "gs": "gs",
        "gcs": "gs",
        "az": "az",
        "abfs": "az",
        "abfss": "az",
        "http": "web",
        "https": "web",
        "file": "file",
        "iceberg": "iceberg",
        "uc": "uc",
    }
)
_CREDENTIAL_VARIABLES = frozendict(
    {
        "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"),
        "az": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT_KEY"),
        "uc": ("DATABRICKS_HOST", "DATABRICKS_TOKEN"),
    }
)
# Any other parameter may be a signature, whatever it is called.
_PUBLIC_PARAMETERS = {"region", "endpoint_override", "scheme", "retry_limit_seconds"}
# A secret key may contain unencoded slashes. A `?` is a wildcard unless parameters follow it.
_OBJECT_URL = re.compile(
    r"(?:(?P<login>[^:/@]*(?::[^@]*)?)@)?(?P<host>[^/?@]*)(?P<path>/.*?)??"
    r"(?:\?(?P<query>[\w-]+=.*))?",
    re.DOTALL,
)
_WEB_URL = re.compile(
    r"(?:(?P<login>[^/?#]*|[^:/?#\[]*:(?!\d+[/?])[^?]*)@)?(?P<host>[^/?#@]*)(?P<path>/[^?#]*)?"
    r"(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.DOTALL,
)


@immutable
class StorageUrl:
    """A parsed storage URL. Only `userinfo` and `query` can contain secrets."""

    scheme: str
    host: str  # or bucket, container or catalog
    path: str
    userinfo: str = field(repr=False)  # USER[:PASSWORD]
    query: str = field(repr=False)

    @property
    def store_type(self) -> str:
        """The canonical name of the scheme, such as "s3" for s3a or "web" for https."""
        return _STORE_TYPES_BY_SCHEME[self.scheme]

    @property
    def user(self) -> str:
        """The decoded user name."""
        return unquote(self.userinfo.partition(":")[0])

    @property
    def password(self) -> str:
        """The decoded password."""
        return unquote(self.userinfo.partition(":")[2])

    @property
    def parameters(self) -> dict[str, str]:
        """The decoded query parameters."""
        return dict(parse_qsl(self.query))

    @property
    def root(self) -> str:
        """The URL up to its path, without secrets. An HTTP user name may be a token."""
        is_public = self.userinfo and ":" not in self.userinfo and self.store_type != "web"
        return f"{self.scheme}://{self.userinfo + '@' if is_public else ''}{self.host}"

    @property
    def label(self) -> str:
        """The URL without secrets, safe to display or store."""
        pairs = [pair for pair in self.query.split("&") if self._is_public_parameter(pair)]
        return f"{self.root}{self.path}{'?' if pairs else ''}{'&'.join(pairs)}"

    @property
    def secrets(self) -> list[str]:
        """The user information and query parameters that `label` omits."""
        secret_pairs = [
            pair for pair in self.query.split("&") if pair and not self._is_public_parameter(pair)
        ]
        return (
            secret_pairs
            if "@" in self.root or not self.userinfo
            else [self.userinfo, *secret_pairs]
        )

    def redact_secrets(self, message: str) -> str:
        """Remove this URL's secrets from a library's `message`, which may quote the request."""
        message = re.sub(r"(?<=://)[^\s/]*@|\?[^\s'\"]*=[^\s'\"]*", "", message)
        parts = [part for secret in self.secrets for part in (secret, *re.split("[:=]", secret))]
        for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
            message = message.replace(part, "…") if len(part) > 5 else message
        return message

    def _is_public_parameter(self, pair: str) -> bool:
        return pair.partition("=")[0] in _PUBLIC_PARAMETERS and "@" not in unquote(pair)


def is_storage_url(source: str) -> bool:
    """Return whether `source` is a URL with a storage or table catalog scheme."""
    scheme, separator, _ = source.strip().partition("://")
    return bool(separator) and scheme.lower() in _STORE_TYPES_BY_SCHEME


def parse_storage_url(url: str) -> StorageUrl:
    """Parse a URL for which `is_storage_url` is true.

    Raises:
        UsageError: The URL is malformed.
    """
    scheme, _, remainder = url.strip().partition("://")
    scheme = scheme.lower()
    parts = (_WEB_URL if _STORE_TYPES_BY_SCHEME[scheme] == "web" else _OBJECT_URL).fullmatch(
        remainder
    )
    if not parts:
        raise UsageError(f"That URL is not of the form {scheme}://NAME/PATH.")
    return StorageUrl(scheme, *(parts[key] or "" for key in ("host", "path", "login", "query")))


def redact_url(url: str) -> str:
    """Return `url` without its secrets."""
    return parse_storage_url(url).label


def get_secret_variable(url: str) -> str | None:
    """Return the environment variable that must supply `url`, or None if it has no secrets."""
    return SOURCE_ENVIRONMENT_VARIABLE if parse_storage_url(url).secrets else None


def format_for_config(url: str) -> str:
    """Return `url` for a configuration file, as a variable reference if it has secrets."""
    return f"${{{SOURCE_ENVIRONMENT_VARIABLE}}}" if get_secret_variable(url) else redact_url(url)


def get_credential_variables(url: str) -> tuple[str, ...]:
    """Return the environment variables that usually supply the credentials for `url`."""
    return _CREDENTIAL_VARIABLES.get(
        _STORE_TYPES_BY_SCHEME[url.strip().partition("://")[0].lower()], ()
    )
