"""Infers from names which columns are a table's key, time column and label."""

import re
from collections.abc import Collection, Mapping

from nullbayes.core.schema import ColumnKind, Table

ROW_NUMBER_LABEL = "row no."  # counted from 1, below any header
PACKED_DATE = "YYYYMMDD"  # the type of a date that is derived from several columns

_KEY_WORDS = {"id", "key", "code", "no", "nr", "uuid", "guid", "sk", "fk", "pk", "ref"}
_LAYER_WORDS = {"dim", "fact", "fct", "raw", "stg", "src", "tbl"}
_ARRIVAL_STEMS = ("load", "ingest", "creat", "insert", "event", "order", "placed")
_NON_ARRIVAL_WORDS = {"due", "expires", "expiry", "modified", "updated"}
_ID_WORDS = {"id", "uuid", "guid", "sk", "fk", "pk"}
_EDIT_TIME_PATTERN = re.compile(r"updat|modif|\b(edit(ed)?|changed?|last\w*|mtime|synced)\b")
_STATUS_WORDS = {"status", "stage", "phase"}
_BIRTH_DATE_PATTERN = re.compile(r"birth|\bborn|\bdob\b|built|found|nasc|naissance|nacim|geburt")
_CALENDAR_WORDS = {
    "year": ("year", "yr", "ano", "año", "anno", "annee", "année", "an", "jahr"),
    "month": ("month", "mon", "mo", "mes", "mês", "mois", "monat"),
    "day": ("day", "dy", "mday", "dia", "día", "jour", "tag"),
    "hour": ("hour", "hr", "hora", "heure", "stunde"),
}
_LABEL_WORDS = ("name", "title", "label", "description")


def split_identifier(name: str) -> list[str]:
    """Split a name into lowercase words. `ProductModelID` and `product_model_id` give the same."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def is_key_name(name: str) -> bool:
    """Return whether `name` ends with a word such as "id" or "code"."""
    return any(word in _KEY_WORDS for word in split_identifier(name)[-1:])


def is_id_name(name: str) -> bool:
    """Return whether `name` denotes a surrogate key. Unlike a code, its values mean nothing."""
    return not _ID_WORDS.isdisjoint(split_identifier(name)[-1:])


def is_edit_time_name(name: str) -> bool:
    """Return whether a time column called `name` is overwritten when its row is edited or used."""
    return bool(_EDIT_TIME_PATTERN.search(" ".join(split_identifier(name))))


def is_status_name(name: str) -> bool:
    """Return whether `name` denotes a status, whose value changes as its row ages."""
    return not _STATUS_WORDS.isdisjoint(split_identifier(name))


def get_referenced_entity(column: str) -> list[str]:
    """Return the entity that a column refers to: `billing_customer_id` gives billing customer."""
    return split_identifier(column)[: -1 if is_key_name(column) else None]


def get_table_entity(table: str) -> list[str]:
    """Return the words for one row of a table: `sales.dim_categories` gives category."""
    words = split_identifier(table.rsplit(".", 1)[-1])
    words = [word for word in words if word not in _LAYER_WORDS] or words
    return [*words[:-1], *map(_singularize, words[-1:])]


def get_row_nouns(table: str) -> tuple[str, str]:
    """Return the singular and the plural noun for a row of `table`."""
    singular = " ".join(get_table_entity(table)) or "row"
    if re.search("[^aeiou]y$", singular):
        return singular, singular[:-1] + "ies"
    return singular, singular + ("es" if re.search("(s|x|ch|sh)$", singular) else "s")


def parse_calendar_part(name: str) -> tuple[str, tuple[str, ...]] | None:
    """Return the date part that `name` denotes and its other words, or None.

    For example, `birthYear` gives ("year", ("birth",)).
    """
    words = split_identifier(name)
    for part, spellings in _CALENDAR_WORDS.items():
        if part_word := next((word for word in words if word in spellings), None):
            return part, tuple(word for word in words if word != part_word)
    return None


def is_birth_date_name(name: str) -> bool:
    """Return whether `name` denotes a date of birth or construction, which dates no row."""
    return bool(_BIRTH_DATE_PATTERN.search(" ".join(split_identifier(name))))


def is_arrival_time_name(name: str) -> bool:
    """Return whether a time column called `name` may record when its row arrived."""
    return not is_birth_date_name(name) and _NON_ARRIVAL_WORDS.isdisjoint(split_identifier(name))


def select_time_column(missing_counts: Mapping[str, int]) -> str | None:
    """Return the column that most likely records when a row arrived, or None.

    Args:
        missing_counts: The number of missing values in each candidate column.
    """

    def compute_sort_key(name: str) -> tuple[bool, int, int]:
        stem_indexes = (index for index, stem in enumerate(_ARRIVAL_STEMS) if stem in name.lower())
        return (
            not is_arrival_time_name(name),
            missing_counts[name],
            next(stem_indexes, len(_ARRIVAL_STEMS)),
        )

    return min(missing_counts, key=compute_sort_key, default=None)


def select_label_columns(table: Table) -> tuple[str, ...]:
    """Return the columns that name a row for a reader, such as its first and last name."""
    text_columns = {
        "".join(split_identifier(c.name)): c.name
        for c in table.columns
        if c.kind is ColumnKind.TEXT
    }
    if "firstname" in text_columns and "lastname" in text_columns:
        return text_columns["firstname"], text_columns["lastname"]
    prefixes = ("", "".join(get_table_entity(table.name)), "full", "company", "display")
    candidates = (prefix + word for word in _LABEL_WORDS for prefix in prefixes)
    return next(((text_columns[name],) for name in candidates if name in text_columns), ())


def select_identity_columns(table: Table, missing_columns: Collection[str]) -> tuple[str, ...]:
    """Return the key and label columns of `table`, or else up to three other columns.

    Args:
        table: The table whose rows are shown.
        missing_columns: The columns that are missing in those rows, which are avoided.
    """
    columns = [
        column for column in table.columns if column.name not in missing_columns
    ] or table.columns
    key = tuple(name for name in table.key if name in table.column_names)
    key = key or tuple(column.name for column in columns[:1] if is_key_name(column.name))
    if identity := tuple(dict.fromkeys(key + select_label_columns(table))):
        return identity
    time_columns = [column for column in columns if column.kind.is_time][:1]
    other_columns = sorted(
        (c for c in columns if c not in time_columns), key=lambda c: c.kind is not ColumnKind.TEXT
    )
    return tuple(column.name for column in [*time_columns, *other_columns][:3])


def _singularize(word: str) -> str:
    for plural, singular in (("([^aeiou])ies$", r"\1y"), ("(ss|us|x|ch|sh)es$", r"\1")):
        if re.search(plural, word) and word not in ("movies", "warehouses", "houses"):
            return re.sub(plural, singular, word)
    return re.sub("(?<![su])s$", "", word)
