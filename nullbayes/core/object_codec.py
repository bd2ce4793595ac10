"""Converts this package's dataclasses to JSON and back, for caches that one installation reads.

The document is a list of records, with each object after those that it refers to. An object that
is referred to several times is stored once.
"""

import json
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache
from pkgutil import resolve_name
from typing import Any

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def encode_object(root: object) -> str:
    """Return the dataclass `root` as JSON.

    Raises:
        TypeError: It contains a value of a type that can't be restored exactly.
    """
    records: list[list[Any]] = []
    index_by_id: dict[int, int] = {}

    def encode_all(values: Any) -> list[Any]:
        return [value if type(value) in _SCALAR_TYPES else encode(value) for value in values]

    def encode(value: Any) -> list[Any]:
        value_type: Any = type(value)
        if value_type in (tuple, list):
            return [value_type.__name__, *encode_all(value)]
        if value_type in (dict, frozendict):
            return ["dict", encode_all(value), encode_all(value.values())]
        if value_type is frozenset:
            return ["frozenset", *sorted(encode_all(value))]
        if value_type in (date, datetime):
            return [value_type.__name__, value.isoformat()]
        if id(value) not in index_by_id:
            type_name, field_names = _describe_type(value_type)
            records.append([type_name, *encode_all(getattr(value, n) for n in field_names)])
            index_by_id[id(value)] = len(records) - 1
        return ["record", index_by_id[id(value)]]

    encode(root)
    return json.dumps(records, separators=(",", ":"), check_circular=False)


def decode_object(text: str) -> Any:
    """Return the object that `encode_object` converted to `text`.

    Raises:
        ValueError, TypeError, LookupError, AttributeError, ImportError: `text` is not such a text.
    """
    objects: list[Any] = []

    def decode_all(values: list[Any]) -> list[Any]:
        return [decode(*value) if type(value) is list else value for value in values]

    def decode(tag: str, *items: Any) -> Any:
        match tag:
            case "record":
                return objects[items[0]]
            case "dict":
                return dict(zip(*map(decode_all, items), strict=True))
            case "date" | "datetime":
                return (date if tag == "date" else datetime).fromisoformat(*items)
        return {"tuple": tuple, "list": list, "frozenset": frozenset}[tag](decode_all([*items]))

    for type_name, *values in json.loads(text):
        objects.append(_resolve_type(type_name)(*decode_all(values)))
    return objects[-1]


@cache
def _describe_type(record_type: Any) -> tuple[str, tuple[str, ...]]:
    """Return the name of `record_type` within the package, and its constructor's attributes."""
    package, _, module = record_type.__module__.partition(".")
    is_enum = issubclass(record_type, Enum)
    if package != "nullbayes" or not (is_enum or is_dataclass(record_type)):
        raise TypeError(f"{record_type.__qualname__} is not a dataclass or enum of nullbayes.")
    names = ("value",) if is_enum else tuple(f.name for f in fields(record_type) if f.init)
    return f"{module}:{record_type.__qualname__}", names


@cache
def _resolve_type(name: str) -> Any:
    record_type = resolve_name(f"nullbayes.{name}")
    _describe_type(record_type)  # a document must not name any other callable
    return record_type
