"""A category in which values are missing more often is named, with exact counts."""

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.scanning.frames import build_readings


def build_table(rate_inside, seed=0, row_count=6000):
    rng = np.random.default_rng(seed)
    plan, region = rng.choice(["free", "paid"], row_count), rng.choice(list("abcdefgh"), row_count)
    is_missing = rng.random(row_count) < np.where(plan == "free", rate_inside, 0.07)
    return pd.DataFrame({"plan": plan, "region": region, "x": build_readings(is_missing)})


@pytest.mark.parametrize("row_count", [6000, 400_000])  # the larger table is sampled
def test_category_with_a_higher_rate_is_a_lead(row_count):
    frame = build_table(0.33, row_count=row_count)
    (finding,) = nullbayes.fixes(frame).to_dict()["tables"][0]["fixes"]
    counts = frame.x.isna().groupby(frame.plan).agg(missing="sum", rows="size").to_dict("index")
    condition = {"column": "plan", "op": "=", "value": "free"}
    assert finding["lead"] == {
        "condition": condition,
        "inside": counts["free"],
        "outside": counts["paid"],
    }
    assert "of the rows where plan = 'free', against" in finding["message"]


@pytest.mark.parametrize("seed", range(10))
def test_random_nulls_have_no_lead(seed):
    (finding,) = nullbayes.fixes(build_table(0.07, seed)).findings
    assert finding.details.lead is None
