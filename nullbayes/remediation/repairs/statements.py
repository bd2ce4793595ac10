"""Translates a repair method to SQL: a row count, an UPDATE, or a SELECT of the new values."""

from collections.abc import Sequence
from functools import cached_property

from sqlglot import exp

from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.immutable import immutable
from nullbayes.remediation.repairs.context import (
    RepairContext,
    build_equality,
    build_present_predicate,
)
from nullbayes.remediation.repairs.method import RepairMethod
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect
from nullbayes.sql.relation import TABLE_ALIAS


@immutable(eq=False)
class RepairQueryBuilder:
    """Builds the expressions for one method. `alias` is the table alias of its donors."""

    context: RepairContext
    method: RepairMethod
    alias: str = "known"

    @cached_property
    def donor_join(self) -> tuple[nodes.FromItem, exp.Expr] | None:
        """The donor subquery and its join condition, or None if the method has no donors."""
        donors = self.method.build_donor_query(self.context)
        if donors is None:
            return None
        keys = [f"{self.context.alias_prefix}key{i + 1}" for i in range(len(donors.keys))]
        items = (item.unalias() for item in donors.query.expressions)
        donors.query.set(
            "expressions",
            [*map(nodes.build_alias, items, [*keys, self._donor_value.name], strict=True)],
        )
        matches = map(
            build_equality,
            donors.keys,
            (nodes.build_column(key, self.alias) for key in keys),
            strict=True,
        )
        return nodes.set_table_alias(exp.Subquery(this=donors.query), self.alias), nodes.build_and(
            [*matches]
        )

    @property
    def _donor_value(self) -> exp.Column:
        return nodes.build_column(f"{self.context.alias_prefix}value", self.alias)

    @property
    def new_value(self) -> exp.Expr:
        """The expression for the repaired cell."""
        return self.method.build_value(self.context, self._donor_value)

    def build_joins(self, side: str | None = None) -> list[exp.Join]:
        """Return the join to the donors, if any. `side` is "LEFT", or None for an inner join."""
        return (
            [exp.Join(this=self.donor_join[0], on=self.donor_join[1], side=side)]
            if self.donor_join
            else []
        )

    def build_predicates(self, earlier: Sequence[RepairMethod] = ()) -> list[exp.Expr]:
        """Return the conditions on a joined row, excluding the cells that `earlier` fills."""
        context, method = self.context, self.method
        predicates = method.build_predicates(context, self._donor_value)
        if not method.fills_missing:
            return predicates
        not_filled_earlier = [
            RepairQueryBuilder(context, other, "earlier")._build_unfillable_predicate()
            for other in earlier
        ]
        return [
            method.build_target_predicate(context),
            *predicates,
            *not_filled_earlier,
            *self._build_block_tests(),
        ]

    def _build_block_tests(self) -> list[exp.Expr]:
        """Return conditions that the row's block becomes complete, or that its cell is marked."""
        context, method = self.context, self.method
        if not method.block_fills:
            return []
        is_complete = []
        for column, fills in method.block_fills.items():
            unfillable = (
                RepairQueryBuilder(context, fill, "sibling")._build_unfillable_predicate()
                for fill in fills
            )
            alternatives = [
                build_present_predicate(context.evidence_relation, column),
                *map(nodes.build_not, unfillable),
            ]
            is_complete.append(nodes.build_or(alternatives))
        if not any(finding.marked for finding in context.list_missing_findings(method.column)):
            return is_complete
        is_marked = context.build_exclusion_predicates(
            context.list_unconfirmed_findings(method.column)
        )
        return [nodes.build_or([nodes.build_and(is_complete), nodes.build_and(is_marked)])]

    def build_applies_predicate(self) -> exp.Expr:
        """Return a predicate for the changed rows, valid after a left join to the donors."""
        has_donor = (
            [nodes.build_not(nodes.build_is_null(self._donor_value))] if self.donor_join else []
        )
        return nodes.build_and([*has_donor, *self.build_predicates()])

    def _build_unfillable_predicate(self) -> exp.Expr:
        if not self.donor_join:
            return nodes.build_not_true(
                nodes.build_and(self.method.build_predicates(self.context, self._donor_value))
            )
        return exp.Not(
            this=exp.Exists(this=nodes.build_select([nodes.build_number(1)], *self.donor_join))
        )


def render_statement(tree: exp.Expr, dialect: Dialect) -> tuple[str, bool]:
    """Return the SQL of `tree`, and whether it can be printed unchanged.

    Control characters in literals become function calls. An identifier has no such form, so a
    statement with one in an identifier is not indented, which would change the identifier.
    """
    tree = tree.transform(
        lambda node: (
            dialect.build_string(node.name)
            if isinstance(node, exp.Literal) and node.is_string
            else node
        )
    )
    single_line = dialect.render(tree)
    if escape_control_characters(single_line) != single_line:
        return single_line, False
    return dialect.render(tree, pretty=True), True


def append_joins(query: exp.Select, joins: Sequence[exp.Join]) -> exp.Select:
    """Append `joins` to `query` in place, and return it."""
    query.set("joins", [*(query.args.get("joins") or ()), *joins])
    return query


def build_count_query(
    context: RepairContext, method: RepairMethod, earlier: Sequence[RepairMethod]
) -> exp.Select:
    """Return a query for the number of rows that `method` changes after `earlier`."""
    builder = RepairQueryBuilder(context, method)
    where = nodes.build_and(builder.build_predicates(earlier))
    query = context.locator.relation.build_select(nodes.COUNT_ROWS, where=where)
    return append_joins(query, builder.build_joins())


def build_update(
    context: RepairContext, method: RepairMethod, earlier: Sequence[RepairMethod]
) -> exp.Expr:
    """Return the UPDATE statement for `method`, in display form."""
    builder = RepairQueryBuilder(context.to_display_form(), method)
    relation = builder.context.relation
    donors, join_condition = builder.donor_join or (None, None)
    predicates = [
        *filter(None, [join_condition, relation.filter]),
        *builder.build_predicates(earlier),
    ]
    return exp.Update(
        this=relation.origin,
        expressions=[build_equality(nodes.build_column(method.column), builder.new_value)],
        from_=donors and exp.From(this=donors),
        where=exp.Where(this=nodes.build_and(predicates)),
    )


def build_changed_rows_query(
    context: RepairContext, method: RepairMethod, earlier: Sequence[RepairMethod]
) -> exp.Expr:
    """Return a query for the rows that `method` would change, with their new values."""
    builder = RepairQueryBuilder(context.to_display_form(), method)
    relation = builder.context.relation
    all_columns = exp.Column(this=exp.Star(), table=nodes.build_identifier(TABLE_ALIAS))
    items = all_columns, nodes.build_alias(builder.new_value, f"new_{method.column}")
    where = relation.add_filter(nodes.build_and(builder.build_predicates(earlier))).filter
    query = nodes.build_select(
        items, nodes.set_table_alias(relation.origin.copy(), TABLE_ALIAS), where
    )
    return append_joins(query, builder.build_joins())
