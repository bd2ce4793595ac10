"""Every engine finds the same causes, and each finding's SQL selects its rows on that engine."""

import pyarrow as pa
import pytest

import nullbayes
from nullbayes.core.conditions import Condition
from nullbayes.subgroups import sampler
from tests.engines.results import normalize_payload


@pytest.fixture(scope="session")
def expected(reference):
    return nullbayes.scan(reference.source, table="sales", all=True).to_dict()


@pytest.fixture(scope="session")
def scan_payload(shop_engine):
    return nullbayes.scan(shop_engine.source, table="sales", all=True).to_dict()


def list_findings(payload):
    (table,) = payload["tables"]
    return table["fixes"] + table["rules"]


def test_scan_finds_planted_causes(scan_payload):
    causes = {
        (*finding["columns"], *{c["column"] for c in finding["conditions"]})
        for finding in list_findings(scan_payload)
    }
    assert causes >= {
        ("weight", "channel"),
        ("height", "gift"),
        ("coupon", "channel"),
        ("tax", "price"),
        ("fee", "placed"),
        ("points", "customers.tier"),
        ("city", "zip"),
        ("unused",),
    }


def test_scan_findings_match_duckdb(scan_payload, expected):
    assert normalize_payload(scan_payload) == normalize_payload(expected)


def test_finding_where_clause_selects_its_rows(shop_engine, scan_payload):
    table = shop_engine.quote("sales")
    for finding in list_findings(scan_payload):
        counts = shop_engine.run(f"SELECT count(*) FROM {table} WHERE {finding['where']}")
        assert counts == [(finding["rows"],)], finding


def test_filtered_fixes_match_duckdb(shop_engine, run_on_both):
    where = shop_engine.quote_identifiers("items > 1")
    actual, expected = run_on_both("fixes", "--table", "sales", "--where", where, "--missing=-999")
    assert actual == expected


def test_explain_matches_duckdb(run_on_both):
    given = ["--given", "channel=Web", "--given", "tax=null"]
    actual, expected = run_on_both("explain", "--table", "sales", "--column", "weight", *given)
    assert actual == expected and actual["observed"]["missing"] == actual["observed"]["rows"] > 0


@pytest.mark.parametrize("blank_every", [3, 1000])
def test_sampled_scan_finds_segment_and_rare_or_common_placeholders(
    engine, monkeypatch, blank_every
):
    monkeypatch.setattr(sampler, "_ROW_COUNT_BOUNDS", (300, 300))
    numbers = range(3000)
    columns = {
        "shop": [f"s{n * 7 % 11}" for n in numbers],
        "note": ["" if n % blank_every == 1 else "N/A" if n == 2222 else f"n{n}" for n in numbers],
        "size": [None if n % 11 == 3 and n % 5 else n % 13 for n in numbers],
    }
    name = engine.save(f"sampled_{blank_every}", pa.table(columns))
    fixes = nullbayes.fixes(engine.source, table=name, follow_keys=False).report().findings
    by_column = {fix.columns: fix for fix in fixes}
    assert by_column["size",].conditions == (Condition("shop", "=", "s10"),)
    assert by_column["size",].rows == columns["size"].count(None)
    assert by_column["note",].placeholders == {"": columns["note"].count(""), "N/A": 1}
