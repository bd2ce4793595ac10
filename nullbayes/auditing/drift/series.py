"""The series that an audit monitors, and their anomalies.

A series has two counts per step: its rows, and its hits, which are the rows that show its subject.
"""

from dataclasses import dataclass
from typing import Literal

from nullbayes.core.immutable import immutable

type SeriesSubject = Literal[
    "missing",
    "placeholders",
    "together",  # two columns are missing in one row
    "pattern",  # exactly these columns are missing
    "takeover",  # the share of one value among a column's values
    "filled",  # the same, while the column's missing rate drops
    "volume",  # VOLUME_OFFSET minus the row count
    "erased",  # cells that old rows have lost
    "undated",  # new rows without a time
]
type SegmentKey = tuple[str, str]  # a column, and the hash of its value

# Row counts are subtracted from this offset, so that a drop is tested as an increase.
VOLUME_OFFSET = 1e10
WORSENING_FACTOR = 2  # relative to the level at the latest notification


@immutable
class SeriesKey:
    """Identifies a series by its subject, its columns and an optional segment."""

    subject: SeriesSubject
    columns: tuple[str, ...] = ()
    segment: SegmentKey | None = None
    # The hash of the value that takes over. For "erased": "missing" or "placeholders".
    value: str | None = None
    # If set, each period is read as it was observed at this age, in periods.
    age: int | None = None
    is_increment: bool = False  # whether each run is read as its difference from the previous one

    @property
    def topics(self) -> tuple[str, ...]:
        """One key per column and family. Series that share a topic can show the same cause."""
        if self.family == "missing":
            return self.columns
        return tuple(f"{self.family}\0{name}" for name in self.columns or ("",))

    @property
    def family(self) -> str:
        """The subject, with all subjects that count missing values mapped to "missing"."""
        if self.subject == "erased":
            return self.value or "missing"
        return "missing" if self.subject in ("together", "pattern", "undated") else self.subject

    def to_table_series(self) -> SeriesKey:
        """Return the series that counts the same in the whole table."""
        return SeriesKey(self.subject, self.columns, is_increment=self.is_increment)


@dataclass
class Anomaly:
    """A significant increase in a series. Its baseline is frozen for as long as it is open."""

    series: SeriesKey
    first_step: int  # the first step that it affects
    last_step: int  # the latest step that it affects
    baseline_rates: tuple[float, ...]  # per weekday
    variance: float  # of a healthy period's log odds
    # The affected share of the normally healthy rows; for "erased", the number of cells.
    level: float
    notified_level: float  # the level at the latest notification
    incident_id: int = 0
    has_ended: bool = False
    has_segment_vanished: bool = False  # it ended because its segment has no more rows
    has_worsened: bool = False  # as of this run
    # It was in progress when the audit was set up, and has not worsened since.
    is_preexisting: bool = False
    # Affected columns that have no series in this anomaly.
    related_columns: tuple[str, ...] = ()

    @property
    def topics(self) -> set[str]:
        """The topics of its series and of its related columns."""
        return {*self.series.topics, *self.related_columns}
