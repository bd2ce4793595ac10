"""Resolves the table names in `--query` to the source's tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlglot import exp

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.names import resolve_name
from nullbayes.sources.base import Source
from nullbayes.sources.column_names import ROW_NUMBER_COLUMN
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation


def resolve_query_tables(query: exp.Query, source: Source) -> dict[str, Relation]:
    """Return the relations that `query` reads, keyed by their names in the query."""
    referenced_names = {_format_table_name(table) for table in _find_table_references(query)}
    known_names = source.list_table_names()
    return {
        name: source.describe_table(resolve_name(name, known_names, "table"))
        for name in sorted(referenced_names)
    }


def replace_table_references(
    query: exp.Query, origins: Mapping[str, nodes.FromItem]
) -> exp.Subquery:
    """Return `query` as a subquery over `origins`, each aliased to the name that it replaces."""
    query = query.copy()
    for table in _find_table_references(query) if origins else ():
        origin = origins[_format_table_name(table)].copy()
        for part in ("joins", "sample", "pivots"):
            origin.set(part, table.args.get(part))
        if table.alias or origin.name != table.name:
            origin.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
        table.replace(origin)
    return exp.Subquery(this=query)


def exclude_internal_columns(relation: Relation) -> nodes.FromItem:
    """Return the origin of `relation` without its row number and missing-reason columns."""
    internal_columns = [
        column.missing_reason_column
        for column in relation.table.columns
        if column.missing_reason_column
    ]
    internal_columns += [ROW_NUMBER_COLUMN] if relation.row_id == ROW_NUMBER_COLUMN else []
    if not internal_columns:
        return relation.origin
    return exp.Subquery(
        this=relation.build_select(
            exp.Star(except_=list(map(nodes.build_column, internal_columns)))
        )
    )


@contextmanager
def translate_query_errors() -> Iterator[None]:
    """Raise a SourceError from the block as a UsageError about `--query`."""
    try:
        yield
    except SourceError as error:
        raise UsageError(f"--query fails: {error}") from error


def _find_table_references(query: exp.Query) -> list[exp.Table]:
    """Return the tables in `query`, except table functions and references to CTEs."""
    named_tables = (
        table for table in query.find_all(exp.Table) if isinstance(table.this, exp.Identifier)
    )
    return [table for table in named_tables if table.db or not _is_cte_reference(table)]


def _is_cte_reference(table: exp.Table) -> bool:
    """Return whether `table` names a CTE. In `WITH t AS (FROM t)`, the inner t does not."""
    child: exp.Expr = table
    while (node := child.parent) is not None:
        if isinstance(node, exp.With):
            visible_ctes = node.expressions if node.recursive else node.expressions[: child.index]
        else:
            visible_ctes = [] if isinstance(child, exp.With) else getattr(node, "ctes", [])
        if any(cte.alias.lower() == table.name.lower() for cte in visible_ctes):
            return True
        child = node
    return False


def _format_table_name(table: exp.Table) -> str:
    return table.name if table.db.lower() in ("", "main") else f"{table.db}.{table.name}"
