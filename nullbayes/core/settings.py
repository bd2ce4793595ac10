"""What the configuration declares about the data, as plain values."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace

from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ForeignKey
lazy from nullbayes.core.rules import Mark, Rule


@immutable
class TableSettings:
    """The configuration of one table."""

    weights: Mapping[str, float] = field(default_factory=dict)
    # The confirmed placeholder values, by column.
    placeholders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ignored_columns: tuple[str, ...] = ()  # names or patterns
    # Ids of findings, or column names for all of a column's findings.
    expected: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    never_missing: tuple[str, ...] = ()
    limited_columns: tuple[str, ...] = ()  # their `max_missing` overrules `never_missing`
    rules: tuple[Rule, ...] = ()
    marks: tuple[Mark, ...] = ()
    absent_row_marks: tuple[Mark, ...] = ()
    conventions: tuple[Mark, ...] = field(default=(), compare=False)  # equal in all tables
    value_expression: str | None = None  # SQL for what a row is worth
    foreign_keys: tuple[ForeignKey, ...] = ()
    # Every column that the section names, so that a rare or absent nested field is still counted.
    named_columns: frozenset[str] = field(default=frozenset(), compare=False)
    owner: str | None = None
    column_owners: Mapping[str, str] = field(default_factory=dict)

    def get_owner(self, columns: Iterable[str]) -> str | None:
        """Return the owner of the first of `columns` that has one, or else that of the table."""
        owners = {name.casefold(): owner for name, owner in self.column_owners.items()}
        return next(filter(None, (owners.get(name.casefold()) for name in columns)), self.owner)

    def get_max_weight(self, columns: Iterable[str]) -> float:
        """Return the largest weight among `columns`. A column without one weighs 1."""
        weights = {name.casefold(): weight for name, weight in self.weights.items()}
        return max(weights.get(name.casefold(), 1.0) for name in columns)


@immutable
class Settings:
    """The configuration of all tables of a source."""

    tables: Mapping[str, TableSettings] = field(default_factory=dict)
    ignored_tables: tuple[str, ...] = ()  # names or patterns
    conventions: tuple[Mark, ...] = ()  # the marks that apply to every table

    def get_table_settings(self, table: str) -> TableSettings:
        """Return the settings of `table`, matched regardless of case, or else the defaults."""
        by_folded_name = {name.casefold(): settings for name, settings in self.tables.items()}
        settings = self.tables.get(table) or by_folded_name.get(table.casefold()) or TableSettings()
        return replace(settings, conventions=self.conventions)
