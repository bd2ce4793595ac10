"""`nullbayes mcp`, through the SDK's client."""

import asyncio
import json
import logging
import sys
import tomllib

import pytest

from tests.conftest import ROOT
from tests.extras import import_or_skip
from tests.reporting.test_brief import (
    FORGED_LINE,
    create_database,
    create_orders,
    parse_page,
    read_details,
    read_records,
)

mcp = import_or_skip("mcp")

from nullbayes.agents.bound_source import BoundSource  # noqa: E402
from nullbayes.agents.mcp_server import create_server  # noqa: E402

SCRIPT = """
CREATE TABLE customers AS SELECT i AS id, ['private', 'firm'][i % 2 + 1] AS kind,
    CASE WHEN i % 2 = 1 THEN i * 7 END AS vat FROM range(400) AS t(i);
CREATE VIEW scores AS SELECT nullif(id % 10, 0) AS score FROM customers WHERE id < 300;
"""


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_database(tmp_path / "crm.duckdb", SCRIPT)


class Agent:
    """Calls the tools of one server, each in a session of its own."""

    def __init__(self, source, baseline=None, allow_marks=True, **options):
        bound_source = BoundSource(str(source), baseline and str(baseline), None, True, options)
        self.server = create_server(bound_source, allow_marks)

    def send(self, request):
        async def run_session():
            async with mcp.Client(self.server) as client:
                return await request(client)

        return asyncio.run(run_session())

    def call(self, tool, is_error=False, **arguments):
        result = self.send(lambda client: client.call_tool(tool, arguments))
        (content,) = result.content
        assert result.is_error == is_error, content.text
        return content.text

    def find(self, column):
        return next(r for r in read_records(self.call("scan")) if column in r["columns"])


def test_server_answers_over_standard_input_and_output(database):
    parameters = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "nullbayes", "mcp", str(database), "--baseline", str(database), "--verbose"],
        env={"PYTHONPATH": str(ROOT)},
    )

    async def run_session():
        async with mcp.Client(parameters) as client:
            tools = await client.list_tools()
            replies = await asyncio.gather(*(client.call_tool(n, {}) for n in ("scan", "diff")))
            return tools.tools, [reply.content[0].text for reply in replies]

    tools, (scan, diff) = asyncio.run(run_session())
    assert [tool.name for tool in tools] == ["scan", "get_finding", "trace", "diff"]
    assert {(r["table"], r["rows"]) for r in read_records(scan)} == {
        ("customers", 200),
        ("scores", 30),
    }
    assert parse_page(diff)[0]["status"] == "pass"


def test_diff_and_mark_are_absent_by_default(database):
    agent = Agent(database, allow_marks=False)
    tools = agent.send(lambda client: client.list_tools()).tools
    assert [tool.name for tool in tools] == ["scan", "get_finding", "trace"]
    agent.call("mark", is_error=True, ids=["f000000"], verdict="intended", reason="x")
    assert list(database.parent.glob("*.toml")) == []


def test_follow_ups_run_no_query_until_a_refresh(database, caplog):
    agent = Agent(database)
    finding_id = agent.find("vat")["id"]
    (origin,) = read_records(agent.call("trace", table="scores", column="score"))
    (step,) = read_records(agent.call("trace", table="scores"))
    assert (origin["rows"], step["rows"]) == (30, 100)
    (stored,) = read_records(agent.call("trace", table="customers", column="vat"))
    assert stored["extras"] == {"column_findings": [finding_id]}
    create_database(database, "UPDATE customers SET vat = 1 WHERE id < 100")
    with caplog.at_level(logging.DEBUG, "nullbayes"):
        assert read_details(agent.call("get_finding", id=finding_id))["rows"] == 200
        assert "query" in read_details(
            agent.call("trace", table="scores", column="score", origin="o1")
        )
        agent.call("mark", ids=[finding_id], verdict="mistake", reason="Everyone pays.")
        (record,) = read_records(agent.call("scan", table="customers"))
        assert (record["verdict"], record["extras"]) == ("mistake", {"marked": "agent"})
        assert "SELECT" not in caplog.text
        (record,) = read_records(agent.call("scan", table="customers", refresh=True))
        assert (record["verdict"], record["rows"]) == ("mistake", 150)
        assert "SELECT" in caplog.text


def test_arguments_can_only_select_among_the_scanned_names(database):
    agent = Agent(database, table="customers", ignore_column="kind")
    for tool, arguments in [
        ("scan", {"where": "id < 5"}),
        ("scan", {"source": "other.duckdb"}),
        ("scan", {"table": "*"}),
        ("trace", {"table": "scores", "column": "score"}),
        ("trace", {"table": "customers", "column": "kind"}),
        ("trace", {"table": "(SELECT 1)", "column": "vat"}),
        ("trace", {"table": "customers", "column": "vat + 1"}),
        ("get_finding", {"id": "d1"}),
    ]:
        assert '{"error":' in agent.call(tool, is_error=True, **arguments)


def test_sensitive_value_is_in_no_reply_and_no_mark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = """CREATE TABLE visits AS SELECT 'p' || i % 5 || '@example.org' AS email,
        CASE WHEN i % 5 > 0 THEN i % 7 END AS score FROM range(500) AS t(i)"""
    agent = Agent(create_database(tmp_path / "a.duckdb", script))
    record = agent.find("score")
    assert "(hidden 1)" in record["message"]
    replies = [
        agent.call("scan"),
        agent.call("get_finding", id=record["id"]),
        agent.call("trace", table="visits", column="score", origin="o1"),
        agent.call("mark", is_error=True, ids=[record["id"]], verdict="intended", reason="x"),
    ]
    assert "example.org" not in "".join(replies)
    assert list(tmp_path.glob("*.toml")) == []


def test_names_from_the_data_stay_quoted_in_errors(tmp_path):
    name = FORGED_LINE.replace('"', '""')
    agent = Agent(create_database(tmp_path / "a.duckdb", f'CREATE TABLE "{name}" AS SELECT 1 AS a'))
    reply = agent.call("trace", is_error=True, table=FORGED_LINE, column="absent")
    assert reply.isprintable()
    assert FORGED_LINE in json.loads(reply[reply.index("{") :])["error"]


def test_mark_is_stored_as_an_agents_and_yields_to_a_person(database, cli):
    agent, config = Agent(database), database.parent / "nullbayes.toml"
    arguments = {"ids": [agent.find("vat")["id"]], "verdict": "mistake", "reason": 'A "b"\n[c]'}
    agent.call("mark", is_error=True, **arguments | {"reason": " "})
    agent.call("mark", is_error=True, **arguments | {"ids": [*arguments["ids"], "f000000"]})
    assert not config.exists()
    agent.call("mark", **arguments | {"verdict": "intended"})
    agent.call("mark", **arguments)
    (mark,) = tomllib.loads(config.read_text())["tables"]["customers"]["marks"]
    assert (mark["verdict"], mark["reason"], mark["by"]) == ("mistake", 'A "b"\n[c]', "agent")
    assert cli("mark", database, *arguments["ids"], "--intended").code == 0
    persons_text = config.read_text()
    assert "agent" not in persons_text
    assert "person" in agent.call("mark", is_error=True, **arguments)
    assert agent.find("vat")["extras"] == {"marked": "person"}
    assert config.read_text() == persons_text


def test_diff_lists_changes_whose_details_get_finding_shows(tmp_path):
    agent = Agent(
        create_orders(tmp_path / "b.duckdb", 200), create_orders(tmp_path / "a.duckdb", 0)
    )
    (change,) = read_records(agent.call("diff"))
    assert read_details(agent.call("get_finding", id=change["id"]))["missing_after"] == 200


def test_standard_input_is_refused_as_a_source(cli):
    result = cli("mcp", "-")
    assert result.code == 2
    assert "pipe" in result.err
