"""Tests of the detection of number and date formats."""

import pytest

from nullbayes.sources.csv.value_formats import is_number_or_date, iter_matching_formats


@pytest.mark.parametrize(
    ("values", "sql_type", "convention"),
    [
        (["1", "-20"], "BIGINT", ""),
        (["1", "2.5"], "DOUBLE", "."),
        (["1", "2,5"], "DOUBLE", ","),
        (["true", "FALSE"], "BOOLEAN", ""),
        (["25/01/2024"], "DATE", "dmy"),
        (["01/25/2024 10:30"], "TIMESTAMP", "mdy"),
    ],
)
def test_iter_matching_formats_yields_narrowest_format_first(values, sql_type, convention):
    value_format = next(iter_matching_formats(values))
    assert (value_format.type, value_format.convention) == (sql_type, convention)


@pytest.mark.parametrize("values", [["007"], ["1", "one"], ["12 kg", "3 g"]])
def test_iter_matching_formats_yields_nothing_for_text(values):
    assert not list(iter_matching_formats(values))


@pytest.mark.parametrize(
    ("value", "expected"), [("007", True), ("15-Jan-2024", True), ("kg", False), ("3 rows", False)]
)
def test_is_number_or_date_rejects_words(value, expected):
    assert is_number_or_date(value) is expected
