"""Recognizes the tokens that represent a missing value in a text file.

A symbolic marker such as `:` or `NA` is confirmed by occurring among numbers or dates. A word such
as `M` can also be a size or a grade, so it must be repeated there, and it never applies to text
columns.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from nullbayes.core.immutable import immutable
lazy from nullbayes.core.placeholders import MARKERS, NULL_LITERALS

DUMP_NULL = "\\N"  # MySQL's and PostgreSQL's, which means nothing else
ZERO_DATE = re.compile(r"(?:0000[-/]00[-/]00|00[-/.]00[-/.]0000)(?:[ T]00:00(?::00(?:\.0+)?)?)?")
_MARKER_PATTERNS = (
    *map(re.escape, sorted(NULL_LITERALS)),
    r"[-\u2013\u2014\u2026.:*_?/]{1,5}(?: @?[a-z]{1,3})?",  # also with a flag, as in `: c`
    r"\.[a-z]|:[a-z]{1,3}",  # Stata's and SAS's lettered codes; a flag without its space
    r"\([a-z]{1,3}\)|\[[a-z]{1,3}\]",  # (D), [x]
    r"[n\u043d][./] ?[^\W\d]\.?|k\. ?a\.|s[./][do]\.?",  # n.d., and its like in other languages
    r"#[^\W\d][\w/]{1,9}[!?]|#n[/a-z][a-z]?|#{3,}",  # spreadsheets' errors
    ZERO_DATE.pattern,
)
_MARKER = re.compile("|".join(_MARKER_PATTERNS), re.IGNORECASE)
_KNOWN_WORDS = frozenset(word for word in MARKERS if re.search("[a-z]", word)) | {"none"}
# Short words that state an amount: a trace of rain, every year, nil.
_QUANTITY_WORDS = "true|false|inf|t|tr|all|max|min|nil|free|zero"
# DuckDB also evaluates this pattern.
WORD_PATTERN = "|".join(["[a-z]{1,4}", *map(re.escape, sorted(_KNOWN_WORDS))])
_WORD = re.compile(f"(?!(?:{_QUANTITY_WORDS})$)(?:{WORD_PATTERN})", re.IGNORECASE)
_TOKEN = re.compile(f"{_MARKER.pattern}|{_WORD.pattern}", re.IGNORECASE)
# Letters that continue a series of numbers: sizes, chromosomes, cards, school years.
_LETTER_SERIES = ({"XXS", "XS", "S", "M", "L", "XL", "XXL"}, {"X", "Y", "M", "MT"}, set("JQKA"))
_CODE_PATTERNS = tuple(map(re.compile, ("[A-Z]{2}", "[A-Z]{3}", "[a-z]{2}", r"\W{1,3}")))
_MAX_MARKER_WORDS = 6
_MAX_SCALE_VALUE = 40  # the largest value of scales that include letters: floors, grades, ranks


def is_marker(value: str) -> bool:
    """Return whether `value` has the form of a null marker that programs write."""
    return _MARKER.fullmatch(value) is not None


def is_unambiguous_marker(marker: str) -> bool:
    """Return whether `marker` means NULL even if it never occurs among numbers or dates."""
    return marker == DUMP_NULL or ZERO_DATE.fullmatch(marker) is not None


def is_known_word(value: str) -> bool:
    """Return whether `value` is a common word for a missing value, such as `unknown`."""
    return value.lower() in _KNOWN_WORDS


def split_marker_tokens(values: Collection[str]) -> tuple[set[str], set[str]]:
    """Return the null markers in `values`, and the words that may be null markers."""
    tokens = set(filter(_TOKEN.fullmatch, values))
    markers = set(filter(is_marker, tokens))
    return markers, tokens - markers


@immutable
class MixedColumn:
    """A column that holds numbers or dates, and some words."""

    word_counts: Mapping[str, int]
    numeric_values: Collection[str]

    @property
    def is_scale(self) -> bool:
        """Whether all numbers are small integers, as in a scale that can include letters."""
        return all(
            value.isdecimal() and len(value) < 3 and int(value) <= _MAX_SCALE_VALUE
            for value in self.numeric_values
        )

    @property
    def has_codes(self) -> bool:
        """Whether the words are real values, such as sizes or airport codes."""
        if sum(len(word) > 1 for word in self.word_counts) > _MAX_MARKER_WORDS:
            return True
        return len(self.word_counts) > 1 and any(
            self.word_counts.keys() <= series for series in _LETTER_SERIES
        )

    def is_explained_by(self, confirmed_words: Collection[str]) -> bool:
        """Return whether all words are null markers.

        Single-letter codes come in sets, so one in `confirmed_words` confirms the other letters.
        """
        has_confirmed_letter = any(
            len(word) == 1 and word in confirmed_words for word in self.word_counts
        )
        is_confirmed = (
            word in confirmed_words or (has_confirmed_letter and len(word) == 1)
            for word in self.word_counts
        )
        return all(is_confirmed) and not self.has_codes


def find_marker_words(columns: Collection[MixedColumn], min_repeats: int = 2) -> set[str]:
    """Return the words in `columns` that are null markers and occur `min_repeats` times."""
    occurrence_counts, weights = Counter[str](), Counter[str]()
    for column in columns:
        occurrence_counts.update(column.word_counts)
        if column.has_codes or len(column.numeric_values) < 2:
            continue
        is_measurement = len(column.numeric_values) >= 5 and not column.is_scale
        for word in column.word_counts:
            is_short_code = len(word) <= 3 and len(column.word_counts) <= 3
            weights[word] += (3 if is_short_code else 2) if is_measurement else 1
    return {
        word
        for word, count in occurrence_counts.items()
        if count >= min_repeats and (weights[word] >= 3 or is_known_word(word))
    }


def is_lookalike_value(marker: str, values: Collection[str]) -> bool:
    """Return whether `marker` resembles most `values`, as NA does among country codes."""
    pattern = next((pattern for pattern in _CODE_PATTERNS if pattern.fullmatch(marker)), None)
    return pattern is not None and 2 * len([*filter(pattern.fullmatch, values)]) > len(values)
