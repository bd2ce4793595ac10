"""`diff` names the edited join or filter, also if the lost values first show at another step."""

import pytest

import nullbayes
from tests.comparison.test_rows import BUILDS, build_warehouse, list_failures

REPORT = """
WITH known AS (SELECT * FROM customers WHERE customer_id >= 0),
zones AS (SELECT DISTINCT region, region || '-zone' AS zone FROM customers)
SELECT o.order_id, o.status, {columns}
FROM raw_orders AS o
LEFT JOIN known AS c ON c.customer_id = o.customer_id
LEFT JOIN zones AS z ON z.region = c.region"""
KEY = "c.customer_id = o.customer_id"
EDITS = {
    "filter behind a left join": ("c.region", ">= 0", ">= 0 AND region <> 'n'", "region <> 'n'"),
    "key of an earlier join": ("z.zone", KEY, "c.customer_id = -o.amount", "-o.amount"),
    "key behind a default": (
        "COALESCE(c.region, 'other') AS region",
        KEY,
        "c.customer_id = -o.amount",
        "-o.amount",
    ),
    "condition behind a default": (
        "COALESCE(z.zone, 'other') AS zone",
        KEY,
        f"{KEY} AND o.amount > 50",
        "amount > 50",
    ),
    "key that matches one row": ("c.region, z.zone", KEY, "c.customer_id = 0 * o.amount", "0 * o."),
}


def compare_reports(tmp_path, build, old_edits, new_edits):
    before = build_warehouse(tmp_path / "before", build, old_edits)
    after = build_warehouse(tmp_path / "after", build, new_edits)
    options = {"dbt": after.parent} if build == "dbt tables" else {}
    return list_failures(nullbayes.diff(before, after, **options))


@pytest.mark.parametrize(
    ("build", "edit"), [*((BUILDS[2], e) for e in EDITS), *zip(BUILDS[:2] * 3, EDITS, strict=False)]
)
def test_edited_step_is_named_in_one_finding(tmp_path, build, edit):
    columns, old, new, expected = EDITS[edit]
    sql = REPORT.format(columns=columns)
    (finding,) = compare_reports(
        tmp_path, build, {"report": sql}, {"report": sql.replace(old, new)}
    )
    step = finding["origins"][-1]
    assert expected in step["expression"] and expected in finding["message"]
    assert step["reason"] == ("edited" if "views" in build else "probably_edited")


@pytest.mark.parametrize("build", BUILDS[1:])
def test_edited_expression_blames_no_join(tmp_path, build):
    case = "CASE WHEN c.region = 'n' THEN 1 WHEN c.region = 's' THEN 2 ELSE 0 END AS code"
    sql = REPORT.format(columns=case)
    edited = sql.replace("WHEN c.region = 's' THEN 2 ", "")
    (finding,) = compare_reports(tmp_path, build, {"report": sql}, {"report": edited})
    assert [origin["kind"] for origin in finding["origins"]] == ["case"]


@pytest.mark.parametrize("has_own_edit", [False, True])
def test_rows_lost_behind_a_join_key_explain_only_unedited_sql(tmp_path, has_own_edit):
    models = {
        "active": "SELECT customer_id FROM customers",
        "report": "SELECT o.order_id, o.status, c.region FROM raw_orders AS o "
        "LEFT JOIN active AS a ON a.customer_id = o.customer_id "
        "LEFT JOIN customers AS c ON c.customer_id = a.customer_id",
    }
    edits = {
        "active": f"{models['active']} WHERE customer_id > 20",
        "report": models["report"] + " AND o.status = 'paid'" * has_own_edit,
    }
    findings = compare_reports(tmp_path, "dbt tables", models, edits)
    assert [f["table"] for f in findings] == ["active", *["report"] * has_own_edit]
