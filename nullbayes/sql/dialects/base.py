"""The base dialect, which implements standard SQL, and helpers for its subclasses."""

import math
import re
from collections.abc import Sequence
from datetime import date, datetime
from functools import cache, reduce
from itertools import groupby
from typing import ClassVar, override

import sqlglot
from sqlglot import exp

from nullbayes.core.conditions import Value
from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes

Type = exp.DType

_NUMBER_PATTERN = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})? *$"
# PostgreSQL fails the whole query on a cast of a day that does not exist.
_TIMESTAMP_PATTERN = (
    "^(([1-9][0-9]{3}|0001)-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    "|(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
    "([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?)?$"
)


@immutable
class Dialect:
    """Builds standard SQL expressions. Subclasses override where their engine differs."""

    name: str
    has_dynamic_types: ClassVar = False  # a number or date column can also hold text
    preserves_row_order: ClassVar = False  # rows are returned in storage order
    is_columnar: ClassVar = False  # querying and fetching a single column is cheap
    has_grouping_sets: ClassVar = True
    has_try_cast: ClassVar = False
    allows_nul_in_text: ClassVar = True
    has_infinite_times: ClassVar = False
    greatest_function: ClassVar = "GREATEST"
    # Patterns for the names of types, which ignore case.
    json_types: ClassVar = "JSON"
    struct_types: ClassVar = r"(STRUCT|ROW)[(<].*[)>]"
    json_booleans: ClassVar = ("false", "true")  # as `extract_json_text` spells them

    def render(self, tree: exp.Expr, pretty: bool = False) -> str:
        """Return `tree` as SQL text."""
        return _get_sqlglot_dialect(self.name).generate(tree, pretty=pretty)

    def parse(self, text: str, option: str) -> exp.Expr:
        """Parse one statement or condition that the user passed for `option`.

        Raises:
            UsageError: If `text` is invalid, or does not contain exactly one statement.
        """
        try:
            trees = [tree for tree in sqlglot.parse(text, self.name) if tree]
        except sqlglot.errors.SqlglotError as error:
            reason = str(error).splitlines()[0]
            raise UsageError(f"{option} is not valid SQL: {reason}") from error
        if len(trees) != 1:
            raise UsageError(f"{option} takes one piece of SQL, not {len(trees)}.")
        return trees[0]

    def parse_view_query(self, text: str | None) -> exp.Query | None:
        """Return the SELECT of a view definition, or None if it can't be parsed."""
        tree = None
        if text:
            with tolerate("parse a view definition", sqlglot.errors.SqlglotError):
                tree = sqlglot.parse_one(text, self.name)
        query = tree.expression if isinstance(tree, exp.Create) else tree
        return query if isinstance(query, exp.Query) else None

    def can_hold_invalid_values(self, column: Column) -> bool:
        """Return whether a non-text column can store values that are invalid for its type."""
        return self.has_dynamic_types

    def build_is_null(self, value: exp.Expr, column: Column) -> exp.Expr:
        """Return a predicate that is true only if `value` itself is NULL."""
        return nodes.build_is_null(value)

    def is_struct(self, column: Column) -> bool:
        """Return whether the type of `column` declares named fields."""
        return bool(re.fullmatch(self.struct_types, column.type, re.I | re.S))

    def is_map(self, column: Column) -> bool:
        """Return whether the type of `column` is a map, whose keys are data."""
        return bool(re.fullmatch(r"MAP[(<].*[)>]", column.type, re.I | re.S))

    def can_hold_json(self, column: Column) -> bool:
        """Return whether `column` has a JSON type, or a text type that does not rule JSON out."""
        if column.kind is ColumnKind.TEXT:
            return not re.match(
                r"UUID|ENUM|SET\(|(VAR)?CHAR(ACTER)?( VARYING)?\(\d\)", column.type.upper()
            )
        return bool(re.fullmatch(self.json_types, column.type, re.I))

    def build_struct_field(self, struct: exp.Expr, key: str) -> exp.Expr:
        """Return the field `key` of `struct`."""
        return exp.Dot(this=struct, expression=nodes.build_identifier(key))

    def build_struct_expansion(self, struct: exp.Expr) -> exp.Expr:
        """Return a select item that gives one column for each field of `struct`."""
        return exp.Dot(this=struct, expression=exp.Star())

    def format_json(self, value: exp.Expr, column: Column) -> exp.Expr:
        """Return `value`, of a `column` that can hold JSON, as JSON text."""
        return nodes.build_cast(value, Type.TEXT)

    def extract_json_text(self, value: exp.Expr, column: Column, keys: Sequence[str]) -> exp.Expr:
        """Return the JSON value at `keys` as text, without the quotes of a string.

        The result is NULL for an absent key, for a JSON null, and for text that is not JSON.
        """
        raise NotImplementedError

    def build_json_check(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        """Return an expression that fails wherever `extract_json_text` can, or None if it can't."""
        return None

    def build_is_nan(self, value: exp.Expr) -> exp.Expr:
        """Return a predicate that is true if `value` is NaN."""
        return exp.IsNan(this=value)

    def to_comparable(self, value: exp.Expr, column: Column) -> exp.Expr:
        """Convert `value` for comparison and grouping: text by binary collation, dates as dates."""
        return value

    def to_join_key(self, value: exp.Expr, column: Column, other: Column) -> exp.Expr:
        """Convert `value` to the collation of the key column `other`."""
        return value

    def build_hash(self, value: exp.Expr) -> exp.Expr | None:
        """Return a hash of `value` from 0 to 2**31 - 1, or None if the engine has no hash."""
        return None

    def build_row_hash(self, values: Sequence[exp.Expr]) -> exp.Expr | None:
        """Return one such hash of all `values`, or None unless the engine computes that cheaply."""
        return None

    def build_checksum(self, value: exp.Expr) -> exp.Expr | None:
        """Return an aggregate hash of `value` that ignores row order, or None without a hash."""
        value_hash = self.build_hash(value)
        return value_hash and exp.Sum(this=value_hash)

    def nullify_infinite_time(self, time: exp.Expr) -> exp.Expr:
        """Replace infinite dates and timestamps, which drivers can't fetch, with NULL."""
        return (
            nodes.build_case([(nodes.build_call("ISFINITE", time), time)])
            if self.has_infinite_times
            else time
        )

    def format_time(self, time: exp.Expr, column: Column) -> exp.Expr:
        """Return the comparable value of a date or timestamp column as ISO 8601 text."""
        return nodes.build_cast(time, Type.TEXT)

    def normalize_value(self, value: exp.Expr, column: Column) -> exp.Expr:
        """Convert `value` so that the classifier gets the same input on every engine."""
        is_narrow = column.kind is ColumnKind.FLOAT and "DOUBLE" not in column.type.upper()
        return nodes.build_cast(value, Type.DOUBLE) if is_narrow else value

    def build_try_cast(self, text: exp.Expr, kind: ColumnKind) -> exp.Expr:
        """Cast `text` to the `kind` FLOAT or TIMESTAMP, giving NULL if it is invalid."""
        type_ = Type.DOUBLE if kind is ColumnKind.FLOAT else Type.TIMESTAMP
        if self.has_try_cast:
            return exp.TryCast(this=text, to=exp.DataType(this=type_), safe=True)
        return nodes.build_case(
            [(self.build_castable_predicate(text, kind), nodes.build_cast(text, type_))]
        )

    def build_castable_predicate(self, text: exp.Expr, kind: ColumnKind) -> exp.Expr:
        """Return a predicate that is true if `text` has the syntax of `kind`."""
        return self.build_regex_match(
            text,
            nodes.build_string(_NUMBER_PATTERN if kind is ColumnKind.FLOAT else _TIMESTAMP_PATTERN),
        )

    def build_regex_match(self, text: exp.Expr, pattern: exp.Expr) -> exp.Expr:
        """Return a predicate that is true if `text` matches the regular expression `pattern`."""
        return exp.RegexpLike(this=text, expression=pattern)

    def build_trim(self, text: exp.Expr) -> exp.Expr:
        """Remove leading and trailing spaces, but no other whitespace, from `text`."""
        return exp.Trim(this=text)

    def build_length(self, text: exp.Expr) -> exp.Expr:
        """Return the length of `text` in characters or in bytes, whichever is cheaper."""
        return exp.Length(this=text)

    def build_list_lookup(self, items: Sequence[exp.Expr], index: exp.Expr) -> exp.Expr | None:
        """Return the item at the zero-based `index`, or None if a CASE is as fast."""
        return None

    def build_list_position(self, value: exp.Expr, items: Sequence[exp.Expr]) -> exp.Expr | None:
        """Return the zero-based index of `value`, even NULL, or None if a CASE is as fast."""
        return None

    def build_row_number(self) -> exp.Expr:
        """Return an integer expression that is unique for each row."""
        return exp.Window(this=exp.RowNumber(), order=self.build_arbitrary_order())

    def build_arbitrary_order(self) -> exp.Order | None:
        """Return a placeholder ORDER BY for ROW_NUMBER, or None if the engine needs none."""
        return None

    def add_optimization_barrier(self, query: exp.Select) -> exp.Select:
        """Prevent the engine from inlining the select items of the subquery `query`."""
        return query.offset(0, copy=False)

    def add_filter_barrier(self, origin: nodes.FromItem) -> exp.Select:
        """Select all of `origin` in a form that no outer filter is pushed into."""
        return self.add_optimization_barrier(
            nodes.build_select([exp.Star()], nodes.set_table_alias(origin.copy(), "barrier"))
        )

    def build_orderable_predicate(self, value: exp.Expr, column: Column) -> exp.Expr | None:
        """Return a predicate that excludes values, such as NaN, that sort above every number.

        Returns:
            None if `column` can't contain such values.
        """
        return (
            nodes.build_not(self.build_is_nan(value)) if column.kind is ColumnKind.FLOAT else None
        )

    def build_literal(self, value: Value, column: Column) -> exp.Expr:
        """Return `value` as a literal that can be compared with `column`."""
        if isinstance(value, bool):
            return exp.Boolean(this=value)
        if isinstance(value, date) and column.kind is ColumnKind.TEXT:
            return self.build_literal(str(value), column)
        if isinstance(value, str):
            return self.build_string(value)
        if isinstance(value, date):
            return self.build_time_literal(value, column)
        if not math.isfinite(value):
            return nodes.build_cast(nodes.build_string(str(value)), Type.DOUBLE)
        return nodes.build_number(value)

    def build_string(self, text: str) -> exp.Expr:
        """Return `text` as SQL without control characters, so that it runs as it is printed."""
        if escape_control_characters(text) == text:
            return nodes.build_string(text)
        parts: list[exp.Expr] = []
        for is_control, run in groupby(
            text, lambda character: escape_control_characters(character) != character
        ):
            part = "".join(run)
            parts += map(self.build_character, part) if is_control else [nodes.build_string(part)]
        return exp.Paren(this=reduce(lambda a, b: exp.DPipe(this=a, expression=b), parts))

    def build_character(self, character: str) -> exp.Expr:
        """Return an expression that produces `character` from its code point."""
        return exp.Chr(expressions=[nodes.build_number(ord(character))])

    def build_time_literal(self, value: date, column: Column) -> exp.Expr:
        """Return a date or timestamp literal for `column`. Naive timestamps are in UTC."""
        if re.search("TIMESTAMP(_L?)?TZ|WITH TIME ZONE", column.type.upper()):
            timestamp = to_datetime(value)
            zone = "" if timestamp.tzinfo else "+00:00"
            return nodes.build_cast(nodes.build_string(f"{timestamp}{zone}"), Type.TIMESTAMPTZ)
        type_ = Type.TIMESTAMP if isinstance(value, datetime) else Type.DATE
        return nodes.build_cast(nodes.build_string(str(value)), type_)


class ServerDialect(Dialect):
    """A dialect whose engine widens 4-byte floats, so that a stored 0.1 differs from 0.1."""

    @override
    def build_literal(self, value: Value, column: Column) -> exp.Expr:
        literal = super().build_literal(value, column)
        if isinstance(value, float) and column.type.split(" ")[0].lower() in ("real", "float"):
            return exp.Cast(this=literal, to=build_verbatim_type(column.type.split(" ")[0].upper()))
        return literal


@cache
def _get_sqlglot_dialect(name: str) -> sqlglot.Dialect:
    return sqlglot.Dialect.get_or_raise(name)


def mask_low_bits(hashed: exp.Expr) -> exp.Expr:
    """Return the lowest 31 bits of `hashed`."""
    return exp.Paren(this=exp.BitwiseAnd(this=hashed, expression=nodes.build_number(2**31 - 1)))


def build_json_path(keys: Sequence[str], quoted_step: str = '."{}"') -> exp.Expr:
    """Return the JSON path of `keys`, with `quoted_step` for a key that is not an identifier."""
    steps = (
        f".{key}" if re.fullmatch(r"[A-Za-z_]\w*", key, re.A) else quoted_step.format(key)
        for key in keys
    )
    return nodes.build_string("$" + "".join(steps))


def build_collate(value: exp.Expr, collation: exp.Expr) -> exp.Expr:
    """Return `value COLLATE collation`."""
    return exp.Collate(this=value, expression=collation)


def build_verbatim_type(text: str) -> exp.DataType:
    """Return a data type that sqlglot renders exactly as `text`."""
    return exp.DataType(this=Type.USERDEFINED, kind=text)


def to_datetime(value: date) -> datetime:
    """Return `value` as a datetime. A date becomes its midnight."""
    return value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
