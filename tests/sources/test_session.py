"""Tests of --where, --query, and the selection of tables and columns by pattern."""

import duckdb
import pandas as pd
import pytest

from tests import stores
from tests.sources.loading import get_missing_counts, load_table

SHOP = """
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, "first name" TEXT);
    CREATE TABLE orders (id INTEGER, customer_id INTEGER, shipped DATE, etl_note TEXT);
    CREATE TABLE tmp_orders (id INTEGER);
    INSERT INTO customers VALUES (1, 'a@example.org', NULL), (2, NULL, NULL);
    INSERT INTO orders VALUES (1, 1, '2024-01-02', NULL), (2, 2, NULL, NULL), (3, 9, NULL, 'x');
"""


@pytest.fixture(params=["duckdb", "sqlite"])
def shop(request, tmp_path):
    return stores.build_database(tmp_path / f"shop.{request.param}", SHOP)


def test_query_option_reads_a_join(shop):
    loaded = load_table(
        shop,
        query="with o as (select * from Orders) select o.id, shipped, customers.email "
        "from o left join customers on customers.id = o.customer_id order by 1;",
        where="id > 0",
    )
    assert loaded.missing == {"id": 0, "shipped": 2, "email": 2}
    assert loaded.kinds == ["integer", "date", "text"]


@pytest.mark.parametrize("kind", ["csv", "parquet", "frame"])
def test_query_option_resolves_file_table_name(tmp_path, kind):
    frame = pd.DataFrame({"id": [1, 2, 3], "a": [None, 2, None]})
    source = frame if kind == "frame" else stores.save_table(frame, tmp_path, kind, "data")
    loaded = load_table(
        source,
        query="with data as (from data where data.id > 1) from data union all from main.data x",
    )
    assert loaded.missing == {"id": 0, "a": 3}
    if kind != "frame":
        assert loaded.run_display_query() == loaded.rows


def test_query_on_caller_owned_connection_is_not_rewritten():
    with duckdb.connect() as connection:
        connection.execute("CREATE SCHEMA s; USE s; CREATE TABLE t AS SELECT NULL::INT AS a")
        assert load_table(connection, query="select * from t").missing == {"a": 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--query", "delete from orders"], "one SELECT"),
        (["--query", "select 1; drop table orders"], "one piece of SQL"),
        (["--query", "select * into copy from orders"], "one SELECT"),
        (["--query", "select from where"], "not valid SQL"),
        (["--query", "select * from ordres"], "ordres"),
        (["--query", "select nothing from orders"], "nothing"),
        (["--query", "select 1", "--table", "orders"], "--table"),
        (["--table", "orders", "--where", "shiped is null"], "shiped"),
        (["--only-column", "emial"], "Did you mean 'email'"),
        (["--table", "orders", "--ignore-column", "email"], "No column 'email'"),
        (["--table", "orders", "--ignore-column", "*"], "no column"),
        (["--ignore-table", "tpm_*"], "No table"),
    ],
)
def test_invalid_selection_is_a_usage_error(shop, cli, arguments, cause):
    result = cli("cooccur", shop, *arguments)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_patterns_select_tables_and_columns(shop, tables):
    def count_missing(*arguments):
        return {
            name: get_missing_counts(t) for name, t in tables("cooccur", shop, *arguments).items()
        }

    assert count_missing(
        "--ignore-table", "tmp_*", "--ignore-column", "*ID", "--ignore-column", "etl_*"
    ) == {
        "customers": {"email": 1, "first name": 2},
        "orders": {"shipped": 2},
    }
    assert count_missing("--only-column", "e*") == {
        "customers": {"email": 1},
        "orders": {"etl_note": 2},
    }
    assert list(count_missing("--ignore-column", "id")) == ["customers", "orders"]
    assert list(count_missing("--table", "*orders", "--ignore-table", "orders")) == ["tmp_orders"]


def test_where_option_can_use_unselected_column(shop):
    assert (
        load_table(shop, table="orders", only_column="shipped", where="id > 1").rows
        == [(None,)] * 2
    )
