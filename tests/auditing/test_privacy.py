"""Marked values are searched for in every byte that the commands write or send."""

import json
import re
import sqlite3
import stat
import zlib
from base64 import b64decode
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.auditing.history.store import open_store
from tests.auditing.shop import DATED_CONFIG, generate_orders, mask_cells
from tests.stores import save_tables

MARKER = "zqxjkvw"  # long enough not to occur by chance in compressed or random bytes
PERSON = f"Ada O'{MARKER}7"
HISTORY = Path("nullbayes.history.sqlite")
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate_visits(day, is_broken=False):
    """Return one day's rows. If `is_broken`, those of PERSON have no total."""
    frame = generate_orders(day, 600, total=0).drop(columns=["email", "phone"])
    person_ids = pd.Series(np.random.default_rng([day, 1]).integers(12, size=len(frame)))
    frame = frame.assign(
        patient_name=person_ids.map(lambda n: f"Ada O'{MARKER}{n}"),
        password_hash=[f"{MARKER}hash{n % 2}" for n in range(len(frame))],
        note=[f"{MARKER}{n % 7}@example.org" for n in range(len(frame))],
    )
    return mask_cells(frame, ["total"], (frame.patient_name == PERSON) & is_broken)


def read_all_bytes(path):
    """Return the file's bytes, followed by every zlib or gzip stream in it, decompressed."""
    raw = Path(path).read_bytes()
    streams = [raw[match.start() :] for match in re.finditer(rb"\x78[\x01\x9c]", raw)]
    streams += [b64decode(text + b"==") for text in re.findall(rb"H4sI[\w+/]{8,}", raw)]
    if raw.startswith(b"SQLite"):  # a blob that overflows its page is not contiguous
        with closing(sqlite3.connect(path)) as connection:
            for table in ("rates", "snapshots", "files"):
                streams += [body for (body,) in connection.execute(f"SELECT body FROM {table}")]
    parts = [raw]
    for stream in streams:
        with suppress(zlib.error):
            parts.append(zlib.decompressobj(47).decompress(stream))
    return b"".join(parts)


def assert_no_marker(*outputs):
    for output in outputs:
        content = read_all_bytes(output) if isinstance(output, Path) else str(output).encode()
        assert not re.findall(rb".{0,80}%b.{0,20}" % MARKER.encode(), content)[:3]


def test_audit_finds_one_persons_fault_without_naming_the_person(shop, webhook):
    shop.configure(f'[notify]\nwebhook = "{webhook.url}"\n{DATED_CONFIG}')
    shop.append_rows(*map(generate_visits, range(20))).audit(0)
    shop.append_rows(generate_visits(20, is_broken=True))
    paths = {kind: Path(f"report.{kind}") for kind in ("json", "junit", "markdown", "html")}
    result = nullbayes.audit(shop.config, **paths)
    (finding,) = result.findings
    assert [condition.column for condition in finding.conditions] == ["patient_name"]
    assert len(webhook.received) == 1
    history = shop.run("history", "--html", "history.html").out
    assert_no_marker(result, webhook.received, history, Path("history.html"), *paths.values())

    nullbayes.rows(shop.source, finding.id, "rows.csv", config=shop.config)
    rows = pd.read_csv("rows.csv")
    assert set(rows.patient_name) == {PERSON}
    assert len(rows) == finding.rows == shop.days[-1].total.isna().sum()

    (shown,) = shop.run("audit", "--show-values", "--format", "json").json["findings"]
    assert (shown["id"], shown["state"]) == (finding.id, "ongoing")
    assert shown["conditions"][0]["value"] == PERSON
    assert_no_marker(shop.history)
    assert b"Oslo" not in read_all_bytes(shop.history)


def test_secret_that_takes_over_a_column_is_hidden(shop):
    shop.configure(DATED_CONFIG)
    shop.append_rows(*map(generate_visits, range(20))).audit(0)
    shop.append_rows(generate_visits(20).assign(password_hash=f"{MARKER}default"))
    (finding,) = shop.audit(1)
    assert finding["kind"] == "takeover"
    assert_no_marker(finding, shop.history)
    assert nullbayes.rows(shop.source, finding["id"], "rows.csv", config=shop.config).rows == 600


def test_init_writes_no_value_to_the_configuration_or_the_history():
    frame = pd.concat([generate_visits(day, is_broken=True) for day in range(2)])
    frame.to_csv("visits.csv", index=False)
    assert_no_marker(nullbayes.init("visits.csv"), nullbayes.audit())
    assert_no_marker(Path("nullbayes.toml"), HISTORY)
    assert b"Oslo" not in read_all_bytes(HISTORY)


def test_history_and_journal_are_private():
    with open_store(HISTORY) as store, store.open_transaction():
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()}
    assert modes == {HISTORY.name: 0o600, f"{HISTORY}-journal": 0o600}


@pytest.mark.parametrize(
    "arguments",
    [
        ("scan", "after.csv"),
        ("fixes", "after.csv", "--all"),
        ("explain", "after.csv", "--column", "total"),
        ("trace", "views.duckdb", "--table", "parsed", "--column", "total"),
        ("trace", "views.duckdb", "--table", "parsed", "--column", "number"),
        ("diff", "before.csv", "after.csv"),
    ],
)
def test_reports_show_sensitive_values_only_on_request(cli, arguments):
    generate_visits(0).to_csv("before.csv", index=False)
    generate_visits(0, is_broken=True).to_csv("after.csv", index=False)
    with duckdb.connect("views.duckdb") as connection:
        connection.execute(
            "CREATE TABLE visits AS FROM 'after.csv'; CREATE VIEW parsed AS "
            "SELECT total, TRY_CAST(password_hash AS INT) AS number FROM visits"
        )
    text = cli(*arguments, "--html", "report.html").out
    assert_no_marker(text, cli(*arguments, "--format", "json").out, Path("report.html"))
    assert MARKER in cli(*arguments, "--show-values").out


def test_scan_finding_with_a_hidden_segment_can_be_retrieved_and_marked(cli):
    frame = generate_visits(0, is_broken=True)
    frame.to_csv("visits.csv", index=False)
    (finding,) = [f for f in nullbayes.scan("visits.csv").findings if f.columns == ("total",)]
    assert nullbayes.rows("visits.csv", finding.id, "rows.csv").rows == frame.total.isna().sum()
    assert set(pd.read_csv("rows.csv").patient_name) == {PERSON}
    refused = cli("mark", "visits.csv", finding.id, "--intended")
    assert (refused.code, "--show-values" in refused.err) == (2, True)
    assert cli("mark", "visits.csv", finding.id, "--intended", "--show-values").code == 0


def test_configuration_can_request_values():
    generate_visits(0, is_broken=True).to_csv("visits.csv", index=False)
    Path("nullbayes.toml").write_text("show_values = true\n")
    assert MARKER in str(nullbayes.scan("visits.csv", config="nullbayes.toml").to_dict())


def restore_leaking_history(name):
    """Restore a released history whose segment is a person, with a value in its free pages."""
    script = (RELEASED / name).read_text().replace("channel TEXT", "CHANNEL TEXT")
    script = script.replace("channel", "patient").replace('"app"', f'"{MARKER}"')
    with closing(sqlite3.connect(HISTORY)) as connection:
        connection.executescript(script.replace("''app''", f"''{MARKER}''"))
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("INSERT INTO outbox VALUES (1, 'a', ?)", [MARKER * 9000])
        connection.commit()
        connection.execute("DELETE FROM outbox")
        connection.commit()
    Path("nullbayes.toml").touch()
    assert MARKER.encode() in HISTORY.read_bytes()


@pytest.mark.parametrize(
    "name", ["format_1/open.sql", "format_2/dated.sql", "format_2/snapshots.sql"]
)
def test_migration_removes_values_from_every_byte(name):
    restore_leaking_history(name)
    assert nullbayes.history().runs
    assert_no_marker(HISTORY)
    assert not re.search(rb'Oslo|a@example|"web"|"r2"', read_all_bytes(HISTORY))
    assert stat.S_IMODE(HISTORY.stat().st_mode) == 0o600
    migrated = HISTORY.read_bytes()
    nullbayes.history()
    assert HISTORY.read_bytes() == migrated


def test_migration_redacts_pending_notifications():
    restore_leaking_history("format_2/dated.sql")
    with closing(sqlite3.connect(HISTORY)) as connection, connection:
        (summary,) = connection.execute("SELECT summary FROM runs ORDER BY number DESC").fetchone()
        findings = json.loads(summary)["findings"]
        notification = {"text": " ".join(f["message"] for f in findings), "findings": findings}
        assert MARKER in notification["text"]
        connection.execute("INSERT INTO outbox VALUES (1, 'a', ?)", [json.dumps(notification)])
    with open_store(HISTORY) as store:
        ((_, pending),) = store.load_pending_notifications("a")
    assert [f["id"] for f in pending["findings"]] == [f["id"] for f in findings]
    assert_no_marker(HISTORY)


def test_read_only_history_is_converted_in_memory(monkeypatch):
    restore_leaking_history("format_2/dated.sql")
    original = HISTORY.read_bytes()
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write any file
    assert_no_marker(nullbayes.history().to_dict())
    assert HISTORY.read_bytes() == original


def generate_channel_orders(run, channels, column="channel"):
    frame = generate_orders(run, 900).drop(columns=["at", "channel"])
    return frame.assign(**{column: np.resize(channels, len(frame))})


def test_vanished_segment_is_explained_and_is_named_when_it_returns(shop):
    shop.configure()
    for run in range(9):
        shop.replace(generate_channel_orders(run, ["web", "app", "kiosk"])).audit(0)
    frame = generate_channel_orders(9, ["web", "app", "kiosk"])
    (finding,) = shop.replace(frame.query("channel != 'kiosk'")).audit(0)
    assert finding["kind"] == "volume"
    assert "the source no longer holds it" in finding["message"]
    assert b"kiosk" not in read_all_bytes(shop.history)
    (resolved,) = shop.replace(frame).audit(0)
    assert resolved["message"] == "The table gets its usual rows again where channel = 'kiosk'."


@pytest.mark.parametrize("column", ["channel", "patient_name"])
def test_vanished_segment_is_named_from_rows_outside_the_filter_unless_sensitive(shop, column):
    shop.configure("read.where = 'archived = 0'\ntables.orders.ignore_columns = 'archived'")
    for run in range(10):
        frame = generate_channel_orders(run, ["web", "app", MARKER], column)
        is_excluded = (frame[column] == MARKER) & (run == 9)
        findings = shop.replace(frame.assign(archived=is_excluded.astype(int))).audit(0)
    (finding,) = findings
    assert "no longer holds" not in finding["message"]
    assert (finding["conditions"][0]["value"] == MARKER) == (column == "channel")
    if column != "channel":
        assert_no_marker(finding, shop.history)


def test_vanished_segment_is_named_from_its_parent_table(shop):
    shop.kind = "duckdb"
    shop.configure()
    stores = pd.DataFrame({"id": [11, 12, 13], "city": ["Oslo", "Rome", "Bern"]})
    for run in range(10):
        frame = generate_channel_orders(run, [11, 12, 13], "store_id")
        frame = frame.query("store_id != 13") if run == 9 else frame
        save_tables({"orders": frame, "stores": stores}, shop.directory, "duckdb")
        findings = shop.audit(0)
    (finding,) = findings
    assert finding["conditions"] == [{"column": "store_id", "op": "=", "value": 13}]
