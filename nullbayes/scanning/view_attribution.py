"""Attributes each NULL of a view to its source: an operation in SQL, or an upstream finding."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import BoolArray, FlagCounts
from nullbayes.core.findings import Finding, FindingDetails, FindingKind, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import LineagePath, NullOrigin, OriginKind, Trace
from nullbayes.lineage.query_rewriter import NullPartition
from nullbayes.lineage.tracer import Tracer
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.rules.declarations import Declarations
from nullbayes.rules.id_migration import get_id_verdict
from nullbayes.rules.origins import find_origin_override, find_required_column_override
from nullbayes.scanning.ids import hash_to_id
from nullbayes.scanning.inheritance import (
    FindingKey,
    inherit_verdict,
    list_upstream_chain,
    replace_findings,
)
from nullbayes.scanning.missing_objects import list_enclosed_fields
from nullbayes.scanning.origin_rows import OriginRowLocator, add_origin_sql
from nullbayes.scanning.prices import compute_prices
from nullbayes.scanning.ranking import compute_rank_key
from nullbayes.scanning.row_predicates import RowPredicateBuilder
from nullbayes.scanning.table_scan import TableScan
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinedRelation
from nullbayes.verdicts.classification import classify_finding
from nullbayes.verdicts.features import extract_origin_features

# An origin without its column, or the key of an upstream finding. None if neither is known.
type NullSource = NullOrigin | FindingKey | None


@immutable
class OriginGroup:
    """The NULLs of one column that have the same source."""

    column: str
    source: NullSource


class OriginAllocation:
    """Allocates the cells of origin groups to findings, using exact flag counts.

    Args:
        counts: The row counts by flags. The first flags select the cells of `groups`, and each
            further one selects the rows of a finding.
        groups: The view's origin groups.
    """

    def __init__(self, counts: FlagCounts, groups: Sequence[OriginGroup]) -> None:
        flags, row_counts = zip(*counts.iter_chunks(), strict=True)
        self._flags, self._row_counts = np.concatenate(flags), np.concatenate(row_counts)
        self._unallocated = {
            group: self._flags[:, index].copy() for index, group in enumerate(groups)
        }
        self._mask_by_finding: dict[str, BoolArray] = {}
        self._groups_by_finding: dict[str, set[OriginGroup]] = {}

    def count_unallocated(
        self, flag_index: int | None, columns: Sequence[str]
    ) -> dict[OriginGroup, int]:
        """Return the nonzero unallocated cell counts of the groups of `columns`.

        With a `flag_index`, only the rows in which that flag is true are counted.
        """
        weights = self._row_counts
        if flag_index is not None:
            weights = weights * self._flags[:, flag_index]
        return {
            group: count
            for group, mask in self._unallocated.items()
            if group.column in columns and (count := int(weights @ mask))
        }

    def allocate(
        self, finding_id: str, groups: Iterable[OriginGroup], flag_index: int | None = None
    ) -> int:
        """Give a finding the unallocated cells of `groups`, and return its number of rows.

        With a `flag_index`, it receives only the cells in rows where that flag is true.
        """
        mask = self._mask_by_finding[finding_id] = np.zeros(len(self._row_counts), bool)
        self._groups_by_finding[finding_id] = set(groups)
        in_scope = flag_index is None or self._flags[:, flag_index]
        for group in self._groups_by_finding[finding_id]:
            received = self._unallocated[group] & in_scope
            mask |= received
            self._unallocated[group] ^= received
        return int(self._row_counts @ mask)

    def overlaps(self, finding_id: str, groups: Iterable[OriginGroup]) -> bool:
        """Return whether the finding has cells in any of `groups`."""
        return not self._groups_by_finding[finding_id].isdisjoint(groups)

    def add_completions(self, ranked: Sequence[Finding]) -> list[Finding]:
        """Return the findings with the rows that each completes, alone and cumulatively.

        Intended NULLs do not make a row incomplete.
        """
        fix_ids = [finding.id for finding in ranked if finding.verdict is not Verdict.INTENDED]
        fix_counts = np.zeros(len(self._row_counts), int)
        for finding_id in fix_ids:
            fix_counts += self._mask_by_finding[finding_id]
        remaining, updated = fix_counts.copy(), []
        for finding in ranked:
            mask = self._mask_by_finding[finding.id] & (finding.id in fix_ids)
            remaining -= mask
            alone = int(self._row_counts @ (mask & (fix_counts == 1)))
            cumulative = int(self._row_counts @ ((fix_counts > 0) & (remaining == 0)))
            updated.append(replace(finding, completes=alone, completes_so_far=cumulative))
        return updated


class ViewAttribution:
    """Replaces the findings of a view's scan by one finding for each source of its NULLs.

    A scanned finding is retained if the user declared it, or if it has all the cells of one source
    and is at least as informative as that source.

    Args:
        session: The open source, with the user's configuration.
        tracer: The tracer that produced `traces`.
        scan: The view's scan, which must have a locator.
        traces: The trace of each column that has NULLs.
        partitions: For each upstream table, the partition of its NULLs by finding.
        find_upstream_finding: Returns the upstream finding that has the NULLs of a path, if any.
    """

    def __init__(
        self,
        session: SourceSession,
        tracer: Tracer,
        scan: TableScan,
        traces: Sequence[Trace],
        partitions: Mapping[str, NullPartition],
        find_upstream_finding: Callable[[LineagePath], Finding | None],
    ) -> None:
        assert scan.locator
        self._session, self._scan = session, scan
        self._locator, self._report = scan.locator, scan.report
        self._settings = session.settings.get_table_settings(self._report.name)
        declarations = session.get_shared(Declarations)
        self._constraints = declarations.compile_constraints(self._report.profile.table)
        self._upstream: dict[FindingKey, Finding] = {}
        self._paths_by_group: dict[OriginGroup, list[LineagePath]] = defaultdict(list)
        self._findings_by_group: dict[OriginGroup, list[Finding]] = defaultdict(list)
        for trace in traces:
            self._group_paths(trace, find_upstream_finding)
        columns = [group.column for group in self._paths_by_group]
        # Only a column with several sources needs tags. Otherwise IS NULL selects its group.
        mixed = [column for column in dict.fromkeys(columns) if columns.count(column) > 1]
        self._tagged = tracer.tag_relation(self._locator.relation, mixed, partitions)
        relation = self._tagged.relation if mixed else self._locator.relation
        assert isinstance(relation, JoinedRelation)
        self._relation = relation

    def attribute_cells(self) -> TableScan:
        """Return the view's scan with the new findings. It may be retried in a new snapshot."""
        self._findings_by_group.clear()
        by_id = {f.id: f for f in self._report.findings if not f.placeholders}
        scanned = [by_id[key] for key in self._locator.allocations if key in by_id]
        groups = list(self._paths_by_group)
        flags = [self._build_group_predicate(group) for group in groups]
        flags += map(self._locator.build_predicate, scanned)
        counts = count_flags(self._session.source, self._relation, flags)
        allocation = OriginAllocation(counts, groups)

        retained = []
        for flag_index, finding in enumerate(scanned, len(groups)):
            cell_counts = allocation.count_unallocated(flag_index, finding.columns)
            if self._should_retain(finding, cell_counts, allocation):
                allocation.allocate(finding.id, cell_counts, flag_index)
                sources = {group.source for group in cell_counts}
                retained.append(self._link_to_source(finding, sources))

        by_source: dict[NullSource, dict[OriginGroup, int]] = defaultdict(dict)
        columns = [group.column for group in groups]
        for group, count in allocation.count_unallocated(None, columns).items():
            by_source[group.source][group] = count
        created, cell_predicates = [], {}
        for source, cell_counts in by_source.items():
            finding = self._create_origin_finding(source, cell_counts, allocation)
            preceding = [f for f in retained if allocation.overlaps(f.id, cell_counts)]
            cell_predicates[finding.id] = {
                group.column: self._build_remainder_predicate(group, preceding)
                for group in cell_counts
            }
            created.append(finding)
        return self._build_scan(retained, created, cell_predicates, allocation)

    def map_paths_to_findings(self) -> dict[LineagePath, Finding] | None:
        """Return the largest finding of each lineage path. Call it after `attribute_cells`.

        The result is None if the cells of one group have different verdicts, as a mark can cause.
        """
        for findings in self._findings_by_group.values():
            if len({(f.verdict, f.marked, f.declared) for f in findings}) > 1:
                return None
        return {
            path: self._findings_by_group[group][0]
            for group, paths in self._paths_by_group.items()
            for path in paths
        }

    def _group_paths(
        self, trace: Trace, find_upstream_finding: Callable[[LineagePath], Finding | None]
    ) -> None:
        """Add each lineage path of `trace` to the group of its source."""
        for origin in trace.origins:
            for route in origin.routes:
                path = LineagePath(origin.null_origin, route.steps, route.partition)
                source: NullSource = None if origin.is_terminal else replace(path.origin, column="")
                if upstream := find_upstream_finding(path):
                    source = upstream.table, upstream.id
                    self._upstream[source] = upstream
                self._paths_by_group[OriginGroup(trace.column, source)].append(path)

    def _should_retain(
        self, finding: Finding, cell_counts: Mapping[OriginGroup, int], allocation: OriginAllocation
    ) -> bool:
        """Return whether a scanned finding, whose unallocated cells are `cell_counts`, stays."""
        if sum(cell_counts.values()) != finding.cells:
            return False
        if self._is_declared(finding):
            return True
        sources = {group.source for group in cell_counts}
        if len(sources) != 1 or not self._is_as_informative(finding, *sources):
            return False
        if sources == {None}:
            return True
        # One upstream finding must not be split among several findings of the view.
        remaining = allocation.count_unallocated(None, self._report.profile.table.column_names)
        return cell_counts == {g: count for g, count in remaining.items() if g.source in sources}

    def _build_scan(
        self,
        retained: list[Finding],
        created: list[Finding],
        cell_predicates: Mapping[str, Mapping[str, exp.Expr]],
        allocation: OriginAllocation,
    ) -> TableScan:
        """Add SQL and prices to the `created` findings, and rank them with the `retained` ones."""
        report, source, locator = self._report, self._session.source, self._locator
        if created:
            complete = {name for name, count in report.profile.missing.items() if not count}
            builder = RowPredicateBuilder(self._relation, complete)
            locator = OriginRowLocator(builder, locator.allocations, cell_predicates)
            created = add_origin_sql(source, locator, self._scan, self._tagged, created)
        created = compute_prices(source, locator, created, self._settings.value_expression)
        ranked = allocation.add_completions(sorted([*retained, *created], key=compute_rank_key))
        for finding in sorted(ranked, key=lambda finding: -finding.cells):
            for group in self._paths_by_group:
                if allocation.overlaps(finding.id, [group]):
                    self._findings_by_group[group].append(finding)
        without_nulls = [f for f in report.findings if f.placeholders or f.details.absent_rows]
        report = replace_findings(report, [*ranked, *without_nulls])
        return replace(self._scan, report=report, locator=locator)

    def _build_group_predicate(self, group: OriginGroup) -> exp.Expr:
        if group.column not in self._tagged.tags:
            return self._relation.build_missing_predicate(group.column)
        return self._tagged.build_path_predicate(group.column, self._paths_by_group[group])

    def _build_remainder_predicate(
        self, group: OriginGroup, preceding: Iterable[Finding]
    ) -> exp.Expr:
        """Return a predicate for the cells of `group` that no `preceding` finding has."""
        exclusions = (
            nodes.build_not_true(self._locator.build_predicate(finding))
            for finding in preceding
            if group.column in finding.columns
        )
        return nodes.build_and([self._build_group_predicate(group), *exclusions])

    def _is_as_informative(self, finding: Finding, source: NullSource) -> bool:
        """Return whether `finding` explains as much as `source`.

        A cause in the view's rows explains less than the SQL that creates its NULLs, unless that
        SQL shows nothing, as when it extracts a field from JSON.
        """
        if isinstance(source, NullOrigin):
            return source.kind is OriginKind.OTHER and bool(finding.conditions)
        if source is None:
            return True
        root = list_upstream_chain(self._upstream[source])[-1]
        return not root.origin and bool(finding.conditions or not root.conditions)

    def _is_declared(self, finding: Finding) -> bool:
        """Return whether a mark or a constraint names the finding's conditions or its id."""
        is_declared_cause = self._locator.allocations[finding.id].request.is_declared
        is_listed = get_id_verdict(self._settings, finding.id) is not None
        return finding.is_overridden and (is_declared_cause or is_listed)

    def _link_to_source(self, finding: Finding, sources: set[NullSource]) -> Finding:
        """Return `finding` with its upstream finding or its origin, if it has only one source."""
        source = next(iter(sources)) if len(sources) == 1 else None
        if isinstance(source, tuple):
            return inherit_verdict(finding, self._upstream[source])
        return replace(finding, origin=source and replace(source, column=finding.columns[0]))

    def _create_origin_finding(
        self,
        source: NullSource,
        cell_counts: Mapping[OriginGroup, int],
        allocation: OriginAllocation,
    ) -> Finding:
        """Return a finding for the remaining cells of `source`, and allocate them to it."""
        table = self._report.name
        cells_by_column = {group.column: count for group, count in cell_counts.items()}
        if isinstance(source, NullOrigin):
            # The id omits the origin's other fields, so that it survives edits to the SQL.
            finding_id = hash_to_id((table, (source.kind.value, source.table, source.label)))
            origin = self._paths_by_group[next(iter(cell_counts))][0].origin
        else:
            finding_id, origin = hash_to_id((table, source)), None
        # A finding whose verdict differs from the upstream one is marked by that one's origin.
        upstream = self._upstream[source] if isinstance(source, tuple) else None
        marked_origin = list_upstream_chain(upstream)[-1].origin if upstream else origin
        profile = self._report.profile
        enclosed = list_enclosed_fields(profile.table, cells_by_column)
        own_columns = tuple(name for name in cells_by_column if name not in enclosed)
        override = find_origin_override(self._settings, own_columns, marked_origin, finding_id)
        missing_counts = {column: profile.missing[column] for column in cells_by_column}
        declared = find_required_column_override(self._constraints, missing_counts, profile.rows)
        features = extract_origin_features(origin) if origin else ()
        finding = Finding(
            finding_id,
            table,
            FindingKind.SCATTERED if source is None else FindingKind.ORIGIN,
            (),
            allocation.allocate(finding_id, cell_counts),
            cells_by_column,
            classify_finding(features, override, declared=declared),
            weight=self._settings.get_max_weight(cells_by_column),
            details=FindingDetails(enclosed_fields=enclosed),
            origin=origin,
        )
        if isinstance(source, tuple):
            return inherit_verdict(finding, self._upstream[source])
        return finding
