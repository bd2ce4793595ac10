"""Terminal rendering of a classifier's evaluation."""

from collections.abc import Iterator

from rich.console import RenderableType

from nullbayes.classifier.metrics import Evaluation
from nullbayes.core.formatting import format_count
from nullbayes.reporting import terminal
from nullbayes.reporting.bayes_text import (
    format_class_label,
    render_class_table,
    select_top_classes,
)

_MAX_CLASSES = 20


def format_accuracy(rate: float | None) -> str:
    """Format a rate to one decimal of a percent. Only exactly 1 is shown as 100%."""
    if rate is None:
        return "n/a"
    return ">99.9%" if 0.999 < rate < 1 else f"{rate:.1%}"


def describe_accuracy(evaluation: Evaluation) -> str:
    """Compare the accuracy with that of always predicting the majority class."""
    correct_count = sum(row[index] for index, row in enumerate(evaluation.confusion))
    return (
        f"{format_accuracy(evaluation.accuracy)} ({correct_count:,} of {evaluation.rows:,}); "
        f"always answering {format_class_label(evaluation.majority)} "
        f"gives {format_accuracy(evaluation.baseline)}"
    )


def render_evaluation(evaluation: Evaluation, show_all: bool) -> Iterator[RenderableType]:
    """Yield the summary metrics, confusion matrix, per-class metrics, calibration and lift."""
    method = f"held out in {evaluation.folds} folds" if evaluation.folds else "scored by the model"
    yield terminal.render_text(evaluation.target, "bold") + terminal.render_text(
        f"  {format_count(evaluation.rows, 'row')}, {method}", "not bold"
    )
    yield ""
    yield terminal.render_list_item("Accuracy", describe_accuracy(evaluation))
    yield terminal.render_list_item("AUC     ", _format_metric(evaluation.auc))
    yield terminal.render_list_item("Log loss", _format_metric(evaluation.log_loss))
    yield from _render_confusion(evaluation, show_all)
    yield from _render_class_metrics(evaluation, None if show_all else _MAX_CLASSES)
    yield from _render_calibration(evaluation)
    yield from _render_lift(evaluation)


def _render_confusion(evaluation: Evaluation, show_all: bool) -> Iterator[RenderableType]:
    names = [metrics.name for metrics in evaluation.classes]
    class_indexes = select_top_classes(
        [metrics.rows for metrics in evaluation.classes], show_all, 10
    )
    rows = [
        (
            format_class_label(names[actual]),
            *(f"{evaluation.confusion[actual][predicted]:,}" for predicted in class_indexes),
        )
        for actual in class_indexes
    ]
    yield terminal.render_heading("Confusion", "actual class down, predicted across")
    yield from render_class_table("", [names[index] for index in class_indexes], rows)
    yield from terminal.render_truncation_note(len(class_indexes), len(names), "classes")


def _render_class_metrics(evaluation: Evaluation, limit: int | None) -> Iterator[RenderableType]:
    rows = [
        (
            format_class_label(metrics.name),
            f"{metrics.rows:,}",
            format_accuracy(metrics.precision),
            format_accuracy(metrics.recall),
            _format_metric(metrics.auc),
        )
        for metrics in sorted(evaluation.classes, key=lambda metrics: -metrics.rows)[:limit]
    ]
    yield ""
    yield terminal.render_table(("Class", "Rows", "Precision", "Recall", "AUC"), rows, "lrrrr")
    yield from terminal.render_truncation_note(len(rows), len(evaluation.classes), "classes")


def _render_calibration(evaluation: Evaluation) -> Iterator[RenderableType]:
    subject = "the predicted class" if evaluation.calibrated is None else evaluation.calibrated
    rows = [
        (
            f"{calibration_bin.low:.1f} to {calibration_bin.high:.1f}",
            f"{calibration_bin.rows:,}",
            format_accuracy(calibration_bin.predicted),
            format_accuracy(calibration_bin.observed),
        )
        for calibration_bin in evaluation.calibration
    ]
    yield terminal.render_heading("Calibration", f"of the probability of {subject}")
    yield ""
    yield terminal.render_table(("Probability", "Rows", "Stated", "Came true"), rows, "lrrr")


def _render_lift(evaluation: Evaluation) -> Iterator[RenderableType]:
    rows = [
        (
            f"{point.share:.0%}",
            format_accuracy(point.captured),
            f"{point.lift:.2f}",
            terminal.format_bar(point.captured),
        )
        for point in evaluation.lift
    ]
    if rows:
        yield terminal.render_heading(
            "Lift", f"taking the rows likeliest to be {evaluation.positive}"
        )
        yield ""
        yield terminal.render_table(("Rows taken", "Found", "Lift", ""), rows, "rrrl")


def _format_metric(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
