"""Scan, audit and diff must each agree with a row-by-row evaluation of random configurations."""

import operator
import random
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pytest
import tomlkit

import nullbayes

ROW_COUNT = 120
COLUMN_VALUES = {"status": ["draft", "paid", "sent", None], "size": [1, 2, 3, None]}
COMPARISONS = {
    "status = 'draft'": ("status", operator.eq, "draft"),
    "status <> 'paid'": ("status", operator.ne, "paid"),
    "status in ('paid', 'sent')": ("status", lambda a, b: a in b, ("paid", "sent")),
    "size > 2": ("size", operator.gt, 2),
    "size <= 2": ("size", operator.le, 2),
}
TERMS = [*COMPARISONS, "size is null"]


def evaluate_term(term, row):
    if term == "size is null":
        return row["size"] is None
    column, compare, operand = COMPARISONS[term]
    return None if row[column] is None else compare(row[column], operand)


def evaluate_condition(condition, row):
    """Return True, False or None, by SQL's three-valued logic."""
    results = [evaluate_term(term, row) for term in condition.split(" and ")]
    return False if False in results else None if None in results else True


@dataclass
class Configuration:
    required_when: list
    required_unless: list
    marked: list
    column_lists: list
    has_residual_mark: bool = False

    @classmethod
    def generate(cls, generator):
        def generate_conditions(*counts):
            return [
                " and ".join(generator.sample(TERMS, generator.choice([1, 1, 2])))
                for _ in range(generator.choice(counts))
            ]

        when, unless = generate_conditions(0, 0, 1, 2), generate_conditions(0, 1, 1, 2)
        rates = {"never_missing": 0.15 if when or unless else 1, "expected": 0.2, "broken": 0}
        lists = [key for key, rate in rates.items() if generator.random() < rate]
        if "expected" in lists and generator.random() < 0.5:
            lists.append("broken")
        return cls(when, unless, generate_conditions(0, 0, 1), lists, generator.random() < 0.4)

    def is_required(self, row):
        if "expected" in self.column_lists and "broken" not in self.column_lists:
            return False
        if any(evaluate_condition(condition, row) for condition in self.marked):
            return False
        exemptions = {evaluate_condition(condition, row) for condition in self.required_unless}
        return (
            ("never_missing" in self.column_lists and not self.has_residual_mark)
            or any(evaluate_condition(condition, row) for condition in self.required_when)
            or exemptions == {False}
        )

    def write(self, path):
        rules = [{"required_unless": condition} for condition in self.required_unless]
        rules += [{"required_when": condition} for condition in self.required_when]
        section = {
            **dict.fromkeys(self.column_lists, "amount"),
            "rules": [{"columns": "amount", **rule} for rule in rules],
            "marks": [{"verdict": "intended", "columns": "amount", "where": c} for c in self.marked]
            + [{"verdict": "intended", "columns": "amount"}] * self.has_residual_mark,
        }
        path.write_text(tomlkit.dumps({"tables": {"data": section}}))
        return path


def generate_rows(generator):
    return [
        {"id": index, "amount": 1000 + index}
        | {name: generator.choice(values) for name, values in COLUMN_VALUES.items()}
        for index in range(ROW_COUNT)
    ]


def build_table(rows, missing_ids=()):
    return pa.Table.from_pylist(
        [row | {"amount": None} if row["id"] in missing_ids else row for row in rows]
    )


@pytest.mark.parametrize("seed", range(30))
def test_scan_audit_and_diff_require_the_same_cells(tmp_path, seed):
    generator = random.Random(seed)
    configuration, rows = Configuration.generate(generator), generate_rows(generator)
    config = configuration.write(tmp_path / "nullbayes.toml")
    required_ids = {row["id"] for row in rows if configuration.is_required(row)}
    missing_ids = set(generator.sample(range(ROW_COUNT), generator.choice([6, 60])))
    if seed % 3 == 0:
        missing_ids -= required_ids
    table, violating_ids = build_table(rows, missing_ids), missing_ids & required_ids

    diff = nullbayes.diff(build_table(rows), table, config=config).to_dict()
    # Without a rule, a mark on the gaps without a cause leaves a rise to the statistical test.
    has_rule = configuration.required_when or configuration.required_unless
    if has_rule or not configuration.has_residual_mark:
        assert ({f["lost_in_table"] for f in diff["findings"]} or {0}) == {len(violating_ids)}
        assert diff["status"] == ("fail" if violating_ids else "pass")

    audit = nullbayes.audit(config, source=table).to_dict()
    assert audit["status"] == ("fail" if violating_ids else "pass")

    mistake_ids, declared_ids = set(), set()
    for finding in nullbayes.fixes(table, config=config).report().findings:
        if finding.verdict == "mistake" and "amount" in finding.columns:
            rows = duckdb.from_arrow(table).filter(finding.where).select("id").fetchall()
            assert len(rows) == finding.rows
            mistake_ids.update(row_id for (row_id,) in rows)
            declared_ids.update(row_id for (row_id,) in rows if finding.marked)
    assert violating_ids <= mistake_ids  # the model may find further mistakes
    if "broken" not in configuration.column_lists:
        assert declared_ids <= violating_ids


@pytest.mark.parametrize(
    ("status", "expected"), [("draft", "pass"), (None, "pass"), ("paid", "fail")]
)
def test_required_unless_requires_nothing_where_its_condition_is_null(tmp_path, status, expected):
    config = Configuration([], ["status = 'draft'"], [], []).write(tmp_path / "nullbayes.toml")
    rows = generate_rows(random.Random(0))
    table = build_table(rows, [next(row["id"] for row in rows if row["status"] == status)])
    assert nullbayes.diff(build_table(rows), table, config=config).status == expected
    assert nullbayes.audit(config, source=table).status == expected
    findings = nullbayes.fixes(table, config=config).report().findings
    assert any(f.marked and f.verdict == "mistake" for f in findings) == (expected == "fail")


def test_marking_the_exceptions_to_a_rule_excuses_them_everywhere(tmp_path):
    config = Configuration([], ["status = 'draft'"], [], []).write(tmp_path / "nullbayes.toml")
    rows = generate_rows(random.Random(0))
    table = build_table(rows, [next(row["id"] for row in rows if row["status"] == "paid")])

    def list_mistakes():
        findings = nullbayes.fixes(table, config=config).report().findings
        return [f.id for f in findings if f.verdict == "mistake" and "amount" in f.columns]

    result = nullbayes.mark(table, list_mistakes(), intended=True, config=config)
    assert "rule that it broke is dropped" in " ".join(repr(result).split())
    assert list_mistakes() == []
    assert nullbayes.audit(config, source=table).status == "pass"
    assert nullbayes.diff(build_table(rows), table, config=config).status == "pass"
