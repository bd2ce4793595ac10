"""A bar chart of each column's missing rate, stacked by verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence

lazy import altair as alt

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.formatting import format_count, format_percent
from nullbayes.profiling.table_profile import Profile
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartRecord, ChartTemplate, Figure

_COLORS = {
    "mistake": palette.MISSING,
    "unexplained": palette.AMBER,
    "intended": palette.PRESENT,
    "placeholder": palette.VIOLET,
    "missing": palette.NEUTRAL,  # for `cooccur`, which assigns no verdicts
}


def _build_rates_chart() -> Chart:
    y = alt.Y("key:N", axis=components.build_label_axis())
    bars = (
        components.create_base_chart()
        .mark_bar(height=13)
        .encode(
            alt.X("start:Q", axis=components.build_percent_axis(), scale=alt.Scale(nice=False)),
            alt.X2("end:Q"),
            y,
            alt.Color("verdict:N", scale=alt.Scale(range={"field": "color"})),
            tooltip=components.build_tooltips(
                column="Column", verdict="Part", cells="#Cells", of="#Of rows"
            ),
        )
    )
    totals = components.create_base_chart("extra").mark_text(
        x=components.build_expression("width + 56"), align="right"
    )
    layers = alt.layer(bars, totals.encode(y, text="rate:N"))
    return components.make_responsive(layers.properties(height=alt.Step(21)))


_RATES_TEMPLATE = ChartTemplate("columns", _build_rates_chart)


def build_rates_figure(
    profile: Profile, findings: Sequence[Finding], max_bars: int | None
) -> Figure | None:
    """Chart the `max_bars` columns with the most missing cells, or return None if none has any."""
    cell_counts = _count_cells_by_verdict(profile, findings)
    names = sorted(cell_counts, key=lambda name: -cell_counts[name].total())
    groups = (
        _group_identical_columns(profile, names, cell_counts)
        if max_bars and len(names) > max_bars
        else [[name] for name in names]
    )
    if not names:
        return None
    rows: list[ChartRecord] = []
    totals: list[ChartRecord] = []
    for index, group in enumerate(groups[:max_bars]):
        name, start = group[0], 0
        key = components.add_sort_prefix(index, components.format_group_label(group, profile))
        for verdict, color in _COLORS.items():
            if cells := cell_counts[name][verdict]:
                span = {"start": start / profile.rows, "end": (start + cells) / profile.rows}
                labels = {
                    "column": components.format_group_names(group),
                    "verdict": verdict,
                    "color": color,
                }
                rows.append({"key": key, **labels, **span, "cells": cells, "of": profile.rows})
                start += cells
        totals.append({"key": key, "rate": format_percent(start / profile.rows)})
    note = f"{len(names):,} of {format_count(len(profile.columns), 'column')}"
    placeholder_column_count = sum(bool(cell_counts[name]["placeholder"]) for name in names)
    count_by_noun = {"gaps": profile.missing_cells, "placeholders": placeholder_column_count}
    nouns = " or ".join(noun for noun, count in count_by_noun.items() if count)
    note += f" {'has' if len(names) == 1 else 'have'} {nouns}."
    if len(totals) < len(names):
        note += " These lack the most; +2 is two more with the same gaps."
    groups_by_label = components.map_labels_to_groups(groups[:max_bars], profile)
    return Figure(_RATES_TEMPLATE, "Missing by column", note, rows, totals, groups=groups_by_label)


def is_placeholder(finding: Finding) -> bool:
    """Return whether `finding` is a placeholder, excluding those that may be real values."""
    return finding.kind is FindingKind.PLACEHOLDER and finding.verdict is not Verdict.POSSIBLE


def _group_identical_columns(
    profile: Profile, names: Sequence[str], cell_counts: dict[str, Counter[str]]
) -> list[list[str]]:
    """Group columns that have the same null mask and the same cell counts per verdict."""
    pairs, groups = profile.pairs, defaultdict(list)
    for name in names:
        representative_index = (
            pairs.first_identical_index[pairs.index_by_column[name]]
            if name in pairs.index_by_column
            else None
        )
        groups[representative_index, frozenset(cell_counts[name].items())].append(name)
    return list(groups.values())


def _count_cells_by_verdict(
    profile: Profile, findings: Sequence[Finding]
) -> dict[str, Counter[str]]:
    cell_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in findings:
        counts_as_placeholder = is_placeholder(finding)
        if counts_as_placeholder or finding.kind is not FindingKind.PLACEHOLDER:
            for name, cells in finding.cells_by_column.items():
                cell_counts[name][
                    "placeholder" if counts_as_placeholder else finding.verdict.value
                ] += cells
    return cell_counts or {
        column.name: Counter(missing=column.missing) for column in profile.columns if column.missing
    }
