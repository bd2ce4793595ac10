"""The two sides of a comparison, and the pairing of their tables."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from nullbayes.core.formatting import format_list
from nullbayes.core.immutable import immutable
from nullbayes.core.names import build_not_found_error, is_path_below, match_pattern
from nullbayes.core.options import ReadOptions, to_string_tuple
from nullbayes.core.settings import Settings, TableSettings
from nullbayes.lineage.column_inputs import ColumnLineage
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.lineage.tracer import Tracer
from nullbayes.rules.id_migration import is_finding_id
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql.relation import QUERY_TABLE_NAME, Relation


@immutable
class TablePair:
    """A table's name without the compared schema, and its full name on each side that has it."""

    name: str
    before: str | None
    after: str | None

    @property
    def candidate_names(self) -> list[str]:
        """The names that a configuration may use, since it may be written for either side."""
        return [name for name in (self.after, self.before, self.name) if name]


class ComparisonSide:
    """A source, or some of its schemas.

    Attributes:
        session: The open source.
        label: Its name in messages.
        tables: The full name of each table, by the name that pairs it with its counterpart.
    """

    def __init__(
        self, source: Source, schemas: Sequence[str], tables: dict[str, str], options: ReadOptions
    ) -> None:
        self.session, self.tables = SourceSession(source, options), tables
        self.label = f"{format_list(schemas)} in {source.label}" if schemas else source.label
        if options.get("query") is not None:
            self.tables = dict.fromkeys(self.session.table_names, QUERY_TABLE_NAME)

    @property
    def is_empty_build(self) -> bool:
        """Whether the last dbt build selected no table, as for a change to the docs alone."""
        project = self.tracer.definitions.project
        return bool(project and project.is_empty_build)

    def is_unbuilt(self, name: str) -> bool:
        """Return whether the dbt project still has this absent table, and has not built it."""
        project = self.tracer.definitions.project
        return bool(project and name.rpartition(".")[2].casefold() in project.unbuilt_tables)

    def get_relation(self, name: str) -> Relation:
        """Return the table `name`, ignoring settings for columns that only the other side has."""
        settings = self.session.settings
        table_settings = settings.get_table_settings(name)
        if table_settings != TableSettings() and name != QUERY_TABLE_NAME:
            column_names = self.session.source.describe_table(name).table.column_names
            restricted = _restrict_settings(table_settings, column_names)
            self.session.settings = replace(settings, tables={**settings.tables, name: restricted})
        return self.session.get_relation(name)

    @cached_property
    def relationships(self) -> RelationshipFinder:
        """Finds the foreign keys among this side's tables."""
        return RelationshipFinder(self.session)

    @cached_property
    def tracer(self) -> Tracer:
        """Traces the NULLs of this side's views to their origins."""
        return Tracer(self.session)

    @cached_property
    def column_lineage(self) -> ColumnLineage:
        """Reads the inputs of this side's columns from their SQL."""
        return ColumnLineage(self.tracer.definitions)


def pair_tables(before: ComparisonSide, after: ComparisonSide) -> list[TablePair]:
    """Return the pairs that the options select, and give both tables of each the same settings.

    Raises:
        UsageError: A pattern of `table` or `ignore_table` matches no table.
    """
    pairs = _pair_by_name(before.tables, after.tables)
    options, settings = after.session.options, after.session.settings
    pair_settings = {pair: _get_pair_settings(pair, settings) for pair in pairs}
    before_tables = {pair.before: pair_settings[pair] for pair in pairs if pair.before}
    after_tables = {pair.after: pair_settings[pair] for pair in pairs if pair.after}
    before.session.settings = replace(settings, tables={**settings.tables, **before_tables})
    after.session.settings = replace(settings, tables={**settings.tables, **after_tables})

    def match_pairs(patterns: Sequence[str]) -> list[TablePair]:
        return [
            pair
            for pair in pairs
            if any(match_pattern(pattern, pair.candidate_names) for pattern in patterns)
        ]

    requested = to_string_tuple(options.get("table"))
    excluded = to_string_tuple(options.get("ignore_table"))
    for pattern in (*requested, *excluded):
        if not match_pairs([pattern]):
            raise build_not_found_error(pattern, [pair.name for pair in pairs], "table")
    selected = match_pairs(requested) if requested else pairs
    ignored = match_pairs(excluded if requested else (*excluded, *settings.ignored_tables))
    return [pair for pair in selected if pair not in ignored]


def share_nested_fields(
    before: ComparisonSide, before_name: str, after: ComparisonSide, after_name: str
) -> None:
    """Give both versions of a table the same fields. A key that one lacks is missing there."""
    sides = (after, after_name), (before, before_name)
    tables = [side.get_relation(name).table for side, name in sides]
    kinds = {c.name: c.kind for table in tables for c in table.columns if c.ancestors}
    for side, name in sides:
        side.session.require_fields(name, kinds)


def _restrict_settings(settings: TableSettings, column_names: Sequence[str]) -> TableSettings:
    """Remove the settings that a scan would reject for naming an unknown column."""

    def select_existing(patterns: Iterable[str]) -> tuple[str, ...]:
        return tuple(
            p
            for p in patterns
            if match_pattern(p, column_names) or is_path_below(p, column_names) or is_finding_id(p)
        )

    placeholder_columns = select_existing(settings.placeholders)
    return replace(
        settings,
        weights={},
        placeholders={column: settings.placeholders[column] for column in placeholder_columns},
        expected=select_existing(settings.expected),
        broken=select_existing(settings.broken),
        marks=tuple(replace(m, columns=select_existing(m.columns)) for m in settings.marks),
        value_expression=None,
    )


def _pair_by_name(before: dict[str, str], after: dict[str, str]) -> list[TablePair]:
    if len(before) == len(after) == 1:  # such as two files, whatever their names
        return [TablePair(*after, *before.values(), *after.values())]
    unpaired = dict(before)
    by_casefolded_name = {name.casefold(): name for name in before if name not in after}
    pairs = []
    for name, full_name in after.items():
        before_name = name if name in before else by_casefolded_name.get(name.casefold(), "")
        pairs.append(TablePair(name, unpaired.pop(before_name, None), full_name))
    return pairs + [TablePair(name, full_name, None) for name, full_name in unpaired.items()]


def _get_pair_settings(pair: TablePair, settings: Settings) -> TableSettings:
    candidates = (settings.get_table_settings(name) for name in pair.candidate_names)
    return next((section for section in candidates if section != TableSettings()), TableSettings())
