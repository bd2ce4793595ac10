import numpy as np
import pytest
from scipy import stats

from benchmarks import drift
from nullbayes.auditing.drift import baseline
from nullbayes.auditing.drift.flag_totals import FlagTotals, sum_flag_totals, summarize_flag_counts
from nullbayes.core.counts import FlagCounts


@pytest.mark.parametrize("degrees_of_freedom", [17, 30, 70])
@pytest.mark.parametrize("z", [3, 4, 6])
def test_t_to_z_conversion_matches_scipy(degrees_of_freedom, z):
    t = stats.t.isf(stats.norm.sf(z), degrees_of_freedom)
    assert baseline._convert_t_to_z(np.array(t), np.array(degrees_of_freedom)) == pytest.approx(
        z, rel=0.01
    )


@pytest.mark.parametrize(
    ("hits", "rows", "rate"), [(3, 20, 0.001), (20, 20, 0.4), (90, 2000, 0.03)]
)
def test_increase_z_score_matches_the_binomial_tail(hits, rows, rate):
    exact = stats.norm.isf(stats.binom.sf(hits - 1, rows, rate))
    assert baseline.compute_increase_z_score(hits, rows, rate, 0) == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize("variation", [0, 0.06, 0.2])
@pytest.mark.parametrize("rows", [50, 5000, 5_000_000])
def test_baseline_false_alarm_rate_is_bounded_for_healthy_series(variation, rows):
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.005, 0.3, 3000) * rng.lognormal(0, variation, (29, 3000))
    hits = rng.binomial(rows, rates.clip(0, 1)).astype(float)
    sizes = np.full(hits.shape, rows, float)
    baseline_mask = np.indices(hits.shape)[0] < 28
    fitted = baseline.fit_baseline(
        baseline.BaselineInput(hits, sizes, baseline_mask, baseline_mask, np.arange(29) % 7, ())
    )
    assert (fitted.compute_z_scores(hits, sizes, 28, 1)[0] > 3.09).mean() < 0.004


def test_simulated_table_has_no_false_alarm_and_all_incidents_are_detected():
    score = drift.Score()
    drift.simulate_table(score, 5000, 40, seed=0)
    for title, rows in score.trial_counts:
        is_bad = "false" in title or "healthy" in title
        assert score.audit_counts[title, rows] == (
            0 if is_bad else score.trial_counts[title, rows]
        ), title


def test_flag_totals_sum_correctly_after_serialization():
    flags = np.random.default_rng(0).random((3, 400, 4)) < [
        [[0.5, 0, 0.2, 0.1]],
        [[0, 0.3, 0.2, 0]],
        [[0] * 4],
    ]
    parts = []
    for part in flags:
        packed_counts = np.column_stack(np.unique(part @ [1, 2, 4, 8], return_counts=True))
        parts.append(
            FlagTotals.from_payload(
                summarize_flag_counts(
                    FlagCounts(4, [packed_counts]), [0, 2, 3, 4], 6, 4
                ).to_payload()
            )
        )
    totals = sum_flag_totals(parts, 6)
    all_flags = flags.reshape(-1, 4).astype(int)
    assert totals.flag_counts[[0, 2, 3, 4]].tolist() == all_flags.sum(axis=0).tolist()
    assert totals.get_joint_counts([0, 2, 3]).tolist() == (all_flags.T @ all_flags)[:3, :3].tolist()
    assert totals.pattern_counts[0b1001] == (all_flags[:, :3] == [1, 0, 1]).all(axis=1).sum()


def test_z_score_accumulates_over_a_week_of_single_row_periods():
    rows = np.ones((63, 1))
    hits = (np.arange(63) >= 56)[:, None] * 1.0
    baseline_mask = hits == 0
    fitted = baseline.fit_baseline(
        baseline.BaselineInput(hits, rows, baseline_mask, baseline_mask, np.arange(63) % 7, ())
    )
    exact = stats.norm.isf(stats.hypergeom.sf(6, 63, 7, 7))
    assert 0.8 * exact < fitted.compute_z_scores(hits, rows, 62, 7)[0] < exact
