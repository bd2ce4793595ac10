"""A table of events with JSON properties, and the missing counts that Python finds in it."""

import json
import random
from datetime import date, timedelta

import pyarrow as pa

START = date(2026, 3, 1)
PATHS = (
    *("plan", "seats", "is paid", "seen_at", "tags", "coupon"),
    *("geo", "geo.city", "geo.zip"),
)


def build_events(day_count=30, rows_per_day=20):
    """Return rows in which geo is absent or null for bots, and seats stops in the last three days."""
    rng, rows = random.Random(5), []
    for index in range(day_count * rows_per_day):
        day = START + timedelta(index // rows_per_day)
        client = rng.choice(["web", "web", "ios", "android", "bot"])
        plan = rng.choice(["free", "team", 'it\'s "pro" é', "solo"])
        props = {
            "plan": plan,
            "seats": rng.randint(1, 400),
            "is paid": rng.random() < 0.5,
            "seen_at": f"{day - timedelta(rng.randint(0, 900))}T10:{rng.randint(10, 59)}:00Z",
            "tags": ["a"],
            "coupon": f"C{rng.randint(0, 9999)}" if plan == "team" else None,
            "geo": {"city": rng.choice(["Oslo", "Lima", "Pune"]), "zip": str(rng.randint(1, 9999))},
        }
        if client == "bot":
            props["geo"] = None
            if index % 2:
                del props["geo"]
        if index >= (day_count - 3) * rows_per_day:
            del props["seats"]
        rows.append({"id": index + 1, "created_on": day, "client": client, "props": props})
    return rows


def to_text_table(rows):
    """Return an Arrow table in which `props` is JSON text."""
    texts = (
        row["props"] if isinstance(row["props"], str | None) else json.dumps(row["props"])
        for row in rows
    )
    return pa.Table.from_pylist(
        [row | {"props": text} for row, text in zip(rows, texts, strict=True)]
    )


def get_field(value, path):
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def count_missing_fields(rows, paths=PATHS):
    return {
        f"props.{path}": sum(get_field(row["props"], path) is None for row in rows)
        for path in paths
    }
