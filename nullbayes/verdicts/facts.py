"""What is known about a finding before it is classified. Features are computed from this alone."""

from collections.abc import Mapping
from typing import Literal

from nullbayes.core.conditions import Condition
from nullbayes.core.findings import FindingKind
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.attributes import AttributeRole
from nullbayes.verdicts.recoverable_values import DonorFacts
from nullbayes.verdicts.stand_in_features import StandInFacts

type Trend = Literal["newer", "older"]  # the rows in which a column is missing more often


@immutable
class TableFacts:
    """The table in which a finding lies."""

    row_count: int
    column_count: int
    numeric_fraction: float  # of its columns
    is_time_series: bool
    field_keys: Mapping[str, str] = frozendict()  # the last key of each nested field


@immutable
class ValueFacts:
    """What a column's values look like."""

    kind: ColumnKind = ColumnKind.OTHER
    role: AttributeRole | None = None
    is_constant: bool = False
    top_value_share: float = 0
    distinct_ratio: float = 0  # distinct values per value
    mean_text_length: float = 0
    is_code: bool = False  # texts of one length that contain digits
    is_coordinate: bool = False  # numbers within ±180 that have many decimals
    omits_zero: bool = False  # positive numbers, of which the smallest is the most frequent


@immutable
class ColumnRelations:
    """How a column relates to other columns. Each name is None if there is no such column."""

    is_not_null: bool = False  # a constraint or exact statistics rule out NULL
    is_foreign_key: bool = False
    is_self_reference: bool = False
    earlier_time: str | None = None  # the time column after which it records an event
    previous_slot: str | None = None  # the column that must be filled before this one is
    complement: str | None = None  # the column that is filled just when this one is not
    full_sibling: str | None = None  # a filled column whose name differs in one word
    determinant: str | None = None  # a code that determines its value
    parent_copy: str | None = None  # a parent's column that has the values which it lacks


@immutable
class RunFacts:
    """How a finding's cells in one column lie in time."""

    outage_count: int = 0
    outage_share: float = 0  # of the cells, those in runs of consecutive rows
    leading_share: float = 0  # those before their entity's first value
    trend: Trend | None = None
    years_ago: float = 0  # from nearly the last of the cells to the table's newest row


@immutable
class ColumnFacts:
    """One column of a finding. Rates exclude the rows that the user has marked."""

    name: str
    values: ValueFacts
    relations: ColumnRelations
    runs: RunFacts
    placeholders: tuple[str, ...]
    cell_share: float  # of the column's missing cells, those in this finding
    cell_count: int
    missing_rate: float  # of the whole column, NULLs and placeholders together
    rate_inside: float  # among the rows of the finding's cause
    rate_outside: float  # among all other rows
    residual_rate: float  # among the rows of no cause in which it is always missing
    structural_share: float  # of its missing cells, those in other large, always empty segments
    other_cause_count: int
    has_mark: bool  # the user has declared other rows in which it may be missing
    fillable_share: float  # of the cells, those whose determinant has a value in other rows
    complement_share: float  # of the cells, those in whose rows its complement is filled
    is_only_exception: bool  # the other columns of the broken rule are filled in these rows
    donors: DonorFacts = DonorFacts()
    stand_ins: StandInFacts = StandInFacts()


@immutable
class ConditionFacts:
    """The conditions of a cause on one column."""

    conditions: tuple[Condition, ...]
    role: AttributeRole | None
    distinct_count: int
    missing_rate: float = 0  # of that column itself
    is_parent_key: bool = False  # of a failed match: it leads to a parent, not to children
    gated_columns: tuple[str, ...] = ()  # those that other values of this column leave empty
    # The rest apply to times and serial numbers.
    has_values_before: bool = False
    has_values_after: bool = False
    rise_before: float = 0  # the missing rate just before the period, minus that of earlier rows
    share_before: float = 0  # of the segment's rows, those before the period
    row_share: float = 0  # of the table's rows, those that these conditions alone select

    @property
    def column(self) -> str:
        return self.conditions[0].column


@immutable
class RowContrast:
    """How a finding's rows differ from the other rows, in the columns that it does not name."""

    different_columns: tuple[str, ...] = ()  # most of their values differ; the strongest first
    max_distance: float = 0  # the largest total variation distance of any column, beyond chance
    exclusive_columns: tuple[str, ...] = ()  # filled in these rows, and seldom in others


@immutable
class FindingFacts:
    """Everything that the verdict model may use."""

    shape: FindingKind
    table: TableFacts
    columns: tuple[ColumnFacts, ...]
    contrast: RowContrast
    row_count: int
    cause: tuple[ConditionFacts, ...] = ()
    segment_share: float = 0  # of the table's rows, those that its cause selects
    median_other_rate: float = 0  # of the other columns that have missing values
    similar_finding_count: int = 0  # other columns with scattered NULLs at about the same rate
    awaits_event: bool = False
    is_doubtful_placeholder: bool = False
    is_overlapped: bool = False  # an earlier finding has some of the cells in its rows
