"""Values that take over a column, defaults that replace NULLs, and small losses."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.comparison.test_diff import erase_values, generate_orders, run_diff, write_config

RAW = """
CREATE TABLE raw AS SELECT n AS id, n % 50 AS customer, ['M', 'F', 'M', 'F', 'X'][1 + n % 5] AS sex,
  if(n % 40 = 7, NULL, 1 + n * 37 % 1040) AS paid, DATE '2024-01-01' + (n % 300)::INT AS day,
  'note ' || n * 7 % 997 AS note, if(n % 97 = 0, 'rare', 'common') AS tier
FROM range({row_count}) AS r(n);
"""
CODE = "CASE sex WHEN 'M' THEN 8507 WHEN 'F' THEN 8532 ELSE 0 END"


def diff_sql(directory, before_sql, after_sql, row_count=2000, **options):
    """Compare two databases that hold the table `raw` and the result of one script each."""
    for name, sql in (("before", before_sql), ("after", after_sql)):
        with duckdb.connect(directory / f"{name}.duckdb") as connection:
            connection.execute(RAW.format(row_count=row_count) + sql)
    return run_diff(directory / "before.duckdb", directory / "after.duckdb", **options)


def diff_expressions(directory, before, after, kind="VIEW", key="id, "):
    sql = f"CREATE {kind} model AS SELECT {key}customer, {{}} AS value FROM raw"
    return diff_sql(directory, sql.format(before), sql.format(after))


@pytest.mark.parametrize("key", ["id, ", ""], ids=["keys", "no keys"])
@pytest.mark.parametrize("kind", ["VIEW", "TABLE"])
@pytest.mark.parametrize(
    ("before", "after", "value"),
    [
        (CODE, CODE.replace("'F'", "'f'"), 0),
        ("day", "DATE '1970-01-01'", "1970-01-01"),
        ("sex", "CASE WHEN id % 2 = 0 THEN 'other' ELSE sex END", "other"),
        ("id % 7", "3", 3),
    ],
)
def test_diff_fails_on_a_takeover(tmp_path, kind, key, before, after, value):
    status, (finding,) = diff_expressions(tmp_path, before, after, kind, key)
    assert (status, finding["kind"], finding["value"]) == ("fail", "takeover", value)
    assert bool(finding["origin"]) == (kind == "VIEW")


@pytest.mark.parametrize("literal", ["'None'", "'other'"])
def test_diff_fails_when_values_become_a_placeholder(tmp_path, literal):
    status, (finding,) = diff_expressions(tmp_path, "note", f"if(id % 2 = 0, {literal}, note)")
    assert (status, finding["missing_after"]) == ("fail", 1000)
    assert literal in finding["message"]


@pytest.mark.parametrize("key", ["id, ", ""], ids=["keys", "no keys"])
def test_diff_fails_when_few_rows_fall_through_to_else(tmp_path, key):
    case = "CASE WHEN tier = 'common' THEN 1 {} ELSE 0 END"
    status, (finding,) = diff_expressions(
        tmp_path, case.format("WHEN tier = 'rare' THEN 2"), case.format(""), key=key
    )
    assert (status, finding["missing_after"], finding["origin"]["kind"]) == ("fail", 21, "case")
    assert "ELSE 0" in finding["message"]


@pytest.mark.parametrize("key", ["id, ", ""], ids=["keys", "no keys"])
@pytest.mark.parametrize("kind", ["VIEW", "TABLE"])
def test_diff_warns_when_nulls_become_one_default(tmp_path, kind, key):
    status, (finding,) = diff_expressions(tmp_path, "paid", "COALESCE(paid, 0)", kind, key)
    assert (status, finding["kind"], finding["severity"]) == ("pass", "filled", "warn")
    assert (finding["value"], finding["missing_after"]) == (0, 50)
    assert ("COALESCE(paid, 0)" in finding["message"]) == (kind == "VIEW")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("'batch 1'", "'batch 2'"),
        ("TIMESTAMP '2026-01-01 10:00'", "TIMESTAMP '2026-01-02 11:30'"),
        ("sex", "lower(sex)"),
        ("paid", "paid / 100"),
        ("paid", "COALESCE(paid, id)"),
        ("id % 2 = 0", "(id % 2 = 0)::INT"),
        (CODE, CODE.replace("ELSE", "WHEN 'X' THEN 1 ELSE")),
    ],
)
def test_diff_passes_values_that_were_only_converted(tmp_path, before, after):
    status, findings = diff_expressions(tmp_path, before, after)
    assert status == "pass" and {finding["severity"] for finding in findings} <= {"info"}


def test_diff_hides_a_sensitive_value_that_takes_over():
    before = pd.DataFrame({"id": range(200), "email": [f"u{n}@example.com" for n in range(200)]})
    status, findings = run_diff(before, before.assign(email="u1@example.com"))
    assert status == "fail" and "example.com" not in str(findings)


def test_diff_fails_when_a_key_becomes_null():
    before = generate_orders()
    status, (finding,) = run_diff(before, erase_values(before, "order_id", 3))
    assert (status, finding["columns"], finding["lost"]) == ("fail", ["order_id"], 3)


def test_diff_counts_losses_in_duplicated_rows():
    before = generate_orders()
    after = erase_values(before, "city", 40).sort_index()
    after = pd.concat([after, after[after.city.isna() & before.city.notna()]])
    status, findings = run_diff(before, after)
    assert (status, [f["lost"] for f in findings if f["kind"] == "rose"]) == ("fail", [40])


@pytest.mark.parametrize("note", ["note", "upper(note)"])
def test_diff_trusts_a_declared_key_while_other_values_change(tmp_path, note):
    sql = """CREATE TABLE model (id INT PRIMARY KEY, paid INT, day DATE, note TEXT, sex TEXT);
    INSERT INTO model SELECT id, {} FROM raw"""
    changed = f"if(id < 4, NULL, paid * 2), day + 1, {note}, lower(sex)"
    status, (finding,) = diff_sql(tmp_path, sql.format("paid, day, note, sex"), sql.format(changed))
    assert (status, finding["columns"], finding["lost"]) == ("fail", ["paid"], 4)


def test_diff_finds_adjacent_placeholders_in_a_large_table(tmp_path):
    sql = "CREATE TABLE model AS SELECT id, if({}, 'N/A', note) AS note FROM raw; DROP TABLE raw"
    status, (finding,) = diff_sql(
        tmp_path, sql.format("false"), sql.format("id BETWEEN 100100 AND 100104"), 250_000
    )
    assert (status, finding["placeholders"], finding["lost"]) == ("fail", ["N/A"], 5)


@pytest.mark.parametrize(
    "columns",
    ["customer, if(id % 3 = 0, NULL, 1) AS flag", "customer, customer % 7 AS a, customer % 3 AS b, customer % 4 AS c, customer % 9 AS d, customer % 11 AS e, customer % 13 AS f, paid", "*"],
)  # fmt: skip
@pytest.mark.parametrize("order", ["customer, id DESC", "hash(id)"])
def test_diff_passes_renumbered_rows(tmp_path, columns, order):
    sql = f"CREATE VIEW model AS SELECT row_number() OVER (ORDER BY {{}}) AS row_id, {columns} FROM raw"
    assert diff_sql(tmp_path, sql.format("customer, id"), sql.format(order)) == ("pass", [])


def test_diff_finds_a_small_loss_among_renumbered_rows(tmp_path):
    sql = "CREATE VIEW model AS SELECT row_number() OVER (ORDER BY {}) AS row_id, note, day, {} AS paid FROM raw"
    status, (finding,) = diff_sql(
        tmp_path, sql.format("id", "paid"), sql.format("hash(id)", "if(id < 3, NULL, paid)")
    )
    assert (status, finding["missing_after"] - finding["missing_before"]) == ("fail", 3)


@pytest.mark.parametrize("table", ["raw", "model"])
@pytest.mark.parametrize(("erased", "expected"), [("id = 1", "pass"), ("true", "fail")])
def test_mark_on_stray_nulls_excuses_no_significant_rise(tmp_path, table, erased, expected):
    config = write_config(tmp_path, '[[tables.raw.marks]]\nverdict = "intended"\ncolumns = "paid"')
    view = "CREATE VIEW model AS SELECT * FROM raw;"
    update = f"UPDATE raw SET paid = NULL WHERE {erased}"
    assert diff_sql(tmp_path, view, view + update, config=config, table=table)[0] == expected


def test_rule_requires_nothing_where_its_condition_is_null(tmp_path):
    rule = '[[tables.data.rules]]\ncolumns = "amount"\nrequired_unless = "city = \'city 1\'"'
    before = generate_orders(row_count=600)
    after = erase_values(before, "amount", 20, before.city.isna())
    assert run_diff(before, after, config=write_config(tmp_path, rule))[0] == "pass"


def test_diff_passes_samples_of_one_population_with_common_values():
    def generate_sample(seed):
        generator = np.random.default_rng(seed)
        row_count = int(generator.choice([30, 300]))
        codes = {f"code_{n}": generator.integers(0, n, row_count) for n in (2, 3, 10)}
        return pd.DataFrame({"id": range(row_count), **codes})

    statuses = {run_diff(generate_sample(n), generate_sample(n + 100))[0] for n in range(20)}
    assert statuses == {"pass"}
