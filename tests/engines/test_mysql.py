"""Types, TLS and option files of MySQL and MariaDB."""

import subprocess
from datetime import date, datetime
from pathlib import Path

import pytest

from nullbayes.core.conditions import Condition
from nullbayes.sources.databases.servers.mysql_options import read_client_options
from nullbayes.sources.opening import open_source
from tests.engines import engines, servers
from tests.engines.conftest import build_engine_params, skip_if_unavailable
from tests.engines.results import count_matching_rows, get_missing_counts
from tests.engines.servers import create_certificate


@pytest.fixture(scope="module", params=build_engine_params("mariadb", "mysql"))
def mysql_engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def zero_date_tables(mysql_engine):
    mysql_engine.run(
        "SET sql_mode = ''",
        "CREATE TABLE zeros (required DATE NOT NULL, optional DATETIME)",
        "INSERT INTO zeros VALUES (0, 0), ('2024-01-01', NULL), ('2024-01-02', '2024-01-02')",
        "CREATE VIEW zeros_view AS SELECT * FROM zeros",
    )


@pytest.mark.parametrize("name", ["zeros", "zeros_view"])
def test_zero_date_is_missing_only_if_configured(mysql_engine, tables, zero_date_tables, name):
    arguments = ["cooccur", mysql_engine.source, "--table", name]
    assert get_missing_counts(tables(*arguments)[name]) == {"required": 0, "optional": 1}
    assert count_matching_rows(mysql_engine, name, Condition("required", "is null")) == 0
    assert (
        count_matching_rows(mysql_engine, name, Condition("required", "<", date(2024, 1, 2))) == 1
    )
    zero = ["--missing", "0000-00-00", "--missing", "0000-00-00 00:00:00"]
    assert get_missing_counts(tables(*arguments, *zero)[name]) == {"required": 1, "optional": 2}


def test_mysql_specific_types_are_classified_and_compared(mysql_engine):
    mysql_engine.run(
        "CREATE TABLE native_types (code TINYINT(1), yes BIT(1), big BIGINT UNSIGNED, single FLOAT,"
        " latin VARCHAR(9) CHARACTER SET latin1, size ENUM('s', 'm'), raw VARBINARY(9),"
        " stamp TIMESTAMP(3) NULL, document JSON)",
        "INSERT INTO native_types VALUES"
        " (2, 1, 18446744073709551615, 0.1, 'ä', 's', 0xff, '2024-01-01 09:00:00.5', 'null'),"
        " (1, 0, 0, 0.2, 'Ä', 'm', '', '2024-01-01 09:00:00', '{}')",
    )
    with open_source(mysql_engine.source, {}) as source:
        kinds = " ".join(
            column.kind for column in source.describe_table("native_types").table.columns
        )
    assert kinds == "integer boolean integer float text text other timestamp other"
    values = {"code": 2, "yes": True, "big": 2**64 - 1, "single": 0.1, "latin": "ä", "size": "s"}
    for column, value in {**values, "stamp": datetime(2024, 1, 1, 0, 0, 0, 500_000)}.items():
        assert (
            count_matching_rows(mysql_engine, "native_types", Condition(column, "=", value)) == 1
        ), column
    assert count_matching_rows(mysql_engine, "native_types", Condition("document", "is null")) == 0


def test_url_without_database_lists_all_databases(mysql_engine, tables, zero_date_tables):
    url = mysql_engine.source.removesuffix("/shop")
    assert list(tables("cooccur", url, "--table", "zeros")) == ["shop.zeros"]


def test_certificate_for_another_host_is_rejected(mysql_engine, cli):
    tls = f"?ssl-mode=verify_identity&ssl-ca={mysql_engine.server.certificate}"
    result = cli("cooccur", mysql_engine.source.replace("127.0.0.1", "localhost") + tls)
    assert result.code == 3 and "mismatch" in result.err


def test_option_file_error_does_not_quote_its_content(mysql_engine, cli, tmp_path):
    (tmp_path / "my.cnf").write_text("password = hunter2")
    result = cli("cooccur", f"{mysql_engine.source}?read_default_file={tmp_path / 'my.cnf'}")
    assert result.code == 2 and "my.cnf" in result.err and "hunter2" not in result.err


def test_zero_dates_are_reported_as_placeholders(mysql_engine, tables, zero_date_tables):
    fixes = tables("scan", mysql_engine.source, "--table", "zeros")["zeros"]["fixes"]
    placeholders = [fix for fix in fixes if fix["kind"] == "placeholder"]
    assert sorted(fix["columns"] for fix in placeholders) == [["optional"], ["required"]]
    for fix in placeholders:
        assert mysql_engine.run(f"SELECT count(*) FROM zeros WHERE {fix['where']}") == [(1,)]


def test_predict_preserves_zero_dates(mysql_engine, cli, zero_date_tables, tmp_path):
    table, model = (mysql_engine.source, "--table", "zeros"), tmp_path / "model.json"
    (training := tmp_path / "training.csv").write_text(
        "kind,required\na,2024-01-01\nb,2024-01-02\n"
    )
    assert cli("train", training, "--target", "kind", "--model", model).code == 0
    result = cli("predict", *table, "--model", model, "--output", tmp_path / "scored.csv")
    assert result.code == 0, result.err
    assert "0000-00-00" in (tmp_path / "scored.csv").read_text()


@pytest.mark.xdist_group("mysql")
def test_vector_column_is_counted(mysql, tables):
    mysql.run(
        "CREATE TABLE embedded (v VECTOR(2), word TEXT)",
        "INSERT INTO embedded VALUES (STRING_TO_VECTOR('[1, 2]'), NULL), (NULL, 'x'), (NULL, 'y')",
    )
    payload = tables("scan", mysql.source, "--table", "embedded")["embedded"]
    assert get_missing_counts(payload) == {"v": 2, "word": 1}


def test_option_file_enables_certificate_verification(
    mysql_engine, cli, zero_date_tables, tmp_path
):
    options = tmp_path / "my.cnf"
    arguments = "cooccur", f"{mysql_engine.source}?read_default_file={options}", "--table", "zeros"
    for ca, code in ((mysql_engine.server.certificate, 0), (create_certificate(tmp_path), 3)):
        options.write_text(f"[client]\nssl-mode=VERIFY_CA # comment\nssl_ca = '{ca}'")
        assert cli(*arguments).code == code


@pytest.mark.xdist_group("mariadb")
@pytest.mark.parametrize(
    "line", ["ssl-mode=VERIFY_IDENTITY", "loose_ssl_mode = required", "ssl-verify-server-cert"]
)
def test_server_without_tls_is_rejected_if_option_file_requires_tls(
    server_without_tls, cli, line, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("cooccur", server_without_tls.source).code == 0
    (tmp_path / ".my.cnf").write_text(f"[client]\n{line}")
    result = cli("cooccur", server_without_tls.source)
    assert result.code == 3 and "SSL is required" in result.err


@pytest.fixture(scope="module")
def server_without_tls():
    with skip_if_unavailable(), servers.start_mysql(is_mariadb=True, has_tls=False) as server:
        yield engines.MariaDB(server)


def test_option_parser_matches_my_print_defaults(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "b.cnf").write_text("[client]\nport=2")
    (tmp_path / "more" / "a.cnf").write_text("[client]\nport=1\nhost=a")
    (tmp_path / "more" / "c.txt").write_text("[client]\nport=3")
    (tmp_path / "other.cnf").write_text("[mysqld]\nuser=mysql\n[mysql]\ndatabase = shop")
    options = tmp_path / "my.cnf"
    options.write_text(
        f"""# a comment
        ; another
        [CLIENT] # and another
        password = first
        password = p%s;w # the second
        user="a#b" # quoted
        ssl-ca = 'C:\\\\certs\\s\\x'
        no-beep
        !include {tmp_path}/other.cnf
        socket = it's#here
        [mysqldump]
        user = dump
        [client]
        ssl_key=
        !includedir {tmp_path}/more
        """
    )
    with skip_if_unavailable():
        program = Path(servers.get_required_variable("NULLBAYES_MYSQLD")).with_name(
            "my_print_defaults"
        )
    command = [program, f"--defaults-file={options}", "--show", "client", "mysql"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    pairs = (line.removeprefix("--").partition("=") for line in printed.splitlines())
    expected = {
        name.replace("-", "_"): value if equals_sign else None for name, equals_sign, value in pairs
    }
    assert read_client_options(str(options)) == expected and len(expected) == 9


def test_finding_sql_is_independent_of_time_zone(mysql_engine):
    mysql_engine.run(
        "CREATE TABLE instants (at TIMESTAMP NULL)",
        "INSERT INTO instants VALUES ('2024-01-02 08:00'), ('2024-01-02 10:00')",  # in Tokyo
    )
    with open_source(mysql_engine.source, {}) as source:
        relation = source.describe_table("instants").to_display_form()
    predicate = relation.dialect.render(
        relation.build_predicate([Condition("at", ">=", datetime(2024, 1, 2))])
    )
    assert mysql_engine.run(f"SELECT count(*) FROM instants WHERE {predicate}") == [(1,)]
