"""View definitions as servers return them, with added casts and parentheses."""

from types import SimpleNamespace

import pytest

import nullbayes
from tests.engines.conftest import build_engine_params
from tests.lineage.test_view_chains import (
    EXPRESSIONS,
    assert_one_origin_per_level,
    build_chain,
    write_manifest,
)

ROWS = ", ".join(
    f"({n}, {n % 30}, '{'' if n % 8 == 0 else n}', '{'abc'[n % 3]}')" for n in range(240)
)
SCRIPT = [
    "CREATE TABLE raw_sales (sale_id INTEGER, shop_id INTEGER, amount VARCHAR(9), kind VARCHAR(9))",
    f"INSERT INTO raw_sales VALUES {ROWS}",
    "CREATE VIEW shops AS SELECT DISTINCT shop_id FROM raw_sales WHERE shop_id < 25",
    """CREATE VIEW sales AS SELECT s.sale_id, p.shop_id, CAST(NULLIF(amount, '') AS DECIMAL(9, 2)) AS amount,
    CASE WHEN kind IN ('a', 'x') THEN 'first' WHEN kind LIKE 'b%' THEN 'second' END AS kind
    FROM raw_sales AS s LEFT JOIN shops AS p ON p.shop_id = s.shop_id""",
    "CREATE VIEW kinds AS SELECT upper(kind) AS kind, sum(amount) AS amount FROM sales GROUP BY upper(kind)",
]


@pytest.mark.parametrize("name", build_engine_params("sqlite", "postgresql", "mysql"))
def test_scan_reports_origins_and_self_diff_is_empty(request, name):
    engine = request.getfixturevalue(name)
    engine.run(*SCRIPT)
    scan = nullbayes.fixes(engine.source, table=["raw_sales", "sales", "kinds"], follow_keys=False)
    counts_by_kind = {
        f.origin.kind: (f.rows, [d.table for d in f.downstream]) for f in scan.findings if f.origin
    }
    assert counts_by_kind == {"nullif": (30, []), "case": (80, ["kinds"]), "join": (40, [])}
    assert nullbayes.diff(engine.source, engine.source, table="sales").to_dict()["findings"] == []


@pytest.mark.parametrize("name", build_engine_params("postgresql"))
def test_materialized_view_is_traced_until_stale(request, name):
    engine = request.getfixturevalue(name)
    engine.run(
        *("CREATE SCHEMA old", "CREATE SCHEMA new"),
        "CREATE TABLE old.t AS SELECT n AS id, n % 9 AS x FROM generate_series(1, 90) AS n",
        "CREATE MATERIALIZED VIEW new.t AS SELECT id, NULLIF(x, 0) AS x FROM old.t",
    )
    (finding,) = nullbayes.diff(engine.source, before_schema="old", after_schema="new").findings
    assert (finding.lost, finding.origin.kind) == (10, "nullif")
    engine.run("UPDATE old.t SET x = 1 WHERE id = 9")
    assert nullbayes.trace(engine.source, "x", table="new.t").to_dict()["stale"] == ["new.t"]


@pytest.mark.parametrize("name", build_engine_params("postgresql"))
def test_chain_of_models_is_not_inlined(request, name, tmp_path):
    """Inlined, each of the 20 levels would triple the expression."""
    engine = request.getfixturevalue(name)
    queries = build_chain(SimpleNamespace(execute=engine.run), EXPRESSIONS[1], "TABLE", depth=20)
    write_manifest(tmp_path, queries, schema="public")
    result = nullbayes.trace(engine.source, "x", table="v20", dbt=tmp_path, findings=False)
    assert_one_origin_per_level(result, depth=20)
