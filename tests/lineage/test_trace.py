"""`trace` on each SQL construct, on stale dbt models and on invalid input."""

import json
import shutil
import sqlite3

import duckdb
import pytest

import nullbayes

CAST, STORED = ("cast", "stg_orders"), ("stored", "raw_orders")


def count_origins(source, column="x", **options):
    trace = nullbayes.trace(source, column, findings=False, **options)
    counts = {}
    for origin in trace.origins:
        counts[origin.kind, origin.table] = counts.get((origin.kind, origin.table), 0) + origin.rows
    return counts


def write_manifest(directory, **models):
    """Write a minimal dbt manifest for `models`, and return its directory."""
    nodes = {
        name: {"resource_type": "model", "database": "elsewhere", "schema": "main", "alias": name}
        | {"config": {"materialized": "table"}, "compiled_code": sql}
        for name, sql in models.items()
    }
    (directory / "manifest.json").write_text(json.dumps({"nodes": nodes}))
    return directory


def test_trace_separates_failed_cast_from_stored_null(cli, build_warehouse):
    path = build_warehouse(
        "CREATE VIEW mart AS SELECT order_id, amount * 2 AS amount FROM stg_orders"
    )
    output = cli("trace", path, "--column", "AMOUNT").prose
    assert "mart.amount is missing in 229 rows" in output
    assert (
        "129 created in stg_orders, at TRY_CAST(amount AS DOUBLE): for example '1,200.00'" in output
    )
    assert "raw_orders.amount → stg_orders.amount → mart.amount" in output

    payload = cli("trace", path, "--column", "amount", "--format", "json").json
    cast, stored = payload["origins"]
    assert (payload["missing"], cast["kind"], stored["kind"]) == (229, "cast", "stored")
    (finding,) = nullbayes.fixes(path, table="raw_orders", ignore_column="customer_id").findings
    assert [(f["id"], f["traced_rows"]) for f in stored["findings"]] == [(finding.id, 100)]
    with duckdb.connect(path) as connection:
        selected_ids = [
            {row[0] for row in connection.sql(o["query"]).fetchall()} for o in (cast, stored)
        ]
    assert selected_ids == [set(range(0, 1000, 7)) - set(range(400, 500)), set(range(400, 500))]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT customer_id AS x FROM raw_customers FULL JOIN stg_orders USING (customer_id)", {STORED: 20}),
        ("SELECT amount AS x FROM stg_orders QUALIFY row_number() OVER (ORDER BY order_id) < 15", {CAST: 2}),
        ("SELECT order_id, amount AS x FROM stg_orders EXCEPT SELECT order_id, NULL FROM raw_orders WHERE order_id < 450", {CAST: 71, STORED: 50}),
        ("SELECT order_id, amount AS x FROM stg_orders INTERSECT SELECT order_id, NULL FROM raw_orders WHERE order_id < 450", {CAST: 58, STORED: 50}),
        ("SELECT amount AS x FROM stg_orders UNION ALL BY NAME SELECT 1 AS y", {CAST: 129, STORED: 100, ("literal", "v"): 1}),
        ("SELECT DISTINCT order_id, amount AS x FROM stg_orders ORDER BY order_id LIMIT 50", {CAST: 8}),
        ("SELECT qty AS x, sum(amount) FROM stg_orders GROUP BY ROLLUP (qty)", {("aggregate", "v"): 1}),
        ("SELECT day, sum(amount) / count(*) AS x FROM stg_orders GROUP BY ALL", {STORED: 5}),
        ("SELECT stddev(qty) AS x FROM stg_orders GROUP BY order_id", {("aggregate", "v"): 1000}),
        ("SELECT (SELECT amount FROM stg_orders WHERE order_id = c.customer_id - 1) AS x FROM raw_customers AS c", {CAST: 7, ("other", "v"): 1}),
        ("SELECT l.x FROM raw_customers AS c LEFT JOIN LATERAL (SELECT amount AS x FROM stg_orders WHERE order_id = c.customer_id - 1) AS l ON true", {CAST: 7, ("join", "v"): 1}),
        ('SELECT c."Full Name" AS x FROM raw_orders AS o LEFT JOIN (raw_customers AS c JOIN raw_orders AS p ON p.order_id = c.customer_id) ON o.order_id = c.customer_id', {("join", "v"): 950, ("stored", "raw_customers"): 5}),
        ("SELECT amount * 2 AS y, y + 1 AS x, * FROM stg_orders", {CAST: 129, STORED: 100}),
        ("SELECT o.amount AS x, o.*, p.* FROM stg_orders AS o JOIN raw_orders AS p ON o.order_id = p.order_id", {CAST: 129, STORED: 100}),
        ("SELECT first_value(amount) OVER (PARTITION BY day ORDER BY order_id) AS x FROM stg_orders", {CAST: 140, STORED: 100}),
        ("SELECT half(qty, order_id) AS y, amount AS x FROM stg_orders", {CAST: 129, STORED: 100}),
        # Constructs that cannot be analyzed have the kind "other".
        ("SELECT half(amount, qty) AS x FROM stg_orders", {("other", "v"): 614}),
        ("SELECT regexp_extract_all(status, 'z')[1] AS x FROM stg_orders", {("other", "v"): 1000}),
        ("SELECT COLUMNS('qty'), amount AS x FROM stg_orders", {("other", "v"): 229}),
        ("WITH RECURSIVE r(n, x) AS (SELECT 1, NULL::INT UNION ALL SELECT n + 1, x FROM r WHERE n < 5) FROM r", {("other", "v"): 5}),
    ],
)  # fmt: skip
def test_trace_counts_origins_of_each_sql_construct(build_warehouse, query, expected):
    path = build_warehouse(
        f"CREATE MACRO half(a, b) AS if(a < 450 AND b >= 0 OR a > 999, a / 2, NULL); CREATE VIEW v AS {query}"
    )
    with duckdb.connect(path) as connection:
        ((missing,),) = connection.sql("SELECT count(*) FROM v WHERE x IS NULL").fetchall()
    if len(expected) == 1 and ("other", "v") in expected:
        expected = {("other", "v"): missing}
    assert count_origins(path, table="v") == expected
    assert sum(expected.values()) == missing


def test_unmatched_join_rows_are_counted_by_reason(build_warehouse):
    path = build_warehouse(
        'CREATE VIEW v AS SELECT "Full Name" AS x FROM stg_orders AS o '
        "LEFT JOIN raw_customers AS c ON o.customer_id = c.customer_id AND c.is_active"
    )
    keys = [None if n % 50 == 0 else n % 60 for n in range(1000)]
    matched_keys = [key for key in keys if key is not None and key < 50]
    trace = nullbayes.trace(path, "x", findings=False)
    assert {origin.reason: origin.rows for origin in trace.origins} == {
        "null_key": keys.count(None),
        "no_match": 1000 - keys.count(None) - len(matched_keys),
        "condition": sum(key % 4 == 0 for key in matched_keys),
        None: sum(key % 4 != 0 and key % 10 == 0 for key in matched_keys),
    }


def test_table_name_resolves_in_view_schema(build_warehouse):
    path = build_warehouse(
        """CREATE SCHEMA s; CREATE TABLE s.raw_orders AS SELECT NULL::INT AS amount, 1 AS qty;
        CREATE VIEW s.v (qty, amount) AS SELECT amount, qty FROM raw_orders;"""
    )
    assert count_origins(path, "qty", table="s.v") == {("stored", "s.raw_orders"): 1}


def test_trace_applies_where_missing_and_query_options(build_warehouse):
    path = build_warehouse()
    assert count_origins(path, "amount", where="order_id < 450") == {CAST: 58, STORED: 50}
    assert count_origins(path, "amount", missing="1")[("other", "stg_orders")] == 1
    query = "SELECT NULLIF(qty, 0) AS x FROM stg_orders"
    assert count_origins(path, query=query) == {("nullif", "query"): 200}


def test_file_nulls_have_stored_origin(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x\n1,\n2,5\n")
    assert count_origins(path) == {("stored", "t"): 1}


def test_trace_follows_twenty_nested_sqlite_views(tmp_path):
    with sqlite3.connect(path := tmp_path / "deep.sqlite") as connection:
        connection.executescript("CREATE TABLE v0 (x); INSERT INTO v0 VALUES (NULL), (3), (99);")
        for n in range(1, 21):
            body = f"WITH a AS (SELECT NULLIF(x, {n}) AS x FROM v{n - 1}) SELECT * FROM a"
            connection.execute(f"CREATE VIEW v{n} AS {body}")
    assert count_origins(path) == {("stored", "v0"): 1, ("nullif", "v3"): 1}


MODELS = {
    "orders": "SELECT order_id, customer_id, amount FROM elsewhere.main.stg_orders",
    "report": "SELECT order_id, amount AS x FROM orders WHERE customer_id < 30",
}
BUILD = "".join(
    f"CREATE TABLE {n} AS {sql.replace('elsewhere.', '')};" for n, sql in MODELS.items()
)


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ("SELECT 1", None),
        ("UPDATE raw_orders SET amount = '1' WHERE order_id = 7", "orders"),
        ("INSERT INTO raw_orders (order_id, amount) VALUES (5000, '1')", "orders"),
        ("UPDATE raw_orders SET amount = if(order_id = 7, '1', NULL) WHERE order_id IN (7, 8)", "orders"),
        ("UPDATE raw_orders SET customer_id = 59 WHERE order_id = 7", "orders"),
        ("ALTER TABLE orders ADD COLUMN note TEXT", "orders"),
        ("UPDATE report SET x = NULL WHERE order_id = 1", "report"),
    ],
)  # fmt: skip
def test_table_that_differs_from_model_is_reported_stale(
    cli, build_warehouse, tmp_path, change, stale
):
    path, project = build_warehouse(BUILD + change), write_manifest(tmp_path, **MODELS)
    payload = cli("trace", path, "--column", "x", "--dbt", project, "--format", "json").json
    actual = {(origin["kind"], origin["table"]) for origin in payload["origins"]}
    assert actual == ({("other", stale)} if stale else {CAST, STORED})
    assert payload["stale"] == [stale] * bool(stale)
    assert ("stale" in payload["origins"][0]["message"]) == bool(stale)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM raw_orders",
        "SELECT 1; DROP TABLE raw_orders",
        "COPY raw_orders TO '{directory}/copy.csv'",
        "SELECT order_id, x FROM read_csv('{directory}/private.csv')",
        "SELECT {{ broken",
    ],
)
def test_model_sql_cannot_write_or_read_external_files(build_warehouse, tmp_path, sql):
    path = build_warehouse("CREATE TABLE report AS SELECT 1 AS order_id, NULL::INT AS x")
    (tmp_path / "private.csv").write_text("order_id,x\n1,\n")
    project, content = (
        write_manifest(tmp_path, report=sql.format(directory=tmp_path)),
        path.read_bytes(),
    )
    (origin,) = nullbayes.trace(path, "x", dbt=project).origins
    assert (origin.kind, origin.expression) == ("other", "")
    assert path.read_bytes() == content and not (tmp_path / "copy.csv").exists()


def test_incremental_model_is_traced_without_incremental_filter(build_warehouse, tmp_path):
    """After `dbt run --select`, the SQL of the other models is only in their files."""
    node = {"resource_type": "model", "database": "warehouse", "schema": "main", "alias": "orders"}
    node |= {
        "config": {"materialized": "incremental"},
        "package_name": "p",
        "original_file_path": "o.sql",
    }
    (tmp_path / "manifest.json").write_text(json.dumps({"nodes": {"orders": node}}))
    (directory := tmp_path / "compiled" / "p").mkdir(parents=True)
    (directory / "o.sql").write_text(
        MODELS["orders"].replace("elsewhere.", "warehouse.")
        + " WHERE order_id > (SELECT max(order_id) FROM orders)"
    )
    assert count_origins(build_warehouse(BUILD), "amount", dbt=tmp_path) == {CAST: 129, STORED: 100}


def test_invalid_arguments_give_specific_errors(cli, build_warehouse, tmp_path):
    path = build_warehouse()
    assert "Did you mean 'amount'" in cli("trace", path, "--column", "amont").err
    assert "Choose one table" in cli("trace", path, "--column", "customer_id").err
    assert "dbt compile" in cli("trace", path, "--column", "qty", "--dbt", tmp_path).err
    (tmp_path / "manifest.json").write_text("[1]")
    result = cli("trace", path, "--column", "qty", "--dbt", tmp_path)
    assert result.code == 2 and "not a manifest" in result.err


def test_html_report_shows_path_without_example_values(build_warehouse):
    path = build_warehouse('CREATE VIEW "<i>" AS SELECT amount FROM stg_orders')
    page = nullbayes.trace(path, "amount").to_html()
    assert "<b>stg_orders</b>" in page and "amount · 129 rows" in page
    assert "1,200.00" not in page and "<b><i></b>" not in page


def test_jaffle_shop_origins_match_known_counts(data, tmp_path):
    path = shutil.copy(data / "duckdb" / "jaffle_shop.duckdb", tmp_path)
    assert count_origins(path, "amount", table="stg_payments") == {}
    assert count_origins(path, "first_order") == {("stored", "customers"): 38}
    query = """SELECT first_order AS x FROM stg_customers LEFT JOIN (
        SELECT customer_id, min(order_date) AS first_order FROM stg_orders GROUP BY 1) USING (customer_id)"""
    assert count_origins(path, query=query) == {("join", "query"): 38}
