"""Finds the segment of the old version in which rows were lost or duplicated."""

from dataclasses import replace

from sqlglot import exp
lazy import pandas as pd

from nullbayes.comparison.row_matching import build_key_predicate, sample_evenly
from nullbayes.comparison.row_overlap import RowOverlap
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.logs import tolerate
from nullbayes.core.row_origins import RowEffect
from nullbayes.scanning.rise_search import (
    MIN_EXPLAINED_SHARE,
    Population,
    Rise,
    RiseSegment,
    count_segment,
    find_segments,
)
from nullbayes.sql import nodes

_MAX_KEY_LITERALS = 2_000  # for each of the affected and the unaffected rows
_MAX_IDENTITY_COLUMNS = 6


def find_row_segment(
    comparison: TableComparison, overlap: RowOverlap, effect: RowEffect
) -> RiseSegment | None:
    """Return the segment that holds most affected rows, or None if they are spread evenly.

    The search runs on a sample of the rows. The segment's row counts cover all of them.
    """
    before, after = comparison.before, comparison.after
    is_affected = (
        overlap.after_counts == 0
        if effect == "dropped"
        else overlap.after_counts > overlap.before_counts
    )
    identities = _select_identity_columns(overlap.identities)
    affected, unaffected = (
        sample_evenly(rows.dropna(), _MAX_KEY_LITERALS // rows.shape[1]).infer_objects()
        for rows in (identities[is_affected], identities[~is_affected])
    )
    if affected.empty or unaffected.empty or (overlap.key and not overlap.is_same_rows):
        return None
    with tolerate(f"find the segment of the rows of {comparison.name}", SourceError, UsageError):
        predicate = build_key_predicate(before, affected)
        is_sampled = nodes.build_or([predicate, build_key_predicate(before, unaffected)])
        population = Population(before.source, before.relation.add_filter(is_sampled), predicate)
        columns = {name for name in before.table.column_names if after.has_column(name)}
        for segment in find_segments(Rise(population), columns)[:1]:
            if segment.rise_share >= MIN_EXPLAINED_SHARE:
                old, new = (
                    count_segment(Population(v.source, v.relation, exp.false()), segment.conditions)
                    for v in (before, after)
                )
                # The counts disagree if the segment's own columns have changed too.
                if new.whole < old.whole if effect == "dropped" else new.whole > old.whole:
                    return replace(segment, baseline=old, current=new)
    return None


def _select_identity_columns(identities: pd.DataFrame) -> pd.DataFrame:
    """Return the complete columns that best tell rows apart, to keep the predicates short."""
    if identities.shape[1] == 1:
        return identities
    complete = identities.loc[:, identities.notna().all()]
    candidates = identities if complete.empty else complete
    return candidates[candidates.nunique().nlargest(_MAX_IDENTITY_COLUMNS).index]
