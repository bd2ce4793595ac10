"""Discretization of columns, and exclusion of unusable ones."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nullbayes
from tests import stores
from tests.classifier.conftest import generate_table, get_probabilities


def build_labeled_table(**columns):
    table = pd.DataFrame(columns)
    return table.assign(y=np.resize(["a", "b", "b"], len(table)))


def count_rows_by_state(values, **options):
    (attribute,) = nullbayes.train(
        build_labeled_table(x=values), "y", **options
    ).classifier.naive_bayes.attributes
    totals = attribute.counts.sum(axis=1).tolist()
    return {state: n for state, n in zip(attribute.states, totals, strict=True) if n}


@pytest.mark.parametrize("bins", [4, 10])
def test_bins_have_equal_frequency_despite_outliers_and_infinities(bins):
    values = np.random.default_rng(0).normal(size=5000)
    values[:5] = np.inf, -np.inf, 1e300, -1e300, 5e-324
    assert list(count_rows_by_state(values, bins=bins).values()) == [5000 // bins] * bins


def test_frequent_value_becomes_point_mass():
    counts = count_rows_by_state([0.0] * 900 + [i + 0.5 for i in range(90)] + [np.nan] * 7)
    assert list(counts.items())[:3] == [("0", 900), ("< 10", 10), ("10 to < 20", 10)]
    assert (len(counts), counts["(missing)"]) == (11, 7)


def test_dates_are_binned():
    counts = count_rows_by_state(pd.date_range("2024-01-01 06:00", periods=100, tz="UTC"))
    assert list(counts.values()) == [10] * 10
    assert next(iter(counts)) == "< 2024-01-11"


def test_numbers_are_categories_when_few_or_declared():
    assert count_rows_by_state([1.0, 2.5, 1.0, None]) == {"1": 2, "2.5": 1, "(missing)": 1}
    assert len(count_rows_by_state(list(range(30)) * 3, categorical="x")) == 30


def test_rare_values_are_pooled_separately_from_missing():
    values = [f"common {i}" for i in range(100)] * 5 + [f"rare {i}" for i in range(40)] * 2
    counts = count_rows_by_state([*values, None, None, None])
    assert (len(counts), counts["(other)"], counts["(missing)"]) == (102, 80, 3)
    table = build_labeled_table(x=values)
    table.loc[500:, "y"] = "a"
    model = nullbayes.train(table, "y")
    rare, unseen = nullbayes.predict(pd.DataFrame({"x": ["rare 7", "new"]}), model).p_a
    assert rare == approx(model.predict({"x": "rare 7"}).posteriors["a"])
    assert rare > 0.9
    assert unseen == approx(model.priors["a"])


def test_unlisted_values_are_counted_as_other():
    values = [f"v{i}" for i in range(6000)] * 2 + ["top"] * 50
    assert count_rows_by_state(values) == {"top": 50, "(other)": 12_000}


def test_value_equal_to_state_label_stays_distinct():
    counts = count_rows_by_state(["(missing)", "(missing)", "'(missing)'", None, "", "", ""])
    assert sorted(counts.values()) == [1, 1, 2, 3]


def test_keys_and_free_text_are_excluded_unless_included():
    rng = np.random.default_rng(0)
    table = build_labeled_table(
        serial=range(300),
        order_id=rng.permutation(10**6)[:300],
        income=rng.permutation(10**6)[:300],
        store_id=rng.integers(40, size=300),
        note=[f"remark {min(i, 250)}" for i in range(300)],
        nothing=[None] * 300,
        tags=[[1]] * 300,
    )
    model = nullbayes.train(table, "y").to_dict()
    assert {a["column"]: len(a["likelihoods"]) for a in model["attributes"]} == {
        "income": 10,
        "store_id": 40,
    }
    reasons = {excluded["column"]: excluded["reason"] for excluded in model["left_out"]}
    assert reasons["serial"] == reasons["order_id"] == "a key"
    assert reasons["note"].startswith("free text")
    assert reasons.keys() == {"serial", "order_id", "note", "nothing", "tags"}
    chosen = nullbayes.train(table, "y", include="serial", exclude=["inc*", "store_id"])
    assert set(chosen.to_frame().attribute) == {"serial"}


def test_nulls_option_counts_or_skips_missing_values():
    table = pd.DataFrame({"x": ["u", "v", None, "u", "w"], "y": ["a", "a", "a", "b", None]})

    def get_likelihoods(nulls):
        model = nullbayes.train(table, "y", nulls=nulls)
        assert "1 row without y" in repr(model)
        return {s: p["a"] for s, p in model.to_dict()["attributes"][0]["likelihoods"].items()}

    assert get_likelihoods("state") == approx({"u": 2 / 6, "v": 2 / 6, "(missing)": 2 / 6})
    assert get_likelihoods("skip") == approx({"u": 2 / 4, "v": 2 / 4})


def test_model_gives_same_scores_across_source_kinds(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "flag": rng.random(60) < 0.5,
            "answer": rng.choice(["Yes", "No"], 60),
            "level": rng.choice([1, 2, np.nan], 60),
            "amount": rng.normal(size=60).round(2),
            "day": pd.date_range("2024-01-01", periods=60),
            "y": rng.random(60) < 0.4,
        }
    )
    sources = [stores.save_table(table, tmp_path, kind) for kind in stores.SOURCE_KINDS]
    as_text = table.astype(str).assign(level=table.level.map({1: "1", 2: "2.0"}))
    reference = nullbayes.train(table, "y")
    expected = get_probabilities(nullbayes.predict(table, reference))
    accuracy = nullbayes.evaluate(table, reference).accuracy
    models = [nullbayes.train(source, "y") for source in sources]
    for model, source in itertools.product(models, [*sources, as_text]):
        assert get_probabilities(nullbayes.predict(source, model)) == approx(expected)
        assert nullbayes.evaluate(source, model).accuracy == accuracy


def test_labels_keep_source_spelling(cli, train_model, tmp_path):
    source, output = tmp_path / "t.csv", tmp_path / "out.csv"
    source.write_text("windy,vote,y\nTRUE,y,TRUE\nFALSE,n,FALSE\nTRUE,y,TRUE\n")
    model = train_model(source, "y")
    states = set(nullbayes.load_model(model).to_frame().state)
    assert states == {"TRUE", "FALSE", "y", "n"}
    cli("predict", source, "--model", model, "--output", output)
    header, first, *_ = output.read_text().replace('"', "").splitlines()
    assert header == "windy,vote,y,predicted,p_FALSE,p_TRUE"
    assert first.startswith("TRUE,y,TRUE,TRUE,")


@pytest.mark.parametrize("kind", ["duckdb", "parquet"])
def test_copying_wide_table_columns_preserves_model(monkeypatch, tmp_path, kind):
    source = stores.save_table(generate_table(0, attribute_count=5), tmp_path, kind)
    options = {"where": "a0 <> 'v0'", "missing": "v1"}
    expected = nullbayes.train(source, "y", **options).to_dict()
    monkeypatch.setattr("nullbayes.classifier.states._WIDE_TABLE_COLUMN_COUNT", 1)
    monkeypatch.setattr("nullbayes.classifier.states._COLUMNS_PER_COPY", 2)
    assert nullbayes.train(source, "y", **options).to_dict() == expected


def test_bins_handle_subsecond_and_infinite_timestamps(tmp_path):
    source = stores.build_database(
        tmp_path / "t.duckdb",
        """CREATE TABLE t AS SELECT i % 2 AS y, CASE WHEN i < 10 THEN '-infinity'
           ELSE TIMESTAMP '2020-01-01' + to_milliseconds(i) END AS x FROM range(100) r(i)""",
    )
    nullbayes.train(source, "y", model=tmp_path / "model.json")
    (attribute,) = nullbayes.load_model(tmp_path / "model.json").classifier.naive_bayes.attributes
    assert attribute.counts.sum(axis=1).tolist() == [10] * 10 + [0]


def test_mistyped_sqlite_values_are_ignored_and_preserved(tmp_path):
    values = ", ".join(f"({i % 20}, '{'ab'[i % 20 > 9]}')" for i in range(100))
    script = f"CREATE TABLE t (x INTEGER, y TEXT); INSERT INTO t VALUES {values}, ('', 'a')"
    source = stores.build_database(tmp_path / "odd.sqlite", script)
    model = nullbayes.train(source, "y")
    last = nullbayes.predict(source, model).iloc[-1]
    assert (last.x, last.p_a) == ("", approx(51 / 101))


def test_training_placeholders_apply_in_scoring():
    table = pd.DataFrame({"x": ["?", None, "u", "u", "u"], "y": ["a", "a", "b", "b", "b"]})
    model = nullbayes.train(table, "y", missing="?", alpha=0)
    assert list(nullbayes.predict(table, model).p_a) == [1, 1, 0, 0, 0]
    assert model.predict({"x": "?"}).posteriors["a"] == 1


@pytest.mark.parametrize(("yes", "no"), [("'t'", "'f'"), ("'TRUE'", "'false'"), (1, 0)])
def test_sqlite_boolean_spellings_are_recognized(tmp_path, yes, no):
    rows = f"({yes}, 'a'), ({no}, 'b'), ({yes}, 'a')"
    script = f"CREATE TABLE t (flag BOOLEAN, y TEXT); INSERT INTO t VALUES {rows}"
    source = stores.build_database(tmp_path / "flags.sqlite", script)
    assert nullbayes.train(source, "y", alpha=0).predict({"flag": False}).posteriors["b"] == 1
    assert nullbayes.train(source, "flag").priors["true"] == 2 / 3
