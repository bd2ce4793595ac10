"""Converts the rows of a catalog query to the declarations of each table."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from nullbayes.core.declarations import ColumnMetadata, Constraint, TableDeclarations
from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.sources.base import Row

DUCKDB_DECLARATIONS_SQL = """
    SELECT database_name, schema_name, table_name, column_name, comment, column_default, NULL
    FROM system.main.duckdb_columns()
    WHERE NOT internal AND (comment IS NOT NULL OR column_default IS NOT NULL)
    UNION ALL
    SELECT database_name, schema_name, table_name, constraint_name, NULL, NULL, expression
    FROM system.main.duckdb_constraints() WHERE constraint_type = 'CHECK'
"""


def fetch_declarations(
    fetch_rows: Callable[[], Iterable[Row]],
) -> defaultdict[Row, TableDeclarations]:
    """Run a catalog query, and return the declarations by table. A failed query declares nothing.

    Each row starts with the fields that identify a table. Its last four fields are a name, a
    comment, a default and a CHECK expression. The name is that of the constraint if there is an
    expression, and else that of a column.
    """
    rows_by_table = defaultdict(list)
    with tolerate("read the constraints and comments", SourceError):
        for row in fetch_rows():
            rows_by_table[tuple(row[:-4])].append(row[-4:])
    return defaultdict(
        TableDeclarations, {key: build_declarations(rows) for key, rows in rows_by_table.items()}
    )


def build_declarations(rows: Iterable[Row]) -> TableDeclarations:
    """Return the declarations of one table from (name, comment, default, CHECK expression) rows."""
    constraints, columns = [], {}
    for name, comment, default, check in rows:
        if not check:
            has_default = default and default.upper().partition("::")[0] != "NULL"
            columns[name] = ColumnMetadata(comment or None, default if has_default else None)
        elif "NULL" in check.upper():
            label = f"The CHECK constraint {name}" if name else "A CHECK constraint"
            # Only rows that predate the constraint or bypassed it can violate it, so it warns.
            constraints.append(
                Constraint("database", label, "check", check, severity="warn", is_schema=True)
            )
    return TableDeclarations(tuple(constraints), columns)
