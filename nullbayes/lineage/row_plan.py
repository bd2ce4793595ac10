"""The steps of one table's SQL, and their exact row counts in a source."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from itertools import count

from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.core.row_origins import RowEffect, RowOrigin
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.lineage.dbt import EPHEMERAL_PREFIX
from nullbayes.lineage.definitions import TABLE_NAME_KEY
from nullbayes.lineage.excerpts import format_sql_excerpt, shorten_join
from nullbayes.lineage.joins import JoinTree
from nullbayes.lineage.query_normalization import (
    deduplicate_output_names,
    extract_ctes,
    get_output_names,
    unwrap_subquery,
)
from nullbayes.lineage.row_conditions import (
    get_source_condition,
    restrict_step,
    rewrite_for_branch,
    rewrite_for_inputs,
)
from nullbayes.lineage.row_dependencies import list_supplying_joins
from nullbayes.lineage.row_steps import RowStep, convert_comma_joins, iter_steps
from nullbayes.lineage.select_tags import replace_source
from nullbayes.sources.base import Source
from nullbayes.sources.user_query import exclude_internal_columns
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation


@immutable(eq=False)
class StepCounts:
    """The rows that enter one step, and what it does to them.

    Attributes:
        cte: The CTE or subquery that contains the step, or "" for the main query.
        expression: The step's SQL.
        removed: The input rows that it drops or, if it is a merge, merges into others.
        added: The copies of input rows that it adds.
    """

    step: RowStep
    cte: str
    expression: str
    input_rows: int
    removed: int
    added: int

    @property
    def signature(self) -> str:
        """The step's SQL without qualifiers, which differ between two schemas."""
        return re.sub(r"\b[^\W\d]\w*\.", "", self.expression)

    def get_count(self, effect: RowEffect) -> int:
        """Return the number of rows with `effect`. Merged rows are not dropped."""
        if effect == "multiplied":
            return self.added
        return 0 if self.step.kind == "merge" else self.removed


class RowPlan:
    """Counts the rows at each step of a query. Its methods raise SourceError if a query fails.

    Args:
        table: The name of the table that the query defines.
        query: Its qualified SQL, from `ViewDefinitions.get_query`.
        source: Where to run it.
        get_relation: Returns the relation in `source` for a table that the query reads.
        condition: A condition on the query's output. Steps that can test it count only its rows.
    """

    def __init__(
        self,
        table: str,
        query: exp.Query,
        source: Source,
        get_relation: Callable[[str], Relation],
        condition: exp.Expr | None = None,
    ) -> None:
        self._condition = condition
        self.table, self._source, self._get_relation = table, source, get_relation
        self._root = unwrap_subquery(query.copy())
        self._original_names: dict[str, str] = {}  # of the CTEs, by their unique names
        self._used_names = {name.rpartition(".")[2].casefold() for name in list_inputs(query)}
        for select in list(self._root.find_all(exp.Select)):
            convert_comma_joins(select)
        ctes, self._recursive_names = extract_ctes(self._root, self._rename_cte)
        self._ctes = {cte.alias: cte for cte in ctes}
        if get_output_names(self._root):
            deduplicate_output_names(self._root)
        self._row_counts: dict[str, int] = {}  # by SQL text
        self._joins_by_column: dict[str, list[StepCounts]] = {}

    def count_output(self) -> int:
        """Return the number of rows that the whole query yields."""
        return self._count_rows(self._root)

    @cached_property
    def step_counts(self) -> list[StepCounts]:
        """The counts of every step, in execution order."""
        counts = []
        for cte, query, condition in self._iter_all_queries():
            for step in (restrict_step(step, condition) for step in iter_steps(query)):
                input_rows = self._count_rows(step.input)
                if step.preserved is None:
                    removed, added = max(input_rows - self._count_rows(step.output), 0), 0
                else:
                    preserved = self._count_rows(step.preserved)
                    removed = preserved - self._count_rows(step.matched or step.preserved)
                    added = preserved - input_rows
                expression = self._format_step(step)
                counts.append(StepCounts(step, cte, expression, input_rows, removed, added))
        return counts

    def get_input_conditions(self) -> dict[str, exp.Expr]:
        """Return the plan's condition as one on each input table that supplies all its columns."""
        return {
            item.meta[TABLE_NAME_KEY]: input_condition
            for _, query, condition in self._iter_all_queries()
            if condition and isinstance(query, exp.Select)
            for alias, item in JoinTree.from_select(query).tables.items()
            if TABLE_NAME_KEY in item.meta
            and (input_condition := get_source_condition(condition, alias))
        }

    def count_absent_rows(self, stored: Relation) -> int:
        """Return the distinct rows of `stored` that the query does not yield, in shared columns."""
        return self._count_difference(*self._select_shared_columns(stored, stored.table.columns))

    def count_differing_values(self, stored: Relation, columns: Sequence[str]) -> int:
        """Return the value combinations of `columns` in `stored` whose frequency differs here."""
        selects = self._select_shared_columns(stored, list(map(stored.get_column, columns)))
        for select in selects:
            select.append("expressions", nodes.COUNT_ROWS.copy())
        return self._count_difference(
            *(group_by_leading_items(select, len(select.selects) - 1) for select in selects)
        )

    def list_joins(self, column: str) -> list[StepCounts]:
        """Return the joins that supply the output `column` or a key on its way, nearest first."""
        if column not in self._joins_by_column:
            steps = {id(counts.step.node): counts for counts in self.step_counts}
            joins = list_supplying_joins(self._root, self._ctes, column)
            self._joins_by_column[column] = [steps[id(join)] for join in joins if id(join) in steps]
        return self._joins_by_column[column]

    def matches_nothing(self, step: RowStep) -> bool:
        """Return whether `step` is an outer join that has rows on both sides, and no match."""
        if not (step.inner and step.right_input) or self._count_rows(step.inner):
            return False
        return self._count_rows(step.input) > 0 and self._count_rows(step.right_input) > 0

    def _count_difference(self, stored: exp.Expr, computed: exp.Expr) -> int:
        return self._count_rows(exp.Except(this=stored, expression=computed, distinct=True))

    def _select_shared_columns(
        self, stored: Relation, columns: Sequence[Column]
    ) -> tuple[exp.Select, exp.Select]:
        """Select those of `columns` that can be compared, from `stored` and from the query.

        Floating-point values are compared in single precision, since a sum depends on its order.
        """
        output_names = {name.casefold(): name for name in get_output_names(self._root) or ()}
        stored_items, computed_items = [], []
        for column in columns:
            if column.name.casefold() in output_names and column.kind is not ColumnKind.OTHER:
                values = [
                    stored.build_raw_value(column.name),
                    build_inner_column(output_names[column.name.casefold()]),
                ]
                if column.kind is ColumnKind.FLOAT:
                    values = [nodes.build_cast(value, exp.DType.FLOAT) for value in values]
                stored_items.append(nodes.build_alias(values[0], column.name))
                computed_items.append(values[1])
        computed = select_from_subquery(self._root.copy(), *computed_items)  # type: ignore[arg-type]
        return stored.build_select(*stored_items), computed

    @contextmanager
    def disable_step(self, step: RowStep) -> Iterator[None]:
        """Within the block, the query is one in which `step` drops no row.

        A set operation can't be disabled, and stays as it is.
        """
        node, parent, key = step.node, step.node.parent, step.node.arg_key
        if parent is None or key is None or isinstance(node, exp.SetOperation):
            yield
            return
        replacement: exp.Expr | None = exp.true()
        if isinstance(node, exp.Join):
            replacement = exp.Join(this=node.this.copy(), side="LEFT", method=node.method or None)
            replacement.set("on", (node.args.get("on") or exp.true()).copy())
        if key in ("having", "qualify", "limit", "offset") or (
            isinstance(node, exp.Join) and node.kind in ("SEMI", "ANTI")
        ):
            replacement = None
        original = copy(parent.args[key]) if isinstance(node, exp.Join) else parent.args[key]
        node.replace(replacement)
        try:
            yield
        finally:
            parent.set(key, original)

    def build_origin(self, counts: StepCounts, effect: RowEffect) -> RowOrigin:
        """Return one effect of a step that is not a merge, with the query for its rows."""
        step = counts.step
        assert step.kind != "merge"
        return RowOrigin(
            step.kind,
            self.table,
            counts.expression,
            effect,
            counts.get_count(effect),
            counts.input_rows,
            counts.cte,
            shorten_join(step.node, self._source.dialect) or counts.expression,
            self.render_query(step.dropped if effect == "dropped" else step.multiplied),
            where=format_sql_excerpt(step.condition, self._source.dialect, False)
            if step.condition
            else "",
        )

    def count_right_side(self, step: RowStep) -> tuple[int, int]:
        """Return the rows of an inner join's right side that match nothing, and all its rows."""
        if not (step.right_preserved and step.right_input):
            return 0, 0
        unmatched = self._count_rows(step.right_preserved) - self._count_rows(step.output)
        return unmatched, self._count_rows(step.right_input)

    def render_query(self, query: exp.Expr | None) -> str:
        """Return one of a step's queries as SQL that a user can run, or "" for None."""
        return self._source.dialect.render(self._bind(query, for_display=True)) if query else ""

    def _rename_cte(self, name: str) -> str:
        """Return a name that shadows no table or other CTE."""
        name = name.removeprefix(EPHEMERAL_PREFIX)
        candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
        unique_name = next(c for c in candidates if c.casefold() not in self._used_names)
        self._used_names.add(unique_name.casefold())
        self._original_names[unique_name] = name
        return unique_name

    def _iter_all_queries(self) -> Iterator[tuple[str, exp.Expr, exp.Expr | None]]:
        return self._iter_queries(self._root, "", self._condition, set(self._recursive_names))

    def _iter_queries(
        self, query: exp.Expr, cte: str, condition: exp.Expr | None, visited: set[str]
    ) -> Iterator[tuple[str, exp.Expr, exp.Expr | None]]:
        """Yield the queries whose rows reach `query`, inputs first.

        Each comes with its CTE's name, and with `condition` as one on its FROM clause, if possible.
        """
        query, from_condition = unwrap_subquery(query), None
        if isinstance(query, exp.SetOperation):
            for branch in (query.left, query.right):
                branch_condition = rewrite_for_branch(condition, query, branch)
                yield from self._iter_queries(branch, cte, branch_condition, visited)
        elif isinstance(query, exp.Select) and query.args.get("from_"):
            from_condition = rewrite_for_inputs(condition, query)
            for alias, item in JoinTree.from_select(query).tables.items():
                item_condition = get_source_condition(from_condition, alias)
                if isinstance(item, exp.Subquery):
                    is_generated = item.alias.lstrip("_q").isdigit()  # by qualify()
                    name = cte if is_generated else item.alias
                    yield from self._iter_queries(item, name, item_condition, visited)
                elif item.name in self._ctes and item.name not in visited:
                    visited.add(item.name)
                    name, body = self._original_names[item.name], self._ctes[item.name].this
                    yield from self._iter_queries(body, name, item_condition, visited)
        yield cte, query, from_condition

    def _format_step(self, step: RowStep) -> str:
        node = step.node
        if isinstance(node, exp.SetOperation):
            return node.key.upper()
        select = node.find_ancestor(exp.Select)
        is_qualified = bool(select and select.args.get("joins")) or bool(node.find(exp.Select))
        text = format_sql_excerpt(node, self._source.dialect, is_qualified)
        is_predicate = step.kind == "filter" and node.arg_key not in ("having", "qualify")
        return f"WHERE {text}" if is_predicate else text

    def _count_rows(self, query: exp.Expr) -> int:
        counting = self._bind(select_from_subquery(query.copy(), nodes.COUNT_ROWS))  # type: ignore[arg-type]
        sql = self._source.dialect.render(counting)
        if sql not in self._row_counts:
            self._row_counts[sql] = int(self._source.fetch_rows(counting)[0][0])
        return self._row_counts[sql]

    def _bind(self, query: exp.Expr, for_display: bool = False) -> exp.Expr:
        """Return a copy of `query` with the CTEs that it needs and the source's table names."""
        query = query.copy()
        needed = {table.name for table in query.find_all(exp.Table)}
        ctes: list[exp.Expr] = []
        for name, cte in reversed(self._ctes.items()):
            if name in needed:
                ctes.insert(0, cte.copy())
                needed |= {table.name for table in cte.find_all(exp.Table)}
        if ctes:
            is_recursive = not needed.isdisjoint(self._recursive_names)
            query.set("with_", exp.With(expressions=ctes, recursive=is_recursive))
        for table in list(query.find_all(exp.Table)):
            if TABLE_NAME_KEY in table.meta:
                stored = self._get_relation(table.meta[TABLE_NAME_KEY])
                origin = (
                    stored.to_display_form().origin
                    if for_display
                    else exclude_internal_columns(stored)
                )
                if stored.has_filter_barrier:
                    origin = exp.Subquery(this=self._source.dialect.add_filter_barrier(origin))
                replace_source(origin.copy(), table)
        return query


@contextmanager
def disable_predicate(predicate: exp.Expr) -> Iterator[None]:
    """Within the block, `predicate` is replaced by TRUE in its query."""
    replacement = predicate.replace(exp.true())
    try:
        yield
    finally:
        replacement.replace(predicate)


def list_inputs(query: exp.Query) -> list[str]:
    """Return the source's names for the tables that a qualified query reads."""
    tables = query.find_all(exp.Table, bfs=False)
    return list(dict.fromkeys(t.meta[TABLE_NAME_KEY] for t in tables if TABLE_NAME_KEY in t.meta))
