"""The steps of a table's SQL that drop or multiply rows."""

from typing import Literal

from nullbayes.core.immutable import immutable
from nullbayes.core.origins import NullOrigin, OriginKind, OriginReason

type RowOriginKind = Literal["join", "filter", "other"]
type RowEffect = Literal["dropped", "multiplied"]


@immutable
class RowOrigin:
    """One effect of one step on the rows that enter it.

    Attributes:
        kind: The kind of step. "other" is a LIMIT or a set operation, or a table whose SQL does
            not explain its rows.
        table: The table whose SQL contains the step.
        expression: The step's SQL, or "" if no step is known.
        effect: Whether the step dropped rows or added copies of them.
        rows: The number of dropped rows, or of added copies.
        input_rows: The number of rows that entered the step; for a join, from its left side.
        cte: The CTE or subquery that contains the step, or "" for the main query.
        summary: `expression`, reduced to the key if it is a long join.
        query: A SELECT for the dropped rows, or for the multiplied ones with their match counts.
        reason: Why the table's SQL can't be followed, if so.
        is_right_side: Whether the rows are those of the right side of an inner join.
        where: The condition to which the counts are restricted, or "" if they cover all rows.
    """

    kind: RowOriginKind
    table: str
    expression: str = ""
    effect: RowEffect = "dropped"
    rows: int = 0
    input_rows: int = 0
    cte: str = ""
    summary: str = ""
    query: str = ""
    reason: OriginReason | None = None
    is_right_side: bool = False
    where: str = ""

    def is_step_of(self, origin: NullOrigin) -> bool:
        """Return whether this step is the join that produces the NULLs of `origin`."""
        is_same_join = origin.kind is OriginKind.JOIN and origin.table == self.table
        return is_same_join and origin.expression in (self.expression, self.summary)


@immutable
class EditedStep:
    """The join or filter whose edit changed a column's values.

    Attributes:
        origin: The step, with its counts on the old version's inputs.
        is_inferred: Whether the old SQL is unknown, so that the step is only the likeliest one.
    """

    origin: RowOrigin
    is_inferred: bool


@immutable
class RowTrace:
    """The steps that dropped or multiplied rows in a table and in the tables upstream of it.

    Attributes:
        table: The traced table.
        row_count: The number of its rows.
        origins: The steps' effects on their input rows, in execution order.
        unmatched: The rows of the inner joins' right sides that matched nothing.
        where: The condition to which `row_count` is restricted, if any.
    """

    table: str
    row_count: int
    origins: tuple[RowOrigin, ...]
    unmatched: tuple[RowOrigin, ...]
    where: str = ""


@immutable
class RowDifference:
    """The rows that a table lost or duplicated between two versions.

    Attributes:
        row_count: The number of lost rows, or of added copies.
        origins: The steps that cause it, or else the table in which it first shows.
        downstream: The compared tables that read this one, and whose rows changed too.
        is_aggregated: Whether the rows are inputs of the table's aggregates, and not its own.
    """

    row_count: int
    origins: tuple[RowOrigin, ...]
    downstream: tuple[str, ...] = ()
    is_aggregated: bool = False
