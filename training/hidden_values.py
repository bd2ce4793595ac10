"""Scenarios in which a value is elsewhere or has a stand-in, and their intended look-alikes."""

import numpy as np
import pandas as pd

from training.scenarios import Variant, register


def _split_column(variant: Variant, rows: np.ndarray, values: pd.Series, sibling: str) -> None:
    variant.frame["x"], variant.frame[sibling] = values.mask(rows), values.where(rows)


def _add_upstream_table(variant: Variant, is_missing: np.ndarray | pd.Series) -> None:
    values = variant.draw_values().mask(variant.draw_mask(variant.rng.choice([0, 0, 0.01])))
    variant.frame["fm"] = variant.draw_numbers()
    variant.tables["raw_t"] = variant.frame.assign(x=values)
    variant.frame["x"] = values.mask(is_missing)


@register("defect")
def build_renamed_column(variant: Variant) -> None:
    variant.add_dates()
    rows = variant.position > variant.rng.uniform(0.3, 0.97)
    _split_column(variant, rows, variant.draw_values(), str(variant.rng.choice(["x fr", "fr"])))


@register("defect")
def build_variant_column(variant: Variant) -> None:
    variant.add_dates()
    rows = (variant.position >= variant.rng.choice([0, 0.5, 0.9])) & variant.draw_mask(0.1, 0.8)
    variant.frame["x"] = variant.draw_numbers().round().astype("Int64").mask(rows)
    variant.frame["x float"] = variant.draw_numbers().where(rows)


@register("defect")
def build_gradual_rename(variant: Variant) -> None:
    variant.add_dates()
    rows = (variant.position > variant.rng.uniform(0.3, 0.8)) & variant.draw_mask(0.2, 0.7)
    _split_column(variant, rows, variant.draw_categories(9), "fr")


@register("intended")
def build_debit_and_credit(variant: Variant) -> None:
    variant.add_dates()
    rows = (variant.position >= variant.rng.choice([0, 0, 0.3])) & variant.draw_mask(0.1, 0.6)
    _split_column(variant, rows, variant.draw_numbers(), "fr")


@register("defect")
def build_column_not_backfilled(variant: Variant) -> None:
    variant.add_dates()
    _add_upstream_table(variant, variant.position < variant.rng.uniform(0.1, 0.95))


@register("defect")
def build_values_lost_after_upstream(variant: Variant) -> None:
    sources = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(5, 20))
    is_scattered = variant.rng.random() < 0.6
    _add_upstream_table(
        variant, variant.draw_mask(0.02, 0.4) if is_scattered else sources == sources[0]
    )


@register("intended")
def build_values_masked_for_one_kind(variant: Variant) -> None:
    kinds = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(2, 4))
    _add_upstream_table(variant, kinds != kinds[0])


def _draw_lost_rows(variant: Variant) -> np.ndarray | pd.Series:
    """Return the rows of a source, of a period or at random."""
    variant.add_dates()
    sources = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(2, 12))
    return [
        (sources == sources[0]) & variant.draw_mask(variant.rng.choice([0.5, 0.8, 1])),
        sources == sources[0],
        variant.position > variant.rng.uniform(0.6, 0.95),
        variant.draw_mask(0.02, 0.3),
    ][variant.rng.integers(4)]


def _draw_kind_of_row(variant: Variant) -> pd.Series:
    kinds = variant.frame["fg"] = variant.draw_categories(variant.rng.integers(2, 4))
    return kinds == kinds[0]


def _draw_unique_texts(variant: Variant) -> pd.Series:
    templates = ["{:x}", "https://shop.test/{}.png", "Delivered to the side door, parcel {}"]
    return variant.draw_codes(10**9).map(templates[variant.rng.integers(3)].format)


def _add_unknown_member(variant: Variant) -> tuple[pd.Series, int]:
    """Add a parent with an "Unknown" row, and return the rows' keys and that row's key."""
    keys, unknown_key = variant.add_parent(200) + 1, int(variant.rng.choice([-1, 0, 99999]))
    names = [f"item {key}" for key in range(1, 201)]
    parent = pd.DataFrame({"p_id": [unknown_key, *range(1, 201)], "y": ["Unknown", *names]})
    variant.tables["p"] = parent
    del variant.frame["p_id"]
    return keys, unknown_key


@register("defect")
def build_token_among_unique_texts(variant: Variant) -> None:
    token = variant.rng.choice(["__value_unavailable__", "<unset>", "0000-0000", "xxx"])
    variant.frame["x"] = _draw_unique_texts(variant).mask(_draw_lost_rows(variant), token)


@register("defect")
def build_constant_among_unique_texts(variant: Variant) -> None:
    texts = _draw_unique_texts(variant)
    constant = variant.rng.choice([texts[0], "see source", "test"])
    variant.frame["x"] = texts.mask(_draw_lost_rows(variant), constant)


@register("defect")
def build_constant_beyond_unique_numbers(variant: Variant) -> None:
    numbers = variant.draw_codes(10**6) + 10**6
    variant.frame["x"] = numbers.mask(_draw_lost_rows(variant), variant.rng.choice([1, 12345678]))


@register("intended")
def build_shared_value_of_one_kind(variant: Variant) -> None:
    texts = _draw_unique_texts(variant)
    variant.frame["x"] = texts.mask(_draw_kind_of_row(variant), texts[0])


@register("intended")
def build_default_of_optional_field(variant: Variant) -> None:
    default = variant.rng.choice(["https://shop.test/default.png", "No picture", "No remarks"])
    urls = variant.draw_codes(10**9).map("https://shop.test/{:x}.png".format)
    variant.frame["x"] = urls.mask(variant.draw_mask(0.4, 0.9), default)


@register("defect")
def build_zero_in_measurement(variant: Variant) -> None:
    variant.frame["x"] = variant.draw_numbers().mask(_draw_lost_rows(variant), 0)


@register("intended")
def build_real_zero_of_one_kind(variant: Variant) -> None:
    rows = _draw_kind_of_row(variant)
    variant.frame["fo"] = variant.draw_categories(4).mask(rows, "other kind")
    variant.frame["x"] = variant.draw_numbers().mask(rows, 0)


@register("defect")
def build_key_of_unknown_member(variant: Variant) -> None:
    keys, unknown_key = _add_unknown_member(variant)
    variant.frame["x_p_id"] = keys.mask(_draw_lost_rows(variant), unknown_key)


@register("intended")
def build_unknown_member(variant: Variant) -> None:
    rows = variant.frame["t_id"] == 0
    variant.frame["t_id"] = variant.frame["t_id"].mask(rows, variant.rng.choice([-1, 0]))
    variant.frame["name"] = variant.draw_codes(10**9).map("item {}".format).mask(rows, "Unassigned")
    variant.frame["x"] = (
        variant.draw_values().astype(str).mask(rows, variant.rng.choice(["Unknown", None]))
    )


@register("defect")
def build_negative_key_of_failed_lookup(variant: Variant) -> None:
    variant.frame["x_id"] = variant.draw_codes(300).mask(_draw_lost_rows(variant), -1)


@register("intended")
def build_negative_key_of_one_kind(variant: Variant) -> None:
    variant.frame["x_id"] = variant.draw_codes(300).mask(_draw_kind_of_row(variant), -1)
