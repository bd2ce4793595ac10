"""Combines a finding's features with those that only some kinds of finding have."""

from collections.abc import Container, Iterable
from dataclasses import replace

from nullbayes.core.findings import Feature

_DIGITS = 2
_MIN_VALUE = 0.1


def merge_features(columns: Iterable[tuple[int, Iterable[Feature]]]) -> dict[str, Feature]:
    """Average the features of columns by their cell counts. The largest column gives the reason."""
    ordered = sorted(columns, key=lambda column: column[0])
    total_count = sum(cell_count for cell_count, _ in ordered)
    merged: dict[str, Feature] = {}
    for cell_count, features in ordered:
        for feature in (feature for feature in features if feature.value):
            earlier = merged[feature.id].value if feature.id in merged else 0
            value = earlier + feature.value * cell_count / total_count
            merged[feature.id] = replace(feature, value=value)
    return {
        feature.id: replace(feature, value=round(feature.value, _DIGITS))
        for feature in merged.values()
        if feature.value >= _MIN_VALUE
    }


def scale_features(
    features: Iterable[Feature], ids: Container[str], factor: float
) -> list[Feature]:
    """Return `features`, with those in `ids` multiplied by `factor`, and none that is then 0."""
    scaled = (
        replace(f, value=round(f.value * factor, _DIGITS)) if f.id in ids else f for f in features
    )
    return [feature for feature in scaled if feature.value]
