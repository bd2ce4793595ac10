"""Parse server URLs, separating the secrets from the parts that may be displayed."""

import os
import re
from collections.abc import Sequence
from dataclasses import field
from urllib.parse import unquote

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.formatting import format_list
from nullbayes.core.immutable import immutable
from nullbayes.core.names import resolve_name
from nullbayes.sources.registry import SOURCE_KINDS, SourceKind, find_kind_by_scheme
from nullbayes.sources.storage import urls

_HOST_PATTERN = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d+)?"
# Passwords are often not percent-encoded, and may contain @, /, ? or #. The pattern takes the
# shortest password that is followed by a valid address.
_URL_PATTERN = re.compile(
    r"(?P<scheme>[\w+]+)://(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??"
    rf"(?P<hosts>{_HOST_PATTERN}(?:,{_HOST_PATTERN})*)(?P<path>/[^?;@]*)?"
    r"(?:(?P<delimiter>[?;])(?P<parameters>[\w-]+=.*)?)?",
    re.DOTALL,
)
_SECRET_PARAMETER_PATTERN = re.compile(
    "pass(?!file)|pwd|token(?!_file)|secret|authorization|(api|client|server).?key", re.IGNORECASE
)
# Per engine, the secrets other than a password that a variable can supply.
_SECRET_VARIABLES = frozendict(
    {
        "Trino": {"access_token": "TRINO_ACCESS_TOKEN"},
        "Snowflake": {"token": "SNOWFLAKE_TOKEN", "private_key_file_pwd": "PRIVATE_KEY_PASSPHRASE"},
    }
)


@immutable
class ServerAddress:
    """A parsed server URL. Only `password` and `parameters` can contain secrets."""

    kind: SourceKind
    label: str  # the URL without its secrets
    has_secret: bool
    user: str
    hosts: str  # as written: host[:port], or several with commas
    database: str
    password: str = field(repr=False)
    parameters: dict[str, str] = field(repr=False)

    def resolve_parameters(self, known_names: Sequence[str]) -> dict[str, str]:
        """Return the URL's parameters by canonical name, plus secrets from the environment.

        Raises:
            UsageError: A parameter is not in `known_names`.
        """
        variables = _SECRET_VARIABLES.get(self.kind.name, {}) if not self.password else {}
        environment_secrets = {
            name: os.environ[variable]
            for name, variable in variables.items()
            if os.environ.get(variable)
        }
        return environment_secrets | {
            resolve_name(name.replace("-", "_"), known_names, "URL parameter"): value
            for name, value in self.parameters.items()
        }

    def create_connection_error(self, reason: str) -> SourceError:
        """Return a connection error with the driver's `reason` and a matching hint."""
        hint = "Check the address, and that the server is running."
        if re.search("password|authenticat|denied|token", reason, re.IGNORECASE):
            variable = self.kind.password_variable
            hint = f"Check the user's rights, and the password in the URL or in {variable}."
        elif re.search("unknown database|database .* does not exist", reason, re.IGNORECASE):
            hint = "Check the database's name."
        elif re.search("ssl|tls|certificate", reason, re.IGNORECASE):
            hint = "Check the URL's TLS options."
        return SourceError(f"Can't connect to {self.label}: {reason.rstrip('.')}.\n{hint}")


def parse_address(url: str) -> ServerAddress:
    """Parse a server URL.

    Raises:
        UsageError: The scheme is unsupported or the URL is malformed. The message quotes only the
            scheme, since any other part could be a misplaced password.
    """
    url = url.strip().removeprefix("jdbc:")
    scheme = re.split(r"\W", url)[0].lower()  # SQLAlchemy adds +driver
    if not (kind := find_kind_by_scheme(scheme)):
        schemes = [source_kind.schemes[0] for source_kind in SOURCE_KINDS if source_kind.schemes]
        schemes += ["s3", "gs", "az", "https"]
        supported_schemes = format_list(
            [f"{name}://" for name in schemes], len(schemes), conjunction="or"
        )
        raise UsageError(
            f"Can't read {scheme}:// sources. "
            f"Give a path, or a URL that starts with {supported_schemes}."
        )
    parts = _URL_PATTERN.fullmatch(url)
    if not parts:
        expected_form = (
            "HOST:PORT/;NAME=VALUE" if scheme == "sc" else "USER:PASSWORD@HOST:PORT/DATABASE"
        )
        raise UsageError(f"That URL is not of the form {scheme}://{expected_form}.")
    user, password, path, delimiter = (
        parts[key] or "" for key in ("user", "password", "path", "delimiter")
    )
    separator = ";" if delimiter == ";" else "&"
    pairs = [pair.partition("=") for pair in (parts["parameters"] or "").split(separator) if pair]
    if not all(equals_sign for _, equals_sign, _ in pairs):
        raise UsageError(f"A URL's parameters are NAME=VALUE. Encode any {separator} in a value.")
    public_pairs = [
        "".join(pair) for pair in pairs if not _SECRET_PARAMETER_PATTERN.search(unquote(pair[0]))
    ]
    label = f"{scheme}://{user}{'@' if user else ''}{parts['hosts']}{path}"
    return ServerAddress(
        kind,
        f"{label}{delimiter}{separator.join(public_pairs)}" if public_pairs else label,
        bool(password) or len(public_pairs) < len(pairs),
        unquote(user),
        parts["hosts"],
        unquote(path[1:]),
        unquote(password),
        {unquote(name): unquote(value) for name, _, value in pairs},
    )


def is_url(source: str) -> bool:
    """Return whether `source` is a URL and not a path."""
    return "://" in source


def redact_secrets(source: str) -> str:
    """Return the path or URL `source` without its secrets, safe to display or store."""
    if urls.is_storage_url(source):
        return urls.redact_url(source)
    return parse_address(source).label if is_url(source) else source


def get_password_variable(source: str) -> str | None:
    """Return the environment variable for the secret that `redact_secrets` removes.

    The result is None if `source` contains no secret.
    """
    if urls.is_storage_url(source):
        return urls.get_secret_variable(source)
    if is_url(source) and (address := parse_address(source)).has_secret:
        variables = _SECRET_VARIABLES.get(address.kind.name, {})
        candidates = (
            variable for name, variable in variables.items() if name in address.parameters
        )
        return next(candidates, address.kind.password_variable)
    return None
