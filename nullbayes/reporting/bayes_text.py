"""Terminal rendering of Naive Bayes likelihood tables and predictions."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import RenderableType

from nullbayes.reporting import terminal
from nullbayes.stats.naive_bayes import Attribute, NaiveBayes, Prediction

_WIDTH = 78
_MAX_CLASSES = 6
_MAX_STATES = 12


def format_probability(value: float | None, digits: int = 3) -> str:
    """Format a probability to `digits` decimals, or three significant digits below 0.01.

    Only exactly 0 or 1 is shown as such.
    """
    if value is None:
        return "n/a"
    text = f"{round(value, digits):g}" if value >= 0.01 else f"{value:.3g}"
    return f">0.{'9' * digits}" if text == "1" and value < 1 - 1e-12 else text


def format_class_label(name: str) -> str:
    """Return a class or state name, quoted if it is blank and so would be invisible."""
    return name if name.strip() else f"'{name}'"


def render_class_table(
    label_header: str, classes: Sequence[str], rows: Sequence[Sequence[str]]
) -> Iterator[RenderableType]:
    """Yield a table with one column per class, split into several if it exceeds the width.

    Args:
        label_header: The header of the first column.
        classes: The class names.
        rows: A label followed by one cell per class.
    """
    label_column, *columns = zip(
        (label_header, *map(format_class_label, classes)), *rows, strict=True
    )
    available_width = _WIDTH - min(max(map(len, label_column)), _WIDTH // 2)
    tables: list[list[tuple[str, ...]]] = [[]]
    for column in columns:
        widths = [max(map(len, cells)) + 2 for cells in (*tables[-1], column)]
        if tables[-1] and sum(widths) > available_width:
            tables.append([])
        tables[-1].append(column)
    for table_columns in tables:
        headers, *cells = zip(label_column, *table_columns, strict=True)
        alignments = ("r" if len(header) + 2 <= available_width else "l" for header in headers[1:])
        yield ""
        yield terminal.render_table(headers, cells, "l" + "".join(alignments))


def select_top_classes(
    weights: Sequence[float], show_all: bool, limit: int = _MAX_CLASSES
) -> list[int]:
    """Return the indexes of the `limit` classes with the largest weights, in ascending order."""
    ranked = sorted(range(len(weights)), key=lambda index: -weights[index])
    return sorted(ranked if show_all else ranked[:limit])


def render_prediction(prediction: Prediction, show_all: bool = False) -> Iterator[RenderableType]:
    """Yield each class's prior, likelihoods, their product and the posterior."""
    posteriors, log_scores = prediction.posteriors, prediction.log_scores
    class_indexes = select_top_classes(posteriors.tolist(), show_all)
    rows = [("prior", *map(format_probability, prediction.priors[class_indexes]))]
    for factor in prediction.factors:
        operator = "" if factor.state.startswith(("< ", ">= ")) else "= "
        evidence = f"× {factor.attribute} {operator}{format_class_label(factor.state)}"
        rows.append((evidence, *map(format_probability, factor.likelihoods[class_indexes])))
    rows.append(("= score", *map(_format_score, log_scores[class_indexes])))
    rows.append(("posterior", *map(format_probability, posteriors[class_indexes])))
    yield from render_class_table("", [prediction.classes[index] for index in class_indexes], rows)
    yield from terminal.render_truncation_note(
        len(class_indexes), len(prediction.classes), "classes"
    )
    if np.isneginf(log_scores).all():
        yield terminal.render_indented("Every score is 0, so the priors stand.", style="dim")


def render_likelihood_table(
    model: NaiveBayes, attribute: Attribute, show_all: bool = False
) -> Iterator[RenderableType]:
    """Yield P(state | class) for the most frequent observed states of `attribute`."""
    totals, likelihoods = attribute.counts.sum(axis=1), model.compute_likelihoods(attribute)
    observed_states = [state for state in np.argsort(-totals, kind="stable") if totals[state]]
    states = sorted(observed_states if show_all else observed_states[:_MAX_STATES])
    class_indexes = select_top_classes(model.priors.tolist(), show_all)
    rows = [
        (
            format_class_label(attribute.states[state]),
            *map(format_probability, likelihoods[state, class_indexes]),
        )
        for state in states
    ]
    yield from render_class_table(
        attribute.name, [model.classes[index] for index in class_indexes], rows
    )
    yield from terminal.render_truncation_note(len(states), len(observed_states), "states")


def _format_score(log_score: float) -> str:
    """Format exp(`log_score`), from the logarithm itself if the result would underflow."""
    if log_score > -700 or math.isinf(log_score):
        return format_probability(math.exp(log_score), 4)
    exponent, fraction = divmod(log_score / math.log(10), 1)
    return f"{10**fraction:.3g}e{exponent:.0f}"
