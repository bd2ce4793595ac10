"""Derives the rules and limits that `init` writes from the current contents of a table."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

from nullbayes.auditing.drift import calendar
from nullbayes.auditing.drift.baseline import BASELINE_PERIODS
from nullbayes.auditing.history.state import TableState
from nullbayes.auditing.limits import MAX_LIMIT, MIN_ROWS_FOR_LIMIT, compute_missing_limit
from nullbayes.auditing.plan import RowFlag, check_time_column
from nullbayes.auditing.structural_checks import build_schema
from nullbayes.core import names
from nullbayes.core.column_roles import (
    is_arrival_time_name,
    is_edit_time_name,
    is_id_name,
    is_key_name,
    select_time_column,
)
from nullbayes.core.conditions import Condition
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.periods import Period, get_period_start, is_plausible_day
from nullbayes.core.redaction import has_sensitive_condition, list_sensitive_placeholders
from nullbayes.core.rules import Rule
from nullbayes.core.schema import Table
from nullbayes.lineage.tracer import Tracer
from nullbayes.profiling.daily_counts import iter_daily_counts
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.ranking import TableReport
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.conditions import format_conditions, parse_conditions
from nullbayes.sql.relation import Relation

# After n complete rows, the next one lacks the value with a probability of about 1 / n.
_MIN_ROWS_FOR_REQUIREMENT = 100
_MIN_EXEMPT_ROWS = 10
_MIN_ROWS_PER_PERIOD, _MIN_PERIODS = 10, 8
_MAX_RARE_EXCEPTIONS, _MAX_RARE_EXCEPTION_SHARE = 3, 0.02
_NEAR_TOTAL_SHARE = 0.95
_MAX_DAILY_COLUMNS = 400

# Per period: the row count, then the missing count of each requested column.
type CountsByPeriod = dict[int, list[int]]


@immutable
class TableConfigDraft:
    """The proposed configuration of one table, and its initial state."""

    table_name: str
    row_count: int
    time_column: str | None
    is_time_column_inferred: bool  # false if the user has named the time column
    period: Period
    likely_time_column: str | None
    never_missing: tuple[str, ...]
    fills_later: tuple[str, ...]
    ignored_columns: tuple[str, ...]
    missing_rates: Mapping[str, float]
    limits: Mapping[str, float]
    mistakes: Mapping[str, int]  # per column, the missing cells that are likely defects
    placeholders: Mapping[str, tuple[str, ...]]  # detected, for the user to confirm
    rules: Mapping[Rule, int]  # with the current number of exceptions to each
    state: TableState
    absent_row_count: int  # those that do not look intended


def draft_table(
    session: SourceSession,
    report: TableReport,
    relation: Relation,
    unprojected_relation: Relation,
    time_columns: Sequence[str],
) -> TableConfigDraft:
    """Return the proposed configuration of a table.

    Args:
        session: The open source.
        report: The table's scan.
        relation: The table, as the read options select it.
        unprojected_relation: The table including its ignored columns.
        time_columns: The user's name patterns for the time column.
    """
    table = relation.table
    row_count = report.profile.rows
    missing_counts = {column.name: column.missing for column in report.profile.columns if row_count}
    rates = {name: missing_count / row_count for name, missing_count in missing_counts.items()}
    time_column = next(
        (
            n
            for pattern in time_columns
            for n in names.match_pattern(pattern, unprojected_relation.table.column_names)
        ),
        None,
    )
    if time_column and row_count:
        check_time_column(unprojected_relation, time_column)
    time_candidates = [
        n for n in rates if table.get_column(n).kind.is_time and 1 - rates[n] >= _NEAR_TOTAL_SHARE
    ]
    likely_time_column = time_column or select_time_column(
        {name: missing_counts[name] for name in time_candidates if not is_edit_time_name(name)}
    )
    partly_missing_columns = [name for name, rate in rates.items() if 0 < rate < 1][
        :_MAX_DAILY_COLUMNS
    ]
    period, by_period = (
        _select_period_length(
            session, unprojected_relation, likely_time_column, partly_missing_columns
        )
        if likely_time_column and row_count
        else ("day", {})
    )
    is_inferred = bool(
        not time_column
        and likely_time_column
        and is_arrival_time_name(likely_time_column)
        and _has_regular_volume(by_period, period)
    )
    intended = [finding for finding in report.rules if not finding.placeholders]
    late_columns = [
        name for finding in intended if finding.awaits_event for name in finding.columns
    ]
    if not session.options.get("show_values"):  # their columns get a limit in place of a rule
        intended = [f for f in intended if not has_sensitive_condition(f.conditions, table.name)]
    late_columns += (
        _find_late_filled_columns(by_period, partly_missing_columns, period)
        if time_column or is_inferred
        else []
    )
    intended = [
        finding
        for finding in intended
        if finding.rows >= _MIN_EXEMPT_ROWS
        and all(_is_stable_condition(table, c, likely_time_column) for c in finding.conditions)
    ]
    # A rule or a limit on such a field would also count the rows that lack its object.
    in_optional_object = {
        name
        for outer, fields in table.fields_by_object.items()
        if rates.get(outer)
        for name in fields
    }
    rules = _build_rules_with_tolerance(
        session,
        relation,
        _iter_exemptions(relation, intended, {*late_columns, *in_optional_object}),
    )
    rules |= dict.fromkeys(_iter_field_requirements(table, missing_counts, row_count), 0)
    required = tuple(
        name
        for name, rate in rates.items()
        if not rate and _is_required(session.source, relation, name, row_count)
    )
    explained = {*required, *late_columns, *(name for rule in rules for name in rule.columns)}
    explained |= in_optional_object
    limits = {
        n: compute_missing_limit(rate, row_count) for n, rate in rates.items() if n not in explained
    }
    mistakes: dict[str, int] = defaultdict(int)
    for finding in (f for f in report.fixes if f.verdict is Verdict.MISTAKE and not f.placeholders):
        for name, cells in finding.cells_by_column.items():
            mistakes[name] += cells
    kept_columns = {name for c in table.columns for name in (*c.ancestors, c.name)}
    empty_columns = [name for name, rate in rates.items() if rate == 1]
    return TableConfigDraft(
        table.name,
        row_count,
        likely_time_column if is_inferred else time_column,
        is_inferred,
        period,
        likely_time_column,
        required,
        tuple(dict.fromkeys(late_columns)),
        tuple(
            column.name
            for column in unprojected_relation.table.columns
            # To ignore an object is to ignore all its fields.
            if set(column.ancestors) <= kept_columns and column.name not in kept_columns
        ),
        rates,
        {name: limit for name, limit in limits.items() if limit <= MAX_LIMIT},
        {name: cells for name, cells in mistakes.items() if cells},
        {
            name: tuple(map(str, finding.placeholders))
            for finding in report.findings
            if finding.placeholders
            and finding.verdict is not Verdict.POSSIBLE
            and (finding.verdict is Verdict.MISTAKE or not finding.assessment.is_stand_in)
            and not (finding.marked or list_sensitive_placeholders(finding))
            for name in finding.columns
        },
        rules,
        TableState(
            build_schema(table.columns, empty_columns if row_count else table.column_names),
            row_count=row_count,
        ),
        sum(finding.rows for finding in report.fixes if finding.details.absent_rows),
    )


def inherit_limits(
    drafts: Sequence[TableConfigDraft], tracer: Tracer
) -> Iterator[TableConfigDraft]:
    """Yield `drafts`, in which no derived table requires a column that is optional upstream.

    A join or a union has more rows than its tables, but no more evidence about their columns.
    """
    optional_limits = {
        (draft.table_name, name): limit
        for draft in drafts
        for name, limit in draft.limits.items()
        if not draft.missing_rates[name]
    }
    for draft in drafts:
        is_derived = optional_limits and tracer.definitions.is_derived(draft.table_name)
        limits = {}
        for name in draft.never_missing if is_derived else ():
            steps = tracer.find_upstream_steps(draft.table_name, name)
            upstream_limits = (optional_limits.get((s.table, s.column), 0) for s in steps)
            if limit := max(upstream_limits, default=0):
                limits[name] = limit
        required = tuple(name for name in draft.never_missing if name not in limits)
        yield replace(draft, never_missing=required, limits={**draft.limits, **limits})


def _select_period_length(
    session: SourceSession, relation: Relation, time_column: str, columns: Sequence[str]
) -> tuple[Period, CountsByPeriod]:
    """Return the shortest period that typically has enough rows for a rate, and its counts."""
    days = [
        (d.toordinal(), counts)
        for d, counts in iter_daily_counts(session.source, relation, time_column, columns)
    ]
    lengths: tuple[Period, ...] = ("day", "week", "month")
    selected: tuple[Period, CountsByPeriod] | None = None
    for length in lengths:
        by_period: CountsByPeriod = {}
        for day, counts in sorted(entry for entry in days if is_plausible_day(entry[0])):
            subtotals = by_period.get(start := get_period_start(day, length), [0] * len(counts))
            by_period[start] = [a + b for a, b in zip(subtotals, counts, strict=True)]
        if len(by_period) < _MIN_PERIODS:
            return selected or (length, by_period)
        selected = length, by_period
        if (
            median(rows for rows, *_ in [*by_period.values()][-BASELINE_PERIODS:])
            >= _MIN_ROWS_PER_PERIOD
        ):
            break
    assert selected
    return selected


def _has_regular_volume(by_period: CountsByPeriod, length: Period) -> bool:
    """Return whether most recent periods have rows, and their median size is sufficient."""
    row_counts = {period: counts[0] for period, counts in by_period.items()}
    recent = calendar.select_period_window(row_counts, None, length)[-BASELINE_PERIODS:]
    span = (recent[-1] - recent[0]) / {"day": 1, "week": 7, "month": 30}[length] if recent else 0
    is_dense = len(recent) >= max(_MIN_PERIODS, span / 2)
    return is_dense and median(row_counts[period] for period in recent) >= _MIN_ROWS_PER_PERIOD


def _find_late_filled_columns(
    by_period: CountsByPeriod, columns: Sequence[str], length: Period
) -> list[str]:
    """Return the columns that are empty in the newest period only.

    The next audit shows whether that was an outage.
    """
    row_counts = {period: counts[0] for period, counts in by_period.items()}
    steps = calendar.select_period_window(row_counts, None, length)
    unsettled_count = 1 + (
        bool(steps)
        and calendar.estimate_incomplete_period_size(row_counts, steps, length == "day") is not None
    )
    if len(steps) <= unsettled_count:
        return []
    newest = by_period[steps[-1]]
    settled = by_period[steps[-1 - unsettled_count]]
    return [
        name
        for index, name in enumerate(columns, 1)
        if newest[index] >= _NEAR_TOTAL_SHARE * newest[0] and settled[index] < 0.8 * settled[0]
    ]


def _is_required(source: Source, relation: Relation, name: str, row_count: int) -> bool:
    """Return whether there is enough evidence that a column without missing values needs one."""
    table = relation.table
    is_key = name in table.key or (name == table.column_names[0] and is_id_name(name))
    return (
        row_count >= _MIN_ROWS_FOR_REQUIREMENT
        or is_key
        or source.has_not_null_constraint(relation, name)
    )


def _is_stable_condition(table: Table, condition: Condition, time_column: str | None) -> bool:
    """Return whether `condition` keeps its meaning when rows are added and edited.

    A comparison with an id lists today's rows. So does one with a time that may be overwritten,
    which is any but `time_column`.
    """
    name = condition.column
    if is_edit_time_name(name):  # of any type, since applications also store times as numbers
        return False
    if condition.op in ("is null", "is not null"):
        return True
    if name in table.column_names and table.get_column(name).kind.is_time:
        return name == time_column
    is_key_range = is_key_name(name) and condition.op in ("<", "<=", ">", ">=")
    return not (is_key_range or is_id_name(name) or table.key == (name,))


def _iter_exemptions(
    relation: Relation, intended: Sequence[Finding], excluded_columns: Container[str]
) -> Iterator[tuple[str, str]]:
    """Yield pairs of a column and a condition under which it is missing by design."""
    condition_columns: set[str] = set()  # a rule for one of these could exempt both columns
    for finding in intended:
        # A segment in which a column is only mostly missing must still be monitored.
        if not (segment := finding.segment):
            continue
        missing_columns = (
            finding.columns if segment.min_rate >= _NEAR_TOTAL_SHARE else segment.exact_columns
        )
        columns = [
            name
            for name in missing_columns
            if name not in condition_columns and name not in excluded_columns
        ]
        if (
            columns
            and finding.conditions
            and (text := _format_rule_condition(relation, finding.conditions))
        ):
            condition_columns.update(c.column for c in finding.conditions if c.op == "is null")
            yield from ((name, text) for name in columns)


def _iter_field_requirements(
    table: Table, missing_counts: Mapping[str, int], row_count: int
) -> Iterator[Rule]:
    """Yield a rule for each optional object: the fields that it always has are required with it."""
    for outer, fields in table.fields_by_object.items():
        missing_count = missing_counts.get(outer, 0)
        columns = tuple(
            name
            for name in fields
            if table.get_column(name).ancestors[-1] == outer
            and missing_counts.get(name) == missing_count
        )
        if columns and 0 < missing_count <= row_count - _MIN_ROWS_FOR_REQUIREMENT:
            yield Rule(columns, required_when=format_conditions([Condition(outer, "is not null")]))


def _format_rule_condition(relation: Relation, conditions: Sequence[Condition]) -> str | None:
    """Return `conditions` as text, or None if a rule can't express them, as with a join."""
    if any(
        c.column not in relation.table.column_names or c.op == "has no match in" for c in conditions
    ):
        return None
    try:
        text = format_conditions(conditions)
        parse_conditions(text, relation.table)
    except UsageError:
        return None
    return text


def _build_rules_with_tolerance(
    session: SourceSession, relation: Relation, exemptions: Iterator[tuple[str, str]]
) -> dict[Rule, int]:
    """Return rules that the current data passes, each with its number of exceptions.

    Rare exceptions get a tolerance of twice their share. Frequent ones, and rules that
    few rows support, get the margin of a limit. A rule that could hardly fail is omitted.
    """
    conditions_by_column = defaultdict(list)
    for name, text in exemptions:
        conditions_by_column[name].append(text)
    flags = []
    for name, condition_texts in conditions_by_column.items():
        unless = tuple(parse_conditions(text, relation.table) for text in condition_texts)
        flags += [RowFlag("any", "", (), unless), RowFlag("missing", name, (), unless)]
    predicates = [flag.build_predicate(relation) or nodes.build_or([]) for flag in flags]
    totals = (
        count_flags(session.source, relation, predicates).sum_flags().tolist()
        if conditions_by_column
        else []
    )
    columns_by_rule: dict[tuple[str, float], dict[str, int]] = defaultdict(dict)
    for name, scope_row_count, exceptions in zip(
        conditions_by_column, totals[::2], totals[1::2], strict=True
    ):
        if scope_row_count < MIN_ROWS_FOR_LIMIT:
            continue
        is_rare = exceptions <= max(
            _MAX_RARE_EXCEPTIONS, _MAX_RARE_EXCEPTION_SHARE * scope_row_count
        )
        if is_rare and scope_row_count >= _MIN_ROWS_FOR_REQUIREMENT:
            tolerance = math.ceil(2000 * exceptions / scope_row_count) / 1000
        else:
            tolerance = compute_missing_limit(exceptions / scope_row_count, scope_row_count)
        if tolerance > MAX_LIMIT:
            continue
        for text in conditions_by_column[name]:
            columns_by_rule[text, tolerance][name] = exceptions
    return {
        Rule(tuple(columns), required_unless=text, max_missing=tolerance): max(columns.values())
        for (text, tolerance), columns in columns_by_rule.items()
    }
