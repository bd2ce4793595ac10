"""The exceptions that nullbayes raises. Each message names the cause and a remedy."""


class NullbayesError(Exception):
    """The base class of all expected errors. `exit_code` is what the command line exits with."""

    exit_code = 3


class UsageError(NullbayesError):
    """An argument or the configuration is invalid, or a file, table or column does not exist."""

    exit_code = 2


class SourceError(NullbayesError):
    """A source is locked, unreadable, unreachable or over a limit."""


class UnsafeViewError(SourceError):
    """A view reads from outside its database. It is skipped, and the run still succeeds."""


class AuditFailed(NullbayesError):
    """The data failed its audit. Only `raise_for_status` raises it."""

    exit_code = 1
