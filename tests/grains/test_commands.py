"""Absent rows in each command and output."""

import duckdb
import pandas as pd
import pytest

import nullbayes
from nullbayes.auditing.history.state import GrainState
from nullbayes.auditing.history.store import open_store
from tests.grains.panels import build_panel, find_absent_rows, select_gap, summarize

PANEL = build_panel(periods=120, store_count=12)
OUTAGE, CLOSURE = select_gap(PANEL, 36, 4), select_gap(PANEL, 50, 40, ["S07"])


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_sales(is_deleted=False, day_count=120, path="sales.csv"):
    PANEL[select_gap(PANEL, 0, day_count) & (is_deleted == False)].to_csv(path, index=False)  # noqa: E712
    return path


def audit_sales(cli, is_deleted, day_count):
    save_sales(is_deleted, day_count)
    findings = cli("audit", "--format", "json").json["findings"]
    return [f for f in findings if f["kind"] == "absent_rows"]


def list_states(alerts):
    return [(alert["state"], alert["severity"], alert["rows"]) for alert in alerts]


def test_scan_reports_absent_rows_in_every_format(cli, tmp_path):
    source = save_sales(OUTAGE | CLOSURE)
    text = cli("scan", source, "--html", "scan.html").prose
    assert "88 rows are absent" in text and "No cell is missing" not in text
    message = "40 days from 2026-02-24 to 2026-04-04"
    assert f"{message}, where store = 'S07'" in text
    assert message in (tmp_path / "scan.html").read_text()
    assert message in cli("fixes", source, "--format", "brief").out
    assert message in cli("explain", source, "--column", "day", "--html", "day.html").prose
    first, second = cli("fixes", source, "--format", "json").json["tables"][0]["fixes"]
    assert (first["kind"], first["rows"], first["cells"]) == ("absent_rows", 48, 0)
    assert second["absent"]["grain"] == {
        "entity_columns": ["store"],
        "time_columns": ["day"],
        "step": "day",
    }
    assert len(duckdb.sql(second["query"]).fetchall()) == 40
    assert cli("repair", source).code == 0


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_rows_writes_the_absent_keys(cli, suffix):
    source = save_sales(CLOSURE)
    (finding,) = find_absent_rows(source)
    assert cli("rows", source, finding.id, "--output", f"keys.{suffix}").code == 0
    keys = duckdb.sql("FROM 'keys.parquet'").df() if suffix == "parquet" else None
    if keys is None:
        keys = (
            pd.read_csv("keys.csv")
            if suffix == "csv"
            else pd.read_excel("keys.xlsx", engine="calamine")
        )
    assert list(keys.store) == ["S07"] * 40
    assert list(pd.to_datetime(keys.day)) == list(PANEL[CLOSURE].day)


def test_mark_covers_its_keys_only_and_survives_init(cli):
    source = save_sales(OUTAGE | CLOSURE)
    closure = find_absent_rows(source)[1]
    assert "absent rows where" in cli("mark", source, closure.id, "--intended").prose
    assert cli("init", source, "--force").code == 0
    save_sales(OUTAGE | CLOSURE | select_gap(PANEL, 100, 5, ["S07"]))
    findings = find_absent_rows(source, config="nullbayes.toml")
    assert summarize(findings) == [("intended", 40), ("mistake", 5), ("mistake", 48)]
    assert [finding.id for finding in findings if finding.marked] == [closure.id]


def test_sensitive_entities_are_hidden(cli):
    frame = PANEL[~CLOSURE].rename(columns={"store": "email"})
    frame.assign(email=frame.email + "@example.com").to_csv("logins.csv", index=False)
    output = cli("fixes", "logins.csv", "--format", "json").out
    assert "40 rows are absent" in output and "@example.com" not in output


def test_view_keeps_its_absent_rows_when_its_nulls_are_traced():
    connection = duckdb.connect()
    connection.from_df(PANEL[~CLOSURE]).create("sales")
    connection.execute("CREATE VIEW v AS SELECT day, store, NULLIF(orders % 9, 0) AS n FROM sales")
    result = nullbayes.fixes(connection)
    assert [f.rows for f in result.report("v").findings if f.kind == "absent_rows"] == [40]
    assert [f.table for f in result.findings if f.kind == "absent_rows"] == ["sales"]


def test_audit_notices_one_silent_entity_and_not_the_old_gaps(cli):
    assert "Rows are absent from sales" in cli("init", save_sales(OUTAGE | CLOSURE, 100)).prose
    assert audit_sales(cli, OUTAGE | CLOSURE, 101) == []
    is_deleted = OUTAGE | CLOSURE | select_gap(PANEL, 101, 99, ["S03"])
    (alert,) = audit_sales(cli, is_deleted, 102)
    assert list_states([alert]) == [("new", "fail", 1)] and "'S03'" in alert["message"]
    later = audit_sales(cli, is_deleted | select_gap(PANEL, 104, 99, ["S09"]), 107)
    assert list_states(later) == [("new", "fail", 3), ("ongoing", "fail", 6)]
    assert later[1]["id"] == alert["id"]
    assert cli("rows", "sales.csv", alert["id"], "--output", "keys.csv").code == 0
    assert list(pd.read_csv("keys.csv").store) == ["S03"] * 6
    assert {alert["state"] for alert in audit_sales(cli, OUTAGE | CLOSURE, 108)} == {"resolved"}


@pytest.mark.parametrize("command", ["accept", "mark"])
def test_closed_entity_stays_accepted(cli, command):
    cli("init", save_sales(day_count=100))
    is_deleted = select_gap(PANEL, 100, 99, ["S03"])
    (alert,) = audit_sales(cli, is_deleted, 105)
    arguments = [alert["id"]] if command == "accept" else ["sales.csv", alert["id"], "--intended"]
    assert cli(command, *arguments).code == 0
    assert audit_sales(cli, is_deleted, 120) == []


def test_audit_notices_old_rows_that_were_deleted(cli):
    cli("init", save_sales(day_count=100))
    assert list_states(audit_sales(cli, CLOSURE, 105)) == [("new", "fail", 40)]


def test_audit_tolerates_an_entity_that_is_always_late(cli):
    cli("init", save_sales(select_gap(PANEL, 98, 2, ["S03"]), 100))
    assert audit_sales(cli, select_gap(PANEL, 99, 2, ["S03"]), 101) == []
    assert len(audit_sales(cli, select_gap(PANEL, 99, 9, ["S03"]), 104)) == 1


def test_history_without_a_grain_reports_only_what_began_since(cli, tmp_path):
    is_deleted = OUTAGE | select_gap(PANEL, 80, 99, ["S01"])
    cli("init", save_sales(is_deleted, 100))
    with open_store(tmp_path / "nullbayes.history.sqlite") as store, store.open_transaction():
        states = store.load_states()
        states["sales"].grain_state, states["sales"].accepted_violations = GrainState(), {}
        store.save_states(states)
    alerts = audit_sales(cli, is_deleted | select_gap(PANEL, 101, 99, ["S03"]), 105)
    assert list_states(alerts) == [("new", "fail", 4)]


def test_diff_reports_only_new_gaps(cli):
    before = save_sales(OUTAGE, 45, "before.csv")
    assert cli("diff", before, save_sales(OUTAGE)).code == 0
    result = cli(
        "diff", before, save_sales(OUTAGE | CLOSURE), "--format", "json", "--html", "d.html"
    )
    (change,) = result.json["findings"]
    assert (result.code, change["kind"], change["absent"]["row_count"]) == (1, "absent_rows", 40)
    assert cli(*change["accept"].split()[1:]).code == 0
    assert cli("diff", before, "sales.csv").code == 0


def test_diff_names_the_run_behind_lost_rows(cli):
    result = cli("diff", save_sales(path="before.csv"), save_sales(CLOSURE), "--format", "json")
    (change,) = result.json["findings"]
    assert change["kind"] == "rows_lost" and "40 days from 2026-02-24" in change["message"]
