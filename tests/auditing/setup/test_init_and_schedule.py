import shlex
import subprocess
import sys
import tomllib

import pandas as pd
import pytest

from nullbayes.core.conditions import Condition
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sql.conditions import format_conditions, parse_conditions
from tests.auditing.shop import generate_orders, mask_cells
from tests.conftest import ROOT
from tests.stores import save_table, save_tables


def generate_media_table():
    frame = pd.DataFrame({"type": ["video", "it's"] * 500, "width": 3.0, "a.b": "x"})
    frame.loc[(frame.type == "video") | (frame.index < 6), "width"] = None
    frame.loc[frame.index % 7 == 0, "a.b"] = "N/A"
    return frame


def test_init_config_passes_current_data_and_fails_a_violation(shop, monkeypatch):
    monkeypatch.chdir(shop.directory)
    frame = generate_media_table()
    save_tables(
        {"my media": frame, "orders": generate_orders(0), "none": frame.head(0)},
        shop.directory,
        "duckdb",
    )
    assert shop.cli("init", "store.duckdb", "--time-column", "AT").code == 0
    tables = tomllib.loads(shop.config.read_text())["tables"]
    assert tables["orders"]["time_column"] == "at"
    assert tables["orders"]["never_missing"] == ["id", "at", "channel"]
    assert tables["orders"]["columns"].keys() == {"email", "phone", "city", "total"}
    (rule,) = tables["my media"]["rules"]
    assert rule == {
        "columns": ["width"],
        "required_unless": "type = 'video'",
        "max_missing": "1.2%",
    }
    assert '# "a.b" = { placeholders = ["N/A"] }' in shop.config.read_text()
    monkeypatch.chdir(ROOT)
    assert shop.audit(0) == []
    frames = {
        "my media": mask_cells(frame, ["width"], frame.index < 20),
        "orders": generate_orders(0),
    }
    save_tables(frames | {"none": frame.head(0)}, shop.directory, "duckdb")
    assert shop.summarize_audit(1) == [("new", "rule", "width")]


def test_init_overwrites_only_with_force(shop):
    source = save_table(generate_orders(0), shop.directory, "csv")
    shop.config.write_text("mine")
    assert (shop.run("init", source).code, shop.config.read_text()) == (2, "mine")
    assert shop.cli("init", source, "--config", source, "--force").code == 2
    assert "'at'?" in shop.run("init", source, "--force", "--time-column", "att").err
    assert shop.config.read_text() == "mine"
    assert shop.run("init", source, "--force").code == 0


def test_init_stores_its_read_options(shop):
    source = save_tables(
        {"orders": generate_orders(0), "other": generate_orders(1)}, shop.directory, "sqlite"
    )
    options = "--table=ORD*", "--where=channel = 'app'", "--missing=555", "--ignore-column=city"
    assert shop.run("init", source, *options).code == 0
    (table,) = shop.run("audit", "--format", "json").json["tables"]
    assert table["rows"] == table["missing"]["phone"] == (generate_orders(0).channel == "app").sum()
    assert "city" not in table["missing"]


@pytest.mark.parametrize(
    "name",
    ["adventureworks/Product.csv", "sqlite/AdventureWorksLT.db", "duckdb/jaffle_shop.duckdb"],
)
def test_real_data_passes_its_generated_config(shop, data, name):
    assert shop.run("init", data / name).code == 0
    assert shop.audit(0) == []


@pytest.mark.parametrize("name", ["a", "select", "first name", 'a"b', "a.b", "1st", "null", "a--"])
def test_formatted_conditions_round_trip(name):
    table = Table(
        "t", (Column(name, "VARCHAR", ColumnKind.TEXT), Column("n", "DOUBLE", ColumnKind.FLOAT))
    )
    conditions = (
        Condition(name, "not in", ("it's", "\\", "${A}")),
        Condition(name, "is not null"),
        Condition("n", ">=", -1.5e-7),
    )
    assert parse_conditions(format_conditions(conditions), table) == conditions


@pytest.fixture
def special_path_shop(shop):
    directory = shop.directory / '50% $HOME; it\'s "so"'
    directory.mkdir()
    shop.directory = directory
    shop.config = directory / "nullbayes.toml"
    return shop.start(1, "notify.webhook = '${HOOK}'")


def test_cron_entry_runs_with_special_characters_in_the_path(special_path_shop, webhook):
    line = special_path_shop.run("schedule", "--at", "5:30").out.splitlines()[-1]
    assert line.startswith("30 5 * * * ")
    assert line.count("%") == line.count("\\%") > 0
    command = line.split(" ", 5)[5].replace("\\%", "%")
    environment = {"PYTHONPATH": str(ROOT), "HOOK": webhook.url}
    assert subprocess.run(["/bin/sh", "-c", command], cwd="/", env=environment).returncode == 0
    assert "passed" in (special_path_shop.directory / "nullbayes.log").read_text()


def test_systemd_unit_quotes_its_path(special_path_shop):
    text = special_path_shop.run("schedule", "systemd").out
    command = next(line for line in text.splitlines() if line.startswith("ExecStart="))
    packed_counts = shlex.split(command.removeprefix("ExecStart="))
    path = str(special_path_shop.config).replace("%", "%%").replace("$", "$$")
    assert packed_counts == [sys.executable, "-m", "nullbayes", "audit", "--config", path]
    assert "OnCalendar=*-*-* 06:00:00" in text


def test_workflow_caches_the_history_and_contains_no_password(special_path_shop):
    yaml = pytest.importorskip("yaml")
    (special_path_shop.directory.parent / ".git").mkdir()
    special_path_shop.config.write_text(
        "source = 'postgresql://me:${PW}@db/shop'\nnotify.apprise = '${SLACK}'"
    )
    workflow = yaml.safe_load(special_path_shop.run("schedule", "github").out)
    *_, install, restore, _, audit, keep = workflow["jobs"]["audit"]["steps"]
    assert workflow["env"]["CONFIG"] == f"{special_path_shop.directory.name}/nullbayes.toml"
    assert install["run"] == (
        'pip install "nullbayes[postgresql,notify] @ ${FROM:?Set the variable NULLBAYES_FROM}"'
    )
    assert audit["env"] == {"PW": "${{ secrets.PW }}", "SLACK": "${{ secrets.SLACK }}"}
    assert restore["with"]["path"] == keep["with"]["path"]
    assert (keep["with"]["path"], keep["if"]) == (
        f"{special_path_shop.directory.name}/{special_path_shop.history.name}",
        "always()",
    )
    special_path_shop.config.write_text("source = 'mysql://me@db/shop'")
    assert "secrets.MYSQL_PWD" in special_path_shop.run("schedule", "github").out


def test_init_selects_weekly_periods_for_few_rows_per_day(shop, monkeypatch):
    monkeypatch.chdir(shop.directory)
    frame = pd.DataFrame(
        {"at": pd.date_range("2026-01-05", periods=3 * 210, freq="8h"), "city": "x"}
    )
    frame.loc[::50, "city"] = None
    save_table(frame, shop.directory, "parquet")
    (source,) = shop.directory.glob("*.parquet")
    assert shop.cli("init", source, "--time-column", "at").code == 0
    assert [t["period"] for t in tomllib.loads(shop.config.read_text())["tables"].values()] == [
        "week"
    ]
    shop.audit(0)
    frame.loc[frame.index[-21:], "city"] = "N/A"
    frame.to_parquet(source)
    assert shop.summarize_audit(1) == [("new", "placeholders", "city")]
