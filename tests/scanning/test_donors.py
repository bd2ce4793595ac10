"""Values that moved to a sibling column or were never backfilled, and their look-alikes."""

import sqlite3

import duckdb
import pytest

import nullbayes

ROWS = """
SELECT i + 1 AS payment_id, TIMESTAMP '2026-03-01' + INTERVAL (i * 30) MINUTE AS created_at,
    ['card', 'wallet', 'transfer'][1 + (hash(i, 1) % 3)::INT] AS method,
    ['EUR', 'USD', 'GBP', 'CHF'][1 + (hash(i, 2) % 4)::INT] AS unit,
    5 + (hash(i, 3) % 400)::INT AS n, (hash(i, 4) % 100)::INT AS draw, i
FROM range(1200) AS t(i)
"""


def connect(**queries):
    connection = duckdb.connect()
    for name, query in queries.items():
        connection.execute(f"CREATE TABLE {name} AS WITH r AS ({ROWS}) {query}")
    return connection


def split_column(origin, sibling, condition, value="n", sibling_value=None):
    return connect(
        payments=f"""
        SELECT payment_id, created_at, method, CASE WHEN NOT ({condition}) THEN {value} END
        AS {origin}, CASE WHEN {condition} THEN {sibling_value or value} END AS {sibling} FROM r"""
    )


def list_donors(connection):
    return [
        (finding.verdict.value, donor.target, donor.label, donor.rows)
        for finding in nullbayes.fixes(connection).findings
        for donor in finding.details.donors
    ]


def count_rows(connection, table, where):
    return connection.execute(f"SELECT count(*) FROM {table} WHERE {where}").fetchone()[0]


@pytest.mark.parametrize(
    "arguments",
    [
        ("amount", "amount__v_double", "i >= 1000 AND draw < 75", "n", "n + 0.25::DOUBLE"),
        ("amount", "amount_fl", "draw < 20", "n", "n + 0.25::DOUBLE"),
        ("amount", "amount_st", "i >= 900", "n", "n || ' EUR'"),
        ("total", "gross", "i >= 1000"),
        ("unit_price", "unitPrice", "method = 'wallet'"),
        ("currency", "denomination", "i >= 600 AND draw < 50", "unit"),
        ("coupon", "promotion", "i >= 800", "CASE WHEN draw < 30 THEN unit END"),
    ],
)
def test_scan_reports_moved_values_as_mistake(arguments):
    origin, sibling, *_ = arguments
    connection = split_column(*arguments)
    expected_count = count_rows(connection, "payments", f"{sibling} IS NOT NULL")
    assert list_donors(connection) == [("mistake", origin, sibling, expected_count)]


@pytest.mark.parametrize(
    "arguments",
    [
        ("debit", "credit", "draw < 30"),
        ("debit_amount", "credit_amount", "i >= 400 AND draw < 30"),
        ("post_id", "video_id", "i >= 600 AND draw < 40"),
        ("result", "result_text", "draw < 30", "n", "unit"),
        ("card_number", "iban", "i >= 600 AND draw < 50", "n", "unit || n"),
    ],
)
def test_scan_keeps_alternative_columns_intended(arguments):
    findings = nullbayes.fixes(split_column(*arguments)).findings
    assert {(f.verdict.value, f.details.donors) for f in findings} == {("intended", ())}


@pytest.mark.parametrize("column_type", ["BIGINT", "TINYINT", "DECIMAL(9, 2)", "FLOAT"])
def test_repair_copies_only_values_that_fit(column_type):
    value = "n + draw % 8 / 8"
    connection = split_column("amount", "amount_v2", "i >= 900", f"(n % 128)::{column_type}", value)
    connection.execute("UPDATE payments SET amount_v2 = amount_v2 % 128 WHERE payment_id % 9 > 0")
    exact_count = count_rows(
        connection, "payments", f"TRY_CAST(amount_v2 AS {column_type})::DOUBLE = amount_v2"
    )
    result = nullbayes.repair(connection, column="amount")
    (repair,) = result.repairs
    connection.execute(repair.sql)
    assert (
        repair.rows
        == exact_count
        == count_rows(connection, "payments", "amount::DOUBLE = amount_v2")
    )
    assert count_rows(connection, "payments", "amount::DOUBLE <> amount_v2") == 0
    assert sum(withheld.rows for withheld in result.withheld) == 300 - exact_count


def test_repair_offers_no_copy_in_another_unit():
    connection = split_column("amount", "amount_cents", "i >= 900", "n", "n * 100")
    assert list_donors(connection) == [("mistake", "amount", "amount_cents", 300)]
    assert nullbayes.repair(connection, column="amount").repairs == []


MART = "SELECT payment_id, created_at, method, CASE WHEN i >= 900 THEN unit END AS currency FROM r"


@pytest.mark.parametrize(
    ("upstream", "expected"),
    [
        ("SELECT payment_id, method, unit AS currency FROM r", ("currency", 900)),
        ("SELECT payment_id AS id, unit AS currency_code FROM r", ("currency_code", 900)),
        ("SELECT payment_id, unit AS currency FROM r, range(2) WHERE i >= 100", ("currency", 800)),
    ],
)
def test_repair_backfills_from_upstream(upstream, expected):
    column, row_count = expected
    connection = connect(fct_payments=MART, raw_payments=upstream, expected="SELECT * FROM r")
    assert list_donors(connection) == [("mistake", "currency", f"raw_payments.{column}", row_count)]
    (repair,) = nullbayes.repair(connection, table="fct_payments", column="currency").repairs
    connection.execute(repair.sql)
    joined = "fct_payments JOIN expected USING (payment_id)"
    assert count_rows(connection, joined, "currency = unit") == 300 + row_count == 300 + repair.rows


@pytest.mark.parametrize(
    "upstream",
    [
        MART,
        "SELECT payment_id, CASE WHEN i >= 900 THEN unit ELSE 'XXX' END AS currency FROM r",
        "SELECT 1201 - payment_id AS payment_id, unit AS currency FROM r",
    ],
)
def test_scan_finds_no_donor_without_the_same_values(upstream):
    assert list_donors(connect(fct_payments=MART, raw_payments=upstream)) == []


@pytest.mark.parametrize(("condition", "expected_count"), [("i >= 900", 900), ("false", 1200)])
def test_scan_finds_donor_of_constant_or_empty_column(condition, expected_count):
    select = "SELECT payment_id, created_at, method, {} AS currency FROM r"
    connection = connect(
        fct_payments=select.format(f"CASE WHEN {condition} THEN 'USD' END"),
        raw_payments=select.format("if(i >= 900, 'USD', unit)"),
    )
    donor = "currency", "raw_payments.currency", expected_count
    assert list_donors(connection) == [("mistake", *donor)]


def test_scan_finds_no_donor_downstream():
    full = "SELECT payment_id, unit AS currency FROM r"
    assert list_donors(connect(stg_payments=MART, fct_payments=full)) == []


def test_repair_backfills_by_composite_key_in_sqlite(tmp_path):
    rows = [(index % 20, index // 20, index * 7 % 31) for index in range(600)]
    path = tmp_path / "warehouse.sqlite"
    connection = sqlite3.connect(path, isolation_level=None)
    for name in ("stg_sales", "sales"):
        connection.execute(f"CREATE TABLE {name} (store INTEGER, week INTEGER, units INTEGER)")
        connection.executemany(f"INSERT INTO {name} VALUES (?, ?, ?)", rows)
    connection.execute("UPDATE sales SET units = NULL WHERE week < 20")
    (repair,) = nullbayes.repair(path, table="sales", column="units").repairs
    connection.execute(repair.sql)
    assert connection.execute("SELECT * FROM sales").fetchall() == rows
    connection.close()
