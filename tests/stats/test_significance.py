"""Significance and chi-square tests, compared with SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2, chi2_contingency, hypergeom

from nullbayes.stats.significance import (
    compute_chi_square_p_value,
    compute_independence_p_value,
    compute_neg_log_p_value,
    is_dependent,
)


@given(st.integers(20, 10**7), st.floats(0.01, 0.9), st.floats(0.01, 0.9), st.floats(0.3, 1))
def test_neg_log_p_value_tightly_bounds_fisher_test(rows, share_a, share_b, excess):
    a, b = max(int(rows * share_a), 1), max(int(rows * share_b), 1)
    both = int(a * b / rows + excess * min(min(a, b) - a * b / rows, 8 * rows**0.5))
    exact = -np.logaddexp.reduce(
        hypergeom.logpmf(np.arange(both, min(a, b, both + 9000) + 1), rows, a, b)
    )
    actual = float(compute_neg_log_p_value(both, a, b, rows))
    assert actual <= exact + 1e-5
    assert exact < 7 or actual > exact - 0.2


@pytest.mark.parametrize(
    ("joint_count", "expected"), [(2500, False), (2700, False), (3000, True), (2000, True)]
)
def test_dependence_requires_large_effect_in_either_direction(joint_count, expected):
    assert is_dependent(joint_count, 5000, 5000, 10_000, test_count=1) == expected


def test_dependence_is_corrected_for_test_count():
    assert is_dependent(10, 10, 10, 20, test_count=1)
    assert not is_dependent(10, 10, 10, 20, test_count=1000)


@pytest.mark.parametrize("df", [1, 2, 7, 500])
def test_chi_square_p_value_matches_scipy(df):
    for statistic in (0, 0.1, df, 2 * df + 30):
        expected = pytest.approx(chi2.sf(statistic, df), rel=1e-9, abs=0)
        assert compute_chi_square_p_value(statistic, df) == expected


def test_independence_test_pools_rare_states():
    counts = np.array([[30, 50], [45, 25], [4, 2], [3, 4]])
    expected = chi2_contingency([[30, 50], [45, 25], [7, 6]]).pvalue
    assert compute_independence_p_value(counts) == pytest.approx(expected)
