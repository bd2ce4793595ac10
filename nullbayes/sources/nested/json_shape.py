"""Decides from a sample of JSON objects which of their keys are fields, and of what kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.sources.limits import MAX_FIELD_DEPTH, MIN_KEY_SHARE

type Keys = tuple[str, ...]  # a path, starting below the column
type _Objects = Mapping[int, Mapping[str, object]]  # by the index of the sampled row

_MAX_EXACT_INTEGER = 2**53
_MAX_CHANCE_OF_DISJOINT_KEYS = 0.002
_MIN_NUMBERED_KEYS = 10
_MIN_MAP_KEYS = 50
_MAX_RECORDED_RARE_KEYS = 1_000  # per object
_TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d\S*( \w+)?)?")
# A number, a date, a UUID or a hash, an email address, a URL or a path.
_DATA_KEY_PATTERN = re.compile(
    r"[-+]?\d[\d.,:/TZ +-]*|.*[\da-f]{8}-?[\da-f]{4}-?[\da-f]{4}.*|.+@.+\..+|(\w+:/)?/.*", re.I
)
# No JSON path syntax that the engines share can express these keys.
_UNADDRESSABLE_KEY_PATTERN = re.compile(r"""\A\*?\Z|["'\\?\x00-\x1f\ud800-\udfff]|\$\{""")


class ClosedReason(StrEnum):
    """Why some keys of an object are not columns."""

    KEYED_BY_DATA = "keyed by data"
    TOO_DEEP = "too deep"
    TOO_MANY = "too many"
    RARE = "rare"
    UNADDRESSABLE = "unaddressable"
    UNREADABLE = "unreadable"


@immutable
class JsonField:
    """A key, with the number of sampled rows that have it. `kind` is None if all are null."""

    kind: ColumnKind | None
    row_count: int


@dataclass
class JsonShape:
    """The keys of one JSON column.

    Attributes:
        fields: The keys that become columns. An object precedes its own keys.
        rare_fields: Keys that become columns only on request.
        closed: The number of keys that are not columns, by their object and the reason.
    """

    fields: dict[Keys, JsonField] = field(default_factory=dict)
    rare_fields: dict[Keys, JsonField] = field(default_factory=dict)
    closed: Counter[tuple[Keys, ClosedReason]] = field(default_factory=Counter)


def infer_json_shape(objects: Sequence[Mapping[str, object]], depth: int = 0) -> JsonShape:
    """Return the shape of the sampled `objects`, which lie `depth` struct fields below a column."""
    shape = JsonShape()
    _add_fields(shape, (), dict(enumerate(objects)), MIN_KEY_SHARE * len(objects), depth)
    return shape


def is_addressable(key: str) -> bool:
    """Return whether every engine can extract `key` with a JSON path."""
    return not _UNADDRESSABLE_KEY_PATTERN.search(key)


def are_all_data_keys(keys: Collection[str]) -> bool:
    """Return whether an object with these keys is keyed by data, judging by their spelling."""
    if all(map(_DATA_KEY_PATTERN.fullmatch, keys)):
        return True
    return len(keys) >= _MIN_MAP_KEYS and len(_select_data_keys(keys)) == len(keys)


def _select_data_keys(keys: Collection[str]) -> set[str]:
    """Return the keys that are values and not names, such as dates, or sku-17 among many such."""
    templates = {key: re.sub(r"\d+", "0", key) for key in keys}
    template_counts = Counter(templates.values())
    return {
        key
        for key, template in templates.items()
        if template_counts[template] >= _MIN_NUMBERED_KEYS or _DATA_KEY_PATTERN.fullmatch(key)
    }


def _add_fields(
    shape: JsonShape, path: Keys, objects: _Objects, min_row_count: float, depth: int
) -> None:
    values_by_key: dict[str, dict[int, object]] = defaultdict(dict)
    for index, json_object in objects.items():
        for key, value in json_object.items():
            values_by_key[key][index] = value
    if values_by_key and depth >= MAX_FIELD_DEPTH:
        shape.closed[path, ClosedReason.TOO_DEEP] = len(values_by_key)
        return
    data_keys = _find_data_keys(values_by_key, len(objects))
    common = [values for values in values_by_key.values() if 2 * len(values) >= len(objects)]
    for key, values in sorted(values_by_key.items()):
        keys = (*path, key)
        if key in data_keys:
            shape.closed[path, ClosedReason.KEYED_BY_DATA] += 1
        elif not is_addressable(key):
            shape.closed[path, ClosedReason.UNADDRESSABLE] += 1
        elif len(values) < min_row_count and not _replaces_sibling(values, common, len(objects)):
            shape.closed[path, ClosedReason.RARE] += 1
            if shape.closed[path, ClosedReason.RARE] <= _MAX_RECORDED_RARE_KEYS:
                shape.rare_fields[keys] = JsonField(_infer_kind(values.values()), len(values))
        else:
            shape.fields[keys] = JsonField(_infer_kind(values.values()), len(values))
            if shape.fields[keys].kind is ColumnKind.OTHER:
                children = {i: value for i, value in values.items() if isinstance(value, dict)}
                _add_fields(shape, keys, children, min_row_count, depth + 1)


def _find_data_keys(
    values_by_key: Mapping[str, Mapping[int, object]], object_count: int
) -> Collection[str]:
    """Return the keys that are data. Beside them, an object may have ordinary keys."""
    optional = {k: values for k, values in values_by_key.items() if 2 * len(values) < object_count}
    # Numbered keys that most objects have, such as q1 to q20, are the fields of a form.
    data_keys = _select_data_keys(optional) | set(
        filter(_DATA_KEY_PATTERN.fullmatch, values_by_key)
    )
    if len(optional) < max(_MIN_MAP_KEYS, len(values_by_key)):
        return data_keys
    # Many keys, of which none is common, and one type of value: a map, such as counts by word.
    types = Counter(
        float if type(value) is int else type(value)
        for values in optional.values()
        for value in values.values()
        if value is not None
    )
    return optional.keys() if len(types) == 1 else data_keys


def _replaces_sibling(
    values: Mapping[int, object], siblings: Sequence[Mapping[int, object]], object_count: int
) -> bool:
    """Return whether a key occurs only where a common sibling is absent, as a new name does."""
    return any(
        (1 - len(sibling) / object_count) ** len(values) < _MAX_CHANCE_OF_DISJOINT_KEYS
        and sibling.keys().isdisjoint(values)
        for sibling in siblings
    )


def _infer_kind(values: Collection[object]) -> ColumnKind | None:
    """Return the kind of all `values`. Mixed scalars are text."""
    present = [value for value in values if value is not None]
    if not present:
        return None
    if 2 * sum(isinstance(value, dict | list) for value in present) >= len(present):
        return ColumnKind.OTHER
    if all(isinstance(value, bool) for value in present):
        return ColumnKind.BOOLEAN
    if all(type(v) is float or (type(v) is int and abs(v) <= _MAX_EXACT_INTEGER) for v in present):
        return ColumnKind.FLOAT
    if all(isinstance(value, str) and _TIMESTAMP_PATTERN.fullmatch(value) for value in present):
        return ColumnKind.TIMESTAMP
    return ColumnKind.TEXT
