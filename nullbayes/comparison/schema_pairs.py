"""Resolves `--before-schema` and `--after-schema`, with their wildcards, to groups of tables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nullbayes.core.errors import UsageError
from nullbayes.sources.base import Source

type TablesByName = dict[str, str]  # the full name of each table, by the name that pairs it


def select_schema_tables(
    before: Source,
    after: Source,
    before_patterns: Sequence[str],
    after_patterns: Sequence[str],
    is_partial: bool,
    is_empty_build: bool,
) -> tuple[TablesByName, TablesByName]:
    """Return the tables to compare on each side, under names that are equal for counterparts.

    Patterns are paired in order, and the schemas of two wildcard patterns by the text that their
    wildcards match. The paired name then includes the old schema. If one side is a single schema,
    the other side's schemas are merged. With `is_partial`, some of `after_patterns` may
    match nothing. All of them may if `is_empty_build`.

    Raises:
        UsageError: A pattern matches no schema, the patterns can't be paired, or merged schemas
            have a table name in common.
    """
    if not (_is_single(before_patterns) and _is_single(after_patterns)):
        before_patterns, after_patterns = (
            before_patterns or after_patterns,
            after_patterns or before_patterns,
        )
    is_same_source = before is after
    old = _SchemaSelection(before, before_patterns, after_patterns if is_same_source else ())
    new = _SchemaSelection(after, after_patterns, before_patterns if is_same_source else ())
    old.check_patterns()
    if not (is_partial and (new.schemas or is_empty_build)):
        new.check_patterns()
    if _is_single(before_patterns) or _is_single(after_patterns):
        return old.merge_tables(), new.merge_tables()
    if [p.count("*") for p in before_patterns] != [p.count("*") for p in after_patterns]:
        raise UsageError(
            f"Can't pair --before-schema {', '.join(before_patterns)} with --after-schema "
            f"{', '.join(after_patterns)}: give each equally often, with as many * in each pair."
        )
    prefixes = new.schemas | old.schemas
    return old.prefix_tables(prefixes), new.prefix_tables(prefixes)


class _SchemaSelection:
    """The schemas of one source that match `patterns`.

    Attributes:
        schemas: Each schema, by the index of its pattern and the texts that the wildcards match.
    """

    def __init__(
        self, source: Source, patterns: Sequence[str], other_patterns: Sequence[str]
    ) -> None:
        self._source, self._patterns = source, patterns
        self._tables = _group_tables_by_schema(source) if patterns else {}
        self.schemas: dict[tuple[object, ...], str] = {}
        for index, pattern in enumerate(patterns):
            # `analytics*` must not match the other side's schemas, such as `analytics_pr*`.
            longer_patterns = [
                p
                for p in other_patterns
                if "*" in pattern and len(p) >= len(pattern) and p != pattern
            ]
            self.schemas |= {
                (index, *match.groups()): schema
                for schema in self._tables
                if (match := _match_schema(pattern, schema))
                and not any(_match_schema(other, schema) for other in longer_patterns)
            }

    def check_patterns(self) -> None:
        """Raise UsageError if a pattern matches no schema."""
        for index, pattern in enumerate(self._patterns):
            if not any(key[0] == index for key in self.schemas):
                label = self._source.label
                raise UsageError(f"{label} has no table in a schema called '{pattern}'.")

    def merge_tables(self) -> TablesByName:
        """Return the tables by their names within their schemas."""
        if not self._patterns:
            return {name: name for name in self._source.list_table_names()}
        tables: TablesByName = {}
        for schema in self.schemas.values():
            for name, full_name in self._tables[schema].items():
                if tables.setdefault(name, full_name) != full_name:
                    raise UsageError(
                        f"Both {tables[name]} and {full_name} would be compared with '{name}'. "
                        "Give each schema its own counterpart."
                    )
        return tables

    def prefix_tables(self, prefixes: dict[tuple[object, ...], str]) -> TablesByName:
        """Return the tables by their names within the schemas that `prefixes` gives."""
        return {
            f"{prefixes[key]}.{name}": full_name
            for key, schema in self.schemas.items()
            for name, full_name in self._tables[schema].items()
        }


def _is_single(patterns: Iterable[str]) -> bool:
    """Return whether `patterns` denote one schema, or the whole source."""
    distinct = set(patterns)
    return len(distinct) <= 1 and not any("*" in pattern for pattern in distinct)


def _match_schema(pattern: str, schema: str) -> re.Match[str] | None:
    """Match a schema's name in any case, with or without its catalog."""
    expression = "([^.]*)".join(map(re.escape, pattern.casefold().split("*")))
    return re.fullmatch(rf"(?:.*\.)?{expression}", schema.casefold())


def _group_tables_by_schema(source: Source) -> dict[str, TablesByName]:
    tables: dict[str, TablesByName] = defaultdict(dict)
    for full_name in source.list_table_names():
        schema, _, name = full_name.rpartition(".")
        tables[schema][name] = full_name
    if unqualified := tables.pop("", None):
        default_schema = source.describe_table(next(iter(unqualified))).origin.text("db") or "main"
        tables[default_schema] |= unqualified
    return tables
