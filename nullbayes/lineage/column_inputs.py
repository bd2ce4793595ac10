"""Column lineage that is read from the SQL alone: a column's inputs, and its constant results."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, build_scope

from nullbayes.core.immutable import immutable
from nullbayes.core.origins import LineageStep, OriginKind
from nullbayes.lineage.definitions import TABLE_NAME_KEY, ViewDefinitions
from nullbayes.lineage.excerpts import format_sql_excerpt

_WRAPPERS = (exp.Alias, exp.Paren, exp.Cast)


@immutable
class ConstantResult:
    """A literal that a column's SQL can return.

    Attributes:
        text: The literal, without quotes.
        kind: CASE or COALESCE if it is one of their results, and else LITERAL.
        expression: The SQL of that CASE, COALESCE or literal.
        is_default: Whether it is returned when nothing else applies, as by ELSE.
        path: The columns from the one whose SQL contains it to the requested one.
    """

    text: str
    kind: OriginKind
    expression: str
    is_default: bool
    path: tuple[LineageStep, ...]


@dataclass
class _ColumnDefinition:
    """What one table's SQL computes a column from. A copied input can be its result unchanged."""

    constants: list[tuple[str, exp.Expr, bool]] = field(default_factory=list)
    inputs: dict[LineageStep, bool] = field(default_factory=dict)  # whether each is copied


class ColumnLineage:
    """Follows columns through views and dbt models, without reading rows."""

    def __init__(self, definitions: ViewDefinitions) -> None:
        self._definitions = definitions
        self._scopes: dict[str, Scope | None] = {}
        self._columns: dict[LineageStep, _ColumnDefinition] = {}

    def list_upstream_columns(self, column: LineageStep) -> list[LineageStep]:
        """Return all columns from whose values `column` is computed, nearest first."""
        steps = [column]
        for step in steps:
            steps += [s for s in self._get_definition(step).inputs if s not in steps]
        return steps[1:]

    def list_constant_results(
        self, column: LineageStep, skipped_columns: Container[LineageStep] = ()
    ) -> list[ConstantResult]:
        """Return the literals that can reach `column`, except through `skipped_columns`."""
        dialect, results = self._definitions.source.dialect, []
        paths: list[tuple[LineageStep, ...]] = [(column,)]
        visited = {column}
        for path in paths:
            definition = self._get_definition(path[0])
            for text, expression, is_default in definition.constants:
                excerpt = format_sql_excerpt(expression, dialect, qualified=False)
                results.append(
                    ConstantResult(text, _get_origin_kind(expression), excerpt, is_default, path)
                )
            for step, is_copied in definition.inputs.items():
                if is_copied and step not in visited and step not in skipped_columns:
                    visited.add(step)
                    paths.append((step, *path))
        return results

    def _get_definition(self, step: LineageStep) -> _ColumnDefinition:
        if step not in self._columns:
            if step.table not in self._scopes:
                query = self._definitions.get_query(step.table)
                self._scopes[step.table] = build_scope(query) if query else None
            self._columns[step] = _ColumnDefinition()
            if scope := self._scopes[step.table]:
                self._collect_inputs(scope, step.column, self._columns[step])
        return self._columns[step]

    def _collect_inputs(self, root: Scope, column: str, definition: _ColumnDefinition) -> None:
        pending, visited = [(root, column.casefold(), True)], set()
        for scope, name, is_copied in pending:
            if (id(scope), name, is_copied) in visited:
                continue
            visited.add((id(scope), name, is_copied))
            for select_scope, value in _iter_projections(scope, name):
                results = list(_iter_results(value)) if is_copied else []
                for result, parent, is_default in results:
                    if (text := _get_literal_text(result)) is not None:
                        definition.constants.append((text, parent or result, is_default))
                copied_ids = {id(result) for result, _, _ in results}
                for reference in value.find_all(exp.Column):
                    source = select_scope.sources.get(reference.table)
                    is_result = id(reference) in copied_ids
                    if isinstance(source, Scope):
                        pending.append((source, reference.name.casefold(), is_result))
                    elif source and (step := self._resolve_column(source, reference.name)):
                        definition.inputs[step] = is_result or definition.inputs.get(step, False)

    def _resolve_column(self, source: exp.Expr, column: str) -> LineageStep | None:
        if not (table := source.meta.get(TABLE_NAME_KEY)):
            return None
        names = self._definitions.get_relation(table).table.column_names
        return next(
            (LineageStep(table, name) for name in names if name.casefold() == column.casefold()),
            None,
        )


def _iter_projections(scope: Scope, name: str) -> Iterator[tuple[Scope, exp.Expr]]:
    """Yield the expression of the output column `name` in each branch of a query."""
    query = scope.expression
    if not isinstance(query, exp.Query):
        return
    names = [item.alias_or_name.casefold() for item in query.selects]
    if scope.set_operation_scopes:
        for branch in scope.set_operation_scopes:
            items = branch.expression.selects if isinstance(branch.expression, exp.Query) else []
            if query.args.get("by_name"):
                yield from _iter_projections(branch, name)
            elif name in names and len(items) == len(names):
                yield from _iter_projections(
                    branch, items[names.index(name)].alias_or_name.casefold()
                )
    elif name in names:
        yield scope, query.selects[names.index(name)]


def _iter_results(
    value: exp.Expr, parent: exp.Expr | None = None, is_default: bool = False
) -> Iterator[tuple[exp.Expr, exp.Expr | None, bool]]:
    """Yield what `value` can return, with its CASE or COALESCE and whether it is the default."""
    while isinstance(value, (*_WRAPPERS, exp.Max, exp.Min, exp.AnyValue)):
        value = value.this
    match value:
        case exp.Coalesce():
            branches = [(value.this, False), *((item, True) for item in value.expressions)]
        case exp.Case():
            branches = [(branch.args["true"], False) for branch in value.args["ifs"]]
            branches.append((value.args.get("default"), True))
        case exp.If():
            branches = [(value.args.get("true"), False), (value.args.get("false"), True)]
        case _:
            yield value, parent, is_default
            return
    for branch, is_fallback in branches:
        if branch is not None:
            yield from _iter_results(branch, value, is_fallback)


def _get_literal_text(value: exp.Expr) -> str | None:
    if isinstance(value, exp.Boolean):
        return str(value.this)
    if isinstance(value, exp.Neg) and value.this.is_number:
        return f"-{value.this.name}"
    return value.name if isinstance(value, exp.Literal) else None


def _get_origin_kind(expression: exp.Expr) -> OriginKind:
    if isinstance(expression, exp.Coalesce):
        return OriginKind.COALESCE
    return OriginKind.CASE if isinstance(expression, exp.Case | exp.If) else OriginKind.LITERAL
