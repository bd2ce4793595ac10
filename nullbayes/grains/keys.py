"""Lists the keys of absent rows: as conditions, as a query and as an Arrow table."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlglot import exp
lazy import pyarrow as pa

from nullbayes.core.conditions import Condition, Value
from nullbayes.core.counts import IntArray
from nullbayes.core.grains import AbsenceShape, AbsentRows, AbsentRun, Grain
from nullbayes.core.schema import Column, Table
from nullbayes.grains.absences import Absence
from nullbayes.grains.presence import Presence
from nullbayes.grains.time_formats import format_time
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.encoded_column import MICROSECONDS_PER_DAY

MAX_QUERY_VALUES = 50_000
_MAX_LISTED_RUNS = 100
_MAX_LISTED_ENTITIES = 50
_MAX_LISTED_TIMES = 200
_ENTITY_ALIAS, _TIME_ALIAS = "entities", "times"


def describe_absence(absence: Absence) -> AbsentRows:
    """Return the counts and the largest runs of `absence`."""
    presence = absence.presence
    run_ids, row_counts = np.unique(absence.runs, return_counts=True)
    runs = []
    for run in run_ids[np.argsort(-row_counts, kind="stable")[:_MAX_LISTED_RUNS]].tolist():
        part = absence.select_rows(absence.runs == run)
        first, last = (
            _format_iso(time, presence.grain) for time in (part.times.min(), part.times.max())
        )
        entity_count, step_count = len(np.unique(part.entities)), len(np.unique(part.slots))
        runs.append(
            AbsentRun(
                _build_entity_conditions(part),
                entity_count,
                first,
                last,
                step_count,
                part.row_count,
            )
        )
    return AbsentRows(
        presence.grain,
        absence.shape,
        absence.row_count,
        len(np.unique(absence.slots)),
        len(np.unique(absence.entities)),
        _is_shared(absence),
        len(run_ids),
        tuple(runs),
    )


def _is_shared(absence: Absence) -> bool:
    return not absence.presence.is_present[:, np.unique(absence.slots)].any()


def _format_iso(time: np.int64, grain: Grain) -> str:
    unit = "s" if grain.step_seconds % 60 else "m" if grain.step_days < 1 else "D"
    unit = "Y" if grain.step_months == 12 else "M" if grain.step_months else unit
    return str(np.datetime64(int(time), "us").astype(f"datetime64[{unit}]")).replace("T", " ")


def get_date_column(grain: Grain, table: Table) -> tuple[Column, str]:
    """Return the column that conditions on a time name, and its format.

    A date in several columns has a virtual column in a `JoinedRelation`'s table.
    """
    names = [name for name, part in grain.time_parts if part in ("year", "month", "day")]
    if names:
        return table.get_column("-".join(names)), ""
    return table.get_column(grain.time_parts[0][0]), grain.time_parts[0][1]


def build_conditions(absence: Absence, table: Table) -> tuple[Condition, ...]:
    """Return conditions that hold for all keys of `absence`. Scattered keys have none."""
    column, time_format = get_date_column(absence.presence.grain, table)
    times = np.unique(absence.times).tolist()
    is_interval = absence.shape in (AbsenceShape.RUN, AbsenceShape.TRAILING)
    listed = [times[0], times[-1]] if is_interval else times
    if absence.shape is AbsenceShape.SCATTERED or len(listed) > _MAX_LISTED_TIMES * 24:
        return ()
    values = tuple(dict.fromkeys(format_time(time, time_format, column) for time in listed))
    if not is_interval:
        return (Condition(column.name, "in", values),) if len(values) <= _MAX_LISTED_TIMES else ()
    interval = Condition(column.name, ">=", values[0]), Condition(column.name, "<=", values[-1])
    return *_build_entity_conditions(absence), *interval[
        : 1 if absence.shape is AbsenceShape.TRAILING else 2
    ]


def _build_entity_conditions(absence: Absence) -> tuple[Condition, ...]:
    presence = absence.presence
    if _is_shared(absence):
        return ()
    entities = [presence.entities[index] for index in np.unique(absence.entities).tolist()]
    conditions = []
    for name, column_values in zip(
        presence.grain.entity_columns, zip(*entities, strict=True), strict=True
    ):
        values = tuple(dict.fromkeys(column_values))
        if len(values) <= _MAX_LISTED_ENTITIES:
            conditions.append(
                Condition(name, "in", values) if values[1:] else Condition(name, "=", values[0])
            )
    return tuple(conditions)


def _list_time_values(presence: Presence, table: Table, slots: IntArray) -> dict[str, list[Value]]:
    """Return the value that each time column would have in each of `slots`."""
    times = presence.times[slots]
    values = {}
    for index, (name, time_format) in enumerate(presence.grain.time_parts):
        is_date_part = index + 1 < len(presence.grain.time_parts)
        part_times = times - is_date_part * (times % MICROSECONDS_PER_DAY)
        column = table.get_column(name)
        values[name] = [format_time(time, time_format, column) for time in part_times.tolist()]
    return values


def build_key_table(absence: Absence, table: Table) -> pa.Table:
    """Return the keys of the absent rows, by entity and then by time."""
    presence, order = absence.presence, np.lexsort([absence.slots, absence.entities])
    slots, slot_indexes = np.unique(absence.slots[order], return_inverse=True)
    arrays = {
        name: pa.array([entity[index] for entity in presence.entities]).take(
            absence.entities[order]
        )
        for index, name in enumerate(presence.grain.entity_columns)
    }
    for name, values in _list_time_values(presence, table, slots).items():
        arrays[name] = pa.array(values).take(slot_indexes)
    return pa.table(arrays)


def build_key_query(absence: Absence, relation: Relation) -> str:
    """Return a query that lists the keys, or "" if it would exceed `MAX_QUERY_VALUES` literals.

    The times are literals, since date arithmetic and formatting differ between engines. The
    entities come from the table, so that only those which set the group apart are named.
    """
    presence, relation = absence.presence, relation.to_display_form()
    grain, dialect = presence.grain, relation.dialect
    slots, indexes = np.unique(absence.slots, return_inverse=True)
    order = np.lexsort([indexes, absence.entities])
    entities, starts = np.unique(absence.entities[order], return_index=True)
    entities_by_indexes = defaultdict(list)
    for entity, part in zip(entities.tolist(), np.split(indexes[order], starts[1:]), strict=True):
        entities_by_indexes[part.tobytes()].append(entity)
    groups = [
        (_list_ranges(np.frombuffer(key, indexes.dtype)), members)
        for key, members in entities_by_indexes.items()
    ]
    sizes = (
        2 * len(ranges) + min(len(members), len(presence.entities) - len(members))
        for ranges, members in groups
    )
    if len(slots) + sum(sizes) > MAX_QUERY_VALUES:
        return ""

    literals = [
        [dialect.build_literal(value, relation.table.get_column(name)) for value in values]
        for name, values in _list_time_values(presence, relation.table, slots).items()
    ]
    items = [
        nodes.build_alias(_build_time_column(i), name) for i, name in enumerate(grain.time_columns)
    ]
    position = _build_time_column(len(literals))
    if len(groups) > 1:
        literals.append(list(map(nodes.build_number, range(len(slots)))))
    times = _build_values(literals, relation)
    if not grain.entity_columns:
        return dialect.render(nodes.build_select(items, times))

    alternatives = []
    for ranges, members in groups:
        tests = [_build_entity_predicate(presence, relation, members)]
        if len(groups) > 1:
            bounds = ((nodes.build_number(low), nodes.build_number(high)) for low, high in ranges)
            tests.append(
                nodes.build_or(
                    [exp.Between(this=position, low=low, high=high) for low, high in bounds]
                )
            )
        alternatives.append(nodes.build_and(tests))
    values = [nodes.build_alias(relation.build_value(name), name) for name in grain.entity_columns]
    has_entity = relation.build_predicate(
        [Condition(name, "is not null") for name in grain.entity_columns]
    )
    distinct = exp.Subquery(
        this=relation.build_select(*values, where=has_entity).distinct(copy=False)
    )
    where = nodes.build_or(alternatives)
    query = nodes.build_select(
        [*(nodes.build_column(name, _ENTITY_ALIAS) for name in grain.entity_columns), *items],
        nodes.set_table_alias(distinct, _ENTITY_ALIAS),
        None if where == exp.true() else where,
    )
    query.set("joins", [exp.Join(this=times, kind="CROSS")])
    return dialect.render(query)


def _list_ranges(indexes: IntArray) -> list[tuple[int, int]]:
    """Return the first and last of each run of consecutive `indexes`."""
    parts = np.split(indexes, np.flatnonzero(np.diff(indexes) > 1) + 1)
    return [(int(part[0]), int(part[-1])) for part in parts]


def _build_time_column(index: int) -> exp.Expr:
    return nodes.build_column(f"column{index + 1}", _TIME_ALIAS)  # as SQLite names them


def _build_values(columns: Sequence[Sequence[exp.Expr]], relation: Relation) -> exp.Expr:
    names = [_build_time_column(index).this for index in range(len(columns))]
    alias = exp.TableAlias(this=nodes.build_identifier(_TIME_ALIAS))
    if relation.dialect.name != "sqlite":
        alias.set("columns", names)
    rows = [exp.Tuple(expressions=list(row)) for row in zip(*columns, strict=True)]
    return exp.Values(expressions=rows, alias=alias)


def _build_entity_predicate(
    presence: Presence, relation: Relation, members: Sequence[int]
) -> exp.Expr:
    """Return a predicate for the entities `members`, which names them or else all others."""
    others = (
        sorted(set(range(len(presence.entities))) - set(members))
        if 2 * len(members) > len(presence.entities)
        else None
    )
    if others == []:
        return exp.true()
    *outer_names, inner_name = presence.grain.entity_columns

    def build_test(name: str, values: Sequence[Value]) -> exp.Expr:
        literals = [
            relation.dialect.build_literal(value, relation.get_column(name)) for value in values
        ]
        return nodes.build_in(nodes.build_column(name, _ENTITY_ALIAS), literals)

    inner_values = defaultdict(list)
    for *outer, inner in (presence.entities[index] for index in others or members):
        inner_values[tuple(outer)].append(inner)
    predicate = nodes.build_or(
        [
            nodes.build_and(
                [
                    *(build_test(n, [v]) for n, v in zip(outer_names, outer, strict=True)),
                    build_test(inner_name, values),
                ]
            )
            for outer, values in inner_values.items()
        ]
    )
    return nodes.build_not(predicate) if others else predicate
