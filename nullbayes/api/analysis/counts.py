"""`cooccur` and `queries`: the counts of missing values, and the SQL that computes them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.result import HtmlResult, Result, build_frame
from nullbayes.core.counts import count_words
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.names import resolve_name
from nullbayes.core.options import ReadOptions
from nullbayes.profiling.pattern_query import count_patterns
from nullbayes.profiling.table_profile import Profile, build_profile
from nullbayes.scanning.ranking import TableReport
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import TableResults, make_flatten_opt_in, open_session
from nullbayes.sql.dialects import get_dialect
from nullbayes.sql.flags import build_pattern_query, list_nullable_columns
from nullbayes.sql.relation import Relation
lazy from nullbayes.reporting.action_text import render_count_query
lazy from nullbayes.reporting.html.figure import Figure
lazy from nullbayes.reporting.html.scan_page import TableView, build_table_views, render_counts_page
lazy from nullbayes.reporting.json_output import JsonObject, serialize_profile, serialize_source
lazy from nullbayes.reporting.profile_text import render_cooccurrence


class CooccurrenceResult(HtmlResult):
    """The counts of missing values per table. `result[name]` is the profile of one table.

    Attributes:
        source: The label of the source.
        profiles: The columns, patterns, blocks and pairs of each table.
        show_all: Whether lists are shown in full.
    """

    def __init__(self, table_results: TableResults[Profile], show_all: bool) -> None:
        self.source, self.profiles = table_results.source, table_results.tables
        self.errors, self.skipped = table_results.errors, table_results.skipped
        self.show_all = show_all

    def __getitem__(self, table: str) -> Profile:
        by_name = {profile.name: profile for profile in self.profiles}
        return by_name[resolve_name(table, list(by_name), "table")]

    def to_dict(self) -> JsonObject:
        """Return the `cooccur` document."""
        return serialize_source(self.source, self._serialize_tables(), self.errors, self.skipped)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the counts of each table as Rich renderables."""
        if not self.profiles and (self.errors or self.skipped):
            return []
        return render_cooccurrence(self.source, self.profiles, self.show_all)

    def columns(self) -> pd.DataFrame:
        """Return one row per column, with its missing count, rate, influx and outflux."""
        return self._build_frame("columns", "name type missing rate influx outflux")

    def patterns(self) -> pd.DataFrame:
        """Return one row per combination of missing columns, with its row count."""
        return self._build_frame("patterns", "missing rows")

    def blocks(self) -> pd.DataFrame:
        """Return one row per group of columns that are missing together."""
        return self._build_frame("blocks", "columns rows exact claimed")

    def pairs(self) -> pd.DataFrame:
        """Return one row per pair of columns, with their joint count and association."""
        return self._build_frame("pairs", "a b both b_given_a a_given_b lift phi claimed")

    def to_frame(self) -> pd.DataFrame:
        """Return the same frame as `columns()`."""
        return self.columns()

    def to_html(self) -> str:
        """Return the counts as a self-contained HTML page."""
        return render_counts_page(self.source, self._build_views(), (*self.errors, *self.skipped))

    def _build_views(self) -> list[TableView]:
        reports = [TableReport(profile, (), (), ()) for profile in self.profiles]
        return build_table_views(reports, {}, 1.0, self.show_all)

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        profile = self._select_profile(table)
        view = next(view for view in self._build_views() if view.report.name == profile.name)
        return view.build_figures() if column is None else view.build_column_figures(column)

    def _select_profile(self, table: str | None) -> Profile:
        if table is None and len(self.profiles) != 1:
            raise UsageError(f"Pass table=, because the result has {len(self.profiles)} tables.")
        return self.profiles[0] if table is None else self[table]

    def _serialize_tables(self) -> list[JsonObject]:
        return [serialize_profile(profile, self.show_all) for profile in self.profiles]

    def _build_frame(self, key: str, fields: str) -> pd.DataFrame:
        records = (
            {"table": table["name"], **record}
            for table in self._serialize_tables()
            for record in table[key]
        )
        return build_frame(records, ["table", *fields.split()])


def cooccur(
    source: SourceLike, *, all: bool = False, **options: Unpack[ReadOptions]
) -> CooccurrenceResult:
    """Count what is missing, and what is missing together, in one pass over each table.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        all: Whether to lift the length limits on the lists in the output.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The columns, patterns, blocks and pairs of each table.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    with open_session(source, make_flatten_opt_in(options)) as session:
        table_results = session.map_tables(
            lambda table: build_profile(count_patterns(session.source, _drop_objects(table)), all),
            single_pass=True,
        )
    result = CooccurrenceResult(table_results, all)
    result.input_paths = session.source.files
    return result


def _drop_objects(relation: Relation) -> Relation:
    """Return `relation` without the columns whose fields are counted in their place."""
    table = relation.table
    if not table.fields_by_object:
        return relation
    leaves = tuple(column for column in table.columns if column.name not in table.fields_by_object)
    return replace(relation, table=replace(table, columns=leaves))


_FLAG_SEPARATOR = " END + CASE WHEN "  # sqlglot would leave all the flags on one line


@immutable
class CountQuery:
    """The SQL that counts the patterns of one table."""

    table: str
    columns: tuple[str, ...]  # in the order of their bits
    sql: str


class QueriesResult(Result):
    """The counting queries of a source.

    Attributes:
        source: The label of the source.
        queries: One query per table.
    """

    def __init__(self, table_results: TableResults[CountQuery]) -> None:
        self.source, self.queries = table_results.source, table_results.tables
        self.errors, self.skipped = table_results.errors, table_results.skipped

    def to_dict(self) -> JsonObject:
        """Return the `sql` document."""
        tables = [{"name": q.table, "columns": list(q.columns), "sql": q.sql} for q in self.queries]
        return serialize_source(self.source, tables, self.errors, self.skipped)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the queries as a SQL script."""
        for index, query in enumerate(self.queries):
            if index:
                yield ""
            yield from render_count_query(query.table, query.sql, bool(query.columns))


def queries(
    source: SourceLike, *, dialect: str | None = None, **options: Unpack[ReadOptions]
) -> QueriesResult:
    """Return the query that counts each table's patterns, without running it.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        dialect: The SQL dialect to write. By default, that of the source.
        options: How to read the source; see `ReadOptions`.

    Returns:
        One query per table, with the column that each bit stands for.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    target_dialect = get_dialect(dialect) if dialect else None

    def build_query(relation: Relation) -> CountQuery:
        relation = _drop_objects(relation).to_export_form(target_dialect or relation.dialect)
        sql = relation.dialect.render(build_pattern_query(relation), pretty=True)
        columns = list_nullable_columns(relation)
        # Any additional occurrence would be inside a column name, which must stay intact.
        if sql.count(_FLAG_SEPARATOR) == len(columns) - count_words(len(columns)):
            sql = sql.replace(_FLAG_SEPARATOR, _FLAG_SEPARATOR.replace(" + ", "\n  + "))
        return CountQuery(relation.table.name, columns, sql)

    with open_session(source, make_flatten_opt_in(options)) as session:
        return QueriesResult(session.map_tables(build_query))
