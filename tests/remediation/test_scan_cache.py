"""The scan cache: a hit gives what a scan would, and anything doubtful is a miss."""

import os
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.core.conditions import Condition
from nullbayes.core.findings import FindingDetails, FindingKind, Verdict
from nullbayes.core.object_codec import decode_object, encode_object
from nullbayes.core.rules import Mark
from nullbayes.remediation import scan_cache
from nullbayes.scanning import scanner
from nullbayes.sources import fingerprint
from tests.remediation.cases import build_sales, get_largest_finding
from tests.stores import build_database, save_table, save_tables

KINDS = "segment block exception placeholder outage origin empty scattered rule"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scanned_tables(monkeypatch):
    """The names of the tables that are scanned, in order."""
    names, scan_table = [], scanner.scan_table

    def record_scan(session, relation, **arguments):
        names.append(relation.table.name)
        return scan_table(session, relation, **arguments)

    monkeypatch.setattr(scanner, "scan_table", record_scan)
    return names


@pytest.fixture
def scan(scanned_tables):
    """A function that scans a source, and then clears `scanned_tables`."""

    def scan_source(source, **options):
        time.sleep(0.025)  # a file that was written within one clock tick is not cached
        result = nullbayes.scan(source, **options)
        scanned_tables.clear()
        return result

    return scan_source


@contextmanager
def disable_cache():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(scan_cache.CACHE_VARIABLE, "off")
        yield


def build_orders(seed):
    """Return stores and orders with a finding of each kind that a table can have."""
    random, row_count = np.random.default_rng(seed), 1500
    stores = pd.DataFrame({"store_id": range(100), "till": ["old", *["new"] * 4] * 20})
    index, store_id = np.arange(row_count), random.integers(0, 100, row_count)
    kind = random.choice(["firm", "private"], row_count)

    def draw_values(is_missing):
        return np.where(is_missing, np.nan, random.integers(1, 500, row_count))

    in_block = random.random(row_count) < 0.1
    is_outage = (index % 300 >= 100) & (index % 300 < 130)
    orders = pd.DataFrame(
        {
            "order_id": index,
            "store_id": store_id,
            "at": pd.Timestamp("2025-01-01") + pd.to_timedelta(index, "h"),
            "kind": kind,
            "vat_number": draw_values((kind == "private") | (random.random(row_count) < 0.01)),
            "total": draw_values((store_id % 5 == 0) & (random.random(row_count) < 0.8)),
            "width": draw_values(in_block),
            "height": draw_values(in_block),
            "weight": draw_values(random.random(row_count) < 0.05),
            "reading": draw_values(is_outage),
            "colour": random.choice(["red", "blue", "N/A"], row_count, p=[0.5, 0.45, 0.05]),
            "unused": np.nan,
        }
    )
    return {"stores": stores, "orders": orders}


def export_rows(source, finding_id, **options):
    result = nullbayes.rows(source, finding_id, "out.csv", **options)
    return result.to_dict(), sorted(Path("out.csv").read_text().splitlines())


def write_marks(source, ids, **options):
    result = nullbayes.mark(source, ids, intended=True, config="marks.toml", **options)
    text = Path("marks.toml").read_text()
    Path("marks.toml").unlink()
    return result.to_dict(), text


def test_hit_and_miss_are_identical_for_every_kind_of_finding(tmp_path, scan, scanned_tables):
    source = build_database(
        save_tables(build_orders(seed=1), tmp_path, "duckdb"),
        """CREATE VIEW ratios AS SELECT order_id,
            CASE WHEN order_id % 7 > 0 THEN weight END AS load FROM orders""",
    )
    findings = [finding for report in scan(source).reports for finding in report.findings]
    assert {finding.kind for finding in findings} >= set(map(FindingKind, KINDS.split()))
    ids = [finding.id for finding in findings]
    hits = [write_marks(source, ids), *(export_rows(source, text) for text in ids)]
    assert not scanned_tables
    with disable_cache():
        assert hits == [write_marks(source, ids), *(export_rows(source, text) for text in ids)]
    assert scanned_tables


@pytest.mark.parametrize("kind", ["sqlite", "directory"])
def test_cause_in_a_parent_table_is_a_hit(tmp_path, scan, scanned_tables, kind):
    tables = build_orders(seed=2)
    tables["orders"] = tables["orders"][["order_id", "store_id", "total"]]
    if kind == "directory":
        (source := tmp_path / "data").mkdir()
        for name, frame in tables.items():
            frame.to_csv(source / f"{name}.csv", index=False)
    else:
        source = save_tables(tables, tmp_path, kind)
    finding = get_largest_finding(scan(source), "total")
    assert finding.conditions[0].column == "stores.till"
    hit = export_rows(source, finding.id)
    assert not scanned_tables
    with disable_cache():
        assert hit == export_rows(source, finding.id)


@pytest.mark.parametrize("kind", ["csv", "parquet", "sqlite"])
def test_hit_and_miss_are_identical_with_a_filter(tmp_path, scan, scanned_tables, kind):
    source, options = save_table(build_sales(), tmp_path, kind), {"where": "qty > 1"}
    finding_id = get_largest_finding(scan(source, **options), "postcode").id
    hits = export_rows(source, finding_id, **options), write_marks(source, finding_id, **options)
    assert not scanned_tables
    with disable_cache():
        assert hits[0] == export_rows(source, finding_id, **options)
        assert hits[1] == write_marks(source, finding_id, **options)


def test_absent_rows_are_marked_from_the_cache_and_exported_by_a_scan(scan, scanned_tables):
    days = pd.date_range("2025-01-01", periods=120)
    frame = pd.MultiIndex.from_product([list("abcdef"), days], names=["store", "day"]).to_frame()
    frame = frame.assign(sold=range(len(frame)))
    frame[~frame.sold.between(40, 49)].to_csv("in.csv", index=False)
    (finding,) = (f for f in scan("in.csv").findings if f.kind is FindingKind.ABSENT_ROWS)
    marks = write_marks("in.csv", finding.id)
    assert not scanned_tables
    assert export_rows("in.csv", finding.id)[0]["rows"] == 10
    with disable_cache():
        assert marks == write_marks("in.csv", finding.id)


@pytest.fixture
def sales(tmp_path, scan):
    """A scanned CSV file, with the ids of its findings on `postcode`, `phone` and `price`."""
    source = save_table(build_sales(), tmp_path, "csv")
    result = scan(source)
    return source, *(get_largest_finding(result, c).id for c in ("postcode", "phone", "price"))


def test_consecutive_marks_hit_until_the_configuration_is_edited(cli, sales, scanned_tables):
    source, *ids = sales
    for finding_id in ids[:2]:
        assert cli("mark", source, finding_id, "--intended").code == 0
    assert cli("rows", source, ids[2], "--output", "out.csv").code == 0
    assert not scanned_tables
    config = Path("nullbayes.toml")
    text = config.read_text()
    config.unlink()
    with disable_cache():
        for finding_id in ids[:2]:
            cli("mark", source, finding_id, "--intended")
    assert config.read_text() == text
    config.write_text(text.replace("intended", "mistake"))
    scanned_tables.clear()
    assert cli("mark", source, ids[2], "--intended").code == 0
    assert scanned_tables


def test_agent_cannot_overrule_a_convention_that_was_marked_after_the_scan(sales):
    source, finding_id, *_ = sales
    nullbayes.mark(source, finding_id, intended=True, everywhere=True)
    with pytest.raises(nullbayes.UsageError, match="A person's mark"):
        nullbayes.mark(source, finding_id, mistake=True, agent=True, reason="It looks wrong.")


def test_brief_pages_equal_those_of_a_scan(cli, sales, scanned_tables):
    source, finding_id, *_ = sales
    requests = [("--finding", finding_id), ("--offset", 1), ("--finding", "f000000")]

    def print_pages():
        return [cli("fixes", source, "--format", "brief", *request) for request in requests]

    hits = print_pages()
    assert not scanned_tables
    with disable_cache():
        assert hits == print_pages()
    scanned_tables.clear()
    assert '"value"' in cli("fixes", source, "--format=brief", "--value=qty", *requests[0]).out
    assert scanned_tables


def test_rewrite_that_keeps_size_and_modification_time_is_a_miss(sales):
    source, finding_id, *_ = sales
    status = Path(source).stat()
    Path(source).write_text(Path(source).read_text().replace("app", "api"))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(0.025)
    with pytest.raises(nullbayes.UsageError, match="has no finding"):
        nullbayes.mark(source, finding_id, intended=True)


def test_fingerprint_covers_new_files_journals_and_contracts(tmp_path):
    def compute_fingerprint(path):
        time.sleep(0.025)
        return fingerprint.compute_source_fingerprint(path, {"contract": "contract.yaml"})

    Path("contract.yaml").touch()
    Path("data").mkdir()
    with closing(sqlite3.connect("data/app.db", autocommit=True)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
        for path, change in (
            ("data/app.db", lambda: connection.execute("INSERT INTO t VALUES (1)")),
            ("data/app.db", lambda: Path("contract.yaml").write_text("version: 2")),
            ("data", Path("data/1.csv").touch),
            ("data/*.csv", Path("data/2.csv").touch),
        ):
            before = compute_fingerprint(path)
            assert before
            assert before == compute_fingerprint(path)
            change()
            assert before != compute_fingerprint(path)


def test_file_written_in_the_current_clock_tick_has_no_fingerprint(monkeypatch):
    Path("in.csv").touch()
    monkeypatch.setattr(time, "time_ns", lambda: Path("in.csv").stat().st_ctime_ns + 1000)
    assert fingerprint.compute_source_fingerprint("in.csv", {}) is None


@pytest.mark.parametrize(
    "condition", ["now() > DATE '2020-01-01'", "random() < 2", "current_date IS NOT NULL", "ok()"]
)
def test_volatile_view_is_a_miss_that_scans_one_table(tmp_path, scan, scanned_tables, condition):
    source = build_database(
        tmp_path / "in.duckdb",
        f"""CREATE MACRO ok() AS random() < 2; CREATE TABLE a AS SELECT 1 AS id;
        CREATE TABLE b AS SELECT 1 AS id, NULL::INT AS gap;
        CREATE VIEW v AS FROM a WHERE {condition}""",
    )
    nullbayes.mark(source, get_largest_finding(scan(source), "gap").id, intended=True)
    assert scanned_tables == ["b"]


@pytest.mark.parametrize("options", [{"missing": "web"}, {"follow_keys": False}])
def test_other_options_are_a_miss(sales, scanned_tables, options):
    export_rows(sales[0], sales[2], **options)
    assert scanned_tables


def test_changed_program_is_a_miss(sales, scanned_tables, monkeypatch):
    monkeypatch.setattr(scan_cache, "_describe_program", list)
    export_rows(*sales[:2])
    assert scanned_tables


def test_entry_is_private_and_holds_no_hidden_value(
    tmp_path, scan, scanned_tables, scan_cache_directory
):
    frame = build_sales()
    frame["email"] = frame.pop("channel") + "@example.com"
    source = save_table(frame, tmp_path, "csv")
    scan(source, show_values=True)
    assert not scan_cache_directory.exists()
    result = scan(source)
    assert any(finding.examples for finding in result.findings)
    (entry,) = scan_cache_directory.iterdir()
    assert (entry.stat().st_mode & 0o777, entry.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert "example.com" not in entry.read_text()
    tables = decode_object(entry.read_text()).summary.tables
    assert not any(finding.examples for finding in tables[0].findings)
    document, _ = export_rows(source, get_largest_finding(result, "postcode").id)
    assert document["rows"] == frame.postcode.isna().sum()
    assert scanned_tables


def test_unusable_cache_falls_back_to_a_scan(sales, scan, scan_cache_directory, monkeypatch):
    source, finding_id, *_ = sales
    expected = export_rows(source, finding_id)
    (entry,) = scan_cache_directory.iterdir()
    text = entry.read_text()
    assert """\\"channel\\" = 'app'""" in text
    wrong_sql = text.replace("""\\"channel\\" = 'app'""", "false")
    for content in (text[:200], "[]", '[["cli:run"]]', wrong_sql):
        entry.write_text(content)
        assert export_rows(source, finding_id) == expected
    monkeypatch.setenv(scan_cache.CACHE_VARIABLE, str(entry / "below-a-file"))
    scan(source)
    assert export_rows(source, finding_id) == expected


def test_oldest_entries_are_removed(scan, scanned_tables, scan_cache_directory, monkeypatch):
    monkeypatch.setattr(scan_cache, "MAX_ENTRY_COUNT", 2)
    ids = {}
    for name in ("a.csv", "b.csv", "c.csv"):
        Path(name).write_text("id,gap\n1,\n2,\n")
        ids[name] = scan(name).findings[0].id
    assert len(list(scan_cache_directory.iterdir())) == 2
    for name, finding_id in ids.items():
        export_rows(name, finding_id)
    assert scanned_tables == ["a"]


def test_codec_restores_types_and_shared_objects():
    values = (True, 1, 1.0, "1", date(2025, 1, 2), datetime(2025, 1, 2, tzinfo=UTC), float("inf"))
    condition = Condition("a", "in", values)
    details = FindingDetails({"a": {1: "one", "1": "text"}}, donors=(condition, condition))
    for original in (details, Mark(Verdict.INTENDED, ("\udcff",))):
        assert repr(decode_object(encode_object(original))) == repr(original)
    first, second = decode_object(encode_object(details)).donors
    assert first is second
    with pytest.raises(TypeError, match="bytes"):
        encode_object(Condition("a", "=", b"1"))
