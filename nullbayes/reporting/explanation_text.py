"""Terminal rendering of the explanation of one column's missing values."""

import math
from collections.abc import Iterator

from rich.console import RenderableType

from nullbayes.core.discretization import MISSING
from nullbayes.core.formatting import format_count, format_list, format_percent
from nullbayes.diagnostics.missingness_model import PRESENT, Explanation, StateLikelihood, WhatIf
from nullbayes.reporting import finding_messages, terminal
from nullbayes.reporting.bayes_text import (
    format_probability,
    render_likelihood_table,
    render_prediction,
)
from nullbayes.stats.naive_bayes import compute_likelihoods, compute_mutual_information

_MAX_ROWS = 8
_MAX_PROFILES = 2


def render_explanation(explanation: Explanation, show_all: bool) -> Iterator[RenderableType]:
    """Yield a column's missing rate, findings, predictors and most informative states."""
    row_count, limit = explanation.profile.rows, None if show_all else _MAX_ROWS
    title = terminal.render_text(f"{explanation.profile.name}.{explanation.target}", "bold")
    yield title + terminal.render_text(f"  {_describe_missing_rate(explanation)}", "not bold")
    yield from (
        terminal.render_indented(note, style="dim") for note in explanation.profile.table.notes
    )
    if explanation.what_if and row_count:
        yield from _render_what_if(explanation, explanation.what_if, show_all)
        if not show_all:
            return
    if explanation.findings:
        yield terminal.render_heading("Why")
        yield from (
            terminal.render_list_item("•", finding_messages.describe_finding(finding))
            for finding in explanation.findings[:limit]
        )
        yield from terminal.render_truncation_note(
            len(explanation.findings[:limit]), len(explanation.findings), "findings"
        )
    if not 0 < explanation.missing < row_count:
        return
    yield from _render_dependencies(explanation, limit)
    yield from _render_profiles(explanation, limit)
    if explanation.state_likelihoods:
        yield terminal.render_heading(f"Typical of the rows without {explanation.target}")
        typical_rows = [
            (
                format_state_label(likelihood),
                format_percent(likelihood.if_missing),
                terminal.format_bar(likelihood.if_missing),
            )
            for likelihood in explanation.list_typical_states()
        ]
        yield terminal.render_table(("State", "Share", ""), typical_rows[: limit and 5], "lrl")
        yield terminal.render_heading("What best tells missing from present")
        discriminative_rows = [
            (
                format_state_label(likelihood),
                "missing" if likelihood.weight > 0 else "present",
                format_percent(likelihood.if_missing),
                format_percent(likelihood.if_present),
                _format_weight(likelihood.weight),
            )
            for likelihood in explanation.rank_discriminative_states()[:limit]
        ]
        yield terminal.render_table(
            ("State", "Favours", "If missing", "If present", "Weight"), discriminative_rows, "llrrr"
        )


def _describe_missing_rate(explanation: Explanation) -> str:
    if not explanation.profile.rows:
        return "has no rows, so no rates"
    rows = format_count(explanation.profile.rows, "row")
    if not explanation.missing:
        return f"never missing in its {rows}"
    prior = format_probability(explanation.prior)
    return f"missing in {explanation.missing:,} of {rows}, a prior of {prior}"


def _render_what_if(
    explanation: Explanation, what_if: WhatIf, show_all: bool
) -> Iterator[RenderableType]:
    yield from render_prediction(what_if.prediction, show_all)
    yield from (terminal.render_indented(note, style="dim") for note in what_if.set_aside)
    observed = what_if.observed
    observation = "No row matches this evidence."
    if observed.whole:
        matching = format_count(observed.whole, "row that matches", "rows that match")
        observation = (
            f"Observed: {observed.part:,} of the {matching} ({format_probability(observed.rate)})."
        )
    yield ""
    posterior = format_probability(what_if.prediction.posteriors[0])
    yield terminal.render_indented(
        f"P({explanation.target} is missing) = {posterior}", style="bold"
    )
    yield terminal.render_indented(observation)


def _render_dependencies(explanation: Explanation, limit: int | None) -> Iterator[RenderableType]:
    yield terminal.render_heading("What it depends on")
    evidence_by_column = (
        {evidence.column: evidence for evidence in explanation.predictor.evidence}
        if explanation.predictor
        else {}
    )
    value_attribute_names = {attribute.name for attribute in explanation.value_attributes}
    rows = []
    for attribute in explanation.model.attributes[:limit]:
        evidence = evidence_by_column.get(attribute.name)
        block_note = (
            f" (+{len(evidence.block)} in its block)" if evidence and evidence.block else ""
        )
        weights = (
            [_format_weight(evidence.weight_if_missing), _format_weight(evidence.weight_if_present)]
            if evidence
            else ["", ""]
        )
        predictor_kind = "values" if attribute.name in value_attribute_names else "gaps"
        rows.append(
            (
                attribute.name + block_note,
                predictor_kind,
                f"{compute_mutual_information(attribute.counts):.3f}",
                *weights,
            )
        )
    if not rows:
        yield terminal.render_indented("No other column's gaps or values predict it beyond chance.")
        return
    yield terminal.render_table(
        ("Column", "Through its", "Bits", "If missing", "If present"), rows, "llrrr"
    )
    yield from terminal.render_truncation_note(
        len(rows), len(explanation.model.attributes), "columns"
    )
    if evidence_by_column:
        legend = (
            "The last two are weights of evidence: "
            f"what its gap adds to {explanation.target}'s log odds."
        )
        yield terminal.render_indented(legend, style="dim")
    if explanation.predictor and explanation.predictor.auc is not None:
        yield terminal.render_indented(
            f"The others' gaps alone give a held-out AUC of {explanation.predictor.auc:.3f}."
        )
    if explanation.predicts:
        yield terminal.render_indented(
            f"Its own gaps predict those of {format_list(explanation.predicts, limit)}."
        )


def _render_profiles(explanation: Explanation, limit: int | None) -> Iterator[RenderableType]:
    if explanation.null_attributes or explanation.value_attributes:
        yield terminal.render_heading(
            "Profiles", f"likelihoods where {explanation.target} is missing and present"
        )
    rows = [
        (
            f"{attribute.name} missing",
            *map(format_probability, compute_likelihoods(attribute.counts, explanation.alpha)[0]),
        )
        for attribute in explanation.null_attributes[:limit]
    ]
    if rows:
        yield terminal.render_table(("Gaps", "missing", "present"), rows, "lrr")
        yield from terminal.render_truncation_note(
            len(rows), len(explanation.null_attributes), "columns"
        )
    value_attributes = explanation.value_attributes[: limit and _MAX_PROFILES]
    for attribute in value_attributes:
        yield from render_likelihood_table(explanation.model, attribute, show_all=limit is None)
    yield from terminal.render_truncation_note(
        len(value_attributes), len(explanation.value_attributes), "profiles"
    )


def format_state_label(likelihood: StateLikelihood) -> str:
    """Format a column's state, such as "color = red", "size < 5" or "weight missing"."""
    if likelihood.state in (MISSING, PRESENT):
        return f"{likelihood.column} {likelihood.state.strip('()')}"
    is_range = likelihood.state.startswith(("< ", ">= ")) or " to < " in likelihood.state
    return f"{likelihood.column} {'' if is_range else '= '}{likelihood.state}"


def _format_weight(weight: float) -> str:
    if math.isfinite(weight):
        return f"{weight:+.2f}"
    return "+∞" if weight > 0 else "-∞"
