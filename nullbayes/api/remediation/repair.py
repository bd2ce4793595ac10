"""`repair`: the missing values that the data itself determines, and the SQL that fills them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.configuration import apply_config
from nullbayes.api.redaction import redact_repair
from nullbayes.api.result import Result, build_frame, collect_input_paths
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.findings import ColumnCells
from nullbayes.core.logs import tolerate
from nullbayes.core.names import resolve_patterns
from nullbayes.core.options import PathLike, ReadOptions, to_string_tuple
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import Table, TableError
from nullbayes.core.settings import Settings
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.remediation.repairs.planning import RepairPlan, plan_repairs
from nullbayes.remediation.repairs.repair import Repair
from nullbayes.reporting.json_output import (
    JSON_FORMAT_VERSION,
    JsonObject,
    pick_attributes,
    serialize_table_errors,
)
from nullbayes.reporting.output_files import check_output_path
from nullbayes.reporting.repair_text import build_withheld_document, serialize_repair
from nullbayes.scanning.table_scan import scan_table
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, open_session
from nullbayes.sql.relation import Relation
lazy from nullbayes.remediation.repairs.repaired_rows import iter_repaired_batches
lazy from nullbayes.reporting.action_text import iter_repair_notes, render_repair_summary
lazy from nullbayes.reporting.classifier_text import render_notes
lazy from nullbayes.reporting.row_output import is_csv, write_rows

_NESTED_COPY_NOTE = "The copy keeps nested values as they are. Omit --output to see their repairs."


@dataclass(frozen=True, repr=False)
class RepairResult(Result):
    """The repairs of all tables.

    Attributes:
        source: The label of the source.
        repairs: The repairs, in the order in which to run them.
        withheld: The repairs that need the user's confirmation, and therefore have no SQL.
        intended: The intended missing values, which no repair fills.
        notes: The decisions that the reader made.
        output: The repaired copy that was written, or None.
        show_all: Whether lists are shown in full.
    """

    source: str
    repairs: Sequence[Repair]
    withheld: Sequence[Repair]
    intended: Sequence[ColumnCells]
    notes: Sequence[str]
    output: Path | None
    show_all: bool
    errors: Sequence[TableError] = ()
    skipped: Sequence[TableError] = ()

    def to_dict(self) -> JsonObject:
        """Return the `repair` document."""
        return {
            "format": JSON_FORMAT_VERSION,
            "source": self.source,
            "repairs": [serialize_repair(repair) for repair in self.repairs],
            "withheld": [build_withheld_document(repair) for repair in self.withheld],
            "notes": list(self.notes),
            "intended": [pick_attributes(cells, "table column rows") for cells in self.intended],
            "output": self.output and str(self.output),
            "errors": serialize_table_errors(self.errors),
            "skipped": serialize_table_errors(self.skipped),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return one row per repair, with its evidence and SQL."""
        fields = "table column method origin rows support evidence sql"
        return build_frame(map(serialize_repair, self.repairs), fields.split())

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the repairs and how to apply them as Rich renderables."""
        yield from render_repair_summary(
            self.repairs, self.withheld, bool(self.errors), self.show_all
        )
        repair_notes = iter_repair_notes(self.repairs, self.intended, self.output)
        yield from render_notes([*self.notes, *repair_notes])


class _TableRepairs(NamedTuple):
    repairs: Sequence[Repair]
    withheld: Sequence[Repair]
    intended: Sequence[ColumnCells]
    notes: Sequence[str]


def repair(
    source: SourceLike,
    *,
    column: str | Sequence[str] | None = None,
    output: PathLike | None = None,
    all: bool = False,
    follow_keys: bool = True,
    config: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> RepairResult:
    """Find the missing values that a relation among the complete rows determines.

    A value is filled only if it is marked as a mistake or its column is in `column`. Other possible
    repairs are listed as withheld. The source is never changed.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        column: The columns to fill, as names or wildcard patterns.
        output: The Parquet or CSV file to which a repaired copy of a single table is written.
        all: Whether to lift the length limits on the lists in the output.
        follow_keys: Whether to take values from the tables that foreign keys refer to.
        config: The configuration file whose rules and marks apply. None applies none.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The repairs, with their evidence and SQL. A statement that contains a sensitive value is
        empty unless `show_values` is set. The copy in `output` always has every repair.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    path = None if output is None else Path(output).expanduser()
    options = apply_config({"as_spelled": True, **options} if path else options, config)
    with open_session(source, options) as session:
        relationships = RelationshipFinder(session) if follow_keys else None
        columns = _select_columns(session, to_string_tuple(column))
        if path:
            check_output_path(path, input_paths := collect_input_paths(session.source, config))
            if len(session.table_names) != 1:
                raise UsageError("--output takes a single table. Choose it with --table.")

        def repair_table(relation: Relation) -> _TableRepairs:
            table_scan = scan_table(session, relation, relationships)
            plan = plan_repairs(
                session, table_scan, relationships, columns, include_fields=not path
            )
            if path:
                _write_copy(path, session, relation.table.name, plan, input_paths)
            notes = table_scan.report.profile.table.notes
            if path and relation.field_paths:
                notes += (_NESTED_COPY_NOTE,)
            if plan is None:
                return _TableRepairs((), (), (), notes)
            repairs = list(plan.iter_repairs(session.source.supports_updates))
            return _TableRepairs(repairs, plan.list_withheld_repairs(), plan.intended, notes)

        table_results = session.map_tables(repair_table)
    tables = table_results.tables
    result = RepairResult(
        source=table_results.source,
        repairs=[repair for table in tables for repair in table.repairs],
        withheld=[repair for table in tables for repair in table.withheld],
        intended=[cells for table in tables for cells in table.intended],
        notes=list(dict.fromkeys(note for table in tables for note in table.notes)),
        output=path if tables else None,
        show_all=all,
        errors=table_results.errors,
        skipped=table_results.skipped,
    )
    if session.options.get("show_values"):
        return result
    redactor = Redactor()
    return replace(
        result,
        repairs=[redact_repair(redactor, repair) for repair in result.repairs],
        withheld=[redact_repair(redactor, repair) for repair in result.withheld],
        errors=redactor.redact(result.errors),
    )


def _select_columns(session: SourceSession, patterns: Sequence[str]) -> list[str] | None:
    """Resolve `patterns` to columns, and restrict `session` to the tables that have any.

    Views are excluded unless the `table` option is set or no base table has the columns.
    """
    tables: list[Table] = []
    for name in session.table_names:
        # The scan of this table reports the error.
        with tolerate(f"list the columns of {name}", SourceError):
            tables.append(session.get_unfiltered_relation(name).table)
    known_columns = list(dict.fromkeys(name for table in tables for name in table.column_names))
    columns = resolve_patterns(patterns, known_columns, "column") if patterns and tables else None
    selected = [
        table for table in tables if columns is None or set(columns) & set(table.column_names)
    ]
    if not session.options.get("table"):
        selected = [table for table in selected if not table.is_view] or selected
    excluded_names = {table.name for table in tables} - {table.name for table in selected}
    session.table_names = [name for name in session.table_names if name not in excluded_names]
    return columns


def _write_copy(
    path: Path,
    session: SourceSession,
    table_name: str,
    plan: RepairPlan | None,
    input_paths: Sequence[Path],
) -> None:
    """Write the whole table. Options that narrow the search drop nothing from the copy."""
    options: ReadOptions = {
        **session.options,
        "only_column": (),
        "ignore_column": (),
        "settings": Settings(),
        "flatten": False,
    }
    relation = SourceSession(session.source, options).get_unfiltered_relation(table_name)
    batches = iter_repaired_batches(session.source, relation, plan, is_csv(path))
    write_rows(path, batches, input_paths, escape_formulas=False)
