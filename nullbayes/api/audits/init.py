"""`init`: drafts an audit configuration that the current data passes."""

import logging
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

lazy from rich.console import RenderableType

from nullbayes.api.result import Result
from nullbayes.auditing.history.maintenance import open_existing_store
from nullbayes.auditing.history.store import open_store
from nullbayes.auditing.table_selection import build_read_options
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.config.editing import lock_configuration
from nullbayes.config.loading import (
    ConfigFile,
    ConfigLike,
    get_history_path,
    load_config,
    parse_config,
    resolve_config,
)
from nullbayes.config.schema import DIRECTORY_KEYS, READ_KEYS, SELECTION_OPTIONS, Config
from nullbayes.config.variables import escape_variables, format_source_for_config
from nullbayes.core import names
from nullbayes.core.alerts import Alert
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.options import ReadOptions, to_string_tuple
from nullbayes.core.redaction import Redactor
from nullbayes.reporting.audit_formats import serialize_alert
from nullbayes.reporting.json_output import JsonObject, pick_attributes, serialize_source
from nullbayes.reporting.output_files import check_output_path, write_text_atomically
from nullbayes.sources.databases.servers.address import get_password_variable
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, TableResults, open_session
from nullbayes.sources.storage.urls import is_storage_url
from nullbayes.sql.relation import Relation
lazy from nullbayes.auditing.setup.config_template import render_config
lazy from nullbayes.auditing.setup.draft import TableConfigDraft, draft_table, inherit_limits
lazy from nullbayes.auditing.setup.initial_baseline import record_initial_baseline
lazy from nullbayes.lineage.tracer import Tracer
lazy from nullbayes.reporting import action_text
lazy from nullbayes.scanning.database_scan import scan_database

_logger = logging.getLogger(__name__)

# The keys of a table that `init` carries over when it replaces a configuration.
_MARK_KEYS = {"marks", "expected", "broken", "value"}


class InitResult(Result):
    """The configuration that `init` drafted.

    Attributes:
        path: The file that was written, or None if `init` was given a dict.
        config: The configuration as a dict, which `audit` accepts.
        drafts: What was inferred for each table.
        ongoing: The alerts that the first audit will raise.
        source: The label of the source.
        password_variable: The environment variable that must hold the source's secret, if any.
    """

    def __init__(
        self,
        path: Path | None,
        config: dict[str, Any],
        table_results: TableResults[TableConfigDraft],
        ongoing: Sequence[Alert],
        location: str,
    ) -> None:
        self.path, self.config, self.ongoing = path, config, ongoing
        self.source, self.drafts = table_results.source, table_results.tables
        self.errors, self.skipped = table_results.errors, table_results.skipped
        self.password_variable = get_password_variable(location)
        self._is_storage_url = is_storage_url(location)

    def to_dict(self) -> JsonObject:
        """Return the `init` document."""
        tables = [
            {
                "name": draft.table_name,
                "time_column": draft.time_column,
                "never_missing": list(draft.never_missing),
                "fills_later": list(draft.fills_later),
                "limits": dict(draft.limits),
                "absent_rows": draft.absent_row_count,
                "mistakes": [
                    {"column": column, "cells": cells} for column, cells in draft.mistakes.items()
                ],
                "rules": [
                    {
                        **pick_attributes(rule, "columns required_unless max_missing"),
                        **({"required_when": rule.required_when} if rule.required_when else {}),
                        "exceptions": exceptions,
                    }
                    for rule, exceptions in draft.rules.items()
                ],
            }
            for draft in self.drafts
        ]
        document = serialize_source(self.source, tables, self.errors, self.skipped)
        return {
            **document,
            "config": self.path and str(self.path),
            "password_variable": self.password_variable,
            "ongoing": [serialize_alert(alert) for alert in self.ongoing],
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield a summary of the configuration and the next steps as Rich renderables."""
        yield from action_text.render_drafts(self.path, self.drafts)
        if self.password_variable:
            yield action_text.render_secret_note(self.password_variable, self._is_storage_url)
        yield from action_text.render_first_audit_steps(
            self.path,
            is_default_path=self.path == Path(DEFAULT_CONFIG_NAME),
            has_source=bool(self.config.get("source")),
            ongoing=self.ongoing,
        )


def init(
    source: SourceLike,
    config: ConfigLike = DEFAULT_CONFIG_NAME,
    *,
    time_column: str | Sequence[str] | None = None,
    force: bool = False,
    **options: Unpack[ReadOptions],
) -> InitResult:
    """Write an audit configuration that the current data passes, and record its baseline.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        config: The file to write. If it is a dict, no file is written, and the result's `config` is
            a completed copy of it.
        time_column: The columns that record when rows arrived. Each table that has one of them uses
            it. By default they are inferred.
        force: Whether to replace an existing file, except its marks, and to reset the baselines and
            open findings.
        options: How to read the source; see `ReadOptions`. They are saved in the configuration.

    Returns:
        The configuration, and what was inferred for each table.

    Raises:
        UsageError: The file exists and `force` is not set, or an argument is invalid.
        SourceError: No table of the source can be read.
    """
    location = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if isinstance(config, Mapping):
        path, base_config = Path(DEFAULT_CONFIG_NAME), resolve_config(config).config
    else:
        path = Path(config).expanduser()
        base_config = _load_retained_config(path, location, force)
    specified = {key: value for key, value in options.items() if value is not None}
    options = cast(ReadOptions, {**base_config.read, **specified})
    with open_session(source, {"settings": base_config.to_settings(), **options}) as session:
        table_results = _draft_tables(session, to_string_tuple(time_column), base_config)
        render = partial(_render_drafts, source, options, path, table_results)
        if isinstance(config, Mapping):
            document = _merge_config(config, tomllib.loads(render(Config())))
            config_file = resolve_config(document)
        else:
            text = render(base_config)
            document, config_file = tomllib.loads(text), ConfigFile(path, parse_config(text, path))
        if history_path := get_history_path(config_file):
            check_output_path(history_path, session.source.files)
        # Open the history first, so that an unusable one leaves the configuration unchanged.
        with open_existing_store(history_path):
            if not isinstance(config, Mapping):
                with lock_configuration(path):  # a mark may have been added since the first read
                    text = render(_load_retained_config(path, location, force))
                    write_text_atomically(path, text, session.source.files)
        with open_store(history_path) as store, store.open_transaction():
            audit_session = SourceSession(session.source, build_read_options(config_file, {}))
            previous_states = {} if force else store.load_states()
            ongoing = record_initial_baseline(
                audit_session, config_file.config, table_results.tables, previous_states, store
            )
            if not options.get("show_values"):
                ongoing = Redactor(store.hasher.create_label).redact(ongoing)
    written_path = None if isinstance(config, Mapping) else path
    return InitResult(written_path, document, table_results, ongoing, location)


def _render_drafts(
    source: SourceLike,
    options: ReadOptions,
    path: Path,
    table_results: TableResults[TableConfigDraft],
    retained: Config,
) -> str:
    """Return the TOML for the file `path`, with the drafts and the marks of `retained`."""
    table_names = [draft.table_name for draft in table_results.tables]
    table_names += [error.table for error in table_results.errors]
    has_selection = options.get("table") or options.get("only_column")
    top_level_keys = {
        "source": format_source_for_config(source, path),
        "only_tables": table_names if has_selection else (),
        "ignore_tables": to_string_tuple(options.get("ignore_table")),
    }
    marks = _serialize_marks(retained, table_names)
    conventions = [mark.model_dump(exclude_unset=True) for mark in retained.marks]
    return render_config(
        top_level_keys, _build_read_section(options, path), table_results.tables, marks, conventions
    )


def _load_retained_config(path: Path, source: str, force: bool) -> Config:
    """Return the marks of the configuration at `path`, which is about to be replaced.

    Raises:
        UsageError: The file holds anything but marks, and `force` is not set.
    """
    check_output_path(path, [Path(source)] if source else [])
    try:
        existing = load_config(path).config if path.exists() else Config()
    except UsageError as error:
        _logger.debug("Could not read the existing configuration %s: %s", path, error)
        existing = None
    tables = existing.tables if existing else {}
    has_other_settings = existing is None or bool(
        existing.model_fields_set - {"format", "source", "read", "tables", "marks"}
    )
    has_other_settings = has_other_settings or any(
        table_config.model_fields_set - _MARK_KEYS for table_config in tables.values()
    )
    conventions = existing.marks if existing else ()
    if path.exists() and (has_other_settings or not (tables or conventions)) and not force:
        raise UsageError(f"{path} exists already. Replace it with --force, or choose a --config.")
    marks = {
        name: table_config.model_dump(include=_MARK_KEYS, exclude_unset=True)
        for name, table_config in tables.items()
    }
    read_section = existing.read if existing and not force else {}
    return Config.model_validate(
        {
            "read": read_section,
            "marks": conventions,
            "tables": {name: table_config for name, table_config in marks.items() if table_config},
        }
    )


def _serialize_marks(config: Config, tables: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the marks of each table in `config`, keyed by its exact name in `tables`."""
    return {
        next(iter(names.match_pattern(name, tables)), name): table_config.model_dump(
            exclude_defaults=True
        )
        for name, table_config in config.tables.items()
    }


def _build_read_section(options: ReadOptions, path: Path) -> dict[str, object]:
    """Return the `[read]` section for `options`, with directories relative to the file `path`."""
    section: dict[str, object] = {}
    for key, value in options.items():
        if key in DIRECTORY_KEYS:
            directories = [
                format_source_for_config(directory, path) for directory in to_string_tuple(value)
            ]
            section[key] = directories if directories[1:] else "".join(filter(None, directories))
        elif key in READ_KEYS:
            section[key] = escape_variables(value) if isinstance(value, str) else value
    return {key: value for key, value in section.items() if key not in DIRECTORY_KEYS or value}


def _merge_config(overrides: Mapping[str, Any], drafted: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two configurations recursively. The values of `overrides` take precedence."""
    shared_sections = (
        key
        for key in overrides
        if all(isinstance(mapping.get(key), Mapping) for mapping in (overrides, drafted))
    )
    return {
        **drafted,
        **overrides,
        **{key: _merge_config(overrides[key], drafted[key]) for key in shared_sections},
    }


def _draft_tables(
    session: SourceSession, time_columns: Sequence[str], config: Config
) -> TableResults[TableConfigDraft]:
    """Draft the configuration of each selected table, and check that `time_columns` exist."""
    unrestricted_options = {
        key: value
        for key, value in session.options.items()
        if key not in (*SELECTION_OPTIONS, "settings")
    }
    unrestricted_session = SourceSession(session.source, cast(ReadOptions, unrestricted_options))
    # The same scan as `fixes` runs, so that views and dbt models get the same verdicts.
    scan_results = scan_database(session, 1.0, True, False, 0)
    reports = {report.name: report for report in scan_results.tables}
    scan_errors = {error.table: error for error in (*scan_results.errors, *scan_results.skipped)}

    def draft_relation(relation: Relation) -> TableConfigDraft:
        name = relation.table.name
        if name not in reports:
            raise SourceError(scan_errors[name].message)
        configured_columns = [
            table_config.time_column
            for pattern, table_config in config.tables.items()
            if names.match_pattern(pattern, [name])
        ]
        candidates = [*filter(None, configured_columns), *time_columns]
        return draft_table(
            session,
            reports[name],
            relation,
            unrestricted_session.get_unfiltered_relation(name),
            candidates,
        )

    table_results = session.map_tables(draft_relation, require_all=True)
    if table_results.errors and not table_results.tables:
        raise SourceError(f"{table_results.errors[0].table}: {table_results.errors[0].message}")
    columns = [
        name
        for draft in table_results.tables
        for name in (*draft.state.schema, *draft.missing_rates, *draft.ignored_columns)
    ]
    names.resolve_patterns(time_columns, list(dict.fromkeys(columns)), "column")
    return replace(
        table_results, tables=tuple(inherit_limits(table_results.tables, Tracer(session)))
    )
