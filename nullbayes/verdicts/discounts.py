"""Interactions between features. The model is a sum, so it can't learn these by itself."""

from collections import defaultdict
from collections.abc import Iterator

type FeatureValues = Iterator[tuple[str, float]]  # ids and values; 0 for an absent feature

# These suggest another kind of row, which is unlikely if the rows differ in nothing else.
_KIND_FEATURES = ("few_kinds", "large_segment", "threshold", "sparse_table")
_TABLE_FEATURES = ("sparse_table", "wide_table", "small_table")
_SPARSITY_FEATURES = ("sparse_column", "sparse_outside", "other_causes", "unique_text", "long_text")
_OPTIONAL_VALUE_FEATURES = ("dominant_value", "zero_omitted", "long_text", "name_optional")
_OPTIONAL_FEATURES = (
    *_TABLE_FEATURES,
    *_OPTIONAL_VALUE_FEATURES,
    *("unique_text", "tick_box", "slot"),
    *("time_column", "later_event", "optional_reference"),
    *("other_causes", "sparse_outside", "seldom_applicable"),
    *("name_event", "name_contact", "name_numbered"),
    *("name_cause_kind", "name_shared_subject"),
)


def discount_features(feature_values: FeatureValues) -> FeatureValues:
    """Scale down the evidence for intent that other features of the same column contradict."""
    values = defaultdict(float, feature_values)
    is_full = values["full_residual"]
    discounts = (
        (_KIND_FEATURES, is_full * values["ordinary_rows"]),
        # NULLs in rows to which a column never applies don't show that it is optional in others.
        (("sparse_outside",), is_full * values["structural_nulls"]),
        # Being optional does not explain why a column that was filled stops at some time.
        (_OPTIONAL_FEATURES, max(values["stops"], values["hole"], values["batch"])),
        # Geocoding often fails in a large share of rows, and for several reasons.
        (_SPARSITY_FEATURES, values["coordinates"]),
        (("exact_kind", "large_segment", "name_cause_kind"), values["failed_lookup"]),
        (_OPTIONAL_VALUE_FEATURES, values["isolated_loss"]),
        (_TABLE_FEATURES, max(values["dense_column"], values["full_outside"]) / 2),
    )
    for feature_ids, discount in discounts:
        for feature_id in feature_ids:
            values[feature_id] *= 1 - discount
    return ((feature_id, value) for feature_id, value in values.items() if value)
