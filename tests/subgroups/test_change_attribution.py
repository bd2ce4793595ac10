from datetime import date, timedelta

import numpy as np
import pytest

from nullbayes.core.conditions import Condition
from nullbayes.subgroups.change_attribution import GroupCounts, find_rise_segments
from nullbayes.subgroups.change_model import Attribute

ROW_COUNT = 20_000
DAYS = [date(2026, 3, 1) + timedelta(days=offset) for offset in range(40)]
VALUES = {
    "way": ["bus", "tram", "rail", "ferry"],
    "channel": ["web", "app", "shop"],
    "region": ["north", "south", "east", "west", None],
    "is_member": [False, True],
    "store": list(range(300)),
    "day": DAYS,
}


def generate_rows(rng, row_count=ROW_COUNT):
    return {
        name: rng.choice(np.array(values, dtype=object), row_count)
        for name, values in VALUES.items()
    }


def search_rows(before, is_missing_before, after, is_missing_after):
    """Search with one group per row."""
    attributes = []
    for name in before:
        column = np.concatenate([before[name], after[name]])
        values = sorted(set(column), key=lambda value: (value is None, value))
        codes = {value: code for code, value in enumerate(values)}
        attributes.append(Attribute(name, [codes[v] for v in column], values, name == "day"))
    is_after = np.arange(len(column)) >= len(is_missing_before)
    is_missing = np.concatenate([is_missing_before, is_missing_after])
    versions = [GroupCounts(mask, mask & is_missing) for mask in (~is_after, is_after)]
    return find_rise_segments(attributes, *versions)


def search_samples(rate_before, rate_after, seed=0, after_row_count=ROW_COUNT):
    """Search two independent samples whose missing rates are functions of the rows."""
    rng = np.random.default_rng(seed)
    before, after = generate_rows(rng), generate_rows(rng, after_row_count)
    return search_rows(
        before,
        rng.random(ROW_COUNT) < rate_before(before),
        after,
        rng.random(after_row_count) < rate_after(after),
    )


def get_conjunctions(segments):
    return {segment.conditions for segment in segments}


def equals(column, value):
    return Condition(column, "=", value)


def test_lost_values_are_named_with_exact_counts():
    rows = generate_rows(np.random.default_rng(0), 1400)
    is_tram = rows["way"] == "tram"
    (segment,) = search_rows(rows, np.zeros(1400, bool), rows, is_tram)
    assert segment.conditions == (equals("way", "tram"),)
    assert (segment.row_count_before, segment.missing_count_before) == (is_tram.sum(), 0)
    assert (segment.row_count_after, segment.missing_count_after) == (is_tram.sum(),) * 2
    assert segment.rise_share == pytest.approx(1, abs=0.01)
    assert segment.score > np.log(100)


FAULTS = {
    "two conditions": (
        lambda r: (r["channel"] == "app") & (r["region"] == "east"),
        {(equals("channel", "app"), equals("region", "east"))},
    ),
    "three conditions": (
        lambda r: (r["way"] == "bus") & (r["channel"] == "app") & r["is_member"].astype(bool),
        {(equals("way", "bus"), equals("channel", "app"), equals("is_member", True))},
    ),
    "null": (lambda r: np.equal(r["region"], None), {(Condition("region", "is null"),)}),
    "list": (
        lambda r: np.isin(r["store"], [4, 90, 211]),
        {(Condition("store", "in", (4, 90, 211)),)},
    ),
    "most of the table": (
        lambda r: r["way"] != "rail",
        {(Condition("way", "in", ("bus", "ferry", "tram")),)},
    ),
    "lower bound": (lambda r: r["day"] >= DAYS[31], {(Condition("day", ">=", DAYS[31]),)}),
    "upper bound": (lambda r: r["day"] <= DAYS[5], {(Condition("day", "<=", DAYS[5]),)}),
    "two bounds and a value": (
        lambda r: (r["way"] == "rail") & (r["day"] >= DAYS[10]) & (r["day"] <= DAYS[17]),
        {
            (
                equals("way", "rail"),
                Condition("day", ">=", DAYS[10]),
                Condition("day", "<=", DAYS[17]),
            )
        },
    ),
    "two segments on the same attributes": (
        lambda r: (
            (r["channel"] == "app") & (r["region"] == "east")
            | (r["channel"] == "web") & (r["region"] == "west")
        ),
        {
            (equals("channel", "app"), equals("region", "east")),
            (equals("channel", "web"), equals("region", "west")),
        },
    ),
    "list and a value": (
        lambda r: np.isin(r["way"], ["bus", "tram"]) & (r["channel"] == "app"),
        {(Condition("way", "in", ("bus", "tram")), equals("channel", "app"))},
    ),
    "two overlapping segments": (
        lambda r: (r["way"] == "tram") | (r["region"] == "north"),
        {(equals("way", "tram"),), (equals("region", "north"),)},
    ),
}


@pytest.mark.parametrize(("baseline_rate", "faulty_rate"), [(0, 1), (0.03, 0.6), (0.3, 1)])
@pytest.mark.parametrize("fault", FAULTS)
def test_injected_fault_is_named(fault, baseline_rate, faulty_rate):
    is_affected, expected = FAULTS[fault]
    segments = search_samples(
        lambda rows: baseline_rate,
        lambda rows: np.where(is_affected(rows), faulty_rate, baseline_rate),
    )
    assert get_conjunctions(segments) == expected


def get_uneven_rates(rows):
    return np.select([rows["way"] == "ferry", rows["channel"] == "shop"], [0.3, 0.1], 0.01)


@pytest.mark.parametrize("after_row_count", [2000, 40_000])
@pytest.mark.parametrize(
    "change_rates",
    [
        lambda rates: rates,
        lambda rates: rates / 2,
        lambda rates: rates * 2.5,
        lambda rates: rates + 0.2 * (1 - rates),
        np.ones_like,
    ],
    ids=["unchanged", "halved", "multiplied", "random loss", "total loss"],
)
def test_uniform_change_names_no_segment(change_rates, after_row_count):
    def get_changed_rates(rows):
        return change_rates(get_uneven_rates(rows))

    assert search_samples(get_uneven_rates, get_changed_rates, 1, after_row_count) == []


def test_segment_that_was_always_missing_is_not_named():
    segments = search_samples(
        lambda rows: rows["way"] == "ferry",
        lambda rows: np.where(rows["way"] == "ferry", 1, 0.2 * (rows["region"] == "east")),
    )
    assert get_conjunctions(segments) == {(equals("region", "east"),)}


def test_segment_is_named_on_top_of_a_uniform_rise():
    segments = search_samples(
        lambda rows: 0.02, lambda rows: np.where(rows["region"] == "east", 0.4, 0.08)
    )
    assert get_conjunctions(segments) == {(equals("region", "east"),)}


def test_uniform_rise_in_disjoint_periods_names_no_segment():
    rng = np.random.default_rng(0)
    before, after = generate_rows(rng), generate_rows(rng)
    after["day"] = after["day"] + timedelta(days=len(DAYS))
    is_missing_after = (after["way"] == "ferry") | (rng.random(ROW_COUNT) < 0.05)
    assert search_rows(before, before["way"] == "ferry", after, is_missing_after) == []


def search_groups(groups):
    """Search one attribute, given (rows before, missing before, rows after, missing after)."""
    counts = np.array(list(groups.values())).T
    attribute = Attribute("way", np.arange(len(groups)), list(groups))
    return find_rise_segments([attribute], GroupCounts(*counts[:2]), GroupCounts(*counts[2:]))


def test_new_value_is_named():
    (segment,) = search_groups({"bus": (5000, 100, 5000, 95), "tram": (0, 0, 335, 335)})
    assert segment.conditions == (equals("way", "tram"),)
    assert (segment.row_count_before, segment.missing_count_after) == (0, 335)


def test_new_value_at_the_usual_rate_is_not_named():
    assert search_groups({"bus": (5000, 500, 5000, 505), "tram": (0, 0, 3000, 310)}) == []


def test_always_missing_segment_that_grew_is_named():
    segments = search_groups({"bus": (9000, 90, 7000, 70), "tram": (1000, 1000, 3000, 3000)})
    assert get_conjunctions(segments) == {(equals("way", "tram"),)}


def test_small_value_that_lost_everything_joins_the_list():
    segments = search_groups(
        {"bus": (9000, 9, 9000, 9), "rail": (30, 0, 30, 30), "tram": (2000, 2, 2000, 2000)}
    )
    assert get_conjunctions(segments) == {(Condition("way", "in", ("rail", "tram")),)}


def test_few_missing_values_are_not_evidence():
    assert search_groups({"bus": (50, 0, 50, 0), "tram": (50, 0, 50, 2)}) == []


def sample_overdispersed_groups(seed):
    rng = np.random.default_rng(seed)
    before, after = rng.binomial(100_000, 0.02 * rng.lognormal(0, 0.3, (2, 30)))
    return {index: (100_000, before[index], 100_000, after[index]) for index in range(30)}


def test_overdispersed_noise_is_rarely_named():
    assert sum(bool(search_groups(sample_overdispersed_groups(seed))) for seed in range(100)) <= 5


@pytest.mark.parametrize("seed", range(5))
def test_fault_is_named_in_overdispersed_counts(seed):
    groups = sample_overdispersed_groups(seed) | {7: (100_000, 2000, 100_000, 40_000)}
    assert get_conjunctions(search_groups(groups)) == {(equals("way", 7),)}


def test_segment_is_not_narrowed_to_its_worst_part():
    segments = search_samples(
        lambda rows: 0.02,
        lambda rows: np.where(
            rows["way"] == "tram", np.where(rows["channel"] == "app", 0.7, 0.12), 0.02
        ),
    )
    assert get_conjunctions(segments) == {(equals("way", "tram"),)}


@pytest.mark.parametrize("counts", [(0, 0, 100, 50), (100, 5, 0, 0), (0, 0, 0, 0)])
def test_empty_version_names_no_segment(counts):
    assert search_groups({"bus": counts, "tram": counts}) == []


@pytest.mark.parametrize(
    ("codes", "after", "message"),
    [
        ([0, 1], GroupCounts([9], [5]), "after.row_counts and after.missing_counts must have"),
        ([0, 1], GroupCounts([9, 9], [10, 0]), "after.missing_counts must be between"),
        ([0, 2], GroupCounts([9, 9], [5, 0]), "codes of attribute 'way'"),
        ([0], GroupCounts([9, 9], [5, 0]), "codes of attribute 'way'"),
    ],
)
def test_invalid_input_is_rejected(codes, after, message):
    attributes = [Attribute("way", codes, ["bus", "tram"])]
    with pytest.raises(ValueError, match=message):
        find_rise_segments(attributes, GroupCounts([9, 9], [0, 0]), after)


@pytest.mark.filterwarnings("error")
def test_reported_counts_match_the_conditions_on_random_tables():
    operators = {"=": np.equal, "in": np.isin, ">=": np.greater_equal, "<=": np.less_equal}
    segment_count = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        group_count = rng.integers(1, 40)
        attributes = [
            Attribute(str(index), rng.integers(size, size=group_count), range(size), index == 1)
            for index, size in enumerate(rng.choice([1, 2, 4, 20], rng.integers(1, 5)))
        ]
        rows = rng.choice([0, 1, 50, 10**6], (2, group_count))
        rates = rng.choice([0, 0.01, 0.5, 1], (2, group_count), p=[0.6, 0.2, 0.1, 0.1])
        missing = rng.binomial(rows, rates)
        for segment in find_rise_segments(
            attributes, *map(GroupCounts, rows, missing, strict=True)
        ):
            is_match = np.ones(group_count, bool)
            for condition in segment.conditions:
                if condition.op != "is not null":
                    codes = attributes[int(condition.column)].codes
                    is_match &= operators[condition.op](codes, condition.value)
            assert [segment.row_count_before, segment.row_count_after] == list(rows @ is_match)
            assert [segment.missing_count_before, segment.missing_count_after] == list(
                missing @ is_match
            )
            segment_count += 1
    assert segment_count >= 20
