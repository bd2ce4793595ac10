"""Edits the text of a configuration, and preserves its comments and layout."""

import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

lazy import tomlkit
lazy from filelock import FileLock

from nullbayes.config.schema import CONFIG_FORMAT_VERSION, TableConfig
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.names import match_pattern
from nullbayes.core.options import to_string_tuple
from nullbayes.core.rules import Mark, Rule
from nullbayes.rules.id_migration import remove_listed_ids

_LOCK_TIMEOUT_SECONDS = 60


@contextmanager
def lock_configuration(path: Path) -> Iterator[None]:
    """Lock `path` against other processes. Hold it from reading the file until replacing it.

    Raises:
        SourceError: The lock file can't be created, or the wait for it timed out.
    """
    resolved_path = path.resolve()
    lock_path = resolved_path.with_name(f".{resolved_path.name}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS))
        except OSError as error:  # includes filelock.Timeout
            raise SourceError(f"Can't write {path}: {error.strerror or error}.") from error
        try:
            yield
        finally:
            # A waiting process that locks the unlinked file detects that, and retries.
            with tolerate(f"remove {lock_path}", OSError):
                lock_path.unlink()


def format_config_header(source: str | None, read_options: Mapping[str, object]) -> str:
    """Return the text of a new configuration, with its `source` and `[read]` section."""
    document = {"format": CONFIG_FORMAT_VERSION, "source": source, "read": read_options}
    comment = "# What we know about our data. `nullbayes scan` and `nullbayes audit` obey it.\n"
    return comment + tomlkit.dumps({key: value for key, value in document.items() if value})


def add_mark(
    text: str, table: str, mark: Mark, finding_ids: Collection[str], is_convention: bool = False
) -> str:
    """Return the configuration `text` with `mark`, which replaces any mark on the same cells.

    Args:
        text: Valid TOML.
        table: The table of the marked finding, in any case.
        mark: The mark to add.
        finding_ids: The ids of its finding, which are removed from `expected` and `broken`.
        is_convention: Whether to add the mark at the top level, for every table.

    Raises:
        UsageError: The `marks` key is a single table, which can't be extended, or an agent's mark
            would replace a person's.
    """
    # tomlkit is slow, so it parses the text only to change an existing line.
    values = tomllib.loads(text)
    table = next((name for name in values.get("tables", {}) if match_pattern(table, [name])), table)
    if any(finding_id in text.casefold() for finding_id in finding_ids):
        document = tomlkit.parse(text)
        if remove_listed_ids(_get_section(document, ("tables", table)), finding_ids):
            _reject_agent_mark(mark, table)
            text = tomlkit.dumps(document)
    keys, entry = () if is_convention else ("tables", table), _serialize_mark(mark)
    for index, existing in enumerate(_list_marks(values, keys)):
        if _get_mark_key(existing) == _get_mark_key(entry):
            if not existing.get("by"):
                _reject_agent_mark(mark, table)
            document = tomlkit.parse(text)
            _update_mark(_list_marks(document, keys)[index], entry)
            return tomlkit.dumps(document)
    # Appending never separates a comment from the key that it describes.
    header = ".".join(tomlkit.key(key).as_string() for key in (*keys, "marks"))
    mark_text = f"[[{header}]]\n{tomlkit.dumps(entry)}"
    appended_text = f"{text.rstrip()}\n\n{mark_text}".lstrip("\n")
    try:
        tomllib.loads(appended_text)
    except tomllib.TOMLDecodeError:  # an inline table or array can't be extended further down
        return _add_inline_mark(text, keys, entry, mark_text)
    return appended_text


def remove_checks(text: str, table: str, column: str, is_removed: Callable[[Rule], bool]) -> str:
    """Return the configuration `text` without some checks on one column.

    Args:
        text: A valid configuration.
        table: The table, in any case.
        column: The column. A rule that matches it only by a wildcard is left as it is.
        is_removed: Selects among the table's rules, and its limits as rules without a condition.
    """
    document = tomlkit.parse(text)
    sections = document.get("tables", {})
    section = next((sections[name] for name in sections if match_pattern(name, [table])), None)
    if section is None:
        return text
    table_config = TableConfig.model_validate(section.unwrap())
    for name, column_config in table_config.columns.items():
        limit = column_config.max_missing
        is_column = name.casefold() == column.casefold()
        if is_column and limit is not None and is_removed(Rule((column,), max_missing=limit)):
            del section["columns"][name]["max_missing"]
    for index, rule in reversed(list(enumerate(table_config.to_settings().rules))):
        if not is_removed(rule):
            continue
        other_columns = [name for name in rule.columns if name.casefold() != column.casefold()]
        entries = section["rules"]
        if other_columns:
            (entries if isinstance(entries, dict) else entries[index])["columns"] = other_columns
        elif isinstance(entries, dict):
            del section["rules"]
        else:
            del entries[index]
    return tomlkit.dumps(document)


def add_accepted_change(text: str, entry: Mapping[str, Any]) -> str:
    """Return the configuration `text` with `entry`, which replaces one for the same finding.

    Raises:
        UsageError: `accepted_changes` is written in a form that can't be extended.
    """
    document = tomlkit.parse(text)
    entries = document.get("accepted_changes", [])
    if entries and not isinstance(entries, tomlkit.items.AoT):
        raise UsageError("Write each of the accepted_changes under [[accepted_changes]] first.")
    for existing in entries:
        if all(existing.get(key) == entry.get(key) for key in ("table", "kind", "columns")):
            existing.update({"before": 0, "after": 0} if "before" in existing else {})
            existing.update(entry)
            return tomlkit.dumps(document)
    return f"{text.rstrip()}\n\n[[accepted_changes]]\n{tomlkit.dumps(entry)}".lstrip("\n")


def _reject_agent_mark(mark: Mark, table: str) -> None:
    if mark.by:
        raise UsageError(
            f"A person has marked {', '.join(mark.columns)} in {table}, and an agent's mark "
            "can't replace that."
        )


def _serialize_mark(mark: Mark) -> dict[str, object]:
    entry = {
        "verdict": mark.verdict,
        "kind": mark.kind,
        "columns": list(mark.columns),
        "where": mark.where and _to_toml_string(mark.where),
        "placeholders": list(mark.placeholders),
        "origin": mark.origin and _to_toml_string(mark.origin),
        "reason": mark.reason,
        "by": mark.by,
    }
    return {key: value for key, value in entry.items() if value}


def _to_toml_string(sql: str) -> str:
    """Return SQL with double quotes as a literal string, in which they need no escaping."""
    if '"' not in sql or "'''" in sql or not sql.isprintable():
        return sql
    return tomlkit.string(sql, literal=True, multiline="'" in sql)


def _get_mark_key(entry: Mapping[str, Any]) -> tuple[object, ...]:
    """Return a key that is equal for marks on the same cells."""
    columns = {name.casefold() for name in to_string_tuple(entry.get("columns", "*"))}
    placeholders = set(to_string_tuple(entry.get("placeholders")))
    return columns, entry.get("where"), entry.get("origin"), entry.get("kind"), placeholders


def _get_section(document: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        document = document.get(key, {})
    return document


def _list_marks(document: Any, keys: Sequence[str]) -> Any:
    marks = _get_section(document, keys).get("marks", [])
    return [marks] if isinstance(marks, dict) else marks


def _update_mark(existing: Any, entry: Mapping[str, object]) -> None:
    if existing["verdict"] != entry["verdict"]:
        existing.pop("reason", None)  # it justified the opposite verdict
    existing.pop("by", None)
    existing.update({key: entry[key] for key in ("verdict", "reason", "by") if key in entry})


def _add_inline_mark(
    text: str, keys: Sequence[str], entry: dict[str, object], mark_text: str
) -> str:
    inline_mark = tomlkit.inline_table()
    inline_mark.update(entry)
    section = document = tomlkit.parse(text)
    for key in keys:
        section = section.setdefault(key, tomlkit.inline_table())
    marks = section.setdefault("marks", tomlkit.array())
    if isinstance(marks, dict):
        raise UsageError(
            f"Write {'.'.join([*keys, 'marks'])} under [[double brackets]] first, or add this:\n"
            f"{mark_text}"
        )
    marks.append(inline_mark)
    return tomlkit.dumps(document)
