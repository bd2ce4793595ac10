"""Counts a column's NULLs by origin, and verifies the counts against the table's totals."""

import logging
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from sqlglot import exp
from sqlglot.errors import SqlglotError

from nullbayes.core.errors import SourceError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.origins import (
    CountedPath,
    LineagePath,
    LineageStep,
    NullOrigin,
    OriginKind,
    OriginReason,
    Trace,
    TracedOrigin,
)
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.lineage.freshness import is_fresh
from nullbayes.lineage.query_rewriter import TAG_DIGITS, NullPartition, QueryRewriter
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation

logger = logging.getLogger(__name__)

_COLUMNS_PER_QUERY = 8  # the result has a row for each combination of their origins


@immutable(eq=False)
class TaggedRelation:
    """A table's rewritten SQL, with the tags that identify the origin of each missing cell."""

    rewriter: QueryRewriter
    relation: Relation
    tags: Mapping[str, exp.Expr]  # by column; NULL in rows where the column is present

    def build_path_predicate(self, column: str, paths: Container[LineagePath]) -> exp.Expr:
        """Build a test for the rows in which the NULL in `column` arrived by one of `paths`."""
        path_indexes = [
            nodes.build_string(f"{path_index:0{TAG_DIGITS}}")
            for path_index, path in enumerate(self.rewriter.paths)
            if path in paths
        ]
        return nodes.build_in(_extract_path_index(self.tags[column]), path_indexes)


@dataclass
class _OriginCounts:
    row_counts: Counter[CountedPath] = field(default_factory=Counter)
    examples: set[str] = field(default_factory=set)


class Tracer:
    """Traces NULLs through views and dbt models to their origins.

    Call it outside any snapshot. It opens its own, because on a server a failed query would abort
    the caller's transaction.
    """

    def __init__(self, session: SourceSession) -> None:
        self._session, self.definitions = session, session.get_shared(ViewDefinitions)
        self.stop_reasons: dict[str, OriginReason] = {}  # tables at which traces must end
        self._verified_steps: set[LineageStep] = set()

    def trace_column(
        self, relation: Relation, column: str, partitions: Mapping[str, NullPartition] | None = None
    ) -> Trace:
        """Trace one column. See `trace_columns`."""
        return self.trace_columns(relation, [column], partitions)[0]

    def trace_columns(
        self,
        relation: Relation,
        columns: Sequence[str],
        partitions: Mapping[str, NullPartition] | None = None,
    ) -> list[Trace]:
        """Count the missing cells of each of `columns` by origin.

        If an upstream table is stale or its rewritten SQL gives other totals, it is added to
        `stop_reasons` and the trace is repeated.

        Args:
            relation: The table to trace, with any row filter.
            columns: The columns to trace.
            partitions: The tables at which traces end, each with a partitioning of its NULLs.

        Raises:
            SourceError: The table itself cannot be read.
        """
        while True:
            try:
                tagged = self.tag_relation(relation, columns, partitions, with_examples=True)
            except (SourceError, SqlglotError, RecursionError) as error:
                if relation.table.name in self.stop_reasons:
                    raise
                logger.debug("Could not rewrite the SQL of %s: %s", relation.table.name, error)
                self.stop_reasons[relation.table.name] = OriginReason.UNREADABLE
                continue
            if self._stop_at_first_stale_table(tagged.rewriter.expanded_steps):
                continue
            traces = self._count_verified_origins(relation, tagged)
            if traces is not None:
                return traces
            self._stop_at_inconsistent_table(relation.table.name, tagged.rewriter.expanded_steps)

    def tag_relation(
        self,
        relation: Relation,
        columns: Sequence[str],
        partitions: Mapping[str, NullPartition] | None = None,
        with_examples: bool = False,
        for_display: bool = False,
    ) -> TaggedRelation:
        """Rewrite `relation` so that each of `columns` has a tag.

        Call `trace_columns` first, because it determines the `stop_reasons`.
        """
        table = relation.table.name
        rewriter = QueryRewriter(
            self.definitions, table, self.stop_reasons, partitions or {}, with_examples
        )
        relation = relation.to_display_form() if for_display else relation
        tags = {}
        for column in columns:
            is_null = replace(relation, missing_values={}).build_missing_predicate(column)
            branches = [(is_null, rewriter.build_tag(column, relation))]
            if path := relation.field_paths.get(column):  # it shares the NULLs of its column
                stored = nodes.build_column(path.column, relation.qualifier)
                branches.insert(
                    0, (nodes.build_is_null(stored), rewriter.build_tag(path.column, relation))
                )
            if relation.missing_values.get(column):
                origin = NullOrigin(
                    OriginKind.OTHER, table, column, reason=OriginReason.PLACEHOLDER
                )
                path_index = rewriter.register_path(origin, (LineageStep(table, column),))
                branches.append(
                    (relation.build_missing_predicate(column), nodes.build_string(path_index))
                )
            tags[column] = nodes.build_case(branches)
        return TaggedRelation(rewriter, rewriter.build_relation(relation, for_display), tags)

    def attach_row_queries(self, relation: Relation, trace: Trace) -> Trace:
        """Return `trace` with a query on each origin that selects its rows of the traced table."""
        column, display_relation = trace.column, relation.to_display_form()
        queries = [
            display_relation.build_select(
                exp.Star(), where=display_relation.build_missing_predicate(column)
            )
        ]
        if len(trace.origins) > 1:
            tagged = self.tag_relation(relation, [column], for_display=True)
            names = relation.table.without_fields().column_names
            items = [display_relation.build_raw_value(name) for name in names]
            queries = [
                tagged.relation.build_select(
                    *items, where=tagged.build_path_predicate(column, paths)
                )
                for paths in (
                    {path for path in tagged.rewriter.paths if path.origin == origin.null_origin}
                    for origin in trace.origins
                )
            ]
        texts = map(relation.dialect.render, queries)
        origins = (
            replace(origin, query=text) for origin, text in zip(trace.origins, texts, strict=False)
        )
        return replace(trace, origins=tuple(origins))

    def find_upstream_steps(self, table: str, *columns: str) -> set[LineageStep]:
        """Return the upstream columns whose NULLs can reach `columns`, without reading rows."""
        with tolerate(f"rewrite the SQL of {table}", SourceError, SqlglotError, RecursionError):
            rewriter = QueryRewriter(self.definitions, table, self.stop_reasons, {})
            for column in columns:
                rewriter.build_tag(column, self.definitions.get_relation(table))
            return {step for path in rewriter.paths for step in path.steps[:-1]}
        return set()

    def _stop_at_first_stale_table(self, expanded_steps: Sequence[LineageStep]) -> bool:
        """Stop at the stale table nearest to the traced one. Return whether there was any."""
        unchecked = [step for step in reversed(expanded_steps) if step not in self._verified_steps]
        for table, columns in _group_columns_by_table(unchecked).items():
            if not self.definitions.is_computed_on_read(table):
                try:
                    if not self._session.run_in_snapshot(
                        partial(is_fresh, self.definitions, table, columns)
                    ):
                        self._mark_stale(table)
                except SourceError as error:
                    logger.debug("Could not rerun the SQL of %s: %s", table, error)
                    self.stop_reasons[table] = OriginReason.UNREPEATABLE
                if table in self.stop_reasons:
                    return True
            self._verified_steps.update(LineageStep(table, column) for column in columns)
        return False

    def _mark_stale(self, table: str) -> None:
        model = self.definitions.models.get(table)
        self.stop_reasons[table] = (
            OriginReason.INCREMENTAL if model and model.is_incremental else OriginReason.STALE
        )

    def _stop_at_inconsistent_table(
        self, traced_table: str, expanded_steps: Sequence[LineageStep]
    ) -> None:
        """Stop at the first table whose rewritten SQL does not reproduce its missing counts."""

        def is_consistent(table: str, columns: Sequence[str]) -> bool:
            relation = self.definitions.get_relation(table)
            return (
                self._count_verified_origins(relation, self.tag_relation(relation, columns))
                is not None
            )

        tables = _group_columns_by_table(expanded_steps)
        inconsistent = next(
            (
                table
                for table in tables
                if table != traced_table and not is_consistent(table, tables[table])
            ),
            traced_table,
        )
        # A materialized upstream table may be stale in other columns, such as a join key.
        upstream_steps = self.tag_relation(
            self.definitions.get_relation(inconsistent), tables[inconsistent]
        ).rewriter.expanded_steps
        for table in _group_columns_by_table(upstream_steps):
            if table != inconsistent and not self.definitions.is_computed_on_read(table):
                self._mark_stale(table)
                if is_consistent(inconsistent, tables[inconsistent]):
                    return
                del self.stop_reasons[table]
        self.stop_reasons[inconsistent] = OriginReason.UNREPEATABLE

    def _count_verified_origins(
        self, relation: Relation, tagged: TaggedRelation
    ) -> list[Trace] | None:
        """Return the traces, or None if the rewritten SQL fails or its totals differ."""
        columns, is_rewritten = list(tagged.tags), bool(tagged.rewriter.expanded_steps)

        def count_and_verify() -> list[Trace] | None:
            counts: dict[str, dict[NullOrigin, _OriginCounts]] = {}
            for start in range(0, len(columns), _COLUMNS_PER_QUERY):
                counts |= self._count_origins(tagged, columns[start : start + _COLUMNS_PER_QUERY])
            traces = [_build_trace(relation.table.name, name, counts[name]) for name in columns]
            if not is_rewritten:
                return traces
            missing_predicates = [relation.build_missing_predicate(column) for column in columns]
            totals = count_flags(
                self._session.source,
                relation,
                missing_predicates,
                nodes.build_or(missing_predicates),
            ).sum_flags()
            return traces if totals.tolist() == [trace.missing for trace in traces] else None

        if not is_rewritten:
            return self._session.run_in_snapshot(count_and_verify)
        with tolerate(f"run the rewritten SQL of {relation.table.name}", SourceError):
            return self._session.run_in_snapshot(count_and_verify)
        return None

    def _count_origins(
        self, tagged: TaggedRelation, columns: Sequence[str]
    ) -> dict[str, dict[NullOrigin, _OriginCounts]]:
        relation, column_count = tagged.relation, len(columns)
        items = [nodes.build_alias(tagged.tags[name], f"tag_{i}") for i, name in enumerate(columns)]
        rows = relation.build_select(
            *items, where=nodes.build_or(list(map(relation.build_missing_predicate, columns)))
        )
        tags = [build_inner_column(item.alias) for item in items]
        example_bounds = [aggregate(this=tag) for tag in tags for aggregate in (exp.Min, exp.Max)]
        query = select_from_subquery(
            relation.dialect.add_optimization_barrier(rows),
            *map(_extract_path_index, tags),
            *example_bounds,
            nodes.COUNT_ROWS,
        )
        counts: dict[str, dict[NullOrigin, _OriginCounts]] = {
            name: defaultdict(_OriginCounts) for name in columns
        }
        for row in self._session.source.fetch_rows(group_by_leading_items(query, column_count)):
            for index, name in enumerate(columns):
                if not row[index]:
                    continue
                origin, steps, partition_name = tagged.rewriter.paths[int(row[index])]
                counts[name][origin].row_counts[CountedPath(steps, partition_name)] += row[-1]
                examples = row[column_count + 2 * index : column_count + 2 * index + 2]
                counts[name][origin].examples |= {
                    tag[TAG_DIGITS + 1 :] for tag in examples if tag[TAG_DIGITS:]
                }
        return counts


def find_dominant_origin(tracer: Tracer, relation: Relation, column: str) -> TracedOrigin | None:
    """Return the origin of more than half of the NULLs in `column`.

    Returns:
        None if no origin has a majority, if that origin is the table itself, or if the trace fails.
    """
    try:
        if not tracer.definitions.is_derived(relation.table.name):
            return None
        trace = tracer.trace_column(relation, column)
    except SourceError as error:
        logger.debug("Could not trace %s.%s: %s", relation.table.name, column, error)
        return None
    dominant = next((origin for origin in trace.origins if 2 * origin.rows > trace.missing), None)
    return None if dominant and dominant.is_terminal and len(dominant.path) == 1 else dominant


def _extract_path_index(tag: exp.Expr) -> exp.Expr:
    return exp.Substring(
        this=tag, start=nodes.build_number(1), length=nodes.build_number(TAG_DIGITS)
    )


def _group_columns_by_table(steps: Sequence[LineageStep]) -> dict[str, list[str]]:
    columns = defaultdict(list)
    for step in dict.fromkeys(steps):
        columns[step.table].append(step.column)
    return columns


def _build_trace(table: str, column: str, counts: Mapping[NullOrigin, _OriginCounts]) -> Trace:
    origins = []
    for origin, origin_counts in counts.items():
        routes = (
            replace(route, row_count=rows) for route, rows in origin_counts.row_counts.items()
        )
        examples = sorted(
            origin_counts.examples, key=lambda text: (text.isdigit() * len(text), text)
        )
        origins.append(
            TracedOrigin(
                **vars(origin),
                routes=tuple(sorted(routes, key=lambda route: (-route.row_count, repr(route)))),
                examples=tuple(dict.fromkeys(examples[:1] + examples[-1:])),
            )
        )
    origins.sort(key=lambda origin: (-origin.rows, repr(origin.null_origin)))
    return Trace(table, column, tuple(origins))
