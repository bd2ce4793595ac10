"""Dictionary encoding of a sampled column, so that its values can be counted with `bincount`."""

import operator
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import compress, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nullbayes.core.column_roles import PACKED_DATE
from nullbayes.core.conditions import Condition, Value, parse_value
from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind

type Codes = NDArray[np.int32]

MIN_SUPPORT = 5  # the rows that a value needs to be a cause by itself
MAX_CATEGORY_LENGTH = 80  # longer text is free text
MICROSECONDS_PER_DAY = 86_400_000_000  # times are encoded as microseconds since 1970
_MAX_MARKER_LENGTH = 20
_FORMAT_SAMPLE_SIZE = 50  # the distinct texts from which a column's format is inferred
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
# Texts whose lexical order is chronological: 2024-07, 2024Q3, 2009_10, 2024/07/31 08:00.
_PERIOD = re.compile(
    r"(1[89]|20)\d\d([-_/.]\d\d|[- ]?[QWMHST]\d\d?|[-/]\d{4})([-/.]\d\d([ T]\d\d.*)?)?"
)
_TIME_OF_DAY = re.compile(r"[0-2]\d[:.][0-5]\d([:.][0-5]\d(\.\d+)?)?", re.ASCII)
_OPAQUE_ID = re.compile(r"\{?[0-9a-f-]{24,}\}?", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_COMPARISONS = frozendict(
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
)


@immutable(eq=False)
class EncodedColumn:
    """A sampled column in which each row is the index, or code, of its value.

    Attributes:
        column: The column's schema. Text that holds ISO dates has the kind DATE.
        values: The sorted distinct values. A final None stands for all rare or long texts.
        codes: Each row's index into `values`, or `len(values)` if it is NULL or unparsable.
        raw: Each row's value as the driver returned it.
        nameable_count: The number of leading `values` that a condition can contain.
        distinct_count: The number of distinct values, including each rare text.
        null: Whether each row is NULL.
        short_texts: The row counts of the texts that are short enough to be placeholders.
        is_period: Whether the values are texts that sort chronologically.
        is_time_of_day: Whether the values are texts such as "08:30".
        is_opaque: Whether the values are UUIDs or hashes, which tell a reader nothing.
    """

    column: Column
    values: NDArray[Any]
    codes: Codes
    raw: NDArray[Any]
    nameable_count: int
    distinct_count: int
    null: BoolArray
    short_texts: Counter[str] = field(default_factory=Counter)
    is_period: bool = False
    is_time_of_day: bool = False
    is_opaque: bool = False

    @cached_property
    def counts(self) -> IntArray:
        """The number of rows of each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values) + 1)[:-1]

    @cached_property
    def known(self) -> BoolArray:
        """Whether each row has a usable value."""
        return self.codes < len(self.values)

    @cached_property
    def is_coarse(self) -> bool:
        """Whether the average value has at least MIN_SUPPORT rows."""
        return bool(self.distinct_count * MIN_SUPPORT <= self.counts.sum())

    @cached_property
    def has_fractions(self) -> bool:
        """Whether any value is not an integer. pandas stores nullable integers as floats."""
        return self.values.dtype.kind == "f" and bool((self.values % 1).any())

    def decode(self, code: int) -> Value:
        """Return the Python value of `code`."""
        return to_value(self.values[code], self.column.kind)

    def evaluate(self, condition: Condition) -> BoolArray:
        """Return the rows that satisfy `condition`. Rare texts satisfy only NOT IN."""
        op = condition.op
        if op in ("is null", "is not null"):
            return self.null if op == "is null" else ~self.null
        operands = [self._encode_value(value) for value in condition.values]
        values = self.values[: self.nameable_count]
        code_mask = np.zeros(len(self.values) + 1, bool)
        if op in _COMPARISONS:
            code_mask[: len(values)] = _COMPARISONS[op](values, operands[0])
        elif self.column.kind is ColumnKind.TEXT:
            texts = set(operands)
            code_mask[: len(values)] = [value in texts for value in values]
        else:
            code_mask[: len(values)] = np.isin(values, operands)
        if op == "not in":
            code_mask[:-1] = ~code_mask[:-1]
        return code_mask[self.codes]

    def match_texts(self, texts: Collection[str]) -> BoolArray:
        """Return the rows that the option `--missing` would match with these `texts`."""
        mask = np.zeros(len(self.codes), bool)
        is_float = self.raw.dtype.kind == "f"  # then the only short text is "NaN"
        for text in self.short_texts:
            if text.strip(" ") in texts:
                mask |= (np.isnan(self.raw) if is_float else self.raw == text) & ~self.null
        if self.column.kind is not ColumnKind.TEXT:
            parsed = (parse_value(text, self.column.kind) for text in texts)
            values = tuple(value for value in parsed if value is not None)
            mask |= self.evaluate(Condition("", "in", values))
        elif long_texts := {text for text in texts if len(text) >= _MAX_MARKER_LENGTH}:
            frequent = self.values[: self.nameable_count]
            padded = tuple(text for text in frequent if text.strip(" ") in long_texts)
            mask |= self.evaluate(Condition("", "in", padded))
        return mask

    def mask_rows(self, mask: BoolArray) -> EncodedColumn:
        """Return a copy with no usable value where `mask` is true, and no unused values."""
        counts = np.bincount(self.codes[~mask], minlength=len(self.values) + 1)[:-1]
        is_retained = (counts > 0) | (np.arange(len(counts)) >= self.nameable_count)
        removed_count = int((~is_retained).sum())
        new_codes = np.append(is_retained.cumsum() - 1, is_retained.sum()).astype(np.int32)
        return replace(
            self,
            values=self.values[is_retained],
            codes=np.where(mask, new_codes[-1], new_codes[self.codes]),
            nameable_count=self.nameable_count - removed_count,
            distinct_count=self.distinct_count - removed_count,
        )

    def _encode_value(self, value: Value) -> Any:
        if self.column.kind is ColumnKind.TEXT:
            return str(value)
        number = _parse_number(value, self.column.kind)
        return np.nan if number is None else number


def to_value(encoded: Any, kind: ColumnKind) -> Value:
    """Convert an element of `EncodedColumn.values` to the Python type for `kind`."""
    if kind is ColumnKind.TEXT:
        return str(encoded)
    if kind.is_time:
        timestamp = _EPOCH + int(encoded) * _MICROSECOND
        return timestamp.date() if kind is ColumnKind.DATE else timestamp
    if kind is ColumnKind.BOOLEAN and encoded in (0, 1):
        return bool(encoded)
    is_integer = encoded == int(encoded) and abs(float(encoded)) < 1e20
    return int(encoded) if is_integer else float(encoded)


def to_number(value: Any) -> float | int:
    """Convert a number, date or datetime to its encoded form. This is the inverse of `to_value`."""
    if not isinstance(value, date):
        return value if isinstance(value, int) else float(value)
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    epoch = _EPOCH.replace(tzinfo=UTC) if value.tzinfo else _EPOCH
    return int((value - epoch) // _MICROSECOND)


def encode_column(
    column: Column, array: np.ma.MaskedArray[Any, Any], min_count: int = MIN_SUPPORT
) -> EncodedColumn:
    """Dictionary-encode a column's values.

    Args:
        column: The column's schema.
        array: Its values, with NULLs masked.
        min_count: In a nearly unique text column, the texts with fewer rows share one code.
    """
    raw, null = np.asarray(array.data), np.ma.getmaskarray(array)
    known, short_texts = ~null, Counter[str]()
    if column.kind is ColumnKind.TEXT and _are_iso_dates(raw[known]):
        column = replace(column, kind=ColumnKind.DATE)
    if column.kind is ColumnKind.TEXT:
        return _encode_texts(column, raw, null, min_count)
    numbers = raw
    if column.type == PACKED_DATE:
        numbers, known = _unpack_dates(raw, known)
    elif raw.dtype == object:
        numbers, known, short_texts = _parse_numbers(column.kind, raw, known)
    elif raw.dtype.kind == "M":
        numbers = raw.astype("datetime64[us]").astype(np.int64)
        known &= (numbers >= to_number(datetime.min)) & (numbers <= to_number(datetime.max))
    if numbers.dtype.kind == "f":
        short_texts += Counter({"NaN": int(np.isnan(numbers[known]).sum())})
        known &= np.isfinite(numbers)
        if raw.dtype == object and short_texts.keys() == {"NaN"}:
            raw = numbers  # `match_texts` finds NaN only in a float array
    values, inverse = np.unique(numbers[known], return_inverse=True)
    if values.dtype == np.float32:
        values = values.astype(str).astype(float)  # 0.1, not 0.10000000149
    elif values.dtype.itemsize < 8:
        values = values.astype(np.int64)
    codes = np.full(len(raw), len(values), np.int32)
    codes[known] = inverse
    return EncodedColumn(column, values, codes, raw, len(values), len(values), null, short_texts)


def _are_iso_dates(texts: NDArray[Any]) -> bool:
    """Return whether all non-empty texts are ISO dates, which SQL compares in date order."""
    if not len(texts) or not _ISO_DATE.fullmatch(str(texts[len(texts) // 2])):
        return False
    distinct = set(texts.tolist()) - {""}
    return len(distinct) > 1 and all(_ISO_DATE.fullmatch(str(text)) for text in distinct)


def _unpack_dates(raw: NDArray[Any], known: BoolArray) -> tuple[IntArray, BoolArray]:
    """Return YYYYMMDD numbers as microseconds since 1970, and whether each is a valid date."""
    packed, inverse = np.unique(raw[known].astype(float), return_inverse=True)
    days = np.full(len(packed), np.nan)
    for index, number in enumerate(packed.tolist()):
        with suppress(ValueError, OverflowError):  # an invalid date stays NaN
            year, month_and_day = divmod(int(number), 10_000)
            days[index] = to_number(date(year, *divmod(month_and_day, 100))) // MICROSECONDS_PER_DAY
    row_days = np.full(len(raw), np.nan)
    row_days[known] = days[inverse]
    return np.nan_to_num(row_days).astype(np.int64) * MICROSECONDS_PER_DAY, ~np.isnan(row_days)


def _encode_texts(
    column: Column, raw: NDArray[Any], null: BoolArray, min_count: int
) -> EncodedColumn:
    # Each row is mapped to the first row with its text. This is much faster than sorting objects.
    rows = raw[~null].tolist()
    first_row_by_text: dict[Any, int] = {}
    first_rows = np.fromiter(map(first_row_by_text.setdefault, rows, count()), np.int64, len(rows))
    texts = list(first_row_by_text)
    distinct_rows = np.fromiter(first_row_by_text.values(), np.int64, len(texts))
    counts = np.bincount(first_rows)[distinct_rows]
    if not set(map(type, texts)) <= {str}:  # a SQLite column can hold any type
        texts = [text if isinstance(text, str) else "\0" * _MAX_MARKER_LENGTH for text in texts]
    is_category = np.fromiter(map(len, texts), np.int64, len(texts)) <= MAX_CATEGORY_LENGTH
    is_period, is_time = _matches_format(_PERIOD, texts), _matches_format(_TIME_OF_DAY, texts)
    if len(texts) * MIN_SUPPORT <= len(rows) or is_period or is_time:
        min_count = 1

    frequent = np.flatnonzero((counts >= min_count) & is_category).tolist()
    # A SQL literal cannot contain NUL.
    nameable = sorted((i for i in frequent if "\0" not in texts[i]), key=texts.__getitem__)
    has_rare = len(nameable) < len(texts)
    code_by_first_row = np.full(len(rows), len(nameable), np.int32)
    code_by_first_row[distinct_rows[nameable]] = np.arange(len(nameable))
    codes = np.full(len(raw), len(nameable) + has_rare, np.int32)
    codes[~null] = code_by_first_row[first_rows]

    stripped_lengths = np.fromiter(map(len, map(str.strip, texts)), np.int64, len(texts))
    is_short = ((stripped_lengths < _MAX_MARKER_LENGTH) & is_category).tolist()
    return EncodedColumn(
        column,
        values=np.array([texts[i] for i in nameable] + [None] * has_rare, object),
        codes=codes,
        raw=raw,
        nameable_count=len(nameable),
        distinct_count=len(texts),
        null=null,
        short_texts=Counter(dict(compress(zip(texts, counts.tolist(), strict=True), is_short))),
        is_period=is_period and not has_rare,
        is_time_of_day=is_time and not has_rare,
        is_opaque=_matches_format(_OPAQUE_ID, texts),
    )


def _matches_format(pattern: re.Pattern[str], texts: list[str]) -> bool:
    """Return whether there are several texts, and 90% of the first ones match `pattern`."""
    examples = texts[:_FORMAT_SAMPLE_SIZE]
    match_count = sum(1 for text in examples if pattern.fullmatch(text))
    return len(texts) > 1 and match_count >= 0.9 * len(examples)


def _parse_numbers(
    kind: ColumnKind, raw: NDArray[Any], known: BoolArray
) -> tuple[NDArray[Any], BoolArray, Counter[str]]:
    """Convert a driver's Python objects, which in SQLite can be of any type, to numbers.

    Returns:
        The numbers, whether each row has one, and the row counts of the unparsable texts.
    """
    objects = raw[known].tolist()
    is_parsed, unparsed_texts = known.copy(), Counter[str]()
    if kind.is_time or not set(map(type, objects)) <= {int, float, bool}:
        counts = Counter(objects)
        parsed = {
            item: number for item in counts if (number := _parse_number(item, kind)) is not None
        }
        for item, row_count in counts.items():
            if isinstance(item, str) and item not in parsed:
                unparsed_texts[item] = row_count
        is_number = list(map(parsed.__contains__, objects))
        is_parsed[known] = is_number
        objects = list(map(parsed.get, compress(objects, is_number)))
    parsed_numbers = np.array(objects)
    numbers = np.zeros(len(raw), parsed_numbers.dtype if parsed_numbers.dtype != object else float)
    numbers[is_parsed] = parsed_numbers
    return numbers, is_parsed, unparsed_texts


def _parse_number(item: object, kind: ColumnKind) -> float | int | None:
    """Return the encoded form of `item`, or None if it is not a value of `kind`."""
    if kind.is_time and isinstance(item, str):
        try:
            item = datetime.fromisoformat(item)
        except ValueError:
            return None
    if isinstance(item, str | bytes) or kind.is_time != isinstance(item, date):
        return None
    return to_number(item)
