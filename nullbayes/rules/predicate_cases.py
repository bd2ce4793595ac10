"""Finds the segments in which a SQL predicate is true, given whether one column is NULL.

An expression is evaluated symbolically to cases: pairs of a value and the conditions under which
the expression has that value. An unsupported expression has no cases. So the result may omit rows
in which the predicate is true, but it never includes one in which it is not.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from sqlglot import exp

from nullbayes.core.conditions import Condition, Operator, Value, negate_conditions, parse_value
from nullbayes.core.names import match_name
from nullbayes.core.schema import Column, ColumnKind, Table

type Conjunction = frozenset[Condition]

_MAX_CASE_COUNT = 1024  # enough for num_nonnulls() of eleven columns
_NOT_NULL = object()  # the value of a column of which only that is known
_COMPARISONS: frozendict[type[exp.Expr], Callable[[Any, Any], Any]] = frozendict(
    {
        exp.EQ: operator.eq,
        exp.NEQ: operator.ne,
        exp.Xor: operator.ne,
        exp.LT: operator.lt,
        exp.LTE: operator.le,
        exp.GT: operator.gt,
        exp.GTE: operator.ge,
    }
)
# The operator with the column on the left, and with the column on the right.
_OPERATORS: frozendict[type[exp.Expr], tuple[Operator, Operator]] = frozendict(
    {
        exp.EQ: ("=", "="),
        exp.NEQ: ("not in", "not in"),
        exp.LT: ("<", ">"),
        exp.LTE: ("<=", ">="),
        exp.GT: (">", "<"),
        exp.GTE: (">=", "<="),
    }
)


class _Case(NamedTuple):
    value: Any  # None for NULL
    conditions: Conjunction = frozenset()


def find_true_segments(
    predicate: exp.Expr, table: Table, column: str, is_null: bool
) -> list[tuple[Condition, ...]]:
    """Return segments in which `predicate` is true. An empty segment stands for all rows.

    Args:
        predicate: A predicate on the columns of `table`.
        table: The table. Its column types determine those of the literals.
        column: The column whose state is assumed. No segment has a condition on it.
        is_null: Whether `column` is assumed to be NULL, or to have some value.
    """
    cases = _CaseEvaluator(table, column, is_null).evaluate(predicate)
    order = {name: index for index, name in enumerate(table.column_names)}
    segments = [
        tuple(sorted(conjunction, key=lambda c: (order[c.column], c.op, repr(c.value))))
        for conjunction in _minimize(case.conditions for case in cases if case.value is True)
    ]
    return sorted(segments, key=repr)


class _CaseEvaluator:
    def __init__(self, table: Table, column: str, is_null: bool) -> None:
        self._table, self._column, self._is_null = table, column, is_null

    def evaluate(self, node: exp.Expr) -> list[_Case]:
        """Return the cases of `node`, in SQL's three-valued logic."""
        if node.args.get("negate"):
            positive = node.copy()
            positive.set("negate", None)
            return self.evaluate(exp.Not(this=positive))
        if (cases := self._evaluate_comparison(node)) is not None:
            return cases
        match node:
            case exp.Paren():
                return self.evaluate(node.this)
            case exp.Null():
                return [_Case(None)]
            case exp.Boolean() | exp.Literal():
                return [_Case(node.to_py())]
            case exp.Column():
                return self._evaluate_column(node)
            case exp.Cast() if node.to.is_type(*exp.DataType.INTEGER_TYPES):
                cases = self.evaluate(node.this)
                return [case for case in cases if isinstance(case.value, int | None)]
            case exp.Not():
                return _map_values(self._evaluate_truth(node.this), _propagate_null(operator.not_))
            case exp.And() | exp.Or():
                return self._evaluate_connector(node, isinstance(node, exp.Or))
            case exp.Is() if isinstance(node.expression, exp.Null):
                return self._evaluate_is_null(node.this)
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                expected = node.expression.this
                return _map_values(self._evaluate_truth(node.this), lambda v: v is expected)
            case exp.NullSafeEQ():
                equality = exp.EQ(this=node.this.copy(), expression=node.expression.copy())
                has_literal = bool(_get_literal(node.this) or _get_literal(node.expression))
                cases = self.evaluate(equality)
                return _map_values([c for c in cases if has_literal or c.value is not None], bool)
            case exp.NullSafeNEQ():
                return self.evaluate(exp.Not(this=exp.NullSafeEQ(**node.copy().args)))
            case exp.Between() if not node.args.get("symmetric"):
                low = exp.GTE(this=node.this.copy(), expression=node.args["low"].copy())
                high = exp.LTE(this=node.this.copy(), expression=node.args["high"].copy())
                return self.evaluate(exp.And(this=low, expression=high))
            case exp.In() if node.expressions:
                equalities = (
                    exp.EQ(this=node.this.copy(), expression=item.copy())
                    for item in node.expressions
                )
                return self.evaluate(exp.or_(*equalities))
            case exp.Case():
                branches = [
                    (_build_case_test(node.this, branch.this), branch.args["true"])
                    for branch in node.args["ifs"]
                ]
                return self._evaluate_branches(branches, node.args.get("default"))
            case exp.If():
                branches = [(node.this, node.args["true"])]
                return self._evaluate_branches(branches, node.args.get("false"))
            case exp.Coalesce():
                *operands, last = [node.this, *node.expressions]
                branches = [(item.is_(exp.Null()).not_(), item) for item in operands]
                return self._evaluate_branches(branches, last)
            case exp.Anonymous() if node.name.lower() in ("num_nulls", "num_nonnulls"):
                tests = [item.is_(exp.Null()) for item in node.expressions]
                tests = tests if node.name.lower() == "num_nulls" else [*map(exp.not_, tests)]
                total = reduce(lambda a, b: exp.Add(this=a, expression=b), tests, exp.convert(0))
                return self.evaluate(total)
            case exp.Add():
                return self._evaluate_binary(node, operator.add)
            case _ if type(node) in _COMPARISONS:
                return self._evaluate_binary(node, _COMPARISONS[type(node)])
        return []

    def _find_column(self, node: exp.Expr) -> Column | None:
        """Return the column that `node` refers to. PostgreSQL adds a cast to TEXT to a VARCHAR."""
        node = node.unnest()
        if isinstance(node, exp.Cast) and node.to.is_type(exp.DType.TEXT):
            column = self._find_column(node.this)
            return column if column and column.kind is ColumnKind.TEXT else None
        if not isinstance(node, exp.Column):
            return None
        names = self._table.column_names
        path = ".".join(part.name for part in node.parts)  # as a nested field is named
        matches = match_name(path, names) or match_name(node.name, names)
        return self._table.get_column(matches[0]) if len(matches) == 1 else None

    def _evaluate_column(self, node: exp.Expr) -> list[_Case]:
        column = self._find_column(node)
        if column is None or column.kind is not ColumnKind.BOOLEAN or column.name == self._column:
            return _map_values(self._evaluate_is_null(node), lambda v: None if v else _NOT_NULL)
        cases = [_build_case(value, Condition(column.name, "=", value)) for value in (True, False)]
        return [*cases, _build_case(None, Condition(column.name, "is null"))]

    def _evaluate_is_null(self, node: exp.Expr) -> list[_Case]:
        if (column := self._find_column(node)) is None:
            cases = [] if isinstance(node, exp.Column) else self.evaluate(node)
            return _map_values(cases, lambda value: value is None)
        if column.name == self._column:
            return [_Case(self._is_null)]
        return [
            _build_case(True, Condition(column.name, "is null")),
            _build_case(False, Condition(column.name, "is not null")),
        ]

    def _evaluate_truth(self, node: exp.Expr) -> list[_Case]:
        """Evaluate `node` as a predicate. MySQL and SQLite accept an integer for one."""
        column = self._find_column(node)
        if column and column.kind is ColumnKind.INTEGER:
            return self.evaluate(node.neq(0))
        cases = [case for case in self.evaluate(node) if isinstance(case.value, int | None)]
        return _map_values(cases, _propagate_null(bool))

    def _evaluate_comparison(self, node: exp.Expr) -> list[_Case] | None:
        """Return the cases of a comparison of a column with literals, or None for another node."""
        op: Operator
        if isinstance(node, exp.In) and node.expressions:
            op, subject, operands = "in", node.this, node.expressions
        elif type(node) not in _OPERATORS:
            return None
        elif (items := _get_quantified_items(node)) is not None:
            op, subject, operands = "in" if isinstance(node, exp.EQ) else "not in", node.this, items
        else:
            is_reversed = _get_literal(node.this) is not None
            subject, *operands = [node.this, node.expression][:: -1 if is_reversed else 1]
            op = _OPERATORS[type(node)][is_reversed]
        column, literals = self._find_column(subject), list(map(_get_literal, operands))
        if column is None or not all(literals):
            return None
        if column.name == self._column:
            return [_Case(None)] if self._is_null else []
        values = [_parse_literal(literal, column) for literal in filter(None, literals)]
        typed_values = tuple(value for value in values if value is not None)
        is_text_range = column.kind is ColumnKind.TEXT and op not in ("=", "in", "not in")
        if len(typed_values) < len(values) or is_text_range:  # the order of text is the collation's
            return []
        condition = _build_condition(column.name, op, typed_values)
        (negation,) = negate_conditions((condition,))
        return [
            _build_case(True, condition),
            _build_case(False, _build_condition(column.name, negation.op, typed_values)),
            _build_case(None, Condition(column.name, "is null")),
        ]

    def _evaluate_connector(self, node: exp.Connector, decisive_value: bool) -> list[_Case]:
        """Evaluate AND or OR. One operand with the `decisive_value` makes the other irrelevant."""
        left, right = self._evaluate_truth(node.this), self._evaluate_truth(node.expression)
        decisive = [case for case in (*left, *right) if case.value is decisive_value]
        others = _combine_cases(
            [case for case in left if case.value is not decisive_value],
            [case for case in right if case.value is not decisive_value],
            _propagate_null(lambda value, _: value),
        )
        return [*decisive, *others]

    def _evaluate_binary(self, node: exp.Expr, function: Callable[[Any, Any], Any]) -> list[_Case]:
        """Evaluate an operator on integers and booleans, whose result no engine disagrees on."""
        left, right = (
            [case for case in self.evaluate(operand) if isinstance(case.value, int | None)]
            for operand in (node.this, node.expression)
        )
        return _combine_cases(left, right, _propagate_null(function))

    def _evaluate_branches(
        self, branches: Sequence[tuple[exp.Expr, exp.Expr]], default: exp.Expr | None
    ) -> list[_Case]:
        cases, remaining = [], [_Case(None)]
        for test, result in [*branches, (exp.true(), default or exp.Null())]:
            outcomes = _combine_cases(remaining, self._evaluate_truth(test), lambda _, v: v)
            selected = [case for case in outcomes if case.value]
            cases += _combine_cases(selected, self.evaluate(result), lambda _, v: v)
            remaining = [case for case in outcomes if not case.value]
        return cases


def _build_case(value: object, condition: Condition) -> _Case:
    return _Case(value, frozenset([condition]))


def _build_condition(column: str, op: Operator, values: tuple[Value, ...]) -> Condition:
    if op == "not in" or len(values) > 1:
        return Condition(column, op, values)
    return Condition(column, "=" if op == "in" else op, values[0])


def _build_case_test(subject: exp.Expr | None, operand: exp.Expr) -> exp.Expr:
    """Return the predicate of a WHEN clause. `subject` is the operand of a simple CASE."""
    return exp.EQ(this=subject.copy(), expression=operand.copy()) if subject else operand


def _strip_casts(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren | exp.Cast):
        node = node.this
    return node


def _get_literal(node: exp.Expr) -> exp.Expr | None:
    """Return the literal that `node` is, without the casts and character set of a catalog's SQL."""
    node = _strip_casts(node)
    node = node.expression if isinstance(node, exp.Introducer) else node
    return node if isinstance(node, exp.Literal | exp.Boolean) or node.is_number else None


def _get_quantified_items(node: exp.Expr) -> list[exp.Expr] | None:
    """Return the items of `= ANY (ARRAY[...])` or `<> ALL (ARRAY[...])`, or else None."""
    quantifier = node.expression
    if (isinstance(node, exp.EQ) and isinstance(quantifier, exp.Any)) or (
        isinstance(node, exp.NEQ) and isinstance(quantifier, exp.All)
    ):
        array = _strip_casts(quantifier.this)
    elif isinstance(node, exp.NEQ) and isinstance(quantifier, exp.Anonymous):
        is_all = quantifier.name.upper() == "ALL" and len(quantifier.expressions) == 1
        array = _strip_casts(quantifier.expressions[0]) if is_all else quantifier
    else:
        return None
    return array.expressions or None if isinstance(array, exp.Array) else None


def _parse_literal(literal: exp.Expr, column: Column) -> Value | None:
    if column.kind is ColumnKind.TEXT and not literal.is_string:
        return None  # the engine converts one side in a way of its own
    text = literal.name if literal.is_string else literal.sql().lower()
    if column.kind is ColumnKind.BOOLEAN:
        text = {"t": "true", "f": "false"}.get(text, text)  # as DuckDB's catalog spells them
    return parse_value(text, column.kind)


def _propagate_null(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: None if None in values else function(*values)


def _map_values(cases: Iterable[_Case], function: Callable[[Any], Any]) -> list[_Case]:
    return [_Case(function(case.value), case.conditions) for case in cases]


def _combine_cases(
    left: Sequence[_Case], right: Sequence[_Case], function: Callable[[Any, Any], Any]
) -> list[_Case]:
    """Return a case for each compatible pair of cases, or none if there are too many pairs."""
    if len(left) * len(right) > _MAX_CASE_COUNT:
        return []
    pairs = ((a.value, b.value, a.conditions | b.conditions) for a in left for b in right)
    cases = (
        _Case(function(a, b), simplified)
        for a, b, conditions in pairs
        if (simplified := _simplify(conditions)) is not None
    )
    return list(dict.fromkeys(cases))


def _simplify(conditions: Conjunction) -> Conjunction | None:
    """Return `conditions` without the redundant ones, or None if they contradict each other."""
    simplified: set[Condition] = set()
    for column in {condition.column for condition in conditions}:
        group = [condition for condition in conditions if condition.column == column]
        if len(group) > 1 and Condition(column, "is null") in group:
            return None
        group = [condition for condition in group if condition.values] or group
        included = [set(c.values) for c in group if c.op in ("=", "in")]
        excluded = {value for c in group if c.op == "not in" for value in c.values}
        if included and len(group) > 1:
            if not (values := set.intersection(*included) - excluded):
                return None
            group = [c for c in group if c.op not in ("=", "in", "not in")]
            group.append(_build_condition(column, "in", tuple(sorted(values, key=repr))))
        simplified.update(group)
    return frozenset(simplified)


def _minimize(conjunctions: Iterable[Conjunction]) -> set[Conjunction]:
    """Return an equivalent disjunction with fewer and shorter conjunctions."""
    current = set(conjunctions)
    while True:
        candidates = current | set(_iter_shortened(current))
        minimal = {a for a in candidates if not any(b < a for b in candidates)}
        if minimal == current:
            return current
        current = minimal


def _iter_shortened(conjunctions: set[Conjunction]) -> Iterator[Conjunction]:
    """Yield each conjunction without a NULL test whose opposite another conjunction covers."""
    for conjunction in conjunctions:
        for test in (condition for condition in conjunction if not condition.values):
            opposite = Condition(test.column, "is not null" if test.op == "is null" else "is null")
            mirrored = conjunction - {test} | {opposite}
            if any(other <= mirrored for other in conjunctions):
                yield conjunction - {test}
