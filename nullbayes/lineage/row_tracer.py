"""Counts the rows that each step drops or multiplies, in a table and in those upstream of it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sqlglot import exp
from sqlglot.errors import SqlglotError

from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.origins import OriginReason
from nullbayes.core.row_origins import RowOrigin, RowTrace
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.lineage.row_plan import RowPlan, list_inputs
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

PLAN_ERRORS = (SourceError, SqlglotError, RecursionError)


def trace_rows(session: SourceSession, definitions: ViewDefinitions, table: str) -> RowTrace:
    """Return the effects of all steps upstream of `table`. Call it outside any snapshot.

    With `--where`, each step that can test the condition counts only the rows that satisfy it.

    Raises:
        SourceError: `table` itself cannot be read.
    """
    origins: list[RowOrigin] = []
    relation = session.get_relation(table)
    row_count = count_rows(session.source, relation)
    conditions = {table: relation.filter.unnest()} if relation.filter else {}
    for name in reversed(list_upstream_tables(definitions, table)):
        if not definitions.is_derived(name):
            continue
        found = [RowOrigin("other", name, reason=OriginReason.UNREADABLE)]
        if definitions.get_query(name):
            found = [RowOrigin("other", name, reason=OriginReason.UNREPEATABLE)]
            with tolerate(f"count the rows at each step of {name}", *PLAN_ERRORS):
                plan = create_plan(definitions, name, conditions.get(name))
                assert plan
                conditions = plan.get_input_conditions() | conditions
                found = session.run_in_snapshot(partial(_list_origins, definitions, plan))
        origins[:0] = found
    return RowTrace(
        table,
        row_count,
        tuple(origin for origin in origins if not origin.is_right_side),
        tuple(origin for origin in origins if origin.is_right_side),
        session.options.get("where") or "",
    )


def list_upstream_tables(definitions: ViewDefinitions, table: str) -> list[str]:
    """Return `table` and all tables that it reads, each after its own inputs."""
    visited = set()

    def visit(name: str) -> Iterator[str]:
        if name not in visited:
            visited.add(name)
            if query := definitions.get_query(name):
                for input_name in list_inputs(query):
                    yield from visit(input_name)
            yield name

    return list(visit(table))


def create_plan(
    definitions: ViewDefinitions, table: str, condition: exp.Expr | None = None
) -> RowPlan | None:
    """Return the plan of the SQL of `table` in its own source, or None if there is no SQL."""
    query = definitions.get_query(table)
    return (
        RowPlan(table, query, definitions.source, definitions.get_relation, condition)
        if query
        else None
    )


def count_rows(source: Source, relation: Relation) -> int:
    """Return the number of rows in `relation`."""
    return int(source.fetch_rows(relation.build_select(nodes.COUNT_ROWS))[0][0])


def _list_origins(definitions: ViewDefinitions, plan: RowPlan) -> list[RowOrigin]:
    table = plan.table
    stored_count = count_rows(definitions.source, definitions.get_relation(table))
    computed_count = plan.count_output()
    if stored_count != computed_count:
        model, reason = definitions.models.get(table), OriginReason.UNREPEATABLE
        if not definitions.is_computed_on_read(table):
            is_incremental = model and model.is_incremental
            reason = OriginReason.INCREMENTAL if is_incremental else OriginReason.STALE
        return [RowOrigin("other", table, reason=reason)]
    origins = []
    for counts in plan.step_counts:
        for effect in ("dropped", "multiplied"):
            if counts.get_count(effect):
                origins.append(plan.build_origin(counts, effect))
        unmatched_count, right_count = plan.count_right_side(counts.step)
        if unmatched_count:
            origin = plan.build_origin(counts, "dropped")
            query = plan.render_query(counts.step.right_dropped)
            origin = replace(origin, rows=unmatched_count, input_rows=right_count, query=query)
            origins.append(replace(origin, is_right_side=True))
    return origins
