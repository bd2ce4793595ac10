"""CHECK constraints, defaults and comments, read from each engine's catalog."""

import logging

import pytest

import nullbayes
from tests.engines.conftest import build_engine_params

CREATE_SQL = """
CREATE TABLE declared_parcels (
    id INT, status VARCHAR(20), tracking VARCHAR(20), person_id INT, company_id INT,
    weight INT DEFAULT 7 {comment},
    CONSTRAINT tracked CHECK (status NOT IN ('sent', 'it''s there') OR tracking IS NOT NULL),
    CONSTRAINT one_payer CHECK ((person_id IS NULL) <> (company_id IS NULL))
)"""
COMMENT = "In grams. Never null; it's weighed."
COMMENT_LITERAL = "'In grams. Never null; it''s weighed.'"


def format_row(index):
    is_sent = index % 3 == 0
    status = "'it''s there'" if is_sent else "'new'"
    tracking = f"'T{index}'" if is_sent or index % 10 < 3 else "NULL"
    payers = f"{index}, NULL" if index % 50 else f"NULL, {index}"
    return f"({index}, {status}, {tracking}, {payers}, {index * 13 % 900 if index % 7 else 'NULL'})"


def scan_parcels(engine, caplog, catalog_word):
    """Return the findings by column, after checking that one query has read the declarations."""
    try:
        with caplog.at_level(logging.DEBUG, "nullbayes"):
            findings = nullbayes.fixes(
                engine.source, table="declared_*", follow_keys=False
            ).findings
    finally:
        engine.run("DROP TABLE declared_parcels", "DROP TABLE declared_other")
    assert "Could not read the constraints" not in caplog.text
    assert sum(catalog_word in message for message in caplog.messages) <= 1
    return {finding.columns[0].lower(): finding for finding in findings}


@pytest.mark.parametrize(
    "name", build_engine_params("duckdb", "sqlite", "postgresql", "mariadb", "mysql")
)
def test_check_constraints_decide_and_comments_do_not(request, caplog, name):
    engine = request.getfixturevalue(name)
    has_inline_comments = name in ("mariadb", "mysql")
    statements = [
        CREATE_SQL.format(comment=f"COMMENT {COMMENT_LITERAL}" * has_inline_comments),
        f"INSERT INTO declared_parcels VALUES {', '.join(map(format_row, range(600)))}",
        "CREATE TABLE declared_other (other_id INT)",
        "INSERT INTO declared_other VALUES (1)",
    ]
    if name in ("duckdb", "postgresql"):
        statements.append(f"COMMENT ON COLUMN declared_parcels.weight IS {COMMENT_LITERAL}")
    engine.run(*statements)
    findings = scan_parcels(
        engine, caplog, "pg_attrdef" if name == "postgresql" else "column_default"
    )

    for column, row_count in (("tracking", 280), ("person_id", 12), ("company_id", 588)):
        finding = findings[column]
        assert (finding.verdict, finding.declared, finding.rows) == ("intended", True, row_count)
        assert finding.reasons[0].startswith("The CHECK constraint") and not finding.marked
    weight = findings["weight"]
    assert not weight.declared
    assert weight.context.defaults == {"weight": "7"}
    assert weight.context.descriptions == ({} if name == "sqlite" else {"weight": COMMENT})


@pytest.mark.parametrize("name", build_engine_params("spark", "trino", "snowflake"))
def test_warehouse_comments_are_shown(request, caplog, name):
    engine = request.getfixturevalue(name)
    suffix = " USING parquet" * (name == "spark")
    engine.run(
        f"CREATE TABLE declared_parcels (id INT, weight INT COMMENT 'In grams.'){suffix}",
        "INSERT INTO declared_parcels VALUES (1, 5), (2, NULL), (3, 8)",
        f"CREATE TABLE declared_other (other_id INT){suffix}",
        "INSERT INTO declared_other VALUES (1)",
    )
    if name == "snowflake":  # the emulator drops a comment in CREATE TABLE
        engine.run("COMMENT ON COLUMN declared_parcels.weight IS 'In grams.'")
    descriptions = scan_parcels(engine, caplog, "column_default")["weight"].context.descriptions
    assert list(descriptions.values()) == ["In grams."]
