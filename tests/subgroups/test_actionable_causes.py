"""Causes are ones that a person can act on, and ordinary values are no placeholders."""

import hashlib

import numpy as np
import pandas as pd
import pytest

from tests.scanning.frames import ROW_COUNT, build_readings, draw_mask, scan_findings

RNG = np.random.default_rng(0)
INDEX = np.arange(ROW_COUNT)


def test_date_is_preferred_to_a_running_total():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(INDEX % 600, "D")
    totals = pd.Series(RNG.integers(1, 90, ROW_COUNT)).groupby(INDEX // 600).cumsum()
    frame = pd.DataFrame({"site": (INDEX // 600).astype(str), "day": days, "total": totals})
    findings = scan_findings(frame.assign(x=build_readings(totals < 5000)))
    assert {c.column for finding in findings for c in finding.conditions} - {"site"} == {"day"}


def test_no_cause_lists_uuids():
    keys = np.array([hashlib.md5(str(n).encode()).hexdigest() for n in range(60)])[INDEX % 60]
    findings = scan_findings(pd.DataFrame({"device": keys, "x": build_readings(INDEX % 60 < 8)}))
    assert max(len(c.values) for finding in findings for c in finding.conditions) == 1


@pytest.mark.parametrize(
    "values",
    [
        [4.99, 9.99, 14.99, 19.99, 99.99],
        [1, 2, 3, 4, 999],
        [*range(5, 400), *[-50] * 30],
        ["EMEA", "APAC", "LATAM", "NA"],
        ["Fe", "Cl", "Mg", "Na"],
        ["on loan", "on shelf", "reserved", "missing"],
        ["Available", "Sold Out", "Not Available"],
        [*[0] * 900, *np.geomspace(100, 41_000, 90).round(), *[99_999] * 6],
    ],
    ids=lambda values: str(values[-1]),
)
def test_ordinary_value_is_at_most_a_doubtful_placeholder(values):
    frame = pd.DataFrame({"n": INDEX, "x": np.random.default_rng(0).choice(values, ROW_COUNT)})
    assert {finding.verdict for finding in scan_findings(frame)} <= {"possible"}


def test_none_among_tokens_is_a_placeholder():
    tokens = pd.Series(RNG.integers(2**47, 2**48, ROW_COUNT)).map("{:x}".format)
    (finding,) = scan_findings(pd.DataFrame({"x": tokens.mask(draw_mask(0.07), "None")}))
    assert (list(finding.placeholders), finding.verdict != "possible") == (["None"], True)
