"""Stand-in values in every command, and the real values that resemble them."""

import duckdb
import pytest

import nullbayes
from nullbayes.core.errors import UsageError

TOKEN = "__unchanged_value"
ROWS = """
SELECT i, TIMESTAMP '2026-03-01' + INTERVAL (i * 15) MINUTE AS created_at,
    ['web', 'store', 'app', 'phone', 'partner'][1 + (hash(i, 1) % 5)::INT] AS channel,
    md5(i::TEXT) || ' and more' AS body, 'user' || i || '@shop.test' AS email,
    150 + (hash(i, 2) % 25 + hash(i, 3) % 25)::INT AS height,
    1 + (hash(i, 4) % 40)::INT AS product_key, (hash(i, 5) % 100)::INT AS draw
FROM range({row_count}) AS t(i)
"""
STAND_INS = [("body", TOKEN), ("height", 0), ("product_key", -1), ("product_key", 41)]


def create_sales(connection, column, value, condition, row_count=2000, label="Unknown"):
    connection.execute(
        f"""CREATE OR REPLACE TABLE sales AS SELECT * EXCLUDE (i, draw)
        REPLACE (CASE WHEN {condition} THEN $1 ELSE {column} END AS {column})
        FROM ({ROWS.format(row_count=row_count)})""",
        [value],
    )
    connection.execute(
        """CREATE OR REPLACE TABLE dim_product AS
        SELECT i AS product_key, 'Item ' || i AS product_name, 'Line ' || i % 3 AS line
        FROM range(1, 41) AS t(i) UNION ALL SELECT $1, $2, NULL""",
        [value if column == "product_key" else -1, label],
    )
    return connection


def list_stand_ins(connection, **options):
    findings = nullbayes.fixes(connection, **options).findings
    return [finding for finding in findings if finding.assessment.is_stand_in]


@pytest.mark.parametrize(
    ("column", "value"), [*STAND_INS, ("body", "see source"), ("product_key", 0)]
)
def test_scan_reports_stand_in_with_its_cause(column, value):
    connection = create_sales(duckdb.connect(), column, value, "channel = 'app' AND draw < 70")
    ((expected_count,),) = connection.execute(
        f"SELECT count(*) FROM sales WHERE {column} = ?", [value]
    ).fetchall()
    *others, fix = nullbayes.fixes(connection).findings
    assert (fix.verdict, fix.placeholders) == ("mistake", {str(value): expected_count})
    assert [(c.column, c.value) for c in fix.conditions] == [("channel", "app")]
    assert {(finding.table, finding.verdict) for finding in others} == {("dim_product", "intended")}


def test_scan_finds_no_cause_in_the_unknown_row():
    connection = create_sales(duckdb.connect(), "product_key", -1, "draw < 10")
    connection.execute("UPDATE sales SET height = NULL WHERE hash(body) % 50 = 0")
    assert [finding.conditions for finding in list_stand_ins(connection)] == [()]


@pytest.mark.parametrize(
    ("column", "value", "label"),
    [
        ("product_key", -1, "No product"),
        ("product_key", 0, "Gift card"),
        ("product_key", 41, "Unknown Pleasures"),
        ("height", 175, "Unknown"),
        ("channel", "mail", "Unknown"),
    ],
)
def test_scan_accepts_frequent_real_value(column, value, label):
    connection = create_sales(duckdb.connect(), column, value, "draw < 20", label=label)
    assert [f for f in nullbayes.fixes(connection).findings if f.table == "sales"] == []


def test_scan_accepts_zero_at_the_end_of_a_range():
    connection = create_sales(duckdb.connect(), "height", 0, "draw < 20")
    connection.execute("UPDATE sales SET height = hash(body) % 60 WHERE height > 0")
    assert list_stand_ins(connection) == []


@pytest.mark.parametrize(("column", "value"), STAND_INS[:3])
def test_repair_needs_a_mark(column, value, tmp_path):
    connection = create_sales(duckdb.connect(), column, value, "channel = 'app'")
    config = tmp_path / "nullbayes.toml"
    assert nullbayes.repair(connection, table="sales", column=column).repairs == []
    (finding,) = list_stand_ins(connection)
    nullbayes.mark(connection, finding.id, mistake=True, config=config)
    (repair,) = nullbayes.repair(connection, table="sales", config=config).repairs
    connection.execute(repair.sql)
    query = f"SELECT count(*), bool_and(channel = 'app') FROM sales WHERE {column} IS NULL"
    assert connection.execute(query).fetchall() == [(finding.rows, True)]


@pytest.mark.parametrize(("column", "value"), STAND_INS)
def test_audit_and_diff_notice_new_stand_in(column, value, tmp_path):
    paths = tmp_path / "before.duckdb", tmp_path / "after.duckdb"
    for path, row_count in zip(paths, (2880, 3168), strict=True):
        with duckdb.connect(path) as connection:
            create_sales(connection, column, value, "i >= 2880 AND draw < 15", row_count)
    config = tmp_path / "audit.toml"
    nullbayes.init(paths[0], config)
    alerts = nullbayes.audit(config, paths[1]).findings
    assert [(alert.kind, alert.columns) for alert in alerts] == [("placeholders", (column,))]
    changes = nullbayes.diff(*paths).to_dict()["findings"]
    assert [change["placeholders"] for change in changes if change["placeholders"]] == [
        [str(value)]
    ]


def test_sensitive_constant_stays_in_the_source(tmp_path):
    path, address = tmp_path / "shop.duckdb", "a.person@shop.test"
    with duckdb.connect(path) as connection:
        create_sales(connection, "email", address, "channel = 'app'")
    config = tmp_path / "audit.toml"
    result = nullbayes.scan(path, html=tmp_path / "report.html")
    (finding,) = list_stand_ins(path)
    with pytest.raises(UsageError, match="--show-values"):
        nullbayes.mark(path, finding.id, mistake=True, config=config)
    nullbayes.init(path, config)
    outputs = (
        result,
        nullbayes.repair(path),
        nullbayes.explain(path, "email"),
        nullbayes.audit(config),
    )
    assert not any(address in str(output.to_dict()) for output in outputs)
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file != path]
    assert [file.name for file in files if address.encode() in file.read_bytes()] == []
    assert address in list_stand_ins(path, show_values=True)[0].placeholders
