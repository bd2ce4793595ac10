"""Runs one audit: measures and evaluates the tables, records the run, and sends notifications."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from nullbayes.auditing import notifications
from nullbayes.auditing.details import IncidentBuilder
from nullbayes.auditing.evaluation import TableEvaluation, evaluate_table
from nullbayes.auditing.follow_up_commands import build_audit_commands
from nullbayes.auditing.history.state import Incident, TableState
from nullbayes.auditing.history.store import HistoryStore, open_store
from nullbayes.auditing.lifecycle import update_open_incidents
from nullbayes.auditing.measurement import TableMeasurement, measure_table
from nullbayes.auditing.notifications import build_channels
from nullbayes.auditing.plan import resolve_check_severity
from nullbayes.auditing.table_selection import (
    TableSelection,
    build_read_options,
    open_audit_session,
)
from nullbayes.auditing.value_index import ValueIndex
from nullbayes.config.loading import ConfigFile, get_history_path
from nullbayes.config.variables import list_variables
from nullbayes.core.alerts import Alert, AuditReport, RunSummary, Trend
from nullbayes.core.errors import NullbayesError, SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, list_contract_paths
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import TableError
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.reporting.audit_formats import AUDIT_RENDERERS
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.output_files import check_output_path, write_text_atomically
from nullbayes.sources.databases.servers.address import is_url, redact_secrets
from nullbayes.sources.files.directories import is_inside_source
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, TableResults
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.unknown_members import MemberFinder
lazy from nullbayes.auditing.downstream import merge_downstream_incidents
lazy from nullbayes.reporting.html.audit_pages import render_audit_page

_STATE_ORDER = frozendict(new=0, ongoing=1, accepted=2, resolved=3)


def measure_tables(
    session: SourceSession,
    relationships: RelationshipFinder,
    selection: TableSelection,
    states: Mapping[str, TableState],
    store: HistoryStore,
    now: datetime,
) -> TableResults[TableMeasurement]:
    """Measure each table of `selection` that the source has. Each must have a state."""

    def measure_relation(relation: Relation) -> TableMeasurement:
        state = states[relation.table.name]
        plan = selection.build_plan(session, relationships, relation, state)
        plan.value_index = ValueIndex(session, relationships, plan.table_name, store.hasher)
        members = MemberFinder(session.source, relationships, relation.table, is_exhaustive=False)
        plan.look_up_keys = members.look_up_keys
        plan.value_index.add_conditions(
            condition
            for incident in state.open_incidents
            for segment in (incident.alert.conditions, *incident.alert.other_segments)
            for condition in segment
        )
        return measure_table(
            session.source, plan, state, store.load_count_cache(plan.table_name), now
        )

    session.table_names = [name for name in selection.table_names if name in session.table_names]
    for name in session.table_names:
        session.require_fields(name, states[name].nested_fields)
    return session.map_tables(measure_relation, require_all=True)


def _resolve_hidden_segments(evaluation: TableEvaluation, redactor: Redactor) -> None:
    """Name the segments of open volume incidents whose values are back in the source."""
    plan = evaluation.plan
    incidents = evaluation.state.open_incidents
    for index, incident in enumerate(incidents):
        if incident.alert.kind != "volume":
            continue
        with tolerate("resolve a hidden segment", NullbayesError):
            conditions = plan.value_index.resolve_conditions(incident.alert.conditions)
            alert = replace(incident.alert, conditions=redactor.redact(conditions, plan.table_name))
            incidents[index] = replace(incident, alert=alert)


class AuditRunner:
    """Runs a single audit.

    Args:
        config_file: The configuration.
        source: A source that overrides the configured one, or None.
        outputs: The path of each report to write, by format.
        options: Read options that override the configured ones.
        show_all: Whether the HTML report charts every trend, and not only the highest ranked.

    Raises:
        UsageError: There is no source, or an output path would overwrite an input.
    """

    def __init__(
        self,
        config_file: ConfigFile,
        source: SourceLike | None,
        outputs: Mapping[str, Path],
        options: ReadOptions,
        show_all: bool,
    ) -> None:
        configured_source = config_file.config.source if source is None else None
        source = config_file.resolve_source() if source is None else source
        if source is None:
            raise UsageError(
                f'{config_file.path} names no source. Add a line such as source = "shop.duckdb", '
                "or give the audit one."
            )
        self._config_file = config_file
        self._source = source
        self._outputs = outputs
        self._show_all = show_all
        self._history_path = get_history_path(config_file)
        self._options = build_read_options(config_file, options)
        self._channels = build_channels(config_file.config)
        self._now = datetime.now(UTC).replace(microsecond=0)
        self._source_text = text = (
            os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        )
        label = redact_secrets(text) if is_url(text) else configured_source or text
        self._empty_report = AuditReport(label or type(source).__name__, self._now.isoformat())
        self.commands = build_audit_commands(config_file, None if configured_source else text)
        local_paths = [Path(text)] if text and not is_url(text) else []
        protected_paths = [config_file.path, *local_paths, *list_contract_paths(self._options)]
        self._source_files: tuple[Path, ...] = ()
        self._usage_error: UsageError | None = None
        self._evaluations: list[TableEvaluation] = []
        self._protected_files = (*protected_paths, *filter(None, [self._history_path]))
        check_html_path(outputs.get("html"), self._protected_files)
        for path in filter(None, (self._history_path, *outputs.values())):
            check_output_path(path, protected_paths)
            protected_paths.append(path)
            if local_paths and is_inside_source(path, local_paths[0]):
                raise UsageError(f"Refusing to write {path}: it would join the source's files.")

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that no output may overwrite."""
        return *self._protected_files, *self._source_files

    @cached_property
    def trends(self) -> tuple[Trend, ...]:
        """The trends of all tables. Only valid after `execute`."""
        return tuple(
            trend for evaluation in self._evaluations for trend in evaluation.build_trends()
        )

    def render_html(self, report: AuditReport) -> str:
        """Return the HTML page for `report`."""
        commands = [self.commands.suggest_commands(alert) for alert in report.findings]
        return render_audit_page(report, self.trends, self._show_all, commands)

    def execute(self) -> AuditReport:
        """Run the audit, write its outputs and return its report, which lists any source errors.

        Raises:
            UsageError: The configuration does not fit the source. The run is recorded first.
        """
        report = self._empty_report
        try:
            with open_store(self._history_path) as store:
                with store.open_transaction():
                    uncommitted_report = self._run_and_record(store)
                report = uncommitted_report
                report = notifications.deliver_pending_notifications(store, self._channels, report)
        except SourceError as error:
            report = replace(report, errors=(*report.errors, self._to_table_error(error)))
            if report.run is None:
                report = notifications.deliver_without_history(self._channels, report)
        report = self._write_outputs(report)
        if self._usage_error:
            raise self._usage_error
        return report

    def _run_and_record(self, store: HistoryStore) -> AuditReport:
        states = store.load_states()
        run_number = store.get_next_run_number()
        redactor = Redactor(store.hasher.create_label)
        try:
            report = self._evaluate_tables(store, states, run_number, redactor)
            store.save_states(states)
        except NullbayesError as error:
            # The error is recorded and notified, so that a scheduled audit never fails silently.
            if isinstance(error, UsageError):
                self._usage_error = UsageError(f"{self._config_file.path}: {error}")
            report = replace(self._empty_report, errors=(self._to_table_error(error),))
        report = replace(report, run=run_number, errors=redactor.redact(report.errors))
        errors = tuple(
            f"{table_error.table}: {table_error.message}" for table_error in report.errors
        )
        table_and_row_counts = len(report.tables), sum(table.rows for table in report.tables)
        summary = RunSummary(
            run_number, report.at, report.status, *table_and_row_counts, report.findings, errors
        )
        rates = {
            evaluation.plan.table_name: latest_rates
            for evaluation in self._evaluations
            if (latest_rates := evaluation.collect_latest_rates())
        }
        store.add_run(summary, rates)
        # after add_run, so the history stays redacted
        if self._options.get("show_values"):
            report = redactor.restore(report)
        for channels, notification in notifications.build_notifications(self._channels, report):
            store.enqueue_notification([channel.name for channel in channels], notification)
        return report

    def _evaluate_tables(
        self,
        store: HistoryStore,
        states: dict[str, TableState],
        run_number: int,
        redactor: Redactor,
    ) -> AuditReport:
        with open_audit_session(self._source, self._options) as session:
            self._source_files = session.source.files
            self._empty_report = (
                self._empty_report
                if self._source_text
                else replace(self._empty_report, source=session.source.label)
            )
            for path in self._outputs.values():
                check_output_path(path, self._source_files)
            session.check_contracts()
            selection = TableSelection(self._config_file.config, session.table_names, states)
            relationships = RelationshipFinder(session)
            missing_tables = [
                name for name in selection.table_names if name not in session.table_names
            ]
            selected_states = {
                name: states.get(name) or TableState() for name in selection.table_names
            }
            outcome = measure_tables(
                session, relationships, selection, selected_states, store, self._now
            )
            for name in states.keys() - selected_states.keys():
                del states[name]
            for measurement in outcome.tables:
                state = states[measurement.plan.table_name] = selected_states[
                    measurement.plan.table_name
                ]
                table_count = len(outcome.tables)
                self._evaluations.append(
                    evaluate_table(measurement, state, store, run_number, self._now, table_count)
                )
            incidents = {
                table: redactor.redact(table_incidents, table)
                for table, table_incidents in self._collect_incidents(
                    session, relationships, selection, redactor
                ).items()
            }
        findings = [
            alert
            for table_evaluation in self._evaluations
            for alert in update_open_incidents(
                table_evaluation.state,
                incidents.get(table_evaluation.plan.table_name, ()),
                self._empty_report.at,
                table_evaluation.has_rechecked,
            )
        ]
        for name in missing_tables:
            findings += self._report_missing_table(selection, name, states[name])
        findings.sort(key=lambda a: (_STATE_ORDER[a.state] > 1, a.severity, _STATE_ORDER[a.state]))
        return replace(
            self._empty_report,
            tables=tuple(evaluation.build_summary() for evaluation in self._evaluations),
            findings=tuple(findings),
            errors=outcome.errors,
            skipped=outcome.skipped,
        )

    def _collect_incidents(
        self,
        session: SourceSession,
        relationships: RelationshipFinder,
        selection: TableSelection,
        redactor: Redactor,
    ) -> Mapping[str, Sequence[Incident]]:
        plans, incidents_with_rows = {}, {}
        for evaluation in self._evaluations:
            name = evaluation.plan.table_name
            builder = IncidentBuilder(session, relationships, evaluation)
            plans[name] = evaluation.plan
            incidents_with_rows[name] = list(builder.iter_incidents())
            _resolve_hidden_segments(evaluation, redactor)
        models = session.get_shared(ViewDefinitions).models
        if any(
            incidents_with_rows[name] and (plan.table.is_view or name in models)
            for name, plan in plans.items()
        ):
            return merge_downstream_incidents(
                session, plans, incidents_with_rows, selection.get_table_settings
            )
        return {
            name: [incident for incident, _ in pairs] for name, pairs in incidents_with_rows.items()
        }

    def _report_missing_table(
        self, selection: TableSelection, name: str, state: TableState
    ) -> list[Alert]:
        table_config = selection.get_table_config(name)
        severity = resolve_check_severity(self._config_file.config, table_config, "gone")
        if state.is_retired or severity == "off":
            return []
        owners = tuple(filter(None, [table_config.owner]))
        incident = Incident(Alert("gone", name, (), "The table is gone.", severity, owners=owners))
        return update_open_incidents(state, [incident], self._empty_report.at, lambda _: False)

    def _write_outputs(self, report: AuditReport) -> AuditReport:
        write_errors = []
        writers = {**AUDIT_RENDERERS, "html": self.render_html}
        for kind, path in self._outputs.items():
            try:
                write_text_atomically(path, writers[kind](report), self._source_files)
            except NullbayesError as error:
                write_errors.append(self._to_table_error(error))
        return replace(report, errors=(*report.errors, *write_errors))

    def _to_table_error(self, error: Exception) -> TableError:
        """Wrap `error`, with the source's label in place of its expanded variables."""
        label = self._empty_report.source
        has_variables = self._source_text and list_variables(self._config_file.config.source or "")
        return TableError(
            label, str(error).replace(self._source_text, label) if has_variables else str(error)
        )
