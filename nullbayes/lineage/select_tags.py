"""Tags within one SELECT: the source of each column, and the reason for each unmatched join."""

from collections.abc import Sequence
from typing import Protocol

from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.core.origins import LineageStep, NullOrigin, OriginKind, OriginPurpose, OriginReason
from nullbayes.lineage.excerpts import format_sql_excerpt, get_original_name
from nullbayes.lineage.expression_tags import OriginTag, build_null_check, build_tag_case
from nullbayes.lineage.joins import JoinKey, JoinTree, OuterJoin
from nullbayes.lineage.query_normalization import get_output_names, unwrap_subquery
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect

type DownstreamSteps = tuple[LineageStep, ...]  # from the current table to the traced one

_MAX_EXAMPLE_LENGTH = 60
_MATCH_MARKER_COLUMN = "nullbayes_present"


class TagRewriter(Protocol):
    """The part of QueryRewriter that tagging one SELECT needs. See it for the details."""

    dialect: Dialect
    with_examples: bool

    def generate_name(self) -> str:
        """Return a new unique identifier."""

    def register_path(self, origin: NullOrigin, steps: DownstreamSteps) -> str:
        """Record a lineage path, and return its zero-padded index."""

    def tag_source_column(
        self, source: exp.Expr, column: str, steps: DownstreamSteps, alias: str
    ) -> OriginTag:
        """Return the tag of a FROM item's column."""

    def add_tag_column(self, subquery: exp.Expr, column: str, steps: DownstreamSteps) -> str | None:
        """Add a tag column to a subquery or CTE, and return its name."""


class FromClause:
    """A SELECT's FROM clause, which is extended on demand to detect unmatched outer joins."""

    def __init__(self, rewriter: TagRewriter, select: exp.Select) -> None:
        self.rewriter, self._select = rewriter, select
        tables = JoinTree.from_select(select).tables if select.args.get("from_") else {}
        self.sources = {
            alias: table.this if isinstance(table, exp.Lateral) else table
            for alias, table in tables.items()
        }
        self.table_names = {
            alias: get_original_name(table) or alias for alias, table in tables.items()
        }
        self.original_joins = {id(join): join.copy() for join in select.find_all(exp.Join)}
        self._marked_aliases: set[str] = set()
        self._lookups: dict[tuple[int, frozenset[str]], str] = {}

    def list_outer_joins(self, alias: str) -> list[OuterJoin]:
        """Return the outer joins that can NULL-extend the table `alias`, outermost first."""
        return list(
            JoinTree.from_select(self._select).find_join_chain(alias).iter_outer_joins(alias)
        )

    def build_unmatched_predicate(self, alias: str) -> exp.Expr:
        """Build a test for rows without a match in `alias`, adding a marker column to it."""
        if alias not in self._marked_aliases:
            self._marked_aliases.add(alias)
            source = self.sources[alias]
            marked = nodes.build_select(
                [exp.Star(), nodes.build_alias(nodes.build_number(1), _MATCH_MARKER_COLUMN)], None
            )
            replace_source(exp.Subquery(this=marked), source, keeps_columns=False)
            source.set("joins", None)
            if not source.alias:
                source.set("alias", exp.TableAlias(this=nodes.build_identifier(alias)))
            marked.set("from_", exp.From(this=source))
        return nodes.build_is_null(nodes.build_column(_MATCH_MARKER_COLUMN, alias))

    def build_key_match_predicate(self, outer_join: OuterJoin, keys: Sequence[JoinKey]) -> exp.Expr:
        """Build a test for rows that the join's equalities alone would match.

        It adds a join to the distinct keys, because a correlated EXISTS can be slow.
        """
        cache_key = id(outer_join.join), frozenset(outer_join.nullable_side.tables)
        if cache_key not in self._lookups:
            alias = self._lookups[cache_key] = self.rewriter.generate_name()
            items = [
                nodes.build_alias(key.nullable_expression.copy(), f"{alias}_{i}")
                for i, key in enumerate(keys)
            ]
            key_query = outer_join.nullable_side.build_select(
                [*items, nodes.build_alias(nodes.build_number(1), _MATCH_MARKER_COLUMN)]
            )
            equalities = [
                key.operator(
                    this=key.preserved_expression.copy(),
                    expression=nodes.build_column(item.alias, alias),
                )
                for key, item in zip(keys, items, strict=True)
            ]
            lookup = nodes.set_table_alias(exp.Subquery(this=key_query.distinct(copy=False)), alias)
            joins = list(self._select.args["joins"])
            last_join = (
                JoinTree.from_select(self._select).find_join_chain(min(cache_key[1])).joins[-1]
            )
            insert_index = next(
                (i + 1 for i, join in enumerate(joins) if join is last_join), len(joins)
            )
            joins.insert(
                insert_index, exp.Join(this=lookup, on=nodes.build_and(equalities), side="LEFT")
            )
            self._select.set("joins", joins)
        return nodes.build_not(
            nodes.build_is_null(nodes.build_column(_MATCH_MARKER_COLUMN, self._lookups[cache_key]))
        )


@immutable
class SelectTagContext:
    """The TagContext for one output column of one SELECT."""

    clause: FromClause
    downstream_steps: DownstreamSteps

    def register_origin(
        self,
        kind: OriginKind,
        expression: exp.Expr,
        reason: OriginReason | None = None,
        inputs: Sequence[exp.Expr] = (),
        purpose: OriginPurpose | None = None,
        qualified: bool = False,
    ) -> exp.Expr:
        """Record a NULL origin as in TagContext. `qualified` forces table qualifiers in its SQL."""
        rewriter, step = self.clause.rewriter, self.downstream_steps[0]
        qualified |= len(self.clause.sources) > 1 or bool(expression.find(exp.Select))
        text = format_sql_excerpt(expression, rewriter.dialect, qualified)
        origin = NullOrigin(kind, step.table, step.column, text, reason, purpose)
        path_index = rewriter.register_path(origin, self.downstream_steps)
        if not (inputs and rewriter.with_examples):
            return nodes.build_string(path_index)
        tag = nodes.build_string(path_index)
        for position, value in enumerate(inputs):
            example = exp.Substring(
                this=nodes.build_cast(value.copy(), exp.DType.TEXT),
                start=nodes.build_number(1),
                length=nodes.build_number(_MAX_EXAMPLE_LENGTH),
            )
            tag = exp.DPipe(this=tag, expression=nodes.build_string(", " if position else ":"))
            tag = exp.DPipe(this=tag, expression=example)
        return exp.Coalesce(this=tag, expressions=[nodes.build_string(path_index)])

    def tag_column(self, column: exp.Column) -> OriginTag:
        """Return the tag of an unmatched outer join if one applies, else the source column's."""
        clause, alias = self.clause, column.table
        if alias not in clause.sources:
            return self.register_origin(OriginKind.OTHER, column)
        source = clause.sources[alias]
        source_tag = clause.rewriter.tag_source_column(
            source, column.name, self.downstream_steps, alias
        )
        if source_tag is None:
            source_tag = self._tag_opaque_column(source, column)
        unmatched_branches = [
            (
                nodes.build_and(
                    [
                        clause.build_unmatched_predicate(name)
                        for name in outer_join.nullable_side.tables
                    ]
                ),
                self._tag_unmatched_join(outer_join),
            )
            for outer_join in clause.list_outer_joins(alias)
        ]
        return build_tag_case(unmatched_branches, source_tag)

    def build_unmatched_predicate(self, column: exp.Expr) -> exp.Expr | None:
        """Build a test for rows without a match in the column's table, or return None."""
        alias = column.text("table")
        is_nullable = alias in self.clause.sources and self.clause.list_outer_joins(alias)
        return self.clause.build_unmatched_predicate(alias) if is_nullable else None

    def tag_subquery(self, subquery: exp.Subquery) -> OriginTag:
        """Return the tag of a scalar subquery's value, or a new origin if it has no rows."""
        subquery_copy = exp.Subquery(this=unwrap_subquery(subquery).copy())
        names = get_output_names(subquery_copy)
        tag_name = names and self.clause.rewriter.add_tag_column(
            subquery_copy, names[0], self.downstream_steps
        )
        if not tag_name:
            return self.register_origin(OriginKind.OTHER, subquery)
        rows = nodes.set_table_alias(subquery_copy, self.clause.rewriter.generate_name())
        tag = exp.Subquery(this=nodes.build_select([nodes.build_column(tag_name)], rows))
        no_rows_tag = self.register_origin(OriginKind.OTHER, subquery, OriginReason.NO_ROWS)
        return exp.Coalesce(this=tag, expressions=[no_rows_tag])

    def _tag_opaque_column(self, source: exp.Expr, column: exp.Column) -> OriginTag:
        """Tag a column of VALUES, a table function, a pivot or a recursive CTE."""
        if _is_constant_values(source):
            return self.register_origin(OriginKind.LITERAL, exp.var("VALUES"))
        return self.register_origin(
            OriginKind.OTHER, exp.column(column.name, column.table), qualified=True
        )

    def _tag_unmatched_join(self, outer_join: OuterJoin) -> OriginTag:
        keys, has_extra_predicates = outer_join.split_condition()
        key_values = [key.preserved_expression for key in keys]
        purpose = next(
            filter(None, (key.infer_purpose(self.clause.table_names) for key in keys)), None
        )

        def register_join_origin(
            reason: OriginReason, inputs: Sequence[exp.Expr] = key_values
        ) -> exp.Expr:
            original_join = self.clause.original_joins[id(outer_join.join)]
            return self.register_origin(OriginKind.JOIN, original_join, reason, inputs, purpose)

        branches: list[tuple[exp.Expr, OriginTag]] = []
        if null_checks := [
            build_null_check(key.preserved_expression) for key in keys if key.operator is exp.EQ
        ]:
            branches.append(
                (nodes.build_or(null_checks), register_join_origin(OriginReason.NULL_KEY, ()))
            )
        if keys and has_extra_predicates:
            branches.append(
                (
                    self.clause.build_key_match_predicate(outer_join, keys),
                    register_join_origin(OriginReason.CONDITION),
                )
            )
        return build_tag_case(branches, register_join_origin(OriginReason.NO_MATCH))


def replace_source(replacement: exp.Expr, source: exp.Expr, keeps_columns: bool = True) -> None:
    """Replace a FROM item, moving its alias and joins to `replacement`.

    With `keeps_columns`, its column aliases, sample and pivots move too.
    """
    alias = source.args.get("alias")
    if alias and not keeps_columns:
        alias = exp.TableAlias(this=alias.this.copy())
    replacement.set("alias", alias)
    for argument in ("joins", "sample", "pivots") if keeps_columns else ("joins",):
        replacement.set(argument, source.args.get(argument))
    source.replace(replacement)


def _is_constant_values(source: exp.Expr) -> bool:
    values = unwrap_subquery(source)
    computed = (type(call) is not exp.Cast for call in values.find_all(exp.Func))
    return isinstance(values, exp.Values) and not any(computed)
