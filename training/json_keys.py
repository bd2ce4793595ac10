"""Scenarios in which some JSON objects lack a key, and their intended look-alikes."""

import json

import pandas as pd

from training.scenarios import Variant, register


def _pack_fields(variant: Variant, *names: str) -> None:
    """Move `x`, the columns `names` and two complete ones into JSON, without the missing keys."""
    fields = variant.frame[["x", *names]].rename(columns={"x": "key x"})
    fields = fields.assign(fn=variant.draw_numbers(), fo=variant.draw_categories(5))
    variant.frame = variant.frame.drop(columns=["x", *names])
    variant.frame["fj"] = [
        json.dumps({key: value for key, value in record.items() if not pd.isna(value)})
        for record in fields.to_dict("records")
    ]


def _draw_group(variant: Variant, min_count: int, max_count: int) -> pd.Series:
    """Add a category, and return the rows of one value. Some differ in another column too."""
    groups = variant.frame["fg"] = variant.draw_categories(
        variant.rng.integers(min_count, max_count)
    )
    rows = groups == groups[0]
    variant.frame["fh"] = variant.draw_numbers() + rows * variant.rng.choice([0, 20])
    return rows


@register("defect")
def build_key_dropped_by_one_producer(variant: Variant) -> None:
    variant.set_lost(_draw_group(variant, 5, 16))
    _pack_fields(variant)


@register("defect")
def build_key_renamed_by_one_producer(variant: Variant) -> None:
    rows, values = _draw_group(variant, 5, 16), variant.draw_values()
    variant.frame["x"], variant.frame["fr"] = values.mask(rows), values.where(rows)
    _pack_fields(variant, "fr")


@register("defect")
def build_key_dropped_in_a_release(variant: Variant) -> None:
    variant.add_dates()
    variant.set_lost(pd.Series(variant.position > variant.rng.uniform(0.75, 0.97)))
    _pack_fields(variant)


@register("intended")
def build_event_type_with_other_keys(variant: Variant) -> None:
    rows = _draw_group(variant, 3, 12)
    variant.set_missing(rows)
    variant.frame["fp"] = variant.draw_values().mask(rows & (variant.rng.random() < 0.6))
    for name in ("fr", "fs"):
        variant.frame[name] = variant.draw_values().where(rows & (variant.rng.random() < 0.7))
    _pack_fields(variant, "fp", "fr", "fs")


@register("intended")
def build_key_of_some_event_types(variant: Variant) -> None:
    rows = _draw_group(variant, 2, 5)
    variant.set_missing(rows if variant.rng.random() < 0.5 else ~rows)
    _pack_fields(variant)
