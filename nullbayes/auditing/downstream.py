"""Merges a view's incidents into those of its upstream tables, so each cause is reported once."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from nullbayes.auditing.history.state import Incident
from nullbayes.auditing.lifecycle import get_alert_family
from nullbayes.auditing.plan import AuditPlan
from nullbayes.core.alerts import Alert
from nullbayes.core.origins import TracedOrigin
from nullbayes.core.settings import TableSettings
from nullbayes.lineage.tracer import Tracer, find_dominant_origin
from nullbayes.rules.origins import is_intended_origin
from nullbayes.rules.table_rules import TableRules
from nullbayes.sources.session import SourceSession
from nullbayes.sql.relation import Relation

type ColumnLocation = tuple[str, str]  # a table, and a column or ""
_MAX_TRACED_COLUMNS = 5  # columns of one finding


def merge_downstream_incidents(
    session: SourceSession,
    plans: Mapping[str, AuditPlan],
    incidents_with_rows: Mapping[str, Sequence[tuple[Incident, Relation | None]]],
    get_table_settings: Callable[[str], TableSettings],
) -> dict[str, list[Incident]]:
    """Return each table's incidents, linked to their origins.

    The incident of a view or dbt model gets an `origin` if an upstream table explains it. The
    upstream incident lists the view in its alert's `downstream`.
    """
    tracer = Tracer(session)
    alerts_by_column = {
        (get_alert_family(incident.alert), table, column): incident.alert
        for table, pairs in incidents_with_rows.items()
        for incident, _ in pairs
        for column in incident.alert.columns or ("",)
    }

    def find_origin(alert: Alert, rows: Relation | None, column: str) -> ColumnLocation | None:
        family = get_alert_family(alert)
        if family != "missing":
            columns = [column] if column else plans[alert.table].columns
            steps = {s for name in columns for s in tracer.find_upstream_steps(alert.table, name)}
            path = sorted({(step.table, column and step.column) for step in steps})
        elif rows and (origin := find_dominant_origin(tracer, rows, column)):
            path = [(step.table, step.column) for step in origin.path[:-1]]
            is_intended = _is_marked(origin, get_table_settings(origin.table), alert.kind)
            if is_intended and (family, origin.table, origin.column) not in alerts_by_column:
                return origin.table, origin.column
        else:
            return None
        for location in path:
            upstream = alerts_by_column.get((family, *location))
            # "fail" sorts before "warn": a warning must not absorb a failure.
            if upstream and upstream.table != alert.table and upstream.severity <= alert.severity:
                return location
        return None

    incidents: dict[str, list[Incident]] = defaultdict(list)
    for table, pairs in incidents_with_rows.items():
        for incident, rows in pairs:
            if plans[table].table.is_view or table in tracer.definitions.models:
                columns = incident.alert.columns[:_MAX_TRACED_COLUMNS] or ("",)
                origins = [find_origin(incident.alert, rows, column) for column in columns]
                incident = replace(incident, origin=origins[0] if all(origins) else None)
            incidents[table].append(incident)
    return _add_downstream_tables(incidents)


def _add_downstream_tables(incidents: Mapping[str, list[Incident]]) -> dict[str, list[Incident]]:
    """Return `incidents` with each alert's `downstream` set from the origins, transitively."""
    views_by_origin: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for table, table_incidents in incidents.items():
        for incident in table_incidents:
            if incident.origin:
                views_by_origin[get_alert_family(incident.alert), *incident.origin].append(table)

    def collect_views(alert: Alert, visited: frozenset[str]) -> set[str]:
        keys = ((get_alert_family(alert), alert.table, c) for c in alert.columns or ("",))
        direct_views = {view for key in keys for view in views_by_origin[key]} - visited
        views = set(direct_views)
        for view in direct_views:
            for incident in incidents[view]:
                if incident.origin and incident.origin[0] == alert.table:
                    views |= collect_views(incident.alert, visited | direct_views)
        return views

    def add_views(incident: Incident) -> Incident:
        views = tuple(sorted(collect_views(incident.alert, frozenset())))
        return replace(incident, alert=replace(incident.alert, downstream=views))

    return {table: list(map(add_views, group)) for table, group in incidents.items()}


def _is_marked(origin: TracedOrigin, settings: TableSettings, kind: str) -> bool:
    """Return whether the user has marked these missing values as intended at their origin."""
    if not origin.is_terminal:
        return is_intended_origin(settings, origin.column, origin.null_origin)
    rules = TableRules(settings, [origin.column], lambda _: None)
    # The table's unmarked rows are monitored there, so an increase that it passes is in the marked
    # rows.
    has_marked_rows = any(
        mark.verdict == "intended" and mark.where and not mark.placeholders
        for mark in (compiled.mark for compiled in rules.marks)
    )
    return (has_marked_rows and kind != "required") or origin.column in rules.expected_columns
