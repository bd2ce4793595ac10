"""The features of stand-in values, and of the rows of a dimension that they point to."""

from collections.abc import Iterator, Sequence

from nullbayes.core.findings import Feature
from nullbayes.core.formatting import format_value
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.stand_ins import StandIn, StandInKind
from nullbayes.verdicts.catalog import INTENDED_FEATURES, MISTAKE_FEATURES, build_feature
from nullbayes.verdicts.supplements import merge_features, scale_features
from nullbayes.verdicts.words import is_negation

# These judge a placeholder by its spelling, or say why a column may be NULL.
_INAPPLICABLE_FEATURES = frozenset(
    {"sentinel", "marker", "word_for_unknown"}
    | {"sparse_table", "wide_table", "unique_text", "long_text", "optional_reference"}
)
_SPARSITY_FEATURES = frozenset(
    {"sparse_column", "mostly_empty_column", "sparse_outside", "seldom_applicable"}
)


@immutable
class StandInFacts:
    """The stand-in among a finding's cells in one column."""

    stand_in: StandIn | None = None
    share: float = 0  # of the cells, those that hold it
    member_share: float = 0  # and those in a special member of the table
    null_share: float = 0  # of the column's missing cells, those that are NULL


def add_stand_in_features(
    features: Sequence[Feature], columns: Sequence[tuple[str, int, StandInFacts]]
) -> tuple[Feature, ...]:
    """Return `features` with those of the stand-ins.

    One that says "not known" implies that a value applies, so it discounts the evidence for intent.
    A special member has no real values, which discounts the evidence for a mistake.

    Args:
        features: The finding's other features.
        columns: The name, the cell count and the facts of each of its columns.
    """
    added = merge_features((count, _iter_features(name, facts)) for name, count, facts in columns)
    if not added:
        return tuple(features)
    total_count = sum(count for _, count, _ in columns)
    share = sum(count * facts.share for _, count, facts in columns) / total_count
    # A default for one kind of row is weighed apart from a NULL for one, which is far more usual.
    exactness = sum(feature.value for feature in features if feature.id == "exact_kind")
    features = [*features, build_feature("default_of_kind", exactness * share)]
    features = scale_features(features, {*_INAPPLICABLE_FEATURES, "exact_kind"}, 1 - share)
    # A column that has NULL for "none" needs no other value to say that.
    null_share = sum(n * f.share * f.null_share for _, n, f in columns) / total_count
    features = scale_features(features, _SPARSITY_FEATURES, 1 - null_share)
    stated_count = sum(
        n * f.share for _, n, f in columns if f.stand_in and f.stand_in.states_absence
    )
    features = scale_features(features, INTENDED_FEATURES, 1 - stated_count / total_count)
    if member := added.get("special_member"):
        features = scale_features(features, MISTAKE_FEATURES, 1 - member.value)
    return (*features, *added.values())


def _iter_features(column: str, facts: StandInFacts) -> Iterator[Feature]:
    yield build_feature("special_member", facts.member_share)
    if not (stand_in := facts.stand_in):
        return
    is_constant, is_key = (stand_in.kind is k for k in (StandInKind.CONSTANT, StandInKind.KEY))
    evidence = {
        "lone_constant": is_constant,
        "foreign_constant": stand_in.is_foreign,
        "artificial_constant": stand_in.is_artificial,
        "stated_none": is_constant and not stand_in.is_artificial and is_negation(stand_in.text),
        "remote_zero": stand_in.kind is StandInKind.ZERO,
        "unknown_member": is_key and bool(stand_in.parent),
        "negative_key": is_key and not stand_in.parent,
    }
    arguments = {
        "column": column,
        "minimum": format_value(float(f"{stand_in.minimum:.3g}")).removesuffix(".0"),
        "parent": stand_in.parent,
    }
    yield from (build_feature(id_, facts.share * x, arguments) for id_, x in evidence.items())
