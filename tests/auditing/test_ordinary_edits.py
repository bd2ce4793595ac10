"""An application's ordinary edits pass, or need one command, and real losses still fail."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.auditing.shop import generate_orders, mask_cells
from tests.stores import build_database, save_tables


def insert_tasks(source, count, project="1", title="'a'"):
    build_database(
        source, f"INSERT INTO tasks (title, project_id) VALUES ({title}, {project});" * count
    )


def initialize_tasks(shop, count):
    source = build_database(
        shop.directory / "app.sqlite",
        "CREATE TABLE tasks (id INTEGER PRIMARY KEY, title TEXT NOT NULL, project_id INT)",
    )
    insert_tasks(source, count)
    assert shop.run("init", source).code == 0
    return source


def read_table_config(shop, name):
    return tomllib.loads(shop.config.read_text())["tables"][name]


@pytest.mark.parametrize("count", [3, 12, 60])
def test_few_rows_do_not_make_an_optional_key_required(shop, count):
    source = initialize_tasks(shop, count)
    assert read_table_config(shop, "tasks")["never_missing"] == ["id", "title"]
    insert_tasks(source, 4, project="NULL")
    assert shop.audit(0) == []
    build_database(source, "UPDATE tasks SET project_id = NULL")
    assert [finding["columns"] for finding in shop.audit(1)] == [["project_id"]]


def test_view_does_not_require_a_column_that_is_optional_in_its_table(shop):
    source = initialize_tasks(shop, 12)
    script = "CREATE TABLE bugs (title TEXT NOT NULL, project_id INT NOT NULL);"
    script += "INSERT INTO bugs SELECT a.title, 1 FROM tasks a, tasks b;"
    union = "SELECT title, project_id FROM tasks UNION ALL SELECT title, project_id FROM bugs"
    build_database(source, f"{script} CREATE VIEW work AS {union}")
    assert shop.run("init", source, "--force").code == 0
    assert read_table_config(shop, "work")["never_missing"] == ["title"]
    insert_tasks(source, 1, project="NULL")
    assert shop.audit(0) == []


@pytest.mark.parametrize("cause", ["id", "updated_at", "last_login", "mtime", "plan"])
def test_init_writes_rules_only_on_stable_columns(cause):
    index = np.arange(1000)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(index, "h")
    causes = {"id": index, "mtime": index * 60, "plan": np.where(index < 400, "free", "paid")}
    frame = pd.DataFrame(
        {cause: causes.get(cause, times), "seats": np.where(index < 400, np.nan, index % 7)}
    )
    (table_config,) = (
        nullbayes.init(frame.sample(frac=1, random_state=0), {}).config["tables"].values()
    )
    assert "time_column" not in table_config
    conditions = [rule["required_unless"] for rule in table_config.get("rules", ())]
    assert conditions == (["plan = 'free'"] if cause == "plan" else [])


def test_init_reports_the_same_mistakes_as_fixes(shop):
    orders = generate_orders(0, email=0, phone=0, city=0, total=0)
    orders["amount"] = np.where(orders.channel == "app", "1,5", "2.5")
    source = save_tables({"orders": orders}, shop.directory, "duckdb")
    view = "SELECT id, channel, TRY_CAST(amount AS DOUBLE) AS price FROM orders"
    build_database(source, f"CREATE VIEW stage AS {view}")
    fixes = nullbayes.fixes(source).report("stage").fixes
    expected = {f.columns[0]: f.cells for f in fixes if f.verdict == "mistake"}
    draft = next(d for d in nullbayes.init(source, {}).drafts if d.table_name == "stage")
    assert draft.mistakes == expected == {"price": (orders.channel == "app").sum()}
    assert not draft.rules


@pytest.mark.parametrize("command", ["accept", "mark"])
def test_one_command_loosens_a_requirement_for_good(shop, command):
    source = initialize_tasks(shop, 300)
    insert_tasks(source, 1, project="NULL")
    (finding,) = shop.audit(1)
    arguments = [source, finding["id"], "--intended"] if command == "mark" else [finding["id"]]
    assert shop.run(command, *arguments).code == 0
    insert_tasks(source, 1, project="NULL")
    assert shop.audit(0) == []
    build_database(source, "UPDATE tasks SET project_id = 1")
    assert shop.audit(0) == []
    insert_tasks(source, 2, project="NULL")
    assert shop.audit(0) == []
    build_database(source, "UPDATE tasks SET project_id = NULL WHERE id % 2")
    assert [finding["columns"] for finding in shop.audit(1)] == [["project_id"]]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("columns.email = {max_missing = '1%', weight = 2}", {"columns": {"email": {"weight": 2}}}),
        ("rules = {columns = 'email', required_when = 'id >= 0'}", {}),
        (
            "[[tables.orders.rules]]\ncolumns = ['EMAIL', 'at']\nrequired_unless = 'id < 0'",
            {"rules": [{"columns": ["at"], "required_unless": "id < 0"}]},
        ),
    ],
)
def test_mark_removes_the_violated_check_from_the_configuration(shop, setting, expected):
    shop.start(1, f"[tables.orders]  # ours\n{setting}\n")
    (finding,) = shop.audit(1)
    assert (
        shop.run("mark", shop.source, finding["id"], "--intended", "--reason", "Optional").code == 0
    )
    marks = [{"verdict": "intended", "columns": ["email"], "reason": "Optional"}]
    assert read_table_config(shop, "orders") == expected | {"marks": marks}
    assert "# ours" in shop.config.read_text()
    shop.history.unlink()
    assert shop.audit(0) == []


def test_mark_on_a_segment_keeps_the_rule_for_other_rows(shop):
    frame = generate_orders(0, email=0)
    shop.configure("[tables.orders]\nnever_missing = 'email'")
    shop.replace(frame).audit(0)
    frame = mask_cells(frame, ["email"], frame.channel == "app")
    (finding,) = shop.replace(frame).audit(1)
    assert shop.run("mark", shop.source, finding["id"], "--intended").code == 0
    assert read_table_config(shop, "orders")["marks"][0]["where"] == "channel = 'app'"
    assert shop.audit(0) == []
    shop.replace(mask_cells(frame, ["email"], frame.index == (frame.channel == "web").idxmax()))
    assert shop.summarize_audit(1) == [("new", "required", "email")]


def test_mark_as_a_mistake_accepts_nothing(shop):
    (finding,) = shop.start(1, "tables.orders.never_missing = 'email'").audit(1)
    assert shop.run("mark", shop.source, finding["id"], "--mistake").code == 0
    assert shop.summarize_audit(1) == [("ongoing", "required", "email")]


def audit_nightly(directory, generate_table, days):
    """Return the state and kind of the findings of each night."""
    config = {"history": str(directory / "history.sqlite"), "tables": {"t": {"time_column": "at"}}}
    return [
        [(f.state, f.kind) for f in nullbayes.audit(config, {"t": generate_table(day)}).findings]
        for day in days
    ]


def generate_events(last_day, rows_per_day=200):
    """Return rows up to `last_day`, with each one's day and a fixed uniform draw."""
    days = np.arange((last_day + 1) * rows_per_day) // rows_per_day
    frame = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    return frame, days, np.random.default_rng(0).random(len(days))


@pytest.mark.parametrize(
    ("column", "share", "delay"), [("status", 0.1, 10), ("status", 0.5, 20), ("state", 0.9, 10)]
)
def test_status_that_rows_get_later_is_not_reported(tmp_path, column, share, delay):
    def generate_table(last_day):
        frame, days, draws = generate_events(last_day)
        is_closed = (draws < share) & (days <= last_day - delay)
        return frame.assign(**{column: np.where(is_closed, "closed", "open")})

    assert audit_nightly(tmp_path, generate_table, range(70, 74)) == [[]] * 4


def test_volume_warning_closes_once_rows_are_seen_to_move(tmp_path):
    def generate_table(last_day):
        frame, days, draws = generate_events(last_day)
        return frame.assign(shelf=np.where((draws < 0.1) & (days <= last_day - 6), "back", "front"))

    findings = audit_nightly(tmp_path, generate_table, range(70, 77))
    assert (findings[0], findings[-2:]) == ([("new", "volume")], [[], []])


def test_volume_warning_of_a_retired_version_closes(tmp_path):
    def generate_table(last_day):
        frame, days, draws = generate_events(last_day)
        frame["version"] = np.where(draws < 0.2, "v1", "v2")
        return frame[(frame.version == "v2") | (days < 60)]

    findings = audit_nightly(tmp_path, generate_table, [59, 60, 70, 75, 76, 90])
    states = [[state for state, kind in night if kind == "volume"] for night in findings]
    assert states == [[], ["new"], ["ongoing"], ["resolved"], [], []]


def test_summary_lists_tables_with_findings_and_then_the_largest(shop):
    script = "".join(f"CREATE TABLE a{index} (x);" for index in range(20))
    script += "CREATE TABLE big (x); INSERT INTO big VALUES (1), (2);"
    script += "CREATE TABLE failing (x); INSERT INTO failing VALUES (NULL);"
    build_database(shop.directory / "orders.sqlite", script)
    shop.kind = "sqlite"
    shop.configure("tables.failing.never_missing = 'x'")
    summary = shop.run("audit").out.partition("Checked")[2]
    assert "22 tables (20 empty)" in summary
    assert summary.index("failing") < summary.index("big")
    assert "a0" not in summary
