"""Scoring of files and data frames, edge cases, and invalid input."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import pytest
from pytest import approx

import nullbayes
from tests import stores
from tests.classifier.conftest import CREDIT, generate_table, get_probabilities
from tests.conftest import ROOT

STORED_MODEL = ROOT / "tests" / "released" / "format_1" / "model.json"


def predict_consistently(model, **case):
    """Score one row as a case, as a table and by exported SQL, and assert that all agree."""
    data = pd.DataFrame([case])
    exported = duckdb.connect().register("data", data).sql(model.sql()).df()
    single = model.predict(case)
    for scored in (nullbayes.predict(data, model), exported):
        assert scored.predicted[0] == single.predicted
        assert get_probabilities(scored)[0] == approx(list(single.posteriors.values()))
    return single


def test_tie_is_broken_by_prior_then_class_order():
    table = pd.DataFrame({"x": list("uuvv"), "y": list("abbb")})
    assert predict_consistently(nullbayes.train(table, "y", alpha=0), x="u").predicted == "b"
    assert (
        predict_consistently(nullbayes.train(table, "y", priors="uniform"), x="new").predicted
        == "a"
    )


def test_posteriors_equal_priors_when_all_scores_are_zero():
    table = pd.DataFrame({"p": list("uvv"), "q": list("uvv"), "y": list("abb")})
    prediction = predict_consistently(nullbayes.train(table, "y", alpha=0), p="u", q="v")
    assert (prediction.scores, prediction.predicted) == ({"a": 0, "b": 0}, "b")
    assert prediction.posteriors == approx({"a": 1 / 3, "b": 2 / 3})
    assert "the priors stand" in repr(prediction)
    assert json.loads(prediction.to_json())["log_scores"] == {"a": None, "b": None}


def test_cross_validation_handles_fold_with_only_nonzero_prior_class():
    table = pd.DataFrame({"x": list("uuv"), "y": list("aab")})
    assert nullbayes.evaluate(table, target="y", priors={"a": 0}).accuracy == approx(1 / 3)


def test_model_supports_one_class_and_no_attributes():
    table = pd.DataFrame({"x": list("uuv"), "y": list("aaa")})
    assert predict_consistently(nullbayes.train(table, "y"), x="u").posteriors == {"a": 1}
    assert list(nullbayes.predict(table, nullbayes.train(table, "y", exclude="x")).p_a) == [1] * 3
    assert nullbayes.evaluate(table, target="y", exclude="x").evaluation.auc is None


def test_unseen_value_is_ignored_and_reported(cli, credit_model):
    prose = cli("predict", "--model", credit_model, "--given", "Debt=Huge").prose
    assert "posterior 0.4 0.6 Debt = 'Huge' was not seen in training" in prose


@pytest.mark.parametrize("kind", stores.SOURCE_KINDS)
def test_predict_preserves_row_order(cli, train_model, tmp_path, kind):
    table = generate_table(0, row_count=300_000 if kind == "parquet" else 200, attribute_count=2)
    table = table.assign(n=range(len(table), 0, -1))
    source, output = stores.save_table(table, tmp_path, kind), tmp_path / "out.parquet"
    model = train_model(source, "y")
    result = cli("predict", source, "--model", model, "--output", output, "--format", "json")
    scored = pd.read_parquet(output)
    pd.testing.assert_frame_equal(scored[table.columns], table)
    assert result.json["predicted"] == scored.predicted.value_counts().to_dict()
    cli("predict", source, "--model", model, "--output", output, "--where", "n < 0")
    empty = pd.read_parquet(output)
    assert (len(empty), list(empty.columns)) == (0, list(scored.columns))


def test_predict_preserves_dataframe_index_and_types():
    table = pd.DataFrame({"x": pd.Categorical(list("uuvv")), "y": [1, 1, 10, 10]}, list("dcba"))
    scored = nullbayes.predict(table, nullbayes.train(table, "y"))
    pd.testing.assert_frame_equal(scored[["x", "y"]], table)
    assert list(scored.predicted) == [1, 1, 10, 10]


def test_predict_reports_absent_attributes_and_renamed_columns(cli, credit_model, tmp_path):
    (tmp_path / "new.csv").write_text("income,predicted,nb_score_0\nHigh,mine,1\nLow,too,2\n")
    output = tmp_path / "out.csv"
    prose = cli("predict", tmp_path / "new.csv", "--model", credit_model, "--output", output).prose
    assert "no evidence: Debt and Married" in prose
    assert "predicted is kept as predicted_input" in prose
    first = pd.read_csv(output).iloc[0].tolist()
    assert first == ["High", "mine", 1, "Good", approx(2 / 3), approx(1 / 3)]


def test_csv_output_escapes_formulas_but_not_numbers(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "\t=x", "-5", "+1.5", "-", 'a,"b"\nc']
    table = pd.DataFrame({"=x": texts, "n": -1.5, "tags": [[1, 2]] * 8, "y": "=cmd"})
    nullbayes.predict(table, nullbayes.train(table, "y"), output=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=x", "n", "tags", "y", "predicted", "p_=cmd"]
    assert [row[0] for row in rows] == [f"'{text}" for text in texts[:4]] + texts[4:]
    assert rows[0][1:] == ["-1.5", "[1, 2]", "'=cmd", "'=cmd", "1"]


def test_printed_sql_runs_with_special_characters(cli, train_model, tmp_path):
    table = pd.DataFrame({'a"b': ["it's\t", "two \nlines"] * 2, "y": ["x'", "z"] * 2})
    source = stores.save_table(table, tmp_path, "duckdb", "Order")
    model = train_model(source, "y", "--alpha", 0)
    for options in ([source], ["--dialect", "duckdb"]):
        sql = cli("predict", *options, "--model", model, "--sql").out
        with duckdb.connect(source) as connection:
            assert list(connection.sql(sql).df()["p_x'"]) == [1, 0, 1, 0]


def test_exported_sql_reads_file_or_table_depending_on_dialect(cli, credit_model):
    command, loans = ("predict", CREDIT, "--model", credit_model, "--sql"), pd.read_csv(CREDIT)
    assert list(duckdb.connect().sql(cli(*command).out).df().predicted) == list(loans.Risk)
    with closing(sqlite3.connect(":memory:")) as connection:
        loans.to_sql("credit_risk", connection)
        scored = pd.read_sql(cli(*command, "--dialect", "sqlite").out, connection)
    assert list(scored.predicted) == list(loans.Risk)


def test_output_never_overwrites_input(cli, tmp_path):
    source, model = shutil.copy(CREDIT, tmp_path), tmp_path / "model.csv"
    cli("train", source, "--target", "Risk", "--model", model)
    before = model.read_bytes()
    for command in (
        ("train", source, "--target", "Risk", "--model", source),
        ("predict", source, "--model", model, "--output", source),
        ("predict", source, "--model", model, "--output", model),
        ("suggest", source, "--column", "Risk", "--output", source),
    ):
        result = cli(*command)
        assert (result.code, "it is an input" in result.err) == (2, True)
    assert (tmp_path / CREDIT.name).read_bytes() == CREDIT.read_bytes()
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train SOURCE --target Rsk", "Did you mean 'Risk'?"),
        ("train SOURCE --target Risk --exclude Det", "Did you mean 'Debt'?"),
        ("train SOURCE --target Risk --where 1=0", "No row of credit_risk has a value"),
        ("train SOURCE --target Risk --prior Good=0.7 --prior Poor=0.7", "add up to 1"),
        ("train SOURCE --target Risk --prior Bad=0.5", "No class 'Bad'"),
        ("train SOURCE --target Risk --prior 0.5", "CLASS=SHARE"),
        ("train SOURCE --target Risk --alpha nan", "--alpha"),
        ("train SOURCE --target Risk --bins 1", "--bins"),
        ("predict SOURCE --model MODEL", "--output"),
        ("predict SOURCE --model MODEL --output out.xlsx", ".parquet or .csv"),
        ("predict --model MODEL --given Debt", "COLUMN=VALUE"),
        ("predict --model MODEL --given Debt=High --given debt=Low", "given twice"),
        ("predict --model MODEL --given Name=Sue", "left out: a key"),
        ("predict --model MODEL --dialect oracle", "No dialect"),
        ("predict --model SOURCE", "not a model"),
        ("predict --model nowhere.json", "No such model"),
        ("evaluate SOURCE", "--model FILE, or --target"),
        ("evaluate SOURCE --model MODEL --alpha 2", "--alpha can't apply"),
        ("evaluate SOURCE --target Risk --folds 6", "from 2 to 5"),
        ("tree SOURCE --target Risk --attribute risk", "two columns"),
    ],
)
def test_invalid_usage_reports_specific_error(cli, credit_model, command, message):
    paths = {"SOURCE": CREDIT, "MODEL": credit_model}
    result = cli(*(paths.get(word, word) for word in command.split()))
    assert result.code == 2
    assert message in result.err


def test_train_rejects_target_with_too_many_values():
    with pytest.raises(nullbayes.UsageError, match="more than 1,000 values"):
        nullbayes.train(pd.DataFrame({"x": 1, "y": range(1001)}), "y")


def test_evaluate_counts_unknown_class_as_error(credit_model):
    table = pd.read_csv(CREDIT).assign(Risk=["Good", "Fair", "Poor", None, "Poor"])
    evaluation = nullbayes.evaluate(table, credit_model)
    assert (evaluation.accuracy, evaluation.confusion().loc["Fair", "Good"]) == (0.75, 1)


def test_format_1_model_loads():
    prediction = nullbayes.predict(
        model=STORED_MODEL, given={"plan": "rare", "age": 25, "note": "?"}
    )
    assert prediction.scores == approx({"no": 0.6 * 1 / 6 * 2 / 6, "yes": 0.4 * 2 / 4 * 3 / 4})


def test_model_round_trip_preserves_json(tmp_path):
    nullbayes.load_model(STORED_MODEL).save(tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_text()) == json.loads(STORED_MODEL.read_text())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "needs a later nullbayes"),
        ('"alpha"', "alpha", "not valid JSON"),
        ('"alpha"', '"beta"', "the key 'alpha' is missing"),
        ("[0.6, 0.4]", "[0.6, NaN]", "priors"),
        ("[2, 3]", "[2, -3]", "counts of age"),
        ("[2, 3]", "7", "wrong type"),
        ('"cuts": ["30"]', '"cuts": ["40"]', "counts of age"),
        ('"cuts": ["30"]', '"cuts": ["x"]', "cuts of age"),
    ],
)
def test_corrupt_model_is_rejected(cli, tmp_path, old, new, message):
    (tmp_path / "model.json").write_text(STORED_MODEL.read_text().replace(old, new))
    result = cli("predict", "--model", tmp_path / "model.json")
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize("zone", ["UTC", None])
def test_exported_sql_is_independent_of_session_time_zone(tmp_path, zone):
    table = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=20, freq="h", tz=zone)})
    nullbayes.train(table.assign(y=list("aabb") * 5), "y").save(tmp_path / "model.json")
    connection = duckdb.connect().register("data", table).execute("SET TimeZone = 'Asia/Tokyo'")
    sql = nullbayes.load_model(tmp_path / "model.json").sql()
    assert list(connection.sql(sql).df().predicted) == list("aabb") * 5
