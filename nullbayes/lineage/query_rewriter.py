"""Rewrites a table's SQL, and that of its upstream tables, so that each NULL carries a tag.

A tag is the index of a lineage path, optionally followed by the value that caused the NULL. It
passes through every join, filter and union in an extra column, so that one query counts all origins
exactly.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import LineagePath, LineageStep, NullOrigin, OriginKind, OriginReason
from nullbayes.lineage.dbt import EPHEMERAL_PREFIX
from nullbayes.lineage.definitions import TABLE_NAME_KEY, ViewDefinitions
from nullbayes.lineage.excerpts import ORIGINAL_NAME_KEY
from nullbayes.lineage.expression_tags import (
    GroupTagger,
    OriginTag,
    build_conditional_tag,
    create_tagger,
)
from nullbayes.lineage.query_normalization import (
    IS_TAG_KEY,
    deduplicate_output_names,
    extract_ctes,
    get_output_names,
    rewrite_distinct_as_group_by,
)
from nullbayes.lineage.select_tags import (
    DownstreamSteps,
    FromClause,
    SelectTagContext,
    replace_source,
)
from nullbayes.sources.user_query import exclude_internal_columns
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.expansion import InlinedSizes, estimate_inlined_sizes, needs_barrier
from nullbayes.sql.relation import TABLE_ALIAS, Relation

TAG_DIGITS = 4
_IS_EXPANDED_KEY = "is_expanded"  # the `meta` key of a table that now refers to a CTE
# From one upstream column to one traced column. Columns that feed each other double the paths at
# each level, so the paths beyond this limit end early.
_MAX_PATHS_PER_COLUMN = 32


@immutable
class NullPartition:
    """Ends a trace at a table, and divides each column's NULLs among named partitions.

    Attributes:
        relation: The relation that the predicates refer to.
        build_predicates: Returns a column's (partition name, predicate) pairs. A row belongs to the
            first that it satisfies.
    """

    relation: Relation
    build_predicates: Callable[[str], Sequence[tuple[str, exp.Expr]]]


class QueryRewriter:
    """Inlines upstream views and their CTEs into one flat query, and adds tag columns.

    Args:
        definitions: The SQL of the source's derived tables.
        table: The table to trace.
        stop_reasons: The tables that must not be expanded, each with the reason.
        partitions: The tables at which the trace ends, each with its partitioning.
        with_examples: Whether tags include example values.
    """

    def __init__(
        self,
        definitions: ViewDefinitions,
        table: str,
        stop_reasons: Mapping[str, OriginReason],
        partitions: Mapping[str, NullPartition],
        with_examples: bool = False,
    ) -> None:
        self.definitions, self.dialect = definitions, definitions.source.dialect
        self.with_examples, self._stop_reasons, self._partitions = (
            with_examples,
            stop_reasons,
            partitions,
        )
        self.paths: list[LineagePath] = []  # a tag starts with an index into this list
        self.expanded_steps: list[LineageStep] = []  # in dependency order
        self._ctes: dict[str, exp.CTE] = {}
        self._recursive_cte_names: set[str] = set()
        self._tags: dict[tuple[int, str, DownstreamSteps], tuple[exp.Expr, str]] = {}
        self._admitted_steps: dict[tuple[LineageStep, DownstreamSteps], set[DownstreamSteps]] = (
            defaultdict(set)
        )
        self._clauses: dict[int, FromClause] = {}
        self._root_table = nodes.build_table(table)
        self._root_table.meta[TABLE_NAME_KEY] = table

    def build_tag(self, column: str, relation: Relation) -> exp.Expr:
        """Return the tag of `column`, for use in the relation that `build_relation` returns."""
        if tag := self.tag_source_column(self._root_table, column, (), relation.qualifier or ""):
            return tag
        # A struct field is not an output column of the table's SQL.
        table = self._root_table.meta[TABLE_NAME_KEY]
        origin = self._create_terminal_origin(table, column)
        return nodes.build_string(self.register_path(origin, (LineageStep(table, column),)))

    def expand_root(self) -> bool:
        """Inline the traced table's SQL without adding tags. Return whether that was possible."""
        return self._expand_table(self._root_table, ())

    def build_relation(self, relation: Relation, for_display: bool = False) -> Relation:
        """Return `relation` over the rewritten query.

        Call it after building all tags. With `for_display`, tables are named as in SQL that users
        run themselves.
        """
        query = nodes.build_select(
            [exp.Star()], nodes.set_table_alias(self._root_table.copy(), "traced")
        )
        ctes = [cte.copy() for cte in self._ctes.values()]
        self._add_barriers(ctes)
        if ctes:
            query.set(
                "with_", exp.With(expressions=ctes, recursive=bool(self._recursive_cte_names))
            )
        for table in list(query.find_all(exp.Table)):
            if (name := table.meta.get(TABLE_NAME_KEY)) and table.name not in self._ctes:
                stored = self.definitions.get_relation(name)
                origin = (
                    stored.to_display_form().origin
                    if for_display
                    else exclude_internal_columns(stored)
                )
                if stored.has_filter_barrier:
                    origin = exp.Subquery(this=self.dialect.add_filter_barrier(origin))
                replace_source(origin.copy(), table)
        # Render the query once, because every query over the relation would copy its large tree.
        # Wrap it as a table, because some of sqlglot's generators inspect each subquery.
        text = exp.Var(this=f"({self.dialect.render(query)})")
        rendered = nodes.set_table_alias(exp.Table(this=text), TABLE_ALIAS)
        return replace(
            relation, origin=rendered, display_origin=None, row_id=None, has_filter_barrier=False
        )

    def _add_barriers(self, ctes: Sequence[exp.CTE]) -> None:
        """Keep the plan linear in the length of the chain. `ctes` are in dependency order."""
        sizes_by_cte: dict[str, InlinedSizes] = {}
        for cte in ctes:
            sizes = estimate_inlined_sizes(cte.this, lambda table: sizes_by_cte.get(table.name, {}))
            if needs_barrier(sizes) and cte.alias not in self._recursive_cte_names:
                cte.set("this", self.dialect.add_filter_barrier(exp.Subquery(this=cte.this)))
            else:
                sizes_by_cte[cte.alias] = sizes

    def register_path(
        self, origin: NullOrigin, steps: DownstreamSteps, partition_name: str = ""
    ) -> str:
        """Record the path from `origin` through `steps`, and return its zero-padded index.

        Raises:
            SourceError: The number of paths exceeds what TAG_DIGITS digits can index.
        """
        if len(self.paths) == 10**TAG_DIGITS:
            raise SourceError(
                f"Cannot trace {steps[-1].table}: its SQL has more than "
                f"{10**TAG_DIGITS:,} lineage paths."
            )
        self.paths.append(LineagePath(origin, steps, partition_name))
        return f"{len(self.paths) - 1:0{TAG_DIGITS}}"

    def generate_name(self) -> str:
        """Return a new identifier that is unique within the session's traces."""
        return next(self.definitions.unique_names)

    def tag_source_column(
        self, source: exp.Expr, column: str, steps: DownstreamSteps, alias: str
    ) -> OriginTag:
        """Return the tag of a FROM item's column, or None if the item cannot be analyzed.

        Args:
            source: A table, CTE reference or subquery.
            column: The column's name in the enclosing SELECT.
            steps: The lineage steps from the enclosing table to the traced one.
            alias: The qualifier of `source` in the enclosing SELECT.
        """
        if source.args.get("pivots"):
            return None
        if isinstance(source, exp.Table) and TABLE_NAME_KEY in source.meta:
            return self._tag_table_column(source, column, steps, alias)
        query: exp.Expr | None = source
        if isinstance(source, exp.Table):
            query = (
                None if source.name in self._recursive_cte_names else self._ctes.get(source.name)
            )
            if (original_name := source.meta.get(ORIGINAL_NAME_KEY, "")).startswith(
                EPHEMERAL_PREFIX
            ):
                steps = (LineageStep(original_name.removeprefix(EPHEMERAL_PREFIX), column), *steps)
        if not isinstance(query, exp.Subquery | exp.CTE):
            return None
        tag_name = self.add_tag_column(
            query, _resolve_column_alias(source, column, get_output_names(query.this)), steps
        )
        return nodes.build_column(tag_name, alias) if tag_name else None

    def add_tag_column(self, subquery: exp.Expr, column: str, steps: DownstreamSteps) -> str | None:
        """Add a tag column for `column` to a subquery or CTE.

        Return its name, or None if the query has no such output column.
        """
        key = id(subquery), column, steps
        if key not in self._tags:
            if column not in (get_output_names(subquery.this) or ()):
                return None
            # Storing the subquery keeps it alive, so that its id() is not reused.
            self._tags[key] = subquery, self.generate_name()
            self._append_tag(subquery.this, column, steps, self._tags[key][1])
        return self._tags[key][1]

    def _append_tag(
        self, query: exp.Expr, column: str | None, steps: DownstreamSteps, tag_name: str
    ) -> None:
        query = rewrite_distinct_as_group_by(query)
        names = get_output_names(query) or []
        if isinstance(query, exp.SetOperation):
            for branch in (query.left, query.right):
                branch_names = get_output_names(branch) or []
                if column and not query.args.get("by_name"):
                    self._append_tag(branch, branch_names[names.index(column)], steps, tag_name)
                else:
                    self._append_tag(
                        branch, column if column in branch_names else None, steps, tag_name
                    )
            return
        assert isinstance(query, exp.Select)
        if id(query) not in self._clauses:
            self._clauses[id(query)] = FromClause(self, query)
        context = SelectTagContext(self._clauses[id(query)], steps)
        if column is None:
            tag: OriginTag = context.register_origin(
                OriginKind.LITERAL, exp.var("UNION BY NAME"), OriginReason.ABSENT
            )
        else:
            value = query.expressions[names.index(column)].unalias()
            tagger = create_tagger(query, context)
            tag = tagger.build_tag(value)
            # Concatenating examples is expensive, so do it only in rows where the value is NULL.
            if tag and tag.find(exp.DPipe) and not isinstance(tagger, GroupTagger):
                tag = build_conditional_tag(value, tag)
        projection = nodes.build_alias(tag or nodes.build_string(""), tag_name)
        projection.meta[IS_TAG_KEY] = True
        query.append("expressions", projection)

    def _tag_table_column(
        self, table: exp.Table, column: str, steps: DownstreamSteps, alias: str
    ) -> OriginTag:
        name = table.meta[TABLE_NAME_KEY]
        names = self.definitions.get_relation(name).table.column_names
        canonical_names = {column_name.casefold(): column_name for column_name in names} | {
            column_name: column_name for column_name in names
        }
        column = _resolve_column_alias(table, column, names)
        if not (
            column := canonical_names.get(column) or canonical_names.get(column.casefold(), "")
        ):
            return None
        is_expanded = self._expand_table(table, steps)
        steps = (LineageStep(name, column), *steps)
        if is_expanded and self._admit_steps(steps):
            tag_name = self.add_tag_column(self._ctes[table.name], column, steps)
            self.expanded_steps.append(steps[0])
            return nodes.build_column(tag_name, alias) if tag_name else None
        origin, partition = self._create_terminal_origin(name, column), self._partitions.get(name)
        predicates = partition.build_predicates(column) if partition else ()
        if partition is None or len(predicates) < 2:
            return nodes.build_string(
                self.register_path(origin, steps, predicates[0][0] if predicates else "")
            )
        residual_tag = nodes.build_string(self.register_path(origin, steps))
        branches = [
            (predicate, nodes.build_string(self.register_path(origin, steps, partition_name)))
            for partition_name, predicate in predicates
        ]
        if table.name not in self._ctes:
            all_columns = (
                nodes.build_column(column_name, partition.relation.qualifier)
                for column_name in names
            )
            self._hoist_to_cte(
                table, replace(partition.relation, filter=None).build_select(*all_columns)
            )
        tag_name = self.generate_name()
        tag = nodes.build_alias(nodes.build_case(branches, residual_tag), tag_name)
        self._ctes[table.name].this.append("expressions", tag)
        return nodes.build_column(tag_name, alias)

    def _admit_steps(self, steps: DownstreamSteps) -> bool:
        """Record `trail`, and return whether it is within `_MAX_PATHS_PER_COLUMN`."""
        admitted = self._admitted_steps[steps[0], steps[-1:]]
        if len(admitted) < _MAX_PATHS_PER_COLUMN:
            admitted.add(steps)
        return steps in admitted

    def _create_terminal_origin(self, table: str, column: str) -> NullOrigin:
        if not self.definitions.is_derived(table):
            return NullOrigin(OriginKind.STORED, table, column)
        reason = self._stop_reasons.get(table, OriginReason.UNREADABLE)
        if (model := self.definitions.models.get(table)) and model.is_incremental:
            reason = OriginReason.INCREMENTAL
        return NullOrigin(OriginKind.OTHER, table, column, reason=reason)

    def _expand_table(self, table: exp.Table, steps: DownstreamSteps) -> bool:
        """Replace `table` with a CTE of its SQL, and return whether that was possible."""
        name = table.meta[TABLE_NAME_KEY]
        if table.meta.get(_IS_EXPANDED_KEY):
            return True
        if (
            name in self._stop_reasons
            or name in self._partitions
            or any(step.table == name for step in steps)
        ):
            return False
        if (definition := self.definitions.get_query(name)) is None:
            return False
        subquery = exp.Subquery(this=definition.copy())
        names = self.definitions.get_relation(name).table.column_names
        if get_output_names(subquery) is None:
            return False
        deduplicate_output_names(subquery)
        output_names = get_output_names(subquery) or []
        # A materialized table's columns may be in a different order than in its SQL.
        if not self.definitions.is_computed_on_read(name):
            by_name = {column_name.casefold(): column_name for column_name in output_names}
            if all(column_name.casefold() in by_name for column_name in names):
                output_names = [by_name[column_name.casefold()] for column_name in names]
            elif len(output_names) != len(names):
                self._stop_reasons = {**self._stop_reasons, name: OriginReason.STALE}
        if len(output_names) != len(names):
            return False
        ctes, recursive_names = extract_ctes(subquery.this, lambda _: self.generate_name())
        self._recursive_cte_names |= recursive_names
        items = (
            nodes.build_alias(build_inner_column(output_name), column_name)
            for output_name, column_name in zip(output_names, names, strict=True)
        )
        self._hoist_to_cte(table, select_from_subquery(subquery.this, *items), ctes)
        table.meta[_IS_EXPANDED_KEY] = True
        return True

    def _hoist_to_cte(
        self, table: exp.Table, query: exp.Query, dependencies: Sequence[exp.CTE] = ()
    ) -> None:
        """Point `table` at a new CTE of `query`, placed before the existing CTEs that read it."""
        table.set("this", nodes.build_identifier(self.generate_name()))
        table_cte = exp.CTE(this=query, alias=exp.TableAlias(this=table.this.copy()))
        self._ctes = {cte.alias: cte for cte in (*dependencies, table_cte)} | self._ctes


def _resolve_column_alias(source: exp.Expr, column: str, names: Sequence[str] | None) -> str:
    """Return the underlying name of a column that `AS t(a, b)` may have renamed."""
    aliases = source.alias_column_names
    return names[aliases.index(column)] if names and column in aliases else column
