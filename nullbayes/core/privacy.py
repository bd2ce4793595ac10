"""The privacy policy: which cell values may leave the source without the user's request.

A value is sensitive if its shape, or any word of its column's name, suggests a secret or a person.
`core.redaction` applies the policy to results.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import date
from enum import Enum, auto
from functools import cache

from nullbayes.core.column_roles import is_key_name, split_identifier
from nullbayes.core.placeholders import (
    POSSIBLE_MARKERS,
    SENTINEL_DATES,
    SENTINEL_NUMBERS,
    is_absence_token,
    is_marker,
)
lazy from nullbayes.core import privacy_terms as terms

_MIN_SENSITIVE_SHARE = 0.25  # of a column's values, from which all of them count as sensitive
_MAX_INSPECTED_LENGTH = 2000
_PLAIN_INTEGERS = range(1000, 10**14)  # too long for a short secret, too short for a card number
_PLACEHOLDER_TEXTS = POSSIBLE_MARKERS | {
    str(value) for value in (*SENTINEL_NUMBERS, *SENTINEL_DATES)
}
_CONSTANT = re.compile(r"true|false|yes|no|[ynft]|[\W0x]*")
_ARTIFICIAL_PLACEHOLDER = re.compile(r"-\d{1,2}|\W*(\w)(\W*\1)*\W*")
_SMALL_NUMBERS = re.compile(r"([<>= ]|to|-?(?<!\d)\d{1,3}(\.\d+)?(?![\d-]))+")
_SENSITIVE_SHAPE = re.compile(
    r"""[\w.+'-]@[\w-]+\.[^\W\d]                                         # e-mail address
    | (?<![\w-])(\d{3}-\d\d-\d{4} | \d{3}\.\d{3}\.\d{3}-\d\d)(?![\w-])   # SSN, CPF
    | (?<![\w:.+])\+\d([ ().-]{0,2}\d){8,14}(?!\d)                       # phone number
    | (?<![\w-])\(?\d{3}(\)[ ]?|[-.])\d{3}[-.]\d{4}(?![\w-])
    | \b[A-Z]{2}\d\d[ ]?[A-Z\d]{4}([ ]?\d{4}){2}([ ]?[A-Z\d]){2,18}\b    # IBAN
    | \b[spr]k[-_](live|test|proj|ant)[-_] | \bsk[-_][\w-]{16} | \bwhsec_ | \bgh[pousr]_\w{16}
    | \bgithub_pat_ | \bglpat- | \bxox[a-z]- | \bA[KS]IA[A-Z\d]{12} | \bAIza[\w-]{20}
    | \beyJ[\w-]{8,}\. | -----BEGIN | \bBearer[ ]\S{12}                  # JWT, PEM, HTTP header
    | ^\$(2[abxy]|argon2\w*|scrypt|pbkdf2[\w-]*|[156y])\$ | ^pbkdf2[_:]  # password hash
    | ://[^/\s:]+:[^/\s]+@ | (?i:(password|pwd|token|secret|api_?key|sig|signature)=)\S
    | \b(Mr|Mrs|Ms|Miss|Mme|Mlle|Herr|Frau|Sra)\.?[ ][A-Z][^\W\d]        # honorific
    """,
    re.VERBOSE,
)
_IP_ADDRESS = re.compile(r"(\d{1,3}\.){3}\d{1,3}|([\da-f]{0,4}:){3,7}[\da-f]{1,4}")
_CARD_NUMBER = re.compile(r"(?<![\w.-])[2-6]([ -]?\d){14,15}(?![\w-])")
_LONG_TOKEN = re.compile(r"[A-Za-z\d+/]{20,}")
_CHARACTER_RUN = re.compile(r"\d+|[A-Z]?[a-z]+|[A-Z]+")


class _ColumnClass(Enum):
    IDENTIFIER = auto()  # secrets, contact details and official numbers
    PERSON = auto()  # each text names a person
    POSSIBLE_PERSON = auto()  # a text names a person if it has the shape of a name
    CATEGORY = auto()  # no text names a person
    UNKNOWN = auto()


def is_identifier_column(column: str) -> bool:
    """Return whether the name suggests secrets, contact details or official numbers."""
    return _classify_column(column, "") is _ColumnClass.IDENTIFIER


def is_placeholder_text(text: str) -> bool:
    """Return whether `text` is a well-known substitute for NULL, which reveals nothing."""
    return (
        is_marker(text) or is_absence_token(text) or text.strip().casefold() in _PLACEHOLDER_TEXTS
    )


def is_sensitive(value: object, column: str = "", table: str = "") -> bool:
    """Return whether `value`, a cell of `column` in `table`, must stay in the source."""
    is_plain_integer = type(value) is int and value in _PLAIN_INTEGERS
    if is_plain_integer and _classify_column(column, table) is not _ColumnClass.IDENTIFIER:
        return False  # a fast path for the keys of a long listing
    text = str(value).strip()[:_MAX_INSPECTED_LENGTH]
    if value is None or _is_constant(text):
        return False
    column_words = _get_column_words(column)
    if _SMALL_NUMBERS.fullmatch(text) and text.count(".") < 3:
        return not terms.SHORT_SECRETS.isdisjoint(column_words)
    if isinstance(value, date):
        return not terms.BIRTH_DATES.isdisjoint(column_words)
    column_class = _classify_column(column, table)
    if column_class is _ColumnClass.IDENTIFIER or _has_sensitive_shape(text, column):
        return True
    if not isinstance(value, str) or column_class is _ColumnClass.CATEGORY:
        return False
    if column_class is _ColumnClass.PERSON:
        return True
    starts_with_given_name = not terms.GIVEN_NAMES.isdisjoint(_split_words(text)[:1])
    if column_class is _ColumnClass.POSSIBLE_PERSON:
        return starts_with_given_name or _has_full_name_shape(text)
    return starts_with_given_name and _has_full_name_shape(text)


def is_sensitive_placeholder(text: str, column: str, table: str = "") -> bool:
    """Return whether a detected placeholder may be a real value that must stay in the source."""
    return not _ARTIFICIAL_PLACEHOLDER.fullmatch(text) and is_sensitive(text, column, table)


def select_sensitive[T](values: Collection[T], column: str, table: str = "") -> list[T]:
    """Return the sensitive `values` of one column. If many are, the others are presumed to be."""
    sensitive = [value for value in values if is_sensitive(value, column, table)]
    if sensitive and len(sensitive) >= _MIN_SENSITIVE_SHARE * len(values):
        return [value for value in values if not _is_constant(str(value))]
    return sensitive


def _is_constant(text: str) -> bool:
    return is_placeholder_text(text) or bool(_CONSTANT.fullmatch(text.casefold()))


@cache
def _classify_column(column: str, table: str) -> _ColumnClass:
    qualifier, _, field = column.rpartition(".")  # a parent table or a struct
    words = _split_words(re.sub(r"(?i)(?<=[a-z]{2})(?=name\b)", " ", field))
    words = [word for word in words if word not in terms.FILLER_WORDS]
    if not words:
        return _ColumnClass.UNKNOWN
    if words[-1] in terms.ATTRIBUTES and terms.BIRTH_DATES.isdisjoint(words):
        return _ColumnClass.CATEGORY
    if any(_contains_term(n, terms.IDENTIFIERS) for n in (words, _split_words(qualifier)[-1:])):
        return _ColumnClass.IDENTIFIER
    is_actor = words[-1] == "by" and terms.IMPERSONAL_VERBS.isdisjoint(words)  # approved_by
    if is_actor or _contains_term(words, terms.PERSON_NAMES):
        return _ColumnClass.PERSON
    if _contains_term(words, terms.NAME_WORDS):
        subject = [word for word in words if word not in terms.NAME_WORDS]
        return _classify_name_column(subject, _split_words(qualifier or table))
    if words[-1] in terms.THINGS:
        return _ColumnClass.CATEGORY
    if words[-1] in terms.PERSON_ROLES:
        return _ColumnClass.PERSON
    role_words = words[-2:] if is_key_name(field) else words[-1:]
    has_role = _contains_term(role_words, terms.PERSON_ROLES | terms.AMBIGUOUS_ROLES)
    return _ColumnClass.POSSIBLE_PERSON if has_role else _ColumnClass.UNKNOWN


def _classify_name_column(subject: list[str], table_words: list[str]) -> _ColumnClass:
    """Classify a "name" column by its other words, `subject`, or else by its table's name."""
    referent = subject or table_words
    if _contains_term(referent[-1:], terms.THINGS):  # customer_company_name
        return _ColumnClass.CATEGORY
    if _contains_term(referent, terms.PERSON_ROLES | terms.AMBIGUOUS_ROLES):
        return _ColumnClass.PERSON
    if _contains_term(referent, terms.THINGS):
        return _ColumnClass.CATEGORY
    return _ColumnClass.UNKNOWN if subject else _ColumnClass.POSSIBLE_PERSON


@cache
def _get_column_words(column: str) -> frozenset[str]:
    return frozenset(_split_words(column))


def _split_words(name: str) -> list[str]:
    """Return the words of `name` in lower case, without Latin accents and digits."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return split_identifier(re.sub(r"\d+", " ", unicodedata.normalize("NFC", unaccented)))


def _contains_term(words: list[str], vocabulary: Collection[str]) -> bool:
    """Match a word, its singular, adjacent words, or a part of a word written without spaces."""
    candidates = {*words, *(re.sub("e?s$", "", word) for word in words)}
    candidates |= {word.removesuffix("s") for word in words}
    candidates |= {"".join(words[i : i + n]) for n in (2, 3) for i in range(len(words))}
    return any(
        term in candidates or any(_is_compound_of(word, term) for word in words)
        for term in vocabulary
    )


def _is_compound_of(word: str, term: str) -> bool:
    """`userpassword`, `kundenname` and `客户姓名` are compounds. Short terms match by chance."""
    if not term.isascii():
        return term in word
    is_distinctive = len(term) >= 7 or term in terms.SHORT_STEMS
    return is_distinctive and (word.startswith(term) or word.endswith(term))


def _has_sensitive_shape(text: str, column: str) -> bool:
    if _SENSITIVE_SHAPE.search(text):
        return True
    if not terms.VERSIONS.isdisjoint(_get_column_words(column)):
        return False  # 1.2.3.4 is a version, and a long hexadecimal number is a commit
    if _IP_ADDRESS.fullmatch(text):
        return True
    if is_key_name(column) and split_identifier(column) not in (["key"], ["code"]):
        return False  # surrogate keys are often hashes or long numbers
    return any(_passes_luhn_check(match[0]) for match in _CARD_NUMBER.finditer(text)) or any(
        map(_is_random_token, _LONG_TOKEN.findall(text))
    )


def _passes_luhn_check(number: str) -> bool:
    digits: Iterable[int] = map(int, reversed(re.findall(r"\d", number)))
    return sum(sum(divmod(d * (1 + i % 2), 10)) for i, d in enumerate(digits)) % 10 == 0


def _is_random_token(token: str) -> bool:
    """Random text changes between digits and letter cases far more often than words do."""
    return len(_CHARACTER_RUN.findall(token)) >= len(token) / 3.5


def _has_full_name_shape(text: str) -> bool:
    parts = [p for p in re.split(r",? +", text) if p not in terms.NAME_PARTICLES and p]
    is_login = bool(re.fullmatch(r"[^\W\d_]+\.[^\W\d_]{2,}", text))  # jane.doe
    return is_login or (
        2 <= len(parts) <= 4
        and all(
            part[0].isupper() and re.fullmatch(r"([^\W\d_]|['\u2019.-])+", part) for part in parts
        )
    )
