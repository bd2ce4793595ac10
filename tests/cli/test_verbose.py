"""`--verbose` sends the package's DEBUG records to standard error."""

import logging
import re

import duckdb
import pytest

from nullbayes.cli import ROOT_COMMAND
from nullbayes.core.logs import tolerate


@pytest.fixture
def csv_path(tmp_path, monkeypatch):
    """A small source, whose reading tolerates an error with a control character in it."""
    connect = duckdb.connect

    def connect_after_tolerated_error(*arguments, **keywords):
        with tolerate("remove the cache", OSError):
            raise OSError("disk \x1b[2J failure")
        return connect(*arguments, **keywords)

    monkeypatch.setattr(duckdb, "connect", connect_after_tolerated_error)
    path = tmp_path / "people.csv"
    path.write_text("a,b\n1,\n2,3\n")
    return path


def test_verbose_logs_tolerated_errors_and_leaves_stdout_unchanged(cli, csv_path):
    verbose = cli("cooccur", csv_path, "--format", "json", "--verbose")
    quiet = cli("cooccur", csv_path, "--format", "json")
    assert "nullbayes: Could not remove the cache: OSError: disk \\x1b[2J failure" in verbose.err
    assert (verbose.code, verbose.json) == (0, quiet.json)
    assert quiet.err == ""


def test_verbose_logs_each_query_with_its_duration(cli, csv_path):
    log = cli("cooccur", csv_path, "--verbose").err
    assert re.search(r"^nullbayes\.queries: \d+\.\d+ s: SELECT .*COUNT\(\*\)", log, re.M)


def test_verbose_restores_the_logger_after_an_error(cli, tmp_path):
    logger = logging.getLogger("nullbayes")
    expected = logger.level, list(logger.handlers)
    assert cli("cooccur", tmp_path / "absent.csv", "--verbose").code == 2
    assert (logger.level, logger.handlers) == expected


def test_every_command_accepts_verbose(cli):
    names = ROOT_COMMAND.list_commands(None)
    assert [name for name in names if "--verbose" not in cli(name, "--help").out] == []
