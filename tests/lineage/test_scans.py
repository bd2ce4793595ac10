"""Scans of views report each NULL once, at its origin, with one verdict."""

import duckdb
import pytest

import nullbayes

VIEWS = """
CREATE VIEW orders AS SELECT o.order_id, o.amount, o.day, c.is_active,
    CASE status WHEN 'new' THEN 1 WHEN 'paid' THEN 2 END AS step, NULLIF(qty, 0) AS qty
FROM stg_orders AS o
LEFT JOIN raw_customers AS c ON o.order_id % 50 = c.customer_id AND c.is_active;
CREATE VIEW report AS SELECT amount + 1 AS total, day FROM orders WHERE order_id >= 450;
"""


def list_column_findings(scan, column):
    return [f for f in scan.findings if column in f.columns]


def test_scan_lists_each_defect_once_at_its_origin(build_warehouse):
    scan = nullbayes.fixes(build_warehouse(VIEWS))
    downstream_by_origin = {
        (f.table, f.rows): {(d.table, d.column, d.rows) for d in f.downstream}
        for f in list_column_findings(scan, "amount") + list_column_findings(scan, "total")
    }
    assert downstream_by_origin == {
        ("raw_orders", 100): {("stg_orders", "amount", 100), ("orders", "amount", 100), ("report", "total", 50)},
        ("stg_orders", 129): {("orders", "amount", 129), ("report", "total", 71)},
    }  # fmt: skip
    verdicts_by_kind = {f.origin.kind: (f.verdict, f.conditions) for f in scan.findings if f.origin}
    assert verdicts_by_kind == {
        **dict.fromkeys(["cast", "join", "case"], ("mistake", ())),
        "nullif": ("intended", ()),
    }


def test_view_findings_partition_missing_cells_and_match_their_queries(build_warehouse):
    path = build_warehouse(VIEWS)
    reports = nullbayes.fixes(path).reports
    with duckdb.connect(path) as connection:
        for report in reports:
            null_findings = [finding for finding in report.findings if not finding.placeholders]
            for column, missing in report.profile.missing.items():
                assert sum(f.cells_by_column.get(column, 0) for f in null_findings) == missing
            for finding in null_findings:
                filter_query = f'SELECT * FROM "{report.name}" WHERE {finding.where}'
                sizes = {
                    len(connection.sql(sql).fetchall()) for sql in (finding.query, filter_query)
                }
                assert sizes == {finding.rows}


def test_single_view_scan_has_same_ids_and_verdicts_as_full_scan(build_warehouse):
    path = build_warehouse(VIEWS)
    full_scan, view_scan = nullbayes.fixes(path), nullbayes.fixes(path, table="report")
    expected = {(f.id, f.verdict) for f in full_scan.report("report").findings}
    assert {(f.id, f.verdict) for f in view_scan.findings} == expected and len(expected) == 2
    assert "TRY_CAST(amount AS DOUBLE)" in " ".join(repr(view_scan).split())


@pytest.mark.parametrize(
    ("table", "mark", "rows"),
    [
        ("raw_orders", "where = \"day >= '2026-01-21' AND day <= '2026-01-25'\"", 50),
        ("stg_orders", 'origin = "TRY_CAST(amount AS DOUBLE)"', 71),
    ],
)
def test_mark_at_origin_applies_to_downstream_views(build_warehouse, tmp_path, table, mark, rows):
    config = tmp_path / "nullbayes.toml"
    config.write_text(
        f'[[tables.{table}.marks]]\nverdict = "intended"\ncolumns = ["amount"]\n{mark}'
    )
    report = nullbayes.fixes(build_warehouse(VIEWS), config=config).report("report")
    assert [(f.rows, f.marked) for f in report.rules] == [(rows, True)]
    assert [f.rows for f in report.fixes] == [121 - rows]


def test_columns_with_shared_origin_propagate_cells_separately(build_warehouse):
    script = """CREATE VIEW two AS SELECT order_id, amount + NULLIF(qty, 0) AS a, NULLIF(qty, 0) AS b
    FROM stg_orders; CREATE VIEW one AS SELECT order_id, a FROM two"""
    findings = nullbayes.fixes(build_warehouse(script), table="one").findings
    nullified = sum(n % 7 > 0 and not 400 <= n < 500 for n in range(0, 1000, 5))
    assert sorted(finding.rows for finding in findings) == [100, 129, nullified]


def test_origin_finding_has_price(build_warehouse):
    scan = nullbayes.fixes(build_warehouse(), table="stg_orders", value="qty")
    (cast,) = (finding for finding in scan.findings if finding.origin)
    assert cast.price.value == sum(n % 5 for n in range(0, 1000, 7) if not 400 <= n < 500)
