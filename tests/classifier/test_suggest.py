"""Suggestions for missing values."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nullbayes
from tests import stores


@pytest.fixture
def towns():
    """The town determines the country, except in one row. Every seventh country is missing."""
    town = pd.Series(np.random.default_rng(0).choice(["Lyon", "Nice", "Bonn", "Graz"], 140))
    expected = town.map({"Lyon": "FR", "Nice": "FR", "Bonn": "DE", "Graz": "AT"})
    country = expected.mask(expected.index % 7 == 0).mask(
        expected.index == 1, "FR" if expected[1] == "DE" else "DE"
    )
    return pd.DataFrame({"id": range(501, 641), "town": town, "country": country}), expected


@pytest.mark.parametrize("kind", stores.SOURCE_KINDS)
def test_suggest_returns_most_probable_value_for_each_missing_row(cli, tmp_path, towns, kind):
    table, expected = towns
    source, output = stores.save_table(table, tmp_path, kind), tmp_path / "gaps.csv"
    before = source.read_bytes()
    result = cli(
        "suggest", source, "--column", "country", "--output", output, "--format", "json"
    ).json
    suggestions = pd.DataFrame(result["suggestions"])
    assert list(suggestions.row) == list(range(1, 141, 7))
    assert list(suggestions.id) == list(table.id[::7])
    assert list(suggestions.suggested) == list(expected[::7])
    scored = nullbayes.predict(table[::7], nullbayes.train(table, "country"))
    assert list(suggestions.probability) == approx(list(scored.filter(like="p_").max(axis=1)))
    assert result["held_out"]["accuracy"] == approx(119 / 120)
    assert result["held_out"]["beats_baseline"]
    pd.testing.assert_frame_equal(pd.read_csv(output), suggestions)
    assert source.read_bytes() == before


def test_co_missing_column_is_excluded_from_accuracy(towns):
    table, _ = towns
    result = nullbayes.suggest(table.assign(town="x", code=table.country.str.lower()), "country")
    assert result.held_out.accuracy == result.held_out.baseline
    prose = " ".join(repr(result).split())
    assert "don't rely on these" in prose
    assert "Left out (missing where country is): code." in prose


def test_suggest_returns_nothing_for_complete_column(towns):
    result = nullbayes.suggest(towns[0], "town")
    assert "has no gap to fill" in repr(result)
    assert result.to_frame().empty


def test_suggest_rejects_continuous_column():
    with pytest.raises(nullbayes.UsageError, match="not categorical"):
        nullbayes.suggest(pd.DataFrame({"x": 1, "price": [*np.arange(50) / 7, None]}), "price")


@pytest.fixture
def addresses():
    """The zip determines the city. Five incomplete rows have a zip that no other row has."""
    rng = np.random.default_rng(1)
    zips = rng.integers(300, size=3000)
    table = pd.DataFrame(
        {
            "email": [f"p{n}@example.com" for n in range(3000)],
            "id": range(3000),
            "zip": [f"Z{n}" for n in zips],
            "city": [f"c{n % 150}" for n in zips],
            "rent": zips * 1.25 + 0.1,
        }
    )
    missing_indices = np.sort(rng.permutation(3000)[:60])
    expected = table.loc[missing_indices]
    table.loc[missing_indices[:5], "zip"] = [f"new{n}" for n in range(5)]
    table.loc[missing_indices, ["city", "rent"]] = None
    return table, expected


@pytest.mark.parametrize("kind", ["sqlite", "parquet"])
def test_exact_lookup_takes_precedence_over_naive_bayes(addresses, tmp_path, kind):
    table, expected = addresses
    source = stores.save_table(table, tmp_path, kind)
    result = nullbayes.suggest(source, "city")
    suggestions = result.to_frame()
    assert list(suggestions.method) == ["naive bayes"] * 5 + ["lookup"] * 55
    assert list(suggestions.suggested[5:]) == list(expected.city[5:])
    assert list(suggestions.probability < 1) == [True] * 5 + [False] * 55
    assert "zip gives 55 of them exactly" in repr(result)
    assert set(nullbayes.suggest(source, "city", exclude="zip").to_frame().method) == {
        "naive bayes"
    }


def test_continuous_column_gets_only_exact_suggestions(addresses):
    table, expected = addresses
    result = nullbayes.suggest(table, "rent").to_dict()
    assert [row["suggested"] for row in result["suggestions"]] == [None] * 5 + list(
        expected.rent[5:]
    )
    assert result["held_out"] is None


def test_suggestions_include_only_one_identifying_key(addresses, tmp_path):
    nullbayes.suggest(addresses[0], "city", output=tmp_path / "gaps.csv")
    header = list(pd.read_csv(tmp_path / "gaps.csv"))
    assert header == ["row", "id", "suggested", "probability", "method"]
    nullbayes.suggest(addresses[0].drop(columns="id"), "city", output=tmp_path / "gaps.csv")
    assert "@" not in (tmp_path / "gaps.csv").read_text()


def test_mostly_missing_column_uses_exact_lookup(addresses):
    table = addresses[0].dropna().drop(columns="rent")
    is_present = (np.random.default_rng(2).random(len(table)) < 0.3) | ~table.zip.duplicated()
    suggestions = nullbayes.suggest(
        table.assign(city=table.city.where(is_present)), "city"
    ).to_frame()
    assert list(suggestions.suggested) == list(table.city[~is_present])
    assert set(suggestions.method) == {"lookup"}


def test_suggest_skips_rows_where_column_does_not_apply(cli, tmp_path):
    rng = np.random.default_rng(0)
    cars = rng.choice([0, 1, 2, 3], 800, p=[0.1, 0.3, 0.3, 0.3])
    is_missing = (rng.random(800) < 0.02) & (cars > 0)
    houses = pd.DataFrame({"id": range(1, 801), "garage_cars": cars})
    houses["garage_type"] = pd.Series(np.where(cars > 1, "attached", "detached")).mask(
        (cars == 0) | is_missing
    )
    source, config = stores.save_table(houses, tmp_path, "duckdb"), tmp_path / "marks.toml"
    (finding,) = (f for f in nullbayes.fixes(source).findings if f.conditions)
    arguments = "suggest", source, "--column", "garage_type", "--format", "json"
    result = cli(*arguments).json
    assert [row["row"] for row in result["suggestions"]] == list(houses.id[is_missing])
    assert result["skipped_rows"] == (cars == 0).sum()
    nullbayes.mark(source, finding.id, mistake=True, config=config)
    assert cli(*arguments, "--config", config).json["rows"] == houses.garage_type.isna().sum()
