"""`export`, with its output run by dbt, DuckDB and SQLite."""

import json
import os
import subprocess

import duckdb
import pytest

import nullbayes
from tests.stores import build_database

TEMPLATE = "{{ 1 / 0 }}{#"
RULES = """
[tables.{table}]
never_missing = ["id", 'e"mail', "phone"]
columns.phone.placeholders = ["N/A"]
columns.note.max_missing = "25%"
rules = [
  {{ columns = ["VAT no"], required_when = "kind = '{template}'" }},
  {{ columns = ["born"], required_unless = "kind = '{template}'", max_missing = "50%" }},
  {{ columns = ["id"], required_when = "kind = 'person'", severity = "warn" }},
]
"""
COLUMNS = 'id INT, kind TEXT, "e""mail" TEXT, phone TEXT, "VAT no" TEXT, born DATE, note TEXT'
SCRIPT = f"""
CREATE SCHEMA crm;
CREATE TABLE good ({COLUMNS});
INSERT INTO good VALUES (1, '{TEMPLATE}', 'a', '1', 'v', NULL, NULL), (2, '{TEMPLATE}', 'b', '2', 'v', NULL, 'n'),
    (3, 'person', 'c', '3', NULL, NULL, 'n'), (4, 'person', 'd', '4', NULL, '1990-01-01', 'n');
CREATE TABLE crm.bad ({COLUMNS});
INSERT INTO crm.bad VALUES (1, '{TEMPLATE}', NULL, 'N/A', NULL, NULL, NULL), (2, '{TEMPLATE}', 'b', NULL, 'v', NULL, NULL),
    (NULL, 'person', 'c', '3', NULL, NULL, 'n'), (4, 'person', 'd', '4', NULL, NULL, 'n');
"""


@pytest.fixture
def config(tmp_path):
    build_database(tmp_path / "store.duckdb", SCRIPT)
    rules = [RULES.format(table=table, template=TEMPLATE) for table in ("good", '"crm.bad"')]
    path = tmp_path / "nullbayes.toml"
    path.write_text('source = "store.duckdb"\n' + "".join(rules))
    return path


@pytest.fixture
def dbt(tmp_path):
    """Return a function that runs dbt, and returns each test's status and failing row count."""
    if not (executable := os.environ.get("NULLBAYES_DBT")):
        (pytest.fail if os.environ.get("NULLBAYES_REQUIRE_ALL") else pytest.skip)("no dbt")
    (tmp_path / "models").mkdir()
    (tmp_path / "dbt_project.yml").write_text(
        "name: trial\nprofile: trial\nflags: {send_anonymous_usage_stats: false}\n"
    )
    (tmp_path / "profiles.yml").write_text(
        "trial: {target: dev, outputs: {dev: {type: duckdb, path: store.duckdb}}}\n"
    )

    def run_build():
        environment = {**os.environ, "DO_NOT_TRACK": "1", "PYTHONPATH": ""}
        run = subprocess.run(
            [executable, "build"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert "Deprecat" not in run.stdout and "Finished running" in run.stdout, run.stdout
        results = json.loads((tmp_path / "target/run_results.json").read_text())["results"]
        tests = [r for r in results if r["unique_id"].startswith("test.")]
        return {r["unique_id"]: (r["status"], r["failures"]) for r in tests}

    return run_build


def test_dbt_passes_valid_data_and_fails_each_violated_rule(cli, config, dbt, tmp_path):
    output = tmp_path / "models/nullbayes.yml"
    assert "Wrote 14 rules" in cli("export", "dbt", "--config", config, "--output", output).out
    results = dbt()
    assert [r for name, r in results.items() if "good" in name] == [("pass", 0)] * 7
    assert sorted(r for name, r in results.items() if "bad" in name) == [
        *[("fail", 1)] * 3,
        *[("fail", 2)] * 3,
        ("warn", 1),
    ]


def test_dbt_export_targets_models_of_the_same_names(config, dbt, tmp_path):
    config.write_text("[tables.mart]\nnever_missing = ['id', 'kind']\n")
    (tmp_path / "models/mart.sql").write_text("select * from crm.bad")
    nullbayes.export("dbt", config, models=True, output=tmp_path / "models/mart.yml")
    assert sorted(dbt().values()) == [("fail", 1), ("pass", 0)]


def test_ddl_checks_duckdb_tables_that_cannot_be_altered(config, tmp_path):
    source = tmp_path / "store.duckdb"
    build_database(source, "CREATE INDEX by_kind ON good (kind); DELETE FROM crm.bad")
    script = nullbayes.export("ddl", config).text
    with duckdb.connect(source) as connection:
        connection.execute(script)
        connection.execute("UPDATE good SET id = NULL")
        with pytest.raises(duckdb.Error, match=r"good\.id is required"):
            connection.execute(script)


def test_ddl_applies_only_to_the_rows_that_an_audit_reads(config, tmp_path):
    config.write_text(
        'source = "store.duckdb"\nread.where = "id = 4"\n'
        '[tables."crm.bad"]\nnever_missing = ["phone"]\n'
    )
    assert nullbayes.audit(config).status == "pass"
    script = nullbayes.export("ddl", config).text
    build_database(tmp_path / "store.duckdb", script)
    with pytest.raises(duckdb.Error, match="phone is required"):
        build_database(tmp_path / "store.duckdb", f"UPDATE crm.bad SET id = 4; {script}")


def test_export_honors_marks_and_conditions_on_a_parent(config, dbt, tmp_path):
    build_database(
        tmp_path / "store.duckdb",
        """CREATE TABLE shops AS SELECT i AS shop_id, i < 10 AS is_online FROM range(40) r(i);
        CREATE TABLE sales AS SELECT i AS id, i % 40 AS shop_id, NULLIF(i % 40 // 10, 0) AS till,
            NULLIF(i // 4, 0) AS total FROM range(400) r(i)""",
    )
    config.write_text(
        """source = "store.duckdb"
        [tables.sales]
        never_missing = "total"
        marks = { verdict = "intended", columns = "total", where = "id < 3" }
        rules = { columns = "till", required_unless = '"shops.is_online" = true' }"""
    )
    assert [(f.columns, f.rows) for f in nullbayes.audit(config).findings] == [(("total",), 1)]
    nullbayes.export("dbt", config, output=tmp_path / "models/nullbayes.yml")
    assert sorted(dbt().values()) == [("fail", 1), ("pass", 0)]
    assert [item.reason for item in nullbayes.export("ddl", config).left_out] == [
        "a constraint can't read another table"
    ]


def test_ddl_infers_the_schema_without_a_source(config, tmp_path):
    config.write_text(RULES.format(table="t", template="firm"))
    script = nullbayes.export("ddl", config, dialect="sqlite").text
    source = build_database(tmp_path / "t.sqlite", f"CREATE TABLE t ({COLUMNS}); {script}")
    build_database(source, "INSERT INTO t VALUES (1, 'person', 'a', '1', NULL, NULL, NULL)")
    with pytest.raises(Exception, match="VAT no is required when kind = 'firm'"):
        build_database(source, "UPDATE t SET kind = 'firm'")


def test_ddl_for_a_file_uses_its_name_and_lists_omissions(cli, tmp_path):
    (tmp_path / "people.csv").write_text("id,note\n1,\n2,a\n")
    config = tmp_path / "c.toml"
    config.write_text(
        'source = "people.csv"\n[tables.people]\nnever_missing = "id"\ncolumns.note.max_missing = 0.6'
    )
    result = cli(
        "export", "ddl", "--config", config, "--dialect", "postgres", "--format", "json"
    ).json
    assert 'ALTER TABLE "people"\n  ALTER COLUMN "id" SET NOT NULL;' in result["text"]
    assert (result["rules"], [item["column"] for item in result["left_out"]]) == (1, ["note"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('source = "store.duckdb"', [], "no rule to export"),
        ('source = "store.duckdb"\ntables.good.never_missing = "idd"', [], "Did you mean 'id'"),
        ('tables.good.never_missing = "id"', ["--dialect", "spark"], "Use `export dbt`"),
        ('tables.good.never_missing = "id"', ["--output", "nullbayes.toml"], "it is an input"),
    ],
)
def test_export_rejects_invalid_input(cli, config, monkeypatch, text, options, message):
    monkeypatch.chdir(config.parent)
    config.write_text(text)
    result = cli("export", "ddl", *options)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
