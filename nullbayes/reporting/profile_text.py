"""Terminal rendering of missing-value profiles: totals, columns, patterns and pairs."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from nullbayes.core.formatting import format_count, format_list, format_percent
from nullbayes.profiling.blocks import Block
from nullbayes.profiling.table_profile import Profile
from nullbayes.reporting import terminal

_MAX_TABLES = 20


def format_totals(profiles: Sequence[Profile]) -> str:
    """Summarize table, row and missing cell counts. Views are excluded, as they repeat rows."""
    tables = [profile for profile in profiles if not profile.table.is_view] or profiles
    row_count = sum(table.rows for table in tables)
    missing_count = sum(table.missing_cells for table in tables)
    text = (
        f"{format_count(len(tables), 'table')}, {format_count(row_count, 'row')}, "
        f"{format_count(missing_count, 'missing cell')}"
    )
    if missing_count:
        text += f" ({format_percent(missing_count / sum(table.cells for table in tables))})"
    if view_count := len(profiles) - len(tables):
        text += f"; {format_count(view_count, 'view')} not in these totals"
    return text


def render_source_notes(profiles: Sequence[Profile]) -> Iterator[RenderableType]:
    """Yield the notes on how the source was read, which all of its tables share."""
    for note in profiles[0].table.source_notes if profiles else ():
        yield terminal.render_text(note, "dim")


def _get_table_notes(profile: Profile) -> list[str]:
    return [note for note in profile.table.notes if note not in profile.table.source_notes]


def render_table_heading(profile: Profile) -> Iterator[RenderableType]:
    """Yield a table's name, size, missing cell totals and notes."""
    size = f"{format_count(profile.rows, 'row')} × {format_count(len(profile.columns), 'column')}"
    yield terminal.render_heading(format_table_title(profile), size)
    if profile.missing_cells:
        yield terminal.render_indented(
            f"{format_count(profile.missing_cells, 'cell')} missing "
            f"({format_percent(profile.missing_cells / profile.cells)}), "
            f"{format_count(profile.complete_rows, 'row')} complete "
            f"({format_percent(profile.complete_rows / profile.rows)}), "
            f"{format_count(profile.distinct_patterns, 'pattern')}"
        )
    for note in _get_table_notes(profile):
        yield terminal.render_indented(note, style="dim")


def format_table_title(profile: Profile) -> str:
    """Return the table's name, with "(view)" appended for a view."""
    return profile.name + (" (view)" if profile.table.is_view else "")


def render_complete_tables(
    profiles: Sequence[Profile], limit: int | None
) -> Iterator[RenderableType]:
    """Yield one line for the tables without missing values, and one for the empty tables."""
    for label, names in (
        (
            "Nothing missing, so no pair to show:",
            [format_table_title(profile) for profile in profiles if profile.rows],
        ),
        (
            "No rows, so no rates:",
            [format_table_title(profile) for profile in profiles if not profile.rows],
        ),
    ):
        if names:
            yield terminal.render_heading(label) + terminal.render_text(
                f" {format_list(names, limit)}"
            )
    tables_by_note: dict[str, list[str]] = {}
    for profile in profiles:
        for note in _get_table_notes(profile):
            tables_by_note.setdefault(note, []).append(profile.name)
    for note, names in tables_by_note.items():
        yield terminal.render_indented(f"{format_list(names, limit and 3)}: {note}", style="dim")


def describe_block(block: Block, limit: int | None) -> str:
    """Describe a block of columns that are missing in the same rows."""
    similarity = "the same" if block.exact else "nearly the same"
    rows = format_count(block.rows, "row") if block.exact else f"rows; {block.rows:,} lack them all"
    caveat = "" if block.claimed else ", which could be chance"
    return f"{format_list(block.columns, limit)} are missing in {similarity} {rows}{caveat}."


def explain_absent_pairs(profile: Profile) -> str:
    """Return the reason why a table has no column pair to show."""
    if profile.pairs.columns:
        return f"No pair to show: only {profile.pairs.columns[0]} is missing in some rows."
    return "No pair to show: no column is missing in some rows and present in others."


def render_cooccurrence(
    label: str, profiles: Sequence[Profile], show_all: bool
) -> Iterator[RenderableType]:
    """Yield the output of `nullbayes cooccur` for the source named `label`."""
    yield terminal.render_code(label, style="bold")
    yield terminal.render_text(format_totals(profiles))
    yield from render_source_notes(profiles)
    limit = None if show_all else 10
    incomplete_profiles = [profile for profile in profiles if profile.missing_cells]
    incomplete_profiles.sort(key=lambda profile: (profile.table.is_view, -profile.missing_cells))
    shown_profiles = incomplete_profiles if show_all else incomplete_profiles[:_MAX_TABLES]
    for profile in shown_profiles:
        yield from render_table_heading(profile)
        yield from _render_columns(profile, None if show_all else 30)
        yield from _render_patterns(profile, limit)
        yield from _render_dependencies(profile, limit)
        yield from _render_pairs(profile, limit)
    yield ""
    yield from terminal.render_truncation_note(
        len(shown_profiles), len(incomplete_profiles), "tables with gaps"
    )
    yield from render_complete_tables(
        [profile for profile in profiles if not profile.missing_cells], None if show_all else 30
    )


def _render_columns(profile: Profile, limit: int | None) -> Iterator[RenderableType]:
    columns = sorted(
        (column for column in profile.columns if column.missing), key=lambda column: -column.missing
    )
    rows = [
        (
            column.name,
            f"{column.missing:,}",
            "empty" if column.missing == profile.rows else format_percent(column.rate),
            terminal.format_bar(column.rate),
            _format_metric(column.influx),
            _format_metric(column.outflux),
        )
        for column in columns[:limit]
    ]
    yield ""
    yield terminal.render_table(
        ("Column", "Missing", "Rate", "", "Influx", "Outflux"), rows, "lrrlrr"
    )
    yield from terminal.render_truncation_note(len(rows), len(columns), "columns")


def _render_patterns(profile: Profile, limit: int | None) -> Iterator[RenderableType]:
    rows = [
        (
            f"{pattern.rows:,}",
            format_percent(pattern.rows / profile.rows),
            format_list(pattern.missing, limit and 6) or "nothing",
        )
        for pattern in profile.patterns[:limit]
    ]
    yield ""
    yield terminal.render_table(("Rows", "Share", "Pattern: what they lack"), rows, "rrl")
    yield from terminal.render_truncation_note(len(rows), profile.distinct_patterns, "patterns")


def _render_dependencies(profile: Profile, limit: int | None) -> Iterator[RenderableType]:
    pairs = profile.pairs
    sections = {
        "blocks": [describe_block(block, limit and 6) for block in profile.blocks],
        "implications": [
            f"{pair.a} missing implies {pair.b} missing ({format_count(pair.both, 'row')})."
            for pair in pairs.list_implications()
        ],
        "exclusions": [
            f"{pair.a} and {pair.b} are never both missing." for pair in pairs.list_exclusions()
        ],
    }
    for noun, sentences in sections.items():
        if sentences:
            yield ""
            yield from (terminal.render_list_item("•", sentence) for sentence in sentences[:limit])
            yield from terminal.render_truncation_note(len(sentences[:limit]), len(sentences), noun)


def _render_pairs(profile: Profile, limit: int | None) -> Iterator[RenderableType]:
    pairs = profile.pairs
    yield ""
    if not pairs.pair_count:
        yield terminal.render_indented(explain_absent_pairs(profile))
        return
    shown_pairs = (
        pairs.list_strongest_pairs(limit, pairs.significant_mask)
        + pairs.list_strongest_pairs(limit, ~pairs.significant_mask)
    )[:limit]
    rows = [
        (
            f"{pair.a}, {pair.b}",
            f"{pair.both:,}",
            format_percent(pair.b_given_a),
            format_percent(pair.a_given_b),
            f"{pair.lift:.1f}",
            f"{pair.phi:.2f}" + ("*" if pair.claimed else " "),
        )
        for pair in shown_pairs
    ]
    yield terminal.render_table(
        ("A, B", "Both", "B if A", "A if B", "Lift", "Phi "), rows, "lrrrrr"
    )
    yield from terminal.render_truncation_note(len(rows), pairs.pair_count, "pairs")
    legend = "* beyond chance, and large enough to matter"
    if not pairs.significant_mask.any():
        legend = "No dependency is claimed: these could be chance, or are too weak to matter."
    yield terminal.render_indented(legend, style="dim")


def _format_metric(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"
