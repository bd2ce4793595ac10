"""Unit tests of number formats, terminal rendering and atomic writes."""

import pytest

from nullbayes.reporting import terminal
from nullbayes.reporting.audit_formats import truncate_lines
from nullbayes.reporting.bayes_text import format_probability, render_class_table
from nullbayes.reporting.html.charts.components import format_compact_count
from nullbayes.reporting.output_files import replace_atomically


@pytest.mark.parametrize(
    ("value", "expected"),
    [(None, "n/a"), (0, "0"), (1, "1"), (0.12345, "0.123"), (1e-7, "1e-07"), (0.99999, ">0.999")],
)
def test_probability_never_rounds_to_zero_or_one(value, expected):
    assert format_probability(value) == expected


@pytest.mark.parametrize(
    ("count", "expected"), [(9999, "9,999"), (12_345, "12.3k"), (999_999, "1M"), (10**9, "1B")]
)
def test_compact_count_has_at_most_five_characters(count, expected):
    assert format_compact_count(count) == expected


@pytest.mark.parametrize(("rate", "expected"), [(0, ""), (1e-9, "▏"), (0.5, "██"), (1, "████")])
def test_bar_is_proportional_and_visible_when_nonzero(rate, expected):
    assert terminal.format_bar(rate, 4) == expected


def test_terminal_text_does_not_interpret_markup_or_escapes():
    output = terminal.render_to_string([terminal.render_text("[bold]a[/] :smile: \x1b[31m")])
    assert output.startswith("[bold]a[/] :smile: ")
    assert "\x1b" not in output


def test_wide_class_table_is_split_without_losing_a_class():
    classes = [f"class_number_{index:02}" for index in range(12)]
    output = terminal.render_to_string(render_class_table("", classes, [("prior", *["0.1"] * 12)]))
    assert all(output.count(name) == 1 for name in classes)
    assert output.count("prior") > 1
    assert max(map(len, output.splitlines())) <= 80


def test_truncation_keeps_whole_lines_and_counts_the_rest():
    text = "\n".join(["0123456789"] * 5)
    assert truncate_lines(text, 35) == "0123456789\n0123456789\n… and 3 more"


def test_failed_write_preserves_previous_file(tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("previous")
    with pytest.raises(RuntimeError), replace_atomically(path, ()) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"
