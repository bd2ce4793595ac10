"""Matches changes against `[[accepted_changes]]`, and formats the command that adds an entry."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nullbayes.comparison.changes import TableChange
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.core.options import PathLike
lazy from nullbayes.config.schema import AcceptedChangeConfig
lazy from nullbayes.reporting.suggested_commands import format_command_line

_GROWTH_TOLERANCE = 0.1  # the data keeps growing while a pull request is open


def apply_acceptances(change: TableChange, entries: Sequence[AcceptedChangeConfig]) -> TableChange:
    """Return `change` as a note if one of `entries` accepts it."""
    for entry in entries if change.severity != "info" else ():
        if _is_accepted(change, entry):
            reason = f": {entry.reason.rstrip('.')}" if entry.reason else ""
            return replace(change, severity="info", exemption=f"You accepted this change{reason}.")
    return change


def format_accept_command(change: TableChange, config: PathLike | None) -> str | None:
    """Return the command that accepts `change` in the file `config`, or None for a note."""
    if change.severity == "info":
        return None
    options: dict[str, object] = {"table": change.table, "kind": change.kind}
    options["column"] = change.columns
    if any(counts := _get_counts(change)):
        options |= zip(("before", "after"), map(str, counts), strict=True)
    if config is not None and Path(config) != Path(DEFAULT_CONFIG_NAME):
        options["config"] = str(config)
    return format_command_line(["accept-change"], options)


def _is_accepted(change: TableChange, entry: AcceptedChangeConfig) -> bool:
    accepted_columns = {name.casefold() for name in entry.columns}
    baseline = _get_counts(change)[0]
    return (
        (change.table.casefold(), change.kind) == (entry.table.casefold(), entry.kind)
        and bool(change.columns) == bool(accepted_columns)
        and all(name.casefold() in accepted_columns for name in change.columns)
        and change.size <= abs(entry.after - entry.before) * (1 + _GROWTH_TOLERANCE)
        # Once the baseline includes the accepted change, the entry must not excuse another one.
        and abs(baseline - entry.before) <= abs(baseline - entry.after)
    )


def _get_counts(change: TableChange) -> tuple[int, int]:
    """Return the number of rows, or of affected cells, without the change and with it."""
    if change.before is None:
        return 0, change.size
    if not (change.row_difference or change.absent_rows):
        return change.before.part, change.before.part + change.size
    sign = 1 if change.kind == "rows_duplicated" else -1
    return change.before.whole, max(change.before.whole + sign * change.size, 0)
