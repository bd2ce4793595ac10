"""The classifier commands give DuckDB's results on every engine."""

import pandas as pd
import pytest

from nullbayes.cli import run

# Few columns, one of each kind: Spark takes a second for each.
COLUMNS = ["id", "outcome", "channel", "gift", "price", "weight", "items", "due", "placed"]
SALES = ["--table", "sales", *(f"--only-column={name}" for name in COLUMNS)]


@pytest.fixture(scope="session")
def model(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    assert (
        run(["train", reference.source, *SALES, "--target", "outcome", "--model", str(path)]) == 0
    )
    return path


def test_predict_output_matches_duckdb(shop_engine, reference, model, cli, tmp_path):
    for name, engine in {"actual": shop_engine, "expected": reference}.items():
        output = ["--output", tmp_path / f"{name}.parquet"]
        result = cli("predict", engine.source, "--table", "sales", "--model", model, *output)
        assert result.code == 0, result.err
    actual, expected = (
        pd.read_parquet(tmp_path / f"{name}.parquet").sort_values("id", ignore_index=True)
        for name in ("actual", "expected")
    )
    assert list(actual) == list(expected)
    compared_columns = ["id", "channel", "weight", "predicted", "p_kept", "p_returned"]
    pd.testing.assert_frame_equal(actual[compared_columns], expected[compared_columns])


def test_model_evaluation_matches_duckdb(run_on_both, model):
    actual, expected = run_on_both("evaluate", "--table", "sales", "--model", model)
    assert actual == expected


def test_cross_validation_matches_duckdb(run_on_both):
    actual, expected = run_on_both("evaluate", *SALES[:7], "--target", "outcome", "--folds", 3)
    assert actual == expected


def test_tree_matches_duckdb(run_on_both):
    actual, expected = run_on_both("tree", *SALES, "--target", "outcome", "--attribute", "channel")
    assert actual == expected
