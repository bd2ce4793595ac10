"""The same missing values in many places are listed once."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.scanning.frames import ROW_COUNT, build_readings, draw_mask


@pytest.fixture
def application(tmp_path, monkeypatch):
    """Four tables that store '' in NOT NULL text, and one column that stops on a date."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    with closing(sqlite3.connect("app.sqlite", autocommit=True)) as connection:
        for table in ("post", "page", "topic", "event"):
            connection.execute(
                f"CREATE TABLE {table} (day DATE, a TEXT NOT NULL, b TEXT NOT NULL, c TEXT NOT NULL)"
            )
            frame = pd.DataFrame(
                {"day": pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d")}
            )
            for column, rate in zip("abc", (0.02, 0.5, 1), strict=True):
                frame[column] = np.where(
                    rng.random(300) < rate, "", rng.choice(list("pqrstuvwxyz"), 300)
                )
            if table == "event":
                frame["a"] = np.where(frame.index < 240, rng.choice(list("pqrstuvwxyz"), 300), "")
            connection.executemany(
                f"INSERT INTO {table} VALUES (?, ?, ?, ?)", frame.to_numpy().tolist()
            )
    return "app.sqlite"


def test_blanks_in_not_null_columns_are_one_question(application):
    result = nullbayes.fixes(application)
    convention, fix = result.findings
    assert (fix.table, fix.columns, fix.verdict, fix.rows) == ("event", ("a",), "mistake", 60)
    assert (convention.verdict, len(convention.similar)) == ("intended", 10)
    every_finding = [finding for report in result.reports for finding in report.findings]
    assert convention.total_cells + fix.cells == sum(finding.cells for finding in every_finding)


def test_printed_command_marks_the_whole_convention(application, cli):
    (command,) = [
        line
        for line in cli("fixes", application).out.splitlines()
        if "--intended" in line and ".sqlite" in line
    ]
    assert cli(*shlex.split(command)[1:]).code == 0
    assert Path("nullbayes.toml").read_text().count("verdict") == 1
    reports = nullbayes.fixes(application, config="nullbayes.toml").reports
    assert [(f.table, f.rows) for r in reports for f in r.findings if not f.marked] == [
        ("event", 60)
    ]


def test_same_column_in_many_tables_is_listed_once():
    tables = {
        f"table_{seed}": pd.DataFrame(
            {"n": range(ROW_COUNT), "x": build_readings(draw_mask(0.9, seed))}
        )
        for seed in range(4)
    }
    payload = nullbayes.fixes(tables).to_dict()
    findings = [f for table in payload["tables"] for f in (*table["rules"], *table["fixes"])]
    assert sorted(len(finding.get("similar", ())) for finding in findings) == [0, 0, 0, 3]
    assert sum("same_as" in finding for finding in findings) == 3
    assert sum(payload["missing_cells"].values()) == sum(
        frame.x.isna().sum() for frame in tables.values()
    )
