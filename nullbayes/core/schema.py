"""Engine-independent descriptions of tables, columns and keys."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import Literal, Self

from nullbayes.core.immutable import immutable
from nullbayes.core.names import resolve_name


class ColumnKind(StrEnum):
    """The engine-independent category of a column's type."""

    BOOLEAN = "boolean"
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    TEXT = "text"
    DATE = "date"
    TIMESTAMP = "timestamp"
    OTHER = "other"  # only its NULL-ness is used

    @property
    def is_number(self) -> bool:
        """Whether the values are integers, decimals or floats."""
        return self in (ColumnKind.INTEGER, ColumnKind.DECIMAL, ColumnKind.FLOAT)

    @property
    def is_time(self) -> bool:
        """Whether the values are dates or timestamps."""
        return self in (ColumnKind.DATE, ColumnKind.TIMESTAMP)


@immutable
class Column:
    """The name, type and metadata of one column."""

    name: str
    type: str  # the engine's name for the type
    kind: ColumnKind
    nullable: bool = True  # False only where a constraint or exact statistics prove it
    collated: bool = False  # whether the engine may compare different strings as equal
    collation: str = ""  # the engine's name for it, if different collations cannot be compared
    labels: tuple[tuple[object, str], ...] = ()  # the value labels of an SPSS, Stata or SAS file
    # The auxiliary column that holds the reason for each missing value, such as "Refused".
    missing_reason_column: str | None = None
    # For a field of a struct or of JSON: the columns that contain it, starting with the stored one.
    ancestors: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """The name of a nested field inside its object. For another column, its whole name."""
        return self.name.removeprefix(f"{self.ancestors[-1]}.") if self.ancestors else self.name

    def get_value_label(self, value: object) -> str | None:
        """Return the label that the source defines for `value`, or None."""
        return dict(self.labels).get(value)


@immutable
class ForeignKey:
    """Columns that reference `parent_columns` of the table `parent`."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]


@immutable
class Relationship:
    """A foreign key of the table `child`, and how it became known."""

    child: str
    key: ForeignKey
    basis: Literal["declared", "configured", "inferred"]


@immutable
class Table:
    """The schema of a table or view, with the reader's notes."""

    name: str  # as shown to users; qualified by its schema outside the default one
    columns: tuple[Column, ...]
    is_view: bool = False
    key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    notes: tuple[str, ...] = ()  # the reader's decisions, which the output reports
    source_notes: tuple[str, ...] = ()  # about the whole source; one table repeats them in `notes`

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The names of the columns, in table order."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def fields_by_object(self) -> Mapping[str, Sequence[str]]:
        """The fields at any depth inside each column that has some. Outer columns come first."""
        fields: dict[str, list[str]] = {}
        for column in self.columns:
            for ancestor in column.ancestors:
                if ancestor in self._columns_by_name:
                    fields.setdefault(ancestor, []).append(column.name)
        return fields

    @cached_property
    def scalar_columns(self) -> tuple[Column, ...]:
        """The columns whose values can be compared. Text whose fields are columns is not one."""
        objects = self.fields_by_object
        return tuple(
            c for c in self.columns if c.kind is not ColumnKind.OTHER and c.name not in objects
        )

    def include_fields(self, names: Collection[str]) -> set[str]:
        """Return `names` and all the fields inside those columns."""
        return {*names, *(name for outer in names for name in self.fields_by_object.get(outer, ()))}

    def without_fields(self) -> Self:
        """Return the table without the fields whose values another of its columns contains."""
        fields = {name for names in self.fields_by_object.values() for name in names}
        return replace(self, columns=tuple(c for c in self.columns if c.name not in fields))

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        return dict(zip(self.column_names, self.columns, strict=True))

    def get_column(self, name: str) -> Column:
        """Return the column called `name`, ignoring case.

        Raises:
            UsageError: There is no such column.
        """
        if name not in self._columns_by_name:
            name = resolve_name(str(name), self.column_names, "column", self.name)
        return self._columns_by_name[name]


@immutable
class TableError:
    """The reason why one table was not read. The other tables are still processed."""

    table: str
    message: str
