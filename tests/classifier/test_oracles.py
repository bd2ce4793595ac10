"""Seeded random tables, against scikit-learn and against the engines that run the export."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import CategoricalNB

import nullbayes
from nullbayes.classifier.metrics import ScoredGroups, compute_evaluation
from tests.classifier.conftest import generate_table, get_probabilities


def encode_attributes(table):
    attributes = table.drop(columns="y")
    return np.column_stack([pd.factorize(attributes[a].fillna("?"))[0] for a in attributes])


@pytest.mark.parametrize("seed", range(12))
def test_probabilities_equal_categorical_nb(seed):
    classes, alpha = 2 + seed % 4, (1, 0.3, 2.5)[seed % 3]
    table = generate_table(seed, attribute_count=1 + seed, class_count=classes)
    prior = np.random.default_rng(seed).dirichlet([3] * classes) if seed % 2 else None
    priors = None if prior is None else dict(zip(sorted(set(table.y)), prior, strict=True))
    model = nullbayes.train(table, "y", alpha=alpha, priors=priors)
    oracle = CategoricalNB(alpha=alpha, class_prior=prior).fit(encode_attributes(table), table.y)
    expected, scored = (
        oracle.predict_proba(encode_attributes(table)),
        nullbayes.predict(table, model),
    )
    assert get_probabilities(scored) == approx(expected, abs=1e-9)
    assert list(scored.predicted) == list(oracle.predict(encode_attributes(table)))
    case = model.predict(table.drop(columns="y").iloc[0].to_dict())
    assert list(case.posteriors.values()) == approx(expected[0], abs=1e-9)


def test_model_too_large_for_one_query_matches_categorical_nb():
    table = generate_table(0, row_count=4000, attribute_count=20, class_count=220)
    expected = (
        CategoricalNB()
        .fit(encode_attributes(table), table.y)
        .predict_proba(encode_attributes(table))
    )
    model = nullbayes.train(table, "y")
    assert sum(weights.size for weights in model.classifier.log_likelihood_tables.values()) > 20_000
    assert np.abs(get_probabilities(nullbayes.predict(table, model)) - expected).max() < 1e-9


def test_many_attributes_do_not_underflow():
    table = generate_table(1, row_count=60, attribute_count=3)
    table = pd.concat([table, *(table.a0.rename(f"b{i}") for i in range(130))], axis=1)
    model = nullbayes.train(table, "y", alpha=1e-6)
    expected = (
        CategoricalNB(alpha=1e-6)
        .fit(encode_attributes(table), table.y)
        .predict_proba(encode_attributes(table))
    )
    assert get_probabilities(nullbayes.predict(table, model)) == approx(expected, abs=1e-9)


def add_numeric_columns(table, seed):
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(size=len(table)) * (rng.random(len(table)) < 0.7)
    amount[:3] = np.inf, -np.inf, np.nan
    return table.assign(amount=amount, level=rng.integers(4 + seed % 2, size=len(table)))


@pytest.mark.parametrize("seed", range(8))
def test_exported_sql_matches_python_predictions(seed):
    training = add_numeric_columns(
        generate_table(seed, row_count=25, class_count=2 + seed % 3), 2 * seed
    )
    options = {"alpha": seed % 2, "nulls": "skip" if seed % 4 > 1 else "state"}
    model = nullbayes.train(training, "y", **options)
    data = add_numeric_columns(generate_table(seed + 100, row_count=80), 2 * seed + 1).drop(
        columns="y"
    )
    cases = [model.predict(row) for row in data.to_dict("records")]
    with (
        duckdb.connect() as duckdb_connection,
        closing(sqlite3.connect(":memory:")) as sqlite_connection,
    ):
        duckdb_connection.register("data", data)
        data.to_sql("data", sqlite_connection, index=False)
        results = (
            duckdb_connection.sql(model.sql()).df(),
            pd.read_sql(model.sql("sqlite"), sqlite_connection),
        )
    for scored in (*results, nullbayes.predict(data, model)):
        assert list(scored.predicted) == [case.predicted for case in cases]
        expected = np.array([list(case.posteriors.values()) for case in cases])
        assert get_probabilities(scored) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_match_scikit_learn(classes):
    table = generate_table(classes, row_count=900, class_count=classes)
    model, test = nullbayes.train(table[:500], "y"), table[500:]
    scored, evaluation = nullbayes.predict(test, model), nullbayes.evaluate(test, model).evaluation
    probabilities, labels = get_probabilities(scored), (test.y, scored.predicted)
    assert np.array_equal(evaluation.confusion, metrics.confusion_matrix(*labels))
    assert evaluation.accuracy == approx(metrics.accuracy_score(*labels))
    assert evaluation.baseline == approx(test.y.value_counts(normalize=True).max())
    assert evaluation.log_loss == approx(metrics.log_loss(test.y, probabilities))
    precision, recall, *_ = metrics.precision_recall_fscore_support(*labels, average=None)
    assert [c.precision for c in evaluation.classes] == approx(precision)
    assert [c.recall for c in evaluation.classes] == approx(recall)
    aucs = [metrics.roc_auc_score(test.y == c, scored[f"p_{c}"].round(12)) for c in model.classes]
    assert [c.auc for c in evaluation.classes] == approx(aucs)
    assert evaluation.auc == approx(np.mean(aucs))


def test_calibration_and_lift_match_reference():
    table = generate_table(3, row_count=1000, attribute_count=14, class_count=2)
    model = nullbayes.train(table, "y")
    evaluation = nullbayes.evaluate(table, model, positive="c000")
    scores, is_positive = nullbayes.predict(table, model).p_c000, table.y == "c000"
    observed, predicted = calibration_curve(is_positive, scores, n_bins=10, strategy="uniform")
    assert list(evaluation.calibration().observed) == approx(observed)
    assert list(evaluation.calibration().predicted) == approx(predicted)
    captured = (
        is_positive[scores.sort_values(ascending=False).index].cumsum()[99::100] / is_positive.sum()
    )
    assert list(evaluation.lift().captured) == approx(list(captured))
    assert evaluation.lift().lift[0] == approx(captured.iloc[0] * 10)


def test_one_fold_per_row_matches_leave_one_out():
    table = generate_table(5, row_count=90, attribute_count=3)
    assert min(table[a].fillna("?").value_counts().min() for a in table) > 1
    codes = encode_attributes(table)
    probabilities = cross_val_predict(
        CategoricalNB(), codes, table.y, cv=LeaveOneOut(), method="predict_proba"
    )
    evaluation = nullbayes.evaluate(table, target="y", folds=90).evaluation
    assert evaluation.log_loss == approx(metrics.log_loss(table.y, probabilities), abs=1e-9)


def test_cross_validation_is_unbiased_on_noise_and_ignores_row_order():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame({"a": rng.integers(90, size=1800), "y": rng.integers(2, size=1800)})
    noise = noise.astype(str)
    evaluation = nullbayes.evaluate(noise, target="y", folds=5)
    assert nullbayes.evaluate(noise, nullbayes.train(noise, "y")).accuracy > 0.57
    assert evaluation.accuracy == approx(0.5, abs=0.035)
    assert nullbayes.evaluate(noise[::-1], target="y", folds=5).evaluation == evaluation.evaluation


def test_auc_stays_accurate_when_scores_are_rounded(monkeypatch):
    monkeypatch.setattr("nullbayes.classifier.metrics._MAX_SCORE_LEVELS", 4000)
    rng = np.random.default_rng(0)
    probability = rng.random(20_000)
    actual = (rng.random(20_000) < probability).astype(int)
    posteriors = np.column_stack([1 - probability, probability])
    parts = (
        ScoredGroups(
            actual[i::4], posteriors[i::4].argmax(axis=1), posteriors[i::4], np.ones(5000, int)
        )
        for i in range(4)
    )
    evaluation = compute_evaluation(parts, "y", "ab", 1, 1)
    assert evaluation.auc == approx(metrics.roc_auc_score(actual, probability), abs=1e-4)
