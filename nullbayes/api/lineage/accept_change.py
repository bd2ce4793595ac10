"""`accept-change`: records in the configuration that a change which `diff` reports is intended."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy from rich.console import RenderableType

from nullbayes.api.configuration import write_config_text
from nullbayes.api.result import Result
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.config.editing import add_accepted_change, format_config_header, lock_configuration
from nullbayes.config.loading import parse_config, read_config_text
from nullbayes.core.options import PathLike, to_string_tuple
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject
lazy from nullbayes.reporting.diff_text import render_accepted_change


@dataclass(frozen=True, repr=False)
class AcceptChangeResult(Result):
    """The entry that was written.

    Attributes:
        config: The configuration file that holds it.
        entry: Its keys, as in `[[accepted_changes]]`.
    """

    config: Path
    entry: JsonObject

    def to_dict(self) -> JsonObject:
        """Return the `accept-change` document."""
        return {"format": JSON_FORMAT_VERSION, "config": str(self.config), "accepted": self.entry}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the confirmation as Rich renderables."""
        return render_accepted_change(self.entry["table"], self.config)


def accept_change(
    table: str,
    kind: str,
    *,
    column: str | Sequence[str] | None = None,
    before: int = 0,
    after: int = 0,
    reason: str | None = None,
    config: PathLike | None = None,
) -> AcceptChangeResult:
    """Record that a finding of `diff` is intended. No source is read.

    Args:
        table: The finding's table.
        kind: The finding's kind, such as "rows_lost".
        column: The finding's columns, if it has any.
        before: The number of rows, or of affected cells, without the change.
        after: The same number with the change.
        reason: The justification, for whoever reviews the file.
        config: The file to edit, by default nullbayes.toml. It is created if necessary.

    Returns:
        The entry, which replaces any earlier one for the same table, kind and columns.

    Raises:
        UsageError: An argument or the existing configuration is invalid.
    """
    path = Path(config or DEFAULT_CONFIG_NAME).expanduser()
    entry: JsonObject = {"table": table, "kind": kind}
    if columns := to_string_tuple(column):
        entry["columns"] = list(columns)
    if before or after:
        entry |= {"before": before, "after": after}
    if reason:
        entry["reason"] = reason
    with lock_configuration(path):
        text = read_config_text(path) if path.exists() else format_config_header(None, {})
        parse_config(text, path)
        write_config_text(path, add_accepted_change(text, entry))
    return AcceptChangeResult(path, entry)
