"""The terminal output of `predict --output`, `suggest` and `tree`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import RenderableType
lazy import pyarrow as pa

from nullbayes.core.discretization import to_canonical_text
from nullbayes.core.findings import Finding
from nullbayes.core.formatting import format_count, format_percent
from nullbayes.reporting import terminal
from nullbayes.reporting.bayes_text import format_class_label, format_probability
from nullbayes.reporting.classifier_text import render_tree
from nullbayes.reporting.evaluation_text import describe_accuracy
from nullbayes.sql.conditions import format_conditions
lazy from nullbayes.classifier.metrics import Evaluation
lazy from nullbayes.classifier.probability_tree import ProbabilityTree
lazy from nullbayes.remediation.repairs.repair import Repair

HIDDEN_VALUES_NOTE = (
    "Values that look like secrets or people are hidden. Get them with --output or --show-values."
)
_MAX_CLASSES = 20
_MAX_SUGGESTIONS = 20
_MAX_IDENTIFYING_COLUMNS = 3


def render_prediction_summary(
    output: Path, class_row_counts: Mapping[str, int], show_all: bool
) -> Iterator[RenderableType]:
    """Render how many rows were written to `output`, and how many each class received."""
    row_count = sum(class_row_counts.values())
    yield terminal.render_text(f"Wrote {format_count(row_count, 'scored row')} to {output}.")
    ranked = sorted(((n, name) for name, n in class_row_counts.items() if n), reverse=True)
    shown = ranked if show_all else ranked[:_MAX_CLASSES]
    if shown:
        rows = [
            (format_class_label(name), f"{count:,}", format_percent(count / row_count))
            for count, name in shown
        ]
        yield ""
        yield terminal.render_table(("Predicted", "Rows", "Share"), rows, "lrr")
        yield from terminal.render_truncation_note(len(shown), len(ranked), "classes")


def render_trees(
    table: str, row_count: int, forward: ProbabilityTree, reverse: ProbabilityTree, show_all: bool
) -> Iterator[RenderableType]:
    """Render a probability tree and its reverse under the name of their table."""
    size = terminal.render_text(f"  {format_count(row_count, 'row')}", "not bold")
    yield terminal.render_text(table, "bold") + size
    yield from render_tree("Tree", forward, show_all)
    yield from render_tree("Reverse tree", reverse, show_all)


def render_suggestion_headline(column: str, row_count: int, skipped_count: int) -> RenderableType:
    """Render in how many rows `column` gets a suggestion, and how many are skipped."""
    state = f"is missing in {format_count(row_count, 'row')}" if row_count else "has no gap to fill"
    besides = f", besides {skipped_count:,} that are skipped" if skipped_count else ""
    return terminal.render_text(f"{column} {state}{besides}.", "bold")


def render_suggestion_evidence(
    column: str,
    row_count: int,
    exact_repairs: Sequence[Repair],
    evaluation: Evaluation | None,
    beats_baseline: bool,
) -> Iterator[RenderableType]:
    """Render how many of the `row_count` suggestions are exact, and the accuracy of the rest."""
    for repair in exact_repairs:
        yield terminal.render_indented(
            f"{repair.origin} gives {repair.rows:,} of them exactly. {repair.evidence}"
        )
    remaining = row_count - sum(repair.rows for repair in exact_repairs)
    if exact_repairs and not remaining:
        return
    if evaluation is None:
        yield terminal.render_indented(
            f"{column} has too many values to guess the other {remaining:,}."
        )
        return
    prefix = f"Naive Bayes guesses the other {remaining:,}. " if exact_repairs else ""
    yield terminal.render_indented(f"{prefix}Held-out accuracy is {describe_accuracy(evaluation)}.")
    if not beats_baseline:
        guesses = "its guesses" if exact_repairs else "these"
        yield terminal.render_indented(
            f"That is no clear gain, so don't rely on {guesses}.", style="yellow"
        )


def render_suggestion_table(suggestions: pa.Table, show_all: bool) -> Iterator[RenderableType]:
    """Render the identifying columns, the suggested value and its probability for each row."""
    *identifying_columns, value_column, probability_column, _ = suggestions.column_names
    columns = [*identifying_columns[:_MAX_IDENTIFYING_COLUMNS], value_column]
    shown = suggestions if show_all else suggestions.slice(0, _MAX_SUGGESTIONS)
    rows = [
        (
            *(_format_cell(row[name]) for name in columns),
            format_probability(row[probability_column]),
        )
        for row in shown.to_pylist()
    ]
    yield ""
    yield terminal.render_table((*columns, probability_column), rows, "l" * len(columns) + "r")
    yield from terminal.render_truncation_note(len(rows), len(suggestions), "rows")


def describe_skipped_finding(finding: Finding, target: str) -> str:
    """Return why the rows of `finding` get no suggestion for `target`, and how to get them."""
    segment = f" where {format_conditions(finding.conditions)}" if finding.conditions else ""
    reason = "you marked them as intended" if finding.marked else f"{target} may not apply there"
    cells = format_count(finding.cells_by_column[target], "gap")
    return (
        f"Skipped {cells}{segment}, because {reason}. "
        f"To get suggestions for them, mark {finding.id} with --mistake."
    )


def _format_cell(value: object) -> str:
    return "" if value is None else to_canonical_text(value)
