"""Tests of the names that blank and duplicate header cells get."""

import pytest

from nullbayes.sources.column_names import deduplicate_names


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a", "", "b"], ("a", "column1", "b")),
        (["a", "A", "a"], ("a", "A_1", "a_2")),
        (["a", "a", "a_1"], ("a", "a_2", "a_1")),
        (["\0", "a\0"], ("column0", "a")),
    ],
)
def test_deduplicate_names_returns_unique_names(cells, expected):
    assert deduplicate_names(cells) == expected


def test_deduplicate_names_pads_indexes_to_equal_width():
    names = deduplicate_names([""] * 11)
    assert (names[0], names[-1]) == ("column00", "column10")
