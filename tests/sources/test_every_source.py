"""Runs every command on one table that is saved in every format."""

import json
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nullbayes
from tests import stores
from tests.extras import import_or_skip
from tests.sources.loading import get_missing_counts
from tests.sources.table_formats.builders import create_iceberg_catalog, create_iceberg_table

KINDS = ["duckdb", "sqlite", "parquet", "csv", "german.csv", "xlsx", "jsonl", "folder"]
KINDS += ["arrow", "orc", "sav", "delta", "iceberg"]
KINDS_WITHOUT_SQL = [
    "xlsx",
    "arrow",
    "orc",
    "sav",
    "delta",
    "iceberg",
]  # not without DuckDB's extensions


@pytest.fixture(scope="module")
def orders():
    rng, rows = np.random.default_rng(0), 1200
    frame = pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "placed": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) // 10, "D"),
            "channel": rng.choice(["web", "app", "shop"], rows),
            "amount": rng.integers(4, 400, rows) / 4,
            "email": rng.choice(["a@example.org", "b@example.org"], rows),
            "weight": rng.integers(1, 99, rows) + 0.5,
            "coupon": rng.choice(["x", "y"], rows),
        }
    )
    frame.loc[(frame.channel == "app") & (rng.random(rows) < 0.8), "email"] = None
    frame.loc[(frame.placed >= "2024-03-20") & (rng.random(rows) < 0.9), "weight"] = None
    frame.loc[frame.amount < 30, "coupon"] = None
    return frame


@pytest.fixture(scope="module")
def reference_scan(orders, tmp_path_factory):
    path = save_table(orders, tmp_path_factory.mktemp("reference"), "parquet")
    return nullbayes.scan(path).to_dict()["tables"][0]


def save_table(frame, directory, kind):
    path = directory / f"t.{kind.split('.')[-1]}"
    if kind in stores.SOURCE_KINDS:
        return stores.save_table(frame, directory, kind)
    if kind == "german.csv":
        frame.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="NA", index=False)
    elif kind == "xlsx":
        frame.to_excel(path, sheet_name="t", index=False)
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    elif kind in ("arrow", "orc"):
        frame.to_feather(path) if kind == "arrow" else frame.to_orc(path)
    elif kind == "sav":
        import_or_skip("pyreadstat").write_sav(frame.fillna({"email": "?", "coupon": "?"}), path, missing_ranges={"email": ["?"], "coupon": ["?"]})  # fmt: skip
    elif kind == "delta":
        import_or_skip("deltalake").write_deltalake(path := directory / "t", frame[:150])
        import_or_skip("deltalake").write_deltalake(
            path, frame[150:].reset_index(drop=True), mode="append"
        )
    elif kind == "iceberg":
        rows = pa.Table.from_pandas(frame.astype({"placed": "datetime64[us]"}))
        create_iceberg_table(create_iceberg_catalog(directory), "t", rows)
        return directory / "shop" / "t"
    else:
        path.mkdir()
        frame[:500].to_parquet(path / "a.parquet", index=False)
        frame[500:].to_parquet(path / "b.parquet", index=False)
    return path


def summarize_findings(table):
    def format_conditions(finding):
        # Dates are timestamps in some formats.
        return json.dumps(finding["conditions"]).replace("T00:00:00", "").replace(" 00:00:00", "")

    findings = table["fixes"] + table["rules"]
    return [
        (f["kind"], f["columns"], format_conditions(f), f["rows"], f["cells"]) for f in findings
    ]


def run_printed_sql(path, kind, sql):
    if kind == "sqlite":
        connection = sqlite3.connect(path)
    else:
        connection = duckdb.connect(path, read_only=True) if kind == "duckdb" else duckdb.connect()
    with closing(connection):
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize("kind", KINDS)
def test_findings_match_across_formats_and_printed_sql_runs(
    orders, reference_scan, tmp_path, tables, kind
):
    expected = reference_scan
    findings = expected["fixes"] + expected["rules"]
    condition_columns = {c["column"] for finding in findings for c in finding["conditions"]}
    assert condition_columns >= {"channel", "placed", "amount"}
    path = save_table(orders, tmp_path, kind)
    actual = tables("scan", path)["t"]
    assert get_missing_counts(actual) == orders.isna().sum().to_dict()
    assert (actual["patterns"], summarize_findings(actual)) == (
        expected["patterns"],
        summarize_findings(expected),
    )
    if kind not in KINDS_WITHOUT_SQL:
        counts = run_printed_sql(path, kind, tables("sql", path)["t"]["sql"])
        assert sorted(row[-1] for row in counts) == sorted(p["rows"] for p in actual["patterns"])
        for fix in actual["fixes"]:
            assert len(run_printed_sql(path, kind, fix["query"])) == fix["rows"]


@pytest.mark.parametrize("kind", KINDS)
def test_commands_do_not_modify_source(orders, tmp_path, cli, kind):
    def read_contents():
        return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}

    directory, model = tmp_path / "source", tmp_path / "model.json"
    directory.mkdir()
    path = save_table(orders[:200], directory, kind)
    before = read_contents()
    for command, *arguments in (
        ["scan"],
        ["fixes"],
        ["cooccur"],
        ["sql"],
        ["explain", "--column", "email"],
        ["train", "--target", "channel", "--model", model],
        ["predict", "--model", model, "--output", tmp_path / "scored.csv"],
        ["evaluate", "--model", model],
        ["mcar"],
        ["repair"],
        ["diff", path],
        ["init", "--config", tmp_path / "nullbayes.toml"],
    ):
        result = cli(command, path, *arguments)
        assert result.code == 0, result.err
    assert cli("audit", "--config", tmp_path / "nullbayes.toml").code == 0
    file = min(
        file for file in before if kind not in KINDS_WITHOUT_SQL[-2:] or file.suffix == ".parquet"
    )
    assert cli("train", path, "--target", "channel", "--model", file).code == 2
    assert cli("predict", path, "--model", model, "--output", file).code == 2
    assert read_contents() == before
    assert list(pd.read_csv(tmp_path / "scored.csv").id) == list(range(1, 201))


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "parquet", "csv", "xlsx", "jsonl"])
def test_special_column_names_are_preserved(tmp_path, tables, cli, kind):
    names = [
        "1st",
        "order",
        "first name",
        'a"b',
        "a.b",
        "größe",
        "count",
        "n",
        "[red]x",
        "t",
        "';--",
    ]
    frame = pd.DataFrame({name: [None] * i + [1.5] * (20 - i) for i, name in enumerate(names)})
    path = save_table(frame, tmp_path, kind)
    assert get_missing_counts(tables("scan", path)["t"]) == {
        name: i for i, name in enumerate(names)
    }
    assert "[red]x" in cli("cooccur", path, "--all").out


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "parquet", "csv", "xlsx"])
def test_empty_table_has_zero_counts(tmp_path, tables, kind):
    table = tables("scan", save_table(pd.DataFrame({"a": [1], "b": [2.5]})[:0], tmp_path, kind))[
        "t"
    ]
    assert (table["rows"], get_missing_counts(table)) == (0, {"a": 0, "b": 0})


def test_same_table_name_in_two_schemas_is_distinct(tmp_path, tables):
    script = """CREATE SCHEMA old; CREATE TABLE "Order" AS SELECT 1 AS a;
        CREATE TABLE old."Order" AS SELECT NULL::INTEGER AS a"""
    actual = tables("scan", stores.build_database(tmp_path / "d.duckdb", script))
    assert {n: get_missing_counts(t) for n, t in actual.items()} == {
        "Order": {"a": 0},
        "old.Order": {"a": 1},
    }


def test_escape_sequences_are_escaped_in_output(write_file, cli):
    for text in ("\x1b[2Jtitle\n\na\x1b[31m,b\n1,\n,2\n", "a,b\n1,2\n\x1b[2J,2,3\n"):
        result = cli("scan", write_file(text, "\x1b[1m.csv"))
        assert "x1b" in result.out + result.err
        assert "\x1b" not in result.out + result.err
