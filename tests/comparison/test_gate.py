"""`diff` as a merge check: one finding per change, acceptance, schemas and partial builds."""

import json
import shlex

import duckdb
import pytest

import nullbayes
from tests.comparison.test_diff import run_diff
from tests.comparison.test_values import diff_sql

MODELS = """
CREATE VIEW customers AS SELECT DISTINCT customer AS customer_id, 'name ' || customer AS name,
  nullif(customer % 7, 0) AS region FROM raw WHERE {customer_filter};
CREATE VIEW stg AS SELECT id, {customer} AS customer_id, sex, {paid} AS paid FROM raw WHERE {filter};
CREATE VIEW orders AS SELECT id, sex, {order_paid} AS paid, name, region
  FROM stg LEFT JOIN customers ON stg.customer_id = customers.customer_id AND {condition};
CREATE VIEW report AS WITH o AS (SELECT * FROM orders) SELECT id, paid AS amount, name FROM o;
"""
DEFAULTS = {
    **dict.fromkeys(["customer_filter", "filter", "condition"], "true"),
    "customer": "customer",
    "paid": "paid",
    "order_paid": "paid",
}


def format_models(**edits):
    return MODELS.format(**DEFAULTS | edits)


@pytest.mark.parametrize(
    ("edits", "kind", "table", "downstream"),
    [
        ({"paid": "if(sex = 'X', NULL, paid)"}, "rose", "stg", ["orders", "report"]),
        ({"paid": "if(sex = 'X', -9999, paid)"}, "rose", "stg", ["orders", "report"]),
        ({"paid": "CASE sex WHEN 'M' THEN paid ELSE 0 END"}, "takeover", "stg", ["orders", "report"]),
        ({"paid": "COALESCE(paid, 0)"}, "filled", "stg", ["orders", "report"]),
        ({"condition": "sex <> 'X'"}, "rose", "orders", ["report"]),
        ({"customer": "nullif(customer, 3)"}, "rose", "stg", ["orders", "report"]),
        ({"customer_filter": "customer > 5"}, "rows_lost", "customers", ["orders", "report"]),
    ],
)  # fmt: skip
def test_one_change_is_one_finding(tmp_path, edits, kind, table, downstream):
    _, findings = diff_sql(tmp_path, format_models(), format_models(**edits))
    assert [(f["kind"], f["table"], f["downstream"]) for f in findings] == [(kind, table, downstream)]  # fmt: skip


def test_two_changes_to_one_column_are_two_findings(tmp_path):
    edits = {"paid": "if(sex = 'X', NULL, paid)", "order_paid": "nullif(paid, 38)"}
    _, findings = diff_sql(tmp_path, format_models(), format_models(**edits))
    origins = sorted((f["table"], f["origin"]["table"]) for f in findings)
    assert origins == [("orders", "orders"), ("stg", "stg")]


def test_loss_in_a_stored_table_is_one_finding_with_its_segment(tmp_path):
    update = "UPDATE raw SET paid = NULL WHERE sex = 'X'"
    _, (finding,) = diff_sql(tmp_path, format_models(), format_models() + update)
    assert (finding["table"], finding["downstream"]) == ("raw", ["stg", "orders", "report"])
    assert finding["conditions"] == [{"column": "sex", "op": "=", "value": "X"}]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("paid", "if(id < {}, NULL, paid)"),
        ("paid", "CASE WHEN id >= {} THEN paid ELSE 0 END"),
        ("filter", "id >= {}"),
    ],
)
def test_printed_command_accepts_only_that_change(cli, tmp_path, monkeypatch, name, template):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nullbayes.toml").write_text("# kept\n")
    for row_count in (0, 100, 150):
        (directory := tmp_path / str(row_count)).mkdir()
        diff_sql(directory, format_models(**{name: template.format(row_count)}), "", table="raw")
    original, accepted, worse = (f"{row_count}/before.duckdb" for row_count in (0, 100, 150))
    output = cli("diff", original, accepted).out
    (command,) = (line for line in output.splitlines() if "nullbayes accept-change" in line)
    for _ in range(2):
        assert cli(*shlex.split(command)[1:], "--reason", "Test orders").code == 0
    text = (tmp_path / "nullbayes.toml").read_text()
    assert text.startswith("# kept") and text.count("[[accepted_changes]]") == 1
    result = cli("diff", original, accepted, "--format", "json")
    assert result.code == 0 and "Test orders" in result.json["findings"][0]["message"]
    assert (cli("diff", original, worse).code, cli("diff", accepted, worse).code) == (1, 1)


def test_dropped_table_can_be_accepted(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, (finding,) = diff_sql(tmp_path, 'CREATE TABLE "it\'s $old" AS SELECT 1', "")
    assert cli(*shlex.split(finding["accept"])[1:]).code == 0
    assert cli("diff", "before.duckdb", "after.duckdb").code == 0
    assert cli("accept-change", "--table", "raw", "--kind", "lost").code == 2


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """Return a database in which each schema of the pull request lost one value of `t`."""
    with duckdb.connect(path := tmp_path_factory.mktemp("schemas") / "w.duckdb") as connection:
        for schema in ("dw_staging", "dw_marts", "dw_pr1_staging", "dw_pr1_marts"):
            value = "nullif(n, 5)" if "pr1" in schema else "n"
            connection.execute(f"""CREATE SCHEMA {schema}; CREATE TABLE {schema}.t AS
                SELECT n AS id, {value} * 3 AS amount FROM range(50) AS r(n)""")
    return path


@pytest.mark.parametrize(
    ("before", "after"),
    [(["dw_staging", "dw_marts"], ["dw_pr1_staging", "dw_pr1_marts"]), (["DW_*"], ["dw_pr1_*"])],
)
def test_diff_compares_every_pair_of_schemas(cli, warehouse, before, after):
    options = [f"--before-schema={name}" for name in before]
    options += [f"--after-schema={name}" for name in after]
    findings = cli("diff", warehouse, *options, "--format", "json").json["findings"]
    assert {(f["table"], f["lost"]) for f in findings} == {("dw_staging.t", 1), ("dw_marts.t", 1)}


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [("dw_*", "dw_pr1_marts", "its own counterpart"), ("dw_*", "dw_*_*", "as many *"), ("dw_*", "x_*", "'x_*'")],
)  # fmt: skip
def test_diff_rejects_schemas_that_it_cannot_pair(cli, warehouse, before, after, message):
    result = cli("diff", warehouse, "--before-schema", before, "--after-schema", after)
    assert result.code == 2 and message in " ".join(result.err.split())


@pytest.mark.parametrize(("models", "expected"), [("ab", "pass"), ("a", "fail")])
def test_dbt_build_that_selects_nothing_needs_no_schema(tmp_path, models, expected):
    path = tmp_path / "dw.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute(
            "CREATE SCHEMA prod; CREATE TABLE prod.a (x INT); CREATE TABLE prod.b (x INT)"
        )
    node = {"resource_type": "model", "config": {"materialized": "table"}, "schema": "pr"}
    node |= {"database": "dw", "package_name": "shop", "original_file_path": "absent.sql"}
    manifest = {"nodes": {name: node | {"alias": name} for name in models}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "run_results.json").write_text('{"args": {"which": "build"}, "results": []}')
    result = nullbayes.diff(path, before_schema="prod", after_schema="pr", dbt=tmp_path)
    assert (result.status, result.unbuilt) == (expected, list(models))


def test_partial_build_is_no_loss_of_tables(tmp_path):
    tables = "CREATE TABLE a AS FROM raw; CREATE TABLE b AS FROM raw;"
    assert diff_sql(tmp_path, tables, "CREATE TABLE a AS FROM raw; DROP TABLE raw")[0] == "fail"
    sources = tmp_path / "before.duckdb", tmp_path / "after.duckdb"
    assert run_diff(*sources, partial=True) == ("pass", [])

    def diff_with_dbt(models, selected):
        node = {"resource_type": "model", "config": {"materialized": "table"}}
        node |= {"schema": "main", "database": "after", "compiled_code": "SELECT * FROM raw"}
        manifest = {"nodes": {name: node | {"alias": name} for name in models}}
        manifest["sources"] = {"raw": {"identifier": "raw", "resource_type": "source"}}
        results = {"args": {"which": "build"}, "results": [{"unique_id": n} for n in selected]}
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        (tmp_path / "run_results.json").write_text(json.dumps(results))
        return [finding["table"] for finding in run_diff(*sources, dbt=tmp_path)[1]]

    assert diff_with_dbt(models=["a", "b"], selected=["a"]) == []
    assert diff_with_dbt(models=["a"], selected=["a"]) == ["b"]
    assert diff_with_dbt(models=["a", "b"], selected=["a", "b"]) == ["b"]
