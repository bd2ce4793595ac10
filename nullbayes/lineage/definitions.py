"""The parsed SQL of views and dbt models, with table and column names resolved."""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import count

from sqlglot import exp
from sqlglot.errors import SqlglotError
lazy from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
lazy from sqlglot.optimizer.qualify import qualify
lazy from sqlglot.optimizer.scope import traverse_scope

from nullbayes.core.errors import NullbayesError, SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.dialects.base import ServerDialect
lazy from nullbayes.lineage.dbt import DbtNode, load_project
lazy from nullbayes.lineage.joins import flatten_joins, split_conjuncts
lazy from nullbayes.sql.relation import QUERY_TABLE_NAME, Relation

# A resolved table is renamed to a one-part placeholder. This `meta` key has its real name.
TABLE_NAME_KEY = "table"
_WRITE_STATEMENTS = (exp.DML, exp.DDL, exp.Into)


class ViewDefinitions:
    """Looks up, parses and caches the SQL that defines each derived table of a source."""

    def __init__(self, session: SourceSession) -> None:
        dbt_path = session.options.get("dbt")
        self.source = session.source
        self.project = None if dbt_path is None else load_project(dbt_path)
        needs_sql = self.project and not self.project.is_empty_build
        if self.project and needs_sql and not any(n.sql for n in self.project.nodes.values()):
            raise UsageError(
                f"{self.project.manifest} has no compiled model. Run `dbt compile` first."
            )
        self.unique_names = (f"nullbayes_{number}" for number in count())
        self._user_query = session.options.get("query")
        self._relations = (
            {}
            if self._user_query is None
            else {QUERY_TABLE_NAME: session.get_unfiltered_relation(QUERY_TABLE_NAME)}
        )
        self._queries: dict[str, exp.Query | None] = {}

    def get_relation(self, name: str) -> Relation:
        """Return the cached, unfiltered relation of the table `name`."""
        if name not in self._relations:
            self._relations[name] = self.source.describe_table(name)
        return self._relations[name]

    def is_computed_on_read(self, name: str) -> bool:
        """Return whether the table's SQL runs on every read, so that it cannot be stale."""
        return self.get_relation(name).table.is_view or self._is_user_query(name)

    def is_derived(self, name: str, relation: Relation | None = None) -> bool:
        """Return whether the table is defined by SQL, even if that SQL is unavailable.

        Passing its `relation` avoids describing the table again.
        """
        is_view = (relation or self.get_relation(name)).table.is_view
        return (
            is_view
            or self._is_user_query(name)
            or name in self.models
            or bool(self.get_query(name))
        )

    def get_query(self, name: str) -> exp.Query | None:
        """Return the table's qualified query, or None if it is unavailable or not read-only.

        Stars and USING clauses are expanded, and each column names its table. The result is cached,
        so copy it before modifying it.
        """
        if name not in self._queries:
            self._queries[name] = None
            with tolerate(f"parse the SQL of {name}", SqlglotError, NullbayesError, RecursionError):
                query = self._parse_definition(name)
                if query and not query.find(*_WRITE_STATEMENTS):
                    self._queries[name] = self._qualify_query(query, name)
        return self._queries[name]

    @cached_property
    def dbt_nodes(self) -> dict[str, DbtNode]:
        """The dbt node of each table. If a source names a table that dbt builds, it is omitted."""
        project_nodes = self.project.nodes.values() if self.project else ()
        return {
            name: node
            for node in sorted(project_nodes, key=lambda node: node.resource_type != "source")
            if node.relation and (name := self._resolve_table(node.relation))
        }

    @cached_property
    def models(self) -> dict[str, DbtNode]:
        """The dbt models, keyed by the source's name for the table that each one builds."""
        return {name: n for name, n in self.dbt_nodes.items() if n.resource_type == "model"}

    def is_built_from(self, table: str, upstream_table: str) -> bool:
        """Return whether dbt's graph has a path from `upstream_table` to `table`."""
        node, upstream = self.dbt_nodes.get(table), self.dbt_nodes.get(upstream_table)
        if not (self.project and node and upstream):
            return False
        return node.id in self.project.find_descendants([upstream.id])

    def check_project(self) -> None:
        """Raise UsageError if a dbt project is given but none of its models is in the source."""
        if self.project and not self.models:
            raise UsageError(
                f"{self.source.label} has none of the models in {self.project.manifest}. "
                "Run `dbt compile` with the target that built it."
            )

    def _is_user_query(self, name: str) -> bool:
        return name == QUERY_TABLE_NAME and self._user_query is not None

    def _parse_definition(self, name: str) -> exp.Query | None:
        """Parse the table's SQL. The database's view definition takes precedence over dbt's."""
        dialect = self.source.dialect
        if self._is_user_query(name):
            return dialect.parse_view_query(self._user_query)
        if view_query := self.source.get_view_definition(name):
            return view_query
        if (model := self.models.get(name)) and model.sql:
            query = dialect.parse(model.sql, name)
            return query if isinstance(query, exp.Query) else None
        return None

    def _qualify_query(self, query: exp.Query, name: str) -> exp.Query:
        dialect = self.source.dialect.name
        query = normalize_identifiers(query, dialect)
        for select in list(query.find_all(exp.Select)):
            flatten_joins(select)
        schema: dict[str, object] = {}
        placeholders: dict[str, str] = {}
        for scope in traverse_scope(query):
            for table in scope.tables:
                if not table.db and table.name in scope.cte_sources:
                    continue
                if resolved_name := self._resolve_table(table, name):
                    placeholder = placeholders.setdefault(
                        resolved_name, f"nullbayes_table_{len(placeholders)}"
                    )
                    schema[placeholder] = self._build_column_schema(resolved_name)
                    _substitute_table_name(table, placeholder, scope.expression)
                    table.meta[TABLE_NAME_KEY] = resolved_name
        for call in list(query.find_all(exp.Anonymous)):
            qualifiers = (
                ()
                if isinstance(call.parent, exp.Dot)
                else self.source.get_function_qualifiers(call.name)
            )
            if qualifiers:
                call.replace(slot := exp.Null())
                slot.replace(exp.Dot.build([*map(nodes.build_identifier, qualifiers), call]))
        if name in self.models:
            _remove_incremental_filter(query, name)
        return qualify(
            query,
            dialect=dialect,
            schema=schema,
            allow_partial_qualification=True,
            validate_qualify_columns=False,
        )

    def _build_column_schema(self, table: str) -> dict[str, str]:
        render = self.source.dialect.render
        return {
            render(nodes.build_identifier(name)): "UNKNOWN"
            for name in self.get_relation(table).table.column_names
        }

    @cached_property
    def _tables_by_bare_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.source.list_table_names():
            index[name.rpartition(".")[2].casefold()].append(name)
        return index

    @cached_property
    def _renamed_catalog(self) -> str:
        """The manifest's catalog name for a DuckDB file that was renamed after the build, or ""."""
        if not self.project or isinstance(self.source.dialect, ServerDialect):
            return ""
        relations = [
            node.relation
            for node in self.project.nodes.values()
            if node.relation and node.resource_type == "model"
        ]
        counts = Counter(relation.catalog for relation in relations)
        source_catalogs = {
            origin.text("catalog").casefold()
            for relation in relations
            for origin in self._find_candidates(relation).values()
        }
        return (
            "" if source_catalogs & set(map(str.casefold, counts)) else counts.most_common(1)[0][0]
        )

    def _find_candidates(self, table: exp.Table) -> dict[str, nodes.FromItem]:
        """Return the origin of each readable table whose last name part matches `table`."""
        candidates = {}
        for name in self._tables_by_bare_name[table.name.rpartition(".")[2].casefold()]:
            with tolerate(f"describe table {name}", SourceError):
                candidates[name] = self.get_relation(name).origin
        return candidates

    def _resolve_table(self, table: exp.Table, referring_table: str | None = None) -> str | None:
        """Return the source's name for a table referenced by `referring_table`, or None."""
        if not isinstance(table.this, exp.Identifier):
            return None
        dialect, candidates = self.source.dialect, self._find_candidates(table)
        view = self.get_relation(referring_table).origin if referring_table else exp.Table()
        # PostgreSQL and MySQL return SQL in which only the default schema is omitted.
        searches_view_schema = not isinstance(dialect, ServerDialect) or dialect.name == "snowflake"
        view_schema = view.text("db") if searches_view_schema else None
        if (
            dialect.name == "trino"
            and referring_table != QUERY_TABLE_NAME
            and not table.db
            and len(candidates) > 1
        ):
            return None  # Trino resolves it in the schema of the session that created the view
        is_renamed = _is_same_identifier(table.catalog, self._renamed_catalog)
        ranks = {}
        for name, origin in candidates.items():
            schema, catalog = origin.text("db"), origin.text("catalog")
            if (
                table.catalog
                and catalog
                and not (_is_same_identifier(table.catalog, catalog) or is_renamed)
            ):
                continue
            is_default = name.casefold() == table.name.casefold()
            in_view_schema = not (table.db or table.catalog) and schema == view_schema
            schema_is_catalog = not table.catalog and _is_same_identifier(table.db, catalog)
            if (is_default and (not table.db or not schema or schema_is_catalog)) or (
                _is_same_identifier(origin.name, table.name)
                and (in_view_schema or _is_same_identifier(table.db, schema))
            ):
                ranks[name] = (
                    _is_same_identifier(table.catalog or view.text("catalog"), catalog),
                    in_view_schema,
                    schema == table.db,
                    origin.name == table.name,
                )
        return max(ranks, key=ranks.__getitem__, default=None)


def _is_same_identifier(first: str, second: str) -> bool:
    return bool(first) and first.casefold() == second.casefold()


def _substitute_table_name(table: exp.Table, name: str, select: exp.Expr) -> None:
    for column in select.find_all(exp.Column) if table.db else ():
        if (column.db, column.table) == (
            table.db,
            table.alias_or_name,
        ):  # MySQL writes db.table.column
            column.set("db", None)
            column.set("catalog", None)
    if not table.alias:
        table.set("alias", exp.TableAlias(this=table.this))
    table.set("this", exp.to_identifier(name))
    table.set("db", None)
    table.set("catalog", None)


def _remove_incremental_filter(query: exp.Query, name: str) -> None:
    """Remove the predicates that read the model's own table, so that it yields all rows."""
    for where in list(query.find_all(exp.Where)):
        for predicate in split_conjuncts(where.this):
            if any(
                table.meta.get(TABLE_NAME_KEY) == name for table in predicate.find_all(exp.Table)
            ):
                predicate.replace(exp.true())
