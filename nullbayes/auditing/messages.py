"""Builds the alert of an issue: its message, rates and trend."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nullbayes.auditing.drift.run_deltas import OLDER_ROWS_STEP
from nullbayes.auditing.drift.series import SeriesKey
from nullbayes.auditing.issues import AuditIssue, build_segment_conditions, resolve_series_value
from nullbayes.auditing.plan import AuditPlan, RuleCheck, SegmentConditions
from nullbayes.auditing.trends import TrendBuilder, sum_anomaly_counts
from nullbayes.core import periods
from nullbayes.core.alerts import Alert
from nullbayes.core.conditions import parse_value
from nullbayes.core.declarations import DeclaredRule
from nullbayes.core.formatting import (
    format_conditions,
    format_count,
    format_list,
    format_percent,
    format_value,
)
from nullbayes.core.redaction import parse_hidden_value

_MAX_LISTED_COLUMNS = 5
# with fewer rows in the latest period, the rate covers the whole anomaly
_MIN_ROWS_FOR_RATE = 10


def build_alert(
    plan: AuditPlan,
    issue: AuditIssue,
    trends: TrendBuilder | None,
    causes: Sequence[SegmentConditions] = (),
) -> Alert:
    """Return the alert for `issue`. Its drift is described if it has any, else its violation.

    `causes` are the segments that a search has found. They replace the segments of the drift.
    """
    alert = _describe_issue(plan, issue, trends, names_segment=not causes)
    if not causes:
        return alert
    segments = ", and where ".join(map(format_conditions, causes))
    return replace(
        alert,
        message=f"{alert.message} Most of it is where {segments}.",
        conditions=causes[0],
        other_segments=tuple(causes[1:]),
        segment_rate=None,
        segment_expected=None,
    )


def _describe_issue(
    plan: AuditPlan, issue: AuditIssue, trends: TrendBuilder | None, names_segment: bool
) -> Alert:
    base_alert = Alert(
        issue.kind,
        plan.table_name,
        issue.columns,
        "",
        issue.severity,
        owners=plan.get_owners(issue.columns),
    )
    if not (issue.anomalies and trends):
        return _describe_violation(plan, issue, base_alert, trends)
    alert = _DriftAlertBuilder(plan, issue, trends).describe_alert(base_alert, names_segment)
    if not issue.violations or (check := issue.violations[0].check).is_mark:
        return alert
    subject = check.flag.column if issue.columns[1:] else "It"
    return replace(alert, message=f"{alert.message} {subject} {_describe_requirement(check)}.")


class _DriftAlertBuilder:
    def __init__(self, plan: AuditPlan, issue: AuditIssue, trends: TrendBuilder) -> None:
        self._plan, self._issue, self._trends = plan, issue, trends
        self._timeline = trends.drift_result.timeline
        self._primary_anomaly = issue.anomalies[0]
        self._column = "".join(self._primary_anomaly.series.columns[:1])
        self._column_list_text = format_list(issue.columns, _MAX_LISTED_COLUMNS)
        self._segment = build_segment_conditions(plan, issue.primary_anomalies)
        self._segment_text = f" where {format_conditions(self._segment)}" if self._segment else ""

    def describe_alert(self, alert: Alert, names_segment: bool) -> Alert:
        """Return `alert` with the message, start date, rates and trend of the drift.

        Unless it `names_segment`, the message gives the rates of the whole table.
        """
        primary = self._primary_anomaly
        count_series = self._timeline.count_series
        first_step = min(anomaly.first_step for anomaly in self._issue.anomalies)
        since = (
            periods.format_period(first_step)
            if count_series.is_dated and first_step != OLDER_ROWS_STEP
            else None
        )
        alert = replace(
            alert, since=since or self._trends.step_times.get(first_step, "")[:10] or None
        )
        if primary.series.subject == "erased":
            return replace(alert, message=self._describe_erasure(), since=None)
        if primary.series.subject == "undated":
            return replace(
                alert,
                message=self._describe_undated_rows(),
                rate=primary.level,
                expected=primary.baseline_rates[0],
            )
        hits, rows, expected_hits = sum_anomaly_counts(
            self._trends.drift_result, self._issue.primary_anomalies
        )
        steps = self._timeline.steps
        anomaly_indexes = np.flatnonzero(
            (steps >= primary.first_step) & (steps <= primary.last_step) & (rows > 0)
        )
        span = (
            anomaly_indexes[-1:]
            if len(anomaly_indexes) and rows[anomaly_indexes[-1]] >= _MIN_ROWS_FOR_RATE
            else anomaly_indexes
        )
        span = span if len(span) else np.array([count_series.newest_complete_index])
        hit_count, row_count, expected_count = (
            float(counts[span].sum()) for counts in (hits, rows, expected_hits)
        )
        period_text = self._format_period_range(int(steps[span[0]]), int(steps[span[-1]]))
        scope = self._segment_text.strip() or self._format_value(" holds ").strip()
        trend = self._trends.build_anomaly_trend(self._issue.primary_anomalies, scope)
        alert = replace(alert, conditions=self._segment, trend=trend)
        if primary.series.subject == "volume":
            return replace(
                alert,
                message=self._describe_volume(
                    round(row_count - hit_count), round(row_count - expected_count), period_text
                ),
            )
        rate = hit_count / max(row_count, 1)
        expected = expected_count / max(row_count, 1)
        before_onset = steps < primary.first_step
        if (
            before_onset.any()
            and expected * rows[before_onset].sum() < 1
            and not hits[before_onset][-28:].any()
        ):
            expected = 0  # a nonzero expected rate comes only from smoothing
        alert = replace(
            alert, message=self._describe_increase(rate, expected, period_text, int(span[-1]))
        )
        if not self._segment:
            return replace(alert, rate=rate, expected=expected)
        table_hits, table_rows = (
            series_counts[span].sum()
            for series_counts in count_series.read_series(replace(primary.series, segment=None))
        )
        table_rates = (
            float(table_hits / max(table_rows, 1)),
            float((table_hits - hit_count + expected_count) / max(table_rows, 1)),
        )
        if not names_segment:
            self._segment_text = ""
            message = self._describe_increase(*table_rates, period_text, int(span[-1]))
            alert = replace(alert, message=message)
        return replace(
            alert,
            rate=table_rates[0],
            expected=table_rates[1],
            segment_rate=rate,
            segment_expected=expected,
        )

    def _describe_increase(self, rate: float, expected: float, period_text: str, index: int) -> str:
        series, column = self._primary_anomaly.series, self._column
        if series.subject in ("takeover", "filled"):
            return self._describe_takeover(rate, expected, period_text)
        scope_text = f"the rows{self._segment_text}" if self._segment_text else "rows"
        if series.is_increment:
            scope_text = f"the new rows{self._segment_text}"
        baseline_text = f"the usual {format_percent(expected)}"
        if (
            self._segment
            and not self._segment_text
            and any(
                anomaly.topics & self._primary_anomaly.topics
                and anomaly not in self._issue.anomalies
                for anomaly in self._timeline.drift_state.open_anomalies
            )
        ):
            baseline_text = f"{format_percent(expected)} without this fault"
        rows_text = f"{format_percent(rate)} of {scope_text}{period_text}, against {baseline_text}"
        if series.subject == "together":
            return f"{self._column_list_text} now go missing together: in {rows_text}."
        if series.subject == "pattern":
            verb = "are" if len(self._issue.columns) > 1 else "is"
            return f"A new pattern: just {self._column_list_text} {verb} missing in {rows_text}."
        if series.subject == "placeholders":
            symptom = f"holds {self._describe_placeholders(index)}"
        elif series.age is not None:
            symptom = "is filled later than before. It is still missing"
        else:
            flag = self._plan.missing_flags[column]
            exemption_text = ", not by design," if flag.unless or flag.marked_segments else ""
            still = "still " if self._timeline.get_delay(series) else ""
            symptom = f"is {still}missing{exemption_text}"
        return f"{column} {symptom} in {rows_text}.{_describe_other_columns(self._issue, column)}"

    def _describe_takeover(self, rate: float, expected: float, period_text: str) -> str:
        series, column = self._primary_anomaly.series, self._column
        count_series = self._timeline.count_series
        before_onset = self._timeline.steps < self._primary_anomaly.first_step
        has_known_baseline = column in count_series.cubes or any(
            series.value in sample_stats.common_value_counts.get(column, ())
            for sample_stats in compress(count_series.sample_stats, before_onset)
        )
        baseline_text = "and used to be rare"
        if has_known_baseline:
            baseline_text = f"against the usual {format_percent(expected)}"
        value = self._format_value()
        share_text = f"{format_percent(rate)} of its values{period_text}, {baseline_text}"
        if series.subject == "takeover":
            message = f"One value has taken over {column}: {value} is {share_text}."
            return message + _describe_other_columns(self._issue, column)
        message = f"The gaps in {column} have turned into {value}, now {share_text}."
        hits, rows = count_series.read_series(SeriesKey("missing", series.columns))
        baseline_mask = before_onset & (rows > 0)
        if baseline_mask.any():
            former_rate = float(np.median(hits[baseline_mask] / rows[baseline_mask]))
            message += f" It used to be missing in {format_percent(former_rate)} of rows."
        return message

    def _describe_volume(self, row_count: int, expected_row_count: int, period_text: str) -> str:
        verb = "got" if self._timeline.count_series.is_dated else "has"
        rows_text = format_count(row_count, "row") if row_count else "no row"
        message = (
            f"The table {verb} {rows_text}{self._segment_text}{period_text}, "
            f"against the usual {expected_row_count:,}."
        )
        # Redaction comes later, so a value that is hidden here could not be resolved.
        if any(parse_hidden_value(value) for c in self._segment for value in c.values):
            message += (
                " The hidden value can't be named: the source no longer holds it, "
                "and the history stores only its hash."
            )
        return message

    def _describe_erasure(self) -> str:
        primary = self._primary_anomaly
        oldest_step = self._timeline.count_series.steps[0]
        cell_count = round(
            sum(a.level for a in self._issue.anomalies if a.series.subject == "erased")
        )
        if not self._timeline.count_series.is_dated:
            period_text = ""
        elif primary.last_step == OLDER_ROWS_STEP:
            period_text = f" from before {periods.format_period(oldest_step)}"
        elif primary.first_step == OLDER_ROWS_STEP:
            period_text = f" from {periods.format_period(primary.last_step)} and before"
        else:
            bounds = dict.fromkeys(
                map(periods.format_period, (primary.first_step, primary.last_step))
            )
            period_text = f" from {' to '.join(bounds)}"
        change_text = (
            "turned into placeholders" if primary.series.family == "placeholders" else "been erased"
        )
        subject = f"{format_count(cell_count, 'value')} of {self._column_list_text}"
        if not period_text:  # the values of new rows offset the erased ones
            subject = f"About {subject}"
        return f"{subject} have {change_text} in old rows{period_text}."

    def _describe_undated_rows(self) -> str:
        primary = self._primary_anomaly
        related_text = (
            f" They also lack {format_list(primary.related_columns, _MAX_LISTED_COLUMNS)}."
            if primary.related_columns
            else ""
        )
        baseline_text = f"against the usual {format_percent(primary.baseline_rates[0])}"
        share = format_percent(primary.level)
        return f"{share} of the new rows have no {self._column}, {baseline_text}.{related_text}"

    def _format_value(self, prefix: str = "", text: str | None = None) -> str:
        if text is None:
            if self._primary_anomaly.series.value is None:
                return ""
            text = resolve_series_value(self._plan, self._primary_anomaly.series)
        value = parse_value(text, self._plan.table.get_column(self._column).kind)
        return prefix + format_value(text if value is None else value)

    def _describe_placeholders(self, index: int) -> str:
        count_series = self._timeline.count_series
        common = count_series.sample_stats[index].common_value_counts.get(self._column, {})
        placeholder_hashes = count_series.placeholders[self._column]
        hashes = [text.strip(" ") for text in common if text.strip(" ") in placeholder_hashes]
        texts = [self._plan.value_index.resolve_hash(self._column, h) for h in hashes]
        texts = texts or list(self._plan.detected_placeholders.get(self._column, ()))
        formatted = [
            self._format_value(text=text) if text else "a blank" for text in dict.fromkeys(texts)
        ]
        if not formatted:
            return "a placeholder"
        return (
            formatted[0]
            if formatted == ["a blank"]
            else f"the placeholder {format_list(formatted, 3, 'or', 'others')}"
        )

    def _format_period_range(self, first: int, last: int) -> str:
        if not self._timeline.count_series.is_dated:
            return ""
        if first != last:
            return f" from {periods.format_period(first)} to {periods.format_period(last)}"
        length = self._plan.table_config.period
        return (
            f" {'on' if length == 'day' else f'in the {length} of'} {periods.format_period(last)}"
        )


def _describe_violation(
    plan: AuditPlan, issue: AuditIssue, alert: Alert, trends: TrendBuilder | None
) -> Alert:
    primary = issue.violations[0]
    column, check = primary.check.flag.column, primary.check
    scope_text = format_count(primary.scope_row_count, "row")
    rows_text = f"{primary.row_count:,} of {scope_text} ({format_percent(primary.rate)})"
    message = f"{column} {_describe_requirement(check)}, but is missing in {rows_text}."
    if check.is_mark:
        where = check.rule.condition
        message = (
            f"{column} is still missing in {rows_text} where {where}, which is marked as a mistake."
        )
    if isinstance(check.rule, DeclaredRule):
        scope_phrase = " where that applies" if check.rule.condition else ""
        message = f"{check.rule.reason[:-1]}, but it is missing in {rows_text}{scope_phrase}."
    message += _describe_other_columns(issue, column)
    limit, indexes = check.rule.max_missing, plan.flag_indexes
    scope_label = (
        check.rule.condition_phrase and f"where it is required: {check.rule.condition_phrase}"
    )
    scope = indexes.get(check.scope)
    trend = (
        trends.build_check_trend(column, indexes[check.flag], scope, limit, scope_label)
        if trends
        else None
    )
    return replace(alert, message=message, rate=primary.rate, expected=limit, trend=trend)


def _describe_requirement(check: RuleCheck) -> str:
    limit = f"{check.rule.max_missing * 100:g}%"
    if isinstance(rule := check.rule, DeclaredRule):
        phrase = " ".join(
            filter(None, ["is required", rule.tolerance_phrase, rule.condition_phrase])
        )
        return (
            f"{phrase}, as {rule.constraint.label[0].lower()}{rule.constraint.label[1:]} declares"
        )
    if check.kind == "rule":
        return f"is required {check.rule.condition_phrase}" + (
            f", give or take {limit}" if check.rule.max_missing else ""
        )
    return f"has a limit of {limit}" if check.rule.max_missing else "is required"


def _describe_other_columns(issue: AuditIssue, column: str) -> str:
    """Return a sentence that lists the columns of `issue` other than `column`, or ""."""
    other_columns = [name for name in issue.columns if name != column]
    if not other_columns:
        return ""
    return f" The same fault is in {format_list(other_columns, _MAX_LISTED_COLUMNS)}."
