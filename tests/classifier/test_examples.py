"""The worked examples and the published results, through the command line."""

import pandas as pd
import pytest
from pytest import approx

from tests.classifier.conftest import CARS, CREDIT


def build_given_options(*evidence):
    return [part for entry in evidence for part in ("--given", entry)]


@pytest.mark.parametrize(
    ("debt", "income", "married", "good", "poor", "risk"),
    [
        ("High", "High", "Yes", "0.2", "0.0444", "Good"),
        ("Low", "High", "Yes", "0.2", "0.0889", "Good"),
        ("Low", "High", "No", "0", "0.0444", "Poor"),
        ("High", "Low", "Yes", "0", "0.0889", "Poor"),
        ("Low", "Low", "Yes", "0", "0.1778", "Poor"),
    ],
)
def test_predict_matches_credit_example_scores(
    cli, credit_model, debt, income, married, good, poor, risk
):
    evidence = build_given_options(f"Debt={debt}", f"Income={income}", f"Married={married}")
    prose = cli("predict", "--model", credit_model, *evidence).prose
    assert prose.startswith(f"Risk = {risk} ")
    assert "prior 0.4 0.6 × Debt" in prose
    assert f"= score {good} {poor} posterior" in prose


@pytest.mark.parametrize(
    ("evidence", "good"),
    [((), 0.4), (("income=High",), 0.667), (("Debt=High", "Income=High", "Married=Yes"), 0.818)],
)
def test_predict_accepts_any_subset_of_attributes(cli, credit_model, evidence, good):
    prediction = cli(
        "predict", "--model", credit_model, *build_given_options(*evidence), "--format", "json"
    ).json
    assert prediction["posteriors"]["Good"] == approx(good, abs=5e-4)


def test_train_prints_priors_ranking_likelihoods_and_exclusions(cli):
    prose = cli("train", CREDIT, "--target", "risk", "--alpha", 0).prose
    assert "Poor 3 0.6" in prose
    assert prose.index("Income 2 0.420") < prose.index("Married 2 0.171") < prose.index("Debt 2")
    assert "High 1 0.333 Low 0 0.667" in prose
    assert "Left out (a key): Name." in prose


def test_predict_classifies_all_credit_rows_correctly(cli, credit_model, tmp_path):
    assert cli("predict", CREDIT, "--model", credit_model, "--output", tmp_path / "o.csv").code == 0
    scored = pd.read_csv(tmp_path / "o.csv")
    assert scored.iloc[:, :5].equals(pd.read_csv(CREDIT))
    assert list(scored.columns[5:]) == ["predicted", "p_Good", "p_Poor"]
    assert scored.predicted.equals(scored.Risk)
    assert scored.p_Good[0] == approx(9 / 11)


def test_tree_matches_used_cars_example(cli):
    command = "tree", CARS, "--target", "Condition", "--attribute", "Verdict"
    forward, reverse = cli(*command, "--alpha", 0).prose.split("Reverse tree")
    assert "faulty 0.3 ├─ faulty 0.9 27% 27 └─ fine 0.1 3% 3" in forward
    assert "good 0.7 ├─ faulty 0.2 14% 14 └─ fine 0.8 56% 56" in forward
    assert "faulty 0.41 ├─ faulty 0.659" in reverse
    assert "fine 0.59 ├─ faulty 0.051" in reverse
    called_faulty, called_fine = cli(*command, "--format", "json").json["reverse"]
    assert called_faulty["leaves"][0]["probability"] == approx(27 / 41)
    assert called_fine["leaves"][0]["probability"] == approx(3 / 59)


def test_reverse_tree_uses_given_prior(cli):
    options = "--attribute", "Verdict", "--prior", "faulty=0.1", "--format", "json"
    called_faulty, _ = cli("tree", CARS, "--target", "Condition", *options).json["reverse"]
    assert called_faulty["leaves"][0]["probability"] == approx(0.09 / (0.09 + 0.18))


@pytest.mark.parametrize(("alpha", "democrats", "republicans"), [(0, 238, 155), (3, 237, 156)])
def test_evaluate_matches_published_house_votes_confusion(
    cli, train_model, data, alpha, democrats, republicans
):
    votes = data / "classic" / "HouseVotes84.csv"
    model = train_model(votes, "Class", "--nulls", "skip", "--alpha", alpha)
    assert cli("evaluate", votes, "--model", model, "--format", "json").json["confusion"] == {
        "democrat": {"democrat": democrats, "republican": 267 - democrats},
        "republican": {"democrat": 168 - republicans, "republican": republicans},
    }


def test_evaluate_matches_published_weather_accuracy(cli, train_model, data):
    weather = data / "classic" / "weather.nominal.csv"
    prose = cli("evaluate", weather, "--model", train_model(weather, "play")).prose
    assert "92.9% (13 of 14); always answering yes gives 64.3%" in prose
