"""Every engine trains the same model, and gives the same scores, as an in-memory table."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import nullbayes
from nullbayes.classifier import states
from nullbayes.classifier.serialization import serialize_classifier
from tests.classifier.conftest import get_probabilities
from tests.engines.conftest import build_engine_params
from tests.engines.test_counts import TEXTS

ROW_COUNT = 240


def build_loans():
    random = np.random.default_rng(0)

    def add_nulls(values, type_=None):
        is_present = random.random(ROW_COUNT) > 0.1
        return pa.array(
            [v if keep else None for v, keep in zip(values, is_present, strict=True)], type_
        )

    steps = random.integers(900, size=ROW_COUNT).tolist()
    return pa.table(
        {
            "id": range(ROW_COUNT),
            'a "text"': add_nulls([TEXTS[n % len(TEXTS)] for n in steps]),
            "amount": add_nulls(
                (random.lognormal(size=ROW_COUNT) * (random.random(ROW_COUNT) < 0.6)).tolist()
            ),
            "level": add_nulls([n % 4 for n in steps]),
            "price": add_nulls([Decimal(n) / 100 for n in steps], pa.decimal128(10, 2)),
            "flag": add_nulls([n % 5 == 0 for n in steps]),
            "day": add_nulls([date(2024, 1, 1) + timedelta(n) for n in steps]),
            "at": add_nulls([datetime(2024, 1, 1) + timedelta(minutes=7 * n) for n in steps]),
            "risk": add_nulls([("low", "Low", "it's high")[n // 300] for n in steps]),
        }
    )


@pytest.fixture(scope="module")
def table(engine):
    return engine.save("loans", build_loans())


@pytest.fixture(scope="session")
def reference():
    return nullbayes.train(build_loans(), "risk", alpha=0)


@pytest.fixture(scope="session")
def expected_suggestions():
    return nullbayes.suggest(build_loans(), "risk")


def get_state_counts(model):
    """Return the counts by column. The state names of `flag` are omitted: MySQL has no booleans."""
    return {
        a["column"]: list(a["counts"].values()) if a["column"] == "flag" else a["counts"]
        for a in serialize_classifier(model.classifier)["attributes"]
    }


def test_trained_model_matches_in_memory_table(engine, table, reference):
    model = nullbayes.train(engine.source, "risk", table=table, alpha=0)
    assert (model.priors, get_state_counts(model)) == (
        reference.priors,
        get_state_counts(reference),
    )
    assert len(get_state_counts(model)) == 7


def test_scores_and_exported_sql_match_in_memory_table(engine, table, reference):
    expected = nullbayes.predict(build_loans(), reference)
    scored = nullbayes.predict(engine.source, reference, table=table).sort_values("id")
    assert get_probabilities(scored) == approx(get_probabilities(expected), abs=1e-12)
    assert list(scored['a "text"'].fillna("?")) == list(expected['a "text"'].fillna("?"))
    sql = reference.sql(engine.name, table)
    exported = pd.DataFrame(engine.run(sql)).sort_values(0)
    assert list(exported.iloc[:, -4]) == list(expected.predicted)
    assert exported.iloc[:, -3:].to_numpy(float) == approx(get_probabilities(expected), abs=1e-12)


def test_folds_and_suggestions_match_in_memory_table(engine, table, expected_suggestions):
    actual = nullbayes.suggest(engine.source, "risk", table=table)
    expected = expected_suggestions
    assert actual.held_out == expected.held_out
    assert list(actual.to_frame().sort_values("id").suggested) == list(
        expected.to_frame().suggested
    )


def test_predict_parses_numbers_and_dates_stored_as_text(engine, reference):
    texts = pa.table({"price": ["8.5", "1e-1", "n/a"], "day": ["2024-01-05", None, "soon"]})
    scored = nullbayes.predict(engine.source, reference, table=engine.save("loans_as_text", texts))
    expected = [reference.predict(row).posteriors["low"] for row in texts.to_pylist()]
    assert sorted(scored.p_low) == approx(sorted(expected))


ODD_SCRIPTS = {
    "sqlite": """
        CREATE TABLE odd AS WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r LIMIT 33000)
        SELECT CAST('c' || n % 3 AS TEXT) AS risk, CAST(n % 50 AS INT) AS late, CAST(n % 7 AS INT) AS stray,
        CAST(date('2024-01-01', n % 90 || ' days') AS TEXT) AS day, 9007199254740993 + n % 4 AS shop_id,
        CAST(n % 11 / 7.0 AS REAL) AS seventh, CAST(NULL AS REAL) AS void FROM r;
        UPDATE odd SET late = 2.5 WHERE rowid > 32990;
        UPDATE odd SET stray = CASE rowid % 3 WHEN 0 THEN 'x' WHEN 1 THEN -99 END WHERE rowid % 10 = 0;
        UPDATE odd SET day = CASE rowid % 2 WHEN 0 THEN 'soon' END WHERE rowid > 32000
    """,
    "mysql": """
        SET sql_mode = '';
        CREATE TABLE odd (risk CHAR(1), day DATE, shop_id BIGINT UNSIGNED, small FLOAT, stray INT);
        INSERT INTO odd VALUES ('a', '0000-00-00', 18446744073709551615, 0.1, -99), ('a', NULL, 1, 0.1, 1),
        ('b', '2024-01-01', 18446744073709551614, 0.2, NULL), ('A', '2024-02-01', 1, NULL, 2)
    """,
}


@pytest.mark.parametrize("name", build_engine_params("sqlite", "mariadb", "mysql"))
def test_local_copy_counts_match_engine_counts(request, monkeypatch, name):
    engine = request.getfixturevalue(name)
    engine.run(*ODD_SCRIPTS["sqlite" if name == "sqlite" else "mysql"].split(";"))
    engine.save("copied_loans", build_loans())

    def iter_results(min_copy_cells):
        monkeypatch.setattr(states, "_MIN_COPY_CELLS", min_copy_cells)
        for table in ("odd", "copied_loans"):
            model = nullbayes.train(engine.source, "risk", table=table, missing=-99)
            yield serialize_classifier(model.classifier)
            yield nullbayes.evaluate(engine.source, model, table=table).to_dict()

    assert list(iter_results(0)) == list(iter_results(10**9))
