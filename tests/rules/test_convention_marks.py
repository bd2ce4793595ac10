"""One mark for every table: scans, `init`, audits and `diff` obey it, also in later tables."""

import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.remediation.cases import get_largest_finding

CONFIG = Path("nullbayes.toml")
BLANKS = '[[marks]]\nverdict = "intended"\nplaceholders = [""]\n'


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(name, rate, filler="", path="app.sqlite", kinds=("draft", "final")):
    """Write 1,000 rows, in which the share `rate` of `note` holds `filler`."""
    random = np.random.default_rng(len(name))
    frame = pd.DataFrame({"id": range(1000), "kind": random.choice(kinds, 1000)})
    frame["note"] = np.where(random.random(1000) < rate, filler, [f"n{i}" for i in range(1000)])
    frame["signed_by"] = frame.id.astype(str).radd("s").where(frame.kind != kinds[0])
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql(name, connection, if_exists="replace", index=False)


def list_verdicts(column):
    reports = nullbayes.scan("app.sqlite", config=CONFIG).reports
    findings = (f for report in reports for f in report.findings if column in f.columns)
    return {f.table: f.verdict.value if f.marked else None for f in findings}


def test_scan_applies_blank_convention_to_later_tables_and_lists_it_once(cli):
    write_table("post", 0.02)
    finding = get_largest_finding(nullbayes.scan("app.sqlite"), "note")
    run = cli("mark", "app.sqlite", finding.id, "--intended", "--everywhere")
    assert "Every table: '' in any column" in run.out
    write_table("comment", 0.1, filler="  ")
    write_table("tag", 0.1, filler="N/A")
    assert list_verdicts("note") == {"post": "intended", "comment": "intended", "tag": None}
    result = nullbayes.scan("app.sqlite", config=CONFIG)
    assert [len(f.similar) for f in result.findings if f.marked] == [1]
    assert "covers no gap" not in repr(result)

    nullbayes.mark("app.sqlite", finding.id, mistake=True)
    assert list_verdicts("note") == {"post": "mistake", "comment": "intended", "tag": None}


@pytest.mark.parametrize(
    ("config", "filler", "status"),
    [
        ("", "", "fail"),
        (BLANKS, "", "pass"),
        (BLANKS, "N/A", "fail"),
        (BLANKS, None, "fail"),
        (BLANKS + '[tables.later]\nbroken = "note"', "", "fail"),
    ],
    ids=["unmarked", "blank", "other placeholder", "NULL", "table's exception"],
)
def test_audit_and_diff_agree_on_a_table_added_later(config, filler, status):
    write_table("post", 0.02)
    CONFIG.write_text(f'source = "app.sqlite"\n{config.partition("[tables")[0]}')
    assert nullbayes.audit().status == "pass"
    write_table("later", 0.02, filler)
    CONFIG.write_text(f'source = "app.sqlite"\n{config}')
    assert nullbayes.audit().status == "pass"
    shutil.copy("app.sqlite", "before.sqlite")
    write_table("later", 0.3, filler)
    assert nullbayes.audit().status == status
    assert nullbayes.diff("before.sqlite", "app.sqlite", config=CONFIG).status == status


def test_init_obeys_and_retains_conventions():
    write_table("post", 0.1)
    nullbayes.init("app.sqlite", "unmarked.toml")
    assert 'placeholders = [""]' in Path("unmarked.toml").read_text()
    CONFIG.write_text(BLANKS)
    for force in (False, True):
        nullbayes.init("app.sqlite", force=force)
        assert tomllib.loads(CONFIG.read_text())["marks"] == tomllib.loads(BLANKS)["marks"]
        assert CONFIG.read_text().count("placeholders") == 1


def test_conditional_convention_skips_tables_that_it_does_not_fit():
    write_table("post", 0)
    finding = get_largest_finding(nullbayes.scan("app.sqlite"), "signed_by")
    nullbayes.mark("app.sqlite", f"{finding.id}=intended:everywhere")
    write_table("page", 0)
    write_table("numbered", 0, kinds=(1, 2))
    with closing(sqlite3.connect("app.sqlite")) as connection:
        connection.execute("CREATE TABLE other AS SELECT id, signed_by FROM post")
    expected = {"post": "intended", "page": "intended", "numbered": None, "other": None}
    assert list_verdicts("signed_by") == expected
    assert nullbayes.audit().status == "pass"


def test_convention_on_named_columns_covers_gaps_without_a_cause():
    write_table("post", 0.02, filler=None)
    CONFIG.write_text('marks = [{ verdict = "intended", columns = ["no*", "signed_by"] }]')
    assert (list_verdicts("note"), list_verdicts("signed_by")) == (
        {"post": "intended"},
        {"post": None},
    )
    finding = get_largest_finding(nullbayes.scan("app.sqlite"), "signed_by")
    nullbayes.mark("app.sqlite", finding.id, mistake=True, everywhere=True)
    assert len(tomllib.loads(CONFIG.read_text())["marks"]) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "needs columns or placeholders"),
        ("columns = 'a'\norigin = 'x'", "can't have an origin"),
        ("columns = 'a'\nwhere = 'b = 1 or c = 2'", "has an invalid where"),
    ],
)
def test_invalid_convention_is_rejected(cli, keys, message):
    write_table("post", 0)
    CONFIG.write_text(f'[[marks]]\nverdict = "intended"\n{keys}')
    run = cli("scan", "app.sqlite")
    assert run.code == 2 and message in run.err
