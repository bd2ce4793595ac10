"""Opens a source, selects its tables and columns by the options, and processes each table."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from sqlglot import exp

from nullbayes.core import names
from nullbayes.core.errors import SourceError, UnsafeViewError, UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, list_contract_paths, to_string_tuple
from nullbayes.core.schema import ColumnKind, Table, TableError
from nullbayes.core.settings import Settings, TableSettings
from nullbayes.sources.base import Source, SourceChangedError
from nullbayes.sources.opening import SourceLike, open_source
from nullbayes.sources.progress import show_progress
from nullbayes.sql import nodes
lazy from nullbayes.core.declarations import TableDeclarations
lazy from nullbayes.sources.contracts import load_contract
lazy from nullbayes.sources.nested.expansion import FieldFinder, FieldRequest
lazy from nullbayes.sql.relation import QUERY_TABLE_NAME, Relation

_FILTER_OPTIONS = ("only_column", "ignore_column", "missing", "query", "where", "contract")
_MAX_SNAPSHOT_ATTEMPTS = 3


@immutable
class TableResults[T]:
    """The results for a source's tables. An error in one table does not affect the others."""

    source: str
    tables: tuple[T, ...]
    errors: tuple[TableError, ...]
    skipped: tuple[TableError, ...]


class SourceSession:
    """An open source, with the options and settings that select what to read from it."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.settings = options.get("settings") or Settings()
        self._field_finders: dict[str, FieldFinder] = {}
        self._field_requests: dict[str, FieldRequest] = defaultdict(FieldRequest)
        self._requested_columns = set(to_string_tuple(options.get("only_column")))
        self._shared: dict[object, Any] = {}

    def get_shared[T](self, factory: Callable[[SourceSession], T]) -> T:
        """Return `factory(self)`, which is computed once, so that its users share its caches."""
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        instance: T = self._shared[factory]
        return instance

    def get_contract_declarations(self, table: str) -> TableDeclarations:
        """Return what the contracts of the `contract` option declare about `table`."""
        matches = [tables[table] for tables in self._contract_tables.values() if table in tables]
        return TableDeclarations(
            tuple(constraint for match in matches for constraint in match.constraints),
            {name: entry for match in matches[::-1] for name, entry in match.columns.items()},
            next((match.owner for match in matches if match.owner), None),
        )

    def check_contracts(self, *other_sessions: SourceSession) -> None:
        """Raise UsageError for a contract that describes no table here or in `other_sessions`."""
        for path in self._contract_tables:
            if not any(session._contract_tables[path] for session in (self, *other_sessions)):
                raise UsageError(
                    f"Invalid --contract {path}: {self.source.label} has none of its tables. "
                    "Set an object's physicalName to the name of its table."
                )

    @cached_property
    def _contract_tables(self) -> dict[Path, dict[str, TableDeclarations]]:
        quote_character = self.source.dialect.render(nodes.build_identifier("x"))[0]
        return {
            path: load_contract(path, quote_character).match_tables(self.source.list_table_names())
            for path in list_contract_paths(self.options)
        }

    @cached_property
    def table_names(self) -> list[str]:
        """The names of the tables that the options select."""
        if self.options.get("query") is not None:
            if self.options.get("table"):
                raise UsageError("--table cannot be combined with --query, which names its tables.")
            return self._filter_tables_by_columns([QUERY_TABLE_NAME])
        known_names = self.source.list_table_names()
        names.reject_misspelled_names(self.settings.tables, known_names, "table")
        ignored = set(self._match_table_option("ignore_table", known_names))
        requested = self._match_table_option("table", known_names)
        if not requested:
            ignored |= _match_patterns(self.settings.ignored_tables, known_names)
        return self._filter_tables_by_columns(
            [name for name in requested or known_names if name not in ignored]
        )

    def _match_table_option(
        self, option: Literal["table", "ignore_table"], known_names: list[str]
    ) -> list[str]:
        patterns = [
            _qualify_table_pattern(name, known_names)
            for name in to_string_tuple(self.options.get(option))
        ]
        return names.resolve_patterns(patterns, known_names, "table")

    def _filter_tables_by_columns(self, tables: list[str]) -> list[str]:
        """Drop the tables with no selected column. Each column pattern must match in some table."""
        patterns = to_string_tuple(self.options.get("only_column")) + to_string_tuple(
            self.options.get("ignore_column")
        )
        if not patterns:
            return tables
        readable_tables = self._describe_readable_tables(tables, patterns)
        if readable_tables:
            names.resolve_patterns(patterns, _list_column_names(readable_tables), "column")
        empty_tables = {table.name for table in readable_tables if not self._select_columns(table)}
        if empty_tables.issuperset(tables):
            raise UsageError("--only-column and --ignore-column select no column.")
        return [name for name in tables if name not in empty_tables]

    def get_relation(self, name: str) -> Relation:
        """Return the table `name` with its column selection, missing values and `--where`.

        Raises:
            UsageError: `--where` is not a valid condition for this table.
        """
        return self._apply_options(self._add_fields(self._add_where(self._describe(name))))

    def get_unfiltered_relation(self, name: str) -> Relation:
        """Return the table `name` with its column selection and missing values, but all rows."""
        return self._apply_options(self._add_fields(self._describe(name)))

    def get_related_relation(self, name: str) -> Relation:
        """Return `get_unfiltered_relation(name)` for a join. Only `--flatten` adds its fields."""
        if self.options.get("flatten"):
            return self.get_unfiltered_relation(name)
        return self._apply_options(self._describe(name))

    def require_fields(self, table: str, kinds: Mapping[str, ColumnKind]) -> None:
        """Make these nested fields columns of `table`, even if no row has them."""
        self._field_requests[table].known.update(kinds)

    def _describe(self, name: str) -> Relation:
        is_query = name == QUERY_TABLE_NAME and self.options.get("query") is not None
        return self._query_relation if is_query else self.source.describe_table(name)

    def _add_where(self, relation: Relation) -> Relation:
        if not (where := self.options.get("where")):
            return relation
        condition = self.source.dialect.parse(where, "--where")
        if not isinstance(condition, exp.Condition):
            raise UsageError(
                f"Invalid --where {where!r}: expected a condition, such as \"status = 'open'\"."
            )
        relation = replace(relation, filter=exp.Paren(this=condition))
        try:
            self.source.fetch_rows(
                relation.build_select(nodes.build_number(1)).limit(0, copy=False)
            )
        except SourceError as error:
            raise UsageError(
                f"Invalid --where for table '{relation.table.name}': {error}"
            ) from error
        return relation

    def _add_fields(self, relation: Relation) -> Relation:
        """Add the nested fields. The first call for a table samples the rows of `relation`."""
        flatten, name = self.options.get("flatten"), relation.table.name
        if flatten is False:
            return relation
        if name not in self._field_finders:
            self._field_finders[name] = FieldFinder(self.source, has_struct_limits=not flatten)
        request = self._field_requests[name]
        request.named |= self.settings.get_table_settings(name).named_columns
        request.optional |= self._requested_columns
        request.optional |= self.get_contract_declarations(name).columns.keys()
        return self._field_finders[name].add_fields(relation, request)

    def _apply_options(self, relation: Relation) -> Relation:
        table = relation.table
        missing = dict.fromkeys(table.column_names, to_string_tuple(self.options.get("missing")))
        for column, values in self.settings.get_table_settings(table.name).placeholders.items():
            is_known = names.match_pattern(column, table.column_names)
            if is_known or not names.is_path_below(column, table.column_names):
                missing[table.get_column(column).name] += values
        for column, metadata in self.get_contract_declarations(table.name).columns.items():
            for match in names.match_name(column, table.column_names):
                missing[match] += metadata.placeholders
        has_blank = any("" in values for values in missing.values())
        return replace(
            relation,
            table=self._project_table(table),
            missing_values=missing,
            blank_matches_nul=has_blank,
        )

    @cached_property
    def _query_relation(self) -> Relation:
        query = self.source.dialect.parse(self.options.get("query") or "", "--query")
        if not isinstance(query, exp.Query) or query.find(exp.DML, exp.DDL, exp.Into):
            raise UsageError("Invalid --query: expected one SELECT that modifies no data.")
        return self.source.describe_query(query, QUERY_TABLE_NAME)

    def _select_columns(self, table: Table) -> set[str]:
        """Return the selected columns. A pattern that matches an object also matches its fields."""

        def match_columns(patterns: Sequence[str]) -> set[str]:
            return table.include_fields(_match_patterns(patterns, table.column_names))

        if requested := to_string_tuple(self.options.get("only_column")):
            selected_names = match_columns(requested)
        else:
            ignored = self.settings.get_table_settings(table.name).ignored_columns
            selected_names = set(table.column_names) - match_columns(ignored)
        return selected_names - match_columns(to_string_tuple(self.options.get("ignore_column")))

    def _project_table(self, table: Table) -> Table:
        selected_names = self._select_columns(table)
        return replace(
            table,
            columns=tuple(column for column in table.columns if column.name in selected_names),
            key=table.key if selected_names.issuperset(table.key) else (),
            foreign_keys=tuple(
                key for key in table.foreign_keys if selected_names.issuperset(key.columns)
            ),
        )

    def run_in_snapshot[T](self, operation: Callable[[], T]) -> T:
        """Run `operation` on one snapshot of the data, and retry if the data changes.

        Raises:
            SourceError: The data changed during every attempt.
        """
        for _ in range(_MAX_SNAPSHOT_ATTEMPTS - 1):
            with (
                tolerate("read a consistent snapshot", SourceChangedError),
                self.source.open_snapshot(),
            ):
                return operation()
        with self._open_final_snapshot():
            return operation()

    @contextmanager
    def _open_final_snapshot(self) -> Iterator[None]:
        try:
            with self.source.open_snapshot():
                yield
        except SourceChangedError as error:
            raise SourceError(str(error)) from error

    def map_tables[T](
        self,
        operation: Callable[[Relation], T],
        single_pass: bool = False,
        require_all: bool = False,
    ) -> TableResults[T]:
        """Run `operation` on each selected table, and collect the results and errors.

        Args:
            operation: Computes the result for one table.
            single_pass: Whether `operation` runs only one query, on the NULLs of every column.
            require_all: Whether an unsafe view is an error. Otherwise it is skipped, unless the
                `table` option is set.
        """
        require_all = require_all or bool(self.options.get("table"))
        results: list[T] = []
        errors: list[TableError] = []
        skipped: list[TableError] = []
        with show_progress(self.source, len(self.table_names), self.options) as report_start:
            for name in self.table_names:
                report_start(name)
                try:
                    results.append(
                        self.run_in_snapshot(
                            partial(self._process_table, name, operation, single_pass)
                        )
                    )
                except UnsafeViewError as error:
                    (errors if require_all else skipped).append(TableError(name, str(error)))
                except SourceError as error:
                    errors.append(TableError(name, str(error)))
        return TableResults(self.source.label, tuple(results), tuple(errors), tuple(skipped))

    def _process_table[T](
        self, name: str, operation: Callable[[Relation], T], single_pass: bool
    ) -> T:
        is_unfiltered = all(self.options.get(name) is None for name in _FILTER_OPTIONS)
        is_unfiltered &= self.options.get("flatten") is False
        has_default_settings = (
            is_unfiltered and self.settings.get_table_settings(name) == TableSettings()
        )
        if not (single_pass and has_default_settings):
            return operation(self.get_relation(name))
        if streaming_relation := self.source.get_streaming_relation():
            # On failure, loading the file normalizes it or reports the cause.
            with tolerate(f"count {name} without loading it", SourceError):
                return operation(streaming_relation)
        return operation(self.source.describe_for_counting(name))

    @contextmanager
    def open_single_table(self, column: str | None = None) -> Iterator[Relation]:
        """Yield the only selected table, or the only one with `column`, in a snapshot.

        Raises:
            UsageError: No table or several tables qualify.
        """
        self._requested_columns.update(filter(None, [column]))
        name = self._select_single_table(column)
        with (
            show_progress(self.source, 1, self.options) as report_start,
            self._open_final_snapshot(),
        ):
            report_start(name)
            yield self.get_relation(name)

    def _select_single_table(self, column: str | None) -> str:
        candidates = self.table_names
        if not candidates:
            raise UsageError(f"{self.source.label} has no table.")
        if column is not None and len(candidates) > 1:
            candidates = self._find_tables_with_column(str(column))
        if len(candidates) > 1:
            listed_names = ", ".join(candidates[:8]) + (", …" if len(candidates) > 8 else "")
            raise UsageError(f"Choose one table with --table: {listed_names}")
        return candidates[0]

    def _find_tables_with_column(self, column: str) -> list[str]:
        tables = self._describe_readable_tables(self.table_names, [column])
        matching_tables = [
            table for table in tables if column.casefold() in map(str.casefold, table.column_names)
        ]
        if not matching_tables:
            raise names.build_not_found_error(
                column, _list_column_names(tables), "column", self.source.label
            )
        return [table.name for table in matching_tables if not table.is_view] or [
            table.name for table in matching_tables
        ]

    def _describe_readable_tables(
        self, table_names: list[str], patterns: Sequence[str]
    ) -> list[Table]:
        """Return the tables, with their nested fields if any of `patterns` could match one."""
        tables = []
        for name in table_names:
            with tolerate(f"describe {name}", SourceError):  # reported if the table is processed
                relation = self._describe(name)
                if any(
                    names.is_wildcard(p) or names.is_path_below(p, relation.table.column_names)
                    for p in patterns
                ):
                    relation = self._add_fields(relation)
                tables.append(relation.table)
        return tables


@contextmanager
def open_session(source: SourceLike, options: ReadOptions) -> Iterator[SourceSession]:
    """Open `source`, yield a session on it, and close it afterwards.

    Raises:
        UsageError: `options` has an unknown key, or the source does not exist.
        SourceError: The source cannot be read.
    """
    for option in options.keys() - ReadOptions.__annotations__.keys():
        raise names.build_not_found_error(option, list(ReadOptions.__annotations__), "option")
    with open_source(source, options) as opened_source:
        yield SourceSession(opened_source, options)


def make_flatten_opt_in(options: ReadOptions) -> ReadOptions:
    """Return `options` with nested values left closed, unless `flatten` is set."""
    return {**options, "flatten": bool(options.get("flatten"))}


def _qualify_table_pattern(name: str, known_names: list[str]) -> str:
    """Return a pattern that lets `orders` match `sales.orders`, and `main.orders` `orders`."""
    if names.match_pattern(name, known_names):
        return name
    for candidate in (f"*.{name}", name.removeprefix("main.").removeprefix("public.")):
        if names.match_pattern(candidate, known_names):
            return candidate
    return name


def _match_patterns(patterns: Sequence[str], known_names: Sequence[str]) -> set[str]:
    return {name for pattern in patterns for name in names.match_pattern(pattern, known_names)}


def _list_column_names(tables: Sequence[Table]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table.column_names))
