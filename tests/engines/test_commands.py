"""`trace`, `diff` and `fixes` give DuckDB's results on every engine."""

import pyarrow as pa


def test_trace_finds_origins_through_view(engine, cli):
    engine.save("stock", pa.table({"item": [1, 2, 3, 4], "shelf": [1, None, 2, 9]}))
    engine.save("shelves", pa.table({"shelf": [1, 2], "aisle": ["a", None]}))
    view, stock, shelves, shelf, aisle = map(
        engine.quote, ["placed", "stock", "shelves", "shelf", "aisle"]
    )
    engine.run(
        f"CREATE VIEW {view} AS SELECT h.{aisle} FROM {stock} s"
        f" LEFT JOIN {shelves} h ON h.{shelf} = s.{shelf}"
    )
    if engine.name in ("mariadb", "mysql"):
        engine.run("GRANT SHOW VIEW ON placed TO reader")
    result = cli("trace", engine.source, "--table=placed", "--column=aisle", "--format=json")
    assert result.code == 0, result.err
    origins = [(o["kind"], o["table"], o["rows"]) for o in result.json["origins"]]
    assert ("stored", "shelves", 1) in origins and sum(rows for *_, rows in origins) == 3
    assert cli("scan", engine.source, "--table=placed").code == 0


def test_diff_with_equal_rows_in_duckdb_has_no_findings(shop_engine, reference, cli):
    result = cli("diff", reference.source, shop_engine.source, "--table=sales", "--format=json")
    assert (result.code, result.json["findings"]) == (0, []), result.err


def test_fixes_with_value_match_duckdb(run_on_both):
    actual, expected = run_on_both("fixes", "--table", "sales", "--value", "items")
    assert actual == expected
