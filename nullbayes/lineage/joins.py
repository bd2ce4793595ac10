"""A FROM clause as a join tree, and the outer joins that can NULL-extend each table."""

from collections.abc import Iterator, Mapping

from sqlglot import exp
from sqlglot.optimizer.scope import find_all_in_scope

from nullbayes.core.column_roles import get_referenced_entity, get_table_entity, is_key_name
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import OriginPurpose


@immutable
class JoinTree:
    """A table and the joins that follow it, from left to right."""

    head: exp.Expr
    joins: tuple[exp.Join, ...]

    @classmethod
    def from_source(cls, node: exp.Expr, joins: tuple[exp.Join, ...] = ()) -> JoinTree:
        """Build the tree of a FROM item and `joins`, ignoring the parentheses that servers add."""
        joins = (*(node.args.get("joins") or ()), *joins)
        is_parenthesized = isinstance(node, exp.Subquery) and not node.alias
        if is_parenthesized and isinstance(node.this, exp.Table | exp.Subquery):
            return cls.from_source(node.this, joins)
        return cls(node, joins)

    @classmethod
    def from_select(cls, select: exp.Select) -> JoinTree:
        """Build the tree of a SELECT that has a FROM clause."""
        return cls.from_source(select.args["from_"].this, tuple(select.args.get("joins") or ()))

    @property
    def tables(self) -> dict[str, exp.Expr]:
        """The tables and subqueries of the tree, by alias."""
        tables = {self.head.alias_or_name: self.head}
        for join in self.joins:
            tables |= JoinTree.from_source(join.this).tables
        return tables

    def find_join_chain(self, alias: str) -> JoinTree:
        """Return the comma-separated part that contains `alias`.

        JOIN has higher precedence than a comma.
        """
        chains = [JoinTree(self.head, ())]
        for join in self.joins:
            if any(join.args.get(key) for key in ("on", "using", "side", "kind", "method")):
                chains[-1] = JoinTree(chains[-1].head, (*chains[-1].joins, join))
            else:
                chains.append(JoinTree.from_source(join.this))
        return next(chain for chain in chains if alias in chain.tables)

    def iter_outer_joins(self, alias: str) -> Iterator[OuterJoin]:
        """Yield the outer joins that can NULL-extend the table `alias`, outermost first."""
        if not self.joins:
            return
        join = self.joins[-1]
        containing_side, extending_side = JoinTree.from_source(join.this), "LEFT"
        if alias not in containing_side.tables:
            containing_side, extending_side = JoinTree(self.head, self.joins[:-1]), "RIGHT"
        if join.side in (extending_side, "FULL") or join.method == "POSITIONAL":
            yield OuterJoin(join, containing_side)
        yield from containing_side.iter_outer_joins(alias)

    def build_select(self, items: list[exp.Expr]) -> exp.Select:
        """Build a SELECT of `items` from a copy of this tree."""
        head = self.head.copy()
        head.set("joins", None)
        joins = [join.copy() for join in self.joins]
        return exp.Select(expressions=items, from_=exp.From(this=head), joins=joins)


@immutable
class JoinKey:
    """One equality between the two sides of an outer join."""

    operator: type[exp.Expr]
    preserved_expression: exp.Expr  # on the preserved side
    nullable_expression: exp.Expr  # on the NULL-extended side

    def infer_purpose(self, tables: Mapping[str, str]) -> OriginPurpose | None:
        """Infer from names whether the join looks up a parent or collects children.

        `customer_id` collects children in the table `customers`, and elsewhere looks up a customer.

        Args:
            tables: The table name for each alias.
        """
        preserved = self.preserved_expression.find(exp.Column)
        nullable = self.nullable_expression.find(exp.Column)
        assert preserved and nullable
        entity = get_referenced_entity(preserved.name)[-1:]
        preserved_entity = get_table_entity(tables.get(preserved.table, ""))[-1:]
        if is_key_name(preserved.name) and entity in ([], preserved_entity):
            return OriginPurpose.CHILDREN
        nullable_entity = get_table_entity(tables[nullable.table])[-1:]
        return OriginPurpose.LOOKUP if entity == nullable_entity else None


@immutable
class OuterJoin:
    """An outer join, and the side of it that is NULL-extended when no row matches."""

    join: exp.Join
    nullable_side: JoinTree

    def split_condition(self) -> tuple[list[JoinKey], bool]:
        """Return the join's equality keys, and whether its condition has other predicates."""
        keys, has_extra_predicates = [], False
        for predicate in split_conjuncts(self.join.args.get("on")):
            if key := self._parse_join_key(predicate):
                keys.append(key)
            else:
                has_extra_predicates |= not isinstance(predicate, exp.Boolean)
        return keys, has_extra_predicates

    def _parse_join_key(self, predicate: exp.Expr) -> JoinKey | None:
        if not isinstance(predicate, exp.EQ | exp.NullSafeEQ) or predicate.find(exp.Query):
            return None
        nullable_aliases = set(self.nullable_side.tables)
        for preserved, nullable in (
            (predicate.left, predicate.right),
            (predicate.right, predicate.left),
        ):
            preserved_tables, nullable_tables = (
                _collect_table_aliases(preserved),
                _collect_table_aliases(nullable),
            )
            if (
                preserved_tables
                and nullable_tables
                and nullable_tables <= nullable_aliases
                and nullable_aliases.isdisjoint(preserved_tables)
            ):
                return JoinKey(type(predicate), preserved, nullable)
        return None


def split_conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """Return the operands of nested ANDs, or [] if `condition` is None."""
    if condition is None:
        return []
    predicate = condition.unnest() if isinstance(condition, exp.Paren) else condition
    return (
        [*split_conjuncts(predicate.left), *split_conjuncts(predicate.right)]
        if isinstance(predicate, exp.And)
        else [predicate]
    )


def is_key_predicate(predicate: exp.Expr) -> bool:
    """Return whether `predicate` is an equality that involves more than one table."""
    is_equality = isinstance(predicate, exp.EQ | exp.NullSafeEQ)
    return is_equality and len({column.table for column in predicate.find_all(exp.Column)}) > 1


def flatten_joins(select: exp.Select) -> None:
    """Rewrite `((a JOIN b) JOIN c)` as `a JOIN b JOIN c`, in place."""
    if select.args.get("from_"):
        tree = JoinTree.from_select(select)
        tree.head.set("joins", None)
        select.set("from_", exp.From(this=tree.head))
        select.set("joins", list(tree.joins))


def _collect_table_aliases(value: exp.Expr) -> set[str]:
    return {column.table for column in find_all_in_scope(value, exp.Column)}
