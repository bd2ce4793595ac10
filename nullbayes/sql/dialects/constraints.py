"""Statements that add constraints to an existing table, for each engine.

sqlglot can't represent most of these statements, so they are assembled from rendered parts.
"""

from collections.abc import Callable, Iterator, Sequence

from sqlglot import exp

from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.immutable import immutable
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import Dialect


@immutable
class TableConstraint:
    """A rule for one column, expressed as a constraint."""

    name: str
    description: str
    column: str
    violation_predicate: exp.Expr  # true for the rows to reject
    is_not_null: bool  # equivalent to a plain NOT NULL


@immutable
class ConstrainedTable:
    """A table and the constraints to add to it."""

    dialect: Dialect
    table: exp.Table
    constraints: Sequence[TableConstraint]
    is_unalterable: bool  # the engine would refuse to alter it

    @property
    def name(self) -> str:
        """The quoted, qualified name of the table."""
        return self.dialect.render(self.table)

    def format_set_not_null(self, constraint: TableConstraint) -> str:
        """Return the ALTER TABLE action that makes the constraint's column NOT NULL."""
        column = self.dialect.render(nodes.build_identifier(constraint.column))
        return f"ALTER COLUMN {column} SET NOT NULL"

    def format_check(self, constraint: TableConstraint) -> str:
        """Return the named CHECK clause of `constraint`."""
        condition = self.dialect.render(nodes.build_not(constraint.violation_predicate))
        return f"CONSTRAINT {constraint.name} CHECK ({condition})"

    def format_alter_table(self, actions: Sequence[str]) -> str:
        """Return one ALTER TABLE statement that performs all `actions`."""
        return f"ALTER TABLE {self.name}\n  " + ",\n  ".join(actions) + ";"


@immutable
class ConstraintGenerator:
    """An engine's statement generator, with a note for users on its limits."""

    generate_statements: Callable[[ConstrainedTable], Iterator[str]]
    note: str = ""
    # Whether a column that is described as not nullable has a NOT NULL constraint.
    reports_not_null_constraints: bool = True
    unalterable_tables_sql: str | None = None  # lists the tables that can't be altered


def _generate_postgresql_statements(table: ConstrainedTable) -> Iterator[str]:
    yield table.format_alter_table(
        [
            table.format_set_not_null(constraint)
            if constraint.is_not_null
            else f"ADD {table.format_check(constraint)}"
            for constraint in table.constraints
        ]
    )


def _generate_mysql_statements(table: ConstrainedTable) -> Iterator[str]:
    yield table.format_alter_table(
        [f"ADD {table.format_check(constraint)}" for constraint in table.constraints]
    )


def _generate_duckdb_statements(table: ConstrainedTable) -> Iterator[str]:
    # DuckDB's triggers would block MERGE and upserts, and recreating the table risks data loss.
    for constraint in table.constraints:
        if constraint.is_not_null and not table.is_unalterable:
            yield f"ALTER TABLE {table.name} {table.format_set_not_null(constraint)};"
        else:
            error_call = nodes.build_call("ERROR", nodes.build_string(constraint.description))
            check_query = table.dialect.render(
                nodes.build_select([error_call], table.table, constraint.violation_predicate).limit(
                    1
                )
            )
            yield f"-- {escape_control_characters(table.format_check(constraint))}\n{check_query};"


def _generate_sqlite_statements(table: ConstrainedTable) -> Iterator[str]:
    render = table.dialect.render
    for constraint in table.constraints:
        new_row_predicate = render(constraint.violation_predicate.transform(_qualify_with_new_row))
        trigger_body = (
            f"BEGIN SELECT RAISE(ABORT, {render(nodes.build_string(constraint.description))}); END"
        )
        for event in ("INSERT", "UPDATE"):
            trigger = (
                f"CREATE TRIGGER IF NOT EXISTS {constraint.name}_{event.lower()} AFTER {event}"
            )
            yield f"{trigger} ON {table.name}\n  WHEN {new_row_predicate}\n  {trigger_body};"
    column = render(nodes.build_identifier(table.constraints[0].column))
    any_violation = render(
        nodes.build_or([constraint.violation_predicate for constraint in table.constraints])
    )
    yield f"UPDATE {table.name} SET {column} = {column} WHERE {any_violation};"


def _qualify_with_new_row(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.Column):
        node.set("table", exp.Identifier(this="NEW"))
    return node


CONSTRAINT_GENERATORS = {
    "postgres": ConstraintGenerator(_generate_postgresql_statements),
    "mysql": ConstraintGenerator(
        _generate_mysql_statements,
        "NOT NULL is written as a CHECK, since MODIFY would drop a column's default.",
    ),
    "duckdb": ConstraintGenerator(
        _generate_duckdb_statements,
        "DuckDB can't add a CHECK to a table, nor NOT NULL to one that an index or a foreign key "
        "depends on. Each SELECT fails if a row breaks such a rule today. To enforce the rule, put "
        "the CONSTRAINT above it into the table's CREATE TABLE.",
        reports_not_null_constraints=False,  # it may follow from statistics alone
        unalterable_tables_sql="SELECT table_name FROM duckdb_indexes() "
        "UNION SELECT referenced_table FROM duckdb_constraints()",
    ),
    "sqlite": ConstraintGenerator(
        _generate_sqlite_statements,
        "SQLite can't add a constraint to a table, so triggers enforce the rules. Each UPDATE "
        "changes nothing, and fails if a row breaks a rule today.",
    ),
}
