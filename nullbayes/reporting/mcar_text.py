"""Wording and terminal rendering of the complete-case bias analysis."""

from collections.abc import Iterator

lazy from rich.console import RenderableType

from nullbayes.core.formatting import format_count, format_list, format_percent
from nullbayes.diagnostics.mcar import SIGNIFICANCE_LEVEL, CompleteCaseBias
lazy from nullbayes.reporting import terminal

_MAX_ROWS = 6
_SMALL_EFFECT_SIZE = 0.05  # standard deviations


def describe_bias(bias: CompleteCaseBias) -> str:
    """State in one sentence whether dropping incomplete rows would bias an analysis."""
    if not bias.dropped_rows:
        return "No row is incomplete, so there is nothing to drop."
    if not bias.complete_rows:
        return "No row is complete, so dropping incomplete rows would leave nothing."
    if bias.is_biased:
        return "Dropping incomplete rows would bias an analysis: the gaps are not random."
    return "There is no sign that dropping incomplete rows would bias an analysis."


def render_bias(bias: CompleteCaseBias, show_all: bool) -> Iterator[RenderableType]:
    """Yield the conclusion, the test results, and the shifts in means and category shares."""
    yield terminal.render_text(describe_bias(bias), "bold")
    yield from map(terminal.render_indented, _iter_bias_sentences(bias))
    limit = None if show_all else _MAX_ROWS
    if means := bias.means[:limit]:
        rows = [
            (
                shift.column,
                *_format_with_same_precision(shift.all_rows, shift.complete_rows),
                f"{shift.deviations:+z.2f} sd",
            )
            for shift in means
        ]
        yield ""
        yield terminal.render_table(("Mean of", "All rows", "Complete rows", "Shift"), rows, "lrrr")
        yield from terminal.render_truncation_note(len(means), len(bias.means), "means")
    if shares := bias.shares[:limit]:
        rows = [
            (shift.column, shift.value, f"{shift.all_rows:.1%}", f"{shift.complete_rows:.1%}")
            for shift in shares
        ]
        yield ""
        yield terminal.render_table(
            ("Share of", "Value", "All rows", "Complete rows"), rows, "llrr"
        )
        yield from terminal.render_truncation_note(len(shares), len(bias.shares), "shares")


def _iter_bias_sentences(bias: CompleteCaseBias) -> Iterator[str]:
    if not bias.dropped_rows:
        return
    if bias.complete_rows:
        dropped_share = format_percent(bias.dropped_rows / bias.rows)
        rows = format_count(bias.rows, "row")
        yield f"It would cost {bias.dropped_rows:,} of {rows} ({dropped_share})."
    else:
        yield "Name the columns that your analysis uses with --only-column."
    if bias.is_biased and (
        shifted_columns := [shift.column for shift in bias.means if shift.is_clear]
    ):
        noun = "mean" if len(shifted_columns) == 1 else "means"
        is_small = abs(bias.means[0].deviations) < _SMALL_EFFECT_SIZE
        qualifier = ", but only slightly" if is_small else ""
        yield f"The {noun} of {format_list(shifted_columns, 4)} would shift{qualifier}."
    if bias.shares:
        yield f"The mix of {format_list([shift.column for shift in bias.shares], 4)} would change."
    if bias.p_value is None:
        yield "Little's test does not apply: no column of numbers is seen in two patterns."
    else:
        p_value = "p < 0.0001" if bias.p_value < 0.0001 else f"p = {bias.p_value:.2g}"
        yield (
            f"Little's test: chi-square {bias.statistic:,.3f} on "
            f"{format_count(bias.df, 'degree')} of freedom, {p_value}, from "
            f"{format_count(bias.patterns, 'pattern')}."
        )
        if bias.tested_rows < bias.rows:
            tested_rows = format_count(bias.tested_rows, "row")
            yield f"It took the commonest patterns, which have {tested_rows}."
        if bias.shares and bias.p_value >= SIGNIFICANCE_LEVEL:
            yield "It compares only numbers, and those look alike."
    if bias.complete_rows and not bias.is_biased:
        yield "No test can see a value that is missing because of what it would have been."


def _format_with_same_precision(first: float, second: float) -> tuple[str, str]:
    """Format two numbers with the decimals that give the larger four significant digits."""
    exponent = int(f"{max(abs(first), abs(second)):e}".partition("e")[2])
    decimals = min(max(3 - exponent, 0), 12)
    return f"{first:,.{decimals}f}", f"{second:,.{decimals}f}"
