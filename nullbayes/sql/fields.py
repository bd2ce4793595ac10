"""The path from a stored column to a field inside it, and the expressions that read that field."""

from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect, Type

# The types that JSON values are converted to. Objects and arrays stay text.
TYPE_BY_KIND = frozendict(
    {
        ColumnKind.TEXT: "VARCHAR",
        ColumnKind.FLOAT: "DOUBLE",
        ColumnKind.BOOLEAN: "BOOLEAN",
        ColumnKind.TIMESTAMP: "TIMESTAMP",
        ColumnKind.OTHER: "VARCHAR",
    }
)
_TIMESTAMP_LENGTH = len("2026-01-31 23:59:59")


@immutable
class FieldPath:
    """Locates a field: through the structs of a stored column, and then through JSON objects.

    Attributes:
        column: The stored column.
        struct_keys: The names of the struct fields.
        json_keys: The keys inside `document`.
        document: The column or struct field that holds the JSON. None if there is no JSON.
        is_absent: Whether the struct has no such field, so that it is NULL in every row.
        is_extracted: Whether `column` is in a copy of the table, and holds the field's text.
    """

    column: str
    struct_keys: tuple[str, ...] = ()
    json_keys: tuple[str, ...] = ()
    document: Column | None = None
    is_absent: bool = False
    is_extracted: bool = False

    def build_text(self, dialect: Dialect, qualifier: str | None) -> exp.Expr | None:
        """Return a JSON field as text, which is NULL just if it is absent or null.

        Returns:
            None for a field of a struct.
        """
        if self.is_extracted:
            return nodes.build_column(self.column, qualifier)
        if self.document is None:
            return None
        container = self.build_container(dialect, qualifier)
        return dialect.extract_json_text(container, self.document, self.json_keys)

    def build_value(self, dialect: Dialect, qualifier: str | None, kind: ColumnKind) -> exp.Expr:
        """Return the field as a value of `kind`. A JSON value of another kind becomes NULL."""
        if self.is_absent:
            return nodes.build_cast(exp.Null(), Type(TYPE_BY_KIND[kind]))
        if (text := self.build_text(dialect, qualifier)) is None:
            return self.build_container(dialect, qualifier)
        if kind is ColumnKind.BOOLEAN:
            spellings = zip(dialect.json_booleans, (exp.false(), exp.true()), strict=True)
            branches = [exp.If(this=nodes.build_string(s), true=value) for s, value in spellings]
            return exp.Case(this=text, ifs=branches)
        if kind is ColumnKind.TIMESTAMP:  # the engines agree only on a time without a zone
            one, length = nodes.build_number(1), nodes.build_number(_TIMESTAMP_LENGTH)
            text = exp.Substring(this=text, start=one, length=length)
            text = nodes.build_call("REPLACE", text, *map(nodes.build_string, "T "))
        is_converted = kind in (ColumnKind.FLOAT, ColumnKind.TIMESTAMP)
        return dialect.build_try_cast(text, kind) if is_converted else text

    def build_container(self, dialect: Dialect, qualifier: str | None) -> exp.Expr:
        """Return the stored column, or the struct field at `struct_keys` inside it."""
        value: exp.Expr = nodes.build_column(self.column, qualifier)
        for key in self.struct_keys:
            value = dialect.build_struct_field(value, key)
        return value
