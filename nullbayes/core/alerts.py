"""The results of audits: alerts, trends and run summaries."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from nullbayes.core.conditions import Condition
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import TableError

type AlertKind = Literal[
    "rate",
    "together",
    "pattern",
    "placeholders",
    "takeover",
    "filled",
    "erased",
    "undated",
    "volume",
    "required",
    "rule",
    "limit",
    "schema",
    "gone",
    "empty",
    "stalled",
    "stale",
    "rows_lost",
    "rows_duplicated",
    "absent_rows",
]
type ChangeKind = Literal[
    "rose",
    "fell",
    "pattern",
    "added",
    "removed",
    "emptied",
    "takeover",
    "filled",
    "rows_lost",
    "rows_duplicated",
    "absent_rows",
]
type Severity = Literal["fail", "warn", "info"]  # only `diff` uses "info"
type AlertState = Literal["new", "ongoing", "accepted", "resolved"]
type AuditStatus = Literal["pass", "fail", "error"]
type TrendMeasure = Literal["missing", "placeholders", "rows", "value"]
type TrendInterval = Literal["day", "week", "month", "run"]


@immutable
class TrendPoint:
    """The value of a rate in one period or run, with its expected range."""

    at: str  # in ISO 8601: the first day of a period, or the time of a run
    rows: int
    rate: float  # for the measure "rows", the ratio to the usual row count
    low: float | None  # the expected band; None without a baseline
    high: float | None
    failed: bool  # whether a finding covers this column at this point
    outage: bool = False  # an outlier that no finding covers, excluded from baselines


@immutable
class Trend:
    """One rate over time, oldest first."""

    table: str
    column: str
    measure: TrendMeasure
    step: TrendInterval
    points: tuple[TrendPoint, ...]
    scope: str = ""  # the row filter, if any, such as "where channel = 'app'"


@immutable
class Alert:
    """One finding of an audit. An incident yields one alert, however many checks it fails."""

    kind: AlertKind
    table: str
    columns: tuple[str, ...]
    message: str
    severity: Severity = "fail"
    id: str = ""  # the same from the run that finds it to the run that resolves it
    state: AlertState = "new"
    conditions: tuple[Condition, ...] = ()  # its segment
    since: str | None = None  # the first period that it affects, or else the day it was found
    first_seen: str | None = None  # when the run that found it began
    rate: float | None = None
    expected: float | None = None  # the usual rate, or the limit
    segment_rate: float | None = None  # `rate` and `expected` within the segment
    segment_expected: float | None = None
    rows: int | None = None  # the number of rows that `where` selects
    where: str = ""  # in the source's dialect; empty for a finding that has no rows
    query: str = ""
    worse: bool = False  # whether it is reported as new again because it became much worse
    owners: tuple[str, ...] = ()
    downstream: tuple[str, ...] = ()  # the tables that inherit its missing values
    accepted_until: str | None = None  # the last day on which it does not fail the audit
    reason: str | None = None  # why it was accepted
    trend: Trend | None = None  # the history of the rate that raised the alert
    other_segments: tuple[tuple[Condition, ...], ...] = ()  # if `conditions` is one of several


@immutable
class Acceptance:
    """The record that a user accepted a finding, with its ISO 8601 time."""

    at: str
    finding: Alert


@immutable
class RunSummary:
    """One audit run in the history, with its numbers of tables and rows."""

    number: int
    at: str
    status: AuditStatus
    tables: int
    rows: int
    findings: tuple[Alert, ...]
    errors: tuple[str, ...]


@immutable
class TableSummary:
    """What an audit checked in one table."""

    name: str
    rows: int
    missing: Mapping[str, int]  # per column, excluding the rows that a rule exempts
    step: TrendInterval | None = None  # the unit of drift detection; None if it did not run
    newest: str | None = None  # the newest complete period
    loading: str | None = None  # a later period whose rows are still arriving
    baseline: int = 0  # the number of periods or runs in the baseline
    segment_columns: tuple[str, ...] = ()  # drift is checked for each value of these
    delays: Mapping[str, int] = field(default_factory=dict)  # periods until a column is filled
    notes: tuple[str, ...] = ()  # on files that were left out


@immutable
class AuditReport:
    """The outcome of one audit, or of one comparison of two sources."""

    source: str
    at: str
    tables: tuple[TableSummary, ...] = ()
    findings: tuple[Alert, ...] = ()
    errors: tuple[TableError, ...] = ()  # an error of the whole source carries its name
    skipped: tuple[TableError, ...] = ()
    undelivered: tuple[str, ...] = ()  # why each notification is postponed to the next run
    run: int | None = None  # its number in the history, if it is recorded
    against: str | None = None  # in a comparison, the baseline source

    @property
    def failing_alerts(self) -> list[Alert]:
        """The open alerts of severity "fail"."""
        return [a for a in self.findings if a.severity == "fail" and a.state in ("new", "ongoing")]

    @property
    def status(self) -> AuditStatus:
        """Whether the audit passed, failed or had errors. Errors take precedence."""
        return "error" if self.errors else "fail" if self.failing_alerts else "pass"
