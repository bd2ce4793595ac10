"""Builds, for each SQL expression, a *tag*: an expression that says why its value is NULL.

A tag is meaningful only in rows where its expression is NULL. If several operands are NULL, as both
may be in `a + b`, the cell is attributed to the first one.
"""

from collections.abc import Sequence
from typing import Protocol

from sqlglot import exp
from sqlglot.optimizer.scope import find_all_in_scope

from nullbayes.core.origins import OriginKind, OriginPurpose, OriginReason
from nullbayes.lineage.excerpts import is_null_literal
from nullbayes.lineage.query_normalization import list_original_projections
from nullbayes.sql import nodes

type OriginTag = exp.Expr | None  # None if the expression is never NULL

_NEVER_NULL = (
    *(exp.Literal, exp.Boolean, exp.Is, exp.Exists, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Count, exp.Array, exp.Struct, exp.Tuple, exp.PropertyEQ, exp.Kwarg, exp.Any, exp.All),
    *(exp.RowNumber, exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist, exp.Ntile),
)
_IMPLIED_CASTS = (exp.TsOrDsToDate, exp.TsOrDsToTimestamp)  # sqlglot adds them to arguments
_CASTS = (exp.Cast, exp.StrToDate, exp.StrToTime, exp.ToNumber, exp.Date, exp.TimeToStr)
_CAST_FUNCTION_NAMES = {"try_strptime", "datetime", "time", "julianday", "unixepoch", "strftime"}
_ARITHMETIC = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow),
    *(exp.Sqrt, exp.Ln, exp.Log, exp.SafeDivide, exp.Acos, exp.Asin),
)
_NAVIGATION_FUNCTIONS = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue)
# These return one of their inputs, which may be NULL even if others are not.
_SELECTOR_AGGREGATES = (exp.First, exp.Last, exp.AnyValue, exp.ArgMax, exp.ArgMin)
_AGGREGATE_MODIFIERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)
_VALUE_NODES = (exp.Condition, exp.Subquery, exp.Interval, exp.AtTimeZone, *_AGGREGATE_MODIFIERS)


class TagContext(Protocol):
    """Supplies the tags that depend on the enclosing SELECT."""

    def register_origin(
        self,
        kind: OriginKind,
        expression: exp.Expr,
        reason: OriginReason | None = None,
        inputs: Sequence[exp.Expr] = (),
        purpose: OriginPurpose | None = None,
    ) -> exp.Expr:
        """Record a NULL origin at `expression`, and return its tag.

        Args:
            kind: The kind of operation that produces the NULL.
            expression: The SQL to quote in the origin's description.
            reason: Which case of that operation applies.
            inputs: Expressions whose values are appended to the tag as examples.
            purpose: The apparent intent of the operation.
        """

    def tag_column(self, column: exp.Column) -> OriginTag:
        """Return the tag of a column reference."""

    def tag_subquery(self, subquery: exp.Subquery) -> OriginTag:
        """Return the tag of a scalar subquery."""

    def build_unmatched_predicate(self, column: exp.Expr) -> exp.Expr | None:
        """Return a test for rows in which an outer join did not match the column's table.

        The result is None if no outer join applies to that table.
        """


def build_null_check(value: exp.Expr) -> exp.Expr:
    """Build `value IS NULL` from a copy of `value`, parenthesized where necessary."""
    is_atomic = isinstance(value, exp.Column | exp.Paren | exp.Subquery | exp.Cast)
    return nodes.build_is_null(value.copy() if is_atomic else exp.Paren(this=value.copy()))


def build_tag_case(
    branches: Sequence[tuple[exp.Expr, OriginTag]], default_tag: OriginTag
) -> OriginTag:
    """Build a CASE that selects a tag, or return None if no branch can be NULL."""
    if default_tag is None and not any(tag for _, tag in branches):
        return None
    tagged_branches = [(predicate, tag or exp.Null()) for predicate, tag in branches]
    return nodes.build_case(tagged_branches, default_tag) if tagged_branches else default_tag


def build_conditional_tag(value: exp.Expr, tag: OriginTag) -> exp.Expr:
    """Build an expression that is `tag` where `value` is NULL, and NULL elsewhere."""
    return nodes.build_case([(build_null_check(value), tag or nodes.build_string(""))])


class RowTagger:
    """Builds the tags of row-level expressions and window functions."""

    def __init__(self, context: TagContext) -> None:
        self.context = context

    def build_tag(self, value: exp.Expr) -> OriginTag:
        """Return the tag of `value`, or None if it is never NULL."""
        register_origin = self.context.register_origin
        if isinstance(value, _NEVER_NULL):
            return None
        if is_null_literal(value):
            return register_origin(OriginKind.LITERAL, exp.Null())
        match value:
            case exp.Paren() | exp.Alias() | exp.Collate():
                return self.build_tag(value.this)
            case exp.Column():
                return self.context.tag_column(value)
            case exp.Subquery():
                return self.context.tag_subquery(value)
            case exp.Coalesce():
                return self._tag_coalesce([value.this, *value.expressions])
            case exp.Case():
                return self._tag_case(value, _list_case_branches(value), value.args.get("default"))
            case exp.If():
                return self._tag_case(value, _list_case_branches(value), value.args.get("false"))
            case exp.Window():
                return self._tag_window(value)
        inputs = _list_nullable_operands(value)
        if _get_unknown_function_name(value) and len(inputs) > 1:
            # An unknown function may not propagate a NULL argument.
            return register_origin(OriginKind.OTHER, value)
        operand_branches = [
            (build_null_check(operand), tag)
            for operand in inputs
            if (tag := self.build_tag(operand))
        ]
        kind = _classify_origin(value)
        example_inputs = inputs[:1] if kind in (OriginKind.CAST, OriginKind.OTHER) else []
        return build_tag_case(operand_branches, register_origin(kind, value, inputs=example_inputs))

    def _tag_coalesce(self, arguments: list[exp.Expr]) -> OriginTag:
        """Attribute a NULL COALESCE to its first argument.

        For a column merged by USING, that is the first argument whose table has a matching row.
        """
        if any(isinstance(argument.unnest(), _NEVER_NULL) for argument in arguments):
            return None
        first, *others = arguments
        tag = self.build_tag(first)
        is_using_column = isinstance(first, exp.Column) and others and _is_join_key(others[0])
        if (
            is_using_column
            and first.name == others[0].name
            and (is_unmatched := self.context.build_unmatched_predicate(first))
        ):
            return build_tag_case([(is_unmatched, self._tag_coalesce(others))], tag)
        return tag

    def _tag_case(
        self,
        expression: exp.Expr,
        branches: list[tuple[exp.Expr, exp.Expr]],
        default: exp.Expr | None,
    ) -> OriginTag:
        tags = [
            (predicate.copy(), self._tag_branch(expression, result))
            for predicate, result in branches
        ]
        # DuckDB and PostgreSQL store an absent ELSE as ELSE NULL, so both are treated alike.
        if default is not None and not is_null_literal(default):
            return build_tag_case(tags, self.build_tag(default))
        tested_columns = list(
            dict.fromkeys(
                column
                for predicate, _ in branches
                for column in _list_referenced_columns(predicate)
            )
        )
        purpose = OriginPurpose.FILTER if len(branches) == 1 else None
        return build_tag_case(
            tags,
            self.context.register_origin(
                OriginKind.CASE, expression, None, tested_columns[:3], purpose
            ),
        )

    def _tag_branch(self, expression: exp.Expr, result: exp.Expr) -> OriginTag:
        if is_null_literal(result):
            return self.context.register_origin(OriginKind.LITERAL, expression)
        return self.build_tag(result)

    def _tag_window(self, window: exp.Window) -> OriginTag:
        function, filters = _strip_modifiers(window.this)
        register_origin = self.context.register_origin

        def apply_window(call: exp.Expr) -> exp.Expr:
            window_copy = window.copy()
            window_copy.set("this", call)
            return window_copy

        if isinstance(function, _NEVER_NULL):
            return None
        if not isinstance(function, exp.AggFunc):
            return register_origin(OriginKind.OTHER, window)
        value = _get_aggregate_argument(function)
        if not isinstance(function, _NAVIGATION_FUNCTIONS):
            tags = [
                apply_window(call) for call in self.build_tag_aggregates(function, value, filters)
            ]
            return _tag_aggregate(self.context, OriginKind.WINDOW, window, *tags)
        tag_function = function.copy()
        tag_function.set("this", build_conditional_tag(value, self.build_tag(value)))
        tag_function.set("default", None)
        default = function.args.get("default")
        if default is None or is_null_literal(default):
            out_of_range_tag: OriginTag = register_origin(OriginKind.WINDOW, window)
        else:
            out_of_range_tag = self.build_tag(default)
        return exp.Coalesce(
            this=apply_window(tag_function),
            expressions=[out_of_range_tag or nodes.build_string("")],
        )

    def build_tag_aggregates(
        self, function: exp.Expr, value: exp.Expr, filters: list[exp.Expr]
    ) -> tuple[exp.Expr, exp.Expr]:
        """Build two aggregates: the minimum tag of the NULL inputs, and the non-NULL input count.

        Args:
            function: The aggregate function. The count is 0 for one that selects an input.
            value: Its argument.
            filters: The predicates of its FILTER clause.
        """
        value = value.unnest() if isinstance(value, exp.Paren) else value
        if (
            isinstance(value, exp.Case | exp.If)
            and len(branches := _list_case_branches(value)) == 1
        ):
            default = value.args.get("default") or value.args.get("false")
            if default is None or is_null_literal(default):  # equivalent to a FILTER clause
                filters, value = [*filters, branches[0][0]], branches[0][1]
        predicates = [exp.Paren(this=predicate.copy()) for predicate in filters]
        is_null_input = nodes.build_and([*predicates, build_null_check(value)])
        min_tag = exp.Min(
            this=nodes.build_case(
                [(is_null_input, self.build_tag(value) or nodes.build_string(""))]
            )
        )
        is_present_input = nodes.build_and(
            [
                *(predicate.copy() for predicate in predicates),
                nodes.build_not(build_null_check(value)),
            ]
        )
        is_selector = isinstance(function, _SELECTOR_AGGREGATES)
        return min_tag, nodes.build_count_if(exp.false() if is_selector else is_present_input)


class GroupTagger(RowTagger):
    """Builds the tags of expressions in a SELECT that aggregates."""

    def __init__(self, context: TagContext, select: exp.Select) -> None:
        super().__init__(context)
        self._row_tagger = RowTagger(context)
        group = select.args.get("group") or exp.Group()
        self._has_subtotals = bool(group.find(exp.Rollup, exp.Cube, exp.GroupingSets))
        self._group_keys = set(_list_group_keys(group, select))

    def build_tag(self, value: exp.Expr) -> OriginTag:
        """Return the tag of `value` for each group, or None if it is never NULL."""
        function, filters = _strip_modifiers(value)
        if isinstance(function, _NEVER_NULL):
            return None
        if isinstance(function, exp.AggFunc):
            tags = self._row_tagger.build_tag_aggregates(
                function, _get_aggregate_argument(function), filters
            )
            return _tag_aggregate(self.context, OriginKind.AGGREGATE, value, *tags)
        if value in self._group_keys or isinstance(value, exp.Column):
            return self._tag_group_key(value)
        if function is not value or (
            _get_unknown_function_name(value) and not self._is_per_group(value)
        ):
            # This is an aggregate function that sqlglot does not recognize.
            return self.context.register_origin(OriginKind.OTHER, value)
        return super().build_tag(value)

    def _tag_group_key(self, key: exp.Expr) -> OriginTag:
        tag = self._row_tagger.build_tag(key)
        if tag is not None and not isinstance(tag, exp.Literal):
            tag = exp.Min(this=build_conditional_tag(key, tag))
        if not (self._has_subtotals and key in self._group_keys):
            return tag
        is_subtotal = exp.EQ(
            this=nodes.build_call("GROUPING", key.copy()), expression=nodes.build_number(1)
        )
        subtotal_tag = self.context.register_origin(
            OriginKind.AGGREGATE, key, OriginReason.SUBTOTAL
        )
        return build_tag_case([(is_subtotal, subtotal_tag)], tag)

    def _is_per_group(self, value: exp.Expr) -> bool:
        if value in self._group_keys or isinstance(_strip_modifiers(value)[0], exp.AggFunc):
            return True
        children = value.iter_expressions()
        return not isinstance(value, exp.Column) and all(map(self._is_per_group, children))


def create_tagger(select: exp.Select, context: TagContext) -> RowTagger:
    """Return a GroupTagger if `select` aggregates, and a RowTagger otherwise."""
    is_grouped = any(select.args.get(clause) for clause in ("group", "having"))
    if is_grouped or any(map(_has_aggregate, list_original_projections(select))):
        return GroupTagger(context, select)
    return RowTagger(context)


def _tag_aggregate(
    context: TagContext,
    kind: OriginKind,
    expression: exp.Expr,
    min_tag: exp.Expr,
    value_count: exp.Expr,
) -> OriginTag:
    """Tag a NULL aggregate: undefined for its inputs, only NULL inputs, or no input rows."""
    had_values = exp.GT(this=value_count, expression=nodes.build_number(0))
    inherited_tag = exp.Coalesce(
        this=min_tag, expressions=[context.register_origin(kind, expression, OriginReason.NO_ROWS)]
    )
    return build_tag_case(
        [(had_values, context.register_origin(kind, expression, OriginReason.UNDEFINED))],
        inherited_tag,
    )


def _has_aggregate(value: exp.Expr) -> bool:
    """Return whether `value` calls an aggregate function outside a window."""
    windowed = [_strip_modifiers(window.this)[0] for window in find_all_in_scope(value, exp.Window)]
    calls = (
        call
        for call in find_all_in_scope(value, exp.AggFunc, exp.Anonymous)
        if isinstance(call, exp.AggFunc) or _get_unknown_function_name(call) == "count_star"
    )
    return any(all(call is not other for other in windowed) for call in calls)


def _list_group_keys(group: exp.Expr, select: exp.Select) -> list[exp.Expr]:
    if group.args.get("all"):
        return [_unwrap_expression(item) for item in select.expressions if not _has_aggregate(item)]
    keys = []
    for key in map(_unwrap_expression, group.iter_expressions()):
        if isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple):
            keys += _list_group_keys(key, select)
        else:
            keys.append(
                _unwrap_expression(select.expressions[int(key.name) - 1]) if key.is_int else key
            )
    return keys


def _is_join_key(column: exp.Expr) -> bool:
    joins = (column.parent_select or exp.Select()).args.get("joins") or ()
    return any(column in (eq.left, eq.right) for join in joins for eq in join.find_all(exp.EQ))


def _unwrap_expression(value: exp.Expr) -> exp.Expr:
    return _unwrap_expression(value.this) if isinstance(value, exp.Alias | exp.Paren) else value


def _strip_modifiers(call: exp.Expr) -> tuple[exp.Expr, list[exp.Expr]]:
    """Return an aggregate call without its modifiers, and the predicates of its FILTER."""
    filters = []
    while isinstance(call, _AGGREGATE_MODIFIERS):
        filters += [call.expression.this] if isinstance(call, exp.Filter) else []
        call = call.this
    return call, filters


def _get_aggregate_argument(function: exp.Expr) -> exp.Expr:
    """Return the expression that an aggregate function aggregates."""
    if isinstance(function.parent, exp.WithinGroup) and not isinstance(function, exp.GroupConcat):
        return _unwrap_expression(function.parent.expression.expressions[0].this)
    value = function.this or exp.true()
    while isinstance(value, exp.Order | exp.Distinct | exp.IgnoreNulls | exp.Limit):
        value = value.this or value.expressions[0]
    return _unwrap_expression(value)


def _list_case_branches(case: exp.Case | exp.If) -> list[tuple[exp.Expr, exp.Expr]]:
    if isinstance(case, exp.If):
        return [(case.this, case.args["true"])]
    branches = [(branch.this, branch.args["true"]) for branch in case.args["ifs"]]
    if case.this is None:
        return branches
    return [
        (exp.EQ(this=exp.paren(case.this), expression=exp.paren(value)), result)
        for value, result in branches
    ]


def _unwrap_call(value: exp.Expr) -> exp.Expr:
    """Strip a schema qualifier or TRY from a function call."""
    if isinstance(value, exp.Dot) and isinstance(value.expression, exp.Func):
        return value.expression
    return _unwrap_expression(value.this) if isinstance(value, exp.Try) else value


def _get_unknown_function_name(value: exp.Expr) -> str:
    """Return the lowercase name of a function that sqlglot does not recognize, else ""."""
    call = _unwrap_call(value)
    return call.name.lower() if isinstance(call, exp.Anonymous) else ""


def _list_nullable_operands(value: exp.Expr) -> list[exp.Expr]:
    """Return the operands whose NULL makes `value` NULL. NULLIF's second operand does not."""
    call = _unwrap_call(value)
    if isinstance(call, exp.Column):
        return [call]
    uses_first_only = isinstance(call, exp.Nullif) or call.args.get("query")
    operands = [call.this] if uses_first_only else call.iter_expressions()
    return [
        operand.this if isinstance(operand, _IMPLIED_CASTS) else operand
        for operand in operands
        if isinstance(operand, _VALUE_NODES)
        and not isinstance(operand, _NEVER_NULL)
        and operand.find(exp.Column, exp.Null, exp.Nullif, exp.TryCast, exp.AggFunc)
    ]


def _list_referenced_columns(predicate: exp.Expr) -> list[exp.Expr]:
    """Return the columns of a predicate, or [] if they may not be row-level values."""
    is_complex = predicate.find(exp.AggFunc, exp.Window, exp.Query, exp.Lambda, exp.Anonymous)
    return [] if is_complex else list(predicate.find_all(exp.Column, bfs=False))


def _classify_origin(value: exp.Expr) -> OriginKind:
    call = _unwrap_call(value)
    if isinstance(call, exp.Nullif):
        return OriginKind.NULLIF
    if (
        isinstance(call, (*_CASTS, *_IMPLIED_CASTS))
        or _get_unknown_function_name(call) in _CAST_FUNCTION_NAMES
    ):
        return OriginKind.CAST
    return OriginKind.ARITHMETIC if isinstance(call, _ARITHMETIC) else OriginKind.OTHER
