"""The text formats of numbers and dates, and the SQL that converts them."""

import re
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from itertools import filterfalse

from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.sources.databases.duckdb.types import parse_data_type
from nullbayes.sources.file_common.base import build_constant
from nullbayes.sql import nodes


@immutable
class ValueFormat:
    """A text format, and the SQL type that its values convert to."""

    type: str
    pattern: str  # a regular expression that is valid in both Python and DuckDB
    convention: str = ""  # a decimal mark, or an order of day and month
    date_formats: tuple[str, ...] = ()  # for strptime; if empty, a cast converts the value
    has_digit_grouping: bool = False  # has thousands separators
    has_affixes: bool = False  # has a unit, a currency or a nonstandard minus sign
    alternative_pattern: str = ""  # a second pattern that the values fit as well

    @property
    def is_native(self) -> bool:
        """Whether DuckDB's own cast converts this format."""
        return not (
            self.date_formats
            or self.has_digit_grouping
            or self.has_affixes
            or self.convention == ","
        )

    def matches_all(self, values: Collection[str]) -> bool:
        """Return whether all `values` have this format."""
        return all(
            all(map(_compile_pattern(pattern).fullmatch, values))
            for pattern in self._get_patterns()
        )

    def build_match_predicate(self, text: exp.Expr) -> exp.Expr:
        """Return a predicate that is true where `text` has this format, ignoring padding."""
        padded = [nodes.build_string(f" *(?:{pattern}) *") for pattern in self._get_patterns()]
        return nodes.build_and(
            [nodes.build_call("regexp_full_match", text, pattern) for pattern in padded]
        )

    def _get_patterns(self) -> list[str]:
        return (
            [self.pattern, self.alternative_pattern] if self.alternative_pattern else [self.pattern]
        )

    def build_conversion(self, text: exp.Expr) -> exp.Expr:
        """Return the SQL that converts `text` to this format's type."""
        if self.type == "VARCHAR":
            return text
        if self.date_formats:
            text = nodes.build_call(
                "strptime", nodes.build_call("trim", text), build_constant(self.date_formats)
            )
        elif self.has_affixes:
            return _build_amount_conversion(text, self.convention or ".")
        elif not self.is_native:
            group_marks = _GROUP_MARKS + ("," if self.convention == "." else ".")
            translation = (self.convention + group_marks, ".")
            text = nodes.build_call("translate", text, *map(nodes.build_string, translation))
        elif self.type not in ("BIGINT", "DOUBLE"):
            text = nodes.build_call("trim", text)
        return exp.Cast(this=text, to=parse_data_type(self.type))


def _build_amount_conversion(text: exp.Expr, decimal_mark: str) -> exp.Expr:
    text = nodes.build_call(
        "translate",
        text,
        *map(nodes.build_string, (_WIDE_DIGITS + _WIDE_POINT, "0123456789" + decimal_mark)),
    )
    digits = nodes.build_call(
        "regexp_replace", text, *map(nodes.build_string, (f"[^0-9{decimal_mark}]", "", "g"))
    )
    magnitude = nodes.build_cast(
        nodes.build_call("replace", digits, *map(nodes.build_string, (decimal_mark, "."))),
        exp.DType.DOUBLE,
    )
    is_negative = nodes.build_call("regexp_matches", text, nodes.build_string(f"[{_MINUS}(]"))
    return nodes.build_case([(is_negative, exp.Neg(this=magnitude))], magnitude)


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


_GROUP_MARKS = " '\u2019\u00a0\u202f"
_MINUS = "-\u2212\u2013\uff0d"
_WIDE_DIGITS, _WIDE_POINT = "".join(map(chr, range(0xFF10, 0xFF1A))), "\uff0e"
_CURRENCY = "[$€£¥₹₩₽]|EUR|USD|GBP|CHF"
UNITS = "[kmc]?[gml]|k?Wh?|[hk]?Pa|mph|km/h|m/s|h|min|m?s|ft|in|lbs?|oz|years|months|days|pcs"
_UNIT = re.compile(
    f"^\\W?({_CURRENCY})|({_CURRENCY}|%|°[CF]?|(?:(?<= )|(?<=\\d)(?=\\w\\w))(?:{UNITS}))\\W?$"
)
# A leading zero, or a plus before many digits, makes a code or a phone number.
_INTEGER = r"-?(?:0|[1-9]\d{0,18})|\+(?:0|[1-9]\d{0,5})"
_SHORT_INTEGER = _INTEGER.replace("18", "14")  # a DOUBLE holds it exactly


def _iter_number_formats(decimal_mark: str, group_mark: str) -> Iterator[ValueFormat]:
    point = re.escape(decimal_mark)
    fraction = rf"[+-]?(?:(?:0|[1-9]\d{{0,14}}){point}\d*|{point}\d+)"
    scientific = rf"(?:{fraction}|[+-]?\d)[eE][+-]?\d{{1,3}}"
    plain = rf"{fraction}|{_SHORT_INTEGER}|{scientific}|[+-]?(?i:inf|infinity)"
    groups = rf"-?[1-9]\d{{0,2}}(?:[{group_mark}{_GROUP_MARKS}]\d{{3}})+"
    yield ValueFormat("DOUBLE", plain, decimal_mark)
    yield ValueFormat("BIGINT", f"{groups}|{_INTEGER}", decimal_mark, has_digit_grouping=True)
    yield ValueFormat(
        "DOUBLE", rf"{groups}(?:{point}\d+)?|{plain}", decimal_mark, has_digit_grouping=True
    )


_ISO_DATE = r"\d{4}-\d\d?-\d\d?"
_ISO_TIME = r"[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_STATIC_FORMATS = (
    ValueFormat("BIGINT", _INTEGER),
    # Canonical decimals. An unsampled 1.10 is a mismatch, so that it is compared with any 1.1.
    ValueFormat("DOUBLE", r"-?(?:0|[1-9]\d{0,14})(?:\.(?:0+|\d*[1-9]))?", "."),
    *_iter_number_formats(".", ","),
    *_iter_number_formats(",", "."),
    ValueFormat("BOOLEAN", "(?i:true|false)"),
    ValueFormat("DATE", _ISO_DATE),
    ValueFormat("TIMESTAMP", f"{_ISO_DATE}(?:{_ISO_TIME})?"),
    ValueFormat(
        "TIMESTAMP WITH TIME ZONE", rf"{_ISO_DATE}{_ISO_TIME}(?:Z| UTC|[+-]\d\d(?::?\d\d)?)?"
    ),
)
# Codes, numbers with flags or mixed units, times of day, dates of unknown order: these are kept
# as they are written.
NUMERIC_TEXT = ValueFormat("VARCHAR", r"[^A-Za-z0-9]{0,3}\d[^A-Za-z]*(?:[AaPp][Mm]| [a-z]{1,3})?")
TEXT = ValueFormat("VARCHAR", "(?s:.*)")
EMPTY = ValueFormat("VARCHAR", r"[^\s\S]")

_DIRECTIVES = frozendict(
    {
        "%d": "(?:0?[1-9]|[12][0-9]|3[01])",
        "%m": "(?:0?[1-9]|1[0-2])",
        "%Y": r"\d{4}",
        "%y": r"\d\d",
        "%b": "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
        "%B": "(?i:january|february|march|april|may|june|july|august|september|october|november"
        "|december)",
        "%H": r"\d\d?",
        "%I": r"\d\d?",
        "%M": r"\d\d",
        "%S": r"\d\d",
        "%f": r"\d{1,6}",
        "%p": "(?i:am|pm)",
    }
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# %y comes first, because %Y would read 24 as the year 24.
_MONTH_NAME_FORMATS = (
    "%d-%b-%y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
)
_DATE_FORMATS = frozendict(
    {
        "": ("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d.%m.%Y", *_MONTH_NAME_FORMATS),
        "dmy": ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y", "%Y-%m-%d"),
        "mdy": ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y", "%Y-%m-%d"),
    }
)
_HAS_DIGIT = re.compile(r"\d")
_MAY_BE_TYPED = re.compile(r"\W{0,3}(\d|inf)|true|false|[a-z]{3,9} ?-?\d", re.I)
_DATE_LIKE = re.compile(r"(\d{1,4}[-/. ](\d\d?|[a-z]{3,9})[-/. ]|[a-z]{3,9} \d\d?,? )\d", re.I)


@lru_cache(1 << 12)
def is_number_or_date(value: str) -> bool:
    """Return whether `value` is a number, a date or a numeric code, and not a word."""
    if _compile_pattern(NUMERIC_TEXT.pattern).fullmatch(value):
        return True
    return (
        bool(_MAY_BE_TYPED.match(value)) and next(iter_matching_formats([value]), None) is not None
    )


def iter_matching_formats(values: Collection[str]) -> Iterator[ValueFormat]:
    """Yield the formats that match all `values`, the narrowest first."""
    yield from (
        value_format for value_format in _STATIC_FORMATS if value_format.matches_all(values)
    )
    if all(map(_DATE_LIKE.match, values)):
        for order, dates in _DATE_FORMATS.items():
            if value_format := _find_date_format(values, order, dates):
                yield value_format
    else:
        yield from _iter_amount_formats(values)


def _iter_amount_formats(values: Collection[str]) -> Iterator[ValueFormat]:
    """Yield the matching formats of amounts with one unit: $1,200.00, 12 kg, (3.50), 3.50-."""
    if not all(map(_HAS_DIGIT.search, values)) or all(value[-1] in ")-" for value in values):
        return
    match = next(filter(None, map(_UNIT.search, values)), None)
    unit = (
        f"(?:[{_GROUP_MARKS}]?{re.escape(match[1] or match[2])}[{_GROUP_MARKS}]?)?" if match else ""
    )
    has_separators = any("." in value or "," in value for value in values)
    for decimal_mark, group_mark in (".,", ",."):
        integer_part = (
            rf"(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{group_mark}{_GROUP_MARKS}]\d{{3}}){{1,4}})"
        )
        full_width = f"[{_WIDE_DIGITS}]+(?:{_WIDE_POINT}[{_WIDE_DIGITS}]+)?"
        magnitude = rf"(?:{integer_part}(?:[{decimal_mark}]\d+)?|{full_width})"
        amount = f"{unit}{magnitude}{unit}"
        pattern = rf"[{_MINUS}]?{amount}|{unit}[{_MINUS}]{magnitude}|{unit}\({amount}\)|{amount}-"
        value_format = ValueFormat(
            "DOUBLE", pattern, decimal_mark if has_separators else "", has_affixes=True
        )
        if value_format.matches_all(values):
            yield value_format
            if not has_separators or (match and match[1] in ("$", "£")):
                return


def _find_date_format(
    values: Collection[str], order: str, dates: tuple[str, ...]
) -> ValueFormat | None:
    unmatched_values, used_formats = list(values), []
    formats = [date + time for date in dates for time in _TIME_FORMATS]
    while unmatched_values:
        matching_dates = (
            date for date in dates if _compile_pattern(_to_regex(date)).match(unmatched_values[0])
        )
        candidates = (date + time for date in matching_dates for time in _TIME_FORMATS)
        date_format = next(
            (
                candidate
                for candidate in candidates
                if _compile_pattern(_to_regex(candidate)).fullmatch(unmatched_values[0])
            ),
            None,
        )
        if date_format is None:
            return None
        unmatched_values = list(
            filterfalse(_compile_pattern(_to_regex(date_format)).fullmatch, unmatched_values)
        )
        used_formats.append(date_format)
    used_formats.sort(key=formats.index)
    type_ = "TIMESTAMP" if any("%M" in date_format for date_format in used_formats) else "DATE"
    return ValueFormat(type_, "|".join(map(_to_regex, used_formats)), order, tuple(used_formats))


@cache
def _to_regex(date_format: str) -> str:
    return re.sub(r"%.|\.", lambda match: _DIRECTIVES.get(match[0], r"\."), date_format)
