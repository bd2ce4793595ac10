"""Tables in memory are counted as their own libraries count them."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nullbayes
from tests.sources.loading import load_table


def build_object_frame(*values):
    return pd.DataFrame({"a": pd.Series(values, dtype=object)})


FRAMES_WITH_ONE_NULL = {
    "float32 among objects": build_object_frame(np.float32("nan"), np.float32(1), 2.0),
    "lone surrogate": build_object_frame("x\ud800", None, "y"),
    "long decimal": build_object_frame(Decimal.from_float(0.1), None, Decimal(2)),
    "long decimal in a list": pa.table({"a": [[Decimal.from_float(0.1)], None, []]}),
    "int128": pl.DataFrame({"a": pl.Series([2**100, None, 1], dtype=pl.Int128)}),
    "int128 of 39 digits": pl.LazyFrame({"a": pl.Series([2**127 - 1, None, 1], dtype=pl.Int128)}),
    "int128 in a list": pl.DataFrame({"a": pl.Series([[1], None, []], dtype=pl.List(pl.Int128))}),
    "series": pl.Series("a", [1, None, 2]),
    "null in a dictionary": pa.table({"a": pa.DictionaryArray.from_arrays([0, 1, 0], ["x", None])}),
    "runs": pa.table({"a": pa.RunEndEncodedArray.from_arrays([1, 2, 3], [1, None, 2])}),
}


@pytest.mark.parametrize("name", FRAMES_WITH_ONE_NULL)
def test_unsupported_types_preserve_null_counts(name):
    assert load_table(FRAMES_WITH_ONE_NULL[name]).missing == {"a": 1}


def test_lone_surrogate_in_column_name_is_escaped():
    frame = pd.DataFrame([[1.5], [None]], columns=pd.Index(["a\udc80"], dtype=object))
    assert load_table(frame).missing == {"a\\udc80": 1}


@pytest.mark.parametrize("width", [1, 9, 31, 32, 63, 64, 130])
def test_patterns_are_exact_for_sliced_and_chunked_arrays(width):
    random = np.random.default_rng(width)
    full_table = pa.table(
        {f"c{i}": pa.array(np.arange(90), mask=random.random(90) < 0.2) for i in range(width)}
    )
    table = pa.concat_tables([full_table[3:40], full_table[13:13], full_table[13:], full_table[:1]])
    (payload,) = nullbayes.cooccur(table, all=True).to_dict()["tables"]
    assert {tuple(p["missing"]): p["rows"] for p in payload["patterns"]} == Counter(
        tuple(name for name, value in row.items() if value is None) for row in table.to_pylist()
    )


def test_blank_missing_value_matches_nul_except_in_postgresql():
    frame = pd.DataFrame({"note": ["a", "", "\0"]})
    assert nullbayes.cooccur(frame, missing="").profiles[0].missing == {"note": 2}
    (query,) = nullbayes.queries(frame, dialect="postgres", missing="").queries
    assert "CHR" not in query.sql
