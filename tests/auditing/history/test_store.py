import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import nullbayes
from nullbayes.auditing.history.store import FORMAT
from tests.auditing.shop import DATED_CONFIG, generate_orders
from tests.conftest import ROOT
from tests.processes import build_command_line

# Dies without warning once everything but the commit has been written.
KILLED_AUDIT_SCRIPT = """
import os, signal, sys, nullbayes
from nullbayes.auditing.history.store import HistoryStore
enqueue = HistoryStore.enqueue_notification
HistoryStore.enqueue_notification = lambda *arguments: (
    enqueue(*arguments), os.kill(os.getpid(), signal.SIGKILL)
)
nullbayes.audit(sys.argv[1])
"""


def start_audit_process(shop, caps=()):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        build_command_line("audit", "--config", shop.config, caps=caps), cwd=ROOT, **pipes
    )


def list_run_statuses(shop):
    return [run["status"] for run in shop.run("history", "--format", "json").json["runs"]]


def dump_history(shop):
    with closing(sqlite3.connect(shop.history)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return list(connection.iterdump())


@pytest.fixture
def failing_shop(shop, webhook):
    """One healthy run is on record, and the next one will fail."""
    shop.start(8, f"notify.webhook = '{webhook.url}'\n{DATED_CONFIG}").audit(0)
    return shop.append_rows(generate_orders(8, email=0.5))


def test_killed_run_leaves_the_history_unchanged(failing_shop, webhook):
    before = dump_history(failing_shop)
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AUDIT_SCRIPT, failing_shop.config], cwd=ROOT
    )
    assert killed.returncode == -signal.SIGKILL
    assert dump_history(failing_shop) == before
    assert failing_shop.summarize_audit(1) == [("new", "rate", "email")]
    assert len(webhook.received) == 1


def test_full_disk_leaves_the_history_unchanged_and_notifies(failing_shop, webhook):
    before = dump_history(failing_shop)
    process = start_audit_process(failing_shop, [(resource.RLIMIT_FSIZE, 9000)])
    output = process.communicate()[0]
    assert (process.returncode, "Can't use the history" in output) == (3, True), output
    assert dump_history(failing_shop) == before
    assert [notification["status"] for notification in webhook.received] == ["error"]


def test_concurrent_audits_are_serialized_and_notify_once(failing_shop, webhook):
    processes = [start_audit_process(failing_shop), start_audit_process(failing_shop)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [1, 1], outputs
    assert sorted("1 new failure" in output for output in outputs) == [False, True]
    assert list_run_statuses(failing_shop) == ["pass", "fail", "fail"]
    assert len(webhook.received) == 1


@pytest.mark.parametrize("command", [["audit"], ["history"], ["accept"], ["prune", "--keep=0"]])
def test_newer_format_is_rejected_and_not_modified(shop, command):
    shop.start(1).audit(0)
    with closing(sqlite3.connect(shop.history)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = shop.history.read_bytes()
    result = shop.run(*command)
    assert (result.code, shop.history.read_bytes()) == (3, before)
    assert "newer nullbayes" in result.err


def test_foreign_file_is_rejected_and_not_modified(shop):
    with closing(sqlite3.connect(shop.history)) as connection:
        connection.execute("CREATE TABLE runs (mine)")
    before = shop.history.read_bytes()
    assert (shop.start(1).run("audit").code, shop.history.read_bytes()) == (2, before)
    shop.history.write_text("my notes\n" * 100)
    assert (shop.run("audit").code, shop.history.read_text()) == (3, "my notes\n" * 100)


def test_format_1_directory_history_is_migrated(shop):
    sample = ROOT / "tests" / "released" / "format_1"
    shutil.copy(sample / "folder.toml", shop.config)
    with closing(sqlite3.connect(shop.history)) as connection:
        connection.executescript((sample / "folder.sql").read_text())
    assert list_run_statuses(shop) == ["pass", "pass", "fail"]
    assert shop.replace(generate_orders(3, email=0.5)).summarize_audit(1) == [
        ("ongoing", "rate", "email")
    ]
    assert shop.replace(generate_orders(4)).summarize_audit(0) == [("resolved", "rate", "email")]


def test_prune_retains_baselines_and_open_findings(shop):
    shop.configure()
    for run, rate in enumerate([0.02, 0.02, 0.5]):
        shop.replace(generate_orders(run, email=rate)).run("audit")
    (trend,) = nullbayes.history(shop.config, column="email").trends
    assert [point.failed for point in trend.points] == [False, False, True]
    assert (
        trend.points[2].rate
        == generate_orders(2, email=0.5).email.isna().mean()
        > trend.points[2].high
    )
    assert "orders.email ▁▁█" in shop.run("history").prose
    assert shop.run("prune").code == 2
    assert shop.run("prune", "--days", 1).prose == "Dropped 0 runs and kept 3."
    assert shop.run("prune", "--keep", 1).prose == "Dropped 2 runs and kept 1."
    assert nullbayes.prune(shop.config, keep=0).kept == 0
    assert shop.summarize_audit(1) == [("ongoing", "rate", "email")]
    assert [run.number for run in nullbayes.history(shop.config).runs] == [4]


def test_history_command_creates_no_file(shop):
    shop.configure()
    assert "No audit has run yet" in shop.run("history").out
    assert not shop.history.exists()
