"""Pattern, pair and block counts, compared with pandas."""

from itertools import combinations

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nullbayes
from nullbayes.core import counts
from tests.oracles import count_null_patterns, generate_random_nulls
from tests.stores import SOURCE_KINDS, build_database, save_table


def assert_equals_pandas(table, frame):
    missing = frame.isna()
    assert table["rows"] == len(frame)
    assert {c["name"]: c["missing"] for c in table["columns"]} == missing.sum().to_dict()
    assert table["complete_rows"] == (~missing.any(axis=1)).sum()
    expected_patterns = count_null_patterns(frame)
    assert {tuple(p["missing"]): p["rows"] for p in table["patterns"]} == expected_patterns
    assert table["distinct_patterns"] == len(expected_patterns)
    varying = missing.loc[:, missing.any() & ~missing.all()].astype(int)
    both, phi = (varying.T @ varying).to_dict(), varying.corr().to_dict()
    assert {(p["a"], p["b"]) for p in table["pairs"]} == set(combinations(varying, 2))
    for pair in table["pairs"]:
        assert pair["both"] == both[pair["a"]][pair["b"]]
        assert abs(pair["phi"] - phi[pair["a"]][pair["b"]]) < 1e-9


@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("width", [1, 61, 62, 63, 64, 65, 130])
def test_counts_equal_pandas_across_word_boundaries(tmp_path, tables, kind, width):
    frame = generate_random_nulls(width, 90, width)
    frame.iloc[0] = pd.NA  # so that every column takes a bit
    frame.insert(0, "id", range(len(frame)))
    table = tables("cooccur", save_table(frame, tmp_path, kind), "--all")["t"]
    assert_equals_pandas(table, frame)


@given(st.integers(0, 10_000), st.integers(1, 200), st.integers(1, 70))
def test_counts_of_random_dataframes_equal_pandas(seed, rows, width):
    frame = generate_random_nulls(seed, rows, width)
    assert_equals_pandas(nullbayes.cooccur(frame, all=True).to_dict()["tables"][0], frame)


def test_spilling_patterns_to_disk_preserves_result(monkeypatch):
    frame = generate_random_nulls(3, 3000, 70)
    expected = nullbayes.scan(frame).to_dict()
    monkeypatch.setattr(counts, "_MAX_MEMORY_BYTES", 1000)
    monkeypatch.setattr(counts, "_MAX_PATTERNS_PER_CHUNK", 170)
    assert nullbayes.scan(frame).to_dict() == expected


def test_joint_counts_are_exact_beyond_float32_precision():
    flags, rows = np.array([[True, True], [True, False]]), np.array([2**24 + 1, 2**40 + 3])
    assert counts.compute_joint_counts(flags, flags, rows).tolist() == [
        [2**24 + 2**40 + 4, 2**24 + 1],
        [2**24 + 1, 2**24 + 1],
    ]


def test_implications_exclusions_and_flux_match_definitions():
    n = np.arange(400)
    frame = pd.DataFrame({"id": n}).assign(
        small=pd.Series(n).mask(n < 50),
        large=pd.Series(n).mask(n < 100),
        other=pd.Series(n).mask(n >= 200),
    )
    table = nullbayes.cooccur(frame).to_dict()["tables"][0]
    assert table["implications"] == [{"if_missing": "small", "then_missing": "large", "rows": 50}]
    assert {"a": "large", "b": "other"} in table["never_both"]
    missing = frame.isna()
    for column in table["columns"]:
        null_mask = missing[column["name"]]
        assert column["influx"] == pytest.approx(
            (~missing[null_mask]).sum().sum() / (~missing).sum().sum()
        )
        assert column["outflux"] == pytest.approx(
            missing[~null_mask].sum().sum() / missing.sum().sum()
        )
    pair = next(p for p in table["pairs"] if (p["a"], p["b"]) == ("small", "large"))
    assert (pair["b_given_a"], pair["a_given_b"], pair["lift"]) == (1, 0.5, 4)


def test_blocks_group_identical_and_nearly_identical_columns():
    n = pd.Series(np.arange(1000))
    frame = pd.DataFrame(
        {"a": n.mask(n < 300), "b": n.mask(n < 300), "c": n.mask(n < 304), "d": n.mask(n < 500)}
    )
    assert [(b.columns, b.rows, b.exact) for b in nullbayes.cooccur(frame)["data"].blocks] == [
        (("a", "b"), 300, True),
        (("a", "b", "c"), 300, False),
    ]


@pytest.mark.parametrize("suffix", ["duckdb", "sqlite"])
def test_query_omits_not_null_columns(tmp_path, cli, suffix):
    script = "CREATE TABLE t (required INT NOT NULL, optional INT); INSERT INTO t VALUES (1, NULL), (2, 3)"
    printed = cli("sql", build_database(tmp_path / f"a.{suffix}", script)).out
    assert "optional" in printed
    assert "required" not in printed


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_scan_counts_two_thousand_columns_exactly(tmp_path, tables, kind):
    frame = generate_random_nulls(5, 12, 2000).astype(float)
    table = tables("scan", save_table(frame, tmp_path, kind))["t"]
    assert [c["missing"] for c in table["columns"]] == frame.isna().sum().tolist()
    assert sum(f["cells"] for f in table["fixes"] + table["rules"]) == frame.isna().sum().sum()


def test_scan_leaves_caller_connection_unchanged():
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT if(n < 3, NULL, n) AS a FROM range(9) r(n)")
        settings = "SELECT name, value FROM duckdb_settings() ORDER BY name"
        before = connection.execute(settings).fetchall()
        result = nullbayes.scan(connection)
        assert result.columns().loc[0, "missing"] == 3
        assert result.findings[0].rows == 3
        assert connection.execute(settings).fetchall() == before
        assert connection.execute("SHOW TABLES").fetchall() == [("t",)]
