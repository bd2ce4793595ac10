"""Looks up findings by id, by repeating their scan, and selects a cached finding's rows."""

import re
from collections.abc import Callable, Collection, Sequence

lazy from sqlglot import exp

from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.findings import Finding, FindingKind
from nullbayes.core.formatting import format_list
from nullbayes.core.logs import tolerate
lazy from nullbayes.scanning.scanner import TableScanner
lazy from nullbayes.scanning.table_scan import TableScan
lazy from nullbayes.sources import user_query
lazy from nullbayes.sources.base import Source
lazy from nullbayes.sources.session import SourceSession
lazy from nullbayes.sql import nodes
lazy from nullbayes.sql.relation import Relation

AUDIT_ID_PATTERN = re.compile("[0-9a-f]{8}")  # the id of a scan's finding is shorter
# The `where` of these findings selects the same rows of their own table as their locator does.
_SELF_CONTAINED_SHAPES = frozenset(
    map(FindingKind, ["segment", "block", "exception", "origin", "empty", "scattered"])
)


def select_cached_rows(session: SourceSession, finding: Finding) -> Relation | None:
    """Return the rows that the printed SQL of `finding` selects, or None if only a scan can.

    That SQL is written for the user's own connection, so it must run here and give the row count
    of `finding`.
    """
    if finding.shape in _SELF_CONTAINED_SHAPES and finding.where:
        with tolerate(f"run the cached condition of {finding.id}", SourceError, UsageError):
            condition = exp.Paren(this=_resolve_tables(session.source, finding.where))
            relation = session.get_relation(finding.table).add_filter(condition)
            ((row_count,),) = session.source.fetch_rows(relation.build_select(nodes.COUNT_ROWS))
            return relation if row_count == finding.rows else None
    return None


def _resolve_tables(source: Source, where: str) -> exp.Expr:
    """Return the condition `where`, with the tables of its subqueries as `source` names them."""
    if "SELECT" not in where:
        return exp.Var(this=where)
    query = exp.Select(expressions=[source.dialect.parse(where, "The cached condition")])
    relations = user_query.resolve_query_tables(query, source)
    origins = {name: user_query.exclude_internal_columns(r) for name, r in relations.items()}
    condition: exp.Expr = user_query.replace_table_references(query, origins).this.expressions[0]
    return condition


def visit_findings(
    session: SourceSession,
    ids: Sequence[str],
    follow_keys: bool,
    visit: Callable[[TableScan, Finding], None],
    likely_tables: Collection[str] = (),
) -> None:
    """Scan tables until all `ids` are found, and call `visit` for each of their findings.

    Args:
        session: The open source, with the user's configuration.
        ids: The ids of the findings.
        follow_keys: Whether to seek causes in tables that are one join away.
        visit: Called with the table's scan and the finding, inside the table's snapshot.
        likely_tables: The tables to scan first.

    Raises:
        UsageError: No table has a finding with one of `ids`.
        SourceError: An id was not found, and a table could not be read.
    """
    pending_ids = dict.fromkeys(ids)

    def visit_table(scan: TableScan) -> None:
        for finding in scan.report.findings:
            if finding.id in pending_ids:
                visit(scan, finding)
                del pending_ids[finding.id]

    scanner = TableScanner(session, follow_keys)
    session.table_names = sorted(session.table_names, key=lambda name: name not in likely_tables)
    results = scanner.scan_all(visit_table, is_done=lambda: not pending_ids)
    if pending_ids and results.errors:
        raise SourceError(f"{results.errors[0].table}: {results.errors[0].message}")
    if pending_ids:
        unknown_ids = format_list(list(pending_ids), conjunction="or")
        raise UsageError(
            f"{results.source} has no finding {unknown_ids}. It may have been "
            "fixed, or found with other options.\n`nullbayes fixes` lists the current ids."
        )
