"""The origins of NULLs, and the lineage paths by which they reach a column."""

from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from nullbayes.core.immutable import immutable


class OriginKind(StrEnum):
    """The SQL construct that produces a NULL. STORED means that a base table contains it."""

    STORED = "stored"
    JOIN = "join"
    CAST = "cast"
    CASE = "case"
    COALESCE = "coalesce"  # produces no NULL, but is the origin of a default value
    LITERAL = "literal"
    NULLIF = "nullif"
    ARITHMETIC = "arithmetic"
    AGGREGATE = "aggregate"
    WINDOW = "window"
    OTHER = "other"


class OriginReason(StrEnum):
    """Distinguishes the origins of one kind."""

    NULL_KEY = "null_key"  # of a join
    NO_MATCH = "no_match"
    CONDITION = "condition"  # the key has a match, which fails the rest of the condition
    NO_ROWS = "no_rows"  # of an aggregate or a subquery
    UNDEFINED = "undefined"  # an aggregate had values, but too few
    SUBTOTAL = "subtotal"
    ABSENT = "absent"  # one branch of a UNION BY NAME has no such column
    PLACEHOLDER = "placeholder"  # a value that the user counts as missing
    # Why the trace ends at a table.
    STALE = "stale"
    INCREMENTAL = "incremental"
    UNREADABLE = "unreadable"  # its SQL is unavailable or cannot be parsed
    UNREPEATABLE = "unrepeatable"  # running its SQL again fails or returns different rows


class OriginPurpose(StrEnum):
    """The purpose of a join or a CASE, where it can be inferred from the SQL."""

    LOOKUP = "lookup"  # a join to the parent row that a key references
    CHILDREN = "children"  # a join to the child rows that reference this row
    FILTER = "filter"  # a CASE with one branch, which gives a value to some rows only


@immutable
class LineageStep:
    """One column on a lineage path."""

    table: str
    column: str


@immutable
class NullOrigin:
    """An expression or base table that produces NULLs in one column."""

    kind: OriginKind
    table: str
    column: str
    expression: str = ""
    reason: OriginReason | None = None
    purpose: OriginPurpose | None = None

    @property
    def label(self) -> str:
        """The text by which a mark refers to this origin."""
        return self.expression + (f" ({self.reason.replace('_', ' ')})" if self.reason else "")

    @property
    def is_terminal(self) -> bool:
        """Whether the trace ends at a table, with no expression that explains the NULLs."""
        return not self.expression and self.kind in (OriginKind.STORED, OriginKind.OTHER)


class LineagePath(NamedTuple):
    """The key by which traced NULLs are grouped: their origin, path and partition."""

    origin: NullOrigin
    steps: tuple[LineageStep, ...]
    partition: str


@immutable
class CountedPath:
    """A lineage path with the number of NULLs that follow it."""

    steps: tuple[LineageStep, ...]  # from the origin's table to the traced one
    partition: str = ""  # the subset of a base table's NULLs, such as a finding's id
    row_count: int = 0


@immutable
class TracedOrigin(NullOrigin):
    """An origin with its counted paths, example inputs and a query for its rows."""

    routes: tuple[CountedPath, ...] = ()  # in descending order of row count
    examples: tuple[str, ...] = ()  # input values for which the expression returned NULL
    query: str = ""

    @property
    def null_origin(self) -> NullOrigin:
        """The origin without its counts, for use as a key."""
        return NullOrigin(
            self.kind, self.table, self.column, self.expression, self.reason, self.purpose
        )

    @property
    def rows(self) -> int:
        """The number of rows of the traced table whose NULL has this origin."""
        return sum(route.row_count for route in self.routes)

    @property
    def path(self) -> tuple[LineageStep, ...]:
        """The steps of the path with the most rows."""
        return self.routes[0].steps

    @property
    def paths(self) -> Counter[tuple[LineageStep, ...]]:
        """The row count of each distinct sequence of steps."""
        paths: Counter[tuple[LineageStep, ...]] = Counter()
        for route in self.routes:
            paths[route.steps] += route.row_count
        return paths

    @property
    def partition_counts(self) -> Counter[str]:
        """The row count of each partition."""
        counts: Counter[str] = Counter()
        for route in self.routes:
            counts[route.partition] += route.row_count
        return counts


@immutable
class Trace:
    """The origins of all NULLs in one column."""

    table: str
    column: str
    origins: tuple[TracedOrigin, ...]  # the largest first

    @property
    def missing(self) -> int:
        """The number of NULLs in the column."""
        return sum(origin.rows for origin in self.origins)
