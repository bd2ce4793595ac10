"""Builds the marks of findings, and writes them to the configuration of their source."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nullbayes.api.command_context import format_where_as_conditions, get_path_or_url
from nullbayes.api.configuration import choose_marks_file, is_config_for_query, write_config_text
from nullbayes.config.editing import (
    add_mark,
    format_config_header,
    lock_configuration,
    remove_checks,
)
from nullbayes.config.loading import read_config_text
from nullbayes.config.schema import READ_KEYS
from nullbayes.config.variables import escape_variables, format_source_for_config
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.redaction import (
    has_sensitive_condition,
    list_sensitive_placeholders,
    parse_hidden_value,
)
from nullbayes.core.rules import Mark, is_rule_dropped
from nullbayes.core.schema import Table
from nullbayes.scanning.conventions import build_convention
from nullbayes.scanning.ids import compute_finding_id
from nullbayes.scanning.overrides import build_mark
lazy from nullbayes.sources.opening import SourceLike


@immutable
class FindingMark:
    """A finding and its mark, which applies to every table if `is_convention`."""

    finding: Finding
    mark: Mark
    is_convention: bool = False

    def edit_config(self, text: str) -> str:
        """Return the configuration `text` with the mark, and without the rule that it drops."""
        finding = self.finding
        ids = finding.id, compute_finding_id(finding, include_lists=False)
        if not self.is_convention and is_rule_dropped(finding, self.mark):
            for column in finding.columns:
                text = remove_checks(text, finding.table, column, lambda r: bool(r.required_unless))
        return add_mark(text, finding.table, self.mark, ids, self.is_convention)


def build_finding_mark(
    finding: Finding,
    table: Table,
    options: ReadOptions,
    verdict: Verdict,
    reason: str | None = None,
    is_convention: bool = False,
    is_by_agent: bool = False,
) -> FindingMark:
    """Return the mark for a finding.

    Args:
        finding: The finding.
        table: Its table.
        options: The read options of the scan, with the configuration applied.
        verdict: `INTENDED` or `MISTAKE`.
        reason: The justification to store.
        is_convention: Whether the mark is for every table.
        is_by_agent: Whether an agent makes the mark, and not a person.

    Raises:
        UsageError: No mark can express the finding's cells, or the mark would contain a sensitive
            value without `show_values`, or is one that an agent may not make.
    """
    mark = build_mark(finding, verdict, reason)
    if is_by_agent:
        _check_agent_mark(finding, reason, is_convention)
        mark = replace(mark, by="agent")
    if is_convention:
        mark = build_convention(finding, mark, table)
    values = [*finding.placeholders, *(value for c in finding.conditions for value in c.values)]
    is_sensitive = (mark.where or mark.placeholders) and (
        any(map(parse_hidden_value, values))
        or list_sensitive_placeholders(finding)
        or has_sensitive_condition(finding.conditions, finding.table)
    )
    if is_sensitive and not options.get("show_values"):
        raise UsageError(
            f"The mark for {finding.id} would write a value that looks like a secret or a "
            "person to the configuration. Pass --show-values to allow that."
        )
    return FindingMark(finding, _restrict_to_filter(mark, options, table), is_convention)


@immutable
class ConfigEdit:
    """The text of a configuration before and after one edit. `before` is None for a new file."""

    before: str | None
    after: str


class MarkFile:
    """The configuration that holds the marks of one source.

    Args:
        source: The source as the caller passed it.
        config: The file that the caller named. None chooses one in the working directory.
        options: The read options as the caller passed them. A new file records them.

    Attributes:
        input_paths: The files of the source, which an edit must never overwrite.

    Raises:
        UsageError: `config` is for another query than that of `options`.
    """

    def __init__(self, source: SourceLike, config: PathLike | None, options: ReadOptions) -> None:
        self._location, self._config, self._options = get_path_or_url(source), config, options
        self.input_paths: Sequence[Path] = ()
        self.path = self._choose_path()

    @property
    def existing_path(self) -> Path | None:
        """`path`, or None until the file has been created."""
        return self.path if self.path.exists() else None

    def apply_edits(self, edits: Sequence[Callable[[str], str]]) -> ConfigEdit:
        """Apply all `edits` to the file's current text, and replace the file atomically."""
        while True:
            with lock_configuration(self.path):
                # During the scan, a command for another source may have created the file.
                if (path := self._choose_path()) == self.path:
                    before = self.read_text()
                    text = self._format_new_config() if before is None else before
                    for edit in edits:
                        text = edit(text)
                    write_config_text(path, text, self.input_paths)
                    return ConfigEdit(before, read_config_text(path))
            self.path = path

    def revert_edit(self, edit: ConfigEdit) -> None:
        """Restore the text that the file had before `edit`.

        Raises:
            UsageError: The file has changed since `edit`.
        """
        with lock_configuration(self.path):
            if self.read_text() != edit.after:
                raise UsageError(
                    f"{self.path} has been edited since that mark, and an undo would discard the "
                    "edit. Delete the mark from the file instead."
                )
            if edit.before is None:
                self.path.resolve().unlink()
            else:
                write_config_text(self.path, edit.before, self.input_paths)

    def _choose_path(self) -> Path:
        query = self._options.get("query")
        path = Path(self._config or choose_marks_file(self._location, query)).expanduser()
        if query and path.exists() and not is_config_for_query(path, query):
            raise UsageError(f"{path} is not about this query. Name a new file with --config.")
        return path

    def read_text(self) -> str | None:
        """Return the current text of the file, or None if it does not exist."""
        return read_config_text(self.path) if self.path.exists() else None

    def _format_new_config(self) -> str:
        """Return a new configuration with the scan's read options, except filter and version."""
        read_section = {
            key: escape_variables(value) if isinstance(value, str) else value
            for key, value in self._options.items()
            if key in READ_KEYS and key not in ("where", "table_version") and value is not None
        }
        source = format_source_for_config(self._location, self.path)
        return format_config_header(source, read_section)


def _check_agent_mark(finding: Finding, reason: str | None, is_convention: bool) -> None:
    if not (reason and reason.strip()):
        raise UsageError("An agent's mark requires a reason.")
    if is_convention:  # it could overrule a person's rule in a table that was not scanned
        raise UsageError("--agent can't be used with --everywhere. Name the id of each finding.")
    if finding.marked and not finding.marked_by_agent:
        raise UsageError(
            f"A person's mark or rule decides {finding.id}, and an agent's mark can't replace it. "
            "Nothing was marked."
        )


def _restrict_to_filter(mark: Mark, options: ReadOptions, table: Table) -> Mark:
    """Add `--where` to the mark's condition, so that it covers no row that was not scanned."""
    where = format_where_as_conditions(options, table)
    if where is None:
        raise UsageError(
            "A mark can't repeat this --where, and would cover other rows too. Leave it out, or "
            "compare columns with values, joined by `and`."
        )
    if not where or f" and {where} and " in f" and {mark.where} and ":
        return mark
    return replace(mark, where=f"{mark.where} and {where}" if mark.where else where)
