"""`diff` on lost and duplicated rows. The expected counts come from the tables' own rows."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.lineage.test_view_chains import write_manifest

ORDERS = """
SELECT o.order_id, o.channel, o.amount, o.note, c.region
FROM stg_orders AS o LEFT JOIN customers AS c ON c.customer_id = o.customer_id
WHERE o.status <> 'test'"""
MODELS = {
    "stg_orders": "SELECT * FROM raw_orders WHERE amount > 5",
    "orders": ORDERS,
    "order_export": "SELECT order_id, amount, region FROM orders",
    "revenue": "SELECT channel, SUM(amount) AS amount FROM orders GROUP BY channel",
}
BUILDS = ["duckdb views", "sqlite views", "dbt tables"]


def generate_orders(seed=0, row_count=2_000, first_id=0):
    generator = np.random.default_rng(seed)
    channel = generator.choice(["web", "app", "store"], row_count)
    return pd.DataFrame(
        {
            "order_id": np.arange(first_id, first_id + row_count),
            "customer_id": generator.integers(0, 110, row_count),
            "channel": channel,
            "status": generator.choice(["paid", "open", "test"], row_count, p=[0.7, 0.2, 0.1]),
            "amount": generator.integers(1, 500, row_count),
            "note": np.where((channel == "web") & (generator.random(row_count) < 0.8), None, "ok"),
        }
    )


def build_warehouse(directory, build, edits=(), orders=None):
    """Build `MODELS` with `edits`, and return the database's path."""
    directory.mkdir()
    frames = {
        "raw_orders": generate_orders() if orders is None else orders,
        "customers": pd.DataFrame({"customer_id": range(100), "region": list("nsew") * 25}),
        "tags": pd.DataFrame({"channel": ["web", "web", "app", "store"], "tag": list("abcd")}),
    }
    models, is_sqlite = MODELS | dict(edits), build.startswith("sqlite")
    path = directory / ("warehouse.sqlite" if is_sqlite else "warehouse.duckdb")
    with closing((sqlite3 if is_sqlite else duckdb).connect(path)) as connection:
        for name, frame in frames.items():
            if is_sqlite:
                frame.to_sql(name, connection, index=False)
            else:
                connection.from_df(frame).create(name)
        for name, sql in models.items():
            connection.execute(f"CREATE {'VIEW' if 'views' in build else 'TABLE'} {name} AS {sql}")
        connection.commit()
    if build == "dbt tables":
        write_manifest(directory, models)
    return path


def count_rows(path, table="orders"):
    with closing((sqlite3 if path.suffix == ".sqlite" else duckdb).connect(path)) as connection:
        return connection.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]


@pytest.fixture
def compare(tmp_path):
    """Return a function that gives the result of an edit, and its effect on the rows of orders."""

    def run(build, edits=(), orders=None, **options):
        before = build_warehouse(tmp_path / "before", build)
        after = build_warehouse(tmp_path / "after", build, edits, orders)
        if build == "dbt tables":
            options["dbt"] = after.parent
        return nullbayes.diff(before, after, **options), count_rows(after) - count_rows(before)

    return run


def list_failures(result):
    return [finding for finding in result.to_dict()["findings"] if finding["severity"] == "fail"]


def list_steps(finding):
    return [
        (o["kind"], o["table"], o["expression"] and o["expression"].removeprefix("INNER "))
        for o in finding["origins"]
    ]


@pytest.mark.parametrize("build", BUILDS)
def test_stray_filter_is_one_finding_with_step_segment_and_downstream(compare, build):
    result, effect = compare(build, {"orders": f"{ORDERS} AND o.channel <> 'app'"})
    (finding,) = result.to_dict()["findings"]
    assert (finding["kind"], finding["table"], finding["lost"]) == ("rows_lost", "orders", -effect)
    assert list_steps(finding) == [("filter", "orders", "WHERE o.channel <> 'app'")]
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "app"}]
    assert finding["downstream"] == ["order_export", "revenue"]
    assert "Rows were lost in orders." in " ".join(repr(result).split())


@pytest.mark.parametrize("build", BUILDS)
def test_left_join_made_inner_names_the_join(compare, build):
    result, effect = compare(build, {"orders": ORDERS.replace("LEFT ", "")})
    (finding,) = result.to_dict()["findings"]
    assert finding["lost"] == -effect > 0
    expected = "JOIN customers AS c ON c.customer_id = o.customer_id"
    assert list_steps(finding) == [("join", "orders", expected)]


@pytest.mark.parametrize("build", BUILDS)
def test_fan_out_fails_as_duplicated_rows(compare, build):
    edited = ORDERS.replace("WHERE", "JOIN tags AS g ON g.channel = o.channel WHERE")
    result, effect = compare(build, {"orders": edited})
    (finding,) = list_failures(result)
    assert (finding["kind"], finding["added"]) == ("rows_duplicated", effect)
    assert list_steps(finding) == [("join", "orders", "JOIN tags AS g ON g.channel = o.channel")]
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "web"}]


@pytest.mark.parametrize(("build", "table"), [(BUILDS[1], None), (BUILDS[2], "order_export")])
def test_upstream_edit_is_named_even_if_its_table_is_not_selected(compare, build, table):
    edits = {"stg_orders": "SELECT * FROM raw_orders WHERE amount > 7"}
    (finding,) = list_failures(compare(build, edits, table=table)[0])
    assert finding["table"] == (table or "stg_orders")
    assert list_steps(finding) == [("filter", "stg_orders", "WHERE amount > 7")]


@pytest.mark.parametrize("build", BUILDS)
def test_edit_fails_although_the_table_grew(compare, build):
    edits = {"orders": f"{ORDERS} AND o.amount < 490"}
    grown = pd.concat([generate_orders(), generate_orders(1, 1_000, 2_000)])
    result, effect = compare(build, edits, grown)
    (finding,) = list_failures(result)
    assert effect > 0
    assert finding["lost"] == len(generate_orders().query("amount >= 490 and status != 'test'"))
    assert list_steps(finding) == [("filter", "orders", "WHERE o.amount < 490")]


@pytest.mark.parametrize("build", BUILDS)
def test_rows_deleted_from_a_source_table_are_reported_there(compare, build):
    result, _ = compare(build, orders=generate_orders().drop(index=[40, 41, 900]))
    (finding,) = list_failures(result)
    assert (finding["table"], finding["lost"]) == ("raw_orders", 3)
    assert list_steps(finding) == [("other", "raw_orders", None)]
    assert "orders" in finding["downstream"]


@pytest.mark.parametrize("build", BUILDS[1:])
@pytest.mark.parametrize(
    "edits",
    [
        {"order_export": "SELECT DISTINCT amount, region FROM orders"},
        {
            "order_export": "SELECT MIN(order_id) AS order_id, amount, region FROM orders GROUP BY 2, 3"
        },
        {"revenue": "SELECT SUM(amount) AS amount FROM orders GROUP BY channel = 'web'"},
        {"stg_orders": "SELECT * FROM raw_orders"},
        {
            "stg_orders": "WITH kept AS (SELECT * FROM raw_orders WHERE 5 < amount) SELECT * FROM kept"
        },
    ],
    ids=["distinct", "group by", "coarser groups", "no filter", "refactoring"],
)
def test_merges_and_harmless_edits_lose_no_rows(compare, build, edits):
    result, _ = compare(build, edits)
    assert [f for f in list_failures(result) if f["kind"].startswith("rows_")] == []


@pytest.mark.parametrize(
    ("build", "row_count", "first_id"),
    [(BUILDS[0], 2_000, 0), (BUILDS[1], 500, 0), (BUILDS[2], 1_500, 5_000)],
)
def test_views_over_another_sample_pass(compare, build, row_count, first_id):
    assert compare(build, orders=generate_orders(7, row_count, first_id))[0].status == "pass"


@pytest.mark.parametrize("build", BUILDS)
def test_filter_before_an_aggregate_fails_although_all_groups_remain(compare, build):
    edited = MODELS["revenue"].replace("GROUP", "WHERE amount < 400 GROUP")
    (finding,) = list_failures(compare(build, {"revenue": edited})[0])
    expected = len(generate_orders().query("amount >= 400 and status != 'test'"))
    assert (finding["kind"], finding["lost"]) == ("rows_lost", expected)
    assert list_steps(finding) == [("filter", "revenue", "WHERE amount < 400")]


def test_groups_lost_to_a_join_are_not_mistaken_for_a_merge(tmp_path):
    query = (
        "SELECT o.amount, COUNT(*) AS n FROM raw_orders AS o "
        "JOIN customers AS c ON c.customer_id = o.customer_id {} GROUP BY o.amount"
    )
    before = build_warehouse(tmp_path / "a", "dbt tables", {"revenue": query.format("")})
    edits = {"revenue": query.format("AND c.region = 'n'")}
    after = build_warehouse(tmp_path / "b", "dbt tables", edits)
    (finding,) = list_failures(nullbayes.diff(before, after, dbt=after.parent))
    assert finding["lost"] == count_rows(before, "revenue") - count_rows(after, "revenue")
    assert finding["origins"][0]["kind"] == "join"


def test_table_of_few_distinct_rows_fails_only_if_frequent_rows_vanish():
    before = generate_orders()[["channel", "status"]]
    assert nullbayes.diff(before, generate_orders(1, 300)[list(before)]).status == "pass"
    after = before[before.status != "paid"]
    (finding,) = list_failures(nullbayes.diff(before, after))
    assert (finding["kind"], finding["lost"]) == ("rows_lost", len(before) - len(after))


def test_tables_without_lineage_fail_on_lost_keys(compare):
    result, effect = compare("plain tables", {"orders": f"{ORDERS} AND o.amount < 30"})
    findings = {finding["table"]: finding for finding in list_failures(result)}
    assert findings["orders"]["lost"] == -effect
    assert list_steps(findings["orders"]) == [("other", "orders", None)]


def test_emptied_table_names_its_step_once(compare):
    result, effect = compare("duckdb views", {"orders": f"{ORDERS} AND o.amount < 0"})
    (finding,) = list_failures(result)
    assert (finding["kind"], finding["lost"]) == ("emptied", -effect)
    assert list_steps(finding) == [("filter", "orders", "WHERE o.amount < 0")]


def test_equal_row_count_does_not_hide_losses_and_duplicates():
    before = generate_orders()
    result = nullbayes.diff(before, pd.concat([before[40:], before[-40:]]))
    counts = {f["kind"]: f.get("added") or f["lost"] for f in list_failures(result)}
    assert counts == {"rows_lost": 40, "rows_duplicated": 40}


def test_keyless_table_is_compared_by_whole_rows():
    before = generate_orders().drop(columns="order_id")
    before = pd.concat([before, before[:50]])
    after = before[before.channel != "store"]
    (finding,) = list_failures(nullbayes.diff(before, after))
    assert (finding["lost"], finding["key"]) == (len(before) - len(after), [])
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "store"}]
    assert nullbayes.diff(before, before.drop_duplicates()).status == "pass"


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_samples_and_growth_pass(seed):
    population = generate_orders(seed, 3_000)
    for sizes in ((2_000, 2_000), (2_000, 600), (2_900, 2_900)):
        first, second = (population.sample(n, random_state=i) for i, n in enumerate(sizes))
        assert nullbayes.diff(first, second).status == "pass"
    assert nullbayes.diff(population[:40], population).status == "pass"


def test_dropped_table_fails():
    frame = generate_orders(row_count=20)
    result = nullbayes.diff({"a": frame, "b": frame, "c": frame}, {"a": frame, "b": frame})
    assert [(f["kind"], f["table"]) for f in list_failures(result)] == [("removed", "c")]
    assert "It no longer has c." in " ".join(repr(result).split())
