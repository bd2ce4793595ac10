"""Immutable dataclasses that are quick to define and to create."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, dataclass_transform, overload


@overload
def immutable[T](cls: type[T], /) -> type[T]: ...
@overload
def immutable[T](*, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """Define a dataclass that mypy treats as frozen.

    `dataclass(frozen=True)` compiles six methods for each class, which was a fifth of the start-up
    time. This compiles only `__init__`.

    Args:
        cls: The class, if the decorator is used without arguments.
        eq: Whether instances are compared and hashed by their fields, and not by identity.
        kw_only: Whether all fields are keyword-only.
    """

    def define(cls: Any) -> Any:
        dataclass(eq=False, repr=False, kw_only=kw_only)(cls)
        if "__repr__" not in vars(cls):
            cls.__repr__ = _format_fields
        if eq:
            get_key = attrgetter("__class__", *(f.name for f in fields(cls) if f.compare))
            cls.__eq__ = lambda self, other: (
                get_key(self) == get_key(other) if type(other) is type(self) else NotImplemented
            )
            cls.__hash__ = lambda self: hash(get_key(self))
        return cls

    return define if cls is None else define(cls)


def _format_fields(self: Any) -> str:
    items = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(items)})"
