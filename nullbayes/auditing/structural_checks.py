"""Checks a table's schema, growth and freshness."""

from collections.abc import Collection, Iterable, Iterator

from nullbayes.auditing.history.state import (
    Incident,
    StoredSchema,
    TableState,
    detect_column_renames,
    get_type_family,
)
from nullbayes.auditing.measurement import TableMeasurement
from nullbayes.auditing.plan import AuditPlan
from nullbayes.core import periods
from nullbayes.core.alerts import Alert, AlertKind
from nullbayes.core.formatting import format_count, format_list
from nullbayes.core.rules import SeveritySetting
from nullbayes.core.schema import Column, ColumnKind

_MIN_GROWTH_RUNS = 2  # runs with growth, before a table is expected to grow
_MIN_GROWTH_RUN_SHARE = 0.6
_MAX_ROUTINE_IDLE_RUNS = 3  # runs, such as those of a long weekend


def create_table_incident(
    plan: AuditPlan,
    kind: AlertKind,
    message: str,
    columns: tuple[str, ...] = (),
    default_severity: SeveritySetting = "fail",
) -> Iterator[Incident]:
    """Yield an incident of `kind`, unless the configuration turns that check off."""
    severity = plan.resolve_severity(kind, default=default_severity)
    if severity != "off":
        yield Incident(
            Alert(
                kind, plan.table_name, columns, message, severity, owners=plan.get_owners(columns)
            )
        )


def build_schema(columns: Iterable[Column], empty_columns: Collection[str]) -> StoredSchema:
    """Return the schema to store, which has no nested fields.

    `empty_columns` get no type, since a reader only guessed it.
    """
    stored = (column for column in columns if not column.ancestors)
    return {c.name: ("" if c.name in empty_columns else c.type, c.kind) for c in stored}


def _infer_latest_schema(
    measurement: TableMeasurement, accepted_schema: StoredSchema
) -> StoredSchema:
    """Return the current schema, ignoring type changes that only missing values have caused."""
    plan = measurement.plan
    total_counts = measurement.total_counts
    missing_counts = dict(zip(plan.columns, total_counts.flag_counts.tolist(), strict=False))
    empty_columns = [
        name for name in missing_counts if missing_counts[name] == total_counts.row_count
    ]
    latest_schema = build_schema(map(plan.table.get_column, plan.columns), empty_columns)
    for name in latest_schema.keys() & accepted_schema.keys():
        # pandas converts integers to floats in order to store NaN.
        is_widened = missing_counts[name] and (
            accepted_schema[name][1],
            latest_schema[name][1],
        ) == (ColumnKind.INTEGER, ColumnKind.FLOAT)
        if is_widened or name in empty_columns:
            latest_schema[name] = accepted_schema[name]
    return latest_schema


def check_schema(measurement: TableMeasurement, state: TableState) -> Iterator[Incident]:
    """Yield an incident if the schema has changed. A change that only warns is accepted at once."""
    plan = measurement.plan
    state.latest_schema = latest_schema = _infer_latest_schema(measurement, state.schema)
    accepted_schema = state.schema or latest_schema
    removed = [name for name in accepted_schema if name not in plan.table.column_names]
    added = [
        name
        for name in latest_schema
        if name not in accepted_schema
        # With `flatten`, the first release stored the fields of a struct in place of the struct.
        if accepted_schema.keys().isdisjoint(plan.table.fields_by_object.get(name, ()))
    ]
    retyped = [
        n
        for n in latest_schema
        if n in accepted_schema and accepted_schema[n][0] not in ("", latest_schema[n][0])
    ]
    renamed = {
        a: b
        for a, b in detect_column_renames(accepted_schema, latest_schema).items()
        if a in removed
    }
    lost = [n for n in removed if n not in renamed]
    gained = [n for n in added if n not in renamed.values()]
    changes = [f"lost {format_list(lost, 5)}"] if lost else []
    changes += [f"gained {format_list(gained, 5)}"] if gained else []
    changes += [f"has {new} in place of {old}" for old, new in renamed.items()]
    changes += [
        f"changed {n} from {accepted_schema[n][0]} to {latest_schema[n][0]}" for n in retyped
    ]
    breaking_columns = removed or [
        name
        for name in retyped
        if get_type_family(accepted_schema[name][1]) != get_type_family(latest_schema[name][1])
    ]
    message = f"The schema {format_list(changes, 4)}."
    configured_columns = [name for name in removed if plan.has_settings_for(name)]
    if moves := [
        f"from {name} to {renamed[name]}" for name in configured_columns if name in renamed
    ]:
        message += f" Once this is accepted, the settings move {format_list(moves, 4)}."
    if orphaned := [name for name in configured_columns if name not in renamed]:
        message += (
            f" Once this is accepted, the rules on {format_list(orphaned, 5)} no longer apply."
        )
    default_severity: SeveritySetting = "fail" if breaking_columns else "warn"
    incidents = list(
        create_table_incident(
            plan, "schema", message, (*removed, *added, *retyped), default_severity
        )
    )
    is_failure = changes and any(incident.alert.severity == "fail" for incident in incidents)
    if not is_failure:
        state.accept_latest_schema()
    for incident in incidents if changes else ():
        yield Incident(incident.alert, is_persistent=bool(is_failure))


def check_growth(
    measurement: TableMeasurement, state: TableState, is_failing: bool
) -> Iterator[Incident]:
    """Update the growth statistics, and yield an incident if the table is stale or has stalled."""
    plan, growth = measurement.plan, state.growth
    newest_period = max(measurement.period_counts, default=0)
    _update_growth_stats(state, measurement.total_counts.row_count, newest_period)
    newest_text = (
        f" Its newest {plan.table_config.period} is {periods.format_period(newest_period)}."
        if newest_period
        else ""
    )
    usually_grows = growth.growth_run_count >= max(
        _MIN_GROWTH_RUNS, _MIN_GROWTH_RUN_SHARE * (growth.run_count - 1 - growth.idle_run_count)
    )
    if not measurement.is_fresh and plan.table_config.freshness:
        hours = f"{plan.table_config.freshness.total_seconds() / 3600:g} hours"
        yield from create_table_incident(
            plan, "stale", f"No row is from the last {hours}.{newest_text}"
        )
    elif usually_grows and growth.idle_run_count > _get_allowed_idle_runs(state, is_failing):
        idle_runs = format_count(growth.idle_run_count, "run")
        message = f"It used to grow, but got no new row in {idle_runs}.{newest_text}"
        yield from create_table_incident(plan, "stalled", message, default_severity="warn")


def _update_growth_stats(state: TableState, row_count: int, newest_period: int) -> None:
    growth = state.growth
    if growth.run_count and (row_count > state.row_count or newest_period > state.newest_period):
        if growth.growth_run_count and (
            growth.idle_run_count <= _MAX_ROUTINE_IDLE_RUNS or not _is_stalled(state)
        ):
            growth.max_idle_run_count = max(growth.max_idle_run_count, growth.idle_run_count)
        growth.growth_run_count = growth.growth_run_count + 1
        growth.idle_run_count = 0
    elif growth.run_count:
        growth.idle_run_count += 1
    if row_count < state.row_count and not newest_period:
        growth.growth_run_count = 0  # a table that also shrinks is not expected to grow
    growth.run_count += 1
    state.row_count = row_count
    state.newest_period = newest_period


def _get_allowed_idle_runs(state: TableState, is_failing: bool) -> int:
    """Allow more idle runs while a table has an incident, since users rerun its audit to check."""
    is_under_repair = (is_failing or bool(state.open_incidents)) and not _is_stalled(state)
    return max(state.growth.max_idle_run_count, _MAX_ROUTINE_IDLE_RUNS * is_under_repair)


def _is_stalled(state: TableState) -> bool:
    return any(incident.alert.kind == "stalled" for incident in state.open_incidents)
