"""The reports of `repair`, `suggest` and `mcar` follow the privacy policy."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.core.rules import Mark
from nullbayes.core.settings import Settings, TableSettings
from tests import stores

ROW_COUNT = 600
EMAIL = "user3@example.com"
SETTINGS = Settings(
    {"t": TableSettings(marks=(Mark("intended", ("city",), f"email = '{EMAIL}'"),))}
)


@pytest.fixture(scope="module")
def orders():
    random = np.random.default_rng(0)
    zips, users = random.integers(40, size=ROW_COUNT), random.integers(12, size=ROW_COUNT)
    return pd.DataFrame(
        {
            "order_id": range(ROW_COUNT),
            "email": [f"user{n}@example.com" for n in users],
            "login": [f"u{n}" for n in users],
            "zip": [f"Z{n}" for n in zips],
            "city": [f"c{n % 13}" for n in zips],
        }
    )


def set_nulls(frame, column):
    row_indices = np.random.default_rng(1).permutation(len(frame))[:30]
    return frame.assign(**{column: frame[column].mask(frame.index.isin(row_indices))})


def test_statement_with_a_sensitive_value_is_withheld_until_requested(cli, orders, tmp_path):
    frame = set_nulls(orders, "city")
    fillable_count = (frame.city.isna() & (frame.email != EMAIL)).sum()
    frame.loc[frame.email == EMAIL, "city"] = None
    source, config = stores.save_table(frame, tmp_path, "duckdb"), tmp_path / "marks.toml"
    config.write_text(
        f"[[tables.t.marks]]\nverdict = 'intended'\ncolumns = 'city'\nwhere = \"email = '{EMAIL}'\""
    )
    arguments = "repair", source, "--column", "city", "--config", config

    result = cli(*arguments)
    assert "--show-values" in result.prose
    assert "UPDATE" not in result.out and EMAIL not in result.out
    (repair,) = cli(*arguments, "--format", "json").json["repairs"]
    assert (repair["sql"], repair["rows"]) == (None, fillable_count)
    assert "--show-values" in repair["requirement"]

    assert cli(*arguments, "--output", tmp_path / "out.parquet").code == 0
    repaired = pd.read_parquet(tmp_path / "out.parquet")
    assert repaired.city.count() == frame.city.count() + fillable_count

    printed = cli(*arguments, "--show-values").out
    with duckdb.connect(source) as database:
        statement = printed[printed.index("UPDATE") : printed.index(";")]
        assert database.execute(statement).fetchall() == [(fillable_count,)]


def test_statement_on_a_sensitive_column_without_its_values_is_printed(orders, tmp_path):
    source = stores.save_table(set_nulls(orders, "email"), tmp_path, "duckdb")
    (repair,) = nullbayes.repair(source, column="email").repairs
    with duckdb.connect(source) as database:
        assert database.execute(repair.sql).fetchall() == [(30,)]


def test_sensitive_placeholder_is_hidden_in_evidence_and_statement(orders):
    frame = orders[["order_id", "email"]]
    result = nullbayes.repair(frame, missing=EMAIL)
    assert [(repair.method, repair.sql) for repair in result.repairs] == [("placeholder", "")]
    assert EMAIL not in result.to_json() + repr(result)
    assert EMAIL in nullbayes.repair(frame, missing=EMAIL, show_values=True).repairs[0].sql


def test_suggested_values_are_hidden_except_in_the_output_file(orders, tmp_path):
    frame, output = set_nulls(orders, "email"), tmp_path / "out.parquet"
    expected = orders.email[frame.email.isna()].tolist()
    result = nullbayes.suggest(frame, "email", output=output)
    assert "@example.com" not in result.to_json() + repr(result)
    assert result.to_frame().suggested.nunique() == len(set(expected))
    assert pd.read_parquet(output).suggested.tolist() == expected
    shown = nullbayes.suggest(frame, "email", show_values=True)
    assert shown.to_frame().suggested.tolist() == expected


def test_suggest_hides_sensitive_keys_and_conditions_but_not_categories(orders, tmp_path):
    frame = set_nulls(orders, "city")
    frame.loc[frame.email == EMAIL, "city"] = None
    frame = frame.drop(columns="order_id")
    frame.insert(0, "contact_email", [f"buyer{n}@example.com" for n in range(ROW_COUNT)])
    result = nullbayes.suggest(
        stores.save_table(frame, tmp_path, "duckdb"), "city", settings=SETTINGS
    )
    assert "@example.com" not in result.to_json() + repr(result)
    assert "email = '(hidden 1)'" in " ".join(result.notes)
    assert set(result.to_frame().suggested) <= set(orders.city)


def test_mcar_hides_a_sensitive_value_whose_share_shifts(orders):
    frame = orders[["email"]].assign(city=orders.city.mask(orders.email == EMAIL))
    assert EMAIL not in nullbayes.mcar(frame).to_json()
    assert EMAIL in nullbayes.mcar(frame, show_values=True).to_json()
