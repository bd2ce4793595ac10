"""A statement that changes data needs certainty or the user's confirmation."""

import csv
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from benchmarks.repair_controls import build_control_tables
from nullbayes.api.remediation import repair as repair_api
from nullbayes.core.findings import Verdict
from nullbayes.core.rules import Mark
from nullbayes.core.settings import Settings, TableSettings
from tests import stores

ROW_COUNT = 600
CONTROL_TABLES = build_control_tables()


def list_repairs(repairs):
    return [(repair.column, repair.method, repair.rows) for repair in repairs]


def build_settings(**table_settings):
    return Settings({"data": TableSettings(**table_settings)})


@pytest.fixture
def addresses():
    random = np.random.default_rng(0)
    zips = random.integers(40, size=ROW_COUNT)
    return pd.DataFrame(
        {
            "channel": random.choice(["web", "app", "shop"], ROW_COUNT),
            "zip": [f"Z{n}" for n in zips],
            "city": [f"c{n % 13}" for n in zips],
            "state": [f"s{n % 7}" for n in zips],
            "street": [f"street {n}" for n in range(ROW_COUNT)],
        }
    )


def blank_cells(frame, columns, row_count=30):
    frame = frame.copy()
    frame.loc[np.random.default_rng(1).permutation(len(frame))[:row_count], columns] = None
    return frame


@pytest.mark.parametrize("name", CONTROL_TABLES)
def test_inferred_verdicts_never_allow_a_repair(monkeypatch, name):
    scan_table = repair_api.scan_table

    def scan_with_wrong_verdicts(*arguments):
        table_scan = scan_table(*arguments)
        fixes = tuple(
            replace(f, assessment=replace(f.assessment, verdict=Verdict.MISTAKE))
            for f in table_scan.report.findings
        )
        return replace(table_scan, report=replace(table_scan.report, fixes=fixes, rules=()))

    monkeypatch.setattr(repair_api, "scan_table", scan_with_wrong_verdicts)
    result = nullbayes.repair(CONTROL_TABLES[name])
    assert (result.repairs, result.errors) == ([], ())


@pytest.mark.parametrize("marker", ["", " ", "#N/A", "\\N", "NaN", "null", "NULL", "N/A"])
def test_certain_marker_becomes_null(marker):
    names = [f"Name{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(ROW_COUNT)]
    frame = blank_cells(pd.DataFrame({"name": names}), "name").fillna(marker)
    assert list_repairs(nullbayes.repair(frame).repairs) == [("name", "placeholder", 30)]


def test_suspected_placeholder_needs_a_declaration():
    frame = pd.DataFrame({"depth": np.random.default_rng(0).integers(100, size=ROW_COUNT)})
    frame = blank_cells(frame, "depth").fillna(-9999).astype(int)
    expected = [("depth", "placeholder", 30)]
    for options in ({}, {"column": "depth"}, {"settings": build_settings(broken=("depth",))}):
        result = nullbayes.repair(frame, **options)
        assert (result.repairs, list_repairs(result.withheld)) == ([], expected)
    assert list_repairs(nullbayes.repair(frame, missing="-9999").repairs) == expected


def test_column_option_or_mark_allows_a_withheld_fill(cli, addresses, tmp_path):
    frame = addresses.assign(city=addresses.city.mask(addresses.channel == "app"))
    source, config = stores.save_table(frame, tmp_path, "duckdb"), tmp_path / "marks.toml"
    (finding,) = nullbayes.fixes(source).findings
    nullbayes.mark(source, finding.id, mistake=True, config=config)
    expected = [("city", "lookup", frame.city.isna().sum())]
    assert list_repairs(nullbayes.repair(source, config=config).repairs) == expected

    source = stores.save_table(blank_cells(addresses, "city"), tmp_path, "sqlite")
    result = cli("repair", source)
    assert "UPDATE" not in result.out
    assert list_repairs(nullbayes.repair(source, column="city").repairs) == [("city", "lookup", 30)]


def test_mark_allows_only_its_rows(addresses):
    frame = blank_cells(addresses, "city")
    frame.loc[frame.channel == "app", "city"] = None
    settings = build_settings(marks=(Mark("mistake", ("city",), "channel = 'app'"),))
    result = nullbayes.repair(frame, settings=settings)
    assert list_repairs(result.repairs) == [("city", "lookup", (frame.channel == "app").sum())]


def test_block_is_filled_only_if_it_becomes_complete(addresses, tmp_path):
    frame = blank_cells(addresses, ["city", "state"])
    result = nullbayes.repair(frame, column="city")
    assert list_repairs(result.repairs) == [("city", "lookup", 30)]

    frame = blank_cells(addresses, ["city", "state", "street"])
    result = nullbayes.repair(frame, column="city")
    assert result.repairs == []
    assert "would still lack" in result.withheld[0].requirement
    settings = build_settings(marks=(Mark("mistake", ("city", "state", "street")),))
    assert sorted(list_repairs(nullbayes.repair(frame, settings=settings).repairs)) == [
        ("city", "lookup", 30),
        ("state", "lookup", 30),
    ]


def test_inferred_key_is_normalized_only_if_named(tmp_path):
    keys = [f"a{n}" for n in range(30)]
    frames = {
        "customers": pd.DataFrame({"customer_id": keys}),
        "orders": pd.DataFrame({"n": 1, "customer_id": [*keys, "A1"]}),
    }
    result = nullbayes.repair(stores.save_tables(frames, tmp_path, "duckdb"))
    assert (result.repairs, list_repairs(result.withheld)) == ([], [("customer_id", "key", 1)])


def test_copy_differs_only_in_the_repaired_cells(cli, addresses, tmp_path):
    frame = blank_cells(addresses, "city").assign(
        phone="+44 20 7946 0005", handle="@ann", age=["NA", "07", "-3"] * (ROW_COUNT // 3)
    )
    frame.to_csv(source := tmp_path / "in.csv", index=False)
    (config := tmp_path / "c.toml").write_text('[tables.in]\nignore_columns = ["street", "age"]\n')
    options = "--column", "city", "--where", "channel <> 'app'", "--config", config
    result = cli("repair", source, *options, "--output", tmp_path / "out.csv")
    assert "Counted as missing" in result.prose
    expected = frame.assign(city=frame.city.where(frame.channel == "app", addresses.city))
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.DictReader(file)) == expected.fillna("").to_dict("records")


@pytest.mark.parametrize("kind", ["gift\tcard", "gift\ncard", "gift\r\ncard", "\x1b'x'\u202e"])
def test_statement_with_control_characters_in_values_runs(cli, addresses, tmp_path, kind):
    frame = blank_cells(addresses.replace({"channel": {"app": kind}}), "city")
    frame.loc[frame.channel == kind, "city"] = None
    source, config = stores.save_table(frame, tmp_path, "duckdb"), tmp_path / "marks.toml"
    (finding,) = (f for f in nullbayes.fixes(source).findings if f.conditions)
    nullbayes.mark(source, finding.id, intended=True, config=config)
    printed = cli("repair", source, "--column", "city", "--config", config).out
    with duckdb.connect(source) as database:
        changed = database.execute(printed[printed.index("UPDATE") : printed.index(";")]).fetchall()
    assert changed == [((frame.city.isna() & (frame.channel != kind)).sum(),)]


def test_statement_with_a_line_break_in_a_name_is_only_in_json(cli, addresses, tmp_path):
    frame = blank_cells(addresses, "city").rename(columns={"zip": "zip\ncode"})
    source = stores.save_table(frame, tmp_path, "duckdb")
    assert "UPDATE" not in cli("repair", source, "--column", "city").out
    (repair,) = nullbayes.repair(source, column="city").repairs
    with duckdb.connect(source) as database:
        assert database.execute(repair.sql).fetchall() == [(30,)]
