import sqlite3
from itertools import pairwise
from xml.etree import ElementTree

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes


def generate_orders(seed=0, row_count=24_000, first_id=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "order_id": np.arange(first_id, first_id + row_count),
            "channel": generator.choice(["web", "app", "store"], row_count),
            "amount": generator.integers(1, 10_000, row_count) / 10,
            "city": generator.choice([f"city {n}" for n in range(40)], row_count),
            "postcode": generator.integers(10_000, 99_999, row_count).astype(float),
        }
    )
    for column, rate in (("amount", 0.045), ("city", 0.2), ("postcode", 0.001)):
        frame.loc[generator.random(row_count) < rate, column] = None
    return frame


def erase_values(frame, column, row_count, where=True, value=None):
    """Return `frame` shuffled, with `row_count` more values of `column` replaced by `value`."""
    changed = frame.copy()
    indexes = changed[changed[column].notna() & where].sample(row_count, random_state=1).index
    changed.loc[indexes, column] = value
    return changed.sample(frac=1, random_state=2)


def run_diff(before, after, **options):
    result = nullbayes.diff(before, after, **options)
    return result.status, result.to_dict()["findings"]


def write_config(directory, text):
    (path := directory / "nullbayes.toml").write_text(text)
    return path


@pytest.fixture(scope="module")
def before():
    return generate_orders()


def test_diff_of_equal_rows_has_no_finding_in_any_format(before, tmp_path):
    before.to_csv(csv := tmp_path / "a.csv", index=False)
    with sqlite3.connect(database := tmp_path / "b.sqlite") as connection:
        before.rename(columns=str.upper).to_sql("orders", connection, index=False)
    for pair in ((before, before.sample(frac=1)), (csv, database), (database, before), (csv, csv)):
        assert run_diff(*pair) == ("pass", [])


@pytest.mark.parametrize("row_count", [880, 1])
@pytest.mark.parametrize("key", ["number", "text", "two columns"])
def test_diff_counts_lost_cells_exactly(before, row_count, key):
    ids = before.order_id
    keyed = {
        "number": before,
        "text": before.assign(order_id="o" + ids.astype(str)),
        "two columns": before.assign(order_id=ids // 4, line_no=ids % 4),
    }[key]
    status, (finding,) = run_diff(keyed, erase_values(keyed, "amount", row_count))
    assert (status, finding["columns"], finding["lost"]) == ("fail", ["amount"], row_count)
    missing = before.amount.isna().sum()
    assert (finding["before"], finding["after"]) == (
        missing / 24_000,
        (missing + row_count) / 24_000,
    )


def test_diff_fails_when_nulls_move_between_rows(before):
    after = erase_values(before, "amount", 3)
    after.loc[before[before.amount.isna()].index[:3], "amount"] = 1
    status, (finding,) = run_diff(before, after)
    assert (status, finding["lost"], finding["filled"]) == ("fail", 3, 3)


def test_diff_counts_losses_despite_new_and_duplicate_rows(before):
    repeated = before[before.order_id > 23_990]
    after = pd.concat(
        [erase_values(before, "city", 2), generate_orders(1, 500, first_id=24_000), repeated]
    )
    status, (finding,) = run_diff(before, after)
    assert (status, finding["columns"], finding["lost"]) == ("fail", ["city"], 2)


def test_diff_without_keys_reports_the_segment_of_a_rise(before):
    after = generate_orders(1).drop(columns="order_id")
    after = erase_values(after, "amount", 3000, after.channel == "app")
    status, (finding,) = run_diff(before.drop(columns="order_id"), after)
    assert (status, finding["lost"]) == ("fail", None)
    assert finding["conditions"] == [{"column": "channel", "op": "=", "value": "app"}]


def test_diff_passes_independent_samples_with_equal_keys():
    samples = [generate_orders(seed, 1500, first_id=seed % 3 // 2 * 5000) for seed in range(16)]
    assert {run_diff(a, b)[0] for a, b in pairwise(samples)} == {"pass"}


def test_diff_passes_when_values_are_filled(before):
    status, (finding,) = run_diff(erase_values(before, "city", 5), before)
    assert (status, finding["kind"], finding["severity"], finding["filled"]) == ("pass", "fell", "info", 5)  # fmt: skip


@pytest.mark.parametrize(
    ("column", "value", "row_count"), [("city", "N/A", 2), ("amount", -9999, 700)]
)
def test_diff_fails_on_new_placeholders(before, column, value, row_count):
    status, (finding,) = run_diff(before, erase_values(before, column, row_count, value=value))
    assert (status, finding["placeholders"], finding["lost"]) == ("fail", [str(value)], row_count)


@pytest.mark.parametrize("columns", [slice(None), slice(1, 4)], ids=["keys", "no keys"])
def test_diff_passes_when_placeholders_become_null(before, columns):
    old, new = (erase_values(before, "city", 3000, value=v).iloc[:, columns] for v in ("N/A", None))
    status, (finding,) = run_diff(old, new)
    assert (status, finding["kind"], finding["placeholders"]) == ("pass", "fell", ["N/A"])


def test_diff_reports_a_new_missing_pattern(before):
    after = generate_orders(1, first_id=50_000)
    is_missing = after.amount.isna()
    after.loc[is_missing, "city"] = None
    after.loc[
        after[~is_missing & after.city.isna()].index[: int(is_missing.sum() * 0.8)], "city"
    ] = "city 1"
    status, (finding,) = run_diff(before, after)
    assert (status, finding["kind"], finding["columns"]) == ("pass", "pattern", ["amount", "city"])


@pytest.mark.parametrize(
    ("text", "web", "app"),
    [
        ('[[tables.data.marks]]\nverdict = "intended"\ncolumns = ["amount"]\nwhere = "channel = \'app\'"', "fail", "pass"),
        ('[[tables.data.rules]]\ncolumns = ["amount"]\nrequired_unless = "channel = \'app\'"', "fail", "pass"),
        ('[[tables.data.rules]]\ncolumns = ["amount"]\nrequired_when = "channel = \'app\'"', "pass", "fail"),
        ('[[tables.data.rules]]\ncolumns = ["amount"]\nrequired_when = "channel = \'app\'"\nmax_missing = "10%"', "pass", "pass"),
        ('[tables.data]\nexpected = ["amount"]', "pass", "pass"),
        ('[tables.data]\nignore_columns = ["am*"]', "pass", "pass"),
        ('[tables.data.columns.amount]\nmax_missing = "6%"', "pass", "pass"),
        ('[tables.data.columns.amount]\nmax_missing = "4%"', "fail", "fail"),
        ('[checks]\nrate = "warn"', "pass", "pass"),
    ],
)  # fmt: skip
def test_diff_applies_rules_marks_and_limits(tmp_path, text, web, app):
    before = generate_orders(row_count=3000)
    before.to_parquet(old := tmp_path / "old.parquet")
    for channel, status in (("web", web), ("app", app)):
        erase_values(before, "amount", 9, before.channel == channel).to_parquet(
            new := tmp_path / "data.parquet"
        )
        assert run_diff(old, new, config=write_config(tmp_path, text))[0] == status


SCHEMA = """
CREATE SCHEMA {0};
CREATE TABLE {0}.raw AS SELECT n AS id, n % 9 AS shop, if({1}, NULL, format('{{:,}}', n * 37 % 1040)) AS amount FROM range(3000) AS r(n);
CREATE VIEW {0}.stg AS SELECT id, shop, TRY_CAST({2} AS INT) AS amount FROM {0}.raw;
"""


def create_schemas(
    directory, erased_where="false", amount="replace(amount, ',', '')", extra_sql=""
):
    with duckdb.connect(path := directory / "warehouse.duckdb") as connection:
        connection.execute(SCHEMA.format("prod", "false", "replace(amount, ',', '')"))
        connection.execute(SCHEMA.format("pr", erased_where, amount) + extra_sql)
    return path, "--before-schema", "prod", "--after-schema", "pr"


def test_diff_of_two_schemas_writes_the_origin_to_each_output(cli, tmp_path):
    files = {kind: tmp_path / f"out.{kind}" for kind in ("markdown", "junit", "html")}
    outputs = [part for kind, path in files.items() for part in (f"--{kind}", path)]
    result = cli("diff", *create_schemas(tmp_path, amount="amount"), *outputs, "--format", "json")
    (finding,) = result.json["findings"]
    assert (result.code, finding["table"]) == (1, "stg")
    assert finding["lost"] == sum(n * 37 % 1040 >= 1000 for n in range(3000))
    assert (finding["origin"]["kind"], finding["origin"]["table"]) == ("cast", "pr.stg")
    assert "created in pr.stg" in files["markdown"].read_text() and "created in pr.stg" in files["html"].read_text()  # fmt: skip
    assert ElementTree.parse(files["junit"]).getroot().get("failures") == "1"


def test_mark_on_a_table_covers_its_views(cli, tmp_path):
    arguments = create_schemas(tmp_path, erased_where="shop = 3")
    failing = cli("diff", *arguments, "--format", "json").json["findings"]
    assert [(f["table"], f["severity"]) for f in failing] == [("raw", "fail")]
    mark = '[[tables.raw.marks]]\nverdict = "intended"\ncolumns = ["amount"]\nwhere = "shop = 3"'
    assert cli("diff", *arguments, "--config", write_config(tmp_path, mark)).code == 0


@pytest.mark.parametrize(("origin", "code"), [("TRY_CAST(amount AS INT)", 0), ("NULLIF(a, 0)", 1)])
def test_origin_mark_covers_only_that_origin(cli, tmp_path, origin, code):
    mark = f'[[tables.stg.marks]]\nverdict = "intended"\ncolumns = ["amount"]\norigin = "{origin}"'
    arguments = create_schemas(tmp_path, amount="amount")
    assert cli("diff", *arguments, "--config", write_config(tmp_path, mark)).code == code


def test_diff_reports_added_and_removed_tables_and_columns(cli, tmp_path):
    extra_sql = """CREATE TABLE prod.old (x INT); CREATE TABLE pr.new (x INT);
    CREATE TABLE prod.t AS SELECT 1 AS a, 2 AS b; CREATE TABLE pr.t AS SELECT 1 AS a, NULL AS c"""
    arguments = create_schemas(tmp_path, extra_sql=extra_sql)
    result = cli("diff", *arguments, "--format", "json")
    assert result.code == 1
    assert {(f["table"], f["kind"], *f["columns"]) for f in result.json["findings"]} == {
        *(("old", "removed"), ("new", "added"), ("t", "removed", "b"), ("t", "added", "c"))
    }
    arguments = [*arguments, "--ignore-table", "old"]
    assert cli("diff", *arguments).code == 0
    required = write_config(
        tmp_path, '[tables.t]\nnever_missing = ["b"]\ncolumns.c.placeholders = ["0"]'
    )
    assert cli("diff", *arguments, "--config", required).code == 1


def test_diff_fails_on_an_emptied_table(before):
    assert run_diff(before, before[:0])[0] == "fail"


def test_diff_rejects_invalid_arguments(cli, tmp_path):
    path, *schema_options = create_schemas(tmp_path, erased_where="shop = 3")
    assert "Name two sources" in cli("diff", path).err
    assert "schema called 'dev'" in cli("diff", path, *schema_options[:3], "dev").err
    assert (
        "--key shop for table 'pr.raw'" in cli("diff", path, *schema_options, "--key", "shop").err
    )
    assert "--key idd: no table has" in cli("diff", path, *schema_options, "--key", "idd").err
    assert "it is an input" in cli("diff", path, *schema_options, "--markdown", path).err
    (broken := tmp_path / "broken.duckdb").write_text("no database")
    result = cli("diff", path, broken, "--format", "json")
    assert (result.code, result.json["status"]) == (3, "error")


@pytest.mark.parametrize(("channel", "expected"), [("web", "pass"), ("app", "fail")])
def test_diff_applies_each_rules_own_tolerance(tmp_path, channel, expected):
    rule = '[[tables.data.rules]]\ncolumns = "amount"\nrequired_when = "channel = {!r}"\n'
    text = rule.format("app") + rule.format("web") + 'max_missing = "5%"'
    before = generate_orders(row_count=600).fillna({"amount": 1})
    after = erase_values(before, "amount", 3, before.channel == channel)
    assert run_diff(before, after, config=write_config(tmp_path, text))[0] == expected


@pytest.mark.parametrize(("channel", "expected"), [("web", "pass"), ("app", "fail")])
def test_placeholder_mark_covers_only_its_segment(tmp_path, channel, expected):
    mark = """[[tables.data.marks]]
    verdict = "intended"
    columns = "city"
    placeholders = "N/A"
    where = "channel = 'web'"
    """
    before = generate_orders(row_count=600)
    after = erase_values(before, "city", 20, before.channel == channel, value="N/A")
    assert run_diff(before, after, config=write_config(tmp_path, mark))[0] == expected
