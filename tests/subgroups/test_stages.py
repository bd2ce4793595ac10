"""Unit tests of the pure stages of subgroup discovery, mostly against brute force."""

from datetime import date

import numpy as np
import pytest
from scipy import stats

from nullbayes.core.conditions import Condition
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.subgroups.attributes import AttributeRole, build_attributes
from nullbayes.subgroups.beam_search import BeamSearch
from nullbayes.subgroups.cause import convert_to_cause
from nullbayes.subgroups.contingency import ContingencyTable
from nullbayes.subgroups.covering import SequentialCovering
from nullbayes.subgroups.encoded_column import encode_column
from nullbayes.subgroups.placeholders import find_placeholder_candidates
from nullbayes.subgroups.predicates import SampleTotals
from nullbayes.subgroups.sample import MissingTarget, RowSample
from nullbayes.subgroups.subgroup import SearchTarget, compute_log_likelihood_gain
from nullbayes.subgroups.thresholds import choose_threshold
from nullbayes.subgroups.time_series import find_outage_runs

ROW_COUNT = 2000
KINDS = {"O": ColumnKind.TEXT, "i": ColumnKind.INTEGER, "f": ColumnKind.FLOAT}


def encode(values, name="x", null_mask=False):
    array = np.asarray(values)
    array = array.astype(object) if array.dtype.kind == "U" else array
    return encode_column(
        Column(name, "", KINDS[array.dtype.kind]), np.ma.array(array, mask=null_mask)
    )


def build_sample(missing, **columns):
    """Return a complete sample with the single target "y", and its attributes."""
    encoded = {name: encode(values, name) for name, values in columns.items()}
    masks, draws = missing[None], np.linspace(0, 0.99, len(missing))
    sample = RowSample(
        (MissingTarget("y"),), masks, np.zeros_like(masks), encoded, {}, draws, 1, np.ones(1)
    )
    table = Table("t", tuple(data.column for data in encoded.values()))
    return sample, build_attributes(sample, table, [])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("op", "value", "expected"),
    [
        ("=", 2, [1]),
        (">=", 2, [1, 2]),
        ("<", 2, [0]),
        ("in", (1, 3), [0, 2]),
        ("not in", (1, 3), [1]),
        ("is null", None, [3]),
    ],
)
def test_evaluate_follows_sql_null_semantics(op, value, expected):
    data = encode([1, 2, 3, 2], null_mask=[False, False, False, True])
    assert np.flatnonzero(data.evaluate(Condition("x", op, value))).tolist() == expected


def test_encode_column_pools_rare_texts_and_parses_iso_dates():
    data = encode(["common"] * 5 + [f"rare{n}" for n in range(5)])
    assert (data.values.tolist(), data.counts.tolist()) == (["common", None], [5, 5])
    assert (data.nameable_count, data.distinct_count) == (1, 6)
    assert encode(["2024-03-01", "2024-02-29"]).decode(0) == date(2024, 2, 29)


def test_build_attributes_infers_roles(rng):
    _, attributes = build_sample(
        np.zeros(ROW_COUNT, bool),
        color=rng.choice(["red", "blue"], ROW_COUNT),
        constant=np.ones(ROW_COUNT, int),
        line=np.arange(ROW_COUNT) + 5000,
        month=202400 + rng.integers(1, 13, ROW_COUNT),
        age=rng.integers(18, 70, ROW_COUNT),
        price=rng.random(ROW_COUNT),
        shop_id=rng.integers(30, size=ROW_COUNT),
    )
    assert {attribute.name: attribute.role for attribute in attributes} == {
        "color": AttributeRole.CATEGORY,
        "line": AttributeRole.SERIAL,
        "month": AttributeRole.TIME,
        "age": AttributeRole.STEP,
        "price": AttributeRole.MEASURE,
        "shop_id": AttributeRole.ID,
    }


@pytest.mark.parametrize(("case_count", "row_count"), [(30, 40), (10, 20), (49, 120)])
def test_gain_is_half_the_g_statistic(case_count, row_count):
    table = [[case_count, row_count - case_count], [50 - case_count, 450 - row_count + case_count]]
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")[0] / 2
    assert compute_log_likelihood_gain(case_count, row_count, 50, 500) == pytest.approx(expected)
    gains = SampleTotals(50, 500).compute_gain(np.array([case_count, 0]), np.array([row_count, 9]))
    assert gains.tolist() == pytest.approx([expected, 0])


@pytest.mark.parametrize(
    ("counts", "is_exact", "has_large_effect"),
    [
        ((100, 0, 0, 900), True, True),
        ((100, 3, 3, 900), True, True),
        ((100, 0, 20, 900), False, True),
        ((30, 70, 180, 720), False, False),
    ],
)
def test_contingency_table_classifies_exactness_and_effect(counts, is_exact, has_large_effect):
    table = ContingencyTable(*counts)
    assert (table.is_exact, table.has_large_effect) == (is_exact, has_large_effect)


@pytest.mark.parametrize(("is_roundable", "expected"), [(True, 100), (False, 103.2)])
def test_threshold_is_round_only_if_allowed(is_roundable, expected):
    values, log_ratios = np.array([12.5, 97.3, 103.2, 180.9]), np.array([-20.0, -20, 20, 20])
    column = Column("x", "", ColumnKind.FLOAT)
    threshold = choose_threshold(column, values, log_ratios, True, is_roundable)
    assert (threshold.condition, threshold.index) == (Condition("x", ">=", expected), 2)


def test_beam_search_recovers_a_conjunction_and_rejects_noise(rng):
    shop, age = rng.choice([*"abcd"], ROW_COUNT), rng.integers(18, 70, ROW_COUNT)
    missing, noise = (shop == "b") & (age >= 50), rng.random(ROW_COUNT) < 0.1
    sample, attributes = build_sample(missing, shop=shop, age=age, other=rng.random(ROW_COUNT))
    search = BeamSearch(attributes, sample.is_uniform, min_score=5)
    subgroup = search.find_best(SearchTarget(np.flatnonzero(missing), np.flatnonzero(~missing)))
    conditions = convert_to_cause(subgroup)[1].conditions
    assert conditions == (Condition("shop", "=", "b"), Condition("age", ">=", 50))
    assert search.find_best(SearchTarget(np.flatnonzero(noise), np.flatnonzero(~noise))) is None


def test_covering_finds_a_second_cause_in_the_remaining_rows(rng):
    shop, channel = rng.choice([*"abcd"], ROW_COUNT), rng.choice([*"stuvwxyz"], ROW_COUNT)
    sample, attributes = build_sample((shop == "a") | (channel == "z"), shop=shop, channel=channel)
    covering = SequentialCovering(sample, attributes, [], None)
    assert [cause.conditions for cause in covering.find_causes()] == [
        (Condition("shop", "=", "a"),),
        (Condition("channel", "=", "z"),),
    ]
    assert covering.count_unexplained_cells() == {MissingTarget("y"): 0}


def test_outage_runs_exclude_short_and_leading_runs():
    entities, missing = np.repeat([0, 1], 200), np.zeros(400, int)
    missing[50:70] = missing[120] = missing[200:230] = 1
    runs = find_outage_runs(entities, np.ones(400, int), missing)
    assert (runs.first_indices.tolist(), runs.last_indices.tolist()) == ([50], [69])
    assert (runs.row_counts.tolist(), runs.leading_row_count) == ([20], 30)


def test_sentinel_is_a_placeholder_unless_it_matches_a_parent():
    values = np.r_[np.arange(200) % 40, [-999] * 10]
    (candidate,) = find_placeholder_candidates(encode(values))
    assert (candidate.values, candidate.is_likely) == (("-999",), True)
    assert find_placeholder_candidates(encode(values), values == -999) == []
