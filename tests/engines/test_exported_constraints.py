"""Each engine runs what `export ddl` prints."""

import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from tests.engines.conftest import build_engine_params

RULES = """
[tables.{table}]
never_missing = ["id", "e-mail's", "phone"]
columns.phone.placeholders = ["N/A"]
columns.note.max_missing = "90%"
rules = [
  {{ columns = ["vat"], required_when = "kind = 'firm' and id >= 2" }},
  {{ columns = ["born"], required_unless = "kind in ('firm', 'it''s')" }},
  {{ columns = ["note"], required_when = "id > 0", severity = "warn" }},
]
"""
NAMES = ["id", "kind", "e-mail's", "phone", "vat", "born", "note"]
VALID_ROWS = [
    (1, "firm", "a", "1", None, None, "n"),
    (2, "firm", "b", "2", "v", None, None),
    (3, "FIRM", "c", "n/a", None, "1990", None),
    (4, None, "d", "4", None, None, None),
    (5, "it's", "e", "5", None, None, None),
]
INVALID_ROWS = [
    (6, "firm", None, "6", "v", None, None),
    (6, "firm", "f", " N/A", "v", None, None),
    (6, "firm", "f", "6", None, None, None),
    (6, "person", "f", "6", "v", None, None),
]
pytestmark = pytest.mark.parametrize(
    "name", build_engine_params("duckdb", "sqlite", "postgresql", "mariadb", "mysql")
)


def build_table(rows):
    return pa.Table.from_pylist([dict(zip(NAMES, row, strict=True)) for row in rows])


def export_ddl(cli, directory, engine, table, rows):
    engine.save(table, build_table(rows))
    config = directory / "nullbayes.toml"
    config.write_text(f"source = {json.dumps(engine.source)}" + RULES.format(table=table))
    result = cli("export", "ddl", "--config", config)
    assert result.code == 0, result.err
    return result.out


def execute_script(engine, script):
    if engine.name == "sqlite":
        with closing(sqlite3.connect(engine.source)) as connection:
            connection.executescript(script)
    else:
        engine.run(*(part for part in script.split(";\n") if "ALTER" in part or "SELECT" in part))


def insert_row(engine, table, row):
    with closing(engine.connect()) as connection:
        placeholders = ", ".join([engine.placeholder] * len(row))
        connection.cursor().execute(f"INSERT INTO {table} VALUES ({placeholders})", row)


def test_constraints_accept_valid_rows_and_reject_invalid_rows(name, request, cli, tmp_path):
    engine = request.getfixturevalue(name)
    script = export_ddl(cli, tmp_path, engine, "constrained", VALID_ROWS)
    execute_script(engine, script)
    assert script.count("-- Left out") == 2
    table = "constrained"
    if name == "duckdb":  # it takes a CHECK only in a new table
        checks = [line[3:] for line in script.splitlines() if line.startswith("-- CONSTRAINT")]
        ((create_sql,),) = engine.run(
            f"SELECT sql FROM duckdb_tables() WHERE table_name = '{table}'"
        )
        engine.run(f"DROP TABLE {table}", f"{create_sql[:-2]}, {', '.join(checks)})")
    for row in VALID_ROWS:
        insert_row(engine, table, row)
    for row in INVALID_ROWS:
        with pytest.raises(Exception, match=r"(?i)constraint|is required"):
            insert_row(engine, table, row)
    with pytest.raises(Exception, match=r"(?i)constraint|is required"):
        engine.run(f"UPDATE {table} SET vat = NULL")
    engine.run(f"DROP TABLE {table}")


def test_script_fails_on_table_with_invalid_row(name, request, cli, tmp_path):
    engine = request.getfixturevalue(name)
    for row in INVALID_ROWS:
        script = export_ddl(cli, tmp_path, engine, "violating", [*VALID_ROWS, row])
        with pytest.raises(Exception, match=r"(?i)constraint|is required|null values"):
            execute_script(engine, script)
        engine.run("DROP TABLE violating")
