"""`explain` and the predictors of a scan, checked against scikit-learn."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import BernoulliNB, CategoricalNB

import nullbayes
from tests.conftest import ROOT
from tests.stores import SOURCE_KINDS, save_table

PRODUCTS = ROOT / "fixtures" / "products.csv"
BOTH_NULL = ("--column", "Weight", "--given", "Color=null", "--given", "Class=null", "--alpha", "0")


def build_related_nulls(seed, rows=400, columns=5):
    """Return columns that are more often NULL in the same random third of the rows."""
    rng = np.random.default_rng(seed)
    latent_mask = rng.random((rows, 1)) < 0.35
    rates = np.where(latent_mask, rng.uniform(0.6, 0.8, columns), rng.uniform(0.05, 0.15, columns))
    return (
        pd.DataFrame(np.ones((rows, columns))).mask(rng.random(rates.shape) < rates).add_prefix("c")
    )


def test_products_example_has_the_documented_posterior(cli):
    result = cli("explain", PRODUCTS, *BOTH_NULL, "--format", "json").json
    assert (result["prior"], result["posterior"]) == (0.5, pytest.approx(0.48 / 0.56))
    assert [g["likelihoods"] for g in result["given"]] == [[0.8, 0.2], [0.6, 0.4]]
    assert "P(Weight is missing) = 0.857" in cli("explain", PRODUCTS, *BOTH_NULL).out


@given(
    st.integers(0, 10_000),
    st.sampled_from([0.1, 1, 3]),
    st.lists(st.none() | st.booleans(), min_size=4, max_size=4),
)
def test_posteriors_equal_bernoulli_nb(seed, alpha, states):
    frame = build_related_nulls(seed)
    missing = frame.isna()
    known = {f"c{i + 1}": state for i, state in enumerate(states) if state is not None}
    evidence = {name: "null" if state else "present" for name, state in known.items()}
    result = nullbayes.explain(frame, "c0", given=evidence, alpha=alpha)
    expected = missing["c0"].mean()
    if known:
        model = BernoulliNB(alpha=alpha).fit(missing[list(known)], missing["c0"])
        expected = model.predict_proba(pd.DataFrame([known]))[0, 1]
    assert result.posterior == pytest.approx(expected, abs=1e-12)
    matching = missing[(missing[list(known)] == pd.Series(known, dtype=bool)).all(axis=1)]
    assert (result.observed.whole, result.observed.part) == (len(matching), matching["c0"].sum())


def test_value_evidence_matches_categorical_nb():
    rng = np.random.default_rng(1)
    codes = pd.DataFrame({"shop": rng.integers(0, 300, 9000), "kind": rng.integers(0, 3, 9000)})
    is_missing = rng.random(9000) < np.where(codes["shop"] == 217, 0.9, 0.1)
    frame = ("v" + codes.astype(str)).assign(weight=pd.Series(1.0, codes.index).mask(is_missing))
    result = nullbayes.explain(frame, "weight", given={"shop": "v217", "kind": "v2"})
    expected = (
        CategoricalNB()
        .fit(codes, is_missing)
        .predict_proba(pd.DataFrame({"shop": [217], "kind": [2]}))
    )
    assert result.posterior == pytest.approx(expected[0, 1], abs=1e-12)
    assert result.observed.whole == ((codes["shop"] == 217) & (codes["kind"] == 2)).sum()
    unseen = nullbayes.explain(frame, "weight", given={"shop": "nowhere"})
    assert (unseen.posterior, unseen.observed.whole) == (pytest.approx(is_missing.mean()), 0)


def test_block_is_counted_once():
    frame = build_related_nulls(1).assign(twin=lambda f: f["c1"])
    once = nullbayes.explain(frame, "c0", given={"c1": None}).posterior
    assert nullbayes.explain(frame, "c0", given={"c1": None, "twin": None}).posterior == once
    predictor = next(p for p in nullbayes.scan(frame).reports[0].predictors if p.target == "c0")
    assert [(c.column, c.block) for c in predictor.evidence if c.block] == [("c1", ("twin",))]
    assert "twin" not in [evidence.column for evidence in predictor.evidence]


def test_complete_columns_do_not_change_the_result():
    frame = build_related_nulls(2)
    padded = frame.assign(**{f"full{i}": 1 for i in range(50)})
    assert nullbayes.cooccur(padded).pairs().equals(nullbayes.cooccur(frame).pairs())
    evidence = {"c1": "null", "c2": "present"}
    expected = nullbayes.explain(frame, "c0", given=evidence).posterior
    assert (
        nullbayes.explain(padded, "c0", given={**evidence, "full7": "present"}).posterior
        == expected
    )


def test_weights_and_held_out_auc_match_scikit_learn():
    frame = build_related_nulls(3, rows=30_000)
    missing = frame.isna()
    for predictor in nullbayes.scan(frame).reports[0].predictors:
        columns = [evidence.column for evidence in predictor.evidence]
        model = BernoulliNB().fit(missing[columns], missing[predictor.target])
        weights = model.feature_log_prob_[1] - model.feature_log_prob_[0]
        assert len(columns) == 4
        assert [evidence.weight_if_missing for evidence in predictor.evidence] == pytest.approx(
            weights
        )
        scores = model.predict_proba(missing[columns])[:, 1]
        assert predictor.auc == pytest.approx(
            roc_auc_score(missing[predictor.target], scores), abs=0.015
        )


def test_every_source_kind_gives_the_same_predictors(tmp_path, tables):
    frame = build_related_nulls(4).assign(id=range(400))
    result = [
        tables("scan", save_table(frame, tmp_path, kind))["t"]["predictors"]
        for kind in SOURCE_KINDS
    ]
    assert result[0]
    assert all(other == result[0] for other in result)


@pytest.mark.parametrize("rows", [100, 10_000, 2_000_000])
def test_independent_nulls_have_no_predictor_or_cause(rows):
    columns = ", ".join(
        f"if(hash(n * 31 + {i}) % 100 < {5 + 6 * i}, NULL, 1) AS c{i}" for i in range(10)
    )
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE t AS SELECT {columns} FROM range({rows}) r(n)")
        (report,) = nullbayes.scan(connection).reports
    assert not report.predictors
    assert {finding.kind for finding in report.findings} == {"scattered"}


def test_significant_but_weak_dependency_is_not_reported():
    with duckdb.connect() as connection:
        connection.execute("""
            CREATE TABLE t AS SELECT if(n % 2 = 0, NULL, 1) AS a,
                if(hash(n) % 100 < 30 + n % 2 * 2, NULL, 1) AS b FROM range(1000000) r(n)""")
        assert not nullbayes.scan(connection).reports[0].predictors


def test_planted_pair_is_found_among_1200_columns():
    rng = np.random.default_rng(0)
    missing = rng.random((600, 1200)) < 0.2
    missing[:, 900] = missing[:, 40] ^ (rng.random(600) < 0.05)
    frame = pd.DataFrame(np.where(missing, np.nan, 1)).add_prefix("c")
    table = nullbayes.scan(frame).to_dict()["tables"][0]
    assert (table["pairs"][0]["a"], table["pairs"][0]["b"]) == ("c40", "c900")
    assert {p["target"] for p in table["predictors"]} == {"c40", "c900"}
    findings = table["fixes"] + table["rules"]
    assert [f["columns"] for f in findings if f["kind"] != "scattered"] == [["c40", "c900"]]


def test_explain_prints_four_views_of_the_model(cli, shop):
    result = cli("explain", shop, "--column", "weight")
    for heading in ("What it depends on", "Profiles", "Typical of", "What best tells"):
        assert heading in result.out
    document = cli("explain", shop, "--column", "weight", "--format", "json").json
    assert {(t["column"], t["state"]) for t in document["telling"][:2]} == {
        ("SupplierId", "17"),
        ("Size", "(missing)"),
    }


def test_bins_split_at_the_threshold_and_isolate_zero():
    rng = np.random.default_rng(0)
    price = np.where(rng.random(4000) < 0.2, 0, rng.uniform(1, 900, 4000).round(2))
    is_missing = rng.random(4000) < np.where(price >= 730, 0.9, 0.03)
    frame = pd.DataFrame({"price": price, "tax": np.where(is_missing, np.nan, 1)})
    states = set(nullbayes.explain(frame, "tax").to_frame()["state"])
    assert "0" in states
    assert any(state.endswith("to < 730") for state in states)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("Color", "COLUMN=null"),
        ("Colour=null", "Did you mean 'Color'"),
        ("Weight=null", "can't also"),
        ("ProductId=x", "Invalid --given value 'x'"),
    ],
)
def test_invalid_evidence_is_a_usage_error(cli, evidence, message):
    result = cli("explain", PRODUCTS, "--column", "Weight", "--given", evidence)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
