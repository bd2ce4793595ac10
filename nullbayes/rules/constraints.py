"""Derives, from declared constraints, where each column must and must not have a value."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field

from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.declarations import Constraint, DeclaredRule
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.names import match_name
from nullbayes.core.schema import Table
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect
lazy from nullbayes.rules.predicate_cases import find_true_segments
lazy from nullbayes.sql.conditions import format_conditions

type DeclaredSegment = tuple[DeclaredRule, tuple[Condition, ...]]  # no condition means all rows


@immutable
class Permission:
    """A schema constraint that lets `column` be NULL, depending on the `deciding_columns`."""

    constraint: Constraint
    column: str
    deciding_columns: frozenset[str]


@immutable
class CompiledConstraints:
    """What the constraints of one table say about its NULLs.

    Attributes:
        required: The segments in which a column must have a value.
        forbidden: The segments in which a column must be NULL.
        permissions: The columns whose other NULLs a schema constraint allows.
        unsupported: The "not_null" constraints from which nothing could be derived.
    """

    required: list[DeclaredSegment] = field(default_factory=list)
    forbidden: list[DeclaredSegment] = field(default_factory=list)
    permissions: list[Permission] = field(default_factory=list)
    unsupported: list[Constraint] = field(default_factory=list)


def compile_constraints(
    constraints: Iterable[Constraint], table: Table, dialect: Dialect
) -> CompiledConstraints:
    """Translate `constraints`, whose SQL is in `dialect`, to segments of `table`. No SQL is run."""
    compiled = CompiledConstraints()
    for constraint in constraints:
        is_supported = False
        with tolerate(f"parse {constraint.label}", UsageError, RecursionError):
            violation = _build_violation_predicate(constraint, table, dialect)
            columns = list(dict.fromkeys(_iter_tested_columns(violation, table)))
            for column in columns:
                is_supported |= _compile_column(compiled, constraint, violation, table, column)
        if constraint.kind == "not_null" and not is_supported:
            compiled.unsupported.append(constraint)
    return compiled


def describe_unapplied_constraints(
    constraints: CompiledConstraints, table: Table, missing_counts: Mapping[str, int]
) -> list[str]:
    """Return a note for each requirement that can't be applied, unless its column is complete."""
    notes = []
    for constraint in constraints.unsupported:
        name = constraint.sql.strip('"`')
        if columns := match_name(name, table.column_names):
            if missing_counts.get(columns[0]):
                notes.append(
                    f"{constraint.label} is not applied to {name}, because its condition does not "
                    "only compare columns with values."
                )
        elif "(" not in name and "." not in name:  # neither an expression nor a nested field
            notes.append(f"{constraint.label} requires {name}, which is no column of this table.")
    return list(dict.fromkeys(notes))


def _compile_column(
    compiled: CompiledConstraints,
    constraint: Constraint,
    violation: exp.Expr,
    table: Table,
    column: str,
) -> bool:
    """Add what `violation` says about `column` to `compiled`. Return whether it says anything."""
    if_null, if_present = (
        find_true_segments(violation, table, column, is_null) for is_null in (True, False)
    )
    # A row that violates the constraint either way does so because of another column.
    required = [s for s in if_null if not any({*s} >= {*other} for other in if_present)]
    forbidden = [s for s in if_present if not any({*s} >= {*other} for other in if_null)]
    if constraint.is_schema and (required or forbidden):
        deciding_columns = frozenset(c.column for s in (*required, *forbidden) for c in s)
        compiled.permissions.append(Permission(constraint, column, deciding_columns))
    for segment in required:
        # We compare text exactly, so `<> 'a'` would select the 'A' that the database exempts.
        depends_on_collation = constraint.basis == "database" and any(
            c.op == "not in" and table.get_column(c.column).collated for c in segment
        )
        if not depends_on_collation:
            rule = DeclaredRule(
                (column,),
                required_when=format_conditions(segment) or None,
                max_missing=constraint.max_missing,
                severity=constraint.severity,
                constraint=constraint,
            )
            compiled.required.append((rule, segment))
    for segment in filter(None, forbidden):
        text = format_conditions(segment)
        rule = DeclaredRule((column,), required_unless=text, constraint=constraint)
        compiled.forbidden.append((rule, segment))
    return bool(required or forbidden)


def _build_violation_predicate(constraint: Constraint, table: Table, dialect: Dialect) -> exp.Expr:
    violation: exp.Expr
    if constraint.kind == "not_null" and match_name(constraint.sql, table.column_names):
        violation = nodes.build_column(constraint.sql)
    else:
        violation = exp.Paren(this=dialect.parse(constraint.sql, constraint.label))
    if constraint.kind == "not_null":
        violation = nodes.build_is_null(violation)
    elif constraint.kind == "check":
        violation = exp.Not(this=violation)
    if constraint.where is None:
        return violation
    return exp.And(this=violation, expression=dialect.parse(constraint.where, constraint.label))


def _iter_tested_columns(violation: exp.Expr, table: Table) -> Iterator[str]:
    """Yield the columns whose nullness `violation` tests, outside the constraint's `where`."""
    assertion = violation.this if isinstance(violation, exp.And) else violation
    for node in assertion.find_all(exp.Is, exp.Anonymous):
        is_counter = node.name.lower() in ("num_nulls", "num_nonnulls")
        if is_counter or isinstance(node.expression, exp.Null):
            for column in node.find_all(exp.Column):
                path = ".".join(part.name for part in column.parts)
                names = table.column_names
                yield from match_name(path, names) or match_name(column.name, names)
