"""The shipped model is the fit of the committed feature table, and it generalizes."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from nullbayes.verdicts.model import load_model
from training.evaluation import cross_validate, summarize_score
from training.examples import read_table
from training.fitting import FEATURE_IDS, fit_logistic_regression, fit_model
from training.real_sources import iter_labelled_sources, scan_labelled_source
from training.scenarios import scan_scenario

# The cross-validated score may not fall below these. Raise them when it improves.
MIN_SCORE = {"right": 205, "led to a defect": 120, "intended seen": 0.70}
MAX_SCORE = {"wrong": 75, "defects called intended": 0.085, "log loss": 0.355}


@pytest.fixture(scope="module")
def sources():
    return read_table()


def test_unconstrained_fit_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features, sample_weights = rng.random((400, 5)), rng.uniform(0.5, 2, 400)
    labels = (rng.random(400) < features[:, 0] * features[:, 1]).astype(float)
    expected = LogisticRegression(alpha=2, tol=1e-10).fit(features, labels, sample_weights)
    design, penalties = np.c_[np.ones(400), features], np.array([0, 2, 2, 2, 2, 2])
    actual = fit_logistic_regression(
        design, labels, sample_weights, [(None, None)] * 6, np.zeros(6, bool), penalties
    )
    assert actual == pytest.approx([*expected.intercept_, *expected.coef_[0]], abs=1e-4)


def test_shipped_model_is_the_fit_of_the_feature_table(sources):
    model = fit_model(sources)
    assert model.weights == pytest.approx(load_model().weights, abs=0.03)
    assert model.intercept == pytest.approx(load_model().intercept, abs=0.03)
    assert {id_ for s in sources for example in s.examples for id_ in example.features} <= set(
        FEATURE_IDS
    )


def test_cross_validated_score_has_not_fallen(sources):
    score = summarize_score(cross_validate(sources).values())
    assert {name: score[name] for name, limit in MIN_SCORE.items() if score[name] < limit} == {}
    assert {name: score[name] for name, limit in MAX_SCORE.items() if score[name] > limit} == {}
    assert score["precision"] == pytest.approx(score["mean confidence"], abs=0.1)


@pytest.mark.parametrize("name", ["failing_source", "pending_event", "view_failed_cast"])
def test_feature_table_is_current_for_scenarios(sources, name):
    (stored,) = [s for s in sources if (s.provenance, s.name) == ("constructed", name)]
    assert [e.features for e in scan_scenario(name).examples] == [
        e.features for e in stored.examples
    ]


def test_feature_table_is_current_for_real_sources(sources, data):
    stored = {source.name: source for source in sources if source.provenance == "real"}
    for source in iter_labelled_sources([data / "verdicts"]):
        if source.name in ("hr", "oceanbuoys", "rossmann_store", "maven_crm"):
            actual, expected = (
                sorted(sorted(e.features.items()) for e in scan.examples)
                for scan in (scan_labelled_source(source), stored[source.name])
            )
            assert actual == expected, "Run `python -m training`."
