"""Follow-up commands for findings and alerts, quoted so that they run as printed."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.immutable import immutable
from nullbayes.core.options import to_string_tuple
from nullbayes.scanning.ids import compute_finding_id
from nullbayes.sources.databases.servers.address import redact_secrets
from nullbayes.sources.storage import urls
lazy from nullbayes.core.alerts import Alert
lazy from nullbayes.core.rules import VERDICT_PHRASES

_TABLE_OPTIONS = ("table", "ignore_table")
_COLUMN_OPTIONS = ("only_column", "ignore_column")


class _ShellVariable(str):
    """The name of an environment variable that the shell expands in a printed command."""


def format_source_argument(source: str) -> str:
    """Return `source` as a command argument with its secrets removed.

    A signed URL does not work without its secret, so an environment variable replaces it.
    """
    if urls.is_storage_url(source) and (variable := urls.get_secret_variable(source)):
        return _ShellVariable(variable)
    return f"./{source}" if source.startswith("-") else redact_secrets(source)


@immutable
class SuggestedCommand:
    """A command line and the label that is shown with it."""

    label: str
    command: str


@immutable
class ScanCommandBuilder:
    """Builds commands that repeat a scan's source and read options.

    Attributes:
        source: The result of `format_source_argument`.
        options: The scan's options, by their Python names.
        has_multiple_tables: Whether commands pass --table, to avoid reading the other tables.
        views: The names of the scanned tables that are views.
        legacy_marks: The verdict for each finding id listed under `expected` or `broken`.
        output_directory: A directory in which a new file does not become part of the source.
        marks_file: The configuration file for marks, if the scan's is not for its query.
        markable_tables: The tables for which a mark can express the scan's --where filter.
        password_variable: The environment variable that supplies the source's password.
    """

    source: str
    options: Mapping[str, object]
    has_multiple_tables: bool
    views: Collection[str]
    legacy_marks: Mapping[str, str]
    output_directory: Path
    marks_file: str | None
    markable_tables: Collection[str]
    password_variable: str | None

    @property
    def note(self) -> str:
        """A note on the secret that the commands omit, or "" if there is none."""
        name = self.password_variable
        if isinstance(self.source, _ShellVariable):
            return f"The commands leave out the URL, which holds a secret. Put it in {self.source}."
        return (
            f"The commands leave out the password. Set {name} before you run one." if name else ""
        )

    def suggest_commands(
        self, finding: Finding, include_marks: bool = True
    ) -> list[SuggestedCommand]:
        """Return the commands that apply to `finding`, with the recommended one first.

        Without `include_marks`, the only `mark` among them renews one that names just an id.
        """
        renewal = []
        if verdict := self.get_legacy_verdict(finding):
            renewal = self._build_mark_commands("Renew your mark", finding, verdict)
        output_path = str(self.output_directory / f"{finding.id}.csv")
        rows_command = self._format_finding_command("rows", finding, output=output_path)
        inspection = [SuggestedCommand("Save the rows", rows_command)]
        mark_intended = self._build_mark_commands("Mark as intended", finding, "intended")
        mark_mistake = self._build_mark_commands("Mark as a mistake", finding, "mistake")
        if not include_marks:
            mark_intended = mark_mistake = []
        if finding.verdict is Verdict.INTENDED:
            confirmation = []
            if include_marks and not finding.is_overridden:
                confirmation = self._build_mark_commands("Confirm it", finding, "intended")
            return renewal + confirmation + mark_mistake + inspection
        is_mistake = finding.verdict is Verdict.MISTAKE
        marks = mark_intended if is_mistake else mark_intended + mark_mistake
        if finding.kind is FindingKind.EMPTY:
            return renewal + marks + inspection  # saving its rows would copy the whole table
        if finding.table in self.views and finding.cells and not finding.placeholders:
            trace_command = self.format_column_command("trace", finding.table, finding.columns[0])
            trace = [SuggestedCommand("Trace it", trace_command)]
            inspection = inspection + trace if finding.origin else trace + inspection
        return renewal + inspection + marks

    def format_verdict_arguments(self, finding: Finding) -> dict[str, str]:
        """Return, per verdict, the arguments of `mark` that record it. They need no quoting."""
        if finding.table not in self.markable_tables:
            return {}
        scope = ":everywhere" if self.is_convention(finding) else ""
        ids = [finding.id, *(other.id for other in finding.similar if not scope)]
        return {
            verdict: " ".join(f"{finding_id}={verdict}{scope}" for finding_id in ids)
            for verdict in VERDICT_PHRASES
        }

    def split_mark_command(self, table: str | None = None) -> tuple[str, list[str]]:
        """Return the quoted parts of a `mark` command that precede and follow its ids.

        Args:
            table: The table of all its findings, if they have only one.
        """
        options = {**self._get_finding_options(table), **self._get_marks_file_option()}
        prefix = format_command_line(["mark", self.source], {})
        suffix = format_command_line(["mark", self.source], options).removeprefix(prefix).strip()
        return prefix, [suffix] if suffix else []

    def is_convention(self, finding: Finding) -> bool:
        """Return whether the verdict on `finding` is recorded as one mark for every table."""
        return finding.is_blank_convention and not self.options.get("where")

    def get_legacy_verdict(self, finding: Finding) -> str | None:
        """Return the verdict of a mark that identifies `finding` only by its id, if any."""
        if not self.legacy_marks:
            return None
        previous_id = compute_finding_id(finding, include_lists=False)
        return self.legacy_marks.get(finding.id) or self.legacy_marks.get(previous_id)

    def format_column_command(
        self, subcommand: str, table: str, column: str | Sequence[str]
    ) -> str:
        """Format a command line that runs `subcommand` on one or more columns of `table`."""
        options = self._get_table_options(table, _COLUMN_OPTIONS)
        return format_command_line([subcommand, self.source], {**options, "column": column})

    def _build_mark_commands(
        self, label: str, finding: Finding, verdict: str
    ) -> list[SuggestedCommand]:
        if finding.table not in self.markable_tables:
            return []
        extra_options = {verdict: True, **self._get_marks_file_option()}
        if is_convention := self.is_convention(finding):
            extra_options["everywhere"] = True
        command = self._format_finding_command("mark", finding, **extra_options)
        if finding.similar and not is_convention:  # one answer settles them all
            ids = [finding.id, *(other.id for other in finding.similar)]
            options = {**self.options, **extra_options}
            command = format_command_line(["mark", self.source, *ids], options)
        return [SuggestedCommand(label, command)]

    def _format_finding_command(
        self, subcommand: str, finding: Finding, **extra_options: object
    ) -> str:
        options = {**self._get_finding_options(finding.table), **extra_options}
        return format_command_line([subcommand, self.source, finding.id], options)

    def _get_finding_options(self, table: str | None) -> Mapping[str, object]:
        # A column pattern must match in at least one table, so --table cannot be narrowed.
        has_column_filter = any(self.options.get(key) for key in _COLUMN_OPTIONS)
        return self.options if has_column_filter or not table else self._get_table_options(table)

    def _get_marks_file_option(self) -> dict[str, object]:
        return {"config": self.marks_file} if self.marks_file else {}

    def _get_table_options(
        self, table: str, excluded_keys: Sequence[str] = ()
    ) -> dict[str, object]:
        options = {
            key: value
            for key, value in self.options.items()
            if key not in (*_TABLE_OPTIONS, *excluded_keys)
        }
        return {"table": table, **options} if self.has_multiple_tables else options


@immutable
class AuditCommandBuilder:
    """Builds commands that repeat an audit's source and configuration file."""

    source: str  # the result of `format_source_argument`
    config: str | None  # None for the default configuration file

    def suggest_commands(self, alert: Alert) -> list[SuggestedCommand]:
        """Return the commands that save the rows of `alert` and accept it, where they apply."""
        config_option, commands = {"config": self.config}, []
        if alert.state == "resolved":
            return []
        if alert.where or alert.kind == "absent_rows":
            options = {**config_option, "output": f"{alert.id}.csv"}
            commands.append(
                SuggestedCommand(
                    "Save the rows", format_command_line(["rows", self.source, alert.id], options)
                )
            )
        if alert.kind != "stale" and alert.state != "accepted":
            commands.append(
                SuggestedCommand(
                    "Accept it", format_command_line(["accept", alert.id], config_option)
                )
            )
        return commands


def format_command_line(arguments: Sequence[str], options: Mapping[str, object]) -> str:
    """Format a `nullbayes` command line, quoted for the platform's shell.

    Args:
        arguments: The subcommand and its positional arguments.
        options: Options by their Python names. A bool becomes a flag, a sequence repeats the
            option, and None omits it.
    """
    tokens = ["nullbayes", *arguments]
    for key, value in options.items():
        name = key.replace("_", "-")
        if isinstance(value, bool):
            tokens.append(f"--{name}" if value else f"--no-{name}")
            continue
        for text in to_string_tuple(value):
            tokens += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return " ".join(map(_quote_for_windows if os.name == "nt" else _quote_for_posix, tokens))


def _quote_for_windows(argument: str) -> str:
    """Quote an argument for cmd.exe.

    Backslashes before a quote are doubled so that they do not escape it.
    """
    if isinstance(argument, _ShellVariable):
        return f'"%{argument}%"'
    if re.fullmatch(r"[\w./\\:=-]+", argument):
        return argument
    return '"' + re.sub(r'(\\*)("|$)', r"\1\1\2\2", " ".join(argument.splitlines())) + '"'


def _quote_for_posix(argument: str) -> str:
    """Quote an argument for a POSIX shell, using $'...' if it contains control characters."""
    if isinstance(argument, _ShellVariable):
        return f'"${argument}"'
    if escape_control_characters(argument) == argument:
        return shlex.quote(argument)

    def escape_character(match: re.Match[str]) -> str:
        character = match[0]
        if escape_control_characters(character) == character:
            return f"\\{character}" if character in "\\'" else character
        return {"\n": "\\n", "\t": "\\t"}.get(character) or "".join(
            f"\\{byte:03o}" for byte in os.fsencode(character)
        )

    return "$'" + re.sub(".", escape_character, argument, flags=re.DOTALL) + "'"
