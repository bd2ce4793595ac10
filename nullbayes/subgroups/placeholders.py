"""Detects placeholders in a sampled column: well-known markers, and outlying sentinel values."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nullbayes.core.conditions import Condition, parse_value
from nullbayes.core.counts import BoolArray
from nullbayes.core.immutable import immutable
from nullbayes.core.placeholders import (
    COMMON_PLACEHOLDERS,
    NULL_LITERALS,
    POSSIBLE_MARKERS,
    SENTINEL_DATES,
    SENTINEL_NUMBERS,
    is_marker,
)
from nullbayes.core.privacy import is_sensitive_placeholder
from nullbayes.core.schema import ColumnKind
from nullbayes.subgroups.encoded_column import (
    MICROSECONDS_PER_DAY,
    MIN_SUPPORT,
    EncodedColumn,
    to_number,
)
from nullbayes.subgroups.sample import MissingTarget
from nullbayes.subgroups.stand_ins import StandIn

_MIN_DISTINCT_COUNT = 15
_MAX_NON_NUMERIC_VALUES = 20
_NEIGHBOR_COUNT = 5
_MAX_SENTINEL_COUNT = 4  # at one end of a column, as with 97, 98 and 99
_MIN_REPEAT_COUNT = 3
_MAX_CODE_LENGTH = 4
_SENTINEL_DIGITS = re.compile(r"9+[6-9]?|(\d)\1{2,}|255|32767|65535|2147483647")
_WORD_OR_PUNCTUATION = re.compile(r"[^\W\d]+|\W+")


@immutable
class PlaceholderCandidate:
    """Values of a column that may stand for a missing value.

    Attributes:
        column: The column's name.
        values: The values, in the format of the option `--missing`.
        is_likely: True if they are probably placeholders, False if they may be real values.
        conditions: The segment to which the candidate is limited, if any.
        stand_ins: The evidence for those of `values` that are stand-ins.
    """

    column: str
    values: tuple[str, ...]
    is_likely: bool
    conditions: tuple[Condition, ...] = ()
    stand_ins: tuple[StandIn, ...] = ()

    @property
    def target(self) -> MissingTarget:
        """The cells that hold these values, as a search target."""
        return MissingTarget(self.column, self.values)

    @property
    def public_values(self) -> tuple[str, ...]:
        """The values that may be stored and shown: a constant may be a person or a secret."""
        return tuple(v for v in self.values if not is_sensitive_placeholder(v, self.column))


def find_placeholder_candidates(
    data: EncodedColumn, has_parent: BoolArray | None = None
) -> list[PlaceholderCandidate]:
    """Return up to two candidates: the column's likely placeholders, and its possible ones.

    Args:
        data: The sampled column.
        has_parent: For a foreign key, the rows that match a parent row. Their values are real.
    """
    is_text = data.column.kind is ColumnKind.TEXT
    likely, possible = _find_text_placeholders(data) if is_text else _find_sentinels(data)
    candidates = []
    for texts, is_likely in ((likely, True), (possible, False)):
        if has_parent is not None:
            texts = [text for text in texts if not has_parent[data.match_texts([text])].any()]
        if texts:
            candidates.append(PlaceholderCandidate(data.column.name, tuple(texts), is_likely))
    return candidates


def list_unseen_placeholders(data: EncodedColumn) -> list[str]:
    """Return the well-known values that are not in the sample, but would be placeholders in it."""
    kind, unseen = data.column.kind, []
    for text in COMMON_PLACEHOLDERS.get(kind, ()):
        if kind is ColumnKind.TEXT or text == "NaN":
            is_sampled = any(text == sampled.strip(" ") for sampled in data.short_texts)
            if not (is_sampled or _may_be_category(text, data)):
                unseen.append(text)
            continue
        number = to_number(parse_value(text, kind))
        is_implausible = kind.is_time or _is_implausible(number, data.values)
        if (
            is_implausible
            and number not in data.values
            and _is_outlier(number, 1, data.values, data.counts, kind)
        ):
            unseen.append(text)
    return unseen


def select_zero_rows(data: EncodedColumn) -> BoolArray | None:
    """Return the rows that hold 0, or None if they or the column's other values are too few."""
    if not data.column.kind.is_number or data.distinct_count < _MIN_DISTINCT_COUNT:
        return None
    code = int(np.searchsorted(data.values, 0))
    if code == len(data.values) or data.values[code] != 0 or data.counts[code] < MIN_SUPPORT:
        return None
    return np.asarray(data.codes == code)


def are_zeros_isolated(data: EncodedColumn) -> bool:
    """Return whether the distribution of the nonzero values ends well above 0.

    That is typical of a measurement in which 0 means failure. Counts and amounts are densest near
    0, and a column that is mostly 0 is seldom a failed measurement.
    """
    values, counts = data.values[1:].astype(float), data.counts[1:]
    zero_count, nonzero_count = data.counts[0], counts.sum()
    if data.values[0] != 0 or zero_count > nonzero_count:
        return False
    ranks = nonzero_count * np.array([0.1, 0.2, 0.3])
    p10, p20, p30 = values[np.searchsorted(counts.cumsum(), ranks)]
    minimum = values[0]
    is_separated = minimum > values[2] - minimum and minimum > p10 / 8
    has_thin_tail = p10 - minimum > 1.5 * (p30 - p20) > 0
    is_distant = minimum > values[-1] - minimum and 4 * zero_count < nonzero_count
    return bool(is_distant or (is_separated and has_thin_tail))


def _find_text_placeholders(data: EncodedColumn) -> tuple[list[str], list[str]]:
    """Return the likely and the possible placeholders of a text column."""
    texts = list(data.short_texts)
    markers = sorted({text.strip(" ") for text in texts if is_marker(text)})
    possible = sorted({t.strip(" ") for t in texts if t.strip().casefold() in POSSIBLE_MARKERS})
    others = [text for text in texts if text.strip(" ") not in markers] if markers else []
    likely = [marker for marker in markers if not _resembles_other_values(marker, others)]
    possible += [marker for marker in likely if _may_be_category(marker, data)]
    likely = [marker for marker in likely if marker not in possible]
    if "None" in possible and _has_machine_written_values(data):  # Python's str(None)
        possible.remove("None")
        likely.append("None")
    # Among codes, NA means Namibia or North America, unless it is unusually frequent.
    is_frequent = data.short_texts["NA"] >= max(MIN_SUPPORT, data.short_texts.total() / 10)
    if "NA" in markers and "NA" not in likely and is_frequent:
        possible.append("NA")
    return likely, possible


def _may_be_category(marker: str, data: EncodedColumn) -> bool:
    """Return whether `marker` is a word among a few others, as "missing" is among statuses."""
    is_word = marker.replace(" ", "").isalpha() and marker != "undefined"
    is_null_literal = marker.casefold() in NULL_LITERALS and marker != "Na"
    return is_word and not is_null_literal and 2 < data.distinct_count < _MIN_DISTINCT_COUNT


def _has_machine_written_values(data: EncodedColumn) -> bool:
    """Return whether the column holds many tokens, numbers or times, and no ordinary words."""
    texts = [str(text) for text in data.raw[np.flatnonzero(data.known)[:200]] if text != "None"]
    digit_count = sum(any(map(str.isdigit, text)) for text in texts)
    return data.distinct_count >= _MIN_DISTINCT_COUNT and digit_count >= 0.9 * len(texts)


def _resembles_other_values(marker: str, others: list[str]) -> bool:
    """Return whether `marker` fits the column, as NAN among airport codes or Nat among names."""
    if marker == "-":
        return "+" in others
    if not (others and marker.isalpha() and len(marker) <= _MAX_CODE_LENGTH):
        return False
    if marker.isupper():
        code_count = sum(text.isupper() and len(text) <= _MAX_CODE_LENGTH + 1 for text in others)
        return marker != "NULL" and 2 * code_count > len(others)
    name_count = sum(map(str.istitle, others))
    return marker.istitle() and 2 * name_count > len(others) >= _MIN_DISTINCT_COUNT


def _find_non_numeric_placeholders(data: EncodedColumn) -> list[str]:
    """Return the placeholders among the texts in a column that is not of a text type."""
    by_frequency = sorted(data.short_texts.items(), key=lambda item: (-item[1], item[0]))
    texts = [text.strip(" ") for text, _ in by_frequency]
    # If most values are varied texts, the declared type is wrong and those texts are real values.
    is_mistyped = (
        len(texts) > _MAX_NON_NUMERIC_VALUES and data.short_texts.total() > data.counts.sum()
    )
    placeholders = dict.fromkeys(
        text
        for text in texts
        if is_marker(text) or (not is_mistyped and _WORD_OR_PUNCTUATION.fullmatch(text))
    )
    return list(placeholders)[:_MAX_NON_NUMERIC_VALUES]


def _find_sentinels(data: EncodedColumn) -> tuple[list[str], list[str]]:
    """Return the likely and the possible placeholders of a column that is not of a text type."""
    likely = _find_non_numeric_placeholders(data)
    possible: list[str] = []
    kind = data.column.kind
    if kind is ColumnKind.BOOLEAN:
        return likely, possible
    if kind.is_time:
        days = data.values // MICROSECONDS_PER_DAY * MICROSECONDS_PER_DAY
        is_well_known = np.isin(days, [to_number(day) for day in SENTINEL_DATES])
    else:
        is_well_known = np.isin(data.values, SENTINEL_NUMBERS)
    is_extreme = np.zeros_like(is_well_known)
    if kind.is_number:
        is_extreme = _find_isolated_extremes(data.values.astype(float), data.counts)
    is_regular = ~(is_well_known | is_extreme)
    regular, regular_counts = data.values[is_regular].astype(float), data.counts[is_regular]
    for code in np.flatnonzero(~is_regular).tolist():
        number, row_count = float(data.values[code]), int(data.counts[code])
        if number == -1:
            if len(regular) >= _MIN_DISTINCT_COUNT and regular[0] >= 0 and row_count >= MIN_SUPPORT:
                possible.append("-1")
        elif is_extreme[code] or _is_outlier(number, row_count, regular, regular_counts, kind):
            group = likely if kind.is_time or _is_implausible(number, regular) else possible
            group.append(str(data.decode(code)).removesuffix(" 00:00:00"))
    return likely, possible


def _is_implausible(number: float, others: np.ndarray) -> bool:
    """Return whether an outlier can't be an ordinary value, such as a top price or a refund."""
    if not len(others) or (number <= -999 and number in SENTINEL_NUMBERS):
        return True
    low, high = float(others[0]), float(others[-1])
    is_remote = max(low - number, number - high) > 3 * (high - low)
    # Above a long tail, as of incomes, a large value may be real. Above a bell curve it is not.
    has_long_tail = high - low > 4 * (float(np.median(others)) - low)
    is_remote |= number - high > high - low and not has_long_tail
    return is_remote and len(others) >= _MIN_DISTINCT_COUNT


def _find_isolated_extremes(values: np.ndarray, counts: np.ndarray) -> BoolArray:
    """Return, for each sorted value, whether it is a repeated sentinel at either end."""
    is_extreme = np.zeros(len(values), bool)
    for sign in (1, -1):
        # Negating and reversing lets the same code handle the high end and the low end.
        descending, row_counts = (sign * values)[::-sign], counts[::-sign]
        for tail_size in range(min(_MAX_SENTINEL_COUNT, len(values) - 3), 0, -1):
            rest, rest_counts = descending[tail_size:], row_counts[tail_size:]
            distance = descending[tail_size - 1] - rest[0]
            neighbor_range = rest[0] - rest[: 2 * _NEIGHBOR_COUNT][-1]
            repeated = [i for i in range(tail_size) if row_counts[i] >= _MIN_REPEAT_COUNT]
            if not (distance > neighbor_range and repeated):
                continue
            others = sign * rest
            if all(
                _is_sentinel(sign * descending[i], row_counts[i], distance, others, rest_counts)
                for i in repeated
            ):
                is_extreme[::-sign][repeated] = True
                break
    return is_extreme


def _is_sentinel(
    number: float, row_count: int, distance: float, others: np.ndarray, other_counts: np.ndarray
) -> bool:
    """Return whether an extreme value also looks artificial. A large customer's amount does not.

    Args:
        number: The extreme value.
        row_count: Its number of rows.
        distance: The distance between the extreme values and the nearest of `others`.
        others: The remaining values, nearest first.
        other_counts: The number of rows of each of `others`.
    """
    value_range = abs(others[0] - others[-1])
    has_many_values = len(others) >= _MIN_DISTINCT_COUNT
    digits = f"{abs(number):.15g}".replace(".", "")
    if len(digits) > 1 and _SENTINEL_DIGITS.fullmatch(digits):
        return bool(distance > value_range * (1 if has_many_values else 3))
    is_spike = (
        has_many_values and row_count >= _MIN_REPEAT_COUNT * other_counts[:_NEIGHBOR_COUNT].max()
    )
    has_wrong_sign = number < -1 and other_counts[others >= 0].sum() >= 0.95 * other_counts.sum()
    is_round = number != 0 and len(digits.strip("0")) <= 2
    return bool(is_spike and is_round and distance > value_range * (0.02 if has_wrong_sign else 3))


def _is_outlier(
    number: float, row_count: int, others: np.ndarray, other_counts: np.ndarray, kind: ColumnKind
) -> bool:
    """Return whether `number` is far outside the sorted `others`, or far more frequent."""
    if not len(others):
        return abs(number) > 999 or number < 0
    low, high = float(others[0]), float(others[-1])
    distance, value_range = max(low - number, number - high), high - low
    if kind.is_time:
        min_distance = max(value_range / 4, 366 * MICROSECONDS_PER_DAY)
    else:
        min_distance = max(value_range / 2, abs(number) / 10)
    if distance > min_distance:
        return True
    is_price = number == 999 and distance <= 0
    if row_count < 10 or len(others) < _MIN_DISTINCT_COUNT or is_price:
        return False
    neighbors = np.argsort(np.abs(others - number), kind="stable")[: 2 * _NEIGHBOR_COUNT]
    return bool(row_count >= 10 * other_counts[neighbors].max())


def promote_shared_sentinels(
    candidates: Sequence[PlaceholderCandidate],
) -> list[PlaceholderCandidate]:
    """Return the candidates, with each number that is likely in one column made likely in all."""
    sentinels = {
        text
        for candidate in candidates
        for text in candidate.values
        if candidate.is_likely and any(map(str.isdigit, text))
    }
    grouped: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for candidate in candidates:
        for text in candidate.values:
            grouped[candidate.column, candidate.is_likely or text in sentinels].append(text)
    return [
        PlaceholderCandidate(column, tuple(texts), is_likely)
        for (column, is_likely), texts in grouped.items()
    ]
