"""ODCS contracts: read by every command, and written by `export odcs`."""

import json
import os
import subprocess
from collections import Counter

import duckdb
import jsonschema
import pyarrow as pa
import pytest
import yaml
from open_data_contract_standard.model import OpenDataContractStandard

import nullbayes
from tests.engines.conftest import skip_if_unavailable
from tests.engines.servers import get_required_variable
from tests.stores import build_database

ROW_COUNT = 400
PAID_QUERY = "SELECT COUNT(*) FROM {object} WHERE {property} IS NULL AND status = 'paid'"


def write_contract(directory, amount, **top_level_keys):
    properties = [{"name": "id"}, {"name": "Amount in EUR", "physicalName": "AMOUNT", **amount}]
    contract = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "orders", "version": 1.0}
    contract |= {"schema": [{"name": "orders", "properties": properties}], **top_level_keys}
    (path := directory / "orders.odcs.yaml").write_text(yaml.safe_dump(contract))
    return path


def build_orders(row_count=ROW_COUNT, missing_ids=(), missing_value=None):
    return pa.Table.from_pylist(
        [
            {"id": n, "status": ["paid", "draft"][n % 2], "amount": missing_value if n in missing_ids else 1000 + n}
            for n in range(row_count)
        ]
    )  # fmt: skip


def build_quality(**rule):
    return {"quality": [rule]}


@pytest.mark.parametrize(
    ("amount", "missing_ids", "expected_severity"),
    [
        ({"required": True}, [400], "fail"),
        ({"primaryKey": True}, [400], "fail"),
        ({"required": False, "description": "Required. Never null."}, [400], None),
        (build_quality(metric="nullValues", mustBe=0, severity="warning"), [400], "warn"),
        (build_quality(metric="nullValues", mustBeLessThan=2), [400], None),
        (build_quality(metric="nullValues", mustBeLessThan=2), [400, 401], "fail"),
        (build_quality(metric="nullValues", mustBeLessOrEqualTo=0.4, unit="percent"), [400, 401], None),
        (build_quality(metric="nullValues", mustBeLessThan=0.4, unit="percent"), [400, 401], "fail"),
        (build_quality(metric="nullValues", mustBeGreaterThan=5), [400], None),
        (build_quality(type="sql", query=PAID_QUERY, mustBe=0), [400], "fail"),
        (build_quality(type="sql", query=PAID_QUERY, mustBe=0), [401], None),
    ],
)  # fmt: skip
def test_scan_init_audit_and_diff_agree(tmp_path, amount, missing_ids, expected_severity):
    """The missing values are in new rows, and too few for any statistical test."""
    contract, orders = write_contract(tmp_path, amount), build_orders(500, missing_ids)
    expected = [expected_severity] if expected_severity else []
    findings = nullbayes.fixes(orders, contract=contract).findings
    assert [(f.verdict, f.rows) for f in findings if f.declared] == [
        ("mistake", len(missing_ids)) for _ in expected
    ]
    assert [a.severity for a in nullbayes.init(orders, {}, contract=contract).ongoing] == expected
    assert [a.severity for a in nullbayes.audit({}, orders, contract=contract).findings] == expected
    changes = nullbayes.diff(build_orders(), orders, contract=contract).to_dict()["findings"]
    assert [change["severity"] for change in changes if change["kind"] == "rose"] == expected


@pytest.mark.parametrize(
    "section",
    [
        'expected = "amount"',
        'marks = { verdict = "intended", columns = "amount", where = "status = \'draft\'" }',
        'rules = { columns = "amount", required_unless = "status = \'draft\'" }',
    ],
)
def test_configuration_outranks_a_contract(tmp_path, section):
    contract = write_contract(tmp_path, {"required": True})
    (config := tmp_path / "nullbayes.toml").write_text(f"[tables.data]\n{section}\n")
    orders = build_orders(missing_ids=[1, 3, 5])
    (finding,) = nullbayes.fixes(orders, contract=contract, config=config).findings
    assert (finding.verdict, finding.marked, finding.declared) == ("intended", True, False)
    assert nullbayes.audit(config, orders, contract=contract).status == "pass"
    assert nullbayes.diff(build_orders(), orders, contract=contract, config=config).status == "pass"


def test_conditional_rule_does_not_hide_other_rows_from_a_scan_or_a_diff(tmp_path):
    contract = write_contract(tmp_path, build_quality(type="sql", query=PAID_QUERY, mustBe=0))
    orders = build_orders(missing_ids=range(1, ROW_COUNT, 2))
    expected, actual = (
        nullbayes.fixes(orders, contract=path).findings for path in (None, contract)
    )
    assert actual == expected and actual[0].conditions
    assert nullbayes.diff(build_orders(), orders, contract=contract).status == "fail"


def test_missing_values_metric_counts_its_placeholders(tmp_path):
    quality = build_quality(
        metric="missingValues", arguments={"missingValues": [None, 7]}, mustBe=0
    )
    contract, orders = write_contract(tmp_path, quality), build_orders(400, [3, 4], missing_value=7)
    (finding,) = nullbayes.fixes(orders, contract=contract).findings
    assert (finding.verdict, finding.rows) == ("mistake", 2)
    assert nullbayes.audit({}, orders, contract=contract).status == "fail"


def test_owner_comes_from_the_configuration_and_else_from_the_contract(tmp_path):
    members = [{"username": "former", "role": "Owner", "dateOut": "2025-01-01"}]
    contract = write_contract(
        tmp_path, {"required": True}, team={"name": "billing", "members": members}
    )
    (config := tmp_path / "nullbayes.toml").write_text('tables.data.columns.amount.owner = "tax"')
    orders = build_orders(missing_ids=[1])
    owners = [
        nullbayes.fixes(orders, **options).to_dict()["tables"][0]["fixes"][0]["owner"]
        for options in ({}, {"contract": contract}, {"contract": contract, "config": config})
    ]
    assert owners == [None, "billing", "tax"]
    assert nullbayes.audit({}, orders, contract=contract).findings[0].owners == ("billing",)


def test_required_column_that_the_table_lacks_is_named(tmp_path):
    contract, orders = write_contract(tmp_path, {"required": True}), build_orders()
    note = "requires AMOUNT, which is no column"
    assert note not in str(
        nullbayes.scan(orders, contract=contract, ignore_column="amount").to_dict()
    )
    orders = orders.drop_columns("amount")
    assert note in str(nullbayes.scan(orders, contract=contract).to_dict())
    assert note in str(nullbayes.audit({}, orders, contract=contract).to_dict())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("password: [hunter2\n", "not valid YAML at line"),
        ("dataContractSpecification: 1.1.0", "convert it to ODCS"),
        ("kind: DataContract\napiVersion: v2.2.2", "apiVersion is v2.2.2"),
        ("kind: DataContract\nschema: [{name: a, properties: [{name: id, required: maybe}]}]", "properties.0.required"),
        ("kind: DataContract\nschema: [{name: elsewhere}]", "has none of its tables"),
    ],
)  # fmt: skip
def test_invalid_contract_is_a_usage_error(cli, tmp_path, text, message):
    build_database(
        path := tmp_path / "s.duckdb", "CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS FROM a"
    )
    if text:
        (tmp_path / "contract.yaml").write_text(text)
    result = cli("scan", path, "--contract", tmp_path / "contract.yaml")
    assert result.code == 2 and message in " ".join(result.err.split())
    assert "hunter2" not in result.err


STORE_SCRIPT = """
CREATE TABLE orders AS SELECT n AS id, ['paid', 'draft'][n % 2 + 1] AS status, n AS total, 'p' || n AS phone,
    if(n % 2 = 0, n, NULL) AS "VAT no", if(n % 10 = 0, NULL, 'n') AS note, if(n % 8 = 0, NULL, n) AS score FROM range(200) r(n);
COMMENT ON COLUMN orders.total IS 'In cents.';
"""
RULES = """
source = "store.duckdb"
[tables.orders]
owner = "sales"
never_missing = ["id", "phone", "total"]
columns.phone.placeholders = ["N/A"]
columns.note.max_missing = "12%"
marks = { verdict = "intended", columns = "total", where = "id < 4" }
rules = [
  { columns = "VAT no", required_unless = "status = 'draft'" },
  { columns = "score", required_when = "status = 'paid'", max_missing = "30%" },
]
"""
# Each rule is broken once. Row 0's total is marked as intended.
FAULTS = """
UPDATE orders SET total = NULL WHERE id IN (0, 10); UPDATE orders SET phone = 'N/A', "VAT no" = NULL WHERE id = 12;
UPDATE orders SET note = NULL, score = NULL WHERE id < 20; UPDATE orders SET id = NULL WHERE id = 199;
"""
COLUMNS = {"id", "phone", "total", "note", "VAT no", "score"}


@pytest.fixture
def exported(cli, tmp_path):
    # datacontract-cli has a DuckDB that can't read the current storage version.
    duckdb.connect(
        tmp_path / "store.duckdb", config={"storage_compatibility_version": "v1.2.0"}
    ).close()
    build_database(
        tmp_path / "store.duckdb", STORE_SCRIPT + "UPDATE orders SET total = NULL WHERE id = 0"
    )
    (config := tmp_path / "nullbayes.toml").write_text(RULES)
    path = tmp_path / "store.odcs.yaml"
    assert "Wrote 6 rules" in cli("export", "odcs", "--config", config, "--output", path).out
    return path


def test_export_is_valid_and_is_read_back_with_the_same_meaning(exported, tmp_path):
    document, source = yaml.safe_load(exported.read_text()), tmp_path / "store.duckdb"
    jsonschema.validate(document, json.loads(OpenDataContractStandard.json_schema()))
    assert nullbayes.audit({}, source, contract=exported).status == "pass"
    build_database(source, FAULTS)
    with duckdb.connect(source) as connection:
        connection.execute("COMMENT ON COLUMN orders.total IS NULL")
    alerts = nullbayes.audit({}, source, contract=exported).findings
    assert {name for alert in alerts for name in alert.columns} == COLUMNS
    assert {alert.owners for alert in alerts} == {("sales",)}
    findings = nullbayes.fixes(source, contract=exported).findings
    violations = Counter()
    for finding in findings:
        for column, cell_count in finding.cells_by_column.items():
            violations[column] += cell_count * (f"requires {column}" in finding.reasons[0])
    assert +violations == {"id": 1, "phone": 1, "total": 1, "note": 38, "VAT no": 1, "score": 32}
    assert {"total": "In cents."} in [finding.context.descriptions for finding in findings]


def test_export_does_not_overwrite_a_contract_that_it_reads(exported, tmp_path):
    with pytest.raises(nullbayes.UsageError):
        nullbayes.export("odcs", tmp_path / "nullbayes.toml", contract=exported, output=exported)


def test_contract_is_exported_as_constraints(tmp_path):
    build_database(tmp_path / "store.duckdb", "CREATE TABLE orders AS SELECT 1 AS id, 2 AS amount")
    (config := tmp_path / "nullbayes.toml").write_text('source = "store.duckdb"')
    script = nullbayes.export("ddl", config, contract=write_contract(tmp_path, {"required": True}))
    with pytest.raises(duckdb.ConstraintException):
        build_database(
            tmp_path / "store.duckdb", f"{script.text} INSERT INTO orders VALUES (2, NULL)"
        )


def test_datacontract_cli_passes_valid_data_and_fails_each_violated_rule(exported, tmp_path):
    with skip_if_unavailable():
        executable = get_required_variable("NULLBAYES_DATACONTRACT")

    def list_failed_columns():
        command = [executable, "test", exported, "--output", "run.json", "--output-format", "json"]
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, capture_output=True
        )
        checks = json.loads((tmp_path / "run.json").read_text())["checks"]
        assert {check["result"] for check in checks} <= {"passed", "failed"}, checks
        return {check.get("field") for check in checks if check["result"] == "failed"}

    assert list_failed_columns() == set()
    build_database(tmp_path / "store.duckdb", FAULTS)
    assert list_failed_columns() == COLUMNS
