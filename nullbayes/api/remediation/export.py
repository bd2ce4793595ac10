"""`export`: the configuration's rules as dbt tests, constraints or a data contract."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from sqlglot import exp
lazy from rich.console import RenderableType

from nullbayes.api.result import Result
from nullbayes.auditing.plan import AuditPlan
from nullbayes.auditing.table_selection import TableSelection, build_read_options
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.config.loading import ConfigFile, load_config
from nullbayes.config.schema import Config, TableConfig
from nullbayes.core.declarations import ColumnMetadata, DeclarationBasis
from nullbayes.core.errors import UsageError
from nullbayes.core.names import resolve_name
from nullbayes.core.options import PathLike, ReadOptions, list_contract_paths
from nullbayes.core.schema import Table
from nullbayes.lineage.dbt import DbtProject, load_project
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.remediation.exports import dbt as dbt_export
from nullbayes.remediation.exports.dbt_project import render_project_tests
from nullbayes.remediation.exports.ddl import find_unalterable_tables, render_ddl_script
from nullbayes.remediation.exports.odcs import ContractTable, build_server, render_contract
from nullbayes.remediation.exports.requirements import (
    ColumnRequirement,
    OmittedRequirement,
    infer_relation_from_rules,
)
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject
from nullbayes.reporting.output_files import write_text_atomically
from nullbayes.rules.condition_parser import LinkProvider
from nullbayes.rules.declarations import Declarations
from nullbayes.sources.session import SourceSession, open_session
from nullbayes.sql import nodes
from nullbayes.sql.dialects import DUCKDB, Dialect, get_dialect
from nullbayes.sql.dialects.base import ServerDialect
from nullbayes.sql.joins import JoinLink
from nullbayes.sql.relation import Relation
lazy from nullbayes.reporting.action_text import render_code_block, render_written_rules

# The declarations that each target gets besides the configured rules.
_EXPORTED_BASES: frozendict[str, tuple[DeclarationBasis, ...]] = frozendict(
    dbt=("contract",), ddl=("contract",), odcs=("contract", "dbt")
)
_DEFAULT_DBT_FILE = "nullbayes.yml"


@dataclass(frozen=True, repr=False)
class ExportResult(Result):
    """The exported rules.

    Attributes:
        target: "dbt", "ddl" or "odcs".
        text: The YAML or the SQL.
        rules: The number of rules that were exported.
        left_out: The rules that the target cannot enforce, with the reasons.
        output: The file that was written, or None.
    """

    target: str
    text: str
    rules: int
    left_out: tuple[OmittedRequirement, ...]
    output: Path | None

    def to_dict(self) -> JsonObject:
        """Return the `export` document."""
        omissions = [
            {
                "table": omission.requirement.table_name,
                "column": omission.requirement.column,
                "rule": omission.requirement.description,
                "reason": omission.reason,
            }
            for omission in self.left_out
        ]
        return {
            "format": JSON_FORMAT_VERSION,
            "target": self.target,
            "text": self.text,
            "rules": self.rules,
            "left_out": omissions,
            "output": self.output and str(self.output),
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return `text`, or a summary if it was written to a file, as Rich renderables."""
        if self.output is None:
            return render_code_block(self.text)
        return render_written_rules(self.rules, self.output, map(str, self.left_out))


@dataclass
class _ExportPlan:
    """The requirements to export, with what each target needs to know of their tables."""

    dialect: Dialect
    requirements: list[ColumnRequirement] = field(default_factory=list)
    locations: dict[str, dbt_export.TableLocation] = field(default_factory=dict)
    tables: list[ContractTable] = field(default_factory=list)
    server: JsonObject | None = None
    unalterable_tables: set[str] = field(default_factory=set)
    files: Sequence[Path] = ()


def export(
    target: Literal["dbt", "ddl", "odcs"],
    config: PathLike = DEFAULT_CONFIG_NAME,
    *,
    dialect: str | None = None,
    models: bool = False,
    dbt: PathLike | None = None,
    contract: PathLike | Sequence[PathLike] | None = None,
    output: PathLike | None = None,
) -> ExportResult:
    """Convert the rules that an audit checks to dbt tests, constraints or a data contract.

    Args:
        target: "dbt" for a properties file, "ddl" for NOT NULL and CHECK constraints, or "odcs"
            for a contract in the Open Data Contract Standard.
        config: The path of the configuration.
        dialect: The SQL dialect to write. By default, that of the source.
        models: Whether dbt tests the project's models, instead of a source.
        dbt: The dbt project. By default the configured one or, with `models`, one in the
            directory of the configuration or in the working directory.
        contract: The data contracts whose rules are exported too. By default the configured ones.
        output: The file to which the text is written.

    Returns:
        The text, and the rules that could not be exported.

    Raises:
        UsageError: The configuration is invalid or has no rule, or an argument is invalid.
        SourceError: The configured source cannot be read.
    """
    kind = resolve_name(target, list(_EXPORTED_BASES), "kind of export")
    config_file = load_config(config)
    if models and kind != "dbt":
        raise UsageError("--models is for `export dbt`.")
    target_dialect, source = get_dialect(dialect) if dialect else None, config_file.resolve_source()
    options = build_read_options(config_file, ReadOptions(dbt=dbt, contract=contract))
    project = _find_project(options, config_file) if models else None
    if kind != "odcs":
        options.pop("dbt", None)  # its tests are not exported, and it need not be compiled
    if source is not None:
        plan = _collect_rules_from_source(config_file, source, options, target_dialect, kind)
    elif options.get("contract"):
        raise UsageError(f"--contract needs the tables' columns, so name a `source` in {config}.")
    else:
        plan = _collect_rules_without_source(config_file.config, target_dialect or DUCKDB)
    # Of two requirements that differ only in severity, the one that fails is retained.
    by_name = {r.name: r for r in plan.requirements}
    by_name |= {r.name: r for r in plan.requirements if not r.is_warning}
    requirements = list(by_name.values())
    if not requirements:
        raise UsageError(f"{config_file.path} has no rule to export. `nullbayes init` drafts some.")
    path = None if output is None else Path(output).expanduser()
    omissions: list[OmittedRequirement] = []
    if kind == "ddl":
        text, omissions = render_ddl_script(requirements, plan.dialect, plan.unalterable_tables)
    elif kind == "odcs":
        name = Path(source).stem if source and plan.server else config_file.path.stem
        text, omissions = render_contract(name, plan.tables, requirements, plan.server)
    elif project:
        own_file = path.name if path else _DEFAULT_DBT_FILE
        text, omissions = render_project_tests(requirements, project, plan.locations, own_file)
    elif models:
        text = dbt_export.render_model_properties(requirements)
    else:
        text = dbt_export.render_source_properties(requirements, plan.locations)
    if path:
        input_paths = config_file.path, config_file.history_path, *list_contract_paths(options)
        write_text_atomically(path, text, (*input_paths, *plan.files))
    return ExportResult(kind, text, len(requirements) - len(omissions), tuple(omissions), path)


def _find_project(options: ReadOptions, config_file: ConfigFile) -> DbtProject | None:
    """Load the dbt project that `options` name, or else one with a manifest in a default place."""
    defaults = (
        directory
        for directory in (config_file.path.parent, Path())
        if (directory / "target" / "manifest.json").is_file()
    )
    location = options.get("dbt") or next(defaults, None)
    return None if location is None else load_project(location)


def _collect_rules_without_source(config: Config, dialect: Dialect) -> _ExportPlan:
    """Collect the requirements, inferring each table's columns from the configuration."""
    plan = _ExportPlan(dialect)
    for name, table_config in config.tables.items():
        column_names = [
            *table_config.never_missing,
            *(column for rule in table_config.rules for column in rule.columns),
        ]
        if any(wildcard in column for column in column_names for wildcard in "*?"):
            raise UsageError(f"The rules of {name} have wildcards, so name a `source` for them.")
        if any("." in column for column in table_config.to_settings().named_columns):
            raise UsageError(
                f"The rules of {name} name a column with a dot, which may be a nested field. "
                "Name a `source` for them."
            )
        column_names += [column for mark in table_config.marks for column in mark.columns]
        column_names += filter(
            None,
            [
                *table_config.columns,
                *table_config.fills_later,
                *table_config.ignore_columns,
                table_config.time_column,
            ],
        )
        relation = infer_relation_from_rules(
            name, column_names, table_config.to_settings(), dialect
        )
        plan.requirements += _iter_requirements(config, table_config, relation, dialect)
        plan.tables.append(_describe_contract_table(relation.table, table_config, None))
        if "." in name:
            plan.locations[name] = dbt_export.TableLocation(*[None, *name.split(".")][-3:-1])
    return plan


def _collect_rules_from_source(
    config_file: ConfigFile, source: str, options: ReadOptions, dialect: Dialect | None, kind: str
) -> _ExportPlan:
    """Collect the requirements of each table of `source` that has any, for the target `kind`."""
    config = config_file.config
    if config.read.get("query"):
        raise UsageError(
            f"The rules in {config_file.path} are for a query. Only a table's can be exported."
        )
    with open_session(source, {**options, "settings": config.to_settings()}) as session:
        plan = _ExportPlan(dialect or session.source.dialect, files=session.source.files)
        selection = TableSelection(config, session.source.list_table_names(), ())
        relationships, bases = RelationshipFinder(session), _EXPORTED_BASES[kind]

        def list_links(table: str) -> list[JoinLink]:
            return [link for group in relationships.find_links(table).values() for link in group]

        # This session has no settings, because AuditPlan applies them.
        plain_session = SourceSession(session.source, options)
        plain_session.check_contracts()
        declarations = plain_session.get_shared(Declarations)
        for name in selection.table_names:
            table_config = selection.get_table_config(name)
            if not (table_config.model_fields_set or declarations.has_constraints(name, bases)):
                continue
            relation = plain_session.get_relation(name)
            plan.requirements += _iter_requirements(
                config,
                table_config,
                relation,
                plan.dialect,
                declarations,
                bases,
                partial(list_links, name),
            )
            if kind == "odcs":
                plan.tables.append(
                    _describe_contract_table(relation.table, table_config, declarations)
                )
            # Another engine has another default schema.
            is_schema_known = "." in name or plan.dialect == relation.dialect
            if is_schema_known and isinstance(relation.origin, exp.Table) and relation.origin.db:
                # A file's catalog is named after the file, which differs between dbt's targets.
                is_server = (
                    isinstance(relation.dialect, ServerDialect) and plan.dialect == relation.dialect
                )
                database = relation.origin.catalog if is_server else None
                plan.locations[name] = dbt_export.TableLocation(
                    database or None, relation.origin.db
                )
        is_duckdb_database = session.source.dialect == DUCKDB and session.source.supports_updates
        plan.server = build_server(source, is_duckdb_database)
        if kind == "ddl":
            plan.unalterable_tables = find_unalterable_tables(session.source, plan.dialect)
    return plan


def _describe_contract_table(
    table: Table, table_config: TableConfig, declarations: Declarations | None
) -> ContractTable:
    """Return `table` with its descriptions and owners. `declarations` is None without a source."""
    settings, columns = table_config.to_settings(), {}
    for name in table.column_names:
        metadata = (
            declarations.get_column_metadata(table.name, name) if declarations else ColumnMetadata()
        )
        columns[name] = replace(metadata, owner=settings.get_owner([name]) or metadata.owner)
    owner = settings.owner or (declarations.get_owner(table.name) if declarations else None)
    return ContractTable(table, owner, columns, has_types=declarations is not None)


def _iter_requirements(
    config: Config,
    table_config: TableConfig,
    source_relation: Relation,
    dialect: Dialect,
    declarations: Declarations | None = None,
    bases: Sequence[DeclarationBasis] = (),
    list_links: LinkProvider = tuple,
) -> Iterator[ColumnRequirement]:
    """Yield one requirement per check of the table's audit plan."""
    table, origin = source_relation.table, source_relation.to_display_form().origin
    if not (isinstance(origin, exp.Table) and isinstance(origin.this, exp.Identifier)):
        origin = nodes.build_table(table.name)  # a file, whose rows will be loaded under its name
    # Treat every column as nullable, or the plan would drop the checks that pass today.
    columns = tuple(replace(column, nullable=True) for column in table.columns)
    relation = replace(
        source_relation.to_display_form(),
        table=replace(table, columns=columns),
        origin=origin,
        dialect=dialect,
    )
    plan = AuditPlan(relation, config, table_config, (), declarations, list_links, bases)
    for check in plan.checks:
        predicates = [relation.filter, check.scope.build_predicate(plan.relation)]
        scope = [
            predicate
            for predicate in predicates
            if predicate is not None and predicate != exp.true()
        ]
        column = check.flag.column
        yield ColumnRequirement(
            plan.relation,
            column,
            check.rule,
            nodes.build_and(scope) if scope else None,
            is_warning=check.severity == "warn",
            is_declared=dialect == source_relation.dialect
            and not table.get_column(column).nullable,
        )
