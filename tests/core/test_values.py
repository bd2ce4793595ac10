"""Unit tests of the pure helpers in `nullbayes.core`."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pytest

from nullbayes.core.column_roles import get_row_nouns, select_time_column, split_identifier
from nullbayes.core.conditions import Condition, negate_conditions, parse_value
from nullbayes.core.counts import FlagCounts
from nullbayes.core.errors import UsageError
from nullbayes.core.flag_pairs import count_flag_pairs
from nullbayes.core.formatting import format_conditions, format_list, format_percent
from nullbayes.core.names import resolve_name, resolve_patterns
from nullbayes.core.periods import get_next_period_start, get_period_start
from nullbayes.core.rounding import find_roundest_number
from nullbayes.core.schema import ColumnKind


def test_resolve_name_prefers_exact_case_and_rejects_ambiguity():
    assert resolve_name("ID", ["id", "ID"], "column") == "ID"
    assert resolve_name("CITY", ["City"], "column") == "City"
    with pytest.raises(UsageError, match="id or ID"):
        resolve_name("Id", ["id", "ID"], "column")


def test_resolve_patterns_keeps_source_order_and_suggests_close_names():
    assert resolve_patterns(["c", "A*"], ["a1", "b", "c", "a2"], "column") == ["a1", "c", "a2"]
    with pytest.raises(UsageError, match="Did you mean 'Weight'"):
        resolve_patterns(["wieght"], ["Weight"], "column")


def test_column_roles_are_inferred_from_names():
    assert split_identifier("ProductModelID") == ["product", "model", "id"]
    assert get_row_nouns("sales.dim_categories") == ("category", "categories")
    assert select_time_column({"birth_date": 0, "updated_at": 0, "created_at": 3}) == "created_at"


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        (" Yes", ColumnKind.BOOLEAN, True),
        ("-7", ColumnKind.INTEGER, -7),
        ("inf", ColumnKind.INTEGER, None),
        ("2024-02-29", ColumnKind.DATE, date(2024, 2, 29)),
        ("2023-02-29", ColumnKind.DATE, None),
    ],
)
def test_parse_value_returns_none_for_invalid_text(text, kind, expected):
    assert parse_value(text, kind) == expected


def test_negate_conditions_handles_only_a_single_condition():
    condition = Condition("a", "=", 1)
    assert negate_conditions((condition,)) == (Condition("a", "not in", (1,)),)
    assert negate_conditions((condition, condition)) == ()


def test_format_percent_never_rounds_to_0_or_100():
    rates = [0, 0.0001, 0.055, 0.5, 0.9999, 1]
    assert [*map(format_percent, rates)] == ["0%", "<0.1%", "5.5%", "50%", ">99.9%", "100%"]


def test_format_list_truncates_only_when_it_omits_several_items():
    assert format_list("abc", 2) == "a, b and c"
    assert format_list("abcd", 2) == "a, b and 2 more"


def test_format_conditions_shows_inclusive_date_range():
    bounds = [
        Condition("at", ">=", datetime(2024, 1, 1)),
        Condition("at", "<", datetime(2024, 2, 1)),
    ]
    assert format_conditions(bounds) == "at is from 2024-01-01 to 2024-01-31"


def test_periods_start_on_monday_or_the_first_of_the_month():
    leap_day = date(2024, 2, 29).toordinal()
    assert date.fromordinal(get_period_start(leap_day, "week")) == date(2024, 2, 26)
    month_start = get_period_start(leap_day, "month")
    assert date.fromordinal(get_next_period_start(month_start, "month")) == date(2024, 3, 1)


def test_find_roundest_number_excludes_the_lower_bound():
    assert find_roundest_number(Decimal(87), Decimal(123)) == 100
    assert find_roundest_number(Decimal(100), Decimal(123)) == 120


@pytest.mark.parametrize("pattern_count", [50, 25_000])  # the matrix product, and bitsets
def test_flag_counts_match_brute_force(pattern_count):
    generator = np.random.default_rng(0)
    flags = generator.integers(0, 2, (pattern_count, 70))
    row_counts = generator.integers(0, 3, pattern_count) + (pattern_count > 50)
    words = [part @ (1 << np.arange(part.shape[1])) for part in (flags[:, :63], flags[:, 63:])]
    counts = FlagCounts(70, [np.column_stack([*words, row_counts])])
    expected = (flags.T * row_counts).astype(float) @ flags
    assert (count_flag_pairs(counts) == expected).all()
    assert (count_flag_pairs(counts.marginalize_to_prefix(5)) == expected[:5, :5]).all()
