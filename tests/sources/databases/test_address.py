"""Server URLs and their secrets. No test here opens a connection."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nullbayes.sources.databases.servers.address import (
    get_password_variable,
    parse_address,
    redact_secrets,
)
from tests.conftest import ROOT
from tests.stores import build_database


@pytest.mark.parametrize(
    ("url", "expected_label", "variable"),
    [
        ("postgresql://u:pw@h:5432/d", "postgresql://u@h:5432/d", "PGPASSWORD"),
        (
            "postgres://h/d?password=a@b&sslmode=require",
            "postgres://h/d?sslmode=require",
            "PGPASSWORD",
        ),
        ("postgresql://h:5432/d?user=me@corp", "postgresql://h:5432/d?user=me@corp", None),
        ("postgresql://me@corp:pw@h/d", "postgresql://me@corp@h/d", "PGPASSWORD"),
        (
            "postgresql://u@[::1]:1,h:2/d?passfile=f",
            "postgresql://u@[::1]:1,h:2/d?passfile=f",
            None,
        ),
        ("postgresql:///d?host=/run/pg", "postgresql:///d?host=/run/pg", None),
        ("mysql+pymysql://u:pw@h/d?ssl_key_password=k", "mysql://u@h/d", "MYSQL_PWD"),
        (
            "sc://h/;token=a/b==;use_ssl=true",
            "sc://h/;use_ssl=true",
            "SPARK_CONNECT_AUTHENTICATE_TOKEN",
        ),
        ("data/me@home.csv", "data/me@home.csv", None),
    ],
)
def test_redaction_removes_only_secrets(url, expected_label, variable):
    assert (redact_secrets(url), get_password_variable(url)) == (expected_label, variable)


@given(st.text("ab1@:/?#&;[ ü", min_size=1), st.sampled_from(["", "?sslmode=require"]))
def test_password_needs_no_percent_encoding(password, parameters):
    address = parse_address(f"postgresql://u:{password}@h:1/d{parameters}")
    assert (address.password, address.label) == (password, f"postgresql://u@h:1/d{parameters}")


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://u:hunter2",
        "postgresql://u:hunter2@h:port/d",
        "postgresql://h/d?password=a&hunter2",
        "postgresql:/u:hunter2@h/d",
        "u:hunter2@h/d",
        "host=h user=u password=hunter2",
        "oracle://u:hunter2@h/d",
    ],
)
def test_malformed_source_is_rejected_without_quoting_it(cli, source):
    result = cli("cooccur", source)
    assert result.code == 2 and "URL" in result.err and "hunter2" not in result.err


def run_without_drivers(*arguments):
    program = (
        "import sys; sys.modules.update(psycopg=None, pymysql=None, pyspark=None);"
        "from nullbayes.cli import main; main()"
    )
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("scheme", "extra"), [("postgresql", "postgresql"), ("mysql", "mysql"), ("sc", "spark")]
)
def test_missing_driver_error_has_install_command(scheme, extra):
    result = run_without_drivers("cooccur", f"{scheme}://u:hunter2@127.0.0.1/d")
    assert result.returncode == 2 and "hunter2" not in result.stderr
    assert f'pip install "nullbayes[{extra}]"' in result.stderr


@pytest.mark.parametrize(("dialect", "quoted_name"), [("postgres", '"a b"'), ("spark", "`a b`")])
def test_sql_command_needs_no_driver(tmp_path, dialect, quoted_name):
    path = build_database(tmp_path / "s.sqlite", 'CREATE TABLE t ("a b" INT)')
    assert f"{quoted_name} IS NULL" in run_without_drivers("sql", path, "--dialect", dialect).stdout
