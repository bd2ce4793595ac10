"""A table name in a view resolves to the table that the engine reads, or to none."""

from types import SimpleNamespace

import duckdb
import pytest
import sqlglot

import nullbayes
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.lineage.definitions import TABLE_NAME_KEY, ViewDefinitions
from nullbayes.sql import nodes
from nullbayes.sql.dialects import SNOWFLAKE, TRINO
from nullbayes.sql.relation import Relation
from tests.lineage.test_view_chains import write_manifest


def resolve_reference(dialect, reference):
    """Resolve `reference` in the view STAGING.V of a database ANALYTICS with two ORDERS tables."""

    def get_relation(name):
        schema, _, bare_name = name.rpartition(".")
        table = Table(name, (Column("X", "TEXT", ColumnKind.TEXT),))
        return Relation(
            table, dialect, nodes.build_table(bare_name, schema or "PUBLIC", "ANALYTICS")
        )

    source = SimpleNamespace(
        dialect=dialect,
        list_table_names=lambda: ["ORDERS", "STAGING.ORDERS", "STAGING.V"],
        describe_table=get_relation,
        get_view_definition=lambda _: dialect.parse_view_query(f"SELECT X FROM {reference}"),
    )
    query = ViewDefinitions(SimpleNamespace(source=source, options={})).get_query("STAGING.V")
    return query.find(sqlglot.exp.Table).meta.get(TABLE_NAME_KEY)


@pytest.mark.parametrize(
    ("dialect", "reference", "expected"),
    [
        (SNOWFLAKE, "RAW.PUBLIC.ORDERS", None),
        (SNOWFLAKE, "RAW..ORDERS", None),
        (SNOWFLAKE, "analytics.public.orders", "ORDERS"),
        (SNOWFLAKE, "PUBLIC.ORDERS", "ORDERS"),
        (SNOWFLAKE, "ORDERS", "STAGING.ORDERS"),
        (TRINO, "raw.public.orders", None),
        (TRINO, "analytics.staging.orders", "STAGING.ORDERS"),
        (TRINO, "orders", None),
    ],
)
def test_reference_resolves_within_its_catalog_and_schema(dialect, reference, expected):
    assert resolve_reference(dialect, reference) == expected


@pytest.mark.parametrize("view", ["v", "raw.v"])
def test_view_over_an_attached_database_is_traced_there(view):
    with duckdb.connect() as connection:
        connection.execute(
            """
            ATTACH ':memory:' AS raw;
            CREATE TABLE orders AS SELECT NULLIF(range % 5, 0) AS x FROM range(50);
            CREATE TABLE raw.orders AS SELECT NULLIF(range % 5, 1) AS x FROM range(50);
            CREATE VIEW v AS SELECT x FROM raw.main.orders;
            USE raw; CREATE VIEW v AS SELECT x FROM orders; USE memory
            """
        )
        [origin] = nullbayes.trace(connection, "x", table=view).to_dict()["origins"]
    assert (origin["table"], origin["rows"]) == ("raw.orders", 10)


def test_model_over_another_database_is_not_traced_through_a_local_table(build_warehouse, tmp_path):
    path = build_warehouse("CREATE TABLE report AS SELECT order_id, amount FROM raw_orders")
    write_manifest(tmp_path, {"report": "SELECT order_id, amount FROM raw.main.raw_orders"})
    [origin] = nullbayes.trace(path, "amount", table="report", dbt=tmp_path).origins
    assert (origin.kind, origin.table) == ("other", "report")
