"""What a database's CHECK constraints decide in a scan, an audit and a comparison."""

import sqlite3
from contextlib import closing

import nullbayes
from tests.stores import build_database

CONTACTS_SCRIPT = """
CREATE TABLE contacts (id INT, created_at DATE, kind TEXT, email TEXT, api_key TEXT DEFAULT 'sk_live_4eC39HqLyjWDarjtT1zdp7dc',
    CHECK (kind <> 'company' OR email IS NOT NULL));
INSERT INTO contacts SELECT n, DATE '2026-01-01' + (n // 100)::INT, if(n % 20 = 0, 'company', 'person'),
    if(n % 20 = 0 OR n NOT BETWEEN 3000 AND 3499, 'u' || n, NULL), if(n % 9 > 0, md5(n::TEXT), NULL) FROM range(6000) r(n);
"""


def test_permission_does_not_excuse_an_outage_and_secret_default_is_hidden(tmp_path):
    build_database(path := tmp_path / "crm.duckdb", CONTACTS_SCRIPT)
    result = nullbayes.fixes(path)
    (outage,) = (finding for finding in result.findings if "email" in finding.columns)
    assert (outage.verdict, outage.declared, outage.rows) == ("mistake", False, 475)
    assert "Default of api_key" in str(result)
    assert "sk_live" not in str(result) + str(result.to_dict())


def test_rows_that_bypassed_a_constraint_are_a_mistake_and_warn_in_an_audit(tmp_path):
    rows = [(n, n % 2, None if n % 2 == 0 or n % 100 == 1 else n) for n in range(1000)]
    with closing(sqlite3.connect(path := tmp_path / "shop.sqlite")) as connection, connection:
        connection.execute(
            "CREATE TABLE [or,ders] (id PRIMARY KEY, is_paid INTEGER DEFAULT -1 /* CHECK (0) */, "
            "receipt INTEGER CONSTRAINT `has receipt` CHECK (NOT is_paid OR receipt NOTNULL)) WITHOUT ROWID"
        )
        connection.execute("PRAGMA ignore_check_constraints = ON")
        connection.executemany("INSERT INTO [or,ders] VALUES (?, ?, ?)", rows)
    findings = nullbayes.fixes(path).findings
    assert [(f.verdict, f.rows, f.declared) for f in findings] == [
        ("intended", 500, True),
        ("mistake", 10, True),
    ]
    assert (
        findings[1].reasons[0].startswith("The CHECK constraint has receipt requires receipt when")
    )
    audit = nullbayes.audit({}, path)
    assert [(alert.severity, alert.rows) for alert in audit.findings] == [("warn", 10)]


def test_diff_allows_a_null_that_a_constraint_forces(tmp_path):
    def build_version(name, check, returned_count):
        build_database(
            tmp_path / name,
            f"""CREATE TABLE loans (id INT PRIMARY KEY, status TEXT, due_on DATE {check});
            INSERT INTO loans SELECT n, if(n < {returned_count}, 'returned', 'open'),
                if(n < {returned_count}, NULL, DATE '2026-01-01' + n::INT) FROM range(500) r(n)""",
        )
        return tmp_path / name

    statuses = [
        nullbayes.diff(
            build_version(f"old{index}.duckdb", check, 100),
            build_version(f"new{index}.duckdb", check, 110),
        ).status
        for index, check in enumerate(["", ", CHECK ((status = 'open') = (due_on IS NOT NULL))"])
    ]
    assert statuses == ["fail", "pass"]
