"""Finds a dimension's special members, such as its "Unknown" row, and the keys that point there."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from statistics import median

import numpy as np

from nullbayes.core.column_roles import (
    get_table_entity,
    is_key_name,
    select_label_columns,
    split_identifier,
)
from nullbayes.core.conditions import Value
from nullbayes.core.counts import BoolArray
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.placeholders import POSSIBLE_MARKERS, is_blank, is_marker
from nullbayes.core.schema import ColumnKind, Table
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.sources.base import Source
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_value
from nullbayes.subgroups.encoded_column import MAX_CATEGORY_LENGTH, EncodedColumn
from nullbayes.subgroups.stand_ins import StandIn, StandInKind

_MAX_PROBED_KEYS = 60
_EXTREME_KEY_COUNT = 3  # at each end
_MAX_TEXT_COLUMNS = 12
_MIN_SPIKE_RATIO = 3
_UNKNOWN = re.compile(
    r"\b(un(known|specified|defined|determined|assigned|mapped|matched|resolved)|unk|missing"
    r"|invalid|not (available|found|specified|set|mapped|assigned|known|provided)|no (match|data)"
    r"|desconhecid[oa]|desconocid[oa]|inconnue?|unbekannt|sconosciut[oa]|onbekend)\b"
)
_NOT_APPLICABLE = re.compile(r"not applicable|none|(no|without) .+")
_SPECIAL_KEY = re.compile(r"-\d+|0{2,}[0-]*|9{3,}")
_GENERIC_WORDS = frozenset({"member", "value", "name", "key", "record", "row"})

type _Row = Sequence[object]  # a key, then the label, then further texts


class _Member(Enum):
    ORDINARY = auto()
    UNKNOWN = auto()
    NOT_APPLICABLE = auto()  # such as "No promotion", which is an answer


class MemberFinder:
    """Looks for the special members that concern one table.

    Args:
        source: The open source.
        relationships: The source's foreign keys.
        table: The table whose sample the methods take.
        is_exhaustive: If False, a parent is queried only if one key stands out in the sample.
    """

    def __init__(
        self,
        source: Source,
        relationships: RelationshipFinder,
        table: Table,
        is_exhaustive: bool = True,
    ) -> None:
        self._source, self._relationships, self._table = source, relationships, table
        self._is_exhaustive = is_exhaustive

    def look_up_keys(self, data: EncodedColumn) -> dict[str, StandIn | None]:
        """Return the frequent and extreme keys that have a parent, with None for each real one."""
        name, counts = data.column.name, data.counts[: data.nameable_count]
        is_key = is_key_name(name) or any(
            key.columns == (name,) for key in self._table.foreign_keys
        )
        if not (is_key and len(counts) > 1) or data.distinct_count == data.counts.sum():
            return {}
        ranked = np.argsort(-counts, kind="stable")[:_MAX_PROBED_KEYS].tolist()
        codes = [*ranked, *(extreme := _list_extreme_codes(data))]
        keys = [data.decode(code) for code in dict.fromkeys(codes)]
        has_spike = bool(counts[ranked[0]] >= _MIN_SPIKE_RATIO * counts[ranked[1]])
        if not (self._is_exhaustive or has_spike or any(_is_special(key, keys) for key in keys)):
            return {}
        parents: list[tuple[Relation, str]] = []
        with tolerate(f"list the parents of {self._table.name}", UsageError):
            parents += self._relationships.iter_candidate_parents(self._table.name, name)
        for parent, key in parents:
            with tolerate(f"look up the keys of {name} in {parent.table.name}", SourceError):
                rows = self._fetch_rows(parent, key, keys)
                if 2 * len(rows) <= len(keys):  # it is not the parent
                    continue
                # In a large dimension, an inconspicuous row may just lack its name.
                is_small = data.distinct_count <= _MAX_PROBED_KEYS
                notable = [data.decode(code) for code in (*ranked[:_EXTREME_KEY_COUNT], *extreme)]
                members = _classify_rows(rows, parent.table, keys if is_small else notable)
                return {
                    text: StandIn(text, StandInKind.KEY, parent=parent.table.name)
                    if member is _Member.UNKNOWN
                    else None
                    for row, member in zip(rows, members, strict=True)
                    for text in [_format_key(row[0])]
                }
        return {}

    def select_member_rows(self, columns: Mapping[str, EncodedColumn]) -> BoolArray | None:
        """Return the sampled rows that are special members of this table, or None if none is."""
        table = self._table
        key = columns.get(table.key[0] if len(table.key) == 1 else table.column_names[0])
        names = _list_text_columns(table, key.column.name if key else "")
        texts = [columns[name] for name in names if name in columns]
        if not (key and texts and key.distinct_count == len(key.codes)):
            return None
        if not (is_key_name(key.column.name) or table.key):
            return None
        markers = [text.strip(" ") for text in texts[0].short_texts if _is_void(text)]
        marked = np.flatnonzero(texts[0].match_texts(markers))[:_MAX_PROBED_KEYS]
        extreme = np.flatnonzero(np.isin(key.codes, _list_extreme_codes(key)))
        indices = np.unique([*marked, *extreme, *range(min(len(key.codes), _MAX_PROBED_KEYS))])
        rows = [
            [data.raw[index] if data.known[index] else None for data in (key, *texts)]
            for index in indices
        ]
        is_referenced = len(marked) > 0 and self._relationships.may_have_children(table.name)
        members = _classify_rows(rows, table, [row[0] for row in rows] if is_referenced else [])
        special = indices[[member is not _Member.ORDINARY for member in members]]
        return np.isin(np.arange(len(key.codes)), special) if len(special) else None

    def _fetch_rows(self, parent: Relation, key: str, keys: Sequence[Value]) -> Sequence[_Row]:
        if not (names := _list_text_columns(parent.table, key)):
            return []
        items = (build_sample_value(parent, name, MAX_CATEGORY_LENGTH) for name in names)
        where = parent.build_in_predicate(key, keys)
        query = parent.build_select(parent.build_raw_value(key), *items, where=where)
        return self._source.fetch_rows(query.limit(2 * len(keys), copy=False))


def _list_extreme_codes(data: EncodedColumn) -> list[int]:
    codes = range(data.nameable_count)
    return [*codes[:_EXTREME_KEY_COUNT], *codes[-_EXTREME_KEY_COUNT:]]


def _list_text_columns(table: Table, key: str) -> list[str]:
    """Return the columns that describe a row, beginning with its label."""
    texts = [c.name for c in table.columns if c.kind is ColumnKind.TEXT and c.name != key]
    labels = [name for name in select_label_columns(table) if name != key]
    return [*dict.fromkeys([*labels, *sorted(texts, key=is_key_name)])][:_MAX_TEXT_COLUMNS]


def _classify_rows(
    rows: Sequence[_Row], table: Table, eligible_keys: Sequence[object]
) -> list[_Member]:
    """Classify rows of `table`. A row needs a special key, or one of `eligible_keys`."""
    keys, labels = [row[0] for row in rows], [row[1] for row in rows]
    is_void = np.array([[_is_void(text) for text in row[1:]] for row in rows])
    is_informative = is_void.mean(axis=0) <= 0.5
    entity_words = {*get_table_entity(table.name), *_GENERIC_WORDS}
    members = []
    for row, voids in zip(rows, is_void[:, is_informative], strict=True):
        key, label = row[0], _normalize(row[1])
        void_share = voids.mean() if len(voids) else 0
        if _is_special(key, keys):
            # A language that has no word here still writes the same one in every column.
            texts = {text for text in row[1:] if text}
            is_uniform = len(texts) == 1 < sum(map(bool, row[1:])) and _format_key(key) != "0"
            is_member = _is_void(row[1]) or void_share > 0.5 or is_uniform
        else:
            is_name = not entity_words.issuperset(_UNKNOWN.sub("", label).split())
            is_exact = (_is_marker(row[1]) or not is_name) and bool(label)
            is_member = is_exact and void_share > 0.5 and labels.count(row[1]) == 1
            is_member = is_member and key in eligible_keys
        is_answer = _NOT_APPLICABLE.fullmatch(label) and not _UNKNOWN.search(label)
        member = _Member.NOT_APPLICABLE if is_answer else _Member.UNKNOWN
        members.append(member if is_member else _Member.ORDINARY)
    return members


def _is_special(key: object, keys: Sequence[object]) -> bool:
    """Return whether `key` is 0, or outside the sequence from which the other `keys` are drawn."""
    text = _format_key(key)
    if isinstance(key, str):
        return bool(text == "0" or _SPECIAL_KEY.fullmatch(text) or _is_marker(text))
    usual = median(float(str(other)) for other in keys)
    is_outside = _SPECIAL_KEY.fullmatch(text) and not usual / 5 < float(text) < usual * 5
    return text == "0" or (usual > 0 and bool(is_outside))


def _is_void(text: object) -> bool:
    """Return whether `text` says nothing about its row."""
    if text is None or is_blank(str(text)) or _is_marker(text):
        return True
    words = _normalize(text)
    return len(words) < 30 and bool(_UNKNOWN.search(words) or _NOT_APPLICABLE.fullmatch(words))


def _is_marker(text: object) -> bool:
    return is_marker(str(text)) or str(text).strip().casefold() in POSSIBLE_MARKERS


def _normalize(text: object) -> str:
    return " ".join(split_identifier(str(text or "")))


def _format_key(key: object) -> str:
    return key.strip(" ") if isinstance(key, str) else re.sub(r"\.0*$", "", str(key))
