"""The terminal output of the commands that write a file, change the history or print code."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Protocol

from rich.console import RenderableType

from nullbayes.core.alerts import Alert
from nullbayes.core.findings import ColumnCells, Finding
from nullbayes.core.formatting import (
    escape_control_characters,
    format_count,
    format_list,
    format_value,
)
from nullbayes.core.rules import VERDICT_PHRASES, Mark, is_rule_dropped
from nullbayes.reporting.terminal import render_code, render_indented, render_list_item, render_text
lazy from nullbayes.core.counts import WORD_BITS
lazy from nullbayes.remediation.repairs.repair import Repair
lazy from nullbayes.reporting.repair_text import render_repairs, render_withheld

_MAX_REPAIRS = 20
_MAX_LISTED_COLUMNS = 4


class TableDraft(Protocol):
    """The parts of a table's drafted configuration that `init` reports."""

    @property
    def table_name(self) -> str: ...
    @property
    def time_column(self) -> str | None: ...
    @property
    def is_time_column_inferred(self) -> bool: ...
    @property
    def never_missing(self) -> Sized: ...
    @property
    def rules(self) -> Sized: ...
    @property
    def limits(self) -> Sized: ...
    @property
    def placeholders(self) -> Sized: ...
    @property
    def mistakes(self) -> Collection[str]: ...
    @property
    def absent_row_count(self) -> int: ...
    @property
    def fills_later(self) -> Collection[str]: ...


def render_code_block(code: str) -> Iterator[RenderableType]:
    """Render each line of `code` unwrapped, so that it can be copied and run."""
    return map(render_code, code.split("\n"))


def render_count_query(table: str, sql: str, has_flags: bool) -> Iterator[RenderableType]:
    """Render the pattern query of one table under a comment that explains its result."""
    layout = f"rows per pattern; each bit of a flags column (up to {WORD_BITS}) is one column"
    comment = layout if has_flags else "no NULLs"
    yield render_code(f"-- {escape_control_characters(table)}: {comment}")
    yield from render_code_block(f"{sql};")


def render_drafts(path: Path | None, drafts: Sequence[TableDraft]) -> Iterator[RenderableType]:
    """Render what `init` wrote to `path`, or to a dict if that is None, and what to review."""
    counts = [
        format_count(sum(len(draft.never_missing) for draft in drafts), "required column"),
        format_count(sum(len(draft.rules) for draft in drafts), "rule"),
        format_count(sum(len(draft.limits) for draft in drafts), "limit"),
    ]
    action = f"Wrote {path}" if path else "Made a configuration"
    yield render_text(f"{action} for {format_count(len(drafts), 'table')}: {format_list(counts)}.")
    yield from map(render_text, _iter_draft_notes(drafts))


def _iter_draft_notes(drafts: Sequence[TableDraft]) -> Iterator[str]:
    inferred = _format_columns(
        (d.table_name, d.time_column) for d in drafts if d.is_time_column_inferred
    )
    if inferred:
        yield f"Rows are dated by {inferred}. Change any time_column that is wrong."
    if mistakes := _format_columns((d.table_name, name) for d in drafts for name in d.mistakes):
        yield (
            f"Some gaps in {mistakes} look like mistakes. These limits let them pass and fail "
            "when they grow; `nullbayes fixes` lists them."
        )
    if names := [draft.table_name for draft in drafts if draft.absent_row_count]:
        yield (
            f"Rows are absent from {format_list(names, _MAX_LISTED_COLUMNS)}. Audits let those "
            "pass and report new ones; `nullbayes fixes` lists them."
        )
    if delayed := _format_columns((d.table_name, name) for d in drafts for name in d.fills_later):
        yield f"The newest rows still lack {delayed}. Audits fail if that filling falls behind."
    if column_count := sum(len(draft.placeholders) for draft in drafts):
        yield (
            f"Placeholders, such as blanks, are in {format_count(column_count, 'column')}. "
            "They count as missing once you confirm them in the file."
        )


def _format_columns(columns: Iterable[tuple[str, str | None]]) -> str:
    return format_list([f"{table}.{column}" for table, column in columns], _MAX_LISTED_COLUMNS)


def render_secret_note(variable: str, is_signed_url: bool) -> RenderableType:
    """Render which environment variable must hold the secret that `init` did not write."""
    secret = "The signed URL" if is_signed_url else "The password"
    return render_text(f"{secret} is not in it. Set {variable} to it for the audit.")


def render_first_audit_steps(
    path: Path | None, is_default_path: bool, has_source: bool, ongoing: Sequence[Alert]
) -> Iterator[RenderableType]:
    """Render the alerts that the first audit will raise, and the commands to run next."""
    if not has_source:
        yield render_text("It names no source, so give the data to each audit.")
    if ongoing:
        yield render_text("The first audit will report what is going on already:")
        yield from (render_indented(f"{alert.table}: {alert.message}") for alert in ongoing)
    if path and has_source:
        option = "" if is_default_path else f" --config {shlex.quote(str(path))}"
        yield render_text("Read it through. Then run an audit, and get the line that schedules it:")
        for command in ("audit", "schedule"):
            yield render_code(f"nullbayes {command}{option}", 2)


def render_accepted(alerts: Sequence[Alert]) -> Iterator[RenderableType]:
    """Render the alerts that `accept` accepted."""
    if not alerts:
        yield render_text("No finding is open, so there is nothing to accept.")
        return
    last_day = alerts[0].accepted_until
    duration = f"until {last_day}" if last_day else "as the new baseline"
    yield render_text(f"Accepted {format_count(len(alerts), 'finding')} {duration}:")
    for alert in alerts:
        yield render_list_item(alert.id, f"{alert.table}: {alert.message}")
    if not last_day and any(alert.kind in ("required", "rule", "limit") for alert in alerts):
        yield render_text("From now on, a broken rule fails only well above today's rate.", "dim")


def render_pruned(dropped_count: int, retained_count: int) -> Iterator[RenderableType]:
    """Render how many runs `prune` deleted and retained."""
    yield render_text(f"Dropped {format_count(dropped_count, 'run')} and kept {retained_count:,}.")


def render_marks(
    marks: Sequence[tuple[Finding | Alert, Mark]],
    convention_ids: Collection[str],
    path: Path,
    is_default_path: bool,
) -> Iterator[RenderableType]:
    """Render the marks that were written to `path`. Those of `convention_ids` cover every table."""
    for verdict, phrase in VERDICT_PHRASES.items():
        if not (group := [(finding, mark) for finding, mark in marks if mark.verdict == verdict]):
            continue
        yield render_text(f"Marked {format_count(len(group), 'finding')} as {phrase} in {path}:")
        for finding, mark in group:
            table = "Every table" if finding.id in convention_ids else finding.table
            yield render_list_item(finding.id, f"{table}: {_describe_mark_scope(mark)}")
            if isinstance(finding, Alert):
                drops_rule = verdict == "intended" and not mark.where
            else:
                drops_rule = finding.id not in convention_ids and is_rule_dropped(finding, mark)
            if drops_rule:
                yield render_indented(
                    "Any rule that it broke is dropped. A further rise still fails."
                )
    if not is_default_path:
        yield render_text("To make any command obey that file, name it with --config.", "dim")


def _describe_mark_scope(mark: Mark) -> str:
    if mark.kind:
        return f"the absent rows where {mark.where}" if mark.where else "the scattered absent rows"
    values = format_list([format_value(text) for text in mark.placeholders]) or "the gaps"
    columns = "any column" if mark.columns == ("*",) else format_list(mark.columns, 6)
    scope = f"{values} in {columns}"
    if mark.origin:
        return f"{scope} that are created in {mark.origin}"
    if mark.where:
        return f"{scope} where {mark.where}"
    return scope if mark.placeholders else f"{scope} that have no known cause"


def render_written_rows(
    table: str, row_count: int, output: Path, message: str
) -> Iterator[RenderableType]:
    """Render how many rows `rows` wrote, and the message of their finding."""
    yield render_text(f"Wrote {format_count(row_count, 'row')} of {table} to {output}.")
    yield render_indented(message, style="dim")


def render_written_rules(
    rule_count: int, output: Path, omissions: Iterable[str]
) -> Iterator[RenderableType]:
    """Render how many rules `export` wrote, and those that it omitted."""
    yield render_text(f"Wrote {format_count(rule_count, 'rule')} to {output}.")
    yield from (render_text(omission, "dim") for omission in omissions)


def render_repair_summary(
    repairs: Sequence[Repair], withheld: Sequence[Repair], has_errors: bool, show_all: bool
) -> Iterator[RenderableType]:
    """Render the headline of `repair`, the repairs and the withheld repairs."""
    limit = None if show_all else _MAX_REPAIRS
    if repairs:
        cells = format_count(sum(repair.rows for repair in repairs), "cell")
        yield render_text(f"{format_count(len(repairs), 'repair')} for {cells}.", "bold")
        yield from render_repairs(repairs, limit)
    elif withheld:
        yield render_text("No repair is certain.", "bold")
    elif not has_errors:
        yield render_text("No repair was found.", "bold")
    yield from render_withheld(withheld, limit)


def iter_repair_notes(
    repairs: Sequence[Repair], intended: Sequence[ColumnCells], output: Path | None
) -> Iterator[str]:
    """Yield what `repair` left unchanged, and how to apply its repairs."""
    if intended:
        names = list(dict.fromkeys(cells.column for cells in intended))
        columns = format_list(names, _MAX_LISTED_COLUMNS)
        yield f"Intended gaps in {columns} are left alone; `nullbayes mark` can say otherwise."
    if output:
        yield f"The repaired copy is in {output}."
    elif any(not repair.is_update for repair in repairs):
        yield "To write a repaired copy, add --output FILE (.csv or .parquet)."
    if any(repair.is_update for repair in repairs):
        yield "Nothing has been changed. Review the statements, then run them in this order."
    if len({(repair.table, repair.column, repair.method) for repair in repairs}) > 1:
        yield "One repair can make way for another, so look again afterwards."
