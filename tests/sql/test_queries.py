"""The query builders, executed by DuckDB and compared with plain Python."""

from collections import Counter
from datetime import date, timedelta

import duckdb
import pytest

from nullbayes.core.errors import UsageError
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sql import aggregates, nodes, periods
from nullbayes.sql.conditions import format_conditions, parse_conditions
from nullbayes.sql.dialects import DUCKDB
from nullbayes.sql.flags import build_flag_query, build_pattern_query
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_query

START = date(2024, 1, 1)
ROWS = [
    (n, ["it's", "b", " N/A ", None][n % 4], START + timedelta(n % 10) if n % 7 else None)
    for n in range(200)
]
TABLE = Table(
    "t",
    (
        Column("n", "INTEGER", ColumnKind.INTEGER),
        Column("my label", "VARCHAR", ColumnKind.TEXT),
        Column("day", "DATE", ColumnKind.DATE),
    ),
)
RELATION = Relation(
    TABLE, DUCKDB, nodes.build_table("t"), row_id="rowid", missing_values={"my label": ("N/A",)}
)
N = RELATION.build_value("n")


@pytest.fixture(scope="module")
def fetch_rows():
    with duckdb.connect() as connection:
        connection.execute('CREATE TABLE t (n INTEGER, "my label" VARCHAR, day DATE)')
        connection.executemany("INSERT INTO t VALUES (?, ?, ?)", ROWS)
        yield lambda query: connection.execute(DUCKDB.render(query)).fetchall()


def build_predicate(text):
    return RELATION.build_predicate(parse_conditions(text, TABLE))


def test_pattern_query_counts_nulls_and_placeholders(fetch_rows):
    expected = Counter(2 * (label in (None, " N/A ")) + 4 * (day is None) for _, label, day in ROWS)
    assert dict(fetch_rows(build_pattern_query(RELATION))) == expected


def test_flag_query_packs_63_flags_per_word(fetch_rows):
    flags = [build_predicate(f"n = {n}") for n in range(64)]
    expected = {(1 << n, 0, 1) for n in range(63)} | {(0, 1, 1), (0, 0, 136)}
    assert set(fetch_rows(build_flag_query(RELATION, flags))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\"my label\" = 'it''s' and n < 9", [0, 4, 8]),
        ("\"my label\" <> 'b' and n < 5", [0, 4]),
        ('"my label" is null and n <= 6', [2, 3, 6]),
        ("day >= '2024-01-10' and n in (8, 9, 49)", [9]),
    ],
)
def test_conditions_select_expected_rows_and_round_trip(fetch_rows, text, expected):
    query = RELATION.build_select(N, where=build_predicate(text))
    assert [n for (n,) in fetch_rows(query)] == expected
    conditions = parse_conditions(text, TABLE)
    assert parse_conditions(format_conditions(conditions), TABLE) == conditions


@pytest.mark.parametrize("text", ["n = 1 or n = 2", "n = day", "n = 'x'", "n =", "absent = 1"])
def test_unsupported_condition_is_rejected(text):
    with pytest.raises(UsageError):
        parse_conditions(text, TABLE)


def test_period_key_distinguishes_requested_other_and_undated_rows(fetch_rows):
    requested = {day: day.toordinal() for day in (START + timedelta(n) for n in (2, 3, 7))}
    key = periods.build_period_key(RELATION, "day", list(requested.values()), "day")
    expected = [
        (requested.get(day, periods.OTHER_PERIOD) if day else periods.UNDATED_PERIOD,)
        for _, _, day in ROWS
    ]
    assert fetch_rows(RELATION.build_select(key)) == expected


def test_quantiles_query_returns_minimum_and_exact_quartiles(fetch_rows):
    rows = fetch_rows(aggregates.build_quantiles_query(RELATION, "n", step_count=4))
    assert sorted(value for value, *_ in rows) == [0, 49, 99, 149, 199]


def test_sample_query_applies_rate_of_each_stratum(fetch_rows):
    query = build_sample_query(RELATION, [N], 0.1, [(build_predicate("n < 20"), 1)])
    sampled = {n for _, n in fetch_rows(query)}
    assert sampled >= set(range(20))
    assert len(sampled) - 20 == pytest.approx(18, abs=2)


def test_long_sum_stays_within_expression_depth_limit(fetch_rows):
    total = nodes.build_sum([nodes.build_number(n) for n in range(2000)])
    assert fetch_rows(nodes.build_select([total], None)) == [(sum(range(2000)),)]


def test_control_characters_round_trip_without_appearing_in_sql(fetch_rows):
    text = "a\x1b[0m'\r\0"
    query = nodes.build_select([DUCKDB.build_string(text)], None)
    assert DUCKDB.render(query).isprintable()
    assert fetch_rows(query) == [(text,)]
