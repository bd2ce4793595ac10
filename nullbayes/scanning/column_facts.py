"""What a table's sample shows of each column: its values, and its relations to other columns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from nullbayes.core.column_roles import split_identifier
from nullbayes.core.counts import BoolArray, MissingCounts
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.subgroups.attributes import SearchAttribute
from nullbayes.subgroups.column_dependencies import are_mostly_equal, compute_event_delays
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, EncodedColumn
from nullbayes.subgroups.proposals import Proposals
from nullbayes.subgroups.sample import MissingTarget
from nullbayes.subgroups.time_series import find_time_attribute
from nullbayes.verdicts.facts import ColumnRelations, ValueFacts
from nullbayes.verdicts.words import strip_numbers

_MIN_AGREEMENT = 0.97
_MAX_LOOKUP_ROWS = 2000
_MIN_LOOKUP_SUPPORT = 20
_MAX_COMPARED_COLUMNS = 60  # each column with missing values is compared with every one of them
_MAX_INSPECTED_VALUES = 200
_MAX_CODE_LENGTH = 40
_POINT = re.compile(r"(?<![\d.])\d{1,3}\.\d{4,}[,; ] ?-?\d{1,3}\.\d{4,}")


class ColumnInspector:
    """Computes the facts about a table's columns, each once.

    Attributes:
        attributes: The columns that can be part of a cause, by name.
        time_attribute: The column that dates the rows, if there is one.
    """

    def __init__(self, table: Table, missing: MissingCounts, proposals: Proposals) -> None:
        self._table, self._missing, self._sample = table, missing, proposals.sample
        self._related_tables = proposals.related_tables
        self.attributes = {item.name: item for item in proposals.attributes if not item.no_match_in}
        self.time_attribute = find_time_attribute(proposals.sample, proposals.attributes)
        self._facts: dict[str, tuple[ValueFacts, ColumnRelations]] = {}
        self._null_masks: dict[str, BoolArray] = {}

    def inspect(self, name: str) -> tuple[ValueFacts, ColumnRelations]:
        """Return the facts about the column called `name`."""
        if name not in self._facts:
            self._facts[name] = self._describe_values(name), self._find_relations(name)
        return self._facts[name]

    def select_missing(self, name: str) -> BoolArray:
        """Return the sampled rows in which the column has no usable value."""
        if name not in self._null_masks:
            sample = self._sample
            if data := sample.columns.get(name):
                mask = ~data.known
            elif (index := sample.target_indices.get(MissingTarget(name))) is not None:
                mask = sample.missing[index]
            else:
                mask = np.full(len(sample.draws), bool(self._missing.missing.get(name)))
            self._null_masks[name] = mask
        return self._null_masks[name]

    def compute_fillable_share(self, name: str, rows: BoolArray) -> float:
        """Return the share of `rows` whose determinant has a value for the column elsewhere."""
        if not (determinant := self.inspect(name)[1].determinant) or not rows.any():
            return 0
        keys = self._sample.columns[determinant]
        has_value = np.zeros(len(keys.values) + 1, bool)
        has_value[keys.codes[self._sample.columns[name].known]] = True
        has_value[keys.nameable_count :] = False
        return float(has_value[keys.codes[rows]].mean())

    def _describe_values(self, name: str) -> ValueFacts:
        data, attribute = self._sample.columns.get(name), self.attributes.get(name)
        if not data or not (value_count := int(data.counts.sum())):
            return ValueFacts(self._table.get_column(name).kind)
        kind, counts = data.column.kind, data.counts
        is_supported = value_count >= MIN_SUPPORT
        texts = [""]
        if kind is ColumnKind.TEXT:
            rows = np.flatnonzero(data.known)[:_MAX_INSPECTED_VALUES]
            texts = [str(value).strip() for value in data.raw[rows]]
        lengths = np.array(list(map(len, texts)))
        has_fixed_length = is_supported and bool(lengths.std() < 0.1 * lengths.mean())
        is_varied_number = kind.is_number and len(counts) > 2
        return ValueFacts(
            kind,
            attribute.role if attribute else None,
            is_constant=is_supported and data.distinct_count == 1,
            top_value_share=int(counts[: data.nameable_count].max(initial=0)) / value_count,
            distinct_ratio=data.distinct_count / value_count,
            mean_text_length=float(lengths.mean()),
            is_code=has_fixed_length and _are_codes(texts),
            is_coordinate=_are_coordinates(data) if is_varied_number else _are_points(texts),
            omits_zero=is_varied_number and _is_count_without_zero(data),
        )

    def _find_relations(self, name: str) -> ColumnRelations:
        is_empty = bool(self.select_missing(name).all())
        data = None if is_empty else self._sample.columns.get(name)
        parents = [table for table in self._related_tables if table.is_parent and table.key == name]
        return ColumnRelations(
            is_not_null=not self._table.get_column(name).nullable,
            is_foreign_key=bool(parents),
            is_self_reference=any(parent.is_self for parent in parents),
            earlier_time=self._find_earlier_time(data) if data else None,
            previous_slot=self._find_previous_slot(name),
            complement=None if is_empty else self._find_complement(name),
            full_sibling=self._find_full_sibling(name) if is_empty else None,
            determinant=self._find_determinant(data) if data else None,
            parent_copy=self._find_parent_copy(data) if data else None,
        )

    def _find_earlier_time(self, data: EncodedColumn) -> str | None:
        time = self.time_attribute
        if time and time.data is not data and compute_event_delays(data, time.data) is not None:
            return time.name
        return None

    @cached_property
    def _numbered_groups(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in sorted(self._table.column_names, key=lambda name: (len(name), name)):
            groups[strip_numbers(name)].append(name)
        return groups

    @cached_property
    def _compared_columns(self) -> list[str]:
        names = self._table.column_names
        return sorted(names) if len(names) <= _MAX_COMPARED_COLUMNS else []

    def _find_previous_slot(self, name: str) -> str | None:
        """Return a fuller column of the same sort of values, without which this is never filled."""
        group, is_filled = self._numbered_groups[strip_numbers(name)], ~self.select_missing(name)
        filled_count = np.count_nonzero(is_filled)
        if filled_count >= _MIN_AGREEMENT * len(is_filled):
            return None
        predecessors = group[: group.index(name)][-1:]
        for other in [*predecessors, *self._compared_columns]:
            other_missing = self.select_missing(other)
            missing_count = np.count_nonzero(other_missing)
            violation_count = np.count_nonzero(is_filled & other_missing)
            is_nested = violation_count <= (1 - _MIN_AGREEMENT) * filled_count
            if not is_nested or filled_count > 0.9 * (len(is_filled) - missing_count):
                continue
            # Every column of a coded table has a number, and so have sensors side by side.
            is_numbered = other in predecessors and 2 * len(group) <= len(self._table.columns)
            is_sparser = missing_count >= 2 * MIN_SUPPORT or filled_count < 0.7 * len(is_filled)
            is_sparser &= violation_count <= (1 - _MIN_AGREEMENT) * missing_count
            if (is_numbered and is_sparser) or self._have_same_domain(name, other):
                return other
        return None

    def _have_same_domain(self, name: str, other_name: str) -> bool:
        """Return whether two text columns draw on the same values, but are not copies."""
        data, other = self._sample.columns.get(name), self._sample.columns.get(other_name)
        if not (data and other and data.column.kind is other.column.kind is ColumnKind.TEXT):
            return False
        values = set(data.values[: data.nameable_count].tolist())
        shared = values.intersection(other.values[: other.nameable_count].tolist())
        both = data.known & other.known
        if len(shared) < max(2 * MIN_SUPPORT, 0.7 * len(values)) or not both.any():
            return False
        return bool(np.mean(data.raw[both] == other.raw[both]) < 0.9)

    def _find_complement(self, name: str) -> str | None:
        """Return a column that is filled when this one is missing, and in hardly any other row."""
        is_missing = self.select_missing(name)
        missing_count = np.count_nonzero(is_missing)
        if min(missing_count, len(is_missing) - missing_count) < MIN_SUPPORT:
            return None
        max_violations = 0.1 * min(missing_count, len(is_missing) - missing_count)
        for other in self._compared_columns:
            if np.count_nonzero(is_missing == self.select_missing(other)) <= max_violations:
                return other
        return None

    def _find_full_sibling(self, name: str) -> str | None:
        """Return a filled column whose name differs in one word of at least three."""
        words = split_identifier(name)
        for other in sorted(self._table.column_names) if len(words) >= 3 else ():
            other_words = split_identifier(other)
            is_sibling = len(words) == len(other_words) and (
                sum(map(str.__ne__, words, other_words, strict=True)) == 1
            )
            if is_sibling and self.select_missing(other).mean() < 0.05:
                return other
        return None

    def _find_parent_copy(self, data: EncodedColumn) -> str | None:
        """Return a parent's column of which this is a copy, and that is filled where it is not."""
        is_missing = ~data.known
        for parent in self._related_tables if data.distinct_count > 1 else ():
            is_usable = not parent.is_self and parent.key != data.column.name
            for name in parent.columns if is_usable else ():
                other = self._sample.columns[name]
                can_fill = 2 * other.known[is_missing].sum() > is_missing.sum()
                if can_fill and are_mostly_equal(data, other):
                    return name
        return None

    @cached_property
    def _code_attributes(self) -> list[SearchAttribute]:
        codes = [item for item in self.attributes.values() if item.allows_lists and not item.cost]
        codes.sort(key=lambda item: item.data.distinct_count)
        return codes if len(codes) <= _MAX_COMPARED_COLUMNS else []

    def _find_determinant(self, data: EncodedColumn) -> str | None:
        """Return the coarsest code that determines the column, and is filled when that is not."""
        rows = np.flatnonzero(data.codes < data.nameable_count)[:_MAX_LOOKUP_ROWS]
        missing_rows = np.flatnonzero(~data.known)[:_MAX_LOOKUP_ROWS]
        values = data.codes[rows]
        if len(rows) < _MIN_LOOKUP_SUPPORT or not len(missing_rows):
            return None
        if np.bincount(values).max() > 0.9 * len(rows):
            return None
        for attribute in self._code_attributes:
            code = attribute.data
            is_finer = code is not data and code.distinct_count >= data.nameable_count
            if not is_finer or code.known[missing_rows].mean() < 0.5:
                continue
            keys, indices = code.codes[rows], np.arange(len(rows))
            reference_rows = np.full(len(code.values) + 1, -1)
            reference_rows[keys] = indices
            is_tested = (reference_rows[keys] != indices) & (keys < code.nameable_count)
            agrees = (values[reference_rows[keys]] == values)[is_tested]
            if len(agrees) >= _MIN_LOOKUP_SUPPORT and agrees.mean() >= _MIN_AGREEMENT:
                # A code that contains the value, as '3rd' contains 3, is no lookup key.
                pairs = zip(data.raw[rows[:50]].tolist(), code.raw[rows[:50]].tolist(), strict=True)
                if not all(str(value).removesuffix(".0") in str(key) for value, key in pairs):
                    return attribute.name
        return None


def _are_codes(texts: Sequence[str]) -> bool:
    """Return whether most of the texts are short and contain a digit."""
    return fmean(len(t) <= _MAX_CODE_LENGTH and any(map(str.isdigit, t)) for t in texts) > 0.5


def _are_points(texts: Sequence[str]) -> bool:
    """Return whether most texts contain a pair of degrees, as "POINT (4.8952 52.3702)" does."""
    return fmean(bool(_POINT.search(text)) for text in texts) > 0.5


def _are_coordinates(data: EncodedColumn) -> bool:
    """Return whether the numbers could be degrees: within ±180, with four decimals or more."""
    values = data.values
    if not data.has_fractions or len(values) <= 20 or not 1 < np.abs(values).max() <= 180:
        return False
    has_many_decimals = np.round(values, 3) != values
    has_float_noise = np.round(values, 10) != values
    return bool(has_many_decimals.mean() > 0.8 and has_float_noise.mean() < 0.8)


def _is_count_without_zero(data: EncodedColumn) -> bool:
    """Return whether the smallest number is positive, and more frequent than any other."""
    counts = data.counts
    return bool(data.values[0] > 0 and counts[0] >= MIN_SUPPORT and counts[0] > counts[1:].max())
