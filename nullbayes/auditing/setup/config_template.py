"""Renders a new nullbayes.toml."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tomlkit

from nullbayes.auditing.setup.draft import TableConfigDraft
from nullbayes.config.schema import CONFIG_FORMAT_VERSION
from nullbayes.core.formatting import escape_control_characters, format_count, format_percent

_MAX_LINE_WIDTH = 100
_OPTIONAL_SETTINGS_TEMPLATE = """\
# min_change = "1%"  # a rate must rise by this many points to count as drift

# [notify]
# webhook = "${NULLBAYES_WEBHOOK}"  # gets JSON for each new or resolved finding
# apprise = "${NULLBAYES_SLACK}"  # Slack, Teams, e-mail and more"""


def render_config(
    top_level: Mapping[str, object],
    read_options: Mapping[str, object],
    drafts: Sequence[TableConfigDraft],
    retained: Mapping[str, Mapping[str, Any]],
    conventions: Sequence[Mapping[str, Any]],
) -> str:
    """Return the text of the configuration file.

    Args:
        top_level: The top-level keys. Empty values are omitted.
        read_options: The `[read]` section.
        drafts: The settings of each table.
        retained: Per table, the marks of the file that this one replaces.
        conventions: That file's marks for every table.
    """
    lines = [
        "# For `nullbayes audit`, which checks these rules and compares each rate with its past.",
        "# Paths are relative to this file, and ${NAME} stands for an environment variable.",
        _format_toml_entry("format", CONFIG_FORMAT_VERSION),
        *(_format_toml_entry(key, value) for key, value in top_level.items() if value),
        _OPTIONAL_SETTINGS_TEMPLATE,
    ]
    if read_options:
        lines += [
            "",
            "[read]",
            *(_format_toml_entry(key, value) for key, value in read_options.items()),
        ]
    lines += _render_mark_sections("marks", conventions)
    for draft in drafts:
        lines += ["", *_render_table_section(draft, retained.get(draft.table_name, {}))]
    for name in retained.keys() - {draft.table_name for draft in drafts}:
        lines += [
            "",
            f"[tables.{_format_toml_key(name)}]",
            *_render_verdict_keys(retained[name]),
            *_render_marks(name, retained[name]),
        ]
    return "\n".join(lines) + "\n"


def _render_table_section(draft: TableConfigDraft, retained: Mapping[str, Any]) -> Iterator[str]:
    section = f"tables.{_format_toml_key(draft.table_name)}"
    yield f"[{section}]  # {format_count(draft.row_count, 'row')}"
    if draft.time_column:
        inference_note = "  # a guess at when each row arrived" * draft.is_time_column_inferred
        yield _format_toml_entry("time_column", draft.time_column) + inference_note
        if draft.period != "day":
            yield f"{_format_toml_entry('period', draft.period)}  # a day has too few rows to judge"
    elif draft.likely_time_column:
        hint = "to judge each new day on its own"
        yield f"# {_format_toml_entry('time_column', draft.likely_time_column)}  # {hint}"
    if draft.ignored_columns:
        yield _format_toml_entry("ignore_columns", draft.ignored_columns)
    if draft.never_missing:
        yield _format_toml_entry("never_missing", draft.never_missing)
    if draft.fills_later:
        entry = _format_toml_entry("fills_later", draft.fills_later)
        yield f"{entry}  # still empty in the newest rows"
    yield from _render_verdict_keys(retained)
    if columns := [
        name for name in draft.missing_rates if name in {*draft.limits, *draft.placeholders}
    ]:
        yield from ("", f"[{section}.columns]")
        yield from (_render_column_entry(draft, name) for name in columns)
    for rule, exceptions in draft.rules.items():
        reason = "always in their object" if rule.required_when else "missing by design"
        yield from ("", f"[[{section}.rules]]  # {reason}, as far as the data shows")
        yield _format_toml_entry("columns", rule.columns)
        key = "required_when" if rule.required_when else "required_unless"
        yield _format_toml_entry(key, rule.condition)
        if rule.max_missing:
            exception_text = format_count(exceptions, "exception")
            note = f"{exception_text} today{_format_defect_note(draft, rule.columns)}"
            yield f"max_missing = {_format_percentage(rule.max_missing)}  # {note}"
    yield from _render_marks(draft.table_name, retained)


def _render_verdict_keys(retained: Mapping[str, Any]) -> Iterator[str]:
    return (_format_toml_entry(key, value) for key, value in retained.items() if key != "marks")


def _render_marks(table: str, retained: Mapping[str, Any]) -> Iterator[str]:
    header = f"tables.{_format_toml_key(table)}.marks"
    return _render_mark_sections(header, retained.get("marks", ()))


def _render_mark_sections(header: str, marks: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for mark in marks:
        yield from ("", f"[[{header}]]")
        yield from (_format_toml_entry(key, value) for key, value in mark.items())


def _format_defect_note(draft: TableConfigDraft, columns: Sequence[str]) -> str:
    cells = max(draft.mistakes.get(name, 0) for name in columns)
    return f"; lower it once {format_count(cells, 'likely mistake')} are fixed" if cells else ""


def _render_column_entry(draft: TableConfigDraft, name: str) -> str:
    placeholder_entry = (
        f"placeholders = [{', '.join(map(_format_toml_value, draft.placeholders.get(name, ())))}]"
    )
    if name not in draft.limits:
        return (
            f"# {_format_toml_key(name)} = {{ {placeholder_entry} }}  # to count these as missing"
        )
    hint = f"; consider {placeholder_entry}" if name in draft.placeholders else ""
    limit = (
        f"{_format_toml_key(name)} = {{ max_missing = {_format_percentage(draft.limits[name])} }}"
    )
    note = _format_defect_note(draft, [name]) + escape_control_characters(hint)
    return f"{limit}  # {format_percent(draft.missing_rates[name])} today{note}"


def _format_percentage(rate: float) -> str:
    return f'"{rate * 100:g}%"'


def _format_toml_key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _format_toml_value(value: object) -> str:
    return tomlkit.item(value).as_string()


def _format_toml_entry(key: str, value: object) -> str:
    if not isinstance(value, list | tuple):
        return f"{key} = {_format_toml_value(value)}"
    items = [_format_toml_value(item) for item in value]
    single_line = f"{key} = [{', '.join(items)}]"
    if len(single_line) <= _MAX_LINE_WIDTH:
        return single_line
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1] + item) > _MAX_LINE_WIDTH - 6:
            lines.append("")
        lines[-1] += f" {item},"
    return "\n".join([f"{key} = [", *(f"   {line_text}" for line_text in lines), "]"])
