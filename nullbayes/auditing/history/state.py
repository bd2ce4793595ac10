"""The state of an audited table that persists between runs, in the history file."""

from dataclasses import dataclass, field

from nullbayes.auditing.drift.state import DriftState
from nullbayes.core.alerts import Acceptance, Alert
from nullbayes.core.conditions import Condition
from nullbayes.core.grains import Grain
from nullbayes.core.immutable import immutable
from nullbayes.core.redaction import has_sensitive_predicate
from nullbayes.core.rules import Mark
from nullbayes.core.schema import ColumnKind, Table

# Per column, its type and kind. The type is empty if the column had no value to confirm it.
type StoredSchema = dict[str, tuple[str, ColumnKind]]


@immutable
class Incident:
    """An alert, with the data needed to match it between runs and to accept it."""

    alert: Alert
    step_range: tuple[int, int] | None = None  # the first and last step of its drift
    # Per check key, the violating row count and rate.
    violations: dict[str, tuple[int, float]] = field(default_factory=dict)
    drift_incident_ids: tuple[int, ...] = ()  # of its anomalies
    cause: tuple[Condition, ...] = ()  # the segment that a search has found
    # The upstream table and column whose finding reports this incident.
    origin: tuple[str, str] | None = None
    all_columns: tuple[str, ...] = ()  # every column that it has affected
    notified_rate: float | None = None  # without drift: the rate at the latest notification
    is_persistent: bool = True  # false if it is reported once and needs no resolution

    @property
    def causes(self) -> tuple[tuple[Condition, ...], ...]:
        """All segments that a search has found, of which `cause` is the first."""
        return (self.cause, *self.alert.other_segments) if self.cause else ()


@dataclass
class GrowthStats:
    """Counts the runs in which a table did and did not grow."""

    run_count: int = 0
    growth_run_count: int = 0  # the runs that found more rows than the one before
    idle_run_count: int = 0  # the latest consecutive runs without growth
    max_idle_run_count: int = 0


@immutable
class GrainState:
    """A table's regular grain, if it has one, and its absent rows at the latest run."""

    grain: Grain | None = None
    screened_row_count: int = 0  # the table's size when a grain was last sought
    newest_time: int = 0  # in microseconds since 1970
    absent_row_count: int = 0


@dataclass
class TableState:
    """The schema, baselines and open incidents of one table."""

    schema: StoredSchema = field(default_factory=dict)  # the accepted schema
    latest_schema: StoredSchema = field(default_factory=dict)
    former_columns: list[str] = field(default_factory=list)  # the configuration may still name them
    # Every field that was ever a column. They are not in the schemas, since keys come and go.
    nested_fields: dict[str, ColumnKind] = field(default_factory=dict)
    row_count: int = 0  # in the latest run in which it was not empty
    newest_period: int = 0  # the ordinal of the period's first day
    is_retired: bool = False  # the user accepted that it is gone
    growth: GrowthStats = field(default_factory=GrowthStats)
    step_unit: str = ""  # the unit of the steps in `drift_state`
    # The current name for each earlier column name.
    column_renames: dict[str, str] = field(default_factory=dict)
    # A digest of the settings under which the next two fields were determined.
    sample_settings_digest: str = ""
    segment_columns: list[str] = field(default_factory=list)
    placeholders: dict[str, list[str]] = field(default_factory=dict)  # detected in samples
    marked_ids: dict[str, list[Mark]] = field(default_factory=dict)  # the marks of each id
    drift_state: DriftState = field(default_factory=DriftState)
    # Per check key, the accepted row count and rate.
    accepted_violations: dict[str, tuple[int, float]] = field(default_factory=dict)
    open_incidents: list[Incident] = field(default_factory=list)
    acceptances: list[Acceptance] = field(default_factory=list)
    grain_state: GrainState = field(default_factory=GrainState)

    def drop_sensitive_marks(self) -> None:
        """Forget the ids whose marks name a sensitive value. The next audit finds them again."""
        self.marked_ids = {
            finding_id: marks
            for finding_id, marks in self.marked_ids.items()
            if not any(has_sensitive_predicate(mark.where or "") for mark in marks)
        }

    def record_nested_fields(self, table: Table) -> None:
        """Remember the fields of `table`, so that later audits count one that no row has."""
        self.nested_fields |= {c.name: c.kind for c in table.columns if c.ancestors}

    def accept_latest_schema(self) -> None:
        """Make `latest_schema` the accepted schema, and record removed and renamed columns."""
        known_columns = {*self.former_columns, *self.schema}
        self.former_columns = sorted(known_columns - self.latest_schema.keys())
        renames = detect_column_renames(self.schema, self.latest_schema)
        chained = {old: renames.get(new, new) for old, new in self.column_renames.items()}
        self.column_renames = chained | renames
        self.schema = self.latest_schema


def get_type_family(kind: ColumnKind) -> str:
    """Return `kind`, with all numeric kinds merged, and all temporal kinds."""
    return "number" if kind.is_number else "time" if kind.is_time else kind


def detect_column_renames(old_schema: StoredSchema, new_schema: StoredSchema) -> dict[str, str]:
    """Return the new name of each column that appears to be renamed.

    A removed and an added column are paired if they have the same type family, and either have the
    same index or are the only two changes.
    """
    removed = {index: name for index, name in enumerate(old_schema) if name not in new_schema}
    added = {index: name for index, name in enumerate(new_schema) if name not in old_schema}
    pairs = [(name, added[index]) for index, name in removed.items() if index in added]
    if len(removed) == len(added) == 1:
        pairs = list(zip(removed.values(), added.values(), strict=True))
    return {
        old: new
        for old, new in pairs
        if get_type_family(old_schema[old][1]) == get_type_family(new_schema[new][1])
    }
