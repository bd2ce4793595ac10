"""Foreign key discovery, and the findings that depend on it."""

import pytest

from tests.oracles import assert_cells_attributed, list_conditions
from tests.stores import build_database

NUMBERS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < {})"


@pytest.fixture(params=["duckdb", "sqlite"])
def create_test_database(request, tmp_path):
    """Return a builder that takes table=(row count, select list over row number n)."""

    def build(script="", **tables):
        statements = (
            f"CREATE TABLE {table} AS {NUMBERS.format(row_count)} SELECT {items} FROM r;"
            for table, (row_count, items) in tables.items()
        )
        return build_database(tmp_path / f"a.{request.param}", "".join(statements) + script)

    return build


def get_relationships(table):
    return {
        (link["child"], *link["columns"], link["parent"], link["basis"])
        for link in table["relationships"]
    }


MAKERS = (
    60,
    "n AS id, 'maker ' || n AS name, CASE WHEN n % 4 = 0 THEN 'east' WHEN n % 4 = 1 THEN 'west' ELSE 'north' END AS region",
)
PARTS = "n AS id, 1 + n * 7 % 60 AS maker_id"


def test_scan_prefers_parent_attribute_to_id_list_unless_keys_are_disabled(
    create_test_database, tables, cli
):
    mass = "CASE WHEN ((1 + n * 7 % 60) % 4 = 0 AND n % 11 < 8) OR n % 53 = 0 THEN NULL ELSE 1 END AS mass"
    path = create_test_database(makers=MAKERS, parts=(3000, f"{PARTS}, {mass}"))
    parts = tables("fixes", path, "--table", "parts")["parts"]
    assert list_conditions(parts["fixes"][0]) == [("makers.region", "=", "east")]
    assert parts["fixes"][0]["units"] == {"table": "makers", "count": 15}
    assert get_relationships(parts) == {("parts", "maker_id", "makers", "inferred")}
    assert_cells_attributed(path, parts)
    explanation = cli(
        "explain", path, "--column", "mass", "--given", "makers.region=east", "--format", "json"
    )
    assert explanation.json["observed"] == {"rows": 750, "missing": parts["fixes"][0]["rows"]}
    without_keys = tables("fixes", path, "--no-keys")["parts"]
    cause_columns = {
        cause[0]
        for finding in without_keys["fixes"] + without_keys["rules"]
        for cause in list_conditions(finding)
    }
    assert (cause_columns - {"maker_id"}, get_relationships(without_keys)) == (set(), set())


def test_failed_join_is_reported_with_orphaned_keys(create_test_database, tables):
    name = "CASE WHEN 1 + n * 7 % 60 > 57 THEN NULL ELSE 'x' END AS maker_name"
    path = create_test_database(
        "DELETE FROM makers WHERE id > 57", makers=MAKERS, parts=(600, f"{PARTS}, {name}")
    )
    parts = tables("fixes", path)["parts"]
    (fix,) = parts["fixes"]
    assert (list_conditions(fix), fix["orphans"]) == (
        [("maker_id", "has no match in", "makers")],
        [58, 59, 60],
    )
    assert_cells_attributed(path, parts)


def test_nulls_only_in_childless_rows_form_a_rule(create_test_database, tables):
    path = create_test_database(
        customers=(200, "n AS customer_id, CASE WHEN n % 3 = 1 THEN NULL ELSE n END AS spent"),
        orders=(
            900,
            "n AS order_id, CASE WHEN n % 198 % 3 = 1 THEN 200 ELSE n % 198 END AS customer_id",
        ),
        script="INSERT INTO orders VALUES (901, 198), (902, NULL)",
    )
    customers = tables("fixes", path)["customers"]
    assert [list_conditions(rule) for rule in customers["rules"]] == [
        [("customer_id", "has no match in", "orders")]
    ]
    assert (customers["rows"], customers["fixes"]) == (200, [])
    assert_cells_attributed(path, customers)


def test_copied_nulls_are_reported_once_at_parent(create_test_database, cli):
    path = create_test_database(
        "CREATE TABLE parts AS SELECT p.id, maker_id, zip AS maker_zip FROM base p JOIN makers m ON m.id = maker_id; DROP TABLE base",
        makers=(60, "n AS id, CASE WHEN n % 20 = 3 THEN NULL ELSE 'z' || n END AS zip"),
        base=(600, PARTS),
    )
    result = cli("fixes", path, "--format", "json").json
    makers, parts = result["tables"]
    assert makers["fixes"][0]["downstream"] == [
        {"table": "parts", "column": "maker_zip", "rows": 30}
    ]
    assert result["ranking"] == [{"table": "makers", "id": makers["fixes"][0]["id"]}]
    assert sum(result["missing_cells"].values()) == 33
    assert_cells_attributed(path, parts)
    assert "missing in 3 rows of makers" in cli("fixes", path, "--table", "parts").prose


def test_key_value_is_labelled_with_parent_name(create_test_database, cli):
    mass = "CASE WHEN 1 + n * 7 % 60 = 9 OR n % 53 = 0 THEN NULL ELSE 1 END AS mass"
    path = create_test_database(makers=MAKERS, parts=(3000, f"{PARTS}, {mass}"))
    assert "maker_id = 9 (maker 9)" in cli("scan", path).prose


def test_inference_rejects_generic_duplicate_and_unmatched_keys(create_test_database, tables):
    nullable_column = "CASE WHEN n % 9 = 0 THEN NULL ELSE 1 END AS gap"
    path = create_test_database(
        colors=(50, f"n AS id, {nullable_column}"),
        sizes=(50, f"n AS id, n AS shelf_id, 900 + n AS color_id, {nullable_column}"),
        shelves=(100, f"n % 50 + 1 AS shelf_id, {nullable_column}"),
        shelf=(100, f"n % 50 + 1 AS id, {nullable_column}"),
    )
    assert [get_relationships(table) for table in tables("scan", path).values()] == [set()] * 4


def test_composite_and_configured_keys_are_followed_if_unique(
    tmp_path, create_test_database, tables, cli
):
    path = create_test_database(f"""
        CREATE TABLE bins (a INT, b INT, damp INT, PRIMARY KEY (a, b));
        INSERT INTO bins {NUMBERS.format(49)} SELECT n % 7, (n - n % 7) / 7, CASE WHEN n * n % 11 < 4 THEN 1 ELSE 0 END FROM r;
        CREATE TABLE stock (x INT, y INT, who INT, mass INT, FOREIGN KEY (x, y) REFERENCES bins (a, b));
        INSERT INTO stock {NUMBERS.format(30)} SELECT a, b, n, CASE WHEN damp = 1 AND (n * n + a * 3 + b * n) % 13 > 2 THEN NULL ELSE 1 END FROM r, bins;
        """, makers=MAKERS)  # fmt: skip
    config = tmp_path / "keys.toml"
    keys = '[tables.stock]\nforeign_keys = [{{ columns = ["who"], parent = "makers", parent_columns = ["{}"] }}]'
    config.write_text(keys.format("id"))
    stock = tables("fixes", path, "--config", config)["stock"]
    assert get_relationships(stock) == {
        ("stock", "x", "y", "bins", "declared"),
        ("stock", "who", "makers", "configured"),
    }
    assert list_conditions((stock["fixes"] + stock["rules"])[0]) == [("bins.damp", "=", 1)]
    assert_cells_attributed(path, stock)
    config.write_text(keys.format("region"))
    result = cli("fixes", path, "--config", config)
    assert (result.code, "repeats values" in result.err) == (2, True)
