"""Discovery of causes, tested through the public API on generated tables."""

from datetime import date, datetime

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from benchmarks import faults
from benchmarks.planted import JOINED_SHAPES, SHAPES, generate_case
from nullbayes.core.conditions import Condition
from tests.oracles import assert_cells_attributed, list_conditions
from tests.stores import build_database, save_table, save_tables

ROW_COUNT = 3000


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def build_column(null_mask):
    return pd.Series(np.arange(len(null_mask)) + 0.5).mask(np.asarray(null_mask))


def scan_report(frame, **options):
    return nullbayes.fixes(frame, **options).reports[0]


def summarize(findings):
    return [(f.kind, f.columns, f.rows) for f in findings]


@pytest.mark.parametrize("shape", SHAPES + JOINED_SHAPES)
@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_planted_fault_ranks_first_and_each_cell_is_allocated_once(tmp_path, shape, kind):
    case = generate_case(shape, seed=1, rows=2500)
    path = save_tables(case.tables, tmp_path, kind)
    result = nullbayes.fixes(path, table="items")
    assert faults.is_fault_identified(case, result.report("items"))
    assert_cells_attributed(path, result.to_dict()["tables"][0])


@pytest.mark.parametrize("seed", range(3))
def test_scan_reports_no_cause_for_random_nulls(seed):
    assert not faults.has_claim(faults.scan_case(generate_case(None, seed, rows=2500)))


def test_violations_of_an_exact_rule_are_an_exception():
    kind = pd.Series(["video"] * 500 + ["picture"] * 500)
    result = scan_report(pd.DataFrame({"kind": kind, "width": build_column(kind.index < 503)}))
    assert summarize(result.rules) == [("rule", ("width",), 500)]
    assert result.rules[0].conditions == (Condition("kind", "=", "video"),)
    assert summarize(result.fixes) == [("exception", ("width",), 3)]


def test_zero_in_a_rule_condition_is_not_a_placeholder(rng):
    area = np.where(rng.random(ROW_COUNT) < 0.9, 0, rng.integers(200, 900, ROW_COUNT))
    heating = build_column((area == 0) | (rng.random(ROW_COUNT) < 0.4))
    result = scan_report(
        pd.DataFrame({"area": area, "quality": build_column(area == 0), "heating": heating})
    )
    rule, rest = result.findings
    assert (rule.columns, rule.conditions) == (("quality", "heating"), (Condition("area", "=", 0),))
    assert (rule.verdict, rest.kind, rest.columns) == ("intended", "scattered", ("heating",))


def test_supplier_without_values_is_a_segment_fix(rng):
    supplier = rng.integers(0, 12, ROW_COUNT)
    result = scan_report(
        pd.DataFrame(
            {
                "supplier_id": supplier,
                "ean": build_column((supplier == 7) | (rng.random(ROW_COUNT) < 0.01)),
            }
        )
    )
    assert not result.rules
    assert (result.fixes[0].conditions, result.fixes[0].inside.rate) == (
        (Condition("supplier_id", "=", 7),),
        1,
    )


def test_nearly_unique_column_is_not_a_cause(rng):
    model = np.arange(ROW_COUNT) // 3
    result = scan_report(
        pd.DataFrame(
            {
                "model": [f"m{m}" for m in model],
                "size": build_column((rng.random(ROW_COUNT) < 0.3)[model]),
            }
        )
    )
    assert [finding.kind for finding in result.findings] == ["scattered"]


def test_rule_uses_the_coarsest_grouping(rng):
    city = rng.integers(0, 60, ROW_COUNT)
    frame = pd.DataFrame(
        {
            "city": city.astype(str),
            "country": (city // 10).astype(str),
            "state": build_column(city < 20),
        }
    )
    (rule,) = scan_report(frame).rules
    assert [(c.column, set(c.values)) for c in rule.conditions] == [("country", {"0", "1"})]


def test_nulls_since_a_date_are_a_fix_unless_an_event_is_pending(rng):
    ordered = pd.Series(
        pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(ROW_COUNT) // 20, "D")
    )
    delivered = ordered + pd.to_timedelta(rng.integers(2, 8, ROW_COUNT), "D")
    frame = pd.DataFrame(
        {
            "ordered": ordered,
            "delivered": delivered.mask(delivered > ordered.max()),
            "email": build_column(ordered >= "2026-05-01"),
        }
    )
    result = scan_report(frame)
    assert summarize(result.rules) == [("rule", ("delivered",), frame["delivered"].isna().sum())]
    assert summarize(result.fixes) == [("segment", ("email",), 600)]
    assert result.fixes[0].conditions == (Condition("ordered", ">=", datetime(2026, 5, 1)),)
    stalled = scan_report(frame.assign(delivered=delivered.mask(ordered >= "2026-04-01")))
    assert not stalled.rules


def test_each_outage_is_a_separate_fix():
    day, sensor = np.divmod(np.arange(8000), 40)
    is_outage = (sensor < 10) & (((day >= 20) & (day < 45)) | ((day >= 70) & (day < 80)))
    days = [date.fromordinal(date(2026, 1, 1).toordinal() + int(d)) for d in day]
    result = scan_report(
        pd.DataFrame(
            {"day": days, "site": (sensor // 10).astype(str), "count": build_column(is_outage)}
        )
    )
    assert [(f.rows, f.inside.rate) for f in result.findings] == [(250, 1), (100, 1)]


def test_mutually_exclusive_columns_are_rules(rng):
    card = rng.random(ROW_COUNT) < 0.6
    result = scan_report(pd.DataFrame({"card": build_column(~card), "iban": build_column(card)}))
    assert not result.fixes
    assert {rule.conditions[0].op for rule in result.rules} == {"is not null"}


def test_nested_nulls_form_one_block(rng):
    draw = rng.random(ROW_COUNT)
    frame = pd.DataFrame(
        {
            name: build_column(draw < limit)
            for name, limit in zip("abcd", (0.1, 0.1, 0.08, 0.02), strict=True)
        }
    )
    assert summarize(scan_report(frame).fixes) == [("block", tuple("abcd"), (draw < 0.1).sum())]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "parquet"])
def test_overlapping_findings_are_disjoint_with_exact_completions(tmp_path, tables, rng, kind):
    shop, channel = rng.integers(0, 8, ROW_COUNT), rng.integers(0, 4, ROW_COUNT)
    first = (shop == 3) & (rng.random(ROW_COUNT) < 0.9)
    second = (channel == 1) & (rng.random(ROW_COUNT) < 0.7)
    block_mask, noise_mask = rng.random(ROW_COUNT) < 0.05, rng.random(ROW_COUNT) < 0.02
    frame = pd.DataFrame({
        "shop": pd.Series(shop.astype(str)).mask(rng.random(ROW_COUNT) < 0.03), "channel": channel.astype(str),
        "a": build_column(first | second | noise_mask), "b": build_column(first | block_mask), "c": build_column(block_mask), "void": build_column(shop >= 0),
    })  # fmt: skip
    path = save_table(frame, tmp_path, kind)
    config = tmp_path / "nullbayes.toml"  # completions depend on the verdicts
    config.write_text('tables.t.broken = ["a", "b", "c"]')
    table = tables("fixes", path, "--config", config)["t"]
    assert_cells_attributed(path, table)
    fixes = table["fixes"]
    segments = {list_conditions(f)[0]: f for f in fixes if f["kind"] == "segment"}
    assert segments.keys() == {("channel", "=", "1"), ("shop", "=", "3")}
    assert fixes[-1]["kind"] == "empty"
    missing = frame.drop(columns="void").isna()
    only_a = missing["a"] & (missing.sum(axis=1) == 1)
    assert segments["channel", "=", "1"]["completes"] == (only_a & (channel == 1)).sum()
    assert fixes[-1]["completes_so_far"] == missing.any(axis=1).sum()


def test_rare_faults_in_a_large_table_are_counted_exactly():
    with duckdb.connect() as connection:
        connection.execute("""
            CREATE TABLE t AS SELECT n AS id, (hash(n) % 4000)::INT AS supplier_id,
                hash(n + 1e7::INT) % 3 AS kind, (hash(n + 2e7::INT) % 1000000) / 100 AS price,
                hash(n + 3e7::INT) % 1000 AS draw0, if(n % 200000 = 7, 'N/A', 'ok') AS status,
                if(n % 150000 = 9, -999, n % 50) AS level,
                if(supplier_id = 17 OR hash(n + 4e7::INT) % 50 = 0, NULL, 1) AS weight,
                if(kind = 0 OR supplier_id = 99, NULL, 1) AS width,
                if(price >= 9876.54 OR hash(n + 5e7::INT) % 500 = 0, NULL, 1) AS tax
            FROM range(1000000) r(n)""")
        (result,) = nullbayes.fixes(connection).reports

        def count_rows(condition):
            return connection.execute(f"SELECT count(*) FROM t WHERE {condition}").fetchall()[0][0]

        first = {fix.columns[0]: fix for fix in reversed(result.fixes)}
        for column, where in [
            ("weight", "supplier_id = 17"),
            ("width", "supplier_id = 99 AND kind <> 0"),
            ("tax", "price >= 9876.54"),
            ("status", "status = 'N/A'"),
            ("level", "level = -999"),
        ]:
            assert (
                first[column].rows
                == count_rows(where)
                == count_rows(f"({first[column].where}) AND {where}")
            )
        assert first["width"].conditions == (Condition("supplier_id", "=", 99),)
        assert summarize(result.rules) == [("rule", ("width",), count_rows("kind = 0"))]
        assert nullbayes.fixes(connection).reports[0].fixes == result.fixes


def test_configured_weights_and_marks_change_the_ranking(tmp_path, tables, shop, monkeypatch):
    before = tables("fixes", shop)["Products"]
    segment, block = before["fixes"][:2]
    (tmp_path / "nullbayes.toml").write_text("[tables.products.columns.Color]\nweight = 1000")
    monkeypatch.chdir(tmp_path)
    assert tables("fixes", shop)["Products"]["fixes"][0]["id"] == block["id"]
    (tmp_path / "nullbayes.toml").write_text(
        f'[tables.Products]\nexpected = ["{segment["id"]}"]\nbroken = ["{before["rules"][0]["id"]}"]'
    )
    after = tables("fixes", shop)["Products"]
    assert [(f["id"], f["kind"]) for f in after["rules"] if f["marked"]] == [
        (segment["id"], "rule")
    ]
    assert (after["fixes"][0]["id"], after["fixes"][0]["kind"]) == (
        before["rules"][0]["id"],
        "segment",
    )
    assert_cells_attributed(shop, after)


def test_where_option_is_part_of_each_finding_query(tables, shop):
    table = tables("fixes", shop, "--table", "products", "--where", "Price > 50 OR ProductId < 9")[
        "Products"
    ]
    assert list_conditions(table["fixes"][0]) == [("SupplierId", "=", 17)]
    assert_cells_attributed(shop, table)


def test_misspelled_column_in_a_mark_is_rejected_with_a_suggestion(tmp_path, cli, shop):
    (config := tmp_path / "marks.toml").write_text('[tables.Products]\nexpected = ["Colour"]')
    result = cli("fixes", shop, "--config", config)
    assert (result.code, "Did you mean 'Color'" in result.err) == (2, True)


def test_nul_character_in_a_value_does_not_fail_the_scan():
    frame = pd.DataFrame({"tag": ["a\0b", "c"] * 100, "size": build_column([True, False] * 100)})
    assert sum(finding.cells for finding in scan_report(frame).findings) == 100


def test_text_dates_are_thresholds_despite_infinite_dates(tmp_path, tables, cli):
    path = build_database(
        tmp_path / "a.duckdb",
        """CREATE TABLE t AS SELECT (DATE '2026-01-01' + (n // 20)::INT)::VARCHAR AS day,
            if(n % 9 = 0, 'infinity'::DATE, DATE '2020-01-01' + (hash(n) % 900)::INT) AS until,
            if(n >= 1800 AND n % 5 > 0 OR n % 97 = 0, NULL, 1) AS size FROM range(2400) r(n)""",
    )
    table = tables("scan", path, "--html", tmp_path / "page.html")["t"]
    assert list_conditions(table["fixes"][0]) == [("day", ">=", "2026-04-01")]
    assert_cells_attributed(path, table)
    given = cli(
        "explain", path, "--column", "size", "--given", "day=2026-04-02", "--format", "json"
    )
    assert given.json["observed"] == {"rows": 20, "missing": 16}


def test_rows_with_a_null_rule_condition_form_a_block(rng):
    pool = pd.Series((rng.random(ROW_COUNT) < 0.1) * 500.0).mask(rng.random(ROW_COUNT) < 0.03)
    result = scan_report(pd.DataFrame({"pool": pool, "quality": build_column(~(pool > 0))}))
    assert summarize(result.rules) == [("rule", ("quality",), (pool == 0).sum())]
    assert summarize(result.fixes) == [("block", ("pool", "quality"), pool.isna().sum())]


@pytest.fixture
def orders(rng):
    kind_names, channels = ["goods", "service", "digital"], ["web", "app", "store", "phone"]
    return pd.DataFrame(
        {"kind": rng.choice(kind_names, ROW_COUNT), "channel": rng.choice(channels, ROW_COUNT)}
    )


def test_fault_does_not_change_the_verdict_of_a_rule(orders, rng):
    is_by_design, is_affected = (
        orders.kind != "goods",
        (orders.channel == "app") & (rng.random(ROW_COUNT) < 0.7),
    )
    result = scan_report(orders.assign(weight=build_column(is_by_design | is_affected)))
    assert summarize(result.rules) == [("rule", ("weight",), is_by_design.sum())]
    assert summarize(result.fixes) == [
        ("segment", ("weight",), (is_affected & ~is_by_design).sum())
    ]
    assert result.fixes[0].segment.is_remainder


def test_two_rules_on_one_column_leave_no_fix(orders):
    result = scan_report(
        orders.assign(weight=build_column((orders.kind != "goods") | (orders.channel != "web")))
    )
    assert (len(result.rules), result.fixes) == (2, ())


def test_message_states_the_range_of_column_rates(orders):
    is_affected, position = orders.channel == "app", (orders.channel == "app").cumsum() % 10
    frame = orders.assign(
        a=build_column(is_affected & (position < 9)), b=build_column(is_affected & (position < 5))
    )
    assert "missing in 50% to 90% of the rows where" in nullbayes.fixes(frame).fixes().message[0]


def test_identical_columns_stay_grouped_in_the_residual(orders):
    missing = build_column((orders.channel == "app") & (orders.index % 5 > 0) | (orders.index == 5))
    result = scan_report(orders.assign(a=missing, b=missing))
    assert [finding.columns for finding in result.fixes] == [("a", "b")] * 2


def test_examples_without_a_key_use_row_numbers(tmp_path, cli):
    path = tmp_path / "a.csv"
    path.write_text("x,y\n1,5\n1,\n1,6\n1,\n" + "".join(f"1,{n}\n" for n in range(200)))
    assert "For example: row 2 (x 1); row 4 (x 1)" in cli("fixes", path).prose
