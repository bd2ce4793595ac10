"""The fixtures that all tests share."""

import gc
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from fixtures.shop import build
from nullbayes.cli import run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_configure():
    gc.set_threshold(200_000)  # as in `cli.main`
    os.environ["NULLBAYES_SCAN_CACHE"] = "off"  # for fixtures that outlive a test


def pytest_collection_finish():
    gc.freeze()  # modules and test items live until the end, so no collection needs to visit them


def reject_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


@dataclass
class Run:
    """The exit code, standard output and standard error of one command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=reject_constant)

    @property
    def prose(self):
        """Standard output with its line wrapping undone."""
        return " ".join(self.out.split())


@pytest.fixture(autouse=True)
def scan_cache_directory(tmp_path_factory, monkeypatch):
    """A scan cache for this test alone. The first scan creates the directory."""
    directory = tmp_path_factory.getbasetemp() / "scan-caches" / uuid.uuid4().hex
    monkeypatch.setenv("NULLBAYES_SCAN_CACHE", str(directory))
    return directory


@pytest.fixture
def cli(capsys):
    """A function that runs the command line in this process and returns a `Run`."""

    def invoke(*arguments):
        code = run([str(argument) for argument in arguments])
        return Run(code, *capsys.readouterr())

    return invoke


@pytest.fixture
def tables(cli):
    """A function that runs a command, asserts success and returns its JSON by table name."""

    def invoke(*arguments):
        result = cli(*arguments, "--format", "json")
        assert result.code == 0, result.err
        return {table["name"]: table for table in result.json["tables"]}

    return invoke


@pytest.fixture(scope="session")
def data():
    """The directory of real public data, which is not part of the repository."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data in ../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The demo database."""
    return build(tmp_path_factory.mktemp("demo") / "shop.duckdb")
