"""The credentials that an unattended audit needs for the login method in its source URL."""

import re
from dataclasses import field

from nullbayes.core.immutable import immutable
from nullbayes.sources.databases.servers.address import is_url, parse_address
from nullbayes.sources.storage.urls import get_credential_variables, is_storage_url

_TOKEN_AUTHENTICATORS = ("oauth", "programmatic_access_token")
_BROWSER_AUTHENTICATORS = ("externalbrowser", "oauth_authorization_code")
# Per engine: URL parameters that name a private file, and the secret for that file's content.
_FILE_SECRETS = {
    "PostgreSQL": {"sslkey": "POSTGRESQL_CLIENT_KEY", "passfile": "POSTGRESQL_PASSFILE"},
    "MySQL": {"ssl_key": "MYSQL_CLIENT_KEY", "read_default_file": "MYSQL_OPTION_FILE"},
    "Trino": {"key": "TRINO_CLIENT_KEY"},
    "Snowflake": {
        "private_key_file": "SNOWFLAKE_PRIVATE_KEY",
        "token_file_path": "SNOWFLAKE_TOKEN",
    },
}


@immutable
class Credentials:
    """The environment variables, private files and interaction that a login needs."""

    variables: tuple[str, ...] = ()  # read by the driver, and not named in the URL
    files: dict[str, str] = field(default_factory=dict)  # the path for each secret's content
    needs_browser: bool = False


def find_credentials(source: str) -> Credentials:
    """Return what `source` needs on a machine with no login. It may hold `${NAME}` variables."""
    if is_storage_url(source):
        if re.match(r"gc?s://(?!anonymous@)", source, re.IGNORECASE):
            path = "~/.config/gcloud/application_default_credentials.json"
            return Credentials(files={"GOOGLE_CREDENTIALS": path})
        return Credentials(get_credential_variables(source))
    if not is_url(source) or "${" in source.partition("://")[0]:
        return Credentials()
    base, separator, query = source.partition("?")
    # A digit is valid wherever a variable can stand, including the port.
    query = re.sub(r"(^|&)\$\{\w+\}(?=&|$)", r"\1variable=0", query)
    address = parse_address(re.sub(r"\$\{\w+\}", "0", base) + separator + query)
    engine = address.kind.name
    parameters = {
        name.lower().replace("-", "_"): value for name, value in address.parameters.items()
    }
    files = {
        secret: parameters[name]
        for name, secret in _FILE_SECRETS.get(engine, {}).items()
        if name in parameters
    }
    variables = [address.kind.password_variable]
    needs_browser = False
    if engine == "Snowflake":
        variables = [_select_snowflake_variable(parameters)]
        needs_browser = parameters.get("authenticator", "").lower() in _BROWSER_AUTHENTICATORS
        if "connection_name" in parameters:
            files["SNOWFLAKE_CONNECTIONS"] = "~/.snowflake/connections.toml"
    elif engine == "Trino":
        needs_browser = parameters.get("externalauthentication", "").lower() in ("true", "1")
        # `init` removes a token from the URL, so a token login looks like a password login.
        variables = [] if files or needs_browser else [*variables, "TRINO_ACCESS_TOKEN"]
    elif parameters.keys() & {"passfile", "read_default_file"}:
        variables = []
    required = () if address.has_secret else tuple(filter(None, variables))
    return Credentials(required, files, needs_browser)


def _select_snowflake_variable(parameters: dict[str, str]) -> str | None:
    authenticator = parameters.get("authenticator", "").lower()
    if "private_key_file" in parameters:
        return "PRIVATE_KEY_PASSPHRASE"
    if "token_file_path" in parameters or authenticator in _BROWSER_AUTHENTICATORS:
        return None
    if authenticator == "workload_identity":
        is_oidc = parameters.get("workload_identity_provider", "").lower() == "oidc"
        return "SNOWFLAKE_TOKEN" if is_oidc else None
    if authenticator in _TOKEN_AUTHENTICATORS:
        return "SNOWFLAKE_TOKEN"
    return None if "connection_name" in parameters else "SNOWFLAKE_PASSWORD"
