"""A table's regular grain, such as one row per store and day, and the rows that it lacks."""

from enum import StrEnum

from nullbayes.core.conditions import Condition
from nullbayes.core.immutable import immutable

type TimePart = tuple[str, str]  # a column, and its format as `grains.time_formats` names it

SECONDS_PER_DAY = 86_400


@immutable
class Grain:
    """The columns that identify a row of a regular time series, and the interval between rows.

    Attributes:
        entity_columns: The columns that identify a series. None if the table is one series.
        time_parts: The time column, or the columns that give a time together.
        step_seconds: The interval, or 0 if it is a number of months.
        step_months: The interval in calendar months, or 0.
    """

    entity_columns: tuple[str, ...]
    time_parts: tuple[TimePart, ...]
    step_seconds: int = 0
    step_months: int = 0

    @property
    def time_columns(self) -> tuple[str, ...]:
        return tuple(column for column, _ in self.time_parts)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.entity_columns + self.time_columns

    @property
    def step_days(self) -> float:
        """The mean length of a step."""
        return self.step_seconds / SECONDS_PER_DAY + self.step_months * 365.25 / 12


class AbsenceShape(StrEnum):
    """How a group of absent rows lies in time."""

    RUN = "run"  # one interval, after which the rows resume
    TRAILING = "trailing"  # from some time until the table's newest one
    HOLIDAYS = "holidays"
    REPEATED = "repeated"  # several intervals in which no entity has rows
    SCATTERED = "scattered"  # several intervals of different entities


@immutable
class AbsentRun:
    """Consecutive scheduled times at which the same entities have no row."""

    entity: tuple[Condition, ...]  # empty if the entities are too many to list, or are all
    entity_count: int
    first: str  # in ISO 8601, at the precision of the step
    last: str
    step_count: int
    row_count: int


@immutable
class AbsentRows:
    """The description of a group of absent rows.

    Attributes:
        grain: The table's grain.
        shape: How the rows lie in time.
        row_count: The number of absent rows.
        step_count: The number of distinct times among them.
        entity_count: The number of distinct entities among them.
        is_shared: Whether no entity has a row at those times.
        run_count: The number of runs.
        runs: The largest runs, in descending order.
        value_count: The number of values that each row would have besides its key.
    """

    grain: Grain
    shape: AbsenceShape
    row_count: int
    step_count: int
    entity_count: int
    is_shared: bool
    run_count: int
    runs: tuple[AbsentRun, ...]
    value_count: int = 1
