"""dbt's tests, owners, exposures and incremental models, on one project that dbt builds."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

import nullbayes
from nullbayes.lineage.dbt_incremental import remove_incremental_blocks
from tests.conftest import ROOT
from tests.engines.conftest import skip_if_unavailable
from tests.engines.servers import get_required_variable
from tests.lineage.test_trace import write_manifest

pytestmark = pytest.mark.xdist_group("dbt_team")


def run_dbt(project, *arguments):
    """Run dbt, and return the status and the failure count of each test."""
    with skip_if_unavailable():
        executable = get_required_variable("NULLBAYES_DBT")
    environment = os.environ | {"DO_NOT_TRACK": "1", "PYTHONPATH": ""}
    run = subprocess.run(
        [executable, *arguments], cwd=project, env=environment, capture_output=True, text=True
    )
    assert "Deprecat" not in run.stdout and "Finished running" in run.stdout, run.stdout
    results = json.loads((project / "target/run_results.json").read_text())["results"]
    return {
        result["unique_id"].split(".")[2]: (result["status"], result["failures"])
        for result in results
        if result["unique_id"].startswith("test.")
    }


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    """The project after two runs, so that its incremental models are compiled as increments."""
    artifacts = shutil.ignore_patterns("target", "*.duckdb")
    project = tmp_path_factory.mktemp("dbt") / "team"
    shutil.copytree(ROOT / "fixtures" / "dbt_team", project, ignore=artifacts)
    run_dbt(project, "build")
    return project, run_dbt(project, "build")


@pytest.fixture(scope="module")
def project(built_project):
    return built_project[0]


@pytest.fixture(scope="module")
def result(project):
    return nullbayes.fixes(project / "team.duckdb", dbt=project, detailed=True)


def index_findings(result):
    return {(f.table, *f.columns, f.verdict): f for f in result.findings if not f.placeholders}


def test_each_warning_test_is_a_fix_with_the_count_that_dbt_reports(built_project, result):
    expected = {
        name: count for name, (status, count) in built_project[1].items() if status == "warn"
    }
    declared = [finding for finding in result.findings if finding.declared]
    assert {f.reasons[0].split()[2]: f.rows for f in declared} == expected
    assert len(declared) == 3 and all(f.verdict == "mistake" and not f.marked for f in declared)
    findings = index_findings(result)
    assert findings["stg_payments", "card_brand", "intended"].rows == 3750  # outside its `where`
    assert ("stg_payments", "coupon", "intended") not in findings  # tested downstream


def test_fix_shows_description_owner_file_and_exposures(result):
    findings = index_findings(result)
    reference, coupon = (
        findings["stg_payments", "reference", "mistake"],
        findings["fct_payments", "coupon", "mistake"],
    )
    assert (reference.owner, reference.context.exposures) == ("ingestion", ())
    assert (coupon.owner, coupon.context.file) == ("Finance data", "models/stg_payments.sql")
    # The other exposure is downstream too, but it does not select the column.
    assert [exposure.name for exposure in coupon.context.exposures] == ["Revenue dashboard"]
    assert coupon.rows < reference.rows and result.findings.index(coupon) < result.findings.index(
        reference
    )
    for output in (" ".join(str(result).split()), str(result.to_dict()), result.to_html()):
        for text in (
            "by which a payment is reconciled",
            "Finance data",
            "models/stg_payments.sql",
            "Revenue dashboard",
        ):
            assert text in output


def test_documented_fix_is_printed(result):
    sample = re.search(r"1\. (fct_payments.*?)```", (ROOT / "docs/dbt.md").read_text(), re.S)
    assert " ".join(sample[1].split()) in " ".join(str(result).split())


def test_exposures_beyond_the_scanned_tables_come_from_the_graph(project):
    result = nullbayes.fixes(project / "team.duckdb", dbt=project, table="stg_payments")
    exposures = index_findings(result)["stg_payments", "amount", "mistake"].context.exposures
    assert {exposure.name for exposure in exposures} == {"Revenue dashboard", "method_mix"}


def test_audit_agrees_with_dbt_until_the_findings_are_marked(project, result, tmp_path):
    source, config = project / "team.duckdb", tmp_path / "nullbayes.toml"
    options = {"dbt": project, "table": ["stg_payments", "fct_payments"]}
    initial = nullbayes.init(source, {}, **options)
    config.write_text(
        f"source = '{source}'\nread.dbt = '{project}'\nonly_tables = {options['table']}\n"
    )
    expected = {("warn", 500), ("warn", 50), ("warn", 200)}
    assert len(initial.ongoing) == 3
    assert {(alert.severity, alert.rows) for alert in nullbayes.audit(config).findings} == expected
    ids = [finding.id for finding in result.findings if finding.declared]
    nullbayes.mark(source, ids, intended=True, config=config, **options)
    reports = nullbayes.fixes(source, config=config, **options).reports
    findings = [finding for report in reports for finding in report.findings]
    assert not any(finding.declared for finding in findings)
    assert sorted(finding.rows for finding in findings if finding.marked) == [50, 200, 500]
    assert [alert.state for alert in nullbayes.audit(config).findings] == ["resolved"] * 3


def test_mark_at_the_origin_outranks_a_test_downstream(project, tmp_path):
    (config := tmp_path / "nullbayes.toml").write_text(
        f"read.dbt = '{project}'\nonly_tables = ['stg_payments', 'fct_payments']\ntables.stg_payments.expected = 'coupon'"
    )
    source = project / "team.duckdb"
    result = nullbayes.fixes(source, dbt=project, config=config, table="fct_payments")
    assert index_findings(result)["fct_payments", "coupon", "intended"].marked
    assert "coupon" not in {
        name for alert in nullbayes.audit(config, source).findings for name in alert.columns
    }


def test_model_follows_its_seed(result):
    finding = next(finding for finding in result.findings if finding.columns == ("city",))
    assert (finding.table, finding.context.file) == ("raw_stores", "seeds/raw_stores.csv")
    assert not finding.details.copied_from
    assert [(cells.table, cells.rows) for cells in finding.downstream] == [("stores", 17)]


@pytest.mark.parametrize("model", ["inc_window", "inc_cte", "inc_anti_join", "inc_microbatch"])
def test_incremental_model_is_traced(project, model):
    (origin,) = nullbayes.trace(project / "team.duckdb", "amount", table=model, dbt=project).origins
    assert (origin.kind, origin.table, origin.rows) == ("cast", "stg_payments", 250)


def test_increment_from_a_macro_asks_for_a_full_refresh_compile(project):
    trace = nullbayes.trace(project / "team.duckdb", "amount", table="inc_macro", dbt=project)
    assert "dbt compile --full-refresh" in trace.to_dict()["origins"][0]["message"]


@pytest.mark.parametrize(
    ("template", "compiled", "expected"),
    [
        ("select * from t {% if is_incremental() %} where {{ f() }} {% endif %}", "select * from t where a > (1)", "select * from t"),
        ("select * from t where {% if not is_incremental() %} true {% else %} a > {{ x }} {% endif %} order by a", "select * from t where a > 3 order by a", "select * from t where true order by a"),
        ("select * from t {% if is_incremental() %} where a {% endif %} union select * from u where a", "select * from t union select * from u where a", None),
        ("select * from t where {% if is_incremental() %} a {% else %} {{ b }} {% endif %}", "select * from t where a", None),
        ("select {% if", "select 1", None),
    ],
)  # fmt: skip
def test_incremental_block_is_replaced_only_by_a_known_branch(template, compiled, expected):
    assert remove_incremental_blocks(compiled, template).split() == (expected or compiled).split()


def test_exported_tests_run_beside_those_of_the_project(project, tmp_path):
    project = shutil.copytree(project, tmp_path / "team")
    (config := project / "nullbayes.toml").write_text(
        """source = "team.duckdb"
        tables.fct_payments.never_missing = ["payment_id", "amount"]
        tables.methods_v1.never_missing = "method"
        tables."main_marts.daily".never_missing = "paid_on"
        tables.raw_stores.never_missing = "city"
        tables.raw_payments.never_missing = "method"
        """
    )
    output = project / "models/nullbayes.yml"
    exported = nullbayes.export("dbt", config, models=True, output=output)
    assert [(item.requirement.column, item.reason) for item in exported.left_out] == [
        ("payment_id", "dbt tests it already")
    ]
    # No table exists in this target, so a test that ran before its model would be an error.
    results = run_dbt(project, "build", "--target", "empty", "--exclude", "inc_*")
    assert {
        name.rsplit("_", 1)[0]: r for name, r in results.items() if name.startswith("required_")
    } == {
        "required_fct_payments_amount": ("fail", 250),
        "required_methods_v1_method": ("pass", 0),
        "required_main_marts_daily_paid_on": ("pass", 0),
        "required_raw_stores_city": ("fail", 17),
        "required_raw_payments_method": ("pass", 0),
    }
    results = run_dbt(project, "test", "--select", "tag:nullbayes")
    assert sorted(results.values()) == [("fail", 17), ("fail", 250), *[("pass", 0)] * 3]
    assert nullbayes.export("dbt", config, models=True, output=output).text == exported.text


def test_exported_source_names_the_database_of_each_table(tmp_path):
    (config := tmp_path / "nullbayes.toml").write_text(
        'tables."RAW.PUBLIC.A".never_missing = "id"\ntables."MART.PUBLIC.A".never_missing = "id"'
    )
    sources = yaml.safe_load(nullbayes.export("dbt", config, dialect="snowflake").text)["sources"]
    assert [(s["name"], s["database"], s["schema"]) for s in sources] == [
        ("nullbayes_RAW_PUBLIC", "RAW", "PUBLIC"),
        ("nullbayes_MART_PUBLIC", "MART", "PUBLIC"),
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "config", "expected_severity"),
    [
        ("not_null", {}, {}, "fail"),
        ("not_null", {}, {"enabled": False}, None),
        ("not_null", {}, {"error_if": ">20", "warn_if": ">19"}, "warn"),
        ("not_null", {}, {"error_if": ">=20"}, "fail"),
        ("not_null", {}, {"error_if": ">20", "warn_if": ">20"}, None),
        ("not_null", {}, {"where": "qty <> 0 -- not free"}, None),
        ("not_null", {}, {"where": "qty = 0 or qty is null"}, "fail"),
        ("not_null_proportion", {"at_least": 0.98}, {}, None),
        ("not_null_proportion", {"at_least": 0.99}, {}, "fail"),
        ("expression_is_true", {"expression": "is not null or qty > 0"}, {}, "fail"),
        ("expect_column_values_to_not_be_null", {"row_condition": "qty > 0"}, {}, None),
        ("unique", {}, {}, None),
    ],
)
def test_thresholds_and_filters_of_a_test_apply(
    build_warehouse, tmp_path, name, arguments, config, expected_severity
):
    """customer_id is missing in 20 of 1,000 rows, whose qty is 0."""
    path = build_warehouse(
        "CREATE TABLE orders AS SELECT order_id, customer_id, qty FROM raw_orders"
    )
    manifest = (
        write_manifest(tmp_path, orders="SELECT order_id, customer_id, qty FROM raw_orders")
        / "manifest.json"
    )
    document = json.loads(manifest.read_text())
    document["nodes"]["test"] = {
        "resource_type": "test",
        "attached_node": "orders",
        "config": config,
    }
    document["nodes"]["test"]["test_metadata"] = {
        "name": name,
        "kwargs": {"column_name": "customer_id", **arguments},
    }
    manifest.write_text(json.dumps(document))
    expected = [(expected_severity, 20)] if expected_severity else []
    alerts = nullbayes.audit({"read": {"dbt": tmp_path}}, path).findings
    assert [(alert.severity, alert.rows) for alert in alerts] == expected
    findings = nullbayes.fixes(path, dbt=tmp_path, table="orders").findings
    assert [f.rows for f in findings if f.declared] == [rows for _, rows in expected]


def test_unenforced_constraint_decides_and_unsupported_filter_is_named(build_warehouse, tmp_path):
    path = build_warehouse()
    manifest = write_manifest(tmp_path, stg_orders="SELECT 1") / "manifest.json"
    document = json.loads(manifest.read_text())
    document["nodes"]["stg_orders"]["columns"] = {
        "customer_id": {"constraints": [{"type": "not_null"}]}
    }
    document["nodes"]["test"] = {
        "resource_type": "test",
        "attached_node": "stg_orders",
        "config": {"where": "day > current_date - 3"},
        "test_metadata": {"name": "not_null", "kwargs": {"column_name": "amount"}},
    }
    manifest.write_text(json.dumps(document))
    result = nullbayes.fixes(path, dbt=tmp_path, table="stg_orders")
    assert [f.reasons for f in result.findings if f.declared] == [
        ("dbt's not_null constraint requires customer_id.",)
    ]
    assert "not_null is not applied to amount" in str(result.to_dict())
