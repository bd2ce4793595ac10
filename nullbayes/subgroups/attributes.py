"""Selects the sampled columns that can appear in a cause, and infers the role of each."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from nullbayes.core.column_roles import is_key_name, parse_calendar_part
from nullbayes.core.conditions import Value
from nullbayes.core.counts import BoolArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, EncodedColumn
from nullbayes.subgroups.sample import RowSample

# In nats. It makes a column of the table win over a parent's column that selects the same rows.
_JOIN_COST = 3.0
_MAX_DISCRETE_MEASURE_VALUES = 50
_MIN_ID_COUNT = 16
_MIN_ID_ROUGHNESS = 0.2  # median second difference of the log counts, minus its sampling noise
_MAX_STEP_RANGE = 130  # ages, week numbers and scores have a smaller range
_SECONDS_PER_YEAR = 31_557_600
_MIN_YEAR, _MAX_YEAR = 1700, 2100
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 9e8, 2.2e9


class AttributeRole(Enum):
    """What a column's values represent, which determines the predicates allowed on it."""

    CATEGORY = auto()
    ID = auto()
    CODE = auto()  # sparse integers, which may be either ids or amounts
    STEP = auto()  # a short range of integers, such as an age, a version or a count
    MEASURE = auto()
    TIME = auto()
    TIME_OF_DAY = auto()
    SERIAL = auto()  # a row number, which gives the insertion order
    PRESENCE = auto()  # code 0 if the column is NULL, else 1
    MATCH = auto()  # code 0 if a key matches no row of a related table, else 1


_LIST_ROLES = (AttributeRole.CATEGORY, AttributeRole.ID, AttributeRole.CODE)
_UNORDERED_ROLES = (
    AttributeRole.CATEGORY,
    AttributeRole.ID,
    AttributeRole.PRESENCE,
    AttributeRole.MATCH,
)
_INTERVAL_ROLES = (AttributeRole.TIME, AttributeRole.TIME_OF_DAY, AttributeRole.SERIAL)


@immutable
class RelatedTable:
    """A table that is one join away from the scanned table.

    Attributes:
        name: The name of the link.
        key: The join column of the scanned table.
        is_parent: Whether the scanned table references this one.
        columns: The joined columns of a parent, as `table.column`.
        is_self: Whether the link is a self-join.
    """

    name: str
    key: str
    is_parent: bool
    columns: tuple[str, ...]
    is_self: bool = False


@immutable(eq=False)
class SearchAttribute:
    """A sampled column on which the search may put a predicate.

    Attributes:
        data: The encoded values.
        role: Determines which predicates are allowed.
        cost: The extra description length of using it. Only a parent's column has any.
        no_match_in: For the role MATCH, the table in which the key is looked up.
    """

    data: EncodedColumn
    role: AttributeRole
    cost: float = 0.0
    no_match_in: RelatedTable | None = None

    @property
    def name(self) -> str:
        """The column's name."""
        return self.data.column.name

    @property
    def kind(self) -> ColumnKind:
        """The column's data type category."""
        return self.data.column.kind

    @property
    def is_ordered(self) -> bool:
        """Whether threshold predicates are allowed."""
        return self.role not in _UNORDERED_ROLES

    @property
    def is_category(self) -> bool:
        """Whether equality predicates are allowed."""
        return self.role not in _INTERVAL_ROLES

    @property
    def allows_lists(self) -> bool:
        """Whether IN and NOT IN predicates are allowed."""
        return self.role in _LIST_ROLES

    @property
    def allows_intervals(self) -> bool:
        """Whether two-sided ranges are allowed. On an amount, they usually fit noise."""
        return self.role in _INTERVAL_ROLES or self.role is AttributeRole.STEP

    @property
    def allows_any_equality(self) -> bool:
        """Whether equality with any value is allowed. A continuous measure allows only 0."""
        return (
            self.role is not AttributeRole.MEASURE
            or self.data.distinct_count <= _MAX_DISCRETE_MEASURE_VALUES
        )


def build_attributes(
    sample: RowSample, table: Table, related_tables: Sequence[RelatedTable]
) -> list[SearchAttribute]:
    """Return the usable columns of `sample`, followed by a MATCH flag per link with orphans.

    The columns are sorted by name, so that the table's column order does not affect the search.
    """
    joined_names = {name for related in related_tables for name in related.columns}
    key_names = {related.key for related in related_tables if related.is_parent}
    key_names |= {name for key in table.foreign_keys for name in key.columns}
    attributes = []
    for name, data in sorted(sample.columns.items()):
        is_joined = name in joined_names
        if role := infer_role(data, key_names, is_joined):
            attributes.append(SearchAttribute(data, role, _JOIN_COST if is_joined else 0.0))
    for related in related_tables:
        if (unmatched := sample.unmatched[related.name]).any():
            flag = build_flag_attribute(related.key, unmatched, AttributeRole.MATCH)
            attributes.append(replace(flag, no_match_in=related))
    return attributes


def build_flag_attribute(name: str, mask: BoolArray, role: AttributeRole) -> SearchAttribute:
    """Return a binary attribute whose code is 0 where `mask` is true, and 1 elsewhere."""
    data = EncodedColumn(
        Column(name, "", ColumnKind.BOOLEAN),
        values=np.array([True, False]),
        codes=(~mask).astype(np.int32),
        raw=mask,
        nameable_count=1,
        distinct_count=1,
        null=np.zeros_like(mask),
    )
    return SearchAttribute(data, role)


def extract_year(time: Value) -> int:
    """Return the year of a value from a column with the role TIME, or 0 if it has none."""
    if isinstance(time, int | float) and time >= _MIN_EPOCH_SECONDS:
        seconds = time / (1000 if time > _MAX_EPOCH_SECONDS else 1)
        return 1970 + int(seconds / _SECONDS_PER_YEAR)
    prefix = str(time)[:4]
    return int(prefix) if prefix.isdigit() else 0


def infer_role(
    data: EncodedColumn, key_names: Collection[str], is_joined: bool
) -> AttributeRole | None:
    """Return the column's role, or None if no predicate on it could be a cause."""
    name, kind = data.column.name, data.column.kind
    if data.distinct_count < 2:
        return None
    if kind.is_time or data.is_period:
        return AttributeRole.TIME
    if data.is_time_of_day:
        return AttributeRole.TIME_OF_DAY
    if data.column.labels and all(
        data.column.get_value_label(data.decode(code)) for code in range(data.nameable_count)
    ):
        return AttributeRole.CATEGORY
    is_integer = kind.is_number and not data.has_fractions
    is_id = name in key_names or (is_key_name(name) and not data.has_fractions)
    if is_integer and name not in key_names:
        if _is_numeric_time(data):
            return AttributeRole.TIME
        if _is_serial_number(data, is_id):
            return None if is_joined else AttributeRole.SERIAL
    if is_id or not kind.is_number or data.distinct_count == 2:
        if not (data.counts[: data.nameable_count] >= MIN_SUPPORT).any():
            return None
        return AttributeRole.ID if is_id else AttributeRole.CATEGORY
    return _infer_numeric_role(data, is_integer)


def _infer_numeric_role(data: EncodedColumn, is_integer: bool) -> AttributeRole:
    value_range = float(data.values[-1]) - float(data.values[0])
    is_dense = is_integer and value_range <= 2 * data.distinct_count
    if is_dense and data.is_coarse and _has_irregular_counts(data):
        return AttributeRole.ID
    if is_dense and value_range <= _MAX_STEP_RANGE:
        calendar_part = parse_calendar_part(data.column.name)
        is_hour = calendar_part and calendar_part[0] == "hour"
        return AttributeRole.TIME_OF_DAY if is_hour else AttributeRole.STEP
    is_code = is_integer and data.is_coarse and data.values[0] != 0
    return AttributeRole.CODE if is_code else AttributeRole.MEASURE


def _has_irregular_counts(data: EncodedColumn) -> bool:
    """Return whether row counts vary sharply between adjacent values, as for ids but not ages."""
    counts = data.counts + 1.0
    curvature = np.abs(np.diff(np.log(counts), 2))
    noise = np.sqrt(np.convolve(1 / counts, [1, 4, 1], "valid"))
    return data.distinct_count >= _MIN_ID_COUNT and bool(
        np.median(curvature - noise) > _MIN_ID_ROUGHNESS
    )


def _is_numeric_time(data: EncodedColumn) -> bool:
    """Return whether the integers are years, YYYYMM, YYYYWW, YYYYMMDD or Unix timestamps."""
    values = data.values.astype(float)
    for scale in (1, 100, 10_000):
        if values[0] // scale >= _MIN_YEAR and values[-1] // scale <= _MAX_YEAR:
            periods = values // max(scale // 100, 1) % 100
            max_period = 53 if scale == 100 else 12
            return scale == 1 or bool(((periods >= 1) & (periods <= max_period)).all())
    is_timestamp = any(
        values[0] / scale >= _MIN_EPOCH_SECONDS and values[-1] / scale <= _MAX_EPOCH_SECONDS
        for scale in (1, 1000)
    )
    return is_timestamp and not is_key_name(data.column.name)


def _is_serial_number(data: EncodedColumn, is_id: bool) -> bool:
    """Return whether the integers are unique, and either named as an id or dense."""
    if data.distinct_count < len(data.codes):
        return False
    # By the birthday bound, random integers in so small a range would contain duplicates.
    value_range = float(data.values[-1]) - float(data.values[0])
    return is_id or value_range < data.distinct_count**2 / 10
