import pytest

from nullbayes import UsageError
from nullbayes.config.schema import TableConfig
from nullbayes.core.findings import Verdict
from nullbayes.rules.id_migration import describe_unused_ids, map_id_verdicts
from nullbayes.rules.origins import is_intended_origin
from nullbayes.rules.table_rules import TableRules

COLUMNS = ["amount", "amount_net", "status"]


def build_settings(**keys):
    return TableConfig.model_validate(keys).to_settings()


def reject_condition(text):
    raise UsageError(f"Invalid condition {text}")


def test_max_missing_overrules_a_never_missing_pattern_in_any_case():
    settings = build_settings(never_missing="amount*", columns={"AMOUNT": {"max_missing": "5%"}})
    rules = TableRules(settings, COLUMNS, reject_condition)
    assert [requirement.column for requirement in rules.requirements] == ["amount_net"]


def test_invalid_mark_raises_unless_it_is_skipped():
    settings = build_settings(marks=[{"verdict": "intended", "columns": "amount", "where": "?"}])
    with pytest.raises(UsageError, match="Invalid condition"):
        TableRules(settings, COLUMNS, reject_condition)
    rules = TableRules(settings, COLUMNS, reject_condition, skip_invalid_marks=True)
    assert rules.build_rate_scope("amount").marked_segments == ()


def test_broken_overrules_expected_for_an_origin():
    settings = build_settings(expected="amount*", broken="amount_net")
    assert [is_intended_origin(settings, name, None) for name in COLUMNS] == [True, False, False]


def test_listed_ids_match_in_any_case_and_are_reported_when_unused():
    settings = build_settings(expected=["F00AB12", "amount"], broken="f123456")
    assert map_id_verdicts(settings) == {"f00ab12": Verdict.INTENDED, "f123456": Verdict.MISTAKE}
    (note,) = describe_unused_ids(settings, {"f00ab12"}, {"f123456": "f654321"}, "my data.csv")
    assert note.endswith("nullbayes mark 'my data.csv' f654321 --mistake")
