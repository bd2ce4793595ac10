"""Builds incidents from issues, and queries the source for their segments, rows and first days."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

from sqlglot import exp

from nullbayes.auditing.evaluation import TableEvaluation
from nullbayes.auditing.history.state import Incident
from nullbayes.auditing.issues import AuditIssue, merge_issues
from nullbayes.auditing.lifecycle import find_previous_incidents
from nullbayes.auditing.messages import build_alert
from nullbayes.auditing.plan import SegmentConditions
from nullbayes.auditing.row_predicates import build_issue_predicate
from nullbayes.auditing.segment_search import find_issue_segments
from nullbayes.core import periods
from nullbayes.core.errors import NullbayesError
from nullbayes.core.formatting import format_count
from nullbayes.core.logs import tolerate
from nullbayes.core.redaction import Redactor
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.profiling.daily_counts import iter_daily_counts
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.scanning.renamed_keys import RenamedKey, describe_renamed_keys, find_renamed_keys
from nullbayes.sources.session import SourceSession
from nullbayes.sql.joins import JoinedRelation, join_links
from nullbayes.sql.relation import Relation

type _Causes = tuple[SegmentConditions, ...]


class IncidentBuilder:
    """Builds the incidents of one table. If a query for details fails, they are omitted."""

    def __init__(
        self, session: SourceSession, relationships: RelationshipFinder, evaluation: TableEvaluation
    ) -> None:
        self._session = session
        self._relationships = relationships
        self._evaluation = evaluation
        self._plan = evaluation.plan

    def iter_incidents(self) -> Iterator[tuple[Incident, Relation | None]]:
        """Yield each incident of the table, with the relation of its rows if it has any."""
        for incident in self._evaluation.structural_incidents:
            yield incident, None
        for issue, causes in self._merge_issues_by_cause():
            incident, affected_rows = self._build_incident(issue, causes), None
            with tolerate("locate the rows of a finding", NullbayesError):
                incident, affected_rows = self._session.run_in_snapshot(
                    partial(self._locate_rows, issue, incident)
                )
            yield incident, affected_rows

    def _merge_issues_by_cause(self) -> list[tuple[AuditIssue, _Causes]]:
        """Merge the issues that began in the same step and segments. Return each with those."""
        groups: dict[object, tuple[list[AuditIssue], _Causes]] = {}
        for index, issue in enumerate(self._evaluation.issues):
            incident = self._build_incident(issue)
            causes = self._find_causes(issue, incident)
            family = issue.anomalies[0].series.family if issue.anomalies else "missing"
            onset = incident.step_range and incident.step_range[0]
            key = (frozenset(causes), onset, family) if causes else index
            groups.setdefault(key, ([], causes))[0].append(issue)
        return [(merge_issues(self._plan, issues), causes) for issues, causes in groups.values()]

    def _build_incident(self, issue: AuditIssue, causes: _Causes = ()) -> Incident:
        alert = build_alert(self._plan, issue, self._evaluation.drift, causes)
        anomalies = issue.anomalies
        return Incident(
            replace(alert, worse=any(anomaly.has_worsened for anomaly in anomalies)),
            (min(a.first_step for a in anomalies), max(a.last_step for a in anomalies))
            if anomalies
            else None,
            {
                violation.check.key: (violation.row_count, violation.rate)
                for violation in issue.violations
            },
            tuple(sorted({anomaly.incident_id for anomaly in anomalies})),
            causes[0] if causes else (),
        )

    def _find_causes(self, issue: AuditIssue, incident: Incident) -> _Causes:
        """Return the segments that explain `issue` better than its alert does, if there are any."""
        if issue.kind in ("volume", "undated"):
            return ()
        if issue.has_only_increments:
            return ()  # no predicate separates the new rows from the old ones
        if not issue.anomalies and issue.violations[0].check.is_mark:
            return ()
        redacted = Redactor(self._plan.value_index.hasher.create_label).redact(
            incident, self._plan.table_name
        )
        for previous in find_previous_incidents(self._evaluation.state, redacted):
            row_counts = [
                {key: row_count for key, (row_count, _) in version.violations.items()}
                for version in (previous, incident)
            ]
            is_unchanged = previous.drift_incident_ids == incident.drift_incident_ids and (
                issue.anomalies or row_counts[0] == row_counts[1]
            )
            has_spread = previous.step_range and any(
                anomaly.first_step > previous.step_range[1] for anomaly in issue.anomalies
            )
            if is_unchanged and not (incident.alert.worse or has_spread):
                return tuple(map(self._plan.value_index.resolve_conditions, previous.causes))
        baseline_rate = (
            issue.anomalies[0].baseline_rates[0]
            if issue.kind == "erased"
            else incident.alert.expected or 0
        )
        with tolerate("find the segment of a finding", NullbayesError):
            arguments = self._session, self._evaluation, issue
            causes = self._session.run_in_snapshot(
                lambda: find_issue_segments(*arguments, self._joined_relation, baseline_rate)
            )
            # Drift is tracked by single columns, so a fault elsewhere shows in all their values.
            tracked = {c.column for c in incident.alert.conditions}
            return causes if {c.column for cause in causes for c in cause} - tracked else ()
        return ()

    def _locate_rows(
        self, issue: AuditIssue, incident: Incident
    ) -> tuple[Incident, Relation | None]:
        """Return `incident` with its row count, SQL and first day, and the relation of its rows."""
        plan, source = self._plan, self._session.source
        conditions = [*chain.from_iterable(incident.causes), *plan.linked_conditions]
        needs_no_join = all(
            c.column in plan.table.column_names and c.op != "has no match in" for c in conditions
        )
        relation = (
            self._unjoined_relation
            if needs_no_join
            else self._joined_relation.prune_links(conditions)
        )
        oldest_period = min(self._evaluation.measurement.period_counts, default=0)
        predicate, display_predicate = (
            build_issue_predicate(plan, issue, form, incident.causes, oldest_period)
            for form in (relation, relation.to_display_form())
        )
        if predicate is None:
            return incident, None
        query = relation.to_display_form().build_select(exp.Star(), where=display_predicate)
        where, query_text = map(relation.dialect.render, (query.args["where"].this, query))
        affected_rows = relation.add_filter(predicate)
        since = incident.alert.since
        row_count = count_flags(source, affected_rows, []).row_count
        is_strict_check = not issue.anomalies and not issue.violations[0].check.rule.max_missing
        is_accepted = incident.violations.keys() & self._evaluation.state.accepted_violations.keys()
        if (
            is_strict_check
            and not is_accepted
            and self._evaluation.measurement.period_counts
            and plan.time_column
        ):
            days = (
                day.toordinal()
                for day, _ in iter_daily_counts(source, affected_rows, plan.time_column)
            )
            since = min(
                map(periods.format_period, filter(periods.is_plausible_day, days)), default=None
            )
        alert = replace(incident.alert, rows=row_count, where=where, query=query_text, since=since)
        if issue.has_only_increments:
            table_rows = format_count(self._evaluation.measurement.total_counts.row_count, "row")
            note = f"Counting older rows too, that is {row_count:,} of {table_rows}."
            alert = replace(alert, message=f"{alert.message} {note}")
        if renames := self._find_renamed_keys(issue, relation, affected_rows, row_count):
            alert = replace(alert, message=f"{alert.message} {describe_renamed_keys(renames)}")
        return replace(incident, alert=alert), affected_rows

    def _find_renamed_keys(
        self, issue: AuditIssue, all_rows: Relation, affected_rows: Relation, row_count: int
    ) -> list[RenamedKey]:
        """Return the new names of the issue's nested fields."""
        if issue.anomalies and issue.anomalies[0].series.family != "missing":
            return []
        # An older key counts only if the affected rows stand out. Otherwise it may be in every row,
        # or have always been the alternative to the missing key.
        is_dated = bool(issue.anomalies and self._plan.time_column)
        is_required = any(not violation.check.rule.max_missing for violation in issue.violations)
        is_minority = 2 * row_count <= self._evaluation.measurement.total_counts.row_count
        candidates = (
            self._plan.columns
            if is_minority and (is_dated or is_required)
            else self._evaluation.new_fields
        )
        source = self._session.source
        return find_renamed_keys(source, all_rows, affected_rows, issue.columns, candidates)

    @cached_property
    def _unjoined_relation(self) -> JoinedRelation:
        # The source may have evicted this table since the plan was built, so it is reloaded.
        fresh = self._session.get_relation(self._plan.table_name)
        return join_links(replace(fresh, missing_values=self._plan.relation.missing_values), [])

    @cached_property
    def _joined_relation(self) -> JoinedRelation:
        links = self._relationships.find_links(self._plan.table_name).values()
        return join_links(self._unjoined_relation, [link for group in links for link in group])
