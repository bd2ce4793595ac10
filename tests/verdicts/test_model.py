"""The model's arithmetic, and the precedence of overrides."""

import math
from string import Formatter

import pytest

from nullbayes.core.findings import Override, Verdict
from nullbayes.verdicts.catalog import INTENDED_FEATURES, MISTAKE_FEATURES, build_feature
from nullbayes.verdicts.classification import classify_finding
from nullbayes.verdicts.model import VerdictModel, load_model
from nullbayes.verdicts.words import find_word_classes, has_shared_subject, is_negation

STOPS = build_feature("stops", 1, {"column": "x", "was": "was", "first": "May"})


def test_probability_is_the_logistic_function_of_the_weighted_sum():
    model = VerdictModel(-1, {"stops": 3, "slot": -2})
    verdict, probability = model.predict({"stops": 1, "slot": 0.25})
    assert (verdict, probability) == ("mistake", round(1 / (1 + math.exp(-1.5)), 3))


@pytest.mark.parametrize("weight", [-9, 9])
def test_names_change_the_odds_by_at_most_a_factor_of_two(weight):
    model = VerdictModel(0, {"name_key": weight, "name_amount": weight})
    verdict, probability = model.predict({"name_key": 1, "name_amount": 1})
    assert (verdict, probability) == ("unexplained", 0.667 if weight > 0 else 0.333)


def test_remainder_needs_more_evidence():
    model = VerdictModel(1, {})
    assert [model.predict(features)[0] for features in ({}, {"remainder": 1})] == [
        "mistake",
        "unexplained",
    ]


def test_each_shipped_weight_has_the_sign_of_its_reason():
    weights = load_model().weights
    assert weights.keys() == MISTAKE_FEATURES.keys() | INTENDED_FEATURES.keys()
    assert min(map(weights.get, MISTAKE_FEATURES)) >= 0 >= max(map(weights.get, INTENDED_FEATURES))


def test_each_reason_is_a_sentence_with_named_arguments():
    for template in (MISTAKE_FEATURES | INTENDED_FEATURES).values():
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
        assert template.endswith(".") and all(map(str.isidentifier, fields))


def test_override_precedes_inheritance_which_precedes_the_model():
    modelled = classify_finding([STOPS])
    assert (modelled.verdict, modelled.reasons) == ("mistake", ("x was filled until May.",))
    upstream = classify_finding([], Override(Verdict.INTENDED, "By design."))
    inherited = classify_finding([STOPS], inherited=upstream)
    assert (inherited.verdict, inherited.reasons, inherited.is_marked) == (
        "intended",
        ("By design.",),
        True,
    )
    overridden = classify_finding([STOPS], Override(Verdict.MISTAKE, "A bug."), upstream)
    assert (overridden.verdict, overridden.defect_probability) == ("mistake", 1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("duration_seconds", {"measurement"}), ("Observações", {"optional"}), ("shippedAt", {"event"}), ("friendship", set())],
)  # fmt: skip
def test_names_are_matched_as_whole_words(name, expected):
    assert find_word_classes(name) == expected


def test_negations_and_shared_subjects():
    assert [is_negation(value) for value in (0, False, "No violations", "Norway", 1)] == [
        True
    ] * 3 + [False] * 2
    assert has_shared_subject("DiabetesAge", "diabetes") and not has_shared_subject(
        "end_date", "due_date"
    )
