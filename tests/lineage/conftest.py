import duckdb
import pytest

from tests.engines import conftest as engines

# Separate engine instances, because the views created here would appear in other tests' scans.
sqlite, postgresql = engines.sqlite, engines.postgresql
plain_mysql, duckdb_file = engines.mysql, engines.duckdb

RAW_SCRIPT = """
CREATE TABLE raw_customers AS
SELECT n AS customer_id, if(n % 10 = 0, NULL, 'Name ' || n) AS "Full Name", n % 4 <> 0 AS is_active
FROM range(50) AS r(n);
CREATE TABLE raw_orders AS
SELECT n AS order_id, if(n % 50 = 0, NULL, n % 60) AS customer_id, n % 5 AS qty,
    ['new', 'paid', 'refunded'][n % 3 + 1] AS status, DATE '2026-01-01' + (n // 20)::INT AS day,
    CASE WHEN n BETWEEN 400 AND 499 THEN NULL WHEN n % 7 = 0 THEN '1,200.00' ELSE n::TEXT END AS amount
FROM range(1000) AS r(n);
CREATE VIEW stg_orders AS
WITH source AS (SELECT * FROM raw_orders)
SELECT * REPLACE (TRY_CAST(amount AS DOUBLE) AS amount) FROM source;
"""


@pytest.fixture(scope="session")
def mysql(plain_mysql):
    plain_mysql.run("GRANT SHOW VIEW ON shop.* TO reader")
    return plain_mysql


@pytest.fixture
def build_warehouse(tmp_path):
    """Return a builder of a database with 100 stored NULL amounts and 129 from a view's cast."""

    def build(script=""):
        path = tmp_path / "warehouse.duckdb"
        is_new = not path.exists()
        with duckdb.connect(path) as connection:
            connection.execute(RAW_SCRIPT + script if is_new else script)
        return path

    return build
