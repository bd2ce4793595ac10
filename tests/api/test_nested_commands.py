"""Nested fields in scan, explain, rows, mark, init, audit, diff, repair and export."""

import json
import random
import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import pytest
import yaml

import nullbayes
from tests.nested_events import build_events, count_missing_fields, get_field, to_text_table

HEALTHY_ROW_COUNT = 540


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows, path="events.duckdb"):
    with duckdb.connect(path) as connection:
        connection.register("given", to_text_table(rows))
        connection.execute("CREATE OR REPLACE TABLE events AS FROM given")
    return path


def build_renamed_events(old_key="seats", new_key="seatCount", start=HEALTHY_ROW_COUNT):
    rows, rng = build_events(), random.Random(2)
    for index, row in enumerate(rows):
        row["props"].setdefault("seats", rng.randint(1, 400))
        if index >= start and old_key in row["props"]:
            row["props"][new_key] = row["props"].pop(old_key)
    return rows


def get_finding(result, column):
    return next(finding for finding in result.findings if column in finding.own_columns)


def test_missing_object_is_one_finding_and_every_cell_is_in_one():
    rows = build_events()
    for row in rows[::37]:
        row["props"] = None
    for row in (row for row in rows[5::11] if get_field(row["props"], "geo")):
        del row["props"]["geo"]["zip"]
    result = nullbayes.scan(to_text_table(rows))
    expected = count_missing_fields(rows) | {"props": len(rows[::37])}
    findings = [finding for finding in result.findings if not finding.placeholders]
    assert {n: sum(f.cells_by_column.get(n, 0) for f in findings) for n in expected} == expected
    assert {f.own_columns for f in findings if "props.geo.city" in f.columns} == {
        ("props",),
        ("props.geo",),
    }
    closed = nullbayes.scan(to_text_table(rows), flatten=False)
    assert get_finding(result, "props").id == get_finding(closed, "props").id


def test_optional_keys_share_one_finding_that_a_mark_covers(cli):
    rows, rng = build_events(), random.Random(3)
    keys = [f"{color}_{thing}" for color in ("red", "blue", "tan") for thing in "abcdefghij"]
    for row in rows:
        row["props"] |= {key: rng.randint(1, 99) for key in keys if rng.random() < 0.04}
    result = nullbayes.scan(save(rows))
    (finding,) = (f for f in result.findings if any(name[6:] in keys for name in f.columns))
    assert len(finding.columns) == len(keys)
    assert finding.verdict == "intended"
    assert cli("mark", "events.duckdb", finding.id, "--intended").code == 0
    rescanned = nullbayes.scan("events.duckdb", config="nullbayes.toml")
    assert [f.id for f in rescanned.findings if f.marked] == [finding.id]


@pytest.mark.parametrize(("old_key", "new_key"), [("seats", "seatCount"), ("geo", "location")])
def test_renamed_key_is_told_by_scan_audit_and_diff(old_key, new_key, cli):
    rows = build_renamed_events(old_key, new_key)
    before, after = save(rows[:HEALTHY_ROW_COUNT], "before.duckdb"), save(rows, "after.duckdb")
    sentence = f"looks renamed to props.{new_key},"
    assert sentence in cli("fixes", after).prose
    for arguments in ("diff", before, after), ("audit", after):
        if arguments[0] == "audit":
            assert (cli("init", before).code, cli("audit").code) == (0, 0)
        result = cli(*arguments, "--format", "json")
        (finding,) = result.json["findings"]
        assert (result.code, finding["columns"]) == (1, [f"props.{old_key}"])
        assert sentence in finding["message"]


@pytest.mark.parametrize(
    ("old_key", "new_key", "is_rename"),
    [("seats", "Seats", True), ("is paid", "isPaid", True), ("seats", "discount", False)],
)
def test_key_that_one_client_spells_differently_is_renamed(old_key, new_key, is_rename):
    rows = build_renamed_events(start=600)
    for row in (row for row in rows if row["client"] == "ios"):
        row["props"][new_key] = row["props"].pop(old_key)
    finding = get_finding(nullbayes.scan(to_text_table(rows)), f"props.{old_key}")
    assert [(c.column, c.value) for c in finding.conditions] == [("client", "ios")]
    donors = [donor.column for donor in finding.details.donors if donor.is_rename]
    assert donors == [f"props.{new_key}"] * is_rename


def test_key_that_no_row_has_any_more_fails_audit_and_diff(cli):
    before = save(build_renamed_events(start=600), "before.duckdb")
    after = save(build_renamed_events(start=0), "after.duckdb")
    cli("init", before)
    for result in cli("diff", before, after), cli("audit", after):
        assert result.code == 1
        assert "props.seats looks renamed to props.seatCount" in result.prose


def test_first_audit_of_fields_reports_no_retired_or_new_key(cli, tmp_path):
    rows = build_renamed_events(start=600)
    for row in rows[:300]:
        row["props"]["retired"] = row["id"]
    save(rows[:HEALTHY_ROW_COUNT])
    config = 'source = "events.duckdb"\n{}[tables.events]\nnever_missing = ["*"]\n'
    config += 'time_column = "created_on"'
    (tmp_path / "nullbayes.toml").write_text(config.format("read.flatten = false\n"))
    assert cli("audit").code == 0
    (tmp_path / "nullbayes.toml").write_text(config.format(""))
    for count in (560, 600):
        save(rows[:count])
        assert cli("audit", "--format", "json").json["findings"] == []
        for row in rows[count:]:
            row["props"]["added"] = row["id"]


def test_explain_and_rows_take_a_field(cli):
    path = save(build_events())
    assert "60" in cli("explain", path, "--column", "props.seats").prose
    assert "Did you mean 'props.seats'" in cli("explain", path, "--column", "props.seat").err
    finding = get_finding(nullbayes.scan(path), "props.seats")
    nullbayes.rows(path, finding.id, output="rows.csv")
    exported = pd.read_csv("rows.csv")
    assert list(exported) == ["id", "created_on", "client", "props"]
    assert list(exported.id) == list(range(HEALTHY_ROW_COUNT + 1, 601))


def test_fields_of_a_view_are_scanned_and_compared(cli):
    rows = build_events()
    for path, count in ("before.duckdb", HEALTHY_ROW_COUNT), ("after.duckdb", 600):
        with duckdb.connect(save(rows[:count], path)) as connection:
            connection.execute(
                "CREATE VIEW humans AS SELECT id, created_on, props, nullif(client, 'web') AS app "
                "FROM events WHERE client <> 'bot'"
            )
    result = nullbayes.scan("after.duckdb", table="humans")
    assert [c.column for c in get_finding(result, "props.seats").conditions] == ["created_on"]
    result = cli("diff", "before.duckdb", "after.duckdb", "--format", "json")
    assert {tuple(f["columns"]) for f in result.json["findings"]} == {("props.seats",)}


def test_fields_share_the_origin_of_their_missing_column():
    with duckdb.connect(save(build_events())) as connection:
        connection.execute(
            "CREATE VIEW joined AS SELECT n, props FROM range(1, 651) AS numbers(n) "
            "LEFT JOIN events ON id = n"
        )
        findings = nullbayes.scan(connection, table="joined").findings
        (finding,) = (finding for finding in findings if "props.plan" in finding.columns)
        assert (finding.own_columns, finding.origin.table) == (("props",), "joined")
        assert len(connection.execute(finding.query).fetchall()) == finding.rows == 50


def test_repair_updates_no_field_and_copies_json_whole():
    rows = build_events()
    for row in rows:
        row["props"]["tier"] = None if row["id"] % 50 == 0 else row["props"]["plan"].upper()
    path = save(rows)
    (repair,) = nullbayes.repair(path, column="props.tier").repairs
    assert not repair.is_update
    with duckdb.connect(path, read_only=True) as connection:
        assert len(connection.execute(repair.sql).fetchall()) == 12
    nullbayes.repair(path, column="props.tier", output="copy.parquet")
    copy = pd.read_parquet("copy.parquet")
    assert list(copy) == ["id", "created_on", "client", "props"]
    assert list(map(json.loads, copy.props)) == [row["props"] for row in rows]


def test_export_of_a_path_needs_the_source(cli, tmp_path):
    (tmp_path / "nullbayes.toml").write_text('[tables.events]\nnever_missing = ["props.a"]')
    result = cli("export", "ddl")
    assert (result.code, "may be a nested field" in result.err) == (2, True)


def test_exported_constraint_checks_the_field_inside_its_column(cli, tmp_path):
    with closing(sqlite3.connect("events.sqlite", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE events (props TEXT)")
        connection.execute("""INSERT INTO events VALUES ('{"a": 1}')""")
        (tmp_path / "nullbayes.toml").write_text(
            'source = "events.sqlite"\n[tables.events]\nnever_missing = ["props.a"]'
        )
        script = cli("export", "ddl").out
        (table,) = yaml.safe_load(cli("export", "odcs").out)["schema"]
        assert [(p["name"], p["quality"][0]["type"]) for p in table["properties"]] == [
            ("props", "sql")
        ]
        assert '"props.a"' not in script
        connection.executescript(script)
        connection.execute("""INSERT INTO events VALUES ('{"a": 2}')""")
        with pytest.raises(sqlite3.IntegrityError):
            connection.execute("""INSERT INTO events VALUES ('{"a": null}')""")
