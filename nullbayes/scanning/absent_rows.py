"""Reports the rows that are absent from a table's regular grain as findings of a scan."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sqlglot import exp

from nullbayes.core.findings import Finding, FindingDetails, FindingKind
from nullbayes.core.immutable import immutable
from nullbayes.core.settings import TableSettings
from nullbayes.grains.screening import UniformSample, propose_grain
from nullbayes.scanning.ids import compute_finding_id
from nullbayes.sources.base import Source
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.sample import RowSample
lazy from nullbayes.grains.absences import Absence
lazy from nullbayes.grains.analysis import analyze_grain
lazy from nullbayes.grains.keys import build_key_query, describe_absence
lazy from nullbayes.grains.presence import GrainTooLargeError

_MAX_RUN_FINDINGS = 10
_TOO_LARGE_NOTE = "It seems to be a regular series, but has too many keys to count absent rows."


@immutable(eq=False)
class AbsentRowScan:
    """The findings about absent rows, their keys by the findings' ids, and notes on the table."""

    findings: tuple[Finding, ...] = ()
    absences: Mapping[str, Absence] = frozendict()
    notes: tuple[str, ...] = ()


def scan_absent_rows(
    source: Source,
    relation: Relation,
    row_count: int,
    sample: RowSample,
    settings: TableSettings,
    used_ids: Collection[str],
) -> AbsentRowScan:
    """Screen `sample` for a regular grain and, if it has one, count the absent rows.

    Args:
        source: The open source.
        relation: The table, without joins.
        row_count: The table's number of rows.
        sample: The scan's sample.
        settings: The table's configuration.
        used_ids: The ids of the table's other findings.
    """
    columns = {n: sample.columns[n] for n in relation.table.column_names if n in sample.columns}
    uniform = UniformSample(columns, sample.sampling_rate, sample.is_uniform)
    if not (grain := propose_grain(relation.table, uniform)):
        return AbsentRowScan()
    try:
        analysis = analyze_grain(
            source,
            relation,
            grain,
            row_count,
            settings.absent_row_marks,
            uniform,
            _MAX_RUN_FINDINGS,
        )
    except GrainTooLargeError:
        return AbsentRowScan(notes=(_TOO_LARGE_NOTE,))
    value_count = max(len(relation.table.columns) - len(grain.columns), 1)
    findings, absences = [], dict[str, Absence]()
    for group in analysis.groups if analysis else ():
        assert analysis
        finding = Finding(
            "",
            relation.table.name,
            FindingKind.ABSENT_ROWS,
            group.conditions,
            group.absence.row_count,
            dict.fromkeys(grain.columns, 0),
            group.assessment,
            settings.get_max_weight(grain.columns),
            where=relation.dialect.render(exp.false()),
            query=build_key_query(group.absence, analysis.relation),
            details=FindingDetails(
                absent_rows=replace(describe_absence(group.absence), value_count=value_count)
            ),
        )
        findings.append(replace(finding, id=compute_finding_id(finding, {*used_ids, *absences})))
        absences[findings[-1].id] = group.absence
    return AbsentRowScan(tuple(findings), absences)
