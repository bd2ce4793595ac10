"""The JSON format of saved classifiers. Every later release must read format 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nullbayes.classifier.model import Classifier
from nullbayes.core.counts import IntArray
from nullbayes.core.discretization import Bins, Categories, Discretization, ExcludedColumn
from nullbayes.core.schema import ColumnKind
from nullbayes.stats.naive_bayes import Attribute, NaiveBayes

MODEL_FORMAT_VERSION = 1
_MODEL_TYPE = "naive bayes"


def serialize_classifier(classifier: Classifier) -> dict[str, Any]:
    """Return the JSON payload. It stores exact counts, from which likelihoods are derived."""
    naive_bayes = classifier.naive_bayes
    return {
        "format": MODEL_FORMAT_VERSION,
        "model": _MODEL_TYPE,
        "table": classifier.table,
        "target": classifier.target.column,
        "target_kind": classifier.target.kind.value,
        "alpha": naive_bayes.alpha,
        "classes": list(naive_bayes.classes),
        "rows": classifier.class_row_counts.tolist(),
        "priors": naive_bayes.priors.tolist(),
        "attributes": list(
            map(_serialize_attribute, classifier.states, naive_bayes.attributes, strict=True)
        ),
        "left_out": [
            {"column": excluded.column, "reason": excluded.reason}
            for excluded in classifier.left_out
        ],
        "also_missing": {name: list(texts) for name, texts in classifier.placeholders.items()},
    }


def deserialize_classifier(payload: object) -> Classifier:
    """Return the classifier in a parsed JSON `payload`.

    Raises:
        ValueError: If `payload` is incomplete, inconsistent or of an unsupported format.
    """
    if not isinstance(payload, dict) or payload.get("model") != _MODEL_TYPE:
        raise ValueError("it is not a model that `nullbayes train` wrote")
    if not isinstance(version := payload.get("format"), int | float):
        raise ValueError(f"'format' must be a number, not {version!r}")
    if version != MODEL_FORMAT_VERSION:
        raise ValueError(f"it has format {version}, which needs a later nullbayes")
    try:
        return _parse_classifier(payload)
    except KeyError as error:
        raise ValueError(f"the key {error} is missing") from error
    except (TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"a value in it has the wrong type ({error})") from error


def _serialize_attribute(states: Discretization, attribute: Attribute) -> dict[str, Any]:
    discretization_fields: dict[str, Any] = {}
    if isinstance(states, Bins):
        discretization_fields = {"cuts": list(states.cuts), "apart": list(states.point_masses)}
    elif isinstance(states, Categories):
        discretization_fields = {"values": list(states.values)}
        if states.pooled_values or states.pools_unlisted:
            discretization_fields |= {
                "pooled": list(states.pooled_values),
                "pools_rest": states.pools_unlisted,
            }
    return {
        "column": states.column,
        "kind": states.kind.value,
        "nulls": "state" if states.counts_missing else "skip",
        **discretization_fields,
        **({"zone": "UTC"} if states.zoned else {}),
        "counts": dict(zip(states.labels, attribute.counts.tolist(), strict=True)),
    }


def _parse_classifier(payload: Mapping[str, Any]) -> Classifier:
    classes = _parse_distinct_strings(payload["classes"], "classes")
    priors, alpha = np.array(payload["priors"], float), float(payload["alpha"])
    if priors.shape != (len(classes),) or (priors < 0).any() or not abs(priors.sum() - 1) < 1e-6:
        raise ValueError(f"'priors' must have one value per class and sum to 1, not {priors}")
    if not 0 <= alpha < np.inf:
        raise ValueError(f"'alpha' must be a finite number of at least 0, not {alpha}")
    states = tuple(map(_parse_states, payload["attributes"]))
    _parse_distinct_strings([column_states.column for column_states in states], "attributes")
    attributes = []
    for column_states, entry in zip(states, payload["attributes"], strict=True):
        if set(entry["counts"]) != set(column_states.labels):
            raise ValueError(f"the counts of {column_states.column} do not match its states")
        counts = [
            _parse_counts(entry["counts"][label], classes, column_states.column)
            for label in column_states.labels
        ]
        attributes.append(Attribute(column_states.column, column_states.labels, np.stack(counts)))
    (target,), kind = (
        _parse_distinct_strings([payload["target"]], "target"),
        _parse_kind(payload["target_kind"]),
    )
    return Classifier(
        str(payload["table"]),
        Categories(column=target, kind=kind, values=classes, counts_missing=False),
        _parse_counts(payload["rows"], classes, "rows"),
        NaiveBayes(classes, priors, tuple(attributes), alpha),
        states,
        tuple(
            ExcludedColumn(str(excluded["column"]), str(excluded["reason"]))
            for excluded in payload["left_out"]
        ),
        {
            name: _parse_distinct_strings(texts, name)
            for name, texts in payload["also_missing"].items()
        },
    )


def _parse_states(entry: Mapping[str, Any]) -> Discretization:
    name, kind = entry["column"], _parse_kind(entry["kind"])
    if entry["nulls"] not in ("state", "skip"):
        raise ValueError(f"nulls of {name} must be 'state' or 'skip'")
    common = {"column": name, "kind": kind, "counts_missing": entry["nulls"] == "state"}
    common["zoned"] = "zone" in entry
    if "cuts" not in entry:
        values, pooled = (
            _parse_distinct_strings(entry["values"], name),
            _parse_distinct_strings(entry.get("pooled", []), name),
        )
        pools_unlisted = entry.get("pools_rest") is True
        return Categories(
            **common, values=values, pooled_values=pooled, pools_unlisted=pools_unlisted
        )
    bins = Bins(
        **common,
        cuts=_parse_distinct_strings(entry["cuts"], name),
        point_masses=_parse_distinct_strings(entry["apart"], name),
    )
    cuts = bins.parse_points(bins.cuts)
    if None in (*cuts, *bins.parse_points(bins.point_masses)) or cuts != sorted(cuts):
        raise ValueError(f"the cuts of {name} must be ascending numbers or times")
    return bins


def _parse_kind(text: object) -> ColumnKind:
    if text not in list(ColumnKind):
        raise ValueError(f"the kind {text!r} is not one of {', '.join(ColumnKind)}")
    return ColumnKind(str(text))


def _parse_distinct_strings(items: object, field_name: str) -> tuple[str, ...]:
    if not isinstance(items, list) or len({i for i in items if isinstance(i, str)}) < len(items):
        raise ValueError(f"the entries for {field_name} must be distinct strings")
    return tuple(items)


def _parse_counts(items: Any, classes: tuple[str, ...], field_name: str) -> IntArray:
    if len(items) != len(classes) or not all(count >= 0 and count % 1 == 0 for count in items):
        raise ValueError(f"the counts of {field_name} must be one integer >= 0 per class")
    return np.array(items, np.int64)
