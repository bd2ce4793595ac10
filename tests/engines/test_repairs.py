"""The SQL that `repair` prints restores the original table on each engine."""

import uuid
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

import nullbayes
from nullbayes.core.rules import Mark
from nullbayes.core.schema import ForeignKey
from nullbayes.core.settings import Settings, TableSettings
from tests.engines.conftest import build_engine_params
from tests.remediation import orders

KEY = ForeignKey(("customer_code",), "repair_customers", ("code",))


def find_repairs(engine, table, **settings):
    actual = nullbayes.repair(
        engine.source,
        table=table,
        column="*",
        settings=Settings({table: TableSettings(**settings)}),
    )
    assert not actual.errors
    return actual.repairs


def fetch_all_rows(engine, table):
    return engine.run(engine.quote_identifiers(f"SELECT * FROM {table} ORDER BY id"))


def apply_repairs(engine, table, repairs):
    """Run each repair in order, and return the number of rows that each one changed."""
    states = [fetch_all_rows(engine, table)]
    for repair in repairs:
        engine.run(repair.sql)
        states.append(fetch_all_rows(engine, table))
    return [
        sum(old != new for old, new in zip(before, after, strict=True))
        for before, after in pairwise(states)
    ]


@pytest.fixture(
    scope="module",
    params=build_engine_params("duckdb", "sqlite", "postgresql", "mariadb", "mysql", "snowflake"),
)
def updatable_engine(request):
    return request.getfixturevalue(request.param)


def test_updates_restore_original_table(updatable_engine):
    engine, (rows, expected_rows) = updatable_engine, orders.build_faulty_rows()
    engine.save("repair_customers", orders.build_customers())
    engine.save("repair_truth", orders.build_table(expected_rows))
    table = engine.save("repair_orders", orders.build_table(rows))
    repairs = find_repairs(engine, table, foreign_keys=(KEY,))
    assert {(r.column, r.method, r.rows) for r in repairs} == {
        ("phone", "parent", 6),
        *((name, "lookup", 6) for name in ("city", "is_coastal", "opened", "postage")),
        *((name, "arithmetic", 6) for name in ("qty", "total", "gross", "net")),
        ("customer_code", "key", 4),
        ("carrier", "placeholder", 12),
    }
    assert apply_repairs(engine, table, repairs) == [r.rows for r in repairs]
    assert fetch_all_rows(engine, table) == fetch_all_rows(engine, "repair_truth")


def test_repairs_of_one_column_are_disjoint_and_skip_intended_nulls(updatable_engine):
    ids = np.arange(900)
    zips, phones = ids % 30, ids % 60
    draws = np.random.default_rng(0).random(len(ids))
    downloads = draws < 0.3
    cities = pa.array([f"c{n % 10}" for n in ids], mask=downloads | (draws > 0.96))
    table = pa.table(
        {
            "id": ids,
            "kind": np.where(downloads, "download", "parcel"),
            "zip": pa.array(zips, mask=ids % 4 == 0),
            "prefix": pa.array(phones, mask=ids % 4 == 1),
            "city": cities,
        }
    )
    marks = (
        Mark("intended", ("city",), "kind = 'download'"),
        Mark("mistake", ("city",), "kind = 'parcel'"),
    )
    names = [updatable_engine.save(f"repair_twice{copy}", table) for copy in "ab"]
    for name, order in zip(names, (1, -1), strict=True):
        repairs = find_repairs(updatable_engine, name, marks=marks)
        repairs = [repair for repair in repairs if repair.column == "city"][::order]
        assert len(repairs) == 2
        assert apply_repairs(updatable_engine, name, repairs) == [r.rows for r in repairs]
        expected = [None if downloads[n] else f"c{n % 10}" for n in ids]
        assert [row[-1] for row in fetch_all_rows(updatable_engine, name)] == expected


@pytest.mark.xdist_group("postgresql")
def test_repairs_handle_narrow_integers_and_uuids(postgresql):
    postgresql.run(
        "CREATE TABLE repair_types AS SELECT n AS id, n % 20 AS shop, md5((n % 20)::text)::uuid AS token,"
        " 70000 + n * 7 % 311 AS a, 90000 + n * 13 % 307 AS b, 0::bigint AS area,"
        " 'x' || n % 9 AS note FROM generate_series(1, 400) AS n",
        "UPDATE repair_types SET area = a::bigint * b, note = CASE WHEN id % 37 = 0 THEN '#N/A' ELSE note END",
        "ALTER TABLE repair_types ALTER note SET NOT NULL",
    )
    expected_rows = fetch_all_rows(postgresql, "repair_types")
    postgresql.run(
        "UPDATE repair_types SET token = NULL WHERE id IN (3, 77, 250)",
        "UPDATE repair_types SET area = NULL WHERE id IN (5, 91, 333)",
    )
    postgresql.run(*(repair.sql for repair in find_repairs(postgresql, "repair_types")))
    assert fetch_all_rows(postgresql, "repair_types") == expected_rows
    assert isinstance(expected_rows[0][2], uuid.UUID)


@pytest.mark.xdist_group("spark")
def test_read_only_engine_gets_select_statements(spark):
    rows, expected_rows = orders.build_faulty_rows()
    spark.save("repair_customers", orders.build_customers())
    table = spark.save("repair_orders", orders.build_table(rows))
    repairs = find_repairs(spark, table, foreign_keys=(KEY,))
    assert len({repair.method for repair in repairs}) == 5
    for repair in repairs:
        actual = {row[0]: row[-1] for row in spark.run(repair.sql)}
        assert actual == {n: expected_rows[n][repair.column] for n in actual}
        assert len(actual) == repair.rows


def test_mcar_statistic_matches_in_memory_table(engine):
    table = orders.build_table(orders.build_faulty_rows()[0])
    expected = nullbayes.mcar(table)
    actual = nullbayes.mcar(engine.source, table=engine.save("repair_mcar", table))
    assert (actual.statistic, actual.df) == (approx(expected.statistic, rel=1e-5), expected.df)
    assert actual.df > 20


def test_repairs_handle_control_characters_and_partly_recoverable_block(updatable_engine):
    ids, kind = np.arange(900), "gift\tcard\n\x85"
    draws = np.random.default_rng(0).random(len(ids))
    is_gift, is_lost = draws < 0.3, draws > 0.95
    zips = np.where(ids == np.flatnonzero(is_lost)[0], 99, ids % 30)
    columns = {
        "id": ids,
        "kind": np.where(is_gift, kind, "parcel"),
        "zip": zips,
        "prefix": ids % 14,
        "state": pa.array([f"s{n % 7}" for n in ids], mask=is_gift | is_lost),
        # With the values of another test's table, that table would be a donor.
        "city": pa.array([f"town {n % 10}" for n in ids], mask=is_gift | is_lost),
    }
    table = updatable_engine.save("repair_controls", pa.table(columns))
    repairs = find_repairs(
        updatable_engine, table, marks=(Mark("intended", ("state", "city"), f"kind = '{kind}'"),)
    )
    assert all(repair.is_printable for repair in repairs)
    expected = [is_lost.sum() - 1] * 2
    assert apply_repairs(updatable_engine, table, repairs) == expected
    assert [repair.rows for repair in repairs] == expected


def test_copies_from_donors_lose_no_precision(updatable_engine):
    engine, ids = updatable_engine, np.arange(600)
    amounts, currencies = ids * 37 % 400 + 5, np.array(["EUR", "USD", "GBP"])[ids * ids % 7 % 3]
    is_moved, is_whole = ids >= 500, ids % 4 == 0
    engine.save("raw_receipts", pa.table({"id": ids, "currency": currencies}))
    columns = {
        "id": ids,
        "currency": pa.array(currencies, mask=ids < 300),
        "amount": pa.array(amounts, mask=is_moved),
        "amount_double": pa.array(amounts + 0.5 * ~is_whole, mask=~is_moved),
    }
    table = engine.save("receipts", pa.table(columns))
    repairs = find_repairs(engine, table)
    assert {(r.method, r.rows) for r in repairs} == {("upstream", 300), ("sibling", 25)}
    apply_repairs(engine, table, repairs)
    expected_amounts = np.where(is_moved & ~is_whole, None, amounts)
    expected = list(zip(currencies, expected_amounts, strict=True))
    assert [(row[1], row[2]) for row in fetch_all_rows(engine, table)] == expected
