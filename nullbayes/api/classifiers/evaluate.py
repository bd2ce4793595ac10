"""`evaluate`: the quality of a classifier, on other data or by cross-validation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.classifiers.models import (
    ModelLike,
    TrainedModel,
    open_scoring_session,
    resolve_model,
)
from nullbayes.api.classifiers.train import split_train_options
from nullbayes.api.result import (
    HtmlResult,
    build_frame,
    collect_input_paths,
    save_html_if_requested,
)
from nullbayes.classifier.evaluation import cross_validate, evaluate_model
from nullbayes.classifier.metrics import Evaluation
from nullbayes.classifier.training import count_classes, open_training_plan
from nullbayes.core.discretization import ExcludedColumn, to_optional_text
from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import format_list
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.training_options import TrainOptions
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.json_output import JsonObject
from nullbayes.reporting.result_json import serialize_evaluation
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import make_flatten_opt_in, open_session
lazy from nullbayes.reporting.classifier_text import describe_excluded_columns, render_notes
lazy from nullbayes.reporting.evaluation_text import render_evaluation
lazy from nullbayes.reporting.html.charts.classifier import build_evaluation_figures
lazy from nullbayes.reporting.html.evaluation_page import render_evaluation_page
lazy from nullbayes.reporting.html.figure import Figure

DEFAULT_FOLDS = 10


@dataclass(frozen=True, repr=False)
class EvaluationResult(HtmlResult):
    """The quality metrics of a classifier.

    Attributes:
        source: The label of the source.
        evaluation: The confusion matrix, accuracy, baseline, AUC, log loss, calibration and lift.
        left_out: The columns that were not used as attributes.
        notes: The decisions that were made in reading and scoring.
        show_all: Whether lists are shown in full.
    """

    source: str
    evaluation: Evaluation
    left_out: Sequence[ExcludedColumn]
    notes: Sequence[str]
    show_all: bool
    input_paths: Sequence[Path] = ()

    @property
    def accuracy(self) -> float | None:
        """The share of rows that were classified correctly, or None without rows."""
        return self.evaluation.accuracy

    def to_dict(self) -> JsonObject:
        """Return the `evaluate` document."""
        return serialize_evaluation(self.source, self.evaluation, self.left_out, self.notes)

    def confusion(self) -> pd.DataFrame:
        """Return the confusion matrix: actual classes as rows, predicted ones as columns."""
        rows = self.to_dict()["confusion"]
        frame = build_frame(rows.values(), list(rows)).set_axis(list(rows))
        return frame.rename_axis(index="actual", columns="predicted")

    def calibration(self) -> pd.DataFrame:
        """Return the predicted and observed rate of the positive class per probability bin."""
        return build_frame(
            self.to_dict()["calibration"], ["low", "high", "rows", "predicted", "observed"]
        )

    def lift(self) -> pd.DataFrame:
        """Return the share of positives captured by each top share of the rows, and its lift."""
        return build_frame(self.to_dict()["lift"], ["share", "captured", "lift"])

    def to_frame(self) -> pd.DataFrame:
        """Return one row per class, with its precision, recall and AUC."""
        return build_frame(
            self.to_dict()["classes"], ["name", "rows", "precision", "recall", "auc"]
        )

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the metrics as Rich renderables."""
        yield from render_evaluation(self.evaluation, self.show_all)
        yield from render_notes(self._collect_notes())

    def to_html(self) -> str:
        """Return the metrics and their charts as a self-contained HTML page."""
        return render_evaluation_page(
            self.source, self.evaluation, self._collect_notes(), self.show_all
        )

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return build_evaluation_figures(self.evaluation, self.show_all)

    def _collect_notes(self) -> list[str]:
        return [*describe_excluded_columns(self.left_out, self.show_all), *self.notes]


def evaluate(
    source: SourceLike,
    model: ModelLike | None = None,
    *,
    target: str | None = None,
    folds: int | None = None,
    positive: Any = None,
    all: bool = False,
    html: PathLike | None = None,
    **options: Unpack[TrainOptions],
) -> EvaluationResult:
    """Measure a trained model on a source, or cross-validate a new one for a target.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        model: A trained model or its path. It excludes `target`, `folds` and training options.
        target: The column for which to cross-validate.
        folds: The number of stratified folds. By default 10.
        positive: The class whose lift and calibration are reported.
        all: Whether to lift the length limits on the lists in the output.
        html: The path at which to write an HTML report.
        options: How to read the source and train; see `TrainOptions`.

    Returns:
        The confusion matrix, accuracy, AUC, log loss, calibration and lift.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    parameters, read_options = split_train_options(options)
    positive_class = to_optional_text(positive)
    if model is not None:
        inapplicable = [
            name for name, value in (("target", target), ("folds", folds)) if value is not None
        ]
        inapplicable += [name for name in options if name not in read_options]
        if inapplicable:
            flags = format_list([f"--{name}".replace("priors", "prior") for name in inapplicable])
            raise UsageError(f"--model is already trained, so {flags} can't apply. Leave one out.")
        result = _evaluate_trained_model(
            source, resolve_model(model), read_options, positive_class, all, html
        )
        return save_html_if_requested(result, html)
    if target is None:
        raise UsageError("Give --model FILE, or --target COLUMN to evaluate by folds.")
    with (
        open_session(source, make_flatten_opt_in(read_options)) as session,
        session.open_single_table(target) as relation,
    ):
        check_html_path(html, session.source.files)
        classes, class_row_counts = count_classes(session.source, relation, target)
        folds = min(DEFAULT_FOLDS, sum(class_row_counts)) if folds is None else folds
        with open_training_plan(session, relation, classes, class_row_counts, parameters) as plan:
            evaluation = cross_validate(plan, class_row_counts, parameters, folds, positive_class)
    label, notes = session.source.label, list(relation.table.notes)
    result = EvaluationResult(label, evaluation, plan.left_out, notes, all, session.source.files)
    return save_html_if_requested(result, html)


def _evaluate_trained_model(
    source: SourceLike,
    model: TrainedModel,
    options: ReadOptions,
    positive_class: str | None,
    show_all: bool,
    html: PathLike | None,
) -> EvaluationResult:
    """Score `source` with `model`. The path `html` is validated first, but not written."""
    with open_scoring_session(model, source, options) as (session, bound_classifier):
        input_paths = collect_input_paths(session.source, model.path, *model.sources)
        check_html_path(html, input_paths)
        evaluation = evaluate_model(session, bound_classifier, positive_class)
    notes = [*bound_classifier.relation.table.notes, *bound_classifier.iter_notes()]
    # The evaluation lists the model's classes first, and then those that only the source has.
    if unknown_classes := evaluation.classes[len(bound_classifier.model.classes) :]:
        names = format_list([metrics.name for metrics in unknown_classes], 8)
        notes.append(f"Not a class of the model, so always wrong: {names}.")
    return EvaluationResult(session.source.label, evaluation, (), notes, show_all, input_paths)
