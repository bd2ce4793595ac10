"""The values that are known to stand for missing. Readers, scans and audits share this table."""

import re
from datetime import date

from nullbayes.core.schema import ColumnKind

# Texts are compared without case or surrounding spaces.
# Programs write these for a missing value, so in a text file they may denote NULL.
NULL_LITERALS = frozenset(
    {"na", "n/a", "null", "\\n", "nan", "?", ".", "<na>", "nat", "(null)"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
MARKERS = NULL_LITERALS | frozenset(
    {"", "n.a.", "<null>", "unknown", "(unknown)", "undefined", "missing", "not available"}
    | {"(blank)", "(not set)", "??", "???", "-", "--", "---", "tbd", "-999", "-9999", "0000-00-00"}
)
POSSIBLE_MARKERS = frozenset({"none", "nil", "unspecified", "not specified"})
SENTINEL_NUMBERS = (
    -999999,
    -99999,
    -9999,
    -999,
    -99,
    -1,
    999,
    9999,
    99999,
    999999,
    9999999,
    99999999,
)
SENTINEL_DATES = (
    *(date(1, 1, 1), date(1753, 1, 1), date(1899, 12, 30), date(1899, 12, 31), date(1900, 1, 1)),
    *(
        date(1970, 1, 1),
        date(2099, 12, 31),
        date(2999, 12, 31),
        date(9999, 1, 1),
        date(9999, 12, 31),
    ),
)
# The usual spellings, for queries that search for placeholders without a sample.
COMMON_PLACEHOLDERS: frozendict[ColumnKind, tuple[str, ...]] = frozendict(
    {
        ColumnKind.TEXT: (
            "",
            "N/A",
            "n/a",
            "NULL",
            "null",
            "unknown",
            "Unknown",
            "UNKNOWN",
            "?",
            "-",
        ),
        ColumnKind.INTEGER: ("-999", "-9999", "9999", "99999"),
        ColumnKind.DECIMAL: ("-999", "-9999", "9999", "99999"),
        ColumnKind.FLOAT: ("NaN", "-999", "-9999", "9999", "99999"),
        ColumnKind.DATE: ("1900-01-01", "1970-01-01", "9999-12-31"),
        ColumnKind.TIMESTAMP: ("1900-01-01", "1970-01-01", "9999-12-31"),
    }
)

OPEN_ENDED_YEARS = ("2099", "2999", "9999")  # the years of dates that mean "no end yet"
_ZERO_DATE = re.compile(r"0000-00-00([ T]00:00(:00(\.0+)?)?)?")
_TOKEN = re.compile(r"(__|[<\[{(*#$%~])[^\d@]{3,60}(?<=[>\]})*#$%~_])|__[^\d@ ]{3,60}")
_ABSENCE_WORD = re.compile(
    r"(?<![a-z])(un(available|known|changed|set|defined|mapped|resolved)|missing|null|nil|empty"
    r"|redacted|masked|omitted|placeholder|no.?(value|data)|not.?(set|found|available))(?![a-z])",
    re.IGNORECASE,
)


def is_blank(text: str) -> bool:
    """Return whether `text` contains only whitespace and control characters."""
    return not text.strip() or (
        not text.isprintable() and not any(map(str.isprintable, "".join(text.split())))
    )


def is_typical_default(text: str) -> bool:
    """Return whether `text` is a value that programs commonly write when they have none."""
    sentinels = map(str, (0, "other", *SENTINEL_NUMBERS, *SENTINEL_DATES))
    return is_marker(text) or text.strip().casefold() in {*POSSIBLE_MARKERS, *sentinels}


def is_absence_token(text: str) -> bool:
    """Return whether `text` is a program's token for no value, as `__unset__` or `[REDACTED]`."""
    return bool(_TOKEN.fullmatch(text) and _ABSENCE_WORD.search(text))


def is_marker(text: str) -> bool:
    """Return whether `text` is blank, a zero date or a well-known word for a missing value."""
    folded = text.strip().casefold()
    return (
        folded in MARKERS
        or is_blank(text)
        or (folded[0] == "0" and bool(_ZERO_DATE.fullmatch(text)))
    )
