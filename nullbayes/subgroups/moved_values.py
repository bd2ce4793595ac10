"""Detects values that moved from their column, the origin, to a sibling column of the same row.

Columns that exclude each other are usually by design, as debit and credit are. A move therefore
needs further evidence: from the names, the time at which the sibling starts, and the values.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from nullbayes.core.column_roles import is_id_name, split_identifier
from nullbayes.core.conditions import Value
from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.subgroups.attributes import AttributeRole, SearchAttribute
from nullbayes.subgroups.encoded_column import MIN_SUPPORT, EncodedColumn
from nullbayes.subgroups.sample import RowSample
from nullbayes.subgroups.time_series import find_time_attribute

_MAX_COMPARED_ROWS = 500
_MAX_CONFLICT_SHARE = 0.01  # of the sibling's values, those beside another value in the origin
_MAX_DUAL_WRITE_SHARE = 0.5  # and those beside an equal one
_MIN_START_SURPRISAL = 12  # nats
_MIN_EARLIER_SHARE = 0.1  # of the rows with either value, those before the sibling's first
_MAX_SHARE_AFTER_STOP = 0.05  # of the newest rows with either value, those with the origin's
_MAX_DISTRIBUTION_DISTANCE = 0.2  # beyond the sampling noise
_MIN_DISTINCT_COUNT = 3
_MAX_MINOR_KEY_RATIO = 0.4  # of the rows with a new key to those with the old one
_MIN_JOINT_KEY_SHARE = 0.9  # of all rows, those with either key
_VERSION_SUFFIX_PATTERN = re.compile(r"(?:[_ -](?:v\d+|new|old)|(?<=[a-z])(?:V\d+|New|Old))$")


@immutable
class MovedValues:
    """The evidence that `sibling` holds values that belong in `origin`.

    Attributes:
        origin: The column that lacks the values.
        sibling: The column that has them.
        start: The time or serial number of the sibling's first value, if the origin began earlier.
        is_rename: Whether the origin is no longer filled, or never in the rows of some producer.
        has_related_name: Whether the names are equal but for spelling, or one extends the other.
        has_other_type: Whether the sibling's values don't fit the type of the origin's.
        has_same_domain: Whether the two have about the same distribution, and so the same unit.
    """

    origin: str
    sibling: str
    start: Value | None
    is_rename: bool
    has_related_name: bool
    has_other_type: bool
    has_same_domain: bool


def find_moved_values(
    sample: RowSample,
    attributes: Sequence[SearchAttribute],
    foreign_keys: Collection[frozenset[str]] = (),
) -> list[MovedValues]:
    """Return the moves among the sample's incomplete columns, with one origin for each sibling.

    Args:
        sample: The sampled rows.
        attributes: The sample's columns with their roles, of which one may order the rows.
        foreign_keys: For each parent table, the columns that reference it.
    """
    names = [t.column for t in sample.targets if not t.placeholders and t.column in sample.columns]
    if len(names) < 2:
        return []
    serials = (a for a in attributes if a.role is AttributeRole.SERIAL)
    time = find_time_attribute(sample, attributes) or next(serials, None)
    columns = [
        _Column(data, time, sample.is_uniform)
        for data in map(sample.columns.__getitem__, names)
        if data.counts.sum() >= MIN_SUPPORT
        if data.column.kind is not ColumnKind.BOOLEAN or data.column.ancestors
    ]
    parent_indices = {name: index for index, group in enumerate(foreign_keys) for name in group}
    moves = []
    for sibling in columns:
        origins = [
            origin
            for origin in columns
            if origin is not sibling
            if sibling.starts_late
            or _are_names_related(origin, sibling)
            or _is_minor_key(origin, sibling)
            if len({parent_indices.get(c.name) for c in (origin, sibling)} - {None}) < 2
        ]
        candidates = [move for origin in origins for move in _iter_move(origin, sibling)]
        named = [move for move in candidates if move.has_related_name]
        # Without a name, a domain that several columns share does not identify the origin.
        if named or len(candidates) == 1:
            moves.append(max(named or candidates, key=lambda move: len(move.origin)))
    dated_pairs = {(move.origin, move.sibling) for move in moves if move.start is not None}
    moves = [move for move in moves if (move.sibling, move.origin) not in dated_pairs]
    origin_counts = Counter(move.origin for move in moves)
    return [move for move in moves if move.has_related_name or origin_counts[move.origin] == 1]


@immutable(eq=False)
class _Column:
    """A sampled column, with what every pair that it is part of needs."""

    data: EncodedColumn
    time: SearchAttribute | None
    is_uniform: BoolArray
    min_code: int = 0  # of the time, for the rows whose values are compared

    def select_recent(self, code: int) -> _Column:
        """Return the values since the time `code`, or at least the last tenth: values drift."""
        return replace(self, min_code=min(code, int(np.quantile(self.time_codes, 0.9))))

    @property
    def name(self) -> str:
        return self.data.column.name

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(split_identifier(self.name))

    @cached_property
    def letters(self) -> str:
        return "".join(split_identifier(self.name))

    @cached_property
    def rows(self) -> IntArray:
        is_recent = self.time.data.codes >= self.min_code if self.time else True
        return np.flatnonzero(self.data.known & is_recent)

    @cached_property
    def row_share(self) -> float:
        return float(self.data.known[self.is_uniform].mean())

    @cached_property
    def time_codes(self) -> IntArray:
        """The code of the time of each row that has a value."""
        if not self.time:
            return self.rows[:0]
        return self.time.data.codes[self.rows[self.time.data.known[self.rows]]].astype(np.int64)

    @cached_property
    def first_code(self) -> int:
        return int(self.time_codes.min()) if len(self.time_codes) else 0

    @cached_property
    def starts_late(self) -> bool:
        """Whether a considerable share of the table's rows precede the first value."""
        if not (self.time and self.first_code):
            return False
        counts = self.time.data.counts
        return bool(counts[: self.first_code].sum() >= _MIN_EARLIER_SHARE / 2 * counts.sum())

    @cached_property
    def values(self) -> list[object]:
        """The first values as the driver returned them, which are a random sample."""
        return list(self.data.raw[self.rows[:_MAX_COMPARED_ROWS]].tolist())

    @cached_property
    def numbers(self) -> FloatArray | None:
        """The first values as numbers, or None if they are texts that are mostly no numerals."""
        if self.data.column.kind is not ColumnKind.TEXT:
            codes = self.data.codes[self.rows[:_MAX_COMPARED_ROWS]]
            return np.asarray(self.data.values[codes], float)
        numbers = []
        for text in self.values:
            with suppress(ValueError):
                numbers.append(float(str(text)))
        return np.array(numbers) if len(numbers) >= 0.9 * len(self.values) else None


def _are_names_related(origin: _Column, sibling: _Column) -> bool:
    is_nested = origin.words <= sibling.words or sibling.words <= origin.words
    is_variant = are_key_variants(origin.data.column, sibling.data.column)
    return origin.letters == sibling.letters or is_nested or is_variant


def are_key_variants(first: Column, second: Column) -> bool:
    """Return whether two nested fields have one path, but for its spelling or a version suffix."""
    if not (first.ancestors and second.ancestors):
        return False
    return _get_key_stem(first.name) == _get_key_stem(second.name)


@cache
def _get_key_stem(name: str) -> str:
    return "".join(split_identifier(_VERSION_SUFFIX_PATTERN.sub("", name)))


def _is_minor_key(origin: _Column, sibling: _Column) -> bool:
    """Return whether both are keys of one object, of which few rows have `sibling`."""
    ancestors = origin.data.column.ancestors
    is_in_same_object = bool(ancestors) and ancestors == sibling.data.column.ancestors
    return is_in_same_object and sibling.row_share <= _MAX_MINOR_KEY_RATIO * origin.row_share


def _iter_move(origin: _Column, sibling: _Column) -> Iterator[MovedValues]:
    """Yield the move from `origin` to `sibling`, if there is enough evidence for one."""
    rows = sibling.rows[:_MAX_COMPARED_ROWS]
    shared_rows = rows[origin.data.known[rows]]
    if len(shared_rows) > _MAX_DUAL_WRITE_SHARE * len(rows):
        return
    conflict_count = np.count_nonzero(origin.data.raw[shared_rows] != sibling.data.raw[shared_rows])
    if conflict_count > _MAX_CONFLICT_SHARE * len(rows):
        return
    start, is_rename = _find_start(origin, sibling)
    has_related_name = _are_names_related(origin, sibling)
    # One producer of JSON, such as a new version of an app, can rename a key in its own rows.
    is_minor_key = not len(shared_rows) and _is_minor_key(origin, sibling)
    if start is None and not (has_related_name or is_minor_key):
        return
    has_other_type = _has_other_type(origin, sibling)
    has_same_domain = _have_same_domain(origin, sibling) or (
        start is not None and _have_same_domain(origin.select_recent(sibling.first_code), sibling)
    )
    if start is None:
        is_respelling = origin.letters == sibling.letters and (
            (len(sibling.rows), sibling.name) < (len(origin.rows), origin.name)
        )
        is_variant = has_other_type and origin.words < sibling.words
        is_moved = has_same_domain and (is_respelling or is_variant)
        if is_minor_key and has_same_domain and _are_synonyms(origin, sibling):
            is_moved = is_rename = True
    elif has_related_name:
        # A suffix, such as a unit or a type, accounts for other values.
        is_variant = origin.words < sibling.words and (is_rename or has_other_type)
        is_moved = has_same_domain or is_variant or origin.letters == sibling.letters
    else:
        is_moved = has_same_domain and _is_identified_by_values(origin, sibling, is_rename)
    is_rarer = (sibling.row_share, sibling.name) < (origin.row_share, origin.name)
    if is_rarer and are_key_variants(origin.data.column, sibling.data.column):
        is_moved = is_rename = True
    if is_moved:
        evidence = is_rename, has_related_name, has_other_type, has_same_domain
        yield MovedValues(origin.name, sibling.name, start, *evidence)


def _are_synonyms(origin: _Column, sibling: _Column) -> bool:
    """Return whether exclusive keys with one domain are one field, and not two alternatives.

    Alternatives are usually numbers, ids, or named alike, as `home_city` and `work_city` are.
    """
    keys = [column.data.column.key for column in (origin, sibling)]
    words, sibling_words = (set(split_identifier(key)) for key in keys)
    has_shared_texts = origin.numbers is None and origin.data.is_coarse
    return (
        (has_shared_texts or origin.data.column.kind.is_time)
        and words.isdisjoint(sibling_words)
        and not any(map(is_id_name, keys))
        and origin.row_share + sibling.row_share >= _MIN_JOINT_KEY_SHARE
        and sibling.data.distinct_count >= _MIN_DISTINCT_COUNT
    )


def _is_identified_by_values(origin: _Column, sibling: _Column, is_rename: bool) -> bool:
    """Return whether columns with unrelated names and one domain are still the same field."""
    assert sibling.time
    is_replaced_key = is_rename and _is_minor_key(origin, sibling)
    distinct_count = min(origin.data.distinct_count, sibling.data.distinct_count)
    if distinct_count < _MIN_DISTINCT_COUNT and not is_replaced_key:
        return False
    # A serial number also separates kinds of row that were loaded one after the other.
    is_dated = sibling.time.role is AttributeRole.TIME
    has_shared_texts = origin.numbers is None and origin.data.is_coarse
    if is_rename:
        return is_dated or has_shared_texts
    # While both are written, they may be a debit and a credit, or the keys of two tables.
    is_key = is_id_name(origin.name) or is_id_name(sibling.name)
    return is_dated and not is_key and (has_shared_texts or _has_other_type(origin, sibling))


def _find_start(origin: _Column, sibling: _Column) -> tuple[Value | None, bool]:
    """Return when `sibling` starts if that is after `origin`, and whether `origin` then stops."""
    if not (sibling.time and sibling.starts_late):
        return None, False
    time, first_code = sibling.time.data, sibling.first_code
    has_value = (origin.data.known | sibling.data.known) & time.known & sibling.is_uniform
    codes = time.codes[has_value]
    earlier_share = np.count_nonzero(codes < first_code) / (len(codes) + 1)
    surprisal = -len(sibling.time_codes) * math.log1p(-earlier_share)
    if earlier_share < _MIN_EARLIER_SHARE or surprisal < _MIN_START_SURPRISAL:
        return None, False
    is_newest = codes >= np.quantile(sibling.time_codes, 0.75, method="lower")
    keeps_origin = ~sibling.data.known[has_value][is_newest]
    is_rename = keeps_origin.sum() <= _MAX_SHARE_AFTER_STOP * len(keeps_origin)
    return time.decode(first_code), bool(is_rename)


def _has_other_type(origin: _Column, sibling: _Column) -> bool:
    kind, sibling_kind = origin.data.column.kind, sibling.data.column.kind
    if not (kind.is_number and sibling_kind.is_number):
        return kind is not sibling_kind
    assert sibling.numbers is not None
    return not origin.data.has_fractions and bool(np.mean(sibling.numbers % 1 != 0) > 0.5)


def _have_same_domain(origin: _Column, sibling: _Column) -> bool:
    """Return whether the values could be samples of one distribution."""
    is_time, is_sibling_time = (column.data.column.kind.is_time for column in (origin, sibling))
    if is_time or is_sibling_time:
        return is_time == is_sibling_time and _have_same_delay(origin, sibling)
    if origin.numbers is not None and sibling.numbers is not None:
        return _are_numbers_similar(origin.numbers, sibling.numbers)
    if origin.data.column.kind is not sibling.data.column.kind:
        return False
    texts, sibling_texts = ([*map(str, column.values)] for column in (origin, sibling))
    counts = Counter(texts)
    # By Good-Turing, a further value of the origin is a known one with this probability.
    expected_share = sum(count for count in counts.values() if count > 1) / len(texts)
    if expected_share > 0.5:
        known_count = sum(text in counts for text in sibling_texts)
        return known_count >= 0.7 * expected_share * len(sibling_texts)
    features = zip(_describe_texts(texts), _describe_texts(sibling_texts), strict=True)
    return all(_are_numbers_similar(*pair) for pair in features)


def _have_same_delay(origin: _Column, sibling: _Column) -> bool:
    """Return whether two time columns lie equally far from the time of their rows."""
    assert origin.numbers is not None and sibling.numbers is not None
    if not (origin.time and origin.time.kind.is_time):
        return True
    time = origin.time.data
    row_times = np.append(time.values, np.nan)
    delays = (
        numbers - row_times[time.codes[column.rows[:_MAX_COMPARED_ROWS]]]
        for column, numbers in ((origin, origin.numbers), (sibling, sibling.numbers))
    )
    return _are_numbers_similar(*delays)


def _describe_texts(texts: Sequence[str]) -> FloatArray:
    """Return the length of each text, and its numbers of digits and of spaces."""
    return np.array([(len(t), sum(map(str.isdigit, t)), t.count(" ")) for t in texts], float).T


def _are_numbers_similar(first: FloatArray, second: FloatArray) -> bool:
    """Return whether the Kolmogorov-Smirnov distance is small, allowing for sampling noise."""
    first, second = np.sort(first), np.sort(second)
    points = np.concatenate([first, second])
    first_cdf, second_cdf = (np.searchsorted(x, points, "right") / len(x) for x in (first, second))
    noise = math.sqrt(1 / len(first) + 1 / len(second))
    return bool(np.abs(first_cdf - second_cdf).max() <= _MAX_DISTRIBUTION_DISTANCE + noise)
