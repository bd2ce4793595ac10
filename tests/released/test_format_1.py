"""Files that commit ef8b8b8 wrote still mean what they meant."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import nullbayes
from tests.released.scenarios import (
    DAYS,
    audit_day,
    audit_open_incidents,
    collect_json_payloads,
    collect_key_paths,
)

FILES = Path(__file__).parent / "format_1"


@pytest.fixture(params=DAYS)
def history(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("nullbayes.history.sqlite")) as connection:
        connection.executescript((FILES / f"{request.param}.sql").read_text())
    return request.param


def test_stored_baseline_detects_drift_in_a_column_with_a_rule(history):
    result = audit_day(history, DAYS[history], email=0.5).to_dict()
    drifts = [(f["columns"], f["state"]) for f in result["findings"] if f["kind"] == "rate"]
    assert (result["status"], drifts) == ("fail", [(["email"], "new")])


def test_accepted_violations_stay_accepted(history):
    result = audit_day(history, DAYS[history] - 1).to_dict()
    assert [f for f in result["findings"] if f["kind"] != "stalled"] == []


def test_open_findings_continue_and_resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("nullbayes.history.sqlite")) as connection:
        connection.executescript((FILES / "open.sql").read_text())
    Path("nullbayes.toml").touch()
    before = {(f.id, f.columns, f.since) for f in nullbayes.history().runs[-1].findings}
    assert len(before) == 2
    for state, result in (
        ("ongoing", audit_open_incidents(23).findings),
        ("resolved", audit_open_incidents(23, is_repaired=True).findings),
    ):
        assert {(f.id, f.columns, f.since) for f in result} == before
        assert [f.state for f in result] == [state, state]


def test_marks_by_id_still_apply(shop):
    report = nullbayes.fixes(shop, table="Products", config=FILES / "marks.toml").report()
    marked = {(*sorted(f.columns), f.verdict) for f in report.findings if f.marked}
    assert marked == {("Size", "Weight", "intended"), ("DownloadUrl", "mistake")}


def test_every_json_key_is_retained(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    today = {path[1:] for path in collect_key_paths(collect_json_payloads(shop))}
    assert set((FILES / "json_keys.txt").read_text().splitlines()) - today == set()
