"""`trace --rows`, against nested loops over the same rows."""

import random
import sqlite3
from contextlib import closing

import duckdb
import pytest

import nullbayes
from tests.engines.conftest import build_engine_params
from tests.lineage.test_view_chains import write_manifest

# Each predicate as SQL and as a function of the rows by alias. Neither is true for a NULL.
FILTERS = {
    "a.v > 1": lambda row: row["a"][1] is not None and row["a"][1] > 1,
    "b.v IS NOT NULL": lambda row: row["b"][1] is not None,
    "(c.v = 2 OR a.k < 4)": lambda row: row["c"][1] == 2 or row["a"][0] in range(4),
}
NULL_ROW = (None, None)


def generate_case(seed):
    """Return SQL statements that end in the view `v<seed>`, and the expected counts."""
    generator = random.Random(seed)
    tables = {
        alias: [
            (generator.choice([None, *range(7)]), generator.choice([None, 1, 2, 3]))
            for _ in range(size)
        ]
        for alias, size in (("a", 25), ("b", 8), ("c", 6))
    }
    statements = []
    for alias, rows in tables.items():
        values = str(rows)[1:-1].replace("None", "NULL")
        statements += [
            f"CREATE TABLE {alias}{seed} (k INTEGER, v INTEGER)",
            f"INSERT INTO {alias}{seed} VALUES {values}",
        ]
    rows, sql, origins, unmatched = [{"a": row} for row in tables["a"]], f"a{seed} AS a", [], []
    for index, alias in enumerate("bc"):
        side, parent = (
            generator.choice(["", "", "LEFT", "RIGHT"]),
            generator.choice("ab"[: index + 1]),
        )
        sql += f" {side} JOIN {alias}{seed} AS {alias} ON {alias}.k = {parent}.k"
        right = tables[alias]
        matches = [
            [r for r in right if r[0] is not None and r[0] == row[parent][0]] for row in rows
        ]
        orphans = [r for r in right if not any(r in found for found in matches)]
        dropped = 0 if side == "LEFT" else sum(not found for found in matches)
        multiplied = [len(found) - 1 for found in matches if len(found) > 1]
        origins.append(("join", "dropped", dropped, len(rows), dropped))
        origins.append(("join", "multiplied", sum(multiplied), len(rows), len(multiplied)))
        unmatched += [] if side else [("join", "dropped", len(orphans), len(right), len(orphans))]
        rows = [
            row | {alias: match}
            for row, found in zip(rows, matches, strict=True)
            for match in found or [NULL_ROW] * (side == "LEFT")
        ]
        if side == "RIGHT":
            rows += [dict.fromkeys("ab", NULL_ROW) | {alias: orphan} for orphan in orphans]
    filters = generator.sample(list(FILTERS), 2)
    for predicate in filters:
        kept = list(filter(FILTERS[predicate], rows))
        origins.append(
            ("filter", "dropped", len(rows) - len(kept), len(rows), len(rows) - len(kept))
        )
        rows = kept
    values = [row["a"][1] for row in rows]
    small_count = sum(values.count(value) < 3 for value in set(values))
    origins.append(("filter", "dropped", small_count, len(set(values)), small_count))
    statements += [
        f"CREATE VIEW j{seed} AS SELECT a.v FROM {sql} WHERE {' AND '.join(filters)}",
        f"CREATE VIEW joined{seed} AS WITH g AS (SELECT v, COUNT(*) AS n FROM j{seed} GROUP BY v "
        "HAVING COUNT(*) >= 3) SELECT DISTINCT n FROM g",
    ]
    return statements, {"origins": origins, "unmatched": unmatched}


def count_rows_directly(path, query):
    with closing((sqlite3 if path.suffix == ".sqlite" else duckdb).connect(path)) as connection:
        return len(connection.execute(query).fetchall())


@pytest.mark.parametrize("suffix", [".duckdb", ".sqlite"])
@pytest.mark.parametrize("seed", range(6))
def test_counts_and_queries_match_brute_force(tmp_path, suffix, seed):
    statements, expected = generate_case(seed)
    path = tmp_path / f"random{suffix}"
    with closing((sqlite3 if suffix == ".sqlite" else duckdb).connect(path)) as connection:
        for statement in statements:
            connection.execute(statement)
        connection.commit()
    result = nullbayes.trace(path, rows=True).to_dict()
    assert_origins(result, expected, lambda query: count_rows_directly(path, query))


@pytest.mark.parametrize("name", build_engine_params("postgresql"))
def test_counts_match_brute_force_on_a_server(request, name):
    engine = request.getfixturevalue(name)
    for seed in range(3):
        statements, expected = generate_case(seed)
        engine.run(*statements)
        result = nullbayes.trace(engine.source, table=f"joined{seed}", rows=True).to_dict()
        assert_origins(result, expected, lambda query: len(engine.run(query)))


def assert_origins(result, expected, count_rows):
    for key, expected_origins in expected.items():
        actual = [
            (o["kind"], o["effect"], o["rows"], o["input_rows"], count_rows(o["query"]))
            for o in result[key]
        ]
        assert actual == [origin for origin in expected_origins if origin[2]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "SELECT order_id FROM raw_orders o, raw_customers c "
            "WHERE qty > 0 AND o.customer_id = c.customer_id",
            [("join", 176), ("filter", 152)],
        ),
        (
            "SELECT order_id FROM raw_orders ANTI JOIN raw_customers USING (customer_id)",
            [("join", 824)],
        ),
        ("SELECT * FROM raw_orders NATURAL JOIN raw_customers", [("join", 176)]),
        (
            "SELECT * FROM raw_orders QUALIFY row_number() OVER (PARTITION BY qty ORDER BY order_id) = 1",
            [("filter", 995)],
        ),
        (
            "SELECT qty, SUM(qty) AS total FROM raw_orders GROUP BY ALL HAVING total > 300",
            [("filter", 2)],
        ),
        (
            "WITH raw_orders AS (SELECT * FROM main.raw_orders WHERE qty = 1) "
            "SELECT qty FROM raw_orders UNION SELECT 9 FROM raw_customers WHERE is_active",
            [("filter", 800), ("filter", 13)],
        ),
        ("SELECT qty FROM raw_orders EXCEPT SELECT 1", [("other", 1)]),
        ("SELECT DISTINCT status FROM raw_orders", []),
    ],
)
def test_other_constructs_are_counted(build_warehouse, query, expected):
    path = build_warehouse(f"CREATE VIEW result AS {query}")
    origins = nullbayes.trace(path, table="result", rows=True).origins
    assert [(origin.kind, origin.rows) for origin in origins] == expected
    assert [count_rows_directly(path, o.query) for o in origins] == [rows for _, rows in expected]


def test_dbt_model_is_followed_until_it_is_stale(build_warehouse, tmp_path):
    query = "SELECT * FROM stg_orders WHERE qty > 0"
    path = build_warehouse(f"CREATE TABLE orders AS {query}")
    write_manifest(tmp_path, {"orders": query})
    (origin,) = nullbayes.trace(path, table="orders", rows=True, dbt=tmp_path).origins
    assert (origin.table, origin.expression, origin.rows) == ("orders", "WHERE qty > 0", 200)
    build_warehouse("DELETE FROM orders WHERE order_id = 1")
    result = nullbayes.trace(path, table="orders", rows=True, dbt=tmp_path).to_dict()
    assert result["stale"] == ["orders"]
    assert [(o["kind"], o["reason"]) for o in result["origins"]] == [("other", "stale")]


def test_long_join_is_shown_with_its_key(build_warehouse, cli):
    conditions = " AND ".join(f"o.status <> 'unknown status {n}'" for n in range(4))
    path = build_warehouse(
        "CREATE VIEW result AS SELECT order_id FROM raw_orders AS o JOIN raw_customers AS c "
        f"ON {conditions} AND o.customer_id = c.customer_id AND {conditions}"
    )
    text = " ".join(repr(nullbayes.trace(path, table="result", rows=True)).split())
    expected = "at INNER JOIN raw_customers AS c ON o.customer_id = c.customer_id AND …"
    assert f"176 of 1,000 rows dropped in result, {expected}" in text
    payload = cli("trace", path, "--table", "result", "--rows", "--format", "json").json
    assert payload["rows"] == 824


def test_sensitive_literal_is_hidden_unless_requested(build_warehouse):
    path = build_warehouse(
        "CREATE VIEW result AS SELECT * FROM (SELECT 'u' || order_id || '@example.com' AS email "
        "FROM raw_orders) WHERE email <> 'u7@example.com'"
    )
    assert "u7@" not in nullbayes.trace(path, table="result", rows=True).to_json()
    assert "u7@" in nullbayes.trace(path, table="result", rows=True, show_values=True).to_json()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rows": True, "column": "qty"},
    ],
)
def test_invalid_option_combination_is_rejected(build_warehouse, options):
    with pytest.raises(nullbayes.UsageError, match="--rows"):
        nullbayes.trace(build_warehouse(), table="stg_orders", **options)


SALES_SQL = """
CREATE TABLE raw (id INT, shop_id INT, channel TEXT, qty INT);
INSERT INTO raw SELECT i, i % 5, ['Web', 'app'][1 + i % 2], i % 3 FROM range(60) AS t(i);
CREATE TABLE shops AS SELECT i AS shop_id, i % 2 AS zone FROM range(4) AS t(i);
CREATE VIEW staged AS SELECT id, shop_id, lower(channel) AS medium FROM raw WHERE qty > 0;
CREATE VIEW sales AS
WITH kept AS (SELECT * FROM staged WHERE id >= 10 UNION ALL SELECT 99, 0, 'web')
SELECT k.id, k.medium AS way, s.zone FROM kept AS k JOIN shops AS s ON s.shop_id = k.shop_id
WHERE k.id < 50;
CREATE VIEW totals AS SELECT way, count(*) AS sale_count FROM sales GROUP BY way;
"""


@pytest.fixture
def sales_path(tmp_path):
    with closing(duckdb.connect(tmp_path / "sales.duckdb")) as connection:
        connection.execute(SALES_SQL)
    return tmp_path / "sales.duckdb"


@pytest.mark.parametrize("table", ["sales", "totals"])
def test_where_follows_renamed_and_computed_columns_upstream(sales_path, table):
    result = nullbayes.trace(sales_path, table=table, rows=True, where="WAY = 'web'")
    ids, expected = list(range(0, 60, 2)), []
    for is_kept in (lambda i: i % 3, lambda i: i >= 10, lambda i: i % 5 < 4, lambda i: i < 50):
        kept = list(filter(is_kept, ids))
        expected.append((len(ids) - len(kept), len(ids)))
        ids = kept
    expected[2:] = [(expected[2][0], expected[2][1] + 1), (expected[3][0] + 1, expected[3][1] + 1)]
    assert [(origin.rows, origin.input_rows) for origin in result.origins] == expected
    assert result.origins[0].where == "LOWER(channel) = 'web'"
    assert result.rows == (len(ids) if table == "sales" else 1)
    with closing(duckdb.connect(sales_path, read_only=True)) as connection:
        for origin in result.origins:
            assert len(connection.execute(origin.query).fetchall()) == origin.rows


@pytest.mark.parametrize(
    ("table", "where", "expected"),
    [("sales", "zone = 1", ["", "", "", "zone = 1"]), ("totals", "sale_count > 1", [""] * 4)],
)
def test_step_that_cannot_test_where_counts_all_rows(sales_path, table, where, expected):
    origins = nullbayes.trace(sales_path, table=table, rows=True, where=where).origins
    assert [origin.where for origin in origins] == expected
    assert origins[:3] == nullbayes.trace(sales_path, table=table, rows=True).origins[:3]


def test_page_lists_each_step_and_never_overwrites_the_source(sales_path, tmp_path):
    nullbayes.trace(sales_path, table="sales", rows=True, html=tmp_path / "rows.html")
    page = (tmp_path / "rows.html").read_text(encoding="utf-8")
    assert "20 of 60 rows dropped in staged, at WHERE qty &gt; 0." in page
    with pytest.raises(nullbayes.UsageError):
        nullbayes.trace(sales_path, table="sales", rows=True, html=sales_path)
