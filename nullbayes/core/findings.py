"""Findings: groups of missing cells, each with its cause and its verdict."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.grains import AbsentRows
from nullbayes.core.immutable import immutable
lazy from nullbayes.core.origins import NullOrigin

_STAND_IN_FEATURES = (
    "lone_constant",
    "artificial_constant",
    "remote_zero",
    "unknown_member",
    "negative_key",
)


class FindingKind(StrEnum):
    SEGMENT = "segment"
    BLOCK = "block"
    EXCEPTION = "exception"
    PLACEHOLDER = "placeholder"
    OUTAGE = "outage"
    ORIGIN = "origin"
    EMPTY = "empty"
    SCATTERED = "scattered"
    RULE = "rule"
    ABSENT_ROWS = "absent_rows"


class Verdict(StrEnum):
    MISTAKE = "mistake"  # fix first
    UNEXPLAINED = "unexplained"  # your call
    POSSIBLE = "possible"  # a placeholder that may be a real value; ranks last
    INTENDED = "intended"


@immutable
class Proportion:
    part: int
    whole: int

    @property
    def rate(self) -> float | None:
        return self.part / self.whole if self.whole else None


@immutable
class ColumnCells:
    """So many rows of one column in another table."""

    table: str
    column: str
    rows: int
    via: str = ""  # the table that the gap comes through
    is_view: bool = False


@immutable
class Donor:
    """A column that has values which the column `target` of a finding lacks."""

    target: str
    table: str
    column: str
    key: tuple[str, ...] = ()  # of the finding's table; empty if the donor is in the same row
    donor_key: tuple[str, ...] = ()
    is_copy: bool = True  # False if its values may have another unit or format
    rows: int = 0  # of the finding's rows, those whose value it has
    is_rename: bool = False  # it is a new name of `target`

    @property
    def label(self) -> str:
        return f"{self.table}.{self.column}" if self.key else self.column


@immutable
class RepairUnits:
    """The things that a finding's rows belong to, and that a person would repair one by one."""

    table: str
    count: int


@immutable
class Price:
    """What a finding's rows are worth, by the user's measure."""

    measure: str  # as the user wrote it
    value: float  # summed over its rows
    total: float  # and over the table's
    rows_without_value: int  # its rows in which the measure is itself missing


@immutable
class Outages:
    """Runs of consecutive rows without a value, in order of time."""

    count: int
    rows: int  # in all of them
    longest_rows: int
    longest: tuple[
        Condition, ...
    ]  # its entity, if the table has several, and its first and last time


@immutable
class Feature:
    """One input of the verdict model."""

    id: str
    value: float  # above 0, and at most 1
    reason: str  # the sentence that is shown if it is among the largest terms


@immutable
class Lead:
    """A category in which values are missing more often, though too weakly to be their cause."""

    condition: Condition
    inside: Proportion  # the finding's rows among those of the category
    outside: Proportion


@immutable
class SimilarFinding:
    """A finding that follows the same convention as another, and is listed with that one."""

    table: str
    id: str
    columns: tuple[str, ...]
    cells: int


@immutable
class Override:
    """A verdict that the user's mark or rule sets, or that follows from a constraint."""

    verdict: Verdict
    reason: str
    is_by_agent: bool = False
    convention_index: int | None = None  # among the marks for every table, if it is one of them


@immutable
class Assessment:
    """A verdict with its basis. Only `verdicts.classification.classify_finding` creates one."""

    verdict: Verdict
    defect_probability: float
    reasons: tuple[str, ...]  # short sentences, the strongest first
    features: tuple[Feature, ...]
    override: Override | None  # the user's verdict on this finding
    is_marked: bool  # the verdict is the user's, on this finding or on the one that it inherits
    is_by_agent: bool = False  # that verdict is an agent's mark
    declared: Override | None = None  # the verdict of a dbt test, a contract or a CHECK constraint
    is_declared: bool = False  # the verdict is such a one, on this finding or on an inherited one

    @property
    def feature_values(self) -> dict[str, float]:
        return {feature.id: feature.value for feature in self.features}

    @property
    def is_doubtful_placeholder(self) -> bool:
        """Whether its cells hold a value that may be real."""
        return any(feature.id == "doubtful_placeholder" for feature in self.features)

    @property
    def is_stand_in(self) -> bool:
        """Whether its cells hold a value that is a placeholder in this column only."""
        return any(feature.id in _STAND_IN_FEATURES for feature in self.features)


@immutable
class SegmentStatistics:
    """How well a finding's cause fits its columns."""

    min_rate: float  # of its columns' missing rates inside the segment
    max_rate: float
    exact_columns: tuple[str, ...]  # missing if and only if the conditions are true
    is_remainder: bool  # `Finding.inside` excludes the rows of earlier causes
    has_other_causes: bool  # `Finding.outside` excludes the rows of other causes
    awaits_event: bool  # the newest rows wait for an event that the columns record


@immutable
class FindingDetails:
    """Further evidence, each part of which applies to some findings only."""

    labels: Mapping[str, Mapping[Value, str]] = field(default_factory=dict)  # per column and id
    stated_reasons: Mapping[str, int] = field(default_factory=dict)  # cells per reason in the file
    outages: Outages | None = None
    lead: Lead | None = None
    units: RepairUnits | None = None
    orphans: tuple[Value, ...] = ()  # of a failed join: the most frequent keys without a match
    copied_from: ColumnCells | None = None  # the parent's missing cells that these are copies of
    donors: tuple[Donor, ...] = ()
    enclosed_fields: tuple[str, ...] = ()  # its columns that are missing because their object is
    # The table and id of the upstream finding that has its cells, but another verdict.
    detached_from: tuple[str, str] | None = None
    absent_rows: AbsentRows | None = None
    expected_joint_rows: float = 0  # of a block: the rows that its columns would share by chance


@immutable
class Exposure:
    """A dashboard, application or other use of a dbt project's tables."""

    name: str
    type: str
    owner: str | None = None
    url: str | None = None


@immutable
class FindingContext:
    """What the team has declared about a finding's columns.

    Attributes:
        owner: The owner of its first column that has one, or else of its table.
        file: The file of the dbt project in which its missing values originate.
        descriptions: The description or comment of each column that has one.
        defaults: The SQL of each column's default, if it has one.
        exposures: The exposures that its missing values reach.
    """

    owner: str | None = None
    file: str | None = None
    descriptions: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    exposures: tuple[Exposure, ...] = ()


@immutable
class Finding:
    """Some missing cells of one table, with their cause and a verdict.

    The members that share a name with a JSON key are described in docs/interface.md.
    """

    id: str  # stable across runs
    table: str
    shape: FindingKind  # how its cells were selected; `kind` also reflects the verdict
    conditions: tuple[Condition, ...]  # the cause; empty when none was found
    rows: int
    cells_by_column: Mapping[str, int]
    assessment: Assessment
    weight: float = 1.0
    placeholders: Mapping[str, int] = field(default_factory=dict)  # cells per `--missing` value
    inside: Proportion | None = None  # missing cells among those that the conditions select
    outside: Proportion | None = None  # and among those that no cause accounts for
    segment: SegmentStatistics | None = None
    broken_rule: tuple[Condition, ...] = ()  # of an exception
    overlapped: bool = False  # an earlier finding has some of the cells in its rows
    where: str = ""  # selects exactly its rows, in the source's dialect
    query: str = ""
    completes: int = 0  # rows that this fix alone would complete
    completes_so_far: int = 0  # with the fixes above it in its table
    details: FindingDetails = field(default_factory=FindingDetails)
    price: Price | None = None
    examples: tuple[Mapping[str, object], ...] = ()
    origin: NullOrigin | None = None  # the SQL expression that creates its NULLs
    follows: Finding | None = None  # the upstream finding whose cells these are
    downstream: tuple[ColumnCells, ...] = ()  # the copies of its cells in other tables
    similar: tuple[SimilarFinding, ...] = ()  # the other findings of its convention
    same_as: tuple[str, str] | None = None  # the table and id of the finding that lists it
    context: FindingContext = field(default_factory=FindingContext)

    @property
    def kind(self) -> FindingKind:
        if self.placeholders:
            return FindingKind.PLACEHOLDER
        if self.details.outages:
            return FindingKind.OUTAGE
        is_rule = self.shape is FindingKind.SEGMENT and self.verdict is Verdict.INTENDED
        return FindingKind.RULE if is_rule else self.shape

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.cells_by_column)

    @property
    def own_columns(self) -> tuple[str, ...]:
        """Its columns, without the nested fields that are missing because their object is."""
        enclosed = set(self.details.enclosed_fields)
        return tuple(name for name in self.cells_by_column if name not in enclosed)

    @property
    def cells(self) -> int:
        return sum(self.cells_by_column.values())

    @property
    def total_cells(self) -> int:
        """Its own cells, and those of the similar findings that it lists."""
        return self.cells + sum(other.cells for other in self.similar)

    @property
    def is_blank_convention(self) -> bool:
        """Whether it asks about blank text in the whole database."""
        return bool(self.similar) and "blank_convention" in self.assessment.feature_values

    @property
    def awaits_event(self) -> bool:
        return bool(self.segment and self.segment.awaits_event)

    @property
    def verdict(self) -> Verdict:
        return self.assessment.verdict

    @property
    def confidence(self) -> float:
        """The probability of the likelier of mistake and intended."""
        probability = self.assessment.defect_probability
        return round(max(probability, 1 - probability), 3)

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.assessment.reasons

    @property
    def marked(self) -> bool:
        return self.assessment.is_marked

    @property
    def declared(self) -> bool:
        return self.assessment.is_declared

    @property
    def is_overridden(self) -> bool:
        """Whether the user or a constraint has set the verdict, and not the model."""
        return self.marked or self.declared

    @property
    def owner(self) -> str | None:
        return self.context.owner

    @property
    def marked_by_agent(self) -> bool:
        return self.assessment.is_by_agent
