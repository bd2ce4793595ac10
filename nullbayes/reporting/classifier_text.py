"""Terminal rendering of a trained classifier, a scored case and probability trees."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from nullbayes.classifier.model import Classifier, ScoredCase
from nullbayes.classifier.probability_tree import ProbabilityTree
from nullbayes.core.discretization import Categories, ExcludedColumn
from nullbayes.core.formatting import format_count, format_list, format_percent, format_value
from nullbayes.reporting import terminal
from nullbayes.reporting.bayes_text import (
    format_class_label,
    format_probability,
    render_likelihood_table,
    render_prediction,
)
from nullbayes.stats.naive_bayes import rank_attributes

_MAX_ROWS = 20
_MAX_LIKELIHOOD_TABLES = 5
_MAX_BRANCHES = 12


def render_notes(sentences: Sequence[str]) -> Iterator[RenderableType]:
    """Yield dimmed notes after a blank line, or nothing if there are none."""
    if sentences:
        yield ""
    yield from (terminal.render_indented(sentence, style="dim") for sentence in sentences)


def describe_excluded_columns(
    excluded_columns: Sequence[ExcludedColumn], show_all: bool
) -> list[str]:
    """Return one sentence per exclusion reason, listing the columns that it applies to."""
    columns_by_reason = defaultdict(list)
    for excluded in excluded_columns:
        columns_by_reason[excluded.reason].append(excluded.column)
    limit = None if show_all else 8
    return [
        f"Left out ({reason}): {format_list(columns, limit)}."
        for reason, columns in columns_by_reason.items()
    ]


def render_model(model: Classifier, show_all: bool) -> Iterator[RenderableType]:
    """Yield a model's priors, its attributes by mutual information, and their likelihoods."""
    bayes, limit = model.naive_bayes, None if show_all else _MAX_ROWS
    yield terminal.render_text(
        f"{model.target.column} in {model.table}", "bold"
    ) + terminal.render_text(
        f"  {format_count(int(model.class_row_counts.sum()), 'row')}, "
        f"{format_count(len(bayes.classes), 'class', 'classes')}, "
        f"{format_count(len(bayes.attributes), 'attribute')}, alpha {bayes.alpha:g}",
        "not bold",
    )
    priors = sorted(
        zip(bayes.classes, model.class_row_counts, bayes.priors, strict=True),
        key=lambda row: -row[1],
    )
    rows = [
        (
            format_class_label(name),
            f"{row_count:,}",
            format_probability(prior),
            terminal.format_bar(prior),
        )
        for name, row_count, prior in priors
    ]
    yield ""
    yield terminal.render_table(("Class", "Rows", "Prior", ""), rows[:limit], "lrrl")
    yield from terminal.render_truncation_note(len(rows[:limit]), len(rows), "classes")
    ranked = rank_attributes(bayes)
    if not ranked:
        yield from render_notes(["No attribute is left, so every answer is the prior."])
        return
    max_bits = ranked[0][1] or 1
    rows = [
        (
            attribute.name,
            f"{attribute.counts.any(axis=1).sum():,}",
            f"{bits:.3f}",
            terminal.format_bar(bits / max_bits),
        )
        for attribute, bits in ranked[:limit]
    ]
    yield terminal.render_heading("Attributes", "by the bits that each tells about the class")
    yield ""
    yield terminal.render_table(("Attribute", "States", "Bits", ""), rows, "lrrl")
    yield from terminal.render_truncation_note(len(rows), len(ranked), "attributes")
    yield terminal.render_heading("Likelihoods", "P(state | class)")
    shown_attributes = ranked if show_all else ranked[:_MAX_LIKELIHOOD_TABLES]
    for attribute, _ in shown_attributes:
        yield from render_likelihood_table(bayes, attribute, show_all)
    yield from terminal.render_truncation_note(len(shown_attributes), len(ranked), "tables")


def render_case(model: Classifier, case: ScoredCase, show_all: bool) -> Iterator[RenderableType]:
    """Yield the predicted class of one case, its calculation and the values that were ignored."""
    posterior = case.prediction.posteriors[model.classes.index(case.predicted)]
    yield terminal.render_text(
        f"{model.target.column} = {format_class_label(case.predicted)}", "bold"
    ) + terminal.render_text(f"  with probability {format_probability(posterior)}", "not bold")
    yield from render_prediction(case.prediction, show_all)
    yield from render_notes(
        [_describe_ignored_value(model, name, text) for name, text in case.ignored.items()]
    )


def render_tree(title: str, tree: ProbabilityTree, show_all: bool) -> Iterator[RenderableType]:
    """Yield a probability tree as a table of its most probable branches and leaves."""
    limit, rows = None if show_all else _MAX_BRANCHES, []
    branches = sorted(tree.branches, key=lambda branch: -branch.probability)[:limit]
    for branch in (branch for branch in tree.branches if branch in branches):
        rows.append(
            (format_class_label(branch.label), format_probability(branch.probability), "", "")
        )
        top_leaves = sorted(branch.leaves, key=lambda leaf: -leaf.joint)[:limit]
        leaves = [leaf for leaf in branch.leaves if leaf in top_leaves]
        for leaf in leaves:
            label = f"{'└' if leaf is leaves[-1] else '├'}─ {format_class_label(leaf.label)}"
            rows.append(
                (
                    label,
                    format_probability(leaf.probability),
                    format_percent(leaf.joint),
                    f"{leaf.rows:,}",
                )
            )
    yield terminal.render_heading(title, f"{tree.first}, then {tree.second}")
    yield ""
    yield terminal.render_table(("Fork", "Probability", "Of all", "Rows"), rows, "lrrr")
    total = sum(len(branch.leaves) for branch in tree.branches)
    yield from terminal.render_truncation_note(len(rows) - len(branches), total, "leaves")


def _describe_ignored_value(model: Classifier, name: str, text: str | None) -> str:
    states = model.get_states(name)
    if text is None:
        reason = (
            "was never missing in training" if states.counts_missing else "skips missing values"
        )
        return f"{name} {reason}, so that is no evidence."
    sentence = f"{name} = {format_value(text)} was not seen in training, so it is no evidence."
    if isinstance(states, Categories):
        return f"{sentence} Seen: {format_list([*map(format_value, states.values)], 6)}."
    return sentence
