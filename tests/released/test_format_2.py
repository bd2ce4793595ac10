"""Files that commit c0ca64e wrote keep their meaning."""

import json
import sqlite3
from contextlib import closing
from dataclasses import fields
from pathlib import Path

import pytest

import nullbayes
from nullbayes.auditing.history.serialization import STORED_KEYS
from tests.auditing.shop import format_day, mask_cells
from tests.released.format_2_scenarios import (
    FAULT_DAY,
    RECORDED_DAY_COUNT,
    RECORDED_RUN_COUNT,
    audit_dated_table,
    audit_snapshot_table,
    build_marked_database,
    collect_json_keys,
    list_marked_verdicts,
)

FILES = Path(__file__).parent / "format_2"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restore_history(name):
    with closing(sqlite3.connect("nullbayes.history.sqlite")) as connection:
        connection.executescript((FILES / f"{name}.sql").read_text())
    Path("nullbayes.toml").touch()


def test_open_finding_continues_and_accepted_finding_stays_accepted():
    restore_history("dated")
    history = nullbayes.history().to_dict()
    (stored,) = [f for f in history["runs"][-1]["findings"] if f["columns"] == ["email"]]
    assert "Region r1 is not billed" in json.dumps(history)
    (finding,) = audit_dated_table(RECORDED_DAY_COUNT + 1).findings
    assert (finding.id, finding.state, finding.since) == (
        stored["id"],
        "ongoing",
        format_day(FAULT_DAY),
    )
    assert [(c.column, c.value) for c in finding.conditions] == [("channel", "app")]


def test_learned_delay_is_retained():
    restore_history("dated")
    result = audit_dated_table(RECORDED_DAY_COUNT + 1, delay=2)
    (finding,) = [finding for finding in result.findings if finding.columns == ("city",)]
    assert (finding.state, finding.since) == ("new", format_day(RECORDED_DAY_COUNT - 1))


def test_segment_baselines_are_retained():
    """The table's rate stays the same, so only the stored segment counts can show this change."""

    def swap_regions(frame):
        return frame.assign(region=frame.region.replace({"r0": "r2", "r2": "r0"}))

    restore_history("snapshots")
    (finding,) = audit_snapshot_table(RECORDED_RUN_COUNT, swap_regions).findings
    assert (finding.kind, finding.columns) == ("rate", ("phone",))
    assert [(c.column, c.value) for c in finding.conditions] == [("region", "r2")]
    assert finding.segment_expected == pytest.approx(0.08, abs=0.02)


def test_healthy_run_passes_against_stored_baselines():
    restore_history("snapshots")
    result = audit_snapshot_table(RECORDED_RUN_COUNT)
    assert (result.findings, result.to_dict()["tables"][0]["baseline"]) == ((), RECORDED_RUN_COUNT)
    broken = audit_snapshot_table(
        9, lambda frame: mask_cells(frame, ["city"], frame.index % 3 == 0)
    )
    assert [(f.kind, f.columns) for f in broken.findings] == [("rate", ("city",))]


@pytest.mark.parametrize("name", ["marks.toml", "ids.toml"])
def test_each_kind_of_mark_covers_the_same_cells(name):
    expected = json.loads((FILES / "marked_verdicts.json").read_text())[name]
    shop = build_marked_database(Path("shop.duckdb"))
    assert list_marked_verdicts(shop, FILES / name) == expected


def test_every_command_retains_its_json_keys():
    assert set((FILES / "json_keys.txt").read_text().splitlines()) - collect_json_keys() == set()


@pytest.mark.parametrize("stored_class", STORED_KEYS)
def test_every_stored_field_has_a_key(stored_class):
    assert set(STORED_KEYS[stored_class]) == {field.name for field in fields(stored_class)}
