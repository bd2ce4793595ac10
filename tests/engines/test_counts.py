"""Every engine gives the counts that plain Python gives."""

from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from nullbayes.sources.opening import open_source
from nullbayes.sql import nodes
from tests.engines import shop
from tests.engines.results import get_missing_counts

QUOTED_NAMES = [
    "1st",
    "order",
    "first name",
    'a"b',
    "a`b",
    "a.b",
    "größe",
    "count",
    "50%",
    "a\\b",
    "{x}",
]
TEXTS = ["a", "A", "a ", "ä", "it's", "back\\slash\\", "100%s", "${env:HOME}", "{x}", "", "😀"]


def count_patterns(table):
    return Counter(
        tuple(name for name, value in row.items() if value is None) for row in table.to_pylist()
    )


def get_pattern_counts(payload):
    return {tuple(pattern["missing"]): pattern["rows"] for pattern in payload["patterns"]}


def build_table_with_nulls(names, rows, rate=0.3):
    random = np.random.default_rng(len(names))
    return pa.table({n: pa.array(np.arange(rows), mask=random.random(rows) < rate) for n in names})


@pytest.fixture
def cooccur(engine, tables):
    def run_cooccur(name, *options):
        (payload,) = tables("cooccur", engine.source, "--table", name, "--all", *options).values()
        return payload

    return run_cooccur


@pytest.fixture(scope="session")
def kinds(engine):
    columns = {
        "whole": [1, -999, 2**62, None],
        "fraction": [0.1, -999.0, 1e300, None],
        "exact": pa.array(map(Decimal, ["0.10", "-999", "5"]), pa.decimal128(10, 2)).take(
            [0, 1, 2, None]
        ),
        "flag": [True, False, False, None],
        "day": [date(1900, 1, 1), date(2024, 2, 29), date(2024, 3, 1), None],
        "moment": [datetime(1900, 1, 1), datetime(2024, 2, 29, 23, 30), datetime(2024, 3, 1), None],
        "word": ["x", " n/a ", "N/A", None],
    }
    return engine.save("kinds", pa.table(columns))


@pytest.mark.parametrize("width", [1, 32, 64, 127])
def test_patterns_are_exact_at_integer_width_boundaries(engine, cooccur, width):
    names = [f"c{i}" for i in range(width)]
    table = pa.concat_tables(
        [build_table_with_nulls(names, 40), build_table_with_nulls(names, 2, rate=1)]
    )
    assert get_pattern_counts(cooccur(engine.save(f"edge_{width}", table))) == count_patterns(table)


def test_patterns_are_exact_for_wide_table(engine, tables):
    width = 260 if engine.name == "trino" else 900  # Trino needs minutes to load more
    table = build_table_with_nulls([f"c{i}" for i in range(width)], 5)
    actual = tables("cooccur", engine.source, "--table", engine.save("wide", table))
    assert get_pattern_counts(actual["wide"]) == count_patterns(table)


def test_names_that_need_quoting_are_counted(engine, cooccur):
    table = build_table_with_nulls(QUOTED_NAMES, 30)
    assert get_pattern_counts(cooccur(engine.save("Order", table))) == count_patterns(table)


def test_empty_table_has_no_patterns(engine, cooccur):
    payload = cooccur(engine.save("nothing", build_table_with_nulls(["a", "b"], 0)))
    assert (payload["rows"], payload["patterns"]) == (0, [])


def test_view_is_counted(engine, cooccur, kinds):
    engine.run(
        engine.quote_identifiers(
            "CREATE VIEW some_kinds AS SELECT flag, word FROM kinds WHERE whole > 0"
        )
    )
    assert get_pattern_counts(cooccur("some_kinds")) == {(): 2}


def test_filter_selects_rows(engine, cooccur, kinds):
    where = engine.quote_identifiers("word LIKE 'x%' OR whole IS NULL")
    assert cooccur(kinds, "--where", where)["rows"] == 2


def test_invalid_filter_is_usage_error(engine, cli, kinds):
    result = cli("cooccur", engine.source, "--table", kinds, "--where", "wrod = 'x'")
    assert result.code == 2 and "wrod" in result.err.lower()


def test_column_kinds_are_classified(engine, kinds):
    with open_source(engine.source, {}) as source:
        actual = [column.kind for column in source.describe_table(kinds).table.columns]
    assert actual == ["integer", "float", "decimal", "boolean", "date", "timestamp", "text"]


@pytest.mark.parametrize(
    ("value", "expected_extra"),
    [
        ("-999", {"whole": 1, "fraction": 1, "exact": 1}),
        ("0.1", {"fraction": 1, "exact": 1}),
        ("false", {"flag": 2}),
        ("1900-01-01", {"day": 1, "moment": 1}),
        ("2024-02-29 23:30:00", {"moment": 1}),
        ("n/a", {"word": 1}),
        ("nan", {}),
        ("inf", {}),
    ],
)
def test_missing_option_matches_values_by_type(cooccur, kinds, value, expected_extra):
    actual = get_missing_counts(cooccur(kinds, f"--missing={value}"))
    assert {name: count - 1 for name, count in actual.items() if count != 1} == expected_extra


def test_text_comparison_and_grouping_are_binary(engine):
    name = engine.save("texts", pa.table({"word": TEXTS}))
    with open_source(engine.source, {}) as source:
        relation = source.describe_table(name)
        word = relation.build_value("word")
        groups = relation.build_select(word, nodes.COUNT_ROWS).group_by(nodes.build_number(1))
        assert dict(source.fetch_rows(groups)) == dict.fromkeys(TEXTS, 1)
        for text in TEXTS:
            query = relation.build_select(word, where=relation.build_in_predicate("word", [text]))
            assert source.fetch_rows(query) == [(text,)]


def test_printed_sql_runs_unmodified(engine, tables, tmp_path):
    table = build_table_with_nulls(["a", "b c"], 50)
    engine.save("printed", table)
    sql = tables("sql", engine.source, "--table", "printed")["printed"]["sql"]
    expected = {("a" in p) + 2 * ("b c" in p): rows for p, rows in count_patterns(table).items()}
    assert dict(engine.run(sql)) == expected


def test_query_result_is_counted(shop_engine, tables):
    query = (
        "WITH gold AS (SELECT id FROM customers WHERE tier = 'gold') SELECT g.id, s.tax, s.note"
        " FROM sales AS s LEFT JOIN gold AS g ON g.id = s.customer_id"
    )
    sales = shop.build_sales().to_pylist()
    assert get_missing_counts(
        tables(
            "cooccur",
            shop_engine.source,
            "--query",
            shop_engine.quote_identifiers(query),
            "--missing=",
        )["query"]
    ) == {
        "id": sum(sale["customer_id"] % 3 > 0 for sale in sales),
        "tax": sum(sale["tax"] is None for sale in sales),
        "note": sum(sale["note"] == "" for sale in sales),
    }


def test_invalid_query_is_usage_error(shop_engine, cli):
    result = cli(
        "cooccur",
        shop_engine.source,
        "--query",
        shop_engine.quote_identifiers("SELECT teir FROM customers"),
    )
    assert result.code == 2 and "teir" in result.err.lower() and len(result.err.splitlines()) <= 2


def test_view_definition_is_returned_only_for_views(engine, kinds):
    engine.run(
        engine.quote_identifiers("CREATE VIEW sums AS SELECT whole + fraction AS total FROM kinds")
    )
    if engine.name in ("mariadb", "mysql"):
        engine.run("GRANT SHOW VIEW ON sums TO reader")
    with open_source(engine.source, {}) as source:
        assert source.get_view_definition("sums").named_selects[0].lower() == "total"
        assert source.get_view_definition(kinds) is None


def test_hash_depends_only_on_value(engine, kinds):
    with open_source(engine.source, {}) as source:
        relation = source.describe_table(kinds)
        if (digest := relation.dialect.build_hash(relation.build_raw_value("flag"))) is None:
            pytest.skip("it has no hash function")
        is_present = nodes.build_not(relation.build_missing_predicate("flag"))
        digests = [
            value for (value,) in source.fetch_rows(relation.build_select(digest, where=is_present))
        ]
    assert len(set(digests)) == 2 and all(0 <= value < 2**31 for value in digests)
