"""`rows`: writes the rows of a finding to a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import pyarrow as pa
from sqlglot import exp
lazy from rich.console import RenderableType

from nullbayes.api.command_context import get_path_or_url
from nullbayes.api.configuration import apply_config, is_config_for_source
from nullbayes.api.result import Result, collect_input_paths
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding
from nullbayes.core.immutable import immutable
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.remediation.finding_lookup import (
    AUDIT_ID_PATTERN,
    select_cached_rows,
    visit_findings,
)
from nullbayes.remediation.row_export import stream_rows
from nullbayes.remediation.scan_cache import ScanCache
from nullbayes.reporting import finding_messages
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, pick_attributes
from nullbayes.reporting.output_files import check_output_path
from nullbayes.reporting.row_output import write_rows
from nullbayes.sources.base import Source
from nullbayes.sources.databases.servers.address import get_password_variable
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import open_session
from nullbayes.sql.relation import Relation
lazy from nullbayes.auditing.absent_rows import find_alert_absence
lazy from nullbayes.auditing.history.maintenance import find_recorded_alert
lazy from nullbayes.auditing.table_selection import build_read_options
lazy from nullbayes.auditing.value_index import ValueIndex
lazy from nullbayes.config.loading import load_config, read_config_text
lazy from nullbayes.grains.absences import Absence
lazy from nullbayes.grains.keys import build_key_table
lazy from nullbayes.lineage.foreign_keys import RelationshipFinder
lazy from nullbayes.reporting.action_text import render_written_rows
lazy from nullbayes.reporting.excel_output import check_sheet_size, write_workbook
lazy from nullbayes.scanning.table_scan import TableScan

# Per format, the kinds of column that it can hold only as text.
_TEXT_KINDS_BY_SUFFIX = frozendict(
    {".csv": tuple(ColumnKind), ".parquet": (), ".xlsx": (ColumnKind.OTHER,)}
)


@dataclass(frozen=True, repr=False)
class RowsResult(Result):
    """A summary of the rows that were written.

    Attributes:
        id: The id of the finding.
        table: The table that the rows belong to.
        columns: The columns whose values are missing.
        message: The description of the finding.
        rows: The number of rows that were written.
        output: The file that was written.
    """

    id: str
    table: str
    columns: tuple[str, ...]
    message: str
    rows: int
    output: Path

    def to_dict(self) -> JsonObject:
        """Return the `rows` document."""
        attributes = pick_attributes(self, "id table columns message rows")
        return {"format": JSON_FORMAT_VERSION, **attributes, "output": str(self.output)}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the row count and the finding's message as Rich renderables."""
        return render_written_rows(self.table, self.rows, self.output, self.message)


def rows(
    source: SourceLike,
    id: str,
    output: PathLike,
    *,
    follow_keys: bool = True,
    config: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> RowsResult:
    """Write the rows of a scan's or an audit's finding to a file.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        id: The id of the finding.
        output: The .csv, .parquet or .xlsx file to write.
        follow_keys: The value that the scan used.
        config: The configuration that the scan or audit used.
        options: The read options that the scan used, since they determine its findings.

    Returns:
        The finding's message and the number of rows that were written.

    Raises:
        UsageError: The id is unknown, or `output` has another suffix or is an input file.
        SourceError: The source cannot be read.
    """
    path, results = Path(output).expanduser(), []
    if path.suffix.lower() not in _TEXT_KINDS_BY_SUFFIX:
        raise UsageError(f"Invalid --output {path}: it must end with .csv, .parquet or .xlsx.")
    if AUDIT_ID_PATTERN.fullmatch(id):
        return _write_alert_rows(source, id, path, config or DEFAULT_CONFIG_NAME, options)
    with open_session(source, apply_config(options, config)) as session:
        writer = _RowWriter(path, collect_input_paths(session.source, config))
        check_output_path(path, writer.input_paths)

        def write_finding(finding: Finding, table: Table, write: Callable[[], int]) -> None:
            if writer.is_workbook:
                check_sheet_size(finding.rows, len(table.columns))
            show_values = session.options.get("show_values")
            message = finding_messages.describe_finding(
                finding if show_values else Redactor().redact(finding)
            )
            results.append(RowsResult(id, table.name, finding.columns, message, write(), path))

        def write_relation(finding: Finding, relation: Relation, table: Table) -> None:
            write = partial(writer.write, session.source, relation, table, finding.columns)
            write_finding(finding, table, write)

        def write_scanned_finding(table_scan: TableScan, finding: Finding) -> None:
            locator, table = table_scan.locator, table_scan.report.profile.table
            assert locator
            if absence := table_scan.absences.get(finding.id):
                write = partial(writer.write_keys, absence, locator.relation.table)
                write_finding(finding, table, write)
            else:
                relation = locator.relation.add_filter(locator.build_predicate(finding))
                write_relation(finding, relation, table)

        def write_cached_finding(finding: Finding) -> None:
            if relation := select_cached_rows(session, finding):
                write_relation(finding, relation, relation.table)

        cache = ScanCache(get_path_or_url(source), session.options, follow_keys)
        cached = cache.load(read_config_text(Path(config).expanduser()) if config else None)
        if cached and id in cached.findings and id not in cached.affected_ids:
            session.run_in_snapshot(partial(write_cached_finding, cached.findings[id]))
        if not results:
            likely_tables = cache.list_likely_tables([id])
            visit_findings(session, [id], follow_keys, write_scanned_finding, likely_tables)
    return results[0]


def _write_alert_rows(
    source: SourceLike, alert_id: str, path: Path, config: PathLike, options: ReadOptions
) -> RowsResult:
    """Write the current rows that match an alert of the audit history."""
    config_file = load_config(config)
    recorded = find_recorded_alert(config_file.history_path, alert_id)
    if recorded is None:
        raise UsageError(
            f"No audit of {config_file.path} has found {alert_id}. `nullbayes history` lists them."
        )
    alert, hasher = recorded
    if not (alert.where or alert.kind == "absent_rows"):
        raise UsageError(f"The finding {alert_id} has no rows to write. It says: {alert.message}")
    location = get_path_or_url(source)
    if location and is_config_for_source(config, location) and not get_password_variable(location):
        # Suggested commands omit the password, which the configured source has.
        source = config_file.resolve_source() or source
    audit_options = apply_config(build_read_options(config_file, options), config)
    if audit_options.get("query") is None:
        audit_options["table"] = alert.table
    with open_session(source, audit_options) as session:
        writer = _RowWriter(
            path, collect_input_paths(session.source, config, config_file.history_path)
        )
        check_output_path(path, writer.input_paths)
        with session.open_single_table() as relation:
            if writer.is_workbook:
                check_sheet_size(alert.rows or 0, len(relation.table.columns))
            if alert.kind == "absent_rows":
                absence, table = find_alert_absence(session.source, relation, alert)
                row_count = writer.write_keys(absence, table)
                return RowsResult(
                    alert_id, alert.table, alert.columns, alert.message, row_count, path
                )
            value_index = ValueIndex(
                session, RelationshipFinder(session), relation.table.name, hasher
            )
            where = value_index.resolve_sql(alert.where, alert.conditions)
            alert_rows = relation.add_filter(exp.Paren(this=exp.Var(this=where)))
            row_count = writer.write(session.source, alert_rows, relation.table, alert.columns)
    return RowsResult(alert_id, alert.table, alert.columns, alert.message, row_count, path)


@immutable
class _RowWriter:
    """Writes rows in the format that the suffix of `path` selects."""

    path: Path
    input_paths: Sequence[Path]

    @property
    def is_workbook(self) -> bool:
        """Whether the output is an Excel workbook."""
        return self.path.suffix.lower() == ".xlsx"

    def write(
        self, source: Source, relation: Relation, table: Table, missing_columns: Sequence[str]
    ) -> int:
        """Write the rows of `relation`, and return how many there were."""
        batch_sizes: list[int] = []
        # A workbook highlights the stored column that contains a missing field.
        fields = (column for column in table.columns if column.name in missing_columns)
        missing_columns = [*missing_columns, *(name for c in fields for name in c.ancestors)]
        table = table.without_fields()

        def iter_batches() -> Iterator[pa.RecordBatch]:
            for batch in stream_rows(
                source, relation, table, _TEXT_KINDS_BY_SUFFIX[self.path.suffix.lower()]
            ):
                batch_sizes.append(batch.num_rows)
                yield batch

        self._write_batches(iter_batches(), missing_columns)
        return sum(batch_sizes)

    def write_keys(self, absence: Absence, table: Table) -> int:
        """Write the keys of absent rows, and return how many there were."""
        self._write_batches(iter(build_key_table(absence, table).to_batches()), ())
        return absence.row_count

    def _write_batches(
        self, batches: Iterator[pa.RecordBatch], missing_columns: Sequence[str]
    ) -> None:
        if self.is_workbook:
            write_workbook(self.path, batches, self.input_paths, missing_columns)
        else:
            write_rows(self.path, batches, self.input_paths)
