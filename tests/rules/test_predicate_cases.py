"""The segments derived from a constraint, compared with DuckDB's evaluation of it on every row."""

import itertools
import random

import duckdb
import pyarrow as pa
import pytest

from nullbayes.core.declarations import Constraint
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.rules.constraints import compile_constraints
from nullbayes.rules.predicate_cases import find_true_segments
from nullbayes.sql.conditions import format_conditions
from nullbayes.sql.dialects import DUCKDB, POSTGRESQL

DOMAINS = {
    "x": (ColumnKind.INTEGER, [None, 1, 5]),
    "y": (ColumnKind.INTEGER, [None, 0, 2, 3]),
    "status": (ColumnKind.TEXT, [None, "a", "b", "c"]),
    "flag": (ColumnKind.BOOLEAN, [None, True, False]),
}
TABLE = Table("t", tuple(Column(name, kind.value, kind) for name, (kind, _) in DOMAINS.items()))
ROWS = pa.Table.from_pylist(
    [
        dict(zip(DOMAINS, row, strict=True))
        for row in itertools.product(*(values for _, values in DOMAINS.values()))
    ]
)
SUPPORTED_ATOMS = [
    *("x IS NULL", "x IS NOT NULL", "y IS NULL", "status = 'a'", "'b' <> status", "flag"),
    *("status IN ('a', 'c')", "status NOT IN ('b')", "y > 0", "2 >= y", "y BETWEEN 1 AND 2"),
    *("status IS DISTINCT FROM 'a'", "flag IS NOT TRUE", "flag = false"),
    *("COALESCE(x, y) IS NULL", "(x IS NULL)::INT + (y IS NULL)::INT = 1"),
    "CASE status WHEN 'a' THEN x IS NULL WHEN 'b' THEN y IS NULL END",
]
UNSUPPORTED_ATOMS = ["x > 2", "upper(status) = 'A'", "x < y", "y % 2 = 0", "status > 'a'", "x IS NOT DISTINCT FROM y"]  # fmt: skip


def generate_predicate(generator, atoms, depth):
    if not depth:
        return generator.choice(atoms)
    left, right = (generate_predicate(generator, atoms, generator.randrange(depth)) for _ in "lr")
    template = generator.choice(
        [
            *("({}) AND ({})", "({}) OR ({})", "({}) = ({})", "({}) <> ({})"),
            *("NOT (({}) OR ({}))", "CASE WHEN {} THEN {} ELSE x IS NULL END", "COALESCE({}, {})"),
        ]
    )
    return template.format(left, right)


@pytest.mark.parametrize("is_supported", [True, False])
def test_segments_select_the_rows_in_which_the_predicate_is_true(is_supported):
    generator, rows = random.Random(0), duckdb.connect().from_arrow(ROWS)
    atoms = SUPPORTED_ATOMS + ([] if is_supported else UNSUPPORTED_ATOMS * 2)
    for index in range(150):
        predicate, is_null = generate_predicate(generator, atoms, 2), bool(index % 2)
        segments = find_true_segments(DUCKDB.parse(predicate, ""), TABLE, "x", is_null)
        derived = " OR ".join(f"({format_conditions(s) or 'true'})" for s in segments) or "false"
        assumed = rows.filter(f"(x IS NULL) = {is_null}")
        actual, expected = (set(assumed.filter(sql).fetchall()) for sql in (derived, predicate))
        assert actual == expected if is_supported else actual <= expected, predicate


@pytest.mark.parametrize(
    ("check", "required", "forbidden"),
    [
        ("x IS NOT NULL AND y > 0", [""], []),
        ("x IS NULL OR x > 0", [], []),
        ("(((status)::text <> 'a'::text) OR (x IS NOT NULL))", ["status = 'a'"], []),
        ("((status)::text <> ALL ((ARRAY['a'::character varying, 'b'::character varying])::text[])) OR (x IS NOT NULL)", ["status in ('a', 'b')"], []),
        ("(status = ANY (ARRAY['a'::text, 'b'::text])) = (x IS NULL)", ["status not in ('a', 'b')"], ["status in ('a', 'b')"]),
        ("num_nonnulls(x, y, status) = 1", ["y is null and status is null"], ["status is not null", "y is not null"]),
    ],
)  # fmt: skip
def test_postgresql_constraint_compiles_to_minimal_segments(check, required, forbidden):
    compiled = compile_constraints([Constraint("database", "", "check", check)], TABLE, POSTGRESQL)
    actual = [
        [rule.condition for rule, _ in segments if rule.columns == ("x",)]
        for segments in (compiled.required, compiled.forbidden)
    ]
    assert actual == [required, forbidden]
