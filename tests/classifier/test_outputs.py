"""`predict` preserves its input values, and no command writes into the source."""

import csv

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import nullbayes
from tests import stores
from tests.classifier.conftest import CREDIT, get_probabilities

HEADER = ["version", "amount", "at", "day", "price", "count", "flag", "risk"]
ROWS = [
    [
        "1.10",
        "12345678901234561.25",
        "2024-01-01 01:00+05:30",
        "13/02/2024",
        "2.50",
        "1,200",
        "TRUE",
        "a",
    ],
    ["1.1", "99999999999999.99", "2024-01-02 01:00-08:00", "01/03/2024", "NA", "+7", "false", "b"],
    ["1.2", "3.5", "", "", "1e3", "12", "", "b"],
] * 3


def write_csv(path, rows, header=HEADER):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_predict_preserves_csv_cells(train_model, cli, tmp_path):
    source = write_csv(tmp_path / "in.csv", ROWS)
    model = train_model(source, "risk")
    for name in ("out.csv", "out.parquet"):
        assert cli("predict", source, "--model", model, "--output", tmp_path / name).code == 0
    lines = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert [row[: len(HEADER)] for row in lines] == [HEADER, *ROWS]
    typed = pq.read_table(tmp_path / "out.parquet").to_pydict()
    for index, name in enumerate(HEADER[:3]):
        assert typed[name] == [row[index] or None for row in ROWS]
    assert (typed["price"][:3], typed["count"][:3]) == ([2.5, None, 1000], [1200, 7, 12])


@pytest.mark.parametrize("cell", ["99999999999999.99", "2024-01-01 00:00:00.123456789"])
def test_predict_returns_text_for_values_that_would_be_rounded(credit_model, tmp_path, cell):
    source = write_csv(tmp_path / "in.csv", [[cell, "High"], ["", "Low"]], ["x", "Debt"])
    assert nullbayes.predict(source, credit_model).x[0] == cell


def test_numeric_looking_codes_stay_distinct_across_files(cli, tmp_path):
    model = nullbayes.train(
        write_csv(tmp_path / "a.csv", ROWS), "risk", only_column=["version", "risk"]
    )
    assert model.classifier.states[0].labels[:3] == ("1.1", "1.10", "1.2")
    later = write_csv(tmp_path / "b.csv", [["1.10"], ["1.2"]], ["version"])
    assert list(nullbayes.predict(later, model).predicted) == ["a", "b"]
    model.save(tmp_path / "model.json")
    sql = cli("predict", later, "--model", tmp_path / "model.json", "--sql").out
    assert list(duckdb.sql(sql).df().predicted) == ["a", "b"]


def test_predict_preserves_types_unsupported_by_parquet(credit_model, tmp_path):
    values = [
        "INTERVAL '1 month -2 days 3.000004 seconds'",
        "union_value(n := 2)::UNION(n INT, s TEXT)",
        "'01:00:00+05:30'::TIMETZ",
        "'0101'::BIT",
        "[INTERVAL 1 DAY]",
        "{'t': '01:00:00+02'::TIMETZ}",
        f"'{10**45}'::BIGNUM",
        f"{2**127 - 1}::HUGEINT",
        "7::HUGEINT",
        "[1, 2]",
    ]
    items = ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))
    source = stores.build_database(tmp_path / "a.duckdb", f"CREATE TABLE t AS SELECT {items}")
    nullbayes.predict(source, credit_model, output=(output := tmp_path / "out.parquet"))
    as_text = "SELECT COLUMNS('^c[0-9]')::VARCHAR FROM "
    with duckdb.connect(source) as database:
        assert (
            database.sql(f"{as_text} '{output}'").fetchall()
            == database.sql(f"{as_text} t").fetchall()
        )
    assert pq.read_table(output).to_pylist()[0]["c9"] == [1, 2]


def generate_column(type_):
    rng = np.random.default_rng(0)
    if pa.types.is_floating(type_):
        return pa.array(rng.integers(1, 30, 400) / 10, type_)
    # A spread of one day reveals time zone errors, and one of a millisecond rounding errors.
    spreads = np.repeat([86_400 * 10**9, 10**6], 200)
    return pa.array(1_700_000_000 * 10**9 + rng.integers(spreads), type_)


@pytest.mark.parametrize("type_", [pa.float32(), pa.timestamp("ns", "UTC"), pa.timestamp("ns")])
@pytest.mark.parametrize("options", [[], ["--categorical", "x"]])
def test_exported_sql_matches_predict_for_float32_and_nanoseconds(
    cli, train_model, tmp_path, type_, options
):
    path, risk = tmp_path / "t.parquet", np.random.default_rng(1).choice(["a", "b"], 400)
    pq.write_table(pa.table({"x": generate_column(type_), "risk": risk}), path)
    model = train_model(path, "risk", *options)
    expected = get_probabilities(nullbayes.predict(path, model))
    assert len(np.unique(expected[:, 0])) > 2
    with duckdb.connect() as database:
        database.execute(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE t AS FROM '{path}'")
        for source in ([], [path]):
            sql = cli("predict", *source, "--model", model, "--sql").out
            actual = database.sql(f"SELECT p_a, p_b FROM ({sql.strip().rstrip(';')})").fetchall()
            assert np.array(actual) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("source", ["loans", "loans/*.csv", "loans/**/*.csv", "link"])
@pytest.mark.parametrize(
    "command",
    [
        ["predict", "--model", "model.json", "--output"],
        ["suggest", "--column", "Risk", "--output"],
        ["repair", "--output"],
        ["train", "--target", "Risk", "--model"],
    ],
)
def test_output_inside_source_directory_is_rejected(
    cli, credit_model, monkeypatch, tmp_path, source, command
):
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "loans").mkdir()
    (tmp_path / "link").symlink_to(directory)
    pd.read_csv(CREDIT).to_csv(directory / "part.csv", index=False)
    result = cli(command[0], source, *command[1:], "loans/../loans/new.csv")
    assert (result.code, "would become part of the source" in result.err) == (2, True)
    assert [path.name for path in directory.iterdir()] == ["part.csv"]
    assert cli(command[0], source, *command[1:], "beside.csv").code == 0
