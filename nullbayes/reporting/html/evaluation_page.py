"""The HTML report of a classifier's evaluation."""

from collections.abc import Sequence

from nullbayes.classifier.metrics import Evaluation
from nullbayes.reporting.bayes_text import format_probability
from nullbayes.reporting.evaluation_text import describe_accuracy, format_accuracy
from nullbayes.reporting.html.charts.classifier import build_evaluation_figures
from nullbayes.reporting.html.page import render_page


def render_evaluation_page(
    source: str, evaluation: Evaluation, notes: Sequence[str], show_all: bool
) -> str:
    """Render the metrics and charts of `evaluation`, followed by `notes`."""
    return render_page(
        "evaluation.html",
        source=source,
        evaluation=evaluation,
        notes=notes,
        accuracy=describe_accuracy(evaluation),
        figures=build_evaluation_figures(evaluation, show_all),
        format_accuracy=format_accuracy,
        format_probability=format_probability,
    )
