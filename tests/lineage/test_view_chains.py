"""Long chains of views whose expressions reference their input more than once."""

import json
import sqlite3

import duckdb
import pytest

import nullbayes
from nullbayes.sources.databases.duckdb.engine import DuckDBEngine

DEPTH = 12
# Each maps the value `level` to NULL and keeps every other value.
EXPRESSIONS = [
    "NULLIF(x, {level})",
    "CASE WHEN x = {level} THEN NULL WHEN x < 0 THEN -x ELSE x END",
    "CASE x WHEN {level} THEN NULL WHEN -1 THEN 0 ELSE x END",
]


def build_chain(connection, expression, kind="VIEW", depth=DEPTH):
    """Create v0 to v`depth`, and return each level's SELECT."""
    values = ", ".join(f"({row}, {row % 50 or 'NULL'})" for row in range(500))
    connection.execute("CREATE TABLE v0 (id INTEGER, x INTEGER)")
    connection.execute(f"INSERT INTO v0 VALUES {values}")
    queries = {
        f"v{level}": f"SELECT id, {expression.format(level=level)} AS x FROM v{level - 1}"
        for level in range(1, depth + 1)
    }
    for name, query in queries.items():
        connection.execute(f"CREATE {kind} {name} AS {query}")
    return queries


def write_manifest(directory, queries, schema="main"):
    nodes = {
        name: {
            "resource_type": "model",
            "alias": name,
            "schema": schema,
            "database": None,
            "compiled_code": query,
            "config": {"materialized": "table"},
        }
        for name, query in queries.items()
    }
    (directory / "manifest.json").write_text(json.dumps({"nodes": nodes}))


def assert_one_origin_per_level(result, depth=DEPTH):
    origins = {origin["table"]: origin["rows"] for origin in result.to_dict()["origins"]}
    assert origins == {f"v{level}": 10 for level in range(depth + 1)}


@pytest.fixture
def plan_sizes(monkeypatch):
    """The length of the optimized plan of each query, which doubles per level when inlined."""
    sizes, run_query = [], DuckDBEngine._iter_results

    def record_plan(engine, run, query):
        if query.key == "select":
            plan = engine.execute(f"EXPLAIN (FORMAT json) {engine.dialect.render(query)}")
            sizes.append(len("".join(plan[0][1].split())))
        return run_query(engine, run, query)

    monkeypatch.setattr(DuckDBEngine, "_iter_results", record_plan)
    return sizes


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("kind", ["VIEW", "TABLE"])
def test_trace_plans_stay_small(tmp_path, plan_sizes, expression, kind):
    path = tmp_path / "chain.duckdb"
    with duckdb.connect(path) as connection:
        write_manifest(tmp_path, build_chain(connection, expression, kind))
    result = nullbayes.trace(path, "x", table=f"v{DEPTH}", dbt=tmp_path, findings=False)
    assert_one_origin_per_level(result)
    assert max(plan_sizes) < 30_000


def test_filter_on_a_query_over_the_chain_is_not_pushed_down(tmp_path, plan_sizes):
    path = tmp_path / "chain.duckdb"
    with duckdb.connect(path) as connection:
        build_chain(connection, EXPRESSIONS[0])
    result = nullbayes.trace(path, "x", query=f"SELECT * FROM v{DEPTH}", where="x IS NULL")
    assert_one_origin_per_level(result)
    assert max(plan_sizes) < 30_000


def test_printed_queries_select_the_rows_of_their_findings(tmp_path):
    path = tmp_path / "chain.duckdb"
    with duckdb.connect(path) as connection:
        build_chain(connection, EXPRESSIONS[0], depth=9)
    findings = nullbayes.scan(path, table="v9").findings
    assert sum(finding.rows for finding in findings) == 100
    with duckdb.connect(path) as connection:
        for finding in findings:
            assert len(connection.execute(finding.query).fetchall()) == finding.rows


def test_chain_of_models_is_traced_on_sqlite(tmp_path):
    connection = sqlite3.connect(tmp_path / "chain.sqlite", autocommit=True)
    write_manifest(tmp_path, build_chain(connection, EXPRESSIONS[1], "TABLE", depth=20))
    connection.close()
    result = nullbayes.trace(tmp_path / "chain.sqlite", "x", table="v20", dbt=tmp_path)
    assert_one_origin_per_level(result, depth=20)


def test_mutually_dependent_columns_are_counted_exactly():
    """There are 2**14 paths, which is more than a tag can number."""
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE v0 AS SELECT range % 100 AS x, 1 AS y FROM range(500)")
        for level in range(1, 15):
            connection.execute(
                f"CREATE VIEW v{level} AS "
                f"SELECT NULLIF(x + 0 * y, {level}) AS x, y + 0 * x AS y FROM v{level - 1}"
            )
        result = nullbayes.trace(connection, "x", table="v14", findings=False)
    assert {origin.table: origin.rows for origin in result.origins} == {
        f"v{level}": 5 for level in range(1, 15)
    }
