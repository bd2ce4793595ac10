"""The mapping from a column's values to the discrete states that Naive Bayes counts."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any

from nullbayes.core.conditions import Value, parse_value
from nullbayes.core.formatting import format_value
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind

MISSING = "(missing)"
POOLED = "(other)"

_BOOLEAN_SPELLINGS = {
    True: ("true", "True", "TRUE", "1", "1.0", "yes", "Yes", "YES"),
    False: ("false", "False", "FALSE", "0", "0.0", "no", "No", "NO"),
}


def to_canonical_text(value: Any) -> str:
    """Return a text for `value` that is the same on every engine: 1, 1.0 and 1.00 give '1'."""
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    return format_value(value + 0.0 if isinstance(value, float) else value)  # -0.0 is 0


def to_optional_text(value: Any) -> str | None:
    """Return the canonical text of a Python value, or None for None, NaN, NaT and pandas.NA."""
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    is_numpy = type(value).__module__ == "numpy" and value.dtype.kind != "M"
    return to_canonical_text(value.item() if is_numpy else value)


def parse_ordered_value(text: str, kind: ColumnKind) -> Any:
    """Parse `text` as a number, or as a naive UTC time if `kind` is a time. Return None if not."""
    value = parse_value(text, ColumnKind.TIMESTAMP if kind.is_time else ColumnKind.FLOAT)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value if value == value else None


@immutable(kw_only=True)
class Discretization(ABC):
    """The states of one column. A state's code is its index in `labels`."""

    column: str
    kind: ColumnKind  # of the column that the states were derived from
    counts_missing: bool = True  # if not, a missing value is no evidence
    zoned: bool = False  # whether the times had a time zone and are converted to UTC

    @abstractmethod
    def _build_value_labels(self) -> list[str]: ...

    @abstractmethod
    def _encode_value(self, text: str) -> int: ...

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The label of each state, with the state for missing values last."""
        return (*self._build_value_labels(), *([MISSING] if self.counts_missing else []))

    @property
    def unseen_code(self) -> int:
        """The code of a value that has no state and is therefore no evidence."""
        return len(self.labels)

    @property
    def missing_code(self) -> int:
        """The code of a missing value, which is `unseen_code` if those are not counted."""
        return self.unseen_code - self.counts_missing

    def get_state_label(self, text: str | None) -> str | None:
        """Return the label of the state of `text`, or None if it has none. None is missing."""
        is_nan = self.kind.is_number and str(text).strip().lower() == "nan"
        code = self.missing_code if text is None or is_nan else self._encode_value(text)
        return self.labels[code] if code < self.unseen_code else None


@immutable(kw_only=True)
class Categories(Discretization):
    """One state for each frequent value, and optionally one for all rare values."""

    values: tuple[str, ...]
    pooled_values: tuple[str, ...] = ()  # the rarest values, which share a state
    pools_unlisted: bool = False  # whether every unlisted value belongs to the pooled state

    @property
    def default_code(self) -> int:
        """The code of a value that is not listed."""
        return len(self.values) if self.pools_unlisted else self.unseen_code

    @cached_property
    def boolean_values(self) -> tuple[bool, ...]:
        """The boolean that each value denotes, or () unless they denote distinct booleans."""
        booleans = [parse_value(text, ColumnKind.BOOLEAN) for text in self.values]
        if None in booleans or len(set(booleans)) < len(booleans):
            return ()
        return tuple(map(bool, booleans))

    def build_code_map(self, kind: ColumnKind) -> dict[Value, int]:
        """Return the code of each listed value, keyed by its representation in this column kind."""
        codes: dict[Value, int] = {}
        for index, text in enumerate((*self.values, *self.pooled_values)):
            value = parse_value(text, kind)
            if value is not None and value == value:
                codes.setdefault(value, min(index, len(self.values)))
        # Each engine and file has its own spelling of true and false.
        has_boolean_words = {*map(str.lower, self.values)} <= {"true", "false"}
        is_flag = self.kind is not ColumnKind.TEXT or has_boolean_words
        for code, boolean in enumerate(self.boolean_values):
            if kind.is_number:
                codes.setdefault(int(boolean), code)
            elif kind is ColumnKind.TEXT and is_flag:
                for spelling in _BOOLEAN_SPELLINGS[boolean]:
                    codes.setdefault(spelling, code)
        return codes

    def _build_value_labels(self) -> list[str]:
        labels = []
        for text in self.values:
            label = text
            while label in (MISSING, POOLED) or (label != text and label in self.values):
                label = f"'{label}'"
            labels.append(label)
        return labels + [POOLED] * bool(self.pooled_values or self.pools_unlisted)

    def _encode_value(self, text: str) -> int:
        for kind in (self.kind, ColumnKind.TEXT):
            value, codes = parse_value(text, kind), self.build_code_map(kind)
            if value is not None and value in codes:
                return codes[value]
        return self.default_code


@immutable(kw_only=True)
class Bins(Discretization):
    """Ranges of numbers or times, each from one cut up to but not including the next."""

    cuts: tuple[str, ...]  # ascending
    point_masses: tuple[str, ...] = ()  # frequent values, such as 0, which get the first states

    def parse_points(self, texts: tuple[str, ...]) -> list[float | date]:
        """Parse `texts`, such as the cuts, as numbers or times."""
        return [parse_ordered_value(text, self.kind) for text in texts]

    def _build_value_labels(self) -> list[str]:
        if not self.cuts:
            return [*self.point_masses, POOLED]
        inner_labels = [f"{low} to < {high}" for low, high in pairwise(self.cuts)]
        return [*self.point_masses, f"< {self.cuts[0]}", *inner_labels, f">= {self.cuts[-1]}"]

    def _encode_value(self, text: str) -> int:
        point, point_masses = (
            parse_ordered_value(text, self.kind),
            self.parse_points(self.point_masses),
        )
        if point is None:
            return self.unseen_code
        if point in point_masses:
            return point_masses.index(point)
        return len(point_masses) + bisect_right(self.parse_points(self.cuts), point)


@immutable
class ExcludedColumn:
    """A column that is not used as an attribute, with the reason."""

    column: str
    reason: str
