"""The console examples of the docs, run on a project that dbt builds."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import nullbayes
from tests.conftest import ROOT
from tests.engines.conftest import skip_if_unavailable
from tests.engines.servers import get_required_variable

pytestmark = pytest.mark.xdist_group("dbt")


def run_console_examples(page, directory, dbt):
    """Run a page's commands in one shell. Return the documented and the actual output."""
    blocks = re.findall(r"^```console\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    lines = "".join(blocks).splitlines()
    prelude = 'nullbayes() { "$PYTHON" -m nullbayes "$@"; }; dbt() { "$DBT" "$@"; }'
    script = "\n".join([prelude, *(line[2:] for line in lines if line.startswith("$ "))])
    variables = {
        "PYTHONPATH": str(ROOT),
        "PYTHON": sys.executable,
        "DBT": str(dbt),
        "DO_NOT_TRACK": "1",
    }
    run = subprocess.run(
        ["bash", "-c", script],
        cwd=directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert not run.stderr
    documented = " ".join(line for line in lines if not line.startswith("$ "))
    return [" ".join(part.split()) for part in documented.split("…")], " ".join(run.stdout.split())


@pytest.fixture(scope="module")
def dbt_project(tmp_path_factory):
    with skip_if_unavailable():
        dbt = get_required_variable("NULLBAYES_DBT")
    directory = tmp_path_factory.mktemp("dbt")
    build_artifacts = shutil.ignore_patterns("target", "*.duckdb")
    project = shutil.copytree(
        ROOT / "fixtures" / "dbt_shop", directory / "fixtures" / "dbt_shop", ignore=build_artifacts
    )
    return project, dbt, run_console_examples("dbt.md", directory, dbt)


@pytest.mark.parametrize("page", ["dbt.md", "trace.md", "diff.md"])
def test_documented_output_matches_actual_output(dbt_project, page):
    project, dbt, first_output = dbt_project
    documented, printed = (
        first_output if page == "dbt.md" else run_console_examples(page, project, dbt)
    )
    assert [part for part in documented if part not in printed] == []


def test_trace_names_ephemeral_model_as_origin(dbt_project):
    trace = nullbayes.trace(dbt_project[0] / "dev.duckdb", "launch_visit", dbt=dbt_project[0])
    launch = {1 + n * 7919 % 2000 for n in range(1, 19 * 200) if n % 3 == 2}
    assert [(origin.kind, origin.table, origin.rows) for origin in trace.origins] == [
        ("aggregate", "order_history", 2000 - len(launch)),
        ("join", "customers", 100),
    ]


def test_init_has_the_verdicts_of_fixes(dbt_project):
    source, project = dbt_project[0] / "dev.duckdb", dbt_project[0]
    expected = {
        (finding.table, column)
        for report in nullbayes.fixes(source, dbt=project).reports
        for finding in report.fixes
        if finding.verdict == "mistake" and not finding.placeholders
        for column in finding.columns
    }
    drafts = nullbayes.init(source, {}, dbt=project).drafts
    assert expected
    assert {(draft.table_name, column) for draft in drafts for column in draft.mistakes} == expected
