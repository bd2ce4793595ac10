"""An audit passes, then fails in the same way, on every engine."""

from datetime import datetime, timedelta

import pyarrow as pa

from tests.engines import engines
from tests.engines.results import normalize_payload

DAYS, ROWS_PER_DAY = 20, 120


def run_audits(engine, cli, directory):
    """Audit before and after a day with missing readings, and return the second run's findings."""
    today = datetime.now().replace(hour=12, minute=0, second=0, microsecond=0)
    days = [today - timedelta(DAYS + 2 - day) for day in range(DAYS)]
    readings = [
        {"taken": day, "sensor": "abc"[i % 3], "level": None if i % 40 == 0 else i / 2}
        for day in days
        for i in range(ROWS_PER_DAY)
    ]
    broken = [
        {**row, "taken": row["taken"] + timedelta(1), "level": None if i % 3 else row["level"]}
        for i, row in enumerate(readings[-ROWS_PER_DAY:])
    ]
    engine.save("readings", pa.Table.from_pylist(readings))
    engine.save("arrivals", pa.Table.from_pylist(broken))
    config = ["--config", directory / "nullbayes.toml"]
    initialized = cli(
        "init", engine.source, "--table", "readings", "--time-column", "taken", *config
    )
    assert initialized.code == 0, initialized.err
    before = cli("audit", *config, "--format", "json")
    engine.run(engine.quote_identifiers("INSERT INTO readings SELECT * FROM arrivals"))
    after = cli("audit", *config, "--format", "json", "--junit", directory / "junit.xml")
    assert (before.code, after.code) == (0, 1), before.err + after.err
    assert "s3cr" not in initialized.out + initialized.err + after.out + after.err
    return after.json["findings"]


def test_audit_findings_match_duckdb(
    engine, cli, reference_payloads, tmp_path_factory, monkeypatch
):
    if hasattr(engine, "password_variable"):
        monkeypatch.setenv(engine.password_variable, engines.PASSWORD)
    engine_directory, reference_directory = (
        tmp_path_factory.mktemp("engine"),
        tmp_path_factory.mktemp("reference"),
    )
    findings = run_audits(engine, cli, engine_directory)
    assert ["level"] in [finding["columns"] for finding in findings]
    cache_key = "audit", datetime.now().date()
    if cache_key not in reference_payloads:
        reference = engines.DuckDB(reference_directory)
        reference_payloads[cache_key] = run_audits(reference, cli, reference_directory)
    expected = reference_payloads[cache_key]
    assert normalize_payload(findings, "first_seen") == normalize_payload(expected, "first_seen")
    assert not any(
        b"s3cr" in path.read_bytes() for path in engine_directory.rglob("*") if path.is_file()
    )
