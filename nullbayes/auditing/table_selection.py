"""Opens an audit's source, selects its tables, and resolves the configuration of each."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import cast

from pydantic import BaseModel

from nullbayes.auditing.history.state import TableState
from nullbayes.auditing.plan import AuditPlan
from nullbayes.config.loading import ConfigFile
from nullbayes.config.schema import DIRECTORY_KEYS, Config, MarkConfig, TableConfig
from nullbayes.config.variables import expand_variables
from nullbayes.core import names
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.findings import Verdict
from nullbayes.core.options import ReadOptions, to_string_tuple
from nullbayes.core.rules import Mark
from nullbayes.core.settings import Settings, TableSettings
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.rules.declarations import Declarations
from nullbayes.rules.id_migration import list_finding_ids
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, open_session
from nullbayes.sql.joins import JoinLink
from nullbayes.sql.relation import Relation
lazy from nullbayes.scanning.overrides import build_mark
lazy from nullbayes.scanning.table_scan import scan_table

_CONDITION_TOKEN_PATTERN = re.compile(r"""'[^']*'|"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>\w+)""")
LOCK_WAIT_SECONDS = 20  # an audit is unattended, and a load may be about to finish


def build_read_options(config_file: ConfigFile, overrides: ReadOptions) -> ReadOptions:
    """Return the audit's defaults, overridden by the `[read]` section and then by `overrides`."""
    configured = {
        k: expand_variables(v) if isinstance(v, str) else v
        for k, v in config_file.config.read.items()
    }
    for key in configured.keys() & DIRECTORY_KEYS:
        directories = [
            str(config_file.resolve_path(text))
            for text in to_string_tuple(config_file.config.read[key])
        ]
        configured[key] = directories[0] if isinstance(configured[key], str) else directories
    explicit = {key: value for key, value in overrides.items() if value is not None}
    tables = config_file.config.tables.items()
    table_settings = {
        name: TableSettings(foreign_keys=s.foreign_keys, named_columns=s.named_columns)
        for name, table_config in tables
        if (s := table_config.to_settings()).foreign_keys or s.named_columns
    }
    defaults = {"lock_wait": LOCK_WAIT_SECONDS} | (
        {"settings": Settings(table_settings)} if table_settings else {}
    )
    defaults |= {"show_values": True} if config_file.config.show_values else {}
    return cast(ReadOptions, {**defaults, **configured, **explicit})


@contextmanager
def open_audit_session(source: SourceLike, options: ReadOptions) -> Iterator[SourceSession]:
    """Open `source`. A path or URL that can't be found raises SourceError, not UsageError."""
    with ExitStack() as stack:
        try:
            session = stack.enter_context(open_session(source, options))
        except UsageError as error:
            if str(error).startswith("--") or not isinstance(source, str | os.PathLike):
                raise
            # The source existed at setup, so this is an outage and not a usage error.
            raise SourceError(str(error)) from error
        yield session


class TableSelection:
    """The tables that an audit covers: those in the source, and those that earlier runs audited."""

    def __init__(
        self, config: Config, source_tables: list[str], audited_tables: Collection[str]
    ) -> None:
        known_tables = [
            *source_tables,
            *(name for name in audited_tables if name not in source_tables),
        ]
        self._config = config
        self._table_configs = {
            names.resolve_name(name, known_tables, "table"): table_config
            for name, table_config in config.tables.items()
        }
        included = names.resolve_patterns(config.only_tables, known_tables, "table") or known_tables
        ignored = {
            name
            for pattern in config.ignore_tables
            for name in names.match_pattern(pattern, known_tables)
        }
        self.table_names = [name for name in included if name not in ignored]

    def get_table_config(self, table: str) -> TableConfig:
        """Return the configuration of `table`, or the defaults."""
        return self._table_configs.get(table) or TableConfig()

    def get_table_settings(self, table: str) -> TableSettings:
        """Return the settings of `table`, with the conventions of the database."""
        settings = self.get_table_config(table).to_settings()
        return replace(settings, conventions=self._config.conventions)

    def build_plan(
        self,
        session: SourceSession,
        relationships: RelationshipFinder,
        relation: Relation,
        state: TableState,
    ) -> AuditPlan:
        """Return the plan for `relation`. Update `state.marked_ids` if the ids have changed."""
        table = relation.table
        table_config = apply_column_renames(
            self.get_table_config(table.name), state.column_renames, table.column_names
        )
        # Drift can't be tested without the time column, so its removal stays an error after it is
        # accepted.
        former_columns = set(state.former_columns) - {
            *names.match_pattern(table_config.time_column or "", state.former_columns)
        }
        ids = list_finding_ids(table_config.expected)
        if state.marked_ids.keys() != set(ids):
            state.marked_ids = _resolve_marked_ids(session, relationships, relation, ids)
        marks = [MarkConfig(**vars(mark)) for group in state.marked_ids.values() for mark in group]
        table_config = table_config.model_copy(update={"marks": (*table_config.marks, *marks)})

        def list_links() -> list[JoinLink]:
            return [
                link
                for link_group in relationships.find_links(table.name).values()
                for link in link_group
            ]

        known_columns = [*state.schema, *former_columns, *state.nested_fields]
        declarations = session.get_shared(Declarations)
        return AuditPlan(
            relation, self._config, table_config, known_columns, declarations, list_links
        )


def _resolve_marked_ids(
    session: SourceSession,
    relationships: RelationshipFinder,
    relation: Relation,
    ids: Collection[str],
) -> dict[str, list[Mark]]:
    """Scan the table and return the marks that each finding id stands for."""
    if not ids:
        return {}
    findings = scan_table(session, relation, relationships).report.findings
    return {
        finding_id: [
            build_mark(finding, Verdict.INTENDED)
            for finding in findings
            if finding.id == finding_id
        ]
        for finding_id in ids
    }


def apply_column_renames(
    table_config: TableConfig, renames: Mapping[str, str], column_names: Sequence[str]
) -> TableConfig:
    """Return `table_config` with the new name of each renamed column, in conditions too.

    Args:
        table_config: The configuration, which may use old names.
        renames: The new name for each old one.
        column_names: The table's current columns.
    """
    new_names = {
        old.casefold(): new
        for old, new in renames.items()
        if old not in column_names and new in column_names
    }
    if not new_names:
        return table_config

    def rename(name: str) -> str:
        return new_names.get(name.casefold(), name)

    def rename_token(token: re.Match[str]) -> str:
        name = (token["bare"] or token["quoted"] or "").replace('""', '"')
        new_name = new_names.get(name.casefold())
        return '"' + new_name.replace('"', '""') + '"' if new_name else token[0]

    def rename_fields[T: BaseModel](
        section: T, list_fields: Sequence[str], condition_fields: Sequence[str] = ()
    ) -> T:
        updates: dict[str, object] = {
            field: tuple(map(rename, getattr(section, field))) for field in list_fields
        }
        for field in condition_fields:
            if condition := getattr(section, field):
                updates[field] = _CONDITION_TOKEN_PATTERN.sub(rename_token, condition)
        return section.model_copy(update=updates)

    # Settings that already use the new name take precedence.
    columns = {rename(name): column for name, column in table_config.columns.items()}
    columns |= {name: c for name, c in table_config.columns.items() if rename(name) == name}
    rule_conditions = "required_when", "required_unless"
    list_fields = "never_missing", "fills_later", "segment_by", "expected", "broken"
    return rename_fields(table_config, list_fields).model_copy(
        update={
            "time_column": table_config.time_column and rename(table_config.time_column),
            "columns": columns,
            "rules": tuple(
                rename_fields(r, ["columns"], rule_conditions) for r in table_config.rules
            ),
            "marks": tuple(rename_fields(m, ["columns"], ["where"]) for m in table_config.marks),
        }
    )
