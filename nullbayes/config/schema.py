"""The pydantic models of nullbayes.toml. docs/configuration.md describes each key."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, timedelta
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from nullbayes.core.alerts import AlertKind, ChangeKind
from nullbayes.core.errors import UsageError
from nullbayes.core.names import build_not_found_error, is_wildcard
from nullbayes.core.options import ReadOptions
from nullbayes.core.periods import Period
from nullbayes.core.rules import Mark, Rule, SeveritySetting
from nullbayes.core.schema import ForeignKey
from nullbayes.core.settings import Settings, TableSettings
lazy from nullbayes.sql.conditions import check_condition_syntax, list_referenced_columns

CONFIG_FORMAT_VERSION = 1
# These are set outside `[read]`, so that an audit can report a table or column that disappears.
SELECTION_OPTIONS = ("table", "ignore_table", "only_column", "ignore_column")
READ_KEYS = [
    key
    for key in ReadOptions.__annotations__
    if key not in (*SELECTION_OPTIONS, "settings", "progress", "text_columns", "show_values")
]
DIRECTORY_KEYS = ("allow_folder", "dbt", "contract")  # relative to the file
_LIST_KEYS = ("missing", "allow_folder", "keep", "contract")


_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) *(m|min|minutes?|h|hours?|d|days?|w|weeks?)")
_DURATION_UNITS = frozendict(m="minutes", h="hours", d="days", w="weeks")  # by first letter
_MIN_OWNER_SIMILARITY = 0.75


def parse_duration(value: object) -> timedelta:
    """Parse a duration such as "36h" or "2 days". Raise ValueError for anything else."""
    match = _DURATION.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError('should be a duration, such as "36h" or "2 days"')
    amount, unit = match.groups()
    return timedelta(**{_DURATION_UNITS[unit[0]]: float(amount)})


def _parse_proportion(value: object) -> float:
    if isinstance(value, str):
        if re.fullmatch(r"0?\.\d+|0", value.strip()):
            return float(value)
        percentage = re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", value)
        if percentage and float(percentage[1]) <= 100:
            return round(float(percentage[1]) / 100, 12)
    # The integer 1 could mean 1% or 100%, so 0 is the only integer that is accepted.
    elif (type(value) is float and 0 <= value <= 1) or (type(value) is int and value == 0):
        return float(value)
    raise ValueError('should be a share, such as "5%" or 0.05')


def _coerce_to_text(value: object) -> object:
    return str(value) if isinstance(value, int | float | date) else value


def _coerce_to_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _reject_unknown_keys(section: object, known_keys: Collection[str]) -> None:
    for key in section if isinstance(section, dict) else ():
        if key not in known_keys:
            raise ValueError(str(build_not_found_error(key, list(known_keys), "key")))


Proportion = Annotated[float, BeforeValidator(_parse_proportion)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
CoercedText = Annotated[str, BeforeValidator(_coerce_to_text)]  # -999 and 1900-01-01 need no quotes
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
type OneOrMany[T] = Annotated[tuple[T, ...], BeforeValidator(_coerce_to_list)]


class ConfigSection(BaseModel):
    """An immutable TOML table that rejects unknown keys, and suggests the closest known one."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, section: object) -> object:
        _reject_unknown_keys(
            section, [field.alias or key for key, field in cls.model_fields.items()]
        )
        return section


class ThresholdConfig(ConfigSection):
    """The keys that the file, a table and a column can each set. The most specific one applies."""

    min_change: Proportion | None = None
    severity: SeveritySetting | None = None


class ColumnConfig(ThresholdConfig):
    """One entry of `[tables.NAME.columns]`."""

    max_missing: Proportion | None = None
    weight: Weight | None = None
    owner: str | None = None
    placeholders: OneOrMany[CoercedText] = ()


class RuleConfig(ConfigSection):
    """One `[[tables.NAME.rules]]` section."""

    columns: OneOrMany[CoercedText] = Field(min_length=1)
    required_when: str | None = None
    required_unless: str | None = None
    max_missing: Proportion = 0.0
    severity: SeveritySetting | None = None

    @model_validator(mode="after")
    def _validate_condition(self) -> Self:
        if bool(self.required_when) == bool(self.required_unless):
            raise ValueError("needs either required_when or required_unless")
        return self


class MarkConfig(ConfigSection):
    """One `[[tables.NAME.marks]]` section."""

    verdict: Literal["intended", "mistake"]
    columns: OneOrMany[CoercedText] = Field(min_length=1)
    where: str | None = None
    placeholders: OneOrMany[CoercedText] = ()
    reason: str | None = None
    origin: str | None = None
    by: Literal["agent"] | None = None
    kind: Literal["absent_rows"] | None = None


class ConventionConfig(MarkConfig):
    """One top-level `[[marks]]` section, which applies to every table."""

    columns: OneOrMany[CoercedText] = Field(default=("*",), min_length=1)

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if self.origin:
            raise ValueError("can't have an origin, which belongs to one view")
        if self.kind:
            raise ValueError("can't be on absent rows, which belong to one table")
        if not (self.placeholders or "columns" in self.model_fields_set):
            raise ValueError("needs columns or placeholders")
        if self.where:
            try:  # a table that the condition does not fit ignores the mark, and so reports nothing
                check_condition_syntax(self.where)
            except UsageError as error:
                raise ValueError(f"has an invalid where. {str(error).rstrip('.')}") from None
        return self


def _to_marks(sections: Collection[MarkConfig]) -> tuple[Mark, ...]:
    # The first mark on a cell applies, and a person's outranks an agent's.
    return tuple(Mark(**dict(m)) for m in sorted(sections, key=lambda mark: mark.by is not None))


class ForeignKeyConfig(ConfigSection):
    """One entry of a table's `foreign_keys`."""

    columns: OneOrMany[CoercedText] = Field(min_length=1)
    parent: str
    parent_columns: OneOrMany[CoercedText]

    @model_validator(mode="after")
    def _validate_column_counts(self) -> Self:
        if len(self.columns) != len(self.parent_columns):
            raise ValueError("needs as many parent_columns as columns")
        return self


class TableConfig(ThresholdConfig):
    """One `[tables.NAME]` section."""

    time_column: str | None = None
    period: Period = "day"
    freshness: Duration | None = None
    owner: str | None = None
    segment_by: OneOrMany[CoercedText] = ("*",)
    never_missing: OneOrMany[CoercedText] = ()
    fills_later: OneOrMany[CoercedText] = ()
    ignore_columns: OneOrMany[CoercedText] = ()
    expected: OneOrMany[CoercedText] = ()
    broken: OneOrMany[CoercedText] = ()
    columns: dict[str, ColumnConfig] = {}
    rules: OneOrMany[RuleConfig] = ()
    marks: OneOrMany[MarkConfig] = ()
    value: str | None = None
    foreign_keys: OneOrMany[ForeignKeyConfig] = ()

    @model_validator(mode="after")
    def _validate_freshness(self) -> Self:
        if self.freshness is not None and self.time_column is None:
            raise ValueError("needs a time_column for its freshness")
        return self

    def to_settings(self) -> TableSettings:
        """Return the keys that scans and comparisons use, as plain values."""
        columns = self.columns.items()
        return TableSettings(
            weights={name: c.weight for name, c in columns if c.weight is not None},
            placeholders={name: c.placeholders for name, c in columns if c.placeholders},
            ignored_columns=self.ignore_columns,
            expected=self.expected,
            broken=self.broken,
            never_missing=self.never_missing,
            limited_columns=tuple(name for name, c in columns if c.max_missing is not None),
            rules=tuple(
                Rule(r.columns, r.required_when, r.required_unless, r.max_missing, r.severity)
                for r in self.rules
            ),
            marks=_to_marks([mark for mark in self.marks if not mark.kind]),
            absent_row_marks=_to_marks([mark for mark in self.marks if mark.kind]),
            value_expression=self.value,
            foreign_keys=tuple(
                ForeignKey(key.columns, key.parent, key.parent_columns) for key in self.foreign_keys
            ),
            named_columns=frozenset(self._iter_named_columns()),
            owner=self.owner,
            column_owners={name: c.owner for name, c in columns if c.owner},
        )

    def _iter_named_columns(self) -> Iterator[str]:
        names = [self.time_column or "", *self.segment_by, *self.never_missing, *self.fills_later]
        names += [*self.broken, *self.columns]
        names += [name for rule in self.rules for name in rule.columns]
        names += [name for mark in self.marks for name in mark.columns]
        conditions = [rule.required_when or rule.required_unless for rule in self.rules]
        for condition in filter(None, [*conditions, *(mark.where for mark in self.marks)]):
            with suppress(UsageError):  # reported when the rule or the mark is applied
                names += list_referenced_columns(condition)
        return (name for name in names if not is_wildcard(name))


class AcceptedChangeConfig(ConfigSection):
    """One `[[accepted_changes]]` section: a finding of `diff` that is intended."""

    table: str
    kind: ChangeKind
    columns: OneOrMany[CoercedText] = ()
    # The number of rows, or of affected cells, without the change and with it.
    before: int = Field(default=0, ge=0)
    after: int = Field(default=0, ge=0)
    reason: str | None = None


class NotifyConfig(ConfigSection):
    """The notification URLs of `[notify]` or `[owners.NAME]`."""

    webhook: OneOrMany[str] = ()
    apprise: OneOrMany[str] = ()


class OutputConfig(ConfigSection):
    """The `[output]` section: the files that each audit writes."""

    json_: str | None = Field(default=None, alias="json")
    junit: str | None = None
    markdown: str | None = None
    metrics: str | None = None
    html: str | None = None


class Config(ThresholdConfig):
    """The whole file."""

    format: int = Field(default=CONFIG_FORMAT_VERSION, ge=1, le=CONFIG_FORMAT_VERSION)
    source: str | None = None
    history: str | None = None
    show_values: bool = False
    only_tables: OneOrMany[CoercedText] = ()
    ignore_tables: OneOrMany[CoercedText] = ()
    read: dict[str, Any] = {}
    checks: dict[str, SeveritySetting] = {}  # the severity of each kind of finding
    notify: NotifyConfig = Field(default_factory=NotifyConfig)
    owners: dict[str, NotifyConfig] = {}
    output: OutputConfig = Field(default_factory=OutputConfig)
    tables: dict[str, TableConfig] = {}
    marks: OneOrMany[ConventionConfig] = ()
    accepted_changes: OneOrMany[AcceptedChangeConfig] = ()

    @field_validator("read")
    @classmethod
    def _validate_read_options(cls, section: dict[str, Any]) -> dict[str, Any]:
        _reject_unknown_keys(section, READ_KEYS)
        options = {}
        for key, value in section.items():
            value_type: Any = (
                OneOrMany[CoercedText] if key in _LIST_KEYS else ReadOptions.__annotations__[key]
            )
            try:
                options[key] = TypeAdapter(value_type).validate_python(value)
            except ValueError:
                raise ValueError(f"can't take {value!r} for {key}") from None
        return options

    @field_validator("checks", mode="before")
    @classmethod
    def _validate_check_kinds(cls, section: object) -> object:
        _reject_unknown_keys(section, get_args(AlertKind.__value__))
        return section

    @model_validator(mode="after")
    def _validate_owner_names(self) -> Self:
        """Reject a misspelt owner, whose alerts would go to the default channels."""
        owners = [table.owner for table in self.tables.values()]
        owners += [c.owner for table in self.tables.values() for c in table.columns.values()]
        used_names = set(filter(None, owners))
        unused_sections = self.owners.keys() - used_names
        for name in used_names - self.owners.keys():
            if matches := get_close_matches(name, unused_sections, 1, _MIN_OWNER_SIMILARITY):
                raise ValueError(f"the owner '{name}' has no channels. Did you mean '{matches[0]}'")
        return self

    @property
    def conventions(self) -> tuple[Mark, ...]:
        """The marks that apply to every table, in order of precedence."""
        return _to_marks(self.marks)

    def to_settings(self) -> Settings:
        """Return the keys that scans and comparisons use, as plain values."""
        tables = {name: table.to_settings() for name, table in self.tables.items()}
        return Settings(tables, self.ignore_tables, self.conventions)
