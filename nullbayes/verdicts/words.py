"""Matches the words of column names and values against the classes in words.toml."""

import re
import tomllib
import unicodedata
from functools import cache
from importlib.resources import files

from nullbayes.core.column_roles import split_identifier

_STEM_LENGTH = 5
_NOT_ASKED = re.compile(
    r"\b(not (asked|applicable)|inapplicable|skip(ped)?|n a|n[ai]p|niu|universe|filter(ed)?)\b"
)


@cache
def split_words(text: str) -> tuple[str, ...]:
    """Return the words and numbers in `text`, in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", " ".join(split_identifier(text)))
    return tuple(re.findall(r"[a-z]+|\d+", letters.encode("ascii", "ignore").decode()))


@cache
def find_word_classes(text: str) -> frozenset[str]:
    """Return the classes that have a whole word of `text`, or its singular."""
    words = split_words(text)
    forms = {*words, *(word.removesuffix("s") for word in words if len(word) > 3)}
    return frozenset(name for name, members in _load_classes().items() if forms & members)


def is_negation(value: object) -> bool:
    """Return whether `value` is 0, false, or a text such as "No" or "No violations"."""
    if isinstance(value, str):
        return not _load_classes()["negation"].isdisjoint(split_words(value)[:1])
    return value == 0


def is_not_asked(reason: str) -> bool:
    """Return whether a survey's reason for a missing answer says that it did not apply."""
    return bool(_NOT_ASKED.search(" ".join(split_words(reason))))


def has_shared_subject(name: str, other: str) -> bool:
    """Return whether two names have a word's stem in common, as `Diabetes` and `DiabetesAge` do."""
    generic = _load_classes()["generic"]
    stems, other_stems = (
        {word[:_STEM_LENGTH] for word in split_words(text) if len(word) > 3 and word not in generic}
        for text in (name, other)
    )
    return bool(stems & other_stems)


def strip_numbers(name: str) -> str:
    """Return what numbered columns have in common: "phone" for both `phone1` and `phone_2`."""
    return "".join(word for word in split_words(name) if not word.isdigit())


@cache
def _load_classes() -> dict[str, frozenset[str]]:
    classes = tomllib.loads(files(__package__).joinpath("words.toml").read_text("utf-8"))
    return {name: frozenset(words.split()) for name, words in classes.items()}
