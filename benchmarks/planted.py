"""Seeded tables with one planted fault each, among larger gaps by design and random NULLs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

SHAPES = ["value", "set", "two conditions", "threshold", "since", "outage", "block"]
JOINED_SHAPES = ["parent's attribute", "failed join", "copy"]
INTENDED_COLUMNS = ("gift_note", "screen_size", "discount", "comment")
_START = np.datetime64("2025-01-01")


@dataclass
class PlantedCase:
    tables: dict[str, pd.DataFrame]  # the fault is in `items`
    columns: set[str] = field(default_factory=set)
    cause: set[str] = field(default_factory=set)  # the columns that its conditions name
    rows: np.ndarray | None = None  # the segment; None for a block, whose cause is hidden


def generate_case(shape: str | None, seed: int, rows: int | None = None) -> PlantedCase:
    """With no shape, the table has only its gaps by design and its random NULLs."""
    rng = np.random.default_rng([seed, [None, *SHAPES, *JOINED_SHAPES].index(shape)])
    items, makers = _generate_tables(rng, rows or int(10 ** rng.uniform(3.4, 4.6)))
    fields = [name for name in items if name.startswith("field")]
    result = PlantedCase({"items": items, "makers": makers})
    if shape:
        result.cause, segment = _draw_segment(shape, items, makers, rng)
        count = 1 if shape == "copy" else rng.integers(2 if shape == "block" else 1, 4)
        result.columns = set(rng.choice(fields, count, replace=False).tolist())
        result.rows = None if shape == "block" else segment
        _plant_fault(shape, result, segment, rng)
    for name in fields:
        items[name] = items[name].mask(rng.random(len(items)) < rng.uniform(0.01, 0.06))
    items["gift_note"] = items["price"].mask(items["is_gift"] == 0)
    items["screen_size"] = items["score"].mask(~items["category"].isin(["c0", "c1"]))
    items["discount"] = items["score"].mask(items["price"] < rng.uniform(10, 40))
    if seed % 2:  # real designs have their stray NULLs too
        for name in INTENDED_COLUMNS[:3]:
            items[name] = items[name].mask(rng.random(len(items)) < rng.uniform(0.005, 0.05))
    items["comment"] = items["label"].mask(rng.random(len(items)) < rng.uniform(0.2, 0.7))
    return result


def _generate_tables(rng: np.random.Generator, rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    def draw_skewed_codes(values: int) -> np.ndarray:
        weights = rng.gamma(3, size=values)
        return rng.choice(values, rows, p=weights / weights.sum())

    def format_names(prefix: str, codes: np.ndarray) -> list[str]:
        return [f"{prefix}{code}" for code in codes]

    makers = int(rng.integers(40, 120))
    batches = draw_skewed_codes(int(rng.integers(20, 300)))
    seconds = np.sort(rng.integers(0, rng.integers(120, 730) * 86_400, rows))
    created = _START + seconds.astype("timedelta64[s]")
    items = {
        "id": np.arange(rows),
        "label": format_names("item ", rng.permutation(rows)),
        "maker_id": draw_skewed_codes(makers),
        "batch": batches if rng.random() < 0.5 else format_names("b", batches),
        "category": format_names("c", draw_skewed_codes(int(rng.integers(6, 20)))),
        "source": format_names("s", draw_skewed_codes(int(rng.integers(3, 6)))),
        "version": 1 + draw_skewed_codes(int(rng.integers(5, 9))),
        "is_gift": (rng.random(rows) < 0.3).astype(int),
        "price": rng.lognormal(3, 1, rows).round(2),
        "score": rng.normal(50, 15, rows).round(1),
        "created": created if rng.random() < 0.5 else created.astype("datetime64[D]"),
    }
    for index in range(rng.integers(4, 11)):
        numbers = rng.normal(100, 20, rows).round(2)
        items[f"field{index}"] = numbers if index % 2 else format_names("v", draw_skewed_codes(6))
    parent = {
        "id": np.arange(makers),
        "name": format_names("maker ", np.arange(makers)),
        "region": format_names("r", rng.permutation(makers) % 6),
        "staff": rng.integers(5, 5000, makers),
    }
    return pd.DataFrame(items), pd.DataFrame(parent)


def _draw_segment(
    shape: str, items: pd.DataFrame, makers: pd.DataFrame, rng: np.random.Generator
) -> tuple[set[str], np.ndarray]:
    """A segment of the shape that holds at least 50 rows, and at most a fifth of the table."""
    days = items["created"].dt.floor("D")

    def draw_value_mask(column: str, count: int) -> pd.Series:
        values = items[column].unique()
        return items[column].isin(rng.choice(values, min(count, len(values)), replace=False))

    def draw_day(low: float, high: float) -> pd.Timestamp:
        return days.iloc[int(rng.uniform(low, high) * len(days))]

    def draw_value_list(count: int) -> tuple[set[str], pd.Series]:
        column = str(rng.choice(["maker_id", "batch", "category"]))
        rows = draw_value_mask(column, count)
        return {column}, rows & (items.loc[rows, column].value_counts().min() >= 15)

    def draw_threshold() -> tuple[set[str], pd.Series]:
        column, share = str(rng.choice(["price", "score"])), rng.uniform(0.02, 0.2)
        if rng.random() < 0.5:
            return {column}, items[column] < items[column].quantile(share)
        return {column}, items[column] > items[column].quantile(1 - share)

    def draw_conjunction() -> tuple[set[str], pd.Series]:
        options = [
            ({"version"}, items["version"] >= rng.integers(3, items["version"].max() + 1)),
            ({"category"}, draw_value_mask("category", 1)),
            ({"created"}, days >= draw_day(0.5, 0.9)),
            draw_threshold(),
        ]
        columns, rows = options[rng.integers(len(options))]
        return {"source", *columns}, rows & draw_value_mask("source", 1)

    def draw_outage() -> tuple[set[str], pd.Series]:
        start = draw_day(0.1, 0.75)
        return {"created"}, days.between(start, start + pd.Timedelta(days=rng.integers(1, 25)))

    def select_maker_rows(chosen: np.ndarray) -> pd.Series:
        return items["maker_id"].isin(makers["id"][chosen])

    draws: dict[str, Callable[[], tuple[set[str], pd.Series]]] = {
        "value": lambda: draw_value_list(1),
        "set": lambda: draw_value_list(int(rng.integers(2, 6))),
        "two conditions": draw_conjunction,
        "threshold": draw_threshold,
        "since": lambda: ({"created"}, days >= draw_day(0.8, 0.98)),
        "outage": draw_outage,
        "block": lambda: (set(), pd.Series(rng.random(len(items)) < rng.uniform(0.02, 0.15))),
        "parent's attribute": lambda: (
            {"makers.region"},
            select_maker_rows(makers["region"] == f"r{rng.integers(6)}"),
        ),
        "failed join": lambda: ({"maker_id"}, select_maker_rows(rng.random(len(makers)) < 0.08)),
        "copy": lambda: ({"makers.postcode"}, select_maker_rows(rng.random(len(makers)) < 0.08)),
    }
    while True:
        cause, rows = draws[shape]()
        if 50 <= rows.sum() <= len(items) / 5:
            return cause, rows.to_numpy()


def _plant_fault(
    shape: str, result: PlantedCase, segment: np.ndarray, rng: np.random.Generator
) -> None:
    items, makers = result.tables["items"], result.tables["makers"]
    affected = makers["id"].isin(items["maker_id"][segment])
    if shape == "copy":
        makers["postcode"] = ("p" + makers["id"].astype(str)).mask(affected)
        items["maker_postcode"] = items["maker_id"].map(makers["postcode"])
        result.columns = {"maker_postcode"}
        return
    if shape == "failed join":
        result.tables["makers"] = makers[~affected]
    # A fault usually empties its columns in the same rows, but may hit each on its own.
    rate, is_joint = rng.uniform(0.5, 1), shape == "block" or rng.random() < 0.75
    rate = 1 if rng.random() < 0.3 else rate  # some faults spare no row
    draw = rng.random(len(items))
    for name in sorted(result.columns):
        hit = (draw if is_joint else rng.random(len(items))) < rate
        items[name] = items[name].mask(segment & hit)
