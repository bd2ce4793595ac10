"""The features of missing values that exist elsewhere: in a sibling column, or upstream."""

from collections.abc import Iterator, Sequence

from nullbayes.core.findings import Feature
from nullbayes.core.formatting import format_value
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.moved_values import MovedValues
from nullbayes.verdicts.catalog import INTENDED_FEATURES, build_feature
from nullbayes.verdicts.supplements import merge_features, scale_features


@immutable
class DonorFacts:
    """Where the values of a finding's cells in one column are.

    The shares are relative to the rate at which the field has a value at all.
    """

    move: MovedValues | None = None
    moved_share: float = 0
    upstream: str | None = None  # as `table.column`
    upstream_share: float = 0
    is_oldest: bool = False  # by time, key or position, the cells precede the column's values


def add_donor_features(
    features: Sequence[Feature], columns: Sequence[tuple[str, int, DonorFacts]]
) -> tuple[Feature, ...]:
    """Return `features` with those of the donors.

    A value that exists shows that the column applies to its row, so it discounts the evidence for
    intent. That does not hold for a kind of row that lacks an upstream value, which may be masked.

    Args:
        features: The finding's other features.
        columns: The name, the cell count and the facts of each of its columns.
    """
    ids = {feature.id for feature in features}
    added = merge_features((n, _iter_features(name, facts, ids)) for name, n, facts in columns)
    shares = [added[id_].value for id_ in ("moved_value", "not_backfilled") if id_ in added]
    discounted = scale_features(features, INTENDED_FEATURES, 1 - max(shares, default=0))
    return (*discounted, *added.values())


def _iter_features(column: str, facts: DonorFacts, ids: set[str]) -> Iterator[Feature]:
    if move := facts.move:
        start = "" if move.start is None else format_value(move.start)
        arguments = {"column": column, "sibling": move.sibling, "start": start}
        evidence = {
            "moved_value": True,
            "sibling_replaces": move.is_rename and bool(start),
            "sibling_starts": bool(start) and not move.is_rename,
            "sibling_type": move.has_other_type,
        }
        yield from (
            build_feature(i, facts.moved_share, arguments) for i, x in evidence.items() if x
        )
    if facts.upstream:
        is_backfill = facts.is_oldest or "starts" in ids
        feature_id = "not_backfilled" if is_backfill else "upstream_has_value"
        arguments = {"column": column, "upstream": facts.upstream}
        yield build_feature(feature_id, facts.upstream_share, arguments)
