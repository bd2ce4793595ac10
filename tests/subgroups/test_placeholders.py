"""Detection of placeholders, tested through the public API."""

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.oracles import assert_cells_attributed, list_conditions
from tests.stores import build_database


def get_placeholders(table):
    findings = table["fixes"] + table["rules"]
    return {f["columns"][0]: f["placeholders"] for f in findings if f["kind"] == "placeholder"}


def get_missing_counts(table):
    return {column["name"]: column["missing"] for column in table["columns"]}


@pytest.mark.parametrize("suffix", ["duckdb", "sqlite"])
def test_blanks_count_as_missing_only_once_declared(tmp_path, tables, suffix):
    script = "CREATE TABLE t (a TEXT); INSERT INTO t VALUES (NULL), (''), ('  '), ('x')"
    path = build_database(tmp_path / f"a.{suffix}", script)
    table = tables("scan", path)["t"]
    assert (get_missing_counts(table), get_placeholders(table)) == ({"a": 1}, {"a": {"": 2}})
    assert_cells_attributed(path, table)
    confirmed = tables("scan", path, "--missing", "")["t"]
    assert (get_missing_counts(confirmed), get_placeholders(confirmed)) == ({"a": 3}, {})
    assert_cells_attributed(path, confirmed)


def test_nan_is_a_placeholder_in_a_database_and_missing_in_pandas(tmp_path, tables):
    script = "CREATE TABLE t (a DOUBLE); INSERT INTO t VALUES (1), (2), ('NaN'), ('NaN'), (NULL)"
    path = build_database(tmp_path / "a.duckdb", script)
    table = tables("scan", path)["t"]
    assert (get_missing_counts(table), get_placeholders(table)) == ({"a": 1}, {"a": {"NaN": 2}})
    assert get_missing_counts(tables("cooccur", path, "--missing", "NaN")["t"]) == {"a": 3}
    assert nullbayes.cooccur(pd.DataFrame({"a": [1, np.nan, np.nan]}))["data"].missing == {"a": 2}


def test_texts_in_sqlite_numeric_columns_are_reported(tmp_path, tables):
    path = build_database(
        tmp_path / "a.sqlite",
        """CREATE TABLE t (n INTEGER, d DATE);
        INSERT INTO t VALUES (1, '2026-01-01'), ('', ''), ('twelve', NULL), (NULL, NULL), (x'00', NULL)""",
    )
    table = tables("scan", path)["t"]
    assert get_placeholders(table) == {"n": {"": 1, "twelve": 1}, "d": {"": 1}}
    assert_cells_attributed(path, table)


def test_sentinels_are_distinguished_from_real_values(tmp_path, tables):
    path = build_database(
        tmp_path / "a.duckdb",
        """CREATE TABLE t AS SELECT
            n AS id,
            if(n % 100 = 0, -999, n % 40) AS depth,
            if(n % 200 = 0, 9999, 1950 + n % 70) AS built,
            if(n % 400 = 0, DATE '1900-01-01', DATE '2020-01-01' + n::INT) AS born,
            DATE '1960-01-01' + n::INT AS every_day,
            if(n % 50 = 0, ' Unknown', 'someone') AS owner,
            ['NA', 'US', 'DE', 'FR', 'ZA', 'BR', 'IN', 'CN', 'JP', 'KE', 'MX', 'SE'][1 + n % 12] AS country
        FROM range(12000) r(n)""",
    )
    table = tables("scan", path)["t"]
    assert get_placeholders(table) == {
        "depth": {"-999": 120},
        "built": {"9999": 60},
        "born": {"1900-01-01": 30},
        "owner": {"Unknown": 240},
    }
    assert_cells_attributed(path, table)
    confirmed = tables("scan", path, "--missing=-999", "--missing", "1900-01-01")["t"]
    assert {name: n for name, n in get_missing_counts(confirmed).items() if n} == {
        "depth": 120,
        "born": 30,
    }


def test_summary_reports_a_table_with_only_blanks(tmp_path, cli):
    script = "CREATE TABLE t AS SELECT n, if(n % 3 = 0, '', 'x') AS a FROM range(90) r(n)"
    printed = cli("scan", build_database(tmp_path / "a.duckdb", script)).prose
    assert "30 hold a placeholder" in printed
    assert "a holds a blank in 30 rows" in printed


def test_zeros_within_the_range_rank_last():
    rng = np.random.default_rng(0)
    branch = rng.integers(0, 40, 4000)
    frame = pd.DataFrame({
        "branch": branch.astype(str),
        "pressure": np.where(rng.random(4000) < 0.1, 0, rng.integers(60, 120, 4000)),
        "children": rng.geometric(0.3, 4000) - 1,
        "stock": np.where(branch == 5, 0, rng.integers(0, 100, 4000)),
        "note": np.where(rng.random(4000) < 0.01, np.nan, rng.normal(50, 9, 4000)),
    })  # fmt: skip
    fixes = nullbayes.fixes(frame).to_dict()["tables"][0]["fixes"]
    assert [(f["columns"], f["verdict"], list_conditions(f)) for f in fixes] == [
        (["pressure"], "mistake", []),
        (["note"], "mistake", []),
        (["stock"], "possible", [("branch", "=", "5")]),
    ]


def test_highest_price_is_only_a_possible_placeholder():
    prices = pd.DataFrame({"price": [499, 999, 1999, 4999, 9999] * 100})
    assert [fix.verdict for fix in nullbayes.fixes(prices).report().fixes] == ["possible"]


@pytest.mark.parametrize("given", [0, [0], "0", 0.0])
def test_missing_option_accepts_a_number(tmp_path, given):
    path = tmp_path / "a.csv"
    path.write_text("a,b\n0,1\n2,0\n3,4\n")
    assert nullbayes.cooccur(path, missing=given).columns().missing.tolist() == [1, 1]


def test_rare_placeholder_is_found_beside_a_declared_one(tmp_path, tables):
    depth = "CASE WHEN n = 200001 THEN 99999 WHEN n % 50 = 0 THEN -999 ELSE n % 97 END"
    script = f"CREATE TABLE t AS SELECT {depth} AS depth FROM range(400000) r(n)"
    fixes = tables("scan", build_database(tmp_path / "a.duckdb", script), "--missing=-999")["t"][
        "fixes"
    ]
    assert [fix["placeholders"] for fix in fixes if "placeholders" in fix] == [{"99999": 1}]


def detect_placeholders(frame):
    findings = nullbayes.fixes(frame).findings
    return {
        name: (*f.placeholders, f.verdict) for f in findings if f.placeholders for name in f.columns
    }


@pytest.mark.parametrize("value", [-200, 9999.9, 99.99, 777, -888])
def test_repeated_outlier_is_a_placeholder(value):
    rng = np.random.default_rng(0)
    readings = np.where(rng.random(2000) < 0.04, value, rng.normal(12, 5, 2000).round(1))
    assert detect_placeholders(pd.DataFrame({"x": readings})) == {"x": (str(value), "mistake")}


def test_frequent_large_amount_and_zero_tip_are_real_values():
    rng = np.random.default_rng(0)
    staff = np.where(rng.random(2000) < 0.2, 48_213, rng.integers(5, 900, 2000))
    tip = np.where(rng.random(2000) < 0.3, 0, rng.exponential(3, 2000).round(2))
    assert detect_placeholders(pd.DataFrame({"staff": staff, "tip": tip})) == {}


def test_marker_that_resembles_other_values_is_real():
    codes = [a + b + c for a in "BKN" for b in "AEO" for c in "LNT"]
    people = [code.title() for code in codes]
    assert {"NAN", "NAT"} <= set(codes)
    assert detect_placeholders(pd.DataFrame({"airport": codes * 9, "name": people * 9})) == {}
    assert "name" in detect_placeholders(pd.DataFrame({"name": [*people, "NaN"] * 9}))


def test_control_characters_and_zero_dates_are_placeholders():
    frame = pd.DataFrame(
        {"a": ["x", "y", "\t\u200b"] * 20, "b": ["x", "0000-00-00 00:00:00", "y"] * 20}
    )
    assert detect_placeholders(frame).keys() == {"a", "b"}


def test_blanks_are_classified_like_nulls_with_one_hint(tmp_path, cli, tables):
    path = build_database(
        tmp_path / "a.duckdb",
        """CREATE TABLE t AS SELECT if(n % 4 = 0, 'firm', 'person') AS kind,
            if(n % 4 = 0, 'v' || n, '') AS vat, if(hash(n) % 30 = 0, 'Jr. ' || n, '') AS suffix,
            if(hash(n + 1) % 3 = 0, 'f' || n, '') AS fax FROM range(900) r(n)""",
    )
    table = tables("fixes", path)["t"]
    assert table["fixes"] == []
    assert [list_conditions(f) for f in table["rules"] if f["columns"] == ["vat"]] == [
        [("kind", "=", "person")]
    ]
    assert_cells_attributed(path, table)
    assert cli("scan", path).prose.count("--missing ''") == 1
