"""Types, partitions, encodings and row-level security of PostgreSQL."""

from datetime import UTC, date, datetime

import pytest

import nullbayes
from nullbayes.core.conditions import Condition
from nullbayes.core.schema import ForeignKey
from nullbayes.sources.opening import open_source
from tests.engines.results import count_matching_rows, get_missing_counts

pytestmark = pytest.mark.xdist_group("postgresql")


def test_composite_of_nulls_and_json_null_are_not_missing(postgresql, tables):
    postgresql.run(
        "CREATE TYPE pair AS (x INT, y INT)",
        "CREATE TABLE nested (p pair, j JSON, b JSONB, a INT[], g POINT)",
        "INSERT INTO nested VALUES ((NULL, NULL), 'null', 'null', '{NULL}', '(0,0)'),"
        " ((1, NULL), '{}', '{}', '{}', '(1,1)'), (NULL, NULL, NULL, NULL, NULL)",
    )
    actual = tables("cooccur", postgresql.source, "--table", "nested")["nested"]
    assert get_missing_counts(actual) == dict.fromkeys("pjbag", 1)


def test_partitions_are_counted_once(postgresql, tables):
    postgresql.run(
        "CREATE SCHEMA parts; SET search_path = parts",
        "CREATE TABLE sales (id INT PRIMARY KEY, note TEXT) PARTITION BY RANGE (id)",
        "CREATE TABLE early PARTITION OF sales FOR VALUES FROM (0) TO (2)",
        "CREATE TABLE late PARTITION OF sales DEFAULT",
        "INSERT INTO sales VALUES (1, NULL), (2, NULL), (3, 'x')",
        "CREATE TABLE log (sale INT REFERENCES sales); CREATE TABLE old_log () INHERITS (log)",
        "INSERT INTO old_log VALUES (NULL)",
    )
    actual = tables("cooccur", postgresql.source, "--table", "parts.*")
    assert {name: t["rows"] for name, t in actual.items()} == {"parts.log": 1, "parts.sales": 3}
    assert tables("cooccur", postgresql.source, "--table", "late")["parts.late"]["rows"] == 2
    with open_source(postgresql.source, {}) as source:
        keys = source.describe_table("parts.log").table.foreign_keys
    assert keys == (ForeignKey(("sale",), "parts.sales", ("id",)),)


def test_nan_is_not_greater_than_numbers(postgresql):
    postgresql.run(
        "CREATE TABLE nans (r REAL, d FLOAT8, n NUMERIC)",
        "INSERT INTO nans VALUES ('NaN', 'NaN', 'NaN'), (0.1, 0.1, 0.1)",
    )
    for column in "rdn":
        assert count_matching_rows(postgresql, "nans", Condition(column, ">", 0)) == 1
        assert count_matching_rows(postgresql, "nans", Condition(column, "=", 0.1)) == 1


def test_case_insensitive_types_are_compared_exactly(postgresql):
    postgresql.run(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('a', 'A'); CREATE DOMAIN code AS TEXT",
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = off)",
        "CREATE TABLE cases (i CITEXT, l TEXT COLLATE loose, e mood, d code, c CHAR(3))",
        "INSERT INTO cases VALUES ('a', 'a', 'a', 'a', 'a'), ('A', 'A', 'A', 'A', 'A')",
    )
    try:
        for column in "iledc":
            assert (
                count_matching_rows(postgresql, "cases", Condition(column, "in", ("a", "b"))) == 1
            )
    finally:
        postgresql.run("DROP COLLATION loose CASCADE")


def test_out_of_range_times_are_clamped(postgresql):
    postgresql.run(
        "CREATE TABLE ends (d DATE, z TIMESTAMPTZ, t TIME)",
        "INSERT INTO ends VALUES ('infinity', '2024-01-01 09:00+09', '24:00'),"
        " ('0044-03-15 BC', '20000-01-01', NULL)",
    )
    with open_source(postgresql.source, {}) as source:
        relation = source.describe_table("ends")
        assert source.fetch_rows(relation.build_select(*map(relation.build_raw_value, "dzt"))) == [
            (date.max, datetime(2024, 1, 1, tzinfo=UTC), "24:00:00"),
            (date.min, datetime.max.replace(tzinfo=UTC), None),
        ]
    assert count_matching_rows(postgresql, "ends", Condition("z", "=", datetime(2024, 1, 1))) == 1


def test_table_with_maximum_column_count_is_counted(postgresql, tables):
    columns = ", ".join(f"c{i} BOOLEAN" for i in range(1600))
    postgresql.run(f"CREATE TABLE widest ({columns})", "INSERT INTO widest (c1599) VALUES (true)")
    actual = tables("cooccur", postgresql.source, "--table", "widest")["widest"]
    assert list(get_missing_counts(actual).values()) == [1] * 1599 + [0]


def test_rls_note_appears_for_table(postgresql, cli):
    postgresql.run("CREATE TABLE guarded (a INT); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY")
    assert "Row-level security" in cli("cooccur", postgresql.source, "--table", "guarded").prose


def test_stricter_server_timeout_is_preserved(postgresql, cli):
    postgresql.run("CREATE VIEW sleeping AS SELECT 1 AS a WHERE pg_sleep(60) IS NOT NULL")
    url = f"{postgresql.source}?options=-c%20statement_timeout%3D500"
    assert "after 0.5 s" in cli("cooccur", url, "--table", "sleeping").err


def test_row_order_is_stable_with_parallel_workers(postgresql):
    postgresql.run(
        "CREATE TABLE long WITH (parallel_workers = 2) AS SELECT generate_series(1, 200000) AS n"
    )
    with open_source(postgresql.source, {}) as source:
        relation = source.describe_table("long")
        (numbers,) = source.fetch_arrays(relation.build_select(relation.build_raw_value("n")))
    assert numbers.tolist() == list(range(1, 200_001))


def test_nan_is_reported_as_a_placeholder(postgresql, tables):
    postgresql.run(
        "CREATE TABLE unknowns AS SELECT v::real AS r, v::float8 AS d, v::numeric AS n"
        " FROM unnest(ARRAY['1', '2', 'NaN', 'NaN', NULL]) AS v"
    )
    table = tables("scan", postgresql.source, "--table", "unknowns")["unknowns"]
    findings = table["fixes"] + table["rules"]
    actual = {f["columns"][0]: f["rows"] for f in findings if f["kind"] == "placeholder"}
    assert actual == dict.fromkeys("rdn", 2)


def test_rls_note_appears_for_view_and_query(postgresql, cli):
    postgresql.run(
        "CREATE TABLE vault (a INT); ALTER TABLE vault ENABLE ROW LEVEL SECURITY",
        "CREATE VIEW as_reader WITH (security_invoker) AS SELECT * FROM vault",
        "CREATE VIEW as_owner AS SELECT * FROM vault",
    )
    selections = ["--table=as_reader", "--query=SELECT a FROM vault", "--table=as_owner"]
    has_note = [
        "Row-level" in cli("cooccur", postgresql.source, selection).prose
        for selection in selections
    ]
    assert has_note == [True, True, False]


def test_primary_key_of_inherited_table_is_ignored(postgresql):
    postgresql.run(
        "CREATE TABLE sites (id INT PRIMARY KEY, kind TEXT); CREATE TABLE old_sites () INHERITS (sites)",
        "INSERT INTO sites SELECT n, 'k' || n % 2 FROM generate_series(1, 50) n",
        "INSERT INTO old_sites SELECT * FROM sites",
        "CREATE TABLE visits AS SELECT n % 50 + 1 AS site_id, nullif(n % 2, 0) AS a"
        " FROM generate_series(1, 500) n",
    )
    payload = nullbayes.scan(postgresql.source, table="visits").to_dict()
    assert not payload["errors"] and payload["tables"][0]["rows"] == 500


def test_invalid_utf8_in_sql_ascii_database_is_read(postgresql):
    postgresql.run("CREATE DATABASE bytes ENCODING 'SQL_ASCII' TEMPLATE template0")
    with postgresql.connect("bytes") as connection:
        connection.execute(
            'CREATE TABLE "größe" AS SELECT CASE n % 3 WHEN 0 THEN chr(233) WHEN 1 THEN \'ü\' END AS "wört",'
            " nullif(n % 3, 1) AS b FROM generate_series(1, 300) n".encode()
        )
    payload = nullbayes.scan(postgresql.build_url("admin", "bytes")).to_dict()
    (table,) = payload["tables"]
    assert (table["name"], get_missing_counts(table)) == ("größe", {"wört": 100, "b": 100})


def test_materialized_view_has_definition(postgresql):
    postgresql.run("CREATE MATERIALIZED VIEW materialized AS SELECT 1 + 1 AS total")
    with open_source(postgresql.source, {}) as source:
        assert source.get_view_definition("materialized").named_selects == ["total"]


def test_predict_preserves_infinite_dates(postgresql):
    postgresql.run(
        "CREATE TABLE leases AS SELECT * FROM (VALUES ('a', 1, date 'infinity', date '2024-01-01'),"
        " ('b', 2, '2024-01-02', NULL)) v (kind, size, until, since)"
    )
    model = nullbayes.train(postgresql.source, "kind", table="leases", only_column=["kind", "size"])
    scored = nullbayes.predict(postgresql.source, model, table="leases")
    assert list(scored.until) == ["infinity", "2024-01-02"] and scored.since[0].year == 2024
