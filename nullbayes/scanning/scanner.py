"""Scans each table of a source once, and attributes the NULLs of derived tables to origins."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial

from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.schema import TableError
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.profiling.workers import prefetch_in_subprocesses
from nullbayes.sources.session import SourceSession, TableResults
lazy from nullbayes.core.findings import Finding
lazy from nullbayes.core.origins import LineagePath, OriginReason, Trace
lazy from nullbayes.lineage.tracer import Tracer
lazy from nullbayes.scanning.context import add_contexts
lazy from nullbayes.scanning.inheritance import inherit_verdict, replace_findings
lazy from nullbayes.scanning.origin_rows import partition_by_finding
lazy from nullbayes.scanning.ranking import TableReport
lazy from nullbayes.scanning.table_scan import TableScan, scan_table
lazy from nullbayes.scanning.view_attribution import ViewAttribution
lazy from nullbayes.sql.relation import QUERY_TABLE_NAME, Relation

_STALE_NOTE = "It no longer agrees with the SQL of its model, so its gaps were not traced."


class TableScanner:
    """Scans tables on demand and caches the results.

    The tables upstream of a view are scanned too, even if the session does not select them.

    Args:
        session: The open source, with the user's configuration.
        follow_keys: Whether to seek causes in tables that are one join away.
        alpha: The smoothing of the Naive Bayes predictors.
        all_patterns: Whether to report every pattern, and not only the most frequent ones.

    Attributes:
        scans: The scans so far, by table name, without their samples.
    """

    def __init__(
        self,
        session: SourceSession,
        follow_keys: bool,
        alpha: float = 1.0,
        all_patterns: bool = False,
    ) -> None:
        self._session, self._definitions = session, session.get_shared(ViewDefinitions)
        self._definitions.check_project()
        session.check_contracts()
        self._options = follow_keys, alpha, all_patterns
        self._scan_table = _create_scan_job(*self._options, session)
        self.scans: dict[str, TableScan] = {}
        self._traced: set[str] = set()
        # For each attributed view, the finding that has the NULLs of each lineage path.
        self._finding_by_path: dict[str, dict[LineagePath, Finding]] = {}

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._session)

    @property
    def untraced_tables(self) -> Collection[str]:
        """The derived tables whose SQL could not be followed so far."""
        return self._tracer.stop_reasons.keys() if self._traced else ()

    def scan_all(
        self, visit: Callable[[TableScan], None] | None, is_done: Callable[[], bool] = bool
    ) -> TableResults[TableReport]:
        """Scan the session's tables.

        Args:
            visit: Called with each scan, including its sample, inside a snapshot. Derived tables
                come last.
            is_done: Checked before each table. Once it is true, the remaining tables are skipped.

        Returns:
            The reports, and the errors of the tables that could not be read.
        """
        derived: dict[str, TableScan] = {}

        def scan_relation(relation: Relation) -> str | None:
            if is_done():
                return None
            name = relation.table.name
            scan = prefetched.get(name) or self._scan_table(relation)
            if self._is_derived(relation):
                derived[name] = scan
            elif visit:
                visit(scan)
            self._cache_scan(scan)
            return name

        # Subprocesses do not return the samples, which `visit` needs.
        job = partial(_create_subprocess_scan_job, *self._options)
        with ExitStack() as stack:
            prefetched = (
                {} if visit else stack.enter_context(prefetch_in_subprocesses(self._session, job))
            )
            results = self._session.map_tables(scan_relation)
        errors = list(results.errors)
        for name, untraced in derived.items():
            if is_done():
                break
            try:
                traced = self.scan_with_lineage(name)
                if visit:
                    traced = replace(
                        traced,
                        sample=untraced.sample,
                        attributes=untraced.attributes,
                        patterns=untraced.patterns,
                    )
                    self._session.run_in_snapshot(partial(visit, traced))
            except SourceError as error:
                errors.append(TableError(name, str(error)))
        reports = tuple(self.scans[name].report for name in results.tables if name)
        return TableResults(results.source, reports, tuple(errors), results.skipped)

    def scan_with_lineage(self, name: str) -> TableScan:
        """Return the scan of table `name`, with origins in place of causes if it is derived.

        This method opens snapshots, so it must not be called inside one.

        Raises:
            SourceError: The table can't be read.
        """
        session = self._session
        if name not in self.scans:
            self._cache_scan(
                session.run_in_snapshot(
                    lambda: self._scan_table(session.get_unfiltered_relation(name))
                )
            )
        if name not in self._traced:
            self._traced.add(name)
            scan = self.scans[name]
            if scan.locator and self._is_derived(scan.relation):
                # The findings are still correct without origins.
                with tolerate(f"trace the NULLs of {name}", SourceError):
                    self._cache_scan(self._attribute_to_origins(scan))
        return self.scans[name]

    def _cache_scan(self, scan: TableScan) -> None:
        report = add_contexts(self._session, scan.report)
        self.scans[report.name] = replace(_drop_sample(scan), report=report)

    def _is_derived(self, relation: Relation) -> bool:
        return self._definitions.is_derived(relation.table.name, relation)

    def _attribute_to_origins(self, scan: TableScan) -> TableScan:
        """Return the scan of a derived table, with its NULLs grouped by their origins."""
        assert scan.locator
        name, profile = scan.report.name, scan.report.profile
        scan = self._inherit_placeholder_verdicts(scan)
        columns = [column for column, missing_count in profile.missing.items() if missing_count]
        if not columns:
            return scan
        relation = scan.relation.prune_links([])
        partitions = {}
        # An ad hoc query keeps its causes: its purpose is to show those that its tables do not.
        if name != QUERY_TABLE_NAME:
            for upstream_name in self._list_upstream_tables(relation, columns):
                upstream = self.scan_with_lineage(upstream_name)
                if upstream.locator and upstream_name not in self._finding_by_path:
                    partitions[upstream_name] = partition_by_finding(
                        upstream.locator, upstream.report.findings
                    )
        traces = self._tracer.trace_columns(relation, columns, partitions)
        origins = [origin for trace in traces for origin in trace.origins]
        if all(origin.is_terminal and origin.table == name for origin in origins):
            return _add_stale_note(scan, traces)
        attribution = ViewAttribution(
            self._session, self._tracer, scan, traces, partitions, self._find_upstream_finding
        )
        scan = self._session.run_in_snapshot(attribution.attribute_cells)
        if finding_by_path := attribution.map_paths_to_findings():
            self._finding_by_path[name] = finding_by_path
        return scan

    def _list_upstream_tables(self, relation: Relation, columns: Sequence[str]) -> list[str]:
        """Return the sorted names of the upstream tables that `columns` may get NULLs from."""
        name = relation.table.name
        existing = set(self._session.source.list_table_names())
        names = {step.table for step in self._tracer.find_upstream_steps(name, *columns)} & existing
        if not names <= self.scans.keys():
            # A trace is cheaper than scanning tables that contribute no NULLs.
            traces = self._tracer.trace_columns(relation, columns)
            origins = (origin for trace in traces for origin in trace.origins)
            names &= {step.table for origin in origins for path in origin.paths for step in path}
        return sorted(names - {name})

    def _find_upstream_finding(self, path: LineagePath) -> Finding | None:
        """Return the finding that has the NULLs of `path` in the nearest upstream table."""
        for length in range(len(path.steps) - 1, 0, -1):
            table = path.steps[length - 1].table
            if table in self._finding_by_path:
                return self._finding_by_path[table].get(path._replace(steps=path.steps[:length]))
        findings = self.scans[path.origin.table].report.findings if path.partition else ()
        return next((finding for finding in findings if finding.id == path.partition), None)

    def _inherit_placeholder_verdicts(self, scan: TableScan) -> TableScan:
        """Link each placeholder finding to an upstream finding with the same values, if any."""
        findings = map(self._inherit_placeholder_verdict, scan.report.findings)
        return replace(scan, report=replace_findings(scan.report, findings))

    def _inherit_placeholder_verdict(self, finding: Finding) -> Finding:
        if not finding.placeholders or finding.marked:
            return finding
        steps = self._tracer.find_upstream_steps(finding.table, finding.columns[0])
        for step in sorted(steps, key=repr):
            if step.table not in self.scans:
                continue
            for upstream in self.scan_with_lineage(step.table).report.findings:
                has_values = upstream.placeholders.keys() >= finding.placeholders.keys()
                if has_values and step.column in upstream.columns:
                    return inherit_verdict(finding, upstream)
        return finding


def _create_scan_job(
    follow_keys: bool, alpha: float, all_patterns: bool, session: SourceSession
) -> Callable[[Relation], TableScan]:
    relationships = RelationshipFinder(session) if follow_keys else None
    return partial(
        scan_table, session, relationships=relationships, alpha=alpha, all_patterns=all_patterns
    )


def _create_subprocess_scan_job(
    follow_keys: bool, alpha: float, all_patterns: bool, session: SourceSession
) -> Callable[[Relation], TableScan]:
    scan_relation = _create_scan_job(follow_keys, alpha, all_patterns, session)
    return lambda relation: _drop_sample(scan_relation(relation))


def _drop_sample(scan: TableScan) -> TableScan:
    """Return `scan` without its sample and patterns, which are too large to cache or to pickle."""
    return replace(scan, sample=None, attributes=(), patterns=None)


def _add_stale_note(scan: TableScan, traces: list[Trace]) -> TableScan:
    """Return `scan`, with a note if the table differs from the result of its model's SQL."""
    if all(origin.reason is not OriginReason.STALE for trace in traces for origin in trace.origins):
        return scan
    report, table = scan.report, scan.report.profile.table
    profile = replace(report.profile, table=replace(table, notes=(*table.notes, _STALE_NOTE)))
    return replace(scan, report=replace(report, profile=profile))
