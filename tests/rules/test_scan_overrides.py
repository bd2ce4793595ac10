"""Rules and marks override the verdicts of a scan, and cover only what they name."""

import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.scanning.ids import compute_finding_id
from tests.scanning.frames import ROW_COUNT, build_readings, draw_mask

COUNTRY = pd.Series(
    np.random.default_rng(0).choice([a + b for a in "CDFU" for b in "AERS"], ROW_COUNT)
)


@pytest.fixture
def run_scan(tmp_path):
    def scan_with_config(is_missing, config):
        (path := tmp_path / "nullbayes.toml").write_text(config)
        frame = pd.DataFrame({"country": COUNTRY, "vat no": build_readings(is_missing)})
        return nullbayes.fixes(frame, config=path).report()

    return scan_with_config


def count_cells(report, verdict):
    return sum(f.cells for f in report.findings if f.verdict == verdict)


def test_required_unless_exempts_its_rows_and_requires_the_others(run_scan):
    is_exempt, is_random = COUNTRY == "US", draw_mask(0.3, 1)
    is_missing = (is_exempt & draw_mask(0.6)) | is_random
    report = run_scan(
        is_missing,
        "[[tables.data.rules]]\ncolumns = 'vat no'\nrequired_unless = \"country = 'US'\"",
    )
    assert count_cells(report, "intended") == (is_missing & is_exempt).sum()
    assert count_cells(report, "mistake") == (is_missing & ~is_exempt).sum()


def test_required_when_and_never_missing_make_optional_values_mistakes(run_scan):
    is_missing = draw_mask(0.8)
    assert count_cells(run_scan(is_missing, ""), "mistake") == 0
    when = "[[tables.data.rules]]\ncolumns = 'vat no'\nrequired_when = \"country = 'DE'\""
    assert (
        count_cells(run_scan(is_missing, when), "mistake") == (is_missing & (COUNTRY == "DE")).sum()
    )
    assert (
        count_cells(run_scan(is_missing, "[tables.data]\nnever_missing = 'vat no'"), "mistake")
        == is_missing.sum()
    )


def test_mark_does_not_cover_other_segments(run_scan):
    mark = """[[tables.data.marks]]\nverdict = 'intended'\ncolumns = 'vat no'\nwhere = "country in ('CA', 'US')"\nreason = 'No VAT there'"""
    report = run_scan(COUNTRY.isin(["CA", "US", "DE"]), mark)
    (rule,), (fix,) = report.rules, report.fixes
    assert (rule.rows, rule.reasons) == (COUNTRY.isin(["CA", "US"]).sum(), ("No VAT there",))
    assert (fix.rows, fix.marked) == ((COUNTRY == "DE").sum(), False)


def test_listed_id_covers_only_its_values_and_is_reported_when_stale(run_scan):
    (first,) = run_scan(COUNTRY.isin(["CA", "US"]), "").findings
    config = f"[tables.data]\nexpected = '{first.id}'"
    assert run_scan(COUNTRY.isin(["CA", "US"]), config).rules[0].marked
    later = run_scan(COUNTRY.isin(["CA", "US", "DE"]), config)
    assert not any(finding.marked for finding in later.findings)
    assert f"The mark {first.id} matches no finding" in later.profile.table.notes[0]
    old = run_scan(
        COUNTRY.isin(["CA", "US"]),
        f"[tables.data]\nexpected = '{compute_finding_id(first, include_lists=False)}'",
    )
    assert old.profile.table.notes[0].endswith(f"{first.id} --intended")


def test_expected_accepts_wildcards(run_scan):
    assert (
        count_cells(run_scan(draw_mask(0.01), "[tables.data]\nexpected = 'VAT *'"), "intended")
        == draw_mask(0.01).sum()
    )
