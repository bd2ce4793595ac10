"""Queries that partition a table by its time column.

Periods are identified by the ordinal of their first day. They are assigned with comparisons only,
because date truncation differs between engines.
"""

from collections.abc import Sequence
from datetime import date, datetime

from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.periods import EPOCH, FIRST_DAY, LAST_DAY, Period, get_next_period_start
from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.flags import build_flag_query, group_by_leading_items
from nullbayes.sql.relation import Relation

OTHER_PERIOD = 0  # the key of rows outside the requested periods
UNDATED_PERIOD = -1


def build_daily_counts_query(
    relation: Relation, column: str, counted_columns: Sequence[str]
) -> exp.Select:
    """Return a query for each day, its row count and the missing count of each column."""
    day = nodes.build_cast(relation.build_value(column), exp.DType.DATE)
    missing_counts = [
        nodes.build_count_if(relation.build_missing_predicate(name)) for name in counted_columns
    ]
    return group_by_leading_items(relation.build_select(day, nodes.COUNT_ROWS, *missing_counts), 1)


def to_column_time(relation: Relation, column: str, timestamp: datetime) -> date:
    """Return `timestamp` as a date if `column` is a DATE, and otherwise unchanged."""
    return timestamp.date() if relation.get_column(column).kind is ColumnKind.DATE else timestamp


def build_since_predicate(relation: Relation, column: str, timestamp: datetime) -> exp.Expr:
    """Return `column >= timestamp`."""
    return relation.build_predicate(
        [Condition(column, ">=", to_column_time(relation, column, timestamp))]
    )


def build_before_predicate(relation: Relation, column: str, timestamp: datetime) -> exp.Expr:
    """Return `column < timestamp`."""
    return nodes.build_not(build_since_predicate(relation, column, timestamp))


def build_undated_predicate(relation: Relation, column: str) -> exp.Expr:
    """Return a predicate for times that are missing, out of range or on the epoch day."""
    first, last = map(datetime.fromordinal, (FIRST_DAY, LAST_DAY + 1))
    out_of_range = (
        build_before_predicate(relation, column, first),
        build_since_predicate(relation, column, last),
    )
    predicates = [
        nodes.build_is_null(relation.build_value(column)),
        *out_of_range,
        build_periods_predicate(relation, column, [EPOCH], "day"),
    ]
    return exp.Paren(this=nodes.build_or(predicates))


def build_periods_predicate(
    relation: Relation, column: str, periods: Sequence[int], length: Period
) -> exp.Expr:
    """Return a predicate for the rows in `periods`, merging adjacent periods into ranges."""
    ends = [get_next_period_start(start, length) for start in periods]
    boundaries = [datetime.fromordinal(day) for day in sorted({*periods} ^ {*ends})]
    spans = [
        nodes.build_and(
            [
                build_since_predicate(relation, column, start),
                build_before_predicate(relation, column, end),
            ]
        )
        for start, end in zip(boundaries[::2], boundaries[1::2], strict=True)
    ]
    return exp.Paren(this=nodes.build_or(spans))


def build_period_key(
    relation: Relation, column: str, periods: Sequence[int], length: Period
) -> exp.Expr:
    """Return an expression for each row's period, as a binary search of nested CASEs.

    Rows outside `periods` get `OTHER_PERIOD`, and undated rows get `UNDATED_PERIOD`.
    """
    key_by_boundary = {get_next_period_start(start, length): OTHER_PERIOD for start in periods} | {
        p: p for p in periods
    }

    def build_bisection(boundaries: Sequence[int], lower_key: int) -> exp.Expr:
        if not boundaries:
            return fallback_key if lower_key == OTHER_PERIOD else nodes.build_number(lower_key)
        # Most rows are older than every requested period, so that is tested first.
        middle = 0 if len(boundaries) == len(key_by_boundary) else len(boundaries) // 2
        predicate = build_since_predicate(
            relation, column, datetime.fromordinal(boundaries[middle])
        )
        upper_branch = build_bisection(
            boundaries[middle + 1 :], key_by_boundary[boundaries[middle]]
        )
        return nodes.build_case(
            [(predicate, upper_branch)], build_bisection(boundaries[:middle], lower_key)
        )

    undated = [(build_undated_predicate(relation, column), nodes.build_number(UNDATED_PERIOD))]
    fallback_key = nodes.build_case(undated, nodes.build_number(OTHER_PERIOD))
    return build_bisection(sorted(key_by_boundary), OTHER_PERIOD)


def build_period_query(relation: Relation, flags: Sequence[exp.Expr], key: exp.Expr) -> exp.Select:
    """Return the flag query with the period `key` as its first column and sort key."""
    query = build_flag_query(relation, flags)
    period = nodes.build_alias(nodes.build_cast(key, exp.DType.BIGINT), "period")
    query.set("expressions", [period, *query.expressions])
    group_by_leading_items(query, len(query.expressions) - 1)
    # The key is never NULL, so a NULLS FIRST or NULLS LAST clause is unnecessary.
    query.set("order", exp.Order(expressions=[nodes.build_number(1)]))
    return query
