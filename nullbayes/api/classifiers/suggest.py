"""`suggest`: the most likely value for each missing value of a column."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

lazy import pandas as pd
lazy import pyarrow as pa
lazy from rich.console import RenderableType

from nullbayes.api.classifiers.evaluate import DEFAULT_FOLDS
from nullbayes.api.classifiers.train import split_train_options
from nullbayes.api.configuration import apply_config
from nullbayes.api.redaction import redact_repair, redact_suggestions
from nullbayes.api.result import Result, collect_input_paths
from nullbayes.classifier.discretization import KEY_REASON, MAX_CATEGORIES
from nullbayes.classifier.evaluation import cross_validate
from nullbayes.classifier.metrics import Evaluation
from nullbayes.classifier.missing_targets import choose_identifying_columns, find_co_missing_columns
from nullbayes.classifier.training import count_classes, fit_classifier, open_training_plan
from nullbayes.core.column_roles import is_key_name
from nullbayes.core.discretization import Categories, ExcludedColumn
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.names import resolve_patterns
from nullbayes.core.options import PathLike, to_string_tuple
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import ColumnKind
from nullbayes.core.training_options import TrainingParameters, TrainOptions
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.remediation.repairs.planning import RepairPlan, plan_repairs
from nullbayes.remediation.repairs.repair import Repair
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, pick_attributes
from nullbayes.reporting.output_files import check_output_path
from nullbayes.reporting.result_json import serialize_exclusions_and_notes
from nullbayes.scanning.table_scan import scan_table
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, open_session
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
lazy from nullbayes.remediation.suggestions import list_suggestions
lazy from nullbayes.reporting import prediction_text
lazy from nullbayes.reporting.classifier_text import describe_excluded_columns, render_notes
lazy from nullbayes.reporting.row_output import is_csv, write_rows

_logger = logging.getLogger(__name__)

_MAX_SPARSE_CLASSES = 20  # with more classes, a column of mostly unique values is rejected
_MIN_STANDARD_ERRORS = 2  # by which the accuracy must exceed the baseline


@dataclass(frozen=True, repr=False)
class SuggestResult(Result):
    """The suggested values for the rows in which a column is missing.

    Attributes:
        column: The column that the suggestions are for.
        table: Per row, its identifying columns, the suggested value and its probability.
        exact: The repairs that determine values exactly. Naive Bayes covers the remaining rows.
        held_out: The cross-validation, or None if the column has too many distinct values.
        left_out: The columns that were not used as attributes.
        notes: The decisions that were made in reading and skipping.
        show_all: Whether lists are shown in full.
        skipped_count: How many missing values get no suggestion because they may be intended.
    """

    column: str
    table: pa.Table
    exact: Sequence[Repair]
    held_out: Evaluation | None
    left_out: Sequence[ExcludedColumn]
    notes: Sequence[str]
    show_all: bool
    skipped_count: int = 0

    @property
    def beats_baseline(self) -> bool:
        """Whether the accuracy significantly exceeds that of predicting the majority class."""
        if self.held_out is None:
            return False
        accuracy, baseline = self.held_out.accuracy or 0, self.held_out.baseline or 0
        standard_error = math.sqrt(baseline * (1 - baseline) / self.held_out.rows)
        return accuracy - baseline > _MIN_STANDARD_ERRORS * standard_error

    def to_dict(self) -> JsonObject:
        """Return the `suggest` document."""
        metrics = self.held_out and pick_attributes(self.held_out, "rows folds accuracy baseline")
        return {
            "format": JSON_FORMAT_VERSION,
            "column": self.column,
            "rows": len(self.table),
            "skipped_rows": self.skipped_count,
            "exact": [
                pick_attributes(repair, "method origin rows support evidence")
                for repair in self.exact
            ],
            "held_out": metrics and {**metrics, "beats_baseline": self.beats_baseline},
            "suggestions": [
                {name: _to_json_cell(value) for name, value in row.items()}
                for row in self.table.to_pylist()
            ],
            **serialize_exclusions_and_notes(self.left_out, self.notes),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return `table` as a DataFrame."""
        return self.table.to_pandas(date_as_object=False)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the suggestions and their reliability as Rich renderables."""
        row_count = len(self.table)
        yield prediction_text.render_suggestion_headline(self.column, row_count, self.skipped_count)
        if row_count:
            yield from prediction_text.render_suggestion_evidence(
                self.column, row_count, self.exact, self.held_out, self.beats_baseline
            )
            yield from prediction_text.render_suggestion_table(self.table, self.show_all)
        yield from render_notes(
            [*describe_excluded_columns(self.left_out, self.show_all), *self.notes]
        )


def suggest(
    source: SourceLike,
    column: str,
    *,
    output: PathLike | None = None,
    all: bool = False,
    config: PathLike | None = None,
    **options: Unpack[TrainOptions],
) -> SuggestResult:
    """Suggest a value for each row in which `column` is missing.

    If the data determines the value, as `repair` finds, that value is suggested. Naive Bayes
    predicts the rest. Missing values that may be intended are skipped.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        column: The categorical column to suggest values for.
        output: The Parquet or CSV file to which the suggestions are also written.
        all: Whether to lift the length limits on the lists in the output.
        config: The configuration file whose marks decide which missing values are intended.
        options: How to read the source and train; see `TrainOptions`.

    Returns:
        The suggestions with their probabilities, and the cross-validated accuracy. Sensitive
        values are hidden unless `show_values` is set, except in the file `output`.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    parameters, read_options = split_train_options(options)
    path = None if output is None else Path(output).expanduser()
    as_text = path is not None and is_csv(path)
    with (
        open_session(source, apply_config(read_options, config)) as session,
        session.open_single_table(column) as relation,
    ):
        opened_source, target = session.source, relation.get_column(column)
        if path:
            check_output_path(path, collect_input_paths(opened_source, config))
        repair_plan = _plan_exact_fills(session, relation, target.name, parameters)
        skipped = _list_skipped_findings(repair_plan, target.name) if repair_plan else []
        is_eligible = (
            nodes.build_and(
                repair_plan.context.to_display_form().build_exclusion_predicates(skipped)
            )
            if repair_plan and skipped
            else None
        )
        eligible = relation if is_eligible is None else relation.add_filter(is_eligible)
        exact_repairs = list(repair_plan.iter_repairs(False)) if repair_plan else []
        model = held_out = None
        try:
            classes, class_row_counts = count_classes(opened_source, relation, column)
            _require_categorical(classes, class_row_counts)
        except UsageError as error:
            if not exact_repairs:
                raise
            _logger.debug("Could not train on %s, so all suggestions are exact: %s", column, error)
            key_columns = [*filter(is_key_name, relation.table.column_names[:1])]
        else:
            co_missing_columns = find_co_missing_columns(opened_source, eligible, target.name)
            with open_training_plan(
                session, relation, classes, class_row_counts, parameters, co_missing_columns
            ) as training_plan:
                held_out = cross_validate(
                    training_plan,
                    class_row_counts,
                    parameters,
                    min(DEFAULT_FOLDS, sum(class_row_counts)),
                )
                model = fit_classifier(training_plan, parameters)
            key_columns = [
                excluded.column for excluded in model.left_out if excluded.reason == KEY_REASON
            ]
        identifying_columns = choose_identifying_columns(relation, target.name, key_columns)
        build_suggestions = partial(
            list_suggestions,
            opened_source,
            relation,
            target,
            identifying_columns,
            repair_plan,
            model,
            is_eligible,
        )
        table = build_suggestions(as_text=False)
        output_table = build_suggestions(as_text=True) if as_text and identifying_columns else table
    value_notes = []
    if not session.options.get("show_values"):
        redactor = Redactor()
        skipped = redactor.redact(skipped)
        exact_repairs = [redact_repair(redactor, repair) for repair in exact_repairs]
        redacted = redact_suggestions(redactor, table, target.name, relation.table.name)
        if redacted is not table:
            table, value_notes = redacted, [prediction_text.HIDDEN_VALUES_NOTE]
    notes = [
        *relation.table.notes,
        *value_notes,
        *(prediction_text.describe_skipped_finding(finding, target.name) for finding in skipped),
    ]
    if path:
        write_rows(
            path,
            iter(output_table.to_batches() or [_create_empty_batch(output_table)]),
            opened_source.files,
        )
        notes.append(f"The whole list is in {path}.")
    excluded_columns = model.left_out if model else ()
    skipped_count = sum(finding.cells_by_column[target.name] for finding in skipped)
    return SuggestResult(
        target.name, table, exact_repairs, held_out, excluded_columns, notes, all, skipped_count
    )


def _plan_exact_fills(
    session: SourceSession, relation: Relation, target: str, parameters: TrainingParameters
) -> RepairPlan | None:
    """Plan the repairs that fill `target` and read no column that `parameters` excludes."""
    table = relation.table
    excluded = set(
        resolve_patterns(to_string_tuple(parameters.exclude), table.column_names, "column")
    ) - {target}
    reduced_table = replace(
        table, columns=tuple(c for c in table.columns if c.name not in excluded)
    )
    relationships = RelationshipFinder(session)
    table_scan = scan_table(session, replace(relation, table=reduced_table), relationships)
    plan = plan_repairs(session, table_scan, relationships, [target])
    if plan is None:
        return None
    return replace(
        plan, steps=[step for step in plan.steps if step.method.name not in ("key", "placeholder")]
    )


def _list_skipped_findings(plan: RepairPlan, target: str) -> list[Finding]:
    """Return the findings whose rows may not be meant to have a value in `target`.

    Besides the intended ones, these are the undecided segments in which no row has a value, since
    nothing shows that one applies there.
    """
    return [
        finding
        for finding in plan.context.list_missing_findings(target)
        if finding.verdict is Verdict.INTENDED
        or (finding.verdict is not Verdict.MISTAKE and finding.inside and finding.inside.rate == 1)
    ]


def _create_empty_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], table.schema)


def _require_categorical(classes: Categories, row_counts: Sequence[int]) -> None:
    """Raise UsageError if the target is continuous, or most of its values are unique."""
    is_continuous = (
        classes.kind in (ColumnKind.FLOAT, ColumnKind.DECIMAL) and len(row_counts) > MAX_CATEGORIES
    )
    if is_continuous or (
        len(row_counts) > _MAX_SPARSE_CLASSES and row_counts.count(1) > sum(row_counts) / 2
    ):
        raise UsageError(
            f"{classes.column} is not categorical: it has {len(row_counts):,} values in "
            f"{sum(row_counts):,} rows.\nChoose another column, or group its values with --query."
        )


def _to_json_cell(value: object) -> object:
    """Return `value` if strict JSON can represent it, and otherwise its text."""
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, str | int | None) else str(value)
