import numpy as np
import pandas as pd
import pytest

from tests.auditing.shop import generate_orders, mask_cells
from tests.stores import build_database, save_tables


def record_baseline(shop, text="", runs=3, **rates):
    shop.configure(text)
    for run in range(runs):
        assert shop.replace(generate_orders(run, **rates)).audit(0) == []
    return shop


def test_run_is_excluded_from_its_baseline(shop):
    record_baseline(shop, runs=7, email=0.01).replace(generate_orders(7, email=1))
    states = [shop.summarize_audit(1) for _ in range(3)]
    assert states == [[(state, "rate", "email")] for state in ("new", "ongoing", "ongoing")]
    assert shop.replace(generate_orders(8, email=0.01)).summarize_audit(0) == [
        ("resolved", "rate", "email")
    ]


def test_increase_below_min_change_is_not_reported(shop):
    record_baseline(shop, rows=20_000, email=0)
    assert shop.replace(generate_orders(3, 20_000, email=0.005)).audit(0) == []
    shop.configure("tables.orders.columns.email.min_change = '0.1%'")
    assert shop.replace(generate_orders(3, 20_000, email=0.02)).summarize_audit(1) == [
        ("new", "rate", "email")
    ]


def test_increase_in_few_rows_is_not_significant(shop):
    assert (
        record_baseline(shop, rows=10, email=0).replace(generate_orders(3, 10, email=0.25)).audit(0)
        == []
    )


def test_one_cause_produces_one_finding_across_checks(shop):
    record_baseline(
        shop, "[tables.orders]\nnever_missing = ['id']\ncolumns.email.max_missing = '10%'"
    )
    frame = generate_orders(3)
    shop.replace(mask_cells(frame, ["id", "email", "city"], frame.channel == "app"))
    (finding,) = shop.audit(1)
    assert finding["columns"] == ["id", "email", "city"]
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "app"}]
    assert shop.run("accept").code == 0
    assert shop.audit(0) == []
    assert (
        shop.replace(mask_cells(frame, ["id"], frame.channel != "web")).audit(1)[0]["state"]
        == "new"
    )


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
@pytest.mark.parametrize(
    ("rule", "scope"),
    [
        (
            "required_when = \"channel in ('web', 'app') and total > 0.5\"",
            "channel != 'shop' and total > 0.5",
        ),
        ("required_unless = \"Channel <> 'web'\"", "channel == 'web'"),
        ("required_unless = 'total <= -1'", "total > -1"),
        ("required_when = 'phone is not null'", "phone == phone"),
        ('required_when = "\\"at\\" >= \'2024-01-01 12:00\'"', "at >= '2024-01-01 12:00'"),
    ],
)
def test_rule_rates_match_pandas(shop, kind, rule, scope):
    shop.kind = kind
    shop.configure(f"[[tables.orders.rules]]\ncolumns = ['email']\n{rule}")
    (finding,) = shop.replace(generate_orders(0)).audit(1)
    assert finding["kind"] == "rule"
    assert finding["rate"] == generate_orders(0).query(scope).email.isna().mean()


def test_severity_setting_controls_the_exit_code(shop):
    limit = "[tables.orders.columns.email]\nmax_missing = 0.01\n"
    shop.configure(limit + "severity = 'warn'")
    assert shop.replace(generate_orders(0)).summarize_audit(0) == [("new", "limit", "email")]
    shop.configure(limit)
    assert shop.summarize_audit(1) == [("new", "limit", "email")]
    shop.configure(limit + "severity = 'off'")
    assert shop.replace(generate_orders(0, email=1)).summarize_audit(0) == [
        ("resolved", "limit", "email")
    ]


def test_configuring_a_placeholder_causes_no_drift(shop):
    record_baseline(shop).configure("tables.orders.columns.channel.placeholders = 'app'")
    assert shop.audit(0) == []
    shop.configure("tables.orders.columns.channel = { placeholders = 'app', max_missing = '5%' }")
    assert shop.audit(1)[0]["rate"] == (generate_orders(2).channel == "app").mean()


def test_added_column_warns_and_removed_column_fails(shop):
    record_baseline(shop, "tables.orders.never_missing = ['id']", runs=1)
    assert shop.replace(generate_orders(1).assign(note=None)).summarize_audit(0) == [
        ("new", "schema", "note")
    ]
    assert shop.replace(generate_orders(1).assign(note=1.5)).summarize_audit(0) == []
    shop.replace(generate_orders(2).assign(note="a").drop(columns="id"))
    assert shop.summarize_audit(1) == [("new", "schema", "id", "note")]
    assert shop.summarize_audit(1)[0][0] == "ongoing"
    shop.run("accept", "orders")
    assert shop.audit(0) == []


def test_empty_table_fails_and_is_excluded_from_the_baseline(shop):
    record_baseline(shop).replace(generate_orders(3, email=0.5)).audit(1)
    assert shop.replace(generate_orders(3).head(0)).summarize_audit(1) == [("new", "empty")]
    findings = shop.replace(generate_orders(3, email=0.5)).summarize_audit(1)
    assert findings == [("ongoing", "rate", "email"), ("resolved", "empty")]


def test_missing_table_exits_1_and_missing_source_exits_3(shop):
    source = save_tables(
        {"orders": generate_orders(0), "returns": generate_orders(1)}, shop.directory, "duckdb"
    )
    assert shop.run("init", source).code == 0
    build_database(source, "DROP TABLE returns")
    assert shop.summarize_audit(1) == [("new", "gone")]
    shop.run("accept")
    assert shop.audit(0) == []
    source.unlink()
    result = shop.run("audit", "--format", "json")
    assert (result.code, result.json["status"]) == (3, "error")


def test_failed_view_exits_3_and_resolves_no_finding(shop):
    script = "CREATE TABLE t (a); INSERT INTO t VALUES (NULL); CREATE TABLE u (a);"
    source = build_database(
        shop.directory / "orders.sqlite", script + "CREATE VIEW v AS SELECT a FROM u;"
    )
    build_database(source, "INSERT INTO u VALUES (NULL)")
    shop.kind = "sqlite"
    shop.configure("tables.t.never_missing = 'a'\ntables.v.never_missing = 'a'")
    assert len(shop.audit(1)) == 2
    build_database(source, "ALTER TABLE u RENAME TO w; DROP TABLE w")
    findings = [(f["table"], f["state"]) for f in shop.audit(3)]
    assert sorted(findings) == [("t", "ongoing"), ("u", "new")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tables.order]", "Did you mean 'orders'?"),
        ("tables.orders.never_missing = 'emial'", "Did you mean 'email'?"),
        ("tables.orders.ignore_columns = 'emial'", "Did you mean 'email'?"),
        ("tables.orders.columns.emial.weight = 2", "Did you mean 'email'?"),
        ("tables.orders.time_column = 'city'", "holds no dates"),
        ("tables.orders.rules = {columns = 'id', required_when = 'chanel = 1'}", "'channel'?"),
        ("tables.orders.rules = {columns = 'id', required_when = 'id = 1 or id = 2'}", "`and`"),
        ("tables.orders.rules = {columns = 'id', required_when = \"id = 'a'\"}", "can't be 'a'"),
        ("notify.webhook = 'file:///tmp/a'", "must start with http"),
        ("output.junit = 'orders.parquet'", "it is an input"),
        ("history = 'orders.parquet'", "it is an input"),
    ],
)
def test_invalid_config_exits_2(shop, text, message):
    shop.configure(text)
    before = shop.replace(generate_orders(0)).source.read_bytes()
    result = shop.run("audit")
    assert (result.code, shop.source.read_bytes()) == (2, before)
    assert message in result.err


def test_violations_in_many_columns_merge_into_one_finding(shop):
    names = [f"c{index}" for index in range(420)]
    shop.configure(f"tables.orders.never_missing = {names}")
    frame = pd.DataFrame(np.where(np.eye(420), np.nan, 1), columns=names)
    (finding,) = shop.replace(frame).audit(1)
    assert finding["columns"] == names


def test_variable_values_appear_in_no_output(shop, monkeypatch):
    monkeypatch.setenv("DB", "hunter2.duckdb")
    shop.config.write_text("source = '${DB}'")
    result = shop.run("audit", "--format", "json")
    assert (result.code, "No such file: ${DB}" in result.err) == (3, True)
    assert "hunter2" not in result.out + result.err + shop.history.read_text("latin-1")
