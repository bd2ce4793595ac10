"""Little's test against published figures and a row-by-row computation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import nullbayes
from nullbayes.diagnostics import moments
from nullbayes.stats.significance import compute_chi_square_p_value


def build_correlated(seed, rows=400, columns=4, missing_rate=0.12):
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    frame = pd.DataFrame(values, columns=[f"x{i}" for i in range(columns)])
    return frame.mask(random.random(frame.shape) < missing_rate)


def compute_reference_test(frame):
    """Return Little's statistic, degrees of freedom and means by the textbook EM algorithm."""
    values = frame.dropna(how="all").to_numpy()
    mean, covariance = np.nanmean(values, axis=0), np.eye(values.shape[1])
    for _ in range(40):
        filled, correction = values.copy(), np.zeros_like(covariance)
        for row in filled:
            if (is_missing := np.isnan(row)).any():
                slopes = np.linalg.solve(
                    covariance[~is_missing][:, ~is_missing], covariance[~is_missing][:, is_missing]
                ).T
                row[is_missing] = mean[is_missing] + slopes @ (row - mean)[~is_missing]
                correction[np.ix_(is_missing, is_missing)] += (
                    covariance[is_missing][:, is_missing]
                    - slopes @ covariance[~is_missing][:, is_missing]
                )
        mean, covariance = (
            filled.mean(axis=0),
            np.cov(filled.T, bias=True) + correction / len(values),
        )
    statistic, df = 0, -len(mean)
    for is_missing in np.unique(np.isnan(values), axis=0):
        rows = values[(np.isnan(values) == is_missing).all(axis=1)]
        offset = (rows.mean(axis=0) - mean)[~is_missing]
        statistic += (
            len(rows) * offset @ np.linalg.solve(covariance[~is_missing][:, ~is_missing], offset)
        )
        df += len(offset)
    return statistic, df, mean


def test_statistic_matches_the_published_naniar_result(cli, data):
    name = "classic/airquality.csv"
    result = cli("mcar", data / name, "--format", "json").json
    assert (round(result["statistic"], 3), result["df"], result["patterns"]) == (35.106, 14, 4)
    assert result["p_value"] == approx(0.00142, abs=5e-6)
    assert "It would cost 42 of 153 rows" in cli("mcar", data / name).prose


@pytest.mark.parametrize("seed", range(3))
def test_statistic_matches_a_row_by_row_computation(seed):
    frame = build_correlated(seed, 200)
    statistic, df, means = compute_reference_test(frame)
    result = nullbayes.mcar(frame)
    assert (result.statistic, result.df) == (approx(statistic, rel=1e-6), df)
    shifts = result.to_frame().set_index("column").sort_index()
    assert list(shifts.all_rows) == approx(list(means), abs=1e-6)
    assert list(shifts.complete_rows) == approx(list(frame.dropna().mean()))


def test_redundant_columns_do_not_change_the_statistic():
    frame = build_correlated(0).assign(full=np.random.default_rng(9).normal(size=400))
    expected = nullbayes.mcar(frame)
    extended = frame.assign(
        row=range(400), same=7, twice=2 * frame.full + 1, copy=frame.x1, void=np.nan, word="a"
    )
    result = nullbayes.mcar(extended.assign(x0=frame.x0 * 1e-3 + 1e6, x2=frame.x2 * 1e12))
    assert (result.statistic, result.df) == (approx(expected.statistic, rel=1e-4), expected.df)


def test_collinear_columns_do_not_cause_a_false_rejection():
    complete = build_correlated(1, 2000, 3, missing_rate=0).eval("total = x0 + x1")
    result = nullbayes.mcar(complete.mask(np.random.default_rng(2).random(complete.shape) < 0.1))
    assert 0.01 < result.p_value < 0.99


def test_nulls_that_depend_on_a_number_shift_the_means():
    complete = build_correlated(0, 3000, missing_rate=0)
    result = nullbayes.mcar(complete.assign(x0=complete.x0.mask(complete.x1 > 0.5)))
    shift = result.to_frame().set_index("column").loc["x0"]
    assert shift.is_clear
    assert shift.all_rows == approx(complete.x0.mean(), abs=0.1)
    assert shift.complete_rows < complete.x0.mean() - 0.3
    assert "would bias an analysis: the gaps are not random" in repr(result)


def test_nulls_that_depend_on_a_category_shift_its_shares():
    frame = build_correlated(3, 900, missing_rate=0).assign(region=["north", "south", "west"] * 300)
    result = nullbayes.mcar(frame.assign(x0=frame.x0.mask(frame.index % 6 == 1))).to_dict()
    share = {"column": "region", "value": "south", "all_rows": approx(1 / 3), "complete_rows": 0.2}
    assert (result["is_biased"], result["shares"]) == (True, [share])


def test_pattern_limit_retains_the_most_frequent_patterns(monkeypatch):
    frame = build_correlated(5, 1000)
    monkeypatch.setattr(moments, "_MAX_MOMENT_CELLS", 5 * 25)
    result, retained = nullbayes.mcar(frame), frame[frame.isna().sum(axis=1) <= 1]
    assert result.statistic == approx(nullbayes.mcar(retained).statistic)
    assert result.to_dict()["tested_rows"] == len(retained)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [1.5, 2.5]}, "nothing to drop"),
        ({"a": np.zeros(0)}, "nothing to drop"),
        ({"a": [1.5, 4, None, None], "b": [None, None, 2.5, 3]}, "would leave nothing"),
        ({"a": [1.5, 2, np.inf, None]}, "2 of 4 rows"),
        ({"a": ["x", "y", None]}, "does not apply"),
    ],
)
def test_degenerate_table_has_no_p_value(columns, message):
    result = nullbayes.mcar(pd.DataFrame(columns))
    assert (result.df, result.p_value) == (0, None)
    assert message in " ".join(repr(result).split())
    assert '"p_value": null' in result.to_json()


@pytest.mark.parametrize("df", [1, 2, 3, 14, 101, 30_000])
def test_chi_square_p_value_matches_scipy(df):
    for statistic in (1e-9, df / 2, df, df + 5 * df**0.5, 3 * df + 40):
        assert compute_chi_square_p_value(statistic, df) == approx(
            stats.chi2.sf(statistic, df), rel=1e-8
        )
