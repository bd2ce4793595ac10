"""The guide for coding agents, and the marks that it tells them to make."""

import shutil

import pytest
import yaml

from tests.conftest import ROOT
from tests.reporting.test_brief import create_orders, read_records
from tests.test_docs import find_code_blocks, run_shell_block

GUIDE = ROOT / "nullbayes/agents/skills/nullbayes/SKILL.md"


def test_skill_prints_the_guide_with_valid_front_matter(cli):
    text = cli("skill").out
    front_matter = yaml.safe_load(text.split("---\n")[1])
    assert text == GUIDE.read_text()
    assert front_matter["name"] == GUIDE.parent.name
    assert len(front_matter["description"]) <= 1024


def test_commands_of_the_guide_mark_findings_as_an_agent(cli, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shop, "shop.duckdb")
    for _, code in find_code_blocks(GUIDE, "sh"):
        run_shell_block(cli, code)
    records = read_records(cli("fixes", "shop.duckdb", "--format", "brief").out)
    marked = {r["id"]: r["verdict"] for r in records if r.get("extras") == {"marked": "agent"}}
    assert marked == {"f0475e9": "mistake", "f75a12f": "intended"}


@pytest.mark.parametrize(
    "declaration",
    [
        'never_missing = "n"',
        'broken = "n"',
        'marks = [{verdict = "mistake", columns = "*", where = "id < 200"}]',
    ],
)
def test_agent_cannot_override_what_a_person_declared(cli, tmp_path, monkeypatch, declaration):
    monkeypatch.chdir(tmp_path)
    source, config = create_orders(tmp_path / "a.duckdb", 200), tmp_path / "nullbayes.toml"
    config.write_text(text := f"[tables.a]\n{declaration}\n")
    (record,) = read_records(cli("fixes", source, "--format", "brief").out)
    result = cli("mark", source, record["id"], "--intended", "--agent", "--reason", "Optional.")
    assert (result.code, config.read_text()) == (2, text)
    assert "person" in result.err
