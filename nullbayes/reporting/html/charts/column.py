"""Charts that compare the rows where a column is missing with those where it is present."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
lazy import altair as alt

from nullbayes.core.counts import IntArray
from nullbayes.core.discretization import MISSING, POOLED, to_canonical_text
from nullbayes.core.formatting import escape_control_characters, format_percent
from nullbayes.diagnostics.missingness_model import CLASSES, PRESENT, Explanation, StateLikelihood
from nullbayes.reporting.explanation_text import format_state_label
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartRecord, ChartTemplate, Figure
from nullbayes.stats.naive_bayes import Attribute
from nullbayes.subgroups.encoded_column import MIN_SUPPORT

_MAX_STATES = 10
_MAX_POOLED_FRACTION = 0.9
_MAX_STATES_PER_COLUMN = 3
_MIN_RATE_DIFFERENCE = 0.04
_MAX_LOG_ODDS = math.log(1000)
_CLASS_COLORS = {"where it is missing": palette.MISSING, "where it is present": palette.PRESENT}
_DIRECTION_COLORS = {"points to missing": palette.MISSING, "points to present": palette.PRESENT}


def _build_profiles_chart() -> Chart:
    y = alt.Y("key:N", axis=None)
    states = components.create_base_chart().encode(
        y,
        tooltip=components.build_tooltips(
            column="Column", state="State", missing="#Missing", present="#Present"
        ),
    )
    # In pixels. State labels take the left 42% of the width. If they do not fit, charts.js
    # sets `stacked`, which moves each label above its bars.
    start = "(stacked ? 0 : width * 0.42)"
    end = f"{start} + datum.value * (width - {start} - 40)"
    shares = states.transform_calculate(
        among=str(list(_CLASS_COLORS)), value="[datum.of_missing, datum.of_present]"
    ).transform_flatten(["among", "value"])
    y_offset = components.build_expression(
        "(datum.among == 'where it is missing' ? -5.5 : 5.5) + (stacked ? 7 : 0)"
    )
    layers = alt.layer(
        components.create_base_chart("extra")
        .mark_text(
            x=0, dy=3, align="left", fontWeight=600, limit=components.build_expression("width")
        )
        .encode(y, text="column:N"),
        states.mark_text(
            x=components.build_expression(f"max({start} - 8, 0)"),
            dy=components.build_expression("stacked ? -11 : 0"),
            align=components.build_expression("stacked ? 'left' : 'right'"),
            limit=components.build_expression("stacked ? width : width * 0.42 - 10"),
        ).encode(text="state:N"),
        shares.mark_bar(
            height=9,
            yOffset=y_offset,
            x=components.build_expression(start),
            x2=components.build_expression(end),
            aria=False,
        ).encode(components.build_color_encoding("among", _CLASS_COLORS)),
        shares.transform_calculate(
            text="datum.value > 0 && datum.value < 0.005 ? '<1%' : "
            "datum.value < 1 && datum.value >= 0.995 ? '>99%' : format(datum.value, '.0%')"
        )
        .mark_text(
            x=components.build_expression(end),
            dx=4,
            dy=y_offset,
            align="left",
            fontSize=10,
            color=palette.MUTED,
            aria=False,
        )
        .encode(text="text:N"),
    )
    layers = layers.add_params(alt.param(name="stacked", value=False))
    return components.make_responsive(layers.properties(height=alt.Step(26)), stackedStep=48)


def _build_odds_chart() -> Chart:
    base = components.create_base_chart().encode(
        alt.Y("key:N", axis=None),
        tooltip=components.build_tooltips(
            state="State", favours="Sign", missing="#Missing", present="#Present"
        ),
    )
    end = components.build_expression("max(2, datum.size * (width - 130))")
    layers = alt.layer(
        base.mark_text(x=0, dy=-7, align="left", limit=components.build_expression("width")).encode(
            text="state:N"
        ),
        base.mark_bar(x=0, x2=end, height=9, yOffset=7, cornerRadius=2).encode(
            components.build_color_encoding("favours", _DIRECTION_COLORS)
        ),
        base.mark_text(x=end, dx=6, dy=7, align="left", fontSize=11, color=palette.MUTED).encode(
            text="times:N"
        ),
    )
    return components.make_responsive(layers.properties(height=alt.Step(36)))


_PROFILES_TEMPLATE = ChartTemplate("profiles", _build_profiles_chart)
_ODDS_TEMPLATE = ChartTemplate("telling", _build_odds_chart)


def build_profiles_figure(explanation: Explanation, limit: int) -> Figure | None:
    """Chart the state distributions of at most `limit` predictors, or return None if none."""
    rows: list[ChartRecord] = []
    headings: list[ChartRecord] = []
    for attribute in _select_diverse_attributes(
        [
            attribute
            for attribute in _deduplicate_attributes(explanation)
            if _is_informative(attribute)
        ],
        limit,
    ):
        name, totals = escape_control_characters(attribute.name), attribute.counts.sum(axis=0)
        headings.append({"key": len(rows) + len(headings), "column": name})
        for state, counts in _iter_displayed_states(attribute):
            shares = (counts / totals).round(6).tolist()
            rows.append(
                {
                    "key": len(rows) + len(headings),
                    "column": name,
                    "state": escape_control_characters(
                        state + _format_value_label(explanation, attribute.name, state)
                    ),
                    **dict(zip(CLASSES, counts.tolist(), strict=True)),
                    **dict(zip(("of_missing", "of_present"), shares, strict=True)),
                }
            )
    note = f"The rows without {explanation.target}, beside the rows with it."
    return (
        Figure(
            _PROFILES_TEMPLATE,
            "Profiles",
            note,
            rows,
            headings,
            max_label_length=_get_max_label_length(rows),
        )
        if rows
        else None
    )


def build_odds_figure(explanation: Explanation, limit: int) -> Figure | None:
    """Chart the `limit` states that shift the odds of missing most, or return None if none."""
    counts = {
        (attribute.name, state): class_counts
        for attribute in _deduplicate_attributes(explanation)
        for state, class_counts in zip(attribute.states, attribute.counts.tolist(), strict=True)
        if _can_disclose_state(state, sum(class_counts))
    }
    likelihoods = _select_strong_states(
        [
            candidate
            for candidate in explanation.rank_discriminative_states()
            if (candidate.column, candidate.state) in counts
        ]
    )[:limit]
    if not likelihoods:
        return None
    max_weight = min(max(abs(likelihood.weight) for likelihood in likelihoods), _MAX_LOG_ODDS)
    rows = [
        {
            "key": index,
            "state": escape_control_characters(
                format_state_label(likelihood)
                + _format_value_label(explanation, likelihood.column, likelihood.state)
            ),
            "favours": f"points to {CLASSES[likelihood.weight < 0]}",
            "size": round(min(abs(likelihood.weight) / max_weight, 1), 3),
            "times": _format_odds_ratio(likelihood, counts[likelihood.column, likelihood.state]),
            **dict(zip(CLASSES, counts[likelihood.column, likelihood.state], strict=True)),
        }
        for index, likelihood in enumerate(likelihoods)
    ]
    prior = format_percent(explanation.prior)
    note = f"{explanation.target} is missing in {prior} of rows. Each sign shifts those odds."
    return Figure(
        _ODDS_TEMPLATE,
        "What tells missing from present",
        note,
        rows,
        max_label_length=_get_max_label_length(rows),
    )


def _get_max_label_length(rows: Sequence[ChartRecord]) -> int:
    return max(len(str(row["state"])) for row in rows)


def _deduplicate_attributes(explanation: Explanation) -> list[Attribute]:
    """Drop attributes with identical counts, such as a copy of a parent table's column."""
    unique: dict[object, Attribute] = {}
    for attribute in explanation.model.attributes:
        is_null_attribute = attribute.states == (MISSING, PRESENT)
        identity = (
            attribute.name if is_null_attribute else (attribute.states, attribute.counts.tobytes())
        )
        unique.setdefault(identity, attribute)
    return list(unique.values())


def _is_informative(attribute: Attribute) -> bool:
    """Return False if nearly all rows of both classes would fall in the pooled state."""
    pooled = dict(_iter_displayed_states(attribute)).get(POOLED, 0) / attribute.counts.sum(axis=0)
    return bool(pooled.min() < _MAX_POOLED_FRACTION)


def _select_diverse_attributes(attributes: Sequence[Attribute], limit: int) -> list[Attribute]:
    """Return the first `limit` attributes, preferring value attributes.

    The what-if calculator already shows the null attributes.
    """
    null_attributes = [
        attribute for attribute in attributes if attribute.states == (MISSING, PRESENT)
    ]
    value_attribute_count = len(attributes) - len(null_attributes)
    surplus = null_attributes[max(limit - value_attribute_count, limit // 3) :]
    return [attribute for attribute in attributes if attribute not in surplus][:limit]


def _select_strong_states(likelihoods: Sequence[StateLikelihood]) -> list[StateLikelihood]:
    """Drop states with a small rate difference, and limit the states per column."""
    selected: list[StateLikelihood] = []
    for likelihood in likelihoods:
        is_large = (
            abs(likelihood.if_missing - likelihood.if_present) >= _MIN_RATE_DIFFERENCE
            or not selected
        )
        if (
            likelihood.weight
            and is_large
            and sum(candidate.column == likelihood.column for candidate in selected)
            < _MAX_STATES_PER_COLUMN
        ):
            selected.append(likelihood)
    return selected


def _format_value_label(explanation: Explanation, column: str, state: str) -> str:
    """Return " (name)" if a finding has looked up the name of this key value, else ""."""
    names = (
        item
        for finding in explanation.findings
        for item in finding.details.labels.get(column, {}).items()
    )
    return next((f" ({name})" for value, name in names if to_canonical_text(value) == state), "")


def _format_odds_ratio(likelihood: StateLikelihood, counts: list[int]) -> str:
    if not all(counts):
        return "always missing" if counts[0] else "never missing"
    ratio = math.exp(abs(likelihood.weight))
    decimals = 1 if ratio < 10 else 0
    return f"odds {'×' if likelihood.weight > 0 else '÷'} {ratio:,.{decimals}f}"


def _can_disclose_state(state: str, row_count: int) -> bool:
    """Return whether a state may be named. A rare value could identify individual rows."""
    return state != POOLED and row_count >= (1 if state in (MISSING, PRESENT) else MIN_SUPPORT)


def _iter_displayed_states(attribute: Attribute) -> Iterator[tuple[str, IntArray]]:
    """Yield the most discriminative states in their original order, then the rest pooled."""
    counts, shares = attribute.counts, attribute.counts / attribute.counts.sum(axis=0)
    differences = np.abs(shares[:, 0] - shares[:, 1])
    shown_indexes = [
        index
        for index in np.argsort(-differences, kind="stable").tolist()
        if _can_disclose_state(attribute.states[index], int(counts[index].sum()))
    ]
    if len(shown_indexes) > _MAX_STATES:
        large_difference_count = int((differences[shown_indexes] >= _MIN_RATE_DIFFERENCE).sum())
        shown_indexes = shown_indexes[: min(max(large_difference_count, 1), _MAX_STATES)]
    yield from ((attribute.states[index], counts[index]) for index in sorted(shown_indexes))
    if (pooled_counts := counts.sum(axis=0) - counts[shown_indexes].sum(axis=0)).any():
        yield POOLED, pooled_counts
