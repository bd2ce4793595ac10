"""The examples in the documentation run, and its relative links resolve."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BASH_PRELUDE = 'set -eo pipefail\nnullbayes() { "$PYTHON" -m nullbayes "$@"; }\n'
# A command that uses no shell feature other than quoting and a trailing comment.
PLAIN_COMMAND = re.compile(r"""nullbayes([\w ./:=-]|'[^']*'|"[^"$`\\]*")*( #.*)?""")


def find_code_blocks(page, languages):
    """Return the language and the code of each fenced block in one of `languages`."""
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.M | re.S)


def run_shell_block(cli, code):
    """Run plain commands in this process, which saves the start-up time, and others in bash."""
    lines = code.splitlines()
    if all(map(PLAIN_COMMAND.fullmatch, lines)):
        for line in lines:
            result = cli(*shlex.split(line, comments=True)[1:])
            assert result.code == 0, f"{line}\n{result.out[-500:]}\n{result.err}"
        return
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHON": sys.executable}
    process = subprocess.run(
        ["bash", "-c", BASH_PRELUDE + code], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, f"{code}\n{process.stdout[-500:]}\n{process.stderr}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_code_blocks(page, "sh|python")],
    ids=lambda page: page.name,
)
def test_documented_examples_succeed(tmp_path, monkeypatch, cli, shop, page):
    shutil.copy(shop, tmp_path / "shop.duckdb")
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    namespace = {}  # a Python block may use the names of the blocks above it
    for language, code in find_code_blocks(page, "sh|python"):
        if language == "sh":
            run_shell_block(cli, code)
        else:
            exec(compile(code, f"<{page.name}>", "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_sample_matches_demo_output(cli, shop):
    ((_, sample),) = find_code_blocks(ROOT / "README.md", "text")
    output_lines = cli("scan", shop).out.splitlines()
    assert [line for line in sample.splitlines() if line not in output_lines] == []
