"""Finds the rows that the new version of a table lacks from its regular grain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.comparison.table_matching import ComparisonSide, TablePair
from nullbayes.comparison.table_version import ComparedTable
from nullbayes.comparison.value_samples import compute_sampling_rate
from nullbayes.core.findings import Proportion, Verdict
from nullbayes.core.grains import AbsenceShape, Grain
from nullbayes.core.logs import tolerate
from nullbayes.grains.analysis import ClassifiedAbsence, GrainAnalysis, analyze_grain
from nullbayes.grains.keys import describe_absence
from nullbayes.grains.presence import GrainTooLargeError
from nullbayes.grains.screening import UniformSample, propose_grain
from nullbayes.lineage.row_tracer import list_upstream_tables

_MAX_RUN_COUNT = 10
_LOSS_KINDS = ("rows_lost", "emptied", "absent_rows")


def sort_upstream_first(pairs: Sequence[TablePair], after: ComparisonSide) -> list[TablePair]:
    """Return `pairs` in the order in which `add_absent_rows` reports a run only once."""
    definitions = after.tracer.definitions
    return sorted(pairs, key=lambda pair: len(list_upstream_tables(definitions, pair.after or "")))


def add_absent_rows(
    pair: TablePair,
    comparisons: Mapping[TablePair, TableComparison],
    changes_by_pair: Mapping[TablePair, Sequence[TableChange]],
) -> list[TableChange]:
    """Return the changes of `pair`, with the runs of rows that are newly absent.

    A table whose loss of rows is already reported, here or upstream, gets no further change.
    """
    comparison, changes = comparisons[pair], list(changes_by_pair[pair])
    if not (groups := list(_iter_new_absences(comparison))):
        return changes
    assert pair.after
    for index, change in enumerate(changes):
        if change.kind == "rows_lost":
            changes[index] = replace(change, absent_rows=describe_absence(groups[0].absence))
            return changes
    upstream = list_upstream_tables(comparison.after.side.tracer.definitions, pair.after)[:-1]
    if any(
        change.kind in _LOSS_KINDS
        for other in comparisons
        if other.after in upstream
        for change in changes_by_pair[other]
    ):
        return changes
    return changes + [_build_change(comparison, group) for group in groups]


def _build_change(comparison: TableComparison, group: ClassifiedAbsence) -> TableChange:
    return TableChange(
        "absent_rows",
        comparison.name,
        (),
        "fail" if group.assessment.verdict is Verdict.MISTAKE else "warn",
        Proportion(0, comparison.before_counts.row_count),
        Proportion(0, comparison.after_counts.row_count),
        absent_rows=describe_absence(group.absence),
        absent_conditions=group.conditions,
    )


def _iter_new_absences(comparison: TableComparison) -> Iterator[ClassifiedAbsence]:
    """Yield the runs that the old version did not have, the largest first."""
    columns = {samples.name: samples.after for samples in comparison.samples}
    row_count = comparison.after_counts.row_count
    if not columns:
        return
    sample = UniformSample(columns, compute_sampling_rate(len(columns), row_count))
    grain = propose_grain(comparison.after.table, sample)
    new = _analyze_version(comparison.after, grain, row_count, sample) if grain else None
    candidates = [
        group
        for group in (new.groups if new else ())
        if group.absence.shape in (AbsenceShape.RUN, AbsenceShape.TRAILING)
        and group.assessment.verdict is not Verdict.INTENDED
    ]
    if not (grain and candidates):
        return
    if not (old := _analyze_version(comparison.before, grain, comparison.before_counts.row_count)):
        return
    old_entities = {entity: index for index, entity in enumerate(old.presence.entities)}
    old_times = old.presence.times
    for group in sorted(candidates, key=lambda group: -group.absence.row_count)[:_MAX_RUN_COUNT]:
        absence = group.absence
        indexes = np.array([old_entities.get(entity, -1) for entity in absence.presence.entities])
        entities = indexes[absence.entities]
        slots = np.searchsorted(old_times, absence.times).clip(max=len(old_times) - 1)
        was_covered = (
            (entities >= 0) & (absence.times >= old_times[0]) & (absence.times <= old_times[-1])
        )
        was_present = was_covered & old.presence.is_present[entities, slots]
        # A run that had begun in the old version may have grown since.
        if was_present.any() or not was_covered.any():
            yield group


def _analyze_version(
    version: ComparedTable, grain: Grain, row_count: int, sample: UniformSample | None = None
) -> GrainAnalysis | None:
    session = version.side.session
    marks = session.settings.get_table_settings(version.table.name).absent_row_marks
    with tolerate(f"count the absent rows of {version.table.name}", GrainTooLargeError):
        return session.run_in_snapshot(
            partial(
                analyze_grain,
                version.source,
                version.base_relation,
                grain,
                row_count,
                marks,
                sample,
            )
        )
    return None
