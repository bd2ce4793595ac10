"""Detects stand-ins: placeholders that no list can name, since only their column betrays them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from enum import Enum, auto

import numpy as np

from nullbayes.core.column_roles import is_id_name
from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.placeholders import is_absence_token
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY, MIN_SUPPORT, EncodedColumn

_MIN_CONSTANT_COUNT = 10
_MIN_CONSTANT_SHARE = 0.01  # every long list of names or titles has a most common one
_MIN_OTHER_COUNT = 30
_MAX_STRAY_SHARE = 0.003  # of the nonzero numbers, those that may lie near 0
_MAX_INSPECTED_TEXTS = 300
_MAX_FORM_SHARE = 0.02  # of the other texts, those that may share a trait of a foreign constant
# The least share of distinct values among the others, and the least ratio to the most frequent.
_PLAIN_THRESHOLDS = 0.9, 10
_FOREIGN_THRESHOLDS = 0.5, 3
_MIN_DISTINCT_COUNT = 15
_AMOUNT = re.compile(r"[1-9]\d*([,. ]\d+)*")  # it is real, however its digits are grouped
_REPEATED_CHARACTER = re.compile(r"\W*(\w)(\W*\1){2,}\W*|\W{3,}")


class StandInKind(Enum):
    CONSTANT = auto()  # among otherwise unique values
    TOKEN = auto()  # a program's token for no value, among values that repeat
    ZERO = auto()  # far below the column's range
    KEY = auto()  # of a dimension's "Unknown" row, or below the range of a column of keys


@immutable
class StandIn:
    """A value that was probably written because the real one was not at hand.

    Attributes:
        text: The value, in the format of the option `--missing`.
        kind: What betrays it.
        is_foreign: Whether its form or range also differs from that of the other values.
        is_artificial: Whether it is one repeated character, or a program's token for no value.
        minimum: For a zero, the first percentile of the other values.
        parent: For a key, the table with the "Unknown" row, if that was found.
    """

    text: str
    kind: StandInKind
    is_foreign: bool = False
    is_artificial: bool = False
    minimum: float = 0
    parent: str = ""

    @property
    def states_absence(self) -> bool:
        """Whether the value, or its parent row, says that the real value is not known."""
        return bool(self.parent) or is_absence_token(self.text)


def find_stand_ins(data: EncodedColumn, placeholders: Collection[str] = ()) -> list[StandIn]:
    """Return the stand-ins of a sampled column, besides its known `placeholders`."""
    if not data.nameable_count or data.column.labels:
        return []
    if placeholders:
        data = data.mask_rows(data.match_texts(placeholders))
    if data.counts.sum() < _MIN_OTHER_COUNT + MIN_SUPPORT:
        return []
    if data.column.kind is ColumnKind.TEXT:
        return [*_iter_text_constants(data)]
    if data.distinct_count <= _MIN_DISTINCT_COUNT:
        return []
    return [*_iter_low_numbers(data)] or [*_iter_outlying_constants(data)]


def _is_spike(data: EncodedColumn, code: int, thresholds: tuple[float, int]) -> bool:
    """Return whether one value is frequent, and the others are about unique."""
    min_distinct_share, min_ratio = thresholds
    count, other_count = data.counts[code], data.counts.sum() - data.counts[code]
    if count < _MIN_CONSTANT_COUNT or other_count < _MIN_OTHER_COUNT:
        return False
    if data.distinct_count - 1 < min_distinct_share * other_count:
        return False
    # Rare texts share one code, so their counts are not known. Most are 1.
    next_count = np.delete(data.counts[: data.nameable_count], code).max(initial=2)
    return bool(count >= min_ratio * next_count)


def _iter_text_constants(data: EncodedColumn) -> Iterator[StandIn]:
    counts = data.counts[: data.nameable_count]
    for code in np.argsort(-counts, kind="stable")[:_MIN_DISTINCT_COUNT].tolist():
        text = str(data.values[code])
        is_token = is_absence_token(text) and counts[code] >= MIN_SUPPORT
        is_spike = _is_spike(data, code, _FOREIGN_THRESHOLDS)
        if not (is_token or is_spike):
            continue
        rows = np.flatnonzero(data.known & (data.codes != code))[:_MAX_INSPECTED_TEXTS]
        is_artificial = is_token or bool(_REPEATED_CHARACTER.fullmatch(text))
        is_foreign = _has_foreign_form(text, [*map(str, data.raw[rows])])
        is_rare = counts[code] < _MIN_CONSTANT_SHARE * data.counts.sum()
        if not is_artificial and (is_rare or _AMOUNT.fullmatch(text)):
            continue
        is_lone = is_artificial or _is_spike(data, code, _PLAIN_THRESHOLDS)
        # A token among others of its form, such as <empty> among <tags>, is a category.
        if is_foreign or (is_lone and not is_token):
            kind = StandInKind.CONSTANT if is_spike else StandInKind.TOKEN
            yield StandIn(text.strip(" "), kind, is_foreign, is_artificial)


def _has_foreign_form(text: str, others: list[str]) -> bool:
    """Return whether `text` has or lacks a trait that sets it apart from nearly all `others`."""
    max_count = _MAX_FORM_SHARE * len(others)
    traits = _list_traits(text)
    counts = Counter(trait for other in others for trait in _list_traits(other))
    has_rare_trait = any(counts[trait] <= max_count for trait in traits)
    lacks_usual_trait = any(
        n >= len(others) - max_count for t, n in counts.items() if t not in traits
    )
    similar_count = sum(0.7 * len(text) <= len(other) <= 1.4 * len(text) for other in others)
    return bool(others) and (has_rare_trait or lacks_usual_trait or similar_count <= max_count)


def _list_traits(text: str) -> set[str]:
    """Return the classes of the characters, and the first one's. Each sign is its own class."""
    classes = ["9" if c.isdigit() else "a" if c.isalpha() else c for c in text.strip()]
    return {*classes, *(f"^{first}" for first in classes[:1])}


def _iter_low_numbers(data: EncodedColumn) -> Iterator[StandIn]:
    """Yield a negative key among positive ones, or a zero far below the other numbers."""
    if not data.column.kind.is_number or data.counts[0] < MIN_SUPPORT:
        return
    lowest, minimum = data.values[:2]
    if lowest < 0 <= minimum and is_id_name(data.column.name):
        yield StandIn(str(data.decode(0)), StandInKind.KEY)
    elif lowest == 0 and (
        low := _find_remote_bound(data.values[1:].astype(float), data.counts[1:])
    ):
        yield StandIn("0", StandInKind.ZERO, minimum=low)


def _find_remote_bound(values: FloatArray, counts: IntArray) -> float | None:
    """Return where the positive `values` begin, if that is too far above 0 for it to be one.

    The distance is measured by the spread of their lower half, since a long upper tail says nothing
    about the lower end. The lowest 1% may be errors themselves.
    """
    if counts.sum() < _MIN_OTHER_COUNT:
        return None
    indices = np.searchsorted(counts.cumsum(), counts.sum() * np.array([0.01, 0.25, 0.5]))
    low, quartile, median = values[indices]
    step = np.median(np.diff(values[indices[0] :][:10])) if indices[0] + 1 < len(values) else low
    # Counts begin one step above 0, and a minimum fee is a large share of its column.
    is_remote = low > max((median - low) / 2, 3 * step) and quartile > low
    stray_count = counts[values < low / 4].sum()
    return float(low) if is_remote and stray_count <= _MAX_STRAY_SHARE * counts.sum() else None


def _iter_outlying_constants(data: EncodedColumn) -> Iterator[StandIn]:
    """Yield a frequent number or time that lies beyond the others, which are about unique.

    One within their range is as likely a list price or the time of a bulk load.
    """
    code = int(data.counts.argmax())
    if code not in (0, len(data.values) - 1) or not _is_spike(data, code, _FOREIGN_THRESHOLDS):
        return
    value, others = float(data.values[code]), np.delete(data.values, code).astype(float)
    distance = max(others[0] - value, value - others[-1])
    min_distance = (others[-1] - others[0]) / 2
    if data.column.kind.is_time:
        min_distance = max(min_distance / 2, 366 * MICROSECONDS_PER_DAY)
    is_zero_id = (
        value == 0 and is_id_name(data.column.name) and _is_spike(data, code, _PLAIN_THRESHOLDS)
    )
    if distance > min_distance or is_zero_id:
        text = str(data.decode(code)).removesuffix(" 00:00:00")
        yield StandIn(text, StandInKind.CONSTANT, is_foreign=True)
